//! Writes inserts as files in a folder.
//!
//! A file grows under a hidden name and is renamed when it is whole, so a reader never sees part
//! of one. No file is kept open, so any number of partitions can be written at once.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::commit::Commit;
use super::part::Part;
use super::publish::{self, Publication, hidden};
use super::{Filesystem, Rolling, cannot, visible_entries};
use crate::connectors::{Changelog, Sink, SinkContext, TableSpec, Writer};
use crate::error::{Error, Result};
use crate::formats::{Draft, Encoder};
use crate::types::calendar;

/// How many bytes are held back, over all partitions, before they are written out.
const BUFFER_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct Target {
    table: Arc<Filesystem>,
    encoder: Arc<dyn Encoder>,
    overwrite: bool,
}

impl Target {
    pub fn new(table: Filesystem, spec: &TableSpec, overwrite: bool) -> Result<Target> {
        let encoder = table.format.encoder(&table.stored, spec.zone)?;
        encoder.container()?;
        Ok(Target { table: Arc::new(table), encoder, overwrite })
    }
}

impl Sink for Target {
    fn is_transactional(&self) -> bool {
        true
    }

    fn kind_of_saved(&self) -> &'static str {
        "files"
    }

    fn accepts_updates(&self) -> bool {
        self.table.format.is_updating()
    }

    fn reads_watermark(&self) -> bool {
        self.table.commit.as_ref().is_some_and(|commit| commit.extractor.is_some())
    }

    fn creates(&self) -> Vec<String> {
        vec![self.table.identity()]
    }

    fn open(&self, context: &SinkContext) -> Result<Option<Box<dyn Writer>>> {
        let (root, recovery) = (&self.table.path, context.recovery.as_ref());
        let mut pending = Pending::default();
        if let Some(recovery) = recovery {
            pending = recovery.saved()?;
            if recovery.is_committed {
                pending.publication = Publication::default();
            }
            publish::check_present(root, &pending.publication.files, true)?;
            publish::check_present(root, &pending.whole, false)?;
        }
        fs::create_dir_all(root).map_err(|cause| {
            let error = cannot("make the folder", root, &cause);
            if root.exists() {
                error.help("the 'path' of a table that is written is a folder")
            } else {
                error
            }
        })?;
        if let Some(recovery) = recovery {
            std::mem::take(&mut pending.publication).carry_out(root, true)?;
            let kept = pending.whole.iter().map(|file| hidden(&root.join(file))).collect();
            publish::discard(root, &recovery.id, &kept)?;
        }
        let id = recovery.map_or_else(|| format!("{:016x}", fastrand::u64(..)), |it| it.id.clone());
        let mut writer = FileWriter {
            target: self.clone(),
            // The time keeps the files of successive runs in order; the rest keeps them apart.
            prefix: format!("part-{:013}-{id}", calendar::now()),
            files_begun: 0,
            draft: Draft::default(),
            growing: BTreeMap::new(),
            buffered: 0,
            rolling: self.table.rolling.with_compaction(recovery.is_some()),
            has_checkpoints: recovery.is_some(),
            is_resumable: context.is_resumable,
            is_bounded: context.is_bounded,
            now: i64::MIN,
            pending,
            prepared: Publication::default(),
        };
        if self.table.folders.columns.is_empty() {
            writer.pending.uncommitted.entry(String::new()).or_default();
            if self.overwrite {
                replaceable_files(root)?;
            }
        }
        Ok(Some(Box::new(writer)))
    }
}

struct FileWriter {
    target: Target,
    prefix: String,
    files_begun: u64,
    draft: Draft,
    /// By the folders of their partitions.
    growing: BTreeMap<String, Part>,
    buffered: usize,
    rolling: Rolling,
    has_checkpoints: bool,
    is_resumable: bool,
    is_bounded: bool,
    /// The processing time of the last epoch.
    now: i64,
    pending: Pending,
    /// What the last checkpoint holds, until that is current.
    prepared: Publication,
}

/// What a checkpoint holds of a writer. Paths start at the table's folder.
#[derive(Default, Serialize, Deserialize)]
struct Pending {
    publication: Publication,
    /// Files that wait for the end, since they replace what is there.
    whole: Vec<PathBuf>,
    /// The partitions that have been written to since their commit, and when that is due, by the
    /// watermark or the clock.
    uncommitted: BTreeMap<String, Option<i64>>,
}

impl FileWriter {
    fn begin(&mut self, partition: &str) -> Result<Part> {
        let Target { table, encoder, overwrite } = &self.target;
        if table.commit.is_some() || *overwrite {
            let due = match &table.commit {
                Some(Commit { extractor: Some(extractor), delay, .. }) => {
                    Some(extractor.time(partition)?.saturating_add(*delay))
                }
                _ => None,
            };
            self.pending.uncommitted.entry(partition.to_owned()).or_insert(due);
        }
        let folder = table.path.join(partition);
        fs::create_dir_all(&folder).map_err(|cause| cannot("make the folder", &folder, &cause))?;
        let name = format!("{}-{:06}.{}", self.prefix, self.files_begun, encoder.extension());
        let part = Part::create(&table.path, Path::new(partition).join(name), &**encoder)?;
        self.files_begun += 1;
        Ok(part)
    }

    /// Ends a file, which stays hidden for now.
    fn roll(&mut self, part: Part) -> Result<()> {
        let Pending { publication, whole, .. } = &mut self.pending;
        let files = if self.target.overwrite { whole } else { &mut publication.files };
        files.push(part.finish()?);
        Ok(())
    }

    /// Without checkpoints, there is nothing to wait for.
    fn publish(&mut self) -> Result<()> {
        if !self.has_checkpoints {
            // A file that is renamed before it is synced may be empty after a loss of power.
            publish::sync(&self.target.table.path, &self.pending.publication.files)?;
            self.prepared = std::mem::take(&mut self.pending.publication);
            self.commit()?;
        }
        Ok(())
    }

    fn commits_by_clock(&self) -> bool {
        let Target { table, overwrite, .. } = &self.target;
        !overwrite && table.commit.as_ref().is_some_and(|commit| commit.extractor.is_none())
    }

    fn roll_all(&mut self) -> Result<()> {
        std::mem::take(&mut self.growing).into_values().try_for_each(|part| self.roll(part))
    }

    fn write_out(&mut self) -> Result<()> {
        self.buffered = 0;
        self.growing.values_mut().try_for_each(Part::write_out)
    }

    /// Has each of these partitions marked as complete, when its file is published.
    fn complete(&mut self, partitions: Vec<String>) -> Result<()> {
        let table = Arc::clone(&self.target.table);
        for partition in partitions {
            self.pending.uncommitted.remove(&partition);
            // A checkpoint ends the file anyway, before it publishes the mark.
            if !self.has_checkpoints
                && let Some(part) = self.growing.remove(&partition)
            {
                self.roll(part)?;
            }
            let success_file =
                table.commit.as_ref().map(|it| Path::new(&partition).join(&it.success_file));
            self.pending.publication.success_files.extend(success_file);
        }
        Ok(())
    }
}

impl Drop for FileWriter {
    /// If the job can be resumed, it is for recovery to say which files count.
    fn drop(&mut self) {
        let Pending { publication, whole, .. } = &self.pending;
        for file in whole
            .iter()
            .chain(&publication.files)
            .chain(&self.prepared.files)
            .filter(|_| !self.is_resumable)
        {
            let _ = fs::remove_file(hidden(&self.target.table.path.join(file)));
        }
    }
}

impl Writer for FileWriter {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        let (table, rows) = (Arc::clone(&self.target.table), &changes.signed());
        let is_stored = |index: &usize| table.folders.columns.iter().all(|(at, _)| at != index);
        let stored = (0..rows.columns.len()).filter(is_stored).map(|at| rows.columns[at].clone());
        let stored = rows.with_columns(stored.collect());
        let mut partition = String::new();
        for row in 0..rows.len {
            partition.clear();
            table.folders.write(rows, row, &mut partition);
            let part = match self.growing.get_mut(&partition) {
                Some(part) => part,
                None => {
                    let part = self.begin(&partition)?;
                    self.growing.entry(partition.clone()).or_insert(part)
                }
            };
            self.buffered += part.add(&stored, row, &*self.target.encoder, &mut self.draft)?;
            if part.size() >= self.rolling.size
                && let Some(full) = self.growing.remove(&partition)
            {
                self.roll(full)?;
                // A job that is bound to end publishes then, so that after a failure it can be run
                // again without doubling its first rows.
                if !self.is_bounded {
                    self.publish()?;
                }
            }
            if self.buffered >= BUFFER_BYTES {
                self.write_out()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self, watermark: i64, now: i64) -> Result<()> {
        self.write_out()?;
        let table = Arc::clone(&self.target.table);
        self.now = now;
        let is_due = |_: &String, part: &mut Part| {
            part.end_epoch(now);
            part.due(self.rolling) <= now
        };
        let due: Vec<_> = self.growing.extract_if(.., is_due).collect();
        if !due.is_empty() {
            due.into_iter().try_for_each(|(_, part)| self.roll(part))?;
            self.publish()?;
        }
        let Some(commit) = table.commit.as_ref().filter(|_| !self.target.overwrite) else {
            return Ok(());
        };
        let mut complete = Vec::new();
        for (partition, due) in &mut self.pending.uncommitted {
            // By the clock, a commit does not cut a file short, or a busy folder would get thousands.
            let is_complete = match (&commit.extractor, self.growing.contains_key(partition)) {
                (Some(_), _) => due.is_some_and(|due| watermark > due),
                _ if self.files_begun == 0 && due.is_none() => false,
                (None, is_growing) => {
                    *due.get_or_insert(now.saturating_add(commit.delay)) <= now && !is_growing
                }
            };
            complete.extend(is_complete.then(|| partition.clone()));
        }
        if complete.is_empty() {
            return Ok(());
        }
        self.complete(complete)?;
        self.publish()
    }

    fn timer(&self) -> Option<i64> {
        let rolls = self.growing.values().map(|part| part.due(self.rolling));
        // A commit that is overdue waits for its file to roll, and not for a time.
        let commits = self.pending.uncommitted.values().flatten().copied();
        let commits = commits.filter(|&due| self.commits_by_clock() && due > self.now);
        rolls.chain(commits).min()
    }

    fn finish(&mut self, is_complete: bool) -> Result<()> {
        let table = Arc::clone(&self.target.table);
        if self.target.overwrite && !is_complete {
            let message = "INSERT OVERWRITE was stopped before its end, so the old files are kept";
            let error = Error::data(message).help("let it run to the end, or use INSERT INTO");
            return if self.is_resumable { Ok(()) } else { Err(error) };
        }
        self.roll_all()?;
        if self.target.overwrite {
            let Pending { publication, whole, uncommitted } = &mut self.pending;
            for partition in uncommitted.keys().map(Path::new) {
                let files = replaceable_files(&table.path.join(partition))?;
                publication.replaced.extend(
                    files.iter().flat_map(|it| it.file_name()).map(|name| partition.join(name)),
                );
            }
            publication.files.append(whole);
        }
        // A partition whose time the watermark has not passed is not complete, unless the input is.
        if is_complete || !self.target.reads_watermark() {
            self.complete(self.pending.uncommitted.keys().cloned().collect())?;
        }
        self.publish()
    }

    fn prepare(&mut self) -> Result<Vec<u8>> {
        self.roll_all()?;
        // A folder that gets rows in every epoch is without a growing file only now.
        if self.commits_by_clock() {
            let is_due = |due: &Option<i64>| due.is_some_and(|due| due <= self.now);
            let due = self.pending.uncommitted.iter().filter(|(_, due)| is_due(due));
            self.complete(due.map(|(partition, _)| partition.clone()).collect())?;
        }
        let Pending { publication, whole, .. } = &self.pending;
        publish::sync(&self.target.table.path, &[&publication.files[..], whole].concat())?;
        let saved = postcard::to_stdvec(&self.pending);
        self.prepared = std::mem::take(&mut self.pending.publication);
        saved.map_err(|_| Error::data("the name of a file to replace is not UTF-8"))
    }

    fn commit(&mut self) -> Result<()> {
        self.prepared.carry_out(&self.target.table.path, false)?;
        self.prepared = Publication::default();
        Ok(())
    }
}

/// The files that INSERT OVERWRITE replaces. A mistaken path must not cost a whole tree.
fn replaceable_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let files = visible_entries(folder)?;
    match files.iter().find(|path| path.is_dir()) {
        None => Ok(files),
        Some(inner) => {
            let message = format!("INSERT OVERWRITE would remove the folder {}", inner.display());
            Err(Error::data(message).help("remove it yourself, or write to another 'path'"))
        }
    }
}
