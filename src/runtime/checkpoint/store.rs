//! The files of one job's checkpoints. `docs/checkpoints.md` states their format.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::manifest::Manifest;
use super::mirror::{Mirror, taken_over};
use super::objects::{self, IN_TRANSIT};
use super::{format_1, undo};
use crate::dataflow::{
    Control, SEGMENT, Section, UNFINISHED, cannot_read, damaged, upgrade_format_1,
};
use crate::error::{Error, Result};
use crate::plan::JobPlan;
use crate::storage::{Location, sync_folder};

const MAGIC: &[u8; 8] = b"PLIMSOLL";
const FORMAT: u32 = 2;

pub(super) const MANIFEST: &str = "checkpoint";
const COMMITTED: &str = "committed";
pub(super) const STATE: &str = "state-";
pub(super) const LIST: &str = "list-";
pub(super) const UNDO: &str = "undo-";
pub(super) const CORRECTIONS: &str = "corrections-";
pub(super) const LOCK: &str = "lock";

/// The names of the segments of a checkpoint.
pub(in crate::runtime) type Segments = HashSet<String>;

pub(in crate::runtime) struct Store {
    pub folder: Location,
    /// Whether this process has locked it or taken it over.
    is_own: bool,
    /// Present if it is open, and in an object store.
    mirror: Option<Mirror>,
    /// Held by the first process. The system lets go of it however that ends.
    lock: Option<File>,
}

impl Drop for Store {
    /// Closing the file is not enough: a child that the program is just starting has a copy of it for a moment.
    fn drop(&mut self) {
        if let Some(lock) = &self.lock {
            let _ = lock.unlock();
        }
    }
}

pub(super) fn cannot(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::io(format_args!("cannot {action} {}", path.display()), &cause)
}

/// The format of a file, and its content from between its header and its checksum.
fn content_of<'a>(path: &Path, bytes: &'a [u8]) -> Result<(u32, &'a [u8])> {
    let (bytes, _) = (bytes.split_last_chunk())
        .filter(|(bytes, sum)| crc32fast::hash(bytes).to_le_bytes() == **sum)
        .ok_or_else(|| damaged(path, "does not match its checksum"))?;
    match bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) {
        Some((format, content)) if (1..=FORMAT).contains(&u32::from_le_bytes(*format)) => {
            Ok((u32::from_le_bytes(*format), content))
        }
        Some((format, _)) => {
            let (path, format) = (path.display(), u32::from_le_bytes(*format));
            Err(Error::data(format!(
                "{path} has format {format}, and this plimsoll reads formats up to {FORMAT}"
            ))
            .help("resume it with the version that wrote it, or a later one"))
        }
        None => Err(damaged(path, "is no file of plimsoll's")),
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|cause| cannot_read(path, &cause))
}

fn decode_manifest(path: &Path, bytes: &[u8]) -> Result<Manifest> {
    let manifest = match content_of(path, bytes)? {
        (1, content) => postcard::from_bytes::<format_1::Manifest>(content).map(Manifest::from),
        (_, content) => postcard::from_bytes(content),
    };
    manifest.map_err(|_| damaged(path, "cannot be decoded"))
}

fn decode_all<T: DeserializeOwned>(path: &Path, mut content: &[u8]) -> Result<Vec<T>> {
    let mut items = Vec::new();
    while !content.is_empty() {
        let item;
        (item, content) =
            postcard::take_from_bytes(content).map_err(|_| damaged(path, "cannot be decoded"))?;
        items.push(item);
    }
    Ok(items)
}

/// Passes bytes on to a file and sums them. It keeps the cause of a failure, which postcard drops.
struct Summing {
    file: BufWriter<File>,
    sum: crc32fast::Hasher,
    failure: Option<io::Error>,
}

impl Write for Summing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sum.update(bytes);
        if self.failure.is_none() {
            self.failure = self.file.write_all(bytes).err();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Summing {
    fn finish(mut self) -> io::Result<()> {
        self.failure.map_or(Ok(()), Err)?;
        self.file.write_all(&self.sum.finalize().to_le_bytes())?;
        self.file.flush()
    }
}

fn cannot_save(path: &Path, cause: io::Error) -> Error {
    cannot("write", path)(cause).help("the last checkpoint is still whole")
}

pub(super) fn sync(path: &Path) -> Result<()> {
    File::options().append(true).open(path).and_then(|file| file.sync_all()).map_err(|cause| {
        if cause.kind() != io::ErrorKind::NotFound {
            return cannot_save(path, cause);
        }
        Error::outside(format!("{} is missing, though a worker has written it", path.display()))
            .help("the state folder must be storage that all processes share")
    })
}

/// `kind` is [`STATE`] or [`LIST`].
pub(super) fn file_name(kind: &str, token: u64, worker: usize) -> String {
    format!("{kind}{token:016x}-{worker}")
}

/// Writes a file, or leaves none.
fn write<T: Serialize>(path: &Path, items: impl Iterator<Item = T>) -> Result<()> {
    let failed = |cause| cannot_save(path, cause);
    let file = BufWriter::new(File::create(path).map_err(failed)?);
    let write = || {
        let mut out = Summing { file, sum: crc32fast::Hasher::new(), failure: None };
        out.write_all(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat()).map_err(failed)?;
        for item in items {
            postcard::to_io(&item, &mut out).map_err(Error::internal)?;
        }
        out.finish().map_err(failed)
    };
    write().inspect_err(|_| _ = fs::remove_file(path))
}

/// The bytes of a manifest in an object store, which end with its owner.
fn owned_manifest(manifest: &Manifest, owner: u64) -> Result<Vec<u8>> {
    let header = [&MAGIC[..], &FORMAT.to_le_bytes()].concat();
    let mut bytes = postcard::to_extend(manifest, header).map_err(Error::internal)?;
    bytes.extend(owner.to_le_bytes());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

fn take_lock(folder: &Path) -> Result<File> {
    let path = folder.join(LOCK);
    let file = File::options().append(true).create(true).open(&path);
    let file = file.map_err(cannot("write", &path))?;
    let mut locked = file.try_lock();
    if locked.is_err() {
        std::thread::sleep(Duration::from_millis(50));
        locked = file.try_lock();
    }
    match locked {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(cause)) => Err(cannot("lock", &path)(cause)),
        Err(TryLockError::WouldBlock) => {
            Err(Error::outside(format!("another job is using {}", folder.display()))
                .help("stop that one, or give this one a state folder of its own"))
        }
    }
}

/// Whether a file is not of this checkpoint. The segments that are named after it are newer, and in use.
fn is_left_over(name: &str, manifest: &Manifest, segments: &Segments) -> bool {
    let token = format!("{:016x}-", manifest.state_token);
    let rest = name.strip_prefix(STATE).or(name.strip_prefix(SEGMENT));
    let is_older = rest.is_some_and(|rest| manifest.files == 0 || !rest.starts_with(&token));
    let is_spent = name.starts_with(UNDO) && undo::checkpoint_of(name) < Some(manifest.number)
        || name.starts_with(CORRECTIONS) && !manifest.corrections().any(|file| file == name);
    name.starts_with(LIST) || name == IN_TRANSIT || is_spent || is_older && !segments.contains(name)
}

impl Store {
    /// For looking at a folder, which may be in use or missing.
    pub fn unlocked(folder: Location) -> Store {
        Store { folder, lock: None, mirror: None, is_own: false }
    }

    /// The one process that `locks` it writes its manifest.
    pub fn open(folder: Location, locks: bool) -> Result<Store> {
        let mut store = Store { folder, lock: None, mirror: None, is_own: locks };
        match &store.folder {
            Location::Local(folder) => {
                fs::create_dir_all(folder).map_err(cannot("make the folder", folder))?;
                if locks {
                    store.lock = Some(take_lock(folder)?);
                    store.remove_local_files(|name| name.starts_with(UNFINISHED));
                }
            }
            Location::Remote(folder) => {
                let mirror = store.mirror.insert(Mirror::new(folder.clone())?);
                if locks {
                    mirror.take_over(&|bytes| {
                        let manifest = decode_manifest(Path::new(MANIFEST), bytes).ok()?;
                        owned_manifest(&manifest, mirror.owner).ok()
                    })?;
                }
            }
        }
        Ok(store)
    }

    /// Of one that is open: where its workers have their files.
    pub fn local_folder(&self) -> &Path {
        match &self.mirror {
            Some(mirror) => mirror.cache(),
            None => self.folder.as_local().expect("a store that is open and remote has a mirror"),
        }
    }

    /// Has the local folder hold what an attempt needs to resume from this checkpoint.
    pub fn fetch(&self, manifest: &Manifest, sections: &[Section]) -> Result<()> {
        let Some(mirror) = &self.mirror else { return Ok(()) };
        let mut names = segments_of(sections);
        names.extend(manifest.corrections().cloned());
        mirror.fetch(&Vec::from_iter(names))?;
        // The sinks are about to be recovered, which would spoil the work of a later owner.
        self.check_owner()
    }

    pub fn check_owner(&self) -> Result<()> {
        match &self.mirror {
            Some(mirror) if self.is_own => mirror.check_owner(),
            _ => Ok(()),
        }
    }

    pub fn is_locked_here(&self) -> bool {
        self.is_own
    }

    /// Whether a job or a command holds its lock. An object store cannot tell.
    pub fn is_in_use(&self) -> bool {
        // Asking takes the lock for a moment, so a job that starts just then tries again.
        let Some(Ok(lock)) = self.folder.as_local().map(|folder| File::open(folder.join(LOCK)))
        else {
            return false;
        };
        matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock))
    }

    /// Such as "job-1".
    pub fn name(&self) -> String {
        self.folder.name()
    }

    /// A file that cannot be removed does no harm, and is tried again the next time.
    fn remove_local_files(&self, is_left_over: impl Fn(&str) -> bool) {
        for name in self.folder.names().unwrap_or_default() {
            if is_left_over(&name) {
                let _ = fs::remove_file(self.local_folder().join(name));
            }
        }
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        match &self.folder {
            Location::Local(folder) => read(&folder.join(name)),
            Location::Remote(folder) => objects::read(folder, name)?
                .ok_or_else(|| damaged(&self.folder.join(name).to_path(), "is missing")),
        }
    }

    /// None if the job has never run.
    pub fn manifest(&self) -> Result<Option<Manifest>> {
        let file = self.folder.join(MANIFEST);
        if let Some(bytes) = file.read()? {
            return decode_manifest(&file.to_path(), &bytes).map(Some);
        }
        let names = self.folder.names()?;
        let has_run = names.iter().any(|name| name.starts_with(STATE) || name == COMMITTED);
        if !has_run || names.iter().any(|name| name == IN_TRANSIT) {
            return Ok(None);
        }
        // Unless its first process has just written one, this fails.
        decode_manifest(&file.to_path(), &self.read(MANIFEST)?).map(Some)
    }

    /// The state of all operators, from all workers. That of format 1 has names only by its `plan`.
    pub fn state(&self, manifest: &Manifest, plan: Option<&JobPlan>) -> Result<Vec<Section>> {
        let mut all = Vec::new();
        for worker in 0..manifest.files {
            let name = file_name(STATE, manifest.state_token, worker);
            let path = self.folder.join(&name).to_path();
            match content_of(&path, &self.read(&name)?)? {
                (1, content) => {
                    let Some(plan) = plan else { continue };
                    all.extend(upgrade_format_1(decode_all(&path, content)?, plan)?);
                }
                (_, content) => all.extend(decode_all(&path, content)?),
            }
        }
        Ok(all)
    }

    /// The names of all the files that a resume needs, but for the manifest and the undo logs.
    pub fn files_of(&self, manifest: &Manifest) -> Result<Vec<String>> {
        let mut names = segments_of(&self.state(manifest, None)?);
        names.extend(
            (0..manifest.files).map(|worker| file_name(STATE, manifest.state_token, worker)),
        );
        names.extend(manifest.corrections().cloned());
        Ok(Vec::from_iter(names))
    }

    /// Writes a worker's state, and apart from that the names of its segments. It neither syncs them nor waits for
    /// their upload, whose failure ends the job of `control`.
    pub fn write_state(
        &self,
        token: u64,
        worker: usize,
        sections: &[Section],
        control: Option<&Arc<Control>>,
    ) -> Result<()> {
        let path_of = |kind| self.local_folder().join(file_name(kind, token, worker));
        write(&path_of(STATE), sections.iter())?;
        write(&path_of(LIST), sections.iter().flat_map(Section::files))?;
        if let Some(mirror) = &self.mirror {
            mirror.begin_upload(token, worker, segments_of(sections), control.cloned());
        }
        Ok(())
    }

    /// Makes a checkpoint last and makes it current, and removes the state of all others. Gives its segments, of which
    /// those in `synced` have been synced before.
    pub fn publish(&self, manifest: &Manifest, synced: &Segments) -> Result<Segments> {
        let (folder, token) = (self.local_folder(), manifest.state_token);
        let mut segments = Segments::new();
        for worker in 0..manifest.files {
            let path = folder.join(file_name(LIST, token, worker));
            let list = match &self.mirror {
                Some(mirror) => mirror.await_list(token, worker)?,
                None => sync(&folder.join(file_name(STATE, token, worker)))
                    .and_then(|()| read(&path))?,
            };
            segments.extend(decode_all::<String>(&path, content_of(&path, &list)?.1)?);
        }
        let (Some(mirror), Location::Remote(remote)) = (&self.mirror, &self.folder) else {
            segments.difference(synced).try_for_each(|name| sync(&folder.join(name)))?;
            self.replace_manifest(manifest)?;
            self.remove_others(manifest, &segments);
            return Ok(segments);
        };
        mirror.upload_new(manifest.corrections().cloned())?;
        // After the manifest, a listing could already have the files of a later owner.
        let mut names = self.folder.names()?;
        // The job has been dropped. Some stores would take a conditional write to a manifest that is gone.
        if !names.iter().any(|name| name == MANIFEST) && mirror.has_seen_manifest() {
            if !names.iter().any(|name| name == IN_TRANSIT) {
                remote.delete(names)?;
            }
            return Err(taken_over(remote));
        }
        self.replace_manifest(manifest)?;
        names.retain(|name| is_left_over(objects::file_of(name), manifest, &segments));
        // What cannot be removed does no harm, and is tried again the next time.
        let _ = remote.delete(names);
        Ok(segments)
    }

    /// The files that it names must have been synced.
    pub fn replace_manifest(&self, manifest: &Manifest) -> Result<()> {
        if let Some(mirror) = &self.mirror {
            return mirror.write_manifest(owned_manifest(manifest, mirror.owner)?);
        }
        let folder = self.local_folder();
        let (next, current) = (folder.join("checkpoint.next"), folder.join(MANIFEST));
        write(&next, [manifest].into_iter())?;
        sync(&next)?;
        sync_folder(folder)
            .and_then(|()| fs::rename(&next, &current))
            .and_then(|()| sync_folder(folder))
            .map_err(cannot("write", &current))
    }

    /// Removes the files that are not of this checkpoint, while no job could write any.
    pub fn remove_others(&self, manifest: &Manifest, segments: &Segments) {
        let is_left_over = |name: &str| is_left_over(objects::file_of(name), manifest, segments);
        match &self.folder {
            Location::Local(_) => self.remove_local_files(is_left_over),
            Location::Remote(folder) => {
                let names = self.folder.names().unwrap_or_default();
                let _ = folder.delete(names.into_iter().filter(|name| is_left_over(name)));
            }
        }
    }

    /// Notes that the sinks have published all of a checkpoint. If the note is lost, they are asked again.
    pub fn note_committed(&self, number: u64) -> Result<()> {
        match self.folder.join(COMMITTED) {
            Location::Local(path) => {
                fs::write(&path, format!("{number}\n")).map_err(cannot("write", &path))
            }
            Location::Remote(note) => note.bucket.put(&note.key, format!("{number}\n").into()),
        }
    }

    pub fn is_committed(&self, number: u64) -> bool {
        let note = self.folder.join(COMMITTED).read();
        note.is_ok_and(|note| note.is_some_and(|text| text == format!("{number}\n")))
    }
}

fn segments_of(sections: &[Section]) -> Segments {
    sections.iter().flat_map(Section::files).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataflow::SectionOfFormat1;
    use crate::fuzz;

    /// With the checksum made to fit half the time, so that what lies behind it is reached.
    #[test]
    fn fuzz_the_reader() {
        let fixture =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/checkpoints/format-1/job-1");
        let files: Vec<_> = fs::read_dir(fixture)
            .unwrap()
            .map(|it| fs::read(it.unwrap().path()).unwrap())
            .collect();
        let files: Vec<_> = files.into_iter().filter(|bytes| bytes.starts_with(MAGIC)).collect();
        let path = Path::new("file").to_owned();
        fuzz::run(|random| {
            let (whole, fits) = (&files[random.usize(..files.len())], random.bool());
            let mut bytes =
                fuzz::damage(whole[..whole.len() - if fits { 4 } else { 0 }].to_vec(), random);
            bytes.extend(fits.then(|| crc32fast::hash(&bytes).to_le_bytes()).into_iter().flatten());
            let is_state = content_of(&path, &bytes).is_ok_and(|(_, content)| {
                decode_all::<SectionOfFormat1>(&path, content).is_ok()
                    | decode_all::<Section>(&path, content).is_ok()
            });
            let is_read = decode_manifest(&path, &bytes).is_ok() | is_state;
            assert!(fits || !is_read || bytes == *whole);
        });
    }

    #[test]
    fn a_later_format_is_named() {
        let mut bytes = [&MAGIC[..], &7_u32.to_le_bytes()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        assert!(content_of(Path::new("f"), &bytes).unwrap_err().message().contains("has format 7"));
    }
}
