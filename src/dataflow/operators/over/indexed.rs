//! A large partition of a table that changes. It is kept in a tree, and a change is worked out only for the rows
//! within its [`Reach`].

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use super::frames::{Frames, Inputs, Prefix, measures_distances};
use super::reach::{Extent, Location, Reach};
use super::table::{Entry, Retractions, Revision};
use crate::dataflow::state::sorted_rows::compare;
use crate::error::Result;
use crate::types::{Row, Value};

/// The fewest rows between two kept prefixes.
const PREFIX_SPACING: usize = 64;

#[derive(Default)]
pub(super) struct IndexedPartition {
    rows: BTreeMap<Place, Stored>,
    arrivals: u64,
    /// Some places, each with the summary of all rows before it.
    prefixes: BTreeMap<Place, Prefix>,
}

#[derive(Clone, PartialEq, Eq)]
struct Place {
    sort_key: Row,
    /// Peers are in the order of their arrival, from 1 on.
    arrival: u64,
}

impl Ord for Place {
    #[inline]
    fn cmp(&self, other: &Place) -> Ordering {
        compare(&self.sort_key, &other.sort_key).then(self.arrival.cmp(&other.arrival))
    }
}

impl PartialOrd for Place {
    fn partial_cmp(&self, other: &Place) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

struct Stored {
    row: Box<[u8]>,
    measure: Value,
    results: RefCell<Row>,
}

/// Where a row has come or gone.
struct Change {
    place: Place,
    measure: Value,
}

type Visited<'a> = (&'a Place, &'a Stored);

/// Consecutive rows that are worked out together.
struct Stretch<'a> {
    rows: Vec<Visited<'a>>,
    /// Those whose results may have changed. The others are only read.
    affected: Range<usize>,
}

fn location<'a>((place, stored): Visited<'a>) -> Location<'a> {
    Location { sort_key: &place.sort_key, measure: &stored.measure }
}

impl Change {
    fn location(&self) -> Location<'_> {
        Location { sort_key: &self.place.sort_key, measure: &self.measure }
    }
}

impl IndexedPartition {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.rows.iter().map(|(place, stored)| Entry {
            key: place.sort_key.clone(),
            row: stored.row.clone(),
            results: stored.results.borrow().clone(),
        })
    }

    pub fn apply(
        &mut self,
        mut arrived: Vec<Entry>,
        retractions: Retractions,
        reach: &Reach,
        revision: &mut Revision,
    ) -> Result<()> {
        // In order, one insertion finds in the cache what the last has left there.
        arrived.sort_by(|a, b| compare(&a.key, &b.key));
        let mut changes = self.insert(arrived, revision);
        self.retract(retractions, &mut changes, revision);
        changes.sort_by(|a, b| a.place.cmp(&b.place));
        let Some(first) = changes.first() else { return Ok(()) };
        if reach.has_prefix {
            return self.revise_from(first, reach, revision);
        }
        let (mut stretches, mut changes) = (Vec::new(), &changes[..]);
        while !changes.is_empty() {
            stretches.push(self.next_stretch(&mut changes, reach));
        }
        for stretches in stretches.chunks(1024) {
            let rows = stretches.iter().flat_map(|stretch| &stretch.rows);
            let inputs = revision.inputs(rows.map(|(_, stored)| &stored.row[..]))?;
            let mut first_input = 0;
            for stretch in stretches {
                stretch.revise(Frames::default(), &inputs, first_input, revision)?;
                first_input += stretch.rows.len();
            }
        }
        Ok(())
    }

    fn insert(&mut self, arrived: Vec<Entry>, revision: &Revision) -> Vec<Change> {
        let over = revision.over;
        let measured = measures_distances(over)
            .then(|| revision.unpack(arrived.iter().map(|entry| &entry.row[..])));
        let mut changes = Vec::new();
        for (at, Entry { key, row, results }) in arrived.into_iter().enumerate() {
            self.arrivals += 1;
            let place = Place { sort_key: key, arrival: self.arrivals };
            let measure: Value =
                measured.as_ref().map(|rows| rows.columns[over.order[0].column].value(at)).into();
            changes.push(Change { place: place.clone(), measure: measure.clone() });
            self.rows.insert(place, Stored { row, measure, results: results.into() });
        }
        changes
    }

    /// Of equal rows, the one that came first goes.
    fn retract(
        &mut self,
        mut rows: Retractions,
        changes: &mut Vec<Change>,
        revision: &mut Revision,
    ) {
        let mut sort_keys = std::mem::take(&mut rows.sort_keys);
        sort_keys.sort_unstable();
        for equal in sort_keys.chunk_by(|a, b| a == b) {
            let peer = |arrival: u64| Place { sort_key: equal[0].clone(), arrival };
            let gone = self.rows.extract_if(peer(0)..peer(u64::MAX), |_, it| rows.take(&it.row));
            for (place, Stored { row, measure, results }) in gone.take(equal.len()) {
                revision.retract(&row, &results.into_inner());
                changes.push(Change { place, measure });
            }
        }
    }

    /// The rows before a change whose results it may alter, and before those the rows that they read.
    fn rows_before(&self, change: &Change, reach: &Reach) -> Stretch<'_> {
        let mut earlier = self.rows.range(..&change.place).rev().peekable();
        let mut rows = Vec::new();
        let mut walk = |rows: &mut Vec<_>, from: Location, extent: &Extent| {
            let mut steps = 1;
            while let Some(row) = earlier.next_if(|row| extent.covers(from, location(*row), steps))
            {
                rows.push(row);
                steps += 1;
            }
        };
        walk(&mut rows, change.location(), &reach.ahead);
        let affected = rows.len();
        let furthest = rows.last().map_or(change.location(), |row| location(*row));
        walk(&mut rows, furthest, &reach.back);
        rows.reverse();
        Stretch { affected: rows.len() - affected..rows.len(), rows }
    }

    /// The rows around the first change, and around the next ones for as long as no gap comes. It uses those up.
    fn next_stretch(&self, changes: &mut &[Change], reach: &Reach) -> Stretch<'_> {
        let mut stretch = self.rows_before(&changes[0], reach);
        let (mut last_change, mut steps) = (&changes[0], 0);
        *changes = &changes[1..];
        let mut later = self.rows.range(&last_change.place..).peekable();
        while let Some(&row) = later.peek() {
            // What a later change alters before itself is in the stretch already.
            while let Some(change) = changes.first().filter(|change| change.place <= *row.0) {
                (last_change, steps, *changes) = (change, 0, &changes[1..]);
            }
            steps += usize::from(last_change.place != *row.0);
            if !reach.back.covers(last_change.location(), location(row), steps) {
                break;
            }
            stretch.rows.extend(later.next());
        }
        stretch.affected.end = stretch.rows.len();
        if let Some(&last) = stretch.rows.last() {
            for (steps, row) in (1..).zip(later) {
                if !reach.ahead.covers(location(last), location(row), steps) {
                    break;
                }
                stretch.rows.push(row);
            }
        }
        stretch
    }

    /// Works out all rows from a change on, starting at the last prefix that it cannot have altered.
    fn revise_from(
        &mut self,
        change: &Change,
        reach: &Reach,
        revision: &mut Revision,
    ) -> Result<()> {
        let before = self.rows_before(change, reach);
        let place_of = |at: usize| before.rows.get(at).map_or(&change.place, |row| row.0).clone();
        let (first_read, first_affected) = (place_of(0), place_of(before.affected.start));
        self.prefixes.split_off(&Place { arrival: first_read.arrival + 1, ..first_read });
        let (start, mut prefix) = match self.prefixes.last_key_value() {
            Some((place, prefix)) => (Bound::Included(place), prefix.copy(revision.over)),
            None => (Bound::Unbounded, Prefix::new(revision.over)),
        };
        let rows: Vec<_> = self.rows.range((start, Bound::Unbounded)).collect();
        let affected = rows.partition_point(|row| *row.0 < first_affected)..rows.len();
        let inputs = revision.inputs(rows.iter().map(|(_, stored)| &stored.row[..]))?;
        let stretch = Stretch { rows, affected };
        stretch.revise(Frames::after(prefix.copy(revision.over)), &inputs, 0, revision)?;

        if !Prefix::is_small(revision.over) {
            return Ok(());
        }
        let mut last_kept = 0;
        for (at, (place, _)) in stretch.rows.iter().enumerate() {
            let is_new_peer_group = at == 0 || stretch.rows[at - 1].0.sort_key != place.sort_key;
            if at >= last_kept + PREFIX_SPACING && (is_new_peer_group || !reach.depends_on_peers())
            {
                self.prefixes.insert(Place::clone(place), prefix.copy(revision.over));
                last_kept = at;
            }
            prefix.add(revision.over, &inputs, at, is_new_peer_group);
        }
        Ok(())
    }
}

impl Stretch<'_> {
    /// Its rows are those of `inputs` from `first_input` on.
    fn revise(
        &self,
        mut frames: Frames,
        inputs: &Inputs,
        first_input: usize,
        revision: &mut Revision,
    ) -> Result<()> {
        for row in first_input..first_input + self.rows.len() {
            frames.push(inputs, row);
        }
        for (at, (_, stored)) in self.rows[..self.affected.end].iter().enumerate() {
            if at < self.affected.start {
                frames.skip();
            } else {
                revision.revise(&mut frames, &stored.row, &mut stored.results.borrow_mut())?;
            }
        }
        Ok(())
    }
}
