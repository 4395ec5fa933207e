//! One file of a sink, while it grows under its hidden name.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::publish::{Unfinished, hidden};
use super::{Rolling, cannot};
use crate::error::Result;
use crate::formats::{Container, Encoder};
use crate::types::{Batch, Blob};

/// So many bytes are worth a write of their own, and are not copied to a buffer first.
const LARGE_WRITE: usize = 64 << 10;

/// Each checkpoint holds the ending of each growing file, and adds a row group to that of a Parquet file.
const LONG_ENDING: usize = 64 << 10;

/// Dropping it removes the file, unless it has been finished or a kept checkpoint has it.
pub(super) struct Part {
    hidden: PathBuf,
    /// From the table's folder.
    visible: PathBuf,
    container: Option<Box<dyn Container>>,
    /// What follows the `written` bytes that are in the file.
    bytes: Vec<u8>,
    written: u64,
    /// Processing times, which are None in the epoch in hand.
    begun: Option<i64>,
    last_added: Option<i64>,
    is_kept: bool,
    /// What the last checkpoint has of it, unless rows have been added since.
    saved: Option<Unfinished>,
    /// The length of the ending that the last checkpoint has for it.
    ending_bytes: usize,
}

impl Part {
    pub fn create(root: &Path, visible: PathBuf, encoder: &dyn Encoder) -> Result<Part> {
        let hidden = hidden(&root.join(&visible));
        let container = encoder.container()?;
        File::create_new(&hidden).map_err(|cause| cannot("write", &hidden, &cause))?;
        Ok(Part {
            hidden,
            visible,
            container,
            bytes: Vec::new(),
            written: 0,
            begun: None,
            last_added: None,
            is_kept: false,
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

    fn open(&self) -> Result<File> {
        File::options()
            .append(true)
            .open(&self.hidden)
            .map_err(|cause| cannot("write", &self.hidden, &cause))
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.open()?.write_all(bytes).map_err(|cause| cannot("write", &self.hidden, &cause))?;
        self.written += bytes.len() as u64;
        Ok(())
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
        (self.is_kept, self.ending_bytes) = (true, ending.len());
        to_sync.push(self.visible.clone());
        let saved =
            Unfinished { path: self.visible.clone(), length: self.written, ending: Blob(ending) };
        Ok(self.saved.insert(saved).clone())
    }

    /// Whether it should roll, so that checkpoints stay small.
    pub fn has_long_ending(&self) -> bool {
        self.ending_bytes > LONG_ENDING
    }

    /// Leaves the whole file in place, and gives the name that it is to have.
    pub fn finish(mut self) -> Result<PathBuf> {
        if let Some(container) = self.container.take() {
            container.finish(&mut self.bytes)?;
        }
        self.write_out()?;
        self.is_kept = true;
        Ok(std::mem::take(&mut self.visible))
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        if !self.is_kept {
            // There is an error to report already.
            let _ = fs::remove_file(&self.hidden);
        }
    }
}
