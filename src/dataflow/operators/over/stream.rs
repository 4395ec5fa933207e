//! OVER in the order of a time attribute.
//!
//! It holds a row until the watermark reaches it, and with LEAD until enough rows of its key have
//! followed. It keeps what each key's frames still need, and forgets the key of a bounded RANGE
//! once that has run empty.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

use super::frames::{Frames, Inputs, result_types};
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving, misfit};
use crate::dataflow::state::{Emitted, Keyed, TimeOrder, Timers};
use crate::dataflow::watermark::Watermark;
use crate::dataflow::{END, LateRows};
use crate::error::Result;
use crate::plan::{Domain, Over, Side};
use crate::types::{Batch, Column, DataType, Marks, Rows, Value, calendar};

pub(in crate::dataflow) struct StreamingOver {
    over: Over,
    domain: Domain,
    types: Vec<DataType>,
    /// Whether a row behind the watermark is kept if its key has emitted nothing as late.
    keeps_stragglers: bool,
    /// The length of a RANGE frame, if the key can be forgotten after it.
    range: Option<i64>,
    late: LateRows,
    /// The rows, with three more columns: when each is due, its key's number, and the key's life.
    waiting: TimeOrder,
    keys: Keyed<Key>,
    forgetting: Timers,
    /// At the time of each key's first row that waits for LEAD.
    holds: Timers,
}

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
        let start = over.frame.bounds[0].as_ref().filter(|_| over.forgets_keys());
        StreamingOver {
            range: start.map(|start| calendar::to_millis(-start.wide()).max(0)),
            waiting: TimeOrder::new(types.len(), &over.order[usize::from(!keeps_stragglers)..]),
            keys: Keyed::new(over.ttl.filter(|_| start.is_none())),
            forgetting: Timers::default(),
            holds: Timers::default(),
            over,
            domain,
            types,
            keeps_stragglers,
            late,
        }
    }

    /// Puts released rows into their frames, and gives those that get their results by it.
    fn advance(
        &mut self,
        due: &Batch,
        [ids, lives]: [&[i64]; 2],
        now: i64,
        answered: &mut Answered,
    ) -> Result<()> {
        let inputs = Inputs::new(&self.over, due, now)?;
        let times = due.columns[self.over.order[0].column].ints();
        // Rows of one time may be peers, so they are all put in before any is answered.
        let mut start = 0;
        for moment in times.chunk_by(|a, b| a == b) {
            let rows = start..start + moment.len();
            start = rows.end;
            for row in rows.clone() {
                let key = &mut self.keys[ids[row] as u32];
                if std::mem::replace(&mut key.lives[1], lives[row]) != lives[row] {
                    key.answer(&self.over, true, answered)?;
                    key.frames = Frames::default();
                }
                key.frames.push(&inputs, row);
                key.unanswered.push_back(Unanswered::Released(row as u32));
                key.waiting -= 1;
            }
            rows.into_iter().try_for_each(|row| {
                self.keys[ids[row] as u32].answer(&self.over, false, answered)
            })?;
        }
        for id in ids.iter().map(|&id| id as u32) {
            let unanswered = &mut self.keys[id].unanswered;
            for waiting in unanswered.iter_mut().rev() {
                let Unanswered::Released(row) = *waiting else { break };
                let row = row as usize;
                let facts = [
                    times[row],
                    due.watermark(row),
                    due.marks.as_ref().map_or(0, |marks| marks.origins[row]),
                ];
                *waiting = Unanswered::Held(Box::new((Rows::pack_row(&due.columns, row), facts)));
            }
            match unanswered.front() {
                Some(Unanswered::Held(first)) => self.holds.set(id, first.1[0]),
                _ => self.holds.cancel(id),
            }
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
        let marks = (!held.is_empty()).then(|| Marks { watermarks: fact(1), origins: fact(2) });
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
        self.keys.keys.len() + self.waiting.len()
    }

    fn awaited(&mut self) -> Option<i64> {
        self.waiting.first()
    }

    fn open(&mut self, tick: &Tick) {
        self.keys.expire(tick.now, |key| key.waiting > 0 || !key.unanswered.is_empty());
    }

    fn push(&mut self, _: Side, mut batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let time = self.over.order[0].column;
        if self.domain == Domain::Event && !self.keeps_stragglers {
            batch = self.late.admit(batch, time, |time| time);
        }
        let keys = batch.pack_columns(&self.over.partition);
        let (mut rows, mut added) = (Vec::new(), [const { Vec::new() }; 3]);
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
                self.forgetting.set(id, forget.max(due));
            }
            key.waiting += 1;
            rows.push(row as u32);
            added
                .iter_mut()
                .zip([due, id.into(), key.lives[0]])
                .for_each(|(column, value)| column.push(value));
        }
        self.waiting.push(
            batch
                .take(&rows)
                .beside(added.map(|values| Column::from_ints(DataType::BigInt, values, None))),
        );
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        let (mut answered, mut due) =
            (Answered::default(), Batch::unpack(&self.types, [].into_iter()));
        if let Some(released) = self.waiting.release(tick.ordered(self.domain)) {
            due = released;
            let added = due.columns.split_off(self.types.len());
            self.advance(&due, [added[1].ints(), added[2].ints()], tick.now, &mut answered)?;
        }
        while tick.ended()
            && let Some(id) = self.holds.pop(END)
        {
            self.keys[id].answer(&self.over, true, &mut answered)?;
        }
        out.push(self.output(due, answered));
        while let Some(id) = self.forgetting.pop(tick.reached(self.domain)) {
            self.keys.remove(id);
        }
        let hold =
            self.holds.first(tick.watermark().millis()).filter(|_| self.domain == Domain::Event);
        Ok(hold.map_or(tick.watermark(), |(time, _)| Watermark::from_millis(time - 1)))
    }

    fn timer(&self) -> Option<i64> {
        let forgetting = self.forgetting.next().filter(|_| self.domain == Domain::Processing);
        forgetting.map(|time| time.saturating_add(1)).or(self.keys.next_expiry())
    }
}

impl Durable for StreamingOver {
    fn save(&self, out: &mut Saving) {
        out.rows(0, self.waiting.batches());
        self.keys.save(out, 1, |id, key| (self.forgetting.due(id), self.holds.due(id), key));
        for id in self.keys.keys.ids() {
            let non_nulls = &self.keys[id].frames.non_nulls;
            if !non_nulls.is_empty() {
                out.entry(2, self.keys.keys.key(id), non_nulls);
            }
        }
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.keys.restore(from, 1, |id, (forgetting, hold, key)| {
            self.forgetting.set_or_cancel(id, forgetting);
            self.holds.set_or_cancel(id, hold);
            key
        })?;
        from.entries(2, |key, non_nulls| {
            let id = self.keys.keys.find(key).ok_or_else(misfit)?;
            self.keys[id].frames.non_nulls = non_nulls;
            Ok(())
        })?;
        for id in Vec::from_iter(self.keys.keys.ids()) {
            self.keys[id].frames.restore(&self.over)?;
        }
        for mut batch in from.rows(0, Side::Left, 3)? {
            // The keys have new numbers.
            let keys = batch.pack_columns(&self.over.partition);
            let ids: Option<_> =
                keys.iter().map(|key| self.keys.keys.find(key).map(i64::from)).collect();
            batch.columns[self.types.len() + 1] =
                Column::from_ints(DataType::BigInt, ids.ok_or_else(misfit)?, None);
            self.waiting.push(batch);
        }
        Ok(())
    }
}
