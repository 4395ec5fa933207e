//! The timestamps of the dataflow's scopes.

use differential_dataflow::lattice::Lattice;
use serde::{Deserialize, Serialize};
use timely::order::{PartialOrder, Product, TotalOrder};
use timely::progress::timestamp::Refines;
use timely::progress::{PathSummary, Timestamp};

/// A point within an epoch. It is the time of the outer scope, where differential's operators run.
///
/// Most epochs have one *turn*. An operator with more output than fits in a turn gives it in several, and
/// waits for its consumers after each: see [`driver`](super::driver).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Moment {
    pub epoch: u64,
    /// Turns have the even steps from 2 on. No row has an odd step: see [`Moment::with_backlog`].
    step: u64,
}

/// The time of the scope in which our own operators run. Its inner coordinate is the least event time that
/// is still to come, so one more than the watermark.
pub(crate) type Time = Product<Moment, i64>;

/// The time inside a recursion, whose inner coordinate counts the rounds.
pub(super) type Round = Product<Moment, u64>;

impl Moment {
    /// When differential's operators are given the rows of a checkpoint again. It is before every turn, and
    /// what they make of those rows is not passed on.
    pub const RESTORE: Moment = Moment { epoch: 0, step: 0 };

    pub fn first_turn(epoch: u64) -> Moment {
        Moment { epoch, step: 2 }
    }

    pub fn is_first_turn(self) -> bool {
        self == Moment::first_turn(self.epoch)
    }

    pub fn next_turn(self) -> Moment {
        Moment { step: self.step + 2, ..self }
    }

    /// The moment just before this turn. An operator that holds it has finished the turn before, and still
    /// has work left. That is how every worker learns that the operator's inputs should wait.
    pub fn with_backlog(self) -> Moment {
        Moment { step: self.step - 1, ..self }
    }
}

/// What the operators that serve every scope need of a timestamp.
pub(super) trait ScopeTime: Timestamp + Lattice + Copy {
    fn moment(self) -> Moment;
}

impl ScopeTime for Moment {
    fn moment(self) -> Moment {
        self
    }
}

impl ScopeTime for Time {
    fn moment(self) -> Moment {
        self.outer
    }
}

impl ScopeTime for Round {
    fn moment(self) -> Moment {
        self.outer
    }
}

impl PartialOrder for Moment {
    fn less_equal(&self, other: &Self) -> bool {
        self <= other
    }
}

impl TotalOrder for Moment {}

impl Lattice for Moment {
    fn join(&self, other: &Self) -> Self {
        *self.max(other)
    }

    fn meet(&self, other: &Self) -> Self {
        *self.min(other)
    }
}

impl Timestamp for Moment {
    /// No edge of the dataflow moves a row to another moment.
    type Summary = ();

    fn minimum() -> Self {
        Moment::RESTORE
    }
}

impl PathSummary<Moment> for () {
    fn results_in(&self, moment: &Moment) -> Option<Moment> {
        Some(*moment)
    }

    fn followed_by(&self, (): &()) -> Option<()> {
        Some(())
    }
}

impl Refines<()> for Moment {
    fn to_inner((): ()) -> Self {
        Moment::minimum()
    }

    fn to_outer(self) {}

    fn summarize((): ()) {}
}

/// In a program's own dataflow, each of its timestamps is an epoch.
impl Refines<u64> for Moment {
    fn to_inner(epoch: u64) -> Self {
        Moment { epoch, step: 0 }
    }

    fn to_outer(self) -> u64 {
        self.epoch
    }

    fn summarize((): ()) -> u64 {
        0
    }
}
