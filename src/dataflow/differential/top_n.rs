//! Top-N, as a tournament where rows may be retracted, and otherwise as a monoid.
//!
//! Both work on [entries](crate::dataflow::state::ranked), so rows that tie rank by their bytes.

use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::difference::{IsZero, Semigroup};

use super::aggregate::Groups;
use super::arrange::{arrange, arrange_by, route};
use super::reduce::{Reducer, Reduction, reduce};
use crate::dataflow::Control;
use crate::dataflow::arrangement::Weight;
use crate::dataflow::exchange::Inlet;
use crate::dataflow::hash::hash_rows;
use crate::dataflow::relation::{Relation, Step, stateless};
use crate::dataflow::state::ranked::{entry, leaders, parts};
use crate::dataflow::time::Moment;
use crate::error::Result;
use crate::plan::{Ranking, TopN, Weights};
use crate::types::{Batch, Column, DataType, Rows, SortKey, Value};

/// `rows` have these `types`.
pub(in crate::dataflow) fn top_n<'s>(
    rows: Relation<'s, Moment>,
    types: &[DataType],
    top: &TopN,
    weights: Weights,
    control: &Arc<Control>,
) -> Relation<'s, Moment> {
    match weights {
        Weights::Counts => tournament(rows, types, top, control),
        Weights::Monoid => by_monoid(rows, types, top, control),
    }
}

/// `reduce` reads all of a key's rows whenever one changes. So a partition's rows are dealt by hash into 65,536
/// heats, whose winners meet in 256, and only those winners in the final. A change then costs about the same in a
/// partition of any size.
pub(super) fn tournament<'s>(
    mut rows: Relation<'s, Moment>,
    types: &[DataType],
    top: &TopN,
    control: &Arc<Control>,
) -> Relation<'s, Moment> {
    let width = types.len();
    let with_heat = [types, &[DataType::BigInt]].concat();
    for heats in [1 << 16, 1 << 8] {
        let add_heat: Step = Box::new(move |batch, _, out| {
            let numbers = hash_rows(&batch, 0..width).into_iter().map(|hash| (hash % heats) as i64);
            let numbers = Column::from_ints(DataType::BigInt, numbers.collect(), None);
            out.push(batch.beside([numbers]));
            Ok(())
        });
        let drop_heat: Step = Box::new(move |mut batch, _, out| {
            batch.columns.truncate(width);
            out.push(batch);
            Ok(())
        });
        let partition = top.partition.iter().copied().chain([width]).collect();
        let heat = TopN { partition, offset: 0, numbered: false, ..top.clone() };
        let winners = winners(stateless(rows, control, add_heat), &with_heat, heat, control);
        rows = stateless(winners, control, drop_heat);
    }
    winners(rows, types, top.clone(), control)
}

fn winners<'s>(
    rows: Relation<'s, Moment>,
    types: &[DataType],
    top: TopN,
    control: &Arc<Control>,
) -> Relation<'s, Moment> {
    let keys = top.partition.clone();
    let arranged = arrange_by(rows, Inlet::new(types.to_vec(), keys.clone()), control);
    let result_types = result_types(types, &top);
    reduce(arranged, Reduction { keys, result_types, reducer: Box::new(Winners(top)) }, control)
}

fn result_types(input: &[DataType], top: &TopN) -> Vec<DataType> {
    input.iter().cloned().chain(top.numbered.then_some(DataType::BigInt)).collect()
}

/// Picks the result of a partition.
struct Winners(TopN);

impl Winners {
    /// `entries` are in order, each with its count.
    fn emit<'e, E: AsRef<[u8]> + 'e>(
        &self,
        entries: impl Iterator<Item = (&'e E, i64)>,
        emit: &mut dyn FnMut(&[u8], i64),
    ) {
        let TopN { ranking, offset, limit, numbered, .. } = self.0;
        let mut row = Vec::new();
        leaders(entries, ranking, limit, |entry, first_rank, count| {
            let step = u64::from(ranking == Ranking::RowNumber);
            for rank in (0..count as u64).map(|copy| first_rank + copy * step) {
                if rank > offset {
                    row.clear();
                    row.extend_from_slice(parts(entry.as_ref()).1);
                    if numbered {
                        Rows::pack_value(&Value::Int(rank as i64), &mut row);
                    }
                    emit(&row, 1);
                }
            }
        });
    }
}

impl Reducer<i64> for Winners {
    fn encode(&self, rows: &Batch) -> Rows {
        let (keys, mut entries, mut bytes) =
            (SortKey::encode(&self.0.order, rows), Rows::default(), Vec::new());
        for (key, packed) in keys.iter().zip(rows.pack().iter()) {
            entry(key, packed, &mut bytes);
            entries.push_with(|out| out.extend_from_slice(&bytes));
        }
        entries
    }

    fn reduce(&self, inputs: &mut [(&[u8], &i64)], emit: &mut dyn FnMut(&[u8], i64)) -> Result<()> {
        inputs.sort_unstable();
        self.emit(inputs.iter().map(|(entry, count)| (entry, **count)), emit);
        Ok(())
    }
}

impl Reducer<Leaders> for Winners {
    fn reduce(
        &self,
        inputs: &mut [(&[u8], &Leaders)],
        emit: &mut dyn FnMut(&[u8], i64),
    ) -> Result<()> {
        for (_, leaders) in &*inputs {
            self.emit(leaders.entries.iter().map(|(entry, count)| (entry, *count)), emit);
        }
        Ok(())
    }
}

/// An entry, and its count.
type Counted = (Rc<[u8]>, i64);

/// The first entries of a partition, as the weight of its key. The sum of two has the first of both.
#[derive(Clone)]
struct Leaders {
    ranking: Ranking,
    limit: u64,
    /// In order.
    entries: Rc<[Counted]>,
}

impl Leaders {
    fn new(ranking: Ranking, limit: u64, mut entries: Vec<Counted>) -> Leaders {
        entries.sort();
        entries.dedup_by(|later, first| {
            let is_same = later.0 == first.0;
            if is_same {
                first.1 += later.1;
            }
            is_same
        });
        let mut first = Vec::new();
        let counted = entries.iter().map(|(entry, count)| (entry, *count));
        leaders(counted, ranking, limit, |entry, _, count| first.push((Rc::clone(entry), count)));
        Leaders { ranking, limit, entries: first.into() }
    }
}

impl IsZero for Leaders {
    fn is_zero(&self) -> bool {
        self.entries.is_empty()
    }
}

impl Semigroup for Leaders {
    fn plus_equals(&mut self, other: &Leaders) {
        *self =
            Leaders::new(self.ranking, self.limit, [&self.entries[..], &other.entries].concat());
    }
}

impl Weight for Leaders {}

fn by_monoid<'s>(
    rows: Relation<'s, Moment>,
    types: &[DataType],
    top: &TopN,
    control: &Arc<Control>,
) -> Relation<'s, Moment> {
    let TopN { ranking, limit, partition, order, .. } = top.clone();
    let weigh = move |batch: Batch, time| {
        let groups = Groups::of(&batch, &partition);
        let keys = SortKey::encode(&order, &batch);
        let mut rows: Vec<_> = (0..batch.len).collect();
        rows.sort_unstable_by_key(|&row| (groups.of_rows[row], keys.get(row)));
        let (mut weights, mut bytes) = (Vec::new(), Vec::new());
        for group in rows.chunk_by(|&a, &b| groups.of_rows[a] == groups.of_rows[b]) {
            // No ranking takes a row that has `limit` different sort keys before it, so that is not packed.
            let ties = group.chunk_by(|&a, &b| keys.get(a) == keys.get(b));
            let mut entries = Vec::new();
            for &row in ties.take(limit.try_into().unwrap_or(usize::MAX)).flatten() {
                entry(keys.get(row), &Rows::pack_row(&batch.columns, row), &mut bytes);
                entries.push((bytes[..].into(), batch.weight(row)));
            }
            weights.push(Leaders::new(ranking, limit, entries));
        }
        groups.with_weights(weights, time)
    };
    let inlet = Inlet::new(types.to_vec(), top.partition.clone());
    let reduction = Reduction {
        keys: (0..top.partition.len()).collect(),
        result_types: result_types(types, top),
        reducer: Box::new(Winners(top.clone())),
    };
    reduce(arrange(route(rows, inlet, control, Box::new(weigh))), reduction, control)
}
