//! The jobs that are reported on: those of a script, or those of a server's engine.

use std::sync::{Arc, Mutex};

use plimsoll::{Engine, JobStatus, Monitor, NamedJob, Phase};

use crate::control::lock;

/// The jobs that a script has started, each with a name that no other has.
#[derive(Clone, Default)]
pub struct Watched(Arc<Mutex<Vec<(String, Monitor)>>>);

impl Watched {
    pub fn add(&self, monitor: Monitor) {
        let (mut jobs, name) = (lock(&self.0), monitor.name());
        match jobs.iter().filter(|(_, earlier)| earlier.name() == name).count() {
            0 => jobs.push((name, monitor)),
            namesakes => jobs.push((format!("{name} #{}", namesakes + 1), monitor)),
        }
    }
}

#[derive(Clone)]
pub enum Jobs {
    /// The engine of a script runs only its materialized tables.
    OfRun(Watched, Engine),
    OfEngine(Engine),
}

impl Jobs {
    pub(super) fn list(&self) -> Vec<Listed> {
        let (Jobs::OfRun(_, engine) | Jobs::OfEngine(engine)) = self;
        let mut jobs: Vec<_> = engine.jobs().into_iter().map(Listed::OfEngine).collect();
        if let Jobs::OfRun(watched, _) = self {
            for (name, monitor) in lock(&watched.0).clone() {
                jobs.push(Listed::OfRun { name, monitor });
            }
        }
        jobs
    }
}

pub(super) enum Listed {
    OfRun { name: String, monitor: Monitor },
    OfEngine(NamedJob),
}

impl Listed {
    pub fn name(&self) -> &str {
        match self {
            Listed::OfRun { name, .. } => name,
            Listed::OfEngine(job) => job.name(),
        }
    }

    /// None unless the job has run in this process.
    pub fn monitor(&self) -> Option<Monitor> {
        match self {
            Listed::OfRun { monitor, .. } => Some(monitor.clone()),
            Listed::OfEngine(job) => job.monitor(),
        }
    }

    pub fn phase(&self) -> Phase {
        match self {
            Listed::OfRun { monitor, .. } => monitor.phase(),
            Listed::OfEngine(job) => match job.status() {
                JobStatus::Running => {
                    job.monitor().map_or(Phase::Running, |monitor| monitor.phase())
                }
                JobStatus::Restarting => Phase::Restarting,
                JobStatus::Failed => Phase::Failed,
                _ => Phase::Finished,
            },
        }
    }

    pub fn is_well(&self) -> bool {
        match self {
            Listed::OfRun { monitor, .. } => {
                !matches!(monitor.phase(), Phase::Restarting | Phase::Failed)
            }
            Listed::OfEngine(job) => match job.status() {
                JobStatus::Restarting => false,
                // A single INSERT that went wrong is its client's affair, and leaves nothing on the server to mend.
                JobStatus::Failed => job.is_bounded(),
                _ => true,
            },
        }
    }

    /// What tells its series from those of other jobs. Two jobs of an engine may have the same name.
    pub fn labels(&self) -> Vec<(&'static str, String)> {
        let mut labels = vec![("job_name", self.name().to_owned())];
        if let Listed::OfEngine(job) = self {
            labels.push(("job_id", job.id().to_owned()));
        }
        labels
    }
}
