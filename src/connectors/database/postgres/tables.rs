//! What Postgres's log does not tell of a captured table.

use crate::connectors::database::Connection;
use crate::connectors::database::address::Dialect;
use crate::connectors::database::capture::{Captured, Fact};
use crate::connectors::database::params::Param;
use crate::connectors::database::schema::Described;
use crate::error::{Error, Result};

/// Fails unless the log has all that happens to the table's rows, and under the table's own name.
pub(super) fn check(
    connection: &mut dyn Connection,
    table: &Captured,
    described: &Described,
    all: &[(&Captured, Described)],
) -> Result<()> {
    const TRAITS: &str =
        "SELECT c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
        EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND NOT indimmediate)
        FROM pg_class c WHERE c.oid = $1::regclass";
    const ANCESTORS: &str = "SELECT format('%s.%s', n.nspname, c.relname) FROM pg_partition_ancestors($1::regclass) a
        JOIN pg_class c ON c.oid = a.relid AND c.oid <> $1::regclass JOIN pg_namespace n ON n.oid = c.relnamespace";
    let refused = |why: &str| {
        Error::sql(format!("the changes of `{}` cannot be captured, since {why}", described.name))
    };
    let params = [Param::Text(described.name.quoted(Dialect::Postgres))];
    let [has_heirs, is_deferrable] =
        connection.texts(TRAITS, &params)?.concat().try_into().unwrap_or([""; 2].map(String::from));
    if has_heirs == "t" {
        return Err(refused("other tables inherit from it")
            .help("capture each of those, and read them with UNION ALL"));
    }
    if is_deferrable == "t" && table.key_in(described)? == described.primary_key {
        return Err(refused("two of its rows may share their DEFERRABLE key for a moment")
            .help("declare another PRIMARY KEY, or make the database's NOT DEFERRABLE"));
    }
    for ancestor in connection.texts(ANCESTORS, &params)?.concat() {
        if all.iter().any(|(_, other)| other.name.to_string() == ancestor) {
            return Err(refused(&format!(
                "it is a partition of `{ancestor}`, which is captured too"
            ))
            .help("take its rows from that table with a WHERE"));
        }
    }
    check_identity(connection, table, described)
}

/// Fails unless an update or a deletion of the table's rows says which key they had.
fn check_identity(
    connection: &mut dyn Connection,
    table: &Captured,
    described: &Described,
) -> Result<()> {
    const IDENTITY: &str = "SELECT c.relreplident = 'f', a.attname FROM pg_class c
            LEFT JOIN pg_index i ON i.indrelid = c.oid AND (c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident)
            LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (i.indkey) WHERE c.oid = $1::regclass";
    const UNSENT: &str =
        "SELECT attname FROM pg_attribute WHERE attrelid = $1::regclass AND attgenerated <> ''";
    let name = described.name.quoted(Dialect::Postgres);
    let params = [Param::from(&name[..])];
    let identity = connection.texts(IDENTITY, &params)?;
    let is_sent = |place: &usize| {
        identity.iter().any(|row| row[0] == "t" || row[1] == described.columns[*place].name)
    };
    if !table.key_in(described)?.iter().all(is_sent) {
        return Err(Error::sql(format!("the log does not have the old key of a row of `{}` that changes", described.name))
                .help(format!("declare the PRIMARY KEY that the database has, or there: ALTER TABLE {name} REPLICA IDENTITY FULL")));
    }
    for column in connection.texts(UNSENT, &params)?.concat() {
        if table.places_in(described)?.iter().any(|&place| described.columns[place].name == column)
        {
            return Err(Error::sql(format!(
                "column `{column}` of `{}` is generated, and the log does not have it",
                described.name
            ))
            .help("make it a computed column of the script's table"));
        }
    }
    Ok(())
}

/// The ids of the table, of its place in the publication, of the columns that are read, and of its partitions' files.
pub(in crate::connectors::database) fn facts(
    connection: &mut dyn Connection,
    table: &Captured,
    described: &Described,
    publication: &str,
) -> Result<Vec<Fact>> {
    // A partition that was made in the transaction that attached it has had no rows before.
    const FACTS: &str = "WITH t AS (SELECT to_regclass($1)::oid AS oid)
        SELECT 'table', oid::text, false FROM t
        UNION ALL SELECT 'publication', concat(p.oid, '/', r.oid), false FROM t, pg_publication p
            LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = (SELECT oid FROM t) WHERE p.pubname = $2
        UNION ALL SELECT 'column ' || attname, attnum::text, false FROM t, pg_attribute WHERE attrelid = t.oid
        UNION ALL SELECT 'partition', concat(c.oid, '/', c.relfilenode), i.xmin::text <> y.xmin::text
            FROM t, pg_partition_tree(t.oid) p JOIN pg_class c ON c.oid = p.relid
            JOIN pg_inherits i ON i.inhrelid = c.oid JOIN pg_type y ON y.oid = c.reltype WHERE p.level > 0";
    let params = [Param::Text(described.name.quoted(Dialect::Postgres)), publication.into()];
    let (places, mut facts) = (table.places_in(described)?, Vec::new());
    for row in connection.texts(FACTS, &params)? {
        let [subject, id, brings_rows] = row.try_into().unwrap_or_default();
        let is_read = |name| places.iter().any(|&place| described.columns[place].name == name);
        if subject.strip_prefix("column ").is_none_or(is_read) {
            facts.push(Fact { subject, id, brings_rows: brings_rows == "t" });
        }
    }
    Ok(facts)
}
