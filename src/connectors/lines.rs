//! Decodes the lines of a table that a test feeds by hand, as a connector would.

use std::sync::Arc;

use super::records::Schema;
use super::{Chunk, Request, TableSpec};
use crate::error::{Result, Span};
use crate::formats::{self, Options};
use crate::sql::ast::{Name, Property};
use crate::types::{Field, Value, Zone};

pub(crate) struct Lines(Schema);

/// Makes a chunk of whole lines.
pub(crate) type LineDecoder = Box<dyn Fn(&str) -> Option<Box<dyn Chunk>> + Send>;

impl Lines {
    /// The fields of `metadata` are named after the format's keys.
    pub fn new(format: &str, physical: &[Field], metadata: &[Field]) -> Result<Lines> {
        let keyed = |field: &Field| {
            (Name { text: field.name.clone(), span: Span::default() }, field.ty.clone())
        };
        let (key, value) = ("format".to_owned(), format.to_owned());
        let spec = TableSpec {
            name: "",
            span: &Span::default(),
            options: &[Property { key, value, span: Span::default() }],
            physical,
            metadata: &Vec::from_iter(metadata.iter().map(keyed)),
            persisted: &[],
            primary_key: &[],
            partitioned_by: &[],
            has_watermark: false,
            log: &Arc::default(),
            stored: None,
            zone: &Zone::utc(),
            batch_mode: false,
            s3: &Default::default(),
            idle_timeout: None,
            watermark_interval: None,
        };
        let format = formats::configure(&mut Options::new(spec.options, spec.span), physical)?;
        Schema::new(&spec, format, &[], &[]).map(Lines)
    }

    pub fn fields_of_changes(&self) -> Option<Vec<String>> {
        self.0.fields_of_changes()
    }

    pub fn decoder(&self, request: &Request) -> Result<LineDecoder> {
        let assembler = self.0.select(request).partition(|_, _| Ok(Value::Null))?;
        Ok(Box::new(move |text| {
            let mut splitter = assembler.splitter();
            splitter.fill(|input| {
                input.extend_from_slice(text.as_bytes());
                Ok(true)
            });
            splitter.take(None).map(|records| assembler.chunk(records))
        }))
    }
}
