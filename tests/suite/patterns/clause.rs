//! A MATCH_RECOGNIZE clause as data: how one is drawn at random, and how it is written in SQL.

use std::fmt::{self, Display};

use fastrand::Rng;

use super::interval;

/// The variables, and then the one subset.
pub const NAMES: [&str; 5] = ["A", "B", "C", "D", "U"];
pub const SUBSET: usize = 4;

pub struct Clause {
    pub pattern: Pattern,
    /// For each variable in the pattern, comparisons that must all hold.
    pub conditions: Vec<(usize, Vec<Comparison>)>,
    pub subset: Vec<usize>,
    pub measures: Vec<Term>,
    pub output: Output,
    pub skip: Skip,
    pub within: Option<i64>,
}

pub enum Pattern {
    Variable(usize),
    Start,
    End,
    Sequence(Vec<Pattern>),
    Alternatives(Vec<Pattern>),
    Permute(Vec<Pattern>),
    Exclude(Box<Pattern>),
    Repeat { body: Box<Pattern>, min: usize, max: Option<usize>, greedy: bool },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    OneRow,
    Timeouts,
    ShowEmpty,
    OmitEmpty,
    Unmatched,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Skip {
    NextRow,
    PastLastRow,
    First(usize),
    Last(usize),
}

pub struct Comparison {
    pub left: Term,
    pub operator: &'static str,
    pub right: Term,
    /// What it gives when a side is NULL.
    pub if_null: bool,
}

/// `of` is an index into [`NAMES`], or else all rows count.
#[derive(Clone, Copy)]
pub enum Term {
    Number(i64),
    Name(usize),
    Row { field: Field, of: Option<usize>, first: bool, offset: usize, shift: i64, is_final: bool },
    Aggregate { function: &'static str, of: Option<usize>, is_final: bool },
    MatchNumber,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Id,
    Value,
    Classifier,
}

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

impl Clause {
    pub fn random(rng: &mut Rng) -> Clause {
        // Half the clauses are made for runs to merge: they have loops, and remember nothing.
        let (mut used, merges) = (Vec::new(), rng.bool());
        let pattern = loop {
            let depth = rng.u32(1..=3);
            let pattern = if merges {
                Pattern::looping(rng, &mut used)
            } else {
                Pattern::random(rng, depth, &mut used)
            };
            if !used.is_empty() {
                break pattern;
            }
        };
        used.sort_unstable();
        used.dedup();
        let subset = rng.choose_multiple(used.iter().copied(), 2);
        let sets = [&used[..], &[SUBSET]].concat();
        let is_plain = merges || rng.u8(..4) == 0;
        let mut condition = |&variable: &usize| {
            let count =
                pick(rng, if merges && variable == 1 { &[0, 1] } else { &[0, 1, 1, 1, 1, 2] });
            (variable, (0..count).map(|_| Comparison::random(rng, &sets, is_plain)).collect())
        };
        let conditions = used.iter().map(&mut condition).collect();
        let mut measures = vec![Term::edge(Field::Id, true), Term::edge(Field::Id, false)];
        measures.extend(used.iter().map(|&variable| Term::Aggregate {
            function: "SUM",
            of: Some(variable),
            is_final: false,
        }));
        measures.extend((0..rng.usize(..3)).map(|_| Term::random(rng, &sets, true)));
        let output = {
            use Output::*;
            pick(
                rng,
                &[OneRow, OneRow, OneRow, Timeouts, Timeouts, ShowEmpty, OmitEmpty, Unmatched],
            )
        };
        // A variable that comes late in the pattern is less often an error to skip to.
        let late = pick(rng, &sets).max(pick(rng, &used));
        let skip = {
            use Skip::*;
            pick(rng, &[NextRow, NextRow, PastLastRow, PastLastRow, First(late), Last(late)])
        };
        let pattern = match skip {
            Skip::First(set) | Skip::Last(set) if rng.u8(..4) > 0 => {
                let target = Pattern::Variable(if set == SUBSET { subset[0] } else { set });
                let mut parts = vec![Pattern::Variable(used[0]), pattern];
                parts.insert(rng.usize(1..=2), target);
                Pattern::Sequence(parts)
            }
            _ => pattern,
        };
        let within = (output == Output::Timeouts || rng.u8(..3) > 0)
            .then(|| rng.i64(if merges { 3..12 } else { 1..12 }));
        Clause { pattern, conditions, subset, measures, output, skip, within }
    }

    /// What stands between the parentheses. The time of the match is the first measure, `t`.
    pub fn sql(&self, time: &str) -> String {
        let measures = self.measures.iter().enumerate().map(|(n, term)| format!("{term} AS m{n}"));
        let output = match self.output {
            Output::OneRow => "ONE ROW PER MATCH",
            Output::Timeouts => "ONE ROW PER MATCH SHOW TIMEOUT MATCHES",
            Output::ShowEmpty => "ALL ROWS PER MATCH SHOW EMPTY MATCHES",
            Output::OmitEmpty => "ALL ROWS PER MATCH OMIT EMPTY MATCHES",
            Output::Unmatched => "ALL ROWS PER MATCH WITH UNMATCHED ROWS",
        };
        let skip = match self.skip {
            Skip::NextRow => "TO NEXT ROW".to_owned(),
            Skip::PastLastRow => "PAST LAST ROW".to_owned(),
            Skip::First(set) => format!("TO FIRST {}", NAMES[set]),
            Skip::Last(set) => format!("TO LAST {}", NAMES[set]),
        };
        let conditions = self.conditions.iter().map(|(variable, all)| {
            let all = if all.is_empty() { "TRUE".to_owned() } else { join(all, " AND ") };
            format!("{} AS {all}", NAMES[*variable])
        });
        format!(
            "PARTITION BY k ORDER BY {time}, id\nMEASURES MATCH_ROWTIME() AS t, {}\n{output}\n\
             AFTER MATCH SKIP {skip}\nPATTERN ({}) {}\nSUBSET U = ({})\nDEFINE {}",
            join(measures, ", "),
            self.pattern,
            self.within.map_or(String::new(), |millis| format!("WITHIN {}", interval(millis))),
            join(self.subset.iter().map(|&variable| NAMES[variable]), ", "),
            join(conditions, ", "),
        )
    }
}

impl Pattern {
    /// A loop that needs more after it, sometimes with a short way round it.
    fn looping(rng: &mut Rng, used: &mut Vec<usize>) -> Pattern {
        used.extend([1, 2]);
        let (body, min, greedy) = (Box::new(Pattern::Variable(1)), rng.usize(..3), rng.bool());
        let mut parts =
            vec![Pattern::Repeat { body, min, max: None, greedy }, Pattern::Variable(2)];
        for _ in 0..rng.usize(..3) {
            parts.insert(rng.usize(..=parts.len()), Pattern::random(rng, 0, used));
        }
        let mut options = vec![Pattern::Sequence(parts)];
        if rng.bool() {
            options.insert(rng.usize(..2), Pattern::random(rng, 1, used));
        }
        Pattern::Alternatives(options)
    }

    fn random(rng: &mut Rng, depth: u32, used: &mut Vec<usize>) -> Pattern {
        let mut parts = |rng: &mut Rng, most: usize| -> Vec<_> {
            (0..rng.usize(2..=most)).map(|_| Pattern::random(rng, depth - 1, used)).collect()
        };
        let body = match if depth == 0 { rng.u8(..30) } else { rng.u8(22..60) } {
            0 => Pattern::Start,
            1 => Pattern::End,
            2 => Pattern::Sequence(Vec::new()),
            30..46 => Pattern::Sequence(parts(rng, 3)),
            46..55 => Pattern::Alternatives(parts(rng, 3)),
            55..58 => Pattern::Permute(parts(rng, if depth == 1 { 3 } else { 2 })),
            58.. => Pattern::Exclude(Box::new(Pattern::random(rng, depth - 1, used))),
            _ => {
                used.push(rng.usize(..SUBSET));
                Pattern::Variable(used[used.len() - 1])
            }
        };
        let (min, max) = match rng.u8(..if depth == 0 { 14 } else { 24 }) {
            0 | 1 => (0, None),
            2..=4 => (1, None),
            5 => (0, Some(1)),
            6 => pick(rng, &[(2, None), (2, Some(2)), (0, Some(2)), (1, Some(3)), (0, Some(0))]),
            _ => return body,
        };
        Pattern::Repeat { body: Box::new(body), min, max, greedy: rng.u8(..3) > 0 }
    }
}

impl Comparison {
    fn random(rng: &mut Rng, sets: &[usize], is_plain: bool) -> Comparison {
        let (value, number) = (Term::edge(Field::Value, false), Term::Number(rng.i64(0..4)));
        let (left, right) = match (!is_plain && rng.bool()).then(|| Term::random(rng, sets, false))
        {
            None => (value, number),
            Some(term @ Term::Row { field: Field::Classifier, .. }) => {
                (term, Term::Name(rng.usize(..SUBSET)))
            }
            Some(term) => (term, pick(rng, &[value, number])),
        };
        let operator = pick(rng, &["=", "<>", "<", ">="]);
        Comparison { left, operator, right, if_null: rng.bool() }
    }
}

impl Term {
    /// Of the first or the last row so far.
    fn edge(field: Field, first: bool) -> Term {
        Term::Row { field, of: None, first, offset: 0, shift: 0, is_final: false }
    }

    fn random(rng: &mut Rng, sets: &[usize], is_measure: bool) -> Term {
        let (of, is_final) = (rng.bool().then(|| pick(rng, sets)), is_measure && rng.bool());
        let (first, offset) = (rng.u8(..3) == 0, pick(rng, &[0, 0, 0, 1, 2]));
        let shift = pick(rng, &[0, 0, 0, 0, -1, -1, -2, 1, 2]);
        let field = Field::Classifier;
        match rng.u8(..10) {
            0 => Term::MatchNumber,
            1..=3 => Term::Aggregate {
                function: pick(rng, &["COUNT", "SUM", "MIN", "MAX"]),
                of,
                is_final,
            },
            4 if is_measure || shift == 0 => {
                Term::Row { field, of, first, offset, shift, is_final }
            }
            4 => Term::Row { field, of: None, first: false, offset, shift: -shift.abs(), is_final },
            _ => Term::Row { field: Field::Value, of, first, offset, shift, is_final },
        }
    }
}

fn join(parts: impl IntoIterator<Item: Display>, separator: &str) -> String {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join(separator)
}

impl Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Pattern::Variable(variable) => f.write_str(NAMES[*variable]),
            Pattern::Start => f.write_str("^"),
            Pattern::End => f.write_str("$"),
            Pattern::Sequence(parts) => write!(f, "({})", join(parts, " ")),
            Pattern::Alternatives(parts) => write!(f, "({})", join(parts, " | ")),
            Pattern::Permute(parts) => write!(f, "PERMUTE({})", join(parts, ", ")),
            Pattern::Exclude(inner) => write!(f, "{{- {inner} -}}"),
            Pattern::Repeat { body, min, max, greedy } => {
                let quantifier = match (min, max) {
                    (0, None) => "*".to_owned(),
                    (1, None) => "+".to_owned(),
                    (0, Some(1)) => "?".to_owned(),
                    (_, None) => format!("{{{min},}}"),
                    (_, Some(max)) if min == max => format!("{{{min}}}"),
                    (0, Some(max)) => format!("{{,{max}}}"),
                    (_, Some(max)) => format!("{{{min},{max}}}"),
                };
                write!(f, "{body}{quantifier}{}", if *greedy { "" } else { "?" })
            }
        }
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Comparison { left, operator, right, if_null } = self;
        write!(f, "({left} {operator} {right}){}", if *if_null { " IS NOT FALSE" } else { "" })
    }
}

impl Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = |of: Option<usize>| of.map_or(String::new(), |set| format!("{}.", NAMES[set]));
        let scope = |is_final| if is_final { "FINAL" } else { "RUNNING" };
        match *self {
            Term::Number(number) => write!(f, "{number}"),
            Term::Name(variable) => write!(f, "'{}'", NAMES[variable]),
            Term::MatchNumber => f.write_str("MATCH_NUMBER()"),
            Term::Aggregate { function, of, is_final } => {
                write!(f, "{} {function}({}v)", scope(is_final), prefix(of))
            }
            Term::Row { field, of, first, offset, shift, is_final } => {
                let mut text = match field {
                    Field::Id => prefix(of) + "id",
                    Field::Value => prefix(of) + "v",
                    Field::Classifier => format!("CLASSIFIER({})", of.map_or("", |set| NAMES[set])),
                };
                if first || offset > 0 || is_final {
                    let function = if first { "FIRST" } else { "LAST" };
                    text = format!("{} {function}({text}, {offset})", scope(is_final));
                }
                match shift {
                    0 => f.write_str(&text),
                    ..0 => write!(f, "PREV({text}, {})", -shift),
                    _ => write!(f, "NEXT({text}, {shift})"),
                }
            }
        }
    }
}
