//! One of the program's own operators. It holds a state for each key until the operator lets go of it,
//! and gives the operator a turn for each key that has changes in an epoch, or whose time has come.

use std::sync::Arc;

use super::stateless::times;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, decode, encode};
use crate::dataflow::state::{Codec, Containers, Keyed};
use crate::dataflow::watermark::Watermark;
use crate::dataflow::{END, LateRows};
use crate::error::{Error, Result, Span};
use crate::expr::user::{Bound, KeyProcess, Process, ProcessCall, Turn};
use crate::expr::user_state::{SavedState, with_cure};
use crate::plan::{Node, Side, Windows};
use crate::types::{Batch, DataType, NO_WATERMARK, Rows, Value, calendar};

/// A key's only timer.
const WAKE: usize = 0;

pub(in crate::dataflow) struct UserProcess {
    function: Arc<Bound<dyn Process>>,
    call: Arc<ProcessCall>,
    partition: Vec<usize>,
    types: Vec<DataType>,
    span: Span,
    keys: Keyed<Key, Function>,
    changes: Vec<Batch>,
    /// For each row of those, the watermark by which it is late or not.
    watermarks: Vec<i64>,
    late: LateRows,
    /// The watermark at the end of the last epoch.
    reached: i64,
    /// The output of this epoch, packed, with its weights.
    results: (Rows, Vec<i64>),
}

#[derive(Default)]
struct Key {
    state: Option<Box<dyn KeyProcess>>,
    wakes_at: Option<i64>,
    /// Its rows among the changes of the epoch in hand.
    rows: Vec<u32>,
}

struct Function(Arc<Bound<dyn Process>>);

impl Codec<Key> for Function {
    fn encode(&self, key: &Key, out: &mut Vec<u8>) -> Result<()> {
        let saved = key.state.as_ref().map(|state| self.0.run(|| state.save())).transpose()?;
        encode(&(key.wakes_at, saved), out)
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<Key> {
        let (wakes_at, saved): (_, Option<SavedState>) = decode(bytes)?;
        let state = self.0.run(|| Arc::clone(&self.0.body).start(saved.as_ref()));
        Ok(Key { state: Some(state.map_err(with_cure)?), wakes_at, rows: Vec::new() })
    }

    fn timers(&self, key: &Key) -> [Option<i64>; 2] {
        [key.wakes_at, None]
    }
}

impl UserProcess {
    pub fn new(
        function: &Arc<Bound<dyn Process>>,
        call: &Arc<ProcessCall>,
        partition: &[usize],
        node: &Node,
        late: LateRows,
    ) -> Self {
        UserProcess {
            call: Arc::clone(call),
            late,
            reached: NO_WATERMARK,
            results: Default::default(),
            function: Arc::clone(function),
            partition: partition.to_vec(),
            types: node.types(),
            span: node.span.clone(),
            keys: Keyed::with_codec(Function(Arc::clone(function)), None),
            changes: Vec::new(),
            watermarks: Vec::new(),
        }
    }

    /// Gives a key these `rows`, and takes its results. A timer that it sets is after `passed`.
    fn take_turn(
        &mut self,
        id: u32,
        changes: &Batch,
        rows: &[u32],
        passed: i64,
        turn: &mut Turn,
    ) -> Result<()> {
        self.call_operator(id, changes, rows, turn).map_err(|error| error.at(&self.span))?;
        for (row, weight) in turn.results.drain(..) {
            self.results.0.push_with(|bytes| {
                bytes.extend_from_slice(self.keys.keys.key(id));
                row.list().iter().for_each(|value| Rows::pack_value(value, bytes));
                if let Some(time) = turn.time {
                    Rows::pack_value(&Value::Timestamp(calendar::from_millis(time)), bytes);
                }
            });
            self.results.1.push(weight);
        }
        let key = &mut self.keys[id];
        if let Some(time) = turn.wake_at.take()
            && passed != END
        {
            key.wakes_at = Some(time.max(passed.saturating_add(1)));
        }
        if std::mem::take(&mut turn.forgets) {
            (key.state, key.wakes_at) = (None, None);
        }
        Ok(())
    }

    /// Under `on_time`: a turn for each row, and for each timer that the watermark passes before or after it. So the turns and
    /// their times do not depend on where epochs end.
    fn take_timed_turns(
        &mut self,
        id: u32,
        changes: &Batch,
        rows: &[u32],
        time: usize,
        turn: &mut Turn,
    ) -> Result<()> {
        for &row in rows {
            let own_time = changes.columns[time].ints()[row as usize];
            let passed = if self.call.is_ordered_by_time {
                own_time - 1
            } else {
                self.watermarks[row as usize]
            };
            let passed = passed.max(self.reached);
            self.fire_timers(id, passed, changes, turn)?;
            turn.time = Some(own_time);
            self.take_turn(id, changes, &[row], passed, turn)?;
        }
        self.fire_timers(id, turn.watermark.unwrap_or(NO_WATERMARK), changes, turn)
    }

    fn fire_timers(&mut self, id: u32, until: i64, changes: &Batch, turn: &mut Turn) -> Result<()> {
        while let Some(time) = self.keys[id].wakes_at.take_if(|time| *time <= until) {
            turn.time = Some(time.min(Windows::MAX_MILLIS));
            // At the end of the input, a timer that sets the next would never stop.
            self.take_turn(id, changes, &[], if until == END { END } else { time }, turn)?;
        }
        Ok(())
    }

    fn call_operator(
        &mut self,
        id: u32,
        changes: &Batch,
        rows: &[u32],
        turn: &mut Turn,
    ) -> Result<()> {
        let (Key { state, .. }, function) = (&mut self.keys[id], &self.function);
        let of_row =
            |&row: &u32| Some(self.watermarks[row as usize]).filter(|&it| it != NO_WATERMARK);
        turn.own_watermarks.clear();
        turn.own_watermarks.extend(rows.iter().map(of_row));
        function.run(|| {
            let own = state.take().map_or_else(|| Arc::clone(&function.body).start(None), Ok)?;
            state.insert(own).update(changes, rows, turn)?;
            turn.failure.take().map_or(Ok(()), |error| Err(error.into()))
        })?;
        if !function.body.retracts() && turn.results.iter().any(|(_, weight)| *weight < 0) {
            return Err(Error::data(format!(
                "the function `{}` deleted a row, but says that it never does",
                function.name
            )));
        }
        Ok(())
    }
}

impl Operator for UserProcess {
    fn push(&mut self, _: Side, mut batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        if let Some(time) = self.call.time {
            times(&batch.columns[time])?;
            batch = self.late.admit(batch, time, |time| time);
        }
        match &batch.marks {
            Some(marks) => self.watermarks.extend_from_slice(&marks.watermarks),
            None => self.watermarks.extend(std::iter::repeat_n(NO_WATERMARK, batch.len)),
        }
        self.changes.push(Batch { marks: None, ..batch });
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        let (changes, watermark) =
            (Batch::concat(&std::mem::take(&mut self.changes)), tick.watermark().millis());
        let mut due = Vec::new();
        let keys =
            if changes.len > 0 { changes.pack_columns(&self.partition) } else { Rows::default() };
        self.keys.load(&keys)?;
        for (key, row) in keys.iter().zip(0..) {
            let id = self.keys.touch(key, tick.now);
            due.extend(self.keys[id].rows.is_empty().then_some(id));
            self.keys[id].rows.push(row);
        }
        let mut turn = Turn {
            types: self.function.types.clone(),
            call: Arc::clone(&self.call),
            time: None,
            watermark: Some(watermark).filter(|&it| it != NO_WATERMARK),
            own_watermarks: Vec::new(),
            results: Vec::new(),
            wake_at: None,
            forgets: false,
            failure: None,
        };
        // The keys with rows come first, and then those that have only their time.
        let mut with_rows = due.into_iter();
        loop {
            let id = match with_rows.next() {
                Some(id) => id,
                None if let Some(id) = self.keys.pop_timer(WAKE, watermark)? => id,
                None => break,
            };
            let rows = std::mem::take(&mut self.keys[id].rows);
            if let Some(time) = self.call.time {
                self.take_timed_turns(id, &changes, &rows, time, &mut turn)?;
            } else {
                self.keys[id].wakes_at.take_if(|time| *time <= watermark);
                self.take_turn(id, &changes, &rows, watermark, &mut turn)?;
            }
            self.keys.set_timers(id);
            if self.keys[id].state.is_none() || watermark == END {
                self.keys.remove(id);
            }
        }
        self.watermarks.clear();
        self.reached = watermark;
        let (rows, weights) = std::mem::take(&mut self.results);
        out.extend(Batch::unpack(&self.types, rows.iter()).weighted(weights).pieces(PIECE));
        Ok(if self.call.time.is_some() { tick.watermark() } else { tick.timeless() })
    }

    fn awaited(&mut self) -> Option<i64> {
        let in_memory = self.keys.timers[WAKE].first(END - 1).map(|(time, _)| time);
        in_memory.or(self.keys.next_cold_timer(WAKE).filter(|&time| time < END))
    }

    fn held(&self) -> usize {
        self.keys.held()
    }
}

impl Durable for UserProcess {
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.keys)]
    }
}
