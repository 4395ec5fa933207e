//! A socket as timely's TCP layer sees it.
//!
//! That layer panics when a connection breaks. So it is given only whole messages for this process's
//! workers, and in place of a failure, the message that ends a connection in good order.

use std::any::Any;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::networking::MessageHeader;
use timely::communication::{AllocatorBuilder, Hooks};

use super::{Cluster, Connection, Pipes, lost};
use crate::dataflow::Control;
use crate::error::{Error, Result};

/// The header of a message without content, which ends a connection.
const FAREWELL: MessageHeader =
    MessageHeader { channel: 0, source: 0, target_lower: 0, target_upper: 0, length: 0, seqno: 0 };

/// How much is asked of the socket at a time.
const READ_BYTES: usize = 64 << 10;

/// How long a broken pipe waits for word over the link, before it fails the job itself.
const GRACE: Duration = Duration::from_secs(10);

/// What timely's workers are started from.
pub(in crate::runtime) fn allocators(
    cluster: &Cluster,
    pipes: Pipes,
    workers: usize,
    control: &Arc<Control>,
) -> Result<(Vec<AllocatorBuilder>, Box<dyn Any + Send>)> {
    let own = cluster.process * workers..(cluster.process + 1) * workers;
    let pipe = |(peer, socket): (usize, Option<Arc<Connection>>)| {
        let (peer, workers, control) = (cluster.name(peer), own.clone(), Arc::clone(control));
        Some(Pipe::new(Ends { socket: socket?, peer, workers, control }))
    };
    let (pipes, hooks) = (pipes.into_iter().enumerate().map(pipe).collect(), Hooks::default());
    let local = ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), None);
    let (builders, guard) =
        initialize_networking_from_sockets(local, pipes, cluster.process, workers, hooks)
            .map_err(|cause| Error::io("cannot start a thread", &cause))?;
    Ok((builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(guard)))
}

#[derive(Clone)]
struct Ends {
    socket: Arc<Connection>,
    peer: String,
    workers: Range<usize>,
    control: Arc<Control>,
}

impl Read for Ends {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.socket).read(buffer)
    }
}

impl Ends {
    fn give_up(&self, cause: &io::Error) {
        // The link may be about to say that the job is over, or why it has failed.
        let start = Instant::now();
        let is_broken = cause.kind() != io::ErrorKind::InvalidData;
        while is_broken && !self.control.is_stopped() && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(20));
        }
        if !self.control.is_stopped() {
            self.control.fail(lost(&self.peer, cause));
        }
    }
}

struct Pipe {
    ends: Ends,
    received: Received,
}

impl Pipe {
    fn new(ends: Ends) -> Pipe {
        Pipe { ends, received: Received::default() }
    }
}

/// What has come from the socket, and has not been passed on.
#[derive(Default)]
struct Received {
    bytes: Vec<u8>,
    /// Where in those the rest of a whole, checked message lies.
    message: Range<usize>,
    has_ended: bool,
}

impl Received {
    /// Reads until the message after the last is whole.
    fn next_message(&mut self, socket: &mut impl Read, workers: &Range<usize>) -> io::Result<()> {
        let mut start = self.message.end;
        let header = loop {
            if let Some(header) = MessageHeader::try_read(&self.bytes[start..]) {
                break header;
            }
            self.bytes.drain(..std::mem::take(&mut start));
            let length = self.bytes.len();
            self.bytes.resize(length + READ_BYTES, 0);
            let count = match socket.read(&mut self.bytes[length..]) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => 0,
                outcome => outcome?,
            };
            self.bytes.truncate(length + count);
        };
        let is_own = workers.contains(&header.target_lower) && header.target_upper <= workers.end;
        if header.length > self.bytes.len() || header.length > 0 && !is_own {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.message = start..start + header.required_bytes();
        self.has_ended = header.length == 0;
        Ok(())
    }

    /// Has the connection seem to end in good order.
    fn end(&mut self) -> io::Result<()> {
        self.bytes.clear();
        FAREWELL.write_to(&mut self.bytes)?;
        (self.message, self.has_ended) = (0..self.bytes.len(), true);
        Ok(())
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (received, workers) = (&mut self.received, self.ends.workers.clone());
        if received.message.is_empty()
            && !received.has_ended
            && let Err(cause) = received.next_message(&mut self.ends, &workers)
        {
            self.ends.give_up(&cause);
            received.end()?;
        }
        let count = (&received.bytes[received.message.clone()]).read(buffer)?;
        received.message.start += count;
        Ok(count)
    }
}

/// A failure to write shows where the pipe is read.
impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Ends { socket, control, .. } = &self.ends;
        // A failed operator drops rows. If its progress got out, the others would take the result for whole.
        if control.error().is_none() {
            let _ = (&**socket).write_all(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Pipe {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Pipe::new(self.ends.clone()))
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    /// The [`Mesh`](super::Mesh) does that.
    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_messages_for_own_workers_pass() {
        let read = |target: usize, length: usize| {
            let header = MessageHeader {
                target_lower: target,
                target_upper: target + 1,
                length,
                ..FAREWELL
            };
            let (mut bytes, mut received) = (Vec::new(), Received::default());
            header.write_to(&mut bytes).unwrap();
            bytes.extend(b"12345678");
            received.next_message(&mut &bytes[..], &(2..4)).ok()?;
            Some(received.message.len() - header.header_bytes())
        };
        assert_eq!(
            [read(3, 8), read(4, 8), read(1, 8), read(2, 1 << 40)],
            [Some(8), None, None, None]
        );
    }
}
