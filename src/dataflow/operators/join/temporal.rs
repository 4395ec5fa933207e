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
use crate::dataflow::saved::{Durable, decode, encode};
use crate::dataflow::state::{Codec, Containers, Keyed, TimeOrder};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Side, Ttl};
use crate::types::{Batch, NO_WATERMARK};

pub(in crate::dataflow) struct TemporalJoin {
    joiner: Joiner,
    times: [usize; 2],
    late: LateRows,
    waiting: TimeOrder,
    histories: Keyed<History, Histories>,
    has_ttl: bool,
    /// No left row that is still to be joined is earlier.
    released: i64,
}

#[derive(Default, Serialize, Deserialize)]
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

/// A key's only timer: the event time at which it can be freed, if it has been deleted.
const DELETION: usize = 0;

struct Histories;

impl Codec<History> for Histories {
    fn encode(&self, history: &History, out: &mut Vec<u8>) -> Result<()> {
        encode(history, out)
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<History> {
        decode(bytes)
    }

    fn timers(&self, history: &History) -> [Option<i64>; 2] {
        [deletion_settled(&history.versions), None]
    }

    fn is_busy(&self, history: &History) -> bool {
        history.waiting > 0
    }
}

/// If the last version is a deletion, when all are [settled](Version::settled).
fn deletion_settled(versions: &[Version]) -> Option<i64> {
    versions.last().filter(|last| last.row.is_none())?;
    versions.iter().map(Version::settled).max()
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
            waiting: TimeOrder::new(times[Side::Left], &[], 0),
            histories: Keyed::with_codec(Histories, ttl),
            has_ttl: ttl.is_some(),
            released: NO_WATERMARK,
        }
    }

    fn add_versions(&mut self, batch: &Batch, now: i64) -> Result<()> {
        let (keys, packed) = (self.joiner.keys_of(Side::Right, batch), batch.pack());
        self.histories.load(&keys.rows)?;
        let origin = |row: usize| batch.marks.as_ref().map(|marks| marks.origins.get(row));
        for (row, &time) in batch.columns[self.times[Side::Right]].ints().iter().enumerate() {
            // The old half of an update ends nothing: its version holds until the new one starts.
            let next = row + 1;
            let is_replaced = next < batch.len
                && batch.weight(next) > 0
                && origin(next) == origin(row)
                && keys.get(next) == keys.get(row);
            if is_replaced && batch.weight(row) <= 0 {
                continue;
            }
            let Some(key) = keys.get(row) else { continue };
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
        Ok(())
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
        let settled = deletion_settled(versions);
        let is_gone = || valid_at(versions, released).is_none_or(|at| versions[at].row.is_none());
        if settled.is_some_and(|settled| settled <= released) && is_gone() {
            versions.clear();
        }
        if versions.is_empty() && *waiting == 0 {
            self.histories.remove(id);
        } else if let Some(settled) = settled.filter(|&settled| settled > released) {
            self.histories.timers[DELETION].set(id, settled);
        }
    }

    /// Counts left rows that begin to wait at `now`.
    fn add_waiting(&mut self, rows: &Batch, now: i64) -> Result<()> {
        let keys = self.joiner.keys_of(Side::Left, rows);
        self.histories.load(&keys.rows)?;
        for key in (0..rows.len).filter_map(|row| keys.get(row)) {
            let id = self.histories.touch(key, now);
            self.histories[id].waiting += 1;
        }
        Ok(())
    }

    /// Joins left rows that have waited long enough.
    fn join(&mut self, due: &Batch, now: i64, out: &mut Vec<Batch>) -> Result<()> {
        let (keys, times) =
            (self.joiner.keys_of(Side::Left, due), due.columns[self.times[Side::Left]].ints());
        self.histories.load(&keys.rows)?;
        let version = |row: usize| {
            let versions = &self.histories[keys.find(row, &self.histories.keys)?].versions;
            let partner = versions[valid_at(versions, times[row])?].row.as_deref()?;
            Some(Candidate { row: row as u32, partner })
        };
        self.joiner.look_up(due, &Vec::from_iter((0..due.len).filter_map(version)), now, out)?;
        let counted = if self.has_ttl { due.len } else { 0 };
        for row in 0..counted {
            if let Some(id) = keys.find(row, &self.histories.keys) {
                // The rows of a checkpoint of format 1 have not been counted.
                self.histories[id].waiting = self.histories[id].waiting.saturating_sub(1);
                if self.histories[id].versions.is_empty() {
                    self.tidy(id);
                }
            }
        }
        Ok(())
    }
}

/// Up to where left rows can be joined.
fn releasable(tick: &Tick) -> Watermark {
    tick.watermarks[Side::Left].min(tick.watermarks[Side::Right].held_back(1))
}

impl Operator for TemporalJoin {
    fn held(&self) -> usize {
        self.histories.held() + self.waiting.len()
    }

    fn open(&mut self, tick: &Tick) -> Result<()> {
        self.histories.expire(tick.now);
        Ok(())
    }

    fn timer(&self) -> Option<i64> {
        self.histories.next_expiry()
    }

    fn awaited(&mut self) -> Option<i64> {
        Some(self.waiting.first()?.saturating_add(1))
    }

    fn push(&mut self, side: Side, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        if side == Side::Right {
            return self.add_versions(&batch, tick.now);
        }
        let rows = self.late.admit(batch, self.times[Side::Left], |time| time.saturating_add(1));
        if self.has_ttl {
            self.add_waiting(&rows, tick.now)?;
        }
        self.waiting.push(rows);
        Ok(())
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(due) = self.waiting.release_part(releasable(tick).millis())? else {
            return Ok(false);
        };
        self.join(&due, tick.now, out)?;
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        self.released = releasable(tick).millis();
        if let Some(due) = self.waiting.release(self.released) {
            self.join(&due, tick.now, out)?;
        }
        if !tick.ended() {
            while let Some(id) = self.histories.pop_timer(DELETION, self.released)? {
                self.tidy(id);
            }
        }
        Ok(releasable(tick))
    }
}

impl Durable for TemporalJoin {
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.waiting), (1, &mut self.histories)]
    }
}
