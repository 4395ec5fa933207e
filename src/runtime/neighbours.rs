//! The jobs that share one limit of memory.
//!
//! Each spills its own state when the process is large. What they need of each other is that an idle job spills too, and
//! that a process which stays too large costs only the job that has made it so.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::{Job, metrics};
use crate::sync::lock;

/// A guess at the bytes of a key or a row, for a job that is in too long an epoch to measure its state.
const BYTES_PER_ROW: u64 = 64;

/// An epoch that has lasted less than this cannot have taken all the memory that is unexplained.
const SHORT_EPOCH_MILLIS: u64 = 1000;

const ROUSING_PERIOD: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Neighbours(Mutex<State>);

#[derive(Default)]
struct State {
    jobs: Vec<Weak<Job>>,
    roused_at: Option<Instant>,
    /// When a job was last seen to be on its way out.
    relieved_at: Option<Instant>,
}

/// The state that one worker had in memory before an epoch.
#[derive(Clone, Copy, Default)]
pub(super) struct Measure {
    pub bytes: u64,
    pub epoch: u64,
}

fn is_stopped(job: &Job) -> bool {
    job.shared.control.is_stopped()
}

fn is_ending(job: &Job) -> bool {
    is_stopped(job) && job.live_workers.load(SeqCst) > 0
}

impl State {
    fn running(&mut self) -> Vec<Arc<Job>> {
        self.jobs
            .retain(|job| job.upgrade().is_some_and(|job| !is_stopped(&job) || is_ending(&job)));
        self.jobs.iter().filter_map(Weak::upgrade).filter(|job| !is_stopped(job)).collect()
    }
}

impl Neighbours {
    pub(super) fn add(&self, job: &Arc<Job>) {
        let mut state = lock(&self.0);
        state.jobs.retain(|job| job.strong_count() > 0);
        state.jobs.push(Arc::downgrade(job));
    }

    /// Has each other job whose state has changed run an epoch, after which it looks whether to spill. Gives how many
    /// jobs there are.
    pub(super) fn rouse(&self, own: &Job) -> usize {
        let mut state = lock(&self.0);
        if state.jobs.len() > 1 && state.roused_at.is_none_or(|at| at.elapsed() > ROUSING_PERIOD) {
            state.roused_at = Some(Instant::now());
            for job in state.running().iter().filter(|job| !std::ptr::eq(&***job, own)) {
                let closed = job.closed_epochs.load(SeqCst);
                if lock(&job.measures).iter().any(|measure| measure.epoch < closed) {
                    job.shared.control.set_timer(0);
                    job.shared.control.wake();
                }
            }
        }
        state.jobs.len().max(1)
    }

    /// The job with the most state in memory. None while one is ending, and for `grace` after that, since its memory takes a while to come back.
    pub(super) fn blame(&self, resident: u64, grace: Duration) -> Option<Arc<Job>> {
        let mut state = lock(&self.0);
        let jobs = state.running();
        if state.jobs.iter().filter_map(Weak::upgrade).any(|job| is_ending(&job)) {
            state.relieved_at = Some(Instant::now());
        }
        if state.relieved_at.is_some_and(|at| at.elapsed() < grace) {
            return None;
        }
        state.relieved_at = Some(Instant::now());
        drop(state);
        let mut suspects = Vec::new();
        for job in jobs {
            suspects.push(Suspect {
                bytes: bytes_in_memory(&job),
                millis: millis_in_epoch(&job),
                job,
            });
        }
        // A job cannot measure its state amid an epoch. So what no measure explains is put down to those that have been in one
        // for long, but only half of it, since buffers and the allocator's waste are nobody's.
        let unexplained = resident.saturating_sub(suspects.iter().map(|it| it.bytes).sum()) / 2;
        let all_millis = suspects.iter().map(|it| it.millis).sum::<u64>().max(SHORT_EPOCH_MILLIS);
        let culprit = suspects
            .into_iter()
            .max_by_key(|it| it.bytes + unexplained / all_millis * it.millis)?;
        Some(culprit.job)
    }
}

struct Suspect {
    job: Arc<Job>,
    bytes: u64,
    millis: u64,
}

/// 0 between two epochs.
fn millis_in_epoch(job: &Job) -> u64 {
    let now = (job.feed.options.clock)();
    let ledger = job.feed.ledger();
    if ledger.started > job.closed_epochs.load(SeqCst) {
        now.saturating_sub(ledger.now).max(0) as u64
    } else {
        0
    }
}

fn bytes_in_memory(job: &Job) -> u64 {
    let measures = lock(&job.measures).clone();
    if measures.iter().all(|measure| measure.epoch > 0) {
        return measures.iter().map(|measure| measure.bytes).sum();
    }
    let nodes = job.shared.plan.nodes();
    nodes.iter().map(|node| metrics::of(job, node).state_size * BYTES_PER_ROW).sum()
}
