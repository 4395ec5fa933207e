//! The table that takes a job's rejected rows.

use super::*;
use crate::catalog::Object;
use crate::connectors::WrittenBy;

/// The table of `plimsoll.rejects.table`, if that is set.
pub(crate) fn rejects_table(catalog: &Catalog) -> Result<Option<RejectsTable>> {
    let Some(name) = &catalog.settings.rejects_table else { return Ok(None) };
    let table = Binder::new(catalog).rejects_table(name);
    table
        .map(Some)
        .map_err(|error| error.context("rejected rows cannot go to 'plimsoll.rejects.table'"))
}

impl Binder<'_> {
    fn rejects_table(&mut self, name: &ast::ObjectName) -> Result<RejectsTable> {
        let Object::Table(table) = self.catalog.lookup(name, &self.namespace)? else {
            return Err(Error::sql(format!("`{}` is a view", name.parts.join("."))));
        };
        let (schema, span) = (self.schema(&table)?, &table.definition.span);
        let sink = self.sink(&table, &schema, &[], false, span)?;
        if sink.stored_table().is_some_and(|it| it.layout.writer != WrittenBy::Clients) {
            return Err(Error::sql(format!("`{}` is a materialized table", table.name)));
        } else if !sink.metadata().is_empty() {
            return Err(Error::sql(format!("table `{}` has metadata to write", table.name))
                .at(span)
                .help("declare those columns as METADATA VIRTUAL"));
        }
        let mut columns = Vec::new();
        for field in &schema.stored[..schema.physical] {
            let Some(column) = REJECT_FIELDS.iter().position(|name| *name == field.name) else {
                return Err(Error::sql(format!("a rejected row has no `{}`", field.name))
                    .at(span)
                    .help(format!("the columns may be any of {}", REJECT_FIELDS.join(", "))));
            };
            if field.ty != DataType::STRING || !field.nullable {
                let message = format!("column `{}` must be a STRING that may be NULL", field.name);
                return Err(Error::sql(message).at(span));
            }
            columns.push(column);
        }
        let (name, span) = (table.name.clone(), span.clone());
        let table = SinkTable { name, sink, primary_key: Vec::new(), on_conflict: None, span };
        Ok(RejectsTable { table, columns })
    }
}
