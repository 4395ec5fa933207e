//! A job from its start to its end. It may take several attempts: a catch-up, the run itself, and restarts.

use std::collections::VecDeque;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use super::handle::{Handle, Phase};
use super::launch::{Attempt, Durable, Launcher};
use super::restarts::Restarts;
use super::{Job, Message, RunOptions, metrics, report};
use crate::connectors::Remark;
use crate::connectors::handed::Giving;
use crate::error::{Error, ErrorKind, Result};
use crate::plan::JobPlan;
use crate::types::duration;

pub(crate) struct Running {
    pub handle: Handle,
    /// Whether it keeps checkpoints in a folder.
    pub is_resumable: bool,
    stage: Stage,
    /// None once the job has ended, which frees its state folder.
    launcher: Option<Launcher>,
    restarts: Restarts,
    /// What comes before anything that the workers say.
    queued: VecDeque<Received>,
    /// The last epoch of the attempt whose results have all been received.
    closed: Option<u64>,
}

enum Stage {
    Attempt(Attempt),
    /// Until the next attempt, after this fault.
    Waiting(Instant, Error),
    Ended,
}

pub(crate) enum Received {
    Message(Message),
    TimedOut,
    /// It is followed by `Ended`.
    Failed(Error),
    Ended,
}

impl Running {
    pub fn start(plan: JobPlan, durable: Option<Durable>, session: &RunOptions) -> Result<Running> {
        let restarts = Restarts::new(plan.settings.restart);
        let mut launcher = Launcher::new(plan, durable, session)?;
        let attempt = launcher.begin()?;
        launcher.count_as_started();
        Ok(Running {
            handle: Handle::new(launcher.name(), &attempt.job),
            is_resumable: launcher.is_resumable(),
            stage: Stage::Attempt(attempt),
            queued: launcher
                .remarks
                .drain(..)
                .map(Message::Remark)
                .map(Received::Message)
                .collect(),
            launcher: Some(launcher),
            restarts,
            closed: None,
        })
    }

    /// Lets the job see what has been given to input handles so far, or with `for_good` all of it.
    pub fn release_input(&self, for_good: bool) {
        if let Stage::Attempt(attempt) = &self.stage {
            attempt.job.feed.release_input(for_good);
        }
    }

    /// The partitions for which it waits on the program.
    pub fn silent_givers(&self) -> Vec<Giving> {
        let Stage::Attempt(attempt) = &self.stage else { return Vec::new() };
        attempt.job.feed.silent_givers()
    }

    /// Whether all has been received, until more input comes or the clock moves.
    pub fn is_idle(&self) -> bool {
        let Stage::Attempt(Attempt { job, .. }) = &self.stage else { return false };
        self.queued.is_empty()
            && job.gathering.is_none()
            && !self.handle.is_stopped()
            && job.feed.is_idle_after(self.closed)
    }

    /// None if what came is nothing for the caller.
    pub fn receive(&mut self, deadline: Option<Instant>) -> Option<Received> {
        if let Some(received) = self.queued.pop_front() {
            return Some(received);
        }
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match &self.stage {
            Stage::Ended => return Some(Received::Ended),
            Stage::Waiting(until, fault) => {
                let wait = until.saturating_duration_since(Instant::now());
                self.handle.wait(left.map_or(wait, |left| left.min(wait)));
                if self.handle.is_stopped() {
                    self.end(Some(fault.clone()));
                } else if Instant::now() < *until {
                    return Some(Received::TimedOut);
                } else {
                    self.begin_attempt();
                }
            }
            Stage::Attempt(attempt) => {
                let message = match left {
                    Some(left) => attempt.messages.recv_timeout(left),
                    None => attempt.messages.recv().map_err(RecvTimeoutError::from),
                };
                match message {
                    Ok(Message::Closed(epoch)) => self.closed = Some(epoch),
                    Ok(message) => return Some(Received::Message(message)),
                    Err(RecvTimeoutError::Timeout) => return Some(Received::TimedOut),
                    Err(RecvTimeoutError::Disconnected) => self.end_attempt(),
                }
            }
        }
        None
    }

    fn say(&mut self, remark: Remark) {
        self.queued.push_back(Received::Message(Message::Remark(remark)));
    }

    fn begin_attempt(&mut self) {
        let launcher = self.launcher.as_mut().expect("a job that has ended makes no attempt");
        let attempt = launcher.begin();
        for remark in std::mem::take(&mut launcher.remarks) {
            self.say(remark);
        }
        match attempt {
            Ok(attempt) => {
                self.handle.turn_to(&attempt.job);
                (self.stage, self.closed) = (Stage::Attempt(attempt), None);
            }
            Err(error) if error.kind() == ErrorKind::Stopped => self.end(None),
            Err(error) => self.suffer(error),
        }
    }

    /// For when all its workers have ended.
    fn end_attempt(&mut self) {
        let Stage::Attempt(attempt) = std::mem::replace(&mut self.stage, Stage::Ended) else {
            return;
        };
        let (job, resumption) = attempt.join();
        self.queued.extend(last_words(&job).into_iter().map(Received::Message));
        if let Some(error) = job.shared.control.error() {
            return self.suffer(error.clone());
        }
        let (Some(gathering), Some(resumption)) = (&job.gathering, resumption) else {
            return self.end(None);
        };
        let Some(caught_up) = gathering.take(&job) else {
            self.say(Remark::Note(
                "stopped while catching up; the checkpoint is as it was".to_owned(),
            ));
            return self.end(None);
        };
        let launcher = self.launcher.as_mut().expect("it has begun this attempt");
        match launcher.publish(&resumption, caught_up) {
            Ok(()) => self.begin_attempt(),
            Err(error) => self.suffer(error),
        }
    }

    fn suffer(&mut self, fault: Error) {
        let (launcher, now) =
            (self.launcher.as_ref().expect("a job that has ended has no faults"), Instant::now());
        let wait = if fault.may_pass() && !self.handle.is_stopped() {
            self.restarts.after_fault(now)
        } else {
            None
        };
        let Some(wait) = wait else { return self.end(Some(fault)) };
        if let Some(obstacle) = launcher.obstacle_to_restart(&self.handle.standing().job) {
            return self.end(Some(
                fault.help(format!("the job does not start again by itself, since {obstacle}")),
            ));
        }
        let (cause, shown) = (fault.message(), duration::show(wait.as_millis() as i64));
        self.say(Remark::Warning(format!(
            "{cause}\n  the job starts again from its last checkpoint in {shown}"
        )));
        self.handle.enter(Phase::Restarting);
        // No clock counts as far as the longest duration.
        self.stage = Stage::Waiting(now + wait.min(Duration::from_secs(u32::MAX.into())), fault);
    }

    fn end(&mut self, fault: Option<Error>) {
        (self.stage, self.launcher) = (Stage::Ended, None);
        self.handle.enter(if fault.is_some() { Phase::Failed } else { Phase::Finished });
        self.queued.extend(fault.map(Received::Failed));
    }
}

/// What is left to tell of an attempt.
fn last_words(job: &Job) -> Vec<Message> {
    let notes = std::mem::take(&mut job.feed.ledger().notes);
    let mut messages: Vec<_> = notes.into_iter().map(Remark::Note).map(Message::Remark).collect();
    let rejected = job.rejects.as_ref().and_then(|rejects| rejects.take_lines(job, u64::MAX));
    messages.extend(rejected.map(Message::Rejected));
    messages.extend(report::warnings(job).into_iter().map(Remark::Warning).map(Message::Remark));
    if job.shared.plan.is_analysis {
        messages.push(Message::Remark(Remark::Printed {
            text: metrics::analysis(job),
            to_stderr: false,
        }));
    }
    messages
}
