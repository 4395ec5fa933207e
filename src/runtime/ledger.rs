//! The account of each partition, kept in the order of its chunks however they are decoded.
//!
//! A worker that has decoded a chunk enters its [`Summary`]. Once all the chunks before it have been
//! entered, it learns the watermark and the line at which its own begins, and can send it on.

use std::collections::VecDeque;
use std::time::Instant;

use super::accounts::{Account, Accounts, Counts, Tally};
use super::checkpoint::Order;
use super::generator::Proposals;
use super::preparing::Round;
use super::rejects::Rejected;
use super::watermarks::{self, Table};
use crate::dataflow::Disbelieved;
use crate::error::Error;
use crate::formats::line_of;
use crate::types::{NO_WATERMARK, calendar, text};

/// Of the partitions that come and go, this many are remembered after their end, so that messages can name them.
const REMEMBERED: usize = 1000;

#[derive(Default)]
pub(super) struct Ledger {
    pub partitions: Accounts,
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
    /// Whether it is halted since a catch-up has read all that it was to read.
    pub has_caught_up: bool,
    pub departed: VecDeque<Departure>,
    /// Whether other processes read some of them, whose reports an epoch waits for.
    pub is_shared: bool,
    /// The checkpoint in hand, and how many workers have saved their part.
    pub order: Option<Order>,
    pub saved: usize,
    pub round: Round,
    /// When the first epoch started that no checkpoint has been taken of.
    pub unsaved_since: Option<Instant>,
    /// In the first process: the rows that wait for the table of rejected rows.
    pub rejected: Vec<Rejected>,
    /// Each partition's offset in the last checkpoint, until that is current.
    pub uncommitted: Vec<(usize, u64)>,
    /// What the user has yet to be told.
    pub notes: Vec<String>,
}

/// A partition that has ended, and will be forgotten.
#[derive(Clone, Copy)]
pub(super) struct Departure {
    partition: usize,
    /// How many epochs had started by then.
    epochs: u64,
}

/// How many records of a chunk were passed over, and the line and the cause of the first.
pub(super) struct PassedOver {
    pub count: u64,
    pub first: Option<(u32, Error)>,
}

/// What the chunks after one need to know of it. Lines count from its start.
pub(super) struct Summary {
    pub partition: usize,
    pub first_line: Option<u64>,
    pub lines: u64,
    pub rows: u64,
    pub watermark: i64,
    /// The watermark that the source itself has set after its rows.
    pub given: Option<i64>,
    /// Present where the watermark of a row depends on the chunks before, with the line of each row.
    pub proposals: Option<Proposals>,
    pub row_lines: Option<Vec<u32>>,
    pub fault: Option<(u32, Error)>,
    pub ignored: PassedOver,
    pub timeless: PassedOver,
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
    pub phase: Phase,
}

/// An epoch goes through these in order.
#[derive(Default)]
pub(super) enum Phase {
    #[default]
    Reading,
    /// No more chunks will be read. It has so many, and these partitions end with it.
    Sealed { chunks: usize, ended: Vec<usize> },
    /// All its chunks are settled in this process. It waits for the reports of the others.
    Settled { ended: Vec<usize> },
    /// It has the watermark of each scan.
    Closed { watermarks: Vec<i64> },
}

impl Epoch {
    pub fn closing_watermarks(&self) -> Option<&[i64]> {
        if let Phase::Closed { watermarks } = &self.phase { Some(watermarks) } else { None }
    }
}

impl Account {
    fn settle(&mut self, summary: Summary, table: &mut Table, now: i64) -> (Start, Option<Error>) {
        let (before, reached) = (self.generator.watermark, self.generator.reached());
        let line = summary.first_line.unwrap_or(self.line);
        let mut disbelieved = Disbelieved::default();
        let mut marks = None;
        match &summary.proposals {
            Some(proposals) => {
                let generator = &mut self.generator;
                marks = Some(generator.advance(
                    proposals,
                    &table.timing,
                    table.reached,
                    &mut disbelieved,
                ));
            }
            None => self.generator.raise(summary.watermark),
        }
        self.generator.raise(summary.given.unwrap_or(NO_WATERMARK));
        if table.has_outgrown_order() {
            marks = Some(vec![table.watermark; summary.rows as usize]);
        }

        let locate = |(at, error): (u32, Error)| error.context(self.place(line + u64::from(at)));
        let tally = |rows: PassedOver| Tally { count: rows.count, first: rows.first.map(locate) };
        let first_ahead = (disbelieved.rows > 0).then(|| {
            let at = line_of(summary.row_lines.as_deref(), disbelieved.first as usize);
            (at, Error::data(would_have_moved(disbelieved.proposed)))
        });
        let counts = Counts {
            rows: summary.rows,
            ignored: tally(summary.ignored),
            timeless: tally(summary.timeless),
            ahead: tally(PassedOver { count: disbelieved.rows, first: first_ahead }),
        };
        let fault = summary.fault.map(locate);
        self.counts.add(&counts);
        table.longest_chunk = table.longest_chunk.max(summary.rows as usize);

        self.stride =
            (reached != NO_WATERMARK).then(|| self.generator.reached().saturating_sub(reached));
        self.line = line + summary.lines;
        if summary.lines > 0 || summary.given.is_some() {
            (self.last_read, self.silent_since, self.is_idle) = (Some(now), None, false);
            table.note_reached(&self.generator);
            table.has_read();
        }
        (Start { watermark: before, line, marks }, fault)
    }
}

/// What is said of a row that is too far ahead of the clock.
pub(super) fn would_have_moved(watermark: i64) -> String {
    let mut message = "it would have moved the watermark to ".to_owned();
    text::write_date(calendar::split(calendar::from_millis(watermark)).0, &mut message);
    message
}

impl Ledger {
    /// Opens the account of a partition, which starts where its table stands.
    pub fn add(&mut self, table: usize, key: String, name: String) -> usize {
        let number =
            self.partitions.add(Account::new(table, key, name, self.tables[table].watermark));
        self.tables[table].open.push(number);
        number
    }

    pub fn end(&mut self, partition: usize) {
        let account = &mut self.partitions[partition];
        account.has_ended = true;
        let table = &mut self.tables[account.table];
        table.open.retain(|&open| open != partition);
        if table.source_keeps_positions {
            self.departed.push_back(Departure { partition, epochs: self.started });
        }
    }

    /// Closes the account of a partition that ended long ago, and gives its number. Rows of the last two
    /// epochs may still be on their way.
    pub fn forget_one(&mut self) -> Option<usize> {
        let Departure { partition: number, epochs } = *self.departed.front()?;
        if self.departed.len() <= REMEMBERED || epochs + 2 > self.started {
            return None;
        }
        self.departed.pop_front();
        let account = self.partitions.remove(number)?;
        self.tables[account.table].forgotten.add(&account.counts);
        Some(number)
    }

    /// Of all the partitions that a table has had in this run.
    pub fn counts(&self, table: usize) -> Counts {
        let mut counts = self.tables[table].forgotten.clone();
        for account in self.partitions.iter().filter(|account| account.table == table) {
            counts.add(&account.counts);
        }
        counts
    }

    /// Gives each table its watermark for the last epoch.
    pub fn close_epoch(&mut self) {
        let watermarks = watermarks::close(&mut self.tables, &mut self.partitions, self.now);
        if let Some(epoch) = self.epochs.back_mut() {
            epoch.phase = Phase::Closed { watermarks };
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
        self.unsaved_since.get_or_insert_with(Instant::now);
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
        epoch.phase = Phase::Sealed { chunks, ended };
        self.settle();
    }

    /// Settles the chunks that follow without a gap on those settled, and after the last the epoch.
    fn settle(&mut self) {
        let Some(epoch) = self.epochs.back_mut() else { return };
        while let Some(summary) = epoch.entered.get_mut(epoch.starts.len()).and_then(Option::take) {
            epoch.read.push(summary.partition);
            if self.fault.is_some() {
                epoch.starts.push(None);
                continue;
            }
            let account = &mut self.partitions[summary.partition];
            let (start, fault) = account.settle(summary, &mut self.tables[account.table], self.now);
            epoch.starts.push(Some(start));
            self.is_halted |= fault.is_some();
            self.fault = fault;
        }
        let Phase::Sealed { chunks, ended } = &epoch.phase else { return };
        if *chunks > epoch.starts.len() {
            return;
        }
        let ended = ended.clone();
        epoch.phase = Phase::Settled { ended: ended.clone() };
        // A file that ends in a fault has not ended: its windows must not fire as if whole.
        if self.fault.is_none() {
            ended.into_iter().for_each(|partition| self.end(partition));
        }
        if !self.is_shared {
            self.close_epoch();
        }
    }
}
