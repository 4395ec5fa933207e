//! What bounds the state of each operator.

use super::*;
use crate::types::duration;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StateBound {
    /// The passing of time lets it forget.
    Time(Domain),
    Ttl(i64),
    /// It holds no more than a fixed number of rows.
    Fixed,
    /// It is the program's to say.
    Own,
    /// It grows with whatever this names.
    Grows(&'static str),
}

impl StateBound {
    pub fn describe(self) -> String {
        match self {
            Self::Time(Domain::Event) => "until the watermark passes".to_owned(),
            Self::Time(Domain::Processing) => "until the clock passes".to_owned(),
            Self::Ttl(ttl) => format!("until idle for {}", duration::show(ttl)),
            Self::Own => "as the function keeps it".to_owned(),
            Self::Fixed => "of a fixed size".to_owned(),
            Self::Grows(with) => format!("for {with}"),
        }
    }
}

/// None for an operator without state.
pub(super) fn bound(node: &Node) -> Option<StateBound> {
    use StateBound::{Fixed, Grows, Time};
    let retracts = node.inputs.iter().any(|input| input.updates.is_some());
    let keyed = |keys: &[usize], ttl: Ttl, holds_rows: bool| match ttl {
        Some(ttl) => StateBound::Ttl(ttl),
        None if holds_rows => Grows("every row"),
        None if keys.is_empty() => Fixed,
        None => Grows("every key"),
    };
    Some(match &node.op {
        Operator::Aggregate(Aggregation { strategy: AggregateStrategy::Windowed(it), .. }) => {
            Time(it.domain)
        }
        Operator::Aggregate(it) => {
            keyed(&it.keys, it.ttl, it.calls.iter().any(|call| call.keeps_inputs(retracts)))
        }
        Operator::Join(join) => match (&join.strategy, join.ttl) {
            (JoinStrategy::Regular(_), [Some(left), Some(right)]) => {
                StateBound::Ttl(left.max(right))
            }
            (JoinStrategy::Regular(_), _) => Grows("every row"),
            (JoinStrategy::Lookup, _) if !retracts && Asking::of(node).is_some() => Fixed,
            (JoinStrategy::Lookup, _) => Grows("every row of the table"),
            (JoinStrategy::Temporal { .. }, [_, Some(ttl)]) => StateBound::Ttl(ttl),
            (JoinStrategy::Temporal { .. }, _) => Grows("the latest version of every key"),
            _ => Time(node.op.domain()?),
        },
        Operator::TopN(TopN { strategy: TopNStrategy::Window { domain, .. }, .. }) => Time(*domain),
        Operator::TopN(top) => keyed(&top.partition, top.ttl, retracts),
        Operator::Over(over) => match over.streaming {
            Some(domain) if over.forgets_keys() => Time(domain),
            Some(_) => keyed(&over.partition, over.ttl, false),
            None => keyed(&over.partition, over.ttl, true),
        },
        Operator::Recognize(it) => match (it.domain, it.within) {
            (Some(domain), Some(_)) if !it.remembers_keys() || it.partition.is_empty() => {
                Time(domain)
            }
            (Some(_), Some(_)) => Grows("every key"),
            (Some(_), None) => Grows("every open match"),
            (None, _) => Grows("every row"),
        },
        Operator::Sort { strategy: SortStrategy::ByTime(domain), .. } => Time(*domain),
        Operator::Sort { .. } | Operator::Recursive { .. } => Grows("every row"),
        Operator::Normalize(it) => keyed(&it.key, it.keeping.ttl, false),
        Operator::Remember(it) => keyed(&[], it.keeping.ttl, true),
        Operator::OnConflict { key, ttl, .. } => keyed(key, *ttl, retracts),
        Operator::Process { .. } => StateBound::Own,
        Operator::Limit { .. } | Operator::Watermark { .. } => Fixed,
        _ => return None,
    })
}

/// A line for each operator whose state would grow for as long as a stream lasts.
pub(super) fn warnings(roots: &[Plan]) -> Vec<String> {
    let warning = |node: &Plan| {
        let Some(StateBound::Grows(with)) = bound(node) else { return None };
        let (holders, cure) = match &node.op {
            Operator::Join(Join {
                strategy: JoinStrategy::Lookup | JoinStrategy::Temporal { .. },
                ..
            }) => (&node.inputs[1..], ""),
            // It holds the rows that an operator before it has, of which there is a note already.
            Operator::Remember(Remember { checks_input: false, .. }) => return None,
            Operator::Normalize(Normalize { detail: Some(_), .. }) | Operator::Remember(_) => (
                &node.inputs[..],
                ", until it is deleted; if a table's changes are whole and never repeat, \
                 'table.exec.source.cdc-events-duplicate' = 'false' spares that",
            ),
            Operator::Recognize(it) if it.within.is_none() => {
                (&node.inputs[..], "; WITHIN would bound it")
            }
            Operator::Recursive { .. } | Operator::Recognize(_) => (&node.inputs[..], ""),
            _ => (&node.inputs[..], "; a window or 'table.exec.state.ttl' would bound it"),
        };
        let operator = node.span.describe(&format!("the {}", explain::name(node)));
        let endless = holders.iter().any(can_outgrow_its_tables);
        endless.then(|| format!("the state of {operator} has no bound: it is kept for {with} of an unbounded input{cure}"))
    };
    let mut warnings: Vec<_> = post_order(roots).iter().filter_map(warning).collect();
    warnings.dedup();
    warnings
}

/// Whether the rows of `node` may pile up for ever. Those that come of a database's log do not: they follow the size
/// of its tables, and a TTL would only make the result wrong.
fn can_outgrow_its_tables(node: &Plan) -> bool {
    let is_endless = |source: &Plan| match &source.op {
        Operator::Scan(scan) => !source.bounded && !scan.source.is_database_log(),
        _ => !source.bounded && source.inputs.is_empty(),
    };
    !node.bounded && post_order(std::slice::from_ref(node)).iter().any(is_endless)
}

impl Over {
    /// Whether all that it reads lies within a span of time before each row.
    pub fn forgets_keys(&self) -> bool {
        let framed = self.calls.iter().all(|call| matches!(call, OverCall::Aggregate(_)));
        framed && !self.frame.rows && self.frame.bounds[0].is_some()
    }
}
