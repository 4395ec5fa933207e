//! The connector `print`, which shows each change on a line.

use std::sync::Arc;

use super::{Changelog, Connector, Console, Remark, Sink, SinkContext, TableSpec, Writer};
use crate::error::Result;
use crate::formats::{Options, write_change};
use crate::types::Zone;

#[derive(Clone)]
struct Print {
    prefix: String,
    standard_error: bool,
    zone: Zone,
}

pub(super) fn configure(spec: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    Ok(Box::new(Print {
        prefix: options.text("print-identifier").map_or(String::new(), |name| format!("{name}> ")),
        standard_error: options.flag("standard-error", false)?,
        zone: spec.zone.clone(),
    }))
}

impl Connector for Print {
    fn sink(self: Box<Self>, _: &TableSpec, overwrite: bool) -> Result<Option<Arc<dyn Sink>>> {
        super::no_overwrite(overwrite, "what the connector 'print' has printed")?;
        Ok(Some(Arc::new(*self)))
    }
}

impl Sink for Print {
    fn accepts_updates(&self) -> bool {
        true
    }

    fn open(&self, context: &SinkContext) -> Result<Vec<Box<dyn Writer>>> {
        Ok(vec![Box::new(Printer { print: self.clone(), console: Arc::clone(&context.console) })])
    }
}

struct Printer {
    print: Print,
    console: Console,
}

impl Writer for Printer {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        let mut lines = String::new();
        for row in 0..changes.rows.len {
            lines.push_str(&self.print.prefix);
            write_change(
                changes.kind(row).symbol(),
                &changes.rows,
                row,
                &self.print.zone,
                &mut lines,
            );
            lines.push('\n');
        }
        (self.console)(Remark::Printed { text: lines, to_stderr: self.print.standard_error });
        Ok(())
    }
}
