//! The slices of the window that closes next.
//!
//! A window of `HOP(1 s, 1 h)` has 3,600 slices, and all but two are those of the window before. So runs of slices
//! are kept merged, as *blocks*. A block's length is a power of two, and it starts at a multiple of its length. A
//! window is then a few blocks, most of which serve the next one too.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::rc::Rc;

use super::Layout;
use super::table::Table;
use crate::error::Result;
use crate::types::Batch;

/// A shorter block would cost memory and save little.
const SHORTEST_BLOCK: i64 = 8;

pub(super) struct OpenSlices {
    layout: Rc<Layout>,
    /// The distance between the ends of windows.
    step: i64,
    /// By the end of their last window. That divided by `step` is a slice's number.
    slices: BTreeMap<i64, Table>,
    /// Those of the last window, in order.
    blocks: Vec<Block>,
}

struct Block {
    numbers: Range<i64>,
    merged: Table,
}

impl OpenSlices {
    pub fn new(layout: Rc<Layout>, step: i64) -> Self {
        OpenSlices { layout, step, slices: BTreeMap::new(), blocks: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.slices.is_empty()
    }

    /// Each slice, with the end of its last window.
    pub fn iter(&self) -> impl Iterator<Item = (i64, &Table)> {
        self.slices.iter().map(|(last, slice)| (*last, slice))
    }

    /// Adds rows that have come after those of any slice with the same `last` window.
    pub fn add(&mut self, last: i64, slice: Table) {
        let number = last.div_euclid(self.step);
        self.blocks.retain(|block| !block.numbers.contains(&number));
        match self.slices.entry(last) {
            Entry::Vacant(entry) => _ = entry.insert(slice),
            Entry::Occupied(mut entry) => entry.get_mut().merge(&slice),
        }
    }

    /// The results of the window that they are all in.
    pub fn results(&mut self) -> Result<Vec<Batch>> {
        match self.slices.first_key_value() {
            Some((_, only)) if self.slices.len() == 1 => only.rows(),
            _ => self.merge_all().rows(),
        }
    }

    /// Forgets the slices that are in no window after the one with this `end`.
    pub fn forget(&mut self, end: i64) {
        self.slices = self.slices.split_off(&(end + 1));
        let ended = end.div_euclid(self.step);
        self.blocks.retain(|block| block.numbers.start > ended);
    }

    pub fn clear(&mut self) {
        self.slices.clear();
        self.blocks.clear();
    }

    fn merge_all(&mut self) -> Table {
        let mut numbers = self.slices.keys().map(|last| last.div_euclid(self.step));
        let first = numbers.next().unwrap_or(0);
        let all = first..numbers.next_back().unwrap_or(first) + 1;
        let mut start = all.start;
        while start < all.end {
            let length = 1 << start.trailing_zeros().min((all.end - start).ilog2());
            if length >= SHORTEST_BLOCK {
                self.make_block(start..start + length);
            }
            start += length;
        }
        self.merge(all)
    }

    /// Makes the block unless it is there. It replaces the shorter ones within it.
    fn make_block(&mut self, numbers: Range<i64>) {
        if self.blocks.iter().any(|block| block.numbers == numbers) {
            return;
        }
        let merged = self.merge(numbers.clone());
        self.blocks.retain(|it| it.numbers.end <= numbers.start || numbers.end <= it.numbers.start);
        let place = self.blocks.partition_point(|block| block.numbers.start < numbers.start);
        self.blocks.insert(place, Block { numbers, merged });
    }

    /// Merges slices in their order, on which FIRST_VALUE and the like depend.
    fn merge(&self, numbers: Range<i64>) -> Table {
        let mut merged = Table::new(Rc::clone(&self.layout), 0);
        let add_slices = |merged: &mut Table, numbers: Range<i64>| {
            for (_, slice) in self.slices.range(numbers.start * self.step..numbers.end * self.step)
            {
                merged.merge(slice);
            }
        };
        let mut next = numbers.start;
        for block in &self.blocks {
            if next <= block.numbers.start && block.numbers.end <= numbers.end {
                add_slices(&mut merged, next..block.numbers.start);
                merged.merge(&block.merged);
                next = block.numbers.end;
            }
        }
        add_slices(&mut merged, next..numbers.end);
        merged
    }
}
