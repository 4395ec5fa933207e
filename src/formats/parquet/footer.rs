//! Mends a file's footer, so that the `parquet` crate gives every row and every timestamp whole.

use std::sync::Arc;

use parquet::basic::Type as Physical;
use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

/// The rows of the row groups. The footer's own count is not used, since some writers leave it 0.
fn row_count(footer: &ParquetMetaData) -> i64 {
    footer.row_groups().iter().fold(0, |sum, group| sum.saturating_add(group.num_rows()))
}

/// The same footer with the right number of rows, and with each INT96 declared as 12 bytes.
///
/// The crate would turn an INT96 into 64 bits of nanoseconds, which wrap outside 1677 to 2262. Pages
/// encode the two types alike, so the bytes come through untouched, for [`import`](crate::types::import).
pub(super) fn mended(footer: &ParquetMetaData) -> Result<ParquetMetaData> {
    let schema = footer.file_metadata().schema_descr().root_schema_ptr();
    with_schema(footer, with_int96_as_bytes(&schema)?)
}

/// The `schema` has the same columns in the same order.
pub(super) fn with_schema(footer: &ParquetMetaData, schema: TypePtr) -> Result<ParquetMetaData> {
    let file = footer.file_metadata();
    // The crate reads no page of a file that has no rows, so it could not show that claim to be false.
    let rows = row_count(footer).max(1);
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        None,
        Arc::new(SchemaDescriptor::new(schema)),
        None,
    );
    Ok(ParquetMetaData::new(file, footer.row_groups().to_vec()))
}

fn with_int96_as_bytes(ty: &TypePtr) -> Result<TypePtr> {
    Ok(match &**ty {
        Type::PrimitiveType { basic_info, physical_type: Physical::INT96, .. } => {
            let bytes =
                Type::primitive_type_builder(basic_info.name(), Physical::FIXED_LEN_BYTE_ARRAY);
            Arc::new(bytes.with_length(12).with_repetition(basic_info.repetition()).build()?)
        }
        Type::PrimitiveType { .. } => Arc::clone(ty),
        Type::GroupType { basic_info, fields } => Arc::new(Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(with_int96_as_bytes).collect::<Result<_>>()?,
        }),
    })
}
