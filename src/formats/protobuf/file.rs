//! Reads files in which each message follows its length, as Java's `writeDelimitedTo` writes them.

use std::io::{BufReader, Read};
use std::sync::Arc;

use prost_reflect::prost::decode_length_delimiter;

use super::read::Reader;
use crate::error::{Error, Result};
use crate::formats::{Block, Blocks, Messages};
use crate::storage::File;

/// About how much is decoded at a time.
const BATCH_BYTES: usize = 512 << 10;

const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The most bytes that a length can take.
const MAX_VARINT_BYTES: u64 = 10;

pub(super) fn open(file: File, reader: Reader) -> Result<Box<dyn Blocks>> {
    let input = BufReader::with_capacity(64 << 10, file.into_stream());
    Ok(Box::new(Delimited { input, reader: Arc::new(reader), failure: None }))
}

struct Delimited {
    input: BufReader<Box<dyn Read + Send>>,
    reader: Arc<Reader>,
    /// Kept until the messages before it have been handed out.
    failure: Option<Error>,
}

impl Blocks for Delimited {
    fn next(&mut self, most: usize) -> Result<Option<Block>> {
        let (mut messages, mut size) = (Vec::new(), 0);
        while self.failure.is_none() && messages.len() < most && size < BATCH_BYTES {
            match self.message() {
                Ok(Some(message)) => {
                    // An empty message takes room too, as its row.
                    size += message.len() + 64;
                    messages.push(message);
                }
                Ok(None) => break,
                Err(error) => self.failure = Some(error),
            }
        }
        if messages.is_empty() {
            return self.failure.take().map_or(Ok(None), Err);
        }
        let (count, reader) = (messages.len(), Arc::clone(&self.reader));
        let decode = move || reader.decode(&messages.iter().map(Vec::as_slice).collect::<Vec<_>>());
        Ok(Some((count, Box::new(decode))))
    }
}

impl Delimited {
    fn message(&mut self) -> Result<Option<Vec<u8>>> {
        let mut prefix = Vec::new();
        for byte in self.input.by_ref().take(MAX_VARINT_BYTES).bytes() {
            let byte = byte.map_err(cannot_read)?;
            prefix.push(byte);
            if byte < 0x80 {
                break;
            }
        }
        if prefix.is_empty() {
            return Ok(None);
        }
        let length = decode_length_delimiter(&prefix[..]).map_err(damaged)?;
        if length > MAX_MESSAGE_BYTES {
            return Err(damaged("a message is larger than the limit of 64 MB"));
        }
        let mut message = Vec::new();
        self.input.by_ref().take(length as u64).read_to_end(&mut message).map_err(cannot_read)?;
        if message.len() < length {
            return Err(damaged("the file is cut off"));
        }
        Ok(Some(message))
    }
}

fn cannot_read(cause: std::io::Error) -> Error {
    Error::io("cannot read the file", &cause)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("cannot read it as protobuf: {cause}"))
        .help("in a file, each message must follow its length as a varint")
}
