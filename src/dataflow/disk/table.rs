//! The segments of one container on one worker.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Disk;
use super::cursor::Cursor;
use super::merge::{self, Merge};
use super::scan::Scan;
use super::segment::{Entry, Segment, SegmentWriter, Summary};
use crate::error::Result;

/// With more parts than this, the worker waits for the merge in hand.
const MOST_PARTS: usize = 48;

/// What several entries with one order and one key come to.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::dataflow) enum Combine {
    /// The newest counts.
    Latest,
    /// Their values are counts, which add up.
    Counted,
    /// All count, the oldest first.
    Listed,
    /// Likewise, but the order is no hash, and entries can be taken from the front. It is mostly a
    /// [time](order_of_time). Each value begins with an [`owner_prefix`].
    Queue,
    /// A queue in which the newest counts.
    LatestQueue,
}

impl Combine {
    pub(super) fn is_queue(self) -> bool {
        matches!(self, Combine::Queue | Combine::LatestQueue)
    }
}

pub(in crate::dataflow) const OWNER_PREFIX: usize = size_of::<u32>();

/// The high half of the hash that decides an entry's owner.
pub(in crate::dataflow) fn owner_prefix(hash: u64) -> [u8; OWNER_PREFIX] {
    ((hash >> 32) as u32).to_le_bytes()
}

pub(in crate::dataflow) fn order_of_time(time: i64) -> u64 {
    time.abs_diff(i64::MIN)
}

fn time_of_order(order: u64) -> i64 {
    i64::MIN.wrapping_add_unsigned(order)
}

/// About how much of a count of a whole segment falls to some of its hashes.
fn share(count: u64, hashes: &Range<u64>, segment: &Summary) -> u64 {
    let width = |range: &Range<u64>| u128::from(range.end.saturating_sub(range.start));
    (u128::from(count) * width(hashes)).div_ceil(width(&segment.hashes).max(1)) as u64
}

/// The entries of a segment that belong to a table.
#[derive(Clone)]
pub(super) struct Part {
    pub segment: Arc<Segment>,
    /// The high halves of their hashes. The others are those of other workers.
    pub hashes: Range<u64>,
    /// The entries before this order have been taken from the queue.
    from: u64,
}

impl Part {
    /// No entry of it is before this order. None if it has none.
    pub fn first(&self, combine: Combine) -> Option<u64> {
        let summary = &self.segment.summary;
        let least = if combine.is_queue() { self.from } else { self.hashes.start << 32 };
        if self.hashes.is_empty() || least > summary.last {
            None
        } else {
            Some(least.max(summary.first))
        }
    }

    /// About how much of a count of the whole segment falls to it.
    pub fn share(&self, count: u64) -> u64 {
        share(count, &self.hashes, &self.segment.summary)
    }

    /// Takes the entries before an order from the queue. None is for all.
    fn skip_to(&mut self, order: Option<u64>) {
        match order {
            Some(order) => self.from = self.from.max(order),
            None => self.hashes = 0..0,
        }
    }

    #[inline]
    fn may_have(&self, hash: u64) -> Result<bool> {
        Ok(self.hashes.contains(&(hash >> 32)) && self.segment.index()?.filter.may_have(hash))
    }
}

/// A table as a checkpoint holds it.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::dataflow) struct SavedTable {
    parts: Vec<SavedPart>,
    horizon: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedPart {
    file: String,
    summary: Summary,
    hashes: Range<u64>,
    from: u64,
}

impl SavedTable {
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| share(part.summary.bytes, &part.hashes, &part.summary)).sum()
    }

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|part| &part.file[..])
    }
}

/// Its parts are of two kinds. Those that were spilled or resumed from are *cold*: memory does not have what they
/// hold. The later ones were written for a checkpoint, and only repeat what is in memory.
pub(in crate::dataflow) struct DiskTable {
    combine: Combine,
    /// False for state that each run builds anew, so that checkpoints leave it out.
    pub is_saved: bool,
    /// None outside a job, where all state stays in memory.
    disk: Option<Arc<Disk>>,
    /// The high halves of the hashes that this worker owns.
    hashes: Range<u64>,
    /// The oldest first, of which `cold` are cold.
    parts: Vec<Part>,
    cold: usize,
    /// The entries that expire by this time are void.
    horizon: i64,
    merge: Option<Merge>,
}

impl DiskTable {
    pub fn new(combine: Combine) -> DiskTable {
        DiskTable {
            combine,
            is_saved: true,
            disk: None,
            hashes: 0..0,
            parts: Vec::new(),
            cold: 0,
            horizon: i64::MIN,
            merge: None,
        }
    }

    pub fn attach(&mut self, disk: &Arc<Disk>, hashes: Range<u64>) {
        self.disk = Some(Arc::clone(disk));
        self.hashes = hashes;
    }

    fn disk(&self) -> &Disk {
        self.disk.as_ref().expect("only a table of a job is written")
    }

    /// Takes this worker's share of what each worker saved. It reads no entry.
    pub fn resume(&mut self, saved: &[&SavedTable]) -> Result<()> {
        // Operators that share a table have each saved it.
        if !self.parts.is_empty() {
            return Ok(());
        }
        for table in saved {
            self.horizon = self.horizon.max(table.horizon);
            for SavedPart { file, summary, hashes, from } in &table.parts {
                let hashes = hashes.start.max(self.hashes.start)..hashes.end.min(self.hashes.end);
                if !hashes.is_empty() {
                    let segment =
                        Segment::new(self.disk().listed(file, summary.bytes)?, summary.clone());
                    self.parts.push(Part { segment: Arc::new(segment), hashes, from: *from });
                }
            }
        }
        self.cold = self.parts.len();
        Ok(())
    }

    pub fn save(&self) -> SavedTable {
        let mut parts = Vec::new();
        if !self.is_saved {
            return SavedTable { parts, horizon: i64::MIN };
        }
        for Part { segment, hashes, from } in &self.parts {
            let (file, summary) = (segment.file.list(), segment.summary.clone());
            parts.push(SavedPart { file, summary, hashes: hashes.clone(), from: *from });
        }
        SavedTable { parts, horizon: self.horizon }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    #[inline]
    pub fn has_cold(&self) -> bool {
        self.cold > 0
    }

    /// Says that memory has let go of all that has been written.
    pub fn mark_cold(&mut self) {
        self.cold = self.parts.len();
    }

    /// Says that memory has all that has been written.
    pub fn mark_warm(&mut self) {
        self.cold = 0;
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.share(part.segment.summary.bytes)).sum()
    }

    pub fn cold_bytes(&self) -> u64 {
        self.parts[..self.cold].iter().map(|part| part.share(part.segment.summary.bytes)).sum()
    }

    /// About how many entries are cold. One that has been replaced counts until a merge finds that out.
    pub fn cold_entries(&self) -> usize {
        let (mut entries, mut removals) = (0, 0);
        for part in &self.parts[..self.cold] {
            entries += part.share(part.segment.summary.entries);
            removals += part.share(part.segment.summary.removals);
        }
        entries.saturating_sub(2 * removals) as usize
    }

    pub fn clear(&mut self) {
        self.merge = None;
        self.parts.clear();
        self.cold = 0;
    }

    pub fn horizon(&self) -> i64 {
        self.horizon
    }

    /// Makes void the entries that expire by `time`.
    pub fn expire(&mut self, time: i64) {
        self.horizon = self.horizon.max(time).min(super::NEVER - 1);
    }

    /// No cold entry expires before this.
    pub fn earliest_cold_expiry(&self) -> Option<i64> {
        self.parts[..self.cold].iter().map(|part| part.segment.summary.earliest_expiry).min()
    }

    /// For each part, the time at which all of it will have expired.
    pub fn latest_expiries(&self) -> impl Iterator<Item = i64> {
        self.parts.iter().map(|part| part.segment.summary.latest_expiry)
    }

    /// Begins a segment, whose filter has room for this many `hashes`.
    pub fn writer(&self, hashes: usize) -> Result<SegmentWriter> {
        SegmentWriter::new(self.disk(), self.is_saved, self.hashes.clone(), hashes as u64)
    }

    /// Makes the segment its newest part.
    pub fn append(&mut self, writer: SegmentWriter) -> Result<()> {
        if let Some(segment) = writer.finish()? {
            let part = self.adopt(segment, 0)?;
            self.parts.push(part);
        }
        Ok(())
    }

    /// Likewise for entries that expire by the watermark, and have not done so yet.
    pub fn append_unexpired(&mut self, writer: SegmentWriter) -> Result<()> {
        if let Some(segment) = writer.finish()? {
            if segment.summary.earliest_expiry <= self.horizon {
                self.rewind()?;
            }
            let part = self.adopt(segment, 0)?;
            self.parts.push(part);
        }
        Ok(())
    }

    /// For when the user has reset a watermark: removes the void entries for good, so that time can begin again.
    #[cold]
    pub fn rewind(&mut self) -> Result<()> {
        self.await_merge()?;
        self.drop_dead_parts();
        for group in [self.cold..self.parts.len(), 0..self.cold] {
            if !group.is_empty() {
                self.begin_merge(group)?;
                self.await_merge()?;
            }
        }
        self.horizon = i64::MIN;
        Ok(())
    }

    fn await_merge(&mut self) -> Result<()> {
        self.merge.take().map_or(Ok(()), |merge| self.install(merge))
    }

    fn adopt(&self, mut segment: Segment, from: u64) -> Result<Part> {
        self.disk().adopt(&mut segment.file)?;
        Ok(Part { segment: Arc::new(segment), hashes: self.hashes.clone(), from })
    }

    /// Finds the latest value of each of some keys, given with their hashes, which ascend.
    pub fn find<'k>(
        &self,
        hashes: &[u64],
        key_of: impl Fn(usize) -> &'k [u8],
        mut found: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut is_settled = vec![false; hashes.len()];
        for part in self.parts.iter().rev() {
            let is_wanted = |number: usize| !is_settled[number];
            let candidates = candidates(part, hashes, is_wanted)?;
            visit_entries(part, hashes, &candidates, &mut |number, entry| {
                if entry.key == key_of(number) {
                    is_settled[number] = true;
                    if !entry.is_removal && entry.expires > self.horizon {
                        found(number, entry.value)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Visits the cold entries with these hashes, which ascend. Those of one hash come the oldest first.
    pub fn fetch(&self, hashes: &[u64], visit: &mut dyn FnMut(Entry) -> Result<()>) -> Result<()> {
        for part in &self.parts[..self.cold] {
            let candidates = candidates(part, hashes, |_| true)?;
            visit_entries(part, hashes, &candidates, &mut |_, entry| {
                if entry.expires > self.horizon { visit(entry) } else { Ok(()) }
            })?;
        }
        Ok(())
    }

    /// Goes through the cold entries from this order on.
    pub fn scan(&self, from: u64) -> Result<Scan> {
        Scan::new(&self.parts[..self.cold], self.combine, self.horizon, from)
    }

    /// Goes through the cold entries with each of some orders, together with the entries of a newer segment, which is then dropped.
    pub fn scans(&self, orders: &[u64], newer: Option<SegmentWriter>) -> Result<Vec<Scan>> {
        let mut parts = self.parts[..self.cold].to_vec();
        if let Some(segment) = newer.map(SegmentWriter::finish).transpose()?.flatten() {
            parts.push(Part { segment: Arc::new(segment), hashes: self.hashes.clone(), from: 0 });
        }
        let scan = |&order: &u64| {
            let has_order = |part: &&Part| {
                (part.segment.summary.first..=part.segment.summary.last).contains(&order)
            };
            Scan::new(
                &Vec::from_iter(parts.iter().filter(has_order).cloned()),
                self.combine,
                self.horizon,
                order,
            )
        };
        orders.iter().map(scan).collect()
    }

    /// No cold entry of the queue is earlier than this.
    pub fn first_cold_time(&self) -> Option<i64> {
        self.parts[..self.cold]
            .iter()
            .filter_map(|it| it.first(self.combine))
            .min()
            .map(time_of_order)
    }

    /// Takes the queue's entries up to `limit`, and visits the cold ones. After `enough` of those it
    /// stops at the end of a millisecond. Gives the time up to which it has taken all.
    pub fn take_until(
        &mut self,
        limit: i64,
        enough: usize,
        visit: &mut dyn FnMut(Entry) -> Result<()>,
    ) -> Result<i64> {
        let mut reached = order_of_time(limit);
        if self.first_cold_time().is_some_and(|first| first <= limit) {
            let (mut scan, mut taken) = (self.scan(0)?, 0);
            while let Some(order) = scan.peek().filter(|&order| order <= reached) {
                scan.step(visit)?;
                taken += 1;
                if taken == enough {
                    reached = order;
                }
            }
            for (part, next) in self.parts.iter_mut().zip(scan.positions()) {
                part.skip_to(next);
            }
        }
        for part in &mut self.parts[self.cold..] {
            part.skip_to(reached.checked_add(1));
        }
        Ok(time_of_order(reached))
    }

    /// Takes in a merge that has ended, drops the parts that have expired, and begins a merge that is due.
    pub fn tidy(&mut self) -> Result<()> {
        let must_wait = self.parts.len() > MOST_PARTS;
        if let Some(merge) = self.merge.take_if(|merge| must_wait || merge.is_finished()) {
            self.install(merge)?;
        }
        if self.merge.is_some() || self.parts.is_empty() {
            return Ok(());
        }
        self.drop_dead_parts();
        // The latest value of a key is looked for in all parts. Any other lookup must tell the two kinds apart.
        let boundary = if self.combine == Combine::Latest { 0 } else { self.cold };
        for group in [0..boundary, boundary..self.parts.len()] {
            if let Some(first) = merge::pick(&self.parts[group.clone()]) {
                return self.begin_merge(group.start + first..group.end);
            }
        }
        Ok(())
    }

    fn drop_dead_parts(&mut self) {
        // An expired entry still hides the older ones of its key, so expired parts go from the oldest on.
        let expired = self.latest_expiries().take_while(|&expiry| expiry <= self.horizon).count();
        for number in (0..self.parts.len()).rev() {
            if number < expired || self.parts[number].first(self.combine).is_none() {
                self.parts.remove(number);
                self.cold -= usize::from(number < self.cold);
            }
        }
    }

    fn begin_merge(&mut self, inputs: Range<usize>) -> Result<()> {
        let parts = &self.parts[inputs.clone()];
        let mut hashes = 0;
        for part in parts.iter().filter(|part| part.segment.summary.has_filter()) {
            hashes += part.share(part.segment.summary.orders) as usize;
        }
        let scan =
            Scan::new(parts, self.combine, self.horizon, 0)?.keeping_removals(inputs.start > 0);
        self.merge = Some(Merge::start(inputs, scan, self.writer(hashes)?)?);
        Ok(())
    }

    fn install(&mut self, merge: Merge) -> Result<()> {
        let inputs = merge.inputs.clone();
        // What has been taken from the queue meanwhile is before the first entry that any input has left.
        let from =
            self.parts[inputs.clone()].iter().filter_map(|part| part.first(self.combine)).min();
        let mut merged = None;
        if let (Some(segment), Some(from)) = (merge.wait()?, from) {
            merged = Some(self.adopt(segment, from)?);
        }
        if inputs.start < self.cold {
            self.cold = self.cold.max(inputs.end) - inputs.len() + usize::from(merged.is_some());
        }
        self.parts.splice(inputs, merged);
        Ok(())
    }
}

/// The numbers of the wanted hashes that a part may have. They are found first, so that the waits for its filter overlap.
fn candidates(
    part: &Part,
    hashes: &[u64],
    is_wanted: impl Fn(usize) -> bool,
) -> Result<Vec<usize>> {
    let mut candidates = Vec::new();
    for (number, &hash) in hashes.iter().enumerate() {
        if is_wanted(number) && part.may_have(hash)? {
            candidates.push(number);
        }
    }
    Ok(candidates)
}

/// Visits each entry that has the hash of a candidate, with that candidate.
fn visit_entries(
    part: &Part,
    hashes: &[u64],
    candidates: &[usize],
    visit: &mut dyn FnMut(usize, Entry) -> Result<()>,
) -> Result<()> {
    if candidates.is_empty() {
        return Ok(());
    }
    let mut cursor = Cursor::new(&part.segment)?;
    for same_hash in candidates.chunk_by(|&a, &b| hashes[a] == hashes[b]) {
        let hash = hashes[same_hash[0]];
        cursor.seek(hash)?;
        while let Some(entry) = cursor.entry().filter(|entry| entry.order == hash) {
            for &number in same_hash {
                visit(number, entry)?;
            }
            cursor.advance()?;
        }
    }
    Ok(())
}
