//! ALTER TABLE and ALTER VIEW. The changed definition is checked as a new one is.

use std::sync::Arc;

use super::create::column_index;
use super::{Binder, Catalog, Object, Path, Table, View, set_options, taken};
use crate::error::{Error, Result, Span};
use crate::sql::ast::{
    Change, ColumnDefinition, Name, ObjectKind, ObjectName, Position, Property, TableDefinition,
    TableElement,
};

impl Catalog {
    pub(super) fn alter_object(
        &mut self,
        kind: ObjectKind,
        name: &ObjectName,
        change: &Change,
        binder: &dyn Binder,
    ) -> Result<()> {
        let (path, object) = self.find_object(kind, name)?;
        super::materialized::check_plain(&object, name, "ALTER")?;
        let temporary = self.temporary.contains(&path);
        match (object, change) {
            (object, Change::Rename(new)) => self.rename(&path, object, new, temporary),
            (Object::View(old), Change::Query(query)) => {
                let (query, namespace) = (query.clone(), self.namespace.clone());
                let view = View { query, namespace, columns: Vec::new(), ..View::clone(&old) };
                self.store_view(path, view, temporary, binder)
            }
            (Object::View(_), _) => Err(Error::internal("a view was given a table's change")),
            (Object::Table(old), _) => {
                let mut definition = old.definition.clone();
                let table = change_table(&mut definition, change, &name.span)
                    .and_then(|()| self.confine(&mut definition.options))
                    .and_then(|()| self.checked_table(&path, definition, binder))
                    .map_err(|error| error.context(format!("cannot alter `{}`", path.name)))?;
                // Its rows stay, whether they are in memory or with the program.
                let mut table = Table { definition: table.definition, ..Table::clone(&old) };
                if table.supplied.is_none() {
                    self.give_storage(&mut table);
                }
                self.shelf(temporary).insert(path, Object::Table(Arc::new(table)));
                Ok(())
            }
        }
    }

    /// A new name without a database stays in the old one.
    fn rename(
        &mut self,
        old: &Path,
        mut object: Object,
        name: &ObjectName,
        temporary: bool,
    ) -> Result<()> {
        let new = old.namespace.qualify(name);
        self.check_database(&new.namespace).map_err(|error| error.at(&name.span))?;
        let shelf = self.shelf(temporary);
        if let Some(other) = shelf.get(&new) {
            return Err(taken(other.kind(), name));
        }
        match &mut object {
            Object::Table(table) => Arc::make_mut(table).name.clone_from(&new.name),
            Object::View(view) => Arc::make_mut(view).name.clone_from(&new.name),
        }
        shelf.remove(old);
        shelf.insert(new, object);
        Ok(())
    }
}

/// The changes that tables, databases and catalogs have in common.
pub(super) fn change_properties(
    options: &mut Vec<Property>,
    comment: &mut Option<String>,
    change: &Change,
) {
    match change {
        Change::SetOptions(new) => set_options(options, new),
        Change::ResetOptions(keys) => options.retain(|x| keys.iter().all(|key| key.text != x.key)),
        Change::Comment(text) => *comment = Some(text.clone()),
        _ => {}
    }
}

fn change_table(table: &mut TableDefinition, change: &Change, place: &Span) -> Result<()> {
    match change {
        Change::Add(elements) | Change::Modify(elements) => {
            let replaces = matches!(change, Change::Modify(_));
            elements.iter().try_for_each(|element| put(table, element, replaces))?;
        }
        Change::RenameColumn(old, new) => {
            let index = column_index(&table.columns, old)?;
            check_unused(old, &table.partitioned_by, "PARTITIONED BY")?;
            let watermark = table.watermark.iter_mut().map(|(column, _)| column);
            let uses = table.primary_key.iter_mut().chain(watermark).filter(|name| *name == old);
            uses.chain([&mut table.columns[index].name]).for_each(|name| name.clone_from(new));
        }
        Change::DropColumns(names) => {
            for name in names {
                check_unused(name, &table.primary_key, "the PRIMARY KEY")?;
                check_unused(name, &table.partitioned_by, "PARTITIONED BY")?;
                check_unused(name, table.watermark.iter().map(|x| &x.0), "the WATERMARK")?;
                table.columns.remove(column_index(&table.columns, name)?);
            }
        }
        Change::DropPrimaryKey(name) => {
            let key = table.key_name.take().ok_or_else(|| lacks("PRIMARY KEY", place))?;
            if let Some(name) = name.as_ref().filter(|name| name.text != key) {
                return Err(lacks(&format!("constraint `{}`", name.text), &name.span)
                    .help(format!("its key is called `{key}`")));
            }
            table.primary_key.clear();
        }
        Change::DropWatermark => {
            table.watermark.take().ok_or_else(|| lacks("WATERMARK", place))?;
        }
        Change::ResetOptions(keys) if keys.iter().any(|key| key.text == "connector") => {
            return Err(Error::sql("'connector' can be SET, but not RESET").at(place));
        }
        _ => change_properties(&mut table.options, &mut table.comment, change),
    }
    Ok(())
}

/// ADD needs the element to be new, and MODIFY, which `replaces`, needs it to be there.
fn put(table: &mut TableDefinition, element: &TableElement, replaces: bool) -> Result<()> {
    let check = |is_there: bool, what: &str, span: &Span| match (is_there, replaces) {
        (true, false) => {
            Err(Error::sql(format!("it already has a {what}")).at(span).help("use MODIFY"))
        }
        (false, true) => Err(lacks(what, span).help("use ADD")),
        _ => Ok(()),
    };
    match element {
        TableElement::Watermark(column, expr) => {
            check(table.watermark.is_some(), "WATERMARK", &column.span)?;
            table.watermark = Some((column.clone(), expr.clone()));
        }
        TableElement::PrimaryKey { name, columns, span } => {
            check(!table.primary_key.is_empty(), "PRIMARY KEY", span)?;
            (table.key_name, table.primary_key) = (name.clone(), columns.clone());
        }
        TableElement::Column(column, position) => {
            let ColumnDefinition { name, comment, .. } = column;
            let old = column_index(&table.columns, name).ok();
            check(old.is_some(), &format!("column `{}`", name.text), &name.span)?;
            let old_comment = old.and_then(|index| table.columns.remove(index).comment);
            let index = match position {
                Some(Position::First) => 0,
                Some(Position::After(other)) => column_index(&table.columns, other)? + 1,
                None => old.unwrap_or(table.columns.len()),
            };
            let comment = comment.clone().or(old_comment);
            table.columns.insert(index, ColumnDefinition { comment, ..column.clone() });
        }
    }
    Ok(())
}

fn check_unused<'a>(
    column: &Name,
    uses: impl IntoIterator<Item = &'a Name>,
    clause: &str,
) -> Result<()> {
    if uses.into_iter().all(|name| name != column) {
        return Ok(());
    }
    Err(Error::sql(format!("{clause} uses the column `{}`", column.text)).at(&column.span))
}

fn lacks(what: &str, span: &Span) -> Error {
    Error::sql(format!("it has no {what}")).at(span)
}
