//! The rest of the extended protocol: Bind gives a prepared statement its parameters and so makes a
//! portal, and Execute takes rows from that.

use std::rc::Rc;

use pgwire::messages::data::NoData;
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, TARGET_TYPE_BYTE_PORTAL as PORTAL,
    TARGET_TYPE_BYTE_STATEMENT as STATEMENT,
};
use pgwire::messages::response::EmptyQueryResponse;
use plimsoll::Parameter;

use super::command::Command;
use super::connection::Connection;
use super::execute::Reply;
use super::fault::{Fault, Result, code};
use super::prepared::Prepared;
use super::rows::Rows;
use super::values::{Field, Formats, parameter};

/// The most named portals and cursors of a session, each of which may hold a job.
const MOST_PORTALS: usize = 32;

pub struct Portal {
    state: State,
    formats: Formats,
    /// Whether it outlives its transaction.
    pub is_held: bool,
}

enum State {
    Bound { prepared: Rc<Prepared>, parameters: Vec<Parameter> },
    Started(Reply),
}

impl Portal {
    pub fn cursor(rows: Rows, is_held: bool) -> Portal {
        Portal { state: State::Started(Reply::Rows(rows)), formats: Formats::default(), is_held }
    }
}

impl Connection<'_> {
    pub fn check_room_for_portal(&self, name: &str) -> Result<()> {
        if name.is_empty() {
            return Ok(());
        }
        if self.portals.contains_key(name) {
            let message = format!("cursor \"{name}\" already exists");
            return Err(Fault::new(code::DUPLICATE_CURSOR, message));
        }
        if self.portals.keys().filter(|name| !name.is_empty()).count() >= MOST_PORTALS {
            let message = format!("a session has at most {MOST_PORTALS} cursors and portals");
            return Err(Fault::new(code::LIMIT_EXCEEDED, message).hint("CLOSE some"));
        }
        Ok(())
    }

    /// Whoever takes a portal puts it back unless it fails.
    pub fn take_portal(&mut self, name: &str) -> Result<Portal> {
        let unknown =
            || Fault::new(code::UNKNOWN_CURSOR, format!("cursor \"{name}\" does not exist"));
        self.portals.remove(name).ok_or_else(unknown)
    }

    pub fn bind(&mut self, message: Bind) -> Result<()> {
        let name = message.portal_name.unwrap_or_default();
        self.check_room_for_portal(&name)?;
        let prepared = self.statement(&message.statement_name.unwrap_or_default())?;
        let (given, needed) = (message.parameters.len(), prepared.declared.len());
        if given != needed {
            let message = format!("the statement takes {needed} parameters, and was given {given}");
            return Err(Fault::new(code::PROTOCOL_VIOLATION, message));
        }
        let formats = Formats::new(message.parameter_format_codes)?;
        formats.check(given)?;
        let mut parameters = Vec::with_capacity(given);
        for (index, bytes) in message.parameters.iter().enumerate() {
            let (bytes, is_binary) = (bytes.as_deref(), formats.is_binary(index));
            let mut oid = prepared.declared[index];
            if parameter::is_open(oid) && parameter::needs_type(bytes, is_binary) {
                oid = self.parameter_types(&prepared)?[index];
            }
            parameters.push(parameter::read(index, bytes, oid, is_binary)?);
        }
        let formats = Formats::new(message.result_column_format_codes)?;
        let state = State::Bound { prepared, parameters };
        self.portals.insert(name, Portal { state, formats, is_held: false });
        self.wire.send(&BindComplete::new())
    }

    pub fn describe(&mut self, message: Describe) -> Result<()> {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            STATEMENT => self.describe_statement(&name),
            PORTAL => {
                let mut portal = self.take_portal(&name)?;
                match self.portal_fields(&mut portal)? {
                    Some(fields) => self.send_description(&fields, &portal.formats)?,
                    None => self.wire.send(&NoData::new())?,
                }
                self.portals.insert(name, portal);
                Ok(())
            }
            _ => Err(Fault::protocol("malformed message: Describe names no statement or portal")),
        }
    }

    fn portal_fields(&mut self, portal: &mut Portal) -> Result<Option<Vec<Field>>> {
        if let State::Bound { prepared, parameters } = &portal.state {
            match &prepared.command {
                // Nearly every client describes a portal just before it executes it. Starting a query now plans it only once.
                Some(command) if command.is_query() => self.start(portal)?,
                Some(command) => return Ok(self.shape(command, parameters)?.fields),
                None => {}
            }
        }
        match &portal.state {
            State::Started(Reply::Rows(rows)) => Ok(Some(rows.fields.clone())),
            _ => Ok(None),
        }
    }

    /// Runs its command, unless that has been done or there is none.
    fn start(&mut self, portal: &mut Portal) -> Result<()> {
        if let State::Bound { prepared, parameters } = &portal.state
            && let Some(command) = &prepared.command
        {
            let reply = self.execute(command, parameters)?;
            if let Reply::Rows(rows) = &reply {
                prepared.check_columns(&rows.fields)?;
            }
            portal.state = State::Started(reply);
        }
        Ok(())
    }

    /// For FETCH, which also takes the rows of a portal that Bind has made.
    pub fn rows_of<'p>(&mut self, portal: &'p mut Portal) -> Result<&'p mut Rows> {
        if let State::Bound { prepared, .. } = &portal.state
            && prepared.command.as_ref().is_some_and(Command::is_query)
        {
            self.start(portal)?;
        }
        match &mut portal.state {
            State::Started(Reply::Rows(rows)) => Ok(rows),
            _ => Err(Fault::new(code::UNKNOWN_CURSOR, "the portal has no rows to fetch")),
        }
    }

    pub fn cursor_fields(&mut self, cursor: &str) -> Result<Vec<Field>> {
        let mut portal = self.take_portal(cursor)?;
        let fields = self.rows_of(&mut portal)?.fields.clone();
        self.portals.insert(cursor.to_owned(), portal);
        Ok(fields)
    }

    pub fn execute_portal(&mut self, message: Execute) -> Result<()> {
        self.check_cancellation()?;
        let name = message.name.unwrap_or_default();
        let mut portal = self.take_portal(&name)?;
        self.start(&mut portal)?;
        let limit = u64::try_from(message.max_rows).ok().filter(|limit| *limit > 0);
        match &mut portal.state {
            State::Bound { .. } => self.wire.send(&EmptyQueryResponse::new())?,
            State::Started(Reply::Done(tag)) => self.complete(tag.clone())?,
            State::Started(Reply::Fetch { cursor, count }) => {
                self.fetch(cursor, *count, &portal.formats)?;
            }
            State::Started(Reply::Rows(rows)) => {
                self.send_result(rows, &portal.formats, limit)?;
                self.portals.insert(name, portal);
            }
        }
        Ok(())
    }

    pub fn close(&mut self, message: Close) -> Result<()> {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            STATEMENT => _ = self.statements.remove(&name),
            PORTAL => _ = self.portals.remove(&name),
            _ => {
                return Err(Fault::protocol(
                    "malformed message: Close names no statement or portal",
                ));
            }
        }
        self.wire.send(&CloseComplete::new())
    }
}
