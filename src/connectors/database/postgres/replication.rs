//! Logical replication: the publication, the slot, snapshots that fit a position, and the stream.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BufMut;
use postgres_protocol::message::frontend;

use super::pgoutput::Relations;
use super::tls::lost;
use super::wire::garbled;
use super::{Client, Purpose, unsendable};
use crate::connectors::database::Connection;
use crate::connectors::database::address::{Address, Dialect};
use crate::connectors::database::capture::{
    Captured, Collector, Log, LogPosition, READ_ANEW, Slot, Startup, Stream,
};
use crate::connectors::database::params::Param;
use crate::connectors::database::schema::Described;
use crate::error::{Error, Result};

/// How long a read waits, and how often the server is told where the job stands and asked where it does.
const POLL: Duration = Duration::from_millis(100);
const STATUS_PERIOD: Duration = Duration::from_secs(1);

/// A server that is asked every second and says nothing for this long is gone. It may be busy with a huge transaction.
const LONGEST_SILENCE: Duration = Duration::from_secs(180);

const MOST_URGENT_CALLS: u32 = 20;

pub(in crate::connectors::database) struct Replication {
    address: Arc<Address>,
    slot: Slot,
    goes_on_from_slot: bool,
    /// It is made with a temporary slot, which lasts as long as it does.
    client: Option<Client>,
    /// The snapshot that goes with the slot, if that has just been made, and its position.
    exported: Option<(String, LogPosition)>,
}

fn quote(name: &str) -> String {
    Dialect::Postgres.quote(name)
}

fn parse_lsn(text: &str) -> Result<u64> {
    let half = |text: &str| u64::from_str_radix(text, 16).ok();
    text.split_once('/')
        .and_then(|(high, low)| Some(half(high)? << 32 | half(low)?))
        .ok_or_else(garbled)
}

fn show_lsn(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

/// Gives the name of its snapshot, which lasts until the connection's next command, and its position.
fn create_slot(
    client: &mut Client,
    name: &str,
    is_temporary: bool,
) -> Result<(String, LogPosition)> {
    let kind = if is_temporary { "TEMPORARY LOGICAL" } else { "LOGICAL" };
    let answer =
        client.ask(&format!("CREATE_REPLICATION_SLOT {name} {kind} pgoutput EXPORT_SNAPSHOT"))?;
    let [_, position, snapshot, _] = &answer[..] else { return Err(garbled()) };
    Ok((snapshot.clone(), LogPosition::Lsn(parse_lsn(position)?)))
}

fn temporary_name() -> String {
    format!("plimsoll_{:016x}", fastrand::u64(..))
}

/// What the server says of a slot.
struct SlotState {
    confirmed: u64,
    is_usable: bool,
}

impl Replication {
    pub fn new(address: &Arc<Address>, slot: Slot, startup: &Startup) -> Replication {
        let goes_on_from_slot = *startup == Startup::Committed;
        Replication {
            address: Arc::clone(address),
            slot,
            goes_on_from_slot,
            client: None,
            exported: None,
        }
    }

    fn connect(&self) -> Result<Client> {
        let client = Client::connect(&self.address, Purpose::Replication);
        client.map_err(|error| match error.may_pass() {
            true => error,
            false => error.help(format!(
                "as a superuser: ALTER ROLE {} REPLICATION",
                quote(&self.address.user)
            )),
        })
    }

    fn slot_state(&self, connection: &mut dyn Connection) -> Result<Option<SlotState>> {
        const STATE: &str = "SELECT coalesce(confirmed_flush_lsn, '0/0'), plugin = 'pgoutput' AND database = current_database()
            AND restart_lsn IS NOT NULL AND wal_status <> 'lost' FROM pg_replication_slots WHERE slot_name = $1";
        let rows = connection.texts(STATE, &[Param::from(&self.slot.name[..])])?;
        rows.first()
            .map(|row| Ok(SlotState { confirmed: parse_lsn(&row[0])?, is_usable: row[1] == "t" }))
            .transpose()
    }

    fn drop_command(&self) -> String {
        format!("SELECT pg_drop_replication_slot('{}')", self.slot.name)
    }

    /// Has the publication take in all the changes of the tables.
    fn publish(
        &self,
        connection: &mut dyn Connection,
        tables: &[(&Captured, Described)],
    ) -> Result<()> {
        const IS_WHOLE: &str = "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = $1";
        const TABLES: &str =
            "SELECT schemaname, tablename, to_jsonb(t) ->> 'rowfilter', to_jsonb(t) ->> 'attnames'
            FROM pg_publication_tables t WHERE pubname = $1";
        let (params, name) =
            ([Param::from(&self.slot.publication[..])], quote(&self.slot.publication));
        let mut commands = Vec::new();
        match &connection.texts(IS_WHOLE, &params)?.concat()[..] {
            [] => commands.push(format!(
                "CREATE PUBLICATION {name} WITH (publish_via_partition_root = true)"
            )),
            [is_whole] if is_whole == "t" => {}
            _ => {
                return Err(Error::sql(format!("the publication {name} leaves out some kinds of change"))
                    .help(format!("in the database: ALTER PUBLICATION {name} SET (publish = 'insert, update, delete, truncate')")));
            }
        }
        let published = connection.texts(TABLES, &params)?;
        for (captured, table) in tables {
            let places = captured.places_in(table)?;
            // Before Postgres 15 a publication has no list of columns.
            let lacks_column = |list: &str| {
                let Ok(names) = serde_json::from_str::<Vec<String>>(list) else { return false };
                places.iter().any(|&place| !names.contains(&table.columns[place].name))
            };
            let command = format!(
                "ALTER PUBLICATION {name} ADD TABLE {}",
                table.name.quoted(Dialect::Postgres)
            );
            match published.iter().find(|row| {
                Some(&row[0]) == table.name.schema.as_ref() && row[1] == table.name.table
            }) {
                None if !commands.contains(&command) => commands.push(command),
                Some(row) if !row[2].is_empty() || lacks_column(&row[3]) => {
                    return Err(Error::sql(format!(
                        "the publication {name} leaves out some rows or columns of `{}`",
                        table.name
                    ))
                    .help("name another with 'debezium.publication.name'"));
                }
                _ => {}
            }
        }
        if commands.is_empty() {
            return Ok(());
        }
        let commands = commands.join("; ");
        if self.goes_on_from_slot {
            return Err(Error::outside(format!("the publication {name} lacks a table, so the slot would give none of its changes so far"))
                .help("name the publication that the slot was used with in 'debezium.publication.name'")
                .help(format!("or, to do without those changes: {commands}"))
                .lasting());
        }
        // Jobs that start together may want the same publication.
        connection.command(&commands).map_err(|error| match error.message() {
            message if message.contains("already") || message.contains("duplicate key") => {
                Error::outside(message)
            }
            _ => error
                .help(format!("as the owner of the tables, or a superuser: {commands}"))
                .lasting_if_of_a_row(),
        })
    }
}

impl Log for Replication {
    fn check(
        &mut self,
        connection: &mut dyn Connection,
        tables: &[(&Captured, Described)],
    ) -> Result<()> {
        if connection.texts("SELECT current_setting('wal_level')", &[])? != [["logical"]] {
            return Err(Error::outside("its `wal_level` is not `logical`")
                .help("as a superuser: ALTER SYSTEM SET wal_level = logical; and then restart the server")
                .lasting());
        }
        self.client = Some(self.connect()?);
        tables.iter().try_for_each(|(table, described)| {
            super::tables::check(connection, table, described, tables)
        })?;
        self.publish(connection, tables)
    }

    fn claim(&mut self, connection: &mut dyn Connection, startup: &Startup) -> Result<()> {
        if self.slot.is_temporary
            || *startup == Startup::Committed
            || self.slot_state(connection)?.is_none()
        {
            return Ok(());
        }
        Err(Error::outside(format!(
            "the slot `{}` exists, and this job has not made it",
            self.slot.name
        ))
        .help("give this job another 'slot.name'")
        .help(format!(
            "or drop it, after which a job that has used it must read its tables anew: {}",
            self.drop_command()
        ))
        .lasting())
    }

    fn start(&mut self, connection: &mut dyn Connection, startup: &Startup) -> Result<LogPosition> {
        let name = &self.slot.name;
        let state = if self.slot.is_temporary { None } else { self.slot_state(connection)? };
        match (startup, state) {
            (Startup::Committed, Some(SlotState { confirmed, is_usable: true })) => {
                return Ok(LogPosition::Lsn(confirmed));
            }
            (Startup::Committed, _) => {
                return Err(Error::outside(format!("there is no slot `{name}` of `pgoutput` to go on from"))
                    .help(format!("in the database: SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"))
                    .lasting());
            }
            // The job has claimed it, and no checkpoint has a position in it.
            (_, Some(_)) => connection.command(&self.drop_command())?,
            (_, None) if self.slot.is_temporary => self.slot.name = temporary_name(),
            (_, None) => {}
        }
        let client = self.client.as_mut().expect("the log has been checked");
        let (_, position) =
            self.exported.insert(create_slot(client, &self.slot.name, self.slot.is_temporary)?);
        Ok(position.clone())
    }

    fn can_resume(
        &mut self,
        connection: &mut dyn Connection,
        position: &LogPosition,
    ) -> Result<bool> {
        if self.slot.is_temporary {
            return Ok(false);
        }
        let fault = match self.slot_state(connection)? {
            None => "is gone",
            Some(SlotState { is_usable: false, .. }) => "has lost its log",
            // The server would go on from there without a word.
            Some(state) if !position.covers(&LogPosition::Lsn(state.confirmed)) => {
                "has been read further than the checkpoint has it"
            }
            Some(_) => return Ok(true),
        };
        Err(Error::outside(format!("the slot `{}` {fault}", self.slot.name))
            .help(READ_ANEW)
            .lasting())
    }

    fn begin_snapshot(&mut self, connection: &mut dyn Connection) -> Result<[LogPosition; 2]> {
        // Only the making of a slot tells which position a snapshot has.
        let mut helper = None;
        let (snapshot, position) = match self.exported.take() {
            Some(exported) => exported,
            None => create_slot(helper.insert(self.connect()?), &temporary_name(), true)?,
        };
        let snapshot = snapshot.replace('\'', "''");
        connection.command(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT '{snapshot}'"
        ))?;
        // The log has the rows that a policy would hide, and a long read is what the job is there for.
        connection.command("SET LOCAL row_security = off; SET LOCAL statement_timeout = 0")?;
        Ok([position.clone(), position])
    }

    fn stream(self: Box<Self>, from: &LogPosition) -> Result<Box<dyn Stream>> {
        let (mut client, &LogPosition::Lsn(lsn)) =
            (self.client.expect("the log has been checked"), from)
        else {
            return Err(garbled());
        };
        let (slot, publication) =
            (&self.slot.name, quote(&self.slot.publication).replace('\'', "''"));
        let start = format!(
            "START_REPLICATION SLOT {slot} LOGICAL {} (proto_version '1', publication_names '{publication}')",
            show_lsn(lsn)
        );
        frontend::query(&start, &mut client.wire.out).map_err(unsendable)?;
        client.wire.send()?;
        loop {
            match client.wire.receive()? {
                (b'W', _) => break,
                (b'E', fields) => return Err(fields.error()),
                _ => {}
            }
        }
        client.wire.socket.tcp.set_read_timeout(Some(POLL)).map_err(lost)?;
        Ok(Box::new(Changes {
            client,
            relations: Relations::default(),
            acknowledged: 0,
            told_at: None,
            silence: Duration::ZERO,
            urgent_calls: 0,
        }))
    }
}

struct Changes {
    client: Client,
    relations: Relations,
    acknowledged: u64,
    told_at: Option<Instant>,
    silence: Duration,
    /// How often in a row the server has asked for an answer at once.
    urgent_calls: u32,
}

impl Stream for Changes {
    fn read(&mut self, collector: &mut Collector) -> Result<()> {
        if !self.client.wire.await_message()? {
            self.silence += POLL;
            return if self.silence > LONGEST_SILENCE {
                Err(Error::outside("the server does not answer"))
            } else {
                Ok(())
            };
        }
        self.silence = Duration::ZERO;
        match self.client.wire.receive()? {
            (b'd', mut fields) => match fields.u8()? {
                b'w' => {
                    self.urgent_calls = 0;
                    let [_start, _end, _time] = [fields.u64()?, fields.u64()?, fields.u64()?];
                    self.relations.take(fields, collector)
                }
                b'k' => {
                    let (sent, _time, wants_answer) =
                        (fields.u64()?, fields.u64()?, fields.u8()? == 1);
                    collector.pass(LogPosition::Lsn(sent));
                    self.urgent_calls = if wants_answer { self.urgent_calls + 1 } else { 0 };
                    if wants_answer {
                        self.told_at = None;
                    }
                    // A server that shuts down calls again and again, until all that it has sent is acknowledged. That
                    // may take a checkpoint, and it has no such wait for a client that has gone.
                    if self.urgent_calls > MOST_URGENT_CALLS {
                        Err(Error::outside("the server is shutting down"))
                    } else {
                        Ok(())
                    }
                }
                _ => Err(garbled()),
            },
            (b'E', fields) => Err(fields.error().lasting_if_of_a_row()),
            (b'c' | b'C', _) => Err(Error::outside("the server is shutting down")),
            _ => Ok(()),
        }
    }

    fn wants_acknowledgement(&self) -> bool {
        self.told_at.is_none_or(|time| time.elapsed() >= STATUS_PERIOD)
    }

    fn acknowledge(&mut self, position: Option<&LogPosition>) -> Result<()> {
        if !self.wants_acknowledgement() {
            return Ok(());
        }
        if let Some(&LogPosition::Lsn(lsn)) = position {
            self.acknowledged = lsn;
        }
        // What has been written, flushed and applied, a time that nobody reads, and the wish for an answer.
        let mut status = vec![b'r'];
        [self.acknowledged, self.acknowledged, self.acknowledged, 0]
            .into_iter()
            .for_each(|field| status.put_u64(field));
        status.push(1);
        frontend::CopyData::new(&status[..]).map_err(unsendable)?.write(&mut self.client.wire.out);
        self.told_at = Some(Instant::now());
        self.client.wire.send()
    }
}
