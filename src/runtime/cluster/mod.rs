//! The connections of a job that runs in several processes.
//!
//! Each pair has two, made by the [`handshake`]: a [`pipe`] for timely's messages, and a link for
//! [`Signal`]s, on which silence or an end means that the peer is lost.

mod handshake;
mod pipe;

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

pub(super) use self::handshake::Terms;
pub(super) use self::pipe::allocators;
use super::feed::Signal;
use crate::connectors::spawn;
use crate::error::{Error, Result};
use crate::sync::lock;

/// How often a link that has nothing to say says so, and how long it may say nothing at all.
const HEARTBEAT: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Cluster {
    pub hosts: Vec<String>,
    pub process: usize,
}

impl Cluster {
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
        io::ErrorKind::InvalidData => "has sent what cannot be read".to_owned(),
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
    link: Arc<TcpStream>,
    pipe: Arc<TcpStream>,
    /// A thread writes to the link, so that no worker waits for a peer.
    outbox: Sender<Vec<u8>>,
    writer: JoinHandle<()>,
}

/// The pipe to each process, and None for this one.
pub(super) type Pipes = Vec<Option<Arc<TcpStream>>>;

fn write_link(mut link: &TcpStream, outbox: &Receiver<Vec<u8>>) {
    let next = || match outbox.recv_timeout(HEARTBEAT) {
        Ok(frame) => Some(frame),
        // An empty frame is a heartbeat.
        Err(RecvTimeoutError::Timeout) => Some(Vec::new()),
        Err(RecvTimeoutError::Disconnected) => None,
    };
    // A failure shows where the link is read.
    let _ = std::iter::from_fn(next).try_for_each(|frame| write_frame(&mut link, &frame));
    let _ = link.shutdown(Shutdown::Write);
}

impl Mesh {
    /// Waits for all the other processes.
    pub fn connect(cluster: &Cluster, terms: &Terms) -> Result<(Mesh, Pipes)> {
        let (mut peers, mut pipes) = (Vec::new(), vec![None; cluster.hosts.len()]);
        for (process, [link, pipe]) in handshake::meet(cluster, terms)? {
            let timeouts =
                link.set_read_timeout(Some(PATIENCE)).and(link.set_write_timeout(Some(PATIENCE)));
            timeouts
                .and(pipe.set_read_timeout(None))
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
            let _ = pipe.shutdown(Shutdown::Both);
        }
    }
}
