//! What the connectors that read bytes share: from a format's records to a table's rows.
//!
//! A column comes from the record, or is the same for a whole partition, as a file's name is.

use std::sync::Arc;

use super::{Chunk, Decoded, RawRecord, RecordText, Request, TableSpec, unknown_metadata};
use crate::error::{Error, Result};
use crate::formats::{
    Bounds, CHANGE_DETAIL, Format, Projection, Records, Rows, Splitter, change_detail_type,
};
use crate::sql::ast::Name;
use crate::types::{Column, DataType, Field, Value, Zone, cast};

/// About how much is decoded at once: it should stay in a core's cache with its columns.
pub(super) const CHUNK_BYTES: usize = 512 << 10;

#[derive(Clone)]
enum Origin {
    /// The record's field of this index.
    Field(usize),
    /// The format's metadata of this key.
    Metadata(&'static str),
    /// The connector's constant of this key and type.
    Constant(String, DataType),
}

/// The physical and metadata columns of a table, and where each comes from.
pub(super) struct Schema {
    pub format: Arc<dyn Format>,
    stored: Vec<Field>,
    columns: Vec<(Field, Origin)>,
    zone: Zone,
}

impl Schema {
    /// How many values a record holds.
    pub fn stored_columns(&self) -> usize {
        self.stored.len()
    }

    /// Records hold the physical columns that are not in `partitioned_by`. The connector supplies
    /// those, and its `own_metadata`.
    pub fn new(
        spec: &TableSpec,
        format: Arc<dyn Format>,
        partitioned_by: &[String],
        own_metadata: &[(&'static str, DataType)],
    ) -> Result<Schema> {
        let (mut stored, mut columns) = (Vec::new(), Vec::new());
        for field in spec.physical {
            let origin = if partitioned_by.contains(&field.name) {
                Origin::Constant(field.name.clone(), field.ty.clone())
            } else {
                stored.push(field.clone());
                Origin::Field(stored.len() - 1)
            };
            columns.push((field.clone(), origin));
        }
        let of_format = format.metadata();
        for (name, declared) in spec.metadata {
            // Kafka's tables put `value.` before a format's keys, and scripts are copied from them.
            let bare = name.text.strip_prefix("value.").unwrap_or(&name.text);
            let own = own_metadata.iter().find(|(key, _)| *key == name.text);
            let (origin, ty) = match (own, of_format.iter().find(|(key, _)| *key == bare)) {
                (Some((key, ty)), _) => (Origin::Constant((*key).to_owned(), ty.clone()), ty),
                (_, Some((key, ty))) => (Origin::Metadata(key), ty),
                _ => {
                    let known = own_metadata.iter().chain(&of_format).map(|(key, _)| *key);
                    return Err(unknown_metadata(name, &known.collect::<Vec<_>>()));
                }
            };
            check_metadata(name, ty, declared)?;
            columns.push((Field::new(&name.text, declared.clone()), origin));
        }
        if format.is_updating() {
            columns.push((
                Field::new(CHANGE_DETAIL, change_detail_type()),
                Origin::Metadata(CHANGE_DETAIL),
            ));
        }
        Ok(Schema { format, stored, columns, zone: spec.zone.clone() })
    }

    pub fn fields_of_changes(&self) -> Option<Vec<String>> {
        self.format.is_updating().then(|| self.stored.iter().map(|it| it.name.clone()).collect())
    }

    pub fn select(&self, request: &Request) -> Arc<Selection> {
        let (fields, origins): (_, Vec<_>) =
            request.columns.iter().map(|&at| self.columns[at].clone()).unzip();
        let (mut columns, mut metadata) = (Vec::new(), Vec::new());
        for origin in &origins {
            match origin {
                Origin::Field(index) => columns.push(*index),
                Origin::Metadata(key) => metadata.push(*key),
                Origin::Constant(..) => {}
            }
        }
        let mut bounds = Vec::new();
        for of_table in request.bounds {
            if let Origin::Field(column) = self.columns[of_table.column].1 {
                bounds.push(Bounds { column, ..of_table.clone() });
            }
        }
        let projection = Arc::new(Projection {
            fields: self.stored.clone(),
            columns,
            metadata,
            zone: self.zone.clone(),
            rejects: request.rejects,
            bounds,
        });
        Arc::new(Selection { format: Arc::clone(&self.format), projection, fields, origins })
    }
}

/// The columns that a query reads.
pub(super) struct Selection {
    format: Arc<dyn Format>,
    projection: Arc<Projection>,
    fields: Vec<Field>,
    origins: Vec<Origin>,
}

impl Selection {
    /// Prepares to read a partition, whose `constant` of each key and type is asked for now.
    pub fn partition(
        self: &Arc<Self>,
        constant: impl Fn(&str, &DataType) -> Result<Value>,
    ) -> Result<Arc<Assembler>> {
        let mut constants = Vec::new();
        for (field, origin) in self.fields.iter().zip(&self.origins) {
            constants.push(match origin {
                Origin::Constant(key, ty) if *ty == field.ty => Some(constant(key, ty)?),
                Origin::Constant(key, ty) => {
                    Some(cast::cast(&constant(key, ty)?, ty, &field.ty, &self.projection.zone)?)
                }
                _ => None,
            });
        }
        Ok(Arc::new(Assembler { selection: Arc::clone(self), constants }))
    }
}

/// Makes the rows of one partition.
pub(super) struct Assembler {
    selection: Arc<Selection>,
    /// For each column, its value if records do not hold it.
    constants: Vec<Option<Value>>,
}

impl Assembler {
    pub fn splitter(&self) -> Splitter {
        Splitter::new(&self.selection.format, &self.selection.projection)
    }

    pub fn format(&self) -> &dyn Format {
        &*self.selection.format
    }

    pub fn projection(&self) -> &Arc<Projection> {
        &self.selection.projection
    }

    pub fn chunk(self: &Arc<Self>, records: Records) -> Box<dyn Chunk> {
        let text = if self.projection().rejects { self.record_text(&records) } else { None };
        Box::new(RecordChunk {
            assembler: Arc::clone(self),
            rows: Box::new(|| records.decode()),
            text,
        })
    }

    fn record_text(&self, records: &Records) -> Option<RecordText> {
        let originals = records.originals()?;
        let columns = self.selection.fields.iter().zip(&self.constants);
        let decoded = columns.filter(|(_, constant)| constant.is_none());
        let fields: Vec<_> = decoded.map(|(field, _)| field.clone()).collect();
        Some(Arc::new(move |line, nth| {
            let value = originals.find(line, nth, &fields)?.to_vec();
            Some(RawRecord { key: None, value: Some(value) })
        }))
    }

    pub fn block(self: &Arc<Self>, rows: Box<dyn FnOnce() -> Rows + Send>) -> Box<dyn Chunk> {
        Box::new(RecordChunk { assembler: Arc::clone(self), rows, text: None })
    }

    /// Puts the constants among the `decoded` columns, which are absent if the input has failed.
    fn columns(&self, decoded: Vec<Column>, len: usize) -> Result<Vec<Column>> {
        let (mut decoded, zone) = (decoded.into_iter(), &self.selection.projection.zone);
        let column = |(Field { ty, name, .. }, constant): (&Field, &Option<Value>)| match constant {
            Some(value) => Ok(Column::repeat(ty, value, len)),
            None => match decoded.next() {
                Some(column) => as_declared(column, name, ty, zone),
                None => Ok(Column::from_values(ty, [])),
            },
        };
        self.selection.fields.iter().zip(&self.constants).map(column).collect()
    }
}

pub(super) fn check_metadata(key: &Name, ty: &DataType, declared: &DataType) -> Result<()> {
    if cast::exists(ty, declared) {
        return Ok(());
    }
    let context = format!("the metadata '{}' is {ty}", key.text);
    Err(cast::no_cast(ty, declared).context(context).at(&key.span))
}

/// A column of metadata in the type that the table declares for it.
pub(super) fn as_declared(
    column: Column,
    name: &str,
    ty: &DataType,
    zone: &Zone,
) -> Result<Column> {
    if column.ty == *ty {
        return Ok(column);
    }
    let values = column.values().map(|value| cast::cast(&value, &column.ty, ty, zone));
    let context = |error: Error| error.context(format!("the metadata '{name}'"));
    Ok(Column::from_values(ty, values.collect::<Result<Vec<_>>>().map_err(context)?))
}

struct RecordChunk {
    assembler: Arc<Assembler>,
    rows: Box<dyn FnOnce() -> Rows + Send>,
    text: Option<RecordText>,
}

impl Chunk for RecordChunk {
    fn decode(self: Box<Self>) -> Decoded {
        let (mut rows, fields) = ((self.rows)(), &self.assembler.selection.fields);
        match self.assembler.columns(std::mem::take(&mut rows.batch.columns), rows.batch.len) {
            Ok(columns) => rows.batch.columns = columns,
            Err(error) => return Rows::failure(error).into(),
        }
        rows.enforce(fields);
        Decoded { text: self.text, ..rows.into() }
    }
}
