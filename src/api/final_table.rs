//! Adds up a changelog.

use std::collections::HashMap;

use super::{Change, Row};

#[derive(Default)]
pub(super) struct FinalTable {
    /// In the order of their arrival. None for one that has been retracted.
    rows: Vec<Option<Row>>,
    retracted: usize,
    /// Where each of the first `indexed` rows is. Most results never retract, so rows are entered only once one does.
    places: HashMap<Vec<u8>, Vec<usize>>,
    indexed: usize,
}

impl FinalTable {
    pub fn apply(&mut self, Change { kind, row }: Change) {
        if kind.adds() {
            return self.rows.push(Some(row));
        }
        // A result that updates for ever must not take ever more memory.
        if self.retracted > self.rows.len() / 4 * 3 {
            self.rows.retain(Option::is_some);
            (self.places, self.indexed, self.retracted) = (HashMap::new(), 0, 0);
        }
        for (place, row) in self.rows.iter().enumerate().skip(self.indexed) {
            if let Some(row) = row {
                self.places.entry(row.packed()).or_default().push(place);
            }
        }
        self.indexed = self.rows.len();
        if let Some(place) = self.places.get_mut(&row.packed()).and_then(Vec::pop) {
            self.rows[place] = None;
            self.retracted += 1;
        }
    }

    pub fn rows(&self) -> Vec<Row> {
        in_order(self.rows.iter().flatten().cloned().collect())
    }

    pub fn into_rows(self) -> Vec<Row> {
        in_order(self.rows.into_iter().flatten().collect())
    }
}

fn in_order(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_cached_key(Row::sort_key);
    rows
}
