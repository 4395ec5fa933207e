//! The rows of one key, and what conditions and measures read of those in a match.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use crate::error::Result;
use crate::expr::Expr;
use crate::expr::aggregate::State;
use crate::plan::pattern::{Read, ReadKind, Variables};
use crate::types::Value;

/// How much room a forgotten key leaves to the next.
pub(super) const KEPT_CAPACITY: usize = 4;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRow {
    pub time: i64,
    /// The variables whose condition on the row alone holds, and those for which it is not known.
    pub fits: Variables,
    pub unsure: Variables,
    /// The first stands for the row's variable, which depends on who asks.
    pub values: Box<[Value]>,
}

/// Rows are known by their position among all those that the key has had.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct KeyRows {
    rows: VecDeque<StoredRow>,
    first: usize,
}

impl KeyRows {
    pub fn push(&mut self, row: StoredRow) {
        // Most keys hold a row or two, and there may be millions of them.
        self.rows.reserve_exact(usize::from(self.rows.capacity() == 0));
        self.rows.push_back(row);
    }

    pub fn reset(&mut self) {
        self.rows.clear();
        self.rows.shrink_to(KEPT_CAPACITY);
        self.first = 0;
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn end(&self) -> usize {
        self.first + self.rows.len()
    }

    pub fn get(&self, position: usize) -> Option<&StoredRow> {
        self.rows.get(position.checked_sub(self.first)?)
    }

    pub fn time(&self, position: usize) -> i64 {
        self.rows[position - self.first].time
    }

    /// The position of the first row after `time`.
    pub fn after(&self, time: i64) -> usize {
        self.first + self.rows.partition_point(|row| row.time <= time)
    }

    pub fn forget_before(&mut self, position: usize) {
        while self.first < position && self.rows.pop_front().is_some() {
            self.first += 1;
        }
    }
}

/// The rows as one match sees them.
pub(super) struct View<'a> {
    pub rows: &'a KeyRows,
    /// The name of the variable at a position, or NULL.
    pub name_at: &'a dyn Fn(usize) -> Value,
    pub now: i64,
}

impl View<'_> {
    /// `expr` on the row that lies `shift` after `position`, or NULL if there is none.
    #[inline]
    pub fn value(&self, expr: &Expr, position: usize, shift: i64) -> Result<Value> {
        let position = position.checked_add_signed(shift as isize);
        let Some((position, row)) = position.and_then(|at| Some((at, self.rows.get(at)?))) else {
            return Ok(Value::Null);
        };
        if let Some(column @ 1..) = expr.as_column() {
            return Ok(row.values[column].clone());
        }
        expr.evaluate_row(
            &|column| {
                if column == 0 { (self.name_at)(position) } else { row.values[column].clone() }
            },
            self.now,
        )
    }
}

/// All that one [`Read`] needs to know of a match's rows so far. Two runs at one step with equal
/// registers have the same future.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Register {
    Unused,
    /// How many rows have passed, up to the one wanted, and its value.
    First(usize, Value),
    /// The value of the last row.
    Last(Value),
    /// The values of the last few rows.
    Recent(Vec<Value>),
    Aggregate(State),
}

impl Register {
    pub fn new(read: &Read) -> Register {
        match &read.kind {
            ReadKind::Row { from_first: true, .. } => Register::First(0, Value::Null),
            ReadKind::Row { skip: 0, .. } => Register::Last(Value::Null),
            ReadKind::Row { .. } => Register::Recent(Vec::new()),
            ReadKind::Aggregate(call) => Register::Aggregate(State::new(call, false)),
            _ => Register::Unused,
        }
    }

    /// Adds the row at `position` to a match, as `variable`.
    pub fn take_all(
        registers: &mut [Register],
        reads: &[Read],
        variable: usize,
        position: usize,
        view: &View,
    ) -> Result<()> {
        for (register, read) in
            registers.iter_mut().zip(reads).filter(|(_, read)| read.variables >> variable & 1 == 1)
        {
            match (register, &read.kind) {
                (Register::First(passed, kept), ReadKind::Row { skip, shift, value, .. })
                    if *passed <= *skip =>
                {
                    if *passed == *skip {
                        *kept = view.value(value, position, *shift)?;
                    }
                    *passed += 1;
                }
                (Register::Last(kept), ReadKind::Row { shift, value, .. }) => {
                    *kept = view.value(value, position, *shift)?
                }
                (Register::Recent(recent), ReadKind::Row { skip, shift, value, .. }) => {
                    if recent.len() > *skip {
                        recent.remove(0);
                    }
                    recent.reserve_exact(1);
                    recent.push(view.value(value, position, *shift)?);
                }
                (Register::Aggregate(state), ReadKind::Aggregate(call)) => {
                    state.add(call, &view.value(&call.input, position, 0)?, 1)
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The value of `read` when the row at `position` is the current one. The match's number and
    /// time are the caller's to give.
    #[inline]
    pub fn value(&self, read: &Read, position: usize, view: &View) -> Result<Value> {
        Ok(match (self, &read.kind) {
            (Register::First(_, kept) | Register::Last(kept), _) => kept.clone(),
            (Register::Recent(recent), ReadKind::Row { skip, .. }) if recent.len() > *skip => {
                recent[0].clone()
            }
            (Register::Aggregate(state), ReadKind::Aggregate(call)) => state.value(call)?,
            (_, ReadKind::Current { shift, value }) => view.value(value, position, *shift)?,
            _ => Value::Null,
        })
    }
}

impl Hash for Register {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Register::Unused => {}
            Register::First(passed, kept) => (passed, kept).hash(hasher),
            Register::Last(kept) => kept.hash(hasher),
            Register::Recent(recent) => recent.hash(hasher),
            Register::Aggregate(state) => state.hash(hasher),
        }
    }
}
