//! The two Nexmark queries that cannot be compared with Flink.

use std::collections::BTreeMap;

use plimsoll::internals::Cell;

use super::{net, rig, seeds, settle};

const TIME: &str =
    "`dateTime` TIMESTAMP(3), WATERMARK FOR `dateTime` AS `dateTime` - INTERVAL '4' SECOND";

fn insert<const N: usize>(row: [i64; N]) -> [(Vec<Cell>, i64); 1] {
    [(row.map(Cell::Int).to_vec(), 1)]
}

/// `auctions` are id, seller, expiry and start; `bids` are auction, price and time.
fn mean_prices(auctions: &[[i64; 4]], bids: &[[i64; 3]]) -> Vec<(String, i64)> {
    let mut sales = BTreeMap::<i64, BTreeMap<i64, i64>>::new();
    for &[id, seller, expires, starts] in auctions {
        let valid = bids.iter().filter(|bid| bid[0] == id && (starts..=expires).contains(&bid[2]));
        if let Some(&[_, price, time]) = valid.max_by_key(|bid| bid[1]) {
            sales.entry(seller).or_default().insert(time, price);
        }
    }
    let mut rows = Vec::new();
    for (seller, sales) in sales {
        let prices: Vec<_> = sales.into_values().collect();
        for last in 0..prices.len() {
            let frame = &prices[last.saturating_sub(10)..=last];
            rows.push((format!("{seller} {}", frame.iter().sum::<i64>() / frame.len() as i64), 1));
        }
    }
    net(rows)
}

#[test]
fn q6_is_right_after_every_burst_of_bids() {
    for seed in seeds(4) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = rig(rng.usize(1..4), rng.choice([2, 1000]).unwrap());
        let columns = format!("id BIGINT, seller BIGINT, expires TIMESTAMP(3), {TIME}");
        let auction = rig.table("auction", &columns, false, 1).unwrap().remove(0);
        let columns = format!("auction BIGINT, price BIGINT, {TIME}");
        let bid = rig.table("bid", &columns, false, 1).unwrap().remove(0);
        rig.run(include_str!("../../../queries/nexmark/q6.sql")).unwrap();

        // No two bids share a price or a time, since ties go by arrival.
        let mut prices: Vec<i64> = (0..200).map(|n| n * 37).collect();
        rng.shuffle(&mut prices);
        let (mut auctions, mut bids, mut changes) = (Vec::new(), Vec::new(), Vec::new());
        for (price, time) in prices.into_iter().zip(0..) {
            if time % 5 == 0 {
                auctions.push([time / 5, rng.i64(0..2), time + rng.i64(0..60), time]);
                auction.send(insert(auctions[auctions.len() - 1]));
            }
            bids.push([time / 5 + rng.i64(-6..2), price, time]);
            bid.send(insert(bids[bids.len() - 1]));
            if time % 20 == 19 {
                changes.extend(settle(&mut rig));
                let expected = mean_prices(&auctions, &bids);
                assert_eq!(net(changes.clone()), expected, "seed {seed}\n{auctions:?}\n{bids:?}");
            }
        }
    }
}

#[test]
fn q12_fires_on_a_quiet_stream() {
    let mut rig = rig(2, 1000);
    let bid = rig.table("bid", &format!("bidder BIGINT, {TIME}"), false, 1).unwrap().remove(0);
    rig.run(include_str!("../../../queries/nexmark/q12.sql")).unwrap();
    for (now, bidders, expected) in [
        (0, &[7, 8][..], &[][..]),
        (9_999, &[7], &[]),
        (10_000, &[], &["7 2 0 10000", "8 1 0 10000"]),
        (10_000, &[8], &[]),
        (60_000, &[], &["8 1 10000 20000"]),
    ] {
        rig.set_clock(now);
        bidders.iter().for_each(|&bidder| bid.send(insert([bidder, 0])));
        let expected = expected.iter().map(|&row: &&str| (row.to_owned(), 1));
        assert_eq!(net(settle(&mut rig)), net(expected), "at {now}");
    }
}
