//! Reads JSON as SQL types.
//!
//! Broken syntax is an `Err`, and ends the record. A value that does not suit its type is only
//! noted and read as NULL, since `ignore-parse-errors` keeps its row.

use jiter::{Jiter, JiterResult};

use super::cursor::{Cursor, is_named};
use crate::error::Error;
use crate::formats::cell::Cell;
use crate::formats::scalar;
use crate::types::{DataType, Field, Value, Zone, cast, parse};

pub(super) struct Parser<'a> {
    pub cursor: Cursor<'a>,
    pub zone: &'a Zone,
    fail_on_missing_field: bool,
    /// The first value that did not suit its type.
    pub unsuited: Option<Error>,
}

impl<'a> Parser<'a> {
    pub fn new(
        input: &'a [u8],
        origin: usize,
        zone: &'a Zone,
        fail_on_missing_field: bool,
    ) -> Self {
        Parser { cursor: Cursor::new(input, origin), zone, fail_on_missing_field, unsuited: None }
    }

    /// Another parser of the same input.
    pub fn at(&self, origin: usize) -> Parser<'a> {
        Parser::new(self.cursor.input, origin, self.zone, self.fail_on_missing_field)
    }

    /// Reads an object into one cell for each of `fields`, and skips its other members.
    pub fn object(&mut self, fields: &[Field], cells: &mut Vec<Cell>) -> JiterResult<()> {
        self.object_with(fields, cells, |parser, at, cell| {
            let Field { name, ty, .. } = &fields[at];
            if !parser.put_integer(ty, cell) {
                *cell = parser.cell(name, ty)?;
            }
            Ok(())
        })
    }

    /// Likewise, where `read` reads the value of the field at an index into its cell.
    #[inline(always)]
    pub fn object_with(
        &mut self,
        fields: &[Field],
        cells: &mut Vec<Cell>,
        mut read: impl FnMut(&mut Self, usize, &mut Cell) -> JiterResult<()>,
    ) -> JiterResult<()> {
        let base = cells.len();
        cells.resize_with(base + fields.len(), Cell::default);
        let (mut member, mut expected) = (self.cursor.first_member()?, 0);
        while let Some(name) = member {
            // Members tend to come in the order of the columns.
            let has_name = |field: &Field| is_named(&name, &field.name);
            let is_expected = fields.get(expected).is_some_and(has_name);
            match if is_expected { Some(expected) } else { fields.iter().position(has_name) } {
                Some(at) => {
                    read(self, at, &mut cells[base + at])?;
                    expected = at + 1;
                }
                None => self.cursor.skip()?,
            }
            member = self.cursor.next_member()?;
        }
        if self.fail_on_missing_field
            && let Some(at) = cells[base..].iter().position(|cell| matches!(cell, Cell::Missing))
        {
            self.unsuited.get_or_insert_with(|| {
                Error::data(format!("the field `{}` is missing", fields[at].name))
                    .help("without 'json.fail-on-missing-field' it would be NULL")
            });
        }
        Ok(())
    }

    /// Takes a plain integer of this type, if that is next. It is written in its place, since moving a
    /// cell that has just been made stalls the processor.
    #[inline(always)]
    pub fn put_integer(&mut self, ty: &DataType, cell: &mut Cell) -> bool {
        if matches!(cell, Cell::Missing)
            && let Some(bits) = ty.integer_bits()
            && let Some(n) = self.cursor.plain_integer(|n| cast::wrap(n, bits) == n)
        {
            *cell = Cell::Value(Value::Int(n));
            return true;
        }
        false
    }

    #[inline(always)]
    pub fn cell(&mut self, column: &str, ty: &DataType) -> JiterResult<Cell> {
        if !ty.is_text() || self.cursor.peek() != Some(b'"') {
            return self.value(column, ty).map(Cell::Value);
        }
        if let Some(text) = self.cursor.plain_string() {
            return Ok(Cell::Text(text));
        }
        let (input, start) = (self.cursor.input, self.cursor.at + 1);
        self.cursor.parse(|jiter| {
            let text = jiter.known_str()?;
            // If the string has escapes, the first starts within this many bytes.
            let end = start + text.len();
            let verbatim = memchr::memchr(b'\\', &input[start..end]).is_none();
            Ok(if verbatim { Cell::Text(start..end) } else { Cell::Value(Value::text(text)) })
        })
    }

    /// Reads the next value. It recurses only as deep as `ty` is nested.
    pub fn value(&mut self, column: &str, ty: &DataType) -> JiterResult<Value> {
        match (self.cursor.peek(), ty, ty.as_map()) {
            _ if self.cursor.null() => Ok(Value::Null),
            (Some(b'"'), ..) if *ty != DataType::Variant => {
                if let Some(text) = self.cursor.plain_string() {
                    let text = String::from_utf8_lossy(&self.cursor.input[text]);
                    return Ok(convert(&text, column, ty, self.zone, &mut self.unsuited));
                }
                self.cursor.parse(|jiter| {
                    Ok(convert(jiter.known_str()?, column, ty, self.zone, &mut self.unsuited))
                })
            }
            (Some(b'['), DataType::Array(element), _) => {
                let (mut elements, mut has_more) = (Vec::new(), self.cursor.first_element()?);
                while has_more {
                    elements.push(self.value(column, element)?);
                    has_more = self.cursor.next_element()?;
                }
                Ok(Value::List(elements.into()))
            }
            (Some(b'{'), DataType::Row(fields), _) => {
                let (mut cells, input) = (Vec::new(), self.cursor.input);
                self.object(fields, &mut cells)?;
                Ok(Value::List(cells.into_iter().map(|cell| cell.into_value(input)).collect()))
            }
            (Some(b'{'), _, Some((key, value))) => self.map(column, key, value),
            _ => {
                let start = self.cursor.at;
                let is_number = self.cursor.parse(skip_value)?;
                Ok(self.written(start, is_number, column, ty))
            }
        }
    }

    /// Converts the text from `start` on, which has just been passed over.
    fn written(&mut self, start: usize, is_number: bool, column: &str, ty: &DataType) -> Value {
        let written = &self.cursor.input[start..self.cursor.at];
        match std::str::from_utf8(written) {
            Ok(written) if ty.is_text() => Value::text(compact(written)),
            Ok(written) if is_number && let Some(n) = whole_part(written, ty) => Value::Int(n),
            Ok(written) if !ty.is_binary() => {
                convert(written, column, ty, self.zone, &mut self.unsuited)
            }
            _ => {
                self.unsuited.get_or_insert_with(|| scalar::unreadable(column, written, ty));
                Value::Null
            }
        }
    }

    fn map(&mut self, column: &str, key_type: &DataType, ty: &DataType) -> JiterResult<Value> {
        let (mut entries, mut places) = (Vec::new(), hashbrown::HashMap::new());
        let mut next = self.cursor.first_member()?;
        while let Some(name) = next {
            let key = convert(
                &String::from_utf8_lossy(&name),
                column,
                key_type,
                self.zone,
                &mut self.unsuited,
            );
            let entry = (key.clone(), self.value(column, ty)?);
            // Of equal keys the last counts.
            match *places.entry(key).or_insert(entries.len()) {
                place if place < entries.len() => entries[place] = entry,
                _ => entries.push(entry),
            }
            next = self.cursor.next_member()?;
        }
        Ok(Value::Map(entries.into()))
    }

    /// Goes into an object, up to the value of the member `name`. False if it has none.
    pub fn enter(&mut self, name: &str) -> JiterResult<bool> {
        if self.cursor.peek() != Some(b'{') {
            return self.cursor.parse(Jiter::peek).map(|_| false);
        }
        let mut member = self.cursor.first_member()?;
        while member.as_ref().is_some_and(|other| !is_named(other, name)) {
            self.cursor.skip()?;
            member = self.cursor.next_member()?;
        }
        Ok(member.is_some())
    }
}

/// Tells whether it was a number.
fn skip_value(jiter: &mut Jiter) -> JiterResult<bool> {
    let peek = jiter.peek()?;
    match peek.is_num() {
        true => jiter.known_number_bytes(peek).map(|_| true),
        false => jiter.known_skip(peek).map(|()| false),
    }
}

fn convert(
    text: &str,
    column: &str,
    ty: &DataType,
    zone: &Zone,
    unsuited: &mut Option<Error>,
) -> Value {
    scalar::parse(text, ty, zone).unwrap_or_else(|| {
        unsuited.get_or_insert_with(|| scalar::unreadable(column, text.as_bytes(), ty));
        Value::Null
    })
}

/// A JSON number in an integer column loses its fraction, as in Flink.
fn whole_part(number: &str, ty: &DataType) -> Option<i64> {
    let bits = ty.integer_bits()?;
    parse::integer(number, bits).or_else(|| {
        if !number.contains(['e', 'E']) {
            return parse::integer(number.split_once('.')?.0, bits);
        }
        let n = number.parse().ok().filter(|x: &f64| x.abs() < i64::MAX as f64)? as i64;
        (cast::wrap(n, bits) == n).then_some(n)
    })
}

/// JSON without the white space between its tokens.
fn compact(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let matters = |c: &char| {
        in_string ^= *c == '"' && !escaped;
        escaped = *c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    };
    json.chars().filter(matters).collect()
}
