//! From records, with their keys, values and metadata, to rows.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::UInt32Array;
use rdkafka::Timestamp;
use rdkafka::message::{BorrowedMessage, Headers, Message};

use super::{Kafka, Part};
use crate::connectors::records::{as_declared, check_metadata, record_text};
use crate::connectors::{
    Chunk, Decoded, RecordText, Request, SOURCE_WATERMARK, TableSpec, unknown_metadata,
};
use crate::error::{Error, Result};
use crate::formats::{Faults, Messages, Projection, Rows};
use crate::types::{Batch, Column, DataType, Field, Value, Zone, calendar};

pub(super) fn metadata() -> [(&'static str, DataType); 8] {
    [
        ("topic", DataType::STRING),
        ("partition", DataType::Int),
        ("offset", DataType::BigInt),
        ("leader-epoch", DataType::Int),
        ("timestamp", DataType::TimestampLtz(3)),
        ("timestamp-type", DataType::STRING),
        ("headers", DataType::map(DataType::STRING, DataType::BYTES)),
        (SOURCE_WATERMARK, DataType::TimestampLtz(3)),
    ]
}

/// Records of one partition, copied out of librdkafka's buffers.
#[derive(Default)]
pub(super) struct Records {
    topic: String,
    partition: i32,
    bytes: Vec<u8>,
    records: Vec<Record>,
}

struct Record {
    offset: i64,
    timestamp: Timestamp,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    headers: Value,
}

impl Records {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, record: &BorrowedMessage, with_headers: bool) {
        if self.records.is_empty() {
            (self.topic, self.partition) = (record.topic().to_owned(), record.partition());
        }
        let [key, value] = [record.key(), record.payload()].map(|part| {
            self.bytes.extend_from_slice(part?);
            Some(self.bytes.len() - part?.len()..self.bytes.len())
        });
        let headers = with_headers.then(|| {
            let mut entries = Vec::new();
            for header in record.headers().iter().flat_map(|headers| headers.iter()) {
                // Of two with one name the later counts, as in any map.
                entries.retain(|(name, _): &(Value, Value)| name.str() != header.key);
                entries.push((
                    Value::text(header.key),
                    header.value.map(|it| Value::Bytes(it.into())).into(),
                ));
            }
            Value::Map(entries.into())
        });
        let (offset, timestamp) = (record.offset(), record.timestamp());
        self.records.push(Record { offset, timestamp, key, value, headers: headers.into() });
    }

    fn metadata(&self, key: &str, record: &Record) -> Value {
        let time = |shift: i64| {
            record
                .timestamp
                .to_millis()
                .map(|it| Value::Timestamp(calendar::from_millis(it + shift)))
        };
        match key {
            "topic" => Value::text(&self.topic),
            "partition" => Value::Int(self.partition.into()),
            "offset" => Value::Int(record.offset),
            "timestamp" => time(0).into(),
            // More records of the same millisecond may follow.
            SOURCE_WATERMARK => time(-1).into(),
            "timestamp-type" => Value::text(match record.timestamp {
                Timestamp::NotAvailable => "NoTimestampType",
                Timestamp::CreateTime(_) => "CreateTime",
                Timestamp::LogAppendTime(_) => "LogAppendTime",
            }),
            "headers" => record.headers.clone(),
            _ => Value::Null,
        }
    }

    /// Decodes one part of each record that has it. Lines are the records' numbers.
    fn decode(
        &self,
        format: &dyn Messages,
        part: fn(&Record) -> Option<Range<usize>>,
    ) -> (Rows, Vec<u32>) {
        let present = self
            .records
            .iter()
            .zip(0_u32..)
            .filter_map(|(it, number)| Some((&self.bytes[part(it)?], number)));
        let (messages, numbers): (Vec<_>, Vec<_>) = present.unzip();
        let mut rows = format.decode(&messages);
        let number = |line: u32| numbers.get(line as usize).copied().unwrap_or(0);
        rows.faults.relocate(|_, line| (0, number(line)));
        let records = rows.take_row_lines().into_iter().map(number).collect();
        (rows, records)
    }
}

#[derive(Clone)]
enum Origin {
    /// A field of the key or of the value.
    Key(usize),
    Value(usize),
    /// Metadata of the value's format, or of the record.
    Format(&'static str),
    Record(&'static str, DataType),
}

/// The physical and metadata columns of a table, and where each comes from.
pub(super) struct Columns(Vec<(Field, Origin)>, Zone);

impl Columns {
    pub fn new(table: &Kafka, spec: &TableSpec) -> Result<Columns> {
        let mut columns = Vec::new();
        for (column, field) in spec.physical.iter().enumerate() {
            let within = |part: &Part| part.columns.iter().position(|&it| it == column);
            let (key, value) = (
                table.key.as_ref().and_then(within).map(Origin::Key),
                within(&table.value).map(Origin::Value),
            );
            // A deletion has only its key.
            let origin = if table.is_upsert { key.or(value) } else { value.or(key) };
            columns.extend(origin.map(|origin| (field.clone(), origin)));
        }
        let (own, of_format) = (metadata(), table.value.format.metadata());
        for (name, declared) in spec.metadata {
            let bare = name.text.strip_prefix("value.");
            let found = (
                own.iter().find(|it| it.0 == name.text),
                of_format.iter().find(|it| Some(it.0) == bare),
            );
            let (origin, ty) = match found {
                (Some((key, ty)), _) => (Origin::Record(key, ty.clone()), ty),
                (_, Some((key, ty))) => (Origin::Format(key), ty),
                _ => {
                    let of_format: Vec<_> =
                        of_format.iter().map(|(key, _)| format!("value.{key}")).collect();
                    let known = own[..own.len() - 1]
                        .iter()
                        .map(|it| it.0)
                        .chain(of_format.iter().map(String::as_str));
                    return Err(unknown_metadata(name, &known.collect::<Vec<_>>()));
                }
            };
            check_metadata(name, ty, declared)?;
            columns.push((Field::new(&name.text, declared.clone()), origin));
        }
        let columns = Columns(columns, spec.zone.clone());
        // A format that has no messages says so now, and not when the job starts.
        for part in table.key.iter().chain([&table.value]) {
            columns.messages(part, Vec::new(), Vec::new(), false)?;
        }
        Ok(columns)
    }

    fn messages(
        &self,
        part: &Part,
        columns: Vec<usize>,
        metadata: Vec<&'static str>,
        rejects: bool,
    ) -> Result<Box<dyn Messages>> {
        let (fields, zone) = (part.fields.clone(), self.1.clone());
        part.format.messages(&Arc::new(Projection { fields, columns, metadata, zone, rejects }))
    }

    pub fn select(&self, table: &Kafka, request: &Request) -> Result<Decoder> {
        let (fields, origins): (_, Vec<_>) =
            request.columns.iter().map(|&at| self.0[at].clone()).unzip();
        let (mut of_key, mut of_value, mut of_format) = (Vec::new(), Vec::new(), Vec::new());
        for origin in &origins {
            match origin {
                Origin::Key(field) => of_key.push(*field),
                Origin::Value(field) => of_value.push(*field),
                Origin::Format(key) => of_format.push(*key),
                Origin::Record(..) => {}
            }
        }
        of_key.sort_unstable();
        let key = table.key.as_ref().filter(|_| !of_key.is_empty());
        Ok(Decoder {
            key: key
                .map(|key| self.messages(key, of_key.clone(), Vec::new(), request.rejects))
                .transpose()?,
            value: self.messages(&table.value, of_value, of_format, request.rejects)?,
            of_key,
            fields,
            origins,
            zone: self.1.clone(),
            is_upsert: table.is_upsert,
            expects_tombstones: table.is_upsert || table.value.format.is_updating(),
            rejects: request.rejects,
        })
    }
}

/// Makes the columns that a query reads.
pub(super) struct Decoder {
    key: Option<Box<dyn Messages>>,
    /// The fields of the key that it decodes.
    of_key: Vec<usize>,
    value: Box<dyn Messages>,
    fields: Vec<Field>,
    origins: Vec<Origin>,
    zone: Zone,
    is_upsert: bool,
    expects_tombstones: bool,
    rejects: bool,
}

impl Decoder {
    pub fn reads_headers(&self) -> bool {
        self.origins.iter().any(|origin| matches!(origin, Origin::Record("headers", _)))
    }

    pub fn chunk(self: &Arc<Self>, records: Records) -> Box<dyn Chunk> {
        Box::new(RecordChunk(Arc::clone(self), records))
    }

    fn rows(&self, records: &Records) -> Result<Rows> {
        let (values, value_records) = records.decode(&*self.value, |record| record.value.clone());
        let keys = self.key.as_ref().map(|key| records.decode(&**key, |record| record.key.clone()));
        let mut key_rows = vec![None; records.len()];
        keys.iter()
            .flat_map(|(_, of)| of)
            .zip(0_u32..)
            .for_each(|(&record, row)| key_rows[record as usize] = Some(row));
        // Each row's record, and its row among the values unless it is a deletion.
        let mut rows: Vec<(u32, Option<u32>)> =
            value_records.into_iter().zip((0..).map(Some)).collect();
        let mut faults = values.faults;
        let mut passed_over = Faults::new(true, self.rejects);
        for (_, number) in records.records.iter().zip(0..).filter(|(it, _)| it.value.is_none()) {
            match (self.is_upsert, self.expects_tombstones) {
                (true, _) => rows.push((number, None)),
                (false, true) => {}
                (false, false) => {
                    passed_over.report(0, number, || Error::data("the record has no value"))
                }
            }
        }
        rows.sort_by_key(|(record, _)| *record);
        let is_unread = |record: usize| {
            self.key.is_some()
                && records.records[record].key.is_some()
                && key_rows[record].is_none()
        };
        rows.retain(|(record, _)| !is_unread(*record as usize));
        let key_columns = keys.map_or_else(Vec::new, |(keys, _)| {
            faults.absorb(keys.faults);
            keys.batch.columns
        });
        let (value_rows, key_rows): (UInt32Array, UInt32Array) = (
            rows.iter().map(|(_, row)| *row).collect(),
            rows.iter().map(|(record, _)| key_rows[*record as usize]).collect(),
        );
        let mut value_columns = values.batch.columns.iter();
        let column = |(Field { name, ty, .. }, origin): (&Field, &Origin)| {
            let column = match origin {
                Origin::Key(field) => key_columns
                    .get(self.of_key.partition_point(|it| it < field))
                    .map(|it| it.take_array(&key_rows)),
                Origin::Value(_) | Origin::Format(_) => {
                    value_columns.next().map(|it| it.take_array(&value_rows))
                }
                Origin::Record(key, ty) => {
                    let values = rows.iter().map(|(record, _)| {
                        records.metadata(key, &records.records[*record as usize])
                    });
                    Some(Column::from_values(ty, values))
                }
            };
            // A format that has failed gives no columns.
            as_declared(
                column.unwrap_or_else(|| Column::repeat(ty, &Value::Null, rows.len())),
                name,
                ty,
                &self.zone,
            )
        };
        let columns = self.fields.iter().zip(&self.origins).map(column).collect::<Result<_>>()?;
        let weights = rows
            .iter()
            .map(|(_, row)| row.map_or(-1, |row| values.batch.weight(row as usize)))
            .collect();
        let line = |record: u32| {
            (records.records[record as usize].offset - records.records[0].offset) as u32
        };
        let place =
            |_, record: u32| (rows.partition_point(|(other, _)| *other < record), line(record));
        faults.relocate(place);
        passed_over.relocate(place);
        let mut all = Rows {
            batch: Batch::new(columns, rows.len()).weighted(weights),
            row_lines: Some(rows.iter().map(|(record, _)| line(*record)).collect()),
            lines: u64::from(line(records.len() as u32 - 1)) + 1,
            faults,
        };
        let is_bare = |row: usize, column: usize| {
            rows[row].1.is_none() && !matches!(self.origins[column], Origin::Key(_))
        };
        all.enforce_unless(&self.fields, &is_bare);
        all.faults.absorb(passed_over);
        Ok(all)
    }
}

struct RecordChunk(Arc<Decoder>, Records);

impl Chunk for RecordChunk {
    fn decode(self: Box<Self>) -> Decoded {
        let RecordChunk(decoder, records) = *self;
        let (rows, first) =
            (decoder.rows(&records).unwrap_or_else(Rows::failure), records.records[0].offset);
        let text = decoder.rejects.then(|| -> RecordText {
            Arc::new(move |line| {
                let at = records
                    .records
                    .binary_search_by_key(&(first + i64::from(line)), |it| it.offset)
                    .ok()?;
                Some(record_text(&records.bytes[records.records[at].value.clone()?]))
            })
        });
        Decoded { first_line: Some(first as u64), text, ..rows.into() }
    }
}
