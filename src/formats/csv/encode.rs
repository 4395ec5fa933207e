//! Writes rows as CSV.

use wide::u8x16;

use super::Csv;
use super::syntax::Dialect;
use crate::error::{Error, Result};
use crate::formats::text_columns::{Cells, TextColumn, has_any, write_integer};
use crate::formats::{Encoded, Encoder, excerpt, scalar};
use crate::types::{Batch, Column, DataType, Value, Zone};

pub(super) struct Writer {
    pub csv: Csv,
    pub zone: Zone,
}

impl Encoder for Writer {
    fn extension(&self) -> &'static str {
        "csv"
    }

    fn encode(&self, rows: &Batch, out: &mut Encoded) -> Result<()> {
        let dialect = self.csv.dialect;
        let mut columns: Vec<_> =
            rows.columns.iter().map(|column| self.text_column(column)).collect();
        let mut field = String::new();
        for row in 0..rows.len {
            let bytes = &mut out.bytes;
            let start = bytes.len();
            for (index, column) in columns.iter_mut().enumerate() {
                if index > 0 {
                    bytes.push(dialect.delimiter);
                }
                let is_null = column.is_null(row);
                match &mut column.cells {
                    Cells::Integers(values) if !is_null => write_integer(values[row], bytes),
                    Cells::Timestamps(values, writer) if !is_null => {
                        writer.write(values[row], bytes)
                    }
                    Cells::Texts(texts) if !is_null && self.is_plain(texts.value(row), index) => {
                        bytes.extend_from_slice(texts.value(row).as_bytes());
                    }
                    _ => {
                        self.write_field(&rows.columns[index], row, index, &mut field)?;
                        bytes.extend_from_slice(field.as_bytes());
                    }
                }
            }
            // An empty line would not be read as a row.
            if bytes.len() == start {
                match dialect.quote {
                    Some(quote) => bytes.extend([quote; 2]),
                    None => bytes.push(dialect.delimiter),
                }
            }
            out.end_message();
        }
        Ok(())
    }
}

impl Writer {
    /// Leaves to [`write_field`](Self::write_field) the columns whose usual form may need protection.
    fn text_column<'a>(&self, column: &'a Column) -> TextColumn<'a> {
        let mut text = TextColumn::new(column, self.csv.style);
        let is_odd_dialect =
            b"0123456789-:. TZ".iter().any(|&byte| is_special(self.csv.dialect, byte));
        // A year before the first has a minus, as a formula may.
        let may_be_formula =
            self.csv.escape_formulas && matches!(text.cells, Cells::Timestamps(..));
        if is_odd_dialect || may_be_formula {
            text.cells = Cells::Other;
        }
        text
    }

    /// Whether a text is written just as it is, in the field with this index.
    #[inline(always)]
    fn is_plain(&self, text: &str, index: usize) -> bool {
        let marks = |lanes: u8x16| {
            let is = |byte: u8| lanes.cmp_eq(u8x16::splat(byte));
            let [a, b, c, d, e] = special_bytes(self.csv.dialect);
            is(a) | is(b) | is(c) | is(d) | is(e)
        };
        !(has_any(text.as_bytes(), marks)
            || index == 0 && misleads_at_line_start(self.csv.dialect, text)
            || self.csv.escape_formulas && DataType::STRING.reads_as_formula(text))
    }

    /// Replaces `field` with a value of any type, as the field with this index.
    #[inline(never)]
    fn write_field(
        &self,
        column: &Column,
        row: usize,
        index: usize,
        field: &mut String,
    ) -> Result<()> {
        let dialect = self.csv.dialect;
        field.clear();
        self.write(&column.value(row), &column.ty, field)?;
        if self.csv.escape_formulas && !column.is_null(row) && column.ty.reads_as_formula(field) {
            field.insert(0, '\'');
        }
        if index == 0 && misleads_at_line_start(dialect, field)
            || field.bytes().any(|byte| is_special(dialect, byte))
        {
            protect(dialect, &std::mem::take(field), field)?;
        }
        Ok(())
    }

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

/// The bytes that a reader takes for syntax, wherever they stand.
#[inline(always)]
fn special_bytes(dialect: Dialect) -> [u8; 5] {
    let Dialect { delimiter, quote, escape, .. } = dialect;
    [delimiter, quote.unwrap_or(delimiter), escape.unwrap_or(delimiter), b'\n', b'\r']
}

fn is_special(dialect: Dialect, byte: u8) -> bool {
    special_bytes(dialect).contains(&byte)
}

/// Whether a line that starts with `field` would be a comment, or at the start of a file would tell a reader how
/// to read the other rows.
fn misleads_at_line_start(dialect: Dialect, field: &str) -> bool {
    dialect.comments && field.starts_with('#')
        || dialect.quote.is_some() && (field.starts_with("sep=") || field.starts_with('\u{feff}'))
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
