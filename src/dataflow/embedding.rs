//! A query inside a program's own dataflow. Each of its timestamps is an epoch, and its frontier is the
//! watermark.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use differential_dataflow::AsCollection;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Enter, Leave};
use timely::dataflow::{Scope, Stream};

use super::exchange::Owners;
use super::{
    Clock, Control, Moment, Parcel, Progress, Relation, Renderer, Scopes, Shared, Time, Watermark,
};
use crate::connectors::Fetcher;
use crate::error::{Error, Result};
use crate::plan::{Node, NodeId, Operator, Scan};
use crate::types::{Batch, Marks, NO_WATERMARK};

/// Changes, each batch with its time.
pub(crate) type Timed<'s> = Stream<'s, u64, Vec<(u64, Batch)>>;

/// How a lookup join finds rows in the program's own arrangement, of which each worker has a share.
pub(crate) struct LocalLookup {
    pub fetcher: Box<dyn Fetcher>,
    /// Of the join's left rows.
    pub owners: Owners,
}

/// The latest time that can be a watermark, with room for the sums that are made of one.
pub(super) const LAST_TIME: u64 = 1 << 61;

/// The columns that a scan reads, of batches with all the physical ones.
pub(crate) fn select<'s>(batches: Timed<'s>, scan: &Scan) -> Timed<'s> {
    let columns: Vec<_> = scan.columns.iter().map(|(column, _)| *column).collect();
    batches.map(move |(time, batch)| (time, crate::connectors::select(&batch, &columns)))
}

/// `inputs` have the stored columns of their scans.
pub(crate) fn render<'s>(
    shared: &Shared,
    program: Scope<'s, u64>,
    mut inputs: HashMap<NodeId, Timed<'s>>,
    lookups: HashMap<NodeId, LocalLookup>,
) -> Timed<'s> {
    program.scoped::<Moment, _, _>("Query", |outer| {
        let results = outer.scoped::<Time, _, _>("EventTime", |inner| {
            let mut scans = HashMap::new();
            for node in shared.plan.nodes() {
                if let Some(batches) = inputs.remove(&node.id()) {
                    scans.insert(
                        node.id(),
                        enter(batches.enter(outer), inner, &node, &shared.control),
                    );
                }
            }
            let (progress, ordered) = (Progress::new(&shared.plan), HashSet::new());
            let mut renderer =
                Renderer::new(shared, Scopes { outer, inner }, progress, scans, &ordered);
            renderer.local_lookups = lookups;
            renderer.node(&shared.plan.outputs[0].plan).leave(outer)
        });
        let timed = results
            .inner
            .map(|(parcel, moment, weight)| (moment.epoch, parcel.batch.times(weight)));
        timed.leave(program)
    })
}

/// Rows that come at `time`, with their event time and their marks.
fn stamp(node: &Node, batch: Batch, time: u64, delay: i64) -> Result<Batch> {
    let Operator::Scan(scan) = &node.op else { return Ok(batch) };
    if time > LAST_TIME {
        return Err(Error::data(format!("table `{}` has a timestamp above 2^61", scan.table)));
    } else if node.updates.is_none() && batch.weights.iter().flatten().any(|&weight| weight < 0) {
        return Err(Error::data(format!(
            "table `{}` was added as insert-only, but retracts a row",
            scan.table
        )));
    }
    let mut batch = if node.updates.is_none() { super::state::repeated(&batch) } else { batch };
    let Some(event_time) = &scan.event_time else { return Ok(batch) };
    if let Some((expr, _)) = &event_time.computed {
        batch.columns.push(expr.evaluate(&batch, time as i64)?);
    }
    if event_time.watermark.is_none() {
        return Ok(batch);
    }
    super::operators::stateless::times(&batch.columns[event_time.column])?;
    let watermarks = vec![watermark(time, delay); batch.len];
    Ok(Batch {
        marks: Some(Marks {
            watermarks: watermarks.into(),
            origins: std::iter::repeat_n(0, batch.len).collect(),
        }),
        ..batch
    })
}

/// Rows may still come at the time of a frontier.
pub(super) fn watermark(frontier: u64, delay: i64) -> i64 {
    if frontier == 0 { NO_WATERMARK } else { (frontier as i64 - 1).saturating_sub(delay) }
}

/// Closes an epoch whenever the program's frontier moves.
fn enter<'s>(
    input: Stream<'_, Moment, Vec<(u64, Batch)>>,
    inner: Scope<'s, Time>,
    node: &Arc<Node>,
    control: &Arc<Control>,
) -> Relation<'s> {
    let delay = super::lags::of_scan(node).unwrap_or(0);
    let mut builder = OperatorBuilder::new("Enter".to_owned(), inner);
    let (mut output, changes) = builder.new_output();
    let mut input = builder.new_input_connection(input.enter(inner), Pipeline, []);
    let (node, control, worker) = (Arc::clone(node), Arc::clone(control), inner.index());
    builder.build(move |mut capabilities| {
        let (mut clock, mut sequence) = (Clock::new(capabilities.remove(0)), 0);
        move |frontiers| {
            input.for_each(|_, batches: &mut Vec<(u64, Batch)>| {
                for (time, batch) in batches.drain(..) {
                    if let Some(batch) = control.or_fail(stamp(&node, batch, time, delay)) {
                        let parcel = Parcel::new(batch, worker, sequence);
                        clock.send_at(Moment::first_turn(time), &mut output, vec![parcel]);
                        sequence += 1;
                    }
                }
            });
            match frontiers[0].frontier().iter().map(|time| time.outer.epoch).min() {
                Some(frontier) if frontier <= clock.turn().epoch => {}
                Some(frontier) if frontier <= LAST_TIME => {
                    clock.skip_to(frontier - 1);
                    clock.close(Watermark::from_millis(watermark(frontier, delay)));
                }
                _ => clock.close(Watermark::End),
            }
        }
    });
    changes.as_collection()
}
