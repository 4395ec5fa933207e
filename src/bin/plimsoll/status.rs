//! The line that shows on a terminal how a job on a stream is doing.

use std::time::{Duration, Instant};

use indicatif::HumanCount;
use plimsoll::Status;

use crate::screen::{Panel, Screen};

/// Over how long the rate is taken.
const SPAN: Duration = Duration::from_secs(1);

pub struct StatusLine {
    panel: Panel,
    /// When the rate was last taken, and the rows read by then.
    since: (Instant, u64),
    rate: u64,
}

impl StatusLine {
    pub fn new(screen: &Screen) -> Self {
        StatusLine { panel: screen.footer(), since: (Instant::now(), 0), rate: 0 }
    }

    pub fn update(&mut self, status: &Status) {
        let elapsed = self.since.0.elapsed();
        if elapsed >= SPAN {
            self.rate = ((status.rows_read - self.since.1) as f64 / elapsed.as_secs_f64()) as u64;
            self.since = (Instant::now(), status.rows_read);
        }
        let [rows, rate, late] = [status.rows_read, self.rate, status.late_rows].map(HumanCount);
        let watermark = status.watermark.as_deref().unwrap_or("none");
        self.panel.draw(|_| format!("{rows} rows, {rate}/s, watermark {watermark}, {late} late"));
    }
}
