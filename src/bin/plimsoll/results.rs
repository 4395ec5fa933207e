//! Prints the changes of one query in one of the four formats.

use std::borrow::Cow;
use std::fmt::{Display, Write};

use plimsoll::{Change, ChangeKind, escape_formula};

use crate::args::Format;
use crate::failure::Failure;
use crate::screen::{Panel, Screen};
use crate::table::Table;

/// A large epoch is printed in pieces of about this many bytes.
const PIECE: usize = 64 << 10;

/// A change from a job of this process, or from a server. It is shown as `+I[alice, 10]`.
/// The methods are those of [`plimsoll::Row`].
pub trait Printable: Display {
    fn kind(&self) -> ChangeKind;
    fn sort_key(&self) -> Vec<u8>;
    fn texts(&self) -> impl Iterator<Item = Option<Cow<'_, str>>>;
    fn write_json(&self, out: &mut String);

    /// Without the types, a negative number is escaped too.
    fn texts_for_spreadsheet(&self) -> impl Iterator<Item = Option<Cow<'_, str>>> {
        self.texts().map(|text| Some(escape_formula(&text?).into_owned().into()))
    }
}

impl Printable for Change {
    fn kind(&self) -> ChangeKind {
        self.kind
    }

    fn sort_key(&self) -> Vec<u8> {
        self.row.sort_key()
    }

    fn texts(&self) -> impl Iterator<Item = Option<Cow<'_, str>>> {
        self.row.texts()
    }

    fn write_json(&self, out: &mut String) {
        self.row.write_json(out);
    }

    fn texts_for_spreadsheet(&self) -> impl Iterator<Item = Option<Cow<'_, str>>> {
        self.row.texts_for_spreadsheet()
    }
}

pub enum Results {
    Lines(Lines),
    Table { table: Table, panel: Option<Panel>, stale: bool },
}

/// A format with a line for each change.
pub struct Lines {
    header: String,
    /// What each line starts with.
    prefix: String,
    format: Format,
}

impl Results {
    /// `number` marks the output of a query that prints beside others.
    pub fn new(format: Format, columns: &[String], number: Option<usize>) -> Results {
        let mark = |before: &str, after: &str| {
            number.map_or(String::new(), |number| format!("{before}{number}{after}"))
        };
        let mut header = String::new();
        let prefix = match format {
            Format::Changelog => mark("query ", "> "),
            Format::Json => format!("{{{}", mark("\"query\":", ",")),
            Format::Csv => {
                header = csv_header(mark("", ","), columns);
                mark("", ",")
            }
            Format::SpreadsheetCsv => {
                header = csv_header(mark("", ","), columns.iter().map(|name| escape_formula(name)));
                mark("", ",")
            }
            Format::Table => {
                let table = Table::new(mark("query ", "\n"), columns);
                return Results::Table { table, panel: None, stale: true };
            }
        };
        Results::Lines(Lines { header, prefix, format })
    }

    pub fn start(&self, screen: &Screen) -> Result<(), Failure> {
        match self {
            Results::Lines(lines) => screen.print(&lines.header),
            Results::Table { .. } => Ok(()),
        }
    }

    pub fn add(
        &mut self,
        changes: impl Iterator<Item: Printable>,
        screen: &Screen,
    ) -> Result<(), Failure> {
        match self {
            Results::Lines(lines) => lines.print(changes, screen),
            Results::Table { table, stale, .. } => {
                for change in changes {
                    table.apply(change.kind(), change.sort_key(), change.texts());
                }
                *stale = true;
                Ok(())
            }
        }
    }

    /// Whether nothing is printed before the query ends.
    pub fn is_table(&self) -> bool {
        matches!(self, Results::Table { .. })
    }

    /// Whether there is something new for [`Results::redraw`].
    pub fn is_stale(&self) -> bool {
        matches!(self, Results::Table { stale: true, .. })
    }

    pub fn redraw(&mut self, screen: &Screen) {
        if let Results::Table { table, panel, stale: stale @ true } = self {
            panel.get_or_insert_with(|| screen.panel()).draw(|size| table.preview(size));
            *stale = false;
        }
    }

    pub fn finish(self, screen: &Screen) -> Result<(), Failure> {
        let Results::Table { table, panel, .. } = self else { return Ok(()) };
        drop(panel);
        screen.print(&table.whole(screen.size().map(|size| size.columns)))
    }
}

impl Lines {
    fn print(
        &self,
        changes: impl Iterator<Item: Printable>,
        screen: &Screen,
    ) -> Result<(), Failure> {
        let mut text = String::new();
        for change in changes {
            text.push_str(&self.prefix);
            match self.format {
                Format::Json => write_json(&change, &mut text),
                Format::Csv => write_csv(&change, &mut text),
                Format::SpreadsheetCsv => write_spreadsheet_csv(&change, &mut text),
                Format::Changelog | Format::Table => _ = write!(text, "{change}"),
            }
            text.push('\n');
            // Another query may print between two pieces, but not between -U and +U.
            if text.len() >= PIECE && change.kind() != ChangeKind::UpdateBefore {
                screen.print(&text)?;
                text.clear();
            }
        }
        screen.print(&text)
    }
}

/// The prefix has opened the object.
fn write_json(change: &impl Printable, out: &mut String) {
    out.extend(["\"op\":\"", change.kind().symbol(), "\",\"row\":"]);
    change.write_json(out);
    out.push('}');
}

fn csv_header(prefix: String, names: impl IntoIterator<Item: AsRef<str>>) -> String {
    let mut header = prefix + "op";
    names.into_iter().for_each(|name| write_csv_field(Some(name.as_ref()), &mut header));
    header + "\n"
}

fn write_csv(change: &impl Printable, out: &mut String) {
    out.push_str(change.kind().symbol());
    change.texts().for_each(|text| write_csv_field(text.as_deref(), out));
}

/// The kind of a change starts with a sign, so it is escaped too.
fn write_spreadsheet_csv(change: &impl Printable, out: &mut String) {
    out.push_str(&escape_formula(change.kind().symbol()));
    change.texts_for_spreadsheet().for_each(|text| write_csv_field(text.as_deref(), out));
}

/// Appends a comma and a field. Quotes tell the empty string from NULL.
fn write_csv_field(text: Option<&str>, out: &mut String) {
    out.push(',');
    let Some(text) = text else { return };
    // A fold has no branch for each byte, so it is vectorised.
    let is_special = |byte| matches!(byte, b',' | b'"' | b'\n' | b'\r');
    if text.bytes().fold(text.is_empty(), |any, byte| any | is_special(byte)) {
        out.extend(["\"", &text.replace('"', "\"\""), "\""]);
    } else {
        out.push_str(text);
    }
}
