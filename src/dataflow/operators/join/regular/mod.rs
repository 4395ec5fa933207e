//! The regular join, of any kind, with any condition and TTL, on inputs that may retract.
//!
//! It holds each input in an [`Arrangement`], which it may share with other joins, for as long as the other input
//! may change. At the end of each turn it emits how the result has changed: see [`delta`].

mod delta;
mod expiry;
mod search;
mod table;
#[cfg(test)]
mod tests;

use self::delta::Delta;
use self::expiry::{Expiry, Stored};
use self::table::Table;
use super::{InputLayout, Joiner};
use crate::dataflow::arrangement::{
    Arrangement, Changes, NO_TIME, Runs, Storage, sort_into_chunks, sort_into_run,
};
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::Repeater;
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

pub(in crate::dataflow) struct ArrangedInput {
    layout: InputLayout,
    /// None once no change can come that would need the rows.
    arrangement: Option<Arrangement>,
    /// The batches of the turn in hand.
    arrived: Vec<Batch>,
}

impl ArrangedInput {
    pub fn new(layout: InputLayout, arrangement: Arrangement) -> ArrangedInput {
        ArrangedInput { layout, arrangement: Some(arrangement), arrived: Vec::new() }
    }

    /// For a join with a TTL, which never lets go of an arrangement: it tells which retractions count.
    fn stored(&mut self) -> Stored<'_> {
        let arrangement = self.arrangement.as_mut().expect("a join with a TTL keeps its inputs");
        Stored { arrangement, layout: &self.layout }
    }

    /// Takes in the batches that have arrived. Unless they are to be `kept`, it lets go of the arrangement.
    fn advance(&mut self, keys: &[usize], kept: bool, expires_after: Option<i64>) -> Table {
        let old = self.arrangement.as_ref().map_or(Runs(Vec::new()), Arrangement::runs);
        if !kept {
            self.arrangement = None;
        }
        let arrived = std::mem::take(&mut self.arrived);
        let changes = match &mut self.arrangement {
            _ if arrived.is_empty() => None,
            Some(arrangement) => arrangement.write(|| updates(&self.layout, arrived)),
            None => sort_into_run(&updates(&self.layout, arrived), Storage::Passing),
        };
        Table::new(old, changes, keys.to_vec(), expires_after)
    }
}

fn updates(layout: &InputLayout, batches: Vec<Batch>) -> Vec<Changes> {
    batches.into_iter().map(|batch| layout.updates(batch, NO_TIME)).collect()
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
    fn apply_ttl(&mut self, now: i64) -> [Vec<Batch>; 2] {
        let Some(expiry) = &mut self.expiry else { return Default::default() };
        if expiry.by_key && expiry.may_have_expired(now) {
            // A key that has expired must start afresh, even if no sweep has come by yet.
            let mut hashes = Vec::new();
            for input in &self.inputs {
                hashes
                    .extend(input.arrived.iter().flat_map(|batch| input.layout.key_hashes(batch)));
            }
            expiry.free(hashes, &mut self.inputs.each_mut().map(ArrangedInput::stored), now);
        }
        Side::BOTH.map(|side| {
            let input = &mut self.inputs[side];
            let arrived = std::mem::take(&mut input.arrived);
            let stored = input.stored();
            let admitted = expiry.admit(side, arrived, &stored, now);
            if !admitted.prolonged.is_empty() {
                stored.arrangement.write(|| updates(stored.layout, admitted.prolonged));
            }
            input.arrived = admitted.changes;
            admitted.renewed
        })
    }
}

impl Operator for RegularJoin {
    fn held(&self) -> usize {
        self.inputs.iter().flat_map(|input| &input.arrangement).map(Arrangement::rows).sum()
    }

    fn open(&mut self, tick: &Tick) {
        if let Some(expiry) = &mut self.expiry {
            expiry.sweep(&mut self.inputs.each_mut().map(ArrangedInput::stored), tick.now);
        }
    }

    fn push(&mut self, side: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.inputs[side].arrived.push(Batch { marks: None, ..batch });
        Ok(())
    }

    fn end_turn(&mut self, tick: &Tick) -> Result<()> {
        assert!(self.delta.is_none(), "a turn begins once the last is through");
        let renewed = self.apply_ttl(tick.now);
        let expires_singly = self.expiry.as_ref().is_some_and(|expiry| !expiry.by_key);
        let tables = Side::BOTH.map(|side| {
            let kept = self.needs(side, tick);
            self.inputs[side].advance(
                &self.joiner.keys[side],
                kept,
                expires_singly.then_some(tick.now),
            )
        });
        let delta = self.delta.insert(Delta::new(&self.joiner, tables, tick.now));
        if self.renews {
            for (side, rows) in Side::BOTH.into_iter().zip(renewed) {
                let rows = updates(&self.inputs[side].layout, rows);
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
    fn save(&self, out: &mut Saving) {
        for side in Side::BOTH {
            if let Some(arrangement) = &self.inputs[side].arrangement {
                arrangement.save(out, side as u8);
            }
        }
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        for side in Side::BOTH {
            let batches = from.rows(side as u8, side, usize::from(self.expiry.is_some()))?;
            if let Some(expiry) = &mut self.expiry {
                batches.iter().for_each(|rows| expiry.schedule(rows));
            }
            let ArrangedInput { layout, arrangement, .. } = &mut self.inputs[side];
            if let Some(arrangement) = arrangement {
                arrangement.restore(&updates(layout, batches));
            }
        }
        Ok(())
    }
}
