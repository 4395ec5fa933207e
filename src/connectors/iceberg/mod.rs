//! The connector `iceberg`, and the [`catalog`] of that type.
//!
//! A table's [`metadata`] lists its snapshots, and each snapshot's [`manifest`]s list its Parquet files. The [`source`]
//! chooses snapshots by its [`read_options`], has their files found by [`planning`], and gives each to a [`reader`], which
//! leaves out the [`deletes`]. The [`sink`] writes each [`data_file`], and at a checkpoint makes a [`commit`] of them.

mod arrays;
mod catalog;
mod commit;
mod data_file;
mod deletes;
mod manifest;
mod manifest_writer;
mod metadata;
mod partitioning;
mod planning;
mod read_options;
mod reader;
mod scalar;
mod schema;
mod sink;
mod source;

use std::sync::Arc;

pub(crate) use self::catalog::IcebergCatalog;
use self::catalog::{Connection, PARTITIONING, TableId};
use self::metadata::Properties;
use self::read_options::ReadOptions;
use super::{Connector, Sink, Source, TableDraft, TableSpec, no_overwrite};
use crate::error::{Error, Result};
use crate::formats::Options;

const DATABASE: &str = "catalog-database";
const TABLE: &str = "catalog-table";

/// The table's property, and the option that overrules it.
const UPSERTS: [&str; 2] = ["write.upsert.enabled", "upsert-enabled"];

/// The options under these become the properties of a table that the sink makes.
const PROPERTY_FAMILIES: [&str; 5] = ["commit.", "gc.", "history.", "read.", "write."];

const TUNING: [&str; 12] = [
    "compression-codec",
    "compression-level",
    "distribution-mode",
    "include-column-stats",
    "max-allowed-planning-failures",
    "max-planning-snapshot-count",
    "split-file-open-cost",
    "split-lookback",
    "split-size",
    "target-file-size-bytes",
    "write-format",
    "write-parallelism",
];

/// A table in its catalog.
#[derive(Clone)]
struct Table {
    connection: Connection,
    id: TableId,
}

impl Table {
    fn load(&self) -> Result<metadata::Metadata> {
        self.connection.load(&self.id)
    }

    /// Puts the table's name before an error.
    fn blame(&self, error: Error) -> Error {
        error.context(format!("Iceberg's table `{}`", self.id))
    }
}

struct Iceberg {
    table: Table,
    reading: ReadOptions,
    properties: Properties,
    /// By default, a table with a key is upserted.
    upserts: Option<bool>,
}

pub(super) fn configure(spec: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    options.text("catalog-name");
    options.tuning(&TUNING);
    options.lacking(&["limit"], "write LIMIT in the query")?;
    options.lacking(&["overwrite-enabled"], "write to a new table")?;
    let id = TableId {
        database: options.text(DATABASE).unwrap_or("default_database").to_owned(),
        name: options.text(TABLE).unwrap_or(spec.name).to_owned(),
    };
    let mut properties = Properties::new();
    for family in PROPERTY_FAMILIES {
        for (key, value) in options.all_under(family) {
            properties.insert(format!("{family}{key}"), value.to_owned());
        }
    }
    for key in ["format-version", PARTITIONING] {
        properties.extend(options.text(key).map(|value| (key.to_owned(), value.to_owned())));
    }
    let mut upserts = None;
    for key in UPSERTS {
        let value = options.flag(key, true)?;
        upserts = options.text(key).map(|_| value).or(upserts);
    }
    Ok(Box::new(Iceberg {
        upserts,
        reading: ReadOptions::configure(options)?,
        table: Table { connection: Connection::configure(options, spec.s3)?, id },
        properties,
    }))
}

impl Connector for Iceberg {
    fn source(self: Box<Self>, spec: &TableSpec) -> Result<Option<Arc<dyn Source>>> {
        Ok(Some(Arc::new(source::IcebergSource::new(self.table, self.reading, spec)?)))
    }

    fn sink(self: Box<Self>, spec: &TableSpec, overwrite: bool) -> Result<Option<Arc<dyn Sink>>> {
        no_overwrite(overwrite, "a table of Iceberg")?;
        if !self.reading.is_of_main() {
            return Err(Error::sql("only the main branch of a table can be written"));
        }
        if self.upserts == Some(true) && spec.primary_key.is_empty() {
            return Err(Error::sql("a table that is upserted needs a PRIMARY KEY"));
        }
        let draft = TableDraft {
            name: self.table.id.name.clone(),
            fields: spec.physical.to_vec(),
            primary_key: spec.primary_key.to_vec(),
            partitioned_by: spec.partitioned_by.to_vec(),
            properties: self.properties,
        };
        Ok(Some(Arc::new(sink::IcebergSink::new(
            self.table,
            draft,
            self.upserts != Some(false),
            spec,
        )?)))
    }
}
