//! The folder of an engine.
//!
//! `catalog.json` names all that counts, and is replaced whole. The folder of a table or a job is made before it is named
//! there and removed after, so a crash at any moment leaves at most a folder that nothing names.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::catalog::{SavedCatalog, SavedContext};
use crate::error::{Error, Result};
use crate::storage::{cannot, sync_folder};

/// That of the catalog, and of the files of tables.
const FORMAT: u64 = 1;

const CATALOG: &str = "catalog.json";
const NEXT_CATALOG: &str = "catalog.json.new";
const TABLES: &str = "tables";
const JOBS: &str = "jobs";
const SAVEPOINTS: &str = "savepoints";

#[derive(Serialize, Deserialize)]
pub(super) struct SavedEngine {
    format: u64,
    pub catalog: SavedCatalog,
    /// But for those of materialized tables, which follow from the catalog.
    pub jobs: Vec<SavedJob>,
    pub initialized: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedJob {
    pub id: String,
    pub name: String,
    pub started_at: i64,
    pub statement: String,
    pub context: SavedContext,
    pub is_bounded: bool,
    /// The ids of the stored tables that it reads or writes.
    pub tables: Vec<String>,
}

impl SavedEngine {
    pub fn new(catalog: SavedCatalog, jobs: Vec<SavedJob>, initialized: BTreeSet<String>) -> Self {
        SavedEngine { format: FORMAT, catalog, jobs, initialized }
    }
}

pub(super) struct Folder {
    /// Resolved.
    pub path: PathBuf,
    _lock: File,
}

/// A password that was written in a statement is in the catalog, and the tables hold the users' rows.
fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

impl Folder {
    pub fn open(path: &Path) -> Result<Folder> {
        if path.to_string_lossy().contains("://") {
            return Err(Error::sql("a server keeps its state in a local folder"));
        }
        for part in [TABLES, JOBS, SAVEPOINTS] {
            create_private_folder(&path.join(part))
                .map_err(|cause| cannot("create", path, &cause))?;
        }
        let path = fs::canonicalize(path).map_err(|cause| cannot("find", path, &cause))?;
        let lock =
            File::create(path.join("lock")).map_err(|cause| cannot("lock", &path, &cause))?;
        match lock.try_lock() {
            Ok(()) => Ok(Folder { path, _lock: lock }),
            Err(fs::TryLockError::WouldBlock) => {
                Err(Error::outside(format!("another server is using {}", path.display())))
            }
            Err(fs::TryLockError::Error(cause)) => Err(cannot("lock", &path, &cause)),
        }
    }

    pub fn of_table(&self, id: &str) -> PathBuf {
        self.path.join(TABLES).join(id)
    }

    pub fn of_job(&self, id: &str) -> PathBuf {
        self.path.join(JOBS).join(id)
    }

    pub fn savepoints(&self) -> PathBuf {
        self.path.join(SAVEPOINTS)
    }

    /// None if the folder is new.
    pub fn read(&self) -> Result<Option<SavedEngine>> {
        let path = self.path.join(CATALOG);
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && self.members()?.is_empty() => {
                return Ok(None);
            }
            Err(cause) => {
                return Err(cannot("read", &path, &cause).help("put it back from a backup"));
            }
        };
        let damaged = |cause: serde_json::Error| {
            Error::data(format!("{} is damaged: {cause}", path.display()))
                .help("put it back from a backup")
        };
        let json: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if let Some(format) = json["format"].as_u64().filter(|format| *format != FORMAT) {
            let message =
                format!("{} has format {format}, and this plimsoll knows {FORMAT}", path.display());
            return Err(Error::data(message).help("use the release that wrote it, or a later one"));
        }
        serde_json::from_value(json).map(Some).map_err(damaged)
    }

    pub fn write(&self, saved: &SavedEngine) -> Result<()> {
        let (bytes, path) =
            (serde_json::to_vec(saved).map_err(Error::internal)?, self.path.join(CATALOG));
        let write = || {
            let (next, mut options) = (self.path.join(NEXT_CATALOG), File::options());
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            let mut file = options.write(true).create(true).truncate(true).open(&next)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::rename(&next, &path)?;
            sync_folder(&self.path)
        };
        write().map_err(|cause| cannot("write", &path, &cause))
    }

    /// The folders of tables and jobs, each with its id.
    fn members(&self) -> Result<Vec<(String, PathBuf)>> {
        let mut members = Vec::new();
        for parent in [TABLES, JOBS].map(|part| self.path.join(part)) {
            let entries = fs::read_dir(&parent).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            for entry in entries.map_err(|cause| cannot("list", &parent, &cause))? {
                let name = entry.file_name().to_string_lossy().into_owned();
                if name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                    members.push((name, entry.path()));
                }
            }
        }
        Ok(members)
    }

    /// Removes what a crash has left of tables and jobs that were being made or dropped.
    pub fn remove_others(&self, ids: &BTreeSet<String>) -> Result<()> {
        for (id, path) in self.members()? {
            if !ids.contains(&id) {
                fs::remove_dir_all(&path).map_err(|cause| cannot("remove", &path, &cause))?;
            }
        }
        Ok(())
    }
}
