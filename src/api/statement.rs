//! A statement, from its text to its plan.

use std::sync::Arc;

use super::Outcome;
use crate::catalog::{Catalog, Reply, Snapshot};
use crate::error::{Error, Result, Span};
use crate::plan::{JobPlan, bind};
use crate::runtime::guarded;
use crate::sql::{self, ast};

/// One parsed statement.
#[derive(Clone, Debug)]
pub struct Statement(Arc<ast::Statement>);

impl Statement {
    /// Parses a script. `name` is what error messages call it, such as its path.
    pub fn parse_all(name: &str, text: &str) -> Result<Vec<Statement>> {
        let statements = guarded(|| sql::parse(name, text))?;
        Ok(statements.into_iter().map(|statement| Statement(Arc::new(statement))).collect())
    }

    /// The one statement of `text`.
    pub(super) fn parse(text: &str) -> Result<Statement> {
        let mut all = Statement::parse_all("SQL", text)?;
        match (all.pop(), all.last()) {
            (Some(only), None) => Ok(only),
            (Some(last), _) => Err(Error::sql("expected one statement")
                .at(&last.0.span)
                .help("`Session::run` takes several")),
            (None, _) => Err(Error::sql("expected a statement")),
        }
    }

    /// Whether running it gives a [`Job`](crate::Job) with rows for the caller, as a query or a `SHOW` does.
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

    pub(super) fn span(&self) -> &Span {
        &self.0.span
    }

    pub(super) fn snapshot(&self, catalog: &Catalog) -> Snapshot {
        catalog.snapshot(&self.0)
    }

    /// To be called within [`guarded`].
    pub(super) fn prepare(&self, catalog: &mut Catalog) -> Result<Prepared> {
        prepare(catalog, &self.0)
    }

    /// For one that only changes the catalog.
    pub(super) fn define(&self, catalog: &mut Catalog) -> Result<()> {
        guarded(|| self.prepare(catalog)).map(drop)
    }

    /// For one that must run a job.
    pub(super) fn plan(&self, catalog: &mut Catalog) -> Result<JobPlan> {
        match guarded(|| self.prepare(catalog))? {
            Prepared::Planned(plan) => Ok(*plan),
            Prepared::Finished(_) => Err(Error::sql("expected a query or an INSERT")
                .at(self.span())
                .help("`Session::run` takes any statement")),
        }
    }

    /// The plan of a query or an `INSERT`, also within an `EXPLAIN`. To be called within [`guarded`].
    pub(super) fn plan_to_explain(&self, catalog: &mut Catalog) -> Result<Option<Box<JobPlan>>> {
        let prepared = match &self.0.kind {
            ast::StatementKind::Explain(inner) => prepare(&mut catalog.clone(), inner)?,
            _ => self.prepare(catalog)?,
        };
        Ok(match (prepared, &self.0.kind) {
            // The plan of a SHOW only gives out its rows.
            (Prepared::Finished(_), _) | (_, ast::StatementKind::Catalog(_)) => None,
            (Prepared::Planned(plan), _) => Some(plan),
        })
    }
}

/// A statement that has been taken as far as it can be without input.
pub(super) enum Prepared {
    Finished(Outcome),
    Planned(Box<JobPlan>),
}

fn prepare(catalog: &mut Catalog, statement: &ast::Statement) -> Result<Prepared> {
    catalog.mirror_tables(statement, &bind::Checker)?;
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
        ast::StatementKind::ExplainAnalyze(inner) => match prepare(&mut catalog.clone(), inner)? {
            Prepared::Planned(plan) => Ok(JobPlan { is_analysis: true, rejects: None, ..*plan }),
            finished => return Ok(finished),
        },
        ast::StatementKind::Catalog(change) => match catalog.execute(change, &bind::Checker)? {
            Reply::Done => return Ok(Prepared::Finished(Outcome::Done)),
            Reply::Note(note) => return Ok(Prepared::Finished(Outcome::Note(note))),
            Reply::Rows(fields, rows) => bind::rows(catalog, fields, &rows),
        },
    };
    let mut plan = plan.map_err(|error| error.at(&statement.span))?;
    if !matches!(statement.kind, ast::StatementKind::Catalog(_)) {
        plan.digest = catalog.digest(statement.span.text());
        if !plan.is_analysis {
            plan.rejects = bind::rejects_table(catalog)?;
        }
    }
    Ok(Prepared::Planned(Box::new(plan)))
}
