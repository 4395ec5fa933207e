//! Writes rows as CSV.

use super::Csv;
use super::syntax::Dialect;
use crate::error::{Error, Result};
use crate::formats::{Draft, Encoder, excerpt, scalar};
use crate::types::{Batch, Data, DataType, Value, Zone};

pub(super) struct Writer {
    pub csv: Csv,
    pub zone: Zone,
}

impl Encoder for Writer {
    fn extension(&self) -> &'static str {
        "csv"
    }

    fn encode<'d>(&self, rows: &Batch, row: usize, draft: &'d mut Draft) -> Result<&'d [u8]> {
        let (dialect, out) = (self.csv.dialect, draft.text());
        for (index, column) in rows.columns.iter().enumerate() {
            out.extend((index > 0).then_some(char::from(dialect.delimiter)));
            let start = out.len();
            match &column.data {
                Data::Text(texts) if !column.is_null(row) => out.push_str(texts.value(row)),
                _ => self.write(&column.value(row), &column.ty, out)?,
            }
            if self.csv.escape_formulas
                && !column.is_null(row)
                && column.ty.reads_as_formula(&out[start..])
            {
                out.insert(start, '\'');
            }
            let field = &out.as_bytes()[start..];
            let is_comment = index == 0 && dialect.comments && field.starts_with(b"#");
            // At the start of a file, these would tell a reader how to read the other rows.
            let is_directive = index == 0
                && dialect.quote.is_some()
                && (field.starts_with(b"sep=") || field.starts_with("\u{feff}".as_bytes()));
            if is_comment
                || is_directive
                || field.iter().fold(false, |any, &byte| any | is_special(dialect, byte))
            {
                protect(dialect, &out.split_off(start), out)?;
            }
        }
        // An empty line would not be read as a row.
        if out.is_empty() {
            out.extend([dialect.quote; 2].into_iter().flatten().map(char::from));
            out.extend(dialect.quote.is_none().then_some(char::from(dialect.delimiter)));
        }
        Ok(out.as_bytes())
    }
}

impl Writer {
    fn write(&self, value: &Value, ty: &DataType, out: &mut String) -> Result<()> {
        let Csv { null_literal, element_delimiter, style, .. } = &self.csv;
        match value {
            Value::Null => out.push_str(null_literal.as_deref().unwrap_or("")),
            Value::List(elements) => {
                for (index, element) in elements.iter().enumerate() {
                    out.push_str(if index > 0 { element_delimiter } else { "" });
                    let start = out.len();
                    match ty {
                        DataType::Row(fields) => self.write(element, &fields[index].ty, out)?,
                        DataType::Array(ty) => self.write(element, ty, out)?,
                        _ => {}
                    }
                    if out[start..].contains(element_delimiter) {
                        let element = excerpt(&out.as_bytes()[start..]);
                        let message = format!("the element {element} holds the element delimiter");
                        return Err(Error::data(message)
                            .help("set another 'csv.array-element-delimiter', or write 'json'"));
                    }
                }
            }
            _ => scalar::write(value, ty, *style, &self.zone, out),
        }
        Ok(())
    }
}

impl DataType {
    /// Whether a spreadsheet would run `text`, a value of this type, unless `'` stands before it.
    pub(crate) fn reads_as_formula(&self, text: &str) -> bool {
        !self.is_numeric() && text.starts_with(['=', '+', '-', '@', '\t', '\r'])
    }
}

#[inline]
fn is_special(dialect: Dialect, byte: u8) -> bool {
    let Dialect { delimiter, quote, escape, .. } = dialect;
    let (quote, escape) = (quote.unwrap_or(delimiter), escape.unwrap_or(delimiter));
    (byte == delimiter) | (byte == quote) | (byte == escape) | (byte == b'\n') | (byte == b'\r')
}

/// Writes a field so that none of it is taken for syntax.
fn protect(dialect: Dialect, field: &str, out: &mut String) -> Result<()> {
    match (dialect.quote.map(char::from), dialect.escape.map(char::from)) {
        (Some(quote), escape) => {
            out.push(quote);
            for c in field.chars() {
                out.extend(std::iter::repeat_n(
                    c,
                    if c == quote || Some(c) == escape { 2 } else { 1 },
                ));
            }
            out.push(quote);
        }
        (None, Some(escape)) => {
            for c in field.chars() {
                let special = c == '#' || c.is_ascii() && is_special(dialect, c as u8);
                out.extend(special.then_some(escape).into_iter().chain([c]));
            }
        }
        (None, None) => {
            let field = excerpt(field.as_bytes());
            return Err(Error::data(format!(
                "{field} cannot be written as one field without quotes"
            ))
            .help("remove 'csv.disable-quote-character', or set 'csv.escape-character'"));
        }
    }
    Ok(())
}
