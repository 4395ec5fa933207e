//! Watermarks as frontiers.
//!
//! Every source and every stateful operator has a [`Clock`], which holds `(e, w)` during epoch `e`
//! and moves to `(e + 1, w')` to close it. The watermark with which an input closed `e` is thus the
//! event time of its frontier, and timely has already taken the minimum over workers and inputs.
//! Frontiers keep no history, so a source closes `e + 1` only once every operator has closed `e`.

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

    /// The watermark with which an input closed the open epoch, if it has.
    pub fn read(&self, frontier: &[Time]) -> Option<i64> {
        let Some(time) = frontier.iter().min_by_key(|time| time.outer) else { return Some(END) };
        debug_assert!(
            epoch_of(time.outer) <= self.epoch + 1,
            "a source ran ahead of the operators"
        );
        (epoch_of(time.outer) > self.epoch).then(|| time.inner.saturating_sub(1))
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
