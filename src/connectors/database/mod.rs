//! Tables in Postgres, MySQL and SQLite.
//!
//! Each database has a driver that is a [`Connection`]. All of them give values as text in [`cells`], which [`decode`] makes
//! columns of on the workers, and take them as [`params`]. On that rest the connector [`jdbc`], the two that [`capture`]
//! changes, and the [`catalog`].

#![cfg_attr(
    not(all(feature = "postgres", feature = "mysql", feature = "sqlite")),
    allow(
        dead_code,
        unused_imports,
        unused_variables,
        reason = "what only another database needs"
    )
)]

mod address;
mod capture;
mod catalog;
mod cells;
mod decode;
mod jdbc;
mod link;
#[cfg(feature = "mysql")]
mod mysql;
mod params;
#[cfg(feature = "postgres")]
mod postgres;
mod schema;
#[cfg(feature = "sqlite")]
mod sqlite;

#[cfg(feature = "mysql")]
pub(super) use self::capture::configure_mysql as mysql_cdc;
#[cfg(feature = "postgres")]
pub(super) use self::capture::configure_postgres as postgres_cdc;
pub(crate) use self::catalog::DatabaseCatalog;
pub(super) use self::jdbc::configure as jdbc;

use self::address::{Address, Dialect};
use self::cells::Cells;
use self::params::Param;
use self::schema::{Described, TableName};
use crate::error::{Error, Result};

/// Is shown the cells after each row that is added, and may take them.
type OnRow<'a> = &'a mut dyn FnMut(&mut Cells) -> Result<()>;

/// The kind of an error says what may help. One that [may pass](Error::may_pass) calls for another connection, one that
/// [may be of a row](Error::may_be_of_a_row) is the database's refusal of a value, and any other lasts.
trait Connection: Send {
    /// Runs a statement, and adds its rows to `cells`. After an error of `on_row`, the connection is of no more use.
    fn query(
        &mut self,
        sql: &str,
        params: &[Param],
        cells: &mut Cells,
        on_row: OnRow,
    ) -> Result<()>;

    /// Likewise, for rows that may be taken slowly while this process writes to the same database.
    fn scan(
        &mut self,
        sql: &str,
        params: &[Param],
        cells: &mut Cells,
        on_row: OnRow,
    ) -> Result<()> {
        self.query(sql, params, cells, on_row)
    }

    /// Whether [`load`](Self::load) does to this table what an INSERT would. Its name is quoted.
    fn can_load(&mut self, _table: &str) -> Result<bool> {
        Ok(false)
    }

    /// Inserts rows in the database's fastest way.
    fn load(&mut self, _table: &str, _columns: &[String], _values: &[Param]) -> Result<()> {
        Err(Error::internal("this database has no way to load rows"))
    }

    /// For a statement that cannot be prepared, such as `BEGIN`.
    fn command(&mut self, sql: &str) -> Result<()>;

    /// The tables and views whose name is `name` in any letter case, or else all.
    fn describe(&mut self, name: Option<&TableName>) -> Result<Vec<Described>>;

    /// Those of its server.
    fn databases(&mut self) -> Result<Vec<String>>;
}

impl dyn Connection + '_ {
    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<()> {
        self.query(sql, params, &mut Cells::default(), &mut |_| Ok(()))
    }

    /// For the small answers of the server itself. NULL is the empty text.
    fn texts(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.query(sql, params, &mut Cells::default(), &mut |cells| {
            rows.push(std::mem::take(cells).into_texts());
            Ok(())
        })?;
        Ok(rows)
    }

    /// The table of exactly that name, or else the only one that differs from it in letter case.
    fn find(&mut self, name: &TableName, address: &Address) -> Result<Described> {
        let mut found = self.describe(Some(name))?;
        let exact = found.iter().position(|it| {
            it.name.table == name.table
                && name.schema.iter().all(|own| Some(own) == it.name.schema.as_ref())
        });
        match exact {
            Some(place) => Ok(found.swap_remove(place)),
            None if found.len() == 1 => Ok(found.remove(0)),
            None => Err(Error::outside(format!("{address} has no table `{name}`"))
                .suggest(&name.table, self.describe(None)?.iter().map(|it| &it.name.table))
                .help(
                    "plimsoll creates no table, and one that this login may not use can be hidden",
                )
                .lasting()),
        }
    }
}

impl Address {
    fn connect(&self) -> Result<Box<dyn Connection>> {
        let connection: Result<Box<dyn Connection>> = match self.dialect {
            #[cfg(feature = "postgres")]
            Dialect::Postgres => postgres::Client::connect(self, postgres::Purpose::Queries)
                .map(|it| Box::new(it) as _),
            #[cfg(feature = "mysql")]
            Dialect::MySql => mysql::Client::connect(self).map(|it| Box::new(it) as _),
            #[cfg(feature = "sqlite")]
            Dialect::Sqlite => sqlite::Client::open(self).map(|it| Box::new(it) as _),
            #[allow(unreachable_patterns, reason = "it is for a build that lacks one")]
            dialect => Err(Error::sql(format!(
                "this build lacks the cargo feature for {}",
                dialect.name()
            ))),
        };
        connection.map_err(|error| error.context(format!("cannot connect to {self}")))
    }
}
