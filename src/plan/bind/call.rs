//! Calls: finds what kind of function a name is, and binds scalar and aggregate ones.

use super::expr::{Clause, ExprBinder, Pending};
use super::*;
use crate::expr::aggregate::{self, Aggregate, Arguments, Kind};
use crate::expr::functions::refusal;
use crate::expr::user::Body;
use crate::types::SortKey;

impl Binder<'_> {
    /// The program's functions hide those that are built in.
    pub(super) fn is_aggregate(&self, name: &str) -> bool {
        match self.catalog.function(name) {
            Some(function) => matches!(function.body, Body::Aggregate(_)),
            None => AGGREGATES.iter().any(|aggregate| aggregate.names.contains(&name)),
        }
    }

    /// `(a - b) DAY`. The fields only choose between months and milliseconds, and round nothing.
    pub(super) fn time_difference(
        &self,
        mut operands: Vec<Expr>,
        in_months: bool,
        fields: &ast::Name,
        span: &Span,
    ) -> Result<Expr> {
        if !are_times(&operands) {
            let (a, b) = (&operands[0].ty, &operands[1].ty);
            let message = format!("`(a - b) {}` needs two times, but has {a} and {b}", fields.text);
            return Err(Error::sql(message).at(span).help("to name the column, write AS first"));
        }
        if !in_months {
            return self.builtin("-", operands, span);
        }
        operands.push(Expr::literal(Value::text("MONTH"), DataType::STRING));
        operands.reverse();
        let months = self.builtin("TIMESTAMPDIFF", operands, span)?;
        self.cast(months, &DataType::IntervalMonths, span)
    }
}

pub(super) fn are_times(operands: &[Expr]) -> bool {
    operands.iter().all(|operand| operand.ty.is_moment())
}

pub(super) fn sort_key(key: &ast::OrderKey, column: usize) -> SortKey {
    let plain = SortKey::new(column, key.descending);
    SortKey { nulls_first: key.nulls_first.unwrap_or(plain.nulls_first), ..plain }
}

impl ExprBinder<'_, '_> {
    pub fn call(&mut self, call: &ast::Call, span: &Span) -> Result<Expr> {
        let name = call.name.as_str();
        if name == "$SUM0" {
            let sum = self.call(&ast::Call { name: "SUM".to_owned(), ..call.clone() }, span)?;
            let zero = Expr::literal(Value::Int(0), DataType::Int);
            let zero = self.binder.cast(zero, &sum.ty, span)?;
            return Ok(Expr::coalesce(vec![sum, zero]));
        }
        if let Some(window) = &call.over {
            return self.window_call(call, window, span);
        }
        if let Some(bound) = self.pattern_call(call, span)? {
            return Ok(bound);
        }
        if call.is_final || call.star_of.is_some() {
            return Err(Error::sql(
                "this form is only for aggregates, FIRST and LAST in MATCH_RECOGNIZE",
            )
            .at(span));
        }
        if self.binder.is_aggregate(name) {
            if !self.clause.aggregates {
                let error = self.clause.refuse(&format!("the aggregate {name}"), span);
                return Err(if self.clause.name == "WHERE" {
                    error.help("filter groups with HAVING")
                } else {
                    error
                });
            }
            let aggregate = self.aggregate(call, span, false)?;
            let (input, ty, nullable) =
                (aggregate.input.clone(), aggregate.ty.clone(), aggregate.kind != Kind::Count);
            return Ok(self.defer(Pending::Aggregate(aggregate), vec![input], ty, nullable));
        }
        if over::FUNCTIONS.contains(&name) {
            return Err(
                Error::sql(format!("{name} needs a window: add OVER (ORDER BY ..)")).at(span)
            );
        }
        let own = self.binder.catalog.function(name);
        let is_scalar = own.is_some()
            || crate::expr::scalar_functions().any(|function| function.names.contains(&name));
        if !is_scalar && !group::FUNCTIONS.contains(&name) {
            return Err(unknown(call).suggest(name, self.binder.catalog.function_names()));
        }
        if call.distinct
            || call.filter.is_some()
            || call.ignore_nulls.is_some()
            || !call.order_by.is_empty()
        {
            let message = format!(
                "{name} is no aggregate, so it takes no DISTINCT, FILTER, NULLS or ORDER BY"
            );
            return Err(Error::sql(message).at(span));
        }
        if !is_scalar {
            return self.group_call(call, span);
        }
        let is_operator = !name.starts_with(char::is_alphabetic)
            || ["IS DISTINCT FROM", "COALESCE", "NULLIF"].contains(&name);
        let args =
            if is_operator { self.bind_operands(&call.args)? } else { self.bind_all(&call.args)? };
        if let Some(function) = own {
            return self.binder.user_call(function, call, args, span);
        }
        crate::expr::call(name, args, &self.binder.context, span)
            .unwrap_or_else(|| Err(unknown(call)))
    }

    /// With `over`, it is a window function, whose arguments may be aggregates of groups.
    pub fn aggregate(&mut self, call: &ast::Call, span: &Span, over: bool) -> Result<Aggregate> {
        let name = "another aggregate: aggregates cannot be nested";
        let clause = Clause {
            name,
            aggregates: over && self.clause.aggregates,
            windows: false,
            ..self.clause
        };
        let (mentions, zone) = (self.mentions.len(), self.binder.context.zone.clone());
        // An aggregate reads rows, whose columns no alias hides.
        let aliases_first = std::mem::replace(&mut self.aliases_first, false);
        let arguments = self.within(clause, |this| {
            let key = |key: &ast::OrderKey| Ok((this.bind(&key.expr)?, sort_key(key, 0)));
            Ok(Arguments {
                order_by: call.order_by.iter().map(key).collect::<Result<_>>()?,
                args: this.bind_all(&call.args)?,
                filter: call.filter.as_ref().map(|filter| this.condition(filter)).transpose()?,
                distinct: call.distinct,
                ignore_nulls: call.ignore_nulls,
                zone: &zone,
                span,
            })
        })?;
        self.aliases_first = aliases_first;
        if !over {
            self.mentions.truncate(mentions);
        }
        match self.binder.catalog.function(&call.name) {
            Some(function) => user::aggregate(function, call, arguments),
            None => aggregate::bind(&call.name, arguments).unwrap_or_else(|| Err(unknown(call))),
        }
    }
}

pub(super) fn unknown(call: &ast::Call) -> Error {
    if let Some(error) = refusal(&call.name) {
        return error.at(&call.name_span);
    }
    let error =
        Error::sql(format!("unknown function `{}`", call.name_span.text())).at(&call.name_span);
    match call.name.as_str() {
        "TUMBLE" | "HOP" | "SESSION" | "CUMULATE" => {
            error.help("a window stands in FROM, or alone in GROUP BY")
        }
        "SOURCE_WATERMARK" => error.help("it stands alone after WATERMARK FOR .. AS"),
        name => error.suggest(name, function_names()),
    }
}
