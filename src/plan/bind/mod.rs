//! Gives each name its meaning and each expression its type, and builds the plan as it was written.

mod assignment;
mod call;
mod changelog;
mod decorrelate;
mod empty;
mod expr;
mod from;
mod group;
mod insert;
mod limits;
mod literal;
mod materialized;
mod modify;
mod nested_not_null;
mod over;
mod parameters;
mod pattern;
mod process;
mod query;
mod rejects;
mod rules;
mod schema;
mod scope;
mod select;
mod selection;
mod subquery;
mod table;
mod user;
mod window;

use std::sync::Arc;

use self::limits::{Terms, check_plan, check_width};
pub(crate) use self::materialized::materialized;
pub(crate) use self::modify::modification;
pub(crate) use self::rejects::rejects_table;
pub(crate) use self::rules::{Fragments, Rule};
use self::scope::{Enclosing, Scope};
pub(crate) use self::selection::Selection;
pub(crate) use self::table::NEVER_ENDS;
use super::*;
use crate::catalog::{self, Catalog, Namespace, Planning, Table, View};
use crate::expr::aggregate::AGGREGATES;
use crate::expr::{Context, Expr};
use crate::sql::ast;
use crate::types::{DataType, Field, Meeting, Value};

pub(crate) fn query(catalog: &Catalog, query: &ast::Query) -> Result<JobPlan> {
    let mut binder = Binder::new(catalog);
    let plan = binder.query(query, true)?;
    binder.finish(vec![Output::new(plan, None)])
}

/// A query as it was written, which may be all that it takes to answer it.
pub(crate) fn as_written(catalog: &Catalog, query: &ast::Query) -> Result<Plan> {
    Binder::new(catalog).query(query, true)
}

/// Likewise the rows that an INSERT would write, with its table.
pub(crate) fn insert_as_written(catalog: &Catalog, insert: &ast::Insert) -> Result<Output> {
    Binder::new(catalog).insert(insert)
}

/// A job that gives the rows of a plan as it was written.
pub(crate) fn job_of(catalog: &Catalog, plan: Plan) -> Result<JobPlan> {
    Binder::new(catalog).finish(vec![Output::new(plan, None)])
}

/// One INSERT, or a statement set, whose queries share their sources.
pub(crate) fn inserts(catalog: &Catalog, inserts: &[ast::Insert]) -> Result<JobPlan> {
    let mut binder = Binder::new(catalog);
    let outputs = inserts.iter().map(|insert| binder.insert(insert)).collect::<Result<_>>()?;
    binder.finish(outputs)
}

/// Creates the table, unless that or its query fails, and plans filling it. None if it was there.
pub(crate) fn create_table_as(
    catalog: &mut Catalog,
    create: &ast::CreateTable,
    query: &ast::Query,
) -> Result<Option<JobPlan>> {
    let mut changed = catalog.clone();
    let mut binder = Binder::new(catalog);
    let plan = binder.query(query, true)?;
    let Some(table) = changed.create_table_as(create, &plan.fields, &Checker)? else {
        return Ok(None);
    };
    let name = |field: &Field| ast::Name { text: field.name.clone(), span: query.span.clone() };
    let columns: Vec<_> = plan.fields.iter().map(name).collect();
    let target = insert::Target {
        table: &table,
        options: &[],
        columns: &columns,
        partition: &[],
        overwrite: false,
        on_conflict: None,
    };
    let output = binder.write(&plan, &target, &create.name.span)?;
    let job = binder.finish(vec![output])?;
    *catalog = changed;
    Ok(Some(job))
}

/// Plans the statement of a checkpoint again, with the options that its tables have in `catalog`.
pub(crate) fn saved(catalog: &Catalog, script: &Snapshot, planning: &Planning) -> Result<JobPlan> {
    let (mut catalog, statement) = catalog.as_in(script)?;
    catalog.settings.plan_as(planning);
    catalog.settings.batch_mode &= !matches!(statement.kind, ast::StatementKind::Subscribe(_));
    let mut plan = match &statement.kind {
        ast::StatementKind::Query(statement) | ast::StatementKind::Subscribe(statement) => {
            query(&catalog, statement)?
        }
        ast::StatementKind::Insert(statements) => inserts(&catalog, statements)?,
        _ => return Err(Error::data("the checkpoint has no query")),
    };
    plan.sort_calls();
    Ok(plan)
}

/// A job that gives these rows.
pub(crate) fn rows(catalog: &Catalog, fields: Vec<Field>, rows: &[Vec<Value>]) -> Result<JobPlan> {
    let outputs = vec![Output::new(table::constant(fields, rows, &Span::default()), None)];
    JobPlan::new(outputs, &catalog.settings, Vec::new())
}

/// Checks definitions for the catalog.
pub(crate) struct Checker;

impl catalog::Binder for Checker {
    fn table_columns(&self, catalog: &Catalog, table: &Table) -> Result<Vec<Field>> {
        Ok(Binder::new(catalog).schema(table)?.fields())
    }

    fn view_columns(&self, catalog: &Catalog, view: &View) -> Result<Vec<Field>> {
        Ok(Binder::new(catalog).view_query(view)?.fields.clone())
    }

    fn function_names(&self) -> Vec<String> {
        function_names().map(str::to_owned).collect()
    }
}

fn function_names() -> impl Iterator<Item = &'static str> {
    let scalars = crate::expr::scalar_functions().flat_map(|function| function.names);
    let aggregates = AGGREGATES.iter().flat_map(|aggregate| aggregate.names);
    let names = scalars.chain(aggregates).chain(over::FUNCTIONS).chain(group::FUNCTIONS);
    names.copied().filter(|name| name.starts_with(char::is_alphabetic))
}

/// The state of binding one statement.
struct Binder<'a> {
    catalog: &'a Catalog,
    context: Context,
    /// Where names are looked up: the database in use, or that of the view being expanded.
    namespace: Namespace,
    /// The WITH names in sight, the innermost last.
    ctes: Vec<(String, Plan)>,
    /// The queries around the subquery being bound, the innermost last.
    enclosing: Vec<Enclosing>,
    /// Each table and view is bound once for each set of hints, so that its uses share one node.
    bound: Vec<(catalog::Object, Vec<ast::Property>, Plan)>,
    /// The scan of each VALUES, with its rows.
    values: Vec<(Plan, Vec<Vec<Value>>)>,
    /// The views being expanded.
    expanding: Vec<Arc<View>>,
    /// Numbers subqueries and recursions.
    next_id: usize,
    terms: Terms,
    notes: Vec<String>,
}

impl<'a> Binder<'a> {
    fn new(catalog: &'a Catalog) -> Self {
        let namespace = catalog.namespace().clone();
        Binder {
            catalog,
            context: Context {
                zone: catalog.settings.zone.clone(),
                database: namespace.database.clone(),
                types_as_format_1: catalog.settings.plans_as_format_1,
            },
            namespace,
            ctes: Vec::new(),
            enclosing: Vec::new(),
            bound: Vec::new(),
            values: Vec::new(),
            expanding: Vec::new(),
            next_id: 0,
            terms: Terms::default(),
            notes: Vec::new(),
        }
    }

    fn finish(mut self, mut outputs: Vec<Output>) -> Result<JobPlan> {
        self.apply_rules(&mut outputs)?;
        JobPlan::new(outputs, &self.catalog.settings, self.notes)
    }

    fn fresh_id(&mut self) -> usize {
        self.next_id += 1;
        self.next_id
    }

    fn cast(&self, expr: Expr, to: &DataType, span: &Span) -> Result<Expr> {
        expr.cast(to, &self.context.zone, span)
    }

    /// A call of a built-in scalar function, which none of the program's hides.
    fn builtin(&self, name: &str, args: Vec<Expr>, span: &Span) -> Result<Expr> {
        crate::expr::call(name, args, &self.context, span)
            .unwrap_or_else(|| Err(Error::internal(format!("there is no function {name}"))))
    }

    /// Converts the alternatives of one value, as the branches of a CASE are, to their common type.
    fn unify(&self, exprs: Vec<Expr>, what: &str, span: &Span) -> Result<Vec<Expr>> {
        let ty = common_type(&self.context, exprs.iter().map(|expr| &expr.ty), what, span)?;
        exprs.into_iter().map(|expr| self.cast(expr, &ty, span)).collect()
    }
}

fn common_type<'a>(
    context: &Context,
    mut types: impl Iterator<Item = &'a DataType>,
    what: &str,
    span: &Span,
) -> Result<DataType> {
    types.try_fold(DataType::Null, |so_far, ty| {
        context.common_type(&so_far, ty, Meeting::Branches).ok_or_else(|| {
            Error::sql(format!("{what} mixes the types {so_far} and {ty}"))
                .at(span)
                .help("CAST one to the other")
        })
    })
}

/// Gives the columns the names in an alias's list, if it has one.
fn rename(plan: &Plan, names: &[ast::Name]) -> Result<Plan> {
    let [first, ..] = names else { return Ok(Arc::clone(plan)) };
    if names.len() != plan.width() {
        let message =
            format!("{} column names are given for {} columns", names.len(), plan.width());
        return Err(Error::sql(message).at(&first.span.to(&names[names.len() - 1].span)));
    }
    Ok(plan.project(
        names.iter().enumerate().map(|(i, name)| (plan.column(i), name.text.clone())).collect(),
    ))
}

/// The place of `item` in `list`, at whose end it is put if it is not there yet.
fn place_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|other| *other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

fn wrong_argument_count(function: &str, span: &Span) -> Error {
    Error::sql(format!("{function} has the wrong number of arguments")).at(span)
}
