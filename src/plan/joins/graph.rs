//! A tree of inner joins as a graph: its inputs, and the conditions between them, in no order.

use std::collections::HashSet;
use std::ops::Range;

use super::*;

/// The size past which an expression is not copied out of a projection.
const MOST_COPIED: usize = 100;

/// Its expressions read the columns of all its inputs, laid side by side.
pub(super) struct JoinGraph {
    pub inputs: Vec<Input>,
    pub conditions: Vec<Expr>,
    /// The columns of the tree's root.
    pub outputs: Vec<Expr>,
    /// The joins as the query has them, each after those below it.
    pub written: Vec<WrittenJoin>,
    pub ttl: [Ttl; 2],
}

pub(super) struct Input {
    pub plan: Plan,
    pub columns: Range<usize>,
}

pub(super) struct WrittenJoin {
    /// The first of the graph's inputs on each side.
    pub sides: [usize; 2],
    pub span: Span,
}

impl JoinGraph {
    /// None unless `root` is an inner join. A node that is `shared` stays whole, as one input.
    pub fn of(root: &Plan, shared: &HashSet<NodeId>, settings: &Settings) -> Option<JoinGraph> {
        let join = RegularJoin::of(root, settings).filter(|it| it.kind == JoinKind::Inner)?;
        // A hint that tells the sides apart belongs to the join as it is written.
        if join.ttl[Side::Left] != join.ttl[Side::Right] {
            return None;
        }
        let graph = JoinGraph {
            inputs: Vec::new(),
            conditions: Vec::new(),
            outputs: Vec::new(),
            written: Vec::new(),
            ttl: join.ttl,
        };
        let mut gatherer = Gatherer { graph, shared, settings };
        gatherer.graph.outputs = gatherer.add_join(join);
        Some(gatherer.graph)
    }

    /// The inputs that an expression reads, in order.
    pub fn inputs_of(&self, expr: &Expr) -> Vec<usize> {
        let mut inputs = Vec::new();
        expr.for_each_column(&mut |column| {
            inputs.push(self.inputs.partition_point(|input| input.columns.end <= column));
        });
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }
}

struct Gatherer<'a> {
    graph: JoinGraph,
    shared: &'a HashSet<NodeId>,
    settings: &'a Settings,
}

/// Each of these gives the columns of what it adds.
impl Gatherer<'_> {
    fn add(&mut self, node: &Plan) -> Vec<Expr> {
        let graph = &self.graph;
        let (inputs, conditions, joins) =
            (graph.inputs.len(), graph.conditions.len(), graph.written.len());
        if let Some(columns) = self.add_parts(node) {
            return columns;
        }
        self.graph.inputs.truncate(inputs);
        self.graph.conditions.truncate(conditions);
        self.graph.written.truncate(joins);
        let first = self.graph.inputs.last().map_or(0, |input| input.columns.end);
        let columns = first..first + node.width();
        self.graph.inputs.push(Input { plan: Arc::clone(node), columns: columns.clone() });
        columns.zip(&node.fields).map(|(column, field)| Expr::column(column, field)).collect()
    }

    /// None if the node is no join that can be taken apart, nor a projection of one.
    fn add_parts(&mut self, node: &Plan) -> Option<Vec<Expr>> {
        if self.shared.contains(&node.id()) {
            return None;
        }
        let Operator::Project(items) = &node.op else {
            let join = RegularJoin::of(node, self.settings)?;
            let belongs = join.kind == JoinKind::Inner && join.ttl == self.graph.ttl;
            return belongs.then(|| self.add_join(join));
        };
        let below = self.add_parts(&node.inputs[0])?;
        let mut columns = Vec::new();
        for (item, _) in items {
            let column = item.substitute(&below);
            // A value made of several inputs is a key only once those have been joined.
            let is_movable = self.graph.inputs_of(&column).len() <= 1;
            if !is_movable || column.is_volatile() || column.size() > MOST_COPIED {
                return None;
            }
            columns.push(column);
        }
        Some(columns)
    }

    fn add_join(&mut self, join: RegularJoin) -> Vec<Expr> {
        let first_left = self.graph.inputs.len();
        let mut columns = self.add(&join.left);
        let first_right = self.graph.inputs.len();
        columns.extend(self.add(&join.right));
        for condition in join.keys.iter().chain(&join.conditions) {
            self.graph.conditions.push(condition.substitute(&columns));
        }
        self.graph.written.push(WrittenJoin { sides: [first_left, first_right], span: join.span });
        columns
    }
}
