//! The format `protobuf`.
//!
//! [`schema`] finds the type of the messages in a `.proto` file or a descriptor set, and [`mapping`]
//! pairs its fields with the table's columns. [`read`] and [`write`] convert by that mapping, and
//! [`file`] reads files of messages.

mod file;
mod mapping;
mod read;
mod schema;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use self::mapping::MessageMapping;
use super::{Encoder, Format, Messages, OpenBlocks, Options, Projection};
use crate::error::Result;
use crate::types::{Field, Zone};

#[derive(Clone)]
struct Protobuf {
    mapping: Arc<MessageMapping>,
    ignore_parse_errors: bool,
    /// Whether a field that is not set is read as its default, and not as NULL.
    reads_defaults: bool,
    /// What is written for a NULL text in an array or a map.
    null_text: String,
}

pub(super) fn configure(options: &mut Options, fields: &[Field]) -> Result<Arc<dyn Format>> {
    let message = schema::configure(options)?;
    let mapping = MessageMapping::new(message, fields, "");
    Ok(Arc::new(Protobuf {
        mapping: Arc::new(mapping.map_err(|error| options.point_at(schema::CLASS, error))?),
        ignore_parse_errors: options.flag("protobuf.ignore-parse-errors", false)?,
        reads_defaults: options.flag("protobuf.read-default-values", false)?,
        null_text: options.text("protobuf.write-null-string-literal").unwrap_or("").to_owned(),
    }))
}

impl Format for Protobuf {
    fn blocks(&self) -> Option<OpenBlocks> {
        let format = self.clone();
        Some(Arc::new(move |file, projection| {
            file::open(file, read::Reader::new(&format, projection))
        }))
    }

    fn messages(&self, projection: &Arc<Projection>) -> Result<Box<dyn Messages>> {
        Ok(Box::new(read::Reader::new(self, projection)))
    }

    fn encoder(&self, _: &[Field], _: &Zone) -> Result<Arc<dyn Encoder>> {
        Ok(Arc::new(write::Writer(self.clone())))
    }
}
