//! From records, with their keys, values and metadata, to rows.

use std::sync::Arc;

use arrow_array::UInt32Array;

use super::queue::Message;
use super::records::{Records, metadata};
use super::{Kafka, Part};
use crate::connectors::records::{as_declared, check_metadata};
use crate::connectors::{Chunk, Decoded, RecordText, Request, TableSpec, unknown_metadata};
use crate::error::{Error, Result};
use crate::formats::{CHANGE_DETAIL, Faults, Messages, Projection, Rows, change_detail_type};
use crate::types::{Batch, Column, DataType, Field, Value, Zone};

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
pub(super) struct Columns {
    all: Vec<(Field, Origin)>,
    zone: Zone,
}

impl Columns {
    pub fn new(table: &Kafka, spec: &TableSpec) -> Result<Columns> {
        let mut columns = Vec::new();
        for (column, field) in spec.physical.iter().enumerate() {
            let within = |part: &Part| part.columns.iter().position(|&it| it == column);
            let key = table.key.as_ref().and_then(within).map(Origin::Key);
            let value = within(&table.value).map(Origin::Value);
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
        if table.value.format.is_updating() {
            columns.push((
                Field::new(CHANGE_DETAIL, change_detail_type()),
                Origin::Format(CHANGE_DETAIL),
            ));
        }
        let columns = Columns { all: columns, zone: spec.zone.clone() };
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
        let (fields, zone) = (part.fields.clone(), self.zone.clone());
        let bounds = Vec::new();
        part.format.messages(&Arc::new(Projection {
            fields,
            columns,
            metadata,
            zone,
            rejects,
            bounds,
        }))
    }

    pub fn select(&self, table: &Kafka, request: &Request) -> Result<Decoder> {
        let (fields, origins): (_, Vec<_>) =
            request.columns.iter().map(|&at| self.all[at].clone()).unzip();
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
        let key = if of_key.is_empty() { None } else { table.key.as_ref() };
        Ok(Decoder {
            key: key
                .map(|key| self.messages(key, of_key.clone(), Vec::new(), request.rejects))
                .transpose()?,
            value: self.messages(&table.value, of_value, of_format, request.rejects)?,
            of_key,
            reads_headers: origins
                .iter()
                .any(|origin| matches!(origin, Origin::Record("headers", _))),
            fields,
            origins,
            zone: self.zone.clone(),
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
    pub reads_headers: bool,
    is_upsert: bool,
    expects_tombstones: bool,
    rejects: bool,
}

impl Decoder {
    pub fn chunk(self: &Arc<Self>, records: Records) -> Box<dyn Chunk> {
        Box::new(RecordChunk(Arc::clone(self), records))
    }

    fn rows(&self, records: &Records) -> Result<Rows> {
        let (values, value_records) = records.decode(&*self.value, Message::value);
        let keys = self.key.as_ref().map(|key| records.decode(&**key, Message::key));
        let all = records.all();
        let mut key_rows = vec![None; all.len()];
        keys.iter()
            .flat_map(|(_, of)| of)
            .zip(0_u32..)
            .for_each(|(&record, row)| key_rows[record as usize] = Some(row));
        // Each row's record, and its row among the values unless it is a deletion.
        let mut rows: Vec<(u32, Option<u32>)> =
            value_records.into_iter().zip((0..).map(Some)).collect();
        let mut faults = values.faults;
        let mut passed_over = Faults::new(true, self.rejects);
        for (_, number) in all.iter().zip(0..).filter(|(it, _)| it.value().is_none()) {
            match (self.is_upsert, self.expects_tombstones) {
                (true, _) => rows.push((number, None)),
                (false, true) => {}
                (false, false) => {
                    passed_over.report(0, number, || Error::data("the record has no value"))
                }
            }
        }
        rows.sort_by_key(|(record, _)| *record);
        // A record whose key could not be read gives no row.
        let is_unread = |record: usize| {
            self.key.is_some() && all[record].key().is_some() && key_rows[record].is_none()
        };
        rows.retain(|(record, _)| !is_unread(*record as usize));
        let key_columns = keys.map_or_else(Vec::new, |(keys, _)| {
            faults.absorb(keys.faults);
            keys.batch.columns
        });
        // As a rule the rows are just those of the values, and no key is read.
        let has_all_values =
            rows.iter().map(|(_, row)| *row).eq((0..values.batch.len as u32).map(Some));
        let value_rows: UInt32Array =
            rows.iter().take_while(|_| !has_all_values).map(|(_, row)| *row).collect();
        let keyed_rows = rows.iter().take_while(|_| self.key.is_some());
        let key_rows: UInt32Array =
            keyed_rows.map(|(record, _)| key_rows[*record as usize]).collect();
        let mut value_columns = values.batch.columns.iter();
        let column = |(Field { name, ty, .. }, origin): (&Field, &Origin)| {
            let column = match origin {
                Origin::Key(field) => key_columns
                    .get(self.of_key.partition_point(|it| it < field))
                    .map(|it| it.take_array(&key_rows)),
                Origin::Value(_) | Origin::Format(_) => value_columns
                    .next()
                    .map(|it| if has_all_values { it.clone() } else { it.take_array(&value_rows) }),
                Origin::Record(key, ty) => {
                    let values =
                        rows.iter().map(|(record, _)| records.metadata(key, *record as usize));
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
        // Lines count offsets, which may have gaps.
        let line = |record: u32| (all[record as usize].offset() - all[0].offset()) as u32;
        let place =
            |_, record: u32| (rows.partition_point(|(other, _)| *other < record), line(record));
        faults.relocate(place);
        passed_over.relocate(place);
        let mut decoded = Rows {
            batch: Batch::new(columns, rows.len()).weighted(weights),
            row_lines: Some(rows.iter().map(|(record, _)| line(*record)).collect()),
            lines: u64::from(line(all.len() as u32 - 1)) + 1,
            faults,
        };
        // A deletion has only its key, so NOT NULL does not hold for the rest.
        let is_bare = |row: usize, column: usize| {
            rows[row].1.is_none() && !matches!(self.origins[column], Origin::Key(_))
        };
        decoded.enforce_unless(&self.fields, &is_bare);
        decoded.faults.absorb(passed_over);
        Ok(decoded)
    }
}

struct RecordChunk(Arc<Decoder>, Records);

impl Chunk for RecordChunk {
    fn decode(self: Box<Self>) -> Decoded {
        let RecordChunk(decoder, records) = *self;
        let rows = decoder.rows(&records).unwrap_or_else(Rows::failure);
        let first = records.all()[0].offset();
        let lines = rows.row_lines.iter().flatten();
        let written = lines.map(|&line| records.written_at(first + i64::from(line))).collect();
        let text = decoder.rejects.then(|| -> RecordText {
            let raw = records.raw();
            Arc::new(move |line, _| raw.get(&(first + i64::from(line))).cloned())
        });
        Decoded { first_line: Some(first as u64), text, written: Some(written), ..rows.into() }
    }
}
