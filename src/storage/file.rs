//! Reads one version of a file. Of an object, ranges are fetched in parallel and ahead of need.

#![cfg_attr(not(feature = "parquet"), allow(dead_code))]

use std::collections::VecDeque;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::{Buf, Bytes};

use super::{Object, Task, Turn};
use crate::error::{Error, Result};
use crate::sync::lock;

/// How many bytes the whole process may have fetched, or be fetching, before it needs them.
const BUDGET: u64 = 128 << 20;

static FETCHED: AtomicU64 = AtomicU64::new(0);

/// The most that one request asks for.
const LARGEST_PIECE: u64 = 4 << 20;

/// The first piece of a stream, and each piece while the budget is spent.
const SMALLEST_PIECE: u64 = 256 << 10;

/// How many pieces a stream has on their way at most.
const MOST_AHEAD: usize = 12;

/// Ranges that lie nearer to each other than this are cheaper as one request.
const LARGEST_GAP: u64 = 128 << 10;

#[derive(Clone)]
pub(crate) struct ObjectFile {
    pub object: Object,
    pub length: u64,
    /// None for an object that is known never to change.
    pub version: Option<String>,
}

impl ObjectFile {
    fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        let Object { bucket, key } = &self.object;
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        match bucket.get_range(key, self.version.as_deref(), range.clone())? {
            Some(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            _ => Err(Error::outside("the object was replaced or removed while it was read").help(
                "the rows so far are of the version before; run the job when the object is at rest",
            )),
        }
    }
}

/// A range of an object. Once it is fetched, it counts towards the [`BUDGET`] for as long as it is kept.
pub(super) struct Piece {
    range: Range<u64>,
    bytes: Task<Result<Bytes>>,
    is_fetched: AtomicBool,
}

impl Piece {
    fn new(file: &ObjectFile, range: Range<u64>) -> Piece {
        let (file, wanted) = (file.clone(), range.clone());
        Piece {
            range,
            bytes: Task::lazy(move || file.fetch(wanted)),
            is_fetched: AtomicBool::new(false),
        }
    }

    pub fn start(&self) -> u64 {
        self.range.start
    }

    fn length(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn fetch(&self) {
        if !self.is_fetched.swap(true, Relaxed) {
            FETCHED.fetch_add(self.length(), Relaxed);
            self.bytes.starter().start();
        }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        if *self.is_fetched.get_mut() {
            FETCHED.fetch_sub(self.length(), Relaxed);
        }
    }
}

/// Whether the budget has `spare` bytes left once these are fetched too.
pub(super) fn has_room_for(pieces: &[Piece], spare: u64) -> bool {
    let lacking = pieces.iter().filter(|piece| !piece.is_fetched.load(Relaxed)).map(Piece::length);
    FETCHED.load(Relaxed) + lacking.sum::<u64>() + spare <= BUDGET
}

/// An object from front to back. The further it is read, the more it fetches ahead.
pub(crate) struct ObjectStream {
    file: ObjectFile,
    /// What is left of the piece in hand.
    rest: Bytes,
    ahead: VecDeque<Piece>,
    /// Where the next piece to ask for begins.
    asked: u64,
    pieces_read: usize,
}

impl ObjectStream {
    pub fn new(file: ObjectFile) -> ObjectStream {
        let (rest, ahead) = (Bytes::new(), VecDeque::new());
        let mut stream = ObjectStream { file, rest, ahead, asked: 0, pieces_read: 0 };
        stream.ask(SMALLEST_PIECE);
        stream
    }

    fn ask(&mut self, bytes: u64) {
        let end = self.file.length.min(self.asked + bytes);
        if end > self.asked {
            let piece = Piece::new(&self.file, self.asked..end);
            piece.fetch();
            self.ahead.push_back(piece);
            self.asked = end;
        }
    }

    /// Up to `most` bytes, which are none only at the end.
    pub fn next(&mut self, most: usize) -> Result<Bytes> {
        if self.rest.is_empty() {
            // One who only looks at the first record does not set off the rest.
            let wanted = MOST_AHEAD.min(self.pieces_read * 4);
            while self.ahead.len() < wanted
                && self.asked < self.file.length
                && has_room_for(&[], LARGEST_PIECE)
            {
                self.ask(LARGEST_PIECE);
            }
            if self.ahead.is_empty() {
                self.ask(SMALLEST_PIECE);
            }
            if let Some(piece) = self.ahead.front() {
                self.rest = piece.bytes.wait_for_copy()?;
                self.ahead.pop_front();
                self.pieces_read += 1;
            }
        }
        let taken = self.rest.split_to(most.min(self.rest.len()));
        if self.rest.is_empty() {
            // An empty slice would keep its piece in memory.
            self.rest = Bytes::new();
        }
        Ok(taken)
    }
}

impl Read for ObjectStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.next(buffer.len()).map_err(|it| io::Error::other(it.message()))?;
        bytes.reader().read(buffer)
    }
}

/// An open file, of which any range can be read from any thread.
#[derive(Clone)]
pub(crate) struct File(Content);

#[derive(Clone)]
enum Content {
    Local {
        file: Arc<Mutex<std::fs::File>>,
        length: u64,
    },
    /// The pieces are in order, and do not overlap.
    Remote {
        file: ObjectFile,
        pieces: Arc<[Piece]>,
        turn: Option<Turn>,
    },
}

fn cannot_read(cause: io::Error) -> Error {
    Error::io("cannot read the file", &cause)
}

impl File {
    pub fn open(path: &Path) -> Result<File> {
        let file = std::fs::File::open(path).map_err(cannot_read)?;
        let length = file.metadata().map_err(cannot_read)?.len();
        Ok(File(Content::Local { file: Arc::new(Mutex::new(file)), length }))
    }

    pub fn of_object(file: ObjectFile) -> File {
        File::in_turn(file, None)
    }

    /// An object that is read after others.
    pub fn in_turn(file: ObjectFile, turn: Option<Turn>) -> File {
        File(Content::Remote { file, pieces: Arc::new([]), turn })
    }

    pub fn length(&self) -> u64 {
        match &self.0 {
            Content::Local { length, .. } => *length,
            Content::Remote { file, .. } => file.length,
        }
    }

    /// All of it, from its start.
    pub fn into_stream(self) -> Box<dyn Read + Send> {
        match self.0 {
            Content::Local { .. } => Box::new(self.reader_at(0)),
            Content::Remote { file, .. } => Box::new(ObjectStream::new(file)),
        }
    }

    /// For a few bytes of a local file, or of a range that is [expected](Self::expecting).
    pub fn reader_at(&self, position: u64) -> FileReader {
        FileReader { file: self.clone(), position }
    }

    /// The same file, of which these ranges will be read. Once fetched, they are kept until it is dropped.
    pub fn expecting(&self, mut ranges: Vec<Range<u64>>) -> File {
        let Content::Remote { file, pieces, turn } = &self.0 else { return self.clone() };
        let is_at_hand = |range: &Range<u64>| {
            pieces.iter().any(|it| it.range.start <= range.start && range.end <= it.range.end)
        };
        if ranges.iter().all(is_at_hand) {
            return self.clone();
        }
        ranges.sort_by_key(|range| range.start);
        let mut joined: Vec<Range<u64>> = Vec::new();
        for Range { start, end } in ranges {
            let end = end.min(file.length);
            match joined.last_mut() {
                Some(last) if start <= last.end + LARGEST_GAP => last.end = last.end.max(end),
                _ => joined.push(start..end),
            }
        }
        let mut pieces = Vec::new();
        for range in joined {
            for start in range.clone().step_by(LARGEST_PIECE as usize) {
                pieces.push(Piece::new(file, start..range.end.min(start + LARGEST_PIECE)));
            }
        }
        let pieces: Arc<[Piece]> = pieces.into();
        turn.iter().for_each(|turn| turn.wish(&pieces));
        File(Content::Remote { file: file.clone(), pieces, turn: turn.clone() })
    }

    fn pieces(&self) -> &[Piece] {
        match &self.0 {
            Content::Local { .. } => &[],
            Content::Remote { pieces, .. } => pieces,
        }
    }

    /// Begins to fetch the expected ranges.
    pub fn fetch(&self) {
        self.pieces().iter().for_each(Piece::fetch);
    }

    /// Likewise, if the budget has room for them.
    pub fn fetch_ahead(&self) -> bool {
        let has_room = has_room_for(self.pieces(), 0);
        if has_room {
            self.fetch();
        }
        has_room
    }

    /// Begins to fetch what the objects after this one expect.
    pub fn fetch_following(&self) {
        if let Content::Remote { turn: Some(turn), .. } = &self.0 {
            turn.fetch_following();
        }
    }

    /// Waits for the expected ranges. After that, reading within them cannot fail.
    pub fn wait(&self) -> Result<()> {
        self.fetch();
        self.pieces().iter().try_for_each(|piece| piece.bytes.wait_for_copy().map(drop))
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.end > self.length() {
            return Err(Error::data("it is cut short"));
        }
        let length = range.end.saturating_sub(range.start) as usize;
        let mut bytes = self.read_some(range.start, length)?;
        if bytes.len() < length {
            let mut whole = Vec::with_capacity(length);
            while !bytes.is_empty() {
                whole.extend_from_slice(&bytes);
                bytes = self.read_some(range.start + whole.len() as u64, length - whole.len())?;
            }
            bytes = whole.into();
        }
        if bytes.len() < length { Err(Error::data("it is cut short")) } else { Ok(bytes) }
    }

    /// Up to `most` bytes, which are none only at the end.
    fn read_some(&self, start: u64, most: usize) -> Result<Bytes> {
        match &self.0 {
            Content::Local { file, .. } => {
                let (mut file, mut bytes) = (lock(file), Vec::with_capacity(most));
                file.seek(SeekFrom::Start(start)).map_err(cannot_read)?;
                file.by_ref().take(most as u64).read_to_end(&mut bytes).map_err(cannot_read)?;
                Ok(bytes.into())
            }
            Content::Remote { file, pieces, .. } => {
                let end = file.length.min(start.saturating_add(most as u64));
                match pieces.get(pieces.partition_point(|piece| piece.range.end <= start)) {
                    Some(Piece { range, bytes, .. }) if range.start <= start => {
                        let within = |position: u64| (position - range.start) as usize;
                        Ok(bytes.wait_for_copy()?.slice(within(start)..within(end.min(range.end))))
                    }
                    _ => file.fetch(start..end),
                }
            }
        }
    }
}

/// Each reader of a file has a position of its own.
pub(crate) struct FileReader {
    file: File,
    position: u64,
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.file.read_some(self.position, buffer.len());
        let count = bytes.map_err(|it| io::Error::other(it.message()))?.reader().read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}
