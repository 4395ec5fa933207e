//! Tries again when a database is away, and says so.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Address, Connection};
use crate::connectors::{Console, Remark};
use crate::error::{Error, Result};
use crate::sync::{StopCheck, lock};

/// For how long a server is waited for that has never answered, which is most often a wrong address. A job that has been
/// told to stop waits as long.
const PATIENCE: Duration = Duration::from_secs(10);

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The job's console, for a thread that may outlive the job. The job does not end while anything holds that.
#[derive(Clone)]
pub(super) struct Voice(Arc<Mutex<Option<Console>>>);

impl Voice {
    pub fn new(console: &Console) -> Voice {
        Voice(Arc::new(Mutex::new(Some(Arc::clone(console)))))
    }

    pub fn say(&self, remark: Remark) {
        let console = lock(&self.0).clone();
        if let Some(console) = console {
            console(remark);
        }
    }

    /// Whether nobody waits for the thread any more.
    pub fn is_closed(&self) -> bool {
        lock(&self.0).is_none()
    }
}

/// The job's end of a [`Voice`], which closes it when it is dropped.
pub(super) struct VoiceOwner(pub Voice);

impl Drop for VoiceOwner {
    fn drop(&mut self) {
        *lock(&self.0.0) = None;
    }
}

/// What a thread gives up with, once its [`Voice`] is closed.
pub(super) fn abandoned() -> Error {
    Error::stopped("the job has ended")
}

#[derive(Clone)]
pub(super) struct Retries {
    pub voice: Voice,
    pub is_stopping: StopCheck,
    /// How often in a row it may fail. None is for ever.
    pub most: Option<u32>,
    pub has_connected: bool,
    failures: u32,
    impatient_since: Option<Instant>,
}

impl Retries {
    pub fn new(voice: Voice) -> Retries {
        Retries {
            voice,
            is_stopping: Arc::new(|| false),
            most: None,
            has_connected: false,
            failures: 0,
            impatient_since: None,
        }
    }

    /// Waits for the next try, unless the error is to end the job.
    pub fn after(&mut self, error: Error) -> Result<()> {
        if !self.has_connected || (self.is_stopping)() {
            self.impatient_since.get_or_insert_with(Instant::now);
        }
        let is_spent = self.most.is_some_and(|most| self.failures >= most)
            || self.impatient_since.is_some_and(|since| since.elapsed() > PATIENCE);
        if !error.may_pass() || is_spent || self.voice.is_closed() {
            return Err(error);
        }
        if self.failures == 0 {
            self.voice.say(Remark::Warning(format!("{}\n  trying again", error.message())));
        }
        // A number of tries is meant to last for seconds, as it does in Flink.
        let first = if self.most.is_some() { LONGEST_PAUSE / 2 } else { FIRST_PAUSE };
        std::thread::sleep((first * 2_u32.pow(self.failures.min(8))).min(LONGEST_PAUSE));
        self.failures += 1;
        Ok(())
    }

    pub fn note_success(&mut self, address: &Address) {
        if std::mem::take(&mut self.failures) > 0 {
            self.voice.say(Remark::Note(format!("{address} is back")));
        }
        (self.has_connected, self.impatient_since) = (true, None);
    }
}

/// A connection that is made when it is needed, and again when it has been lost.
pub(super) struct Link {
    pub address: Arc<Address>,
    pub retries: Retries,
    connection: Option<Box<dyn Connection>>,
}

impl Link {
    pub fn new(address: &Arc<Address>, retries: Retries) -> Link {
        Link { address: Arc::clone(address), retries, connection: None }
    }

    /// Does `work` until the connection lasts through it. It is told whether that is a new one.
    pub fn persist<T>(
        &mut self,
        mut work: impl FnMut(&mut dyn Connection, bool) -> Result<T>,
    ) -> Result<T> {
        loop {
            let (is_new, address) = (self.connection.is_none(), &*self.address);
            let outcome = self.connection.take().map_or_else(|| address.connect(), Ok).and_then(
                |connection| {
                    let outcome = work(&mut **self.connection.insert(connection), is_new);
                    outcome.map_err(
                        |error| if error.may_pass() { error.context(address) } else { error },
                    )
                },
            );
            match outcome {
                Err(error) if error.may_pass() => {
                    self.retries.has_connected |= self.connection.take().is_some();
                    self.retries.after(error)?;
                }
                outcome => {
                    if self.connection.is_some() {
                        self.retries.note_success(address);
                    }
                    return outcome;
                }
            }
        }
    }
}
