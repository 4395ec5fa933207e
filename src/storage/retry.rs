//! Waits out the outages of a server, and tells the job on whose behalf it waits.
//!
//! A request is made deep within a format or a checkpoint, which know nothing of the job. So each of a job's threads
//! has the job's [`Listener`], and passes it on to the [tasks](super::Task) that it starts.

#![cfg_attr(
    not(any(feature = "iceberg", feature = "s3")),
    expect(dead_code, reason = "this build asks no server for files")
)]

use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::sync::lock;

/// How long a request is tried if its server has never answered, or if no running job waits for it.
const PATIENCE: Duration = Duration::from_secs(10);

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum JobState {
    Running,
    /// It has been told to stop, and may still take its last checkpoint.
    Stopping,
    Ended,
}

pub(crate) struct Listener {
    pub warn: Box<dyn Fn(String) + Send + Sync>,
    pub state: Box<dyn Fn() -> JobState + Send + Sync>,
}

thread_local! {
    static LISTENER: RefCell<Weak<Listener>> = const { RefCell::new(Weak::new()) };
}

impl Listener {
    /// Has this thread's requests speak to `listener`, for as long as somebody else keeps that.
    pub fn enter(listener: Weak<Listener>) {
        LISTENER.set(listener);
    }

    pub fn current() -> Weak<Listener> {
        LISTENER.with_borrow(Weak::clone)
    }

    /// That of this thread's job. Outside any job it is `Ended`.
    pub fn job_state() -> JobState {
        Listener::current().upgrade().map_or(JobState::Ended, |listener| (listener.state)())
    }
}

pub(crate) enum Failure {
    /// With the cause, in words.
    Passing(String),
    Lasting(Error),
}

/// How one server has been doing.
pub(crate) struct Retries {
    /// What messages call it.
    server: String,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    has_answered: bool,
    /// Present while no request has succeeded since. Many requests that fail in turn so share one patience.
    outage: Option<Outage>,
    last_warning: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Outage {
    began: Instant,
    last_failure: Instant,
}

impl Retries {
    pub fn new(server: String) -> Retries {
        Retries { server, health: Mutex::default() }
    }

    pub fn run<T>(&self, mut request: impl FnMut() -> Result<T, Failure>) -> Result<T> {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            match request() {
                Ok(answer) => {
                    let mut health = lock(&self.health);
                    (health.has_answered, health.outage) = (true, None);
                    return Ok(answer);
                }
                Err(Failure::Lasting(error)) => return Err(error),
                // A connection that has been idle may have been closed, which is no news.
                Err(Failure::Passing(_))
                    if pause == FIRST_PAUSE && began.elapsed() < LONGEST_PAUSE => {}
                Err(Failure::Passing(cause)) => self.note_failure(began, &cause)?,
            }
            // By chance, so that requests which were throttled together do not come back together.
            std::thread::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0));
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Fails if it is time to give up.
    fn note_failure(&self, request_began: Instant, cause: &str) -> Result<()> {
        let (mut health, now) = (lock(&self.health), Instant::now());
        let began = match health.outage {
            Some(outage) if outage.last_failure.elapsed() < PATIENCE => outage.began,
            _ => now,
        };
        health.outage = Some(Outage { began, last_failure: now });
        let waits_for_ever = health.has_answered && Listener::job_state() == JobState::Running;
        if !waits_for_ever && began.min(request_began).elapsed() > PATIENCE {
            return Err(Error::outside(format!("{} is unavailable: {cause}", self.server)));
        }
        let listener: Option<Arc<Listener>> = Listener::current().upgrade();
        if let Some(listener) = listener
            && health.last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL)
        {
            health.last_warning = Some(now);
            drop(health);
            (listener.warn)(format!("{} is unavailable, and is tried again: {cause}", self.server));
        }
        Ok(())
    }
}
