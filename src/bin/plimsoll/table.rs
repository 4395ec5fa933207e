//! The table that a changelog adds up to, and its drawing.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use comfy_table::presets::UTF8_FULL_CONDENSED;
use comfy_table::{CellAlignment, ContentArrangement};
use plimsoll::ChangeKind;

use crate::screen::{Size, spell_out};

/// The lines of a drawing that hold no row: three borders, the header and the count.
const FRAME_LINES: usize = 5;

pub struct Table {
    /// Empty, or a whole line.
    title: String,
    columns: Vec<String>,
    rows: Rows,
    len: usize,
}

enum Rows {
    /// In the order of arrival, so that ORDER BY holds.
    Appended(Vec<Row>),
    /// Since the first retraction or sort key. Each row has its count, and sorting keeps it in one place.
    Sorted(BTreeMap<Row, usize>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    /// Empty, unless the query has an ORDER BY that its changes cannot keep.
    sort_key: Vec<u8>,
    cells: Box<[Cell]>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Cell {
    Null,
    /// Kept apart from other text, so that 9 sorts before 10.
    Integer(i64),
    Text(Box<str>),
}

impl Cell {
    fn new(text: Option<Cow<str>>) -> Cell {
        let Some(text) = text else { return Cell::Null };
        match text.parse::<i64>() {
            Ok(integer) if itoa::Buffer::new().format(integer) == text => Cell::Integer(integer),
            _ => Cell::Text(text.into()),
        }
    }

    fn is_word(&self) -> bool {
        matches!(self, Cell::Text(text) if text.parse::<f64>().is_err())
    }

    fn show(&self) -> String {
        match self {
            Cell::Null => "NULL".to_owned(),
            Cell::Integer(integer) => integer.to_string(),
            Cell::Text(text) => on_one_line(text),
        }
    }
}

fn on_one_line(text: &str) -> String {
    spell_out(text, char::is_control).into_owned()
}

impl Table {
    pub fn new(title: String, columns: &[String]) -> Table {
        let columns = columns.iter().map(|name| on_one_line(name)).collect();
        Table { title, columns, rows: Rows::Appended(Vec::new()), len: 0 }
    }

    pub fn apply<'a>(
        &mut self,
        kind: ChangeKind,
        sort_key: Vec<u8>,
        texts: impl Iterator<Item = Option<Cow<'a, str>>>,
    ) {
        if let (Rows::Appended(rows), false) = (&mut self.rows, kind.adds() && sort_key.is_empty())
        {
            let mut counts = BTreeMap::new();
            rows.drain(..).for_each(|row| *counts.entry(row).or_default() += 1);
            self.rows = Rows::Sorted(counts);
        }
        let row = Row { sort_key, cells: texts.map(Cell::new).collect() };
        match &mut self.rows {
            Rows::Appended(rows) => rows.push(row),
            Rows::Sorted(counts) if kind.adds() => *counts.entry(row).or_default() += 1,
            Rows::Sorted(counts) => {
                // A change log that starts in mid-history can delete a row that it never inserted.
                let Entry::Occupied(mut count) = counts.entry(row) else { return };
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
        self.len = if kind.adds() { self.len + 1 } else { self.len - 1 };
    }

    /// Every row. With a `width`, long values are wrapped to fit it.
    pub fn whole(&self, width: Option<u16>) -> String {
        self.draw(&self.some_rows(self.len), width, None)
    }

    /// As many rows as fit, each cut to one line.
    pub fn preview(&self, size: Size) -> String {
        let room = size.lines.saturating_sub(FRAME_LINES + self.title.lines().count());
        self.draw(&self.some_rows(room), Some(size.columns), Some(1))
    }

    /// The newest rows of a table that only grows, else the first.
    fn some_rows(&self, most: usize) -> Vec<&Row> {
        match &self.rows {
            Rows::Appended(rows) => rows[rows.len().saturating_sub(most)..].iter().collect(),
            Rows::Sorted(counts) => {
                let rows = counts.iter().flat_map(|(row, &count)| std::iter::repeat_n(row, count));
                rows.take(most).collect()
            }
        }
    }

    fn draw(&self, rows: &[&Row], width: Option<u16>, row_height: Option<usize>) -> String {
        let line = |cells: Vec<String>| {
            let mut line = comfy_table::Row::from(cells);
            if let Some(height) = row_height {
                line.max_height(height);
            }
            line
        };
        let mut grid = comfy_table::Table::new();
        grid.load_style(UTF8_FULL_CONDENSED).set_header(line(self.columns.clone()));
        grid.add_rows(rows.iter().map(|row| line(row.cells.iter().map(Cell::show).collect())));
        if let Some(width) = width {
            grid.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        }
        for (index, column) in grid.column_iter_mut().enumerate() {
            if !rows.iter().any(|row| row.cells[index].is_word()) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        let Table { title, len, .. } = self;
        let part = if rows.len() < *len { format!("{} of ", rows.len()) } else { String::new() };
        format!("{title}{grid}\n{part}{len} {}\n", if *len == 1 { "row" } else { "rows" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(changes: &[(ChangeKind, &str)]) -> Table {
        let mut table = Table::new(String::new(), &["v".to_owned()]);
        for &(kind, text) in changes {
            table.apply(kind, Vec::new(), [Some(text.into())].into_iter());
        }
        table
    }

    fn values(drawing: &str) -> Vec<&str> {
        let rows = drawing.lines().filter(|line| line.starts_with('│')).skip(1);
        rows.map(|line| line.trim_matches(['│', ' '])).collect()
    }

    #[test]
    fn rows_keep_their_order_until_one_is_retracted() {
        let inserts = ["10", "007", "9", "9", "10"].map(|text| (ChangeKind::Insert, text));
        assert_eq!(values(&table(&inserts).whole(None)), ["10", "007", "9", "9", "10"]);
        let deletes = ["10", "absent"].map(|text| (ChangeKind::Delete, text));
        let drawing = table(&[&inserts[..], &deletes].concat()).whole(None);
        assert_eq!(values(&drawing), ["9", "9", "10", "007"]);
        assert!(drawing.ends_with("\n4 rows\n"), "{drawing}");
    }

    #[test]
    fn a_preview_fits_its_room() {
        let long = "word ".repeat(40);
        let inserts = ["old", "a\nb", &long].map(|text| (ChangeKind::Insert, text));
        let drawing = table(&inserts).preview(Size { lines: 7, columns: 20 });
        assert_eq!(drawing.lines().count(), 7, "{drawing}");
        assert!(drawing.lines().all(|line| line.chars().count() <= 20), "{drawing}");
        assert_eq!(values(&drawing)[0], "a\\u000ab");
        assert!(drawing.ends_with("\n2 of 3 rows\n"), "{drawing}");
    }
}
