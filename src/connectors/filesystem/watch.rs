//! Lists a folder again and again, and tells new files from those that it has read.
//!
//! A file is one that has been read if it begins with the same content, and is either the same file to
//! the file system or has the same name. So a rename repeats no row, and nor does a longer copy that is
//! moved over the file. A name that rotation makes of the file's counts as the same. Anything else is new.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::clues::{Clue, Listing, names_before_rotation};
use super::follow::{Followed, FollowedFile, STANDSTILL};
use super::handle::Trouble;
use super::listing::ListedFile;
use super::read::Opener;
use super::reader::{FileReader, Mode};
use super::record::FileRecord;
use super::unpack::Compression;
use crate::connectors::{Console, Discovery, Partition, Readiness, Remark};
use crate::error::{Error, Result};
use crate::storage::Lookahead;
use crate::sync::lock;

/// A file that is gone is remembered for a while, in case its share was only unmounted: for this long,
/// and up to this many. Checkpoints hold it only until a second listing lacks it.
const GONE_FOR: Duration = Duration::from_secs(3600);
const MOST_GONE: usize = 10_000;

/// How long a file that is being overwritten may take to get back to what had been read of it.
const MOST_OVERWRITING: Duration = Duration::from_secs(60);

struct Entry {
    file: Arc<Mutex<Followed>>,
    /// Since when two listings in a row have lacked it. One alone may have raced with a rename.
    gone_since: Option<Instant>,
}

impl Entry {
    fn new(record: FileRecord) -> Entry {
        Entry { file: Arc::new(Mutex::new(Followed::new(record))), gone_since: None }
    }
}

pub(super) struct Watcher {
    opener: Opener,
    console: Console,
    entries: Vec<Entry>,
    /// None before the first listing.
    last_listing: Option<Instant>,
    is_single_file: bool,
}

impl Watcher {
    pub fn new(opener: Opener, console: Console, records: Vec<FileRecord>) -> Watcher {
        let is_single_file = opener.table.root.as_local().is_some_and(Path::is_file);
        let entries = records.into_iter().map(Entry::new).collect();
        Watcher { opener, console, entries, last_listing: None, is_single_file }
    }

    /// Gives a partition for each file that has rows to read, in the order of their names.
    pub fn list(&mut self) -> Result<Vec<Box<dyn Partition>>> {
        let table = Arc::clone(&self.opener.table);
        let files = match table.list() {
            // A log is missing for a moment while it is rotated.
            Err(_) if self.is_single_file && !table.exists()? => Vec::new(),
            files => files?,
        };
        let mut listing = Listing::new(files);
        let mut readers = HashMap::new();
        let mut unmatched = std::mem::take(&mut self.entries);
        for clue in Clue::ALL {
            for mut entry in std::mem::take(&mut unmatched) {
                let mut file = lock(&entry.file);
                let mut is_found = false;
                for number in listing.candidates(&file.record, clue) {
                    let listed = &listing.files[number];
                    let verdict = self.examine(&mut file, listed, clue);
                    match verdict.map_err(|error| error.context(listed.path.display()))? {
                        Verdict::Another => {}
                        Verdict::NothingToRead => is_found = true,
                        Verdict::ReadOn(reader) => {
                            readers.insert(number, (Arc::clone(&entry.file), reader));
                            is_found = true;
                        }
                    }
                    if is_found {
                        listing.claimed.insert(number);
                        file.record.key.clone_from(&listed.key);
                        (file.record.is_gone, entry.gone_since) = (false, None);
                        break;
                    }
                }
                drop(file);
                if is_found { self.entries.push(entry) } else { unmatched.push(entry) }
            }
        }
        self.note_gone(unmatched, &listing)?;

        let mut originals = HashMap::new();
        for entry in &self.entries {
            let file = lock(&entry.file);
            if file.is_open || !file.record.is_gone {
                originals.insert(file.record.key.clone(), Arc::clone(&entry.file));
            }
        }
        let mut partitions: Vec<Box<dyn Partition>> = Vec::new();
        let lookahead = Lookahead::default();
        for (number, listed) in listing.files.iter().enumerate() {
            let (file, mut reader) = match readers.remove(&number) {
                Some(known) => known,
                None if listing.claimed.contains(&number) || listed.stamp.length == 0 => continue,
                None if listing.is_second_name(number) => continue,
                None if self.is_copy_in_rotation(listed, &originals, &listing)? => continue,
                None => {
                    let record = FileRecord::unread(listed.key.clone(), listed.stamp);
                    let entry = Entry::new(record);
                    let file = Arc::clone(&entry.file);
                    self.entries.push(entry);
                    (file, self.opener.reader(listed, self.mode())?)
                }
            };
            // After a restart, a partition that keeps its key keeps its watermark. Any other needs a new key.
            if self.last_listing.is_some() || !listing.claimed.contains(&number) {
                lock(&file).record.partition = format!("{} {:x}", listed.key, fastrand::u64(..));
            }
            reader.join(&lookahead);
            let name = listed.path.display().to_string();
            partitions.push(Box::new(FollowedFile::new(
                name,
                &file,
                reader,
                table.monitor_interval,
            )));
        }
        self.last_listing = Some(Instant::now());
        Ok(partitions)
    }

    fn mode(&self) -> Mode {
        let table = &self.opener.table;
        // An object is whole once it can be seen.
        let may_grow = table.monitor_interval.is_some() && table.root.as_local().is_some();
        if may_grow { Mode::Following } else { Mode::Resumable }
    }

    /// Whether a new file is what rotation has copied from one that is still in its place. It is left
    /// alone until that is emptied or removed, and then takes over its record.
    fn is_copy_in_rotation(
        &self,
        listed: &ListedFile,
        originals: &HashMap<String, Arc<Mutex<Followed>>>,
        listing: &Listing,
    ) -> Result<bool> {
        // Only local logs are rotated. An object with the name and the first row of another is still another.
        if listed.object.is_some() {
            return Ok(false);
        }
        let stamp = listed.stamp;
        for name in names_before_rotation(&listed.key) {
            let Some(original) = originals.get(name) else { continue };
            let record = lock(original).record.clone();
            let is_at_rest = record.is_whole && record.stamp == listing.stamp_named(name);
            let has_more = is_at_rest && record.stamp.is_some_and(|it| it.length < stamp.length);
            if record.first_record.is_none() || has_more && Compression::of(&listed.path).is_none()
            {
                continue;
            }
            match self.opener.reader(listed, self.mode())?.first_record() {
                None if stamp.age() < STANDSTILL => return Ok(true),
                first if first == record.first_record => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }

    /// Whether `listed` may yet become the file that has been read, or a longer copy of it.
    fn is_being_overwritten(&self, file: &mut Followed, listed: &ListedFile) -> Result<bool> {
        let stamp = listed.stamp;
        if stamp.length == 0 {
            return Ok(true);
        }
        let has_shrunk = file
            .record
            .stamp
            .is_some_and(|known| known.id == stamp.id && stamp.length < known.length);
        if !has_shrunk || stamp.age() > STANDSTILL || self.mode() != Mode::Following {
            return Ok(false);
        }
        let first = self.opener.reader(listed, self.mode())?.first_record();
        let since = file.shrunk_since.get_or_insert_with(Instant::now);
        Ok((first.is_none() || first == file.record.first_record)
            && since.elapsed() < MOST_OVERWRITING)
    }

    /// For a file under the name of one that a partition still reads.
    fn examine_successor(&self, file: &mut Followed, listed: &ListedFile) -> Result<Verdict> {
        let first = self.opener.reader(listed, self.mode())?.first_record();
        if first.zip(file.record.first_record).is_some_and(|(new, old)| new != old) {
            return Ok(Verdict::Another);
        }
        // It may be a longer copy, and so must wait for that partition.
        file.is_superseded = true;
        Ok(Verdict::NothingToRead)
    }

    /// Finds out whether `listed` is the file that has been read, and whether it has more.
    fn examine(&self, file: &mut Followed, listed: &ListedFile, clue: Clue) -> Result<Verdict> {
        let stamp = listed.stamp;
        let has_same_id = matches!(clue, Clue::NameAndId | Clue::Id);
        match clue {
            Clue::Name if file.is_open => return self.examine_successor(file, listed),
            _ if file.is_open && has_same_id => return Ok(Verdict::NothingToRead),
            _ if file.is_open => return Ok(Verdict::Another),
            Clue::Overwritten if self.is_being_overwritten(file, listed)? => {
                return Ok(Verdict::NothingToRead);
            }
            Clue::Overwritten => return Ok(Verdict::Another),
            _ if stamp.length == 0 => return Ok(Verdict::Another),
            _ if file.record.is_whole && file.record.stamp == Some(stamp) => {
                return Ok(Verdict::NothingToRead);
            }
            _ => {}
        }
        if let Some(mut reader) = file.idle_reader.take()
            && has_same_id
            && reader.has_grown_at(&listed.path)
        {
            return Ok(Verdict::ReadOn(reader));
        }
        let mut reader = self.opener.reader(listed, self.mode())?;
        if matches!(clue, Clue::Copy | Clue::ShorterCopy)
            && reader.first_record().is_none_or(|first| Some(first) != file.record.first_record)
        {
            return Ok(Verdict::Another);
        }
        let outcome = match file.record.catch_up(&mut reader) {
            Ok(false) if clue == Clue::ShorterCopy && file.record.covers(&reader) => Ok(()),
            Ok(false) => return Ok(Verdict::Another),
            Ok(true) => reader.check_last_line(),
            Err(trouble) => Err(trouble),
        };
        match outcome {
            Ok(()) => file.note_progress(&reader),
            // It has changed again just now. The next listing tells what it has become.
            Err(Trouble::Changed(_)) if self.opener.table.monitor_interval.is_some() => {
                return Ok(Verdict::NothingToRead);
            }
            Err(trouble) => return Err(trouble.into()),
        }
        Ok(if file.record.is_whole { Verdict::NothingToRead } else { Verdict::ReadOn(reader) })
    }

    /// For the entries that no file of the listing has matched.
    fn note_gone(&mut self, unmatched: Vec<Entry>, listing: &Listing) -> Result<()> {
        let mut gone = Vec::new();
        for mut entry in unmatched {
            let mut file = lock(&entry.file);
            if file.is_open {
                drop(file);
                self.entries.push(entry);
                continue;
            }
            let record = &mut file.record;
            let successor = if record.is_gone { None } else { listing.stamp_named(&record.key) };
            let is_replaced = successor.is_some();
            let is_sure = is_replaced || record.is_gone || self.last_listing.is_none();
            if record.is_half_read() && is_sure {
                let name = self.opener.table.show(&record.key);
                let how = if is_replaced { "was rewritten" } else { "is gone" };
                let message = format!("{name} {how}, and had not been read to its end");
                return Err(Error::outside(message).or_put_back());
            }
            if record.offset == 0 && !record.is_whole && is_sure {
                if !is_replaced {
                    let name = self.opener.table.show(&record.key);
                    let warning = format!("{name} was removed before any of it had been read");
                    (self.console)(Remark::Warning(warning));
                }
                continue;
            }
            // A file that was rewritten in place cannot come back.
            let is_rewritten =
                successor.zip(record.stamp).is_some_and(|(now, then)| now.id == then.id);
            // The mount point of a share that is away is an empty folder.
            if record.is_gone && !listing.files.is_empty() {
                entry.gone_since.get_or_insert_with(Instant::now);
            }
            (record.is_gone, file.idle_reader) = (true, None);
            drop(file);
            if !is_rewritten && entry.gone_since.is_none_or(|since| since.elapsed() < GONE_FOR) {
                gone.push(entry);
            }
        }
        gone.sort_by_key(|entry| std::cmp::Reverse(entry.gone_since.unwrap_or_else(Instant::now)));
        let lately_gone = gone.iter().filter(|entry| entry.gone_since.is_none()).count();
        gone.truncate(MOST_GONE.max(lately_gone));
        self.entries.append(&mut gone);
        Ok(())
    }
}

enum Verdict {
    Another,
    NothingToRead,
    ReadOn(FileReader),
}

impl Discovery for Watcher {
    fn poll(&mut self, found: &mut Vec<Box<dyn Partition>>) -> Result<Readiness> {
        let Some(interval) = self.opener.table.monitor_interval else {
            return Ok(Readiness::Ended);
        };
        let waited = |last: Option<Instant>| last.map_or(interval, |last| last.elapsed());
        if waited(self.last_listing) >= interval {
            found.extend(self.list()?);
        }
        Ok(Readiness::After(interval.saturating_sub(waited(self.last_listing))))
    }

    fn keeps_positions(&self) -> bool {
        true
    }

    fn memory(&mut self) -> Result<Vec<u8>> {
        let present = self.entries.iter().filter(|entry| entry.gone_since.is_none());
        let records: Vec<_> = present.map(|entry| lock(&entry.file).record.clone()).collect();
        postcard::to_stdvec(&records).map_err(Error::internal)
    }
}
