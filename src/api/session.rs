//! The session, which runs statements.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::statement::Prepared;
use super::table::quote;
use super::{Engine, Event, Function, Job, NamedJob, Statement, Table};
use crate::catalog::Catalog;
use crate::error::{BoxError, Error, Result, Span};
use crate::plan::JobPlan;
use crate::runtime::{Cluster, Roster, RunOptions, Secret, guarded};
use crate::sql::ast::{self, StatementKind};
use crate::sync::lock;
use crate::types::calendar;

/// What running a statement gave.
#[non_exhaustive]
pub enum Outcome {
    /// It changed the catalog or a setting.
    Done,
    /// Likewise, with a line that the user should see.
    Note(String),
    /// The text of an `EXPLAIN`.
    Plan(String),
    /// A query, an `INSERT` or a `SHOW`, which is now running.
    Job(Job),
    /// In the session of an [`Engine`]: so many rows of a table without a connector have been inserted, updated or
    /// deleted. That is durable.
    Written(u64),
    /// In the session of an [`Engine`]: any other `INSERT`, which the engine is now running.
    Started(NamedJob),
}

/// A catalog and its settings, in which statements run.
///
/// Once it is dropped, a table without a connector ends when the jobs that write it have.
///
/// ```
/// let mut session = plimsoll::Session::new();
/// session.run("CREATE VIEW squares AS SELECT n, n * n AS square FROM (VALUES 1, 2, 3) AS t (n)")?;
/// let rows = session.query("SELECT SUM(square) FROM squares")?.final_table()?;
/// assert_eq!(rows[0].to::<i32>()?, 14);
/// # Ok::<(), plimsoll::Error>(())
/// ```
pub struct Session {
    pub(crate) catalog: Catalog,
    pub(crate) options: RunOptions,
    pub(super) roster: Mutex<Roster>,
    cluster_secret: Option<Secret>,
    /// See [`reserve_rejects_file`](Self::reserve_rejects_file). The path is canonical.
    rejects_file: Option<PathBuf>,
    pub(super) engine: Engine,
    /// The version of a shared catalog that it has adopted.
    pub(super) catalog_version: u64,
    pub(super) lookups: super::engine::Lookups,
    pub(super) selects_present_rows: bool,
    /// While it runs a statement of a server's init script that is to be run only once: what that is known by.
    pub(super) init_statement: Option<String>,
    /// False if it only starts a job of another session's script.
    pub(super) ends_script: bool,
}

impl Session {
    /// An empty catalog, with a worker for each core.
    pub fn new() -> Self {
        let workers = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let options = RunOptions {
            workers,
            batch_size: None,
            clock: Arc::new(calendar::now),
            script: Arc::default(),
            rejects: false,
            is_watched: Arc::default(),
            state: None,
            holder: None,
            cluster: None,
            should_stop_waiting: Arc::new(|| false),
            jobs: Arc::default(),
            neighbours: Arc::default(),
            most_epochs: None,
            after_spill: Arc::new(|| {}),
            around_worker: Arc::new(|work| work()),
            spills_always: false,
        };
        Session::with(Catalog::default(), options, Engine::of_one_session())
    }

    pub(super) fn with(catalog: Catalog, options: RunOptions, engine: Engine) -> Session {
        Session {
            catalog,
            options,
            roster: Mutex::default(),
            cluster_secret: None,
            rejects_file: None,
            engine,
            catalog_version: 0,
            lookups: Default::default(),
            selects_present_rows: false,
            init_statement: None,
            ends_script: true,
        }
    }

    pub(super) fn catalog_to_change(&mut self) -> &mut Catalog {
        self.lookups.clear();
        &mut self.catalog
    }

    /// The engine that runs its materialized tables.
    pub fn engine(&self) -> Engine {
        self.engine.clone()
    }

    /// Has each `SELECT` run in batch mode, as a database's would: it gives the present rows, and ends. So does an `INSERT`
    /// into an engine's table without a connector, if it can and `execution.runtime-mode` has not been set. `SUBSCRIBE` gives a stream.
    pub fn select_present_rows(&mut self) {
        self.selects_present_rows = true;
    }

    /// Does what `SET 'key' = 'value'` does. Gives a note if the setting has no effect here.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Option<String>> {
        self.lookups.clear();
        self.catalog.set(&ast::Property {
            key: key.to_owned(),
            value: value.to_owned(),
            span: Span::default(),
        })
    }

    /// Sets how many threads each job runs on. It changes no final result.
    pub fn set_workers(&mut self, workers: NonZeroUsize) {
        self.options.workers = workers.get();
    }

    /// Limits how many input rows are taken in before the results are brought up to date. With 1,
    /// the changelog shows the effect of each row. It changes no final result.
    pub fn set_batch_size(&mut self, rows: NonZeroUsize) {
        self.options.batch_size = Some(rows.get());
    }

    /// Has jobs keep checkpoints in `folder`, and resume from those that are there. A job is known by the tables that
    /// it writes, and keeps the state of all its operators whose meaning has not changed.
    /// [`Stopper::stop`](crate::Stopper::stop) takes a last checkpoint, and dropping a job does not.
    pub fn set_state_folder(&mut self, folder: impl Into<PathBuf>) {
        self.options.state = Some(folder.into());
    }

    /// Has each job run together with the same job of other processes, one for each `host:port`, of which
    /// this is number `process`, from 0. Starting a job waits for them. The first gets all results.
    ///
    /// Unless all hosts are on loopback, it fails without a secret: that of an earlier
    /// [`set_cluster_secret_file`](Self::set_cluster_secret_file), or else that in the environment
    /// variable `PLIMSOLL_CLUSTER_SECRET`.
    pub fn set_cluster(&mut self, hosts: &[String], process: usize) -> Result<()> {
        let has_port =
            |host: &&String| host.rsplit_once(':').is_some_and(|it| it.1.parse::<u16>().is_ok());
        if let Some(host) = hosts.iter().find(|host| !has_port(host)) {
            return Err(
                Error::sql(format!("the host `{host}` has no port")).help("write it as HOST:PORT")
            );
        } else if process >= hosts.len() {
            return Err(Error::sql(format!("there is no host for process {process}"))
                .help("processes are numbered from 0"));
        }
        let cluster = || Cluster::new(hosts, process, self.cluster_secret.clone());
        self.options.cluster = (hosts.len() > 1).then(cluster).transpose()?;
        Ok(())
    }

    /// Reads the secret with which the processes of a cluster know each other and encrypt all that they
    /// say. It must be the same for all, and at least 32 random bytes or hex digits.
    pub fn set_cluster_secret_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let secret = Secret::from_file(path.as_ref())?;
        if let Some(cluster) = &mut self.options.cluster {
            cluster.secret = Some(secret.clone());
        }
        self.cluster_secret = Some(secret);
        Ok(())
    }

    /// Has a statement that waits, as for the other processes of its cluster or for a materialized table, ask
    /// `should_stop` many times a second. Once that says true, it fails with [`ErrorKind::Stopped`](crate::ErrorKind::Stopped).
    pub fn stop_waiting_when(&mut self, should_stop: impl Fn() -> bool + Send + Sync + 'static) {
        self.options.should_stop_waiting = Arc::new(should_stop);
    }

    /// Has `release` called on each worker's thread, whenever that has moved state to disk.
    ///
    /// `plimsoll.memory.limit` is on the size of the process, and most allocators keep freed memory for a while. So the
    /// limit holds more closely if this has the allocator give that back, as `mimalloc::collect(true)` does.
    pub fn after_spill(&mut self, release: impl Fn() + Send + Sync + 'static) {
        self.options.after_spill = Arc::new(release);
    }

    /// Has each worker's thread call `wrap`, which is to call its argument: that runs the worker to the end of its job.
    /// So `wrap` can set up what functions need on that thread, as by entering a runtime or an interpreter.
    pub fn around_workers(
        &mut self,
        wrap: impl Fn(&mut (dyn FnMut() + Send)) + Send + Sync + 'static,
    ) {
        self.options.around_worker = Arc::new(wrap);
    }

    /// Has jobs take their processing time from `clock`, in milliseconds since 1970. They look at it
    /// whenever input comes and at each [`Job::step`].
    pub fn set_clock(&mut self, clock: impl Fn() -> i64 + Send + Sync + 'static) {
        self.options.clock = Arc::new(clock);
    }

    /// Lets SQL call a function by `name`, in any letter case, in place of any built-in one.
    /// `CREATE FUNCTION other AS 'name'` gives it a further name.
    pub fn register_function(&mut self, name: &str, function: Function) -> Result<()> {
        let function =
            function.bind().map_err(|error| error.context(format!("the function `{name}`")))?;
        self.lookups.clear();
        self.catalog.register(name, function);
        Ok(())
    }

    /// Has `CREATE FUNCTION f AS 'module.name' LANGUAGE PYTHON` ask `load` for that function, unless one is registered under
    /// that name. It is also given the settings `python.files` and `pipeline.global-job-parameters`, as far as they are set.
    /// The clients of an [`Engine`] may do so only if they have [the right](crate::ClientRights::code).
    pub fn load_python_with(
        &mut self,
        load: impl Fn(&str, &BTreeMap<String, String>) -> Result<Function, BoxError>
        + Send
        + Sync
        + 'static,
    ) {
        self.catalog.python = Some(Arc::new(move |identifier, settings| {
            Error::from_user(&format_args!("loading '{identifier}'"), || {
                load(identifier, settings)
            })?
            .bind()
        }));
    }

    /// Refuses queries on the `stdin` connector. That is for a program which reads standard input
    /// itself, as the shell does: a table would go on taking its lines even after the query has ended.
    pub fn reserve_stdin(&mut self) {
        self.options.script.reserve_stdin();
    }

    /// Runs a script, each statement to its end, and gives its notes and warnings. The rows of its
    /// queries are dropped.
    pub fn run(&mut self, script: &str) -> Result<Vec<String>> {
        let statements = Statement::parse_all("SQL", script)?;
        self.adopt_catalog();
        self.check(&statements)?;
        let mut remarks = Vec::new();
        for statement in &statements {
            let endless = || {
                Error::sql("this statement reads a stream, so it would never end")
                    .at(statement.span())
                    .help("start it with `Session::query`, and keep the job")
            };
            let ends = |plan: &JobPlan| if plan.is_bounded() { Ok(()) } else { Err(endless()) };
            match self.execute_if(statement, ends)? {
                Outcome::Job(job) if !job.is_bounded() => return Err(endless()),
                Outcome::Job(mut job) => {
                    job.by_ref().try_for_each(|change| change.map(drop))?;
                    remarks.extend(job.take_warnings());
                }
                Outcome::Note(text) | Outcome::Plan(text) => remarks.push(text),
                Outcome::Started(job) if job.is_bounded() || job.is_awaited() => {
                    self.await_job(&job)?
                }
                Outcome::Done | Outcome::Written(_) | Outcome::Started(_) => {}
            }
        }
        Ok(remarks)
    }

    /// Starts a query, given as SQL or as a [`Table`], or an `INSERT`.
    pub fn query(&mut self, query: impl Into<Table>) -> Result<Job> {
        let statement = Statement::parse(&query.into().to_string())?;
        if !statement.returns_rows() {
            if self.catalog.is_shared {
                return Err(Error::sql("expected a query")
                    .at(statement.span())
                    .help("`Session::execute` takes any statement"));
            }
            // It fails for a statement that has no job, before that has had any effect.
            statement.plan(&mut self.catalog.clone())?;
        }
        match self.execute(&statement)? {
            Outcome::Job(job) => Ok(job),
            _ => Err(Error::internal("a statement with a plan has no job")),
        }
    }

    /// Gives a query a name, by which SQL and other tables can read it.
    pub fn create_view(&mut self, name: &str, query: impl Into<Table>) -> Result<()> {
        let sql = format!("CREATE VIEW {} AS {}", quote(name), query.into());
        self.execute(&Statement::parse(&sql)?).map(drop)
    }

    /// Has jobs give each row that they drop as an [`Event::Rejected`](crate::Event::Rejected). An
    /// unreadable record is then counted and passed over, and is no error.
    pub fn set_rejects(&mut self, wanted: bool) {
        self.options.rejects = wanted;
    }

    /// Names the file to which the program appends those rows. [`check`](Self::check) then refuses a statement that would read
    /// it, since the job would spoil its own input, and might reject the same lines for ever.
    pub fn reserve_rejects_file(&mut self, path: impl AsRef<Path>) {
        let path = path.as_ref();
        let once_created = || {
            let folder = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
            Some(folder.join(path.file_name()?))
        };
        self.rejects_file = path.canonicalize().ok().or_else(once_created);
    }

    fn check_rejects_file(&self, plan: &JobPlan) -> Result<()> {
        let Some(path) = &self.rejects_file else { return Ok(()) };
        for node in plan.nodes() {
            if let crate::plan::Operator::Scan(scan) = &node.op
                && scan.source.reads_file(path)
            {
                let message = format!(
                    "this table would read {}, which is to get the rejected rows",
                    path.display()
                );
                return Err(Error::sql(message)
                    .at(&node.span)
                    .help("put those in another folder, or in a file whose name begins with `_`"));
            }
        }
        Ok(())
    }

    /// Finds the first fault in the SQL of these statements, without running them. A later query
    /// waits for a topic that one of them writes, where it would otherwise call it missing. And each of them
    /// leaves a job in the state folder to a later one that is more like it.
    pub fn check(&self, statements: &[Statement]) -> Result<()> {
        let mut catalog = self.catalog.clone();
        guarded(|| {
            let mut jobs = Vec::new();
            for statement in statements {
                if let Prepared::Planned(plan) = statement.prepare(&mut catalog)? {
                    self.check_rejects_file(&plan)?;
                    self.options.script.announce(plan.creates());
                    jobs.extend(self.upcoming(*plan)?);
                }
            }
            self.check_changes(&catalog)?;
            lock(&self.roster).expect(&jobs);
            Ok(())
        })
    }

    /// Runs a statement. If it fails to start, the session is as it was.
    pub fn execute(&mut self, statement: &Statement) -> Result<Outcome> {
        self.execute_if(statement, |_| Ok(()))
    }

    /// Likewise, but `admit` may refuse a job before it has opened any source or sink.
    fn execute_if(
        &mut self,
        statement: &Statement,
        admit: impl FnOnce(&JobPlan) -> Result<()>,
    ) -> Result<Outcome> {
        guarded(|| match statement.kind() {
            _ if self.catalog.is_shared => self.execute_shared(statement),
            StatementKind::Job(on_jobs) => self.execute_on_jobs(on_jobs),
            StatementKind::Materialized(_) => self.execute_change(statement),
            _ if statement.changes_catalog() && !self.engine.jobs().is_empty() => {
                self.execute_change(statement)
            }
            _ => self.execute_alone(statement, admit),
        })
    }

    /// For a session that shares nothing, and a statement that leaves its materialized tables as they are.
    fn execute_alone(
        &mut self,
        statement: &Statement,
        admit: impl FnOnce(&JobPlan) -> Result<()>,
    ) -> Result<Outcome> {
        let mode = self.catalog.settings.batch_mode;
        let is_present =
            self.selects_present_rows && matches!(statement.kind(), StatementKind::Query(_));
        let mut catalog = self.catalog.clone();
        catalog.settings.batch_mode |= is_present;
        let outcome = match statement.prepare(&mut catalog)? {
            Prepared::Finished(outcome) => self.apply_changes(&mut catalog).map(|()| outcome)?,
            Prepared::Planned(plan) => {
                admit(&plan)?;
                self.apply_changes(&mut catalog)?;
                let tables = plan.stored_inputs();
                if !tables.iter().all(|table| table.is_open()) {
                    // `explain` has defined them.
                    self.change_catalog(self.catalog.clone(), statement)?;
                }
                let warnings = if plan.is_bounded() { self.settle(&tables)? } else { Vec::new() };
                let mut job = self.start(statement, *plan, &catalog)?;
                job.say_first(warnings.into_iter().map(Event::Warning));
                Outcome::Job(job)
            }
        };
        if is_present {
            catalog.settings.batch_mode = mode;
        }
        self.catalog = catalog;
        Ok(outcome)
    }

    /// Checks what statements would change in catalogs outside the session.
    fn check_changes(&self, catalog: &Catalog) -> Result<()> {
        let has_state =
            self.options.state.is_some() || catalog.settings.checkpoint_folder.is_some();
        let is_in_cluster = self.options.cluster.is_some();
        if has_state || is_in_cluster { catalog.check_repeatable(is_in_cluster) } else { Ok(()) }
    }

    pub(super) fn apply_changes(&self, catalog: &mut Catalog) -> Result<()> {
        self.check_changes(catalog)?;
        catalog.apply_changes()
    }

    /// Gives the plan of a query or an `INSERT`, without running it. Any other statement takes effect.
    pub fn explain(&mut self, statement: &Statement) -> Result<Option<String>> {
        self.describe(statement, JobPlan::to_string)
    }

    /// Likewise as a Graphviz drawing, which also says of each result column which columns of the
    /// tables its values are made of.
    pub fn explain_as_dot(&mut self, statement: &Statement) -> Result<Option<String>> {
        self.describe(statement, JobPlan::to_dot)
    }

    pub(super) fn describe(
        &mut self,
        statement: &Statement,
        show: fn(&JobPlan) -> String,
    ) -> Result<Option<String>> {
        if self.catalog.is_shared && statement.changes_catalog() {
            return self.execute(statement).map(|_| None);
        }
        self.adopt_catalog();
        guarded(|| Ok(statement.plan_to_explain(self.catalog_to_change())?.map(|plan| show(&plan))))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.ends_script {
            self.options.script.end();
        }
    }
}

impl Default for Session {
    fn default() -> Self {
        Self::new()
    }
}
