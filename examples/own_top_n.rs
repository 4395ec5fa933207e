//! A hand-written Top-N, called from SQL, beside the built-in one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

use plimsoll::{Context, Function, Operator, Session};
use serde::Deserialize;

#[derive(Deserialize)]
struct Bid {
    price: i64,
}

/// Keeps the highest prices of each key in a heap. It takes inserts only.
struct Highest(usize);

impl Operator for Highest {
    type Input = Bid;
    type Output = i64;
    type State = BinaryHeap<Reverse<i64>>;

    fn update(&self, top: &mut Self::State, bids: Vec<(Bid, i64)>, context: &mut Context<i64>) {
        for (Bid { price }, _) in bids {
            if top.len() < self.0 || top.peek().is_some_and(|lowest| price > lowest.0) {
                top.push(Reverse(price));
                context.insert(&price);
            }
            if top.len() > self.0 {
                top.pop().inspect(|lowest| context.delete(&lowest.0));
            }
        }
    }
}

fn main() -> plimsoll::Result<()> {
    let mut session = Session::new();
    session.register_function("highest", Function::operator("price BIGINT", Highest(3)))?;
    let bids = (0..200_000_i64).map(|n| (n % 1000, n * n % 999_983));
    session.create_table("bids", "auction BIGINT, price BIGINT", bids)?;

    let own = "SELECT auction, price FROM highest(TABLE bids PARTITION BY auction)";
    let built_in = "SELECT auction, price FROM (
        SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bids
    ) WHERE place <= 3";
    let mut results = Vec::new();
    for (name, sql) in [("ours", own), ("built in", built_in)] {
        let start = Instant::now();
        let rows = session.query(sql)?.final_table()?;
        eprintln!("{name}: {:.1?}", start.elapsed());
        let mut rows = rows.iter().map(|row| row.to()).collect::<Result<Vec<(i64, i64)>, _>>()?;
        rows.sort();
        results.push(rows);
    }
    println!("{} rows, the same: {}", results[0].len(), results[0] == results[1]);
    Ok(())
}
