//! What outlives a statement: the jobs that nobody polls, and in a server the catalog that all sessions share.
//!
//! Every session has an engine. That of [`Session::new`] is its own, and only runs its materialized tables.
//! [`Engine::open`] makes one that has a [`folder`], and that many sessions use through [`statements`].
//! [`tables`] brings stores and jobs into line with a changed catalog, a [`supervisor`] runs each job, and [`settling`]
//! has a query wait for the materialized tables that it reads.

mod folder;
mod lookups;
mod named_job;
mod opening;
mod settling;
mod statements;
mod supervisor;
mod tables;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use self::folder::{Folder, SavedEngine};
pub(super) use self::lookups::Lookups;
use self::named_job::Stop;
pub use self::named_job::{JobStatus, NamedJob};
pub(super) use self::statements::job_columns;
use super::{Event, Session};
use crate::catalog::{Catalog, Confinement};
use crate::error::Result;
use crate::runtime::RunOptions;
use crate::sync::lock;

/// So many jobs that have ended are still listed.
const MOST_ENDED_JOBS: usize = 100;

/// The catalog, the stored tables and the jobs that sessions share. They stop when the last clone of it has been
/// dropped, with its sessions and their queries. Its folder is free once its [`NamedJob`]s have been dropped too.
///
/// ```
/// use plimsoll::{ClientRights, Engine, Session};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let engine = Engine::open(&folder, Session::new(), ClientRights::default(), &[])?;
/// engine.session().run(
///     "CREATE TABLE orders (item STRING, amount INT);
///      CREATE MATERIALIZED TABLE totals AS SELECT item, SUM(amount) AS total FROM orders GROUP BY item;
///      INSERT INTO orders VALUES ('tea', 2), ('tea', 3);",
/// )?;
/// drop(engine);
///
/// let mut session = Engine::open(&folder, Session::new(), ClientRights::default(), &[])?.session();
/// session.select_present_rows();
/// let rows = session.query("SELECT total FROM totals WHERE item = 'tea'")?.final_table()?;
/// assert_eq!(rows[0].to::<i32>()?, 5);
/// # Ok::<(), plimsoll::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Owner>);

/// What the sessions of an [`Engine`] may reach of the machine. By default, that is nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClientRights {
    /// The folder under which they may read and write files. Their relative paths begin there.
    pub files: Option<PathBuf>,
    /// Whether they may use `${env:NAME}`, and object stores with the process's own keys.
    pub environment: bool,
    /// Whether they may load functions with `LANGUAGE PYTHON`, which can do anything that the process can.
    pub code: bool,
}

/// The threads of jobs hold the core, and not this, so they do not keep themselves running.
struct Owner(Arc<Core>);

type Listener = Arc<dyn Fn(&str, &Result<Event>) + Send + Sync>;

#[derive(Default)]
struct Core {
    shared: OnceLock<Shared>,
    /// Held while a statement changes the catalog or starts a job. No supervisor takes it.
    changing: Mutex<()>,
    /// In the order of their start.
    jobs: Mutex<Vec<NamedJob>>,
    listener: Mutex<Option<Listener>>,
}

/// What only an engine with a folder has.
struct Shared {
    folder: Folder,
    confinement: Arc<Confinement>,
    /// What a new session starts with.
    template: Mutex<(Catalog, RunOptions)>,
    catalog: Mutex<Catalog>,
    /// Counts the changes of that.
    version: AtomicU64,
    /// The statements of init scripts that have been run. It is held while the folder's catalog is written.
    initialized: Mutex<BTreeSet<String>>,
}

impl Engine {
    pub(super) fn of_one_session() -> Engine {
        Engine(Arc::new(Owner(Arc::default())))
    }

    fn core(&self) -> &Arc<Core> {
        let Owner(core) = &*self.0;
        core
    }

    /// A session for a client, with settings and temporary objects of its own. That of an engine without a folder shares
    /// nothing with it.
    pub fn session(&self) -> Session {
        let Some(shared) = self.core().shared.get() else { return Session::new() };
        let (mut catalog, options) = lock(&shared.template).clone();
        catalog.confinement = Some(Arc::clone(&shared.confinement));
        Session::with(catalog, options.for_another_script(), self.clone())
    }

    /// Its jobs, and the last 100 that have ended, in the order of their start.
    pub fn jobs(&self) -> Vec<NamedJob> {
        lock(&self.core().jobs).clone()
    }

    /// Has `listener` called with the name of a job, and each of its notes, warnings and printed lines, or the error that
    /// ends it. The job waits for the call.
    pub fn listen(&self, listener: impl Fn(&str, &Result<Event>) + Send + Sync + 'static) {
        *lock(&self.core().listener) = Some(Arc::new(listener));
    }

    /// Stops all its jobs with a last checkpoint, and waits for them. The next [`open`](Self::open) resumes them.
    pub fn shut_down(&self) {
        self.core().shut_down();
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

impl Core {
    fn shut_down(&self) {
        let _changing = lock(&self.changing);
        let jobs = lock(&self.jobs).clone();
        // All at once, since the last checkpoint of one may wait for that of another.
        for job in &jobs {
            job.ask_to_stop(Stop::ForNow);
        }
        for job in &jobs {
            job.join();
        }
    }

    fn job(&self, id: &str) -> Option<NamedJob> {
        lock(&self.jobs).iter().find(|job| job.id() == id).cloned()
    }

    /// It takes the place of any job with its id.
    fn add_job(&self, job: &NamedJob) {
        let mut jobs = lock(&self.jobs);
        jobs.retain(|other| other.id() != job.id());
        let mut surplus =
            jobs.iter().filter(|it| it.is_history()).count().saturating_sub(MOST_ENDED_JOBS);
        jobs.retain(|other| {
            let is_forgotten = surplus > 0 && other.is_history();
            surplus -= usize::from(is_forgotten);
            !is_forgotten
        });
        jobs.push(job.clone());
    }

    fn remove_job(&self, id: &str) {
        lock(&self.jobs).retain(|job| job.id() != id);
    }

    fn tell(&self, job: &str, event: &Result<Event>) {
        let listener = lock(&self.listener).clone();
        if let Some(listener) = listener {
            listener(job, event);
        }
    }

    /// Makes the jobs durable, together with a changed catalog and the statement of an init script that has done that.
    fn save(&self, changed: Option<&Catalog>, init_statement: Option<&str>) -> Result<()> {
        let Some(shared) = self.shared.get() else { return Ok(()) };
        let mut initialized = lock(&shared.initialized);
        let mut all = initialized.clone();
        all.extend(init_statement.map(str::to_owned));
        let catalog = changed.cloned().unwrap_or_else(|| lock(&shared.catalog).clone());
        let jobs = lock(&self.jobs).clone();
        let jobs = jobs.iter().filter_map(NamedJob::saved).collect();
        shared.folder.write(&SavedEngine::new(catalog.saved(), jobs, all.clone()))?;
        *initialized = all;
        if changed.is_some() {
            *lock(&shared.catalog) = catalog;
            shared.version.fetch_add(1, SeqCst);
        }
        Ok(())
    }
}
