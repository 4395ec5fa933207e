//! One file of a sink, while it grows under its hidden name.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::publish::hidden;
use super::{Rolling, cannot};
use crate::error::Result;
use crate::formats::{Container, Draft, Encoder};
use crate::types::Batch;

/// Dropping it removes the file.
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
}

impl Part {
    pub fn create(root: &Path, visible: PathBuf, encoder: &dyn Encoder) -> Result<Part> {
        let hidden = hidden(&root.join(&visible));
        let container = encoder.container()?;
        File::create_new(&hidden).map_err(|cause| cannot("write", &hidden, &cause))?;
        let bytes = Vec::new();
        Ok(Part { hidden, visible, container, bytes, written: 0, begun: None, last_added: None })
    }

    /// Gives how many more bytes it holds back.
    pub fn add(
        &mut self,
        rows: &Batch,
        row: usize,
        encoder: &dyn Encoder,
        draft: &mut Draft,
    ) -> Result<usize> {
        let before = self.bytes.len();
        match &mut self.container {
            Some(container) => container.add(rows, row, &mut self.bytes)?,
            None => {
                self.bytes.extend_from_slice(encoder.encode(rows, row, draft)?);
                self.bytes.push(b'\n');
            }
        }
        self.last_added = None;
        Ok(self.bytes.len() - before)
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
        if !self.bytes.is_empty() {
            let bytes = std::mem::take(&mut self.bytes);
            let file = File::options().append(true).open(&self.hidden);
            file.and_then(|mut file| file.write_all(&bytes))
                .map_err(|cause| cannot("write", &self.hidden, &cause))?;
            self.written += bytes.len() as u64;
        }
        Ok(())
    }

    /// Leaves the whole file in place, and gives the name that it is to have.
    pub fn finish(mut self) -> Result<PathBuf> {
        if let Some(container) = self.container.take() {
            container.finish(&mut self.bytes)?;
        }
        self.write_out()?;
        self.hidden.clear();
        Ok(std::mem::take(&mut self.visible))
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        // It has no path if it was finished, and otherwise there is an error to report already.
        let _ = fs::remove_file(&self.hidden);
    }
}
