//! Keeps the process within `plimsoll.memory.limit`: by spilling state, and if that does not help, by stopping the job
//! before the system does.
//!
//! The measure is the resident size of the process, so buffers and the allocator's waste count as well as state.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::neighbours::Measure;
use super::{Job, metrics, report};
use crate::catalog::Settings;
use crate::dataflow::Registry;
use crate::error::{Error, Result};
use crate::sync::lock;

/// The default limit, as a share of the memory that the process may have.
const DEFAULT_SHARE: f64 = 0.8;

/// State is spilled from this share of the limit on. The rest is room for a table that doubles, and for the spill itself.
const SPILL_SHARE: f64 = 0.7;

/// The job stops if the process stays above this share of the limit for [`GRACE`], in which a spill can end and the
/// allocator can give back its memory. It stops at once at the second share, of the memory that it may have.
const STOP_SHARE: f64 = 1.15;
const GRACE: Duration = Duration::from_secs(2);
const DANGER_SHARE: f64 = 0.95;

/// A worker reads no more of a checkpoint before the job goes on.
const MOST_LOADED: u64 = 32 << 20;

const SPILLER_PERIOD: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const GUARD_PERIOD: Duration = Duration::from_millis(100);

/// The sizes are in bytes. One that the system does not tell is 0 for the process, and infinite for a limit.
struct Gauge {
    system: Option<System>,
    process: Option<Pid>,
    /// The memory of the machine, or the limit of the process's control group if that is less.
    available: f64,
    limit: f64,
}

impl Gauge {
    fn new(settings: &Settings) -> Gauge {
        let (system, process) = (System::new().ok(), sysinfo::get_current_pid().ok());
        let mut gauge = Gauge { system, process, available: 0.0, limit: 0.0 };
        let of_machine = gauge.system.as_mut().map(|system| {
            system.refresh_memory();
            system.total_memory()
        });
        let of_group = gauge.process().and_then(|process| process.cgroup_limits());
        let sizes = of_group.map(|group| group.total_memory).into_iter().chain(of_machine);
        gauge.available =
            sizes.filter(|&size| size > 0).min().map_or(f64::INFINITY, |size| size as f64);
        gauge.limit =
            settings.memory_limit.map_or(DEFAULT_SHARE * gauge.available, |limit| limit as f64);
        gauge
    }

    fn process(&mut self) -> Option<&sysinfo::Process> {
        let (process, what) =
            (self.process?, ProcessRefreshKind::nothing().without_tasks().with_memory());
        let system = self.system.as_mut()?;
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, what);
        system.process(process)
    }

    fn resident(&mut self) -> f64 {
        self.process().map_or(0.0, |process| process.memory() as f64)
    }
}

/// The limit in bytes, whether it is set or not.
pub(super) fn limit(settings: &Settings) -> usize {
    Gauge::new(settings).limit as usize
}

/// Spills one worker's state. All the workers of a process do so before the same epoch, since each would have
/// the others wait for it.
pub(super) struct Spiller<'a> {
    job: &'a Job,
    /// Among those of the process.
    worker: usize,
    gauge: Gauge,
    next_look: Instant,
    pause: Option<Pause>,
    last: Option<Spill>,
}

/// Measuring the state of a huge key takes long, so a pause follows it. That ends early if the process grows.
struct Pause {
    until: Instant,
    most_resident: f64,
}

struct Spill {
    /// The size of the worker's state before it, and of the process at the first look after it.
    state: usize,
    resident: Option<f64>,
    /// Whether most of the state was back at that look, as that of a few huge keys is.
    was_futile: bool,
}

impl<'a> Spiller<'a> {
    pub fn new(job: &'a Job, worker: usize) -> Self {
        Spiller {
            job,
            worker,
            gauge: Gauge::new(&job.shared.plan.settings),
            next_look: Instant::now(),
            pause: None,
            last: None,
        }
    }

    /// How much of a checkpoint this worker may read into memory as it resumes.
    pub fn bytes_to_load(&self) -> u64 {
        let options = &self.job.feed.options;
        if options.spills_always {
            0
        } else {
            MOST_LOADED.min((self.gauge.limit / 16.0) as u64 / options.workers as u64)
        }
    }

    /// It must be called between epochs. The next is `epoch`.
    pub fn look(&mut self, registry: &Registry, epoch: u64) -> Result<()> {
        if self.job.feed.options.spills_always {
            return registry.spill(0).and_then(|()| registry.tidy());
        }
        let spill_epoch = self.job.spill_epoch.load(SeqCst);
        if spill_epoch == epoch {
            return self.spill(registry);
        }
        if Instant::now() < self.next_look || spill_epoch > epoch {
            return Ok(());
        }
        registry.tidy()?;
        let (resident, start) = (self.gauge.resident(), Instant::now());
        self.next_look = start + SPILLER_PERIOD;
        let (mut state, mut jobs) = (0, 1);
        if resident > SPILL_SHARE * self.gauge.limit {
            if self.pause.as_ref().is_some_and(|it| start < it.until && resident < it.most_resident)
            {
                return Ok(());
            }
            state = registry.sizes()?.iter().sum();
            lock(&self.job.measures)[self.worker] = Measure { bytes: state as u64, epoch };
            jobs = self.job.feed.options.neighbours.rouse(self.job);
            self.pause = Some(Pause {
                until: Instant::now() + LONGEST_PAUSE.min(10 * start.elapsed()),
                most_resident: resident + self.gauge.limit / 16.0,
            });
        }
        if self.is_due(state, resident, jobs) {
            // Another worker may have begun `epoch`, and none can begin the next without this one.
            self.job.spill_epoch.store(epoch + 1, SeqCst);
            // The input may have just gone quiet.
            self.job.shared.control.set_timer(0);
        }
        Ok(())
    }

    fn spill(&mut self, registry: &Registry) -> Result<()> {
        let sizes = registry.sizes()?;
        // Small state, such as that of a table of currencies, stays.
        registry.spill(sizes.iter().max().map_or(0, |largest| largest / 16).max(1))?;
        (self.job.feed.options.after_spill)();

        self.last = Some(Spill { state: sizes.iter().sum(), resident: None, was_futile: false });
        (self.next_look, self.pause) = (Instant::now(), None);
        Ok(())
    }

    fn is_due(&mut self, state: usize, resident: f64, jobs: usize) -> bool {
        let limit = self.gauge.limit;
        // A smaller spill would free nothing to speak of.
        let is_worthwhile = state > (limit / 32.0) as usize / self.job.feed.options.workers / jobs;
        let Some(last) = &mut self.last else { return is_worthwhile };
        let resident_after = *last.resident.get_or_insert_with(|| {
            last.was_futile = state > last.state / 2;
            resident
        });
        // An allocator may keep what a spill has freed. The process is then as large as before, and still has room,
        // until the state is as large as before too.
        let is_full_again = state >= last.state || resident > resident_after + limit / 16.0;
        is_worthwhile && (resident > limit || is_full_again && !last.was_futile)
    }
}

/// Stops the job whose memory cannot be spilled, which may be another, and says which operator has grown.
pub(super) struct MemoryGuard {
    gauge: Gauge,
    next_look: Instant,
    too_large_since: Option<Instant>,
}

impl MemoryGuard {
    pub fn new(job: &Job) -> MemoryGuard {
        MemoryGuard {
            gauge: Gauge::new(&job.shared.plan.settings),
            next_look: Instant::now(),
            too_large_since: None,
        }
    }

    pub fn check(&mut self, job: &Job) -> Result<()> {
        let now = Instant::now();
        if now < self.next_look {
            return Ok(());
        }
        self.next_look = now + GUARD_PERIOD;
        let (resident, Gauge { limit, available, .. }) = (self.gauge.resident(), &self.gauge);
        if resident <= STOP_SHARE * limit {
            self.too_large_since = None;
            return Ok(());
        }
        let is_far_beyond = resident > (2.0 * limit).min(DANGER_SHARE * available);
        if !is_far_beyond && now < *self.too_large_since.get_or_insert(now) + GRACE {
            return Ok(());
        }
        let Some(culprit) = job.feed.options.neighbours.blame(resident as u64, GRACE) else {
            return Ok(());
        };
        let error = too_large(&culprit, *limit as u64);
        if std::ptr::eq(&*culprit, job) {
            return Err(error);
        }
        culprit.shared.control.fail(error);
        Ok(())
    }
}

fn too_large(job: &Job, limit: u64) -> Error {
    let message = format!("the process uses more than its limit of {} MB of memory", limit >> 20);
    let nodes = job.shared.plan.nodes();
    let sizes = nodes.iter().map(|node| (metrics::of(job, node).state_size, node));
    let error = match sizes.filter(|(size, _)| *size > 0).max_by_key(|(size, _)| *size) {
        Some((size, node)) => {
            let name = report::describe(node);
            Error::data(format!(
                "{message}; the largest state is that of {name}, with {size} keys and rows"
            ))
            .at(&node.span)
            .help("the state of one key, and that of a recursion, must fit in memory")
        }
        None => Error::data(message),
    };
    error.help("to raise the limit: SET 'plimsoll.memory.limit'")
}
