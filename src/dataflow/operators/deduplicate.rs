//! One row for each key: the first, the last, or the one that a changelog has left.

use crate::dataflow::LateRows;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving, decode, encode, misfit};
use crate::dataflow::state::{AHEAD, Codec, Containers, Keyed, TimeOrder};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Domain, Side, TopN, Ttl};
use crate::types::{Batch, Blob, Column, DataType, RowStore, Value};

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
            waiting: TimeOrder::new(top.order[0].column, &[], 0),
            seen: Keyed::new(top.ttl),
            top,
            domain,
            late,
        }
    }

    fn firsts(&mut self, batch: &Batch, now: i64) -> Result<Batch> {
        let keys = batch.pack_columns(&self.top.partition);
        self.seen.load(&keys)?;
        let is_first = |key: &[u8]| {
            let is_new = self.seen.keys.find(key).is_none();
            if is_new {
                self.seen.touch(key, now);
            }
            is_new
        };
        let firsts = keys.iter().map(is_first).collect();
        Ok(numbered(batch.filter(&firsts), self.top.numbered))
    }
}

impl Operator for KeepFirst {
    fn held(&self) -> usize {
        self.seen.held() + self.waiting.len()
    }

    fn awaited(&mut self) -> Option<i64> {
        self.waiting.first()
    }

    fn open(&mut self, tick: &Tick) -> Result<()> {
        self.seen.expire(tick.now);
        Ok(())
    }

    fn push(&mut self, _: Side, batch: Batch, tick: &Tick, out: &mut Vec<Batch>) -> Result<()> {
        match self.domain {
            Domain::Event => {
                self.waiting.push(
                    self.late.admit(batch, self.top.order[0].column, |time| time.saturating_add(1)),
                )
            }
            Domain::Processing => out.push(self.firsts(&batch, tick.now)?),
        }
        Ok(())
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(due) = self.waiting.release_part(tick.watermark().millis())? else {
            return Ok(false);
        };
        out.push(self.firsts(&due, tick.now)?);
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        if let Some(due) = self.waiting.release(tick.watermark().millis()) {
            out.push(self.firsts(&due, tick.now)?);
        }
        Ok(tick.watermark())
    }

    fn timer(&self) -> Option<i64> {
        self.seen.next_expiry()
    }

    fn fixed_lag(&self) -> Option<i64> {
        Some(0)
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
    current: Keyed<Current, RowStore>,
    /// See [`Keeping::passes_forgotten`](crate::plan::Keeping::passes_forgotten).
    pub passes_forgotten: bool,
    has_forgotten: bool,
    /// See [`Normalize::version_time`](crate::plan::Normalize::version_time).
    pub version_time: Option<usize>,
}

#[derive(Clone, Copy, Default)]
struct Current {
    time: i64,
    place: Place,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Nowhere,
    Stored(u32),
    /// In the batch in hand. Only a row that outlasts its batch is stored.
    New(u32),
}

impl Current {
    fn stored(&self) -> Option<u32> {
        if let Place::Stored(row) = self.place { Some(row) } else { None }
    }
}

impl Codec<Current> for RowStore {
    fn encode(&self, current: &Current, out: &mut Vec<u8>) -> Result<()> {
        encode(&current.stored().map(|row| (current.time, Blob(self.pack(row)))), out)
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<Current> {
        let (time, Blob(row)) = decode::<Option<(i64, Blob)>>(bytes)?.ok_or_else(misfit)?;
        Ok(Current { time, place: Place::Stored(self.append_packed(&row).ok_or_else(misfit)?) })
    }

    fn clear(&mut self) {
        RowStore::clear(self);
    }

    fn peek(&self, current: &Current) -> i64 {
        current.stored().map_or(0, |row| RowStore::peek(self, row))
    }
}

impl KeepLast {
    pub fn new(
        key: Vec<usize>,
        time: Option<usize>,
        is_numbered: bool,
        types: &[DataType],
        ttl: Ttl,
    ) -> Self {
        KeepLast {
            key,
            time,
            is_numbered,
            current: Keyed::with_codec(RowStore::new(types), ttl),
            passes_forgotten: false,
            has_forgotten: false,
            version_time: None,
        }
    }

    /// The row that it holds for the key of the one row of `change`.
    pub fn current_row(&mut self, change: &Batch) -> Result<Option<Batch>> {
        let key = change.pack_columns(&self.key);
        self.current.load(&key)?;
        let stored = self.current.keys.find(key.get(0)).and_then(|id| self.current[id].stored());
        Ok(stored.map(|row| self.current.codec.gather(&[row])))
    }

    /// Retracts every row, because of the one row of `cause`.
    pub fn retract_all(&mut self, cause: &Batch, out: &mut Vec<Batch>) -> Result<()> {
        while let Some(ids) = self.current.next_portion()? {
            for ids in ids.chunks(PIECE) {
                let stored: Vec<_> =
                    ids.iter().filter_map(|&id| self.current[id].stored()).collect();
                let rows = self.current.codec.gather(&stored).weighted(vec![-1; stored.len()]);
                out.push(self.caused_by(rows, cause, &vec![0; stored.len()]));
            }
        }
        Ok(())
    }

    /// Gives each of `changes` the marks of its cause, which is a row of `input`, and for a version its time.
    fn caused_by(&self, mut changes: Batch, input: &Batch, causes: &[u32]) -> Batch {
        changes.marks = input.with_columns(Vec::new()).take(causes).marks;
        if let Some(time) = self.version_time {
            let (own, of_cause) =
                (&changes.columns[time], input.select(&[time]).take(causes).columns.remove(0));
            // A deletion that has only its key may claim any time, but cannot precede the row that it ends.
            let later = own.ints().iter().zip(of_cause.ints()).map(|(own, cause)| *own.max(cause));
            changes.columns[time] =
                Column::from_ints(own.ty.clone(), later.collect(), of_cause.nulls().cloned());
        }
        changes
    }
}

impl Operator for KeepLast {
    fn held(&self) -> usize {
        self.current.held()
    }

    fn open(&mut self, tick: &Tick) -> Result<()> {
        let expired = self.current.expire(tick.now);
        self.has_forgotten |= !expired.is_empty() || self.current.has_expired_on_disk(tick.now);
        self.current.codec.release(&Vec::from_iter(expired.iter().filter_map(Current::stored)));
        Ok(())
    }

    fn push(&mut self, _: Side, batch: Batch, tick: &Tick, out: &mut Vec<Batch>) -> Result<()> {
        let ids = self.current.touch_all(&batch.pack_columns(&self.key), tick.now)?;
        let times = self.time.map(|column| batch.columns[column].ints());
        // For each change: its row among the new and then the replaced ones, its cause, its weight.
        let mut changes: Vec<(u32, u32, i64)> = Vec::with_capacity(2 * batch.len);
        let (mut replaced, mut deleted) = (Vec::new(), Vec::new());
        for (&id, row) in ids.iter().zip(0..) {
            if let Some(&later) = ids.get(row as usize + 2 * AHEAD) {
                self.current.prefetch_state(later);
            }
            let (current, time) = (self.current[id], times.map_or(0, |it| it[row as usize]));
            match current.place {
                Place::Nowhere => {
                    if self.passes_forgotten && self.has_forgotten && batch.weight(row as usize) < 0
                    {
                        changes.push((row, row, -1));
                    }
                }
                _ if time < current.time => continue,
                Place::New(old) => changes.push((old, row, -1)),
                Place::Stored(old) => {
                    changes.push(((batch.len + replaced.len()) as u32, row, -1));
                    replaced.push(old);
                    self.current.codec.prefetch(old);
                }
            }
            if batch.weight(row as usize) > 0 {
                self.current[id] = Current { time, place: Place::New(row) };
                changes.push((row, row, 1));
            } else {
                self.current[id].place = Place::Nowhere;
                deleted.push(id);
            }
        }
        let old = self.current.codec.gather(&replaced);
        self.current.codec.release(&replaced);
        let lasts = |row: &u32| self.current[ids[*row as usize]].place == Place::New(*row);
        let lasting: Vec<_> = (0..batch.len as u32).filter(lasts).collect();
        for (&row, stored) in
            lasting.iter().zip(self.current.codec.append(&batch.columns, &lasting))
        {
            self.current[ids[row as usize]].place = Place::Stored(stored);
        }
        deleted.sort_unstable();
        deleted.dedup();
        for id in deleted {
            if self.current[id].place == Place::Nowhere {
                self.current.remove(id);
            }
        }
        let (rows, causes, weights): (Vec<_>, Vec<_>, Vec<_>) = changes.into_iter().collect();
        let both = Batch::concat(&[Batch::new(batch.columns.clone(), batch.len), old]);
        let changes = self.caused_by(both.take(&rows).weighted(weights), &batch, &causes);
        out.push(numbered(changes, self.is_numbered));
        Ok(())
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        Ok(tick.watermark())
    }

    fn replay(&mut self, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(ids) = self.current.next_portion()? else { return Ok(false) };
        for ids in ids.chunks(PIECE) {
            let stored: Vec<_> = ids.iter().filter_map(|&id| self.current[id].stored()).collect();
            out.push(numbered(self.current.codec.gather(&stored), self.is_numbered));
        }
        Ok(true)
    }

    fn timer(&self) -> Option<i64> {
        self.current.next_expiry()
    }

    fn fixed_lag(&self) -> Option<i64> {
        Some(0)
    }
}

impl Durable for KeepFirst {
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.waiting), (1, &mut self.seen)]
    }
}

impl Durable for KeepLast {
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.current)]
    }

    fn save(&self, out: &mut Saving) {
        out.common(1, &self.has_forgotten);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.has_forgotten = from.common::<bool>(1)?.contains(&true);
        Ok(())
    }
}
