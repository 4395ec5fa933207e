//! The window functions over the rows of one partition, which arrive in order.
//!
//! Both ends of a frame only ever move forward. So each row is added to the aggregates once and
//! taken out once, and is dropped when no frame or LAG can reach it any more.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

use smallvec::SmallVec;

use super::shift::{self, NonNulls, Target};
use crate::error::Result;
use crate::expr::Expr;
use crate::expr::aggregate::{Aggregate, Kind, State};
use crate::plan::{Offset, Over, OverCall, Ranking, Shift};
use crate::types::{Batch, Column, DataType, Row, Rows, SortKey, Value};

/// What the calls need of a batch.
pub(super) struct Inputs {
    keys: Rows,
    /// The first sort key, if the frame measures distances in it.
    range: Option<Column>,
    columns: Vec<Column>,
    /// The places in `columns` of the values whose NULLs a LAG or LEAD ignores.
    without_nulls: Vec<usize>,
}

impl Inputs {
    pub fn new(over: &Over, batch: &Batch, now: i64) -> Result<Inputs> {
        let mut calls = over.calls.clone();
        let exprs: Vec<_> =
            calls.iter_mut().flat_map(OverCall::inputs_mut).map(|input| input.clone()).collect();
        Ok(Inputs {
            keys: SortKey::encode(&over.order, batch),
            range: measures_distances(over).then(|| batch.columns[over.order[0].column].clone()),
            columns: Expr::evaluate_all(&exprs, batch, now)?,
            without_nulls: shifts(over)
                .filter(|(shift, _)| shift.ignores_nulls)
                .map(|(_, input)| input)
                .collect(),
        })
    }
}

pub(super) fn measures_distances(over: &Over) -> bool {
    let is_distance = |bound: &Value| !matches!(bound, Value::Int(_));
    !over.frame.rows && over.frame.bounds.iter().flatten().any(is_distance)
}

/// Each call, with the place of its first input among those of all the calls.
fn calls(over: &Over) -> impl Iterator<Item = (&OverCall, usize)> {
    let mut next_input = 0;
    over.calls.iter().map(move |call| {
        let input = next_input;
        next_input += call.input_count();
        (call, input)
    })
}

fn shifts(over: &Over) -> impl Iterator<Item = (&Shift, usize)> {
    calls(over).filter_map(|(call, input)| match call {
        OverCall::Shift(shift) => Some((shift, input)),
        _ => None,
    })
}

fn aggregates(over: &Over) -> impl Iterator<Item = (&Aggregate, usize)> {
    calls(over).filter_map(|(call, input)| match call {
        OverCall::Aggregate(call) => Some((call, input)),
        _ => None,
    })
}

pub(super) fn result_types(over: &Over) -> Vec<DataType> {
    over.calls.iter().map(|call| call.field().ty).collect()
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// Equal for peers.
    key: Row,
    range: Value,
    inputs: SmallVec<[Value; 1]>,
}

/// Rows are known by their position in the partition.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Frames {
    rows: VecDeque<Entry>,
    /// The position of `rows[0]`.
    first: usize,
    /// The next row to give results for.
    next: usize,
    /// The rows that `states` hold.
    frame: std::ops::Range<usize>,
    /// One for each aggregate.
    states: Vec<State>,
    /// The positions of the peers of the last row given, and how many such groups there have been.
    peers: std::ops::Range<usize>,
    groups: usize,
    /// One for each LAG or LEAD with IGNORE NULLS. They are saved after the rest of a key's state.
    #[serde(skip)]
    pub non_nulls: Vec<NonNulls>,
    /// The rows of the partition before position 0.
    #[serde(skip)]
    rows_before: usize,
}

/// What later rows need to know of the first rows of a partition.
pub(super) struct Prefix {
    rows: usize,
    peer_groups: usize,
    /// One for each aggregate, if their frame starts with the partition.
    states: Vec<State>,
}

impl Prefix {
    /// That of no rows.
    pub fn new(over: &Over) -> Prefix {
        let states = Self::aggregates(over).map(|(call, _)| State::new(call, false)).collect();
        Prefix { rows: 0, peer_groups: 0, states }
    }

    /// Those whose frames begin with the partition, which are all or none.
    fn aggregates(over: &Over) -> impl Iterator<Item = (&Aggregate, usize)> {
        let all = match over.frame.bounds[0] {
            None => Some(aggregates(over)),
            Some(_) => None,
        };
        all.into_iter().flatten()
    }

    /// Whether its size is known not to grow with its rows.
    pub fn is_small(over: &Over) -> bool {
        Self::aggregates(over)
            .all(|(call, _)| !call.keeps_inputs(false) && !matches!(call.kind, Kind::User(_)))
    }

    pub fn add(&mut self, over: &Over, inputs: &Inputs, row: usize, is_new_peer_group: bool) {
        self.rows += 1;
        self.peer_groups += usize::from(is_new_peer_group);
        for (state, (call, input)) in self.states.iter_mut().zip(Self::aggregates(over)) {
            state.add(call, &inputs.columns[input].value(row), 1);
        }
    }

    pub fn copy(&self, over: &Over) -> Prefix {
        let mut copy =
            Prefix { rows: self.rows, peer_groups: self.peer_groups, ..Prefix::new(over) };
        if self.rows > 0 {
            let states = copy.states.iter_mut().zip(&self.states);
            for ((own, other), (call, _)) in states.zip(Self::aggregates(over)) {
                own.merge(call, other);
            }
        }
        copy
    }
}

impl Frames {
    /// For the rows that follow a prefix.
    pub fn after(Prefix { rows, peer_groups, states }: Prefix) -> Frames {
        Frames { rows_before: rows, groups: peer_groups, states, ..Frames::default() }
    }

    pub fn push(&mut self, inputs: &Inputs, row: usize) {
        let position = self.end();
        self.non_nulls.resize_with(inputs.without_nulls.len(), NonNulls::default);
        for (values, &input) in self.non_nulls.iter_mut().zip(&inputs.without_nulls) {
            values.push(position, inputs.columns[input].value(row));
        }
        // Most partitions of a stream hold a row or two, and there may be millions of them.
        self.rows.reserve_exact(usize::from(self.rows.capacity() == 0));
        self.rows.push_back(Entry {
            key: Row::from_slice(inputs.keys.get(row)),
            range: inputs.range.as_ref().map(|column| column.value(row)).into(),
            inputs: inputs.columns.iter().map(|column| column.value(row)).collect(),
        });
    }

    /// See [`State::restore`].
    pub fn restore(&mut self, over: &Over) -> Result<()> {
        let mut states = self.states.iter_mut();
        for call in &over.calls {
            if let OverCall::Aggregate(call) = call
                && let Some(state) = states.next()
            {
                state.restore(call, over.frame.bounds[0].is_some())?;
            }
        }
        Ok(())
    }

    fn end(&self) -> usize {
        self.first + self.rows.len()
    }

    fn row(&self, position: usize) -> &Entry {
        &self.rows[position - self.first]
    }

    /// Appends the results of the next row, if they are known. Every peer of a row that has been
    /// pushed must have been pushed; `is_whole` says that no row at all will follow.
    pub fn next(&mut self, over: &Over, is_whole: bool, results: &mut Vec<Value>) -> Result<bool> {
        let (position, end) = (self.next, self.end());
        if position >= end {
            return Ok(false);
        }
        let Some(shifted) = self.shifted_values(over, is_whole) else { return Ok(false) };
        self.find_peers();
        self.slide(over);
        let (mut states, mut shifted) = (self.states.iter(), shifted.into_iter());
        for call in &over.calls {
            let count = |n: usize| Value::Int(n as i64);
            results.push(match call {
                OverCall::Aggregate(call) => {
                    states.next().map(|state| state.value(call)).transpose()?.into()
                }
                OverCall::Shift(_) => shifted.next().into(),
                OverCall::Rank(Ranking::RowNumber) => count(self.rows_before + position + 1),
                OverCall::Rank(Ranking::Rank) => count(self.rows_before + self.peers.start + 1),
                OverCall::Rank(Ranking::DenseRank) => count(self.groups),
                OverCall::PercentRank => {
                    Value::Float(self.peers.start as f64 / (end - 1).max(1) as f64)
                }
                OverCall::CumeDist => Value::Float(self.peers.end as f64 / end as f64),
                OverCall::Ntile(tiles) => {
                    // The first tiles take one row more each, until the remainder is used up.
                    let (size, larger) = (end / *tiles as usize, end % *tiles as usize);
                    count(
                        1 + (position / (size + 1))
                            .max(position.saturating_sub(larger).checked_div(size).unwrap_or(0)),
                    )
                }
            });
        }
        self.next += 1;
        let framed = match over.frame.bounds[0] {
            _ if self.states.is_empty() => end,
            Some(_) => self.frame.start,
            None => self.frame.end,
        };
        let (mut behind, mut non_nulls) = (0, self.non_nulls.iter_mut());
        for (call, _) in shifts(over) {
            if !call.ignores_nulls {
                behind = behind.max(shift::reach_back(call));
            } else if let Some(values) = non_nulls.next() {
                values.forget_before(self.next, shift::reach_back(call));
            }
        }
        let needed = framed.min(self.next.saturating_sub(behind));
        self.rows.drain(..needed - self.first);
        self.first = needed;
        Ok(true)
    }

    /// Passes over the next row without working out its results.
    pub fn skip(&mut self) {
        self.find_peers();
        self.next += 1;
    }

    fn find_peers(&mut self) {
        let (position, end) = (self.next, self.end());
        if position == self.peers.end {
            let key = &self.row(position).key;
            self.peers =
                position..(position..end).find(|&other| self.row(other).key != *key).unwrap_or(end);
            self.groups += 1;
        }
    }

    /// The next row's result for each LAG and LEAD. None while one of them needs a row to come.
    fn shifted_values(&self, over: &Over, is_whole: bool) -> Option<SmallVec<[Value; 2]>> {
        let (mut values, mut non_nulls) = (SmallVec::new(), self.non_nulls.iter());
        for (call, input) in shifts(over) {
            let own = &self.row(self.next).inputs[input..];
            let by = match call.offset {
                Offset::Fixed(by) => Some(by),
                Offset::OfRow(_) => (!own[2].is_null()).then(|| own[2].int()),
            };
            let non_nulls = if call.ignores_nulls { non_nulls.next() } else { None };
            let target = match (by, non_nulls) {
                (None, _) => Target::Found(&Value::Null),
                (Some(0), _) => Target::Found(&own[0]),
                (Some(by), Some(non_nulls)) => non_nulls.step(self.next, by),
                (Some(by), None) => shift::step(self.next, by, self.end())
                    .map(|other| &self.row(other).inputs[input]),
            };
            values.push(match target {
                Target::Found(value) => value.clone(),
                Target::Beyond if !is_whole => return None,
                Target::Before | Target::Beyond => own[1].clone(),
            });
        }
        Some(values)
    }

    /// Moves the frame to that of the next row.
    fn slide(&mut self, over: &Over) {
        let aggregates: SmallVec<[_; 8]> = aggregates(over).collect();
        if aggregates.is_empty() {
            return;
        }
        if self.states.is_empty() {
            self.states = aggregates
                .iter()
                .map(|(call, _)| State::new(call, over.frame.bounds[0].is_some()))
                .collect();
        }
        let end = self.border(over, true, self.frame.end);
        let start = self.border(over, false, self.frame.start).min(end);
        for (rows, weight) in [(self.frame.end..end, 1), (self.frame.start..start, -1)] {
            for entry in rows.map(|position| &self.rows[position - self.first]) {
                self.states
                    .iter_mut()
                    .zip(&aggregates)
                    .for_each(|(state, (call, at))| state.add(call, &entry.inputs[*at], weight));
            }
        }
        self.frame = start..end;
    }

    /// Where the next row's frame starts, or with `is_end` ends. That is not before `from`.
    fn border(&self, over: &Over, is_end: bool, from: usize) -> usize {
        let by_peers = if is_end { self.peers.end } else { self.peers.start };
        let distance = match &over.frame.bounds[usize::from(is_end)] {
            None => return if is_end { self.end() } else { 0 },
            Some(Value::Int(rows)) if over.frame.rows => {
                return (self.next + usize::from(is_end))
                    .saturating_add_signed(*rows as isize)
                    .min(self.end());
            }
            Some(Value::Int(_)) => return by_peers,
            Some(distance) => distance,
        };
        let (own, key) = (&self.row(self.next).range, over.order[0]);
        let sign = if key.descending { -1 } else { 1 };
        let is_before = |other: &Value| {
            let order =
                match (own, other) {
                    (_, Value::Null) => return key.nulls_first,
                    (Value::Float(own), _) => (other.float() * sign as f64)
                        .total_cmp(&(own * sign as f64 + distance.float())),
                    _ => (other.wide() * sign)
                        .cmp(&(own.wide() * sign).saturating_add(distance.wide())),
                };
            order.is_lt() || is_end && order.is_eq()
        };
        match own {
            Value::Null => by_peers,
            _ => (from..self.end())
                .find(|&other| !is_before(&self.row(other).range))
                .unwrap_or(self.end()),
        }
    }
}
