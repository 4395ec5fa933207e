//! Makes whole files visible: at once, or with the next checkpoint.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cannot;
use crate::connectors::sync_folder;
use crate::error::Result;

const IN_PROGRESS: &str = ".inprogress";

/// The name under which a file grows.
pub(super) fn hidden(visible: &Path) -> PathBuf {
    visible.with_file_name(format!(
        ".{}{IN_PROGRESS}",
        visible.file_name().unwrap_or_default().display()
    ))
}

/// What is to be done, in this order. Paths start at the table's folder. Doing it twice does no harm.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Publication {
    pub files: Vec<PathBuf>,
    pub replaced: Vec<PathBuf>,
    pub success_files: Vec<PathBuf>,
}

/// Syncs the folders that hold these paths, up to `root`.
fn sync_folders<'p>(root: &Path, paths: impl Iterator<Item = &'p PathBuf>) -> Result<()> {
    let folders: BTreeSet<_> =
        paths.flat_map(|path| path.ancestors().skip(1)).map(|it| root.join(it)).collect();
    folders
        .iter()
        .try_for_each(|folder| sync_folder(folder).map_err(|cause| cannot("write", folder, &cause)))
}

/// Makes hidden files last through a loss of power.
pub(super) fn sync(root: &Path, files: &[PathBuf]) -> Result<()> {
    for path in files.iter().map(|file| hidden(&root.join(file))) {
        let file = File::options().append(true).open(&path);
        file.and_then(|file| file.sync_all()).map_err(|cause| cannot("write", &path, &cause))?;
    }
    sync_folders(root, files.iter())
}

impl Publication {
    /// With `is_repeated`, some of it may have been done before.
    pub fn carry_out(&self, root: &Path, is_repeated: bool) -> Result<()> {
        let done = |outcome: io::Result<()>, action, path: &Path| match outcome {
            Err(cause) if is_repeated && cause.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(|cause| cannot(action, path, &cause)),
        };
        let under = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|path| root.join(path)));
        under(&self.files)
            .iter()
            .try_for_each(|it| done(fs::rename(hidden(it), it), "write", it))?;
        under(&self.replaced).iter().try_for_each(|it| done(fs::remove_file(it), "remove", it))?;
        under(&self.success_files).iter().try_for_each(|it| done(fs::write(it, ""), "write", it))
    }

    /// After [`carry_out`](Self::carry_out), so that nothing counts as done that could still be lost.
    pub fn sync(&self, root: &Path) -> Result<()> {
        sync_folders(root, self.files.iter().chain(&self.replaced).chain(&self.success_files))
    }
}

/// Removes the hidden files under `folder` whose names have `id`, but for those that are `kept`.
pub(super) fn discard(folder: &Path, id: &str, kept: &BTreeSet<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder).map_err(|cause| cannot("list", folder, &cause))?.flatten() {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if entry.file_type().is_ok_and(|it| it.is_dir()) {
            discard(&path, id, kept)?;
        } else if name.contains(id) && name.ends_with(IN_PROGRESS) && !kept.contains(&path) {
            fs::remove_file(&path).map_err(|cause| cannot("remove", &path, &cause))?;
        }
    }
    Ok(())
}
