//! Finds the other processes, and checks that they run the same job before anything else is said.
//!
//! Each process calls those before it, and is called by those after it. Whatever may block is done on
//! threads of its own, so that neither a silent stranger nor a slow name server holds up the meeting
//! or a stop.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::Cluster;
use super::connection::Connection;
use super::greeting::{self, Greeted, Hello};
use super::secret::VARIABLE;
use crate::connectors::spawn;
use crate::error::{Error, Result};
use crate::sync::StopCheck;

/// How long the other processes have to start.
const GATHERING: Duration = Duration::from_secs(60);
/// How long one attempt to connect may take.
const CONNECTING: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(20);

/// How many callers may be heard at once. One more takes the place of the oldest, since a peer says who
/// it is at once, and calls again if it is cut off.
const MOST_CALLERS: usize = 128;

/// The connections between two processes.
const LANES: usize = 2;

/// What all processes must agree on: each a name, and a value that may be shown.
pub(in crate::runtime) struct Terms {
    /// The number of the job in its script. Only the same jobs meet.
    pub job: usize,
    pub facts: Vec<(&'static str, String)>,
}

/// A socket on which a thread awaits a greeting. Dropping this ends both.
struct Pending(Option<Arc<TcpStream>>);

impl Pending {
    fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(socket) = &self.0 {
            // It fails only if the other end has gone already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

struct Meeting<'a> {
    cluster: &'a Cluster,
    terms: &'a Terms,
    should_stop: &'a StopCheck,
    deadline: Instant,
    /// By the peer and the lane.
    connections: BTreeMap<(usize, usize), Connection>,
    /// The last caller that was turned away for its secret.
    refused: Option<SocketAddr>,
}

/// The addresses of a host. Without a secret, a name must not lead off this machine.
fn addresses(host: &str, has_secret: bool) -> io::Result<Vec<SocketAddr>> {
    let is_allowed = |address: &SocketAddr| has_secret || address.ip().to_canonical().is_loopback();
    Ok(host.to_socket_addrs()?.filter(is_allowed).collect())
}

fn connect(host: &str, has_secret: bool) -> Option<TcpStream> {
    let addresses = addresses(host, has_secret).ok()?;
    let socket = addresses
        .iter()
        .find_map(|address| TcpStream::connect_timeout(address, CONNECTING).ok())?;
    // A call to a local port that nobody listens on may be answered by the caller itself.
    (socket.local_addr().ok() != socket.peer_addr().ok()).then_some(socket)
}

impl Meeting<'_> {
    fn hello(&self, lane: usize) -> Hello {
        let facts =
            self.terms.facts.iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
        Hello::new(self.terms.job, self.cluster.process, lane, facts.collect())
    }

    fn check(&self, hello: &Hello) -> Result<()> {
        let Cluster { hosts, process, .. } = self.cluster;
        let host = hosts.get(hello.process).map_or(String::new(), |host| format!(" at {host}"));
        for (name, own) in &self.terms.facts {
            let theirs =
                hello.facts.iter().find(|fact| fact.0 == *name).map_or("none", |fact| &fact.1);
            if theirs != own {
                let peer = hello.process;
                let message = format!(
                    "process {peer}{host} differs in its {name}: \
                     it has {theirs}, and process {process} has {own}"
                );
                return Err(Error::outside(message).help(
                    "run the same binary with the same SQL and flags everywhere, \
                     on a state folder that all share",
                ));
            }
        }
        Ok(())
    }

    fn other_secret(&self, peer: usize) -> Error {
        let (peer, own) = (self.cluster.name(peer), self.cluster.process);
        let message = match self.cluster.secret {
            Some(_) => format!("{peer} does not have the same secret as process {own}"),
            None => format!("{peer} has a secret, and process {own} has none"),
        };
        Error::outside(message)
            .help(format!("give every process the same one, with `--secret-file` or in {VARIABLE}"))
    }

    /// Fails once there is no point in waiting for `peer` any longer.
    fn may_wait_for(&self, peer: usize) -> Result<()> {
        let peer = self.cluster.name(peer);
        if (self.should_stop)() {
            return Err(Error::stopped(format!("stopped while waiting for {peer}")));
        }
        if Instant::now() < self.deadline {
            return Ok(());
        }
        let late = Error::outside(format!("{peer} has not come within {} s", GATHERING.as_secs()))
            .help("start one process for each host, with the same hosts and its own number");
        Err(match self.refused {
            Some(caller) => {
                late.help(format!("a caller from {} did not have the same secret", caller.ip()))
            }
            None => late,
        })
    }

    /// Does `work` on another thread, and leaves it there if the wait for `peer` ends first.
    fn await_work<T: Send + 'static>(
        &self,
        peer: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, outcome) = mpsc::channel();
        spawn("peer", move || _ = sender.send(work()))?;
        loop {
            match outcome.recv_timeout(RETRY) {
                Ok(outcome) => return Ok(outcome),
                Err(RecvTimeoutError::Timeout) => self.may_wait_for(peer)?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::internal("a thread that met a peer has failed"));
                }
            }
        }
    }

    /// `missing` is a peer to name if the time runs out.
    fn listen(&self, missing: usize) -> Result<TcpListener> {
        let own = &self.cluster.hosts[self.cluster.process];
        let (host, has_secret) = (own.clone(), self.cluster.secret.is_some());
        let addresses = self.await_work(missing, move || addresses(&host, has_secret))?;
        let bind = || {
            let listener = TcpListener::bind(&addresses?[..])?;
            listener.set_nonblocking(true)?;
            Ok(listener)
        };
        bind().map_err(|cause| Error::io(format_args!("cannot listen on {own}"), &cause))
    }

    fn call(&mut self, peer: usize, lane: usize) -> Result<()> {
        loop {
            if let Some(connection) = self.call_once(peer, lane)? {
                self.connections.insert((peer, lane), connection);
                return Ok(());
            }
            self.may_wait_for(peer)?;
            std::thread::sleep(RETRY);
        }
    }

    /// None if `peer` is not there yet.
    fn call_once(&self, peer: usize, lane: usize) -> Result<Option<Connection>> {
        let (host, secret) = (self.cluster.hosts[peer].clone(), self.cluster.secret.clone());
        let has_secret = secret.is_some();
        let Some(socket) = self.await_work(peer, move || connect(&host, has_secret))? else {
            return Ok(None);
        };
        let (socket, own) = (Arc::new(socket), self.hello(lane));
        let pending = Pending(Some(Arc::clone(&socket)));
        match self.await_work(peer, move || greeting::call(socket, secret.as_ref(), &own))? {
            Ok(Greeted::OtherSecret) => Err(self.other_secret(peer)),
            Ok(Greeted::Peer(connection, hello))
                if hello.job == self.terms.job && hello.process == peer =>
            {
                self.check(&hello)?;
                pending.keep();
                Ok(Some(connection))
            }
            Ok(Greeted::Peer(..)) | Err(_) => Ok(None),
        }
    }

    /// The first of the later processes that has yet to call on a lane.
    fn missing_caller(&self) -> Option<usize> {
        let has_called = |peer| (0..LANES).all(|lane| self.connections.contains_key(&(peer, lane)));
        (self.cluster.process + 1..self.cluster.hosts.len()).find(|&peer| !has_called(peer))
    }

    fn take_calls(&mut self, listener: &TcpListener) -> Result<()> {
        let (sender, greetings) = mpsc::channel();
        let mut callers = VecDeque::<(SocketAddr, Pending)>::new();
        while let Some(missing) = self.missing_caller() {
            self.may_wait_for(missing)?;
            let mut patience = RETRY;
            if let Ok((socket, address)) = listener.accept() {
                if callers.len() == MOST_CALLERS {
                    callers.pop_front();
                }
                let (socket, secret, sender) =
                    (Arc::new(socket), self.cluster.secret.clone(), sender.clone());
                callers.push_back((address, Pending(Some(Arc::clone(&socket)))));
                spawn("peer", move || {
                    _ = sender.send((address, greeting::hear(socket, secret.as_ref())))
                })?;
                patience = Duration::ZERO;
            }
            let first = greetings.recv_timeout(patience).ok();
            for (address, greeted) in first.into_iter().chain(greetings.try_iter()) {
                let place = callers.iter().position(|(caller, _)| *caller == address);
                let Some((_, pending)) = place.and_then(|place| callers.remove(place)) else {
                    continue;
                };
                match greeted {
                    Ok(Greeted::Peer(connection, hello)) => {
                        self.answer(connection, &hello, pending)?
                    }
                    Ok(Greeted::OtherSecret) => self.refused = Some(address),
                    Err(_) => {}
                }
            }
        }
        Ok(())
    }

    fn answer(&mut self, connection: Connection, hello: &Hello, pending: Pending) -> Result<()> {
        let is_of_job = hello.job == self.terms.job && hello.lane < LANES;
        if !is_of_job || self.hello(hello.lane).send(&connection).is_err() {
            return Ok(());
        }
        self.check(hello)?;
        if (self.cluster.process + 1..self.cluster.hosts.len()).contains(&hello.process) {
            pending.keep();
            self.connections.insert((hello.process, hello.lane), connection);
        }
        Ok(())
    }
}

/// The two connections to each other process.
pub(super) fn meet(
    cluster: &Cluster,
    terms: &Terms,
    should_stop: &StopCheck,
) -> Result<Vec<(usize, [Connection; LANES])>> {
    let mut meeting = Meeting {
        cluster,
        terms,
        should_stop,
        deadline: Instant::now() + GATHERING,
        connections: BTreeMap::new(),
        refused: None,
    };
    let listener = meeting.listen(if cluster.process == 0 { 1 } else { 0 })?;
    for peer in 0..cluster.process {
        for lane in 0..LANES {
            meeting.call(peer, lane)?;
        }
    }
    meeting.take_calls(&listener)?;
    // They are in order, so the two of a peer are side by side.
    let mut connections = meeting.connections.into_iter();
    let pairs = std::iter::from_fn(|| connections.next().zip(connections.next()));
    Ok(pairs.map(|(((peer, _), link), (_, pipe))| (peer, [link, pipe])).collect())
}
