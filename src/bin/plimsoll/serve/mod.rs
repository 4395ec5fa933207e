//! `plimsoll serve`: one engine behind Flink's gateway protocol, the Postgres protocol and a page.

mod access;
mod gateway;
mod postgres;

use std::net::TcpListener;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use clap::Args;
use plimsoll::{ClientRights, Engine, Session};

use self::access::{Access, AccessArgs};
use crate::args::{CommonArgs, EngineArgs};
use crate::failure::Failure;
use crate::follow::log_jobs;
use crate::screen::Screen;
use crate::script;

/// The most bytes of one statement with its parameters, in either protocol.
const LARGEST_REQUEST: usize = 8 << 20;

#[derive(Args)]
pub struct ServeArgs {
    /// The folder for the catalog, the rows of tables and the checkpoints of jobs
    #[arg(long, value_name = "DIR")]
    state: PathBuf,

    /// Where to serve Flink's clients, the page for browsers, /metrics and /health
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8083")]
    listen: String,

    /// Where to serve Postgres clients
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:5433")]
    postgres: String,

    /// Run this file first, but for the statements that an earlier start has run; may be repeated
    #[arg(short, long, value_name = "INIT.sql")]
    init: Vec<PathBuf>,

    /// Let clients read and write the files under DIR; by default they can name no file
    #[arg(long, value_name = "DIR")]
    files: Option<PathBuf>,

    /// Let clients use ${env:NAME}, and the server's own keys for S3
    #[arg(long)]
    allow_env: bool,

    /// Let clients load Python functions, and so run any code; only the command of the Python package can
    #[arg(long)]
    allow_code: bool,

    /// The most sessions at a time, over both protocols
    #[arg(long, value_name = "N", default_value_t = 100)]
    max_sessions: usize,

    #[command(flatten)]
    access: AccessArgs,

    #[command(flatten)]
    engine: EngineArgs,

    #[command(flatten)]
    pub common: CommonArgs,
}

/// What each protocol is given.
#[derive(Clone)]
struct Server {
    engine: Engine,
    access: Access,
    sessions: Arc<AtomicUsize>,
    max_sessions: usize,
}

/// One of the sessions that the server admits, until it is dropped.
struct Seat(Arc<AtomicUsize>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Server {
    /// A session for a client that has given the password. The error is a message for the client.
    fn open_session(&self) -> Result<(Session, Seat), String> {
        let seat = Seat(Arc::clone(&self.sessions));
        if self.sessions.fetch_add(1, SeqCst) >= self.max_sessions {
            return Err(format!(
                "the server has its limit of {} sessions; close one, or raise --max-sessions",
                self.max_sessions
            ));
        }
        Ok((self.engine.session(), seat))
    }
}

pub fn run(mut session: Session, args: &ServeArgs, screen: &Screen) -> Result<(), Failure> {
    // The allocator would give each thread of each job a huge page, which quadruples the memory of small jobs.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_thp_disable(true);
    let bind = |address: &String| {
        TcpListener::bind(address).map_err(Failure::io(format!("cannot listen at {address}")))
    };
    let (http, postgres) = (bind(&args.listen)?, bind(&args.postgres)?);
    let address_of = |listener: &TcpListener| {
        listener.local_addr().map_err(Failure::io("cannot tell the address of a listener"))
    };
    let (http_address, postgres_address) = (address_of(&http)?, address_of(&postgres)?);
    args.access.check(&[http_address, postgres_address])?;
    let mut statements = Vec::new();
    for path in &args.init {
        let (name, text) = script::read(path)?;
        statements.extend(script::parse(&name, &text, &args.common.variables, screen)?);
    }

    session.set_workers(default_workers());
    args.engine.configure(&mut session);
    log_jobs(&session.engine(), screen, None);
    let mut rights = ClientRights::default();
    (rights.files, rights.environment) = (args.files.clone(), args.allow_env);
    rights.code = args.allow_code;
    let engine = Engine::open(&args.state, session, rights, &statements)?;
    let served = (|| {
        let access = Access::new(&args.access, &args.state)?;
        let (scheme, password) = (access.scheme(), access.describe_password());
        let sessions = Arc::default();
        let server =
            Server { engine: engine.clone(), access, sessions, max_sessions: args.max_sessions };
        gateway::start(http, server.clone()).map_err(Failure::io("cannot serve HTTP"))?;
        postgres::start(postgres, server).map_err(Failure::io("cannot serve Postgres clients"))?;
        await_signal(|| {
            screen.note(&format!(
                "serving browsers and Flink's clients at {scheme}://{http_address}\n  \
                 and Postgres clients at {postgres_address}\n  {password}"
            ))
        })
    })();
    engine.shut_down();
    served
}

/// Jobs share the cores with each other and with clients, and a worker that waits for a core holds up all of its job.
fn default_workers() -> NonZeroUsize {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    NonZeroUsize::new((cores / 2).min(8)).unwrap_or(NonZeroUsize::MIN)
}

/// Calls `announce` once a signal would stop the server in good order. A second signal ends the process at once.
fn await_signal(announce: impl FnOnce()) -> Result<(), Failure> {
    let (sender, signals) = mpsc::channel::<()>();
    #[cfg(unix)]
    {
        let sender = sender.clone();
        crate::signals::on_signal(move |_| sender.send(()).is_ok())?;
    }
    announce();
    let _ = signals.recv();
    drop(sender);
    Ok(())
}
