//! The SQL of the benchmark, which is part of the binary.

use plimsoll::{Function, Result, Session};

pub struct Query {
    pub name: &'static str,
    text: &'static str,
}

macro_rules! queries {
    ($($name:ident)*) => {
        &[$(Query {
            name: stringify!($name),
            text: include_str!(concat!("../../../../queries/nexmark/", stringify!($name), ".sql")),
        }),*]
    };
}

pub const STANDARD: &[Query] = queries! {
    q0 q1 q2 q3 q4 q5 q6 q7 q8 q9 q10 q11 q12 q13 q14 q15 q16 q17 q18 q19 q20 q21 q22 q23
};
const PATTERNS: &[Query] = queries! { cep0 cep1 cep2 cep3 };

impl Query {
    pub fn named(name: &str) -> Result<&'static Query, &'static str> {
        let found = STANDARD.iter().chain(PATTERNS).find(|query| query.name == name);
        found.ok_or("the queries are q0 to q23, and cep0 to cep3")
    }

    /// Without its semicolon, so that it can be part of another statement.
    pub fn select(&self) -> &'static str {
        self.text.trim_end().trim_end_matches(';')
    }

    /// Whether the events alone decide its result. The clock decides that of q12.
    pub fn is_repeatable(&self) -> bool {
        self.name != "q12"
    }
}

/// Creates all that the queries read. `events` has the connector's defaults.
pub fn create_tables(session: &mut Session) -> Result<()> {
    session.run(include_str!("tables.sql"))?;
    let rows = (0..10_000).map(|key: i64| (key, key.to_string()));
    session.create_table("side_input", "`key` BIGINT, `value` STRING", rows)
}

/// Lets the upstream project's q14 create its function, which there is a Java class.
pub fn offer_function(session: &mut Session) -> Result<()> {
    const CLASS: &str = "com.github.nexmark.flink.udf.CountChar";
    let count = |(text, wanted): (Option<String>, String)| {
        let found = text.zip(wanted.chars().next());
        found.map_or(0, |(text, wanted)| text.matches(wanted).count() as i64)
    };
    session.register_function(CLASS, Function::scalar("STRING, STRING", "BIGINT", count))?;
    // It stays registered, but has no name in SQL until a script gives it one.
    session.run(&format!("DROP FUNCTION `{CLASS}`")).map(drop)
}
