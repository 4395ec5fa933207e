//! Starts a job: finds its checkpoint and its peers, opens its sources and sinks, and starts its workers.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};

use timely::communication::Allocator;

use super::checkpoint::{self, Planning, StartingPoint};
use super::cluster::{self, Mesh, Pipes, Terms};
use super::feed::Feed;
use super::outputs::{console, open_writers};
use super::worker::{self, WorkerSetup};
use super::{Handle, Job, Message, Rejects, RunOptions, Running, Workers};
use crate::catalog::Settings;
use crate::connectors::local_path;
use crate::dataflow::{Control, Shared};
use crate::error::{Error, Result};
use crate::plan::{JobPlan, Operator};
use crate::sql;
use crate::sync::lock;

/// How many epochs' results may wait for the caller, before the job waits for it.
const BACKLOG: usize = 4;

const NOT_KEPT: &str = "the checkpoints of 'execution.checkpointing.interval' have no folder, so \
    they are not kept, and the next run starts anew; name one with `--state` or \
    'execution.checkpointing.dir'";

fn state_folder(settings: &Settings, session: &RunOptions) -> Result<Option<PathBuf>> {
    let (None, Some(folder)) = (&session.state, &settings.checkpoint_folder) else {
        return Ok(session.state.clone());
    };
    let refusal = |cause| Error::sql(format!("checkpoints cannot be kept at {folder}: {cause}"));
    local_path(folder, refusal).map(Some)
}

fn job_folder(state: &Path, number: usize) -> PathBuf {
    state.join(format!("job-{number}"))
}

/// How a job that is still to start must be planned to fit its checkpoint. With `later` at 0 it is the session's
/// next.
pub(crate) fn saved_planning(settings: &Settings, session: &RunOptions, later: usize) -> Planning {
    let number = session.jobs.load(SeqCst) + 1 + later;
    match state_folder(settings, session) {
        Ok(Some(state)) => checkpoint::saved_planning(&job_folder(&state, number)),
        _ => Planning::default(),
    }
}

/// The options of this job: one that only shows or fills what is in memory has no checkpoints and no peers.
fn options_of(plan: &JobPlan, session: &RunOptions) -> Result<RunOptions> {
    let mut options = session.clone();
    options.state = state_folder(&plan.settings, session)?;
    let is_durable = options.state.is_some() || options.cluster.is_some();
    let in_memory: Vec<_> =
        plan.outputs.iter().flat_map(|it| &it.table).filter(|it| it.sink.is_in_memory()).collect();
    if let Some(table) = in_memory.first().filter(|_| is_durable) {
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

pub(crate) fn start(plan: JobPlan, session: &RunOptions) -> Result<Running> {
    let options = options_of(&plan, session)?;
    if options.state.is_some() {
        admit_checkpoints(&plan)?;
    }
    let number = options.jobs.load(SeqCst) + 1;
    let is_first = options.cluster.as_ref().is_none_or(|cluster| cluster.process == 0);
    let folder = options.state.as_ref().map(|folder| job_folder(folder, number));
    let mut start = match folder {
        Some(folder) => Some(StartingPoint::open(folder, &plan.digest, is_first)?),
        None => asks_for_checkpoints(&plan).then(StartingPoint::without_folder),
    };
    let is_resumable = options.state.is_some();
    let warning = (start.is_some() && !is_resumable).then(|| NOT_KEPT.to_owned());
    let is_finished = start.as_ref().is_some_and(|start| start.manifest.is_finished);
    let cluster = options.cluster.as_ref().filter(|_| !is_finished);
    let connect = |it: &cluster::Cluster| {
        let terms = terms(number, &plan, &options, it.hosts.len(), start.as_ref());
        Mesh::connect(it, &terms, &options.should_stop_waiting)
    };
    let (mesh, pipes) = cluster.map(connect).transpose()?.unzip();
    if let Some(start) = start.as_mut().filter(|_| !is_first) {
        start.learn_id()?;
    }
    let control = Arc::new(match mesh {
        Some(_) => Control::in_cluster(options.workers, plan.settings.trusts_peers),
        None => Control::new(),
    });
    options.script.announce(plan.creates());
    let feed = Arc::new(Feed::new(&plan, &options, &control, start.is_some(), mesh));
    feed.ledger().notes.extend(start.as_ref().and_then(note));
    let shared = Shared::new(plan, Arc::clone(&control), options.workers, options.rejects);
    let rejects = options.rejects.then(Rejects::default);
    let job = Arc::new(Job {
        shared,
        feed,
        rejects,
        postpones_checkpoints: false.into(),
        spill_epoch: 0.into(),
    });
    let (sender, messages) = mpsc::sync_channel(BACKLOG);
    let workers = match start {
        Some(start) if is_finished => complete(&job, &start, is_first).map(|()| None),
        start => run(&job, start, pipes, sender).map(Some),
    };
    let workers = workers.inspect_err(|error| {
        control.fail(error.clone());
        job.feed.close();
    })?;
    options
        .jobs
        .fetch_add(usize::from(options.state.is_some() || options.cluster.is_some()), SeqCst);
    Ok(Running { handle: Handle(job), messages, is_resumable, warning, _workers: workers })
}

/// Whether a job without a folder takes checkpoints. Flink's then live in the JobManager's memory: they
/// end with the process, but they publish files and commit transactions. Its batch mode has none.
fn asks_for_checkpoints(plan: &JobPlan) -> bool {
    let settings = &plan.settings;
    settings.checkpoint_interval.is_some() && !settings.batch_mode && plan.can_be_resumed()
}

fn note(StartingPoint { store, manifest }: &StartingPoint) -> Option<String> {
    let folder = store.as_ref()?.folder.display();
    match manifest.number {
        0 => None,
        _ if manifest.is_finished => {
            Some(format!("this job has already finished; to run it again, remove {folder}"))
        }
        number => Some(format!("resuming from checkpoint {number} in {folder}")),
    }
}

/// A finished job may have been killed while its sinks were publishing.
fn complete(job: &Arc<Job>, start: &StartingPoint, is_first: bool) -> Result<()> {
    if is_first && !start.is_committed() {
        let (nobody, _) = mpsc::sync_channel(0);
        for writer in open_writers(job, Some(start), &nobody)?[0].iter_mut().flatten() {
            writer.commit(&[])?;
        }
        if let Some(store) = &start.store {
            store.remove_others(&start.manifest, &Default::default());
            store.note_committed(start.manifest.number)?;
        }
    }
    // It has finished only for the input that it has read.
    job.feed.recognize(&start.manifest.tables, true).map(drop)
}

fn run(
    job: &Arc<Job>,
    start: Option<StartingPoint>,
    pipes: Option<Pipes>,
    caller: SyncSender<Message>,
) -> Result<Workers> {
    let (feed, options) = (&job.feed, &job.feed.options);
    let resumed = start.as_ref().filter(|start| start.manifest.number > 0);
    let saved = match resumed {
        Some(StartingPoint { store: Some(store), manifest }) => {
            Some(Arc::new(store.state(manifest, &job.shared.plan)?))
        }
        _ => None,
    };
    feed.open(&console(&caller), resumed.map(|start| &start.manifest.tables[..]))?;
    let writers = open_writers(job, start.as_ref(), &caller)?;
    feed.listen()?;
    let (allocators, others) = match options.cluster.as_ref().zip(pipes) {
        Some((cluster, pipes)) => {
            cluster::allocators(cluster, pipes, options.workers, &job.shared.control)?
        }
        None => timely::CommunicationConfig::Process(options.workers)
            .try_build()
            .map_err(Error::internal)?,
    };
    let start = start.map(Arc::new);
    let setup = |writers| Some(WorkerSetup { writers, start: start.clone(), saved: saved.clone() });
    let (own, setups) =
        (Arc::clone(job), Mutex::new(Vec::from_iter(writers.into_iter().map(setup))));
    let work = move |allocator: Allocator| {
        let setup = lock(&setups)[allocator.index() % own.feed.options.workers].take();
        worker::run(&own, allocator, setup.unwrap_or_default(), &caller);
    };
    let threads = timely::communication::initialize_from(allocators, others, work)
        .map_err(Error::internal)?;
    Ok(Workers { job: Arc::clone(job), _threads: threads })
}
