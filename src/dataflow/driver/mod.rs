//! Connects our own operators to timely. Nothing else downstream of the sources knows of capabilities.
//!
//! An operator is given the rows of a turn once all of them have arrived, in an order that does not depend
//! on which worker was faster. Until then the driver holds them, so a turn must not be large. Hence an
//! operator that has emitted its quota of rows ends the turn, and goes on in the next one, once every
//! operator downstream has had those rows. If one of those has a backlog of its own, the operator sits that
//! turn out. Each of these decisions follows from the rows alone, so the turns fall alike on every run.

mod backlog;
mod inbox;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use differential_dataflow::AsCollection;
use timely::dataflow::channels::pushers::Output;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::scheduling::Activator;

use self::backlog::{Backlog, Outcome};
use self::inbox::{Arrival, Inbox};
use super::clock::{Clock, Frontier};
use super::embedding::LAST_TIME;
use super::exchange::{Inlet, by_address};
use super::lags::InputLags;
use super::operator::{Operator, PIECE, SharedOperator, Tick};
use super::progress::{Demand, Progress, Stage, Watch};
use super::relation::{Change, Parcel, Relation};
use super::saved::Durable;
use super::time::{Moment, Time};
use super::watermark::Watermark;
use super::{Control, Meter};
use crate::error::Result;
use crate::plan::{NodeId, Side};
use crate::types::Batch;

/// After about this many rows an operator yields, so that the steps behind it get them from the cache.
const SLICE: usize = 8 * PIECE;

/// How many slices an operator may emit on one worker in one turn.
const SLICES_PER_TURN: usize = 4;

/// After how long an operator that waits for an answer from outside looks again.
const PATIENCE: Duration = Duration::from_micros(200);

/// An input of an operator.
pub(super) struct Input<'s> {
    pub rows: Relation<'s>,
    pub inlet: Inlet,
}

/// What an operator is there for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// It makes the rows of this node.
    Node(NodeId),
    /// It keeps an input of this node for checkpoints, and emits nothing.
    Keeper(NodeId),
    /// It writes the output with this number.
    Output(usize),
}

/// What an operator needs around it.
pub(super) struct Surroundings {
    pub name: &'static str,
    pub purpose: Purpose,
    pub control: Arc<Control>,
    pub progress: Rc<Progress>,
    pub meter: Meter,
    /// Present in an embedded query, if its inputs' watermarks follow from the epoch.
    pub lags: Option<InputLags>,
}

/// Runs an operator on its one or two inputs. A worker that is given no operator takes no part.
pub(super) fn stateful<'s>(
    inputs: Vec<Input<'s>>,
    operator: Option<SharedOperator>,
    around: Surroundings,
) -> Relation<'s> {
    let scope = inputs[0].rows.scope();
    let (control, progress) = (Arc::clone(&around.control), Rc::clone(&around.progress));
    let stage = match around.purpose {
        Purpose::Node(node) | Purpose::Keeper(node) => Stage::Node(node),
        Purpose::Output(number) => Stage::Output(number),
    };
    let addressed: Vec<_> =
        inputs.iter().map(|input| input.inlet.address(input.rows.clone(), &control)).collect();
    let inlets: Vec<_> = inputs.into_iter().map(|input| input.inlet).collect();
    let mut builder = OperatorBuilder::new(around.name.to_owned(), scope);
    let (output, changes) = builder.new_output();
    // No input is connected to the output, whose frontier is the clock's alone.
    let mut ports: Vec<_> = addressed
        .into_iter()
        .map(|rows| builder.new_input_connection(rows.inner, by_address(), []))
        .collect();
    let activator = scope.activator_for(builder.operator_info().address);
    let worker = scope.index();
    builder.build(move |mut capabilities| {
        let clock = Clock::new(capabilities.remove(0));
        let outlet = Outlet { output, clock, worker, sequence: 0 };
        let mut driver = operator.map(|operator| Driver::new(operator, outlet, activator, around));
        move |frontiers| {
            for ((port, inlet), side) in ports.iter_mut().zip(&inlets).zip(Side::BOTH) {
                port.for_each(|_, changes: &mut Vec<Change<Time>>| {
                    for (parcel, time, weight) in changes.drain(..) {
                        let place = parcel.place;
                        if let Some(driver) = &mut driver
                            && let Some(batch) =
                                control.or_fail(inlet.receive(parcel, weight, &control))
                        {
                            driver.inbox.add(time.outer, Arrival { side, place, batch });
                        }
                    }
                });
            }
            let Some(running) = &mut driver else { return };
            let epoch = running.outlet.clock.turn().epoch;
            for (number, side) in Side::BOTH.into_iter().enumerate() {
                let frontier = frontiers.get(number).and_then(|it| Frontier::read(&it.frontier()));
                running.inbox.observe(side, frontier, epoch);
            }
            running.schedule();
            if running.outlet.clock.has_ended() {
                driver = None;
            }
        }
    });
    progress.follow(stage, changes.as_collection())
}

/// Where an operator's rows leave.
struct Outlet {
    output: Output<Time, Vec<Change<Time>>>,
    clock: Clock,
    worker: usize,
    sequence: u64,
}

impl Outlet {
    fn send(&mut self, batches: Vec<Batch>) {
        let mut parcels = Vec::new();
        for batch in batches {
            if batch.len > 0 {
                parcels.push(Parcel::new(batch, self.worker, self.sequence));
                self.sequence += 1;
            }
        }
        self.clock.send(&mut self.output, parcels);
    }
}

/// How the operators downstream stand with the turn before.
#[derive(PartialEq)]
enum Consumers {
    StillAtIt,
    HaveBacklog,
    CaughtUp,
}

struct Driver {
    operator: SharedOperator,
    around: Surroundings,
    activator: Activator,
    outlet: Outlet,
    inbox: Inbox,
    backlog: Backlog,
    demand: Demand,
    /// The operators that its rows reach. They are looked up when an epoch first has a second turn.
    downstream: Option<Vec<Rc<Watch>>>,
    /// While a turn is in hand, how many more slices the operator may emit in it.
    slices_left: Option<usize>,
    /// The least watermark of the inputs, as of the last turn.
    input_watermark: Watermark,
}

impl Driver {
    fn new(
        operator: SharedOperator,
        outlet: Outlet,
        activator: Activator,
        around: Surroundings,
    ) -> Driver {
        let demand = match around.purpose {
            Purpose::Node(node) | Purpose::Keeper(node) => around.progress.demand(node),
            Purpose::Output(_) => Demand::default(),
        };
        Driver {
            inbox: Inbox::new(around.lags),
            operator,
            around,
            activator,
            outlet,
            backlog: Backlog::default(),
            demand,
            downstream: None,
            slices_left: None,
            input_watermark: Watermark::None,
        }
    }

    /// Does a slice of work, if there is any to do, and asks to be called again if there may be more.
    fn schedule(&mut self) {
        let control = &self.around.control;
        if control.is_stopped() {
            if !control.is_embedded {
                return;
            }
            *self.operator.borrow_mut() = Box::new(Failed);
        }
        if !self.demand.is_wanted() {
            return self.outlet.clock.close(Watermark::End);
        }
        let Some(slices_left) = self.slices_left.take().or_else(|| self.begin_turn()) else {
            return;
        };
        if slices_left == 0 {
            self.outlet.clock.end_turn(!self.backlog.is_empty());
            return self.activator.activate();
        }
        let mut out = Vec::new();
        let outcome = self.backlog.work(&mut **self.operator.borrow_mut(), SLICE, &mut out);
        let outcome = self.around.control.or_fail(outcome).unwrap_or(Outcome::Interrupted);
        self.measure(&out, &outcome);
        self.outlet.send(out);
        match outcome {
            Outcome::Interrupted => self.slices_left = Some(slices_left - 1),
            Outcome::Waiting => {
                self.slices_left = Some(slices_left);
                return self.activator.activate_after(PATIENCE);
            }
            Outcome::CaughtUp => self.outlet.clock.end_turn(false),
            Outcome::Closed(watermark) => {
                if !watermark.is_end()
                    && let Some(time) = self.operator.borrow().timer()
                {
                    self.around.control.set_timer(time);
                }
                self.outlet.clock.close(watermark);
                if self.next_epoch().is_none() {
                    return;
                }
            }
        }
        self.activator.activate();
    }

    fn next_epoch(&self) -> Option<u64> {
        let own = self.outlet.clock.turn().epoch;
        self.inbox.next_epoch(own, self.due_epoch()).filter(|&epoch| epoch >= own)
    }

    /// In an embedded query, the next epoch in which time alone gives the operator something to do.
    fn due_epoch(&self) -> Option<u64> {
        if !self.around.control.is_embedded {
            return None;
        }
        let mut operator = self.operator.borrow_mut();
        let lag = self.around.lags.and_then(|lags| lags.into_iter().flatten().max());
        let by_watermark = lag.and_then(|lag| operator.awaited()?.checked_add(lag));
        let by_clock = if self.inbox.has_ended() { None } else { operator.timer() };
        let epochs =
            [by_watermark, by_clock].into_iter().flatten().filter(|&time| time <= LAST_TIME as i64);
        epochs
            .filter_map(|time| u64::try_from(time).ok())
            .filter(|&epoch| epoch >= self.outlet.clock.turn().epoch)
            .min()
    }

    /// Takes the next turn in hand, and gives how many slices may be emitted in it. None if it must wait.
    fn begin_turn(&mut self) -> Option<usize> {
        let mut slices = SLICES_PER_TURN;
        if self.outlet.clock.turn().is_first_turn() {
            self.outlet.clock.skip_to(self.next_epoch()?);
        } else if !self.inbox.is_complete(self.outlet.clock.turn()) {
            return None;
        } else {
            match self.consumers(self.outlet.clock.turn()) {
                Consumers::StillAtIt => return None,
                Consumers::HaveBacklog => slices = 0,
                Consumers::CaughtUp => {}
            }
        }
        let turn = self.outlet.clock.turn();
        if !self.backlog.has_whole_epoch() {
            let delivery = self.inbox.take(
                turn,
                self.around.control.now(turn.epoch),
                self.due_epoch().is_some(),
            );
            if turn.is_first_turn() {
                let opened = self.operator.borrow_mut().open(&delivery.tick);
                if self.around.control.or_fail(opened).is_none() {
                    *self.operator.borrow_mut() = Box::new(Failed);
                }
            }
            self.input_watermark = delivery.tick.watermark();
            self.backlog.add(delivery);
        }
        Some(slices)
    }

    /// If the consumers are still at the turn before `turn`, the operator is scheduled when one moves.
    fn consumers(&mut self, turn: Moment) -> Consumers {
        let Purpose::Node(node) = self.around.purpose else { return Consumers::CaughtUp };
        let progress = &self.around.progress;
        let mut consumers = Consumers::CaughtUp;
        for watch in self.downstream.get_or_insert_with(|| progress.downstream_of(node)) {
            match watch.frontier() {
                Some(frontier) if frontier < turn.with_backlog() => {
                    watch.wake_on_change(&self.activator);
                    return Consumers::StillAtIt;
                }
                Some(frontier) if frontier == turn.with_backlog() => {
                    consumers = Consumers::HaveBacklog;
                }
                _ => {}
            }
        }
        consumers
    }

    fn measure(&self, out: &[Batch], outcome: &Outcome) {
        self.around.meter.record(self.outlet.worker, |reading| {
            for batch in out {
                reading.count(batch);
            }
            if let Outcome::Closed(_) = outcome {
                reading.watermark = Some(self.input_watermark.millis());
                reading.awaited = self.operator.borrow_mut().awaited();
            }
            // What an operator held before the end says more than the nothing after it.
            if !self.input_watermark.is_end() || reading.held == 0 {
                reading.held = self.operator.borrow().held() as u64;
            }
        });
    }
}

/// Stands in for an operator after a failure. In a program's own dataflow, time must go on even then.
struct Failed;

impl Operator for Failed {
    fn push(&mut self, _: Side, _: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        Ok(())
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        Ok(tick.timeless())
    }
}

impl Durable for Failed {}
