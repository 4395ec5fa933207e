//! The connectors `kafka` and `upsert-kafka`.
//!
//! [`properties`] and [`security`] configure a [`client`], whose waits have a [`deadline`].
//!
//! For a [`source`], a thread in [`listing`] finds the partitions, their [`offsets`] and their [`start`],
//! and guards their [`identity`] by the [`topic_id`]. [`read`] takes their [`records`] from a [`queue`], and [`decode`]
//! makes rows of them.
//!
//! [`write`] is the sink, which sends over a [`link`], at once or in [`transactions`]. [`produce`] is its call for a batch.

mod client;
mod deadline;
mod decode;
mod ends;
mod identity;
mod limits;
mod link;
mod listing;
mod offsets;
mod produce;
mod properties;
mod queue;
mod read;
mod records;
mod security;
mod source;
mod start;
mod topic_id;
mod transactions;
mod write;

use std::sync::Arc;
use std::time::Duration;

use regex::Regex;

use self::offsets::Range;
use self::properties::Properties;
use super::{Connector, Sink, Source, TableSpec, Use};
use crate::error::{Error, Result};
use crate::formats::{self, Format, Options};
use crate::types::Field;

struct Kafka {
    name: String,
    topics: Topics,
    properties: Properties,
    range: Range,
    /// How often topics are listed again.
    discovery: Option<Duration>,
    key: Option<Part>,
    value: Part,
    is_upsert: bool,
    partitioner: write::Partitioner,
    is_exactly_once: bool,
    /// What the ids of its transactions start with.
    transaction_prefix: String,
    /// Whether a topic that has another id than the one that was read is refused.
    checks_topic_ids: bool,
}

enum Topics {
    Named(Vec<String>),
    Matching(Regex),
}

/// The key or the value of a record.
struct Part {
    format: Arc<dyn Format>,
    /// The table's columns that it holds, and those as the format knows them.
    columns: Vec<usize>,
    fields: Vec<Field>,
}

pub(super) fn plain(spec: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    configure(spec, options, false)
}

pub(super) fn upsert(spec: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    configure(spec, options, true)
}

fn configure(
    spec: &TableSpec,
    options: &mut Options,
    is_upsert: bool,
) -> Result<Box<dyn Connector>> {
    const DISCOVERY: &str = "scan.topic-partition-discovery.interval";
    let topics = topics(options)?;
    let properties = Properties::configure(options)?;
    let key = key(spec, options, is_upsert)?;
    let value = value(spec, options, key.as_ref())?;
    if is_upsert && value.format.is_updating() {
        return Err(options
            .error("value.format", "'upsert-kafka' takes a format of plain rows")
            .help("read a format of changes with the connector 'kafka'"));
    }
    if !spec.primary_key.is_empty() && !is_upsert && !value.format.is_updating() {
        return Err(Error::sql("a 'kafka' table of plain rows cannot keep a PRIMARY KEY")
            .at(spec.span)
            .help("for the last row of each key, use the connector 'upsert-kafka'"));
    }
    options.tuning(&[
        "sink.buffer-flush.interval",
        "sink.buffer-flush.max-rows",
        "sink.transaction-naming-strategy",
    ]);
    let guarantees = [("at-least-once", false), ("none", false), ("exactly-once", true)];
    let older = options.choice("sink.semantic", &guarantees)?;
    let prefix = options.text("sink.transactional-id-prefix").unwrap_or("plimsoll");
    let is_exact = options.choice("sink.delivery-guarantee", &guarantees)?.or(older) == Some(true);
    let discovery = options.duration(DISCOVERY)?.unwrap_or(Duration::from_secs(300));
    Ok(Box::new(Kafka {
        name: spec.name.to_owned(),
        range: Range::configure(options, &topics, &properties, is_upsert)?,
        discovery: Some(discovery).filter(|interval| !interval.is_zero()),
        partitioner: write::Partitioner::configure(options)?,
        is_exactly_once: is_exact,
        transaction_prefix: prefix.to_owned(),
        checks_topic_ids: options.flag("scan.topic-integrity-check.enabled", true)?,
        topics,
        properties,
        key,
        value,
        is_upsert,
    }))
}

fn topics(options: &mut Options) -> Result<Topics> {
    if let Some(pattern) = options.pattern("topic-pattern")? {
        return match options.text("topic") {
            Some(_) => Err(options.error("topic", "give either 'topic' or 'topic-pattern'")),
            None => Ok(Topics::Matching(pattern)),
        };
    }
    let names: Vec<_> =
        options.required("topic")?.split(';').map(|it| it.trim().to_owned()).collect();
    let is_legal = |name: &&String| {
        (1..250).contains(&name.len())
            && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it))
    };
    match names.iter().find(|name| !is_legal(name)) {
        Some(name) => Err(options
            .error("topic", format!("`{name}` cannot be the name of a topic"))
            .help("names have letters, digits, `.`, `_` and `-`, and `;` separates several")),
        None => Ok(Topics::Named(names)),
    }
}

fn key(spec: &TableSpec, options: &mut Options, is_upsert: bool) -> Result<Option<Part>> {
    let prefix = options.text("key.fields-prefix").unwrap_or_default();
    let place = |name: &str| spec.physical.iter().position(|field| field.name == name.trim());
    let columns = match is_upsert {
        true if spec.primary_key.is_empty() => {
            return Err(Error::sql("an 'upsert-kafka' table needs a PRIMARY KEY")
                .at(spec.span)
                .help("add PRIMARY KEY (..) NOT ENFORCED, with the columns of the record's key"));
        }
        true => Some(spec.primary_key.to_vec()),
        false => {
            options.parsed("key.fields", "physical columns, with `;` between them", |names| {
                names.split(';').map(place).collect::<Option<Vec<_>>>()
            })?
        }
    };
    let Some(columns) = columns else {
        return match options.text("key.format") {
            Some(_) => options.required("key.fields").map(|_| None),
            None => Ok(None),
        };
    };
    let bare = |&column: &usize| {
        let field = &spec.physical[column];
        let wrong = || {
            options
                .error("key.fields-prefix", format!("`{}` lacks the prefix of the key", field.name))
        };
        Ok(Field {
            name: field.name.strip_prefix(prefix).ok_or_else(wrong)?.to_owned(),
            ..field.clone()
        })
    };
    let fields = columns.iter().map(bare).collect::<Result<Vec<_>>>()?;
    let format = options.within("key.", |options| formats::configure(options, &fields))?;
    if format.is_updating() {
        return Err(options.error("key.format", "the format of a key must be one of plain rows"));
    }
    Ok(Some(Part { format, columns, fields }))
}

fn value(spec: &TableSpec, options: &mut Options, key: Option<&Part>) -> Result<Part> {
    let choices = [("ALL", false), ("EXCEPT_KEY", true)];
    let omits_key = options.choice("value.fields-include", &choices)? == Some(true);
    let is_held =
        |column: &usize| !(omits_key && key.is_some_and(|key| key.columns.contains(column)));
    let columns: Vec<_> = (0..spec.physical.len()).filter(is_held).collect();
    let fields: Vec<_> = columns.iter().map(|&column| spec.physical[column].clone()).collect();
    let prefix = if options.text("value.format").is_some() { "value." } else { "" };
    let format = options.within(prefix, |options| formats::configure(options, &fields))?;
    Ok(Part { format, columns, fields })
}

impl Kafka {
    /// What a script knows a topic by.
    fn identity(&self, topic: &str) -> String {
        format!("topic {topic} at {}", self.properties.servers)
    }
}

impl Connector for Kafka {
    fn note(&self, wanted: Use) -> Option<String> {
        if wanted != Use::Reading {
            return None;
        }
        let start = self.range.note?;
        Some(format!("table `{}` {start}", self.name))
    }

    fn source(self: Box<Self>, spec: &TableSpec) -> Result<Option<Arc<dyn Source>>> {
        Ok(Some(Arc::new(source::Topic::new(*self, spec)?)))
    }

    fn sink(self: Box<Self>, spec: &TableSpec, overwrite: bool) -> Result<Option<Arc<dyn Sink>>> {
        super::no_overwrite(overwrite, "a topic")?;
        Ok(Some(Arc::new(write::Target::new(*self, spec)?)))
    }
}
