//! Which segments of a table to merge, and the thread that does it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

use super::scan::Scan;
use super::segment::{Segment, SegmentWriter};
use super::table::Part;
use crate::error::{Error, Result};

/// So many segments of like size are merged at once. Fewer would write each entry more often, and more would
/// make each lookup ask more filters.
const FAN_IN: usize = 8;

/// Fewer removals than this are not worth a merge.
const LEAST_REMOVALS: u64 = 64;

/// The first of the parts to merge with all those after it, if any are to be.
pub(super) fn pick(parts: &[Part]) -> Option<usize> {
    let entries =
        |parts: &[Part]| parts.iter().map(|it| it.share(it.segment.summary.entries)).sum::<u64>();
    let removals: u64 = parts.iter().map(|part| part.share(part.segment.summary.removals)).sum();
    // A table that shrinks adds few segments, and would keep its dead entries for ever.
    if parts.len() > 1 && removals >= LEAST_REMOVALS && 3 * removals > entries(parts) {
        return Some(0);
    }
    let is_outgrown =
        |number: usize| entries(&parts[number..=number]) <= entries(&parts[number + 1..]);
    let mut first = parts.len().checked_sub(FAN_IN).filter(|&first| is_outgrown(first))?;
    while first > 0 && is_outgrown(first - 1) {
        first -= 1;
    }
    Some(first)
}

pub(super) struct Merge {
    /// The places of its inputs among the table's parts.
    pub inputs: Range<usize>,
    thread: Option<JoinHandle<Result<Option<Segment>>>>,
    is_cancelled: Arc<AtomicBool>,
}

impl Merge {
    pub fn start(inputs: Range<usize>, mut scan: Scan, mut writer: SegmentWriter) -> Result<Merge> {
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let should_stop = Arc::clone(&is_cancelled);
        let work = move || {
            while scan.step(&mut |entry| writer.add(entry))? {
                if should_stop.load(Relaxed) {
                    return Ok(None);
                }
            }
            writer.finish()
        };
        let thread = std::thread::Builder::new().name("merge".to_owned()).spawn(work);
        let thread = thread.map_err(|cause| Error::io("cannot start a thread", &cause))?;
        Ok(Merge { inputs, thread: Some(thread), is_cancelled })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for the merged segment. None if no entry is left.
    pub fn wait(mut self) -> Result<Option<Segment>> {
        let thread = self.thread.take().expect("a merge is waited for once");
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Merge {
    /// Waits, so that the unfinished file is gone when the job has ended.
    fn drop(&mut self) {
        self.is_cancelled.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
