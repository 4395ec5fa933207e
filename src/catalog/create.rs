//! CREATE TABLE, with LIKE and AS, and CREATE VIEW; and the checks that every definition passes.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::Arc;

use super::mirror::Repeated;
use super::{Binder, Catalog, Object, Path, Table, View, set_options, taken};
use crate::connectors::{StoredTable, lacks_connector};
use crate::error::{Error, Result};
use crate::sql::ast::{
    ColumnDefinition, ColumnKind, CreateMode, CreateTable, CreateView, Feature, Like, Merge, Name,
    ObjectKind, ObjectName, TableDefinition,
};
use crate::types::{DataType, Field};

impl Catalog {
    pub(super) fn create_table(&mut self, create: &CreateTable, binder: &dyn Binder) -> Result<()> {
        self.add_table(create, Repeated::of(create.mode), binder, |catalog| {
            let own = create.definition.clone();
            let Some(like) = &create.like else { return Ok(own) };
            match catalog.lookup(&like.source, &catalog.namespace)? {
                Object::Table(source) => inherit(own, &source.definition, like),
                Object::View(_) => {
                    Err(Error::sql("LIKE needs a table, and this is a view").at(&like.source.span))
                }
            }
        })?;
        Ok(())
    }

    /// Registers the table for a query that has `columns`, or gives `None` if IF NOT EXISTS found
    /// one. The table may have more columns, and in another order: fill it by name.
    pub fn create_table_as(
        &mut self,
        table: &CreateTable,
        columns: &[Field],
        binder: &dyn Binder,
    ) -> Result<Option<Arc<Table>>> {
        self.add_table(table, Repeated::LeavesUnfilled, binder, |_| {
            with_query_columns(table, columns)
        })
    }

    fn add_table(
        &mut self,
        create: &CreateTable,
        repeated: Repeated,
        binder: &dyn Binder,
        define: impl FnOnce(&Catalog) -> Result<TableDefinition>,
    ) -> Result<Option<Arc<Table>>> {
        let place = self.place(ObjectKind::Table, &create.name, create.mode, create.temporary)?;
        let Some(path) = place else { return Ok(None) };
        if !create.temporary
            && let Some(old) = self.permanent.get(&path)
        {
            super::materialized::check_plain(old, &create.name, "CREATE OR ALTER")?;
        }
        let mut definition = define(self)?;
        self.confine(&mut definition.options)?;
        let mut table = self.checked_table(&path, definition, binder)?;
        if !create.temporary {
            if self.permanent.contains(&path) {
                // Replacing a server's table would drop its rows before the new ones are there.
                self.check_own(&path.namespace, &create.name)?;
            }
            table = self.note_table(&path, &create.name, table, repeated, binder)?;
        }
        self.give_storage(&mut table);
        let table = Arc::new(table);
        self.shelf(create.temporary).insert(path, Object::Table(Arc::clone(&table)));
        Ok(Some(table))
    }

    /// A server stores the rows of a table without a connector. It gets a new store unless the one that it has still fits.
    pub(super) fn give_storage(&self, table: &mut Table) {
        let layout = table.layout();
        if !self.is_shared || !lacks_connector(&table.definition.options) {
            table.stored = None;
        } else if table.stored.as_ref().is_none_or(|stored| stored.layout != layout) {
            table.stored = Some(StoredTable::new(super::new_id(), layout));
        }
    }

    pub(super) fn create_view(&mut self, create: &CreateView, binder: &dyn Binder) -> Result<()> {
        let place = self.place(ObjectKind::View, &create.name, create.mode, create.temporary)?;
        let Some(path) = place else { return Ok(()) };
        if !create.temporary {
            self.check_own(&path.namespace, &create.name)?;
        }
        let view = View {
            name: path.name.clone(),
            query: create.query.clone(),
            columns: create.columns.clone(),
            namespace: self.namespace.clone(),
            comment: create.comment.clone(),
        };
        self.store_view(path, view, create.temporary, binder)
    }

    pub(super) fn store_view(
        &mut self,
        path: Path,
        view: View,
        temporary: bool,
        binder: &dyn Binder,
    ) -> Result<()> {
        self.view_columns(&view, binder)?;
        let has_options = |word: &String| {
            word.to_uppercase().contains("OPTIONS") && word.contains('(') && !word.starts_with('\'')
        };
        if self.confinement.is_some()
            && !temporary
            && crate::sql::words(view.query.whole.text()).iter().any(has_options)
        {
            // The operator's own jobs may come to read the view, and nothing would check the hint then.
            return Err(Error::sql(
                "a client's view cannot have an OPTIONS hint, unless it is TEMPORARY",
            )
            .at(&view.query.span)
            .help("create a table with those options"));
        }
        let (view, name_was_in_use) = (Arc::new(view), self.visible(&path).is_some());
        self.shelf(temporary).insert(path, Object::View(Arc::clone(&view)));
        if name_was_in_use {
            // The query may have read what had this name, and would now read itself.
            self.view_columns(&view, binder)?;
        }
        Ok(())
    }

    /// The columns of a view, under the names that it gives them.
    pub(super) fn view_columns(&self, view: &View, binder: &dyn Binder) -> Result<Vec<Field>> {
        let mut fields = binder.view_columns(self, view)?;
        let Some((first, last)) = view.columns.first().zip(view.columns.last()) else {
            return Ok(fields);
        };
        if view.columns.len() != fields.len() {
            let (named, found) = (view.columns.len(), fields.len());
            let message = format!("the view names {named} columns, and its query has {found}");
            return Err(Error::sql(message).at(&first.span.to(&last.span)));
        }
        check_distinct(&view.columns, "the view")?;
        for (field, name) in fields.iter_mut().zip(&view.columns) {
            field.name.clone_from(&name.text);
        }
        Ok(fields)
    }

    /// Where a new object goes, or `None` if IF NOT EXISTS finds the name taken.
    pub(super) fn place(
        &self,
        kind: ObjectKind,
        name: &ObjectName,
        mode: CreateMode,
        temporary: bool,
    ) -> Result<Option<Path>> {
        let path = self.namespace.qualify(name);
        if !temporary {
            self.check_database(&path.namespace).map_err(|error| error.at(&name.span))?;
        }
        let shelf = if temporary { &self.temporary } else { &self.permanent };
        match (mode, shelf.get(&path)) {
            (CreateMode::IfNotExists, Some(_)) => return Ok(None),
            (CreateMode::Create, Some(old)) => {
                return Err(taken(old.kind(), name).help("drop it first, or write IF NOT EXISTS"));
            }
            (CreateMode::Replace, None) => {
                let error = self.no_object(kind.noun(), name, &path);
                return Err(error.help("CREATE OR REPLACE also creates what is missing"));
            }
            (_, Some(old)) => old.check_kind(kind, name)?,
            (_, None) => {}
        }
        Ok(Some(path))
    }

    /// Makes a table that keeps the promises on [`Table::definition`].
    pub(super) fn checked_table(
        &self,
        path: &Path,
        mut definition: TableDefinition,
        binder: &dyn Binder,
    ) -> Result<Table> {
        if definition.columns.is_empty() {
            let message = format!("the table `{}` has no columns", path.name);
            return Err(Error::sql(message).at(&definition.span));
        }
        let TableDefinition { columns, primary_key, key_name, partitioned_by, options, .. } =
            &mut definition;
        check_distinct(columns.iter().map(|column| &column.name), "the table")?;
        check_metadata_keys(columns)?;
        check_physical(columns, primary_key, "the PRIMARY KEY")?;
        check_physical(columns, partitioned_by, "PARTITIONED BY")?;
        let key: Vec<_> = primary_key.iter().map(|name| &*name.text).collect();
        for column in columns {
            if let ColumnKind::Physical { ty, nullable, .. } = &mut column.kind {
                *nullable &= !key.contains(&&*column.name.text);
                if self.is_shared {
                    *ty = ty.declarable();
                }
            }
        }
        if !key.is_empty() {
            key_name.get_or_insert_with(|| format!("PK_{}", key.join("_")));
        }
        let written = std::mem::take(options);
        set_options(options, &written);
        let table = Table::new(path.name.clone(), definition);
        binder.table_columns(self, &table)?;
        if self.is_shared {
            super::saved::check_reads_back(path, &table)?;
        }
        Ok(table)
    }
}

pub(super) fn column_index(columns: &[ColumnDefinition], name: &Name) -> Result<usize> {
    columns.iter().position(|column| column.name == *name).ok_or_else(|| {
        Error::sql(format!("unknown column `{}`", name.text))
            .at(&name.span)
            .suggest(&name.text, columns.iter().map(|column| &column.name.text))
    })
}

fn check_distinct<'a>(names: impl IntoIterator<Item = &'a Name>, owner: &str) -> Result<()> {
    let mut seen = BTreeSet::new();
    match names.into_iter().find(|name| !seen.insert(&name.text)) {
        Some(Name { text, span }) => {
            Err(Error::sql(format!("{owner} has the column `{text}` twice")).at(span))
        }
        None => Ok(()),
    }
}

fn check_physical(columns: &[ColumnDefinition], names: &[Name], clause: &str) -> Result<()> {
    for name in names {
        if !matches!(columns[column_index(columns, name)?].kind, ColumnKind::Physical { .. }) {
            let column = &name.text;
            let message = format!("{clause} needs physical columns, and `{column}` is not one");
            return Err(Error::sql(message).at(&name.span));
        }
    }
    check_distinct(names, clause)
}

fn check_metadata_keys(columns: &[ColumnDefinition]) -> Result<()> {
    let mut seen = BTreeSet::new();
    for ColumnDefinition { name, kind, .. } in columns {
        if let ColumnKind::Metadata { key, .. } = kind
            && !seen.insert(key)
        {
            return Err(Error::sql(format!("two columns read the metadata `{key}`"))
                .at(&name.span)
                .help("make one of them a computed column"));
        }
    }
    Ok(())
}

/// Adds to `own` what LIKE takes from `source`. The source's columns come first.
fn inherit(
    mut own: TableDefinition,
    source: &TableDefinition,
    like: &Like,
) -> Result<TableDefinition> {
    let merge = |feature| {
        let chosen = |wanted| like.options.iter().rfind(|(_, feature)| *feature == wanted);
        let default =
            if feature == Feature::Options { Merge::Overwriting } else { Merge::Including };
        chosen(feature).or(chosen(Feature::All)).map_or(default, |(merge, _)| *merge)
    };
    // Whether to take something that the source has, given the place of the table's own, if any.
    let takes = |feature, what: &str, own: Option<&_>| match (merge(feature), own) {
        (Merge::Excluding, _) | (Merge::Overwriting, Some(_)) => Ok(false),
        (_, None) => Ok(true),
        (Merge::Including, Some(span)) => Err(clash(what, feature).at(span)),
    };
    check_distinct(own.columns.iter().map(|column| &column.name), "the table")?;
    let mut columns = Vec::new();
    for column in &source.columns {
        let feature = match column.kind {
            ColumnKind::Physical { .. } => None,
            ColumnKind::Metadata { .. } => Some(Feature::Metadata),
            ColumnKind::Computed(_) => Some(Feature::Generated),
        };
        if feature.is_some_and(|feature| merge(feature) == Merge::Excluding) {
            continue;
        }
        let Some(index) = own.columns.iter().position(|own| own.name == column.name) else {
            columns.push(column.clone());
            continue;
        };
        let new = own.columns.remove(index);
        let what = format!("the column `{}`", new.name.text);
        let is_same_kind = discriminant(&new.kind) == discriminant(&column.kind);
        match feature {
            Some(feature) if is_same_kind => takes(feature, &what, Some(&new.name.span))?,
            _ => return Err(Error::sql(already_inherited(&what)).at(&new.name.span)),
        };
        columns.push(new);
    }
    own.columns.splice(..0, columns);

    let watermark = own.watermark.as_ref().map(|(column, _)| &column.span);
    if source.watermark.is_some() && takes(Feature::Watermarks, "a WATERMARK", watermark)? {
        own.watermark.clone_from(&source.watermark);
    }
    let key = own.primary_key.first().map(|column| &column.span);
    if !source.primary_key.is_empty() && takes(Feature::Constraints, "a PRIMARY KEY", key)? {
        (own.primary_key, own.key_name) = (source.primary_key.clone(), source.key_name.clone());
    }
    let partitions = own.partitioned_by.first().map(|column| &column.span);
    if !source.partitioned_by.is_empty() && takes(Feature::Partitions, "partitions", partitions)? {
        own.partitioned_by.clone_from(&source.partitioned_by);
    }
    for option in &source.options {
        let rival = own.options.iter().find(|own| own.key == option.key).map(|own| &own.span);
        if takes(Feature::Options, &format!("the option '{}'", option.key), rival)? {
            own.options.push(option.clone());
        }
    }
    Ok(own)
}

fn already_inherited(what: &str) -> String {
    format!("the table after LIKE already has {what}")
}

fn clash(what: &str, feature: Feature) -> Error {
    let verb = match feature {
        Feature::Constraints | Feature::Partitions => "EXCLUDING",
        _ => "OVERWRITING",
    };
    let feature = format!("{feature:?}").to_uppercase();
    Error::sql(already_inherited(what)).help(format!("write ({verb} {feature}) after its name"))
}

/// Declared columns that the query lacks come first. The others change the query's in place.
pub(super) fn with_query_columns(
    create: &CreateTable,
    fields: &[Field],
) -> Result<TableDefinition> {
    let mut table = create.definition.clone();
    check_distinct(table.columns.iter().map(|column| &column.name), "the table")?;
    let mut filled = Vec::new();
    for Field { name, ty, nullable, not_null_elements } in fields {
        let declared = table.columns.iter().position(|column| column.name.text == *name);
        let column =
            declared.map(|index| table.columns.remove(index)).unwrap_or_else(|| ColumnDefinition {
                name: Name { text: name.clone(), span: table.span.clone() },
                kind: ColumnKind::Physical {
                    ty: ty.clone(),
                    nullable: *nullable,
                    not_null_elements: not_null_elements.clone(),
                },
                comment: None,
            });
        let fault = match column.kind {
            ColumnKind::Computed(_) | ColumnKind::Metadata { is_virtual: true, .. } => {
                "cannot be written, but the query gives it"
            }
            ColumnKind::Physical { ty: DataType::Null, .. } => "is a NULL with no type; CAST it",
            _ => {
                filled.push(column);
                continue;
            }
        };
        return Err(Error::sql(format!("the column `{name}` {fault}")).at(&column.name.span));
    }
    for ColumnDefinition { name, kind, .. } in &table.columns {
        if let ColumnKind::Physical { nullable: false, .. } = kind {
            let message = format!("`{}` is NOT NULL, but the query does not give it", name.text);
            return Err(Error::sql(message).at(&name.span));
        }
    }
    if !create.column_order.is_empty() {
        check_distinct(&create.column_order, "the list")?;
        for name in &create.column_order {
            table.columns.push(filled.remove(column_index(&filled, name)?));
        }
        if let Some(ColumnDefinition { name, .. }) = filled.first() {
            let message = format!("the list leaves out the query's column `{}`", name.text);
            return Err(Error::sql(message).at(&table.span));
        }
    }
    table.columns.extend(filled);
    Ok(table)
}
