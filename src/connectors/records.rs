//! What the connectors that read bytes share: from a format's records to a table's rows.
//!
//! A column comes from the record, or is the same for a whole partition, as a file's name is.

use std::sync::Arc;

use super::{Chunk, Decoded, TableSpec, unknown_metadata};
use crate::error::{Error, Result};
use crate::formats::{Format, Projection, Records, Splitter};
use crate::types::{Batch, Column, DataType, Field, Value, Zone, cast};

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
            if !cast::exists(ty, declared) {
                let context = format!("the metadata '{}' is {ty}", name.text);
                return Err(cast::no_cast(ty, declared).context(context).at(&name.span));
            }
            columns.push((Field::new(&name.text, declared.clone()), origin));
        }
        Ok(Schema { format, stored, columns, zone: spec.zone.clone() })
    }

    pub fn select(&self, columns: &[usize]) -> Arc<Selection> {
        let (fields, origins): (_, Vec<_>) =
            columns.iter().map(|&at| self.columns[at].clone()).unzip();
        let (mut columns, mut metadata) = (Vec::new(), Vec::new());
        for origin in &origins {
            match origin {
                Origin::Field(index) => columns.push(*index),
                Origin::Metadata(key) => metadata.push(*key),
                Origin::Constant(..) => {}
            }
        }
        let projection = Arc::new(Projection {
            fields: self.stored.clone(),
            columns,
            metadata,
            zone: self.zone.clone(),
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

    pub fn chunk(self: &Arc<Self>, records: Records) -> Box<dyn Chunk> {
        Box::new(RecordChunk { assembler: Arc::clone(self), records })
    }

    /// Puts the constants among the `decoded` columns, which are absent if the input has failed.
    fn columns(&self, decoded: Vec<Column>, len: usize) -> Result<Vec<Column>> {
        let (mut decoded, zone) = (decoded.into_iter(), &self.selection.projection.zone);
        let column = |(Field { ty, name, .. }, constant): (&Field, &Option<Value>)| match constant {
            Some(value) => Ok(Column::repeat(ty, value, len)),
            None => match decoded.next() {
                Some(column) if column.ty == *ty => Ok(column),
                Some(column) => {
                    let cast = |value| cast::cast(&value, &column.ty, ty, zone);
                    let values: Result<Vec<_>> = column.values().map(cast).collect();
                    let context = |error: Error| error.context(format!("the metadata '{name}'"));
                    Ok(Column::from_values(ty, values.map_err(context)?))
                }
                None => Ok(Column::from_values(ty, [])),
            },
        };
        self.selection.fields.iter().zip(&self.constants).map(column).collect()
    }
}

struct RecordChunk {
    assembler: Arc<Assembler>,
    records: Records,
}

impl Chunk for RecordChunk {
    fn decode(self: Box<Self>) -> Decoded {
        let (mut rows, fields) = (self.records.decode(), &self.assembler.selection.fields);
        match self.assembler.columns(std::mem::take(&mut rows.batch.columns), rows.batch.len) {
            Ok(columns) => rows.batch.columns = columns,
            Err(error) => {
                let empty = fields.iter().map(|field| Column::from_values(&field.ty, []));
                let batch = Batch::new(empty.collect(), 0);
                return Decoded { batch, fault: Some((0, error)), ..Decoded::default() };
            }
        }
        rows.enforce(fields);
        let first = rows.faults.first.take().map(|fault| (fault.line, fault.error));
        let (fault, first_ignored) =
            if rows.faults.lenient { (None, first) } else { (first, None) };
        let ignored = rows.faults.ignored();
        let (batch, row_lines, lines) = (rows.batch, rows.row_lines, rows.lines);
        Decoded { batch, row_lines, lines, fault, ignored, first_ignored }
    }
}
