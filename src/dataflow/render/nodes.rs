//! Builds each kind of node.

use std::sync::Arc;

use super::{Renderer, share};
use crate::dataflow::Relation;
use crate::dataflow::driver::{self, Input, Purpose};
use crate::dataflow::exchange::Inlet;
use crate::dataflow::operator::Operator as Logic;
use crate::dataflow::operators::conflict::ResolveConflicts;
use crate::dataflow::operators::deduplicate::{KeepFirst, KeepLast};
use crate::dataflow::operators::final_sort::FinalSort;
use crate::dataflow::operators::limit::Limit;
use crate::dataflow::operators::normalize::KeyedTable;
use crate::dataflow::operators::over::{StreamingOver, TableOver};
use crate::dataflow::operators::pattern::MatchRecognize;
use crate::dataflow::operators::process::UserProcess;
use crate::dataflow::operators::remember::RememberRows;
use crate::dataflow::operators::sort::TimeSort;
use crate::dataflow::operators::stateless::{self, Projection};
use crate::dataflow::operators::to_changelog::ToChangelog;
use crate::dataflow::operators::top_n::{RunningTopN, UpdatingTopN, WindowTopN};
use crate::dataflow::operators::watermark::ApplyWatermark;
use crate::dataflow::operators::windows::WindowFunction;
use crate::expr::Expr;
use crate::plan::*;

impl<'s> Renderer<'_, '_, 's> {
    pub(super) fn build(&mut self, node: &Plan) -> Relation<'s> {
        let (input, late) = (&node.inputs[0], self.late(node));
        let settings = &self.shared.plan.settings;
        match &node.op {
            Operator::Project(items) => self.project(node, items),
            Operator::Union => self.union(node),
            Operator::Window { in_pieces: true, .. } => self.window_in_pieces(node),
            Operator::Aggregate(aggregation) => self.aggregate(node, aggregation),
            Operator::Join(join) => self.join(node, join),
            Operator::Recursive { .. } => self.recursion(node),
            Operator::TopN(top) => self.top_n(node, top),
            Operator::Over(over) => self.over(node, over),
            Operator::Normalize(normalize) => self.normalize(node, normalize),
            Operator::Remember(remember) => self.remember(node, remember),
            Operator::Recognize(recognize) => {
                let operator =
                    MatchRecognize::new(recognize, node, settings, late, &self.shared.guard(node));
                self.keyed(node, &recognize.partition, Box::new(operator))
            }
            Operator::Sort { keys, strategy: SortStrategy::ByTime(domain) } => {
                let is_ordered = self.in_source_order(input);
                let operator = TimeSort::new(keys, input.width(), *domain, is_ordered, late);
                self.keyed(node, &[], Box::new(operator))
            }
            Operator::Sort { keys, strategy: SortStrategy::AtEnd } => {
                self.keyed(node, &[], Box::new(FinalSort::new(keys.clone(), input)))
            }
            Operator::Process { partition, function, call, .. } => {
                let operator = UserProcess::new(function, call, partition, node, late);
                self.keyed(node, partition, Box::new(operator))
            }
            Operator::Limit { offset, count } => {
                let operator = Limit { skip: *offset, take: count.unwrap_or(u64::MAX) };
                self.keyed(node, &[], Box::new(operator))
            }
            Operator::OnConflict { key, strategy, ttl } => {
                let operator = ResolveConflicts::new(key, *strategy, *ttl, node, &settings.zone);
                self.keyed(node, key, Box::new(operator))
            }
            Operator::ToChangelog => self.keyed(node, &[], Box::new(ToChangelog::new(input))),
            Operator::Watermark { time, watermark } => {
                let partition = self.shared.made_partitions[&node.id()];
                let disbelieved = Arc::clone(&self.shared.disbelieved[&node.id()]);
                let operator = ApplyWatermark::new(watermark.clone(), partition, disbelieved);
                self.keyed_after_trial(
                    node,
                    &[],
                    stateless::trial(node, vec![*time]),
                    Box::new(operator),
                )
            }
            _ => {
                let rows = self.rows_for(node, 0);
                self.last_step(node, rows, stateless::step(node))
            }
        }
    }

    /// Whether the node's rows are those of one partition, still in their order.
    pub(super) fn in_source_order(&self, node: &Node) -> bool {
        match (&node.op, &node.inputs[..]) {
            (Operator::Watermark { .. }, _) => true,
            (
                Operator::Normalize(Normalize { keeping, .. })
                | Operator::Remember(Remember { keeping, .. }),
                [input],
            ) => keeping.is_gathered && self.in_source_order(input),
            (op, [input]) => op.is_stateless() && self.in_source_order(input),
            _ => self.ordered.contains(&node.id()),
        }
    }

    /// What a projection has in common with a filter that is there for it alone is computed once.
    fn project(&mut self, node: &Node, items: &[(Expr, String)]) -> Relation<'s> {
        let input = &node.inputs[0];
        let mut exprs: Vec<_> = items.iter().map(|(expr, _)| expr.clone()).collect();
        if let Operator::Filter(condition) = &input.op
            && !self.shared.read_twice.contains(&input.id())
        {
            let filter = stateless::filtering(condition.clone(), input.width(), &mut exprs);
            let rows = self.timed(input, |renderer| {
                let rows = renderer.rows_for(input, 0);
                renderer.last_step(input, rows, filter.step)
            });
            return self.last_step(node, rows, Projection::new(exprs, filter.width).step());
        }
        let rows = self.rows_for(node, 0);
        self.last_step(node, rows, Projection::new(exprs, input.width()).step())
    }

    fn union(&mut self, node: &Node) -> Relation<'s> {
        let count = node.inputs.len() as u64;
        let mut branches = Vec::new();
        for number in 0..count {
            let rows = self.rows_for(node, number as usize);
            branches.push(self.counted(node, rows, move |parcel| {
                parcel.place.branch = parcel.place.branch.wrapping_mul(count).wrapping_add(number);
            }));
        }
        branches.remove(0).concatenate(branches)
    }

    /// It runs on the first worker, which keeps the rows in their order, and has nothing to save.
    fn window_in_pieces(&mut self, node: &Node) -> Relation<'s> {
        let rows = self.rows_for(node, 0);
        let input = Input { rows, inlet: Inlet::new(node.inputs[0].types(), Vec::new()) };
        let mut operator = None;
        if self.scopes.inner.index() == 0 {
            operator = Some(share(Box::new(WindowFunction::new(node))));
        }
        driver::stateful(
            vec![input],
            operator,
            self.surroundings(name(node), Purpose::Node(node.id())),
        )
    }

    fn top_n(&mut self, node: &Node, top: &TopN) -> Relation<'s> {
        let (input, late) = (&node.inputs[0], self.late(node));
        let operator: Box<dyn Logic> = match top.strategy.clone() {
            TopNStrategy::Running(TopNVariant::Differential(weights)) => {
                return self.differential_top_n(node, top, weights);
            }
            TopNStrategy::Running(TopNVariant::InsertOnly) => {
                Box::new(RunningTopN::new(top.clone(), &input.types()))
            }
            TopNStrategy::Running(TopNVariant::Updating | TopNVariant::Expiring) => {
                Box::new(UpdatingTopN::new(top.clone(), input.types()))
            }
            TopNStrategy::Window { end, windows, domain } => {
                Box::new(WindowTopN::new(top.clone(), input, end, windows, domain, late))
            }
            TopNStrategy::KeepFirst(domain) => Box::new(KeepFirst::new(top.clone(), domain, late)),
            TopNStrategy::KeepLast(domain) => {
                let time = match domain {
                    Domain::Event => Some(top.order[0].column),
                    Domain::Processing => None,
                };
                let key = top.partition.clone();
                Box::new(KeepLast::new(key, time, top.numbered, &input.types(), top.ttl))
            }
        };
        self.keyed(node, &top.partition, operator)
    }

    fn over(&mut self, node: &Node, over: &Over) -> Relation<'s> {
        let (input, late) = (&node.inputs[0], self.late(node));
        let operator: Box<dyn Logic> = match over.streaming {
            Some(domain) => {
                let is_ordered = self.in_source_order(input);
                Box::new(StreamingOver::new(over.clone(), domain, input.types(), is_ordered, late))
            }
            None => Box::new(TableOver::new(over.clone(), node)),
        };
        if node.may_fail() {
            self.keyed_after_trial(
                node,
                &over.partition,
                stateless::trial(node, Vec::new()),
                operator,
            )
        } else {
            self.keyed(node, &over.partition, operator)
        }
    }

    fn normalize(&mut self, node: &Node, normalize: &Normalize) -> Relation<'s> {
        let Normalize { key, detail, keeping, .. } = normalize;
        let Some(detail) = detail else {
            let operator = KeepLast::new(key.clone(), None, false, &node.types(), keeping.ttl);
            return self.keyed(node, key, Box::new(operator));
        };
        let unmatched = self.shared.unmatched[&node.id()].clone();
        let zone = &self.shared.plan.settings.zone;
        let operator = KeyedTable::new(normalize, detail, node, unmatched, zone);
        let keys = if keeping.is_gathered { Vec::new() } else { key.clone() };
        let inlet = Inlet {
            types: node.types(),
            keys,
            detail: Some(detail.column),
            dealing: None,
            owners: None,
        };
        let rows = self.rows_for(node, 0);
        self.stateful(node, vec![Input { rows, inlet }], Box::new(operator))
    }

    fn remember(&mut self, node: &Node, remember: &Remember) -> Relation<'s> {
        let unmatched = self.shared.unmatched[&node.id()].clone();
        let operator =
            RememberRows::new(remember, node, unmatched, &self.shared.plan.settings.zone);
        let keys =
            if remember.keeping.is_gathered { Vec::new() } else { remember.matched(node.width()) };
        let rows = self.keyed(node, &keys, Box::new(operator));
        if self.renews(&node.inputs[0]) && !self.renews(node) {
            self.stateless(rows, stateless::without_renewals())
        } else {
            rows
        }
    }
}
