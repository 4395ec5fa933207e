//! Adds the files of a checkpoint to a table, exactly once.
//!
//! The id of a snapshot is a hash of its files' paths, so a job that resumes can tell whether its last commit has
//! arrived. Since snapshots expire, the commit also puts that id into a property of the table.

use std::time::Duration;

use super::Table;
use super::catalog::Addition;
use super::manifest::{Content, Entry, Manifest, StoredFile, read_entries, read_list};
use super::manifest_writer::{write_list, write_manifest};
use super::metadata::{Metadata, Properties, Snapshot, locate};
use crate::error::{Error, Result};
use crate::storage::{S3Settings, in_parallel};
use crate::types::calendar;

/// How often in a row other writers may come first.
const MOST_TRIES: u32 = 100;

/// How the names of plimsoll's manifests begin. Only those are merged, since others may have fields that it would lose.
const OWN: &str = "plimsoll-";

/// A manifest of more bytes is not merged with others.
const SMALL_MANIFEST: i64 = 1 << 20;

pub(super) struct Commit<'a> {
    pub table: &'a Table,
    /// The files of each snapshot. The deletes of one apply to those before it.
    pub snapshots: Vec<Vec<StoredFile>>,
    /// That of the sink, if its job can be resumed.
    pub sink_id: Option<&'a str>,
}

fn snapshot_id(files: &[StoredFile]) -> i64 {
    let paths: String = files.iter().map(|file| &file.path[..]).collect();
    (twox_hash::XxHash3_64::oneshot(paths.as_bytes()) >> 1) as i64
}

/// Fails unless it is the very table that the job has written to so far.
pub(super) fn check_uuid(table: &Metadata, uuid: &str) -> Result<()> {
    if table.table_uuid == uuid {
        return Ok(());
    }
    let message = "it has been dropped and made anew, so it lacks the job's earlier rows";
    Err(Error::outside(message).or_start_anew().lasting())
}

impl Commit<'_> {
    fn s3(&self) -> &S3Settings {
        &self.table.connection.s3
    }

    fn last_id(&self) -> i64 {
        snapshot_id(self.snapshots.last().expect("a commit has files"))
    }

    fn mark(&self) -> Option<(String, String)> {
        self.sink_id
            .map(|sink| (format!("plimsoll.last-commit.{sink}"), self.last_id().to_string()))
    }

    pub fn is_in(&self, table: &Metadata) -> bool {
        let is_marked =
            self.mark().is_some_and(|(key, id)| table.properties.get(&key) == Some(&id));
        is_marked || table.snapshot(self.last_id()).is_some()
    }

    /// The files must have been published. `base` is the table as it was last seen, without them.
    pub fn carry_out(&self, mut base: Metadata) -> Result<()> {
        for tries in 1..=MOST_TRIES {
            let mut attempt =
                Attempt { commit: self, base: &base, written: Vec::new(), unused: Vec::new() };
            let addition = Addition {
                snapshots: attempt.write_snapshots()?,
                properties: self.mark().into_iter().collect(),
            };
            let Attempt { written, unused, .. } = attempt;
            if self.table.connection.catalog.commit(&self.table.id, &base, &addition)? {
                self.remove(unused);
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(..20 * u64::from(tries))));
            let now = self.table.load()?;
            check_uuid(&now, &base.table_uuid)?;
            if self.is_in(&now) {
                return Ok(());
            }
            self.remove(written);
            base = now;
        }
        Err(Error::outside(format!("other writers have come first {MOST_TRIES} times in a row")))
    }

    /// A file that no snapshot has does no harm, so a failure does not count.
    fn remove(&self, paths: Vec<String>) {
        let s3 = self.s3().clone();
        let _ = in_parallel(paths, move |path| locate(&path, &s3)?.remove());
    }
}

/// One try, on top of one state of the table.
struct Attempt<'a> {
    commit: &'a Commit<'a>,
    base: &'a Metadata,
    /// The manifests and lists that it has made.
    written: Vec<String>,
    /// The files of deletes that have nothing to delete.
    unused: Vec<String>,
}

impl Attempt<'_> {
    fn new_path(&mut self, start: &str) -> String {
        let path =
            format!("{}/{start}{:032x}.avro", self.base.folder("metadata"), fastrand::u128(..));
        self.written.push(path.clone());
        path
    }

    fn write_snapshots(&mut self) -> Result<Vec<Snapshot>> {
        let (base, commit) = (self.base, self.commit);
        let mut manifests =
            base.current().map_or(Ok(Vec::new()), |it| read_list(it, commit.s3()))?;
        // One that only tells what its own snapshot has deleted is of no use to the next.
        manifests
            .retain(|it| it.file_counts.is_none_or(|[added, existing, _]| added + existing > 0));
        let mut snapshots: Vec<Snapshot> = Vec::new();
        for (files, sequence_number) in commit.snapshots.iter().zip(base.last_sequence_number + 1..)
        {
            let id = snapshot_id(files);
            let (data, mut deletes): (Vec<_>, Vec<_>) =
                files.iter().partition(|it| it.content == Content::Data);
            if manifests.is_empty() {
                self.unused.extend(deletes.drain(..).map(|file| file.path.clone()));
            }
            let is_out_of_reach = |it: &Manifest| {
                !it.has_deletes && deletes.iter().any(|file| file.spec_id != it.spec_id)
            };
            if manifests.iter().any(is_out_of_reach)
                && !base.spec(deletes[0].spec_id)?.is_unpartitioned()
            {
                return Err(Error::outside(
                    "it has files of another partition spec, which an upsert would not reach",
                )
                .help("have all its files rewritten, and start the job again")
                .lasting());
            }
            let mut added = self.merge(&mut manifests, id)?;
            for files in [&data, &deletes].into_iter().filter(|files| !files.is_empty()) {
                let entry = |file: &&StoredFile| Entry {
                    is_added: true,
                    snapshot_id: id,
                    sequence_number,
                    file: (*file).clone(),
                };
                let entries: Vec<_> = files.iter().map(entry).collect();
                added.insert(
                    0,
                    write_manifest(self.new_path(OWN), &entries, id, base, commit.s3())?,
                );
            }
            for manifest in &mut added {
                manifest.sequence_number = sequence_number;
                manifest.min_sequence_number = manifest.min_sequence_number.min(sequence_number);
            }
            manifests.splice(..0, added);
            let parent = snapshots.last().or(base.current());
            let snapshot = Snapshot {
                snapshot_id: id,
                parent_snapshot_id: parent.map(|parent| parent.snapshot_id),
                sequence_number,
                timestamp_ms: calendar::now().max(base.last_updated_ms),
                manifest_list: self.new_path(&format!("snap-{id}-")),
                summary: summary(parent, &data, &deletes),
                schema_id: Some(base.schema().schema_id),
            };
            write_list(&snapshot, &manifests, commit.s3())?;
            snapshots.push(snapshot);
        }
        Ok(snapshots)
    }

    /// Takes the small manifests out once they are many, and gives those that replace them. Without this, a reader
    /// would have to open one for each checkpoint that there has ever been.
    fn merge(&mut self, manifests: &mut Vec<Manifest>, snapshot_id: i64) -> Result<Vec<Manifest>> {
        let (base, mut merged) = (self.base, Vec::new());
        let enough = base.number("commit.manifest.min-count-to-merge").unwrap_or(100).max(2);
        if base.flag("commit.manifest-merge.enabled") == Some(false) {
            return Ok(merged);
        }
        for has_deletes in [false, true] {
            let is_small = |it: &Manifest| {
                let is_own = it.path.rsplit('/').next().is_some_and(|name| name.starts_with(OWN));
                let is_alike =
                    it.has_deletes == has_deletes && it.spec_id == base.default_spec().spec_id;
                is_own && is_alike && it.length < SMALL_MANIFEST
            };
            if (manifests.iter().filter(|it| is_small(it)).count() as u64) < enough {
                continue;
            }
            let s3 = self.commit.s3().clone();
            let small = manifests.extract_if(.., |it| is_small(it));
            let lists = in_parallel(small, move |manifest| read_entries(&manifest, &s3))?;
            let entries: Vec<_> =
                lists.into_iter().flatten().map(|it| Entry { is_added: false, ..it }).collect();
            merged.push(write_manifest(
                self.new_path(OWN),
                &entries,
                snapshot_id,
                base,
                self.commit.s3(),
            )?);
        }
        Ok(merged)
    }
}

fn summary(parent: Option<&Snapshot>, data: &[&StoredFile], deletes: &[&StoredFile]) -> Properties {
    let rows = |files: &[&StoredFile]| files.iter().map(|file| file.rows as u64).sum();
    let bytes = data.iter().chain(deletes).map(|file| file.length as u64).sum();
    let operation = if deletes.is_empty() { "append" } else { "overwrite" };
    let mut summary = Properties::from([("operation".to_owned(), operation.to_owned())]);
    for (what, added) in [
        ("data-files", data.len() as u64),
        ("records", rows(data)),
        ("files-size", bytes),
        ("delete-files", deletes.len() as u64),
        ("equality-deletes", rows(deletes)),
        ("position-deletes", 0),
    ] {
        if added > 0 {
            summary.insert(format!("added-{what}"), added.to_string());
        }
        let key = format!("total-{what}");
        if let Some(before) = parent.map_or(Some(0), |parent| parent.count(&key)) {
            summary.insert(key, (before + added).to_string());
        }
    }
    summary
}
