//! One pass over the records of one file, which can be taken up again where an earlier pass stopped.

use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::handle::{Handle, Trouble};
use super::stamp::Stamp;
use super::unpack::{Compression, Unpacker};
use crate::connectors::records::{Assembler, CHUNK_BYTES};
use crate::connectors::{Chunk, altered, shrunk};
use crate::error::Error;
use crate::formats::{Blocks, OpenBlocks, Splitter};
use crate::storage::{File, Lookahead, Task, Turn};
use crate::sync::lock;

/// Enough for a header and the first record of most files.
const PEEK_BYTES: usize = 16 << 10;

/// Stands for the part of a file that has been read.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Checksum {
    /// Of text: of the header and the records taken, unpacked and as UTF-8. So the rest can be mended.
    /// Of blocks: of the file's first `length` bytes, which were all that it had.
    crc: u32,
    length: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// To the end of the file, and no later pass will go on from there.
    Once,
    /// Likewise, but with a [`Checksum`].
    Resumable,
    /// More may be appended, so a last line without its line end waits for [`FileReader::close`].
    Following,
}

pub(super) struct FileReader {
    handle: Arc<Mutex<Handle>>,
    assembler: Arc<Assembler>,
    mode: Mode,
    content: Content,
    /// Whether the last read met the end of the file.
    is_at_end: bool,
    /// Kept until the records before it have been handed out.
    trouble: Option<Trouble>,
    /// Present for an object, until it is first read.
    turn: Option<Turn>,
}

enum Content {
    Text(Box<Text>),
    Blocks(BlockFile),
}

struct Text {
    splitter: Splitter,
    compression: Option<Compression>,
    unpacker: Option<Unpacker>,
}

/// A file in a format with a structure of its own. It is open from its first block to its last.
struct BlockFile {
    open: OpenBlocks,
    /// Present for an object that may be opened before its turn, until it has been.
    opening: Option<Task<Result<Box<dyn Blocks>, Error>>>,
    blocks: Option<Box<dyn Blocks>>,
    rows: u64,
    checksum: Checksum,
}

impl BlockFile {
    fn open(
        &mut self,
        handle: &mut Handle,
        assembler: &Assembler,
        mode: Mode,
    ) -> Result<Box<dyn Blocks>, Trouble> {
        let length = handle.look()?.length;
        if mode != Mode::Once {
            self.checksum = Checksum { crc: handle.checksum(length)?, length };
        }
        if let Handle::Object(object) = &*handle {
            let opened = match self.opening.take() {
                Some(opening) => opening.wait(),
                None => (self.open)(File::of_object(object.file.clone()), assembler.projection()),
            };
            return opened.map_err(|error| object.trouble(error));
        }
        let file = File::open(&handle.path());
        // That has opened the path again, and must have found the same file there.
        handle.release();
        handle.look()?;
        let opened = (self.open)(file.map_err(Trouble::Failed)?, assembler.projection());
        opened.map_err(Trouble::Damaged)
    }
}

impl Text {
    /// Gives the splitter up to `step` more bytes. Tells whether they are the last that there are now.
    fn fill(
        &mut self,
        handle: &Arc<Mutex<Handle>>,
        step: usize,
        mode: Mode,
    ) -> Result<bool, Trouble> {
        if let (Some(compression), None) = (self.compression, &self.unpacker) {
            // An empty file is no archive, and has no rows under any name.
            if lock(handle).look()?.length > 0 {
                self.unpacker = Some(Unpacker::new(compression, handle)?);
            }
        }
        // An archive marks its own end.
        let may_grow = mode == Mode::Following && self.compression.is_none();
        let mut outcome = Ok(false);
        self.splitter.fill(|input| {
            outcome = match &mut self.unpacker {
                Some(unpacker) => unpacker.read(step, input),
                None => lock(handle).read(step, input),
            };
            Ok(matches!(outcome, Ok(true)) && !may_grow)
        });
        if !matches!(outcome, Ok(false)) {
            self.unpacker = None;
        }
        outcome
    }
}

impl FileReader {
    pub fn new(handle: Handle, assembler: Arc<Assembler>, mode: Mode) -> FileReader {
        let content = match assembler.format().blocks() {
            Some(open) => {
                let checksum = Checksum::default();
                Content::Blocks(BlockFile { open, opening: None, blocks: None, rows: 0, checksum })
            }
            None => {
                let mut splitter = assembler.splitter();
                if mode != Mode::Once {
                    splitter.keep_tally();
                }
                let compression = Compression::of(&handle.path());
                Content::Text(Box::new(Text { splitter, compression, unpacker: None }))
            }
        };
        let handle = Arc::new(Mutex::new(handle));
        FileReader { handle, assembler, mode, content, is_at_end: false, trouble: None, turn: None }
    }

    /// Has an object opened shortly before its turn among those of `lookahead`.
    pub fn join(&mut self, lookahead: &Lookahead) {
        let Handle::Object(object) = &*lock(&self.handle) else { return };
        let turn = lookahead.add();
        let starter = match &mut self.content {
            Content::Blocks(file) => {
                let object = File::in_turn(object.file.clone(), Some(turn.clone()));
                let (open, projection) =
                    (Arc::clone(&file.open), Arc::clone(self.assembler.projection()));
                Some(file.opening.insert(Task::lazy(move || open(object, &projection))).starter())
            }
            Content::Text(_) => object.starter(),
        };
        starter.into_iter().for_each(|starter| turn.open_with(starter));
        self.turn = Some(turn);
    }

    /// What messages call the numbers of its records.
    pub fn unit(&self) -> &'static str {
        match self.content {
            Content::Text(_) => "line",
            Content::Blocks(_) => "row",
        }
    }

    /// Whether [`next_chunk`](Self::next_chunk) may give something.
    pub fn has_more(&self) -> bool {
        let has_records = match &self.content {
            Content::Text(text) if text.splitter.is_ready() => true,
            Content::Text(text) => text.splitter.wants_input() && !self.is_at_end,
            Content::Blocks(_) => !self.is_at_end,
        };
        has_records || self.trouble.is_some()
    }

    /// Whether it can go on by itself when the file grows.
    pub fn can_follow(&self) -> bool {
        match &self.content {
            Content::Text(text) => text.compression.is_none() && text.splitter.wants_input(),
            Content::Blocks(_) => false,
        }
    }

    /// Whether the file ends in a record that is not known to be whole.
    pub fn has_partial_record(&self) -> bool {
        matches!(&self.content, Content::Text(text) if text.splitter.has_partial_record())
    }

    /// Looks at the file again. True if there is more to read, or trouble.
    pub fn look(&mut self) -> bool {
        let stamp = lock(&self.handle).look();
        match stamp {
            Ok(stamp) => self.is_at_end = stamp.length <= self.bytes_read(),
            Err(trouble) => self.fail(trouble),
        }
        self.has_more()
    }

    /// Takes what has been read of the file as all of it.
    pub fn close(&mut self) {
        if let Content::Text(text) = &mut self.content
            && text.splitter.wants_input()
        {
            text.splitter.fill(|_| Ok(true));
        }
    }

    /// Closes the file until the next read.
    pub fn release(&mut self) {
        lock(&self.handle).release();
    }

    /// After [`release`](Self::release): whether its file is now at `path`, and has been appended to.
    pub fn has_grown_at(&mut self, path: &Path) -> bool {
        lock(&self.handle).move_to(path);
        self.look() && self.trouble.is_none()
    }

    fn fail(&mut self, trouble: Trouble) {
        (self.trouble, self.is_at_end) = (Some(trouble), true);
    }

    /// Reads text, `step` bytes at a time, until there is a whole record or no more for now.
    fn fill(&mut self, step: usize) {
        while let Content::Text(text) = &mut self.content
            && text.splitter.wants_input()
            && !self.is_at_end
        {
            match text.fill(&self.handle, step, self.mode) {
                Ok(is_at_end) => self.is_at_end = is_at_end,
                Err(trouble) => self.fail(trouble),
            }
        }
        if self.is_at_end && self.mode != Mode::Following {
            lock(&self.handle).release();
        }
    }

    pub fn next_chunk(&mut self, most: Option<usize>) -> Result<Option<Box<dyn Chunk>>, Trouble> {
        if let Some(turn) = self.turn.take() {
            turn.begin();
        }
        self.read(CHUNK_BYTES, most)
    }

    /// Likewise up to an offset that an earlier pass has had.
    pub fn next_chunk_before(
        &mut self,
        end: u64,
        mut most: Option<usize>,
    ) -> Result<Option<Box<dyn Chunk>>, Trouble> {
        match &mut self.content {
            Content::Text(text) => text.splitter.most_taken = end,
            Content::Blocks(file) => {
                let left = usize::try_from(end - file.rows).unwrap_or(usize::MAX);
                most = Some(most.map_or(left, |most| most.min(left)));
            }
        }
        self.next_chunk(most)
    }

    /// The first record. A fault is left for the reader proper, which reports it with its place.
    pub fn peek(&self) -> Option<Box<dyn Chunk>> {
        let handle = lock(&self.handle).anew();
        // Half a line could show a time that its row does not have.
        let is_text = matches!(self.content, Content::Text(_));
        let mode = if is_text && self.mode == Mode::Following { self.mode } else { Mode::Once };
        let mut anew = FileReader::new(handle, Arc::clone(&self.assembler), mode);
        anew.read(PEEK_BYTES, Some(1)).ok()?
    }

    /// Stands for the header and the first record of a text file, by which a part of a copy is known.
    pub fn first_record(&self) -> Option<Checksum> {
        let Content::Text(_) = self.content else { return None };
        let handle = lock(&self.handle).anew();
        let mut anew = FileReader::new(handle, Arc::clone(&self.assembler), Mode::Following);
        anew.read(PEEK_BYTES, Some(1)).ok()??;
        Some(anew.checksum())
    }

    fn read(
        &mut self,
        step: usize,
        most: Option<usize>,
    ) -> Result<Option<Box<dyn Chunk>>, Trouble> {
        self.fill(step);
        let chunk = match &mut self.content {
            Content::Text(text) => text.splitter.take(most).map(|it| self.assembler.chunk(it)),
            Content::Blocks(_) if self.is_at_end => None,
            Content::Blocks(_) => {
                let block = self.next_block(most.unwrap_or(usize::MAX));
                if !matches!(block, Ok(Some(_))) {
                    self.is_at_end = true;
                    lock(&self.handle).release();
                }
                block?
            }
        };
        match chunk {
            Some(chunk) => Ok(Some(chunk)),
            None => self.trouble.take().map_or(Ok(None), Err),
        }
    }

    fn next_block(&mut self, most: usize) -> Result<Option<Box<dyn Chunk>>, Trouble> {
        let Content::Blocks(file) = &mut self.content else { return Ok(None) };
        let mut handle = lock(&self.handle);
        let mut blocks = match file.blocks.take() {
            Some(blocks) => blocks,
            None => file.open(&mut handle, &self.assembler, self.mode)?,
        };
        let block = blocks.next(most);
        // Blocks are not read through the handle, which so cannot tell an append from a rewrite.
        let known = handle.stamp();
        let now = handle.look()?;
        if known.is_some_and(|known| known.was_written_before(&now)) {
            return Err(Trouble::Changed("written to"));
        }
        let Some((count, rows)) = block.map_err(Trouble::Damaged)? else { return Ok(None) };
        (file.blocks, file.rows) = (Some(blocks), file.rows + count as u64);
        Ok(Some(self.assembler.block(rows)))
    }

    /// How far records have been handed out: in bytes of text after any header, or in rows of blocks.
    pub fn offset(&self) -> u64 {
        match &self.content {
            Content::Text(text) => text.splitter.taken,
            Content::Blocks(file) => file.rows,
        }
    }

    /// The number of the next record.
    pub fn line(&self) -> u64 {
        match &self.content {
            Content::Text(text) => text.splitter.tally().line_feeds + 1,
            Content::Blocks(file) => file.rows + 1,
        }
    }

    pub fn checksum(&self) -> Checksum {
        match &self.content {
            Content::Text(text) => Checksum { crc: text.splitter.tally().checksum, length: 0 },
            Content::Blocks(file) => file.checksum,
        }
    }

    /// The file as it was at the last read.
    pub fn stamp(&self) -> Option<Stamp> {
        lock(&self.handle).stamp()
    }

    pub fn bytes_read(&self) -> u64 {
        match &self.content {
            Content::Text(_) => lock(&self.handle).offset(),
            Content::Blocks(_) if self.is_at_end => self.stamp().map_or(0, |stamp| stamp.length),
            Content::Blocks(_) => 0,
        }
    }

    /// Passes over what an earlier pass had read. Text is read for that, since its checksum must match, and since
    /// a header, a charset or a compression decides what the later bytes mean.
    pub fn skip_to(&mut self, offset: u64) -> Result<(), Trouble> {
        if let Content::Blocks(file @ BlockFile { rows: 0, blocks: None, .. }) = &mut self.content
            && offset > 0
        {
            let mut blocks = file.open(&mut lock(&self.handle), &self.assembler, self.mode)?;
            file.rows = blocks.seek(offset);
            file.blocks = Some(blocks);
        }
        while self.offset() < offset {
            let before = self.offset();
            self.fill(CHUNK_BYTES);
            if !self.has_more() {
                // The earlier pass may have taken a last line without its line end.
                self.close();
            }
            match &mut self.content {
                Content::Text(text) if text.splitter.is_ready() => {
                    text.splitter.skip_to(offset).map_err(Trouble::Damaged)?;
                }
                _ => _ = self.next_chunk(Some((offset - before).min(1 << 16) as usize))?,
            }
            if self.offset() == before {
                return Err(Trouble::Differs(shrunk()));
            }
        }
        Ok(())
    }

    /// After [`skip_to`](Self::skip_to): fails unless it has passed over what `earlier` stands for.
    pub fn verify(&mut self, earlier: Checksum) -> Result<(), Trouble> {
        let is_same = match &self.content {
            _ if self.offset() == 0 || self.checksum() == earlier => true,
            Content::Text(_) => false,
            Content::Blocks(_) => lock(&self.handle).checksum(earlier.length)? == earlier.crc,
        };
        if is_same { Ok(()) } else { Err(Trouble::Differs(altered())) }
    }

    /// After [`skip_to`](Self::skip_to): fails if the earlier pass took half a line for a whole one.
    pub fn check_last_line(&mut self) -> Result<(), Trouble> {
        self.fill(CHUNK_BYTES);
        let Content::Text(text) = &self.content else { return Ok(()) };
        let tally = text.splitter.tally();
        let lacked_line_end = self.offset() > 0
            && self.assembler.format().needs_line_ends()
            && !matches!(tally.last_byte, b'\n' | b'\r');
        if lacked_line_end && (text.splitter.is_ready() || text.splitter.has_partial_record()) {
            let line = tally.line_feeds + 1;
            let message =
                format!("line {line} was read without its line end, and the file has grown since");
            return Err(Trouble::Failed(Error::data(message).help(
                "that row may be wrong; to go on, move the file away, and put its later lines into a new one",
            )));
        }
        Ok(())
    }
}
