//! Transactions, as far as drivers need them. Each statement is committed by itself, so a
//! transaction only bounds the life of cursors, and remembers whether a ROLLBACK would be a lie.

use pgwire::messages::response::TransactionStatus;

use super::fault::{Fault, Result, code};
use super::tokens::Reader;

/// `read_only` is None if the statement says neither `READ ONLY` nor `READ WRITE`.
#[derive(Clone, Copy)]
pub enum TransactionCommand {
    Begin { read_only: Option<bool> },
    Set { read_only: Option<bool> },
    SetDefault { read_only: Option<bool> },
    Commit,
    Rollback,
}

impl TransactionCommand {
    /// None if the statement is of another kind.
    pub fn parse(mut reader: Reader) -> Result<Option<TransactionCommand>> {
        let command = if reader.eat("BEGIN STATEMENT") {
            return Ok(None);
        } else if reader.eat_any(&["BEGIN", "START TRANSACTION"]) {
            reader.eat_any(&["WORK", "TRANSACTION"]);
            TransactionCommand::Begin { read_only: modes(&mut reader) }
        } else if reader.eat("SET TRANSACTION") {
            TransactionCommand::Set { read_only: modes(&mut reader) }
        } else if reader.eat("SET SESSION CHARACTERISTICS AS TRANSACTION") {
            TransactionCommand::SetDefault { read_only: modes(&mut reader) }
        } else if reader.eat_any(&["COMMIT", "END"]) {
            TransactionCommand::Commit
        } else if reader.eat_any(&["ROLLBACK", "ABORT"]) {
            TransactionCommand::Rollback
        } else if reader.eat_any(&["SAVEPOINT", "RELEASE"]) {
            return Err(unsupported());
        } else {
            return Ok(None);
        };
        reader.eat_any(&["WORK", "TRANSACTION"]);
        if reader.is_at_end() { Ok(Some(command)) } else { Err(unsupported()) }
    }
}

/// Reads the modes that can be honoured, and gives whether they say `READ ONLY`.
fn modes(reader: &mut Reader) -> Option<bool> {
    let without_effect = [
        ",",
        "ISOLATION LEVEL READ COMMITTED",
        "ISOLATION LEVEL READ UNCOMMITTED",
        "NOT DEFERRABLE",
    ];
    let mut read_only = None;
    loop {
        if reader.eat("READ ONLY") {
            read_only = Some(true);
        } else if reader.eat("READ WRITE") {
            read_only = Some(false);
        } else if !reader.eat_any(&without_effect) {
            return read_only;
        }
    }
}

fn unsupported() -> Fault {
    Fault::unsupported("transactions have no savepoints, and no isolation above READ COMMITTED")
        .hint("each statement is committed by itself")
}

#[derive(Default)]
pub struct Transaction {
    pub is_open: bool,
    has_written: bool,
    /// What the open transaction has said, in place of the session's default.
    read_only: Option<bool>,
    is_read_only_by_default: bool,
}

impl Transaction {
    /// An error does not fail a transaction, since the statements before it stand.
    pub fn status(&self) -> TransactionStatus {
        if self.is_open { TransactionStatus::Transaction } else { TransactionStatus::Idle }
    }

    pub fn is_read_only(&self) -> bool {
        self.read_only.unwrap_or(self.is_read_only_by_default)
    }

    pub fn check_writable(&self, verb: &str) -> Result<()> {
        if self.is_read_only() {
            let message = format!("cannot execute {verb} in a read-only transaction");
            return Err(Fault::new(code::READ_ONLY_TRANSACTION, message));
        }
        Ok(())
    }

    pub fn record_write(&mut self) {
        self.has_written = self.is_open;
    }

    /// Gives the command's tag.
    pub fn apply(&mut self, command: TransactionCommand) -> Result<&'static str> {
        match command {
            TransactionCommand::Begin { read_only } => {
                self.is_open = true;
                self.read_only = read_only.or(self.read_only);
                Ok("BEGIN")
            }
            TransactionCommand::Set { read_only } => {
                if self.is_open {
                    self.read_only = read_only.or(self.read_only);
                }
                Ok("SET")
            }
            TransactionCommand::SetDefault { read_only } => {
                self.is_read_only_by_default = read_only.unwrap_or(self.is_read_only_by_default);
                Ok("SET")
            }
            TransactionCommand::Commit => {
                self.end();
                Ok("COMMIT")
            }
            TransactionCommand::Rollback if self.has_written => {
                self.end();
                let message = "ROLLBACK has undone nothing: each statement was committed as it ran";
                Err(Fault::unsupported(message)
                    .hint("the transaction has ended, and its changes stand"))
            }
            TransactionCommand::Rollback => {
                self.end();
                Ok("ROLLBACK")
            }
        }
    }

    fn end(&mut self) {
        self.is_open = false;
        self.has_written = false;
        self.read_only = None;
    }
}
