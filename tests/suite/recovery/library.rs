//! The program's own aggregates and operators, through the library.

use plimsoll::internals::Rig;
use plimsoll::{Context, Function, Operator};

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
fn their_state_is_restored_now_and_from_format_1() {
    let now = Folder::new();
    write_fixture(now.path());
    for state in [now, fixture("format-1/library")] {
        let (before, after) = (
            fs::read_to_string(state.path().join("printed.txt")).unwrap(),
            run(3, Some(state.path()), None),
        );
        assert!(!before.is_empty() && !after.is_empty());
        assert_eq!(table(&(before + &after)), table(&run(1, None, None)));
    }
}
