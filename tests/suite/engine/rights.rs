//! What a client may reach of the machine.

use plimsoll::*;

use super::try_open;
use crate::harness::Folder;

fn file_table(path: &str) -> String {
    format!(
        "CREATE TEMPORARY TABLE f (n INT) WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '{path}')"
    )
}

#[test]
fn files_stay_under_the_root() {
    let folder = Folder::new().with("files/in.csv", "1\n").with("out.csv", "2\n");
    let outside = folder.path().join("out.csv").display().to_string();
    let init = file_table(&outside).replace("TEMPORARY TABLE f", "TABLE operators");
    let mut server = try_open(&folder, &init, false).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink(folder.path(), folder.path().join("files/link")).unwrap();
    for path in [
        &outside,
        &format!("file://{outside}"),
        "../out.csv",
        "new/../../out.csv",
        "link/out.csv",
        "../files2",
    ] {
        server.refuses(&file_table(path), "outside the folder of --files");
    }
    let spelt = format!("file://{}/files/%24%7Benv:HOME%7D", folder.path().display());
    server.refuses(&file_table(&spelt), "outside the folder of --files");
    server.refuses("CREATE CATALOG c WITH ('type' = 'iceberg', 'catalog-type' = 'hadoop', 'warehouse' = 'lake')", "Iceberg");
    server.refuses(&file_table("s3://bucket/x"), "keys for object stores");
    server.run(&file_table("in.csv"));
    assert_eq!(server.rows("TABLE f UNION ALL TABLE operators"), "[1] [2]");
    server.refuses(
        "CREATE VIEW v AS SELECT * FROM f /*+ OPTIONS('path' = 'in.csv') */",
        "OPTIONS hint",
    );
    let others = [
        "SELECT * FROM f /*+ OPTIONS('path' = '../out.csv') */",
        "ALTER TABLE f SET ('path' = '../out.csv')",
        "CREATE TABLE g LIKE operators",
        "CREATE TABLE g (n INT) WITH ('connector.type' = 'filesystem', 'connector.path' = '../out.csv')",
        "CREATE TABLE g (n INT) WITH ('connector' = 'jdbc', 'url' = 'jdbc:sqlite:../db')",
        "CREATE TABLE g (n INT) WITH ('connector' = 'kafka', 'properties.ssl.ca.location' = '../out.csv')",
        "CREATE TABLE g (n INT) WITH ('connector' = 'kafka', 'value.protobuf.schema-file' = '../out.csv')",
        "CREATE TABLE g (n INT) WITH ('connector' = 'kafka', 'topic' = '${file:../out.csv}')",
        "CREATE TABLE g WITH ('connector' = 'filesystem', 'path' = '../g', 'format' = 'csv') AS SELECT 1 AS n",
        "CREATE TABLE g (n INT) WITH ('write.data.path' = '../lake')",
        "SET 'execution.savepoint.path' = '../state'",
    ];
    for sql in others {
        server.refuses(sql, "outside the folder of --files");
    }
    server.refuses("CREATE TABLE g (n INT) WITH ('connector' = 'kafka', 'properties.plugin.library.paths' = 'x')", "other programs");
    server.refuses("CREATE TABLE g (n INT) WITH ('connector' = 'jdbc', 'url' = 'jdbc:postgresql:d?ssl%6Bey=k')", "a file in a URL");
    for key in [
        "execution.checkpointing.dir",
        "state.checkpoints.dir",
        "plimsoll.memory.limit",
        "s3.endpoint",
    ] {
        server.refuses(&format!("SET '{key}' = '1'"), "only the operator");
    }
    server.run("CREATE TABLE typed (n INT) WITH ('connector' = 'stdin', 'format' = 'csv')");
    server.refuses("SUBSCRIBE TABLE typed", "standard input");
}

#[test]
fn without_a_root_there_are_no_files_and_the_state_is_never_under_it() {
    let folder = Folder::new();
    let open = |rights| Engine::open(folder.path().join("state"), Session::new(), rights, &[]);
    let error =
        open(ClientRights::default()).unwrap().session().run(&file_table("in.csv")).unwrap_err();
    assert!(error.to_string().contains("--files DIR"), "{error}");
    let mut rights = ClientRights::default();
    rights.files = Some(folder.path().to_owned());
    assert!(open(rights).err().unwrap().message().contains("must lie apart"));
}

#[test]
fn the_environment_is_the_operators_unless_it_is_allowed() {
    let folder = Folder::new();
    let table =
        "(n INT) WITH ('connector' = 'print', 'print-identifier' = '${env:CARGO_MANIFEST_DIR}')";
    let init = format!("CREATE TABLE operators {table}");
    let statements = [
        format!("CREATE TABLE mine {table}"),
        "CREATE TABLE copy LIKE operators".to_owned(),
        "ALTER TABLE operators SET ('standard-error' = 'true')".to_owned(),
        "INSERT INTO operators /*+ OPTIONS('standard-error' = 'true') */ VALUES 1".to_owned(),
    ];
    let mut server = try_open(&folder, &init, false).unwrap();
    server.run("INSERT INTO operators VALUES 1");
    for sql in &statements {
        server.refuses(sql, "read the server's environment");
    }
    drop(server);
    let mut server = try_open(&folder, &init, true).unwrap();
    server.run(&statements.join(";"));
    server.refuses(&file_table("${env:CARGO_MANIFEST_DIR}"), "by reference");
}
