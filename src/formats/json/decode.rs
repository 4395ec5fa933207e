//! Turns a run of JSON records into rows, a record at a time.

use std::sync::Arc;

use arrow_buffer::Buffer;
use jiter::{Jiter, JiterError, JiterErrorType, JiterResult, JsonErrorType};

use super::changes::{MessageReader, Scratch};
use super::layouts::{Fields, Layouts, Lesson, Match, RowLayout, Token};
use super::values::Parser;
use super::{Json, syntax};
use crate::error::Error;
use crate::expr::functions::replace_lone_surrogates;
use crate::formats::cell::Cell;
use crate::formats::{
    CHANGE_DETAIL, Decoder, Projection, Rows, change_detail_type, count_lines, excerpt, not_utf8,
};
use crate::types::{Batch, Column, ColumnBuilder, DataType, Field, SharedText, TextBuilder, Value};

pub(super) struct Reader {
    json: Json,
    fields: Vec<Field>,
    /// Absent when each record is a row.
    messages: Option<MessageReader>,
    projection: Arc<Projection>,
}

/// The rows of one record, held back until all of it has been read.
#[derive(Default)]
pub(super) struct Pending {
    /// Row by row: the columns, and then the metadata.
    pub cells: Vec<Cell>,
    pub weights: Vec<i64>,
    /// The rows whose [`CHANGE_DETAIL`] is not NULL, each with it.
    pub details: Vec<(usize, Value)>,
}

/// Why a record gives no rows.
pub(super) enum Rejection {
    Syntax(JiterError),
    Meaning(Error),
}

impl From<JiterError> for Rejection {
    fn from(error: JiterError) -> Self {
        Rejection::Syntax(error)
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Rejection::Meaning(error)
    }
}

impl Reader {
    pub fn new(json: &Json, projection: &Arc<Projection>) -> Self {
        let messages =
            |envelope| MessageReader::new(envelope, projection, json.writing.ignore_null_fields);
        Reader {
            json: json.clone(),
            fields: projection.wanted().cloned().collect(),
            messages: json.envelope.as_ref().map(messages),
            projection: Arc::clone(projection),
        }
    }

    fn record(
        &self,
        parser: &mut Parser,
        scratch: &mut Scratch,
        rows: &mut Pending,
    ) -> Result<(), Rejection> {
        if let Some(messages) = &self.messages {
            return messages.read(parser, scratch, rows);
        }
        rows.weights.push(1);
        Ok(parser.object(&self.fields, &mut rows.cells)?)
    }

    /// Takes `lesson` through a record. None if such a record needs the general parser.
    fn learn(&self, lesson: &mut Lesson) -> Option<Vec<RowLayout>> {
        match &self.messages {
            Some(messages) => messages.learn(lesson),
            None => Some(vec![RowLayout::new(&lesson.row(&self.fields).ok()?, 1)]),
        }
    }

    fn explain(&self, rejection: Rejection, record: &[u8]) -> Error {
        let cause = match rejection {
            Rejection::Meaning(error) => return error,
            Rejection::Syntax(JiterError { error_type, .. }) => error_type,
        };
        let error = |cause: &dyn std::fmt::Display| {
            Error::data(format!("cannot parse {} as JSON: {cause}", excerpt(record.trim_ascii())))
        };
        match cause {
            _ if std::str::from_utf8(record).is_err() => {
                not_utf8(error(&"it is not UTF-8"), self.json.name)
            }
            _ if !record.starts_with(b"{") => error(&"a record must be an object"),
            JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                error(&"it is nested deeper than the limit of 200 levels")
            }
            // The parser's own words would tell of whatever happens to follow the record.
            _ => match Jiter::new(record).next_skip() {
                Err(own) => error(&own.error_type),
                Ok(()) => error(&cause),
            },
        }
    }
}

impl Fields for Reader {
    fn cell(&self, parser: &mut Parser, field: usize) -> JiterResult<Cell> {
        let field = &self.fields[field];
        match &self.messages {
            Some(messages) => messages.plain_cell(parser, field),
            None => parser.cell(&field.name, &field.ty),
        }
    }

    #[inline(always)]
    fn is_placeholder(&self, text: &[u8]) -> bool {
        self.messages.as_ref().is_some_and(|messages| messages.is_placeholder(text))
    }
}

impl Decoder for Reader {
    fn locate(&self, records: &[u8]) -> Option<(std::ops::Range<usize>, usize)> {
        let start = records.iter().position(|&byte| !syntax::is_between_records(byte))?;
        let border = start + syntax::first_record(&records[start..]);
        let end = start + broken_length(&records[start..border]);
        // A line that is no JSON is kept from its start, even if that is a bracket, as in `[INFO]`.
        let start = match records[start] {
            b'{' => start,
            _ => memchr::memrchr(b'\n', &records[..start]).map_or(0, |line_end| line_end + 1),
        };
        Some((start..start + records[start..end].trim_ascii_end().len(), end))
    }

    fn decode(&self, records: Buffer, _: bool) -> Rows {
        let records = replace_lone_surrogates(&records).map_or(records, Buffer::from_vec);
        let (input, lines) = (&records[..], count_lines(&records));
        let has_text = self.fields.iter().any(|field| field.ty.is_text());
        let shared = has_text.then(|| SharedText::new(records.clone())).flatten();
        let metadata = self
            .messages
            .iter()
            .flat_map(|messages| &messages.metadata)
            .map(|metadata| metadata.ty());
        let types = self.fields.iter().map(|field| field.ty.clone()).chain(metadata);
        let capacity = lines.min(input.len() / 16) + 1;
        let mut builders: Vec<_> =
            types.map(|ty| Builder::new(ty, shared.as_ref(), capacity)).collect();
        let (mut faults, mut pending) =
            (self.projection.faults(self.json.ignore_parse_errors), Pending::default());
        let (mut weights, mut row_lines) =
            (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        let (mut scratch, mut details) = (Scratch::default(), Vec::new());
        let mut layouts = Layouts::new(self.fields.len());
        let (mut start, mut end, mut line) = (0, 0, 0);
        // Where the scanner ends the last broken record. What is saved from within it must end
        // there too, or the rows would depend on whether the run goes on.
        let mut border = 0;
        while !faults.is_fatal()
            && let Some(gap) = input[end..].iter().position(|&b| !syntax::is_between_records(b))
        {
            line += match &input[start..end + gap] {
                b"\n" => 1,
                passed => count_lines(passed) as u32,
            };
            start = end + gap;
            let input = if start < border { &input[..border] } else { input };
            let new_parser = || {
                Parser::new(input, start, &self.projection.zone, self.json.fail_on_missing_field)
            };
            let mut parser = new_parser();
            if let Some(record) = layouts.read(&mut parser, self) {
                for row in record.rows {
                    for (builder, value) in builders.iter_mut().zip(&row.values) {
                        builder.push_token(&record, *value, input);
                    }
                    weights.push(row.weight);
                    row_lines.push(line);
                }
                end = parser.cursor.at;
                if !parser.cursor.left_line {
                    start = end;
                }
                continue;
            }
            pending.cells.clear();
            pending.weights.clear();
            pending.details.clear();
            let mut parser = new_parser();
            if let Err(rejection) = self.record(&mut parser, &mut scratch, &mut pending) {
                if start >= border {
                    border = start + syntax::first_record(&input[start..]);
                }
                end = start + broken_length(&input[start..border]);
                let error = || self.explain(rejection, &input[start..end]);
                // A line that is no JSON may be skipped in several steps, and is still one fault.
                if input[start] == b'{' {
                    faults.report_left_out(weights.len(), line, error);
                } else {
                    faults.report(weights.len(), line, error);
                }
                continue;
            }
            end = parser.cursor.at;
            if parser.unsuited.is_none()
                && let Some(mut lesson) = layouts.lesson(input, start, end)
                && let Some(rows) = self.learn(&mut lesson)
            {
                layouts.add(lesson, rows);
            }
            if !parser.cursor.left_line {
                // It has no line breaks to count.
                start = end;
            }
            if let Some(error) = parser.unsuited {
                if faults.drops_rows() {
                    faults.report_left_out(weights.len(), line, || error);
                    continue;
                }
                faults.report(weights.len(), line, || error);
            }
            for row in pending.cells.chunks(builders.len().max(1)) {
                for (builder, cell) in builders.iter_mut().zip(row) {
                    builder.push(cell, input);
                }
            }
            for (row, detail) in pending.details.drain(..) {
                details.push((weights.len() + row, detail));
            }
            weights.extend_from_slice(&pending.weights);
            row_lines.resize(weights.len(), line);
        }
        let mut columns: Vec<_> = builders.into_iter().map(Builder::finish).collect();
        if let Some(at) = self.projection.metadata.iter().position(|key| *key == CHANGE_DETAIL) {
            columns.insert(self.fields.len() + at, detail_column(details, weights.len()));
        }
        let batch = Batch::new(columns, weights.len()).weighted(weights);
        let one_each = row_lines.iter().zip(0..).all(|(&line, row)| line == row);
        Rows { batch, row_lines: (!one_each).then_some(row_lines), lines: lines as u64, faults }
    }
}

/// A column of `len` rows that is NULL but for `details`, which are rare and in the order of their rows.
fn detail_column(details: Vec<(usize, Value)>, len: usize) -> Column {
    if details.is_empty() {
        return Column::repeat(&change_detail_type(), &Value::Null, len);
    }
    let mut details = details.into_iter().peekable();
    let detail = |row| details.next_if(|(own, _)| *own == row).map(|(_, detail)| detail).into();
    Column::from_values(&change_detail_type(), (0..len).map(detail))
}

/// How much to skip for a rejected record.
fn broken_length(records: &[u8]) -> usize {
    // A whole value ends where it does, even in the middle of an array.
    let mut jiter = Jiter::new(records);
    if jiter.next_skip().is_ok() {
        let (value, rest) = records.split_at(jiter.current_index());
        if value.starts_with(b"{") || matches!(rest.trim_ascii_start(), [b',' | b']', ..]) {
            return value.len();
        }
    }
    // A line that was cut off before a value has taken the next line for that value.
    let line = memchr::memchr(b'\n', records).map_or(records.len(), |at| at + 1);
    if records[line..].starts_with(b"{") { line } else { syntax::first_record(records) }
}

enum Builder {
    /// Text that can point into the input.
    Views(DataType, TextBuilder),
    Values(ColumnBuilder),
}

impl Builder {
    fn new(ty: DataType, shared: Option<&SharedText>, capacity: usize) -> Self {
        match shared {
            Some(shared) if ty.is_text() => Builder::Views(ty, TextBuilder::over(shared, capacity)),
            _ => Builder::Values(ColumnBuilder::new(&ty, capacity)),
        }
    }

    fn push(&mut self, cell: &Cell, input: &[u8]) {
        match (self, cell) {
            (Builder::Views(_, views), Cell::Text(range)) => views.push_range(range.clone()),
            (Builder::Views(_, views), Cell::Value(Value::Text(text))) => views.push(text),
            (Builder::Views(_, views), _) => views.push_null(),
            (Builder::Values(values), Cell::Value(Value::Int(n))) => values.push_int(*n),
            (Builder::Values(values), Cell::Value(value)) => values.push(value),
            (Builder::Values(values), cell) => values.push(&cell.clone().into_value(input)),
        }
    }

    /// Appends the value with this number in `record`, or NULL.
    #[inline(always)]
    fn push_token(&mut self, record: &Match, number: Option<usize>, input: &[u8]) {
        let Some(number) = number else { return self.push(&Cell::Missing, input) };
        match (&mut *self, record.tokens[number]) {
            (Builder::Values(values), Token::Int(n)) => values.push_int(n),
            (Builder::Views(_, views), Token::Text { start, end }) => views.push_range(start..end),
            (_, Token::Text { start, end }) => self.push(&Cell::Text(start..end), input),
            _ => self.push(&record.cells[number], input),
        }
    }

    fn finish(self) -> Column {
        match self {
            Builder::Views(ty, views) => views.finish(ty),
            Builder::Values(values) => values.finish(),
        }
    }
}
