//! From a syntax tree to the operators that will run: [`bind`], [`rewrite`], [`choose`], [`joins`], [`remember`].
//!
//! Everything is decided here, and [`explain`] prints it. The dataflow builds what it is told.

mod asking;
pub(crate) mod bind;
mod bounds;
mod change;
mod choose;
mod demand;
mod dot;
mod explain;
mod horizon;
mod joins;
mod lookups;
mod meaning;
mod node;
mod operator;
mod outline;
pub(crate) mod pattern;
mod properties;
mod recursion;
mod remember;
mod renewals;
mod rewrite;
mod role;
mod side;
mod state;
mod tracing;
mod traits;
mod windows;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub(crate) use asking::Asking;
pub(crate) use bounds::bounds_of;
pub(crate) use change::{
    Change, Correction, Difference, Fate, OutputChange, Past, PastTable, Reading,
};
pub(crate) use explain::{name, title};
pub(crate) use horizon::Horizon;
pub(crate) use meaning::{Digest, Meanings, ScanName};
pub(crate) use node::{Node, NodeId, Plan, post_order, shared_nodes};
pub(crate) use operator::*;
pub(crate) use outline::{Kept, OperatorOutline, Outline, OutputOutline, StateOrigin, StateUse};
pub(crate) use recursion::Recursion;
pub(crate) use renewals::renewing_nodes;
pub(crate) use role::Role;
pub(crate) use side::Side;
pub(crate) use windows::{Shape, Windows};

use crate::catalog::{Settings, Snapshot};
use crate::connectors::{Sink, Spread, StoredTable};
use crate::error::{Error, Result, Span};
use crate::sql::ast::OnConflict;
use crate::types::SortKey;

/// All that one statement runs: one query, or the inserts of a statement set.
#[derive(Clone)]
pub(crate) struct JobPlan {
    pub outputs: Vec<Output>,
    pub rejects: Option<RejectsTable>,
    pub settings: Settings,
    /// What the user should know before it starts.
    pub notes: Vec<String>,
    /// Whether it is run to be measured, so that its rows go nowhere.
    pub is_analysis: bool,
    /// Of its SQL. Empty if it only shows the catalog.
    pub digest: String,
    /// Present if it takes checkpoints.
    pub script: Option<Arc<Snapshot>>,
    /// For each stateful node of such a job.
    pub state: HashMap<NodeId, StateUse>,
    /// For each scan of a [catch-up](change). Any other job has none.
    pub readings: HashMap<NodeId, Reading>,
    /// The nodes of a catch-up that are of the earlier script. The rows that they fail on have been told of.
    pub outdated: HashSet<NodeId>,
}

#[derive(Clone)]
pub(crate) struct Output {
    pub plan: Plan,
    /// None if the rows go to the caller.
    pub table: Option<SinkTable>,
    /// The order of a result that updates, as far as its own columns tell it. No operator can put
    /// changes in that order, but whoever shows the table can.
    pub order: Vec<SortKey>,
    /// Present in a [catch-up](change).
    pub correction: Option<Correction>,
}

#[derive(Clone)]
pub(crate) struct SinkTable {
    pub name: String,
    pub sink: Arc<dyn Sink>,
    pub primary_key: Vec<usize>,
    pub on_conflict: Option<OnConflict>,
    pub span: Span,
}

/// What is said of a rejected row, in the order of `docs/command-line.md`.
pub(crate) const REJECT_FIELDS: [&str; 9] =
    ["reason", "table", "origin", "cause", "record", "row", "record_base64", "key", "key_base64"];

/// The table that takes the rows which a job drops.
#[derive(Clone)]
pub(crate) struct RejectsTable {
    pub table: SinkTable,
    /// For each of its columns, the place in [`REJECT_FIELDS`].
    pub columns: Vec<usize>,
}

pub(crate) fn stored_inputs<'a>(
    roots: impl IntoIterator<Item = &'a Plan>,
) -> Vec<Arc<StoredTable>> {
    let mut tables = Vec::new();
    for node in post_order(roots) {
        if let Operator::Scan(scan) = &node.op {
            tables.extend(scan.source.stored_table().cloned());
        }
    }
    tables
}

/// What `EXPLAIN` says of the bound on an operator's state. None if it has no state.
pub(crate) fn state_bound(node: &Plan) -> Option<String> {
    state::bound(node).map(|bound| bound.describe().to_string())
}

fn ends_in_limit(node: &Node) -> bool {
    match node.op {
        Operator::Project(_) | Operator::Filter(_) => ends_in_limit(&node.inputs[0]),
        Operator::Limit { count, .. } => count.is_some(),
        _ => false,
    }
}

impl Output {
    fn new(plan: Plan, table: Option<SinkTable>) -> Output {
        Output { order: order_of(&plan), plan, table, correction: None }
    }

    /// Where several rows of a result may share the key of an upsert sink, the deletion of one must
    /// not remove the others. So one of them is chosen.
    fn with_one_row_a_key(&self, root: Plan, settings: &Settings) -> Plan {
        let Some(table) = &self.table else { return root };
        let implies =
            |key: &Vec<usize>| key.iter().all(|column| table.primary_key.contains(column));
        let (key, span) = (table.primary_key.clone(), &table.span);
        let on_conflict = if settings.plans_as_format_1 { None } else { table.on_conflict };
        // A sink lets the last insert of a key win by itself.
        let is_left_to_sink = on_conflict.is_none_or(|it| it == OnConflict::Deduplicate);
        if root.keys.iter().any(implies) {
            return root;
        }
        if root.updates.is_none() && is_left_to_sink {
            // After a crash a LIMIT may take other rows, and only updates can be undone.
            if table.sink.is_upsert() && ends_in_limit(&root) && !settings.plans_as_format_1 {
                let strategy = OnConflict::Deduplicate;
                return root.then(Operator::OnConflict { key, strategy, ttl: None }, span);
            }
            return root;
        }
        let forgets = post_order([&root])
            .iter()
            .any(|node| matches!(state::bound(node), Some(state::StateBound::Ttl(_))));
        let strategy = match on_conflict {
            Some(strategy) => strategy,
            None if !table.sink.is_upsert() => return root,
            // A row that a TTL has taken is never retracted, so a newer one must win over it.
            None if forgets && !settings.plans_as_format_1 => OnConflict::Deduplicate,
            // Unlike the order of arrival, the rows' values choose the same on every run.
            None => {
                let first = TopN { partition: key, ..TopN::of_all(Vec::new(), 0, Some(1)) };
                return root.then(Operator::TopN(first), span);
            }
        };
        let ttl = if settings.batch_mode { None } else { settings.state_ttl };
        root.then(Operator::OnConflict { key, strategy, ttl }, span)
    }

    fn check_updates(&self, root: &Node) -> Result<()> {
        let (Some(table), Some(clause)) = (&self.table, &root.updates) else { return Ok(()) };
        if table.sink.accepts_updates() {
            return Ok(());
        }
        let name = &table.name;
        let message =
            format!("table `{name}` takes only inserts, but {clause} updates its results");
        let others = "'upsert-kafka', 'print' or the format 'debezium-json'";
        Err(Error::sql(message)
            .at(&table.span)
            .help("for final rows from bounded input, SET 'execution.runtime-mode' = 'batch'")
            .help("on a stream, group by a window such as TUMBLE, whose results never change")
            .help(format!("or write to a table that takes updates, such as {others}")))
    }

    pub fn spread(&self) -> Spread {
        match (&self.table, &self.correction) {
            (Some(table), _) => table.sink.spread(self.plan.updates.is_some()),
            (None, Some(Correction::Difference(it))) => Spread::ByKey(it.key.clone()),
            (None, _) => Spread::Gathered,
        }
    }

    /// The columns by which a row replaces another in the sink. There are none unless it is *keyed*.
    pub fn sink_key(&self) -> &[usize] {
        match &self.table {
            Some(table) if table.sink.accepts_updates() => &table.primary_key,
            _ => &[],
        }
    }

    /// The columns by which a retraction and an insertion pair up as an update.
    pub fn key(&self) -> Option<&[usize]> {
        let declared =
            self.table.as_ref().map(|table| &table.primary_key).filter(|key| !key.is_empty());
        declared.or(self.plan.keys.first()).map(Vec::as_slice)
    }
}

/// The order of a bound query that ends in ORDER BY and LIMIT.
fn order_of(node: &Node) -> Vec<SortKey> {
    match &node.op {
        Operator::TopN(top) if top.partition.is_empty() => top.order.clone(),
        Operator::Project(items) => {
            let place =
                |column| items.iter().position(|(expr, _)| expr.as_column() == Some(column));
            let keys = order_of(&node.inputs[0]).into_iter();
            keys.map_while(|key| Some(SortKey { column: place(key.column)?, ..key })).collect()
        }
        _ => Vec::new(),
    }
}

impl JobPlan {
    /// Takes bound outputs through the other steps.
    fn new(
        mut outputs: Vec<Output>,
        settings: &Settings,
        mut notes: Vec<String>,
    ) -> Result<JobPlan> {
        let roots: Vec<_> = outputs.iter().map(|output| Arc::clone(&output.plan)).collect();
        let roots = rewrite::push_filters(&rewrite::share_but_joins(&roots), settings);
        let mut roots = choose::operators(&rewrite::share(&roots), settings)?;
        let mut kept_settings = settings.clone();
        if !settings.plans_as_format_1 {
            roots = joins::improve(&roots, settings, &mut kept_settings.table_sizes);
            roots = remember::insert(&roots);
        }
        let roots =
            outputs.iter().zip(roots).map(|(it, root)| it.with_one_row_a_key(root, settings));
        let prune = |roots: Vec<Plan>| {
            let reads_watermark =
                |output: &Output| output.table.as_ref().is_some_and(|it| it.sink.reads_watermark());
            let timed = outputs.iter().zip(&roots).filter(|(output, _)| reads_watermark(output));
            rewrite::prune(&roots, timed.map(|(_, root)| root.id()).collect())
        };
        let mut roots = prune(roots.collect());
        // The columns that an idle `Remember` has asked for may be all that another was kept for.
        while let Some(fewer) = remember::without_idle(&roots) {
            roots = prune(fewer);
        }
        let roots = choose::variants(&remember::settle(&rewrite::share(&roots)), settings);
        notes.extend(state::warnings(&roots));
        for (output, root) in outputs.iter_mut().zip(roots) {
            output.check_updates(&root)?;
            output.plan = root;
        }
        Ok(JobPlan {
            outputs,
            rejects: None,
            settings: kept_settings,
            notes,
            is_analysis: false,
            digest: String::new(),
            script: None,
            state: HashMap::new(),
            readings: HashMap::new(),
            outdated: HashSet::new(),
        })
    }

    /// What its sinks create: see [`Sink::creates`].
    pub fn creates(&self) -> Vec<String> {
        self.outputs
            .iter()
            .flat_map(|output| &output.table)
            .chain(self.rejects.iter().map(|rejects| &rejects.table))
            .flat_map(|it| it.sink.creates())
            .collect()
    }

    /// False for one that only shows the catalog, is only measured, or fills a table in memory.
    pub fn can_be_resumed(&self) -> bool {
        let mut tables = self.outputs.iter().flat_map(|output| &output.table);
        !self.digest.is_empty() && !self.is_analysis && !tables.any(|it| it.sink.is_in_memory())
    }

    /// The stored tables that it reads.
    pub fn stored_inputs(&self) -> Vec<Arc<StoredTable>> {
        stored_inputs(self.outputs.iter().map(|output| &output.plan))
    }

    pub fn stored_outputs(&self) -> Vec<Arc<StoredTable>> {
        let tables = self.outputs.iter().flat_map(|output| &output.table);
        let tables = tables.chain(self.rejects.iter().map(|rejects| &rejects.table));
        tables.filter_map(|table| table.sink.stored_table().cloned()).collect()
    }

    pub fn is_catch_up(&self) -> bool {
        !self.readings.is_empty()
    }

    pub fn is_bounded(&self) -> bool {
        self.outputs.iter().all(|output| output.plan.bounded)
    }

    /// Every node once, each after its inputs.
    pub fn nodes(&self) -> Vec<Plan> {
        post_order(self.outputs.iter().map(|output| &output.plan))
    }
}
