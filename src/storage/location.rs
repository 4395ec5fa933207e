//! Where a file or a folder is, and what can be done with a small file as a whole.

use std::fmt;
use std::fs;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use percent_encoding::percent_decode_str;

use super::{Object, S3Settings, cannot};
use crate::error::{Error, Result};

#[derive(Clone)]
pub(crate) enum Location {
    Local(PathBuf),
    Remote(Object),
}

/// Hadoop and Presto have their own names for S3.
const S3_SCHEMES: [&str; 4] = ["s3", "s3a", "s3n", "s3p"];

impl Location {
    /// Reads a path, a `file:` URI or an `s3://` one. It asks no server anything.
    pub fn parse(text: &str, s3: &S3Settings) -> Result<Location> {
        // One letter before the colon is a drive.
        let is_scheme = |name: &str| {
            name.len() > 1 && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let path = match text.split_once(':') {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => path_of_uri(rest)?,
            Some((scheme, rest)) if is_scheme(scheme) && rest.starts_with('/') => {
                if S3_SCHEMES.contains(&&*scheme.to_lowercase()) {
                    return object_of_uri(rest, s3).map(Location::Remote);
                }
                return Err(Error::sql(format!("the scheme `{scheme}` is not supported"))
                    .help("a path must be local, or begin with file: or s3://"));
            }
            _ => text.to_owned(),
        };
        if path.is_empty() {
            return Err(Error::sql("the path is empty"));
        }
        Ok(Location::Local(path.into()))
    }

    /// For an argument of the command line or the library, which is a URI only if it has `://`.
    pub fn of_argument(path: &Path, s3: &S3Settings) -> Result<Location> {
        match path.to_str() {
            Some(uri) if uri.contains("://") => Location::parse(uri, s3),
            _ => Ok(Location::Local(path.to_owned())),
        }
    }

    /// As the user would write it. That of an object is its URI.
    pub fn to_path(&self) -> PathBuf {
        match self {
            Location::Local(path) => path.clone(),
            Location::Remote(object) => object.to_string().into(),
        }
    }

    pub fn as_local(&self) -> Option<&Path> {
        match self {
            Location::Local(path) => Some(path),
            Location::Remote(_) => None,
        }
    }

    pub fn join(&self, below: &str) -> Location {
        match self {
            Location::Local(path) => Location::Local(path.join(below)),
            Location::Remote(object) => Location::Remote(object.join(below)),
        }
    }

    /// Another name in the same folder.
    pub fn sibling(&self, name: &str) -> Location {
        match self {
            Location::Local(path) => Location::Local(path.with_file_name(name)),
            Location::Remote(object) => {
                let folder = object.key.rsplit_once('/').map_or("", |(folder, _)| folder);
                Location::Remote(object.at(folder).join(name))
            }
        }
    }

    pub fn name(&self) -> String {
        self.to_path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Its one spelling: a local path is absolute, with links followed as far as it exists.
    pub fn resolved(&self) -> PathBuf {
        let Location::Local(path) = self else { return self.to_path() };
        let whole = std::path::absolute(path).unwrap_or_else(|_| path.clone());
        for existing in whole.ancestors() {
            if let (Ok(real), Ok(rest)) = (fs::canonicalize(existing), whole.strip_prefix(existing))
            {
                return real.components().chain(rest.components()).collect();
            }
        }
        whole
    }

    /// None if there is no such file.
    pub fn read(&self) -> Result<Option<Bytes>> {
        match self {
            Location::Local(path) => match fs::read(path) {
                Ok(bytes) => Ok(Some(bytes.into())),
                Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(None),
                Err(cause) => Err(cannot("read", path, &cause)),
            },
            Location::Remote(Object { bucket, key }) => {
                Ok(bucket.get(key)?.map(|(bytes, _)| bytes))
            }
        }
    }

    /// The names of the files and folders in a folder, in order. A folder that is missing has none.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        match self {
            Location::Local(path) => {
                let entries = match fs::read_dir(path) {
                    Err(cause) if cause.kind() == NotFound => return Ok(names),
                    entries => entries.map_err(|cause| cannot("list", path, &cause))?,
                };
                for entry in entries {
                    let entry = entry.map_err(|cause| cannot("list", path, &cause))?;
                    names.extend(entry.file_name().into_string());
                }
            }
            Location::Remote(folder) => {
                let prefix = folder.prefix();
                for key in folder.bucket.list_level(&prefix)? {
                    names.extend(key.strip_prefix(&prefix).map(str::to_owned));
                }
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }
}

#[cfg(feature = "iceberg")]
impl Location {
    /// Writes a file, or replaces it, so that readers see all of it or none.
    pub fn write(&self, bytes: Vec<u8>) -> Result<()> {
        match self {
            Location::Local(path) => {
                write_whole(path, &bytes, true).map_err(|cause| cannot("write", path, &cause))
            }
            Location::Remote(Object { bucket, key }) => bucket.put(key, bytes.into()),
        }
    }

    /// Likewise, but gives false if another file has its name.
    pub fn create(&self, bytes: Vec<u8>) -> Result<bool> {
        match self {
            Location::Local(path) => match write_whole(path, &bytes, false) {
                Ok(()) => Ok(true),
                Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists => Ok(false),
                Err(cause) => Err(cannot("write", path, &cause)),
            },
            Location::Remote(Object { bucket, key }) => {
                let bytes = Bytes::from(bytes);
                Ok(bucket.put_if(key, bytes.clone(), None)?.is_some()
                    || self.read()? == Some(bytes))
            }
        }
    }

    /// Removes a file, if there is one.
    pub fn remove(&self) -> Result<()> {
        match self {
            Location::Local(path) => match fs::remove_file(path) {
                Err(cause) if cause.kind() != NotFound => Err(cannot("remove", path, &cause)),
                _ => Ok(()),
            },
            Location::Remote(Object { bucket, key }) => bucket.delete(std::slice::from_ref(key)),
        }
    }

    /// Removes a folder with all that it holds.
    pub fn remove_all(&self) -> Result<()> {
        match self {
            Location::Local(path) => match fs::remove_dir_all(path) {
                Err(cause) if cause.kind() != NotFound => Err(cannot("remove", path, &cause)),
                _ => Ok(()),
            },
            Location::Remote(folder) => folder.delete(folder.list()?.into_iter().map(|it| it.key)),
        }
    }
}

#[cfg(feature = "iceberg")]
fn write_whole(path: &Path, bytes: &[u8], replaces: bool) -> std::io::Result<()> {
    use std::io::Write;
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut spare = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    spare.write_all(bytes)?;
    spare.as_file().sync_all()?;
    if replaces {
        spare.persist(path)?;
    } else {
        spare.persist_noclobber(path)?;
    }
    super::sync_folder(folder)
}

/// `rest` follows `file:`.
fn path_of_uri(rest: &str) -> Result<String> {
    let path = match rest.strip_prefix("//") {
        Some(rest) => match rest.split_at(rest.find('/').unwrap_or(rest.len())) {
            ("" | "localhost", path) => path,
            (host, _) => {
                return Err(Error::sql(format!("the path names the host `{host}`"))
                    .help("a local URI starts with file:///"));
            }
        },
        None => rest,
    };
    let not_text = |_| Error::sql("the URI is not UTF-8 once it is decoded");
    Ok(percent_decode_str(path).decode_utf8().map_err(not_text)?.into_owned())
}

/// `rest` follows `s3:`. As in other tools for S3, a percent sign in it stands for itself.
fn object_of_uri(rest: &str, s3: &S3Settings) -> Result<Object> {
    let rest = rest.strip_prefix("//").unwrap_or_default();
    let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Err(Error::sql("the path does not begin with the name of a bucket")
            .help("write s3://BUCKET/KEY, and give the endpoint and the keys as settings"));
    }
    let parts: Vec<_> = key.split('/').filter(|part| !part.is_empty()).collect();
    if parts.iter().any(|part| matches!(*part, "." | "..") || part.contains(char::is_control)) {
        return Err(Error::sql(
            "the key of an object cannot have `.`, `..` or a control character",
        ));
    }
    Ok(Object { bucket: s3.bucket(name)?, key: parts.join("/") })
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_path().display().fmt(f)
    }
}

impl PartialEq for Location {
    fn eq(&self, other: &Location) -> bool {
        self.to_path() == other.to_path()
    }
}

impl Eq for Location {}

impl std::hash::Hash for Location {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.to_path().hash(state);
    }
}
