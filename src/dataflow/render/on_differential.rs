//! Builds the nodes that run on differential's operators.

use timely::dataflow::operators::Probe;

use super::{Renderer, inlets};
use crate::dataflow::Batches;
use crate::dataflow::differential::{self, Expiry, JoinInput, Pairs, Retained};
use crate::dataflow::exchange::Inlet;
use crate::dataflow::operators::join::Joiner;
use crate::plan::*;
use crate::types::DataType;

impl<'o, 's> Renderer<'_, 'o, 's> {
    /// Rows for one of differential's operators, which is `node`, kept so that a checkpoint has them.
    pub(super) fn retain(
        &mut self,
        node: &Node,
        rows: Batches<'s>,
        types: Vec<DataType>,
    ) -> Batches<'s> {
        if self.registry.is_none() {
            return rows;
        }
        let inlet = Inlet { keys: (0..types.len()).collect(), types };
        Retained::untagged(self.stateful(
            node,
            "/input",
            vec![(rows, inlet)],
            Box::<Retained>::default(),
        ))
    }

    fn retained(&mut self, node: &Node, input: &Plan) -> Batches<'s> {
        if !self.retained.contains_key(&input.id()) {
            let rows = self.node(input);
            let rows = self.retain(node, rows, input.types());
            self.retained.insert(input.id(), rows);
        }
        self.retained[&input.id()].clone()
    }

    pub(super) fn unpack(&self, rows: Pairs<'o, u64>, node: &Node) -> Batches<'s> {
        differential::unpack(rows, self.inner, node, self.meter(node)).probe_with(&self.probe)
    }

    /// The node's inputs, with what has been idle for its `ttl` retracted again. Rows are routed by
    /// `keys`, and if `together`, those of a key expire as one.
    fn expiring(
        &mut self,
        node: &Node,
        ttl: &[Ttl],
        keys: Vec<Vec<usize>>,
        together: bool,
    ) -> Vec<Batches<'s>> {
        if ttl.iter().all(Option::is_none) {
            return node.inputs.iter().map(|input| self.retained(node, input)).collect();
        }
        let inputs =
            node.inputs.iter().map(|input| self.node(input)).zip(inlets(node, &keys)).collect();
        let types = node.inputs.iter().map(|input| input.types()).collect();
        let logic = Expiry::new(types, ttl.to_vec(), together.then_some(keys));
        let tagged = self.stateful(node, "/expiry", inputs, Box::new(logic));
        (0..ttl.len()).map(|input| Expiry::untagged(tagged.clone(), input)).collect()
    }

    pub(super) fn differential_join(
        &mut self,
        node: &Node,
        join: &Join,
        joiner: &Joiner,
    ) -> Batches<'s> {
        let inputs =
            self.expiring(node, &join.ttl, joiner.keys.to_vec(), join.kind != JoinKind::Inner);
        let control = &self.shared.control;
        let sides = [0, 1].map(|side| {
            let arrange = || {
                JoinInput::new(differential::pack(
                    inputs[side].clone(),
                    self.outer,
                    control,
                    differential::join_keyed(joiner, side),
                ))
            };
            let columns = [joiner.keys[side].clone(), joiner.strict[side].clone()];
            let key =
                (node.inputs[side].id(), columns, join.kind.keeps_unmatched(side).then_some(side));
            if join.ttl == [None; 2] {
                self.arranged.entry(key).or_insert_with(arrange).clone()
            } else {
                arrange()
            }
        });
        self.unpack(differential::join(joiner, sides, control).consolidate(), node)
    }

    pub(super) fn differential_top_n(&mut self, node: &Node, top: &TopN) -> Batches<'s> {
        let rows = self.expiring(node, &[top.ttl], vec![top.partition.clone()], true).remove(0);
        let entries = differential::pack(
            rows,
            self.outer,
            &self.shared.control,
            differential::ranked_rows(top),
        );
        self.unpack(differential::top_n(entries, top), node)
    }

    pub(super) fn recursion(&mut self, node: &Node, id: usize, distinct: bool) -> Batches<'s> {
        let (shared, outer) = (self.shared, self.outer);
        let mut outside = |input: &Plan| {
            differential::pack(
                self.retained(node, input),
                outer,
                &shared.control,
                differential::keyed_by(Vec::new()),
            )
        };
        let rows = differential::recursion(
            node,
            (id, distinct),
            shared.plan.settings.max_rounds,
            &shared.control,
            &mut outside,
        );
        self.unpack(rows.consolidate(), node)
    }
}
