//! The interval join. It emits a pair as soon as its second row arrives, and holds a row until the
//! other side's watermark has passed the last time at which a partner could come. An outer join
//! pads the row then, if none did.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

use arrow_buffer::BooleanBuffer;

use super::{Candidate, JoinKeys, Joiner};
use crate::dataflow::LateRows;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, decode, encode};
use crate::dataflow::state::{Codec, Containers, Keyed};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Domain, Side};
use crate::types::Batch;

pub(in crate::dataflow) struct IntervalJoin {
    joiner: Joiner,
    domain: Domain,
    late: LateRows,
    inputs: [Input; 2],
    /// The batch in hand, which may have more partners than one piece can hold.
    probing: Option<Probe>,
}

struct Input {
    time: usize,
    /// How long after one of these rows its partners lie, at least and at most.
    least_reach: i64,
    most_reach: i64,
    /// In the order of time.
    rows: Keyed<VecDeque<Entry>, RowCount>,
}

/// A key's only timer, which is at the time of its first row.
const FIRST: usize = 0;

/// How many rows are in memory.
struct RowCount(usize);

impl Codec<VecDeque<Entry>> for RowCount {
    fn encode(&self, entries: &VecDeque<Entry>, out: &mut Vec<u8>) -> Result<()> {
        encode(entries, out)
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<VecDeque<Entry>> {
        decode(bytes).inspect(|entries: &VecDeque<Entry>| self.0 += entries.len())
    }

    fn clear(&mut self) {
        self.0 = 0;
    }

    fn timers(&self, entries: &VecDeque<Entry>) -> [Option<i64>; 2] {
        [entries.front().map(|first| first.time), None]
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    time: i64,
    row: Box<[u8]>,
    matched: bool,
}

struct Probe {
    side: Side,
    batch: Batch,
    keys: JoinKeys,
    /// The first row that has not met its partners yet.
    next_row: usize,
    matched: Vec<bool>,
}

/// Where a partner is held: under which key, and in which place among that key's rows.
struct Held {
    key: u32,
    place: usize,
}

impl Input {
    fn new(time: usize, least_reach: i64, most_reach: i64) -> Input {
        Input { time, least_reach, most_reach, rows: Keyed::with_codec(RowCount(0), None) }
    }

    /// Up to where its rows can meet no more partners, once the other input has `reached` a watermark. A row at
    /// the watermark is not late.
    fn finished(&self, reached: Watermark) -> Watermark {
        reached.held_back(self.most_reach + 1)
    }

    /// The watermark of the other input at which a row of this time is finished.
    fn finishes_at(&self, time: i64) -> i64 {
        time.saturating_add(self.most_reach + 1)
    }

    fn insert(&mut self, probe: &Probe, now: i64) {
        let times = probe.batch.columns[self.time].ints();
        self.rows.codec.0 += probe.batch.len;
        for (row, packed) in probe.batch.pack().iter().enumerate() {
            // A NULL key is kept like any other, since nothing looks it up.
            let id = self.rows.touch(probe.keys.rows.get(row), now);
            let (entries, time) = (&mut self.rows[id], times[row]);
            let is_last = entries.back().is_none_or(|last| last.time <= time);
            let at = if is_last {
                entries.len()
            } else {
                entries.partition_point(|entry| entry.time <= time)
            };
            entries.insert(at, Entry { time, row: packed.into(), matched: probe.matched[row] });
            if at == 0 {
                self.rows.set_timers(id);
            }
        }
    }

    /// Forgets the rows in memory up to `time`, and calls `visit` with each.
    fn forget(&mut self, time: i64, mut visit: impl FnMut(Entry)) {
        while let Some(id) = self.rows.timers[FIRST].pop(time) {
            let entries = &mut self.rows[id];
            let gone = entries.partition_point(|entry| entry.time <= time);
            entries.drain(..gone).for_each(&mut visit);
            self.rows.codec.0 -= gone;
            if self.rows[id].is_empty() {
                self.rows.remove(id);
            } else {
                self.rows.set_timers(id);
            }
        }
    }
}

impl IntervalJoin {
    pub fn new(
        joiner: Joiner,
        times: [usize; 2],
        [low, high]: [i64; 2],
        domain: Domain,
        late: LateRows,
    ) -> Self {
        let [left, right] = joiner.on_sides(times);
        let inputs = [Input::new(left, low, high), Input::new(right, -high, -low)];
        IntervalJoin { joiner, domain, late, inputs, probing: None }
    }

    /// Joins the next rows of the batch in hand, until they have had about a piece of candidates.
    fn meet_partners(&mut self, probe: &mut Probe, now: i64, out: &mut Vec<Batch>) -> Result<()> {
        let (own, other) = (&self.inputs[probe.side], &self.inputs[probe.side.other()].rows);
        let times = probe.batch.columns[own.time].ints();
        let (mut candidates, mut held) = (Vec::new(), Vec::new());
        while probe.next_row < probe.batch.len && candidates.len() < PIECE {
            let row = probe.next_row;
            probe.next_row += 1;
            let Some(key) = probe.keys.find(row, &other.keys) else { continue };
            let from = times[row].saturating_add(own.least_reach);
            let to = times[row].saturating_add(own.most_reach);
            let first = other[key].partition_point(|entry| entry.time < from);
            for (entry, place) in
                other[key].range(first..).take_while(|it| it.time <= to).zip(first..)
            {
                candidates.push(Candidate { row: row as u32, partner: &entry.row });
                held.push(Held { key, place });
            }
        }
        let passed = self.joiner.probe(probe.side, &probe.batch, &candidates, now, out)?;
        for &at in &passed {
            probe.matched[candidates[at].row as usize] = true;
        }
        for Held { key, place } in passed.into_iter().map(|at| &held[at]) {
            self.inputs[probe.side.other()].rows[*key][*place].matched = true;
        }
        Ok(())
    }
}

impl Operator for IntervalJoin {
    fn held(&self) -> usize {
        self.inputs
            .iter()
            .map(|input| input.rows.codec.0 + input.rows.disk.values.cold_entries())
            .sum()
    }

    fn awaited(&mut self) -> Option<i64> {
        let mut times = Vec::new();
        for side in Side::BOTH {
            let input = &mut self.inputs[side];
            if self.joiner.kind.keeps_unmatched(side)
                && let Some((time, id)) = input.rows.timers[FIRST].first(i64::MAX)
                && input.rows[id].iter().any(|entry| !entry.matched)
            {
                times.push(input.finishes_at(time));
            }
        }
        times.into_iter().min()
    }

    fn push(&mut self, side: Side, mut batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        assert!(self.probing.is_none(), "a batch is pushed once the last is through");
        if self.domain == Domain::Event {
            batch = self.late.admit(batch, self.inputs[side].time, |time| time.saturating_add(1));
        }
        batch.marks = None;
        let (keys, matched) = (self.joiner.keys_of(side, &batch), vec![false; batch.len]);
        for input in &mut self.inputs {
            input.rows.load(&keys.rows)?;
        }
        self.probing = Some(Probe { side, batch, keys, next_row: 0, matched });
        Ok(())
    }

    fn resume(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(mut probe) = self.probing.take() else { return Ok(false) };
        self.meet_partners(&mut probe, tick.now, out)?;
        if probe.next_row < probe.batch.len {
            self.probing = Some(probe);
        } else {
            self.inputs[probe.side].insert(&probe, tick.now);
        }
        Ok(true)
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        for side in Side::BOTH {
            let (input, of_other) = (&mut self.inputs[side], tick.watermarks[side.other()]);
            // The clock is like a watermark here: a row may still come at that very time.
            let is_by_clock = self.domain == Domain::Processing && !of_other.is_end();
            let reached = if is_by_clock { Watermark::At(tick.now) } else { of_other };
            let mut unmatched = Vec::new();
            let finished = input.finished(reached).millis();
            let woken = input.rows.wake(FIRST, finished)?;
            input.forget(woken, |entry| {
                if !entry.matched && self.joiner.kind.keeps_unmatched(side) {
                    unmatched.push(entry);
                }
            });
            unmatched.sort_by_key(|entry| entry.time);
            for piece in unmatched.chunks(PIECE) {
                let rows =
                    Batch::unpack(&self.joiner.types[side], piece.iter().map(|it| &it.row[..]));
                out.extend(self.joiner.lone_rows(side, &rows, &BooleanBuffer::new_unset(rows.len)));
            }
            if woken < finished {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        let mut watermark = Watermark::End;
        for side in Side::BOTH {
            let finished = self.inputs[side].finished(tick.watermarks[side.other()]);
            watermark = watermark.min(tick.watermarks[side].held_back(1)).min(finished);
        }
        Ok(watermark)
    }

    fn timer(&self) -> Option<i64> {
        if self.domain != Domain::Processing {
            return None;
        }
        self.inputs
            .iter()
            .filter_map(|input| Some(input.finishes_at(input.rows.next_timer(FIRST)?)))
            .min()
    }
}

impl Durable for IntervalJoin {
    fn containers(&mut self) -> Containers<'_> {
        let [left, right] = &mut self.inputs;
        vec![(0, &mut left.rows), (1, &mut right.rows)]
    }
}
