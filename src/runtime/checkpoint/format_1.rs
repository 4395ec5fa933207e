//! The manifest of format 1. [`upgrade_format_1`](crate::dataflow::upgrade_format_1) reads the operators' state.

use serde::Deserialize;

use super::store::{self, SavedSink};
use crate::runtime::bookmarks::{Bookmark, SavedTable};
use crate::runtime::generator::Generator;
use crate::types::Blob;

#[derive(Deserialize)]
pub(super) struct Manifest {
    job: u64,
    query: String,
    number: u64,
    is_finished: bool,
    token: u64,
    files: usize,
    tables: Vec<Table>,
    writers: Vec<Blob>,
}

#[derive(Deserialize)]
struct Table {
    identity: (String, usize),
    watermark: i64,
    greatest: i64,
    is_ordered: bool,
    partitions: Vec<Partition>,
}

#[derive(Deserialize)]
struct Partition {
    name: String,
    offset: Option<u64>,
    has_ended: bool,
    watermark: i64,
    hold: i64,
    leap: Option<i64>,
    line: u64,
}

impl From<Manifest> for store::Manifest {
    fn from(old: Manifest) -> store::Manifest {
        let Manifest { job, query, number, is_finished, token, files, tables, writers } = old;
        let tables = tables.into_iter().map(SavedTable::from).collect();
        let of_one_writer = |prepared: Blob| SavedSink {
            kind: None,
            prepared: if prepared.0.is_empty() { Vec::new() } else { vec![prepared] },
        };
        let writers = writers.into_iter().map(of_one_writer).collect();
        let planning = store::Planning { is_of_format_1: number > 0, ..Default::default() };
        store::Manifest { job, query, number, is_finished, token, files, tables, writers, planning }
    }
}

impl From<Table> for SavedTable {
    fn from(table: Table) -> SavedTable {
        SavedTable {
            identity: table.identity,
            provenance: None,
            memory: Blob::default(),
            watermark: table.watermark,
            greatest: table.greatest,
            is_ordered: table.is_ordered,
            partitions_seen: table.partitions.len(),
            partitions: table.partitions.into_iter().map(Bookmark::from).collect(),
        }
    }
}

impl From<Partition> for Bookmark {
    fn from(partition: Partition) -> Bookmark {
        let mut generator = Generator::at(partition.watermark);
        generator.leap = partition.leap;
        Bookmark {
            // Only the table's source can tell the key.
            key: partition.name.clone(),
            name: partition.name,
            offset: partition.offset,
            fingerprint: Blob::default(),
            has_ended: partition.has_ended,
            generator,
            hold: partition.hold,
            line: partition.line,
        }
    }
}
