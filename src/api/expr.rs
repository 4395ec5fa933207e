//! Expressions for the Table API.

use std::time::Duration;
use std::{fmt, ops};

use super::table::quote;

/// An expression for a [`Table`](crate::Table). It is shown as its SQL.
///
/// Numbers, booleans, texts and durations convert to literals, and `+ - * / % !` work as in SQL.
///
/// ```
/// use plimsoll::{col, lit};
///
/// let cheap = (col("price") * 2).lt(100).and(col("name").ne(lit("it's")));
/// assert_eq!(cheap.to_string(), "(((`price` * 2) < 100) AND (`name` <> 'it''s'))");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Expr {
    sql: String,
    pub(super) alias: Option<String>,
    pub(super) is_descending: bool,
}

/// The column with this name.
pub fn col(name: &str) -> Expr {
    Expr::sql(quote(name))
}

/// A constant.
pub fn lit(value: impl Into<Expr>) -> Expr {
    value.into()
}

/// `COUNT(*)`
pub fn count_all() -> Expr {
    Expr::sql("COUNT(*)")
}

/// A call of any function, built in or registered.
pub fn call(function: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let is_word = function.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let arguments: Vec<_> = arguments.into_iter().map(|argument| argument.sql).collect();
    Expr::sql(format!(
        "{}({})",
        if is_word { function.to_owned() } else { quote(function) },
        arguments.join(", ")
    ))
}

macro_rules! infix {
    ($($method:ident $symbol:literal),*) => {
        $(#[doc = concat!("`self ", $symbol, " other`")]
        pub fn $method(self, other: impl Into<Expr>) -> Expr {
            self.infix($symbol, other.into())
        })*
    };
}

macro_rules! aggregates {
    ($($method:ident $function:literal),*) => {
        $(#[doc = concat!("`", $function, "(self)`")]
        pub fn $method(self) -> Expr {
            call($function, [self])
        })*
    };
}

impl Expr {
    /// Any expression, as SQL.
    pub fn sql(text: impl Into<String>) -> Expr {
        Expr { sql: text.into(), alias: None, is_descending: false }
    }

    fn infix(self, symbol: &str, other: Expr) -> Expr {
        let enclose = |it: Expr| if it.is_closed() { it.sql } else { format!("({})", it.sql) };
        Expr::sql(format!("({} {symbol} {})", enclose(self), enclose(other)))
    }

    /// Whether it needs no parentheses as an operand: a name, a literal or a call, or what has them.
    fn is_closed(&self) -> bool {
        // It looks like a call, and would take in all of `NOT(a) = b`.
        if self.sql.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("NOT(")) {
            return false;
        }
        let (mut depth, mut quote, mut has_closed) = (0, None, false);
        self.sql.chars().all(|c| {
            match (quote, c) {
                (None, '\'' | '`') => quote = Some(c),
                (Some(open), _) if open == c => quote = None,
                (Some(_), _) => {}
                (None, '(') => depth += 1,
                (None, ')') => (depth, has_closed) = (depth - 1, true),
                (None, _) if depth > 0 => {}
                (None, _) => return !has_closed && (c.is_alphanumeric() || "_.".contains(c)),
            }
            true
        })
    }

    infix!(eq "=", ne "<>", lt "<", le "<=", gt ">", ge ">=", and "AND", or "OR");
    aggregates!(count "COUNT", sum "SUM", avg "AVG", min "MIN", max "MAX");

    /// `self IS NULL`
    pub fn is_null(self) -> Expr {
        self.infix("IS", Expr::sql("NULL"))
    }

    /// `CAST(self AS sql_type)`
    pub fn cast(self, sql_type: &str) -> Expr {
        Expr::sql(format!("CAST({} AS {sql_type})", self.sql))
    }

    /// For a column: that of the table with this name or [alias](crate::Table::alias).
    pub fn of(self, table: &str) -> Expr {
        Expr { sql: format!("{}.{}", quote(table), self.sql), ..self }
    }

    /// In `select` and `group_by`: gives the result column its name.
    pub fn alias(self, name: &str) -> Expr {
        Expr { alias: Some(quote(name)), ..self }
    }

    /// In `order_by`: the greatest first.
    pub fn desc(self) -> Expr {
        Expr { is_descending: true, ..self }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sql)
    }
}

macro_rules! operators {
    ($($kind:ident::$method:ident $symbol:literal),*) => {
        $(impl<T: Into<Expr>> ops::$kind<T> for Expr {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                self.infix($symbol, other.into())
            }
        })*
    };
}

operators!(Add::add "+", Sub::sub "-", Mul::mul "*", Div::div "/", Rem::rem "%");

impl ops::Not for Expr {
    type Output = Expr;

    fn not(self) -> Expr {
        Expr::sql(format!("(NOT ({}))", self.sql))
    }
}

macro_rules! literals {
    ($($ty:ty: $sql:expr;)*) => {
        $(impl From<$ty> for Expr {
            fn from(value: $ty) -> Expr {
                Expr::sql(($sql)(value))
            }
        })*
    };
}

literals! {
    bool: |truth: bool| truth.to_string().to_uppercase();
    i32: |n: i32| n.to_string();
    i64: |n: i64| format!("CAST({n} AS BIGINT)");
    f64: |x: f64| if x.is_finite() { format!("{x:e}") } else { format!("CAST('{x}' AS DOUBLE)").replace("inf", "Infinity") };
    &str: |text: &str| format!("'{}'", text.replace('\'', "''"));
    String: |text: String| Expr::from(text.as_str()).sql;
    Duration: |time: Duration| format!("INTERVAL '{}.{:03}' SECOND", time.as_secs(), time.subsec_millis());
}
