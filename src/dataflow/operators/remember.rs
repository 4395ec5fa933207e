//! Has each retraction repeat a row that was inserted. It holds every row that has not been retracted, or
//! that a TTL has not taken, and emits each change at once.
//!
//! A retraction is matched by all columns but the *made* ones, and gets the values that its row had in
//! those. One that matches nothing is dropped, so that it cancels no later row.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::dataflow::Unmatched;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Containers, Keyed};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::formats::row_text;
use crate::plan::{Keeping, Node, Remember, Side};
use crate::types::{Batch, DataType, Row, Rows, Zone};

pub(in crate::dataflow) struct RememberRows {
    matched: Vec<usize>,
    made: Vec<usize>,
    matched_types: Vec<DataType>,
    made_types: Vec<DataType>,
    keeping: Keeping,
    /// The oldest first, which is the one that a retraction takes.
    copies: Keyed<SmallVec<[Copies; 1]>>,
    has_forgotten: bool,
    /// Present if the input is a table's own changes, whose faults the user must hear of.
    unmatched: Option<(Unmatched, Zone)>,
}

/// Rows that agree in all columns.
#[derive(Serialize, Deserialize)]
struct Copies {
    made: Row,
    count: i64,
}

/// The output in the making: for each change its row of the input, its made columns and its weight.
#[derive(Default)]
struct Changes {
    rows: Vec<u32>,
    made: Rows,
    weights: Vec<i64>,
}

impl Changes {
    fn add(&mut self, row: usize, made: &[u8], weight: i64) {
        self.rows.push(row as u32);
        self.made.push_with(|bytes| bytes.extend_from_slice(made));
        self.weights.push(weight);
    }
}

impl RememberRows {
    pub fn new(remember: &Remember, node: &Node, unmatched: Unmatched, zone: &Zone) -> Self {
        let types =
            |columns: &[usize]| columns.iter().map(|&it| node.fields[it].ty.clone()).collect();
        let matched = remember.matched(node.width());
        RememberRows {
            matched_types: types(&matched),
            made_types: types(&remember.made),
            matched,
            made: remember.made.clone(),
            keeping: remember.keeping,
            copies: Keyed::new(remember.keeping.ttl),
            has_forgotten: false,
            unmatched: remember.checks_input.then(|| (unmatched, zone.clone())),
        }
    }

    /// Retracts up to `wanted` copies under the key `id`. Gives how many it lacked.
    fn retract(&mut self, id: u32, row: usize, mut wanted: i64, changes: &mut Changes) -> i64 {
        let all = &mut self.copies[id];
        while wanted > 0
            && let Some(oldest) = all.first_mut()
        {
            let taken = wanted.min(oldest.count);
            changes.add(row, &oldest.made, -taken);
            (oldest.count, wanted) = (oldest.count - taken, wanted - taken);
            if oldest.count == 0 {
                all.remove(0);
            }
        }
        wanted
    }
}

impl Operator for RememberRows {
    fn held(&self) -> usize {
        self.copies.held()
    }

    fn open(&mut self, tick: &Tick) -> Result<()> {
        self.has_forgotten |=
            !self.copies.expire(tick.now).is_empty() || self.copies.has_expired_on_disk(tick.now);
        Ok(())
    }

    fn push(&mut self, _: Side, batch: Batch, tick: &Tick, out: &mut Vec<Batch>) -> Result<()> {
        let ids = self.copies.touch_all(&batch.pack_columns(&self.matched), tick.now)?;
        let (made, mut changes) = (batch.pack_columns(&self.made), Changes::default());
        for (row, &id) in ids.iter().enumerate() {
            let (weight, own) = (batch.weight(row), made.get(row));
            if weight > 0 {
                match self.copies[id].last_mut() {
                    Some(newest) if newest.made[..] == *own => newest.count += weight,
                    _ => self.copies[id].push(Copies { made: Row::from_slice(own), count: weight }),
                }
                changes.add(row, own, weight);
            } else if weight == 0 {
                self.copies[id].iter().for_each(|copies| changes.add(row, &copies.made, 0));
            } else if let lacking @ 1.. = self.retract(id, row, -weight, &mut changes) {
                if self.has_forgotten && self.keeping.passes_forgotten {
                    changes.add(row, own, -lacking);
                } else if let Some((unmatched, zone)) = &self.unmatched {
                    unmatched.add(lacking as u64, || row_text(&batch, row, zone));
                }
            }
        }
        let mut emptied: Vec<_> =
            ids.into_iter().filter(|&id| self.copies[id].is_empty()).collect();
        emptied.sort_unstable();
        emptied.dedup();
        for id in emptied {
            self.copies.remove(id);
        }
        let mut rows = batch.take(&changes.rows).weighted(changes.weights);
        for (&place, column) in
            self.made.iter().zip(Rows::unpack(&self.made_types, changes.made.iter()))
        {
            rows.columns[place] = column;
        }
        out.push(rows);
        Ok(())
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        Ok(tick.watermark())
    }

    fn replay(&mut self, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(ids) = self.copies.next_portion()? else { return Ok(false) };
        let types = [&self.matched_types[..], &self.made_types].concat();
        let mut places = Vec::from_iter(0..types.len());
        places.sort_by_key(|&place| self.matched.iter().chain(&self.made).nth(place).copied());
        for ids in ids.chunks(PIECE) {
            let (mut rows, mut weights) = (Rows::default(), Vec::new());
            for &id in ids {
                for Copies { made, count } in &self.copies[id] {
                    rows.push(&[self.copies.keys.key(id), made].concat());
                    weights.push(*count);
                }
            }
            out.push(Batch::unpack(&types, rows.iter()).select(&places).weighted(weights));
        }
        Ok(true)
    }

    fn timer(&self) -> Option<i64> {
        self.copies.next_expiry()
    }

    fn fixed_lag(&self) -> Option<i64> {
        Some(0)
    }
}

impl Durable for RememberRows {
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.copies)]
    }

    fn save(&self, out: &mut Saving) {
        out.common(1, &self.has_forgotten);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.has_forgotten = from.common::<bool>(1)?.contains(&true);
        Ok(())
    }
}
