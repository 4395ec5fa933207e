//! Past each limit of `docs/limits.md` comes a refusal, and what is deep but within them runs.

use crate::harness::{EVENTS, Ended, Folder, file_table};

/// Runs a query on `t`, from a file, since a command line is too short for these.
fn run(query: &str) -> Ended {
    let table = file_table("n INT, s STRING, b BOOLEAN", "t.csv");
    let folder = Folder::new().with("t.csv", "1,a,true\n2,a,false\n").with("q.sql", table + query);
    folder.call(&["run", "--workers", "1", "q.sql"])
}

/// `form` within itself, in the place of its `@`.
fn nest(form: &str, core: &str, levels: usize) -> String {
    (0..levels).fold(core.to_owned(), |inner, _| form.replace('@', &inner))
}

fn select(expr: &str) -> String {
    format!("SELECT {expr} FROM t")
}

/// WITH queries, each of which is `step` with the one before for `@`. The first has the column `x`.
fn chain(step: &str, length: usize) -> String {
    let link = |n| format!(", c{} AS ({})", n + 1, step.replace('@', &format!("c{n}")));
    let links: String = (0..length).map(link).collect();
    format!("WITH c0 AS (SELECT n AS x FROM t){links} SELECT * FROM c{length}")
}

#[test]
fn a_statement_that_is_or_would_grow_too_large_is_refused() {
    let long_list = vec!["n"; 20_000].join(", ");
    let cases = [
        (" ".repeat(9 << 20), "8 MB a script"),
        (select(&"x".repeat(100_000)), "1024 bytes"),
        (select(&nest("(@)", "n", 1000)), "200 levels"),
        (select(&nest("(@ IN (TRUE, b))", "b", 40)), "repeated operands"),
        (select(&nest("(ROW(@, 1) IN (ROW(b, 1), ROW(b, 2)))", "b", 30)), "repeated operands"),
        (select(&format!("COALESCE({long_list}) IN ({long_list})")), "repeat its operand"),
        (chain("SELECT x FROM @", 2000), "1000 operators"),
        (chain("SELECT *, * FROM @", 40), "10000 columns"),
        (chain("SELECT * FROM @ AS p, @ AS q", 40), "10000 columns"),
        (chain("SELECT ROW(x, x) AS x FROM @", 40), "10000 parts"),
        (chain(&format!("SELECT {} AS x FROM @", nest("ARRAY[@]", "x", 90)), 100), "200 levels"),
    ];
    for (query, limit) in cases {
        run(&query).says(1, &[limit]);
    }
}

#[test]
fn a_row_may_not_be_in_too_many_windows() {
    for function in ["HOP", "CUMULATE"] {
        let sizes = "INTERVAL '1' SECOND, INTERVAL '30' DAY";
        let query = format!("SELECT * FROM {function}(TABLE t, DESCRIPTOR(ts), {sizes})");
        let ended = Folder::new().run("", &(file_table(EVENTS, "t.csv") + &query));
        ended.says(1, &["2592000 windows", "100000"]);
    }
}

#[test]
fn a_value_that_would_take_too_much_is_refused() {
    let cases = [
        (select("REPEAT(s, 2000000000)"), "64 MB a value"),
        (select("LPAD(s, 2000000000, s)"), "64 MB a value"),
        (select("LISTAGG(REPEAT(s || '123456789', 4000000))"), "64 MB a value"),
        (
            select("ARRAY[s || REPEAT('0123456789', 4000000), REPEAT('0123456789', 4000000)]"),
            "64 MB",
        ),
        (chain("SELECT ARRAY[x, x, x, x] AS x FROM @", 40), "64 MB a value"),
        (chain("SELECT MAP[1, x, 2, x, 3, x] AS x FROM @", 40), "64 MB a value"),
        (select(r"REGEXP(REPEAT(s, 50) || '!', '^(?=a)(a|a?)+\1$')"), "backtracks too much"),
        (select("REGEXP(s, '((a{1000}){1000}){1000}')"), "too large"),
        (select("REGEXP(s, '(?=a)((a{1000}){1000}){1000}')"), "too large"),
        (select(&format!("REGEXP(s, '{}')", nest("(@)", "a", 300))), "nested too deeply"),
        (select(&format!("REGEXP(s, '{}')", nest("[@]", "a", 300))), "nested too deeply"),
        (select(&format!("REGEXP(s, '{}')", nest("(?=@)", "a", 100))), "nested too deeply"),
    ];
    for (query, limit) in cases {
        run(&query).says(1, &[limit]);
    }
}

/// None of these would ever end if a level did its work twice, or a length counted squared.
#[test]
fn what_is_deep_or_long_within_the_limits_runs() {
    let unused_recursion = "WITH RECURSIVE r AS (SELECT * FROM (@) UNION SELECT 1) SELECT * FROM r";
    let (text, others) = ("REPEAT(s, 300000)", "REPEAT('x', 300000)");
    let cases = [
        (select(&nest("NULLIF(@, 2)", "n", 150)), "+I[1]\n+I[NULL]\n"),
        (select(&nest("@ + 1", "n", 190)), "+I[191]\n+I[192]\n"),
        (select(&nest("CASE WHEN n > 0 THEN @ END", "n", 190)), "+I[1]\n+I[2]\n"),
        (format!("EXPLAIN {}", nest(unused_recursion, "SELECT 1", 40)), "Union"),
        (select(&format!("BTRIM({text}, {others} || 'a')")), "+I[]\n+I[]\n"),
        (select(&format!("TRANSLATE({text} || 'x', {others} || 'a', 'y')")), "+I[y]\n+I[y]\n"),
        (select(&format!("CONCAT({})", vec!["'é'||/* ||/ */'||/*'"; 10_000].join(", "))), "é||/*é"),
    ];
    for (query, expected) in cases {
        assert!(run(&query).output().contains(expected), "{query:.80}");
    }
}

#[test]
fn an_error_deep_within_conditions_is_not_tried_again_at_each_level() {
    run(&select(&nest("(b OR n > 0 AND @)", "1 / (n - 2) > 0", 30))).says(1, &["zero"]);
}

#[test]
fn json_that_is_too_deep_is_malformed_to_the_functions() {
    let query = select("REPEAT('[', n * 150) || REPEAT(']', n * 150) IS JSON");
    assert_eq!(run(&query).output(), "+I[TRUE]\n+I[FALSE]\n");
}

#[test]
fn nullif_computes_its_argument_once() {
    let draws = vec!["NULLIF(RAND_INTEGER(2), 0)"; 40].join(", ");
    let output = run(&select(&draws)).output();
    assert!(output.contains("NULL") && !output.contains('0'), "{output}");
}
