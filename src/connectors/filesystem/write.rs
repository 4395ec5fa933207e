//! Writes inserts as files in a folder.
//!
//! A file grows under a hidden name and is renamed when it is whole, so a reader never sees part
//! of one. No file is kept open, so any number of partitions can be written at once.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Filesystem, Rolling, cannot, visible_entries};
use crate::connectors::{Changelog, Sink, SinkContext, TableSpec, Writer};
use crate::error::{Error, Result};
use crate::formats::{Container, Draft, Encoder};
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
    fn accepts_updates(&self) -> bool {
        self.table.format.is_updating()
    }

    fn reads_watermark(&self) -> bool {
        self.table.commit.as_ref().is_some_and(|commit| commit.extractor.is_some())
    }

    fn creates(&self) -> Vec<String> {
        vec![self.table.identity()]
    }

    fn open(&self, _: &SinkContext) -> Result<Option<Box<dyn Writer>>> {
        let root = &self.table.path;
        fs::create_dir_all(root).map_err(|cause| {
            let error = cannot("make the folder", root, &cause);
            if root.exists() {
                error.help("the 'path' of a table that is written is a folder")
            } else {
                error
            }
        })?;
        let mut writer = FileWriter {
            target: self.clone(),
            // The time keeps the files of successive runs in order; the rest keeps them apart.
            prefix: format!("part-{:013}-{:016x}", calendar::now(), fastrand::u64(..)),
            files_begun: 0,
            draft: Draft::default(),
            growing: BTreeMap::new(),
            buffered: 0,
            whole: Vec::new(),
            uncommitted: BTreeMap::new(),
        };
        if self.table.folders.columns.is_empty() {
            writer.uncommitted.insert(String::new(), None);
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
    /// Files that wait for the end, since they replace what is there.
    whole: Vec<Part>,
    /// The partitions that have been written to since their commit, and when that is due, by the
    /// watermark or the clock.
    uncommitted: BTreeMap<String, Option<i64>>,
}

impl FileWriter {
    fn begin(&mut self, partition: &str) -> Result<Part> {
        let Target { table, encoder, overwrite } = &self.target;
        if table.commit.is_some() || *overwrite {
            let by_name =
                table.commit.as_ref().and_then(|it| Some((it.extractor.as_ref()?, it.delay)));
            let due =
                by_name.map(|(it, delay)| it.time(partition).map(|it| it.saturating_add(delay)));
            self.uncommitted.entry(partition.to_owned()).or_insert(due.transpose()?);
        }
        let folder = table.path.join(partition);
        fs::create_dir_all(&folder).map_err(|cause| cannot("make the folder", &folder, &cause))?;
        let name = format!("{}-{:06}.{}", self.prefix, self.files_begun, encoder.extension());
        let (hidden, visible) = (folder.join(format!(".{name}.inprogress")), folder.join(name));
        let container = encoder.container()?;
        File::create_new(&hidden).map_err(|cause| cannot("write", &hidden, &cause))?;
        self.files_begun += 1;
        Ok(Part {
            hidden,
            visible,
            container,
            bytes: Vec::new(),
            size: 0,
            begun: None,
            last_written: None,
        })
    }

    fn roll(&mut self, mut part: Part) -> Result<()> {
        part.container.take().map_or(Ok(()), |container| container.finish(&mut part.bytes))?;
        part.write_out()?;
        if self.target.overwrite {
            self.whole.push(part);
            return Ok(());
        }
        part.publish()
    }

    fn write_out(&mut self) -> Result<()> {
        self.buffered = 0;
        self.growing.values_mut().try_for_each(Part::write_out)
    }

    /// Publishes the file of each of these partitions, and marks it as complete.
    fn commit(&mut self, partitions: Vec<String>) -> Result<()> {
        let table = Arc::clone(&self.target.table);
        for partition in partitions {
            self.uncommitted.remove(&partition);
            self.growing.remove(&partition).map_or(Ok(()), |part| self.roll(part))?;
            if let Some(commit) = &table.commit {
                let path = table.path.join(partition).join(&commit.success_file);
                fs::write(&path, "").map_err(|cause| cannot("write", &path, &cause))?;
            }
        }
        Ok(())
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
            let before = part.bytes.len();
            match &mut part.container {
                Some(container) => container.add(&stored, row, &mut part.bytes)?,
                None => {
                    part.bytes.extend_from_slice(self.target.encoder.encode(
                        &stored,
                        row,
                        &mut self.draft,
                    )?);
                    part.bytes.push(b'\n');
                }
            }
            part.last_written = None;
            self.buffered += part.bytes.len() - before;
            if part.size + part.bytes.len() as u64 >= table.rolling.size
                && let Some(full) = self.growing.remove(&partition)
            {
                self.roll(full)?;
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
        let is_due = |_: &String, part: &mut Part| {
            (part.begun, part.last_written) =
                (part.begun.or(Some(now)), part.last_written.or(Some(now)));
            part.due(table.rolling) <= now
        };
        let due: Vec<_> = self.growing.extract_if(.., is_due).collect();
        due.into_iter().try_for_each(|(_, part)| self.roll(part))?;
        let Some(commit) = table.commit.as_ref().filter(|_| !self.target.overwrite) else {
            return Ok(());
        };
        let mut complete = Vec::new();
        for (partition, due) in &mut self.uncommitted {
            // By the clock, a commit does not cut a file short, or a busy folder would get thousands.
            let is_complete = match (&commit.extractor, self.growing.contains_key(partition)) {
                (Some(_), _) => due.is_some_and(|due| watermark > due),
                _ if self.files_begun == 0 => false,
                (None, is_growing) => {
                    *due.get_or_insert(now.saturating_add(commit.delay)) <= now && !is_growing
                }
            };
            complete.extend(is_complete.then(|| partition.clone()));
        }
        self.commit(complete)
    }

    fn timer(&self) -> Option<i64> {
        let Target { table, overwrite, .. } = &self.target;
        let by_clock = !overwrite && table.commit.as_ref().is_some_and(|it| it.extractor.is_none());
        let waiting =
            self.uncommitted.iter().filter(|it| by_clock && !self.growing.contains_key(it.0));
        let rolls = self.growing.values().map(|part| part.due(table.rolling));
        rolls.chain(waiting.filter_map(|(_, due)| *due)).min()
    }

    fn finish(&mut self, is_complete: bool) -> Result<()> {
        if self.target.overwrite && !is_complete {
            let message = "INSERT OVERWRITE was stopped before its end, so the old files are kept";
            return Err(Error::data(message).help("let it run to the end, or use INSERT INTO"));
        }
        std::mem::take(&mut self.growing).into_values().try_for_each(|part| self.roll(part))?;
        let mut replaced = Vec::new();
        if self.target.overwrite {
            for partition in self.uncommitted.keys() {
                replaced.extend(replaceable_files(&self.target.table.path.join(partition))?);
            }
            // The old rows go only when the new ones are safe on the disk.
            self.whole.iter().try_for_each(|part| part.with_file(|file| file.sync_all()))?;
        }
        self.whole.drain(..).try_for_each(Part::publish)?;
        for path in replaced {
            fs::remove_file(&path).map_err(|cause| cannot("remove", &path, &cause))?;
        }
        // A partition whose time the watermark has not passed is not complete, unless the input is.
        if is_complete || !self.target.reads_watermark() {
            self.commit(self.uncommitted.keys().cloned().collect())?;
        }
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

/// A file that is not yet published. Dropping it removes it.
struct Part {
    hidden: PathBuf,
    visible: PathBuf,
    container: Option<Box<dyn Container>>,
    /// What follows the `size` bytes that are in the file.
    bytes: Vec<u8>,
    size: u64,
    /// Processing times, which are None in the epoch in hand.
    begun: Option<i64>,
    last_written: Option<i64>,
}

impl Part {
    /// The processing time at which it rolls.
    fn due(&self, rolling: Rolling) -> i64 {
        let after =
            |time: Option<i64>, wait| time.map_or(i64::MAX, |time| time.saturating_add(wait));
        after(self.begun, rolling.age).min(after(self.last_written, rolling.inactivity))
    }

    fn with_file(&self, action: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        let file = OpenOptions::new().append(true).open(&self.hidden);
        file.and_then(|mut file| action(&mut file))
            .map_err(|cause| cannot("write", &self.hidden, &cause))
    }

    fn write_out(&mut self) -> Result<()> {
        if !self.bytes.is_empty() {
            let bytes = std::mem::take(&mut self.bytes);
            self.with_file(|file| file.write_all(&bytes))?;
            self.size += bytes.len() as u64;
        }
        Ok(())
    }

    fn publish(self) -> Result<()> {
        fs::rename(&self.hidden, &self.visible)
            .map_err(|cause| cannot("write", &self.visible, &cause))
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        // It is gone if it was published, and otherwise there is an error to report already.
        let _ = fs::remove_file(&self.hidden);
    }
}
