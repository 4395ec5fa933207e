//! The format `json`, and the change-data-capture formats that wrap their rows in it.
//!
//! [`syntax`] knows where records end, [`values`] reads JSON as SQL types, [`decode`] makes rows
//! of records, and [`changes`] of the messages of a database's log. [`layouts`] is the quick way through
//! records that look alike.

mod changes;
mod cursor;
mod decode;
mod encode;
mod layouts;
mod syntax;
mod values;

use std::sync::Arc;

use self::changes::Envelope;
pub(crate) use self::encode::write_json;
use self::encode::{NullKeys, Rules};
use super::messages::AsLines;
use super::scalar::Style;
use super::{Charset, Encoder, Format, Messages, Opening, Options, Projection};
use crate::error::Result;
use crate::types::{DataType, Field, Zone};

#[derive(Clone)]
struct Json {
    name: &'static str,
    charset: Charset,
    /// Absent when each record is a row.
    envelope: Option<Envelope>,
    ignore_parse_errors: bool,
    fail_on_missing_field: bool,
    writing: Rules,
}

pub(super) fn plain(options: &mut Options, _: &[Field]) -> Result<Arc<dyn Format>> {
    const STRICT: &str = "json.fail-on-missing-field";
    let mut json = Json::configure(options, "json", None)?;
    json.fail_on_missing_field = options.flag(STRICT, false)?;
    if json.fail_on_missing_field && json.ignore_parse_errors {
        let message = format!("'{STRICT}' and 'json.ignore-parse-errors' cannot both be true");
        return Err(options.error(STRICT, message));
    }
    options.tuning(&["json.decode.json-parser.enabled"]);
    Ok(Arc::new(json))
}

pub(super) fn debezium(options: &mut Options, _: &[Field]) -> Result<Arc<dyn Format>> {
    let envelope = Envelope::debezium(options)?;
    Ok(Arc::new(Json::configure(options, "debezium-json", Some(envelope))?))
}

pub(super) fn canal(options: &mut Options, _: &[Field]) -> Result<Arc<dyn Format>> {
    let envelope = Envelope::canal(options)?;
    Ok(Arc::new(Json::configure(options, "canal-json", Some(envelope))?))
}

pub(super) fn maxwell(options: &mut Options, _: &[Field]) -> Result<Arc<dyn Format>> {
    Ok(Arc::new(Json::configure(options, "maxwell-json", Some(Envelope::maxwell()))?))
}

pub(super) fn goldengate(options: &mut Options, _: &[Field]) -> Result<Arc<dyn Format>> {
    Ok(Arc::new(Json::configure(options, "ogg-json", Some(Envelope::goldengate()))?))
}

impl Json {
    /// Reads the options that all the formats have, each under its own name.
    fn configure(
        options: &mut Options,
        name: &'static str,
        envelope: Option<Envelope>,
    ) -> Result<Json> {
        let key = |option: &str| format!("{name}.{option}");
        let standards = [("SQL", ' '), ("ISO-8601", 'T')];
        let modes =
            [("FAIL", NullKeys::Fail), ("DROP", NullKeys::Drop), ("LITERAL", NullKeys::Literal)];
        let style = Style {
            plain_decimals: options.flag(&key("encode.decimal-as-plain-number"), false)?,
            time_separator: options
                .choice(&key("timestamp-format.standard"), &standards)?
                .unwrap_or(' '),
            as_cast: false,
        };
        Ok(Json {
            name,
            charset: Charset::configure(options, name)?,
            envelope,
            ignore_parse_errors: options.flag(&key("ignore-parse-errors"), false)?,
            fail_on_missing_field: false,
            writing: Rules {
                ignore_null_fields: options.flag(&key("encode.ignore-null-fields"), false)?,
                null_keys: options
                    .choice(&key("map-null-key.mode"), &modes)?
                    .unwrap_or(NullKeys::Fail),
                null_key_literal: options
                    .text(&key("map-null-key.literal"))
                    .unwrap_or("null")
                    .to_owned()
                    .into(),
                style,
            },
        })
    }
}

impl Format for Json {
    fn is_updating(&self) -> bool {
        self.envelope.is_some()
    }

    fn metadata(&self) -> Vec<(&'static str, DataType)> {
        let all = self.envelope.iter().flat_map(Envelope::metadata);
        all.map(|metadata| (metadata.key, metadata.ty())).collect()
    }

    fn needs_line_ends(&self) -> bool {
        false
    }

    fn charset(&self) -> Option<Charset> {
        Some(self.charset)
    }

    fn open(&self, projection: &Arc<Projection>, _: &[u8], _: bool) -> Result<Option<Opening>> {
        let (scanner, decoder) =
            (syntax::Borders::default(), decode::Reader::new(self, projection));
        Ok(Some(Opening { skip: 0, scanner: Box::new(scanner), decoder: Arc::new(decoder) }))
    }

    fn messages(&self, projection: &Arc<Projection>) -> Result<Box<dyn Messages>> {
        Ok(Box::new(AsLines(Box::new(decode::Reader::new(self, projection)))))
    }

    fn encoder(&self, fields: &[Field], zone: &Zone) -> Result<Arc<dyn Encoder>> {
        let (insertion, deletion) = match &self.envelope {
            Some(envelope) => envelope.wrappings()?,
            None => Default::default(),
        };
        Ok(Arc::new(encode::Writer {
            rules: self.writing.clone(),
            insertion,
            deletion,
            fields: fields.into(),
            zone: zone.clone(),
        }))
    }
}
