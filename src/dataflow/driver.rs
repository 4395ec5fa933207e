//! Connects operators to timely. Nothing else downstream of the sources knows of capabilities.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::generic::Operator as _;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::Stamp;

use super::clock::epoch_of;
use super::exchange::{Route, split};
use super::{Batches, Clock, Control, END, Meter, Parcel, Time};
use crate::error::Result;
use crate::plan::Domain;
use crate::types::{Batch, NO_WATERMARK};

/// How many rows an operator should put in one batch.
pub(super) const PIECE: usize = 4096;

/// After giving this many rows, an operator lets those after it catch up.
const TURN: usize = 8 * PIECE;

/// The logic of a stateful operator on one worker. It is given an epoch once all of it has
/// arrived: first `open`, then the batches of its last input and of its first, then `close`.
pub(super) trait Operator {
    fn open(&mut self, _tick: &Tick, _out: &mut Vec<Batch>) {}

    fn push(&mut self, input: usize, batch: Batch, tick: &Tick, out: &mut Vec<Batch>)
    -> Result<()>;

    /// Gives another piece of what the last batch caused. False if there was none.
    fn resume(&mut self, _tick: &Tick, _out: &mut Vec<Batch>) -> Result<bool> {
        Ok(false)
    }

    /// Gives what is due, and returns the watermark of the output: it is below the time of anything
    /// that the operator may still make. [`END`] ends the output, whatever the inputs do.
    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<i64>;

    /// The processing time at which it has something to do.
    fn timer(&self) -> Option<i64> {
        None
    }

    /// The watermark, or the processing time, that the next of the results that it holds waits for.
    fn awaited(&mut self) -> Option<i64> {
        None
    }
}

/// The times of the epoch in hand.
pub(super) struct Tick {
    /// The processing time.
    pub now: i64,
    /// With which each input closes it.
    pub watermarks: [i64; 2],
}

impl Tick {
    /// The time up to which an input is complete. Later epochs may start in the same millisecond.
    pub fn reached(&self, domain: Domain, input: usize) -> i64 {
        if domain == Domain::Event || self.watermarks[input] == END {
            self.watermarks[input]
        } else {
            self.now - 1
        }
    }

    /// Up to which time rows may be taken in order. By processing time that is at once, since the
    /// order is that of arrival.
    pub fn ordered(&self, domain: Domain) -> i64 {
        if domain == Domain::Event { self.watermarks[0] } else { END }
    }

    pub fn ended(&self) -> bool {
        self.watermarks == [END; 2]
    }

    /// The output watermark of an operator whose rows have no event time.
    pub fn timeless(&self) -> i64 {
        if self.ended() { END } else { NO_WATERMARK }
    }
}

/// A watermark held back by `delay`, unless it is the end.
pub(super) fn held(watermark: i64, delay: i64) -> i64 {
    if watermark == END { END } else { watermark.saturating_sub(delay).min(END - 1) }
}

/// The logic of a stateless operator: from a batch and the processing time, any number of batches.
pub(super) type Step = Box<dyn FnMut(Batch, i64, &mut Vec<Batch>) -> Result<()>>;

fn epoch_in(stamp: &Stamp<Time>) -> u64 {
    stamp.iter().map(|time| epoch_of(time.outer)).min().unwrap_or_default()
}

/// From a parcel and its epoch, any number of parcels.
type Relay = Box<dyn FnMut(Parcel, u64, &mut Vec<Parcel>)>;

/// Replaces each parcel by those that `logic` makes of it.
pub(super) fn relay<'s>(input: Batches<'s>, mut logic: Relay) -> Batches<'s> {
    input.unary(Pipeline, "Relay", |_, _| {
        move |input, output| {
            input.for_each(|capability, parcels: &mut Vec<Parcel>| {
                let (epoch, mut made) = (epoch_in(capability.stamp()), Vec::new());
                parcels.drain(..).for_each(|parcel| logic(parcel, epoch, &mut made));
                output.session(&capability).give_container(&mut made);
            });
        }
    })
}

pub(super) fn stateless<'s>(
    input: Batches<'s>,
    control: &Arc<Control>,
    mut step: Step,
) -> Batches<'s> {
    let control = Arc::clone(control);
    let logic = move |Parcel { batch, place, to }, epoch, made: &mut Vec<Parcel>| {
        let mut batches = Vec::new();
        control.or_fail(step(batch, control.now(epoch), &mut batches));
        made.extend(batches.into_iter().filter(|batch| batch.len > 0).map(|batch| Parcel {
            batch,
            place,
            to,
        }));
    };
    relay(input, Box::new(logic))
}

/// Runs an operator. A worker that is given none takes no part.
pub(super) fn stateful<'s>(
    name: &str,
    inputs: Vec<(Batches<'s>, Route)>,
    control: &Arc<Control>,
    meter: Meter,
    operator: Option<Box<dyn Operator>>,
) -> Batches<'s> {
    let scope = inputs[0].0.scope();
    let (worker, workers) = (scope.index(), scope.peers());
    let addressed = |(stream, route): (Batches<'s>, Route)| {
        let logic = move |parcel: Parcel, _, made: &mut Vec<Parcel>| match &route {
            Route::By(keys) if workers > 1 && !keys.is_empty() => {
                let parts = split(&parcel.batch, keys, workers);
                made.extend(parts.into_iter().map(|(to, batch)| Parcel {
                    batch,
                    to,
                    place: parcel.place,
                }));
            }
            Route::By(_) => made.push(Parcel { to: 0, ..parcel }),
            Route::Local => made.push(Parcel { to: worker as u64, ..parcel }),
        };
        relay(stream, Box::new(logic))
    };
    let inputs: Vec<_> = inputs.into_iter().map(addressed).collect();
    let mut builder = OperatorBuilder::new(name.to_owned(), scope);
    let (mut output, stream) = builder.new_output::<Vec<Parcel>>();
    // No input is connected to the output, whose frontier is the clock's alone.
    let connect = |stream| {
        builder.new_input_connection(stream, Exchange::new(|parcel: &Parcel| parcel.to), [])
    };
    let mut inputs: Vec<_> = inputs.into_iter().map(connect).collect();
    let activator = scope.activator_for(builder.operator_info().address);
    let control = Arc::clone(control);
    builder.build(move |mut capabilities| {
        let mut driver =
            operator.map(|operator| Driver::new(operator, Clock::new(capabilities.remove(0))));
        let mut sequence = 0;
        move |frontiers| {
            for (side, input) in inputs.iter_mut().enumerate() {
                input.for_each(|capability, parcels| {
                    let arrived = driver
                        .as_mut()
                        .map(|it| it.arrived.entry(epoch_in(capability.stamp())).or_default());
                    arrived
                        .into_iter()
                        .for_each(|all| all.extend(parcels.drain(..).map(|parcel| (side, parcel))));
                    parcels.clear();
                });
            }
            let Some(active) = driver.as_mut().filter(|_| !control.is_stopped()) else { return };
            if active.tick.is_none() {
                let read = |side: usize| {
                    frontiers.get(side).map_or(Some(END), |it| active.clock.read(&it.frontier()))
                };
                let (Some(first), Some(second)) = (read(0), read(1)) else { return };
                active.open(Tick {
                    now: control.now(active.clock.epoch()),
                    watermarks: [first, second],
                });
            }
            let watermark =
                active.tick.as_ref().map(|tick| tick.watermarks[0].min(tick.watermarks[1]));
            let Some(closed) = control.or_fail(active.work()) else { return };
            meter.record(worker, |reading| {
                reading.rows_out += active.out.iter().map(|batch| batch.len as u64).sum::<u64>();
                if closed.is_some() {
                    (reading.watermark, reading.awaited) = (watermark, active.operator.awaited());
                }
            });
            let batches = active.out.drain(..).filter(|batch| batch.len > 0);
            let mut parcels: Vec<_> =
                batches.zip(sequence..).map(|(batch, n)| Parcel::new(batch, worker, n)).collect();
            sequence += parcels.len() as u64;
            if let Some(capability) = active.clock.capability() {
                output.activate().give(capability, &mut parcels);
            }
            match closed {
                None => activator.activate(),
                Some(END) => driver = None,
                Some(watermark) => {
                    active.operator.timer().inspect(|&time| control.set_timer(time));
                    active.clock.close(watermark);
                }
            }
        }
    });
    stream
}

struct Driver {
    operator: Box<dyn Operator>,
    clock: Clock,
    /// By epoch, since the next one's rows come early.
    arrived: BTreeMap<u64, Vec<(usize, Parcel)>>,
    /// Set while an epoch is in hand, with what is left of it.
    tick: Option<Tick>,
    left: VecDeque<(usize, Parcel)>,
    out: Vec<Batch>,
}

impl Driver {
    fn new(operator: Box<dyn Operator>, clock: Clock) -> Self {
        Driver {
            operator,
            clock,
            arrived: BTreeMap::new(),
            tick: None,
            left: VecDeque::new(),
            out: Vec::new(),
        }
    }

    fn open(&mut self, tick: Tick) {
        let mut parcels = self.arrived.remove(&self.clock.epoch()).unwrap_or_default();
        parcels.sort_by_key(|(side, parcel)| (1 - side, parcel.place));
        self.left = parcels.into();
        self.operator.open(&tick, &mut self.out);
        self.tick = Some(tick);
    }

    /// Works for one turn. Gives the output's watermark if that finished the epoch.
    fn work(&mut self) -> Result<Option<i64>> {
        let Some(tick) = self.tick.take() else { return Ok(None) };
        while self.out.iter().map(|batch| batch.len.max(PIECE / 16)).sum::<usize>() < TURN {
            if self.operator.resume(&tick, &mut self.out)? {
                continue;
            }
            let Some((side, parcel)) = self.left.pop_front() else {
                let watermark = self.operator.close(&tick, &mut self.out)?;
                return Ok(Some(if tick.ended() { END } else { watermark }));
            };
            self.operator.push(side, parcel.batch, &tick, &mut self.out)?;
        }
        self.tick = Some(tick);
        Ok(None)
    }
}
