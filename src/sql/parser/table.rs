//! What stands in FROM: tables, joins and table functions.

use super::expr::literal;
use super::{Parser, unsupported};
use crate::error::Result;
use crate::sql::ast::{
    Alias, Join, JoinConstraint, JoinKind, Literal, Name, Table, TableArgument, TableArgumentValue,
    TableKind,
};

const JOIN_KINDS: [(&str, JoinKind); 11] = [
    ("INNER", JoinKind::Inner),
    ("LEFT SEMI", JoinKind::Semi),
    ("SEMI", JoinKind::Semi),
    ("LEFT ANTI", JoinKind::Anti),
    ("ANTI", JoinKind::Anti),
    ("LEFT OUTER", JoinKind::Left),
    ("LEFT", JoinKind::Left),
    ("RIGHT OUTER", JoinKind::Right),
    ("RIGHT", JoinKind::Right),
    ("FULL OUTER", JoinKind::Full),
    ("FULL", JoinKind::Full),
];
use crate::sql::lexer::TokenKind;

impl Parser {
    /// A chain of joins. As in Flink, a comma binds as tightly as a JOIN.
    pub(super) fn joins(&mut self) -> Result<Table> {
        self.nested(|this| {
            let start = this.start();
            let mut left = this.table()?;
            let starts_join = ", JOIN INNER LEFT RIGHT FULL SEMI ANTI CROSS OUTER NATURAL";
            while this.peek(0).is_any(starts_join) {
                let kind = TableKind::Join(Box::new(this.join(left)?));
                left = Table { kind, alias: None, span: this.since(start) };
                this.grow()?;
            }
            Ok(left)
        })
    }

    fn join(&mut self, left: Table) -> Result<Join> {
        let start = self.start();
        if let Some(words) = self.eat_any(&[",", "CROSS JOIN", "CROSS APPLY", "OUTER APPLY"]) {
            let span = self.since(start);
            let mut right = self.table()?;
            if let TableKind::Subquery { lateral, .. } = &mut right.kind {
                *lateral |= words.ends_with("APPLY");
            }
            let (kind, constraint) = if words == "OUTER APPLY" {
                (JoinKind::Left, JoinConstraint::On(literal(Literal::Boolean(true), &span)))
            } else {
                (JoinKind::Inner, JoinConstraint::None)
            };
            return Ok(Join { left, right, kind, constraint, span });
        }
        let natural = self.eat("NATURAL");
        let kind = self.choose(&JOIN_KINDS).unwrap_or(JoinKind::Inner);
        self.expect("JOIN")?;
        let span = self.since(start);
        let right = self.table()?;
        let constraint = if natural {
            JoinConstraint::Natural
        } else if self.eat("ON") {
            JoinConstraint::On(self.expr()?)
        } else if self.eat("USING") {
            JoinConstraint::Using(self.names()?)
        } else if let TableKind::Unnest { .. } | TableKind::Subquery { lateral: true, .. } =
            right.kind
        {
            JoinConstraint::On(literal(Literal::Boolean(true), &span))
        } else {
            return Err(self.expected("`ON` or `USING`").help("CROSS JOIN needs no condition"));
        };
        Ok(Join { left, right, kind, constraint, span })
    }

    /// One operand of a join.
    fn table(&mut self) -> Result<Table> {
        let start = self.start();
        let table = self.table_without_alias()?;
        let mut table = self.aliased(table, start)?;
        if self.at("MATCH_RECOGNIZE") {
            let kind = TableKind::MatchRecognize(Box::new(self.match_recognize(table)?));
            table = self.aliased(Table { kind, alias: None, span: self.since(start) }, start)?;
        }
        self.refuse(&["TABLESAMPLE", "PIVOT", "UNPIVOT", "ASOF JOIN", "LATERAL VIEW"])?;
        if self.eat("FOR SYSTEM_TIME") {
            return Err(unsupported("FOR SYSTEM_TIME in this place", &self.since(start))
                .help("it follows the name of a table or a view, and comes before the alias"));
        }
        Ok(table)
    }

    fn aliased(&mut self, mut table: Table, start: usize) -> Result<Table> {
        if !self.at("ASOF JOIN")
            && let Some(name) = self.alias_name()?
        {
            if let TableKind::Named { options, .. } = &mut table.kind {
                options.extend(self.hints("OPTIONS")?);
            }
            table.alias = Some(Alias { name, columns: self.optional_names()? });
            table.span = self.since(start);
        }
        Ok(table)
    }

    pub(super) fn table_without_alias(&mut self) -> Result<Table> {
        let start = self.start();
        let lateral = self.eat("LATERAL");
        let kind = if self.at_subquery() {
            TableKind::Subquery { query: self.subquery()?, lateral }
        } else if self.at("(") {
            return self.parenthesized(Self::joins);
        } else if self.eat("TABLE") {
            self.nested(|this| this.parenthesized(Self::table_without_alias))?.kind
        } else if self.peek(1).is("(") && self.eat("UNNEST") {
            let operands = self.parenthesized_list(Self::expr)?;
            TableKind::Unnest { operands, ordinality: self.eat("WITH ORDINALITY") }
        } else {
            self.table_or_function()?
        };
        Ok(Table { kind, alias: None, span: self.since(start) })
    }

    fn table_or_function(&mut self) -> Result<TableKind> {
        let name = self.object_name()?;
        if self.at("(") {
            let name = Name { text: name.parts.join(".").to_uppercase(), span: name.span };
            let args = match self.eat("( )") {
                true => Vec::new(),
                false => self.nested(|this| this.parenthesized_list(Self::table_argument))?,
            };
            return Ok(TableKind::Function { name, args });
        }
        let options = self.hints("OPTIONS")?;
        let as_of = self.after("FOR", |this| {
            this.expect("SYSTEM_TIME AS OF")?;
            this.expr().map(Box::new)
        })?;
        Ok(TableKind::Named { name, options, as_of })
    }

    fn table_argument(&mut self) -> Result<TableArgument> {
        let start = self.start();
        let name = self.peek(1).is("=>").then(|| self.any_name()).transpose()?;
        self.eat("=>");
        let mut order_by = Vec::new();
        let value = if self.eat("TABLE") || self.at_subquery() {
            let table = Box::new(self.table_without_alias()?);
            let partition_by = self.after("PARTITION BY", Self::partition_keys)?;
            if self.eat("ORDER BY") {
                // Without parentheses, a comma begins the next argument.
                order_by = if self.at("(") {
                    self.parenthesized_list(Self::order_key)?
                } else {
                    vec![self.order_key()?]
                };
            }
            TableArgumentValue::Table { table, partition_by: partition_by.unwrap_or_default() }
        } else if self.peek(1).is("(") && self.eat("DESCRIPTOR") {
            TableArgumentValue::Descriptor(self.names()?)
        } else if self.at("MODEL")
            && matches!(self.peek(1).kind, TokenKind::Word | TokenKind::QuotedName)
            && self.peek(2).is_any(", ) .")
        {
            let what = "a MODEL, for ML_PREDICT or ML_EVALUATE,";
            return Err(super::unsupported(what, &self.here()));
        } else {
            TableArgumentValue::Expr(self.expr()?)
        };
        Ok(TableArgument { name, value, order_by, span: self.since(start) })
    }

    fn partition_keys(&mut self) -> Result<Vec<Name>> {
        if self.at("(") {
            return self.names();
        }
        let mut keys = vec![self.name()?];
        // A bare name between two commas is no argument of any table function, so it is a key.
        while self.peek(2).is(",")
            && matches!(self.peek(1).kind, TokenKind::Word | TokenKind::QuotedName)
            && !self.peek(1).is_any(super::RESERVED)
            && self.eat(",")
        {
            keys.push(self.name()?);
        }
        Ok(keys)
    }
}
