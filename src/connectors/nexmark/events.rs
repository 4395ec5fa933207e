//! The order of events, their times, and whom they name. All follows from an event's number.

use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use super::texts::MOST_PADDING;
use crate::connectors::generated::due_after;
use crate::error::Result;
use crate::formats::Options;

/// 2025-01-01 07:59:30, so that q14 sees two times of day.
const FIRST_MILLIS: u64 = 1_735_718_370_000;
const FIRST_ID: u64 = 1000;
/// The hot person or auction changes every this many ids.
const HOT_STRIDE: u64 = 100;
const ACTIVE_PEOPLE: u64 = 1000;
const OPEN_AUCTIONS: u64 = 100;
/// An event may name an id this far ahead of the newest.
const LEAD: u64 = 10;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Person,
    Auction,
    Bid,
}

impl Kind {
    pub const ALL: [Kind; 3] = [Kind::Person, Kind::Auction, Kind::Bid];

    pub fn name(self) -> &'static str {
        ["person", "auction", "bid"][self as usize]
    }
}

/// Events come in rounds: so many people, then so many auctions, then so many bids.
#[derive(Clone, Copy)]
pub(super) struct Event {
    pub number: u64,
    pub round: u64,
    /// Its place in the round.
    pub place: u64,
}

pub(super) struct Events {
    /// Absent if there is no end.
    pub count: Option<u64>,
    /// Events in a second of the clock.
    pub pace: u64,
    seed: u64,
    /// These two are by [`Kind`].
    proportions: [u64; 3],
    sizes: [u64; 3],
    /// One choice in this many is not the hot one.
    auction_ratio: u64,
    bidder_ratio: u64,
    seller_ratio: u64,
    /// Events in a second of event time. Each holds for `step_seconds`, and then they repeat.
    rates: Vec<u64>,
    step_seconds: u64,
    /// When the first event was due, since 1970.
    started: OnceLock<Duration>,
}

impl Events {
    pub fn configure(options: &mut Options) -> Result<Events> {
        const MOST: u64 = i32::MAX as u64;
        let mut number =
            |key, least, default| options.number(key, least, MOST).map(|n| n.unwrap_or(default));
        let first = number("first-event.rate", 1, 10_000)?;
        let next = number("next-event.rate", 1, 10_000)?;
        let proportions = [
            number("person.proportion", 1, 1)?,
            number("auction.proportion", 1, 3)?,
            number("bid.proportion", 0, 46)?,
        ];
        let auction_ratio = number("bid.hot-ratio.auctions", 1, 2)?;
        let bidder_ratio = number("bid.hot-ratio.bidders", 1, 4)?;
        let seller_ratio = number("auction.hot-ratio.sellers", 1, 4)?;

        let steps = options.choice("rate.shape", &[("square", 2), ("sine", 10)])?.unwrap_or(2);
        let period = options.duration("rate.period")?.map_or(600, |period| period.as_secs());
        if !(1..=86_400).contains(&period) {
            return Err(options.error("rate.period", "'rate.period' must be from 1 s to 1 d"));
        }
        // A cosine sampled twice is the square wave.
        let (middle, swing) = ((first + next) as f64 / 2.0, (first as f64 - next as f64) / 2.0);
        let rate =
            |step| (middle + swing * (TAU * step as f64 / steps as f64).cos()).round() as u64;

        let is_limited =
            options.flag("rate.limited", false)? | !options.flag("max-emit-speed", true)?;
        if is_limited && first != next {
            let error = options.error("next-event.rate", "a limited rate cannot vary");
            return Err(error.help("give 'first-event.rate' and 'next-event.rate' one value"));
        }
        options.lacking(&["keep-alive", "stop-at"], "'events.num' says where the table ends")?;

        let mut size = |key, default| match options.size(key)?.unwrap_or(default) {
            size @ ..=MOST_PADDING => Ok(size),
            _ => Err(options.error(key, format!("'{key}' must be at most {MOST_PADDING} bytes"))),
        };
        let sizes = [
            size("person.avg-size", 200)?,
            size("auction.avg-size", 500)?,
            size("bid.avg-size", 100)?,
        ];
        Ok(Events {
            count: options.number("events.num", 0, i64::MAX as u64)?.filter(|&count| count > 0),
            pace: if is_limited { first } else { u64::MAX },
            seed: mix(options.number("seed", 0, u64::MAX)?.unwrap_or(1)),
            proportions,
            sizes,
            auction_ratio,
            bidder_ratio,
            seller_ratio,
            rates: if first == next { vec![first] } else { (0..steps).map(rate).collect() },
            step_seconds: period.div_ceil(steps),
            started: OnceLock::new(),
        })
    }

    pub fn round_len(&self) -> u64 {
        self.proportions.iter().sum()
    }

    /// Where in a round the events of a kind are.
    pub fn places(&self, kind: Kind) -> Range<u64> {
        let start = self.proportions[..kind as usize].iter().sum();
        start..start + self.proportions[kind as usize]
    }

    pub fn kind(&self, event: Event) -> u64 {
        let [people, auctions, _] = self.proportions;
        u64::from(event.place >= people) + u64::from(event.place >= people + auctions)
    }

    /// Each attribute has a `salt` of its own, so that none depends on which others are read.
    pub fn dice(&self, event: Event, salt: u8) -> Dice {
        Dice::new(self.seed ^ event.number ^ u64::from(salt) << 56)
    }

    /// The event time of the event with this number.
    pub fn millis(&self, number: u64) -> u64 {
        if let [rate] = self.rates[..] {
            return FIRST_MILLIS + number * 1000 / rate;
        }
        let cycle = self.rates.iter().sum::<u64>() * self.step_seconds;
        let (mut steps, mut left) = (number / cycle * self.rates.len() as u64, number % cycle);
        let mut within = 0;
        for rate in &self.rates {
            if left < rate * self.step_seconds {
                within = left * 1000 / rate;
                break;
            }
            (steps, left) = (steps + 1, left - rate * self.step_seconds);
        }
        FIRST_MILLIS + steps * self.step_seconds * 1000 + within
    }

    /// An auction lasts, on average, until [`OPEN_AUCTIONS`] more have opened.
    pub fn expiry(&self, event: Event, mut dice: Dice) -> u64 {
        let ahead = OPEN_AUCTIONS * self.round_len() / self.proportions[Kind::Auction as usize];
        let opens = self.millis(event.number);
        opens + 1 + dice.below(2 * (self.millis(event.number + ahead) - opens))
    }

    pub fn start(&self) {
        self.started.get_or_init(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    }

    /// When by the clock the event was due to be handed out, in nanoseconds since 1970.
    pub fn due(&self, event: Event) -> u64 {
        let started = self.started.get().copied().unwrap_or_default();
        (started + due_after(event.number, self.pace, super::TICK)).as_nanos() as u64
    }

    /// The last person or auction so far, counted from 0. `event` is of that kind or a later one.
    fn newest(&self, kind: Kind, event: Event) -> u64 {
        let places = self.places(kind);
        event.round * (places.end - places.start) + event.place.min(places.end - 1) - places.start
    }

    pub fn id(&self, kind: Kind, event: Event) -> u64 {
        FIRST_ID + self.newest(kind, event)
    }

    pub fn seller(&self, event: Event, dice: Dice) -> u64 {
        some_id(self.newest(Kind::Person, event), ACTIVE_PEOPLE, self.seller_ratio, 0, dice)
    }

    /// The hot bidder is the person after the hot seller.
    pub fn bidder(&self, event: Event, dice: Dice) -> u64 {
        some_id(self.newest(Kind::Person, event), ACTIVE_PEOPLE, self.bidder_ratio, 1, dice)
    }

    pub fn auction(&self, event: Event, dice: Dice) -> u64 {
        some_id(self.newest(Kind::Auction, event), OPEN_AUCTIONS + 1, self.auction_ratio, 0, dice)
    }

    /// How many bytes bring an event that has `taken` to its mean size, give or take a fifth.
    pub fn padding(&self, kind: Kind, taken: usize, dice: &mut Dice) -> u64 {
        let room = self.sizes[kind as usize].saturating_sub(taken as u64);
        let spread = (room + 2) / 5;
        room - spread + dice.below(2 * spread)
    }
}

/// The id that is hot now, or one time in `ratio` any of the `recent` ones.
fn some_id(newest: u64, recent: u64, ratio: u64, hot_offset: u64, mut dice: Dice) -> u64 {
    let oldest = (newest + 1).saturating_sub(recent);
    let any = oldest + dice.below(newest + 1 + LEAD - oldest);
    let hot = newest / HOT_STRIDE * HOT_STRIDE + hot_offset;
    FIRST_ID + if dice.below(ratio) > 0 { hot } else { any }
}

/// SplitMix64, spelt out so that no update of a dependency changes the events.
pub(super) struct Dice(u64);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(mix(seed))
    }

    /// From 0 up to `end`, or 0 if that is.
    pub fn below(&mut self, end: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        ((u128::from(mix(self.0)) * u128::from(end)) >> 64) as u64
    }

    /// From 100 to 100 million, with every order of magnitude as likely.
    pub fn price(mut self) -> u64 {
        let share = self.below(1 << 40) as f64 / (1u64 << 40) as f64;
        (100.0 * (share * 1e6f64.ln()).exp() + 0.5) as u64
    }
}

fn mix(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}
