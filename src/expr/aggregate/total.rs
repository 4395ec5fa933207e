//! Exact sums, from which a retraction removes just what its row added.
//!
//! A [`Total`] is a sparse vector of integers, so the order in which it is added up does not matter. A
//! float goes in as fixed point: its mantissa is added to the limb that its exponent names.

use arrow_buffer::i256;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Aggregate, Kind};
use crate::types::{DataType, Value, Zone, cast, decimal};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Total {
    /// In the order of the slots, and without zeros.
    terms: SmallVec<[(u32, i128); 2]>,
}

/// Each lane of a total serves one aggregate, with these slots.
const LANE: u32 = 256;
const COUNT: u32 = 0;
const LOW_BITS: u32 = 1;
const HIGH_BITS: u32 = 2;
/// Counts of the two infinities. NaN counts as both, whose sum it is.
const INFINITE: [u32; 2] = [3, 4];
const SUM: u32 = 16;
const SQUARES: u32 = SUM + LIMBS;
/// The exponents of a double, 32 to a limb, with room for carries.
const LIMBS: u32 = 70;

impl Total {
    fn add_term(&mut self, slot: u32, amount: i128) {
        match self.terms.binary_search_by_key(&slot, |term| term.0) {
            Ok(at) if self.terms[at].1 == -amount => _ = self.terms.remove(at),
            Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(amount),
            Err(at) if amount != 0 => self.terms.insert(at, (slot, amount)),
            Err(_) => {}
        }
    }

    fn term(&self, slot: u32) -> i128 {
        self.terms.binary_search_by_key(&slot, |term| term.0).map_or(0, |at| self.terms[at].1)
    }

    pub fn add_total(&mut self, other: &Total) {
        other.terms.iter().for_each(|&(slot, amount)| self.add_term(slot, amount));
    }

    pub fn add_count(&mut self, lane: u32, weight: i64) {
        self.add_term(lane * LANE + COUNT, weight.into());
    }

    /// Adds an input that is not NULL, `weight` times.
    pub fn add(&mut self, lane: u32, call: &Aggregate, value: &Value, weight: i64) {
        self.add_count(lane, weight);
        let (base, weight) = (lane * LANE, i128::from(weight));
        match (&call.kind, value) {
            (Kind::Count, _) => {}
            (Kind::Variance { .. }, _) => {
                let x = value.float();
                self.add_float(base, SUM, x, weight);
                self.add_product(base, SQUARES, x, x, weight);
            }
            (_, Value::Float(x)) => self.add_float(base, SUM, *x, weight),
            _ => {
                let [low, high] = halves(value.wide());
                self.add_term(base + LOW_BITS, low * weight);
                self.add_term(base + HIGH_BITS, high * weight);
            }
        }
    }

    fn add_float(&mut self, base: u32, limbs: u32, x: f64, weight: i128) {
        if !x.is_finite() {
            let signs = INFINITE.into_iter().zip([f64::INFINITY, f64::NEG_INFINITY]);
            let counted = signs.filter(|&(_, infinity)| x == infinity || x.is_nan());
            return counted.for_each(|(slot, _)| self.add_term(base + slot, weight));
        }
        // x is mantissa * 2^(exponent - 1075).
        let (exponent, fraction) =
            ((x.to_bits() >> 52 & 0x7FF) as u32, x.to_bits() & ((1 << 52) - 1));
        let (mantissa, exponent) = (fraction | u64::from(exponent > 0) << 52, exponent.max(1));
        let amount = (i128::from(mantissa) << (exponent % 32)).wrapping_mul(weight);
        self.add_term(base + limbs + exponent / 32, if x < 0.0 { -amount } else { amount });
    }

    /// Adds `a * b` exactly: the rounded product, and what the rounding lost.
    fn add_product(&mut self, base: u32, limbs: u32, a: f64, b: f64, weight: i128) {
        self.add_float(base, limbs, a * b, weight);
        self.add_float(base, limbs, a.mul_add(b, -(a * b)), weight);
    }

    /// Doubles that add up exactly to a float sum divided by `2^shrink`, the smallest first.
    fn pieces(&self, first: u32, shrink: i32) -> Vec<f64> {
        let (mut carry, mut pieces) = (0_i128, Vec::new());
        let mut used = self
            .terms
            .iter()
            .filter_map(|term| term.0.checked_sub(first))
            .filter(|&limb| limb < LIMBS);
        let Some(lowest) = used.next() else { return pieces };
        // An amount spans four digits.
        for limb in lowest..LIMBS.min(used.next_back().unwrap_or(lowest) + 5) {
            carry = carry.wrapping_add(self.term(first + limb));
            let digit = carry as i32;
            carry = (carry - i128::from(digit)) >> 32;
            if digit != 0 {
                // In two steps, since the power alone may be out of range.
                let exponent = limb as i32 * 32 - 1075 - shrink;
                pieces.push(
                    f64::from(digit)
                        * 2_f64.powi(exponent / 2)
                        * 2_f64.powi(exponent - exponent / 2),
                );
            }
        }
        pieces
    }

    fn float_sum(&self, base: u32) -> f64 {
        /// Brings any digit of the highest limb within the range of a double.
        const SHRINK: i32 = 160;
        let sum = |shrink| self.pieces(base + SUM, shrink).iter().fold(0.0, |sum, x| sum + x);
        match INFINITE.map(|slot| self.term(base + slot) > 0) {
            [true, true] => f64::NAN,
            [true, false] => f64::INFINITY,
            [false, true] => f64::NEG_INFINITY,
            [false, false] => match sum(0) {
                finite if f64::is_finite(finite) => finite,
                // Digits have signs, so the sum may be finite where a piece is not, and two infinite
                // pieces may make NaN.
                _ => sum(SHRINK) * 2_f64.powi(SHRINK),
            },
        }
    }

    /// `n` times the sum of squares, less the square of the sum. The two nearly cancel where the
    /// mean is large, so nothing is rounded before they have.
    fn spread(&self, base: u32) -> f64 {
        if INFINITE.iter().any(|slot| self.term(base + slot) > 0) {
            return f64::NAN;
        }
        let (mut spread, sum) = (Total::default(), self.pieces(base + SUM, 0));
        for square in self.pieces(base + SQUARES, 0) {
            spread.add_float(0, SUM, square, self.term(base + COUNT));
        }
        for a in &sum {
            sum.iter().for_each(|b| spread.add_product(0, SUM, *a, *b, -1));
        }
        spread.float_sum(0).abs()
    }

    pub fn value(&self, lane: u32, call: &Aggregate) -> Value {
        let base = lane * LANE;
        let count = self.term(base + COUNT) as i64;
        match call.kind {
            Kind::Count => Value::Int(count),
            _ if count <= 0 => Value::Null,
            Kind::Variance { sample: true, .. } if count == 1 => Value::Null,
            Kind::Variance { sample, root } => {
                let variance =
                    self.spread(base) / (count as f64 * (count - i64::from(sample)) as f64);
                let value = Value::Float(if root { variance.sqrt() } else { variance });
                cast::cast(&value, &DataType::Double, &call.ty, &Zone::utc()).unwrap_or_default()
            }
            _ if call.ty.is_float() => call.of_float_sum(self.float_sum(base), count),
            _ => self.exact_sum(lane).value(call),
        }
    }

    pub fn exact_sum(&self, lane: u32) -> ExactSum {
        let term = |slot| self.term(lane * LANE + slot);
        ExactSum { low: term(LOW_BITS), high: term(HIGH_BITS), count: term(COUNT) as i64 }
    }
}

/// What a [`Total`] holds for SUM or AVG of decimals, in a form that is quicker to add to.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct ExactSum {
    low: i128,
    high: i128,
    pub count: i64,
}

impl ExactSum {
    #[inline]
    pub fn add(&mut self, digits: i128, weight: i64) {
        let [low, high] = halves(digits).map(|half| half * i128::from(weight));
        self.merge(&ExactSum { low, high, count: weight });
    }

    #[inline]
    pub fn merge(&mut self, other: &ExactSum) {
        self.low = self.low.wrapping_add(other.low);
        self.high = self.high.wrapping_add(other.high);
        self.count += other.count;
    }

    pub fn value(&self, call: &Aggregate) -> Value {
        if self.count <= 0 {
            return Value::Null;
        }
        let sum = (i256::from_i128(self.high) << 64_u8) + i256::from_i128(self.low);
        call.of_exact_sum(sum, self.count)
    }

    pub fn to_total(self) -> Total {
        let mut total = Total::default();
        total.add_term(COUNT, self.count.into());
        total.add_term(LOW_BITS, self.low);
        total.add_term(HIGH_BITS, self.high);
        total
    }
}

/// The low and the high 64 bits of a number, each with a sign. They are summed apart, so that no sum overflows.
#[inline]
fn halves(n: i128) -> [i128; 2] {
    let low = i128::from(n as i64);
    [low, (n - low) >> 64]
}

impl Aggregate {
    /// SUM or AVG of `count` floats, one or more.
    pub fn of_float_sum(&self, sum: f64, count: i64) -> Value {
        let x = if self.kind == Kind::Avg { sum / count as f64 } else { sum };
        Value::Float(cast::round_to(x, &self.ty))
    }

    /// SUM or AVG of `count` integers, one or more.
    pub fn of_integer_sum(&self, sum: i128, count: i64) -> i64 {
        let n = match (&self.kind, i64::try_from(sum)) {
            (Kind::Avg, Ok(small)) => small / count,
            (Kind::Avg, Err(_)) => (sum / i128::from(count)) as i64,
            _ => sum as i64,
        };
        cast::wrap(n, self.ty.integer_bits().unwrap_or(64))
    }

    fn of_exact_sum(&self, sum: i256, count: i64) -> Value {
        let (DataType::Decimal(precision, to), DataType::Decimal(_, from)) =
            (&self.ty, &self.input.ty)
        else {
            return Value::Int(self.of_integer_sum(sum.as_i128(), count));
        };
        let divisor = i256::from_i128(if self.kind == Kind::Avg { count.into() } else { 1 });
        let digits = decimal::divide(sum * i256::from_i128(decimal::pow10(to - from)), divisor);
        digits
            .and_then(|digits| decimal::fit(digits, *precision))
            .map_or(Value::Null, Value::Decimal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Span;
    use crate::expr::Expr;

    fn after(kind: Kind, changes: &[(f64, i64)]) -> f64 {
        let call =
            Aggregate::new(kind, Expr::null(DataType::Double), DataType::Double, &Span::default());
        let mut total = Total::default();
        changes.iter().for_each(|&(x, weight)| total.add(1, &call, &Value::Float(x), weight));
        total.value(1, &call).float()
    }

    #[test]
    fn a_retracted_float_leaves_no_trace() {
        for intruder in [1e300, -5e-324, f64::NAN, f64::NEG_INFINITY] {
            assert_eq!(
                after(Kind::Sum, &[(intruder, 1), (0.1, 1), (-2.5, 2), (intruder, -1)]),
                -4.9
            );
        }
        assert!(after(Kind::Sum, &[(f64::INFINITY, 1), (f64::NEG_INFINITY, 1)]).is_nan());
    }

    #[test]
    fn a_sum_is_infinite_only_past_the_greatest_double() {
        assert_eq!(after(Kind::Sum, &[(f64::MAX, 1)]), f64::MAX);
        assert_eq!(after(Kind::Sum, &[(f64::MIN, 2), (f64::MAX, 1)]), f64::MIN);
        for count in [2, 6000, 1 << 40] {
            assert_eq!(after(Kind::Sum, &[(f64::MAX, count)]), f64::INFINITY);
        }
    }

    #[test]
    fn variance_survives_a_large_mean() {
        let kind = Kind::Variance { sample: true, root: false };
        assert_eq!(after(kind, &[(1e15 + 1.0, 1), (1e15 + 2.0, 1), (1e15 + 3.0, 1)]), 1.0);
    }
}
