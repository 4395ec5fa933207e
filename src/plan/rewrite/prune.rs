//! Removes every column that nothing reads, down to the formats, and merges projections.
//!
//! A first pass goes from the outputs to the scans and adds up what the consumers of each node want
//! of it. A second rebuilds the graph from the scans.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::MAX_INLINED;
use crate::expr::{Expr, Op};
use crate::plan::*;

/// What becomes of a node. Columns are by their old numbers, and ascending.
struct Pruned {
    op: Operator,
    /// What it takes from each input.
    takes: Vec<Vec<usize>>,
    gives: Vec<usize>,
}

/// `timed` are the roots whose sinks read their watermark.
pub(in crate::plan) fn prune(roots: &[Plan], timed: HashSet<NodeId>) -> Vec<Plan> {
    let nodes = post_order(roots);
    let mut wanted: HashMap<NodeId, BTreeSet<usize>> =
        roots.iter().map(|root| (root.id(), (0..root.width()).collect())).collect();
    let timed = timed_nodes(&nodes, timed);
    let mut pruned = HashMap::new();
    for node in nodes.iter().rev() {
        let wants = wanted.remove(&node.id()).unwrap_or_default();
        let result = prune_node(node, wants, timed.contains(&node.id()));
        for (input, takes) in node.inputs.iter().zip(&result.takes) {
            wanted.entry(input.id()).or_default().extend(takes);
        }
        pruned.insert(node.id(), result);
    }

    let shared = shared_nodes(roots);
    let mut built: HashMap<NodeId, Plan> = HashMap::new();
    for node in &nodes {
        let Pruned { op, takes, .. } = &pruned[&node.id()];
        let narrowed = |(input, takes): (&Plan, &Vec<usize>), items: Option<&[(Expr, String)]>| {
            let (plan, gives) = (&built[&input.id()], &pruned[&input.id()].gives);
            let columns: Vec<_> = takes.iter().map(|column| place(gives, *column)).collect();
            let items = match items {
                Some(items) => items
                    .iter()
                    .map(|(it, name)| (it.renumber(|i| columns[i]), name.clone()))
                    .collect(),
                None => columns.iter().map(|&column| plan.item(column)).collect(),
            };
            project(plan, items, shared.contains(&input.id()))
        };
        let mut inputs = node.inputs.iter().zip(takes);
        let plan = match op {
            Operator::Project(items) => {
                let plan = narrowed(inputs.next().expect("a projection has an input"), Some(items));
                // If nothing is left of this node, its consumers must not merge into a shared one.
                let is_alias = Arc::ptr_eq(&plan, &built[&node.inputs[0].id()]);
                if is_alias
                    && matches!(plan.op, Operator::Project(_))
                    && shared.contains(&node.inputs[0].id())
                {
                    plan.then(Operator::Project(plan.items()), &node.span)
                } else {
                    plan
                }
            }
            _ => Node::new(
                op.clone(),
                inputs.map(|input| narrowed(input, None)).collect(),
                &node.span,
            ),
        };
        built.insert(node.id(), plan);
    }
    roots.iter().map(|root| Arc::clone(&built[&root.id()])).collect()
}

fn place(columns: &[usize], column: usize) -> usize {
    columns.partition_point(|&other| other < column)
}

/// The nodes whose watermark something reads.
fn timed_nodes(nodes: &[Plan], mut timed: HashSet<NodeId>) -> HashSet<NodeId> {
    let mut for_sinks = timed.clone();
    for node in nodes.iter().rev() {
        let hands_on = node.roles.iter().any(|role| role.domain().is_some() || role.is_window());
        let reads = node.op.any_expr(|expr| expr.any(&|op| *op == Op::Watermark));
        let own = matches!(node.op, Operator::Watermark { .. });
        // A sink's rows need not have kept their time.
        let for_sink = for_sinks.contains(&node.id()) && !own;
        if for_sink {
            for_sinks.extend(node.inputs.iter().map(|input| input.id()));
        }
        if reads
            || for_sink
            || node.op.domain() == Some(Domain::Event)
            || timed.contains(&node.id()) && hands_on && !own
        {
            timed.extend(node.inputs.iter().map(|input| input.id()));
        }
    }
    timed
}

/// A projection, merged into the one below it if that computes nothing twice.
fn project(input: &Plan, items: Vec<(Expr, String)>, is_shared: bool) -> Plan {
    let (Operator::Project(below), false) = (&input.op, is_shared) else {
        return input.project(items);
    };
    let below: Vec<_> = below.iter().map(|(expr, _)| expr.clone()).collect();
    let mut uses = vec![0; below.len()];
    items.iter().for_each(|(expr, _)| expr.for_each_column(&mut |column| uses[column] += 1));
    let inlines = |(expr, uses): (&Expr, &usize)| {
        expr.args.is_empty() && !matches!(expr.op, Op::Call(_))
            || *uses <= 1 && expr.size() <= MAX_INLINED
    };
    if !below.iter().zip(&uses).all(inlines) {
        return input.project(items);
    }
    input.inputs[0]
        .project(items.into_iter().map(|(expr, name)| (expr.substitute(&below), name)).collect())
}

fn prune_node(node: &Node, wanted: BTreeSet<usize>, timed: bool) -> Pruned {
    let mut op = node.op.clone();
    let widths: Vec<_> = node.inputs.iter().map(|input| input.width()).collect();
    let passed: usize = widths[..Node::passed_inputs(&op)].iter().sum();
    let mut own: Vec<_> = (passed..node.width()).collect();
    let mut needed: BTreeSet<_> = wanted.range(..passed).copied().collect();
    match &mut op {
        Operator::Scan(scan) => own = prune_scan(scan, wanted, timed),
        Operator::Project(items) => {
            own.retain(|column| wanted.contains(column));
            *items = own.iter().map(|&column| items[column].clone()).collect();
        }
        Operator::Union => {
            own.retain(|column| wanted.contains(column));
            return Pruned { op, takes: vec![own.clone(); widths.len()], gives: own };
        }
        Operator::Aggregate(Aggregation { keys, calls, .. }) => {
            let places = keys.len()..keys.len() + calls.len();
            own.retain(|column| wanted.contains(column) || !places.contains(column));
            *calls =
                wanted.range(places).map(|column| calls[column - keys.len()].clone()).collect();
        }
        Operator::TopN(top) if !wanted.contains(&passed) => {
            (top.numbered, own) = (false, Vec::new())
        }
        Operator::Remember(remember) => remember.made.retain(|column| wanted.contains(column)),
        Operator::Recursive { .. }
        | Operator::Previous { .. }
        | Operator::Process { .. }
        | Operator::ToChangelog => needed.extend(0..widths.iter().sum()),
        _ => {}
    }
    needed.extend(op.reads());
    let needed: Vec<_> = needed.into_iter().collect();
    op.renumber(|column| place(&needed, column));
    let mut start = 0;
    let takes = widths.iter().map(|width| {
        let range = start..start + width;
        start += width;
        needed
            .iter()
            .filter(|column| range.contains(column))
            .map(|column| column - range.start)
            .collect()
    });
    let takes = takes.collect();
    Pruned {
        op,
        takes,
        gives: needed.into_iter().filter(|&column| column < passed).chain(own).collect(),
    }
}

/// A watermark that nothing reads is not computed, and its columns are not parsed for it.
fn prune_scan(scan: &mut Scan, mut wanted: BTreeSet<usize>, timed: bool) -> Vec<usize> {
    let stored = scan.columns.len();
    if let Some(time) = &mut scan.event_time {
        if timed {
            wanted.insert(time.column);
            time.watermark
                .iter()
                .for_each(|it| it.for_each_column(&mut |column| _ = wanted.insert(column)));
        } else {
            time.watermark = None;
        }
        match &time.computed {
            _ if !wanted.contains(&time.column) => scan.event_time = None,
            Some((expr, _)) => expr.for_each_column(&mut |column| _ = wanted.insert(column)),
            None => {}
        }
    }
    scan.columns = wanted.range(..stored).map(|&column| scan.columns[column].clone()).collect();
    let kept: Vec<_> = wanted.into_iter().collect();
    let find = |column: &usize| kept.binary_search(column).ok();
    scan.primary_key = scan.primary_key.take().and_then(|key| key.iter().map(find).collect());
    if let Some(time) = &mut scan.event_time {
        time.column = place(&kept, time.column);
        for expr in time.computed.iter_mut().map(|(expr, _)| expr).chain(&mut time.watermark) {
            *expr = expr.renumber(|column| place(&kept, column));
        }
    }
    kept
}
