//! Shows that the cost of an update follows the change, and not the size of the table.
//!
//! `cargo bench --bench change_cost [-- SCALE QUERY]` times single updates, from the input to the
//! result, on one worker over 100,000 and over 10 million rows, both times SCALE. It fails if the
//! median over the large table is more than three times that over the small one. QUERY, such as
//! `MAX`, picks the cases whose names begin with it.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use plimsoll::Result;
use plimsoll::internals::{Cell, Input, Rig};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SIZES: [f64; 2] = [100_000.0, 10_000_000.0];
const BOUND: f64 = 3.0;
/// How many bids are changed, at a SCALE of 1 or more.
const UPDATES: usize = 1000;
/// Rows are loaded in epochs of this many.
const PIECE: i64 = 100_000;
/// Above every price that is loaded.
const RECORD_PRICE: i64 = 1 << 40;

struct Case {
    name: &'static str,
    sql: &'static str,
    /// How many bids each lot has, or `None` if one lot has them all.
    lot_size: Option<i64>,
}

const JOIN: &str = "SELECT bids.id, price, seller FROM bids JOIN lots ON lot = lots.id";
const MAX: &str = "SELECT lot, MAX(price) FROM bids GROUP BY lot";
const TOP: &str =
    "SELECT * FROM bids QUALIFY ROW_NUMBER() OVER (PARTITION BY lot ORDER BY price DESC) <= 10";

const CASES: [Case; 5] = [
    Case { name: "join", sql: JOIN, lot_size: Some(10) },
    Case { name: "MAX, many groups", sql: MAX, lot_size: Some(10_000) },
    Case { name: "MAX, one group", sql: MAX, lot_size: None },
    Case { name: "Top-10, many groups", sql: TOP, lot_size: Some(10_000) },
    Case { name: "Top-10, one group", sql: TOP, lot_size: None },
];

/// What is done to each chosen bid, in turn.
const STEPS: [&str; 3] = ["any price", "becomes the winner", "the winner falls"];

fn main() -> Result<ExitCode> {
    let scale: f64 = std::env::args().find_map(|arg| arg.parse().ok()).unwrap_or(1.0);
    let [small, large] = SIZES.map(|rows| ((rows * scale) as i64).max(1));
    let updates = ((UPDATES as f64 * scale) as usize).clamp(5, UPDATES);
    println!("{:<22}{:<20}{small:>9} rows{large:>9} rows{:>8}", "query", "update", "ratio");
    let mut worst: f64 = 0.0;
    let name = std::env::args().skip(1).find(|arg| arg.starts_with(char::is_alphabetic));
    for case in CASES.iter().filter(|it| name.as_ref().is_none_or(|name| it.name.starts_with(name)))
    {
        let medians =
            measure(case, small, updates)?.into_iter().zip(measure(case, large, updates)?);
        for (step, (few, many)) in STEPS.iter().zip(medians) {
            let ratio = many.div_duration_f64(few);
            println!("{:<22}{step:<20}{few:>14.1?}{many:>14.1?}{ratio:>8.2}", case.name);
            worst = worst.max(ratio);
        }
    }
    println!("The worst ratio is {worst:.2}, and the bound is {BOUND}.");
    Ok(if worst <= BOUND { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The median time of each of the [`STEPS`].
fn measure(case: &Case, rows: i64, updates: usize) -> Result<[Duration; 3]> {
    let mut rig = Rig::default();
    rig.session.set_workers(NonZeroUsize::MIN);
    rig.session.set_batch_size(const { NonZeroUsize::new(PIECE as usize).unwrap() });
    let bids = rig.table("bids", "id BIGINT, lot BIGINT, price BIGINT", true, 1)?.remove(0);
    let lots = rig.table("lots", "id BIGINT, seller BIGINT", true, 1)?.remove(0);
    rig.run(case.sql)?;

    let lot_size = case.lot_size.unwrap_or(rows);
    let bid = |id: i64, price: i64| [id, id / lot_size, price].map(Cell::Int).to_vec();
    let mut random = fastrand::Rng::with_seed(1);
    let mut prices: Vec<_> = (0..rows).map(|_| random.i64(0..RECORD_PRICE)).collect();
    if case.sql == JOIN {
        load(&mut rig, &lots, rows / lot_size + 1, |id| vec![Cell::Int(id), Cell::Int(id % 1000)])?;
    }
    load(&mut rig, &bids, rows, |id| bid(id, prices[id as usize]))?;

    let mut times = STEPS.map(|_| Vec::new());
    for _ in 0..updates {
        let (id, ordinary) = (random.i64(0..rows), random.i64(0..RECORD_PRICE));
        for (step, price) in [ordinary, RECORD_PRICE, ordinary].into_iter().enumerate() {
            let old = std::mem::replace(&mut prices[id as usize], price);
            let start = Instant::now();
            bids.send([(bid(id, old), -1), (bid(id, price), 1)]);
            let epochs = rig.settle()?;
            times[step].push(start.elapsed());
            let changes = epochs.iter().flat_map(|epoch| epoch.iter()).count();
            assert!(step == 0 || changes == 2, "a new winner made {changes} changes");
        }
    }
    Ok(times.map(|mut times| *times.select_nth_unstable(updates / 2).1))
}

fn load(rig: &mut Rig, input: &Input, rows: i64, row: impl Fn(i64) -> Vec<Cell>) -> Result<()> {
    for start in (0..rows).step_by(PIECE as usize) {
        input.send((start..rows.min(start + PIECE)).map(|id| (row(id), 1)));
        rig.settle()?;
    }
    Ok(())
}
