//! Plans as data, rules, and the forms in which an operator is called.

use super::*;

#[test]
fn a_plan_is_data_and_json() {
    let mut session = session(2);
    let query =
        "SELECT a.name, COUNT(*) AS n FROM t a JOIN t b ON a.score = b.score GROUP BY a.name";
    let plan = session.plan(query).unwrap();
    let operators = plan.operators();
    assert_eq!(operators.iter().filter(|it| it.name() == "Scan").count(), 1);
    assert!(plan.is_updating() && plan.is_bounded() && operators.last() == Some(&plan));
    assert_eq!(plan.columns()[1].ty, SqlType::BigInt);

    let script = format!("{} {query}; SELECT 1", file_table(SCORES, "scores.csv"));
    let printed = Folder::with_scores().call(&["explain", "--json", "-e", &script]).output();
    let plans = Vec::from_iter(
        printed.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()),
    );
    let root =
        &plans[0]["operators"][plans[0]["outputs"][0]["operator"].as_u64().unwrap() as usize];
    assert_eq!(
        (plans.len(), &root["columns"][1]["name"], &root["updating"]),
        (2, &"n".into(), &true.into())
    );
}

#[test]
fn a_rule_replaces_operators_and_is_checked() {
    let mut session = session(2);
    // It turns a join's inputs around, and puts the columns back in their order.
    session.add_rule("swap", |operator, rewriter| {
        let ("Join", [left, right]) = (operator.name(), &operator.inputs()[..]) else {
            return Ok(None);
        };
        let sql = "SELECT l.*, r.* FROM r JOIN l ON l.score = r.score";
        Ok(Some(rewriter.query(sql, &[("l", left), ("r", right)])?))
    });
    session.create_table("u", "score INT", [10, 30]).unwrap();
    let query = "SELECT name, u.score FROM t JOIN u ON t.score = u.score ORDER BY u.score";
    assert_eq!(table(&mut session, query), "[[alice, 10], [alice, 30]]");
    let plan = session.plan(query).unwrap();
    let join = plan.operators().into_iter().find(|it| it.name() == "Join").unwrap();
    assert!(join.inputs()[0].operators()[0].to_string().starts_with("Scan u"));
    assert!(join.with_inputs(&[plan.clone(), plan]).is_err());

    session.add_rule("wrong", |_, rewriter| Ok(Some(rewriter.query("SELECT TRUE", &[])?)));
    assert!(
        failure(&mut session, "TABLE t")
            .message()
            .contains("the rule `wrong` has put a plan with other columns")
    );
    assert_eq!(table(&mut session, "SHOW TABLES"), "[[t], [u]]");
}

/// Gives the sum so far, times its argument.
struct Running;

impl Operator for Running {
    type Input = (String, i32);
    type Output = i32;
    type State = i32;
    const RETRACTS: bool = false;

    fn update(
        &self,
        sum: &mut i32,
        changes: Vec<((String, i32), i64)>,
        context: &mut Context<i32>,
    ) {
        let Some((factor, _)) = context.arguments::<(i32, String)>() else { return };
        for ((_, score), _) in changes {
            *sum += score;
            context.insert(&(*sum * factor));
        }
    }
}

#[test]
fn an_operator_takes_constants_and_an_order() {
    let mut session = session(3);
    session
        .register_function("f", Function::operator_with("INT, STRING", "total INT", Running))
        .unwrap();
    let query = "SELECT total FROM f(TABLE t PARTITION BY name ORDER BY score DESC, 1 + 1, 'x') WHERE name = 'alice'";
    assert_eq!(table(&mut session, query), "[[60], [80]]");
    assert_eq!(
        table(&mut session, "SELECT MAX(total) FROM f(TABLE t PARTITION BY name, 3, 'x')"),
        "[[120]]"
    );
    assert!(
        failure(&mut session, "SELECT * FROM f(TABLE t)")
            .to_string()
            .contains("it takes (INT, STRING)")
    );
    assert!(
        failure(&mut session, "SELECT * FROM f(TABLE t, RAND_INTEGER(3), 'x')")
            .message()
            .contains("must be constants")
    );
}

#[derive(Deserialize)]
struct Timed {
    n: i32,
}

/// Says for each order whether its payment has come within ten milliseconds.
struct Payments;

impl Operator for Payments {
    type Input = (Option<Timed>, Option<Timed>);
    type Output = String;
    type State = Option<i32>;
    const RETRACTS: bool = false;

    fn update(
        &self,
        open: &mut Option<i32>,
        changes: Vec<(Self::Input, i64)>,
        context: &mut Context<String>,
    ) {
        match changes.first().map(|(row, _)| row) {
            Some((Some(order), _)) => {
                *open = Some(order.n);
                context.wake_at(context.time().unwrap() + 10);
            }
            payment_or_timer => {
                if open.is_some() {
                    context.insert(
                        &if payment_or_timer.is_some() { "paid" } else { "unpaid" }.to_owned(),
                    );
                }
                context.forget();
            }
        }
    }
}

#[test]
fn an_operator_on_two_tables_gives_a_time_attribute_whatever_the_batches() {
    for (workers, batch_size) in [(1, 1000), (2, 1), (3, 2)] {
        let mut session = session(workers);
        session.set_batch_size(batch_size.try_into().unwrap());
        let columns = "n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '0.005' SECOND";
        session
            .create_table("orders", columns, [(1, 3), (2, 1), (3, 995), (4, 2000), (5, 7)])
            .unwrap();
        session.create_table("payments", columns, [(1, 13), (2, 12), (4, 2001)]).unwrap();
        session.register_function("f", Function::operator("outcome STRING", Payments)).unwrap();
        let call = "f(TABLE orders PARTITION BY n ORDER BY ts, TABLE payments PARTITION BY n ORDER BY ts, on_time => DESCRIPTOR(ts))";
        let mut job = session.query(format!("SELECT * FROM {call} ORDER BY rowtime")).unwrap();
        let rows = Vec::from_iter(
            job.final_table().unwrap().iter().map(|row| row.to::<(i32, String, i64)>().unwrap()),
        );
        assert_eq!(
            format!("{rows:?}"),
            r#"[(2, "unpaid", 11), (1, "paid", 13), (3, "unpaid", 1005), (4, "paid", 2001)]"#
        );
        assert_eq!(job.status().late_rows, 1);
        let windows = format!(
            "SELECT COUNT(*) FROM TUMBLE((SELECT * FROM {call}), DESCRIPTOR(rowtime), INTERVAL '1' SECOND) GROUP BY window_start, window_end"
        );
        assert!(!session.plan(&windows).unwrap().is_updating());
        assert_eq!(
            table(&mut session, format!("SELECT * FROM ({windows}) ORDER BY 1")),
            "[[1], [1], [2]]"
        );
    }
}

#[test]
fn a_window_after_an_operator_fires_while_the_input_is_open() {
    let mut session = session(2);
    let (mut orders, mut payments) =
        (session.create_input("o", TIMED).unwrap(), session.create_input("p", TIMED).unwrap());
    session.register_function("f", Function::operator("outcome STRING", Payments)).unwrap();
    let query = "SELECT outcome, COUNT(*) FROM TUMBLE((SELECT * FROM f(TABLE o PARTITION BY n, TABLE p PARTITION BY n, on_time => DESCRIPTOR(ts))),
        DESCRIPTOR(rowtime), INTERVAL '1' SECOND) GROUP BY outcome, window_start, window_end";
    let mut job = session.query(query).unwrap();
    orders.insert((1, 5)).unwrap();
    orders.advance_watermark(1000).unwrap();
    assert_eq!(step(&mut job), "[]");
    payments.advance_watermark(1000).unwrap();
    assert_eq!(step(&mut job), "[+I[unpaid, 1]]");
}

#[test]
fn python_is_loaded_only_where_the_program_says_how() {
    let create = "CREATE FUNCTION f AS 'tools.double' LANGUAGE PYTHON";
    let loading = || {
        let mut session = Session::new();
        session.load_python_with(|identifier, _| match identifier {
            "tools.double" => Ok(Function::scalar("INT", "INT", |n: i32| 2 * n)),
            _ => Err("no such module".into()),
        });
        session
    };
    assert!(Session::new().run(create).unwrap_err().to_string().contains("pip install"));
    assert!(
        loading()
            .run(&create.replace("tools", "other"))
            .unwrap_err()
            .message()
            .contains("no such module")
    );
    let (folder, mut rights) = (Folder::new(), ClientRights::default());
    let open = |rights: &ClientRights| {
        Engine::open(folder.path(), loading(), rights.clone(), &[]).unwrap().session()
    };
    assert!(open(&rights).run(create).unwrap_err().message().contains("may not load code"));
    rights.code = true;
    open(&rights).run(create).unwrap();
    assert_eq!(table(&mut open(&ClientRights::default()), "SELECT f(4)"), "[[8]]");
}
