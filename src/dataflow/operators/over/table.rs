//! OVER in any order, on rows that may change. It holds every row with its results, works out a
//! partition again when it has changed, and emits the rows whose results differ. In batch mode it
//! does so once, at the end.

use serde::{Deserialize, Serialize};
use std::collections::HashMap;

use super::frames::{Frames, Inputs};
use crate::dataflow::driver::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::Keyed;
use crate::error::Result;
use crate::plan::{Node, Over};
use crate::types::{Batch, DataType, Row, Rows, SortKey};

pub(in crate::dataflow) struct TableOver {
    over: Over,
    /// Of the input, and then of the results.
    types: Vec<DataType>,
    partitions: Keyed<Partition>,
    changed: Vec<u32>,
}

#[derive(Default, Serialize, Deserialize)]
struct Partition {
    /// In order, followed by those that have come since it was last worked out.
    entries: Vec<Entry>,
    retracted: HashMap<Box<[u8]>, i64>,
    is_changed: bool,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    key: Row,
    row: Box<[u8]>,
    /// As they were emitted. Empty if they have not been.
    results: Row,
}

impl TableOver {
    pub fn new(over: Over, node: &Node) -> Self {
        TableOver {
            partitions: Keyed::new(over.ttl),
            over,
            types: node.types(),
            changed: Vec::new(),
        }
    }

    /// Works out several partitions together, since most are small.
    fn recompute(&mut self, ids: &[u32], now: i64, out: &mut Vec<Batch>) -> Result<()> {
        let (mut gone, mut come) = (Rows::default(), Rows::default());
        let add = |rows: &mut Rows, entry: &Entry| {
            rows.push_with(|bytes| {
                [&entry.row[..], &entry.results]
                    .iter()
                    .for_each(|part| bytes.extend_from_slice(part))
            });
        };
        for &id in ids {
            let Partition { entries, retracted, is_changed } = &mut self.partitions[id];
            let mut retracted = std::mem::take(retracted);
            let is_retracted = |entry: &mut Entry| {
                retracted.get_mut(&entry.row).filter(|n| **n > 0).map(|n| *n -= 1).is_some()
            };
            entries
                .extract_if(.., is_retracted)
                .filter(|entry| !entry.results.is_empty())
                .for_each(|entry| add(&mut gone, &entry));
            entries.sort_by(|a, b| a.key.cmp(&b.key));
            *is_changed = false;
        }
        let rows: Vec<_> = ids
            .iter()
            .flat_map(|&id| &self.partitions[id].entries)
            .map(|entry| &entry.row[..])
            .collect();
        let input = Batch::unpack(
            &self.types[..self.types.len() - self.over.calls.len()],
            rows.into_iter(),
        );
        let (inputs, mut rows) = (Inputs::new(&self.over, &input, now)?, 0..);
        let (mut results, mut packed) = (Vec::new(), Vec::new());
        for &id in ids {
            let (entries, mut frames) = (&mut self.partitions[id].entries, Frames::default());
            rows.by_ref().take(entries.len()).for_each(|row| frames.push(&inputs, row));
            for entry in &mut *entries {
                frames.next(&self.over, true, &mut results)?;
                packed.clear();
                results.drain(..).for_each(|value| Rows::pack_value(&value, &mut packed));
                if entry.results[..] != packed {
                    if !entry.results.is_empty() {
                        add(&mut gone, entry);
                    }
                    entry.results = Row::from_slice(&packed);
                    add(&mut come, entry);
                }
            }
            if entries.is_empty() {
                self.partitions.remove(id);
            }
        }
        out.extend(
            Batch::unpack(&self.types, gone.iter()).weighted(vec![-1; gone.len()]).pieces(PIECE),
        );
        out.extend(Batch::unpack(&self.types, come.iter()).pieces(PIECE));
        Ok(())
    }
}

impl Operator for TableOver {
    fn held(&self) -> usize {
        self.partitions.keys.len()
    }

    fn open(&mut self, tick: &Tick, _: &mut Vec<Batch>) {
        self.partitions.expire(tick.now, |_| false);
    }

    fn push(&mut self, _: usize, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let (partitions, keys) =
            (batch.pack_columns(&self.over.partition), SortKey::encode(&self.over.order, &batch));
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
                *partition.retracted.entry(packed.into()).or_default() -= weight;
            }
            if !std::mem::replace(&mut partition.is_changed, true) {
                self.changed.push(id);
            }
        }
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<i64> {
        if !self.over.is_final || tick.ended() {
            std::mem::take(&mut self.changed)
                .chunks(256)
                .try_for_each(|ids| self.recompute(ids, tick.now, out))?;
        }
        Ok(tick.timeless())
    }

    fn timer(&self) -> Option<i64> {
        self.partitions.next_expiry()
    }
}

impl Durable for TableOver {
    fn save(&self, out: &mut Saving) {
        self.partitions.save(out, 0, |_, partition| partition);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.partitions.restore(from, 0, |id, partition: Partition| {
            self.changed.extend(partition.is_changed.then_some(id));
            partition
        })
    }
}
