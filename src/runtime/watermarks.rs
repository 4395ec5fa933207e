//! From the watermarks of partitions to those of their tables, when some are silent.

use super::accounts::{Account, Accounts, Counts};
use super::bookmarks::{Label, SavedTable};
use super::generator::Generator;
use crate::connectors::{Provenance, Timing};
use crate::dataflow::END;
use crate::types::{Blob, NO_WATERMARK};

/// How often, in milliseconds, a watermark that follows the clock is brought up to date.
const ADVANCE_STEP: i64 = 100;

#[derive(Default)]
pub(super) struct Table {
    pub timing: Timing,
    /// Tables that feed the same event-time operator have the same.
    pub group: usize,
    /// The partitions that have not ended, and how many it has had in all.
    pub open: Vec<usize>,
    pub partitions: usize,
    pub is_discovering: bool,
    /// The most rows that one of its chunks has had.
    pub longest_chunk: usize,
    /// See [`Discovery::keeps_positions`](crate::connectors::Discovery::keeps_positions).
    pub source_keeps_positions: bool,
    /// What checkpoints hold of its source.
    pub label: Option<Label>,
    pub provenance: Option<Provenance>,
    pub memory: Blob,
    /// Of the partitions whose accounts have been closed.
    pub forgotten: Counts,
    /// Whether operators were built on its having one partition.
    pub is_ordered: bool,
    /// Whether a checkpoint has said so.
    pub is_order_settled: bool,
    /// In a catch-up, the watermark goes no further than this, even at the end of its rows.
    pub ceiling: i64,
    /// With which it closed the last epoch.
    pub watermark: i64,
    /// The greatest that any of its partitions has had, and likewise with those that are not yet in force.
    pub greatest: i64,
    pub reached: i64,
    /// Since when all of it has been caught up with.
    pub silent_since: Option<i64>,
    pub is_idle: bool,
    /// Where the watermark stood when it began to follow the clock.
    stood: Option<i64>,
}

impl Table {
    pub fn new(timing: Timing, group: usize) -> Table {
        let (watermark, greatest, reached) = (NO_WATERMARK, NO_WATERMARK, NO_WATERMARK);
        Table { timing, group, watermark, greatest, reached, ceiling: END, ..Table::default() }
    }

    pub fn restore(&mut self, saved: &SavedTable) {
        (self.watermark, self.greatest, self.reached) =
            (saved.watermark, saved.greatest, saved.greatest);
        (self.is_ordered, self.partitions) = (saved.is_ordered, saved.partitions_seen);
        self.is_order_settled = true;
        self.memory = saved.memory.clone();
    }

    /// If so, its rows are judged by the table's watermark, under which they are still in one order.
    pub fn has_outgrown_order(&self) -> bool {
        self.is_ordered && self.partitions > 1
    }

    pub fn note_reached(&mut self, generator: &Generator) {
        self.greatest = self.greatest.max(generator.watermark);
        self.reached = self.reached.max(generator.reached());
    }

    pub fn has_read(&mut self) {
        (self.silent_since, self.stood, self.is_idle) = (None, None, false);
    }

    pub fn minds_silence(&self) -> bool {
        self.timing.idle_timeout.or(self.timing.advance_after).is_some()
    }

    fn idle_at(&self, silent_since: Option<i64>) -> Option<i64> {
        Some(silent_since?.saturating_add(self.timing.idle_timeout?))
    }

    pub fn advances_at(&self) -> Option<i64> {
        Some(self.silent_since?.saturating_add(self.timing.advance_after?))
    }

    /// Where time stands for a table whose own watermark is `own`, which an empty partition voids.
    fn standing(&self, own: i64, accounts: &Accounts) -> Option<i64> {
        let known = |&partition: &usize| {
            let account = &accounts[partition];
            Some(account.position()).filter(|&it| it != NO_WATERMARK).or(account.generator.leap)
        };
        Some(own)
            .filter(|&it| it != NO_WATERMARK)
            .or_else(|| self.open.iter().filter_map(known).min())
    }

    /// The processing time at which silence moves its watermark. The last epoch was at `last`.
    pub fn timer(&self, accounts: &Accounts, last: i64) -> Option<i64> {
        if !self.minds_silence() || self.watermark == END {
            return None;
        }
        let waking =
            self.open.iter().map(|&partition| &accounts[partition]).filter(|it| !it.is_idle);
        let silences =
            waking.map(|it| it.silent_since).chain((!self.is_idle).then_some(self.silent_since));
        let advancing = match self.advances_at() {
            Some(time) if self.standing(self.watermark, accounts).is_some() => Some(time),
            _ => None,
        };
        let advancing = advancing.map(|from| from.max(last).saturating_add(ADVANCE_STEP));
        silences.filter_map(|since| self.idle_at(since)).chain(advancing).min()
    }

    /// The watermark that its own partitions and the clock give it.
    fn own(&mut self, accounts: &mut Accounts, now: i64) -> i64 {
        if self.open.is_empty() && !self.is_discovering {
            return END;
        }
        for &partition in &self.open {
            let account = &mut accounts[partition];
            account.is_idle = self.idle_at(account.silent_since).is_some_and(|time| time <= now);
        }
        self.is_idle = self.idle_at(self.silent_since).is_some_and(|time| time <= now);
        let open = || self.open.iter().map(|&partition| &accounts[partition]);
        let busy = open().filter(|account| !account.is_idle).map(Account::position).min();
        let own = busy.or_else(|| open().map(Account::position).max()).unwrap_or(self.greatest);
        let own = own.max(self.watermark);
        let Some(from) = self.advances_at().filter(|&from| from <= now) else {
            return own.min(END - 1);
        };
        self.stood = self.stood.or_else(|| self.standing(own, accounts));
        self.stood.map_or(own, |stood| own.max(stood.saturating_add(now - from))).min(END - 1)
    }
}

/// Gives the watermark with which each table closes an epoch.
pub(super) fn close(tables: &mut [Table], accounts: &mut Accounts, now: i64) -> Vec<i64> {
    let own: Vec<_> = tables.iter_mut().map(|table| table.own(accounts, now)).collect();
    // An idle table holds back none of the others that feed the same operator.
    let among_others = |(table, &watermark): (&Table, &i64)| {
        let group = || {
            tables
                .iter()
                .zip(&own)
                .filter(|(other, own)| other.group == table.group && **own != END)
        };
        let busy = || group().filter(|(other, _)| !other.is_idle).map(|(_, own)| *own).min();
        let others = table.is_idle.then(|| busy().or_else(|| group().map(|(_, own)| *own).max()));
        others.flatten().map_or(watermark, |others| others.max(watermark)).min(table.ceiling)
    };
    let closing: Vec<_> = tables.iter().zip(&own).map(among_others).collect();
    for (table, &watermark) in tables.iter_mut().zip(&closing) {
        table.watermark = watermark;
        for &partition in &table.open {
            // Results have left up to there, so that is what its next rows are judged by.
            if accounts[partition].position() < watermark {
                accounts[partition].generator.raise(watermark);
            }
        }
    }
    closing
}
