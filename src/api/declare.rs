//! Enters a table into the catalog whose rows come from the program, or go to it.

use std::sync::Arc;

use serde::Serialize;

use super::Statement;
use super::table::quote;
use crate::catalog::{Catalog, Supplied};
use crate::connectors::{Sink, Source};
use crate::error::{Error, Result, Span};
use crate::sql::ast::ObjectName;
use crate::types::{Batch, DataType, Field, Value, Zone, bridge};

/// How a program's rows become those of one table.
#[derive(Clone)]
pub(super) struct RowType {
    pub table: String,
    pub fields: Arc<[Field]>,
    pub zone: Zone,
    /// The ROW of `fields`.
    ty: DataType,
}

impl RowType {
    pub fn value(&self, row: &impl Serialize) -> Result<Value> {
        let context =
            |misfit| Error::from(misfit).context(format!("a row for table `{}`", self.table));
        bridge::to_row(row, &self.ty, &self.zone).map_err(context)
    }

    pub fn types(&self) -> Vec<DataType> {
        self.fields.iter().map(|field| field.ty.clone()).collect()
    }

    pub fn batch(&self, rows: impl IntoIterator<Item: Serialize>) -> Result<Batch> {
        let rows = rows.into_iter().map(|row| self.value(&row)).collect::<Result<Vec<_>>>()?;
        Ok(Batch::from_rows(&self.types(), &rows.iter().map(Value::list).collect::<Vec<_>>()))
    }
}

/// What stands behind a table.
pub(super) enum Backing {
    Source(Arc<dyn Source>),
    Sink(Arc<dyn Sink>),
}

/// Creates a table with what `make` gives. If that or the declaration fails, the catalog is as it was.
pub(super) fn declare(
    catalog: &mut Catalog,
    name: &str,
    columns: &str,
    make: impl FnOnce(RowType) -> Result<Backing>,
) -> Result<()> {
    let mut changed = catalog.clone();
    // Other sessions, and the next run of a server, do not have the program's table.
    let temporary = if catalog.is_shared { "TEMPORARY " } else { "" };
    Statement::parse(&format!("CREATE {temporary}TABLE {} ({columns})", quote(name)))?
        .define(&mut changed)?;
    let object = ObjectName { parts: vec![name.to_owned()], span: Span::default() };
    changed.supply(&object, |fields| {
        let shared: Arc<[Field]> = fields.clone().into();
        let row_type = RowType {
            table: name.to_owned(),
            ty: DataType::Row(Arc::clone(&shared)),
            fields: shared,
            zone: catalog.settings.zone.clone(),
        };
        Ok(match make(row_type)? {
            Backing::Source(source) => Supplied { fields, source: Some(source), sink: None },
            Backing::Sink(sink) => Supplied { fields, source: None, sink: Some(sink) },
        })
    })?;
    *catalog = changed;
    Ok(())
}
