//! `TO_CHANGELOG`: makes an insertion of each change, with the number of its kind as a further column.
//! It runs on one worker, holds nothing between epochs, and emits each epoch's changes at its end.

use crate::connectors::{ChangeKind, Changelog};
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::operators::sink::changelog;
use crate::dataflow::saved::Durable;
use crate::dataflow::state::consolidate;
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Node, Side};
use crate::types::{Batch, Column, DataType};

pub(in crate::dataflow) struct ToChangelog {
    /// Whether each change has the place of the record that caused it. Otherwise only an epoch's net
    /// changes are known, and are paired by `key`.
    has_origins: bool,
    key: Option<Vec<usize>>,
    batches: Vec<Batch>,
}

impl ToChangelog {
    pub fn new(input: &Node) -> Self {
        let (has_origins, key) = (input.origin().is_some(), input.keys.first().cloned());
        ToChangelog { has_origins, key, batches: Vec::new() }
    }
}

/// A retraction and the insertion after it are an update if one record has caused both.
fn by_origin(changes: &Batch) -> Changelog {
    let origin = |row: usize| changes.marks.as_ref().map(|marks| marks.origins.get(row));
    let is_update = |old: usize| {
        let new = old + 1;
        new < changes.len
            && changes.weight(old) < 0
            && changes.weight(new) > 0
            && origin(old) == origin(new)
    };
    let (mut rows, mut kinds) = (Vec::new(), Vec::new());
    for row in 0..changes.len {
        let weight = changes.weight(row);
        let kind = match weight {
            ..0 if is_update(row) => ChangeKind::UpdateBefore,
            ..0 => ChangeKind::Delete,
            _ if row > 0 && is_update(row - 1) => ChangeKind::UpdateAfter,
            _ => ChangeKind::Insert,
        };
        rows.extend(std::iter::repeat_n(row as u32, weight.unsigned_abs() as usize));
        kinds.resize(rows.len(), kind);
    }
    Changelog { rows: Batch { weights: None, ..changes.take(&rows) }, kinds: Some(kinds) }
}

impl Operator for ToChangelog {
    fn push(&mut self, _: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.batches.push(batch);
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        let batches = std::mem::take(&mut self.batches);
        if !batches.is_empty() {
            let changes = if self.has_origins {
                by_origin(&Batch::concat(&batches))
            } else {
                changelog(&consolidate(&batches), self.key.as_deref(), &[])
            };
            let kinds = (0..changes.rows.len).map(|row| changes.kind(row) as i64).collect();
            let kinds = Column::from_ints(DataType::Int, kinds, None);
            out.extend(changes.rows.beside([kinds]).pieces(PIECE));
        }
        Ok(tick.watermark())
    }

    fn fixed_lag(&self) -> Option<i64> {
        Some(0)
    }
}

impl Durable for ToChangelog {}
