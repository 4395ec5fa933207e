//! Top-N: on insert-only input, on input that retracts, and within windows.

mod running;
mod updating;
mod window;

pub(in crate::dataflow) use running::RunningTopN;
pub(in crate::dataflow) use updating::UpdatingTopN;
pub(in crate::dataflow) use window::WindowTopN;

use crate::plan::TopN;
use crate::types::{Batch, Column, DataType};

/// Rows with their ranks, if the result has them.
fn numbered(top: &TopN, rows: Batch, ranks: Vec<i64>) -> Batch {
    rows.beside(top.numbered.then(|| Column::from_ints(DataType::BigInt, ranks, None)))
}

/// What the result shows of a rank: zero for a row that it leaves out, and one for all others
/// if it has no ranks.
fn shown(top: &TopN, rank: u64) -> u64 {
    match rank > top.offset {
        true if top.numbered => rank,
        is_shown => is_shown.into(),
    }
}
