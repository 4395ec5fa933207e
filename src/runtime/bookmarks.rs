//! Where each partition stands, as checkpoints hold it and as processes tell each other.

use serde::{Deserialize, Serialize};

use super::ledger::{Account, Ledger};
use crate::plan::{Operator, Plan};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub name: String,
    /// See [`Partition::offset`](crate::connectors::Partition::offset).
    pub offset: Option<u64>,
    pub has_ended: bool,
    watermark: i64,
    hold: i64,
    leap: Option<i64>,
    pub line: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedTable {
    /// The table's name, and how many scans before this one read it too.
    pub identity: (String, usize),
    pub watermark: i64,
    pub greatest: i64,
    pub is_ordered: bool,
    pub partitions: Vec<Bookmark>,
}

pub(super) fn identity(scans: &[Plan], scan: usize) -> (String, usize) {
    let name = |node: &Plan| {
        if let Operator::Scan(scan) = &node.op { scan.table.clone() } else { String::new() }
    };
    let own = name(&scans[scan]);
    let namesakes = scans[..scan].iter().filter(|other| name(other) == own).count();
    (own, namesakes)
}

impl Account {
    pub fn bookmark(&self) -> Bookmark {
        let Account { offset, has_ended, watermark, hold, leap, line, .. } = *self;
        Bookmark { name: self.name.clone(), offset, has_ended, watermark, hold, leap, line }
    }
}

impl Ledger {
    pub fn turn_to(&mut self, partition: usize, bookmark: &Bookmark) {
        let it = &mut self.partitions[partition];
        (it.offset, it.watermark, it.hold) = (bookmark.offset, bookmark.watermark, bookmark.hold);
        (it.leap, it.line) = (bookmark.leap, bookmark.line);
        if bookmark.has_ended {
            self.end(partition);
        }
    }

    pub fn save(&self, scans: &[Plan]) -> Vec<SavedTable> {
        let saved = self.tables.iter().enumerate().map(|(scan, table)| SavedTable {
            identity: identity(scans, scan),
            watermark: table.watermark,
            greatest: table.greatest,
            is_ordered: table.is_ordered,
            partitions: self
                .partitions
                .iter()
                .filter(|it| it.table == scan)
                .map(Account::bookmark)
                .collect(),
        });
        saved.collect()
    }
}
