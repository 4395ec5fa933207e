//! Files, whether they are on this machine or objects in a store.
//!
//! A [`Location`] is a local path or a key in a [`Bucket`]. A [`File`] reads one version of either, and
//! [`Staging`] hides new ones until they are published. Each request to a store is a blocking call, which is
//! [tried again](retry) through an outage. Requests overlap as [`Task`]s on a pool of threads.

mod bucket;
mod file;
#[cfg(any(feature = "avro", feature = "s3"))]
pub(crate) mod http;
mod location;
mod lookahead;
mod retry;
#[cfg(feature = "s3")]
mod s3;
mod settings;
mod staging;
mod tasks;

use std::io;
use std::path::{Path, PathBuf};

pub(crate) use self::bucket::{Bucket, Object, ObjectInfo};
#[cfg(feature = "parquet")]
pub(crate) use self::file::FileReader;
pub(crate) use self::file::{File, ObjectFile, ObjectStream};
pub(crate) use self::location::Location;
pub(crate) use self::lookahead::{Lookahead, Turn};
#[cfg(any(feature = "iceberg", feature = "s3"))]
pub(crate) use self::retry::{Failure, Retries};
pub(crate) use self::retry::{JobState, Listener};
pub(crate) use self::settings::S3Settings;
pub(crate) use self::staging::{Finishing, HiddenFile, Publication, Staging, Unfinished, staging};
pub(crate) use self::tasks::{Starter, Task, in_parallel};
use crate::error::Error;

/// Makes the names in a folder last through a loss of power.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    // Elsewhere a folder cannot be opened.
    if cfg!(unix) { std::fs::File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Where large files go that need not outlast the process. On many systems `/tmp` is in memory.
pub(crate) fn temporary_folder() -> PathBuf {
    let on_disk = Path::new("/var/tmp");
    if std::env::var_os("TMPDIR").is_none() && tempfile::tempfile_in(on_disk).is_ok() {
        return on_disk.to_owned();
    }
    std::env::temp_dir()
}

pub(crate) fn cannot(action: &str, path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("cannot {action} {}", path.display()), cause)
}
