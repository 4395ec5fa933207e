//! The functions that a catalog query may call.

use sqlparser::ast::Expr;

use super::expr::{Interpreter, Value};
use super::select::Scope;
use super::subject::Grain;
use super::unknown;
use crate::serve::postgres::fault::{Fault, Result, code};
use crate::serve::postgres::settings::{self, SERVER_VERSION};
use crate::serve::postgres::values::full_name;

/// A query without FROM that calls one of these is a catalog query.
pub const SESSION_FUNCTIONS: &[&str] =
    &["current_database", "current_setting", "pg_backend_pid", "version"];

/// Likewise, and these need no parentheses.
pub const KEYWORD_FUNCTIONS: &[&str] =
    &["current_catalog", "current_schema", "current_user", "session_user"];

impl Interpreter<'_> {
    /// Most functions describe the subject of the row, which is what clients give them as arguments.
    pub fn call(&self, name: &str, arguments: &[&Expr], scope: Scope) -> Result<Value> {
        let (subject, session) = (scope.subject, self.snapshot.session());
        let argument = |index: usize| match arguments.get(index) {
            Some(expr) => self.value(expr, scope),
            None => {
                Err(Fault::new(code::UNKNOWN_FUNCTION, format!("`{name}` needs more arguments")))
            }
        };
        Ok(match name {
            "version" => format!("PostgreSQL {SERVER_VERSION}").into(),
            "current_catalog" | "current_database" => session.catalog.into(),
            "current_schema" => session.schema.into(),
            "current_user" | "session_user" | "pg_get_userbyid" => session.user.into(),
            "pg_backend_pid" => i64::from(self.connection.cancellation.key.process).into(),
            "current_setting" => match argument(0)? {
                Value::Text(name) => {
                    self.setting(&name, argument(1).is_ok_and(|may_lack| may_lack == true.into()))?
                }
                _ => Value::Null,
            },
            "nullif" => {
                let value = argument(0)?;
                if value == argument(1)? { Value::Null } else { value }
            }
            "pg_encoding_to_char" => "UTF8".into(),
            "pg_table_is_visible" => (subject.schema == session.schema).into(),
            "pg_type_is_visible" | "has_database_privilege" | "pg_has_role" => true.into(),
            "format_type" => full_name(subject.column_type()).into(),
            "row_number" if subject.table.is_none() || subject.column.is_some() => {
                subject.position.into()
            }
            "pg_get_constraintdef" => format!("PRIMARY KEY ({})", subject.key().join(", ")).into(),
            // psql shows what follows USING.
            "pg_get_indexdef" => {
                format!("UNIQUE INDEX USING btree ({})", subject.key().join(", ")).into()
            }
            "pg_get_viewdef" => {
                let oid = argument(0)?.to_string();
                let mut views = self.snapshot.subjects(Grain::Table).into_iter();
                let view = views.find(|view| view.table_oid().to_string() == oid);
                view.and_then(|view| view.table)
                    .map_or(Value::Null, |view| view.definition.as_str().into())
            }
            // Clients call these on rights, options, defaults, comments and sizes, of which none are known.
            "_pg_expandarray" | "array_length" | "array_to_string" | "col_description"
            | "obj_description" | "pg_get_expr" | "pg_size_pretty" | "shobj_description" => {
                Value::Null
            }
            _ => return Err(unknown(format!("the function `{name}`"))),
        })
    }

    fn setting(&self, name: &str, may_be_missing: bool) -> Result<Value> {
        if let Some(setting) = settings::find(name) {
            return Ok(self.connection.show(setting).into());
        }
        match self.connection.session.settings().into_iter().find(|(key, _)| key == name) {
            Some((_, value)) => Ok(value.into()),
            None if may_be_missing => Ok(Value::Null),
            None => Err(Fault::new(
                code::UNKNOWN_OBJECT,
                format!("the setting `{name}` is unknown or not set"),
            )),
        }
    }
}
