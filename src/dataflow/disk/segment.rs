//! An immutable file of sorted entries, and its writer. `docs/checkpoints.md` states the format.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::{Disk, SegmentFile, cannot_read, cannot_write, damaged};
use crate::error::{Error, Result};

/// The expiry of an entry that has none.
pub(in crate::dataflow) const NEVER: i64 = i64::MAX;

const HEADER: &[u8; 12] = b"PLIMSOLL\x02\0\0\0";

/// A block ends with the entry that makes it this long. A lookup reads and checks a whole one.
const BLOCK_BYTES: usize = 2048;

/// Blocks are handed to the system in pieces of this size.
const WRITE_BYTES: usize = 256 << 10;

pub(super) const CHECKSUM: usize = size_of::<u32>();

/// The low bits of the number that has the length of an entry's value.
const IS_REMOVAL: usize = 1;
const EXPIRES: usize = 2;
const FLAG_BITS: u32 = 2;

#[derive(Clone, Copy)]
pub(in crate::dataflow) struct Entry<'a> {
    /// Entries are sorted by this, and then by their key. It is a hash or a time.
    pub order: u64,
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// It does not count once its table's horizon has reached this.
    pub expires: i64,
    /// Whether it takes away what an older entry has added.
    pub is_removal: bool,
}

impl<'a> Entry<'a> {
    pub fn new(order: u64, key: &'a [u8], value: &'a [u8]) -> Entry<'a> {
        Entry { order, key, value, expires: NEVER, is_removal: false }
    }

    pub fn removal(order: u64, key: &'a [u8]) -> Entry<'a> {
        Entry { is_removal: true, ..Entry::new(order, key, &[]) }
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        let flags = usize::from(self.is_removal) * IS_REMOVAL
            + usize::from(self.expires != NEVER) * EXPIRES;
        out.extend_from_slice(&self.order.to_le_bytes());
        write_number(self.key.len(), out);
        write_number(self.value.len() << FLAG_BITS | flags, out);
        if self.expires != NEVER {
            out.extend_from_slice(&self.expires.to_le_bytes());
        }
        out.extend_from_slice(self.key);
        out.extend_from_slice(self.value);
    }

    /// Takes one off the front of `bytes`. None if they do not begin with an entry.
    #[inline]
    pub(super) fn read(bytes: &mut &'a [u8]) -> Option<Entry<'a>> {
        let order = u64::from_le_bytes(take_word(bytes)?);
        let (key_length, flagged) = (take_number(bytes)?, take_number(bytes)?);
        let expires =
            if flagged & EXPIRES == 0 { NEVER } else { i64::from_le_bytes(take_word(bytes)?) };
        let key = bytes.split_off(..key_length)?;
        let value = bytes.split_off(..flagged >> FLAG_BITS)?;
        Some(Entry { order, key, value, expires, is_removal: flagged & IS_REMOVAL != 0 })
    }
}

/// Seven bits at a time, from the lowest, as postcard has it.
#[inline]
pub(in crate::dataflow) fn write_number(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn take_number(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[inline]
fn take_word(bytes: &mut &[u8]) -> Option<[u8; 8]> {
    let (word, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*word)
}

/// What is known of a segment without opening it. A checkpoint holds this beside the file's name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Summary {
    pub bytes: u64,
    blocks: u64,
    filter_words: u64,
    /// The high halves of the hashes that its writer owned.
    pub hashes: Range<u64>,
    pub entries: u64,
    pub removals: u64,
    /// How many different orders its entries have, and the first and the last.
    pub orders: u64,
    pub first: u64,
    pub last: u64,
    pub earliest_expiry: i64,
    /// Of the entries that are no removals.
    pub latest_expiry: i64,
}

impl Summary {
    pub fn has_filter(&self) -> bool {
        self.filter_words > 0
    }
}

pub(super) struct Segment {
    pub file: SegmentFile,
    pub summary: Summary,
    /// Read at the first lookup. A segment that only a checkpoint needs takes no memory.
    index: OnceLock<Index>,
}

pub(super) struct Index {
    /// For each block, the order of its last entry, and where it ends in the file.
    pub lasts: Vec<u64>,
    ends: Vec<u64>,
    pub filter: Filter,
}

impl Index {
    /// Where a block begins. The block after the last begins where the index does.
    pub fn start_of(&self, block: usize) -> u64 {
        if block == 0 { HEADER.len() as u64 } else { self.ends[block - 1] }
    }
}

impl Segment {
    pub fn new(file: SegmentFile, summary: Summary) -> Segment {
        Segment { file, summary, index: OnceLock::new() }
    }

    pub fn damaged(&self, how: &str) -> Error {
        damaged(&self.file.path, how)
    }

    pub fn read(&self, file: &File, start: u64, into: &mut [u8]) -> Result<()> {
        read_at(file, start, into).map_err(|cause| cannot_read(&self.file.path, &cause))
    }

    #[inline]
    pub fn index(&self) -> Result<&Index> {
        match self.index.get() {
            Some(index) => Ok(index),
            None => self.read_index().map(|index| self.index.get_or_init(|| index)),
        }
    }

    fn read_index(&self) -> Result<Index> {
        let Summary { bytes, blocks, filter_words, .. } = self.summary;
        let words = blocks.saturating_mul(2).saturating_add(filter_words);
        let index_start =
            bytes.checked_sub(words.saturating_mul(8).saturating_add(CHECKSUM as u64));
        let index_start = index_start.ok_or_else(|| self.damaged("is cut short"))?;
        let (file, mut at, mut sum) = (self.file.open()?, index_start, crc32fast::Hasher::new());
        let mut read_words = |count: u64| -> Result<Vec<u64>> {
            let mut words = vec![0_u64; count as usize];
            self.read(&file, at, bytemuck::cast_slice_mut(&mut words))?;
            sum.update(bytemuck::cast_slice(&words));
            at += 8 * count;
            words.iter_mut().for_each(|word| *word = u64::from_le(*word));
            Ok(words)
        };
        let (lasts, ends) = (read_words(blocks)?, read_words(blocks)?);
        let filter = Filter::new(read_words(filter_words)?, &self.summary.hashes);
        let mut expected = [0; CHECKSUM];
        self.read(&file, at, &mut expected)?;
        if sum.finalize().to_le_bytes() != expected {
            return Err(self.damaged("does not match its checksum"));
        }
        let index = Index { lasts, ends, filter };
        let is_sound =
            |block| index.start_of(block).saturating_add(CHECKSUM as u64) < index.ends[block];
        if !(0..index.ends.len()).all(is_sound) || index.ends.last() != Some(&index_start) {
            return Err(self.damaged("cannot be decoded"));
        }
        Ok(index)
    }
}

#[cfg(unix)]
fn read_at(file: &File, start: u64, into: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, into, start)
}

#[cfg(windows)]
fn read_at(file: &File, start: u64, into: &mut [u8]) -> io::Result<()> {
    let read = std::os::windows::fs::FileExt::seek_read(file, into, start)?;
    if read == into.len() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// Takes entries in order. Its file is removed again unless it is finished.
pub(in crate::dataflow) struct SegmentWriter {
    file: SegmentFile,
    handle: Arc<File>,
    /// What has not been written yet, and where in it the last block begins.
    buffer: Vec<u8>,
    block_start: usize,
    summary: Summary,
    index: Index,
}

impl SegmentWriter {
    /// Its filter has room for this many different `orders`, whose high halves are among `hashes`.
    pub(super) fn new(
        disk: &Disk,
        may_be_saved: bool,
        hashes: Range<u64>,
        orders: u64,
    ) -> Result<Self> {
        let (file, handle) = disk.create(may_be_saved)?;
        let filter = Filter::with_room(orders, &hashes);
        let summary = Summary {
            bytes: 0,
            blocks: 0,
            filter_words: 0,
            hashes,
            entries: 0,
            removals: 0,
            orders: 0,
            first: 0,
            last: 0,
            earliest_expiry: NEVER,
            latest_expiry: i64::MIN,
        };
        let index = Index { lasts: Vec::new(), ends: Vec::new(), filter };
        let (buffer, block_start) = (HEADER.to_vec(), HEADER.len());
        Ok(SegmentWriter { file, handle, buffer, block_start, summary, index })
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        let summary = &mut self.summary;
        assert!(entry.order >= summary.last, "the entries of a segment come in order");
        if summary.entries == 0 {
            summary.first = entry.order;
        }
        if summary.entries == 0 || entry.order != summary.last {
            summary.orders += 1;
            summary.last = entry.order;
            self.index.filter.add(entry.order);
        }
        summary.entries += 1;
        if entry.is_removal {
            summary.removals += 1;
        } else {
            summary.earliest_expiry = summary.earliest_expiry.min(entry.expires);
        }
        // A retracted row keeps its count until it expires, where the removal of a key has nothing to keep.
        if !entry.is_removal || !entry.value.is_empty() {
            summary.latest_expiry = summary.latest_expiry.max(entry.expires);
        }
        entry.write(&mut self.buffer);
        if self.buffer.len() - self.block_start >= BLOCK_BYTES {
            self.end_block();
            if self.buffer.len() >= WRITE_BYTES {
                self.write_buffer()?;
            }
        }
        Ok(())
    }

    fn end_block(&mut self) {
        let sum = crc32fast::hash(&self.buffer[self.block_start..]);
        self.buffer.extend_from_slice(&sum.to_le_bytes());
        self.block_start = self.buffer.len();
        self.index.lasts.push(self.summary.last);
        self.index.ends.push(self.summary.bytes + self.buffer.len() as u64);
        self.summary.blocks += 1;
    }

    fn write_buffer(&mut self) -> Result<()> {
        let written = (&*self.handle).write_all(&self.buffer);
        written.map_err(|cause| cannot_write(&self.file.path, &cause))?;
        self.summary.bytes += self.buffer.len() as u64;
        self.buffer.clear();
        self.block_start = 0;
        Ok(())
    }

    /// None if it has had no entry. The file is not synced: a checkpoint does that, if one ever lists it.
    pub(super) fn finish(mut self) -> Result<Option<Segment>> {
        if self.summary.entries == 0 {
            return Ok(None);
        }
        if self.buffer.len() > self.block_start {
            self.end_block();
        }
        self.write_buffer()?;
        let Index { lasts, ends, filter } = &mut self.index;
        filter.shrink_to(self.summary.orders);
        self.summary.filter_words = filter.words.len() as u64;
        let lists = [lasts, ends, &mut filter.words].map(std::mem::take);
        let mut sum = crc32fast::Hasher::new();
        for words in lists.iter().flat_map(|list| list.chunks(WRITE_BYTES / 8)) {
            self.buffer.extend(words.iter().flat_map(|word| word.to_le_bytes()));
            sum.update(&self.buffer);
            self.write_buffer()?;
        }
        self.buffer.extend_from_slice(&sum.finalize().to_le_bytes());
        self.write_buffer()?;
        Ok(Some(Segment::new(self.file, self.summary)))
    }
}
