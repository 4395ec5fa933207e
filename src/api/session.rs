//! Statements, and the session that runs them.

use std::num::NonZeroUsize;
use std::sync::Arc;

use super::Job;
use crate::catalog::{Catalog, Reply};
use crate::error::{Result, Span};
use crate::plan::{JobPlan, bind};
use crate::runtime::{RunOptions, guarded};
use crate::sql::{self, ast};
use crate::types::calendar;

/// One parsed statement.
#[derive(Clone, Debug)]
pub struct Statement(Arc<ast::Statement>);

impl Statement {
    /// Parses a script. `name` is what error messages call it, such as its path.
    pub fn parse_all(name: &str, text: &str) -> Result<Vec<Statement>> {
        let statements = guarded(|| sql::parse(name, text))?;
        Ok(statements.into_iter().map(|statement| Statement(Arc::new(statement))).collect())
    }

    /// Whether running it gives a [`Job`] with rows for the caller, as a query or a `SHOW` does.
    pub fn returns_rows(&self) -> bool {
        use ast::CatalogStatement::{Describe, Show, ShowCreate, ShowCurrent, ShowSettings};
        use ast::StatementKind::{Catalog, Query};
        matches!(
            self.0.kind,
            Query(_)
                | Catalog(
                    ShowSettings | Show(..) | ShowCurrent(_) | ShowCreate(..) | Describe { .. }
                )
        )
    }
}

/// What running a statement gave.
#[non_exhaustive]
pub enum Outcome {
    /// It changed the catalog or a setting.
    Done,
    /// Likewise, with a line that the user should see.
    Note(String),
    /// The text of an `EXPLAIN`.
    Plan(String),
    /// A query, an `INSERT` or a `SHOW`, which is now running.
    Job(Job),
}

/// A catalog and its settings, in which statements run.
///
/// Once it is dropped, a table without a connector ends when the jobs that write it have.
pub struct Session {
    pub(crate) catalog: Catalog,
    pub(crate) options: RunOptions,
}

/// A statement that has been taken as far as it can be without input.
enum Prepared {
    Finished(Outcome),
    Planned(Box<JobPlan>),
}

impl Session {
    /// An empty catalog, with a worker for each core.
    pub fn new() -> Self {
        let workers = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let options = RunOptions {
            workers,
            batch_size: None,
            clock: Arc::new(calendar::now),
            script: Arc::default(),
            rejects: false,
        };
        Session { catalog: Catalog::default(), options }
    }

    /// Does what `SET 'key' = 'value'` does. Gives a note if the setting has no effect here.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Option<String>> {
        self.catalog.settings.set(&ast::Property {
            key: key.to_owned(),
            value: value.to_owned(),
            span: Span::default(),
        })
    }

    /// Sets how many threads each job runs on. It changes no final result.
    pub fn set_workers(&mut self, workers: NonZeroUsize) {
        self.options.workers = workers.get();
    }

    /// Limits how many input rows are taken in before the results are brought up to date. With 1,
    /// the changelog shows the effect of each row. It changes no final result.
    pub fn set_batch_size(&mut self, rows: NonZeroUsize) {
        self.options.batch_size = Some(rows.get());
    }

    /// Has jobs give each row that they drop as an [`Event::Rejected`](crate::Event::Rejected). An
    /// unreadable record is then counted and passed over, and is no error.
    pub fn set_rejects(&mut self, wanted: bool) {
        self.options.rejects = wanted;
    }

    /// Finds the first fault in the SQL of these statements, without running them. A later query
    /// waits for a topic that one of them writes, where it would otherwise call it missing.
    pub fn check(&self, statements: &[Statement]) -> Result<()> {
        let mut catalog = self.catalog.clone();
        guarded(|| {
            for statement in statements {
                if let Prepared::Planned(plan) = prepare(&mut catalog, &statement.0)? {
                    self.options.script.announce(plan.creates());
                }
            }
            Ok(())
        })
    }

    /// Runs a statement. If it fails to start, the session is as it was.
    pub fn execute(&mut self, statement: &Statement) -> Result<Outcome> {
        let mut catalog = self.catalog.clone();
        let outcome = guarded(|| match prepare(&mut catalog, &statement.0)? {
            Prepared::Finished(outcome) => Ok(outcome),
            Prepared::Planned(plan) => Job::start(*plan, &self.options).map(Outcome::Job),
        })?;
        self.catalog = catalog;
        Ok(outcome)
    }

    /// Gives the plan of a query or an `INSERT`, without running it. Any other statement takes effect.
    pub fn explain(&mut self, statement: &Statement) -> Result<Option<String>> {
        guarded(|| {
            Ok(match prepare(&mut self.catalog, &statement.0)? {
                Prepared::Finished(Outcome::Plan(text)) => Some(text),
                Prepared::Planned(plan)
                    if !matches!(statement.0.kind, ast::StatementKind::Catalog(_)) =>
                {
                    Some(plan.to_string())
                }
                _ => None,
            })
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.options.script.end();
    }
}

impl Default for Session {
    fn default() -> Self {
        Self::new()
    }
}

fn prepare(catalog: &mut Catalog, statement: &ast::Statement) -> Result<Prepared> {
    let plan = match &statement.kind {
        ast::StatementKind::Query(query) => bind::query(catalog, query),
        ast::StatementKind::Insert(inserts) => bind::inserts(catalog, inserts),
        ast::StatementKind::CreateTableAs { table, query } => {
            match bind::create_table_as(catalog, table, query).transpose() {
                Some(plan) => plan,
                None => {
                    return Ok(Prepared::Finished(Outcome::Note(
                        "the table exists, so nothing was written".to_owned(),
                    )));
                }
            }
        }
        ast::StatementKind::Explain(inner) => {
            return Ok(match prepare(&mut catalog.clone(), inner)? {
                Prepared::Planned(plan) => Prepared::Finished(Outcome::Plan(plan.to_string())),
                finished => finished,
            });
        }
        ast::StatementKind::Catalog(change) => match catalog.execute(change, &bind::Checker)? {
            Reply::Done => return Ok(Prepared::Finished(Outcome::Done)),
            Reply::Note(note) => return Ok(Prepared::Finished(Outcome::Note(note))),
            Reply::Rows(fields, rows) => bind::rows(catalog, fields, &rows),
        },
    };
    Ok(Prepared::Planned(Box::new(plan.map_err(|error| error.at(&statement.span))?)))
}
