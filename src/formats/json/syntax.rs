//! Where JSON records end.
//!
//! A record is an object. White space, commas and square brackets between records mean nothing,
//! so lines, one array and pretty-printed objects are all read alike. A broken record must not
//! swallow those after it, so it ends where JSON cannot go on: at a line break in a string, or at
//! a brace where no value can start. Anything that is not an object ends with its line.

use memchr::{memchr, memchr3, memrchr_iter};

use crate::formats::Scanner;

pub(super) fn is_between_records(byte: u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b',' | b'[' | b']')
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Between,
    Junk,
    /// In an object, where a value may come next.
    BeforeValue,
    /// In an object, at the start of a line on which no value may come next.
    LineStart,
    Object,
    String,
    Escape,
}

#[derive(Default)]
pub(super) struct Borders {
    state: State,
    /// The number of open braces.
    depth: usize,
}

impl Borders {
    /// Goes over at most `most` records and what follows them, and gives the last border passed.
    fn scan(&mut self, bytes: &[u8], most: usize) -> Option<usize> {
        use State::*;
        let (mut border, mut records, mut at) = (None, 0, 0);
        while let Some(&byte) = bytes.get(at) {
            if self.state == LineStart && byte == b'{' {
                (self.state, border) = (Between, Some(at));
            }
            self.state = match (self.state, byte) {
                (Between, _) if is_between_records(byte) => Between,
                (Between, _) if records == most => break,
                (Between, _) => {
                    (records, self.depth) = (records + 1, 1);
                    if byte == b'{' { Object } else { Junk }
                }
                (Junk | String | Escape, b'\n') => Between,
                (Junk, _) => Junk,
                (String, b'"') => Object,
                (String, b'\\') => Escape,
                (String | Escape, _) => String,
                (_, b'"') => String,
                (_, b'{') => {
                    self.depth += 1;
                    Object
                }
                (_, b'}') => {
                    self.depth -= 1;
                    if self.depth == 0 { Between } else { Object }
                }
                (_, b':' | b',' | b'[') => BeforeValue,
                (BeforeValue, _) if byte.is_ascii_whitespace() => BeforeValue,
                (_, b'\n') => LineStart,
                _ => Object,
            };
            at += 1;
            let rest = &bytes[at..];
            match self.state {
                Between => border = Some(at),
                String => at += memchr3(b'"', b'\\', b'\n', rest).unwrap_or(rest.len()),
                Junk => at += memchr(b'\n', rest).unwrap_or(rest.len()),
                _ => {}
            }
        }
        border
    }
}

/// The length of the first record of a run, with what separates it from the next.
pub(super) fn first_record(records: &[u8]) -> usize {
    Borders::default().length_of(records, 1)
}

impl Scanner for Borders {
    fn last_border(&mut self, bytes: &[u8]) -> Option<usize> {
        // Whatever came before, a line that ends with `}` and one that starts with `{` have a
        // border between them. So in JSON lines only the last line needs to be looked at.
        let is_border = |&at: &usize| {
            bytes.get(at) == Some(&b'{')
                && matches!(bytes[..at], [.., b'}', _] | [.., b'}', b'\r', _])
        };
        let known = memrchr_iter(b'\n', bytes).map(|at| at + 1).find(is_border);
        if known.is_some() {
            self.state = State::Between;
        }
        let from = known.unwrap_or(0);
        self.scan(&bytes[from..], usize::MAX).map(|border| from + border).or(known)
    }

    fn length_of(&self, records: &[u8], count: usize) -> usize {
        let mut borders = Borders::default();
        let border = borders.scan(records, count);
        match border {
            Some(border) if borders.state == State::Between => border,
            _ => records.len(),
        }
    }
}
