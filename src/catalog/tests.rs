//! The catalog, through SQL, with a stand-in for the planner.

use super::*;
use crate::sql::ast::{ColumnDefinition, ColumnKind, QueryBody, StatementKind, TableKind};
use crate::types::{DataType, Zone, text};

/// Takes computed columns for INT, and views for `SELECT * FROM` one name.
struct Planner;

impl Binder for Planner {
    fn table_columns(&self, _: &Catalog, table: &Table) -> Result<Vec<Field>> {
        let field = |ColumnDefinition { name, kind, .. }: &ColumnDefinition| match kind {
            ColumnKind::Physical { ty, nullable, .. }
            | ColumnKind::Metadata { ty, nullable, .. } => {
                Field { nullable: *nullable, ..Field::new(&name.text, ty.clone()) }
            }
            ColumnKind::Computed(_) => Field::new(&name.text, DataType::Int),
        };
        Ok(table.definition.columns.iter().map(field).collect())
    }

    fn view_columns(&self, catalog: &Catalog, view: &View) -> Result<Vec<Field>> {
        columns_of(&view.query, catalog, &view.namespace)
    }

    fn function_names(&self) -> Vec<String> {
        vec!["UPPER".to_owned(), "ABS".to_owned()]
    }
}

fn columns_of(query: &Query, catalog: &Catalog, namespace: &Namespace) -> Result<Vec<Field>> {
    let QueryBody::Select(select) = &query.body else { panic!("no SELECT") };
    let TableKind::Named { name, .. } = &select.from.as_ref().unwrap().kind else { panic!() };
    match catalog.lookup(name, namespace)? {
        Object::Table(table) => Planner.table_columns(catalog, &table),
        Object::View(_) => Err(Error::sql("a view reads a view")),
    }
}

/// The last reply: a line for each row, under the header.
fn run(catalog: &mut Catalog, sql: &str) -> Result<String> {
    let mut reply = Reply::Done;
    for statement in crate::sql::parse("test", sql)? {
        match statement.kind {
            StatementKind::Catalog(statement) => reply = catalog.execute(&statement, &Planner)?,
            StatementKind::CreateTableAs { table, query } => {
                let columns = columns_of(&query, catalog, catalog.namespace())?;
                catalog.create_table_as(&table, &columns, &Planner)?;
            }
            other => panic!("not for the catalog: {other:?}"),
        }
    }
    Ok(match reply {
        Reply::Done => String::new(),
        Reply::Note(note) => note,
        Reply::Rows(fields, rows) => {
            let show = |(value, field): (&Value, &Field)| match value {
                Value::Null => String::new(),
                _ => text::show(value, &field.ty, &Zone::utc()),
            };
            let header: Vec<_> = fields.iter().map(|field| field.name.clone()).collect();
            let rows = rows.iter().map(|row| row.iter().zip(&fields).map(show).collect());
            let lines = [header].into_iter().chain(rows).map(|cells| cells.join("|"));
            lines.collect::<Vec<_>>().join("\n")
        }
    })
}

fn catalog() -> Catalog {
    let mut catalog = Catalog::default();
    let script = "
        CREATE TABLE t (
            id INT PRIMARY KEY NOT ENFORCED COMMENT 'it''s', s STRING,
            ts TIMESTAMP_LTZ(3) METADATA FROM 'k' VIRTUAL, c AS id + 1, WATERMARK FOR ts AS ts
        ) COMMENT 'all' PARTITIONED BY (s) WITH ('path' = 'a', 'connector' = 'x', 'path' = 'b');
        CREATE TABLE u (a INT, b STRING);
        CREATE VIEW v (x, y) AS SELECT * FROM u;
        CREATE DATABASE sea WITH ('password' = 'fish');
        CREATE TABLE sea.seals (kg INT)";
    run(&mut catalog, script).unwrap();
    catalog
}

#[test]
fn replies() {
    for (sql, reply) in [
        (
            "DESCRIBE t",
            "name|type|null|key|extras|watermark|comment\nid|INT|FALSE|PRI(id)|||it's\n\
             s|STRING|TRUE||||\nts|TIMESTAMP_LTZ(3) *ROWTIME*|TRUE||METADATA FROM 'k' VIRTUAL|ts|\n\
             c|INT|TRUE||AS id + 1||",
        ),
        (
            "USE sea; SHOW COLUMNS IN default_database.v NOT LIKE 'x'",
            "name|type|null|key|extras|watermark\ny|STRING|TRUE|||",
        ),
        ("CREATE TEMPORARY VIEW t AS TABLE u; SHOW TABLES", "table name\nt\nu\nv"),
        ("CREATE TEMPORARY VIEW t AS TABLE u; SHOW VIEWS", "view name\nt\nv"),
        (
            "DROP VIEW IF EXISTS t; DROP TEMPORARY TABLE IF EXISTS u; DROP VIEW v; SHOW TABLES",
            "table name\nt\nu",
        ),
        (
            "ALTER TABLE sea.seals RENAME TO Eels; SHOW TABLES FROM sea ILIKE 'e_l%'",
            "table name\nEels",
        ),
        ("DROP DATABASE sea CASCADE; CREATE DATABASE sea; SHOW TABLES IN sea", "table name"),
        ("SHOW FUNCTIONS", "function name\nABS\nUPPER"),
        (
            "CREATE CATALOG c WITH ('type' = 'generic_in_memory'); USE CATALOG c; SHOW CURRENT DATABASE",
            "current database name\ndefault",
        ),
        (
            "ALTER DATABASE sea SET ('a' = 'b'); DESCRIBE DATABASE EXTENDED sea",
            "info name|info value\nname|sea\ncomment|\noption:password|******\noption:a|b",
        ),
        (
            "SHOW CREATE VIEW v",
            "result\nCREATE VIEW `default_catalog`.`default_database`.`v` (\n  `x`,\n  `y`\n)\n\
             AS SELECT * FROM u\n",
        ),
        ("SET 'pipeline.jars' = 'a'", "`pipeline.jars` only tunes Flink, and has no effect"),
        (
            "SET 'table.exec.source.idle-timeout' = '0 ms'; RESET; SET 'state.backend' = 'a'; SET",
            "key|value\nstate.backend|a",
        ),
    ] {
        assert_eq!(run(&mut catalog(), sql).unwrap(), reply, "{sql}");
    }
}

/// Each script must make `w` as the plain CREATE TABLE beside it does.
#[test]
fn derived_tables() {
    for (script, plain) in [
        (
            "CREATE TABLE w (z INT, c AS 2) WITH ('path' = 'c') LIKE t \
             (OVERWRITING GENERATED EXCLUDING WATERMARKS EXCLUDING METADATA)",
            "(id INT PRIMARY KEY NOT ENFORCED COMMENT 'it''s', s STRING, c AS 2, z INT) \
             PARTITIONED BY (s) WITH ('connector' = 'x', 'path' = 'c')",
        ),
        (
            "CREATE TABLE w LIKE t (INCLUDING OPTIONS EXCLUDING ALL)",
            "(id INT NOT NULL COMMENT 'it''s', s STRING) WITH ('connector' = 'x', 'path' = 'b')",
        ),
        ("CREATE TABLE w (a BIGINT, z INT) AS TABLE u", "(z INT, a BIGINT, b STRING)"),
        ("CREATE TABLE w (k INT); REPLACE TABLE w (b, a) AS TABLE u", "(b STRING, a INT)"),
        ("CREATE TABLE w (k INT); CREATE TABLE IF NOT EXISTS w AS TABLE u", "(k INT)"),
        (
            "ALTER TABLE u RENAME TO w; ALTER TABLE w ADD (k INT PRIMARY KEY NOT ENFORCED FIRST, z INT); \
             ALTER TABLE w MODIFY a DATE AFTER z; ALTER TABLE w DROP b; ALTER TABLE w RENAME k TO id; \
             ALTER TABLE w SET ('a' = '1', 'b' = '2'); ALTER TABLE w RESET ('a')",
            "(id INT, z INT, a DATE, CONSTRAINT PK_k PRIMARY KEY (id) NOT ENFORCED) WITH ('b' = '2')",
        ),
    ] {
        let shown =
            |sql: &str| run(&mut catalog(), &format!("{sql}; SHOW CREATE TABLE w")).unwrap();
        assert_eq!(shown(script), shown(&format!("CREATE TABLE w {plain}")));
    }
}

/// Checkpoints of format 1 have the digest of a table as if all its elements could be NULL.
#[test]
fn not_null_elements_are_no_part_of_a_digest() {
    let digest = |element: &str, field: &str| {
        let mut catalog = Catalog::default();
        let create = format!(
            "CREATE TABLE t (a ARRAY<INT {element}>,
                m MAP<STRING, ROW<b ARRAY<INT {element}> {field}> {element}>
            ) WITH ('connector' = 'x')"
        );
        run(&mut catalog, &create).unwrap();
        catalog.digest("SELECT * FROM t")
    };
    assert_eq!(digest("NOT NULL", ""), digest("", ""));
    assert_ne!(digest("", "NOT NULL"), digest("", ""));
}

#[test]
fn show_create_makes_the_same_table() {
    let mut catalog = catalog();
    let add = "ALTER TABLE t ADD `a``b` MAP<BYTES, ROW<`c d` INT NOT NULL ARRAY ARRAY> NOT NULL>; \
        SHOW CREATE TABLE t";
    let shown = run(&mut catalog, add).unwrap();
    assert!(shown.contains("ROW<`c d` ARRAY<ARRAY<INT NOT NULL>>> NOT NULL>"), "{shown}");
    let definition = |catalog: &Catalog| match catalog.objects().find(|x| x.0.name == "t") {
        Some((_, Object::Table(table))) => table.definition.clone(),
        _ => panic!("no table"),
    };
    let mut other = Catalog::default();
    run(&mut other, shown.strip_prefix("result\n").unwrap()).unwrap();
    assert_eq!(definition(&other), definition(&catalog));
}

#[test]
fn settings_apply_and_reset() {
    let mut catalog = Catalog::default();
    let script = "SET 'table.exec.state.ttl' = '1 min'; SET 'execution.runtime-mode' = 'BATCH'";
    run(&mut catalog, script).unwrap();
    assert_eq!((catalog.settings.state_ttl, catalog.settings.batch_mode), (Some(60_000), true));
    run(&mut catalog, "RESET 'table.exec.state.ttl'").unwrap();
    assert_eq!((catalog.settings.state_ttl, catalog.settings.batch_mode), (None, true));
}

#[test]
fn a_failed_statement_names_its_cause_and_changes_nothing() {
    let state = |catalog: &mut Catalog| {
        ["SHOW TABLES", "SHOW CREATE TABLE t", "SHOW CREATE VIEW v", "SHOW CATALOGS", "SET"]
            .map(|sql| run(catalog, sql).unwrap())
    };
    for (sql, report) in [
        ("DESCRIBE sea.seal", "did you mean `seals`?"),
        ("DESCRIBE seals", "there is `default_catalog`.`sea`.`seals`"),
        ("CREATE TABLE see.w (a INT)", "did you mean `sea`?"),
        ("CREATE TABLE v (a INT)", "the view `v` already exists"),
        ("CREATE TABLE w (a INT, a INT)", "the column `a` twice"),
        ("CREATE TABLE w (a AS 1) PARTITIONED BY (a)", "needs physical columns"),
        ("CREATE TABLE w (c AS 2) LIKE t", "OVERWRITING GENERATED"),
        ("CREATE TABLE w (s INT) LIKE t", "already has the column `s`"),
        ("CREATE TABLE w WITH ('path' = '') LIKE t (INCLUDING ALL)", "the option 'path'"),
        ("CREATE TABLE w (z INT NOT NULL) AS TABLE u", "the query does not give it"),
        ("REPLACE TABLE w AS TABLE u", "unknown table `w`"),
        ("CREATE VIEW w (a) AS TABLE u", "names 1 columns, and its query has 2"),
        ("CREATE TEMPORARY VIEW t AS TABLE t", "a view reads a view"),
        ("CREATE CATALOG c WITH ('type' = 'hive')", "`hive` is not supported"),
        ("ALTER TABLE t DROP (c, id)", "the PRIMARY KEY uses the column `id`"),
        ("ALTER TABLE t ADD (z INT, WATERMARK FOR z AS z)", "already has a WATERMARK"),
        ("ALTER TABLE t RENAME TO u", "the table `u` already exists"),
        ("DROP TABLE v", "`v` is a view, not a table"),
        ("DROP DATABASE sea", "add CASCADE"),
        ("DROP CATALOG default_catalog", "which is in use"),
        ("SET 'table.exec.state.tll' = '1 s'", "did you mean `table.exec.state.ttl`?"),
        ("SET 'table.exec.state.ttl' = 'soon'", "expected a duration"),
        ("SET 'plimsoll.recursion.max-rounds' = '0'", "above 0"),
        ("SET 'table.sql-dialect' = 'hive'", "not supported, except as 'default'"),
    ] {
        let mut catalog = catalog();
        let before = state(&mut catalog);
        let error = run(&mut catalog, sql).unwrap_err().to_string();
        assert!(error.contains(report), "{sql}\n{error}");
        assert_eq!(state(&mut catalog), before, "{sql}");
    }
}
