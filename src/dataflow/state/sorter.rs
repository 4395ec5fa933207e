//! Takes all the changes of a table, and then gives its rows in order. Rows that tie are in the order of their
//! arrival, unless the table retracts.
//!
//! What it writes to disk are sorted runs, which it merges at the end. It has no use for a row before then, so it lets go
//! of what it has written for a checkpoint too.

use super::ranked::{entry, is_entry, parts};
use super::{Container, TableVisitor, consolidate, in_runs, repeated, table_of};
use crate::dataflow::disk::{Combine, DiskTable, Entry, OWNER_PREFIX, Scan, owner_prefix};
use crate::dataflow::exchange::Inlet;
use crate::dataflow::hash::hash_rows;
use crate::dataflow::operator::PIECE;
use crate::dataflow::saved::{Restoring, decode, encode, misfit, unpack};
use crate::error::Result;
use crate::plan::Side;
use crate::types::{Batch, DataType, Rows, SortKey};

pub(in crate::dataflow) struct Sorter {
    keys: Vec<SortKey>,
    types: Vec<DataType>,
    /// Only a table that is on one worker may retract.
    retracts: bool,
    /// The columns that decide a row's worker.
    routing: Vec<usize>,
    changes: Vec<Batch>,
    rows: usize,
    /// How many rows were left when it last let changes cancel.
    net_rows: usize,
    disk: DiskTable,
    output: Option<Output>,
}

enum Output {
    /// The rows that are still to be given.
    InMemory(Batch),
    OnDisk(Scan),
}

impl Sorter {
    pub fn new(keys: Vec<SortKey>, types: Vec<DataType>, retracts: bool) -> Sorter {
        let disk = DiskTable::new(if retracts { Combine::Counted } else { Combine::Queue });
        Sorter {
            keys,
            types,
            retracts,
            routing: Vec::new(),
            changes: Vec::new(),
            rows: 0,
            net_rows: 0,
            disk,
            output: None,
        }
    }

    pub fn len(&self) -> usize {
        self.rows + self.disk.cold_entries()
    }

    pub fn push(&mut self, batch: Batch) {
        assert!(self.output.is_none(), "no row comes after the first has left");
        self.rows += batch.len;
        self.changes.push(Batch { marks: None, ..batch }.compacted());
        if self.retracts && self.rows > 2 * self.net_rows + 16 * PIECE {
            self.changes = vec![consolidate(&self.changes).compacted()];
            (self.rows, self.net_rows) = (self.changes[0].len, self.changes[0].len);
        }
    }

    /// None once it has given all.
    pub fn next_piece(&mut self) -> Result<Option<Batch>> {
        let output = match self.output.take() {
            Some(output) => output,
            None if self.disk.has_cold() => {
                self.write_changes()?;
                Output::OnDisk(self.disk.scan(0)?)
            }
            None if self.changes.is_empty() => return Ok(None),
            None => Output::InMemory(SortKey::sort(
                &self.keys,
                &table_of(&std::mem::take(&mut self.changes)),
            )),
        };
        match self.output.insert(output) {
            Output::InMemory(rest) if rest.len == 0 => Ok(None),
            Output::InMemory(rest) => {
                let piece = rest.slice(0, rest.len.min(4 * PIECE));
                *rest = rest.slice(piece.len, rest.len - piece.len);
                Ok(Some(piece))
            }
            Output::OnDisk(scan) => read_piece(scan, &self.types, self.retracts),
        }
    }

    fn write_run(&mut self, changes: &[Batch]) -> Result<()> {
        let all = if self.retracts { consolidate(changes) } else { Batch::concat(changes) };
        let (keys, rows) = (SortKey::encode(&self.keys, &all), all.pack());
        let hashes = hash_rows(&all, self.routing.iter().copied());
        let mut order = Vec::from_iter(0..all.len);
        order.sort_by_key(|&row| (keys.get(row), self.retracts.then(|| rows.get(row))));
        let (mut writer, mut key, mut value) = (self.disk.writer(0)?, Vec::new(), Vec::new());
        for row in order {
            let mut head = [0; 8];
            head.iter_mut().zip(keys.get(row)).for_each(|(own, byte)| *own = *byte);
            let head = u64::from_be_bytes(head);
            value.clear();
            if self.retracts {
                entry(keys.get(row), rows.get(row), &mut key);
                encode(&all.weight(row), &mut value)?;
                writer.add(Entry {
                    is_removal: all.weight(row) < 0,
                    ..Entry::new(head, &key, &value)
                })?;
            } else {
                value.extend_from_slice(&owner_prefix(hashes[row]));
                value.extend_from_slice(rows.get(row));
                writer.add(Entry::new(head, keys.get(row), &value))?;
            }
        }
        self.disk.append(writer)?;
        self.disk.mark_cold();
        self.disk.tidy()
    }
}

fn read_piece(scan: &mut Scan, types: &[DataType], retracts: bool) -> Result<Option<Batch>> {
    let (mut rows, mut counts) = (Rows::default(), Vec::new());
    while rows.len() < PIECE
        && scan.step(&mut |entry| {
            if !retracts {
                rows.push(&entry.value[OWNER_PREFIX..]);
                counts.push(1);
            } else if is_entry(entry.key) {
                rows.push(parts(entry.key).1);
                counts.push(decode(entry.value)?);
            } else {
                return Err(misfit());
            }
            Ok(())
        })?
    {}
    if rows.len() == 0 {
        return Ok(None);
    }
    Ok(Some(repeated(&unpack(types, rows.iter())?.weighted(counts))))
}

impl Container for Sorter {
    fn tables(&mut self, visit: TableVisitor) -> Result<()> {
        visit(&mut self.disk)
    }

    fn route_by(&mut self, inlet: &Inlet) {
        assert!(!self.retracts || inlet.keys.is_empty());
        self.routing = inlet.keys.clone();
    }

    fn bytes(&self) -> usize {
        self.changes
            .iter()
            .find(|batch| batch.len > 0)
            .map_or(0, |it| it.bytes() / it.len * self.rows)
    }

    fn write_changes(&mut self) -> Result<()> {
        (self.rows, self.net_rows) = (0, 0);
        in_runs(std::mem::take(&mut self.changes))
            .into_iter()
            .try_for_each(|run| self.write_run(&run))
    }

    fn spill(&mut self) -> Result<()> {
        self.write_changes()
    }

    fn resume(&mut self, from: &Restoring, number: u8) -> Result<()> {
        from.rows(number, Side::Left, 0)?.into_iter().for_each(|rows| self.push(rows));
        Ok(())
    }
}
