//! What an expression can say only in a pattern: `A.price`, `LAST(..)`, `CLASSIFIER()` and their kin.

use crate::error::{Error, Result, Span};
use crate::expr::aggregate::{Aggregate, Kind};
use crate::expr::{Expr, Op};
use crate::plan::bind::expr::{ExprBinder, Pending};
use crate::plan::bind::wrong_argument_count;
use crate::plan::pattern::Variables;
use crate::sql::ast;
use crate::types::DataType;

/// A call that reads the match. Its argument, if it has one, is that of its [`Op::Pending`].
#[derive(Clone)]
pub(in crate::plan::bind) struct Navigation {
    pub(super) kind: NavigationKind,
    pub(super) is_final: bool,
    pub(super) span: Span,
}

#[derive(Clone)]
pub(super) enum NavigationKind {
    /// FIRST and LAST.
    Logical {
        from_first: bool,
        skip: usize,
    },
    /// PREV and NEXT.
    Physical(i64),
    /// With the variables of a `COUNT(A.*)`.
    Aggregate(Box<Aggregate>, Option<Variables>),
    Classifier(Option<Variables>),
    MatchNumber,
    MatchTime,
}

impl ExprBinder<'_, '_> {
    /// `A.price`, and how many parts of the path that took.
    pub fn pattern_column(&mut self, path: &[ast::Name]) -> Result<Option<(Expr, usize)>> {
        let (Some(names), [variable, rest @ ..]) = (self.pattern, path) else { return Ok(None) };
        if rest.is_empty()
            || names.find(&variable.text).is_none() && self.scope.find(path)?.is_some()
        {
            return Ok(None);
        }
        let variables = names.require(variable)?;
        let column = self.scope.plan.column(self.scope.index_of(&rest[0])?);
        let ty = column.ty.clone();
        Ok(Some((self.defer(Pending::Variable(variables), vec![column], ty, true), 2)))
    }

    /// None unless this is a pattern, and the call one that means something of its own there.
    pub fn pattern_call(&mut self, call: &ast::Call, span: &Span) -> Result<Option<Expr>> {
        let Some(names) = self.pattern else { return Ok(None) };
        let name = call.name.as_str();
        let variable =
            |expr: &ast::Expr| match &expr.kind {
                ast::ExprKind::Column(path) if path.len() == 1 => names.require(&path[0]),
                _ => Err(Error::sql("CLASSIFIER takes the name of a variable or a subset")
                    .at(&expr.span)),
            };
        let (kind, args, ty) = match (name, &call.args[..]) {
            ("FIRST" | "LAST" | "PREV" | "NEXT", [value, offset @ ..]) if offset.len() <= 1 => {
                let offset =
                    offset.first().map(|offset| self.count(offset, "the offset")).transpose()?;
                let kind = match name {
                    "PREV" => NavigationKind::Physical(-offset.unwrap_or(1)),
                    "NEXT" => NavigationKind::Physical(offset.unwrap_or(1)),
                    _ => NavigationKind::Logical {
                        from_first: name == "FIRST",
                        skip: offset.unwrap_or(0) as usize,
                    },
                };
                let value = self.bind(value)?;
                (kind, vec![value.clone()], value.ty)
            }
            ("CLASSIFIER", [] | [_]) => (
                NavigationKind::Classifier(call.args.first().map(variable).transpose()?),
                Vec::new(),
                DataType::STRING,
            ),
            ("MATCH_NUMBER", []) => (NavigationKind::MatchNumber, Vec::new(), DataType::BigInt),
            ("MATCH_ROWTIME", [] | [_]) if names.time.is_timestamp() => {
                (NavigationKind::MatchTime, Vec::new(), names.time.clone())
            }
            ("MATCH_ROWTIME", _) => {
                return Err(
                    Error::sql("MATCH_ROWTIME() needs a time as the first sort key").at(span)
                );
            }
            ("MATCH_PROCTIME", []) => {
                return Ok(Some(Expr::leaf(
                    Op::Now { attribute: true },
                    DataType::TimestampLtz(3),
                    false,
                )));
            }
            (
                "FIRST" | "LAST" | "PREV" | "NEXT" | "CLASSIFIER" | "MATCH_NUMBER"
                | "MATCH_PROCTIME",
                _,
            ) => {
                return Err(wrong_argument_count(name, span));
            }
            _ if self.binder.is_aggregate(name) => {
                let aggregate = self.aggregate(call, span, false)?;
                let (input, ty) = (aggregate.input.clone(), aggregate.ty.clone());
                let star = call.star_of.as_ref().map(|name| names.require(name)).transpose()?;
                (NavigationKind::Aggregate(Box::new(aggregate), star), vec![input], ty)
            }
            _ => return Ok(None),
        };
        let nullable =
            !matches!(&kind, NavigationKind::Aggregate(call, _) if call.kind == Kind::Count);
        let navigation = Navigation { kind, is_final: call.is_final, span: span.clone() };
        Ok(Some(self.defer(Pending::Navigation(navigation), args, ty, nullable)))
    }
}
