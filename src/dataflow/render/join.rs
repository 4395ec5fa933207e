//! Builds a join.

use std::sync::Arc;

use super::Renderer;
use crate::connectors::LookupRequest;
use crate::dataflow::Relation;
use crate::dataflow::arrangement::Arrangement;
use crate::dataflow::driver::{self, Input, Purpose};
use crate::dataflow::operator::Operator;
use crate::dataflow::operators::join::{
    ArrangedInput, AskingJoin, HashJoin, InputLayout, IntervalJoin, Joiner, LookupJoin,
    RegularJoin, TemporalJoin, Traits, WindowJoin,
};
use crate::dataflow::operators::replay::{Replay, SavedInput};
use crate::dataflow::operators::stateless;
use crate::plan::{Asking, Join, JoinStrategy, JoinVariant, Node, Side, StateOrigin, StateUse};

impl<'s> Renderer<'_, '_, 's> {
    pub(super) fn join(&mut self, node: &Node, join: &Join) -> Relation<'s> {
        let (joiner, late) =
            (Joiner::new(join, node, Some(&self.shared.guard(node))), self.late(node));
        let mut inputs = Vec::new();
        for (side, inlet) in Side::BOTH.into_iter().zip(joiner.inlets()) {
            let rows = match self.state_of(node).origin {
                StateOrigin::SavedInputs { had_ttl } => {
                    self.saved_input(node, &joiner, side, had_ttl)
                }
                _ => self.input(node, side),
            };
            inputs.push(Input { rows, inlet });
        }
        let operator: Box<dyn Operator> = match join.strategy.clone() {
            JoinStrategy::Regular(JoinVariant::Arranged) => {
                Box::new(self.regular_join(node, join, joiner))
            }
            JoinStrategy::Regular(JoinVariant::Hash { horizons }) => {
                Box::new(HashJoin::new(joiner, *horizons))
            }
            JoinStrategy::Regular(JoinVariant::InRecursion) => {
                unreachable!("a recursion builds its own parts")
            }
            JoinStrategy::Interval { times, bounds, domain } => {
                Box::new(IntervalJoin::new(joiner, times, bounds, domain, late))
            }
            JoinStrategy::Window { ends, windows, domain } => {
                Box::new(WindowJoin::new(joiner, node, ends, windows, domain, late))
            }
            JoinStrategy::Temporal { times } => {
                Box::new(TemporalJoin::new(joiner, times, join.ttl[Side::Right], late))
            }
            JoinStrategy::Lookup | JoinStrategy::AsOf(_) => {
                let is_read_anew = self.shared.read_anew.contains(&node.inputs[Side::Right].id());
                let lookup = LookupJoin::new(joiner, node, join.ttl[Side::Left], is_read_anew);
                match Asking::of(node) {
                    Some(asking) => Box::new(self.asking_join(node, lookup, asking, &mut inputs)),
                    None => Box::new(lookup),
                }
            }
        };
        self.stateful(node, inputs, operator)
    }

    fn asking_join(
        &mut self,
        node: &Node,
        join: LookupJoin,
        asking: Asking,
        inputs: &mut [Input],
    ) -> AskingJoin {
        let fetcher = if let Some(local) = self.local_lookups.remove(&node.id()) {
            inputs[Side::Left as usize].inlet.owners = Some(local.owners);
            local.fetcher
        } else {
            // One worker keeps the rows in their order, and has one cache and one pool of connections.
            for input in inputs {
                input.inlet.keys.clear();
            }
            asking.lookup.open(LookupRequest {
                columns: asking.columns,
                keys: asking.table_keys,
                console: Arc::clone(&self.console),
                is_stopping: Arc::clone(&self.is_stopping),
            })
        };
        let steps =
            asking.steps.iter().map(|node| self.shared.guard(node).around(stateless::step(node)));
        AskingJoin::new(join, fetcher, asking.left_keys, steps.collect(), asking.lookup.cache())
    }

    /// The rows that a checkpoint has of one input of a regular join.
    fn saved_input(
        &mut self,
        node: &Node,
        joiner: &Joiner,
        side: Side,
        had_ttl: bool,
    ) -> Relation<'s> {
        let (input, inlets) = (&node.inputs[side], joiner.inlets());
        let now = self.registry.as_ref().map_or(0, |registry| registry.started_at);
        let saved = SavedInput::new(node, joiner.kind, side, had_ttl, now);
        let mut operator = Replay::new(Box::new(saved), input, &self.shared.control);
        let state =
            StateUse { origin: StateOrigin::Replayed, is_saved: false, ..self.state_of(node) };
        let seat = self.restore(node, state, &inlets, &mut operator);
        let operator = self.register(seat, Box::new(operator));
        let epochs = Input { rows: self.node(input), inlet: inlets[side].clone() };
        driver::stateful(
            vec![epochs],
            operator,
            self.surroundings("Replay", Purpose::Node(input.id())),
        )
    }

    fn regular_join(&mut self, node: &Node, join: &Join, joiner: Joiner) -> RegularJoin {
        // A TTL takes rows out, and each join has its own times for that. A join that is read anew is not
        // restored, so it must not find the rows that another has restored.
        let has_ttl = join.ttl != [None; 2];
        let generation = self.state_of(node).generation;
        let is_private = has_ttl || self.shared.read_anew.contains(&node.id());
        let inputs = Side::BOTH.map(|side| {
            let input = &node.inputs[side];
            let layout = InputLayout::new(&joiner, side, has_ttl || input.updates.is_some());
            let arrangement = || Arrangement::new(layout.cold_rows(&joiner.types[side], has_ttl));
            if is_private {
                return ArrangedInput::new(layout.clone(), arrangement(), has_ttl);
            }
            let shared = self.arrangements.entry((input.id(), layout.clone(), generation));
            ArrangedInput::new(layout.clone(), shared.or_insert_with(arrangement).clone(), has_ttl)
        });
        let is_insert_only = node.updates.is_none();
        RegularJoin::new(
            joiner,
            inputs,
            Traits { ttl: join.ttl, renews: self.renews(node), is_insert_only },
        )
    }
}
