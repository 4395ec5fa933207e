//! Reads the Avro files that say which files a snapshot has: its manifest list, and each manifest in that.

use std::collections::BTreeMap;

use apache_avro::types::Value as Avro;
use serde::{Deserialize, Serialize};

use super::metadata::{Snapshot, locate};
use super::scalar::Scalar;
use crate::error::{Error, Result};
use crate::storage::S3Settings;

/// An entry of a manifest list.
#[derive(Clone)]
pub(super) struct Manifest {
    pub path: String,
    pub length: i64,
    pub spec_id: i32,
    pub has_deletes: bool,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub added_snapshot_id: i64,
    /// Of those that are added, existing and deleted. Early writers have left them out.
    pub file_counts: Option<[i64; 3]>,
    pub row_counts: Option<[i64; 3]>,
    /// One for each field of its spec.
    pub partitions: Option<Vec<FieldSummary>>,
}

#[derive(Clone)]
pub(super) struct FieldSummary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower_bound: Option<Vec<u8>>,
    pub upper_bound: Option<Vec<u8>>,
}

/// A file that a manifest has and has not deleted.
#[derive(Clone)]
pub(super) struct Entry {
    /// Whether the manifest's snapshot has added it.
    pub is_added: bool,
    pub snapshot_id: i64,
    /// A delete applies to the files with a lower one.
    pub sequence_number: i64,
    pub file: StoredFile,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Content {
    Data,
    PositionDeletes,
    EqualityDeletes,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredFile {
    pub content: Content,
    pub path: String,
    pub format: String,
    pub spec_id: i32,
    pub partition: Vec<Scalar>,
    pub rows: i64,
    pub length: i64,
    pub statistics: Statistics,
    pub equality_ids: Vec<i32>,
}

/// By the ids of columns.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Statistics {
    pub sizes: BTreeMap<i32, i64>,
    pub value_counts: BTreeMap<i32, i64>,
    pub null_counts: BTreeMap<i32, i64>,
    pub lower_bounds: BTreeMap<i32, Vec<u8>>,
    pub upper_bounds: BTreeMap<i32, Vec<u8>>,
}

/// A value within a record, or None where that lacks it or has NULL.
#[derive(Clone, Copy)]
struct Node<'a>(Option<&'a Avro>);

impl<'a> Node<'a> {
    fn new(value: &'a Avro) -> Node<'a> {
        match value {
            Avro::Union(_, inner) => Node::new(inner),
            Avro::Null => Node(None),
            _ => Node(Some(value)),
        }
    }

    fn fields(self) -> &'a [(String, Avro)] {
        if let Some(Avro::Record(fields)) = self.0 { fields } else { &[] }
    }

    fn get(self, name: &str) -> Node<'a> {
        let field = self.fields().iter().find(|(own, _)| own == name);
        field.map_or(Node(None), |(_, value)| Node::new(value))
    }

    fn items(self) -> impl Iterator<Item = Node<'a>> {
        let items = if let Some(Avro::Array(items)) = self.0 { &items[..] } else { &[] };
        items.iter().map(Node::new)
    }

    fn number(self) -> Option<i64> {
        if let Scalar::Int(number) = Scalar::of_avro(self.0?)? { Some(number) } else { None }
    }

    fn bytes(self) -> Option<Vec<u8>> {
        if let Scalar::Bytes(bytes) = Scalar::of_avro(self.0?)? { Some(bytes) } else { None }
    }

    fn text(self) -> Option<String> {
        String::from_utf8(self.bytes()?).ok()
    }

    fn by_id<T>(self, read: fn(Node<'a>) -> Option<T>) -> BTreeMap<i32, T> {
        let pair = |it: Node<'a>| Some((it.get("key").number()? as i32, read(it.get("value"))?));
        self.items().filter_map(pair).collect()
    }
}

/// Java lets the name of a partition field have any letter, and the Avro crate does not. Those fields are read by their
/// places, so each such byte of the file's schema becomes a plain letter.
fn spell_names_in_ascii(file: &mut [u8]) -> Option<()> {
    let key = memchr::memmem::find(file, b"avro.schema")?;
    let schema = key + memchr::memmem::find(&file[key..], b"{\"")?;
    let mut json = serde_json::Deserializer::from_slice(&file[schema..]).into_iter();
    let _: serde::de::IgnoredAny = json.next()?.ok()?;
    let end = schema + json.byte_offset();
    for byte in file[schema..end].iter_mut().filter(|byte| !byte.is_ascii()) {
        *byte = if *byte % 52 < 26 { b'a' } else { b'A' } + *byte % 26;
    }
    Some(())
}

/// `read` gives None for a record that lacks something.
fn read_records<T>(
    path: &str,
    length: Option<i64>,
    s3: &S3Settings,
    read: impl Fn(Node) -> Option<T>,
) -> Result<Vec<T>> {
    let Some(bytes) = locate(path, s3)?.read()? else {
        return Err(Error::outside(format!("{path} is missing, so its snapshot may have expired")));
    };
    let damaged =
        |cause: &dyn std::fmt::Display| Error::data(format!("{path} is damaged: {cause}"));

    if length.is_some_and(|length| (bytes.len() as i64) < length) {
        return Err(damaged(&"it is cut short"));
    }
    let (mut bytes, mut items) = (Vec::from(bytes), Vec::new());
    spell_names_in_ascii(&mut bytes);
    for record in apache_avro::Reader::new(&bytes[..]).map_err(|cause| damaged(&cause))? {
        let record = record.map_err(|cause| damaged(&cause))?;
        items.push(read(Node::new(&record)).ok_or_else(|| damaged(&"a record lacks a field"))?);
    }
    Ok(items)
}

pub(super) fn read_list(snapshot: &Snapshot, s3: &S3Settings) -> Result<Vec<Manifest>> {
    let manifests = read_records(&snapshot.manifest_list, None, s3, |record| {
        let counts = |unit: &str| {
            // Iceberg's Java library has long had `data_files` in these names.
            let [added, existing, deleted] = ["added", "existing", "deleted"].map(|status| {
                let count = |middle| record.get(&format!("{status}_{middle}{unit}_count")).number();
                count("").or_else(|| count("data_"))
            });
            Some([added?, existing?, deleted?])
        };
        let summary = |field: Node| FieldSummary {
            contains_null: field.get("contains_null").number() != Some(0),
            contains_nan: field.get("contains_nan").number().map(|truth| truth != 0),
            lower_bound: field.get("lower_bound").bytes(),
            upper_bound: field.get("upper_bound").bytes(),
        };
        let partitions = record.get("partitions");
        Some(Manifest {
            path: record.get("manifest_path").text()?,
            length: record.get("manifest_length").number()?,
            spec_id: record.get("partition_spec_id").number()? as i32,
            has_deletes: record.get("content").number() == Some(1),
            sequence_number: record.get("sequence_number").number().unwrap_or(0),
            min_sequence_number: record.get("min_sequence_number").number().unwrap_or(0),
            added_snapshot_id: record.get("added_snapshot_id").number()?,
            file_counts: counts("files"),
            row_counts: counts("rows"),
            partitions: partitions.0.map(|_| partitions.items().map(summary).collect()),
        })
    })?;
    // A list that is cut off between two blocks reads as a shorter one.
    if manifests.is_empty() && snapshot.count("total-data-files").is_some_and(|count| count > 0) {
        return Err(Error::data(format!("{} is damaged: it is cut short", snapshot.manifest_list)));
    }
    Ok(manifests)
}

pub(super) fn read_entries(manifest: &Manifest, s3: &S3Settings) -> Result<Vec<Entry>> {
    const ADDED: i64 = 1;
    const DELETED: i64 = 2;
    let entries = read_records(&manifest.path, Some(manifest.length), s3, |record| {
        let (status, file) = (record.get("status").number()?, record.get("data_file"));
        if status == DELETED {
            return Some(None);
        }
        let values = file.get("partition").fields().iter();
        let file = StoredFile {
            content: match file.get("content").number() {
                None | Some(0) => Content::Data,
                Some(1) => Content::PositionDeletes,
                Some(2) => Content::EqualityDeletes,
                Some(_) => return None,
            },
            path: file.get("file_path").text()?,
            format: file.get("file_format").text()?,
            spec_id: manifest.spec_id,
            partition: values.map(|(_, value)| Scalar::of_avro(value)).collect::<Option<_>>()?,
            rows: file.get("record_count").number().filter(|&rows| rows >= 0)?,
            length: file.get("file_size_in_bytes").number().filter(|&bytes| bytes >= 0)?,
            statistics: Statistics {
                sizes: file.get("column_sizes").by_id(Node::number),
                value_counts: file.get("value_counts").by_id(Node::number),
                null_counts: file.get("null_value_counts").by_id(Node::number),
                lower_bounds: file.get("lower_bounds").by_id(Node::bytes),
                upper_bounds: file.get("upper_bounds").by_id(Node::bytes),
            },
            equality_ids: (file.get("equality_ids").items())
                .map(|id| id.number().map(|id| id as i32))
                .collect::<Option<_>>()?,
        };
        // A new file inherits these, so that its manifest can be written before it is known which commit will have it.
        Some(Some(Entry {
            is_added: status == ADDED,
            snapshot_id: record.get("snapshot_id").number().unwrap_or(manifest.added_snapshot_id),
            sequence_number: (record.get("sequence_number").number())
                .unwrap_or(manifest.sequence_number),
            file,
        }))
    })?;
    Ok(entries.into_iter().flatten().collect())
}
