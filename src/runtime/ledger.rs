//! The account of each partition, kept in the order of its chunks however they are decoded.
//!
//! A worker that has decoded a chunk enters its [`Summary`]. Once all the chunks before it have been
//! entered, it learns the watermark and the line at which its own begins, and can send it on.

use std::collections::VecDeque;
use std::ops::Range;

use crate::dataflow::END;
use crate::error::Error;
use crate::types::NO_WATERMARK;

pub(super) struct Ledger {
    pub partitions: Vec<Account>,
    /// The partitions of each scan.
    scans: Vec<Range<usize>>,
    /// The last two epochs, which are all that can be open.
    pub epochs: VecDeque<Epoch>,
    /// How many epochs have been started.
    pub started: u64,
    /// No more will be, either by the user's wish or for a fault in the input.
    pub is_halted: bool,
    pub fault: Option<Error>,
}

pub(super) struct Account {
    pub name: String,
    /// The watermark that its rows so far have made.
    pub watermark: i64,
    /// What its first row says the watermark can safely be, before that row has been read.
    pub hold: i64,
    /// How far its last chunk moved the watermark, if that is known.
    pub stride: Option<i64>,
    lines: u64,
    has_ended: bool,
    /// How many records were passed over as unreadable, and the first.
    pub ignored: (u64, Option<Error>),
}

/// What the chunks after one need to know of it. Lines count from its start.
pub(super) struct Summary {
    pub partition: usize,
    pub lines: u64,
    pub watermark: i64,
    pub fault: Option<(u32, Error)>,
    pub ignored: (u64, Option<(u32, Error)>),
}

/// Where a chunk begins.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub watermark: i64,
    pub line: u64,
}

#[derive(Default)]
pub(super) struct Epoch {
    /// By the chunk's number, until it is settled.
    entered: Vec<Option<Summary>>,
    /// For the chunks that are settled. None for one after a fault, which is void.
    pub starts: Vec<Option<Start>>,
    /// The partitions that were read from, in the order of the chunks.
    pub read: Vec<usize>,
    /// Once no more chunks will be read: how many there are, and the partitions that have ended.
    pub sealed: Option<(usize, Vec<usize>)>,
    /// Once they are all settled: the watermark of each scan.
    pub closing: Option<Vec<i64>>,
}

impl Account {
    pub fn new(name: String, hold: i64) -> Self {
        Account {
            name,
            watermark: NO_WATERMARK,
            hold,
            stride: None,
            lines: 0,
            has_ended: false,
            ignored: (0, None),
        }
    }

    pub fn position(&self) -> i64 {
        self.watermark.max(self.hold)
    }

    fn settle(&mut self, summary: Summary) -> (Start, Option<Error>) {
        let start = Start { watermark: self.watermark, line: self.lines + 1 };
        let locate = |(line, error): (u32, Error)| {
            error.context(format!("{}, line {}", self.name, start.line + u64::from(line)))
        };
        let (fault, ignored) = (summary.fault.map(locate), summary.ignored.1.map(locate));
        self.ignored = (self.ignored.0 + summary.ignored.0, self.ignored.1.take().or(ignored));
        self.watermark = self.watermark.max(summary.watermark);
        self.stride = (start.watermark != NO_WATERMARK)
            .then(|| self.watermark.saturating_sub(start.watermark));
        self.lines += summary.lines;
        (start, fault)
    }
}

impl Ledger {
    pub fn new(partitions: Vec<Account>, scans: Vec<Range<usize>>) -> Self {
        Ledger {
            partitions,
            scans,
            epochs: VecDeque::new(),
            started: 0,
            is_halted: false,
            fault: None,
        }
    }

    pub fn epoch(&self, epoch: u64) -> Option<&Epoch> {
        self.epochs.get((epoch + self.epochs.len() as u64).checked_sub(self.started)? as usize)
    }

    pub fn start_epoch(&mut self) {
        if self.epochs.len() == 2 {
            self.epochs.pop_front();
        }
        self.epochs.push_back(Epoch::default());
        self.started += 1;
    }

    /// Enters a chunk of the last epoch, or seals that epoch, and settles what then can be.
    pub fn enter(&mut self, chunk: Option<(usize, Summary)>, sealed: Option<(usize, Vec<usize>)>) {
        let Some(epoch) = self.epochs.back_mut() else { return };
        if let Some((number, summary)) = chunk {
            epoch.entered.resize_with(epoch.entered.len().max(number + 1), || None);
            epoch.entered[number] = Some(summary);
        }
        epoch.sealed = epoch.sealed.take().or(sealed);
        while let Some(summary) = epoch.entered.get_mut(epoch.starts.len()).and_then(Option::take) {
            epoch.read.push(summary.partition);
            epoch.starts.push(self.fault.is_none().then(|| {
                let (start, fault) = self.partitions[summary.partition].settle(summary);
                self.is_halted |= fault.is_some();
                self.fault = fault;
                start
            }));
        }
        if let Some((_, ended)) =
            epoch.sealed.as_ref().filter(|(count, _)| *count == epoch.starts.len())
        {
            // A file that ends in a fault has not ended: its windows must not fire as if whole.
            ended
                .iter()
                .for_each(|&partition| self.partitions[partition].has_ended = self.fault.is_none());
            let watermark = |partitions: &Range<usize>| {
                let open =
                    self.partitions[partitions.clone()].iter().filter(|account| !account.has_ended);
                open.map(|account| account.position().min(END - 1)).min().unwrap_or(END)
            };
            epoch.closing = Some(self.scans.iter().map(watermark).collect());
        }
    }
}
