//! What a stateful operator is, apart from any dataflow.

use std::cell::RefCell;
use std::rc::Rc;

use super::saved::Durable;
use super::watermark::Watermark;
use crate::error::{Error, Result};
use crate::plan::{Domain, Side};
use crate::types::Batch;

/// How many rows an operator should put in one batch.
pub(super) const PIECE: usize = 4096;

/// The logic of a stateful operator on one worker.
///
/// The [`driver`](super::driver) gives it an epoch in this order:
///
/// 1. `open`.
/// 2. For each turn: `push` for each batch of the right input and then of the left, and `end_turn`. After
///    each of these calls comes `resume`, until that has nothing more.
/// 3. `emit_due`, until that has nothing more, and `close`.
///
/// A single call may emit as many rows as the operator has been given or holds. An operator that can make
/// far more than that gives them a piece at a time, from `resume` or `emit_due`.
pub(super) trait Operator: Durable {
    fn open(&mut self, _tick: &Tick) -> Result<()> {
        Ok(())
    }

    /// An operator with one input gets it as the left. A retraction repeats a row that was pushed before.
    fn push(&mut self, side: Side, batch: Batch, tick: &Tick, out: &mut Vec<Batch>) -> Result<()>;

    fn end_turn(&mut self, _tick: &Tick) -> Result<()> {
        Ok(())
    }

    /// Whether it cannot go on until something outside the job has answered. It is asked before each `resume`, and
    /// again soon for as long as it says so. Other operators run meanwhile.
    fn is_waiting(&mut self, _tick: &Tick) -> Result<bool> {
        Ok(false)
    }

    /// Gives another piece of what the input so far has caused. False if there was none.
    fn resume(&mut self, _tick: &Tick, _out: &mut Vec<Batch>) -> Result<bool> {
        Ok(false)
    }

    /// Gives another piece of what the epoch's watermark releases. False if there was none.
    fn emit_due(&mut self, _tick: &Tick, _out: &mut Vec<Batch>) -> Result<bool> {
        Ok(false)
    }

    /// Gives what is left to give, and returns the watermark of the output: it is below the time of
    /// anything that the operator may still make.
    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark>;

    /// Gives another piece of the result that its state stands for, and forgets that. False if there was none.
    /// It is called on an operator that has been restored and has had no input, if the plan knows it to hold its result.
    fn replay(&mut self, _out: &mut Vec<Batch>) -> Result<bool> {
        Err(Error::internal("an operator that does not hold its result was asked for it"))
    }

    /// Called once at the end of a catch-up, between two epochs.
    fn conclude(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether its output is complete, whatever its inputs may still bring. It is then dropped at once.
    fn is_complete(&self) -> bool {
        false
    }

    /// The processing time at which it has something to do.
    fn timer(&self) -> Option<i64> {
        None
    }

    /// The watermark, or the processing time, that the next of the results that it holds waits for.
    fn awaited(&mut self) -> Option<i64> {
        None
    }

    /// By how much the watermark of its output follows that of its inputs, if that never changes, and if
    /// [`awaited`](Self::awaited) knows of every result that a watermark may release. See [`lags`](super::lags).
    fn fixed_lag(&self) -> Option<i64> {
        None
    }

    /// How many keys and rows it holds. It is asked after every epoch, so it must be quick.
    fn held(&self) -> usize {
        0
    }

    /// Whether its state is still to be saved after its input has ended.
    fn outlives_input(&self) -> bool {
        false
    }
}

/// An operator as the driver and the [`Registry`](super::Registry) share it.
pub(super) type SharedOperator = Rc<RefCell<Box<dyn Operator>>>;

/// The times of the turn in hand.
#[derive(Clone, Copy)]
pub(super) struct Tick {
    /// The processing time, which is the same throughout an epoch.
    pub now: i64,
    /// For each input, the watermark with which it closes the epoch. While an input has turns to come, it is
    /// that of the epoch before. An input that the operator does not have has ended.
    pub watermarks: [Watermark; 2],
    /// Whether this is the epoch's last turn on both inputs.
    pub is_last_turn: bool,
}

impl Tick {
    /// The least watermark of the inputs.
    pub fn watermark(&self) -> Watermark {
        self.watermarks[Side::Left].min(self.watermarks[Side::Right])
    }

    /// How far an input is complete, by event time or by the clock. Later epochs may start in the same
    /// millisecond.
    pub fn reached_by(&self, side: Side, domain: Domain) -> Watermark {
        if domain == Domain::Event || self.watermarks[side].is_end() {
            self.watermarks[side]
        } else {
            Watermark::At(self.now - 1)
        }
    }

    /// The latest time up to which every input is complete.
    pub fn reached(&self, domain: Domain) -> i64 {
        self.reached_by(Side::Left, domain).min(self.reached_by(Side::Right, domain)).millis()
    }

    /// Up to which time rows may be taken in order. By processing time that is at once, since the
    /// order is that of arrival.
    pub fn ordered(&self, domain: Domain) -> i64 {
        match domain {
            Domain::Event => self.watermark().millis(),
            Domain::Processing => i64::MAX,
        }
    }

    /// Whether every input has ended.
    pub fn ended(&self) -> bool {
        self.watermark().is_end()
    }

    /// The output watermark of an operator whose rows have no event time.
    pub fn timeless(&self) -> Watermark {
        if self.ended() { Watermark::End } else { Watermark::None }
    }
}
