//! Spells out weights, for the consumers of insert-only rows, which do not look at them.

use crate::dataflow::operator::PIECE;
use crate::types::Batch;

/// Gives each row as often as its weight says, a piece at a time, since a weight may be huge. A
/// [renewal](crate::plan::renewing_nodes) passes as it is.
#[derive(Default)]
pub(in crate::dataflow) struct Repeater {
    batches: Vec<Batch>,
    /// The row of the first batch that is next, and how often it has been given.
    row: usize,
    given: i64,
}

impl Repeater {
    /// Where to put the batches.
    pub fn input(&mut self) -> &mut Vec<Batch> {
        &mut self.batches
    }

    pub fn next_piece(&mut self) -> Option<Batch> {
        let batch = self.batches.first()?;
        let Some(weights) = &batch.weights else { return Some(self.batches.remove(0)) };
        let (mut rows, mut piece_weights) = (Vec::new(), Vec::new());
        while rows.len() < PIECE && self.row < batch.len {
            let weight = weights[self.row];
            assert!(weight >= 0, "an insert-only result retracts nothing");
            rows.push(self.row as u32);
            piece_weights.push(weight.min(1));
            self.given += 1;
            if self.given >= weight {
                self.row += 1;
                self.given = 0;
            }
        }
        let piece = batch.take(&rows).weighted(piece_weights);
        if self.row == batch.len {
            self.batches.remove(0);
            self.row = 0;
        }
        Some(piece)
    }
}
