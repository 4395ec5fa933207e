//! Catalogs of `'type' = 'jdbc'` or `'iceberg'`, whose databases and tables are kept outside the session.
//!
//! A script is planned several times before it runs. So a statement only notes what it would change there, and the
//! session has that [applied](Catalog::apply_changes) when it really executes the statement.

use std::sync::Arc;

use super::{Binder, Catalog, Namespace, Object, Path, Table};
use crate::connectors::{CatalogChange, CatalogServer, FoundTable, TableDraft};
use crate::error::{Error, Result, Span};
use crate::sql;
use crate::sql::ast::{
    self, CatalogStatement, ColumnKind, CreateMode, Listing, Name, ObjectKind, ObjectName,
    StatementKind, TableDefinition,
};
use crate::types::Field;

#[derive(Clone)]
pub(super) struct Unapplied {
    server: Arc<dyn CatalogServer>,
    namespace: Namespace,
    change: CatalogChange,
    repeated: Repeated,
    span: Span,
}

/// What a statement that changes a server's catalog does when its script runs again.
#[derive(Clone, Copy)]
pub(super) enum Repeated {
    DoesNothing,
    Fails,
    /// It drops what the first run has written.
    Drops,
    /// CREATE TABLE AS: it finds its table, and so never goes on to fill it.
    LeavesUnfilled,
}

impl Repeated {
    pub fn of(mode: CreateMode) -> Repeated {
        if mode == CreateMode::IfNotExists { Repeated::DoesNothing } else { Repeated::Fails }
    }
}

impl Unapplied {
    /// Whether the session knows better than the server what is at `path`.
    fn covers(&self, path: &Path) -> bool {
        self.namespace == path.namespace
            && match &self.change {
                CatalogChange::CreateDatabase => false,
                CatalogChange::DropDatabase { .. } => true,
                CatalogChange::CreateTable(TableDraft { name, .. })
                | CatalogChange::DropTable(name) => *name == path.name,
            }
    }
}

impl Catalog {
    /// Asks the server of a new or changed catalog for its databases.
    pub(super) fn mirror_databases(
        &mut self,
        catalog: &str,
        server: Arc<dyn CatalogServer>,
    ) -> Result<()> {
        for database in server.databases()? {
            self.databases.entry(Namespace::new(catalog, &database)).or_default();
        }
        self.catalogs.get_mut(catalog).expect("it has been stored").server = Some(server);
        Ok(())
    }

    pub(super) fn server_of(&self, namespace: &Namespace) -> Option<Arc<dyn CatalogServer>> {
        self.catalogs.get(&namespace.catalog)?.server.clone()
    }

    /// Takes the present tables of each server's database that `statement` may mean.
    pub fn mirror_tables(&mut self, statement: &ast::Statement, binder: &dyn Binder) -> Result<()> {
        use CatalogStatement::{Drop, Reset, Set, Show, Use};
        let needs_no_table = matches!(
            statement.kind,
            StatementKind::Catalog(
                Set(_) | Reset(_) | Use(..) | Drop { kind: ObjectKind::Catalog, .. }
            )
        );
        if needs_no_table || self.catalogs.values().all(|catalog| catalog.server.is_none()) {
            return Ok(());
        }
        let needs_all = matches!(
            statement.kind,
            StatementKind::Catalog(
                Show(Listing::Tables(_), _) | Drop { kind: ObjectKind::Database, .. }
            )
        );
        let mut words = sql::words(statement.span.text());
        for (_, object) in self.named_by(statement.span.text()) {
            let query = match object {
                Object::View(view) => Some(&view.query),
                Object::Table(table) => table.materialized.as_ref().map(|it| &it.query),
            };
            words.extend(query.iter().flat_map(|query| sql::words(query.span.text())));
        }
        words.extend(self.settings.rejects_table.iter().flat_map(|name| name.parts.clone()));
        for namespace in Vec::from_iter(self.databases.keys().cloned()) {
            let Some(server) = self.server_of(&namespace) else { continue };
            let is_in_reach =
                namespace.catalog == self.namespace.catalog || words.contains(&namespace.catalog);
            if namespace == self.namespace || is_in_reach && words.contains(&namespace.database) {
                let wanted = if needs_all { None } else { Some(&words[..]) };
                self.mirror_database(&*server, &namespace, wanted, binder)
                    .map_err(|error| error.at(&statement.span))?;
            }
        }
        Ok(())
    }

    /// A table that is not `wanted` stays as it was last seen, for the views that read it.
    fn mirror_database(
        &mut self,
        server: &dyn CatalogServer,
        namespace: &Namespace,
        wanted: Option<&[String]>,
        binder: &dyn Binder,
    ) -> Result<()> {
        let (tables, unapplied) =
            (server.tables(&namespace.database, wanted)?, self.unapplied.clone());
        let is_ahead = |path: &Path| unapplied.iter().any(|change| change.covers(path));
        self.permanent.retain(|path| {
            path.namespace != *namespace
                || is_ahead(path)
                || wanted.is_some_and(|it| !it.contains(&path.name))
        });
        // SQL cannot declare a table without columns.
        for found in tables.iter().filter(|found| !found.columns.is_empty()) {
            for name in &found.names {
                let path = Path { namespace: namespace.clone(), name: name.clone() };
                if !is_ahead(&path) {
                    let table = self.mirrored(&path, found, binder)?;
                    self.permanent.insert(path, Object::Table(Arc::new(table)));
                }
            }
        }
        Ok(())
    }

    fn mirrored(&self, path: &Path, found: &FoundTable, binder: &dyn Binder) -> Result<Table> {
        let parsed =
            sql::parse("the catalog", &format!("CREATE TABLE t ({})", found.columns))?.pop();
        let Some(StatementKind::Catalog(CatalogStatement::CreateTable(create))) =
            parsed.map(|it| it.kind)
        else {
            return Err(Error::internal("a table's declaration is another statement"));
        };
        let name =
            |text: &String| Name { text: text.clone(), span: create.definition.span.clone() };
        let definition = TableDefinition {
            options: found.options.clone(),
            partitioned_by: found.partitioned_by.iter().map(name).collect(),
            ..create.definition.clone()
        };
        self.checked_table(path, definition, binder)
    }

    /// Fails if the objects of a database are a server's. `name` is one that is to be made, changed or dropped there.
    pub(super) fn check_own(&self, namespace: &Namespace, name: &ObjectName) -> Result<()> {
        let Some(server) = self.server_of(namespace) else { return Ok(()) };
        let limit = if server.is_writable() {
            "only makes and drops tables and databases"
        } else {
            "only shows what its server has"
        };
        Err(Error::sql(format!("the catalog `{}` {limit}", namespace.catalog))
            .at(&name.span)
            .help("change the database with its own client, or make a TEMPORARY table or view"))
    }

    /// Notes a change to a database, if that is a server's.
    pub(super) fn note_change(
        &mut self,
        namespace: &Namespace,
        name: &ObjectName,
        change: CatalogChange,
        repeated: Repeated,
    ) -> Result<()> {
        let Some(server) = self.server_of(namespace).filter(|server| server.is_writable()) else {
            return self.check_own(namespace, name);
        };
        self.unapplied.push(Unapplied {
            server,
            namespace: namespace.clone(),
            change,
            repeated,
            span: name.span.clone(),
        });
        Ok(())
    }

    /// Notes a new table, and gives it as its server will have it.
    pub(super) fn note_table(
        &mut self,
        path: &Path,
        name: &ObjectName,
        table: Table,
        repeated: Repeated,
        binder: &dyn Binder,
    ) -> Result<Table> {
        let Some(server) = self.server_of(&path.namespace).filter(|server| server.is_writable())
        else {
            return self.check_own(&path.namespace, name).map(|()| table);
        };
        let TableDefinition { columns, watermark, primary_key, partitioned_by, options, .. } =
            &table.definition;
        let mut fields = Vec::new();
        for column in columns {
            let (ColumnKind::Physical { ty, nullable, .. }, None) = (&column.kind, watermark)
            else {
                let message = format!(
                    "the catalog `{}` holds no watermarks, and only physical columns",
                    path.namespace.catalog
                );
                return Err(Error::sql(message).at(&name.span).help(
                    "make the table without them, and add them in a TEMPORARY table LIKE it",
                ));
            };
            fields.push(Field { nullable: *nullable, ..Field::new(&column.name.text, ty.clone()) });
        }
        let draft = TableDraft {
            name: path.name.clone(),
            primary_key: primary_key
                .iter()
                .filter_map(|key| fields.iter().position(|it| it.name == key.text))
                .collect(),
            fields,
            partitioned_by: partitioned_by.iter().map(|name| name.text.clone()).collect(),
            properties: options.iter().map(|it| (it.key.clone(), it.value.clone())).collect(),
        };
        let found =
            server.declare(&path.namespace.database, &draft).map_err(|it| it.at(&name.span))?;
        self.note_change(&path.namespace, name, CatalogChange::CreateTable(draft), repeated)?;
        self.mirrored(path, &found, binder)
    }

    /// Refuses changes that would lose rows in a script with a state folder, which runs again after each stop. In a
    /// cluster each process runs it, so there none may fail when it is repeated either.
    pub fn check_repeatable(&self, is_in_cluster: bool) -> Result<()> {
        const IN_TWO: &str = "write CREATE TABLE IF NOT EXISTS, and then INSERT";
        let again = if is_in_cluster {
            "in each process of a cluster"
        } else {
            "each time that its job resumes"
        };
        for Unapplied { repeated, span, .. } in &self.unapplied {
            let (harm, cure) = match repeated {
                Repeated::Fails if is_in_cluster => ("would then fail", "add IF NOT EXISTS"),
                Repeated::DoesNothing | Repeated::Fails => continue,
                Repeated::Drops => (
                    "would then drop the job's rows",
                    "run it once, in a script by itself that has no state folder",
                ),
                Repeated::LeavesUnfilled => ("would then find its table and not fill it", IN_TWO),
            };
            return Err(Error::sql(format!("this statement runs {again}, and {harm}"))
                .at(span)
                .help(cure));
        }
        Ok(())
    }

    pub fn apply_changes(&mut self) -> Result<()> {
        for Unapplied { server, namespace, change, span, .. } in std::mem::take(&mut self.unapplied)
        {
            server.apply(&namespace.database, &change).map_err(|error| error.at(&span))?;
        }
        Ok(())
    }
}
