//! The FROM clause: tables, joins and UNNEST.

use super::expr::{Clause, ExprBinder, has_pending};
use super::scope::Named;
use super::*;
use crate::expr::{Comparison, Op};
use crate::sql::ast::{JoinConstraint, TableKind};
use crate::types::duration;

/// The value of the `STATE_TTL` hint that names this table.
pub(super) fn ttl_hint(hints: &[ast::Property], table: &ast::Table) -> Result<Ttl> {
    let Some(hint) = hints.iter().find(|hint| names_of(table).contains(&hint.key.as_str())) else {
        return Ok(None);
    };
    let malformed =
        || Error::sql(format!("'{}' is not a duration such as '1 h'", hint.value)).at(&hint.span);
    duration::parse(&hint.value).map(Some).ok_or_else(malformed)
}

/// Every name that a hint may give to a table in the clause.
pub(super) fn hint_names(table: &ast::Table) -> Vec<&str> {
    match &table.kind {
        TableKind::Join(join) => [hint_names(&join.left), hint_names(&join.right)].concat(),
        _ => names_of(table),
    }
}

/// Its alias if it has one, and then its own name.
fn names_of(table: &ast::Table) -> Vec<&str> {
    let own =
        if let TableKind::Named { name, .. } = &table.kind { name.parts.last() } else { None };
    table.alias.iter().map(|alias| &alias.name.text).chain(own).map(String::as_str).collect()
}

fn aliased(plan: &Plan, table: &ast::Table) -> Result<Scope> {
    let plan = rename(plan, table.alias.as_ref().map_or(&[], |alias| &alias.columns))?;
    Ok(Scope::new(plan, names_of(table).first().copied()))
}

impl Binder<'_> {
    pub(super) fn from(&mut self, table: &ast::Table, hints: &[ast::Property]) -> Result<Scope> {
        if let TableKind::Named { as_of: Some(time), .. } = &table.kind {
            return Err(Error::sql("FOR SYSTEM_TIME AS OF is only for the right side of a join")
                .at(&time.span));
        }
        self.table(table, hints)
    }

    fn table(&mut self, table: &ast::Table, hints: &[ast::Property]) -> Result<Scope> {
        let plan = match &table.kind {
            TableKind::Named { name, options, .. } => self.named(name, options)?,
            TableKind::Subquery { query, .. } => self.query(query, false)?,
            TableKind::Function { name, args } if !self.spreads(table) => match self
                .catalog
                .function(&name.text)
            {
                Some(function) => self.process(function, name.span.text(), args, &table.span)?,
                None => self.table_function(name, args, &table.span)?,
            },
            TableKind::Unnest { .. } | TableKind::Function { .. } => {
                let scope = Scope::new(table::unit(&table.span), None);
                return self.unnest(&scope, table, false);
            }
            TableKind::MatchRecognize(clause) => self.match_recognize(clause)?,
            TableKind::Join(join) if table.alias.is_none() => {
                let scope = self.join(join, hints)?;
                return check_plan(&scope.plan, &table.span).map(|()| scope);
            }
            TableKind::Join(join) => self.join(join, hints)?.visible(),
        };
        check_plan(&plan, &table.span)?;
        aliased(&plan, table)
    }

    /// Each row of `left` with each element of its collection.
    fn unnest(&mut self, left: &Scope, table: &ast::Table, outer: bool) -> Result<Scope> {
        let mut binder = ExprBinder::new(self, left, Clause::of_rows("UNNEST"));
        let (collection, ordinality) = binder.collection(table)?;
        let mut collection = [collection];
        let (wide, places) =
            binder.plan_subqueries(&left.plan, &mut collection)?.extend(collection);
        let plan =
            wide.then(Operator::Unnest { column: places[0], ordinality, outer }, &table.span);
        let added = wide.width()..plan.width();
        let mut right = aliased(&plan.select(added.clone()), table)?;
        if let (Some(alias), [only]) =
            (table.alias.as_ref().filter(|it| it.columns.is_empty()), &mut right.columns[..])
            && (only.name == "EXPR$0" || matches!(table.kind, TableKind::Unnest { .. }))
        {
            only.own_name = Some(std::mem::replace(&mut only.name, alias.name.text.clone()));
        }
        Ok(left.beside(&right, plan.select((0..left.plan.width()).chain(added))))
    }

    fn join(&mut self, clause: &ast::Join, hints: &[ast::Property]) -> Result<Scope> {
        let span = &clause.span;
        let kind = match clause.kind {
            ast::JoinKind::Inner => JoinKind::Inner,
            ast::JoinKind::Left => JoinKind::Left,
            ast::JoinKind::Right => JoinKind::Right,
            ast::JoinKind::Full => JoinKind::Full,
            ast::JoinKind::Semi => JoinKind::Semi,
            ast::JoinKind::Anti => JoinKind::Anti,
        };
        let mut left = self.from(&clause.left, hints)?;
        let is_unconditional = match &clause.constraint {
            JoinConstraint::On(condition) => {
                condition.kind == ast::ExprKind::Literal(ast::Literal::Boolean(true))
            }
            constraint => *constraint == JoinConstraint::None,
        };
        let is_unnest = self.spreads(&clause.right);
        if is_unnest && is_unconditional && matches!(kind, JoinKind::Inner | JoinKind::Left) {
            return self.unnest(&left, &clause.right, kind == JoinKind::Left);
        }
        if let (true, JoinKind::Inner, JoinConstraint::On(condition)) =
            (is_unnest, kind, &clause.constraint)
        {
            let scope = self.unnest(&left, &clause.right, false)?;
            return self.filtered(scope, condition, "ON");
        }

        let mut join = Join::new(kind, Expr::boolean(true));
        join.ttl = [ttl_hint(hints, &clause.left)?, ttl_hint(hints, &clause.right)?];
        if let TableKind::Named { as_of: Some(time), .. } = &clause.right.kind {
            if !matches!(kind, JoinKind::Inner | JoinKind::Left) {
                return Err(
                    Error::sql("a join FOR SYSTEM_TIME AS OF must be INNER or LEFT").at(span)
                );
            }
            let time = ExprBinder::simple(self, &left, "FOR SYSTEM_TIME AS OF").bind(time)?;
            let (plan, places) = left.plan.extend([time]);
            (left.plan, join.strategy) = (plan, JoinStrategy::AsOf(places[0]));
        }
        let is_lateral =
            is_unnest || matches!(clause.right.kind, TableKind::Subquery { lateral: true, .. });
        let visible =
            if is_lateral { left.clone() } else { Scope { columns: Vec::new(), ..left.clone() } };
        let (right, id, captured) =
            self.inside(&visible, |binder| binder.table(&clause.right, hints))?;
        if !captured.is_empty() && kind.keeps_unmatched(Side::Right) {
            return Err(Error::sql(
                "the right side of a RIGHT or FULL join cannot mention the left",
            )
            .at(&captured[0].1));
        }
        if kind.keeps_unmatched(Side::Right) {
            // A condition on a side that is padded does not filter that side's input.
            left.lateral_inputs.clear();
        } else if !captured.is_empty()
            && matches!(clause.left.kind, TableKind::Join(_))
            && !self.catalog.settings.plans_as_format_1
        {
            left.lateral_inputs.push(Arc::clone(&left.plan));
        }
        let captured: Vec<_> =
            captured.iter().map(|(column, _)| left.plan.column(*column)).collect();
        let settings = &self.catalog.settings;
        let joined =
            |join| decorrelate::join(&left.plan, &right.plan, id, &captured, join, span, settings);

        let both = left.beside(
            &right,
            left.plan.join(&right.plan, JoinKind::Inner, Expr::boolean(true), span),
        );
        let shared = shared_columns(&clause.constraint, &left, &right, span)?;
        if let JoinConstraint::On(condition) = &clause.constraint {
            let mut binder = ExprBinder::new(self, &both, Clause::of_rows("ON"));
            join.condition = binder.condition(condition)?;
            if has_pending(&join.condition) {
                return binder.join_on_subqueries(&left, &right, join, &joined, &condition.span);
            }
        } else {
            let equal = |[a, b]: &[usize; 2]| {
                both.plan.column(*a).compare(
                    Comparison::Equal,
                    both.plan.column(*b),
                    &self.context.zone,
                    span,
                )
            };
            join.condition = Expr::and(shared.iter().map(equal).collect::<Result<_>>()?);
        }
        let plan = joined(join)?;
        check_plan(&plan, span)?;
        if !kind.pairs() {
            return Ok(Scope { plan, ..left });
        }
        self.merge(Scope { plan, ..both }, &shared, kind, span)
    }

    pub(super) fn filtered(
        &mut self,
        scope: Scope,
        condition: &ast::Expr,
        clause: &'static str,
    ) -> Result<Scope> {
        let mut binder = ExprBinder::new(self, &scope, Clause::of_rows(clause));
        let mut conditions = binder.condition(condition)?.into_conjuncts();
        let (plan, lateral_inputs) = decorrelate::filter_lateral_inputs(&scope, &mut conditions);
        let plan = binder.filter(&plan, Expr::and(conditions))?.select(0..scope.plan.width());
        Ok(Scope { plan, lateral_inputs, ..scope })
    }

    /// Shows each pair of USING columns once, before the others.
    fn merge(
        &self,
        mut scope: Scope,
        shared: &[[usize; 2]],
        kind: JoinKind,
        span: &Span,
    ) -> Result<Scope> {
        for (at, pair) in shared.iter().enumerate() {
            let sides = pair.map(|column| scope.plan.column(column));
            let value = match kind {
                JoinKind::Full => Expr::coalesce(self.unify(sides.into(), "USING", span)?),
                _ => sides[usize::from(kind == JoinKind::Right)].clone(),
            };
            let (plan, places) = scope.plan.extend([value]);
            let mut name = String::new();
            for column in scope.columns.iter_mut().filter(|column| pair.contains(&column.index)) {
                column.merged = true;
                name.clone_from(&column.name);
            }
            scope.columns.insert(at, Named::new(None, name, places[0]));
            scope.plan = plan;
        }
        Ok(scope)
    }
}

impl ExprBinder<'_, '_> {
    /// In an inner join, ON is just a filter. In an outer one, each subquery is first worked out on
    /// the one side that it reads.
    fn join_on_subqueries(
        &mut self,
        left: &Scope,
        right: &Scope,
        mut join: Join,
        joined: &dyn Fn(Join) -> Result<Plan>,
        span: &Span,
    ) -> Result<Scope> {
        let (split, width) = (left.plan.width(), self.scope.plan.width());
        let (pending, plain): (Vec<_>, _) =
            join.condition.into_conjuncts().into_iter().partition(has_pending);
        join.condition = Expr::and(plain);
        if join.kind == JoinKind::Inner {
            let plan = self.filter(&joined(join)?, Expr::and(pending))?.select(0..width);
            return Ok(left.beside(right, plan));
        }
        let (mut on_left, on_right): (Vec<_>, Vec<_>) =
            pending.into_iter().partition(|it| it.reads_only(|i| i < split));
        let is_correlated = |op: &Op| matches!(op, Op::Outer { .. });
        let is_lateral = post_order([&right.plan])
            .iter()
            .any(|node| node.op.any_expr(|it| it.any(&is_correlated)));
        if is_lateral || !on_right.iter().all(|it| it.reads_only(|column| column >= split)) {
            let message =
                "in the ON of an outer join, a condition with a subquery may read only one side";
            return Err(Error::sql(message)
                .at(span)
                .help("move the subquery into the SELECT of that side"));
        }
        let mut on_right: Vec<_> =
            on_right.iter().map(|it| it.renumber(|column| column - split)).collect();
        let inputs = vec![
            self.plan_subqueries(&left.plan, &mut on_left)?,
            self.plan_subqueries(&right.plan, &mut on_right)?,
        ];
        let (wide, pairs) = (inputs[0].width(), join.kind.pairs());
        let mut op = Operator::Join(join);
        op.renumber(|column| if column < split { column } else { column - split + wide });
        let on_right = on_right.iter().map(|it| it.renumber(|column| column + wide));
        let extra: Vec<_> = on_left.into_iter().chain(on_right).collect();
        op.exprs_mut()
            .into_iter()
            .for_each(|it| *it = Expr::and([vec![it.clone()], extra.clone()].concat()));
        let plan = Node::new(op, inputs, span);
        Ok(match pairs {
            true => left.beside(right, plan.select((0..split).chain(wide..wide + width - split))),
            false => Scope { plan: plan.select(0..split), ..left.clone() },
        })
    }
}

/// The pairs of columns that USING or NATURAL equates.
fn shared_columns(
    constraint: &JoinConstraint,
    left: &Scope,
    right: &Scope,
    span: &Span,
) -> Result<Vec<[usize; 2]>> {
    let names = match constraint {
        JoinConstraint::Using(names) => names.clone(),
        JoinConstraint::Natural => {
            let on_right =
                |name: &str| right.columns.iter().any(|it| !it.merged && it.name == name);
            let common = left.columns.iter().filter(|it| !it.merged && on_right(&it.name));
            common.map(|it| ast::Name { text: it.name.clone(), span: span.clone() }).collect()
        }
        _ => Vec::new(),
    };
    names
        .iter()
        .map(|name| Ok([left.index_of(name)?, left.plan.width() + right.index_of(name)?]))
        .collect()
}
