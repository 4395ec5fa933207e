//! A catalog knows each table's current metadata, and replaces that in one step.

mod hadoop;
mod rest;
mod server;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::server::IcebergCatalog;
use super::metadata::{Metadata, Properties, Snapshot};
use super::partitioning::Spec;
use super::schema::Schema;
use crate::connectors::TableDraft;
use crate::error::{Error, Result};
use crate::formats::Options;
use crate::storage::S3Settings;

/// The option that gives the transforms, for which Flink's SQL has no words.
pub(super) const PARTITIONING: &str = "partitioning";

#[derive(Clone)]
pub(super) struct TableId {
    pub database: String,
    pub name: String,
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.name)
    }
}

pub(super) struct NewTable {
    pub schema: Schema,
    pub spec: Spec,
    pub properties: Properties,
}

/// What a commit adds to the main branch.
pub(super) struct Addition {
    /// Each is the parent of the next. There is at least one.
    pub snapshots: Vec<Snapshot>,
    pub properties: Properties,
}

pub(super) trait Catalog: Send + Sync {
    /// Where it is, in words that checkpoints hold.
    fn place(&self) -> String;

    fn databases(&self) -> Result<Vec<String>>;

    /// One that exists is no fault.
    fn create_database(&self, name: &str) -> Result<()>;

    /// It has no tables.
    fn drop_database(&self, name: &str) -> Result<()>;

    /// A database that is missing has none.
    fn tables(&self, database: &str) -> Result<Vec<String>>;

    fn load(&self, table: &TableId) -> Result<Option<Metadata>>;

    /// It does nothing if the name is taken.
    fn create(&self, table: &TableId, new: &NewTable) -> Result<()>;

    /// With its files.
    fn drop_table(&self, table: &TableId) -> Result<()>;

    /// False if the table has changed since `base`, perhaps by an earlier try of this very commit.
    fn commit(&self, table: &TableId, base: &Metadata, addition: &Addition) -> Result<bool>;
}

/// A catalog, and how its files are reached.
#[derive(Clone)]
pub(super) struct Connection {
    pub catalog: Arc<dyn Catalog>,
    pub s3: S3Settings,
}

type Configure = fn(&mut Options, &S3Settings) -> Result<Arc<dyn Catalog>>;

impl Connection {
    /// It asks no server anything.
    pub fn configure(options: &mut Options, of_session: &S3Settings) -> Result<Connection> {
        const KINDS: [(&str, Configure); 2] =
            [("hadoop", hadoop::configure), ("rest", rest::configure)];
        const INSTEAD: &str =
            "reach it through Iceberg's REST protocol, with 'catalog-type' = 'rest'";
        let mut text = |key| options.text(key).map(str::to_owned);
        let mut s3 = of_session.clone();
        s3.endpoint = text("s3.endpoint").or(s3.endpoint);
        s3.region = text("client.region").or(text("s3.region")).or(s3.region);
        let keys =
            (text("s3.access-key-id"), text("s3.secret-access-key"), text("s3.session-token"));
        if keys.0.is_some() || keys.1.is_some() {
            (s3.access_key, s3.secret_key, s3.session_token) = keys;
        }
        let truths = [("true", true), ("false", false)];
        s3.path_style = options.choice("s3.path-style-access", &truths)?.or(s3.path_style);
        options.text("property-version");
        options.tuning(&["cache-enabled", "cache.expiration-interval-ms", "clients", "io-impl"]);
        let configure = match options.text("catalog-impl") {
            Some("org.apache.iceberg.hadoop.HadoopCatalog") => hadoop::configure,
            Some("org.apache.iceberg.rest.RESTCatalog") => rest::configure,
            Some(class) => {
                let message = format!("the catalog {class} is not supported");
                return Err(options.error("catalog-impl", message).help(INSTEAD));
            }
            None => options.implementation(
                "catalog-type",
                &KINDS,
                &[("hive glue jdbc nessie", INSTEAD)],
            )?,
        };
        Ok(Connection { catalog: configure(options, &s3)?, s3 })
    }

    pub fn load(&self, table: &TableId) -> Result<Metadata> {
        self.catalog.load(table)?.ok_or_else(|| {
            let others = self.catalog.tables(&table.database).unwrap_or_default();
            Error::sql(format!("{} has no such table", self.catalog.place()))
                .suggest(&table.name, others)
        })
    }
}

impl NewTable {
    pub fn of(draft: &TableDraft) -> Result<NewTable> {
        let schema = Schema::new(&draft.fields, &draft.primary_key)?;
        let (mut properties, mut terms) = (draft.properties.clone(), draft.partitioned_by.clone());
        if properties.remove("format-version").is_some_and(|version| version.trim() != "2") {
            return Err(
                Error::sql("a new table has 'format-version' 2").help("leave the option out")
            );
        }
        let mut depth = 0;
        let ends_term = |c: char| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        };
        if let Some(more) = properties.remove(PARTITIONING) {
            terms.extend(more.split(ends_term).map(|term| term.trim().to_owned()));
        }
        Ok(NewTable { spec: Spec::new(&terms, &schema)?, schema, properties })
    }
}
