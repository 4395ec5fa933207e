//! Collects what arrives for an operator, and says when a turn is complete.

use std::collections::{BTreeMap, VecDeque};

use crate::dataflow::clock::Frontier;
use crate::dataflow::embedding::watermark;
use crate::dataflow::lags::InputLags;
use crate::dataflow::operator::Tick;
use crate::dataflow::relation::Place;
use crate::dataflow::time::Moment;
use crate::dataflow::watermark::Watermark;
use crate::plan::Side;
use crate::types::Batch;

pub(super) struct Arrival {
    pub side: Side,
    pub place: Place,
    pub batch: Batch,
}

/// The input of one turn, in the order in which the operator takes it.
pub(super) struct Delivery {
    pub tick: Tick,
    pub batches: VecDeque<Arrival>,
}

#[derive(Default)]
pub(super) struct Inbox {
    /// By turn, since the rows of the next epoch may come early.
    arrived: BTreeMap<Moment, Vec<Arrival>>,
    inputs: [Input; 2],
    /// With these, the end of the inputs is an epoch of its own, after all that falls due. They go once it has come.
    lags: Option<InputLags>,
}

struct Input {
    /// None once the input has ended.
    frontier: Option<Moment>,
    /// The epochs that the input has been seen to close. The first may be one before the open epoch.
    closings: VecDeque<Closing>,
}

#[derive(Clone, Copy)]
struct Closing {
    epoch: u64,
    watermark: Watermark,
}

impl Default for Input {
    fn default() -> Self {
        Input { frontier: Some(Moment::RESTORE), closings: VecDeque::new() }
    }
}

impl Input {
    /// The first epoch that it has not been seen to close.
    fn open_epoch(&self) -> u64 {
        self.closings.back().map_or(0, |last| last.epoch + 1)
    }

    /// Its watermark once it had closed all the epochs before this one.
    fn watermark_before(&self, epoch: u64) -> Watermark {
        let earlier = self.closings.iter().take_while(|closing| closing.epoch < epoch);
        earlier.last().map_or(Watermark::None, |closing| closing.watermark)
    }
}

impl Inbox {
    pub fn new(lags: Option<InputLags>) -> Inbox {
        Inbox { lags, ..Inbox::default() }
    }

    /// Whether all that the inputs will ever give has been taken.
    pub fn has_ended(&self) -> bool {
        self.arrived.is_empty() && self.inputs.iter().all(|input| input.frontier.is_none())
    }

    pub fn add(&mut self, turn: Moment, arrival: Arrival) {
        self.arrived.entry(turn).or_default().push(arrival);
    }

    /// The last turn in `turns` for which rows of this input wait.
    fn last_turn_with_rows(
        &self,
        side: Side,
        turns: impl std::ops::RangeBounds<Moment>,
    ) -> Option<Moment> {
        let has_rows = |arrivals: &[Arrival]| arrivals.iter().any(|arrival| arrival.side == side);
        self.arrived.range(turns).rfind(|(_, arrivals)| has_rows(arrivals)).map(|(turn, _)| *turn)
    }

    /// Notes where an input stands, while the operator is in `own_epoch`. None is for one that has ended.
    pub fn observe(&mut self, side: Side, frontier: Option<Frontier>, own_epoch: u64) {
        if self.inputs[side].frontier.is_none() {
            return;
        }
        let open_epoch = self.inputs[side].open_epoch();
        let closing = match frontier {
            Some(Frontier { moment, .. }) if moment.epoch <= open_epoch => None,
            Some(Frontier { moment, watermark }) => {
                Some(Closing { epoch: moment.epoch - 1, watermark })
            }
            // An empty frontier does not say when the input ended: no earlier than anything seen of it.
            None => {
                let last_rows = self.last_turn_with_rows(side, ..).map_or(0, |turn| turn.epoch);
                let epoch = open_epoch.max(last_rows).max(own_epoch);
                Some(Closing { epoch, watermark: Watermark::End })
            }
        };
        self.inputs[side].frontier = frontier.map(|frontier| frontier.moment);
        self.inputs[side].closings.extend(closing);
    }

    /// The first epoch with something to do, of those whose first turn is complete. The operator is in
    /// `own_epoch`, and wants to stop at `due`.
    pub fn next_epoch(&self, own_epoch: u64, due: Option<u64>) -> Option<u64> {
        let first_with_rows = self.arrived.keys().next().map(|turn| turn.epoch);
        let wanted = first_with_rows.into_iter().chain(due).min();
        let latest = match self.inputs.iter().filter_map(|input| input.frontier).min() {
            Some(frontier) if frontier > Moment::first_turn(frontier.epoch) => frontier.epoch,
            Some(frontier) => frontier.epoch.checked_sub(1)?,
            None if self.lags.is_some() => return wanted.or(Some(own_epoch)),
            None => self.inputs.iter().map(Input::open_epoch).max()? - 1,
        };
        Some(wanted.map_or(latest, |wanted| wanted.min(latest)))
    }

    /// Whether all the rows of a turn have arrived.
    pub fn is_complete(&self, turn: Moment) -> bool {
        self.inputs.iter().all(|input| input.frontier.is_none_or(|frontier| frontier > turn))
    }

    /// Hands over a turn that is complete. `now` is the processing time of its epoch. With `has_more_due`, the
    /// operator wants to stop at this epoch or at a later one.
    pub fn take(&mut self, turn: Moment, now: i64, has_more_due: bool) -> Delivery {
        assert!(self.is_complete(turn), "an operator is given only whole turns");
        let is_end = self.has_ended() && turn.is_first_turn() && !has_more_due;
        if self.lags.take_if(|_| is_end).is_some() {
            let tick = Tick { now, watermarks: [Watermark::End; 2], is_last_turn: true };
            return Delivery { tick, batches: VecDeque::new() };
        }
        let mut batches = self.arrived.remove(&turn).unwrap_or_default();
        batches.sort_by_key(|arrival| (arrival.side == Side::Left, arrival.place));
        let mut tick = Tick { now, watermarks: [Watermark::None; 2], is_last_turn: true };
        for side in Side::BOTH {
            let rest_of_epoch = turn..Moment::first_turn(turn.epoch + 1);
            let has_more_rows = self.last_turn_with_rows(side, rest_of_epoch).is_some();
            let input = &mut self.inputs[side];
            while input.closings.get(1).is_some_and(|second| second.epoch < turn.epoch) {
                input.closings.pop_front();
            }
            let is_open = input.frontier.is_some() && input.open_epoch() <= turn.epoch;
            let has_closed = !is_open && !has_more_rows;
            let open_epoch = turn.epoch + u64::from(has_closed);
            tick.is_last_turn &= has_closed;
            tick.watermarks[side] = match self.lags.and_then(|lags| lags[side]) {
                Some(lag) => Watermark::from_millis(watermark(open_epoch, lag)),
                None => input.watermark_before(open_epoch),
            };
        }
        Delivery { tick, batches: batches.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(moment: Moment, watermark: i64) -> Option<Frontier> {
        Some(Frontier { moment, watermark: Watermark::At(watermark) })
    }

    fn arrival(side: Side, sequence: u64) -> Arrival {
        Arrival { side, place: Place { sequence, ..Place::default() }, batch: Batch::default() }
    }

    #[test]
    fn a_turn_waits_for_both_inputs_and_gives_the_right_one_first() {
        let (mut inbox, turn) = (Inbox::default(), Moment::first_turn(0));
        inbox.add(turn, arrival(Side::Left, 2));
        inbox.add(turn, arrival(Side::Right, 3));
        inbox.add(turn, arrival(Side::Left, 1));
        inbox.observe(Side::Left, at(Moment::first_turn(1), 10), 0);
        assert_eq!(inbox.next_epoch(0, None), None);
        inbox.observe(Side::Right, None, 0);
        assert_eq!(inbox.next_epoch(0, None), Some(0));
        let Delivery { tick, batches } = inbox.take(turn, 0, false);
        assert_eq!(Vec::from_iter(batches.iter().map(|batch| batch.place.sequence)), [3, 1, 2]);
        assert_eq!(tick.watermarks, [Watermark::At(10), Watermark::End]);
        assert!(tick.is_last_turn);
    }

    #[test]
    fn only_the_last_turn_of_an_epoch_has_its_watermark() {
        let (mut inbox, first) = (Inbox::default(), Moment::first_turn(1));
        inbox.observe(Side::Right, None, 0);
        inbox.observe(Side::Left, at(first.next_turn().with_backlog(), 10), 1);
        assert_eq!(inbox.next_epoch(0, None), Some(1));
        let tick = inbox.take(first, 0, false).tick;
        assert_eq!((tick.watermark(), tick.is_last_turn), (Watermark::At(10), false));
        assert!(!inbox.is_complete(first.next_turn()));
        inbox.observe(Side::Left, at(Moment::first_turn(2), 20), 1);
        let tick = inbox.take(first.next_turn(), 0, false).tick;
        assert_eq!((tick.watermark(), tick.is_last_turn), (Watermark::At(20), true));
    }
}
