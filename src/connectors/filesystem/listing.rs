//! Finds the files of a table, and names each in a way that does not depend on the spelling of `path`.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::stamp::Stamp;
use super::{Filesystem, is_hidden, visible_entries};
use crate::error::{Error, Result};
use crate::storage::{File, Location, Object, ObjectFile, ObjectInfo, cannot};

pub(super) struct ListedFile {
    /// Of an object, its URI.
    pub path: PathBuf,
    /// See [`key_of`].
    pub key: String,
    pub stamp: Stamp,
    pub is_stream: bool,
    pub object: Option<ObjectFile>,
}

impl ListedFile {
    fn local(path: PathBuf, key: String, metadata: &Metadata) -> ListedFile {
        let (stamp, is_stream) = (Stamp::of(metadata), is_stream(metadata));
        ListedFile { path, key, stamp, is_stream, object: None }
    }

    pub fn whole_path(&self) -> String {
        match &self.object {
            Some(file) => file.object.to_string(),
            None => absolute(&self.path).to_string_lossy().into_owned(),
        }
    }

    pub fn open(&self) -> Result<File> {
        match &self.object {
            Some(object) => Ok(File::of_object(object.clone())),
            None => File::open(&self.path),
        }
    }
}

/// The name of a file below the table's folder, with any bytes as text. It is empty where the table is
/// that one file.
pub(super) fn key_of(below_root: &Path) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    percent_encode(below_root.as_os_str().as_encoded_bytes(), ESCAPED).to_string()
}

/// Whether it is a FIFO, a device or the like.
pub(super) fn is_stream(found: &Metadata) -> bool {
    !found.is_file() && !found.is_dir()
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

impl Filesystem {
    /// What messages call the file of a key.
    pub(super) fn show(&self, key: &str) -> String {
        if key.is_empty() {
            return self.root.to_string();
        }
        self.root.join(&percent_decode_str(key).decode_utf8_lossy()).to_string()
    }

    /// Its files, in the order of their names.
    pub(super) fn list(&self) -> Result<Vec<ListedFile>> {
        let mut files = match &self.root {
            Location::Local(root) => list_files(root)?,
            Location::Remote(root) => list_objects(root)?,
        };
        if let Some(pattern) = &self.pattern {
            files.retain(|file| pattern.is_match(&file.whole_path()));
        }
        Ok(files)
    }

    /// Whether the file at this canonical path is one of its own, or will be once it exists.
    pub(super) fn would_list(&self, path: &Path) -> bool {
        let Location::Local(root) = &self.root else { return false };
        let Ok(real_root) = root.canonicalize() else { return false };
        let Ok(below_root) = path.strip_prefix(real_root) else {
            // A link may lead to it.
            let is_it = |file: &ListedFile| file.path.canonicalize().is_ok_and(|real| real == path);
            return path.exists() && self.list().is_ok_and(|files| files.iter().any(is_it));
        };
        let mut listed = absolute(root);
        listed.extend(below_root);
        !below_root.iter().any(is_hidden)
            && self.pattern.as_ref().is_none_or(|it| it.is_match(&listed.to_string_lossy()))
    }

    /// Whether anything is at its path.
    pub(super) fn exists(&self) -> Result<bool> {
        match &self.root {
            Location::Local(root) => Ok(root.exists()),
            Location::Remote(root) => Ok(root.key.is_empty()
                || !root.bucket.list_level(&root.prefix())?.is_empty()
                || root.bucket.head(&root.key)?.is_some()),
        }
    }
}

fn list_objects(root: &Object) -> Result<Vec<ListedFile>> {
    let listed = |object: Object, below_root: &str, info: &ObjectInfo| ListedFile {
        path: object.to_string().into(),
        key: key_of(Path::new(below_root)),
        stamp: Stamp::of_object(info),
        is_stream: false,
        object: Some(ObjectFile { object, length: info.length, version: info.version.clone() }),
    };
    let mut objects = root.list()?;
    if objects.is_empty() && !root.key.is_empty() {
        let single = root.bucket.head(&root.key)?;
        return Ok(Vec::from_iter(single.map(|info| listed(root.clone(), "", &info))));
    }
    // An empty object has no rows, and may only mark a folder.
    objects.retain(|it| it.length > 0 && !it.key.split('/').any(|it| it.starts_with(['.', '_'])));
    // A store sorts `a.csv` before `a/b.csv`, and a walk through folders does not.
    objects.sort_by(|a, b| a.key.split('/').cmp(b.key.split('/')));
    Ok(objects.iter().map(|info| listed(root.join(&info.key), &info.key, info)).collect())
}

fn list_files(root: &Path) -> Result<Vec<ListedFile>> {
    let metadata = fs::metadata(root).map_err(|cause| missing(root, &cause))?;
    let mut files = Vec::new();
    if metadata.is_dir() {
        list_folder(root, Path::new(""), &mut Vec::new(), &mut files)?;
    } else {
        files.push(ListedFile::local(root.to_owned(), String::new(), &metadata));
    }
    Ok(files)
}

/// Finds the files under `folder`, which lies within the folders `outer`, following links.
fn list_folder(
    folder: &Path,
    below_root: &Path,
    outer: &mut Vec<PathBuf>,
    files: &mut Vec<ListedFile>,
) -> Result<()> {
    let real = fs::canonicalize(folder).map_err(|cause| cannot("list", folder, &cause))?;
    // A link back to a folder around it leads only to files that are listed anyway.
    if outer.contains(&real) {
        return Ok(());
    }
    let entries = visible_entries(folder)?;
    outer.push(real);
    for path in entries {
        let metadata = match fs::metadata(&path) {
            // Files and folders come and go in a folder that is watched.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !path.is_symlink() => continue,
            found => found.map_err(|cause| cannot("read", &path, &cause))?,
        };
        let below_root = below_root.join(path.file_name().unwrap_or_default());
        if metadata.is_dir() {
            let listed = list_folder(&path, &below_root, outer, files);
            if path.exists() {
                listed?;
            }
        } else if metadata.is_file() {
            files.push(ListedFile::local(path, key_of(&below_root), &metadata));
        } else {
            return Err(Error::data(format!("{} is neither a file nor a folder", path.display()))
                .help("a pipe or a device must be the 'path' of a table of its own"));
        }
    }
    outer.pop();
    Ok(())
}

fn missing(path: &Path, cause: &io::Error) -> Error {
    let mut error = cannot("read", path, cause);
    if cause.kind() != io::ErrorKind::NotFound {
        return error;
    }
    let whole = absolute(path);
    if let Some((Ok(siblings), name)) = whole.parent().map(visible_entries).zip(path.file_name()) {
        let names = siblings.iter().filter_map(|sibling| sibling.file_name()?.to_str());
        error = error.suggest(&name.to_string_lossy(), names);
    }
    if path.to_string_lossy().contains('*') {
        error.help("a path has no wildcards: name the folder, and set 'source.path.regex-pattern'")
    } else if path.is_relative() {
        error.help(format!("a path starts at the working directory, so it is {}", whole.display()))
    } else {
        error
    }
}
