//! The account of each partition, kept in the order of its chunks however they are decoded.
//!
//! A worker that has decoded a chunk enters its [`Summary`]. Once all the chunks before it have been
//! entered, it learns the watermark and the line at which its own begins, and can send it on.

use std::collections::{HashMap, VecDeque};

use super::checkpoint::Order;
use super::watermarks::{self, Table};
use crate::error::Error;
use crate::types::NO_WATERMARK;

#[derive(Default)]
pub(super) struct Ledger {
    pub partitions: Vec<Account>,
    /// One for each scan.
    pub tables: Vec<Table>,
    /// The last two epochs, which are all that can be open.
    pub epochs: VecDeque<Epoch>,
    /// How many epochs have been started, and the processing time of the last.
    pub started: u64,
    pub now: i64,
    /// No more will be, either by the user's wish or for a fault in the input.
    pub is_halted: bool,
    pub fault: Option<Error>,
    /// The partitions by their tables and names.
    pub numbers: HashMap<(usize, String), usize>,
    /// Whether other processes read some of them, whose reports an epoch waits for.
    pub is_shared: bool,
    /// The checkpoint in hand, and how many workers have saved their part.
    pub order: Option<Order>,
    pub saved: usize,
    /// What the user has yet to be told.
    pub notes: Vec<String>,
}

#[derive(Default)]
pub(super) struct Account {
    pub name: String,
    /// What its records are numbered as, such as "line".
    unit: &'static str,
    pub table: usize,
    /// Whether it is read here. If not, another process reads it, or an earlier run did.
    pub is_own: bool,
    /// How far its chunks have been handed out, if the job keeps track of that.
    pub offset: Option<u64>,
    pub has_ended: bool,
    /// The watermark that its rows so far have made, or that of its table if that has gone ahead.
    pub watermark: i64,
    /// What its first row says the watermark can safely be, before that row has been read.
    pub hold: i64,
    /// The watermark of its last row, if that was too far ahead to count alone.
    pub leap: Option<i64>,
    /// The largest step that one row has made its watermark take, if that was a large one.
    pub jump: Option<Jump>,
    /// How far its last chunk moved the watermark, if that is known.
    pub stride: Option<i64>,
    /// The number of its next record.
    pub line: u64,
    pub rows: u64,
    /// When it last had rows, and since when it has been seen to be caught up with.
    pub last_read: Option<i64>,
    pub silent_since: Option<i64>,
    pub is_idle: bool,
    /// The records that were passed over as unreadable, and the rows dropped for having no time.
    pub ignored: Tally,
    pub timeless: Tally,
}

#[derive(Clone, Copy)]
pub(super) struct Jump {
    pub line: u64,
    pub from: i64,
    pub to: i64,
}

/// How many, and the first.
pub(super) type Tally<First = Error> = (u64, Option<First>);

/// What the chunks after one need to know of it. Lines count from its start.
pub(super) struct Summary {
    pub partition: usize,
    pub first_line: Option<u64>,
    pub lines: u64,
    pub rows: u64,
    pub watermark: i64,
    /// The watermark that the source itself has set after its rows.
    pub given: Option<i64>,
    /// Under `max-jump`, the watermark that each row would make: each depends on those before.
    pub proposed: Option<Vec<i64>>,
    pub fault: Option<(u32, Error)>,
    pub ignored: Tally<(u32, Error)>,
    pub timeless: Tally<(u32, Error)>,
}

/// Where a chunk begins.
pub(super) struct Start {
    pub watermark: i64,
    pub line: u64,
    /// The watermark before each row, where the chunk could not tell it by itself.
    pub marks: Option<Vec<i64>>,
}

#[derive(Default)]
pub(super) struct Epoch {
    /// By the chunk's number, until it is settled.
    entered: Vec<Option<Summary>>,
    /// For the chunks that are settled, until they are sent. None for one after a fault, which is void.
    pub starts: Vec<Option<Start>>,
    /// The partitions that were read from, in the order of the chunks.
    pub read: Vec<usize>,
    /// Once no more chunks will be read: how many there are, and the partitions that have ended.
    pub sealed: Option<(usize, Vec<usize>)>,
    pub is_settled: bool,
    /// Once they are all settled, in all processes: the watermark of each scan.
    pub closing: Option<Vec<i64>>,
}

impl Account {
    pub fn position(&self) -> i64 {
        self.watermark.max(self.hold)
    }

    /// Such as "bids.csv, line 7".
    pub fn place(&self, line: u64) -> String {
        format!("{}, {} {line}", self.name, self.unit)
    }

    fn settle(&mut self, summary: Summary, table: &mut Table, now: i64) -> (Start, Option<Error>) {
        let (before, line) = (self.watermark, summary.first_line.unwrap_or(self.line));
        let locate = |(at, error): (u32, Error)| error.context(self.place(line + u64::from(at)));
        let [fault, ignored, timeless] =
            [summary.fault, summary.ignored.1, summary.timeless.1].map(|it| it.map(locate));
        self.ignored = (self.ignored.0 + summary.ignored.0, self.ignored.1.take().or(ignored));
        self.timeless = (self.timeless.0 + summary.timeless.0, self.timeless.1.take().or(timeless));
        let mut marks = match summary.proposed.zip(table.timing.max_jump) {
            Some((proposed, most)) => {
                Some(proposed.into_iter().map(|it| self.step(it, most)).collect())
            }
            None => {
                self.watermark = before.max(summary.watermark);
                None
            }
        };
        self.watermark = self.watermark.max(summary.given.unwrap_or(NO_WATERMARK));
        if table.has_outgrown_order() {
            marks = Some(vec![table.watermark; summary.rows as usize]);
        }
        self.stride = (before != NO_WATERMARK).then(|| self.watermark.saturating_sub(before));
        (self.line, self.rows) = (line + summary.lines, self.rows + summary.rows);
        if summary.lines > 0 || summary.given.is_some() {
            (self.last_read, self.silent_since, self.is_idle) = (Some(now), None, false);
            table.has_read(self.watermark);
        }
        (Start { watermark: before, line, marks }, fault)
    }

    /// Takes the watermark that one row proposes, and gives that before it. A partition's first row
    /// has nothing to be judged by, so it too waits for the next.
    fn step(&mut self, proposed: i64, max_jump: i64) -> i64 {
        let before = self.watermark;
        let is_far = |from: i64| from == NO_WATERMARK || proposed.saturating_sub(from) > max_jump;
        if proposed == NO_WATERMARK {
            return before;
        }
        if let Some(leap) = self.leap.take().filter(|_| is_far(before)) {
            // Of two rows far ahead one may still have a wrong clock, so the lesser is believed first.
            let is_near = leap.abs_diff(proposed) <= max_jump as u64;
            self.watermark =
                before.max(if is_near { leap.max(proposed) } else { leap.min(proposed) });
        }
        match is_far(self.watermark) {
            true => self.leap = Some(proposed),
            false => self.watermark = self.watermark.max(proposed),
        }
        before
    }
}

impl Ledger {
    /// Opens the account of a partition, which starts where its table stands.
    pub fn add(&mut self, table: usize, name: String, unit: &'static str, hold: i64) -> usize {
        self.numbers.insert((table, name.clone()), self.partitions.len());
        self.tables[table].open.push(self.partitions.len());
        self.tables[table].partitions += 1;
        let watermark = self.tables[table].watermark;
        self.partitions.push(Account {
            name,
            unit,
            table,
            watermark,
            hold,
            line: 1,
            ..Account::default()
        });
        self.partitions.len() - 1
    }

    pub fn end(&mut self, partition: usize) {
        let account = &mut self.partitions[partition];
        account.has_ended = true;
        self.tables[account.table].open.retain(|&open| open != partition);
    }

    /// Gives each table its watermark for the last epoch.
    pub fn close_epoch(&mut self) {
        let closing = watermarks::close(&mut self.tables, &mut self.partitions, self.now);
        if let Some(epoch) = self.epochs.back_mut() {
            epoch.closing = Some(closing);
        }
    }

    pub fn epoch(&mut self, epoch: u64) -> Option<&mut Epoch> {
        let at = (epoch + self.epochs.len() as u64).checked_sub(self.started)?;
        self.epochs.get_mut(at as usize)
    }

    pub fn start_epoch(&mut self, now: i64) {
        if self.epochs.len() == 2 {
            self.epochs.pop_front();
        }
        self.epochs.push_back(Epoch::default());
        (self.started, self.now) = (self.started + 1, now);
    }

    /// Enters a chunk of the last epoch.
    pub fn enter(&mut self, number: usize, summary: Summary) {
        let Some(epoch) = self.epochs.back_mut() else { return };
        epoch.entered.resize_with(epoch.entered.len().max(number + 1), || None);
        epoch.entered[number] = Some(summary);
        self.settle();
    }

    /// Says how many chunks the last epoch has, and which partitions end with it.
    pub fn seal(&mut self, chunks: usize, ended: Vec<usize>) {
        let Some(epoch) = self.epochs.back_mut() else { return };
        epoch.sealed.get_or_insert((chunks, ended));
        self.settle();
    }

    /// Settles the chunks that follow without a gap on those settled, and after the last the epoch.
    fn settle(&mut self) {
        let Some(epoch) = self.epochs.back_mut() else { return };
        while let Some(summary) = epoch.entered.get_mut(epoch.starts.len()).and_then(Option::take) {
            epoch.read.push(summary.partition);
            epoch.starts.push(self.fault.is_none().then(|| {
                let account = &mut self.partitions[summary.partition];
                let (start, fault) =
                    account.settle(summary, &mut self.tables[account.table], self.now);
                self.is_halted |= fault.is_some();
                self.fault = fault;
                start
            }));
        }
        if let Some((_, ended)) =
            epoch.sealed.as_ref().filter(|(count, _)| *count == epoch.starts.len())
        {
            // A file that ends in a fault has not ended: its windows must not fire as if whole.
            let ended = if self.fault.is_none() { ended.clone() } else { Vec::new() };
            epoch.is_settled = true;
            ended.into_iter().for_each(|partition| self.end(partition));
            if !self.is_shared {
                self.close_epoch();
            }
        }
    }
}
