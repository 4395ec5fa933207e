//! One row for each key: the first, the last, or the one that a changelog has left.

use crate::dataflow::LateRows;
use crate::dataflow::driver::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Keyed, TimeOrder};
use crate::error::Result;
use crate::plan::{Domain, TopN, Ttl};
use crate::types::{Batch, Column, DataType, Rows, Value};

fn numbered(batch: Batch, is_numbered: bool) -> Batch {
    let rank = is_numbered.then(|| Column::repeat(&DataType::BigInt, &Value::Int(1), batch.len));
    batch.beside(rank)
}

/// Holds rows until the watermark reaches them, emits the first of each key, and remembers the key.
pub(in crate::dataflow) struct KeepFirst {
    top: TopN,
    domain: Domain,
    late: LateRows,
    waiting: TimeOrder,
    seen: Keyed<()>,
}

impl KeepFirst {
    pub fn new(top: TopN, domain: Domain, late: LateRows) -> Self {
        KeepFirst {
            waiting: TimeOrder::new(top.order[0].column, &[]),
            seen: Keyed::new(top.ttl),
            top,
            domain,
            late,
        }
    }

    fn firsts(&mut self, batch: &Batch, now: i64) -> Batch {
        let is_first = |key: &[u8]| {
            let is_new = self.seen.keys.find(key).is_none();
            if is_new {
                self.seen.touch(key, now);
            }
            is_new
        };
        let firsts = batch.pack_columns(&self.top.partition).iter().map(is_first).collect();
        numbered(batch.filter(&firsts), self.top.numbered)
    }
}

impl Operator for KeepFirst {
    fn held(&self) -> usize {
        self.seen.keys.len() + self.waiting.len()
    }

    fn awaited(&mut self) -> Option<i64> {
        self.waiting.first()
    }

    fn open(&mut self, tick: &Tick, _: &mut Vec<Batch>) {
        self.seen.expire(tick.now, |()| false);
    }

    fn push(&mut self, _: usize, batch: Batch, tick: &Tick, out: &mut Vec<Batch>) -> Result<()> {
        match self.domain {
            Domain::Event => {
                self.waiting.push(
                    self.late.admit(batch, self.top.order[0].column, |time| time.saturating_add(1)),
                )
            }
            Domain::Processing => out.push(self.firsts(&batch, tick.now)),
        }
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<i64> {
        out.extend(self.waiting.release(tick.watermarks[0]).map(|due| self.firsts(&due, tick.now)));
        Ok(tick.watermarks[0])
    }

    fn timer(&self) -> Option<i64> {
        self.seen.next_expiry()
    }
}

/// Holds the current row of each key, and emits every replacement as it happens. Nothing cancels
/// here, and a retraction has the marks of the change that caused it, so that a window further on
/// judges each change as it would have come.
pub(in crate::dataflow) struct KeepLast {
    key: Vec<usize>,
    /// If given, a row replaces only one that is no later in this column.
    time: Option<usize>,
    is_numbered: bool,
    types: Vec<DataType>,
    rows: Keyed<Option<(i64, Vec<u8>)>>,
}

impl KeepLast {
    pub fn new(
        key: Vec<usize>,
        time: Option<usize>,
        is_numbered: bool,
        types: Vec<DataType>,
        ttl: Ttl,
    ) -> Self {
        KeepLast { key, time, is_numbered, types, rows: Keyed::new(ttl) }
    }
}

impl Operator for KeepLast {
    fn held(&self) -> usize {
        self.rows.keys.len()
    }

    fn open(&mut self, tick: &Tick, _: &mut Vec<Batch>) {
        self.rows.expire(tick.now, |_| false);
    }

    fn push(&mut self, _: usize, batch: Batch, tick: &Tick, out: &mut Vec<Batch>) -> Result<()> {
        let (keys, packed) = (batch.pack_columns(&self.key), batch.pack());
        // For each change: its row among the new and then the replaced ones, its cause, its weight.
        let (mut replaced, mut rows, mut causes, mut weights) =
            (Rows::default(), Vec::new(), Vec::new(), Vec::new());
        for (row, key) in keys.iter().enumerate() {
            let id = self.rows.touch(key, tick.now);
            let time = self.time.map_or(0, |column| batch.columns[column].ints()[row]);
            let current = &mut self.rows[id];
            if let Some((before, old)) = current {
                if time < *before {
                    continue;
                }
                rows.push((batch.len + replaced.len()) as u32);
                replaced.push_with(|bytes| bytes.extend_from_slice(old));
                weights.push(-1);
            }
            if batch.weight(row) > 0 {
                let (latest, bytes) = current.get_or_insert_default();
                *latest = time;
                packed.get(row).clone_into(bytes);
                rows.push(row as u32);
                weights.push(1);
            } else {
                self.rows.remove(id);
            }
            causes.resize(rows.len(), row as u32);
        }
        let both = Batch::concat(&[
            Batch::new(batch.columns.clone(), batch.len),
            Batch::unpack(&self.types, replaced.iter()),
        ]);
        let marks = batch.with_columns(Vec::new()).take(&causes).marks;
        out.push(numbered(Batch { marks, ..both.take(&rows) }.weighted(weights), self.is_numbered));
        Ok(())
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<i64> {
        Ok(tick.watermarks[0])
    }

    fn timer(&self) -> Option<i64> {
        self.rows.next_expiry()
    }
}

impl Durable for KeepFirst {
    fn save(&self, out: &mut Saving) {
        out.rows(0, self.waiting.batches());
        self.seen.save(out, 1, |_, ()| ());
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.waiting.extend(from.rows(0, 0, 0)?);
        self.seen.restore(from, 1, |_, ()| ())
    }
}

impl Durable for KeepLast {
    fn save(&self, out: &mut Saving) {
        self.rows.save(out, 0, |_, row| row);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.rows.restore(from, 0, |_, row| row)
    }
}
