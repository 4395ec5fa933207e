//! The options by which a table's watermark copes with silence and with wrong clocks.

use super::TableSpec;
use crate::error::Result;
use crate::formats::Options;

/// All in milliseconds.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Timing {
    /// After this much silence a partition no longer holds the watermark back.
    pub idle_timeout: Option<i64>,
    /// After this much silence of the whole table, its watermark moves on with the clock.
    pub advance_after: Option<i64>,
    /// A lone row that is further ahead does not move the watermark.
    pub max_jump: Option<i64>,
    /// How far a partition may be read ahead of one whose rows are still on their way.
    pub max_drift: Option<i64>,
}

impl Timing {
    /// For a table whose rows come from the program, which has no other options.
    pub fn of(spec: &TableSpec, notes: &mut Vec<String>) -> Result<Timing> {
        let mut options = Options::new(spec.options, spec.span);
        let timing = Timing::configure(&mut options, spec.idle_timeout)?;
        notes.extend(options.finish()?);
        Ok(timing)
    }

    /// `idle_timeout` is that of the session, which the table's own overrides.
    pub(super) fn configure(options: &mut Options, idle_timeout: Option<i64>) -> Result<Timing> {
        const IDLE: &str = "scan.watermark.idle-timeout";
        let strategies = [("on-event", false), ("on-periodic", true)];
        if options.choice("scan.watermark.emit.strategy", &strategies)? == Some(true) {
            options.note("watermarks are not emitted periodically here: each row is judged by the rows before it");
        }
        // Tables that feed the same operator are aligned in any case, after every chunk.
        options.text("scan.watermark.alignment.group");
        options.duration("scan.watermark.alignment.update-interval")?;
        Ok(Timing {
            idle_timeout: if options.text(IDLE).is_some() {
                options.millis(IDLE)?
            } else {
                idle_timeout
            },
            advance_after: options.millis("scan.watermark.advance-after")?,
            max_jump: options.millis("scan.watermark.max-jump")?,
            max_drift: options.millis("scan.watermark.alignment.max-drift")?,
        })
    }
}
