//! Chooses how each operator runs, from the leaves up, since that depends on what is known of its
//! inputs: whether they update, and which of their columns are time attributes.

mod aggregate;
mod join;
mod variants;

use std::sync::Arc;

pub(super) use self::variants::variants;
use super::node::rebuild;
use super::pattern::Recognize;
use super::*;
use crate::connectors::ChangeKind;
use crate::expr::{Expr, Op};
use crate::types::{DataType, SortKey, Value};

pub(super) fn operators(roots: &[Plan], settings: &Settings) -> Result<Vec<Plan>> {
    let chooser = Chooser { settings };
    let roots = rebuild(roots, |node, inputs| chooser.choose(node, inputs))?;
    let roots = rebuild::<Error>(&roots, |node, inputs| {
        let sessions = inputs.first().and_then(|input| aggregate::gather_sessions(node, input));
        Ok(sessions.unwrap_or_else(|| node.with_inputs(inputs)))
    })?;
    Ok(if settings.batch_mode { roots.into_iter().map(final_table).collect() } else { roots })
}

/// The rows that are left when the input has ended.
fn final_table(plan: Plan) -> Plan {
    let sort = Operator::Sort { keys: Vec::new(), strategy: SortStrategy::AtEnd };
    if plan.updates.is_some() { plan.then(sort, &plan.span) } else { plan }
}

struct Chooser<'a> {
    settings: &'a Settings,
}

impl Chooser<'_> {
    fn choose(&self, node: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
        let span = &node.span;
        let Some(input) = inputs.first() else { return Ok(Arc::clone(node)) };
        let mut op = node.op.clone();
        for expr in op.exprs_mut() {
            *expr = self.check_watermark_calls(expr, input, span)?;
        }
        match op {
            Operator::Aggregate(aggregation) => self.aggregate(aggregation, input, span),
            Operator::Join(join) => self.join(join, [input, &inputs[1]], span),
            Operator::Window { time, windows, partition, form, in_pieces } => {
                let (input, form) = self.window_input(input, time, &windows, form, span)?;
                Ok(input.then(Operator::Window { time, windows, partition, form, in_pieces }, span))
            }
            Operator::TopN(top) => Ok(self.top_n(top, input, span)),
            Operator::Over(over) => Ok(self.over(over, input, span)),
            Operator::Recognize(recognize) => self.recognize(recognize, input, span),
            Operator::Sort { keys, .. } => self.sort(keys, input, span),
            Operator::Limit { offset, count } if input.updates.is_some() => {
                let top = TopN::of_all(Vec::new(), offset, count);
                Ok(self.top_n(top, input, span))
            }
            Operator::Process { partition, function, call, .. } => {
                if let Some(time) = call.time
                    && require_time(input, time, "on_time", span)? != Domain::Event
                {
                    return Err(Error::sql("on_time needs event time").at(span));
                }
                let is_timed = input.roles.iter().any(|role| role.domain() == Some(Domain::Event));
                Ok(input.then(Operator::Process { partition, function, call, is_timed }, span))
            }
            Operator::Normalize(mut normalize) => {
                normalize.keeping.ttl = self.ttl(normalize.keeping.ttl);
                Ok(input.then(Operator::Normalize(normalize), span))
            }
            Operator::ToChangelog if input.updates.is_none() => {
                let insert = Expr::literal(Value::Int(ChangeKind::Insert as i64), DataType::Int);
                Ok(input.extend([insert]).0)
            }
            Operator::FromChangelog { .. } if let Some(clause) = &input.updates => {
                let message =
                    format!("FROM_CHANGELOG needs insert-only rows, but {clause} updates them");
                Err(Error::sql(message).at(span))
            }
            Operator::Recursive { .. } => {
                let recursive = Node::new(op, inputs, span);
                check_recursion(&Recursion::of(&recursive))?;
                Ok(recursive)
            }
            op => Ok(Node::new(op, inputs, span)),
        }
    }

    /// A hint overrides the setting, and zero means for ever.
    fn ttl(&self, hint: Ttl) -> Ttl {
        hint.or(self.settings.state_ttl).filter(|&ttl| ttl > 0 && !self.settings.batch_mode)
    }

    /// `CURRENT_WATERMARK` names a time attribute, but reads only the row's mark.
    fn check_watermark_calls(&self, expr: &Expr, input: &Node, span: &Span) -> Result<Expr> {
        let mut checked = Ok(());
        let expr = expr.rewrite(&mut |part| {
            let (Op::Watermark, [time]) = (&part.op, &part.args[..]) else { return None };
            let column = time.as_column().filter(|&column| column < input.width());
            let domain =
                column.map(|column| require_time(input, column, "CURRENT_WATERMARK", span));
            match domain {
                Some(Ok(Domain::Event)) => {}
                Some(Err(error)) => checked = Err(error),
                _ => {
                    checked =
                        Err(Error::sql("CURRENT_WATERMARK needs an event-time attribute").at(span))
                }
            }
            Some(Expr::leaf(Op::Watermark, part.ty.clone(), true))
        });
        checked.map(|()| expr)
    }

    /// Prepares column `time` of a window's input, and says whether time will close the windows.
    fn window_input(
        &self,
        input: &Plan,
        time: usize,
        windows: &Windows,
        form: WindowForm,
        span: &Span,
    ) -> Result<(Plan, WindowForm)> {
        let ty = &input.fields[time].ty;
        if self.settings.batch_mode && ty.is_timestamp() {
            return Ok((with_fresh_time(input, time), WindowForm::Timed));
        }
        let former_domain = match input.roles[time] {
            Role::Lost(_, domain) if form == WindowForm::Group => domain,
            _ => None,
        };
        // After a regular join, for one, a row may come at any time. No watermark may drop it then.
        let is_session = matches!(windows.shape, Shape::Session { .. });
        Ok(match former_domain {
            Some(Domain::Processing) => (with_clock(input, time), WindowForm::Timed),
            Some(Domain::Event) if input.bounded => {
                let until_the_end = Operator::Watermark { time, watermark: Expr::null(ty.clone()) };
                (input.then(until_the_end, span), WindowForm::Timed)
            }
            Some(Domain::Event) if !is_session => (Arc::clone(input), WindowForm::Untimed),
            _ => {
                require_time(input, time, "a window", span)?;
                (with_fresh_time(input, time), WindowForm::Timed)
            }
        })
    }

    /// The domain of the first sort key, if a stream can be put in that order as time passes.
    fn time_order(&self, input: &Node, order: &[SortKey]) -> Option<Domain> {
        let first = order.first().filter(|key| !key.descending && input.updates.is_none())?;
        if self.settings.batch_mode { None } else { input.roles[first.column].domain() }
    }

    fn top_n(&self, mut top: TopN, input: &Plan, span: &Span) -> Plan {
        top.ttl = self.ttl(top.ttl);
        let by_time = match top.order[..] {
            [key]
                if (top.ranking, top.offset, top.limit) == (Ranking::RowNumber, 0, 1)
                    && top.numbered =>
            {
                self.time_order(input, &[SortKey::new(key.column, false)])
                    .map(|domain| (domain, key.descending))
            }
            _ => None,
        };
        top.strategy = match (window_among(input, &top.partition), by_time) {
            (Some((end, windows, domain)), _) => TopNStrategy::Window { end, windows, domain },
            (_, Some((domain, false))) => TopNStrategy::KeepFirst(domain),
            (_, Some((domain, true))) => TopNStrategy::KeepLast(domain),
            // Differential forgets no row that is not retracted, and this variant ranks ties as it would.
            _ if top.ttl.is_some()
                && (input.updates.is_some() || self.settings.force_differential) =>
            {
                TopNStrategy::Running(TopNVariant::Expiring)
            }
            _ if self.settings.force_differential => {
                TopNStrategy::Running(TopNVariant::Differential(Weights::Counts))
            }
            _ => TopNStrategy::Running(TopNVariant::Updating),
        };
        input.then(Operator::TopN(top), span)
    }

    fn over(&self, mut over: Over, input: &Plan, span: &Span) -> Plan {
        over.ttl = self.ttl(over.ttl);
        over.is_final = self.settings.batch_mode;
        let looks_back = |call: &OverCall| match call {
            OverCall::Aggregate(_) => {
                over.frame.bounds[1].as_ref().is_some_and(|end| end.wide() <= 0)
            }
            OverCall::Shift(_) | OverCall::Rank(_) => true,
            OverCall::PercentRank | OverCall::CumeDist | OverCall::Ntile(_) => false,
        };
        over.streaming = if over.calls.iter().all(looks_back) {
            self.time_order(input, &over.order)
        } else {
            None
        };
        if over.streaming == Some(Domain::Processing) && over.frame.bounds[0].is_none() {
            // Rows have the same processing time only by chance, which must not make them peers.
            over.frame.rows |= over.frame.bounds[1].as_ref().is_some_and(|end| end.wide() == 0);
        }
        let input = if over.streaming.is_some() {
            &with_fresh_time(input, over.order[0].column)
        } else {
            input
        };
        input.then(Operator::Over(over), span)
    }

    fn recognize(&self, mut recognize: Box<Recognize>, input: &Plan, span: &Span) -> Result<Plan> {
        let mut input = Arc::clone(input);
        if self.settings.batch_mode {
            input = final_table(input);
        } else if let Some(clause) = &input.updates {
            let message =
                format!("MATCH_RECOGNIZE needs insert-only rows, but {clause} updates them");
            return Err(Error::sql(message)
                .at(span)
                .help("on bounded input, SET 'execution.runtime-mode' = 'batch'"));
        } else {
            let any_order =
                "in batch mode, any order will do: SET 'execution.runtime-mode' = 'batch'";
            let Some(first) = recognize.order.first().filter(|key| !key.descending) else {
                let message =
                    "MATCH_RECOGNIZE on a stream must first ORDER BY a time attribute, ascending";
                return Err(Error::sql(message).at(span).help(any_order));
            };
            let domain =
                require_time(&input, first.column, "the ORDER BY of MATCH_RECOGNIZE", span);
            recognize.domain = Some(domain.map_err(|error| error.help(any_order))?);
            input = with_fresh_time(&input, first.column);
        }
        Ok(input.then(Operator::Recognize(recognize), span))
    }

    fn sort(&self, keys: Vec<SortKey>, input: &Plan, span: &Span) -> Result<Plan> {
        if let Some(domain) = self.time_order(input, &keys) {
            let input = with_fresh_time(input, keys[0].column);
            return Ok(
                input.then(Operator::Sort { keys, strategy: SortStrategy::ByTime(domain) }, span)
            );
        }
        if !input.bounded {
            let error = match require_time(input, keys[0].column, "ORDER BY on a stream", span) {
                Err(error) => error,
                Ok(_) => {
                    Error::sql("ORDER BY on a stream needs insert-only rows, in ascending time")
                        .at(span)
                }
            };
            return Err(error.help("or add a LIMIT, which keeps the first rows up to date"));
        }
        Ok(input.then(Operator::Sort { keys, strategy: SortStrategy::AtEnd }, span))
    }
}

/// A fixed point exists only if more rows so far never mean fewer rows in the next round.
fn check_recursion(recursion: &Recursion) -> Result<()> {
    for node in &recursion.parts {
        let is_inside =
            |side: Side| recursion.parts.iter().any(|it| it.id() == node.inputs[side].id());
        let is_allowed = match &node.op {
            Operator::Previous { .. } => true,
            Operator::Aggregate(it) => {
                it.calls.is_empty() && matches!(it.strategy, AggregateStrategy::Running(_))
            }
            Operator::Join(Join { kind, strategy: JoinStrategy::Regular(_), .. }) => Side::BOTH
                .into_iter()
                .all(|side| !is_inside(side) || !kind.keeps_unmatched(side.other())),
            op => op.is_stateless(),
        };
        if !is_allowed {
            return Err(Error::sql(format!("a recursive query cannot put its own rows through this {}", name(node)))
                .at(&node.span)
                .help("it may filter, join and DISTINCT them; aggregate, rank or negate them where the result is read"));
        }
    }
    Ok(())
}

/// The domain of a time attribute. The error says where the column stopped being one.
fn require_time(input: &Node, column: usize, user: &str, span: &Span) -> Result<Domain> {
    let (field, role) = (&input.fields[column], &input.roles[column]);
    if let Some(domain) = role.domain() {
        return Ok(domain);
    }
    let name = if field.name.starts_with('$') { "ts" } else { &field.name };
    let subject =
        if name == field.name { format!("`{name}`") } else { "this expression".to_owned() };
    let error = |why: String| {
        Error::sql(format!("{user} needs a time attribute, but {subject} {why}")).at(span)
    };
    let watermark = format!("{name} - INTERVAL '5' SECOND");
    let apply = format!("APPLY_WATERMARK(TABLE t, DESCRIPTOR({name}), {watermark})");
    Err(match role {
        Role::Lost(cause, _) => error(format!("stopped being one at {cause}")).help(format!("make it one again with {apply}")),
        Role::WindowStart(..) | Role::WindowEnd(..) => error("is a bound of a window".to_owned())
            .help("select and group by `window_time` as well, and use that"),
        _ if !field.ty.is_timestamp() => error(format!("has type {}", field.ty))
            .help("compute a timestamp, as in `ts AS TO_TIMESTAMP_LTZ(millis, 3)`, and declare a WATERMARK for it"),
        _ if !matches!(field.ty, DataType::Timestamp(0..=3) | DataType::TimestampLtz(0..=3)) => {
            error(format!("is a {} with no watermark", field.ty))
                .help(format!("declare it as TIMESTAMP(3), and add WATERMARK FOR {name} AS {watermark}"))
        }
        _ => error("has no watermark declared".to_owned())
            .help(format!("add WATERMARK FOR {name} AS {watermark} to the table"))
            .help(format!("or read it through {apply}")),
    })
}

/// Processing time is that of the operator that uses it, however long the row took to get there.
fn with_fresh_time(input: &Plan, column: usize) -> Plan {
    if input.roles[column].domain() == Some(Domain::Processing) {
        with_clock(input, column)
    } else {
        Arc::clone(input)
    }
}

/// Puts the processing time into a column.
fn with_clock(input: &Plan, column: usize) -> Plan {
    let mut items = input.items();
    items[column].0 = Expr::leaf(Op::Now { attribute: true }, DataType::TimestampLtz(3), false);
    input.project(items)
}

/// If `columns` hold both bounds of a window: its end column, and its windows.
fn window_among(input: &Node, columns: &[usize]) -> Option<(usize, Windows, Domain)> {
    columns.iter().find_map(|&end| {
        let Role::WindowEnd(windows, domain) = &input.roles[end] else { return None };
        let start = Role::WindowStart(windows.clone(), *domain);
        columns
            .iter()
            .any(|&column| input.roles[column] == start)
            .then(|| (end, windows.clone(), *domain))
    })
}
