//! One way of matching the rows so far.

use serde::{Deserialize, Serialize};
use std::rc::Rc;

use super::reads::Register;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Run {
    /// The step at which it waits.
    pub at: u32,
    /// The position of its first row.
    pub start: usize,
    /// The time that its rows must be before, and the latest such time of any run merged into it.
    pub deadline: i64,
    pub last_deadline: i64,
    pub registers: Rc<[Register]>,
    pub trail: Trail,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Label {
    pub variable: u8,
    pub excluded: bool,
}

/// The labels of a run's rows, as stretches of equal ones from the last back. Runs share what they
/// have in common, and one that repeats a variable allocates nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "Stretches", from = "Stretches")]
pub(super) struct Trail {
    label: Label,
    count: u32,
    earlier: Option<Rc<Trail>>,
}

impl Trail {
    pub fn then(&self, label: Label) -> Trail {
        match self.count {
            0 => Trail { label, count: 1, earlier: None },
            count if label == self.label && count < u32::MAX => {
                Trail { label, count: self.count + 1, earlier: self.earlier.clone() }
            }
            _ => Trail { label, count: 1, earlier: Some(Rc::new(self.clone())) },
        }
    }

    pub fn labels(&self) -> Vec<Label> {
        let stretches = std::iter::successors(Some(self), |trail| trail.earlier.as_deref());
        let mut labels: Vec<_> =
            stretches.flat_map(|it| std::iter::repeat_n(it.label, it.count as usize)).collect();
        labels.reverse();
        labels
    }
}

/// A trail as it is saved: from the last stretch back, and flat, since it may be long.
type Stretches = Vec<(Label, u32)>;

impl From<Trail> for Stretches {
    fn from(trail: Trail) -> Self {
        let stretches = std::iter::successors(Some(&trail), |trail| trail.earlier.as_deref());
        stretches.map(|it| (it.label, it.count)).collect()
    }
}

impl From<Stretches> for Trail {
    fn from(stretches: Stretches) -> Self {
        let then = |earlier: Option<Trail>, (label, count)| {
            Some(Trail { label, count, earlier: earlier.map(Rc::new) })
        };
        stretches.into_iter().rev().fold(None, then).unwrap_or_default()
    }
}

impl Drop for Trail {
    /// In a loop, since a long trail would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.earlier.take();
        while let Some(mut trail) = next.and_then(Rc::into_inner) {
            next = trail.earlier.take();
        }
    }
}

/// The best match found from one row, or the partial one that ran out of time there.
#[derive(Serialize, Deserialize)]
pub(super) struct Found {
    pub start: usize,
    pub trail: Trail,
    pub time: i64,
    pub timed_out: bool,
}
