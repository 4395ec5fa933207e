//! OVER in any order, on rows that may change. It holds every row with its results, and emits the rows whose
//! results differ. In batch mode it does so once, at the end.
//!
//! A small partition is worked out again whenever it has changed. A large one is [indexed](super::indexed).

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::frames::{Frames, Inputs};
use super::indexed::IndexedPartition;
use super::reach::Reach;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, decode, encode};
use crate::dataflow::state::{Codec, Containers, Keyed};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Node, Over, Side};
use crate::types::{Batch, DataType, Row, Rows, SortKey, Value};

/// A partition with more rows is indexed, if its calls have a limited reach.
const MOST_UNINDEXED: usize = 32;

/// So many partitions are worked out together.
const TOGETHER: usize = 256;

pub(in crate::dataflow) struct TableOver {
    over: Over,
    /// None where an index would save nothing.
    reach: Option<Reach>,
    /// Of the input, and then of the results.
    types: Vec<DataType>,
    partitions: Keyed<Partition, Unindexed>,
    changed: Vec<u32>,
}

#[derive(Default)]
struct Partition {
    indexed: Option<Box<IndexedPartition>>,
    /// The rows that are not indexed: in order, followed by those that have come since it was last worked out.
    entries: Vec<Entry>,
    retractions: Option<Box<Retractions>>,
    is_changed: bool,
}

#[derive(Serialize, Deserialize)]
struct SavedPartition<'a> {
    entries: Cow<'a, [Entry]>,
    retracted: HashMap<Box<[u8]>, i64>,
    is_changed: bool,
}

/// Saves a partition without its index, which its next change makes again.
struct Unindexed;

impl Codec<Partition> for Unindexed {
    fn encode(&self, partition: &Partition, out: &mut Vec<u8>) -> Result<()> {
        // An indexed partition is worked out in every epoch, so it has no other entries between two.
        let entries = match &partition.indexed {
            Some(indexed) => indexed.entries().collect(),
            None => Cow::Borrowed(&partition.entries[..]),
        };
        let retracted =
            partition.retractions.as_ref().map(|it| it.copies.clone()).unwrap_or_default();
        encode(&SavedPartition { entries, retracted, is_changed: partition.is_changed }, out)
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<Partition> {
        let SavedPartition { entries, retracted: copies, is_changed } = decode(bytes)?;
        let retractions =
            (!copies.is_empty()).then(|| Box::new(Retractions { copies, sort_keys: Vec::new() }));
        Ok(Partition { indexed: None, entries: entries.into_owned(), retractions, is_changed })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub key: Row,
    pub row: Box<[u8]>,
    /// As they were emitted. Empty if they have not been.
    pub results: Row,
}

/// The rows that have been retracted since a partition was last worked out.
#[derive(Default)]
pub(super) struct Retractions {
    copies: HashMap<Box<[u8]>, i64>,
    /// One for each copy, if the partition is indexed.
    pub sort_keys: Vec<Row>,
}

impl Retractions {
    /// Uses up a retraction of this row, if there is one.
    pub fn take(&mut self, row: &[u8]) -> bool {
        let Some(copies) = self.copies.get_mut(row).filter(|it| **it > 0) else { return false };
        *copies -= 1;
        true
    }
}

/// Collects how the results of some partitions change.
pub(super) struct Revision<'a> {
    pub over: &'a Over,
    types: &'a [DataType],
    now: i64,
    gone: Rows,
    come: Rows,
    /// Room for the results of one row.
    values: Vec<Value>,
    packed: Vec<u8>,
}

impl<'a> Revision<'a> {
    fn new(over: &'a Over, types: &'a [DataType], now: i64) -> Self {
        let (gone, come, values, packed) = Default::default();
        Revision { over, types, now, gone, come, values, packed }
    }

    pub fn unpack<'r>(&self, rows: impl Iterator<Item = &'r [u8]>) -> Batch {
        let types = &self.types[..self.types.len() - self.over.calls.len()];
        Batch::unpack(types, Vec::from_iter(rows).into_iter())
    }

    pub fn inputs<'r>(&self, rows: impl Iterator<Item = &'r [u8]>) -> Result<Inputs> {
        Inputs::new(self.over, &self.unpack(rows), self.now)
    }

    pub fn retract(&mut self, row: &[u8], results: &[u8]) {
        if !results.is_empty() {
            self.gone.push_with(|bytes| bytes.extend(row.iter().chain(results)));
        }
    }

    /// Works out the next row of `frames`, and replaces its `results` if they differ.
    pub fn revise(&mut self, frames: &mut Frames, row: &[u8], results: &mut Row) -> Result<()> {
        frames.next(self.over, true, &mut self.values)?;
        self.packed.clear();
        for value in self.values.drain(..) {
            Rows::pack_value(&value, &mut self.packed);
        }
        if results[..] != self.packed {
            self.retract(row, results);
            *results = Row::from_slice(&self.packed);
            self.come.push_with(|bytes| bytes.extend(row.iter().chain(&results[..])));
        }
        Ok(())
    }

    fn emit(self, out: &mut Vec<Batch>) {
        let gone = Batch::unpack(self.types, self.gone.iter()).weighted(vec![-1; self.gone.len()]);
        out.extend(gone.pieces(PIECE));
        out.extend(Batch::unpack(self.types, self.come.iter()).pieces(PIECE));
    }
}

impl TableOver {
    pub fn new(over: Over, node: &Node) -> Self {
        TableOver {
            partitions: Keyed::with_codec(Unindexed, over.ttl),
            reach: if over.is_final { None } else { Reach::of(&over) },
            over,
            types: node.types(),
            changed: Vec::new(),
        }
    }

    /// Works out several partitions together, since most are small.
    fn recompute(&mut self, ids: &[u32], now: i64, out: &mut Vec<Batch>) -> Result<()> {
        let mut revision = Revision::new(&self.over, &self.types, now);
        for &id in ids {
            let partition = &mut self.partitions[id];
            partition.is_changed = false;
            let mut retractions = *partition.retractions.take().unwrap_or_default();
            if partition.indexed.is_none() {
                for gone in partition.entries.extract_if(.., |entry| retractions.take(&entry.row)) {
                    revision.retract(&gone.row, &gone.results);
                }
                partition.entries.sort_by(|a, b| a.key.cmp(&b.key));
            }
            let is_large = partition.indexed.is_some() || partition.entries.len() > MOST_UNINDEXED;
            if let Some(reach) = self.reach.as_ref()
                && is_large
            {
                let arrived = std::mem::take(&mut partition.entries);
                let indexed = partition.indexed.get_or_insert_default();
                indexed.apply(arrived, retractions, reach, &mut revision)?;
            }
        }
        let entries = ids.iter().flat_map(|&id| &self.partitions[id].entries);
        let inputs = revision.inputs(entries.map(|entry| &entry.row[..]))?;
        let mut first_input = 0;
        for &id in ids {
            let Partition { entries, indexed, .. } = &mut self.partitions[id];
            let mut frames = Frames::default();
            for row in first_input..first_input + entries.len() {
                frames.push(&inputs, row);
            }
            first_input += entries.len();
            for entry in &mut *entries {
                revision.revise(&mut frames, &entry.row, &mut entry.results)?;
            }
            if entries.is_empty() && indexed.as_ref().is_none_or(|it| it.is_empty()) {
                self.partitions.remove(id);
            }
        }
        revision.emit(out);
        Ok(())
    }
}

impl Operator for TableOver {
    fn held(&self) -> usize {
        self.partitions.held()
    }

    fn open(&mut self, tick: &Tick) -> Result<()> {
        self.partitions.expire(tick.now);
        Ok(())
    }

    fn push(&mut self, _: Side, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let (partitions, keys) =
            (batch.pack_columns(&self.over.partition), SortKey::encode(&self.over.order, &batch));
        self.partitions.load(&partitions)?;
        for (row, packed) in batch.pack().iter().enumerate() {
            let id = self.partitions.touch(partitions.get(row), tick.now);
            let (partition, weight) = (&mut self.partitions[id], batch.weight(row));
            let entry = |_| Entry {
                key: Row::from_slice(keys.get(row)),
                row: packed.into(),
                results: Row::new(),
            };
            partition.entries.extend((0..weight).map(entry));
            if weight < 0 {
                let retractions = partition.retractions.get_or_insert_default();
                *retractions.copies.entry(packed.into()).or_default() -= weight;
                if partition.indexed.is_some() {
                    retractions
                        .sort_keys
                        .extend((weight..0).map(|_| Row::from_slice(keys.get(row))));
                }
            }
            if !std::mem::replace(&mut partition.is_changed, true) && !self.over.is_final {
                self.changed.push(id);
            }
        }
        Ok(())
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        if !self.over.is_final || !tick.ended() {
            return Ok(false);
        }
        let Some(ids) = self.partitions.next_portion()? else { return Ok(false) };
        ids.chunks(TOGETHER).try_for_each(|ids| self.recompute(ids, tick.now, out))?;
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        for ids in std::mem::take(&mut self.changed).chunks(TOGETHER) {
            self.recompute(ids, tick.now, out)?;
        }
        Ok(tick.timeless())
    }

    fn replay(&mut self, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(ids) = self.partitions.next_portion()? else { return Ok(false) };
        let mut revision = Revision::new(&self.over, &self.types, 0);
        // A partition that has been restored has no index.
        for Entry { row, results, .. } in ids.iter().flat_map(|&id| &self.partitions[id].entries) {
            revision.come.push_with(|bytes| bytes.extend(row.iter().chain(&results[..])));
        }
        revision.emit(out);
        Ok(true)
    }

    fn timer(&self) -> Option<i64> {
        self.partitions.next_expiry()
    }
}

impl Durable for TableOver {
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.partitions)]
    }
}
