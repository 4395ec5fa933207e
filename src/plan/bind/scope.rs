//! The names that an expression can see.

use super::*;
use crate::expr::Op;

/// The rows of a FROM clause, and the names of their columns.
#[derive(Clone)]
pub(super) struct Scope {
    pub plan: Plan,
    /// In the order of `*`.
    pub columns: Vec<Named>,
    /// The joins in `plan` that a LATERAL subquery is run for, the smallest first. Each has its first columns.
    pub lateral_inputs: Vec<Plan>,
}

#[derive(Clone)]
pub(super) struct Named {
    pub table: Option<String>,
    pub name: String,
    pub index: usize,
    /// USING has merged it with its partner, so it is only found with its table's name.
    pub merged: bool,
    /// The name that it had before the alias of its UNNEST named it, by which it is still found.
    pub own_name: Option<String>,
}

impl Named {
    pub fn new(table: Option<&str>, name: String, index: usize) -> Named {
        Named { table: table.map(str::to_owned), name, index, merged: false, own_name: None }
    }

    fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.own_name.as_deref() == Some(name)
    }
}

/// What a path means: a column, and then these fields, each within the one before.
pub(super) struct Reference {
    pub column: usize,
    pub fields: Vec<usize>,
}

/// A query around the subquery being bound.
pub(super) struct Enclosing {
    pub id: usize,
    pub scope: Scope,
    /// The columns that the subquery has mentioned, by which [`Op::Outer`] counts.
    pub captured: Mentions,
}

impl Enclosing {
    /// The column at `index`, as the subquery reads it.
    pub fn capture(&mut self, index: usize, span: &Span) -> Expr {
        // All spans are equal, so each column is there once, with its first mention.
        let column = place_in(&mut self.captured, (index, span.clone()));
        Expr { op: Op::Outer { scope: self.id, column }, ..self.scope.plan.column(index) }
    }
}

/// Columns, each with a place where it stands in the SQL.
pub(super) type Mentions = Vec<(usize, Span)>;

impl Scope {
    pub fn new(plan: Plan, table: Option<&str>) -> Scope {
        let named = |(index, field): (usize, &Field)| Named::new(table, field.name.clone(), index);
        let columns = plan.fields.iter().enumerate().map(named).collect();
        Scope { plan, columns, lateral_inputs: Vec::new() }
    }

    /// The names of both sides, for a plan with the columns of both.
    pub fn beside(&self, right: &Scope, plan: Plan) -> Scope {
        let shifted = right
            .columns
            .iter()
            .map(|it| Named { index: it.index + self.plan.width(), ..it.clone() });
        let columns = self.columns.iter().cloned().chain(shifted).collect();
        Scope { plan, columns, lateral_inputs: self.lateral_inputs.clone() }
    }

    /// The columns of `*`, as a plan.
    pub fn visible(&self) -> Plan {
        let shown = self.columns.iter().filter(|column| !column.merged);
        self.plan.project(shown.map(|it| (self.plan.column(it.index), it.name.clone())).collect())
    }

    pub fn of_table(&self, table: &str) -> impl Iterator<Item = &Named> {
        self.columns.iter().filter(move |column| column.table.as_deref() == Some(table))
    }

    /// The column that a path begins with, and how many of its parts that took. The rest are fields.
    pub fn find(&self, path: &[ast::Name]) -> Result<Option<(usize, usize)>> {
        // A table's name may follow that of its database and catalog.
        let qualified = (1..path.len().min(4)).rev().map(|at| {
            (
                at,
                self.of_table(&path[at - 1].text)
                    .filter(|it| it.answers_to(&path[at].text))
                    .collect::<Vec<_>>(),
            )
        });
        let bare = self.columns.iter().filter(|it| !it.merged && it.name == path[0].text).collect();
        let is_prefix =
            |at: usize| at < 2 || !self.columns.iter().any(|it| it.name == path[0].text);
        let Some((at, found)) =
            qualified.chain([(0, bare)]).find(|(at, found)| !found.is_empty() && is_prefix(*at))
        else {
            return Ok(None);
        };
        if let [first, second, ..] = found[..] {
            let error =
                Error::sql(format!("column `{}` is ambiguous", first.name)).at(&path[at].span);
            return Err(match (&first.table, &second.table) {
                (Some(a), Some(b)) if a != b => {
                    error.help(format!("write `{a}.{0}` or `{b}.{0}`", first.name))
                }
                _ => error.help("give the tables or their columns different names with AS"),
            });
        }
        Ok(Some((found[0].index, at + 1)))
    }

    /// Finds a field of a ROW by a path that leaves out the column, and perhaps outer fields too.
    /// Of several such fields, the least deep is meant.
    pub fn find_field(&self, path: &[ast::Name]) -> Result<Option<Reference>> {
        let (columns, names): (Vec<_>, _) = match path {
            [table, rest @ ..]
                if !rest.is_empty() && self.of_table(&table.text).next().is_some() =>
            {
                (self.of_table(&table.text).collect(), rest)
            }
            _ => (self.columns.iter().filter(|column| !column.merged).collect(), path),
        };
        let mut found = Vec::new();
        for column in columns {
            let ty = &self.plan.fields[column.index].ty;
            let mut routes = routes_to(ty, names);
            if column.answers_to(&names[0].text) {
                routes.extend(route_along(ty, &names[1..]));
            }
            found.extend(
                routes.into_iter().map(|fields| Reference { column: column.index, fields }),
            );
        }
        found.sort_by_key(|reference| reference.fields.len());
        if let [first, second, ..] = &found[..]
            && first.fields.len() == second.fields.len()
        {
            return Err(Error::sql(format!("field `{}` is ambiguous", names[0].text))
                .at(&names[0].span)
                .help("write the name of its column before it"));
        }
        Ok(found.into_iter().next())
    }

    pub fn index_of(&self, name: &ast::Name) -> Result<usize> {
        let path = std::slice::from_ref(name);
        self.find(path)?.map(|(index, _)| index).ok_or_else(|| self.no_column(path))
    }

    pub fn no_column(&self, path: &[ast::Name]) -> Error {
        let all: Vec<_> =
            self.columns.iter().filter(|it| !it.merged).map(|it| it.name.as_str()).collect();
        let (name, names, place) = match path {
            [table, column, ..] if self.of_table(&table.text).next().is_some() => (
                column,
                self.of_table(&table.text).map(|it| it.name.as_str()).collect(),
                format!(" in `{}`", table.text),
            ),
            [table, _, ..] => {
                let tables = self.columns.iter().filter_map(|column| column.table.as_deref());
                let error =
                    Error::sql(format!("unknown table or column `{}`", table.text)).at(&table.span);
                return error.suggest(&table.text, tables.chain(all));
            }
            _ => (&path[0], all, String::new()),
        };
        let error = Error::sql(format!("unknown column `{}`{place}", name.text))
            .at(&name.span)
            .suggest(&name.text, &names);
        if (1..=20).contains(&names.len()) {
            error.help(format!("the columns are: {}", names.join(", ")))
        } else {
            error
        }
    }
}

/// The positions of the fields that `names` lead through, if the first is a field of `ty` itself.
fn route_along(mut ty: &DataType, names: &[ast::Name]) -> Option<Vec<usize>> {
    let mut route = Vec::new();
    for name in names {
        let DataType::Row(fields) = ty else { return None };
        let position = fields.iter().position(|field| field.name == name.text)?;
        route.push(position);
        ty = &fields[position].ty;
    }
    Some(route)
}

/// Every route through the fields of `ty` that ends with `names`.
fn routes_to(ty: &DataType, names: &[ast::Name]) -> Vec<Vec<usize>> {
    let DataType::Row(fields) = ty else { return Vec::new() };
    let mut routes = Vec::from_iter(route_along(ty, names));
    for (position, field) in fields.iter().enumerate() {
        for inner in routes_to(&field.ty, names) {
            routes.push([vec![position], inner].concat());
        }
    }
    routes
}
