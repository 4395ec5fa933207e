//! Where a table's rows come from and go to.

mod sink;
mod source;

pub(crate) use sink::{ChangeKind, Changelog, Writer};
pub(crate) use source::{Chunk, Decoded, Partition, Readiness, Waker};
