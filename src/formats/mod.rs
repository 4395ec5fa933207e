//! Bytes to batches and back.
//!
//! A [`Splitter`] cuts a stream of bytes into runs of whole records, with the [`Scanner`] of its
//! [`Format`]. Any thread can then turn a run into [`Rows`], with the format's [`Decoder`].

mod change;
mod charset;
mod csv;
mod digits;
mod json;
mod options;
mod rows;
mod scalar;
mod splitter;

use std::sync::Arc;

use arrow_buffer::Buffer;

pub(crate) use change::write_change;
use charset::Charset;
pub(crate) use json::write_json;
pub(crate) use options::Options;
pub(crate) use rows::Rows;
pub(crate) use scalar::{parse as parse_scalar, unreadable};
pub(crate) use splitter::{Records, Splitter};

use crate::error::{Error, Result};
use crate::types::{Batch, DataType, Field, Zone};

/// What a query needs of each record: these columns, and then this metadata.
pub(crate) struct Projection {
    /// Every column that a record holds.
    pub fields: Vec<Field>,
    /// Indexes into `fields`, ascending.
    pub columns: Vec<usize>,
    /// Keys among those of [`Format::metadata`].
    pub metadata: Vec<&'static str>,
    pub zone: Zone,
}

impl Projection {
    fn wanted(&self) -> impl Iterator<Item = &Field> {
        self.columns.iter().map(|&column| &self.fields[column])
    }
}

/// A format, with its options checked.
pub(crate) trait Format: Send + Sync {
    /// Whether records can update and delete rows.
    fn is_updating(&self) -> bool {
        false
    }

    /// The keys and types of what it knows about a record besides its columns.
    fn metadata(&self) -> Vec<(&'static str, DataType)> {
        Vec::new()
    }

    /// The encoding of input that has no byte-order mark.
    fn charset(&self) -> Charset;

    /// Works out from its first bytes how to read an input. None asks for more of them, which it
    /// may not if `head` is `all` that it gets.
    fn open(&self, projection: &Arc<Projection>, head: &[u8], all: bool)
    -> Result<Option<Opening>>;

    fn encoder(&self, fields: &[Field], zone: &Zone) -> Result<Arc<dyn Encoder>>;
}

/// How to read one input.
pub(crate) struct Opening {
    /// The length of what comes before the first record, such as a header.
    skip: usize,
    scanner: Box<dyn Scanner>,
    decoder: Arc<dyn Decoder>,
}

/// Finds the borders between records.
trait Scanner: Send {
    /// The last border in `bytes`, which go on from those of the call before.
    fn last_border(&mut self, bytes: &[u8]) -> Option<usize>;

    /// The length of the first `count` records of a run, or of all if it has fewer.
    fn length_of(&self, records: &[u8], count: usize) -> usize;
}

trait Decoder: Send + Sync {
    /// `first` tells that the run is the first of its input.
    fn decode(&self, records: Buffer, first: bool) -> Rows;
}

pub(crate) trait Encoder: Send + Sync {
    /// What the names of its files end with.
    fn extension(&self) -> &'static str;

    /// Appends one row, with its line break.
    fn encode(&self, rows: &Batch, row: usize, out: &mut String) -> Result<()>;
}

type Configure = fn(&mut Options, &[Field]) -> Result<Arc<dyn Format>>;

const FORMATS: [(&str, Configure); 5] = [
    ("csv", csv::configure),
    ("json", json::plain),
    ("debezium-json", json::debezium),
    ("canal-json", json::canal),
    ("maxwell-json", json::maxwell),
];

/// Flink's other formats.
const LACKING: [&str; 9] = [
    "avro",
    "avro-confluent",
    "compress",
    "debezium-avro-confluent",
    "ogg-json",
    "orc",
    "parquet",
    "protobuf",
    "raw",
];

/// The format that the option `format` names, for records that hold `fields`.
pub(crate) fn configure(options: &mut Options, fields: &[Field]) -> Result<Arc<dyn Format>> {
    options.implementation("format", &FORMATS, &LACKING)?(options, fields)
}

fn count_lines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

/// A piece of the input as a message quotes it: short, and harmless to a terminal.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const MOST: usize = 80;
    let mut out = String::from("`");
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MOST)]);
    change::write_harmless(&text.replace('\n', "\\n"), &mut out);
    out + if bytes.len() > MOST { "...`" } else { "`" }
}

fn not_utf8(error: Error, format: &str) -> Error {
    error.help(format!(
        "save the file as UTF-8, or name its encoding, as in '{format}.charset' = 'windows-1252'"
    ))
}
