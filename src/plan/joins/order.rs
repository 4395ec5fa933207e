//! Chooses the order of inner joins.
//!
//! The order of the query stands unless it has a cross product that another order avoids, or the sizes of its
//! tables show that another is much cheaper. That one is found greedily: join the two parts with an equality
//! between them whose result is smallest, and repeat.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::estimate::{Estimate, Estimator, selectivity};
use super::graph::JoinGraph;
use super::*;

/// Estimates are rough, so another order must promise to make less than this share of the rows.
const WORTHWHILE_SHARE: f64 = 0.5;

/// Nor is it worth a plan that surprises to save fewer rows than this.
const WORTHWHILE_ROWS: f64 = 10_000.0;

/// The search takes time that grows with the cube of the number of inputs.
const MOST_INPUTS: usize = 200;

pub(super) fn reorder(roots: &[Plan], settings: &Settings, sizes: &mut TableSizes) -> Vec<Plan> {
    let mut orderer = Orderer {
        shared: shared_nodes(roots),
        settled: HashSet::new(),
        estimator: Estimator::new(sizes),
        done: HashMap::new(),
        settings,
    };
    roots.iter().map(|root| orderer.visit(root)).collect()
}

struct Orderer<'a> {
    shared: HashSet<NodeId>,
    /// The nodes inside a tree that stays as it is written.
    settled: HashSet<NodeId>,
    estimator: Estimator<'a>,
    done: HashMap<NodeId, Plan>,
    settings: &'a Settings,
}

impl Orderer<'_> {
    fn visit(&mut self, node: &Plan) -> Plan {
        if let Some(plan) = self.done.get(&node.id()) {
            return Arc::clone(plan);
        }
        let plan = match self.reordered(node) {
            Some(plan) => plan,
            None => node.with_inputs(node.inputs.iter().map(|input| self.visit(input)).collect()),
        };
        self.done.insert(node.id(), Arc::clone(&plan));
        plan
    }

    /// None unless `root` is the top of a tree of inner joins that has a better order.
    fn reordered(&mut self, root: &Plan) -> Option<Plan> {
        if self.settled.contains(&root.id()) {
            return None;
        }
        let graph = JoinGraph::of(root, &self.shared, self.settings)?;
        let Some(steps) = self.better_order(&graph) else {
            self.settle(root, &graph);
            return None;
        };
        let inputs = graph.inputs.iter().map(|input| self.visit(&input.plan)).collect();
        let (plan, outputs) = build(&graph, inputs, &steps);
        let names = root.fields.iter().map(|field| field.name.clone());
        Some(plan.project(outputs.into_iter().zip(names).collect()))
    }

    fn settle(&mut self, node: &Plan, graph: &JoinGraph) {
        if !graph.inputs.iter().any(|input| input.plan.id() == node.id()) {
            self.settled.insert(node.id());
            node.inputs.iter().for_each(|input| self.settle(input, graph));
        }
    }

    fn better_order(&mut self, graph: &JoinGraph) -> Option<Vec<Step>> {
        if !(3..=MOST_INPUTS).contains(&graph.inputs.len()) {
            return None;
        }
        let inputs: Vec<_> =
            graph.inputs.iter().map(|it| self.estimator.estimate(&it.plan)).collect();
        let edges = edges(graph, &inputs);
        let mut written = Forest::new(&inputs, &edges);
        for join in &graph.written {
            written.join(join.sides);
        }
        let mut greedy = Forest::new(&inputs, &edges);
        while let Some(step) = greedy.cheapest_step() {
            greedy.join(step);
        }
        let is_known = inputs.iter().all(|input| input.is_known);
        let is_cheaper = greedy.cost + WORTHWHILE_ROWS < written.cost * WORTHWHILE_SHARE;
        let is_better = greedy.cross_products < written.cross_products
            || is_cheaper && (is_known || written.cross_products > 0);
        is_better.then_some(greedy.steps)
    }
}

/// A join of two parts. A part is known by the first of the graph's inputs that it holds.
type Step = [usize; 2];

/// What the search knows of a condition.
struct Edge {
    inputs: Vec<usize>,
    /// If it can give a join keys: the inputs that each of its operands reads.
    operands: Option<[Vec<usize>; 2]>,
    /// For an equality: how many distinct values its operands are thought to have.
    distinct_values: Option<f64>,
    selectivity: f64,
}

fn edges(graph: &JoinGraph, inputs: &[Estimate]) -> Vec<Edge> {
    let operands_of = |condition: &Expr| {
        let [a, b] = equated(condition)?.map(|operand| graph.inputs_of(operand));
        (!a.is_empty() && !b.is_empty()).then_some([a, b])
    };
    let mut edges = Vec::new();
    for condition in &graph.conditions {
        let read = graph.inputs_of(condition);
        let (mut operands, mut distinct_values) = (operands_of(condition), None);
        if operands.is_some() {
            // The smallest table that has the value is taken to be the one whose key it is.
            let equals = all_equal_to(&condition.args[0], &graph.conditions);
            let tables = equals.into_iter().flat_map(|operand| graph.inputs_of(operand));
            distinct_values = tables.map(|input| inputs[input].unfiltered).reduce(f64::min);
        } else if let (Op::Or, &[a, b]) = (&condition.op, &read[..]) {
            let has_keys = |branch: &Expr| {
                let conjuncts = branch.clone().into_conjuncts();
                conjuncts
                    .iter()
                    .filter_map(operands_of)
                    .any(|[x, y]| x.len() + y.len() == 2 && x != y)
            };
            operands = condition.args.iter().all(has_keys).then(|| [vec![a], vec![b]]);
        }
        edges.push(Edge {
            inputs: read,
            operands,
            distinct_values,
            selectivity: selectivity(condition),
        });
    }
    edges
}

fn equated(condition: &Expr) -> Option<[&Expr; 2]> {
    match condition.as_call()? {
        ("=" | "IS NOT DISTINCT FROM", [a, b]) => Some([a, b]),
        _ => None,
    }
}

/// `first`, and every operand that a chain of equalities ties to it.
fn all_equal_to<'a>(first: &'a Expr, conditions: &'a [Expr]) -> Vec<&'a Expr> {
    let (mut found, mut next) = (vec![first], 0);
    while let Some(&operand) = found.get(next) {
        for [a, b] in conditions.iter().filter_map(equated) {
            for (known, other) in [(a, b), (b, a)] {
                if known == operand && !found.contains(&other) {
                    found.push(other);
                }
            }
        }
        next += 1;
    }
    found
}

/// The inputs of a graph, joined into fewer and fewer parts.
struct Forest<'a> {
    edges: &'a [Edge],
    part_of: Vec<usize>,
    /// By the number of each part.
    estimates: Vec<Estimate>,
    steps: Vec<Step>,
    /// The rows of all the joins but the last, whose result is the same in any order.
    cost: f64,
    cross_products: usize,
}

impl<'a> Forest<'a> {
    fn new(inputs: &[Estimate], edges: &'a [Edge]) -> Self {
        Forest {
            edges,
            part_of: (0..inputs.len()).collect(),
            estimates: inputs.to_vec(),
            steps: Vec::new(),
            cost: 0.0,
            cross_products: 0,
        }
    }

    /// The join for which an edge would be a key.
    fn step_keyed_by(&self, edge: &Edge) -> Option<Step> {
        let part = |inputs: &[usize]| {
            let first = self.part_of[inputs[0]];
            inputs.iter().all(|&input| self.part_of[input] == first).then_some(first)
        };
        let [a, b] = edge.operands.as_ref()?;
        let (a, b) = (part(a)?, part(b)?);
        (a != b).then_some([a.min(b), a.max(b)])
    }

    fn estimate(&self, step: Step) -> Estimate {
        let [left, right] = step.map(|part| self.estimates[part]);
        let (mut share, mut keys, mut most_of_one) = (1.0, 1.0_f64, 1.0_f64);
        for edge in self.edges {
            let parts = || edge.inputs.iter().map(|&input| self.part_of[input]);
            let reads_both = step.iter().all(|side| parts().any(|part| part == *side));
            if !reads_both || !parts().all(|part| step.contains(&part)) {
                continue;
            }
            match edge.distinct_values {
                Some(values) => (keys, most_of_one) = (keys * values, most_of_one.max(values)),
                None => share *= edge.selectivity,
            }
        }
        // The columns of a compound key together have no more values than the smaller side has rows.
        let keys = keys.min(left.unfiltered.min(right.unfiltered).max(most_of_one));
        let rows = (left.rows * right.rows / keys * share).clamp(1.0, 1e30);
        Estimate { rows, unfiltered: left.unfiltered.max(right.unfiltered), ..left }
    }

    /// None once all is joined.
    fn cheapest_step(&self) -> Option<Step> {
        let keyed: BTreeSet<_> =
            self.edges.iter().filter_map(|it| self.step_keyed_by(it)).collect();
        let costs = keyed.into_iter().map(|step| (step, self.estimate(step).rows));
        if let Some((step, _)) = costs.min_by(|a, b| a.1.total_cmp(&b.1)) {
            return Some(step);
        }
        let mut parts = Vec::from_iter(BTreeSet::from_iter(self.part_of.iter().copied()));
        parts.sort_by(|&a, &b| self.estimates[a].rows.total_cmp(&self.estimates[b].rows));
        let &[a, b] = parts.first_chunk()?;
        Some([a.min(b), a.max(b)])
    }

    fn join(&mut self, step: Step) {
        let estimate = self.estimate(step);
        if !self.edges.iter().any(|edge| self.step_keyed_by(edge) == Some(step)) {
            self.cross_products += 1;
        }
        let [left, right] = step;
        self.estimates[left] = estimate;
        for part in self.part_of.iter_mut().filter(|part| **part == right) {
            *part = left;
        }
        self.steps.push(step);
        if self.steps.len() + 1 < self.part_of.len() {
            self.cost += estimate.rows;
        }
    }
}

/// A part of the plan that is being built.
struct Part {
    plan: Plan,
    /// For each of its columns, which of the graph's it is.
    columns: Vec<usize>,
}

/// Joins `inputs` by `steps`. Also gives the graph's outputs over the result.
fn build(graph: &JoinGraph, inputs: Vec<Plan>, steps: &[Step]) -> (Plan, Vec<Expr>) {
    let mut conditions = graph.conditions.clone();
    let mut take_conditions = |columns: &[usize]| -> Vec<Expr> {
        let places = places(columns);
        let is_covered = |it: &mut Expr| it.reads_only(|column| places.contains_key(&column));
        let covered = conditions.extract_if(.., is_covered);
        covered.map(|it| it.renumber(|column| places[&column])).collect()
    };
    let mut parts = HashMap::new();
    for (number, (input, plan)) in graph.inputs.iter().zip(inputs).enumerate() {
        let columns: Vec<_> = input.columns.clone().collect();
        parts.insert(number, Part { plan: plan.filter(take_conditions(&columns)), columns });
    }
    for step in steps {
        let [left, right] = step.map(|part| parts.remove(&part).expect("a part is joined once"));
        let columns = [left.columns, right.columns].concat();
        // Messages point at the join that brings the right part into the query.
        let written = graph.written.iter().find(|join| join.sides[1] == step[1]);
        let span = &written.expect("every input but the first begins a right side").span;
        let join = Join { ttl: graph.ttl, ..Join::new(JoinKind::Inner, Expr::boolean(true)) };
        let plan =
            keys::keyed_join(join, take_conditions(&columns), [&left.plan, &right.plan], span);
        parts.insert(step[0], Part { plan, columns });
    }
    let whole = parts.remove(&0).expect("the first part holds all the others");
    let places = places(&whole.columns);
    (whole.plan, graph.outputs.iter().map(|it| it.renumber(|column| places[&column])).collect())
}

fn places(columns: &[usize]) -> HashMap<usize, usize> {
    columns.iter().enumerate().map(|(place, &column)| (column, place)).collect()
}
