//! SHOW CREATE: a statement that makes the object again, in Flink's layout.
//!
//! Expressions and queries are given as they were written.

use super::show::text_rows;
use super::{Binder, Catalog, Object, Path, Reply};
use crate::error::{Error, Result};
use crate::sql::ast::{
    ColumnDefinition, ColumnKind, Name, ObjectKind, ObjectName, Property, TableDefinition,
};
use crate::types::{DataType, NotNullElements};

impl Catalog {
    pub(super) fn show_create(
        &self,
        kind: ObjectKind,
        name: &ObjectName,
        binder: &dyn Binder,
    ) -> Result<Reply> {
        let keyword = kind.noun().to_uppercase();
        let (title, container) = match kind {
            ObjectKind::Table | ObjectKind::View => {
                let (path, object) = self.find_object(kind, name)?;
                return Ok(text_rows(["result"], [[self.definition(&path, &object, binder)?]]));
            }
            ObjectKind::Catalog => {
                let catalog = self.find_catalog(name)?;
                (quote_name(catalog), &self.catalogs[catalog])
            }
            ObjectKind::Database => {
                let namespace = self.find_database(name)?;
                let parts = [&namespace.catalog, &namespace.database].map(|part| quote_name(part));
                (parts.join("."), &self.databases[&namespace])
            }
            ObjectKind::Function => {
                let message = "SHOW CREATE FUNCTION is not supported";
                return Err(Error::sql(message).at(&name.span));
            }
        };
        let (comment, options) = (comment_line(&container.comment), with(&container.options));
        Ok(text_rows(["result"], [[format!("CREATE {keyword} {title}\n{comment}{options}")]]))
    }

    pub fn definition(&self, path: &Path, object: &Object, binder: &dyn Binder) -> Result<String> {
        let adjective = match object {
            Object::Table(table) if table.materialized.is_some() => "MATERIALIZED ",
            _ if self.temporary.contains(path) => "TEMPORARY ",
            _ => "",
        };
        let (keyword, body) = (object.kind().noun().to_uppercase(), self.body(object, binder)?);
        Ok(format!("CREATE {adjective}{keyword} {} {body}", path.quoted()))
    }

    /// What follows the name.
    fn body(&self, object: &Object, binder: &dyn Binder) -> Result<String> {
        Ok(match object {
            Object::Table(table) => match &table.materialized {
                Some(materialized) => materialized.body(table),
                None => table_body(&table.definition),
            },
            Object::View(view) => {
                let fields = self.view_columns(view, binder)?;
                let columns = block(fields.iter().map(|field| quote_name(&field.name)));
                format!("{columns}{}AS {}\n", comment_line(&view.comment), view.query.whole.text())
            }
        })
    }
}

pub(super) fn table_body(table: &TableDefinition) -> String {
    let watermark = table.watermark.as_ref().map(|(column, expr)| {
        format!("WATERMARK FOR {} AS {}", quote_name(&column.text), expr.span.text())
    });
    let key = table.key_name.as_ref().map(|name| {
        let (name, columns) = (quote_name(name), names(&table.primary_key));
        format!("CONSTRAINT {name} PRIMARY KEY ({columns}) NOT ENFORCED")
    });
    let mut sql = block(table.columns.iter().map(column).chain(watermark).chain(key));
    sql += &comment_line(&table.comment);
    if !table.partitioned_by.is_empty() {
        sql += &format!("PARTITIONED BY ({})\n", names(&table.partitioned_by));
    }
    sql + &with(&table.options)
}

pub(super) fn column(ColumnDefinition { name, kind, comment }: &ColumnDefinition) -> String {
    let kind = match kind {
        ColumnKind::Physical { ty, nullable, not_null_elements } => {
            full_type(ty, *nullable, not_null_elements)
        }
        ColumnKind::Metadata { ty, nullable, key, is_virtual } => {
            let metadata = metadata_clause(&name.text, key, *is_virtual);
            format!("{} {metadata}", full_type(ty, *nullable, &NotNullElements::default()))
        }
        ColumnKind::Computed(expr) => format!("AS {}", expr.span.text()),
    };
    let comment = comment.as_ref().map(|text| format!(" COMMENT {}", quote_text(text)));
    format!("{} {kind}{}", quote_name(&name.text), comment.unwrap_or_default())
}

pub(super) fn metadata_clause(column: &str, key: &str, is_virtual: bool) -> String {
    let from = if key == column { String::new() } else { format!(" FROM {}", quote_text(key)) };
    format!("METADATA{from}{}", if is_virtual { " VIRTUAL" } else { "" })
}

/// A type in the standard's spelling, without the abbreviations that DESCRIBE uses.
fn full_type(ty: &DataType, nullable: bool, not_null: &NotNullElements) -> String {
    let inner = |ty| full_type(ty, not_null.elements_are_nullable(), &not_null.of_elements());
    let name = match ty {
        DataType::Varchar(length) => format!("VARCHAR({length})"),
        DataType::Varbinary(length) => format!("VARBINARY({length})"),
        DataType::TimestampLtz(digits) => format!("TIMESTAMP({digits}) WITH LOCAL TIME ZONE"),
        DataType::Array(element) => format!("ARRAY<{}>", inner(element)),
        DataType::Multiset(element) => format!("MULTISET<{}>", inner(element)),
        DataType::Map(key, value) => {
            format!("MAP<{}, {}>", full_type(key, true, &NotNullElements::default()), inner(value))
        }
        DataType::Row(fields) => {
            let fields = fields.iter().map(|field| {
                let ty = full_type(&field.ty, field.nullable, &field.not_null_elements);
                format!("{} {ty}", quote_name(&field.name))
            });
            format!("ROW<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        _ => ty.to_string(),
    };
    if nullable { name } else { name + " NOT NULL" }
}

fn with(options: &[Property]) -> String {
    if options.is_empty() {
        return String::new();
    }
    let mut options: Vec<_> = options.iter().map(|option| (&option.key, &option.value)).collect();
    options.sort();
    let line = |(key, value): (&String, &String)| {
        format!("{} = {}", quote_text(key), quote_text(shown_value(key, value)))
    };
    format!("WITH {}", block(options.into_iter().map(line)))
}

/// The value of an option, or stars if it is a secret.
pub(super) fn shown_value<'a>(key: &str, value: &'a str) -> &'a str {
    if crate::error::is_secret(key, value) { "******" } else { value }
}

/// Parentheses with one item on each line.
fn block(items: impl Iterator<Item = String>) -> String {
    format!("(\n  {}\n)\n", items.collect::<Vec<_>>().join(",\n  "))
}

fn comment_line(comment: &Option<String>) -> String {
    comment.as_ref().map(|text| format!("COMMENT {}\n", quote_text(text))).unwrap_or_default()
}

fn names(names: &[Name]) -> String {
    names.iter().map(|name| quote_name(&name.text)).collect::<Vec<_>>().join(", ")
}

pub(super) fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
