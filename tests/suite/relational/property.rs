//! Runs random queries on random changes. After every epoch, each retraction must have repeated a row that
//! was sent. After every step, the table must be the query's result over the rows so far.
//!
//! `PLIMSOLL_SEEDS` multiplies the number of cases, and `PLIMSOLL_FIRST_SEED` draws others.

use std::error::Error;
use std::num::NonZeroUsize;

use plimsoll::internals::{Input, Rig};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::input::{Change, change};
use super::*;

const CASES: u32 = 20;
const TTL: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    InsertOnly,
    ForcedDifferential,
    /// Changes without defects, which the job believes.
    Believed,
    Updating,
    Mixed,
    /// With functions of the clock and of chance, within the query and in its result.
    Volatile,
    /// Likewise, and with a TTL. The result is known until that could have run out.
    Forgetting,
    Batch,
}

#[test]
fn insert_only_tables() {
    check(Mode::InsertOnly);
}

#[test]
fn insert_only_tables_on_differentials_operators() {
    check(Mode::ForcedDifferential);
}

#[test]
fn changes_that_are_believed() {
    check(Mode::Believed);
}

#[test]
fn changes_with_defects() {
    check(Mode::Updating);
}

#[test]
fn updating_tables_beside_insert_only_ones() {
    check(Mode::Mixed);
}

#[test]
fn functions_of_the_clock_and_of_chance() {
    check(Mode::Volatile);
}

#[test]
fn state_with_a_ttl() {
    check(Mode::Forgetting);
}

#[test]
fn batch_mode_gives_the_final_table() {
    check(Mode::Batch);
}

#[derive(Clone, Debug)]
struct Case {
    /// How many operators the query may have, and the [`Choices`] that make it.
    budget: usize,
    choices: Vec<u8>,
    workers: usize,
    batch_size: usize,
    spills: bool,
    /// Which tables update, where the mode leaves that open.
    updating: [bool; 3],
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
struct Step {
    /// How many milliseconds pass before it.
    pause: i64,
    changes: Vec<Change>,
}

fn case() -> impl Strategy<Value = Case> {
    let step = (0..TTL / 2, prop::collection::vec(change(), 0..7))
        .prop_map(|(pause, changes)| Step { pause, changes });
    let (choices, steps) =
        (prop::collection::vec(any::<u8>(), 0..400), prop::collection::vec(step, 0..16));
    let batch_size = prop::sample::select(&[1000, 2, 1]);
    (
        0..7_usize,
        choices,
        1..=4_usize,
        batch_size,
        prop::bool::weighted(0.3),
        any::<[bool; 3]>(),
        steps,
    )
        .prop_map(|(budget, choices, workers, batch_size, spills, updating, steps)| Case {
            budget,
            choices,
            workers,
            batch_size,
            spills,
            updating,
            steps,
        })
}

fn check(mode: Mode) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut runner = TestRunner::new(Config {
        cases: CASES * number("PLIMSOLL_SEEDS", 1),
        rng_seed: RngSeed::Fixed(u64::from(number("PLIMSOLL_FIRST_SEED", 0)) * 100 + mode as u64),
        max_shrink_iters: 1000,
        failure_persistence: None,
        ..Config::default()
    });
    let outcome = runner.run(&case(), |case| {
        let mut run = Run::new(&case, mode);
        let problem = run.play(&case).err();
        problem
            .map_or(Ok(()), |it| Err(TestCaseError::fail(format!("{}\n{}{it}", run.sql, run.log))))
    });
    if let Err(
        proptest::test_runner::TestError::Fail(problem, _)
        | proptest::test_runner::TestError::Abort(problem),
    ) = outcome
    {
        panic!("{problem}");
    }
}

struct Run {
    mode: Mode,
    query: Query,
    sql: String,
    rig: Rig,
    db: Database,
    now: i64,
    /// What the job's changes add up to.
    result: Vec<Vec<Option<String>>>,
    /// The settings and the input so far.
    log: String,
}

impl Run {
    fn new(case: &Case, mode: Mode) -> Run {
        let is_volatile = matches!(mode, Mode::Volatile | Mode::Forgetting);
        let mut generator = Generator::new(case.budget, case.choices.clone(), is_volatile);
        let query = generator.query(&[]);
        let sql = if is_volatile {
            format!("SELECT *, NOW(), RAND() FROM ({})", query.sql)
        } else {
            query.sql.clone()
        };
        let (rig, db, result, log) = Default::default();
        Run { mode, query, sql, rig, db, now: 0, result, log }
    }

    fn play(&mut self, case: &Case) -> Result<(), Box<dyn Error>> {
        let Case { workers, batch_size, .. } = *case;
        self.rig.session.set_workers(NonZeroUsize::try_from(workers)?);
        self.rig.session.set_batch_size(NonZeroUsize::try_from(batch_size)?);
        self.rig.spill_always(case.spills);
        let updating = match self.mode {
            Mode::InsertOnly | Mode::ForcedDifferential => [false; 3],
            Mode::Believed | Mode::Updating => [true; 3],
            Mode::Mixed | Mode::Volatile | Mode::Forgetting | Mode::Batch => case.updating,
        };
        self.log = format!("{workers} workers, batches of {batch_size}, updating: {updating:?}\n");
        self.rig.run(&match self.mode {
            Mode::ForcedDifferential => "SET 'plimsoll.operators' = 'differential'".to_owned(),
            Mode::Believed => "SET 'table.exec.source.cdc-events-duplicate' = 'false'".to_owned(),
            Mode::Forgetting => format!("SET 'table.exec.state.ttl' = '{TTL} ms'"),
            _ => String::new(),
        })?;
        let mut inputs = Vec::new();
        for (table, is_updating) in TABLES.iter().zip(updating) {
            inputs.push(self.declare(table, is_updating)?);
        }
        self.db.is_batch = self.mode == Mode::Batch;
        if !self.db.is_batch {
            self.rig.run(&self.sql)?;
            self.compare()?;
        }
        for step in &case.steps {
            self.step(step, &inputs, updating);
            if !self.db.is_batch {
                self.compare()?;
            }
        }
        inputs.iter().for_each(Input::end);
        if self.db.is_batch {
            self.rig.run(&format!("SET 'execution.runtime-mode' = 'batch'; {}", self.sql))?;
        }
        self.compare()?;
        if self.rig.is_finished { Ok(()) } else { Err("the job outlived its input".into()) }
    }

    /// The query reads a view of the table's name, whose columns are plain numbers.
    fn declare(&mut self, table: &Table, is_updating: bool) -> plimsoll::Result<Input> {
        let (name, fed) = (table.name, format!("{}_fed", table.name));
        let (input, condition) = if is_updating {
            let columns = format!("{}, seen TIMESTAMP_LTZ(3) METADATA", table.columns);
            let input = self.rig.table_of_lines(
                &fed,
                &columns,
                "debezium-json",
                &["ingestion-timestamp"],
            )?;
            (input, "seen IS NOT NULL")
        } else {
            (self.rig.table_of_lines(&fed, table.columns, "json", &[])?, "TRUE")
        };
        let numbers =
            table.disguises.iter().enumerate().map(|(i, it)| it.take_off(&format!("c{i}")));
        self.rig.run(&format!(
            "CREATE VIEW {name} AS SELECT {} FROM {fed} WHERE {condition}",
            select_list(numbers)
        ))?;
        Ok(input)
    }

    fn step(&mut self, step: &Step, inputs: &[Input], updating: [bool; 3]) {
        self.now += step.pause;
        self.rig.set_clock(self.now);
        self.log += &format!("at {} ms:\n", self.now);
        for change in &step.changes {
            let (table, has_defects) = (change.table, self.mode != Mode::Believed);
            for line in change.apply(
                &mut self.db.tables[table],
                updating[table],
                has_defects,
                self.log.len(),
            ) {
                self.log += &format!("  {} {line}\n", TABLES[table].name);
                inputs[table].send_line(line);
            }
        }
    }

    fn compare(&mut self) -> Result<(), Box<dyn Error>> {
        for change in self.rig.settle()?.iter().flat_map(|epoch| epoch.iter()) {
            let row: Vec<_> = change.row.texts().map(|text| text.map(String::from)).collect();
            match self.result.iter().position(|sent| *sent == row) {
                _ if change.kind.adds() => self.result.push(row),
                _ if self.db.is_batch => return Err(format!("{change:?} is no insert").into()),
                Some(sent) => drop(self.result.swap_remove(sent)),
                None => return Err(format!("{change:?} retracts a row that was not sent").into()),
            }
        }
        if self.mode == Mode::Forgetting && self.now >= TTL {
            return Ok(());
        }
        let mut found = Vec::new();
        for row in &self.result {
            let numbers = row[..self.query.width]
                .iter()
                .map(|text| text.as_deref().map(str::parse).transpose());
            found.push(numbers.collect::<Result<Row, _>>()?);
        }
        let mut expected = (self.query.rows)(&self.db, &[]);
        expected.sort();
        found.sort();
        if found == expected {
            return Ok(());
        }
        let [found, expected] = [&found, &expected].map(|rows| list(rows.iter().map(show)));
        Err(format!("   found {found}\nexpected {expected}").into())
    }
}

fn show(row: &Row) -> String {
    format!("[{}]", list(row.iter().map(|it| it.map_or("NULL".to_owned(), |n| n.to_string()))))
}
