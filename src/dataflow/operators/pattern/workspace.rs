//! The buffers that the searches of all keys use in turn.

use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use super::program::Program;
use super::run::Run;
use crate::types::Value;

#[derive(Default)]
pub(super) struct Workspace {
    pub now: i64,
    pub results: Vec<Vec<Value>>,
    /// The runs after the row in hand, and their hashes and places once they are many.
    pub next: Vec<Run>,
    index: HashTable<(u64, u32)>,
}

impl Workspace {
    pub fn clear_runs(&mut self) {
        self.next.clear();
        self.index.clear();
    }

    /// Adds a run after the others, unless one of them has the same future. True if that one began
    /// at another row.
    pub fn add(&mut self, run: Run, keeps_starts: bool, program: &Program) -> bool {
        /// Up to this many runs are compared with one by one.
        const FEW: usize = 8;
        let is_twin = |other: &Run| {
            other.at == run.at
                && (!keeps_starts || other.start == run.start)
                && (Rc::ptr_eq(&other.registers, &run.registers)
                    || program
                        .live(run.at, &other.registers)
                        .eq(program.live(run.at, &run.registers)))
        };
        let mut twin = self.next.iter().take(FEW).position(is_twin);
        if twin.is_none() && self.next.len() >= FEW {
            let mut hasher = FixedState::default().build_hasher();
            (run.at, if keeps_starts { run.start } else { 0 }).hash(&mut hasher);
            program.live(run.at, &run.registers).for_each(|register| register.hash(&mut hasher));
            let hash = hasher.finish();
            twin = self
                .index
                .find(hash, |&(other, at)| other == hash && is_twin(&self.next[at as usize]))
                .map(|it| it.1 as usize);
            if twin.is_none() {
                self.index.insert_unique(hash, (hash, self.next.len() as u32), |entry| entry.0);
            }
        }
        let Some(twin) = twin.map(|at| &mut self.next[at]) else {
            self.next.push(run);
            return false;
        };
        twin.last_deadline = twin.last_deadline.max(run.last_deadline);
        twin.start != run.start
    }
}
