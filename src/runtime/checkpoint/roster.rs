//! Which of the jobs in a state folder each statement of a script goes on from.
//!
//! A job is known by what it writes, and among several that write the same, by how much they have in common. A statement
//! leaves a job to a later one that is more like it.

use std::collections::{BTreeMap, HashSet, VecDeque};

use super::manifest::Manifest;
use super::savepoint;
use super::store::Store;
use crate::catalog::Planning;
use crate::error::{Error, Result};
use crate::plan::{JobPlan, Meanings, Operator, Outline, OutputOutline, ScanName};
use crate::storage::Location;

const JOB: &str = "job-";

/// The jobs of a session.
#[derive(Clone, Default)]
pub(crate) struct Roster {
    /// The folders that its jobs have taken, also in savepoints.
    taken: HashSet<Location>,
    /// Those that it is still to start, if it has been told.
    upcoming: VecDeque<Candidate>,
    /// The state folders in which it has looked for jobs that have left the script.
    surveyed: HashSet<Location>,
}

/// A statement that wants a job in `state`.
#[derive(Clone)]
struct Candidate {
    state: Location,
    digest: String,
    outline: Outline,
    scans: Vec<ScanName>,
}

/// How much a statement is like a job. The greater is the closer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    has_same_text: bool,
    same_destinations: usize,
    same_results: usize,
    same_operators: usize,
    same_sinks: usize,
    same_tables: usize,
}

impl Candidate {
    fn new(state: &Location, plan: &JobPlan) -> Candidate {
        let meanings = Meanings::of(plan);
        let scans = plan.nodes().into_iter().filter(|node| node.inputs.is_empty());
        Candidate {
            state: state.to_owned(),
            digest: plan.digest.clone(),
            outline: Outline::of(plan, &meanings),
            scans: scans.map(|scan| meanings.scan_name(&scan).clone()).collect(),
        }
    }

    /// None if it cannot go on from that job.
    fn likeness(&self, saved: &Manifest) -> Option<Likeness> {
        let mut likeness = Likeness {
            has_same_text: self.digest == saved.query,
            same_destinations: 0,
            same_results: 0,
            same_operators: (self.outline.operators.iter())
                .filter(|it| saved.outline.operator(&it.identity).is_some())
                .count(),
            same_sinks: 0,
            same_tables: saved
                .tables
                .iter()
                .filter(|it| self.scans.contains(&it.label.name))
                .count(),
        };
        for (output, predecessor) in
            self.outline.outputs.iter().zip(self.outline.predecessors(&saved.outline))
        {
            let Some(before) = predecessor.map(|number| &saved.outline.outputs[number]) else {
                continue;
            };
            likeness.same_destinations += usize::from(output.destination == before.destination);
            likeness.same_results += usize::from(output.meaning == before.meaning);
            // Queries have no sink to be known by.
            likeness.same_sinks += usize::from(output.table.is_some() || likeness.same_tables > 0);
        }
        (likeness.has_same_text || likeness.same_sinks > 0).then_some(likeness)
    }
}

/// A job's folder with its checkpoint.
#[derive(Clone)]
pub(super) struct Listed {
    pub folder: Location,
    pub manifest: Manifest,
}

/// The folders of the jobs in a state folder or a savepoint, in the order in which they were made.
pub(super) fn job_folders(state: &Location) -> Result<Vec<Location>> {
    let mut folders = BTreeMap::new();
    for name in state.names()? {
        let number = name.strip_prefix(JOB).and_then(|number| number.parse::<u64>().ok());
        folders.extend(number.map(|number| (number, state.join(&name))));
    }
    Ok(folders.into_values().collect())
}

/// The jobs whose checkpoints can be read, and why the first that cannot be read cannot.
fn list(folders: Vec<Location>) -> (Vec<Listed>, Option<Error>) {
    let (mut jobs, mut fault) = (Vec::new(), None);
    for folder in folders {
        match Store::unlocked(folder.clone()).manifest() {
            Ok(manifest) => jobs.extend(manifest.map(|manifest| Listed { folder, manifest })),
            Err(error) => fault = fault.or(Some(error)),
        }
    }
    (jobs, fault)
}

/// For each candidate, the number of its job. The closest pairs are made first.
fn pair(candidates: &[&Candidate], jobs: &[Listed]) -> Vec<Option<usize>> {
    let mut pairs = Vec::new();
    for (candidate, statement) in candidates.iter().enumerate() {
        for (job, listed) in jobs.iter().enumerate() {
            pairs.extend(
                statement
                    .likeness(&listed.manifest)
                    .map(|it| (std::cmp::Reverse(it), candidate, job)),
            );
        }
    }
    pairs.sort();
    let mut found = vec![None; candidates.len()];
    for (_, candidate, job) in pairs {
        if found[candidate].is_none() && !found.contains(&Some(job)) {
            found[candidate] = Some(job);
        }
    }
    found
}

/// Refuses an insert that would begin anew although another job has its state, since it would write its rows again.
fn check_moves(candidates: &[&Candidate], jobs: &[Listed], found: &[Option<usize>]) -> Result<()> {
    let (mut added, mut removed) = (Vec::<(&OutputOutline, Option<usize>)>::new(), Vec::new());
    let mut going_on = HashSet::new();
    for (candidate, &job) in candidates.iter().zip(found) {
        let earlier = job.map(|job| jobs[job].manifest.outline.clone()).unwrap_or_default();
        for (output, predecessor) in
            candidate.outline.outputs.iter().zip(candidate.outline.predecessors(&earlier))
        {
            match job.zip(predecessor) {
                Some(place) => _ = going_on.insert(place),
                None => added.push((output, job)),
            }
        }
    }
    for (job, listed) in jobs.iter().enumerate().filter(|(_, it)| it.manifest.number > 0) {
        let outputs = listed.manifest.outline.outputs.iter().enumerate();
        removed.extend(
            outputs
                .filter(|(number, _)| !going_on.contains(&(job, *number)))
                .map(|(_, it)| (it, job)),
        );
    }
    for (output, job) in added.into_iter().filter(|(output, _)| output.table.is_some()) {
        if let Some((_, former)) =
            removed.iter().find(|(it, former)| it.table == output.table && Some(*former) != job)
        {
            let folder = &jobs[*former].folder;
            return Err(Error::sql(format!("{} has moved into or out of a statement set, and its state is in {folder}", output.describe()))
                .help("keep it with the inserts that it has run with, or by itself if it ran alone")
                .help("to have it begin anew and write its rows again, first run once without it, or drop its job with `plimsoll state drop`"));
        }
    }
    Ok(())
}

/// The folder that a job is to use.
pub(crate) struct Claim {
    pub(in crate::runtime) folder: Location,
    /// The checkpoint that it goes on from. That is in another folder if it is a savepoint's.
    saved: Option<Listed>,
    pub notes: Vec<String>,
}

impl Claim {
    pub(super) fn saved_in(&self) -> Option<&Location> {
        self.saved.as_ref().map(|saved| &saved.folder)
    }

    /// How to plan a job to fit its checkpoint. `plan` is planned as if it had none.
    pub fn planning(&self, plan: &JobPlan) -> Planning {
        let Some(Listed { manifest, .. }) = self.saved.as_ref().filter(|it| it.manifest.number > 0)
        else {
            return Planning::default();
        };
        let mut planning = manifest.planning.clone();
        let mut scans = Vec::new();
        for node in plan.nodes() {
            if let Operator::Scan(scan) = &node.op {
                scans.push((scan.table.clone(), scan.source.provenance()));
            }
        }
        planning.former_names.retain(|name, _| scans.iter().any(|(table, _)| table == name));
        let known_as = |planning: &Planning, table: &String| {
            planning.former_names.get(table).unwrap_or(table).clone()
        };
        // A table that reads what one did which is gone has only been renamed.
        for (table, provenance) in
            scans.iter().filter(|(_, provenance)| !provenance.place.is_empty())
        {
            if manifest
                .tables
                .iter()
                .any(|saved| saved.label.name.table == known_as(&planning, table))
            {
                continue;
            }
            let is_gone =
                |name: &String| scans.iter().all(|(table, _)| known_as(&planning, table) != *name);
            let mut saved = manifest
                .tables
                .iter()
                .filter(|saved| saved.provenance.as_ref() == Some(provenance));
            if let Some(former) = saved.find(|saved| is_gone(&saved.label.name.table)) {
                planning.former_names.insert(table.clone(), former.label.name.table.clone());
            }
        }
        planning
    }

    /// How many operators of `plan` the checkpoint does not have.
    pub fn lacks(&self, plan: &JobPlan) -> usize {
        let Some(Listed { manifest, .. }) =
            self.saved.as_ref().filter(|it| it.manifest.script.is_some())
        else {
            return 0;
        };
        let operators = Outline::of(plan, &Meanings::of(plan)).operators;
        operators.iter().filter(|it| manifest.outline.operator(&it.identity).is_none()).count()
    }

    /// The savepoint's job that is to be copied into its folder first.
    pub(in crate::runtime) fn savepoint(&self) -> Option<&Location> {
        self.saved_in().filter(|saved| **saved != self.folder)
    }

    /// Makes that copy.
    pub(in crate::runtime) fn import(&self) -> Result<()> {
        self.savepoint().map_or(Ok(()), |from| savepoint::import(from, &self.folder))
    }
}

impl Roster {
    /// Learns which jobs the session is going to start, each with its state folder.
    pub fn expect(&mut self, jobs: &[(Location, JobPlan)]) {
        self.upcoming = jobs.iter().map(|(state, plan)| Candidate::new(state, plan)).collect();
    }

    /// Finds the folder for a job in `state`, and takes it. It changes no file.
    pub fn claim(
        &mut self,
        state: &Location,
        savepoint: Option<&Location>,
        plan: &JobPlan,
    ) -> Result<Claim> {
        let own = Candidate::new(state, plan);
        let expected =
            self.upcoming.iter().position(|it| it.digest == own.digest && it.state == *state);
        self.upcoming.drain(..expected.map_or(0, |place| place + 1));
        let later = self.upcoming.iter().filter(|it| it.state == *state);
        let candidates: Vec<_> = [&own].into_iter().chain(later).collect();

        let (mut jobs, fault) = list(job_folders(state)?);
        let is_free = |folder: &Location| {
            !self.taken.contains(folder) && jobs.iter().all(|it| it.folder != *folder)
        };
        let free = (1..)
            .map(|number| state.join(&format!("{JOB}{number}")))
            .find(is_free)
            .expect("there are more numbers than jobs");
        jobs.retain(|job| !self.taken.contains(&job.folder));
        let found = pair(&candidates, &jobs);
        let saved = found[0].map(|job| jobs[job].clone());
        // The job that cannot be read may be this one.
        if let Some(fault) = fault
            && saved.as_ref().is_none_or(|it| it.manifest.query != own.digest)
        {
            return Err(fault);
        }
        check_moves(&candidates, &jobs, &found)?;
        let mut claim = Claim {
            folder: saved.as_ref().map_or(free, |it| it.folder.clone()),
            saved,
            notes: Vec::new(),
        };
        let is_first_here = expected.is_some() && !self.surveyed.contains(state);
        for (_, Listed { folder, manifest }) in
            jobs.iter().enumerate().filter(|(job, _)| !found.contains(&Some(*job)))
        {
            if manifest.script.is_none() && manifest.number > 0 && found.contains(&None) {
                return Err(of_format_1(folder));
            }
            if is_first_here && manifest.number > 0 {
                let job = manifest.describe();
                claim.notes.push(format!("{job} is not in this script; its state stays in {folder} until `plimsoll state drop` takes it"));
            }
        }

        if let Some(savepoint) = savepoint {
            let (mut jobs, fault) = list(savepoint::jobs_in(savepoint)?);
            fault.map_or(Ok(()), Err)?;
            jobs.retain(|job| !self.taken.contains(&job.folder));
            let found = pair(&candidates, &jobs);
            let from = found[0].map(|job| jobs[job].clone());
            if let Some(stranger) = jobs
                .iter()
                .find(|it| it.manifest.script.is_none() && from.is_none() && claim.saved.is_none())
            {
                return Err(of_format_1(&stranger.folder));
            }
            self.taken.extend(from.as_ref().map(|from| from.folder.clone()));
            claim.start_from(from, savepoint)?;
        }
        self.surveyed.insert(state.to_owned());
        self.taken.insert(claim.folder.clone());
        Ok(claim)
    }
}

impl Claim {
    /// `from` is the savepoint's job for it, if that has one.
    fn start_from(&mut self, from: Option<Listed>, savepoint: &Location) -> Result<()> {
        match (&self.saved, from) {
            (None, None) => self.notes.push(format!(
                "the savepoint {savepoint} has no job like this one, so it begins without state"
            )),
            (None, Some(from)) => {
                self.notes.push(format!("starting from the savepoint {}", from.folder));
                self.saved = Some(from);
            }
            (Some(own), Some(from))
                if own.manifest.savepoint != Some(from.manifest.as_ancestor()) =>
            {
                let message = format!(
                    "{} has checkpoints of its own, which do not come from the savepoint {savepoint}",
                    own.folder
                );
                return Err(Error::sql(message)
                    .help("to go on from those, leave out 'execution.state-recovery.path'")
                    .help("to start from the savepoint, name another state folder; the rows since then are written again"));
            }
            (Some(_), _) => {}
        }
        Ok(())
    }
}

fn of_format_1(folder: &Location) -> Error {
    Error::sql(format!("the checkpoint in {} is of another query", folder))
        .help("it has format 1, which does not say what its operators mean; run its script unchanged once, and then change it")
        .or_start_anew()
}
