//! Choosing between running, final and windowed aggregation.

use super::*;
use crate::expr::aggregate::{Aggregate, Algebra, Gathered, Kind};

impl Chooser<'_> {
    pub(super) fn aggregate(
        &self,
        mut aggregation: Aggregation,
        input: &Plan,
        span: &Span,
    ) -> Result<Plan> {
        let Some((end, windows, domain)) = window_among(input, &aggregation.keys) else {
            aggregation.ttl = if input.iterates { None } else { self.ttl(aggregation.ttl) };
            // Differential knows no order of arrival, and would keep every row for the sake of a TTL.
            let ordered = aggregation.calls.iter().any(|call| call.algebra() == Algebra::Ordered);
            let is_distinct = aggregation.calls.is_empty() && !aggregation.keys.is_empty();
            aggregation.strategy = if self.settings.batch_mode && !is_distinct {
                AggregateStrategy::Final
            } else if input.iterates
                || self.settings.force_differential && !ordered && aggregation.ttl.is_none()
            {
                AggregateStrategy::Running(Engine::Differential(Weights::Counts))
            } else {
                AggregateStrategy::Running(Engine::Own)
            };
            return Ok(input.then(Operator::Aggregate(aggregation), span));
        };
        let settings = self.settings;
        let streaming = !settings.batch_mode;
        let has_late_rows = streaming && domain == Domain::Event;
        if has_late_rows {
            settings.check_late_firing().map_err(|error| error.at(span))?;
        }
        let windowing = Windowing {
            windows,
            domain,
            placement: Placement::ByEnd(end),
            allowed_lateness: if has_late_rows { settings.lateness() } else { 0 },
            early_fire: (settings.early_fire_enabled && streaming)
                .then(|| settings.early_fire_delay.unwrap_or(0)),
        };
        aggregation.ttl = None;
        if let Some(fused) = fuse(&aggregation, &windowing, input, span) {
            return Ok(fused);
        }
        aggregation.strategy = AggregateStrategy::Windowed(windowing);
        Ok(input.then(Operator::Aggregate(aggregation), span))
    }
}

/// Lets the aggregate place rows in windows itself, so that it adds a row once however many
/// windows hold it. That is possible if nothing but its keys reads the window columns.
fn fuse(
    aggregation: &Aggregation,
    windowing: &Windowing,
    input: &Plan,
    span: &Span,
) -> Option<Plan> {
    let is_window = |column: usize| input.roles[column].is_window();
    let Placement::ByEnd(time) = windowing.placement else { return None };
    let keys: Vec<_> = aggregation.keys.iter().copied().filter(|&key| !is_window(key)).collect();
    let Bare { plan, partition } = without_window(input)?;
    let fits = match windowing.windows.shape {
        // The groups must be just the partitions in which the sessions are found.
        Shape::Session { .. } => {
            partition.iter().all(|places| places.iter().any(|column| keys.contains(column)))
                && keys.iter().all(|key| partition.iter().any(|places| places.contains(key)))
        }
        Shape::Months(_) => true,
        Shape::Hop { slide, size } if slide == size => true,
        // Slices forget the order of arrival, and keep no results that could be revised.
        _ => {
            !windowing.revises()
                && aggregation.calls.iter().all(|call| call.algebra() != Algebra::Ordered)
        }
    };
    if !fits
        || !aggregation.calls.iter().all(|call| call.input.reads_only(|column| !is_window(column)))
    {
        return None;
    }
    let (first_call, first_bound) = (keys.len(), keys.len() + aggregation.calls.len());
    let place = |key: &usize| match input.roles[*key] {
        Role::WindowStart(..) => first_bound,
        Role::WindowEnd(..) => first_bound + 1,
        Role::WindowTime(..) => first_bound + 2,
        _ => keys.iter().position(|other| other == key).unwrap_or_default(),
    };
    let order: Vec<_> = aggregation.keys.iter().map(place).chain(first_call..first_bound).collect();
    let strategy = AggregateStrategy::Windowed(Windowing {
        placement: Placement::ByTime(time),
        ..windowing.clone()
    });
    let fused =
        Aggregation { keys, calls: aggregation.calls.clone(), strategy, ..Aggregation::default() };
    Some(plan.then(Operator::Aggregate(fused), span).select(order))
}

/// A plan in which the window function is gone, and each window column is the time attribute.
struct Bare {
    plan: Plan,
    /// For each partition column of a session, the columns that hold it now.
    partition: Vec<Vec<usize>>,
}

fn without_window(node: &Plan) -> Option<Bare> {
    let input = node.inputs.first()?;
    let is_free = |expr: &Expr| expr.reads_only(|column| !input.roles[column].is_window());
    match &node.op {
        Operator::Window { time, partition, .. } => {
            let items = input.items().into_iter().chain(std::iter::repeat_n(input.item(*time), 3));
            Some(Bare {
                plan: input.project(items.collect()),
                partition: partition.iter().map(|&it| vec![it]).collect(),
            })
        }
        // As in Flink, a row that is filtered out here shapes no session either.
        Operator::Filter(condition) if is_free(condition) => {
            let bare = without_window(input)?;
            Some(Bare { plan: node.with_inputs(vec![bare.plan]), ..bare })
        }
        Operator::Project(items)
            if items.iter().all(|(it, _)| it.as_column().is_some() || is_free(it)) =>
        {
            let Bare { plan, partition } = without_window(input)?;
            let retyped = |(expr, name): &(Expr, String)| {
                (expr.as_column().map_or(expr.clone(), |it| plan.column(it)), name.clone())
            };
            let follow = |places: &Vec<usize>| {
                (0..items.len())
                    .filter(|&i| items[i].0.as_column().is_some_and(|it| places.contains(&it)))
                    .collect()
            };
            let partition = partition.iter().map(follow).collect();
            Some(Bare { plan: plan.project(items.iter().map(retyped).collect()), partition })
        }
        _ => None,
    }
}

/// Rewrites a SESSION function that no aggregate has absorbed: each session gathers its rows, and
/// hands them out again with its bounds.
pub(super) fn gather_sessions(node: &Plan, input: &Plan) -> Option<Plan> {
    let Operator::Window { time, windows, partition, .. } = &node.op else { return None };
    let Shape::Session { .. } = windows.shape else { return None };
    let row = Expr::row((0..input.width()).map(|column| input.column(column)).collect());
    let kind = Kind::Gather { into: Gathered::Array, order: Vec::new() };
    let rows =
        Aggregate::new(kind, Expr::row(vec![row.clone()]), DataType::array(row.ty), &node.span);
    let windowing = Windowing {
        windows: windows.clone(),
        domain: input.roles[*time].domain().unwrap_or_default(),
        placement: Placement::ByTime(*time),
        allowed_lateness: 0,
        early_fire: None,
    };
    let strategy = AggregateStrategy::Windowed(windowing);
    let sessions = Aggregation {
        keys: partition.clone(),
        calls: vec![rows],
        strategy,
        ..Aggregation::default()
    };
    let (bounds, first) = (partition.len() + 1, partition.len() + 4);
    let unnest = Operator::Unnest { column: partition.len(), ordinality: false, outer: false };
    let plan = input.then(Operator::Aggregate(sessions), &node.span).then(unnest, &node.span);
    let columns = (first..plan.width()).chain(bounds..first).zip(&node.fields);
    Some(plan.project(
        columns.map(|(column, field)| (plan.column(column), field.name.clone())).collect(),
    ))
}
