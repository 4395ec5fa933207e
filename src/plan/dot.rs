//! A plan as a Graphviz drawing, with the source columns that each result column comes from.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use super::pattern::ReadKind;
use super::*;
use crate::expr::Expr;

/// Columns of tables, each as `table.column`.
type Sources = BTreeSet<String>;

impl JobPlan {
    pub fn to_dot(&self) -> String {
        let mut out = String::from("digraph plan {\n  rankdir=BT;\n  node [shape=box];\n");
        let mut known: HashMap<NodeId, (usize, Vec<Sources>)> = HashMap::new();
        for (number, node) in self.nodes().iter().enumerate() {
            let _ = writeln!(out, "  n{number} [label=\"{}\"];", escape(&title(node)));
            for input in &node.inputs {
                let style =
                    if input.updates.is_some() { " [style=dashed, label=\"updates\"]" } else { "" };
                let _ = writeln!(out, "  n{} -> n{number}{style};", known[&input.id()].0);
            }
            let inputs: Vec<_> =
                node.inputs.iter().flat_map(|input| known[&input.id()].1.clone()).collect();
            known.insert(node.id(), (number, lineage(node, &inputs)));
        }
        for (number, output) in self.outputs.iter().enumerate() {
            let (root, lineage) = &known[&output.plan.id()];
            let mut label = escape(
                &output
                    .table
                    .as_ref()
                    .map_or("Result".to_owned(), |it| format!("Insert into {}", it.name)),
            );
            for (field, sources) in output.plan.fields.iter().zip(lineage) {
                let sources = if sources.is_empty() {
                    "no column".to_owned()
                } else {
                    Vec::from_iter(sources.clone()).join(", ")
                };
                let _ = write!(label, "\\l{}", escape(&format!("{} <- {sources}", field.name)));
            }
            let _ = writeln!(
                out,
                "  out{number} [shape=note, label=\"{label}\\l\"];\n  n{root} -> out{number};"
            );
        }
        out + "}\n"
    }
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ")
}

/// What the values of each of a node's columns are made of, given that of its inputs' columns. What
/// only picks rows, as a filter does, is not counted.
fn lineage(node: &Node, inputs: &[Sources]) -> Vec<Sources> {
    let of_expr = |expr: &Expr, columns: &dyn Fn(usize) -> Sources| {
        let mut sources = Sources::new();
        expr.for_each_column(&mut |column| sources.extend(columns(column)));
        sources
    };
    let of = |expr: &Expr| of_expr(expr, &|column| inputs[column].clone());
    let all = |columns: &mut dyn Iterator<Item = usize>| {
        columns.flat_map(|it| inputs[it].clone()).collect::<Sources>()
    };
    let passed: usize =
        node.inputs[..Node::passed_inputs(&node.op)].iter().map(|input| input.width()).sum();
    let mut columns = inputs[..passed].to_vec();
    let mut rest = all(&mut node.op.reads().into_iter());
    match &node.op {
        Operator::Scan(scan) => {
            columns.extend(
                scan.columns
                    .iter()
                    .map(|(_, field)| [format!("{}.{}", scan.table, field.name)].into()),
            );
            let computed = scan.event_time.as_ref().and_then(|time| time.computed.as_ref());
            rest = computed
                .map(|(expr, _)| of_expr(expr, &|column| columns[column].clone()))
                .unwrap_or_default();
        }
        Operator::Project(items) => columns.extend(items.iter().map(|(expr, _)| of(expr))),
        Operator::Union | Operator::Recursive { .. } => {
            columns.extend(
                (0..node.width())
                    .map(|column| all(&mut (column..inputs.len()).step_by(node.width()))),
            );
        }
        Operator::Aggregate(Aggregation { keys, calls, strategy, .. }) => {
            columns.extend(
                keys.iter()
                    .map(|&key| inputs[key].clone())
                    .chain(calls.iter().map(|call| of(&call.input))),
            );
            if let AggregateStrategy::Windowed(Windowing {
                placement: Placement::ByTime(time),
                ..
            }) = strategy
            {
                rest = inputs[*time].clone();
            }
        }
        Operator::Over(over) => {
            for mut call in over.calls.clone() {
                let read: Sources =
                    call.inputs_mut().into_iter().flat_map(|expr| of(expr)).collect();
                columns.push(if read.is_empty() { rest.clone() } else { read });
            }
        }
        Operator::Recognize(it) => {
            let stored = |column: usize| {
                column.checked_sub(1).map(|at| inputs[it.columns[at]].clone()).unwrap_or_default()
            };
            let read = |read: usize| match &it.output_reads[read].kind {
                ReadKind::Current { value, .. } | ReadKind::Row { value, .. } => {
                    of_expr(value, &stored)
                }
                ReadKind::Aggregate(call) => of_expr(&call.input, &stored),
                ReadKind::MatchTime => inputs[it.order[0].column].clone(),
                ReadKind::MatchNumber => Sources::new(),
            };
            columns.extend(it.outputs.iter().map(|(expr, _)| of_expr(expr, &read)));
        }
        Operator::Process { partition, .. } => {
            columns.extend(partition.iter().map(|&key| inputs[key].clone()));
            rest = all(&mut (0..inputs.len()));
        }
        _ => {}
    }
    columns.resize(node.width(), rest);
    columns
}
