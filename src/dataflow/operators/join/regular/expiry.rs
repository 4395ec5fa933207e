//! The TTL of the regular join.
//!
//! Each row has one more column, with the time at which it expires, and no other state is needed. In an inner
//! join a row is passed over from that time on. In any other, a row's result depends on the absence of others, so
//! the rows of a key live until the last of them has expired, on both sides.
//!
//! Expired rows are freed by a sweep, which retracts them in the arrangement and gives no results. The rows
//! of an inner join that are on disk need none, since they are void there once they have expired.

use std::ops::RangeInclusive;

use super::ArrangedInput;
use crate::dataflow::arrangement::{Arrangement, Changes, CountedRuns, Position};
use crate::dataflow::disk::NEVER;
use crate::dataflow::operator::PIECE;
use crate::dataflow::state::Keys;
use crate::error::Result;
use crate::plan::{Side, Ttl};
use crate::types::{Batch, Column, DataType};

/// A sweep goes through the hashes in this many steps, an epoch each, so that no result waits for all of it.
const SWEEP_STEPS: u64 = 16;

/// A step ends early once it has read this many rows from disk.
const MOST_COLD_ROWS: usize = 16 * PIECE;

pub(super) struct Expiry {
    ttl: [Ttl; 2],
    /// Whether the rows of a key expire together.
    pub by_key: bool,
    /// The earliest and the latest time at which a row has been due to expire, of those that ever do.
    earliest: i64,
    latest: Option<i64>,
    sweep: Option<Sweep>,
    /// Whether it has rows from a checkpoint, and has yet to plan their sweeps.
    pub is_resumed: bool,
}

#[derive(Clone, Copy)]
struct Sweep {
    begins_at: i64,
    /// The first hash that it has not been through.
    next_hash: u64,
}

/// A turn's changes of one input, with their times of expiry.
#[derive(Default)]
pub(super) struct Admitted {
    /// What changes the result.
    pub changes: Vec<Batch>,
    /// What only gives a later time to rows that stay.
    pub prolonged: Vec<Batch>,
    /// The rows that the turn has touched, and has left as they were.
    pub renewed: Vec<Batch>,
}

/// The copies of a row that expire at one time.
struct Copies {
    expiry: i64,
    count: i64,
}

/// Some rows of a batch, each with a time of expiry and a weight.
#[derive(Default)]
struct Stamped {
    rows: Vec<u32>,
    expiries: Vec<i64>,
    weights: Vec<i64>,
}

impl Stamped {
    fn push(&mut self, row: u32, expiry: i64, weight: i64) {
        if weight != 0 {
            self.rows.push(row);
            self.expiries.push(expiry);
            self.weights.push(weight);
        }
    }

    fn of(self, batch: &Batch) -> Vec<Batch> {
        if self.rows.is_empty() {
            return Vec::new();
        }
        vec![with_expiries(batch.take(&self.rows), self.expiries).weighted(self.weights)]
    }
}

fn with_expiries(batch: Batch, expiries: Vec<i64>) -> Batch {
    batch.beside([Column::from_ints(DataType::BigInt, expiries, None)])
}

fn expiries(rows: &Batch) -> &[i64] {
    rows.columns[rows.columns.len() - 1].ints()
}

#[inline]
pub(super) fn expiry_at(runs: &CountedRuns, position: Position) -> i64 {
    expiries(&runs.at(position).rows)[position.row as usize]
}

impl Expiry {
    pub fn new(ttl: [Ttl; 2], by_key: bool) -> Expiry {
        Expiry { ttl, by_key, earliest: NEVER, latest: None, sweep: None, is_resumed: false }
    }

    pub fn timer(&self) -> Option<i64> {
        self.sweep.map(|sweep| sweep.begins_at)
    }

    /// Has a sweep free these rows, which have their times of expiry.
    fn schedule(&mut self, rows: &Batch) {
        let finite = || expiries(rows).iter().copied().filter(|&expiry| expiry != NEVER);
        let Some(earliest) = finite().min() else { return };
        self.earliest = self.earliest.min(earliest);
        self.latest = self.latest.max(finite().max());
        self.sweep.get_or_insert(Sweep { begins_at: earliest, next_hash: 0 });
    }

    /// Gives times of expiry to a turn's changes. The retraction of a row that is gone is dropped.
    pub fn admit(
        &mut self,
        side: Side,
        batches: Vec<Batch>,
        input: &ArrangedInput,
        now: i64,
    ) -> Result<Admitted> {
        let expiry = self.ttl[side].map_or(NEVER, |ttl| now.saturating_add(ttl));
        let admitted = if batches.iter().all(|batch| batch.weights.is_none()) {
            let stamp = |batch: Batch| {
                let rows = batch.len;
                with_expiries(batch, vec![expiry; rows])
            };
            Admitted { changes: batches.into_iter().map(stamp).collect(), ..Admitted::default() }
        } else {
            self.admit_updating(&Batch::concat(&batches), input, expiry, now)?
        };
        for rows in admitted.changes.iter().chain(&admitted.prolonged) {
            self.schedule(rows);
        }
        Ok(admitted)
    }

    fn admit_updating(
        &self,
        batch: &Batch,
        input: &ArrangedInput,
        expiry: i64,
        now: i64,
    ) -> Result<Admitted> {
        let ids = Keys::with_capacity(batch.len).intern_all(&batch.pack());
        let key_hashes = input.layout.key_hashes(batch);
        let row_hashes = input.layout.row_hashes(batch);
        // The changes of each row come together, in the order of their arrival.
        let mut order: Vec<u32> = (0..batch.len as u32).collect();
        order.sort_by_key(|&row| (key_hashes[row as usize], ids[row as usize]));
        let runs = input.runs_for(|| key_hashes.clone())?;
        let located = runs.locate(&Vec::from_iter(order.iter().map(|&it| key_hashes[it as usize])));

        let (mut changes, mut prolonged, mut renewed): (Stamped, Stamped, Stamped) =
            Default::default();
        let mut done = 0;
        for same in order.chunk_by(|&a, &b| ids[a as usize] == ids[b as usize]) {
            let (row, firsts) = (same[0], located.of(done));
            done += same.len();
            let weights = || same.iter().map(|&change| batch.weight(change as usize));
            if weights().all(|weight| weight > 0) {
                changes.push(row, expiry, weights().sum());
                continue;
            }
            let positions =
                firsts.iter().flat_map(|&it| runs.with_row_hash(it, row_hashes[row as usize]));
            let copies = self.copies(batch, row as usize, &runs, positions, now);
            let before: i64 = copies.iter().map(|copies| copies.count).sum();
            let after = weights().fold(before, |count, weight| (count + weight).max(0));
            let mut to_retract = (before - after).max(0);
            for Copies { expiry: former, count } in copies {
                let retracted = count.min(to_retract);
                to_retract -= retracted;
                changes.push(row, former, -retracted);
                prolonged.push(row, former, retracted - count);
                prolonged.push(row, expiry, count - retracted);
            }
            changes.push(row, expiry, (after - before).max(0));
            if after == before && after > 0 {
                renewed.push(row, expiry, 1);
            }
        }
        Ok(Admitted {
            changes: changes.of(batch),
            prolonged: prolonged.of(batch),
            renewed: renewed.of(batch),
        })
    }

    /// The live copies of a row of `batch` among the updates at `positions`, the oldest first.
    fn copies(
        &self,
        batch: &Batch,
        row: usize,
        runs: &CountedRuns,
        positions: impl Iterator<Item = Position>,
        now: i64,
    ) -> Vec<Copies> {
        let mut all: Vec<Copies> = Vec::new();
        for position in positions {
            let expiry = expiry_at(runs, position);
            let is_live = self.by_key || expiry > now;
            if is_live
                && batch.compare_rows(row, &runs.at(position).rows, position.row as usize).is_eq()
            {
                all.push(Copies { expiry, count: *runs.weight(position) });
            }
        }
        all.sort_by_key(|copies| copies.expiry);
        let mut net = Vec::new();
        for same in all.chunk_by(|a, b| a.expiry == b.expiry) {
            let count = same.iter().map(|copies| copies.count).sum();
            if count > 0 {
                net.push(Copies { expiry: same[0].expiry, count });
            }
        }
        net
    }

    /// Whether a row may have expired that has not been freed.
    pub fn may_have_expired(&self, now: i64) -> bool {
        self.earliest <= now
    }

    /// Frees what has expired of the keys with these hashes.
    pub fn free(
        &self,
        mut hashes: Vec<u64>,
        inputs: &mut [ArrangedInput; 2],
        now: i64,
    ) -> Result<()> {
        hashes.sort_unstable();
        hashes.dedup();
        let [left, right] = inputs.each_ref().map(|input| {
            if self.by_key { input.runs_for(|| hashes.clone()) } else { Ok(input.runs_in_memory()) }
        });
        let runs = [left?, right?];
        let located = runs.each_ref().map(|runs| runs.locate(&hashes));
        let mut expired = [Vec::new(), Vec::new()];
        for number in 0..hashes.len() {
            if self.by_key && has_live_row(&runs, located.each_ref().map(|it| it.of(number)), now) {
                continue;
            }
            for side in Side::BOTH {
                let all =
                    located[side].of(number).iter().flat_map(|&it| runs[side].all_of_hash(it));
                expired[side].extend(all.filter(|&it| expiry_at(&runs[side], it) <= now));
            }
        }
        for side in Side::BOTH {
            let positions = &expired[side];
            if let Some(&first) = positions.first() {
                let rows = runs[side].gather(positions, 0..runs[side].at(first).rows.columns.len());
                let weights = positions.iter().map(|&it| -runs[side].weight(it)).collect();
                inputs[side].write(vec![rows.weighted(weights)]);
            }
        }
        Ok(())
    }

    /// Takes the next step of the sweep, if that is due.
    pub fn sweep(&mut self, inputs: &mut [ArrangedInput; 2], now: i64) -> Result<()> {
        if std::mem::take(&mut self.is_resumed) {
            self.earliest = i64::MIN;
            self.latest = self.ttl.iter().flatten().max().map(|ttl| now.saturating_add(*ttl));
            self.sweep = Some(Sweep { begins_at: now, next_hash: 0 });
        }
        if !self.by_key {
            inputs
                .iter_mut()
                .flat_map(|input| &mut input.arrangement)
                .for_each(|it| it.expire(now));
        }
        let Some(Sweep { begins_at, next_hash }) = self.sweep.filter(|it| it.begins_at <= now)
        else {
            return Ok(());
        };
        let begins_at = if next_hash == 0 { now } else { begins_at };
        let mortal = Side::BOTH.into_iter().filter(|&side| self.ttl[side].is_some());
        let mortal: Vec<_> = mortal.flat_map(|side| &inputs[side].arrangement).collect();
        let runs: Vec<_> = mortal.iter().map(|arrangement| arrangement.runs()).collect();
        let chunks = || runs.iter().flat_map(CountedRuns::chunks);
        let least = chunks().map(|chunk| chunk.updates().key_hashes[0]).min().unwrap_or(0);
        let greatest = chunks().map(|chunk| chunk.last_hash()).max().unwrap_or(0);
        let mut last_hash = next_hash.max(least).saturating_add((greatest - least) / SWEEP_STEPS);
        if last_hash >= greatest {
            last_hash = u64::MAX;
        }
        let mut hashes = Vec::new();
        if self.by_key {
            for arrangement in &mortal {
                last_hash =
                    add_expired_on_disk(arrangement, next_hash..=last_hash, now, &mut hashes)?;
            }
        }
        for chunk in chunks() {
            add_expired(chunk.updates(), &(next_hash..=last_hash), now, &mut hashes);
        }
        self.free(hashes, inputs, now)?;
        self.sweep = match last_hash.checked_add(1) {
            Some(next_hash) => Some(Sweep { begins_at, next_hash }),
            None => self.sweep_after(begins_at),
        };
        Ok(())
    }

    /// The sweep that follows one which began at this time. Sweeping twice in a TTL costs a few looks at each
    /// row, and holds half as many again as are alive.
    fn sweep_after(&self, began_at: i64) -> Option<Sweep> {
        let latest = self.latest.filter(|&latest| latest > began_at)?;
        let shortest_ttl = self.ttl.iter().flatten().min()?;
        let begins_at = latest.min(began_at.saturating_add(shortest_ttl / 2 + 1));
        Some(Sweep { begins_at, next_hash: 0 })
    }
}

/// Adds the hash of each expired row of a chunk that is within `range`.
fn add_expired(chunk: &Changes, range: &RangeInclusive<u64>, now: i64, hashes: &mut Vec<u64>) {
    let from = chunk.key_hashes.partition_point(|hash| hash < range.start());
    let to = chunk.key_hashes.partition_point(|hash| hash <= range.end());
    for (&hash, &expiry) in chunk.key_hashes[from..to].iter().zip(&expiries(&chunk.rows)[from..to])
    {
        if expiry <= now {
            hashes.push(hash);
        }
    }
}

/// Likewise for the rows on disk. Gives the last hash that it has been through.
fn add_expired_on_disk(
    arrangement: &Arrangement,
    range: RangeInclusive<u64>,
    now: i64,
    hashes: &mut Vec<u64>,
) -> Result<u64> {
    let (mut last_hash, mut read) = (*range.end(), 0);
    let Some(cold) = arrangement.cold() else { return Ok(last_hash) };
    let mut scan = cold.table.scan(*range.start())?;
    while let Some(hash) = scan.peek().filter(|&hash| hash <= last_hash) {
        scan.step(&mut |entry| {
            if entry.expires <= now {
                hashes.push(hash);
            }
            Ok(())
        })?;
        read += 1;
        if read == MOST_COLD_ROWS {
            last_hash = hash;
        }
    }
    Ok(last_hash)
}

/// Whether either input has a live row of a key, given the first of its updates in each run.
///
/// A key that is in use has its proof in a new run of one input, and may have any number of expired rows in the
/// other. So the search starts at the newest runs, and goes through both inputs in step.
fn has_live_row(runs: &[CountedRuns; 2], firsts: [&[Position]; 2], now: i64) -> bool {
    let mut expiries = Side::BOTH.map(|side| {
        let runs = &runs[side];
        let positions = firsts[side].iter().rev().flat_map(|&first| runs.all_of_hash(first));
        positions.map(|position| expiry_at(runs, position))
    });
    loop {
        match expiries.each_mut().map(Iterator::next).into_iter().flatten().max() {
            Some(expiry) if expiry > now => return true,
            Some(_) => {}
            None => return false,
        }
    }
}
