//! GROUP BY without a window. It holds every group, until a TTL takes it. It emits each epoch the
//! groups that have changed, or in batch mode all of them at the end.

use std::rc::Rc;

use super::Layout;
use super::members::Members;
use super::table::Table;
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::operators::stateless::Projection;
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::Timers;
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::expr::aggregate::{Aggregate, Algebra};
use crate::plan::{AggregateStrategy, Aggregation, Side, Ttl};
use crate::types::Batch;

pub(in crate::dataflow) struct RunningAggregate {
    keys: Vec<usize>,
    /// What makes batches of the layout, if they do not come so.
    shaping: Option<Projection>,
    table: Table,
    is_final: bool,
    keeps_debts: bool,
    /// The final row of an aggregate without keys, if no input comes.
    of_nothing: Option<Batch>,
    ttl: Ttl,
    expiry: Timers,
    /// Present under a TTL, if the input retracts.
    members: Option<Members>,
}

impl RunningAggregate {
    pub fn new(
        layout: Rc<Layout>,
        aggregation: &Aggregation,
        shaping: Option<Projection>,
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
        RunningAggregate {
            keys,
            shaping,
            table,
            is_final,
            keeps_debts,
            of_nothing,
            ttl,
            expiry: Timers::default(),
            members,
        }
    }
}

impl Operator for RunningAggregate {
    fn held(&self) -> usize {
        self.table.len()
    }

    fn open(&mut self, tick: &Tick) {
        while let Some(id) = self.expiry.pop(tick.now) {
            if let Some(members) = &mut self.members {
                members.forget(self.table.key(id));
            }
            self.table.remove(id);
        }
    }

    fn push(&mut self, _: Side, mut batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        if let Some(shaping) = &self.shaping {
            batch = shaping.apply(batch, tick.now)?;
        }
        if let Some(members) = &mut self.members {
            batch = members.admit(&batch, &self.keys, &mut self.table);
        }
        self.table.add(&batch);
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        if let Some(ttl) = self.ttl {
            for &id in self.table.changed() {
                if self.table.exists(id) {
                    self.expiry.set(id, tick.now.saturating_add(ttl));
                    continue;
                }
                // The group has lost its last row, and is about to be removed.
                self.expiry.cancel(id);
                if let Some(members) = &mut self.members {
                    members.forget(self.table.key(id));
                }
            }
        }
        match self.is_final {
            false => out.extend(self.table.changes(self.keeps_debts)?),
            true if tick.ended() => {
                let rows = self.table.rows()?;
                out.extend(self.of_nothing.take().filter(|_| rows.is_empty()));
                out.extend(rows);
            }
            true => {}
        }
        Ok(tick.timeless())
    }

    fn timer(&self) -> Option<i64> {
        self.expiry.next()
    }
}

impl Durable for RunningAggregate {
    fn save(&self, out: &mut Saving) {
        self.table
            .save()
            .for_each(|(id, key, group)| out.entry(0, key, &(self.expiry.due(id), group)));
        if let Some(members) = &self.members {
            members.save(out, 1);
        }
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        if let Some(members) = &mut self.members {
            members.restore(from, 1)?;
        }
        from.entries(0, |key, (expiry, group)| {
            self.table.restore(key, group).map(|id| self.expiry.set_or_cancel(id, expiry))
        })
    }
}
