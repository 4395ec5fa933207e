//! Rows to bytes.

use crate::error::Result;
use crate::types::Batch;

pub(crate) trait Encoder: Send + Sync {
    /// What the names of its files end with.
    fn extension(&self) -> &'static str;

    /// One row as a message, or as a line without its line break. A format that has updates writes
    /// a row of negative weight as a deletion.
    fn encode<'d>(&self, rows: &Batch, row: usize, draft: &'d mut Draft) -> Result<&'d [u8]>;

    /// Fails if rows cannot be written one by one.
    #[cfg(feature = "kafka")]
    fn check_messages(&self) -> Result<()> {
        Ok(())
    }

    /// Begins a file. None if a file is just a line for each row.
    fn container(&self) -> Result<Option<Box<dyn Container>>> {
        Ok(None)
    }
}

/// The buffers in which an encoder works, which are used again for each row.
#[derive(Default)]
pub(crate) struct Draft {
    /// What a schema registry calls the stream of messages, unless an option says.
    #[cfg_attr(not(feature = "avro"), allow(dead_code))]
    pub subject: String,
    text: String,
    bytes: Vec<u8>,
}

impl Draft {
    pub(super) fn text(&mut self) -> &mut String {
        self.text.clear();
        &mut self.text
    }

    pub(super) fn bytes(&mut self) -> &mut Vec<u8> {
        self.bytes.clear();
        &mut self.bytes
    }
}

/// One file that is being written. It appends to `out` whatever has become final.
pub(crate) trait Container: Send {
    fn add(&mut self, rows: &Batch, row: usize, out: &mut Vec<u8>) -> Result<()>;

    fn finish(self: Box<Self>, out: &mut Vec<u8>) -> Result<()>;
}
