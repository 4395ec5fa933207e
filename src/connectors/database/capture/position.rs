//! Places in a database's log, and what a checkpoint holds of a table whose changes are captured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::connectors::database::schema::DbColumn;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::connectors::database) enum LogPosition {
    /// Of Postgres: the transactions whose commit begins before it.
    Lsn(u64),
    /// Of MySQL: for each server's id with any tag, the first and last numbers of runs of transactions, in order.
    Gtids(BTreeMap<String, Vec<[u64; 2]>>),
    /// Of MariaDB: for each domain, the server and the number of its last transaction.
    Domains(BTreeMap<u32, (u32, u64)>),
}

impl LogPosition {
    /// Whether it has every transaction that `other` has.
    pub fn covers(&self, other: &LogPosition) -> bool {
        match (self, other) {
            (LogPosition::Lsn(own), LogPosition::Lsn(other)) => own >= other,
            (LogPosition::Gtids(own), LogPosition::Gtids(other)) => {
                other.iter().all(|(server, runs)| {
                    let own = own.get(server).map_or(&[][..], Vec::as_slice);
                    runs.iter().all(|[first, last]| {
                        own.iter().any(|run| run[0] <= *first && *last <= run[1])
                    })
                })
            }
            (LogPosition::Domains(own), LogPosition::Domains(other)) => other
                .iter()
                .all(|(domain, (_, number))| own.get(domain).is_some_and(|(_, own)| own >= number)),
            _ => false,
        }
    }

    /// Takes in the transactions of `other`.
    pub fn add(&mut self, other: LogPosition) {
        match (self, other) {
            (LogPosition::Lsn(own), LogPosition::Lsn(other)) => *own = other.max(*own),
            (LogPosition::Gtids(own), LogPosition::Gtids(other)) => {
                for (server, more) in other {
                    let runs = own.entry(server).or_default();
                    runs.extend(more);
                    runs.sort_unstable();
                    runs.dedup_by(|later, earlier| {
                        let touch = later[0] <= earlier[1].saturating_add(1);
                        if touch {
                            earlier[1] = earlier[1].max(later[1]);
                        }
                        touch
                    });
                }
            }
            (LogPosition::Domains(own), LogPosition::Domains(other)) => own.extend(other),
            (own, other) => *own = other,
        }
    }
}

/// How far the tables of one database have been given.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub log: LogProgress,
    /// For each scan.
    pub tables: Vec<TableProgress>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LogProgress {
    /// The slot that the job has claimed, and its publication.
    pub slot: Option<(String, String)>,
    /// None until the log has been taken up.
    pub position: Option<LogPosition>,
    /// Until the log has come this far, some table is ahead of the others, or of its own changes.
    pub unsettled_until: Option<LogPosition>,
    /// Whether the transactions before the time or the place of the start-up mode are still being passed over.
    pub is_seeking: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct TableProgress {
    pub snapshot: Snapshot,
    /// Its changes up to here are in its snapshot, or are not wanted.
    pub skips_until: Option<LogPosition>,
    /// All that it had in the database at its snapshot.
    pub columns: std::sync::Arc<Vec<DbColumn>>,
    pub facts: Vec<Fact>,
}

/// Something in the server's catalog that the log is silent about. If it goes, the table may have other rows.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::connectors::database) struct Fact {
    pub subject: String,
    pub id: String,
    /// Whether the table may also have other rows if it is new.
    pub brings_rows: bool,
}

impl Fact {
    pub fn is_among(&self, others: &[Fact]) -> bool {
        others.iter().any(|other| other.id == self.id && other.subject == self.subject)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Snapshot {
    /// The table is new to the job, and its start-up mode decides.
    #[default]
    Undecided,
    /// The job may have rows of it, which are to be replaced.
    Again,
    Done,
}

/// What a checkpoint holds of one scan.
#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    pub log: LogProgress,
    pub table: TableProgress,
}
