//! The parser, through [`parse`]. Trees compare without their spans, so most cases set a piece of
//! syntax against a plainer spelling of the same tree.

use super::ast::*;
use super::parse;

fn statement(sql: &str) -> Statement {
    parse("test", sql).unwrap_or_else(|error| panic!("{error}")).remove(0)
}

fn select(sql: &str) -> Select {
    let StatementKind::Query(query) = statement(sql).kind else { panic!("no query: {sql}") };
    let QueryBody::Select(select) = query.body else { panic!("no SELECT: {sql}") };
    *select
}

fn expr(sql: &str) -> Expr {
    match select(&format!("SELECT {sql}")).items.remove(0) {
        SelectItem::Expr { expr, alias: None } => expr,
        other => panic!("not a bare expression: {other:?}"),
    }
}

/// An expression as nested calls.
fn show(expr: &Expr) -> String {
    let list = |items: &[Expr]| items.iter().map(show).collect::<Vec<_>>().join(", ");
    match &expr.kind {
        ExprKind::Column(path) => path.iter().map(|x| &*x.text).collect::<Vec<_>>().join("."),
        ExprKind::Literal(Literal::Number(digits)) => digits.clone(),
        ExprKind::Literal(Literal::Text(text)) => format!("'{text}'"),
        ExprKind::Literal(other) => format!("{other:?}"),
        ExprKind::Call(call) => format!("{}({})", call.name, list(&call.args)),
        ExprKind::And(operands) => format!("AND({})", list(operands)),
        ExprKind::Or(operands) => format!("OR({})", list(operands)),
        ExprKind::Cast { operand, to, .. } => format!("{}::{to}", show(operand)),
        ExprKind::Field { row, name } => format!("{}->{}", show(row), name.text),
        ExprKind::InList { operand, list: items } => {
            format!("{} IN {}", show(operand), list(items))
        }
        ExprKind::Any { operand, operator, .. } => format!("{} {operator} ANY", show(operand)),
        ExprKind::Subquery(_) => "query".to_owned(),
        other => format!("{other:?}"),
    }
}

#[test]
fn expressions_become_calls() {
    for (sql, tree) in [
        ("a + b * -c - -1", "-(+(a, *(b, -(c))), -1)"),
        ("a OR b AND c AND NOT d != e OR f", "OR(a, AND(b, c, NOT(<>(d, e))), f)"),
        ("a = b IS NOT NULL", "NOT(IS NULL(=(a, b)))"),
        ("a = b NOT BETWEEN 1 AND 2", "=(a, NOT(AND(>=(b, 1), <=(b, 2))))"),
        ("a ||/* c */ b LIKE 'x' ESCAPE '!'", "LIKE(||(a, b), 'x', '!')"),
        ("a IS NOT DISTINCT FROM b + 1", "NOT(IS DISTINCT FROM(a, +(b, 1)))"),
        ("a > ALL (SELECT 1)", "NOT(a <= ANY)"),
        ("(a, b) IN ((SELECT 1, 2) UNION (SELECT 3, 4))", "ROW(a, b) = ANY"),
        ("a IN ((SELECT 1), ((SELECT 2) + 3))", "a IN query, +(query, 3)"),
        ("t.a[1].b", "ITEM(t.a, 1)->b"),
        ("user + value * day - at / size", "-(+(user, *(value, day)), /(at, size))"),
        ("f(date, interval, `a``b`, EXPR$0)", "F(date, interval, a`b, EXPR$0)"),
        ("f(current_date, `localtime`)", "F(CURRENT_DATE(), localtime)"),
        ("MAP[U&'\\00e9', x'0aFF', 'it''s'\n'!', 1e3]", "MAP('é', Bytes([10, 255]), 'it's!', 1e3)"),
        ("TRIM(LEADING FROM s)", "TRIM('LEADING', ' ', s)"),
        ("TRIM('x' FROM s)", "TRIM('BOTH', 'x', s)"),
        ("POSITION(a || b IN s FROM 2)", "POSITION(||(a, b), s, 2)"),
        ("OVERLAY(s PLACING x FROM 1 FOR 2)", "OVERLAY(s, x, 1, 2)"),
        ("FLOOR(t - INTERVAL '1' SECOND TO DAY)", "FLOOR(-(t, IntervalMillis(1000)), 'DAY')"),
        ("UNKNOWN IS UNKNOWN", "IS NULL(Null::BOOLEAN)"),
        ("CEILING(t TO days)", "CEIL(t, 'DAY')"),
        ("TIMESTAMPADD(SQL_TSI_WEEK, 1, t)", "TIMESTAMPADD('WEEK', 1, t)"),
        ("(a, b) OVERLAPS (c, d)", "OVERLAPS(a, b, c, d)"),
        ("s IS NOT JSON", "NOT(IS JSON(s, 'VALUE'))"),
        ("JSON_EXISTS(s, p)", "JSON_EXISTS(s, p, 'FALSE')"),
        (
            "JSON_VALUE(s, p RETURNING INT DEFAULT 1 ON ERROR)",
            "JSON_VALUE(s, p, Null::INT, 'NULL', Null, 'DEFAULT', 1)",
        ),
        (
            "JSON_QUERY(s, p WITH ARRAY WRAPPER EMPTY OBJECT ON EMPTY)",
            "JSON_QUERY(s, p, Null::STRING, 'UNCONDITIONAL', 'EMPTY OBJECT', 'NULL')",
        ),
        ("JSON_OBJECT(KEY 'a' VALUE 1, key: value)", "JSON_OBJECT('NULL', 'a', 1, key, value)"),
        ("JSON_ARRAY(NULL NULL ON NULL)", "JSON_ARRAY('NULL', Null)"),
        ("INTERVAL -'1-2' YEAR TO MONTH", "IntervalMonths(-14)"),
        ("INTERVAL '2' QUARTERS", "IntervalMonths(6)"),
        ("INTERVAL '1 0:00:01.5' DAY(3) TO SECOND(1)", "IntervalMillis(86401500)"),
        ("INTERVAL 1 WEEK", "IntervalMillis(604800000)"),
        ("INTERVAL (n + 1) SECOND", "*(+(n, 1), IntervalMillis(1000))"),
        ("CAST(a AS MAP<DEC, ARRAY<TIME>>)", "a::MAP<DECIMAL(10, 0), ARRAY<TIME(0)>>"),
        ("CAST(a AS ROW(b INT NOT NULL 'c') ARRAY)", "a::ARRAY<ROW<`b` INT>>"),
        ("CAST(a AS TIMESTAMP(3) WITH LOCAL TIME ZONE)", "a::TIMESTAMP_LTZ(3)"),
    ] {
        assert_eq!(show(&expr(sql)), tree, "{sql}");
    }
}

#[test]
fn spellings_give_one_tree() {
    for (one, other) in [
        ("\u{feff};; table t -- c", "SELECT /*+ BROADCAST(t) */ * FROM t /*+ X */;"),
        ("SELECT CASE a WHEN 1, 2 THEN b END", "SELECT CASE WHEN a = 1 OR a = 2 THEN b END"),
        (
            "SELECT f(a IGNORE NULLS ORDER BY b)",
            "SELECT f(a) WITHIN GROUP (ORDER BY b) IGNORE NULLS",
        ),
        (
            "SELECT f() OVER (ROWS 1 PRECEDING)",
            "SELECT f() OVER (ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)",
        ),
        ("VALUES 1, ROW(2) OFFSET 1 ROW FETCH NEXT ROW ONLY", "VALUES (1), (2) LIMIT 1 OFFSET 1"),
        (
            "SELECT 1 GROUP BY a, ROLLUP(b, (c, d))",
            "SELECT 1 GROUP BY GROUPING SETS ((a, b, c, d), (a, b), a)",
        ),
        (
            "SELECT 1 GROUP BY CUBE(a, b)",
            "SELECT 1 GROUP BY DISTINCT GROUPING SETS (ROLLUP(a), a), ROLLUP(b)",
        ),
        (
            "SELECT * FROM a OUTER APPLY (TABLE b)",
            "SELECT * FROM (a LEFT JOIN LATERAL (TABLE b) ON TRUE)",
        ),
        (
            "SELECT * FROM TABLE(SESSION(TABLE t PARTITION BY (a, b), timecol => DESCRIPTOR(ts)))",
            "SELECT * FROM session(TABLE t PARTITION BY a, b, timecol => DESCRIPTOR(ts))",
        ),
        ("TABLE t /*+ X(1), options(a = 'b') */", "TABLE t /*+ OPTIONS('a' = 'b') */"),
        (
            "EXECUTE STATEMENT SET BEGIN INSERT INTO t (a) PARTITION (p = 1) (VALUES 1); END",
            "BEGIN STATEMENT SET; INSERT INTO t PARTITION (p = 1, q) (a) (VALUES 1); END;",
        ),
        ("SET table.exec.state-ttl = 1 h", "SET 'table.exec.state-ttl' = '1 h'"),
        ("EXPLAIN PLAN FOR VALUES 1", "EXPLAIN ESTIMATED_COST, CHANGELOG_MODE VALUES 1"),
        (
            "CREATE TABLE t (a INT PRIMARY KEY NOT ENFORCED)",
            "CREATE TABLE t (a INT, PRIMARY KEY (a) NOT ENFORCED)",
        ),
    ] {
        assert_eq!(statement(one), statement(other), "{one}");
    }
}

#[test]
fn intersect_binds_tighter_and_chains_are_flat() {
    fn shape(body: &QueryBody) -> String {
        let QueryBody::SetOperation { operator, operands, .. } = body else { return "_".into() };
        format!("{operator:?}({})", operands.iter().map(shape).collect::<String>())
    }
    let sql = "TABLE a UNION TABLE b INTERSECT TABLE c UNION TABLE d EXCEPT TABLE e";
    let StatementKind::Query(query) = statement(sql).kind else { panic!("no query") };
    assert_eq!(shape(&query.body), "Except(Union(_Intersect(__)_)_)");
}

#[test]
fn patterns() {
    fn shape(pattern: &Pattern<Name>) -> String {
        let list = |parts: &[_], gap| parts.iter().map(shape).collect::<Vec<_>>().join(gap);
        match pattern {
            Pattern::Variable(name) => name.text.clone(),
            Pattern::Start | Pattern::End => format!("{pattern:?}"),
            Pattern::Sequence(parts) => format!("({})", list(parts, " ")),
            Pattern::Alternatives(parts) => format!("({})", list(parts, "|")),
            Pattern::Permute(parts) => format!("permute({})", list(parts, ",")),
            Pattern::Exclude(part) => format!("-{}", shape(part)),
            Pattern::Repeat { pattern, min, max, greedy } => {
                let max = max.map_or(String::new(), |max| max.to_string());
                format!("{}[{min}..{max}{}]", shape(pattern), if *greedy { "" } else { "?" })
            }
        }
    }
    for (pattern, tree) in [
        ("^A+? B??|C{,2} D$", "((Start A[1..?] B[0..1?])|(C[0..2] D End))"),
        ("A{-B*-}{2} () C{3,}?$", "(A -B[0..][2..2] () C[3..?] End)"),
        ("PERMUTE(A, B | C)", "permute(A,(B|C))"),
    ] {
        let sql = format!("SELECT * FROM t MATCH_RECOGNIZE (PATTERN ({pattern}) DEFINE A AS a) m");
        let Some(Table { kind: TableKind::MatchRecognize(clause), .. }) = select(&sql).from else {
            panic!("no MATCH_RECOGNIZE")
        };
        assert_eq!(shape(&clause.pattern), tree);
    }
}

#[test]
fn spans_are_exact_after_wide_characters_and_line_ends() {
    let select =
        select("-- 雪\r\nSELECT 'é\r\n😀'\rFROM `ü` AS u\r\nWHERE (`ß` + 1) * 2 > 0 /* ø */;");
    assert_eq!(select.from.unwrap().span.text(), "`ü` AS u");
    let ExprKind::Call(greater) = select.filter.unwrap().kind else { panic!("no call") };
    assert_eq!((greater.name_span.text(), greater.args[0].span.text()), (">", "(`ß` + 1) * 2"));
}

#[test]
fn errors_name_the_cause() {
    for (sql, report) in [
        ("SELECT (a", "syntax error: expected `,` or `)`, found the end of the input"),
        ("SELECT a, FROM t", "expected an expression, found `FROM`"),
        ("SELEC 1", "did you mean `SELECT`?"),
        ("SELECT a FORM t", "did you mean `FROM`?"),
        ("SELECT 1\nSELECT 2", "put `;` between statements"),
        ("SELECT * FROM order", "needs back-quotes: `order`"),
        ("SELECT \"it's\"", "write 'it''s' for a string"),
        ("SELECT ‘a’", "write 'a' for a string, or `a` for a name"),
        ("SELECT 'a", "expected a closing '"),
        ("SELECT 1 /* a", "expected a closing */"),
        ("SELECT x'1'", "two hexadecimal digits"),
        ("SELECT INTERVAL '1:70' HOUR TO MINUTE", "write 'hours:minutes'"),
        ("SELECT INTERVAL '999999999999' DAY", "out of range"),
        ("SELECT INTERVAL '1' MONTH TO DAY", "there is no interval of MONTH TO DAY"),
        ("SELECT CAST(a AS DECIMAL(3, 4))", "the scale must be from 0 to 3"),
        ("SELECT CAST(a AS STRNG)", "did you mean `STRING`?"),
        ("TABLE t /*+ OPTIONS('a') */", "expected `=`, found `)`"),
        ("SELECT 1 GROUP BY CUBE(a,b,c,d,e,f,g,h,i,j,k,l,m)", "more than 4096 grouping sets"),
        ("CREATE TABLE t (a INT PRIMARY KEY)", "write NOT ENFORCED"),
        ("CREATE MATERIALIZED VIEW t AS VALUES 1", "MATERIALIZED VIEW is not supported"),
        ("TRUNCATE TABLE t", "TRUNCATE TABLE is not supported"),
    ] {
        let error = parse("test", sql).unwrap_err().to_string();
        assert!(error.contains(report), "{sql}\n{error}");
    }
}

#[test]
fn every_prefix_of_a_script_parses_or_gives_a_report() {
    let script = "CREATE TABLE t (a ROW<é INT>, b AS -a.é[1], WATERMARK FOR c AS c) WITH ('k' = 'v'); \
        SET a.b = 1; INSERT INTO t /*+ OPTIONS('a' = 'b') */ WITH w AS ((SELECT U&'\\0041')) \
        SELECT JSON_OBJECT(KEY a VALUE INTERVAL '1' DAY), SUM(a) OVER (ORDER BY a ROWS 1 PRECEDING) \
        FROM HOP(TABLE w PARTITION BY a) MATCH_RECOGNIZE (PATTERN (A{1,} {- B -})) GROUP BY CUBE(a)";
    assert_eq!(parse("test", script).unwrap().len(), 3);
    for (end, _) in script.char_indices() {
        if let Err(error) = parse("test", &script[..end]) {
            assert!(error.to_string().contains("--> test:1:"), "{error}");
        }
    }
}

#[test]
fn size_is_bounded() {
    let nest = |open: &str, core: &str, close: &str, levels| {
        format!("SELECT {}{core}{}", open.repeat(levels), close.repeat(levels))
    };
    let cases = [
        (nest("(", "a", ")", 10_000), Some("levels deep")),
        (nest("NOT ", "a", "", 10_000), Some("levels deep")),
        (nest("", "a", " + 1", 10_000), Some("levels deep")),
        (nest("(", "a", &format!("{})", " + 1".repeat(50)), 50), Some("levels deep")),
        (nest("", "* FROM t", ", t", 10_000), Some("levels deep")),
        (nest("* FROM (SELECT ", "1", ")", 10_000), Some("levels deep")),
        (nest("", "1", " UNION SELECT 1 EXCEPT SELECT 1", 10_000), Some("levels deep")),
        (format!("SELECT CAST(a AS INT{})", " ARRAY".repeat(10_000)), Some("levels deep")),
        (nest("(", &format!("'{}'", "a".repeat(999)), " BETWEEN 1 AND 2)", 40), Some("too large")),
        (nest("", "a", " + 1", 150), None),
        (nest("", "a", " OR a = 1", 10_000), None),
        (nest("", "1", " UNION ALL SELECT a + 1", 10_000), None),
    ];
    let check = move || {
        for (sql, refusal) in cases {
            match (parse("test", &sql), refusal) {
                (Err(error), Some(refusal)) => assert!(error.message().contains(refusal)),
                (outcome, _) => assert_eq!(outcome.is_err(), refusal.is_some(), "{sql:.60}"),
            }
        }
    };
    std::thread::Builder::new().stack_size(64 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn a_span_counts_the_byte_order_mark() {
    let sql = "\u{feff}SELECT 1 FROM FROM";
    assert_eq!(parse("test", sql).unwrap_err().span(), Some(sql.len() - 4..sql.len()));
}
