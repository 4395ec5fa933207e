//! The figures of a benchmark, and what they were measured on, as a table, CSV or JSON.

use std::env::consts::{ARCH, OS};
use std::num::NonZeroUsize;

use clap::ValueEnum;
use comfy_table::presets::UTF8_FULL_CONDENSED;
use comfy_table::{CellAlignment, Table};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::measure::Measured;
use super::{NexmarkArgs, machine};

const MEBIBYTE: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, ValueEnum)]
pub enum ReportFormat {
    /// For reading
    Table,
    /// A line for each query and worker count, each with the whole setup
    Csv,
    /// One object, with `setup` and `results`
    Json,
}

pub struct Case {
    pub query: &'static str,
    pub workers: NonZeroUsize,
    pub measured: Measured,
}

/// Its name in CSV and JSON, its heading in the table, and its value, which is null if it has none.
type Figure = (&'static str, &'static str, Value);

/// Named values, which are written in the order in which they stand.
struct Record(Vec<(&'static str, Value)>);

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

#[derive(Serialize)]
struct JsonReport {
    setup: Record,
    results: Vec<Record>,
}

pub fn write(cases: &[Case], args: &NexmarkArgs) -> String {
    let (setup, rows) = (setup(args), Vec::from_iter(cases.iter().map(|it| figures(it, args))));
    let named = |row: Vec<Figure>| row.into_iter().map(|(name, _, value)| (name, value));
    match args.format {
        _ if rows.is_empty() => String::new(),
        ReportFormat::Table => table(&setup, &rows),
        ReportFormat::Csv => {
            let whole = |row| Record(named(row).chain(setup.0.clone()).collect());
            csv(&Vec::from_iter(rows.into_iter().map(whole)))
        }
        ReportFormat::Json => {
            let results = Vec::from_iter(rows.into_iter().map(|row| Record(named(row).collect())));
            let report = serde_json::to_string_pretty(&JsonReport { setup, results });
            report.expect("JSON values under text keys can always be written") + "\n"
        }
    }
}

fn setup(args: &NexmarkArgs) -> Record {
    let settings =
        Vec::from_iter(args.settings.iter().map(|(key, value)| format!("{key}={value}")));
    Record(vec![
        ("version", json!(env!("CARGO_PKG_VERSION"))),
        ("build", json!(if cfg!(debug_assertions) { "debug" } else { "release" })),
        ("system", json!(format!("{OS} {ARCH}"))),
        ("processor", json!(machine::processor())),
        ("cores", json!(machine::cores())),
        ("memory_mib", json!(machine::memory_bytes().map(|bytes| bytes >> 20))),
        ("events", json!(args.events())),
        ("event_rate", json!(args.event_rate())),
        ("rate", json!(args.rate)),
        ("seed", json!(args.seed)),
        ("warm_up", json!(args.warm_up)),
        ("repeats", json!(args.repeats)),
        ("settings", json!((!settings.is_empty()).then(|| settings.join(" ")))),
        ("state", json!(args.state.as_ref().map(|folder| folder.display().to_string()))),
    ])
}

fn figures(Case { query, workers, measured }: &Case, args: &NexmarkArgs) -> Vec<Figure> {
    let [times, cpu_times, latencies] =
        [&measured.seconds, &measured.cpu_seconds, &measured.latency_millis].map(|all| {
            let mut sorted = all.clone();
            sorted.sort_by(f64::total_cmp);
            sorted
        });
    let (seconds, cpu_seconds) = (percentile(&times, 0.5), percentile(&cpu_times, 0.5));
    let fine = |figure: Option<f64>| json!(figure.map(|it| (it * 1e4).round() / 1e4));
    let speed = |seconds: Option<f64>| {
        json!(seconds.filter(|&it| it > 0.0).map(|it| (args.events() as f64 / it).round() as u64))
    };
    let bound = |share| fine(if times.len() > 1 { percentile(&times, share) } else { None });
    let latency = |share| fine(percentile(&latencies, share));
    let peak = measured.peak_bytes.map(|bytes| (bytes as f64 / MEBIBYTE).ceil() as u64);
    let result = measured.result.as_ref();
    vec![
        ("query", "query", json!(query)),
        ("workers", "workers", json!(workers)),
        ("events_per_second", "events/s", speed(seconds)),
        ("events_per_core_second", "per core", speed(cpu_seconds)),
        ("seconds", "seconds", fine(seconds)),
        ("least_seconds", "least", bound(0.0)),
        ("most_seconds", "most", bound(1.0)),
        ("cpu_seconds", "CPU s", fine(cpu_seconds)),
        ("peak_mib", "peak MiB", json!(peak)),
        ("p50_ms", "p50 ms", latency(0.5)),
        ("p90_ms", "p90 ms", latency(0.9)),
        ("p99_ms", "p99 ms", latency(0.99)),
        ("max_ms", "max ms", latency(1.0)),
        ("rows", "rows", json!(result.map(|it| it.rows))),
        ("checksum", "checksum", json!(result.map(|it| format!("{:016x}", it.sum)))),
    ]
}

/// Between the two nearest figures, so that the median of an even number is the usual one.
fn percentile(sorted: &[f64], share: f64) -> Option<f64> {
    let place = sorted.len().checked_sub(1)? as f64 * share;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    Some(below + (above - below) * place.fract())
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// It leaves out the columns that are empty.
fn table(setup: &Record, rows: &[Vec<Figure>]) -> String {
    let is_filled = |&column: &usize| rows.iter().any(|row| !row[column].2.is_null());
    let columns = Vec::from_iter((0..rows[0].len()).filter(is_filled));
    let cell = |value: &Value| match value.as_f64() {
        Some(figure) if value.is_f64() => format!("{figure:.3}"),
        _ => text(value),
    };
    let mut grid = Table::new();
    grid.load_style(UTF8_FULL_CONDENSED).set_header(columns.iter().map(|&it| rows[0][it].1));
    grid.add_rows(rows.iter().map(|row| columns.iter().map(|&it| cell(&row[it].2))));
    grid.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    let given = setup.0.iter().filter(|(_, value)| !value.is_null());
    let lines: String = given.map(|(name, value)| format!("{name:<12}{}\n", text(value))).collect();
    format!("{lines}{grid}\n")
}

fn csv(rows: &[Record]) -> String {
    let field = |value: &Value| match text(value) {
        text if text.contains([',', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        text => text,
    };
    let header = Vec::from_iter(rows[0].0.iter().map(|(name, _)| (*name).to_owned()));
    let lines = rows.iter().map(|row| row.0.iter().map(|(_, value)| field(value)).collect());
    std::iter::once(header).chain(lines).map(|fields| fields.join(",") + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_lie_between_the_nearest_figures() {
        let found = [0.0, 0.5, 1.0].map(|share| percentile(&[1.0, 2.0, 4.0, 9.0], share));
        assert_eq!(found, [Some(1.0), Some(3.0), Some(9.0)]);
        assert_eq!(percentile(&[], 0.5), None);
    }

    #[test]
    fn csv_quotes_what_needs_it() {
        let row = [("z", json!("x, \"y\"")), ("b", Value::Null), ("c", json!(1.5))];
        assert_eq!(csv(&[Record(row.into())]), "z,b,c\n\"x, \"\"y\"\"\",,1.5\n");
    }
}
