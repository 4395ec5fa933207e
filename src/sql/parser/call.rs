//! Function calls, with the keywords that some take and the clauses that follow an aggregate.

use super::expr::{Precedence, keyword};
use super::{Parser, unsupported};
use crate::error::{Error, Result};
use crate::sql::ast::{Call, Expr, ExprKind, Frame, FrameBound, OrderKey, Window};

const NULL_TREATMENTS: [(&str, bool); 2] = [("IGNORE NULLS", true), ("RESPECT NULLS", false)];

impl Parser {
    /// All that follows the name of a function, which `call` has.
    pub(super) fn function(&mut self, mut call: Call) -> Result<ExprKind> {
        if matches!(&*call.name, "ARRAY" | "MAP" | "MULTISET") && self.at_subquery() {
            return Err(unsupported(&format!("{} of a query", call.name), &call.name_span)
                .help("aggregate in a scalar subquery, with ARRAY_AGG or COLLECT"));
        }
        self.expect("(")?;
        if matches!(&*call.name, "CAST" | "TRY_CAST") {
            let operand = Box::new(self.expr()?);
            self.expect("AS")?;
            let to = self.data_type()?.ty;
            self.expect(")")?;
            return Ok(ExprKind::Cast { operand, to, or_null: call.name == "TRY_CAST" });
        }
        if call.name == "CEILING" {
            call.name = "CEIL".to_owned();
        }
        call.args = self.arguments(&mut call)?;
        call.ignore_nulls = self.choose(&NULL_TREATMENTS);
        call.order_by = self.order_by()?;
        if !self.eat(")") {
            return Err(self.expected("`,` or `)`"));
        }
        self.aggregate_clauses(&mut call)?;
        Ok(ExprKind::Call(Box::new(call)))
    }

    fn arguments(&mut self, call: &mut Call) -> Result<Vec<Expr>> {
        let span = &call.name_span;
        match &*call.name {
            "JSON_OBJECT" | "JSON_OBJECTAGG" => self.json_constructor(true, span),
            "JSON_ARRAY" | "JSON_ARRAYAGG" => self.json_constructor(false, span),
            // SHOW FUNCTIONS in Flink gives these names, which have the clause in them.
            "JSON_OBJECTAGG_NULL_ON_NULL"
            | "JSON_OBJECTAGG_ABSENT_ON_NULL"
            | "JSON_ARRAYAGG_NULL_ON_NULL"
            | "JSON_ARRAYAGG_ABSENT_ON_NULL" => {
                let words: Vec<_> = call.name.split('_').collect();
                let mut args = vec![keyword(words[2], span)];
                call.name = words[..2].join("_");
                args.extend(self.list(Self::expr)?);
                Ok(args)
            }
            "JSON_EXISTS" => self.json_exists(span),
            "JSON_VALUE" => self.json_value(span),
            "JSON_QUERY" => self.json_query(span),
            "COUNT" if self.eat("*") => Ok(Vec::new()),
            "COUNT" if self.peek(1).is(".") && self.peek(2).is("*") => {
                call.star_of = Some(self.name()?);
                self.expect(". *")?;
                Ok(Vec::new())
            }
            "COUNT" if self.at(")") => Err(self.expected("`*` or an expression")),
            _ if self.at(")") => Ok(Vec::new()),
            "SUBSTRING" => self.keyword_arguments(&["FROM", "FOR"]),
            "POSITION" => self.keyword_arguments(&["IN", "FROM"]),
            "OVERLAY" => self.keyword_arguments(&["PLACING", "FROM", "FOR"]),
            "TRIM" => self.trim(),
            "EXTRACT" => {
                let unit = self.unit_argument()?;
                self.expect("FROM")?;
                Ok(vec![unit, self.expr()?])
            }
            "FLOOR" | "CEIL" => {
                let mut args = self.list(Self::expr)?;
                args.extend(self.after("TO", Self::unit_argument)?);
                Ok(args)
            }
            "TIMESTAMPADD" | "TIMESTAMPDIFF" => {
                let mut args = vec![self.unit_argument()?];
                args.extend(self.list_after(",", Self::expr)?);
                Ok(args)
            }
            _ => {
                call.distinct = self.quantifier() == Some("DISTINCT");
                self.list(|this| {
                    if this.peek(1).is("=>") {
                        return Err(unsupported("naming a scalar argument", &this.here()));
                    }
                    this.expr()
                })
            }
        }
    }

    /// `DISTINCT` or `ALL`, unless that is the name of a column.
    pub(super) fn quantifier(&mut self) -> Option<&'static str> {
        if self.peek(1).is_any(", . ) AS FROM") { None } else { self.eat_any(&["DISTINCT", "ALL"]) }
    }

    /// Arguments with `separators` between them in turn, or else commas.
    fn keyword_arguments(&mut self, separators: &[&str]) -> Result<Vec<Expr>> {
        let mut args = vec![self.expr_above(Precedence::Predicate)?];
        for separator in separators {
            let Some(arg) = self.after(separator, Self::expr)? else { break };
            args.push(arg);
        }
        args.extend(self.list_after(",", Self::expr)?);
        Ok(args)
    }

    fn trim(&mut self) -> Result<Vec<Expr>> {
        let span = self.here();
        let is_column = self.peek(1).is_any(") .");
        let side = if is_column { None } else { self.eat_any(&["BOTH", "LEADING", "TRAILING"]) };
        let first = if self.eat("FROM") { None } else { Some(self.expr()?) };
        let (characters, text) = match first {
            Some(characters) if self.eat("FROM") => (characters, self.expr()?),
            Some(text) => (keyword(" ", &span), text),
            None => (keyword(" ", &span), self.expr()?),
        };
        Ok(vec![keyword(side.unwrap_or("BOTH"), &span), characters, text])
    }

    fn unit_argument(&mut self) -> Result<Expr> {
        let span = self.here();
        Ok(keyword(self.time_unit()?, &span))
    }

    fn aggregate_clauses(&mut self, call: &mut Call) -> Result<()> {
        if self.eat("WITHIN GROUP") {
            self.expect("( ORDER BY")?;
            call.order_by = self.list(Self::order_key)?;
            self.expect(")")?;
        }
        if self.eat("FILTER (") {
            self.expect("WHERE")?;
            call.filter = Some(self.expr()?);
            self.expect(")")?;
        }
        call.ignore_nulls = self.choose(&NULL_TREATMENTS).or(call.ignore_nulls);
        call.over = self.after("OVER", Self::window)?;
        Ok(())
    }

    pub(super) fn order_by(&mut self) -> Result<Vec<OrderKey>> {
        if !self.at("ORDER") {
            return Ok(Vec::new());
        }
        self.expect("ORDER BY")?;
        self.list(Self::order_key)
    }

    pub(super) fn order_key(&mut self) -> Result<OrderKey> {
        Ok(OrderKey {
            expr: self.expr()?,
            descending: self.eat_any(&["ASC", "DESC"]) == Some("DESC"),
            nulls_first: self.choose(&[("NULLS FIRST", true), ("NULLS LAST", false)]),
        })
    }

    /// The name of a window, or its definition in parentheses.
    pub(super) fn window(&mut self) -> Result<Window> {
        let start = self.start();
        let is_defined = self.eat("(");
        let has_base = self.at_name() && !self.peek(0).is_any("PARTITION ROWS RANGE GROUPS");
        let base = if has_base || !is_defined { Some(self.name()?) } else { None };
        let (mut partition_by, mut order_by, mut frame) = (Vec::new(), Vec::new(), None);
        if is_defined {
            partition_by = self.partition_by()?;
            order_by = self.order_by()?;
            frame = self.frame()?;
            self.expect(")")?;
        }
        Ok(Window { base, partition_by, order_by, frame, span: self.since(start) })
    }

    /// `PARTITION BY a, b`, or the same with parentheses around the keys.
    pub(super) fn partition_by(&mut self) -> Result<Vec<Expr>> {
        Ok(match <[Expr; 1]>::try_from(self.list_after("PARTITION BY", Self::expr)?) {
            Ok([Expr { kind: ExprKind::Call(row), .. }]) if row.name == "ROW" => row.args,
            Ok(only) => only.into(),
            Err(keys) => keys,
        })
    }

    fn frame(&mut self) -> Result<Option<Frame>> {
        self.refuse(&["GROUPS"])?;
        let begin = self.start();
        let Some(rows) = self.choose(&[("ROWS", true), ("RANGE", false)]) else { return Ok(None) };
        let has_end = self.eat("BETWEEN");
        let start = self.frame_bound("PRECEDING")?;
        let mut end = FrameBound::CurrentRow;
        if has_end {
            self.expect("AND")?;
            end = self.frame_bound("FOLLOWING")?;
        }
        if let (FrameBound::Following(_), FrameBound::CurrentRow | FrameBound::Preceding(_))
        | (FrameBound::CurrentRow, FrameBound::Preceding(_)) = (&start, &end)
        {
            return Err(Error::sql("the frame ends before it starts").at(&self.since(begin)));
        }
        self.eat("EXCLUDE NO OTHERS");
        self.refuse(&["EXCLUDE CURRENT ROW", "EXCLUDE GROUP", "EXCLUDE TIES"])?;
        Ok(Some(Frame { rows, start, end }))
    }

    /// `outwards` is the direction in which this end may be unbounded.
    fn frame_bound(&mut self, outwards: &str) -> Result<FrameBound> {
        if self.eat("CURRENT ROW") {
            return Ok(FrameBound::CurrentRow);
        }
        if self.eat("UNBOUNDED") {
            self.expect(outwards)?;
            return Ok(FrameBound::Unbounded);
        }
        let distance = self.expr()?;
        match self.eat_any(&["PRECEDING", "FOLLOWING"]) {
            Some("PRECEDING") => Ok(FrameBound::Preceding(distance)),
            Some(_) => Ok(FrameBound::Following(distance)),
            None => Err(self.expected("PRECEDING or FOLLOWING")),
        }
    }
}
