//! Topics under checkpoints.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::*;
use crate::recovery::crashes::{RESULT, kill_again_and_again, undisturbed};

#[test]
#[ignore = "the mock shows the records of aborted transactions"]
fn a_topic_written_exactly_once_equals_an_undisturbed_run() {
    let (cluster, folder) = (Cluster::new(), Folder::new());
    let topic = cluster.topic(3);
    kill_again_and_again(
        &folder,
        &cluster.table(
            "`out`",
            RESULT,
            &topic,
            ", 'format' = 'csv', 'sink.delivery-guarantee' = 'exactly-once'",
        ),
    );
    let table = cluster.table(
        "t",
        RESULT,
        &topic,
        &format!("{BOUNDED}, 'properties.isolation.level' = 'read_committed'"),
    );
    let folder = Folder::new();
    folder
        .run(
            "--quiet",
            &(table + &crate::harness::file_sink(RESULT) + "INSERT INTO `out` SELECT * FROM t"),
        )
        .output();
    assert!(folder.published() == undisturbed());
}

#[test]
#[cfg(unix)]
fn a_source_resumes_at_its_offsets_and_shows_them_to_its_group() {
    let (cluster, folder) = (Cluster::new(), Folder::new());
    let (topic, group) = (cluster.topic(2), Cluster::new_name());
    let sql = |topic| {
        cluster.table("t", "n INT", topic, &format!("{CSV}, 'properties.group.id' = '{group}'"))
            + "SELECT n FROM t"
    };
    for n in ["1", "2", "3"] {
        cluster.send(&topic, &[(1, n)]);
        let process = folder.start("--state state", &sql(&topic));
        process.expect(&[&format!("+I[{n}]")]);
        process.signal("TERM");
        assert_eq!(process.wait().says(0, &[]).stdout, "");
    }
    let consumer: BaseConsumer = cluster.config().set("group.id", &group).create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition(&topic, 1);
    let committed = consumer.committed_offsets(partitions, Duration::from_secs(60)).unwrap();
    assert_eq!(committed.elements()[0].offset(), Offset::Offset(3));
    let empty = cluster.topic(2);
    folder
        .start("--state state", &sql(&empty))
        .wait()
        .says(1, &["partition 1", "read up to offset 3"]);
}
