//! Which scans are read together, and which before others. It follows from the plan alone.

use std::collections::HashMap;

use crate::plan::{Domain, Join, JoinKind, JoinStrategy, NodeId, Operator, Plan, Side, post_order};

/// When a group is read.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Turn {
    #[default]
    Ordinary,
    /// First, since rows wait for its end, as they do for that of a lookup table.
    Awaited,
    /// Next, since a semi, anti or mark join only tests other rows against its rows. Those need not be kept then,
    /// and no verdict on them is retracted.
    Tested,
    /// After any other such group of under half its size. Among large ones of like size, the one with the most [claim](Placement::claim) is first.
    Joined,
}

/// The group of a scan's partitions, and when that is read.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub group: usize,
    pub turn: Turn,
    /// How much its joins gain if it ends before their other inputs begin. None if tables of like size must take turns.
    pub claim: Option<usize>,
}

/// That of each of `scans`.
pub(super) fn placements(scans: &[Plan], nodes: &[Plan]) -> Vec<Placement> {
    let numbers: HashMap<NodeId, usize> = scans.iter().map(|scan| scan.id()).zip(0..).collect();
    let below = |node: &Plan| {
        post_order([node])
            .iter()
            .filter_map(|it| numbers.get(&it.id()).copied())
            .collect::<Vec<_>>()
    };
    let is_timed = |scan: &usize| super::event_time::watermark_of(&scans[*scan]).is_some();
    let claim = if nodes.iter().any(needs_inputs_together) { None } else { Some(0) };
    let mut placements: Vec<_> = (0..scans.len())
        .map(|scan| Placement { group: scan, turn: Turn::Ordinary, claim })
        .collect();
    for node in nodes {
        match node.op {
            Operator::Join(Join { strategy: JoinStrategy::Lookup, .. }) => {
                for scan in below(&node.inputs[1]).into_iter().filter(|&scan| scans[scan].bounded) {
                    placements[scan].turn = Turn::Awaited;
                }
            }
            Operator::Join(Join { strategy: JoinStrategy::Regular(_), kind, .. }) => {
                let inputs = Side::BOTH.map(|side| below(&node.inputs[side as usize]));
                add_claims(kind, &inputs, &mut placements);
                for scan in below(node).into_iter().filter(|it| scans[*it].bounded && !is_timed(it))
                {
                    let is_tested = !kind.pairs() && !inputs[Side::Left].contains(&scan);
                    placements[scan].turn = match placements[scan].turn {
                        Turn::Ordinary | Turn::Joined if is_tested => Turn::Tested,
                        Turn::Ordinary => Turn::Joined,
                        earlier => earlier,
                    };
                }
            }
            _ if node.op.domain() == Some(Domain::Event) => {
                let joined: Vec<_> = below(node)
                    .into_iter()
                    .filter(is_timed)
                    .map(|scan| placements[scan].group)
                    .collect();
                for placement in placements.iter_mut().filter(|it| joined.contains(&it.group)) {
                    placement.group = joined[0];
                }
            }
            _ => {}
        }
    }
    // An awaited table is read first whatever its time, so it is a group of its own.
    for (scan, placement) in placements.iter_mut().enumerate() {
        if placement.turn == Turn::Awaited {
            placement.group = scans.len() + scan;
        }
    }
    placements
}

/// A LIMIT may be satisfied by the first rows of each table, and under a TTL a row must not wait long for its partners.
fn needs_inputs_together(node: &Plan) -> bool {
    match &node.op {
        Operator::Limit { .. } => true,
        Operator::Join(join) => join.ttl != [None; 2],
        _ => false,
    }
}

/// `inputs` has the scans below each side of a regular join.
fn add_claims(kind: JoinKind, inputs: &[Vec<usize>; 2], placements: &mut [Placement]) {
    for side in Side::BOTH {
        // Once a side has ended, the join keeps no rows of the other, and pads none that it would have to retract.
        let spares_state = inputs[side].len() == 1;
        for &scan in &inputs[side] {
            let spares_retractions =
                kind.has_lone_rows(side.other()) && !inputs[side.other()].contains(&scan);
            if let Some(claim) = &mut placements[scan].claim {
                *claim += usize::from(spares_state) + 2 * usize::from(spares_retractions);
            }
        }
    }
}
