//! What the jobs of one session know of each other.

use std::collections::BTreeSet;
use std::sync::{Mutex, Weak};

use super::Waker;
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Script(Mutex<State>);

#[derive(Default)]
struct State {
    has_ended: bool,
    waiting: Vec<Weak<dyn Fn() + Send + Sync>>,
    /// The names that sinks give to what they create, such as topics.
    created: BTreeSet<String>,
}

impl Script {
    /// No more statements will come, so in-memory tables end when their writers have.
    pub fn end(&self) {
        let mut state = lock(&self.0);
        state.has_ended = true;
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.iter().filter_map(Weak::upgrade).for_each(|wake| wake());
    }

    pub(super) fn has_ended(&self) -> bool {
        lock(&self.0).has_ended
    }

    pub(super) fn wake_at_end(&self, waker: &Waker) {
        let waiting = &mut lock(&self.0).waiting;
        waiting.retain(|other| other.strong_count() > 0);
        waiting.push(Waker::downgrade(waker));
    }

    pub fn announce(&self, created: Vec<String>) {
        lock(&self.0).created.extend(created);
    }

    pub(super) fn creates(&self, name: &str) -> bool {
        lock(&self.0).created.contains(name)
    }
}
