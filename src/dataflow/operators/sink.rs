//! The end of a query: turns a worker's share of each epoch's batches into a changelog.

use std::cell::RefCell;
use std::rc::Rc;

use crate::connectors::{ChangeKind, Changelog, Writer};
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::Durable;
use crate::dataflow::state::consolidate;
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Output, Side};
use crate::types::{Batch, SortKey};

/// The worker keeps it too, to finish it when the dataflow is over.
pub(crate) type SharedWriter = Rc<RefCell<Box<dyn Writer>>>;

/// It holds the changes of an updating result until their epoch closes, so that they can cancel and no state
/// within an epoch is ever shown. Insert-only rows leave with each turn.
pub(in crate::dataflow) struct Sink {
    updating: bool,
    key: Option<Vec<usize>>,
    order: Vec<SortKey>,
    /// None if the rows are not wanted.
    writer: Option<SharedWriter>,
    batches: Vec<Batch>,
}

impl Sink {
    pub fn new(output: &Output, writer: Option<SharedWriter>) -> Sink {
        Sink {
            updating: output.plan.updates.is_some(),
            key: output.key().map(<[usize]>::to_vec),
            order: output.order.clone(),
            writer,
            batches: Vec::new(),
        }
    }

    fn write(&mut self, tick: &Tick) -> Result<()> {
        let batches = std::mem::take(&mut self.batches);
        let Some(writer) = &self.writer else { return Ok(()) };
        let mut writer = writer.borrow_mut();
        let parts = if self.updating && !batches.is_empty() {
            vec![changelog(&consolidate(&batches), self.key.as_deref(), &self.order)]
        } else {
            batches.into_iter().map(|rows| Changelog { rows, kinds: None }).collect()
        };
        for part in parts {
            if part.rows.len > 0 {
                writer.write(&part)?;
            }
        }
        writer.flush(tick.watermark().millis(), tick.now)?;
        if tick.is_last_turn { writer.end_epoch() } else { Ok(()) }
    }
}

impl Operator for Sink {
    fn push(&mut self, _: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        if self.writer.is_some() {
            self.batches.push(batch);
        }
        Ok(())
    }

    fn end_turn(&mut self, tick: &Tick) -> Result<()> {
        if tick.is_last_turn || !self.updating {
            self.write(tick)?;
        }
        Ok(())
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        Ok(tick.timeless())
    }

    fn timer(&self) -> Option<i64> {
        self.writer.as_ref()?.borrow().timer()
    }
}

/// Gathers net changes by key, the retraction first. One of each is an update. The keys come in the
/// result's `order`, or else in their own.
pub(super) fn changelog(changes: &Batch, key: Option<&[usize]>, order: &[SortKey]) -> Changelog {
    let columns: Vec<_> =
        key.unwrap_or_default().iter().map(|&column| SortKey::new(column, false)).collect();
    let keys = SortKey::encode(&columns, changes);
    let (mut sorted, places): (Vec<_>, _) =
        ((0..changes.len).collect(), SortKey::encode(order, changes));
    sorted.sort_by_key(|&row| (keys.get(row), changes.weight(row) > 0, places.get(row)));
    let mut groups: Vec<_> = sorted.chunk_by(|&a, &b| keys.get(a) == keys.get(b)).collect();
    groups.sort_by_key(|group| places.get(group[group.len() - 1]));
    let (mut rows, mut kinds) = (Vec::new(), Vec::new());
    for group in groups {
        let is_update = key.is_some() && group.iter().map(|&row| changes.weight(row)).eq([-1, 1]);
        for &row in group {
            let kind = match (changes.weight(row) > 0, is_update) {
                (true, true) => ChangeKind::UpdateAfter,
                (true, false) => ChangeKind::Insert,
                (false, true) => ChangeKind::UpdateBefore,
                (false, false) => ChangeKind::Delete,
            };
            rows.extend(std::iter::repeat_n(
                row as u32,
                changes.weight(row).unsigned_abs() as usize,
            ));
            kinds.resize(rows.len(), kind);
        }
    }
    Changelog { rows: Batch { weights: None, ..changes.take(&rows) }, kinds: Some(kinds) }
}

/// It holds nothing between epochs. What its writer holds is saved by the runtime.
impl Durable for Sink {}
