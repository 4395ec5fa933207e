//! SHOW and DESCRIBE, with Flink's column names.

use std::collections::BTreeSet;

use regex::RegexBuilder;

use super::show_create::{metadata_clause, shown_value};
use super::{Binder, Catalog, Object, Path, Reply, containers, missing};
use crate::error::{Error, Result};
use crate::sql::ast::{
    ColumnKind, ExprKind, Listing, NameFilter, ObjectKind, ObjectName, TableDefinition,
};
use crate::types::{DataType, Field, Value};

impl Catalog {
    pub(super) fn show(
        &self,
        listing: &Listing,
        filter: Option<&NameFilter>,
        binder: &dyn Binder,
    ) -> Result<Reply> {
        let database = |name: &Option<ObjectName>| match name {
            Some(name) => self.find_database(name),
            None => Ok(self.namespace.clone()),
        };
        let wanted = matcher(filter)?;
        let (noun, names): (_, BTreeSet<String>) = match listing {
            Listing::Catalogs => ("catalog", self.catalogs.keys().cloned().collect()),
            Listing::Databases(catalog) => {
                let catalog = catalog.as_ref().map(|name| self.find_catalog(name)).transpose()?;
                let databases = self.databases_in(catalog.unwrap_or(&self.namespace.catalog));
                ("database", databases.cloned().collect())
            }
            Listing::Tables(name) | Listing::Views(name) => {
                let (namespace, views_only) =
                    (database(name)?, matches!(listing, Listing::Views(_)));
                let names = self
                    .objects()
                    .filter(|(path, _)| path.namespace == namespace)
                    .filter(|(_, object)| !views_only || object.kind() == ObjectKind::View)
                    .map(|(path, _)| path.name.clone());
                (if views_only { "view" } else { "table" }, names.collect())
            }
            Listing::MaterializedTables(name) => {
                let namespace = database(name)?;
                let tables = self.own_tables(false).filter(|(path, table)| {
                    path.namespace == namespace && table.materialized.is_some()
                });
                ("materialized table", tables.map(|(path, _)| path.name.clone()).collect())
            }
            Listing::Functions { user_only, database: name } => {
                database(name)?;
                let built_in = if *user_only { Vec::new() } else { binder.function_names() };
                let own = self.function_names().map(str::to_owned);
                ("function", built_in.into_iter().chain(own).collect())
            }
            Listing::Columns(name) => return self.columns(name, wanted, binder),
        };
        let rows = names.into_iter().filter(|name| wanted(name)).map(|name| [name]);
        Ok(text_rows([&format!("{noun} name")], rows))
    }

    /// Every table and view in sight, with its columns.
    pub fn inventory(&self, binder: &dyn Binder) -> Vec<(Path, Object, Vec<Field>)> {
        let mut all = Vec::new();
        for (path, object) in self.objects() {
            let fields = match object {
                Object::Table(table) => binder.table_columns(self, table),
                Object::View(view) => self.view_columns(view, binder),
            };
            all.push((path.clone(), object.clone(), fields.unwrap_or_default()));
        }
        all
    }

    /// Each setting that has been set, with stars for a secret.
    pub fn shown_settings(&self) -> impl Iterator<Item = [&str; 2]> {
        self.settings.given().map(|(key, value)| [key, shown_value(key, value)])
    }

    pub(super) fn show_current(&self, kind: ObjectKind) -> Reply {
        let name = match kind {
            ObjectKind::Catalog => &self.namespace.catalog,
            _ => &self.namespace.database,
        };
        text_rows([&format!("current {} name", kind.noun())], [[name]])
    }

    pub(super) fn show_settings(&self) -> Reply {
        text_rows(["key", "value"], self.shown_settings())
    }

    pub(super) fn describe(
        &self,
        kind: ObjectKind,
        name: &ObjectName,
        extended: bool,
        binder: &dyn Binder,
    ) -> Result<Reply> {
        const HEADER: [&str; 2] = ["info name", "info value"];
        let (container, mut facts) = match kind {
            ObjectKind::Table | ObjectKind::View => return self.columns(name, |_| true, binder),
            ObjectKind::Function => {
                let (known, wanted) =
                    (binder.function_names(), name.parts.join(".").to_uppercase());
                let is_own = self.function(&wanted).is_some();
                if !is_own && !known.contains(&wanted) {
                    return Err(missing("function", name).suggest(&wanted, known));
                }
                let facts = [
                    ["is system function", "true"],
                    ["is temporary", if is_own { "true" } else { "false" }],
                ];
                return Ok(text_rows(HEADER, facts));
            }
            ObjectKind::Catalog => {
                let name = self.find_catalog(name)?;
                let catalog = &self.catalogs[name];
                let kind = catalog.option(containers::TYPE).map_or("", |option| &option.value);
                (catalog, vec![["name", name].map(String::from), ["type", kind].map(String::from)])
            }
            ObjectKind::Database => {
                let namespace = self.find_database(name)?;
                (&self.databases[&namespace], vec![["name".to_owned(), namespace.database]])
            }
        };
        facts.push(["comment".to_owned(), container.comment.clone().unwrap_or_default()]);
        for option in &container.options {
            if extended && (kind, &*option.key) != (ObjectKind::Catalog, containers::TYPE) {
                let value = shown_value(&option.key, &option.value).to_owned();
                facts.push([format!("option:{}", option.key), value]);
            }
        }
        Ok(text_rows(HEADER, facts))
    }

    fn columns(
        &self,
        name: &ObjectName,
        wanted: impl Fn(&str) -> bool,
        binder: &dyn Binder,
    ) -> Result<Reply> {
        let object = self.lookup(name, &self.namespace)?;
        let (fields, table) = match &object {
            Object::Table(table) => (binder.table_columns(self, table)?, &table.definition),
            Object::View(view) => (self.view_columns(view, binder)?, &TableDefinition::default()),
        };
        let has_comments = table.columns.iter().any(|column| column.comment.is_some());
        let names = ["name", "type", "null", "key", "extras", "watermark"];
        let header = names.into_iter().chain(has_comments.then_some("comment")).map(|name| {
            Field::new(name, if name == "null" { DataType::Boolean } else { DataType::STRING })
        });
        let header: Vec<_> = header.collect();
        let rows = fields.iter().filter(|field| wanted(&field.name));
        let rows =
            rows.map(|field| describe_column(field, table)[..header.len()].to_vec()).collect();
        Ok(Reply::Rows(header, rows))
    }
}

fn describe_column(field: &Field, table: &TableDefinition) -> [Value; 7] {
    let column = table.columns.iter().find(|column| column.name.text == field.name);
    let watermark = table.watermark.as_ref().filter(|(name, _)| name.text == field.name);
    let key: Vec<_> = table.primary_key.iter().map(|name| &*name.text).collect();
    let mut attribute = if watermark.is_some() { " *ROWTIME*" } else { "" };
    let extras = match column.map(|column| &column.kind) {
        Some(ColumnKind::Computed(expr)) => {
            if matches!(&expr.kind, ExprKind::Call(call) if call.name == "PROCTIME") {
                attribute = " *PROCTIME*";
            }
            Some(format!("AS {}", expr.span.text()))
        }
        Some(ColumnKind::Metadata { key, is_virtual, .. }) => {
            Some(metadata_clause(&field.name, key, *is_virtual))
        }
        _ => None,
    };
    let text = |text: Option<String>| text.map_or(Value::Null, Value::text);
    [
        Value::text(&field.name),
        Value::text(format!("{}{attribute}", field.ty)),
        Value::Bool(field.nullable),
        text(key.contains(&&*field.name).then(|| format!("PRI({})", key.join(", ")))),
        text(extras),
        text(watermark.map(|(_, expr)| expr.span.text().to_owned())),
        text(column.and_then(|column| column.comment.clone())),
    ]
}

pub(super) fn text_rows<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [impl AsRef<str>; N]>,
) -> Reply {
    let header = header.map(|name| Field::new(name, DataType::STRING));
    Reply::Rows(header.into(), rows.into_iter().map(|row| row.map(Value::text).into()).collect())
}

/// Whether a name passes the filter, in whose pattern a backslash escapes `%` and `_`.
fn matcher(filter: Option<&NameFilter>) -> Result<impl Fn(&str) -> bool> {
    let (pattern, negated, ignore_case) =
        filter.map_or(("%", false, false), |x| (&x.pattern, x.negated, x.ignore_case));
    let (mut regex, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match c {
            '%' => regex += ".*",
            '_' => regex += ".",
            '\\' => regex += &regex::escape(&chars.next().unwrap_or(c).to_string()),
            _ => regex += &regex::escape(&c.to_string()),
        }
    }
    let regex = RegexBuilder::new(&format!("(?s)^{regex}$")).case_insensitive(ignore_case).build();
    let regex = regex.map_err(|_| Error::sql("the pattern after LIKE is too long"))?;
    Ok(move |name: &str| regex.is_match(name) != negated)
}
