//! What a session tells a program that serves other programs: the types of a statement, its tables and its settings.

use super::engine::job_columns;
use super::statement::Prepared;
use super::{Column, Session, Signature, SqlType, Statement, TableInfo, TableKind};
use crate::catalog::{Catalog, Object};
use crate::error::Result;
use crate::plan::bind;
use crate::runtime::guarded;
use crate::sql::ast::StatementKind;
use crate::types::Field;

impl Session {
    /// The types of a statement's parameters and of its result. It runs nothing. If the statement has been given
    /// parameters, only their types count.
    pub fn signature(&mut self, statement: &Statement) -> Result<Signature> {
        self.adopt_catalog();
        let (statement, mut catalog) = (statement.with_null_parameters(), self.catalog.clone());
        catalog.parameters = statement.parameters();
        let is_query = matches!(statement.kind(), StatementKind::Query(_));
        catalog.settings.batch_mode |= is_query && self.selects_present_rows;
        let fields =
            guarded(|| fields_of(&statement, &mut catalog).map_err(|it| it.at(statement.span())))?;
        let numbers = 0..catalog.parameters.given.len();
        Ok(Signature {
            parameters: numbers
                .map(|number| SqlType::of(&catalog.parameters.type_of(number)))
                .collect(),
            columns: fields.as_deref().map(Column::all),
        })
    }

    /// The tables and views of all its databases, in the order of their full names. Of a catalog that a server keeps, it has
    /// those that statements have named.
    pub fn tables(&mut self) -> Result<Vec<TableInfo>> {
        self.adopt_catalog();
        let mut all = guarded(|| Ok(self.catalog.inventory(&bind::Checker)))?;
        all.sort_by(|a, b| a.0.cmp(&b.0));
        let mut tables = Vec::new();
        for (path, object, fields) in all {
            let (mut kind, mut primary_key) = (TableKind::View, Vec::new());
            if let Object::Table(table) = &object {
                kind = if table.materialized.is_some() {
                    TableKind::Materialized
                } else {
                    TableKind::Table
                };
                primary_key = match table.stored.as_ref().map(|stored| &stored.layout) {
                    Some(layout) => layout
                        .key
                        .iter()
                        .flatten()
                        .map(|&at| layout.fields[at].name.clone())
                        .collect(),
                    None => {
                        table.definition.primary_key.iter().map(|name| name.text.clone()).collect()
                    }
                };
            }
            let definition = guarded(|| self.catalog.definition(&path, &object, &bind::Checker));
            tables.push(TableInfo {
                definition: definition.unwrap_or_else(|error| format!("-- {}", error.message())),
                catalog: path.namespace.catalog,
                database: path.namespace.database,
                name: path.name,
                kind,
                columns: Column::all(&fields),
                primary_key,
            });
        }
        Ok(tables)
    }

    /// The catalog and the database in use.
    pub fn current_database(&self) -> (&str, &str) {
        let namespace = self.catalog.namespace();
        (&namespace.catalog, &namespace.database)
    }

    /// Each setting that has been set, with stars for a secret.
    pub fn settings(&self) -> Vec<(String, String)> {
        self.catalog
            .shown_settings()
            .map(|[key, value]| (key.to_owned(), value.to_owned()))
            .collect()
    }

    /// The zone in which it shows a `TIMESTAMP_LTZ`, such as `Europe/Berlin`.
    pub fn time_zone(&self) -> String {
        self.catalog.settings.zone.id()
    }
}

/// Binds as much of a statement as has parameters or gives rows.
fn fields_of(statement: &Statement, catalog: &mut Catalog) -> Result<Option<Vec<Field>>> {
    statement.mirror_tables(catalog)?;
    match statement.kind() {
        StatementKind::Query(query) => {
            return Ok(Some(bind::as_written(catalog, query)?.fields.clone()));
        }
        StatementKind::Insert(inserts) => {
            for insert in inserts {
                bind::insert_as_written(catalog, insert)?;
            }
        }
        StatementKind::Modify(modify) => {
            catalog.settings.batch_mode = true;
            bind::modification(catalog, modify)?;
        }
        StatementKind::Job(on_jobs) if statement.returns_rows() => {
            return Ok(Some(job_columns(on_jobs)));
        }
        _ if statement.returns_rows() => {
            if let Prepared::Planned(plan) = statement.prepare(catalog)? {
                return Ok(Some(plan.outputs[0].plan.fields.clone()));
            }
        }
        _ => {}
    }
    Ok(None)
}
