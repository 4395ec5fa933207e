//! Functions and operators written in Rust.

use super::*;

#[test]
fn a_scalar_function_sees_null_only_if_it_asks_and_can_fail() {
    let mut session = session(2);
    let half = |n: i64| if n % 2 == 0 { Ok(n / 2) } else { Err(format!("{n} is odd")) };
    session.register_function("org.Half", Function::scalar("BIGINT", "BIGINT", half)).unwrap();
    session
        .register_function(
            "first_of",
            Function::scalar(
                "INT, MAP<STRING, INT>",
                "INT",
                |(n, map): (Option<i32>, BTreeMap<String, i32>)| n.unwrap_or_else(|| map["k"]),
            ),
        )
        .unwrap();
    session.run("CREATE TEMPORARY FUNCTION half AS 'org.Half' LANGUAGE JAVA").unwrap();
    assert_eq!(
        table(
            &mut session,
            "SELECT HALF(score), half(NULL), first_of(NULL, MAP['k', 7]) FROM t LIMIT 1"
        ),
        "[[5, NULL, 7]]"
    );
    let odd = failure(&mut session, "SELECT half(score + 1) FROM t");
    assert_eq!(
        (odd.kind(), odd.message(), odd.span()),
        (ErrorKind::User, "VALUES, row 1: the function `half` failed: 11 is odd", Some(7..22))
    );
    assert!(
        failure(&mut session, "SELECT first_of(NULL, MAP['x', score]) FROM t")
            .message()
            .contains("panicked")
    );
    assert!(
        failure(&mut session, "SELECT half(name) FROM t").to_string().contains("it takes (BIGINT)")
    );
    assert!(
        session
            .run("CREATE FUNCTION f AS 'com.example.F'")
            .unwrap_err()
            .message()
            .contains("Java or Scala cannot be loaded")
    );
    session.run("DROP TEMPORARY FUNCTION half").unwrap();
    assert!(failure(&mut session, "SELECT half(2)").message().contains("unknown function"));
}

#[test]
fn a_table_function_joins_like_unnest() {
    let mut session = session(1);
    session
        .register_function(
            "tens",
            Function::table("INT", "ten INT, label STRING", |n: i32| {
                (2..=n / 10).map(|it| (it, "x"))
            }),
        )
        .unwrap();
    let sql = "SELECT score, u.d FROM t LEFT JOIN LATERAL TABLE(tens(score)) AS u (d, l) ON TRUE";
    assert_eq!(table(&mut session, sql), "[[10, NULL], [20, 2], [30, 2], [30, 3]]");
    assert_eq!(table(&mut session, "SELECT * FROM TABLE(tens(20))"), "[[2, x]]");
    assert!(failure(&mut session, "SELECT tens(1)").message().contains("stands in FROM"));
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Squares<const RETRACTS: bool>(i64);

impl<const RETRACTS: bool> Aggregate for Squares<RETRACTS> {
    type Input = i64;
    type Output = i64;
    const RETRACTS: bool = RETRACTS;

    fn add(&mut self, n: i64) {
        assert_ne!(n, 13, "unlucky");
        self.0 += n * n;
    }

    fn retract(&mut self, n: i64) {
        assert!(RETRACTS);
        self.0 -= n * n;
    }

    fn merge(&mut self, other: &Self) {
        self.0 += other.0;
    }

    fn result(&self) -> i64 {
        self.0
    }
}

#[test]
fn an_aggregate_is_right_on_updating_input_whether_it_retracts_or_not() {
    for function in [Function::aggregate::<Squares<true>>, Function::aggregate::<Squares<false>>] {
        let mut session = session(2);
        session.set_batch_size(1.try_into().unwrap());
        session.register_function("squares", function("BIGINT", "BIGINT")).unwrap();
        let of_totals = "SELECT squares(total), squares(NULLIF(total, 20)) FROM (SELECT SUM(score) AS total FROM t GROUP BY name)";
        assert_eq!(table(&mut session, of_totals), "[[2000, 1600]]");
        let over =
            "SELECT squares(score) OVER (ORDER BY score ROWS 1 PRECEDING) AS s FROM t ORDER BY s";
        assert_eq!(table(&mut session, over), "[[100], [500], [1300]]");
        assert!(
            failure(&mut session, "SELECT squares(score + 3) FROM t")
                .message()
                .contains("`squares` panicked")
        );
    }
}

/// Says when a key has had no row for a second.
pub struct Timeout;

impl Operator for Timeout {
    type Input = (i32, i64);
    type Output = i64;
    type State = i64;
    const RETRACTS: bool = false;

    fn update(&self, last: &mut i64, changes: Vec<((i32, i64), i64)>, context: &mut Context<i64>) {
        *last = changes.iter().map(|((_, time), _)| *time).fold(*last, i64::max);
        context.wake_at(*last + 1000);
        if context.watermark() >= Some(*last + 1000) {
            context.insert(last);
            context.forget();
        }
    }
}

#[test]
fn an_operator_is_woken_by_the_watermark() {
    let mut session = session(3);
    session.register_function("timeouts", Function::operator("seen BIGINT", Timeout)).unwrap();
    let mut input = session.create_input("e", TIMED).unwrap();
    let mut job = session.query("SELECT * FROM timeouts(TABLE e PARTITION BY n)").unwrap();
    [(1, 0), (2, 100), (1, 600)].iter().for_each(|row| input.insert(row).unwrap());
    assert_eq!(step(&mut job), "[]");
    input.advance_watermark(1100).unwrap();
    assert_eq!(step(&mut job), "[+I[2, 100]]");
    drop(input);
    assert_eq!(step(&mut job), "[+I[1, 600]]");
    assert!(failure(&mut session, "SELECT * FROM timeouts(TABLE t)").message().contains("`name`"));
}

#[test]
fn an_operator_knows_the_late_rows_whatever_the_batch_size() {
    struct Late;

    impl Operator for Late {
        type Input = (i32, i64);
        type Output = i32;
        type State = ();

        fn update(&self, (): &mut (), changes: Vec<((i32, i64), i64)>, context: &mut Context<i32>) {
            for (index, ((n, time), _)) in changes.into_iter().enumerate() {
                if context.watermark_before(index) >= Some(time) {
                    context.insert(&n);
                }
            }
        }
    }

    for size in [1, 2, 100] {
        let mut session = session(2);
        session.set_batch_size(size.try_into().unwrap());
        session.register_function("late", Function::operator("n INT", Late)).unwrap();
        let columns = "n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND";
        session
            .create_table("e", columns, [(1, 0), (2, 5000), (3, 100), (4, 4500), (5, 9000)])
            .unwrap();
        assert_eq!(table(&mut session, "SELECT * FROM late(TABLE e)"), "[[3]]");
    }
}

#[test]
fn functions_run_within_what_wraps_their_workers() {
    thread_local!(static IS_WRAPPED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    let mut session = Session::new();
    let is_wrapped = Function::scalar("INT", "BOOLEAN", |_: i32| IS_WRAPPED.get());
    session.register_function("is_wrapped", is_wrapped).unwrap();
    session.create_table("t", "n INT", [1]).unwrap();
    let answer = |session: &mut Session| {
        let rows = session.query("SELECT is_wrapped(n) FROM t")?.final_table()?;
        rows[0].to::<bool>()
    };

    session.around_workers(|work| {
        IS_WRAPPED.set(true);
        work();
    });
    assert!(answer(&mut session).unwrap());
    session.around_workers(|_| {});
    assert!(!answer(&mut session).unwrap());
    session.around_workers(|_| panic!("no runtime"));
    assert!(answer(&mut session).unwrap_err().message().contains("no runtime"));
}
