//! The regular join, of any kind, with any condition and TTL, on inputs that may retract.
//!
//! It holds each input in an [`Arrangement`], which it may share with other joins, for as long as the other input
//! may change. At the end of each turn it emits how the result has changed: see [`delta`].

mod delta;
mod expiry;
mod input;
mod search;
mod table;
#[cfg(test)]
mod tests;

use self::delta::Delta;
use self::expiry::Expiry;
pub(in crate::dataflow) use self::input::ArrangedInput;
use self::table::Table;
use super::Joiner;
use crate::dataflow::arrangement::{Storage, sort_into_chunks};
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring};
use crate::dataflow::state::{Containers, Repeater};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{JoinKind, Side, Ttl};
use crate::types::Batch;

pub(in crate::dataflow) struct RegularJoin {
    joiner: Joiner,
    inputs: [ArrangedInput; 2],
    expiry: Option<Expiry>,
    /// Whether it gives [renewals](crate::plan::renewing_nodes).
    renews: bool,
    /// Present if its result is insert-only, and so must have a row for each copy and no weights.
    repeater: Option<Repeater>,
    /// The work on the last turn, while there is any left.
    delta: Option<Delta>,
}

/// What the plan says of a regular join besides its [`Joiner`].
#[derive(Clone, Copy)]
pub(in crate::dataflow) struct Traits {
    pub ttl: [Ttl; 2],
    pub renews: bool,
    pub is_insert_only: bool,
}

impl RegularJoin {
    /// With a TTL, the arrangements must be its own, and laid out for retractions.
    pub fn new(joiner: Joiner, inputs: [ArrangedInput; 2], traits: Traits) -> RegularJoin {
        let by_key = joiner.kind != JoinKind::Inner;
        RegularJoin {
            joiner,
            inputs,
            expiry: (traits.ttl != [None; 2]).then(|| Expiry::new(traits.ttl, by_key)),
            renews: traits.renews,
            repeater: traits.is_insert_only.then(Repeater::default),
            delta: None,
        }
    }

    /// Whether a later turn may need the rows of an input.
    fn needs(&self, side: Side, tick: &Tick) -> bool {
        let other_goes_on = !tick.watermarks[side.other()].is_end();
        // Whether a change gives a row of the other input its first partner depends on the rows before it.
        let decides_lone_rows =
            self.joiner.kind.has_lone_rows(side.other()) && !tick.watermarks[side].is_end();
        other_goes_on || decides_lone_rows || self.expiry.is_some()
    }

    /// Has the TTL judge the batches that have arrived. Gives the rows of each input that are only renewed.
    fn apply_ttl(&mut self, now: i64) -> Result<[Vec<Batch>; 2]> {
        let mut renewed = [Vec::new(), Vec::new()];
        let Some(expiry) = &mut self.expiry else { return Ok(renewed) };
        if expiry.by_key && expiry.may_have_expired(now) {
            // A key that has expired must start afresh, even if no sweep has come by yet.
            let mut hashes = Vec::new();
            for input in &self.inputs {
                hashes
                    .extend(input.arrived.iter().flat_map(|batch| input.layout.key_hashes(batch)));
            }
            expiry.free(hashes, &mut self.inputs, now)?;
        }
        for side in Side::BOTH {
            let input = &mut self.inputs[side];
            let admitted = expiry.admit(side, std::mem::take(&mut input.arrived), input, now)?;
            if !admitted.prolonged.is_empty() {
                input.write(admitted.prolonged);
            }
            input.arrived = admitted.changes;
            renewed[side] = admitted.renewed;
        }
        Ok(renewed)
    }

    /// The hashes of the keys whose rows of one input the turn may look at.
    fn keys_in_play(&self, side: Side, renewed: &[Vec<Batch>; 2]) -> Vec<u64> {
        let (own, other) = (&self.inputs[side], &self.inputs[side.other()]);
        let mut hashes = other.layout.matchable_hashes(&other.arrived);
        hashes.extend(other.layout.matchable_hashes(&renewed[side.other()]));
        if self.joiner.kind.has_lone_rows(side.other()) {
            hashes.extend(own.layout.matchable_hashes(&own.arrived));
        }
        hashes
    }
}

impl Operator for RegularJoin {
    fn held(&self) -> usize {
        self.inputs.iter().map(ArrangedInput::rows).sum()
    }

    fn open(&mut self, tick: &Tick) -> Result<()> {
        if let Some(expiry) = &mut self.expiry {
            expiry.sweep(&mut self.inputs, tick.now)?;
        }
        Ok(())
    }

    fn push(&mut self, side: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.inputs[side].arrived.push(Batch { marks: None, ..batch });
        Ok(())
    }

    fn end_turn(&mut self, tick: &Tick) -> Result<()> {
        assert!(self.delta.is_none(), "a turn begins once the last is through");
        for side in Side::BOTH {
            let keys = self.inputs[side.other()].arrived.iter().map(|batch| batch.len).sum();
            if let Some(arrangement) = &mut self.inputs[side].arrangement {
                arrangement.prepare_search(keys);
            }
        }
        let renewed = self.apply_ttl(tick.now)?;
        let expires_singly = self.expiry.as_ref().is_some_and(|expiry| !expiry.by_key);
        let [left, right] =
            Side::BOTH.map(|side| self.inputs[side].runs_for(|| self.keys_in_play(side, &renewed)));
        let tables = [(Side::Left, left?), (Side::Right, right?)].map(|(side, old)| {
            let kept = self.needs(side, tick);
            let changes = self.inputs[side].advance(kept);
            Table::new(
                old,
                changes,
                self.joiner.keys[side].clone(),
                expires_singly.then_some(tick.now),
            )
        });
        let delta = self.delta.insert(Delta::new(&self.joiner, tables, tick.now));
        if self.renews {
            for (side, rows) in Side::BOTH.into_iter().zip(renewed) {
                let rows = self.inputs[side].updates(rows);
                delta.renew(&self.joiner, side, sort_into_chunks(&rows, Storage::Passing));
            }
        }
        Ok(())
    }

    fn resume(&mut self, _: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        if let Some(piece) = self.repeater.as_mut().and_then(Repeater::next_piece) {
            out.push(piece);
            return Ok(true);
        }
        let Some(delta) = &mut self.delta else { return Ok(false) };
        let out = self.repeater.as_mut().map_or(out, Repeater::input);
        if delta.advance(&self.joiner, out)? {
            return Ok(true);
        }
        self.delta = None;
        Ok(false)
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        Ok(tick.timeless())
    }

    fn timer(&self) -> Option<i64> {
        self.expiry.as_ref()?.timer()
    }
}

impl Durable for RegularJoin {
    fn containers(&mut self) -> Containers<'_> {
        let [left, right] = &mut self.inputs;
        vec![(Side::Left as u8, left), (Side::Right as u8, right)]
    }

    fn restore(&mut self, _: &Restoring) -> Result<()> {
        if let Some(expiry) = &mut self.expiry {
            expiry.is_resumed = self.inputs.iter().any(ArrangedInput::holds_rows);
        }
        Ok(())
    }
}
