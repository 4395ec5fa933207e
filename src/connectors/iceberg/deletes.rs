//! The rows that files of deletes take out of files of data.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_buffer::BooleanBufferBuilder;

use super::manifest::{Content, Entry, StoredFile};
use super::reader::Opener;
use super::schema::{Primitive, Schema, StoredField, Type};
use crate::error::{Error, Result};
use crate::formats::FieldIds;
use crate::storage::{Task, in_parallel};
use crate::types::{Batch, Field, Row};

/// The ids that the specification gives the columns of position deletes.
const FILE_PATH: i32 = 2_147_483_546;
const POSITION: i32 = 2_147_483_545;

/// Those of one partition, or of all. They are loaded when the first file needs them, and go with the last.
pub(super) struct Deletes {
    /// The sequence number of the latest.
    latest: i64,
    /// Each set of columns by which rows are deleted.
    pub keys: Vec<Vec<i32>>,
    loaded: Task<Result<Arc<Loaded>>>,
}

#[derive(Default)]
struct Loaded {
    /// For each file of data, in order.
    positions: HashMap<String, Vec<u64>>,
    /// For each set of columns, the highest sequence number at which each packed key is deleted.
    equalities: Vec<HashMap<Row, i64, foldhash::fast::RandomState>>,
}

/// Some rows of a file of data.
pub(super) struct Candidates<'a> {
    pub entry: &'a Entry,
    pub rows: &'a Batch,
    /// The place of each row in its file.
    pub positions: &'a [u64],
    /// The column of `rows` for each id of a key.
    pub columns: &'a HashMap<i32, usize>,
}

impl Deletes {
    pub fn new(entries: Vec<Entry>, opener: &Arc<Opener>) -> Deletes {
        let mut keys: Vec<_> = entries.iter().map(|it| it.file.equality_ids.clone()).collect();
        keys.retain(|ids| !ids.is_empty());
        keys.sort();
        keys.dedup();
        let latest = entries.iter().map(|entry| entry.sequence_number).max().unwrap_or(i64::MIN);
        let (opener, own_keys) = (Arc::clone(opener), keys.clone());
        Deletes { latest, keys, loaded: Task::lazy(move || load(entries, &own_keys, &opener)) }
    }

    pub fn may_apply_to(&self, data: &Entry) -> bool {
        self.latest >= data.sequence_number
    }

    /// Clears the bit of each row that is deleted.
    pub fn strike(
        &self,
        candidates: &Candidates,
        is_kept: &mut BooleanBufferBuilder,
    ) -> Result<()> {
        let (loaded, Candidates { entry, rows, positions, columns }) =
            (self.loaded.wait_for_copy()?, candidates);
        if let Some(deleted) = loaded.positions.get(&entry.file.path) {
            for (row, position) in positions.iter().enumerate() {
                if deleted.binary_search(position).is_ok() {
                    is_kept.set_bit(row, false);
                }
            }
        }
        for (ids, deleted) in self.keys.iter().zip(&loaded.equalities) {
            let keys = rows.pack_columns(&Vec::from_iter(ids.iter().map(|id| columns[id])));
            for (row, key) in keys.iter().enumerate() {
                if deleted.get(key).is_some_and(|&at| at > entry.sequence_number) {
                    is_kept.set_bit(row, false);
                }
            }
        }
        Ok(())
    }
}

fn load(entries: Vec<Entry>, keys: &[Vec<i32>], opener: &Arc<Opener>) -> Result<Arc<Loaded>> {
    let mut loaded =
        Loaded { equalities: vec![HashMap::default(); keys.len()], ..Loaded::default() };
    // A few at a time, since a key that is updated often is in most of them.
    for entries in entries.chunks(32) {
        let (opener, files) = (Arc::clone(opener), entries.iter().map(|entry| entry.file.clone()));
        let contents = in_parallel(files, move |file| {
            read(&file, &opener)
                .map_err(|error| error.context(format!("the deletes in {}", file.path)))
        })?;
        for (entry, batches) in entries.iter().zip(contents) {
            let key = keys.iter().position(|ids| *ids == entry.file.equality_ids);
            for rows in batches {
                match (entry.file.content, key) {
                    (Content::EqualityDeletes, Some(key)) => {
                        // The entries are in order, so the last is the highest.
                        let packed = rows.pack();
                        let deleted =
                            packed.iter().map(|it| (Row::from_slice(it), entry.sequence_number));
                        loaded.equalities[key].extend(deleted);
                    }
                    _ => {
                        for (path, position) in rows.columns[0].values().zip(rows.columns[1].ints())
                        {
                            loaded
                                .positions
                                .entry(path.str().to_owned())
                                .or_default()
                                .push(*position as u64);
                        }
                    }
                }
            }
        }
    }
    loaded.positions.values_mut().for_each(|positions| positions.sort_unstable());
    Ok(Arc::new(loaded))
}

fn read(file: &StoredFile, opener: &Opener) -> Result<Vec<Batch>> {
    let (fields, ids): (Vec<Field>, FieldIds) = match (file.content, &file.equality_ids[..]) {
        (Content::EqualityDeletes, []) => return Err(Error::data("they name no column")),
        (Content::EqualityDeletes, ids) => {
            (ids.iter().map(|&id| opener.key_field(id)).collect::<Result<_>>()?, opener.ids.clone())
        }
        _ => {
            let field = |id, name: &str, ty| StoredField {
                id,
                name: name.to_owned(),
                required: true,
                ty: Type::Primitive(ty),
            };
            let fields = vec![
                field(FILE_PATH, "file_path", Primitive::String),
                field(POSITION, "pos", Primitive::Long),
            ];
            let schema = Schema { schema_id: 0, identifier_field_ids: Vec::new(), fields };
            (
                schema.fields.iter().map(|it| Field::new(&it.name, it.ty.in_sql())).collect(),
                schema.field_ids(),
            )
        }
    };
    let (mut blocks, mut batches) = (opener.open_whole(file, fields, &ids)?, Vec::new());
    while let Some((_, decode)) = blocks.next(usize::MAX)? {
        let rows = decode();
        if let Some(fault) = rows.faults.first {
            return Err(fault.error);
        }
        batches.push(rows.batch);
    }
    Ok(batches)
}
