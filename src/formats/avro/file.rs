//! Reads Avro's container files: a header with the schema, and then blocks of records.
//!
//! The crate's own reader is not used. It takes an empty block, or one that is cut off in its first
//! bytes, for the end of the file, and it does not give the schema's JSON.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Datum;
use apache_avro::{Codec, Schema};

use super::not_avro;
use super::parsed::Parsed;
use super::resolve::Resolution;
use crate::error::{Error, Result};
use crate::formats::messages::rows_of;
use crate::formats::{Block, Blocks, Projection, excerpt};
use crate::storage::File;

/// How many records are converted at a time.
const BATCH_ROWS: usize = 2048;

/// Records of nothing but nulls take no bytes, so a damaged count of them could go on for ever.
const MAX_EMPTY_RECORDS: u64 = 1 << 24;

pub(super) fn open(file: File, projection: &Arc<Projection>) -> Result<Box<dyn Blocks>> {
    let mut input = Input(BufReader::with_capacity(64 << 10, file.into_stream()));
    if input.bytes(4)? != b"Obj\x01" {
        return Err(not_avro("it does not start as an Avro file does"));
    }
    let metadata = input.datum(&Schema::map(Schema::Bytes).build())?;
    let entry = |key: &str| match &metadata {
        Datum::Map(entries) => match entries.get(key)? {
            Datum::Bytes(bytes) => Some(String::from_utf8_lossy(bytes)),
            _ => None,
        },
        _ => None,
    };
    let schema = entry("avro.schema").ok_or_else(|| not_avro("its header has no schema"))?;
    let schema = Parsed::of_writer(&schema, &[]).map_err(not_avro)?;
    let codec = match entry("avro.codec") {
        Some(name) => name.parse().map_err(|_| {
            not_avro(format!("the codec {} is not supported", excerpt(name.as_bytes())))
        })?,
        None => Codec::Null,
    };
    let marker = input.bytes(16)?;
    Ok(Box::new(Container {
        resolution: Arc::new(Resolution::new(&schema, None, projection)?),
        schema,
        records: Records { input, codec, marker, block: Cursor::default(), left_in_block: 0 },
        failure: None,
        projection: Arc::clone(projection),
    }))
}

fn cannot_read(cause: std::io::Error) -> Error {
    Error::io("cannot read the file", &cause)
}

struct Input(BufReader<Box<dyn Read + Send>>);

impl Input {
    fn is_at_end(&mut self) -> Result<bool> {
        Ok(self.0.fill_buf().map_err(cannot_read)?.is_empty())
    }

    fn bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        // The buffer grows only with what is there, since a damaged file can give any length.
        let mut bytes = Vec::new();
        self.0.by_ref().take(length).read_to_end(&mut bytes).map_err(cannot_read)?;
        if (bytes.len() as u64) < length {
            return Err(not_avro("the file is cut off"));
        }
        Ok(bytes)
    }

    fn datum(&mut self, schema: &Schema) -> Result<Datum> {
        let reader = GenericDatumReader::builder(schema).build().map_err(not_avro)?;
        reader.read_value(&mut self.0).map_err(not_avro)
    }

    fn count(&mut self) -> Result<u64> {
        match self.datum(&Schema::Long)? {
            Datum::Long(count @ 0..) => Ok(count as u64),
            _ => Err(not_avro("a block has a negative size")),
        }
    }
}

/// The part of the file after its header.
struct Records {
    input: Input,
    codec: Codec,
    /// The bytes that follow each block.
    marker: Vec<u8>,
    /// The present block, unpacked.
    block: Cursor<Vec<u8>>,
    left_in_block: u64,
}

impl Records {
    fn next(&mut self, reader: &GenericDatumReader) -> Result<Option<Datum>> {
        while self.left_in_block == 0 {
            if self.block.position() < self.block.get_ref().len() as u64 {
                return Err(not_avro("a block holds more records than it counts"));
            }
            if self.input.is_at_end()? {
                return Ok(None);
            }
            self.read_block()?;
        }
        self.left_in_block -= 1;
        reader.read_value(&mut self.block).map(Some).map_err(not_avro)
    }

    fn read_block(&mut self) -> Result<()> {
        let count = self.input.count()?;
        let length = self.input.count()?;
        let mut bytes = self.input.bytes(length)?;
        if self.input.bytes(16)? != self.marker {
            return Err(not_avro("a block does not end with the file's marker"));
        }
        // Some writers do not compress an empty block.
        if !bytes.is_empty() {
            self.codec.decompress(&mut bytes).map_err(not_avro)?;
        }
        if count > MAX_EMPTY_RECORDS.max(bytes.len() as u64) {
            return Err(not_avro("a block counts more records than it holds"));
        }
        self.block = Cursor::new(bytes);
        self.left_in_block = count;
        Ok(())
    }
}

struct Container {
    schema: Parsed,
    records: Records,
    /// Kept until the records before it have been handed out.
    failure: Option<Error>,
    resolution: Arc<Resolution>,
    projection: Arc<Projection>,
}

impl Blocks for Container {
    fn next(&mut self, most: usize) -> Result<Option<Block>> {
        let reader = self.schema.datum_reader().map_err(not_avro)?;
        let mut records = Vec::new();
        while records.len() < most.min(BATCH_ROWS) && self.failure.is_none() {
            match self.records.next(&reader) {
                Ok(Some(record)) => records.push(record),
                Ok(None) => break,
                Err(error) => self.failure = Some(error),
            }
        }
        if records.is_empty() {
            return self.failure.take().map_or(Ok(None), Err);
        }
        let (resolution, projection) = (Arc::clone(&self.resolution), Arc::clone(&self.projection));
        let len = records.len();
        let convert =
            move || rows_of(&projection, records.iter().map(|record| resolution.row(record)));
        Ok(Some((len, Box::new(convert))))
    }
}
