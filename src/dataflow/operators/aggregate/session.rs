//! Aggregation in SESSION windows.
//!
//! It holds each key's open sessions, emits one when the watermark reaches its last instant, and
//! then forgets it, or keeps it for the allowed lateness. Whether a row joins a session or finds it
//! closed depends on the order of a key's rows, so that is asked only where they come in the order
//! of one partition. Elsewhere a row behind the watermark is late, and a session stays open for one
//! more millisecond, in which a row exactly one gap away can still join it.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::rc::Rc;

use super::Layout;
use crate::dataflow::LateRows;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::operators::stateless::times;
use crate::dataflow::saved::{Durable, Restoring, Saving, decode, encode};
use crate::dataflow::state::{Codec, Containers, Keyed, Keys};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::expr::aggregate::State;
use crate::plan::{Domain, Shape, Side, Windowing, Windows};
use crate::types::{Batch, DataType, Rows, Value, calendar};

/// A key's only timer: when its next session closes or is forgotten.
const DUE: usize = 0;

pub(in crate::dataflow) struct SessionAggregate {
    layout: Rc<Layout>,
    windowing: Windowing,
    gap: i64,
    in_source_order: bool,
    types: Vec<DataType>,
    late: LateRows,
    /// In the order of time.
    sessions: Keyed<VecDeque<Session>, Lifetime>,
    /// When open sessions next give their results, and the keys that have changed.
    early: Option<(i64, Keys)>,
    /// The output of this epoch, packed, with its weights.
    results: (Rows, Vec<i64>),
}

#[derive(Serialize, Deserialize)]
struct Session {
    start: i64,
    end: i64,
    rows: i64,
    states: Vec<State>,
    is_changed: bool,
    /// What has been emitted of it, or of the sessions that it has swallowed, and may be retracted.
    emitted: Vec<Vec<u8>>,
}

impl Session {
    #[inline]
    fn add(&mut self, layout: &Layout, batch: &Batch, row: usize) {
        (self.rows, self.is_changed) = (self.rows + batch.weight(row), true);
        let inputs = &batch.columns[layout.key_types.len()..];
        for ((state, call), input) in self.states.iter_mut().zip(&layout.calls).zip(inputs) {
            state.add_at(call, input, row, batch.weight(row));
        }
    }
}

/// When sessions end.
struct Lifetime {
    layout: Rc<Layout>,
    in_source_order: bool,
    allowed_lateness: i64,
}

impl Lifetime {
    fn closes_at(&self, end: i64) -> i64 {
        end - i64::from(self.in_source_order)
    }

    fn forgotten_at(&self, end: i64) -> i64 {
        self.closes_at(end).saturating_add(self.allowed_lateness)
    }
}

impl Codec<VecDeque<Session>> for Lifetime {
    fn encode(&self, sessions: &VecDeque<Session>, out: &mut Vec<u8>) -> Result<()> {
        encode(sessions, out)
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<VecDeque<Session>> {
        let mut sessions: VecDeque<Session> = decode(bytes)?;
        for session in &mut sessions {
            for (state, call) in session.states.iter_mut().zip(&self.layout.calls) {
                state.restore(call, self.layout.retracts)?;
            }
        }
        Ok(sessions)
    }

    fn timers(&self, sessions: &VecDeque<Session>) -> [Option<i64>; 2] {
        let unsent = sessions.iter().find(|it| it.is_changed).map(|it| self.closes_at(it.end));
        let forgotten = sessions.front().map(|first| self.forgotten_at(first.end));
        [forgotten.into_iter().chain(unsent).min(), None]
    }
}

impl SessionAggregate {
    pub fn new(
        layout: Rc<Layout>,
        windowing: Windowing,
        types: Vec<DataType>,
        in_source_order: bool,
        late: LateRows,
    ) -> Self {
        let in_source_order = in_source_order || windowing.domain == Domain::Processing;
        let (layout_of_states, allowed_lateness) = (Rc::clone(&layout), windowing.allowed_lateness);
        let lifetime = Lifetime { layout: layout_of_states, in_source_order, allowed_lateness };
        SessionAggregate {
            gap: if let Shape::Session { gap } = windowing.windows.shape { gap } else { 0 },
            in_source_order,
            layout,
            windowing,
            types,
            late,
            sessions: Keyed::with_codec(lifetime, None),
            early: None,
            results: Default::default(),
        }
    }

    fn emit(&mut self, id: u32, at: usize) -> Result<()> {
        let session = &mut self.sessions[id][at];
        if !std::mem::take(&mut session.is_changed) {
            return Ok(());
        }
        let (session, windows) = (&self.sessions[id][at], &self.windowing.windows);
        let mut row = self.sessions.keys.key(id).to_vec();
        for (state, call) in session.states.iter().zip(&self.layout.calls) {
            Rows::pack_value(&state.value(call)?, &mut row);
        }
        for millis in [windows.wall(session.start), windows.wall(session.end), session.end - 1] {
            Rows::pack_value(&Value::Timestamp(calendar::from_millis(millis)), &mut row);
        }
        let new = if session.rows > 0 { vec![row] } else { Vec::new() };
        let session = &mut self.sessions[id][at];
        if session.emitted != new {
            for (row, weight) in
                session.emitted.iter().map(|row| (row, -1)).chain(new.iter().map(|row| (row, 1)))
            {
                self.results.0.push_with(|bytes| bytes.extend_from_slice(row));
                self.results.1.push(weight);
            }
            session.emitted = new;
        }
        Ok(())
    }

    /// Emits and forgets the sessions of a key that `time` has passed.
    fn advance(&mut self, id: u32, time: i64) -> Result<()> {
        while self.sessions[id]
            .front()
            .is_some_and(|first| self.sessions.codec.forgotten_at(first.end) <= time)
        {
            self.emit(id, 0)?;
            self.sessions[id].pop_front();
        }
        Ok(())
    }

    fn set_timer(&mut self, id: u32) {
        if self.sessions[id].is_empty() {
            self.sessions.remove(id);
        } else {
            self.sessions.set_timers(id);
        }
    }

    /// Emits and forgets the sessions in memory that `time` has passed. A key is only taken up to its own timer, so
    /// that sessions leave in the order of their ends.
    fn fire(&mut self, time: i64) -> Result<()> {
        while let Some((due, id)) = self.sessions.timers[DUE].first(time) {
            self.sessions.timers[DUE].pop(time);
            self.advance(id, due)?;
            let closed = self.sessions[id]
                .partition_point(|it| self.sessions.codec.closes_at(it.end) <= due);
            (0..closed).try_for_each(|at| self.emit(id, at))?;
            self.set_timer(id);
        }
        Ok(())
    }

    /// Emits the open sessions of some keys.
    fn fire_early(&mut self, changed: &Keys) -> Result<()> {
        let mut keys = Rows::default();
        changed.ids().for_each(|id| keys.push(changed.key(id)));
        self.sessions.load(&keys)?;
        for id in self.sessions.keys.find_all(&keys).into_iter().flatten() {
            (0..self.sessions[id].len()).try_for_each(|at| self.emit(id, at))?;
            self.set_timer(id);
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut Vec<Batch>) {
        let (rows, weights) = std::mem::take(&mut self.results);
        out.extend(Batch::unpack(&self.types, rows.iter()).weighted(weights).pieces(PIECE));
    }

    /// Adds a row that is on time to its key's only session, if it falls in that, as most rows do.
    #[inline]
    fn extend(&mut self, id: u32, batch: &Batch, row: usize, time: i64, watermark: i64) -> bool {
        let (sessions, closes) = (&mut self.sessions[id], i64::from(self.in_source_order));
        if sessions.len() != 1 {
            return false;
        }
        let fits = |it: &&mut Session| (it.start..it.end).contains(&time) && watermark < time;
        let Some(session) = sessions.front_mut().filter(fits) else {
            return false;
        };
        session.end = session.end.max(time + self.gap);
        session.add(&self.layout, batch, row);
        let closes_at = session.end - closes;
        self.sessions.timers[DUE].set(id, closes_at);
        true
    }

    /// Adds a row to the session around `time`, which swallows all those that it touches.
    fn add(&mut self, id: u32, batch: &Batch, row: usize, time: i64, watermark: i64) {
        let (sessions, end) = (&self.sessions[id], time + self.gap);
        let first = sessions.partition_point(|session| session.end < time);
        let touched = first..sessions.partition_point(|session| session.start <= end);
        let end = sessions.range(touched.clone()).next_back().map_or(end, |last| last.end.max(end));
        let deadline = if self.in_source_order {
            self.sessions.codec.forgotten_at(end)
        } else {
            time.saturating_add(self.windowing.allowed_lateness)
        };
        if watermark >= deadline {
            return self.late.record(batch, row, time, deadline, true);
        }
        let (sessions, calls) = (&mut self.sessions[id], &self.layout.calls);
        if touched.is_empty() {
            let states = calls.iter().map(|call| State::new(call, self.layout.retracts)).collect();
            if sessions.is_empty() {
                // Most keys never have a second.
                sessions.reserve_exact(1);
            }
            sessions.insert(
                first,
                Session {
                    start: time,
                    end,
                    rows: 0,
                    states,
                    is_changed: true,
                    emitted: Vec::new(),
                },
            );
        }
        for _ in 1..touched.len() {
            let Some(later) = sessions.remove(first + 1) else { break };
            let session = &mut sessions[first];
            session
                .states
                .iter_mut()
                .zip(calls)
                .zip(&later.states)
                .for_each(|((own, call), more)| own.merge(call, more));
            session.rows += later.rows;
            session.emitted.extend(later.emitted);
        }
        let session = &mut sessions[first];
        (session.start, session.end) = (session.start.min(time), end);
        session.add(&self.layout, batch, row);
    }
}

impl Operator for SessionAggregate {
    fn held(&self) -> usize {
        self.sessions.held()
    }

    fn awaited(&mut self) -> Option<i64> {
        let Some((time, id)) = self.sessions.timers[DUE].first(i64::MAX) else {
            return self.sessions.next_cold_timer(DUE);
        };
        self.sessions[id].iter().any(|session| session.is_changed).then_some(time)
    }

    fn push(&mut self, _: Side, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let keys = batch.pack_columns(&self.layout.keys());
        self.sessions.load(&keys)?;
        if let Some(delay) = self.windowing.early_fire {
            self.early.get_or_insert_with(|| (tick.now.saturating_add(delay), Keys::default()));
        }
        for (row, &time) in times(&batch.columns[self.layout.width()])?.iter().enumerate() {
            let id = self.sessions.touch(keys.get(row), tick.now);
            let watermark = if self.windowing.domain == Domain::Event {
                batch.watermark(row)
            } else {
                tick.now - 1
            };
            let time = time.clamp(-Windows::MAX_MILLIS, Windows::MAX_MILLIS);
            if self.early.is_none() && self.extend(id, &batch, row, time, watermark) {
                continue;
            }
            if self.in_source_order {
                self.advance(id, watermark)?;
            }
            if let Some((_, changed)) = &mut self.early {
                changed.intern(keys.get(row));
            }
            self.add(id, &batch, row, time, watermark);
            self.set_timer(id);
        }
        Ok(())
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let time = tick.reached(self.windowing.domain);
        let woken = self.sessions.wake(DUE, time)?;
        self.fire(woken)?;
        self.flush(out);
        Ok(woken < time)
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        if let Some((_, changed)) = self.early.take_if(|(due, _)| *due <= tick.now) {
            self.fire_early(&changed)?;
            self.flush(out);
        }
        Ok(tick.watermark().held_back(self.sessions.codec.forgotten_at(1)))
    }

    fn timer(&self) -> Option<i64> {
        let closing = match self.windowing.domain {
            Domain::Processing => self.sessions.next_timer(DUE).map(|time| time + 1),
            Domain::Event => None,
        };
        closing.into_iter().chain(self.early.as_ref().map(|(due, _)| *due)).min()
    }

    fn fixed_lag(&self) -> Option<i64> {
        (!self.windowing.revises()).then(|| self.sessions.codec.forgotten_at(1))
    }
}

impl Durable for SessionAggregate {
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.sessions)]
    }

    fn save(&self, out: &mut Saving) {
        out.common(1, &self.early.as_ref().map(|(due, _)| due));
        if let Some((_, changed)) = &self.early {
            changed.ids().for_each(|id| out.entry(2, changed.key(id), &()));
        }
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        let Some(due) = from.common::<Option<i64>>(1)?.into_iter().flatten().min() else {
            return Ok(());
        };
        let (_, changed) = self.early.insert((due, Keys::default()));
        from.entries(2, |key, ()| {
            changed.intern(key);
            Ok(())
        })
    }
}
