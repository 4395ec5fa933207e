//! What a statement in the binlog has done to a table.
//!
//! It is judged by its own words alone, since the server only knows the table as it is now, perhaps many statements later.

use std::sync::LazyLock;

use regex::Regex;

use crate::connectors::database::schema::TableName;

#[derive(Debug, PartialEq)]
pub(super) enum Effect {
    None,
    Truncated,
    /// The log does not tell what its rows are now. The text completes "the table ...".
    Unknown(&'static str),
}

struct Word {
    text: String,
    is_quoted: bool,
}

pub(super) struct Statement<'a> {
    words: Vec<Word>,
    /// The one in use.
    database: &'a str,
}

impl<'a> Statement<'a> {
    pub fn new(sql: &str, database: &'a str) -> Statement<'a> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            // What follows `/*!` and a version is no comment, but a part of the statement.
            let skipped = r"/\*M?!\d*|/\*.*?\*/|(?:--\s|#)[^\n]*|'(?:[^'\\]|\\.)*'";
            let pattern = format!(r#"(?s){skipped}|`((?:[^`]|``)*)`|"([^"]*)"|([\w$]+)"#);
            Regex::new(&pattern).expect("the pattern is valid")
        });
        let mut words = Vec::new();
        for found in TOKEN.captures_iter(sql) {
            if let Some(name) = found.get(1).or(found.get(2)) {
                words.push(Word { text: name.as_str().replace("``", "`"), is_quoted: true });
            } else if let Some(bare) = found.get(3) {
                words.push(Word { text: bare.as_str().to_owned(), is_quoted: false });
            }
        }
        let mut statement = Statement { words, database };
        // MariaDB has `SET STATEMENT settings FOR statement`.
        if statement.begins_with("SET STATEMENT")
            && let Some(place) = statement.places_of(&["FOR"]).first()
        {
            statement.words.drain(..=*place);
        }
        statement
    }

    fn is(&self, place: usize, keywords: &[&str]) -> bool {
        let Some(Word { text, is_quoted: false }) = self.words.get(place) else { return false };
        keywords.iter().any(|keyword| keyword.eq_ignore_ascii_case(text))
    }

    fn places_of(&self, keywords: &[&str]) -> Vec<usize> {
        (0..self.words.len()).filter(|&place| self.is(place, keywords)).collect()
    }

    fn has(&self, keywords: &[&str]) -> bool {
        !self.places_of(keywords).is_empty()
    }

    pub fn begins_with(&self, keywords: &str) -> bool {
        keywords.split(' ').enumerate().all(|(place, keyword)| self.is(place, &[keyword]))
    }

    pub fn ends_transaction(&self) -> bool {
        self.words.len() == 1 && self.is(0, &["COMMIT", "ROLLBACK"])
    }

    pub fn effect_on(&self, name: &TableName) -> Effect {
        let schema = name.schema.as_deref().unwrap_or_default();
        let texts: Vec<_> = self.words.iter().map(|word| &word.text[..]).collect();
        let removes = self.begins_with("DROP") || self.begins_with("CREATE OR REPLACE");
        if removes && self.has(&["DATABASE", "SCHEMA"]) && texts.contains(&schema) {
            return Effect::Unknown("has been dropped with its database");
        }
        let names_it = |place: usize| {
            texts[place].eq_ignore_ascii_case(&name.table)
                && (self.database == schema || place > 0 && texts[place - 1] == schema)
        };
        if !(0..texts.len()).any(names_it) {
            return Effect::None;
        }
        if self.begins_with("TRUNCATE") {
            return match texts[1 + usize::from(self.is(1, &["TABLE"]))..] {
                [table] if table == name.table => Effect::Truncated,
                [its_schema, table] if its_schema == schema && table == name.table => {
                    Effect::Truncated
                }
                _ => Effect::Unknown("may have been truncated"),
            };
        }
        let is_of_table = self.has(&["TABLE", "TABLES"]);
        if self.begins_with("ALTER") && is_of_table {
            return self.effect_of_alter();
        }
        if (removes || self.begins_with("RENAME")) && is_of_table
            || self.is(0, &["INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD"])
        {
            return Effect::Unknown(
                "may have been changed by a statement whose rows the binlog does not have",
            );
        }
        Effect::None
    }

    /// Only a column that is added at the end leaves all others in their places and with their values.
    fn effect_of_alter(&self) -> Effect {
        const NO_COLUMN: [&str; 6] = ["INDEX", "KEY", "FOREIGN", "CHECK", "CONSTRAINT", "DEFAULT"];
        let drops = self.places_of(&["DROP"]).iter().any(|place| !self.is(place + 1, &NO_COLUMN));
        if self.has(&["PARTITION", "RENAME", "TABLESPACE", "IGNORE"]) {
            Effect::Unknown("may have been given other rows by an ALTER TABLE")
        } else if drops || self.has(&["CHANGE", "MODIFY", "CONVERT", "AFTER", "FIRST"]) {
            Effect::Unknown("has other columns now")
        } else {
            Effect::None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_is_judged_by_its_words() {
        let table = TableName { schema: Some("d".to_owned()), table: "t".to_owned() };
        let effect = |sql: &str| Statement::new(sql, "d").effect_on(&table);
        for sql in [
            "/**/ TRUNCATE TABLE t /* x */",
            "SET STATEMENT lock_wait_timeout=5 FOR TRUNCATE `d`.`t`",
        ] {
            assert_eq!(effect(sql), Effect::Truncated, "{sql}");
        }
        for sql in [
            "ALTER TABLE t ADD `first` INT COMMENT 'drop it''s # after', DROP INDEX i",
            "TRUNCATE u -- t",
            "DROP DATABASE e",
        ] {
            assert_eq!(effect(sql), Effect::None, "{sql}");
        }
        for sql in [
            "ALTER TABLE t ADD c INT AFTER id",
            "ALTER TABLE t COMMENT '#', DROP a, ADD a INT",
            "/*!50000 ALTER TABLE t MODIFY a INT */",
            "CREATE OR REPLACE TABLE t (id INT)",
            "DROP DATABASE IF EXISTS d",
        ] {
            assert!(matches!(effect(sql), Effect::Unknown(_)), "{sql}");
        }
    }
}
