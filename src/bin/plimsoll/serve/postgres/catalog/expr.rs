//! The expressions of a catalog query.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;

use plimsoll::{Cell, Parameter};
use regex::Regex;
use sqlparser::ast::{
    self, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    InTarget, UnaryOperator,
};

use super::functions::KEYWORD_FUNCTIONS;
use super::select::{Scope, folded, parts};
use super::subject::Snapshot;
use super::unknown;
use crate::serve::postgres::connection::Connection;
use crate::serve::postgres::fault::{Fault, Result, code};

/// In the order in which they sort.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Text(String),
    Null,
}

impl From<bool> for Value {
    fn from(truth: bool) -> Value {
        Value::Bool(truth)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Value {
        Value::Int(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Value {
        Value::Text(text)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Bool(truth) => truth.fmt(f),
            Value::Int(number) => number.fmt(f),
            Value::Text(text) => text.fmt(f),
            Value::Null => Ok(()),
        }
    }
}

pub struct Interpreter<'a> {
    pub connection: &'a Connection<'a>,
    pub snapshot: &'a Snapshot,
    parameters: &'a [Parameter],
    /// So that a pattern is compiled once, and not for each row.
    patterns: RefCell<HashMap<String, Regex>>,
}

impl<'a> Interpreter<'a> {
    pub fn new(
        connection: &'a Connection,
        snapshot: &'a Snapshot,
        parameters: &'a [Parameter],
    ) -> Self {
        Interpreter { connection, snapshot, parameters, patterns: RefCell::default() }
    }

    pub fn value(&self, expr: &Expr, scope: Scope) -> Result<Value> {
        let value = |expr: &Expr| self.value(expr, scope);
        match expr {
            Expr::Identifier(name) if KEYWORD_FUNCTIONS.contains(&folded(name).as_str()) => {
                self.call(&folded(name), &[], scope)
            }
            Expr::Identifier(name) => scope.column(None, &folded(name)),
            Expr::CompoundIdentifier(names) => match &names[..] {
                [.., qualifier, name] => scope.column(Some(&folded(qualifier)), &folded(name)),
                _ => Err(unknown(format!("`{expr}`"))),
            },
            Expr::Value(literal) => self.literal(&literal.value),
            // Comparisons convert by themselves, so a cast has nothing to do.
            Expr::Nested(expr) | Expr::Cast { expr, .. } | Expr::Collate { expr, .. } => {
                value(expr)
            }
            Expr::IsNull(expr) => Ok((value(expr)? == Value::Null).into()),
            Expr::IsNotNull(expr) => Ok((value(expr)? != Value::Null).into()),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => Ok(negated_if(true, value(expr)?)),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match value(expr)? {
                Value::Int(number) => Ok(number.wrapping_neg().into()),
                _ => Ok(Value::Null),
            },
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                connect(false, value(left), value(right))
            }
            Expr::BinaryOp { left, op: BinaryOperator::Or, right } => {
                connect(true, value(left), value(right))
            }
            Expr::BinaryOp { left, op, right } => {
                let symbol = match op {
                    BinaryOperator::PGCustomBinaryOperator(name) => name.last().cloned(),
                    _ => Some(op.to_string()),
                };
                self.operate(&value(left)?, &symbol.unwrap_or_default(), &value(right)?)
            }
            Expr::Like { negated, expr, pattern, escape_char: None, .. } => {
                Ok(negated_if(*negated, self.operate(&value(expr)?, "~~", &value(pattern)?)?))
            }
            Expr::In { expr, target: InTarget::List(items), negated, .. } => {
                let (wanted, mut found) = (value(expr)?, Value::Bool(false));
                for item in items {
                    found = connect(true, Ok(found), self.operate(&wanted, "=", &value(item)?))?;
                }
                Ok(negated_if(*negated, found))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let wanted = operand.as_deref().map_or(Ok(Value::Bool(true)), value)?;
                for case in conditions {
                    if self.operate(&wanted, "=", &value(&case.condition)?)? == Value::Bool(true) {
                        return value(&case.result);
                    }
                }
                else_result.as_deref().map_or(Ok(Value::Null), value)
            }
            Expr::Subquery(query) if self.query(query)?.rows.is_empty() => Ok(Value::Null),
            Expr::Function(function) => self.call(
                &parts(&function.name).pop().unwrap_or_default(),
                &arguments(function),
                scope,
            ),
            // pgjdbc finds the columns of a key as the fields of `_pg_expandarray(conkey)`.
            Expr::CompoundFieldAccess { access_chain, .. } => {
                let in_key = scope.subject.position_in_key();
                match access_chain.last().map(ToString::to_string).as_deref() {
                    Some(".n") => Ok(in_key.into()),
                    Some(".x") if in_key > 0 => Ok(scope.subject.position.into()),
                    Some(".x") => Ok(Value::Null),
                    _ => Err(unknown(format!("`{expr}`"))),
                }
            }
            _ => Err(unknown(format!("`{expr}`"))),
        }
    }

    fn literal(&self, literal: &ast::Value) -> Result<Value> {
        let unknown = || unknown(format!("`{literal}`"));
        match literal {
            ast::Value::Null => Ok(Value::Null),
            ast::Value::Boolean(truth) => Ok((*truth).into()),
            ast::Value::Number(digits, _) => digits.parse().map(Value::Int).map_err(|_| unknown()),
            ast::Value::SingleQuotedString(text) | ast::Value::EscapedStringLiteral(text) => {
                Ok(text.as_str().into())
            }
            ast::Value::Placeholder(name) => {
                let number: usize = name.trim_start_matches('$').parse().map_err(|_| unknown())?;
                match &self.parameters.get(number.wrapping_sub(1)).ok_or_else(unknown)?.value {
                    Cell::Text(text) => Ok(text.as_str().into()),
                    _ => Ok(Value::Null),
                }
            }
            _ => Err(unknown()),
        }
    }

    fn operate(&self, left: &Value, symbol: &str, right: &Value) -> Result<Value> {
        if *left == Value::Null || *right == Value::Null {
            return Ok(Value::Null);
        }
        let has_number = matches!(left, Value::Int(_)) || matches!(right, Value::Int(_));
        let (left, right) = (left.to_string(), right.to_string());
        // Clients write an OID in quotes.
        let order = match (left.parse::<i64>(), right.parse::<i64>()) {
            (Ok(left), Ok(right)) if has_number => left.cmp(&right),
            _ => left.cmp(&right),
        };
        Ok(Value::Bool(match symbol {
            "=" => order.is_eq(),
            "<>" => order.is_ne(),
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            ">=" => order.is_ge(),
            "~" => self.matches(&left, right)?,
            "!~" => !self.matches(&left, right)?,
            "~~" => self.matches(&left, like_as_regex(&right))?,
            _ => return Err(unknown(format!("the operator {symbol}"))),
        }))
    }

    fn matches(&self, text: &str, pattern: String) -> Result<bool> {
        let mut patterns = self.patterns.borrow_mut();
        if let Some(regex) = patterns.get(&pattern) {
            return Ok(regex.is_match(text));
        }
        let invalid = |cause: regex::Error| Fault::new(code::INVALID_VALUE, cause.to_string());
        let regex = Regex::new(&pattern).map_err(invalid)?;
        Ok(patterns.entry(pattern).or_insert(regex).is_match(text))
    }
}

/// OR if `decisive` is true, and AND if it is false. One side may decide even if the other is not understood.
fn connect(decisive: bool, left: Result<Value>, right: Result<Value>) -> Result<Value> {
    let decides =
        |side: &Result<Value>| matches!(side, Ok(Value::Bool(truth)) if *truth == decisive);
    if decides(&left) || decides(&right) {
        return Ok(decisive.into());
    }
    match (left?, right?) {
        (Value::Bool(_), Value::Bool(_)) => Ok((!decisive).into()),
        _ => Ok(Value::Null),
    }
}

fn negated_if(is_negated: bool, value: Value) -> Value {
    match value {
        Value::Bool(truth) => Value::Bool(truth != is_negated),
        _ => Value::Null,
    }
}

fn arguments(function: &Function) -> Vec<&Expr> {
    let mut arguments = Vec::new();
    if let FunctionArguments::List(list) = &function.args {
        for argument in &list.args {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument {
                arguments.push(expr);
            }
        }
    }
    arguments
}

fn like_as_regex(pattern: &str) -> String {
    let (mut regex, mut characters) = ("(?s)^".to_owned(), pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '\\' => regex.push_str(&regex::escape(&characters.next().unwrap_or('\\').to_string())),
            _ => regex.push_str(&regex::escape(&character.to_string())),
        }
    }
    regex + "$"
}
