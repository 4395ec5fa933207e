//! The chunk of which differential makes its batches, its merges and its spine.
//!
//! Its updates are in the order of the key's hash, then of the row, then of time. Two keys may have one hash,
//! so whoever reads a chunk also compares the keys.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use differential_dataflow::lattice::Lattice;
use differential_dataflow::trace::chunk::{self, pack};
use timely::progress::frontier::AntichainRef;
use timely::progress::{Antichain, Timestamp};

use super::index::KeyIndex;
use super::sort::sort_into_chunks;
use super::updates::{PerRow, Selection, Updates, Weight};
use crate::dataflow::operator::PIECE;

/// A chunk is as long as a batch, so that it can be worked on as one.
pub(super) const CHUNK_ROWS: usize = PIECE;

pub(in crate::dataflow) trait UpdateTime: Timestamp + Lattice + Copy {}

impl<T: Timestamp + Lattice + Copy> UpdateTime for T {}

/// How long a chunk will live.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::dataflow) enum Storage {
    /// It goes into a trace, so it must not keep alive whole buffers of the input for a few texts.
    Kept,
    /// It is dropped with its turn.
    Passing,
}

pub(in crate::dataflow) struct Chunk<T, W> {
    body: Rc<Body<T, W>>,
    /// The rows before this one have been merged. It is 0 in every chunk of a batch.
    start: usize,
    /// It is here so that a search among chunks touches no body.
    last_hash: u64,
}

struct Body<T, W> {
    updates: Updates<T, W>,
    /// Made at the first search, since many chunks are merged before that.
    index: OnceCell<KeyIndex>,
}

impl<T, W> Clone for Chunk<T, W> {
    fn clone(&self) -> Self {
        Chunk { body: Rc::clone(&self.body), ..*self }
    }
}

impl<T: UpdateTime, W: Weight> Chunk<T, W> {
    /// `updates` are in order, and there is at least one.
    pub(super) fn new(mut updates: Updates<T, W>, storage: Storage) -> Self {
        debug_assert!(updates.key_hashes.is_sorted());
        if storage == Storage::Kept {
            updates.rows = updates.rows.compacted();
        }
        let last_hash = updates.key_hashes[updates.len() - 1];
        Chunk { body: Rc::new(Body { updates, index: OnceCell::new() }), start: 0, last_hash }
    }

    #[inline]
    pub fn updates(&self) -> &Updates<T, W> {
        &self.body.updates
    }

    #[inline]
    pub fn last_hash(&self) -> u64 {
        self.last_hash
    }

    pub(super) fn index(&self) -> &KeyIndex {
        self.body.index.get_or_init(|| KeyIndex::new(&self.updates().key_hashes))
    }

    fn rows(&self) -> Range<usize> {
        self.start..self.updates().len()
    }

    /// A chunk of some of the rows, if there are any.
    fn select(&self, rows: impl Iterator<Item = usize>) -> Option<Self> {
        let mut selection = Selection::with_capacity(self.rows().len());
        rows.for_each(|row| selection.push((0, row)));
        Self::of_selection(selection, &[self.updates()])
    }

    fn of_selection(selection: Selection<W>, sources: &[&Updates<T, W>]) -> Option<Self> {
        if selection.len() == 0 {
            return None;
        }
        Some(Chunk::new(selection.gather(sources), Storage::Kept))
    }

    fn concat(chunks: &[Self]) -> Self {
        let mut selection = Selection::with_capacity(CHUNK_ROWS);
        for (source, chunk) in chunks.iter().enumerate() {
            chunk.rows().for_each(|row| selection.push((source, row)));
        }
        let sources: Vec<_> = chunks.iter().map(Chunk::updates).collect();
        Self::of_selection(selection, &sources).expect("no chunk is empty")
    }

    /// Whether `next` begins with further times of the row with which this chunk ends.
    fn shares_row_with(&self, next: &Self) -> bool {
        let (own, other) = (self.updates(), next.updates());
        own.row_hashes.is_some()
            && self.last_hash == other.key_hashes[next.start]
            && own.compare_rows(own.len() - 1, other, next.start).is_eq()
    }

    /// Advances the times, and adds up the updates that have become equal.
    fn advance_by(self, frontier: AntichainRef<T>, out: &mut VecDeque<Self>) {
        let own = self.updates();
        let PerRow::Each(times) = &own.times else {
            // No row occurs twice at one time, so nothing could be added up.
            return out.push_back(self);
        };
        let mut selection = Selection::with_capacity(self.rows().len());
        self.rows().for_each(|row| selection.push((0, row)));
        let mut times = times[self.rows()].to_vec();
        times.iter_mut().for_each(|time| time.advance_by(frontier));
        let advanced = Updates { times: PerRow::new(times, T::eq), ..selection.gather(&[own]) };
        let repeats_a_row = (1..advanced.len()).any(|row| {
            advanced.key_hashes[row - 1] == advanced.key_hashes[row]
                && advanced.compare_rows(row - 1, &advanced, row).is_eq()
        });
        if repeats_a_row {
            out.extend(sort_into_chunks(&[advanced], Storage::Kept));
        } else {
            out.push_back(Chunk::new(advanced, Storage::Kept));
        }
    }

    /// Merges the fronts of two chunks into `selection`, until that is full or one of them is used up.
    /// They are the sources with the numbers `first_source` and the next.
    fn merge_pair(
        older: &mut Self,
        newer: &mut Self,
        first_source: usize,
        selection: &mut Selection<W>,
    ) {
        let (old, new) = (&older.body.updates, &newer.body.updates);
        let (mut old_row, mut new_row) = (older.start, newer.start);
        while old_row < old.len() && new_row < new.len() && selection.len() < CHUNK_ROWS {
            let (old_hash, new_hash) = (old.key_hashes[old_row], new.key_hashes[new_row]);
            let mut takes_new = new_hash < old_hash;
            if old_hash == new_hash && old.row_hashes.is_some() {
                let order = old.compare_updates(old_row, new, new_row);
                if order == Ordering::Equal {
                    let mut sum = old.weights.get(old_row).clone();
                    sum.plus_equals(new.weights.get(new_row));
                    selection.push_sum((first_source, old_row), sum);
                    old_row += 1;
                    new_row += 1;
                    continue;
                }
                takes_new = order == Ordering::Greater;
            }
            // Which comes next cannot be predicted, so there is no branch on it.
            let row = std::hint::select_unpredictable(takes_new, new_row, old_row);
            selection.push((first_source + usize::from(takes_new), row));
            old_row += usize::from(!takes_new);
            new_row += usize::from(takes_new);
        }
        older.start = old_row;
        newer.start = new_row;
    }
}

impl<T: UpdateTime, W: Weight> chunk::Chunk for Chunk<T, W> {
    type Time = T;

    const TARGET: usize = CHUNK_ROWS;

    fn len(&self) -> usize {
        self.rows().len()
    }

    /// Makes one chunk a call. That is full unless an input has run out, so settling need not copy it again.
    fn merge(older: &mut VecDeque<Self>, newer: &mut VecDeque<Self>, out: &mut VecDeque<Self>) {
        let rows: usize = older.iter().chain(&*newer).map(|chunk| chunk.rows().len()).sum();
        let mut selection = Selection::with_capacity(rows.min(CHUNK_ROWS));
        let mut bodies = Vec::new();
        while selection.len() < CHUNK_ROWS
            && let (Some(old), Some(new)) = (older.front_mut(), newer.front_mut())
        {
            Self::merge_pair(old, new, bodies.len(), &mut selection);
            bodies.extend([Rc::clone(&old.body), Rc::clone(&new.body)]);
            older.pop_front_if(|chunk| chunk.rows().is_empty());
            newer.pop_front_if(|chunk| chunk.rows().is_empty());
        }
        let sources: Vec<_> = bodies.iter().map(|body| &body.updates).collect();
        out.extend(Self::of_selection(selection, &sources));
    }

    fn extract(
        input: &mut VecDeque<Self>,
        frontier: AntichainRef<T>,
        residual: &mut Antichain<T>,
        keep: &mut VecDeque<Self>,
        ship: &mut VecDeque<Self>,
    ) {
        let Some(chunk) = input.pop_front() else { return };
        let times = &chunk.updates().times;
        let (kept, shipped): (Vec<_>, Vec<_>) =
            chunk.rows().partition(|&row| frontier.less_equal(times.get(row)));
        residual.extend(kept.iter().map(|&row| *times.get(row)));
        keep.extend(chunk.select(kept.into_iter()));
        ship.extend(chunk.select(shipped.into_iter()));
    }

    fn advance(
        input: &mut VecDeque<Self>,
        frontier: AntichainRef<T>,
        done: bool,
        out: &mut VecDeque<Self>,
    ) {
        while !input.is_empty() {
            // All the times of a row must be advanced together, even where they lie in several chunks.
            let mut linked = 1;
            while linked < input.len() && input[linked - 1].shares_row_with(&input[linked]) {
                linked += 1;
            }
            if linked == input.len() && !done {
                return;
            }
            let mut chunks: Vec<_> = input.drain(..linked).collect();
            let whole = if linked == 1 { chunks.remove(0) } else { Self::concat(&chunks) };
            whole.advance_by(frontier, out);
        }
    }

    fn settle(input: &mut VecDeque<Self>, done: bool, out: &mut VecDeque<Self>) {
        let split = |chunk: Self, rows: usize| {
            let head = chunk.select(chunk.rows().take(rows)).expect("a chunk is split at a row");
            (head, Chunk { start: chunk.start + rows, ..chunk })
        };
        let seal = |chunk: Self| if chunk.start == 0 { chunk } else { Self::concat(&[chunk]) };
        pack(input, done, out, |chunks| Self::concat(&chunks), split, seal);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use differential_dataflow::trace::chunk::{Chunk as _, ChunkBatch, is_graded};
    use differential_dataflow::trace::implementations::spine_fueled::{Merger, SpineBatch};

    use super::*;
    use crate::types::{Batch, DataType, Value};

    /// The weight of each row at each time.
    type Contents = BTreeMap<(Vec<Value>, u64), i64>;

    /// The keys' hashes collide often.
    fn random_updates(random: &mut fastrand::Rng, rows: usize) -> Updates<u64, i64> {
        let row = |_| {
            let text = format!("a text of some length {}", random.u8(..3));
            [Value::Int(random.i64(0..4000)), if random.bool() { text.into() } else { Value::Null }]
        };
        let values: Vec<_> = (0..rows).map(row).collect();
        let batch = Batch::from_rows(&[DataType::BigInt, DataType::STRING], &values);
        let key_hashes = batch.columns[0].ints().iter().map(|key| (key % 1500) as u64).collect();
        let times = PerRow::Each((0..rows).map(|_| random.u64(..4)).collect());
        let weights = PerRow::Each((0..rows).map(|_| random.i64(-1..=1)).collect());
        Updates::new(batch, key_hashes, times, weights)
    }

    fn contents<'u>(
        parts: impl IntoIterator<Item = &'u Updates<u64, i64>>,
        since: u64,
    ) -> Contents {
        let mut contents = Contents::new();
        for part in parts {
            for row in 0..part.len() {
                let update = (part.rows.row(row), since.max(*part.times.get(row)));
                *contents.entry(update).or_default() += part.weights.get(row);
            }
        }
        contents.retain(|_, weight| *weight != 0);
        contents
    }

    #[test]
    fn a_merge_keeps_the_contents_and_adds_up_equal_updates() {
        let mut random = fastrand::Rng::with_seed(1);
        for sizes in [[5, 7], [30_000, 40], [30_000, 50_000]] {
            let parts = sizes.map(|rows| [random_updates(&mut random, rows)]);
            let [old, new] =
                parts.each_ref().map(|part| ChunkBatch::new(sort_into_chunks(part, Storage::Kept)));
            let mut merger =
                <ChunkBatch<_> as SpineBatch>::Merger::new(&old, &new, AntichainRef::new(&[2]));
            let mut fuel = 0;
            while fuel <= 0 {
                fuel = 1000;
                merger.work(&old, &new, &mut fuel);
            }
            let merged = merger.done().unwrap().chunks;
            let expected = contents(parts.iter().flatten(), 2);
            assert_eq!(contents(merged.iter().map(Chunk::updates), 2), expected);
            assert_eq!(merged.iter().map(|chunk| chunk.len()).sum::<usize>(), expected.len());
            assert!(is_graded(&merged));
            assert!(merged.iter().flat_map(|chunk| &chunk.updates().key_hashes).is_sorted());
        }
    }

    #[test]
    fn extracting_parts_the_updates_by_their_time() {
        let part = [random_updates(&mut fastrand::Rng::with_seed(2), 500)];
        let mut input = sort_into_chunks(&part, Storage::Kept).into();
        let (mut residual, mut keep, mut ship) = Default::default();
        Chunk::extract(&mut input, AntichainRef::new(&[3]), &mut residual, &mut keep, &mut ship);
        let (late, early): (Contents, Contents) =
            contents(&part, 0).into_iter().partition(|((_, time), _)| *time >= 3);
        assert_eq!(contents(keep.iter().map(Chunk::updates), 0), late);
        assert_eq!(contents(ship.iter().map(Chunk::updates), 0), early);
        assert_eq!(residual.elements(), [3]);
    }
}
