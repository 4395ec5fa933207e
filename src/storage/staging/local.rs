//! Hides a local file under another name, and publishes it by renaming.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::{HiddenFile, Publication, Staging, Unfinished, would_remove_folder};
use crate::error::{Error, Result};
use crate::storage::{cannot, sync_folder};

const IN_PROGRESS: &str = ".inprogress";

/// The name under which a file grows.
fn hidden(visible: &Path) -> PathBuf {
    let name = visible.file_name().unwrap_or_default().display();
    visible.with_file_name(format!(".{name}{IN_PROGRESS}"))
}

pub(super) struct Folder(pub PathBuf);

impl Folder {
    fn hidden(&self, path: &Path) -> PathBuf {
        hidden(&self.0.join(path))
    }

    /// Syncs the folders that hold these paths, up to the root.
    fn sync_folders<'p>(&self, paths: impl Iterator<Item = &'p PathBuf>) -> Result<()> {
        let folders: BTreeSet<_> = paths.flat_map(|path| path.ancestors().skip(1)).collect();
        for folder in folders.into_iter().map(|folder| self.0.join(folder)) {
            sync_folder(&folder).map_err(|cause| cannot("write", &folder, &cause))?;
        }
        Ok(())
    }
}

fn exists(path: &Path) -> Result<bool> {
    path.try_exists().map_err(|cause| cannot("read", path, &cause))
}

impl Staging for Folder {
    fn make_root(&self) -> Result<()> {
        fs::create_dir_all(&self.0).map_err(|cause| {
            let error = cannot("make the folder", &self.0, &cause);
            if self.0.exists() {
                error.help("the 'path' of a table that is written is a folder")
            } else {
                error
            }
        })
    }

    fn create(&self, path: &Path) -> Result<Box<dyn HiddenFile>> {
        let folder = self.0.join(path.parent().unwrap_or(path));
        fs::create_dir_all(&folder).map_err(|cause| cannot("make the folder", &folder, &cause))?;
        let path = self.hidden(path);
        File::create_new(&path).map_err(|cause| cannot("write", &path, &cause))?;
        Ok(Box::new(Growing { path, is_kept: false }))
    }

    fn hidden_name(&self, path: &Path) -> String {
        self.hidden(path).display().to_string()
    }

    fn is_hidden(&self, path: &Path, _: Option<u64>) -> Result<bool> {
        exists(&self.hidden(path))
    }

    fn is_published(&self, path: &Path) -> Result<bool> {
        exists(&self.0.join(path))
    }

    fn sync(&self, paths: &[PathBuf]) -> Result<()> {
        for path in paths.iter().map(|path| self.hidden(path)) {
            let file = File::options().append(true).open(&path);
            file.and_then(|file| file.sync_all()).map_err(|it| cannot("write", &path, &it))?;
        }
        self.sync_folders(paths.iter())
    }

    fn publish(&self, publication: &Publication, is_repeated: bool) -> Result<()> {
        let mut hidden_files = publication.files.iter().map(|path| self.hidden(path));
        if !is_repeated && let Some(path) = hidden_files.find(|path| !path.exists()) {
            return Err(Error::outside(format!("{} is missing, though a worker has written it", path.display()))
                .help("in a cluster, the 'path' must be storage that all processes share, or the table needs 'sink.parallelism' = '1'"));
        }
        let step = |paths: &[PathBuf], action: &str, work: fn(&Path) -> io::Result<()>| {
            let mut changed = Vec::new();
            for path in paths {
                let whole_path = self.0.join(path);
                match work(&whole_path) {
                    Ok(()) => {}
                    Err(cause) if is_repeated && cause.kind() == io::ErrorKind::NotFound => {}
                    Err(cause) => return Err(cannot(action, &whole_path, &cause)),
                }
                // The folder of a partition may have been removed since the first time.
                if whole_path.parent().is_some_and(Path::is_dir) {
                    changed.push(path);
                }
            }
            self.sync_folders(changed.into_iter())
        };
        step(&publication.files, "write", |path| fs::rename(hidden(path), path))?;
        step(&publication.replaced, "remove", |path| fs::remove_file(path))?;
        step(&publication.success_files, "write", |path| fs::write(path, ""))
    }

    fn cut_back(&self, Unfinished { path, length, ending }: &Unfinished) -> Result<()> {
        let path = self.hidden(path);
        let cut = || {
            let mut file = File::options().append(true).open(&path)?;
            if file.metadata()?.len() < *length {
                return Err(io::Error::other("it is shorter than it was at the checkpoint"));
            }
            file.set_len(*length)?;
            file.write_all(&ending.0)?;
            file.sync_all()
        };
        match cut() {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(cannot("resume", &path, &cause))
            }
            _ => Ok(()),
        }
    }

    fn publish_part(&self, file: &Unfinished, spare: &str) -> Result<bool> {
        if !self.is_hidden(&file.path, Some(file.length))? {
            return Ok(false);
        }
        let visible = self.0.join(&file.path);
        let spare = hidden(&visible.with_file_name(spare));
        let copy = || {
            let (original, mut copy) = (File::open(hidden(&visible))?, File::create(&spare)?);
            io::copy(&mut original.take(file.length), &mut copy)?;
            copy.write_all(&file.ending.0)?;
            copy.sync_all()?;
            // If the other job publishes the file after all, that takes the copy's place.
            fs::rename(&spare, &visible)
        };
        copy().map(|()| true).map_err(|cause| cannot("write", &visible, &cause))
    }

    fn discard(
        &self,
        id: &str,
        kept: &[PathBuf],
        check_owner: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let mut files = Vec::new();
        find_hidden(&self.0, id, &mut files)?;
        check_owner()?;
        let kept: BTreeSet<_> = kept.iter().map(|path| self.hidden(path)).collect();
        for path in files.iter().filter(|path| !kept.contains(*path)) {
            fs::remove_file(path).map_err(|cause| cannot("remove", path, &cause))?;
        }
        Ok(())
    }

    fn abandon(&self, paths: &[PathBuf]) {
        for path in paths {
            let _ = fs::remove_file(self.hidden(path));
        }
    }

    fn replaceable(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let (whole, mut files) = (self.0.join(folder), Vec::new());
        for entry in fs::read_dir(&whole).map_err(|cause| cannot("list", &whole, &cause))? {
            let entry = entry.map_err(|cause| cannot("list", &whole, &cause))?;
            if matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..]) {
                continue;
            }
            if entry.path().is_dir() {
                return Err(would_remove_folder(entry.path().display()));
            }
            files.push(folder.join(entry.file_name()));
        }
        Ok(files)
    }
}

fn find_hidden(folder: &Path, id: &str, found: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder).map_err(|cause| cannot("list", folder, &cause))?.flatten() {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if entry.file_type().is_ok_and(|it| it.is_dir()) {
            find_hidden(&path, id, found)?;
        } else if name.contains(id) && name.ends_with(IN_PROGRESS) {
            found.push(path);
        }
    }
    Ok(())
}

/// It is open only while it is written to, so any number of partitions can be written at once.
struct Growing {
    path: PathBuf,
    is_kept: bool,
}

impl HiddenFile for Growing {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let file = File::options().append(true).open(&self.path);
        file.and_then(|mut file| file.write_all(bytes))
            .map_err(|it| cannot("write", &self.path, &it))
    }

    fn save(&mut self) -> Result<()> {
        self.is_kept = true;
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.save()
    }
}

impl Drop for Growing {
    fn drop(&mut self) {
        if !self.is_kept {
            // There is an error to report already.
            let _ = fs::remove_file(&self.path);
        }
    }
}
