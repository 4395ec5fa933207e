//! Finds the other processes, and checks that they run the same job before anything else is said.
//!
//! Each process calls those before it, and is called by those after it.

use std::collections::BTreeMap;
use std::io;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Cluster, read_frame, write_frame};
use crate::error::{Error, Result};

/// How long the other processes have to start.
const GATHERING: Duration = Duration::from_secs(60);
/// How long a caller has to say who it is.
const GREETING: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(20);

const GREETER: &str = "plimsoll";

/// What all processes must agree on: each a name, and a value that may be shown.
pub(in crate::runtime) struct Terms {
    /// The number of the job in its script. Only the same jobs meet.
    pub job: usize,
    pub facts: Vec<(&'static str, String)>,
}

/// Every version must be able to read this, to say that the versions differ.
#[derive(Serialize, Deserialize)]
struct Hello {
    greeter: String,
    job: usize,
    process: usize,
    /// Which of the pair's two connections this is.
    lane: usize,
    facts: Vec<(String, String)>,
}

struct Meeting<'a> {
    cluster: &'a Cluster,
    terms: &'a Terms,
    deadline: Instant,
}

impl Meeting<'_> {
    fn greet(&self, socket: &mut TcpStream, lane: usize) -> io::Result<()> {
        let facts = self
            .terms
            .facts
            .iter()
            .map(|(name, value)| ((*name).to_owned(), value.clone()))
            .collect();
        let hello = Hello {
            greeter: GREETER.to_owned(),
            job: self.terms.job,
            process: self.cluster.process,
            lane,
            facts,
        };
        socket.set_nodelay(true)?;
        write_frame(socket, &postcard::to_stdvec(&hello).map_err(io::Error::other)?)
    }

    /// None for whatever is no process of this job.
    fn hear(&self, socket: &mut TcpStream, patience: Duration) -> Option<Hello> {
        socket.set_nonblocking(false).and(socket.set_read_timeout(Some(patience))).ok()?;
        let hello: Hello = postcard::from_bytes(&read_frame(socket, 1 << 16).ok()?).ok()?;
        (hello.greeter == GREETER && hello.job == self.terms.job && hello.lane < 2).then_some(hello)
    }

    fn check(&self, hello: &Hello) -> Result<()> {
        let Cluster { hosts, process } = self.cluster;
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

    fn wait_for(&self, peer: usize) -> Result<()> {
        std::thread::sleep(RETRY);
        let late = || {
            Error::outside(format!(
                "{} has not come within {} s",
                self.cluster.name(peer),
                GATHERING.as_secs()
            ))
            .help("start one process for each host, with the same hosts and its own number")
        };
        (Instant::now() < self.deadline).then_some(()).ok_or_else(late)
    }

    fn call(&self, peer: usize, lane: usize) -> Result<TcpStream> {
        loop {
            let mut addresses = self.cluster.hosts[peer].to_socket_addrs().into_iter().flatten();
            let socket =
                addresses.find_map(|address| TcpStream::connect_timeout(&address, GREETING).ok());
            // A call to a local port that nobody listens on may be answered by the caller itself.
            if let Some(mut socket) =
                socket.filter(|it| it.local_addr().ok() != it.peer_addr().ok())
                && self.greet(&mut socket, lane).is_ok()
                && let Some(hello) =
                    self.hear(&mut socket, self.deadline.saturating_duration_since(Instant::now()))
            {
                return self.check(&hello).map(|()| socket);
            }
            self.wait_for(peer)?;
        }
    }
}

/// The two connections to each other process.
pub(super) fn meet(cluster: &Cluster, terms: &Terms) -> Result<Vec<(usize, [TcpStream; 2])>> {
    let meeting = Meeting { cluster, terms, deadline: Instant::now() + GATHERING };
    let own = &cluster.hosts[cluster.process];
    let listener = TcpListener::bind(own)
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    let listener =
        listener.map_err(|cause| Error::io(format_args!("cannot listen on {own}"), &cause))?;
    let mut sockets = BTreeMap::new();
    let lanes = |peers: std::ops::Range<usize>| peers.flat_map(|peer| [(peer, 0), (peer, 1)]);
    for (peer, lane) in lanes(0..cluster.process) {
        sockets.insert((peer, lane), meeting.call(peer, lane)?);
    }
    let callers = cluster.process + 1..cluster.hosts.len();
    while let Some((missing, _)) = lanes(callers.clone()).find(|it| !sockets.contains_key(it)) {
        if let Ok((mut socket, _)) = listener.accept()
            && let Some(hello) = meeting.hear(&mut socket, GREETING)
            && meeting.greet(&mut socket, hello.lane).is_ok()
        {
            meeting.check(&hello)?;
            if callers.contains(&hello.process) {
                sockets.insert((hello.process, hello.lane), socket);
            }
        } else {
            meeting.wait_for(missing)?;
        }
    }
    // They are in order, so the two of a peer are side by side.
    let mut sockets = sockets.into_iter();
    let pairs = std::iter::from_fn(|| sockets.next().zip(sockets.next()));
    Ok(pairs.map(|(((peer, _), link), (_, pipe))| (peer, [link, pipe])).collect())
}
