//! The running state of one aggregate for one group.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, VecDeque};

use std::hash::{Hash, Hasher};

use foldhash::fast::FixedState;

use super::user::UserState;
use super::{Aggregate, Algebra, Gathered, Kind, Total};
use crate::error::{Error, Result};
use crate::expr::functions::write_json;
use crate::expr::size::check_size;
use crate::expr::user_state::SavedState;
use crate::types::{Blob, Column, Data, DataType, SortKey, Value, add_count};

/// Checkpoints hold the number of a variant, so a new one goes last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum State {
    /// The sum of integers, and their count, which is all that COUNT needs.
    Integers(i128, i64),
    Total(Box<Total>),
    /// A float sum that rounds at each step as Flink's does, and its count. It cannot retract.
    Rounded(f64, i64),
    /// The input that has won so far. It cannot retract.
    Kept(Value),
    /// Each input with its count.
    Bag(BTreeMap<Value, i64>),
    /// The inputs in the order of arrival.
    Log(VecDeque<Value>),
    /// The count of each input, before a state that sees it once.
    Distinct(Box<(HashMap<Value, i64, FixedState>, State)>),
    /// Only until it is [restored](Self::restore): one of the program's aggregates, without its shape.
    UserOfFormat1(Blob),
    User(UserState),
}

impl State {
    /// A state made without `retracts` is smaller, and must be given positive weights only.
    pub fn new(call: &Aggregate, retracts: bool) -> State {
        let state = match (&call.kind, call.algebra()) {
            (Kind::Sum | Kind::Avg, _) if call.ty.is_float() && !retracts => State::Rounded(0.0, 0),
            (Kind::Extreme { .. }, _) if !retracts => State::Kept(Value::Null),
            // To merge distinct values takes the order in which they came.
            (Kind::Arrival { .. }, _) if !retracts && !call.distinct => State::Kept(Value::Null),
            (Kind::Count | Kind::Sum | Kind::Avg, _) if call.ty.is_integer() => {
                State::Integers(0, 0)
            }
            (Kind::User(function), _) if !retracts || function.body.retracts() => {
                State::User(UserState::new(function))
            }
            (_, Algebra::Linear) => State::Total(Box::default()),
            (_, Algebra::Ordered) => State::Log(VecDeque::new()),
            _ => State::Bag(BTreeMap::new()),
        };
        if call.distinct { State::Distinct(Box::new((HashMap::default(), state))) } else { state }
    }

    /// Has one of the program's aggregates read its state from a checkpoint, so that a state of another
    /// type is found before the job goes on. `retracts` is what [`new`](Self::new) was given.
    pub fn restore(&mut self, call: &Aggregate, retracts: bool) -> Result<()> {
        let Kind::User(function) = &call.kind else { return Ok(()) };
        if let State::UserOfFormat1(bytes) = self {
            let saved = SavedState::of_format_1(std::mem::take(bytes));
            *self = State::User(UserState::Saved(saved));
        }
        let keeps_inputs = retracts && !function.body.retracts();
        match self {
            State::Distinct(parts) => parts.1.restore(call, retracts),
            State::User(state) if !keeps_inputs => state.restore(function),
            State::Log(_) if keeps_inputs => Ok(()),
            _ => Err(Error::data(format!(
                "the function `{}` was saved with another value of `RETRACTS`",
                function.name
            ))
            .help("put that back as it was")
            .or_start_anew()),
        }
    }

    /// Like [`add`](Self::add), and without making a value where it would not be kept. Sessions
    /// need that, as they have no flat states.
    #[inline]
    pub fn add_at(&mut self, call: &Aggregate, input: &Column, row: usize, weight: i64) {
        match (&mut *self, &call.kind, &input.data) {
            _ if input.is_null(row) => {}
            (State::Integers(_, count), Kind::Count, _) => *count += weight,
            (State::Kept(Value::Text(kept)), Kind::Extreme { greatest, .. }, Data::Text(texts))
                if texts.value(row) == &**kept || (texts.value(row) > &**kept) != *greatest => {}
            (
                State::Kept(Value::Float(kept)),
                Kind::Extreme { greatest, .. },
                Data::Float(floats),
            ) if (if *greatest {
                floats.value(row) < *kept
            } else {
                floats.value(row) > *kept
            }) => {}
            (State::Rounded(sum, count), _, Data::Float(floats)) => {
                *sum += floats.value(row) * weight as f64;
                *count += weight;
            }
            _ => self.add(call, &input.value(row), weight),
        }
    }

    pub fn add(&mut self, call: &Aggregate, value: &Value, weight: i64) {
        if value.is_null() {
            return;
        }
        match self {
            State::Integers(sum, count) => {
                // Two counts must be equal states, whatever was counted.
                let n = if matches!(call.kind, Kind::Count) { 0 } else { value.int() };
                *sum = sum.wrapping_add(i128::from(n) * i128::from(weight));
                *count += weight;
            }
            State::Total(total) => total.add(0, call, value, weight),
            State::User(state) => {
                if let Kind::User(function) = &call.kind {
                    state.add(function, value, weight);
                }
            }
            State::UserOfFormat1(_) => unreachable!("a saved state is restored before it is used"),
            State::Rounded(sum, count) => {
                *sum += value.float() * weight as f64;
                *count += weight;
            }
            State::Kept(kept) => {
                let wins = match call.kind {
                    Kind::Extreme { greatest: true, .. } => value > kept,
                    Kind::Extreme { greatest: false, .. } => value < kept,
                    _ => matches!(call.kind, Kind::Arrival { last: true, .. }),
                };
                if wins || kept.is_null() {
                    *kept = value.clone();
                }
            }
            State::Bag(counts) => _ = add_count(counts, value.clone(), weight),
            State::Log(log) => {
                log.extend((0..weight).map(|_| value.clone()));
                for _ in weight..0 {
                    log.iter().position(|logged| logged == value).map(|at| log.remove(at));
                }
            }
            State::Distinct(parts) => {
                let (counts, inner) = &mut **parts;
                let count = counts.entry(value.clone()).or_default();
                let change = i64::from(*count + weight > 0) - i64::from(*count > 0);
                *count += weight;
                if *count == 0 {
                    counts.remove(value);
                }
                if change != 0 {
                    inner.add(call, value, change);
                }
            }
        }
    }

    /// Adds the rows of a state made in the same way, as if they came after this one's.
    pub fn merge(&mut self, call: &Aggregate, other: &State) {
        match (&mut *self, other) {
            (State::Integers(sum, count), State::Integers(more, n)) => {
                (*sum, *count) = (sum.wrapping_add(*more), *count + n)
            }
            (State::Total(total), State::Total(more)) => total.add_total(more),
            (State::Rounded(sum, count), State::Rounded(x, n)) => {
                (*sum, *count) = (*sum + x, *count + n)
            }
            (State::User(state), State::User(more)) => {
                if let Kind::User(function) = &call.kind {
                    state.merge(function, more);
                }
            }
            (_, State::Kept(value)) => self.add(call, value, 1),
            (_, State::Bag(counts)) => {
                counts.iter().for_each(|(value, n)| self.add(call, value, *n))
            }
            (_, State::Log(log)) => log.iter().for_each(|value| self.add(call, value, 1)),
            (_, State::Distinct(parts)) => match &parts.1 {
                State::Log(log) => {
                    log.iter().for_each(|value| self.add(call, value, parts.0[value]))
                }
                _ => parts.0.iter().for_each(|(value, n)| self.add(call, value, *n)),
            },
            (_, State::UserOfFormat1(_)) => {
                unreachable!("a saved state is restored before it is used")
            }
            (_, State::Integers(..) | State::Total(_) | State::Rounded(..) | State::User(_)) => {
                unreachable!("the states are of one call")
            }
        }
    }

    pub fn value(&self, call: &Aggregate) -> Result<Value> {
        let picked = |input: Option<&Value>| input.map(|input| call.unwrap(input)).into();
        Ok(match (self, &call.kind) {
            (State::Distinct(parts), _) => parts.1.value(call)?,
            (State::Total(total), _) => total.value(0, call),
            (State::User(state), Kind::User(function)) => {
                state.value(function).map_err(|it| it.at(&call.span))?
            }
            (State::User(_) | State::UserOfFormat1(_), _) => Value::Null,
            (State::Log(log), Kind::User(function)) => {
                let mut state = UserState::new(function);
                log.iter().for_each(|input| state.add(function, input, 1));
                State::User(state).value(call)?
            }
            (State::Integers(_, count), Kind::Count) => Value::Int(*count),
            (State::Integers(_, ..=0) | State::Rounded(_, 0), _) => Value::Null,
            (State::Integers(sum, count), _) => Value::Int(call.of_integer_sum(*sum, *count)),
            (State::Rounded(sum, count), _) => call.of_float_sum(*sum, *count),
            (State::Kept(value), _) => call.unwrap(value),
            (State::Bag(counts), Kind::Collect) => Value::Map(
                counts.iter().map(|(value, n)| (value.clone(), Value::Int(*n))).collect(),
            ),
            (State::Bag(counts), Kind::Percentile(fraction)) => percentile(counts, fraction),
            (State::Bag(counts), Kind::Single) if counts.values().take(2).sum::<i64>() > 1 => {
                return Err(Error::data("a scalar subquery gave more than one row").at(&call.span));
            }
            (State::Bag(counts), kind) => {
                let mut present = counts.iter().filter(|(_, n)| **n > 0).map(|(value, _)| value);
                let greatest = matches!(kind, Kind::Extreme { greatest: true, .. });
                picked(if greatest { present.next_back() } else { present.next() })
            }
            (State::Log(log), Kind::Gather { into, order }) => gather(call, log, into, order)?,
            (State::Log(log), Kind::Arrival { last: true, .. }) => picked(log.back()),
            (State::Log(log), _) => picked(log.front()),
        })
    }
}

impl Hash for State {
    /// Of the larger states only a part is read, which is enough to tell most apart.
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            State::Integers(sum, count) => (sum, count).hash(hasher),
            State::Total(total) => total.hash(hasher),
            State::Rounded(sum, count) => ((sum + 0.0).to_bits(), count).hash(hasher),
            State::Kept(value) => value.hash(hasher),
            State::Bag(counts) => (counts.len(), counts.first_key_value()).hash(hasher),
            State::Log(log) => (log.len(), log.front()).hash(hasher),
            State::Distinct(parts) => parts.1.hash(hasher),
            State::User(_) | State::UserOfFormat1(_) => {}
        }
    }
}

impl Aggregate {
    /// The result, from the input that has won.
    pub fn unwrap(&self, input: &Value) -> Value {
        match self.kind {
            Kind::Extreme { by: true, .. } | Kind::Arrival { wrapped: true, .. } | Kind::Single => {
                input.list().last().cloned().into()
            }
            _ => input.clone(),
        }
    }
}

/// Interpolates between the two nearest numbers.
fn percentile(counts: &BTreeMap<Value, i64>, fraction: &Value) -> Value {
    let numbers = || {
        counts
            .iter()
            .map(|(row, n)| (row.list()[0].float(), row.list()[1].int().max(0) as f64 * *n as f64))
    };
    let total: f64 = numbers().map(|(_, count)| count).sum();
    if total <= 0.0 {
        return Value::Null;
    }
    if let Value::List(fractions) = fraction {
        return Value::List(
            fractions.iter().map(|fraction| percentile(counts, fraction)).collect(),
        );
    }
    let at_place = |place: f64| {
        let mut seen = 0.0;
        let found = numbers().find(|(_, count)| {
            seen += count;
            seen >= place
        });
        found.map_or(f64::NAN, |(x, _)| x)
    };
    let place = fraction.float() * (total - 1.0) + 1.0;
    let (below, above) = (place.floor(), place.ceil());
    let (low, high) = (at_place(below), at_place(above));
    Value::Float(if low == high { low } else { (above - place) * low + (place - below) * high })
}

fn gather(
    call: &Aggregate,
    log: &VecDeque<Value>,
    into: &Gathered,
    order: &[SortKey],
) -> Result<Value> {
    let mut rows: Vec<&[Value]> = log.iter().map(Value::list).collect();
    if !order.is_empty() {
        rows.sort_by(|a, b| SortKey::compare(order, a, b));
    }
    let mut items: Vec<&Value> = rows.iter().map(|row| &row[0]).collect();
    let field = |ty: &DataType, index: usize| match ty {
        DataType::Row(fields) => fields[index].ty.clone(),
        _ => DataType::Null,
    };
    let item_type = field(&call.input.ty, 0);
    let json = |value: &Value, ty: &DataType, raw: bool, zone| {
        let mut out = String::new();
        match value {
            Value::Text(text) if raw => out.push_str(text),
            _ => write_json(value, ty, zone, &mut out),
        }
        out
    };
    let join = |texts: &[&str], separator: &str| {
        let size = texts.iter().map(|text| text.len() + separator.len()).sum::<usize>();
        check_size(size.saturating_sub(separator.len())).map_err(|error| error.at(&call.span))?;
        Ok::<_, Error>(texts.join(separator))
    };
    let list = |texts: Vec<String>| join(&Vec::from_iter(texts.iter().map(String::as_str)), ",");
    Ok(match into {
        Gathered::Array | Gathered::Text { .. } if items.is_empty() => Value::Null,
        Gathered::Array => Value::List(items.into_iter().cloned().collect()),
        Gathered::Text { separator } => {
            join(&Vec::from_iter(items.iter().map(|item| item.str())), separator)?.into()
        }
        Gathered::JsonArray { raw, zone } => {
            let items: Vec<_> =
                items.iter().map(|item| json(item, &item_type, *raw, zone)).collect();
            format!("[{}]", list(items)?).into()
        }
        Gathered::JsonObject { raw, zone } => {
            items.sort();
            let fault = |message: String| Err(Error::data(message).at(&call.span));
            if items.iter().any(|item| item.list()[0].is_null()) {
                return fault("the key of a JSON object is NULL".to_owned());
            }
            if let Some(pair) = items.windows(2).find(|pair| pair[0].list()[0] == pair[1].list()[0])
            {
                return fault(format!(
                    "the key '{}' occurs twice in a JSON object",
                    pair[0].list()[0].str()
                ));
            }
            let member = |item: &&Value| {
                let key = json(&item.list()[0], &DataType::STRING, false, zone);
                format!("{key}:{}", json(&item.list()[1], &field(&item_type, 1), *raw, zone))
            };
            format!("{{{}}}", list(items.iter().map(member).collect())?).into()
        }
    })
}
