//! Builds one worker's dataflow from a plan: an operator, or a few, for each node.
//!
//! The plan has named the variant of each operator. This file has what building any of them takes, and the files
//! beside it know the kinds of node.

mod aggregate;
mod join;
mod nodes;
mod on_differential;
mod shared;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use timely::dataflow::Scope;

pub(crate) use self::shared::Shared;
use super::arrangement::Arrangement;
use super::driver::{self, Input, Purpose, Surroundings};
use super::embedding::LocalLookup;
use super::exchange::{Dealing, Inlet};
use super::lags::Lags;
use super::operator::{Operator, SharedOperator};
use super::operators::difference::WriteDifference;
use super::operators::join::InputLayout;
use super::operators::replay::Replay;
use super::operators::sink::{SharedWriter, Sink};
use super::operators::stateless::{requiring_times, without_renewals};
use super::registry::{Member, Restored};
use super::relation::{self, Parcel, Relation, Step, relay};
use super::saved::{FormerTtl, WorkerPlace};
use super::{LateRows, Meter, Moment, Progress, Registry, Section, Stopwatch, Time};
use crate::catalog::NullTimes;
use crate::connectors::{Console, Spread};
use crate::plan::{
    self, Correction, Domain, Node, NodeId, Plan, Role, Side, StateOrigin, StateUse, name,
};
use crate::sync::StopCheck;

#[derive(Clone, Copy)]
pub(crate) struct Scopes<'o, 's> {
    /// Where differential's operators run.
    pub outer: Scope<'o, Moment>,
    /// Where our own do.
    pub inner: Scope<'s, Time>,
}

pub(crate) struct Renderer<'a, 'o, 's> {
    shared: &'a Shared,
    scopes: Scopes<'o, 's>,
    progress: Rc<Progress>,
    /// The scans whose rows are those of one partition.
    ordered: &'a HashSet<NodeId>,
    pub stopwatch: Stopwatch,
    /// None in a program's own dataflow, where all state stays in memory.
    pub registry: Option<Registry>,
    /// For the operators that ask a database: where they tell of an outage, and when they give up waiting for its end.
    pub console: Console,
    pub is_stopping: StopCheck,
    /// In a program's own dataflow, for each join that asks one of its arrangements.
    pub local_lookups: HashMap<NodeId, LocalLookup>,
    /// The state that the job resumes from.
    pub saved: &'a [Section],
    built: HashMap<NodeId, Relation<'s>>,
    lags: Lags,
    /// For each input of a join, its arrangement in each layout and generation. These handles must go with the renderer, since
    /// a trace does not merge what one of its readers has yet to read.
    arrangements: HashMap<(NodeId, InputLayout, u64), Arrangement>,
}

/// An operator's place among those of this worker, once it has been named and restored.
struct Seat {
    /// Present if the registry is to know it.
    member: Option<Member>,
    /// False if this worker gets none of its rows, or if the checkpoint says that it has ended.
    runs: bool,
}

impl<'a, 'o, 's> Renderer<'a, 'o, 's> {
    pub fn new(
        shared: &'a Shared,
        scopes: Scopes<'o, 's>,
        progress: Rc<Progress>,
        scans: HashMap<NodeId, Relation<'s>>,
        ordered: &'a HashSet<NodeId>,
    ) -> Self {
        Renderer {
            shared,
            scopes,
            progress,
            ordered,
            stopwatch: Stopwatch::default(),
            registry: None,
            console: Arc::new(|_| ()),
            is_stopping: Arc::new(|| false),
            local_lookups: HashMap::new(),
            saved: &[],
            built: scans,
            lags: Lags::default(),
            arrangements: HashMap::new(),
        }
    }

    /// Builds the output with this number. Its rows go to the workers' writers, unless they are not `wanted`.
    pub fn output(&mut self, number: usize, wanted: bool, writer: Option<SharedWriter>) {
        let output = &self.shared.plan.outputs[number];
        let mut rows = self.node(&output.plan);
        if !wanted {
            rows = relay(rows, Box::new(|_, _, _| {}));
        }
        let mut inlet = Inlet::new(output.plan.types(), Vec::new());
        match output.spread() {
            Spread::Gathered => {}
            Spread::ByKey(keys) => inlet.keys = keys,
            Spread::ByOrigin => inlet.dealing = Some(Dealing::ByOrigin),
            Spread::Evenly => inlet.dealing = Some(Dealing::Evenly),
        }
        let mut sink = None;
        if let (Some(Correction::Difference(difference)), Some(writer)) =
            (&output.correction, &writer)
        {
            let mut operator = WriteDifference::new(difference, &output.plan, Rc::clone(writer));
            let state = StateUse {
                origin: StateOrigin::Empty,
                is_saved: false,
                ..self.state_of(&output.plan)
            };
            let seat =
                self.restore(&output.plan, state, std::slice::from_ref(&inlet), &mut operator);
            sink = self.register(seat, Box::new(operator));
        } else if self.scopes.inner.index() == 0 || writer.is_some() {
            sink = Some(share(Box::new(Sink::new(output, writer))));
        }
        let input = Input { rows, inlet };
        driver::stateful(vec![input], sink, self.surroundings("Sink", Purpose::Output(number)));
    }

    /// The changes of a node.
    pub(super) fn node(&mut self, node: &Plan) -> Relation<'s> {
        let rows = self.with_renewals(node);
        if self.renews(node) { self.stateless(rows, without_renewals()) } else { rows }
    }

    fn renews(&self, node: &Node) -> bool {
        self.shared.renewing.contains(&node.id())
    }

    /// The changes of an input of `node`, and its renewals if `node` takes those.
    fn rows_for(&mut self, node: &Node, input: usize) -> Relation<'s> {
        if node.takes_renewals(input, &self.shared.renewing) {
            self.with_renewals(&node.inputs[input])
        } else {
            self.node(&node.inputs[input])
        }
    }

    fn with_renewals(&mut self, node: &Plan) -> Relation<'s> {
        if !self.built.contains_key(&node.id()) {
            let rows = self.timed(node, |renderer| renderer.build(node));
            self.built.insert(node.id(), rows);
        }
        self.built[&node.id()].clone()
    }

    /// An input of a stateful `node`. One that fires by event time has no place for a row without one.
    fn input(&mut self, node: &Node, side: Side) -> Relation<'s> {
        let (input, rows) = (&node.inputs[side], self.rows_for(node, side as usize));
        let may_lack_times = self.shared.plan.settings.null_times == NullTimes::Keep;
        if !may_lack_times || node.op.domain() != Some(Domain::Event) {
            return rows;
        }
        let is_time = |column: &usize| input.roles[*column] == Role::Time(Domain::Event);
        let step = requiring_times((0..input.width()).filter(is_time).collect(), node);
        let first = node.inputs[..side as usize].iter().map(|earlier| earlier.width()).sum();
        let guard = self.shared.guard(node).narrowed(&Vec::from_iter(first..first + input.width()));
        self.stateless(rows, guard.around(step))
    }

    /// Counts the time of the operators that `build` makes as the node's.
    fn timed(
        &mut self,
        node: &Node,
        build: impl FnOnce(&mut Self) -> Relation<'s>,
    ) -> Relation<'s> {
        let first = self.scopes.inner.worker().peek_identifier();
        let rows = build(self);
        let end = self.scopes.inner.worker().peek_identifier();
        self.stopwatch.assign(first..end, &self.meter(node));
        rows
    }

    fn meter(&self, node: &Node) -> Meter {
        self.shared.meters[&node.id()].clone()
    }

    fn late(&self, node: &Node) -> LateRows {
        self.shared.late.get(&node.id()).cloned().unwrap_or_default()
    }

    /// A step that prepares the input of an operator.
    fn stateless(&self, input: Relation<'s>, step: Step) -> Relation<'s> {
        relation::stateless(input, &self.shared.control, step)
    }

    /// The step that makes the results of a stateless node, for as long as anything reads them.
    fn last_step(&self, node: &Node, input: Relation<'s>, mut step: Step) -> Relation<'s> {
        if node.may_fail() || matches!(node.op, plan::Operator::Window { .. }) {
            step = self.shared.guard(node).around(step);
        }
        let (meter, worker) = (self.meter(node), self.scopes.inner.index());
        let demand = self.progress.demand(node.id());
        let measured: Step = Box::new(move |batch, now, out| {
            if demand.is_wanted() {
                step(batch, now, out)?;
                meter.record(worker, |reading| out.iter().for_each(|batch| reading.count(batch)));
            }
            Ok(())
        });
        self.stateless(input, measured)
    }

    /// Counts rows as the results of `node`, and has `change` adjust each parcel.
    fn counted(
        &self,
        node: &Node,
        rows: Relation<'s>,
        change: impl Fn(&mut Parcel) + 'static,
    ) -> Relation<'s> {
        let (meter, worker) = (self.meter(node), self.scopes.inner.index());
        let count = move |mut parcel: Parcel, _, parcels: &mut Vec<Parcel>| {
            change(&mut parcel);
            meter.record(worker, |reading| reading.count(&parcel.batch));
            parcels.push(parcel);
        };
        relay(rows, Box::new(count))
    }

    fn surroundings(&self, name: &'static str, purpose: Purpose) -> Surroundings {
        let meter = match purpose {
            Purpose::Node(node) => self.shared.meters[&node].clone(),
            Purpose::Keeper(_) | Purpose::Output(_) => Meter::new(1),
        };
        let (control, progress) = (Arc::clone(&self.shared.control), Rc::clone(&self.progress));
        Surroundings { name, purpose, control, progress, meter, lags: None }
    }

    /// The operator that makes the results of `node`.
    fn stateful(
        &mut self,
        node: &Node,
        inputs: Vec<Input<'s>>,
        mut operator: Box<dyn Operator>,
    ) -> Relation<'s> {
        let inlets: Vec<_> = inputs.iter().map(|input| input.inlet.clone()).collect();
        let state = self.state_of(node);
        if state.origin == StateOrigin::Replayed {
            operator = Box::new(Replay::new(operator, node, &self.shared.control));
        }
        let seat = self.restore(node, state, &inlets, &mut *operator);
        let mut around = self.surroundings(name(node), Purpose::Node(node.id()));
        if self.shared.control.is_embedded {
            self.lags.note(node, operator.fixed_lag());
            let goes_by_watermark = match node.op.domain() {
                // Such an operator may ask for a turn in every millisecond.
                _ if matches!(node.op, plan::Operator::Process { .. }) => false,
                Some(domain) => domain == Domain::Event,
                None => operator.fixed_lag().is_some(),
            };
            if goes_by_watermark {
                around.lags = self.lags.of_inputs(node);
            }
        }
        driver::stateful(inputs, self.register(seat, operator), around)
    }

    /// Likewise on the node's one input, with rows that agree in `keys` on one worker.
    fn keyed(&mut self, node: &Node, keys: &[usize], operator: Box<dyn Operator>) -> Relation<'s> {
        let inlet = Inlet::new(node.inputs[0].types(), keys.to_vec());
        let rows = self.input(node, Side::Left);
        self.stateful(node, vec![Input { rows, inlet }], operator)
    }

    /// Likewise for an operator that cannot leave out a row once it has taken it. It gets only those that pass `trial`.
    fn keyed_after_trial(
        &mut self,
        node: &Node,
        keys: &[usize],
        trial: Step,
        operator: Box<dyn Operator>,
    ) -> Relation<'s> {
        let inlet = Inlet::new(node.inputs[0].types(), keys.to_vec());
        let rows = self.input(node, Side::Left);
        let rows = self.stateless(rows, self.shared.guard(node).around(trial));
        self.stateful(node, vec![Input { rows, inlet }], operator)
    }

    /// How the operator of `node` comes by its state. Without checkpoints it has no identity.
    fn state_of(&self, node: &Node) -> StateUse {
        let unnamed = || StateUse {
            identity: String::new(),
            origin: StateOrigin::Empty,
            generation: 0,
            is_saved: false,
        };
        self.shared.plan.state.get(&node.id()).cloned().unwrap_or_else(unnamed)
    }

    /// Enters the operator of `node` in the registry, or a helper of that, and gives it its `state`.
    fn restore(
        &mut self,
        node: &Node,
        state: StateUse,
        inlets: &[Inlet],
        operator: &mut dyn Operator,
    ) -> Seat {
        let place =
            WorkerPlace { index: self.scopes.inner.index(), workers: self.scopes.inner.peers() };
        if place.index > 0 && inlets.iter().all(|inlet| inlet.keys.is_empty()) {
            return Seat { member: None, runs: false };
        }
        let Some(registry) = &self.registry else { return Seat { member: None, runs: true } };
        let (control, demand) = (&self.shared.control, self.progress.demand(node.id()));
        let member = registry.name(node, state.identity, state.is_saved, inlets, demand);
        control.or_fail(member.attach(operator, &inlets[0], place));
        let former_ttl = match state.origin {
            StateOrigin::Empty | StateOrigin::SavedInputs { .. } => {
                return Seat { member: Some(member), runs: true };
            }
            StateOrigin::Ended => return Seat { member: Some(member), runs: false },
            StateOrigin::Saved { ttls } if ttls != node.op.ttls() => {
                Some(FormerTtl { ttl: ttls[0], now: registry.started_at })
            }
            StateOrigin::Saved { .. } | StateOrigin::Replayed => None,
        };
        // One that cannot be restored must not seem to have ended, while the job is being stopped.
        let restored =
            control.or_fail(member.restore(operator, self.saved, inlets, place, former_ttl));
        Seat { member: Some(member), runs: restored != Some(Restored::Ended) }
    }

    fn register(&mut self, seat: Seat, operator: Box<dyn Operator>) -> Option<SharedOperator> {
        let operator = if seat.runs { Some(share(operator)) } else { None };
        if let (Some(registry), Some(member)) = (&mut self.registry, seat.member) {
            registry.add(member, operator.as_ref());
        }
        operator
    }
}

fn share(operator: Box<dyn Operator>) -> SharedOperator {
    Rc::new(RefCell::new(operator))
}
