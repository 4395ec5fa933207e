//! Parsing, expressions, exchange and each operator, as whole queries into a `blackhole` table.
//!
//! `cargo bench --bench operators [-- FILTER]`. Each time includes making the input, which
//! `baseline/scan` shows alone.

use std::num::NonZeroUsize;

use criterion::{Criterion, Throughput};
use plimsoll::{Result, Session};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EVENTS: u64 = 200_000;

const TABLES: &str = "
    CREATE TABLE events (event_type INT, `dateTime` TIMESTAMP(3), `auction.id` BIGINT,
      `auction.seller` BIGINT, `bid.auction` BIGINT, `bid.bidder` BIGINT, `bid.price` BIGINT,
      `bid.url` STRING, WATERMARK FOR `dateTime` AS `dateTime`) WITH ('connector' = 'nexmark');
    CREATE VIEW auction (id, seller, ts) AS
      SELECT `auction.id`, `auction.seller`, `dateTime` FROM events WHERE event_type = 1;
    CREATE VIEW bid (auction, bidder, price, url, ts) AS
      SELECT `bid.auction`, `bid.bidder`, `bid.price`, `bid.url`, `dateTime`
      FROM events WHERE event_type = 2;";

const ON_ONE_WORKER: &[(&str, &str)] = &[
    ("baseline/scan", "SELECT * FROM bid"),
    ("parsing/csv", "SELECT * FROM in_csv"),
    ("parsing/csv_one_column", "SELECT price FROM in_csv"),
    ("parsing/json", "SELECT * FROM in_json"),
    ("expressions/filter", "SELECT price FROM bid WHERE MOD(auction, 123) = 0"),
    ("expressions/decimal", "SELECT price * 0.908 AS v FROM bid"),
    ("expressions/date_format", "SELECT DATE_FORMAT(ts, 'yyyy-MM-dd') AS v FROM bid"),
    ("expressions/split", "SELECT SPLIT_INDEX(url, '/', 3) AS v FROM bid"),
    ("expressions/regexp", "SELECT REGEXP_EXTRACT(url, 'id=([^&]*)', 1) AS v FROM bid"),
    (
        "operators/window",
        "SELECT auction, COUNT(*) AS n FROM bid
         GROUP BY auction, HOP(ts, INTERVAL '2' SECOND, INTERVAL '10' SECOND)",
    ),
    (
        "operators/session",
        "SELECT bidder, COUNT(*) AS n FROM bid GROUP BY bidder, SESSION(ts, INTERVAL '1' SECOND)",
    ),
    (
        "operators/over",
        "SELECT SUM(price) OVER (PARTITION BY auction ORDER BY ts ROWS 10 PRECEDING) AS v FROM bid",
    ),
    (
        "operators/deduplicate",
        "SELECT price FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY ts DESC) AS n
         FROM bid) WHERE n = 1",
    ),
    ("operators/sort", "SELECT ts, price FROM bid ORDER BY ts, price"),
    (
        "operators/interval_join",
        "SELECT seller, price FROM bid b JOIN auction a
         ON id = auction AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND",
    ),
    (
        "operators/window_join",
        "SELECT seller, price FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(ts), INTERVAL '1' SECOND)) b
         JOIN TABLE(TUMBLE(TABLE auction, DESCRIPTOR(ts), INTERVAL '1' SECOND)) a
         ON id = auction AND a.window_start = b.window_start AND a.window_end = b.window_end",
    ),
    (
        "operators/lookup_join",
        "SELECT price, label FROM (SELECT *, PROCTIME() AS seen FROM bid) b
         JOIN labels FOR SYSTEM_TIME AS OF b.seen ON id = auction",
    ),
    (
        "operators/temporal_join",
        "WITH latest AS (SELECT id, seller, ts FROM (SELECT *,
           ROW_NUMBER() OVER (PARTITION BY id ORDER BY ts DESC) AS n FROM auction) WHERE n = 1)
         SELECT seller, price FROM bid b JOIN latest FOR SYSTEM_TIME AS OF b.ts ON id = auction",
    ),
    (
        "operators/pattern",
        "SELECT * FROM bid MATCH_RECOGNIZE (PARTITION BY auction ORDER BY ts MEASURES b.price AS v
         PATTERN (a b) DEFINE b AS b.price > a.price)",
    ),
];

/// Those that differential's own operators can run too.
const ON_BOTH_ENGINES: &[(&str, &str)] = &[
    (
        "group_by",
        "SELECT auction, SUM(price) AS total, MAX(price) AS top FROM bid GROUP BY auction",
    ),
    ("join", "SELECT seller, price FROM bid JOIN auction ON id = auction"),
    (
        "top_n",
        "SELECT auction, price FROM (SELECT *,
         ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) AS n FROM bid) WHERE n <= 10",
    ),
    (
        "updating_join",
        "SELECT seller, top FROM auction
         JOIN (SELECT auction, MAX(price) AS top FROM bid GROUP BY auction) ON id = auction",
    ),
    (
        "updating_top_n",
        "SELECT bidder, COUNT(*) AS bids FROM bid GROUP BY bidder ORDER BY bids DESC LIMIT 10",
    ),
];

/// A join that finds nothing, so that on several workers most of its work is to move the rows.
const EXCHANGE: &str = "SELECT b.* FROM bid b JOIN labels ON id = -price";

fn measure(criterion: &mut Criterion, session: &mut Session, name: &str, query: &str) {
    let script = format!(
        "CREATE TABLE discarded WITH ('connector' = 'blackhole') AS {query}; DROP TABLE discarded"
    );
    let (group, name) = name.split_once('/').expect("a name starts with its group");
    criterion
        .benchmark_group(group)
        .throughput(Throughput::Elements(EVENTS))
        .bench_function(name, |bencher| {
            bencher.iter(|| session.run(&script).expect("the query is valid"))
        });
}

fn main() -> Result<()> {
    let (mut session, folder) = (Session::new(), tempfile::tempdir().expect("a temporary folder"));
    session.run(&format!("{TABLES} ALTER TABLE events SET ('events.num' = '{EVENTS}')"))?;
    session.create_table("labels", "id BIGINT, label STRING", (0..10_000).map(|id| (id, "x")))?;
    for format in ["csv", "json"] {
        session.run(&format!(
            "CREATE TABLE in_{format} WITH ('connector' = 'filesystem', 'format' = '{format}',
               'path' = '{}') AS SELECT * FROM bid",
            folder.path().join(format).display()
        ))?;
    }

    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    for workers in [4, 2, 1].into_iter().filter_map(NonZeroUsize::new) {
        session.set_workers(workers);
        measure(&mut criterion, &mut session, &format!("exchange/{workers}_workers"), EXCHANGE);
    }
    for (name, query) in ON_ONE_WORKER {
        measure(&mut criterion, &mut session, name, query);
    }
    for (group, operators) in [("operators", "auto"), ("differential", "differential")] {
        session.set("plimsoll.operators", operators)?;
        for (name, query) in ON_BOTH_ENGINES {
            measure(&mut criterion, &mut session, &format!("{group}/{name}"), query);
        }
    }
    criterion.final_summary();
    Ok(())
}
