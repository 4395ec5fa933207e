//! Tables that a lookup join asks for the rows of its keys, instead of reading them whole.

use std::sync::mpsc::Receiver;

use super::Console;
use crate::error::Result;
use crate::sync::StopCheck;
use crate::types::Batch;

pub(crate) trait Lookup: Send + Sync {
    /// None if every row of the join is to see the table as it is at that time.
    fn cache(&self) -> Option<CachePolicy>;

    /// Touches nothing before the first question.
    fn open(&self, request: LookupRequest) -> Box<dyn Fetcher>;
}

#[cfg_attr(not(feature = "database"), expect(dead_code, reason = "only a database is asked"))]
pub(crate) struct LookupRequest {
    /// The table's columns that an answer has.
    pub columns: Vec<usize>,
    /// The table's columns that a question has.
    pub keys: Vec<usize>,
    pub console: Console,
    /// Tells a fetcher that waits for its server to give up.
    pub is_stopping: StopCheck,
}

pub(crate) trait Fetcher {
    /// Never waits. The answer has all rows with any of the keys, and may have others.
    fn ask(&mut self, keys: Batch) -> Result<Receiver<Result<Batch>>>;

    /// Gives the processing time of the questions that follow, for a table that remembers what it was at each time.
    fn advance_to(&mut self, _now: i64) {}
}

/// For how long the rows of a key may be used again. Times are in milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct CachePolicy {
    pub most_rows: Option<usize>,
    pub after_write: Option<i64>,
    pub after_access: Option<i64>,
    /// Whether it is remembered that a key has no row.
    pub keeps_misses: bool,
}
