//! Messages over a socket, with or without TLS.
//!
//! Both directions are buffered, so that a short query takes one read and one write.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use native_tls::{TlsAcceptor, TlsStream};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage, ProtocolVersion};
use socket2::{SockRef, TcpKeepalive};

use super::fault::{Fault, Result, code};
use crate::serve::LARGEST_REQUEST;

/// From the connection to the password, with the handshake of TLS.
const LOGIN_TIME: Duration = Duration::from_secs(10);

/// The most bytes of a message before the password has been accepted.
const LARGEST_LOGIN_MESSAGE: usize = 10_000;

/// How long a client may take nothing of what is written to it.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// After this much silence, the system asks whether the client's machine is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// How much is read at a time, and how much output is gathered before it is written.
const BUFFER_BYTES: usize = 32 << 10;

/// A socket whose reads share one deadline, so that a trickle of bytes cannot prolong a login.
#[derive(Debug)]
struct Socket {
    tcp: TcpStream,
    login_deadline: Option<Instant>,
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(deadline) = self.login_deadline else { return self.tcp.read(buffer) };
        let left = deadline.saturating_duration_since(Instant::now());
        if !left.is_zero() {
            self.tcp.set_read_timeout(Some(left))?;
            match self.tcp.read(buffer) {
                Err(cause) if is_timeout(&cause) => {}
                result => return result,
            }
        }
        Err(io::Error::other(format!("a login may take {} seconds", LOGIN_TIME.as_secs())))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.tcp.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_timeout(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

enum Stream {
    Plain(Socket),
    Tls(TlsStream<Socket>),
}

pub struct Wire {
    stream: Stream,
    /// What has been read and is not yet a whole message, or not yet its turn.
    input: BytesMut,
    /// Where a read puts its bytes. It is kept so that it need not be zeroed each time.
    chunk: Vec<u8>,
    output: BytesMut,
    largest_message: usize,
    context: DecodeContext,
}

impl Wire {
    pub fn new(tcp: TcpStream) -> io::Result<Wire> {
        tcp.set_nodelay(true)?;
        tcp.set_write_timeout(Some(LOGIN_TIME))?;
        SockRef::from(&tcp).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        let mut context = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
        context.awaiting_frontend_ssl = false;
        context.awaiting_frontend_startup = false;
        Ok(Wire {
            stream: Stream::Plain(Socket {
                tcp,
                login_deadline: Some(Instant::now() + LOGIN_TIME),
            }),
            input: BytesMut::new(),
            chunk: vec![0; BUFFER_BYTES],
            output: BytesMut::new(),
            largest_message: LARGEST_LOGIN_MESSAGE,
            context,
        })
    }

    fn socket(&mut self) -> &mut Socket {
        match &mut self.stream {
            Stream::Plain(socket) => socket,
            Stream::Tls(tls) => tls.get_mut(),
        }
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self.stream, Stream::Tls(_))
    }

    /// None if the handshake fails, after which nothing can be said to the client.
    pub fn encrypt(mut self, acceptor: &TlsAcceptor) -> Option<Wire> {
        // Bytes that came before the handshake would pass for encrypted ones, whoever sent them.
        if !self.input.is_empty() {
            self.end_with(Fault::protocol("unencrypted data came after the request for TLS"));
            return None;
        }
        self.output.extend_from_slice(b"S");
        self.flush().ok()?;
        let Stream::Plain(socket) = self.stream else { return None };
        self.stream = Stream::Tls(acceptor.accept(socket).ok()?);
        Some(self)
    }

    pub fn decline_encryption(&mut self) -> Result<()> {
        self.output.extend_from_slice(b"N");
        self.flush()
    }

    /// Lifts the limits that hold for a client that has not given the password.
    pub fn end_login(&mut self) -> Result<()> {
        self.largest_message = LARGEST_REQUEST;
        self.socket().login_deadline = None;
        self.socket().tcp.set_read_timeout(None)?;
        self.set_write_timeout(WRITE_TIMEOUT)
    }

    pub fn set_write_timeout(&mut self, timeout: Duration) -> Result<()> {
        Ok(self.socket().tcp.set_write_timeout(Some(timeout))?)
    }

    /// The first message of a connection, with its length. Unlike later ones, it has no type.
    pub fn receive_first(&mut self) -> Result<BytesMut> {
        let length = self.await_message(0)?;
        Ok(self.input.split_to(length))
    }

    pub fn receive(&mut self) -> Result<PgWireFrontendMessage> {
        let length = self.await_message(1)?;
        check_encoding(self.input[0], &self.input[5..length])?;
        let message = PgWireFrontendMessage::decode(&mut self.input, &self.context)?;
        if length > BUFFER_BYTES && self.input.is_empty() {
            // An idle session does not keep the memory of its largest message.
            self.input = BytesMut::new();
        }
        message.ok_or_else(|| Fault::protocol("malformed message"))
    }

    /// Reads until a whole message is there, and gives its length with the `type_bytes` before it.
    fn await_message(&mut self, type_bytes: usize) -> Result<usize> {
        while self.input.len() < type_bytes + 4 {
            self.read()?;
        }
        let length = (&self.input[type_bytes..]).get_u32() as usize;
        if length < 4 {
            return Err(Fault::protocol("malformed message: its length is less than 4"));
        }
        if length > self.largest_message {
            if self.socket().login_deadline.is_none() {
                // A client that is cut off while it still writes reports that, and not the reason.
                self.discard(type_bytes + length)?;
            }
            let limit = self.largest_message;
            let message = format!("a message of {length} bytes is over the limit of {limit}");
            return Err(Fault::new(code::LIMIT_EXCEEDED, message).fatal());
        }
        while self.input.len() < type_bytes + length {
            self.read()?;
        }
        Ok(type_bytes + length)
    }

    fn discard(&mut self, mut bytes: usize) -> io::Result<()> {
        while self.input.len() < bytes {
            bytes -= self.input.len();
            self.input.clear();
            self.read()?;
        }
        Ok(())
    }

    fn read(&mut self) -> io::Result<()> {
        let result = match &mut self.stream {
            Stream::Plain(socket) => socket.read(&mut self.chunk),
            Stream::Tls(tls) => tls.read(&mut self.chunk),
        };
        match result {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => self.input.extend_from_slice(&self.chunk[..count]),
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
        Ok(())
    }

    /// Fails if the client has gone. It does not wait, and keeps what the client has sent ahead.
    pub fn check_client(&mut self) -> Result<()> {
        if self.input.len() > LARGEST_REQUEST {
            // The rest of a long pipeline waits in the socket, and takes no memory here.
            return Ok(());
        }
        self.socket().tcp.set_nonblocking(true)?;
        let result = self.read();
        self.socket().tcp.set_nonblocking(false)?;
        match result {
            Err(cause) if !is_timeout(&cause) => Err(cause.into()),
            _ => Ok(()),
        }
    }

    /// The message goes out at the next flush, or once enough have gathered.
    pub fn send(&mut self, message: &impl Message) -> Result<()> {
        let start = self.output.len();
        if let Err(cause) = message.encode(&mut self.output) {
            self.output.truncate(start);
            return Err(Fault::new(code::LIMIT_EXCEEDED, cause.to_string()));
        }
        if self.output.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        let result = match &mut self.stream {
            Stream::Plain(socket) => socket.write_all(&self.output),
            Stream::Tls(tls) => tls.write_all(&self.output),
        };
        self.output.clear();
        if self.output.capacity() > 4 * BUFFER_BYTES {
            self.output = BytesMut::new();
        }
        if result.is_err() {
            // Part of a message may have gone out, so nothing can follow it.
            let _ = self.socket().tcp.shutdown(Shutdown::Both);
        }
        Ok(result?)
    }

    /// Tells the client why its connection ends, if it still listens.
    pub fn end_with(&mut self, fault: Fault) {
        if self.send(&fault.fatal().response()).is_ok() {
            let _ = self.flush();
        }
    }
}

/// The codec would replace bytes that are not UTF-8, and so an INSERT would store other text than it was given.
fn check_encoding(message_type: u8, body: &[u8]) -> Result<()> {
    let texts = match message_type {
        b'Q' => 1,
        // The name of a statement, and its SQL.
        b'P' => 2,
        _ => 0,
    };
    let mut rest = body;
    for _ in 0..texts {
        let Some(end) = memchr::memchr(0, rest) else {
            return Err(Fault::protocol("malformed message: a text has no end"));
        };
        if str::from_utf8(&rest[..end]).is_err() {
            return Err(Fault::new(code::INVALID_ENCODING, "the statement is not UTF-8").fatal());
        }
        rest = &rest[end + 1..];
    }
    Ok(())
}
