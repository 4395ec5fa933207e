//! Hides an object as a multipart upload that has not been completed.
//!
//! A part cannot be small unless it is the last, so the bytes after the last whole part wait in a [`Draft`]. That is an
//! object in the folder `_inprogress`, which readers pass over. For a file `F` that folder may have:
//!
//! - `F+whole`, its draft once it is finished;
//! - `F+LENGTH`, its draft as a checkpoint has it;
//! - `F+cut`, that draft as a recovery has finished it, or nothing if it has been published. It overrules `F+whole`,
//!   which a job that has been taken over may write at any time;
//! - `F+upload`, which is empty and is written before its upload begins. Not every store can list uploads by a prefix,
//!   so this is how one that a crash has left is found.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{HiddenFile, Publication, Staging, Unfinished, would_remove_folder};
use crate::error::{Error, Result};
use crate::storage::{Object, Task, in_parallel};
use crate::types::Blob;

const DRAFTS: &str = "_inprogress";
const WHOLE: &str = "whole";
const CUT: &str = "cut";
const UPLOAD: &str = "upload";

/// The least that S3 takes for any part but the last. Some stores want all those to have one size.
const PART_BYTES: usize = 5 << 20;

/// S3 takes 10,000.
const MOST_PARTS: usize = 9000;

/// How many parts of one file may be on their way.
const PARTS_AT_ONCE: usize = 4;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Draft {
    /// The id of the upload, if the file has had a whole part, and the tags of those.
    upload: Option<String>,
    parts: Vec<String>,
    tail: Blob,
    /// The lengths at which checkpoints may still have drafts of it.
    saved_lengths: Vec<u64>,
}

impl Draft {
    fn sent(&self) -> u64 {
        (self.parts.len() * PART_BYTES) as u64
    }
}

/// What is kept of a file that grows no more.
enum Finished {
    Hidden(Draft),
    Published,
    Unknown,
}

/// One file below the root.
#[derive(Clone)]
struct Target {
    root: Object,
    path: String,
}

impl Target {
    fn object(&self) -> Object {
        self.root.join(&self.path)
    }

    fn draft_name(&self, kind: impl std::fmt::Display) -> String {
        format!("{DRAFTS}/{}+{kind}", self.path)
    }

    fn read(&self, kind: impl std::fmt::Display) -> Result<Option<Draft>> {
        let draft = self.root.join(&self.draft_name(kind));
        draft.bucket.get(&draft.key)?.map(|(bytes, _)| decode(&draft, &bytes)).transpose()
    }

    fn finished(&self) -> Result<Finished> {
        let cut = self.root.join(&self.draft_name(CUT));
        Ok(match cut.bucket.get(&cut.key)? {
            Some((bytes, _)) if bytes.is_empty() => Finished::Published,
            Some((bytes, _)) => Finished::Hidden(decode(&cut, &bytes)?),
            None => self.read(WHOLE)?.map_or(Finished::Unknown, Finished::Hidden),
        })
    }

    /// Any draft that has the file's first `length` bytes.
    fn draft_from(&self, length: u64) -> Result<Option<Draft>> {
        let start = self.root.join(&self.draft_name("")).key;
        let listed = self.root.bucket.list(&start)?;
        let lengths = listed.iter().filter_map(|it| it.key.strip_prefix(&start)?.parse().ok());
        match lengths.filter(|&saved: &u64| saved >= length).min() {
            Some(saved) => self.read(saved),
            None => self.read(WHOLE),
        }
    }

    fn write(&self, kind: impl std::fmt::Display, draft: &Draft) -> Result<()> {
        let bytes = postcard::to_stdvec(draft).map_err(Error::internal)?;
        self.root.bucket.put(&self.root.join(&self.draft_name(kind)).key, bytes.into())
    }

    fn upload_is_gone(&self) -> Error {
        Error::outside(format!("the upload of {} is gone, with its rows", self.object()))
            .help("a rule of the bucket, or another job on the same state, may have aborted it")
    }

    fn begin_upload(&self) -> Result<String> {
        let Object { bucket, key } = self.object();
        bucket.put(&self.root.join(&self.draft_name(UPLOAD)).key, Bytes::new())?;
        bucket.begin_upload(&key)
    }

    /// Makes the object.
    fn complete(&self, draft: &Draft) -> Result<()> {
        let (Object { bucket, key }, tail) = (self.object(), Bytes::from(draft.tail.0.clone()));
        let Some(upload) = &draft.upload else { return bucket.put(&key, tail) };
        let mut tags = draft.parts.clone();
        let mut is_there = true;
        if !tail.is_empty() {
            let tag = bucket.put_part(&key, upload, tags.len(), tail)?;
            is_there = tag.is_some();
            tags.extend(tag);
        }
        if is_there && bucket.complete_upload(&key, upload, &tags)? {
            return Ok(());
        }
        match bucket.head(&key)? {
            // An earlier try has completed it.
            Some(object) if object.length == draft.sent() + draft.tail.0.len() as u64 => Ok(()),
            Some(_) => Err(Error::outside(format!(
                "another job has published {} without its later rows",
                self.object()
            ))
            .help("a job that starts from a savepoint does that, so stop the earlier one first")
            .lasting()),
            None => Err(self.upload_is_gone()),
        }
    }

    /// Removes all that is kept beside the object.
    fn clear(&self, has_upload: bool, saved_lengths: &[u64]) -> Result<()> {
        let mut names = Vec::from_iter(saved_lengths.iter().map(|it| self.draft_name(it)));
        if has_upload {
            // A request to begin one that was tried twice has left a second.
            self.root.bucket.abort_uploads(&self.object().key)?;
            names.push(self.draft_name(UPLOAD));
        }
        names.extend([WHOLE, CUT].map(|kind| self.draft_name(kind)));
        self.root.delete(names)
    }
}

fn decode(draft: &Object, bytes: &[u8]) -> Result<Draft> {
    postcard::from_bytes(bytes).map_err(|_| Error::outside(format!("{draft} is damaged")))
}

pub(super) struct Prefix(pub Object);

impl Prefix {
    fn target(&self, path: &Path) -> Target {
        let names: Vec<_> = path.iter().map(|name| name.to_string_lossy()).collect();
        Target { root: self.0.clone(), path: names.join("/") }
    }

    fn targets(&self, paths: &[PathBuf]) -> Vec<Target> {
        paths.iter().map(|path| self.target(path)).collect()
    }
}

impl Staging for Prefix {
    /// There is nothing to make, but a wrong bucket or key should show before the first file is due.
    fn make_root(&self) -> Result<()> {
        self.0.bucket.list_level(&self.0.join(DRAFTS).prefix()).map(drop)
    }

    fn create(&self, path: &Path) -> Result<Box<dyn HiddenFile>> {
        Ok(Box::new(Growing::new(self.target(path))))
    }

    fn hidden_name(&self, path: &Path) -> String {
        self.0.join(&self.target(path).draft_name("*")).to_string()
    }

    fn is_hidden(&self, path: &Path, unfinished: Option<u64>) -> Result<bool> {
        let target = self.target(path);
        let Some(length) = unfinished else {
            return Ok(matches!(target.finished()?, Finished::Hidden(_)));
        };
        let draft = self.0.join(&target.draft_name(length));
        Ok(draft.bucket.head(&draft.key)?.is_some())
    }

    fn is_published(&self, path: &Path) -> Result<bool> {
        Ok(self.0.bucket.head(&self.target(path).object().key)?.is_some())
    }

    /// What a store has acknowledged lasts.
    fn sync(&self, _: &[PathBuf]) -> Result<()> {
        Ok(())
    }

    fn publish(&self, publication: &Publication, is_repeated: bool) -> Result<()> {
        in_parallel(self.targets(&publication.files), move |target| match target.finished()? {
            Finished::Hidden(draft) => {
                target.complete(&draft)?;
                target.clear(draft.upload.is_some(), &draft.saved_lengths)
            }
            Finished::Published => target.clear(false, &[]),
            Finished::Unknown if is_repeated => Ok(()),
            Finished::Unknown => Err(target.upload_is_gone()),
        })?;
        self.0.delete(self.targets(&publication.replaced).into_iter().map(|it| it.path))?;
        in_parallel(self.targets(&publication.success_files), |target| {
            target.root.bucket.put(&target.object().key, Bytes::new())
        })?;
        Ok(())
    }

    fn cut_back(&self, file: &Unfinished) -> Result<()> {
        let target = self.target(&file.path);
        let Some(mut draft) = target.read(file.length)? else {
            return self.0.bucket.put(&self.0.join(&target.draft_name(CUT)).key, Bytes::new());
        };
        draft.tail.0.extend_from_slice(&file.ending.0);
        draft.saved_lengths = vec![file.length];
        target.write(CUT, &draft)
    }

    /// The parts of an upload cannot be copied, so this ends the other job's upload. Its drafts stay, by which that
    /// job can tell that the object lacks its later rows.
    fn publish_part(&self, file: &Unfinished, _: &str) -> Result<bool> {
        let target = self.target(&file.path);
        let Some(mut draft) = target.draft_from(file.length)? else { return Ok(false) };
        if let Some(in_tail) = file.length.checked_sub(draft.sent()) {
            draft.tail.0.truncate(in_tail as usize);
            draft.tail.0.extend_from_slice(&file.ending.0);
            return target.complete(&draft).map(|()| true);
        }
        // The cut falls within a part, which can only be read once it is of an object.
        target.complete(&draft)?;
        let (Object { bucket, key }, mut copy) = (target.object(), Growing::new(target.clone()));
        for start in (0..file.length).step_by(PART_BYTES) {
            let range = start..file.length.min(start + PART_BYTES as u64);
            let bytes = bucket.get_range(&key, None, range)?;
            copy.append(&bytes.ok_or_else(|| target.upload_is_gone())?)?;
        }
        copy.append(&file.ending.0)?;
        copy.wait_for_parts(0)?;
        copy.is_kept = true;
        target.complete(&copy.draft).map(|()| true)
    }

    fn discard(
        &self,
        id: &str,
        kept: &[PathBuf],
        check_owner: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let kept: HashSet<_> = self.targets(kept).into_iter().map(|target| target.path).collect();
        let (drafts, mut names, mut uploads) = (self.0.join(DRAFTS), Vec::new(), Vec::new());
        let listed = drafts.list()?;
        // A later owner's files have the same id. There was none when this listing was made.
        check_owner()?;
        for object in listed {
            let Some((path, kind)) = object.key.rsplit_once('+') else { continue };
            if !path.rsplit('/').next().unwrap_or(path).contains(id) {
                continue;
            }
            if !kept.contains(path) {
                if kind == UPLOAD {
                    uploads.push(self.0.join(path));
                }
                names.push(object.key);
            } else if let Ok(length) = kind.parse()
                && let Finished::Hidden(draft) = self.target(Path::new(path)).finished()?
                && !draft.saved_lengths.contains(&length)
            {
                names.push(object.key);
            }
        }
        in_parallel(uploads, |Object { bucket, key }| bucket.abort_uploads(&key))?;
        drafts.delete(names)
    }

    fn abandon(&self, paths: &[PathBuf]) {
        let _ = in_parallel(self.targets(paths), |target| match target.read(WHOLE)? {
            Some(draft) => target.clear(draft.upload.is_some(), &draft.saved_lengths),
            None => Ok(()),
        });
    }

    fn replaceable(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let (whole, mut files) = (self.target(folder).object(), Vec::new());
        for object in whole.list()? {
            if object.key.starts_with(['.', '_']) {
                continue;
            }
            if let Some((inner, _)) = object.key.split_once('/') {
                return Err(would_remove_folder(whole.join(inner)));
            }
            files.push(folder.join(object.key));
        }
        Ok(files)
    }
}

struct Growing {
    target: Target,
    /// Without the parts that are on their way.
    draft: Draft,
    length: u64,
    parts: VecDeque<Task<Result<String>>>,
    /// The writing of its last draft.
    writing: Option<Task<Result<()>>>,
    is_kept: bool,
}

impl Growing {
    fn new(target: Target) -> Growing {
        let (draft, parts) = (Draft::default(), VecDeque::new());
        Growing { target, draft, length: 0, parts, writing: None, is_kept: false }
    }

    fn wait_for_parts(&mut self, left: usize) -> Result<()> {
        while self.parts.len() > left
            && let Some(part) = self.parts.pop_front()
        {
            self.draft.parts.push(part.wait()?);
        }
        Ok(())
    }

    fn send_part(&mut self) -> Result<()> {
        self.wait_for_parts(PARTS_AT_ONCE - 1)?;
        let upload = match &self.draft.upload {
            Some(upload) => upload.clone(),
            None => self.draft.upload.insert(self.target.begin_upload()?).clone(),
        };
        let (target, number) = (self.target.clone(), self.draft.parts.len() + self.parts.len());
        let bytes = Bytes::from(std::mem::take(&mut self.draft.tail.0));
        self.parts.push_back(Task::start(move || {
            let Object { bucket, key } = target.object();
            bucket.put_part(&key, &upload, number, bytes)?.ok_or_else(|| target.upload_is_gone())
        }));
        Ok(())
    }
}

impl HiddenFile for Growing {
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.length += bytes.len() as u64;
        while !bytes.is_empty() {
            let tail = &mut self.draft.tail.0;
            let (fitting, rest) = bytes.split_at(bytes.len().min(PART_BYTES - tail.len()));
            tail.extend_from_slice(fitting);
            bytes = rest;
            if tail.len() == PART_BYTES {
                self.send_part()?;
            }
        }
        Ok(())
    }

    fn held(&self) -> usize {
        self.draft.tail.0.len()
    }

    fn is_full(&self) -> bool {
        self.draft.parts.len() >= MOST_PARTS
    }

    fn save(&mut self) -> Result<()> {
        self.wait_for_parts(0)?;
        // A checkpoint is prepared only once the one before is current, so no draft before the last is needed.
        let lengths = &mut self.draft.saved_lengths;
        let spent: Vec<_> = lengths.drain(..lengths.len().saturating_sub(1)).collect();
        if lengths.last() != Some(&self.length) {
            lengths.push(self.length);
        }
        let (target, draft, length) = (self.target.clone(), self.draft.clone(), self.length);
        self.is_kept = true;
        self.writing = Some(Task::start(move || {
            target.write(length, &draft)?;
            target.root.delete(spent.iter().map(|length| target.draft_name(length)))
        }));
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.wait_for_parts(0)?;
        let (target, draft) = (self.target.clone(), std::mem::take(&mut self.draft));
        self.is_kept = true;
        self.writing = Some(Task::start(move || target.write(WHOLE, &draft)));
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.writing.take().map_or(Ok(()), Task::wait)
    }
}

impl Drop for Growing {
    /// There is an error to report already. Nothing may be written after the next attempt has cleared up.
    fn drop(&mut self) {
        let _ = self.wait();
        self.parts.drain(..).for_each(|part| _ = part.wait());
        if !self.is_kept && self.draft.upload.is_some() {
            let _ = self.target.clear(true, &[]);
        }
    }
}
