//! The files of a checkpoint as objects.
//!
//! A long file `F` is the objects `F`, `F+1`, `F+2` and so on. They travel in parallel as the parts of an upload would,
//! but what a crash leaves of them can be listed and removed like any other object.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::store::{MANIFEST, cannot};
use crate::dataflow::{UNFINISHED, damaged};
use crate::error::Result;
use crate::storage::{File, Object, ObjectFile, in_parallel};

const PIECE_BYTES: u64 = 4 << 20;

/// It is in a job's folder while that is being copied or removed. Without a manifest, such a folder has no job.
pub(super) const IN_TRANSIT: &str = "in-transit";

/// The name of the file of which an object is a piece.
pub(super) fn file_of(object: &str) -> &str {
    object.split_once('+').map_or(object, |(file, _)| file)
}

fn piece_name(file: &str, number: u64) -> String {
    if number == 0 { file.to_owned() } else { format!("{file}+{number}") }
}

/// None if there is no such file.
pub(super) fn read(folder: &Object, name: &str) -> Result<Option<Vec<u8>>> {
    let mut whole = Vec::new();
    for number in 0.. {
        match folder.bucket.get(&folder.join(&piece_name(name, number)).key)? {
            Some((bytes, _)) => {
                whole.extend_from_slice(&bytes);
                if bytes.len() as u64 != PIECE_BYTES {
                    break;
                }
            }
            None if number == 0 => return Ok(None),
            None => break,
        }
    }
    Ok(Some(whole))
}

pub(super) fn upload(from: &Path, names: &[String], to: &Object) -> Result<()> {
    let mut pieces = Vec::new();
    for name in names {
        let path = from.join(name);
        let length = fs::metadata(&path).map_err(cannot("read", &path))?.len();
        for number in 0..length.div_ceil(PIECE_BYTES).max(1) {
            let range = number * PIECE_BYTES..length.min((number + 1) * PIECE_BYTES);
            pieces.push((path.clone(), range, to.join(&piece_name(name, number))));
        }
    }
    in_parallel(pieces, |(path, range, Object { bucket, key })| {
        let bytes = File::open(&path).and_then(|file| file.read(range));
        bucket.put(&key, bytes.map_err(|error| error.context(path.display()))?)
    })?;
    Ok(())
}

/// A range of an object, and where in a local file it belongs.
struct Download {
    object: ObjectFile,
    range: std::ops::Range<u64>,
    path: PathBuf,
    offset: u64,
}

/// Leaves out the files that `to` has. Each gets its name once all are whole.
pub(super) fn download(from: &Object, names: &[String], to: &Path) -> Result<()> {
    let names: Vec<_> = names.iter().filter(|name| !to.join(name).exists()).collect();
    if names.is_empty() {
        return Ok(());
    }
    let lengths: BTreeMap<_, _> = from.list()?.into_iter().map(|it| (it.key, it.length)).collect();
    let unfinished = |name: &str| to.join(format!("{UNFINISHED}{name}"));
    let mut downloads = Vec::new();
    for name in &names {
        if !lengths.contains_key(*name) {
            return Err(damaged(Path::new(&from.join(name).to_string()), "is missing"));
        }
        let (path, mut offset) = (unfinished(name), 0);
        fs::File::create(&path).map_err(cannot("write", &path))?;
        let pieces = (0..).map_while(|number| lengths.get_key_value(&piece_name(name, number)));
        for (piece, &length) in pieces {
            // A folder that another tool has uploaded has each file as one object.
            for start in (0..length).step_by(PIECE_BYTES as usize) {
                downloads.push(Download {
                    object: ObjectFile { object: from.join(piece), length, version: None },
                    range: start..length.min(start + PIECE_BYTES),
                    path: path.clone(),
                    offset: offset + start,
                });
            }
            offset += length;
        }
    }
    in_parallel(downloads, |Download { object, range, path, offset }| {
        let name = object.object.to_string();
        let bytes = File::of_object(object).read(range).map_err(|error| error.context(name))?;
        let write = || {
            let mut file = fs::File::options().write(true).open(&path)?;
            file.seek(SeekFrom::Start(offset))?;
            file.write_all(&bytes)
        };
        write().map_err(cannot("write", &path))
    })?;
    for name in names {
        fs::rename(unfinished(name), to.join(name)).map_err(cannot("write", &to.join(name)))?;
    }
    Ok(())
}

/// Gives a folder that has no job the files of a local one. The job is there once its manifest is.
pub(super) fn upload_job(from: &Path, to: &Object) -> Result<()> {
    to.bucket.put(&to.join(IN_TRANSIT).key, Default::default())?;
    let mut names = crate::storage::Location::Local(from.to_owned()).names()?;
    names.retain(|name| name != MANIFEST);
    upload(from, &names, to)?;
    let manifest = fs::read(from.join(MANIFEST)).map_err(cannot("read", from))?;
    if to.bucket.put_if(&to.join(MANIFEST).key, manifest.clone().into(), None)?.is_none()
        && read(to, MANIFEST)? != Some(manifest)
    {
        return Err(super::mirror::taken_over(to));
    }
    to.delete([IN_TRANSIT.to_owned()])
}

/// Moves a job to a folder that has none, whatever state its files are in.
pub(super) fn move_job(from: &Object, to: &Object) -> Result<()> {
    let names: Vec<_> = from.list()?.into_iter().map(|object| object.key).collect();
    let copies: Vec<_> = names.iter().map(|name| (from.join(name), to.join(name))).collect();
    in_parallel(copies, |(from, to)| match from.bucket.get(&from.key)? {
        Some((bytes, _)) => to.bucket.put(&to.key, bytes),
        None => Ok(()),
    })?;
    from.bucket.put(&from.join(IN_TRANSIT).key, Default::default())?;
    from.delete([MANIFEST.to_owned()])?;
    from.delete(names)?;
    from.delete([IN_TRANSIT.to_owned()])
}
