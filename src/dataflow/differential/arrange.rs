//! From a relation to differential's `Arranged`, and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use differential_dataflow::AsCollection;
use differential_dataflow::batcher::{Batcher, Extract};
use differential_dataflow::operators::arrange::arrangement::arrange_core;
use differential_dataflow::operators::arrange::{self, TraceAgent};
use differential_dataflow::trace::chunk::ChunkSpine;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::Operator as _;
use timely::progress::Antichain;
use timely::progress::frontier::AntichainRef;

use crate::dataflow::Control;
use crate::dataflow::arrangement::{Chunk, PerRow, Run, Storage, Updates, Weight, sort_into_run};
use crate::dataflow::exchange::{Inlet, by_address};
use crate::dataflow::hash::hash_rows;
use crate::dataflow::relation::{Change, Parcel, Relation};
use crate::dataflow::time::ScopeTime;
use crate::types::{Batch, DataType};

pub(super) type Arranged<'s, T, W> = arrange::Arranged<'s, TraceAgent<ChunkSpine<Chunk<T, W>>>>;

/// Updates on the workers that own their keys. Those of one batch have one time.
pub(super) type Routed<'s, T, W> = Stream<'s, T, Vec<Updates<T, W>>>;

/// Makes updates of a batch that has this time.
pub(super) type Weigher<T, W> = Box<dyn FnMut(Batch, T) -> Updates<T, W>>;

/// Takes rows to the workers that own their keys, and makes updates of them there.
pub(super) fn route<'s, T: ScopeTime, W: Weight>(
    rows: Relation<'s, T>,
    inlet: Inlet,
    control: &Arc<Control>,
    mut weigh: Weigher<T, W>,
) -> Routed<'s, T, W> {
    let control = Arc::clone(control);
    inlet.address(rows, &control).inner.unary(by_address(), "Weigh", |_, _| {
        move |input, output| {
            input.for_each(|capability, changes: &mut Vec<Change<T>>| {
                let mut session = output.session(&capability);
                for (parcel, time, weight) in changes.drain(..) {
                    if let Some(batch) = control.or_fail(inlet.receive(parcel, weight, &control)) {
                        session.give(weigh(batch, time));
                    }
                }
            });
        }
    })
}

pub(super) fn arrange<T: ScopeTime, W: Weight>(updates: Routed<'_, T, W>) -> Arranged<'_, T, W> {
    let batcher = |_, _| Sorter { waiting: BTreeMap::new(), frontier: Antichain::new() };
    arrange_core(updates, Pipeline, "Arrange", batcher)
}

/// Arranges rows with their counts.
pub(super) fn arrange_by<'s, T: ScopeTime>(
    rows: Relation<'s, T>,
    inlet: Inlet,
    control: &Arc<Control>,
) -> Arranged<'s, T, i64> {
    let keys = inlet.keys.clone();
    let weigh = move |batch: Batch, time| {
        let key_hashes = hash_rows(&batch, keys.iter().copied());
        Updates::of_changes(batch, key_hashes, time)
    };
    arrange(route(rows, inlet, control, Box::new(weigh)))
}

/// Lets the changes of equal rows at one time cancel.
pub(super) fn consolidate<'s, T: ScopeTime>(
    rows: Relation<'s, T>,
    types: Vec<DataType>,
    control: &Arc<Control>,
) -> Relation<'s, T> {
    changes_of(arrange_by(rows, Inlet::by_whole_row(types), control))
}

/// The changes of an arrangement. Its trace is freed, unless another operator reads it.
pub(super) fn changes_of<T: ScopeTime>(arranged: Arranged<'_, T, i64>) -> Relation<'_, T> {
    let worker = arranged.stream.scope().index();
    let mut sequence = 0;
    let changes = arranged.stream.unary(Pipeline, "Changes", |_, _| {
        move |input, output| {
            input.for_each(|capability, spans| {
                let mut session = output.session(&capability);
                for run in spans.drain(..).filter_map(|span| span.inner) {
                    for updates in run.chunks.iter().map(Chunk::updates) {
                        let weights = (0..updates.len()).map(|row| *updates.weights.get(row));
                        let batch = updates.rows.clone().weighted(weights.collect());
                        for (time, batch) in by_time(batch, &updates.times) {
                            session.give((Parcel::new(batch, worker, sequence), time, 1));
                            sequence += 1;
                        }
                    }
                }
            });
        }
    });
    changes.as_collection()
}

/// Parts the rows of a batch by their times.
pub(super) fn by_time<T: ScopeTime>(batch: Batch, times: &PerRow<T>) -> Vec<(T, Batch)> {
    match times {
        PerRow::Same(time) => vec![(*time, batch)],
        PerRow::Each(times) => crate::dataflow::state::split_by(&batch, |row| times[row]),
    }
}

/// Holds updates until their time is complete, and then sorts them all at once. Differential's own batcher
/// would sort each batch and merge those, which copies every column several times.
struct Sorter<T, W> {
    waiting: BTreeMap<T, Vec<Updates<T, W>>>,
    /// The least of the times that wait.
    frontier: Antichain<T>,
}

impl<T: ScopeTime, W: Weight> Batcher<Vec<Updates<T, W>>> for Sorter<T, W> {
    fn insert(&mut self, parts: &mut Vec<Updates<T, W>>) {
        for part in parts.drain(..) {
            let PerRow::Same(time) = part.times else { unreachable!("a batch has one time") };
            self.waiting.entry(time).or_default().push(part);
        }
    }
}

impl<T: ScopeTime, W: Weight> Extract for Sorter<T, W> {
    type Time = T;
    type Output = Run<T, W>;

    fn extract(&mut self, upper: AntichainRef<T>) -> (Option<Run<T, W>>, AntichainRef<'_, T>) {
        let complete = self.waiting.extract_if(.., |time, _| !upper.less_equal(time));
        let parts: Vec<_> = complete.flat_map(|(_, parts)| parts).collect();
        self.frontier = self.waiting.keys().copied().collect();
        (sort_into_run(&parts, Storage::Kept), self.frontier.borrow())
    }
}
