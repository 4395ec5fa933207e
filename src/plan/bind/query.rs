//! Whole queries: WITH, VALUES, set operations, ORDER BY and LIMIT.

use super::expr::{Clause, ExprBinder};
use super::select::Unsorted;
use super::*;
use crate::expr::aggregate::{Aggregate, Kind};
use crate::sql::ast::{QueryBody, RowCount, SetOperator};

impl Binder<'_> {
    /// Only the `outermost` query has an order; in any other, ORDER BY just serves its LIMIT.
    pub(super) fn query(&mut self, query: &ast::Query, outermost: bool) -> Result<Plan> {
        let visible = self.ctes.len();
        for cte in &query.with {
            let name = &cte.alias.name;
            if self.ctes[visible..].iter().any(|(other, _)| *other == name.text) {
                return Err(
                    Error::sql(format!("WITH defines `{}` twice", name.text)).at(&name.span)
                );
            }
            let recursion = if query.recursive { self.recursion(cte)? } else { None };
            let plan = recursion
                .map_or_else(|| rename(&self.query(&cte.query, false)?, &cte.alias.columns), Ok)?;
            self.ctes.push((name.text.clone(), plan));
        }
        let rows = match &query.body {
            QueryBody::Select(select) => self.select(select, &query.order_by)?,
            QueryBody::Nested(inner) if query.order_by.is_empty() => {
                let plan = self.query(inner, outermost || is_limited(query))?;
                self.order_result(plan, &[])?
            }
            body => {
                let plan = self.body(body, &query.span)?;
                self.order_result(plan, &query.order_by)?
            }
        };
        self.ctes.truncate(visible);
        self.sort_and_limit(rows, query, outermost)
    }

    fn sort_and_limit(&self, rows: Unsorted, query: &ast::Query, outermost: bool) -> Result<Plan> {
        let (Unsorted { mut plan, width, order }, is_limited) = (rows, is_limited(query));
        let span = query.order_by.first().map_or(&query.span, |key| &key.expr.span);
        let offset = self.row_count(&query.offset)?.unwrap_or(0);
        let count = match &query.limit {
            Some(limit) => self.row_count(limit)?,
            None => None,
        };
        if is_limited && order.is_empty() {
            plan = plan.then(Operator::Limit { offset, count }, span);
        } else if is_limited {
            plan = plan.then(Operator::TopN(TopN::of_all(order.clone(), offset, count)), span);
        }
        if outermost && !order.is_empty() && (!is_limited || self.catalog.settings.batch_mode) {
            plan = plan.then(Operator::Sort { keys: order, strategy: SortStrategy::AtEnd }, span);
        }
        check_plan(&plan, &query.span)?;
        Ok(plan.select(0..width))
    }

    /// None for a parameter that is NULL, which in Postgres too stands for no limit.
    fn row_count(&self, count: &RowCount) -> Result<Option<u64>> {
        let expr = match count {
            RowCount::Number(number) => return Ok(Some(*number)),
            RowCount::Parameter(expr) => expr,
        };
        let parameters = &self.catalog.parameters;
        parameters.expect(expr, &DataType::BigInt);
        let given = parameters.number_of(expr).and_then(|number| parameters.given.get(number));
        let refusal = || {
            Error::sql(format!("{} needs a whole number that is not negative", expr.span.text()))
                .at(&expr.span)
        };
        match given.map(|given| &given.value) {
            Some(Value::Null) => Ok(None),
            Some(Value::Text(text)) => text.trim().parse().map(Some).map_err(|_| refusal()),
            _ => Err(refusal()),
        }
    }

    fn body(&mut self, body: &QueryBody, span: &Span) -> Result<Plan> {
        match body {
            QueryBody::Select(select) => Ok(self.select(select, &[])?.plan),
            QueryBody::Nested(query) => self.query(query, false),
            QueryBody::Values(rows) => self.values(rows, span),
            QueryBody::SetOperation { operator, all, operands, span } => {
                let operands =
                    operands.iter().map(|it| self.body(it, span)).collect::<Result<Vec<_>>>()?;
                if *operator == SetOperator::Union {
                    return self.union(&operands, *all, span);
                }
                let mut operands = self.align(&operands, span)?;
                let first = operands.remove(0);
                operands.iter().try_fold(first, |left, right| {
                    check_plan(&left, span)?;
                    let intersect = *operator == SetOperator::Intersect;
                    if *all {
                        self.by_counts(&left, right, intersect, span)
                    } else {
                        Ok(by_join(&left, right, intersect, span))
                    }
                })
            }
        }
    }

    fn union(&self, operands: &[Plan], all: bool, span: &Span) -> Result<Plan> {
        let union = Node::new(Operator::Union, self.align(operands, span)?, span);
        Ok(if all { union } else { union.distinct(span) })
    }

    /// Gives the operands of a set operation the same types.
    fn align(&self, operands: &[Plan], span: &Span) -> Result<Vec<Plan>> {
        let (operator, width) = (span.text().to_uppercase(), operands[0].width());
        if let Some(other) = operands.iter().find(|it| it.width() != width) {
            let message =
                format!("the sides of {operator} have {width} and {} columns", other.width());
            return Err(Error::sql(message).at(span));
        }
        let common = |i: usize| {
            common_type(
                &self.context,
                operands.iter().map(|it| &it.fields[i].ty),
                &format!("column {} of {operator}", i + 1),
                span,
            )
        };
        let types = (0..width).map(common).collect::<Result<Vec<_>>>()?;
        operands.iter().map(|operand| self.convert(operand, &types, span)).collect()
    }

    fn convert(&self, plan: &Plan, types: &[DataType], span: &Span) -> Result<Plan> {
        let items = plan
            .items()
            .into_iter()
            .zip(types)
            .map(|((expr, name), ty)| Ok((self.cast(expr, ty, span)?, name)));
        Ok(plan.project(items.collect::<Result<_>>()?))
    }

    /// INTERSECT ALL and EXCEPT ALL count each row on both sides, and repeat it accordingly.
    fn by_counts(&self, left: &Plan, right: &Plan, intersect: bool, span: &Span) -> Result<Plan> {
        let width = left.width();
        let tagged = |plan: &Plan, is_left| plan.extend([Expr::boolean(is_left)]).0;
        let both = Node::new(Operator::Union, vec![tagged(left, true), tagged(right, false)], span);
        let count = |side: Expr| {
            Aggregate::new(Kind::Count, Expr::boolean(true).only_if(side), DataType::BigInt, span)
        };
        let calls = vec![count(both.column(width)), count(both.column(width).negated())];
        let counts = both.then(
            Operator::Aggregate(Aggregation {
                keys: (0..width).collect(),
                calls,
                ..Aggregation::default()
            }),
            span,
        );
        let args = vec![counts.column(width), counts.column(width + 1)];
        let times =
            crate::expr::call(if intersect { "LEAST" } else { "-" }, args, &self.context, span);
        let (plan, places) = counts.extend(times.transpose()?);
        Ok(plan.then(Operator::Replicate(places[0]), span).select(0..width))
    }

    fn values(&mut self, rows: &[Vec<ast::Expr>], span: &Span) -> Result<Plan> {
        let scope = Scope::new(table::unit(span), None);
        let mut binder = ExprBinder::new(self, &scope, Clause::of_rows("VALUES"));
        let width = rows[0].len();
        let mut columns = vec![Vec::new(); width];
        for row in rows {
            if row.len() != width {
                let message = format!(
                    "the first row of VALUES has {width} columns, and this one {}",
                    row.len()
                );
                return Err(Error::sql(message).at(row.first().map_or(span, |expr| &expr.span)));
            }
            columns
                .iter_mut()
                .zip(binder.bind_all(row)?)
                .for_each(|(column, expr)| column.push(expr));
        }
        for (column, number) in columns.iter_mut().zip(1..) {
            *column = binder.binder.unify(
                std::mem::take(column),
                &format!("column {number} of VALUES"),
                span,
            )?;
        }
        let names = || (0..width).map(|i| format!("EXPR${i}"));
        let rows = (0..rows.len())
            .map(|row| columns.iter().map(|column| column[row].clone()).collect::<Vec<_>>());
        let constants =
            rows.clone().map(|row| row.iter().map(|expr| expr.as_literal().cloned()).collect());
        if let Some(rows) = constants.collect::<Option<Vec<Vec<Value>>>>() {
            let field = |(column, name): (&Vec<Expr>, String)| Field {
                nullable: column.iter().any(|expr| expr.nullable),
                ..Field::new(name, column[0].ty.clone())
            };
            let fields = columns.iter().zip(names()).map(field).collect();
            let scan = table::constant(fields, &rows, span);
            self.values.push((Arc::clone(&scan), rows));
            return Ok(scan);
        }
        let computed = rows.map(|mut row| {
            let plan = binder.plan_subqueries(&scope.plan, &mut row)?;
            Ok(plan.project(row.into_iter().zip(names()).collect()))
        });
        Ok(Node::new(Operator::Union, computed.collect::<Result<_>>()?, span))
    }

    /// A WITH RECURSIVE query is a UNION whose later operands may read its own rows. None if it is
    /// no UNION.
    fn recursion(&mut self, cte: &ast::Cte) -> Result<Option<Plan>> {
        let query = &cte.query;
        let QueryBody::SetOperation { operator: SetOperator::Union, all, operands, span } =
            &query.body
        else {
            return Ok(None);
        };
        if !query.with.is_empty() {
            return Ok(None);
        }
        let start = self.body(&operands[0], span)?;
        let first = rename(&start, &cte.alias.columns)?;
        // Each round may widen a type, as `n + 1` does a decimal, so the first operand decides them.
        // Text and decimals give up their lengths, or every longer value would be lost.
        let loosened = |field: &Field| match &field.ty {
            DataType::Decimal(_, scale) => DataType::Decimal(38, *scale),
            ty if ty.is_text() => DataType::STRING,
            ty => ty.clone(),
        };
        let types: Vec<_> = first.fields.iter().map(loosened).collect();
        let first = self.convert(&first, &types, span)?;
        let id = self.fresh_id();
        let previous = first.then(Operator::Previous { id }, span);
        self.ctes.push((cte.alias.name.text.clone(), Arc::clone(&previous)));
        let steps = operands[1..].iter().map(|it| self.body(it, span)).collect::<Result<Vec<_>>>();
        self.ctes.pop();
        let steps = steps?;
        if !post_order(&steps).iter().any(|node| Arc::ptr_eq(node, &previous)) {
            // Binding the operands again would double the work at each level of nesting.
            let union = self.union(&[vec![start], steps].concat(), *all, span)?;
            let rows = self.order_result(union, &query.order_by)?;
            return rename(&self.sort_and_limit(rows, query, false)?, &cte.alias.columns).map(Some);
        }
        if !query.order_by.is_empty() || is_limited(query) {
            return Err(Error::sql(
                "a recursive query takes no ORDER BY or LIMIT; put them where it is read",
            )
            .at(span));
        }
        let widest = self.align(&[&[Arc::clone(&first)], &steps[..]].concat(), span)?.remove(0);
        if let Some((field, ty)) =
            widest.fields.iter().zip(&types).find(|(field, ty)| !keeps_values(&field.ty, ty))
        {
            let message = format!(
                "column `{}` starts as {ty}, but the recursion makes it {}",
                field.name, field.ty
            );
            return Err(Error::sql(message)
                .at(span)
                .help(format!("CAST it to {} in the first SELECT", field.ty)));
        }
        let steps =
            steps.iter().map(|step| self.convert(step, &types, span)).collect::<Result<_>>()?;
        let inputs = vec![first, Node::new(Operator::Union, steps, span)];
        Ok(Some(Node::new(
            Operator::Recursive { id, distinct: !all },
            inputs,
            &cte.alias.name.span,
        )))
    }
}

fn is_limited(query: &ast::Query) -> bool {
    query.limit.is_some() || query.offset != RowCount::Number(0)
}

/// Whether converting from `wide` to `narrow` neither rounds nor wraps.
fn keeps_values(wide: &DataType, narrow: &DataType) -> bool {
    match (wide, narrow) {
        (DataType::Decimal(_, a), DataType::Decimal(_, b)) => a == b,
        _ => wide == narrow,
    }
}

/// INTERSECT and EXCEPT, in which NULLs are equal.
fn by_join(left: &Plan, right: &Plan, intersect: bool, span: &Span) -> Plan {
    let same = (0..left.width()).map(|i| left.column(i).same_as(right.column_after(left, i)));
    let kind = if intersect { JoinKind::Semi } else { JoinKind::Anti };
    left.distinct(span).join(right, kind, Expr::and(same.collect()), span)
}
