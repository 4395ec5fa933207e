//! Aggregate functions.
//!
//! Every aggregate reads one input value from each row and skips the row if that is NULL. Binding
//! makes this so: FILTER turns the input NULL, and several arguments travel as one ROW. Operators
//! then need to know only an aggregate's [`Algebra`].

mod declarations;
mod state;
mod total;
mod user;

pub(crate) use declarations::{AGGREGATES, Arguments, bind};
pub(crate) use state::State;
pub(crate) use total::{ExactSum, Total};

use std::sync::Arc;

use super::Expr;
use super::user::{Accumulate, Bound};
use crate::error::Span;
use crate::types::{DataType, SortKey, Value, Zone};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Aggregate {
    pub kind: Kind,
    pub input: Expr,
    pub distinct: bool,
    pub ty: DataType,
    /// The call as it was written.
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Count,
    Sum,
    Avg,
    Variance {
        sample: bool,
        root: bool,
    },
    /// With `by`, the input is a ROW of what to compare and what to give.
    Extreme {
        greatest: bool,
        by: bool,
    },
    /// With `wrapped`, the input is a ROW around a value that may be NULL.
    Arrival {
        last: bool,
        wrapped: bool,
    },
    /// The one row of a scalar subquery, as a ROW around its value.
    Single,
    Collect,
    /// The input is a ROW of the arguments.
    User(Arc<Bound<dyn Accumulate>>),
    /// The input is a ROW of the number and its frequency. The fraction may be an array of them.
    Percentile(Value),
    /// The input is a ROW of the item and then any keys to order by.
    Gather {
        into: Gathered,
        order: Vec<SortKey>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Gathered {
    Array,
    Text {
        separator: String,
    },
    /// With `raw`, the values are JSON texts already.
    JsonArray {
        raw: bool,
        zone: Zone,
    },
    /// Each item is a ROW of a key and a value.
    JsonObject {
        raw: bool,
        zone: Zone,
    },
}

/// What an aggregate's value depends on, which decides how it can be kept up to date.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Algebra {
    /// Sums over the rows: see [`Total`].
    Linear,
    /// The least or the greatest input.
    Extreme { greatest: bool },
    /// All the inputs, in any order.
    Holistic,
    /// The order in which they arrive.
    Ordered,
}

impl Aggregate {
    pub fn new(kind: Kind, input: Expr, ty: DataType, span: &Span) -> Self {
        Aggregate { kind, input, distinct: false, ty, span: span.clone() }
    }

    pub fn algebra(&self) -> Algebra {
        match self.kind {
            Kind::Count | Kind::Sum | Kind::Avg | Kind::Variance { .. } => Algebra::Linear,
            Kind::Extreme { greatest, .. } => Algebra::Extreme { greatest },
            Kind::Single | Kind::Collect | Kind::Percentile(_) => Algebra::Holistic,
            Kind::Arrival { .. } | Kind::Gather { .. } | Kind::User(_) => Algebra::Ordered,
        }
    }

    /// Whether its state grows with the number of its inputs.
    pub fn keeps_inputs(&self, retracts: bool) -> bool {
        if let Kind::User(function) = &self.kind {
            return self.distinct || retracts && !function.body.retracts();
        }
        let picks = matches!(self.kind, Kind::Extreme { .. } | Kind::Arrival { .. } | Kind::Single);
        self.distinct || if picks { retracts } else { self.algebra() != Algebra::Linear }
    }

    /// The value over no rows.
    pub fn of_nothing(&self) -> Value {
        State::new(self, false).value(self).unwrap_or_default()
    }

    /// The aggregate that combines this one's results over parts of an insert-only input, where
    /// that gives just the same value. Its input is column `index`.
    pub fn combiner(&self, index: usize) -> Option<Aggregate> {
        let kind = match (&self.kind, &self.input.ty) {
            _ if self.distinct => return None,
            (Kind::Count, _) => Kind::Sum,
            // A part's sum must not overflow to NULL, nor round.
            (Kind::Sum, ty) if ty.as_decimal().is_some_and(|(precision, _)| precision <= 28) => {
                Kind::Sum
            }
            (Kind::Extreme { by: false, .. }, _) => self.kind.clone(),
            _ => return None,
        };
        let input = Expr::leaf(super::Op::Column(index), self.ty.clone(), true);
        Some(Aggregate::new(kind, input, self.ty.clone(), &self.span))
    }
}
