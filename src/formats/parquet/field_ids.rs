//! Finds a file's columns by their ids, as Iceberg does. The footer is given the names that those ids have today.

use std::collections::HashMap;
use std::sync::Arc;

use parquet::basic::Repetition;
use parquet::errors::Result as ParquetResult;
use parquet::schema::types::{Type, TypePtr};
use serde::Deserialize;

use super::footer;
use super::read::{self, Footer, reading};
use crate::error::Result;
use crate::formats::{Blocks, Projection};
use crate::storage::File;

#[derive(Clone)]
pub(crate) struct FieldIds {
    /// Of fields at any depth.
    pub names: HashMap<i32, String>,
    /// For a file that was written without ids.
    pub by_name: Vec<MappedField>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct MappedField {
    names: Vec<String>,
    field_id: Option<i32>,
    #[serde(default)]
    fields: Vec<MappedField>,
}

/// A column that the file lacks is NULL, even if it has none of them.
pub(crate) fn open_by_id(
    file: &File,
    projection: &Arc<Projection>,
    ids: &FieldIds,
) -> Result<Box<dyn Blocks>> {
    let Footer { file, metadata } = Footer::read(file)?;
    let root = metadata.file_metadata().schema_descr().root_schema_ptr();
    let renamed = reading(|| {
        let fields = renamed_fields(&root, ids, &ids.by_name)?;
        let schema = Type::group_type_builder(root.name()).with_fields(fields).build()?;
        footer::with_schema(&metadata, Arc::new(schema))
    })?;
    read::open(Footer { file, metadata: Arc::new(renamed) }, projection, None)
}

fn renamed_fields(
    group: &Type,
    ids: &FieldIds,
    mapping: &[MappedField],
) -> ParquetResult<Vec<TypePtr>> {
    group.get_fields().iter().map(|field| renamed(field, ids, mapping).map(Arc::new)).collect()
}

fn renamed(field: &Type, ids: &FieldIds, mapping: &[MappedField]) -> ParquetResult<Type> {
    let info = field.get_basic_info();
    // Older writers call the element of a list `item` or `array`.
    let named = |name: &str| mapping.iter().find(|it| it.names.iter().any(|own| own == name));

    let is_wrapper = info.repetition() == Repetition::REPEATED && field.is_group();
    let mapped = match info.name() {
        _ if is_wrapper => None,
        name @ ("item" | "array") => named(name).or_else(|| named("element")),
        name => named(name),
    };
    let id = if info.has_id() { Some(info.id()) } else { mapped.and_then(|it| it.field_id) };
    let name = match id {
        // A column that has been dropped must not pass for a later one of its name.
        Some(id) if !is_wrapper => {
            ids.names.get(&id).cloned().unwrap_or_else(|| format!("dropped {id}"))
        }
        _ => info.name().to_owned(),
    };
    match *field {
        Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            Type::primitive_type_builder(&name, physical_type)
                .with_repetition(info.repetition())
                .with_converted_type(info.converted_type())
                .with_logical_type(info.logical_type_ref().cloned())
                .with_length(type_length)
                .with_precision(precision)
                .with_scale(scale)
                .build()
        }
        Type::GroupType { .. } => {
            let inner = if is_wrapper { mapping } else { mapped.map_or(&[][..], |it| &it.fields) };
            Type::group_type_builder(&name)
                .with_repetition(info.repetition())
                .with_converted_type(info.converted_type())
                .with_logical_type(info.logical_type_ref().cloned())
                .with_fields(renamed_fields(field, ids, inner)?)
                .build()
        }
    }
}
