//! MATCH_RECOGNIZE.
//!
//! An expression is first bound like any other, with its variables and navigations pending. It is
//! then split into what it reads of a match, and what it computes from that.

use super::call::sort_key;
use super::expr::{Clause, ExprBinder, Pending};
use super::*;
use crate::expr::Op;
use crate::expr::aggregate::{Aggregate, Kind};
use crate::plan::pattern::{Automaton, Read, ReadKind, Recognize, Variable, Variables};
use crate::sql::ast::{Pattern, RowsPerMatch, Skip};

const ALL: Variables = Variables::MAX;

pub(super) struct PatternNames {
    /// The variables, and then the subsets.
    sets: Vec<(String, Variables)>,
    /// The type of MATCH_ROWTIME().
    time: DataType,
}

#[derive(Clone)]
pub(super) struct Navigation {
    kind: NavigationKind,
    is_final: bool,
    span: Span,
}

#[derive(Clone)]
enum NavigationKind {
    /// FIRST and LAST.
    Logical {
        from_first: bool,
        skip: usize,
    },
    /// PREV and NEXT.
    Physical(i64),
    /// With the variables of a `COUNT(A.*)`.
    Aggregate(Box<Aggregate>, Option<Variables>),
    Classifier(Option<Variables>),
    MatchNumber,
    MatchTime,
}

impl PatternNames {
    fn find(&self, name: &str) -> Option<Variables> {
        // Like functions and unlike columns, variables are found in any letter case if need be.
        let exact = self.sets.iter().find(|(other, _)| other == name);
        exact
            .or_else(|| self.sets.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)))
            .map(|it| it.1)
    }

    fn require(&self, name: &ast::Name) -> Result<Variables> {
        self.find(&name.text).ok_or_else(|| {
            let error = Error::sql(format!("`{}` is not a variable of the pattern", name.text))
                .at(&name.span);
            error.suggest(&name.text, self.sets.iter().map(|(name, _)| name))
        })
    }

    /// Numbers the variables as they first appear.
    fn number(&mut self, pattern: &Pattern<ast::Name>) -> Result<Pattern<usize>> {
        let mut all = |parts: &[Pattern<ast::Name>]| {
            parts.iter().map(|it| self.number(it)).collect::<Result<Vec<_>>>()
        };
        Ok(match pattern {
            Pattern::Start => Pattern::Start,
            Pattern::End => Pattern::End,
            Pattern::Sequence(parts) => Pattern::Sequence(all(parts)?),
            Pattern::Alternatives(parts) => Pattern::Alternatives(all(parts)?),
            Pattern::Permute(parts) => Pattern::Permute(all(parts)?),
            Pattern::Exclude(inner) => Pattern::Exclude(Box::new(self.number(inner)?)),
            Pattern::Repeat { pattern, min, max, greedy } => Pattern::Repeat {
                pattern: Box::new(self.number(pattern)?),
                min: *min,
                max: *max,
                greedy: *greedy,
            },
            Pattern::Variable(name) => {
                let number = self
                    .sets
                    .iter()
                    .position(|(other, _)| *other == name.text)
                    .unwrap_or(self.sets.len());
                if number == Variables::BITS as usize {
                    return Err(Error::sql(format!("a pattern can have up to {number} variables"))
                        .at(&name.span));
                } else if number == self.sets.len() {
                    self.sets.push((name.text.clone(), 1 << number));
                }
                Pattern::Variable(number)
            }
        })
    }
}

impl ExprBinder<'_, '_> {
    /// `A.price`, and how many parts of the path that took.
    pub fn pattern_column(&mut self, path: &[ast::Name]) -> Result<Option<(Expr, usize)>> {
        let (Some(names), [variable, rest @ ..]) = (self.pattern, path) else { return Ok(None) };
        if rest.is_empty()
            || names.find(&variable.text).is_none() && self.scope.find(path)?.is_some()
        {
            return Ok(None);
        }
        let variables = names.require(variable)?;
        let column = self.scope.plan.column(self.scope.index_of(&rest[0])?);
        let ty = column.ty.clone();
        Ok(Some((self.defer(Pending::Variable(variables), vec![column], ty, true), 2)))
    }

    /// None unless this is a pattern, and the call one that means something of its own there.
    pub fn pattern_call(&mut self, call: &ast::Call, span: &Span) -> Result<Option<Expr>> {
        let Some(names) = self.pattern else { return Ok(None) };
        let name = call.name.as_str();
        let variable =
            |expr: &ast::Expr| match &expr.kind {
                ast::ExprKind::Column(path) if path.len() == 1 => names.require(&path[0]),
                _ => Err(Error::sql("CLASSIFIER takes the name of a variable or a subset")
                    .at(&expr.span)),
            };
        let (kind, args, ty) = match (name, &call.args[..]) {
            ("FIRST" | "LAST" | "PREV" | "NEXT", [value, offset @ ..]) if offset.len() <= 1 => {
                let offset =
                    offset.first().map(|offset| self.count(offset, "the offset")).transpose()?;
                let kind = match name {
                    "PREV" => NavigationKind::Physical(-offset.unwrap_or(1)),
                    "NEXT" => NavigationKind::Physical(offset.unwrap_or(1)),
                    _ => NavigationKind::Logical {
                        from_first: name == "FIRST",
                        skip: offset.unwrap_or(0) as usize,
                    },
                };
                let value = self.bind(value)?;
                (kind, vec![value.clone()], value.ty)
            }
            ("CLASSIFIER", [] | [_]) => (
                NavigationKind::Classifier(call.args.first().map(variable).transpose()?),
                Vec::new(),
                DataType::STRING,
            ),
            ("MATCH_NUMBER", []) => (NavigationKind::MatchNumber, Vec::new(), DataType::BigInt),
            ("MATCH_ROWTIME", [] | [_]) if names.time.is_timestamp() => {
                (NavigationKind::MatchTime, Vec::new(), names.time.clone())
            }
            ("MATCH_ROWTIME", _) => {
                return Err(
                    Error::sql("MATCH_ROWTIME() needs a time as the first sort key").at(span)
                );
            }
            ("MATCH_PROCTIME", []) => {
                return Ok(Some(Expr::leaf(
                    Op::Now { attribute: true },
                    DataType::TimestampLtz(3),
                    false,
                )));
            }
            (
                "FIRST" | "LAST" | "PREV" | "NEXT" | "CLASSIFIER" | "MATCH_NUMBER"
                | "MATCH_PROCTIME",
                _,
            ) => {
                return Err(wrong_argument_count(name, span));
            }
            _ if self.binder.is_aggregate(name) => {
                let aggregate = self.aggregate(call, span, false)?;
                let (input, ty) = (aggregate.input.clone(), aggregate.ty.clone());
                let star = call.star_of.as_ref().map(|name| names.require(name)).transpose()?;
                (NavigationKind::Aggregate(Box::new(aggregate), star), vec![input], ty)
            }
            _ => return Ok(None),
        };
        let nullable =
            !matches!(&kind, NavigationKind::Aggregate(call, _) if call.kind == Kind::Count);
        let navigation = Navigation { kind, is_final: call.is_final, span: span.clone() };
        Ok(Some(self.defer(Pending::Navigation(navigation), args, ty, nullable)))
    }
}

impl Binder<'_> {
    pub(super) fn match_recognize(&mut self, clause: &ast::MatchRecognize) -> Result<Plan> {
        let span = &clause.span;
        let scope = self.from(&clause.input, &[])?;
        let mut binder = ExprBinder::simple(self, &scope, "MATCH_RECOGNIZE");
        let keys = binder.bind_all(
            clause.partition_by.iter().chain(clause.order_by.iter().map(|key| &key.expr)),
        )?;
        let (input, keys) = scope.plan.extend(keys);
        let (partition, order) = keys.split_at(clause.partition_by.len());
        let time = order.first().map_or(DataType::Null, |&column| input.fields[column].ty.clone());
        let within =
            clause.within.as_ref().map(|limit| match binder.constant(limit, "WITHIN")? {
                _ if !time.is_timestamp() => {
                    Err(Error::sql("WITHIN needs a time as the first sort key").at(&limit.span))
                }
                (Value::Int(millis @ 1..Windows::MAX_MILLIS), DataType::IntervalMillis) => {
                    Ok(millis)
                }
                _ => Err(Error::sql("WITHIN must be a positive interval, in days or less")
                    .at(&limit.span)),
            });
        let within = within.transpose()?;
        if clause.rows_per_match == RowsPerMatch::OneShowTimeouts && within.is_none() {
            return Err(
                Error::sql("SHOW TIMEOUT MATCHES needs a WITHIN after the pattern").at(span)
            );
        }

        let mut names = PatternNames { sets: Vec::new(), time };
        let automaton =
            Automaton::compile(&names.number(&clause.pattern)?).map_err(|error| error.at(span))?;
        let always = |(name, _): &(String, _)| Variable {
            name: name.clone(),
            local: Expr::boolean(true),
            rest: Expr::boolean(true),
        };
        let mut variables: Vec<_> = names.sets.iter().map(always).collect();
        for (name, members) in &clause.subsets {
            if names.sets.iter().any(|(other, _)| *other == name.text) {
                return Err(Error::sql(format!(
                    "`{}` is already a variable or a subset",
                    name.text
                ))
                .at(&name.span));
            }
            let set = members
                .iter()
                .try_fold(0, |set, member| Ok::<_, Error>(set | names.require(member)?))?;
            names.sets.push((name.text.clone(), set));
        }
        let skip = match &clause.skip {
            Skip::ToNextRow => Skip::ToNextRow,
            Skip::PastLastRow => Skip::PastLastRow,
            Skip::ToFirst(name) => Skip::ToFirst(names.require(name)?),
            Skip::ToLast(name) => Skip::ToLast(names.require(name)?),
        };

        binder.pattern = Some(&names);
        binder.clause = Clause { aggregates: true, ..binder.clause };
        let (mut columns, mut condition_reads, mut defined) = (Vec::new(), Vec::new(), 0);
        for (name, condition) in &clause.definitions {
            let set = names.require(name)?;
            let problem = match () {
                () if !variables.iter().any(|it| it.name.eq_ignore_ascii_case(&name.text)) => {
                    Some("is a subset, and cannot be defined")
                }
                () if defined & set != 0 => Some("is defined twice"),
                () => None,
            };
            if let Some(problem) = problem {
                return Err(Error::sql(format!("`{}` {problem}", name.text)).at(&name.span));
            }
            defined |= set;
            let condition = binder.condition(condition)?;
            let mut splitter = Splitter {
                pending: &binder.pending,
                columns: &mut columns,
                reads: &mut condition_reads,
                defining: set,
                span,
            };
            let (local, rest): (Vec<_>, Vec<_>) =
                condition.into_conjuncts().into_iter().partition(|it| splitter.is_local(it));
            let variable = &mut variables[set.trailing_zeros() as usize];
            variable.local = splitter.on_row(&Expr::and(local), &mut Vec::new())?;
            variable.rest = splitter.split(&Expr::and(rest))?;
        }

        let measures = binder.bind_all(clause.measures.iter().map(|(expr, _)| expr))?;
        let mut output_reads = Vec::new();
        let mut splitter = Splitter {
            pending: &binder.pending,
            columns: &mut columns,
            reads: &mut output_reads,
            defining: 0,
            span,
        };
        let is_one_row =
            matches!(clause.rows_per_match, RowsPerMatch::One | RowsPerMatch::OneShowTimeouts);
        let mut before = if is_one_row { partition.to_vec() } else { keys.clone() };
        before.retain({
            let mut seen = std::collections::HashSet::new();
            move |column| seen.insert(*column)
        });
        let others = scope
            .columns
            .iter()
            .filter(|it| !it.merged && !is_one_row && !keys.contains(&it.index));
        let mut outputs = Vec::new();
        for column in before.iter().copied().chain(others.map(|it| it.index)) {
            outputs
                .push((splitter.copy(&input.column(column))?, input.fields[column].name.clone()));
        }
        for (at, (expr, (_, name))) in measures.iter().zip(&clause.measures).enumerate() {
            if outputs.iter().any(|(_, other)| *other == name.text) {
                return Err(Error::sql(format!("the result already has a column `{}`", name.text))
                    .at(&name.span));
            }
            outputs.insert(before.len() + at, (splitter.split(expr)?, name.text.clone()));
        }
        let recognize = Recognize {
            partition: partition.to_vec(),
            order: clause
                .order_by
                .iter()
                .zip(order)
                .map(|(key, &column)| sort_key(key, column))
                .collect(),
            domain: None,
            columns,
            automaton,
            variables,
            condition_reads,
            outputs,
            output_reads,
            measures: before.len()..before.len() + measures.len(),
            rows_per_match: clause.rows_per_match,
            skip,
            within,
        };
        Ok(input.then(Operator::Recognize(Box::new(recognize)), span))
    }
}

/// Splits the expressions of one condition, or of the output.
struct Splitter<'a> {
    pending: &'a [Pending],
    columns: &'a mut Vec<usize>,
    reads: &'a mut Vec<Read>,
    /// The variable whose condition this is; none for the output.
    defining: Variables,
    span: &'a Span,
}

impl Splitter<'_> {
    fn pending(&self, expr: &Expr) -> Option<&Pending> {
        if let Op::Pending(index) = expr.op { self.pending.get(index) } else { None }
    }

    /// Whether it reads only the row that is being tried.
    fn is_local(&self, expr: &Expr) -> bool {
        let is_other = |index: usize| !matches!(self.pending[index], Pending::Variable(set) if set & self.defining != 0);
        !expr.any(&|op| matches!(op, Op::Pending(index) if is_other(*index)))
    }

    /// The expression on one stored row. `named` receives the variables that it mentions.
    fn on_row(&mut self, expr: &Expr, named: &mut Vec<Variables>) -> Result<Expr> {
        let column = match (&expr.op, self.pending(expr)) {
            (Op::Column(column), _) => {
                named.push(ALL);
                *column
            }
            (_, Some(Pending::Variable(set))) => {
                named.push(*set);
                expr.args[0].as_column().unwrap_or_default()
            }
            (
                _,
                Some(Pending::Navigation(Navigation {
                    kind: NavigationKind::Classifier(set), ..
                })),
            ) => {
                named.extend(*set);
                return Ok(Expr::leaf(Op::Column(0), DataType::STRING, true));
            }
            (_, Some(Pending::Navigation(inner))) => {
                let message = "this cannot be nested here: only FIRST or LAST may stand directly inside PREV or NEXT";
                return Err(Error::sql(message).at(&inner.span));
            }
            _ => {
                let args =
                    expr.args.iter().map(|arg| self.on_row(arg, named)).collect::<Result<_>>()?;
                return Ok(Expr {
                    args,
                    op: expr.op.clone(),
                    ty: expr.ty.clone(),
                    nullable: expr.nullable,
                });
            }
        };
        let place = place_in(self.columns, column);
        Ok(Expr::leaf(Op::Column(place + 1), expr.ty.clone(), true))
    }

    /// The argument of a navigation or an aggregate, and the one variable that it is about.
    fn argument(
        &mut self,
        expr: &Expr,
        star: Option<Variables>,
        span: &Span,
    ) -> Result<(Expr, Variables)> {
        let mut named = Vec::from_iter(star);
        let value = self.on_row(expr, &mut named)?;
        named.dedup();
        match named[..] {
            [] => Ok((value, ALL)),
            [variables] => Ok((value, variables)),
            _ => {
                Err(Error::sql("all the columns in here must be of the same pattern variable")
                    .at(span))
            }
        }
    }

    fn add(&mut self, read: Read, like: &Expr) -> Expr {
        Expr::leaf(Op::Column(place_in(self.reads, read)), like.ty.clone(), true)
    }

    /// A column of the row that is being given out.
    fn copy(&mut self, column: &Expr) -> Result<Expr> {
        let value = self.on_row(column, &mut Vec::new())?;
        Ok(self.add(
            Read { kind: ReadKind::Current { shift: 0, value }, variables: ALL, is_final: false },
            column,
        ))
    }

    fn split(&mut self, expr: &Expr) -> Result<Expr> {
        let navigation_of = |this: &Self, expr: &Expr| match this.pending(expr) {
            Some(Pending::Navigation(it)) if !matches!(it.kind, NavigationKind::Classifier(_)) => {
                Some(it.clone())
            }
            _ => None,
        };
        if !matches!(expr.op, Op::Column(_) | Op::Pending(_)) {
            let args = expr.args.iter().map(|arg| self.split(arg)).collect::<Result<_>>()?;
            return Ok(Expr {
                args,
                op: expr.op.clone(),
                ty: expr.ty.clone(),
                nullable: expr.nullable,
            });
        }
        let (shift, inner) = match navigation_of(self, expr) {
            Some(Navigation { kind: NavigationKind::Physical(shift), .. }) => {
                (shift, &expr.args[0])
            }
            _ => (0, expr),
        };
        let navigation = navigation_of(self, inner);
        let span = navigation_of(self, expr).map_or(self.span.clone(), |it| it.span);
        let is_final = navigation.as_ref().is_some_and(|it| it.is_final);
        let is_time =
            matches!(navigation, Some(Navigation { kind: NavigationKind::MatchTime, .. }));
        if self.defining != 0 && (is_final || is_time) {
            return Err(Error::sql("DEFINE cannot look at the finished match").at(&span));
        }
        let (kind, variables) = match navigation.map(|it| it.kind) {
            Some(NavigationKind::Logical { from_first, skip }) => {
                self.row_read(&inner.args[0], from_first, skip, shift, &span)?
            }
            Some(NavigationKind::Aggregate(call, star)) if inner == expr => {
                let (input, variables) = self.argument(&expr.args[0], star, &span)?;
                (ReadKind::Aggregate(Aggregate { input, ..*call }), variables)
            }
            Some(NavigationKind::MatchNumber) if inner == expr => (ReadKind::MatchNumber, ALL),
            Some(NavigationKind::MatchTime) if inner == expr => (ReadKind::MatchTime, ALL),
            _ => self.row_read(inner, false, 0, shift, &span)?,
        };
        Ok(self.add(Read { kind, variables, is_final }, expr))
    }

    fn row_read(
        &mut self,
        expr: &Expr,
        from_first: bool,
        skip: usize,
        shift: i64,
        span: &Span,
    ) -> Result<(ReadKind, Variables)> {
        let (value, variables) = self.argument(expr, None, span)?;
        // While a match is sought, only the variables of its rows so far are known.
        let is_unknown = self.defining != 0 && shift != 0 && !value.reads_only(|column| column > 0);
        let (skip, shift) = match is_unknown {
            true if variables == ALL
                && !from_first
                && shift < 0
                && value.reads_only(|column| column == 0) =>
            {
                (skip + shift.unsigned_abs() as usize, 0)
            }
            true => {
                return Err(Error::sql(
                    "in DEFINE, CLASSIFIER() can only be shifted by PREV(CLASSIFIER(), n)",
                )
                .at(span));
            }
            false => (skip, shift),
        };
        let is_current = variables & self.defining != 0 && !from_first && skip == 0;
        let kind = if is_current {
            ReadKind::Current { shift, value }
        } else {
            ReadKind::Row { from_first, skip, shift, value }
        };
        Ok((kind, variables))
    }
}
