//! Reads lines from a terminal, with history and completion.

use std::io;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor, Helper, highlight, hint, validate};

use super::completion;
use crate::failure::Failure;

/// A statement with the name of a secret, or a login in a URL, is kept out of the history file.
static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"password|secret|token|jaas|user-info|api-?key|keystore\.key|key\.pem";
    Regex::new(&format!(r"(?i){names}|://[^\s/'@]*:[^\s/']*@")).expect("the pattern is valid")
});

pub struct Prompt {
    editor: Editor<Names, FileHistory>,
    history: Option<PathBuf>,
    /// The lines since the last statement.
    typed: Vec<String>,
}

/// Those of tables and columns.
struct Names(Vec<String>);

impl Completer for Names {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let typed = completion::last_word(&line[..at]);
        Ok((at - typed.len(), completion::candidates(typed, &self.0)))
    }
}

impl hint::Hinter for Names {
    type Hint = String;
}

impl highlight::Highlighter for Names {}

impl validate::Validator for Names {}

impl Helper for Names {}

fn cannot_read(cause: ReadlineError) -> Failure {
    Failure::io("cannot read from the terminal")(io::Error::other(cause))
}

impl Prompt {
    pub fn new() -> Result<Prompt, Failure> {
        let config = Config::builder().completion_type(CompletionType::List).max_history_size(1000);
        let mut editor =
            Editor::with_config(config.map_err(cannot_read)?.build()).map_err(cannot_read)?;
        let history = std::env::home_dir().map(|home| home.join(".plimsoll_history"));
        // The shell works without a history, so a file that cannot be read or written is passed over.
        history.iter().for_each(|path| _ = editor.load_history(path));
        Ok(Prompt { editor, history, typed: Vec::new() })
    }

    pub fn learn(&mut self, names: Vec<String>) {
        self.editor.set_helper(Some(Names(names)));
    }

    /// Appends a line to an unfinished statement, which Ctrl-C drops instead. False at Ctrl-D.
    pub fn read(&mut self, text: &mut String) -> Result<bool, Failure> {
        match self.editor.readline(if text.is_empty() { "plimsoll> " } else { "     ...> " }) {
            Ok(line) => {
                text.extend([&line, "\n"]);
                self.typed.push(line);
            }
            Err(ReadlineError::Interrupted) => (*text, self.typed) = Default::default(),
            Err(ReadlineError::Eof) => return Ok(false),
            Err(cause) => return Err(cannot_read(cause)),
        }
        Ok(true)
    }

    /// Makes one entry of the lines since the last call.
    pub fn remember(&mut self) {
        let entry = std::mem::take(&mut self.typed).join("\n");
        if !SECRET.is_match(&entry) {
            let _ = self.editor.add_history_entry(entry);
            self.history.iter().for_each(|path| _ = self.editor.append_history(path));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_and_private_keys_are_secrets() {
        assert!(SECRET.is_match("'properties.SASL.Password' = 'x'"));
        assert!(SECRET.is_match("'properties.ssl.keystore.key' = '-----BEGIN'"));
        assert!(SECRET.is_match("'avro-confluent.url' = 'https://ada:x@registry'"));
        assert!(!SECRET.is_match("'avro-confluent.url' = 'https://registry:8081', 'a' = '@'"));
    }
}
