//! Reads the SQL of a call, fills in its variables, and parses it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use plimsoll::Statement;
use regex::{Captures, Regex};

use crate::args::ScriptArgs;
use crate::failure::Failure;
use crate::screen::Screen;

/// Far more than the parser takes, so a data file given by mistake is refused without being read whole.
const MAX_READ: u64 = 64 << 20;

/// The statements of the files, and then those of `-e`.
pub fn load(args: &ScriptArgs, screen: &Screen) -> Result<Vec<Statement>, Failure> {
    let mut scripts = args.files.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>()?;
    for (index, text) in args.texts.iter().enumerate() {
        let name = if args.texts.len() == 1 { "-e".into() } else { format!("-e #{}", index + 1) };
        scripts.push((name, text.clone()));
    }

    let mut statements = Vec::new();
    for (name, text) in scripts {
        statements.extend(parse(&name, &text, &args.common.variables, screen)?);
    }
    Ok(statements)
}

/// A file's name and its text.
pub fn read(path: &Path) -> Result<(String, String), Failure> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_READ).read_to_end(&mut bytes))
        .map_err(Failure::io(format!("cannot read {name}")))?;
    match String::from_utf8(bytes) {
        Ok(text) => Ok((name, text)),
        Err(error) => {
            let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = before.split(|&byte| byte == b'\n').count();
            let cause = io::Error::other(format!("line {line} is not UTF-8; save it as UTF-8"));
            Err(Failure::io(format!("cannot read {name}"))(cause))
        }
    }
}

pub fn parse(
    name: &str,
    text: &str,
    variables: &[(String, String)],
    screen: &Screen,
) -> Result<Vec<Statement>, Failure> {
    Ok(Statement::parse_all(name, &with_variables(name, text, variables, screen))?)
}

pub fn with_variables(
    name: &str,
    text: &str,
    variables: &[(String, String)],
    screen: &Screen,
) -> String {
    let (text, unfilled) = fill(text.trim_start_matches('\u{feff}'), variables);
    for variable in unfilled {
        screen.note(&format!(
            "`${{{variable}}}` in {name} is left as it is; --var {variable}=VALUE fills it"
        ));
    }
    text
}

/// Also gives the names that have no value. They are no error, since `${name}` is valid in a
/// string, such as the replacement of a regular expression.
fn fill(text: &str, variables: &[(String, String)]) -> (String, BTreeSet<String>) {
    let mut unfilled = BTreeSet::new();
    if !text.contains("${") {
        return (text.to_owned(), unfilled);
    }
    let placeholder = Regex::new(r"\$\{([^\s${}=]+)\}").expect("the pattern is valid");
    let filled = placeholder.replace_all(text, |found: &Captures| {
        match variables.iter().rfind(|(name, _)| *name == found[1]) {
            Some((_, value)) => value.clone(),
            // The library reads these, as an option is used.
            None if found[1].starts_with("env:") || found[1].starts_with("file:") => {
                found[0].to_owned()
            }
            None => {
                unfilled.insert(found[1].to_owned());
                found[0].to_owned()
            }
        }
    });
    (filled.into_owned(), unfilled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_value_counts_and_is_not_filled_again() {
        let variables =
            [("A", "1"), ("B", "${A}$1"), ("A", "2")].map(|(k, v)| (k.into(), v.into()));
        let (text, unfilled) = fill("${A} ${B} ${C} $A ${", &variables);
        assert_eq!(text, "2 ${A}$1 ${C} $A ${");
        assert_eq!(Vec::from_iter(unfilled), ["C"]);
    }
}
