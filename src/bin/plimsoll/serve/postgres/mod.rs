//! The Postgres protocol, with a blocking thread for each connection.
//!
//! A client passes [`login`], and becomes a [`connection`]. Each statement that it sends, alone or
//! as a [`prepared`] one with a [`portal`], is read as a [`command`] and goes to [`execute`]. Flink's SQL goes
//! on to the library. What only Postgres has is answered here, by [`settings`], [`transaction`] and
//! [`catalog`]. A result is [`rows`], which [`deliver`] writes to the [`wire`] as Postgres's [`values`].

mod cancel;
mod catalog;
mod command;
mod connection;
mod deliver;
mod execute;
mod fault;
mod login;
mod portal;
mod prepared;
mod rows;
mod scram;
mod settings;
mod tokens;
mod transaction;
mod values;
mod wire;

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{io, thread};

use self::cancel::CancelKeys;
use self::connection::Connection;
use self::fault::{Fault, code};
use self::scram::Verifier;
use self::wire::Wire;
use super::{Seat, Server};

/// The most connections that have not yet given the password.
const MOST_LOGINS: usize = 64;

/// With a smaller stack, the library maps one of its own for each call. Untouched pages cost nothing.
const STACK_BYTES: usize = 80 << 20;

/// What all connections share.
struct Shared {
    server: Server,
    /// None under `--no-password`.
    verifier: Option<Verifier>,
    cancel_keys: CancelKeys,
}

/// Returns at once, and serves until the process ends.
pub(super) fn start(listener: TcpListener, server: Server) -> io::Result<()> {
    let verifier = match &server.access.password {
        Some(password) => Some(Verifier::new(password.text())?),
        None => None,
    };
    let shared = Arc::new(Shared { server, verifier, cancel_keys: CancelKeys::default() });
    thread::Builder::new().name("postgres".to_owned()).spawn(move || accept(&listener, &shared))?;
    Ok(())
}

fn accept(listener: &TcpListener, shared: &Arc<Shared>) {
    let logins = Arc::new(AtomicUsize::new(0));
    loop {
        let Ok((socket, _)) = listener.accept() else {
            // The process may be out of file descriptors, until some connection ends.
            thread::sleep(Duration::from_millis(50));
            continue;
        };
        let login_seat = Seat(Arc::clone(&logins));
        if logins.fetch_add(1, SeqCst) >= MOST_LOGINS {
            let message = format!("{MOST_LOGINS} other clients are logging in, which is the limit");
            if let Ok(mut wire) = Wire::new(socket) {
                wire.end_with(Fault::new(code::TOO_MANY_CONNECTIONS, message));
            }
            continue;
        }
        let shared = Arc::clone(shared);
        let thread = thread::Builder::new().name("postgres client".to_owned());
        // If there is no thread to be had, the socket is dropped, and the client sees it closed.
        let _ = thread.stack_size(STACK_BYTES).spawn(move || serve(socket, &shared, login_seat));
    }
}

fn serve(socket: TcpStream, shared: &Shared, login_seat: Seat) {
    let Some(client) = login::admit(socket, shared) else { return };
    drop(login_seat);
    Connection::serve(client, shared);
}
