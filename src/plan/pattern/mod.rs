//! MATCH_RECOGNIZE in the plan: an automaton, and what its conditions and measures read.

mod automaton;

use std::ops::Range;

pub(crate) use automaton::{Automaton, Step};

use super::Domain;
use crate::expr::Expr;
use crate::expr::aggregate::Aggregate;
use crate::sql::ast::{RowsPerMatch, Skip};
use crate::types::SortKey;

/// A set of pattern variables, a bit for each.
pub(crate) type Variables = u128;

#[derive(Clone, PartialEq)]
pub(crate) struct Recognize {
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    /// None if the rows are put in order when the input has ended.
    pub domain: Option<Domain>,
    /// The input columns that are kept of each row. Expressions on a row see its variable's name as
    /// column 0, and then these.
    pub columns: Vec<usize>,
    pub automaton: Automaton,
    pub variables: Vec<Variable>,
    /// The columns of the variables' [`rest`](Variable::rest).
    pub condition_reads: Vec<Read>,
    /// Over `output_reads`.
    pub outputs: Vec<(Expr, String)>,
    pub output_reads: Vec<Read>,
    /// Which of the outputs are measures. The others copy the row.
    pub measures: Range<usize>,
    pub rows_per_match: RowsPerMatch,
    pub skip: Skip<Variables>,
    pub within: Option<i64>,
}

/// A row is given this variable if both parts of its condition hold.
#[derive(Clone, PartialEq)]
pub(crate) struct Variable {
    pub name: String,
    /// The part on that row alone, which is evaluated a column at a time.
    pub local: Expr,
    pub rest: Expr,
}

/// One value that an expression takes from a match.
#[derive(Clone, PartialEq)]
pub(crate) struct Read {
    pub kind: ReadKind,
    /// The rows that it looks at.
    pub variables: Variables,
    /// Whether it sees the whole match, and not only the rows up to the current one.
    pub is_final: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum ReadKind {
    /// Of the row that lies `shift` after the current one, in or out of the match.
    Current {
        shift: i64,
        value: Expr,
    },
    /// Likewise from the row found by passing `skip` of the variables' rows, from either end.
    Row {
        from_first: bool,
        skip: usize,
        shift: i64,
        value: Expr,
    },
    Aggregate(Aggregate),
    MatchNumber,
    /// When the match was complete, or ran out of time.
    MatchTime,
}

impl Recognize {
    pub fn reads(&self) -> impl Iterator<Item = &Read> {
        self.condition_reads.iter().chain(&self.output_reads)
    }

    /// How many rows before and after a match it may read.
    pub fn reach(&self) -> (u64, u64) {
        let shifts = self.reads().filter_map(|read| match read.kind {
            ReadKind::Current { shift, .. } | ReadKind::Row { shift, .. } => Some(shift),
            _ => None,
        });
        let (back, ahead) =
            shifts.fold((0, 0), |(back, ahead), shift| (shift.min(back), shift.max(ahead)));
        (back.unsigned_abs(), ahead.unsigned_abs())
    }

    pub fn numbers_matches(&self) -> bool {
        self.reads().any(|read| read.kind == ReadKind::MatchNumber)
    }

    /// Whether anything must be kept of a key that has no open run.
    pub fn remembers_keys(&self) -> bool {
        self.reach().0 > 0
            || self.numbers_matches()
            || self.automaton.steps.contains(&Step::AtStart)
    }
}
