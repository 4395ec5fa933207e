//! One file of a sink, while it grows unseen.

use std::path::PathBuf;

use super::Rolling;
use crate::error::Result;
use crate::formats::{Container, Encoder};
use crate::storage::{Finishing, HiddenFile, Staging, Unfinished};
use crate::types::{Batch, Blob};

/// So many bytes are worth a write of their own, and are not copied to a buffer first.
const LARGE_WRITE: usize = 64 << 10;

/// Each checkpoint holds the ending of each growing file, and adds a row group to that of a Parquet file.
const LONG_ENDING: usize = 64 << 10;

/// Dropping it removes the file, unless it has been finished or a kept checkpoint has it.
pub(super) struct Part {
    file: Box<dyn HiddenFile>,
    /// From the table's folder.
    visible: PathBuf,
    container: Option<Box<dyn Container>>,
    /// What follows the `written` bytes that are in the file.
    bytes: Vec<u8>,
    written: u64,
    /// Processing times, which are None in the epoch in hand.
    begun: Option<i64>,
    last_added: Option<i64>,
    /// What the last checkpoint has of it, unless rows have been added since.
    saved: Option<Unfinished>,
    /// The length of the ending that the last checkpoint has for it.
    ending_bytes: usize,
}

impl Part {
    pub fn create(staging: &dyn Staging, visible: PathBuf, encoder: &dyn Encoder) -> Result<Part> {
        let container = encoder.container()?;
        Ok(Part {
            file: staging.create(&visible)?,
            visible,
            container,
            bytes: Vec::new(),
            written: 0,
            begun: None,
            last_added: None,
            saved: None,
            ending_bytes: 0,
        })
    }

    /// For a format that has a container.
    pub fn add_rows(&mut self, rows: &Batch) -> Result<()> {
        (self.last_added, self.saved) = (None, None);
        let container = self.container.as_mut().expect("any other format is written as lines");
        container.add(rows, &mut self.bytes)
    }

    pub fn add_lines(&mut self, lines: &[u8]) -> Result<()> {
        (self.last_added, self.saved) = (None, None);
        if lines.len() < LARGE_WRITE {
            self.bytes.extend_from_slice(lines);
            return Ok(());
        }
        self.write_out()?;
        self.append(lines)
    }

    /// How many bytes it holds back.
    pub fn buffered(&self) -> usize {
        self.bytes.len()
    }

    pub fn size(&self) -> u64 {
        self.written + self.bytes.len() as u64
    }

    /// Dates what has happened in the epoch that ends at `now`.
    pub fn end_epoch(&mut self, now: i64) {
        self.begun.get_or_insert(now);
        self.last_added.get_or_insert(now);
    }

    /// The processing time at which it rolls.
    pub fn due(&self, rolling: Rolling) -> i64 {
        let after =
            |time: Option<i64>, wait| time.map_or(i64::MAX, |time| time.saturating_add(wait));
        after(self.begun, rolling.age).min(after(self.last_added, rolling.inactivity))
    }

    pub fn write_out(&mut self) -> Result<()> {
        let bytes = std::mem::take(&mut self.bytes);
        if bytes.is_empty() { Ok(()) } else { self.append(&bytes) }
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.written += bytes.len() as u64;
        self.file.append(bytes)
    }

    /// How many of the bytes that it has written out are still in memory.
    pub fn held(&self) -> usize {
        self.file.held()
    }

    pub fn is_full(&self, rolling: Rolling) -> bool {
        self.size() >= rolling.size || self.file.is_full()
    }

    /// For a checkpoint: writes out all its rows, and tells how to end the file after them. It goes on growing.
    /// If it has changed since the last checkpoint, it is added to the files `to_sync`.
    pub fn save(&mut self, to_sync: &mut Vec<PathBuf>) -> Result<Unfinished> {
        if let Some(saved) = &self.saved {
            return Ok(saved.clone());
        }
        let mut ending = Vec::new();
        if let Some(container) = &mut self.container {
            ending = container.flush(&mut self.bytes)?;
        }
        self.write_out()?;
        self.file.save()?;
        self.ending_bytes = ending.len();
        to_sync.push(self.visible.clone());
        let saved =
            Unfinished { path: self.visible.clone(), length: self.written, ending: Blob(ending) };
        Ok(self.saved.insert(saved).clone())
    }

    /// Waits until it has been [saved](Self::save).
    pub fn wait(&mut self) -> Result<()> {
        self.file.wait()
    }

    /// Whether it should roll, so that checkpoints stay small.
    pub fn has_long_ending(&self) -> bool {
        self.ending_bytes > LONG_ENDING
    }

    /// Leaves the whole file hidden, and gives the name that it is to have.
    pub fn finish(mut self, finishing: &mut Finishing) -> Result<PathBuf> {
        if let Some(container) = self.container.take() {
            container.finish(&mut self.bytes)?;
        }
        self.write_out()?;
        finishing.add(self.file)?;
        Ok(self.visible)
    }
}
