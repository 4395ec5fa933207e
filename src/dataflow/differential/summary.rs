//! The states of a group's aggregates, as a weight that differential adds up.

use std::rc::Rc;

use differential_dataflow::difference::{IsZero, Semigroup};

use crate::dataflow::arrangement::Weight;
use crate::error::Result;
use crate::expr::aggregate::{Aggregate, State};
use crate::types::{Column, Value};

/// An aggregate, and its state before any input.
pub(super) struct Call {
    pub aggregate: Aggregate,
    pub blank: State,
}

/// Sums and bags can be subtracted again. The least input so far cannot, so with that it is only a monoid.
#[derive(Clone)]
pub(super) struct Summary {
    calls: Rc<[Call]>,
    /// How many rows the group has.
    pub rows: i64,
    /// The states that have had input, in the order of the calls. Merges copy a summary far more often than they
    /// change it.
    states: Rc<Vec<Numbered>>,
}

#[derive(Clone)]
struct Numbered {
    call: usize,
    state: State,
}

/// Makes the summaries of the groups in a batch, a call at a time and in their order.
pub(super) struct Summaries {
    calls: Rc<[Call]>,
    pub rows: Vec<i64>,
    states: Vec<Vec<Numbered>>,
}

impl Summaries {
    pub fn new(calls: &Rc<[Call]>, groups: usize) -> Summaries {
        Summaries {
            calls: Rc::clone(calls),
            rows: vec![0; groups],
            states: vec![Vec::new(); groups],
        }
    }

    /// Adds each row of `input` to the state that its group has for a call.
    pub fn add(
        &mut self,
        call: usize,
        input: &Column,
        groups: &[u32],
        weight: impl Fn(usize) -> i64,
    ) {
        let Call { aggregate, blank } = &self.calls[call];
        for (row, &group) in groups.iter().enumerate() {
            if input.is_null(row) {
                continue;
            }
            let states = &mut self.states[group as usize];
            if states.last().is_none_or(|last| last.call != call) {
                states.push(Numbered { call, state: blank.clone() });
            }
            if let Some(last) = states.last_mut() {
                last.state.add_at(aggregate, input, row, weight(row));
            }
        }
    }

    pub fn finish(self) -> Vec<Summary> {
        let summary = |(rows, mut states): (i64, Vec<Numbered>)| {
            states.retain(|it| it.state != self.calls[it.call].blank);
            Summary { calls: Rc::clone(&self.calls), rows, states: Rc::new(states) }
        };
        self.rows.into_iter().zip(self.states).map(summary).collect()
    }
}

impl Summary {
    pub fn value(&self, call: usize) -> Result<Value> {
        let Call { aggregate, blank } = &self.calls[call];
        let found = self.states.iter().find(|it| it.call == call);
        found.map_or(blank, |it| &it.state).value(aggregate)
    }
}

impl IsZero for Summary {
    fn is_zero(&self) -> bool {
        self.rows == 0 && self.states.is_empty()
    }
}

impl Semigroup for Summary {
    fn plus_equals(&mut self, other: &Summary) {
        self.rows += other.rows;
        let states = Rc::make_mut(&mut self.states);
        for more in other.states.iter() {
            let Call { aggregate, blank } = &self.calls[more.call];
            match states.binary_search_by_key(&more.call, |it| it.call) {
                Ok(at) => {
                    states[at].state.merge(aggregate, &more.state);
                    if states[at].state == *blank {
                        states.remove(at);
                    }
                }
                Err(at) => states.insert(at, more.clone()),
            }
        }
    }
}

impl Weight for Summary {}
