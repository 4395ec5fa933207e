//! What each operator of a job has done so far.

use std::fmt;
use std::time::Duration;

use super::Job;
use super::report::show_millis;
use crate::dataflow::{END, Shared};
use crate::plan::*;
use crate::types::{DataType, NO_WATERMARK};

/// What one operator of a [`Job`](crate::Job) has done so far, over all workers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// Its line in `EXPLAIN`, such as `Filter score > 10`.
    pub operator: String,
    /// How many changes it has been given.
    pub rows_in: u64,
    /// How many it has made.
    pub rows_out: u64,
    /// How long the workers have spent in it.
    pub time: Duration,
    /// How many keys and waiting rows it holds, or held before its input ended. A join counts rows.
    pub state_size: u64,
    /// In milliseconds since 1970. None before the first, and once its input has ended.
    pub watermark: Option<i64>,
    /// Whether it goes by a watermark, and that has come to the end of the input.
    pub has_ended: bool,
    /// How many rows it has dropped for being late.
    pub late_rows: u64,
}

fn is_differential(node: &Node) -> bool {
    match &node.op {
        Operator::Aggregate(it) => {
            matches!(it.strategy, AggregateStrategy::Running(Engine::Differential(_)))
        }
        Operator::Join(it) => it.strategy == JoinStrategy::Regular(JoinVariant::InRecursion),
        Operator::TopN(it) => {
            matches!(it.strategy, TopNStrategy::Running(TopNVariant::Differential(_)))
        }
        op => matches!(op, Operator::Recursive { .. }),
    }
}

pub(super) fn of(job: &Job, node: &Plan) -> Metrics {
    let scan =
        job.feed.scans.iter().position(|scan| {
            scan.id() == node.id() && super::event_time::watermark_of(scan).is_some()
        });
    let of_table =
        scan.map(|scan| job.feed.ledger().tables[scan].watermark).filter(|&it| it != NO_WATERMARK);
    of_operator(&job.shared, node, of_table)
}

/// `of_table` is the watermark of a scan, which its meter lacks.
pub(crate) fn of_operator(shared: &Shared, node: &Plan, of_table: Option<i64>) -> Metrics {
    let read = |node: &Plan| shared.meters[&node.id()].read();
    let (own, inputs) = (read(node), || node.inputs.iter().map(read));
    let retracts = node.inputs.iter().any(|input| input.updates.is_some());
    let results = own.rows_net.max(0) as u64;
    // Differential's arrangements hold the rows that have entered them, or with monoid weights the results.
    let held = match &node.op {
        _ if !is_differential(node) => own.held,
        Operator::Aggregate(it) if !it.calls.iter().any(|call| call.keeps_inputs(retracts)) => {
            results
        }
        Operator::TopN(_) if !retracts => results,
        Operator::Recursive { .. } => results,
        _ => inputs().map(|input| input.rows_net.max(0) as u64).sum(),
    };
    let watermark =
        if node.op.domain() == Some(Domain::Event) { of_table.or(own.watermark) } else { of_table };
    Metrics {
        operator: title(node),
        rows_in: if node.inputs.is_empty() {
            own.rows_out
        } else {
            inputs().map(|input| input.rows_out).sum()
        },
        rows_out: own.rows_out,
        time: own.busy,
        state_size: held,
        watermark: watermark.filter(|time| ![NO_WATERMARK, END].contains(time)),
        has_ended: watermark == Some(END),
        late_rows: shared.late.get(&node.id()).map_or(0, |late| late.account().dropped),
    }
}

/// The plan, with the metrics on each line.
pub(super) fn analysis(job: &Job) -> String {
    let remark = |node: &Plan| {
        let Metrics {
            rows_in, rows_out, time, state_size, watermark, has_ended, late_rows, ..
        } = of(job, node);
        let mut facts =
            vec![format!("in {rows_in}, out {rows_out}, {:.1} ms", time.as_secs_f64() * 1000.0)];
        facts.extend((state_size > 0).then(|| format!("state {state_size}")));
        let is_instant = post_order([node])
            .iter()
            .flat_map(|it| it.fields.iter().zip(&it.roles))
            .any(|(field, role)| {
                *role == Role::Time(Domain::Event) && matches!(field.ty, DataType::TimestampLtz(_))
            });
        facts.extend(
            watermark.map(|time| format!("watermark {}", show_millis(job, time, is_instant))),
        );
        facts.extend(has_ended.then(|| "watermark ended".to_owned()));
        facts.extend((late_rows > 0).then(|| format!("late {late_rows}")));
        format!(" [{}]", facts.join(", "))
    };
    let mut text = String::new();
    let _: fmt::Result = job.shared.plan.write(&remark, &mut text);
    text
}
