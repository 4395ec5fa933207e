//! What a checkpoint holds of a writer's files, and how a later run takes that up.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::connectors::Recovery;
use crate::error::{Error, Result};
use crate::storage::{Location, Publication, Staging, Unfinished, staging};
use crate::types::Blob;

/// What a writer has prepared, and a checkpoint holds of it. Paths start at the table's folder.
#[derive(Default, Serialize)]
pub(super) struct Pending {
    pub publication: Publication,
    /// Files that wait for the end, since they replace what is there.
    pub whole: Vec<PathBuf>,
    /// The partitions that have been written to since their commit, and when that is due, by the
    /// watermark or the clock.
    pub uncommitted: BTreeMap<String, Option<i64>>,
    pub unfinished: Vec<Unfinished>,
}

impl Pending {
    /// That of all writers together.
    pub fn merged(prepared: &[Blob]) -> Result<Pending> {
        let mut all = Pending::default();
        for Blob(bytes) in prepared {
            all.add(bytes).map_err(|_| Error::data("the checkpoint is of another kind of sink"))?;
        }
        for paths in [&mut all.publication.replaced, &mut all.publication.success_files] {
            paths.sort();
            paths.dedup();
        }
        Ok(all)
    }

    fn add(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        let (publication, rest): (Publication, _) = postcard::take_from_bytes(bytes)?;
        self.publication.files.extend(publication.files);
        self.publication.replaced.extend(publication.replaced);
        self.publication.success_files.extend(publication.success_files);
        let (whole, rest): (Vec<PathBuf>, _) = postcard::take_from_bytes(rest)?;
        self.whole.extend(whole);
        let (uncommitted, rest): (BTreeMap<String, Option<i64>>, _) =
            postcard::take_from_bytes(rest)?;
        self.uncommitted.extend(uncommitted);
        // A checkpoint of format 1 ends here.
        if !rest.is_empty() {
            self.unfinished.extend(postcard::from_bytes::<Vec<Unfinished>>(rest)?);
        }
        Ok(())
    }

    /// Brings the table's folder to the checkpoint that holds this: publishes that checkpoint's rows, and removes later
    /// ones, which are in files whose names have the sink's id. What is left is the first writer's to carry on.
    pub fn recover(
        &mut self,
        staging: &dyn Staging,
        recovery: &Recovery,
        overwrites: bool,
    ) -> Result<()> {
        for file in std::mem::take(&mut self.unfinished) {
            staging.cut_back(&file)?;
            let files = if overwrites { &mut self.whole } else { &mut self.publication.files };
            files.push(file.path);
        }
        staging.publish(&std::mem::take(&mut self.publication), true)?;
        staging.discard(&recovery.id, &self.whole, &*recovery.check_owner)
    }

    /// Takes over from the job of a savepoint, which may have gone on with its files, and may be writing them now. So
    /// those that are still hidden are not cut back, but published as copies, whose hidden names begin with `prefix`.
    /// Gives the files that are not there at all.
    pub fn inherit(&mut self, staging: &dyn Staging, prefix: &str) -> Result<Vec<PathBuf>> {
        let mut missing = Vec::new();
        for file in std::mem::take(&mut self.unfinished) {
            if !staging.is_published(&file.path)? && !staging.publish_part(&file, prefix)? {
                missing.push(file.path);
            }
        }
        for file in std::mem::take(&mut self.publication.files) {
            let is_there = staging.is_hidden(&file, None)? || staging.is_published(&file)?;
            if is_there { &mut self.publication.files } else { &mut missing }.push(file);
        }
        Ok(missing)
    }

    /// Refuses to resume without a file whose rows the checkpoint counts as written.
    pub fn check_present(&self, root: &Location, overwrites: bool) -> Result<()> {
        for file in &self.publication.files {
            check_present(root, file, None, true)?;
        }
        for file in &self.unfinished {
            check_present(root, &file.path, Some(file.length), !overwrites)?;
        }
        self.whole.iter().try_for_each(|file| check_present(root, file, None, false))
    }
}

/// With `may_be_published`, an earlier run may have got as far as that.
fn check_present(
    root: &Location,
    file: &Path,
    unfinished: Option<u64>,
    may_be_published: bool,
) -> Result<()> {
    let staging = staging(root);
    if staging.is_hidden(file, unfinished)? || may_be_published && staging.is_published(file)? {
        return Ok(());
    }
    let hidden = staging.hidden_name(file);
    let message =
        format!("cannot resume: {hidden} is missing, and has rows of the last checkpoint");
    let error = Error::outside(message)
        .help("put it back, or set the table's 'path' to the folder that the last run wrote to");
    if !may_be_published {
        return Err(error);
    }
    Err(error.help(format!(
        "if a reader has already taken it as {}, put an empty file of that name there until the next checkpoint",
        root.join(&file.to_string_lossy())
    )))
}
