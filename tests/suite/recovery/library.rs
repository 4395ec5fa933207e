//! The program's own aggregates and operators, through the library.

use std::marker::PhantomData;

use plimsoll::internals::Rig;
use plimsoll::{Aggregate, Context, Function, Operator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::*;
use crate::library::functions::Squares;

/// Gives each row with the sum of its key's rows so far.
struct Totals;

impl Operator for Totals {
    type Input = (i64, i64);
    type Output = i64;
    type State = i64;

    fn update(&self, total: &mut i64, changes: Vec<((i64, i64), i64)>, context: &mut Context<i64>) {
        for ((_, n), _) in changes {
            *total += n;
            context.insert(total);
        }
    }
}

fn run(workers: usize, state: Option<&Path>, epochs: Option<u64>) -> String {
    let mut rig = Rig::default();
    rig.stop_after(epochs);
    let session = &mut rig.session;
    session.set_workers(workers.try_into().unwrap());
    session.set_batch_size(4.try_into().unwrap());
    state.inspect(|folder| session.set_state_folder(folder));
    session.register_function("totals", Function::operator("total BIGINT", Totals)).unwrap();
    session
        .register_function("squares", Function::aggregate::<Squares<false>>("BIGINT", "BIGINT"))
        .unwrap();
    session.create_table("t", "k BIGINT, n BIGINT", (20..60).map(|n| (n % 5, n))).unwrap();
    let job = session.query("SELECT k, squares(n) FROM t GROUP BY k UNION ALL SELECT * FROM totals(TABLE t PARTITION BY k)");
    job.unwrap().map(|change| format!("{}\n", change.unwrap())).collect()
}

pub fn write_fixture(folder: &Path) {
    fs::write(folder.join("printed.txt"), run(2, Some(folder), Some(4))).unwrap();
}

#[test]
fn their_state_is_restored_from_each_format() {
    let now = Folder::new();
    write_fixture(now.path());
    for state in [now, fixture("format-1/library"), fixture("format-2/library")] {
        let (before, after) = (
            fs::read_to_string(state.path().join("printed.txt")).unwrap(),
            run(3, Some(state.path()), None),
        );
        assert!(!before.is_empty() && !after.is_empty());
        assert_eq!(table(&(before + &after)), table(&run(1, None, None)));
    }
}

/// A state that counts rows.
trait Count: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    fn get(&self) -> i64;
    fn of(count: i64) -> Self;
}

macro_rules! counts {
    ($($state:ty: |$own:ident| $get:expr, |$count:ident| $of:expr;)*) => {$(
        impl Count for $state {
            fn get(&self) -> i64 {
                let $own = self;
                $get
            }

            fn of($count: i64) -> Self {
                $of
            }
        }
    )*};
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Renamed(u64);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Sparse {
    count: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

counts! {
    u64: |own| *own as i64, |count| count as u64;
    i64: |own| *own, |count| count;
    Renamed: |own| own.0 as i64, |count| Renamed(count as u64);
    Sparse: |own| own.count, |count| Sparse { count, note: None };
}

struct CountingOperator<C>(PhantomData<C>);

impl<C: Count> Operator for CountingOperator<C> {
    type Input = (i64, i64);
    type Output = i64;
    type State = C;

    fn update(&self, count: &mut C, changes: Vec<((i64, i64), i64)>, context: &mut Context<i64>) {
        for _ in changes {
            *count = C::of(count.get() + 1);
            context.insert(&count.get());
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct CountingAggregate<C, const RETRACTS: bool = true>(C);

impl<C: Count, const RETRACTS: bool> Aggregate for CountingAggregate<C, RETRACTS> {
    type Input = i64;
    type Output = i64;
    const RETRACTS: bool = RETRACTS;

    fn add(&mut self, _: i64) {
        self.0 = C::of(self.0.get() + 1);
    }

    fn retract(&mut self, _: i64) {
        self.0 = C::of(self.0.get() - 1);
    }

    fn merge(&mut self, other: &Self) {
        self.0 = C::of(self.0.get() + other.0.get());
    }

    fn result(&self) -> i64 {
        self.0.get()
    }
}

/// One query for each operator that keeps the program's state.
const KEEPERS: [&str; 7] = [
    "SELECT * FROM counting(TABLE t PARTITION BY k)",
    "SELECT k, counted(k) FROM t GROUP BY k",
    "SELECT counted(DISTINCT EXTRACT(SECOND FROM ts)) FROM t",
    "SELECT counted(k) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY window_start, window_end",
    "SELECT counted(k) FROM SESSION(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY window_start, window_end",
    "SELECT counted(k) OVER (PARTITION BY k ORDER BY ts) FROM t",
    "SELECT * FROM t MATCH_RECOGNIZE (ORDER BY ts MEASURES COUNT(A.k) AS n PATTERN (A+ B)
       DEFINE A AS counted(A.k) < 30)",
];

fn count_with<C: Count, const RETRACTS: bool>(
    query: &str,
    state: Option<&Path>,
    epochs: Option<u64>,
) -> plimsoll::Result<String> {
    let mut rig = Rig::default();
    rig.stop_after(epochs);
    let session = &mut rig.session;
    session.set_workers(2.try_into().unwrap());
    session.set_batch_size(4.try_into().unwrap());
    state.inspect(|folder| session.set_state_folder(folder));
    let operator = Function::operator("n BIGINT", CountingOperator::<C>(PhantomData));
    let aggregate = Function::aggregate::<CountingAggregate<C, RETRACTS>>("BIGINT", "BIGINT");
    session.register_function("counting", operator)?;
    session.register_function("counted", aggregate)?;
    let rows = (0..40).map(|n| (n % 3, n * 1000));
    session.create_table("t", "k BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts", rows)?;
    session.query(query)?.map(|change| Ok(format!("{}\n", change?))).collect()
}

#[test]
fn state_of_another_type_is_refused_and_a_renamed_type_resumes() {
    for query in KEEPERS {
        let folder = Folder::new();
        let state = Some(folder.path());
        let before = count_with::<u64, true>(query, state, Some(4)).unwrap();
        let saved = files(folder.path());
        let error = count_with::<i64, true>(query, state, None).unwrap_err();
        assert!(error.message().contains("saved from another Rust type"), "{error}");
        assert!(error.message().contains("the function `count"), "{error}");
        assert!(files(folder.path()) == saved, "{query}");

        let after = count_with::<Renamed, true>(query, state, None).unwrap();
        let undisturbed = count_with::<u64, true>(query, None, None).unwrap();
        assert!(!after.is_empty(), "{query}");
        assert_eq!(table(&(before + &after)), table(&undisturbed), "{query}");
    }
}

#[test]
fn state_that_could_not_be_read_back_fails_the_checkpoint() {
    for query in KEEPERS {
        let folder = Folder::new();
        let error = count_with::<Sparse, true>(query, Some(folder.path()), Some(4)).unwrap_err();
        assert!(error.message().contains("could not be read back"), "{error}");
        assert!(count_with::<Sparse, true>(query, None, None).is_ok());
    }
}

#[test]
fn an_aggregate_that_has_stopped_retracting_is_refused() {
    let (folder, query) =
        (Folder::new(), "SELECT counted(n) FROM (SELECT COUNT(*) AS n FROM t GROUP BY k)");
    count_with::<u64, true>(query, Some(folder.path()), Some(4)).unwrap();
    let error = count_with::<u64, false>(query, Some(folder.path()), None).unwrap_err();
    assert!(error.message().contains("another value of `RETRACTS`"), "{error}");
}
