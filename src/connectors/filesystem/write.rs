//! Writes inserts as files in a folder.
//!
//! A file grows under a hidden name and is renamed when it is whole, so a reader never sees part
//! of one. No file is kept open, so any number of partitions can be written at once.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::{Filesystem, cannot, visible_entries};
use crate::connectors::{Changelog, Console, Sink, TableSpec, Writer};
use crate::error::{Error, Result};
use crate::formats::Encoder;
use crate::types::calendar;

/// How much text is held back, over all partitions, before it is written out.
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
        Ok(Target { table: Arc::new(table), encoder, overwrite })
    }
}

impl Sink for Target {
    fn accepts_updates(&self) -> bool {
        false
    }

    fn open(&self, _: &Console) -> Result<Option<Box<dyn Writer>>> {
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
            growing: BTreeMap::new(),
            buffered: 0,
            whole: Vec::new(),
            folders: Vec::new(),
        };
        if self.table.folders.columns.is_empty() {
            writer.folders.push(root.clone());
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
    /// By the folders of their partitions.
    growing: BTreeMap<String, Part>,
    buffered: usize,
    /// Files that wait for the end, since they replace what is there.
    whole: Vec<Part>,
    /// Those that were written to, some of them more than once.
    folders: Vec<PathBuf>,
}

impl FileWriter {
    fn begin(&mut self, partition: &str) -> Result<Part> {
        let folder = self.target.table.path.join(partition);
        fs::create_dir_all(&folder).map_err(|cause| cannot("make the folder", &folder, &cause))?;
        let extension = self.target.encoder.extension();
        let name = format!("{}-{:06}.{extension}", self.prefix, self.files_begun);
        let (hidden, visible) = (folder.join(format!(".{name}.inprogress")), folder.join(name));
        File::create_new(&hidden).map_err(|cause| cannot("write", &hidden, &cause))?;
        self.files_begun += 1;
        self.folders.push(folder);
        let now = Instant::now();
        Ok(Part { hidden, visible, text: String::new(), size: 0, begun: now, last_written: now })
    }

    fn roll(&mut self, mut part: Part) -> Result<()> {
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
}

impl Writer for FileWriter {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        let (table, rows) = (Arc::clone(&self.target.table), &changes.rows);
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
            let before = part.text.len();
            self.target.encoder.encode(&stored, row, &mut part.text)?;
            self.buffered += part.text.len() - before;
            if part.size + part.text.len() as u64 >= table.rolling.size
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

    fn flush(&mut self) -> Result<()> {
        self.write_out()?;
        let (rolling, now) = (self.target.table.rolling, Instant::now());
        let is_due = |_: &String, part: &mut Part| {
            now - part.begun >= rolling.age || now - part.last_written >= rolling.inactivity
        };
        let due: Vec<_> = self.growing.extract_if(.., is_due).collect();
        due.into_iter().try_for_each(|(_, part)| self.roll(part))
    }

    fn finish(&mut self, is_complete: bool) -> Result<()> {
        if self.target.overwrite && !is_complete {
            let message = "INSERT OVERWRITE was stopped before its end, so the old files are kept";
            return Err(Error::data(message).help("let it run to the end, or use INSERT INTO"));
        }
        self.write_out()?;
        self.whole.extend(std::mem::take(&mut self.growing).into_values());
        self.folders.sort();
        self.folders.dedup();
        let mut replaced = Vec::new();
        if self.target.overwrite {
            for folder in &self.folders {
                replaced.extend(replaceable_files(folder)?);
            }
            // The old rows go only when the new ones are safe on the disk.
            self.whole.iter().try_for_each(|part| part.with_file(|file| file.sync_all()))?;
        }
        self.whole.drain(..).try_for_each(Part::publish)?;
        for path in replaced {
            fs::remove_file(&path).map_err(|cause| cannot("remove", &path, &cause))?;
        }
        if let Some(name) = &self.target.table.success_file {
            for path in self.folders.iter().map(|folder| folder.join(name)) {
                fs::write(&path, "").map_err(|cause| cannot("write", &path, &cause))?;
            }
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
    /// What follows the `size` bytes that are in the file.
    text: String,
    size: u64,
    begun: Instant,
    last_written: Instant,
}

impl Part {
    fn with_file(&self, action: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        let file = OpenOptions::new().append(true).open(&self.hidden);
        file.and_then(|mut file| action(&mut file))
            .map_err(|cause| cannot("write", &self.hidden, &cause))
    }

    fn write_out(&mut self) -> Result<()> {
        if !self.text.is_empty() {
            let text = std::mem::take(&mut self.text);
            self.with_file(|file| file.write_all(text.as_bytes()))?;
            (self.size, self.last_written) = (self.size + text.len() as u64, Instant::now());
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
