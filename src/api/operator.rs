//! Stateful operators written in Rust.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::BoxError;
use crate::expr::user::{KeyProcess, Process, Turn};
use crate::expr::user_state::SavedState;
use crate::types::{Batch, Value, bridge};

/// An algorithm of your own in the middle of a query: see
/// [`Function::operator`](crate::Function::operator).
///
/// Each key has a state, on one worker. No row is dropped for being late before it gets here, unless the call asks for time:
///
/// | In the call | Effect |
/// | --- | --- |
/// | `TABLE t PARTITION BY k ORDER BY ts`, or `ORDER BY (ts, n DESC)` | The changes come in that order. On a stream it must begin with a time attribute, and rows wait for the watermark |
/// | `TABLE a PARTITION BY k, TABLE b PARTITION BY k` | [`Input`](Self::Input) is `(Option<A>, Option<B>)`, one of which is there. The result has the key once |
/// | `TABLE t, 10, 'text'` | Constants, for an operator of [`Function::operator_with`](crate::Function::operator_with) |
/// | `on_time => DESCRIPTOR(ts)` | Each change and each timer is a turn of its own, at its [time](Context::time). The result gets that as the time attribute `rowtime`, so windows can follow. Late rows are dropped, and [`RETRACTS`](Self::RETRACTS) must be false |
///
/// ```
/// use plimsoll::{Context, Function, Operator, Session};
///
/// /// Gives each score that beats its player's record.
/// struct Records;
///
/// impl Operator for Records {
///     type Input = (String, i32);
///     type Output = i32;
///     type State = i32;
///     const RETRACTS: bool = false;
///
///     fn update(&self, best: &mut i32, changes: Vec<((String, i32), i64)>, context: &mut Context<i32>) {
///         for ((_, score), _) in changes {
///             if score > *best {
///                 *best = score;
///                 context.insert(&score);
///             }
///         }
///     }
/// }
///
/// let mut session = Session::new();
/// session.register_function("records", Function::operator("record INT", Records))?;
/// session.create_table("scores", "name STRING, score INT", [("al", 5), ("al", 3), ("al", 8)])?;
/// let mut job = session.query("SELECT * FROM records(TABLE scores PARTITION BY name)")?;
/// assert_eq!(format!("{:?}", job.final_table()?), "[[al, 5], [al, 8]]");
/// # Ok::<(), plimsoll::Error>(())
/// ```
pub trait Operator: Send + Sync + 'static {
    /// A row of the table that it is given. A struct may leave columns out.
    type Input: DeserializeOwned;
    /// A row of its own columns.
    type Output: Serialize;
    /// What it keeps for a key. It is saved in checkpoints with its serde form.
    ///
    /// Between two runs the type may be renamed, and an enum may get more variants at its end. If saved
    /// data would be read as another type, field or variant, the job refuses to resume. A checkpoint
    /// fails on a form that cannot be read back without names, such as that of serde's `flatten`,
    /// `untagged`, `tag` or `skip_serializing_if`.
    type State: Default + Serialize + DeserializeOwned;

    /// Whether it may delete rows. If not, its result is insert-only.
    const RETRACTS: bool = true;

    /// Takes one key's changes of one round, in the order of their arrival, each with how often it is
    /// inserted, or if negative deleted. There are none if only [its time](Context::wake_at) has come.
    fn update(
        &self,
        state: &mut Self::State,
        changes: Vec<(Self::Input, i64)>,
        context: &mut Context<Self::Output>,
    );
}

/// What an [`Operator`] can know and do for the key in hand.
pub struct Context<'a, T> {
    turn: &'a mut Turn,
    output: PhantomData<fn(T)>,
}

impl<T: Serialize> Context<'_, T> {
    /// The watermark after these changes, in milliseconds since 1970. It is `i64::MAX` at the end of
    /// the input, and None before any has been made. How many rows it is ahead depends on the batch size, so
    /// judge a row by [its own](Self::watermark_before).
    pub fn watermark(&self) -> Option<i64> {
        self.turn.watermark
    }

    /// The watermark that the row's partition had when the change at this index was read. The row is late if its time
    /// is not after that. None if there was none yet, or if another operator has made the row, which is then never late.
    pub fn watermark_before(&self, change: usize) -> Option<i64> {
        *self.turn.own_watermarks.get(change)?
    }

    /// The constants of the call: one as it is, and several as a tuple. If they are no `A`, this gives None and the job fails.
    pub fn arguments<A: DeserializeOwned>(&mut self) -> Option<A> {
        let Turn { call, types, failure, .. } = &mut *self.turn;
        let arguments = bridge::from_row(&call.arguments, &call.parameters, &types.zone);
        arguments.map_err(|misfit| failure.get_or_insert(misfit.into())).ok()
    }

    /// Under `on_time`, the time of the change in hand, or else the one that it has asked to be woken at.
    pub fn time(&self) -> Option<i64> {
        self.turn.time
    }

    /// Adds a row to the result.
    pub fn insert(&mut self, row: &T) {
        self.emit(row, 1);
    }

    /// Takes back a row that it has added.
    pub fn delete(&mut self, row: &T) {
        self.emit(row, -1);
    }

    /// Asks for another turn when the watermark has moved on to at least `millis`, or the input has
    /// ended. It replaces any earlier wish for this key.
    pub fn wake_at(&mut self, millis: i64) {
        self.turn.wake_at = Some(millis);
    }

    /// Frees the key's state after this turn. If the key comes again, it starts anew.
    pub fn forget(&mut self) {
        self.turn.forgets = true;
    }

    fn emit(&mut self, row: &T, weight: i64) {
        match bridge::to_row(row, &self.turn.types.output, &self.turn.types.zone) {
            Ok(row) => self.turn.results.push((row, weight)),
            Err(misfit) => _ = self.turn.failure.get_or_insert(misfit.into()),
        }
    }
}

pub(super) struct Erased<O>(pub O);

impl<O: Operator> Process for Erased<O> {
    fn retracts(&self) -> bool {
        O::RETRACTS
    }

    fn start(self: Arc<Self>, saved: Option<&SavedState>) -> Result<Box<dyn KeyProcess>, BoxError> {
        Ok(Box::new(Key {
            operator: self,
            state: saved.map(SavedState::read).transpose()?.unwrap_or_default(),
        }))
    }
}

struct Key<O: Operator> {
    operator: Arc<Erased<O>>,
    state: O::State,
}

impl<O: Operator> KeyProcess for Key<O> {
    fn save(&self) -> Result<SavedState, BoxError> {
        SavedState::of(&self.state)
    }

    fn update(&mut self, changes: &Batch, rows: &[u32], turn: &mut Turn) -> Result<(), BoxError> {
        let change = |&row: &u32| {
            let values = Value::List(
                changes.columns[..turn.call.columns]
                    .iter()
                    .map(|column| column.value(row as usize))
                    .collect(),
            );
            bridge::from_row(&values, &turn.types.input, &turn.types.zone)
                .map(|it| (it, changes.weight(row as usize)))
        };
        let changes = rows.iter().map(change).collect::<Result<_, _>>()?;
        self.operator.0.update(
            &mut self.state,
            changes,
            &mut Context { turn, output: PhantomData },
        );
        Ok(())
    }
}
