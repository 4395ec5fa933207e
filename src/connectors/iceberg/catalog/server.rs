//! A catalog of `'type' = 'iceberg'`, as a session sees and changes it.

use super::{Connection, NewTable, PARTITIONING, TableId};
use crate::connectors::iceberg::metadata::Properties;
use crate::connectors::iceberg::partitioning::{Spec, Transform};
use crate::connectors::iceberg::schema::{Schema, quote};
use crate::connectors::iceberg::{DATABASE, TABLE, UPSERTS};
use crate::connectors::{
    CatalogChange, CatalogServer, FoundTable, TableDraft, with_references_resolved,
};
use crate::error::{Error, Result, Span};
use crate::formats::Options;
use crate::sql::ast::Property;
use crate::storage::S3Settings;

pub(crate) struct IcebergCatalog {
    connection: Connection,
    /// As they were written, so that a reference stays one.
    options: Vec<Property>,
    span: Span,
}

/// The options that a catalog has and its tables do not.
const OWN: [&str; 2] = ["type", "default-database"];

impl IcebergCatalog {
    pub fn new(written: &[Property], span: &Span, s3: &S3Settings) -> Result<IcebergCatalog> {
        let mut of_tables = written.to_vec();
        of_tables.retain(|option| !OWN.contains(&&option.key[..]));
        let resolved = with_references_resolved(&of_tables)?;
        let mut options = Options::new(&resolved, span).of("the catalog");
        let connection = Connection::configure(&mut options, s3)?;
        options.finish()?;
        Ok(IcebergCatalog { connection, options: of_tables, span: span.clone() })
    }

    fn found(
        &self,
        table: &TableId,
        schema: &Schema,
        spec: &Spec,
        properties: &Properties,
    ) -> FoundTable {
        let name_of = |id| schema.field(id).map(|field| field.name.clone());
        let mut columns = Vec::new();
        for field in &schema.fields {
            let constraint = if field.required { " NOT NULL" } else { "" };
            columns.push(format!("{} {}{constraint}", quote(&field.name), field.ty));
        }
        let key: Option<Vec<_>> =
            schema.identifier_field_ids.iter().map(|&id| name_of(id)).collect();
        if let Some(key) = key.filter(|key| !key.is_empty()) {
            let key: Vec<_> = key.iter().map(|name| quote(name)).collect();
            columns.push(format!("PRIMARY KEY ({}) NOT ENFORCED", key.join(", ")));
        }
        let identities = spec.fields.iter().filter(|field| field.transform == Transform::Identity);
        let mut own =
            vec![("connector", "iceberg"), (DATABASE, &table.database), (TABLE, &table.name)];
        own.extend(UPSERTS.iter().filter_map(|&key| Some((key, &properties.get(key)?[..]))));
        let transforms = spec.transforms(schema);
        own.extend(transforms.as_deref().map(|terms| (PARTITIONING, terms)));
        let mut options = Vec::new();
        for (key, value) in own {
            options.push(Property {
                key: key.to_owned(),
                value: value.to_owned(),
                span: self.span.clone(),
            });
        }
        options.extend(self.options.iter().cloned());
        FoundTable {
            names: vec![table.name.clone()],
            columns: columns.join(", "),
            partitioned_by: identities.filter_map(|field| name_of(field.source_id)).collect(),
            options,
        }
    }

    /// A table that is made LIKE one of a catalog has inherited that one's options, which are no properties of its own.
    fn new_table(&self, draft: &TableDraft) -> Result<NewTable> {
        let mut draft = draft.clone();
        match draft.properties.remove("connector").as_deref() {
            None => {}
            Some("iceberg") => {
                let is_inherited = |key: &str| {
                    [DATABASE, TABLE].contains(&key) || self.options.iter().any(|it| it.key == key)
                };
                draft.properties.retain(|key, _| !is_inherited(key));
            }
            Some(_) => {
                return Err(Error::sql(
                    "a catalog of Iceberg holds no table with another connector",
                )
                .help("write CREATE TEMPORARY TABLE"));
            }
        }
        let is_secret = |(key, value): &(&String, &String)| crate::error::is_secret(key, value);
        if let Some((key, _)) = draft.properties.iter().find(is_secret) {
            let message =
                format!("'{key}' would be stored with the table, for all its readers to see");
            return Err(Error::sql(message).help("give it as an option of the catalog"));
        }
        let is_set = |key: &&str| draft.properties.get(*key).is_some_and(|it| it == "true");
        if draft.primary_key.is_empty()
            && let Some(key) = UPSERTS.into_iter().find(is_set)
        {
            return Err(Error::sql(format!("'{key}' needs a PRIMARY KEY")));
        }
        NewTable::of(&draft)
    }
}

fn id(database: &str, name: &str) -> TableId {
    TableId { database: database.to_owned(), name: name.to_owned() }
}

impl CatalogServer for IcebergCatalog {
    fn databases(&self) -> Result<Vec<String>> {
        self.connection.catalog.databases()
    }

    fn tables(&self, database: &str, wanted: Option<&[String]>) -> Result<Vec<FoundTable>> {
        let (catalog, mut found) = (&self.connection.catalog, Vec::new());
        for name in catalog.tables(database)? {
            let table = id(database, &name);
            if wanted.is_some_and(|wanted| !wanted.contains(&name)) {
                continue;
            }
            match catalog.load(&table) {
                Ok(metadata) => {
                    found.extend(metadata.map(|it| {
                        self.found(&table, it.schema(), it.default_spec(), &it.properties)
                    }));
                }
                // One table that is not supported must not keep the others from being listed.
                Err(error) if wanted.is_none() && !error.may_pass() => {}
                Err(error) => return Err(error.context(format!("Iceberg's table `{table}`"))),
            }
        }
        Ok(found)
    }

    fn is_writable(&self) -> bool {
        true
    }

    fn declare(&self, database: &str, draft: &TableDraft) -> Result<FoundTable> {
        let NewTable { schema, spec, properties } = self.new_table(draft)?;
        Ok(self.found(&id(database, &draft.name), &schema, &spec, &properties))
    }

    fn apply(&self, database: &str, change: &CatalogChange) -> Result<()> {
        let catalog = &self.connection.catalog;
        match change {
            CatalogChange::CreateDatabase => catalog.create_database(database),
            &CatalogChange::DropDatabase { cascade } => {
                for name in catalog.tables(database)? {
                    if !cascade {
                        let message =
                            format!("the database `{database}` is not empty: it holds `{name}`");
                        return Err(Error::sql(message).help("add CASCADE to drop all of it"));
                    }
                    catalog.drop_table(&id(database, &name))?;
                }
                catalog.drop_database(database)
            }
            CatalogChange::CreateTable(draft) => {
                catalog.create_database(database)?;
                catalog.create(&id(database, &draft.name), &self.new_table(draft)?)
            }
            CatalogChange::DropTable(name) => catalog.drop_table(&id(database, name)),
        }
    }
}
