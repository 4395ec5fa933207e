//! A client's session: its state, the loop over its messages, and the simple protocol.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pgwire::messages::PgWireFrontendMessage as Request;
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery};
use pgwire::messages::startup::{BackendKeyData, SecretKey};
use plimsoll::Session;

use super::Shared;
use super::cancel::Cancellation;
use super::command::Command;
use super::execute::Reply;
use super::fault::{Fault, Result, code};
use super::login::Client;
use super::portal::Portal;
use super::prepared::Prepared;
use super::settings::Settings;
use super::transaction::Transaction;
use super::values::Formats;
use super::wire::Wire;

pub struct Connection<'a> {
    pub shared: &'a Shared,
    pub wire: &'a mut Wire,
    pub session: Session,
    pub settings: Settings,
    pub transaction: Transaction,
    /// By name. The unnamed one has the empty name.
    pub statements: HashMap<String, Rc<Prepared>>,
    /// Likewise. A cursor is a portal too, since clients describe one by its name.
    pub portals: HashMap<String, Portal>,
    pub cancellation: Cancellation<'a>,
}

impl Connection<'_> {
    /// Returns when the client has gone. Its jobs have then been stopped, and its seat is free.
    pub fn serve(client: Client, shared: &Shared) {
        let Client { mut wire, parameters } = client;
        if let Err(fault) = Connection::converse(&mut wire, Settings::new(parameters), shared) {
            wire.end_with(fault);
        }
    }

    fn converse(wire: &mut Wire, settings: Settings, shared: &Shared) -> Result<()> {
        let refusal = |message| Fault::new(code::TOO_MANY_CONNECTIONS, message);
        let (session, _seat) = shared.server.open_session().map_err(refusal)?;
        let mut connection = Connection {
            shared,
            wire,
            session,
            settings,
            transaction: Transaction::default(),
            statements: HashMap::new(),
            portals: HashMap::new(),
            cancellation: shared.cancel_keys.register()?,
        };
        connection.set_up_session()?;
        let key = connection.cancellation.key;
        connection.wire.send(&BackendKeyData::new(key.process, SecretKey::I32(key.secret)))?;
        connection.become_ready()?;
        connection.answer_requests()
    }

    pub fn set_up_session(&mut self) -> Result<()> {
        self.session.select_present_rows();
        let is_requested = Arc::clone(&self.cancellation.is_requested);
        self.session.stop_waiting_when(move || is_requested.load(Relaxed));
        self.apply_startup_settings()?;
        self.report_settings()
    }

    fn answer_requests(&mut self) -> Result<()> {
        let mut was_idle = true;
        // After an error in the extended protocol, all is passed over until the client's Sync.
        let mut is_skipping = false;
        loop {
            let request = self.wire.receive()?;
            if was_idle {
                // A cancel request that came while nothing ran is not meant for this statement.
                self.cancellation.is_requested.store(false, Relaxed);
            }
            let ends_round = matches!(request, Request::Query(_) | Request::Sync(_));
            let result = match request {
                Request::Terminate(_) => return Ok(()),
                Request::Sync(_) => {
                    is_skipping = false;
                    Ok(())
                }
                _ if is_skipping => continue,
                Request::Query(query) => self.simple_query(&query.query),
                Request::Parse(parse) => self.parse(parse),
                Request::Bind(bind) => self.bind(bind),
                Request::Describe(describe) => self.describe(describe),
                Request::Execute(execute) => self.execute_portal(execute),
                Request::Close(close) => self.close(close),
                Request::Flush(_) => self.wire.flush(),
                _ => Err(Fault::protocol("unexpected message")),
            };
            match result {
                Ok(()) => {}
                Err(fault) if fault.is_fatal => return Err(fault),
                Err(fault) => {
                    self.wire.send(&fault.response())?;
                    // A client that has sent Flush and no Sync waits for this.
                    self.wire.flush()?;
                    is_skipping = !ends_round;
                }
            }
            if ends_round {
                self.become_ready()?;
            }
            was_idle = ends_round;
        }
    }

    fn become_ready(&mut self) -> Result<()> {
        if !self.transaction.is_open {
            self.portals.retain(|_, portal| portal.is_held);
        }
        self.wire.send(&ReadyForQuery::new(self.transaction.status()))?;
        self.wire.flush()
    }

    fn simple_query(&mut self, text: &str) -> Result<()> {
        let commands = Command::parse_all(text)?;
        if commands.is_empty() {
            return self.wire.send(&EmptyQueryResponse::new());
        }
        let formats = Formats::default();
        for command in &commands {
            self.check_cancellation()?;
            match self.execute(command, &[])? {
                Reply::Done(tag) => self.complete(tag)?,
                Reply::Rows(mut rows) => {
                    self.send_description(&rows.fields, &formats)?;
                    self.send_result(&mut rows, &formats, None)?;
                }
                Reply::Fetch { cursor, count } => {
                    let fields = self.cursor_fields(&cursor)?;
                    self.send_description(&fields, &formats)?;
                    self.fetch(&cursor, count, &formats)?;
                }
            }
        }
        Ok(())
    }

    pub fn check_cancellation(&self) -> Result<()> {
        if self.cancellation.is_requested.load(Relaxed) { Err(Fault::canceled()) } else { Ok(()) }
    }
}
