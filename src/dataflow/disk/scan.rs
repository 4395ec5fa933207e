//! Reads several segments as one, in order, and combines the entries that belong together.

use super::cursor::Cursor;
use super::segment::Entry;
use super::table::{Combine, Part};
use crate::dataflow::saved::{decode, misfit};
use crate::error::Result;

pub(in crate::dataflow) struct Scan {
    /// The oldest first.
    sources: Vec<Source>,
    combine: Combine,
    horizon: i64,
    /// Whether older segments are left out, in which a key may have an entry that must stay hidden.
    keeps_removals: bool,
    /// The sources that have the entry in hand.
    equal: Vec<usize>,
}

struct Source {
    part: Part,
    cursor: Cursor,
}

impl Source {
    /// Passes over the entries that are other workers'.
    #[inline]
    fn settle(&mut self, combine: Combine) -> Result<()> {
        if !combine.is_queue() {
            if self.cursor.order().is_some_and(|hash| hash >> 32 >= self.part.hashes.end) {
                self.cursor.finish();
            }
            return Ok(());
        }
        while let Some(entry) = self.cursor.entry() {
            let owner = entry.value.first_chunk().ok_or_else(misfit)?;
            if self.part.hashes.contains(&u32::from_le_bytes(*owner).into()) {
                break;
            }
            self.cursor.advance()?;
        }
        Ok(())
    }

    #[inline]
    fn entry(&self) -> Entry<'_> {
        self.cursor.entry().expect("a source that has ended is not picked")
    }
}

impl Scan {
    /// It begins with the entries whose order is `from`.
    pub(super) fn new(parts: &[Part], combine: Combine, horizon: i64, from: u64) -> Result<Scan> {
        let mut sources = Vec::new();
        for part in parts {
            let mut source = Source { part: part.clone(), cursor: Cursor::new(&part.segment)? };
            if let Some(first) = part.first(combine) {
                source.cursor.seek(first.max(from))?;
                source.settle(combine)?;
            }
            sources.push(source);
        }
        Ok(Scan { sources, combine, horizon, keeps_removals: false, equal: Vec::new() })
    }

    pub(super) fn keeping_removals(self, keeps_removals: bool) -> Scan {
        Scan { keeps_removals, ..self }
    }

    /// For each part, the order of its next entry.
    pub(super) fn positions(&self) -> impl Iterator<Item = Option<u64>> {
        self.sources.iter().map(|source| source.cursor.order())
    }

    /// The order of the next entry.
    pub fn peek(&self) -> Option<u64> {
        self.positions().flatten().min()
    }

    /// For entries whose keys begin with a big-endian hash: that of the next, if it has this order.
    pub fn peek_hash(&self, order: u64) -> Option<u64> {
        let entries = self.sources.iter().filter_map(|source| source.cursor.entry());
        let keys = entries.filter(|entry| entry.order == order).map(|entry| entry.key);
        keys.map(|key| key.first_chunk().map_or(0, |hash| u64::from_be_bytes(*hash))).min()
    }

    /// Goes on by one entry, and calls `visit` with it unless it is void. False if there was none.
    pub fn step(&mut self, visit: &mut dyn FnMut(Entry) -> Result<()>) -> Result<bool> {
        let Some(order) = self.peek() else { return Ok(false) };
        self.find_equal(order);
        let newest = self.sources[self.equal[self.equal.len() - 1]].entry();
        let has_expired = newest.expires <= self.horizon;
        match self.combine {
            Combine::LatestQueue if newest.is_removal && !self.keeps_removals => {}
            Combine::Latest if newest.is_removal || has_expired => {
                if self.keeps_removals {
                    visit(Entry::removal(order, newest.key))?;
                }
            }
            _ if has_expired => {}
            Combine::Counted if self.equal.len() > 1 => {
                let mut count = 0_i64;
                for &source in &self.equal {
                    count = count.wrapping_add(decode(self.sources[source].entry().value)?);
                }
                if count != 0 {
                    let mut room = [0; 10];
                    let value = postcard::to_slice(&count, &mut room).map_err(|_| misfit())?;
                    visit(Entry { value, is_removal: count < 0, ..newest })?;
                }
            }
            _ => visit(newest)?,
        }
        for &source in &self.equal {
            self.sources[source].cursor.advance()?;
            self.sources[source].settle(self.combine)?;
        }
        Ok(true)
    }

    /// Finds the sources that have the least key with this order. Of entries that are not combined, it
    /// takes only the oldest.
    #[inline]
    fn find_equal(&mut self, order: u64) {
        let combines =
            matches!(self.combine, Combine::Latest | Combine::LatestQueue | Combine::Counted);
        self.equal.clear();
        for (number, source) in self.sources.iter().enumerate() {
            if source.cursor.order() != Some(order) {
                continue;
            }
            if let Some(&least) = self.equal.first() {
                let by_key = source.entry().key.cmp(self.sources[least].entry().key);
                if by_key.is_lt() {
                    self.equal.clear();
                } else if by_key.is_gt() || !combines {
                    continue;
                }
            }
            self.equal.push(number);
        }
    }
}
