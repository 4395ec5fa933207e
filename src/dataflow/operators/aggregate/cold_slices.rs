//! The slices of a window aggregate that have been spilled.
//!
//! A new row never looks for its group on disk. It begins another in memory, and all the parts of a group are merged
//! when a window closes. They lie side by side then, since the disk has them in the order of their keys' hashes.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Layout;
use super::table::Table;
use crate::dataflow::disk::{Combine, DiskTable, Entry, NEVER, Scan, SegmentWriter};
use crate::dataflow::operator::PIECE;
use crate::dataflow::saved::{decode, encode, take_decoded, unpack};
use crate::error::Result;
use crate::types::Rows;

/// The ends of a slice's first window and of its last.
pub(super) type Ends = (i64, i64);

pub(super) struct ColdSlices {
    layout: Rc<Layout>,
    /// Each value is the ends of a slice and a group of it, and expires with the slice's last window.
    pub table: DiskTable,
    /// Those that it has, each with the first of its windows that has not closed.
    pub slices: BTreeSet<Ends>,
}

/// A window whose results are being given.
pub(super) struct Closing {
    pub end: i64,
    scan: Scan,
}

/// A group that is to be written.
struct Pending {
    hash: u64,
    slice: u32,
    id: u32,
}

impl ColdSlices {
    pub fn new(layout: Rc<Layout>) -> ColdSlices {
        ColdSlices { layout, table: DiskTable::new(Combine::Listed), slices: BTreeSet::new() }
    }

    pub fn first_end(&self) -> Option<i64> {
        self.slices.first().map(|(first, _)| *first)
    }

    pub fn add(&mut self, slices: &[(Ends, &Table)]) -> Result<()> {
        self.slices.extend(slices.iter().map(|(ends, _)| *ends));
        self.table.append(self.write(slices, |(_, last)| last)?)?;
        self.table.mark_cold();
        Ok(())
    }

    fn write(&self, slices: &[(Ends, &Table)], expiry: fn(Ends) -> i64) -> Result<SegmentWriter> {
        let mut pending = Vec::new();
        for ((_, table), slice) in slices.iter().zip(0..) {
            for ids in Vec::from_iter(table.keys().ids()).chunks(PIECE) {
                let groups = table.hashes(ids).into_iter().zip(ids);
                pending.extend(groups.map(|(hash, &id)| Pending { hash, slice, id }));
            }
        }
        let place = |group: &Pending| (slices[group.slice as usize].1.key(group.id), group.slice);
        pending.sort_unstable_by(|a, b| a.hash.cmp(&b.hash).then_with(|| place(a).cmp(&place(b))));
        let (mut writer, mut value) = (self.table.writer(0)?, Vec::new());
        for Pending { hash, slice, id } in pending {
            let (ends, table) = slices[slice as usize];
            value.clear();
            encode(&(ends, table.save(id)), &mut value)?;
            writer
                .add(Entry { expires: expiry(ends), ..Entry::new(hash, table.key(id), &value) })?;
        }
        Ok(writer)
    }

    /// Begins to close a window, whose slices in memory are `open`. Those stay there, and a passing copy on disk puts
    /// their groups beside the others.
    pub fn begin(&self, end: i64, open: &[(Ends, &Table)]) -> Result<Closing> {
        Ok(Closing { end, scan: self.table.scan_with(self.write(open, |_| NEVER)?)? })
    }

    /// Some of the window's groups, each of them whole. None if all have been given.
    pub fn next_groups(&self, Closing { end, scan }: &mut Closing) -> Result<Option<Table>> {
        let (mut keys, mut groups) = (Rows::default(), Vec::new());
        let mut last_hash = None;
        while let Some(hash) =
            scan.peek().filter(|&hash| keys.len() < PIECE || Some(hash) == last_hash)
        {
            last_hash = Some(hash);
            scan.step(&mut |Entry { key, mut value, .. }| {
                let (first, last): Ends = take_decoded(&mut value)?;
                if (first..=last).contains(end) {
                    keys.push(key);
                    groups.push(decode(value)?);
                }
                Ok(())
            })?;
        }
        if groups.is_empty() {
            return Ok(None);
        }
        unpack(&self.layout.key_types, keys.iter())?;
        let mut table = Table::new(Rc::clone(&self.layout), groups.len());
        table.merge_saved(&keys, groups)?;
        Ok(Some(table))
    }

    /// Notes that the window with this `end` has closed. The next ends at `next_end`.
    pub fn forget(&mut self, end: i64, next_end: i64) {
        while let Some(&(_, last)) = self.slices.first().filter(|(first, _)| *first <= end) {
            self.slices.pop_first();
            if last > end {
                self.slices.insert((next_end, last));
            }
        }
        self.table.expire(end);
    }
}
