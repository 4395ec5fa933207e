//! What an event has, and how a column of each is made.

use std::ops::Range;

use arrow_array::Int64Array;
use arrow_buffer::{BooleanBufferBuilder, NullBuffer};

use super::events::{Dice, Event, Events, Kind};
use super::texts::{self, CHANNELS, CITIES, LETTERS, List, NAMES, STATES, URLS, WORDS};
use crate::types::{Data, DataType, SharedText, TextBuilder};

pub(super) struct Attribute {
    pub name: &'static str,
    /// The events that have it, if not all do.
    pub kind: Option<Kind>,
    pub ty: DataType,
    pub make: fn(&Cut) -> Data,
}

const fn of(
    kind: Option<Kind>,
    name: &'static str,
    ty: DataType,
    make: fn(&Cut) -> Data,
) -> Attribute {
    Attribute { name, kind, ty, make }
}

const PERSON: Option<Kind> = Some(Kind::Person);
const AUCTION: Option<Kind> = Some(Kind::Auction);
const BID: Option<Kind> = Some(Kind::Bid);
const NUMBER: DataType = DataType::BigInt;
const TEXT: DataType = DataType::STRING;
const TIME: DataType = DataType::Timestamp(3);

/// The random choices of an event. Their order is part of what a seed means.
#[derive(Clone, Copy)]
enum Choice {
    Name,
    Email,
    Card,
    City,
    State,
    Item,
    Description,
    Price,
    Reserve,
    Expiry,
    Person,
    Category,
    Auction,
    Channel,
    Padding,
}

const CARD_BYTES: usize = 19;

pub(super) static ATTRIBUTES: [Attribute; 29] = [
    of(None, "event_type", DataType::Int, |cut| cut.numbers(|it| cut.events.kind(it))),
    of(None, "event_number", NUMBER, |cut| cut.numbers(|it| it.number)),
    of(None, "event_due", NUMBER, |cut| cut.numbers(|it| cut.events.due(it))),
    of(None, "dateTime", TIME, times),
    of(PERSON, "person.id", NUMBER, |cut| cut.numbers(|it| cut.events.id(Kind::Person, it))),
    of(PERSON, "person.name", TEXT, |cut| cut.picks(&NAMES, Choice::Name)),
    of(PERSON, "person.emailAddress", TEXT, |cut| {
        cut.written(|it, text| text.extend(email(cut.dice(it, Choice::Email))))
    }),
    of(PERSON, "person.creditCard", TEXT, |cut| {
        cut.written(|it, text| {
            let mut dice = cut.dice(it, Choice::Card);
            let symbol = |at| if at % 5 == 4 { b' ' } else { b'0' + dice.below(10) as u8 };
            text.extend((0..CARD_BYTES).map(symbol).map(char::from));
        })
    }),
    of(PERSON, "person.city", TEXT, |cut| cut.picks(&CITIES, Choice::City)),
    of(PERSON, "person.state", TEXT, |cut| cut.picks(&STATES, Choice::State)),
    of(PERSON, "person.dateTime", TIME, times),
    of(PERSON, "person.extra", TEXT, |cut| {
        let lists = [(&NAMES, Choice::Name), (&CITIES, Choice::City), (&STATES, Choice::State)];
        cut.padding(Kind::Person, |it| {
            let picked = lists.map(|(list, choice)| list.pick(cut.dice(it, choice)).len());
            let email = email(cut.dice(it, Choice::Email)).map(str::len);
            8 + CARD_BYTES + picked.iter().chain(&email).sum::<usize>()
        })
    }),
    of(AUCTION, "auction.id", NUMBER, |cut| cut.numbers(|it| cut.events.id(Kind::Auction, it))),
    of(AUCTION, "auction.itemName", TEXT, |cut| cut.ranges(&WORDS.0, |it| item(cut, it))),
    of(AUCTION, "auction.description", TEXT, |cut| cut.ranges(&WORDS.0, |it| description(cut, it))),
    of(AUCTION, "auction.initialBid", NUMBER, prices),
    of(AUCTION, "auction.reserve", NUMBER, |cut| {
        cut.numbers(|it| {
            cut.dice(it, Choice::Price).price() + cut.dice(it, Choice::Reserve).price()
        })
    }),
    of(AUCTION, "auction.dateTime", TIME, times),
    of(AUCTION, "auction.expires", TIME, |cut| {
        cut.numbers(|it| cut.events.expiry(it, cut.dice(it, Choice::Expiry)))
    }),
    of(AUCTION, "auction.seller", NUMBER, |cut| {
        cut.numbers(|it| cut.events.seller(it, cut.dice(it, Choice::Person)))
    }),
    of(AUCTION, "auction.category", NUMBER, |cut| {
        cut.numbers(|it| 10 + cut.dice(it, Choice::Category).below(5))
    }),
    of(AUCTION, "auction.extra", TEXT, |cut| {
        cut.padding(Kind::Auction, |it| 48 + item(cut, it).len() + description(cut, it).len())
    }),
    of(BID, "bid.auction", NUMBER, |cut| {
        cut.numbers(|it| cut.events.auction(it, cut.dice(it, Choice::Auction)))
    }),
    of(BID, "bid.bidder", NUMBER, |cut| {
        cut.numbers(|it| cut.events.bidder(it, cut.dice(it, Choice::Person)))
    }),
    of(BID, "bid.price", NUMBER, prices),
    of(BID, "bid.channel", TEXT, |cut| by_channel(cut, &CHANNELS)),
    of(BID, "bid.url", TEXT, |cut| by_channel(cut, &URLS)),
    of(BID, "bid.dateTime", TIME, times),
    of(BID, "bid.extra", TEXT, |cut| cut.padding(Kind::Bid, |_| 32)),
];

fn times(cut: &Cut) -> Data {
    cut.numbers(|it| cut.events.millis(it.number))
}

fn prices(cut: &Cut) -> Data {
    cut.numbers(|it| cut.dice(it, Choice::Price).price())
}

fn email(mut dice: Dice) -> [&'static str; 4] {
    let [user, host] = [7, 5].map(|limit| WORDS.get(WORDS.word(limit, &mut dice)));
    [user, "@", host, ".com"]
}

fn item(cut: &Cut, event: Event) -> Range<usize> {
    WORDS.word(20, &mut cut.dice(event, Choice::Item))
}

fn description(cut: &Cut, event: Event) -> Range<usize> {
    WORDS.word(100, &mut cut.dice(event, Choice::Description))
}

fn by_channel(cut: &Cut, list: &List) -> Data {
    cut.ranges(&list.text, |it| list.ranges[texts::channel(cut.dice(it, Choice::Channel))].clone())
}

/// The events of one kind among some rows. In the other rows, a column of theirs is NULL.
pub(super) struct Cut<'a> {
    events: &'a Events,
    rows: Range<u64>,
    /// Each round, with the places in it that are wanted.
    runs: Vec<(u64, Range<u64>)>,
    pub valid: NullBuffer,
}

impl<'a> Cut<'a> {
    pub fn new(events: &'a Events, rows: Range<u64>, kind: Option<Kind>) -> Self {
        let round_len = events.round_len();
        let places = kind.map_or(0..round_len, |kind| events.places(kind));
        let (mut runs, mut valid) = (Vec::new(), BooleanBufferBuilder::new(rows.clone().count()));
        for round in rows.start / round_len..rows.end.div_ceil(round_len) {
            let first = round * round_len;
            let [start, end] =
                [places.start, places.end].map(|place| (first + place).clamp(rows.start, rows.end));
            valid.append_n((start - rows.start) as usize - valid.len(), false);
            valid.append_n((end - start) as usize, true);
            runs.push((round, start - first..end - first));
        }
        valid.append_n(rows.clone().count() - valid.len(), false);
        Cut { events, rows, runs, valid: valid.finish().into() }
    }

    fn dice(&self, event: Event, choice: Choice) -> Dice {
        self.events.dice(event, choice as u8)
    }

    /// Visits each event with its row.
    fn each(&self, mut visit: impl FnMut(usize, Event)) {
        let round_len = self.events.round_len();
        for &(round, ref places) in &self.runs {
            for place in places.clone() {
                let number = round * round_len + place;
                visit((number - self.rows.start) as usize, Event { number, round, place });
            }
        }
    }

    fn numbers(&self, value: impl Fn(Event) -> u64) -> Data {
        let mut values = vec![0; self.valid.len()];
        self.each(|row, event| values[row] = value(event) as i64);
        let nulls = (self.valid.null_count() > 0).then(|| self.valid.clone());
        Data::Int(Int64Array::new(values.into(), nulls))
    }

    fn texts(
        &self,
        mut column: TextBuilder,
        mut push: impl FnMut(&mut TextBuilder, Event),
    ) -> Data {
        let mut filled = 0;
        self.each(|row, event| {
            (filled..row).for_each(|_| column.push_null());
            push(&mut column, event);
            filled = row + 1;
        });
        (filled..self.valid.len()).for_each(|_| column.push_null());
        column.finish(TEXT).data
    }

    fn ranges(&self, text: &SharedText, range: impl Fn(Event) -> Range<usize>) -> Data {
        let column = TextBuilder::over(text, self.valid.len());
        self.texts(column, |column, event| column.push_range(range(event)))
    }

    fn written(&self, write: impl Fn(Event, &mut String)) -> Data {
        let mut text = String::new();
        self.texts(TextBuilder::new(self.valid.len()), |column, event| {
            text.clear();
            write(event, &mut text);
            column.push(&text);
        })
    }

    fn picks(&self, list: &List, choice: Choice) -> Data {
        self.ranges(&list.text, |it| list.pick(self.dice(it, choice)))
    }

    /// `taken` gives the bytes of an event's other attributes.
    fn padding(&self, kind: Kind, taken: impl Fn(Event) -> usize) -> Data {
        let letters = &*LETTERS;
        self.ranges(&letters.0, |it| {
            let mut dice = self.dice(it, Choice::Padding);
            letters.cut(self.events.padding(kind, taken(it), &mut dice), &mut dice)
        })
    }
}
