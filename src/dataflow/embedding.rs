//! A query inside a program's own dataflow. Each of its timestamps is an epoch, and its frontier is the
//! watermark. Time is doubled on the way in and halved on the way out: see [`Time`].

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Enter, Leave};
use timely::dataflow::{ProbeHandle, Scope, Stream};

use super::clock::epoch_of;
use super::{Batches, Clock, Control, END, Parcel, Renderer, Shared, Time};
use crate::error::{Error, Result};
use crate::plan::{Node, NodeId, Operator, Scan};
use crate::types::{Batch, Marks, NO_WATERMARK};

/// Changes, each batch with its time.
pub(crate) type Timed<'s> = Stream<'s, u64, Vec<(u64, Batch)>>;

/// The latest time that can still be doubled, and be a watermark.
const LAST_TIME: u64 = 1 << 61;

/// The columns that a scan reads, of batches with all the physical ones.
pub(crate) fn select<'s>(batches: Timed<'s>, scan: &Scan) -> Timed<'s> {
    let columns: Vec<_> = scan.columns.iter().map(|(column, _)| *column).collect();
    batches.map(move |(time, batch)| (time, crate::connectors::select(&batch, &columns)))
}

/// `inputs` have the stored columns of their scans.
pub(crate) fn render<'s>(
    shared: &Shared,
    outer: Scope<'s, u64>,
    mut inputs: HashMap<NodeId, Timed<'s>>,
) -> Timed<'s> {
    let batches = outer.scoped::<Time, _, _>("EventTime", |inner| {
        let scan = |node: &Arc<Node>| {
            Some((node.id(), enter(inputs.remove(&node.id())?, inner, node, &shared.control)))
        };
        let (scans, ordered) =
            (shared.plan.nodes().iter().filter_map(scan).collect(), HashSet::new());
        let mut renderer = Renderer::new(shared, outer, inner, ProbeHandle::new(), scans, &ordered);
        renderer.node(&shared.plan.outputs[0].plan).leave(outer)
    });
    leave(batches)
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
        marks: Some(Marks { watermarks: watermarks.into(), origins: vec![0; batch.len].into() }),
        ..batch
    })
}

/// Rows may still come at the time of a frontier.
fn watermark(frontier: u64, delay: i64) -> i64 {
    if frontier == 0 { NO_WATERMARK } else { (frontier as i64 - 1).saturating_sub(delay) }
}

fn enter<'s>(
    input: Timed<'_>,
    inner: Scope<'s, Time>,
    node: &Arc<Node>,
    control: &Arc<Control>,
) -> Batches<'s> {
    let expr = if let Operator::Scan(scan) = &node.op {
        scan.event_time.as_ref().and_then(|it| it.watermark.as_ref())
    } else {
        None
    };
    let delay = expr.and_then(|expr| expr.as_shifted_column()).map_or(0, |(_, shift)| -shift);
    let mut builder = OperatorBuilder::new("Enter".to_owned(), inner);
    let (mut output, stream) = builder.new_output::<Vec<Parcel>>();
    let mut input = builder.new_input_connection(input.enter(inner), Pipeline, []);
    let (node, control, worker) = (Arc::clone(node), Arc::clone(control), inner.index());
    builder.build(move |mut capabilities| {
        let (mut clock, mut sequence) = (Clock::new(capabilities.remove(0)), 0..);
        move |frontiers| {
            input.for_each(|_, batches: &mut Vec<(u64, Batch)>| {
                for (time, batch) in batches.drain(..) {
                    let selected = control.or_fail(stamp(&node, batch, time, delay));
                    let Some((batch, held)) = selected.zip(clock.capability()) else { continue };
                    let parcel = Parcel::new(batch, worker, sequence.next().unwrap_or_default());
                    output.activate().give(
                        &held.delayed(&Time::new(2 * time, held.time().inner)),
                        &mut vec![parcel],
                    );
                }
            });
            match frontiers[0]
                .frontier()
                .iter()
                .map(|time| time.outer)
                .min()
                .filter(|&it| it <= LAST_TIME)
            {
                Some(frontier) if frontier > clock.epoch() => {
                    clock.skip_to(frontier - 1);
                    clock.close(watermark(frontier, delay));
                }
                Some(_) => {}
                None => clock.close(END),
            }
        }
    });
    stream
}

fn leave<'s>(input: Stream<'s, u64, Vec<Parcel>>) -> Timed<'s> {
    let mut builder = OperatorBuilder::new("Leave".to_owned(), input.scope());
    let (mut output, stream) = builder.new_output::<Vec<(u64, Batch)>>();
    let mut input = builder.new_input_connection(input, Pipeline, []);
    builder.build(move |mut capabilities| {
        let mut held = capabilities.pop();
        move |frontiers| {
            input.for_each(|capability, parcels: &mut Vec<Parcel>| {
                let time =
                    capability.stamp().iter().copied().map(epoch_of).min().unwrap_or_default();
                let mut batches = parcels.drain(..).map(|parcel| (time, parcel.batch)).collect();
                held.iter()
                    .for_each(|held| output.activate().give(&held.delayed(&time), &mut batches));
            });
            let frontier = frontiers[0].frontier().iter().copied().map(epoch_of).min();
            held = held.take().zip(frontier).map(|(held, frontier)| held.delayed(&frontier));
        }
    });
    stream
}
