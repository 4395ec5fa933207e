//! A state folder as a program or the command line looks at it and mends it.

use std::fs;
use std::path::{Path, PathBuf};

use super::manifest::Manifest;
use super::objects;
use super::roster::job_folders;
use super::savepoint::{self, EARLIER};
use super::store::{Store, cannot};
use crate::error::{Error, Result};
use crate::runtime::bookmarks::{self, Edge};
use crate::runtime::report::show_in_zone;
use crate::storage::{Location, S3Settings};
use crate::types::{Blob, NO_WATERMARK, Zone};

/// The folder in which jobs keep their checkpoints: see [`Session::set_state_folder`](crate::Session::set_state_folder).
///
/// It may be an `s3://` URI, which is reached as the `AWS_*` variables say.
///
/// The methods that change a job refuse one that is running, or in an object store end it at its next checkpoint. Each first copies its checkpoint, and gives the folder of
/// that copy, which [`restore`](Self::restore) takes.
pub struct StateFolder(PathBuf);

/// What the current checkpoint of a job holds.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct SavedJob {
    /// That of its folder, such as `job-1`.
    pub name: String,
    /// The tables that it writes.
    pub sinks: Vec<String>,
    /// Its SQL. A checkpoint of format 1 does not have that.
    pub statement: Option<String>,
    /// The number of the checkpoint. It is 0 before the first.
    pub checkpoint: u64,
    /// When that was taken, in milliseconds since 1970.
    pub taken_at: Option<i64>,
    /// Whether a process is running it.
    pub is_running: bool,
    /// Whether its input has ended.
    pub is_finished: bool,
    /// The tables that it reads.
    pub tables: Vec<SavedTable>,
    /// Its operators that have state.
    pub operators: Vec<SavedOperator>,
}

/// How far a [`SavedJob`] has read a table.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct SavedTable {
    /// The name that it had when the job first read it.
    pub name: String,
    /// As text, and in UTC if it is a `TIMESTAMP_LTZ`. None if it has none, or has ended.
    pub watermark: Option<String>,
    /// Whether all of it has been read.
    pub has_ended: bool,
    /// Of a watched folder, these are only the files that are being read.
    pub partitions: Vec<SavedPartition>,
}

/// A partition of a topic, a file, or the like.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct SavedPartition {
    /// What it is known by, such as `orders/3` or the name of a file below its table's `path`.
    pub key: String,
    /// Where the job goes on: an offset in Kafka, bytes of a text file, or else rows. None if it cannot be read again.
    pub position: Option<Position>,
    /// Where the job first took it up.
    pub began_at: Option<u64>,
    /// Its own watermark.
    pub watermark: Option<String>,
    /// Whether all of it has been read.
    pub has_ended: bool,
}

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Position {
    /// At the first record that it has when the job next starts.
    Earliest,
    /// After the last.
    Latest,
    /// At the record with this offset.
    #[serde(untagged)]
    At(u64),
}

/// The state of an operator in a [`SavedJob`].
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct SavedOperator {
    /// Its line in `EXPLAIN`.
    pub operator: String,
    /// The digest of its meaning.
    pub identity: String,
    /// About how many keys and rows it has.
    pub entries: u64,
    /// About how much of the checkpoint is its own.
    pub bytes: u64,
}

fn show_watermark(table: &bookmarks::SavedTable, millis: i64) -> Option<String> {
    let is_instant = table.label.time.is_some_and(|time| time.is_instant);
    (millis != NO_WATERMARK && !table.has_ended())
        .then(|| show_in_zone(millis, is_instant, &Zone::utc()))
}

fn describe_table(table: &bookmarks::SavedTable) -> SavedTable {
    let mut partitions = Vec::new();
    for bookmark in &table.partitions {
        partitions.push(SavedPartition {
            key: bookmark.key.clone(),
            position: match bookmark.moved_to {
                Some(Edge::Earliest) => Some(Position::Earliest),
                Some(Edge::Latest) => Some(Position::Latest),
                None => bookmark.offset.map(Position::At),
            },
            began_at: bookmark.began_at,
            watermark: show_watermark(table, bookmark.generator.watermark),
            has_ended: bookmark.has_ended,
        });
    }
    let (name, watermark) =
        (table.label.name.table.clone(), show_watermark(table, table.watermark));
    SavedTable { name, watermark, has_ended: table.has_ended(), partitions }
}

/// None if the job has never run.
fn describe_job(store: &Store) -> Result<Option<SavedJob>> {
    let (manifest, sections) = loop {
        let Some(manifest) = store.manifest()? else { return Ok(None) };
        match store.state(&manifest, None) {
            Ok(sections) => break (manifest, sections),
            // The job has taken another checkpoint meanwhile, and removed the files of this one.
            Err(_)
                if store.manifest()?.is_some_and(|now| now.state_token != manifest.state_token) => {
            }
            Err(error) => return Err(error),
        }
    };
    let mut operators = Vec::new();
    for operator in &manifest.outline.operators {
        let own = || sections.iter().filter(|section| section.operator() == operator.identity);
        operators.push(SavedOperator {
            operator: operator.title.clone(),
            identity: operator.identity.clone(),
            entries: own().map(|section| section.held).sum(),
            bytes: own().map(|section| section.bytes()).sum(),
        });
    }
    Ok(Some(SavedJob {
        name: store.name(),
        sinks: manifest.outline.outputs.iter().filter_map(|output| output.table.clone()).collect(),
        statement: manifest.script.as_ref().map(|script| script.statement().to_owned()),
        checkpoint: manifest.number,
        taken_at: manifest.taken_at,
        is_running: store.is_in_use(),
        is_finished: manifest.is_finished,
        tables: manifest.tables.iter().map(describe_table).collect(),
        operators,
    }))
}

/// The scans of one table.
fn scans_of<'m>(
    manifest: &'m mut Manifest,
    name: &str,
) -> Result<Vec<&'m mut bookmarks::SavedTable>> {
    let former = manifest.planning.former_names.get(name).map_or(name, String::as_str);
    let known: Vec<_> =
        manifest.tables.iter().map(|table| table.label.name.table.clone()).collect();
    let scans: Vec<_> =
        manifest.tables.iter_mut().filter(|table| table.label.name.table == former).collect();
    if scans.is_empty() {
        return Err(Error::sql(format!("the job reads no table `{name}`")).suggest(name, known));
    }
    if scans.iter().any(|table| table.has_ended()) {
        return Err(Error::sql(format!("table `{name}` has ended, and its windows have fired")));
    }
    Ok(scans)
}

fn move_partitions(
    table: &mut bookmarks::SavedTable,
    partition: Option<&str>,
    to: Position,
) -> Result<()> {
    let name = &table.label.name.table;
    let refuse = |why: &str| Err(Error::sql(format!("table `{name}` cannot be moved: {why}")));
    let Some(provenance) = &table.provenance else {
        return refuse("its checkpoint has format 1, so the job must run once first");
    };
    if !table.memory.0.is_empty() {
        return refuse("a watched folder is read by what its files hold, so remove or add those");
    }
    let (is_kafka, is_files) = (provenance.kind == "Kafka", provenance.kind == "files");
    if is_files && matches!(to, Position::At(_)) {
        return refuse(
            "a file is only read again from its start (`earliest`) or passed over (`latest`)",
        );
    } else if !is_kafka && !is_files && to == Position::Latest {
        return refuse("only a topic or a file has a `latest` position");
    }
    let keys: Vec<_> = table.partitions.iter().map(|bookmark| bookmark.key.clone()).collect();
    let is_meant = |key: &str| {
        partition.is_none_or(|it| key == it || is_kafka && key.rsplit('/').next() == Some(it))
    };
    match (keys.iter().filter(|key| is_meant(key)).count(), partition) {
        (0, Some(partition)) => {
            return Err(Error::sql(format!("table `{name}` has no partition `{partition}`"))
                .suggest(partition, keys));
        }
        (2.., _) if partition.is_some() || matches!(to, Position::At(_)) => {
            return refuse(&format!(
                "it has several such partitions, so name one as in `{}`",
                keys[0]
            ));
        }
        _ => {}
    }
    for bookmark in table.partitions.iter_mut().filter(|bookmark| is_meant(&bookmark.key)) {
        if bookmark.offset.is_none() {
            return refuse(&format!("{} cannot be read again", bookmark.name));
        }
        // It may be another topic or file by now, which is one reason to move.
        (bookmark.fingerprint, bookmark.has_ended, bookmark.moved_to) =
            (Blob::default(), false, None);
        match to {
            Position::Earliest if is_kafka => bookmark.moved_to = Some(Edge::Earliest),
            Position::Latest if is_kafka => bookmark.moved_to = Some(Edge::Latest),
            Position::Latest => bookmark.has_ended = true,
            Position::Earliest => (bookmark.offset, bookmark.line) = (Some(0), 1),
            Position::At(offset) => {
                (bookmark.offset, bookmark.line) = (Some(offset), offset.saturating_add(1))
            }
        }
    }
    Ok(())
}

impl StateFolder {
    /// It may also be a savepoint. Nothing is opened yet.
    pub fn new(folder: impl Into<PathBuf>) -> StateFolder {
        StateFolder(folder.into())
    }

    fn location(&self) -> Result<Location> {
        locate(&self.0)
    }

    fn stores(&self) -> Result<Vec<Store>> {
        let state = self.location()?;
        if let Location::Local(folder) = &state {
            fs::read_dir(folder).map_err(cannot("list", folder))?;
        }
        let mut stores = Vec::new();
        for store in job_folders(&state)?.into_iter().map(Store::unlocked) {
            if store.manifest()?.is_some() {
                stores.push(store);
            }
        }
        Ok(stores)
    }

    /// Its jobs, whether they are running or not.
    pub fn jobs(&self) -> Result<Vec<SavedJob>> {
        self.stores()?.iter().filter_map(|store| describe_job(store).transpose()).collect()
    }

    /// The copies that changes and repairs have left. They stay until they are removed like any other folder.
    pub fn earlier(&self) -> Vec<PathBuf> {
        let Ok(earlier) = self.location().map(|state| state.join(EARLIER)) else {
            return Vec::new();
        };
        let names = earlier.names().unwrap_or_default();
        let whole = names.iter().filter(|name| !name.starts_with('.'));
        whole.map(|name| earlier.join(name).to_path()).collect()
    }

    /// Makes a savepoint: a copy of each job's current checkpoint, in a new folder, that needs nothing else. The jobs may
    /// be running. `SET 'execution.state-recovery.path'` starts from it.
    pub fn save(&self, target: impl AsRef<Path>) -> Result<()> {
        let stores = self.stores()?;
        if stores.is_empty() {
            return Err(Error::outside(format!("{} has no checkpoints", self.0.display())));
        }
        let target = &locate(target.as_ref())?;
        if target.resolved().starts_with(self.location()?.resolved()) {
            return Err(Error::sql(format!("{target} is within the state folder"))
                .help("name a folder outside it"));
        }
        savepoint::save(&stores, target)
    }

    /// Takes the lock of a job.
    fn lock(&self, job: &str) -> Result<Store> {
        let folders = job_folders(&self.location()?)?;
        match folders.iter().find(|folder| folder.name() == job) {
            Some(folder) if Store::unlocked(folder.clone()).is_in_use() => {
                Err(Error::outside(format!("{folder} is in use")).help("stop its job first"))
            }
            Some(folder) => Store::open(folder.clone(), true),
            None => {
                let names = folders.iter().map(Location::name);
                Err(Error::sql(format!("{} has no job `{job}`", self.0.display()))
                    .suggest(job, names)
                    .help("`plimsoll state show` lists its jobs"))
            }
        }
    }

    fn revise(&self, job: &str, change: &dyn Fn(&mut Manifest) -> Result<()>) -> Result<PathBuf> {
        let store = self.lock(job)?;
        let mut manifest = store.manifest()?.unwrap_or_default();
        change(&mut manifest)?;
        let earlier = savepoint::keep_earlier(&store)?;
        manifest.revision += 1;
        store.replace_manifest(&manifest)?;
        Ok(earlier.to_path())
    }

    /// Has a job go on elsewhere in one partition of a table, or in all. A partition is named by its
    /// [key](SavedPartition::key), or by its number in a topic.
    ///
    /// The job never gets the rows that this passes over. Those that it gets again count twice, unless they are late.
    pub fn move_position(
        &self,
        job: &str,
        table: &str,
        partition: Option<&str>,
        to: Position,
    ) -> Result<PathBuf> {
        self.revise(job, &|manifest| {
            scans_of(manifest, table)?
                .into_iter()
                .try_for_each(|scan| move_partitions(scan, partition, to))
        })
    }

    /// Sets the watermark of a table and of all its partitions, in milliseconds since 1970. Without one, it is made
    /// anew from the next rows.
    ///
    /// A window that has fired and then gets rows that are no longer late fires again, with those rows alone.
    pub fn reset_watermark(&self, job: &str, table: &str, to: Option<i64>) -> Result<PathBuf> {
        self.revise(job, &|manifest| {
            for scan in scans_of(manifest, table)? {
                if scan.label.time.is_none() && scan.provenance.is_some() {
                    return Err(Error::sql(format!("the job has no watermark of table `{table}`")));
                }
                scan.set_watermark(to.map_or(NO_WATERMARK, |to| to.min(crate::dataflow::END - 1)));
            }
            Ok(())
        })
    }

    /// Takes a job out of the folder, even if its checkpoint is damaged. If its statement runs again, it begins without
    /// state where its tables say. Rows that it has not published stay unpublished.
    pub fn drop_job(&self, job: &str) -> Result<PathBuf> {
        set_aside(&self.lock(job)?)
    }

    /// Puts a copy from [`earlier`](Self::earlier), or one job of a savepoint, in the place of a job. Gives the copy of
    /// what was there, if anything was. The rows that have been written since are written again.
    pub fn restore(&self, job: &str, from: impl AsRef<Path>) -> Result<Option<PathBuf>> {
        let (folder, from) = (self.location()?.join(job), &locate(from.as_ref())?);
        let [from] = &savepoint::jobs_in(from)?[..] else {
            return Err(
                Error::sql(format!("{from} has several jobs")).help("name the folder of one")
            );
        };
        let source = Store::unlocked(from.clone());
        source.files_of(&source.manifest()?.unwrap_or_default())?;
        let mut replaced = None;
        if !folder.names()?.is_empty()
            || job.strip_prefix("job-").is_none_or(|number| number.parse::<u64>().is_err())
        {
            let store = self.lock(job)?;
            if store.folder.resolved() == from.resolved() {
                return Err(Error::sql(format!("{from} is that job's own folder")));
            }
            replaced = Some(set_aside(&store)?);
        }
        savepoint::import(from, &folder).map(|()| replaced)
    }
}

/// Moves the folder of a job among the earlier ones.
fn set_aside(store: &Store) -> Result<PathBuf> {
    let manifest = store.manifest().ok().flatten().unwrap_or_else(Manifest::of_new_job);
    let mut target = savepoint::earlier_path(store, &manifest);
    while !target.names()?.is_empty() {
        target = target.sibling(&format!("{}+", target.name()));
    }
    if let (Location::Remote(from), Location::Remote(to)) = (&store.folder, &target) {
        objects::move_job(from, to)?;
    } else {
        let (from, to) = (store.folder.to_path(), target.to_path());
        fs::create_dir_all(from.with_file_name(EARLIER))
            .and_then(|()| fs::rename(&from, to))
            .map_err(cannot("move", &from))?;
    }
    Ok(target.to_path())
}

/// No script is at hand, so the environment says how to reach an object store.
fn locate(path: &Path) -> Result<Location> {
    Location::of_argument(path, &S3Settings::default())
}
