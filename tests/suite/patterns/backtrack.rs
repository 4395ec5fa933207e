//! The judge: a matcher that has all of a key's rows, and tries one way after another in the
//! standard's order of preference. It shares no idea with the engine's automaton.

use std::cell::{Cell, RefCell};

use super::Row;
use super::clause::{Clause, Comparison, Field, NAMES, Output, Pattern, SUBSET, Skip, Term};

/// The tries from one row after which backtracking is given up.
const PATIENCE: u32 = 20_000;

#[derive(Debug, PartialEq)]
pub enum Stop {
    /// AFTER MATCH SKIP has no row to go to, or goes to the first.
    BadSkip,
    TooSlow,
}

pub struct ResultRow {
    pub key: i64,
    /// None for an unmatched row.
    pub time: Option<i64>,
    /// The key, the id if there is a row for each row, the time, and the other measures.
    pub text: String,
}

/// A row's variable, and whether it is excluded.
type Label = (usize, bool);

/// Given the labels so far, the labels of the best whole match that begins with them.
type Rest<'a> = &'a dyn Fn(&[Label]) -> Option<Vec<Label>>;

/// The result for the rows of one key, which are in order.
pub fn results(clause: &Clause, rows: &[Row]) -> Result<Vec<ResultRow>, Stop> {
    let (mut results, mut start, mut number, mut covered) = (Vec::new(), 0, 1, 0);
    let is_one_row = matches!(clause.output, Output::OneRow | Output::Timeouts);
    while let Some(first) = rows.get(start) {
        let deadline = clause.within.map_or(i64::MAX, |within| first.time + within);
        let mut attempt = Attempt {
            clause,
            rows,
            start,
            end: rows.partition_point(|row| row.time < deadline),
            number: Some(number),
            tries: Cell::new(0),
            unfinished: RefCell::new(None),
        };
        let found = attempt.walk(&clause.pattern, false, &[], &|labels| Some(labels.to_vec()));
        if attempt.tries.get() > PATIENCE {
            return Err(Stop::TooSlow);
        }
        let mut emit = |row: &Row, time: Option<i64>, measures: Vec<Option<String>>| {
            let own = [row.key, row.id].map(|n| Some(n.to_string()));
            let own = own.into_iter().take(if is_one_row { 1 } else { 2 });
            let values = own.chain([time.map(|time| time.to_string())]).chain(measures);
            let values: Vec<_> = values.map(|value| value.unwrap_or("NULL".to_owned())).collect();
            results.push(ResultRow { key: row.key, time, text: values.join(" ") });
        };
        let Some(labels) = found else {
            match (clause.output, attempt.unfinished.take()) {
                (Output::Timeouts, Some(labels)) => {
                    attempt.number = None;
                    emit(first, Some(deadline), attempt.measures(&labels, labels.len()));
                }
                (Output::Unmatched, _) if start >= covered => {
                    emit(first, None, vec![None; clause.measures.len()]);
                }
                _ => {}
            }
            start += 1;
            continue;
        };
        let length = labels.len().max(1);
        let time = Some(rows[start + length - 1].time);
        if is_one_row || labels.is_empty() && clause.output != Output::OmitEmpty {
            emit(first, time, attempt.measures(&labels, labels.len()));
        } else {
            for at in (0..labels.len()).filter(|&at| !labels[at].1) {
                emit(&rows[start + at], time, attempt.measures(&labels, at + 1));
            }
        }
        (number, covered) = (number + 1, covered.max(start + length));
        let target = match clause.skip {
            _ if labels.is_empty() => Some(1),
            Skip::NextRow => Some(1),
            Skip::PastLastRow => Some(length),
            Skip::First(set) => attempt.places(&labels, Some(set)).first().copied(),
            Skip::Last(set) => attempt.places(&labels, Some(set)).last().copied(),
        };
        start += target.filter(|&rows| rows > 0).ok_or(Stop::BadSkip)?;
    }
    Ok(results)
}

/// The search for a match from one row.
struct Attempt<'a> {
    clause: &'a Clause,
    rows: &'a [Row],
    start: usize,
    /// The first row that is too late for WITHIN.
    end: usize,
    number: Option<i64>,
    tries: Cell<u32>,
    /// The first way that took all the rows up to `end`, and needed more.
    unfinished: RefCell<Option<Vec<Label>>>,
}

impl Attempt<'_> {
    fn walk(
        &self,
        pattern: &Pattern,
        hide: bool,
        so_far: &[Label],
        rest: Rest,
    ) -> Option<Vec<Label>> {
        self.tries.set(self.tries.get() + 1);
        if self.tries.get() > PATIENCE {
            return None;
        }
        let at = self.start + so_far.len();
        if at == self.end && matches!(pattern, Pattern::Variable(_) | Pattern::End) {
            self.unfinished.borrow_mut().get_or_insert_with(|| so_far.to_vec());
        }
        match pattern {
            Pattern::Variable(variable) => {
                let labels = [so_far, &[(*variable, hide)]].concat();
                let (_, all) = self.clause.conditions.iter().find(|it| it.0 == *variable)?;
                let fits = at < self.end && all.iter().all(|it| self.holds(it, &labels));
                fits.then(|| rest(&labels))?
            }
            Pattern::Start => (at == 0).then(|| rest(so_far))?,
            Pattern::End => (at == self.rows.len()).then(|| rest(so_far))?,
            Pattern::Exclude(inner) => self.walk(inner, true, so_far, rest),
            Pattern::Sequence(parts) => self.in_turn(&Vec::from_iter(parts), hide, so_far, rest),
            Pattern::Alternatives(options) => {
                options.iter().find_map(|option| self.walk(option, hide, so_far, rest))
            }
            Pattern::Permute(parts) => orders(&Vec::from_iter(parts))
                .iter()
                .find_map(|order| self.in_turn(order, hide, so_far, rest)),
            Pattern::Repeat { .. } => self.repeat(pattern, 0, hide, so_far, rest),
        }
    }

    fn in_turn(
        &self,
        parts: &[&Pattern],
        hide: bool,
        so_far: &[Label],
        rest: Rest,
    ) -> Option<Vec<Label>> {
        let [first, others @ ..] = parts else { return rest(so_far) };
        self.walk(first, hide, so_far, &|labels| self.in_turn(others, hide, labels, rest))
    }

    fn repeat(
        &self,
        pattern: &Pattern,
        done: usize,
        hide: bool,
        so_far: &[Label],
        rest: Rest,
    ) -> Option<Vec<Label>> {
        let Pattern::Repeat { body, min, max, greedy } = pattern else { unreachable!() };
        let again = || {
            self.walk(body, hide, so_far, &|labels| {
                // A round that is not required and takes no row is the last.
                match done >= *min && labels.len() == so_far.len() {
                    true => rest(labels),
                    false => self.repeat(pattern, done + 1, hide, labels, rest),
                }
            })
        };
        match greedy {
            _ if done < *min => again(),
            _ if Some(done) == *max => rest(so_far),
            true => again().or_else(|| rest(so_far)),
            false => rest(so_far).or_else(again),
        }
    }

    fn holds(&self, comparison: &Comparison, labels: &[Label]) -> bool {
        let value = |term| self.value(term, labels, labels.len());
        let sides = value(comparison.left).zip(value(comparison.right));
        sides.map_or(comparison.if_null, |(left, right)| match comparison.operator {
            "=" => left == right,
            "<>" => left != right,
            "<" => left < right,
            ">=" => left >= right,
            other => unreachable!("{other}"),
        })
    }

    fn measures(&self, labels: &[Label], seen: usize) -> Vec<Option<String>> {
        let show = |term: &Term| {
            self.value(*term, labels, seen).map(|value| match term {
                Term::Row { field: Field::Classifier, .. } => NAMES[value as usize].to_owned(),
                _ => value.to_string(),
            })
        };
        self.clause.measures.iter().map(show).collect()
    }

    /// Where in the match the rows of a variable or the subset are.
    fn places(&self, labels: &[Label], of: Option<usize>) -> Vec<usize> {
        let is_in = |variable| match of {
            Some(SUBSET) => self.clause.subset.contains(&variable),
            _ => of.is_none_or(|wanted| wanted == variable),
        };
        (0..labels.len()).filter(|&at| is_in(labels[at].0)).collect()
    }

    /// A running term sees only the first `seen` rows. A variable's name is given as its number.
    fn value(&self, term: Term, labels: &[Label], seen: usize) -> Option<i64> {
        let places =
            |of, is_final| self.places(if is_final { labels } else { &labels[..seen] }, of);
        match term {
            Term::Number(number) => Some(number),
            Term::Name(variable) => Some(variable as i64),
            Term::MatchNumber => self.number,
            Term::Aggregate { function, of, is_final } => {
                let places = places(of, is_final);
                let values = places.iter().filter_map(|at| self.rows[self.start + at].value);
                match function {
                    "COUNT" => Some(values.count() as i64),
                    "SUM" => values.reduce(|a, b| a + b),
                    "MIN" => values.min(),
                    "MAX" => values.max(),
                    other => unreachable!("{other}"),
                }
            }
            Term::Row { field, of, first, offset, shift, is_final } => {
                let mut places = places(of, is_final).into_iter();
                let place = if first { places.nth(offset) } else { places.nth_back(offset) }?;
                let at = (self.start + place).checked_add_signed(shift as isize)?;
                match field {
                    Field::Id => Some(self.rows.get(at)?.id),
                    Field::Value => self.rows.get(at)?.value,
                    Field::Classifier => Some(labels.get(at.checked_sub(self.start)?)?.0 as i64),
                }
            }
        }
    }
}

/// Every order of `parts`, as a dictionary would list them.
fn orders<'p>(parts: &[&'p Pattern]) -> Vec<Vec<&'p Pattern>> {
    if parts.is_empty() {
        return vec![Vec::new()];
    }
    let beginning_with = |at: usize| {
        let others = [&parts[..at], &parts[at + 1..]].concat();
        orders(&others).into_iter().map(move |order| [&[parts[at]], &order[..]].concat())
    };
    (0..parts.len()).flat_map(beginning_with).collect()
}
