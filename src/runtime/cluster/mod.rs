//! The connections of a job that runs in several processes.
//!
//! Each pair has two, made by the [`handshake`]: a [`pipe`] for timely's messages, and a link for
//! [`Signal`]s, on which silence or an end means that the peer is lost. With a [`Secret`], both are
//! encrypted.

mod connection;
mod greeting;
mod handshake;
mod pipe;
mod secret;

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use self::connection::Connection;
pub(super) use self::handshake::Terms;
pub(super) use self::pipe::allocators;
pub(crate) use self::secret::Secret;
use super::feed::Signal;
use crate::connectors::spawn;
use crate::error::{Error, Result};
use crate::sync::{StopCheck, lock};

/// How often a link that has nothing to say says so, and how long it may say nothing at all.
const HEARTBEAT: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Cluster {
    pub hosts: Vec<String>,
    pub process: usize,
    /// None only if all hosts are on loopback.
    pub secret: Option<Secret>,
}

/// It goes by the text alone, so that nothing is looked up for a cluster that is refused.
fn is_loopback(host: &str) -> bool {
    match host.parse::<SocketAddr>() {
        Ok(address) => address.ip().to_canonical().is_loopback(),
        Err(_) => {
            host.rsplit_once(':').is_some_and(|(name, _)| name.eq_ignore_ascii_case("localhost"))
        }
    }
}

impl Cluster {
    /// Without a `secret` it takes that of the environment, if there is one.
    pub fn new(hosts: &[String], process: usize, secret: Option<Secret>) -> Result<Cluster> {
        let secret = match secret {
            Some(secret) => Some(secret),
            None => Secret::from_environment()?,
        };
        if secret.is_none()
            && let Some(host) = hosts.iter().find(|host| !is_loopback(host))
        {
            return Err(Error::sql(format!(
                "the host `{host}` is not on loopback, so the cluster needs a secret"
            ))
            .help(secret::HOW_TO_MAKE)
            .help(format!(
                "give it to every process: with `--secret-file`, in {}, or with \
                     `Session::set_cluster_secret_file` before `set_cluster`",
                secret::VARIABLE
            )));
        }
        Ok(Cluster { hosts: hosts.to_vec(), process, secret })
    }

    pub(super) fn name(&self, process: usize) -> String {
        format!("process {process} at {}", self.hosts[process])
    }
}

/// The process that reads a partition. It follows from the name, so that all agree without asking, and
/// names that differ in a running number take turns.
pub(super) fn owner(name: &str, processes: usize) -> usize {
    let numbers = name.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse::<u32>().ok());
    let letters = name.bytes().filter(|byte| !byte.is_ascii_digit()).map(u32::from);
    numbers.chain(letters).fold(0, |sum, number| (sum + number as usize) % processes)
}

/// A length, and that many bytes.
fn write_frame(socket: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(bytes.len() as u32).to_le_bytes(), bytes].concat())
}

fn read_frame(socket: &mut impl Read, most: u32) -> io::Result<Vec<u8>> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    socket.read_exact(&mut length)?;
    let length = Some(u32::from_le_bytes(length))
        .filter(|&it| it <= most)
        .ok_or(io::ErrorKind::InvalidData)?;
    match socket.take(length.into()).read_to_end(&mut bytes)? == length as usize {
        true => Ok(bytes),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn lost(peer: &str, cause: &io::Error) -> Error {
    let how = match cause.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            format!("has not answered for {} s", PATIENCE.as_secs())
        }
        io::ErrorKind::InvalidData => {
            "has sent what cannot be read, or it was altered on its way".to_owned()
        }
        _ => "has gone".to_owned(),
    };
    Error::outside(format!("{peer} {how}"))
        .help("start all processes again; with a state folder, they resume")
}

/// Is given a peer's name and what it says. False ends the listening.
type Listener = Arc<dyn Fn(&str, Result<Signal>) -> bool + Send + Sync>;

pub(super) struct Mesh {
    pub cluster: Cluster,
    /// Empty once it is closed.
    peers: Mutex<Vec<Peer>>,
}

struct Peer {
    process: usize,
    link: Arc<Connection>,
    pipe: Arc<Connection>,
    /// A thread writes to the link, so that no worker waits for a peer.
    outbox: Sender<Vec<u8>>,
    writer: JoinHandle<()>,
}

/// The pipe to each process, and None for this one.
pub(super) type Pipes = Vec<Option<Arc<Connection>>>;

fn write_link(mut link: &Connection, outbox: &Receiver<Vec<u8>>) {
    let next = || match outbox.recv_timeout(HEARTBEAT) {
        Ok(frame) => Some(frame),
        // An empty frame is a heartbeat.
        Err(RecvTimeoutError::Timeout) => Some(Vec::new()),
        Err(RecvTimeoutError::Disconnected) => None,
    };
    // A failure shows where the link is read.
    let _ = std::iter::from_fn(next).try_for_each(|frame| write_frame(&mut link, &frame));
    let _ = link.socket.shutdown(Shutdown::Write);
}

impl Mesh {
    /// Waits for all the other processes.
    pub fn connect(
        cluster: &Cluster,
        terms: &Terms,
        should_stop: &StopCheck,
    ) -> Result<(Mesh, Pipes)> {
        let (mut peers, mut pipes) = (Vec::new(), vec![None; cluster.hosts.len()]);
        for (process, [link, pipe]) in handshake::meet(cluster, terms, should_stop)? {
            link.socket
                .set_read_timeout(Some(PATIENCE))
                .and(link.socket.set_write_timeout(Some(PATIENCE)))
                .map_err(|cause| lost(&cluster.name(process), &cause))?;
            let ((outbox, frames), link, pipe) = (mpsc::channel(), Arc::new(link), Arc::new(pipe));
            let own = Arc::clone(&link);
            let writer = spawn("peer", move || write_link(&own, &frames))?;
            pipes[process] = Some(Arc::clone(&pipe));
            peers.push(Peer { process, link, pipe, outbox, writer });
        }
        Ok((Mesh { cluster: cluster.clone(), peers: Mutex::new(peers) }, pipes))
    }

    /// To each of these processes but this one.
    pub fn send(&self, processes: Range<usize>, signal: &Signal) {
        let frame = postcard::to_stdvec(signal).unwrap_or_default();
        let peers = lock(&self.peers);
        peers
            .iter()
            .filter(|it| processes.contains(&it.process))
            .for_each(|it| _ = it.outbox.send(frame.clone()));
    }

    pub fn listen(&self, listener: Listener) -> Result<()> {
        lock(&self.peers).iter().try_for_each(|peer| {
            let (link, name, listener) =
                (Arc::clone(&peer.link), self.cluster.name(peer.process), Arc::clone(&listener));
            let listen = move || {
                let mut link = BufReader::new(&*link);
                let mut next = || loop {
                    let frame = read_frame(&mut link, u32::MAX)?;
                    if !frame.is_empty() {
                        return postcard::from_bytes(&frame)
                            .map_err(|_| io::ErrorKind::InvalidData.into());
                    }
                };
                while listener(&name, next().map_err(|cause| lost(&name, &cause))) {}
            };
            spawn("peer", listen).map(drop)
        })
    }

    /// Sends `last`, and ends every connection.
    pub fn close(&self, last: &Signal) {
        let mut peers = lock(&self.peers);
        for Peer { outbox, writer, pipe, .. } in peers.drain(..) {
            let _ = outbox.send(postcard::to_stdvec(last).unwrap_or_default());
            drop(outbox);
            let _ = writer.join();
            let _ = pipe.socket.shutdown(Shutdown::Both);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_plainly_loopback_counts_as_such() {
        for host in
            ["127.0.0.1:1", "127.8.9.10:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "LocalHost:1"]
        {
            assert!(is_loopback(host), "{host}");
        }
        for host in
            ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "127.0.0.1.example:1", "localhost.example:1"]
        {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
