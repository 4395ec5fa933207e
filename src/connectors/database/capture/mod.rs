//! The connectors `postgres-cdc` and `mysql-cdc`: a table's rows, and then its changes from the database's log.
//!
//! The tables that one job reads of one database share a [`follower`] of the log. Its driver tells a [`collector`] what it
//! finds, which makes units of whole transactions. The [`hub`] gives those to the scans, whose workers decode the
//! [`changes`]. A checkpoint holds their [`position`].

mod changes;
mod collector;
mod follower;
mod hub;
mod options;
mod position;
mod slots;

use std::sync::Arc;

pub(super) use self::collector::Collector;
use self::hub::Hub;
pub(in crate::connectors) use self::options::{configure_mysql, configure_postgres};
pub(super) use self::position::{Fact, LogPosition};
use super::Connection;
use super::address::{Address, Dialect};
use super::schema::{Described, TableName};
use crate::connectors::{
    Chunk, Connector, Opened, Partition, Provenance, Readiness, Request, Source, TableSpec,
};
use crate::error::{Error, Result};
use crate::types::{DataType, Field, Zone};

/// The key of a table's one partition.
const KEY: &str = "log";

/// The cure for a log that no longer has the checkpoint's position.
pub(super) const READ_ANEW: &str = "run `plimsoll state move DIR JOB TABLE --to earliest` for each of the job's tables in this database; \
    they are then read anew, and results are brought to them, without the states that they went through meanwhile";

/// Where a table that is new to its job begins.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Startup {
    /// With a snapshot.
    Initial,
    /// Likewise, and it ends after that.
    Snapshot,
    Latest,
    /// Where its slot stands.
    Committed,
    Earliest,
    /// In milliseconds since 1970.
    Time(i64),
    /// After these transactions.
    Gtids(String),
    File {
        name: String,
        position: u64,
    },
}

/// What Postgres keeps its log for a job by.
pub(super) struct Slot {
    pub name: String,
    pub publication: String,
    /// Whether it goes with its connection.
    pub is_temporary: bool,
}

/// A database's log, for the time of one connection. Its methods are called in this order.
pub(super) trait Log {
    /// Fails, with the cure, unless the server and these tables are set up for it.
    fn check(
        &mut self,
        connection: &mut dyn Connection,
        tables: &[(&Captured, Described)],
    ) -> Result<()>;

    /// For a new job: fails if it would take what is another's.
    fn claim(&mut self, _connection: &mut dyn Connection, _startup: &Startup) -> Result<()> {
        Ok(())
    }

    /// False if the log was kept only for an earlier connection. Fails if it should have the position, and does not.
    fn can_resume(
        &mut self,
        connection: &mut dyn Connection,
        position: &LogPosition,
    ) -> Result<bool>;

    /// For a job without a position.
    fn start(&mut self, connection: &mut dyn Connection, startup: &Startup) -> Result<LogPosition>;

    /// Begins a transaction that sees all of the first position that it gives, and nothing after the second.
    fn begin_snapshot(&mut self, connection: &mut dyn Connection) -> Result<[LogPosition; 2]>;

    fn stream(self: Box<Self>, from: &LogPosition) -> Result<Box<dyn Stream>>;
}

pub(super) trait Stream {
    /// Takes one message, or waits for a moment.
    fn read(&mut self, collector: &mut Collector) -> Result<()>;

    fn wants_acknowledgement(&self) -> bool {
        false
    }

    /// Lets the server forget its log up to `position`, and shows it that the job is still there.
    fn acknowledge(&mut self, _position: Option<&LogPosition>) -> Result<()> {
        Ok(())
    }
}

fn log_of(address: &Arc<Address>, slot: Slot, table: &CapturedTable) -> Box<dyn Log> {
    match address.dialect {
        #[cfg(feature = "postgres")]
        Dialect::Postgres => {
            Box::new(super::postgres::Replication::new(address, slot, &table.startup))
        }
        #[cfg(feature = "mysql")]
        Dialect::MySql => Box::new(super::mysql::Binlog::new(address, table.startup.clone())),
        _ => unreachable!("no connector captures its changes"),
    }
}

/// See [`Fact`]. MySQL has none, since its log has the statements that change its catalog.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
fn facts_of(
    connection: &mut dyn Connection,
    (table, described): &(&Captured, Described),
    slot: &Slot,
) -> Result<Vec<Fact>> {
    match table.source.address.dialect {
        #[cfg(feature = "postgres")]
        Dialect::Postgres => {
            super::postgres::facts(connection, table, described, &slot.publication)
        }
        _ => Ok(Vec::new()),
    }
}

/// Begins a transaction that sees one state of all tables.
fn plain_snapshot(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        _ => {
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Metadata {
    Database,
    Schema,
    Table,
    Time,
    RowKind,
    /// The database's own key, where the script declares none: see [`Source::is_database_log`].
    HiddenKey,
}

#[derive(Clone)]
struct CapturedTable {
    /// What the script calls it.
    own_name: String,
    address: Arc<Address>,
    name: TableName,
    fields: Vec<Field>,
    primary_key: Vec<usize>,
    metadata: Vec<(Metadata, DataType)>,
    zone: Zone,
    startup: Startup,
    /// With its publication. Both are empty for MySQL.
    slot: (String, String),
}

/// What one scan wants of a table.
pub(super) struct Captured {
    source: CapturedTable,
    /// Among the table's fields.
    physical: Vec<usize>,
    metadata: Vec<(Metadata, DataType)>,
    has_details: bool,
    is_snapshot_only: bool,
    sets_aside: bool,
}

impl Captured {
    /// The database's columns by which its rows are told apart.
    pub fn key_in(&self, described: &Described) -> Result<Vec<usize>> {
        let CapturedTable { primary_key, fields, .. } = &self.source;
        if !primary_key.is_empty() {
            return primary_key
                .iter()
                .map(|&column| described.place(&fields[column].name))
                .collect();
        } else if !described.primary_key.is_empty() {
            return Ok(described.primary_key.clone());
        }
        Err(Error::sql(format!(
            "the database's table `{}` has no primary key, and none is declared",
            described.name
        ))
        .help("declare the PRIMARY KEY by which its rows differ"))
    }

    /// The database's columns that the cells of a row are of.
    pub fn places_in(&self, described: &Described) -> Result<Vec<usize>> {
        let mut places = Vec::new();
        for field in self.physical.iter().map(|&column| &self.source.fields[column]) {
            described.readable(field)?;
            places.push(described.place(&field.name)?);
        }
        let key = self.key_in(described)?;
        let others: Vec<_> = key.into_iter().filter(|place| !places.contains(place)).collect();
        Ok([places, others].concat())
    }
}

impl CapturedTable {
    fn find(&self, connection: &mut dyn Connection) -> Result<Described> {
        let schema = self.name.schema.clone().or_else(|| Some(self.address.database.clone()));
        connection.find(&TableName { schema, ..self.name.clone() }, &self.address).map_err(|error| match self.name.table.contains(['*', '[', '(', '|', '\\']) {
            true => error.help("a pattern of names is not supported: declare each table, and read them with UNION ALL"),
            false => error,
        })
    }
}

impl Connector for CapturedTable {
    fn source(self: Box<Self>, _: &TableSpec) -> Result<Option<Arc<dyn Source>>> {
        Ok(Some(Arc::new(*self)))
    }
}

impl Source for CapturedTable {
    fn is_bounded(&self) -> bool {
        self.startup == Startup::Snapshot
    }

    fn is_updating(&self) -> bool {
        true
    }

    fn fields_of_changes(&self) -> Option<Vec<String>> {
        Some(self.fields.iter().map(|field| field.name.clone()).collect())
    }

    fn is_database_log(&self) -> bool {
        true
    }

    fn moves_rows(&self) -> bool {
        self.address.dialect == Dialect::Postgres
    }

    fn is_sequential(&self) -> bool {
        true
    }

    fn has_history(&self) -> bool {
        false
    }

    fn provenance(&self) -> Provenance {
        let kind = format!("the log of {}", self.address.dialect.name());
        Provenance::new(&kind, format!("table {} of {}", self.name, self.address.database))
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        if !request.is_first_process {
            return Ok(Opened::one(Elsewhere(format!("table {}", self.own_name))));
        }
        let (physical, others) = request
            .columns
            .split_at(request.columns.partition_point(|&column| column < self.fields.len()));
        let metadata: Vec<_> = others
            .iter()
            .filter_map(|column| self.metadata.get(column - self.fields.len()))
            .cloned()
            .collect();
        let table = Captured {
            source: self.clone(),
            physical: physical.to_vec(),
            has_details: metadata.len() < others.len(),
            metadata,
            is_snapshot_only: self.startup == Startup::Snapshot || request.rereads,
            sets_aside: request.rejects,
        };
        // Tables share the log unless they are to begin at different places in it.
        let startup =
            if self.startup == Startup::Latest { &Startup::Initial } else { &self.startup };
        let Address { host, port, database, user, dialect, .. } = &*self.address;
        let database = if *dialect == Dialect::Postgres { &database[..] } else { "" };
        let hub = request
            .shared
            .get(format!("{host} {port} {database} {user} {startup:?}"), || Hub::new(request));
        Ok(Opened { partitions: Vec::new(), discovery: Some(Box::new(hub.join(table, request)?)) })
    }
}

/// In a cluster, stands for the partition that the first process reads.
struct Elsewhere(String);

impl Partition for Elsewhere {
    fn name(&self) -> String {
        self.0.clone()
    }

    fn key(&self) -> String {
        KEY.to_owned()
    }

    fn readiness(&mut self) -> Readiness {
        Readiness::Waiting
    }

    fn next_chunk(&mut self, _: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        Ok(None)
    }

    fn offset(&self) -> Option<u64> {
        Some(0)
    }
}
