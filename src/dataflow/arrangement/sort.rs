//! Turns updates in any order into chunks.

use differential_dataflow::trace::chunk::ChunkBatch;

use super::Run;
use super::chunk::{CHUNK_ROWS, Chunk, Storage, UpdateTime};
use super::updates::{Pick, Selection, Updates, Weight};

/// A bucket of up to this many rows is put in order by insertion.
const SMALL_BUCKET: u32 = 16;

#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    hash: u64,
    part: u32,
    row: u32,
}

impl Entry {
    pub fn pick(self) -> Pick {
        (self.part as usize, self.row as usize)
    }
}

/// Sorts updates, and adds up those that are equal. None if nothing is left of them.
pub(in crate::dataflow) fn sort_into_run<T: UpdateTime, W: Weight>(
    parts: &[Updates<T, W>],
    storage: Storage,
) -> Option<Run<T, W>> {
    let chunks = sort_into_chunks(parts, storage);
    if chunks.is_empty() { None } else { Some(Run::new(ChunkBatch::new(chunks))) }
}

pub(in crate::dataflow) fn sort_into_chunks<T: UpdateTime, W: Weight>(
    parts: &[Updates<T, W>],
    storage: Storage,
) -> Vec<Chunk<T, W>> {
    let sources: Vec<_> = parts.iter().collect();
    let adds_up = parts.iter().all(|part| part.row_hashes.is_some());
    let compare = |a: &Entry, b: &Entry| {
        parts[a.part as usize].compare_updates(
            a.row as usize,
            &parts[b.part as usize],
            b.row as usize,
        )
    };
    let weight = |entry: &Entry| parts[entry.part as usize].weights.get(entry.row as usize);

    let hashes: Vec<_> = parts.iter().map(|part| &part.key_hashes[..]).collect();
    let mut entries = by_key_hash(&hashes);
    if adds_up {
        for same_key in entries.chunk_by_mut(|a, b| a.hash == b.hash) {
            if same_key.len() > 1 {
                same_key.sort_unstable_by(compare);
            }
        }
    }
    let capacity = entries.len().min(CHUNK_ROWS);
    let mut chunks = Vec::new();
    let mut selection = Selection::with_capacity(capacity);
    for equal in entries.chunk_by(|a, b| adds_up && a.hash == b.hash && compare(a, b).is_eq()) {
        if equal.len() > 1 {
            let mut sum = weight(&equal[0]).clone();
            for entry in &equal[1..] {
                sum.plus_equals(weight(entry));
            }
            selection.push_sum(equal[0].pick(), sum);
        } else if !weight(&equal[0]).is_zero() {
            selection.push(equal[0].pick());
        }
        if selection.len() == CHUNK_ROWS {
            let full = std::mem::replace(&mut selection, Selection::with_capacity(capacity));
            chunks.push(Chunk::new(full.gather(&sources), storage));
        }
    }
    if selection.len() > 0 {
        chunks.push(Chunk::new(selection.gather(&sources), storage));
    }
    chunks
}

/// Every row, in the order of its key's hash and then of arrival.
///
/// Hashes are spread evenly, so dealing them into as many buckets as there are rows leaves little to sort.
pub(super) fn by_key_hash(parts: &[&[u64]]) -> Vec<Entry> {
    let hashes = || parts.iter().flat_map(|part| part.iter().copied());
    let (Some(least), Some(greatest)) = (hashes().min(), hashes().max()) else { return Vec::new() };
    let rows: usize = parts.iter().map(|part| part.len()).sum();
    let range = greatest - least;
    let shift = (u64::BITS - range.leading_zeros()).saturating_sub(rows.ilog2() + 1);
    let bucket_of = |hash: u64| ((hash - least) >> shift) as usize;

    // Each bucket's size becomes its start, and as it is filled, its end.
    let mut borders = vec![0_u32; bucket_of(greatest) + 1];
    hashes().for_each(|hash| borders[bucket_of(hash)] += 1);
    let mut large_buckets = Vec::new();
    let mut start = 0;
    for border in &mut borders {
        let size = std::mem::replace(border, start);
        if size > SMALL_BUCKET {
            large_buckets.push(start as usize..(start + size) as usize);
        }
        start += size;
    }
    let mut entries = vec![Entry::default(); rows];
    for (hashes, part) in parts.iter().zip(0..) {
        for (&hash, row) in hashes.iter().zip(0..) {
            let border = &mut borders[bucket_of(hash)];
            entries[*border as usize] = Entry { hash, part, row };
            *border += 1;
        }
    }
    for bucket in large_buckets {
        entries[bucket].sort_by_key(|entry| entry.hash);
    }
    for next in 1..rows {
        let entry = entries[next];
        let mut place = next;
        while place > 0 && entries[place - 1].hash > entry.hash {
            entries[place] = entries[place - 1];
            place -= 1;
        }
        entries[place] = entry;
    }
    entries
}
