//! Calls of the program's own operators, which are written as Flink's process table functions are.
//!
//! The operator itself has one input in the order of arrival. `ORDER BY` is a sort before it, and a second table is united
//! with the first, so that each row has a ROW for either table.

use super::call::sort_key;
use super::expr::ExprBinder;
use super::*;
use crate::expr::user::{Process, ProcessCall, UserFunction};
use crate::sql::ast::TableArgumentValue as Argument;
use crate::types::SortKey;

/// A table with the columns of it that the call names.
struct Operand {
    plan: Plan,
    partition: Vec<usize>,
    order: Vec<SortKey>,
    time: Option<usize>,
}

impl Binder<'_> {
    /// As in `f(TABLE t PARTITION BY k ORDER BY ts, 10, on_time => DESCRIPTOR(ts))`.
    pub(super) fn process_call(
        &mut self,
        name: &str,
        function: &UserFunction,
        body: &Arc<dyn Process>,
        args: &[ast::TableArgument],
        span: &Span,
    ) -> Result<Plan> {
        let (mut operands, mut values, mut on_time) = (Vec::new(), Vec::new(), None);
        let unit = Scope::new(table::unit(span), None);
        for arg in args {
            match (&arg.value, &arg.name) {
                (Argument::Table { table, partition_by }, _) => {
                    operands.push((table, partition_by, &arg.order_by))
                }
                (Argument::Descriptor(names), Some(name))
                    if name.text.eq_ignore_ascii_case("on_time") =>
                {
                    on_time = Some(names);
                }
                (Argument::Expr(expr), None) => {
                    values.push(ExprBinder::simple(self, &unit, "an operator's call").bind(expr)?)
                }
                _ => {
                    return Err(Error::sql("an operator takes tables, constants in order, and `on_time => DESCRIPTOR(..)`").at(&arg.span));
                }
            }
        }
        let values = function.fit(name, values, &self.context.zone, span)?;
        let mut bound = function.bound(name, body, &values, &self.context.zone);
        let mut arguments = Vec::new();
        for value in values {
            let not_constant = || {
                Error::sql(format!("the arguments of `{}` must be constants", bound.name)).at(span)
            };
            arguments.push(value.as_literal().ok_or_else(not_constant)?.clone());
        }

        let mut tables = Vec::new();
        for (table, partition_by, order_by) in operands {
            let scope = Scope::new(self.from(table, &[])?.visible(), None);
            let mut order = Vec::new();
            for key in order_by {
                let column =
                    ExprBinder::simple(self, &scope, "ORDER BY").bind(&key.expr)?.as_column();
                let not_column =
                    || Error::sql("an operator's table is ordered by columns").at(&key.expr.span);
                order.push(sort_key(key, column.ok_or_else(not_column)?));
            }
            let mut time = None;
            if let Some(names) = on_time {
                // One DESCRIPTOR names the columns of both tables.
                let own = names.iter().find(|name| scope.index_of(name).is_ok()).or(names.first());
                time = Some(scope.index_of(
                    own.ok_or_else(|| Error::sql("on_time names no column").at(span))?,
                )?);
            }
            let partition =
                partition_by.iter().map(|key| scope.index_of(key)).collect::<Result<_>>()?;
            tables.push(Operand { plan: scope.plan, partition, order, time });
        }
        let (Operand { mut plan, partition, order, time }, columns) =
            match <[Operand; 2]>::try_from(tables) {
                Ok(both) => (united(both, span)?, 2),
                Err(mut tables) if tables.len() == 1 => {
                    let width = tables[0].plan.width();
                    (tables.remove(0), width)
                }
                Err(_) => {
                    return Err(
                        Error::sql(format!("`{}` takes one table or two", bound.name)).at(span)
                    );
                }
            };
        if time.is_some() && (bound.body.retracts() || plan.updates.is_some()) {
            return Err(Error::sql(
                "on_time needs insert-only tables, and an operator that never deletes a row",
            )
            .at(span));
        }
        let call = ProcessCall {
            parameters: bound.types.input.clone(),
            arguments: Value::List(arguments.into()),
            columns,
            is_ordered_by_time: time.is_some()
                && order.first().is_some_and(|key| Some(key.column) == time && !key.descending),
            time,
        };
        bound.types.input = DataType::Row(plan.fields[..columns].into());
        if !order.is_empty() {
            plan = plan.then(Operator::Sort { keys: order, strategy: SortStrategy::AtEnd }, span);
        }
        let (function, call) = (Arc::new(bound), Arc::new(call));
        Ok(plan.then(Operator::Process { partition, function, call, is_timed: false }, span))
    }
}

/// Its columns are a ROW for each table, of which one is NULL, and then those of the key, the order and the time.
fn united(both: [Operand; 2], span: &Span) -> Result<Operand> {
    let named = |it: &Operand| -> Vec<usize> {
        it.partition
            .iter()
            .copied()
            .chain(it.order.iter().map(|key| key.column))
            .chain(it.time)
            .collect()
    };
    let types_of = |it: &Operand| {
        Vec::from_iter(named(it).into_iter().map(|column| it.plan.fields[column].ty.clone()))
    };
    let directions =
        |it: &Operand| Vec::from_iter(it.order.iter().map(|key| (key.descending, key.nulls_first)));
    let [first, second] = &both;
    if types_of(first) != types_of(second) || directions(first) != directions(second) {
        return Err(Error::sql(
            "the two tables need a PARTITION BY, an ORDER BY and a time of the same types",
        )
        .at(span));
    }
    let mut branches = Vec::new();
    for (number, operand) in both.iter().enumerate() {
        let mut items = Vec::new();
        for (other_number, Operand { plan, .. }) in both.iter().enumerate() {
            let ty = DataType::Row(plan.fields.clone().into());
            let row = match other_number == number {
                true => Expr::named_row(
                    (0..plan.width()).map(|column| plan.column(column)).collect(),
                    ty,
                ),
                false => Expr::null(ty),
            };
            items.push((row, ["first", "second"][other_number].to_owned()));
        }
        items.extend(named(operand).into_iter().map(|column| operand.plan.item(column)));
        branches.push(operand.plan.project(items));
    }
    let (keys, sorts) = (first.partition.len(), first.order.len());
    let order = Vec::from_iter(
        first.order.iter().zip(2 + keys..).map(|(key, column)| SortKey { column, ..*key }),
    );
    let is_sorted_first =
        |it: &Operand| it.order.first().is_some_and(|key| Some(key.column) == it.time);
    let time = first
        .time
        .map(|_| if both.iter().all(is_sorted_first) { 2 + keys } else { 2 + keys + sorts });
    Ok(Operand {
        plan: Node::new(Operator::Union, branches, span),
        partition: (2..2 + keys).collect(),
        order,
        time,
    })
}
