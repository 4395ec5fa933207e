//! The events of the binlog.
//!
//! Its rows have their values by place, and no names. So the job keeps each table's columns as of its snapshot. When a
//! [statement](super::statement) or a row shows that they may have moved, the table is read anew.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use mysql::BinlogStream;
use mysql::binlog::events::{Event, EventData, RowsEventData};
use mysql::binlog::row::BinlogRow;

use super::binlog::lacking_right;
use super::statement::{Effect, Statement};
use super::values::Logged;
use super::{fault, gtids};
use crate::connectors::database::Address;
use crate::connectors::database::capture::{Collector, LogPosition, READ_ANEW, Startup, Stream};
use crate::connectors::database::cells::Cells;
use crate::connectors::database::schema::{DbColumn, TableName, place_of};
use crate::error::{Error, Result};

/// MariaDB's own events: the start of a transaction, and those that are compressed.
const MARIADB_GTID: u8 = 162;
const MARIADB_COMPRESSED: std::ops::RangeInclusive<u8> = 165..=171;
const STANDS_ALONE: u8 = 1;
const IS_PREPARED_XA: u8 = 64;

/// The server cannot send the binlog from the position that it was asked for.
const NO_SUCH_POSITION: u16 = 1236;

struct Transaction {
    gtid: LogPosition,
    /// Whether it ends with its first statement.
    stands_alone: bool,
    is_xa: bool,
    /// The scans that it has had rows for.
    changed: HashSet<usize>,
}

/// How one scan reads the rows of its table.
struct RowReader {
    /// How many values the rows have.
    width: usize,
    wanted: Vec<(usize, Logged)>,
    /// From 0 on, since only the wanted values are made cells.
    places: Vec<usize>,
}

pub(super) struct Events {
    stream: BinlogStream,
    address: Arc<Address>,
    account: String,
    startup: Startup,
    file: String,
    transaction: Option<Transaction>,
    readers: HashMap<usize, RowReader>,
}

fn unreadable(cause: std::io::Error) -> Error {
    Error::outside(format!("an event of the binlog cannot be read: {cause}")).lasting()
}

impl Events {
    pub fn new(
        stream: BinlogStream,
        address: Arc<Address>,
        account: String,
        startup: Startup,
    ) -> Events {
        Events {
            stream,
            address,
            account,
            startup,
            file: String::new(),
            transaction: None,
            readers: HashMap::new(),
        }
    }

    fn begin(
        &mut self,
        transaction: Transaction,
        event: &Event,
        micros: u64,
        collector: &mut Collector,
    ) {
        let header = event.header();
        let time =
            if micros > 0 { micros as i64 / 1000 } else { i64::from(header.timestamp()) * 1000 };
        let is_reached = match &self.startup {
            // MariaDB counts whole seconds.
            Startup::Time(start) if micros == 0 => time + 999 >= *start,
            Startup::Time(start) => time >= *start,
            Startup::File { name, position } => {
                let start = u64::from(header.log_pos().saturating_sub(header.event_size()));
                (self.file.len(), &self.file, start) >= (name.len(), name, *position)
            }
            _ => true,
        };
        if collector.is_seeking() && is_reached {
            collector.end_seeking();
        }
        collector.begin(transaction.gtid.clone(), time);
        self.transaction = Some(transaction);
    }

    fn commit(&mut self, collector: &mut Collector) {
        if let Some(transaction) = self.transaction.take() {
            collector.commit(transaction.gtid);
        }
    }

    fn columns_now(&self, name: &TableName) -> Result<Vec<DbColumn>> {
        let found = self.address.connect()?.describe(Some(name))?;
        Ok(found
            .into_iter()
            .find(|table| table.name == *name)
            .map(|table| table.columns)
            .unwrap_or_default())
    }

    fn statement(&mut self, sql: &str, database: &str, collector: &mut Collector) {
        let statement = Statement::new(sql, database);
        let Some(transaction) = &mut self.transaction else { return };
        if statement.begins_with("BEGIN") || statement.begins_with("XA START") {
            (transaction.stands_alone, transaction.is_xa) = (false, statement.begins_with("XA"));
            return;
        }
        // The binlog keeps the rows that are rolled back, if the transaction has also done what cannot be.
        if statement.begins_with("ROLLBACK") {
            for &scan in &transaction.changed {
                collector.read_anew(scan, "has had changes rolled back that the binlog has");
            }
        }
        for (scan, name) in collector.names().cloned().enumerate().collect::<Vec<_>>() {
            match statement.effect_on(&name) {
                Effect::None => {}
                Effect::Truncated => collector.truncate(scan),
                Effect::Unknown(why) => collector.read_anew(scan, why),
            }
        }
        if transaction.stands_alone || statement.ends_transaction() {
            self.commit(collector);
        }
    }

    /// Makes sure that the scan's reader fits rows of `width` values. False if there can be none.
    fn fit_reader(
        &mut self,
        scan: usize,
        name: &TableName,
        width: usize,
        collector: &mut Collector,
    ) -> Result<bool> {
        if self.readers.get(&scan).is_some_and(|reader| reader.width == width) {
            return Ok(true);
        }
        // More values are of columns that have been added at the end, or of hidden ones, which stand there too.
        let known = collector.columns(scan);
        if width < known.len() || width > known.len() && !self.columns_now(name)?.starts_with(known)
        {
            collector.read_anew(scan, "has other columns now");
            return Ok(false);
        }
        let mut wanted = Vec::new();
        for column in collector.wanted_columns(scan) {
            let place = place_of(known, &column.name).expect("it is one of them");
            wanted.push((place, Logged::of(column)?));
        }
        self.readers.insert(scan, RowReader { width, places: (0..wanted.len()).collect(), wanted });
        Ok(true)
    }

    fn rows(&mut self, rows: &RowsEventData, collector: &mut Collector) -> Result<()> {
        let Some(map) = self.stream.get_tme(rows.table_id()) else { return Ok(()) };
        let name = TableName {
            schema: Some(map.database_name().into_owned()),
            table: map.table_name().into_owned(),
        };
        let width = rows.num_columns() as usize;
        for scan in collector.scans_of(&name) {
            if !collector.wants(scan) || !self.fit_reader(scan, &name, width, collector)? {
                continue;
            }
            if self.transaction.as_ref().is_some_and(|it| it.is_xa) {
                return Err(Error::outside(format!(
                    "an XA transaction has changed `{name}`, and may yet be rolled back"
                ))
                .help(READ_ANEW)
                .lasting());
            }
            if let Some(transaction) = &mut self.transaction {
                transaction.changed.insert(scan);
            }
            let (reader, map) =
                (&self.readers[&scan], self.stream.get_tme(rows.table_id()).expect("it was there"));
            for change in rows.rows(map) {
                let (old, new) = change.map_err(unreadable)?;
                if old.iter().chain(&new).any(|row| row.len() != width) {
                    collector.read_anew(scan, "has been changed without `binlog_row_image = FULL`");
                    break;
                }
                let (old, new) = (reader.cells(old)?, reader.cells(new)?);
                collector.change(scan, &reader.places, old.as_ref(), new.as_ref(), old.is_some());
            }
        }
        Ok(())
    }
}

impl RowReader {
    fn cells(&self, row: Option<BinlogRow>) -> Result<Option<Cells>> {
        let (Some(row), mut cells) = (row, Cells::default()) else { return Ok(None) };
        for (place, logged) in &self.wanted {
            logged.push(row.as_ref(*place).expect("the row is whole"), &mut cells)?;
        }
        Ok(Some(cells))
    }
}

impl Stream for Events {
    fn read(&mut self, collector: &mut Collector) -> Result<()> {
        let event = match self.stream.next() {
            Some(Ok(event)) => event,
            Some(Err(mysql::Error::MySqlError(error))) if error.code == NO_SUCH_POSITION => {
                return Err(Error::outside(error.message).help(READ_ANEW).lasting());
            }
            Some(Err(error)) => return Err(lacking_right(fault(error), &self.account)),
            None => return Err(Error::outside("the server has closed the connection")),
        };
        let compressed =
            || Error::outside("the binlog has a compressed transaction").help(READ_ANEW).lasting();
        match (event.header().event_type_raw(), event.data().first_chunk::<13>()) {
            (MARIADB_GTID, Some(data)) => {
                let number = u64::from_le_bytes(data[..8].try_into().expect("it has eight bytes"));
                let domain = u32::from_le_bytes(data[8..12].try_into().expect("it has four bytes"));
                let gtid =
                    LogPosition::Domains([(domain, (event.header().server_id(), number))].into());
                let transaction = Transaction {
                    gtid,
                    stands_alone: data[12] & STANDS_ALONE != 0,
                    is_xa: data[12] & IS_PREPARED_XA != 0,
                    changed: HashSet::new(),
                };
                self.begin(transaction, &event, 0, collector);
                return Ok(());
            }
            (kind, _) if MARIADB_COMPRESSED.contains(&kind) => return Err(compressed()),
            _ => {}
        }
        match event.read_data().map_err(unreadable)? {
            Some(EventData::GtidEvent(gtid)) => {
                let server = gtids::uuid_text(gtid.sid())
                    + &gtid.tag().map_or(String::new(), |tag| format!(":{}", tag.as_str()));
                let position = LogPosition::Gtids([(server, vec![[gtid.gno(); 2]])].into());
                let transaction = Transaction {
                    gtid: position,
                    stands_alone: true,
                    is_xa: false,
                    changed: HashSet::new(),
                };
                self.begin(transaction, &event, gtid.immediate_commit_timestamp(), collector);
            }
            Some(EventData::QueryEvent(query)) => {
                self.statement(&query.query(), &query.schema(), collector)
            }
            Some(EventData::RowsEvent(rows)) => self.rows(&rows, collector)?,
            Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_)) => {
                self.commit(collector)
            }
            Some(EventData::RotateEvent(rotation)) => self.file = rotation.name().into_owned(),
            Some(EventData::TransactionPayloadEvent(_)) => return Err(compressed()),
            Some(EventData::IncidentEvent(_)) => {
                return Err(Error::outside("the server says that its binlog lacks some changes")
                    .help(READ_ANEW)
                    .lasting());
            }
            _ => {}
        }
        Ok(())
    }
}
