//! A place in JSON text.
//!
//! It reads the commonest tokens in their plainest forms itself, since a call for each costs
//! more than the reading. All else, and every error, is left to `jiter`, which can start at any token.

use std::borrow::Cow;
use std::ops::Range;

use jiter::{Jiter, JiterResult};
use wide::u8x16;

use crate::formats::digits;

pub(super) struct Cursor<'a> {
    pub input: &'a [u8],
    pub at: usize,
    /// Whether it may have passed a line break.
    pub left_line: bool,
}

/// The name of an object's next member, whose value follows. None at the end of the object.
type Member<'a> = JiterResult<Option<Cow<'a, [u8]>>>;

fn owned(name: Option<&str>) -> Option<Cow<'static, [u8]>> {
    name.map(|name| name.as_bytes().to_vec().into())
}

impl<'a> Cursor<'a> {
    pub fn new(input: &'a [u8], at: usize) -> Self {
        Cursor { input, at, left_line: false }
    }

    #[inline(never)]
    pub fn parse<T>(
        &mut self,
        read: impl FnOnce(&mut Jiter<'a>) -> JiterResult<T>,
    ) -> JiterResult<T> {
        let mut jiter = Jiter::new(&self.input[self.at..]).with_allow_inf_nan();
        let result = read(&mut jiter)?;
        (self.at, self.left_line) = (self.at + jiter.current_index(), true);
        Ok(result)
    }

    /// Passes white space, and gives the byte after it.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.input.get(self.at)? {
                b' ' => {}
                byte @ b'!'.. => return Some(byte),
                b'\t' | b'\r' | b'\n' => self.left_line = true,
                byte => return Some(byte),
            }
            self.at += 1;
        }
    }

    /// Takes a `null`, if that is next.
    #[inline(always)]
    pub fn null(&mut self) -> bool {
        let is_null = self.peek() == Some(b'n') && self.input[self.at..].starts_with(b"null");
        self.at += if is_null { 4 } else { 0 };
        is_null
    }

    /// Takes a string of printable ASCII without escapes, if that is next, and gives its content.
    #[inline(always)]
    pub fn plain_string(&mut self) -> Option<Range<usize>> {
        let start = self.peek().filter(|&byte| byte == b'"').map(|_| self.at + 1)?;
        for (block, base) in self.input[start..].as_chunks().0.iter().zip((start..).step_by(16)) {
            let lanes = u8x16::new(*block);
            let is = |byte| lanes.cmp_eq(u8x16::splat(byte));
            let controls = lanes.min(u8x16::splat(0x1F)).cmp_eq(lanes);
            // A byte beyond ASCII has its top bit set, like a match.
            let stops = (is(b'"') | is(b'\\') | controls | lanes).move_mask();
            if stops != 0 {
                let end = base + stops.trailing_zeros() as usize;
                self.at = (self.input[end] == b'"').then_some(end + 1)?;
                return Some(start..end);
            }
        }
        None
    }

    /// Takes a number of up to 16 digits and nothing else, if that is next and `fits`.
    #[inline(always)]
    pub fn plain_integer(&mut self, fits: impl Fn(i64) -> bool) -> Option<i64> {
        let first = self.peek()?;
        let lanes = u8x16::new(*self.input[self.at..].first_chunk()?) - u8x16::splat(b'0');
        let length = lanes.min(u8x16::splat(9)).cmp_eq(lanes).move_mask().trailing_ones() as usize;
        let end = self.at + length;
        let ends = matches!(self.input.get(end)?, b',' | b'}' | b' ');
        let is_plain = ends && length > 0 && (first != b'0' || length == 1);
        let n = digits::integer(self.input, self.at..end).filter(|&n| is_plain && fits(n))?;
        self.at = end;
        Some(n)
    }

    #[inline]
    pub fn skip(&mut self) -> JiterResult<()> {
        let is_plain =
            self.plain_string().is_some() || self.plain_integer(|_| true).is_some() || self.null();
        if is_plain { Ok(()) } else { self.parse(Jiter::next_skip) }
    }

    /// Takes a plain name and its colon, if they follow the next byte and that is `mark`.
    #[inline(always)]
    fn plain_name(&mut self, mark: u8) -> Option<&'a [u8]> {
        let start = self.peek().filter(|&byte| byte == mark).map(|_| self.at)?;
        self.at += 1;
        if let Some(name) = self.plain_string()
            && self.peek() == Some(b':')
        {
            self.at += 1;
            return Some(&self.input[name]);
        }
        self.at = start;
        None
    }

    /// Goes into an object.
    #[inline(always)]
    pub fn first_member(&mut self) -> Member<'a> {
        match self.plain_name(b'{') {
            Some(name) => Ok(Some(name.into())),
            None => self.parse(|jiter| jiter.next_object().map(owned)),
        }
    }

    #[inline(always)]
    pub fn next_member(&mut self) -> Member<'a> {
        match self.plain_name(b',') {
            Some(name) => Ok(Some(name.into())),
            None if self.peek() == Some(b'}') => {
                self.at += 1;
                Ok(None)
            }
            None => self.parse(|jiter| jiter.next_key().map(owned)),
        }
    }

    /// Goes into an array. Like the next, it tells whether an element follows.
    pub fn first_element(&mut self) -> JiterResult<bool> {
        self.parse(|jiter| Ok(jiter.next_array()?.is_some()))
    }

    pub fn next_element(&mut self) -> JiterResult<bool> {
        self.parse(|jiter| Ok(jiter.array_step()?.is_some()))
    }
}

/// Names are too short to repay a call of `memcmp`.
#[inline(always)]
pub(super) fn is_named(name: &[u8], wanted: &str) -> bool {
    name.len() == wanted.len() && name.iter().zip(wanted.as_bytes()).all(|(a, b)| a == b)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;

    #[test]
    fn walks_an_object_just_as_jiter_does() {
        let record = br#"{"id": 1234567890, "a\"b":"some plain text that is long","n":null, "z" : 0 ,"f":1.5,"o":{"k":[7]}}"#;
        fuzz::run(|random| {
            let mut text = record.to_vec();
            let at = random.usize(..text.len());
            text[at] = *random.choice(b"0 1-e.,:{}\"\\\n\x01\xC3n").unwrap();
            text.extend([b' '; 16]);
            let (mut cursor, mut jiter) = (Cursor::new(&text, 0), Jiter::new(&text));
            let mut walk = || {
                let mut member = cursor.first_member()?;
                while member.is_some() {
                    cursor.skip()?;
                    member = cursor.next_member()?;
                }
                JiterResult::Ok(cursor.at)
            };
            let mut walk_as_jiter = || {
                let mut has_member = jiter.next_object()?.is_some();
                while has_member {
                    jiter.next_skip()?;
                    has_member = jiter.next_key()?.is_some();
                }
                JiterResult::Ok(jiter.current_index())
            };
            assert_eq!(walk().ok(), walk_as_jiter().ok(), "{}", text.escape_ascii());
        });
    }
}
