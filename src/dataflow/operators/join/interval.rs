//! The interval join. It emits a pair as soon as its second row arrives, and holds a row until the
//! other side's watermark has passed the last time at which a partner could come. An outer join
//! pads the row then, if none did.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

use arrow_buffer::BooleanBuffer;

use super::Joiner;
use crate::dataflow::LateRows;
use crate::dataflow::driver::{Operator, PIECE, Tick, held};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Keyed, Timers};
use crate::error::Result;
use crate::plan::Domain;
use crate::types::Batch;

pub(in crate::dataflow) struct IntervalJoin {
    joiner: Joiner,
    domain: Domain,
    late: LateRows,
    sides: [Side; 2],
}

struct Side {
    time: usize,
    /// How long after one of these rows its partners lie, at least and at most.
    reach: [i64; 2],
    /// In the order of time.
    rows: Keyed<VecDeque<Entry>>,
    /// At the time of each key's first row.
    timers: Timers,
    len: usize,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    time: i64,
    row: Box<[u8]>,
    matched: bool,
}

impl IntervalJoin {
    pub fn new(
        joiner: Joiner,
        times: [usize; 2],
        [low, high]: [i64; 2],
        domain: Domain,
        late: LateRows,
    ) -> Self {
        let side = |time, reach| Side {
            time,
            reach,
            rows: Keyed::new(None),
            timers: Timers::default(),
            len: 0,
        };
        let [left, right] = joiner.on_sides(times);
        IntervalJoin {
            joiner,
            domain,
            late,
            sides: [side(left, [low, high]), side(right, [-high, -low])],
        }
    }

    /// Rows of `side` up to this time can meet no more partners. One at the watermark is not late.
    fn finished(&self, side: usize, time: i64) -> i64 {
        held(time, self.sides[side].reach[1] + 1)
    }
}

impl Operator for IntervalJoin {
    fn held(&self) -> usize {
        self.sides.iter().map(|side| side.len).sum()
    }

    fn awaited(&mut self) -> Option<i64> {
        let padded = self
            .sides
            .iter_mut()
            .enumerate()
            .filter(|(side, _)| self.joiner.kind.keeps_unmatched(*side));
        let due = |(_, side): (_, &mut Side)| {
            let (time, id) = side.timers.first(i64::MAX)?;
            side.rows[id]
                .iter()
                .any(|entry| !entry.matched)
                .then(|| time.saturating_add(side.reach[1] + 1))
        };
        padded.filter_map(due).min()
    }

    fn push(
        &mut self,
        side: usize,
        mut batch: Batch,
        tick: &Tick,
        out: &mut Vec<Batch>,
    ) -> Result<()> {
        let Side { time, reach, .. } = self.sides[side];
        if self.domain == Domain::Event {
            batch = self.late.admit(batch, time, |time| time.saturating_add(1));
        }
        batch.marks = None;
        let (keys, times) = (self.joiner.keys_of(side, &batch), batch.columns[time].ints());
        let (mut matched, mut row) = (vec![false; batch.len], 0);
        while row < batch.len {
            let other = &self.sides[1 - side].rows;
            let (mut candidates, mut places) = (Vec::new(), Vec::new());
            while row < batch.len && candidates.len() < PIECE {
                if let Some(id) = keys.find(row, &other.keys) {
                    let [from, to] = reach.map(|distance| times[row].saturating_add(distance));
                    let first = other[id].partition_point(|entry| entry.time < from);
                    for (entry, at) in
                        other[id].range(first..).take_while(|entry| entry.time <= to).zip(first..)
                    {
                        candidates.push((row as u32, &entry.row[..]));
                        places.push((row, id, at));
                    }
                }
                row += 1;
            }
            let mut passed = Vec::new();
            self.joiner.probe(
                side,
                &batch,
                &candidates,
                tick.now,
                &mut |at| passed.push(places[at]),
                out,
            )?;
            for (row, id, at) in passed {
                matched[row] = true;
                self.sides[1 - side].rows[id][at].matched = true;
            }
        }
        let own = &mut self.sides[side];
        own.len += batch.len;
        for (row, packed) in batch.pack().iter().enumerate() {
            // A NULL key is kept like any other, since nothing looks it up.
            let id = own.rows.touch(keys.rows.get(row), tick.now);
            let (entries, time) = (&mut own.rows[id], times[row]);
            let is_last = entries.back().is_none_or(|last| last.time <= time);
            let at = if is_last {
                entries.len()
            } else {
                entries.partition_point(|entry| entry.time <= time)
            };
            entries.insert(at, Entry { time, row: packed.into(), matched: matched[row] });
            if at == 0 {
                own.timers.set(id, time);
            }
        }
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<i64> {
        let mut watermark = i64::MAX;
        for side in 0..2 {
            // The clock is like a watermark here: a row may still come at that very time.
            let is_clock = i64::from(self.domain == Domain::Processing);
            let time = tick.reached(self.domain, 1 - side).saturating_add(is_clock);
            let finished = self.finished(side, time);
            let (own, mut unmatched) = (&mut self.sides[side], Vec::new());
            while let Some(id) = own.timers.pop(finished) {
                let entries = &mut own.rows[id];
                let gone = entries.drain(..entries.partition_point(|entry| entry.time <= finished));
                own.len -= gone.len();
                unmatched.extend(
                    gone.filter(|entry| !entry.matched && self.joiner.kind.keeps_unmatched(side)),
                );
                match entries.front().map(|first| first.time) {
                    Some(time) => own.timers.set(id, time),
                    None => _ = own.rows.remove(id),
                }
            }
            unmatched.sort_by_key(|entry| entry.time);
            for piece in unmatched.chunks(PIECE) {
                let rows = Batch::unpack(
                    &self.joiner.types[side],
                    piece.iter().map(|entry| &entry.row[..]),
                );
                out.extend(self.joiner.settle(side, &rows, &BooleanBuffer::new_unset(rows.len)));
            }
            watermark = watermark
                .min(held(tick.watermarks[side], 1))
                .min(self.finished(side, tick.watermarks[1 - side]));
        }
        Ok(watermark)
    }

    fn timer(&self) -> Option<i64> {
        let due = |side: &Side| Some(side.timers.next()?.saturating_add(side.reach[1] + 1));
        self.sides.iter().filter_map(due).min().filter(|_| self.domain == Domain::Processing)
    }
}

impl Durable for IntervalJoin {
    fn save(&self, out: &mut Saving) {
        self.sides
            .iter()
            .zip(0..)
            .for_each(|(side, table)| side.rows.save(out, table, |_, rows| rows));
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        for (Side { rows, timers, len, .. }, table) in self.sides.iter_mut().zip(0..) {
            rows.restore(from, table, |id, entries: VecDeque<Entry>| {
                timers.set_or_cancel(id, entries.front().map(|first| first.time));
                *len += entries.len();
                entries
            })?;
        }
        Ok(())
    }
}
