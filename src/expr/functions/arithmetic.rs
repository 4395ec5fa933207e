//! The operators of arithmetic, on numbers. Those on times and intervals are in `time::shift`.

use std::borrow::Cow;

use arrow_buffer::NullBuffer;

use super::kernels::{Args, Stored, null_only_from_arguments, on_row, with_shortcut};
use super::time::shift;
use crate::error::{Error, Result};
use crate::expr::{Expr, Function, Kernel, Site};
use crate::types::cast::{round_to, wrap};
use crate::types::{Column, Data, DataType, Meeting, decimal};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["+"],
        syntax: "a + b",
        about: "The sum of two numbers or two intervals, or a time moved by an interval. \
                Integers wrap around at the width of the wider one; a DECIMAL that overflows is \
                NULL.",
        examples: &[
            ("2147483647 + 1", "-2147483648"),
            ("0.1 + 0.25", "0.35"),
            ("DATE '2024-01-31' + INTERVAL '1' MONTH", "2024-02-29"),
        ],
        bind: |site| match &site.args[..] {
            [operand] if has_sign(&operand.ty) => Ok(operand.clone()),
            _ => binary(site, Operator::Add),
        },
    },
    Function {
        names: &["-"],
        syntax: "a - b, -a",
        about: "The difference, or the negation. A time less an interval is a time; a time less \
                a time is an interval.",
        examples: &[
            ("3 - 4.5", "-1.5"),
            ("-(1 + 2)", "-3"),
            ("TIME '00:10:00' - INTERVAL '1' HOUR", "23:10:00"),
        ],
        bind: |site| {
            if site.args.len() == 1 { negate(site) } else { binary(site, Operator::Subtract) }
        },
    },
    Function {
        names: &["*"],
        syntax: "a * b",
        about: "The product of two numbers, or of an interval and a number.",
        examples: &[
            ("1.10 * 1.10", "1.2100"),
            ("3 * INTERVAL '20' MINUTE", "+0 01:00:00.000"),
            ("TYPEOF(CAST(2 AS FLOAT) * 2e0)", "DOUBLE NOT NULL"),
        ],
        bind: |site| binary(site, Operator::Multiply),
    },
    Function {
        names: &["/"],
        syntax: "a / b",
        about: "The quotient. That of integers is cut toward zero; that of decimals has at least \
                six places. Dividing either by zero is an error.",
        examples: &[("-7 / 2", "-3"), ("10 / 4.0", "2.500000"), ("1e0 / 0", "Infinity")],
        bind: |site| binary(site, Operator::Divide),
    },
    Function {
        names: &["%", "MOD"],
        syntax: "a % b, MOD(a, b)",
        about: "The remainder, which has the sign of `a`.",
        examples: &[("-7 % 4", "-3"), ("MOD(10.25, 3)", "1.25")],
        bind: |site| binary(site, Operator::Remainder),
    },
    Function {
        names: &["AGG_DECIMAL_PLUS"],
        syntax: "AGG_DECIMAL_PLUS(total, x)",
        about: "The sum of two decimals, in the type that `SUM(x)` has.",
        examples: &[("AGG_DECIMAL_PLUS(1.5, 2.25)", "3.75")],
        bind: |site| step_of_sum(type_of_sum(&site), 1, site),
    },
    Function {
        names: &["AGG_DECIMAL_MINUS"],
        syntax: "AGG_DECIMAL_MINUS(total, x)",
        about: "Likewise their difference.",
        examples: &[("AGG_DECIMAL_MINUS(1.5, 2.25)", "-0.75")],
        bind: |site| step_of_sum(type_of_sum(&site), -1, site),
    },
    Function {
        names: &["HIVE_AGG_DECIMAL_PLUS"],
        syntax: "HIVE_AGG_DECIMAL_PLUS(total, x)",
        about: "Their sum, in the type of `x`.",
        examples: &[("HIVE_AGG_DECIMAL_PLUS(2.25, 1.5)", "3.8")],
        bind: |site| step_of_sum(site.ty(1), 1, site),
    },
];

fn type_of_sum(site: &Site) -> DataType {
    DataType::Decimal(38, site.ty(1).as_decimal().map_or(0, |(_, scale)| scale))
}

/// `total + sign * x`, which is rounded once, to `ty`. An overflow gives NULL.
fn step_of_sum(ty: DataType, sign: i128, site: Site) -> Result<Expr> {
    use DataType::Decimal;
    let (Decimal(_, left), Decimal(_, right), &Decimal(precision, scale), 2) =
        (site.ty(0), site.ty(1), &ty, site.args.len())
    else {
        return Err(site.mismatch());
    };
    let finest = left.max(right);
    site.computes(ty, move |a| {
        let total = decimal::widen(a.digits(0), finest - left)?;
        let x = decimal::widen(sign * a.digits(1), finest - right)?;
        let sum = decimal::divide(total.checked_add(x)?, decimal::widen(1, finest - scale)?)?;
        decimal::fit(sum, precision)
    })
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

fn has_sign(ty: &DataType) -> bool {
    ty.is_numeric() || ty.is_interval() || *ty == DataType::Null
}

pub(super) fn division_by_zero() -> Error {
    Error::data("division by zero").help("to get NULL instead, divide by NULLIF(divisor, 0)")
}

fn negate(site: Site) -> Result<Expr> {
    let ty = site.ty(0);
    let bits = ty.integer_bits().unwrap_or(64);
    match ty {
        DataType::Decimal(..) => site.computes(ty, |a| -a.digits(0)),
        _ if ty.is_float() => site.computes(ty, |a| -a.float(0)),
        _ if has_sign(&ty) => site.computes(ty, move |a| wrap(a.int(0).wrapping_neg(), bits)),
        _ => Err(site.mismatch()),
    }
}

fn binary(mut site: Site, operator: Operator) -> Result<Expr> {
    if site.args.len() != 2 {
        return Err(site.mismatch());
    }
    for (index, other) in [(0, 1), (1, 0)] {
        if site.ty(index) == DataType::Null {
            let ty = match site.ty(other) {
                ty if ty.is_numeric() => ty,
                DataType::Null => DataType::Int,
                _ if !matches!(operator, Operator::Add | Operator::Subtract) => DataType::Int,
                DataType::IntervalMonths => DataType::IntervalMonths,
                _ => DataType::IntervalMillis,
            };
            site.convert(index, &ty)?;
        }
    }
    let (left, right) = (site.ty(0), site.ty(1));
    if !left.is_numeric() || !right.is_numeric() {
        return shift::arithmetic(site, operator);
    }
    let call = match (left.as_decimal(), right.as_decimal(), left.common(&right)) {
        (.., Some(ty)) if ty.is_integer() => integers(site, operator, ty),
        (Some(left), Some(right), _) => decimals(site, operator, left, right),
        _ => floats(site, operator),
    }?;
    Ok(if matches!(operator, Operator::Divide | Operator::Remainder) {
        call
    } else {
        call.harmless()
    })
}

/// A call on two columns of the 64-bit layout that cannot fail, as a loop that can be vectorised.
pub(super) fn pairwise(
    site: Site,
    ty: DataType,
    combine: impl Fn(i64, i64) -> i64 + Copy + Send + Sync + 'static,
) -> Result<Expr> {
    let (of_row, of_column) = (ty.clone(), ty.clone());
    let kernel = Kernel::strict(move |values| {
        Ok(on_row(values, |a| combine(a.int(0), a.int(1))).value(&of_row))
    });
    let kernel = kernel.columnar(move |columns| {
        let (left, right) = (&columns[0], &columns[1]);
        let values = left.ints().iter().zip(right.ints()).map(|(&a, &b)| combine(a, b)).collect();
        let nulls = NullBuffer::union(left.nulls(), right.nulls());
        Ok(Column::from_ints(of_column.clone(), values, nulls))
    });
    site.finish(ty, kernel)
}

pub(super) fn integers(site: Site, operator: Operator, ty: DataType) -> Result<Expr> {
    let bits = ty.integer_bits().unwrap_or(64);
    let nonzero = |n: i64| if n == 0 { Err(division_by_zero()) } else { Ok(n) };
    match operator {
        Operator::Add => pairwise(site, ty, move |a, b| wrap(a.wrapping_add(b), bits)),
        Operator::Subtract => pairwise(site, ty, move |a, b| wrap(a.wrapping_sub(b), bits)),
        Operator::Multiply => pairwise(site, ty, move |a, b| wrap(a.wrapping_mul(b), bits)),
        Operator::Divide => site.computes(ty, move |a| {
            nonzero(a.int(1)).map(|divisor| wrap(a.int(0).wrapping_div(divisor), bits))
        }),
        Operator::Remainder => {
            // A remainder is smaller than the divisor, and takes its type.
            let ty = site.ty(1);
            let divisor = site.constant(1).and_then(|n| u32::try_from(n.int()).ok());
            let remainder = move |a: Args| nonzero(a.int(1)).map(|n| a.int(0).wrapping_rem(n));
            let call = site.computes(ty, remainder)?;
            Ok(match divisor {
                Some(divisor @ 2..) => without_dividing(call, divisor.into()),
                _ => call,
            })
        }
    }
}

/// The remainders of numbers of 32 bits by two multiplications, after Lemire, Kaser and Kurz.
fn without_dividing(call: Expr, divisor: u64) -> Expr {
    let (ty, inverse) = (call.ty.clone(), u64::MAX / divisor + 1);
    with_shortcut(call, move |columns, general| {
        let (values, nulls) = (columns[0].ints(), columns[0].nulls().cloned());
        if values.iter().fold(0, |all, n| all | n) >> 32 != 0 {
            return general(columns);
        }
        let fractions = values.iter().map(|&n| u128::from(inverse.wrapping_mul(n as u64)));
        let remainders = fractions.map(|fraction| ((fraction * u128::from(divisor)) >> 64) as i64);
        Ok(Column::from_ints(ty.clone(), remainders.collect(), nulls))
    })
}

fn floats(mut site: Site, operator: Operator) -> Result<Expr> {
    let ty = site.unify_all(Meeting::Operands)?;
    // A double has digits enough that rounding twice gives what FLOAT arithmetic would.
    site.computes(ty.clone(), move |a| {
        let (x, y) = (a.float(0), a.float(1));
        let exact = match operator {
            Operator::Add => x + y,
            Operator::Subtract => x - y,
            Operator::Multiply => x * y,
            Operator::Divide => x / y,
            Operator::Remainder => x % y,
        };
        round_to(exact, &ty)
    })
}

fn decimals(
    site: Site,
    operator: Operator,
    (p1, s1): (u8, u8),
    (p2, s2): (u8, u8),
) -> Result<Expr> {
    let (whole, scale) = match operator {
        Operator::Add | Operator::Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
        Operator::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        Operator::Divide => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
        Operator::Remainder if s1.max(s2) == 0 => (p2, 0),
        Operator::Remainder => ((p1 - s1).min(p2 - s2), s1.max(s2)),
    };
    let (precision, kept) = decimal::bounded(whole + scale, scale);
    let ty = match operator {
        Operator::Remainder if scale == 0 => site.ty(1),
        _ => DataType::Decimal(precision, kept),
    };
    // The powers of ten that bring each operand into place, and that the result is divided by.
    let shifts = match operator {
        Operator::Multiply => [0, 0, scale - kept],
        Operator::Divide => [(kept + s2).saturating_sub(s1), s1.saturating_sub(kept + s2), 0],
        _ => [scale - s1, scale - s2, scale - kept],
    };
    let exact = Exact { operator, shifts };
    let call = site.computes(ty.clone(), move |a| -> Result<_> {
        let (x, y) = (a.digits(0), a.digits(1));
        if y == 0 && matches!(operator, Operator::Divide | Operator::Remainder) {
            return Err(division_by_zero());
        }
        let digits = exact.narrow(x, y).or_else(|| exact.wide(x, y));
        Ok(digits.and_then(|digits| decimal::fit(digits, precision)))
    })?;
    let call = with_shortcut(call, move |columns, general| {
        let digits = if ty.is_integer() { None } else { exact.of_columns(columns, precision) };
        let nulls = NullBuffer::union(columns[0].nulls(), columns[1].nulls());
        digits.map_or_else(|| general(columns), |it| Ok(Column::from_wides(ty.clone(), it, nulls)))
    });
    let may_overflow = precision - kept < whole;
    Ok(if may_overflow { call } else { null_only_from_arguments(call) })
}

/// An operation on the digits of two decimals.
#[derive(Clone, Copy)]
struct Exact {
    operator: Operator,
    shifts: [u8; 3],
}

impl Exact {
    /// Sums and products of whole columns, if nothing is rounded and all operands fit 64 bits.
    fn of_columns(&self, columns: &[Column], precision: u8) -> Option<Vec<i128>> {
        fn narrowed(column: &Column) -> Option<Cow<'_, [i64]>> {
            let Data::Wide(array) = &column.data else { return Some(column.ints().into()) };
            let fits = array.values().iter().all(|&n| n == i128::from(n as i64));
            fits.then(|| array.values().iter().map(|&n| n as i64).collect())
        }
        let [left @ ..=18, right @ ..=18, 0] = self.shifts else { return None };
        let times = |a: i64, b: i64| i128::from(a) * i128::from(b);
        let (x, y) = (narrowed(&columns[0])?, narrowed(&columns[1])?);
        let (pairs, left, right) =
            (x.iter().zip(&*y), decimal::pow10(left) as i64, decimal::pow10(right) as i64);
        let digits: Vec<_> = match self.operator {
            Operator::Add => pairs.map(|(&x, &y)| times(x, left) + times(y, right)).collect(),
            Operator::Subtract => pairs.map(|(&x, &y)| times(x, left) - times(y, right)).collect(),
            Operator::Multiply => pairs.map(|(&x, &y)| times(x, y)).collect(),
            Operator::Divide | Operator::Remainder => return None,
        };
        let fits = digits.len() == columns[0].len()
            && digits.iter().all(|&n| decimal::fit(n, precision).is_some());
        fits.then_some(digits)
    }

    /// The common case, in which the operands fit 64 bits and so nothing can overflow 128.
    #[inline]
    fn narrow(&self, x: i128, y: i128) -> Option<i128> {
        let place = |digits: i128, shift: u8| {
            let unit = (shift <= 18).then(|| decimal::pow10(shift) as i64)?;
            i64::try_from(digits).ok()?.checked_mul(unit).map(i128::from)
        };
        let (x, y) = (place(x, self.shifts[0])?, place(y, self.shifts[1])?);
        let exact = match self.operator {
            Operator::Add => x + y,
            Operator::Subtract => x - y,
            Operator::Multiply => x * y,
            Operator::Divide => (2 * x.abs() + y.abs()) / (2 * y.abs()) * x.signum() * y.signum(),
            Operator::Remainder => x % y,
        };
        match self.shifts[2] {
            0 => Some(exact),
            shift @ ..=decimal::MAX_PRECISION => decimal::rescale(exact, shift, 0),
            _ => None,
        }
    }

    #[cold]
    fn wide(&self, x: i128, y: i128) -> Option<i128> {
        let (x, y) = (decimal::widen(x, self.shifts[0])?, decimal::widen(y, self.shifts[1])?);
        let exact = match self.operator {
            Operator::Add => x.checked_add(y),
            Operator::Subtract => x.checked_sub(y),
            Operator::Multiply => x.checked_mul(y),
            Operator::Divide => return decimal::divide(x, y),
            Operator::Remainder => x.checked_rem(y),
        };
        decimal::divide(exact?, decimal::widen(1, self.shifts[2])?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_narrow_path_agrees_with_the_wide_one() {
        use Operator::*;
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let operator = [Add, Subtract, Multiply, Divide, Remainder][random.usize(..5)];
            let rounding = if operator == Divide { 0 } else { random.u8(..4) };
            let exact = Exact { operator, shifts: [random.u8(..4), random.u8(..4), rounding] };
            let mut operand = || i128::from(random.i64(..) >> random.u32(..64));
            let (x, y) = (operand(), operand());
            if let Some(narrow) = (y != 0).then(|| exact.narrow(x, y)).flatten() {
                assert_eq!(Some(narrow), exact.wide(x, y), "{x}, {y}, {:?}", exact.shifts);
            }
        }
    }
}
