//! What a session asks of a catalog whose databases and tables are kept outside it.

#![cfg_attr(not(feature = "iceberg"), allow(dead_code, reason = "only Iceberg's can be changed"))]

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{Error, Result, Span, resolve};
use crate::sql::ast::Property;
use crate::storage::S3Settings;
use crate::types::Field;

pub(crate) trait CatalogServer: Send + Sync {
    fn databases(&self) -> Result<Vec<String>>;

    /// At least those whose names are `wanted`, or else all.
    fn tables(&self, database: &str, wanted: Option<&[String]>) -> Result<Vec<FoundTable>>;

    /// Whether it has the two methods that follow.
    fn is_writable(&self) -> bool {
        false
    }

    /// Checks a new table, and tells how it would be found. It changes nothing.
    fn declare(&self, _database: &str, _draft: &TableDraft) -> Result<FoundTable> {
        Err(Error::internal("the catalog cannot be changed"))
    }

    fn apply(&self, _database: &str, _change: &CatalogChange) -> Result<()> {
        Err(Error::internal("the catalog cannot be changed"))
    }
}

/// A table of a server, as a script would declare it.
pub(crate) struct FoundTable {
    /// It may be known by several.
    pub names: Vec<String>,
    /// What stands between the parentheses of `CREATE TABLE`.
    pub columns: String,
    pub partitioned_by: Vec<String>,
    pub options: Vec<Property>,
}

#[derive(Clone)]
pub(crate) struct TableDraft {
    pub name: String,
    pub fields: Vec<Field>,
    pub primary_key: Vec<usize>,
    pub partitioned_by: Vec<String>,
    pub properties: BTreeMap<String, String>,
}

/// To one database.
#[derive(Clone)]
pub(crate) enum CatalogChange {
    CreateDatabase,
    DropDatabase { cascade: bool },
    CreateTable(TableDraft),
    DropTable(String),
}

/// None if this build has no catalog of that type.
#[cfg_attr(not(feature = "iceberg"), expect(unused_variables))]
pub(crate) fn catalog_server(
    kind: &str,
    options: &[Property],
    span: &Span,
    s3: &S3Settings,
) -> Result<Option<Arc<dyn CatalogServer>>> {
    Ok(match kind {
        #[cfg(feature = "database")]
        "jdbc" => Some(Arc::new(super::database::DatabaseCatalog::new(options, span)?)),
        #[cfg(feature = "iceberg")]
        "iceberg" => Some(Arc::new(super::iceberg::IcebergCatalog::new(options, span, s3)?)),
        _ => None,
    })
}

/// The options with the value of each `${env:NAME}` and `${file:PATH}`.
pub(crate) fn with_references_resolved(written: &[Property]) -> Result<Vec<Property>> {
    let mut options = written.to_vec();
    for option in &mut options {
        option.value = resolve(&option.key, &option.value).map_err(|it| it.at(&option.span))?;
    }
    Ok(options)
}
