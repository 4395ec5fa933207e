//! Cuts a stream of bytes into runs of whole records, wherever its pieces happen to end.

use std::sync::Arc;

use arrow_buffer::Buffer;

use super::{Charset, Decoder, Format, Opening, Projection, Rows, count_lines};
use crate::error::{Error, Result};

/// Without a limit, one stray quote would draw the rest of the input into memory.
const MAX_RECORD_BYTES: usize = 64 << 20;

/// How much of an input a format may look at to find its first record.
const MAX_HEAD_BYTES: usize = 256 << 10;

pub(crate) struct Splitter {
    format: Arc<dyn Format>,
    projection: Arc<Projection>,
    /// Known once the place of a byte-order mark has been seen.
    charset: Option<Charset>,
    /// Known once the first record has been found.
    opening: Option<Opening>,
    /// What came before that record, such as a header.
    preamble: Vec<u8>,
    /// The input in order: whole records, the start of the next, and bytes that are not yet UTF-8.
    ready: Buffer,
    tail: Vec<u8>,
    raw: Vec<u8>,
    /// How much of `tail` the scanner has seen.
    scanned: usize,
    /// The lines before the first record, until the first run takes them.
    lines_skipped: Option<usize>,
    /// Why nothing after `ready` can be read.
    failure: Option<Error>,
    ended: bool,
    /// How many bytes of records have been taken, as UTF-8.
    pub taken: u64,
}

/// What a splitter was given and has not handed out, with what it takes to understand the rest.
pub(crate) struct Unread {
    charset: Option<Charset>,
    /// As UTF-8, after the stream's header.
    text: Vec<u8>,
    raw: Vec<u8>,
}

/// A run of whole records, or the reason why there are no more.
pub(crate) struct Records {
    content: Result<(Buffer, Arc<dyn Decoder>)>,
    /// Present in the first run of an input.
    lines_skipped: Option<usize>,
}

impl Records {
    /// The text of the records, and the line on which it starts.
    pub fn text(&self) -> Option<(Buffer, u32)> {
        let (bytes, _) = self.content.as_ref().ok()?;
        Some((bytes.clone(), self.lines_skipped.unwrap_or(0) as u32))
    }

    pub fn decode(self) -> Rows {
        let rows = match self.content {
            Ok((bytes, decoder)) => decoder.decode(bytes, self.lines_skipped.is_some()),
            Err(error) => Rows::failure(error),
        };
        rows.after_lines(self.lines_skipped.unwrap_or(0) as u32)
    }
}

impl Splitter {
    pub fn new(format: &Arc<dyn Format>, projection: &Arc<Projection>) -> Self {
        Splitter {
            format: Arc::clone(format),
            projection: Arc::clone(projection),
            charset: None,
            opening: None,
            preamble: Vec::new(),
            ready: Buffer::default(),
            tail: Vec::new(),
            raw: Vec::new(),
            scanned: 0,
            lines_skipped: Some(0),
            failure: None,
            ended: false,
            taken: 0,
        }
    }

    /// Whether [`take`](Self::take) has something to give.
    pub fn is_ready(&self) -> bool {
        !self.ready.is_empty() || self.failure.is_some()
    }

    pub fn wants_input(&self) -> bool {
        !self.is_ready() && !self.ended
    }

    /// When it [`wants_input`](Self::wants_input), lets `read` append some, and tell if that was
    /// the last.
    pub fn fill(&mut self, read: impl FnOnce(&mut Vec<u8>) -> Result<bool>) {
        debug_assert!(self.wants_input());
        if let Err(error) = self.try_fill(read) {
            (self.failure, self.ended) = (Some(error), true);
        }
    }

    fn try_fill(&mut self, read: impl FnOnce(&mut Vec<u8>) -> Result<bool>) -> Result<()> {
        let direct = self.charset == Some(Charset::Utf8);
        self.ended = read(if direct { &mut self.tail } else { &mut self.raw })?;
        // What is not text passes as it is, like UTF-8.
        let detect = |charset: Charset| charset.detect(&self.raw, self.ended);
        if self.charset.is_none()
            && let Some((charset, mark)) =
                self.format.charset().map_or(Ok(Some((Charset::Utf8, 0))), detect)?
        {
            self.raw.drain(..mark);
            self.charset = Some(charset);
            if charset == Charset::Utf8 {
                std::mem::swap(&mut self.raw, &mut self.tail);
            }
        }
        let Some(charset) = self.charset else { return Ok(()) };
        charset.convert(&mut self.raw, self.ended, &mut self.tail);
        if self.opening.is_none() {
            self.open()?;
        }
        self.cut()
    }

    fn open(&mut self) -> Result<()> {
        let head = &self.tail[..self.tail.len().min(MAX_HEAD_BYTES)];
        let all = self.ended || head.len() == MAX_HEAD_BYTES;
        self.opening = self.format.open(&self.projection, head, all)?;
        if let Some(opening) = &self.opening {
            self.preamble = self.tail.drain(..opening.skip).collect();
            self.lines_skipped = Some(count_lines(&self.preamble));
        }
        Ok(())
    }

    /// Moves the whole records of `tail` to `ready`.
    fn cut(&mut self) -> Result<()> {
        let Some(Opening { scanner, .. }) = &mut self.opening else { return Ok(()) };
        let border = if self.ended {
            Some(self.tail.len())
        } else {
            scanner.last_border(&self.tail[self.scanned..]).map(|border| self.scanned + border)
        };
        if let Some(border) = border {
            let rest = self.tail.split_off(border);
            self.ready = Buffer::from_vec(std::mem::replace(&mut self.tail, rest));
        }
        self.scanned = self.tail.len();
        if self.tail.len() > MAX_RECORD_BYTES {
            let limit = MAX_RECORD_BYTES >> 20;
            return Err(Error::data(format!("the record is longer than the limit of {limit} MB"))
                .help("look for a quote or a bracket that is never closed"));
        }
        Ok(())
    }

    pub fn take(&mut self, most_records: Option<usize>) -> Option<Records> {
        let content = match &self.opening {
            Some(Opening { scanner, decoder, .. }) if !self.ready.is_empty() => {
                let mut run = std::mem::take(&mut self.ready);
                let length =
                    most_records.map_or(run.len(), |most| scanner.length_of(&run, most.max(1)));
                if length < run.len() {
                    (run, self.ready) = (run.slice_with_length(0, length), run.slice(length));
                }
                self.taken += run.len() as u64;
                Ok((run, Arc::clone(decoder)))
            }
            _ => Err(self.failure.take()?),
        };
        Some(Records { content, lines_skipped: self.lines_skipped.take() })
    }

    /// Passes over the records that are ready, as far as an earlier reading had [`taken`](Self::taken) them.
    pub fn skip_to(&mut self, taken: u64) -> Result<()> {
        let count = (taken - self.taken).min(self.ready.len() as u64);
        (self.ready, self.lines_skipped) = (self.ready.slice(count as usize), None);
        self.taken += count;
        self.failure.take_if(|_| count == 0).map_or(Ok(()), Err)
    }

    pub fn unread(&self) -> Unread {
        let text = [&self.preamble[..], &self.ready, &self.tail].concat();
        Unread { charset: self.charset, text, raw: self.raw.clone() }
    }

    /// Has a new splitter go on where another of the same stream stopped.
    pub fn take_over(&mut self, unread: Unread) {
        (self.charset, self.tail, self.raw) = (unread.charset, unread.text, unread.raw);
        self.fill(|_| Ok(false));
    }
}
