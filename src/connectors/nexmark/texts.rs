//! Text that is made once, whatever the seed. An event's texts are ranges of it, and are not copied.

use std::ops::Range;
use std::sync::LazyLock;

use arrow_buffer::Buffer;

use super::events::Dice;
use crate::types::SharedText;

/// The largest mean size of an event. With its spread it is well within a [`Soup`].
pub(super) const MOST_PADDING: u64 = 1 << 16;
const SOUP_BYTES: u64 = 1 << 17;

const HOT_CHANNELS: [&str; 4] = ["Apple", "Baidu", "Facebook", "Google"];
const OTHER_CHANNELS: u64 = 10_000;

pub(super) static LETTERS: LazyLock<Soup> = LazyLock::new(|| Soup::new(None));
pub(super) static WORDS: LazyLock<Soup> = LazyLock::new(|| Soup::new(Some(b' ')));

pub(super) static NAMES: LazyLock<List> = LazyLock::new(|| {
    let given = "Ada Boris Cleo Dara Emil Freya Gus Hana Ingrid Jonas Kemal".split(' ');
    let family = || "Okafor Novak Tanaka Moreau Silva Haddad Larsen Quinn Petrov".split(' ');
    List::new(given.flat_map(|given| family().map(move |family| format!("{given} {family}"))))
});

pub(super) static CITIES: LazyLock<List> = LazyLock::new(|| {
    let all = "Tucson,Mesa,San Diego,Santa Barbara,Nampa,Eugene,Salem,Spokane,Tacoma,Laramie";
    List::new(all.split(','))
});

pub(super) static STATES: LazyLock<List> =
    LazyLock::new(|| List::new("AZ CA ID OR WA WY".split(' ')));

pub(super) static CHANNELS: LazyLock<List> = LazyLock::new(|| {
    let others = (0..OTHER_CHANNELS).map(|number| format!("channel-{number}"));
    List::new(HOT_CHANNELS.map(String::from).into_iter().chain(others))
});

/// One for each channel. Nine in ten of those that are not hot carry an id.
pub(super) static URLS: LazyLock<List> = LazyLock::new(|| {
    let (soup, mut dice) = (Soup::new(Some(b'_')), Dice::new(0));
    List::new((0..CHANNELS.ranges.len()).map(|channel| {
        let folders = [(); 3].map(|()| soup.get(soup.word(5, &mut dice))).join("/");
        let url = format!("https://www.example.com/{folders}/item.htm?query=1");
        match channel >= HOT_CHANNELS.len() && dice.below(10) > 0 {
            true => format!("{url}&channel_id={}", dice.below(1 << 31)),
            false => url,
        }
    }))
});

/// A place in [`CHANNELS`] and [`URLS`], half the time that of a hot channel.
pub(super) fn channel(mut dice: Dice) -> usize {
    let (hot, draw) = (HOT_CHANNELS.len() as u64, dice.below(2 * OTHER_CHANNELS));
    (if draw < OTHER_CHANNELS { hot + draw } else { draw % hot }) as usize
}

fn shared(bytes: Vec<u8>) -> SharedText {
    SharedText::new(Buffer::from_vec(bytes)).expect("it is short, and all ASCII")
}

/// Random letters to cut text from.
pub(super) struct Soup(pub SharedText);

impl Soup {
    /// About one in 13 is `gap`, but never two in a row.
    fn new(gap: Option<u8>) -> Soup {
        let (mut dice, mut last) = (Dice::new(gap.map_or(0, u64::from)), 0);
        let letter = |_| {
            let gap = gap.filter(|&gap| gap != last && dice.below(12) == 0);
            last = gap.unwrap_or_else(|| b'a' + dice.below(26) as u8);
            last
        };
        Soup(shared((0..SOUP_BYTES).map(letter).collect()))
    }

    pub fn cut(&self, len: u64, dice: &mut Dice) -> Range<usize> {
        let start = dice.below(SOUP_BYTES - len);
        start as usize..(start + len) as usize
    }

    /// Shorter than `limit`, not empty, and with no space at either end.
    pub fn word(&self, limit: u64, dice: &mut Dice) -> Range<usize> {
        let Range { start, end } = self.cut(3 + dice.below(limit - 3), dice);
        let space = |at: usize| usize::from(self.0.as_bytes()[at] == b' ');
        start + space(start)..end - space(end - 1)
    }

    pub fn get(&self, range: Range<usize>) -> &str {
        str::from_utf8(&self.0.as_bytes()[range]).unwrap_or_default()
    }
}

/// Texts to choose from.
pub(super) struct List {
    pub text: SharedText,
    pub ranges: Vec<Range<usize>>,
}

impl List {
    fn new(items: impl Iterator<Item: AsRef<str>>) -> List {
        let (mut bytes, mut ranges) = (Vec::new(), Vec::new());
        for item in items {
            let start = bytes.len();
            bytes.extend_from_slice(item.as_ref().as_bytes());
            ranges.push(start..bytes.len());
        }
        List { text: shared(bytes), ranges }
    }

    pub fn pick(&self, mut dice: Dice) -> Range<usize> {
        self.ranges[dice.below(self.ranges.len() as u64) as usize].clone()
    }
}
