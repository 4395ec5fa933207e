//! Runs random queries on random changes, and compares the result after every step.
//!
//! `PLIMSOLL_SEEDS` multiplies the number of seeds.

use std::error::Error;
use std::num::NonZeroUsize;

use plimsoll::ChangeKind;
use plimsoll::internals::{Cell, Input, Rig};

use super::*;

const SEEDS: u64 = 20;
const STEPS: usize = 10;
/// Keeps the naive evaluator's work small, and makes tables empty now and then.
const MOST_ROWS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    InsertOnly,
    ForcedDifferential,
    Updating,
    Mixed,
    Batch,
}

#[test]
fn insert_only_tables() {
    check_seeds(Mode::InsertOnly);
}

#[test]
fn insert_only_tables_on_differentials_operators() {
    check_seeds(Mode::ForcedDifferential);
}

#[test]
fn updating_tables() {
    check_seeds(Mode::Updating);
}

#[test]
fn updating_tables_beside_insert_only_ones() {
    check_seeds(Mode::Mixed);
}

#[test]
fn batch_mode_gives_the_final_table() {
    check_seeds(Mode::Batch);
}

fn check_seeds(mode: Mode) {
    let times = std::env::var("PLIMSOLL_SEEDS").map_or(1, |times| times.parse().unwrap());
    let mut failures = Vec::new();
    for seed in (0..SEEDS * times).map(|n| (mode as u64 + 1) * 1_000_000 + n) {
        let mut case = Case::new(seed);
        if let Err(problem) = case.run(mode) {
            failures.push(format!("seed {seed}: {}\n{}{problem}", case.query.sql, case.log));
        }
    }
    // The shortest are the easiest to understand.
    failures.sort_by_key(String::len);
    let shortest = failures[..failures.len().min(3)].join("\n\n");
    assert!(failures.is_empty(), "{} seeds failed:\n\n{shortest}", failures.len());
}

struct Case {
    generator: Generator,
    query: Query,
    rig: Rig,
    db: Database,
    /// What the job's changes add up to.
    result: Vec<Row>,
    /// The settings and the input so far.
    log: String,
}

impl Case {
    fn new(seed: u64) -> Case {
        let mut generator = Generator::new(seed);
        let query = generator.query(&[]);
        let (rig, db, result, log) = Default::default();
        Case { generator, query, rig, db, result, log }
    }

    fn run(&mut self, mode: Mode) -> Result<(), Box<dyn Error>> {
        let (workers, batch_size) =
            (self.generator.random.usize(1..=4), self.generator.pick(&[1, 2, 1000]));
        self.rig.session.set_workers(NonZeroUsize::try_from(workers)?);
        self.rig.session.set_batch_size(NonZeroUsize::try_from(batch_size)?);
        let updating = TABLES
            .map(|_| mode == Mode::Updating || mode == Mode::Mixed && self.generator.random.bool());
        self.log = format!("{workers} workers, batches of {batch_size}, updating: {updating:?}\n");
        if mode == Mode::ForcedDifferential {
            self.rig.run("SET 'plimsoll.operators' = 'differential'")?;
        }
        let mut inputs = Vec::new();
        for ((name, columns), updating) in TABLES.into_iter().zip(updating) {
            inputs.extend(self.rig.table(name, columns, updating, 1)?);
        }
        let may_retract = mode != Mode::Batch;
        if mode == Mode::Batch {
            self.db.is_batch = true;
            (0..self.generator.random.usize(..STEPS)).for_each(|_| self.step(&inputs, updating));
            inputs.iter().for_each(Input::end);
            self.rig.run(&format!("SET 'execution.runtime-mode' = 'batch'; {}", self.query.sql))?;
        } else {
            self.rig.run(&self.query.sql)?;
            self.compare(may_retract)?;
            for _ in 0..STEPS {
                self.step(&inputs, updating);
                self.compare(may_retract)?;
            }
            inputs.iter().for_each(Input::end);
        }
        self.compare(may_retract)?;
        if self.rig.is_finished { Ok(()) } else { Err("the job outlived its input".into()) }
    }

    /// Inserts and deletes a few rows.
    fn step(&mut self, inputs: &[Input], updating: [bool; 3]) {
        let random = &mut self.generator.random;
        for _ in 0..random.usize(1..6) {
            let table = random.usize(..TABLES.len());
            let (name, rows) = (TABLES[table].0, &mut self.db.tables[table]);
            let is_required = |column| matches!((name, column), ("s", 2) | ("keyed", 0));
            let value =
                |column| (is_required(column) || random.usize(..5) > 0).then(|| random.i64(0..4));
            let fresh: Row = (0..3).map(value).collect();
            let some = (!rows.is_empty()).then(|| random.usize(..rows.len()));
            let (row, weight) = match (random.usize(..8), some) {
                (0..3, Some(at)) if updating[table] => (rows.swap_remove(at), -1),
                _ if rows.len() == MOST_ROWS => continue,
                _ if name == "keyed" && rows.iter().any(|row| row[0] == fresh[0]) => continue,
                (3, Some(at)) if name != "keyed" => (rows[at].clone(), 1),
                _ => (fresh, 1),
            };
            rows.extend((weight > 0).then(|| row.clone()));
            self.log += &format!("{weight:+} {name}{}; ", show(&row));
            inputs[table]
                .send([(row.iter().map(|it| it.map_or(Cell::Null, Cell::Int)).collect(), weight)]);
        }
        self.log.push('\n');
    }

    fn compare(&mut self, may_retract: bool) -> Result<(), Box<dyn Error>> {
        for change in self.rig.settle()?.iter().flat_map(|epoch| epoch.iter()) {
            let row = change.row.texts().map(|text| text.map(|text| text.parse()).transpose());
            let row: Row = row.collect::<Result<_, _>>()?;
            match (change.kind, self.result.iter().position(|it| *it == row)) {
                (ChangeKind::Insert, _) => self.result.push(row),
                _ if !may_retract => return Err(format!("{change:?} is no insert").into()),
                (ChangeKind::UpdateAfter, _) => self.result.push(row),
                (_, Some(at)) => drop(self.result.swap_remove(at)),
                (_, None) => return Err(format!("{change:?} retracts an absent row").into()),
            }
        }
        let mut expected = (self.query.rows)(&self.db, &[]);
        expected.sort();
        self.result.sort();
        if self.result == expected {
            return Ok(());
        }
        let [found, expected] = [&self.result, &expected].map(|rows| list(rows.iter().map(show)));
        Err(format!("   found {found}\nexpected {expected}").into())
    }
}

fn show(row: &Row) -> String {
    format!("[{}]", list(row.iter().map(|it| it.map_or("NULL".to_owned(), |n| n.to_string()))))
}
