//! The one error type, and the report that it prints.

mod references;
mod secrets;
mod span;

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

pub(crate) use references::{conceal, resolve, sealed};
pub(crate) use secrets::{is_secret, without_secrets_in_hints};
pub(crate) use span::{Source, Span};

use secrets::without_secrets;

/// A result whose failure is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error of the program's own, which a [`Source`](crate::Source) or a [`Sink`](crate::Sink) may give.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) fn panic_text(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic")
}

/// Runs plimsoll's own `work`, and turns a panic into an error.
pub(crate) fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|payload| Err(Error::internal(panic_text(&*payload))))
}

/// Where the cause of an [`Error`] lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// In a statement, an option or a setting.
    Sql,
    /// In a row: it cannot be read, or an expression fails on it.
    Data,
    /// In the outside world, such as a missing file or a full disk.
    Io,
    /// In the program's own function, source or sink, which failed or panicked.
    User,
    /// In plimsoll itself.
    Internal,
    /// In the program's wish: see [`Session::stop_waiting_when`](crate::Session::stop_waiting_when).
    Stopped,
}

/// A fault, with its cause, its place in the SQL if it has one, and often a way out.
///
/// `Display` gives the whole report, with the line quoted and the place underlined.
#[derive(Clone)]
pub struct Error(Box<Report>);

#[derive(Clone)]
struct Report {
    kind: ErrorKind,
    message: String,
    span: Option<Span>,
    notes: Vec<String>,
    help: Vec<String>,
    /// Whether it is known that neither a restart nor the loss of a row gets a job past it.
    is_lasting: bool,
}

impl Error {
    fn new(kind: ErrorKind, message: String) -> Self {
        Error(Box::new(Report {
            kind,
            message,
            span: None,
            notes: Vec::new(),
            help: Vec::new(),
            is_lasting: false,
        }))
    }

    pub(crate) fn sql(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Sql, message.into())
    }

    pub(crate) fn data(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Data, message.into())
    }

    /// `action` reads like "cannot read data/bids.csv".
    pub(crate) fn io(action: impl fmt::Display, cause: &std::io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("{action}: {cause}"))
    }

    /// A fault in the outside world that the operating system has no word for.
    pub(crate) fn outside(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Io, message.into())
    }

    pub(crate) fn user(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::User, message.into())
    }

    pub(crate) fn stopped(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Stopped, message.into())
    }

    /// Runs the program's own code, which messages call `what`.
    pub(crate) fn from_user<T>(
        what: &dyn fmt::Display,
        run: impl FnOnce() -> Result<T, BoxError>,
    ) -> Result<T> {
        let message = match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(cause)) => match cause.downcast_ref::<Error>() {
                Some(error) => format!("{what} failed: {}", error.message()),
                None => format!("{what} failed: {cause}"),
            },
            Err(payload) => format!("{what} panicked: {}", panic_text(&*payload)),
        };
        Err(Self::user(message))
    }

    pub(crate) fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error: {message}"))
            .help("this is a bug in plimsoll; please report it with the query")
    }

    /// Points the error at `span`, unless it already has a place, which is the more exact one.
    pub(crate) fn at(mut self, span: &Span) -> Self {
        if self.0.span.is_none() && span.source.is_some() {
            self.0.span = Some(span.clone());
        }
        self
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help.push(help.into());
        self
    }

    pub(crate) fn with_only_help(mut self, help: &str) -> Self {
        self.0.help = vec![help.to_owned()];
        self
    }

    pub(crate) fn note(mut self, note: String) -> Self {
        self.0.notes.push(note);
        self
    }

    pub(crate) fn lasting(mut self) -> Self {
        self.0.is_lasting = true;
        self
    }

    /// For a place where no row can be set aside any more.
    #[cfg(any(feature = "database", feature = "iceberg"))]
    pub(crate) fn lasting_if_of_a_row(self) -> Self {
        if self.may_be_of_a_row() { self.lasting() } else { self }
    }

    /// Whether the job may get past it by starting again.
    pub(crate) fn may_pass(&self) -> bool {
        self.0.kind == ErrorKind::Io && !self.0.is_lasting
    }

    /// Whether the job may get past it by setting a row aside.
    pub(crate) fn may_be_of_a_row(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Data | ErrorKind::User) && !self.0.is_lasting
    }

    /// For input that no longer fits its checkpoint.
    pub(crate) fn or_put_back(self) -> Self {
        self.help("put it back as it was").or_start_anew()
    }

    /// Offers a new start as the last resort, and says which rows that loses.
    pub(crate) fn or_start_anew(self) -> Self {
        self.lasting().help(
            "or remove the state folder to start anew, which loses the rows of open windows and other state \
             unless the sources give them again; a Kafka table with a `group.id` does so only with \
             'scan.startup.mode' = 'earliest-offset'",
        )
    }

    /// For a job whose state folder is not its own to remove: puts `new_start` in the place of that advice.
    pub(crate) fn for_one_of_many(mut self, new_start: &str) -> Self {
        for help in self.0.help.iter_mut().filter(|help| help.contains("remove the state folder")) {
            new_start.clone_into(help);
        }
        self
    }

    /// Without the values of the options that were given by reference.
    pub(crate) fn concealed(mut self) -> Self {
        let Report { message, notes, help, .. } = &mut *self.0;
        for text in [message].into_iter().chain(notes).chain(help) {
            *text = conceal(text).into_owned();
        }
        self
    }

    /// Puts `context` and a colon before the message.
    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Suggests the candidate nearest to `name`, if one is near enough to be a slip.
    pub(crate) fn suggest<S: AsRef<str>>(
        self,
        name: &str,
        candidates: impl IntoIterator<Item = S>,
    ) -> Self {
        let wanted = name.to_lowercase();
        let distance = |other: &str| strsim::damerau_levenshtein(&wanted, &other.to_lowercase());
        let nearest = candidates
            .into_iter()
            .map(|candidate| (distance(candidate.as_ref()), candidate.as_ref().to_owned()))
            .min();
        match nearest {
            Some((0, nearest)) => {
                self.help(format!("did you mean `{nearest}`? Names are case-sensitive"))
            }
            Some((edits, nearest)) if edits <= wanted.len().div_ceil(3) => {
                self.help(format!("did you mean `{nearest}`?"))
            }
            _ => self,
        }
    }

    /// The ways out that it offers.
    pub fn advice(&self) -> &[String] {
        &self.0.help
    }

    /// Where the cause lies.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The bytes of the SQL that it points at, in the text that held the statement or the view.
    pub fn span(&self) -> Option<Range<usize>> {
        self.0.span.as_ref().map(|span| span.range.clone())
    }

    /// The name of that text, as [`Statement::parse_all`](crate::Statement::parse_all) was given it.
    pub fn script_name(&self) -> Option<&str> {
        Some(&self.0.span.as_ref()?.source.as_ref()?.name)
    }

    /// What else there is to know of the cause, such as the row that it was found in.
    pub fn notes(&self) -> &[String] {
        &self.0.notes
    }

    /// The cause alone, without the quoted SQL and the advice.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { message, span, notes, help, .. } = &*self.0;
        let mut group = Group::with_title(Level::ERROR.primary_title(message));
        if let Some(Span { source: Some(source), range }) = span {
            let place = AnnotationKind::Primary.span(range.clone());
            group = group.element(
                Snippet::source(without_secrets(&source.text)).path(&source.name).annotation(place),
            );
        }
        let group = group.elements(notes.iter().map(|note| Level::NOTE.message(note)));
        let group = group.elements(help.iter().map(|help| Level::HELP.message(help)));
        f.write_str(&Renderer::plain().render(&[group]))
    }
}

/// Like `Display`, since this is what `main` and `unwrap` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {self}", self.kind())
    }
}

impl std::error::Error for Error {}
