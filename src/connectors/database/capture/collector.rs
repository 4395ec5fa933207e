//! Gathers what a snapshot and the log say into units, each of which takes all tables from one state of the database to
//! another.

use std::sync::Arc;

use super::Captured;
use super::changes::{Action, Changes, Shape};
use super::position::{Fact, LogPosition, Progress, Snapshot};
use crate::connectors::database::cells::{CHUNK_BYTES, Cell, Cells};
use crate::connectors::database::decode::Decoder;
use crate::connectors::database::schema::{DbColumn, Described, TableName, place_of};
use crate::error::Result;

/// The changes of each scan, and how far they bring the tables.
pub(super) struct Unit {
    pub changes: Vec<Vec<Changes>>,
    pub progress: Progress,
    pub size: usize,
}

struct Scan {
    name: TableName,
    shape: Arc<Shape>,
    /// The names of the database's columns that its cells are of.
    wanted: Vec<String>,
    changes: Vec<Changes>,
    /// Whether it takes the changes of the transaction in hand.
    is_wanted: bool,
}

pub(in crate::connectors::database) struct Collector {
    scans: Vec<Scan>,
    pub(super) progress: Progress,
    /// Of the chunks that are full.
    full_size: usize,
    /// When the transaction in hand was committed. None between two.
    time: Option<i64>,
    /// A scan that the log cannot bring further, and what has become of its table.
    pub(super) misfit: Option<(usize, &'static str)>,
}

impl Collector {
    /// A table's columns are those of its `progress`, unless it is yet to be read.
    pub(super) fn new(
        tables: &[(&Captured, Described)],
        all: &[Arc<Captured>],
        mut progress: Progress,
    ) -> Result<Collector> {
        let (mut scans, mut misfit) = (Vec::new(), None);
        for (number, ((table, described), saved)) in
            tables.iter().zip(&mut progress.tables).enumerate()
        {
            let wanted: Vec<_> = table
                .places_in(described)?
                .into_iter()
                .map(|place| &described.columns[place])
                .collect();
            let is_as_saved = |column: &&DbColumn| {
                place_of(&saved.columns, &column.name)
                    .is_some_and(|at| is_alike(&saved.columns[at], column))
            };
            if matches!(saved.snapshot, Snapshot::Undecided | Snapshot::Again) {
                saved.columns = Arc::new(described.columns.clone());
            } else if !wanted.iter().all(is_as_saved) {
                misfit = Some((number, "has other columns now"));
            }
            let fields = table.physical.iter().map(|&column| table.source.fields[column].clone());
            let columns = fields.zip(wanted.iter().map(|column| column.kind.clone())).collect();
            let key_names: Vec<_> = table
                .key_in(described)?
                .into_iter()
                .map(|place| &described.columns[place].name)
                .collect();
            let shape = Shape {
                table: Arc::clone(&all[number]),
                decoder: Decoder {
                    columns,
                    dialect: table.source.address.dialect,
                    zone: table.source.zone.clone(),
                },
                width: wanted.len(),
                key: key_names
                    .iter()
                    .filter_map(|name| wanted.iter().position(|column| column.name == **name))
                    .collect(),
                names: [
                    described.name.table.clone(),
                    described.name.schema.clone().unwrap_or_default(),
                ],
            };
            let wanted = wanted.iter().map(|column| column.name.clone()).collect();
            scans.push(Scan {
                name: described.name.clone(),
                shape: Arc::new(shape),
                wanted,
                changes: Vec::new(),
                is_wanted: true,
            });
        }
        Ok(Collector { scans, progress, full_size: 0, time: None, misfit })
    }

    pub fn names(&self) -> impl Iterator<Item = &TableName> {
        self.scans.iter().map(|scan| &scan.name)
    }

    pub fn scans_of(&self, name: &TableName) -> Vec<usize> {
        (0..self.scans.len()).filter(|&scan| self.scans[scan].name == *name).collect()
    }

    /// All that the table had at its snapshot.
    pub fn columns(&self, scan: usize) -> &Arc<Vec<DbColumn>> {
        &self.progress.tables[scan].columns
    }

    /// Compares what the server's catalog says of a table now with what it has said before.
    pub(super) fn note_facts(&mut self, scan: usize, now: Vec<Fact>) {
        let table = &mut self.progress.tables[scan];
        let gone = table.facts.iter().find(|fact| !fact.is_among(&now));
        let new = now.iter().find(|fact| fact.brings_rows && !fact.is_among(&table.facts));
        if let (Snapshot::Done, Some(fact)) = (table.snapshot, gone.or(new)) {
            let why = match &fact.subject[..] {
                "table" => "has been replaced",
                "publication" => "has been out of its publication",
                "partition" => "has had a partition attached, removed or rewritten",
                _ => "has other columns now",
            };
            self.misfit.get_or_insert((scan, why));
        }
        table.facts = now;
    }

    /// In the order of a row's cells.
    pub fn wanted_columns(&self, scan: usize) -> impl Iterator<Item = &DbColumn> {
        let columns = self.columns(scan);
        self.scans[scan].wanted.iter().filter_map(|name| Some(&columns[place_of(columns, name)?]))
    }

    pub fn read_anew(&mut self, scan: usize, why: &'static str) {
        if self.scans[scan].is_wanted {
            self.misfit.get_or_insert((scan, why));
        }
    }

    /// `transaction` is the least position that has it.
    pub fn begin(&mut self, transaction: LogPosition, time: i64) {
        self.time = Some(time);
        for (scan, table) in self.scans.iter_mut().zip(&self.progress.tables) {
            let is_skipped =
                table.skips_until.as_ref().is_some_and(|until| until.covers(&transaction));
            scan.is_wanted = !is_skipped && !self.progress.log.is_seeking;
        }
    }

    pub fn is_seeking(&self) -> bool {
        self.progress.log.is_seeking
    }

    pub fn end_seeking(&mut self) {
        self.progress.log.is_seeking = false;
    }

    pub fn wants(&self, scan: usize) -> bool {
        self.scans[scan].is_wanted
    }

    pub fn commit(&mut self, transaction: LogPosition) {
        self.time = None;
        self.pass(transaction);
    }

    /// The log has nothing more for these tables up to `position`.
    pub fn pass(&mut self, position: LogPosition) {
        let (Some(reached), None) = (&mut self.progress.log.position, self.time) else { return };
        reached.add(position);
        self.progress.log.unsettled_until.take_if(|until| reached.covers(until));
        for table in
            self.progress.tables.iter_mut().filter(|table| table.snapshot == Snapshot::Done)
        {
            table.skips_until.take_if(|until| reached.covers(until));
        }
    }

    /// Where the next rows of a scan go.
    fn chunk(&mut self, scan: usize) -> &mut Changes {
        let Scan { changes, shape, .. } = &mut self.scans[scan];
        let last_size = changes.last().map(Changes::size);
        if last_size.is_none_or(|size| size >= CHUNK_BYTES) {
            self.full_size += last_size.unwrap_or(0);
            changes.push(Changes::new(shape));
        }
        changes.last_mut().expect("there is one now")
    }

    pub fn truncate(&mut self, scan: usize) {
        if self.wants(scan) {
            let (time, chunk) = (self.time.unwrap_or(0), self.chunk(scan));
            (0..chunk.shape.width).for_each(|_| chunk.cells.push(Cell::Null));
            chunk.actions.push((Action::Truncate, time));
        }
    }

    /// `old` has at least the key, and an update that keeps its key may lack it. The wanted columns are at `places`.
    pub fn change(
        &mut self,
        scan: usize,
        places: &[usize],
        old: Option<&Cells>,
        new: Option<&Cells>,
        is_update: bool,
    ) {
        let (time, Changes { shape, cells, actions }) = (self.time.unwrap_or(0), self.chunk(scan));
        let new_cell = |column: usize| match (
            new.map(|new| new.get(places[column])),
            old.map(|old| old.get(places[column])),
        ) {
            (Some(Cell::Unchanged), Some(known @ Cell::Bytes(_))) => known,
            (cell, _) => cell.unwrap_or(Cell::Null),
        };
        let gone = old.filter(|old| {
            new.is_none()
                || shape.key.iter().any(|&column| old.get(places[column]) != new_cell(column))
        });
        if let Some(old) = gone {
            for (column, &place) in places.iter().enumerate() {
                cells.push(if shape.key.contains(&column) { old.get(place) } else { Cell::Null });
            }
            actions.push((Action::Delete, time));
        }
        if new.is_some() {
            (0..places.len()).for_each(|column| cells.push(new_cell(column)));
            let action = if is_update { Action::Update } else { Action::Insert };
            actions.push((if gone.is_some() { Action::Move } else { action }, time));
        }
    }

    pub(super) fn add_snapshot(&mut self, scan: usize, cells: Cells) {
        let Scan { changes, shape, .. } = &mut self.scans[scan];
        self.full_size += changes.last().map_or(0, Changes::size);
        changes.push(Changes {
            shape: Arc::clone(shape),
            actions: vec![(Action::Insert, 0); cells.len() / shape.width],
            cells,
        });
    }

    pub(super) fn size(&self) -> usize {
        self.full_size
            + self
                .scans
                .iter()
                .filter_map(|scan| scan.changes.last())
                .map(Changes::size)
                .sum::<usize>()
    }

    pub(super) fn is_between_transactions(&self) -> bool {
        self.time.is_none()
    }

    pub(super) fn take_unit(&mut self) -> Unit {
        let size = self.size();
        self.full_size = 0;
        let changes = self.scans.iter_mut().map(|scan| std::mem::take(&mut scan.changes)).collect();
        Unit { changes, progress: self.progress.clone(), size }
    }
}

/// Whether the log has the values of the two in one form.
fn is_alike(a: &DbColumn, b: &DbColumn) -> bool {
    (&a.name, &a.type_name, &a.representation) == (&b.name, &b.type_name, &b.representation)
}
