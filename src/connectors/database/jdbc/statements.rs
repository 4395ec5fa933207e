//! The statements that bring changes into a table, many rows at a time.

use std::collections::HashMap;

use super::Jdbc;
use crate::connectors::database::Connection;
use crate::connectors::database::address::Dialect;
use crate::connectors::database::params;
use crate::connectors::database::schema::{DbColumn, Kind};
use crate::connectors::{ChangeKind, Changelog};
use crate::error::{Error, Result};
use crate::types::{Batch, Column, DataType};

pub(super) struct Statements {
    dialect: Dialect,
    /// Quoted.
    table: String,
    columns: Vec<String>,
    described: Vec<DbColumn>,
    /// Whether a row can collide with that of another key.
    has_other_keys: bool,
    key: Vec<usize>,
    /// Present if rows can be [loaded](Connection::load).
    loading: Option<Loading>,
    /// By whether they delete, and by their number of rows.
    texts: HashMap<(bool, usize), String>,
}

/// Fewer rows of a keyed table are not worth a try at loading them.
const LEAST_TRIED: usize = 256;

/// Rows that are new to the query's result are mostly new to a keyed table too, and loading takes a third of the time of
/// upserting. Each try that meets a key which is there doubles the number of batches that are upserted untried.
#[derive(Default)]
struct Loading {
    pause: u32,
    batches_to_wait: u32,
}

pub(super) fn begin(dialect: Dialect) -> &'static str {
    // A transaction of SQLite that has read cannot wait for the lock that it needs to write.
    if dialect == Dialect::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" }
}

/// SQLite keeps a number with a fraction as a double, whatever its column is declared as.
fn check_digits(values: &Column, column: &DbColumn) -> Result<()> {
    const EXACT_DIGITS: u8 = 15;
    let (&DataType::Decimal(precision, scale), Kind::Any(kind)) = (&values.ty, &column.kind) else {
        return Ok(());
    };
    let is_number = matches!(**kind, Kind::Decimal(_) | Kind::Integer { .. });
    if precision <= EXACT_DIGITS || !is_number {
        return Ok(());
    }
    for digits in values.values().map(|value| value.wide()) {
        let count = digits.unsigned_abs().to_string().trim_end_matches('0').len();
        if count > EXACT_DIGITS.into() && (scale > 0 || i64::try_from(digits).is_err()) {
            let message =
                format!("SQLite would round a number of {count} digits in `{}`", column.name);
            return Err(
                Error::data(message).help("make that column TEXT, or cast to a smaller scale")
            );
        }
    }
    Ok(())
}

impl Statements {
    pub fn new(table: &Jdbc, connection: &mut dyn Connection) -> Result<Statements> {
        let (described, dialect) =
            (connection.find(&table.name, &table.address)?, table.address.dialect);
        let (mut places, mut columns, mut written) = (Vec::new(), Vec::new(), Vec::new());
        for field in &table.fields {
            let place = described.place(&field.name)?;
            let column = &described.columns[place];
            let is_bytes = matches!(field.ty, DataType::Binary(_) | DataType::Varbinary(_));
            // The database judges any other value by its text.
            if is_bytes || matches!(field.ty, DataType::Array(_)) || column.kind == Kind::Bytes {
                described.readable(field)?;
            }
            places.push(place);
            columns.push(dialect.quote(&column.name));
            written.push(column.clone());
        }
        let (key, name) = (table.primary_key.clone(), described.name.quoted(dialect));
        if !key.is_empty()
            && !described.has_unique_key(&Vec::from_iter(key.iter().map(|&column| places[column])))
        {
            let list = Vec::from_iter(key.iter().map(|&column| &columns[column][..])).join(", ");
            let index = dialect.quote(&format!("{}_key", described.name.table));
            return Err(Error::sql(format!("the database's table `{}` has no unique key of just the columns of the PRIMARY KEY", described.name))
                .help(format!("in the database: CREATE UNIQUE INDEX {index} ON {name} ({list})")));
        }
        let loading = connection.can_load(&name)?.then(Loading::default);
        Ok(Statements {
            loading,
            dialect,
            table: name,
            columns,
            described: written,
            has_other_keys: described.unique_keys.len() > 1,
            key,
            texts: HashMap::new(),
        })
    }

    fn key_columns(&self) -> Vec<String> {
        self.key.iter().map(|&column| self.columns[column].clone()).collect()
    }

    fn insertion(&self, rows: usize) -> String {
        let (list, tuples) =
            (self.columns.join(", "), self.dialect.tuples(0, rows, self.columns.len()));
        let insert = format!("INSERT INTO {} ({list}) VALUES {tuples}", self.table);
        let mut assignments = Vec::new();
        if let (Dialect::MySql, true, Some(&first)) =
            (self.dialect, self.has_other_keys, self.key.first())
        {
            // MySQL would overwrite the row that any unique key leads to. A NULL for its key makes that an error.
            let same = self.key_columns().into_iter().map(|it| format!("{it} = VALUES({it})"));
            let (same, first) = (Vec::from_iter(same).join(" AND "), &self.columns[first]);
            assignments.push(format!("{first} = IF({same}, {first}, NULL)"));
        }
        for (number, column) in self.columns.iter().enumerate() {
            match self.dialect {
                // MySQL may take another spelling of the key for the same.
                Dialect::MySql => assignments.push(format!("{column} = VALUES({column})")),
                _ if !self.key.contains(&number) => {
                    assignments.push(format!("{column} = EXCLUDED.{column}"))
                }
                _ => {}
            }
        }
        let (key, assignments) = (self.key_columns().join(", "), assignments.join(", "));
        match self.dialect {
            _ if self.key.is_empty() => insert,
            Dialect::MySql => format!("{insert} ON DUPLICATE KEY UPDATE {assignments}"),
            _ if assignments.is_empty() => format!("{insert} ON CONFLICT ({key}) DO NOTHING"),
            _ => format!("{insert} ON CONFLICT ({key}) DO UPDATE SET {assignments}"),
        }
    }

    fn run(
        &mut self,
        connection: &mut dyn Connection,
        table: &Jdbc,
        deletes: bool,
        rows: &Batch,
    ) -> Result<()> {
        let columns =
            if deletes { self.key.clone() } else { Vec::from_iter(0..self.columns.len()) };
        let kinds: Vec<_> =
            columns.iter().map(|&column| self.described[column].kind.clone()).collect();
        let mut values = params::of_rows(&rows.select(&columns), &kinds, &table.zone);
        if deletes {
            // A key that the table cannot hold has been refused, and is not there.
            let is_possible = |key: &&[params::Param]| {
                key.iter()
                    .zip(&columns)
                    .all(|(param, &at)| param.is_possible_in(&self.described[at]))
            };
            values = values.chunks(columns.len()).filter(is_possible).flatten().cloned().collect();
        } else if self.dialect == Dialect::Sqlite {
            rows.columns
                .iter()
                .zip(&self.described)
                .try_for_each(|(it, to)| check_digits(it, to))?;
        }
        if self.key.is_empty() && self.loading.is_some() {
            return connection.load(&self.table, &self.columns, &values);
        }
        for values in params::statements(&values, columns.len()) {
            let shape = (deletes, values.len() / columns.len());
            if !self.texts.contains_key(&shape) {
                let text = match shape {
                    (true, rows) => format!(
                        "DELETE FROM {} WHERE {}",
                        self.table,
                        self.dialect.is_among(&self.key_columns(), rows)
                    ),
                    (false, rows) => self.insertion(rows),
                };
                self.texts.insert(shape, text);
            }
            connection.execute(&self.texts[&shape], values).map_err(|error| {
                let is_of_key = |&at: &usize| {
                    error.message()
                        == format!("Column '{}' cannot be null", self.described[at].name)
                };
                if self.has_other_keys && self.key.first().is_some_and(is_of_key) {
                    return Error::data(
                        "the row has the same value in a unique key as another row",
                    );
                }
                error
            })?;
        }
        Ok(())
    }

    /// Gives whether the rows are in the table. If not, nothing has changed.
    fn try_to_load(
        &mut self,
        connection: &mut dyn Connection,
        table: &Jdbc,
        rows: &Batch,
    ) -> Result<bool> {
        let loading = match &mut self.loading {
            Some(loading) if rows.len >= LEAST_TRIED => loading,
            _ => return Ok(false),
        };
        if loading.batches_to_wait > 0 {
            loading.batches_to_wait -= 1;
            return Ok(false);
        }
        let kinds: Vec<_> = self.described.iter().map(|column| column.kind.clone()).collect();
        connection.command("SAVEPOINT loading")?;
        match connection.load(
            &self.table,
            &self.columns,
            &params::of_rows(rows, &kinds, &table.zone),
        ) {
            Ok(()) => connection.command("RELEASE SAVEPOINT loading").map(|()| true),
            Err(error) if error.may_be_of_a_row() => {
                loading.pause = loading.pause.saturating_mul(2).max(1);
                loading.batches_to_wait = loading.pause;
                connection.command("ROLLBACK TO SAVEPOINT loading; RELEASE SAVEPOINT loading")?;
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Within a transaction. Of the changes of one key, only the last is sent.
    pub fn apply(
        &mut self,
        connection: &mut dyn Connection,
        table: &Jdbc,
        changes: &Changelog,
    ) -> Result<()> {
        if self.key.is_empty() {
            return self.run(connection, table, false, &changes.rows);
        }
        let last = changes.last_of_each_key(&self.key).into_iter();
        let (upserted, deleted): (Vec<_>, Vec<_>) =
            last.partition(|&row| changes.kind(row as usize).adds());
        self.run(connection, table, true, &changes.rows.take(&deleted))?;
        let are_new = upserted.iter().all(|&row| changes.kind(row as usize) == ChangeKind::Insert);
        let rows = changes.rows.take(&upserted);
        if are_new && self.try_to_load(connection, table, &rows)? {
            return Ok(());
        }
        self.run(connection, table, false, &rows)
    }
}
