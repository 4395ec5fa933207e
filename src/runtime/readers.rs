//! Which partition is read next.
//!
//! Partitions that feed the same event-time operator form a group, in which the one furthest behind
//! is read first: that is watermark alignment, and keeps the state of a backfill small. The files of
//! any other table are a group too, and are read in order. Groups take turns, but of the tables
//! of a join one is read first, so that the other need not be kept. Every choice depends
//! only on the epochs before, so a run on files is the same each time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::placement::{Placement, Turn};
use crate::connectors::{Chunk, Lag, Partition, Readiness};
use crate::error::Result;

/// Of the tables of a join that have at least so many bytes or rows, one is read at a time. Smaller ones take turns, which
/// costs nothing to speak of, and shows how results change as rows arrive.
const LARGE_TABLE: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Readers {
    /// By the numbers of their accounts.
    readers: HashMap<usize, Reader>,
    groups: Vec<Group>,
    turn: usize,
    /// The partitions that have ended, and have not yet been reported.
    ended: Vec<usize>,
    /// Whether the job is stopping, so that the partitions that it is owed come first.
    is_stopping: bool,
    /// While the job catches up with its lookup tables: their scans, which are all that it reads.
    pub catching_up: Option<HashSet<usize>>,
    /// The scans whose rows nothing needs any more. Their partitions stay open where they are, and are not read.
    abandoned: HashSet<usize>,
    /// The partitions that the open epoch has caught up with. What reaches them now is left for the next.
    resting: HashSet<usize>,
    /// The partitions that [have transactions](Partition::has_transactions).
    transactional: Vec<usize>,
    /// The open partitions of each scan whose source is [sequential](crate::connectors::Source::is_sequential).
    sequences: HashMap<usize, BTreeSet<usize>>,
}

struct Reader {
    partition: Box<dyn Partition>,
    scan: usize,
    group: usize,
    /// Its place in the group: its watermark, as it will be when its chunks in hand are through.
    position: i64,
    /// How far its last chunk moved its watermark.
    stride: i64,
}

#[derive(Default)]
struct Group {
    /// Those that have not ended.
    members: BTreeSet<(i64, usize)>,
    turn: Turn,
    /// See [`Placement::claim`].
    claim: Option<usize>,
    /// Of all that it has to read, as far as that is known.
    size: u64,
    /// How far one may be read ahead of another whose rows are on their way.
    max_drift: Option<i64>,
}

/// When there will be something to do. The sooner of two is the lesser.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Due {
    Now,
    After(Duration),
    /// Whatever brings it wakes the workers.
    OnInput,
}

/// What is read next.
pub(super) enum Choice {
    Partition(usize),
    /// No partition is ready. This says when to ask again.
    Nothing(Due),
}

fn reader(readers: &mut HashMap<usize, Reader>, index: usize) -> &mut Reader {
    readers.get_mut(&index).expect("a partition that is read here has a reader")
}

impl Readers {
    pub fn add(
        &mut self,
        index: usize,
        scan: usize,
        mut partition: Box<dyn Partition>,
        Placement { group, turn, claim }: Placement,
        position: i64,
        max_drift: Option<i64>,
    ) {
        self.groups.resize_with(self.groups.len().max(group + 1), Group::default);
        self.groups[group].turn = turn;
        self.groups[group].claim = claim;
        let size = partition.progress().map_or(u64::MAX, |(_, size)| size);
        self.groups[group].size = self.groups[group].size.saturating_add(size);
        self.groups[group].max_drift = self.groups[group].max_drift.or(max_drift);
        if self.abandoned.contains(&scan) {
            partition.abandon();
        } else {
            self.groups[group].members.insert((position, index));
        }
        if partition.has_transactions() {
            self.transactional.push(index);
        }
        self.readers.insert(index, Reader { partition, scan, group, position, stride: i64::MAX });
    }

    /// Reads no more of a scan.
    pub fn abandon(&mut self, scan: usize) {
        self.abandoned.insert(scan);
        for reader in self.readers.values_mut().filter(|reader| reader.scan == scan) {
            reader.partition.abandon();
        }
        for group in &mut self.groups {
            group.members.retain(|(_, index)| self.readers[index].scan != scan);
        }
    }

    pub fn is_abandoned(&self, index: usize) -> bool {
        self.abandoned.contains(&self.scan_of(index))
    }

    /// Has a partition wait for those of its scan that were added to the sequence before it.
    pub fn add_to_sequence(&mut self, index: usize) {
        self.sequences.entry(self.readers[&index].scan).or_default().insert(index);
    }

    /// The first partition of the sequence of `index` that is ready, if that has one.
    fn first_in_sequence(&mut self, index: usize) -> usize {
        let Some(sequence) = self.sequences.get(&self.readers[&index].scan) else { return index };
        let mut open = sequence.iter().copied().filter(|earlier| !self.ended.contains(earlier));
        let is_ready = |earlier: &usize| {
            reader(&mut self.readers, *earlier).partition.readiness() == Readiness::Ready
        };
        open.find(is_ready).unwrap_or(index)
    }

    /// Whether a lookup table that is being caught up with has rows left that it had at the start.
    pub fn has_lookup_backlog(&mut self) -> bool {
        let Some(scans) = &self.catching_up else { return false };
        let mut open = self.groups.iter().flat_map(|group| &group.members);
        open.any(|&(_, index)| {
            let reader = reader(&mut self.readers, index);
            scans.contains(&reader.scan) && reader.partition.has_backlog()
        })
    }

    /// Forgets a partition that has ended.
    pub fn remove(&mut self, index: usize) {
        self.readers.remove(&index);
        self.transactional.retain(|&other| other != index);
    }

    /// A partition that the open epoch must read, whether it has room or not.
    pub fn mid_transaction(&self) -> Option<usize> {
        let mut partitions = self.transactional.iter().copied();
        partitions.find(|index| self.readers[index].partition.is_mid_transaction())
    }

    pub fn partition(&mut self, index: usize) -> &mut dyn Partition {
        &mut *reader(&mut self.readers, index).partition
    }

    pub fn scan_of(&self, index: usize) -> usize {
        self.readers[&index].scan
    }

    /// Tells a partition that a checkpoint has it at `offset`, if it is read here.
    pub fn commit(&mut self, index: usize, offset: u64, is_last: bool) {
        if let Some(reader) = self.readers.get_mut(&index) {
            reader.partition.commit(offset, is_last);
        }
    }

    /// Corrects a partition's place once its chunks are through.
    pub fn place(&mut self, index: usize, position: i64, stride: Option<i64>) {
        let reader = reader(&mut self.readers, index);
        let members = &mut self.groups[reader.group].members;
        if members.remove(&(reader.position, index)) {
            members.insert((position, index));
        }
        (reader.position, reader.stride) = (position, stride.unwrap_or(reader.stride));
    }

    /// From now on, what a stopping job is [owed](Partition::is_owed) is read first. Gives whether any is left.
    pub fn turn_to_owed(&mut self) -> bool {
        self.is_stopping = true;
        self.first_owed().is_some()
            || self.ended.iter().any(|&index| self.readers[&index].partition.is_owed())
    }

    fn first_owed(&self) -> Option<usize> {
        let open = self.groups.iter().flat_map(|group| &group.members);
        open.map(|&(_, index)| index).find(|&index| self.readers[&index].partition.is_owed())
    }

    pub fn choose(&mut self) -> Choice {
        if self.is_stopping
            && let Some(index) = self.first_owed()
        {
            return Choice::Partition(index);
        }
        let mut due = Due::OnInput;
        for group in self.groups_in_turn() {
            match self.choose_in(group) {
                Choice::Partition(index) => {
                    return Choice::Partition(self.first_in_sequence(index));
                }
                Choice::Nothing(of_group) => due = due.min(of_group),
            }
        }
        Choice::Nothing(due)
    }

    fn groups_in_turn(&self) -> Vec<usize> {
        let count = self.groups.len();
        let mut turns: Vec<_> = (0..count).map(|step| (self.turn + step) % count).collect();
        let joined = || {
            let groups = self.groups.iter().enumerate();
            groups.filter(|(_, group)| group.turn == Turn::Joined && !group.members.is_empty())
        };
        let least = joined().map(|(_, group)| group.size).min().unwrap_or(u64::MAX);
        let mut leader = None;
        if (LARGE_TABLE..u64::MAX).contains(&least) {
            let rivals = joined().filter(|(_, it)| it.size / 2 <= least && it.claim.is_some());
            let best = rivals.min_by_key(|(_, group)| (Reverse(group.claim), group.size));
            leader = best.map(|(number, _)| number);
        }
        turns.sort_by_key(|&group| match &self.groups[group] {
            Group { turn: Turn::Awaited, .. } => 0,
            Group { turn: Turn::Tested, .. } => 1,
            Group { turn: Turn::Joined, size, .. } if size / 2 > least => 4,
            Group { turn: Turn::Joined, .. } if leader.is_some_and(|leader| leader != group) => 3,
            _ => 2,
        });
        turns
    }

    /// The member that is furthest behind among those that are ready. It takes out those that it finds to have ended.
    fn choose_in(&mut self, group: usize) -> Choice {
        let Group { members, max_drift, .. } = &mut self.groups[group];
        let (mut ready, mut due, ended_before) = (None, Due::OnInput, self.ended.len());
        let mut furthest = i64::MAX;
        for &(position, index) in members.iter() {
            let reader = reader(&mut self.readers, index);
            if self.catching_up.as_ref().is_some_and(|scans| !scans.contains(&reader.scan))
                || self.resting.contains(&index)
            {
                continue;
            }
            match (reader.partition.readiness(), *max_drift) {
                (Readiness::Ready, _) if position <= furthest => {
                    ready = Some(index);
                    break;
                }
                (Readiness::Fetching, Some(drift)) => {
                    furthest = furthest.min(position.saturating_add(drift))
                }
                (Readiness::After(time), _) => due = due.min(Due::After(time)),
                (Readiness::Ended, _) => self.ended.push(index),
                _ => {}
            }
        }
        for &index in &self.ended[ended_before..] {
            members.remove(&(self.readers[&index].position, index));
        }
        ready.map_or(Choice::Nothing(due), Choice::Partition)
    }

    /// Takes the next chunk of a partition, whose group has then had its turn.
    pub fn read(
        &mut self,
        index: usize,
        most_records: Option<usize>,
        is_timed: bool,
    ) -> Result<Option<Box<dyn Chunk>>> {
        let reader = reader(&mut self.readers, index);
        let (chunk, group, position) =
            (reader.partition.next_chunk(most_records), reader.group, reader.position);
        self.turn = group + 1;
        if reader.partition.readiness() == Readiness::Ended {
            self.groups[group].members.remove(&(position, index));
            self.ended.push(index);
        } else if is_timed {
            let expected = if reader.stride == i64::MAX {
                i64::MAX
            } else {
                position.saturating_add(reader.stride)
            };
            self.place(index, expected, None);
        }
        chunk
    }

    /// Reads no more of a partition until [`end_rests`](Self::end_rests), if it waits for new rows.
    pub fn rest_if_waiting(&mut self, index: usize) {
        if matches!(self.partition(index).readiness(), Readiness::Waiting | Readiness::After(_)) {
            self.resting.insert(index);
        }
    }

    pub fn end_rests(&mut self) {
        self.resting.clear();
    }

    /// Whether a partition has nothing to give, and nothing on its way.
    pub fn is_caught_up(&mut self, index: usize) -> bool {
        !matches!(self.partition(index).readiness(), Readiness::Ready | Readiness::Fetching)
    }

    /// Whether rows are on their way to any partition.
    pub fn is_fetching(&mut self) -> bool {
        let mut open = self.groups.iter().flat_map(|group| &group.members);
        open.any(|(_, index)| {
            matches!(
                reader(&mut self.readers, *index).partition.readiness(),
                Readiness::Fetching | Readiness::Ready
            )
        })
    }

    /// Whether a partition that is still read is of a scan that `is_awaited`, which is told whether it is ready.
    pub fn any_open(&mut self, is_awaited: impl Fn(usize, bool) -> bool) -> bool {
        let mut open = self.groups.iter().flat_map(|group| &group.members);
        open.any(|&(_, index)| {
            let reader = reader(&mut self.readers, index);
            is_awaited(reader.scan, reader.partition.readiness() == Readiness::Ready)
        })
    }

    pub fn prerequisites(&self) -> Vec<crate::connectors::Prerequisite> {
        self.readers.values().filter_map(|reader| reader.partition.prerequisite()).collect()
    }

    pub fn has_endings(&self) -> bool {
        !self.ended.is_empty()
    }

    pub fn take_endings(&mut self) -> Vec<usize> {
        for index in &self.ended {
            if let Some(sequence) = self.sequences.get_mut(&self.readers[index].scan) {
                sequence.remove(index);
            }
        }
        std::mem::take(&mut self.ended)
    }

    pub fn lags(&self) -> Vec<(usize, Lag)> {
        let known =
            self.readers.iter().filter_map(|(&number, it)| Some((number, it.partition.lag()?)));
        known.collect()
    }

    pub fn progress(&self) -> Option<(u64, u64)> {
        let known = self.readers.values().filter_map(|reader| reader.partition.progress());
        known
            .reduce(|a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1)))
            .filter(|(_, all)| *all > 0)
    }
}
