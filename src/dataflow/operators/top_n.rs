//! Top-N on insert-only input, and within windows. Of rows that tie, the earlier ranks first.

use serde::{Deserialize, Serialize};

use super::window_buffer::WindowBuffer;
use crate::dataflow::LateRows;
use crate::dataflow::driver::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Keyed, table_of};
use crate::error::Result;
use crate::plan::{Domain, Node, Ranking, Role, TopN, Windows};
use crate::types::{Batch, Column, DataType, Row, Rows, SortKey};

/// Holds the first `limit` rows of each partition, and each epoch emits how they have changed.
pub(in crate::dataflow) struct RunningTopN {
    top: TopN,
    types: Vec<DataType>,
    partitions: Keyed<Partition>,
    changed: Vec<u32>,
    /// The batches of this epoch. A row is packed only if it is still in the top at the end.
    batches: Vec<Batch>,
    /// Rows that had been emitted and have been pushed out, with their ranks.
    evicted: Vec<(Box<[u8]>, u64)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Partition {
    entries: Vec<Entry>,
    /// How many different sort keys they have.
    distinct: u64,
    is_changed: bool,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    key: Row,
    row: Held,
}

#[derive(Serialize, Deserialize)]
enum Held {
    New {
        batch: u32,
        row: u32,
    },
    /// With the rank under which it was emitted; zero if it is before the offset.
    Packed(Box<[u8]>, u64),
}

impl RunningTopN {
    pub fn new(top: TopN, types: Vec<DataType>) -> Self {
        let partitions = Keyed::new(top.ttl);
        RunningTopN {
            top,
            types,
            partitions,
            changed: Vec::new(),
            batches: Vec::new(),
            evicted: Vec::new(),
        }
    }

    fn numbered(&self, batch: Batch, ranks: Vec<i64>) -> Batch {
        batch.beside(self.top.numbered.then(|| Column::from_ints(DataType::BigInt, ranks, None)))
    }

    fn unpack(&self, rows: &[(&[u8], u64)], weight: i64) -> Batch {
        let batch = Batch::unpack(&self.types, rows.iter().map(|(row, _)| *row));
        self.numbered(batch, rows.iter().map(|(_, rank)| *rank as i64).collect())
            .weighted(vec![weight; rows.len()])
    }
}

impl Partition {
    /// The rank of the last row.
    fn last_rank(&self, ranking: Ranking) -> u64 {
        match (ranking, self.entries.last()) {
            (Ranking::Rank, Some(last)) => {
                self.entries.partition_point(|entry| entry.key < last.key) as u64 + 1
            }
            (Ranking::DenseRank, _) => self.distinct,
            _ => self.entries.len() as u64,
        }
    }

    /// Whether a row with this key would be in the top.
    fn admits(&self, key: &[u8], top: &TopN) -> bool {
        let Some(last) = self.entries.last() else { return top.limit > 0 };
        let taken = if top.ranking == Ranking::DenseRank {
            self.distinct
        } else {
            self.entries.len() as u64
        };
        taken < top.limit
            || key < &last.key[..]
            || top.ranking != Ranking::RowNumber && key == &last.key[..]
    }
}

impl Operator for RunningTopN {
    fn held(&self) -> usize {
        self.partitions.keys.len()
    }

    fn open(&mut self, tick: &Tick, _: &mut Vec<Batch>) {
        self.partitions.expire(tick.now, |_| false);
    }

    fn push(&mut self, _: usize, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let (partitions, keys) =
            (batch.pack_columns(&self.top.partition), SortKey::encode(&self.top.order, &batch));
        for (row, key) in keys.iter().enumerate() {
            let id = self.partitions.touch(partitions.get(row), tick.now);
            let partition = &mut self.partitions[id];
            if !partition.admits(key, &self.top) {
                continue;
            }
            if !std::mem::replace(&mut partition.is_changed, true) {
                self.changed.push(id);
            }
            let at = partition.entries.partition_point(|entry| &entry.key[..] <= key);
            partition.distinct += u64::from(at == 0 || &partition.entries[at - 1].key[..] != key);
            let row = Held::New { batch: self.batches.len() as u32, row: row as u32 };
            partition.entries.insert(at, Entry { key: Row::from_slice(key), row });
            while partition.last_rank(self.top.ranking) > self.top.limit
                && let Some(last) = partition.entries.pop()
            {
                partition.distinct -=
                    u64::from(partition.entries.last().is_none_or(|before| before.key != last.key));
                if let Held::Packed(row, rank @ 1..) = last.row {
                    self.evicted.push((row, rank));
                }
            }
        }
        self.batches.push(Batch { marks: None, ..batch });
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<i64> {
        let (batches, changed) =
            (std::mem::take(&mut self.batches), std::mem::take(&mut self.changed));
        // Each is a partition, a place in it, and a rank.
        let (mut gone, mut come) = (Vec::new(), Vec::new());
        for &id in &changed {
            let partition = &mut self.partitions[id];
            partition.is_changed = false;
            let mut rank = 0;
            for at in 0..partition.entries.len() {
                let ties = at > 0 && partition.entries[at - 1].key == partition.entries[at].key;
                rank = self.top.ranking.next(rank, at as u64 + 1, ties);
                let shown = if rank <= self.top.offset {
                    0
                } else if self.top.numbered {
                    rank
                } else {
                    1
                };
                let held = &mut partition.entries[at].row;
                let before = match held {
                    Held::Packed(_, emitted) => std::mem::replace(emitted, shown),
                    Held::New { batch, row } => {
                        *held = Held::Packed(
                            Rows::pack_row(&batches[*batch as usize].columns, *row as usize).into(),
                            shown,
                        );
                        0
                    }
                };
                gone.extend((before != shown && before > 0).then_some((id, at, before)));
                come.extend((before != shown && shown > 0).then_some((id, at, shown)));
            }
        }
        let packed =
            |&(id, at, rank): &(u32, usize, u64)| match &self.partitions[id].entries[at].row {
                Held::Packed(row, _) => (&row[..], rank),
                Held::New { .. } => unreachable!("every changed partition has just been packed"),
            };
        let evicted = self.evicted.iter().map(|(row, rank)| (&row[..], *rank));
        let (gone, come): (Vec<_>, Vec<_>) =
            (evicted.chain(gone.iter().map(packed)).collect(), come.iter().map(packed).collect());
        out.extend(gone.chunks(PIECE).map(|rows| self.unpack(rows, -1)));
        out.extend(come.chunks(PIECE).map(|rows| self.unpack(rows, 1)));
        self.evicted.clear();
        Ok(tick.timeless())
    }

    fn timer(&self) -> Option<i64> {
        self.partitions.next_expiry()
    }
}

/// Holds the rows of each open window, and ranks them when it closes. Insert-only rows that can no
/// longer make it are dropped on the way.
pub(in crate::dataflow) struct WindowTopN {
    top: TopN,
    end: usize,
    updating: bool,
    /// Keeping the last row by time, in which the later of two equal times wins.
    keeps_last: bool,
    buffer: WindowBuffer,
}

impl WindowTopN {
    pub fn new(
        top: TopN,
        input: &Node,
        end: usize,
        windows: Windows,
        domain: Domain,
        late: LateRows,
    ) -> Self {
        let is_time = |key: SortKey| {
            matches!(input.roles[key.column], Role::Lost(_))
                || input.roles[key.column].domain().is_some()
        };
        let keeps_last =
            matches!(top.order[..], [key] if key.descending && is_time(key)) && top.limit == 1;
        WindowTopN {
            top,
            end,
            updating: input.updates.is_some(),
            keeps_last,
            buffer: WindowBuffer::new(windows, domain, late),
        }
    }

    /// The rows with a rank above `offset` and within the limit, in order, and their ranks.
    fn rank(&self, changes: &[Batch], offset: u64) -> (Batch, Vec<i64>) {
        let table = table_of(changes);
        let by: Vec<_> =
            self.top.partition.iter().map(|&column| SortKey::new(column, false)).collect();
        let (partitions, keys) =
            (SortKey::encode(&by, &table), SortKey::encode(&self.top.order, &table));
        let mut order: Vec<_> = (0..table.len).collect();
        if self.keeps_last {
            order.reverse();
        }
        order.sort_by_key(|&row| (partitions.get(row), keys.get(row)));
        let (mut rows, mut ranks) = (Vec::new(), Vec::new());
        for partition in order.chunk_by(|&a, &b| partitions.get(a) == partitions.get(b)) {
            let mut rank = 0;
            for (at, &row) in partition.iter().enumerate() {
                rank = self.top.ranking.next(
                    rank,
                    at as u64 + 1,
                    at > 0 && keys.get(partition[at - 1]) == keys.get(row),
                );
                if (offset + 1..=self.top.limit).contains(&rank) {
                    rows.push(row as u32);
                    ranks.push(rank as i64);
                }
            }
        }
        (table.take(&rows), ranks)
    }
}

impl Operator for WindowTopN {
    fn held(&self) -> usize {
        self.buffer.len()
    }

    fn awaited(&mut self) -> Option<i64> {
        self.buffer.awaited()
    }

    fn push(&mut self, _: usize, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        for end in self.buffer.push(0, batch, self.end) {
            let held = &self.buffer.open[&end][0];
            let newer: usize = held[1..].iter().map(|batch| batch.len.max(16)).sum();
            if !self.updating && newer > held[0].len.max(PIECE) {
                let (kept, _) = self.rank(held, 0);
                self.buffer.replace(end, kept.compacted());
            }
        }
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<i64> {
        while let Some([changes, _]) = self.buffer.pop(tick.reached(self.buffer.domain, 0)) {
            let (rows, ranks) = self.rank(&changes, self.top.offset);
            out.push(rows.beside(
                self.top.numbered.then(|| Column::from_ints(DataType::BigInt, ranks, None)),
            ));
        }
        Ok(tick.watermarks[0])
    }

    fn timer(&self) -> Option<i64> {
        self.buffer.timer()
    }
}

impl Durable for RunningTopN {
    fn save(&self, out: &mut Saving) {
        self.partitions.save(out, 0, |_, partition| partition);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.partitions.restore(from, 0, |_, partition| partition)
    }
}

impl Durable for WindowTopN {
    fn save(&self, out: &mut Saving) {
        self.buffer.save(out);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.buffer.restore(from, &[self.end])
    }
}
