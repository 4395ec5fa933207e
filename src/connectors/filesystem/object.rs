//! Reads the bytes of the version of an object that was listed.

use super::handle::Trouble;
use super::stamp::Stamp;
use crate::error::Error;
use crate::storage::{Object, ObjectFile, ObjectStream, Starter, Task};

pub(super) struct ObjectHandle {
    pub file: ObjectFile,
    pub stamp: Stamp,
    pub offset: u64,
    /// Present until the first read, which takes the `stream` from it.
    opening: Option<Task<ObjectStream>>,
    stream: Option<ObjectStream>,
}

impl ObjectHandle {
    pub fn new(file: ObjectFile, stamp: Stamp) -> ObjectHandle {
        let opened = file.clone();
        let opening = Some(Task::lazy(|| ObjectStream::new(opened)));
        ObjectHandle { file, stamp, offset: 0, opening, stream: None }
    }

    /// Begins to fetch its first bytes.
    pub fn starter(&self) -> Option<Starter> {
        self.opening.as_ref().map(Task::starter)
    }

    pub fn read(&mut self, most: usize, out: &mut Vec<u8>) -> Result<bool, Trouble> {
        if let Some(opening) = self.opening.take() {
            self.stream = Some(opening.wait());
        }
        let stream = self.stream.as_mut().expect("it has been opened");
        let end = self.file.length.min(self.offset.saturating_add(most as u64));
        while self.offset < end {
            let bytes = match stream.next((end - self.offset) as usize) {
                Ok(bytes) => bytes,
                Err(error) => return Err(self.trouble(error)),
            };
            out.extend_from_slice(&bytes);
            self.offset += bytes.len() as u64;
        }
        Ok(self.offset == self.file.length)
    }

    /// The store's tag saves reading it all.
    pub fn checksum(&self) -> u32 {
        crc32fast::hash(self.file.version.as_deref().unwrap_or_default().as_bytes())
    }

    /// Finds out what a failure to read it means.
    pub fn trouble(&self, error: Error) -> Trouble {
        if error.may_be_of_a_row() {
            return Trouble::Damaged(error);
        }
        let Object { bucket, key } = &self.file.object;
        match bucket.head(key) {
            Ok(None) => Trouble::Changed("removed"),
            Ok(Some(now)) if now.version != self.file.version => Trouble::Changed("replaced"),
            _ => Trouble::Failed(error),
        }
    }
}
