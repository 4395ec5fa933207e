//! The rules of `docs/time.md`, applied a row at a time, with no thought for speed.

use std::collections::BTreeMap;

/// A row with columns `k`, `v` and `ts`. Times are milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    /// Its table, its partition, and its line there.
    pub origin: (char, usize, usize),
    pub k: Option<i64>,
    pub v: i64,
    pub ts: i64,
    pub weight: i64,
    /// What the earlier rows of its partition had made.
    pub watermark: i64,
}

pub type Bounds = (i64, i64);

/// What a query should give.
#[derive(Default)]
pub struct Verdict {
    pub rows: Vec<String>,
    pub dropped: Vec<Row>,
    /// Rows that missed only some of their windows.
    pub partly: Vec<Row>,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Hop { slide: i64, size: i64, offset: i64 },
    Cumulate { step: i64, size: i64 },
}

impl Shape {
    pub fn windows(self, ts: i64) -> Vec<Bounds> {
        let all = (ts - 50..=ts).flat_map(|start| (ts + 1..ts + 50).map(move |end| (start, end)));
        let exists = |&(start, end): &Bounds| match self {
            Shape::Hop { slide, size, offset } => {
                (start - offset) % slide == 0 && end - start == size
            }
            Shape::Cumulate { step, size } => {
                start % size == 0 && end % step == 0 && end - start <= size
            }
        };
        all.filter(exists).collect()
    }
}

pub fn show(value: Option<i64>) -> String {
    value.map_or("NULL".to_owned(), |value| value.to_string())
}

pub fn by_key(rows: &[Row]) -> BTreeMap<Option<i64>, Vec<Row>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| groups.entry(row.k).or_default().push(*row));
    groups
}

/// The rows that no retraction has cancelled.
pub fn remaining(changes: &[Row]) -> Vec<Row> {
    let is_retracted = |row: &Row| changes.iter().any(|it| it.weight < 0 && it.v == row.v);
    changes.iter().filter(|row| !is_retracted(row)).copied().collect()
}

pub fn by_time(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_key(|row| row.ts);
    rows
}

impl Verdict {
    pub fn admit(&mut self, rows: &[Row], is_late: impl Fn(&Row) -> bool) -> Vec<Row> {
        let (late, kept): (Vec<_>, _) = rows.iter().partition(|row| is_late(row));
        self.dropped.extend(late);
        kept
    }

    /// The rows of each window.
    pub fn windows(
        &mut self,
        rows: &[Row],
        shape: Shape,
        allowance: i64,
    ) -> BTreeMap<Bounds, Vec<Row>> {
        let mut windows = BTreeMap::<_, Vec<_>>::new();
        for row in rows {
            let (closed, open): (Vec<_>, Vec<_>) = (shape.windows(row.ts).into_iter())
                .partition(|(_, end)| end - 1 + allowance <= row.watermark);
            match (closed.len(), open.len()) {
                (0, _) => {}
                (_, 0) => self.dropped.push(*row),
                _ => self.partly.push(*row),
            }
            open.into_iter().for_each(|window| windows.entry(window).or_default().push(*row));
        }
        windows
    }

    /// The sessions of every key. `in_order` says that the rows are those of one partition.
    pub fn sessions(
        &mut self,
        rows: &[Row],
        gap: i64,
        allowance: i64,
        in_order: bool,
    ) -> Vec<(Bounds, Vec<Row>)> {
        let mut sessions: Vec<(Bounds, Vec<Row>)> = Vec::new();
        for row in rows {
            let is_closed = |end: i64| in_order && end - 1 + allowance <= row.watermark;
            let touches = |((start, end), members): &(Bounds, Vec<Row>)| {
                members[0].k == row.k
                    && !is_closed(*end)
                    && *start <= row.ts + gap
                    && row.ts <= *end
            };
            let bounds = (sessions.iter().filter(|it| touches(it)))
                .fold((row.ts, row.ts + gap), |a, (b, _)| (a.0.min(b.0), a.1.max(b.1)));
            if is_closed(bounds.1) || !in_order && row.ts + allowance <= row.watermark {
                self.dropped.push(*row);
                continue;
            }
            let merged = sessions.extract_if(.., |it| touches(it)).flat_map(|(_, members)| members);
            let members = merged.chain([*row]).collect();
            sessions.push((bounds, members));
        }
        sessions
    }

    /// Adds `k, COUNT(*), SUM(v), window_start, window_end` for each key in each window.
    pub fn aggregate(&mut self, windows: impl IntoIterator<Item = (Bounds, Vec<Row>)>) {
        for ((start, end), rows) in windows {
            for (k, rows) in by_key(&rows) {
                let count: i64 = rows.iter().map(|row| row.weight).sum();
                let sum: i64 = rows.iter().map(|row| row.weight * row.v).sum();
                if count > 0 {
                    self.rows.push(format!("{} {count} {sum} {start} {end}", show(k)));
                }
            }
        }
    }

    /// One key's rows as a bounded OVER or an ORDER BY emits them: in a new list each time the key
    /// is forgotten, which only a frame with a `range` does.
    pub fn emitted(&mut self, rows: &[Row], range: Option<i64>, in_order: bool) -> Vec<Vec<Row>> {
        if !in_order {
            return vec![by_time(self.admit(rows, |row| row.ts <= row.watermark))];
        }
        let (mut lives, mut emitted, mut waiting) =
            (Vec::new(), Vec::<Row>::new(), Vec::<Row>::new());
        let (mut watermark, mut clean_up) = (i64::MIN, None);
        for row in rows {
            if row.watermark > watermark {
                watermark = row.watermark;
                emitted.extend(by_time(waiting.extract_if(.., |it| it.ts <= watermark).collect()));
                if clean_up.take_if(|time| *time <= watermark).is_some() {
                    lives.push(std::mem::take(&mut emitted));
                }
            }
            if emitted.last().is_some_and(|last| row.ts <= last.ts) {
                self.dropped.push(*row);
                continue;
            }
            waiting.push(*row);
            if let Some(range) = range.filter(|range| clean_up < Some(row.ts + range + 1)) {
                clean_up = Some(row.ts + range * 3 / 2 + 1);
            }
        }
        emitted.extend(by_time(waiting));
        lives.push(emitted);
        lives
    }

    /// Adds `v` of both sides of a join on `k` and on `meets`. `padded` says so of each side.
    pub fn join(
        &mut self,
        [left, right]: [&[Row]; 2],
        padded: [bool; 2],
        meets: impl Fn(&Row, &Row) -> bool,
    ) {
        let meets = |a: &Row, b: &Row| a.k.is_some() && a.k == b.k && meets(a, b);
        for a in left {
            self.rows
                .extend(right.iter().filter(|b| meets(a, b)).map(|b| format!("{} {}", a.v, b.v)));
            if padded[0] && !right.iter().any(|b| meets(a, b)) {
                self.rows.push(format!("{} NULL", a.v));
            }
        }
        let alone = right.iter().filter(|b| padded[1] && !left.iter().any(|a| meets(a, b)));
        self.rows.extend(alone.map(|b| format!("NULL {}", b.v)));
    }
}
