//! A table on disk against a map in memory, through merges, resumes on other numbers of workers, and damage.

use std::collections::BTreeMap;
use std::ops::Range;

use super::*;
use crate::dataflow::hash::{GOLDEN, owned_hashes};
use crate::fuzz;

/// Two keys share each hash.
fn hash_of(key: u16) -> u64 {
    u64::from(key / 2).wrapping_mul(GOLDEN)
}

struct Job {
    folder: tempfile::TempDir,
    combine: Combine,
    /// Each worker's table, and the hashes that it owns.
    workers: Vec<(DiskTable, Range<u64>)>,
}

impl Job {
    fn new(combine: Combine) -> Job {
        let mut job = Job { folder: tempfile::tempdir().unwrap(), combine, workers: Vec::new() };
        job.resume(2);
        job
    }

    fn resume(&mut self, workers: usize) {
        let saved: Vec<_> = self.workers.drain(..).map(|(table, _)| table.save()).collect();
        for worker in 0..workers {
            let (mut table, hashes) = (DiskTable::new(self.combine), owned_hashes(worker, workers));
            table.attach(&Disk::new(Some(self.folder.path().to_owned())), hashes.clone());
            table.resume(&Vec::from_iter(&saved)).unwrap();
            self.workers.push((table, hashes));
        }
    }

    /// Has each worker spill those of the sorted `entries` whose hash it owns.
    fn spill(&mut self, entries: &[(u64, Entry)]) {
        for (table, hashes) in &mut self.workers {
            let mut writer = table.writer(entries.len()).unwrap();
            for (_, entry) in entries.iter().filter(|(hash, _)| hashes.contains(&(hash >> 32))) {
                writer.add(*entry).unwrap();
            }
            table.append(writer).unwrap();
            table.mark_cold();
            table.tidy().unwrap();
        }
    }

    fn scan(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut all = Vec::new();
        for (table, _) in &self.workers {
            let mut scan = table.scan(0).unwrap();
            let mut add = |entry: Entry| {
                all.push((entry.key.to_vec(), entry.value.to_vec()));
                Ok(())
            };
            while scan.step(&mut add).unwrap() {}
        }
        all.sort();
        all
    }
}

fn some_keys(random: &mut fastrand::Rng) -> Vec<(u64, [u8; 2])> {
    let keys = (0..random.usize(..300)).map(|_| random.u16(..2000));
    let mut keys: Vec<_> = keys.map(|key| (hash_of(key), key.to_be_bytes())).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

#[test]
fn the_latest_value_of_a_key_counts_until_it_is_removed_or_expires() {
    let (mut job, mut random) = (Job::new(Combine::Latest), fastrand::Rng::with_seed(1));
    let mut model = BTreeMap::<Vec<u8>, (Vec<u8>, i64)>::new();
    for now in 0..150 {
        let (keys, value) = (some_keys(&mut random), vec![now as u8; random.usize(..90)]);
        let mut entries = Vec::new();
        for (hash, key) in &keys {
            if random.u8(..4) == 0 {
                model.remove(&key[..]);
                entries.push((*hash, Entry::removal(*hash, key)));
            } else {
                let expires = if random.bool() { NEVER } else { now + random.i64(1..20) };
                model.insert(key.to_vec(), (value.clone(), expires));
                entries.push((*hash, Entry { expires, ..Entry::new(*hash, key, &value) }));
            }
        }
        job.spill(&entries);
        model.retain(|_, (_, expires)| *expires > now);
        job.workers.iter_mut().for_each(|(table, _)| table.expire(now));
        if now % 25 == 0 {
            job.resume(random.usize(1..5));
        }

        let (asked, mut found) = (some_keys(&mut random), BTreeMap::new());
        for (table, _) in &job.workers {
            let note = |number: usize, value: &[u8]| {
                assert!(found.insert(number, value.to_vec()).is_none());
                Ok(())
            };
            table
                .find(&Vec::from_iter(asked.iter().map(|it| it.0)), |it| &asked[it].1, note)
                .unwrap();
        }
        for (number, (_, key)) in asked.iter().enumerate() {
            assert_eq!(found.get(&number), model.get(&key[..]).map(|(value, _)| value));
        }
    }
    assert_eq!(job.scan(), Vec::from_iter(model.into_iter().map(|(key, (value, _))| (key, value))));
}

#[test]
fn counts_add_up_and_what_is_retracted_leaves_the_disk() {
    let mut job = Job::new(Combine::Counted);
    let mut keys: Vec<_> = (0..9000).map(|key| (hash_of(key), key.to_be_bytes())).collect();
    keys.sort_unstable();
    for (count, rows) in [(2_i64, &keys[..]), (-2, &keys[1..])] {
        let value = postcard::to_stdvec(&count).unwrap();
        let entry = |hash, key| Entry { is_removal: count < 0, ..Entry::new(hash, key, &value) };
        job.spill(&Vec::from_iter(rows.iter().map(|(hash, key)| (*hash, entry(*hash, key)))));
    }
    assert_eq!(job.scan(), [(keys[0].1.to_vec(), postcard::to_stdvec(&2_i64).unwrap())]);
    while std::fs::read_dir(job.folder.path()).unwrap().count() > 1 {
        job.workers.iter_mut().for_each(|(table, _)| table.tidy().unwrap());
    }
    assert_eq!(job.scan().len(), 1);
}

#[test]
fn a_queue_gives_each_entry_once_and_in_order() {
    let (mut job, mut random) = (Job::new(Combine::Queue), fastrand::Rng::with_seed(1));
    let (mut waiting, mut numbers) = (Vec::new(), 0_u16..);
    for now in (-500..500).step_by(5).chain([i64::MAX]) {
        let times = (0..40).map(|_| now.saturating_add(random.i64(-3..200)));
        let mut added: Vec<_> = times.zip(&mut numbers).collect();
        added.sort_unstable();
        let value =
            |number: u16| [&hash_of(number).to_le_bytes()[4..], &number.to_le_bytes()].concat();
        let values: Vec<_> = added.iter().map(|(_, number)| value(*number)).collect();
        let entries = added.iter().zip(&values);
        job.spill(&Vec::from_iter(entries.map(|((time, number), value)| {
            (hash_of(*number), Entry::new(order_of_time(*time), &[], value))
        })));
        waiting.extend(added);
        if now % 100 == 0 {
            job.resume(random.usize(1..5));
        }
        waiting.sort_unstable();
        for (table, hashes) in &mut job.workers {
            let mut taken = Vec::new();
            let mut take = |entry: Entry| {
                taken.push(u16::from_le_bytes([entry.value[4], entry.value[5]]));
                Ok(())
            };
            while table.take_until(now, 7, &mut take).unwrap() < now {}
            let is_due =
                |it: &mut (i64, u16)| it.0 <= now && hashes.contains(&(hash_of(it.1) >> 32));
            let mut due: Vec<_> = waiting.extract_if(.., is_due).collect();
            let time_of = |number: &u16| due.iter().find(|it| it.1 == *number).unwrap().0;
            assert!(taken.iter().map(time_of).is_sorted());
            due.sort_by_key(|it| it.1);
            taken.sort_unstable();
            assert_eq!(taken, Vec::from_iter(due.iter().map(|it| it.1)));
        }
    }
    assert!(waiting.is_empty());
}

/// Half the time the damage is within the one block, whose checksum is made to fit.
#[test]
fn fuzz_the_reader() {
    let mut job = Job::new(Combine::Counted);
    job.resume(1);
    let keys: Vec<_> = (0..20_u8).map(|key| (u64::from(key / 2) << 59, [key; 3])).collect();
    let entries = keys
        .iter()
        .map(|(hash, key)| (*hash, Entry { expires: 9, ..Entry::new(*hash, key, &[2]) }));
    job.spill(&Vec::from_iter(entries));
    let saved = job.workers[0].0.save();
    let path = job.folder.path().join(saved.files().next().unwrap());
    let (whole, block) = (fs::read(&path).unwrap(), 12..12 + 20 * 22);
    fuzz::run(|random| {
        let (mut bytes, fits) = (whole.clone(), random.bool());
        if fits {
            let mut content = fuzz::damage(whole[block.clone()].to_vec(), random);
            content.resize(block.len(), 0);
            content.extend(crc32fast::hash(&content).to_le_bytes());
            bytes[block.start..block.end + 4].copy_from_slice(&content);
        } else {
            bytes = fuzz::damage(bytes, random);
        }
        fs::write(&path, &bytes).unwrap();
        let read = || -> Result<()> {
            let mut table = DiskTable::new(Combine::Counted);
            table.attach(&Disk::new(Some(job.folder.path().to_owned())), owned_hashes(0, 1));
            table.resume(&[&saved, &saved])?;
            table.fetch(&[0, 3 << 59], &mut |_| Ok(()))?;
            let (mut scan, mut merged) = (table.scan(0)?, table.writer(20)?);
            while scan.step(&mut |entry| merged.add(entry))? {}
            Ok(())
        };
        // Nothing reads the header, which is there for people and their tools.
        assert!(read().is_err() || fits || bytes[12..] == whole[12..]);
    });
}
