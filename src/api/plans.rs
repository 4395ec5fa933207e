//! Plans as data, and the program's own rules for rewriting them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde_json::json;

use super::{Column, Session, Statement, Table};
use crate::error::{BoxError, Error, Result};
use crate::plan::bind::{Fragments, Rule};
use crate::plan::{self, JobPlan};
use crate::sql::ast::StatementKind;

/// An operator with all that is below it. It is cheap to clone, and is shown as its line in `EXPLAIN`.
///
/// Two are equal if they are the same operator of one plan, which runs once however many others read it.
///
/// ```
/// let mut session = plimsoll::Session::new();
/// session.create_table("words", "word STRING", ["to", "be"])?;
/// let plan = session.plan("SELECT word, COUNT(*) FROM words GROUP BY word")?;
/// let names = Vec::from_iter(plan.operators().iter().map(|operator| operator.name()));
/// assert!(names.starts_with(&["Scan"]) && names.contains(&"GroupAggregate"));
/// assert_eq!(plan.keys(), [[0]]);
/// # Ok::<(), plimsoll::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan(plan::Plan);

impl Plan {
    /// The first word of its line, such as `Scan`, `Filter`, `Join` or `TopN`.
    pub fn name(&self) -> &'static str {
        plan::name(&self.0)
    }

    /// What it reads.
    pub fn inputs(&self) -> Vec<Plan> {
        self.0.inputs.iter().cloned().map(Plan).collect()
    }

    /// It and all below it, each once, and each after its inputs.
    pub fn operators(&self) -> Vec<Plan> {
        plan::post_order([&self.0]).into_iter().map(Plan).collect()
    }

    /// The columns that it gives.
    pub fn columns(&self) -> Vec<Column> {
        Column::all(&self.0.fields)
    }

    /// Sets of its columns that no two rows share.
    pub fn keys(&self) -> &[Vec<usize>] {
        &self.0.keys
    }

    /// Those of its columns that are time attributes.
    pub fn time_attributes(&self) -> Vec<usize> {
        (0..self.0.width()).filter(|&column| self.0.roles[column].domain().is_some()).collect()
    }

    /// Whether it may take back a row.
    pub fn is_updating(&self) -> bool {
        self.0.updates.is_some()
    }

    /// Whether it ends by itself.
    pub fn is_bounded(&self) -> bool {
        self.0.bounded
    }

    /// The same operator on other inputs, whose columns must have the types of its own inputs'.
    pub fn with_inputs(&self, inputs: &[Plan]) -> Result<Plan> {
        let (new, old) = (
            inputs.iter().map(|input| input.0.types()),
            self.0.inputs.iter().map(|input| input.types()),
        );
        if !new.eq(old) {
            return Err(Error::user(format!(
                "these inputs do not have the columns that the {} reads",
                self.name()
            )));
        }
        Ok(Plan(self.0.with_inputs(inputs.iter().map(|input| Arc::clone(&input.0)).collect())))
    }
}

impl PartialEq for Plan {
    fn eq(&self, other: &Plan) -> bool {
        self.0.id() == other.0.id()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&plan::title(&self.0))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Makes new parts of a plan for a rule: see [`Session::add_rule`].
pub struct Rewriter<'a>(RefCell<&'a mut dyn Fragments>);

impl Rewriter<'_> {
    /// The plan of a query, in which each of the `tables` stands under its name.
    pub fn query(&self, query: impl Into<Table>, tables: &[(&str, &Plan)]) -> Result<Plan> {
        let statement = Statement::parse(&query.into().to_string())?;
        let StatementKind::Query(query) = statement.kind() else {
            return Err(Error::sql("expected a query").at(statement.span()));
        };
        let tables = tables.iter().map(|(name, plan)| (name.to_string(), Arc::clone(&plan.0)));
        self.0.borrow_mut().bind(query, tables.collect()).map(Plan)
    }
}

impl Session {
    /// The plan that a query would run.
    pub fn plan(&mut self, query: impl Into<Table>) -> Result<Plan> {
        self.adopt_catalog();
        let plan = Statement::parse(&query.into().to_string())?.plan(&mut self.catalog.clone())?;
        Ok(Plan(Arc::clone(&plan.outputs[0].plan)))
    }

    /// Has `rule` look at each operator of every later plan, from the scans up, and put another plan in its place if it likes.
    /// That must have columns of the same types, and is not shown to the rule again.
    ///
    /// Rules run in the order of their adding: after filters have been moved down, which gives joins their keys and makes Top-Ns,
    /// and before the operators for time are chosen, joins are ordered and columns are pruned.
    ///
    /// ```
    /// let mut session = plimsoll::Session::new();
    /// session.create_table("t", "n INT", 1..=100)?;
    /// // Every query sees a sample of one row in ten.
    /// session.add_rule("sample", |operator, rewriter| {
    ///     if operator.name() != "Scan" {
    ///         return Ok(None);
    ///     }
    ///     Ok(Some(rewriter.query("SELECT * FROM whole WHERE n % 10 = 0", &[("whole", operator)])?))
    /// });
    /// assert_eq!(session.query("SELECT COUNT(*) FROM t")?.final_table()?[0].to::<i64>()?, 10);
    /// # Ok::<(), plimsoll::Error>(())
    /// ```
    pub fn add_rule(
        &mut self,
        name: &str,
        rule: impl Fn(&Plan, &Rewriter) -> Result<Option<Plan>, BoxError> + Send + Sync + 'static,
    ) {
        let apply = move |node: &plan::Plan, fragments: &mut dyn Fragments| {
            Ok(rule(&Plan(Arc::clone(node)), &Rewriter(RefCell::new(fragments)))?
                .map(|plan| plan.0))
        };
        self.lookups.clear();
        self.catalog.rules.push(Arc::new(Rule { name: name.to_owned(), apply: Box::new(apply) }));
    }

    /// Like [`explain`](Self::explain), as one line of JSON. Its `operators` each come after their `inputs`, which are places in
    /// that list. Its `outputs` each have an `operator`, and the `table` that it writes, if any.
    pub fn explain_as_json(&mut self, statement: &Statement) -> Result<Option<String>> {
        self.describe(statement, to_json)
    }
}

fn to_json(job: &JobPlan) -> String {
    let (mut numbers, mut operators) = (HashMap::new(), Vec::new());
    for node in job.nodes() {
        let inputs = Vec::from_iter(node.inputs.iter().map(|input| numbers[&input.id()]));
        numbers.insert(node.id(), operators.len());
        let (state, operator) = (plan::state_bound(&node), Plan(node));
        let column = |it: Column| json!({ "name": it.name, "type": it.ty.to_string(), "nullable": it.nullable });
        operators.push(json!({
            "name": operator.name(),
            "title": operator.to_string(),
            "inputs": inputs,
            "columns": Vec::from_iter(operator.columns().into_iter().map(column)),
            "keys": operator.keys(),
            "time_attributes": operator.time_attributes(),
            "updating": operator.is_updating(),
            "bounded": operator.is_bounded(),
            "state": state,
        }));
    }
    let outputs = job.outputs.iter().map(|output| {
        json!({ "operator": numbers[&output.plan.id()], "table": output.table.as_ref().map(|table| &table.name) })
    });
    json!({ "operators": operators, "outputs": Vec::from_iter(outputs) }).to_string()
}
