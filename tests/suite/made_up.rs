//! The connector `faker`.

use crate::harness::Folder;

const PEOPLE: &str = "CREATE TABLE people (id INT, code STRING, who STRING, hero STRING, seen TIMESTAMP(3), price DOUBLE,
        tags ARRAY<STRING>, home ROW<city STRING>, gone STRING, p AS PROCTIME())
    WITH ('connector' = 'faker', 'number-of-rows' = '200',
        'fields.id.expression' = '#{number.numberBetween ''5'',''8''}',
        'fields.code.expression' = '#{regexify ''(GET|PUT){1}\\d{2}''}',
        'fields.who.expression' = 'Dr #{NAME.first_name} <#{Internet.emailAddress}>',
        'fields.hero.expression' = '#{superhero.name}',
        'fields.seen.expression' = '#{date.past ''15'',''5'',''SECONDS''}',
        'fields.price.expression' = '#{Number.randomDouble ''2'',''1'',''150''}',
        'fields.tags.expression' = '#{Options.option ''a'',''b''}', 'fields.tags.length' = '3',
        'fields.home.city.expression' = '#{Address.city}',
        'fields.gone.expression' = '#{Currency.code}', 'fields.gone.null-rate' = '1',
        'fields.p.expression' = '#{date.past ''1'',''SECONDS''}');";

#[test]
fn each_value_follows_its_expression() {
    let sql = format!(
        "{PEOPLE} SET 'execution.runtime-mode' = 'batch'; SELECT COUNT(*), MIN(id), MAX(id) FROM people
         WHERE REGEXP(code, '^(GET|PUT)[0-9][0-9]$') AND who LIKE 'Dr _% <%@%>' AND hero <> '' AND home.city <> ''
           AND seen < LOCALTIMESTAMP - INTERVAL '4' SECOND AND price BETWEEN 1 AND 150
           AND CARDINALITY(tags) = 3 AND tags[2] IN ('a', 'b') AND gone IS NULL"
    );
    let ended = Folder::new()
        .run("", &sql)
        .says(0, &["no provider `superhero.name`", "'fields.p.expression' is ignored"]);
    assert_eq!(ended.stdout, "+I[200, 5, 7]\n");
    let wrong = PEOPLE.replace("number.numberBetween ''5'',''8''", "Name.lastName")
        + "SELECT * FROM people";
    Folder::new().run("", &wrong).says(1, &["'fields.id.expression' gives", "no INT"]);
}

#[test]
fn rows_are_the_same_on_every_run() {
    let sql = format!("{PEOPLE} SELECT id, code, who, home FROM people");
    let [first, second] = ["--workers 1", "--workers 3 --batch-size 7"]
        .map(|it| Folder::new().run(&format!("-q {it}"), &sql).output());
    assert_eq!(first, second);
}

#[test]
fn a_lookup_finds_one_row_for_any_key() {
    let sql = format!(
        "{PEOPLE} SELECT o.id, people.id, code FROM (SELECT id, PROCTIME() AS p FROM (VALUES 1000, 1000, CAST(NULL AS INT)) AS v (id)) AS o
         LEFT JOIN people FOR SYSTEM_TIME AS OF o.p ON o.id = people.id"
    );
    let output = Folder::new().run("--quiet", &sql).output();
    let [first, second, third] = output.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
    assert!(
        first.starts_with("+I[1000, 1000, ") && first == second && third == "+I[NULL, NULL, NULL]",
        "{output}"
    );
}
