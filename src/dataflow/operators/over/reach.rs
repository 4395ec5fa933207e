//! Which other rows of its partition the results of a row depend on.

use crate::plan::{Offset, Over, OverCall, Ranking, Shift};
use crate::types::Value;

pub(super) struct Reach {
    pub back: Extent,
    pub ahead: Extent,
    /// Whether they also depend on a summary of all earlier rows: their number, or their aggregates.
    pub has_prefix: bool,
}

/// How far they look in one direction. A row is within it if any of these says so.
#[derive(Default)]
pub(super) struct Extent {
    rows: usize,
    peers: bool,
    /// In the first sort key.
    distance: Option<Value>,
}

/// What places a row in its partition.
#[derive(Clone, Copy)]
pub(super) struct Location<'a> {
    pub sort_key: &'a [u8],
    /// The first sort key, if the frame measures distances in it.
    pub measure: &'a Value,
}

impl Reach {
    /// None if any row may matter to any other.
    pub fn of(over: &Over) -> Option<Reach> {
        let mut reach =
            Reach { back: Extent::default(), ahead: Extent::default(), has_prefix: false };
        for call in &over.calls {
            match call {
                OverCall::Aggregate(_) => reach.add_frame(over)?,
                OverCall::Shift(Shift {
                    offset: Offset::Fixed(by), ignores_nulls: false, ..
                }) => {
                    reach.add_rows(*by);
                }
                OverCall::Rank(ranking) => {
                    reach.has_prefix = true;
                    reach.back.peers |= *ranking != Ranking::RowNumber;
                }
                _ => return None,
            }
        }
        Some(reach)
    }

    fn add_rows(&mut self, by: i64) {
        let extent = if by < 0 { &mut self.back } else { &mut self.ahead };
        extent.rows = extent.rows.max(by.unsigned_abs() as usize);
    }

    fn add_frame(&mut self, over: &Over) -> Option<()> {
        let [start, end] = &over.frame.bounds;
        self.has_prefix |= start.is_none();
        for bound in start.iter().chain([end.as_ref()?]) {
            if over.frame.rows {
                self.add_rows(bound.int());
                continue;
            }
            (self.back.peers, self.ahead.peers) = (true, true);
            let (is_back, distance) = match bound {
                Value::Int(_) => continue,
                // Twice as far covers whatever rounding the frame's own sums have.
                Value::Float(distance) => (*distance < 0.0, Value::Float(2.0 * distance.abs())),
                exact => (exact.wide() < 0, Value::Decimal(exact.wide().saturating_abs())),
            };
            let extent = if is_back { &mut self.back } else { &mut self.ahead };
            extent.distance = extent.distance.take().max(Some(distance));
        }
        Some(())
    }

    pub fn depends_on_peers(&self) -> bool {
        self.back.peers
    }
}

impl Extent {
    /// Whether `other`, which is `steps` rows from `own`, is within it.
    pub fn covers(&self, own: Location, other: Location, steps: usize) -> bool {
        if steps <= self.rows || self.peers && own.sort_key == other.sort_key {
            return true;
        }
        match (&self.distance, own.measure, other.measure) {
            (None, ..) | (_, Value::Null, _) | (_, _, Value::Null) => false,
            (Some(distance), Value::Float(own), other) => {
                let gap = (own - other.float()).abs();
                gap.is_nan() || gap <= distance.float()
            }
            (Some(distance), own, other) => {
                own.wide().abs_diff(other.wide()) <= distance.wide().unsigned_abs()
            }
        }
    }
}
