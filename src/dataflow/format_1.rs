//! Reads the operators' state of checkpoint format 1.
//!
//! The entries are as they are now. But in that format most joins, and a Top-N with a TTL, had no state of their
//! own: helpers held their inputs, under other identities. This gives those entries to the operators that hold
//! them now, by going through the plan in the order in which it is built and naming each operator both ways.

use std::collections::{HashMap, HashSet};

use super::exchange::Inlet;
use super::operators::join::Joiner;
use super::registry::{Identities, KEEPER, Section, layout};
use super::saved::renumber_table;
use crate::error::Result;
use crate::plan::{
    JobPlan, JoinKind, JoinStrategy, Node, NodeId, Operator, Plan, Recursion, Side, TopNStrategy,
    TopNVariant,
};

/// The helper that held the rows of an operator with a TTL, each with its time of expiry.
const EXPIRY: &str = "/expiry";

pub(crate) fn upgrade_format_1(sections: Vec<Section>, plan: &JobPlan) -> Result<Vec<Section>> {
    let mut upgrade =
        Upgrade { is_baseline: plan.settings.force_differential, ..Upgrade::default() };
    for output in &plan.outputs {
        upgrade.visit(&output.plan);
    }
    let mut upgraded = Vec::new();
    for section in sections {
        let Some(heirs) = upgrade.heirs.get(&section.identity) else {
            upgraded.push(section);
            continue;
        };
        for heir in heirs {
            let mut entries = section.entries.clone();
            if let (Some(entries), Some(table)) = (&mut entries, heir.table) {
                renumber_table(&mut entries.0, table)?;
            }
            upgraded.push(Section {
                identity: heir.identity.clone(),
                layout: heir.layout.clone(),
                entries,
            });
        }
    }
    Ok(upgraded)
}

/// An operator that takes over the entries of a section.
struct Heir {
    identity: String,
    layout: String,
    /// The number that it has for the section's one table. None if it numbers the tables as the section does.
    table: Option<u8>,
}

#[derive(Default)]
struct Upgrade {
    is_baseline: bool,
    visited: HashSet<NodeId>,
    former: Identities,
    present: Identities,
    /// For each node whose rows were kept, the former identity of their one keeper. It was named after the first
    /// of the operators that it served.
    keepers: HashMap<NodeId, String>,
    /// By the former identity.
    heirs: HashMap<String, Vec<Heir>>,
}

impl Upgrade {
    fn visit(&mut self, node: &Plan) {
        if !self.visited.insert(node.id()) {
            return;
        }
        match &node.op {
            Operator::Join(join) if matches!(join.strategy, JoinStrategy::Regular(_)) => {
                let inlets = Joiner::new(join, node).inlets();
                if join.ttl != [None; 2] {
                    self.hand_over(node, EXPIRY, &inlets);
                } else if join.kind == JoinKind::Inner && !self.is_baseline {
                    self.hand_over(node, "", &inlets);
                } else {
                    let keepers =
                        Side::BOTH.map(|side| self.former_keeper(node, &node.inputs[side]));
                    let identity = self.present.next(node, "");
                    for (side, keeper) in Side::BOTH.into_iter().zip(keepers) {
                        let (identity, layout) = (identity.clone(), layout(node, &inlets));
                        self.add_heir(keeper, Heir { identity, layout, table: Some(side as u8) });
                    }
                }
            }
            Operator::TopN(top) if let TopNStrategy::Running(variant) = top.strategy => {
                let inlets = [Inlet::new(node.inputs[0].types(), top.partition.clone())];
                match variant {
                    TopNVariant::InsertOnly | TopNVariant::Updating => {
                        self.hand_over(node, "", &inlets)
                    }
                    TopNVariant::Expiring => self.hand_over(node, EXPIRY, &inlets),
                    TopNVariant::Differential(_) => self.keep(node, &node.inputs[0]),
                }
            }
            Operator::Recursive { .. } => {
                for input in Recursion::of(node).inputs {
                    self.keep(node, &input);
                }
            }
            _ => node.inputs.iter().for_each(|input| self.visit(input)),
        }
    }

    /// For a node whose own operator now has what its `part` had.
    fn hand_over(&mut self, node: &Node, part: &str, inlets: &[Inlet]) {
        node.inputs.iter().for_each(|input| self.visit(input));
        let former = self.former.next(node, part);
        let identity = self.present.next(node, "");
        self.add_heir(former, Heir { identity, layout: layout(node, inlets), table: None });
    }

    /// For a node that has a keeper of its own for this input.
    fn keep(&mut self, node: &Node, input: &Plan) {
        let former = self.former_keeper(node, input);
        let identity = self.present.next(node, KEEPER);
        let layout = layout(node, &[Inlet::by_whole_row(input.types())]);
        self.add_heir(former, Heir { identity, layout, table: None });
    }

    fn former_keeper(&mut self, node: &Node, input: &Plan) -> String {
        self.visit(input);
        self.keepers.entry(input.id()).or_insert_with(|| self.former.next(node, KEEPER)).clone()
    }

    fn add_heir(&mut self, former: String, heir: Heir) {
        self.heirs.entry(former).or_default().push(heir);
    }
}
