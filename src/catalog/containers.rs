//! Catalogs and databases: finding, choosing, creating, changing and dropping them.

use super::alter::change_properties;
use super::mirror::Repeated;
use super::{Catalog, Container, Namespace, set_options, taken};
use crate::connectors::{CatalogChange, catalog_server};
use crate::error::{Error, Result, Span};
use crate::sql::ast::{Change, CreateContainer, ObjectKind, ObjectName, Property};

pub(super) const TYPE: &str = "type";
const IN_MEMORY: &str = "generic_in_memory";
const DEFAULT_DATABASE: &str = "default-database";

/// The catalog that a session starts with.
pub(super) fn in_memory(namespace: &Namespace) -> Container {
    let option = |(key, value): (&str, &str)| Property {
        key: key.to_owned(),
        value: value.to_owned(),
        span: Span::default(),
    };
    let options = [(TYPE, IN_MEMORY), (DEFAULT_DATABASE, &namespace.database)].map(option).into();
    Container { options, ..Container::default() }
}

impl Container {
    fn new(create: &CreateContainer) -> Self {
        let mut container = Container { comment: create.comment.clone(), ..Container::default() };
        set_options(&mut container.options, &create.options);
        container
    }

    pub(super) fn option(&self, key: &str) -> Option<&Property> {
        self.options.iter().find(|option| option.key == key)
    }

    /// Of a catalog: the database that `USE CATALOG` chooses.
    fn default_database(&self) -> &str {
        self.option(DEFAULT_DATABASE).map_or("default", |option| &option.value)
    }

    fn check_as_catalog(&self, name: &ObjectName) -> Result<()> {
        let help = format!(
            "write '{TYPE}' = '{IN_MEMORY}', 'iceberg', or 'jdbc' for the tables of a database"
        );
        let Some(kind) = self.option(TYPE) else {
            return Err(Error::sql("the catalog has no type").at(&name.span).help(help));
        };
        if kind.value != IN_MEMORY {
            let message = format!("a catalog of type `{}` is not supported", kind.value);
            return Err(Error::sql(message).at(&kind.span).help(help));
        }
        let known = [TYPE, DEFAULT_DATABASE, "property-version"];
        match self.options.iter().find(|option| !known.contains(&&*option.key)) {
            Some(Property { key, span, .. }) => {
                Err(Error::sql(format!("unknown catalog option `{key}`"))
                    .at(span)
                    .suggest(key, known))
            }
            None => Ok(()),
        }
    }
}

impl Catalog {
    pub(super) fn find_catalog<'a>(&self, name: &'a ObjectName) -> Result<&'a str> {
        let catalog = catalog_name(name)?;
        self.check_catalog(catalog).map_err(|error| error.at(&name.span))?;
        Ok(catalog)
    }

    pub(super) fn find_database(&self, name: &ObjectName) -> Result<Namespace> {
        let namespace = self.database_name(name)?;
        self.check_database(&namespace).map_err(|error| error.at(&name.span))?;
        Ok(namespace)
    }

    fn database_name(&self, name: &ObjectName) -> Result<Namespace> {
        match &name.parts[..] {
            [database] => Ok(Namespace::new(&self.namespace.catalog, database)),
            [catalog, database] => Ok(Namespace::new(catalog, database)),
            _ => Err(Error::sql("the name of a database has at most two parts").at(&name.span)),
        }
    }

    fn check_catalog(&self, catalog: &str) -> Result<()> {
        if self.catalogs.contains_key(catalog) {
            return Ok(());
        }
        Err(Error::sql(format!("unknown catalog `{catalog}`"))
            .suggest(catalog, self.catalogs.keys()))
    }

    pub(super) fn check_database(&self, namespace: &Namespace) -> Result<()> {
        let Namespace { catalog, database } = namespace;
        self.check_catalog(catalog)?;
        if self.databases.contains_key(namespace) {
            return Ok(());
        }
        Err(Error::sql(format!("unknown database `{database}`"))
            .suggest(database, self.databases_in(catalog)))
    }

    pub(super) fn databases_in(&self, catalog: &str) -> impl Iterator<Item = &String> {
        self.databases.keys().filter(move |x| x.catalog == catalog).map(|x| &x.database)
    }

    pub(super) fn use_container(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<()> {
        self.namespace = if kind == ObjectKind::Catalog {
            let catalog = self.find_catalog(name)?;
            Namespace::new(catalog, self.catalogs[catalog].default_database())
        } else {
            self.find_database(name)?
        };
        Ok(())
    }

    pub(super) fn create_catalog(&mut self, create: &CreateContainer) -> Result<()> {
        let catalog = catalog_name(&create.name)?;
        if self.catalogs.contains_key(catalog) {
            return already_there(ObjectKind::Catalog, create);
        }
        self.store_catalog(&create.name, Container::new(create))
    }

    fn store_catalog(&mut self, name: &ObjectName, mut container: Container) -> Result<()> {
        self.confine(&mut container.options)?;
        let catalog = catalog_name(name)?;
        self.databases.entry(Namespace::new(catalog, container.default_database())).or_default();
        self.catalogs.insert(catalog.to_owned(), container.clone());
        let kind = container.option(TYPE).map_or("", |kind| &kind.value);
        if let Some(server) =
            catalog_server(kind, &container.options, &name.span, &self.settings.s3)?
        {
            return self.mirror_databases(catalog, server).map_err(|error| error.at(&name.span));
        }
        container.check_as_catalog(name)
    }

    pub(super) fn create_database(&mut self, create: &CreateContainer) -> Result<()> {
        let namespace = self.database_name(&create.name)?;
        self.check_catalog(&namespace.catalog).map_err(|error| error.at(&create.name.span))?;
        if self.databases.contains_key(&namespace) {
            return already_there(ObjectKind::Database, create);
        }
        let repeated = if create.if_not_exists { Repeated::DoesNothing } else { Repeated::Fails };
        self.note_change(&namespace, &create.name, CatalogChange::CreateDatabase, repeated)?;
        self.databases.insert(namespace, Container::new(create));
        Ok(())
    }

    pub(super) fn alter_container(
        &mut self,
        kind: ObjectKind,
        name: &ObjectName,
        change: &Change,
    ) -> Result<()> {
        if kind == ObjectKind::Catalog {
            let mut catalog = self.catalogs[self.find_catalog(name)?].clone();
            change_properties(&mut catalog.options, &mut catalog.comment, change);
            return self.store_catalog(name, catalog);
        }
        let database = self.databases.entry(self.find_database(name)?).or_default();
        change_properties(&mut database.options, &mut database.comment, change);
        Ok(())
    }

    pub(super) fn drop_catalog(&mut self, name: &ObjectName) -> Result<()> {
        let catalog = self.find_catalog(name)?;
        if catalog == self.namespace.catalog {
            return Err(in_use(ObjectKind::Catalog, name));
        }
        self.catalogs.remove(catalog);
        self.databases.retain(|namespace, _| namespace.catalog != catalog);
        self.permanent.retain(|path| path.namespace.catalog != catalog);
        Ok(())
    }

    pub(super) fn drop_database(&mut self, name: &ObjectName, cascade: bool) -> Result<()> {
        let namespace = self.find_database(name)?;
        if namespace == self.namespace {
            return Err(in_use(ObjectKind::Database, name));
        }
        if !cascade
            && let Some((path, _)) =
                self.permanent.sorted().find(|(path, _)| path.namespace == namespace)
        {
            let (database, object) = (&namespace.database, &path.name);
            let message = format!("the database `{database}` is not empty: it holds `{object}`");
            return Err(Error::sql(message).at(&name.span).help("add CASCADE to drop all of it"));
        }
        self.databases.remove(&namespace);
        self.permanent.retain(|path| path.namespace != namespace);
        Ok(())
    }
}

fn catalog_name(name: &ObjectName) -> Result<&str> {
    match &name.parts[..] {
        [catalog] => Ok(catalog),
        _ => Err(Error::sql("the name of a catalog has one part").at(&name.span)),
    }
}

fn already_there(kind: ObjectKind, create: &CreateContainer) -> Result<()> {
    if create.if_not_exists { Ok(()) } else { Err(taken(kind, &create.name)) }
}

fn in_use(kind: ObjectKind, name: &ObjectName) -> Error {
    Error::sql(format!(
        "cannot drop the {} `{}`, which is in use",
        kind.noun(),
        name.parts.join(".")
    ))
    .at(&name.span)
    .help("USE another one first")
}
