//! Watching a job from another thread.

use crate::runtime::{Handle, Overview, Phase, Sample};

/// Tells any thread how a [`Job`](crate::Job) is doing, through its restarts and after its end.
///
/// ```
/// # let mut session = plimsoll::Session::new();
/// session.create_table("words", "word STRING", ["to", "be", "or"])?;
/// let mut job = session.query("SELECT UPPER(word) FROM words")?;
/// let monitor = job.monitor();
/// job.final_table()?;
/// let samples = monitor.samples();
/// let read = samples.iter().find(|sample| sample.name == "plimsoll_rows_read_total");
/// assert_eq!((read.unwrap().value, monitor.phase()), (3.0, plimsoll::Phase::Finished));
/// # Ok::<(), plimsoll::Error>(())
/// ```
#[derive(Clone)]
pub struct Monitor(
    /// None for a query that was answered without workers.
    pub(super) Option<Handle>,
);

impl Monitor {
    /// The names of the tables that the job writes, with commas between them. That of a query is `query`.
    pub fn name(&self) -> String {
        self.0.as_ref().map_or("query", Handle::name).to_owned()
    }

    /// What the job is doing.
    pub fn phase(&self) -> Phase {
        self.0.as_ref().map_or(Phase::Finished, Handle::phase)
    }

    /// Its plan, the watermark of each partition, and what its results wait for.
    pub fn overview(&self) -> Overview {
        self.0.as_ref().map(Handle::overview).unwrap_or_default()
    }

    /// Its figures as they are now, in the order of their names.
    pub fn samples(&self) -> Vec<Sample> {
        self.0.as_ref().map(Handle::samples).unwrap_or_default()
    }
}
