//! From a job's checkpoint and its script of today to the point where it starts.

use std::collections::HashSet;
use std::sync::Arc;

use super::manifest::{Manifest, SavedSink};
use super::store::{Segments, Store};
use super::{format_1, savepoint, verdict};
use crate::catalog::Catalog;
use crate::connectors::Recovery;
use crate::dataflow::Section;
use crate::error::{Error, Result};
use crate::plan::{
    Change, Correction, Fate, JobPlan, Kept, Meanings, Outline, Past, PastTable, SinkTable, bind,
};
use crate::runtime::bookmarks::{Label, SavedTable};
use crate::runtime::feed::recognize;
use crate::types::NO_WATERMARK;

/// A job's folder, and the checkpoint that it resumes from, which fits its plan.
pub(in crate::runtime) struct StartingPoint {
    /// None if the checkpoints are not kept. They still have the sinks publish and the sources commit.
    pub store: Option<Arc<Store>>,
    pub manifest: Manifest,
}

impl StartingPoint {
    pub fn without_folder(plan: &JobPlan) -> StartingPoint {
        let sink = |slot| SavedSink { slot, ..SavedSink::default() };
        let writers = (0..plan.outputs.len() as u64).map(sink).collect();
        StartingPoint { store: None, manifest: Manifest { writers, ..Manifest::of_new_job() } }
    }

    /// For the other processes of a cluster, once they have met the first. Only that one draws a new job's id.
    pub fn learn_id(&mut self) -> Result<()> {
        if let Some(store) = &self.store
            && let Some(manifest) = store.manifest()?
        {
            self.manifest.job = manifest.job;
        }
        Ok(())
    }

    pub fn is_committed(&self) -> bool {
        let number = self.manifest.number;
        number == 0 || self.store.as_ref().is_some_and(|store| store.is_committed(number))
    }

    pub fn has_corrections(&self) -> bool {
        self.manifest.corrections().next().is_some()
    }

    /// Fails if the checkpoint holds rows that are still to be published, and `table` cannot do that.
    pub fn recovery(&self, saved: &SavedSink, table: &SinkTable) -> Result<Recovery> {
        let kind = table.sink.kind_of_saved();
        let is_foreign = match &saved.kind {
            Some(saved) => saved != kind,
            None => kind.is_empty(),
        };
        if is_foreign && !saved.prepared.is_empty() && !self.is_committed() {
            let message = format!(
                "the checkpoint holds rows for table `{}` that its earlier connector has yet to publish",
                table.name
            );
            let help = "run the job once with that connector, and change it after a stop";
            return Err(Error::sql(message).at(&table.span).help(help));
        }
        let store = self.store.clone();
        Ok(Recovery {
            check_owner: Arc::new(move || store.iter().try_for_each(|it| it.check_owner())),
            id: format!("{:016x}", self.manifest.job.wrapping_add(saved.slot)),
            checkpoint: self.manifest.number,
            prepared: if is_foreign { Vec::new() } else { saved.prepared.clone() },
            is_committed: self.is_committed(),
            is_inherited: self.manifest.is_inherited(),
        })
    }
}

/// A checkpoint beside the plan that is to go on from it. Working it out changes nothing.
pub(in crate::runtime) struct Resumption {
    pub(super) store: Arc<Store>,
    /// As it is on disk, but for which operators have ended.
    pub earlier: Manifest,
    pub sections: Arc<Vec<Section>>,
    pub change: Change,
    is_new: bool,
}

/// What a catch-up has made.
#[derive(Default)]
pub(in crate::runtime) struct CaughtUp {
    pub sections: Vec<Section>,
    /// The number of one of the catch-up's outputs, and a file with corrections.
    pub corrections: Vec<(usize, String)>,
    /// A file with the rows that it has rejected, for the table of those.
    pub rejects: Option<String>,
    /// Those that are new, or have a new time column.
    pub tables: Vec<SavedTable>,
}

/// The checkpoint as the plan needs it, and what the user must know of that.
pub(in crate::runtime) struct Revision {
    pub manifest: Manifest,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Resumption {
    /// Without a `catalog`, the earlier script cannot be planned.
    pub fn work_out(
        store: &Arc<Store>,
        plan: &JobPlan,
        catalog: Option<&Catalog>,
    ) -> Result<Resumption> {
        let saved = store.manifest()?;
        let (is_new, mut earlier) = (saved.is_none(), saved.unwrap_or_else(Manifest::of_new_job));
        if earlier.script.is_none() && earlier.query == plan.digest {
            format_1::adopt(&mut earlier, plan);
        } else if earlier.script.is_none() && earlier.number > 0 {
            return Err(Error::sql(format!(
                "the checkpoint in {} is of another query",
                store.folder
            )));
        }
        let sections = store.state(&earlier, Some(plan))?;
        let (mut running, mut ended) = (HashSet::new(), HashSet::new());
        for section in &sections {
            if section.has_ended() { &mut ended } else { &mut running }.insert(section.operator());
        }
        for operator in &mut earlier.outline.operators {
            let identity = &operator.identity[..];
            if earlier.is_finished || ended.contains(identity) && !running.contains(identity) {
                operator.kept = Kept::End;
            }
        }
        let plan_earlier = || match (catalog, &earlier.script) {
            (Some(catalog), Some(script)) => bind::saved(catalog, script, &earlier.planning),
            _ => Err(Error::sql("its script is not known")),
        };
        let past = Past {
            outline: &earlier.outline,
            tables: earlier.tables.iter().map(|it| (it.label.name.clone(), past_of(it))).collect(),
            is_finished: earlier.is_finished,
            plan: &plan_earlier,
        };
        let mut change = Change::between(&past, plan, plan.settings.on_change);
        let store = Arc::clone(store);
        if change.refusal.is_none() {
            change.refusal = check_sinks(&store, &earlier, plan, &change).err();
        }
        Ok(Resumption { store, earlier, sections: Arc::new(sections), change, is_new })
    }

    /// Whether the job has nothing left to do.
    pub fn is_finished(&self) -> bool {
        self.earlier.is_finished
            && self.change.catch_up.is_none()
            && self
                .change
                .outputs
                .iter()
                .all(|output| output.predecessor.is_some() && !output.differs)
    }

    /// Fails if the job must not go on, or does not read the input that the checkpoint has read.
    pub fn admit(&self, plan: &JobPlan) -> Result<()> {
        if let Some(refusal) = &self.change.refusal {
            return Err(refusal
                .clone()
                .context(format!("cannot resume from {}", self.store.folder)));
        }
        if self.change.catch_up.is_some() || self.drops_state(plan) {
            // The job does this too, but by then the checkpoint would have been revised or copied.
            recognize(plan, &self.earlier.tables, false)?;
        }
        Ok(())
    }

    /// The identities of the operators that go on from the checkpoint.
    pub(super) fn kept(&self, plan: &JobPlan) -> HashSet<String> {
        let (meanings, mut nodes) = (Meanings::of(plan), plan.nodes());
        nodes.retain(|node| self.change.fates.get(&node.id()) == Some(&Fate::Kept));
        nodes.iter().map(|node| meanings.identity(node).to_owned()).collect()
    }

    /// Whether the job's next checkpoint will lack something that this one has.
    fn drops_state(&self, plan: &JobPlan) -> bool {
        let kept = self.kept(plan);
        let goes_on = self.change.outputs.iter().filter(|it| it.predecessor.is_some()).count();
        let is_lost = self.earlier.outline.operators.iter().any(|it| !kept.contains(&it.identity));
        self.earlier.number > 0 && (is_lost || goes_on < self.earlier.outline.outputs.len())
    }

    /// For a change that needs no catch-up. The job's next checkpoint makes it last.
    pub fn revise(&self, plan: &JobPlan, writes: bool) -> Result<Revision> {
        let mut revision = self.revision(plan, &CaughtUp::default());
        if writes && self.earlier.number == 0 && (self.is_new || self.earlier.query != plan.digest)
        {
            self.store.publish(&revision.manifest, &Segments::new())?;
        }
        if writes {
            revision.notes.extend(self.keep_earlier(plan)?);
        }
        Ok(revision)
    }

    /// Makes current the checkpoint that has the work of the catch-up.
    pub fn publish(&self, plan: &JobPlan, caught_up: CaughtUp) -> Result<Revision> {
        let mut revision = self.revision(plan, &caught_up);
        revision.notes.extend(self.keep_earlier(plan)?);
        let (kept, rebuilt) = (self.kept(plan), self.rebuilt());
        let is_kept =
            |it: &&Section| kept.contains(it.operator()) && !rebuilt.contains(it.operator());
        let mut sections: Vec<_> = self.sections.iter().filter(is_kept).cloned().collect();
        let synced = sections.iter().flat_map(Section::files).map(str::to_owned).collect();
        sections.extend(caught_up.sections);
        let manifest = &mut revision.manifest;
        (manifest.state_token, manifest.files) = (fastrand::u64(1..), 1);
        self.store.write_state(manifest.state_token, 0, &sections, None)?;
        self.store.publish(manifest, &synced)?;
        Ok(revision)
    }

    /// Gives a note if it has made a copy.
    fn keep_earlier(&self, plan: &JobPlan) -> Result<Option<String>> {
        if !self.drops_state(plan) {
            return Ok(None);
        }
        let copy = savepoint::keep_earlier(&self.store)?;
        Ok(Some(format!(
            "the checkpoint of the earlier script stays in {}, until you remove that",
            copy
        )))
    }

    /// The identities of the operators that the catch-up saves.
    fn rebuilt(&self) -> HashSet<&str> {
        let states = self.change.catch_up.iter().flat_map(|plan| plan.state.values());
        states.filter(|state| state.is_saved).map(|state| &state.identity[..]).collect()
    }

    fn revision(&self, plan: &JobPlan, caught_up: &CaughtUp) -> Revision {
        let (earlier, meanings) = (&self.earlier, Meanings::of(plan));
        let mut manifest = Manifest {
            query: plan.digest.clone(),
            is_finished: self.is_finished(),
            planning: plan.settings.planning(),
            script: plan.script.clone(),
            outline: Outline::of(plan, &meanings),
            tables: self.tables(plan, &meanings, caught_up),
            writers: Vec::new(),
            ..earlier.clone()
        };
        let (kept, rebuilt) = (self.kept(plan), self.rebuilt());
        let has_new_state =
            manifest.outline.operators.iter().any(|it| !kept.contains(&it.identity));
        if earlier.number > 0 && (has_new_state || self.change.catch_up.is_some()) {
            manifest.revision += 1;
        }
        for operator in &mut manifest.outline.operators {
            let is_rebuilt = rebuilt.contains(&operator.identity[..]);
            match earlier.outline.operator(&operator.identity) {
                Some(saved) if kept.contains(&operator.identity) && !is_rebuilt => {
                    (operator.ttls, operator.generation, operator.kept) =
                        (saved.ttls, saved.generation, saved.kept);
                }
                _ => {
                    operator.generation = manifest.revision;
                    operator.kept = if is_rebuilt { Kept::State } else { Kept::Nothing };
                }
            }
        }
        for output in &self.change.outputs {
            let saved = output.predecessor.and_then(|number| earlier.writers.get(number)).cloned();
            manifest.writers.push(saved.unwrap_or_else(|| {
                manifest.slots += 1;
                SavedSink { slot: manifest.slots - 1, ..SavedSink::default() }
            }));
        }
        for (saved, output) in manifest.writers.iter_mut().zip(&self.change.outputs) {
            saved.is_mixed |= !output.is_whole && output.predecessor.is_some();
        }
        manifest
            .former_sinks
            .extend(earlier.outline.outputs.iter().filter_map(|it| it.table.clone()));
        manifest.former_sinks.retain(|name| {
            plan.outputs.iter().flat_map(|it| &it.table).all(|table| table.name != *name)
        });
        manifest.rejects.corrections.extend(caught_up.rejects.clone());
        for (number, file) in &caught_up.corrections {
            let catch_up = self.change.catch_up.as_ref().expect("it has made them");
            let output = match &catch_up.outputs[*number].correction {
                Some(Correction::Append { output }) => *output,
                Some(Correction::Difference(difference)) => difference.output,
                Some(Correction::None) | None => continue,
            };
            manifest.writers[output].corrections.push(file.clone());
        }
        let (notes, warnings) = match earlier.number {
            0 => Default::default(),
            _ => (verdict::notes(self, plan), verdict::warnings(self, plan)),
        };
        Revision { manifest, notes, warnings }
    }

    /// Those that the plan still reads, and those that the catch-up has begun to.
    fn tables(&self, plan: &JobPlan, meanings: &Meanings, caught_up: &CaughtUp) -> Vec<SavedTable> {
        let mut tables = Vec::new();
        for scan in plan.nodes().iter().filter(|node| node.inputs.is_empty()) {
            let label = Label::of(scan, meanings);
            let is_it = |table: &&SavedTable| table.label.name == label.name;
            let read = caught_up.tables.iter().find(is_it);
            let table = match (self.earlier.tables.iter().find(is_it), read) {
                (None, None) => continue,
                (None, Some(read)) => {
                    let mut table = read.clone();
                    // The catch-up has ended its partitions, and the job goes on with them.
                    table.partitions.iter_mut().for_each(|it| it.has_ended = scan.bounded);
                    table
                }
                (Some(saved), _)
                    if saved.has_ended() || saved.label.time_column() == label.time_column() =>
                {
                    saved.clone()
                }
                (Some(saved), read) => {
                    let mut table = saved.clone();
                    table.set_watermark(NO_WATERMARK);
                    for reread in read.iter().flat_map(|read| &read.partitions) {
                        for bookmark in
                            table.partitions.iter_mut().filter(|it| it.key == reread.key)
                        {
                            bookmark.generator = reread.generator.clone();
                        }
                    }
                    table
                }
            };
            tables.push(SavedTable { label, ..table });
        }
        tables
    }
}

fn past_of(table: &SavedTable) -> PastTable {
    PastTable {
        has_ended: table.has_ended(),
        watermark: table.watermark,
        time_column: table.label.time_column(),
        is_replayable: table.partitions.iter().all(|bookmark| bookmark.offset.is_some()),
    }
}

/// Fails if the checkpoint holds rows for a sink that the new script could not give to it.
fn check_sinks(store: &Store, earlier: &Manifest, plan: &JobPlan, change: &Change) -> Result<()> {
    let is_all_published = earlier.is_last_of_run && store.is_committed(earlier.number);
    let stranded = |rows: String| {
        Error::sql(format!("it holds {rows} that only the earlier script can publish"))
            .help("run that script once more, and stop it with Ctrl-C or `--for`")
    };
    let holds_rows = |saved: &SavedSink| {
        !earlier.is_inherited()
            && (!saved.corrections.is_empty() || !saved.prepared.is_empty() && !is_all_published)
    };
    if plan.rejects.is_none() && holds_rows(&earlier.rejects) {
        return Err(stranded("rejected rows for a table".to_owned()));
    }
    for (number, (saved, output)) in
        earlier.writers.iter().zip(&earlier.outline.outputs).enumerate()
    {
        let successor = change.outputs.iter().position(|it| it.predecessor == Some(number));
        let is_stranded = match successor {
            Some(successor) => {
                !saved.corrections.is_empty()
                    && plan.outputs[successor].plan.types() != output.types
            }
            None => holds_rows(saved),
        };
        if is_stranded {
            return Err(stranded(format!("rows of {}", output.describe())));
        }
    }
    Ok(())
}
