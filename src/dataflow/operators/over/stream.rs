//! OVER in the order of a time attribute.
//!
//! It holds a row until the watermark reaches it, and with LEAD until enough rows of its key have
//! followed. It keeps what each key's frames still need, and forgets the key of a bounded RANGE
//! once that has run empty.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

use super::frames::{Frames, Inputs, result_types};
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::{Durable, decode, encode, misfit};
use crate::dataflow::state::{Codec, Containers, Emitted, Keyed, TimeOrder};
use crate::dataflow::watermark::Watermark;
use crate::dataflow::{END, LateRows};
use crate::error::Result;
use crate::plan::{Domain, Over, Side};
use crate::types::{Batch, Column, DataType, Marks, Origins, Rows, Value, calendar};

pub(in crate::dataflow) struct StreamingOver {
    over: Over,
    domain: Domain,
    types: Vec<DataType>,
    /// Whether a row behind the watermark is kept if its key has emitted nothing as late.
    keeps_stragglers: bool,
    /// The length of a RANGE frame, if the key can be forgotten after it.
    range: Option<i64>,
    late: LateRows,
    /// The rows, with two more columns: when each is due, and its key's life.
    waiting: TimeOrder,
    keys: Keyed<Key, Calls>,
}

/// A key's timers: when it is forgotten, and the time of its first row that waits for LEAD.
const FORGETTING: usize = 0;
const HOLD: usize = 1;

#[derive(Default, Serialize, Deserialize)]
struct Key {
    emitted: Emitted,
    /// The time at which it is to be forgotten, and the watermark at which that will happen.
    forget: Option<(i64, i64)>,
    /// How often the rows so far, and the rows that have left `waiting`, have found it forgotten.
    lives: [i64; 2],
    waiting: usize,
    frames: Frames,
    /// The rows that are in `frames` and have no results yet.
    unanswered: VecDeque<Unanswered>,
}

#[derive(Serialize, Deserialize)]
enum Unanswered {
    /// In the batch just released.
    Released(u32),
    /// With its time, its watermark and its origin.
    Held(Box<(Vec<u8>, [i64; 3])>),
}

/// Rows that have their results.
#[derive(Default)]
struct Answered {
    rows: Vec<Unanswered>,
    results: Vec<Value>,
}

impl Key {
    fn answer(&mut self, over: &Over, is_whole: bool, answered: &mut Answered) -> Result<()> {
        while self.frames.next(over, is_whole, &mut answered.results)? {
            answered.rows.extend(self.unanswered.pop_front());
        }
        Ok(())
    }
}

struct Calls(Over);

impl Codec<Key> for Calls {
    fn encode(&self, key: &Key, out: &mut Vec<u8>) -> Result<()> {
        encode(&(key, &key.frames.non_nulls), out)
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<Key> {
        let (mut key, non_nulls): (Key, _) = decode(bytes)?;
        key.frames.non_nulls = non_nulls;
        key.frames.restore(&self.0)?;
        Ok(key)
    }

    fn timers(&self, key: &Key) -> [Option<i64>; 2] {
        let hold = match key.unanswered.front() {
            Some(Unanswered::Held(first)) => Some(first.1[0]),
            _ => None,
        };
        [key.forget.map(|(_, at)| at), hold]
    }

    fn is_busy(&self, key: &Key) -> bool {
        key.waiting > 0 || !key.unanswered.is_empty()
    }
}

impl StreamingOver {
    pub fn new(
        over: Over,
        domain: Domain,
        types: Vec<DataType>,
        in_source_order: bool,
        late: LateRows,
    ) -> Self {
        let keeps_stragglers =
            in_source_order && domain == Domain::Event && over.frame.bounds[0].is_some();
        let start = if over.forgets_keys() { over.frame.bounds[0].as_ref() } else { None };
        let ttl = if start.is_none() { over.ttl } else { None };
        let mut keys = Keyed::with_codec(Calls(over.clone()), ttl);
        keys.disk.timers[HOLD].is_needed = domain == Domain::Event;
        StreamingOver {
            range: start.map(|start| calendar::to_millis(-start.wide()).max(0)),
            waiting: TimeOrder::new(types.len(), &over.order[usize::from(!keeps_stragglers)..], 2),
            keys,
            over,
            domain,
            types,
            keeps_stragglers,
            late,
        }
    }

    /// Puts released rows into their frames, and gives those that get their results by it.
    fn advance(&mut self, due: &mut Batch, now: i64, answered: &mut Answered) -> Result<()> {
        let added = due.columns.split_off(self.types.len());
        let (lives, keys) = (added[1].ints(), due.pack_columns(&self.over.partition));
        self.keys.load(&keys)?;
        let ids: Vec<u32> =
            self.keys.keys.find_all(&keys).into_iter().collect::<Option<_>>().ok_or_else(misfit)?;
        let inputs = Inputs::new(&self.over, due, now)?;
        let times = due.columns[self.over.order[0].column].ints();
        // Rows of one time may be peers, so they are all put in before any is answered.
        let mut start = 0;
        for moment in times.chunk_by(|a, b| a == b) {
            let rows = start..start + moment.len();
            start = rows.end;
            for row in rows.clone() {
                let key = &mut self.keys[ids[row]];
                if std::mem::replace(&mut key.lives[1], lives[row]) != lives[row] {
                    key.answer(&self.over, true, answered)?;
                    key.frames = Frames::default();
                }
                key.frames.push(&inputs, row);
                key.unanswered.push_back(Unanswered::Released(row as u32));
                key.waiting -= 1;
            }
            rows.into_iter()
                .try_for_each(|row| self.keys[ids[row]].answer(&self.over, false, answered))?;
        }
        for id in ids {
            let unanswered = &mut self.keys[id].unanswered;
            for waiting in unanswered.iter_mut().rev() {
                let Unanswered::Released(row) = *waiting else { break };
                let row = row as usize;
                let facts = [
                    times[row],
                    due.watermark(row),
                    due.marks.as_ref().map_or(0, |marks| marks.origins.get(row)),
                ];
                *waiting = Unanswered::Held(Box::new((Rows::pack_row(&due.columns, row), facts)));
            }
            self.keys.set_timers(id);
        }
        Ok(())
    }

    /// Answers the rows that still wait for LEAD, since no more will come.
    fn finish(&mut self, out: &mut Vec<Batch>) -> Result<()> {
        if self.domain == Domain::Event && self.keys.next_timer(HOLD).is_none() {
            return Ok(());
        }
        while self.keys.next_portion()?.is_some() {
            let mut answered = Answered::default();
            while let Some(id) = self.keys.timers[HOLD].pop(END) {
                self.keys[id].answer(&self.over, true, &mut answered)?;
            }
            out.push(self.output(Batch::unpack(&self.types, [].into_iter()), answered));
        }
        Ok(())
    }

    fn output(&self, due: Batch, Answered { rows, results }: Answered) -> Batch {
        let (mut held, mut order) = (Vec::new(), Vec::new());
        for row in rows {
            match row {
                Unanswered::Released(row) => order.push(row),
                Unanswered::Held(row) => {
                    order.push((due.len + held.len()) as u32);
                    held.push(row);
                }
            }
        }
        let fact = |index: usize| held.iter().map(|row| row.1[index]).collect();
        let marks = (!held.is_empty())
            .then(|| Marks { watermarks: fact(1), origins: Origins::Each(fact(2)) });
        let held = Batch { marks, ..Batch::unpack(&self.types, held.iter().map(|row| &row.0[..])) };
        let results = Batch::from_rows(
            &result_types(&self.over),
            &results.chunks(self.over.calls.len()).collect::<Vec<_>>(),
        );
        if held.len > 0 { Batch::concat(&[due, held]) } else { due }
            .take(&order)
            .beside(results.columns)
    }
}

impl Operator for StreamingOver {
    fn held(&self) -> usize {
        self.keys.held() + self.waiting.len()
    }

    fn awaited(&mut self) -> Option<i64> {
        self.waiting.first()
    }

    fn open(&mut self, tick: &Tick) -> Result<()> {
        self.keys.expire(tick.now);
        Ok(())
    }

    fn push(&mut self, _: Side, mut batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let time = self.over.order[0].column;
        if self.domain == Domain::Event && !self.keeps_stragglers {
            batch = self.late.admit(batch, time, |time| time);
        }
        let keys = batch.pack_columns(&self.over.partition);
        self.keys.load(&keys)?;
        let (mut rows, mut dues, mut lives) = (Vec::new(), Vec::new(), Vec::new());
        for (row, &time) in batch.columns[time].ints().iter().enumerate() {
            let id = self.keys.touch(keys.get(row), tick.now);
            let (key, mut due) = (&mut self.keys[id], time);
            let watermark = if self.keeps_stragglers { batch.watermark(row) } else { i64::MIN };
            if self.keeps_stragglers {
                if key.forget.take_if(|(_, at)| *at <= watermark).is_some() {
                    (key.emitted, key.lives[0]) = (Emitted::default(), key.lives[0] + 1);
                }
                let Some(admitted) = key.emitted.admit(time, watermark) else {
                    self.late.record(&batch, row, time, time, true);
                    continue;
                };
                due = admitted;
            }
            if let Some(range) = self.range {
                // As in Flink, with half a range to spare, so that it need not move for each row.
                let needed = time.saturating_add(range).saturating_add(1);
                let forget = key
                    .forget
                    .map(|(at, _)| at)
                    .filter(|&at| at >= needed)
                    .unwrap_or(needed.saturating_add(range / 2));
                key.forget = Some((forget, forget.max(due)));
            }
            key.waiting += 1;
            rows.push(row as u32);
            dues.push(due);
            lives.push(key.lives[0]);
            if self.range.is_some() {
                self.keys.set_timers(id);
            }
        }
        let added = [dues, lives].map(|values| Column::from_ints(DataType::BigInt, values, None));
        self.waiting.push(batch.take(&rows).beside(added));
        Ok(())
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(mut due) = self.waiting.release_part(tick.ordered(self.domain))? else {
            return Ok(false);
        };
        let mut answered = Answered::default();
        self.advance(&mut due, tick.now, &mut answered)?;
        out.push(self.output(due, answered));
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        let (mut answered, mut due) =
            (Answered::default(), Batch::unpack(&self.types, [].into_iter()));
        if let Some(released) = self.waiting.release(tick.ordered(self.domain)) {
            due = released;
            self.advance(&mut due, tick.now, &mut answered)?;
        }
        out.push(self.output(due, answered));
        if tick.ended() {
            self.finish(out)?;
            return Ok(Watermark::End);
        }
        while let Some(id) = self.keys.pop_timer(FORGETTING, tick.reached(self.domain))? {
            self.keys.remove(id);
        }
        if self.domain == Domain::Event
            && let Some(hold) = self.keys.earliest(HOLD, tick.watermark().millis())?
        {
            return Ok(Watermark::from_millis(hold - 1));
        }
        Ok(tick.watermark())
    }

    fn timer(&self) -> Option<i64> {
        let forgetting = match self.domain {
            Domain::Processing => self.keys.next_timer(FORGETTING),
            Domain::Event => None,
        };
        forgetting.map(|time| time.saturating_add(1)).or(self.keys.next_expiry())
    }
}

impl Durable for StreamingOver {
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.waiting), (1, &mut self.keys)]
    }
}
