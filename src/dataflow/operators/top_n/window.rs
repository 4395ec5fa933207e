//! Top-N within windows. Of rows that tie, the earlier ranks first.

use super::numbered;
use crate::dataflow::LateRows;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::operators::window_buffer::WindowBuffer;
use crate::dataflow::operators::window_rows::WindowRows;
use crate::dataflow::saved::{Durable, Saving};
use crate::dataflow::state::{Containers, table_of};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Domain, Node, Role, Side, TopN, Windows};
use crate::types::{Batch, SortKey};

/// Holds the rows of each open window, and ranks them when it closes. Insert-only rows that can no
/// longer make it are dropped on the way.
pub(in crate::dataflow) struct WindowTopN {
    top: TopN,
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
            matches!(input.roles[key.column], Role::Lost(..))
                || input.roles[key.column].domain().is_some()
        };
        let keeps_last =
            matches!(top.order[..], [key] if key.descending && is_time(key)) && top.limit == 1;
        let inputs = vec![WindowRows::new(input, top.partition.clone(), end)];
        WindowTopN {
            top,
            updating: input.updates.is_some(),
            keeps_last,
            buffer: WindowBuffer::new(windows, domain, late, inputs),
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

    fn push(&mut self, _: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        for end in self.buffer.push(Side::Left, batch) {
            let held = &self.buffer.open[&end][0];
            let newer: usize = held[1..].iter().map(|batch| batch.len.max(16)).sum();
            if !self.updating && newer > held[0].len.max(PIECE) {
                let (kept, _) = self.rank(held, 0);
                self.buffer.replace(end, kept.compacted());
            }
        }
        Ok(())
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let Some([changes, _]) = self.buffer.pop(tick.reached(self.buffer.domain))? else {
            return Ok(false);
        };
        let (rows, ranks) = self.rank(&changes, self.top.offset);
        out.push(numbered(&self.top, rows, ranks));
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        Ok(tick.watermark())
    }

    fn timer(&self) -> Option<i64> {
        self.buffer.timer()
    }

    fn fixed_lag(&self) -> Option<i64> {
        Some(0)
    }
}

impl Durable for WindowTopN {
    fn save(&self, out: &mut Saving) {
        self.buffer.save(out);
    }

    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.buffer)]
    }
}
