//! What Postgres's catalog says of tables.

use crate::connectors::database::Connection;
use crate::connectors::database::params::Param;
use crate::connectors::database::schema::{DbColumn, Described, Descriptions, Kind, TableName};
use crate::error::Result;

/// `$1` is a schema and `$2` a name, and either may be NULL.
const WANTED: &str = "c.relkind IN ('r', 'p', 'v', 'm', 'f') AND CASE
    WHEN $2::text IS NULL THEN n.nspname NOT IN ('pg_catalog', 'information_schema') AND n.nspname NOT LIKE 'pg\\_temp%'
    WHEN $1::text IS NULL THEN lower(c.relname) = lower($2) AND pg_table_is_visible(c.oid)
    ELSE lower(c.relname) = lower($2) AND lower(n.nspname) = lower($1) END";

/// `k` follows domains and one level of arrays down to the base type.
const COLUMNS: &str = "SELECT n.nspname, c.relname, a.attname, format_type(a.atttypid, a.atttypmod),
        a.atttypid || '/' || a.atttypmod, a.attnotnull, b.typname, k.is_array, k.modifier
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    CROSS JOIN LATERAL (
        WITH RECURSIVE chain (oid, modifier, is_array, depth) AS (
            SELECT a.atttypid, a.atttypmod, false, 0
            UNION ALL SELECT coalesce(e.oid, t.typbasetype), greatest(modifier, t.typtypmod), is_array OR e.oid IS NOT NULL, depth + 1
            FROM chain JOIN pg_type t ON t.oid = chain.oid
            LEFT JOIN pg_type e ON e.oid = t.typelem AND e.typarray = t.oid AND e.typdelim = ',' AND NOT is_array
            WHERE t.typbasetype <> 0 OR e.oid IS NOT NULL)
        SELECT * FROM chain ORDER BY depth DESC LIMIT 1) k
    JOIN pg_type b ON b.oid = k.oid";

const KEYS: &str = "SELECT n.nspname, c.relname, i.indexrelid, i.indisprimary, a.attname
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_index i ON i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
    JOIN unnest(i.indkey) WITH ORDINALITY k (attnum, place) ON k.place <= i.indnkeyatts
    LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum";

pub(super) fn tables(
    connection: &mut dyn Connection,
    name: Option<&TableName>,
) -> Result<Vec<Described>> {
    let text = |text: Option<&String>| text.map_or(Param::Null, |text| Param::from(&text[..]));
    let params =
        [text(name.and_then(|name| name.schema.as_ref())), text(name.map(|name| &name.table))];
    let mut found = Descriptions::default();
    for row in
        connection.texts(&format!("{COLUMNS} WHERE {WANTED} ORDER BY 1, 2, a.attnum"), &params)?
    {
        let [schema, table, name, type_name, representation, not_null, base, is_array, modifier] =
            row.try_into().unwrap_or_default();
        let kind = kind_of(&base, modifier.parse().unwrap_or(-1));
        let kind = if is_array == "t" { Kind::Array(Box::new(kind)) } else { kind };
        let column =
            DbColumn { name, type_name, representation, kind, is_nullable: not_null == "f" };
        found.add_column(TableName { schema: Some(schema), table }, column);
    }
    for index in connection
        .texts(&format!("{KEYS} WHERE {WANTED} ORDER BY 3, k.place"), &params)?
        .chunk_by(|a, b| a[2] == b[2])
    {
        let name = TableName { schema: Some(index[0][0].clone()), table: index[0][1].clone() };
        found.add_key(&name, index.iter().map(|row| &row[4][..]), index[0][3] == "t");
    }
    Ok(found.0)
}

/// A type without a length, a precision or the like has the `modifier` -1.
fn kind_of(name: &str, modifier: i32) -> Kind {
    let digits = u8::try_from(modifier).unwrap_or(6);
    match name {
        "bool" => Kind::Boolean,
        "int2" => Kind::integer(16),
        "int4" => Kind::integer(32),
        "int8" => Kind::integer(64),
        "float4" => Kind::Float,
        "float8" => Kind::Double,
        "numeric" => Kind::Decimal(
            (modifier >= 4).then(|| (((modifier - 4) >> 16) as u16, (modifier - 4) as u16)),
        ),
        "text" | "varchar" | "bpchar" | "citext" => Kind::Text,
        "uuid" => Kind::Uuid,
        "bytea" => Kind::Bytes,
        "date" => Kind::Date,
        "time" => Kind::Time,
        "timestamp" => Kind::Timestamp(digits),
        "timestamptz" => Kind::Instant(digits),
        _ => Kind::Other,
    }
}
