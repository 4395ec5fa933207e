//! Where in a listing a file that has been read may be now.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::listing::ListedFile;
use super::record::FileRecord;
use super::stamp::{FileId, Stamp};
use super::unpack::Compression;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clue {
    NameAndId,
    Id,
    Name,
    /// Rotation has copied or packed it, as `log` into `log.1.gz`.
    Copy,
    /// Likewise, but lines were appended and read after the copy was made.
    ShorterCopy,
    /// It is being overwritten, and has too little yet to tell with what.
    Overwritten,
}

impl Clue {
    /// The surest first.
    pub const ALL: [Clue; 6] =
        [Clue::NameAndId, Clue::Id, Clue::Name, Clue::Copy, Clue::ShorterCopy, Clue::Overwritten];
}

fn is_packed(key: &str) -> bool {
    Compression::of(Path::new(key)).is_some()
}

/// The names that rotation turns into `key`, by adding a number, a date or the ending of an archive.
pub(super) fn names_before_rotation(key: &str) -> Vec<&str> {
    let (mut names, mut name) = (Vec::new(), key);
    if is_packed(key)
        && let Some((unpacked, _)) = key.rsplit_once('.')
    {
        name = unpacked;
        names.push(name);
    }
    while let Some((earlier, number)) = name.rsplit_once(['.', '-'])
        && is_number(number)
    {
        name = earlier;
        names.push(name);
    }
    names
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// One listing, while its files are matched with records.
pub(super) struct Listing {
    pub files: Vec<ListedFile>,
    pub claimed: HashSet<usize>,
    by_key: HashMap<String, usize>,
    by_id: HashMap<FileId, Vec<usize>>,
    by_earlier_name: HashMap<String, Vec<usize>>,
}

impl Listing {
    pub fn new(files: Vec<ListedFile>) -> Listing {
        let mut by_key = HashMap::new();
        let mut by_id = HashMap::<_, Vec<_>>::new();
        let mut by_earlier_name = HashMap::<_, Vec<_>>::new();
        for (number, file) in files.iter().enumerate() {
            by_key.insert(file.key.clone(), number);
            by_id.entry(file.stamp.id).or_default().push(number);
            if file.object.is_none() {
                for name in names_before_rotation(&file.key) {
                    by_earlier_name.entry(name.to_owned()).or_default().push(number);
                }
            }
        }
        Listing { files, claimed: HashSet::new(), by_key, by_id, by_earlier_name }
    }

    pub fn stamp_named(&self, key: &str) -> Option<Stamp> {
        self.by_key.get(key).map(|&number| self.files[number].stamp)
    }

    /// Whether the file is a link to one that is claimed, or that comes earlier.
    pub fn is_second_name(&self, number: usize) -> bool {
        let id = self.files[number].stamp.id;
        id.has_inode()
            && self.by_id[&id].iter().any(|other| *other < number || self.claimed.contains(other))
    }

    /// The unclaimed files that `clue` leads to.
    pub fn candidates(&self, record: &FileRecord, clue: Clue) -> Vec<usize> {
        let named = self.by_key.get(&record.key).copied();
        let stamp_of = |number: &usize| self.files[*number].stamp;
        let has_id = |number: &usize| {
            let (Some(known), found) = (record.stamp, stamp_of(number)) else { return false };
            // Without a time of creation, a new file may have the inode of one that is gone.
            let may_be_reused = record.is_gone && known.id.created.is_none();
            known.id == found.id && (!may_be_reused || known.modified == found.modified)
        };
        // Once a name has been seen to be free, whatever takes it is new. But a share that is mounted
        // again has other ids for the same files.
        let keeps_name = |number: &usize| {
            !record.is_gone
                || record.is_half_read()
                || record.stamp.is_some_and(|known| !known.was_written_before(&stamp_of(number)))
        };
        let mut found: Vec<usize> = match clue {
            Clue::NameAndId => named.into_iter().filter(has_id).collect(),
            Clue::Id => {
                let same_id = record.stamp.and_then(|stamp| self.by_id.get(&stamp.id));
                let all = same_id.into_iter().flatten().copied();
                all.filter(|&number| Some(number) != named).filter(has_id).collect()
            }
            Clue::Name => named.into_iter().filter(keeps_name).filter(|it| !has_id(it)).collect(),
            Clue::Copy | Clue::ShorterCopy => self.rotated_from(&record.key),
            Clue::Overwritten => named.into_iter().filter(keeps_name).collect(),
        };
        found.retain(|number| !self.claimed.contains(number));
        found
    }

    fn rotated_from(&self, key: &str) -> Vec<usize> {
        let mut found = self.by_earlier_name.get(key).cloned().unwrap_or_default();
        // One rotation may both pack `log.1` and number it anew, as `log.2.gz`.
        if let Some((base, number)) = key.rsplit_once('.')
            && is_number(number)
        {
            let family = self.by_earlier_name.get(base).into_iter().flatten();
            found.extend(family.filter(|&&number| is_packed(&self.files[number].key)));
        }
        found
    }
}
