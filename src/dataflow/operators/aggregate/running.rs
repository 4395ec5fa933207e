//! GROUP BY without a window. It holds every group, until a TTL takes it. It emits each epoch the
//! groups that have changed, or in batch mode all of them at the end.

use std::rc::Rc;

use super::Layout;
use super::table::Table;
use crate::dataflow::driver::{Operator, Tick};
use crate::dataflow::state::Timers;
use crate::error::Result;
use crate::plan::Ttl;
use crate::types::Batch;

pub(in crate::dataflow) struct RunningAggregate {
    keys: Vec<usize>,
    table: Table,
    is_final: bool,
    ttl: Ttl,
    expiry: Timers,
}

impl RunningAggregate {
    pub fn new(layout: Rc<Layout>, is_final: bool, ttl: Ttl) -> Self {
        let (keys, mut table) = (layout.keys(), Table::new(layout, 0));
        if is_final && keys.is_empty() {
            table.add_empty_group();
        }
        RunningAggregate { keys, table, is_final, ttl, expiry: Timers::default() }
    }
}

impl Operator for RunningAggregate {
    fn open(&mut self, tick: &Tick, _: &mut Vec<Batch>) {
        while let Some(id) = self.expiry.pop(tick.now) {
            self.table.remove(id);
        }
    }

    fn push(&mut self, _: usize, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        if self.ttl.is_none() || batch.weights.is_none() {
            self.table.add(&batch);
            return Ok(());
        }
        // A group that has expired has nothing to retract from, until an insertion makes it anew.
        let (keys, mut made) = (batch.pack_columns(&self.keys), std::collections::HashSet::new());
        let counts = |(row, key)| {
            made.extend((batch.weight(row) > 0).then_some(key));
            made.contains(key) || self.table.has_group(key)
        };
        let counted = keys.iter().enumerate().map(counts).collect();
        self.table.add(&batch.filter(&counted));
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<i64> {
        if let Some(ttl) = self.ttl {
            self.table
                .changed()
                .iter()
                .for_each(|&id| self.expiry.set(id, tick.now.saturating_add(ttl)));
        }
        match self.is_final {
            false => out.extend(self.table.changes()?),
            true if tick.ended() => out.extend(self.table.rows()?),
            true => {}
        }
        Ok(tick.timeless())
    }

    fn timer(&self) -> Option<i64> {
        self.expiry.next()
    }
}
