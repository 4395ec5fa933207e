//! One of the program's own operators. It holds a state for each key until the operator lets go of it,
//! and gives the operator a turn for each key that has changes in an epoch, or whose time has come.

use std::sync::Arc;

use crate::dataflow::END;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Keyed, Timers};
use crate::dataflow::watermark::Watermark;
use crate::error::{Error, Result, Span};
use crate::expr::user::{Bound, KeyProcess, Process, Turn};
use crate::expr::user_state::{SavedState, with_cure};
use crate::plan::{Node, Side};
use crate::types::{Batch, Blob, DataType, NO_WATERMARK, Rows};

/// The tables of its saved entries. Format 1 has the state of each key without its shape.
const KEYS_OF_FORMAT_1: u8 = 0;
const KEYS: u8 = 1;

/// A time of expiry that was never set, and then the key's timer and state.
type EntryOfFormat1 = (Option<i64>, (Option<i64>, Option<Blob>));

pub(in crate::dataflow) struct UserProcess {
    function: Arc<Bound<dyn Process>>,
    partition: Vec<usize>,
    types: Vec<DataType>,
    span: Span,
    keys: Keyed<Key>,
    timers: Timers,
    changes: Vec<Batch>,
}

#[derive(Default)]
struct Key {
    state: Option<Box<dyn KeyProcess>>,
    /// Its rows among the changes of the epoch in hand.
    rows: Vec<u32>,
}

impl UserProcess {
    pub fn new(function: &Arc<Bound<dyn Process>>, partition: &[usize], node: &Node) -> Self {
        UserProcess {
            function: Arc::clone(function),
            partition: partition.to_vec(),
            types: node.types(),
            span: node.span.clone(),
            keys: Keyed::new(None),
            timers: Timers::default(),
            changes: Vec::new(),
        }
    }

    fn restore_key(
        &mut self,
        key: &[u8],
        timer: Option<i64>,
        saved: Option<SavedState>,
    ) -> Result<()> {
        let function = &self.function;
        let state = function.run(|| Arc::clone(&function.body).start(saved.as_ref()));
        let id = self.keys.touch(key, 0);
        self.keys[id].state = Some(state.map_err(with_cure)?);
        self.timers.set_or_cancel(id, timer);
        Ok(())
    }

    fn take_turn(&mut self, id: u32, changes: &Batch, turn: &mut Turn) -> Result<()> {
        let (Key { state, rows }, function) = (&mut self.keys[id], &self.function);
        function.run(|| {
            let own = state.take().map_or_else(|| Arc::clone(&function.body).start(None), Ok)?;
            state.insert(own).update(changes, &std::mem::take(rows), turn)?;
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
    fn push(&mut self, _: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.changes.push(Batch { marks: None, ..batch });
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        let (changes, watermark) =
            (Batch::concat(&std::mem::take(&mut self.changes)), tick.watermark().millis());
        let mut due = Vec::new();
        let keys =
            if changes.len > 0 { changes.pack_columns(&self.partition) } else { Rows::default() };
        for (key, row) in keys.iter().zip(0..) {
            let id = self.keys.touch(key, tick.now);
            due.extend(self.keys[id].rows.is_empty().then_some(id));
            self.keys[id].rows.push(row);
        }
        while let Some(id) = self.timers.pop(watermark) {
            due.extend(self.keys[id].rows.is_empty().then_some(id));
        }
        let mut turn = Turn {
            types: self.function.types.clone(),
            watermark: Some(watermark).filter(|&it| it != NO_WATERMARK),
            results: Vec::new(),
            wake_at: None,
            forgets: false,
            failure: None,
        };
        let (mut rows, mut weights) = (Rows::default(), Vec::new());
        for id in due {
            self.take_turn(id, &changes, &mut turn).map_err(|error| error.at(&self.span))?;
            for (row, weight) in turn.results.drain(..) {
                rows.push_with(|bytes| {
                    bytes.extend_from_slice(self.keys.keys.key(id));
                    row.list().iter().for_each(|value| Rows::pack_value(value, bytes));
                });
                weights.push(weight);
            }
            if let Some(time) = turn.wake_at.take().filter(|_| watermark != END) {
                self.timers.set(id, time.max(watermark.saturating_add(1)));
            }
            if std::mem::take(&mut turn.forgets) {
                self.timers.cancel(id);
                self.keys.remove(id);
            }
        }
        out.extend(Batch::unpack(&self.types, rows.iter()).weighted(weights).pieces(PIECE));
        Ok(tick.timeless())
    }

    fn awaited(&mut self) -> Option<i64> {
        self.timers.first(END - 1).map(|(time, _)| time)
    }

    fn held(&self) -> usize {
        self.keys.keys.len()
    }
}

impl Durable for UserProcess {
    fn save(&self, out: &mut Saving) {
        for id in self.keys.keys.ids() {
            let Some(state) = &self.keys[id].state else { continue };
            match self.function.run(|| state.save()) {
                Ok(saved) => out.entry(KEYS, self.keys.keys.key(id), &(self.timers.due(id), saved)),
                Err(error) => return out.fail(error),
            }
        }
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        from.entries(KEYS_OF_FORMAT_1, |key, (_expiry, (timer, bytes)): EntryOfFormat1| {
            self.restore_key(key, timer, bytes.map(SavedState::of_format_1))
        })?;
        from.entries(KEYS, |key, (timer, saved)| self.restore_key(key, timer, Some(saved)))
    }
}
