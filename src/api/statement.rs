//! A statement, from its text to its plan.

use std::sync::Arc;

use super::{Cell, Outcome, Parameter};
use crate::catalog::{Catalog, Given, Parameters, Reply, Snapshot};
use crate::error::{Error, Result, Span};
use crate::plan::{JobPlan, bind};
use crate::runtime::guarded;
use crate::sql::{self, ast};
use crate::types::Value;

/// One parsed statement.
#[derive(Clone, Debug)]
pub struct Statement(Arc<ast::Statement>, Arc<Parameters>);

impl Statement {
    /// Parses a script. `name` is what error messages call it, such as its path.
    pub fn parse_all(name: &str, text: &str) -> Result<Vec<Statement>> {
        let statements = guarded(|| sql::parse(name, text))?;
        Ok(statements
            .into_iter()
            .map(|statement| Statement(Arc::new(statement), Arc::default()))
            .collect())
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
        use ast::JobStatement as OnJobs;
        use ast::StatementKind::{Catalog, Job, Query, Subscribe};
        matches!(
            self.0.kind,
            Query(_)
                | Subscribe(_)
                | Job(OnJobs::Show
                    | OnJobs::Describe(_)
                    | OnJobs::Stop { with_savepoint: true, .. })
                | Catalog(
                    ShowSettings | Show(..) | ShowCurrent(_) | ShowCreate(..) | Describe { .. }
                )
        )
    }

    /// Its SQL, without the semicolon.
    pub fn text(&self) -> &str {
        self.0.whole.text()
    }

    /// What kind of statement it is, as in `SELECT`, `INSERT`, `SHOW` or `CREATE MATERIALIZED TABLE`.
    pub fn command(&self) -> String {
        const OBJECTS: [&str; 6] = ["TABLE", "VIEW", "DATABASE", "CATALOG", "FUNCTION", "JOB"];
        match self.kind() {
            ast::StatementKind::Query(_) => return "SELECT".to_owned(),
            ast::StatementKind::Insert(_) => return "INSERT".to_owned(),
            _ => {}
        }
        let words = sql::words(self.text()).into_iter().map(|word| word.to_uppercase());
        let mut words = words.skip_while(|word| word == "EXECUTE");
        let mut command = words.next().unwrap_or_default();
        if ["CREATE", "REPLACE", "ALTER", "DROP", "STOP"].contains(&&*command) {
            if let ast::StatementKind::Materialized(_) = self.kind() {
                command += " MATERIALIZED";
            }
            command.extend(
                words.find(|word| OBJECTS.contains(&&**word)).map(|word| format!(" {word}")),
            );
        }
        command
    }

    /// The greatest `n` of a `$n` in it.
    pub fn parameter_count(&self) -> usize {
        sql::parameter_count(self.text())
    }

    /// The statement with values for `$1`, `$2` and so on. They may stand for any value in a query, an `INSERT`, an `UPDATE` or
    /// a `DELETE`, and are never read as SQL.
    ///
    /// ```
    /// use plimsoll::{Cell, Outcome, Parameter, Session, Statement};
    ///
    /// let statement = Statement::parse_all("SQL", "SELECT 40 + $1")?.remove(0);
    /// let two = Parameter { value: Cell::Text("2".to_owned()), ty: None };
    /// let Outcome::Job(mut job) = Session::new().execute(&statement.with_parameters(vec![two]))? else { panic!() };
    /// assert_eq!(job.final_table()?[0].to::<i32>()?, 42);
    /// # Ok::<(), plimsoll::Error>(())
    /// ```
    pub fn with_parameters(&self, parameters: Vec<Parameter>) -> Statement {
        let given = |Parameter { value, ty }| Given {
            value: match value {
                Cell::Null => Value::Null,
                Cell::Bytes(bytes) => Value::Bytes(bytes.into()),
                Cell::Text(text) => Value::text(text),
                // The planner refuses it.
                _ => Value::List(Arc::default()),
            },
            ty: ty.map(|ty| ty.data_type()),
        };
        self.with_given(parameters.into_iter().map(given).collect())
    }

    fn with_given(&self, given: Vec<Given>) -> Statement {
        Statement(Arc::clone(&self.0), Arc::new(Parameters::new(given)))
    }

    /// With a NULL for each parameter, which has the type that it was given.
    pub(super) fn with_null_parameters(&self) -> Statement {
        let null = |number| Given {
            value: Value::Null,
            ty: self.1.given.get(number).and_then(|given: &Given| given.ty.clone()),
        };
        self.with_given((0..self.parameter_count().max(self.1.given.len())).map(null).collect())
    }

    pub(super) fn with_parameters_of(self, other: &Statement) -> Statement {
        Statement(self.0, other.parameters())
    }

    pub(super) fn parameters(&self) -> Arc<Parameters> {
        Arc::clone(&self.1)
    }

    pub(super) fn kind(&self) -> &ast::StatementKind {
        &self.0.kind
    }

    /// Whether it defines or drops anything, and runs no query of the caller's.
    pub(super) fn changes_catalog(&self) -> bool {
        use ast::CatalogStatement::*;
        match self.kind() {
            ast::StatementKind::Catalog(statement) => matches!(
                statement,
                CreateCatalog(_)
                    | CreateDatabase(_)
                    | CreateTable(_)
                    | CreateView(_)
                    | CreateFunction { .. }
                    | Alter { .. }
                    | Drop { .. }
            ),
            kind => matches!(kind, ast::StatementKind::Materialized(_)),
        }
    }

    /// Whether it defines a view or a materialized table whatever that was before.
    pub(super) fn replaces(&self) -> bool {
        let mode = match self.kind() {
            ast::StatementKind::Catalog(ast::CatalogStatement::CreateView(create)) => create.mode,
            ast::StatementKind::Materialized(ast::MaterializedStatement::Create(create)) => {
                create.table.mode
            }
            _ => return false,
        };
        mode == ast::CreateMode::OrReplace
    }

    /// Whether its effect ends with its session.
    pub(super) fn is_for_its_session(&self) -> bool {
        match self.kind() {
            ast::StatementKind::Catalog(ast::CatalogStatement::CreateTable(create)) => {
                create.temporary
            }
            ast::StatementKind::Catalog(ast::CatalogStatement::CreateView(create)) => {
                create.temporary
            }
            ast::StatementKind::Catalog(ast::CatalogStatement::Drop { temporary, .. }) => {
                *temporary
            }
            ast::StatementKind::Catalog(_) => !self.changes_catalog(),
            _ => false,
        }
    }

    pub(super) fn mirror_tables(&self, catalog: &mut Catalog) -> Result<()> {
        catalog.mirror_tables(&self.0, &bind::Checker)
    }

    pub(super) fn span(&self) -> &Span {
        &self.0.span
    }

    pub(super) fn snapshot(&self, catalog: &Catalog) -> Snapshot {
        catalog.snapshot(&self.0)
    }

    /// To be called within [`guarded`].
    pub(super) fn prepare(&self, catalog: &mut Catalog) -> Result<Prepared> {
        if self.changes_catalog() && !self.1.given.is_empty() {
            return Err(Error::sql("a definition cannot have parameters").at(self.span()));
        }
        let around = std::mem::replace(&mut catalog.parameters, self.parameters());
        let prepared = prepare(catalog, &self.0);
        catalog.parameters = around;
        prepared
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
        ast::StatementKind::Subscribe(query) => {
            let mut streaming = catalog.clone();
            streaming.settings.batch_mode = false;
            bind::query(&streaming, query)
        }
        ast::StatementKind::Materialized(change) => {
            let notes = bind::materialized(catalog, change).map_err(|it| it.at(&statement.span))?;
            let outcome =
                if notes.is_empty() { Outcome::Done } else { Outcome::Note(notes.join("\n")) };
            return Ok(Prepared::Finished(outcome));
        }
        // These two are only checked here. The engine carries them out.
        ast::StatementKind::Modify(modify) => {
            return bind::modification(catalog, modify).map(|_| Prepared::Finished(Outcome::Done));
        }
        ast::StatementKind::Job(_) => return Ok(Prepared::Finished(Outcome::Done)),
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
