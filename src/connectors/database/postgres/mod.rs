//! Postgres.

mod describe;
mod pgoutput;
mod replication;
mod tables;
mod tls;
mod wire;

use std::collections::HashMap;

use bytes::BufMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;

pub(super) use self::replication::Replication;
pub(super) use self::tables::facts;
use self::wire::{Fields, Wire};
use super::cells::{Cell, Cells};
use super::params::Param;
use super::schema::{Described, TableName};
use super::{Address, Connection, OnRow};
use crate::error::{Error, Result};

#[derive(PartialEq)]
pub(super) enum Purpose {
    Queries,
    Replication,
}

pub(super) struct Client {
    wire: Wire,
    /// The names of the statements that have been prepared, by their texts.
    prepared: HashMap<String, String>,
    names_given: u64,
}

#[inline]
fn take_row(mut fields: Fields, cells: &mut Cells) -> Result<()> {
    for _ in 0..fields.u16()? {
        match usize::try_from(fields.i32()?) {
            Ok(length) => cells.push(Cell::Bytes(fields.bytes(length)?)),
            Err(_) => cells.push(Cell::Null),
        }
    }
    Ok(())
}

/// In the text format of COPY.
fn write_field(value: &Param, out: &mut Vec<u8>) {
    let mut write_escaped = |text: &str| {
        for byte in text.bytes() {
            match byte {
                b'\\' => out.extend(b"\\\\"),
                b'\t' => out.extend(b"\\t"),
                b'\n' => out.extend(b"\\n"),
                b'\r' => out.extend(b"\\r"),
                _ => out.push(byte),
            }
        }
    };
    match value {
        Param::Null => out.extend(b"\\N"),
        Param::Int(number) => out.extend(itoa::Buffer::new().format(*number).as_bytes()),
        Param::Text(text) => write_escaped(text),
        other => write_escaped(&other.postgres_text().unwrap_or_default()),
    }
}

fn unsendable<E>(_: E) -> Error {
    Error::data("a statement is too large, or a name has a NUL in it")
}

impl Client {
    pub fn connect(address: &Address, purpose: Purpose) -> Result<Client> {
        let wire = Wire::connect(address, purpose == Purpose::Replication)?;
        Ok(Client { wire, prepared: HashMap::new(), names_given: 0 })
    }

    /// The values of all the rows that a statement without parameters gives. A connection for replication takes no other.
    fn ask(&mut self, sql: &str) -> Result<Vec<String>> {
        let mut cells = Cells::default();
        frontend::query(sql, &mut self.wire.out).map_err(unsendable)?;
        self.wire.finish(&mut |fields| take_row(fields, &mut cells))?;
        Ok(cells.into_texts())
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
        if !self.prepared.contains_key(sql) {
            let name = format!("s{}", self.names_given);
            self.names_given += 1;
            frontend::parse(&name, sql, [], &mut self.wire.out).map_err(unsendable)?;
            frontend::sync(&mut self.wire.out);
            self.wire.finish(&mut |_| Ok(()))?;
            self.prepared.insert(sql.to_owned(), name);
        }
        let write = |param: &Param, out: &mut bytes::BytesMut| {
            match param {
                Param::Null => return Ok(IsNull::Yes),
                Param::Int(number) => out.put_slice(itoa::Buffer::new().format(*number).as_bytes()),
                Param::Text(text) => out.put_slice(text.as_bytes()),
                other => out.put_slice(other.postgres_text().unwrap_or_default().as_bytes()),
            }
            Ok(IsNull::No)
        };
        let out = &mut self.wire.out;
        frontend::bind("", &self.prepared[sql], [], params, write, [], out)
            .map_err(unsendable)
            .inspect_err(|_| out.clear())?;
        frontend::execute("", 0, out).map_err(unsendable)?;
        frontend::sync(out);
        self.wire.finish(&mut |fields| take_row(fields, cells).and_then(|()| on_row(cells)))
    }

    fn can_load(&mut self, table: &str) -> Result<bool> {
        // COPY passes over rules, and is refused under policies. A trigger would fire twice for rows that are tried.
        const IS_PLAIN: &str =
            "SELECT relkind IN ('r', 'p') AND NOT relhasrules AND NOT relrowsecurity
            AND NOT EXISTS (SELECT FROM pg_trigger WHERE NOT tgisinternal
                AND (tgrelid = c.oid OR tgrelid IN (SELECT relid FROM pg_partition_tree(c.oid))))
            FROM pg_class c WHERE oid = $1::regclass";
        Ok((self as &mut dyn Connection).texts(IS_PLAIN, &[table.into()])? == [["t"]])
    }

    fn load(&mut self, table: &str, columns: &[String], values: &[Param]) -> Result<()> {
        let mut lines = Vec::new();
        for row in values.chunks(columns.len()) {
            for value in row {
                write_field(value, &mut lines);
                lines.push(b'\t');
            }
            *lines.last_mut().expect("a row has a value") = b'\n';
        }
        let (data, out) =
            (frontend::CopyData::new(&lines[..]).map_err(unsendable)?, &mut self.wire.out);
        // A server that refuses the statement passes over the data.
        let copy = format!("COPY {table} ({}) FROM STDIN", columns.join(", "));
        frontend::query(&copy, out).map_err(unsendable)?;
        data.write(out);
        frontend::copy_done(out);
        self.wire.finish(&mut |_| Ok(()))
    }

    fn command(&mut self, sql: &str) -> Result<()> {
        self.ask(sql).map(drop)
    }

    fn describe(&mut self, name: Option<&TableName>) -> Result<Vec<Described>> {
        describe::tables(self, name)
    }

    fn databases(&mut self) -> Result<Vec<String>> {
        self.ask("SELECT datname FROM pg_database WHERE datallowconn AND NOT datistemplate")
    }
}
