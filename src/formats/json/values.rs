//! Reads JSON as SQL types.
//!
//! Broken syntax is an `Err`, and ends the record. A value that does not suit its type is only
//! noted and read as NULL, since `ignore-parse-errors` keeps its row.

use std::ops::Range;

use jiter::{Jiter, JiterResult, Peek};

use crate::error::Error;
use crate::formats::{digits, scalar};
use crate::types::{DataType, Field, Value, Zone, cast, parse};

/// One column of a record.
#[derive(Clone)]
pub(super) enum Cell {
    Missing,
    Value(Value),
    /// Text that stands in the input just as it is.
    Text(Range<usize>),
}

impl Cell {
    pub fn into_value(self, input: &[u8]) -> Value {
        match self {
            Cell::Missing => Value::Null,
            Cell::Value(value) => value,
            Cell::Text(range) => Value::text(String::from_utf8_lossy(&input[range])),
        }
    }
}

pub(super) struct Parser<'a> {
    pub jiter: Jiter<'a>,
    /// A run of records, and where in it the parser began.
    input: &'a [u8],
    origin: usize,
    zone: &'a Zone,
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
        let jiter = Jiter::new(&input[origin..]).with_allow_inf_nan();
        Parser { jiter, input, origin, zone, fail_on_missing_field, unsuited: None }
    }

    pub fn position(&self) -> usize {
        self.origin + self.jiter.current_index()
    }

    /// Reads an object into one cell for each of `fields`, and skips its other members.
    pub fn object(&mut self, fields: &[Field], cells: &mut Vec<Cell>) -> JiterResult<()> {
        let base = cells.len();
        cells.resize(base + fields.len(), Cell::Missing);
        let (mut key, mut expected) = (self.jiter.next_object()?, 0);
        while let Some(name) = key {
            // Members tend to come in the order of the columns.
            match (expected..fields.len()).chain(0..expected).find(|&at| fields[at].name == name) {
                Some(at) => {
                    cells[base + at] = self.cell(&fields[at].name, &fields[at].ty)?;
                    expected = at + 1;
                }
                None => self.jiter.next_skip()?,
            }
            key = self.jiter.next_key()?;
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

    fn cell(&mut self, column: &str, ty: &DataType) -> JiterResult<Cell> {
        if !ty.is_text() || self.jiter.peek()? != Peek::String {
            return self.value(column, ty).map(Cell::Value);
        }
        let start = self.position() + 1;
        let text = self.jiter.known_str()?;
        // If the string has escapes, the first starts within this many bytes.
        let end = start + text.len();
        let verbatim = memchr::memchr(b'\\', &self.input[start..end]).is_none();
        Ok(if verbatim { Cell::Text(start..end) } else { Cell::Value(Value::text(text)) })
    }

    /// Reads the next value. It recurses only as deep as `ty` is nested.
    pub fn value(&mut self, column: &str, ty: &DataType) -> JiterResult<Value> {
        let peek = self.jiter.peek()?;
        let start = self.position();
        match (peek, ty, ty.as_map()) {
            (Peek::Null, ..) => self.jiter.known_null().map(|()| Value::Null),
            (Peek::String, ..) => {
                let text = self.jiter.known_str()?;
                Ok(convert(text, column, ty, self.zone, &mut self.unsuited))
            }
            (Peek::Array, DataType::Array(element), _) => {
                let (mut elements, mut next) = (Vec::new(), self.jiter.known_array()?);
                while next.is_some() {
                    elements.push(self.value(column, element)?);
                    next = self.jiter.array_step()?;
                }
                Ok(Value::List(elements.into()))
            }
            (Peek::Object, DataType::Row(fields), _) => {
                let mut cells = Vec::new();
                self.object(fields, &mut cells)?;
                Ok(Value::List(cells.into_iter().map(|cell| cell.into_value(self.input)).collect()))
            }
            (Peek::Object, _, Some((key, value))) => self.map(column, key, value),
            _ => {
                if peek.is_num() {
                    self.jiter.known_number_bytes(peek)?;
                } else {
                    self.jiter.known_skip(peek)?;
                }
                if let Some(bits) = ty.integer_bits()
                    && let Some(n) = digits::integer(self.input, start..self.position())
                    && cast::wrap(n, bits) == n
                {
                    return Ok(Value::Int(n));
                }
                let written = &self.input[start..self.position()];
                Ok(match std::str::from_utf8(written) {
                    Ok(written) if ty.is_text() => Value::text(compact(written)),
                    Ok(written)
                        if peek.is_num()
                            && let Some(n) = whole_part(written, ty) =>
                    {
                        Value::Int(n)
                    }
                    Ok(written) if !ty.is_binary() => {
                        convert(written, column, ty, self.zone, &mut self.unsuited)
                    }
                    _ => {
                        self.unsuited
                            .get_or_insert_with(|| scalar::unreadable(column, written, ty));
                        Value::Null
                    }
                })
            }
        }
    }

    fn map(&mut self, column: &str, key_type: &DataType, ty: &DataType) -> JiterResult<Value> {
        let (mut entries, mut places) = (Vec::new(), hashbrown::HashMap::new());
        let mut next = self.jiter.known_object()?;
        while let Some(name) = next {
            let key = convert(name, column, key_type, self.zone, &mut self.unsuited);
            let entry = (key.clone(), self.value(column, ty)?);
            // Of equal keys the last counts.
            match *places.entry(key).or_insert(entries.len()) {
                place if place < entries.len() => entries[place] = entry,
                _ => entries.push(entry),
            }
            next = self.jiter.next_key()?;
        }
        Ok(Value::Map(entries.into()))
    }

    /// Goes into an object, up to the value of the member `name`. False if it has none.
    pub fn enter(&mut self, name: &str) -> JiterResult<bool> {
        if self.jiter.peek()? != Peek::Object {
            return Ok(false);
        }
        let mut key = self.jiter.known_object()?;
        while key.is_some_and(|key| key != name) {
            self.jiter.next_skip()?;
            key = self.jiter.next_key()?;
        }
        Ok(key.is_some())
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
