//! Runs the statements of a session that shares its engine, and those on jobs in any session.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::named_job::{JobSpec, JobStatus, NamedJob, Purpose, Stop};
use crate::api::changes::Shape;
use crate::api::statement::Prepared;
use crate::api::table::quote;
use crate::api::{Event, Job, Outcome, Session, Statement};
use crate::catalog::{Catalog, new_id};
use crate::connectors::{Receipt, StoredTable};
use crate::error::{Error, Result};
use crate::plan::{Plan, bind, stored_inputs};
use crate::runtime::{RunOptions, rows_at_once};
use crate::sql::ast::{self, JobStatement, StatementKind};
use crate::sync::lock;
use crate::types::{Batch, DataType, Field, Value, calendar};

/// How often a wait asks whether it has been cancelled.
const POLL: Duration = Duration::from_millis(50);

/// Rows that a stream writes to a table without a connector show with each checkpoint.
const INTERVAL_FOR_STORED_TABLES: &str = "1 s";

const FOLLOW_INSTEAD: &str =
    "put SUBSCRIBE before the query to follow it, or make it a MATERIALIZED TABLE and ask that";

impl Session {
    /// Takes up what other sessions have changed.
    pub(in crate::api) fn adopt_catalog(&mut self) {
        let Some(shared) = self.engine.core().shared.get() else { return };
        let version = shared.version.load(SeqCst);
        if version != self.catalog_version {
            self.catalog.adopt(&lock(&shared.catalog));
            self.catalog_version = version;
            self.lookups.clear();
        }
    }

    /// To be called within `guarded`, like all that follows.
    pub(in crate::api) fn execute_shared(&mut self, statement: &Statement) -> Result<Outcome> {
        self.adopt_catalog();
        if !matches!(
            statement.kind(),
            StatementKind::Query(_) | StatementKind::Insert(_) | StatementKind::Modify(_)
        ) {
            self.lookups.clear();
        }
        let none = std::mem::replace(&mut self.catalog.parameters, statement.parameters());
        let outcome = match statement.kind() {
            StatementKind::Query(query) => {
                let is_batch = self.selects_present_rows || self.catalog.settings.batch_mode;
                self.in_mode(is_batch, |session| session.select(statement, query)).map(Outcome::Job)
            }
            StatementKind::Modify(modify) => {
                self.in_mode(true, |session| session.modify(statement, modify))
            }
            StatementKind::Insert(inserts) => {
                self.in_mode_of_writes(statement, |session| session.insert(statement, inserts))
            }
            StatementKind::CreateTableAs { table, query } => self
                .in_mode_of_writes(statement, |session| {
                    session.create_table_as(statement, table, query)
                }),
            StatementKind::Job(on_jobs) => self.execute_on_jobs(on_jobs),
            _ if statement.changes_catalog() => self.execute_change(statement),
            _ => self.execute_here(statement),
        };
        self.catalog.parameters = none;
        outcome
    }

    fn in_mode<T>(&mut self, is_batch: bool, work: impl FnOnce(&mut Session) -> T) -> T {
        let mode = std::mem::replace(&mut self.catalog.settings.batch_mode, is_batch);
        let result = work(self);
        self.catalog.settings.batch_mode = mode;
        result
    }

    /// Where a SELECT gives the present rows, so does one that fills a table without a connector, unless the mode has been set.
    fn in_mode_of_writes<T>(
        &mut self,
        statement: &Statement,
        work: impl FnOnce(&mut Session) -> T,
    ) -> T {
        const MODE: &str = "execution.runtime-mode";
        let is_values =
            |insert: &ast::Insert| matches!(insert.query.body, ast::QueryBody::Values(_));
        if !self.selects_present_rows
            || self.catalog.settings.get(MODE).is_some()
            || matches!(statement.kind(), StatementKind::Insert(inserts) if inserts.iter().all(is_values))
        {
            return work(self);
        }
        let mut batch = self.catalog.clone();
        let plan =
            batch.settings.assign(MODE, "batch").and_then(|_| statement.plan(&mut batch.clone()));
        if !plan.is_ok_and(|plan| plan.stored_outputs().len() >= plan.outputs.len()) {
            return work(self);
        }
        let settings = std::mem::replace(&mut self.catalog.settings, batch.settings);
        let result = work(self);
        self.catalog.settings = settings;
        result
    }

    /// For a statement that changes the catalog, in any session.
    pub(in crate::api) fn execute_change(&mut self, statement: &Statement) -> Result<Outcome> {
        let engine = self.engine.clone();
        let _changing = lock(&engine.core().changing);
        self.adopt_catalog();
        let mut catalog = self.catalog.clone();
        let Prepared::Finished(outcome) = statement.prepare(&mut catalog)? else {
            return Err(Error::internal("a change of the catalog has a plan"));
        };
        if let Some(shared) = engine.core().shared.get() {
            let first = lock(&shared.template).0.namespace().clone();
            if self.catalog.has_database(&first) && !catalog.has_database(&first) {
                return Err(Error::sql(format!(
                    "each new session begins in the database `{}`",
                    first.database
                ))
                .at(statement.span()));
            }
        }
        self.apply_changes(&mut catalog)?;
        self.change_catalog(catalog, statement)?;
        Ok(outcome)
    }

    /// For a statement that concerns no other session. Its job, if it has one, is the caller's and has no checkpoints.
    fn execute_here(&mut self, statement: &Statement) -> Result<Outcome> {
        let mut catalog = self.catalog.clone();
        let mut plan = match statement.prepare(&mut catalog)? {
            Prepared::Planned(plan) => *plan,
            Prepared::Finished(outcome) => {
                self.catalog = catalog;
                return Ok(outcome);
            }
        };
        if let StatementKind::Catalog(_) = statement.kind() {
            return self.job_with_rows(Arc::clone(&plan.outputs[0].plan)).map(Outcome::Job);
        }
        let settings = &mut plan.settings;
        (settings.checkpoint_interval, settings.checkpoint_folder, settings.savepoint) =
            (None, None, None);
        self.start(statement, plan, &catalog).map(Outcome::Job)
    }

    fn select(&mut self, statement: &Statement, query: &ast::Query) -> Result<Job> {
        if self.catalog.settings.batch_mode
            && let Some(job) = self.look_up(query)?
        {
            return Ok(job);
        }
        statement.mirror_tables(&mut self.catalog)?;
        let plan = bind::as_written(&self.catalog, query).map_err(|error| {
            let is_of_stream =
                self.selects_present_rows && error.message().contains(bind::NEVER_ENDS);
            let error = error.at(statement.span());
            if is_of_stream { error.with_only_help(FOLLOW_INSTEAD) } else { error }
        })?;
        let warnings =
            if plan.bounded { self.settle(&stored_inputs([&plan]))? } else { Vec::new() };
        // The plan as it was written may compute what no result needs, and fail on that. The job then has the last word.
        let mut job = match rows_at_once(&plan, (self.options.clock)()) {
            Ok(Some(rows)) if self.catalog.rules.is_empty() => self.job_of_rows(&plan, rows),
            _ => match self.execute_here(statement)? {
                Outcome::Job(job) => job,
                _ => return Err(Error::internal("a query has no job")),
            },
        };
        job.say_first(warnings.into_iter().map(Event::Warning));
        Ok(job)
    }

    fn job_of_rows(&self, plan: &Plan, rows: Batch) -> Job {
        Job::of_rows(Shape::new(&plan.fields, &self.catalog.settings.zone, &[]), rows)
    }

    /// For a plan of constant rows.
    fn job_with_rows(&self, plan: Plan) -> Result<Job> {
        let rows =
            rows_at_once(&plan, 0)?.ok_or_else(|| Error::internal("constant rows need a job"))?;
        Ok(self.job_of_rows(&plan, rows))
    }

    fn modify(&mut self, statement: &Statement, modify: &ast::Modify) -> Result<Outcome> {
        statement.mirror_tables(&mut self.catalog)?;
        let (plan, table) =
            bind::modification(&self.catalog, modify).map_err(|it| it.at(statement.span()))?;
        self.settle(&stored_inputs([&plan]))?;
        let _statements = lock(&table.statements);
        let mut rows = match rows_at_once(&plan, (self.options.clock)()) {
            Ok(Some(rows)) => vec![rows],
            _ => self.rows_by_job(plan)?,
        };
        if modify.assignments.is_none() {
            rows = rows.into_iter().map(|batch| batch.times(-1)).collect();
        }
        self.commit(&table, &rows)
    }

    fn rows_by_job(&self, plan: Plan) -> Result<Vec<Batch>> {
        let mut plan = bind::job_of(&self.catalog, plan)?;
        plan.settings.checkpoint_folder = None;
        let (mut job, mut rows) =
            (Job::start(plan, None, &self.options, &self.engine)?, Vec::new());
        loop {
            match job.next_event(Some(POLL))? {
                Event::Changes(changes) => rows.extend(changes.batches()),
                Event::Finished => return Ok(rows),
                _ => {}
            }
            if (self.options.should_stop_waiting)() {
                return Err(Error::stopped("the statement was stopped, and has changed nothing"));
            }
        }
    }

    /// The caller holds the table's `statements`.
    fn commit(&self, table: &StoredTable, rows: &[Batch]) -> Result<Outcome> {
        let receipt = self.init_statement.clone().map(|writer| Receipt { writer, token: 0 });
        table.commit(rows, receipt.as_ref())?;
        Ok(Outcome::Written(rows.iter().map(|batch| batch.len as u64).sum()))
    }

    fn insert(&mut self, statement: &Statement, inserts: &[ast::Insert]) -> Result<Outcome> {
        statement.mirror_tables(&mut self.catalog)?;
        if let [insert] = inserts
            && matches!(insert.query.body, ast::QueryBody::Values(_))
        {
            let output = bind::insert_as_written(&self.catalog, insert)
                .map_err(|it| it.at(statement.span()))?;
            if let Some(table) = output.table.as_ref().and_then(|table| table.sink.stored_table()) {
                if insert.on_conflict.is_some_and(|it| it != ast::OnConflict::Deduplicate) {
                    return Err(on_conflict(insert));
                }
                let rows = match rows_at_once(&output.plan, (self.options.clock)())? {
                    Some(rows) => vec![rows],
                    None => self.in_mode(true, |session| {
                        session.rows_by_job(bind::insert_as_written(&session.catalog, insert)?.plan)
                    })?,
                };
                let _statements = lock(&table.statements);
                return self.commit(table, &rows);
            }
        }
        let engine = self.engine.clone();
        let plan = statement.plan(&mut self.catalog.clone())?;
        if plan.is_bounded() {
            self.settle(&plan.stored_inputs())?;
        }
        let _changing = lock(&engine.core().changing);
        self.adopt_catalog();
        self.start_named(statement, &self.catalog).map(Outcome::Started)
    }

    fn create_table_as(
        &mut self,
        statement: &Statement,
        table: &ast::CreateTable,
        query: &ast::Query,
    ) -> Result<Outcome> {
        let engine = self.engine.clone();
        statement.mirror_tables(&mut self.catalog)?;
        let plan = bind::as_written(&self.catalog, query).map_err(|it| it.at(statement.span()))?;
        if plan.bounded {
            self.settle(&stored_inputs([&plan]))?;
        }
        let _changing = lock(&engine.core().changing);
        self.adopt_catalog();
        let (before, mut catalog) = (self.catalog.clone(), self.catalog.clone());
        let inputs = match statement.prepare(&mut catalog)? {
            Prepared::Planned(plan) => plan.stored_inputs(),
            Prepared::Finished(outcome) => return Ok(outcome),
        };
        let replaced =
            before.table_at(&before.path_of(&table.name)).and_then(|it| it.stored.clone());
        if replaced.is_some_and(|old| inputs.iter().any(|input| input.id == old.id)) {
            return Err(
                Error::sql("the query reads the table that it is to replace").at(&table.name.span)
            );
        }
        let columns = Vec::from_iter(plan.fields.iter().map(|field| quote(&field.name))).join(", ");
        let insert =
            format!("INSERT INTO {} ({columns})\n{}", table.name.span.text(), query.whole.text());
        let insert = Statement::parse(&insert)?.with_parameters_of(statement);
        self.apply_changes(&mut catalog)?;
        // An init script has run the statement only once its job is listed.
        let init_statement = self.init_statement.take();
        let changed = self.change_catalog(catalog, statement);
        self.init_statement = init_statement;
        changed?;
        self.start_named(&insert, &self.catalog).map(Outcome::Started)
    }

    /// The caller holds `changing`.
    fn start_named(&self, statement: &Statement, catalog: &Catalog) -> Result<NamedJob> {
        let (core, id) = (self.engine.core(), new_id());
        let shared = core.shared.get().expect("only a shared engine names its INSERTs");
        let StatementKind::Insert(inserts) = statement.kind() else {
            return Err(Error::internal("a named job is no INSERT"));
        };
        let mut catalog = catalog.restricted_to(statement.text());
        catalog.settings.pin_zone();
        let plan = statement.plan(&mut catalog.clone())?;
        for (insert, output) in inserts.iter().zip(&plan.outputs) {
            let is_stored =
                output.table.as_ref().is_some_and(|it| it.sink.stored_table().is_some());
            if is_stored && insert.on_conflict.is_some_and(|it| it != ast::OnConflict::Deduplicate)
            {
                return Err(on_conflict(insert));
            }
        }
        let tables = [plan.stored_inputs(), plan.stored_outputs()].concat();
        let is_kept = statement.parameters().given.is_empty()
            && tables.iter().all(|it| it.folder().is_some());
        if !is_kept && !plan.is_bounded() {
            return Err(Error::sql("a job on a stream outlives its session, so it cannot use parameters, or the rows of a TEMPORARY table")
                .at(statement.span())
                .help("to write the present rows, SET 'execution.runtime-mode' = 'batch'"));
        }
        if !plan.stored_outputs().is_empty()
            && !plan.is_bounded()
            && catalog.settings.checkpoint_interval.is_none()
        {
            catalog
                .settings
                .assign("execution.checkpointing.interval", INTERVAL_FOR_STORED_TABLES)?;
        }
        let targets = inserts.iter().map(|it| catalog.path_of(&it.table).quoted().replace('`', ""));
        let default_name = format!("insert-into_{}", Vec::from_iter(targets).join(","));
        let state = if is_kept { Some(shared.folder.of_job(&id)) } else { None };
        let job = NamedJob::new(JobSpec {
            name: catalog.settings.job_name.clone().unwrap_or(default_name),
            started_at: (self.options.clock)(),
            statement: statement.clone(),
            catalog,
            options: RunOptions { state, ..self.options.for_another_script() },
            purpose: Purpose::Insert { tables: tables.iter().map(|it| it.id.clone()).collect() },
            is_bounded: plan.is_bounded(),
            id,
        });
        // It is listed before it writes a row, so that no crash leaves half its work for good.
        core.add_job(&job);
        let started =
            core.save(None, self.init_statement.as_deref()).and_then(|()| job.launch(None));
        if let Err(error) = started.and_then(|launched| job.supervise(core, Some(launched))) {
            core.remove_job(job.id());
            self.init_statement
                .as_ref()
                .inspect(|mark| _ = lock(&shared.initialized).remove(*mark));
            core.save(None, None)?;
            tables.iter().for_each(|table| table.release(|holder| holder == job.id()));
            let _ = std::fs::remove_dir_all(shared.folder.of_job(job.id()));
            return Err(error);
        }
        Ok(job)
    }

    pub(in crate::api) fn await_job(&self, job: &NamedJob) -> Result<()> {
        loop {
            if let Some(outcome) = job.wait(POLL) {
                return outcome.map(drop);
            } else if (self.options.should_stop_waiting)() {
                return Err(Error::stopped(format!(
                    "stopped waiting for the job '{}', which goes on",
                    job.id()
                )));
            }
        }
    }

    pub(in crate::api) fn execute_on_jobs(&mut self, statement: &JobStatement) -> Result<Outcome> {
        let find = |id: &ast::Name| {
            let unknown = || Error::sql(format!("there is no job '{}'", id.text)).at(&id.span);
            self.engine.core().job(&id.text).ok_or_else(|| unknown().help("SHOW JOBS lists them"))
        };
        let (jobs, mut rows) = (self.engine.jobs(), Vec::new());
        let shown = match statement {
            JobStatement::Show => jobs,
            JobStatement::Describe(id) => vec![find(id)?],
            JobStatement::Stop { id, with_savepoint } => {
                let savepoint =
                    self.stop_job(&find(id)?, *with_savepoint).map_err(|it| it.at(&id.span))?;
                let Some(savepoint) = savepoint else { return Ok(Outcome::Done) };
                rows.push(vec![Value::text(savepoint)]);
                Vec::new()
            }
        };
        let mut warnings = Vec::new();
        for job in shown {
            let start = Value::Timestamp(calendar::from_millis(job.0.spec.started_at));
            rows.push(vec![
                Value::text(job.id()),
                Value::text(job.name()),
                Value::text(job.status().to_string()),
                start,
            ]);
            if job.status() == JobStatus::Failed
                && let Some(error) = job.failure()
            {
                warnings.push(format!("job '{}' has failed: {}", job.id(), error.message()));
            }
        }
        let plan = bind::rows(&self.catalog, job_columns(statement), &rows)?;
        let mut job = self.job_with_rows(Arc::clone(&plan.outputs[0].plan))?;
        job.say_first(warnings.into_iter().map(Event::Warning));
        Ok(Outcome::Job(job))
    }

    /// Gives the path of the savepoint.
    fn stop_job(&self, job: &NamedJob, with_savepoint: bool) -> Result<Option<String>> {
        let (Purpose::Insert { .. }, Some(shared)) =
            (&job.0.spec.purpose, self.engine.core().shared.get())
        else {
            return Err(Error::sql("that is the job of a materialized table")
                .help("ALTER MATERIALIZED TABLE .. SUSPEND stops it, and RESUME lets it go on"));
        };
        if job.is_history() {
            job.join();
            return Err(Error::sql(format!("the job has already ended, and is {}", job.status())));
        } else if with_savepoint && job.0.spec.options.state.is_none() {
            return Err(Error::sql("the job has no checkpoints"));
        }
        let name = format!("savepoint-{}-{}", &job.id()[..6], &new_id()[..12]);
        let savepoint =
            if with_savepoint { Some(shared.folder.savepoints().join(name)) } else { None };
        job.ask_to_stop(Stop::ForGood { savepoint: savepoint.clone() });
        // A savepoint that has failed takes the request back.
        while !job.is_history()
            && job
                .wait_while(POLL, |state| !state.is_history && state.stop.is_some())
                .stop
                .is_some()
        {
            if (self.options.should_stop_waiting)() {
                return Err(Error::stopped(
                    "stopped waiting for the job, which is still being stopped",
                ));
            }
        }
        if job.is_history() {
            job.join();
        }
        match savepoint {
            Some(path) if !path.exists() => Err(job
                .failure()
                .unwrap_or_else(|| Error::sql("the job has ended without a savepoint"))),
            savepoint => Ok(savepoint.map(|path| path.display().to_string())),
        }
    }
}

/// Flink's.
pub(in crate::api) fn job_columns(statement: &JobStatement) -> Vec<Field> {
    let text = |name| Field::new(name, DataType::STRING);
    match statement {
        JobStatement::Stop { .. } => vec![text("savepoint path")],
        JobStatement::Show | JobStatement::Describe(_) => {
            let start = Field::new("start time", DataType::TimestampLtz(3));
            vec![text("job id"), text("job name"), text("status"), start]
        }
    }
}

fn on_conflict(insert: &ast::Insert) -> Error {
    Error::sql("in a table without a connector, a row always replaces the one with its key")
        .at(&insert.span)
        .help("leave out ON CONFLICT")
}
