//! What plimsoll asks of an object store.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::error::Result;

/// Each call blocks, and has waited out any fault that passes.
pub(crate) trait Bucket: Send + Sync {
    /// Such as `s3://name`.
    fn url(&self) -> &str;

    fn head(&self, key: &str) -> Result<Option<ObjectInfo>>;

    /// The whole object, and its version.
    fn get(&self, key: &str) -> Result<Option<(Bytes, String)>>;

    /// None if the object is gone, or no longer has that `version`.
    fn get_range(
        &self,
        key: &str,
        version: Option<&str>,
        range: Range<u64>,
    ) -> Result<Option<Bytes>>;

    fn put(&self, key: &str, bytes: Bytes) -> Result<()>;

    /// Writes only if the object has the `expected` version, or without one only if there is no object. Gives the new
    /// version. None may also mean that a first try has succeeded, whose answer was lost.
    fn put_if(&self, key: &str, bytes: Bytes, expected: Option<&str>) -> Result<Option<String>>;

    /// A key without an object is no fault.
    fn delete(&self, keys: &[String]) -> Result<()>;

    /// Every object whose key begins with `prefix`.
    fn list(&self, prefix: &str) -> Result<Vec<ObjectInfo>>;

    /// The keys that follow `prefix` up to the next slash: those of objects, and those of folders.
    fn list_level(&self, prefix: &str) -> Result<Vec<String>>;

    /// Begins a multipart upload, and gives its id.
    fn begin_upload(&self, key: &str) -> Result<String>;

    /// Parts count from 0. Gives the part's tag, or None if the upload is no more.
    fn put_part(
        &self,
        key: &str,
        upload: &str,
        part: usize,
        bytes: Bytes,
    ) -> Result<Option<String>>;

    /// Makes the object of the parts with these tags. False if the upload is no more.
    fn complete_upload(&self, key: &str, upload: &str, tags: &[String]) -> Result<bool>;

    /// Aborts every upload to exactly this key.
    fn abort_uploads(&self, key: &str) -> Result<()>;
}

#[derive(Clone)]
pub(crate) struct ObjectInfo {
    pub key: String,
    pub length: u64,
    /// In milliseconds since 1970.
    pub modified: i64,
    /// The store's tag for this content.
    pub version: Option<String>,
}

/// A key in a bucket: that of an object, or of a folder, which is all the keys that go on from it with a slash.
#[derive(Clone)]
pub(crate) struct Object {
    pub bucket: Arc<dyn Bucket>,
    /// It neither begins nor ends with a slash.
    pub key: String,
}

impl Object {
    pub fn join(&self, below: &str) -> Object {
        let key = self.prefix() + below;
        self.at(key.trim_end_matches('/'))
    }

    /// Another key in the same bucket.
    pub fn at(&self, key: &str) -> Object {
        Object { bucket: Arc::clone(&self.bucket), key: key.to_owned() }
    }

    /// How the keys in this folder begin.
    pub fn prefix(&self) -> String {
        if self.key.is_empty() { String::new() } else { format!("{}/", self.key) }
    }

    /// Every object in this folder and in those below, with its key counted from here.
    pub fn list(&self) -> Result<Vec<ObjectInfo>> {
        let (prefix, mut objects) = (self.prefix(), Vec::new());
        for object in self.bucket.list(&prefix)? {
            // A console marks a folder with an empty object, whose key comes without its slash.
            if let Some(below) = object.key.strip_prefix(&prefix) {
                objects.push(ObjectInfo { key: below.to_owned(), ..object });
            }
        }
        Ok(objects)
    }

    /// `names` count from this folder.
    pub fn delete(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let prefix = self.prefix();
        let keys: Vec<_> = names.into_iter().map(|name| format!("{prefix}{name}")).collect();
        if keys.is_empty() { Ok(()) } else { self.bucket.delete(&keys) }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.key.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.bucket.url(), self.key)
    }
}
