//! Which cells of stored rows are NULL. Most tables have none, and then this takes no memory.

use arrow_buffer::{BooleanBuffer, NullBuffer, bit_util};

pub(super) struct Nulls {
    /// The bytes of a row, which have a bit for each column.
    width: usize,
    /// They end with the last row that has had a NULL.
    bytes: Vec<u8>,
}

impl Nulls {
    pub fn new(columns: usize) -> Self {
        Nulls { width: columns.div_ceil(8), bytes: Vec::new() }
    }

    #[inline]
    pub fn has(&self, row: u32, column: usize) -> bool {
        let byte = self.bytes.get(row as usize * self.width + column / 8);
        byte.is_some_and(|byte| byte >> (column % 8) & 1 == 1)
    }

    pub fn set(&mut self, row: u32, column: usize) {
        let start = row as usize * self.width;
        self.bytes.resize(self.bytes.len().max(start + self.width), 0);
        bit_util::set_bit(&mut self.bytes[start..], column);
    }

    pub fn clear(&mut self, rows: &[u32]) {
        for start in rows.iter().map(|&row| row as usize * self.width) {
            if let Some(bytes) = self.bytes.get_mut(start..start + self.width) {
                bytes.fill(0);
            }
        }
    }

    /// A column's NULLs among these rows, if it has any.
    pub fn gather(&self, rows: &[u32], column: usize) -> Option<NullBuffer> {
        if self.bytes.is_empty() {
            return None;
        }
        let known = BooleanBuffer::collect_bool(rows.len(), |at| !self.has(rows[at], column));
        Some(NullBuffer::new(known)).filter(|nulls| nulls.null_count() > 0)
    }
}
