//! Cuts a result into numbered pages.
//!
//! Rows are taken from a query only as they are fetched, so a slow client holds back its own query and fills no memory.
//! The last page is kept, since its answer may have been lost on the way.

use std::iter::{self, Peekable};
use std::time::{Duration, Instant};

use axum::http::Uri;
use plimsoll::{ChangeKind, Event, Job};
use serde::Serialize;
use serde_json::json;

use super::encoding::{Encoder, Record, RowFormat};
use super::fault::Fault;
use super::operation::Wishes;

/// How long a fetch waits when there is nothing to give. Flink's clients ask again at once.
pub const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// How often that wait asks whether the client has given up.
const POLL: Duration = Duration::from_millis(100);

/// A page ends with the row that takes it past so many bytes.
const PAGE_BYTES: usize = 1 << 20;

pub struct Fetch {
    pub token: u64,
    pub format: RowFormat,
    pub uri: Uri,
}

impl Fetch {
    /// The same request for another page.
    pub fn uri_of(&self, token: u64) -> String {
        let (folder, _) = self.uri.path().rsplit_once('/').unwrap_or_default();
        format!("{folder}/{token}?{}", self.uri.query().unwrap_or("rowFormat=JSON"))
    }
}

#[derive(Serialize)]
#[serde(tag = "level", content = "text", rename_all = "lowercase")]
pub enum Remark {
    Note(String),
    Warning(String),
}

/// The members that all pages of a result have in common. The last two are not Flink's.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Heading {
    is_query_result: bool,
    #[serde(rename = "jobID", skip_serializing_if = "Option::is_none")]
    job_id: Option<String>,
    result_kind: &'static str,
    is_bounded: bool,
    is_updating: bool,
}

#[derive(Default)]
struct Page {
    records: Vec<Record>,
    remarks: Vec<Remark>,
    /// Whether it is the empty page that says that the result is complete.
    is_end: bool,
}

/// Where further rows come from.
enum Source {
    /// `statement` is the name under which its text was parsed.
    Job {
        job: Box<Job>,
        statement: String,
    },
    /// The pages before have had all the rows that came before the fault.
    Failed(Fault),
    Ended,
}

type Records = Peekable<Box<dyn Iterator<Item = Record> + Send>>;

fn records(all: impl Iterator<Item = Record> + Send + 'static) -> Records {
    let all: Box<dyn Iterator<Item = Record> + Send> = Box::new(all);
    all.peekable()
}

pub struct Cursor {
    heading: Heading,
    encoder: Encoder,
    source: Source,
    /// What has been taken from the source, and is on no page yet.
    unsent: Records,
    remarks: Vec<Remark>,
    /// The one before `next_token`.
    last_page: Page,
    next_token: u64,
}

impl Cursor {
    fn new(encoder: Encoder, text: Option<String>) -> Cursor {
        let heading = Heading {
            is_query_result: false,
            job_id: None,
            result_kind: "SUCCESS_WITH_CONTENT",
            is_bounded: true,
            is_updating: false,
        };
        Cursor {
            heading,
            encoder,
            source: Source::Ended,
            unsent: records(text.into_iter().map(Record::Text)),
            remarks: Vec::new(),
            last_page: Page::default(),
            next_token: 0,
        }
    }

    /// For a statement that has nothing to show.
    pub fn done(note: Option<String>) -> Cursor {
        let mut cursor = Cursor::of_text("OK".to_owned());
        cursor.heading.result_kind = "SUCCESS";
        cursor.remarks.extend(note.map(Remark::Note));
        cursor
    }

    pub fn of_text(text: String) -> Cursor {
        Cursor::new(Encoder::of_text("result"), Some(text))
    }

    pub fn of_job_id(id: &str, notes: Vec<String>) -> Cursor {
        let mut cursor = Cursor::new(Encoder::of_text("job id"), Some(id.to_owned()));
        cursor.heading.job_id = Some(id.to_owned());
        cursor.remarks.extend(notes.into_iter().map(Remark::Note));
        cursor
    }

    pub fn of_job(job: Job, encoder: Encoder, is_query: bool, statement: &str) -> Cursor {
        let mut cursor = Cursor::new(encoder, None);
        cursor.heading.is_query_result = is_query;
        cursor.heading.is_bounded = job.is_bounded();
        cursor.heading.is_updating = job.is_updating();
        cursor.source = Source::Job { job: Box::new(job), statement: statement.to_owned() };
        cursor
    }

    /// Stops an `EXPLAIN ANALYZE`, whose plan can then be fetched. False for any other statement.
    pub fn end_analysis(&self) -> bool {
        match &self.source {
            Source::Job { job, .. } if job.columns().is_none() => {
                job.stopper().stop();
                true
            }
            _ => false,
        }
    }

    /// Whether all rows have been on a page.
    pub fn is_spent(&mut self) -> bool {
        !matches!(self.source, Source::Job { .. }) && self.unsent.peek().is_none()
    }

    /// The JSON of the next page, or of the last one again.
    pub fn fetch(&mut self, fetch: &Fetch, wishes: &Wishes) -> Result<String, Fault> {
        let mut data = String::new();
        if fetch.token == self.next_token && !self.last_page.is_end {
            self.last_page = self.next_page(fetch.format, wishes, &mut data)?;
            self.next_token += 1;
        } else if Some(fetch.token) == self.next_token.checked_sub(1) {
            for record in &self.last_page.records {
                self.encoder.append(record, fetch.format, &mut data);
            }
        } else {
            let message = format!("there is no page with the token {}", fetch.token);
            return Err(Fault::bad_request(message)
                .advise("follow `nextResultUri`; only the last page can be fetched again"));
        }

        let mut members = json!(self.heading);
        members["remarks"] = json!(self.last_page.remarks);
        if self.last_page.is_end {
            members["resultType"] = json!("EOS");
        } else {
            members["resultType"] = json!("PAYLOAD");
            members["nextResultUri"] = json!(fetch.uri_of(self.next_token));
        }
        // The rows are text already, which keeps all the digits of a decimal. They go before the closing brace.
        let mut page = members.to_string();
        page.pop();
        let (columns, format) = (self.encoder.columns(), fetch.format.name());
        Ok(format!(
            r#"{page},"results":{{"columns":{columns},"rowFormat":"{format}","data":[{data}]}}}}"#
        ))
    }

    /// Also appends the page's rows to `data`, whose length says when the page is full.
    fn next_page(
        &mut self,
        format: RowFormat,
        wishes: &Wishes,
        data: &mut String,
    ) -> Result<Page, Fault> {
        // The first page of a stream does not wait, so that the client can show the columns.
        let is_first = self.next_token == 0;
        let wait = if is_first && !self.heading.is_bounded { Duration::ZERO } else { LONGEST_WAIT };
        let deadline = Instant::now() + wait;
        let mut page = Page::default();
        loop {
            if let Some(record) = self.unsent.next() {
                self.encoder.append(&record, format, data);
                let is_half_an_update = record.kind() == ChangeKind::UpdateBefore;
                page.records.push(record);
                if data.len() >= PAGE_BYTES && !is_half_an_update {
                    break;
                }
                continue;
            }
            let has_news = !page.records.is_empty() || !self.remarks.is_empty();
            let timeout = match has_news {
                true => Duration::ZERO,
                false => deadline.saturating_duration_since(Instant::now()).min(POLL),
            };
            match &self.source {
                Source::Job { .. } => {
                    let is_silent = !self.take_event(timeout);
                    if is_silent && (timeout.is_zero() || wishes.is_abandoned()) {
                        break;
                    }
                }
                Source::Failed(fault) if !has_news => return Err(fault.clone()),
                Source::Failed(_) => break,
                Source::Ended => {
                    page.is_end = page.records.is_empty();
                    break;
                }
            }
        }
        page.remarks = std::mem::take(&mut self.remarks);
        Ok(page)
    }

    /// False if the job had nothing to tell in that time.
    fn take_event(&mut self, timeout: Duration) -> bool {
        let Source::Job { job, statement } = &mut self.source else { return false };
        match job.next_event(Some(timeout)) {
            Ok(Event::Changes(changes)) => {
                self.unsent = records(changes.iter().map(Record::Change))
            }
            Ok(Event::Printed { text, .. }) if job.columns().is_none() => {
                self.unsent = records(iter::once(Record::Text(text)));
            }
            Ok(Event::Note(note)) => self.remarks.push(Remark::Note(note)),
            Ok(Event::Warning(warning)) => self.remarks.push(Remark::Warning(warning)),
            Ok(Event::Finished) => self.source = Source::Ended,
            Ok(Event::TimedOut) => return false,
            Ok(_) => {}
            Err(error) => self.source = Source::Failed(Fault::at(&error, statement)),
        }
        true
    }
}
