//! Runs the shell's statements on a server.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::client::{Client, Page, Remark, TextChange};
use super::{Backend, Mode, splitting};
use crate::args::{Format, ShellArgs};
use crate::control::{in_background, lock};
use crate::failure::Failure;
use crate::follow::FRAME;
use crate::results::Results;
use crate::screen::Screen;

/// Keeps the session from expiring while the prompt waits.
const HEARTBEAT: Duration = Duration::from_secs(60);

/// After a page with more rows, the next is probably ready.
const FEW_ROWS: usize = 1000;

#[derive(Clone)]
pub struct Remote {
    client: Arc<Client>,
    screen: Screen,
    /// The statements whose results are being shown. A prompt has at most one, and a pipe may have several.
    followed: Arc<Mutex<Vec<Arc<Operation>>>>,
    /// Whether a signal is ending the shell.
    is_ending: Arc<AtomicBool>,
}

struct Operation {
    path: String,
    is_cancelled: AtomicBool,
}

impl Backend for Remote {
    fn take(&mut self, name: &str, text: &str, mode: Mode) -> Result<(), Failure> {
        let Some(first_word) = splitting::first_words(text, 1).pop() else { return Ok(()) };
        if self.is_ending.load(SeqCst) {
            return Ok(());
        }
        let path = self.client.submit(text)?;
        let operation = Arc::new(Operation { path, is_cancelled: AtomicBool::new(false) });
        lock(&self.followed).push(Arc::clone(&operation));
        let reader = Reader {
            remote: self.clone(),
            operation,
            name: name.to_owned(),
            format: mode.format,
            is_plan: first_word == "EXPLAIN",
        };
        let Some(first_page) = reader.first_page()? else {
            self.screen.note("the statement was cancelled");
            return Ok(());
        };
        if first_page.is_bounded || mode.is_interactive {
            return reader.show(first_page);
        }
        // Nobody is there to end the query, so it runs beside the later statements.
        in_background(move || {
            if let Err(failure) = reader.show(first_page) {
                failure.report(&reader.remote.screen);
            }
        })
    }

    fn names(&mut self) -> Vec<String> {
        let mut names = Vec::new();
        for table in self.client.tables().unwrap_or_default() {
            names.push(table.name);
            names.extend(table.columns.into_iter().map(|column| column.name));
        }
        names
    }

    fn interrupter(&self) -> impl Fn() + Send + 'static {
        let remote = self.clone();
        move || remote.cancel_all()
    }

    fn terminator(&self) -> impl Fn() + Send + 'static {
        let remote = self.clone();
        move || {
            remote.is_ending.store(true, SeqCst);
            remote.clone().finish(true);
        }
    }

    fn finish(self, stops: bool) {
        while !lock(&self.followed).is_empty() {
            if stops {
                self.cancel_all();
            }
            thread::sleep(Duration::from_millis(10));
        }
        // A session that cannot be closed expires.
        let _ = self.client.close_session();
    }
}

impl Remote {
    pub fn connect(url: &str, args: &ShellArgs, screen: &Screen) -> Result<Remote, Failure> {
        let client = Arc::new(Client::connect(url, args.no_tls)?);
        let mut remote = Remote {
            client: Arc::clone(&client),
            screen: screen.clone(),
            followed: Arc::default(),
            is_ending: Arc::default(),
        };
        // A property of the session that is wrong would only be ignored, where SET fails.
        for (key, value) in &args.common.settings {
            let [key, value] = [key, value].map(|text| text.replace('\'', "''"));
            let mode = Mode { format: Format::Changelog, is_interactive: false };
            if let Err(failure) = remote.take("--set", &format!("SET '{key}' = '{value}'"), mode) {
                remote.finish(true);
                return Err(failure);
            }
        }
        in_background(move || {
            loop {
                thread::sleep(HEARTBEAT);
                // If the server is gone, the next statement says so.
                let _ = client.heartbeat();
            }
        })?;
        Ok(remote)
    }

    fn cancel_all(&self) {
        let followed = lock(&self.followed).clone();
        for operation in followed {
            if !operation.is_cancelled.swap(true, SeqCst) {
                // If the server is gone, the fetch fails as well.
                let _ = self.client.cancel(&operation.path);
            }
        }
    }
}

/// Shows the result of one statement, and closes its operation when it is dropped.
struct Reader {
    remote: Remote,
    operation: Arc<Operation>,
    /// What an error calls the text of the statement.
    name: String,
    format: Format,
    is_plan: bool,
}

impl Reader {
    /// None if the statement has been cancelled.
    fn fetch(&self, path: &str) -> Result<Option<Page>, Failure> {
        match self.remote.client.fetch(path) {
            Ok(page) => Ok(Some(page)),
            Err(_) if self.operation.is_cancelled.load(SeqCst) => Ok(None),
            // The server does not know which file the statement is from.
            Err(Failure::Refusal(report)) => Err(Failure::Refusal(report.replacen(
                "--> input:",
                &format!("--> {}:", self.name),
                1,
            ))),
            Err(failure) => Err(failure),
        }
    }

    /// Waits until the statement has run, or its query has started.
    fn first_page(&self) -> Result<Option<Page>, Failure> {
        let format = if matches!(self.format, Format::Json) { "OBJECT_TEXT" } else { "PLAIN_TEXT" };
        let path = format!("{}/result/0?rowFormat={format}&remarks=true", self.operation.path);
        loop {
            match self.fetch(&path)? {
                Some(Page { results: None, .. }) => {}
                page => return Ok(page),
            }
        }
    }

    fn show(&self, mut page: Page) -> Result<(), Failure> {
        let screen = &self.remote.screen;
        self.show_remarks(&page.remarks);
        let rows = match &page.results {
            Some(rows) if page.has_content() => rows,
            _ => return Ok(()),
        };
        let columns: Vec<_> = rows.columns.iter().map(|column| column.name.clone()).collect();
        // A plan is no table, so it has no header.
        let format = if self.is_plan { Format::Changelog } else { self.format };
        let mut results = Results::new(format, &columns, None);
        results.start(screen)?;

        let mut next_frame = Instant::now() + FRAME;
        loop {
            let changes = page.results.map_or(Vec::new(), |rows| rows.data);
            let may_pause = !page.is_bounded && changes.len() <= FEW_ROWS;
            self.show_changes(changes, &mut results)?;
            let Some(next) = page.next_result_uri else { return results.finish(screen) };
            // The next fetch may wait for a second, and the table should not be out of date for that long.
            if results.is_stale() && (may_pause || next_frame <= Instant::now()) {
                thread::sleep(next_frame.saturating_duration_since(Instant::now()));
                results.redraw(screen);
                next_frame = Instant::now() + FRAME;
            }
            let Some(next_page) = self.fetch(&next)? else { break };
            page = next_page;
            self.show_remarks(&page.remarks);
        }
        results.finish(screen)?;
        if page.is_bounded {
            screen.note("stopped before the end of the input");
        }
        Ok(())
    }

    fn show_changes(&self, changes: Vec<TextChange>, results: &mut Results) -> Result<(), Failure> {
        if !self.is_plan {
            return results.add(changes.into_iter(), &self.remote.screen);
        }
        for plan in changes.into_iter().flat_map(|change| change.fields).flatten() {
            self.remote.screen.print(&format!("{}\n", plan.trim_end()))?;
        }
        Ok(())
    }

    fn show_remarks(&self, remarks: &[Remark]) {
        for Remark { level, text } in remarks {
            match level.as_str() {
                "warning" => self.remote.screen.warning(text),
                _ => self.remote.screen.note(text),
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // An operation that cannot be closed expires.
        let _ = self.remote.client.close(&self.operation.path);
        lock(&self.remote.followed).retain(|other| !Arc::ptr_eq(other, &self.operation));
    }
}
