//! What each operator means, as a digest by which checkpoints know its state.
//!
//! A digest follows each column back to the tables, through whatever is computed on the way. So it does not depend on
//! the text of the SQL, on names, on the columns that nothing reads, or on how projections and filters are merged. It
//! leaves out what a running job may change: the TTL, the watermark's expression and the options of tables.
//!
//! Checkpoints hold these digests. So whatever goes into them is part of the format, down to the order of variants.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::node::rebuild;
use super::pattern::{Read, ReadKind, Recognize};
use super::*;
use crate::expr::aggregate::{Aggregate, Gathered, Kind};
use crate::expr::{Expr, Op};
use crate::types::DataType;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Digest([u8; 12]);

impl Digest {
    pub fn of(value: &impl Serialize) -> Digest {
        let bytes = postcard::to_stdvec(value).expect("what is digested can be encoded");
        Digest(*Sha256::digest(bytes).first_chunk().expect("SHA-256 has 32 bytes"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// What a checkpoint knows a scan by.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ScanName {
    /// The name that the table had when the job first read it.
    pub table: String,
    /// See [`Scan::variant`]. It is empty for a table that the job scans once, whose hints may then change.
    variant: Option<Digest>,
    /// How many earlier scans agree in both.
    namesakes: usize,
}

impl ScanName {
    /// Format 1 counted all the scans of a name.
    pub fn of_format_1(table: String, namesakes: usize) -> ScanName {
        ScanName { table, variant: None, namesakes }
    }
}

/// The meanings of a job's operators and results.
pub(crate) struct Meanings {
    zone: String,
    relations: HashMap<NodeId, Relation>,
    identities: HashMap<NodeId, String>,
    scans: HashMap<NodeId, ScanName>,
}

/// The meaning of a node's rows.
#[derive(Clone)]
struct Relation {
    /// The rows before the `conditions`. Those are a set, since where a filter stands makes no difference.
    source: Digest,
    conditions: BTreeSet<Digest>,
    columns: Vec<Digest>,
    /// The identities of the nearest stateful operators below.
    state_below: Vec<Digest>,
}

impl Relation {
    fn new(source: Digest, columns: Vec<Digest>, state_below: Vec<Digest>) -> Relation {
        Relation { source, conditions: BTreeSet::new(), columns, state_below }
    }

    fn rows(&self) -> Digest {
        Digest::of(&(self.source, &self.conditions))
    }

    fn select(&self, columns: &[usize]) -> Vec<Digest> {
        columns.iter().map(|&column| self.columns[column]).collect()
    }
}

/// The columns that an operator makes are told apart by their places.
fn numbered(maker: Digest, count: usize) -> impl Iterator<Item = Digest> {
    (0..count).map(move |place| Digest::of(&(maker, place)))
}

fn type_name(ty: &DataType) -> String {
    ty.with_nullable_elements().to_string()
}

fn has_instant(ty: &DataType) -> bool {
    match ty {
        DataType::TimestampLtz(_) => true,
        DataType::Array(element) | DataType::Multiset(element) => has_instant(element),
        DataType::Map(key, value) => has_instant(key) || has_instant(value),
        DataType::Row(fields) => fields.iter().any(|field| has_instant(&field.ty)),
        _ => false,
    }
}

impl Meanings {
    pub fn of(plan: &JobPlan) -> Meanings {
        let (nodes, read_anew) = (plan.nodes(), plan.nodes_read_anew());
        let mut meanings = Meanings {
            zone: plan.settings.zone.id(),
            relations: HashMap::new(),
            identities: HashMap::new(),
            scans: scan_names(&nodes, &plan.settings),
        };
        let mut namesakes: HashMap<Digest, usize> = HashMap::new();
        for node in &nodes {
            let relation = meanings.relation(node, &read_anew);
            if node.is_stateful() {
                let digest = relation.state_below[0];
                let count = namesakes.entry(digest).or_default();
                *count += 1;
                meanings.identities.insert(node.id(), format!("{digest}-{count}"));
            }
            meanings.relations.insert(node.id(), relation);
        }
        meanings
    }

    /// Of a [stateful](Node::is_stateful) node.
    pub fn identity(&self, node: &Node) -> &str {
        &self.identities[&node.id()]
    }

    pub fn scan_name(&self, scan: &Node) -> &ScanName {
        &self.scans[&scan.id()]
    }

    /// Of the column by which a scan makes watermarks. None if it makes none.
    pub fn time_column(&self, node: &Node) -> Option<Digest> {
        let Operator::Scan(Scan { event_time: Some(time), .. }) = &node.op else { return None };
        time.watermark.as_ref()?;
        Some(self.relations[&node.id()].columns[time.column])
    }

    /// Of all that decides for how long rows are held back on their way to `root`. Two results that agree in it have
    /// given the same part of what their input so far will cause.
    pub fn timing(&self, root: &Plan) -> Digest {
        let mut waits = BTreeSet::new();
        for node in post_order([root]) {
            let Some(wait) = wait_of(&node.op) else { continue };
            let below = post_order([&node]);
            let times: BTreeSet<_> = below.iter().filter_map(|it| self.time_column(it)).collect();
            waits.insert(Digest::of(&(wait, times)));
        }
        Digest::of(&waits)
    }

    /// Of the values that a node's rows have in some columns.
    pub fn values(&self, node: &Node, columns: &[usize]) -> Digest {
        let relation = &self.relations[&node.id()];
        Digest::of(&(relation.rows(), relation.select(columns)))
    }

    fn relation(&self, node: &Node, read_anew: &HashSet<NodeId>) -> Relation {
        let inputs: Vec<_> = node.inputs.iter().map(|it| &self.relations[&it.id()]).collect();
        let columns: Vec<_> = inputs.iter().flat_map(|it| it.columns.iter().copied()).collect();
        let state_below = inputs.iter().flat_map(|it| it.state_below.iter().copied()).collect();
        // Each row of the input gives any number of rows, with more columns. Conditions on it go on holding.
        let widened = |how: Digest| {
            let source = Digest::of(&(inputs[0].source, how));
            let added = numbered(source, node.width() - columns.len());
            let columns = columns.iter().copied().chain(added).collect();
            Relation { source, columns, ..inputs[0].clone() }
        };
        match &node.op {
            Operator::Scan(scan) => self.scan(node, scan),
            Operator::Project(items) => {
                let columns = items.iter().map(|(expr, _)| self.expr(expr, &columns)).collect();
                Relation { columns, ..inputs[0].clone() }
            }
            Operator::Filter(condition) => {
                let mut relation = inputs[0].clone();
                for part in condition.clone().into_conjuncts() {
                    relation.conditions.insert(self.expr(&part, &columns));
                }
                relation
            }
            Operator::Union => {
                let rows: Vec<_> = inputs.iter().map(|input| input.rows()).collect();
                let column =
                    |at| Digest::of(&Vec::from_iter(inputs.iter().map(|it| it.columns[at])));
                let columns = (0..node.width()).map(column).collect();
                Relation::new(Digest::of(&("union", rows)), columns, state_below)
            }
            Operator::Unnest { column, ordinality, outer } => {
                widened(Digest::of(&("unnest", columns[*column], ordinality, outer)))
            }
            Operator::Replicate(column) => widened(Digest::of(&("replicate", columns[*column]))),
            Operator::FromChangelog { sign, retracts } => {
                widened(Digest::of(&("from changelog", columns[*sign], retracts)))
            }
            Operator::Window { time, windows, partition, form, .. } => {
                let (windows, partition) = (of_windows(windows), inputs[0].select(partition));
                widened(Digest::of(&("window", columns[*time], windows, partition, form)))
            }
            Operator::Aggregate(aggregation) => self.aggregation(node, aggregation, inputs[0]),
            _ => {
                // Such an operator may store whole rows, so every column of its inputs counts.
                let described: Vec<_> = (node.inputs.iter().zip(&inputs))
                    .map(|(node, it)| (it.rows(), &it.columns, node.updates.is_some()))
                    .collect();
                let parameters = self.parameters(node, &columns, read_anew);
                let source = Digest::of(&(parameters, described));
                let identity = Digest::of(&(source, state_below));
                Relation::new(source, numbered(source, node.width()).collect(), vec![identity])
            }
        }
    }

    fn scan(&self, node: &Node, scan: &Scan) -> Relation {
        let (name, is_updating) = (&self.scans[&node.id()], scan.source.is_updating());
        let source = Digest::of(&("scan", name, is_updating, scan.source.is_upsert()));
        let mut columns = Vec::new();
        for (_, field) in &scan.columns {
            let key = scan.metadata_keys.get(&field.name);
            columns.push(Digest::of(&(source, &field.name, key, type_name(&field.ty))));
        }
        if let Some(EventTime { computed: Some((expr, _)), .. }) = &scan.event_time {
            columns.push(self.expr(expr, &columns));
        }
        Relation::new(source, columns, Vec::new())
    }

    /// Its rows are the groups, whichever calls it has. So the keys of a sink are known to stay when a call is added.
    fn aggregation(&self, node: &Node, aggregation: &Aggregation, input: &Relation) -> Relation {
        let strategy = match &aggregation.strategy {
            AggregateStrategy::Running(engine) => Digest::of(&("running", engine)),
            AggregateStrategy::Final => Digest::of(&"final"),
            AggregateStrategy::Windowed(it) => Digest::of(&(
                of_windows(&it.windows),
                it.domain,
                matches!(it.placement, Placement::ByEnd(_)),
                input.columns[it.placement.column()],
                it.allowed_lateness,
                it.early_fire.is_some(),
            )),
        };
        let keys = input.select(&aggregation.keys);
        let source = Digest::of(&("aggregate", input.rows(), &keys, strategy));
        let mut columns: Vec<_> = numbered(source, keys.len()).collect();
        for call in &aggregation.calls {
            columns.push(Digest::of(&(source, self.call(call, &input.columns))));
        }
        columns.extend(numbered(Digest::of(&(source, "window")), node.width() - columns.len()));
        let layout = (aggregation.preparation, node.inputs[0].updates.is_some());
        let identity = Digest::of(&(source, &columns, layout, &input.state_below));
        Relation::new(source, columns, vec![identity])
    }

    /// `columns` are those of the node's inputs, side by side.
    fn parameters(&self, node: &Node, columns: &[Digest], read_anew: &HashSet<NodeId>) -> Digest {
        match &node.op {
            Operator::Join(join) => {
                let is_read_anew = read_anew.contains(&node.inputs[Side::Right].id());
                let strategy = match &join.strategy {
                    JoinStrategy::Regular(_) => Digest::of(&"regular"),
                    JoinStrategy::Interval { times, bounds, domain } => {
                        Digest::of(&("interval", times, bounds, domain))
                    }
                    JoinStrategy::Window { ends, windows, domain } => {
                        Digest::of(&("window", ends, of_windows(windows), domain))
                    }
                    JoinStrategy::Temporal { times } => Digest::of(&("temporal", times)),
                    JoinStrategy::AsOf(_) | JoinStrategy::Lookup => {
                        Digest::of(&("lookup", is_read_anew, &join.identity))
                    }
                };
                let parts = join.condition.clone().into_conjuncts();
                let condition: BTreeSet<_> =
                    parts.iter().map(|it| self.expr(it, columns)).collect();
                Digest::of(&("join", join.kind, &join.keys, condition, strategy))
            }
            Operator::TopN(top) => {
                let strategy = match &top.strategy {
                    TopNStrategy::Running(TopNVariant::Expiring) => {
                        Digest::of(&("running", TopNVariant::Updating))
                    }
                    TopNStrategy::Running(variant) => Digest::of(&("running", variant)),
                    TopNStrategy::Window { end, windows, domain } => {
                        Digest::of(&("window", end, of_windows(windows), domain))
                    }
                    TopNStrategy::KeepFirst(domain) => Digest::of(&("first", domain)),
                    TopNStrategy::KeepLast(domain) => Digest::of(&("last", domain)),
                };
                let ranks = (top.ranking, top.offset, top.limit, top.numbered);
                Digest::of(&("top", &top.partition, &top.order, ranks, strategy))
            }
            Operator::Over(over) => {
                let calls: Vec<_> =
                    over.calls.iter().map(|it| self.over_call(it, columns)).collect();
                let (frame, when) = ((over.frame.rows, &over.frame.bounds), over.streaming);
                Digest::of(&(
                    "over",
                    &over.partition,
                    &over.order,
                    frame,
                    calls,
                    when,
                    over.is_final,
                ))
            }
            Operator::Recognize(recognize) => self.pattern(recognize, columns),
            Operator::Process { partition, function, call, is_timed } => {
                let plain = ("process", partition, &function.name, is_timed);
                match (call.arguments.list(), call.time) {
                    ([], None) => Digest::of(&plain),
                    (arguments, time) => Digest::of(&(plain, arguments, time)),
                }
            }
            Operator::Sort { keys, strategy } => Digest::of(&("sort", keys, strategy)),
            Operator::Limit { offset, count } => Digest::of(&("limit", offset, count)),
            Operator::Normalize(Normalize { key, detail, version_time, keeping }) => {
                let detail = detail.as_ref().map(|detail| detail.column);
                Digest::of(&("normalize", key, detail, version_time, keeping.is_gathered))
            }
            Operator::Remember(Remember { made, checks_input, keeping, .. }) => {
                Digest::of(&("remember", made, checks_input, keeping.is_gathered))
            }
            Operator::OnConflict { key, strategy, .. } => Digest::of(&("conflict", key, strategy)),
            Operator::Watermark { time, .. } => Digest::of(&("watermark", time)),
            Operator::Recursive { distinct, .. } => Digest::of(&("recursion", distinct)),
            Operator::Previous { .. } => Digest::of(&"previous"),
            Operator::ToChangelog => Digest::of(&"to changelog"),
            _ => unreachable!("`relation` knows the other operators"),
        }
    }

    /// A column has the digest of what it was computed from, so it does not matter in how many steps that was.
    fn expr(&self, expr: &Expr, columns: &[Digest]) -> Digest {
        let args: Vec<_> = expr.args.iter().map(|arg| self.expr(arg, columns)).collect();
        let op = match &expr.op {
            Op::Column(column) => return columns[*column],
            Op::Literal(value) => Digest::of(&("literal", value)),
            Op::Call(call) => {
                let reads_zone = matches!(call.name, "FROM_UNIXTIME" | "UNIX_TIMESTAMP")
                    || has_instant(&expr.ty)
                    || expr.args.iter().any(|arg| has_instant(&arg.ty));
                let makes_instant = call.name == "TO_TIMESTAMP_LTZ" && !expr.args[0].ty.is_text();
                let zone = if reads_zone && !makes_instant { &self.zone[..] } else { "" };
                Digest::of(&("call", call.name, zone))
            }
            Op::And => Digest::of(&"and"),
            Op::Or => Digest::of(&"or"),
            Op::Case => Digest::of(&"case"),
            Op::Coalesce => Digest::of(&"coalesce"),
            Op::Watermark => Digest::of(&"watermark"),
            Op::Now { .. } => Digest::of(&"now"),
            Op::Outer { .. } | Op::Pending(_) => Digest::of(&"placeholder"),
        };
        Digest::of(&(op, args, type_name(&expr.ty)))
    }

    fn call(&self, call: &Aggregate, columns: &[Digest]) -> Digest {
        let zone = if has_instant(&call.input.ty) { &self.zone[..] } else { "" };
        let kind = match &call.kind {
            Kind::Count => Digest::of(&"count"),
            Kind::Sum => Digest::of(&"sum"),
            Kind::Avg => Digest::of(&"average"),
            Kind::Variance { sample, root } => Digest::of(&("variance", sample, root)),
            Kind::Extreme { greatest, by } => Digest::of(&("extreme", greatest, by)),
            Kind::Arrival { last, wrapped } => Digest::of(&("arrival", last, wrapped)),
            Kind::Single => Digest::of(&"single"),
            Kind::Collect => Digest::of(&"collect"),
            Kind::User(function) => Digest::of(&("user", &function.name)),
            Kind::Percentile(fraction) => Digest::of(&("percentile", fraction)),
            Kind::Gather { into, order } => match into {
                Gathered::Array => Digest::of(&("array", order)),
                Gathered::Text { separator } => Digest::of(&("text", order, separator)),
                Gathered::JsonArray { raw, .. } => Digest::of(&("JSON array", order, raw, zone)),
                Gathered::JsonObject { raw, .. } => Digest::of(&("JSON object", order, raw, zone)),
            },
        };
        Digest::of(&(kind, self.expr(&call.input, columns), call.distinct, type_name(&call.ty)))
    }

    fn over_call(&self, call: &OverCall, columns: &[Digest]) -> Digest {
        match call {
            OverCall::Aggregate(call) => self.call(call, columns),
            OverCall::Shift(Shift { value, default, offset, ignores_nulls }) => {
                let offset = match offset {
                    Offset::Fixed(rows) => Digest::of(rows),
                    Offset::OfRow(rows) => self.expr(rows, columns),
                };
                let (value, default) = (self.expr(value, columns), self.expr(default, columns));
                Digest::of(&("shift", value, default, offset, ignores_nulls))
            }
            OverCall::Rank(ranking) => Digest::of(&("rank", ranking)),
            OverCall::PercentRank => Digest::of(&"percent rank"),
            OverCall::CumeDist => Digest::of(&"cumulative distribution"),
            OverCall::Ntile(tiles) => Digest::of(&("tiles", tiles)),
        }
    }

    fn pattern(&self, pattern: &Recognize, columns: &[Digest]) -> Digest {
        let mut of_row = vec![Digest::of(&"variable")];
        of_row.extend(pattern.columns.iter().map(|&column| columns[column]));
        let read = |Read { kind, variables, is_final }: &Read| {
            let kind = match kind {
                ReadKind::Current { shift, value } => {
                    Digest::of(&("current", shift, self.expr(value, &of_row)))
                }
                ReadKind::Row { from_first, skip, shift, value } => {
                    Digest::of(&("row", from_first, skip, shift, self.expr(value, &of_row)))
                }
                ReadKind::Aggregate(call) => self.call(call, &of_row),
                ReadKind::MatchNumber => Digest::of(&"number"),
                ReadKind::MatchTime => Digest::of(&"time"),
            };
            Digest::of(&(kind, variables, is_final))
        };
        let condition_reads: Vec<_> = pattern.condition_reads.iter().map(read).collect();
        let output_reads: Vec<_> = pattern.output_reads.iter().map(read).collect();
        let mut variables = Vec::new();
        for variable in &pattern.variables {
            let local = self.expr(&variable.local, &of_row);
            variables.push((&variable.name, local, self.expr(&variable.rest, &condition_reads)));
        }
        let outputs: Vec<_> =
            pattern.outputs.iter().map(|(expr, _)| self.expr(expr, &output_reads)).collect();
        Digest::of(&(
            ("pattern", &pattern.partition, &pattern.order, pattern.domain, &of_row),
            (&pattern.automaton.steps, variables, condition_reads),
            (outputs, output_reads, &pattern.measures),
            (pattern.rows_per_match, &pattern.skip, pattern.within),
        ))
    }
}

/// What an operator holds its results back for. None if it gives each as soon as it has the rows for it.
fn wait_of(op: &Operator) -> Option<Digest> {
    Some(match op {
        Operator::Aggregate(Aggregation {
            strategy: AggregateStrategy::Windowed(Windowing { windows, .. }),
            ..
        })
        | Operator::TopN(TopN { strategy: TopNStrategy::Window { windows, .. }, .. })
        | Operator::Join(Join { strategy: JoinStrategy::Window { windows, .. }, .. }) => {
            of_windows(windows)
        }
        Operator::Join(Join {
            strategy: JoinStrategy::Interval { .. },
            kind: JoinKind::Inner,
            ..
        }) => return None,
        Operator::Join(Join { strategy: JoinStrategy::Interval { bounds, .. }, kind, .. }) => {
            Digest::of(&(bounds, Side::BOTH.map(|side| kind.keeps_unmatched(side))))
        }
        Operator::Aggregate(Aggregation { strategy: AggregateStrategy::Final, .. })
        | Operator::Over(Over { is_final: true, .. })
        | Operator::Sort { strategy: SortStrategy::AtEnd, .. } => Digest::of(&"the end"),
        Operator::Recognize(_) => Digest::of(&"a match"),
        _ if op.domain() == Some(Domain::Event) => Digest::of(&"the watermark"),
        _ => return None,
    })
}

fn of_windows(windows: &Windows) -> Digest {
    Digest::of(&(windows.shape, windows.offset, windows.zone.id()))
}

fn scan_names(nodes: &[Plan], settings: &Settings) -> HashMap<NodeId, ScanName> {
    let mut scans = Vec::new();
    let mut uses: HashMap<&str, usize> = HashMap::new();
    for node in nodes {
        if let Operator::Scan(scan) = &node.op {
            let table = settings.former_names.get(&scan.table).unwrap_or(&scan.table);
            scans.push((node.id(), table, scan));
            *uses.entry(table).or_default() += 1;
        }
    }
    let (mut names, mut seen) = (HashMap::new(), HashMap::new());
    for (id, table, scan) in scans {
        let is_alone = uses[&table[..]] == 1 && !scan.is_literal;
        let variant = if is_alone { None } else { scan.variant };
        let namesakes: &mut usize = seen.entry((table, variant)).or_default();
        names.insert(id, ScanName { table: table.clone(), variant, namesakes: *namesakes });
        *namesakes += 1;
    }
    names
}

impl JobPlan {
    /// Puts the calls of each aggregate in the order of their meanings. Its state then fits, in whatever order a
    /// later script selects them.
    pub fn sort_calls(&mut self) {
        if self.settings.plans_as_format_1 {
            return;
        }
        let meanings = Meanings::of(self);
        let roots: Vec<_> = self.outputs.iter().map(|output| Arc::clone(&output.plan)).collect();
        let Ok(roots) = rebuild::<Infallible>(&roots, |node, inputs| {
            let Operator::Aggregate(aggregation) = &node.op else {
                return Ok(node.with_inputs(inputs));
            };
            let (first, count) = (aggregation.keys.len(), aggregation.calls.len());
            let mut order = Vec::from_iter(0..count);
            order.sort_by_key(|call| meanings.relations[&node.id()].columns[first + call]);
            if order.is_sorted() {
                return Ok(node.with_inputs(inputs));
            }
            let calls = order.iter().map(|&call| aggregation.calls[call].clone()).collect();
            let sorted = Operator::Aggregate(Aggregation { calls, ..aggregation.clone() });
            let sorted = Node::new(sorted, inputs, &node.span);
            let mut items = sorted.items();
            for (place, &call) in order.iter().enumerate() {
                let name = node.fields[first + call].name.clone();
                items[first + call] = (sorted.column(first + place), name);
            }
            Ok(sorted.project(items))
        });
        for (output, root) in self.outputs.iter_mut().zip(roots) {
            output.plan = root;
        }
    }
}
