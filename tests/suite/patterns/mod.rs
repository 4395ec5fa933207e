//! MATCH_RECOGNIZE, run in process on a table that is fed by hand.

mod backtrack;
mod cases;
mod clause;
mod limits;
mod random;
mod timing;

use plimsoll::Result;
use plimsoll::internals::{Cell, Input, Rig};

/// A row of the table `t`.
#[derive(Clone, Copy, Debug)]
struct Row {
    id: i64,
    key: i64,
    value: Option<i64>,
    /// In milliseconds.
    time: i64,
}

/// The table `t (id, k, v, ts, pt)`, whose `pt` is the processing time.
struct Table {
    rig: Rig,
    input: Input,
    sent: i64,
}

impl Table {
    /// Its watermark is `delay` milliseconds behind.
    fn new(delay: i64) -> Table {
        let mut rig = Rig::default();
        let columns = format!(
            "id INT, k INT, v INT, ts TIMESTAMP(3), pt AS PROCTIME(),
             WATERMARK FOR ts AS ts - {}",
            interval(delay)
        );
        let input = rig.table("t", &columns, false, 1).unwrap().remove(0);
        Table { rig, input, sent: 0 }
    }

    /// Starts the query with this inside its MATCH_RECOGNIZE, on a watermark that is not behind.
    #[track_caller]
    fn matching(clause: &str) -> Table {
        let mut table = Table::new(0);
        table.rig.run(&select(clause)).unwrap_or_else(|error| panic!("{error}"));
        table
    }

    fn send(&self, rows: &[Row]) {
        self.input.send(rows.iter().map(|row| {
            let value = row.value.map_or(Cell::Null, Cell::Int);
            (vec![Cell::Int(row.id), Cell::Int(row.key), value, Cell::Int(row.time)], 1)
        }));
    }

    /// Sends rows of one key, each a value and a time. Their ids count on from 1.
    fn add(&mut self, key: i64, rows: impl IntoIterator<Item = (i64, i64)>) -> &mut Table {
        let row = |((value, time), id)| Row { id, key, value: Some(value), time };
        let rows: Vec<_> = rows.into_iter().zip(self.sent + 1..).map(row).collect();
        self.sent += rows.len() as i64;
        self.send(&rows);
        self
    }

    /// Sends rows of the key 1, a millisecond apart.
    fn add_values(&mut self, values: impl IntoIterator<Item = i64>) -> &mut Table {
        self.add(1, values.into_iter().zip(self.sent + 1..))
    }

    fn end(&mut self) -> &mut Table {
        self.input.end();
        self
    }

    /// The rows that have come since the last call, each with spaces between its values. A time in
    /// the first second is given in milliseconds.
    fn results(&mut self) -> Result<Vec<String>> {
        let show = |text: &str| match text.strip_prefix("1970-01-01 00:00:00.") {
            Some(millis) => millis.parse::<u32>().unwrap().to_string(),
            None => text.to_owned(),
        };
        let epochs = self.rig.settle()?;
        let rows = epochs.iter().flat_map(|changes| changes.iter()).map(|change| {
            let texts = change.row.texts().map(|text| show(text.as_deref().unwrap_or("NULL")));
            texts.collect::<Vec<_>>().join(" ")
        });
        Ok(rows.collect())
    }

    #[track_caller]
    fn gives(&mut self, rows: &[&str]) {
        assert_eq!(self.results().unwrap_or_else(|error| panic!("{error}")), rows);
    }

    #[track_caller]
    fn fails(&mut self, parts: &[&str]) {
        let error = self.results().unwrap_err().to_string();
        parts.iter().for_each(|part| assert!(error.contains(part), "no `{part}` in:\n{error}"));
    }
}

fn select(clause: &str) -> String {
    format!("SELECT * FROM t MATCH_RECOGNIZE ({clause})")
}

fn interval(millis: i64) -> String {
    format!("INTERVAL '0.{millis:03}' SECOND")
}
