//! A catalog as a server keeps it between its runs.
//!
//! Tables and views are SQL, as it was written. So an option that was given by reference is kept as that reference. Nothing
//! is bound when they are read back, so no order matters and no other server has to answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::functions::PythonSettings;
use super::materialized::{Materialized, RefreshFacts};
use super::show_create::table_body;
use super::{Catalog, Container, Namespace, Object, Path, Settings, Table, View, containers};
use crate::connectors::{CatalogServer, FoundTable, Layout, StoredTable, catalog_server};
use crate::error::{Error, Result, Span};
use crate::sql;
use crate::sql::ast::{self, CatalogStatement, Name, Property, StatementKind, TableDefinition};

type Pairs = Vec<(String, String)>;

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedCatalog {
    catalogs: BTreeMap<String, SavedContainer>,
    databases: Vec<(Namespace, SavedContainer)>,
    /// For each name that CREATE FUNCTION has given, the one under which the program registers that function.
    functions: BTreeMap<String, String>,
    loaded_with: BTreeMap<String, PythonSettings>,
    objects: Vec<SavedObject>,
}

/// What the statement of a job rests on.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedContext {
    catalog: SavedCatalog,
    namespace: Namespace,
    settings: Pairs,
    is_of_client: bool,
}

#[derive(Serialize, Deserialize)]
struct SavedContainer {
    comment: Option<String>,
    options: Pairs,
}

#[derive(Serialize, Deserialize)]
struct SavedObject {
    path: Path,
    is_temporary: bool,
    definition: Definition,
}

#[derive(Serialize, Deserialize)]
enum Definition {
    Table {
        /// What follows the name in CREATE TABLE, up to the options.
        body: String,
        options: Pairs,
        stored: Option<(String, Layout)>,
        materialized: Option<Box<SavedMaterialized>>,
    },
    View {
        query: String,
        columns: Vec<String>,
        namespace: Namespace,
        comment: Option<String>,
    },
}

#[derive(Serialize, Deserialize)]
struct SavedMaterialized {
    query: String,
    context: SavedContext,
    facts: RefreshFacts,
}

/// What reading a catalog back needs.
pub(crate) struct Restoring<'a> {
    /// It has the program's own functions and tables.
    pub base: &'a Catalog,
    pub confinement: &'a Arc<super::Confinement>,
    /// Every mention of one id gets the same table.
    pub tables: BTreeMap<String, Arc<StoredTable>>,
}

fn pairs(options: &[Property]) -> Pairs {
    options.iter().map(|option| (option.key.clone(), option.value.clone())).collect()
}

fn properties(pairs: &Pairs) -> Vec<Property> {
    let property = |(key, value): &(String, String)| Property {
        key: key.clone(),
        value: value.clone(),
        span: Span::default(),
    };
    pairs.iter().map(property).collect()
}

impl SavedContainer {
    fn of(container: &Container) -> SavedContainer {
        SavedContainer { comment: container.comment.clone(), options: pairs(&container.options) }
    }

    fn restore(&self) -> Container {
        Container {
            comment: self.comment.clone(),
            options: properties(&self.options),
            server: None,
        }
    }
}

impl Catalog {
    pub fn saved(&self) -> SavedCatalog {
        let mut functions = BTreeMap::new();
        for (name, function) in &self.functions {
            let registered = self.registered.iter().find(|(_, it)| Arc::ptr_eq(it, function));
            if let Some((identifier, _)) = registered.filter(|it| it.0.to_uppercase() != *name) {
                functions.insert(name.clone(), identifier.clone());
            }
        }
        let own =
            self.permanent.sorted().filter(|(path, _)| self.server_of(&path.namespace).is_none());
        let (catalogs, databases) = (self.catalogs.iter(), self.databases.iter());
        SavedCatalog {
            catalogs: catalogs.map(|(name, it)| (name.clone(), SavedContainer::of(it))).collect(),
            databases: databases.map(|(name, it)| (name.clone(), SavedContainer::of(it))).collect(),
            functions,
            loaded_with: self.loaded_with.clone(),
            objects: own.filter_map(|(path, object)| save(path, object, false)).collect(),
        }
    }

    pub fn saved_context(&self) -> SavedContext {
        let mut catalog = self.saved();
        catalog
            .objects
            .extend(self.temporary.sorted().filter_map(|(path, it)| save(path, it, true)));
        SavedContext {
            catalog,
            namespace: self.namespace.clone(),
            settings: self.settings.for_job(),
            is_of_client: self.confinement.is_some(),
        }
    }
}

/// None for a table that the program makes at each start.
fn save(path: &Path, object: &Object, is_temporary: bool) -> Option<SavedObject> {
    let definition = match object {
        Object::Table(table) if table.supplied.is_some() => return None,
        Object::Table(table) => Definition::Table {
            body: body_of(table),
            options: pairs(&table.definition.options),
            stored: table.stored.as_ref().map(|stored| (stored.id.clone(), stored.layout.clone())),
            materialized: table.materialized.as_ref().map(|it| {
                Box::new(SavedMaterialized {
                    query: it.query.whole.text().to_owned(),
                    context: it.context.saved_context(),
                    facts: it.facts.clone(),
                })
            }),
        },
        Object::View(view) => Definition::View {
            query: view.query.whole.text().to_owned(),
            columns: view.columns.iter().map(|name| name.text.clone()).collect(),
            namespace: view.namespace.clone(),
            comment: view.comment.clone(),
        },
    };
    Some(SavedObject { path: path.clone(), is_temporary, definition })
}

fn parse(path: &Path, text: &str) -> Result<StatementKind> {
    let parsed = sql::parse(&format!("the definition of `{}`", path.name), text)?.pop();
    parsed
        .map(|it| it.kind)
        .ok_or_else(|| Error::data(format!("`{}` has no definition", path.name)))
}

fn parse_body(path: &Path, body: &str) -> Result<TableDefinition> {
    match parse(path, &format!("CREATE TABLE t {body}"))? {
        StatementKind::Catalog(CatalogStatement::CreateTable(create)) => Ok(create.definition),
        _ => Err(Error::data(format!("the definition of `{}` is no table's", path.name))),
    }
}

fn body_of(table: &Table) -> String {
    table_body(&TableDefinition { options: Vec::new(), ..table.definition.clone() })
}

/// Refuses a table with which the server's next start would fail, as one whose query has given it a type that SQL cannot write.
pub(super) fn check_reads_back(path: &Path, table: &Table) -> Result<()> {
    let read_back =
        parse_body(path, &body_of(table)).map(|it| Table::new(String::new(), it).physical_fields());
    if read_back.is_ok_and(|fields| fields == table.physical_fields()) {
        return Ok(());
    }
    Err(Error::sql(format!("a column of `{}` has a type that cannot be declared", path.name))
        .at(&table.definition.span)
        .help("CAST it, as each NULL within a collection or a ROW must be"))
}

/// Stands for the server of a catalog whose options cannot be used at this start, so that the rest of the engine still works.
struct Unusable(Error);

impl CatalogServer for Unusable {
    fn databases(&self) -> Result<Vec<String>> {
        Err(self.0.clone())
    }

    fn tables(&self, _: &str, _: Option<&[String]>) -> Result<Vec<FoundTable>> {
        Err(self.0.clone())
    }
}

fn parse_query(path: &Path, text: &str) -> Result<ast::Query> {
    match parse(path, text)? {
        StatementKind::Query(query) => Ok(*query),
        _ => Err(Error::data(format!("the definition of `{}` is no query", path.name))),
    }
}

impl Restoring<'_> {
    pub fn catalog(&mut self, saved: &SavedCatalog) -> Result<Catalog> {
        let mut catalog = self.base.clone();
        catalog.databases =
            saved.databases.iter().map(|(name, it)| (name.clone(), it.restore())).collect();
        catalog.catalogs.clear();
        for (name, saved) in &saved.catalogs {
            let mut container = saved.restore();
            let kind = container.option(containers::TYPE).map_or("", |kind| &kind.value);
            let server =
                catalog_server(kind, &container.options, &Span::default(), &catalog.settings.s3);
            container.server = server.unwrap_or_else(|error| {
                Some(Arc::new(Unusable(error.context(format!("the catalog `{name}`")))))
            });
            catalog.catalogs.insert(name.clone(), container);
        }
        for (name, identifier) in &saved.functions {
            let settings = saved.loaded_with.get(identifier).cloned().unwrap_or_default();
            catalog.load_python(identifier, settings).map_err(|error| {
                error.context(format!("the function `{name}` is '{identifier}'"))
            })?;
            catalog.functions.insert(name.clone(), Arc::clone(&catalog.registered[identifier]));
        }
        for SavedObject { path, is_temporary, definition } in &saved.objects {
            let object = self.object(path, definition)?;
            catalog.shelf(*is_temporary).insert(path.clone(), object);
        }
        Ok(catalog)
    }

    pub fn context(&mut self, saved: &SavedContext) -> Result<Catalog> {
        let mut catalog = self.catalog(&saved.catalog)?;
        catalog.namespace = saved.namespace.clone();
        catalog.settings = Settings::of_snapshot(&saved.settings)?;
        catalog.settings.take_operators(&self.base.settings)?;
        catalog.confinement = saved.is_of_client.then(|| Arc::clone(self.confinement));
        Ok(catalog)
    }

    fn object(&mut self, path: &Path, definition: &Definition) -> Result<Object> {
        let name = path.name.clone();
        match definition {
            Definition::View { query, columns, namespace, comment } => {
                let query = parse_query(path, query)?;
                let column = |text: &String| Name { text: text.clone(), span: Span::default() };
                let columns = columns.iter().map(column).collect();
                let (namespace, comment) = (namespace.clone(), comment.clone());
                Ok(Object::View(Arc::new(View { name, query, columns, namespace, comment })))
            }
            Definition::Table { body, options, stored, materialized } => {
                let options = properties(options);
                let mut table =
                    Table::new(name, TableDefinition { options, ..parse_body(path, body)? });
                if let Some((id, layout)) = stored {
                    let new = || StoredTable::new(id.clone(), layout.clone());
                    table.stored =
                        Some(Arc::clone(self.tables.entry(id.clone()).or_insert_with(new)));
                }
                if let Some(saved) = materialized {
                    table.materialized = Some(Arc::new(Materialized {
                        query: parse_query(path, &saved.query)?,
                        context: self.context(&saved.context)?,
                        facts: saved.facts.clone(),
                    }));
                }
                Ok(Object::Table(Arc::new(table)))
            }
        }
    }
}
