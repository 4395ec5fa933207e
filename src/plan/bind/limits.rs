//! How large a statement may grow as it is bound. The parser bounds what is written; views, WITH
//! and operands that are repeated can multiply that.

use super::*;

/// Later steps recurse over plans and types, so their depths are bounded here.
const MAX_DEPTH: usize = 1000;
const MAX_TYPE_DEPTH: usize = 200;

/// Of a query, and of a type with all the types in it.
const MAX_COLUMNS: usize = 10_000;

/// How many terms the expressions of a statement may have: these, and some for each one written.
const SPARE_TERMS: usize = 100_000;
const TERMS_FOR_EACH_WRITTEN: usize = 10;

pub(super) fn check_plan(plan: &Plan, span: &Span) -> Result<()> {
    if plan.depth > MAX_DEPTH {
        let message = format!("the query stacks more than {MAX_DEPTH} operators");
        return Err(Error::sql(message).at(span));
    }
    check_width(plan.width(), span)
}

pub(super) fn check_width(columns: usize, span: &Span) -> Result<()> {
    if columns > MAX_COLUMNS {
        return Err(Error::sql(format!("the query has more than {MAX_COLUMNS} columns")).at(span));
    }
    Ok(())
}

/// The size of the expressions that a statement has bound so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    written: usize,
    bound: usize,
}

impl Terms {
    /// Accounts for `expr`, whose operands have been added since the count was `before`.
    pub fn add(&mut self, before: Terms, expr: &Expr, span: &Span) -> Result<()> {
        self.written += 1;
        self.bound = self.bound.max(before.bound + expr.size());
        if self.bound > SPARE_TERMS + TERMS_FOR_EACH_WRITTEN * self.written {
            let message = "the statement is too large once its repeated operands are written out";
            return Err(Error::sql(message).at(span).help("name the operand in a subquery"));
        }
        check_type(&expr.ty, 0, &mut 0).map_err(|error| error.at(span))
    }
}

/// Stops at the limit, since a type that shares its parts can be far too large to walk.
fn check_type(ty: &DataType, depth: usize, parts: &mut usize) -> Result<()> {
    if depth > MAX_TYPE_DEPTH {
        let message = format!("the type is nested more than {MAX_TYPE_DEPTH} levels deep");
        return Err(Error::sql(message));
    }
    if *parts > MAX_COLUMNS {
        return Err(Error::sql(format!("the type has more than {MAX_COLUMNS} parts")));
    }
    *parts += 1;
    let mut check = |part: &DataType| check_type(part, depth + 1, parts);
    match ty {
        DataType::Array(element) | DataType::Multiset(element) => check(element),
        DataType::Map(key, value) => check(key).and_then(|()| check(value)),
        DataType::Row(fields) => fields.iter().try_for_each(|field| check(&field.ty)),
        _ => Ok(()),
    }
}
