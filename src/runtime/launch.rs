//! Starts an attempt at a job: finds its checkpoint and its peers, opens its sources and sinks, and starts its workers.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::catch_up::Gathering;
use super::checkpoint::{
    CaughtUp, Claim, Manifest, Record, Resumption, Revision, StartingPoint, Store, announcement,
};
use super::cluster::{self, Mesh, Terms};
use super::feed::{Feed, recognize};
use super::outputs::{console, open_spools, open_writers};
use super::threads::Workers;
use super::worker::WorkerSetup;
use super::{Job, Message, Rejects, RunOptions};
use crate::catalog::{Catalog, Settings};
use crate::connectors::Remark;
use crate::dataflow::{Control, RowFaults, Section, Shared};
use crate::error::{Error, Result};
use crate::plan::{JobPlan, Operator};
use crate::sql;
use crate::storage::Location;
use crate::sync::lock;
use crate::types::Origin;

/// How many epochs' results may wait for the caller, before the job waits for it.
const BACKLOG: usize = 4;

const NOT_KEPT: &str = "the checkpoints of 'execution.checkpointing.interval' have no folder, so \
    they are not kept, and the next run starts anew; name one with `--state` or \
    'execution.checkpointing.dir'";

pub(crate) fn state_folder(settings: &Settings, session: &RunOptions) -> Result<Option<Location>> {
    let (written, location) = match (&session.state, &settings.checkpoint_folder) {
        (Some(path), _) => (path.display().to_string(), Location::of_argument(path, &settings.s3)),
        (None, Some(text)) => (text.clone(), Location::parse(text, &settings.s3)),
        (None, None) => return Ok(None),
    };
    location.map(Some).map_err(|it| it.context(format!("checkpoints cannot be kept at {written}")))
}

/// Fails if the settings name a savepoint, and the job has nowhere to go on from it.
pub(crate) fn savepoint_folder(settings: &Settings, has_state: bool) -> Result<Option<Location>> {
    let Some(folder) = &settings.savepoint else { return Ok(None) };
    if !has_state {
        return Err(Error::sql(
            "a job that starts from a savepoint needs a state folder of its own",
        )
        .help("name one with `--state` or 'execution.checkpointing.dir'"));
    }
    let location = Location::parse(folder, &settings.s3);
    location.map(Some).map_err(|it| it.context(format!("a savepoint cannot be read at {folder}")))
}

/// The options of this job: one that only shows or fills what is in memory has no checkpoints and no peers.
fn options_of(plan: &JobPlan, session: &RunOptions) -> Result<RunOptions> {
    let mut options = RunOptions { is_watched: Arc::default(), ..session.clone() };
    options.state = state_folder(&plan.settings, session)?.map(|state| state.to_path());
    let is_durable = options.state.is_some() || options.cluster.is_some();
    let in_memory: Vec<_> =
        plan.outputs.iter().flat_map(|it| &it.table).filter(|it| it.sink.is_in_memory()).collect();
    if let Some(table) = in_memory.first()
        && is_durable
    {
        if !plan.is_bounded() || in_memory.len() < plan.outputs.len() {
            return Err(Error::sql(format!("table `{}` is in memory, so it cannot be resumed or shared", table.name))
                .at(&table.span)
                .help("fill it from bounded input in a statement of its own, give it a connector, or make it a view"));
        }
        // Each run and each process fills it again, and must put its rows in the same order.
        options.workers = 1;
    }
    if !plan.can_be_resumed() {
        (options.state, options.cluster) = (None, None);
    }
    #[cfg(feature = "internals")]
    if options.state.is_some() && options.most_epochs.is_none() {
        options.most_epochs =
            std::env::var("PLIMSOLL_MOST_EPOCHS").ok().and_then(|it| it.parse().ok());
    }
    #[cfg(feature = "internals")]
    if std::env::var_os("PLIMSOLL_SPILL_ALWAYS").is_some() {
        options.spills_always = true;
    }
    Ok(options)
}

/// Refuses a table from which the job could not resume, before any is opened.
fn admit_checkpoints(plan: &JobPlan) -> Result<()> {
    for node in plan.nodes() {
        if let Operator::Scan(scan) = &node.op {
            scan.source.admit_checkpoints().map_err(|error| error.at(&node.span))?;
        }
    }
    Ok(())
}

fn terms(
    job: usize,
    plan: &JobPlan,
    options: &RunOptions,
    hosts: usize,
    start: Option<&StartingPoint>,
) -> Terms {
    let machine = format!("{} on {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let zone = &plan.settings.zone;
    let facts = vec![
        ("version", machine),
        ("query", plan.digest.clone()),
        ("plan", sql::digest(&plan.to_string())),
        ("time zone", zone.name().unwrap_or_else(|| zone.offset_at(0).to_string())),
        ("choice of --on-change", format!("{:?}", plan.settings.on_change).to_lowercase()),
        ("number of hosts", hosts.to_string()),
        ("number of workers", options.workers.to_string()),
        ("codec", if plan.settings.trusts_peers { "abomonation" } else { "checked" }.to_owned()),
        (
            "checkpoint",
            start.map_or("none".to_owned(), |start| format!("number {}", start.manifest.number)),
        ),
    ];
    Terms { job, facts }
}

/// What a job that keeps checkpoints needs besides its plan.
pub(crate) struct Durable {
    pub claim: Claim,
    /// That in which it was planned. The script of its checkpoint is planned there too, if that is another.
    pub catalog: Catalog,
}

pub(super) struct Launcher {
    plan: JobPlan,
    options: RunOptions,
    /// Among the session's jobs that have peers.
    number: usize,
    /// It holds the folder's lock from one attempt to the next.
    store: Option<Arc<Store>>,
    /// Present until the checkpoint fits the plan.
    catalog: Option<Catalog>,
    /// What the user has yet to be told.
    pub remarks: Vec<Remark>,
}

/// The workers of a catch-up or of a run.
pub(super) struct Attempt {
    pub job: Arc<Job>,
    /// The channel closes when all of them have ended.
    pub messages: Receiver<Message>,
    /// After `messages`, so that no worker is left waiting to send when it is joined.
    _workers: Option<Workers>,
    /// Present in a catch-up.
    resumption: Option<Box<Resumption>>,
}

impl Attempt {
    pub fn join(self) -> (Arc<Job>, Option<Box<Resumption>>) {
        (self.job, self.resumption)
    }
}

impl Launcher {
    pub fn new(plan: JobPlan, durable: Option<Durable>, session: &RunOptions) -> Result<Launcher> {
        let options = options_of(&plan, session)?;
        let number = options.jobs.load(SeqCst) + 1;
        let mut launcher =
            Launcher { plan, options, number, store: None, catalog: None, remarks: Vec::new() };
        let Some(Durable { claim, catalog }) = durable else { return Ok(launcher) };
        admit_checkpoints(&launcher.plan)?;
        if launcher.is_first() {
            claim.import()?;
        } else if claim.savepoint().is_some() {
            launcher.wait_for_first(&Store::unlocked(claim.folder.clone()), &|_| true)?;
        }
        if launcher.is_first() && claim.folder.as_local().is_none() {
            // Opening it ends the job that runs on it, which a script that is refused must not do. That job may remove a
            // checkpoint while it is read here, so other faults are left for later.
            let store = Arc::new(Store::unlocked(claim.folder.clone()));
            if let Ok(resumption) = Resumption::work_out(&store, &launcher.plan, Some(&catalog)) {
                resumption.admit(&launcher.plan)?;
            }
        }
        let state = launcher.options.state.as_ref().and_then(|state| state.file_name());
        let state = state.unwrap_or_default().display();
        launcher.options.holder = Some(format!("{state}/{}", claim.folder.name()));
        launcher.store = Some(Arc::new(Store::open(claim.folder, launcher.is_first())?));
        launcher.catalog = Some(catalog);
        launcher.remarks.extend(claim.notes.into_iter().map(Remark::Note));
        Ok(launcher)
    }

    /// Only the first process writes to the state folder between checkpoints.
    fn is_first(&self) -> bool {
        self.options.cluster.as_ref().is_none_or(|cluster| cluster.process == 0)
    }

    /// See [`Monitor::name`](crate::Monitor::name).
    pub fn name(&self) -> String {
        let tables = self
            .plan
            .outputs
            .iter()
            .map(|output| output.table.as_ref().map_or("query", |table| &table.name));
        Vec::from_iter(BTreeSet::from_iter(tables)).join(",")
    }

    pub fn is_resumable(&self) -> bool {
        self.store.is_some()
    }

    pub fn count_as_started(&self) {
        self.options.jobs.fetch_add(usize::from(self.options.cluster.is_some()), SeqCst);
    }

    /// Why another attempt could lose rows or repeat them unawares.
    pub fn obstacle_to_restart(&self, last: &Job) -> Option<String> {
        if self.store.is_none() {
            return Some("it has no state folder".to_owned());
        } else if self.plan.outputs.iter().any(|output| output.table.is_none()) {
            return Some("its reader would get rows twice; only an INSERT does".to_owned());
        }
        let ledger = last.feed.ledger();
        let passing = ledger.partitions.iter().find(|it| it.is_own && it.offset.is_none());
        passing.map(|account| format!("{} cannot be read again", account.name))
    }

    /// Waits until the first process has made a checkpoint current that `is_ready`.
    fn wait_for_first(&self, store: &Store, is_ready: &dyn Fn(&Manifest) -> bool) -> Result<()> {
        while !store.manifest()?.is_some_and(|manifest| is_ready(&manifest)) {
            if (self.options.should_stop_waiting)() {
                return Err(Error::stopped(
                    "stopped while the first process made the checkpoint ready",
                ));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// Begins the catch-up if the checkpoint needs one, and otherwise the run.
    pub fn begin(&mut self) -> Result<Attempt> {
        let Some(store) = self.store.clone() else {
            let start =
                asks_for_checkpoints(&self.plan).then(|| StartingPoint::without_folder(&self.plan));
            self.remarks.extend(start.as_ref().map(|_| Remark::Warning(NOT_KEPT.to_owned())));
            return self.run(self.plan.clone(), start, Arc::default());
        };
        let resumption = Resumption::work_out(&store, &self.plan, self.catalog.as_ref())?;
        resumption.admit(&self.plan)?;
        store.fetch(&resumption.earlier, &resumption.sections)?;
        match &resumption.change.catch_up {
            Some(plan) if self.is_first() => {
                self.remarks.push(Remark::Note(announcement(plan)));
                let attempt = self.catch_up(plan.clone(), &resumption, &store)?;
                Ok(Attempt { resumption: Some(Box::new(resumption)), ..attempt })
            }
            Some(_) => {
                self.wait_for_first(&store, &|manifest| {
                    manifest.revision > resumption.earlier.revision
                })?;
                self.begin()
            }
            None => {
                let revision = resumption.revise(&self.plan, self.is_first())?;
                let (manifest, mut plan) = (self.tell(revision), self.plan.clone());
                plan.resume_as(&manifest.outline);
                self.catalog = None;
                self.run(
                    plan,
                    Some(StartingPoint { store: Some(store), manifest }),
                    resumption.sections,
                )
            }
        }
    }

    pub fn publish(&mut self, resumption: &Resumption, caught_up: CaughtUp) -> Result<()> {
        let revision = resumption.publish(&self.plan, caught_up)?;
        self.tell(revision);
        Ok(())
    }

    fn tell(&mut self, Revision { manifest, notes, warnings }: Revision) -> Manifest {
        self.remarks.extend(notes.into_iter().map(Remark::Note));
        self.remarks.extend(warnings.into_iter().map(Remark::Warning));
        manifest
    }

    fn catch_up(&self, plan: JobPlan, resumption: &Resumption, store: &Store) -> Result<Attempt> {
        let options = RunOptions { cluster: None, most_epochs: None, ..self.options.clone() };
        let job = new_job(plan, &options, true, None);
        attempt(job, |job, caller| {
            job.feed.reread(&job.shared.plan, &resumption.earlier.tables)?;
            job.feed.open(&console(&caller), &[])?;
            let common = WorkerSetup {
                folder: Some(store.local_folder().to_owned()),
                saved: Arc::clone(&resumption.sections),
                ..WorkerSetup::default()
            };
            Workers::start(job, open_spools(job, store.local_folder()), common, None, caller)
                .map(Some)
        })
    }

    fn run(
        &self,
        plan: JobPlan,
        mut start: Option<StartingPoint>,
        saved: Arc<Vec<Section>>,
    ) -> Result<Attempt> {
        let options = &self.options;
        let is_finished = start.as_ref().is_some_and(|start| start.manifest.is_finished);
        let cluster = if is_finished { None } else { options.cluster.as_ref() };
        let connect = |it: &cluster::Cluster| {
            let terms = terms(self.number, &plan, options, it.hosts.len(), start.as_ref());
            Mesh::connect(it, &terms, &options.should_stop_waiting)
        };
        let (mesh, pipes) = cluster.map(connect).transpose()?.unzip();
        if let (Some(start), false) = (&mut start, self.is_first()) {
            start.learn_id()?;
        }
        options.script.announce(plan.creates());
        let job = new_job(plan, options, start.is_some(), mesh);
        *lock(&job.checkpoints) = start
            .as_ref()
            .map(|start| Record { taken_at: start.manifest.taken_at, ..Record::default() });
        if self.is_first() {
            job.saved_bytes[0].store(saved.iter().map(Section::bytes).sum(), SeqCst);
        }
        job.feed.ledger().notes.extend(start.as_ref().and_then(note));
        attempt(job, |job, caller| {
            let plan = &job.shared.plan;
            let mut tables = Vec::new();
            if let Some(start) = start.as_ref().filter(|start| start.manifest.number > 0) {
                if is_finished && self.is_first() {
                    complete(job, start)?;
                }
                // A job has finished only for the input that it has read.
                tables = recognize(plan, &start.manifest.tables, is_finished)?;
            }
            if is_finished {
                job.has_completed.store(true, SeqCst);
                return Ok(None);
            }
            if start.as_ref().is_some_and(StartingPoint::has_corrections) {
                job.feed.begin_empty();
            }
            job.feed.open(&console(&caller), &tables)?;
            let writers = open_writers(job, start.as_ref(), &caller)?;
            job.feed.listen()?;
            let folder = self.store.as_ref().map(|store| store.local_folder().to_owned());
            let common =
                WorkerSetup { writers: Vec::new(), start: start.map(Arc::new), folder, saved };
            Workers::start(job, writers, common, pipes, caller).map(Some)
        })
    }
}

fn new_job(
    plan: JobPlan,
    options: &RunOptions,
    keeps_positions: bool,
    mesh: Option<Mesh>,
) -> Arc<Job> {
    let control = Arc::new(match mesh {
        Some(_) => Control::in_cluster(options.workers, plan.settings.trusts_peers),
        None => Control::new(),
    });
    let feed = Arc::new(Feed::new(&plan, options, &control, keeps_positions, mesh));
    let places = Arc::clone(&feed);
    let locate = move |origin: Origin| {
        Some(places.ledger().partitions.get(origin.partition())?.place(origin.line()))
    };
    let faults = RowFaults::new(feed.sets_aside, plan.settings.zone.clone(), Box::new(locate));
    let usage_of_output = |_| (0..options.workers).map(|_| Arc::default()).collect();
    let job = Arc::new(Job {
        rejects: feed.sets_aside.then(Rejects::default),
        usage: plan.outputs.iter().map(usage_of_output).collect(),
        checkpoints: Mutex::default(),
        saved_bytes: (0..options.workers).map(|_| 0.into()).collect(),
        gathering: plan.is_catch_up().then(Gathering::default),
        shared: Shared::new(plan, control, options.workers, faults),
        feed,
        postpones_checkpoints: false.into(),
        stuck: Mutex::default(),
        closed_epochs: 0.into(),
        live_workers: 0.into(),
        has_completed: false.into(),
        spill_epoch: 0.into(),
        measures: Mutex::new(vec![Default::default(); options.workers]),
    });
    options.neighbours.add(&job);
    job
}

/// `open` is given the channel to the caller, and gives the workers unless there is nothing to do.
fn attempt(
    job: Arc<Job>,
    open: impl FnOnce(&Arc<Job>, SyncSender<Message>) -> Result<Option<Workers>>,
) -> Result<Attempt> {
    let (sender, messages) = mpsc::sync_channel(BACKLOG);
    let workers = open(&job, sender).inspect_err(|error| {
        job.shared.control.fail(error.clone());
        job.feed.close();
        job.close_rejects_table();
    })?;
    Ok(Attempt { job, messages, _workers: workers, resumption: None })
}

/// Whether a job without a folder takes checkpoints. Flink's then live in the JobManager's memory: they
/// end with the process, but they publish files and commit transactions. Its batch mode has none.
fn asks_for_checkpoints(plan: &JobPlan) -> bool {
    let settings = &plan.settings;
    settings.checkpoint_interval.is_some() && !settings.batch_mode && plan.can_be_resumed()
}

fn note(StartingPoint { store, manifest }: &StartingPoint) -> Option<String> {
    let folder = &store.as_ref()?.folder;
    match manifest.number {
        0 => None,
        _ if manifest.is_finished => Some(format!(
            "this job has already finished; to run it again and write its rows once more, remove {folder}"
        )),
        number => Some(format!("resuming from checkpoint {number} in {folder}")),
    }
}

/// A finished job may have been killed while its sinks were publishing.
fn complete(job: &Arc<Job>, start: &StartingPoint) -> Result<()> {
    if !start.is_committed() {
        let (nobody, _) = mpsc::sync_channel(0);
        for writer in open_writers(job, Some(start), &nobody)?[0].iter_mut().flatten() {
            writer.commit(&[])?;
        }
        job.rejects.iter().try_for_each(|rejects| rejects.commit(&[]))?;
        job.close_rejects_table();
        if let Some(store) = &start.store {
            store.remove_others(&start.manifest, &Default::default());
            store.note_committed(start.manifest.number)?;
        }
    }
    Ok(())
}
