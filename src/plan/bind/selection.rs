//! Lookups that differ only in their condition. Binding the table and the columns is most of what one costs, so a session
//! keeps that part.

use super::expr::ExprBinder;
use super::*;

/// A `SELECT .. FROM table` without its WHERE.
pub(crate) struct Selection {
    scope: Scope,
    /// The projections above the table, the lowest first.
    pub projections: Vec<Plan>,
}

impl Selection {
    /// For a query that only filters and projects one table: its text up to the condition, and the condition.
    pub fn split(query: &ast::Query) -> Option<(&str, &ast::Expr)> {
        let ast::QueryBody::Select(select) = &query.body else { return None };
        let (table, condition) = (select.from.as_ref()?, select.filter.as_ref()?);
        // Any further clause would follow the condition.
        let head = query.span.text_before(&condition.span)?;
        let is_plain = query.with.is_empty()
            && matches!(table.kind, ast::TableKind::Named { as_of: None, .. });
        if is_plain && !head.contains('$') { Some((head, condition)) } else { None }
    }

    /// For a query that has been [split](Self::split). None if it needs other operators after all, as an aggregate does.
    pub fn bind(catalog: &Catalog, query: &ast::Query) -> Result<Option<Selection>> {
        let mut query = query.clone();
        let ast::QueryBody::Select(select) = &mut query.body else { return Ok(None) };
        let (Some(table), Some(_)) = (select.from.clone(), select.filter.take()) else {
            return Ok(None);
        };
        let mut binder = Binder::new(catalog);
        let (scope, mut plan) = (binder.from(&table, &[])?, binder.query(&query, true)?);
        let mut projections = Vec::new();
        while plan.id() != scope.plan.id() {
            if !matches!(plan.op, Operator::Project(_)) {
                return Ok(None);
            }
            projections.insert(0, Arc::clone(&plan));
            plan = Arc::clone(&plan.inputs[0]);
        }
        Ok(Some(Selection { scope, projections }))
    }

    pub fn table(&self) -> &Plan {
        &self.scope.plan
    }

    /// It fails on one with a subquery too.
    pub fn condition(&self, catalog: &Catalog, condition: &ast::Expr) -> Result<Expr> {
        ExprBinder::simple(&mut Binder::new(catalog), &self.scope, "WHERE").condition(condition)
    }
}
