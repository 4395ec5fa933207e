//! Errors and notices as Postgres reports them.

use std::io;

use pgwire::error::PgWireError;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use plimsoll::ErrorKind;

/// The SQLSTATEs, from which drivers choose the class of an exception.
pub mod code {
    pub const SUCCESS: &str = "00000";
    pub const WARNING: &str = "01000";
    pub const CONNECTION_FAILURE: &str = "08006";
    pub const PROTOCOL_VIOLATION: &str = "08P01";
    pub const NOT_SUPPORTED: &str = "0A000";
    pub const DATA_EXCEPTION: &str = "22000";
    pub const DATETIME_OVERFLOW: &str = "22008";
    pub const DIVISION_BY_ZERO: &str = "22012";
    pub const INVALID_ENCODING: &str = "22021";
    pub const INVALID_VALUE: &str = "22023";
    pub const READ_ONLY_TRANSACTION: &str = "25006";
    pub const UNKNOWN_STATEMENT: &str = "26000";
    pub const NOT_AUTHORIZED: &str = "28000";
    pub const WRONG_PASSWORD: &str = "28P01";
    pub const UNKNOWN_CURSOR: &str = "34000";
    pub const EXTERNAL_ROUTINE: &str = "38000";
    pub const INVALID_STATEMENT: &str = "42000";
    pub const SYNTAX_ERROR: &str = "42601";
    pub const UNKNOWN_COLUMN: &str = "42703";
    pub const UNKNOWN_OBJECT: &str = "42704";
    pub const UNKNOWN_FUNCTION: &str = "42883";
    pub const UNKNOWN_TABLE: &str = "42P01";
    pub const DUPLICATE_CURSOR: &str = "42P03";
    pub const DUPLICATE_STATEMENT: &str = "42P05";
    pub const TOO_MANY_CONNECTIONS: &str = "53300";
    pub const LIMIT_EXCEEDED: &str = "54000";
    pub const CANCELED: &str = "57014";
    pub const IO_ERROR: &str = "58030";
    pub const INTERNAL: &str = "XX000";
}

/// The library's kinds of error are coarser than SQLSTATEs, so these are told by their words.
const CODES_BY_MESSAGE: &[(&str, &str)] = &[
    ("syntax error", code::SYNTAX_ERROR),
    ("unknown column", code::UNKNOWN_COLUMN),
    ("unknown function", code::UNKNOWN_FUNCTION),
    ("unknown setting", code::UNKNOWN_OBJECT),
    ("unknown table", code::UNKNOWN_TABLE),
    ("division by zero", code::DIVISION_BY_ZERO),
];

pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Fault {
    code: &'static str,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
    /// In the text that the client sent, in characters from 1.
    pub position: Option<usize>,
    /// Whether the connection cannot go on.
    pub is_fatal: bool,
}

impl Fault {
    pub fn new(code: &'static str, message: impl Into<String>) -> Fault {
        let message = message.into();
        Fault { code, message, detail: None, hint: None, position: None, is_fatal: false }
    }

    /// For a message after which the two sides may no longer agree on where they are.
    pub fn protocol(message: impl Into<String>) -> Fault {
        Fault::new(code::PROTOCOL_VIOLATION, message).fatal()
    }

    pub fn unsupported(message: impl Into<String>) -> Fault {
        Fault::new(code::NOT_SUPPORTED, message)
    }

    pub fn canceled() -> Fault {
        Fault::new(code::CANCELED, "canceling statement due to user request")
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Fault {
        self.hint = Some(hint.into());
        self
    }

    pub fn fatal(mut self) -> Fault {
        self.is_fatal = true;
        self
    }

    pub fn response(&self) -> ErrorResponse {
        let severity = if self.is_fatal { "FATAL" } else { "ERROR" };
        let mut fields = fields(severity, self.code, &self.message);
        if let Some(detail) = &self.detail {
            fields.push((b'D', without_nul(detail)));
        }
        if let Some(hint) = &self.hint {
            fields.push((b'H', without_nul(hint)));
        }
        if let Some(position) = self.position {
            fields.push((b'P', position.to_string()));
        }
        ErrorResponse::new(fields)
    }
}

impl From<plimsoll::Error> for Fault {
    fn from(error: plimsoll::Error) -> Fault {
        let known = CODES_BY_MESSAGE.iter().find(|(words, _)| error.message().contains(words));
        let code = match (error.kind(), known) {
            (ErrorKind::Stopped, _) => code::CANCELED,
            (_, Some((_, code))) => code,
            (ErrorKind::Sql, _) => code::INVALID_STATEMENT,
            (ErrorKind::Data, _) => code::DATA_EXCEPTION,
            (ErrorKind::Io, _) => code::IO_ERROR,
            (ErrorKind::User, _) => code::EXTERNAL_ROUTINE,
            _ => code::INTERNAL,
        };
        let mut fault = Fault::new(code, error.message());
        if !error.advice().is_empty() {
            fault.hint = Some(error.advice().join("\n"));
        }
        if !error.notes().is_empty() {
            fault.detail = Some(error.notes().join("\n"));
        }
        fault
    }
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Fault {
        Fault::new(code::CONNECTION_FAILURE, cause.to_string()).fatal()
    }
}

impl From<PgWireError> for Fault {
    fn from(cause: PgWireError) -> Fault {
        Fault::protocol(format!("malformed message: {cause}"))
    }
}

pub fn note(message: &str) -> NoticeResponse {
    NoticeResponse::new(fields("NOTICE", code::SUCCESS, message))
}

pub fn warning(message: &str) -> NoticeResponse {
    NoticeResponse::new(fields("WARNING", code::WARNING, message))
}

fn fields(severity: &str, code: &str, message: &str) -> Vec<(u8, String)> {
    vec![
        (b'S', severity.to_owned()),
        (b'V', severity.to_owned()),
        (b'C', code.to_owned()),
        (b'M', without_nul(message)),
    ]
}

/// The protocol ends a text with NUL, so one within it would let a row's value forge further fields.
pub fn without_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}
