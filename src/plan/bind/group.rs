//! GROUP BY: keys, aggregates, grouping sets, and the older windows that stand among the keys.

use super::expr::{Clause, ExprBinder, Pending};
use super::*;
use crate::expr::aggregate::Aggregate;
use crate::expr::{Comparison, Op};

pub(super) const FUNCTIONS: &[&str] = &[
    "GROUPING",
    "GROUPING_ID",
    "GROUP_ID",
    "TUMBLE_START",
    "TUMBLE_END",
    "TUMBLE_ROWTIME",
    "TUMBLE_PROCTIME",
    "HOP_START",
    "HOP_END",
    "HOP_ROWTIME",
    "HOP_PROCTIME",
    "SESSION_START",
    "SESSION_END",
    "SESSION_ROWTIME",
    "SESSION_PROCTIME",
];

/// A bound GROUP BY.
#[derive(Default)]
pub(super) struct Groups {
    keys: Vec<Expr>,
    /// Places in `keys`.
    sets: Vec<Vec<usize>>,
    window: Option<GroupWindow>,
    span: Span,
}

/// `GROUP BY TUMBLE(ts, ..)`.
struct GroupWindow {
    function: String,
    args: Vec<Expr>,
    time: usize,
    windows: Windows,
    span: Span,
}

impl Groups {
    /// An aggregate for each set. All give the same columns: every key, NULL if the set lacks it; the
    /// three of the window, if there is one; the calls; and the number of the set.
    fn aggregate(
        &self,
        input: &Plan,
        keys: Vec<Expr>,
        calls: &[Aggregate],
        ttl: Ttl,
        settings: &Settings,
    ) -> Plan {
        let (mut input, mut columns) = input.extend(keys);
        let mut sets = self.sets.clone();
        if let Some(GroupWindow { time, windows, span, .. }) = &self.window {
            let partition = if let Shape::Session { .. } = windows.shape {
                columns.clone()
            } else {
                Vec::new()
            };
            sets.iter_mut().for_each(|set| set.extend(columns.len()..columns.len() + 3));
            columns.extend(input.width()..input.width() + 3);
            input = input.then(
                Operator::Window {
                    in_pieces: false,
                    time: *time,
                    windows: windows.clone(),
                    partition,
                    form: WindowForm::Group,
                },
                span,
            );
        }

        let branch = |(number, set): (usize, &Vec<usize>)| {
            let keys = set.iter().map(|&key| columns[key]).collect();
            let aggregation =
                Aggregation { keys, calls: calls.to_vec(), ttl, ..Aggregation::default() };
            let mut plan = input.then(Operator::Aggregate(aggregation), &self.span);
            // On a stream an aggregate waits for its first row, but not for one that cannot come.
            if columns.is_empty() && !settings.plans_as_format_1 && empty::is_empty(&input) {
                let row = calls.iter().map(Aggregate::of_nothing).collect();
                plan = table::constant(plan.fields.clone(), &[row], &self.span);
            }
            let key = |(key, &column): (usize, &usize)| match set.binary_search(&key) {
                Ok(place) => plan.item(place),
                Err(_) => {
                    (Expr::null(input.fields[column].ty.clone()), input.fields[column].name.clone())
                }
            };
            let number =
                (Expr::literal(Value::Int(number as i64), DataType::Int), "$set".to_owned());
            let results = (set.len()..plan.width()).map(|column| plan.item(column));
            plan.project(
                columns.iter().enumerate().map(key).chain(results).chain([number]).collect(),
            )
        };
        let mut branches: Vec<_> = sets.iter().enumerate().map(branch).collect();
        if branches.len() == 1 {
            branches.remove(0)
        } else {
            Node::new(Operator::Union, branches, &self.span)
        }
    }
}

impl ExprBinder<'_, '_> {
    /// One of [`FUNCTIONS`].
    pub fn group_call(&mut self, call: &ast::Call, span: &Span) -> Result<Expr> {
        if !self.clause.aggregates || self.pattern.is_some() {
            return Err(self.clause.refuse(&call.name, span));
        }
        let mentions = self.mentions.len();
        let args =
            self.within(Clause::of_rows("this function"), |this| this.bind_all(&call.args))?;
        self.mentions.truncate(mentions);
        if args.is_empty() != (call.name == "GROUP_ID") || args.len() > 62 {
            return Err(wrong_argument_count(&call.name, span));
        }
        let (window, bound) = match call.name.split_once('_') {
            Some(parts) if !call.name.starts_with("GROUP") => parts,
            _ => {
                return Ok(self.defer(
                    Pending::Grouping(span.clone()),
                    args,
                    DataType::BigInt,
                    false,
                ));
            }
        };
        let bound = ["START", "END"].iter().position(|it| *it == bound).unwrap_or(2);
        let is_instant = bound == 2 && matches!(args[0].ty, DataType::TimestampLtz(_));
        let ty = if is_instant { DataType::TimestampLtz(3) } else { DataType::Timestamp(3) };
        Ok(self.defer(
            Pending::WindowBound { window: window.to_owned(), bound, span: span.clone() },
            args,
            ty,
            false,
        ))
    }

    pub fn groups(&mut self, clause: Option<&ast::GroupBy>, select: &Span) -> Result<Groups> {
        let Some(clause) = clause else {
            return Ok(Groups {
                sets: vec![Vec::new()],
                span: select.clone(),
                ..Groups::default()
            });
        };
        let mut groups = Groups { span: clause.span.clone(), ..Groups::default() };
        let mentions = self.mentions.len();
        for set in &clause.sets {
            let mut places = Vec::new();
            for expr in set {
                if let ast::ExprKind::Call(call) = &expr.kind
                    && matches!(call.name.as_str(), "TUMBLE" | "HOP" | "SESSION")
                {
                    let window = self.group_window(call, &expr.span)?;
                    let differs = |other: &GroupWindow| {
                        other.function != window.function || other.args != window.args
                    };
                    if groups.window.as_ref().is_some_and(differs) {
                        return Err(Error::sql("GROUP BY can have only one window").at(&expr.span));
                    }
                    groups.window = Some(window);
                    continue;
                }
                let key = self.within(Clause::of_rows("GROUP BY"), |this| this.bind(expr))?;
                places.push(place_in(&mut groups.keys, key));
            }
            places.sort_unstable();
            places.dedup();
            groups.sets.push(places);
        }
        self.mentions.truncate(mentions);
        Ok(groups)
    }

    fn group_window(&mut self, call: &ast::Call, span: &Span) -> Result<GroupWindow> {
        let args = self.within(Clause::of_rows("GROUP BY"), |this| this.bind_all(&call.args))?;
        let Some(time) = args.first().and_then(Expr::as_column) else {
            return Err(Error::sql(format!(
                "the first argument of {} must be a time attribute",
                call.name
            ))
            .at(span));
        };
        let windows = self.windows(&call.name, time, &call.args[1..], span)?;
        Ok(GroupWindow {
            function: call.name.clone(),
            args,
            time,
            windows,
            span: call.args[0].span.clone(),
        })
    }

    pub fn has_aggregates(&self) -> bool {
        self.pending.iter().any(Pending::is_of_groups)
    }

    /// Plans the aggregation, and makes `exprs` read its results.
    pub fn plan_groups(
        &mut self,
        input: &Plan,
        groups: &Groups,
        ttl: Ttl,
        exprs: &mut [Expr],
    ) -> Result<Plan> {
        let aggregate = |(index, pending): (usize, &Pending)| match pending {
            Pending::Aggregate(call) => Some((index, call.clone())),
            _ => None,
        };
        let (numbers, mut calls): (Vec<_>, Vec<_>) =
            self.pending.iter().enumerate().filter_map(aggregate).unzip();
        let mut below: Vec<_> =
            groups.keys.iter().cloned().chain(calls.iter().map(|it| it.input.clone())).collect();
        let input = self.plan_subqueries(input, &mut below)?;
        calls
            .iter_mut()
            .zip(below.split_off(groups.keys.len()))
            .for_each(|(call, input)| call.input = input);
        let plan = groups.aggregate(&input, below, &calls, ttl, &self.binder.catalog.settings);
        let first_call = plan.width() - 1 - calls.len();

        let mut outcome = Ok(());
        let mut read = |part: &Expr| {
            let column = match (&part.op, groups.keys.iter().position(|key| key == part)) {
                (Op::Literal(_), _) => return None,
                (_, Some(key)) => Ok(plan.column(key)),
                (Op::Column(column), _) => Err(self.not_grouped(*column)),
                (Op::Pending(index), _) => match &self.pending[*index] {
                    Pending::Aggregate(_) => {
                        Ok(plan.column(first_call + numbers.partition_point(|it| it < index)))
                    }
                    Pending::Grouping(span) => {
                        self.grouping(groups, &part.args, &plan.column(plan.width() - 1), span)
                    }
                    Pending::WindowBound { window, bound, span } => match &groups.window {
                        Some(it) if it.function == *window && it.args == part.args => {
                            Ok(plan.column(groups.keys.len() + bound))
                        }
                        _ => Err(Error::sql(format!(
                            "this needs a {window} with the same arguments in GROUP BY"
                        ))
                        .at(span)),
                    },
                    _ => return None,
                },
                _ => return None,
            };
            Some(column.unwrap_or_else(|error| {
                outcome = outcome.clone().and(Err(error));
                part.clone()
            }))
        };
        exprs.iter_mut().for_each(|expr| *expr = expr.rewrite(&mut read));
        outcome.map(|()| plan)
    }

    fn not_grouped(&self, column: usize) -> Error {
        let name = &self.scope.plan.fields[column].name;
        let span = self
            .mentions
            .iter()
            .find(|mention| mention.0 == column)
            .map(|mention| mention.1.clone());
        Error::sql(format!("column `{name}` is neither grouped by nor inside an aggregate"))
            .at(&span.unwrap_or_default())
            .help(format!("add it to GROUP BY, or choose one of its values, as MAX({name}) does"))
    }

    /// GROUPING has a bit for each argument that the row's set leaves out. GROUP_ID counts the equal
    /// sets before it.
    fn grouping(&self, groups: &Groups, args: &[Expr], set: &Expr, span: &Span) -> Result<Expr> {
        let keys: Option<Vec<_>> =
            args.iter().map(|arg| groups.keys.iter().position(|key| key == arg)).collect();
        let keys = keys.ok_or_else(|| {
            Error::sql("the arguments of GROUPING must be keys of GROUP BY").at(span)
        })?;
        let value = |number: usize| {
            let set = &groups.sets[number];
            let twins = groups.sets[..number].iter().filter(|other| *other == set).count() as i64;
            let bits = keys.iter().fold(0, |bits, key| bits << 1 | i64::from(!set.contains(key)));
            Expr::literal(Value::Int(if keys.is_empty() { twins } else { bits }), DataType::BigInt)
        };
        let branch = |number: usize| {
            let literal = Expr::literal(Value::Int(number as i64), DataType::Int);
            Ok((
                set.clone().compare(Comparison::Equal, literal, &self.binder.context.zone, span)?,
                value(number),
            ))
        };
        Ok(Expr::case((1..groups.sets.len()).map(branch).collect::<Result<_>>()?, value(0)))
    }
}
