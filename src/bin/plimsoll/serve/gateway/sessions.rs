//! The open sessions, their operations, and the expiry of both.
//!
//! HTTP has no connection whose end would say that a client has gone. So whatever is not used for a while is closed.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use axum::http::StatusCode;

use super::cursor::Remark;
use super::executor::{Executor, Order};
use super::fault::Fault;
use super::operation::Operation;
use crate::args::duration;
use crate::control::lock;
use crate::listen::connections::STACK;
use crate::serve::{Seat, Server};

/// After which a session or an operation is closed if no request has named it. It is Flink's default.
const LONGEST_IDLE: Duration = Duration::from_secs(600);

/// The property with which a session may shorten that.
const IDLE_TIMEOUT: &str = "sql-gateway.session.idle-timeout";

/// The time between two searches for what has expired.
const SWEEP: Duration = Duration::from_secs(1);

/// In one session.
const MOST_OPERATIONS: usize = 32;

pub struct Sessions {
    server: Server,
    open: Mutex<HashMap<String, Entry>>,
}

struct Entry {
    session: Arc<ClientSession>,
    last_used: Instant,
    _seat: Seat,
}

impl Sessions {
    /// Also starts the thread that closes what has expired.
    pub fn start(server: Server) -> io::Result<Arc<Sessions>> {
        let sessions = Arc::new(Sessions { server, open: Mutex::default() });
        let swept = Arc::clone(&sessions);
        thread::Builder::new().name("expiry".to_owned()).spawn(move || {
            loop {
                thread::sleep(SWEEP);
                swept.close_expired();
            }
        })?;
        Ok(sessions)
    }

    /// Gives the handle, and a warning for each property that is not in force. Those cannot be errors, since Flink's
    /// SQL client sends the whole configuration of its Flink.
    pub fn open(
        &self,
        properties: &BTreeMap<String, String>,
    ) -> Result<(String, Vec<Remark>), Fault> {
        let (mut session, seat) = self.server.open_session().map_err(too_many)?;
        let (mut idle_timeout, mut remarks) = (LONGEST_IDLE, Vec::new());
        for (key, value) in properties {
            let refusal = if key == IDLE_TIMEOUT {
                match duration(value) {
                    // To Flink, zero means never.
                    Ok(Duration::ZERO) => continue,
                    Ok(wanted) => {
                        idle_timeout = wanted.min(LONGEST_IDLE);
                        continue;
                    }
                    Err(cause) => cause.to_owned(),
                }
            } else {
                match session.set(key, value) {
                    Ok(_) => continue,
                    Err(error) => error.message().to_owned(),
                }
            };
            remarks.push(Remark::Warning(format!("the property `{key}` is ignored: {refusal}")));
        }
        let session = Arc::new(ClientSession::start(Executor::new(session), idle_timeout)?);
        let handle = new_handle()?;
        let entry = Entry { session, last_used: Instant::now(), _seat: seat };
        lock(&self.open).insert(handle.clone(), entry);
        Ok((handle, remarks))
    }

    /// Counts as a use of the session.
    pub fn find(&self, handle: &str) -> Result<Arc<ClientSession>, Fault> {
        let mut open = lock(&self.open);
        let entry = open.get_mut(handle).ok_or_else(|| missing("session"))?;
        entry.last_used = Instant::now();
        Ok(Arc::clone(&entry.session))
    }

    pub fn close(&self, handle: &str) -> Result<(), Fault> {
        let entry = lock(&self.open).remove(handle).ok_or_else(|| missing("session"))?;
        entry.session.close_operations(|_| true);
        Ok(())
    }

    fn close_expired(&self) {
        let mut open = lock(&self.open);
        let is_idle = |entry: &Entry| entry.last_used.elapsed() > entry.session.idle_timeout;
        let expired: Vec<_> = open.extract_if(|_, entry| is_idle(entry)).collect();
        let others: Vec<_> = open.values().map(|entry| Arc::clone(&entry.session)).collect();
        // Closing waits for the threads of a query, and requests must not wait with it.
        drop(open);
        for (_, entry) in expired {
            entry.session.close_operations(|_| true);
        }
        for session in others {
            session.close_operations(|slot| slot.last_used.elapsed() > session.idle_timeout);
        }
    }
}

type Task = Box<dyn FnOnce(&mut Executor) + Send>;

/// A session has a thread, which does its tasks in the order of their arrival, and ends once this is dropped.
pub struct ClientSession {
    tasks: SyncSender<Task>,
    /// The oldest comes first.
    operations: Mutex<Vec<Slot>>,
    idle_timeout: Duration,
}

struct Slot {
    handle: String,
    operation: Arc<Operation>,
    last_used: Instant,
}

impl ClientSession {
    fn start(mut executor: Executor, idle_timeout: Duration) -> Result<ClientSession, Fault> {
        // Besides the operations, there is room for questions, and for operations that were closed as they waited.
        let (tasks, queue) = mpsc::sync_channel::<Task>(2 * MOST_OPERATIONS);
        let work = move || {
            for task in queue {
                task(&mut executor);
            }
        };
        let started =
            thread::Builder::new().name("session".to_owned()).stack_size(STACK).spawn(work);
        started.map_err(|cause| too_many(format!("cannot start a thread: {cause}")))?;
        Ok(ClientSession { tasks, operations: Mutex::default(), idle_timeout })
    }

    fn enqueue(&self, task: Task) -> Result<(), Fault> {
        self.tasks.try_send(task).map_err(|_| busy())
    }

    /// Has `question` answered after the statements that came before it.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Executor) -> T + Send + 'static,
    ) -> Result<T, Fault> {
        let (sender, answer) = mpsc::channel();
        self.enqueue(Box::new(move |executor| _ = sender.send(question(executor))))?;
        answer.recv().map_err(|_| Fault::of_statement("internal error: the session has ended"))
    }

    /// Gives the handle of the new operation, and does not wait for it.
    pub fn submit(&self, order: Order) -> Result<String, Fault> {
        let handle = new_handle()?;
        let mut operations = lock(&self.operations);
        if operations.len() >= MOST_OPERATIONS {
            // Flink's JDBC driver never closes a statement that has no rows, so such a one has to make room.
            let Some(oldest) = operations.iter().position(|slot| slot.operation.is_spent()) else {
                let message = format!("the session has its limit of {MOST_OPERATIONS} operations");
                return Err(too_many(message).advise("fetch the result of one, or close it"));
            };
            operations.remove(oldest);
        }
        let operation = Arc::new(Operation::default());
        let running = Arc::clone(&operation);
        self.enqueue(Box::new(move |executor| running.run(|wishes| executor.run(&order, wishes))))?;
        operations.push(Slot { handle: handle.clone(), operation, last_used: Instant::now() });
        Ok(handle)
    }

    /// Counts as a use of the operation.
    pub fn operation(&self, handle: &str) -> Result<Arc<Operation>, Fault> {
        for slot in lock(&self.operations).iter_mut() {
            if slot.handle == handle {
                slot.last_used = Instant::now();
                return Ok(Arc::clone(&slot.operation));
            }
        }
        Err(missing("operation"))
    }

    pub fn close_operation(&self, handle: &str) -> Result<(), Fault> {
        self.operation(handle)?;
        self.close_operations(|slot| slot.handle == handle);
        Ok(())
    }

    fn close_operations(&self, is_chosen: impl Fn(&Slot) -> bool) {
        let chosen: Vec<_> =
            lock(&self.operations).extract_if(.., |slot| is_chosen(slot)).collect();
        // The newest goes first, or it would start when the one that it waits for is closed.
        for slot in chosen.iter().rev() {
            slot.operation.close();
        }
    }
}

/// A random UUID, which is the only form that Flink's clients take.
fn new_handle() -> Result<String, Fault> {
    let mut random = [0; 16];
    getrandom::fill(&mut random)
        .map_err(|cause| Fault::of_statement(format!("cannot get random bytes: {cause}")))?;
    let hex = format!("{:032x}", u128::from_be_bytes(random));
    Ok([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

fn missing(what: &str) -> Fault {
    let cause = "it was closed, it was idle for too long, or the server has been restarted";
    Fault::new(StatusCode::NOT_FOUND, format!("the {what} does not exist: {cause}"))
}

fn too_many(message: String) -> Fault {
    Fault::new(StatusCode::TOO_MANY_REQUESTS, message)
}

fn busy() -> Fault {
    too_many("too many requests wait for the statement that the session is running".to_owned())
}
