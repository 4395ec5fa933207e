//! Rows as Avro records, in messages and in container files.

use std::ops::Range;

use apache_avro::Schema;
use arrow_array::StringViewArray;

use super::binary::{timestamp_unit, write_bytes, write_long};
use super::{Avro, debezium};
use crate::error::{Error, Result};
use crate::formats::{Container, Encoded, Encoder};
use crate::types::{Batch, Column, Data, DataType, Field, Value, calendar};

/// How many records of a file are compressed together.
const BLOCK_ROWS: usize = 2048;

#[derive(Clone)]
pub(super) struct Writer {
    avro: Avro,
    row_type: DataType,
}

/// A field of the schema's record, with the column that fills it.
struct FieldWriter<'a> {
    column: &'a Column,
    schema: &'a Schema,
    /// If the field is a union, the variant that the column's values take.
    variant: Option<i64>,
    cells: Cells<'a>,
}

/// The commonest kinds of column are written straight from their arrays.
enum Cells<'a> {
    Longs(&'a [i64]),
    Texts(&'a StringViewArray),
    Other,
}

impl<'a> FieldWriter<'a> {
    fn new(column: &'a Column, schema: &'a Schema) -> Self {
        let (variant, of_values) = match schema {
            Schema::Union(union) => match union.variants() {
                [Schema::Null, other, ..] => (Some(1), other),
                [first, ..] => (Some(0), first),
                [] => (None, schema),
            },
            _ => (None, schema),
        };
        let is_stored_as_it_is = match of_values {
            Schema::Long => !column.ty.is_timestamp(),
            Schema::Int => column.ty.integer_bits().is_some_and(|bits| bits <= 32),
            _ => {
                column.ty.is_timestamp()
                    && timestamp_unit(of_values) == Some(calendar::NANOS_PER_MILLI)
            }
        };
        let cells = match (&column.data, of_values) {
            (Data::Int(values), _) if is_stored_as_it_is => Cells::Longs(values.values()),
            (Data::Text(texts), Schema::String) => Cells::Texts(texts),
            _ => Cells::Other,
        };
        FieldWriter { column, schema, variant, cells }
    }
}

impl Writer {
    pub fn new(avro: Avro, fields: &[Field]) -> Self {
        Writer { avro, row_type: DataType::Row(fields.into()) }
    }

    /// None unless the schema is a record of just the columns of `rows`.
    fn field_writers<'a>(&'a self, rows: &'a Batch) -> Option<Vec<FieldWriter<'a>>> {
        let (DataType::Row(fields), Schema::Record(record)) =
            (&self.row_type, &self.avro.schema.root)
        else {
            return None;
        };
        if self.avro.has_changes || record.fields.len() != fields.len() {
            return None;
        }
        let writer = |own: &'a apache_avro::schema::RecordField| {
            let at = fields.iter().position(|field| field.name == own.name)?;
            Some(FieldWriter::new(&rows.columns[at], &own.schema))
        };
        record.fields.iter().map(writer).collect()
    }

    /// Appends the records of some rows. `writers` are those of [`field_writers`](Self::field_writers).
    fn write(
        &self,
        rows: &Batch,
        range: Range<usize>,
        writers: Option<&[FieldWriter]>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        for row in range {
            let written = match writers {
                Some(writers) => self.write_fields(writers, row, out),
                None => self.write_as_value(rows, row, out),
            };
            written.ok_or_else(|| {
                cannot_write("a value does not fit the schema")
                    .help(format!("the schema is {}", self.avro.schema_text))
            })?;
        }
        Ok(())
    }

    #[inline(always)]
    fn write_fields(&self, writers: &[FieldWriter], row: usize, out: &mut Vec<u8>) -> Option<()> {
        for FieldWriter { column, schema, variant, cells } in writers {
            if matches!(cells, Cells::Other) || column.is_null(row) {
                self.avro.schema.write(&column.value(row), &column.ty, schema, out)?;
                continue;
            }
            if let Some(variant) = variant {
                write_long(*variant, out);
            }
            match cells {
                Cells::Longs(values) => write_long(values[row], out),
                Cells::Texts(texts) => write_bytes(texts.value(row).as_bytes(), out),
                Cells::Other => {}
            }
        }
        Some(())
    }

    fn write_as_value(&self, rows: &Batch, row: usize, out: &mut Vec<u8>) -> Option<()> {
        let mut value = Value::List(rows.row(row).into());
        if self.avro.has_changes {
            value = debezium::message(value, rows.weight(row));
        }
        self.avro.schema.write(&value, &self.row_type, &self.avro.schema.root, out)
    }
}

fn cannot_write(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("cannot write the row as Avro: {cause}"))
}

impl Encoder for Writer {
    fn extension(&self) -> &'static str {
        "avro"
    }

    fn encode(&self, rows: &Batch, out: &mut Encoded) -> Result<()> {
        let mut header = Vec::new();
        if let Some(registry) = self.avro.registry.as_ref()
            && rows.len > 0
        {
            header.push(0);
            header.extend(registry.register(&out.subject, &self.avro.schema_text)?.to_be_bytes());
        }
        let writers = self.field_writers(rows);
        for row in 0..rows.len {
            out.bytes.extend_from_slice(&header);
            self.write(rows, row..row + 1, writers.as_deref(), &mut out.bytes)?;
            out.end_message();
        }
        Ok(())
    }

    fn container(&self) -> Result<Option<Box<dyn Container>>> {
        if let Some(registry) = &self.avro.registry {
            let format = registry.format;
            return Err(Error::sql(format!(
                "the format '{format}' is for messages; files are 'avro'"
            )));
        }
        let marker = fastrand::u128(..).to_le_bytes();
        let header = apache_avro::Writer::builder()
            .schema(&self.avro.schema.root)
            .writer(Vec::new())
            .codec(self.avro.codec)
            .marker(marker)
            .build()
            .and_then(apache_avro::Writer::into_inner)
            .map_err(cannot_write)?;
        Ok(Some(Box::new(File {
            writer: self.clone(),
            header,
            marker,
            block: Vec::new(),
            records: 0,
        })))
    }
}

struct File {
    writer: Writer,
    /// Empty once it has been written.
    header: Vec<u8>,
    /// What stands between its blocks.
    marker: [u8; 16],
    /// The block in hand, and how many records it has.
    block: Vec<u8>,
    records: usize,
}

impl Container for File {
    fn add(&mut self, rows: &Batch, out: &mut Vec<u8>) -> Result<()> {
        let writers = self.writer.field_writers(rows);
        self.writer.write(rows, 0..rows.len, writers.as_deref(), &mut self.block)?;
        self.records += rows.len;
        if self.records >= BLOCK_ROWS {
            self.flush(out)?;
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut Vec<u8>) -> Result<Vec<u8>> {
        out.append(&mut self.header);
        if self.records > 0 {
            self.writer.avro.codec.compress(&mut self.block).map_err(cannot_write)?;
            write_long(std::mem::take(&mut self.records) as i64, out);
            write_bytes(&self.block, out);
            out.extend(self.marker);
            self.block.clear();
        }
        Ok(Vec::new())
    }
}
