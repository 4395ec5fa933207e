//! The window join. It holds both sides of each open window, and joins and forgets them when both
//! watermarks have closed it.

use super::Joiner;
use crate::dataflow::LateRows;
use crate::dataflow::driver::{Operator, PIECE, Tick};
use crate::dataflow::operators::window_buffer::WindowBuffer;
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Keys, table_of};
use crate::error::Result;
use crate::plan::{Domain, Windows};
use crate::types::Batch;

pub(in crate::dataflow) struct WindowJoin {
    joiner: Joiner,
    ends: [usize; 2],
    buffer: WindowBuffer,
}

impl WindowJoin {
    pub fn new(
        joiner: Joiner,
        ends: [usize; 2],
        windows: Windows,
        domain: Domain,
        late: LateRows,
    ) -> Self {
        WindowJoin {
            ends: joiner.on_sides(ends),
            joiner,
            buffer: WindowBuffer::new(windows, domain, late),
        }
    }

    fn join(&self, sides: &[Batch; 2], now: i64, out: &mut Vec<Batch>) -> Result<()> {
        let joiner = &self.joiner;
        let [left_keys, right_keys] = [0, 1].map(|side| joiner.keys_of(side, &sides[side]));
        // Built from the last row, so that each chain runs in the order of arrival.
        let (mut keys, mut first, mut next) =
            (Keys::with_capacity(sides[1].len), Vec::new(), vec![None; sides[1].len]);
        for (row, key) in
            (0..sides[1].len).rev().filter_map(|row| Some((row, right_keys.get(row)?)))
        {
            let id = keys.intern(key) as usize;
            first.resize(keys.slots(), None);
            next[row] = first[id].replace(row as u32);
        }
        // Where only the existence of a partner counts, and any will do, one is enough.
        let enough = if joiner.kind.pairs() || joiner.condition.is_some() { usize::MAX } else { 1 };
        let partners = |row: usize| {
            let head = left_keys.find(row, &keys).and_then(|id| first[id as usize]);
            std::iter::successors(head, |&at| next[at as usize])
                .take(enough)
                .map(move |at| (row as u32, at))
        };
        let mut candidates = (0..sides[0].len).flat_map(partners).peekable();
        let mut matched = [0, 1].map(|side| vec![false; sides[side].len]);
        while candidates.peek().is_some() {
            let (lefts, rights): (Vec<_>, Vec<_>) = candidates.by_ref().take(PIECE).unzip();
            let (pairs, passes) =
                joiner.pair(0, sides[0].take(&lefts), sides[1].take(&rights).columns, now)?;
            for at in passes.set_indices() {
                (matched[0][lefts[at] as usize], matched[1][rights[at] as usize]) = (true, true);
            }
            out.extend(joiner.kind.pairs().then(|| pairs.filter(&passes)));
        }
        out.extend((0..2).filter_map(|side| {
            joiner.settle(side, &sides[side], &matched[side].iter().copied().collect())
        }));
        Ok(())
    }
}

impl Operator for WindowJoin {
    fn held(&self) -> usize {
        self.buffer.len()
    }

    fn awaited(&mut self) -> Option<i64> {
        self.buffer.awaited()
    }

    fn push(&mut self, side: usize, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.buffer.push(side, batch, self.ends[side]);
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<i64> {
        let time = tick.reached(self.buffer.domain, 0).min(tick.reached(self.buffer.domain, 1));
        while let Some(changes) = self.buffer.pop(time) {
            let table = |side: usize| match &changes[side][..] {
                [] => Batch::unpack(&self.joiner.types[side], [].into_iter()),
                changes => table_of(changes),
            };
            self.join(&[0, 1].map(table), tick.now, out)?;
        }
        Ok(tick.watermarks[0].min(tick.watermarks[1]))
    }

    fn timer(&self) -> Option<i64> {
        self.buffer.timer()
    }
}

impl Durable for WindowJoin {
    fn save(&self, out: &mut Saving) {
        self.buffer.save(out);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.buffer.restore(from, &self.ends)
    }
}
