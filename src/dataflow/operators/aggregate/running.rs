//! GROUP BY without a window. It holds every group, until a TTL takes it. It emits each epoch the
//! groups that have changed, or in batch mode all of them at the end.

use std::rc::Rc;

use super::Layout;
use super::members::Members;
use super::table::Table;
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::relation::Step;
use crate::dataflow::saved::{Durable, decode, encode, take_decoded};
use crate::dataflow::state::{Cached, Containers, Keys, Memory, Timers, fetch_all};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::expr::aggregate::{Aggregate, Algebra};
use crate::plan::{AggregateStrategy, Aggregation, Side, Ttl};
use crate::types::Batch;

pub(in crate::dataflow) struct RunningAggregate {
    keys: Vec<usize>,
    /// What makes batches of the layout, if they do not come so.
    shaping: Option<Step>,
    groups: Cached<Groups>,
    is_final: bool,
    keeps_debts: bool,
    /// The final row of an aggregate without keys, if no input comes.
    of_nothing: Option<Batch>,
}

/// The groups that are in memory.
struct Groups {
    table: Table,
    ttl: Ttl,
    expiry: Timers,
    /// Present under a TTL, if the input retracts.
    members: Option<Members>,
}

impl Memory for Groups {
    fn keys(&self) -> &Keys {
        self.table.keys()
    }

    fn ttl(&self) -> Ttl {
        self.ttl
    }

    fn prefetch(&self, ids: &[u32]) {
        fetch_all(ids.iter().map(|&id| self.table.peek(id)));
    }

    fn encode(&self, id: u32, out: &mut Vec<u8>) -> Result<Option<i64>> {
        let expiry = self.expiry.due(id);
        encode(&(expiry, self.table.save(id)), out)?;
        if let Some(rows) = self.members.as_ref().and_then(|members| members.of(self.table.key(id)))
        {
            encode(rows, out)?;
        }
        Ok(expiry)
    }

    fn decode(&mut self, key: &[u8], mut value: &[u8]) -> Result<u32> {
        let (expiry, group) = take_decoded(&mut value)?;
        let id = self.table.restore(key, group)?;
        self.expiry.set_or_cancel(id, expiry);
        if let Some(members) = self.members.as_mut()
            && !value.is_empty()
        {
            members.insert(key, decode(value)?);
        }
        Ok(id)
    }

    fn clear(&mut self) {
        self.table.clear();
        self.expiry = Timers::default();
        if let Some(members) = &mut self.members {
            *members = Members::new();
        }
    }
}

impl RunningAggregate {
    pub fn new(
        layout: Rc<Layout>,
        aggregation: &Aggregation,
        shaping: Option<Step>,
        renews: bool,
    ) -> Self {
        let members = (layout.retracts && aggregation.ttl.is_some()).then(Members::new);
        let (keys, mut table) = (layout.keys(), Table::new(layout, 0));
        table.renews = renews;
        let (is_final, ttl) = (aggregation.strategy == AggregateStrategy::Final, aggregation.ttl);
        let is_ordered = aggregation.calls.iter().any(|call| call.algebra() == Algebra::Ordered);
        let keeps_debts = ttl.is_none() && !is_ordered;
        // The layout's calls will not do: they may add up partial counts, and a sum of none is NULL.
        let of_nothing = keys.is_empty().then(|| {
            let types: Vec<_> = aggregation.calls.iter().map(|call| call.ty.clone()).collect();
            let row: Vec<_> = aggregation.calls.iter().map(Aggregate::of_nothing).collect();
            Batch::from_rows(&types, &[row])
        });
        let groups = Cached::around(Groups { table, ttl, expiry: Timers::default(), members });
        RunningAggregate { keys, shaping, groups, is_final, keeps_debts, of_nothing }
    }

    /// Gives the groups that have changed a new lease of life.
    fn renew(&mut self, expires: i64) {
        let Groups { table, expiry, members, .. } = &mut self.groups.memory;
        for &id in table.changed() {
            if table.exists(id) {
                expiry.set(id, expires);
                continue;
            }
            // The group has lost its last row, and is about to be removed.
            expiry.cancel(id);
            if let Some(members) = members {
                members.forget(table.key(id));
            }
        }
    }
}

impl Operator for RunningAggregate {
    fn held(&self) -> usize {
        self.groups.held()
    }

    fn open(&mut self, tick: &Tick) -> Result<()> {
        let has_ttl = self.groups.ttl.is_some();
        let Cached { memory: Groups { table, expiry, members, .. }, disk, .. } = &mut self.groups;
        while let Some(id) = expiry.pop(tick.now) {
            if let Some(members) = members {
                members.forget(table.key(id));
            }
            disk.note_removal(id, table.key(id));
            table.remove(id);
        }
        if has_ttl {
            disk.values.expire(tick.now);
        }
        Ok(())
    }

    fn push(&mut self, _: Side, mut batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        if let Some(shaping) = &mut self.shaping {
            let mut shaped = Vec::new();
            shaping(batch, tick.now, &mut shaped)?;
            batch = shaped.pop().expect("a projection gives one batch");
        }
        if self.groups.has_cold() {
            self.groups.load(&batch.pack_columns(&self.keys))?;
        }
        let Cached { memory: Groups { table, members, .. }, disk, .. } = &mut self.groups;
        if let Some(members) = members {
            batch = members.admit(&batch, &self.keys, table);
        }
        let ids = table.add(&batch);
        if self.is_final {
            disk.note_changes(&ids);
        }
        Ok(())
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        if !self.is_final || !tick.ended() {
            return Ok(false);
        }
        if self.groups.next_portion()?.is_none() {
            out.extend(self.of_nothing.take());
            return Ok(false);
        }
        for rows in self.groups.table.rows()? {
            self.of_nothing = None;
            out.push(rows);
        }
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        if let Some(ttl) = self.groups.ttl {
            self.renew(tick.now.saturating_add(ttl));
        }
        if !self.is_final {
            let Cached { memory, disk, .. } = &mut self.groups;
            disk.note_changes(memory.table.changed());
            out.extend(
                memory
                    .table
                    .changes(self.keeps_debts, &mut |id, key| disk.note_removal(id, key))?,
            );
        }
        Ok(tick.timeless())
    }

    fn replay(&mut self, out: &mut Vec<Batch>) -> Result<bool> {
        if self.groups.next_portion()?.is_none() {
            return Ok(false);
        }
        out.extend(self.groups.table.rows()?);
        Ok(true)
    }

    fn timer(&self) -> Option<i64> {
        self.groups.expiry.next().into_iter().chain(self.groups.disk.next_expiry()).min()
    }
}

impl Durable for RunningAggregate {
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.groups)]
    }
}
