//! The rows that each group has counted, for a GROUP BY with a TTL on input that retracts.
//!
//! A group that has expired and begun anew must not subtract a row of its former life: it would show a
//! count, a sum and a maximum that fit no set of rows.

use std::collections::BTreeMap;

use super::table::Table;
use crate::dataflow::state::Keyed;
use crate::types::{Batch, Row, add_count};

type Counts = BTreeMap<Row, i64>;

/// Those of the groups in memory. They are saved with their group.
pub(super) struct Members {
    /// A group from a checkpoint of format 1 has no entry, and believes every retraction.
    groups: Keyed<Counts>,
}

impl Members {
    pub fn new() -> Members {
        Members { groups: Keyed::new(None) }
    }

    /// The changes of `batch` that count: all but the retractions of rows that their group does not have.
    /// A renewal only marks its group in `table` as changed.
    pub fn admit(&mut self, batch: &Batch, keys: &[usize], table: &mut Table) -> Batch {
        let (keys, mut weights) = (batch.pack_columns(keys), Vec::with_capacity(batch.len));
        for (row, packed) in batch.pack().iter().enumerate() {
            let (key, weight) = (keys.get(row), batch.weight(row));
            let id = match self.groups.keys.find(key) {
                _ if weight == 0 => {
                    table.renew(key);
                    None
                }
                None if table.has_group(key) => {
                    weights.push(weight);
                    continue;
                }
                None if weight > 0 => Some(self.groups.touch(key, 0)),
                found => found,
            };
            let Some(id) = id else {
                weights.push(0);
                continue;
            };
            let rows = &mut self.groups[id];
            let counted = weight.max(-rows.get(packed).copied().unwrap_or(0));
            if counted != 0 {
                add_count(rows, Row::from_slice(packed), counted);
            }
            weights.push(counted);
        }
        let counts = weights.iter().map(|&weight| weight != 0).collect();
        batch.clone().weighted(weights).filter(&counts)
    }

    pub fn forget(&mut self, key: &[u8]) {
        if let Some(id) = self.groups.keys.find(key) {
            self.groups.remove(id);
        }
    }

    pub fn of(&self, key: &[u8]) -> Option<&Counts> {
        self.groups.keys.find(key).map(|id| &self.groups[id])
    }

    pub fn insert(&mut self, key: &[u8], rows: Counts) {
        let id = self.groups.touch(key, 0);
        self.groups[id] = rows;
    }
}
