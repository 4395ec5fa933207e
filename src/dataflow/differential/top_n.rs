//! Top-N, as a tournament.
//!
//! `reduce` reads all of a key's values whenever one changes. So a partition's rows are dealt by
//! hash into 65,536 heats, whose winners meet in 256, and only those winners in the final. A change
//! then costs about the same in a partition of any size.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::{Packer, Pairs, joined, map, reduce};
use crate::dataflow::state::ranked::{entry, leaders, parts};
use crate::plan::{Ranking, TopN};
use crate::types::{Row, Rows, SortKey, Value};

/// Each row as an entry under its partition.
pub(in crate::dataflow) fn ranked_rows(top: &TopN) -> Packer {
    let (partition, order) = (top.partition.clone(), top.order.clone());
    Box::new(move |batch, give, _| {
        let (partitions, keys, mut value) =
            (batch.pack_columns(&partition), SortKey::encode(&order, &batch), Vec::new());
        for (row, packed) in batch.pack().iter().enumerate() {
            entry(keys.get(row), packed, &mut value);
            give(partitions.get(row), &value, batch.weight(row));
        }
        Ok(())
    })
}

/// Drops entries that cannot be among the first `limit` of their key, and leaves a few hundred times
/// that many at most.
pub(super) fn heats<'s>(entries: Pairs<'s, u64>, ranking: Ranking, limit: u64) -> Pairs<'s, u64> {
    let heat = |entry: &Row| (FixedState::default().hash_one(entry) as u16).to_le_bytes();
    let mut entries =
        map(entries, Box::new(move |key, entry| (joined(&key, &heat(&entry)), entry)));
    for _ in 0..2 {
        let winners = reduce(
            entries,
            Box::new(move |entries, output| {
                leaders(entries.iter().copied(), ranking, limit, |entry, _, count| {
                    output.push((entry.clone(), count))
                })
            }),
        );
        entries =
            map(winners, Box::new(|key, entry| (Row::from_slice(&key[..key.len() - 1]), entry)));
    }
    entries
}

/// The result's rows, as values.
pub(in crate::dataflow) fn top_n<'s>(entries: Pairs<'s, u64>, top: &TopN) -> Pairs<'s, u64> {
    let TopN { ranking, offset, limit, numbered, .. } = *top;
    let last = move |entries: &[(&Row, i64)], output: &mut Vec<(Row, i64)>| {
        leaders(entries.iter().copied(), ranking, limit, |entry, first, count| {
            let copies = (0..count as u64)
                .map(|copy| if ranking == Ranking::RowNumber { first + copy } else { first });
            for rank in copies.filter(|&rank| rank > offset) {
                let mut row = parts(entry).1.to_vec();
                if numbered {
                    Rows::pack_value(&Value::Int(rank as i64), &mut row);
                }
                output.push((Row::from_vec(row), 1));
            }
        });
    };
    map(
        reduce(heats(entries, ranking, limit), Box::new(last)),
        Box::new(|_, row| (Row::new(), row)),
    )
}
