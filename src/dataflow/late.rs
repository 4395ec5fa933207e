//! The account of the rows that came too late for one operator.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::sync::lock;
use crate::types::{Batch, Origin};

/// Shared by the workers. What it holds does not depend on the order in which they add to it.
#[derive(Clone, Default)]
pub(crate) struct LateRows(Arc<Mutex<Account>>);

#[derive(Default)]
pub(crate) struct Account {
    pub dropped: u64,
    /// Rows that missed some of their windows, and were counted in the others.
    pub partly: u64,
    pub first: Option<LateRow>,
    /// How much further back the watermark would have had to be, for none to be late.
    pub shortfall: i64,
    /// The dropped rows that nobody has taken from here yet, if they are wanted.
    pub listed: Option<Vec<LateRow>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LateRow {
    pub origin: Origin,
    /// Its event time, or where it has lost that, the end of its window.
    pub time: i64,
    pub watermark: i64,
}

impl LateRows {
    pub fn new(lists: bool) -> Self {
        LateRows(Arc::new(Mutex::new(Account {
            listed: lists.then(Vec::new),
            ..Account::default()
        })))
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        lock(&self.0)
    }

    /// `deadline` is the least watermark at which the row is late.
    #[cold]
    pub(super) fn record(
        &self,
        batch: &Batch,
        row: usize,
        time: i64,
        deadline: i64,
        dropped: bool,
    ) {
        let origin = Origin(batch.marks.as_ref().map_or(0, |marks| marks.origins.get(row)));
        let late = LateRow { origin, time, watermark: batch.watermark(row) };
        let mut account = self.account();
        *if dropped { &mut account.dropped } else { &mut account.partly } += 1;
        if dropped && let Some(listed) = &mut account.listed {
            listed.push(late);
        }
        account.first = Some(account.first.map_or(late, |first| first.min(late)));
        account.shortfall =
            account.shortfall.max(late.watermark.saturating_sub(deadline).saturating_add(1));
    }

    /// Drops each row whose watermark has reached the deadline of its time in column `time`.
    pub(super) fn admit(&self, batch: Batch, time: usize, deadline: impl Fn(i64) -> i64) -> Batch {
        let (Some(marks), times) = (&batch.marks, batch.columns[time].ints()) else { return batch };
        let on_time = arrow_buffer::BooleanBuffer::collect_bool(batch.len, |row| {
            marks.watermarks[row] < deadline(times[row])
        });
        (!&on_time)
            .set_indices()
            .for_each(|row| self.record(&batch, row, times[row], deadline(times[row]), true));
        batch.filter(&on_time)
    }
}
