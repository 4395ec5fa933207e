//! Change capture under a random workload of transactions, while the job is killed and the server restarted.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::{Database, Kind, OFTEN, OwnServer, SERVERS};
use crate::harness::eventually;

/// Calls `work` while random transactions run. Those that a restart of the server cuts off are lost, as in any program.
fn under_load(
    database: &Database,
    transaction: fn(&mut fastrand::Rng) -> String,
    work: impl FnOnce(),
) {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(1);
            while !is_over.load(SeqCst) {
                let mut script = String::new();
                for _ in 0..20 {
                    let end = if random.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" };
                    writeln!(script, "BEGIN; {} {end};", transaction(&mut random)).unwrap();
                }
                database.server.try_call("sql", &database.name, &script);
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let _end = SetOnDrop(&is_over);
        work();
    });
}

fn rows(count: usize, row: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(row)).join(", ")
}

fn change_of_orders(random: &mut fastrand::Rng) -> String {
    let mut statements = String::new();
    for _ in 0..random.u8(1..5) {
        let (order, other, customer, amount) =
            (random.u32(..3000), random.u32(3000..3100), random.u32(..60), random.u32(..100));
        statements += &match random.u8(..6) {
            0 => format!("DELETE FROM orders WHERE id = {order};"),
            1 => format!(
                "DELETE FROM orders WHERE id = {order}; INSERT INTO orders VALUES ({order}, {customer}, {amount});"
            ),
            2 => format!(
                "UPDATE orders SET amount = amount + 1, customer = {customer} WHERE id = {order};"
            ),
            3 => format!(
                "DELETE FROM orders WHERE id = {other}; UPDATE orders SET id = {other} WHERE id = {order};"
            ),
            4 => format!("UPDATE customers SET region = {} WHERE id = {customer};", amount % 7),
            _ => format!(
                "DELETE FROM customers WHERE id = {customer}; INSERT INTO customers VALUES ({customer}, {});",
                amount % 7
            ),
        };
    }
    statements
}

/// Sends a row through the job to both its sinks. A server that has never answered is taken for a wrong address after
/// ten seconds, and a restart may take longer.
fn await_connections(database: &Database, id: u64) {
    database.sql(&format!(
        "INSERT INTO customers VALUES ({id}, {id}); INSERT INTO orders VALUES ({id}, {id}, 1);"
    ));
    let joined =
        format!("SELECT j.id FROM joined j JOIN totals t ON t.region = j.id WHERE j.id = {id}");
    eventually(|| !database.sql(&joined).is_empty());
}

fn survives_kills(kind: Kind) {
    const JOIN: &str =
        "SELECT o.id, c.region, o.amount FROM orders o JOIN customers c ON c.id = o.customer";
    const TOTALS: &str = "SELECT c.region, COUNT(*), SUM(o.amount) FROM orders o JOIN customers c ON c.id = o.customer GROUP BY c.region";
    let server = OwnServer::start(kind);
    let database = Database::on(server.0);
    database.sql(&format!(
        "CREATE TABLE customers (id INT PRIMARY KEY, region INT NOT NULL);
         CREATE TABLE orders (id INT PRIMARY KEY, customer INT, amount INT);
         CREATE TABLE joined (id INT PRIMARY KEY, region INT, amount INT);
         CREATE TABLE totals (region INT PRIMARY KEY, n BIGINT, amount INT);
         INSERT INTO customers VALUES {}; INSERT INTO orders VALUES {};",
        rows(50, |id| format!("({id}, {})", id % 7)),
        rows(3000, |id| format!("({id}, {}, {})", id % 60, id % 100)),
    ));
    let script = OFTEN.to_owned()
        + &database.captured(
            "customers",
            "id INT, region INT NOT NULL, PRIMARY KEY (id) NOT ENFORCED",
            "",
        )
        + &database.captured(
            "orders",
            "id INT, customer INT, amount INT, PRIMARY KEY (id) NOT ENFORCED",
            "",
        )
        + &database.jdbc(
            "joined",
            "id INT, region INT, amount INT, PRIMARY KEY (id) NOT ENFORCED",
            "",
        )
        + &database.jdbc(
            "totals",
            "region INT, n BIGINT, amount INT, PRIMARY KEY (region) NOT ENFORCED",
            "",
        )
        + &format!(
            "EXECUTE STATEMENT SET BEGIN INSERT INTO joined {JOIN}; INSERT INTO totals {TOTALS}; END;"
        );
    let mut random = fastrand::Rng::with_seed(2);
    under_load(&database, change_of_orders, || {
        for kill in 0..50 {
            let job = database
                .folder
                .start(&format!("--state state --workers {}", 1 + kill % 3), &script);
            // The first runs are short, so that some end in the snapshot.
            std::thread::sleep(Duration::from_millis(random.u64(..30 * (kill + 1)).min(700)));
            if kill % 20 == 15 {
                await_connections(&database, 10_000 + kill);
                server.restart();
                std::thread::sleep(Duration::from_millis(500));
            }
            job.signal("KILL");
            let ended = job.wait();
            assert_eq!(ended.status, None, "{}", ended.stderr);
        }
    });
    let job = database.folder.start("--state state", &script);
    let is_current = || {
        [(JOIN, "joined"), (TOTALS, "totals")].iter().all(|(query, table)| {
            database.sql(&format!("{query} ORDER BY 1"))
                == database.sql(&format!("SELECT * FROM {table} ORDER BY 1"))
        })
    };
    eventually(is_current);

    // A job that is left running gets over a restart by itself.
    server.restart();
    database.sql("UPDATE orders SET amount = amount + 1");
    job.hear("warning");
    eventually(is_current);
    job.stop();
}

#[test]
#[ignore = "it starts a server"]
fn results_in_postgres_end_equal_to_its_own_answers() {
    survives_kills(Kind::Postgres);
}

#[test]
#[ignore = "it starts a server"]
fn results_in_mysql_end_equal_to_its_own_answers() {
    survives_kills(Kind::MySql);
}

fn transfer(random: &mut fastrand::Rng) -> String {
    let (amount, from, to) = (random.i32(-50..50), random.u32(..200), random.u32(..200));
    format!(
        "UPDATE checking SET balance = balance - ({amount}) WHERE id = {from}; UPDATE savings SET balance = balance + ({amount}) WHERE id = {to};"
    )
}

#[test]
#[ignore = "it needs the servers"]
fn the_total_of_two_tables_is_the_same_in_every_epoch() {
    for kind in SERVERS {
        let database = Database::new(kind);
        let mut script = String::new();
        for table in ["checking", "savings"] {
            let accounts = rows(200, |id| format!("({id}, 100)"));
            database.sql(&format!("CREATE TABLE {table} (id INT PRIMARY KEY, balance INT); INSERT INTO {table} VALUES {accounts}"));
            script +=
                &database.captured(table, "id INT, balance INT, PRIMARY KEY (id) NOT ENFORCED", "");
        }
        // The second column changes with nearly every epoch, so that each is seen.
        script += "SELECT SUM(c.balance + s.balance), SUM(s.balance) FROM checking c JOIN savings s ON c.id = s.id";
        under_load(&database, transfer, || {
            for flags in ["--workers 2", "--workers 3 --batch-size 1"] {
                let job = database.folder.start(flags, &script);
                for _ in 0..150 {
                    let line = job.line();
                    assert!(line[2..].starts_with("[40000, "), "{line}");
                }
            }
        });
    }
}
