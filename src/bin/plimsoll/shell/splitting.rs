//! Finds where a statement ends, in text that may be unfinished or wrong.

use std::sync::LazyLock;

use regex::Regex;

/// A comment, a quoted text or name, a word, the `://` of a URL, or any other character. The first
/// three may be open.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)(?:--|//)[^\n]*|/\*.*?(?:\*/|$)|[eE]'(?:[^'\\]|\\.|'')*'?|'[^']*'?|`[^`]*`?|\w+|:/+|\S")
        .expect("the pattern is valid")
});

fn tokens(text: &str) -> impl Iterator<Item = regex::Match<'_>> {
    let is_comment = |token: &str| ["--", "//", "/*"].iter().any(|start| token.starts_with(start));
    TOKEN.find_iter(text).filter(move |token| !is_comment(token.as_str()))
}

/// Its tokens without comments and semicolons, and in upper case unless quoted.
pub fn words(text: &str) -> Vec<String> {
    first_words(text, usize::MAX)
}

/// At most so many of its [`words`], without reading further.
pub fn first_words(text: &str, most: usize) -> Vec<String> {
    let word = |token: &str| {
        if token.starts_with(['\'', '`']) { token.to_owned() } else { token.to_uppercase() }
    };
    tokens(text).map(|token| word(token.as_str())).filter(|word| word != ";").take(most).collect()
}

/// The length of the first statement with its semicolon, if all of it is there.
pub fn first_statement(text: &str) -> Option<usize> {
    let is_command = |word: &str| ["HELP", "QUIT", "EXIT"].contains(&word);
    // These need no semicolon. The length spares a long text a second reading.
    if text.len() < 64 && matches!(&words(text)[..], [only] if is_command(only)) {
        return Some(text.len());
    }
    let (mut before, mut is_in_set) = ([""; 2], false);
    for token in tokens(text) {
        let is = |text: &str, word: &str| text.eq_ignore_ascii_case(word);
        is_in_set |= is(before[1], "STATEMENT") && is(token.as_str(), "SET");
        if token.as_str() == ";" && (!is_in_set || before[0] == ";" && is(before[1], "END")) {
            return Some(token.end());
        }
        before = [before[1], token.as_str()];
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_semicolon_of_its_own_ends_a_statement() {
        let set = "EXECUTE STATEMENT SET BEGIN INSERT INTO a SELECT CASE WHEN x THEN 1 END; INSERT INTO b VALUES 1; END;";
        let comments = "SELECT ';' AS `;` -- ;\n // it's;\n /* ; */;";
        for whole in
            [comments, "SELECT 'it''s';", r"SELECT e'\';''\\';", "SET key = file:///folder;", set]
        {
            assert_eq!(first_statement(&format!("{whole} SELECT 1")), Some(whole.len()));
            assert_eq!(first_statement(&whole[..whole.len() - 1]), None);
        }
    }
}
