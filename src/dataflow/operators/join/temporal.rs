//! The temporal join by event time.
//!
//! It holds a left row until the left watermark has reached its time and the right has passed it,
//! and then joins it with the version that was valid. It keeps each key's versions from the last
//! one that a waiting row may need. A late version is never dropped, but only rows at or after the
//! watermark that it came under see it: earlier ones may have left already, and what they see must
//! not depend on that.

use serde::{Deserialize, Serialize};

use super::Joiner;
use crate::dataflow::LateRows;
use crate::dataflow::driver::{Operator, Tick, held};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Keyed, TimeOrder};
use crate::error::Result;
use crate::types::{Batch, NO_WATERMARK};

pub(in crate::dataflow) struct TemporalJoin {
    joiner: Joiner,
    times: [usize; 2],
    late: LateRows,
    waiting: TimeOrder,
    /// In the order of time, and then of arrival.
    versions: Keyed<Vec<Version>>,
    /// No left row that is still to be joined is earlier.
    released: i64,
}

#[derive(Serialize, Deserialize)]
struct Version {
    time: i64,
    watermark: i64,
    /// None for a delete.
    row: Option<Box<[u8]>>,
}

/// The place of the version that a row of this time sees.
fn valid_at(versions: &[Version], time: i64) -> Option<usize> {
    versions[..versions.partition_point(|it| it.time <= time)]
        .iter()
        .rposition(|it| it.watermark <= time)
}

impl TemporalJoin {
    pub fn new(joiner: Joiner, times: [usize; 2], late: LateRows) -> Self {
        let (times, versions) = (joiner.on_sides(times), Keyed::new(None));
        TemporalJoin {
            joiner,
            times,
            late,
            waiting: TimeOrder::new(times[0], &[]),
            versions,
            released: NO_WATERMARK,
        }
    }

    fn add_versions(&mut self, batch: &Batch, now: i64) {
        let (keys, packed) = (self.joiner.keys_of(1, batch), batch.pack());
        let origin = |row: usize| batch.marks.as_ref().map(|marks| marks.origins[row]);
        for (row, &time) in batch.columns[self.times[1]].ints().iter().enumerate() {
            // The old half of an update ends nothing: its version holds until the new one starts.
            let next = row + 1;
            let is_replaced = next < batch.len
                && batch.weight(next) > 0
                && origin(next) == origin(row)
                && keys.get(next) == keys.get(row);
            let Some(key) = keys.get(row).filter(|_| batch.weight(row) > 0 || !is_replaced) else {
                continue;
            };
            let id = self.versions.touch(key, now);
            let versions = &mut self.versions[id];
            // The deletion of an upsert stream may have no time, and then follows all that is known.
            let time = match batch.columns[self.times[1]].is_null(row) {
                true => batch
                    .watermark(row)
                    .max(versions.last().map_or(NO_WATERMARK, |it| it.time))
                    .saturating_add(1),
                false => time,
            };
            let version = Version {
                time,
                watermark: batch.watermark(row),
                row: (batch.weight(row) > 0).then(|| packed.get(row).into()),
            };
            versions.insert(versions.partition_point(|it| it.time <= time), version);
            versions.drain(..valid_at(versions, self.released).unwrap_or(0));
        }
    }
}

impl Operator for TemporalJoin {
    fn held(&self) -> usize {
        self.versions.keys.len() + self.waiting.len()
    }

    fn awaited(&mut self) -> Option<i64> {
        Some(self.waiting.first()?.saturating_add(1))
    }

    fn push(&mut self, side: usize, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        match side {
            0 => self
                .waiting
                .push(self.late.admit(batch, self.times[0], |time| time.saturating_add(1))),
            _ => self.add_versions(&batch, tick.now),
        }
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<i64> {
        self.released = tick.watermarks[0].min(held(tick.watermarks[1], 1));
        if let Some(due) = self.waiting.release(self.released) {
            let (keys, times) = (self.joiner.keys_of(0, &due), due.columns[self.times[0]].ints());
            let version = |row: usize| {
                let versions = &self.versions[keys.find(row, &self.versions.keys)?];
                Some((row as u32, versions[valid_at(versions, times[row])?].row.as_deref()?))
            };
            self.joiner.look_up(
                &due,
                &(0..due.len).filter_map(version).collect::<Vec<_>>(),
                tick.now,
                out,
            )?;
        }
        Ok(self.released)
    }
}

impl Durable for TemporalJoin {
    fn save(&self, out: &mut Saving) {
        out.rows(0, self.waiting.batches());
        self.versions.save(out, 1, |_, versions| versions);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.waiting.extend(from.rows(0, 0, 0)?);
        self.versions.restore(from, 1, |_, versions| versions)
    }
}
