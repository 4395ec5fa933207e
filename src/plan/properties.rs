//! What the planner knows of each node: its columns, time attributes, keys and changelog mode.

use std::sync::Arc;

use super::pattern::{ReadKind, Recognize};
use super::*;
use crate::expr::aggregate::Kind;
use crate::expr::user::{Bound, Process};
use crate::expr::{Expr, Op};
use crate::sql::ast::{OnConflict, RowsPerMatch};
use crate::types::{DataType, Field};

/// Makes a node. It starts with what its inputs hand on, and its operator then adds and takes away.
pub(super) fn derive(op: Operator, inputs: Vec<Plan>, span: Span) -> Node {
    let passed = &inputs[..Node::passed_inputs(&op)];
    let mut node = Node {
        // It stands in for `op`, which is read while the node is changed.
        op: Operator::Union,
        fields: passed.iter().flat_map(|input| input.fields.clone()).collect(),
        roles: passed.iter().flat_map(|input| input.roles.clone()).collect(),
        keys: passed.first().map_or(Vec::new(), |input| input.keys.clone()),
        updates: inputs.iter().find_map(|input| input.updates.clone()),
        bounded: inputs.iter().all(|input| input.bounded),
        iterates: inputs.iter().any(|input| input.iterates),
        depth: 1 + inputs.iter().map(|input| input.depth).max().unwrap_or(0),
        inputs,
        span,
    };
    match &op {
        Operator::Scan(scan) => node.derive_scan(scan),
        Operator::Project(items) => node.derive_projection(items),
        Operator::Filter(_) => {}
        Operator::Previous { .. } => {
            node.iterates = true;
            // What holds for the first rows need not hold for those of later rounds.
            node.keys.clear();
            node.fields.iter_mut().for_each(|field| field.nullable = true);
        }
        Operator::Union => node.derive_union(),
        Operator::Unnest { column, ordinality, .. } => node.derive_unnest(*column, *ordinality),
        Operator::Replicate(_) => node.keys.clear(),
        Operator::Window { time, windows, form, .. } => {
            let domain = node.roles[*time].domain().unwrap_or_default();
            node.leave_earlier_windows(windows);
            node.add_window(&node.fields[*time].ty.clone(), windows, domain);
            if *form == WindowForm::Untimed {
                node.roles[node.inputs[0].width()..].fill(Role::Plain);
            }
            node.keys.clear();
        }
        Operator::Aggregate(aggregation) => node.derive_aggregate(aggregation),
        Operator::Join(join) => node.derive_join(join),
        Operator::TopN(top) => node.derive_top_n(top),
        Operator::Over(over) => node.derive_over(over),
        Operator::Recognize(recognize) => node.derive_recognize(recognize),
        Operator::Process { partition, function, call, .. } => {
            node.derive_process(partition, function, call.time)
        }
        Operator::Sort { strategy: SortStrategy::AtEnd, .. } => node.updates = None,
        Operator::Sort { keys, strategy: SortStrategy::ByTime(Domain::Event) } => {
            node.hold_rows(keys[0].column, "the ORDER BY");
        }
        Operator::Sort { .. } => {}
        Operator::Limit { count, .. } => node.bounded |= count.is_some(),
        Operator::Normalize(normalize) => node.keys = vec![normalize.key.clone()],
        Operator::Remember(_) => {}
        Operator::OnConflict { key, strategy, .. } => {
            node.keys = vec![key.clone()];
            node.lose_roles("ON CONFLICT");
            if *strategy == OnConflict::Deduplicate {
                node.set_updates("ON CONFLICT");
            }
        }
        Operator::ToChangelog => {
            node.add_unnamed(DataType::Int, false);
            (node.keys, node.updates) = (Vec::new(), None);
        }
        Operator::FromChangelog { retracts, .. } => {
            node.keys.clear();
            if *retracts {
                node.set_updates("FROM_CHANGELOG");
            }
        }
        Operator::Watermark { time, .. } => {
            node.lose_roles("APPLY_WATERMARK");
            node.roles[*time] = Role::Time(Domain::Event);
        }
        Operator::Recursive { .. } => {
            node.derive_union();
            node.lose_roles("the recursion");
            node.iterates = false;
        }
    }
    Node { op, ..node }
}

impl Node {
    fn add(&mut self, field: Field, role: Role) {
        self.fields.push(field);
        self.roles.push(role);
    }

    fn add_unnamed(&mut self, ty: DataType, nullable: bool) {
        self.add(Field { nullable, ..Field::new(format!("${}", self.width()), ty) }, Role::Plain);
    }

    fn add_window(&mut self, time: &DataType, windows: &Windows, domain: Domain) {
        let field = |name, ty| Field::new(name, ty).not_null();
        let time = if let DataType::TimestampLtz(_) = time {
            DataType::TimestampLtz
        } else {
            DataType::Timestamp
        };
        self.add(
            field("window_start", DataType::Timestamp(3)),
            Role::WindowStart(windows.clone(), domain),
        );
        self.add(
            field("window_end", DataType::Timestamp(3)),
            Role::WindowEnd(windows.clone(), domain),
        );
        self.add(field("window_time", time(3)), Role::WindowTime(windows.clone(), domain));
    }

    fn lose_roles(&mut self, clause: &str) {
        let cause = self.span.describe(clause);
        self.roles.iter_mut().for_each(|role| role.lose(&cause));
    }

    /// A window function passes rows on at once, so their time attributes hold. A session does not.
    fn leave_earlier_windows(&mut self, windows: &Windows) {
        if let Shape::Session { .. } = windows.shape {
            return self.lose_roles("the SESSION function");
        }
        for role in self.roles.iter_mut().filter(|role| role.is_window()) {
            *role = role.domain().map_or(Role::Plain, Role::Time);
        }
    }

    /// While rows wait for the time in column `by`, the watermark may pass their other event times.
    fn hold_rows(&mut self, by: usize, clause: &str) {
        let cause = self.span.describe(clause);
        // A window's own time is no earlier than that of its rows.
        let keeps_windows = self.roles[by].domain() != Some(Domain::Processing);
        for (_, role) in self.roles.iter_mut().enumerate().filter(|(column, _)| *column != by) {
            if role.domain() == Some(Domain::Event) && !(keeps_windows && role.is_window()) {
                role.lose(&cause);
            }
        }
    }

    fn set_updates(&mut self, clause: &str) {
        self.updates.get_or_insert_with(|| self.span.describe(clause).into());
    }

    fn derive_scan(&mut self, scan: &Scan) {
        scan.columns.iter().for_each(|(_, field)| self.add(field.clone(), Role::Plain));
        if let Some(time) = &scan.event_time {
            if let Some((expr, name)) = &time.computed {
                self.add(Field::new(name, expr.ty.clone()), Role::Plain);
            }
            self.roles[time.column] = Role::Time(Domain::Event);
        }
        self.keys.extend(scan.primary_key.clone());
        self.bounded = scan.source.is_bounded();
        if scan.source.is_updating() {
            let whose = if scan.source.stored_table().is_some() { "" } else { "the format of " };
            self.updates = Some(format!("{whose}table `{}`", scan.table).into());
        }
    }

    fn derive_projection(&mut self, items: &[(Expr, String)]) {
        let input = Arc::clone(&self.inputs[0]);
        for (expr, name) in items {
            let had_time = |column: usize| input.roles[column].domain().is_some();
            let role = match expr.op {
                Op::Column(column) => input.roles[column].clone(),
                Op::Now { attribute: true } => Role::Time(Domain::Processing),
                _ if expr.ty.is_timestamp() && !expr.reads_only(|column| !had_time(column)) => {
                    let shown = expr.show(&|column| input.fields[column].name.clone());
                    Role::Lost(format!("the expression `{shown}`").into(), None)
                }
                _ => Role::Plain,
            };
            // An outer join below may have become an inner one since the expression was bound.
            let nullable =
                expr.as_column().map_or(expr.nullable, |column| input.fields[column].nullable);
            self.add(Field { nullable, ..Field::new(name, expr.ty.clone()) }, role);
        }
        let place =
            |column: &usize| items.iter().position(|(expr, _)| expr.as_column() == Some(*column));
        self.keys = input.keys.iter().filter_map(|key| key.iter().map(place).collect()).collect();
    }

    fn derive_union(&mut self) {
        (self.fields, self.roles) = (self.inputs[0].fields.clone(), self.inputs[0].roles.clone());
        for (input, column) in
            self.inputs.iter().flat_map(|input| (0..input.width()).map(move |i| (input, i)))
        {
            self.fields[column].nullable |= input.fields[column].nullable;
            let (role, other) = (&mut self.roles[column], &input.roles[column]);
            match (role.domain(), other.domain()) {
                _ if role == other => {}
                (Some(a), Some(b)) if a == b => *role = Role::Time(a),
                (None, None) => role.lose(""),
                _ => {
                    *role =
                        Role::Lost(self.span.describe("the UNION with a plain column").into(), None)
                }
            }
        }
    }

    fn derive_unnest(&mut self, column: usize, ordinality: bool) {
        for field in unnested_fields(&self.fields[column].ty).unwrap_or_default() {
            self.add(field, Role::Plain);
        }
        if ordinality {
            self.add(Field::new("ORDINALITY", DataType::Int), Role::Plain);
        }
        self.keys.clear();
    }

    fn derive_aggregate(&mut self, aggregation: &Aggregation) {
        let input = Arc::clone(&self.inputs[0]);
        for &key in &aggregation.keys {
            self.add(input.fields[key].clone(), input.roles[key].clone());
        }
        for call in &aggregation.calls {
            self.add_unnamed(call.ty.clone(), call.kind != Kind::Count);
            if call.ty.is_timestamp()
                && !call.input.reads_only(|column| input.roles[column].domain().is_none())
            {
                let cause = call.span.describe(&format!("`{}`", call.span.text()));
                *self.roles.last_mut().expect("just added") = Role::Lost(cause.into(), None);
            }
        }
        self.keys = vec![(0..aggregation.keys.len()).collect()];
        let clause = if aggregation.keys.is_empty() { "the aggregate" } else { "the GROUP BY" };
        let AggregateStrategy::Windowed(windowing) = &aggregation.strategy else {
            self.lose_roles(clause);
            match aggregation.strategy {
                AggregateStrategy::Final => self.updates = None,
                // A group without aggregates has nothing that could change.
                _ if aggregation.calls.is_empty() => {}
                _ => self.set_updates(clause),
            }
            return;
        };
        let cause = self.span.describe(clause);
        self.roles.iter_mut().filter(|role| !role.is_window()).for_each(|role| role.lose(&cause));
        if let Placement::ByTime(time) = windowing.placement {
            let start = self.width();
            self.keys[0].extend([start, start + 1]);
            self.add_window(&input.fields[time].ty, &windowing.windows, windowing.domain);
        } else {
            self.keys[0].retain(|&key| !matches!(self.roles[key], Role::WindowTime(..)));
        }
        self.updates = None;
        if windowing.revises() {
            // What follows must take each revision as it comes, so it must not wait for the window.
            // Only late revisions have a bound in time, behind which `window_time` can be held.
            let cause = self.span.describe("the early firing of the window");
            let is_lost =
                |role: &&mut Role| role.domain().is_none() || windowing.early_fire.is_some();
            self.roles.iter_mut().filter(is_lost).for_each(|role| role.lose(&cause));
            self.set_updates("'table.exec.emit.*' on the window");
        }
    }

    fn derive_join(&mut self, join: &Join) {
        let (left, right) = (Arc::clone(&self.inputs[0]), Arc::clone(&self.inputs[1]));
        let cause = self.span.describe(if join.kind.pairs() { "the JOIN" } else { "the subquery" });
        for column in 0..self.width() {
            let side = Side::of_column(column, left.width());
            let padded = join.kind.keeps_unmatched(side.other());
            self.fields[column].nullable |= padded;
            let keeps_role = match join.strategy {
                JoinStrategy::Regular(_) => false,
                // The clock is read where it is used, so waiting does it no harm.
                _ if !padded && self.roles[column] == Role::Time(Domain::Processing) => true,
                JoinStrategy::Interval { times, .. } => !padded && times.contains(&column),
                JoinStrategy::Window { .. } => !padded && self.roles[column].is_window(),
                JoinStrategy::Temporal { times } => column == times[0],
                JoinStrategy::AsOf(_) | JoinStrategy::Lookup => side == Side::Left,
            };
            if !keeps_role {
                self.roles[column].lose(&cause);
            }
        }
        if join.kind == JoinKind::Mark {
            self.add_unnamed(DataType::Boolean, false);
        }
        if join.kind.pairs() {
            self.keys = join_keys(join, &left, &right);
        }
        match join.strategy {
            JoinStrategy::Regular(_) if matches!(join.kind, JoinKind::Inner | JoinKind::Semi) => {}
            JoinStrategy::Regular(_) => {
                self.set_updates(if join.kind.pairs() { "the outer JOIN" } else { "the subquery" });
            }
            JoinStrategy::Interval { .. } | JoinStrategy::Window { .. } => self.updates = None,
            _ => self.updates.clone_from(&left.updates),
        }
    }

    fn derive_top_n(&mut self, top: &TopN) {
        let clause = "the Top-N";
        if top.ranking == Ranking::RowNumber && top.limit.saturating_sub(top.offset) <= 1 {
            self.keys.insert(0, top.partition.clone());
        } else if top.ranking == Ranking::RowNumber && top.numbered {
            self.keys.insert(0, top.partition.iter().copied().chain([self.width()]).collect());
        }
        match top.strategy {
            TopNStrategy::Running(_) => {
                self.lose_roles(clause);
                self.set_updates(clause);
            }
            TopNStrategy::KeepLast(_) => self.set_updates("keeping the last row"),
            TopNStrategy::Window { end, .. } => {
                self.hold_rows(end, clause);
                self.updates = None;
            }
            TopNStrategy::KeepFirst(Domain::Event) => self.hold_rows(top.order[0].column, clause),
            TopNStrategy::KeepFirst(Domain::Processing) => {}
        }
        if top.numbered {
            self.add_unnamed(DataType::BigInt, false);
        }
    }

    fn derive_recognize(&mut self, recognize: &Recognize) {
        let cause: Arc<str> = self.span.describe("the MATCH_RECOGNIZE").into();
        let always_timed = recognize.rows_per_match != RowsPerMatch::AllWithUnmatched;
        for (expr, name) in &recognize.outputs {
            let read = expr.as_column().map(|read| &recognize.output_reads[read].kind);
            let role = match recognize.domain {
                Some(Domain::Event) if always_timed && read == Some(&ReadKind::MatchTime) => {
                    Role::Time(Domain::Event)
                }
                _ if expr.op == (Op::Now { attribute: true }) => Role::Time(Domain::Processing),
                _ if expr.ty.is_timestamp() => {
                    Role::Lost(format!("{cause}, whose own is MATCH_ROWTIME()").into(), None)
                }
                _ => Role::Plain,
            };
            self.add(Field::new(name, expr.ty.clone()), role);
        }
    }

    fn derive_process(
        &mut self,
        partition: &[usize],
        function: &Bound<dyn Process>,
        time: Option<usize>,
    ) {
        for &key in partition {
            self.add(self.inputs[0].fields[key].clone(), Role::Plain);
        }
        if let DataType::Row(results) = &function.types.output {
            results.iter().for_each(|field| self.add(field.clone(), Role::Plain));
        }
        if let Some(time) = time {
            let ty = self.inputs[0].fields[time].ty.clone();
            self.add(Field::new("rowtime", ty).not_null(), Role::Time(Domain::Event));
        }
        self.updates = None;
        if function.body.retracts() {
            self.set_updates(&format!("the function `{}`", function.name));
        }
    }

    fn derive_over(&mut self, over: &Over) {
        if over.streaming.is_none() {
            self.lose_roles("the OVER window");
            self.set_updates("the OVER window");
            self.updates.take_if(|_| over.is_final);
        } else if over.streaming == Some(Domain::Event)
            || over
                .calls
                .iter()
                .any(|call| matches!(call, OverCall::Shift(shift) if shift.looks_ahead()))
        {
            self.hold_rows(over.order[0].column, "the OVER window");
        }
        for call in &over.calls {
            let field = call.field();
            self.add_unnamed(field.ty, field.nullable);
        }
    }
}

impl OverCall {
    pub fn field(&self) -> Field {
        let (ty, nullable) = match self {
            OverCall::Aggregate(call) => (call.ty.clone(), call.kind != Kind::Count),
            OverCall::Shift(shift) => (shift.value.ty.clone(), true),
            OverCall::Rank(_) | OverCall::Ntile(_) => (DataType::BigInt, false),
            OverCall::PercentRank | OverCall::CumeDist => (DataType::Double, false),
        };
        Field { nullable, ..Field::new("", ty) }
    }
}

/// A side keeps its keys if each of its rows has one partner at most; otherwise it takes both.
fn join_keys(join: &Join, left: &Node, right: &Node) -> Vec<Vec<usize>> {
    let shifted = |key: &Vec<usize>| key.iter().map(|column| column + left.width()).collect();
    let keys: [Vec<Vec<usize>>; 2] = [left.keys.clone(), right.keys.iter().map(shifted).collect()];
    let joined = |column: &usize| join.keys.iter().any(|key| key.columns.contains(column));
    let is_unique = |side: Side| keys[side].iter().any(|key| key.iter().all(joined));
    let versioned = matches!(join.strategy, JoinStrategy::Temporal { .. });
    if versioned || is_unique(Side::Right) && !join.kind.keeps_unmatched(Side::Right) {
        return keys[Side::Left].clone();
    }
    if is_unique(Side::Left)
        && !join.kind.keeps_unmatched(Side::Left)
        && matches!(join.strategy, JoinStrategy::Regular(_))
    {
        return keys[Side::Right].clone();
    }
    let both = match join.kind {
        JoinKind::Full => None,
        _ => keys[0].first().zip(keys[1].first()),
    };
    both.map(|(left, right)| [&left[..], right].concat()).into_iter().collect()
}

/// The columns that UNNEST makes of a collection. None if the type is no collection.
pub(super) fn unnested_fields(collection: &DataType) -> Option<Vec<Field>> {
    match collection {
        DataType::Map(key, value) => Some(vec![
            Field::new("KEY", DataType::clone(key)),
            Field::new("VALUE", DataType::clone(value)),
        ]),
        DataType::Array(element) | DataType::Multiset(element) => Some(match &**element {
            DataType::Row(fields) => {
                fields.iter().map(|x| Field::new(&x.name, x.ty.clone())).collect()
            }
            element => vec![Field::new("EXPR$0", element.clone())],
        }),
        _ => None,
    }
}
