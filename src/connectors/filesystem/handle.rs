//! Reads the bytes of one version of a file. The file may grow meanwhile; any other change is noticed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::listing::ListedFile;
use super::object::ObjectHandle;
use super::stamp::Stamp;
use crate::error::Error;

/// A file that is held open can be read to its end after it was renamed, replaced or removed. Past this
/// many in the process, files are opened anew for each read, so that any number can take turns.
const MOST_HELD: usize = 64;

static HELD: AtomicUsize = AtomicUsize::new(0);

/// How many of the first and of the latest bytes are kept, to tell an append from a rewrite.
const SAMPLE_BYTES: usize = 4096;

/// Why a file cannot be read on.
pub(super) enum Trouble {
    /// It was replaced, removed or rewritten under the reader.
    Changed(&'static str),
    /// It does not begin with what an earlier reader has read.
    Differs(Error),
    /// Its content makes no sense, which may be because the rest has yet to be written.
    Damaged(Error),
    Failed(Error),
}

impl From<io::Error> for Trouble {
    fn from(cause: io::Error) -> Trouble {
        Trouble::Failed(Error::io("cannot read the file", &cause))
    }
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Error {
        match trouble {
            Trouble::Changed(how) => Error::outside(format!(
                "the file was {how} while it was read"
            ))
            .help(
                "the rows so far are of the version before; run the job when the file is at rest",
            ),
            Trouble::Differs(error) | Trouble::Damaged(error) | Trouble::Failed(error) => error,
        }
    }
}

pub(super) enum Handle {
    Local(LocalHandle),
    Object(ObjectHandle),
}

impl Handle {
    pub fn new(file: &ListedFile) -> Handle {
        match &file.object {
            Some(object) => Handle::Object(ObjectHandle::new(object.clone(), file.stamp)),
            None => Handle::Local(LocalHandle::new(file.path.clone())),
        }
    }

    /// Another, at the start of the same file.
    pub fn anew(&self) -> Handle {
        match self {
            Handle::Local(local) => Handle::Local(LocalHandle::new(local.path.clone())),
            Handle::Object(it) => Handle::Object(ObjectHandle::new(it.file.clone(), it.stamp)),
        }
    }

    pub fn path(&self) -> PathBuf {
        match self {
            Handle::Local(local) => local.path.clone(),
            Handle::Object(object) => object.file.object.to_string().into(),
        }
    }

    /// After [`release`](Self::release), for a file that has been renamed.
    pub fn move_to(&mut self, path: &Path) {
        if let Handle::Local(local) = self {
            local.path = path.to_owned();
        }
    }

    pub fn offset(&self) -> u64 {
        match self {
            Handle::Local(local) => local.offset,
            Handle::Object(object) => object.offset,
        }
    }

    /// The file as it was at the last read.
    pub fn stamp(&self) -> Option<Stamp> {
        match self {
            Handle::Local(local) => local.stamp,
            Handle::Object(object) => Some(object.stamp),
        }
    }

    /// Closes a local file. The next read opens it again by its path.
    pub fn release(&mut self) {
        if let Handle::Local(local) = self {
            local.held = None;
        }
    }

    /// Appends up to `most` bytes, and tells whether they are the last that the file has now.
    pub fn read(&mut self, most: usize, out: &mut Vec<u8>) -> Result<bool, Trouble> {
        match self {
            Handle::Local(local) => local.read(most, out),
            Handle::Object(object) => object.read(most, out),
        }
    }

    /// Fails if a local file has changed, and otherwise gives its stamp as it is now.
    pub fn look(&mut self) -> Result<Stamp, Trouble> {
        match self {
            Handle::Local(local) => local.with_file(|_, stamp| Ok(stamp)),
            Handle::Object(object) => Ok(object.stamp),
        }
    }

    /// Stands for the file's first `length` bytes.
    pub fn checksum(&mut self, length: u64) -> Result<u32, Trouble> {
        match self {
            Handle::Local(local) => local.checksum(length),
            Handle::Object(object) => Ok(object.checksum()),
        }
    }
}

/// A file that counts towards [`MOST_HELD`].
struct Held(File);

impl Held {
    fn if_room(file: File) -> Option<Held> {
        let add = |count| (count < MOST_HELD).then_some(count + 1);
        HELD.fetch_update(Relaxed, Relaxed, add).ok().map(|_| Held(file))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Relaxed);
    }
}

pub(super) struct LocalHandle {
    path: PathBuf,
    held: Option<Held>,
    /// As of the last read. None before the first, which decides the version.
    stamp: Option<Stamp>,
    offset: u64,
    first_bytes: Vec<u8>,
    latest_bytes: Vec<u8>,
}

fn open(path: &Path) -> Result<File, Trouble> {
    File::open(path).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Trouble::Changed("removed"),
        _ => cause.into(),
    })
}

/// Appends up to `count` bytes from `offset` on.
fn read_at(mut file: &File, offset: u64, count: usize, out: &mut Vec<u8>) -> io::Result<usize> {
    file.seek(SeekFrom::Start(offset))?;
    out.reserve(count);
    file.take(count as u64).read_to_end(out)
}

impl LocalHandle {
    fn new(path: PathBuf) -> LocalHandle {
        let (first_bytes, latest_bytes) = (Vec::new(), Vec::new());
        LocalHandle { path, held: None, stamp: None, offset: 0, first_bytes, latest_bytes }
    }

    /// Runs `work` on the file, and fails if that has seen another version than the reads before.
    fn with_file<T>(
        &mut self,
        work: impl FnOnce(&File, Stamp) -> io::Result<T>,
    ) -> Result<T, Trouble> {
        let mut opened = None;
        let file = match &self.held {
            Some(Held(file)) => file,
            None => opened.insert(open(&self.path)?),
        };
        let before = Stamp::of(&file.metadata()?);
        let known = self.stamp.unwrap_or(before);
        if known.id != before.id {
            return Err(Trouble::Changed("replaced"));
        }
        let result = work(file, before)?;
        let after = Stamp::of(&file.metadata()?);
        if known.was_written_before(&after) && !self.has_only_grown(file, known)? {
            return Err(Trouble::Changed("rewritten"));
        }
        // What was appended during the work may not have been read, so it must still count as news.
        self.stamp = Some(before);
        if let Some(file) = opened {
            self.held = Held::if_room(file);
        }
        Ok(result)
    }

    fn has_only_grown(&self, file: &File, known: Stamp) -> io::Result<bool> {
        // An append sets the file's time before its length, so the length gets a moment to follow.
        for _ in 0..10 {
            if file.metadata()?.len() != known.length {
                break;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let (mut first, mut latest) = (Vec::new(), Vec::new());
        read_at(file, 0, self.first_bytes.len(), &mut first)?;
        let latest_start = self.offset - self.latest_bytes.len() as u64;
        read_at(file, latest_start, self.latest_bytes.len(), &mut latest)?;
        let is_longer = file.metadata()?.len() > known.length;
        Ok(is_longer && first == self.first_bytes && latest == self.latest_bytes)
    }

    fn read(&mut self, most: usize, out: &mut Vec<u8>) -> Result<bool, Trouble> {
        let (offset, start) = (self.offset, out.len());
        let outcome = self.with_file(|file, stamp| {
            // One byte more than is left shows the end. Files of /proc have no length.
            let left = stamp.length.checked_sub(offset).filter(|&left| left < most as u64);
            let wanted = left.map_or(most, |left| left as usize + 1);
            Ok(read_at(file, offset, wanted, out)? < wanted)
        });
        if outcome.is_err() {
            out.truncate(start);
        }
        self.advance(&out[start..]);
        outcome
    }

    fn advance(&mut self, bytes: &[u8]) {
        self.offset += bytes.len() as u64;
        let room = SAMPLE_BYTES - self.first_bytes.len();
        self.first_bytes.extend_from_slice(&bytes[..bytes.len().min(room)]);
        self.latest_bytes.extend_from_slice(&bytes[bytes.len().saturating_sub(SAMPLE_BYTES)..]);
        self.latest_bytes.drain(..self.latest_bytes.len().saturating_sub(SAMPLE_BYTES));
    }

    /// The CRC-32 of the file's first `length` bytes.
    fn checksum(&mut self, length: u64) -> Result<u32, Trouble> {
        self.with_file(|file, _| {
            const STEP: u64 = 1 << 20;
            let (mut hasher, mut piece) = (crc32fast::Hasher::new(), Vec::new());
            for offset in (0..length).step_by(STEP as usize) {
                piece.clear();
                read_at(file, offset, STEP.min(length - offset) as usize, &mut piece)?;
                hasher.update(&piece);
            }
            Ok(hasher.finalize())
        })
    }
}
