//! The formats `avro` and `avro-confluent`.
//!
//! A file carries the schema that it was written with, and a Confluent message the number of one in
//! a [`registry`]; their fields are found by name. A plain message has the schema that [`schema`]
//! makes of the table.

mod read;
mod registry;
mod schema;
mod write;

use std::sync::Arc;

use apache_avro::{Codec, Schema};

use self::registry::Registry;
use super::{Encoder, Format, Messages, OpenBlocks, Options, Projection};
use crate::error::{Error, Result};
use crate::types::{Field, Zone};

#[derive(Clone)]
struct Avro {
    /// That of what is written, and its text.
    schema: Arc<(Schema, String)>,
    codec: Codec,
    registry: Option<Arc<Registry>>,
}

pub(super) fn plain(options: &mut Options, fields: &[Field]) -> Result<Arc<dyn Format>> {
    let codecs = [
        ("snappy", Codec::Snappy),
        ("deflate", Codec::Deflate(Default::default())),
        ("zstandard", Codec::Zstandard(Default::default())),
        ("null", Codec::Null),
    ];
    let codec = options.choice("avro.codec", &codecs)?.unwrap_or(Codec::Snappy);
    options.choice("avro.encoding", &[("binary", ())])?;
    let is_legacy = options.flag("avro.timestamp_mapping.legacy", true)?;
    let text = schema::of_table(fields, is_legacy).map_err(|it| options.error("format", it))?;
    Ok(Arc::new(Avro { schema: parse(text, "format", options)?, codec, registry: None }))
}

pub(super) fn confluent(options: &mut Options, fields: &[Field]) -> Result<Arc<dyn Format>> {
    const SCHEMA: &str = "avro-confluent.schema";
    let registry = Some(Arc::new(Registry::configure(options)?));
    let text = match options.text(SCHEMA) {
        Some(text) => text.to_owned(),
        None => schema::of_table(fields, true).map_err(|it| options.error("format", it))?,
    };
    Ok(Arc::new(Avro { schema: parse(text, SCHEMA, options)?, codec: Codec::Null, registry }))
}

fn parse(text: String, key: &str, options: &Options) -> Result<Arc<(Schema, String)>> {
    let wrong = |cause| options.error(key, format!("the table has no Avro schema: {cause}"));
    Ok(Arc::new((Schema::parse_str(&text).map_err(wrong)?, text)))
}

impl Format for Avro {
    fn blocks(&self) -> Option<OpenBlocks> {
        self.registry.is_none().then_some(read::open_file)
    }

    fn messages(&self, projection: &Arc<Projection>) -> Result<Box<dyn Messages>> {
        Ok(Box::new(read::Reader::new(self.clone(), projection)))
    }

    fn encoder(&self, fields: &[Field], _: &Zone) -> Result<Arc<dyn Encoder>> {
        if let Schema::Record(record) = &self.schema.0
            && let Some(Field { name, .. }) =
                fields.iter().find(|it| record.fields.iter().all(|own| own.name != it.name))
        {
            return Err(Error::sql(format!(
                "'avro-confluent.schema' has no field for the column `{name}`"
            )));
        }
        Ok(Arc::new(write::Writer::new(self.clone(), fields)))
    }
}

fn not_avro(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("cannot read it as Avro: {cause}"))
}
