//! The connector `jdbc`: a database's table to [`scan`], to [look rows up in](lookup), or to [`write`] to.

mod appending;
mod keys;
mod lookup;
mod scan;
mod statements;
mod write;

use std::sync::Arc;

use super::Address;
use super::decode::Decoder;
use super::schema::{Described, TableName};
use crate::connectors::{
    CachePolicy, Connector, Sink, Source, TableSpec, no_metadata, no_overwrite,
};
use crate::error::Result;
use crate::formats::Options;
use crate::types::{Field, Zone};

const TUNING: [&str; 8] = [
    "compatible-mode",
    "connection.max-retry-timeout",
    "scan.fetch-size",
    "scan.auto-commit",
    "sink.buffer-flush.max-rows",
    "sink.buffer-flush.interval",
    "lookup.async",
    "filter.handling.policy",
];

struct Jdbc {
    /// What the script calls it.
    own_name: String,
    address: Arc<Address>,
    name: TableName,
    fields: Vec<Field>,
    primary_key: Vec<usize>,
    zone: Zone,
    ranges: Option<scan::Ranges>,
    cache: Option<CachePolicy>,
    lookup_retries: Option<u32>,
    sink_retries: Option<u32>,
    progress_table: Option<TableName>,
}

pub(in crate::connectors) fn configure(
    spec: &TableSpec,
    options: &mut Options,
) -> Result<Box<dyn Connector>> {
    no_metadata(spec)?;
    let mut address = Address::configure(options, "url")?;
    if let Some(database) = options.text("database-name") {
        address.database = database.to_owned();
    }
    options.required("table-name")?;
    let form = "the name of a table or a view, with or without its schema";
    let name = options.parsed("table-name", form, TableName::parse)?.expect("it is required");
    // The URL says which driver it is.
    options.text("driver");
    options.tuning(&TUNING);
    Ok(Box::new(Jdbc {
        own_name: spec.name.to_owned(),
        address: Arc::new(address),
        name,
        fields: spec.physical.to_vec(),
        primary_key: spec.primary_key.to_vec(),
        zone: spec.zone.clone(),
        ranges: scan::Ranges::configure(options)?,
        cache: lookup::configure_cache(options)?,
        lookup_retries: options.number("lookup.max-retries", 0, u32::MAX)?,
        sink_retries: options.number("sink.max-retries", 0, u32::MAX)?,
        progress_table: options.parsed("sink.progress-table", form, TableName::parse)?,
    }))
}

impl Connector for Jdbc {
    fn source(self: Box<Self>, _: &TableSpec) -> Result<Option<Arc<dyn Source>>> {
        Ok(Some(Arc::new(scan::Table(Arc::new(*self)))))
    }

    fn sink(self: Box<Self>, _: &TableSpec, overwrite: bool) -> Result<Option<Arc<dyn Sink>>> {
        no_overwrite(overwrite, "a database's table")?;
        Ok(Some(Arc::new(write::Target::new(*self)?)))
    }
}

/// Some columns of the table, as a query asks for them.
struct Selection {
    /// Quoted.
    names: Vec<String>,
    decoder: Decoder,
}

impl Jdbc {
    /// It does not depend on how the server is reached, which may change.
    fn place(&self) -> String {
        format!("table {} of {}", self.name, self.address.database)
    }

    fn select(&self, described: &Described, columns: &[usize]) -> Result<Selection> {
        let dialect = self.address.dialect;
        let (mut names, mut decoder) =
            (Vec::new(), Decoder { columns: Vec::new(), dialect, zone: self.zone.clone() });
        for field in columns.iter().map(|&column| &self.fields[column]) {
            let column = described.readable(field)?;
            names.push(dialect.quote(&column.name));
            decoder.columns.push((field.clone(), column.kind.clone()));
        }
        if names.is_empty() {
            names.push("1".to_owned());
        }
        Ok(Selection { names, decoder })
    }
}
