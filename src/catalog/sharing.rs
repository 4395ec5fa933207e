//! How the sessions and the jobs of an engine share a catalog.

use std::sync::Arc;

use super::shelf::Shelf;
use super::{Catalog, Object, Path, Table};

impl Catalog {
    /// Takes from `other` what all sessions have in common. Settings, the database in use and temporary objects stay.
    pub fn adopt(&mut self, other: &Catalog) {
        self.registered.clone_from(&other.registered);
        self.functions.clone_from(&other.functions);
        self.loaded_with.clone_from(&other.loaded_with);
        self.catalogs.clone_from(&other.catalogs);
        self.databases.clone_from(&other.databases);
        self.permanent = other.permanent.clone();
    }

    /// With only the tables and views that `statement` may rest on. A job keeps this, so later statements do not change it.
    pub fn restricted_to(&self, statement: &str) -> Catalog {
        let (permanent, temporary) = (Shelf::default(), Shelf::default());
        let mut restricted =
            Catalog { permanent, temporary, unapplied: Vec::new(), ..self.clone() };
        let rejects = self.settings.rejects_table.as_ref().map_or("", |name| name.span.text());
        for (path, object) in self.named_by(&format!("{statement}\n{rejects}")) {
            let is_temporary = self.temporary.get(path).is_some_and(|it| std::ptr::eq(it, object));
            let object = match object {
                // Its own context would bring the whole chain of tables along.
                Object::Table(table) if table.materialized.is_some() => {
                    Object::Table(Arc::new(Table { materialized: None, ..Table::clone(table) }))
                }
                _ => object.clone(),
            };
            restricted.shelf(is_temporary).insert(path.clone(), object);
        }
        restricted
    }

    pub fn has_database(&self, namespace: &super::Namespace) -> bool {
        self.databases.contains_key(namespace)
    }

    /// The context of a job with what `present` says of its tables that have connectors. The job's state still fits that,
    /// as it would not fit another view or another stored table.
    pub fn with_connectors_of(&self, present: &Catalog) -> Catalog {
        let mut updated = self.clone();
        updated.catalogs.extend(present.catalogs.clone());
        for (path, object) in self.permanent.sorted() {
            if let (Object::Table(old), Some(new)) = (object, present.table_at(path))
                && old.stored.is_none()
                && new.stored.is_none()
            {
                updated.permanent.insert(path.clone(), Object::Table(Arc::clone(new)));
            }
        }
        updated
    }

    /// The context of a job with the definitions that `present` has. Those that it lacks stay as they were.
    pub fn updated_from(&self, present: &Catalog) -> Catalog {
        let mut updated = self.clone();
        updated.adopt(present);
        for (path, object) in self.permanent.sorted() {
            if !updated.permanent.contains(path) {
                updated.permanent.insert(path.clone(), object.clone());
            }
        }
        updated
    }

    /// Its own tables: not those that it only shows of a server.
    pub fn own_tables(&self, temporary: bool) -> impl Iterator<Item = (&Path, &Arc<Table>)> {
        let shelf = if temporary { &self.temporary } else { &self.permanent };
        shelf.sorted().filter_map(move |(path, object)| match object {
            Object::Table(table) if temporary || self.server_of(&path.namespace).is_none() => {
                Some((path, table))
            }
            _ => None,
        })
    }
}
