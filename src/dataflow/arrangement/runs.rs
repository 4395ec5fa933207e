//! Reads the batches of a trace: finds many keys at once, and copies rows out a column at a time.

use std::rc::Rc;

use differential_dataflow::trace::chunk::ChunkBatch;
use foldhash::HashMap;
use prefetch_index::prefetch_index;

use super::chunk::{Chunk, UpdateTime};
use super::index::find_among;
use super::updates::{Updates, Weight};
use crate::dataflow::state::AHEAD;
use crate::types::Batch;

/// What differential calls a batch: sorted chunks. A trace has a few, each about twice the size of the next.
pub(in crate::dataflow) type Run<T, W> = Rc<ChunkBatch<Chunk<T, W>>>;

/// The runs of a trace at one moment, the oldest first. They never change, whatever the trace merges.
pub(in crate::dataflow) struct Runs<T: UpdateTime, W: Weight>(pub Vec<Run<T, W>>);

/// An update among some [`Runs`].
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::dataflow) struct Position {
    pub run: u32,
    pub chunk: u32,
    pub row: u32,
}

/// For each of some hashes, its first update in each run that has any.
pub(in crate::dataflow) struct Located {
    /// Where the positions of each hash begin, and after the last, their number.
    starts: Vec<u32>,
    positions: Vec<Position>,
}

impl Located {
    /// Those of the hash with this number, in the order of the runs.
    #[inline]
    pub fn of(&self, number: usize) -> &[Position] {
        &self.positions[self.starts[number] as usize..self.starts[number + 1] as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }
}

/// The number of a hash, and of the chunk that may have it.
#[derive(Clone, Copy, Default)]
struct Suspect {
    number: u32,
    chunk: u32,
}

/// Where a hash was found, and its number.
struct Hit {
    number: u32,
    position: Position,
}

impl<T: UpdateTime, W: Weight> Runs<T, W> {
    pub fn chunks(&self) -> impl Iterator<Item = &Chunk<T, W>> {
        self.0.iter().flat_map(|run| &run.chunks)
    }

    /// The chunk in which a position lies.
    #[inline]
    pub fn at(&self, position: Position) -> &Updates<T, W> {
        self.0[position.run as usize].chunks[position.chunk as usize].updates()
    }

    #[inline]
    pub fn weight(&self, position: Position) -> &W {
        self.at(position).weights.get(position.row as usize)
    }

    #[inline]
    pub fn time(&self, position: Position) -> T {
        *self.at(position).times.get(position.row as usize)
    }

    /// The update after this one in its run, if its key has the same hash.
    #[inline]
    pub fn next_of_hash(&self, position: Position) -> Option<Position> {
        let chunks = &self.0[position.run as usize].chunks;
        let hashes = &chunks[position.chunk as usize].updates().key_hashes;
        let (next_hash, next) = match hashes.get(position.row as usize + 1) {
            Some(&hash) => (hash, Position { row: position.row + 1, ..position }),
            None => {
                let hash = chunks.get(position.chunk as usize + 1)?.updates().key_hashes[0];
                (hash, Position { chunk: position.chunk + 1, row: 0, ..position })
            }
        };
        if next_hash == hashes[position.row as usize] { Some(next) } else { None }
    }

    /// This update, and those after it in its run whose keys have the same hash.
    pub fn all_of_hash(&self, first: Position) -> impl Iterator<Item = Position> {
        std::iter::successors(Some(first), |&position| self.next_of_hash(position))
    }

    /// Looks up hashes that ascend. So each run is walked once, from its front to its back.
    pub fn locate(&self, hashes: &[u64]) -> Located {
        debug_assert!(hashes.is_sorted());
        let mut hits = Vec::new();
        for (run, number) in self.0.iter().zip(0..) {
            Self::locate_in(&run.chunks, number, hashes, &mut hits);
        }
        // A counting sort brings the hits of each hash together, and keeps the order of the runs.
        let mut starts = vec![0; hashes.len() + 2];
        for hit in &hits {
            starts[hit.number as usize + 2] += 1;
        }
        for number in 2..starts.len() {
            starts[number] += starts[number - 1];
        }
        let mut positions = vec![Position::default(); hits.len()];
        for hit in hits {
            let next = &mut starts[hit.number as usize + 1];
            positions[*next as usize] = hit.position;
            *next += 1;
        }
        Located { starts, positions }
    }

    /// Each of its three passes waits for memory once for many hashes, where one pass would wait thrice for each.
    fn locate_in(chunks: &[Chunk<T, W>], run: u32, hashes: &[u64], hits: &mut Vec<Hit>) {
        let suspects = Self::filter(chunks, hashes);
        let stored = |suspect: &Suspect| &chunks[suspect.chunk as usize].updates().key_hashes[..];
        let near: Vec<_> = suspects
            .iter()
            .map(|it| chunks[it.chunk as usize].index().rows_near(hashes[it.number as usize]))
            .collect();
        for (at, suspect) in suspects.iter().enumerate() {
            if let Some(later) = suspects.get(at + AHEAD) {
                prefetch_index(stored(later), near[at + AHEAD].start);
                prefetch_index(stored(later), near[at + AHEAD].end);
            }
            let Suspect { number, chunk } = *suspect;
            let hash = hashes[number as usize];
            if let Some(row) = find_among(stored(suspect), near[at].clone(), hash) {
                hits.push(Hit { number, position: Position { run, chunk, row: row as u32 } });
            }
        }
    }

    /// The hashes that the chunks' indexes do not turn away.
    fn filter(chunks: &[Chunk<T, W>], hashes: &[u64]) -> Vec<Suspect> {
        let (mut suspects, mut count) = (vec![Suspect::default(); hashes.len()], 0);
        let (mut chunk, mut number) = (0, 0);
        while number < hashes.len() {
            chunk += chunks[chunk..].partition_point(|it| it.last_hash() < hashes[number]);
            let Some(found) = chunks.get(chunk) else { break };
            let index = found.index();
            while number < hashes.len() && hashes[number] <= found.last_hash() {
                // The answer cannot be predicted, so each is written, and may stay.
                suspects[count] = Suspect { number: number as u32, chunk: chunk as u32 };
                count += usize::from(index.may_have(hashes[number]));
                number += 1;
            }
        }
        suspects.truncate(count);
        suspects
    }

    /// Asks memory for the updates that will be read a little after those of the hash with this number.
    #[inline]
    pub fn fetch_ahead(&self, located: &Located, number: usize) {
        let (start, end) = (located.starts[number] as usize, located.starts[number + 1] as usize);
        for &position in located.positions.get(start + AHEAD..end + AHEAD).unwrap_or_default() {
            self.at(position).prefetch(position.row as usize);
        }
    }

    /// The updates of the rows that have this hash, among those of the key that begin at `first`. It takes
    /// two binary searches, however many rows the key has.
    pub fn with_row_hash(&self, first: Position, row_hash: u64) -> impl Iterator<Item = Position> {
        let hashes_at = |updates: &Updates<T, W>, row: usize| {
            (updates.key_hashes[row], updates.row_hashes.as_ref().map(|hashes| hashes[row]))
        };
        let wanted = (self.at(first).key_hashes[first.row as usize], Some(row_hash));
        let chunks = &self.0[first.run as usize].chunks[first.chunk as usize..];
        let ends_before = |chunk: &Chunk<T, W>| {
            chunk.last_hash() <= wanted.0
                && hashes_at(chunk.updates(), chunk.updates().len() - 1) < wanted
        };
        let skipped = chunks.partition_point(ends_before);
        let start = chunks.get(skipped).map(|chunk| {
            let Updates { key_hashes, row_hashes, .. } = chunk.updates();
            let from = if skipped == 0 { first.row as usize } else { 0 };
            let to = from + key_hashes[from..].partition_point(|&hash| hash <= wanted.0);
            let of_key = row_hashes.as_ref().map_or(&[][..], |hashes| &hashes[from..to]);
            let row = from + of_key.partition_point(|&hash| hash < row_hash);
            Position { chunk: first.chunk + skipped as u32, row: row as u32, ..first }
        });
        let following = start.into_iter().flat_map(|start| self.all_of_hash(start));
        following.take_while(move |&it| hashes_at(self.at(it), it.row as usize) == wanted)
    }

    /// Some columns of the rows at these positions, of which there is at least one.
    pub fn gather(
        &self,
        positions: &[Position],
        columns: impl IntoIterator<Item = usize>,
    ) -> Batch {
        /// A chunk that is read, and its number among the sources.
        #[derive(Clone, Copy)]
        struct Source {
            chunk: u32,
            number: usize,
        }
        let mut sources = Vec::new();
        let mut numbers = HashMap::default();
        // Positions mostly ascend within a run, so the chunk is nearly always that of the last.
        let mut latest: Vec<Option<Source>> = vec![None; self.0.len()];
        let mut picks = Vec::with_capacity(positions.len());
        for &position in positions {
            let number = match latest[position.run as usize] {
                Some(source) if source.chunk == position.chunk => source.number,
                _ => {
                    let number =
                        *numbers.entry((position.run, position.chunk)).or_insert_with(|| {
                            sources.push(&self.at(position).rows);
                            sources.len() - 1
                        });
                    latest[position.run as usize] = Some(Source { chunk: position.chunk, number });
                    number
                }
            };
            picks.push((number, position.row as usize));
        }
        Batch::interleave(&sources, &picks, columns)
    }
}
