//! What the rows of a catalog query are about.
//!
//! A Postgres database is a Flink catalog here, and a Postgres schema is a Flink database, so that
//! names of three parts mean the same to both.

use plimsoll::{Column, Outcome, SqlType, Statement, TableInfo, TableKind};

use crate::serve::postgres::connection::Connection;
use crate::serve::postgres::fault::Result;
use crate::serve::postgres::values::{PgType, RESULT_TYPES};

/// What a relation has a row for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grain {
    Session,
    Catalog,
    Schema,
    Type,
    Table,
    Column,
}

/// What the library has told, as far as one query needs it.
#[derive(Default)]
pub struct Snapshot {
    user: String,
    catalog: String,
    schema: String,
    /// Those of the catalogs or of the schemas, for a query of that grain.
    names: Vec<String>,
    tables: Vec<TableInfo>,
}

/// The parts finer than the grain of its query are blank.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub user: &'a str,
    pub catalog: &'a str,
    pub schema: &'a str,
    pub table: Option<&'a TableInfo>,
    pub column: Option<&'a Column>,
    /// Of the column, from 1.
    pub position: i64,
    /// A type by itself, or that of the column.
    pub ty: PgType,
}

impl Snapshot {
    pub fn take(connection: &mut Connection, grain: Grain) -> Result<Snapshot> {
        let (catalog, schema) = connection.session.current_database();
        let mut snapshot = Snapshot {
            user: connection.settings.user().to_owned(),
            catalog: catalog.to_owned(),
            schema: schema.to_owned(),
            ..Snapshot::default()
        };
        match grain {
            Grain::Session | Grain::Type => {}
            Grain::Catalog => snapshot.names = names(connection, "SHOW CATALOGS")?,
            Grain::Schema => snapshot.names = names(connection, "SHOW DATABASES")?,
            Grain::Table | Grain::Column => {
                snapshot.tables = connection.session.tables()?;
                snapshot.tables.retain(|table| table.catalog == snapshot.catalog);
            }
        }
        Ok(snapshot)
    }

    /// The session itself, with its current catalog and schema.
    pub fn session(&self) -> Subject<'_> {
        let Snapshot { user, catalog, schema, .. } = self;
        let ty = PgType::of(&SqlType::Null);
        Subject { user, catalog, schema, table: None, column: None, position: 0, ty }
    }

    pub fn subjects(&self, grain: Grain) -> Vec<Subject<'_>> {
        let (session, names) = (self.session(), self.names.iter());
        let tables = self.tables.iter();
        let tables =
            tables.map(|table| Subject { schema: &table.database, table: Some(table), ..session });
        match grain {
            Grain::Session => vec![session],
            Grain::Catalog => names.map(|catalog| Subject { catalog, ..session }).collect(),
            Grain::Schema => names.map(|schema| Subject { schema, ..session }).collect(),
            Grain::Type => RESULT_TYPES
                .iter()
                .map(|&ty| Subject { schema: "pg_catalog", ty, ..session })
                .collect(),
            Grain::Table => tables.collect(),
            Grain::Column => tables.flat_map(Subject::columns).collect(),
        }
    }
}

fn names(connection: &mut Connection, show: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for statement in Statement::parse_all("SQL", show)? {
        if let Outcome::Job(mut job) = connection.session.execute(&statement)? {
            for row in job.final_table()? {
                names.extend(row.texts().next().flatten().map(String::from));
            }
        }
    }
    Ok(names)
}

/// psql finds a table in one query and asks about its OID in the next, so an OID follows from the name.
fn oid(parts: &[&str]) -> i64 {
    // Postgres's own objects have the low numbers, and some clients read an OID as a signed integer.
    i64::from(crc32fast::hash(parts.join("\0").as_bytes()) >> 2 | 1 << 30)
}

impl<'a> Subject<'a> {
    fn columns(self) -> impl Iterator<Item = Subject<'a>> {
        let columns = self.table.into_iter().flat_map(|table| &table.columns);
        columns.zip(1..).map(move |(column, position)| Subject {
            column: Some(column),
            position,
            ty: PgType::of(&column.ty),
            ..self
        })
    }

    pub fn table_name(&self) -> &'a str {
        self.table.map_or("", |table| &table.name)
    }

    pub fn column_name(&self) -> &'a str {
        self.column.map_or("", |column| &column.name)
    }

    pub fn column_type(&self) -> &'a SqlType {
        self.column.map_or(&SqlType::Null, |column| &column.ty)
    }

    pub fn is_nullable(&self) -> bool {
        self.column.is_some_and(|column| column.nullable)
    }

    pub fn kind(&self) -> TableKind {
        self.table.map_or(TableKind::Table, |table| table.kind)
    }

    pub fn key(&self) -> &'a [String] {
        self.table.map_or(&[], |table| &table.primary_key)
    }

    /// Of the column within the key, from 1. It is 0 for a column outside the key.
    pub fn position_in_key(&self) -> i64 {
        let index = self.key().iter().position(|name| name == self.column_name());
        index.map_or(0, |index| index as i64 + 1)
    }

    pub fn key_name(&self) -> String {
        format!("{}_pkey", self.table_name())
    }

    pub fn catalog_oid(&self) -> i64 {
        oid(&[self.catalog])
    }

    pub fn schema_oid(&self) -> i64 {
        oid(&[self.catalog, self.schema])
    }

    pub fn table_oid(&self) -> i64 {
        oid(&[self.catalog, self.schema, self.table_name()])
    }

    pub fn key_oid(&self) -> i64 {
        oid(&[self.catalog, self.schema, self.table_name(), "key"])
    }
}
