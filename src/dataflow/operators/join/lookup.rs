//! The join by processing time. It holds the right table as it now is, and emits each left row at
//! once with its partners there. A table that ends is first read to its end.

use super::Joiner;
use crate::dataflow::END;
use crate::dataflow::driver::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::Keyed;
use crate::error::Result;
use crate::types::{Batch, NO_WATERMARK};

pub(in crate::dataflow) struct LookupJoin {
    joiner: Joiner,
    table: Keyed<Vec<Box<[u8]>>>,
    /// The left rows that wait for the end of the table, if it is to be waited for.
    waiting: Option<Vec<Batch>>,
}

impl LookupJoin {
    pub fn new(joiner: Joiner, table_ends: bool) -> Self {
        LookupJoin { joiner, table: Keyed::new(None), waiting: table_ends.then(Vec::new) }
    }

    fn join(&self, batch: &Batch, now: i64, out: &mut Vec<Batch>) -> Result<()> {
        let keys = self.joiner.keys_of(0, batch);
        let found = (0..batch.len)
            .filter_map(|row| Some((row as u32, &self.table[keys.find(row, &self.table.keys)?])));
        let candidates: Vec<_> = found
            .flat_map(|(row, partners)| partners.iter().map(move |it| (row, &it[..])))
            .collect();
        self.joiner.look_up(batch, &candidates, now, out)
    }

    fn update(&mut self, batch: &Batch, now: i64) {
        let keys = self.joiner.keys_of(1, batch);
        for (row, packed) in batch.pack().iter().enumerate() {
            let Some(id) = keys.get(row).map(|key| self.table.touch(key, now)) else { continue };
            let rows = &mut self.table[id];
            rows.extend((0..batch.weight(row)).map(|_| packed.into()));
            for _ in batch.weight(row)..0 {
                rows.iter().position(|other| **other == *packed).map(|at| rows.remove(at));
            }
            if rows.is_empty() {
                self.table.remove(id);
            }
        }
    }
}

impl Operator for LookupJoin {
    fn held(&self) -> usize {
        self.table.keys.len() + self.waiting.iter().flatten().map(|batch| batch.len).sum::<usize>()
    }

    fn push(&mut self, side: usize, batch: Batch, tick: &Tick, out: &mut Vec<Batch>) -> Result<()> {
        match &mut self.waiting {
            _ if side == 1 => self.update(&batch, tick.now),
            Some(waiting) => waiting.push(batch.compacted()),
            None => self.join(&batch, tick.now, out)?,
        }
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<i64> {
        for batch in self.waiting.take_if(|_| tick.watermarks[1] == END).unwrap_or_default() {
            self.join(&batch, tick.now, out)?;
        }
        Ok(if self.waiting.is_some() { NO_WATERMARK } else { tick.watermarks[0] })
    }
}

impl Durable for LookupJoin {
    fn save(&self, out: &mut Saving) {
        out.rows(0, self.waiting.iter().flatten());
        self.table.save(out, 1, |_, rows| rows);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        if let Some(waiting) = &mut self.waiting {
            *waiting = from.rows(0, 0, 0)?;
        }
        self.table.restore(from, 1, |_, rows| rows)
    }
}
