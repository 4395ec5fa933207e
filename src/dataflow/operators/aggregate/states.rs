//! The aggregates' states for every group. The commonest are flat vectors, updated a column at a
//! time; the rest are a [`State`] for each group.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;

use arrow_buffer::{BooleanBuffer, NullBuffer};
use prefetch_index::prefetch_index;
use serde::{Deserialize, Serialize};

use super::distinct::{DistinctSets, MOST_CALLS};
use super::greatest::Greatest;
use crate::dataflow::saved::misfit;
use crate::dataflow::state::AHEAD;
use crate::error::Result;
use crate::expr::aggregate::{Aggregate, ExactSum, Kind, State};
use crate::expr::{Expr, Op};
use crate::types::{Batch, Column, ColumnBuilder, Data, Row, TextBuilder, Value};

pub(super) struct States {
    retracts: bool,
    /// One for each call.
    lanes: Vec<Lane>,
    distinct: Vec<DistinctSets>,
}

enum Lane {
    Count(Vec<i64>),
    /// SUM and AVG of integers: the sum and the count.
    Sum(Vec<(i128, i64)>),
    /// The same of decimals.
    DecimalSum(Vec<ExactSum>),
    /// MIN and MAX of what is stored as an integer, on insert-only input.
    Extreme {
        greatest: bool,
        values: Vec<Option<i64>>,
    },
    /// The same of text.
    ExtremeText {
        greatest: bool,
        values: Vec<Option<Row>>,
    },
    /// MIN and MAX of such integers on input that retracts. Each is [`oriented`].
    Ordered {
        greatest: bool,
        values: Vec<Greatest>,
    },
    /// A member of one of the [`DistinctSets`].
    Distinct {
        sets: usize,
        member: usize,
    },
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
    ExtremeText(Option<Cow<'a, str>>),
    Ordered(BTreeMap<i64, i64>),
}

/// Calls `visit` with each row that is not NULL, and its group.
#[inline]
fn each(input: &Column, groups: &[u32], mut visit: impl FnMut(usize, usize)) {
    match input.nulls() {
        None => groups.iter().enumerate().for_each(|(row, &group)| visit(row, group as usize)),
        Some(nulls) => nulls.valid_indices().for_each(|row| visit(row, groups[row] as usize)),
    }
}

/// Whether there are rows, and all are of one group, as they are without GROUP BY.
pub(super) fn is_one_group(groups: &[u32]) -> bool {
    // Comparing slices is done many at a time.
    !groups.is_empty() && groups[1..] == groups[..groups.len() - 1]
}

/// An aggregate's input without its FILTER.
fn unfiltered(input: &Expr) -> &Expr {
    match (&input.op, &input.args[..]) {
        (Op::Case, [_, value, otherwise]) if otherwise.as_literal().is_some_and(Value::is_null) => {
            value
        }
        _ => input,
    }
}

/// Each method is given the calls that it was made for.
impl States {
    pub fn new(calls: &[Aggregate], retracts: bool) -> States {
        let mut distinct = Vec::<DistinctSets>::new();
        let lane = |(number, call): (usize, &Aggregate)| {
            let layout = ColumnBuilder::new(&call.input.ty, 0).finish().data;
            match (&call.kind, call.distinct, layout, retracts) {
                (Kind::Count, false, ..) => Lane::Count(Vec::new()),
                (Kind::Count, true, Data::Int(_), false) => {
                    let value = unfiltered(&call.input);
                    let shares = |it: &DistinctSets| {
                        let other = unfiltered(&calls[it.calls[0]].input);
                        it.calls.len() < MOST_CALLS && other == value && !value.is_volatile()
                    };
                    let sets = distinct.iter().position(shares).unwrap_or_else(|| {
                        distinct.push(DistinctSets::new(Vec::new()));
                        distinct.len() - 1
                    });
                    distinct[sets].calls.push(number);
                    Lane::Distinct { sets, member: distinct[sets].calls.len() - 1 }
                }
                (Kind::Sum | Kind::Avg, false, ..) if call.ty.is_integer() => Lane::Sum(Vec::new()),
                (Kind::Sum | Kind::Avg, false, Data::Wide(_), _) => Lane::DecimalSum(Vec::new()),
                (&Kind::Extreme { greatest, .. }, _, Data::Int(_), false) => {
                    Lane::Extreme { greatest, values: Vec::new() }
                }
                (&Kind::Extreme { greatest, .. }, _, Data::Text(_), false) => {
                    Lane::ExtremeText { greatest, values: Vec::new() }
                }
                (&Kind::Extreme { greatest, .. }, _, Data::Int(_), true) => {
                    Lane::Ordered { greatest, values: Vec::new() }
                }
                _ => Lane::General(Vec::new()),
            }
        };
        let lanes = calls.iter().enumerate().map(lane).collect();
        States { retracts, lanes, distinct }
    }

    pub fn grow(&mut self, calls: &[Aggregate], groups: usize) {
        self.distinct.iter_mut().for_each(|sets| sets.grow(groups));
        for (lane, call) in self.lanes.iter_mut().zip(calls) {
            match lane {
                Lane::Count(counts) => counts.resize(groups, 0),
                Lane::Sum(sums) => sums.resize(groups, (0, 0)),
                Lane::DecimalSum(sums) => sums.resize(groups, ExactSum::default()),
                Lane::Extreme { values, .. } => values.resize(groups, None),
                Lane::ExtremeText { values, .. } => values.resize(groups, None),
                Lane::Ordered { values, .. } => values.resize_with(groups, Greatest::default),
                Lane::Distinct { .. } => {}
                Lane::General(all) => all.resize_with(groups, || State::new(call, self.retracts)),
            }
        }
    }

    pub fn reset(&mut self, calls: &[Aggregate], group: usize) {
        self.distinct.iter_mut().for_each(|sets| sets.reset(group));
        for (lane, call) in self.lanes.iter_mut().zip(calls) {
            match lane {
                Lane::Count(counts) => counts[group] = 0,
                Lane::Sum(sums) => sums[group] = (0, 0),
                Lane::DecimalSum(sums) => sums[group] = ExactSum::default(),
                Lane::Extreme { values, .. } => values[group] = None,
                Lane::ExtremeText { values, .. } => values[group] = None,
                Lane::Ordered { values, .. } => values[group] = Greatest::default(),
                Lane::Distinct { .. } => {}
                Lane::General(states) => states[group] = State::new(call, self.retracts),
            }
        }
    }

    /// Whether all that a group was given has been retracted, and nothing else.
    pub fn is_blank(&self, calls: &[Aggregate], group: usize) -> bool {
        self.lanes.iter().zip(calls).all(|(lane, call)| match lane {
            Lane::Count(counts) => counts[group] == 0,
            Lane::Sum(sums) => sums[group] == (0, 0),
            Lane::DecimalSum(sums) => sums[group] == ExactSum::default(),
            Lane::Ordered { values, .. } => values[group].counts().is_empty(),
            Lane::General(states) => states[group] == State::new(call, self.retracts),
            Lane::Extreme { .. } | Lane::ExtremeText { .. } | Lane::Distinct { .. } => false,
        })
    }

    pub fn peek(&self, group: usize) -> i64 {
        self.lanes.iter().fold(0, |all, lane| match lane {
            Lane::Count(counts) => all ^ counts[group],
            Lane::Sum(sums) => all ^ sums[group].1,
            Lane::DecimalSum(sums) => all ^ sums[group].count,
            Lane::Extreme { values, .. } => all ^ values[group].unwrap_or(0),
            _ => all,
        })
    }

    pub fn save(&self, group: usize) -> Vec<Saved<'_>> {
        let saved = self.lanes.iter().map(|lane| match lane {
            Lane::Count(counts) => Saved::Count(counts[group]),
            Lane::Sum(sums) => Saved::Sum(sums[group]),
            Lane::DecimalSum(sums) => {
                Saved::General(Cow::Owned(State::Total(Box::new(sums[group].to_total()))))
            }
            Lane::Extreme { values, .. } => Saved::Extreme(values[group]),
            Lane::ExtremeText { values, .. } => {
                Saved::ExtremeText(values[group].as_deref().map(String::from_utf8_lossy))
            }
            Lane::Ordered { greatest, values } => {
                let counts = values[group].counts().into_iter();
                Saved::Ordered(counts.map(|(n, count)| (oriented(n, *greatest), count)).collect())
            }
            &Lane::Distinct { sets, member } => {
                Saved::Distinct(self.distinct[sets].values(group, member))
            }
            Lane::General(states) => Saved::General(Cow::Borrowed(&states[group])),
        });
        saved.collect()
    }

    pub fn restore(&mut self, calls: &[Aggregate], group: usize, saved: Vec<Saved>) -> Result<()> {
        for (pair, call) in self.lanes.iter_mut().zip(saved).zip(calls) {
            match pair {
                (Lane::Count(counts), Saved::Count(count)) => counts[group] = count,
                (Lane::Sum(sums), Saved::Sum(sum)) => sums[group] = sum,
                (Lane::DecimalSum(sums), Saved::General(state)) => {
                    let State::Total(total) = &*state else { return Err(misfit()) };
                    sums[group] = total.exact_sum(0);
                }
                (Lane::Extreme { values, .. }, Saved::Extreme(value)) => values[group] = value,
                (Lane::ExtremeText { values, .. }, Saved::ExtremeText(text)) => {
                    values[group] = text.map(|text| Row::from_slice(text.as_bytes()));
                }
                (Lane::Ordered { greatest, values }, Saved::Ordered(counts)) => {
                    for (n, count) in counts {
                        values[group].add(oriented(n, *greatest), count);
                    }
                }
                (Lane::Distinct { sets, member }, Saved::Distinct(values)) => {
                    values
                        .into_iter()
                        .for_each(|n| self.distinct[*sets].insert(group, n, 1 << *member));
                }
                (Lane::General(states), Saved::General(state)) => {
                    states[group] = state.into_owned();
                    states[group].restore(call, self.retracts)?;
                }
                _ => return Err(misfit()),
            }
        }
        Ok(())
    }

    /// Adds each row of `inputs`, which are columns of `batch`, to its group.
    pub fn add(&mut self, calls: &[Aggregate], batch: &Batch, inputs: &[Column], groups: &[u32]) {
        self.distinct.iter_mut().for_each(|sets| sets.add(inputs, groups));
        let weights = batch.weights.as_deref();
        let is_one_group = is_one_group(groups);
        let weight = |row: usize| weights.map_or(1, |weights| weights[row]);
        for ((lane, call), input) in self.lanes.iter_mut().zip(calls).zip(inputs) {
            let ints = input.ints();
            match (lane, &input.data) {
                (Lane::Count(counts), _) if is_one_group && weights.is_none() => {
                    let nulls = input.nulls().map_or(0, NullBuffer::null_count);
                    counts[groups[0] as usize] += (groups.len() - nulls) as i64;
                }
                (Lane::Count(counts), _) => {
                    let counts = &mut counts[..];
                    each(input, groups, |row, group| counts[group] += weight(row));
                }
                (Lane::Sum(sums), _) if is_one_group && weights.is_none() => {
                    // In a local, the sum stays in registers.
                    let (mut sum, mut count) = sums[groups[0] as usize];
                    each(input, groups, |row, _| {
                        sum = sum.wrapping_add(ints[row].into());
                        count += 1;
                    });
                    sums[groups[0] as usize] = (sum, count);
                }
                (Lane::Sum(sums), _) => each(input, groups, |row, group| {
                    let (sum, count) = &mut sums[group];
                    *sum = sum.wrapping_add(i128::from(ints[row]) * i128::from(weight(row)));
                    *count += weight(row);
                }),
                (Lane::DecimalSum(sums), Data::Wide(decimals)) => {
                    let digits = decimals.values();
                    each(input, groups, |row, group| sums[group].add(digits[row], weight(row)));
                }
                (&mut Lane::Extreme { greatest, ref mut values }, _) => {
                    each(input, groups, |row, group| keep(&mut values[group], ints[row], greatest));
                }
                (Lane::ExtremeText { greatest, values }, Data::Text(texts)) => {
                    each(input, groups, |row, group| {
                        keep_text(&mut values[group], texts.value(row).as_bytes(), *greatest);
                    });
                }
                (Lane::Ordered { greatest, values }, _) => {
                    each(input, groups, |row, group| {
                        if let Some(&later) = groups.get(row + 2 * AHEAD) {
                            prefetch_index(&values[..], later as usize);
                            values[groups[row + AHEAD] as usize].prefetch_end();
                        }
                        values[group].add(oriented(ints[row], *greatest), weight(row));
                    });
                }
                (Lane::General(states), _) => each(input, groups, |row, group| {
                    states[group].add_at(call, input, row, weight(row));
                }),
                (Lane::DecimalSum(_) | Lane::ExtremeText { .. } | Lane::Distinct { .. }, _) => {}
            }
        }
    }

    /// Adds each group of `other` to the group that `into` gives for it.
    pub fn merge(&mut self, calls: &[Aggregate], other: &States, into: &[u32]) {
        self.distinct.iter_mut().zip(&other.distinct).for_each(|(own, more)| own.merge(more, into));
        for (lanes, call) in self.lanes.iter_mut().zip(&other.lanes).zip(calls) {
            let pairs = into.iter().map(|&group| group as usize).enumerate();
            match lanes {
                (Lane::Count(own), Lane::Count(more)) => {
                    pairs.for_each(|(from, to)| own[to] += more[from]);
                }
                (Lane::Sum(own), Lane::Sum(more)) => pairs.for_each(|(from, to)| {
                    own[to] = (own[to].0.wrapping_add(more[from].0), own[to].1 + more[from].1);
                }),
                (Lane::DecimalSum(own), Lane::DecimalSum(more)) => {
                    pairs.for_each(|(from, to)| own[to].merge(&more[from]));
                }
                (Lane::Extreme { greatest, values }, Lane::Extreme { values: more, .. }) => {
                    let known = pairs.filter_map(|(from, to)| Some((more[from]?, to)));
                    known.for_each(|(n, to)| keep(&mut values[to], n, *greatest));
                }
                (
                    Lane::ExtremeText { greatest, values },
                    Lane::ExtremeText { values: more, .. },
                ) => {
                    let known = pairs.filter_map(|(from, to)| Some((more[from].as_ref()?, to)));
                    known.for_each(|(text, to)| keep_text(&mut values[to], text, *greatest));
                }
                (Lane::Ordered { values, .. }, Lane::Ordered { values: more, .. }) => {
                    for (from, to) in pairs {
                        for (n, count) in more[from].counts() {
                            values[to].add(n, count);
                        }
                    }
                }
                (Lane::General(own), Lane::General(more)) => {
                    pairs.for_each(|(from, to)| own[to].merge(call, &more[from]));
                }
                (Lane::Distinct { .. }, _) => {}
                _ => unreachable!("the states are of the same calls"),
            }
        }
    }

    /// A column for each call.
    pub fn values(&self, calls: &[Aggregate], groups: &[u32]) -> Result<Vec<Column>> {
        let column = |(lane, call): (&Lane, &Aggregate)| {
            Ok(match lane {
                Lane::Count(counts) => numbers(call, groups, |group| Some(counts[group])),
                Lane::Sum(sums) => numbers(call, groups, |group| {
                    let (sum, count) = sums[group];
                    (count > 0).then(|| call.of_integer_sum(sum, count))
                }),
                Lane::DecimalSum(sums) => {
                    let values = groups.iter().map(|&group| sums[group as usize].value(call));
                    Column::from_values(&call.ty, values)
                }
                Lane::Extreme { values, .. } => numbers(call, groups, |group| values[group]),
                Lane::ExtremeText { values, .. } => {
                    let mut texts = TextBuilder::new(groups.len());
                    for text in groups.iter().map(|&group| values[group as usize].as_deref()) {
                        match text.and_then(|text| std::str::from_utf8(text).ok()) {
                            Some(text) => texts.push(text),
                            None => texts.push_null(),
                        }
                    }
                    texts.finish(call.ty.clone())
                }
                Lane::Ordered { greatest, values } => numbers(call, groups, |group| {
                    values[group].value().map(|n| oriented(n, *greatest))
                }),
                &Lane::Distinct { sets, member } => {
                    numbers(call, groups, |group| Some(self.distinct[sets].count(group, member)))
                }
                Lane::General(states) => {
                    let values = groups.iter().map(|&group| states[group as usize].value(call));
                    Column::from_values(&call.ty, values.collect::<Result<Vec<_>>>()?)
                }
            })
        };
        self.lanes.iter().zip(calls).map(column).collect()
    }
}

#[inline]
fn numbers(call: &Aggregate, groups: &[u32], of: impl Fn(usize) -> Option<i64>) -> Column {
    let mut is_whole = true;
    let number = |&group: &u32| {
        let number = of(group as usize);
        is_whole &= number.is_some();
        number.unwrap_or(0)
    };
    let values = groups.iter().map(number).collect();
    let known =
        || BooleanBuffer::collect_bool(groups.len(), |at| of(groups[at] as usize).is_some());
    Column::from_ints(call.ty.clone(), values, (!is_whole).then(|| NullBuffer::new(known())))
}

/// For MIN, the complement of `n`, which reverses the order. Doing it again gives `n` back.
#[inline]
fn oriented(n: i64, greatest: bool) -> i64 {
    if greatest { n } else { !n }
}

#[inline]
fn keep(kept: &mut Option<i64>, n: i64, greatest: bool) {
    *kept = Some(kept.map_or(n, |kept| if greatest { kept.max(n) } else { kept.min(n) }));
}

#[inline]
fn keep_text(kept: &mut Option<Row>, text: &[u8], greatest: bool) {
    // Most texts are too short to repay a call of `memcmp`.
    let order = |kept: &[u8]| if text.len() <= 8 { text.iter().cmp(kept) } else { text.cmp(kept) };
    let wins = if greatest { Ordering::Greater } else { Ordering::Less };
    if kept.as_deref().is_none_or(|kept| order(kept) == wins) {
        *kept = Some(Row::from_slice(text));
    }
}
