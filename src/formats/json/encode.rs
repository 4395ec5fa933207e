//! Writes rows as JSON, an object on each line.

use std::borrow::Cow;
use std::fmt::Write;

use wide::u8x16;

use crate::error::{Error, Result};
use crate::formats::scalar::{self, Style};
use crate::formats::text_columns::{Cells, TextColumn, has_any, write_integer};
use crate::formats::{Encoded, Encoder};
use crate::types::{Batch, Column, DataType, Field, Value, Zone};

/// What becomes of a map's entry whose key is NULL.
#[derive(Clone, Copy)]
pub(super) enum NullKeys {
    Fail,
    Drop,
    Literal,
}

/// The choices in writing JSON.
#[derive(Clone)]
pub(super) struct Rules {
    pub ignore_null_fields: bool,
    pub null_keys: NullKeys,
    pub null_key_literal: Cow<'static, str>,
    pub style: Style,
}

/// Appends a row of a query's result as an object, with the text forms of `CAST`.
pub(crate) fn write_json(
    names: &[String],
    rows: &Batch,
    row: usize,
    zone: &Zone,
    out: &mut String,
) {
    static RULES: Rules = Rules {
        ignore_null_fields: false,
        null_keys: NullKeys::Literal,
        null_key_literal: Cow::Borrowed("NULL"),
        style: Style { plain_decimals: true, time_separator: ' ', as_cast: true },
    };
    out.push('{');
    for (name, column) in names.iter().zip(&rows.columns) {
        write_key(name, out);
        let written = RULES.value(&column.value(row), &column.ty, zone, out);
        debug_assert!(written.is_ok(), "only `NullKeys::Fail` refuses a value");
    }
    out.push('}');
}

/// The text before a row and after it.
#[derive(Clone, Copy, Default)]
pub(super) struct Wrapping {
    pub start: &'static str,
    pub end: &'static str,
}

pub(super) struct Writer {
    pub rules: Rules,
    /// A format of changes writes an update as a deletion and an insertion.
    pub insertion: Wrapping,
    pub deletion: Wrapping,
    pub fields: Vec<Field>,
    pub zone: Zone,
}

impl Encoder for Writer {
    fn extension(&self) -> &'static str {
        "json"
    }

    fn encode(&self, rows: &Batch, out: &mut Encoded) -> Result<()> {
        let mut members = Vec::new();
        for (field, column) in self.fields.iter().zip(&rows.columns) {
            let mut name = String::new();
            write_key(&field.name, &mut name);
            members.push(Member {
                name,
                ty: &field.ty,
                column,
                text: TextColumn::new(column, self.rules.style),
            });
        }
        let mut scratch = String::new();
        for row in 0..rows.len {
            let wrapping = if rows.weight(row) > 0 { self.insertion } else { self.deletion };
            let bytes = &mut out.bytes;
            bytes.extend_from_slice(wrapping.start.as_bytes());
            let opening = bytes.len();
            for member in &mut members {
                if !(self.rules.ignore_null_fields && member.text.is_null(row)) {
                    bytes.extend_from_slice(member.name.as_bytes());
                    self.write_member(member, row, &mut scratch, bytes)?;
                }
            }
            // The brace takes the place of the first member's comma.
            match bytes.get_mut(opening) {
                Some(comma) => *comma = b'{',
                None => bytes.push(b'{'),
            }
            bytes.push(b'}');
            bytes.extend_from_slice(wrapping.end.as_bytes());
            out.end_message();
        }
        Ok(())
    }
}

/// A column of the batch that is being written.
struct Member<'a> {
    /// What stands before each of its values: a comma, its name and a colon.
    name: String,
    ty: &'a DataType,
    column: &'a Column,
    text: TextColumn<'a>,
}

impl Writer {
    #[inline(always)]
    fn write_member(
        &self,
        member: &mut Member,
        row: usize,
        scratch: &mut String,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if member.text.is_null(row) {
            out.extend_from_slice(b"null");
            return Ok(());
        }
        match &mut member.text.cells {
            Cells::Integers(values) => write_integer(values[row], out),
            Cells::Timestamps(values, writer) => {
                out.push(b'"');
                writer.write(values[row], out);
                out.push(b'"');
            }
            Cells::Texts(texts) if !may_need_escapes(texts.value(row)) => {
                out.push(b'"');
                out.extend_from_slice(texts.value(row).as_bytes());
                out.push(b'"');
            }
            _ => {
                scratch.clear();
                self.rules.value(&member.column.value(row), member.ty, &self.zone, scratch)?;
                out.extend_from_slice(scratch.as_bytes());
            }
        }
        Ok(())
    }
}

/// False if [`write_string`] would only put quotes around it.
#[inline(always)]
fn may_need_escapes(text: &str) -> bool {
    has_any(text.as_bytes(), |lanes| {
        let is = |byte: u8| lanes.cmp_eq(u8x16::splat(byte));
        let is_below_space = lanes.min(u8x16::splat(0x1F)).cmp_eq(lanes);
        // The control characters from U+0080 on begin with 0xC2.
        is_below_space | is(b'"') | is(b'\\') | is(0x7F) | is(0xC2)
    })
}

impl Rules {
    fn object(
        &self,
        fields: &[Field],
        values: &[Value],
        zone: &Zone,
        out: &mut String,
    ) -> Result<()> {
        out.push('{');
        for (field, value) in fields.iter().zip(values) {
            if !(value.is_null() && self.ignore_null_fields) {
                write_key(&field.name, out);
                self.value(value, &field.ty, zone, out)?;
            }
        }
        out.push('}');
        Ok(())
    }

    fn value(&self, value: &Value, ty: &DataType, zone: &Zone, out: &mut String) -> Result<()> {
        match (value, ty, ty.as_map()) {
            (Value::Null, ..) => out.push_str("null"),
            (Value::Text(json), DataType::Variant, _) => out.push_str(json),
            (Value::Text(text), ..) => write_string(text, out),
            (_, DataType::Row(fields), _) => self.object(fields, value.list(), zone, out)?,
            (_, DataType::Array(ty), _) => {
                out.push('[');
                for (index, element) in value.list().iter().enumerate() {
                    out.push_str(if index > 0 { "," } else { "" });
                    self.value(element, ty, zone, out)?;
                }
                out.push(']');
            }
            (.., Some((key_type, ty))) => {
                out.push('{');
                for (key, value) in value.entries() {
                    if let Some(key) = self.key(key, key_type, zone)? {
                        write_key(&key, out);
                        self.value(value, ty, zone, out)?;
                    }
                }
                out.push('}');
            }
            _ => {
                let is_count = ty.is_interval() && !self.style.as_cast;
                let is_number = is_count || ty.is_numeric() && value.float().is_finite();
                let quote = if is_number || *ty == DataType::Boolean { "" } else { "\"" };
                out.push_str(quote);
                scalar::write(value, ty, self.style, zone, out);
                out.push_str(quote);
            }
        }
        Ok(())
    }

    fn key(&self, key: &Value, ty: &DataType, zone: &Zone) -> Result<Option<String>> {
        if !key.is_null() {
            let mut text = String::new();
            scalar::write(key, ty, self.style, zone, &mut text);
            return Ok(Some(text));
        }
        match self.null_keys {
            NullKeys::Drop => Ok(None),
            NullKeys::Literal => Ok(Some(self.null_key_literal.to_string())),
            NullKeys::Fail => Err(Error::data("a map has a NULL key, which JSON cannot hold")
                .help("set 'json.map-null-key.mode' to 'DROP' or 'LITERAL'")),
        }
    }
}

/// Starts a member of the object that is open.
fn write_key(key: &str, out: &mut String) {
    out.push_str(if out.ends_with('{') { "" } else { "," });
    write_string(key, out);
    out.push(':');
}

fn write_string(text: &str, out: &mut String) {
    out.push('"');
    let mut written = 0;
    for (at, special) in text.match_indices(|c: char| c == '"' || c == '\\' || c.is_control()) {
        out.push_str(&text[written..at]);
        written = at + special.len();
        for c in special.chars() {
            let _ = match c {
                '"' | '\\' | '\n' | '\r' | '\t' => write!(out, "{}", c.escape_default()),
                _ => write!(out, "\\u{:04X}", u32::from(c)),
            };
        }
    }
    out.push_str(&text[written..]);
    out.push('"');
}
