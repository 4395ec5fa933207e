//! What a sink leaves in its topic, through limits, crashes and a broker that goes away.

use std::fs;

use super::cluster::Cluster;
use super::{BOUNDED, CSV};
use crate::harness::{Folder, Process, SCORES, eventually, file_table, sorted};
use crate::recovery::crashes::next_checkpoint;

const EXACTLY_ONCE: &str = ", 'format' = 'csv', 'sink.delivery-guarantee' = 'exactly-once'";
const UPSERT: &str =
    ", 'connector' = 'upsert-kafka', 'key.format' = 'csv', 'value.format' = 'json'";
const OFTEN: &str = "--state state --set execution.checkpointing.interval=50ms";

fn committed_rows(cluster: &Cluster, columns: &str, topic: &str, select: &str) -> String {
    let options = format!("{BOUNDED}, 'properties.isolation.level' = 'read_committed'");
    Folder::new().run("", &(cluster.table("t", columns, topic, &options) + select)).output()
}

#[test]
fn a_key_that_a_replay_never_touches_is_put_back() {
    let cluster = Cluster::new();
    let (input, output, folder) = (cluster.topic(1), cluster.topic(1), Folder::new());
    let keyed = "name STRING, total INT, PRIMARY KEY (name) NOT ENFORCED";
    let totals =
        |options: &str| cluster.table("totals", keyed, &output, &format!("{UPSERT}{options}"));
    let sql = cluster.table("t", SCORES, &input, CSV)
        + &totals("")
        + "INSERT INTO totals SELECT name, SUM(score) FROM t GROUP BY name HAVING SUM(score) > 0";
    let await_topic = |wanted: &str| {
        let read = totals(", 'scan.bounded.mode' = 'latest-offset'")
            + "SELECT * FROM totals ORDER BY name";
        eventually(|| Folder::new().run("", &read).output() == wanted);
    };
    // Each run has other owners for the keys.
    let start = |workers: usize| {
        let flags =
            format!("--state state --set execution.checkpointing.interval=1h --workers {workers}");
        folder.start(&flags, &sql)
    };
    cluster.send(&input, &[(0, "a,1"), (0, "c,3")]);
    let process = start(1);
    await_topic("+I[a, 1]\n+I[c, 3]\n");
    process.stop();

    let process = start(4);
    cluster.send(&input, &[(0, "a,5"), (0, "b,7"), (0, "c,-3")]);
    await_topic("+I[a, 6]\n+I[b, 7]\n");
    drop(process);
    cluster.send(&input, &[(0, "a,-5"), (0, "b,-7"), (0, "c,3"), (0, "d,4")]);
    let _process = start(3);
    await_topic("+I[a, 1]\n+I[c, 3]\n+I[d, 4]\n");
}

#[test]
fn the_rows_of_each_input_partition_keep_their_order_on_several_workers() {
    let cluster = Cluster::new();
    let (topic, mut folder) = (cluster.topic(1), Folder::new());
    for name in ["a", "b", "c"] {
        let rows = String::from_iter((0..3000).map(|n| format!("{name},{n}\n")));
        folder = folder.with(&format!("in/{name}.csv"), rows);
    }
    let sql = file_table(SCORES, "in") + &cluster.table("copy", SCORES, &topic, CSV);
    folder
        .run("--workers 3 --batch-size 1000", &(sql + "INSERT INTO copy SELECT * FROM t"))
        .output();
    let rows = committed_rows(&cluster, SCORES, &topic, "SELECT * FROM t");
    for name in ["a", "b", "c"] {
        let own = rows.lines().filter(|row| row.starts_with(&format!("+I[{name}")));
        assert!(own.eq((0..3000).map(|n| format!("+I[{name}, {n}]"))), "{name}");
    }
}

#[test]
#[ignore = "the mock has no limit on records"]
fn small_rows_fit_a_topic_with_a_small_limit() {
    let cluster = Cluster::new();
    for options in [CSV, EXACTLY_ONCE] {
        let topic = Cluster::new_name();
        cluster.create_with(&topic, 1, &[("max.message.bytes", "100000")]);
        let folder = Folder::new().with("t.csv", format!("{},1\n", "x".repeat(100)).repeat(30_000));
        let sql = file_table(SCORES, "t.csv") + &cluster.table("`out`", SCORES, &topic, options);
        folder.run("--state state", &(sql + "INSERT INTO `out` SELECT * FROM t")).output();
        assert_eq!(
            committed_rows(&cluster, SCORES, &topic, "SELECT score FROM t").lines().count(),
            30_000
        );
    }
}

#[test]
#[ignore = "the mock has no limit on records"]
fn an_oversized_record_never_gets_into_a_checkpoint() {
    let cluster = Cluster::new();
    for size in [200_000, 2_000_000] {
        let topic = Cluster::new_name();
        cluster.create_with(&topic, 1, &[("max.message.bytes", "100000")]);
        let folder = Folder::new().with("t.csv", format!("a,1\n{},2\nc,3\n", "x".repeat(size)));
        let sql = file_table(SCORES, "t.csv")
            + &cluster.table("`out`", SCORES, &topic, EXACTLY_ONCE)
            + "INSERT INTO `out` SELECT * FROM t";
        folder.run("--state state", &sql).says(1, &[&format!("a record has {} bytes", size + 2)]);
        let folder = folder.with("t.csv", "a,1\nb,2\nc,3\n");
        folder.run("--state state", &sql).says(0, &[]);
        assert_eq!(
            committed_rows(&cluster, SCORES, &topic, "SELECT name FROM t"),
            "+I[a]\n+I[b]\n+I[c]\n"
        );
    }
}

#[test]
#[ignore = "the mock shows the records of aborted transactions"]
fn the_records_of_a_checkpoint_are_published_once_under_any_later_guarantee() {
    let cluster = Cluster::new();
    // The checkpoint has `alice,10`. Without the note and the topic, it is as if that was never committed.
    let (topic, folder) = ("unpublished", crate::recovery::fixture("format-1-transaction"));
    fs::remove_file(folder.path().join("state/job-1/committed")).unwrap();
    cluster.delete(topic);
    cluster.create(topic, 1);
    let copy = |sink: String| {
        file_table(SCORES, "scores.csv") + &sink + "INSERT INTO `out` SELECT * FROM t"
    };
    let printed = format!("CREATE TABLE `out` ({SCORES}) WITH ('connector' = 'print');");
    folder.run("--state state", &copy(printed)).says(1, &["has yet to publish"]);
    folder.run("--state state", &copy(cluster.table("`out`", SCORES, topic, CSV))).says(0, &[]);
    let all = "+I[10]\n+I[20]\n+I[30]\n";
    assert_eq!(committed_rows(&cluster, SCORES, topic, "SELECT score FROM t"), all);

    // A crash just after a commit leaves no note of it.
    let (topic, folder) = (cluster.topic(1), Folder::with_scores());
    folder
        .run("--state state", &copy(cluster.table("`out`", SCORES, &topic, EXACTLY_ONCE)))
        .output();
    fs::remove_file(folder.path().join("state/job-1/committed")).unwrap();
    let renamed = format!("{CSV}, 'sink.transactional-id-prefix' = 'another'");
    folder
        .run("--state state", &copy(cluster.table("`out`", SCORES, &topic, &renamed)))
        .says(0, &[]);
    assert_eq!(committed_rows(&cluster, SCORES, &topic, "SELECT score FROM t"), all);
}

fn start_counting(cluster: &Cluster, folder: &Folder, topic: &str, rate: u32) -> Process {
    let sql = format!(
        "CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}',
           'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '20000');
         {} INSERT INTO `out` SELECT n FROM t",
        cluster.table("`out`", "n INT", topic, EXACTLY_ONCE)
    );
    folder.start(OFTEN, &sql)
}

#[test]
#[ignore = "the mock shows the records of aborted transactions"]
fn an_exactly_once_sink_outlives_a_restart_and_can_be_stopped_without_a_broker() {
    Cluster::new().alone(|cluster, switch| {
        let topic = cluster.topic(2);
        let (patient, hasty) = (Folder::new(), Folder::new());
        let surviving = start_counting(cluster, &patient, &topic, 50);
        let stopped = start_counting(cluster, &hasty, &topic, 50);
        for folder in [&patient, &hasty, &patient, &hasty] {
            next_checkpoint(folder);
        }
        switch(false);
        stopped.hear("cannot reach the Kafka broker");
        stopped.signal("TERM");
        stopped.wait().says(1, &["the job was stopped before"]);
        switch(true);
        (0..3).for_each(|_| next_checkpoint(&patient));
        surviving.stop();
        for folder in [&patient, &hasty] {
            start_counting(cluster, folder, &topic, 1_000_000).wait().says(0, &[]);
        }
        let counts = "SELECT c, COUNT(*) FROM (SELECT n, COUNT(*) AS c FROM t GROUP BY n) GROUP BY c ORDER BY c";
        assert_eq!(committed_rows(cluster, "n INT", &topic, counts), "+I[2, 20000]\n");
    });
}

#[test]
#[ignore = "the mock cannot be paused"]
fn an_exactly_once_sink_outlives_a_long_pause_of_the_broker() {
    Cluster::new().alone(|cluster, _| {
        let (topic, folders) = (cluster.topic(2), [(); 3].map(|()| Folder::new()));
        let jobs = folders.each_ref().map(|folder| start_counting(cluster, folder, &topic, 2000));
        folders.iter().chain(&folders).for_each(next_checkpoint);
        cluster.signal("STOP");
        std::thread::sleep(std::time::Duration::from_secs(25));
        cluster.signal("CONT");
        for job in jobs {
            job.wait().says(0, &[]);
        }
        let counts = "SELECT c, COUNT(*) FROM (SELECT n, COUNT(*) AS c FROM t GROUP BY n) GROUP BY c ORDER BY c";
        assert_eq!(committed_rows(cluster, "n INT", &topic, counts), "+I[3, 20000]\n");
    });
}

#[test]
fn keys_that_a_replay_does_not_repeat_are_taken_back() {
    let cluster = Cluster::new();
    for select in ["UUID(), score FROM t", "name, score FROM t LIMIT 3"] {
        let (input, output, folder) = (cluster.topic(2), cluster.topic(1), Folder::new());
        let keyed = "name STRING, score INT, PRIMARY KEY (name) NOT ENFORCED";
        let sink =
            |options: &str| cluster.table("o", keyed, &output, &format!("{UPSERT}{options}"));
        let await_scores = |wanted: &str| {
            let read = sink(", 'scan.bounded.mode' = 'latest-offset'")
                + "SELECT score FROM o ORDER BY score";
            eventually(|| Folder::new().run("", &read).output() == wanted);
        };
        // The first run after the checkpoint gets other rows than the second does.
        let start = |delimiter: char| {
            let options = format!(
                "{CSV}, 'csv.field-delimiter' = '{delimiter}', 'csv.ignore-parse-errors' = 'true'"
            );
            let sql = cluster.table("t", SCORES, &input, &options)
                + &sink("")
                + "INSERT INTO o SELECT "
                + &select.replace("FROM t", "FROM t WHERE score IS NOT NULL");
            folder.start("--state state --set execution.checkpointing.interval=1h", &sql)
        };
        cluster.send(&input, &[(0, "a,1")]);
        let process = start(',');
        await_scores("+I[1]\n");
        process.stop();
        let process = start(',');
        cluster.send(&input, &[(0, "b,2"), (1, "c;3")]);
        await_scores("+I[1]\n+I[2]\n");
        drop(process);
        let _process = start(';');
        await_scores("+I[1]\n+I[3]\n");
    }
}

#[test]
fn a_timestamp_that_the_client_would_replace_is_refused() {
    let cluster = Cluster::new();
    let table = cluster.table(
        "t",
        "n INT, `timestamp` TIMESTAMP_LTZ(3) METADATA",
        &cluster.topic(1),
        BOUNDED,
    );
    let insert = |millis| format!("{table} INSERT INTO t SELECT 1, TO_TIMESTAMP_LTZ({millis}, 3);");
    Folder::new().run("", &insert(0)).says(1, &["timestamp is 0 ms after the start of 1970"]);
    let read = Folder::new().run("", &(insert(1) + "SELECT * FROM t")).output();
    assert_eq!(sorted(&read), ["+I[1, 1970-01-01 00:00:00.001]"]);
}
