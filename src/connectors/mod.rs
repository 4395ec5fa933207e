//! Where a table's rows come from and go to.
//!
//! [`source`] and [`sink`] turn a table's options into something that can be opened. A connector
//! reads all its options either way, since one table can be both read and written.

mod blackhole;
mod catalog;
mod changelog;
#[cfg(feature = "database")]
mod database;
mod datagen;
mod faker;
mod filesystem;
mod frames;
mod gate;
mod generated;
pub(crate) mod handed;
#[cfg(feature = "iceberg")]
mod iceberg;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "internals")]
pub(crate) mod lines;
mod live;
mod lookup;
mod memory;
mod nexmark;
mod print;
mod records;
mod saved;
mod script;
mod shared;
mod sink;
mod source;
mod stdin;
mod stored;
#[cfg(test)]
mod tests;
mod timing;
mod values;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub(crate) use catalog::*;
pub use changelog::ChangeKind;
pub(crate) use changelog::Changelog;
pub(crate) use frames::Frames;
pub(crate) use gate::Gate;
pub use live::set_interruption_check;
pub(crate) use lookup::{CachePolicy, Fetcher, Lookup, LookupRequest};
pub(crate) use memory::Log;
pub(crate) use saved::{Provenance, SavedPartition, SavedSource};
pub(crate) use script::Script;
pub(crate) use shared::Shared;
pub(crate) use sink::*;
pub(crate) use source::*;
pub(crate) use stored::{Filling, Layout, Receipt, StoredTable, WrittenBy};
pub(crate) use timing::Timing;
pub(crate) use values::{Values, select};

use crate::error::{Error, Result, Span};
use crate::formats::Options;
use crate::sql::ast::{Name, Property};
use crate::storage::S3Settings;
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
    /// Those of them that are not VIRTUAL.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka writes metadata"))]
    pub persisted: &'a [usize],
    pub primary_key: &'a [usize],
    pub partitioned_by: &'a [String],
    pub has_watermark: bool,
    /// Where its rows are if it has no connector.
    pub log: &'a Arc<Log>,
    /// Present if they are kept there instead.
    pub stored: Option<&'a Arc<StoredTable>>,
    pub zone: &'a Zone,
    pub batch_mode: bool,
    pub s3: &'a S3Settings,
    /// The session's settings, in milliseconds.
    pub idle_timeout: Option<i64>,
    pub watermark_interval: Option<i64>,
}

/// What a running connector has to tell the user. The library itself never prints.
pub(crate) enum Remark {
    /// Whole lines.
    Printed {
        text: String,
        to_stderr: bool,
    },
    Note(String),
    Warning(String),
}

pub(crate) type Console = Arc<dyn Fn(Remark) + Send + Sync>;

/// Starts a thread that is named after its `role`.
pub(crate) fn spawn(role: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name(format!("plimsoll-{role}")).spawn(work);
    thread.map_err(|cause| Error::io("cannot start a thread", &cause))
}

/// A connector with its options checked. It gives None for a direction that it does not have.
trait Connector {
    /// What the user should know of one use of it.
    fn note(&self, _: Use) -> Option<String> {
        None
    }

    fn source(self: Box<Self>, _spec: &TableSpec) -> Result<Option<Arc<dyn Source>>> {
        Ok(None)
    }

    fn sink(self: Box<Self>, _spec: &TableSpec, _overwrite: bool) -> Result<Option<Arc<dyn Sink>>> {
        Ok(None)
    }
}

type Configure = fn(&TableSpec, &mut Options) -> Result<Box<dyn Connector>>;

const CONNECTORS: &[(&str, Configure)] = &[
    ("filesystem", filesystem::configure),
    #[cfg(feature = "iceberg")]
    ("iceberg", iceberg::configure),
    #[cfg(feature = "kafka")]
    ("kafka", kafka::plain),
    #[cfg(feature = "kafka")]
    ("upsert-kafka", kafka::upsert),
    #[cfg(feature = "database")]
    ("jdbc", database::jdbc),
    #[cfg(feature = "postgres")]
    ("postgres-cdc", database::postgres_cdc),
    #[cfg(feature = "mysql")]
    ("mysql-cdc", database::mysql_cdc),
    ("stdin", stdin::configure),
    ("datagen", datagen::configure),
    ("faker", faker::configure),
    ("nexmark", nexmark::configure),
    ("print", print::configure),
    ("blackhole", blackhole::configure),
];

/// Connectors that are common in Flink, and what to use instead.
const LACKING: &[(&str, &str)] = &[
    ("kafka upsert-kafka", "this build lacks the cargo feature `kafka`"),
    ("jdbc", "this build lacks the cargo features `mysql`, `postgres` and `sqlite`"),
    ("postgres-cdc", "this build lacks the cargo feature `postgres`"),
    ("mysql-cdc", "this build lacks the cargo feature `mysql`"),
    (
        "hive hudi paimon delta",
        "use 'iceberg', or for plain files 'filesystem' with the format 'parquet'",
    ),
    ("iceberg", "this build lacks the cargo feature `iceberg`"),
    ("kinesis firehose pulsar", "use 'kafka', or pipe the stream's own client to 'stdin'"),
    (
        "*-cdc",
        "have Debezium send the changes, and read them with 'kafka' and the format 'debezium-json'",
    ),
    ("socket", "pipe `nc` to the connector 'stdin'"),
    (
        "dynamodb elasticsearch-6 elasticsearch-7 elasticsearch-8 hbase-2.2 mongodb opensearch",
        "write to 'upsert-kafka', and let Kafka Connect take the rows from there",
    ),
];

/// Options that Flink takes on any table.
const TUNING: [&str; 2] = ["scan.parallelism", "property-version"];

/// Whether `sink.parallelism` has one worker write all of a table's rows. Any other number only tunes Flink.
fn has_one_writer(spec: &TableSpec) -> bool {
    Options::new(spec.options, spec.span)
        .text("sink.parallelism")
        .is_some_and(|it| it.trim() == "1")
}

/// Checks every option, and touches no input. `notes` receives one-line notes for the user.
pub(crate) fn source(
    spec: &TableSpec,
    notes: &mut Vec<String>,
) -> Result<(Arc<dyn Source>, Timing)> {
    let (connector, timing) = connector(spec, Use::Reading, notes)?;
    let source = connector.source(spec).map_err(|error| error.at(spec.span))?;
    Ok((source.ok_or_else(|| wrong_direction(spec, "read", "written"))?, timing))
}

/// Like [`source`]. With `overwrite`, what is written replaces what the table holds.
pub(crate) fn sink(
    spec: &TableSpec,
    overwrite: bool,
    notes: &mut Vec<String>,
) -> Result<Arc<dyn Sink>> {
    let (connector, _) = connector(spec, Use::Writing, notes)?;
    let sink = connector.sink(spec, overwrite).map_err(|error| error.at(spec.span))?;
    sink.ok_or_else(|| wrong_direction(spec, "written", "read"))
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Reading,
    Writing,
}

fn connector(
    spec: &TableSpec,
    wanted: Use,
    notes: &mut Vec<String>,
) -> Result<(Box<dyn Connector>, Timing)> {
    let given = with_current_names(spec.options);
    let mut options = Options::new(&given, spec.span);
    let (connector, timing) = configure(spec, &mut options)?;
    notes.extend(options.finish()?);
    notes.extend(connector.note(wanted));
    Ok((connector, timing))
}

/// Flink's first connector for files had other names for its options, which scripts still use.
fn with_current_names(options: &[Property]) -> Vec<Property> {
    const RENAMED: [(&str, &str); 3] =
        [("connector.type", "connector"), ("connector.path", "path"), ("format.type", "format")];
    let is_old = options.iter().any(|it| it.key == "connector.type" && it.value == "filesystem");
    let rename = |option: &Property| match RENAMED.iter().find(|(old, _)| *old == option.key) {
        Some((_, new)) if is_old => Property { key: (*new).to_owned(), ..option.clone() },
        _ => option.clone(),
    };
    options.iter().map(rename).collect()
}

/// Any other option without a connector is more likely a slip than a table whose rows plimsoll keeps.
pub(crate) fn lacks_connector(options: &[Property]) -> bool {
    options.iter().all(|it| it.key.starts_with("scan.watermark."))
}

fn configure(spec: &TableSpec, options: &mut Options) -> Result<(Box<dyn Connector>, Timing)> {
    let configure = match lacks_connector(spec.options) {
        true => memory::configure,
        false => options.implementation("connector", CONNECTORS, LACKING)?,
    };
    options.tuning(&TUNING);
    if has_one_writer(spec) {
        options.text("sink.parallelism");
    } else {
        options.tuning(&["sink.parallelism"]);
    }
    let timing = Timing::configure(options, spec)?;
    Ok((configure(spec, options)?, timing))
}

fn no_overwrite(overwrite: bool, what: &str) -> Result<()> {
    let error = || Error::sql(format!("{what} cannot be overwritten")).help("write INSERT INTO");
    if overwrite { Err(error()) } else { Ok(()) }
}

fn no_metadata(spec: &TableSpec) -> Result<()> {
    spec.metadata.first().map_or(Ok(()), |(key, _)| Err(unknown_metadata(key, &[])))
}

fn wrong_direction(spec: &TableSpec, wanted: &str, possible: &str) -> Error {
    let mut options = Options::new(spec.options, spec.span);
    let (table, connector) = (spec.name, options.text("connector").unwrap_or_default());
    let reason = format!("the connector '{connector}' can only be {possible}");
    options.error("connector", format!("table `{table}` cannot be {wanted}: {reason}"))
}

fn unknown_metadata(key: &Name, known: &[&str]) -> Error {
    if key.text == SOURCE_WATERMARK {
        return Error::sql("this table's connector has no watermarks of its own")
            .at(&key.span)
            .help("derive one from the time, as in WATERMARK FOR ts AS ts - INTERVAL '5' SECOND");
    }
    let error = Error::sql(format!("unknown metadata key '{}'", key.text)).at(&key.span);
    match known {
        [] => error.help("this table's connector and format have no metadata"),
        _ => error.suggest(&key.text, known).help(format!("the keys are '{}'", known.join("', '"))),
    }
}
