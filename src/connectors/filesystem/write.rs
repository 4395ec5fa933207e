//! Writes inserts as files in a folder.
//!
//! A file is [hidden](Staging) until it is whole, so a reader never sees part of one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::commit::Commit;
use super::part::Part;
use super::publish::Pending;
use super::{Filesystem, Rolling};
use crate::connectors::{
    Changelog, Console, PIECE_ROWS, Remark, Sink, SinkContext, Spread, TableSpec, Writer,
    has_one_writer,
};
use crate::error::{Error, Result};
use crate::formats::{Encoded, Encoder, excerpt};
use crate::storage::{Finishing, Staging, staging};
use crate::types::{Batch, Blob, calendar};

/// How many bytes a writer holds back, over all partitions, before they are written out.
const BUFFER_BYTES: usize = 1 << 20;

/// How many bytes of its objects a writer keeps in memory. Past that, the one that has most rolls early.
const MOST_HELD: usize = 64 << 20;

/// In bytes. The usual file systems take no longer name.
const LONGEST_NAME: usize = 255;

/// A user who sees no file for more milliseconds than this may wonder why.
const LONG_WAIT: i64 = 60_000;

#[derive(Clone)]
pub(super) struct Target {
    table: Arc<Filesystem>,
    staging: Arc<dyn Staging>,
    encoder: Arc<dyn Encoder>,
    has_container: bool,
    has_one_writer: bool,
    overwrite: bool,
}

impl Target {
    pub fn new(table: Filesystem, spec: &TableSpec, overwrite: bool) -> Result<Target> {
        let encoder = table.format.encoder(&table.stored, spec.zone)?;
        let (has_container, has_one_writer) =
            (encoder.container()?.is_some(), has_one_writer(spec));
        let staging = staging(&table.root);
        Ok(Target {
            table: Arc::new(table),
            staging,
            encoder,
            has_container,
            has_one_writer,
            overwrite,
        })
    }

    /// The columns that files hold.
    fn stored(&self, rows: &Batch) -> Batch {
        let is_stored =
            |index: &usize| self.table.folders.columns.iter().all(|(at, _)| at != index);
        rows.select(&Vec::from_iter((0..rows.columns.len()).filter(is_stored)))
    }

    fn commits_by_clock(&self) -> bool {
        let commit = self.table.commit.as_ref();
        !self.overwrite && commit.is_some_and(|commit| commit.extractor.is_none())
    }

    /// Makes the table's folder, and brings it to the last checkpoint. Gives what the first writer starts with.
    fn make_ready(&self, context: &SinkContext) -> Result<Pending> {
        let (root, mut pending) = (&self.table.root, Pending::default());
        let staging = &*self.staging;
        if let Some(recovery) = &context.recovery {
            pending = Pending::merged(&recovery.prepared)?;
            if recovery.is_committed {
                pending.publication = Default::default();
            }
            if recovery.is_inherited {
                let prefix = format!("part-{:013}-{}", calendar::now(), recovery.id);
                for file in pending.inherit(staging, &prefix)? {
                    let file = file.display();
                    let warning = format!(
                        "the savepoint has rows in {file}, which is not in {root}, so they are left to the job that wrote them"
                    );
                    (context.console)(Remark::Warning(warning));
                }
            }
            pending.check_present(root, self.overwrite)?;
        }
        staging.make_root()?;
        if let Some(recovery) = &context.recovery {
            pending.recover(staging, recovery, self.overwrite)?;
        }
        if self.table.folders.columns.is_empty() {
            pending.uncommitted.entry(String::new()).or_default();
            if self.overwrite {
                staging.replaceable(Path::new(""))?;
            }
        }
        Ok(pending)
    }
}

impl Sink for Target {
    fn is_transactional(&self) -> bool {
        true
    }

    fn kind_of_saved(&self) -> &'static str {
        "files"
    }

    fn accepts_updates(&self) -> bool {
        self.table.format.is_updating()
    }

    fn reads_watermark(&self) -> bool {
        self.table.commit.as_ref().is_some_and(|commit| commit.extractor.is_some())
    }

    fn creates(&self) -> Vec<String> {
        vec![self.table.identity()]
    }

    fn spread(&self, _: bool) -> Spread {
        let Filesystem { folders, commit, rolling, .. } = &*self.table;
        let partition_columns: Vec<_> = folders.columns.iter().map(|(at, _)| *at).collect();
        // Changes are read back file after file. A mark by the clock waits for its folder's file, and after a restart
        // it is the first writer that knows when each is due.
        if self.has_one_writer || self.accepts_updates() || self.commits_by_clock() {
            Spread::Gathered
        } else if !partition_columns.is_empty() {
            Spread::ByKey(partition_columns)
        } else if commit.is_some() || rolling.compacted_size.is_some() {
            Spread::Gathered
        } else {
            Spread::Evenly
        }
    }

    fn open(&self, context: &SinkContext) -> Result<Vec<Box<dyn Writer>>> {
        let recovery = context.recovery.as_ref();
        let id = recovery.map_or_else(|| format!("{:016x}", fastrand::u64(..)), |it| it.id.clone());
        // The time keeps the files of successive runs in order; the rest keeps them apart.
        let prefix = format!("part-{:013}-{id}", calendar::now());
        let is_wait_explained = Arc::new(AtomicBool::new(context.is_bounded));
        let mut writers: Vec<Box<dyn Writer>> = Vec::new();
        for worker in context.workers.clone() {
            writers.push(Box::new(FileWriter {
                target: self.clone(),
                prefix: prefix.clone(),
                worker,
                all_workers: context.all_workers,
                files_begun: 0,
                encoded: Encoded::default(),
                growing: BTreeMap::new(),
                finishing: Finishing::default(),
                buffered: 0,
                rolling: self.table.rolling.with_compaction(recovery.is_some()),
                has_checkpoints: recovery.is_some(),
                is_resumable: context.is_resumable,
                is_bounded: context.is_bounded,
                sets_aside: context.sets_aside,
                now: i64::MIN,
                pending: if worker == 0 { self.make_ready(context)? } else { Pending::default() },
                prepared: Vec::new(),
                console: Arc::clone(&context.console),
                is_wait_explained: Arc::clone(&is_wait_explained),
            }));
        }
        Ok(writers)
    }
}

struct FileWriter {
    target: Target,
    prefix: String,
    /// The writers take turns at the numbers that end the names of files.
    worker: usize,
    all_workers: usize,
    files_begun: usize,
    encoded: Encoded,
    /// By the folders of their partitions.
    growing: BTreeMap<String, Part>,
    finishing: Finishing,
    buffered: usize,
    rolling: Rolling,
    has_checkpoints: bool,
    is_resumable: bool,
    is_bounded: bool,
    sets_aside: bool,
    /// The processing time of the last epoch.
    now: i64,
    pending: Pending,
    /// The files that it has last prepared, which may not have been published yet.
    prepared: Vec<PathBuf>,
    console: Console,
    /// The writers of a process share it.
    is_wait_explained: Arc<AtomicBool>,
}

impl FileWriter {
    fn begin(&mut self, partition: &str) -> Result<Part> {
        let Target { table, staging, encoder, overwrite, .. } = &self.target;
        if table.commit.is_some() || *overwrite {
            let due = match &table.commit {
                Some(Commit { extractor: Some(extractor), delay, .. }) => {
                    Some(extractor.time(partition)?.saturating_add(*delay))
                }
                _ => None,
            };
            self.pending.uncommitted.entry(partition.to_owned()).or_insert(due);
        }
        check_names(partition)?;
        let number = self.files_begun * self.all_workers + self.worker;
        let name = format!("{}-{number:06}.{}", self.prefix, encoder.extension());
        let part = Part::create(&**staging, Path::new(partition).join(name), &**encoder)?;
        self.files_begun += 1;
        Ok(part)
    }

    /// `rows` have the columns that files hold.
    fn write_partition(&mut self, partition: &str, rows: &Batch) -> Result<()> {
        let mut encoded = std::mem::take(&mut self.encoded);
        for piece in rows.pieces(PIECE_ROWS) {
            if self.target.has_container {
                self.add_to(partition, &mut |part, _| part.add_rows(&piece))?;
                continue;
            }
            encoded.clear();
            self.target.encoder.encode(&piece, &mut encoded)?;
            let mut next = 0;
            while next < encoded.len() {
                self.add_to(partition, &mut |part, room| {
                    part.add_lines(encoded.take_lines(&mut next, room))
                })?;
            }
        }
        self.encoded = encoded;
        Ok(())
    }

    /// Lets `add` append to the file of a partition, and tells it after how many more bytes that file rolls.
    fn add_to(
        &mut self,
        partition: &str,
        add: &mut dyn FnMut(&mut Part, usize) -> Result<()>,
    ) -> Result<()> {
        let part = match self.growing.get_mut(partition) {
            Some(part) => part,
            None => {
                let part = self.begin(partition)?;
                self.growing.entry(partition.to_owned()).or_insert(part)
            }
        };
        let (before, room) = (part.buffered(), self.rolling.size.saturating_sub(part.size()));
        add(part, room.try_into().unwrap_or(usize::MAX))?;
        self.buffered += part.buffered().saturating_sub(before);
        if part.is_full(self.rolling) {
            self.roll_full_file(partition)?;
            // A job that is bound to end publishes then, so that after a failure it can be run
            // again without doubling its first rows.
            if !self.is_bounded {
                self.publish()?;
            }
        }
        if self.buffered >= BUFFER_BYTES { self.write_out() } else { Ok(()) }
    }

    fn roll_partition(&mut self, partition: &str) -> Result<()> {
        self.growing.remove(partition).map_or(Ok(()), |part| self.roll(part))
    }

    fn roll_full_file(&mut self, partition: &str) -> Result<()> {
        self.roll_partition(partition)?;
        // A folder that gets rows all the time is without a growing file only now.
        if self.is_due_by_clock(partition) {
            self.complete(vec![partition.to_owned()])?;
        }
        Ok(())
    }

    /// Ends a file, which stays hidden for now.
    fn roll(&mut self, part: Part) -> Result<()> {
        let Pending { publication, whole, .. } = &mut self.pending;
        let files = if self.target.overwrite { whole } else { &mut publication.files };
        files.push(part.finish(&mut self.finishing)?);
        Ok(())
    }

    /// Without checkpoints there is nothing to wait for, and each writer publishes its own files as they roll.
    fn publish(&mut self) -> Result<()> {
        if !self.has_checkpoints {
            let (staging, publication) = (&self.target.staging, &mut self.pending.publication);
            self.finishing.wait()?;
            // A file that is renamed before it is synced may be empty after a loss of power.
            staging.sync(&publication.files)?;
            staging.publish(publication, false)?;
            *publication = Default::default();
        }
        Ok(())
    }

    /// Says once why a checkpoint has not shown the rows that it holds, unless their files are soon to roll.
    fn explain_wait(&self) {
        let is_long = self.rolling.age.min(self.rolling.inactivity) > LONG_WAIT;
        if is_long && !self.growing.is_empty() && !self.is_wait_explained.swap(true, Relaxed) {
            (self.console)(Remark::Note(format!(
                "a file in {} stays hidden until it rolls or the job stops; to see rows sooner, \
                 shorten 'sink.rolling-policy.rollover-interval'",
                self.target.table.root
            )));
        }
    }

    fn is_due_by_clock(&self, partition: &str) -> bool {
        let due = self.pending.uncommitted.get(partition).copied().flatten();
        self.target.commits_by_clock() && due.is_some_and(|due| due <= self.now)
    }

    fn roll_all(&mut self) -> Result<()> {
        std::mem::take(&mut self.growing).into_values().try_for_each(|part| self.roll(part))
    }

    fn write_out(&mut self) -> Result<()> {
        self.buffered = 0;
        self.growing.values_mut().try_for_each(Part::write_out)?;
        while self.growing.values().map(Part::held).sum::<usize>() > MOST_HELD
            && let Some((partition, _)) = self.growing.iter().max_by_key(|(_, part)| part.held())
        {
            self.roll_full_file(&partition.clone())?;
        }
        Ok(())
    }

    /// Has each of these partitions marked as complete, when its file is published.
    fn complete(&mut self, partitions: Vec<String>) -> Result<()> {
        let table = Arc::clone(&self.target.table);
        for partition in partitions {
            self.pending.uncommitted.remove(&partition);
            self.roll_partition(&partition)?;
            let success_file =
                table.commit.as_ref().map(|it| Path::new(&partition).join(&it.success_file));
            self.pending.publication.success_files.extend(success_file);
        }
        Ok(())
    }
}

impl Drop for FileWriter {
    /// If the job can be resumed, it is for recovery to say which files count.
    fn drop(&mut self) {
        let _ = self.finishing.wait();
        if !self.is_resumable {
            let Pending { publication, whole, .. } = &self.pending;
            self.target.staging.abandon(&[whole, &publication.files, &self.prepared[..]].concat());
        }
    }
}

impl Writer for FileWriter {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        let (table, rows) = (Arc::clone(&self.target.table), &changes.signed());
        // The lines of a single file are encoded before any is written.
        if self.sets_aside && (self.target.has_container || !table.folders.columns.is_empty()) {
            self.check(changes)?;
        }
        let stored = self.target.stored(rows);
        if table.folders.columns.is_empty() {
            return self.write_partition("", &stored);
        }
        for (partition, its_rows) in table.folders.group(rows) {
            self.write_partition(&partition, &stored.take(&its_rows))?;
        }
        Ok(())
    }

    fn check(&mut self, changes: &Changelog) -> Result<()> {
        let (table, rows) = (&self.target.table, changes.signed());
        if !table.folders.columns.is_empty() {
            for (partition, _) in table.folders.group(&rows) {
                check_names(&partition)?;
                if let Some(Commit { extractor: Some(extractor), .. }) = &table.commit {
                    extractor.time(&partition)?;
                }
            }
        }
        self.target.encoder.check(&self.target.stored(&rows))
    }

    fn flush(&mut self, watermark: i64, now: i64) -> Result<()> {
        self.write_out()?;
        let table = Arc::clone(&self.target.table);
        self.now = now;
        let is_due = |_: &String, part: &mut Part| {
            part.end_epoch(now);
            part.due(self.rolling) <= now
        };
        let due: Vec<_> = self.growing.extract_if(.., is_due).collect();
        if !due.is_empty() {
            due.into_iter().try_for_each(|(_, part)| self.roll(part))?;
            self.publish()?;
        }
        if self.target.overwrite {
            return Ok(());
        }
        let Some(commit) = &table.commit else { return Ok(()) };
        let mut complete = Vec::new();
        for (partition, due) in &mut self.pending.uncommitted {
            // By the clock, a commit does not cut a file short, or a busy folder would get thousands.
            let is_complete = match (&commit.extractor, self.growing.contains_key(partition)) {
                (Some(_), _) => due.is_some_and(|due| watermark > due),
                _ if self.files_begun == 0 && due.is_none() => false,
                (None, is_growing) => {
                    *due.get_or_insert(now.saturating_add(commit.delay)) <= now && !is_growing
                }
            };
            complete.extend(is_complete.then(|| partition.clone()));
        }
        if complete.is_empty() {
            return Ok(());
        }
        self.complete(complete)?;
        self.publish()
    }

    fn timer(&self) -> Option<i64> {
        let rolls = self.growing.values().map(|part| part.due(self.rolling));
        // A commit that is overdue waits for its file to roll, and not for a time.
        let commits = self.pending.uncommitted.values().flatten().copied();
        let commits = commits.filter(|&due| self.target.commits_by_clock() && due > self.now);
        rolls.chain(commits).min()
    }

    fn finish(&mut self, is_complete: bool) -> Result<()> {
        if self.target.overwrite && !is_complete {
            let message = "INSERT OVERWRITE was stopped before its end, so the old files are kept";
            let error = Error::data(message).help("let it run to the end, or use INSERT INTO");
            return if self.is_resumable { Ok(()) } else { Err(error) };
        }
        self.roll_all()?;
        if self.target.overwrite {
            let Pending { publication, whole, uncommitted, .. } = &mut self.pending;
            for partition in uncommitted.keys().map(Path::new) {
                publication.replaced.extend(self.target.staging.replaceable(partition)?);
            }
            publication.files.append(whole);
        }
        // A partition whose time the watermark has not passed is not complete, unless the input is.
        if is_complete || !self.target.reads_watermark() {
            self.complete(self.pending.uncommitted.keys().cloned().collect())?;
        }
        Ok(())
    }

    fn prepare(&mut self, _: u64) -> Result<Vec<u8>> {
        // Only a run that resumes can take up a file that was left unfinished. Without one, the sources would have
        // committed rows that are lost.
        if !self.is_resumable || self.rolling.compacted_size.is_some() {
            self.roll_all()?;
            let partitions = self.pending.uncommitted.keys();
            self.complete(partitions.filter(|it| self.is_due_by_clock(it)).cloned().collect())?;
        }
        let full = self.growing.iter().filter(|(_, part)| part.has_long_ending());
        for partition in Vec::from_iter(full.map(|(partition, _)| partition.clone())) {
            self.roll_full_file(&partition)?;
        }
        self.explain_wait();
        let Pending { publication, whole, unfinished, .. } = &mut self.pending;
        let mut to_sync = [&publication.files[..], whole].concat();
        for part in self.growing.values_mut() {
            unfinished.push(part.save(&mut to_sync)?);
        }
        self.growing.values_mut().try_for_each(Part::wait)?;
        self.finishing.wait()?;
        self.target.staging.sync(&to_sync)?;
        let saved = postcard::to_stdvec(&self.pending);
        self.pending.unfinished.clear();
        self.prepared = std::mem::take(&mut self.pending.publication).files;
        saved.map_err(|_| Error::data("the name of a file to replace is not UTF-8"))
    }

    fn commit(&mut self, prepared: &[Blob]) -> Result<()> {
        self.target.staging.publish(&Pending::merged(prepared)?.publication, false)
    }
}

fn check_names(partition: &str) -> Result<()> {
    match partition.split('/').find(|name| name.len() > LONGEST_NAME) {
        None => Ok(()),
        Some(name) => Err(Error::data(format!(
            "the folder of partition {} would have a name of over {LONGEST_NAME} bytes",
            excerpt(name.as_bytes())
        ))),
    }
}
