//! The file of a stored table, which is a redb database.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::{Database, OwnedRange, ReadOnlyTable, ReadableDatabase, ReadableTable};
use redb::{ReadableTableMetadata, TableDefinition};
use serde::{Deserialize, Serialize};

use super::{Delta, Entry, Slot};
use crate::error::{Error, Result, catching_panics};
use crate::storage::{cannot, sync_folder};

const FILE: &str = "rows.redb";

/// The system caches the file as well, so this only spares system calls.
const CACHE_BYTES: usize = 4 << 20;

type RowValue = (u64, &'static [u8]);

/// A [`Slot`] for each packed key.
const ROWS: TableDefinition<&[u8], RowValue> = TableDefinition::new("rows");
/// Each [`Entry`] that is kept, by its number.
const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// The one [`Header`].
const HEADER: TableDefinition<(), &[u8]> = TableDefinition::new("header");
/// For each writer that must not repeat itself, the token of its last write.
const RECEIPTS: TableDefinition<&str, u64> = TableDefinition::new("receipts");

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Header {
    /// Drawn when the file is made. A reader's checkpoint knows the table by it.
    pub birth: u64,
    /// The number of the first entry that the file does not reflect.
    pub end: u64,
    /// For each job that resumes from checkpoints, the first entry that it may read again.
    pub holds: BTreeMap<String, u64>,
}

/// Says that a writer has made one write.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub writer: String,
    pub token: u64,
}

pub(super) struct Disk {
    database: Database,
    path: Arc<PathBuf>,
}

/// The file as it was after one write.
pub(super) struct Version {
    rows: ReadOnlyTable<&'static [u8], RowValue>,
    log: ReadOnlyTable<u64, &'static [u8]>,
    receipts: ReadOnlyTable<&'static str, u64>,
    pub header: Header,
    path: Arc<PathBuf>,
}

/// The rows of a [`Version`] from some key on.
pub(super) struct SavedRows {
    range: OwnedRange<&'static [u8], RowValue>,
    path: Arc<PathBuf>,
}

/// Runs `work` on the file at `path`, and names that in its error.
fn on_file<T>(path: &Path, work: impl FnOnce() -> Result<T, crate::BoxError>) -> Result<T> {
    let failed = |cause| Error::outside(format!("cannot use {}: {cause}", path.display()));
    work().map_err(failed)
}

fn slot((count, row): (u64, &[u8])) -> Slot {
    Slot { count, row: row.into() }
}

impl Disk {
    pub fn exists_in(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    /// Makes the file unless it is there. One that is there is checked whole, since a damaged page would give wrong rows.
    pub fn open(folder: &Path) -> Result<Disk> {
        let path = folder.join(FILE);
        std::fs::create_dir_all(folder).map_err(|cause| cannot("create", folder, &cause))?;
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        let opened = catching_panics(|| on_file(&path, || Ok(builder.create(&path)?)));
        let disk = Disk { database: opened?, path: Arc::new(path) };
        let is_new = on_file(&disk.path, || {
            Ok(disk.database.begin_read()?.list_tables()?.next().is_none())
        })?;
        if is_new {
            let header = Header { birth: fastrand::u64(..), end: 0, holds: BTreeMap::new() };
            disk.write(&Delta::default(), &header, 0, None)?;
            for made in folder.ancestors().take(2) {
                sync_folder(made).map_err(|cause| cannot("sync", made, &cause))?;
            }
        }
        Ok(disk)
    }

    /// All of it is durable on return, or none is. The log loses the entries before `first_kept`.
    pub fn write(
        &self,
        delta: &Delta,
        header: &Header,
        first_kept: u64,
        receipt: Option<&Receipt>,
    ) -> Result<()> {
        on_file(&self.path, || {
            let transaction = self.database.begin_write()?;
            let mut rows = transaction.open_table(ROWS)?;
            for (key, Slot { count, row }) in &delta.slots {
                if *count == 0 {
                    rows.remove(&key[..])?;
                } else {
                    rows.insert(&key[..], (*count, &row[..]))?;
                }
            }
            let mut log = transaction.open_table(LOG)?;
            log.retain_in(..first_kept, |_, _| false)?;
            for entry in delta.entries.iter().filter(|entry| entry.number >= first_kept) {
                log.insert(entry.number, &postcard::to_stdvec(entry)?[..])?;
            }
            transaction.open_table(HEADER)?.insert((), &postcard::to_stdvec(header)?[..])?;
            let mut receipts = transaction.open_table(RECEIPTS)?;
            if let Some(Receipt { writer, token }) = receipt {
                receipts.insert(writer.as_str(), token)?;
            }
            drop((rows, log, receipts));
            Ok(transaction.commit()?)
        })
    }

    pub fn version(&self) -> Result<Arc<Version>> {
        on_file(&self.path, || {
            let transaction = self.database.begin_read()?;
            let headers = transaction.open_table(HEADER)?;
            let header = postcard::from_bytes(headers.get(())?.ok_or("it has no header")?.value())?;
            Ok(Arc::new(Version {
                rows: transaction.open_table(ROWS)?,
                log: transaction.open_table(LOG)?,
                receipts: transaction.open_table(RECEIPTS)?,
                header,
                path: Arc::clone(&self.path),
            }))
        })
    }
}

impl Version {
    pub fn slot(&self, key: &[u8]) -> Result<Option<Slot>> {
        on_file(&self.path, || Ok(self.rows.get(key)?.map(|found| slot(found.value()))))
    }

    pub fn rows_from(&self, key: &[u8]) -> Result<SavedRows> {
        let range = on_file(&self.path, || Ok(self.rows.range_owned(key..)?))?;
        Ok(SavedRows { range, path: Arc::clone(&self.path) })
    }

    pub fn keys(&self) -> Option<u64> {
        self.rows.len().ok()
    }

    pub fn entry(&self, number: u64) -> Result<Option<Arc<Entry>>> {
        on_file(&self.path, || match self.log.get(number)? {
            Some(bytes) => Ok(Some(postcard::from_bytes(bytes.value())?)),
            None => Ok(None),
        })
    }

    pub fn has(&self, receipt: &Receipt) -> Result<bool> {
        on_file(&self.path, || {
            let last = self.receipts.get(receipt.writer.as_str())?;
            Ok(last.is_some_and(|token| token.value() == receipt.token))
        })
    }
}

impl SavedRows {
    /// The next key with its slot, as long as it begins with `prefix`.
    pub fn next(&mut self, prefix: &[u8]) -> Result<Option<(super::Key, Slot)>> {
        on_file(&self.path, || match self.range.next().transpose()? {
            Some((key, value)) if key.value().starts_with(prefix) => {
                Ok(Some((key.value().into(), slot(value.value()))))
            }
            _ => Ok(None),
        })
    }
}
