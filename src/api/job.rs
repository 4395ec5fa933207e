//! A running query, and what it tells its caller.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use super::changes::Shape;
use super::final_table::FinalTable;
use super::{Change, Changes, Column, Engine, Monitor, Row};
use crate::connectors::handed::Giving;
use crate::connectors::{Changelog, Remark};
use crate::error::{Error, Result, conceal};
use crate::plan::JobPlan;
use crate::runtime::{Durable, Handle, Message, Metrics, Received, RunOptions, Running};
use crate::types::Batch;

/// How often a step asks whether the job has come to rest, if the job says nothing.
const POLL: Duration = Duration::from_millis(5);

const ASKING_PERIOD: Duration = Duration::from_millis(100);

/// After how long without a row a call gives up that may be waiting for its own caller.
const PATIENCE: Duration = Duration::from_secs(10);

/// A query or an `INSERT` that runs on threads of its own. It gets only a little ahead of its
/// caller, and dropping it stops it and its threads.
///
/// It is an iterator of changes, which ends with the input. [`final_table`](Self::final_table) adds
/// them up, [`step`](Self::step) gives those that are due so far, and
/// [`next_event`](Self::next_event) gives whole rounds and all else that there is to tell.
///
/// ```
/// # let mut session = plimsoll::Session::new();
/// session.create_table("words", "word STRING", ["to", "be", "or", "not", "to", "be"])?;
/// let mut job = session.query("SELECT word, COUNT(*) AS n FROM words GROUP BY word ORDER BY n DESC, word LIMIT 2")?;
/// assert_eq!(format!("{:?}", job.final_table()?), "[[be, 2], [to, 2]]");
/// assert_eq!(job.metrics()[0].rows_out, 6);
/// # Ok::<(), plimsoll::Error>(())
/// ```
#[must_use = "a job stops when it is dropped"]
pub struct Job {
    /// The answer that a checkpoint waits for. It comes before `running`, whose threads can only be
    /// joined once it has been dropped.
    receipt: Option<Sender<()>>,
    /// None for a query that was answered without workers, whose rows are among the `first_events`.
    running: Option<Box<Running>>,
    /// The materialized tables that it reads go on for as long as it holds this.
    _engine: Option<Engine>,
    /// None if no rows come to the caller.
    shape: Option<Arc<Shape>>,
    is_bounded: bool,
    is_awaited: bool,
    is_updating: bool,
    /// What comes before anything that the workers say, such as the planner's notes.
    first_events: VecDeque<Event>,
    /// What iterating and stepping have taken from the events, and not yet given.
    changes: VecDeque<Change>,
    warnings: Vec<String>,
    /// Whether `warnings` has printed lines or rejected rows, which are results as well.
    holds_lines: bool,
    /// Whether [`final_table`](Self::final_table) has taken rows, which it gives only at the end.
    holds_table: bool,
    /// Those rows, while no call has given them.
    table: Box<FinalTable>,
    failure: Option<Error>,
    /// See [`stop_waiting_when`](Self::stop_waiting_when), and when that was last asked.
    should_stop_waiting: Option<Box<dyn Fn() -> bool + Send>>,
    asked_at: Option<Instant>,
    /// Whether another thread may end it.
    has_stopper: AtomicBool,
}

/// Something that a [`Job`] has to tell.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// How the query's result has changed in one epoch. Only an insert-only result may give several for an epoch.
    Changes(Changes),
    /// Whole lines from a table with the `print` connector, or the plan of an `EXPLAIN ANALYZE`.
    #[non_exhaustive]
    Printed {
        /// The lines.
        text: String,
        /// Whether the table asks for standard error.
        to_stderr: bool,
    },
    /// Something that is good to know.
    Note(String),
    /// Rows have been dropped, results are held up, or a broker is away.
    Warning(String),
    /// A line of JSON for each dropped row: see [`Session::set_rejects`](crate::Session::set_rejects).
    Rejected(String),
    /// A checkpoint is about to count all earlier events as delivered, so that no later run gives them
    /// again. Make them safe before asking for the next event. If that fails, drop the job, and the
    /// next run resumes from the checkpoint before.
    Checkpoint,
    /// Nothing happened in the time given.
    TimedOut,
    /// The input has ended or the job was stopped, and all has been told.
    Finished,
}

/// How far a [`Job`] has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// How many rows its tables have given.
    pub rows_read: u64,
    /// The least watermark of the tables that have not ended, as text.
    pub watermark: Option<String>,
    /// How many rows have been dropped for being late.
    pub late_rows: u64,
    /// Whether a [`Stopper`] has been used on it, here or in another process of its cluster.
    pub is_stopped: bool,
}

/// Stops a [`Job`] from any thread.
#[derive(Clone)]
pub struct Stopper(Option<Handle>);

impl Stopper {
    /// Ends the job once the rows that it has read are through, and all that its [`Input`](crate::Input)s
    /// have been given before this call. Open windows do not fire, files are published, and warnings and
    /// [`Event::Finished`] still follow. Iterate or step the job until then: dropping it cuts that short.
    pub fn stop(&self) {
        self.0.as_ref().inspect(|handle| handle.stop());
    }
}

/// Since when a job has had the number of rows that it has.
#[derive(Default)]
struct Silence(Option<(Instant, u64)>);

impl Silence {
    fn is_long(&mut self, job: &Job) -> bool {
        let rows = job.status().rows_read;
        self.0.take_if(|(_, earlier)| *earlier != rows);
        self.0.get_or_insert_with(|| (Instant::now(), rows)).0.elapsed() >= PATIENCE
    }
}

impl Job {
    pub(super) fn start(
        mut plan: JobPlan,
        durable: Option<Durable>,
        options: &RunOptions,
        engine: &Engine,
    ) -> Result<Job> {
        let result = plan.outputs.iter().find(|output| output.table.is_none() && !plan.is_analysis);
        let is_insert = plan.outputs.iter().any(|output| output.table.is_some());
        let zone = &plan.settings.zone;
        let shape = result.map(|output| Shape::new(&output.plan.fields, zone, &output.order));
        let is_updating = result.is_some_and(|output| output.plan.updates.is_some());
        let notes = plan.notes.drain(..).map(|note| Event::Note(conceal(&note).into_owned()));
        Ok(Job {
            first_events: notes.collect(),
            is_updating,
            is_bounded: plan.is_bounded(),
            is_awaited: plan.is_bounded() || is_insert && plan.settings.awaits_inserts,
            _engine: Some(engine.clone()),
            running: Some(Box::new(
                Running::start(plan, durable, options).map_err(Error::concealed)?,
            )),
            ..Job::without_rows(shape)
        })
    }

    fn without_rows(shape: Option<Arc<Shape>>) -> Job {
        Job {
            receipt: None,
            running: None,
            _engine: None,
            shape,
            is_bounded: true,
            is_awaited: true,
            is_updating: false,
            first_events: VecDeque::new(),
            changes: VecDeque::new(),
            warnings: Vec::new(),
            holds_lines: false,
            holds_table: false,
            table: Box::default(),
            failure: None,
            should_stop_waiting: None,
            asked_at: None,
            has_stopper: AtomicBool::new(false),
        }
    }

    /// One whose whole result is known.
    pub(super) fn of_rows(shape: Arc<Shape>, rows: Batch) -> Job {
        let mut job = Job::without_rows(Some(Arc::clone(&shape)));
        if rows.len > 0 {
            let changes = Changes::new(vec![Changelog { rows, kinds: None }], &shape);
            job.first_events.push_back(Event::Changes(changes));
        }
        job
    }

    pub(super) fn say_first(&mut self, events: impl DoubleEndedIterator<Item = Event>) {
        events.rev().for_each(|event| self.first_events.push_front(event));
    }

    pub(super) fn shape(&self) -> Option<&Shape> {
        self.shape.as_deref()
    }

    /// Has each call that waits ask `should_stop` about ten times a second, on the caller's thread. Once that says true, the call
    /// fails with [`ErrorKind::Stopped`](crate::ErrorKind::Stopped). The job goes on, and a later call takes up where that one was.
    pub fn stop_waiting_when(&mut self, should_stop: impl Fn() -> bool + Send + 'static) {
        self.should_stop_waiting = Some(Box::new(should_stop));
    }

    fn check_waiting(&mut self) -> Result<()> {
        let Some(should_stop) = &self.should_stop_waiting else { return Ok(()) };
        if self.asked_at.is_some_and(|asked_at| asked_at.elapsed() < ASKING_PERIOD) {
            return Ok(());
        }
        self.asked_at = Some(Instant::now());
        if should_stop() { Err(Error::stopped("stopped waiting for the job")) } else { Ok(()) }
    }

    pub(super) fn handle(&self) -> Option<&Handle> {
        self.running.as_ref().map(|running| &running.handle)
    }

    /// The names of the result's columns. None for an `INSERT` and an `EXPLAIN ANALYZE`.
    pub fn columns(&self) -> Option<&[String]> {
        self.shape.as_ref().map(|shape| &shape.names[..])
    }

    /// The columns of the result with their types, which are known before it has a row.
    pub fn schema(&self) -> Option<Vec<Column>> {
        self.shape.as_ref().map(|shape| Column::all(&shape.fields))
    }

    /// Whether its result may take back a row that it has given.
    pub fn is_updating(&self) -> bool {
        self.is_updating
    }

    /// Whether it ends by itself.
    pub fn is_bounded(&self) -> bool {
        self.is_bounded
    }

    /// Whether a script should wait for its end before the next statement: it ends by itself, or is
    /// an `INSERT` under `table.dml-sync`.
    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    /// Whether it keeps checkpoints in a folder, so that a later run gives only the changes after them.
    pub fn is_resumable(&self) -> bool {
        self.running.as_ref().is_some_and(|running| running.is_resumable)
    }

    /// How much of its input has been read, and how much there is, where that is known.
    pub fn progress(&self) -> Option<(u64, u64)> {
        if self.is_bounded { self.handle()?.progress() } else { None }
    }

    /// How far it has come.
    pub fn status(&self) -> Status {
        let (rows_read, watermark, late_rows) =
            self.handle().map(Handle::status).unwrap_or_default();
        Status {
            rows_read,
            watermark,
            late_rows,
            is_stopped: self.handle().is_some_and(Handle::is_stopped),
        }
    }

    /// A way to stop it while another thread waits for its events.
    pub fn stopper(&self) -> Stopper {
        self.has_stopper.store(true, Relaxed);
        Stopper(self.handle().cloned())
    }

    /// A way to watch it from another thread. From now on it measures its state and asks brokers how far it is behind.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.handle().inspect(|handle| handle.watch()).cloned())
    }

    /// What each operator has done so far, each after its inputs.
    pub fn metrics(&self) -> Vec<Metrics> {
        self.handle().map(Handle::metrics).unwrap_or_default()
    }

    /// Waits for the next event, for at most `timeout` if one is given. An error ends the job.
    pub fn next_event(&mut self, timeout: Option<Duration>) -> Result<Event> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            self.running.as_ref().inspect(|running| running.release_input(true));
            self.check_waiting()?;
            let next_asking =
                self.should_stop_waiting.as_ref().map(|_| Instant::now() + ASKING_PERIOD);
            let until = deadline.into_iter().chain(next_asking).min();
            match self.receive(until) {
                Some(Ok(Event::TimedOut)) if until != deadline => {}
                Some(event) => return event,
                None => {}
            }
        }
    }

    /// Gives the changes that the input so far and the clock as it stands cause, once all are out.
    ///
    /// A job that is only ever stepped takes what its [`Input`](crate::Input)s have been given since
    /// the last step as one round, up to the batch size. So its changes are the same on every run.
    ///
    /// The input so far is all of a bounded [`Source`](crate::Source). If one gives nothing for 10 seconds, this fails,
    /// and the job goes on. Once the job itself has failed, every step does.
    pub fn step(&mut self) -> Result<Vec<Change>> {
        self.check_failure()?;
        // What is under way ends first, so that the new input makes a round of its own.
        self.come_to_rest()?;
        self.running.as_ref().inspect(|running| running.release_input(false));
        self.come_to_rest()?;
        let changes = self.changes.drain(..).collect();
        self.allow_checkpoints();
        Ok(changes)
    }

    fn come_to_rest(&mut self) -> Result<()> {
        loop {
            let event = self.next_caused_event()?;
            if !self.keep(event) {
                return Ok(());
            }
        }
    }

    /// Runs to the end, and gives the rows that are left. They are in the order of the query's
    /// `ORDER BY`, and else in that of their arrival. For an `INSERT` there are none.
    ///
    /// Once it has taken a row, the job's only further checkpoint is its last. So after a crash, the
    /// next run gives the whole table.
    ///
    /// The table of an [`Input`](crate::Input) ends when that is dropped. If this thread was the last to make or use one, and no row
    /// comes for 10 seconds, this fails, and may be called again. Once the job itself has failed, every call does.
    pub fn final_table(&mut self) -> Result<Vec<Row>> {
        self.check_failure()?;
        let mut silence = Silence::default();
        loop {
            self.holds_table |= !self.changes.is_empty();
            self.changes.drain(..).for_each(|change| self.table.apply(change));
            match self.next_event(Some(PATIENCE / 10))? {
                Event::Finished => return Ok(std::mem::take(&mut self.table).into_rows()),
                event => _ = self.keep(event),
            }
            if self.changes.is_empty() && silence.is_long(self) {
                self.check_inputs()?;
            }
        }
    }

    /// Has [`final_table`](Self::final_table) count changes that have been taken from this job, which it otherwise leaves out.
    pub fn add_to_table(&mut self, changes: impl IntoIterator<Item = Change>) {
        for change in changes {
            self.table.apply(change);
        }
    }

    /// The rows that [those](Self::add_to_table) add up to.
    pub fn table_so_far(&self) -> Vec<Row> {
        self.table.rows()
    }

    fn check_failure(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Fails if the job waits for an input handle that the waiting thread seems to hold.
    fn check_inputs(&self) -> Result<()> {
        for giving in self.running.iter().flat_map(|running| running.silent_givers()) {
            if let Giving::Handle { name, thread } = giving
                && thread == Some(std::thread::current().id())
                && !self.has_stopper.load(Relaxed)
            {
                return Err(Error::user(format!(
                    "the job cannot end while {name} has its `Input`"
                ))
                .help("drop that, and call `final_table` again; `step` is for a job whose input stays open"));
            }
        }
        Ok(())
    }

    fn check_sources(&self) -> Result<()> {
        for giving in self.running.iter().flat_map(|running| running.silent_givers()) {
            if let Giving::BoundedSource { name } = giving {
                return Err(Error::user(format!(
                    "the step waits for the end of {name}, which gives no rows"
                ))
                .help("if that source waits for input, have its `is_bounded` say false")
                .help("if it is only slow, step again"));
            }
        }
        Ok(())
    }

    /// The warnings, notes, printed lines and rejected rows that iterating and stepping have come across
    /// since the last call. Look here for late rows, and for why nothing comes out.
    ///
    /// While printed lines or rejected rows wait here, the job takes no checkpoint but its last.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.holds_lines = false;
        self.allow_checkpoints();
        std::mem::take(&mut self.warnings)
    }

    /// Whether there are results that the workers have sent, and the caller has not been given.
    fn holds_results(&self) -> bool {
        !self.changes.is_empty() || self.holds_lines || self.holds_table
    }

    /// Lets the checkpoint that waits go ahead, or has it taken again once the caller has all results.
    fn answer_receipt(&mut self) {
        if let Some(receipt) = self.receipt.take() {
            self.handle().inspect(|handle| handle.postpone_checkpoints(self.holds_results()));
            // A job that has failed no longer listens.
            let _ = receipt.send(());
        }
    }

    fn allow_checkpoints(&self) {
        if !self.holds_results() {
            self.handle().inspect(|handle| handle.postpone_checkpoints(false));
        }
    }

    /// Puts by what an event has for the caller. False if it says that no more follow for now.
    fn keep(&mut self, event: Event) -> bool {
        match event {
            Event::Changes(changes) => self.changes.extend(changes.iter()),
            Event::Note(text) | Event::Warning(text) => self.warnings.push(text),
            Event::Rejected(text) | Event::Printed { text, .. } => {
                self.warnings.push(text);
                self.holds_lines = true;
            }
            Event::Checkpoint => self.answer_receipt(),
            Event::TimedOut | Event::Finished => return false,
        }
        true
    }

    /// The next event that the input so far and the clock as it stands will cause, and then
    /// [`Event::TimedOut`].
    pub(crate) fn next_caused_event(&mut self) -> Result<Event> {
        let mut silence = Silence::default();
        loop {
            self.check_waiting()?;
            if silence.is_long(self) {
                self.check_sources()?;
            }
            let is_idle = self.first_events.is_empty()
                && self.running.as_ref().is_some_and(|it| it.is_idle());
            // Even a job that rests may have a checkpoint that waits for its receipt.
            let wait = if is_idle { Duration::ZERO } else { POLL };
            match self.receive(Some(Instant::now() + wait)) {
                Some(Ok(Event::TimedOut)) if is_idle => return Ok(Event::TimedOut),
                None | Some(Ok(Event::TimedOut)) => {}
                Some(event) => return event,
            }
        }
    }

    /// None if what came is nothing for the caller.
    fn receive(&mut self, deadline: Option<Instant>) -> Option<Result<Event>> {
        self.answer_receipt();
        self.allow_checkpoints();
        if let Some(event) = self.first_events.pop_front() {
            return Some(Ok(event));
        }
        let Some(running) = &mut self.running else { return Some(Ok(Event::Finished)) };
        let event = match running.receive(deadline) {
            Some(Received::Message(message)) => self.event(message),
            Some(Received::TimedOut) => Some(Event::TimedOut),
            Some(Received::Failed(error)) => {
                return Some(Err(self.failure.insert(error.concealed()).clone()));
            }
            Some(Received::Ended) => Some(Event::Finished),
            None => None,
        };
        let is_late = || deadline.is_some_and(|deadline| deadline <= Instant::now());
        event.or_else(|| is_late().then_some(Event::TimedOut)).map(Ok)
    }

    fn event(&mut self, message: Message) -> Option<Event> {
        Some(match message {
            Message::Changes(parts) => Event::Changes(Changes::new(parts, self.shape.as_ref()?)),
            Message::Remark(Remark::Printed { text, to_stderr }) => {
                Event::Printed { text, to_stderr }
            }
            Message::Remark(Remark::Note(note)) => Event::Note(conceal(&note).into_owned()),
            Message::Remark(Remark::Warning(warning)) => {
                Event::Warning(conceal(&warning).into_owned())
            }
            Message::Rejected(lines) => Event::Rejected(lines),
            Message::Receipt(answer) => {
                self.receipt = Some(answer);
                Event::Checkpoint
            }
            Message::Closed(_) => return None,
        })
    }
}

impl Iterator for Job {
    type Item = Result<Change>;

    fn next(&mut self) -> Option<Result<Change>> {
        while self.changes.is_empty() {
            match self.next_event(None) {
                Ok(event) => self.keep(event).then_some(())?,
                Err(error) => return Some(Err(error)),
            }
        }
        self.changes.pop_front().map(Ok)
    }
}
