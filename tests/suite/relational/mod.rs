//! Relational SQL on tables that change.
//!
//! [`property`] judges random queries by a naive evaluator. Each part of a query is made together
//! with its meaning, a closure that computes it from whole tables: [`scalar`] makes expressions,
//! [`aggregate`] groups, and [`relation`] all other queries.

mod aggregate;
mod property;
mod relation;
mod scalar;

use std::ops::Range;
use std::rc::Rc;

/// A number, or a truth value as 0 or 1.
type Value = Option<i64>;
type Row = Vec<Value>;

/// All have the columns `c0`, `c1` and `c2`. The last has a key, on which plans may rely.
const TABLES: [(&str, &str); 3] = [
    ("r", "c0 INT, c1 INT, c2 INT"),
    ("s", "c0 BIGINT, c1 INT, c2 INT NOT NULL"),
    ("keyed", "c0 INT PRIMARY KEY NOT ENFORCED, c1 INT, c2 SMALLINT"),
];

#[derive(Default)]
struct Database {
    tables: [Vec<Row>; 3],
    is_batch: bool,
}

/// The columns that may be mentioned, outermost first. A meaning gets their values in that order.
type Scope = [String];

type Meaning<T> = Rc<dyn Fn(&Database, &[Value]) -> T>;

#[derive(Clone)]
struct Expr {
    sql: String,
    value: Meaning<Value>,
}

impl Expr {
    fn new(sql: String, value: impl Fn(&Database, &[Value]) -> Value + 'static) -> Expr {
        Expr { sql, value: Rc::new(value) }
    }

    fn holds(&self, db: &Database, values: &[Value]) -> bool {
        (self.value)(db, values) == Some(1)
    }
}

/// Its columns are `c0`, `c1` and so on.
#[derive(Clone)]
struct Query {
    sql: String,
    width: usize,
    rows: Meaning<Vec<Row>>,
}

impl Query {
    fn new(
        sql: String,
        width: usize,
        rows: impl Fn(&Database, &[Value]) -> Vec<Row> + 'static,
    ) -> Query {
        Query { sql, width, rows: Rc::new(rows) }
    }
}

struct Generator {
    random: fastrand::Rng,
    /// How many more operators the query may have. It bounds the size of results too.
    budget: usize,
    names: usize,
    /// The tables, and the WITH queries in sight.
    sources: Vec<Query>,
}

impl Generator {
    fn new(seed: u64) -> Generator {
        let table = |(i, (name, _)): (usize, &(&str, &str))| {
            Query::new(format!("SELECT * FROM {name}"), 3, move |db, _| db.tables[i].clone())
        };
        let sources = TABLES.iter().enumerate().map(table).collect();
        let mut random = fastrand::Rng::with_seed(seed);
        Generator { budget: random.usize(1..7), random, names: 0, sources }
    }

    fn one_in(&mut self, n: usize) -> bool {
        self.random.usize(..n) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// Some of these columns, in any order.
    fn some_of(&mut self, columns: Range<usize>) -> Vec<usize> {
        let mut columns: Vec<_> = columns.filter(|_| self.random.bool()).collect();
        self.random.shuffle(&mut columns);
        columns
    }

    fn spend(&mut self) -> bool {
        self.budget.checked_sub(1).map(|left| self.budget = left).is_some()
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("t{}", self.names)
    }

    /// Gives a query a name for FROM. Gives that text, and `scope` with the query's columns added.
    fn alias(&mut self, query: &Query, scope: &Scope) -> (String, Vec<String>) {
        let name = self.name();
        let columns = (0..query.width).map(|i| format!("{name}.c{i}"));
        (format!("({}) {name}", query.sql), scope.iter().cloned().chain(columns).collect())
    }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

fn select_list(items: impl IntoIterator<Item = String>) -> String {
    list(items.into_iter().enumerate().map(|(i, item)| format!("{item} AS c{i}")))
}

fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items.dedup();
    items
}

fn values_at(row: &[Value], columns: &[usize]) -> Row {
    columns.iter().map(|&column| row[column]).collect()
}
