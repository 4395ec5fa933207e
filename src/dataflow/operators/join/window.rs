//! The window join. It holds both sides of each open window, and joins and forgets them when both
//! watermarks have closed it.

use arrow_buffer::BooleanBuffer;

use super::{Joiner, paired};
use crate::dataflow::LateRows;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::operators::window_buffer::WindowBuffer;
use crate::dataflow::operators::window_rows::WindowRows;
use crate::dataflow::saved::{Durable, Saving};
use crate::dataflow::state::{Containers, Keys, table_of};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Domain, Node, Side, Windows};
use crate::types::Batch;

pub(in crate::dataflow) struct WindowJoin {
    joiner: Joiner,
    buffer: WindowBuffer,
    /// The window that is being joined, which may have more pairs than one piece can hold.
    closing: Option<ClosedWindow>,
}

struct ClosedWindow {
    rows: [Batch; 2],
    /// For each right row, the next with its key.
    next_of_key: Vec<Option<u32>>,
    /// For each left row, the first right row with its key that it has not met yet.
    partners: Vec<Option<u32>>,
    /// The first left row that may still have one.
    left_row: usize,
    /// Which rows of each input have met a partner.
    matched: [Vec<bool>; 2],
}

impl ClosedWindow {
    fn new(joiner: &Joiner, rows: [Batch; 2]) -> ClosedWindow {
        let [left_keys, right_keys] = Side::BOTH.map(|side| joiner.keys_of(side, &rows[side]));
        let rights = rows[Side::Right].len;
        let (mut keys, mut first_of_key) = (Keys::with_capacity(rights), Vec::new());
        let mut next_of_key = vec![None; rights];
        // Where only the existence of a partner counts, and any will do, one is enough.
        let needs_all = joiner.kind.pairs() || joiner.condition.is_some();
        // Built from the last row, so that each chain runs in the order of arrival.
        for row in (0..rights).rev() {
            let Some(key) = right_keys.get(row) else { continue };
            let id = keys.intern(key) as usize;
            first_of_key.resize(keys.slots(), None);
            let later = first_of_key[id].replace(row as u32);
            if needs_all {
                next_of_key[row] = later;
            }
        }
        let first_partner = |row| first_of_key[left_keys.find(row, &keys)? as usize];
        ClosedWindow {
            partners: (0..rows[Side::Left].len).map(first_partner).collect(),
            matched: rows.each_ref().map(|rows| vec![false; rows.len]),
            rows,
            next_of_key,
            left_row: 0,
        }
    }

    /// Gives the next piece of its pairs. False if there was none.
    fn emit_pairs(&mut self, joiner: &Joiner, now: i64, out: &mut Vec<Batch>) -> Result<bool> {
        let (mut lefts, mut rights) = (Vec::new(), Vec::new());
        while lefts.len() < PIECE && self.left_row < self.partners.len() {
            match self.partners[self.left_row] {
                Some(right) => {
                    lefts.push(self.left_row as u32);
                    rights.push(right);
                    self.partners[self.left_row] = self.next_of_key[right as usize];
                }
                None => self.left_row += 1,
            }
        }
        if lefts.is_empty() {
            return Ok(false);
        }
        let (left, partners) = (&self.rows[Side::Left], self.rows[Side::Right].take(&rights));
        let passes = joiner.test(Side::Left, left, &lefts, &partners, now)?;
        for at in passes.set_indices() {
            self.matched[Side::Left][lefts[at] as usize] = true;
            self.matched[Side::Right][rights[at] as usize] = true;
        }
        if joiner.kind.pairs() {
            out.push(paired(Side::Left, left.take(&lefts), partners.columns).filter(&passes));
        }
        Ok(true)
    }
}

impl WindowJoin {
    pub fn new(
        joiner: Joiner,
        node: &Node,
        ends: [usize; 2],
        windows: Windows,
        domain: Domain,
        late: LateRows,
    ) -> Self {
        let ends = joiner.on_sides(ends);
        let input =
            |side: Side| WindowRows::new(&node.inputs[side], joiner.keys[side].clone(), ends[side]);
        let inputs = Side::BOTH.map(input).into();
        WindowJoin {
            joiner,
            buffer: WindowBuffer::new(windows, domain, late, inputs),
            closing: None,
        }
    }
}

impl Operator for WindowJoin {
    fn held(&self) -> usize {
        self.buffer.len()
    }

    fn awaited(&mut self) -> Option<i64> {
        self.buffer.awaited()
    }

    fn push(&mut self, side: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.buffer.push(side, batch);
        Ok(())
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let mut window = match self.closing.take() {
            Some(window) => window,
            None => {
                let Some(changes) = self.buffer.pop(tick.reached(self.buffer.domain))? else {
                    return Ok(false);
                };
                let table = |side: Side| match &changes[side][..] {
                    [] => Batch::unpack(&self.joiner.types[side], [].into_iter()),
                    changes => table_of(changes),
                };
                ClosedWindow::new(&self.joiner, Side::BOTH.map(table))
            }
        };
        if window.emit_pairs(&self.joiner, tick.now, out)? {
            self.closing = Some(window);
            return Ok(true);
        }
        for side in Side::BOTH {
            let matched = BooleanBuffer::from(&window.matched[side][..]);
            out.extend(self.joiner.lone_rows(side, &window.rows[side], &matched));
        }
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

impl Durable for WindowJoin {
    fn save(&self, out: &mut Saving) {
        self.buffer.save(out);
    }

    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.buffer)]
    }
}
