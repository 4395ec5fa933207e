//! The relations of the catalog, with the columns that psql and pgjdbc read.

use plimsoll::TableKind;

use super::expr::Value;
use super::subject::{Grain, Subject};
use crate::serve::postgres::values::{bare_name, modifier};

/// The names of columns, which spaces separate, and the value that they all have.
type Columns = &'static [(&'static str, fn(&Subject) -> Value)];

pub struct Relation {
    name: &'static str,
    pub grain: Grain,
    pub presence: Presence,
    pub columns: Columns,
}

/// Which subjects of its grain a relation has a row for.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    All,
    WithKey,
    Never,
}

impl Relation {
    pub fn has(&self, subject: &Subject) -> bool {
        match self.presence {
            Presence::All => true,
            Presence::WithKey => !subject.key().is_empty(),
            Presence::Never => false,
        }
    }

    pub fn column(&self, name: &str) -> Option<fn(&Subject) -> Value> {
        let found =
            self.columns.iter().find(|(names, _)| names.split(' ').any(|known| known == name));
        found.map(|(_, value)| *value)
    }
}

const fn relation(name: &'static str, grain: Grain, columns: Columns) -> Relation {
    Relation { name, grain, presence: Presence::All, columns }
}

const fn key_relation(name: &'static str, columns: Columns) -> Relation {
    Relation { name, grain: Grain::Table, presence: Presence::WithKey, columns }
}

/// These are about things that plimsoll does not have.
const EMPTY_NAMES: &str = "pg_am pg_attrdef pg_collation pg_description pg_extension pg_inherits \
    pg_policy pg_publication pg_publication_namespace pg_publication_rel pg_rewrite pg_statistic_ext \
    pg_trigger";

static EMPTY: Relation =
    Relation { name: "", grain: Grain::Session, presence: Presence::Never, columns: &[] };

/// What a second `pg_class` in one query stands for: the index of the key of the table in the first.
pub static KEY_CLASS: Relation = key_relation(
    "pg_class",
    &[
        ("oid", |row| row.key_oid().into()),
        ("relname", |row| row.key_name().into()),
        ("reltablespace", |_| 0.into()),
    ],
);

static PG_CATALOG: &[Relation] = &[
    relation("pg_tablespace", Grain::Session, &[("spcname", |_| "pg_default".into())]),
    relation("pg_database", Grain::Catalog, PG_DATABASE),
    relation("pg_namespace", Grain::Schema, PG_NAMESPACE),
    relation("pg_class", Grain::Table, PG_CLASS),
    relation("pg_attribute", Grain::Column, PG_ATTRIBUTE),
    relation("pg_type", Grain::Type, PG_TYPE),
    key_relation("pg_index", PG_INDEX),
    key_relation("pg_constraint", PG_CONSTRAINT),
];

static INFORMATION_SCHEMA: &[Relation] = &[
    relation("schemata", Grain::Schema, SCHEMATA),
    relation("tables", Grain::Table, TABLES),
    relation("columns", Grain::Column, COLUMNS),
];

pub fn find(schema: Option<&str>, name: &str) -> Option<&'static Relation> {
    let relations = match schema {
        Some("information_schema") => INFORMATION_SCHEMA,
        None | Some("pg_catalog") if name.starts_with("pg_") => PG_CATALOG,
        _ => return None,
    };
    let is_empty = || EMPTY_NAMES.split(' ').any(|known| known == name);
    relations.iter().find(|relation| relation.name == name).or_else(|| is_empty().then_some(&EMPTY))
}

/// That of the relation which this word may name.
pub fn grain_of(word: &str) -> Grain {
    if word == "pg_get_viewdef" {
        // It looks for its table by itself, in a query without FROM.
        return Grain::Table;
    }
    let mut relations = PG_CATALOG.iter().chain(INFORMATION_SCHEMA);
    let relation = relations.find(|relation| relation.name.eq_ignore_ascii_case(word));
    relation.map_or(Grain::Session, |relation| relation.grain)
}

const PG_DATABASE: Columns = &[
    ("oid", |row| row.catalog_oid().into()),
    ("datname", |row| row.catalog.into()),
    ("datallowconn", |_| true.into()),
    ("datistemplate", |_| false.into()),
    ("datcollate datctype", |_| "C".into()),
    ("datlocprovider", |_| "c".into()),
    ("daticulocale daticurules datacl", |_| Value::Null),
];

const PG_NAMESPACE: Columns = &[
    ("oid", |row| row.schema_oid().into()),
    ("nspname", |row| row.schema.into()),
    ("nspacl", |_| Value::Null),
];

const PG_CLASS: Columns = &[
    ("oid", |row| row.table_oid().into()),
    ("relname", |row| row.table_name().into()),
    ("relnamespace", |row| row.schema_oid().into()),
    ("relkind", |row| match row.kind() {
        TableKind::View => "v".into(),
        TableKind::Materialized => "m".into(),
        _ => "r".into(),
    }),
    ("relhasindex", |row| (!row.key().is_empty()).into()),
    ("relhasrules relhastriggers relrowsecurity relforcerowsecurity relispartition", |_| {
        false.into()
    }),
    ("relchecks reltablespace reloftype", |_| 0.into()),
    ("relpersistence", |_| "p".into()),
    ("relreplident", |_| "d".into()),
];

const PG_ATTRIBUTE: Columns = &[
    ("attrelid", |row| row.table_oid().into()),
    ("attname", |row| row.column_name().into()),
    ("attnum", |row| row.position.into()),
    ("atttypid", |row| i64::from(row.ty.oid).into()),
    ("attlen", |row| i64::from(row.ty.size).into()),
    ("atttypmod", |row| i64::from(modifier(row.column_type())).into()),
    ("attnotnull", |row| (!row.is_nullable()).into()),
    ("attisdropped atthasdef", |_| false.into()),
    ("attidentity attgenerated attcompression", |_| "".into()),
    ("attstorage", |_| "p".into()),
    ("attstattarget", |_| (-1).into()),
];

const PG_TYPE: Columns = &[
    ("oid", |row| i64::from(row.ty.oid).into()),
    ("typname", |row| row.ty.short_name.into()),
    ("typinput", |row| format!("{}in", row.ty.short_name).into()),
    ("typtype", |_| "b".into()),
    ("typnotnull", |_| false.into()),
    ("typtypmod", |_| (-1).into()),
    ("typbasetype", |_| 0.into()),
];

const PG_INDEX: Columns = &[
    ("indexrelid", |row| row.key_oid().into()),
    ("indrelid", |row| row.table_oid().into()),
    ("indisprimary indisunique indisvalid", |_| true.into()),
    ("indisclustered indisreplident", |_| false.into()),
];

const PG_CONSTRAINT: Columns = &[
    ("oid conindid", |row| row.key_oid().into()),
    ("conrelid", |row| row.table_oid().into()),
    ("conname", |row| row.key_name().into()),
    ("contype", |_| "p".into()),
    ("conislocal convalidated connoinherit", |_| true.into()),
    ("condeferrable condeferred", |_| false.into()),
    ("conparentid confrelid coninhcount", |_| 0.into()),
];

const SCHEMATA: Columns =
    &[("catalog_name", |row| row.catalog.into()), ("schema_name", |row| row.schema.into())];

const TABLES: Columns = &[
    ("table_catalog", |row| row.catalog.into()),
    ("table_schema", |row| row.schema.into()),
    ("table_name", |row| row.table_name().into()),
    ("table_type", |row| match row.kind() {
        TableKind::View => "VIEW".into(),
        TableKind::Materialized => "MATERIALIZED VIEW".into(),
        _ => "BASE TABLE".into(),
    }),
];

const COLUMNS: Columns = &[
    ("table_catalog", |row| row.catalog.into()),
    ("table_schema", |row| row.schema.into()),
    ("table_name", |row| row.table_name().into()),
    ("column_name", |row| row.column_name().into()),
    ("ordinal_position", |row| row.position.into()),
    ("column_default", |_| Value::Null),
    ("is_nullable", |row| if row.is_nullable() { "YES" } else { "NO" }.into()),
    ("data_type", |row| bare_name(row.column_type()).into()),
];
