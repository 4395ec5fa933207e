//! Brings the stores of tables, and the jobs of materialized ones, into line with a catalog that a statement has changed.
//!
//! New ones are made first, then the catalog is saved, and then old ones go. So a statement that fails, or a crash, leaves
//! everything as it was before the statement or as it is after.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Core;
use super::named_job::{JobSpec, NamedJob, Purpose, Stop};
use crate::api::{Job, Session, Statement};
use crate::catalog::{Catalog, Path, Table};
use crate::connectors::{Filling, StoredTable, WrittenBy};
use crate::error::{Error, Result};
use crate::runtime::{RunOptions, state_folder};
use crate::sql::ast::{CatalogStatement, Change, StatementKind};
use crate::sync::lock;

/// Flink's, in milliseconds, for a table that batch jobs refresh.
const DEFAULT_PERIOD: i64 = 3_600_000;

/// Flink takes FRESHNESS for the interval of checkpoints. A longer one than this would only make a restart slow.
const LONGEST_INTERVAL: i64 = 10_000;

/// In the state folder of a script.
const MATERIALIZED: &str = "materialized";

/// A table that has a store.
struct Member {
    path: Path,
    is_temporary: bool,
    table: Arc<Table>,
    stored: Arc<StoredTable>,
}

/// By the ids of their stores.
fn members(catalog: &Catalog) -> BTreeMap<String, Member> {
    let mut members = BTreeMap::new();
    for is_temporary in [false, true] {
        for (path, table) in catalog.own_tables(is_temporary) {
            if let Some(stored) = table.stored.clone() {
                let (path, table) = (path.clone(), Arc::clone(table));
                members.insert(stored.id.clone(), Member { path, is_temporary, table, stored });
            }
        }
    }
    members
}

/// The job of a materialized table, not yet started. None for any other table.
pub(super) fn refresh_job(
    path: &Path,
    table: &Table,
    session: &RunOptions,
) -> Result<Option<NamedJob>> {
    let (Some(materialized), Some(stored)) = (&table.materialized, &table.stored) else {
        return Ok(None);
    };
    let (facts, (text, mut catalog)) = (&materialized.facts, materialized.job(path, table));
    let mut options = match catalog.is_shared {
        true => session.for_another_script(),
        // The tables that it reads in memory end with the session's script.
        false => session.clone(),
    };
    (options.state, options.rejects, options.most_epochs) = (None, false, None);
    let mut period = None;
    if stored.layout.writer == WrittenBy::Batches {
        period = Some(Duration::from_millis(facts.freshness.unwrap_or(DEFAULT_PERIOD) as u64));
    } else {
        options.state = stored.folder().map(PathBuf::from);
        let interval = &mut catalog.settings.checkpoint_interval;
        *interval = interval.or(facts.freshness.map(|it| it.min(LONGEST_INTERVAL)));
    }
    let statement = Statement::parse_all(&format!("the job of `{}`", path.name), &text)?.remove(0);
    Ok(Some(NamedJob::new(JobSpec {
        id: stored.id.clone(),
        name: format!("materialized-table_{}", path.name),
        started_at: (options.clock)(),
        statement,
        catalog,
        options,
        purpose: Purpose::Refresh {
            table: Arc::clone(stored),
            starts: facts.starts,
            is_suspended: facts.is_suspended,
            period,
        },
        is_bounded: false,
    })))
}

/// What a statement does to the tables that have stores.
struct Transition<'a> {
    session: &'a Session,
    core: &'a Arc<Core>,
    after: &'a Catalog,
    /// Present for an ALTER TABLE, whose new store gets the rows of the old one.
    alteration: Option<&'a Change>,
    gone: Vec<&'a Member>,
    new: Vec<&'a Member>,
}

impl Session {
    /// Makes `after` the catalog, which `statement` has made of the present one. The caller holds `changing`.
    pub(in crate::api) fn change_catalog(
        &mut self,
        after: Catalog,
        statement: &Statement,
    ) -> Result<()> {
        let (old, present, core) = (members(&self.catalog), members(&after), self.engine.core());
        let alteration = match statement.kind() {
            StatementKind::Catalog(CatalogStatement::Alter { change, .. }) => Some(&**change),
            _ => None,
        };
        let is_gone = |it: &&Member| it.stored.is_open() && !present.contains_key(&it.stored.id);
        let (gone, new) =
            (old.values().filter(is_gone), present.values().filter(|it| !it.stored.is_open()));
        let transition = Transition {
            session: self,
            core,
            after: &after,
            alteration,
            gone: gone.collect(),
            new: new.collect(),
        };
        transition.check(&present).map_err(|error| error.at(statement.span()))?;
        transition.carry_out().map_err(|error| error.at(statement.span()))?;
        let restarted = restart_changed(core, &present, &self.options);
        self.catalog = after;
        restarted
    }
}

impl Transition<'_> {
    /// Refuses to take a table from under a job, and to build on one that the next start would lack.
    fn check(&self, present: &BTreeMap<String, Member>) -> Result<()> {
        let inputs_of = |member: &Member| {
            member.table.materialized.as_ref().map(|it| it.facts.inputs.clone()).unwrap_or_default()
        };
        for Member { path, stored, .. } in &self.gone {
            let name = &path.name;
            if let Some(reader) = present.values().find(|it| inputs_of(it).contains(&stored.id)) {
                let reader = &reader.path.name;
                return Err(Error::sql(format!(
                    "the materialized table `{reader}` reads `{name}`"
                ))
                .help(format!("drop `{reader}` first")));
            }
            for job in lock(&self.core.jobs).iter().filter(|job| !job.is_history()) {
                if matches!(&job.0.spec.purpose, Purpose::Insert { tables } if tables.contains(&stored.id))
                {
                    return Err(Error::sql(format!("the job `{}` uses `{name}`", job.name()))
                        .help(format!("STOP JOB '{}' first", job.id())));
                }
            }
            if self.alteration.is_some() && self.new.is_empty() {
                return Err(Error::sql(format!("with a connector, `{name}` would lose its rows"))
                    .help("create another table, and INSERT them there"));
            }
        }
        for member in &self.new {
            let is_temporary = |id: &String| present.get(id).is_some_and(|it| it.is_temporary);
            if inputs_of(member).iter().any(is_temporary) {
                return Err(Error::sql(
                    "a materialized table cannot read the rows of a TEMPORARY table",
                ));
            }
        }
        Ok(())
    }

    fn carry_out(&self) -> Result<()> {
        // A client's change either comes before the rows are copied, or finds the table dropped.
        let writers: Vec<_> = self.gone.iter().map(|it| lock(&it.stored.statements)).collect();
        let mut jobs = Vec::new();
        let made = self.make_new(&mut jobs).and_then(|()| {
            self.core.save(Some(self.after), self.session.init_statement.as_deref())
        });
        if let Err(error) = made {
            drop(jobs);
            self.new.iter().filter(|it| it.stored.is_open()).for_each(|it| self.remove(it));
            return Err(error);
        }
        // The jobs of those that go are told first, so that none takes the loss of its input for a fault.
        for Member { stored, .. } in &self.gone {
            self.core.job(&stored.id).inspect(|job| job.ask_to_stop(Stop::ForNow));
        }
        // All are listed before any runs, since one may wait for another.
        jobs.iter().for_each(|(job, _)| self.core.add_job(job));
        let mut outcome = Ok(());
        for (job, launched) in jobs {
            outcome = outcome.and(job.supervise(self.core, launched));
        }
        self.gone.iter().for_each(|member| self.remove(member));
        drop(writers);
        outcome
    }

    fn make_new(&self, jobs: &mut Vec<(NamedJob, Option<Job>)>) -> Result<()> {
        for member in &self.new {
            member.stored.open(self.folder_of(member)?.as_deref())?;
            if let (Some(change), [old]) = (self.alteration, &self.gone[..]) {
                let mut origins = Vec::new();
                for field in &member.stored.layout.fields {
                    let name = match change {
                        Change::RenameColumn(old, new) if new.text == field.name => &old.text,
                        _ => &field.name,
                    };
                    origins.push(old.stored.layout.fields.iter().position(|it| it.name == *name));
                }
                let copied =
                    member.stored.copy_from(&old.stored, &origins, &self.after.settings.zone);
                copied.map_err(|error| {
                    error.context(format!("cannot alter `{}`", member.path.name))
                })?;
            }
        }
        for Member { path, table, .. } in &self.new {
            let Some(job) = refresh_job(path, table, &self.session.options)? else { continue };
            let launched = launch_at_once(&job, table)?;
            jobs.push((job, launched));
        }
        Ok(())
    }

    /// None if its rows end with the process.
    fn folder_of(&self, member: &Member) -> Result<Option<PathBuf>> {
        let (id, options) = (&member.stored.id, &self.session.options);
        if let Some(shared) = self.core.shared.get() {
            return Ok(if member.is_temporary { None } else { Some(shared.folder.of_table(id)) });
        } else if options.cluster.is_some() {
            return Err(Error::sql(
                "a materialized table is in one process, so a cluster cannot have it",
            ));
        }
        let Some(state) = state_folder(&self.after.settings, options)? else { return Ok(None) };
        match state.as_local() {
            Some(state) => Ok(Some(state.join(MATERIALIZED).join(id))),
            None => Err(Error::sql("a materialized table needs a state folder that is local")),
        }
    }

    fn remove(&self, Member { stored, .. }: &Member) {
        if let Some(job) = self.core.job(&stored.id) {
            job.join();
            self.core.remove_job(&stored.id);
        }
        stored.set_filling(Filling::Dropped);
        for other in members(self.after).values().filter(|other| other.stored.is_open()) {
            other.stored.release(|job| job == stored.id);
        }
        // Under a script's state folder, one that has failed to start may hold the work of earlier runs.
        let is_given_up =
            self.after.is_shared || self.gone.iter().any(|it| it.stored.id == stored.id);
        if is_given_up && let Some(folder) = stored.folder() {
            // A server's next start removes what is left.
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}

/// Launches a job within its statement, which so gets the error if it cannot start. None for one that is suspended, and for a
/// batch job that may first have to wait for the tables that it reads.
fn launch_at_once(job: &NamedJob, table: &Table) -> Result<Option<Job>> {
    let has_inputs = table.materialized.as_ref().is_some_and(|it| !it.facts.inputs.is_empty());
    match job.0.spec.purpose {
        Purpose::Refresh { is_suspended: true, .. } => Ok(None),
        Purpose::Refresh { period: Some(_), .. } if has_inputs => Ok(None),
        _ => job.launch(None).map(Some),
    }
}

/// Suspends and resumes the jobs of the materialized tables that keep their rows.
fn restart_changed(
    core: &Arc<Core>,
    present: &BTreeMap<String, Member>,
    options: &RunOptions,
) -> Result<()> {
    for (id, Member { path, table, .. }) in present {
        let (Some(old), Some(materialized)) = (core.job(id), &table.materialized) else { continue };
        let Purpose::Refresh { starts, is_suspended, .. } = old.0.spec.purpose else { continue };
        let facts = &materialized.facts;
        if (starts, is_suspended) == (facts.starts, facts.is_suspended) {
            continue;
        }
        let job = refresh_job(path, table, options)?.expect("the table is materialized");
        old.ask_to_stop(Stop::ForNow);
        old.join();
        core.add_job(&job);
        match launch_at_once(&job, table) {
            Ok(launched) => job.supervise(core, launched)?,
            Err(error) => {
                job.fail(error.clone());
                return Err(error);
            }
        }
    }
    Ok(())
}
