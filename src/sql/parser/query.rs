//! Queries: WITH, set operations, SELECT and VALUES.

use super::{Parser, unsupported};
use crate::error::{Result, Span};
use crate::sql::ast::{
    Alias, Cte, Expr, ExprKind, Name, Query, QueryBody, RowCount, Select, SelectItem, SetOperator,
};
use crate::sql::lexer::TokenKind;
use crate::sql::parameter_number;

/// Words that can follow an expression or a table, and so are an alias only after `AS`.
const NOT_AN_ALIAS: &str = "ALTER ANTI CREATE CROSS DROP END FETCH FOR FULL INNER INSERT LATERAL \
    LEFT LIMIT MATCH_RECOGNIZE MINUS NATURAL OFFSET OUTER PIVOT QUALIFY RIGHT SEMI SET TABLESAMPLE \
    UNPIVOT WINDOW";

impl Parser {
    /// Whether a query in parentheses starts here. `((SELECT 1) + 1)` is not one, though
    /// `((SELECT 1) UNION (SELECT 2))` is: what follows each inner parenthesis decides.
    pub(super) fn at_subquery(&self) -> bool {
        let rest = &self.tokens[self.next..];
        let mut open = rest.iter().take_while(|token| token.is("(")).count();
        let is_table = self.peek(open).is("TABLE") && !self.peek(open + 1).is("(");
        if open == 0 || !(is_table || self.peek(open).is_any("SELECT WITH VALUES")) {
            return false;
        }
        let (mut ahead, mut depth) = (open, open);
        while open > 1 && ahead < rest.len() {
            depth += usize::from(rest[ahead].is("("));
            depth -= usize::from(rest[ahead].is(")"));
            ahead += 1;
            if depth < open {
                open = depth;
                let follows = ") UNION INTERSECT EXCEPT MINUS ORDER LIMIT OFFSET FETCH";
                if !self.peek(ahead).is_any(follows) {
                    return false;
                }
            }
        }
        true
    }

    pub(super) fn subquery(&mut self) -> Result<Box<Query>> {
        self.parenthesized(Self::query).map(Box::new)
    }

    pub(super) fn query(&mut self) -> Result<Query> {
        self.nested(|this| {
            let start = this.start();
            let recursive = this.at("WITH RECURSIVE") && !this.peek(2).is("AS");
            let with =
                this.list_after(if recursive { "WITH RECURSIVE" } else { "WITH" }, Self::cte)?;
            let body = this.unions()?;
            let order_by = this.order_by()?;
            let (limit, offset) = this.limit_and_offset()?;
            let (span, whole) = (this.since(start), this.with_hints_since(start));
            Ok(Query { with, recursive, body, order_by, limit, offset, span, whole })
        })
    }

    fn cte(&mut self) -> Result<Cte> {
        let alias = Alias { name: self.name()?, columns: self.optional_names()? };
        self.expect("AS")?;
        Ok(Cte { alias, query: *self.subquery()? })
    }

    fn limit_and_offset(&mut self) -> Result<(Option<RowCount>, RowCount)> {
        let mut limit = self.limit()?;
        let offset = self.after("OFFSET", Self::row_count)?;
        if offset.is_some() {
            self.eat_any(&["ROW", "ROWS"]);
            if limit.is_none() {
                limit = self.limit()?;
            }
        }
        Ok((limit, offset.unwrap_or(RowCount::Number(0))))
    }

    fn row_count(&mut self) -> Result<RowCount> {
        let (token, span) = (self.peek(0), self.here());
        if token.kind == TokenKind::Word && parameter_number(&token.text).is_some() {
            let name = Name { text: self.advance(), span: span.clone() };
            return Ok(RowCount::Parameter(Box::new(Expr {
                kind: ExprKind::Column(vec![name]),
                span,
            })));
        }
        self.whole_number().map(RowCount::Number)
    }

    fn limit(&mut self) -> Result<Option<RowCount>> {
        if self.eat_any(&["FETCH FIRST", "FETCH NEXT"]).is_none() {
            return if self.eat("LIMIT ALL") {
                Ok(None)
            } else {
                self.after("LIMIT", Self::row_count)
            };
        }
        let count =
            if self.peek(0).is_any("ROW ROWS") { RowCount::Number(1) } else { self.row_count()? };
        self.eat_any(&["ROW", "ROWS"]).ok_or_else(|| self.expected("`ROWS`"))?;
        self.refuse(&["WITH TIES"])?;
        self.expect("ONLY")?;
        Ok(Some(count))
    }

    fn unions(&mut self) -> Result<QueryBody> {
        use SetOperator::{Except, Intersect, Union};
        self.set_chain(&[("UNION", Union), ("EXCEPT", Except), ("MINUS", Except)], |this| {
            this.set_chain(&[("INTERSECT", Intersect)], Self::query_term)
        })
    }

    /// One or more of `operand`, with `operators` of one precedence between.
    fn set_chain(
        &mut self,
        operators: &[(&str, SetOperator)],
        operand: fn(&mut Self) -> Result<QueryBody>,
    ) -> Result<QueryBody> {
        let siblings = std::mem::take(&mut self.height);
        let mut left = operand(self)?;
        loop {
            let span = self.here();
            let Some(next) = self.choose(operators) else { break };
            let keeps_all = self.eat_any(&["ALL", "DISTINCT"]) == Some("ALL");
            let right = operand(self)?;
            if let QueryBody::SetOperation { operator, all, operands, .. } = &mut left
                && (*operator, *all) == (next, keeps_all)
            {
                operands.push(right);
            } else {
                let operands = vec![left, right];
                left = QueryBody::SetOperation { operator: next, all: keeps_all, operands, span };
                self.grow()?;
            }
        }
        self.height = self.height.max(siblings);
        Ok(left)
    }

    fn query_term(&mut self) -> Result<QueryBody> {
        let start = self.start();
        if self.at("(") {
            Ok(QueryBody::Nested(self.subquery()?))
        } else if self.eat("SELECT") {
            Ok(QueryBody::Select(Box::new(self.select(start)?)))
        } else if self.eat("VALUES") {
            Ok(QueryBody::Values(self.list(Self::values_row)?))
        } else if self.eat("TABLE") {
            let from = Some(self.table_without_alias()?);
            let span = self.since(start);
            let items = vec![SelectItem::Star { qualifier: Vec::new(), span: span.clone() }];
            Ok(QueryBody::Select(Box::new(Select { from, ..select_of(items, span) })))
        } else {
            Err(self.expected_keyword("a query", "SELECT VALUES"))
        }
    }

    /// `(a, b)`, `ROW(a, b)` and `(ROW(a, b))` all give two columns.
    fn values_row(&mut self) -> Result<Vec<Expr>> {
        let row = self.expr()?;
        Ok(match row.kind {
            ExprKind::Call(call) if call.name == "ROW" && !call.args.is_empty() => call.args,
            _ => vec![row],
        })
    }

    fn select(&mut self, start: usize) -> Result<Select> {
        let state_ttl = self.hints("STATE_TTL")?;
        let distinct = self.quantifier() == Some("DISTINCT");
        if distinct && self.at("ON") {
            return Err(unsupported("DISTINCT ON", &self.here())
                .help("write QUALIFY ROW_NUMBER() OVER (PARTITION BY .. ORDER BY ..) = 1"));
        }
        Ok(Select {
            state_ttl,
            distinct,
            items: self.list(Self::select_item)?,
            from: self.after("FROM", Self::joins)?,
            filter: self.after("WHERE", Self::expr)?,
            group_by: self.group_by()?,
            having: self.after("HAVING", Self::expr)?,
            windows: self.list_after("WINDOW", |this| {
                let name = this.name()?;
                this.expect("AS")?;
                Ok((name, this.window()?))
            })?,
            qualify: self.after("QUALIFY", Self::expr)?,
            span: self.since(start),
        })
    }

    fn select_item(&mut self) -> Result<SelectItem> {
        let start = self.start();
        if self.eat("*") {
            return Ok(SelectItem::Star { qualifier: Vec::new(), span: self.since(start) });
        }
        let expr = self.expr()?;
        match expr.kind {
            ExprKind::Column(qualifier) if self.eat(". *") => {
                Ok(SelectItem::Star { qualifier, span: self.since(start) })
            }
            _ => Ok(SelectItem::Expr { expr, alias: self.alias_name()? }),
        }
    }

    /// `[AS] name`, if there is one.
    pub(super) fn alias_name(&mut self) -> Result<Option<Name>> {
        let is_bare = self.at_name() && !self.peek(0).is_any(NOT_AN_ALIAS);
        (is_bare || self.eat("AS")).then(|| self.name()).transpose()
    }
}

fn select_of(items: Vec<SelectItem>, span: Span) -> Select {
    Select {
        state_ttl: Vec::new(),
        distinct: false,
        items,
        from: None,
        filter: None,
        group_by: None,
        having: None,
        windows: Vec::new(),
        qualify: None,
        span,
    }
}
