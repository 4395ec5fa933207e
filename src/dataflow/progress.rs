//! How far each stateful operator has got, over all workers, as one worker has heard from timely.
//!
//! The sources ask whether an epoch is through, an operator whether its consumers have caught up with it,
//! and both whether a LIMIT has made their rows useless.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use differential_dataflow::AsCollection;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::Operator as _;
use timely::scheduling::Activator;

use super::clock::Frontier;
use super::relation::{Change, Relation};
use super::time::{Moment, Time};
use crate::plan::{JobPlan, NodeId};

/// A part of the plan for which operators run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    Node(NodeId),
    /// The sink of the output with this number.
    Output(usize),
}

/// The progress of the stateful operators of one stage. Most stages have one, or none.
#[derive(Default)]
pub(super) struct Watch {
    /// For each operator, the least moment at which it may still send rows. None once it has ended.
    frontiers: RefCell<Vec<Option<Moment>>>,
    /// The operators to schedule when one of those moves.
    waiting: RefCell<Vec<Activator>>,
}

impl Watch {
    pub fn frontier(&self) -> Option<Moment> {
        self.frontiers.borrow().iter().flatten().copied().min()
    }

    pub fn wake_on_change(&self, activator: &Activator) {
        self.waiting.borrow_mut().push(activator.clone());
    }

    fn set(&self, operator: usize, frontier: Option<Moment>) {
        if std::mem::replace(&mut self.frontiers.borrow_mut()[operator], frontier) != frontier {
            for activator in self.waiting.take() {
                activator.activate();
            }
        }
    }
}

/// Tells whether anything still reads the rows of a node.
#[derive(Clone, Default)]
pub(crate) struct Demand {
    /// The LIMITs of which one is on every path from the node to an output. None if a path has no LIMIT.
    limits: Option<Rc<[LimitAbove]>>,
}

struct LimitAbove {
    watch: Rc<Watch>,
    /// A LIMIT under another one ends a moment after that does, and nothing must depend on the moment.
    demand: Demand,
}

impl Demand {
    pub fn is_wanted(&self) -> bool {
        let Some(limits) = &self.limits else { return true };
        limits.iter().any(|limit| limit.watch.frontier().is_some() && limit.demand.is_wanted())
    }
}

pub(crate) struct Progress {
    watches: HashMap<Stage, Rc<Watch>>,
    /// The watches of the stages that have a stateful operator.
    in_use: RefCell<Vec<Rc<Watch>>>,
    consumers: HashMap<NodeId, Vec<Stage>>,
    demands: HashMap<NodeId, Demand>,
    outputs: usize,
}

impl Progress {
    pub fn new(plan: &JobPlan) -> Rc<Progress> {
        let mut watches = HashMap::new();
        let mut consumers: HashMap<_, Vec<_>> = HashMap::new();
        for node in plan.nodes() {
            watches.insert(Stage::Node(node.id()), Rc::default());
            for input in &node.inputs {
                consumers.entry(input.id()).or_default().push(Stage::Node(node.id()));
            }
        }
        for (number, output) in plan.outputs.iter().enumerate() {
            watches.insert(Stage::Output(number), Rc::default());
            consumers.entry(output.plan.id()).or_default().push(Stage::Output(number));
        }
        let (limits_above, mut demands) = (plan.limits_above(), HashMap::new());
        for node in plan.nodes().iter().rev() {
            let above = |limit: &NodeId| LimitAbove {
                watch: Rc::clone(&watches[&Stage::Node(*limit)]),
                demand: Demand::clone(&demands[limit]),
            };
            let limits = limits_above.get(&node.id()).map(|it| it.iter().map(above).collect());
            demands.insert(node.id(), Demand { limits });
        }
        Rc::new(Progress {
            watches,
            in_use: RefCell::default(),
            consumers,
            demands,
            outputs: plan.outputs.len(),
        })
    }

    /// The first epoch that some operator has not closed. None once all have ended.
    pub fn open_epoch(&self) -> Option<u64> {
        let in_use = self.in_use.borrow();
        in_use.iter().filter_map(|watch| watch.frontier()).min().map(|moment| moment.epoch)
    }

    /// Likewise for the operators of one stage.
    pub fn open_epoch_of(&self, stage: Stage) -> Option<u64> {
        self.watches[&stage].frontier().map(|moment| moment.epoch)
    }

    /// Whether every output has ended.
    pub fn is_complete(&self) -> bool {
        (0..self.outputs).all(|output| self.open_epoch_of(Stage::Output(output)).is_none())
    }

    pub fn demand(&self, node: NodeId) -> Demand {
        self.demands[&node].clone()
    }

    /// The watches of every stage that the rows of `node` can reach.
    pub(super) fn downstream_of(&self, node: NodeId) -> Vec<Rc<Watch>> {
        let mut reached = HashSet::new();
        let mut unvisited = self.consumers[&node].clone();
        while let Some(stage) = unvisited.pop() {
            if reached.insert(stage)
                && let Stage::Node(consumer) = stage
            {
                unvisited.extend(&self.consumers[&consumer]);
            }
        }
        reached.iter().map(|stage| Rc::clone(&self.watches[stage])).collect()
    }

    /// Passes on the output of a stateful operator, and follows its frontier.
    pub(super) fn follow<'s>(&self, stage: Stage, rows: Relation<'s>) -> Relation<'s> {
        let watch = Rc::clone(&self.watches[&stage]);
        let operator = watch.frontiers.borrow().len();
        watch.frontiers.borrow_mut().push(Some(Moment::RESTORE));
        self.in_use.borrow_mut().push(Rc::clone(&watch));
        let changes = rows.inner.unary_frontier(Pipeline, "Watch", |_, _| {
            move |(input, frontier), output| {
                input.for_each(|capability, changes: &mut Vec<Change<Time>>| {
                    output.session(&capability).give_container(changes);
                });
                let frontier = Frontier::read(&frontier.frontier());
                watch.set(operator, frontier.map(|frontier| frontier.moment));
            }
        });
        changes.as_collection()
    }
}
