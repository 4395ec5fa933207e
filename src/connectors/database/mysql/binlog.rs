//! The binlog of MySQL or MariaDB: what it takes, where to begin, and snapshots that fit a position.

use std::sync::Arc;
use std::time::Duration;

use mysql::prelude::Queryable;
use mysql::{BinlogRequest, Conn};

use super::events::Events;
use super::values::Logged;
use super::{connect, fault, gtids};
use crate::connectors::database::address::Dialect;
use crate::connectors::database::capture::{
    Captured, Log, LogPosition, READ_ANEW, Startup, Stream,
};
use crate::connectors::database::params::Param;
use crate::connectors::database::schema::Described;
use crate::connectors::database::{Address, Connection};
use crate::error::{Error, Result};

/// A server that has nothing to send says so this often, and one that is silent for much longer is gone.
const HEARTBEAT: Duration = Duration::from_millis(200);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// Each variable with the value that it must have, where the server knows it.
const NEEDED: [(&str, &str); 5] = [
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_transaction_compression", "OFF"),
    ("log_bin_compress", "OFF"),
    ("binlog_row_value_options", ""),
];

pub(in crate::connectors::database) struct Binlog {
    address: Arc<Address>,
    startup: Startup,
    is_mariadb: bool,
    /// The login with its host, as a GRANT names it.
    account: String,
    /// That which becomes the stream.
    own: Option<Conn>,
}

impl Binlog {
    pub fn new(address: &Arc<Address>, startup: Startup) -> Binlog {
        Binlog {
            address: Arc::clone(address),
            startup,
            is_mariadb: false,
            account: String::new(),
            own: None,
        }
    }

    fn own(&mut self) -> &mut Conn {
        self.own.as_mut().expect("the log has been checked")
    }

    fn variable(&mut self, name: &str) -> Result<Option<String>> {
        let row: Option<(String, String)> = self
            .own()
            .query_first(format!("SHOW GLOBAL VARIABLES WHERE variable_name = '{name}'"))
            .map_err(fault)?;
        Ok(row.map(|(_, value)| value))
    }

    fn position(
        &self,
        connection: &mut dyn Connection,
        sql: &str,
        params: &[Param],
    ) -> Result<LogPosition> {
        self.parse(&connection.texts(sql, params)?.concat().concat())
    }

    fn parse(&self, text: &str) -> Result<LogPosition> {
        if self.is_mariadb { gtids::parse_mariadb(text) } else { gtids::parse_mysql(text) }
    }

    /// Any snapshot that is begun afterwards has all of it.
    fn committed(&self, connection: &mut dyn Connection) -> Result<LogPosition> {
        if !self.is_mariadb {
            return self.position(connection, "SELECT @@global.gtid_executed", &[]);
        }
        let status = connection.texts("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'", &[])?;
        let value = |name: &str| {
            status
                .iter()
                .find(|row| row[0].to_lowercase().ends_with(name))
                .map_or("", |row| &row[1])
        };
        self.position(
            connection,
            "SELECT BINLOG_GTID_POS(?, ?)",
            &[value("file").into(), Param::Int(value("position").parse().unwrap_or(0))],
        )
    }

    /// What came before the oldest file that the server still has.
    fn purged(&mut self, connection: &mut dyn Connection) -> Result<LogPosition> {
        if !self.is_mariadb {
            return self.position(connection, "SELECT @@global.gtid_purged", &[]);
        }
        let oldest = self.files()?.into_iter().next().unwrap_or_default();
        self.position(connection, "SELECT BINLOG_GTID_POS(?, 4)", &[Param::Text(oldest)])
    }

    /// The oldest first.
    fn files(&mut self) -> Result<Vec<String>> {
        let rows = self.own().query::<mysql::Row, _>("SHOW BINARY LOGS").map_err(fault);
        let rows = rows.map_err(|error| lacking_right(error, &self.account))?;
        Ok(rows.iter().filter_map(|row| row.get(0)).collect())
    }

    /// What comes before a place in a file. Of MySQL that is not known, so its log is passed over up to there.
    fn before(
        &mut self,
        connection: &mut dyn Connection,
        file: &str,
        position: u64,
    ) -> Result<LogPosition> {
        let lacking = |what: String| {
            Error::outside(format!("its binlog has no {what}"))
                .help("`SHOW BINARY LOGS` lists the files that have not been purged")
                .lasting()
        };
        if !self.files()?.iter().any(|name| name == file) {
            return Err(lacking(format!("file `{file}`")));
        }
        if !self.is_mariadb {
            return self.purged(connection);
        }
        let place = [file.into(), Param::Int(position.max(4) as i64)];
        match &connection.texts("SELECT COALESCE(BINLOG_GTID_POS(?, ?), '?')", &place)?.concat()[..]
        {
            [gtids] if gtids != "?" => self.parse(gtids),
            _ => Err(lacking(format!("event at {position} of `{file}`"))),
        }
    }

    /// Fails unless the rows of the binlog can be matched with the table's columns.
    fn check_layout(&self, connection: &mut dyn Connection, table: &Described) -> Result<()> {
        const KIND: &str = "SELECT table_type FROM information_schema.tables WHERE table_schema = ? AND table_name = ?";
        // A login that may read only some columns is not told of the others.
        let name = table.name.quoted(Dialect::MySql);
        connection.texts(&format!("SELECT * FROM {name} LIMIT 0"), &[]).map_err(|error| {
            if error.may_pass() {
                return error;
            }
            error.help(format!("as an administrator: GRANT SELECT ON {name} TO {}", self.account))
        })?;
        let names = [table.name.schema.as_deref().unwrap_or_default(), &table.name.table];
        let kind = connection.texts(KIND, &names.map(Param::from))?.concat().concat();
        let compressed = table.columns.iter().find(|it| it.type_name.ends_with("COMPRESSED*/"));
        let why = match (&kind[..], compressed) {
            ("SYSTEM VERSIONED", _) => "it has SYSTEM VERSIONING".to_owned(),
            ("VIEW", _) => "it is a view".to_owned(),
            (_, Some(column)) => format!("its column `{}` is COMPRESSED", column.name),
            _ => return Ok(()),
        };
        Err(Error::sql(format!("the changes of `{}` cannot be captured, since {why}", table.name)))
    }
}

pub(super) fn lacking_right(error: Error, account: &str) -> Error {
    if !error.message().starts_with("Access denied") {
        return error;
    }
    error.help(format!(
        "as an administrator: GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}"
    ))
}

/// The name of a foreign key by which a table's rows change with those of another.
fn cascading_key(connection: &mut dyn Connection, table: &Described) -> Result<Option<String>> {
    const KEYS: &str = "SELECT constraint_name FROM information_schema.referential_constraints
        WHERE constraint_schema = ? AND table_name = ?
        AND (delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL'))";
    let names = [table.name.schema.as_deref().unwrap_or_default(), &table.name.table];
    Ok(connection.texts(KEYS, &names.map(Param::from))?.concat().pop())
}

impl Log for Binlog {
    fn check(
        &mut self,
        connection: &mut dyn Connection,
        tables: &[(&Captured, Described)],
    ) -> Result<()> {
        self.own = Some(connect(&self.address, Some(LONGEST_SILENCE))?);
        self.is_mariadb =
            self.variable("version")?.is_some_and(|version| version.contains("MariaDB"));
        let account = connection.texts("SELECT CURRENT_USER()", &[])?.concat().concat();
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        self.account = format!("{}@{}", Dialect::MySql.quote(user), Dialect::MySql.quote(host));
        let refused = |name: &str, cure: String| {
            Error::outside(format!("its `{name}` does not let changes be captured"))
                .help(cure)
                .lasting()
        };
        if self.variable("log_bin")?.as_deref() != Some("ON") {
            return Err(refused(
                "log_bin",
                "start the server with --log-bin --server-id=1".to_owned(),
            ));
        }
        for (name, wanted) in NEEDED {
            if self.variable(name)?.is_some_and(|value| value != wanted) {
                return Err(refused(
                    name,
                    format!(
                        "SET GLOBAL {name} = '{wanted}', and the same in the server's configuration"
                    ),
                ));
            }
        }
        if !self.is_mariadb && self.variable("gtid_mode")?.as_deref() != Some("ON") {
            let steps = ["OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"]
                .map(|mode| format!("SET PERSIST gtid_mode = {mode}"));
            return Err(refused(
                "gtid_mode",
                format!("SET PERSIST enforce_gtid_consistency = ON; {}", steps.join("; ")),
            ));
        }
        // Before MySQL 9.6 the storage engine follows foreign keys, where the binlog does not see it.
        let logs_cascades = self.variable("innodb_native_foreign_keys")?.as_deref() == Some("OFF");
        for (table, described) in tables {
            self.check_layout(connection, described)?;
            if let Some(key) = cascading_key(connection, described)?
                && !logs_cascades
            {
                return Err(Error::outside(format!("the binlog lacks the changes that the foreign key `{key}` makes to `{}`", described.name))
                    .help("make the key RESTRICT and change those rows with statements, or use MySQL 9.6 or later")
                    .lasting());
            }
            table
                .places_in(described)?
                .into_iter()
                .try_for_each(|place| Logged::of(&described.columns[place]).map(drop))?;
        }
        Ok(())
    }

    fn can_resume(
        &mut self,
        connection: &mut dyn Connection,
        position: &LogPosition,
    ) -> Result<bool> {
        let written = if self.is_mariadb {
            "SELECT @@global.gtid_binlog_pos"
        } else {
            "SELECT @@global.gtid_executed"
        };
        let fault = if !position.covers(&self.purged(connection)?) {
            "its binlog has been purged of changes that the job has not read"
        } else if !self.position(connection, written, &[])?.covers(position) {
            "it lacks transactions that the job has read, so it is another server or has been reset"
        } else {
            return Ok(true);
        };
        Err(Error::outside(fault)
            .help(READ_ANEW)
            .help("to keep it for longer, raise `binlog_expire_logs_seconds`")
            .lasting())
    }

    fn start(&mut self, connection: &mut dyn Connection, startup: &Startup) -> Result<LogPosition> {
        match startup {
            Startup::Earliest | Startup::Time(_) => self.purged(connection),
            Startup::File { name, position } => self.before(connection, name, *position),
            Startup::Gtids(text) => {
                let position = self.parse(text)?;
                if !position.covers(&self.purged(connection)?) {
                    let message = "its binlog has been purged of changes after that 'gtid-set'";
                    return Err(Error::outside(message)
                        .help("start later, or `initial`")
                        .lasting());
                }
                Ok(position)
            }
            _ => self.committed(connection),
        }
    }

    fn begin_snapshot(&mut self, connection: &mut dyn Connection) -> Result<[LogPosition; 2]> {
        let before = self.committed(connection)?;
        connection.command("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")?;
        // Within a snapshot, MariaDB tells the very position of that.
        let mut after = self.committed(connection)?;
        if self.is_mariadb {
            return Ok([after.clone(), after]);
        }
        // MySQL lets a transaction be seen a moment before it counts it as executed, while that still owns its GTID.
        for owned in
            connection.texts("SELECT @@global.gtid_owned", &[])?.concat().concat().split(',')
        {
            let (server, numbers) = owned.trim().split_once(':').unwrap_or_default();
            for number in
                numbers.split(':').filter_map(|it| it.split('#').next()?.parse::<u64>().ok())
            {
                after.add(gtids::parse_mysql(&format!("{server}:{number}"))?);
            }
        }
        after.add(self.committed(connection)?);
        Ok([before, after])
    }

    fn stream(mut self: Box<Self>, from: &LogPosition) -> Result<Box<dyn Stream>> {
        let (parts, period) = (gtids::parts(from), HEARTBEAT.as_nanos());
        let mut request = BinlogRequest::new(fastrand::u32(1 << 16..1 << 31));
        let mut setup =
            format!("SET @master_heartbeat_period = {period}, @source_heartbeat_period = {period}");
        if self.is_mariadb {
            setup += &format!(
                ", @mariadb_slave_capability = 4, @slave_connect_state = '{}'",
                parts.join(",")
            );
        } else {
            let servers =
                parts.iter().map(|part| part.parse()).collect::<std::io::Result<Vec<_>>>();
            request = request
                .with_use_gtid(true)
                .with_sids(servers.map_err(|cause| Error::sql(cause.to_string()))?);
        }
        self.own().query_drop(setup).map_err(fault)?;
        let stream = self.own.take().expect("the log has been checked").get_binlog_stream(request);
        let stream = stream.map_err(|error| lacking_right(fault(error), &self.account))?;
        let is_at_start = self.is_mariadb && matches!(self.startup, Startup::File { .. });
        let startup = if is_at_start { Startup::Earliest } else { self.startup };
        Ok(Box::new(Events::new(stream, self.address, self.account, startup)))
    }
}
