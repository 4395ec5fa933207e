//! An aggregate of our own, the mean price weighted by volume, in sliding windows.

use std::time::Duration;

use plimsoll::{Aggregate, Function, Session, Table, Window, call, col};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
struct WeightedMean {
    turnover: f64,
    volume: f64,
}

impl Aggregate for WeightedMean {
    type Input = (f64, f64);
    type Output = Option<f64>;

    fn add(&mut self, (price, volume): (f64, f64)) {
        self.merge(&WeightedMean { turnover: price * volume, volume });
    }

    fn merge(&mut self, other: &Self) {
        self.turnover += other.turnover;
        self.volume += other.volume;
    }

    fn result(&self) -> Option<f64> {
        (self.volume > 0.0).then(|| self.turnover / self.volume)
    }
}

fn main() -> plimsoll::Result<()> {
    let mut session = Session::new();
    // Several workers would give the windows of one round in another order.
    session.set_workers(std::num::NonZeroUsize::MIN);
    session.register_function(
        "weighted_mean",
        Function::aggregate::<WeightedMean>("DOUBLE, DOUBLE", "DOUBLE"),
    )?;
    session.create_table(
        "trades",
        "price DOUBLE, volume INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts",
        [
            (10.0, 1, "2025-01-31 09:00:10"),
            (20.0, 3, "2025-01-31 09:00:50"),
            (40.0, 4, "2025-01-31 09:01:30"),
        ],
    )?;

    let minute = Duration::from_secs(60);
    let means = Table::named("trades")
        .window(Window::hop("ts", minute, 2 * minute))
        .group_by([col("window_start"), col("window_end")])
        .select([col("window_end"), call("weighted_mean", [col("price"), col("volume")])]);
    for change in session.query(means)? {
        println!("{}", change?);
    }
    Ok(())
}
