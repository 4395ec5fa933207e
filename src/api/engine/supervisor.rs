//! The thread that runs a named job: it takes the job's events, starts it again when that is due, and clears up after it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::named_job::{JobStatus, NamedJob, Purpose, Stop};
use super::{Core, Engine};
use crate::api::{Event, Job, Session};
use crate::connectors::Filling;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{StateFolder, guarded};
use crate::sync::lock;
use crate::types::duration;

const MOST_REMARKS: usize = 20;

/// Between the tries to start a job whose servers are away.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl NamedJob {
    /// Starts one run, which gets no further than its first checkpoint until it is supervised. Given the engine, a batch job
    /// first waits for the materialized tables that it reads.
    pub(super) fn launch(&self, core: Option<&Core>) -> Result<Job> {
        let spec = &self.0.spec;
        let mut session =
            Session::with(spec.catalog.clone(), spec.options.clone(), Engine::of_one_session());
        session.ends_script = false;
        let is_bounded = spec.statement.plan(&mut session.catalog.clone())?.is_bounded();
        let settings = &mut session.catalog.settings;
        settings.checkpoint_folder = None;
        if spec.options.state.is_none() {
            settings.checkpoint_interval = None;
        } else if spec.catalog.is_shared
            && !is_bounded
            && settings.get("restart-strategy.type").is_none()
        {
            // Nobody is there to start it again. Flink does the same once a job has checkpoints.
            settings.assign("restart-strategy.type", "exponential-delay")?;
        }
        let mut catalog = session.catalog.clone();
        let plan = spec.statement.plan(&mut catalog)?;
        let inputs = plan.stored_inputs();
        if !inputs.iter().chain(&plan.stored_outputs()).all(|table| table.is_open()) {
            return Err(Error::sql("a table that it rests on has been dropped"));
        }
        if let Some(core) = core
            && plan.is_bounded()
        {
            for warning in core.settle(&inputs, None, &|| self.state().stop.is_some())? {
                core.tell(self.name(), &Ok(Event::Warning(warning)));
            }
        }
        self.change(|state| {
            state.rewinds = inputs.iter().map(|table| table.rewinds()).sum();
            (state.inputs, state.is_run_bounded) = (inputs, plan.is_bounded());
        });
        let started = guarded(|| session.start(&spec.statement, plan, &catalog));
        let job = started.map_err(|error| {
            if catalog.is_shared { error.for_one_of_many(self.new_start()) } else { error }
        })?;
        let handle = job.handle().expect("an INSERT has workers");
        self.change(|state| {
            (state.status, state.failure) = (JobStatus::Running, None);
            state.handle = Some(handle.clone());
            if state.stop.is_some() {
                handle.stop();
            }
        });
        Ok(job)
    }

    fn new_start(&self) -> &'static str {
        match self.0.spec.purpose {
            Purpose::Refresh { .. } => {
                "or compute the table anew, with ALTER MATERIALIZED TABLE .. REFRESH"
            }
            Purpose::Insert { .. } => "or start anew, with STOP JOB and another INSERT",
        }
    }

    /// Takes charge of a run that has been launched, or else launches one.
    pub(super) fn supervise(&self, core: &Arc<Core>, first: Option<Job>) -> Result<()> {
        if let Purpose::Refresh { is_suspended: true, .. } = self.0.spec.purpose {
            self.come_to(JobStatus::Suspended, Filling::Resting);
            return Ok(());
        }
        self.set_filling(Filling::Running);
        let supervisor = Supervisor { core: Arc::clone(core), job: self.clone() };
        let thread = crate::connectors::spawn("job", move || supervisor.run(first))?;
        *lock(&self.0.thread) = Some(thread);
        Ok(())
    }

    fn set_filling(&self, filling: Filling) {
        if let Purpose::Refresh { table, .. } = &self.0.spec.purpose {
            table.set_filling(filling);
        }
    }

    /// Ends a run. The table is told first, since a query that has waited for the job reads it next.
    fn come_to(&self, status: JobStatus, filling: Filling) {
        self.set_filling(filling);
        self.change(|state| (state.status, state.is_working) = (status, false));
    }

    pub(super) fn fail(&self, error: Error) {
        self.change(|state| state.failure = Some(error.clone()));
        self.come_to(JobStatus::Failed, Filling::Failed(error));
    }
}

struct Supervisor {
    core: Arc<Core>,
    job: NamedJob,
}

impl Supervisor {
    fn run(&self, mut launched: Option<Job>) {
        let period = match self.job.0.spec.purpose {
            Purpose::Refresh { period, .. } => period,
            Purpose::Insert { .. } => None,
        };
        loop {
            let began = Instant::now();
            let outcome = self.run_once(launched.take());
            if let Err(error) = &outcome {
                self.core.tell(self.job.name(), &Err(error.clone()));
            }
            let Some(period) = period else { return self.conclude(outcome) };
            match outcome {
                Ok(_) => self.job.come_to(JobStatus::Running, Filling::Resting),
                Err(error) => self.job.fail(error),
            }
            if self.is_stopped_within(period.saturating_sub(began.elapsed())) {
                return self.job.come_to(JobStatus::Suspended, Filling::Resting);
            }
        }
    }

    /// Gives whether the input has ended.
    fn run_once(&self, mut launched: Option<Job>) -> Result<bool> {
        let mut pause = FIRST_PAUSE;
        loop {
            let job = match launched.take().map_or_else(|| self.job.launch(Some(&self.core)), Ok) {
                Ok(job) => job,
                Err(error) if error.kind() == ErrorKind::Stopped => return Ok(false),
                Err(error) if error.may_pass() && !self.job.is_bounded() => {
                    let shown = duration::show(pause.as_millis() as i64);
                    self.note(Event::Warning(format!(
                        "{}\n  the job is started again in {shown}",
                        error.message()
                    )));
                    self.job.change(|state| state.status = JobStatus::Restarting);
                    if self.is_stopped_within(pause) {
                        return Ok(false);
                    }
                    pause = LONGEST_PAUSE.min(pause * 2);
                    continue;
                }
                Err(error) => return Err(error),
            };
            let outcome = self.follow(job);
            let state = self.job.state();
            let rewinds: u64 = state.inputs.iter().map(|table| table.rewinds()).sum();
            // The fault was another job's, whose table has taken back rows that this one has read.
            let has_lost_input = outcome.is_err() && rewinds != state.rewinds;
            if has_lost_input && state.stop.is_some() {
                return Ok(false);
            } else if !has_lost_input || self.job.0.spec.options.state.is_none() {
                return outcome;
            }
        }
    }

    fn follow(&self, mut job: Job) -> Result<bool> {
        loop {
            match job.next_event(None)? {
                Event::Finished => return Ok(job.handle().is_some_and(|it| it.has_completed())),
                Event::Checkpoint => {}
                event => self.note(event),
            }
        }
    }

    fn note(&self, event: Event) {
        if let Event::Note(text) | Event::Warning(text) = &event {
            let remarks = &mut self.job.state().remarks;
            if remarks.len() == MOST_REMARKS {
                remarks.pop_front();
            }
            remarks.push_back(text.clone());
        }
        self.core.tell(self.job.name(), &Ok(event));
    }

    fn is_stopped_within(&self, time: Duration) -> bool {
        self.job.wait_while(time, |state| state.stop.is_none()).stop.is_some()
    }

    fn conclude(&self, outcome: Result<bool>) {
        let (job, spec) = (&self.job, &self.job.0.spec);
        let is_resumable = spec.options.state.is_some() && !spec.is_bounded;
        if let Purpose::Refresh { .. } = spec.purpose {
            return match outcome {
                Ok(true) => {
                    let inputs = std::mem::take(&mut job.state().inputs);
                    inputs.iter().for_each(|table| table.release(|holder| holder == job.id()));
                    job.come_to(JobStatus::Finished, Filling::Finished)
                }
                Ok(false) => job.come_to(JobStatus::Suspended, Filling::Resting),
                Err(error) => job.fail(error),
            };
        }
        let mut status = match outcome {
            Ok(true) => JobStatus::Finished,
            Ok(false) => JobStatus::Canceled,
            Err(error) if is_resumable => {
                job.fail(error);
                JobStatus::Canceled
            }
            Err(error) => {
                job.change(|state| state.failure = Some(error));
                JobStatus::Failed
            }
        };
        // A job that has not come to its end keeps its checkpoint until somebody gives it up.
        while status == JobStatus::Canceled && spec.options.state.is_some() {
            let stop = job.wait_while(Duration::MAX, |state| state.stop.is_none()).stop.clone();
            let saved = match (stop, &spec.options.state) {
                (Some(Stop::ForNow), _) => {
                    return job.come_to(JobStatus::Suspended, Filling::Resting);
                }
                (Some(Stop::ForGood { savepoint: Some(target) }), Some(folder)) => {
                    StateFolder::new(folder).save(target)
                }
                _ => Ok(()),
            };
            let Err(error) = saved else { break };
            job.change(|state| state.stop = None);
            job.fail(error.context("cannot make the savepoint"));
        }
        if let Err(error) = self.clear_up() {
            job.change(|state| state.failure = Some(error));
            status = JobStatus::Failed;
        }
        job.come_to(status, Filling::Finished);
    }

    /// The folder goes last. A job that was still listed would otherwise start anew after a crash.
    fn clear_up(&self) -> Result<()> {
        self.job.change(|state| state.is_history = true);
        let inputs = std::mem::take(&mut self.job.state().inputs);
        let Some(folder) = &self.job.0.spec.options.state else { return Ok(()) };
        self.core.save(None, None)?;
        for table in inputs {
            table.release(|job| job == self.job.id());
        }
        // The next start removes what is left.
        let _ = std::fs::remove_dir_all(folder);
        Ok(())
    }
}
