//! The life of one statement: it waits for its turn, runs, and then holds its result until it is closed.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use serde_json::json;

use super::cursor::{Cursor, Fetch, LONGEST_WAIT};
use super::fault::Fault;
use crate::control::lock;

#[derive(Default)]
pub struct Operation {
    state: Mutex<State>,
    /// Wakes the fetches that wait for the statement.
    changed: Condvar,
    wishes: Arc<Wishes>,
    /// Kept outside the state, whose lock a fetch holds as it waits for rows.
    is_spent: AtomicBool,
}

#[derive(Default)]
enum State {
    #[default]
    Pending,
    Running,
    Ready(Box<Cursor>),
    Failed(Fault),
    Cancelled,
}

/// What the client has asked for since it sent the statement.
#[derive(Default)]
pub struct Wishes {
    is_cancelled: AtomicBool,
    is_closed: AtomicBool,
}

impl Wishes {
    /// Whether the client wants the work to stop.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(SeqCst)
    }

    /// Whether nobody waits for the result any longer.
    pub fn is_abandoned(&self) -> bool {
        self.is_cancelled() || self.is_closed.load(SeqCst)
    }
}

impl Operation {
    /// Calls `execute`, unless the operation was given up as it waited.
    pub fn run(&self, execute: impl FnOnce(&Arc<Wishes>) -> Result<Cursor, Fault>) {
        if !self.advance(State::Running) {
            return;
        }
        self.advance(match execute(&self.wishes) {
            Ok(cursor) => State::Ready(Box::new(cursor)),
            Err(fault) => State::Failed(fault),
        });
    }

    /// False if the operation has been cancelled, which is final.
    fn advance(&self, next: State) -> bool {
        let mut state = lock(&self.state);
        if matches!(*state, State::Cancelled) {
            return false;
        }
        *state = next;
        self.changed.notify_all();
        true
    }

    /// As in Flink, a query has `FINISHED` as soon as its result can be fetched.
    pub fn status(&self) -> &'static str {
        match *lock(&self.state) {
            State::Pending => "PENDING",
            State::Running => "RUNNING",
            State::Ready(_) => "FINISHED",
            State::Failed(_) => "ERROR",
            State::Cancelled => "CANCELED",
        }
    }

    /// Whether nothing of it runs, and the client has been given its last row or its error.
    pub fn is_spent(&self) -> bool {
        self.is_spent.load(SeqCst)
    }

    /// The JSON of a page of the result.
    pub fn fetch(&self, fetch: &Fetch) -> Result<String, Fault> {
        let is_unready = |state: &mut State| matches!(state, State::Pending | State::Running);
        let waited = self.changed.wait_timeout_while(lock(&self.state), LONGEST_WAIT, is_unready);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        match &mut *state {
            State::Pending | State::Running => {
                let again = fetch.uri_of(fetch.token);
                Ok(json!({ "resultType": "NOT_READY", "nextResultUri": again }).to_string())
            }
            State::Ready(cursor) => {
                let page = cursor.fetch(fetch, &self.wishes);
                self.is_spent.store(cursor.is_spent(), SeqCst);
                page
            }
            State::Failed(fault) => {
                self.is_spent.store(true, SeqCst);
                Err(fault.clone())
            }
            State::Cancelled => Err(Fault::of_statement("the operation has been cancelled")),
        }
    }

    pub fn cancel(&self) {
        self.wishes.is_cancelled.store(true, SeqCst);
        if let State::Ready(cursor) = &*lock(&self.state)
            && cursor.end_analysis()
        {
            return;
        }
        self.abandon();
    }

    /// Unlike cancelling, this leaves an INSERT running that the operation was waiting for.
    pub fn close(&self) {
        self.wishes.is_closed.store(true, SeqCst);
        self.abandon();
    }

    /// Drops the result, which stops its query.
    fn abandon(&self) {
        self.advance(State::Cancelled);
        self.is_spent.store(true, SeqCst);
    }
}
