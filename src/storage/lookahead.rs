//! The objects of a table, which will be read one after another, and what is fetched of them before their turn.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use super::file::{Piece, has_room_for};
use super::tasks::Starter;
use crate::sync::lock;

/// How many objects are opened before their turn.
const OPENED_AHEAD: usize = 16;

/// So much of the budget is left to the objects that are being read.
const ROOM_FOR_OTHERS: u64 = 16 << 20;

#[derive(Default)]
pub(crate) struct Lookahead(Arc<Mutex<Line>>);

#[derive(Default)]
struct Line {
    openings: Vec<Option<Starter>>,
    /// What the objects that have been opened will read, by their places and then by its own. Their footers come in
    /// any order, and the budget should go to the bytes that are needed first.
    wishes: BTreeMap<(usize, u64), Weak<[Piece]>>,
}

/// An object's place in the line.
#[derive(Clone)]
pub(crate) struct Turn {
    line: Arc<Mutex<Line>>,
    place: usize,
}

impl Lookahead {
    pub fn add(&self) -> Turn {
        let mut line = lock(&self.0);
        line.openings.push(None);
        Turn { line: Arc::clone(&self.0), place: line.openings.len() - 1 }
    }
}

impl Turn {
    pub fn open_with(&self, opening: Starter) {
        lock(&self.line).openings[self.place] = Some(opening);
    }

    /// Has the next few objects opened.
    pub fn begin(self) {
        let line = lock(&self.line);
        line.openings
            .iter()
            .skip(self.place + 1)
            .take(OPENED_AHEAD)
            .flatten()
            .for_each(Starter::start);
    }

    pub(super) fn wish(&self, pieces: &Arc<[Piece]>) {
        if let Some(first) = pieces.first() {
            lock(&self.line).wishes.insert((self.place, first.start()), Arc::downgrade(pieces));
        }
    }

    /// Fetches the wishes of the objects after this one, as far as the budget allows.
    pub(super) fn fetch_following(&self) {
        let wishes = &mut lock(&self.line).wishes;
        *wishes = wishes.split_off(&(self.place + 1, 0));
        while let Some(wish) = wishes.first_entry() {
            if let Some(pieces) = wish.get().upgrade() {
                if !has_room_for(&pieces, ROOM_FOR_OTHERS) {
                    return;
                }
                pieces.iter().for_each(Piece::fetch);
            }
            wish.remove();
        }
    }
}
