//! What the engine asks of anything that it reads.
//!
//! A partition is cut into chunks one after another, which is cheap; the chunks are then decoded
//! by all workers at once.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::{Console, Gate, Provenance, SavedPartition, SavedSource, Script, StoredTable};
use crate::error::{Error, Result};
use crate::formats::{Bounds, Fault, Nth, Rows};
use crate::types::{Batch, Value};

/// Tells the engine, from any thread, that a waiting partition has become ready.
pub(crate) type Waker = Arc<dyn Fn() + Send + Sync>;

/// The key of the hidden metadata that `SOURCE_WATERMARK()` reads.
pub(crate) const SOURCE_WATERMARK: &str = "SOURCE_WATERMARK()";

pub(crate) trait Source: Send + Sync {
    fn is_bounded(&self) -> bool;

    fn is_updating(&self) -> bool {
        false
    }

    /// About how many rows it has, for the order of joins. None for a stream, or if it cannot tell.
    fn estimated_rows(&self) -> Option<u64> {
        None
    }

    /// Whether a row replaces the last with its primary key, and a retraction has only that key.
    fn is_upsert(&self) -> bool {
        false
    }

    /// Whether a record that one query has read is gone, and the next query goes on after it.
    fn is_consumed(&self) -> bool {
        false
    }

    /// Whether the program hands it its rows, and so may wait for the result of one before it hands over the next.
    fn is_fed_by_program(&self) -> bool {
        false
    }

    /// For a format of changes: the names of the fields that its records hold. Such a source has one more
    /// column after all others, which is the [`CHANGE_DETAIL`](crate::formats::CHANGE_DETAIL).
    fn fields_of_changes(&self) -> Option<Vec<String>> {
        None
    }

    /// Whether its partitions follow one another, so that a later one may change the rows of an earlier.
    fn is_sequential(&self) -> bool {
        false
    }

    /// Whether a user may put other rows in its place between two runs, as with a file.
    fn can_be_replaced(&self) -> bool {
        false
    }

    /// Whether it can give again the very rows that it gave before. A database has only its present ones.
    fn has_history(&self) -> bool {
        true
    }

    /// Whether its changes have only the key of an old row, and may repeat. Such a table is always kept by its key.
    /// If none is declared, the source gives the database's own, as a column of bytes after the metadata.
    fn is_database_log(&self) -> bool {
        false
    }

    /// Whether a row can take values from the row of another key: see [`MOVED`](crate::formats::MOVED).
    fn moves_rows(&self) -> bool {
        false
    }

    /// Whether it reads the file at this canonical path, or would once that exists.
    fn reads_file(&self, _path: &Path) -> bool {
        false
    }

    /// Present if a lookup join can ask it for the rows of some keys.
    fn lookup(&self) -> Option<Arc<dyn super::Lookup>> {
        None
    }

    fn stored_table(&self) -> Option<&Arc<StoredTable>> {
        None
    }

    /// At least its rows within `bounds`, if those are few and can be had without a job.
    fn rows_at_once(&self, _columns: &[usize], _bounds: &[Bounds]) -> Result<Option<Batch>> {
        Ok(None)
    }

    /// For a table that makes up a row for any key: how it makes a column's value from the key.
    fn invention(&self, _column: usize) -> Option<Invention> {
        None
    }

    /// Where its rows come from, for a checkpoint to remember.
    fn provenance(&self) -> Provenance {
        Provenance::new("a table of the program's own or in memory", "")
    }

    /// Fails unless this is the input that a checkpoint has read. Its connector is known to be the
    /// same. A job that `is_finished` reads no more, so nothing may have been added to its input either.
    fn recognize(&self, saved: &SavedSource, _is_finished: bool) -> Result<()> {
        saved.check_place(&self.provenance())
    }

    /// Checkpoints of format 1 know a partition by its [name](Partition::name). Gives its [key](Partition::key).
    fn key_in_format_1(&self, name: &str) -> Result<String> {
        Ok(name.to_owned())
    }

    /// Whether each of its partitions begins at offset 0, whenever a job is started.
    fn always_starts_at_zero(&self) -> bool {
        true
    }

    /// The partitions that a checkpoint has read, by the keys that they have in a [`Request`] that `rereads`.
    fn read_so_far(&self, saved: SavedSource) -> Result<Vec<SavedPartition>> {
        Ok(saved.partitions)
    }

    /// Fails if a job that takes checkpoints must not read it.
    fn admit_checkpoints(&self) -> Result<()> {
        Ok(())
    }

    fn open(&self, request: &Request) -> Result<Opened>;
}

pub(crate) type Invention = Box<dyn Fn(&[Value]) -> Result<Value> + Send + Sync>;

/// What a job wants of a source.
pub(crate) struct Request<'a> {
    /// They index the physical columns followed by the metadata columns, in ascending order. Only
    /// they are decoded, and a NULL in one that is NOT NULL is a fault.
    pub columns: &'a [usize],
    /// On those columns. The source need not give the rows that are outside them.
    pub bounds: &'a [Bounds],
    /// Whether the job has a function that is slow to call, and so is best given many rows at once.
    pub wants_long_chunks: bool,
    pub waker: &'a Waker,
    pub console: &'a Console,
    pub script: &'a Arc<Script>,
    pub gate: &'a Arc<Gate>,
    /// Whether an unreadable record is listed and passed over, and the text of records is kept.
    pub rejects: bool,
    /// Set once anybody asks for the [lag](Partition::lag) of partitions.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka has to ask for it"))]
    pub is_watched: Arc<AtomicBool>,
    /// For a source that fetches ahead: where the partition of a key will be read from.
    pub start: Starts,
    pub has_checkpoints: bool,
    /// Whether those checkpoints are kept for a later run.
    #[cfg_attr(not(feature = "database"), expect(dead_code, reason = "only a database asks"))]
    pub is_resumable: bool,
    #[cfg_attr(not(feature = "database"), expect(dead_code, reason = "only a database asks"))]
    pub shared: &'a super::Shared,
    /// For a job that resumes from checkpoints, a name of this scan that is the same in every run. It begins with the
    /// name of the job's state folder.
    pub holder: Option<&'a str>,
    /// Present if the job resumes.
    pub saved: Option<&'a SavedSource>,
    /// Whether it is for rows that the job has had before. They are wanted at once, and nobody is to hear that they
    /// have been read.
    pub rereads: bool,
    /// False in the other processes of a cluster.
    pub is_first_process: bool,
}

pub(crate) type Starts = Arc<dyn Fn(&str) -> Start + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Start {
    /// Where the table's options say.
    AsDeclared,
    /// At an [offset](Partition::offset) from a checkpoint.
    At(u64),
    /// Likewise, or at the earliest offset if that one is gone.
    NotBefore(u64),
    /// It is newer than the checkpoint, or has been moved there.
    Earliest,
    /// It has been moved to its end.
    Latest,
    /// It has been read to its end, or another process reads it.
    Never,
}

impl Request<'_> {
    /// Calls `open` with a request of a reader that polls, outside any job.
    pub fn plain<T>(columns: &[usize], open: impl FnOnce(&Request) -> T) -> T {
        let (waker, console, gate): (Waker, Console, Arc<Gate>) =
            (Arc::new(|| ()), Arc::new(|_| ()), Arc::default());
        gate.release(true);
        open(&Request {
            columns,
            bounds: &[],
            waker: &waker,
            console: &console,
            script: &Arc::default(),
            gate: &gate,
            rejects: false,
            is_watched: Arc::default(),
            start: Arc::new(|_| Start::AsDeclared),
            has_checkpoints: false,
            wants_long_chunks: false,
            is_resumable: false,
            shared: &super::Shared::default(),
            holder: None,
            saved: None,
            rereads: false,
            is_first_process: true,
        })
    }
}

#[derive(Default)]
pub(crate) struct Opened {
    pub partitions: Vec<Box<dyn Partition>>,
    /// Present if there may be more.
    pub discovery: Option<Box<dyn Discovery>>,
}

impl Opened {
    pub fn one(partition: impl Partition + 'static) -> Opened {
        Opened { partitions: vec![Box::new(partition)], discovery: None }
    }
}

/// Finds a source's partitions while it is read.
pub(crate) trait Discovery: Send {
    /// Adds those that are new, and says when to ask again. It is [`Readiness::Fetching`] until the
    /// first listing, for which the job waits, and [`Readiness::Ended`] after the last.
    fn poll(&mut self, found: &mut Vec<Box<dyn Partition>>) -> Result<Readiness>;

    /// Whether it remembers by itself how far each partition has been read, since they come and go
    /// without end. If so, the first process reads them all, it gives each where it is to go on, and
    /// the job forgets those that have ended.
    fn keeps_positions(&self) -> bool {
        false
    }

    /// What it remembers between two epochs. That comes back as [`SavedSource::memory`].
    fn memory(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}

/// For a source that [keeps its positions](Discovery::keeps_positions), where there is nothing to find: in any process
/// but the first, or for a pipe.
pub(super) struct NoDiscovery {
    pub is_endless: bool,
}

impl Discovery for NoDiscovery {
    fn poll(&mut self, _: &mut Vec<Box<dyn Partition>>) -> Result<Readiness> {
        Ok(if self.is_endless { Readiness::Waiting } else { Readiness::Ended })
    }

    fn keeps_positions(&self) -> bool {
        true
    }
}

/// An ordered run of rows with a watermark of its own, such as one file.
pub(crate) trait Partition: Send {
    /// What messages call it, such as a path.
    fn name(&self) -> String;

    /// What checkpoints and other processes know it by. No other partition of its table has the
    /// same, and it does not depend on how the table's options are spelt.
    fn key(&self) -> String {
        self.name()
    }

    /// The number of its first record, for one that goes on where another has ended.
    fn first_line(&self) -> u64 {
        1
    }

    /// What messages call the numbers of its records.
    fn unit(&self) -> &'static str {
        "line"
    }

    /// Never blocks.
    fn readiness(&mut self) -> Readiness;

    /// The next whole records: at most `most_records`, and few enough to stay in a core's cache.
    /// None when nothing is ready or the partition has ended. It never waits for input to arrive.
    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>>;

    /// Likewise, but none from the offset `end` on, which it has had in an earlier run and has not reached yet.
    /// By default, offsets count rows.
    fn next_chunk_before(
        &mut self,
        end: u64,
        most_records: Option<usize>,
    ) -> Result<Option<Box<dyn Chunk>>> {
        let left = end.saturating_sub(self.offset().unwrap_or(0)).min(1 << 16) as usize;
        self.next_chunk(Some(most_records.map_or(left, |most| most.min(left))))
    }

    /// Whether [`is_mid_transaction`](Self::is_mid_transaction) can be true.
    fn has_transactions(&self) -> bool {
        false
    }

    /// Whether it has rows left of a transaction of which it, or another partition, has handed out a part. The epoch
    /// takes them too, so that no result rests on half a transaction.
    fn is_mid_transaction(&self) -> bool {
        false
    }

    /// It will not be read again, so it must keep nothing back for that.
    fn abandon(&mut self) {}

    /// Whether some of the rows that it had when it was opened have yet to be handed out.
    fn has_backlog(&mut self) -> bool {
        false
    }

    /// Whether it has something left that the program handed over before the job was told to stop.
    fn is_owed(&self) -> bool {
        false
    }

    /// Whether no more rows will come because its writer was stopped or has failed. That is not its
    /// end, which would fire the open windows.
    fn is_cut_short(&self) -> bool {
        false
    }

    /// The first record, without consuming it, if it can be had without waiting.
    fn peek(&mut self) -> Result<Option<Box<dyn Chunk>>> {
        Ok(None)
    }

    /// How far its chunks have been handed out. None if it cannot be read again.
    fn offset(&self) -> Option<u64> {
        None
    }

    /// What it takes to tell, in a later run, that the rows before its offset are still the same.
    fn fingerprint(&self) -> Vec<u8> {
        Vec::new()
    }

    /// After [`resume`](Self::resume): fails unless the rows before its offset are those that an
    /// earlier run took this fingerprint of.
    fn check_fingerprint(&mut self, saved: &[u8]) -> Result<()> {
        if self.fingerprint() == saved { Ok(()) } else { Err(altered()) }
    }

    /// Goes on from an offset that it had in an earlier run. By default, offsets count rows.
    fn resume(&mut self, offset: u64) -> Result<()> {
        while let Some(left @ 1..) = self.offset().map(|at| offset.saturating_sub(at)) {
            self.next_chunk(Some(left.min(1 << 16) as usize))?.ok_or_else(shrunk)?;
        }
        Ok(())
    }

    /// What must have returned before a checkpoint with its present offset may become current.
    fn prerequisite(&self) -> Option<Prerequisite> {
        None
    }

    /// A checkpoint holds this offset. Only for the last of a run may telling others of that wait.
    fn commit(&mut self, _offset: u64, _is_last: bool) {}

    /// How much it has that has not been handed out, as far as that is known.
    fn lag(&self) -> Option<Lag> {
        None
    }

    /// How much has been read, and how much there is, in bytes or in rows, if that is known.
    fn progress(&self) -> Option<(u64, u64)> {
        None
    }
}

pub(crate) type Prerequisite = Box<dyn FnOnce() -> Result<()> + Send>;

#[derive(Clone, Copy)]
pub(crate) enum Lag {
    #[cfg_attr(
        not(feature = "kafka"),
        expect(dead_code, reason = "only Kafka numbers its records")
    )]
    Records(u64),
    Bytes(u64),
}

pub(crate) fn shrunk() -> Error {
    Error::outside("it is shorter than it was at the checkpoint")
}

pub(super) fn altered() -> Error {
    Error::outside("the part that was read is not as it was at the checkpoint")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Readiness {
    Ready,
    /// It has been caught up with. The partition calls its [`Waker`] when that changes.
    Waiting,
    /// Likewise, but rows may be on their way, so the silence does not make it idle.
    Fetching,
    /// Nothing for this long, as with a rate limit.
    After(Duration),
    /// Every chunk has been handed out.
    Ended,
}

/// Whole records, not yet decoded.
pub(crate) trait Chunk: Send {
    fn decode(self: Box<Self>) -> Decoded;
}

/// Lines are counted from 0 at the start of the chunk, which does not know its place in the file.
#[derive(Default)]
pub(crate) struct Decoded {
    /// The columns that were asked for, with weights if the format has updates. An update is a
    /// retraction and then an insertion.
    pub batch: Batch,
    /// The line on which each row starts. Absent when row `n` is on line `n`.
    pub row_lines: Option<Vec<u32>>,
    /// How many lines the chunk covers.
    pub lines: u64,
    /// The number of its line 0, if it does not simply follow the chunk before.
    pub first_line: Option<u64>,
    /// The record that could not be read, and its line. `batch` holds the rows before it. The
    /// message names the column and the value; the engine adds the partition and the line.
    pub fault: Option<(u32, Error)>,
    /// How many records were skipped, or had a field set to NULL, by `ignore-parse-errors`.
    pub ignored: u64,
    /// The first of those, in the form of `fault`.
    pub first_ignored: Option<(u32, Error)>,
    /// For a [`Request`] with `rejects`: all of those, and the text of the record on each line.
    pub rejected: Vec<Fault>,
    pub text: Option<RecordText>,
    /// The watermark that the source itself sets after these rows.
    pub watermark: Option<i64>,
    /// For a log such as Kafka's: when each row was written to it, in milliseconds since 1970.
    pub written: Option<Vec<i64>>,
    /// Whether the order of its rows says nothing, so that they are best taken in that of their time.
    pub is_unordered: bool,
}

/// Gives a record by the line of its chunk on which it starts.
pub(crate) type RecordText = Arc<dyn Fn(u32, Nth) -> Option<RawRecord> + Send + Sync>;

/// A record as its source holds it. Only a message has a key, or can lack a value.
#[derive(Clone, Default)]
pub(crate) struct RawRecord {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

impl From<Rows> for Decoded {
    fn from(Rows { batch, row_lines, lines, mut faults }: Rows) -> Decoded {
        let first = faults.first.take().map(|fault| (fault.line, fault.error));
        let (fault, first_ignored) =
            if faults.is_lenient() { (None, first) } else { (first, None) };
        let (ignored, rejected) = faults.passed_over();
        Decoded {
            batch,
            row_lines,
            lines,
            fault,
            ignored,
            first_ignored,
            rejected,
            ..Self::default()
        }
    }
}

impl Chunk for Batch {
    fn decode(self: Box<Self>) -> Decoded {
        Decoded { lines: self.len as u64, batch: *self, ..Decoded::default() }
    }
}
