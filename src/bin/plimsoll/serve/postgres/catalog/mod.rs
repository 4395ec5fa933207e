//! Queries on `pg_catalog` and `information_schema`, and calls such as `version()`.
//!
//! Clients write these in Postgres's dialect, which the library does not read, so a small interpreter
//! answers them. It rests on one simplification: the relations of a query are taken to be joined in
//! the natural way, whatever its ON clauses say. So each row is about one [`subject`], such as a column
//! with its table and its schema, and [`relations`] only says how each relation shows that subject.

mod expr;
mod functions;
mod relations;
mod select;
mod subject;

use plimsoll::{Cell, Parameter, SqlType};
use sqlparser::ast::{Query, Statement};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use self::expr::{Interpreter, Value};
use self::functions::{KEYWORD_FUNCTIONS, SESSION_FUNCTIONS};
use self::subject::{Grain, Snapshot};
use super::connection::Connection;
use super::fault::{Fault, Result};
use super::rows::Rows;
use super::tokens::Token;
use super::values::{Field, STRING};

/// Clients' own queries have a few hundred. The interpreter recurses as deep as a query is long.
const MOST_TOKENS: usize = 2000;

pub struct CatalogQuery {
    query: Box<Query>,
    pub parameter_count: usize,
    /// The finest of the relations that it names, which says how much must be fetched for it.
    grain: Grain,
}

/// Whether the statement is a query for this module.
pub fn is_asked_by(tokens: &[Token]) -> bool {
    if !tokens[0].is("SELECT") {
        return false;
    }
    let names_catalog = |pair: &[Token]| {
        let is_schema = pair[1].is(".") && pair[0].is_any(&["pg_catalog", "information_schema"]);
        is_schema || (pair[0].is("FROM") && relations::find(None, pair[1].text).is_some())
    };
    let has_from = tokens.iter().any(|token| token.is("FROM"));
    let calls_function = |index: usize| {
        let is_call = tokens.get(index + 1).is_some_and(|next| next.is("("));
        tokens[index].is_any(KEYWORD_FUNCTIONS)
            || (is_call && tokens[index].is_any(SESSION_FUNCTIONS))
    };
    tokens.windows(2).any(names_catalog) || (!has_from && (0..tokens.len()).any(calls_function))
}

/// `what` reads like "the function `f`".
fn unknown(what: impl std::fmt::Display) -> Fault {
    Fault::unsupported(format!("plimsoll has only a part of Postgres's catalog, without {what}"))
        .hint("SHOW TABLES, DESCRIBE and SHOW CREATE TABLE tell all about the tables")
}

impl CatalogQuery {
    pub fn parse(text: &str, tokens: &[Token]) -> Result<CatalogQuery> {
        if tokens.len() > MOST_TOKENS {
            return Err(unknown(format!("queries of more than {MOST_TOKENS} tokens")));
        }
        let parsed = Parser::parse_sql(&PostgreSqlDialect {}, text);
        let mut statements = parsed.map_err(|cause| unknown(format!("this syntax: {cause}")))?;
        let Some(Statement::Query(query)) = statements.pop() else {
            return Err(unknown("such statements"));
        };
        let (mut parameter_count, mut grain) = (0, Grain::Session);
        for token in tokens {
            if let Some(Ok(number)) = token.text.strip_prefix('$').map(str::parse) {
                parameter_count = parameter_count.max(number);
            }
            grain = grain.max(relations::grain_of(&token.value()));
        }
        Ok(CatalogQuery { query, parameter_count, grain })
    }

    pub fn answer(&self, connection: &mut Connection, parameters: &[Parameter]) -> Result<Rows> {
        let snapshot = Snapshot::take(connection, self.grain)?;
        let table = Interpreter::new(connection, &snapshot, parameters).query(&self.query)?;
        let mut fields = Vec::new();
        for (name, sample) in table.names.into_iter().zip(&table.sample) {
            let ty = match sample {
                Value::Bool(_) => SqlType::Boolean,
                Value::Int(_) => SqlType::BigInt,
                Value::Null | Value::Text(_) => STRING,
            };
            fields.push(Field { name, ty });
        }
        let mut rows = Vec::new();
        for row in table.rows {
            let cells =
                row.values.into_iter().zip(&fields).map(|(value, field)| cell(value, field));
            rows.push(cells.collect::<Result<_>>()?);
        }
        Ok(Rows::at_hand(fields, rows))
    }
}

fn cell(value: Value, field: &Field) -> Result<Cell> {
    match (value, &field.ty) {
        (Value::Null, _) => Ok(Cell::Null),
        (Value::Bool(truth), SqlType::Boolean) => Ok(Cell::Bool(truth)),
        (Value::Int(number), SqlType::BigInt) => Ok(Cell::Int(number)),
        (value, SqlType::Varchar(_)) => Ok(Cell::Text(value.to_string())),
        _ => Err(unknown("columns of mixed types")),
    }
}
