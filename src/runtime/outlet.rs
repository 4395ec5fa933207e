//! What stands right before each writer of a sink: it keeps the rows from it that it cannot take, and measures it.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow_buffer::BooleanBuffer;

use crate::connectors::{ChangeKind, Changelog, PIECE_ROWS, Writer};
use crate::dataflow::RowGuard;
use crate::error::Result;
use crate::sync::lock;
use crate::types::Blob;

/// What one writer has done.
#[derive(Default)]
pub(super) struct Usage {
    pub has_writer: bool,
    pub rows: u64,
    spent: Duration,
    /// Present during a call, which lasts for as long as a broker is away.
    called_at: Option<Instant>,
}

impl Usage {
    pub fn time(&self) -> Duration {
        self.spent + self.called_at.map_or(Duration::ZERO, |time| time.elapsed())
    }
}

pub(super) struct Outlet {
    writer: Box<dyn Writer>,
    guard: RowGuard,
    usage: Arc<Mutex<Usage>>,
}

impl Outlet {
    pub fn new(writer: Box<dyn Writer>, guard: RowGuard, usage: &Arc<Mutex<Usage>>) -> Outlet {
        lock(usage).has_writer = true;
        Outlet { writer, guard, usage: Arc::clone(usage) }
    }

    fn timed<T>(&mut self, call: impl FnOnce(&mut dyn Writer) -> T) -> T {
        let started = Instant::now();
        lock(&self.usage).called_at = Some(started);
        let result = call(&mut *self.writer);
        let mut usage = lock(&self.usage);
        (usage.spent, usage.called_at) = (usage.spent + started.elapsed(), None);
        result
    }

    fn write_piece(&mut self, mut changes: Changelog) -> Result<()> {
        while let Err(error) = self.timed(|writer| writer.write(&changes)) {
            let mut check = |rows: Range<usize>| self.writer.check(&changes.slice(rows));
            let is_sound = match self.guard.sift(&changes.signed(), error, &mut check) {
                // No row is refused by itself, as when two have the same value in a unique column. Written apart, the
                // later one is.
                Err(error)
                    if error.may_be_of_a_row()
                        && self.guard.sets_aside()
                        && changes.kinds.is_none()
                        && changes.rows.len > 1 =>
                {
                    let middle = changes.rows.len / 2;
                    self.write_piece(changes.slice(0..middle))?;
                    return self.write_piece(changes.slice(middle..changes.rows.len));
                }
                outcome => outcome?,
            };
            changes = without_refused(&changes, &is_sound);
            if changes.rows.len == 0 {
                break;
            }
        }
        lock(&self.usage).rows += changes.rows.len as u64;
        Ok(())
    }
}

/// An update to a row that is refused is a deletion, and one from such a row is an insertion.
fn without_refused(changes: &Changelog, is_sound: &BooleanBuffer) -> Changelog {
    let mut changes = changes.clone();
    if let Some(kinds) = &mut changes.kinds {
        for row in 1..kinds.len() {
            if (kinds[row - 1], kinds[row]) != (ChangeKind::UpdateBefore, ChangeKind::UpdateAfter) {
                continue;
            }
            if !is_sound.value(row - 1) || !is_sound.value(row) {
                (kinds[row - 1], kinds[row]) = (ChangeKind::Delete, ChangeKind::Insert);
            }
        }
    }
    changes.take(&Vec::from_iter(is_sound.set_indices_u32()))
}

impl Writer for Outlet {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        let (mut start, len) = (0, changes.rows.len);
        while start < len {
            let mut end = if self.guard.sets_aside() { len.min(start + PIECE_ROWS) } else { len };
            // The halves of an update stay together.
            if end < len && changes.kind(end) == ChangeKind::UpdateAfter {
                end -= 1;
            }
            self.write_piece(changes.slice(start..end))?;
            start = end;
        }
        Ok(())
    }

    fn flush(&mut self, watermark: i64, now: i64) -> Result<()> {
        self.timed(|writer| writer.flush(watermark, now))
    }

    fn end_epoch(&mut self) -> Result<()> {
        self.timed(|writer| writer.end_epoch())
    }

    fn timer(&self) -> Option<i64> {
        self.writer.timer()
    }

    fn finish(&mut self, is_complete: bool) -> Result<()> {
        self.timed(|writer| writer.finish(is_complete))
    }

    fn prepare(&mut self, token: u64) -> Result<Vec<u8>> {
        self.timed(|writer| writer.prepare(token))
    }

    fn commit(&mut self, prepared: &[Blob]) -> Result<()> {
        self.timed(|writer| writer.commit(prepared))
    }

    fn wants_checkpoint(&self) -> bool {
        self.writer.wants_checkpoint()
    }
}
