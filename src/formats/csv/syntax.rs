//! Where CSV's fields and records end.
//!
//! One state machine serves both to cut the input and to split its records, so the two cannot
//! disagree. `csv-core` would not do: it honours the escape character only between quotes, and
//! does not tell of a quote that is never closed.

use memchr::{memchr2, memrchr};
use wide::u8x16;

use crate::formats::Scanner;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub comments: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    RecordStart,
    Comment,
    FieldStart,
    Bare,
    BareEscape,
    Quoted,
    QuotedEscape,
    /// After a quote that ends the field, unless another follows.
    Closing,
    Closed,
}

enum Action {
    Skip,
    Keep(u8),
    EndField,
    EndRecord,
}

pub(super) fn delimiter_advice(likely: u8) -> String {
    let likely = likely.escape_ascii();
    format!("if `{likely}` separates them, set 'csv.field-delimiter' = '{likely}'")
}

impl Dialect {
    /// The usual delimiters, but for its own.
    pub fn other_delimiters(self) -> impl Iterator<Item = u8> {
        b";\t|,".iter().copied().filter(move |&other| other != self.delimiter)
    }

    /// The first quote or escape character: up to there, every line break ends a record.
    pub fn find_special(self, bytes: &[u8]) -> Option<usize> {
        let (one, other) = (self.quote.or(self.escape)?, self.escape.or(self.quote)?);
        memchr2(one, other, bytes)
    }

    #[inline(always)]
    fn step(self, state: State, byte: u8) -> (State, Action) {
        use {Action::*, State::*};
        let (quote, escape) = (Some(byte) == self.quote, Some(byte) == self.escape);
        let line_break = matches!(byte, b'\n' | b'\r');
        match state {
            Quoted if quote => (Closing, Skip),
            Quoted if escape => (QuotedEscape, Skip),
            Quoted => (Quoted, Keep(byte)),
            QuotedEscape => (Quoted, Keep(unescape(byte))),
            BareEscape => (Bare, Keep(unescape(byte))),
            RecordStart | Comment if line_break => (RecordStart, Skip),
            Comment => (Comment, Skip),
            RecordStart if self.comments && byte == b'#' => (Comment, Skip),
            _ if byte == self.delimiter => (FieldStart, EndField),
            _ if line_break => (RecordStart, EndRecord),
            RecordStart | FieldStart if quote => (Quoted, Skip),
            Closing if quote => (Quoted, Keep(byte)),
            Closing | Closed if matches!(byte, b' ' | b'\t') => (Closed, Skip),
            _ if escape => (BareEscape, Skip),
            _ => (Bare, Keep(byte)),
        }
    }

    /// How many of `bytes` are plain content, which [`step`](Self::step) would keep one by one.
    #[inline(always)]
    fn content(self, state: State, bytes: &[u8]) -> usize {
        let escape = self.escape.unwrap_or(b'\n');
        match (state, self.quote) {
            (State::Quoted, Some(quote)) => length_before([quote, escape], bytes),
            (State::Bare, _) => length_before([self.delimiter, escape, b'\n', b'\r'], bytes),
            _ => 0,
        }
    }

    /// Reads the first record of `bytes`, after any empty lines and comments. Each field's content
    /// goes to `text` with one more byte after it, and where the next would start to `starts`.
    pub fn split(self, bytes: &[u8], text: &mut Vec<u8>, starts: &mut Vec<u32>) -> Option<Record> {
        let mut end_field = |text: &mut Vec<u8>| {
            text.push(b',');
            starts.push(text.len() as u32);
        };
        let (mut state, mut start, mut at) = (State::RecordStart, 0, 0);
        while let Some(&byte) = bytes.get(at) {
            if state == State::RecordStart {
                start = at;
            }
            let action;
            (state, action) = self.step(state, byte);
            at += 1;
            match action {
                Action::Skip => {}
                Action::Keep(byte) => text.push(byte),
                Action::EndField => end_field(text),
                Action::EndRecord => {
                    end_field(text);
                    return Some(Record { start, end: at, ending: Ending::LineBreak });
                }
            }
            let content = self.content(state, &bytes[at..]);
            if content > 0 {
                text.extend_from_slice(&bytes[at..at + content]);
                at += content;
            }
        }
        let ending = match state {
            State::RecordStart | State::Comment => return None,
            State::Quoted | State::QuotedEscape => Ending::OpenQuote,
            _ => Ending::EndOfInput,
        };
        end_field(text);
        Some(Record { start, end: at, ending })
    }

    /// Goes over at most `most` records, and gives the last border that it passed.
    fn scan(self, state: &mut State, bytes: &[u8], most: usize) -> Option<usize> {
        let (mut border, mut records, mut at) = (None, 0, 0);
        while let Some(&byte) = bytes.get(at) {
            let action;
            (*state, action) = self.step(*state, byte);
            at += 1;
            if *state == State::RecordStart {
                border = Some(at);
                records += usize::from(matches!(action, Action::EndRecord));
                if records >= most && !matches!(bytes.get(at), Some(b'\n' | b'\r')) {
                    break;
                }
                // Most lines can be passed whole, even in a file that has some quotes.
                while records + 1 < most
                    && let Some(length) = self.plain_line(&bytes[at..])
                {
                    (at, records, border) = (at + length, records + 1, Some(at + length));
                }
            }
            at += self.content(*state, &bytes[at..]);
        }
        border
    }

    /// The length of the first line, if it is one record and nothing in it is quoted or escaped.
    fn plain_line(self, bytes: &[u8]) -> Option<usize> {
        let [quote, escape] = [self.quote, self.escape].map(|byte| byte.unwrap_or(b'\n'));
        let end = length_before([b'\n', b'\r', quote, escape], bytes);
        match bytes[end..] {
            [b'\n', ..] => Some(end + 1),
            [b'\r', b'\n', ..] => Some(end + 2),
            _ => None,
        }
    }
}

/// How many bytes come before the first of `stops`. Fields are too short to repay a call of `memchr`.
#[inline(always)]
fn length_before<const N: usize>(stops: [u8; N], bytes: &[u8]) -> usize {
    let (blocks, rest) = bytes.as_chunks::<16>();
    for (index, block) in blocks.iter().enumerate() {
        let hits = stops.map(|stop| u8x16::new(*block).cmp_eq(u8x16::splat(stop)));
        let mask = hits.into_iter().fold(u8x16::splat(0), |all, hit| all | hit).move_mask();
        if mask != 0 {
            return 16 * index + mask.trailing_zeros() as usize;
        }
    }
    16 * blocks.len() + rest.iter().take_while(|byte| !stops.contains(byte)).count()
}

fn unescape(byte: u8) -> u8 {
    match byte {
        b'0' => 0,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        _ => byte,
    }
}

pub(super) struct Record {
    pub start: usize,
    pub end: usize,
    pub ending: Ending,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    LineBreak,
    EndOfInput,
    OpenQuote,
}

pub(super) struct Borders {
    dialect: Dialect,
    state: State,
}

impl Borders {
    pub fn new(dialect: Dialect) -> Self {
        Borders { dialect, state: State::RecordStart }
    }
}

impl Scanner for Borders {
    fn last_border(&mut self, bytes: &[u8]) -> Option<usize> {
        let plain = match self.state {
            State::Quoted | State::QuotedEscape | State::BareEscape => 0,
            _ => self.dialect.find_special(bytes).unwrap_or(bytes.len()),
        };
        let known = memrchr(b'\n', &bytes[..plain]).map(|at| at + 1);
        if known.is_some() {
            self.state = State::RecordStart;
        }
        let from = known.unwrap_or(0);
        let later = self.dialect.scan(&mut self.state, &bytes[from..], usize::MAX);
        later.map(|border| from + border).or(known)
    }

    fn length_of(&self, records: &[u8], count: usize) -> usize {
        let mut state = State::RecordStart;
        let border = self.dialect.scan(&mut state, records, count);
        match border {
            Some(border) if state == State::RecordStart => border,
            _ => records.len(),
        }
    }
}
