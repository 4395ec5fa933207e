//! Calls of the program's own functions.

use super::expr::ExprBinder;
use super::*;
use crate::expr::aggregate::{Aggregate, Arguments, Kind};
use crate::expr::user::{Body, UserFunction};
use crate::sql::ast::{TableArgumentValue as Argument, TableKind};

fn misplaced(name: &str, function: &UserFunction, span: &Span) -> Error {
    let place = match function.body {
        Body::Scalar(_) | Body::Aggregate(_) => "in an expression".to_owned(),
        Body::Table(_) => format!("in FROM, as in `FROM t, LATERAL TABLE({name}(..))`"),
        Body::Operator(_) => format!("in FROM, as in `FROM {name}(TABLE t PARTITION BY k)`"),
    };
    Error::sql(format!("the function `{name}` stands {place}")).at(span)
}

pub(super) fn aggregate(
    function: &UserFunction,
    call: &ast::Call,
    arguments: Arguments,
) -> Result<Aggregate> {
    let (name, Arguments { args, distinct, filter, order_by, zone, span, .. }) =
        (call.name_span.text(), arguments);
    let Body::Aggregate(body) = &function.body else { return Err(misplaced(name, function, span)) };
    if !order_by.is_empty() {
        return Err(Error::sql(format!("`{name}` takes no ORDER BY")).at(span));
    }
    let args = function.fit(name, args, zone, span)?;
    let kind = Kind::User(Arc::new(function.bound(name, body, &args, zone)));
    let input = Expr::row(args).only_if(filter.unwrap_or(Expr::boolean(true)));
    Ok(Aggregate { distinct, ..Aggregate::new(kind, input, function.result.clone(), span) })
}

impl Binder<'_> {
    pub(super) fn user_call(
        &self,
        function: &UserFunction,
        call: &ast::Call,
        args: Vec<Expr>,
        span: &Span,
    ) -> Result<Expr> {
        match &function.body {
            Body::Scalar(body) => {
                function.call(&call.name.to_lowercase(), body, args, &self.context.zone, span)
            }
            _ => Err(misplaced(call.name_span.text(), function, span)),
        }
    }

    /// Whether it gives rows for each row to its left, as UNNEST and a table function do.
    pub(super) fn spreads(&self, table: &ast::Table) -> bool {
        match &table.kind {
            TableKind::Function { name, .. } => self
                .catalog
                .function(&name.text)
                .is_some_and(|function| matches!(function.body, Body::Table(_))),
            kind => matches!(kind, TableKind::Unnest { .. }),
        }
    }

    /// An operator, as in `f(TABLE t PARTITION BY k)`.
    pub(super) fn process(
        &mut self,
        function: &UserFunction,
        name: &str,
        args: &[ast::TableArgument],
        span: &Span,
    ) -> Result<Plan> {
        let Body::Operator(body) = &function.body else {
            return Err(misplaced(name, function, span));
        };
        self.process_call(name, function, body, args, span)
    }
}

impl ExprBinder<'_, '_> {
    /// The collection of a table for which [`Binder::spreads`] holds, and whether it is numbered.
    pub fn collection(&mut self, table: &ast::Table) -> Result<(Expr, bool)> {
        let (name, args) = match &table.kind {
            TableKind::Function { name, args } => (name, args),
            TableKind::Unnest { operands, ordinality } if operands.len() == 1 => {
                let collection = self.bind(&operands[0])?;
                if properties::unnested_fields(&collection.ty).is_none() {
                    let message = format!(
                        "UNNEST needs an ARRAY, a MAP or a MULTISET, but this is {}",
                        collection.ty
                    );
                    return Err(Error::sql(message).at(&operands[0].span));
                }
                return Ok((collection, *ordinality));
            }
            _ => {
                return Err(Error::sql("UNNEST takes one collection")
                    .at(&table.span)
                    .help("join one UNNEST for each"));
            }
        };
        let Some(function @ UserFunction { body: Body::Table(body), .. }) =
            self.binder.catalog.function(&name.text)
        else {
            return Err(Error::internal("a table function has gone"));
        };
        let argument = |arg: &ast::TableArgument| match (&arg.name, &arg.value) {
            (None, Argument::Expr(expr)) => self.bind(expr),
            _ => Err(Error::sql("a table function takes values, in order").at(&arg.span)),
        };
        let args = args.iter().map(argument).collect::<Result<_>>()?;
        Ok((
            function.call(
                &name.text.to_lowercase(),
                body,
                args,
                &self.binder.context.zone,
                &table.span,
            )?,
            false,
        ))
    }
}
