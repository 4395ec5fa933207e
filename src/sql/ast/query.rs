//! Queries and what stands in FROM.

use super::{Expr, MatchRecognize, Name, ObjectName, OrderKey, Property, Window};
use crate::error::Span;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Query {
    pub with: Vec<Cte>,
    /// `WITH RECURSIVE`.
    pub recursive: bool,
    pub body: QueryBody,
    pub order_by: Vec<OrderKey>,
    /// `LIMIT` or `FETCH`.
    pub limit: Option<RowCount>,
    pub offset: RowCount,
    pub span: Span,
    /// With the hints after its last word. This is the text to keep, if it is to be parsed again.
    pub whole: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RowCount {
    Number(u64),
    /// Such as `$1`.
    Parameter(Box<Expr>),
}

/// One `name (columns) AS (query)` of a WITH.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cte {
    pub alias: Alias,
    pub query: Query,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum QueryBody {
    /// `TABLE t` is given as `SELECT * FROM t`.
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    /// A query in parentheses.
    Nested(Box<Query>),
    /// Two or more operands: a chain of one operator is flat, and associates to the left.
    /// `span` is that of the first operator's keyword.
    SetOperation {
        operator: SetOperator,
        all: bool,
        operands: Vec<QueryBody>,
        span: Span,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Select {
    /// The arguments of `STATE_TTL` hints. Other hints on a SELECT only tune Flink, and are dropped.
    pub state_ttl: Vec<Property>,
    pub distinct: bool,
    pub items: Vec<SelectItem>,
    /// A list with commas is a chain of cross joins.
    pub from: Option<Table>,
    pub filter: Option<Expr>,
    pub group_by: Option<GroupBy>,
    pub having: Option<Expr>,
    pub windows: Vec<(Name, Window)>,
    pub qualify: Option<Expr>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SelectItem {
    Expr {
        expr: Expr,
        alias: Option<Name>,
    },
    /// `*`, `t.*` or `t.row.*`.
    Star {
        qualifier: Vec<Name>,
        span: Span,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupBy {
    /// ROLLUP, CUBE and nested GROUPING SETS are multiplied out. A plain GROUP BY is one set.
    pub sets: Vec<Vec<Expr>>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Alias {
    pub name: Name,
    pub columns: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Table {
    pub kind: TableKind,
    pub alias: Option<Alias>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TableKind {
    /// `name /*+ OPTIONS(..) */ FOR SYSTEM_TIME AS OF as_of`.
    Named {
        name: ObjectName,
        options: Vec<Property>,
        as_of: Option<Box<Expr>>,
    },
    Subquery {
        query: Box<Query>,
        lateral: bool,
    },
    Unnest {
        operands: Vec<Expr>,
        ordinality: bool,
    },
    /// `f(..)`, `TABLE(f(..))` or `LATERAL TABLE(f(..))`, under its upper-case name.
    Function {
        name: Name,
        args: Vec<TableArgument>,
    },
    Join(Box<Join>),
    MatchRecognize(Box<MatchRecognize>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableArgument {
    /// The `name =>` before it.
    pub name: Option<Name>,
    pub value: TableArgumentValue,
    /// That after a table, which only the program's own operators take.
    pub order_by: Vec<OrderKey>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TableArgumentValue {
    /// `TABLE t`, `TABLE (query)` or `(query)`, with `PARTITION BY k` or `PARTITION BY (k, l)`.
    Table {
        table: Box<Table>,
        partition_by: Vec<Name>,
    },
    Descriptor(Vec<Name>),
    Expr(Expr),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Join {
    pub left: Table,
    pub right: Table,
    pub kind: JoinKind,
    pub constraint: JoinConstraint,
    /// The keywords, or the comma.
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// `LEFT SEMI JOIN`.
    Semi,
    /// `LEFT ANTI JOIN`.
    Anti,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum JoinConstraint {
    None,
    On(Expr),
    Using(Vec<Name>),
    Natural,
}
