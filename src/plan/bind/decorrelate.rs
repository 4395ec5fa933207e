//! Turns a subquery that mentions the rows around it into a join.
//!
//! Where the mentions are all in filters near its top, they become the join's condition. Otherwise
//! the subquery is run for every distinct value of the mentioned columns, its *domain*, which travels
//! through it as extra columns and is then joined back.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;

use super::*;
use crate::catalog::Settings;
use crate::expr::Op;
use crate::plan::node::rebuild;

/// Joins `right` to `left`. `captured` gives, over `left`, what `right` mentions by `scope`.
pub(super) fn join(
    left: &Plan,
    right: &Plan,
    scope: usize,
    captured: &[Expr],
    mut join: Join,
    span: &Span,
    settings: &Settings,
) -> Result<Plan> {
    let mut correlated = HashSet::new();
    for node in post_order([right]) {
        if node.op.any_expr(|expr| mentions(expr, scope))
            || node.inputs.iter().any(|it| correlated.contains(&it.id()))
        {
            correlated.insert(node.id());
        }
    }
    let correlation = Correlation { scope, correlated, span };
    let (wide, conditions) = match correlation.pull_up(right) {
        Some((wide, conditions)) => {
            let shifted = conditions.iter().map(|it| it.renumber(|column| column + left.width()));
            (wide, shifted.map(|it| correlation.resolve(&it, captured)).collect())
        }
        None => {
            let items =
                captured.iter().enumerate().map(|(i, expr)| (expr.clone(), format!("$outer{i}")));
            let domain = left.project(items.collect()).distinct(span);
            if join.kind.pairs()
                && join.condition.as_literal().is_some_and(Value::is_true)
                && correlation.is_lone_aggregate(right)
                && !settings.plans_as_format_1
            {
                let outer = Outer { rows: left, captured, join: &join };
                return correlation.beside_aggregate(&outer, right, &domain);
            }
            let wide = correlation.attach(right, &domain, &mut HashMap::new())?;
            let same = |(i, expr): (usize, &Expr)| {
                expr.clone().same_as(wide.column_after(left, right.width() + i))
            };
            let conditions: Vec<_> = captured.iter().enumerate().map(same).collect();
            (wide, conditions)
        }
    };
    join.condition = Expr::and([conditions, vec![join.condition]].concat());
    let pairs = join.kind.pairs();
    let plan = Node::new(Operator::Join(join), vec![Arc::clone(left), wide], span);
    Ok(if pairs { plan.select(0..left.width() + right.width()) } else { plan })
}

/// Moves those `conditions` that read only the input of a LATERAL subquery in front of it. Its domain shares that
/// input, so no later rewrite could, and the domain of a comma join would come from the whole cross product.
///
/// Gives the scope's new plan and lateral inputs.
pub(super) fn filter_lateral_inputs(
    scope: &Scope,
    conditions: &mut Vec<Expr>,
) -> (Plan, Vec<Plan>) {
    if scope.lateral_inputs.is_empty() {
        return (Arc::clone(&scope.plan), Vec::new());
    }
    let mut filtered = Vec::new();
    let Ok(mut roots) = rebuild::<Infallible>(&[Arc::clone(&scope.plan)], |node, inputs| {
        let rebuilt = node.with_inputs(inputs);
        if !scope.lateral_inputs.iter().any(|input| input.id() == node.id()) {
            return Ok(rebuilt);
        }
        let is_movable = |condition: &mut Expr| {
            condition.reads_only(|column| column < node.width())
                && !condition.is_volatile()
                && !condition.any(&|op| matches!(op, Op::Outer { .. } | Op::Pending(_)))
        };
        let input = rebuilt.filter(conditions.extract_if(.., is_movable).collect());
        filtered.push(Arc::clone(&input));
        Ok(input)
    });
    (roots.remove(0), filtered)
}

fn mentions(expr: &Expr, scope: usize) -> bool {
    expr.any(&|op| matches!(op, Op::Outer { scope: other, .. } if *other == scope))
}

/// The rows around a subquery.
struct Outer<'a> {
    rows: &'a Plan,
    /// What the subquery mentions of them.
    captured: &'a [Expr],
    join: &'a Join,
}

struct Correlation<'a> {
    scope: usize,
    /// The nodes that mention the scope, themselves or below.
    correlated: HashSet<NodeId>,
    span: &'a Span,
}

impl Correlation<'_> {
    fn resolve(&self, expr: &Expr, values: &[Expr]) -> Expr {
        expr.rewrite(&mut |part| match part.op {
            Op::Outer { scope, column } if scope == self.scope => Some(values[column].clone()),
            _ => None,
        })
    }

    /// The plan without the conditions that mention the scope, and those conditions. It has the same
    /// columns, followed by any others that the conditions read.
    fn pull_up(&self, node: &Plan) -> Option<(Plan, Vec<Expr>)> {
        if !self.correlated.contains(&node.id()) {
            return Some((Arc::clone(node), Vec::new()));
        }
        match &node.op {
            Operator::Filter(condition) => {
                let (input, mut pulled) = self.pull_up(&node.inputs[0])?;
                let mut own = condition.clone().into_conjuncts();
                pulled.extend(own.extract_if(.., |it| mentions(it, self.scope)));
                Some((input.filter(own), pulled))
            }
            Operator::Project(items)
                if !items.iter().any(|(expr, _)| mentions(expr, self.scope)) =>
            {
                let (input, pulled) = self.pull_up(&node.inputs[0])?;
                let pulled =
                    pulled.iter().map(|it| it.renumber(|column| column + items.len())).collect();
                Some((input.project([items.clone(), input.items()].concat()), pulled))
            }
            _ => None,
        }
    }

    /// The rows of `node` for each row of `domain`, with the domain's columns after its own.
    fn attach(&self, node: &Plan, domain: &Plan, done: &mut HashMap<NodeId, Plan>) -> Result<Plan> {
        if let Some(plan) = done.get(&node.id()) {
            return Ok(Arc::clone(plan));
        }
        let plan = match self.pull_up(node) {
            Some((wide, conditions)) => {
                let values: Vec<_> =
                    (0..domain.width()).map(|i| domain.column_after(&wide, i)).collect();
                let condition =
                    Expr::and(conditions.iter().map(|it| self.resolve(it, &values)).collect());
                let plan = wide.join(domain, JoinKind::Inner, condition, self.span);
                plan.select((0..node.width()).chain(wide.width()..plan.width()))
            }
            None => {
                let inputs = node.inputs.iter().map(|input| self.attach(input, domain, done));
                self.rebuild(node, inputs.collect::<Result<_>>()?, domain)?
            }
        };
        done.insert(node.id(), Arc::clone(&plan));
        Ok(plan)
    }

    /// Runs the operator of `node` apart for each row of the domain, which its new `inputs` end with.
    fn rebuild(&self, node: &Plan, inputs: Vec<Plan>, domain: &Plan) -> Result<Plan> {
        let input = Arc::clone(&inputs[0]);
        if let Operator::Aggregate(aggregation) = &node.op {
            return Ok(self.rebuild_aggregate(node, aggregation, &input, domain));
        }
        let (own, extra) = (node.inputs[0].width(), domain.width());
        let keys = own..own + extra;
        let values: Vec<_> = keys.clone().map(|column| input.column(column)).collect();
        let mut op = node.op.clone();
        op.renumber(|column| if column < own { column } else { column + extra });
        op.exprs_mut().into_iter().for_each(|expr| *expr = self.resolve(expr, &values));
        match &mut op {
            Operator::Project(items) => {
                items.extend(keys.map(|column| input.item(column)));
                return Ok(Node::new(op, inputs, &node.span));
            }
            Operator::Join(join) => {
                let theirs = |i: usize| inputs[1].column_after(&input, node.inputs[1].width() + i);
                let same =
                    values.iter().enumerate().map(|(i, value)| value.clone().same_as(theirs(i)));
                join.condition = Expr::and(same.chain([join.condition.clone()]).collect());
                if join.kind.keeps_unmatched(Side::Right) {
                    let either = values
                        .iter()
                        .enumerate()
                        .map(|(i, it)| Expr::coalesce(vec![theirs(i), it.clone()]));
                    let either: Vec<_> = either
                        .map(|it| (Expr { nullable: true, ..it }, "$outer".to_owned()))
                        .collect();
                    let plan = Node::new(op, inputs, &node.span);
                    let columns = (0..own)
                        .chain(keys.end..node.width() + extra)
                        .map(|column| plan.item(column));
                    return Ok(plan.project(columns.chain(either).collect()));
                }
            }
            Operator::TopN(TopN { partition, .. }) | Operator::Over(Over { partition, .. }) => {
                partition.extend(keys.clone())
            }
            Operator::Limit { offset, count } => {
                op = Operator::TopN(TopN {
                    partition: keys.clone().collect(),
                    ..TopN::of_all(Vec::new(), *offset, *count)
                });
            }
            Operator::Filter(_)
            | Operator::Union
            | Operator::Unnest { .. }
            | Operator::Replicate(_) => {}
            _ => {
                let message =
                    format!("a subquery cannot mention the query around it below a {}", name(node));
                return Err(Error::sql(message).at(self.span).help("write it as a join"));
            }
        }
        Ok(Node::new(op, inputs, &node.span)
            .select((0..own).chain(keys.end..node.width() + extra).chain(keys)))
    }

    fn rebuild_aggregate(
        &self,
        node: &Node,
        aggregation: &Aggregation,
        input: &Plan,
        domain: &Plan,
    ) -> Plan {
        let (groups, extra) = (aggregation.keys.len(), domain.width());
        let plan = self.for_each_value(aggregation, input, domain, &node.span);
        if groups > 0 {
            let results = groups + extra..plan.width();
            return plan.select((0..groups).chain(results).chain(groups..groups + extra));
        }
        // Without GROUP BY there is a row even where the input has none.
        let same = (0..extra).map(|i| domain.column(i).same_as(plan.column_after(domain, i)));
        let all = domain.join(&plan, JoinKind::Left, Expr::and(same.collect()), self.span);
        let results = padded_results(node, aggregation, &all);
        all.project([results, domain.items()].concat())
    }

    /// Aggregates apart for each row of the domain, whose columns end `input` and become further keys.
    fn for_each_value(
        &self,
        aggregation: &Aggregation,
        input: &Plan,
        domain: &Plan,
        span: &Span,
    ) -> Plan {
        let keys = input.width() - domain.width()..input.width();
        let values: Vec<_> = keys.clone().map(|column| input.column(column)).collect();
        let mut aggregation = aggregation.clone();
        aggregation.keys.extend(keys);
        let mut op = Operator::Aggregate(aggregation);
        op.exprs_mut().into_iter().for_each(|expr| *expr = self.resolve(expr, &values));
        input.then(op, span)
    }

    /// Whether it is a correlated aggregate without GROUP BY or a projection of one, and so always has one row.
    fn is_lone_aggregate(&self, node: &Node) -> bool {
        match &node.op {
            Operator::Project(_) => self.is_lone_aggregate(&node.inputs[0]),
            Operator::Aggregate(aggregation) => {
                aggregation.keys.is_empty() && self.correlated.contains(&node.id())
            }
            _ => false,
        }
    }

    /// Each outer row with the one row of `node`, for which [`Self::is_lone_aggregate`] holds. The outer rows are padded
    /// where the aggregate has no input. To pad the domain, and then join that, would keep every value twice more.
    fn beside_aggregate(&self, outer: &Outer, node: &Plan, domain: &Plan) -> Result<Plan> {
        let (joined, mut items) = match &node.op {
            Operator::Aggregate(aggregation) => {
                let input = self.attach(&node.inputs[0], domain, &mut HashMap::new())?;
                let groups = self.for_each_value(aggregation, &input, domain, &node.span);
                let mut same = Vec::new();
                for (place, value) in outer.captured.iter().enumerate() {
                    same.push(value.clone().same_as(groups.column_after(outer.rows, place)));
                }
                let join =
                    Join { kind: JoinKind::Left, condition: Expr::and(same), ..outer.join.clone() };
                let joined = Node::new(
                    Operator::Join(join),
                    vec![Arc::clone(outer.rows), groups],
                    self.span,
                );
                let results = padded_results(node, aggregation, &joined);
                (joined, results)
            }
            Operator::Project(items) => {
                let mut items = items.clone();
                for (expr, _) in &mut items {
                    let shifted = expr.renumber(|column| column + outer.rows.width());
                    *expr = self.resolve(&shifted, outer.captured);
                }
                (self.beside_aggregate(outer, &node.inputs[0], domain)?, items)
            }
            _ => unreachable!("it is a lone aggregate"),
        };
        for (expr, _) in &mut items {
            // The columns have the types that the query's own join gives them.
            expr.nullable |= outer.join.kind == JoinKind::Left;
        }
        Ok(joined.project([outer.rows.items(), items].concat()))
    }
}

/// The results of the aggregate `node`, which are the last columns of a left join. Where that has padded them, they
/// are those of no rows, as a COUNT of 0.
fn padded_results(node: &Node, aggregation: &Aggregation, joined: &Plan) -> Vec<(Expr, String)> {
    let first = joined.width() - aggregation.calls.len();
    let mut results = Vec::new();
    for (place, call) in aggregation.calls.iter().enumerate() {
        let mut result = joined.column(first + place);
        if !call.of_nothing().is_null() {
            result =
                Expr::coalesce(vec![result, Expr::literal(call.of_nothing(), call.ty.clone())]);
        }
        results.push((result, node.fields[place].name.clone()));
    }
    results
}
