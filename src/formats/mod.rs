//! Bytes to batches and back.
//!
//! A [`Splitter`] cuts a stream of bytes into runs of whole records, with the [`Scanner`] of its
//! [`Format`]. Any thread can then turn a run into [`Rows`], with the format's [`Decoder`]. Formats
//! whose files have a structure of their own give [`Blocks`] instead, and records that arrive one by
//! one are read by [`Messages`].

#[cfg(feature = "avro")]
mod avro;
mod cell;
mod change;
mod changes;
mod charset;
mod csv;
mod digits;
mod encoder;
mod json;
mod logical;
mod messages;
mod options;
mod originals;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "protobuf")]
mod protobuf;
mod raw;
mod rows;
mod scalar;
mod signatures;
mod splitter;
#[cfg(test)]
mod testing;
mod text_columns;

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::Buffer;

#[cfg(feature = "iceberg")]
pub(crate) use self::parquet::{FieldIds, open_by_id as open_parquet_by_id};
#[cfg(feature = "iceberg")]
pub(crate) use avro::binary as avro_binary;
pub(crate) use change::{row_text, write_change, write_harmless};
use charset::Charset;
pub(crate) use encoder::{Container, Encoded, Encoder};
pub(crate) use json::write_json;
pub(crate) use messages::Messages;
pub(crate) use options::{Options, parse_size};
pub(crate) use originals::{Nth, Originals};
pub(crate) use rows::{Fault, Faults, Rows, line_of};
pub(crate) use scalar::{parse as parse_scalar, unreadable};
pub(crate) use splitter::{Records, Splitter, Unread};

use crate::error::{Error, Result};
use crate::storage::File;
use crate::types::{DataType, Field, Value, Zone};

/// A key of metadata that every format of changes has, and that [`Format::metadata`] does not list. It is
/// asked for exactly when the table is kept by its primary key, and lets messages pass that tell less
/// than whole rows: an update may give only its new row, and a retraction only its key.
///
/// Its type is `ARRAY<INT>`. It is `[TRUNCATE]` for a row of NULLs that stands for a truncate. For a new
/// row that keeps some values of the row before it, it has the indexes of those columns in
/// [`Projection::fields`], and they are NULL. For every other row it is NULL.
pub(crate) const CHANGE_DETAIL: &str = "CHANGE_DETAIL()";

/// The only element of a truncate's [`CHANGE_DETAIL`].
pub(crate) const TRUNCATE: i64 = -1;

/// Stands before the indexes in the [`CHANGE_DETAIL`] of a row whose key has changed. The values that it keeps are
/// those of the key that the row before it retracts.
pub(crate) const MOVED: i64 = -2;

pub(crate) fn change_detail_type() -> DataType {
    DataType::array(DataType::Int)
}

/// What a query needs of each record: these columns, and then this metadata.
pub(crate) struct Projection {
    /// Every column that a record holds.
    pub fields: Vec<Field>,
    /// Indexes into `fields`, ascending.
    pub columns: Vec<usize>,
    /// Keys among those of [`Format::metadata`], and [`CHANGE_DETAIL`].
    pub metadata: Vec<&'static str>,
    pub zone: Zone,
    /// Whether an unreadable record is set aside and listed, so that reading goes on.
    pub rejects: bool,
    /// A format may leave out the records that are outside any of these.
    #[cfg_attr(
        not(feature = "parquet"),
        expect(dead_code, reason = "only Parquet has statistics")
    )]
    pub bounds: Vec<Bounds>,
}

/// A query has no use for a row unless its value in a column is within these. NULL is no bound.
#[derive(Clone)]
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(crate) struct Bounds {
    pub column: usize,
    pub least: Value,
    pub greatest: Value,
}

impl Projection {
    fn wanted(&self) -> impl Iterator<Item = &Field> {
        self.columns.iter().map(|&column| &self.fields[column])
    }

    /// `ignores` is the format's `ignore-parse-errors`.
    fn faults(&self, ignores: bool) -> Faults {
        Faults::new(ignores, self.rejects)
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

    /// The encoding of input that has no byte-order mark. None if it is not text.
    fn charset(&self) -> Option<Charset> {
        None
    }

    /// Whether only a line end shows that a record is whole.
    fn needs_line_ends(&self) -> bool {
        true
    }

    /// Works out from its first bytes how to read a stream. None asks for more of them, which it
    /// may not if `head` is `all` that it gets.
    fn open(&self, _: &Arc<Projection>, _head: &[u8], _all: bool) -> Result<Option<Opening>> {
        Err(Error::sql("this format has no lines, so it cannot be read from a stream of bytes"))
    }

    /// How to read a file, if its files are not streams of records.
    fn blocks(&self) -> Option<OpenBlocks> {
        None
    }

    /// The number of rows in a file, if the file states it.
    fn count_rows(&self, _: File) -> Option<u64> {
        None
    }

    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka has messages"))]
    fn messages(&self, projection: &Arc<Projection>) -> Result<Box<dyn Messages>>;

    fn encoder(&self, fields: &[Field], zone: &Zone) -> Result<Arc<dyn Encoder>>;
}

pub(crate) type OpenBlocks =
    Arc<dyn Fn(File, &Arc<Projection>) -> Result<Box<dyn Blocks>> + Send + Sync>;

/// A file with a structure of its own. Each of its rows counts as a line.
pub(crate) trait Blocks: Send {
    /// The next rows: at most `most`, unless they are all outside the [`Bounds`]. None at the end.
    fn next(&mut self, most: usize) -> Result<Option<Block>>;

    /// Before the first block: goes as far towards the row with this index as it can without reading. Gives how far.
    fn seek(&mut self, _row: u64) -> u64 {
        0
    }
}

/// A number of rows, and the work that any thread can do to get them.
pub(crate) type Block = (usize, Box<dyn FnOnce() -> Rows + Send>);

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

    /// Where the first record of a run is, without what separates it from others, and where to look
    /// for the next. None if there is no record.
    fn locate(&self, records: &[u8]) -> Option<(Range<usize>, usize)>;
}

type Configure = fn(&mut Options, &[Field]) -> Result<Arc<dyn Format>>;

const FORMATS: &[(&str, Configure)] = &[
    ("csv", csv::configure),
    ("json", json::plain),
    ("debezium-json", json::debezium),
    ("canal-json", json::canal),
    ("maxwell-json", json::maxwell),
    ("ogg-json", json::goldengate),
    ("raw", raw::configure),
    #[cfg(feature = "avro")]
    ("avro", avro::plain),
    #[cfg(feature = "avro")]
    ("avro-confluent", avro::confluent),
    #[cfg(feature = "avro")]
    ("debezium-avro-confluent", avro::debezium),
    #[cfg(feature = "parquet")]
    ("parquet", parquet::configure),
    #[cfg(feature = "protobuf")]
    ("protobuf", protobuf::configure),
];

/// Flink's other formats.
const LACKING: &[(&str, &str)] = &[
    ("avro avro-confluent debezium-avro-confluent", "this build lacks the cargo feature `avro`"),
    ("parquet", "this build lacks the cargo feature `parquet`"),
    ("protobuf", "this build lacks the cargo feature `protobuf`"),
    ("orc", "convert the files to 'parquet'"),
    ("compress", "write 'parquet' or 'avro', which compress"),
];

/// The format that the option `format` names, for records that hold `fields`.
pub(crate) fn configure(options: &mut Options, fields: &[Field]) -> Result<Arc<dyn Format>> {
    options.implementation("format", FORMATS, LACKING)?(options, fields)
}

fn without_line_end(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

fn count_lines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

/// A piece of the input as a message quotes it: short, and harmless to a terminal.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const MOST: usize = 80;
    let mut out = String::from("`");
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MOST)]);
    write_harmless(&text.replace('\n', "\\n"), &mut out);
    out + if bytes.len() > MOST { "...`" } else { "`" }
}

fn not_utf8(error: Error, format: &str) -> Error {
    error.help(format!(
        "save the file as UTF-8, or name its encoding, as in '{format}.charset' = 'windows-1252'"
    ))
}
