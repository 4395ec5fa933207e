//! Numbers as they lie in memory, through `abomonation`.
//!
//! That crate is unsound in general (RUSTSEC-2021-0120): it writes padding, and trusts the pointers,
//! the lengths and the alignment of what it reads. So it is given one type, which has no padding,
//! pointer or length, and nothing else in plimsoll uses it.

use arrow_buffer::MutableBuffer;

/// The longest array that the crate knows.
type Block = [i64; 32];

pub(super) fn encode(numbers: &[i64], out: &mut Vec<u8>) {
    let (blocks, rest) = numbers.as_chunks();
    let last =
        (!rest.is_empty()).then(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
    for block in blocks.iter().chain(&last) {
        // SAFETY: this reads the bytes of a `Block`, which are all initialised, as it has no padding.
        // Writing to a `Vec` cannot fail.
        let _ = unsafe { abomonation::encode::<Block, _>(block, out) };
    }
}

/// Takes `len` numbers from the front of `bytes`.
pub(super) fn decode(bytes: &mut &[u8], len: usize) -> Option<Vec<i64>> {
    let taken = bytes.split_off(..len.div_ceil(32) * size_of::<Block>())?;
    let (mut aligned, mut numbers) =
        (MutableBuffer::from_len_zeroed(size_of::<Block>()), Vec::with_capacity(taken.len() / 8));
    for block in taken.chunks_exact(size_of::<Block>()) {
        aligned.copy_from_slice(block);
        // SAFETY: this makes a `&Block` of the buffer. That has just the size of one, Arrow aligns it
        // to 32 bytes or more, and any bytes are a valid `Block`.
        numbers.extend_from_slice(unsafe { abomonation::decode::<Block>(&mut aligned) }?.0);
    }
    numbers.truncate(len);
    Some(numbers)
}
