//! The first step of the extended protocol: Parse makes a prepared statement, which may be described.

use std::cell::OnceCell;
use std::rc::Rc;

use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{Parse, ParseComplete};
use plimsoll::{Parameter, SqlType};

use super::command::Command;
use super::connection::Connection;
use super::fault::{Fault, Result, code};
use super::rows::fields_of;
use super::settings::SettingCommand;
use super::values::{Field, Formats, PgType, STRING, UNDECLARED, parameter};
use crate::serve::LARGEST_REQUEST;

/// The most named prepared statements of a session. Together, their SQL is at most [`LARGEST_REQUEST`].
const MOST_STATEMENTS: usize = 1000;

pub struct Prepared {
    /// None if the text has no statement.
    pub command: Option<Command>,
    text_bytes: usize,
    /// The OID of each parameter's type, as the client gave it.
    pub declared: Vec<u32>,
    /// Likewise with those filled in that the client left open. It takes a plan, so it is found on demand.
    resolved: OnceCell<Vec<u32>>,
    /// The types of its columns when it first ran or was described, by which the client reads all later rows.
    column_types: OnceCell<Vec<u32>>,
}

impl Prepared {
    pub fn check_columns(&self, fields: &[Field]) -> Result<()> {
        let types = || fields.iter().map(|field| PgType::of(&field.ty).oid);
        if types().eq(self.column_types.get_or_init(|| types().collect()).iter().copied()) {
            return Ok(());
        }
        Err(Fault::unsupported("cached plan must not change result type")
            .hint("a table has changed; prepare the statement again"))
    }
}

/// What a command takes and gives.
#[derive(Default)]
pub struct Shape {
    parameters: Vec<SqlType>,
    pub fields: Option<Vec<Field>>,
}

impl Connection<'_> {
    pub fn parse(&mut self, message: Parse) -> Result<()> {
        let name = message.name.unwrap_or_default();
        if name.is_empty() {
            self.statements.remove("");
        } else {
            self.check_room_for_statement(&name, message.query.len())?;
        }
        let mut commands = Command::parse_all(&message.query)?;
        if commands.len() > 1 {
            let message = "a prepared statement cannot hold several statements";
            return Err(Fault::new(code::SYNTAX_ERROR, message));
        }
        let command = commands.pop();
        let mut declared = message.type_oids;
        let count = command.as_ref().map_or(0, Command::parameter_count).max(declared.len());
        if count > usize::from(u16::MAX) {
            return Err(Fault::new(
                code::LIMIT_EXCEEDED,
                "a statement has at most 65535 parameters",
            ));
        }
        declared.resize(count, UNDECLARED);
        let prepared = Prepared {
            command,
            text_bytes: name.len() + message.query.len(),
            declared,
            resolved: OnceCell::new(),
            column_types: OnceCell::new(),
        };
        self.statements.insert(name, Rc::new(prepared));
        self.wire.send(&ParseComplete::new())
    }

    fn check_room_for_statement(&self, name: &str, mut bytes: usize) -> Result<()> {
        if self.statements.contains_key(name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(Fault::new(code::DUPLICATE_STATEMENT, message));
        }
        let mut count = 0;
        for (_, prepared) in self.statements.iter().filter(|(name, _)| !name.is_empty()) {
            count += 1;
            bytes += prepared.text_bytes;
        }
        if count >= MOST_STATEMENTS || bytes > LARGEST_REQUEST {
            let message = format!(
                "a session has at most {MOST_STATEMENTS} prepared statements, of {} MB in all",
                LARGEST_REQUEST >> 20
            );
            return Err(Fault::new(code::LIMIT_EXCEEDED, message).hint("DEALLOCATE some"));
        }
        Ok(())
    }

    pub fn statement(&self, name: &str) -> Result<Rc<Prepared>> {
        self.statements.get(name).cloned().ok_or_else(|| {
            Fault::new(
                code::UNKNOWN_STATEMENT,
                format!("prepared statement \"{name}\" does not exist"),
            )
        })
    }

    pub fn describe_statement(&mut self, name: &str) -> Result<()> {
        let prepared = self.statement(name)?;
        let fields = self.resolve(&prepared)?;
        let types = self.parameter_types(&prepared)?.to_vec();
        self.wire.send(&ParameterDescription::new(types))?;
        let Some(fields) = fields else { return self.wire.send(&NoData::new()) };
        if prepared.command.as_ref().is_some_and(Command::is_query) {
            prepared.check_columns(&fields)?;
        }
        self.send_description(&fields, &Formats::default())
    }

    pub fn parameter_types<'p>(&mut self, prepared: &'p Prepared) -> Result<&'p [u32]> {
        if prepared.resolved.get().is_none() {
            self.resolve(prepared)?;
        }
        Ok(prepared.resolved.get().unwrap_or(&prepared.declared))
    }

    /// Gives its columns, and resolves the types of its parameters.
    fn resolve(&mut self, prepared: &Prepared) -> Result<Option<Vec<Field>>> {
        let nulls: Vec<Parameter> =
            prepared.declared.iter().map(|oid| parameter::null(*oid)).collect();
        let shape = match &prepared.command {
            Some(command) => self.shape(command, &nulls)?,
            None => Shape::default(),
        };
        let mut resolved = prepared.declared.clone();
        for (index, oid) in resolved.iter_mut().enumerate() {
            if parameter::is_open(*oid) {
                *oid = PgType::of(shape.parameters.get(index).unwrap_or(&STRING)).oid;
            }
        }
        prepared.resolved.get_or_init(|| resolved);
        Ok(shape.fields)
    }

    /// Runs nothing.
    pub fn shape(&mut self, command: &Command, parameters: &[Parameter]) -> Result<Shape> {
        let fields = match command {
            Command::Sql(sql) => {
                let signature =
                    self.session.signature(&sql.statement.with_parameters(parameters.to_vec()));
                let signature = signature.map_err(|error| sql.origin.fault(error))?;
                let fields = fields_of(sql, signature.columns);
                return Ok(Shape { parameters: signature.parameters, fields });
            }
            Command::Copy { query, .. } | Command::Declare { query, .. } => {
                return Ok(Shape { fields: None, ..self.shape(query, parameters)? });
            }
            Command::Catalog(query) => Some(query.answer(self, parameters)?.fields),
            Command::Fetch { cursor, .. } => Some(self.cursor_fields(cursor)?),
            Command::Setting(SettingCommand::Show(setting)) => {
                Some(vec![Field::text(setting.name)])
            }
            _ => None,
        };
        Ok(Shape { parameters: Vec::new(), fields })
    }
}
