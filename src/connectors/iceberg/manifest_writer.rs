//! Writes manifests and manifest lists of format version 2.
//!
//! Readers find their fields by the ids in the header's schema. The Avro crate's writer prints a schema anew, and leaves
//! some of Iceberg's attributes out, so the container is put together here.

use std::collections::BTreeMap;

use apache_avro::{Codec, DeflateSettings};
use serde_json::{Value as Json, json};

use super::manifest::{Content, Entry, FieldSummary, Manifest, StoredFile};
use super::metadata::{Metadata, Snapshot, locate};
use super::scalar::Scalar;
use super::schema::Primitive;
use crate::error::{Error, Result};
use crate::formats::avro_binary::{write_bytes, write_long};
use crate::storage::S3Settings;

fn required(id: i32, name: &str, ty: impl Into<Json>) -> Json {
    json!({ "name": name, "field-id": id, "type": ty.into() })
}

fn optional(id: i32, name: &str, ty: impl Into<Json>) -> Json {
    json!({ "name": name, "field-id": id, "type": ["null", ty.into()], "default": null })
}

fn record(name: &str, fields: Vec<Json>) -> Json {
    json!({ "type": "record", "name": name, "fields": fields })
}

fn list(element_id: i32, items: impl Into<Json>) -> Json {
    json!({ "type": "array", "element-id": element_id, "items": items.into() })
}

/// The id of its values follows that of its keys.
fn map_by_id(id: i32, name: &str, key_id: i32, values: &str) -> Json {
    let fields = vec![required(key_id, "key", "int"), required(key_id + 1, "value", values)];
    let items = record(&format!("k{key_id}_v{}", key_id + 1), fields);
    optional(id, name, json!({ "type": "array", "logicalType": "map", "items": items }))
}

fn decimal_bytes(precision: u8) -> usize {
    Scalar::Digits(10_i128.pow(precision.into()) - 1).to_bound(Primitive::Long).len()
}

fn avro_type(ty: Primitive, id: i32) -> Json {
    let fixed =
        |size: usize| json!({ "type": "fixed", "name": format!("fixed_{id}"), "size": size });
    match ty {
        Primitive::Binary => "bytes".into(),
        Primitive::Date => json!({ "type": "int", "logicalType": "date" }),
        Primitive::Time => json!({ "type": "long", "logicalType": "time-micros" }),
        Primitive::Timestamp | Primitive::TimestampTz => json!({
            "type": "long",
            "logicalType": "timestamp-micros",
            "adjust-to-utc": ty == Primitive::TimestampTz,
        }),
        Primitive::Fixed(length) => fixed(length as usize),
        Primitive::Uuid => {
            let mut uuid = fixed(16);
            uuid["logicalType"] = "uuid".into();
            uuid
        }
        Primitive::Decimal { precision, scale } => {
            let mut decimal = fixed(decimal_bytes(precision));
            decimal["logicalType"] = "decimal".into();
            (decimal["precision"], decimal["scale"]) = (precision.into(), scale.into());
            decimal
        }
        _ => String::from(ty).into(),
    }
}

/// The records of one file.
#[derive(Default)]
struct Records {
    bytes: Vec<u8>,
    count: usize,
}

impl Records {
    fn number(&mut self, number: impl Into<i64>) {
        write_long(number.into(), &mut self.bytes);
    }

    fn text(&mut self, text: impl AsRef<[u8]>) {
        write_bytes(text.as_ref(), &mut self.bytes);
    }

    fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.number(value.is_some());
        if let Some(value) = value {
            write(self, value);
        }
    }

    /// An optional array.
    fn array<T>(&mut self, items: Option<Vec<T>>, write: impl Fn(&mut Self, T)) {
        self.optional(items, |out, items| {
            if !items.is_empty() {
                out.number(items.len() as i64);
                items.into_iter().for_each(|item| write(out, item));
            }
            out.number(0);
        });
    }

    fn by_id<T>(&mut self, map: &BTreeMap<i32, T>, write: impl Fn(&mut Self, &T)) {
        self.array(Some(map.iter().collect()), |out, (id, value)| {
            out.number(*id);
            write(out, value);
        });
    }

    fn scalar(&mut self, value: &Scalar, ty: Primitive) {
        self.optional((*value != Scalar::Null).then_some(value), |out, value| match (value, ty) {
            (Scalar::Int(truth), Primitive::Boolean) => out.bytes.push(*truth as u8),
            (Scalar::Int(number), _) => out.number(*number),
            (Scalar::Digits(digits), Primitive::Decimal { precision, .. }) => {
                out.bytes.extend(&digits.to_be_bytes()[16 - decimal_bytes(precision)..]);
            }
            (Scalar::Bytes(bytes), Primitive::String | Primitive::Binary) => out.text(bytes),
            _ => out.bytes.extend(value.to_bound(ty)),
        });
    }

    fn into_file(mut self, schema: &Json, header: &[(&str, String)]) -> Result<Vec<u8>> {
        let (mut file, marker) = (Records::default(), fastrand::u128(..).to_le_bytes());
        let own = [("avro.schema", schema.to_string()), ("avro.codec", "deflate".to_owned())];
        file.bytes.extend(b"Obj\x01");
        file.number((own.len() + header.len()) as i64);
        for (key, value) in own.iter().chain(header) {
            file.text(key);
            file.text(value);
        }
        file.number(0);
        file.bytes.extend(marker);
        if self.count > 0 {
            let codec = Codec::Deflate(DeflateSettings::default());
            codec.compress(&mut self.bytes).map_err(Error::internal)?;
            file.number(self.count as i64);
            file.text(&self.bytes);
            file.bytes.extend(marker);
        }
        Ok(file.bytes)
    }
}

fn entry_schema(partition: Vec<Json>) -> Json {
    let file = vec![
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", partition)),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        map_by_id(108, "column_sizes", 117, "long"),
        map_by_id(109, "value_counts", 119, "long"),
        map_by_id(110, "null_value_counts", 121, "long"),
        map_by_id(125, "lower_bounds", 126, "bytes"),
        map_by_id(128, "upper_bounds", 129, "bytes"),
        optional(135, "equality_ids", list(136, "int")),
    ];
    let fields = vec![
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record("r2", file)),
    ];
    record("manifest_entry", fields)
}

fn write_entry(entry: &Entry, partition_types: &[Primitive], out: &mut Records) {
    let StoredFile {
        content, path, format, partition, rows, length, statistics, equality_ids, ..
    } = &entry.file;
    out.number(entry.is_added);
    out.optional(Some(entry.snapshot_id), Records::number);
    // Those of the rows and of the file differ only in a file that has been rewritten.
    let sequence_number = (!entry.is_added).then_some(entry.sequence_number);
    out.optional(sequence_number, Records::number);
    out.optional(sequence_number, Records::number);
    out.number(*content as i64);
    out.text(path);
    out.text(format);
    partition.iter().zip(partition_types).for_each(|(value, ty)| out.scalar(value, *ty));
    out.number(*rows);
    out.number(*length);
    for counts in [&statistics.sizes, &statistics.value_counts, &statistics.null_counts] {
        out.by_id(counts, |out, count| out.number(*count));
    }
    for bounds in [&statistics.lower_bounds, &statistics.upper_bounds] {
        out.by_id(bounds, |out, bound| out.text(bound));
    }
    out.array((!equality_ids.is_empty()).then(|| equality_ids.clone()), Records::number);
    out.count += 1;
}

fn summary(entries: &[Entry], field: usize, ty: Primitive) -> FieldSummary {
    let values = || entries.iter().filter_map(|entry| entry.file.partition.get(field));
    let ordered = || values().filter(|value| **value != Scalar::Null && !value.is_nan());
    FieldSummary {
        contains_null: values().any(|value| *value == Scalar::Null),
        contains_nan: Some(values().any(Scalar::is_nan)),
        lower_bound: ordered().reduce(|a, b| if b < a { b } else { a }).map(|it| it.to_bound(ty)),
        upper_bound: ordered().reduce(|a, b| if b > a { b } else { a }).map(|it| it.to_bound(ty)),
    }
}

/// The `entries` are of one spec, and all of data or all of deletes. The manifest's sequence number is left to its commit.
pub(super) fn write_manifest(
    path: String,
    entries: &[Entry],
    snapshot_id: i64,
    table: &Metadata,
    s3: &S3Settings,
) -> Result<Manifest> {
    let (schema, spec) = (table.schema(), table.spec(entries[0].file.spec_id)?);
    let has_deletes = entries[0].file.content != Content::Data;
    let (types, mut records, mut partition) = (spec.types(schema)?, Records::default(), Vec::new());
    for (field, ty) in spec.fields.iter().zip(&types) {
        // Avro takes only the names that a program's variable could have.
        let is_plain = field.name.starts_with(|c: char| c.is_ascii_alphabetic())
            && field.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let name = if is_plain { field.name.clone() } else { format!("_{}", field.field_id) };
        partition.push(optional(field.field_id, &name, avro_type(*ty, field.field_id)));
    }
    entries.iter().for_each(|entry| write_entry(entry, &types, &mut records));
    let header = [
        ("schema", json!(schema).to_string()),
        ("schema-id", schema.schema_id.to_string()),
        ("partition-spec", json!(spec.fields).to_string()),
        ("partition-spec-id", spec.spec_id.to_string()),
        ("format-version", "2".to_owned()),
        ("content", if has_deletes { "deletes" } else { "data" }.to_owned()),
    ];
    let bytes = records.into_file(&entry_schema(partition), &header)?;
    let length = bytes.len() as i64;
    locate(&path, s3)?.write(bytes)?;

    let (mut file_counts, mut row_counts) = ([0; 3], [0; 3]);
    for entry in entries {
        file_counts[usize::from(!entry.is_added)] += 1;
        row_counts[usize::from(!entry.is_added)] += entry.file.rows;
    }
    let existing = entries.iter().filter(|entry| !entry.is_added);
    Ok(Manifest {
        path,
        length,
        spec_id: spec.spec_id,
        has_deletes,
        sequence_number: i64::MAX,
        min_sequence_number: existing.map(|entry| entry.sequence_number).min().unwrap_or(i64::MAX),
        added_snapshot_id: snapshot_id,
        file_counts: Some(file_counts),
        row_counts: Some(row_counts),
        partitions: Some((0..types.len()).map(|at| summary(entries, at, types[at])).collect()),
    })
}

fn list_schema() -> Json {
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", list(508, record("r508", summary))),
    ];
    record("manifest_file", fields)
}

pub(super) fn write_list(
    snapshot: &Snapshot,
    manifests: &[Manifest],
    s3: &S3Settings,
) -> Result<()> {
    let mut out = Records { bytes: Vec::new(), count: manifests.len() };
    for manifest in manifests {
        let (Some(files), Some(rows)) = (manifest.file_counts, manifest.row_counts) else {
            return Err(Error::data(format!("the manifest {} has no counts", manifest.path))
                .help("have the table's manifests rewritten"));
        };
        out.text(&manifest.path);
        out.number(manifest.length);
        out.number(manifest.spec_id);
        out.number(manifest.has_deletes);
        out.number(manifest.sequence_number);
        out.number(manifest.min_sequence_number);
        out.number(manifest.added_snapshot_id);
        files.into_iter().chain(rows).for_each(|count| out.number(count));
        out.array(manifest.partitions.clone(), |out, field| {
            out.bytes.push(field.contains_null.into());
            out.optional(field.contains_nan, |out, truth| out.bytes.push(truth.into()));
            out.optional(field.lower_bound, Records::text);
            out.optional(field.upper_bound, Records::text);
        });
    }
    let header = [
        ("snapshot-id", snapshot.snapshot_id.to_string()),
        ("parent-snapshot-id", json!(snapshot.parent_snapshot_id).to_string()),
        ("sequence-number", snapshot.sequence_number.to_string()),
        ("format-version", "2".to_owned()),
    ];
    locate(&snapshot.manifest_list, s3)?.write(out.into_file(&list_schema(), &header)?)
}
