//! Materialized tables in the catalog. An entry says what its job should be doing, and the engine sees to that.

use std::sync::Arc;

use super::show_create::{quote_name, table_body};
use super::{Binder, Catalog, Object, Path, Table};
use crate::connectors::{Layout, StoredTable, WrittenBy};
use crate::error::{Error, Result};
use crate::sql;
use crate::sql::ast::{ColumnKind, CreateMode, CreateTable, ObjectKind, ObjectName, Query};
use crate::types::Field;

#[derive(Clone)]
pub(crate) struct Materialized {
    pub query: Query,
    /// The settings and the definitions that the query rests on, as they were when its job was last started.
    pub context: Catalog,
    pub facts: RefreshFacts,
}

/// The part of a [`Materialized`] that is saved as it is.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct RefreshFacts {
    /// The columns of the table that those of the query go to.
    pub columns: Vec<String>,
    /// The columns that its statement has declared, and those that it has listed only to order them.
    pub declared: Vec<String>,
    pub order: Vec<String>,
    /// In milliseconds.
    pub freshness: Option<i64>,
    pub is_suspended: bool,
    /// Each statement that starts its job anew counts one.
    pub starts: u64,
    /// The ids of the stored tables that the query reads, and whether it reads any other.
    pub inputs: Vec<String>,
    pub has_other_inputs: bool,
}

/// What the planner has found of the query of a materialized table.
pub(crate) struct QueryTraits {
    pub fields: Vec<Field>,
    pub keys: Vec<Vec<usize>>,
    pub is_updating: bool,
    pub writer: WrittenBy,
}

impl std::fmt::Debug for Materialized {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.facts.fmt(f)
    }
}

impl Table {
    pub fn physical_fields(&self) -> Vec<Field> {
        let mut fields = Vec::new();
        for column in &self.definition.columns {
            if let ColumnKind::Physical { ty, nullable, .. } = &column.kind {
                fields.push(Field {
                    nullable: *nullable,
                    ..Field::new(&column.name.text, ty.clone())
                });
            }
        }
        fields
    }

    /// How its rows would be stored if clients wrote them.
    pub fn layout(&self) -> Layout {
        let fields = self.physical_fields();
        let names = self.definition.primary_key.iter();
        let key: Vec<_> =
            names.filter_map(|name| fields.iter().position(|it| it.name == name.text)).collect();
        let is_updating = !key.is_empty();
        Layout { fields, key: is_updating.then_some(key), is_updating, writer: WrittenBy::Clients }
    }

    fn layout_for(&self, query: &QueryTraits) -> Layout {
        let Layout { fields, key: declared, .. } = self.layout();
        // A column that is converted on its way may lose what told its rows apart.
        let place = |&column: &usize| {
            let given = &query.fields[column];
            fields.iter().position(|field| field.name == given.name && field.ty == given.ty)
        };
        let keys: Vec<Vec<usize>> =
            query.keys.iter().filter_map(|key| key.iter().map(place).collect()).collect();
        let replaces_rows = declared.as_ref().is_some_and(|declared| {
            !keys.iter().any(|key| key.iter().all(|column| declared.contains(column)))
        });
        Layout {
            key: declared.or_else(|| keys.into_iter().next()),
            is_updating: query.is_updating || replaces_rows || query.writer == WrittenBy::Batches,
            writer: query.writer,
            fields,
        }
    }
}

impl Catalog {
    pub fn path_of(&self, name: &ObjectName) -> Path {
        self.namespace.qualify(name)
    }

    /// The permanent table at `path`.
    pub fn table_at(&self, path: &Path) -> Option<&Arc<Table>> {
        match self.permanent.get(path)? {
            Object::Table(table) => Some(table),
            Object::View(_) => None,
        }
    }

    /// Fails unless `name` is that of a materialized table.
    pub fn find_materialized(&self, name: &ObjectName) -> Result<(Arc<Table>, Arc<Materialized>)> {
        let path = self.path_of(name);
        if !self.permanent.contains(&path) {
            return Err(self.no_object("materialized table", name, &path));
        }
        let table = self.table_at(&path);
        let found =
            table.and_then(|it| Some((Arc::clone(it), Arc::clone(it.materialized.as_ref()?))));
        found.ok_or_else(|| {
            Error::sql(format!("`{}` is not a materialized table", path.name)).at(&name.span)
        })
    }

    /// Whether the name is free, or may be taken over. False if IF NOT EXISTS finds it taken.
    pub fn admits_materialized(&self, create: &CreateTable) -> Result<bool> {
        let place = self.place(ObjectKind::Table, &create.name, create.mode, false)?;
        let Some(path) = place else { return Ok(false) };
        self.check_own(&path.namespace, &create.name)?;
        if create.mode == CreateMode::OrReplace && self.permanent.contains(&path) {
            self.find_materialized(&create.name)?;
        }
        Ok(true)
    }

    /// Makes the entry for `path`. It keeps the rows of the table that is there if that means the same and `keeps_rows`.
    pub fn define_materialized(
        &mut self,
        path: &Path,
        create: &CreateTable,
        mut materialized: Materialized,
        query: &QueryTraits,
        keeps_rows: bool,
        binder: &dyn Binder,
    ) -> Result<()> {
        let definition = super::create::with_query_columns(create, &query.fields)?;
        let mut table = self.checked_table(path, definition, binder)?;
        let layout = table.layout_for(query);
        let meaning_of = |materialized: &Materialized| {
            let shaping = materialized.context.digest_of_query(materialized.query.whole.text());
            sql::digest(&format!("'{shaping}' {}", path.quoted()))
        };
        let (meaning, facts) = (meaning_of(&materialized), &mut materialized.facts);
        if let Some(old) = self.table_at(path)
            && let (Some(before), Some(stored)) = (&old.materialized, &old.stored)
        {
            let is_same = keeps_rows
                && stored.layout == layout
                && before.facts.inputs == facts.inputs
                && meaning_of(before) == meaning;
            facts.starts = before.facts.starts + 1;
            facts.is_suspended = before.facts.is_suspended;
            if is_same {
                table.stored = Some(Arc::clone(stored));
            }
        }
        // A script that runs again must find its tables in the state folder.
        let id = match self.is_shared {
            true => super::new_id(),
            false => sql::digest(&format!(
                "'{meaning}' {} '{}' '{}'",
                facts.starts,
                facts.inputs.concat(),
                sql::digest(&table_body(&table.definition))
            )),
        };
        table.stored.get_or_insert_with(|| StoredTable::new(id, layout));
        table.materialized = Some(Arc::new(materialized));
        self.put_table(path, table);
        Ok(())
    }

    pub fn put_table(&mut self, path: &Path, table: Table) {
        self.permanent.insert(path.clone(), Object::Table(Arc::new(table)));
    }

    pub fn drop_materialized(&mut self, name: &ObjectName, if_exists: bool) -> Result<()> {
        let path = self.path_of(name);
        if !if_exists || self.permanent.contains(&path) {
            self.find_materialized(name)?;
            self.permanent.remove(&path);
        }
        Ok(())
    }
}

/// Refuses a statement that is for other tables.
pub(super) fn check_plain(object: &Object, name: &ObjectName, verb: &str) -> Result<()> {
    match object {
        Object::Table(table) if table.materialized.is_some() => {
            Err(Error::sql(format!("`{}` is a materialized table", table.name))
                .at(&name.span)
                .help(format!("write {verb} MATERIALIZED TABLE")))
        }
        _ => Ok(()),
    }
}

impl Materialized {
    /// The INSERT that its job runs, and the catalog in which that may write the table.
    pub fn job(&self, path: &Path, table: &Table) -> (String, Catalog) {
        let mut catalog = self.context.clone();
        let writable = Table { materialized: None, ..table.clone() };
        catalog.temporary.insert(path.clone(), Object::Table(Arc::new(writable)));
        let columns = Vec::from_iter(self.facts.columns.iter().map(|name| quote_name(name)));
        let (columns, query) = (columns.join(", "), self.query.whole.text());
        (format!("INSERT INTO {} ({columns}) {query}", path.quoted()), catalog)
    }

    /// What follows the name in SHOW CREATE.
    pub(super) fn body(&self, table: &Table) -> String {
        let mut sql = table_body(&table.definition);
        if let Some(millis) = self.facts.freshness {
            let units = [(86_400_000, "DAY"), (3_600_000, "HOUR"), (60_000, "MINUTE")];
            let whole = units.into_iter().find(|(unit, _)| millis % unit == 0);
            let (unit, name) = whole.unwrap_or((1000, "SECOND"));
            sql += &format!("FRESHNESS = INTERVAL '{}' {name}\n", millis as f64 / unit as f64);
        }
        let is_full =
            table.stored.as_ref().is_some_and(|it| it.layout.writer == WrittenBy::Batches);
        let mode = if is_full { "FULL" } else { "CONTINUOUS" };
        sql + &format!("REFRESH_MODE = {mode}\nAS {}\n", self.query.whole.text())
    }
}
