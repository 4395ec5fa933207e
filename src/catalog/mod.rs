//! What a session knows by name: catalogs, databases, tables, views and settings, all in memory.
//!
//! Tables and views are kept as they were written, and bound on each use. So a view follows
//! changes to its tables, and the options of a connector are checked only when a query needs it.

mod alter;
mod confinement;
mod containers;
mod create;
mod digest;
mod functions;
mod materialized;
mod mirror;
mod parameters;
mod saved;
mod settings;
mod sharing;
mod shelf;
mod show;
mod show_create;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use confinement::Confinement;
pub(crate) use materialized::{Materialized, QueryTraits, RefreshFacts};
pub(crate) use parameters::{Given, Parameters};
pub(crate) use saved::{Restoring, SavedCatalog, SavedContext};
pub(crate) use settings::{
    NestedNotNull, NullTimes, OnChange, Planning, RestartKind, RestartStrategy, Settings,
    TableSizes,
};
pub(crate) use snapshot::Snapshot;

use self::mirror::Repeated;
use self::shelf::Shelf;
use crate::connectors::{CatalogChange, CatalogServer, Log, Sink, Source, StoredTable};
use crate::error::{Error, Result};
use crate::expr::user::UserFunction;
use crate::sql::ast::{
    CatalogStatement, Name, ObjectKind, ObjectName, Property, Query, TableDefinition,
};
use crate::types::{Field, Value};

#[derive(Clone)]
pub(crate) struct Catalog {
    pub settings: Settings,
    /// Whether it is that of a server, which stores the rows of its tables without a connector.
    pub is_shared: bool,
    /// Present in the session of a server's client.
    pub confinement: Option<Arc<Confinement>>,
    pub parameters: Arc<Parameters>,
    /// The program's functions, by the names that it gave them.
    registered: BTreeMap<String, Arc<UserFunction>>,
    /// The same by the names that SQL knows, in upper case.
    functions: BTreeMap<String, Arc<UserFunction>>,
    /// Makes the function for the identifier of a `LANGUAGE PYTHON`.
    pub python: Option<Arc<functions::Loader>>,
    /// By the identifiers of the functions that it has made.
    loaded_with: BTreeMap<String, functions::PythonSettings>,
    /// The program's rules for rewriting plans. Their type is the planner's, which is a later layer.
    pub rules: Vec<Arc<dyn std::any::Any + Send + Sync>>,
    /// What `USE` chose.
    namespace: Namespace,
    catalogs: BTreeMap<String, Container>,
    databases: BTreeMap<Namespace, Container>,
    permanent: Shelf,
    /// These hide permanent objects of the same name. As in Flink, their database need not exist.
    temporary: Shelf,
    /// What its statements are to change in catalogs that are kept elsewhere.
    unapplied: Vec<mirror::Unapplied>,
}

/// A database, by its full name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Namespace {
    pub catalog: String,
    pub database: String,
}

/// The full name of a table or a view.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Path {
    pub namespace: Namespace,
    pub name: String,
}

/// What is known of a catalog or a database, besides what it holds.
#[derive(Clone, Default)]
struct Container {
    comment: Option<String>,
    options: Vec<Property>,
    /// Present if it is a catalog that mirrors a server.
    server: Option<Arc<dyn CatalogServer>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Object {
    Table(Arc<Table>),
    View(Arc<View>),
}

#[derive(Clone, Debug)]
pub(crate) struct Table {
    /// Without its catalog and database.
    pub name: String,
    /// Column names and option keys are distinct. Key and partition columns are physical, and key
    /// columns are NOT NULL.
    pub definition: TableDefinition,
    /// Its rows, if it has no connector.
    pub log: Arc<Log>,
    /// Present if they are there instead.
    pub stored: Option<Arc<StoredTable>>,
    pub materialized: Option<Arc<Materialized>>,
    pub supplied: Option<Supplied>,
}

impl Table {
    fn new(name: String, definition: TableDefinition) -> Table {
        let log = Arc::default();
        Table { name, definition, log, stored: None, materialized: None, supplied: None }
    }
}

/// 32 hex digits, as Flink's ids have.
pub(crate) fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// What stands for the connector of a table that the program has made.
#[derive(Clone)]
pub(crate) struct Supplied {
    /// The physical columns that it was made with.
    pub fields: Vec<Field>,
    pub source: Option<Arc<dyn Source>>,
    pub sink: Option<Arc<dyn Sink>>,
}

impl std::fmt::Debug for Supplied {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.fields.fmt(f)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct View {
    /// Without its catalog and database.
    pub name: String,
    pub query: Query,
    /// Names for all the query's columns, or none.
    pub columns: Vec<Name>,
    /// Where the names in the query are looked up: the database in use when it was written.
    pub namespace: Namespace,
    comment: Option<String>,
}

/// What the catalog needs from the planner, which is a later layer.
pub(crate) trait Binder {
    /// Binds the computed columns and the watermark. Gives one field for each declared column.
    fn table_columns(&self, catalog: &Catalog, table: &Table) -> Result<Vec<Field>>;

    /// Binds the query. It must refuse a view that reaches itself, as renaming can make one do.
    fn view_columns(&self, catalog: &Catalog, view: &View) -> Result<Vec<Field>>;

    fn function_names(&self) -> Vec<String>;
}

#[derive(Debug)]
pub(crate) enum Reply {
    Done,
    /// Done, with a line that the user should see.
    Note(String),
    Rows(Vec<Field>, Vec<Vec<Value>>),
}

impl Default for Catalog {
    fn default() -> Self {
        let namespace = Namespace::new("default_catalog", "default_database");
        Catalog {
            settings: Settings::default(),
            is_shared: false,
            confinement: None,
            parameters: Arc::default(),
            registered: BTreeMap::new(),
            functions: BTreeMap::new(),
            python: None,
            loaded_with: BTreeMap::new(),
            rules: Vec::new(),
            catalogs: [(namespace.catalog.clone(), containers::in_memory(&namespace))].into(),
            databases: [(namespace.clone(), Container::default())].into(),
            namespace,
            permanent: Shelf::default(),
            temporary: Shelf::default(),
            unapplied: Vec::new(),
        }
    }
}

impl Catalog {
    /// The database in use.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The table or view that `name` means to a query written in `namespace`.
    pub fn lookup(&self, name: &ObjectName, namespace: &Namespace) -> Result<Object> {
        let path = namespace.qualify(name);
        self.visible(&path).cloned().ok_or_else(|| self.no_object("table", name, &path))
    }

    /// Gives a table what `make` makes of its physical columns, in place of a connector.
    pub fn supply(
        &mut self,
        name: &ObjectName,
        make: impl FnOnce(Vec<Field>) -> Result<Supplied>,
    ) -> Result<()> {
        let path = self.namespace.qualify(name);
        if let Some(Object::Table(table)) = self.shelf(self.is_shared).get_mut(&path) {
            let table = Arc::make_mut(table);
            (table.supplied, table.stored) = (Some(make(table.physical_fields())?), None);
        }
        Ok(())
    }

    /// Gives a note for the user if the setting has no effect here.
    pub fn set(&mut self, property: &Property) -> Result<Option<String>> {
        self.check_not_too_late(property)?;
        let Some(confinement) = &self.confinement else { return self.settings.set(property) };
        let value = confinement.setting(settings::current_name(&property.key), &property.value);
        let value = value.map_err(|error| error.at(&property.span))?;
        self.settings.set(&Property { value, ..property.clone() })
    }

    /// Checks options that a statement has had a hand in, if that is a client's.
    pub fn confine(&self, options: &mut [Property]) -> Result<()> {
        self.confinement.as_ref().map_or(Ok(()), |confinement| confinement.admit(options))
    }

    /// Runs a statement. If it fails, nothing has changed.
    pub fn execute(&mut self, statement: &CatalogStatement, binder: &dyn Binder) -> Result<Reply> {
        let mut changed = self.clone();
        let reply = changed.apply(statement, binder)?;
        *self = changed;
        Ok(reply)
    }

    fn apply(&mut self, statement: &CatalogStatement, binder: &dyn Binder) -> Result<Reply> {
        use CatalogStatement::*;
        match statement {
            Set(property) => return Ok(self.set(property)?.map_or(Reply::Done, Reply::Note)),
            Reset(key) => {
                let before = self.settings.clone();
                self.settings.reset(key.as_ref())?;
                if self.confinement.is_some() {
                    self.settings.take_operators(&before)?;
                }
            }
            Jar => {
                let note = "jars have no effect: connectors and formats are built in, and Java \
                            code cannot be loaded";
                return Ok(Reply::Note(note.to_owned()));
            }
            ShowJars => return Ok(show::text_rows(["jars"], Vec::<[&str; 1]>::new())),
            Use(kind, name) => self.use_container(*kind, name)?,
            CreateCatalog(create) => self.create_catalog(create)?,
            CreateDatabase(create) => self.create_database(create)?,
            CreateTable(create) => self.create_table(create, binder)?,
            CreateView(create) => self.create_view(create, binder)?,
            CreateFunction { name, mode, identifier, is_python } => {
                if *is_python {
                    self.load_python(&identifier.text, self.settings.for_python())
                        .map_err(|error| error.at(&identifier.span))?;
                }
                self.create_function(name, *mode, identifier)?
            }
            Alter { kind, name, if_exists, .. } if *if_exists && !self.exists(*kind, name) => {}
            Alter { kind: kind @ (ObjectKind::Table | ObjectKind::View), name, change, .. } => {
                self.check_own(&self.namespace.qualify(name).namespace, name)?;
                self.alter_object(*kind, name, change, binder)?;
            }
            Alter { kind, name, change, .. } => self.alter_container(*kind, name, change)?,
            Drop { kind, name, if_exists, .. } if *if_exists && !self.exists(*kind, name) => {}
            Drop { kind, name, temporary, if_exists, cascade } => match kind {
                ObjectKind::Catalog => self.drop_catalog(name)?,
                ObjectKind::Database => {
                    let change = CatalogChange::DropDatabase { cascade: *cascade };
                    self.note_change(&self.find_database(name)?, name, change, Repeated::Drops)?;
                    self.drop_database(name, *cascade)?
                }
                ObjectKind::Function => self.drop_function(name)?,
                _ => self.drop_object(*kind, name, *temporary, *if_exists)?,
            },
            ShowSettings => return Ok(self.show_settings()),
            Show(listing, filter) => return self.show(listing, filter.as_ref(), binder),
            ShowCurrent(kind) => return Ok(self.show_current(*kind)),
            ShowCreate(kind, name) => return self.show_create(*kind, name, binder),
            Describe { kind, name, extended } => {
                return self.describe(*kind, name, *extended, binder);
            }
        }
        Ok(Reply::Done)
    }

    fn exists(&self, kind: ObjectKind, name: &ObjectName) -> bool {
        match kind {
            ObjectKind::Catalog => self.find_catalog(name).is_ok(),
            ObjectKind::Database => self.find_database(name).is_ok(),
            ObjectKind::Table | ObjectKind::View => {
                let path = self.namespace.qualify(name);
                let found = [self.temporary.get(&path), self.permanent.get(&path)];
                found.into_iter().flatten().any(|object| object.kind() == kind)
            }
            ObjectKind::Function => self.functions.contains_key(&functions::key(name)),
        }
    }

    fn visible(&self, path: &Path) -> Option<&Object> {
        self.temporary.get(path).or_else(|| self.permanent.get(path))
    }

    fn objects(&self) -> impl Iterator<Item = (&Path, &Object)> {
        let unhidden = self.permanent.sorted().filter(|(path, _)| !self.temporary.contains(path));
        self.temporary.sorted().chain(unhidden)
    }

    fn shelf(&mut self, temporary: bool) -> &mut Shelf {
        if temporary { &mut self.temporary } else { &mut self.permanent }
    }

    /// The visible object of that name, which must be of that kind.
    fn find_object(&self, kind: ObjectKind, name: &ObjectName) -> Result<(Path, Object)> {
        let path = self.namespace.qualify(name);
        let object = self.visible(&path).ok_or_else(|| self.no_object(kind.noun(), name, &path))?;
        object.check_kind(kind, name)?;
        Ok((path, object.clone()))
    }

    fn no_object(&self, noun: &str, name: &ObjectName, path: &Path) -> Error {
        if let Err(error) = self.check_database(&path.namespace) {
            return error.context(missing(noun, name).message()).at(&name.span);
        }
        let paths = || self.objects().map(|(path, _)| path);
        let neighbours = paths().filter(|other| other.namespace == path.namespace);
        let error = missing(noun, name).suggest(&path.name, neighbours.map(|other| &other.name));
        match paths().find(|other| other.name == path.name) {
            Some(other) => error.help(format!("there is {}", other.quoted())),
            None => error,
        }
    }

    fn drop_object(
        &mut self,
        kind: ObjectKind,
        name: &ObjectName,
        temporary: bool,
        if_exists: bool,
    ) -> Result<()> {
        let (path, object) = self.find_object(kind, name)?;
        materialized::check_plain(&object, name, "DROP")?;
        let (noun, keyword) = (kind.noun(), kind.noun().to_uppercase());
        match (temporary, self.temporary.contains(&path)) {
            (true, false) if if_exists => Ok(()),
            (true, false) => Err(missing(&format!("temporary {noun}"), name)
                .help(format!("write DROP {keyword} for the permanent one"))),
            (false, true) => Err(Error::sql(format!("the {noun} `{}` is temporary", path.name))
                .at(&name.span)
                .help(format!("write DROP TEMPORARY {keyword}"))),
            _ => {
                if !temporary {
                    self.note_change(
                        &path.namespace,
                        name,
                        CatalogChange::DropTable(path.name.clone()),
                        Repeated::Drops,
                    )?;
                }
                self.shelf(temporary).remove(&path);
                Ok(())
            }
        }
    }
}

impl Namespace {
    fn new(catalog: &str, database: &str) -> Self {
        Namespace { catalog: catalog.to_owned(), database: database.to_owned() }
    }

    /// Fills in the parts that `name` leaves out.
    fn qualify(&self, name: &ObjectName) -> Path {
        let mut parts = name.parts.iter().rev();
        let name = parts.next().cloned().unwrap_or_default();
        let database = parts.next().unwrap_or(&self.database);
        Path { namespace: Namespace::new(parts.next().unwrap_or(&self.catalog), database), name }
    }
}

impl Path {
    pub fn quoted(&self) -> String {
        let Path { namespace: Namespace { catalog, database }, name } = self;
        [catalog, database, name].map(|part| show_create::quote_name(part)).join(".")
    }
}

impl Object {
    fn kind(&self) -> ObjectKind {
        match self {
            Object::Table(_) => ObjectKind::Table,
            Object::View(_) => ObjectKind::View,
        }
    }

    fn check_kind(&self, wanted: ObjectKind, name: &ObjectName) -> Result<()> {
        if self.kind() == wanted {
            return Ok(());
        }
        let (found, wanted) = (self.kind().noun(), wanted.noun());
        let message = format!("`{}` is a {found}, not a {wanted}", name.parts.join("."));
        Err(Error::sql(message).at(&name.span))
    }
}

fn missing(noun: &str, name: &ObjectName) -> Error {
    Error::sql(format!("unknown {noun} `{}`", name.parts.join("."))).at(&name.span)
}

fn taken(kind: ObjectKind, name: &ObjectName) -> Error {
    let message = format!("the {} `{}` already exists", kind.noun(), name.parts.join("."));
    Error::sql(message).at(&name.span)
}

/// Adds options to a list whose keys are distinct. Of two with one key, the later wins.
fn set_options(options: &mut Vec<Property>, new: &[Property]) {
    for option in new {
        options.retain(|old| old.key != option.key);
        options.push(option.clone());
    }
}
