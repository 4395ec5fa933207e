//! State on disk: what does not fit in memory, and what a checkpoint holds.
//!
//! A [`DiskTable`] is a log-structured merge tree. It is a list of [`Segment`]s, which are immutable files of sorted
//! entries, and a thread merges those as they pile up. A checkpoint is just that list. Entries are sorted by the hash
//! that decides which worker owns them, so after a resume any number of workers can each read their range of the
//! same files.

mod cursor;
mod filter;
mod merge;
mod scan;
mod segment;
mod table;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

pub(super) use self::scan::Scan;
pub(super) use self::segment::{Entry, NEVER, SegmentWriter, write_number};
pub(super) use self::table::{
    Combine, DiskTable, OWNER_PREFIX, SavedTable, order_of_time, owner_prefix,
};
use crate::error::{Error, Result};
use crate::storage::temporary_folder;

/// How the names of segments begin. The token of the last checkpoint before their making follows.
pub(crate) const SEGMENT: &str = "segment-";

/// How the name of a segment begins while it is being written.
pub(crate) const UNFINISHED: &str = "unfinished-";

/// Where one worker's segments go.
pub(crate) struct Disk {
    /// That of the job's checkpoints, if they are kept.
    folder: Option<PathBuf>,
    token: AtomicU64,
}

impl Disk {
    pub fn new(folder: Option<PathBuf>) -> Arc<Disk> {
        Arc::new(Disk { folder, token: AtomicU64::new(0) })
    }

    /// Later segments are named after this checkpoint. So whoever clears away the files that it does not list
    /// can tell those that are newer than it.
    pub fn note_checkpoint(&self, token: u64) {
        self.token.store(token, SeqCst);
    }

    /// A file that `may_be_saved` can be listed by a checkpoint.
    fn create(&self, may_be_saved: bool) -> Result<(SegmentFile, Arc<File>)> {
        if let Some(folder) = self.folder.as_ref()
            && may_be_saved
        {
            let path = folder.join(format!("{UNFINISHED}{:016x}", fastrand::u64(..)));
            let file = File::create_new(&path).map_err(|cause| cannot_write(&path, &cause))?;
            return Ok((SegmentFile::named(path, false), Arc::new(file)));
        }
        let folder = self.folder.clone().unwrap_or_else(temporary_folder);
        let file = tempfile::tempfile_in(&folder).map_err(|cause| cannot_write(&folder, &cause))?;
        let file = Arc::new(file);
        let nameless = Some(Arc::clone(&file));
        Ok((SegmentFile { path: folder, nameless, is_listed: AtomicBool::new(false) }, file))
    }

    /// Gives a finished file its lasting name.
    fn adopt(&self, file: &mut SegmentFile) -> Result<()> {
        if file.nameless.is_none() {
            let (token, id) = (self.token.load(SeqCst), fastrand::u64(..));
            let path = file.path.with_file_name(format!("{SEGMENT}{token:016x}-{id:016x}"));
            fs::rename(&file.path, &path).map_err(|cause| cannot_write(&path, &cause))?;
            file.path = path;
        }
        Ok(())
    }

    /// A file that a checkpoint lists with this length.
    fn listed(&self, name: &str, length: u64) -> Result<SegmentFile> {
        let folder = self.folder.as_ref().expect("a job that resumes has a folder");
        let path = folder.join(Path::new(name).file_name().unwrap_or_default());
        match fs::metadata(&path) {
            Ok(metadata) if metadata.len() == length => Ok(SegmentFile::named(path, true)),
            Ok(_) => Err(damaged(&path, "does not have the length that it was written with")),
            Err(cause) => Err(cannot_read(&path, &cause)),
        }
    }
}

/// The file of a segment. It goes with its segment, unless a checkpoint has listed it.
struct SegmentFile {
    /// Of a file without a name, its folder.
    path: PathBuf,
    /// Present for a file without a name, which the system frees however the process ends. A file with a name is
    /// open only while it is read, since a job may have more of them than a process may have open.
    nameless: Option<Arc<File>>,
    is_listed: AtomicBool,
}

impl SegmentFile {
    fn named(path: PathBuf, is_listed: bool) -> SegmentFile {
        SegmentFile { path, nameless: None, is_listed: AtomicBool::new(is_listed) }
    }

    fn open(&self) -> Result<Arc<File>> {
        match &self.nameless {
            Some(file) => Ok(Arc::clone(file)),
            None => File::open(&self.path).map(Arc::new).map_err(|it| cannot_read(&self.path, &it)),
        }
    }

    /// Gives its name, for a checkpoint. From now on only a later checkpoint removes it.
    fn list(&self) -> String {
        self.is_listed.store(true, SeqCst);
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        if self.nameless.is_none() && !self.is_listed.load(SeqCst) {
            // A file that cannot be removed now is cleared away with the next checkpoint or run.
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub(crate) fn damaged(path: &Path, how: &str) -> Error {
    Error::data(format!("the checkpoint is damaged: {} {how}", path.display()))
        .help("nothing has been changed; put back a copy of the folder")
        .or_start_anew()
}

pub(crate) fn cannot_read(path: &Path, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => damaged(path, "is missing"),
        io::ErrorKind::UnexpectedEof => damaged(path, "is cut short"),
        _ => Error::io(format_args!("cannot read {}", path.display()), cause),
    }
}

fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("cannot write state to {}", path.display()), cause)
        .help("the last checkpoint, if there is one, is still whole")
        .help("state goes to the state folder, or without one to the folder that TMPDIR names")
}
