//! What a catalog of `'type' = 'jdbc'` finds in its server.

use super::address::{Address, Dialect};
use super::schema::Described;
use crate::connectors::{CatalogServer, FoundTable, with_references_resolved};
use crate::error::{Error, Result, Span};
use crate::formats::Options;
use crate::sql::ast::Property;

pub(crate) struct DatabaseCatalog {
    address: Address,
    /// As they were written, so that a reference stays one.
    options: Vec<Property>,
}

impl DatabaseCatalog {
    pub fn new(written: &[Property], span: &Span) -> Result<DatabaseCatalog> {
        let resolved = with_references_resolved(written)?;
        let mut options = Options::new(&resolved, span);
        let mut address = Address::configure(&mut options, "base-url")?;
        if address.dialect != Dialect::Sqlite {
            address.database = options.required("default-database")?.to_owned();
        }
        let known = [
            "type",
            "base-url",
            "default-database",
            "username",
            "password",
            "property-version",
            "compatible-mode",
        ];
        match written.iter().find(|option| !known.contains(&&option.key[..])) {
            Some(Property { key, span, .. }) => {
                Err(Error::sql(format!("unknown catalog option `{key}`"))
                    .at(span)
                    .suggest(key, known))
            }
            None => Ok(DatabaseCatalog { address, options: written.to_vec() }),
        }
    }

    fn found(&self, table: &Described, database: &str) -> FoundTable {
        let quote = |name: &str| Dialect::MySql.quote(name);
        let mut columns = Vec::new();
        for column in &table.columns {
            let constraint = if column.is_nullable { "" } else { " NOT NULL" };
            columns.push(format!(
                "{} {}{constraint}",
                quote(&column.name),
                column.kind.natural_type()
            ));
        }
        if !table.primary_key.is_empty() {
            let key = table.primary_key.iter().map(|&place| quote(&table.columns[place].name));
            columns.push(format!("PRIMARY KEY ({}) NOT ENFORCED", Vec::from_iter(key).join(", ")));
        }
        // As in Flink, a table of Postgres is `schema.table`. One in the schema `public` has its bare name too.
        let mut names = vec![table.name.table.clone()];
        if let (Dialect::Postgres, Some(schema)) = (self.address.dialect, &table.name.schema) {
            names.retain(|_| schema == "public");
            names.push(table.name.to_string());
        }

        let mut options = Vec::new();
        for Property { key, value, span } in self.options.iter().cloned() {
            let option = |key: &str, value: &str| Property {
                key: key.to_owned(),
                value: value.to_owned(),
                span: span.clone(),
            };
            match &key[..] {
                "base-url" => {
                    let quoted = table.name.quoted(self.address.dialect);
                    options.extend([
                        option("connector", "jdbc"),
                        option("url", &value),
                        option("table-name", &quoted),
                    ]);
                    options.extend(
                        (self.address.dialect != Dialect::Sqlite)
                            .then(|| option("database-name", database)),
                    );
                }
                "username" | "password" => options.push(option(&key, &value)),
                _ => {}
            }
        }
        FoundTable { names, columns: columns.join(", "), partitioned_by: Vec::new(), options }
    }
}

impl CatalogServer for DatabaseCatalog {
    fn databases(&self) -> Result<Vec<String>> {
        self.address.connect()?.databases()
    }

    fn tables(&self, database: &str, _: Option<&[String]>) -> Result<Vec<FoundTable>> {
        let mut address = self.address.clone();
        if address.dialect != Dialect::Sqlite {
            address.database = database.to_owned();
        }
        Ok(address
            .connect()?
            .describe(None)?
            .iter()
            .map(|table| self.found(table, database))
            .collect())
    }
}
