//! A plan as text: a line for each operator, with what the planner knows of it.

use std::collections::HashMap;
use std::fmt::{self, Write};

use super::node::shared_nodes;
use super::*;
use crate::expr::Expr;
use crate::types::{SortKey, duration};

impl fmt::Display for JobPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(&|_| String::new(), f)
    }
}

/// Gives what to add to the line of a node.
type Remarks<'a> = &'a dyn Fn(&Plan) -> String;

impl JobPlan {
    pub fn write(&self, remarks: Remarks, f: &mut dyn Write) -> fmt::Result {
        let roots: Vec<_> = self.outputs.iter().map(|output| Arc::clone(&output.plan)).collect();
        let mut labels = shared_nodes(&roots).into_iter().map(|id| (id, None)).collect();
        for output in &self.outputs {
            if let Some(table) = &output.table {
                writeln!(f, "Insert into {}", table.name)?;
            }
            write_tree(&output.plan, usize::from(output.table.is_some()), &mut labels, remarks, f)?;
        }
        Ok(())
    }
}

/// A shared node is written out once, with a number by which its other uses name it.
fn write_tree(
    node: &Plan,
    depth: usize,
    labels: &mut HashMap<NodeId, Option<usize>>,
    remarks: Remarks,
    f: &mut dyn Write,
) -> fmt::Result {
    write!(f, "{}", "  ".repeat(depth))?;
    let next = labels.values().flatten().count() + 1;
    match labels.get_mut(&node.id()) {
        Some(Some(label)) => return writeln!(f, "Reuse #{label}"),
        Some(label) => write!(f, "#{} ", label.insert(next))?,
        None => {}
    }
    let mut facts =
        vec![if node.updates.is_some() { "updating" } else { "insert-only" }.to_owned()];
    let names =
        |columns: &[usize]| list(columns.iter().map(|&column| node.fields[column].name.clone()));
    facts.extend(node.keys.first().map(|key| format!("key [{}]", names(key))));
    let times: Vec<_> =
        (0..node.width()).filter(|&column| node.roles[column].domain().is_some()).collect();
    facts.extend((!times.is_empty()).then(|| format!("time [{}]", names(&times))));
    facts.extend(state::bound(node).map(|bound| format!("state {}", bound.describe())));
    writeln!(f, "{} ({}){}", title(node), facts.join("; "), remarks(node))?;
    node.inputs.iter().try_for_each(|input| write_tree(input, depth + 1, labels, remarks, f))
}

/// The operator's name, and what it does.
pub(crate) fn title(node: &Node) -> String {
    format!("{} {}", name(node), details(node)).trim_end().to_owned()
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// What EXPLAIN and warnings call the operator.
pub(crate) fn name(node: &Node) -> &'static str {
    match &node.op {
        Operator::Scan(_) => "Scan",
        Operator::Project(_) => "Project",
        Operator::Filter(_) => "Filter",
        Operator::Union => "Union",
        Operator::Unnest { .. } => "Unnest",
        Operator::Replicate(_) => "Replicate",
        Operator::Window { .. } => "Window",
        Operator::Aggregate(Aggregation { strategy: AggregateStrategy::Windowed(_), .. }) => {
            "WindowAggregate"
        }
        Operator::Aggregate(aggregation) if aggregation.calls.is_empty() => "Distinct",
        Operator::Aggregate(_) => "GroupAggregate",
        Operator::Join(join) => match join.strategy {
            JoinStrategy::Regular(_) => "Join",
            JoinStrategy::Interval { .. } => "IntervalJoin",
            JoinStrategy::Window { .. } => "WindowJoin",
            JoinStrategy::AsOf(_) | JoinStrategy::Temporal { .. } => "TemporalJoin",
            JoinStrategy::Lookup => "LookupJoin",
        },
        Operator::TopN(top) => match top.strategy {
            TopNStrategy::Running(_) => "TopN",
            TopNStrategy::Window { .. } => "WindowTopN",
            TopNStrategy::KeepFirst(_) | TopNStrategy::KeepLast(_) => "Deduplicate",
        },
        Operator::Over(_) => "OverAggregate",
        Operator::Recognize(_) => "MatchRecognize",
        Operator::Sort { keys, .. } if keys.is_empty() => "FinalTable",
        Operator::Sort { .. } => "Sort",
        Operator::Process { .. } => "Process",
        Operator::Limit { .. } => "Limit",
        Operator::Normalize(_) => "Normalize",
        Operator::Remember(_) => "Remember",
        Operator::OnConflict { .. } => "OnConflict",
        Operator::ToChangelog => "ToChangelog",
        Operator::FromChangelog { .. } => "FromChangelog",
        Operator::Watermark { .. } => "ApplyWatermark",
        Operator::Recursive { .. } => "Recursion",
        Operator::Previous { .. } => "RowsSoFar",
    }
}

fn on_differential(weights: Weights) -> &'static str {
    match weights {
        Weights::Counts => "on differential",
        Weights::Monoid => "on differential, with monoid weights",
    }
}

fn details(node: &Node) -> String {
    let fields: Vec<_> = node.inputs.iter().flat_map(|input| &input.fields).collect();
    let fields = if fields.is_empty() { node.fields.iter().collect() } else { fields };
    let name_of = |column: usize| fields[column].name.clone();
    let show = |expr: &Expr| expr.show(&name_of);
    let part = |label: &str, items: String| {
        if items.is_empty() { items } else { format!("{label}=[{items}] ") }
    };
    let columns =
        |label, columns: &[usize]| part(label, list(columns.iter().map(|&column| name_of(column))));
    let order = |keys: &[SortKey]| {
        part(
            "order",
            list(
                keys.iter()
                    .map(|key| name_of(key.column) + if key.descending { " DESC" } else { "" }),
            ),
        )
    };
    let written = |span: &Span| span.text().split_whitespace().collect::<Vec<_>>().join(" ");
    match &node.op {
        Operator::Scan(scan) => {
            let time = scan.event_time.as_ref();
            let computed = time
                .and_then(|time| time.computed.as_ref())
                .map(|(it, name)| format!("{name} AS {}", show(it)));
            let read = scan.columns.iter().map(|(_, field)| field.name.clone()).chain(computed);
            let watermark =
                time.and_then(|time| time.watermark.as_ref()).map(show).unwrap_or_default();
            format!("{} columns=[{}] {}", scan.table, list(read), part("watermark", watermark))
        }
        Operator::Project(items) => list(items.iter().map(|(expr, name)| match show(expr) {
            shown if shown == *name => shown,
            shown => format!("{shown} AS {name}"),
        })),
        Operator::Filter(condition) => show(condition),
        Operator::Unnest { column, .. } | Operator::Replicate(column) => name_of(*column),
        Operator::Window { time, windows, in_pieces, .. } => {
            format!(
                "{windows} by {}{}",
                name_of(*time),
                if *in_pieces { ", in pieces" } else { "" }
            )
        }
        Operator::Aggregate(Aggregation { keys, calls, strategy, preparation, .. }) => {
            let how = match strategy {
                AggregateStrategy::Running(Engine::Own) => "running".to_owned(),
                AggregateStrategy::Running(Engine::Differential(weights)) => {
                    on_differential(*weights).to_owned()
                }
                AggregateStrategy::Final => "at the end".to_owned(),
                AggregateStrategy::Windowed(Windowing { windows, placement, .. }) => {
                    format!("{windows} by {}", name_of(placement.column()))
                }
            };
            let phases = match preparation {
                Preparation::None => ", arguments after the exchange",
                Preparation::Arguments => "",
                Preparation::Partial => ", in two phases",
            };
            columns("keys", keys)
                + &part("calls", list(calls.iter().map(|call| written(&call.span))))
                + &how
                + phases
        }
        Operator::Join(join) => {
            let keys = join.keys.iter().map(|key| key.columns.map(name_of).join(" = "));
            let rest = join.condition.clone().into_conjuncts();
            let how = match &join.strategy {
                JoinStrategy::Regular(JoinVariant::Arranged) => "on arrangements".to_owned(),
                JoinStrategy::Regular(JoinVariant::InRecursion) => "on differential".to_owned(),
                JoinStrategy::Regular(JoinVariant::Hash { horizons }) => match **horizons {
                    [None, None] => "on hash tables".to_owned(),
                    _ => "on hash tables, forgetting rows as windows close".to_owned(),
                },
                JoinStrategy::Interval { times: [left, right], bounds, .. } => {
                    let bounds = bounds.map(duration::show).join(" to ");
                    format!("{} - {} from {bounds}", name_of(*right), name_of(*left))
                }
                JoinStrategy::Window { windows, .. } => windows.to_string(),
                JoinStrategy::Temporal { times } => format!("as of {}", name_of(times[0])),
                JoinStrategy::Lookup if Asking::of(node).is_some() => "asking the table".to_owned(),
                JoinStrategy::AsOf(_) | JoinStrategy::Lookup => String::new(),
            };
            format!(
                "{:?} {}{}{how}",
                join.kind,
                part("keys", list(keys)),
                part("where", list(rest.iter().map(show)))
            )
        }
        Operator::TopN(top) => {
            let ranks =
                format!("{:?} {} to {}", top.ranking, top.offset.saturating_add(1), top.limit);
            let how = match &top.strategy {
                TopNStrategy::Running(TopNVariant::InsertOnly) => {
                    format!("{ranks} keeping the first rows")
                }
                TopNStrategy::Running(TopNVariant::Updating | TopNVariant::Expiring) => {
                    format!("{ranks} keeping all rows")
                }
                TopNStrategy::Running(TopNVariant::Differential(weights)) => {
                    format!("{ranks} {}", on_differential(*weights))
                }
                TopNStrategy::Window { windows, .. } => format!("{ranks} {windows}"),
                TopNStrategy::KeepFirst(_) => "keep first".to_owned(),
                TopNStrategy::KeepLast(_) => "keep last".to_owned(),
            };
            columns("partition", &top.partition) + &order(&top.order) + &how
        }
        Operator::Over(over) => {
            let call = |call: &OverCall| match call {
                OverCall::Aggregate(call) => {
                    written(&call.span).split(" OVER").next().unwrap_or("").to_owned()
                }
                OverCall::Shift(Shift { value, offset, ignores_nulls, .. }) => {
                    let (name, offset) = match offset {
                        Offset::Fixed(by @ ..=0) => ("LAG", by.unsigned_abs().to_string()),
                        Offset::Fixed(by) => ("LEAD", by.to_string()),
                        Offset::OfRow(by) => ("LEAD", show(by)),
                    };
                    let nulls = if *ignores_nulls { " IGNORE NULLS" } else { "" };
                    format!("{name}({}, {offset}){nulls}", show(value))
                }
                OverCall::Rank(ranking) => format!("{ranking:?}"),
                OverCall::PercentRank => "PercentRank".to_owned(),
                OverCall::CumeDist => "CumeDist".to_owned(),
                OverCall::Ntile(tiles) => format!("NTILE({tiles})"),
            };
            columns("partition", &over.partition)
                + &order(&over.order)
                + &part("calls", list(over.calls.iter().map(call)))
                + match over.streaming {
                    Some(_) => "as time passes",
                    None if over.is_final => "at the end",
                    None => "revising its results",
                }
        }
        Operator::Recognize(it) => {
            let variables =
                part("variables", list(it.variables.iter().map(|variable| variable.name.clone())));
            let within = part("within", it.within.map(duration::show).unwrap_or_default());
            columns("partition", &it.partition) + &order(&it.order) + &variables + &within
        }
        Operator::Sort { keys, strategy: SortStrategy::ByTime(_) } => {
            order(keys) + "as time passes"
        }
        Operator::Sort { keys, strategy: SortStrategy::AtEnd } => order(keys) + "at the end",
        Operator::Limit { offset, count } => {
            format!("{} offset={offset}", count.map_or("all".to_owned(), |count| count.to_string()))
        }
        Operator::Process { partition, function, .. } => {
            format!("{} {}", function.name, columns("partition", partition))
        }
        Operator::Normalize(normalize) => columns("keys", &normalize.key),
        Operator::Remember(remember) => columns("values", &remember.made),
        Operator::OnConflict { key, strategy, .. } => {
            format!("{}do {}", columns("keys", key), format!("{strategy:?}").to_lowercase())
        }
        Operator::FromChangelog { sign, .. } => name_of(*sign),
        Operator::Watermark { watermark, .. } => show(watermark),
        Operator::Recursive { distinct, .. } => {
            if *distinct { "UNION" } else { "UNION ALL" }.to_owned()
        }
        Operator::Union | Operator::ToChangelog | Operator::Previous { .. } => String::new(),
    }
}
