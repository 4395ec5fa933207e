//! What the formats' unit tests share.

use std::sync::Arc;

use super::{Format, Options, Projection, Rows, configure, write_change};
use crate::error::{Result, Span};
use crate::sql::ast::Property;
use crate::types::{DataType, Field, Zone};

pub fn format(options: &[(&str, &str)], fields: &[Field]) -> Result<Arc<dyn Format>> {
    let property = |&(key, value): &(&str, &str)| Property {
        key: key.into(),
        value: value.into(),
        span: Span::default(),
    };
    let (properties, span): (Vec<_>, _) = (options.iter().map(property).collect(), Span::default());
    let mut options = Options::new(&properties, &span);
    let format = configure(&mut options, fields)?;
    options.finish()?;
    Ok(format)
}

/// Every column, and then `metadata`.
pub fn projection(fields: &[Field], metadata: &[&'static str]) -> Projection {
    Projection {
        fields: fields.to_vec(),
        columns: (0..fields.len()).collect(),
        metadata: metadata.to_vec(),
        zone: Zone::utc(),
        rejects: false,
        bounds: Vec::new(),
    }
}

/// The rows that a connector would pass on, as `+[VALUES]`, and then any fault as `!MESSAGE`.
pub fn transcript(mut rows: Rows, projection: &Projection) -> String {
    let metadata = projection.metadata.iter().map(|key| Field::new(*key, DataType::Null));
    rows.enforce(&projection.wanted().cloned().chain(metadata).collect::<Vec<_>>());
    let mut entries = Vec::new();
    for row in 0..rows.batch.len {
        let (sign, mut entry) = (if rows.batch.weight(row) > 0 { "+" } else { "-" }, String::new());
        write_change(sign, &rows.batch, row, &projection.zone, &mut entry);
        entries.push(entry.trim_end().to_owned());
    }
    entries.extend(
        rows.faults.first.map(|fault| format!("!{}", fault.error).replacen("error: ", "", 1)),
    );
    entries.join(" ")
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in: {text}");
    }
}
