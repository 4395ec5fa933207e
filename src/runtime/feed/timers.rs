//! What the clock does to partitions that have been caught up with: they fall silent, and their last rows move the
//! watermark.

use super::ReadState;
use crate::runtime::accounts::Account;
use crate::runtime::ledger::Ledger;

impl ReadState {
    /// Notes since when each partition whose silence matters has been caught up with.
    pub(super) fn note_silences(&mut self, ledger: &mut Ledger, now: i64) {
        for table in ledger.tables.iter_mut().filter(|table| table.minds_silence()) {
            let mut is_silent = true;
            for &partition in &table.open {
                let account = &mut ledger.partitions[partition];
                if account.is_own && !self.readers.is_caught_up(partition) {
                    account.silent_since = None;
                } else if account.is_own && account.silent_since.is_none() {
                    account.silent_since = Some(now);
                    self.peers.has_news |= ledger.is_shared;
                }
                is_silent &= account.silent_since.is_some();
            }
            table.silent_since = if is_silent { table.silent_since.or(Some(now)) } else { None };
        }
    }

    /// Moves the watermarks that have waited for the clock. Gives the processing time at which the next is due.
    pub(super) fn release_watermarks(&mut self, ledger: &mut Ledger, now: i64) -> Option<i64> {
        let mut timers = Vec::new();
        for table in &mut ledger.tables {
            for index in 0..table.open.len() {
                let partition = table.open[index];
                let Account { generator, is_own: true, .. } = &mut ledger.partitions[partition]
                else {
                    continue;
                };
                let Some(timer) = generator.timer(&table.timing, table.reached) else { continue };
                if timer > now {
                    timers.push(timer);
                } else if self.readers.is_caught_up(partition) {
                    generator.on_timer(&table.timing, table.reached, now);
                    table.note_reached(generator);
                    self.has_moved_watermark = true;
                }
            }
        }
        timers.into_iter().min()
    }
}
