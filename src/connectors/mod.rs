//! Where a table's rows come from and go to.
//!
//! [`source`] and [`sink`] turn a table's options into something that can be opened. A connector
//! reads all its options either way, since one table can be both read and written.

mod blackhole;
mod datagen;
mod filesystem;
mod live;
mod print;
mod records;
mod sink;
mod source;
mod stdin;
#[cfg(test)]
mod tests;
mod values;

use std::sync::Arc;

pub use sink::ChangeKind;
pub(crate) use sink::{Changelog, Writer};
pub(crate) use source::{Chunk, Decoded, Partition, Readiness, Waker};
pub(crate) use values::Values;

use crate::error::{Error, Result, Span};
use crate::formats::Options;
use crate::sql::ast::{Name, Property};
use crate::types::{DataType, Field, Zone};

/// What a connector needs to know of a table.
pub(crate) struct TableSpec<'a> {
    pub name: &'a str,
    pub span: &'a Span,
    /// With any hints merged in.
    pub options: &'a [Property],
    pub physical: &'a [Field],
    /// The key of each metadata column, and the type that it is declared with.
    pub metadata: &'a [(Name, DataType)],
    pub partitioned_by: &'a [String],
    pub zone: &'a Zone,
}

pub(crate) trait Source: Send + Sync {
    fn is_bounded(&self) -> bool;

    fn is_updating(&self) -> bool;

    /// `columns` index the physical columns followed by the metadata columns, in ascending order.
    /// Only they are decoded, and a NULL in one that is NOT NULL is a fault.
    fn open(&self, columns: &[usize], waker: &Waker) -> Result<Vec<Box<dyn Partition>>>;
}

/// Takes whole lines, and whether they are for standard error. The library itself never prints.
pub(crate) type Console = Arc<dyn Fn(String, bool) + Send + Sync>;

pub(crate) trait Sink: Send + Sync {
    fn accepts_updates(&self) -> bool;

    /// None if the rows are not wanted. They have the physical columns, in the table's order.
    fn open(&self, console: &Console) -> Result<Option<Box<dyn Writer>>>;
}

/// A connector with its options checked. It gives None for a direction that it does not have.
trait Connector {
    fn source(self: Box<Self>, _spec: &TableSpec) -> Result<Option<Arc<dyn Source>>> {
        Ok(None)
    }

    fn sink(self: Box<Self>, _spec: &TableSpec, _overwrite: bool) -> Result<Option<Arc<dyn Sink>>> {
        Ok(None)
    }
}

type Configure = fn(&TableSpec, &mut Options) -> Result<Box<dyn Connector>>;

const CONNECTORS: [(&str, Configure); 5] = [
    ("filesystem", filesystem::configure),
    ("stdin", stdin::configure),
    ("datagen", datagen::configure),
    ("print", print::configure),
    ("blackhole", blackhole::configure),
];

/// Connectors that are common in Flink.
const LACKING: [&str; 22] = [
    "dynamodb",
    "elasticsearch-6",
    "elasticsearch-7",
    "faker",
    "firehose",
    "hbase-2.2",
    "hive",
    "hudi",
    "iceberg",
    "jdbc",
    "kafka",
    "kinesis",
    "mongodb",
    "mongodb-cdc",
    "mysql-cdc",
    "nexmark",
    "opensearch",
    "paimon",
    "postgres-cdc",
    "pulsar",
    "socket",
    "upsert-kafka",
];

/// Options that Flink takes on any table.
const TUNING: [&str; 7] = [
    "scan.parallelism",
    "sink.parallelism",
    "scan.watermark.emit.strategy",
    "scan.watermark.alignment.group",
    "scan.watermark.alignment.max-drift",
    "scan.watermark.alignment.update-interval",
    "property-version",
];

/// Checks every option, and touches no input. `notes` receives one-line notes for the user.
pub(crate) fn source(spec: &TableSpec, notes: &mut Vec<String>) -> Result<Arc<dyn Source>> {
    let source = connector(spec, notes)?.source(spec).map_err(|error| error.at(spec.span))?;
    source.ok_or_else(|| wrong_direction(spec, "read", "written"))
}

/// Like [`source`]. With `overwrite`, what is written replaces what the table holds.
pub(crate) fn sink(
    spec: &TableSpec,
    overwrite: bool,
    notes: &mut Vec<String>,
) -> Result<Arc<dyn Sink>> {
    let sink =
        connector(spec, notes)?.sink(spec, overwrite).map_err(|error| error.at(spec.span))?;
    sink.ok_or_else(|| wrong_direction(spec, "written", "read"))
}

fn connector(spec: &TableSpec, notes: &mut Vec<String>) -> Result<Box<dyn Connector>> {
    let mut options = Options::new(spec.options, spec.span);
    let connector = configure(spec, &mut options)?;
    notes.extend(options.finish()?);
    Ok(connector)
}

fn configure(spec: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    let configure = options.implementation("connector", &CONNECTORS, &LACKING)?;
    options.tuning(&TUNING);
    if options.duration("scan.watermark.idle-timeout")?.is_some_and(|timeout| !timeout.is_zero()) {
        options.note("'scan.watermark.idle-timeout' has no effect: an input holds the watermark until it ends");
    }
    configure(spec, options)
}

fn wrong_direction(spec: &TableSpec, wanted: &str, possible: &str) -> Error {
    let mut options = Options::new(spec.options, spec.span);
    let (table, connector) = (spec.name, options.text("connector").unwrap_or_default());
    let reason = format!("the connector '{connector}' can only be {possible}");
    options.error("connector", format!("table `{table}` cannot be {wanted}: {reason}"))
}

fn unknown_metadata(key: &Name, known: &[&str]) -> Error {
    let error = Error::sql(format!("unknown metadata key '{}'", key.text)).at(&key.span);
    match known {
        [] => error.help("this table's connector and format have no metadata"),
        _ => error.suggest(&key.text, known).help(format!("the keys are '{}'", known.join("', '"))),
    }
}
