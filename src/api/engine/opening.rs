//! Brings an engine back from its folder, and runs its init script.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::folder::{Folder, SavedJob};
use super::named_job::{JobSpec, NamedJob, Purpose};
use super::{ClientRights, Engine, Shared};
use crate::api::{Event, Outcome, Session, Statement};
use crate::catalog::{Catalog, Confinement, Restoring};
use crate::connectors::StoredTable;
use crate::error::{Error, Result};
use crate::runtime::{RunOptions, guarded};
use crate::sql;
use crate::sql::ast::{CatalogStatement, StatementKind};
use crate::storage::cannot;
use crate::sync::lock;

/// What the notes of an init script are said to come from.
const INIT: &str = "init";

/// Begins the mark of a statement that replaces a definition.
const REPLACING: &str = "replacing-";

impl Engine {
    /// Makes the engine of `session` one that many share, and that keeps its catalog, its tables and its jobs in `folder`.
    /// Those that are there come back, each job from its checkpoint. Its sessions start with the settings, the functions
    /// and the temporary objects of `session`, and have only the given `rights`.
    ///
    /// `init` is run with all rights. Its settings and temporary objects are those of every session. Any other of its
    /// statements is run once, and passed over by every later call for the same folder.
    pub fn open(
        folder: impl AsRef<Path>,
        session: Session,
        rights: ClientRights,
        init: &[Statement],
    ) -> Result<Engine> {
        let engine = session.engine();
        if session.catalog.is_shared
            || !engine.jobs().is_empty()
            || session.options.cluster.is_some()
        {
            return Err(Error::user(
                "an engine is opened with a new session, which is in no cluster",
            ));
        }
        let mut base = session.catalog.clone();
        base.is_shared = true;
        // The jobs that come back need the operator's settings, such as the limit of memory.
        let mut settings = base.settings.clone();
        for statement in init {
            if let StatementKind::Catalog(CatalogStatement::Set(property)) = statement.kind() {
                settings.set(property)?;
            }
        }
        base.settings.take_operators(&settings)?;
        let options = RunOptions { state: None, ..session.options.for_another_script() };
        guarded(|| engine.restore(Folder::open(folder.as_ref())?, &base, options, &rights))?;
        engine.initialize(init)?;
        Ok(engine)
    }

    fn restore(
        &self,
        folder: Folder,
        base: &Catalog,
        options: RunOptions,
        rights: &ClientRights,
    ) -> Result<()> {
        let confinement = Arc::new(confinement(&folder, rights)?);
        let mut restoring = Restoring { base, confinement: &confinement, tables: BTreeMap::new() };
        let (mut catalog, mut specs, mut initialized) = (base.clone(), Vec::new(), BTreeSet::new());
        if let Some(saved) = folder.read()? {
            catalog = restoring.catalog(&saved.catalog)?;
            for job in saved.jobs {
                specs.push(restore_job(job, &mut restoring, &folder, &options)?);
            }
            initialized = saved.initialized;
        }
        let mut tables = Vec::new();
        for (_, table) in catalog.own_tables(false) {
            let Some(stored) = &table.stored else { continue };
            let path = folder.of_table(&stored.id);
            let opened = match StoredTable::exists_in(&path) {
                true => stored.open(Some(&path)),
                false => Err(Error::outside(format!("{} has no file of rows", path.display()))),
            };
            opened.map_err(|error| {
                error.context(format!("cannot open table `{}`", table.name)).help(
                    "put its folder back from a backup; if that holds only an empty `rows.redb`, the table starts empty",
                )
            })?;
            tables.push(Arc::clone(stored));
        }
        let table_ids = tables.iter().map(|table| table.id.clone());
        let ids: BTreeSet<_> = table_ids.chain(specs.iter().map(|spec| spec.id.clone())).collect();
        folder.remove_others(&ids)?;
        for table in &tables {
            table.release(|job| !ids.contains(job));
        }

        let core = self.core();
        let _ = core.shared.set(Shared {
            folder,
            confinement,
            template: Mutex::new((base.clone(), options.clone())),
            catalog: Mutex::new(catalog.clone()),
            version: 1.into(),
            initialized: Mutex::new(initialized),
        });
        let mut jobs: Vec<_> = specs.into_iter().map(NamedJob::new).collect();
        for (path, table) in catalog.own_tables(false) {
            jobs.extend(super::tables::refresh_job(path, table, &options)?);
        }
        // All are listed before any runs, since one that ends saves the list.
        for job in &jobs {
            core.add_job(job);
        }
        core.save(None, None)?;
        jobs.iter().try_for_each(|job| job.supervise(core, None))
    }

    fn initialize(&self, init: &[Statement]) -> Result<()> {
        let (core, mut session) = (self.core(), self.session());
        let shared = core.shared.get().expect("the engine has been restored");
        session.catalog.confinement = None;
        let (mut occurrences, mut marks) = (BTreeMap::new(), BTreeSet::new());
        let is_first_start = lock(&shared.initialized).is_empty();
        for statement in init {
            let digest = sql::digest(statement.text());
            let occurrence =
                occurrences.entry(digest.clone()).and_modify(|count| *count += 1).or_insert(1);
            let kind = if statement.replaces() { REPLACING } else { "" };
            let mark = format!("{kind}{digest}-{occurrence}");
            marks.insert(mark.clone());
            if lock(&shared.initialized).contains(&mark) {
                continue;
            }
            session.init_statement = if statement.is_for_its_session() { None } else { Some(mark) };
            match self.run_init_statement(&mut session, statement) {
                // A client may have dropped what a temporary view reads, which must not keep the server from starting.
                Err(error)
                    if !is_first_start
                        && statement.is_for_its_session()
                        && statement.changes_catalog() =>
                {
                    core.tell(INIT, &Ok(Event::Warning(error.to_string())));
                }
                outcome => outcome?,
            }
        }
        if !init.is_empty() {
            // A definition that is edited back to what it once was must be run again.
            lock(&shared.initialized)
                .retain(|mark| !mark.starts_with(REPLACING) || marks.contains(mark));
            core.save(None, None)?;
        }
        lock(&shared.template).0 = session.catalog.clone();
        Ok(())
    }

    fn run_init_statement(&self, session: &mut Session, statement: &Statement) -> Result<()> {
        let (core, refuse) = (self.core(), |message| Err(Error::sql(message).at(statement.span())));
        if statement.returns_rows() {
            return refuse("nobody would see the rows of a query in an init script");
        }
        let mark = session.init_statement.clone();
        match session.execute(statement)? {
            Outcome::Note(note) | Outcome::Plan(note) => core.tell(INIT, &Ok(Event::Note(note))),
            Outcome::Started(job) if job.is_bounded() => {
                if let (Err(error), Some(shared)) = (session.await_job(&job), core.shared.get()) {
                    // The next start tries it again.
                    lock(&shared.initialized).retain(|other| Some(other) != mark.as_ref());
                    return core.save(None, None).and(Err(error));
                }
            }
            _ => {}
        }
        if session.catalog.own_tables(true).any(|(_, table)| table.stored.is_some()) {
            return refuse(
                "all sessions would share the rows of this table, so it cannot be TEMPORARY",
            );
        }
        mark.map_or(Ok(()), |mark| core.save(None, Some(&mark)))
    }
}

fn confinement(folder: &Folder, rights: &ClientRights) -> Result<Confinement> {
    let resolve =
        |path: &Path| std::fs::canonicalize(path).map_err(|cause| cannot("find", path, &cause));
    let files = rights.files.as_deref().map(resolve).transpose()?;
    if files
        .as_ref()
        .is_some_and(|files| folder.path.starts_with(files) || files.starts_with(&folder.path))
    {
        return Err(Error::sql(
            "the folder for clients' files and the state folder must lie apart",
        )
        .help("clients could otherwise read the password and the catalog"));
    }
    Ok(Confinement {
        files,
        savepoints: folder.savepoints(),
        allows_environment: rights.environment,
        allows_code: rights.code,
    })
}

fn restore_job(
    saved: SavedJob,
    restoring: &mut Restoring,
    folder: &Folder,
    options: &RunOptions,
) -> Result<JobSpec> {
    Ok(JobSpec {
        statement: Statement::parse(&saved.statement)?,
        catalog: restoring.context(&saved.context)?,
        options: RunOptions {
            state: Some(folder.of_job(&saved.id)),
            ..options.for_another_script()
        },
        purpose: Purpose::Insert { tables: saved.tables },
        id: saved.id,
        name: saved.name,
        started_at: saved.started_at,
        is_bounded: saved.is_bounded,
    })
}
