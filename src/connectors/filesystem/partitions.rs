//! Reads one file. A file of text is open only while a chunk is read, so any number can take turns.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::connectors::records::{Assembler, CHUNK_BYTES};
use crate::connectors::{Chunk, Partition, Readiness, shrunk};
use crate::error::{Error, Result};
use crate::formats::{Blocks, OpenBlocks, Splitter};

/// Enough for a header and the first record of most files.
const PEEK_BYTES: usize = 16 << 10;

/// A file that is opened anew for each read.
#[derive(Clone)]
struct Reopening {
    path: Arc<PathBuf>,
    /// Shared, since a decompressor takes the file for itself.
    offset: Arc<AtomicU64>,
}

impl Reopening {
    fn with<T>(&self, read: impl FnOnce(File) -> io::Result<T>) -> io::Result<T> {
        let mut file = File::open(&*self.path)?;
        file.seek(SeekFrom::Start(self.offset.load(Relaxed)))?;
        read(file)
    }

    fn advance(&self, count: usize) -> usize {
        self.offset.fetch_add(count as u64, Relaxed);
        count
    }
}

impl Read for Reopening {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.advance(self.with(|mut file| file.read(buffer))?))
    }
}

pub(super) struct TextFile {
    file: Reopening,
    /// As it was listed. The file is read to its end all the same.
    size: u64,
    /// Present while a compressed file is read.
    unpacked: Option<Box<dyn Read + Send>>,
    splitter: Splitter,
    assembler: Arc<Assembler>,
}

impl TextFile {
    pub fn new(path: PathBuf, size: u64, assembler: Arc<Assembler>) -> Self {
        let file = Reopening { path: Arc::new(path), offset: Arc::default() };
        TextFile { file, size, unpacked: None, splitter: assembler.splitter(), assembler }
    }

    /// Reads `step` bytes at a time until there is a whole record.
    fn fill(&mut self, step: usize) {
        let TextFile { file, size, unpacked, splitter, .. } = self;
        while splitter.wants_input() {
            splitter.fill(|input| {
                let has_ended = append(file, *size, unpacked, step, input);
                has_ended.map_err(|cause| Error::io("cannot read the file", &cause))
            });
        }
    }

    fn read(&mut self, step: usize, most_records: Option<usize>) -> Option<Box<dyn Chunk>> {
        self.fill(step);
        self.splitter.take(most_records).map(|records| self.assembler.chunk(records))
    }
}

/// Appends up to `step` bytes of the file's content, and tells whether they are the last.
fn append(
    file: &Reopening,
    size: u64,
    unpacked: &mut Option<Box<dyn Read + Send>>,
    step: usize,
    out: &mut Vec<u8>,
) -> io::Result<bool> {
    let packed = || BufReader::with_capacity(64 << 10, file.clone());
    let content = match (unpacked.take(), file.path.extension().and_then(|it| it.to_str())) {
        (Some(content), _) => content,
        (_, Some("gz" | "gzip")) if size > 0 => {
            Box::new(flate2::bufread::MultiGzDecoder::new(packed()))
        }
        (_, Some("zst" | "zstd")) if size > 0 => Box::new(zstd::Decoder::with_buffer(packed())?),
        _ => {
            // Asking for one byte more than is left shows the end without another read.
            let left =
                size.checked_sub(file.offset.load(Relaxed)).filter(|&left| left <= step as u64);
            let wanted = left.map_or(step, |left| left as usize + 1);
            out.reserve(wanted);
            let count = file.with(|file| file.take(wanted as u64).read_to_end(out))?;
            return Ok(file.advance(count) < wanted);
        }
    };
    out.reserve(step);
    let mut part = content.take(step as u64);
    let has_ended = part.read_to_end(out)? < step;
    *unpacked = Some(part.into_inner()).filter(|_| !has_ended);
    Ok(has_ended)
}

impl Partition for TextFile {
    fn name(&self) -> String {
        self.file.path.display().to_string()
    }

    fn readiness(&mut self) -> Readiness {
        let more = self.splitter.is_ready() || self.splitter.wants_input();
        if more { Readiness::Ready } else { Readiness::Ended }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        Ok(self.read(CHUNK_BYTES, most_records))
    }

    fn peek(&mut self) -> Result<Option<Box<dyn Chunk>>> {
        let mut anew =
            TextFile::new(self.file.path.to_path_buf(), self.size, Arc::clone(&self.assembler));
        Ok(anew.read(PEEK_BYTES, Some(1)))
    }

    fn offset(&self) -> Option<u64> {
        Some(self.splitter.taken)
    }

    /// From the start, since a header, a charset or a compression decides what the later bytes mean.
    fn resume(&mut self, offset: u64) -> Result<()> {
        while self.splitter.taken < offset {
            self.fill(CHUNK_BYTES);
            self.splitter
                .is_ready()
                .then(|| self.splitter.skip_to(offset))
                .ok_or_else(shrunk)??;
        }
        Ok(())
    }

    fn progress(&self) -> Option<(u64, u64)> {
        let offset = self.file.offset.load(Relaxed);
        Some((offset, self.size.max(offset)))
    }
}

/// A file in a format with a structure of its own. It is open from its first chunk to its last.
pub(super) struct BlockFile {
    path: PathBuf,
    size: u64,
    open: OpenBlocks,
    blocks: Option<Box<dyn Blocks>>,
    has_ended: bool,
    rows: u64,
    assembler: Arc<Assembler>,
}

impl BlockFile {
    pub fn new(path: PathBuf, size: u64, open: OpenBlocks, assembler: Arc<Assembler>) -> Self {
        BlockFile { path, size, open, blocks: None, has_ended: false, rows: 0, assembler }
    }
}

impl Partition for BlockFile {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn unit(&self) -> &'static str {
        "row"
    }

    fn readiness(&mut self) -> Readiness {
        if self.has_ended { Readiness::Ended } else { Readiness::Ready }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        // A failure ends it too.
        self.has_ended = true;
        let opened = || (self.open)(&self.path, self.assembler.projection());
        let mut blocks = self.blocks.take().map_or_else(opened, Ok)?;
        let Some((count, rows)) = blocks.next(most_records.unwrap_or(usize::MAX))? else {
            return Ok(None);
        };
        (self.blocks, self.has_ended) = (Some(blocks), false);
        self.rows += count as u64;
        Ok(Some(self.assembler.block(rows)))
    }

    fn offset(&self) -> Option<u64> {
        Some(self.rows)
    }

    fn peek(&mut self) -> Result<Option<Box<dyn Chunk>>> {
        let mut anew =
            BlockFile::new(self.path.clone(), self.size, self.open, Arc::clone(&self.assembler));
        // A fault is reported when the file is read, with its name.
        Ok(anew.next_chunk(Some(1)).unwrap_or_default())
    }

    fn progress(&self) -> Option<(u64, u64)> {
        Some((if self.has_ended { self.size } else { 0 }, self.size))
    }
}
