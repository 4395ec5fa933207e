//! The feed's part in a checkpoint: no epoch starts while the workers save and the writers prepare.

use super::listing::Lister;
use super::{Feed, Signal};
use crate::connectors::Prerequisite;
use crate::error::Result;
use crate::runtime::bookmarks::SavedTable;
use crate::runtime::checkpoint::Order;
use crate::runtime::preparing::{Answer, Call};
use crate::sync::lock;

impl Feed {
    /// Starts no more epochs until [`leave_checkpoint`](Self::leave_checkpoint), and has all workers save.
    pub fn order_checkpoint(&self) {
        let mut ledger = self.ledger();
        let order = Order { epoch: ledger.started, token: fastrand::u64(1..) };
        (ledger.order, ledger.saved) = (Some(order), 0);
        self.tell_all(&Signal::Save(order));
        self.control.wake();
    }

    /// One worker has done as it was ordered.
    pub fn note_saved(&self) {
        self.ledger().saved += 1;
        self.tell_first(&Signal::Saved);
        self.control.wake();
    }

    pub fn call_writers(&self, call: Call) {
        self.ledger().round.call = Some(call);
        self.tell_all(&Signal::Prepare(call));
        self.control.wake();
    }

    pub fn note_prepared(&self, answer: Answer) {
        if self.process() == 0 {
            self.ledger().round.answers.push(answer);
            self.control.wake();
        } else {
            self.tell_first(&Signal::Prepared(answer));
        }
    }

    pub fn saved_tables(&self) -> Result<Vec<SavedTable>> {
        let (mut reading, mut ledger) = (lock(&self.reading), self.ledger());
        for Lister { scan, discovery } in &mut reading.listers {
            ledger.tables[*scan].memory.0 = discovery.memory()?;
        }
        Ok(ledger.save())
    }

    pub fn prerequisites(&self) -> Vec<Prerequisite> {
        lock(&self.reading).readers.prerequisites()
    }

    /// Lets epochs start again, and remembers how far the checkpoint has the sources.
    pub fn leave_checkpoint(&self) {
        let mut ledger = self.ledger();
        if self.process() == 0 {
            self.tell_all(&Signal::Left);
        }
        let offsets =
            ledger.partitions.numbered().filter_map(|(number, it)| Some((number, it.offset?)));
        ledger.uncommitted = offsets.collect();
        ledger.order = None;
        self.control.wake();
    }

    /// Tells the sources that the checkpoint is current.
    pub fn commit_checkpoint(&self, is_last: bool) {
        let (mut reading, mut ledger) = (lock(&self.reading), self.ledger());
        if self.process() == 0 {
            self.tell_all(&Signal::Committed { is_last });
        }
        for (number, offset) in std::mem::take(&mut ledger.uncommitted) {
            reading.readers.commit(number, offset, is_last);
        }
    }

    /// Lets epochs start again in all processes, though the checkpoint in hand was not published.
    pub fn cancel_checkpoint(&self) {
        self.tell_all(&Signal::Cancelled);
        self.ledger().order = None;
        self.control.wake();
    }
}
