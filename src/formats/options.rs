//! The options of a table.
//!
//! Asking for an option is what declares it: whatever nobody has asked for by [`Options::finish`]
//! is unknown, and the names that were asked for are the ones to suggest.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use regex::Regex;

use crate::error::{Error, Result, Span};
use crate::sql::ast::Property;
use crate::types::duration;

pub(crate) struct Options<'a> {
    given: &'a [Property],
    table: &'a Span,
    owner: Option<&'static str>,
    /// What stands before every key that is asked for, such as `value.`.
    prefix: &'static str,
    declared: Vec<String>,
    notes: Vec<String>,
}

impl<'a> Options<'a> {
    pub fn new(given: &'a [Property], table: &'a Span) -> Self {
        Options { given, table, owner: None, prefix: "", declared: Vec::new(), notes: Vec::new() }
    }

    /// For the options of something else than a table, which messages call `owner`.
    #[cfg(feature = "iceberg")]
    pub fn of(self, owner: &'static str) -> Self {
        Options { owner: Some(owner), ..self }
    }

    fn find(&self, key: &str) -> Option<&'a Property> {
        self.given.iter().rfind(|property| property.key.strip_prefix(self.prefix) == Some(key))
    }

    pub fn text(&mut self, key: &str) -> Option<&'a str> {
        self.declared.push(format!("{}{key}", self.prefix));
        self.find(key).map(|property| property.value.as_str())
    }

    /// Reads options that have `prefix` before their usual names.
    #[cfg(feature = "kafka")]
    pub fn within<T>(&mut self, prefix: &'static str, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.prefix, prefix);
        let found = read(self);
        self.prefix = outer;
        found
    }

    /// All the options that start with `start`, each by the rest of its key.
    #[cfg(any(feature = "database", feature = "kafka", feature = "parquet"))]
    pub fn all_under(&mut self, start: &str) -> Vec<(&'a str, &'a str)> {
        let rest = |given: &'a Property| given.key.strip_prefix(self.prefix)?.strip_prefix(start);
        let keys: Vec<_> = self.given.iter().filter_map(rest).collect();
        keys.into_iter()
            .filter_map(|key| Some((key, self.text(&format!("{start}{key}"))?)))
            .collect()
    }

    /// An error that points at the option, or at the table if it is not given.
    pub fn error(&self, key: &str, message: impl Into<String>) -> Error {
        self.point_at(key, Error::sql(message))
    }

    pub fn point_at(&self, key: &str, error: Error) -> Error {
        error.at(self.find(key).map_or(self.table, |property| &property.span))
    }

    pub fn required(&mut self, key: &str) -> Result<&'a str> {
        self.text(key).ok_or_else(|| {
            let key = &format!("{}{key}", self.prefix);
            let slips = self.given.iter().map(|given| &given.key);
            let slip = slips.filter(|given| !self.declared.contains(given)).find(|given| {
                strsim::damerau_levenshtein(&given.to_lowercase(), key) <= key.len().div_ceil(3)
            });
            match slip {
                Some(slip) => {
                    let whole = Options::new(self.given, self.table);
                    whole.error(slip, format!("unknown option '{slip}'")).suggest(slip, [key])
                }
                None => self.error(
                    key,
                    format!("{} needs the option '{key}'", self.owner.unwrap_or("the table")),
                ),
            }
        })
    }

    /// `expected` ends the sentence "it must be ...".
    pub fn parsed<T>(
        &mut self,
        key: &str,
        expected: impl Display,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.text(key) else { return Ok(None) };
        let prefix = self.prefix;
        let wrong =
            || self.error(key, format!("'{prefix}{key}' must be {expected}, not '{value}'"));
        parse(value).map(Some).ok_or_else(wrong)
    }

    pub fn flag(&mut self, key: &str, default: bool) -> Result<bool> {
        Ok(self.choice(key, &[("true", true), ("false", false)])?.unwrap_or(default))
    }

    /// One of some words, in any letter case.
    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.parsed(key, alternatives(choices), |value| {
            let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim()));
            found.map(|(_, choice)| *choice)
        })
    }

    pub fn number<T>(&mut self, key: &str, least: T, most: T) -> Result<Option<T>>
    where
        T: FromStr + PartialOrd + Display,
    {
        self.parsed(key, format_args!("a number from {least} to {most}"), |value| {
            value.trim().parse().ok().filter(|n| least <= *n && *n <= most)
        })
    }

    pub fn duration(&mut self, key: &str) -> Result<Option<Duration>> {
        self.parsed(key, "a duration such as '30 s'", |value| {
            Some(Duration::from_millis(duration::parse(value)?.try_into().ok()?))
        })
    }

    /// A duration in milliseconds, of which zero stands for none.
    pub fn millis(&mut self, key: &str) -> Result<Option<i64>> {
        Ok(self.duration(key)?.map(|time| time.as_millis() as i64).filter(|&millis| millis > 0))
    }

    /// A regular expression that has to match the whole of a text.
    pub fn pattern(&mut self, key: &str) -> Result<Option<Regex>> {
        self.parsed(key, "a regular expression", |value| Regex::new(&format!("^(?:{value})$")).ok())
    }

    /// A number of bytes.
    pub fn size(&mut self, key: &str) -> Result<Option<u64>> {
        self.parsed(key, "a size such as '128 MB'", parse_size)
    }

    /// The connector or format that `key` names. Those in `lacking` are Flink's, but not ours: each
    /// entry has names, which spaces separate, and what to use instead.
    pub fn implementation<T: Copy>(
        &mut self,
        key: &str,
        known: &[(&str, T)],
        lacking: &[(&str, &str)],
    ) -> Result<T> {
        let help = format!("'{}{key}' can be {}", self.prefix, alternatives(known));
        let name = self.required(key).map_err(|error| error.help(&help))?;
        if let Some((_, found)) = known.iter().find(|(known, _)| *known == name) {
            return Ok(*found);
        }
        let covers = |it: &str| it.strip_prefix('*').map_or(it == name, |end| name.ends_with(end));
        Err(match lacking.iter().find(|(names, _)| names.split(' ').any(covers)) {
            Some((_, instead)) => {
                self.error(key, format!("the {key} '{name}' is not supported")).help(*instead)
            }
            None => self
                .error(key, format!("unknown {key} '{name}'"))
                .suggest(name, known.iter().map(|(name, _)| name))
                .help(help),
        })
    }

    /// Accepts options that only tune Flink, with a note.
    pub fn tuning(&mut self, keys: &[&str]) {
        for key in keys {
            if self.text(key).is_some() {
                let key = format!("{}{key}", self.prefix);
                self.note(format!("the option '{key}' only tunes Flink, and has no effect"));
            }
        }
    }

    /// Refuses options of Flink's that would change the result.
    pub fn lacking(&mut self, keys: &[&str], help: &str) -> Result<()> {
        match keys.iter().find(|key| self.text(key).is_some()) {
            Some(key) => {
                let message = format!("the option '{}{key}' is not supported", self.prefix);
                Err(self.error(key, message).help(help))
            }
            None => Ok(()),
        }
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Refuses what nobody has asked for, and gives the notes for the user.
    pub fn finish(self) -> Result<Vec<String>> {
        let unknown = self.given.iter().find(|given| !self.declared.contains(&given.key));
        let Some(Property { key, span, .. }) = unknown else { return Ok(self.notes) };
        let owner = |key| self.find(key).map(|owner| format!("the {key} '{}'", owner.value));
        let owners = ["connector", "format"].into_iter().filter(|owner| owner != key);
        let owners: Vec<_> = owners.filter_map(owner).collect();
        let owners = match owners.is_empty() {
            true => self.owner.unwrap_or("a table without a connector").to_owned(),
            false => owners.join(" and "),
        };
        let error = Error::sql(format!("unknown option '{key}' for {owners}")).at(span);
        Err(match self.declared.iter().find(|known| known.ends_with(&format!(".{key}"))) {
            Some(prefixed) => error.help(format!("did you mean `{prefixed}`?")),
            None => error.suggest(key, &self.declared),
        })
    }

    #[cfg(all(test, feature = "avro", feature = "parquet"))]
    pub fn declared(&self) -> &[String] {
        &self.declared
    }
}

/// A size as options and settings write it, such as `128 MB`, in bytes.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let count = text.trim_end_matches(char::is_alphabetic);
    let shift = match &text[count.len()..] {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kibibytes" => 10,
        "m" | "mb" | "mebibytes" => 20,
        "g" | "gb" | "gibibytes" => 30,
        "t" | "tb" | "tebibytes" => 40,
        _ => return None,
    };
    count.trim().parse::<u64>().ok()?.checked_mul(1 << shift)
}

fn alternatives<T>(choices: &[(&str, T)]) -> String {
    let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    }
}
