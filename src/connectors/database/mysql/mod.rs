//! MySQL and MariaDB, through the crate `mysql`.

mod binlog;
mod events;
mod gtids;
mod statement;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use mysql::consts::ColumnType;
use mysql::prelude::Queryable;
use mysql::{Conn, DriverError, OptsBuilder, SslOpts, Value};

pub(super) use self::binlog::Binlog;
use super::address::TlsMode;
use super::cells::Cells;
use super::params::Param;
use super::schema::{DbColumn, Described, Descriptions, Kind, TableName};
use super::{Address, Connection, OnRow};
use crate::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE_MILLIS: u32 = 30_000;

/// No value is cut to fit or replaced without a word, and a reader that the job keeps waiting is not hung up on.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', net_write_timeout = 86400";

pub(super) struct Client(Conn);

/// The error's number says whether trying again or leaving out a row may help.
fn fault(error: mysql::Error) -> Error {
    match error {
        mysql::Error::MySqlError(error) => {
            match (error.code, &error.state[..2.min(error.state.len())]) {
                // A full disk, too many connections, a shutdown, a lock, a replica, a killed query or connection.
                (1021 | 1040 | 1053 | 1205 | 1213 | 1290 | 1317 | 1927 | 3169 | 4031, _)
                | (_, "08" | "40") => Error::outside(error.message),
                // A value that was cut, a column without a default, a wrong value, a CHECK, a trigger.
                (1265 | 1364 | 1366 | 3819 | 4025, _) | (_, "22" | "23" | "45") => {
                    Error::data(error.message)
                }
                _ => Error::outside(error.message).lasting(),
            }
        }
        mysql::Error::IoError(cause) => Error::outside(cause.to_string()),
        mysql::Error::CodecError(cause) if cause.to_string().contains("too large") => {
            Error::data(cause.to_string())
        }
        mysql::Error::CodecError(cause) => Error::outside(cause.to_string()),
        mysql::Error::DriverError(DriverError::CouldNotConnect(Some((_, _, kind)))) => {
            Error::outside(kind.to_string())
        }
        mysql::Error::DriverError(
            cause @ (DriverError::ConnectTimeout
            | DriverError::CouldNotConnect(_)
            | DriverError::Timeout),
        ) => Error::outside(cause.to_string()),
        mysql::Error::DriverError(DriverError::TlsNotSupported) => {
            Error::outside("it does not offer TLS").lasting()
        }
        mysql::Error::TlsError(cause) if cause.to_string().contains("certificate") => {
            Error::outside(format!("its certificate is not trusted: {cause}"))
                .help("name its authority's PEM file with the parameter `sslrootcert`")
                .lasting()
        }
        mysql::Error::TlsError(cause) => Error::outside(format!("TLS has failed: {cause}")),
        other => Error::outside(other.to_string()).lasting(),
    }
}

fn connect(address: &Address, read_timeout: Option<Duration>) -> Result<Conn> {
    let tls = SslOpts::default()
        .with_root_cert_path(address.authority.as_ref().map(PathBuf::from))
        .with_danger_accept_invalid_certs(address.tls < TlsMode::VerifyAuthority)
        .with_danger_skip_domain_validation(address.tls < TlsMode::VerifyHost);
    let options = OptsBuilder::new()
        .ip_or_hostname(Some(&address.host))
        .tcp_port(address.port)
        .user(Some(&address.user))
        .pass(Some(&address.password))
        .db_name(Some(&address.database))
        // It would otherwise leave the address for a socket that the server names.
        .prefer_socket(false)
        .tcp_connect_timeout(Some(CONNECT_TIMEOUT))
        .tcp_keepalive_time_ms(Some(KEEPALIVE_MILLIS))
        .read_timeout(read_timeout)
        .stmt_cache_size(64)
        .init(vec![SESSION]);
    match Conn::new(options.clone().ssl_opts((address.tls != TlsMode::Disable).then_some(tls))) {
        Err(mysql::Error::DriverError(DriverError::TlsNotSupported))
            if address.tls == TlsMode::Prefer =>
        {
            Conn::new(options)
        }
        outcome => outcome,
    }
    .map_err(fault)
}

impl Client {
    pub fn connect(address: &Address) -> Result<Client> {
        connect(address, None).map(Client)
    }
}

impl Connection for Client {
    fn query(
        &mut self,
        sql: &str,
        params: &[Param],
        cells: &mut Cells,
        on_row: OnRow,
    ) -> Result<()> {
        let value = |param: &Param| match param {
            Param::Null => Value::NULL,
            Param::Int(number) => Value::Int(*number),
            Param::Float(number) => Value::Double(*number),
            Param::Text(text) => Value::Bytes(text.clone().into_bytes()),
            Param::Bytes(bytes) => Value::Bytes(bytes.clone()),
        };
        let mut rows =
            self.0.exec_iter(sql, Vec::from_iter(params.iter().map(value))).map_err(fault)?;
        let types: Vec<ColumnType> =
            rows.columns().as_ref().iter().map(|column| column.column_type()).collect();
        for row in &mut rows {
            for (value, &ty) in row.map_err(fault)?.unwrap().iter().zip(&types) {
                values::push(value, ty, cells);
            }
            on_row(cells)?;
        }
        Ok(())
    }

    fn command(&mut self, sql: &str) -> Result<()> {
        sql.split("; ").try_for_each(|statement| self.0.query_drop(statement)).map_err(fault)
    }

    fn describe(&mut self, name: Option<&TableName>) -> Result<Vec<Described>> {
        const COLUMNS: &str = "SELECT table_schema, table_name, column_name, column_type, character_set_name, is_nullable
            FROM information_schema.columns WHERE WANTED ORDER BY BINARY table_name, ordinal_position";
        const KEYS: &str = "SELECT table_schema, table_name, index_name, IF(sub_part IS NULL, column_name, NULL)
            FROM information_schema.statistics WHERE non_unique = 0 AND WANTED ORDER BY BINARY table_name, index_name, seq_in_index";
        const WANTED: &str = "table_schema = COALESCE(?, DATABASE()) AND LOWER(table_name) = LOWER(COALESCE(?, table_name))";
        let text = |text: Option<&String>| text.map_or(Param::Null, |text| Param::from(&text[..]));
        let params =
            [text(name.and_then(|name| name.schema.as_ref())), text(name.map(|name| &name.table))];
        let (this, mut found): (&mut dyn Connection, _) = (self, Descriptions::default());
        for row in this.texts(&COLUMNS.replace("WANTED", WANTED), &params)? {
            let [schema, table, name, type_name, representation, is_nullable] =
                row.try_into().unwrap_or_default();
            let column = DbColumn {
                name,
                kind: kind_of(&type_name),
                type_name,
                representation,
                is_nullable: is_nullable == "YES",
            };
            found.add_column(TableName { schema: Some(schema), table }, column);
        }
        for index in
            this.texts(&KEYS.replace("WANTED", WANTED), &params)?.chunk_by(|a, b| a[..3] == b[..3])
        {
            let name = TableName { schema: Some(index[0][0].clone()), table: index[0][1].clone() };
            found.add_key(&name, index.iter().map(|row| &row[3][..]), index[0][2] == "PRIMARY");
        }
        Ok(found.0)
    }

    fn databases(&mut self) -> Result<Vec<String>> {
        let mut names: Vec<String> = self.0.query("SHOW DATABASES").map_err(fault)?;
        names.retain(|name| {
            !["information_schema", "mysql", "performance_schema", "sys"].contains(&&name[..])
        });
        Ok(names)
    }
}

/// Of a type such as `decimal(10,2) unsigned`.
fn name_of(type_name: &str) -> &str {
    type_name.split(['(', ' ']).next().unwrap_or_default()
}

fn numbers_of(type_name: &str) -> Vec<u16> {
    type_name.split(['(', ',', ')']).filter_map(|part| part.parse().ok()).collect()
}

fn kind_of(type_name: &str) -> Kind {
    let (numbers, is_unsigned) = (numbers_of(type_name), type_name.contains(" unsigned"));
    let first = numbers.first().copied().unwrap_or(0);
    match name_of(type_name) {
        "bit" if first == 1 => Kind::Boolean,
        "bit" => Kind::Integer { bits: first as u8, is_unsigned: true },
        "tinyint" => Kind::Integer { bits: 8, is_unsigned },
        "smallint" => Kind::Integer { bits: 16, is_unsigned },
        "mediumint" => Kind::Integer { bits: 24, is_unsigned },
        "int" => Kind::Integer { bits: 32, is_unsigned },
        "bigint" => Kind::Integer { bits: 64, is_unsigned },
        "year" => Kind::integer(16),
        "float" => Kind::Float,
        "double" => Kind::Double,
        "decimal" => Kind::Decimal(Some((first, numbers.get(1).copied().unwrap_or(0)))),
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => Kind::Text,
        "enum" | "set" | "json" | "uuid" | "inet4" | "inet6" => Kind::Other,
        "date" => Kind::Date,
        "time" => Kind::Time,
        "datetime" => Kind::Timestamp(first as u8),
        "timestamp" => Kind::Instant(first as u8),
        _ => Kind::Bytes,
    }
}
