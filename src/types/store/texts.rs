//! The texts of stored rows, in buffers that can be lent to columns.

use arrow_buffer::Buffer;
use bytes::BytesMut;

use crate::types::builder::{INLINE, MAX_BUFFER, is_inline, view};

/// A new block is a quarter of those before it, within these sizes. The allocator wastes a tenth or
/// more on blocks of under a megabyte, and next to nothing on larger ones.
const LEAST_BLOCK: usize = 1 << 10;
const MOST_BLOCK: usize = 4 << 20;

/// Less garbage than this is never worth collecting.
const LEAST_GARBAGE: usize = 16 << 10;

/// The bytes of the texts that are too long for their views. None is ever changed.
#[derive(Default)]
pub(super) struct Texts {
    sealed: Vec<Buffer>,
    /// The buffer after those, which still grows. Its capacity is the rest of the current block.
    open: BytesMut,
    pub bytes: usize,
    /// How many of the bytes belong to rows that are gone.
    garbage: usize,
    /// During a reading, one more than the number that each buffer has in it, or zero.
    numbers: Vec<u32>,
}

/// How many bytes a view has in a buffer.
#[inline(always)]
fn outside(view: u128) -> usize {
    if is_inline(view) { 0 } else { view as u32 as usize }
}

impl Texts {
    /// Notes that no row has this view any more.
    pub fn forget(&mut self, view: u128) {
        self.garbage += outside(view);
    }

    /// Whether enough is garbage to repay copying the rest, out of so many rows.
    pub fn is_wasteful(&self, rows: usize) -> bool {
        self.garbage > self.bytes / 2 + 8 * rows + LEAST_GARBAGE
    }

    fn seal(&mut self) {
        if !self.open.is_empty() {
            self.sealed.push(self.open.split().freeze().into());
        }
    }

    #[cold]
    fn begin_block(&mut self, least: usize) {
        assert!(least <= MAX_BUFFER, "readers and functions limit the size of a value");
        self.seal();
        let size = (self.bytes / 4).clamp(LEAST_BLOCK, MOST_BLOCK);
        self.open = BytesMut::with_capacity(size.max(least));
    }

    /// Gives the view.
    pub fn keep(&mut self, text: &[u8]) -> u128 {
        let view = view(text, 0, 0);
        if text.len() > INLINE { view | self.push(text) } else { view }
    }

    /// Keeps the text of a view into `buffers`, and gives its view here.
    #[inline(always)]
    pub fn copy(&mut self, view: u128, buffers: &[Buffer]) -> u128 {
        let (buffer, offset) = ((view >> 64) as u32 as usize, (view >> 96) as usize);
        match outside(view) {
            0 => view,
            length => {
                u128::from(view as u64) | self.push(&buffers[buffer][offset..offset + length])
            }
        }
    }

    /// Gives the half of a view that says where the text now is.
    #[inline(always)]
    fn push(&mut self, text: &[u8]) -> u128 {
        if text.len() > self.open.capacity() - self.open.len() {
            self.begin_block(text.len());
        }
        let place = (self.sealed.len() as u128) << 64 | (self.open.len() as u128) << 96;
        self.open.extend_from_slice(text);
        self.bytes += text.len();
        place
    }

    /// The text of a view, which is given as its bytes.
    pub fn get<'a>(&'a self, bytes: &'a [u8; 16]) -> &'a [u8] {
        let view = u128::from_le_bytes(*bytes);
        let (length, buffer, offset) = (view as u32, (view >> 64) as u32, (view >> 96) as usize);
        if is_inline(view) {
            return &bytes[4..][..length as usize];
        }
        let buffer = self.sealed.get(buffer as usize).map_or(&self.open[..], |buffer| buffer);
        &buffer[offset..][..length as usize]
    }

    /// Renumbers the buffers of `views` from zero, and gives them.
    pub fn lend(&mut self, views: &mut [u128]) -> Vec<Buffer> {
        self.numbers.resize(self.sealed.len() + 1, 0);
        let mut used = Vec::new();
        for view in views.iter_mut().filter(|view| !is_inline(**view)) {
            let buffer = (*view >> 64) as u32;
            let number = &mut self.numbers[buffer as usize];
            if *number == 0 {
                used.push(buffer as usize);
                *number = used.len() as u32;
            }
            *view ^= u128::from(buffer ^ (*number - 1)) << 64;
        }
        if self.numbers[self.sealed.len()] > 0 {
            self.seal();
        }
        used.iter().for_each(|&buffer| self.numbers[buffer] = 0);
        used.iter().map(|&buffer| self.sealed[buffer].clone()).collect()
    }
}
