//! Watermarks as frontiers.
//!
//! Every source and every stateful operator has a [`Clock`], which holds `(e, w)` during epoch `e`
//! and moves to `(e + 1, w')` to close it. The watermark with which an input closed `e` is thus the
//! event time of its frontier, and timely has already taken the minimum over workers and inputs.
//! Frontiers keep no history, so a source closes `e + 1` only once every operator has closed `e`.
//! In a program's own dataflow nothing holds the input back, and an epoch whose watermark was missed
//! gets that of an earlier one, unless it follows from the [lags](super::lags).

use timely::dataflow::channels::pushers::Output;
use timely::dataflow::operators::Capability;

use super::relation::{Change, Parcel};
use super::time::{Moment, Time};
use super::watermark::Watermark;

/// Where a relation stands that has not ended.
#[derive(Clone, Copy)]
pub(super) struct Frontier {
    /// Rows may still come at this moment and later.
    pub moment: Moment,
    /// The watermark with which the relation closed the epoch before.
    pub watermark: Watermark,
}

impl Frontier {
    /// None if the relation has ended.
    pub fn read(times: &[Time]) -> Option<Frontier> {
        let moment = times.iter().map(|time| time.outer).min()?;
        let least_to_come = times.iter().map(|time| time.inner).min()?;
        Some(Frontier {
            moment,
            watermark: Watermark::from_millis(least_to_come.saturating_sub(1)),
        })
    }
}

/// The right to send rows on one output, and the promise of which rows can still come there.
pub(crate) struct Clock {
    /// None once the output has ended.
    capability: Option<Capability<Time>>,
    /// The turn that is open.
    turn: Moment,
}

impl Clock {
    pub fn new(capability: Capability<Time>) -> Self {
        let mut clock = Clock { capability: Some(capability), turn: Moment::first_turn(0) };
        clock.hold(clock.turn, Watermark::None);
        clock
    }

    pub(super) fn turn(&self) -> Moment {
        self.turn
    }

    pub fn has_ended(&self) -> bool {
        self.capability.is_none()
    }

    /// Sends parcels in the open turn.
    pub fn send(&self, output: &mut Output<Time, Vec<Change<Time>>>, parcels: Vec<Parcel>) {
        self.send_at(self.turn, output, parcels);
    }

    /// Sends parcels in the open turn or a later one.
    pub(super) fn send_at(
        &self,
        turn: Moment,
        output: &mut Output<Time, Vec<Change<Time>>>,
        parcels: Vec<Parcel>,
    ) {
        let Some(capability) = &self.capability else { return };
        if !parcels.is_empty() {
            let time = Time::new(turn, capability.time().inner);
            let mut changes = parcels.into_iter().map(|parcel| (parcel, time, 1)).collect();
            output.activate().give(&capability.delayed(&time), &mut changes);
        }
    }

    /// Leaves out the epochs before this one, in which nothing has happened.
    pub(super) fn skip_to(&mut self, epoch: u64) {
        if epoch > self.turn.epoch {
            self.turn = Moment::first_turn(epoch);
            self.hold(self.turn, Watermark::None);
        }
    }

    /// Ends a turn that is not the epoch's last.
    pub(super) fn end_turn(&mut self, has_backlog: bool) {
        self.turn = self.turn.next_turn();
        let moment = if has_backlog { self.turn.with_backlog() } else { self.turn };
        self.hold(moment, Watermark::None);
    }

    /// Closes the open epoch. A watermark lower than the last does not turn the clock back.
    pub fn close(&mut self, watermark: Watermark) {
        self.turn = Moment::first_turn(self.turn.epoch + 1);
        self.hold(self.turn, watermark);
    }

    fn hold(&mut self, moment: Moment, watermark: Watermark) {
        let Some(capability) = &mut self.capability else { return };
        let least_to_come = match watermark {
            Watermark::None => capability.time().inner,
            Watermark::At(time) => capability.time().inner.max(time + 1),
            Watermark::End => {
                self.capability = None;
                return;
            }
        };
        capability.downgrade(&Time::new(moment, least_to_come));
    }
}
