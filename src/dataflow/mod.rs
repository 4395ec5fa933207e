//! From a plan to timely and differential dataflow.
//!
//! Every [`relation`] is a differential collection of batches, in a scope whose [`time`] holds the epoch and the
//! watermark. Each stateful [`operator`] of our own is a plain struct behind the [`driver`], and the regular join keeps
//! its rows in [`arrangement`]s. Recursion and the baseline leave that scope for [`differential`]'s own operators.
//! Operators keep their [`state`] in containers, which go to [`disk`] for checkpoints and when memory is short.
//! [`render`] builds what the plan says.

mod arrangement;
mod clock;
mod control;
mod differential;
mod disk;
mod driver;
pub(crate) mod embedding;
mod exchange;
mod faults;
mod format_1;
mod future;
mod hash;
mod lags;
mod late;
mod meter;
mod operator;
mod operators;
mod progress;
mod registry;
mod relation;
mod render;
mod saved;
mod state;
mod time;
mod unmatched;
mod watermark;
pub(crate) mod wire;

pub(crate) use clock::Clock;
pub(crate) use control::Control;
pub(crate) use disk::{SEGMENT, UNFINISHED, cannot_read, damaged};
pub(crate) use exchange::owners;
pub(crate) use faults::{
    Culprit, FailedRow, Failure, RowFaults, RowGuard, failing_rows, sound_rows,
};
#[cfg(test)]
pub(crate) use format_1::SectionOfFormat1;
pub(crate) use format_1::upgrade_format_1;
pub(crate) use future::{Arrival, Disbelieved, EndOfProbation, FutureGuard, Horizon};
pub(crate) use late::{LateRow, LateRows};
pub(crate) use meter::{Meter, Stopwatch};
pub(crate) use operators::sink::SharedWriter;
pub(crate) use progress::{Demand, Progress, Stage};
pub(crate) use registry::{Registry, Section};
pub(crate) use relation::{Change, Parcel, Relation};
pub(crate) use render::{Renderer, Scopes, Shared};
pub(crate) use saved::unpack;
pub(crate) use time::{Moment, Time};
pub(crate) use unmatched::Unmatched;
pub(crate) use watermark::{END, Watermark};
