//! The step from which the hashes of numbers and short keys are made.

/// 2⁶⁴ divided by the golden ratio. Its products spread consecutive numbers evenly over the high bits.
pub(super) const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

/// Folds the two halves of a product together, so that every bit of it counts.
#[inline(always)]
pub(super) fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}
