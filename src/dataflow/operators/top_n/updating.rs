//! Top-N on input that retracts. It holds every row, in order, since any may move up, and each epoch
//! emits how the first `limit` of each partition have changed. A TTL takes a whole partition.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{numbered, shown};
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::ranked::{entry, leaders, parts};
use crate::dataflow::state::{Keyed, fetch_all};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Ranking, Side, TopN};
use crate::types::{Batch, DataType, Rows, SortKey, Value, add_count};

/// A row as an [`entry`], after the first bytes of that as a number. Those decide most comparisons,
/// and spare them a look at memory far away.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Ranked([u64; 2], Rc<[u8]>);

impl AsRef<[u8]> for Ranked {
    fn as_ref(&self) -> &[u8] {
        &self.1
    }
}

/// Each row with its count.
type Partition = BTreeMap<Ranked, i64>;

/// A row of the result.
struct Leader {
    row: Ranked,
    /// What the result shows of its rank: see [`shown`].
    rank: u64,
    count: i64,
}

/// So many partitions are fetched from memory together, each with up to so many of its first rows.
const FETCHED: usize = 16;

struct Change {
    partition: u32,
    row: Ranked,
    weight: i64,
}

pub(in crate::dataflow) struct UpdatingTopN {
    top: TopN,
    types: Vec<DataType>,
    partitions: Keyed<Partition>,
    held: usize,
    /// Those of the epoch in hand.
    changes: Vec<Change>,
}

impl UpdatingTopN {
    pub fn new(top: TopN, types: Vec<DataType>) -> Self {
        UpdatingTopN { partitions: Keyed::new(top.ttl), top, types, held: 0, changes: Vec::new() }
    }

    fn note(&mut self, batch: &Batch, now: i64) {
        let ids = self.partitions.touch_all(&batch.pack_columns(&self.top.partition), now);
        let (keys, mut bytes) = (SortKey::encode(&self.top.order, batch), Vec::new());
        for (row, (packed, id)) in batch.pack().iter().zip(ids).enumerate() {
            entry(keys.get(row), packed, &mut bytes);
            let (mut head, length) = ([0; 16], bytes.len().min(16));
            head[..length].copy_from_slice(&bytes[..length]);
            let head = u128::from_be_bytes(head);
            let ranked = Ranked([(head >> 64) as u64, head as u64], bytes[..].into());
            self.changes.push(Change { partition: id, row: ranked, weight: batch.weight(row) });
        }
    }

    /// The epoch's net change of each row, in order.
    fn take_changes(&mut self) -> Vec<Change> {
        let mut changes = std::mem::take(&mut self.changes);
        let order = |a: &Change, b: &Change| (a.partition, &a.row).cmp(&(b.partition, &b.row));
        if self.top.ttl.is_none() {
            changes.sort_unstable_by(order);
        } else {
            // The retraction of a row that has expired is dropped, so the order of a row's changes counts.
            changes.sort_by(order);
            for of_row in changes.chunk_by_mut(|a, b| order(a, b).is_eq()) {
                let mut count =
                    self.partitions[of_row[0].partition].get(&of_row[0].row).copied().unwrap_or(0);
                for change in of_row {
                    change.weight = change.weight.max(-count);
                    count += change.weight;
                }
            }
        }
        changes.dedup_by(|later, first| {
            let is_same = order(later, first).is_eq();
            if is_same {
                first.weight += later.weight;
            }
            is_same
        });
        changes
    }

    /// Gives by how much the copies of the row have changed, of which there are never fewer than none.
    fn apply(&mut self, id: u32, row: Ranked, weight: i64) -> i64 {
        let partition = &mut self.partitions[id];
        self.held -= partition.len();
        let count = add_count(partition, row, weight);
        self.held += partition.len();
        count.max(0) - (count - weight).max(0)
    }

    /// Whether the result has all of a partition's rows, without ranks, before and after `changes`.
    fn shows_all(&self, id: u32, changes: &[Change]) -> bool {
        let (top, rows) = (&self.top, &self.partitions[id]);
        let counts = || rows.values().chain(changes.iter().map(|change| &change.weight));
        (top.numbered, top.offset) == (false, 0)
            && rows.len() as u64 <= top.limit.min(64)
            && counts().map(|&count| count.max(0) as u64).sum::<u64>() <= top.limit
    }

    /// Whether the result is full before the first of `changes`, which are in order.
    fn hides_all(&self, id: u32, changes: &[Change]) -> bool {
        let earlier = self.partitions[id].iter().take_while(|(row, _)| row.0 < changes[0].row.0);
        let places = earlier.filter(|(_, count)| **count > 0).take(self.top.limit as usize).count();
        self.top.ranking == Ranking::RowNumber && places as u64 == self.top.limit
    }

    fn fetch(&self, changes: &[&[Change]]) {
        let partitions = || changes.iter().map(|changes| &self.partitions[changes[0].partition]);
        fetch_all(partitions().map(|rows| rows.len() as i64));
        fetch_all(partitions().map(|rows| rows.first_key_value().map_or(0, |(_, count)| *count)));
        let rows = partitions().flat_map(|rows| rows.keys().take(FETCHED));
        fetch_all(rows.map(|row| Rc::strong_count(&row.1) as i64));
    }

    /// A partition's rows of the result, in order.
    fn list(&self, id: u32, out: &mut Vec<Leader>) {
        let (top, rows) = (&self.top, self.partitions[id].iter().map(|(row, count)| (row, *count)));
        out.clear();
        leaders(rows, top.ranking, top.limit, |row, first, count| {
            let step = u64::from(top.ranking == Ranking::RowNumber);
            let ranks = (0..count as u64).map(|copy| shown(top, first + copy * step));
            for (copy, shown) in ranks.filter(|&shown| shown > 0).enumerate() {
                match out.last_mut() {
                    Some(last) if copy > 0 && last.rank == shown => last.count += 1,
                    _ => out.push(Leader { row: row.clone(), rank: shown, count: 1 }),
                }
            }
        });
    }

    fn emit(&self, rows: &[Leader], out: &mut Vec<Batch>) {
        for piece in rows.chunks(PIECE) {
            fetch_all(piece.iter().map(|it| it.row.1.last().map_or(0, |&byte| byte.into())));
            let rows = Batch::unpack(&self.types, piece.iter().map(|it| parts(it.row.as_ref()).1));
            let (ranks, weights) = piece.iter().map(|it| (it.rank as i64, it.count)).unzip();
            out.push(numbered(&self.top, rows, ranks).weighted(weights));
        }
    }
}

/// Gives each row whose count differs between two ordered lists, with the difference, and empties them.
fn compare(before: &mut Vec<Leader>, after: &mut Vec<Leader>, mut give: impl FnMut(Leader)) {
    let mut after = after.drain(..).peekable();
    for Leader { row, rank, count } in before.drain(..) {
        let is_row = |new: &Leader| Rc::ptr_eq(&new.row.1, &row.1) || new.row == row;
        let precedes = |new: &Leader| if is_row(new) { new.rank < rank } else { new.row < row };
        while let Some(new) = after.next_if(precedes) {
            give(new);
        }
        let now = after.next_if(|new| new.rank == rank && is_row(new)).map_or(0, |new| new.count);
        if now != count {
            give(Leader { row, rank, count: now - count });
        }
    }
    after.for_each(give);
}

impl Operator for UpdatingTopN {
    fn held(&self) -> usize {
        self.held
    }

    fn open(&mut self, tick: &Tick) {
        for (_, rows) in self.partitions.expire(tick.now, |_| false) {
            self.held -= rows.len();
        }
    }

    fn timer(&self) -> Option<i64> {
        self.partitions.next_expiry()
    }

    fn push(&mut self, _: Side, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.note(&batch, tick.now);
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        let changes = self.take_changes();
        let [mut before, mut after, mut gone, mut come]: [Vec<Leader>; 4] = Default::default();
        let mut give = |it: Leader| match it.count {
            ..0 => gone.push(it),
            0 => {}
            1.. => come.push(it),
        };
        let by_partition: Vec<_> = changes.chunk_by(|a, b| a.partition == b.partition).collect();
        for (number, changes) in by_partition.iter().enumerate() {
            if number.is_multiple_of(FETCHED) {
                self.fetch(&by_partition[number..by_partition.len().min(number + FETCHED)]);
            }
            let id = changes[0].partition;
            let shows_all = self.shows_all(id, changes);
            let must_compare = !shows_all && !self.hides_all(id, changes);
            if must_compare {
                self.list(id, &mut before);
            }
            for change in changes.iter().filter(|change| change.weight != 0) {
                let count = self.apply(id, change.row.clone(), change.weight);
                if shows_all {
                    give(Leader { row: change.row.clone(), rank: 1, count });
                }
            }
            if must_compare {
                self.list(id, &mut after);
                compare(&mut before, &mut after, &mut give);
            }
            if self.partitions[id].is_empty() {
                self.partitions.remove(id);
            }
        }
        self.emit(&gone, out);
        self.emit(&come, out);
        Ok(tick.timeless())
    }
}

/// Under a TTL, each row is saved with its partition's time of expiry.
impl Durable for UpdatingTopN {
    fn save(&self, out: &mut Saving) {
        for id in self.partitions.keys.ids() {
            for (row, count) in &self.partitions[id] {
                let mut packed = parts(row.as_ref()).1.to_vec();
                if let Some(expiry) = self.partitions.expiry_of(id) {
                    Rows::pack_value(&Value::Int(expiry), &mut packed);
                }
                out.row(0, &packed, *count);
            }
        }
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        for mut batch in from.rows(0, Side::Left, usize::from(self.top.ttl.is_some()))? {
            let expiries = batch.columns.split_off(self.types.len()).pop();
            self.note(&batch, 0);
            for (row, change) in std::mem::take(&mut self.changes).into_iter().enumerate() {
                self.partitions
                    .set_expiry(change.partition, expiries.as_ref().map(|it| it.ints()[row]));
                self.apply(change.partition, change.row, change.weight);
            }
        }
        Ok(())
    }
}
