//! Splits a bound expression into what it reads of a match, and what it computes from that.

use super::navigation::{Navigation, NavigationKind};
use crate::error::{Error, Result, Span};
use crate::expr::aggregate::Aggregate;
use crate::expr::{Expr, Op};
use crate::plan::bind::expr::Pending;
use crate::plan::bind::place_in;
use crate::plan::pattern::{Read, ReadKind, Variables};
use crate::types::DataType;

const ALL: Variables = Variables::MAX;

/// Splits the expressions of one condition, or of the output.
pub(super) struct Splitter<'a> {
    pub pending: &'a [Pending],
    /// The input columns that are kept of each row.
    pub columns: &'a mut Vec<usize>,
    pub reads: &'a mut Vec<Read>,
    /// The variable whose condition this is; none for the output.
    pub defining: Variables,
    pub span: &'a Span,
}

impl Splitter<'_> {
    fn pending(&self, expr: &Expr) -> Option<&Pending> {
        if let Op::Pending(index) = expr.op { self.pending.get(index) } else { None }
    }

    /// Whether it reads only the row that is being tried.
    pub fn is_local(&self, expr: &Expr) -> bool {
        let is_other = |index: usize| match self.pending[index] {
            Pending::Variable(set) => set & self.defining == 0,
            _ => true,
        };
        !expr.any(&|op| matches!(op, Op::Pending(index) if is_other(*index)))
    }

    /// The expression on one stored row. `named` receives the variables that it mentions.
    pub fn on_row(&mut self, expr: &Expr, named: &mut Vec<Variables>) -> Result<Expr> {
        let column = match (&expr.op, self.pending(expr)) {
            (Op::Column(column), _) => {
                named.push(ALL);
                *column
            }
            (_, Some(Pending::Variable(set))) => {
                named.push(*set);
                expr.args[0].as_column().unwrap_or_default()
            }
            (
                _,
                Some(Pending::Navigation(Navigation {
                    kind: NavigationKind::Classifier(set), ..
                })),
            ) => {
                named.extend(*set);
                return Ok(Expr::leaf(Op::Column(0), DataType::STRING, true));
            }
            (_, Some(Pending::Navigation(inner))) => {
                let message = "this cannot be nested here: only FIRST or LAST may stand directly inside PREV or NEXT";
                return Err(Error::sql(message).at(&inner.span));
            }
            _ => {
                let args =
                    expr.args.iter().map(|arg| self.on_row(arg, named)).collect::<Result<_>>()?;
                return Ok(with_args(expr, args));
            }
        };
        let place = place_in(self.columns, column);
        Ok(Expr::leaf(Op::Column(place + 1), expr.ty.clone(), true))
    }

    /// The argument of a navigation or an aggregate, and the one variable that it is about.
    fn argument(
        &mut self,
        expr: &Expr,
        star: Option<Variables>,
        span: &Span,
    ) -> Result<(Expr, Variables)> {
        let mut named = Vec::from_iter(star);
        let value = self.on_row(expr, &mut named)?;
        named.dedup();
        match named[..] {
            [] => Ok((value, ALL)),
            [variables] => Ok((value, variables)),
            _ => {
                Err(Error::sql("all the columns in here must be of the same pattern variable")
                    .at(span))
            }
        }
    }

    fn add(&mut self, read: Read, like: &Expr) -> Expr {
        Expr::leaf(Op::Column(place_in(self.reads, read)), like.ty.clone(), true)
    }

    /// A column of the row that is being given out.
    pub fn copy(&mut self, column: &Expr) -> Result<Expr> {
        let value = self.on_row(column, &mut Vec::new())?;
        Ok(self.add(
            Read { kind: ReadKind::Current { shift: 0, value }, variables: ALL, is_final: false },
            column,
        ))
    }

    /// The expression over [`Self::reads`], to which it adds those that it needs.
    pub fn split(&mut self, expr: &Expr) -> Result<Expr> {
        let navigation_of = |this: &Self, expr: &Expr| match this.pending(expr) {
            Some(Pending::Navigation(it)) if !matches!(it.kind, NavigationKind::Classifier(_)) => {
                Some(it.clone())
            }
            _ => None,
        };
        if !matches!(expr.op, Op::Column(_) | Op::Pending(_)) {
            let args = expr.args.iter().map(|arg| self.split(arg)).collect::<Result<_>>()?;
            return Ok(with_args(expr, args));
        }
        let (shift, inner) = match navigation_of(self, expr) {
            Some(Navigation { kind: NavigationKind::Physical(shift), .. }) => {
                (shift, &expr.args[0])
            }
            _ => (0, expr),
        };
        let navigation = navigation_of(self, inner);
        let span = navigation_of(self, expr).map_or(self.span.clone(), |it| it.span);
        let is_final = navigation.as_ref().is_some_and(|it| it.is_final);
        let is_time =
            matches!(navigation, Some(Navigation { kind: NavigationKind::MatchTime, .. }));
        if self.defining != 0 && (is_final || is_time) {
            return Err(Error::sql("DEFINE cannot look at the finished match").at(&span));
        }
        let (kind, variables) = match navigation.map(|it| it.kind) {
            Some(NavigationKind::Logical { from_first, skip }) => {
                self.row_read(&inner.args[0], from_first, skip, shift, &span)?
            }
            Some(NavigationKind::Aggregate(call, star)) if inner == expr => {
                let (input, variables) = self.argument(&expr.args[0], star, &span)?;
                (ReadKind::Aggregate(Aggregate { input, ..*call }), variables)
            }
            Some(NavigationKind::MatchNumber) if inner == expr => (ReadKind::MatchNumber, ALL),
            Some(NavigationKind::MatchTime) if inner == expr => (ReadKind::MatchTime, ALL),
            _ => self.row_read(inner, false, 0, shift, &span)?,
        };
        Ok(self.add(Read { kind, variables, is_final }, expr))
    }

    /// A read of one row: `skip` rows of its variable from either end, and from there `shift` rows on.
    fn row_read(
        &mut self,
        expr: &Expr,
        from_first: bool,
        skip: usize,
        shift: i64,
        span: &Span,
    ) -> Result<(ReadKind, Variables)> {
        let (value, variables) = self.argument(expr, None, span)?;
        // Column 0 is CLASSIFIER(). While a match is sought, it is known only for the rows so far.
        let is_unknown = self.defining != 0 && shift != 0 && !value.reads_only(|column| column > 0);
        let (skip, shift) = match is_unknown {
            true if variables == ALL
                && !from_first
                && shift < 0
                && value.reads_only(|column| column == 0) =>
            {
                (skip + shift.unsigned_abs() as usize, 0)
            }
            true => {
                return Err(Error::sql(
                    "in DEFINE, CLASSIFIER() can only be shifted by PREV(CLASSIFIER(), n)",
                )
                .at(span));
            }
            false => (skip, shift),
        };
        let is_current = variables & self.defining != 0 && !from_first && skip == 0;
        let kind = if is_current {
            ReadKind::Current { shift, value }
        } else {
            ReadKind::Row { from_first, skip, shift, value }
        };
        Ok((kind, variables))
    }
}

fn with_args(expr: &Expr, args: Vec<Expr>) -> Expr {
    Expr { args, op: expr.op.clone(), ty: expr.ty.clone(), nullable: expr.nullable }
}
