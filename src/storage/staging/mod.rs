//! A folder in which files grow unseen, until they are published whole.
//!
//! Every path here starts at that folder, and is the one that its file has once it is published.

mod local;
mod remote;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Location;
use crate::error::Result;
use crate::types::Blob;

pub(crate) fn staging(root: &Location) -> Arc<dyn Staging> {
    match root {
        Location::Local(root) => Arc::new(local::Folder(root.clone())),
        Location::Remote(root) => Arc::new(remote::Prefix(root.clone())),
    }
}

/// What is to be done, in this order. Doing it twice does no harm.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Publication {
    pub files: Vec<PathBuf>,
    pub replaced: Vec<PathBuf>,
    pub success_files: Vec<PathBuf>,
}

/// A file that went on growing after a checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Unfinished {
    pub path: PathBuf,
    /// How many of its bytes the checkpoint counts, and what must follow them to make it whole.
    pub length: u64,
    pub ending: Blob,
}

pub(crate) trait Staging: Send + Sync {
    fn make_root(&self) -> Result<()>;

    fn create(&self, path: &Path) -> Result<Box<dyn HiddenFile>>;

    /// What messages call a file while it is hidden.
    fn hidden_name(&self, path: &Path) -> String;

    /// Whether it is there, finished or as an `unfinished` one of this length.
    fn is_hidden(&self, path: &Path, unfinished: Option<u64>) -> Result<bool>;

    fn is_published(&self, path: &Path) -> Result<bool>;

    /// Makes files that have been saved or finished last through a loss of power.
    fn sync(&self, paths: &[PathBuf]) -> Result<()>;

    /// Each step lasts before the next starts, so that a crash cannot leave old files removed, or a folder marked as
    /// complete, without the new files. With `is_repeated`, some of it may have been done before.
    fn publish(&self, publication: &Publication, is_repeated: bool) -> Result<()>;

    /// Finishes a hidden file where a checkpoint has it, unless an earlier recovery has published it.
    fn cut_back(&self, file: &Unfinished) -> Result<()>;

    /// Publishes what a checkpoint has of a file of another job, which may still be writing to it. Any file that this
    /// needs on the way is named `spare`. False if the file is not there.
    fn publish_part(&self, file: &Unfinished, spare: &str) -> Result<bool>;

    /// Removes the hidden files whose names have `id`, but for those that are `kept`. `check_owner` fails if another
    /// process has taken the job over.
    fn discard(
        &self,
        id: &str,
        kept: &[PathBuf],
        check_owner: &dyn Fn() -> Result<()>,
    ) -> Result<()>;

    /// Removes finished files that will never be published, as far as it can.
    fn abandon(&self, paths: &[PathBuf]);

    /// The files of a folder that a reader would take. It fails if there are folders among them.
    fn replaceable(&self, folder: &Path) -> Result<Vec<PathBuf>>;
}

/// Dropping it removes the file, unless it has been saved or finished.
pub(crate) trait HiddenFile: Send {
    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    /// How many of its bytes are only in memory.
    fn held(&self) -> usize {
        0
    }

    /// Whether it is near the most that the store takes.
    fn is_full(&self) -> bool {
        false
    }

    /// Begins to keep it as it is now, for a checkpoint. It goes on growing.
    fn save(&mut self) -> Result<()>;

    /// Begins to keep it whole.
    fn finish(&mut self) -> Result<()>;

    /// Waits for what [`save`](Self::save) or [`finish`](Self::finish) has begun.
    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The files that a writer has finished, and that may still be on their way to a store.
#[derive(Default)]
pub(crate) struct Finishing(VecDeque<Box<dyn HiddenFile>>);

impl Finishing {
    const AT_ONCE: usize = 8;

    pub fn add(&mut self, mut file: Box<dyn HiddenFile>) -> Result<()> {
        file.finish()?;
        self.0.push_back(file);
        self.wait_until(Finishing::AT_ONCE)
    }

    pub fn wait(&mut self) -> Result<()> {
        self.wait_until(0)
    }

    fn wait_until(&mut self, left: usize) -> Result<()> {
        while self.0.len() > left
            && let Some(mut file) = self.0.pop_front()
        {
            file.wait()?;
        }
        Ok(())
    }
}

fn would_remove_folder(folder: impl std::fmt::Display) -> crate::error::Error {
    crate::error::Error::data(format!("INSERT OVERWRITE would remove the folder {folder}"))
        .help("remove it yourself, or write to another 'path'")
}
