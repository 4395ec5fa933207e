//! Tables whose rows plimsoll keeps itself: materialized tables, and a server's tables without a connector.
//!
//! Such a table is a numbered log of changes and, if it has a key or updates, the rows that those add up to. Both are in
//! a file ([`disk`]). A client's change goes to the file before anyone sees it. A materialized table cannot wait for that:
//! each epoch of its job shows at once, from memory, and reaches the file with the job's next checkpoint. So a crash takes
//! the table back to that checkpoint, and a job that reads it must not publish a checkpoint that is ahead of the file.

mod changes;
mod copy;
mod disk;
mod read;
mod scan;
mod write;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, Weak};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub(crate) use self::disk::Receipt;
use self::disk::{Disk, Header, Version};
pub(super) use self::read::configure;
use super::Waker;
use crate::error::{Error, Result};
use crate::storage::{cannot, temporary_folder};
use crate::sync::lock;
use crate::types::Field;

/// The most rows of an entry of the log, and of a chunk.
const PIECE_ROWS: usize = 8192;

/// How far a reader without checkpoints may fall behind an updating table. It then fails, and the writer never waits.
const MOST_UNREAD_BYTES: usize = 64 << 20;

/// How a table keeps its rows. It never changes: another layout is another table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub fields: Vec<Field>,
    /// Columns that no two rows share. If there are none in it, the table has one row at most.
    pub key: Option<Vec<usize>>,
    /// Otherwise it only grows, and keeps its whole log.
    pub is_updating: bool,
    pub writer: WrittenBy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum WrittenBy {
    /// Any statement.
    Clients,
    /// One streaming job.
    Stream,
    /// A batch job, each of whose runs replaces all rows.
    Batches,
}

/// What the job of a materialized table is doing.
#[derive(Clone, Default)]
pub(crate) enum Filling {
    #[default]
    Running,
    /// It is suspended, or waits for its next refresh.
    Resting,
    /// Its input has ended.
    Finished,
    Failed(Error),
    Dropped,
}

/// The packed columns of the key, or the whole packed row of a table without one.
type Key = crate::types::Row;

type Packed = Arc<[u8]>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Slot {
    /// How often the table has the row. In memory, 0 hides an older slot.
    count: u64,
    /// Empty if the key is the row.
    row: Packed,
}

/// A piece of one transaction, which is a statement or an epoch.
#[derive(Serialize, Deserialize)]
struct Entry {
    number: u64,
    changes: Vec<RowChange>,
    ends_transaction: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct RowChange {
    row: Packed,
    adds: bool,
}

/// What takes a table from the entry `start` to the entry `end`.
#[derive(Default, Serialize, Deserialize)]
struct Delta {
    start: u64,
    end: u64,
    slots: BTreeMap<Key, Slot>,
    /// Those that anybody may want to read.
    entries: Vec<Arc<Entry>>,
}

pub(crate) struct StoredTable {
    pub id: String,
    pub layout: Layout,
    /// A script is planned before it runs, so a table exists before it has a file.
    open: OnceLock<Open>,
    /// Held from reading rows to writing what follows from them, as an UPDATE does.
    pub statements: Mutex<()>,
    /// How far a materialized table is known to have caught up with the tables that clients write.
    pub settled: AtomicU64,
}

struct Open {
    /// Held by whoever changes the table, or begins to follow it. It is taken before `state`.
    writing: Mutex<()>,
    state: Mutex<State>,
    /// Tells of a write to the file, and of a rewind.
    saved: Condvar,
    disk: Disk,
    folder: PathBuf,
    temporary: Option<TempDir>,
}

struct State {
    file: Arc<Version>,
    /// What a checkpoint holds that is not yet current, and then what has changed since.
    prepared: Option<Arc<Delta>>,
    unsaved: BTreeMap<Key, Slot>,
    unsaved_bytes: usize,
    /// The number of the next entry.
    end: u64,
    /// The last entries, without a gap.
    recent: VecDeque<Arc<Entry>>,
    recent_bytes: usize,
    /// The header's, with what has moved since it was written.
    holds: BTreeMap<String, u64>,
    followers: Vec<Weak<Cursor>>,
    /// Present while a job writes that would go back to its checkpoint after a fault. It wakes that job.
    checkpointed_writer: Option<Waker>,
    /// The checkpoint of a reader waits until the file has reached this entry.
    awaited: u64,
    rewinds: u64,
    filling: Filling,
}

/// Where a reader is.
struct Cursor {
    next: AtomicU64,
    /// Whether it has seen changes that the table has since taken back.
    is_lost: AtomicBool,
    waker: Waker,
}

impl Entry {
    fn bytes(&self) -> usize {
        self.changes.iter().map(|change| change.row.len() + 40).sum::<usize>() + 64
    }
}

impl std::fmt::Debug for StoredTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.id)
    }
}

impl StoredTable {
    pub fn new(id: String, layout: Layout) -> Arc<StoredTable> {
        let (statements, settled) = (Mutex::default(), AtomicU64::new(0));
        Arc::new(StoredTable { id, layout, open: OnceLock::new(), statements, settled })
    }

    pub fn exists_in(folder: &Path) -> bool {
        Disk::exists_in(folder)
    }

    /// Without a folder, it takes one that goes with it.
    pub fn open(&self, folder: Option<&Path>) -> Result<()> {
        let (folder, temporary) = match folder {
            Some(folder) => (folder.to_owned(), None),
            None => {
                let parent = temporary_folder();
                let made = tempfile::Builder::new().prefix("plimsoll-table-").tempdir_in(&parent);
                let made = made.map_err(|cause| cannot("write to", &parent, &cause))?;
                (made.path().to_owned(), Some(made))
            }
        };
        let disk = Disk::open(&folder)?;
        // The open file is all that is needed, so nothing is left behind even by a kill.
        if cfg!(unix) && temporary.is_some() {
            let _ = std::fs::remove_dir_all(&folder);
        }
        let file = disk.version()?;
        let state = Mutex::new(State {
            end: file.header.end,
            holds: file.header.holds.clone(),
            file,
            prepared: None,
            unsaved: BTreeMap::new(),
            unsaved_bytes: 0,
            recent: VecDeque::new(),
            recent_bytes: 0,
            followers: Vec::new(),
            checkpointed_writer: None,
            awaited: 0,
            rewinds: 0,
            filling: Filling::Running,
        });
        let (writing, saved) = (Mutex::default(), Condvar::new());
        let _ = self.open.set(Open { writing, state, saved, disk, folder, temporary });
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        self.open.get().is_some()
    }

    /// None if it ends with the process.
    pub fn folder(&self) -> Option<&Path> {
        self.open.get().filter(|open| open.temporary.is_none()).map(|open| &*open.folder)
    }

    fn opened(&self) -> &Open {
        self.open.get().expect("a table is opened before a job reads or writes it")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.opened().state)
    }

    pub fn set_filling(&self, filling: Filling) {
        let mut state = self.state();
        state.filling = filling;
        wake_followers(state);
    }

    /// How often it has taken back changes that a reader had seen.
    pub fn rewinds(&self) -> u64 {
        self.state().rewinds
    }

    /// A number that grows with each of its transactions.
    pub fn transactions(&self) -> u64 {
        self.state().end
    }

    /// Lets go of the log that it keeps for the jobs that are over, which it knows by the names of their state folders.
    pub fn release(&self, is_over: impl Fn(&str) -> bool) {
        self.state().holds.retain(|job, _| !is_over(job.split('/').next().unwrap_or_default()));
    }

    /// The first entry that the file must have for readers.
    fn first_kept(&self, state: &State) -> u64 {
        if self.layout.is_updating {
            state.holds.values().copied().min().unwrap_or(u64::MAX)
        } else {
            0
        }
    }

    /// Writes to the file, and gives its new version. The caller holds `writing`.
    fn save(&self, delta: &Delta, receipt: Option<&Receipt>) -> Result<Arc<Version>> {
        let state = self.state();
        assert_eq!(delta.start, state.file.header.end, "a delta follows the file");
        let birth = state.file.header.birth;
        let header = Header { birth, end: delta.end, holds: state.holds.clone() };
        let first_kept = self.first_kept(&state);
        drop(state);
        self.opened().disk.write(delta, &header, first_kept, receipt)?;
        self.opened().disk.version()
    }

    /// Adds entries to the log in memory, and lets go of those that nobody needs there.
    fn announce(&self, mut state: MutexGuard<'_, State>, entries: &[Arc<Entry>], end: u64) {
        if state.end + entries.len() as u64 != end {
            (state.recent, state.recent_bytes) = (VecDeque::new(), 0);
        }
        state.recent_bytes += entries.iter().map(|entry| entry.bytes()).sum::<usize>();
        state.recent.extend(entries.iter().cloned());
        state.end = end;
        state.followers.retain(|cursor| cursor.strong_count() > 0);
        let followers = state.followers.iter().filter_map(Weak::upgrade);
        let first_unread = followers.map(|cursor| cursor.next.load(SeqCst)).min().unwrap_or(end);
        let first_unsaved = state.file.header.end.max(self.first_kept(&state));
        // The newest transaction stays however large it is, since no reader has had a chance at it.
        let first_new = entries.first().map_or(end, |entry| entry.number);
        while let Some(oldest) = state.recent.front() {
            let has_room = state.recent_bytes <= MOST_UNREAD_BYTES
                || entries.is_empty()
                || oldest.number >= first_new;
            if oldest.number >= first_unsaved || oldest.number >= first_unread && has_room {
                break;
            }
            state.recent_bytes -= oldest.bytes();
            state.recent.pop_front();
        }
        wake_followers(state);
    }
}

/// A waker takes its job's locks, so the table's is let go first.
fn wake_followers(state: MutexGuard<'_, State>) {
    let followers: Vec<_> = state.followers.iter().filter_map(Weak::upgrade).collect();
    drop(state);
    for cursor in followers {
        (cursor.waker)();
    }
}
