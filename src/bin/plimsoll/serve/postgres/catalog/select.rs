//! The clauses of a catalog query: FROM, WHERE, the select list, DISTINCT, ORDER BY and LIMIT.

use std::cmp::Ordering;
use std::collections::HashSet;

use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, Ident, JoinOperator, LimitClause, ObjectName, OrderByExpr,
    OrderByKind, OrderBySort, Query, Select, SelectItem, SetExpr, TableFactor,
};

use super::expr::{Interpreter, Value};
use super::relations::{self, KEY_CLASS, Presence, Relation};
use super::subject::{Grain, Subject};
use super::unknown;
use crate::serve::postgres::fault::Result;

#[derive(Default)]
pub struct Table<'a> {
    pub names: Vec<String>,
    /// The row of a blank subject. It gives the types of the columns, even when there are no rows.
    pub sample: Vec<Value>,
    pub rows: Vec<Row<'a>>,
}

pub struct Row<'a> {
    subject: Subject<'a>,
    pub values: Vec<Value>,
}

/// A relation in a FROM clause.
struct Source {
    alias: String,
    relation: &'static Relation,
    /// Whether a LEFT JOIN keeps the subjects that it has no row for.
    is_optional: bool,
}

/// What the names in an expression refer to.
#[derive(Clone, Copy)]
pub struct Scope<'s> {
    pub subject: &'s Subject<'s>,
    sources: &'s [Source],
    /// The columns of a subquery in FROM, and their values.
    names: &'s [String],
    values: &'s [Value],
}

impl Scope<'_> {
    pub fn column(&self, qualifier: Option<&str>, name: &str) -> Result<Value> {
        if let Some(index) = self.names.iter().position(|known| known == name) {
            return Ok(self.values[index].clone());
        }
        let mut may_be_of_empty_relation = false;
        for Source { alias, relation, is_optional } in self.sources {
            if qualifier.is_some_and(|qualifier| qualifier != alias) {
                continue;
            }
            if let Some(value) = relation.column(name) {
                let is_missing = *is_optional && !relation.has(self.subject);
                return Ok(if is_missing { Value::Null } else { value(self.subject) });
            }
            may_be_of_empty_relation |= relation.presence == Presence::Never;
        }
        if may_be_of_empty_relation {
            Ok(Value::Null)
        } else {
            Err(unknown(format!("the column `{name}`")))
        }
    }
}

/// Postgres puts a name in lower case unless it is quoted.
pub fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_lowercase() }
}

pub fn parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| part.as_ident()).map(folded).collect()
}

impl<'a> Interpreter<'a> {
    pub fn query(&self, query: &Query) -> Result<Table<'a>> {
        if query.with.is_some() || query.fetch.is_some() {
            return Err(unknown("WITH and FETCH"));
        }
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(keys)) => &keys[..],
            _ => &[],
        };
        let mut table = self.body(&query.body, order)?;
        match &query.limit_clause {
            None => {}
            Some(LimitClause::LimitOffset { limit: Some(limit), offset: None, .. }) => {
                let count = limit.to_string().parse().map_err(|_| unknown("such a LIMIT"))?;
                table.rows.truncate(count);
            }
            Some(_) => return Err(unknown("OFFSET")),
        }
        Ok(table)
    }

    fn body(&self, body: &SetExpr, order: &[OrderByExpr]) -> Result<Table<'a>> {
        match body {
            SetExpr::Select(select) => self.select(select, order),
            // psql unites several queries on publications, of which there are none.
            SetExpr::SetOperation { left, right, .. } => {
                let (left, right) = (self.body(left, &[])?, self.body(right, &[])?);
                if left.rows.is_empty() && right.rows.is_empty() {
                    Ok(left)
                } else {
                    Err(unknown("UNION"))
                }
            }
            _ => Err(unknown("such queries")),
        }
    }

    fn select(&self, select: &Select, order: &[OrderByExpr]) -> Result<Table<'a>> {
        let is_grouped =
            !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        let columns = select.projection.iter().map(output_name);
        if is_grouped || select.having.is_some() || columns.clone().any(|name| name == "count") {
            return Err(unknown("aggregates"));
        }
        let (sources, input) = self.from(select)?;
        let mut required = sources.iter().filter(|source| !source.is_optional);
        if required.any(|source| source.relation.presence == Presence::Never) {
            // There are no rows, so it does not matter whether the expressions are understood.
            let sample = vec![Value::Null; select.projection.len()];
            return Ok(Table { names: columns.collect(), sample, rows: Vec::new() });
        }

        let session = self.snapshot.session();
        let blank = Scope {
            subject: &session,
            sources: &sources,
            names: &input.names,
            values: &input.sample,
        };
        let (names, sample): (Vec<_>, Vec<_>) = self.project(select, blank)?.into_iter().unzip();
        let mut keyed_rows = Vec::new();
        for row in &input.rows {
            self.connection.check_cancellation()?;
            let scope = Scope { subject: &row.subject, values: &row.values, ..blank };
            if let Some(condition) = &select.selection
                && self.value(condition, scope)? != Value::Bool(true)
            {
                continue;
            }
            let values: Vec<_> =
                self.project(select, scope)?.into_iter().map(|(_, value)| value).collect();
            let mut keys = Vec::new();
            for key in order {
                keys.push(match output_index(&key.expr, &names) {
                    Some(index) => values[index].clone(),
                    None => self.value(&key.expr, scope)?,
                });
            }
            keyed_rows.push((keys, Row { subject: row.subject, values }));
        }
        keyed_rows.sort_by(|(left, _), (right, _)| compare_keys(left, right, order));
        let mut rows: Vec<Row> = keyed_rows.into_iter().map(|(_, row)| row).collect();
        match select.distinct {
            None | Some(Distinct::All) => {}
            Some(Distinct::On(_)) => return Err(unknown("DISTINCT ON")),
            Some(Distinct::Distinct) => {
                let mut seen = HashSet::new();
                rows.retain(|row| seen.insert(row.values.clone()));
            }
        }
        Ok(Table { names, sample, rows })
    }

    /// The relations and their subjects, or else the rows of a lone subquery.
    fn from(&self, select: &Select) -> Result<(Vec<Source>, Table<'a>)> {
        if let [only] = &select.from[..]
            && let TableFactor::Derived { subquery, .. } = &only.relation
            && only.joins.is_empty()
        {
            return Ok((Vec::new(), self.query(subquery)?));
        }
        let mut sources = Vec::new();
        for table in &select.from {
            add_source(&table.relation, false, &mut sources)?;
            for join in &table.joins {
                let is_optional = match join.join_operator {
                    JoinOperator::Join(_) | JoinOperator::Inner(_) => false,
                    JoinOperator::Left(_) | JoinOperator::LeftOuter(_) => true,
                    _ => return Err(unknown("such joins")),
                };
                add_source(&join.relation, is_optional, &mut sources)?;
            }
        }
        let grain = sources.iter().map(|source| source.relation.grain).max();
        let mut table = Table::default();
        for subject in self.snapshot.subjects(grain.unwrap_or(Grain::Session)) {
            if sources.iter().all(|source| source.is_optional || source.relation.has(&subject)) {
                table.rows.push(Row { subject, values: Vec::new() });
            }
        }
        Ok((sources, table))
    }

    /// The name and the value of each column.
    fn project(&self, select: &Select, scope: Scope) -> Result<Vec<(String, Value)>> {
        let mut columns = Vec::new();
        for item in &select.projection {
            match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    columns.push((output_name(item), self.value(expr, scope)?));
                }
                SelectItem::Wildcard(_) => {
                    columns.extend(scope.names.iter().cloned().zip(scope.values.iter().cloned()));
                    for source in scope.sources {
                        for name in
                            source.relation.columns.iter().flat_map(|(names, _)| names.split(' '))
                        {
                            columns
                                .push((name.to_owned(), scope.column(Some(&source.alias), name)?));
                        }
                    }
                }
                _ => return Err(unknown(format!("`{item}`"))),
            }
        }
        Ok(columns)
    }
}

fn add_source(table: &TableFactor, is_optional: bool, sources: &mut Vec<Source>) -> Result<()> {
    let TableFactor::Table { name, alias, .. } = table else {
        return Err(unknown("joins with subqueries and functions"));
    };
    let mut parts = parts(name);
    let own_name = parts.pop().unwrap_or_default();
    let mut relation = relations::find(parts.last().map(String::as_str), &own_name)
        .ok_or_else(|| unknown(format!("the relation {name}")))?;
    let has_class = sources.iter().any(|source| source.relation.column("relkind").is_some());
    if own_name == "pg_class" && has_class {
        relation = &KEY_CLASS;
    }
    let alias = alias.as_ref().map_or(own_name, |alias| folded(&alias.name));
    sources.push(Source { alias, relation, is_optional });
    Ok(())
}

fn output_name(item: &SelectItem) -> String {
    let name = match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(folded(alias)),
        SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(folded(name)),
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(names)) => names.last().map(folded),
        SelectItem::UnnamedExpr(Expr::Function(function)) => parts(&function.name).pop(),
        _ => None,
    };
    name.unwrap_or_else(|| "?column?".to_owned())
}

/// The column of the result that an ORDER BY names, by its name or its number.
fn output_index(key: &Expr, names: &[String]) -> Option<usize> {
    match key {
        Expr::Identifier(name) => names.iter().position(|known| *known == folded(name)),
        Expr::Value(number) => {
            let number: usize = number.to_string().parse().ok()?;
            (1..=names.len()).contains(&number).then(|| number - 1)
        }
        _ => None,
    }
}

fn compare_keys(left: &[Value], right: &[Value], order: &[OrderByExpr]) -> Ordering {
    for ((left, right), key) in left.iter().zip(right).zip(order) {
        if left != right {
            let is_descending = matches!(key.options.sort, Some(OrderBySort::Desc));
            return if is_descending { right.cmp(left) } else { left.cmp(right) };
        }
    }
    Ordering::Equal
}
