//! The thread that reads the snapshots of one database's tables, and then follows its log.
//!
//! Each table is kept by its key, so a change that its snapshot already has does no harm when it comes again. That is why a
//! snapshot needs no lock: the log from an earlier position brings it right.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::collector::Collector;
use super::hub::Exchange;
use super::position::{Progress, Snapshot};
use super::slots;
use super::{Captured, Log, Slot, Startup, Stream};
use crate::connectors::Remark;
use crate::connectors::database::cells::{CHUNK_BYTES, Cells};
use crate::connectors::database::link::{Retries, abandoned};
use crate::connectors::database::schema::Described;
use crate::connectors::database::{Address, Connection};
use crate::error::Result;

/// Snapshots of up to this many bytes are one unit, so that no result is of a part of them.
const MOST_HELD: usize = 32 << 20;

/// While the tables are quiet, the job is told this often how far the log has come, so that it can be acknowledged.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// How often the server is asked for what its log is silent about.
const CATALOG_PERIOD: Duration = Duration::from_secs(2);

pub(super) struct Follower {
    exchange: Arc<Exchange>,
    address: Arc<Address>,
    tables: Vec<Arc<Captured>>,
    /// As of the last unit. A new connection goes on from there.
    progress: Progress,
    retries: Retries,
    has_claimed_slot: bool,
    /// They wait until it is known that the tables can be read anew.
    warnings: Vec<String>,
}

/// How a connection has come to its end in good order.
enum Ending {
    AllRead,
    /// A table is to be read anew.
    Misfit,
}

impl Follower {
    pub fn new(
        exchange: Arc<Exchange>,
        tables: Vec<Arc<Captured>>,
        progress: Progress,
    ) -> Follower {
        let mut retries = Retries::new(exchange.voice.clone());
        retries.has_connected = progress.log.position.is_some();
        Follower {
            address: Arc::clone(&tables[0].source.address),
            exchange,
            tables,
            progress,
            retries,
            has_claimed_slot: false,
            warnings: Vec::new(),
        }
    }

    pub fn run(mut self) {
        let outcome = crate::error::catching_panics(|| {
            loop {
                match self.follow() {
                    Ok(Ending::AllRead) => return Ok(()),
                    Ok(Ending::Misfit) => {}
                    Err(error) => self.retries.after(error)?,
                }
            }
        });
        self.exchange.end(outcome);
    }

    fn slot(&self) -> Slot {
        let source = &self.tables[0].source;
        let (name, publication) =
            self.progress.log.slot.clone().unwrap_or_else(|| source.slot.clone());
        Slot {
            name,
            publication,
            is_temporary: !self.exchange.is_resumable && source.startup != Startup::Committed,
        }
    }

    fn follow(&mut self) -> Result<Ending> {
        let connection = self.address.connect()?;
        self.retries.has_connected = true;
        self.follow_on(connection).map_err(|error| {
            error.context(format!("cannot capture the changes of {}", self.address))
        })
    }

    fn follow_on(&mut self, mut connection: Box<dyn Connection>) -> Result<Ending> {
        let (all, mut tables) = (self.tables.clone(), Vec::new());
        for table in &all {
            tables.push((&**table, table.source.find(&mut *connection)?));
        }
        let mut collector = Collector::new(&tables, &all, self.progress.clone())?;
        if self.note_misfit(&collector) {
            return Ok(Ending::Misfit);
        }
        for warning in self.warnings.drain(..) {
            self.exchange.voice.say(Remark::Warning(warning));
        }
        if all[0].is_snapshot_only {
            self.exchange.list(&self.progress);
            connection.command(super::plain_snapshot(self.address.dialect))?;
            self.read_snapshots(&mut *connection, &mut collector)?;
            self.give(&mut collector);
            return Ok(Ending::AllRead);
        }

        let mut log = super::log_of(&self.address, self.slot(), &all[0].source);
        log.check(&mut *connection, &tables)?;
        self.look_at_catalog(&mut *connection, &tables, &mut collector)?;
        if self.note_misfit(&collector) {
            return Ok(Ending::Misfit);
        }
        self.take_up(&mut *log, &mut *connection, &mut collector)?;
        self.retries.note_success(&self.address);
        self.snapshot(&mut *log, &mut *connection, &mut collector)?;
        let position = collector.progress.log.position.clone().expect("the log has been taken up");
        collector.pass(position.clone());
        let mut stream = log.stream(&position)?;
        loop {
            self.stream(&mut *stream, &mut collector, Instant::now() + CATALOG_PERIOD)?;
            self.look_at_catalog(&mut *connection, &tables, &mut collector)?;
            if self.note_misfit(&collector) {
                return Ok(Ending::Misfit);
            }
        }
    }

    fn look_at_catalog(
        &self,
        connection: &mut dyn Connection,
        tables: &[(&Captured, Described)],
        collector: &mut Collector,
    ) -> Result<()> {
        for (scan, table) in tables.iter().enumerate() {
            collector.note_facts(scan, super::facts_of(connection, table, &self.slot())?);
        }
        Ok(())
    }

    /// Finds the position from which the log is read.
    fn take_up(
        &mut self,
        log: &mut dyn Log,
        connection: &mut dyn Connection,
        collector: &mut Collector,
    ) -> Result<()> {
        let (slot, startup) = (self.slot(), &self.tables[0].source.startup);
        if !self.has_claimed_slot && !slot.is_temporary && !slot.name.is_empty() {
            slots::claim(&self.address, &slot.name, &self.exchange.voice)?;
            self.has_claimed_slot = true;
        }
        let is_new = self.progress.tables.iter().all(|table| table.snapshot == Snapshot::Undecided);
        if self.progress.log.slot.is_none() && is_new {
            log.claim(connection, startup)?;
        }
        self.progress.log.slot = Some((slot.name.clone(), slot.publication));
        collector.progress.log.slot = self.progress.log.slot.clone();
        if let Some(position) = &self.progress.log.position {
            let can_resume = log.can_resume(connection, position)?;
            self.exchange.list(&self.progress);
            if can_resume {
                return Ok(());
            }
            self.exchange.voice.say(Remark::Note("without a state folder the slot has gone with its connection, so the tables are read anew".to_owned()));
            collector.progress.tables.iter_mut().for_each(|table| table.snapshot = Snapshot::Again);
        }
        self.exchange.list(&self.progress);
        if self.has_claimed_slot && self.exchange.is_resumable {
            // A slot that no checkpoint knew of would be taken for another job's after a crash.
            self.exchange.await_checkpoint()?;
        }
        let startup = if is_new { startup } else { &Startup::Initial };
        let log_progress = &mut collector.progress.log;
        (log_progress.position, log_progress.unsettled_until) =
            (Some(log.start(connection, startup)?), None);
        log_progress.is_seeking = matches!(startup, Startup::Time(_) | Startup::File { .. });
        Ok(())
    }

    /// Reads the tables that are yet to be read.
    fn snapshot(
        &mut self,
        log: &mut dyn Log,
        connection: &mut dyn Connection,
        collector: &mut Collector,
    ) -> Result<()> {
        let Progress { log: log_progress, tables } = &mut collector.progress;
        for (table, captured) in tables.iter_mut().zip(&self.tables) {
            if table.snapshot == Snapshot::Undecided && captured.source.startup != Startup::Initial
            {
                table.snapshot = Snapshot::Done;
            }
        }
        if tables.iter().all(|table| table.snapshot == Snapshot::Done) {
            return Ok(());
        }
        let [before, after] = log.begin_snapshot(connection)?;
        for table in tables
            .iter_mut()
            .filter(|table| matches!(table.snapshot, Snapshot::Undecided | Snapshot::Again))
        {
            table.skips_until = Some(before.clone());
        }
        log_progress.unsettled_until = Some(after);
        self.read_snapshots(connection, collector)?;
        connection.command("COMMIT")
    }

    fn read_snapshots(
        &mut self,
        connection: &mut dyn Connection,
        collector: &mut Collector,
    ) -> Result<()> {
        let (dialect, mut is_in_pieces) = (self.address.dialect, false);
        for scan in 0..self.tables.len() {
            match collector.progress.tables[scan].snapshot {
                Snapshot::Done => continue,
                Snapshot::Again => collector.truncate(scan),
                Snapshot::Undecided => {}
            }
            // Until it is through, a crash has it begin again.
            collector.progress.tables[scan].snapshot = Snapshot::Again;
            let columns: Vec<_> =
                collector.wanted_columns(scan).map(|column| dialect.quote(&column.name)).collect();
            let table = collector.names().nth(scan).expect("each scan has one").quoted(dialect);
            let mut cells = Cells::default();
            let mut on_row = |cells: &mut Cells| {
                if cells.size() < CHUNK_BYTES {
                    return Ok(());
                }
                collector.add_snapshot(scan, std::mem::take(cells));
                if !is_in_pieces && collector.size() > MOST_HELD {
                    is_in_pieces = true;
                    let note = format!(
                        "the snapshot of {} is large, so results are of a part of it until it is through",
                        self.address
                    );
                    self.exchange.voice.say(Remark::Note(note));
                }
                if is_in_pieces {
                    self.give(collector);
                }
                self.exchange.await_room(&mut || Ok(()))
            };
            let outcome = connection.query(
                &format!("SELECT {} FROM {table}", columns.join(", ")),
                &[],
                &mut cells,
                &mut on_row,
            );
            let user = dialect.quote(&self.address.user);
            outcome.map_err(|error| match error.message() {
                it if it.contains("row-level security") => {
                    error.help(format!("as a superuser: ALTER ROLE {user} BYPASSRLS"))
                }
                it if it.contains("denied") => {
                    error.help(format!("it takes: GRANT SELECT ON {table} TO {user}"))
                }
                _ => error,
            })?;
            collector.add_snapshot(scan, cells);
            collector.progress.tables[scan].snapshot = Snapshot::Done;
        }
        if is_in_pieces {
            self.exchange
                .voice
                .say(Remark::Note(format!("the snapshot of {} is through", self.address)));
        }
        Ok(())
    }

    /// Follows the log until the `deadline`, or until a table is to be read anew.
    fn stream(
        &mut self,
        stream: &mut dyn Stream,
        collector: &mut Collector,
        deadline: Instant,
    ) -> Result<()> {
        let (exchange, mut next_heartbeat) = (Arc::clone(&self.exchange), Instant::now());
        while collector.misfit.is_none() && Instant::now() < deadline {
            if collector.is_between_transactions() {
                let (size, log) = (collector.size(), &collector.progress.log);
                let is_due = Instant::now() >= next_heartbeat;
                let has_news = size > 0 || is_due && log.position != self.progress.log.position;
                if has_news && (log.unsettled_until.is_none() || size > MOST_HELD) {
                    self.give(collector);
                    exchange
                        .await_room(&mut || stream.acknowledge(exchange.acknowledged().as_ref()))?;
                }
                if is_due {
                    next_heartbeat = Instant::now() + HEARTBEAT;
                }
            }
            if exchange.voice.is_closed() {
                return Err(abandoned());
            }
            if stream.wants_acknowledgement() {
                stream.acknowledge(exchange.acknowledged().as_ref())?;
            }
            stream.read(collector)?;
        }
        Ok(())
    }

    fn give(&mut self, collector: &mut Collector) {
        let unit = collector.take_unit();
        self.progress = unit.progress.clone();
        self.exchange.push(unit);
    }

    /// Gives whether there is a table that the log cannot bring further, which the next connection then reads anew.
    fn note_misfit(&mut self, collector: &Collector) -> bool {
        let Some((scan, why)) = collector.misfit else { return false };
        let name = collector.names().nth(scan).expect("each scan has one");
        self.warnings.push(format!("the database's table `{name}` {why}, so it is read anew"));
        self.progress.tables[scan].snapshot = Snapshot::Again;
        true
    }
}
