//! Enters a table into the catalog whose rows come from the program, or go to it.

use std::sync::Arc;

use arrow_array::RecordBatch;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Statement;
use super::table::quote;
use crate::catalog::{Catalog, Supplied};
use crate::connectors::{Sink, Source};
use crate::error::{Error, Result, Span};
use crate::plan::bind;
use crate::runtime::guarded;
use crate::sql::ast::{CatalogStatement, ObjectName, StatementKind, TableDefinition};
use crate::types::{Batch, DataType, Field, Value, Zone, bridge, import};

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
    pub fn new(table: &str, fields: Arc<[Field]>, zone: &Zone) -> RowType {
        let ty = DataType::Row(Arc::clone(&fields));
        RowType { table: table.to_owned(), fields, zone: zone.clone(), ty }
    }

    /// Fails if no such row could be a `T`. The message calls the rows `what`.
    pub fn check<T: DeserializeOwned>(&self, what: &str) -> Result<()> {
        bridge::check_shape::<T>(&self.ty, &self.zone).map_err(|misfit| {
            Error::sql(format!("{what} are no `{}`: {misfit}", std::any::type_name::<T>()))
        })
    }

    /// The way back from [`value`](Self::value).
    pub fn own<T: DeserializeOwned>(&self, row: &[Value]) -> Result<T> {
        Ok(bridge::from_row(&Value::List(row.into()), &self.ty, &self.zone)?)
    }

    pub fn value(&self, row: &impl Serialize) -> Result<Value> {
        let context =
            |misfit| Error::from(misfit).context(format!("a row for table `{}`", self.table));
        bridge::to_row(row, &self.ty, &self.zone).map_err(context)
    }

    pub fn import(&self, batch: &RecordBatch) -> Result<Batch> {
        let context = format!("a batch for table `{}`", self.table);
        let places = import::arrays_for(batch.schema_ref(), &self.fields)
            .map_err(|it| it.context(&context))?;
        let mut columns = Vec::new();
        for (place, field) in places.into_iter().zip(self.fields.iter()) {
            match import::checked(batch.column(place), field) {
                (column, None) => columns.push(column),
                (_, Some((row, error))) => {
                    return Err(error.context(format!("{context}, row {}", row + 1)));
                }
            }
        }
        Ok(Batch::new(columns, batch.num_rows()))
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
    declare_adjusted(catalog, name, columns, |_| Ok(()), make)
}

/// Likewise with the definition that `adjust` makes of the declared one.
pub(super) fn declare_adjusted(
    catalog: &mut Catalog,
    name: &str,
    columns: &str,
    adjust: impl FnOnce(&mut TableDefinition) -> Result<()>,
    make: impl FnOnce(RowType) -> Result<Backing>,
) -> Result<()> {
    let list = if columns.trim().is_empty() { String::new() } else { format!("({columns})") };
    let statement = Statement::parse(&format!("CREATE TABLE {} {list}", quote(name)))?;
    let StatementKind::Catalog(CatalogStatement::CreateTable(create)) = statement.kind() else {
        return Err(Error::sql("expected the declarations of columns").at(statement.span()));
    };
    let (mut create, mut changed) = (create.clone(), catalog.clone());
    // Other sessions, and the next run of a server, do not have the program's table.
    create.temporary = catalog.is_shared;
    adjust(&mut create.definition)?;
    guarded(|| changed.execute(&CatalogStatement::CreateTable(create), &bind::Checker))?;
    let object = ObjectName { parts: vec![name.to_owned()], span: Span::default() };
    changed.supply(&object, |fields| {
        let row_type = RowType::new(name, fields.clone().into(), &catalog.settings.zone);
        Ok(match make(row_type)? {
            Backing::Source(source) => Supplied { fields, source: Some(source), sink: None },
            Backing::Sink(sink) => Supplied { fields, source: None, sink: Some(sink) },
        })
    })?;
    *catalog = changed;
    Ok(())
}
