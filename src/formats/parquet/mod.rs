//! The format `parquet`. Columns are found by name, and only those that a query needs are read.

#[cfg(feature = "iceberg")]
mod field_ids;
mod footer;
mod read;
mod row_group;
mod statistics;
mod write;

use std::sync::Arc;

use parquet::basic::Compression;

#[cfg(feature = "iceberg")]
pub(crate) use self::field_ids::{FieldIds, open_by_id};
use super::{Encoder, Format, Messages, OpenBlocks, Options, Projection};
use crate::error::{Error, Result};
use crate::storage::File;
use crate::types::{Field, Zone};

/// How many rows are read at a time.
const BATCH_ROWS: usize = 8192;

/// The options of Flink and of Hadoop's writer that lay out a file or size a buffer, and change no
/// value. One that ends with a dot stands for all that start with it.
const TUNING: &[&str] = &[
    "batch-size",
    "block.size",
    "block.row.count.limit",
    "bloom.filter.",
    "column.statistics.enabled",
    "columnindex.truncate.length",
    "compression.codec.",
    "dictionary.page.size",
    "enable.dictionary",
    "memory.",
    "page.",
    "size.statistics.enabled",
    "statistics.truncate.length",
    "validation",
    "writer.max-padding",
    "writer.version",
];

const WRITE_INT64: &str = "parquet.write.int64.timestamp";

struct Parquet {
    compression: Compression,
    /// Whether the file holds each timestamp as the instant that it is on the machine's clock.
    uses_machine_zone: bool,
    timestamps: TimestampLayout,
}

/// How timestamps are to be written.
#[derive(Clone, Copy)]
enum TimestampLayout {
    /// As 64-bit counts, each in the coarsest unit that holds its type.
    AsDeclared,
    /// As 64-bit counts that all have this many fraction digits.
    Digits(u8),
    /// The crate cannot write this one.
    Int96,
}

pub(super) fn configure(options: &mut Options, _: &[Field]) -> Result<Arc<dyn Format>> {
    let codecs = [
        ("SNAPPY", Compression::SNAPPY),
        ("GZIP", Compression::GZIP(Default::default())),
        ("ZSTD", Compression::ZSTD(Default::default())),
        ("BROTLI", Compression::BROTLI(Default::default())),
        ("LZ4", Compression::LZ4_RAW),
        ("LZ4_RAW", Compression::LZ4_RAW),
        ("UNCOMPRESSED", Compression::UNCOMPRESSED),
    ];
    let compression = options.choice("parquet.compression", &codecs)?;
    let uses_machine_zone = !options.flag("parquet.utc-timezone", true)?;
    let units = [("millis", 3), ("micros", 6), ("nanos", 9)];
    let digits = options.choice("parquet.timestamp.time.unit", &units)?;
    // As in Flink, the unit counts only together with this option.
    let timestamps = match options.choice(WRITE_INT64, &[("true", true), ("false", false)])? {
        None => TimestampLayout::AsDeclared,
        Some(true) => TimestampLayout::Digits(digits.unwrap_or(6)),
        Some(false) => TimestampLayout::Int96,
    };
    check_other_options(options)?;
    let compression = compression.unwrap_or(Compression::SNAPPY);
    Ok(Arc::new(Parquet { compression, uses_machine_zone, timestamps }))
}

/// Flink hands every `parquet.` option to Hadoop's library, where some encrypt or filter the rows.
fn check_other_options(options: &mut Options) -> Result<()> {
    const OWN: [&str; 4] =
        ["compression", "utc-timezone", "timestamp.time.unit", "write.int64.timestamp"];
    for (name, _) in options.all_under("parquet.") {
        if OWN.contains(&name) {
            continue;
        }
        let key = format!("parquet.{name}");
        // `option#column` sets an option for one column.
        let option = name.split_once('#').map_or(name, |(option, _)| option);
        let covers =
            |known: &&str| *known == option || known.ends_with('.') && option.starts_with(known);
        if !TUNING.iter().any(covers) {
            let error = options.error(&key, format!("the option '{key}' is not supported"));
            return Err(error.suggest(&key, OWN.map(|own| format!("parquet.{own}"))));
        }
        options.tuning(&[&key]);
    }
    Ok(())
}

fn only_files() -> Error {
    Error::sql("the format 'parquet' is for files alone").help("'avro' and 'json' suit messages")
}

impl Format for Parquet {
    fn blocks(&self) -> Option<OpenBlocks> {
        let zone = self.uses_machine_zone.then(Zone::system);
        Some(Arc::new(move |file, projection| {
            let footer = read::Footer::read(&file)?;
            footer.check_names(&projection.fields)?;
            read::open(footer, projection, zone.clone())
        }))
    }

    fn count_rows(&self, file: File) -> Option<u64> {
        read::Footer::read(&file).ok()?.metadata.file_metadata().num_rows().try_into().ok()
    }

    fn messages(&self, _: &Arc<Projection>) -> Result<Box<dyn Messages>> {
        Err(only_files())
    }

    fn encoder(&self, fields: &[Field], _: &Zone) -> Result<Arc<dyn Encoder>> {
        Ok(Arc::new(write::Settings::new(self, fields)?))
    }
}
