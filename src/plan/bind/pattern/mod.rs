//! MATCH_RECOGNIZE.
//!
//! An expression is first bound like any other, with its variables and [`navigation`]s pending. It
//! is then [`split`] into what it reads of a match, and what it computes from that.

mod names;
mod navigation;
mod split;

pub(super) use names::PatternNames;
pub(super) use navigation::Navigation;

use self::split::Splitter;
use super::call::sort_key;
use super::expr::{Clause, ExprBinder};
use super::*;
use crate::plan::pattern::{Automaton, Recognize, Variable, Variables};
use crate::sql::ast::{MatchRecognize, RowsPerMatch, Skip};

impl Binder<'_> {
    pub(super) fn match_recognize(&mut self, clause: &MatchRecognize) -> Result<Plan> {
        let span = &clause.span;
        let scope = self.from(&clause.input, &[])?;
        let mut binder = ExprBinder::simple(self, &scope, "MATCH_RECOGNIZE");
        let keys = binder.bind_all(
            clause.partition_by.iter().chain(clause.order_by.iter().map(|key| &key.expr)),
        )?;
        let (input, keys) = scope.plan.extend(keys);
        let (partition, order) = keys.split_at(clause.partition_by.len());
        let time = order.first().map_or(DataType::Null, |&column| input.fields[column].ty.clone());
        let within = time_limit(&mut binder, clause, &time)?;

        let mut names = PatternNames { sets: Vec::new(), time };
        let automaton =
            Automaton::compile(&names.number(&clause.pattern)?).map_err(|error| error.at(span))?;
        let always = |(name, _): &(String, _)| Variable {
            name: name.clone(),
            local: Expr::boolean(true),
            rest: Expr::boolean(true),
        };
        let variables = names.sets.iter().map(always).collect();
        for (name, members) in &clause.subsets {
            names.add_subset(name, members)?;
        }
        let skip = match &clause.skip {
            Skip::ToNextRow => Skip::ToNextRow,
            Skip::PastLastRow => Skip::PastLastRow,
            Skip::ToFirst(name) => Skip::ToFirst(names.require(name)?),
            Skip::ToLast(name) => Skip::ToLast(names.require(name)?),
        };

        let order = clause.order_by.iter().zip(order).map(|(key, &column)| sort_key(key, column));
        let mut recognize = Recognize {
            partition: partition.to_vec(),
            order: order.collect(),
            domain: None,
            automaton,
            variables,
            rows_per_match: clause.rows_per_match,
            skip,
            within,
            // DEFINE and MEASURES fill these.
            columns: Vec::new(),
            condition_reads: Vec::new(),
            outputs: Vec::new(),
            output_reads: Vec::new(),
            measures: 0..0,
        };
        binder.pattern = Some(&names);
        binder.clause = Clause { aggregates: true, ..binder.clause };
        define(&mut binder, clause, &names, &mut recognize)?;
        measure(&mut binder, clause, &input, &mut recognize)?;
        Ok(input.then(Operator::Recognize(Box::new(recognize)), span))
    }
}

/// WITHIN, in milliseconds. `time` is the type of the first sort key.
fn time_limit(
    binder: &mut ExprBinder,
    clause: &MatchRecognize,
    time: &DataType,
) -> Result<Option<i64>> {
    let Some(limit) = &clause.within else {
        if clause.rows_per_match == RowsPerMatch::OneShowTimeouts {
            let message = "SHOW TIMEOUT MATCHES needs a WITHIN after the pattern";
            return Err(Error::sql(message).at(&clause.span));
        }
        return Ok(None);
    };
    let problem = match binder.constant(limit, "WITHIN")? {
        _ if !time.is_timestamp() => "needs a time as the first sort key",
        (Value::Int(millis @ 1..Windows::MAX_MILLIS), DataType::IntervalMillis) => {
            return Ok(Some(millis));
        }
        _ => "must be a positive interval, in days or less",
    };
    Err(Error::sql(format!("WITHIN {problem}")).at(&limit.span))
}

/// Gives the variables their conditions.
fn define(
    binder: &mut ExprBinder,
    clause: &MatchRecognize,
    names: &PatternNames,
    recognize: &mut Recognize,
) -> Result<()> {
    let mut defined: Variables = 0;
    for (name, condition) in &clause.definitions {
        let set = names.require(name)?;
        let fault = |problem| Err(Error::sql(format!("`{}` {problem}", name.text)).at(&name.span));
        let is_variable =
            recognize.variables.iter().any(|it| it.name.eq_ignore_ascii_case(&name.text));
        if !is_variable || clause.subsets.iter().any(|(subset, _)| subset == name) {
            return fault("is a subset, and cannot be defined");
        }
        if defined & set != 0 {
            return fault("is defined twice");
        }
        defined |= set;
        let condition = binder.condition(condition)?;
        let mut splitter = Splitter {
            pending: &binder.pending,
            columns: &mut recognize.columns,
            reads: &mut recognize.condition_reads,
            defining: set,
            span: &clause.span,
        };
        let (local, rest): (Vec<_>, Vec<_>) =
            condition.into_conjuncts().into_iter().partition(|it| splitter.is_local(it));
        let variable = &mut recognize.variables[set.trailing_zeros() as usize];
        variable.local = splitter.on_row(&Expr::and(local), &mut Vec::new())?;
        variable.rest = splitter.split(&Expr::and(rest))?;
    }
    Ok(())
}

/// Makes the outputs: the partition keys and then the measures. With ALL ROWS PER MATCH, the sort
/// keys stand between them, and the input's other columns follow.
fn measure(
    binder: &mut ExprBinder,
    clause: &MatchRecognize,
    input: &Plan,
    recognize: &mut Recognize,
) -> Result<()> {
    let measures = binder.bind_all(clause.measures.iter().map(|(expr, _)| expr))?;
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for &column in &recognize.partition {
        place_in(&mut before, column);
    }
    if !matches!(clause.rows_per_match, RowsPerMatch::One | RowsPerMatch::OneShowTimeouts) {
        for key in &recognize.order {
            place_in(&mut before, key.column);
        }
        let shown = binder.scope.columns.iter().filter(|it| !it.merged).map(|it| it.index);
        after.extend(shown.filter(|column| !before.contains(column)));
    }

    let mut splitter = Splitter {
        pending: &binder.pending,
        columns: &mut recognize.columns,
        reads: &mut recognize.output_reads,
        defining: 0,
        span: &clause.span,
    };
    let outputs = &mut recognize.outputs;
    for &column in before.iter().chain(&after) {
        outputs.push((splitter.copy(&input.column(column))?, input.fields[column].name.clone()));
    }
    for (at, (expr, (_, name))) in measures.iter().zip(&clause.measures).enumerate() {
        if outputs.iter().any(|(_, other)| *other == name.text) {
            let message = format!("the result already has a column `{}`", name.text);
            return Err(Error::sql(message).at(&name.span));
        }
        outputs.insert(before.len() + at, (splitter.split(expr)?, name.text.clone()));
    }
    recognize.measures = before.len()..before.len() + measures.len();
    Ok(())
}
