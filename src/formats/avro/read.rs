//! Avro records as rows.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::{Arc, Mutex};

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Datum;

use super::schema::Named;
use super::{Avro, not_avro};
use crate::error::{Error, Result};
use crate::formats::messages::rows_of;
use crate::formats::{Block, Blocks, Messages, Projection, Rows};
use crate::sync::lock;
use crate::types::{DataType, Field, Value, calendar, cast};

const BLOCK_ROWS: usize = 2048;

pub(super) fn open_file(path: &Path, projection: &Arc<Projection>) -> Result<Box<dyn Blocks>> {
    let file = File::open(path).map_err(|cause| Error::io("cannot read the file", &cause))?;
    let records = apache_avro::Reader::new(BufReader::new(file)).map_err(not_avro)?;
    let schema = Arc::new(Named::new(records.writer_schema().clone()));
    check(&schema.root, projection)?;
    Ok(Box::new(Container { records, failure: None, schema, projection: Arc::clone(projection) }))
}

/// A field that a record lacks is NULL, but a record that lacks them all is the wrong one.
fn check(schema: &Schema, projection: &Projection) -> Result<()> {
    let Schema::Record(record) = schema else { return Ok(()) };
    if projection.fields.iter().any(|field| record.lookup.contains_key(&field.name)) {
        return Ok(());
    }
    let names: Vec<_> = record.fields.iter().map(|field| field.name.as_str()).collect();
    Err(Error::data("the records have none of the table's columns")
        .help(format!("their fields are: {}", names.join(", "))))
}

struct Container {
    records: apache_avro::Reader<'static, BufReader<File>>,
    /// Kept until the records before it have been handed out.
    failure: Option<Error>,
    schema: Arc<Named>,
    projection: Arc<Projection>,
}

impl Blocks for Container {
    fn next(&mut self, most: usize) -> Result<Option<Block>> {
        let mut records = Vec::new();
        while records.len() < most.min(BLOCK_ROWS) && self.failure.is_none() {
            match self.records.next() {
                Some(Ok(record)) => records.push(record),
                Some(Err(cause)) => self.failure = Some(not_avro(cause)),
                None => break,
            }
        }
        if records.is_empty() {
            return self.failure.take().map_or(Ok(None), Err);
        }
        let (schema, projection) = (Arc::clone(&self.schema), Arc::clone(&self.projection));
        let len = records.len();
        let convert = move || {
            rows_of(&projection, records.iter().map(|record| row(record, &schema, &projection)))
        };
        Ok(Some((len, Box::new(convert))))
    }
}

pub(super) struct Reader {
    avro: Avro,
    projection: Arc<Projection>,
    /// The schemas met so far, by their numbers. None is that of plain messages.
    schemas: Mutex<HashMap<Option<u32>, Arc<Named>>>,
}

impl Reader {
    pub fn new(avro: Avro, projection: &Arc<Projection>) -> Self {
        Reader { avro, projection: Arc::clone(projection), schemas: Mutex::default() }
    }

    /// The number of a message's schema, and what follows that.
    fn split<'m>(&self, message: &'m [u8]) -> Result<(Option<u32>, &'m [u8])> {
        match (&self.avro.registry, message) {
            (None, _) => Ok((None, message)),
            (_, [0, a, b, c, d, rest @ ..]) => {
                Ok((Some(u32::from_be_bytes([*a, *b, *c, *d])), rest))
            }
            _ => Err(not_avro("it does not start with the number of a schema")
                .help("messages without one are in the format 'avro'")),
        }
    }

    /// None if the registry does not have it.
    fn schema(&self, id: Option<u32>) -> Result<Option<Arc<Named>>> {
        let mut schemas = lock(&self.schemas);
        if let Some(known) = schemas.get(&id) {
            return Ok(Some(Arc::clone(known)));
        }
        let schema = match self.avro.registry.as_ref().zip(id) {
            Some((registry, id)) => registry.fetch(id)?,
            None => Some(self.avro.schema.0.clone()),
        };
        Ok(schema.map(|it| Arc::clone(schemas.entry(id).or_insert(Arc::new(Named::new(it))))))
    }
}

impl Messages for Reader {
    fn decode(&self, messages: &[&[u8]]) -> Rows {
        let mut schemas = HashMap::new();
        for (id, _) in messages.iter().filter_map(|message| self.split(message).ok()) {
            if let std::collections::hash_map::Entry::Vacant(entry) = schemas.entry(id) {
                match self.schema(id) {
                    Ok(schema) => _ = entry.insert(schema),
                    // A registry that is away is no fault of the messages, so none is set aside.
                    Err(error) => return Rows::failure(error),
                }
            }
        }
        let mut readers = HashMap::new();
        for (id, schema) in schemas.iter().filter_map(|(id, it)| Some((*id, it.as_deref()?))) {
            let reader = GenericDatumReader::builder(&schema.root).build().map_err(not_avro);
            let reader = check(&schema.root, &self.projection).and(reader);
            readers.insert(id, reader.map(|reader| (reader, schema)));
        }
        let read = |message: &&[u8]| {
            let (id, mut rest) = self.split(message)?;
            let unknown = || not_avro(format!("the registry has no schema {}", id.unwrap_or(0)));
            let (reader, schema) =
                readers.get(&id).ok_or_else(unknown)?.as_ref().map_err(Error::clone)?;
            let record = reader.read_value(&mut rest).map_err(not_avro)?;
            if !rest.is_empty() {
                return Err(not_avro("it is longer than its schema says").help(
                    "the columns must be the writer's, in order and with its NOT NULL; with a \
                     schema registry, the format is 'avro-confluent'",
                ));
            }
            row(&record, schema, &self.projection)
        };
        rows_of(&self.projection, messages.iter().map(read))
    }
}

fn row(record: &Datum, schema: &Named, projection: &Projection) -> Result<Vec<Value>> {
    let column = |wanted: &Field| {
        field(record, &schema.root, schema, wanted).ok_or_else(|| {
            Error::data(format!("the value in column `{}` does not fit {}", wanted.name, wanted.ty))
        })
    };
    projection.wanted().map(column).collect()
}

fn field(record: &Datum, schema: &Schema, named: &Named, wanted: &Field) -> Option<Value> {
    match (record, named.resolve(schema)) {
        (Datum::Union(at, inner), Schema::Union(union)) => {
            field(inner, union.variants().get(*at as usize)?, named, wanted)
        }
        (Datum::Record(values), Schema::Record(record)) => match record.lookup.get(&wanted.name) {
            Some(&at) => value(&values.get(at)?.1, &record.fields[at].schema, named, &wanted.ty),
            None => Some(Value::Null),
        },
        _ => None,
    }
}

/// None if it does not fit the type.
fn value(datum: &Datum, schema: &Schema, named: &Named, ty: &DataType) -> Option<Value> {
    let instant = |count: &i64, unit: i128| {
        (Value::Timestamp(i128::from(*count) * unit), DataType::Timestamp(9))
    };
    let (natural, from) = match (datum, named.resolve(schema), ty) {
        (Datum::Null, ..) => return Some(Value::Null),
        (Datum::Union(at, inner), Schema::Union(union), _) => {
            return value(inner, union.variants().get(*at as usize)?, named, ty);
        }
        (Datum::Record(_), _, DataType::Row(fields)) => {
            let fields = fields.iter().map(|wanted| field(datum, schema, named, wanted));
            return fields.collect::<Option<_>>().map(Value::List);
        }
        (Datum::Array(items), Schema::Array(array), DataType::Array(ty)) => {
            let items = items.iter().map(|item| value(item, &array.items, named, ty));
            return items.collect::<Option<_>>().map(Value::List);
        }
        (Datum::Map(entries), Schema::Map(map), _) => {
            let (_, ty) = ty.as_map().filter(|(key, _)| key.is_text())?;
            let entry = |(key, item)| Some((Value::text(key), value(item, &map.types, named, ty)?));
            let mut entries = entries.iter().map(entry).collect::<Option<Vec<_>>>()?;
            // The crate has lost their order, and a result must be the same on every run.
            entries.sort();
            return Some(Value::Map(entries.into()));
        }
        (Datum::Decimal(number), Schema::Decimal(it), _) => {
            let bytes = Vec::try_from(number).ok()?;
            let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
            let append = |sum: i128, byte: &u8| sum.checked_mul(256)?.checked_add((*byte).into());
            let scale = u8::try_from(it.scale).ok().filter(|scale| *scale <= 38)?;
            (Value::Decimal(bytes.iter().try_fold(sign, append)?), DataType::Decimal(38, scale))
        }
        (Datum::Boolean(truth), ..) => (Value::Bool(*truth), DataType::Boolean),
        (Datum::Int(n), ..) => (Value::Int((*n).into()), DataType::Int),
        (Datum::Long(n), _, _) if ty.is_timestamp() => instant(n, calendar::NANOS_PER_MILLI),
        (Datum::Long(n), ..) => (Value::Int(*n), DataType::BigInt),
        (Datum::Float(x), ..) => (Value::Float((*x).into()), DataType::Float),
        (Datum::Double(x), ..) => (Value::Float(*x), DataType::Double),
        (Datum::String(text) | Datum::Enum(_, text), ..) => (Value::text(text), DataType::STRING),
        (Datum::Uuid(id), ..) => (Value::text(id.to_string()), DataType::STRING),
        (Datum::Bytes(bytes) | Datum::Fixed(_, bytes), ..) => {
            (Value::Bytes(bytes[..].into()), DataType::BYTES)
        }
        (Datum::Date(days), ..) => (Value::Int((*days).into()), DataType::Date),
        (Datum::TimeMillis(millis), ..) => (Value::Int((*millis).into()), DataType::Time(3)),
        (Datum::TimeMicros(micros), ..) => (Value::Int(micros / 1000), DataType::Time(3)),
        (Datum::TimestampMillis(n), _, DataType::BigInt) => (Value::Int(*n), DataType::BigInt),
        (Datum::TimestampMillis(n) | Datum::LocalTimestampMillis(n), ..) => {
            instant(n, calendar::NANOS_PER_MILLI)
        }
        (Datum::TimestampMicros(n) | Datum::LocalTimestampMicros(n), ..) => instant(n, 1000),
        (Datum::TimestampNanos(n) | Datum::LocalTimestampNanos(n), ..) => instant(n, 1),
        _ => return None,
    };
    cast::adopt(natural, &from, ty)
}
