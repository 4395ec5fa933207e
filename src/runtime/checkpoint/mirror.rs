//! Keeps a job's checkpoints in an object store.
//!
//! The workers use a local [`Cache`] as they would a state folder. At a checkpoint each uploads its new files in the
//! background, and then its list of segments. The first process waits for all lists, and writes the manifest.
//!
//! A store has no locks. So the manifest names its *owner*, and is only ever written on the condition that it is still
//! the version which that owner last wrote. A job that starts makes itself the owner, and so the one before it, dead
//! or alive, can take no further checkpoint.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;

use super::cache::Cache;
use super::objects;
use super::store::{LIST, MANIFEST, STATE, Segments, file_name};
use crate::dataflow::{Control, SEGMENT};
use crate::error::{Error, Result};
use crate::storage::{JobState, Listener, Object, Task};
use crate::sync::lock;

/// How often the first process looks for the list of a worker of another.
const POLL: Duration = Duration::from_millis(20);

pub(super) struct Mirror {
    folder: Object,
    /// Drawn anew by each process.
    pub owner: u64,
    /// That of the manifest as this process last read or wrote it. None if there was none.
    version: Mutex<Option<String>>,
    /// The segments and corrections that the store has.
    stored: Arc<Mutex<HashSet<String>>>,
    /// The last of each worker of this process, until it has been waited for.
    uploads: Mutex<HashMap<usize, Task<Result<()>>>>,
    /// The checkpoint that the workers of this process have last saved.
    round: Mutex<Option<Round>>,
    cache: Cache,
}

struct Round {
    token: u64,
    segments: Segments,
}

pub(super) fn taken_over(folder: &Object) -> Error {
    Error::outside(format!("another job has taken over {folder}, so this one stops"))
        .help("give each job a state folder of its own")
        .lasting()
}

impl Mirror {
    pub fn new(folder: Object) -> Result<Mirror> {
        Ok(Mirror {
            folder,
            owner: fastrand::u64(..),
            version: Mutex::default(),
            stored: Arc::default(),
            uploads: Mutex::default(),
            round: Mutex::default(),
            cache: Cache::new()?,
        })
    }

    pub fn cache(&self) -> &Path {
        self.cache.path()
    }

    fn get_manifest(&self) -> Result<Option<(Bytes, String)>> {
        self.folder.bucket.get(&self.folder.join(MANIFEST).key)
    }

    /// The owner's eight bytes stand before the four of the checksum.
    fn is_own(&self, manifest: &[u8]) -> bool {
        manifest[..manifest.len().saturating_sub(4)].ends_with(&self.owner.to_le_bytes())
    }

    /// Makes this process the owner. `as_own` rewrites a manifest, and gives None for one that is damaged.
    pub fn take_over(&self, as_own: &dyn Fn(&[u8]) -> Option<Vec<u8>>) -> Result<()> {
        // The owner so far may take a checkpoint between the reading and the writing.
        while let Some((bytes, version)) = self.get_manifest()? {
            *lock(&self.version) = Some(version);
            let Some(own) = as_own(&bytes) else { break };
            if self.try_to_write(own.into())? {
                break;
            }
        }
        Ok(())
    }

    pub fn check_owner(&self) -> Result<()> {
        match self.get_manifest()? {
            Some((bytes, _)) if !self.is_own(&bytes) => Err(taken_over(&self.folder)),
            None if self.has_seen_manifest() => Err(taken_over(&self.folder)),
            _ => Ok(()),
        }
    }

    pub fn has_seen_manifest(&self) -> bool {
        lock(&self.version).is_some()
    }

    pub fn write_manifest(&self, bytes: Vec<u8>) -> Result<()> {
        let bytes = Bytes::from(bytes);
        let is_first = !self.has_seen_manifest();
        if !self.try_to_write(bytes.clone())? {
            return Err(taken_over(&self.folder));
        }
        let key = self.folder.join(MANIFEST).key;
        if is_first && self.folder.bucket.put_if(&key, bytes, None)?.is_some() {
            self.folder.delete([MANIFEST.to_owned()])?;
            let message = format!("the store of {} ignores conditional writes", self.folder);
            return Err(Error::outside(message)
                .help("without them two jobs could spoil one state, so keep it elsewhere")
                .lasting());
        }
        Ok(())
    }

    /// False if another process has written the manifest since.
    fn try_to_write(&self, bytes: Bytes) -> Result<bool> {
        let (mut version, key) = (lock(&self.version), self.folder.join(MANIFEST).key);
        loop {
            let written = self.folder.bucket.put_if(&key, bytes.clone(), version.as_deref())?;
            if written.is_some() {
                *version = written;
                return Ok(true);
            }
            match self.get_manifest()? {
                // The answer to one of this process's own writes was lost.
                Some((found, now)) if self.is_own(&found) && version.as_ref() != Some(&now) => {
                    *version = Some(now);
                }
                _ => return Ok(false),
            }
        }
    }

    /// Brings these files of the current checkpoint into the cache, before an attempt begins.
    pub fn fetch(&self, names: &[String]) -> Result<()> {
        self.finish_uploads();
        *lock(&self.round) = None;
        *lock(&self.stored) = names.iter().cloned().collect();
        objects::download(&self.folder, names, self.cache())
    }

    fn finish_uploads(&self) {
        for (_, upload) in std::mem::take(&mut *lock(&self.uploads)) {
            let _ = upload.wait();
        }
    }

    /// Uploads the files that the store lacks.
    pub fn upload_new(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        upload_new(self.cache(), names, &self.folder, &self.stored)
    }

    /// For a worker that has written its state and its list to the cache. A failure ends the job of `control`.
    pub fn begin_upload(
        &self,
        token: u64,
        worker: usize,
        segments: Segments,
        control: Option<Arc<Control>>,
    ) {
        // This waits only after a checkpoint that was cancelled.
        let last = lock(&self.uploads).remove(&worker);
        let _ = last.map(Task::wait);
        self.note_saved(token, &segments);
        let (cache, folder) = (self.cache().to_owned(), self.folder.clone());
        let stored = Arc::clone(&self.stored);
        let upload = move || {
            let (state, list) = (file_name(STATE, token, worker), file_name(LIST, token, worker));
            upload_new(&cache, segments.into_iter().chain([state.clone()]), &folder, &stored)?;
            objects::upload(&cache, std::slice::from_ref(&list), &folder)?;
            for name in [state, list] {
                let _ = fs::remove_file(cache.join(name));
            }
            Ok(())
        };
        let task = Task::start(move || {
            upload()
                .inspect_err(|error: &Error| control.iter().for_each(|it| it.fail(error.clone())))
        });
        lock(&self.uploads).insert(worker, task);
    }

    /// The first worker to save for a checkpoint clears the cache of the segments that the last one did not list.
    /// Those that are named after either of the two are newer, and in use.
    fn note_saved(&self, token: u64, segments: &Segments) {
        let mut round = lock(&self.round);
        if let Some(last) = round.take_if(|round| round.token != token) {
            let newer = [last.token, token].map(|token| format!("{SEGMENT}{token:016x}-"));
            for entry in fs::read_dir(self.cache()).into_iter().flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                if name.starts_with(SEGMENT)
                    && !last.segments.contains(&name)
                    && !newer.iter().any(|start| name.starts_with(start))
                {
                    let _ = fs::remove_file(entry.path());
                }
            }
            lock(&self.stored).retain(|name| last.segments.contains(name));
        }
        let round = round.get_or_insert_with(|| Round { token, segments: Segments::new() });
        round.segments.extend(segments.iter().cloned());
    }

    /// The list of a worker, once the store has all its files.
    pub fn await_list(&self, token: u64, worker: usize) -> Result<Vec<u8>> {
        let own = lock(&self.uploads).remove(&worker);
        own.map_or(Ok(()), Task::wait)?;
        loop {
            if let Some(list) = objects::read(&self.folder, &file_name(LIST, token, worker))? {
                return Ok(list);
            }
            self.check_owner()?;
            if Listener::job_state() == JobState::Ended {
                return Err(Error::outside(format!("worker {worker} has not uploaded its state")));
            }
            std::thread::sleep(POLL);
        }
    }
}

fn upload_new(
    cache: &Path,
    names: impl IntoIterator<Item = String>,
    folder: &Object,
    stored: &Mutex<HashSet<String>>,
) -> Result<()> {
    let new: Vec<_> = names.into_iter().filter(|name| !lock(stored).contains(name)).collect();
    objects::upload(cache, &new, folder)?;
    lock(stored).extend(new);
    Ok(())
}

impl Drop for Mirror {
    /// The first process may be waiting for them.
    fn drop(&mut self) {
        self.finish_uploads();
    }
}
