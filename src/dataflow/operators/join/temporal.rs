//! The temporal join by event time.
//!
//! It holds a left row until the left watermark has reached its time and the right has passed it,
//! and then joins it with the version that was valid. It keeps each key's versions from the last
//! one that a waiting row may need. A late version is never dropped, but only rows at or after the
//! watermark that it came under see it: earlier ones may have left already, and what they see must
//! not depend on that.
//!
//! A key is freed once the watermarks have passed its deletion. With a TTL, it is also freed when it has
//! had no version and no left row for that long.

use serde::{Deserialize, Serialize};

use super::{Candidate, Joiner};
use crate::dataflow::LateRows;
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Keyed, TimeOrder, Timers};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Side, Ttl};
use crate::types::{Batch, NO_WATERMARK};

pub(in crate::dataflow) struct TemporalJoin {
    joiner: Joiner,
    times: [usize; 2],
    late: LateRows,
    waiting: TimeOrder,
    histories: Keyed<History>,
    has_ttl: bool,
    /// The event times at which deleted keys can be freed.
    deletions: Timers,
    /// No left row that is still to be joined is earlier.
    released: i64,
}

#[derive(Default)]
struct History {
    /// In the order of time, and then of arrival.
    versions: Vec<Version>,
    /// How many left rows of this key wait. They are counted only under a TTL, which must spare the key.
    waiting: usize,
}

#[derive(Serialize, Deserialize)]
struct Version {
    time: i64,
    watermark: i64,
    /// None for a delete.
    row: Option<Box<[u8]>>,
}

impl Version {
    /// Once the rows up to this time have left, no row that is still to come can miss it.
    fn settled(&self) -> i64 {
        self.time.max(self.watermark)
    }
}

/// The place of the version that a row of this time sees.
///
/// A deletion does not hide a late version that came when the deletion could have been freed. Otherwise
/// what a row sees would depend on the size of epochs.
fn valid_at(versions: &[Version], time: i64) -> Option<usize> {
    let mut valid: Option<usize> = None;
    for place in (0..versions.partition_point(|it| it.time <= time)).rev() {
        let version = &versions[place];
        let is_hidden =
            valid.is_some_and(|deletion| version.watermark <= versions[deletion].settled());
        if version.watermark <= time && !is_hidden {
            valid = Some(place);
            if version.row.is_some() {
                break;
            }
        }
    }
    valid
}

impl TemporalJoin {
    pub fn new(joiner: Joiner, times: [usize; 2], ttl: Ttl, late: LateRows) -> Self {
        let times = joiner.on_sides(times);
        TemporalJoin {
            joiner,
            times,
            late,
            waiting: TimeOrder::new(times[Side::Left], &[]),
            histories: Keyed::new(ttl),
            has_ttl: ttl.is_some(),
            deletions: Timers::default(),
            released: NO_WATERMARK,
        }
    }

    fn add_versions(&mut self, batch: &Batch, now: i64) {
        let (keys, packed) = (self.joiner.keys_of(Side::Right, batch), batch.pack());
        let origin = |row: usize| batch.marks.as_ref().map(|marks| marks.origins[row]);
        for (row, &time) in batch.columns[self.times[Side::Right]].ints().iter().enumerate() {
            // The old half of an update ends nothing: its version holds until the new one starts.
            let next = row + 1;
            let is_replaced = next < batch.len
                && batch.weight(next) > 0
                && origin(next) == origin(row)
                && keys.get(next) == keys.get(row);
            let Some(key) = keys.get(row).filter(|_| batch.weight(row) > 0 || !is_replaced) else {
                continue;
            };
            let id = self.histories.touch(key, now);
            let versions = &mut self.histories[id].versions;
            // The deletion of an upsert stream may have no time, and then follows all that is known.
            let time = match batch.columns[self.times[Side::Right]].is_null(row) {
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
            self.tidy(id);
        }
    }

    /// Drops the versions of a key that no row can see any more, and the key if none is left.
    fn tidy(&mut self, id: u32) {
        let (History { versions, waiting }, released) = (&mut self.histories[id], self.released);
        let (valid, mut place) = (valid_at(versions, released).unwrap_or(0), 0);
        if valid > 0 {
            versions.retain(|version| {
                place += 1;
                place > valid || version.watermark > released
            });
        }
        if versions.last().is_some_and(|last| last.row.is_none()) {
            let settled = versions.iter().map(Version::settled).max().unwrap_or(NO_WATERMARK);
            if settled > released {
                self.deletions.set(id, settled);
            } else if valid_at(versions, released).is_none_or(|at| versions[at].row.is_none()) {
                versions.clear();
            }
        }
        if versions.is_empty() && *waiting == 0 {
            self.deletions.cancel(id);
            self.histories.remove(id);
        }
    }

    /// Counts left rows that begin to wait at `now`. None is for those of a checkpoint, which renew no key.
    fn add_waiting(&mut self, rows: &Batch, now: Option<i64>) {
        let keys = self.joiner.keys_of(Side::Left, rows);
        for key in (0..rows.len).filter_map(|row| keys.get(row)) {
            let known = self.histories.keys.find(key).filter(|_| now.is_none());
            let id = known.unwrap_or_else(|| self.histories.touch(key, now.unwrap_or(0)));
            self.histories[id].waiting += 1;
        }
    }
}

impl Operator for TemporalJoin {
    fn held(&self) -> usize {
        self.histories.keys.len() + self.waiting.len()
    }

    fn open(&mut self, tick: &Tick) {
        for (id, _) in self.histories.expire(tick.now, |history| history.waiting > 0) {
            self.deletions.cancel(id);
        }
    }

    fn timer(&self) -> Option<i64> {
        self.histories.next_expiry()
    }

    fn awaited(&mut self) -> Option<i64> {
        Some(self.waiting.first()?.saturating_add(1))
    }

    fn push(&mut self, side: Side, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        if side == Side::Right {
            self.add_versions(&batch, tick.now);
            return Ok(());
        }
        let rows = self.late.admit(batch, self.times[Side::Left], |time| time.saturating_add(1));
        if self.has_ttl {
            self.add_waiting(&rows, Some(tick.now));
        }
        self.waiting.push(rows);
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        let released = tick.watermarks[Side::Left].min(tick.watermarks[Side::Right].held_back(1));
        self.released = released.millis();
        if let Some(due) = self.waiting.release(self.released) {
            let (keys, times) =
                (self.joiner.keys_of(Side::Left, &due), due.columns[self.times[Side::Left]].ints());
            let version = |row: usize| {
                let versions = &self.histories[keys.find(row, &self.histories.keys)?].versions;
                let partner = versions[valid_at(versions, times[row])?].row.as_deref()?;
                Some(Candidate { row: row as u32, partner })
            };
            self.joiner.look_up(
                &due,
                &(0..due.len).filter_map(version).collect::<Vec<_>>(),
                tick.now,
                out,
            )?;
            let counted = if self.has_ttl { due.len } else { 0 };
            for row in 0..counted {
                if let Some(id) = keys.find(row, &self.histories.keys) {
                    self.histories[id].waiting -= 1;
                    if self.histories[id].versions.is_empty() {
                        self.tidy(id);
                    }
                }
            }
        }
        while let Some(id) = self.deletions.pop(self.released) {
            self.tidy(id);
        }
        Ok(released)
    }
}

impl Durable for TemporalJoin {
    fn save(&self, out: &mut Saving) {
        out.rows(0, self.waiting.batches());
        self.histories.save(out, 1, |_, history| &history.versions);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.histories.restore(from, 1, |_, versions| History { versions, waiting: 0 })?;
        let waiting = from.rows(0, Side::Left, 0)?;
        if self.has_ttl {
            waiting.iter().for_each(|rows| self.add_waiting(rows, None));
        }
        self.waiting.extend(waiting);
        for id in Vec::from_iter(self.histories.keys.ids()) {
            self.tidy(id);
        }
        Ok(())
    }
}
