//! Opens the sources and takes in their partitions, each where the checkpoint has it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::rereading::Rereading;
use super::{Feed, ReadState};
use crate::connectors::{
    Console, Discovery, Partition, Readiness, Request, Shared, Start, Starts, Waker,
};
use crate::dataflow::END;
use crate::error::{Error, Result};
use crate::plan::{JobPlan, Meanings, NodeId, Operator, Scan};
use crate::runtime::bookmarks::{Edge, SavedTable};
use crate::runtime::ledger::Ledger;
use crate::runtime::readers::Due;
use crate::runtime::{cluster, event_time};
use crate::sync::lock;
use crate::types::NO_WATERMARK;

const MOVE: &str =
    "`plimsoll state move` has the job go on elsewhere, without the rows that it passes over";

/// The discovery of one scan.
pub(super) struct Lister {
    pub scan: usize,
    pub discovery: Box<dyn Discovery>,
}

/// How the discoveries stand.
pub(super) struct Listed {
    /// Whether every source has had its first listing.
    has_all: bool,
    /// When to ask them again.
    pub next: Due,
}

/// Fails unless `scan` reads the input that `saved` is of.
fn compare(scan: &Scan, saved: &SavedTable, is_finished: bool) -> Result<SavedTable> {
    let (mut saved, now) = (saved.clone(), scan.source.provenance());
    match &saved.provenance {
        Some(then) if then.kind != now.kind => {
            return Err(Error::outside(format!("it was {}, and is now {}", then.kind, now.kind)));
        }
        Some(_) => {}
        None => {
            // A partition that cannot be read again is never looked for.
            for bookmark in saved.partitions.iter_mut().filter(|it| it.offset.is_some()) {
                bookmark.key = scan.source.key_in_format_1(&bookmark.name)?;
            }
        }
    }
    scan.source.recognize(&saved.of_source(), is_finished)?;
    Ok(saved)
}

/// Gives what a checkpoint has of each of the plan's scans, once all are known to read what it has read. A scan that is
/// new or is read anew gets nothing.
pub(in crate::runtime) fn recognize(
    plan: &JobPlan,
    tables: &[SavedTable],
    is_finished: bool,
) -> Result<Vec<Option<SavedTable>>> {
    let (meanings, read_anew) = (Meanings::of(plan), plan.nodes_read_anew());
    let mut recognized = Vec::new();
    for node in plan.nodes() {
        let Operator::Scan(scan) = &node.op else { continue };
        let saved = tables.iter().find(|it| it.label.name == *meanings.scan_name(&node));
        recognized.push(match saved {
            Some(saved) if !read_anew.contains(&node.id()) => {
                Some(recognize_scan(scan, saved, is_finished).map_err(|it| it.at(&node.span))?)
            }
            _ => None,
        });
    }
    Ok(recognized)
}

/// Gives `saved` with the keys of today's format.
pub(super) fn recognize_scan(
    scan: &Scan,
    saved: &SavedTable,
    is_finished: bool,
) -> Result<SavedTable> {
    compare(scan, saved, is_finished).map_err(|error| {
        let context =
            format!("table `{}` is not the input that the checkpoint has read", scan.table);
        error.context(context).or_put_back()
    })
}

impl Feed {
    /// `saved` is what [`recognize`] has given, or empty for a job that begins.
    pub fn open(&self, console: &Console, saved: &[Option<SavedTable>]) -> Result<()> {
        let (mut reading, mut ledger) = (lock(&self.reading), self.ledger());
        let shared = Shared::default();
        for (scan, node) in self.scans.iter().enumerate() {
            let saved = saved.get(scan).and_then(Option::as_ref);
            self.open_scan(scan, saved, console, &shared, &mut reading, &mut ledger)
                .map_err(|error| error.at(&node.span))?;
        }
        Ok(())
    }

    fn open_scan(
        &self,
        number: usize,
        saved: Option<&SavedTable>,
        console: &Console,
        shared: &Shared,
        reading: &mut ReadState,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let Operator::Scan(scan) = &self.scans[number].op else { return Ok(()) };
        let table = &mut ledger.tables[number];
        table.provenance = self.has_checkpoints.then(|| scan.source.provenance());
        if let Some(saved) = saved {
            table.restore(saved);
        }
        let mut partitions = Vec::new();
        if table.watermark != END {
            let control = Arc::clone(&self.control);
            let waker: Waker = Arc::new(move || control.wake());
            let starts_again = reading.rereadings.get(number).and_then(Rereading::starts);
            let opened = scan.source.open(&Request {
                columns: &scan.columns.iter().map(|(column, _)| *column).collect::<Vec<_>>(),
                bounds: &self.bounds[number],
                wants_long_chunks: self.wants_long_chunks,
                waker: &waker,
                console,
                script: &self.options.script,
                gate: &self.gate,
                rejects: self.sets_aside,
                is_watched: Arc::clone(&self.options.is_watched),
                rereads: starts_again.is_some(),
                start: starts_again.unwrap_or_else(|| self.starts(number, saved)),
                has_checkpoints: self.has_checkpoints,
                is_resumable: self.has_checkpoints && self.options.state.is_some(),
                shared,
                holder: self.holder(number).as_deref(),
                saved: saved.map(SavedTable::of_source).as_ref(),
                is_first_process: self.process() == 0,
            })?;
            if let Some(discovery) = opened.discovery {
                (table.is_discovering, table.source_keeps_positions) =
                    (true, discovery.keeps_positions());
                reading.listers.push(Lister { scan: number, discovery });
            }
            partitions = opened.partitions;
        }
        let source_keeps_positions = table.source_keeps_positions;
        for bookmark in saved.iter().flat_map(|saved| &saved.partitions) {
            if !bookmark.has_ended {
                reading.bookmarks.insert((number, bookmark.key.clone()), bookmark.clone());
            } else if !source_keeps_positions {
                let partition = ledger.add(number, bookmark.key.clone(), bookmark.name.clone());
                ledger.turn_to(partition, bookmark.clone());
            }
        }
        self.add(number, partitions, reading, ledger)?;
        if source_keeps_positions {
            // Such a source has made sure by itself that no rows went with what it did not find.
            reading.bookmarks.retain(|(scan, _), _| *scan != number);
        }
        Ok(())
    }

    /// See [`Request::holder`].
    fn holder(&self, scan: usize) -> Option<String> {
        Some(format!("{}/{scan}", self.options.holder.as_ref()?))
    }

    fn is_sequential(&self, scan: usize) -> bool {
        matches!(&self.scans[scan].op, Operator::Scan(scan) if scan.source.is_sequential())
    }

    /// Over how many processes the partitions of a scan are spread. The first reads them all where their
    /// order matters, or where it must know when they have been caught up with.
    fn spread_of(&self, scan: usize) -> usize {
        if self.is_sequential(scan) || self.endless_lookups.contains(&scan) {
            1
        } else {
            self.processes()
        }
    }

    /// Where the partition of each key is read from in this process.
    fn starts(&self, scan: usize, saved: Option<&SavedTable>) -> Starts {
        let (mut starts, mut otherwise) = (HashMap::new(), Start::AsDeclared);
        if let Some(saved) = saved {
            otherwise = Start::Earliest;
            for partition in &saved.partitions {
                let start = match (partition.offset, partition.moved_to) {
                    _ if partition.has_ended => Start::Never,
                    (_, Some(Edge::Earliest)) => Start::Earliest,
                    (_, Some(Edge::Latest)) => Start::Latest,
                    (Some(offset), None) => Start::At(offset),
                    (None, None) => Start::Never,
                };
                starts.insert(partition.key.clone(), start);
            }
        }
        let (process, processes) = (self.process(), self.spread_of(scan));
        Arc::new(move |key| match cluster::owner(key, processes) == process {
            true => starts.get(key).copied().unwrap_or(otherwise),
            false => Start::Never,
        })
    }

    fn add(
        &self,
        scan: usize,
        partitions: Vec<Box<dyn Partition>>,
        reading: &mut ReadState,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let (node, table) = (&self.scans[scan], &ledger.tables[scan]);
        let (timing, source_keeps_positions) = (table.timing, table.source_keeps_positions);
        // Under `max-jump` a first row is not believed alone.
        let peeks = partitions.len() > 1
            && event_time::watermark_of(node).is_some()
            && timing.max_jump.is_none();
        for mut partition in partitions {
            if let Some(rereading) = reading.rereadings.get_mut(scan) {
                let Some(limited) = rereading.limit(partition, &self.control, &mut ledger.notes)?
                else {
                    continue;
                };
                partition = limited;
            }
            let (key, name) = (partition.key(), partition.name());
            let bookmark = reading.bookmarks.remove(&(scan, key.clone()));
            // It has ended in an earlier run, or another process has told of it.
            if ledger.partitions.find(scan, &key).is_some_and(|it| !ledger.partitions[it].is_own) {
                continue;
            }
            let is_replayable = partition.offset().is_some();
            let is_spread = is_replayable && !source_keeps_positions;
            let owner = if is_spread { cluster::owner(&key, self.spread_of(scan)) } else { 0 };
            let is_own = owner == self.process();
            if is_own && self.options.state.is_some() && !is_replayable {
                ledger.notes.push(format!("{name} cannot be read again, so after a crash the rows since the last checkpoint are lost"));
            }
            let mut hold = NO_WATERMARK;
            match &bookmark {
                Some(bookmark) if is_own && is_spread && bookmark.moved_to.is_none() => {
                    resume(&mut *partition, bookmark.offset, &bookmark.fingerprint.0).map_err(
                        |error| {
                            error.context(format!("cannot resume {name}")).help(MOVE).or_put_back()
                        },
                    )?;
                }
                None if is_own && peeks => {
                    if let Some(first_row) = partition.peek()? {
                        hold = event_time::hold(node, first_row, (self.options.clock)());
                    }
                }
                _ => {}
            }
            // A file that starts in the far future is judged by the first rows of the others.
            ledger.tables[scan].reached = ledger.tables[scan].reached.max(hold);
            let number = ledger.add(scan, key, name);
            let account = &mut ledger.partitions[number];
            (account.is_own, account.unit) = (is_own, partition.unit());
            (account.hold, account.line) = (hold, partition.first_line());
            account.began_at = partition.offset();
            match bookmark {
                Some(bookmark) => ledger.turn_to(number, bookmark),
                None if account.line == 1 => ledger.tables[scan].partitions += 1,
                None => {}
            }
            if is_own {
                let account = &mut ledger.partitions[number];
                if self.has_checkpoints {
                    (account.offset, account.fingerprint.0) =
                        (partition.offset(), partition.fingerprint());
                }
                let (placement, position) = (self.placements[scan], account.reached());
                let partition = self.permits.apply(node, partition);
                reading.readers.add(number, scan, partition, placement, position, timing.max_drift);
                if self.is_sequential(scan) {
                    reading.readers.add_to_sequence(number);
                }
            }
        }
        Ok(())
    }

    /// Takes in new partitions.
    pub(super) fn discover(&self, reading: &mut ReadState, ledger: &mut Ledger) -> Listed {
        let mut listed = Listed { has_all: true, next: Due::OnInput };
        let mut listers = std::mem::take(&mut reading.listers);
        for Lister { scan, discovery } in &mut listers {
            if !ledger.tables[*scan].is_discovering {
                continue;
            }
            let mut found = Vec::new();
            let next = discovery
                .poll(&mut found)
                .and_then(|next| self.add(*scan, found, reading, ledger).map(|()| next));
            let mut next =
                self.control.or_fail(next.map_err(|error| error.at(&self.scans[*scan].span)));
            if !reading.rereadings.is_empty() && next.is_some_and(|it| it != Readiness::Fetching) {
                // A catch-up takes the partitions of the first listing.
                next = Some(Readiness::Ended);
            }
            match next {
                Some(Readiness::Ended) => {
                    (ledger.tables[*scan].is_discovering, reading.has_listed_all) = (false, true);
                }
                Some(Readiness::After(time)) => listed.next = listed.next.min(Due::After(time)),
                Some(Readiness::Fetching) | None => listed.has_all = false,
                Some(Readiness::Ready | Readiness::Waiting) => {}
            }
        }
        reading.listers = listers;
        listed
    }

    /// The scans whose rows are those of one partition. None until every source has been listed.
    pub fn ordered(&self) -> Option<&HashSet<NodeId>> {
        let (mut reading, mut ledger) = (lock(&self.reading), self.ledger());
        if self.ordered.get().is_none()
            && !self.control.is_stopped()
            && self.discover(&mut reading, &mut ledger).has_all
        {
            let lost = reading.bookmarks.iter().filter(|(_, bookmark)| bookmark.offset.is_some());
            if let Some(((scan, _), bookmark)) = lost.min_by_key(|(key, _)| *key) {
                let name = &bookmark.name;
                let message =
                    format!("cannot resume {name}: it is gone, and may have had more rows");
                let error = Error::outside(message).at(&self.scans[*scan].span);
                self.control.fail(error.help(MOVE).or_put_back());
                return None;
            }
            for (rereading, scan) in reading.rereadings.iter().zip(&self.scans) {
                let found = rereading.check_all_found(&mut ledger.notes);
                self.control.or_fail(found.map_err(|error| error.at(&scan.span)))?;
            }
            for table in ledger.tables.iter_mut().filter(|table| !table.is_order_settled) {
                // All processes must agree, and only the first lists a source that keeps its positions.
                let is_known = !table.source_keeps_positions || self.processes() == 1;
                table.is_ordered = is_known && table.partitions == 1;
            }
            let single =
                self.scans.iter().zip(&ledger.tables).filter(|(_, table)| table.is_ordered);
            self.ordered.get_or_init(|| single.map(|(scan, _)| scan.id()).collect());
            self.control.wake();
        }
        self.ordered.get()
    }
}

fn resume(partition: &mut dyn Partition, offset: Option<u64>, fingerprint: &[u8]) -> Result<()> {
    if let Some(offset) = offset {
        partition.resume(offset)?;
    }
    if fingerprint.is_empty() { Ok(()) } else { partition.check_fingerprint(fingerprint) }
}
