//! From a new socket to a client that has given the password.

use std::collections::BTreeMap;
use std::net::TcpStream;

use bytes::{Buf, BytesMut};
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::startup::{
    Authentication, GssEncRequest, NegotiateProtocolVersion, PasswordMessageFamily, SslRequest,
    Startup,
};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage};

use super::Shared;
use super::cancel::Key;
use super::fault::{Fault, Result, code};
use super::scram::{MECHANISM, Verifier};
use super::wire::Wire;

pub struct Client {
    pub wire: Wire,
    /// The `user`, the `database`, and settings.
    pub parameters: BTreeMap<String, String>,
}

/// None if the client is refused, or has only come to cancel a statement.
pub fn admit(socket: TcpStream, shared: &Shared) -> Option<Client> {
    let mut wire = Wire::new(socket).ok()?;
    // A client may ask for GSSAPI, then for TLS, and must then come to the point.
    for _ in 0..3 {
        let message = match wire.receive_first() {
            Ok(message) => message,
            Err(fault) => return refuse(wire, fault),
        };
        if SslRequest::is_ssl_request_packet(&message) {
            match &shared.server.access.tls {
                Some(acceptor) => wire = wire.encrypt(acceptor)?,
                None => wire.decline_encryption().ok()?,
            }
        } else if GssEncRequest::is_gss_enc_request_packet(&message) {
            wire.decline_encryption().ok()?;
        } else if CancelRequest::is_cancel_request_packet(&message) {
            // This needs no TLS, since many clients send it in the clear whatever their session uses.
            let mut key = message.get(8..16)?;
            shared.cancel_keys.cancel(Key { process: key.get_i32(), secret: key.get_i32() });
            return None;
        } else {
            return match log_in(&mut wire, message, shared) {
                Ok(parameters) => Some(Client { wire, parameters }),
                Err(fault) => refuse(wire, fault),
            };
        }
    }
    refuse(wire, Fault::protocol("expected a startup message"))
}

fn refuse(mut wire: Wire, fault: Fault) -> Option<Client> {
    wire.end_with(fault);
    None
}

fn log_in(
    wire: &mut Wire,
    mut message: BytesMut,
    shared: &Shared,
) -> Result<BTreeMap<String, String>> {
    let Ok(Some(startup)) = Startup::decode(&mut message, &DecodeContext::default()) else {
        return Err(Fault::protocol("expected a startup message of the Postgres protocol 3"));
    };
    if shared.server.access.tls.is_some() && !wire.is_encrypted() {
        let fault = Fault::new(code::NOT_AUTHORIZED, "this server requires TLS");
        return Err(fault.hint("connect with sslmode=verify-full"));
    }
    let (extensions, parameters): (BTreeMap<_, _>, BTreeMap<_, _>) =
        startup.parameters.into_iter().partition(|(name, _)| name.starts_with("_pq_."));
    if startup.protocol_number_minor > 0 || !extensions.is_empty() {
        let unknown = extensions.into_keys().collect();
        wire.send(&NegotiateProtocolVersion::new(Startup::PROTOCOL_VERSION_3_0, unknown))?;
    }
    if let Some(verifier) = &shared.verifier {
        check_password(wire, verifier)?;
    }
    wire.send(&Authentication::Ok)?;
    wire.end_login()?;
    Ok(parameters)
}

fn check_password(wire: &mut Wire, verifier: &Verifier) -> Result<()> {
    let offer = Authentication::SASL(vec![MECHANISM.to_owned()]);
    let first = ask(wire, &offer)?.into_sasl_initial_response()?;
    if first.auth_method != MECHANISM {
        return Err(Fault::protocol(format!("the only way to log in is {MECHANISM}")));
    }
    let exchange = verifier.begin(&first.data.unwrap_or_default())?;
    let challenge = Authentication::SASLContinue(exchange.challenge.clone().into());
    let last = ask(wire, &challenge)?.into_sasl_response()?;
    wire.send(&Authentication::SASLFinal(exchange.finish(&last.data)?.into()))
}

fn ask(wire: &mut Wire, request: &Authentication) -> Result<PasswordMessageFamily> {
    wire.send(request)?;
    wire.flush()?;
    match wire.receive()? {
        PgWireFrontendMessage::PasswordMessageFamily(answer) => Ok(answer),
        _ => Err(Fault::new(code::NOT_AUTHORIZED, "this server requires a password")),
    }
}
