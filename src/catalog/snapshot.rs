//! A statement with the definitions that it rests on, as a checkpoint holds it.
//!
//! When a script has changed, its sinks may have rows that only the earlier script gave. To find those, that script is
//! planned again from its snapshot. A snapshot has no options of tables, so it has no address and no password.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::show_create::{quote_name, table_body};
use super::{Catalog, Namespace, Object, Path, Settings, Table, View};
use crate::error::{Error, Result, without_secrets_in_hints};
use crate::sql;
use crate::sql::ast::{self, CatalogStatement, StatementKind, TableDefinition};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    statement: String,
    namespace: Namespace,
    definitions: Vec<Definition>,
    settings: Vec<(String, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Definition {
    path: Path,
    /// A CREATE statement, whose name means nothing.
    sql: String,
    /// Where the names in it are looked up.
    namespace: Namespace,
}

impl Snapshot {
    pub fn statement(&self) -> &str {
        &self.statement
    }
}

fn parse(text: &str) -> Result<ast::Statement> {
    sql::parse("the checkpoint", text)?.pop().ok_or_else(|| Error::data("its statement is empty"))
}

impl Catalog {
    /// Of a query, an INSERT or a CREATE TABLE AS, which has just been planned.
    pub fn snapshot(&self, statement: &ast::Statement) -> Snapshot {
        let text = match &statement.kind {
            StatementKind::CreateTableAs { table, query } => {
                format!("INSERT INTO {} {}", table.name.span.text(), query.whole.text())
            }
            _ => statement.whole.text().to_owned(),
        };
        let mut definitions = Vec::new();
        for (path, object) in self.named_by(&text) {
            if definitions.iter().any(|known: &Definition| known.path == *path) {
                // A temporary object hides it.
                continue;
            }
            let (sql, namespace) = match object {
                Object::Table(table) => {
                    let bare = TableDefinition { options: Vec::new(), ..table.definition.clone() };
                    (format!("CREATE TABLE t {}", table_body(&bare)), &path.namespace)
                }
                Object::View(view) => {
                    let names: Vec<_> =
                        view.columns.iter().map(|it| quote_name(&it.text)).collect();
                    let list = if names.is_empty() {
                        String::new()
                    } else {
                        format!("({})", names.join(", "))
                    };
                    (
                        format!("CREATE VIEW v {list} AS {}", view.query.whole.text()),
                        &view.namespace,
                    )
                }
            };
            let (path, namespace) = (path.clone(), namespace.clone());
            definitions.push(Definition { path, sql: without_secrets_in_hints(&sql), namespace });
        }
        Snapshot {
            statement: without_secrets_in_hints(&text),
            namespace: self.namespace.clone(),
            definitions,
            settings: self.settings.for_snapshot(),
        }
    }

    /// The catalog of a snapshot, and its statement. Its tables have the options that they have here.
    pub fn as_in(&self, snapshot: &Snapshot) -> Result<(Catalog, ast::Statement)> {
        let mut earlier = self.clone();
        earlier.namespace = snapshot.namespace.clone();
        earlier.settings = Settings::of_snapshot(&snapshot.settings)?;
        for Definition { path, sql, namespace } in &snapshot.definitions {
            let name = path.name.clone();
            let object = match parse(sql)?.kind {
                StatementKind::Catalog(CatalogStatement::CreateTable(create)) => {
                    let mut table = match self.visible(path) {
                        Some(Object::Table(now)) => Table::clone(now),
                        _ => Table::new(name, TableDefinition::default()),
                    };
                    let options = std::mem::take(&mut table.definition.options);
                    table.definition = TableDefinition { options, ..create.definition.clone() };
                    Object::Table(Arc::new(table))
                }
                StatementKind::Catalog(CatalogStatement::CreateView(create)) => {
                    let (query, columns) = (create.query.clone(), create.columns.clone());
                    let namespace = namespace.clone();
                    Object::View(Arc::new(View { name, query, columns, namespace, comment: None }))
                }
                _ => return Err(Error::data(format!("`{name}` is neither a table nor a view"))),
            };
            earlier.temporary.insert(path.clone(), object);
        }
        Ok((earlier, parse(&snapshot.statement)?))
    }
}
