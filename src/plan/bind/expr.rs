//! Expressions.
//!
//! An aggregate, a window function or a subquery needs an operator of its own. Here it is only
//! noted as [`Pending`], and the SELECT plans it when its turn comes.

use super::over::WindowCall;
use super::pattern::{Navigation, PatternNames};
use super::scope::{Mentions, Reference};
use super::subquery::Subquery;
use super::*;
use crate::expr::Op;
use crate::expr::aggregate::Aggregate;
use crate::plan::pattern::Variables;
use crate::sql::ast::ExprKind;

/// What an [`Op::Pending`] stands for.
#[derive(Clone)]
pub(super) enum Pending {
    /// Its one argument is its input.
    Aggregate(Aggregate),
    /// `GROUPING(..)`; without arguments, `GROUP_ID()`.
    Grouping(Span),
    /// One of the three columns of a group window, whose call has this name and these arguments.
    WindowBound {
        window: String,
        bound: usize,
        span: Span,
    },
    Window(WindowCall),
    Subquery(Subquery),
    /// In a pattern: its argument, a column, is that of these variables' rows.
    Variable(Variables),
    Navigation(Navigation),
}

impl Pending {
    /// Whether it has one value for each group, and so makes its SELECT an aggregation.
    pub fn is_of_groups(&self) -> bool {
        matches!(self, Self::Aggregate(_) | Self::Grouping(_) | Self::WindowBound { .. })
    }
}

pub(super) fn has_pending(expr: &Expr) -> bool {
    expr.any(&|op| matches!(op, Op::Pending(_)))
}

/// The clause that is being bound, and what may stand in it.
#[derive(Clone, Copy)]
pub(super) struct Clause {
    pub name: &'static str,
    pub aggregates: bool,
    pub windows: bool,
    pub subqueries: bool,
}

impl Clause {
    /// One that works on each row before any grouping.
    pub const fn of_rows(name: &'static str) -> Clause {
        Clause { name, aggregates: false, windows: false, subqueries: true }
    }

    /// One that sees the results of all the others.
    pub const fn of_results(name: &'static str) -> Clause {
        Clause { name, aggregates: true, windows: true, subqueries: true }
    }

    pub fn refuse(self, what: &str, span: &Span) -> Error {
        Error::sql(format!("{what} cannot stand in {}", self.name)).at(span)
    }
}

pub(super) struct ExprBinder<'b, 'a> {
    pub binder: &'b mut Binder<'a>,
    pub scope: &'b Scope,
    pub clause: Clause,
    pub pending: Vec<Pending>,
    /// Where each column was mentioned outside an aggregate, in case it turns out not to be grouped.
    pub mentions: Mentions,
    /// The SELECT's own names, for the clauses that may use them.
    pub aliases: Vec<(String, Expr)>,
    /// Whether an alias hides a column of the same name.
    pub aliases_first: bool,
    pub windows: &'b [(ast::Name, ast::Window)],
    pub pattern: Option<&'b PatternNames>,
}

impl<'b, 'a> ExprBinder<'b, 'a> {
    pub fn new(binder: &'b mut Binder<'a>, scope: &'b Scope, clause: Clause) -> Self {
        ExprBinder {
            binder,
            scope,
            clause,
            pending: Vec::new(),
            mentions: Vec::new(),
            aliases: Vec::new(),
            aliases_first: false,
            windows: &[],
            pattern: None,
        }
    }

    /// For a clause in which nothing may be pending.
    pub fn simple(binder: &'b mut Binder<'a>, scope: &'b Scope, name: &'static str) -> Self {
        Self::new(binder, scope, Clause { subqueries: false, ..Clause::of_rows(name) })
    }

    pub fn defer(
        &mut self,
        pending: Pending,
        args: Vec<Expr>,
        ty: DataType,
        nullable: bool,
    ) -> Expr {
        let is_twin = |other: &Pending| matches!((other, &pending), (Pending::Aggregate(a), Pending::Aggregate(b)) if a == b);
        let index = self.pending.iter().position(is_twin).unwrap_or_else(|| {
            self.pending.push(pending);
            self.pending.len() - 1
        });
        Expr { op: Op::Pending(index), args, ty, nullable }
    }

    pub fn bind_all<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.bind(expr)).collect()
    }

    /// Binds within another clause for a moment.
    pub fn within<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.clause, clause);
        let bound = bind(self);
        self.clause = outer;
        bound
    }

    pub fn condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let bound = self.bind(expr)?;
        if !matches!(bound.ty, DataType::Boolean | DataType::Null) {
            return Err(Error::sql(format!(
                "a condition must be BOOLEAN, but this is {}",
                bound.ty
            ))
            .at(&expr.span));
        }
        self.binder.cast(bound, &DataType::Boolean, &expr.span)
    }

    pub fn bind(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let before = self.binder.terms;
        let bound = self.bind_kind(expr)?;
        self.binder.terms.add(before, &bound, &expr.span)?;
        Ok(bound)
    }

    fn bind_kind(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let (span, zone) = (&expr.span, self.binder.context.zone.clone());
        match &expr.kind {
            ExprKind::Column(path) => match self.binder.parameter(expr) {
                Some(parameter) => parameter,
                None => self.column(path),
            },
            ExprKind::Literal(value) => literal::bind(value, &zone).map_err(|error| error.at(span)),
            ExprKind::Call(call) => self.call(call, span),
            ExprKind::And(operands) | ExprKind::Or(operands) => {
                let operands = operands
                    .iter()
                    .map(|operand| self.condition(operand))
                    .collect::<Result<_>>()?;
                Ok(if matches!(expr.kind, ExprKind::And(_)) {
                    Expr::and(operands)
                } else {
                    Expr::or(operands)
                })
            }
            ExprKind::Case { branches, otherwise } => {
                let conditions = branches
                    .iter()
                    .map(|(when, _)| self.condition(when))
                    .collect::<Result<Vec<_>>>()?;
                let mut results = self
                    .bind_all(branches.iter().map(|(_, then)| then).chain(otherwise.as_deref()))?;
                results.resize(branches.len() + 1, Expr::null(DataType::Null));
                let mut results = self.binder.unify(results, "CASE", span)?;
                let otherwise = results.remove(branches.len());
                Ok(Expr::case(conditions.into_iter().zip(results).collect(), otherwise))
            }
            ExprKind::Cast { operand, to, or_null: false } => {
                self.bind(operand)?.cast(to, &zone, span)
            }
            ExprKind::Cast { operand, to, or_null: true } => {
                self.bind(operand)?.try_cast(to, &zone, span)
            }
            ExprKind::Field { row, name } => field(self.bind(row)?, name),
            ExprKind::TimeDifference { operands, in_months, fields } => {
                let operands = self.bind_all(&operands[..])?;
                self.binder.time_difference(operands, *in_months, fields, span)
            }
            ExprKind::InList { operand, list } => {
                let mut list = self.bind_operands([&**operand].into_iter().chain(list))?;
                list.remove(0).in_list(list, &zone, span)
            }
            ExprKind::Subquery(query) => self.scalar_subquery(query, span),
            ExprKind::Exists(query) => self.exists(query, span),
            ExprKind::Any { operand, operator, query } => self.any(operand, operator, query, span),
        }
    }

    pub fn mention(&mut self, column: usize, span: &Span) -> Expr {
        self.mentions.push((column, span.clone()));
        self.scope.plan.column(column)
    }

    pub fn column(&mut self, path: &[ast::Name]) -> Result<Expr> {
        let (head, used) = self.head_of(path)?;
        path[used..].iter().try_fold(head, field)
    }

    /// An alias may stand only where its expression could.
    fn admit_alias(&self, expr: &Expr, name: &ast::Name) -> Result<Expr> {
        let is_refused = |op: &Op| {
            let Op::Pending(index) = op else { return false };
            match &self.pending[*index] {
                Pending::Window(_) => !self.clause.windows,
                other => other.is_of_groups() && !self.clause.aggregates,
            }
        };
        if expr.any(&is_refused) {
            let what = format!("`{}`, which names an aggregate or a window function,", name.text);
            return Err(self.clause.refuse(&what, &name.span));
        }
        Ok(expr.clone())
    }

    /// What a path begins with, and how many of its parts that took.
    fn head_of(&mut self, path: &[ast::Name]) -> Result<(Expr, usize)> {
        if let Some(found) = self.pattern_column(path)? {
            return Ok(found);
        }
        let alias =
            self.aliases.iter().find(|(alias, _)| path.len() == 1 && *alias == path[0].text);
        let alias = alias.map(|(_, expr)| self.admit_alias(expr, &path[0]).map(|it| (it, 1)));
        if let Some(found) = alias.clone()
            && self.aliases_first
        {
            return found;
        }
        if let Some((column, used)) = self.scope.find(path)? {
            return Ok((self.mention(column, &path[0].span.to(&path[used - 1].span)), used));
        }
        let whole = path[0].span.to(&path[path.len() - 1].span);
        let descend = |column: Expr, fields: Vec<usize>| {
            let field = fields.into_iter().fold(column, |row, index| row.field(index, &whole));
            (field, path.len())
        };
        // An alias, which the query spells out, hides a field whose column it leaves out.
        let find_field = |scope: &Scope| match alias {
            Some(_) => Ok(None),
            None => scope.find_field(path),
        };
        if let Some(Reference { column, fields }) = find_field(self.scope)? {
            return Ok(descend(self.mention(column, &whole), fields));
        }
        for outer in self.binder.enclosing.iter_mut().rev() {
            let found = if let Some((index, used)) = outer.scope.find(path)? {
                (outer.capture(index, &path[used - 1].span), used)
            } else if let Some(Reference { column, fields }) = find_field(&outer.scope)? {
                descend(outer.capture(column, &whole), fields)
            } else {
                continue;
            };
            if self.pattern.is_some() {
                return Err(Error::sql("MATCH_RECOGNIZE cannot mention the query around it")
                    .at(&path[found.1 - 1].span));
            }
            return Ok(found);
        }
        match (alias, path) {
            (Some(found), _) => found,
            (None, [name]) if name.span.text().eq_ignore_ascii_case("PI") => {
                Ok((self.binder.builtin("PI", Vec::new(), &name.span)?, 1))
            }
            (None, _) => Err(self.no_column(path)),
        }
    }

    /// The error comes from the innermost scope that has the table which the path begins with.
    fn no_column(&self, path: &[ast::Name]) -> Error {
        let outer = self.binder.enclosing.iter().rev().map(|outer| &outer.scope);
        let has_table =
            |scope: &&Scope| path.len() > 1 && scope.of_table(&path[0].text).next().is_some();
        [self.scope].into_iter().chain(outer).find(has_table).unwrap_or(self.scope).no_column(path)
    }

    /// A constant, such as the size of a window.
    pub fn constant(&mut self, expr: &ast::Expr, what: &str) -> Result<(Value, DataType)> {
        let bound = self.bind(expr)?;
        match bound.op {
            Op::Literal(value) if !value.is_null() => Ok((value, bound.ty)),
            _ => {
                Err(Error::sql(format!("{what} must be a constant that is not NULL"))
                    .at(&expr.span))
            }
        }
    }

    pub fn count(&mut self, expr: &ast::Expr, what: &str) -> Result<i64> {
        match self.constant(expr, what)? {
            (Value::Int(count @ 0..=0x7FFF_FFFF), ty) if ty.is_integer() => Ok(count),
            _ => Err(Error::sql(format!("{what} must be a whole number from 0 to {}", i32::MAX))
                .at(&expr.span)),
        }
    }
}

pub(super) fn field(row: Expr, name: &ast::Name) -> Result<Expr> {
    let missing = || Error::sql(format!("{} has no field `{}`", row.ty, name.text)).at(&name.span);
    let DataType::Row(fields) = &row.ty else { return Err(missing()) };
    match fields.iter().position(|field| field.name == name.text) {
        Some(index) => Ok(row.field(index, &name.span)),
        None => Err(missing().suggest(&name.text, fields.iter().map(|field| &field.name))),
    }
}
