//! One aggregate's state for every group. The commonest are flat vectors, updated a column at a
//! time; the rest are a [`State`] for each group.

use std::borrow::Cow;

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use crate::dataflow::saved::misfit;
use crate::error::Result;
use crate::expr::aggregate::{Aggregate, Kind, State};
use crate::types::{Batch, Column, ColumnBuilder, Data};

pub(super) enum States {
    Count(Vec<i64>),
    /// SUM and AVG of integers: the sum and the count.
    Sum(Vec<(i128, i64)>),
    /// MIN and MAX of what is stored as an integer, on insert-only input.
    Extreme {
        greatest: bool,
        values: Vec<Option<i64>>,
    },
    /// COUNT(DISTINCT) of the same, likewise.
    Distinct(Vec<HashSet<i64>>),
    General(Vec<State>),
}

/// One group's state, as it is saved.
#[derive(Serialize, Deserialize)]
pub(super) enum Saved<'a> {
    Count(i64),
    Sum((i128, i64)),
    Extreme(Option<i64>),
    Distinct(Vec<i64>),
    General(Cow<'a, State>),
}

/// Calls `visit` with each row that is not NULL, and its group.
#[inline]
fn each(input: &Column, groups: &[u32], mut visit: impl FnMut(usize, usize)) {
    match input.nulls() {
        None => groups.iter().enumerate().for_each(|(row, &group)| visit(row, group as usize)),
        Some(nulls) => nulls.valid_indices().for_each(|row| visit(row, groups[row] as usize)),
    }
}

impl States {
    pub fn new(call: &Aggregate, retracts: bool) -> States {
        let is_flat = !retracts
            && matches!(ColumnBuilder::new(&call.input.ty, 0).finish().data, Data::Int(_));
        match (&call.kind, call.distinct) {
            (Kind::Count, false) => States::Count(Vec::new()),
            (Kind::Count, true) if is_flat => States::Distinct(Vec::new()),
            (Kind::Sum | Kind::Avg, false) if call.ty.is_integer() => States::Sum(Vec::new()),
            (&Kind::Extreme { greatest, .. }, _) if is_flat => {
                States::Extreme { greatest, values: Vec::new() }
            }
            _ => States::General(Vec::new()),
        }
    }

    pub fn grow(&mut self, call: &Aggregate, retracts: bool, groups: usize) {
        match self {
            States::Count(counts) => counts.resize(groups, 0),
            States::Sum(sums) => sums.resize(groups, (0, 0)),
            States::Extreme { values, .. } => values.resize(groups, None),
            States::Distinct(sets) => sets.resize_with(groups, HashSet::new),
            States::General(states) => states.resize_with(groups, || State::new(call, retracts)),
        }
    }

    pub fn reset(&mut self, call: &Aggregate, retracts: bool, group: usize) {
        match self {
            States::Count(counts) => counts[group] = 0,
            States::Sum(sums) => sums[group] = (0, 0),
            States::Extreme { values, .. } => values[group] = None,
            States::Distinct(sets) => sets[group] = HashSet::new(),
            States::General(states) => states[group] = State::new(call, retracts),
        }
    }

    pub fn save(&self, group: usize) -> Saved<'_> {
        match self {
            States::Count(counts) => Saved::Count(counts[group]),
            States::Sum(sums) => Saved::Sum(sums[group]),
            States::Extreme { values, .. } => Saved::Extreme(values[group]),
            States::Distinct(sets) => Saved::Distinct(sets[group].iter().copied().collect()),
            States::General(states) => Saved::General(Cow::Borrowed(&states[group])),
        }
    }

    pub fn restore(&mut self, group: usize, saved: Saved) -> Result<()> {
        match (self, saved) {
            (States::Count(counts), Saved::Count(count)) => counts[group] = count,
            (States::Sum(sums), Saved::Sum(sum)) => sums[group] = sum,
            (States::Extreme { values, .. }, Saved::Extreme(value)) => values[group] = value,
            (States::Distinct(sets), Saved::Distinct(set)) => sets[group].extend(set),
            (States::General(states), Saved::General(state)) => states[group] = state.into_owned(),
            _ => return Err(misfit()),
        }
        Ok(())
    }

    /// Adds each row of `input`, a column of `batch`, to its group.
    pub fn add(&mut self, call: &Aggregate, batch: &Batch, input: &Column, groups: &[u32]) {
        let ints = input.ints();
        match self {
            States::Count(counts) => {
                each(input, groups, |row, group| counts[group] += batch.weight(row))
            }
            States::Sum(sums) => each(input, groups, |row, group| {
                let (sum, count) = &mut sums[group];
                *sum = sum.wrapping_add(i128::from(ints[row]) * i128::from(batch.weight(row)));
                *count += batch.weight(row);
            }),
            States::Extreme { greatest, values } => {
                each(input, groups, |row, group| keep(&mut values[group], ints[row], *greatest))
            }
            States::Distinct(sets) => {
                each(input, groups, |row, group| _ = sets[group].insert(ints[row]))
            }
            States::General(states) => each(input, groups, |row, group| {
                states[group].add_at(call, input, row, batch.weight(row))
            }),
        }
    }

    /// Adds each group of `other` to the group that `into` gives for it.
    pub fn merge(&mut self, call: &Aggregate, other: &States, into: &[u32]) {
        let pairs = into.iter().map(|&group| group as usize).enumerate();
        match (self, other) {
            (States::Count(own), States::Count(more)) => {
                pairs.for_each(|(from, to)| own[to] += more[from])
            }
            (States::Sum(own), States::Sum(more)) => {
                pairs.for_each(|(from, to)| {
                    own[to] = (own[to].0.wrapping_add(more[from].0), own[to].1 + more[from].1)
                });
            }
            (States::Extreme { greatest, values }, States::Extreme { values: more, .. }) => {
                pairs.for_each(|(from, to)| {
                    more[from].into_iter().for_each(|n| keep(&mut values[to], n, *greatest))
                });
            }
            (States::Distinct(own), States::Distinct(more)) => {
                pairs.for_each(|(from, to)| own[to].extend(&more[from]))
            }
            (States::General(own), States::General(more)) => {
                pairs.for_each(|(from, to)| own[to].merge(call, &more[from]))
            }
            _ => unreachable!("the states are of one call"),
        }
    }

    pub fn values(&self, call: &Aggregate, groups: &[u32]) -> Result<Column> {
        let mut column = ColumnBuilder::new(&call.ty, groups.len());
        for group in groups.iter().map(|&group| group as usize) {
            let number = match self {
                States::Count(counts) => Some(counts[group]),
                States::Sum(sums) => Some(sums[group])
                    .filter(|it| it.1 > 0)
                    .map(|(sum, n)| call.of_integer_sum(sum, n)),
                States::Extreme { values, .. } => values[group],
                States::Distinct(sets) => Some(sets[group].len() as i64),
                States::General(states) => {
                    column.push(&states[group].value(call)?);
                    continue;
                }
            };
            match number {
                Some(number) => column.push_int(number),
                None => column.push(&crate::types::Value::Null),
            }
        }
        Ok(column.finish())
    }
}

#[inline]
fn keep(kept: &mut Option<i64>, n: i64, greatest: bool) {
    *kept = Some(kept.map_or(n, |kept| if greatest { kept.max(n) } else { kept.min(n) }));
}
