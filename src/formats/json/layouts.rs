//! Reads the records that are laid out like an earlier one, without looking at their members' names.
//!
//! A program writes all its records alike: the same members in the same order, with the same spacing. So once
//! the general parser has accepted a record, the text between its values is learned as that record's *layout*.
//! A later record is read by comparing that text, and parsing only the values. One that fits no layout, or
//! has a value that is at fault, is left to the general parser. So layouts never change a result.

use jiter::JiterResult;

use super::cursor::{Cursor, is_named};
use super::values::Parser;
use crate::formats::cell::Cell;
use crate::formats::digits::Timestamps;
use crate::types::{DataType, Field, Value, cast};

/// How many records of one run are learned from. It bounds what is wasted on records that all differ.
const MOST_LESSONS: usize = 24;

/// What is done with a value.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Skip,
    /// A member of an object that is skipped. It must not nest, or it could pass the parser's limit of depth.
    SkipScalar,
    Field(usize, Shortcut),
}

/// How the usual form of a field's values is read without making a [`Value`].
#[derive(Clone, Copy, PartialEq)]
enum Shortcut {
    None,
    Integer { bits: u32 },
    Text,
    Millis { is_instant: bool },
}

impl Shortcut {
    fn of(ty: &DataType) -> Shortcut {
        match (ty, ty.integer_bits()) {
            (_, Some(bits)) => Shortcut::Integer { bits },
            (DataType::Timestamp(3), _) => Shortcut::Millis { is_instant: false },
            (DataType::TimestampLtz(3), _) => Shortcut::Millis { is_instant: true },
            _ if ty.is_text() => Shortcut::Text,
            _ => Shortcut::None,
        }
    }
}

/// A value of the record in hand.
#[derive(Clone, Copy)]
pub(super) enum Token {
    /// An integer, or the milliseconds of a timestamp.
    Int(i64),
    Text {
        start: usize,
        end: usize,
    },
    /// It is in the cell of the same number.
    Cell,
}

/// A row that a record gives.
pub(super) struct RowLayout {
    pub weight: i64,
    /// For each column, the number of its value in the record.
    pub values: Vec<Option<usize>>,
}

impl RowLayout {
    /// `cells` are those of [`Lesson::row`].
    pub fn new(cells: &[Cell], weight: i64) -> RowLayout {
        let number = |cell: &Cell| match cell {
            Cell::Value(number) => Some(number.int() as usize),
            _ => None,
        };
        RowLayout { weight, values: cells.iter().map(number).collect() }
    }
}

/// The text before a value, or after the last.
#[derive(PartialEq)]
struct Literal {
    text: Box<[u8]>,
    /// A text of up to 16 bytes as a number, and which of that number's bits count.
    word: u128,
    mask: u128,
}

impl Literal {
    fn new(text: &[u8]) -> Literal {
        let (mut word, mut mask) = ([0; 16], [0; 16]);
        let length = text.len().min(16);
        word[..length].copy_from_slice(&text[..length]);
        mask[..length].fill(0xFF);
        Literal {
            text: text.into(),
            word: u128::from_le_bytes(word),
            mask: u128::from_le_bytes(mask),
        }
    }

    #[inline(always)]
    fn starts(&self, input: &[u8]) -> bool {
        match input.first_chunk() {
            Some(window) if u128::from_le_bytes(*window) & self.mask != self.word => false,
            Some(_) if self.text.len() <= 16 => true,
            _ => input.starts_with(&self.text),
        }
    }
}

/// Layouts are a tree of these, so that those which start alike are compared together.
struct Step {
    literal: Literal,
    then: Then,
    /// The step to try if the literal is not there.
    otherwise: Option<usize>,
}

enum Then {
    Value { reading: Reading, next: usize },
    End(Vec<RowLayout>),
}

pub(super) struct Layouts {
    /// The first is the root.
    steps: Vec<Step>,
    lessons: usize,
    tokens: Vec<Token>,
    cells: Vec<Cell>,
    /// One for each field, since each remembers the minute that it last saw.
    timestamps: Vec<Timestamps>,
}

/// A record that has been read by a layout.
pub(super) struct Match<'a> {
    pub rows: &'a [RowLayout],
    pub tokens: &'a [Token],
    pub cells: &'a [Cell],
}

/// What the reader of a format decides about a value.
pub(super) trait Fields {
    /// Reads the value of a field in any form.
    fn cell(&self, parser: &mut Parser, field: usize) -> JiterResult<Cell>;

    /// Whether a text stands for something else than itself.
    fn is_placeholder(&self, text: &[u8]) -> bool;
}

impl Layouts {
    pub fn new(fields: usize) -> Layouts {
        Layouts {
            steps: Vec::new(),
            lessons: 0,
            tokens: Vec::new(),
            cells: Vec::new(),
            timestamps: (0..fields).map(|_| Timestamps::new()).collect(),
        }
    }

    /// Reads the record at which `parser` stands. After None, the parser is of no further use.
    #[inline(always)]
    pub fn read(&mut self, parser: &mut Parser, fields: &impl Fields) -> Option<Match<'_>> {
        let Layouts { steps, tokens, cells, timestamps, .. } = self;
        let (mut step, mut number) = (steps.first()?, 0);
        loop {
            let cursor = &mut parser.cursor;
            if !step.literal.starts(&cursor.input[cursor.at..]) {
                step = &steps[step.otherwise?];
                continue;
            }
            cursor.at += step.literal.text.len();
            let (reading, next) = match &step.then {
                Then::Value { reading, next } => (*reading, *next),
                Then::End(rows) => return Some(Match { rows, tokens, cells }),
            };
            match reading {
                Reading::SkipScalar if matches!(cursor.peek(), Some(b'{' | b'[')) => return None,
                Reading::Skip | Reading::SkipScalar => cursor.skip().ok()?,
                Reading::Field(field, shortcut) => {
                    let start = cursor.at;
                    let token = take_shortcut(cursor, shortcut, &mut timestamps[field], fields);
                    tokens[number] = token.unwrap_or(Token::Cell);
                    if token.is_none() {
                        cursor.at = start;
                        cells[number] = sound_cell(parser, field, fields)?;
                    }
                }
            }
            (step, number) = (&steps[next], number + 1);
        }
    }

    /// Begins to learn a record that the general parser has accepted, unless that would not pay.
    pub fn lesson<'a>(&mut self, input: &'a [u8], start: usize, end: usize) -> Option<Lesson<'a>> {
        let has_followers = input.len() - end > 2 * (end - start);
        if !has_followers || self.lessons == MOST_LESSONS {
            return None;
        }
        self.lessons += 1;
        // A literal with a line break would hide it from the count of lines.
        if memchr::memchr(b'\n', &input[start..end]).is_some() {
            return None;
        }
        Some(Lesson { cursor: Cursor::new(input, start), literal_start: start, steps: Vec::new() })
    }

    /// Adds the layout of a record through all of which `lesson` has gone.
    pub fn add(&mut self, lesson: Lesson, rows: Vec<RowLayout>) {
        let closing = Literal::new(&lesson.cursor.input[lesson.literal_start..lesson.cursor.at]);
        if self.tokens.len() < lesson.steps.len() {
            self.tokens.resize(lesson.steps.len(), Token::Cell);
            self.cells.resize(lesson.steps.len(), Cell::Missing);
        }
        // The first of the steps that may come next. Past the end, it is the next to be added.
        let mut choices = 0;
        for (literal, reading) in lesson.steps {
            choices = match self.find(choices, &literal) {
                Some(Then::Value { reading: known, next }) if *known == reading => *next,
                Some(_) => return,
                None => {
                    let next = self.steps.len() + 1;
                    self.add_choice(choices, literal, Then::Value { reading, next });
                    next
                }
            };
        }
        if self.find(choices, &closing).is_none() {
            self.add_choice(choices, closing, Then::End(rows));
        }
    }

    fn find(&self, choices: usize, literal: &Literal) -> Option<&Then> {
        let mut step = self.steps.get(choices)?;
        while step.literal != *literal {
            step = &self.steps[step.otherwise?];
        }
        Some(&step.then)
    }

    fn add_choice(&mut self, choices: usize, literal: Literal, then: Then) {
        let added = self.steps.len();
        if choices < added {
            let mut last = choices;
            while let Some(later) = self.steps[last].otherwise {
                last = later;
            }
            self.steps[last].otherwise = Some(added);
        }
        self.steps.push(Step { literal, then, otherwise: None });
    }
}

#[inline(always)]
fn take_shortcut(
    cursor: &mut Cursor,
    shortcut: Shortcut,
    timestamps: &mut Timestamps,
    fields: &impl Fields,
) -> Option<Token> {
    match shortcut {
        Shortcut::None => None,
        Shortcut::Integer { bits } => {
            cursor.plain_integer(|n| cast::wrap(n, bits) == n).map(Token::Int)
        }
        Shortcut::Text => {
            let text = cursor.plain_string()?;
            if fields.is_placeholder(&cursor.input[text.clone()]) {
                return None;
            }
            Some(Token::Text { start: text.start, end: text.end })
        }
        Shortcut::Millis { is_instant } => {
            let mut text = &cursor.input[cursor.plain_string()?];
            if is_instant {
                text = text.strip_suffix(b"Z")?;
            }
            timestamps.read(text).map(Token::Int)
        }
    }
}

/// None if the value is at fault, or was not sent.
#[inline(never)]
fn sound_cell(parser: &mut Parser, field: usize, fields: &impl Fields) -> Option<Cell> {
    let cell = fields.cell(parser, field).ok()?;
    (parser.unsuited.is_none() && !matches!(cell, Cell::Unsent)).then_some(cell)
}

/// A walk through one record. What its cursor passes is literal text, but for the values that it is told of.
pub(super) struct Lesson<'a> {
    pub cursor: Cursor<'a>,
    literal_start: usize,
    steps: Vec<(Literal, Reading)>,
}

impl Lesson<'_> {
    /// Takes the next value, and gives its number.
    fn value(&mut self, reading: Reading) -> JiterResult<usize> {
        self.cursor.peek();
        let literal = Literal::new(&self.cursor.input[self.literal_start..self.cursor.at]);
        self.steps.push((literal, reading));
        self.cursor.skip()?;
        self.literal_start = self.cursor.at;
        Ok(self.steps.len() - 1)
    }

    /// Takes an object that is a row. The cell of each field that it has holds the number of its value.
    pub fn row(&mut self, fields: &[Field]) -> JiterResult<Vec<Cell>> {
        let mut cells = vec![Cell::Missing; fields.len()];
        let mut member = self.cursor.first_member()?;
        while let Some(name) = member {
            match fields.iter().position(|field| is_named(&name, &field.name)) {
                Some(at) => {
                    let number = self.value(Reading::Field(at, Shortcut::of(&fields[at].ty)))?;
                    cells[at] = Cell::Value(Value::Int(number as i64));
                }
                None => self.unread()?,
            }
            member = self.cursor.next_member()?;
        }
        Ok(cells)
    }

    /// Takes a value that no column reads. A flat object, such as Debezium's `source`, is learned too.
    pub fn unread(&mut self) -> JiterResult<()> {
        if !self.is_at_flat_object()? {
            return self.value(Reading::Skip).map(drop);
        }
        let mut member = self.cursor.first_member()?;
        while member.is_some() {
            self.value(Reading::SkipScalar)?;
            member = self.cursor.next_member()?;
        }
        Ok(())
    }

    fn is_at_flat_object(&self) -> JiterResult<bool> {
        let mut ahead = Cursor::new(self.cursor.input, self.cursor.at);
        if ahead.peek() != Some(b'{') {
            return Ok(false);
        }
        let mut member = ahead.first_member()?;
        while member.is_some() {
            if matches!(ahead.peek(), Some(b'{' | b'[')) {
                return Ok(false);
            }
            ahead.skip()?;
            member = ahead.next_member()?;
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::formats::testing::{format, projection, transcript};
    use crate::fuzz;
    use crate::types::{DataType, Field};

    const ROWS: [&str; 5] = [
        r#"{"id":1,"name":"a text that is not short","at":"2024-02-29 23:59:58.765","x":1.5}"#,
        r#"{"id":-2,"name":"caf\u00e9","at":"2024-02-29T23:59:58","x":null,"more":{"a":1,"b":"c"}}"#,
        r#"{"name": "__debezium_unavailable_value", "id": 3, "more": [1, {"a": 2}]}"#,
        r#"{"id":4,"id":5,"name":null,"more":{"a":[1],"b":"c"}}"#,
        r#"{"id":2147483647,"name":7,"at":null,"x":"2"}"#,
    ];

    /// A record that stands alone has no layout to follow, so it shows what the general parser makes of it.
    #[test]
    fn records_give_the_same_rows_together_as_alone() {
        let fields = [
            Field::new("id", DataType::Int),
            Field::new("name", DataType::STRING),
            Field::new("at", DataType::Timestamp(3)),
            Field::new("x", DataType::Double),
        ];
        let projection = Arc::new(projection(&fields, &[]));
        let mut compared = 0;
        fuzz::run(|random| {
            let name = random.choice(["json", "debezium-json", "maxwell-json"]).unwrap();
            let (old, new) = (random.choice(ROWS).unwrap(), random.choice(ROWS).unwrap());
            let record = match (name, random.u8(..3)) {
                ("json", _) => new.to_owned(),
                ("maxwell-json", _) => format!(r#"{{"type":"update","data":{new},"old":{old}}}"#),
                (_, 0) => format!(r#"{{"before":null,"after":{new},"op":"c","ts_ms":1}}"#),
                (_, 1) => format!(r#"{{"before":{old},"after":null,"op":"d"}}"#),
                _ => format!(r#"{{"before":{old},"after":{new},"source":{{"lsn":5}},"op":"u"}}"#),
            };
            let mut changed = record.clone().into_bytes();
            let at = random.usize(1..changed.len() - 1);
            changed[at] = *random.choice(b"09 -e.,:\"\\cdn").unwrap();
            let records = [record.as_bytes(), &changed, record.as_bytes(), record.as_bytes()];

            let format = format(&[("format", name)], &fields).unwrap();
            let decoder = format.open(&projection, b"", true).unwrap().unwrap().decoder;
            let read = |text: Vec<u8>| transcript(decoder.decode(text.into(), false), &projection);
            let mut alone = Vec::new();
            for record in records {
                alone.push(read([record, b"\n"].concat()));
            }
            let together = read([&records.join(&b'\n')[..], b"\n"].concat());
            if alone.iter().any(|rows| rows.contains('!')) {
                assert!(together.contains('!'), "{}", changed.escape_ascii());
            } else {
                alone.retain(|rows| !rows.is_empty());
                assert_eq!(together, alone.join(" "), "{}", changed.escape_ascii());
                compared += 1;
            }
        });
        assert!(compared > 100);
    }
}
