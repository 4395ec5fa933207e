//! Watermarks as frontiers.
//!
//! Every source and every stateful operator has a [`Clock`], which holds `(e, w)` during epoch `e`
//! and moves to `(e + 1, w')` to close it. The watermark with which an input closed `e` is thus the
//! event time of its frontier, and timely has already taken the minimum over workers and inputs.
//! Frontiers keep no history, so a source closes `e + 1` only once every operator has closed `e`.
//! In a program's own dataflow nothing holds the input back, and an epoch whose watermark was missed
//! gets that of an earlier one.

use timely::dataflow::operators::Capability;
use timely::order::Product;

use crate::types::NO_WATERMARK;

/// The outer coordinate counts two for each epoch: see [`differential`](super::differential).
/// The inner is the least event time still to come, so one more than the watermark.
pub(crate) type Time = Product<u64, i64>;

/// The watermark of an input that has ended.
pub(crate) const END: i64 = i64::MAX;

pub(super) fn epoch_of(outer: u64) -> u64 {
    outer / 2
}

/// The first epoch that a frontier has not closed. None once it is empty.
pub(crate) fn open_epoch(frontier: &[Time]) -> Option<u64> {
    frontier.iter().map(|time| epoch_of(time.outer)).min()
}

/// The first epoch that an input has not closed, and the watermark with which it closed the one before.
pub(super) fn read(frontier: &[Time]) -> Option<(u64, i64)> {
    Some((open_epoch(frontier)?, frontier.iter().map(|time| time.inner).min()?.saturating_sub(1)))
}

pub(crate) struct Clock {
    /// None once the output has ended.
    capability: Option<Capability<Time>>,
    epoch: u64,
}

impl Clock {
    pub fn new(capability: Capability<Time>) -> Self {
        Clock { capability: Some(capability), epoch: 0 }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// What output of the open epoch is sent under.
    pub fn capability(&self) -> Option<&Capability<Time>> {
        self.capability.as_ref()
    }

    /// Leaves out the epochs before this one, in which nothing has happened.
    pub fn skip_to(&mut self, epoch: u64) {
        if epoch > self.epoch {
            self.epoch = epoch - 1;
            self.close(NO_WATERMARK);
        }
    }

    /// Closes the open epoch. A watermark lower than the last does not turn the clock back.
    pub fn close(&mut self, watermark: i64) {
        self.epoch += 1;
        match &mut self.capability {
            Some(capability) if watermark != END => {
                let next = if watermark == NO_WATERMARK { watermark } else { watermark + 1 };
                let time = Time::new(self.epoch * 2, next.max(capability.time().inner));
                capability.downgrade(&time);
            }
            _ => self.capability = None,
        }
    }
}
