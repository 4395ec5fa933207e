//! The watermark of every epoch of an embedded query, also of those that no frontier has shown.
//!
//! In a program's own dataflow a frontier may pass many timestamps at once, depending on when the worker is stepped.
//! But a collection's watermark is its timestamp less a fixed *lag*, and most operators keep it so. An operator
//! on such inputs can therefore stop at the very epoch in which a result falls due, whatever it has seen.

use std::collections::HashMap;

use crate::plan::{Node, NodeId, Operator, Plan, Scan, post_order};

/// In milliseconds, for each input of an operator. One that reads no stream has none.
pub(super) type InputLags = [Option<i64>; 2];

/// By how much the watermark of a scan follows the timestamps. None if it has no watermark.
pub(super) fn of_scan(node: &Node) -> Option<i64> {
    let Operator::Scan(Scan { event_time: Some(time), .. }) = &node.op else { return None };
    Some(time.watermark.as_ref()?.as_shifted_column().map_or(0, |(_, shift)| -shift))
}

/// A LIMIT of a stream is bounded, and has the stream's watermark until it ends.
fn reads_stream(node: &Plan) -> bool {
    post_order([node]).iter().any(|below| !below.bounded)
}

#[derive(Default)]
pub(super) struct Lags {
    /// The nodes with a stateful operator, and what that adds to the lag.
    added: HashMap<NodeId, Option<i64>>,
    known: HashMap<NodeId, Option<i64>>,
}

impl Lags {
    pub fn note(&mut self, node: &Node, added: Option<i64>) {
        let sum = self.added.entry(node.id()).or_insert(Some(0));
        *sum = sum.zip(added).map(|(earlier, added)| earlier + added);
    }

    /// None unless each input of a stream has a lag, and there is one.
    pub fn of_inputs(&mut self, node: &Node) -> Option<InputLags> {
        let mut lags = [None; 2];
        for (lag, input) in lags.iter_mut().zip(&node.inputs) {
            if reads_stream(input) {
                *lag = Some(self.of(input)?);
            }
        }
        lags.iter().any(Option::is_some).then_some(lags)
    }

    fn of(&mut self, node: &Node) -> Option<i64> {
        if let Some(lag) = self.known.get(&node.id()) {
            return *lag;
        }
        let is_stateless = !node.inputs.is_empty() && node.op.is_stateless();
        let mut lag = of_scan(node);
        if let Some(added) =
            self.added.get(&node.id()).copied().unwrap_or(is_stateless.then_some(0))
        {
            let streams = node.inputs.iter().filter(|input| reads_stream(input));
            let lags: Option<Vec<_>> = streams.map(|input| self.of(input)).collect();
            lag = lags.and_then(|lags| lags.into_iter().max()).map(|lag| lag.saturating_add(added));
        }
        self.known.insert(node.id(), lag);
        lag
    }
}
