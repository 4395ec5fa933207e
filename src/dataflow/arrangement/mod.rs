//! Arrangements: rows kept by key in differential's traces, as columns.
//!
//! [`Chunk`] is all that differential needs of us, to give a spine of sorted runs that merge as they grow.
//! [`Runs`] reads such a spine. [`Arrangement`] is the trace of an operator of our own, which several can share.

mod chunk;
mod index;
mod merge;
mod runs;
mod shared;
mod sort;
mod updates;
mod write;

pub(super) use chunk::{Chunk, Storage, UpdateTime};
pub(super) use runs::{Located, Position, Run, Runs};
pub(super) use shared::{Arrangement, Changes, CountedRuns, NO_TIME};
pub(super) use sort::{sort_into_chunks, sort_into_run};
pub(super) use updates::{PerRow, Updates, Weight};
