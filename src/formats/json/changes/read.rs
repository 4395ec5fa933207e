//! Takes one message apart, into its operation, its rows and its metadata.

use std::sync::Arc;

use jiter::JiterResult;

use super::Envelope;
use super::encodings::{Encoding, KnownSchema, Schemas};
use super::tools::Kind;
use crate::error::Error;
use crate::formats::cell::Cell;
use crate::formats::changes::metadata::{Metadata, Shape};
use crate::formats::changes::{
    Change, Images, Interpreter, Operation, Output, is_debezium_notice, placeholder,
};
use crate::formats::json::cursor::is_named;
use crate::formats::json::decode::{Pending, Rejection};
use crate::formats::json::layouts::{Lesson, RowLayout};
use crate::formats::json::values::Parser;
use crate::formats::{Projection, logical, scalar};
use crate::types::{DataType, Field, Value, calendar};

pub(in crate::formats::json) struct MessageReader {
    envelope: Envelope,
    fields: Vec<Field>,
    /// The metadata that is wanted, without the detail of a change.
    pub metadata: Vec<&'static Metadata>,
    interpreter: Interpreter,
    /// The encodings of a message without a schema. A column that has none here is plain.
    encodings: Vec<Encoding>,
    schemas: Schemas,
    /// Whether a column that an update or a delete leaves out is unknown, and not NULL.
    is_compressed: bool,
}

/// What reading one message leaves for the next, to spare work.
#[derive(Default)]
pub(in crate::formats::json) struct Scratch {
    change: Change,
    metadata: Vec<Cell>,
    last_schema: Option<Arc<KnownSchema>>,
}

/// What a pass over a message's members has found besides its rows.
#[derive(Default)]
struct Found {
    operation: Cell,
    /// Where Debezium's `payload` starts, if the message is wrapped in one.
    payload: Option<usize>,
    /// Whether the old row is `{}`.
    has_empty_old_row: bool,
}

impl MessageReader {
    /// `omits_nulls` tells that the table's rows are written without the fields that are NULL.
    pub fn new(envelope: &Envelope, projection: &Projection, omits_nulls: bool) -> Self {
        let tool = envelope.tool;
        let find = |key: &&str| tool.metadata.iter().find(|metadata| metadata.key == *key);
        let is_goldengate = tool.kind == Kind::GoldenGate;
        let mut encodings = Vec::new();
        if is_goldengate {
            encodings.extend(projection.wanted().map(Encoding::of_goldengate));
        }
        MessageReader {
            envelope: envelope.clone(),
            fields: projection.wanted().cloned().collect(),
            metadata: projection.metadata.iter().filter_map(find).collect(),
            interpreter: Interpreter::new(tool.vocabulary, projection),
            encodings,
            schemas: Schemas::default(),
            is_compressed: is_goldengate && !omits_nulls,
        }
    }

    fn is_debezium(&self) -> bool {
        self.envelope.tool.kind == Kind::Debezium
    }

    /// Reads the record at which `parser` stands.
    pub fn read(
        &self,
        parser: &mut Parser,
        scratch: &mut Scratch,
        rows: &mut Pending,
    ) -> Result<(), Rejection> {
        let (input, start) = (parser.cursor.input, parser.cursor.at);
        if is_tombstone(&input[start..]) {
            return Ok(parser.cursor.skip()?);
        }
        for (member, pattern) in &self.envelope.filters {
            if !pattern.is_match(find(&mut parser.at(start), &[member], &DataType::STRING)?.str()) {
                return Ok(parser.cursor.skip()?);
            }
        }
        scratch.change.old.clear();
        scratch.change.new.clear();
        let mut found = Found::default();
        self.record(parser, scratch, &mut found)?;
        let vocabulary = self.envelope.tool.vocabulary;
        if matches!(found.operation, Cell::Missing | Cell::Value(Value::Null)) {
            if self.is_debezium() && has_no_rows(parser, start, found.payload)? {
                return Ok(());
            }
            return Err(self.lacks_operation().into());
        }
        let (name, operation) = vocabulary.operation(found.operation.bytes(input))?;
        scratch.metadata.clear();
        if matches!(operation, Operation::Nothing | Operation::Truncate) {
            // What was taken for a row was none, such as the old definition of a table.
            parser.unsuited = None;
        }
        if operation != Operation::Nothing {
            for wanted in &self.metadata {
                let value = read_metadata(wanted, parser, start, found.payload.unwrap_or(start))?;
                scratch.metadata.push(Cell::Value(value));
            }
        }
        scratch.metadata.resize(self.metadata.len(), Cell::Missing);
        if self.is_compressed {
            expand(operation, &found, &mut scratch.change);
        }
        let mut output = WithMetadata { rows, metadata: &scratch.metadata };
        Ok(self.interpreter.interpret(
            (name, operation),
            &mut scratch.change,
            input,
            &mut output,
        )?)
    }

    /// Takes `lesson` through a message that [`read`](Self::read) has accepted. None unless the message's rows
    /// follow from its layout alone.
    pub fn learn(&self, lesson: &mut Lesson) -> Option<Vec<RowLayout>> {
        if !(self.envelope.filters.is_empty() && self.metadata.is_empty())
            || self.envelope.tool.kind == Kind::GoldenGate
        {
            return None;
        }
        let (vocabulary, input) = (self.envelope.tool.vocabulary, lesson.cursor.input);
        let (mut change, mut operation) = (Change::default(), None);
        let mut member = lesson.cursor.first_member().ok()?;
        while let Some(name) = member {
            if matches!(&*name, b"schema" | b"payload") {
                return None;
            } else if is_named(&name, vocabulary.new) {
                change.new = self.learn_images(lesson)?;
            } else if is_named(&name, vocabulary.old) {
                change.old = self.learn_images(lesson)?;
            } else if is_named(&name, vocabulary.operation) {
                operation = vocabulary.operation(&input[lesson.cursor.plain_string()?]).ok();
            } else {
                lesson.unread().ok()?;
            }
            member = lesson.cursor.next_member().ok()?;
        }
        let operation = operation.filter(|(_, operation)| *operation != Operation::Truncate)?;
        let mut rows = Vec::new();
        self.interpreter.interpret(operation, &mut change, input, &mut rows).ok()?;
        Some(rows)
    }

    /// Learns `null` or one row. None for an array of rows.
    fn learn_images(&self, lesson: &mut Lesson) -> Option<Images> {
        if lesson.cursor.null() {
            return Some(Images::default());
        }
        Some(Images { cells: lesson.row(&self.fields).ok()?, count: 1, has_unsent: false })
    }

    #[inline(always)]
    pub fn is_placeholder(&self, text: &[u8]) -> bool {
        placeholder::is_text(text) && self.is_debezium()
    }

    /// Reads a message, or the schema and the `payload` that Debezium makes of one.
    fn record(
        &self,
        parser: &mut Parser,
        scratch: &mut Scratch,
        found: &mut Found,
    ) -> Result<(), Rejection> {
        let (mut has_schema, mut unread_payload) = (false, None);
        let mut member = parser.cursor.first_member()?;
        while let Some(name) = member {
            match &*name {
                b"schema" if self.is_debezium() && parser.cursor.peek() == Some(b'{') => {
                    if !scratch.last_schema.as_ref().is_some_and(|last| last.take(parser)) {
                        scratch.last_schema = Some(self.schemas.read(parser, &self.fields)?);
                    }
                    has_schema = true;
                }
                b"payload" if self.is_debezium() && parser.cursor.peek() == Some(b'{') => {
                    found.payload = Some(parser.cursor.at);
                    if has_schema {
                        self.payload(parser, true, scratch, found)?;
                    } else {
                        // Its schema may still follow.
                        unread_payload = found.payload;
                        parser.cursor.skip()?;
                    }
                }
                name => self.member(name, parser, &self.encodings, &mut scratch.change, found)?,
            }
            member = parser.cursor.next_member()?;
        }
        if let Some(payload) = unread_payload {
            if matches!(found.operation, Cell::Missing) {
                let end = std::mem::replace(&mut parser.cursor.at, payload);
                self.payload(parser, has_schema, scratch, found)?;
                parser.cursor.at = end;
            } else {
                // The record is the message, and `payload` is only one of its members.
                found.payload = None;
            }
        }
        Ok(())
    }

    fn payload(
        &self,
        parser: &mut Parser,
        has_schema: bool,
        scratch: &mut Scratch,
        found: &mut Found,
    ) -> JiterResult<()> {
        let encodings = match &scratch.last_schema {
            Some(schema) if has_schema => &schema.encodings,
            _ => &self.encodings,
        };
        let mut member = parser.cursor.first_member()?;
        while let Some(name) = member {
            self.member(&name, parser, encodings, &mut scratch.change, found)?;
            member = parser.cursor.next_member()?;
        }
        Ok(())
    }

    /// Reads the value of a message's member.
    #[inline(always)]
    fn member(
        &self,
        name: &[u8],
        parser: &mut Parser,
        encodings: &[Encoding],
        change: &mut Change,
        found: &mut Found,
    ) -> JiterResult<()> {
        let vocabulary = self.envelope.tool.vocabulary;
        if is_named(name, vocabulary.new) {
            self.images(parser, encodings, &mut change.new)
        } else if is_named(name, vocabulary.old) {
            found.has_empty_old_row = self.is_compressed && is_empty_object(parser);
            self.images(parser, encodings, &mut change.old)
        } else if is_named(name, vocabulary.operation) {
            match parser.cursor.plain_string() {
                Some(text) => found.operation = Cell::Text(text),
                None => found.operation = parser.cell(vocabulary.operation, &DataType::STRING)?,
            }
            Ok(())
        } else {
            parser.cursor.skip()
        }
    }

    /// Reads `null`, one row, or an array of rows.
    fn images(
        &self,
        parser: &mut Parser,
        encodings: &[Encoding],
        images: &mut Images,
    ) -> JiterResult<()> {
        images.clear();
        if parser.cursor.null() {
            return Ok(());
        }
        let is_array = parser.cursor.peek() == Some(b'[');
        let mut has_more = !is_array || parser.cursor.first_element()?;
        while has_more {
            images.count += 1;
            parser.object_with(&self.fields, &mut images.cells, |parser, at, cell| {
                let (field, encoding) = (&self.fields[at], encodings.get(at));
                let is_plain = matches!(encoding, None | Some(Encoding::Plain));
                if !(is_plain && parser.put_integer(&field.ty, cell)) {
                    *cell = self.cell(parser, field, encoding)?;
                    images.has_unsent |= matches!(cell, Cell::Unsent);
                }
                Ok(())
            })?;
            has_more = is_array && parser.cursor.next_element()?;
        }
        Ok(())
    }

    /// Reads a value of a message that has no schema.
    pub fn plain_cell(&self, parser: &mut Parser, field: &Field) -> JiterResult<Cell> {
        self.cell(parser, field, None)
    }

    #[inline(always)]
    fn cell(
        &self,
        parser: &mut Parser,
        Field { name, ty, .. }: &Field,
        encoding: Option<&Encoding>,
    ) -> JiterResult<Cell> {
        if self.is_debezium() && !ty.is_text() && take_placeholder(parser) {
            return Ok(Cell::Unsent);
        }
        let cell = match encoding {
            None if self.is_debezium() && matches!(ty, DataType::Decimal(..)) => {
                decimal_without_schema(parser, name, ty)?
            }
            None | Some(Encoding::Plain) => parser.cell(name, ty)?,
            Some(encoding) => Cell::Value(encoding.read(parser, name, ty)?),
        };
        let is_placeholder = self.is_debezium()
            && match &cell {
                Cell::Value(value) => placeholder::is_value(value, ty),
                _ => placeholder::is_text(cell.bytes(parser.cursor.input)),
            };
        Ok(if is_placeholder { Cell::Unsent } else { cell })
    }

    fn lacks_operation(&self) -> Error {
        let error = self.envelope.tool.vocabulary.lacks_operation();
        error.help("if each record is a row by itself, the format is 'json'")
    }
}

/// Puts the same metadata after each row of a message.
struct WithMetadata<'a> {
    rows: &'a mut Pending,
    metadata: &'a [Cell],
}

impl Output for WithMetadata<'_> {
    #[inline]
    fn push(&mut self, cells: &mut [Cell], weight: i64, detail: Option<Value>) {
        if let Some(detail) = detail {
            self.rows.details.push((self.rows.weights.len(), detail));
        }
        self.rows.cells.extend(cells.iter_mut().map(std::mem::take));
        if !self.metadata.is_empty() {
            self.rows.cells.extend_from_slice(self.metadata);
        }
        self.rows.weights.push(weight);
    }
}

impl Output for Vec<RowLayout> {
    fn push(&mut self, cells: &mut [Cell], weight: i64, _: Option<Value>) {
        Vec::push(self, RowLayout::new(cells, weight));
    }
}

/// Whether the record is a bare `null`, which is how a dump of a topic shows a tombstone.
fn is_tombstone(record: &[u8]) -> bool {
    record.strip_prefix(b"null").is_some_and(|rest| {
        let next = rest.iter().find(|byte| !matches!(byte, b' ' | b'\t'));
        matches!(next, None | Some(b'\r' | b'\n' | b',' | b']'))
    })
}

fn is_empty_object(parser: &Parser) -> bool {
    let mut ahead = parser.at(parser.cursor.at);
    matches!(ahead.cursor.first_member(), Ok(None))
}

/// Takes Debezium's placeholder if it is next as a string, which it can be in a column of any type.
#[inline(always)]
fn take_placeholder(parser: &mut Parser) -> bool {
    let cursor = &mut parser.cursor;
    if cursor.peek() != Some(b'"') {
        return false;
    }
    let after = cursor.input[cursor.at + 1..].strip_prefix(placeholder::TEXT.as_bytes());
    let is_next = after.is_some_and(|after| after.starts_with(b"\""));
    if is_next {
        cursor.at += placeholder::TEXT.len() + 2;
    }
    is_next
}

/// Debezium's own form of a decimal has no scale, so without a schema it can only be explained.
fn decimal_without_schema(parser: &mut Parser, column: &str, ty: &DataType) -> JiterResult<Cell> {
    let was_sound = parser.unsuited.is_none();
    let value = parser.value(column, ty)?;
    if was_sound && let Some(error) = parser.unsuited.take() {
        parser.unsuited = Some(error.help(
            "if that is Base64, have Debezium send the schema with each message, or set its \
             decimal.handling.mode to string",
        ));
    }
    Ok(Cell::Value(value))
}

/// Marks the columns that GoldenGate has left out of an update or a delete.
fn expand(operation: Operation, found: &Found, Change { old, new }: &mut Change) {
    if !matches!(operation, Operation::Replace | Operation::DeleteOld) {
        return;
    }
    // This is how GoldenGate says that the trail has no old row.
    if found.has_empty_old_row {
        old.clear();
    }
    for images in [old, new] {
        for cell in images.cells.iter_mut().filter(|cell| matches!(cell, Cell::Missing)) {
            *cell = Cell::Unsent;
            images.has_unsent = true;
        }
    }
}

/// Whether the record at `start`, which has no `op`, is one of Debezium's messages without rows.
fn has_no_rows(parser: &Parser, start: usize, payload: Option<usize>) -> JiterResult<bool> {
    let mut message = parser.at(payload.unwrap_or(start));
    let (mut names, mut member) = (Vec::new(), message.cursor.first_member()?);
    while let Some(name) = member {
        names.push(name);
        message.cursor.skip()?;
        member = message.cursor.next_member()?;
    }
    let mut record = parser.at(start);
    let is_wrapped_tombstone = names.iter().all(|name| matches!(&**name, b"schema" | b"payload"))
        && record.enter("payload")?
        && record.cursor.null();
    Ok(is_wrapped_tombstone || is_debezium_notice(&names))
}

/// `record` and `message` are where those start. A value that does not suit is noted in `parser`.
fn read_metadata(
    wanted: &Metadata,
    parser: &mut Parser,
    record: usize,
    message: usize,
) -> JiterResult<Value> {
    let (mut own, path) = match wanted.path {
        ["", path @ ..] => (parser.at(record), path),
        path => (parser.at(message), path),
    };
    let value = match wanted.shape {
        Shape::Instant(unit) => match find(&mut own, path, &DataType::BigInt)? {
            Value::Int(n) => Value::Timestamp(calendar::from_millis(n.saturating_mul(unit))),
            _ => Value::Null,
        },
        Shape::WrittenInstant => match find(&mut own, path, &DataType::STRING)? {
            Value::Text(text) => logical::iso_time(&text, &wanted.ty()).unwrap_or_else(|| {
                own.unsuited = Some(scalar::unreadable(wanted.key, text.as_bytes(), &wanted.ty()));
                Value::Null
            }),
            _ => Value::Null,
        },
        _ => find(&mut own, path, &wanted.ty())?,
    };
    parser.unsuited = parser.unsuited.take().or(own.unsuited);
    Ok(value)
}

/// The value at `path` in the object at which `parser` stands, or NULL.
fn find(parser: &mut Parser, path: &[&str], ty: &DataType) -> JiterResult<Value> {
    for member in path {
        if !parser.enter(member)? {
            return Ok(Value::Null);
        }
    }
    parser.value(path.last().unwrap_or(&""), ty)
}
