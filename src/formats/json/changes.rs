//! The messages in which Debezium, Canal and Maxwell tell of changes to a database's rows.

use jiter::JiterResult;
use regex::Regex;

use super::cursor::is_named;
use super::decode::{Pending, Reader, Rejection};
use super::values::{Cell, Parser};
use crate::error::{Error, Result};
use crate::formats::{Options, excerpt};
use crate::types::{DataType, Field, Value, calendar};

/// How one tool lays out its messages.
#[derive(Clone)]
pub(super) struct Envelope {
    tool: &'static Tool,
    /// Whether the message is the member `payload` of the record.
    wrapped: bool,
    /// Members that must match for a message to be read.
    filters: Vec<(&'static str, Regex)>,
}

struct Tool {
    /// The members that hold the operation, the new rows and the old ones.
    operation: &'static str,
    new: &'static str,
    old: &'static str,
    operations: &'static [(&'static str, Operation)],
    metadata: &'static [Metadata],
}

#[derive(Clone, Copy)]
enum Operation {
    Insert,
    /// The old row is whole.
    Replace,
    /// The old row has only the columns that changed.
    Patch,
    DeleteOld,
    DeleteNew,
    /// The message is not about rows.
    Nothing,
}

pub(super) struct Metadata {
    pub key: &'static str,
    /// The members that lead to it from the message, or with an empty first one from the record.
    path: &'static [&'static str],
    shape: Shape,
}

#[derive(Clone, Copy)]
enum Shape {
    Text,
    Texts,
    TextsByName,
    NumbersByName,
    /// A count of so many milliseconds since 1970.
    Instant(i64),
}

const fn metadata(key: &'static str, path: &'static [&'static str], shape: Shape) -> Metadata {
    Metadata { key, path, shape }
}

const DEBEZIUM: Tool = Tool {
    operation: "op",
    new: "after",
    old: "before",
    operations: &[
        ("c", Operation::Insert),
        ("r", Operation::Insert),
        ("u", Operation::Replace),
        ("d", Operation::DeleteOld),
    ],
    metadata: &[
        metadata("schema", &["", "schema"], Shape::Text),
        metadata("ingestion-timestamp", &["ts_ms"], Shape::Instant(1)),
        metadata("source.timestamp", &["source", "ts_ms"], Shape::Instant(1)),
        metadata("source.database", &["source", "db"], Shape::Text),
        metadata("source.schema", &["source", "schema"], Shape::Text),
        metadata("source.table", &["source", "table"], Shape::Text),
        metadata("source.properties", &["source"], Shape::TextsByName),
    ],
};

const CANAL: Tool = Tool {
    operation: "type",
    new: "data",
    old: "old",
    operations: &[
        ("INSERT", Operation::Insert),
        ("UPDATE", Operation::Patch),
        ("DELETE", Operation::DeleteNew),
        ("CREATE", Operation::Nothing),
        ("ALTER", Operation::Nothing),
        ("CINDEX", Operation::Nothing),
        ("DINDEX", Operation::Nothing),
        ("QUERY", Operation::Nothing),
    ],
    metadata: &[
        metadata("database", &["database"], Shape::Text),
        metadata("table", &["table"], Shape::Text),
        metadata("sql-type", &["sqlType"], Shape::NumbersByName),
        metadata("pk-names", &["pkNames"], Shape::Texts),
        metadata("ingestion-timestamp", &["ts"], Shape::Instant(1)),
        metadata("event-timestamp", &["es"], Shape::Instant(1)),
    ],
};

const MAXWELL: Tool = Tool {
    operation: "type",
    new: "data",
    old: "old",
    operations: &[
        ("insert", Operation::Insert),
        ("update", Operation::Patch),
        ("delete", Operation::DeleteNew),
        ("bootstrap-insert", Operation::Insert),
        ("bootstrap-start", Operation::Nothing),
        ("bootstrap-complete", Operation::Nothing),
    ],
    metadata: &[
        metadata("database", &["database"], Shape::Text),
        metadata("table", &["table"], Shape::Text),
        metadata("primary-key-columns", &["primary_key_columns"], Shape::Texts),
        metadata("ingestion-timestamp", &["ts"], Shape::Instant(1000)),
    ],
};

impl Metadata {
    pub fn ty(&self) -> DataType {
        match self.shape {
            Shape::Text => DataType::STRING,
            Shape::Texts => DataType::array(DataType::STRING),
            Shape::TextsByName => DataType::map(DataType::STRING, DataType::STRING),
            Shape::NumbersByName => DataType::map(DataType::STRING, DataType::Int),
            Shape::Instant(_) => DataType::TimestampLtz(3),
        }
    }
}

/// What one message says. It is used again for the next, to spare allocations.
#[derive(Default)]
pub(super) struct Message {
    operation: Cell,
    new: Images,
    old: Images,
}

/// Rows, with their cells one after another.
#[derive(Default)]
struct Images {
    cells: Vec<Cell>,
    count: usize,
}

impl Images {
    fn clear(&mut self) {
        self.cells.clear();
        self.count = 0;
    }

    fn row(&mut self, row: usize) -> &mut [Cell] {
        let width = if self.count == 1 { self.cells.len() } else { self.cells.len() / self.count };
        &mut self.cells[row * width..][..width]
    }

    /// Reads `null`, one row, or an array of rows.
    fn read(&mut self, parser: &mut Parser, fields: &[Field]) -> JiterResult<()> {
        self.clear();
        let mut row = |parser: &mut Parser| {
            self.count += 1;
            parser.object(fields, &mut self.cells)
        };
        match parser.cursor.peek() {
            _ if parser.cursor.null() => Ok(()),
            Some(b'[') => {
                let mut has_more = parser.cursor.first_element()?;
                while has_more {
                    row(parser)?;
                    has_more = parser.cursor.next_element()?;
                }
                Ok(())
            }
            _ => row(parser),
        }
    }
}

impl Envelope {
    pub fn debezium(options: &mut Options) -> Result<Self> {
        let wrapped = options.flag("debezium-json.schema-include", false)?;
        Ok(Envelope { tool: &DEBEZIUM, wrapped, filters: Vec::new() })
    }

    pub fn canal(options: &mut Options) -> Result<Self> {
        let mut filters = Vec::new();
        for member in ["database", "table"] {
            let key = format!("canal-json.{member}.include");
            filters.extend(options.pattern(&key)?.map(|x| (member, x)));
        }
        Ok(Envelope { tool: &CANAL, wrapped: false, filters })
    }

    pub fn maxwell() -> Self {
        Envelope { tool: &MAXWELL, wrapped: false, filters: Vec::new() }
    }

    pub fn can_be_written(&self) -> bool {
        self.tool.operation == DEBEZIUM.operation && !self.wrapped
    }

    pub fn metadata(&self) -> &'static [Metadata] {
        self.tool.metadata
    }

    /// Reads the record at which `parser` stands.
    pub fn read(
        &self,
        reader: &Reader,
        input: &[u8],
        parser: &mut Parser,
        rows: &mut Pending,
    ) -> Result<(), Rejection> {
        let start = parser.cursor.at;
        let again = || Parser::new(input, start, &reader.zone, false);
        for (member, pattern) in &self.filters {
            if !pattern.is_match(self.find(&mut again(), &[member], &DataType::STRING)?.str()) {
                return Ok(parser.cursor.skip()?);
            }
        }
        let Pending { cells, weights, message } = rows;
        message.operation = Cell::Missing;
        message.new.clear();
        message.old.clear();
        self.members(parser, &reader.fields, self.wrapped, message)?;
        let mut metadata = Vec::new();
        for wanted in &reader.metadata {
            let mut own = again();
            metadata.push(Cell::Value(match wanted.shape {
                Shape::Instant(unit) => {
                    match self.find(&mut own, wanted.path, &DataType::BigInt)? {
                        Value::Int(n) => {
                            Value::Timestamp(calendar::from_millis(n.saturating_mul(unit)))
                        }
                        _ => Value::Null,
                    }
                }
                _ => self.find(&mut own, wanted.path, &wanted.ty())?,
            }));
            parser.unsuited = parser.unsuited.take().or(own.unsuited);
        }
        let emit = |row: &mut [Cell], weight| {
            cells.extend(row.iter_mut().map(std::mem::take));
            cells.extend_from_slice(&metadata);
            weights.push(weight);
        };
        self.interpret(message, input, emit).map_err(Rejection::Meaning)
    }

    /// The value at `path` in the record, or NULL.
    fn find(&self, parser: &mut Parser, path: &[&str], ty: &DataType) -> JiterResult<Value> {
        let (wrapper, path) = match path {
            ["", path @ ..] => (None, path),
            _ => (self.wrapped.then_some(&"payload"), path),
        };
        for member in wrapper.into_iter().chain(path) {
            if !parser.enter(member)? {
                return Ok(Value::Null);
            }
        }
        parser.value(path.last().unwrap_or(&""), ty)
    }

    fn members(
        &self,
        parser: &mut Parser,
        fields: &[Field],
        wrapped: bool,
        message: &mut Message,
    ) -> JiterResult<()> {
        let Tool { operation, new, old, .. } = *self.tool;
        let mut key = parser.cursor.first_member()?;
        while let Some(name) = key {
            match &*name {
                b"payload" if wrapped => self.members(parser, fields, false, message)?,
                _ if wrapped => parser.cursor.skip()?,
                name if is_named(name, new) => message.new.read(parser, fields)?,
                name if is_named(name, old) => message.old.read(parser, fields)?,
                name if is_named(name, operation) => {
                    message.operation = parser.cell(operation, &DataType::STRING)?;
                }
                _ => parser.cursor.skip()?,
            }
            key = parser.cursor.next_member()?;
        }
        Ok(())
    }

    fn interpret(
        &self,
        Message { operation, new, old }: &mut Message,
        input: &[u8],
        mut emit: impl FnMut(&mut [Cell], i64),
    ) -> Result<()> {
        let written = match &*operation {
            Cell::Text(range) => &input[range.clone()],
            Cell::Value(value) => value.bytes(),
            Cell::Missing => &[],
        };
        let known = self.tool.operations.iter().find(|(name, _)| is_named(written, name));
        let Some(&(name, operation)) = known else {
            return Err(self.unknown(&operation.clone().into_value(input)));
        };
        let lacks =
            |member| Error::data(format!("the change `{name}` lacks its row in `{member}`"));
        let lacks_old = || {
            lacks(self.tool.old).help(
                "the database must log the old rows; in PostgreSQL, set REPLICA IDENTITY FULL",
            )
        };
        match operation {
            Operation::Nothing => {}
            Operation::DeleteOld if old.count == 0 => return Err(lacks_old()),
            Operation::DeleteOld => (0..old.count).for_each(|row| emit(old.row(row), -1)),
            _ if new.count == 0 => return Err(lacks(self.tool.new)),
            Operation::Insert => (0..new.count).for_each(|row| emit(new.row(row), 1)),
            Operation::DeleteNew => (0..new.count).for_each(|row| emit(new.row(row), -1)),
            _ if old.count != new.count => return Err(lacks_old()),
            Operation::Replace | Operation::Patch => {
                for (old, new) in old.cells.iter_mut().zip(&new.cells) {
                    if let (Operation::Patch, Cell::Missing) = (operation, &old) {
                        *old = new.clone();
                    }
                }
                for row in 0..new.count {
                    emit(old.row(row), -1);
                    emit(new.row(row), 1);
                }
            }
        }
        Ok(())
    }

    fn unknown(&self, operation: &Value) -> Error {
        let member = self.tool.operation;
        if !operation.is_null() {
            let known: Vec<_> = self.tool.operations.iter().map(|(name, _)| *name).collect();
            return Error::data(format!(
                "unknown change {} in `{member}`",
                excerpt(operation.bytes())
            ))
            .help(format!("it can be one of {}", known.join(", ")));
        }
        let error = Error::data(format!("cannot parse the message: it has no `{member}`"));
        if member != DEBEZIUM.operation {
            return error;
        }
        error.help(
            "'debezium-json.schema-include' must be 'true' if messages are wrapped in `payload`, \
             and only then",
        )
    }
}
