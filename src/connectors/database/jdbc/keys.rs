//! How a key is looked for in a column, so that the database gives at least the rows that a scan would match with it.
//! The join then compares exactly.

use crate::connectors::database::address::Dialect;
use crate::connectors::database::params::Param;
use crate::connectors::database::schema::{DbColumn, Kind};
use crate::types::DataType;

pub(super) struct KeyColumn {
    pub column: DbColumn,
    /// What is compared with the key.
    pub expression: String,
    /// Whether both are cut to whole seconds, since the column may have digits that the declared type lacks.
    by_seconds: bool,
}

impl KeyColumn {
    pub fn new(column: &DbColumn, declared: &DataType, dialect: Dialect) -> KeyColumn {
        let (name, is_time) = (dialect.quote(&column.name), matches!(declared, DataType::Time(_)));
        let by_seconds = match (&column.kind, declared) {
            (Kind::Time | Kind::Any(_), DataType::Time(_)) => true,
            // SQLite has times as text, which can be written in several ways.
            (Kind::Any(_), _) => declared.is_timestamp(),
            (
                Kind::Timestamp(digits) | Kind::Instant(digits),
                DataType::Timestamp(read) | DataType::TimestampLtz(read),
            ) => digits > read,
            _ => false,
        };
        let is_text_of_other =
            declared.is_text() && !matches!(column.kind, Kind::Text | Kind::Uuid);
        let is_untyped = column.type_name.is_empty();
        let expression = match dialect {
            Dialect::Postgres if by_seconds && is_time => {
                format!("date_trunc('second', {name}::interval)")
            }
            Dialect::Postgres if by_seconds => format!("date_trunc('second', {name})"),
            // A cast has other words for some values than a query has, and a bare comparison refuses odd keys.
            Dialect::Postgres if is_text_of_other => format!("format('%s', {name})"),
            Dialect::MySql if by_seconds && is_time => format!("TIME_FORMAT({name}, '%T')"),
            Dialect::MySql if by_seconds => format!("DATE_FORMAT({name}, '%Y-%m-%d %T')"),
            Dialect::Sqlite if by_seconds && is_time => format!("time({name})"),
            Dialect::Sqlite if by_seconds => format!("datetime({name})"),
            Dialect::Sqlite if is_untyped && declared.is_text() => format!("CAST({name} AS TEXT)"),
            Dialect::Sqlite if is_untyped && declared.is_numeric() => {
                format!("CAST({name} AS NUMERIC)")
            }
            _ => name,
        };
        KeyColumn { column: column.clone(), expression, by_seconds }
    }

    pub fn adapt(&self, key: &mut Param) {
        if let Param::Text(time) = key
            && self.by_seconds
        {
            time.truncate(time.find('.').unwrap_or(time.len()));
        }
    }
}
