//! Subqueries in expressions, each of which becomes a join.

use super::expr::{ExprBinder, Pending, has_pending};
use super::scope::Mentions;
use super::*;
use crate::expr::aggregate::{Aggregate, Kind};
use crate::expr::{Comparison, Op};

/// Its arguments are the captured columns, and then the operands of an ANY.
#[derive(Clone)]
pub(super) struct Subquery {
    plan: Plan,
    /// The [`Enclosing::id`] by which it mentions the query around it.
    scope: usize,
    captured: usize,
    test: Test,
    span: Span,
}

#[derive(Clone, Copy, PartialEq)]
enum Test {
    Value,
    Exists,
    Any(Comparison),
}

impl Binder<'_> {
    /// Runs `bind` with `scope` around it. Gives its result, the scope's id, and what it captured.
    pub(super) fn inside<T>(
        &mut self,
        scope: &Scope,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, usize, Mentions)> {
        let id = self.fresh_id();
        self.enclosing.push(Enclosing { id, scope: scope.clone(), captured: Vec::new() });
        let bound = bind(self);
        let captured = self.enclosing.pop().map(|outer| outer.captured).unwrap_or_default();
        Ok((bound?, id, captured))
    }
}

impl ExprBinder<'_, '_> {
    fn subquery(
        &mut self,
        query: &ast::Query,
        test: Test,
        span: &Span,
    ) -> Result<(Subquery, Vec<Expr>)> {
        if !self.clause.subqueries {
            return Err(self.clause.refuse("a subquery", span));
        }
        let (plan, scope, captured) =
            self.binder.inside(self.scope, |binder| binder.query(query, false))?;
        let args = captured.iter().map(|(column, span)| self.mention(*column, span)).collect();
        Ok((Subquery { plan, scope, captured: captured.len(), test, span: span.clone() }, args))
    }

    pub fn exists(&mut self, query: &ast::Query, span: &Span) -> Result<Expr> {
        let (subquery, args) = self.subquery(query, Test::Exists, span)?;
        let plan = subquery.plan.select([]);
        Ok(self.defer(
            Pending::Subquery(Subquery { plan, ..subquery }),
            args,
            DataType::Boolean,
            false,
        ))
    }

    pub fn scalar_subquery(&mut self, query: &ast::Query, span: &Span) -> Result<Expr> {
        let (mut subquery, args) = self.subquery(query, Test::Value, span)?;
        let plan = Arc::clone(&subquery.plan);
        let [Field { ty, .. }] = &plan.fields[..] else {
            return Err(Error::sql(format!(
                "a scalar subquery must give one column, not {}",
                plan.width()
            ))
            .at(span));
        };
        if !plan.keys.iter().any(Vec::is_empty) {
            let calls = vec![Aggregate::new(
                Kind::Single,
                Expr::row(vec![plan.column(0)]),
                ty.clone(),
                span,
            )];
            subquery.plan = plan
                .then(Operator::Aggregate(Aggregation { calls, ..Aggregation::default() }), span);
        }
        Ok(self.defer(Pending::Subquery(subquery), args, ty.clone(), true))
    }

    pub fn any(
        &mut self,
        operand: &ast::Expr,
        operator: &str,
        query: &ast::Query,
        span: &Span,
    ) -> Result<Expr> {
        let comparison = Comparison::from_symbol(operator).unwrap_or(Comparison::Equal);
        let operand = self.bind(operand)?;
        let (subquery, mut args) = self.subquery(query, Test::Any(comparison), span)?;
        let width = subquery.plan.width();
        let operands = match operand.row_fields() {
            Some(fields) if width > 1 => fields,
            _ => vec![operand],
        };
        if operands.len() != width {
            let message = format!(
                "{} values are compared with a subquery of {width} columns",
                operands.len()
            );
            return Err(Error::sql(message).at(span));
        }
        let nullable = operands.iter().any(|it| it.nullable)
            || subquery.plan.fields.iter().any(|it| it.nullable);
        args.extend(operands);
        Ok(self.defer(Pending::Subquery(subquery), args, DataType::Boolean, nullable))
    }

    fn subquery_of(&self, expr: &Expr) -> Option<Subquery> {
        let Op::Pending(index) = expr.op else { return None };
        if let Pending::Subquery(subquery) = &self.pending[index] {
            Some(subquery.clone())
        } else {
            None
        }
    }

    /// Keeps the rows for which `condition` holds. A subquery that it only tests is a semi or anti join.
    pub fn filter(&mut self, plan: &Plan, condition: Expr) -> Result<Plan> {
        let (others, plain): (Vec<_>, _) =
            condition.into_conjuncts().into_iter().partition(has_pending);
        let mut plan = plan.filter(plain);
        for part in others {
            let (test, kind) = match part.as_call() {
                Some(("NOT", [test])) if !test.nullable => (test, JoinKind::Anti),
                _ => (&part, JoinKind::Semi),
            };
            plan = match self.subquery_of(test).filter(|subquery| subquery.test != Test::Value) {
                Some(subquery) => {
                    let mut args = test.args.clone();
                    let plan = self.plan_subqueries(&plan, &mut args)?;
                    self.join_subquery(&plan, &subquery, &args, kind, &|this, x, y| {
                        this.compare(&subquery, x, y)
                    })?
                }
                None => {
                    let mut part = [part];
                    self.plan_subqueries(&plan, &mut part)?.filter(part.into())
                }
            };
        }
        Ok(plan)
    }

    /// Adds a column for each subquery in `exprs`, and makes them read it.
    pub fn plan_subqueries(&mut self, plan: &Plan, exprs: &mut [Expr]) -> Result<Plan> {
        let (mut plan, mut planned) = (Arc::clone(plan), Vec::new());
        exprs.iter_mut().try_for_each(|expr| self.plan_within(&mut plan, expr, &mut planned))?;
        Ok(plan)
    }

    fn plan_within(
        &mut self,
        plan: &mut Plan,
        expr: &mut Expr,
        planned: &mut Vec<(Op, Expr)>,
    ) -> Result<()> {
        if let Some((_, value)) = planned.iter().find(|(op, _)| *op == expr.op) {
            *expr = value.clone();
            return Ok(());
        }
        expr.args.iter_mut().try_for_each(|arg| self.plan_within(plan, arg, planned))?;
        let Some(subquery) = self.subquery_of(expr) else { return Ok(()) };
        let mut add = |kind, condition: Condition| -> Result<Expr> {
            *plan = self.join_subquery(plan, &subquery, &expr.args, kind, condition)?;
            check_plan(plan, &subquery.span)?;
            Ok(plan.column(plan.width() - 1))
        };
        let kind = if subquery.test == Test::Value { JoinKind::Left } else { JoinKind::Mark };
        let compares: Condition = &|this, x, y| this.compare(&subquery, x, y);
        let is_unknown: Condition = &|this, x, y| Ok(this.compare(&subquery, x, y)?.null_test());
        let may_be_unknown = expr.nullable && kind == JoinKind::Mark;
        let operands = &expr.args[subquery.captured..];
        // The join for unknown comparisons of several values keeps all its left rows, even once the subquery has ended.
        // That is cheaper while they are insert-only, which after another mark join they are not.
        let mut early_unknown = None;
        if may_be_unknown && operands.len() > 1 && !self.binder.catalog.settings.plans_as_format_1 {
            early_unknown = Some(add(kind, is_unknown)?);
        }
        let mut value = add(kind, compares)?;
        if may_be_unknown {
            // Without a partner, the answer is unknown if a NULL might have been one.
            let unknown = match (early_unknown, operands) {
                (Some(unknown), _) => unknown,
                (None, [operand]) => {
                    let mut ways = Vec::new();
                    if subquery.plan.fields[0].nullable {
                        ways.push(add(kind, &|_, _, y| Ok(y[0].clone().null_test()))?);
                    }
                    if operand.nullable {
                        ways.push(add(kind, &|_, x, _| Ok(x[0].clone().null_test()))?);
                    }
                    Expr::or(ways)
                }
                (None, _) => add(kind, is_unknown)?,
            };
            let branches =
                vec![(value, Expr::boolean(true)), (unknown, Expr::null(DataType::Boolean))];
            value = Expr::case(branches, Expr::boolean(false));
        }
        planned.push((expr.op.clone(), value.clone()));
        *expr = value;
        Ok(())
    }

    /// The test of an ANY between its operands and a row of its subquery.
    fn compare(&self, subquery: &Subquery, operands: &[Expr], row: &[Expr]) -> Result<Expr> {
        let Test::Any(comparison) = subquery.test else { return Ok(Expr::boolean(true)) };
        let whole = |parts: &[Expr]| {
            if let [one] = parts { one.clone() } else { Expr::row(parts.to_vec()) }
        };
        whole(operands).compare(comparison, whole(row), &self.binder.context.zone, &subquery.span)
    }

    fn join_subquery(
        &self,
        plan: &Plan,
        subquery: &Subquery,
        args: &[Expr],
        kind: JoinKind,
        condition: Condition,
    ) -> Result<Plan> {
        let (captured, operands) = args.split_at(subquery.captured);
        let row: Vec<_> =
            (0..subquery.plan.width()).map(|i| subquery.plan.column_after(plan, i)).collect();
        let join = Join::new(kind, condition(self, operands, &row)?);
        let Subquery { plan: right, scope, span, .. } = subquery;
        decorrelate::join(plan, right, *scope, captured, join, span, &self.binder.catalog.settings)
    }
}

/// Makes a join's condition from an ANY's operands and the subquery's columns.
type Condition<'c> = &'c dyn Fn(&ExprBinder, &[Expr], &[Expr]) -> Result<Expr>;
