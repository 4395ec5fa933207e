//! Copies of a job's checkpoint: savepoints, and those that a change or a repair leaves behind.
//!
//! The files of a checkpoint never change, so a copy has hard links to them where it can. It is made under another
//! name, and gets its own once it is whole.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::cache::Cache;
use super::manifest::Manifest;
use super::objects::{self, IN_TRANSIT};
use super::roster::job_folders;
use super::store::{LOCK, MANIFEST, Store, cannot, sync};
use crate::dataflow::cannot_read;
use crate::error::{Error, Result};
use crate::storage::{Location, sync_folder};

/// The folder, within a state folder, of the checkpoints that have been replaced.
pub(super) const EARLIER: &str = "earlier";

/// How long a savepoint waits for a running job's sinks to publish its checkpoint.
const PATIENCE: Duration = Duration::from_secs(5);

/// So many files are open at once while they are copied to another file system.
const OPEN_FILES: usize = 512;

/// Copies the current checkpoint of `store` into an empty folder. A job may be using the store.
fn copy(store: &Store, target: &Path, revise: &dyn Fn(&mut Manifest)) -> Result<()> {
    let current = || {
        let manifest = store.manifest()?;
        manifest.ok_or_else(|| Error::outside(format!("{} has no checkpoint", store.folder)))
    };
    let mut manifest = loop {
        let manifest = current()?;
        match store.files_of(&manifest).and_then(|names| copy_files(&store.folder, &names, target))
        {
            Ok(()) => break manifest,
            // The job has taken another checkpoint meanwhile, and removed the files of this one.
            Err(_) if current()?.state_token != manifest.state_token => {}
            Err(error) => return Err(error),
        }
    };
    let copy = Store::unlocked(Location::Local(target.to_owned()));
    let needed = copy.files_of(&manifest)?;
    for entry in fs::read_dir(target).map_err(cannot("list", target))?.flatten() {
        if !needed.iter().any(|name| entry.file_name() == name.as_str()) {
            fs::remove_file(entry.path()).map_err(cannot("remove", &entry.path()))?;
        }
    }
    let asked_at = Instant::now();
    let is_published = || {
        Ok::<_, Error>(store.is_committed(manifest.number) || current()?.number > manifest.number)
    };
    while !store.is_locked_here()
        && !is_published()?
        && (store.is_in_use() || store.folder.as_local().is_none())
        && asked_at.elapsed() < PATIENCE
    {
        std::thread::sleep(Duration::from_millis(20));
    }
    if is_published()? {
        copy.note_committed(manifest.number)?;
    }
    revise(&mut manifest);
    copy.replace_manifest(&manifest)
}

/// Leaves out those that an earlier try has copied.
fn copy_files(from: &Location, names: &[String], to: &Path) -> Result<()> {
    let from = match from {
        Location::Local(from) => from,
        Location::Remote(from) => {
            objects::download(from, names, to)?;
            return names.iter().try_for_each(|name| sync(&to.join(name)));
        }
    };
    let mut left = Vec::new();
    for name in names.iter().filter(|name| !to.join(name).exists()) {
        if fs::hard_link(from.join(name), to.join(name)).is_err() {
            left.push(name);
        }
    }
    for names in left.chunks(OPEN_FILES) {
        // A file that is open can still be read after the job has removed it.
        let open = |name: &&String| {
            File::open(from.join(name)).map_err(|it| cannot_read(&from.join(name), &it))
        };
        let files = names.iter().map(open).collect::<Result<Vec<_>>>()?;
        for (name, mut file) in names.iter().zip(files) {
            let path = to.join(name);
            let written = File::create_new(&path)
                .and_then(|mut copy| io::copy(&mut file, &mut copy).and_then(|_| copy.sync_all()));
            written.inspect_err(|_| _ = fs::remove_file(&path)).map_err(cannot("write", &path))?;
        }
    }
    Ok(())
}

/// Has `fill` fill a new folder, which then becomes `target`. That must be missing or empty.
fn make_whole(target: &Location, fill: &dyn Fn(&Path) -> Result<()>) -> Result<()> {
    match target {
        Location::Local(target) => make_local(target, fill),
        Location::Remote(target) => {
            let cache = Cache::new()?;
            let filled = cache.path().join("copy");
            make_local(&filled, fill)?;
            if filled.join(MANIFEST).exists() {
                return objects::upload_job(&filled, target);
            }
            // Until the last of its jobs is there, it must not pass for a whole savepoint.
            target.bucket.put(&target.join(IN_TRANSIT).key, Default::default())?;
            for job in Location::Local(filled.clone()).names()? {
                objects::upload_job(&filled.join(&job), &target.join(&job))?;
            }
            target.delete([IN_TRANSIT.to_owned()])
        }
    }
}

fn make_local(target: &Path, fill: &dyn Fn(&Path) -> Result<()>) -> Result<()> {
    let parent =
        target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(parent).map_err(cannot("make the folder", parent))?;
    let unfinished = parent.join(format!(".unfinished-{:016x}", fastrand::u64(..)));
    let make = || {
        fs::create_dir(&unfinished).map_err(cannot("make a folder in", parent))?;
        fill(&unfinished)?;
        let renamed = sync_folder(&unfinished).and_then(|()| fs::rename(&unfinished, target));
        renamed.and_then(|()| sync_folder(parent)).map_err(cannot("write", target))
    };
    make().inspect_err(|_| _ = fs::remove_dir_all(&unfinished))
}

/// Copies the current checkpoints of some jobs into a new folder.
pub(super) fn save(jobs: &[Store], target: &Location) -> Result<()> {
    if target.as_local().is_some_and(Path::is_file) || !target.names()?.is_empty() {
        return Err(Error::outside(format!("{target} exists already"))
            .help("a savepoint needs a new or empty folder"));
    }
    make_whole(target, &|savepoint| {
        for store in jobs {
            let folder = savepoint.join(store.name());
            fs::create_dir(&folder).map_err(cannot("make the folder", &folder))?;
            copy(store, &folder, &|_| {})?;
        }
        Ok(())
    })
}

/// The folders of a savepoint's jobs. The folder of one job is a savepoint too.
pub(super) fn jobs_in(savepoint: &Location) -> Result<Vec<Location>> {
    if savepoint.join(IN_TRANSIT).read()?.is_some() {
        return Err(Error::outside(format!("the savepoint {savepoint} was not copied to its end")));
    }
    let mut jobs = job_folders(savepoint)?;
    if jobs.is_empty() && Store::unlocked(savepoint.to_owned()).manifest()?.is_some() {
        jobs.push(savepoint.to_owned());
    }
    if jobs.is_empty() {
        return Err(Error::outside(format!("{savepoint} is no savepoint of plimsoll's"))
            .help("`plimsoll state save` makes one; those of Flink cannot be read"));
    }
    Ok(jobs)
}

/// Makes `folder` that of a job which starts from a savepoint's. It gets an id of its own, since the other job may have
/// gone on, and their sinks must not take each other's files and transactions for their own.
pub(super) fn import(from: &Location, folder: &Location) -> Result<()> {
    if let Location::Local(folder) = folder {
        let _ = fs::remove_file(folder.join(LOCK));
    }
    let as_heir = |manifest: &mut Manifest| {
        manifest.savepoint = Some(manifest.as_ancestor());
        manifest.job = fastrand::u64(..);
    };
    make_whole(folder, &|unfinished| copy(&Store::unlocked(from.to_owned()), unfinished, &as_heir))
}

/// Where the current checkpoint of a job is kept once it has been replaced.
pub(super) fn earlier_path(store: &Store, manifest: &Manifest) -> Location {
    let Manifest { number, revision, job, .. } = manifest;
    store.folder.sibling(EARLIER).join(&format!(
        "{}.{number}.{revision}.{:04x}",
        store.name(),
        *job as u16
    ))
}

/// Makes a copy of the current checkpoint beside the job's folder, unless there is one. Gives its folder.
pub(super) fn keep_earlier(store: &Store) -> Result<Location> {
    let target = earlier_path(store, &store.manifest()?.unwrap_or_default());
    if target.join(MANIFEST).read()?.is_none() {
        make_whole(&target, &|unfinished| copy(store, unfinished, &|_| {}))?;
    }
    Ok(target)
}
