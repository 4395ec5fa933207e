//! An engine that sessions share, and that lasts. `tests/serve` has its protocols, and kills it.

mod jobs;
mod materialized;
mod rights;
mod tables;

use std::time::Duration;

use plimsoll::*;

use crate::harness::Folder;

/// An engine with one session, whose queries give the present rows.
struct Server {
    session: Session,
    engine: Engine,
}

fn try_open(folder: &Folder, init: &str, environment: bool) -> Result<Server> {
    let (mut template, mut rights) = (Session::new(), ClientRights::default());
    template.set_workers(2.try_into().unwrap());
    template.set("table.local-time-zone", "UTC").unwrap();
    let files = folder.path().join("files");
    std::fs::create_dir_all(&files).unwrap();
    (rights.files, rights.environment) = (Some(files), environment);
    let init = Statement::parse_all("init.sql", init)?;
    let engine = Engine::open(folder.path().join("state"), template, rights, &init)?;
    let mut session = engine.session();
    session.select_present_rows();
    Ok(Server { session, engine })
}

fn open(folder: &Folder) -> Server {
    try_open(folder, "", false).unwrap()
}

impl Server {
    #[track_caller]
    fn run(&mut self, script: &str) {
        for statement in Statement::parse_all("SQL", script).unwrap() {
            match self.session.execute(&statement) {
                Ok(Outcome::Started(job)) if job.is_bounded() => {
                    job.wait(Duration::MAX).unwrap().unwrap();
                }
                Ok(_) => {}
                Err(error) => panic!("{error}"),
            }
        }
    }

    fn execute(&mut self, sql: &str) -> Result<Outcome> {
        self.session.execute(&Statement::parse_all("SQL", sql)?.remove(0))
    }

    /// Sorted.
    #[track_caller]
    fn rows(&mut self, query: &str) -> String {
        let rows = self.session.query(query).and_then(|mut job| job.final_table());
        let mut rows = Vec::from_iter(
            rows.unwrap_or_else(|error| panic!("{error}")).iter().map(Row::to_string),
        );
        rows.sort();
        rows.join(" ")
    }

    #[track_caller]
    fn refuses(&mut self, sql: &str, part: &str) {
        let outcome = self.execute(sql).and_then(|outcome| match outcome {
            Outcome::Job(mut job) => job.final_table().map(drop),
            _ => Ok(()),
        });
        let Err(error) = outcome else { panic!("it was accepted: {sql}") };
        assert!(error.to_string().contains(part), "{sql}\n{error}");
    }

    #[track_caller]
    fn start(&mut self, insert: &str) -> NamedJob {
        let Outcome::Started(job) = self.execute(insert).unwrap() else {
            panic!("no job: {insert}")
        };
        job
    }

    fn reopen(self, folder: &Folder) -> Server {
        self.engine.shut_down();
        drop(self);
        open(folder)
    }
}

/// The next changes of a stream, which are those of one epoch.
fn next_changes(job: &mut Job) -> String {
    loop {
        match job.next_event(Some(Duration::from_secs(60))).unwrap() {
            Event::Changes(changes) => return format!("{changes:?}"),
            Event::Note(_) | Event::Warning(_) => {}
            other => panic!("{other:?}"),
        }
    }
}

/// The numbers from 1 to `count`, in the column `n`.
fn numbers(name: &str, count: u64, per_second: u64) -> String {
    format!(
        "CREATE TABLE {name} (n BIGINT) WITH ('connector' = 'datagen', 'fields.n.kind' = 'sequence',
         'fields.n.start' = '1', 'fields.n.end' = '{count}', 'rows-per-second' = '{per_second}');"
    )
}
