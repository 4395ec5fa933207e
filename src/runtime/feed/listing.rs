//! Opens the sources and takes in their partitions, each where the checkpoint has it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Cutting, Feed, sooner};
use crate::connectors::{Console, Partition, Readiness, Request, Start, Waker};
use crate::dataflow::END;
use crate::error::{Error, Result};
use crate::plan::{NodeId, Operator};
use crate::runtime::bookmarks::{SavedTable, identity};
use crate::runtime::ledger::Ledger;
use crate::runtime::{cluster, event_time};
use crate::sync::lock;
use crate::types::NO_WATERMARK;

const START_ANEW: &str = "put it back as it was, or remove the state folder to start anew";

impl Cutting {
    /// Opens the account of a partition that is not read here.
    pub(super) fn add_absent(
        &mut self,
        scan: usize,
        name: String,
        unit: &'static str,
        ledger: &mut Ledger,
    ) -> usize {
        self.readers.add_absent();
        self.scan_of.push(scan);
        ledger.add(scan, name, unit, NO_WATERMARK)
    }
}

impl Feed {
    /// `saved` is present if the job resumes.
    pub fn open(&self, console: &Console, saved: Option<&[SavedTable]>) -> Result<()> {
        let waker = Arc::clone(&self.control);
        let waker: Waker = Arc::new(move || waker.wake());
        let (mut cutting, mut ledger) = (lock(&self.cutting), self.ledger());
        cutting.resumes = saved.is_some();
        for (number, node) in self.scans.iter().enumerate() {
            let Operator::Scan(scan) = &node.op else { continue };
            let lacking = || {
                Error::data(format!("the checkpoint has nothing of table `{}`", scan.table))
                    .at(&node.span)
            };
            let saved = saved.map(|all| {
                all.iter()
                    .find(|it| it.identity == identity(&self.scans, number))
                    .ok_or_else(lacking)
            });
            let starts = saved
                .transpose()?
                .map(|saved| Self::restore(number, saved, &mut cutting, &mut ledger));
            if ledger.tables[number].watermark == END {
                continue;
            }
            let (process, processes) = (self.process(), self.processes());
            let start = move |name: &str| match &starts {
                _ if cluster::owner(name, processes) != process => Start::Never,
                Some(starts) => starts.get(name).copied().unwrap_or(Start::Earliest),
                None => Start::AsDeclared,
            };
            let request = Request {
                columns: &scan.columns.iter().map(|(column, _)| *column).collect::<Vec<_>>(),
                waker: &waker,
                console,
                script: &self.options.script,
                gate: &self.gate,
                rejects: self.options.rejects,
                start: Arc::new(start),
            };
            let opened = scan.source.open(&request).map_err(|error| error.at(&node.span))?;
            ledger.tables[number].is_discovering = opened.discovery.is_some();
            cutting.discoveries.extend(opened.discovery.map(|discovery| (number, discovery)));
            self.add(number, opened.partitions, &mut cutting, &mut ledger)
                .map_err(|error| error.at(&node.span))?;
        }
        Ok(())
    }

    /// Gives where each partition of the checkpoint starts.
    fn restore(
        scan: usize,
        saved: &SavedTable,
        cutting: &mut Cutting,
        ledger: &mut Ledger,
    ) -> HashMap<String, Start> {
        let (table, mut starts) = (&mut ledger.tables[scan], HashMap::new());
        (table.watermark, table.greatest, table.is_ordered) =
            (saved.watermark, saved.greatest, saved.is_ordered);
        for bookmark in &saved.partitions {
            let name = bookmark.name.clone();
            starts.insert(
                name.clone(),
                bookmark.offset.filter(|_| !bookmark.has_ended).map_or(Start::Never, Start::At),
            );
            if bookmark.has_ended {
                let partition = cutting.add_absent(scan, name, "line", ledger);
                ledger.turn_to(partition, bookmark);
            } else {
                cutting.bookmarks.insert((scan, name), bookmark.clone());
            }
        }
        starts
    }

    fn add(
        &self,
        scan: usize,
        partitions: Vec<Box<dyn Partition>>,
        cutting: &mut Cutting,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let (node, timing) = (&self.scans[scan], ledger.tables[scan].timing);
        // Under `max-jump` a first row is not believed alone.
        let peeks = partitions.len() > 1
            && event_time::watermark_of(node).is_some()
            && timing.max_jump.is_none();
        for mut partition in partitions {
            let (key, is_replayable) = ((scan, partition.name()), partition.offset().is_some());
            let (name, bookmark) = (&key.1, cutting.bookmarks.remove(&key));
            if ledger.numbers.get(&key).is_some_and(|&known| !ledger.partitions[known].is_own) {
                continue;
            }
            let owner = if is_replayable { cluster::owner(name, self.processes()) } else { 0 };
            if owner != self.process() {
                let number = cutting.add_absent(scan, key.1, partition.unit(), ledger);
                bookmark.inspect(|bookmark| ledger.turn_to(number, bookmark));
                continue;
            }
            if self.has_checkpoints && !is_replayable {
                ledger.notes.push(format!("{name} cannot be read again, so after a crash the rows since the last checkpoint are lost"));
            }
            if let Some(offset) = bookmark.as_ref().and_then(|bookmark| bookmark.offset) {
                partition.resume(offset).map_err(|error| {
                    error.context(format!("cannot resume {name}")).help(START_ANEW)
                })?;
            }
            let first_row = if peeks && bookmark.is_none() { partition.peek()? } else { None };
            let hold = first_row.map_or(NO_WATERMARK, |chunk| {
                event_time::hold(node, chunk, (self.options.clock)())
            });
            let number = ledger.add(scan, key.1, partition.unit(), hold);
            bookmark.inspect(|bookmark| ledger.turn_to(number, bookmark));
            let account = &mut ledger.partitions[number];
            (account.is_own, account.offset) = (true, partition.offset());
            cutting.readers.add(partition, self.groups[scan], account.position(), timing.max_drift);
            cutting.scan_of.push(scan);
        }
        Ok(())
    }

    /// Takes in new partitions. Gives whether every source has been listed, and when to ask again.
    pub(super) fn discover(
        &self,
        cutting: &mut Cutting,
        ledger: &mut Ledger,
    ) -> (bool, Option<Duration>) {
        let (mut is_listed, mut wait) = (true, None);
        for (scan, mut discovery) in std::mem::take(&mut cutting.discoveries) {
            let mut found = Vec::new();
            let next = discovery
                .poll(&mut found)
                .and_then(|next| self.add(scan, found, cutting, ledger).map(|()| next));
            match self.control.or_fail(next.map_err(|error| error.at(&self.scans[scan].span))) {
                Some(Readiness::Ended) => {
                    (ledger.tables[scan].is_discovering, cutting.has_listed_all) = (false, true);
                    continue;
                }
                Some(Readiness::After(time)) => wait = sooner(wait, Some(time)),
                Some(Readiness::Fetching) | None => is_listed = false,
                Some(Readiness::Ready | Readiness::Waiting) => {}
            }
            cutting.discoveries.push((scan, discovery));
        }
        (is_listed, wait)
    }

    /// The scans whose rows are those of one partition. None until every source has been listed.
    pub fn ordered(&self) -> Option<&HashSet<NodeId>> {
        let (mut cutting, mut ledger) = (lock(&self.cutting), self.ledger());
        if self.ordered.get().is_none()
            && !self.control.is_stopped()
            && self.discover(&mut cutting, &mut ledger).0
        {
            let lost = cutting.bookmarks.iter().filter(|(_, bookmark)| bookmark.offset.is_some());
            if let Some((scan, name)) = lost.map(|(key, _)| key).min() {
                let error = Error::outside(format!(
                    "cannot resume {name}: it is gone, and was not read to its end"
                ));
                self.control.fail(error.at(&self.scans[*scan].span).help(START_ANEW));
                return None;
            }
            if !cutting.resumes {
                ledger.tables.iter_mut().for_each(|table| table.is_ordered = table.partitions == 1);
            }
            let single =
                self.scans.iter().zip(&ledger.tables).filter(|(_, table)| table.is_ordered);
            self.ordered.get_or_init(|| single.map(|(scan, _)| scan.id()).collect());
            self.control.wake();
        }
        self.ordered.get()
    }
}
