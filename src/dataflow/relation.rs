//! A relation is a differential collection whose records are whole batches.
//!
//! The weight of a row is its weight in its batch, times the weight that differential gives the batch. So
//! differential's `concat`, `negate`, `enter`, `leave` and `Variable` serve as they are, and touch no row.

use std::sync::Arc;

use differential_dataflow::{AsCollection, VecCollection};
use serde::{Deserialize, Serialize};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::Operator as _;

use super::Control;
use super::time::{ScopeTime, Time};
use crate::error::Result;
use crate::types::{Batch, Blob};

pub(crate) type Relation<'s, T = Time> = VecCollection<'s, T, Parcel, i64>;

/// A record of a [`Relation`], as differential has it: with its time and its weight.
pub(crate) type Change<T> = (Parcel, T, i64);

/// A batch on its way between operators.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Parcel {
    #[serde(skip)]
    pub batch: Batch,
    /// The batch while it is on its way to another process: see [`wire`](super::wire).
    pub encoded: Option<Blob>,
    pub place: Place,
    /// For a source's batch, the number of its partition.
    pub partition: Option<usize>,
    /// The worker that an exchange takes it to.
    pub to: u64,
}

/// Where a batch stands among those of its turn. An operator takes them in this order, so its
/// results do not depend on which worker was faster.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    /// Tells apart the inputs of the unions that the batch has passed.
    pub branch: u64,
    /// For a source's batch, its process: any worker there may have parsed it.
    pub worker: u32,
    pub sequence: u64,
}

impl Parcel {
    pub fn new(batch: Batch, worker: usize, sequence: u64) -> Self {
        Parcel::at(Place { branch: 0, worker: worker as u32, sequence }, batch)
    }

    pub fn at(place: Place, batch: Batch) -> Self {
        Parcel { batch, encoded: None, place, partition: None, to: 0 }
    }
}

/// The logic of a stateless operator: from a batch and the processing time, any number of batches. It must
/// treat a retraction as it treats an insertion.
pub(super) type Step = Box<dyn FnMut(Batch, i64, &mut Vec<Batch>) -> Result<()>>;

/// Makes any number of parcels of one, which comes in the given epoch.
pub(super) type Relay = Box<dyn FnMut(Parcel, u64, &mut Vec<Parcel>)>;

/// Replaces each parcel by those that `logic` makes of it.
pub(super) fn relay<T: ScopeTime>(input: Relation<'_, T>, mut logic: Relay) -> Relation<'_, T> {
    let changes = input.inner.unary(Pipeline, "Relay", |_, _| {
        move |input, output| {
            input.for_each(|capability, changes: &mut Vec<Change<T>>| {
                let mut relayed = Vec::new();
                let mut parcels = Vec::new();
                for (parcel, time, weight) in changes.drain(..) {
                    logic(parcel, time.moment().epoch, &mut parcels);
                    relayed.extend(parcels.drain(..).map(|parcel| (parcel, time, weight)));
                }
                output.session(&capability).give_container(&mut relayed);
            });
        }
    });
    changes.as_collection()
}

/// Runs a step on each batch, on the worker that has it. An error stops the job.
pub(super) fn stateless<'s, T: ScopeTime>(
    input: Relation<'s, T>,
    control: &Arc<Control>,
    mut step: Step,
) -> Relation<'s, T> {
    let control = Arc::clone(control);
    let logic = move |parcel: Parcel, epoch, parcels: &mut Vec<Parcel>| {
        let mut batches = Vec::new();
        control.or_fail(step(parcel.batch, control.now(epoch), &mut batches));
        for batch in batches {
            if batch.len > 0 {
                parcels.push(Parcel {
                    partition: parcel.partition,
                    ..Parcel::at(parcel.place, batch)
                });
            }
        }
    };
    relay(input, Box::new(logic))
}
