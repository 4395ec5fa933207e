//! The formats `avro`, `avro-confluent` and `debezium-avro-confluent`.
//!
//! A file carries the schema that it was written with, and a Confluent message the number of one
//! in a [`registry`]; [`resolve`] finds their fields by name. A plain message has the schema that
//! [`schema`] makes of the table. [`mod@debezium`] has records that are changes to rows.

pub(crate) mod binary;
mod debezium;
mod file;
mod messages;
mod parsed;
mod registry;
mod resolve;
mod scalar;
mod schema;
mod write;

use std::sync::Arc;

use apache_avro::Codec;

use self::parsed::Parsed;
use self::registry::Registry;
use self::resolve::Resolution;
use super::{Encoder, Format, Messages, OpenBlocks, Options, Projection};
use crate::error::{Error, Result};
use crate::types::{DataType, Field, Zone};

#[derive(Clone)]
struct Avro {
    /// The schema of what is written.
    schema: Arc<Parsed>,
    schema_text: Arc<str>,
    /// The schema that gives aliases and defaults to what is read, if an option has one.
    reader_schema: Option<Arc<Parsed>>,
    codec: Codec,
    registry: Option<Arc<Registry>>,
    /// Whether each record is one of Debezium's messages, and not a row.
    has_changes: bool,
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
    let schema = parse(&text, "format", options)?;
    let schema_text = text.into();
    Ok(Arc::new(Avro {
        schema,
        schema_text,
        reader_schema: None,
        codec,
        registry: None,
        has_changes: false,
    }))
}

pub(super) fn confluent(options: &mut Options, fields: &[Field]) -> Result<Arc<dyn Format>> {
    Ok(Arc::new(with_registry(options, "avro-confluent", || schema::of_table(fields, true))?))
}

pub(super) fn debezium(options: &mut Options, fields: &[Field]) -> Result<Arc<dyn Format>> {
    let avro = with_registry(options, "debezium-avro-confluent", || debezium::schema(fields))?;
    Ok(Arc::new(Avro { has_changes: true, ..avro }))
}

/// `own_schema` makes the schema that is written unless an option has one.
fn with_registry(
    options: &mut Options,
    format: &'static str,
    own_schema: impl FnOnce() -> Result<String, String>,
) -> Result<Avro> {
    let registry = Some(Arc::new(Registry::configure(options, format)?));
    let key = format!("{format}.schema");
    let given = options.text(&key);
    let text = match given {
        Some(text) => text.to_owned(),
        None => own_schema().map_err(|message| options.error("format", message))?,
    };
    let schema = parse(&text, &key, options)?;
    Ok(Avro {
        reader_schema: given.map(|_| Arc::clone(&schema)),
        schema,
        schema_text: text.into(),
        codec: Codec::Null,
        registry,
        has_changes: false,
    })
}

/// An error points at the option `key`.
fn parse(text: &str, key: &str, options: &Options) -> Result<Arc<Parsed>> {
    let wrong = |cause| options.error(key, format!("the table has no Avro schema: {cause}"));
    Parsed::of_table(text).map(Arc::new).map_err(wrong)
}

impl Format for Avro {
    fn is_updating(&self) -> bool {
        self.has_changes
    }

    fn metadata(&self) -> Vec<(&'static str, DataType)> {
        if !self.has_changes {
            return Vec::new();
        }
        debezium::metadata().map(|metadata| (metadata.key, metadata.ty())).collect()
    }

    fn blocks(&self) -> Option<OpenBlocks> {
        self.registry.is_none().then_some(Arc::new(file::open))
    }

    fn messages(&self, projection: &Arc<Projection>) -> Result<Box<dyn Messages>> {
        Ok(if self.has_changes {
            Box::new(messages::Reader::<debezium::Layout>::new(self.clone(), projection))
        } else {
            Box::new(messages::Reader::<Resolution>::new(self.clone(), projection))
        })
    }

    fn encoder(&self, fields: &[Field], _: &Zone) -> Result<Arc<dyn Encoder>> {
        let fields = if self.has_changes { debezium::fields(fields) } else { fields.to_vec() };
        if let Some(name) = self.schema.lacking_field(&self.schema.root, &fields) {
            let format = self.registry.as_ref().map_or("avro", |registry| registry.format);
            return Err(Error::sql(format!(
                "'{format}.schema' has no field for the column `{name}`"
            )));
        }
        Ok(Arc::new(write::Writer::new(self.clone(), &fields)))
    }
}

fn not_avro(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("cannot read it as Avro: {cause}"))
}
