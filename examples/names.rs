//! Selects names once by the Table API and once by SQL.

use plimsoll::{Session, Table, col};

fn main() -> plimsoll::Result<()> {
    let mut session = Session::new();
    session.create_table(
        "people",
        "name STRING, age INT",
        [("alice", 10), ("bob", 20), ("alice", 30)],
    )?;

    for change in session.query(Table::named("people").select([col("name")]))? {
        println!("{}", change?);
    }
    for change in session.query("SELECT name FROM people")? {
        println!("{}", change?);
    }
    Ok(())
}
