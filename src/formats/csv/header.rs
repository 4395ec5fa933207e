//! What can come before the first record: Excel's `sep=` line, a title, and a header.

use super::Csv;
use super::syntax::{Dialect, Ending, delimiter_advice};
use crate::error::{Error, Result};
use crate::formats::count_lines;
use crate::types::Field;

/// How many records are searched for a header that has a title above it.
const MAX_TITLE_RECORDS: usize = 10;

/// How one input lays out the table's columns.
pub(super) struct Layout {
    /// The length of what comes before the first record.
    pub skip: usize,
    pub dialect: Dialect,
    /// The number of fields in a record.
    pub width: usize,
    /// The field that holds each column.
    pub places: Vec<usize>,
}

impl Layout {
    /// The columns in their order, from the first line on.
    pub fn plain(dialect: Dialect, width: usize) -> Layout {
        Layout { skip: 0, dialect, width, places: (0..width).collect() }
    }

    /// Whether a line of delimiters alone is passed over, as the empty row of a spreadsheet. In a
    /// file that starts with its first record it is a row, since that is how NULLs are written.
    pub fn skips_empty_rows(&self) -> bool {
        self.skip > 0
    }
}

/// One of the first records.
struct Line {
    start: usize,
    end: usize,
    cells: Vec<String>,
}

impl Line {
    fn is_empty_row(&self) -> bool {
        self.cells.len() > 1 && self.cells.iter().all(String::is_empty)
    }
}

/// None if it takes more than `head` to tell, and that is not `all`.
pub(super) fn read(csv: &Csv, fields: &[Field], head: &[u8], all: bool) -> Result<Option<Layout>> {
    let (mut dialect, mut skip) = (csv.dialect, 0);
    if let [b's', b'e', b'p', b'=', delimiter @ 1..0x80, b'\n' | b'\r', ..] = *head {
        (dialect.delimiter, skip) = (delimiter, 6);
    }
    let first_lines = |dialect| first_lines(dialect, head, skip, all, fields.len());
    let lines = first_lines(dialect);
    // A spreadsheet's empty rows above the header are no title.
    let empty_rows = lines.iter().take_while(|line| line.is_empty_row()).count();
    let header = lines.iter().enumerate().find_map(|(index, line)| {
        // Further down, a single name could well be a value.
        let plausible = index <= usize::from(csv.ignore_first_line) || fields.len() > 1;
        if plausible { Some((index, line, place(fields, &line.cells)?)) } else { None }
    });
    let has_header = header.is_some();
    match header {
        Some((index, line, places)) if index == empty_rows || csv.ignore_first_line => {
            return Ok(Some(Layout { skip: line.end, dialect, width: line.cells.len(), places }));
        }
        Some((_, line, _)) if !csv.ignore_parse_errors && is_title(&lines[0], fields.len()) => {
            let number = count_lines(&head[..line.start]) + 1;
            let message = format!("there is a title above the header, which is on line {number}");
            return Err(
                Error::data(message).help("set 'csv.ignore-first-line' = 'true' to skip it")
            );
        }
        _ if lines.len() <= usize::from(csv.ignore_first_line) && !all => return Ok(None),
        // A header may still follow.
        _ if lines.len() == empty_rows && empty_rows < MAX_TITLE_RECORDS && !all => {
            return Ok(None);
        }
        _ => {}
    }
    // Rows such as `a;4,50` would be cut at their decimal commas, and could pass for good ones.
    let names_columns = |&delimiter: &u8| {
        let lines = first_lines(Dialect { delimiter, ..dialect });
        lines.iter().any(|line| place(fields, &line.cells).is_some())
    };
    if !has_header
        && fields.len() > 1
        && let Some(other) = dialect.other_delimiters().find(names_columns)
    {
        let own = dialect.delimiter.escape_ascii();
        let message = format!("the names in the header are not separated by `{own}`");
        return Err(Error::data(message).help(delimiter_advice(other)));
    }
    if let Some(first) = lines.first()
        && csv.ignore_first_line
    {
        skip = first.end;
    }
    Ok(Some(Layout { skip, ..Layout::plain(dialect, fields.len()) }))
}

fn first_lines(dialect: Dialect, head: &[u8], mut at: usize, all: bool, width: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    while lines.len() < MAX_TITLE_RECORDS {
        let (mut text, mut starts) = (Vec::new(), vec![0]);
        let record = dialect.split(&head[at..], &mut text, &mut starts);
        let Some(record) = record.filter(|record| all || record.ending == Ending::LineBreak) else {
            break;
        };
        let cells = starts.windows(2).map(|pair| &text[pair[0] as usize..pair[1] as usize - 1]);
        let cells = cells.map(|cell| String::from_utf8_lossy(cell).trim().to_owned());
        let line = Line { start: at + record.start, end: at + record.end, cells: cells.collect() };
        let is_blank = line.cells.len() == 1 && head[line.start..line.end].trim_ascii().is_empty();
        lines.extend((width == 1 || !is_blank).then_some(line));
        at += record.end;
    }
    lines
}

/// A title is too short to be a row, or is one cell that a spreadsheet has padded with empty ones.
fn is_title(line: &Line, width: usize) -> bool {
    line.cells.len() < width || line.cells.iter().skip(1).all(String::is_empty)
}

/// Where each column's name is among `cells`, if all are there.
fn place(fields: &[Field], cells: &[String]) -> Option<Vec<usize>> {
    let lower: Vec<_> = cells.iter().map(|cell| cell.to_lowercase()).collect();
    let mut taken = vec![false; cells.len()];
    let find = |field: &Field| {
        let free = |cells: &[String], name: &str| {
            (0..cells.len()).find(|&at| cells[at] == name && !taken[at])
        };
        let at = free(cells, &field.name).or_else(|| free(&lower, &field.name.to_lowercase()))?;
        taken[at] = true;
        Some(at)
    };
    fields.iter().map(find).collect::<Option<Vec<_>>>().filter(|places| !places.is_empty())
}
