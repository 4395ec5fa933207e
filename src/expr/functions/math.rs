//! Functions of real numbers, and random numbers.

use std::f64::consts;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use super::signature::Param::*;
use crate::error::{Error, Result};
use crate::expr::{Expr, Function, Kernel, Site};
use crate::types::{DataType, Value};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["POWER", "POW"],
        syntax: "POWER(x, y)",
        about: "`x` to the power of `y`. Like the functions that follow, it gives a DOUBLE, and \
                NaN outside its domain.",
        examples: &[("POWER(2, 10)", "1024.0")],
        bind: |site| {
            site.takes(&[Real, Real])?.computes(DataType::Double, |a| a.float(0).powf(a.float(1)))
        },
    },
    Function {
        names: &["SQRT"],
        syntax: "SQRT(x)",
        about: "The square root.",
        examples: &[("SQRT(6.25)", "2.5"), ("SQRT(-1e0)", "NaN")],
        bind: |site| real(site, f64::sqrt),
    },
    Function {
        names: &["CBRT"],
        syntax: "CBRT(x)",
        about: "The cube root. Not in Flink.",
        examples: &[("CBRT(-8)", "-2.0")],
        bind: |site| real(site, f64::cbrt),
    },
    Function {
        names: &["IS_NAN"],
        syntax: "IS_NAN(x)",
        about: "Whether the number is NaN, as a BOOLEAN. Not in Flink.",
        examples: &[("IS_NAN(SQRT(-1))", "TRUE")],
        bind: |site| site.takes(&[Real])?.computes(DataType::Boolean, |a| a.float(0).is_nan()),
    },
    Function {
        names: &["EXP"],
        syntax: "EXP(x)",
        about: "e to the power of `x`.",
        examples: &[("EXP(0)", "1.0")],
        bind: |site| real(site, f64::exp),
    },
    Function {
        names: &["LN"],
        syntax: "LN(x)",
        about: "The natural logarithm.",
        examples: &[("LN(1)", "0.0")],
        bind: |site| real(site, f64::ln),
    },
    Function {
        names: &["LOG"],
        syntax: "LOG([base,] x)",
        about: "The logarithm to a base, which is e by default.",
        examples: &[("LOG(2, 8)", "3.0")],
        bind: |site| match site.args.len() {
            2 => site
                .takes(&[Real, Real])?
                .computes(DataType::Double, |a| a.float(1).log(a.float(0))),
            _ => real(site, f64::ln),
        },
    },
    Function {
        names: &["LOG2"],
        syntax: "LOG2(x)",
        about: "The logarithm to base 2.",
        examples: &[("LOG2(0.25)", "-2.0")],
        bind: |site| real(site, |x| x.ln() / consts::LN_2),
    },
    Function {
        names: &["LOG10"],
        syntax: "LOG10(x)",
        about: "The logarithm to base 10.",
        examples: &[("LOG10(1000)", "3.0")],
        bind: |site| real(site, f64::log10),
    },
    Function {
        names: &["SIN"],
        syntax: "SIN(x)",
        about: "The sine of an angle in radians.",
        examples: &[("SIN(PI() / 2)", "1.0")],
        bind: |site| real(site, f64::sin),
    },
    Function {
        names: &["COS"],
        syntax: "COS(x)",
        about: "The cosine.",
        examples: &[("COS(0)", "1.0")],
        bind: |site| real(site, f64::cos),
    },
    Function {
        names: &["TAN"],
        syntax: "TAN(x)",
        about: "The tangent.",
        examples: &[("ROUND(TAN(1), 4)", "1.5574")],
        bind: |site| real(site, f64::tan),
    },
    Function {
        names: &["COT"],
        syntax: "COT(x)",
        about: "The cotangent.",
        examples: &[("ROUND(COT(1), 4)", "0.6421")],
        bind: |site| real(site, |x| x.tan().recip()),
    },
    Function {
        names: &["ASIN"],
        syntax: "ASIN(x)",
        about: "The arc sine, in radians.",
        examples: &[("ROUND(ASIN(1), 4)", "1.5708")],
        bind: |site| real(site, f64::asin),
    },
    Function {
        names: &["ACOS"],
        syntax: "ACOS(x)",
        about: "The arc cosine.",
        examples: &[("ACOS(1)", "0.0")],
        bind: |site| real(site, f64::acos),
    },
    Function {
        names: &["ATAN"],
        syntax: "ATAN(x)",
        about: "The arc tangent.",
        examples: &[("ROUND(ATAN(1), 4)", "0.7854")],
        bind: |site| real(site, f64::atan),
    },
    Function {
        names: &["ATAN2"],
        syntax: "ATAN2(y, x)",
        about: "The angle of the point (`x`, `y`).",
        examples: &[("ROUND(ATAN2(1, -1), 4)", "2.3562")],
        bind: |site| {
            site.takes(&[Real, Real])?.computes(DataType::Double, |a| a.float(0).atan2(a.float(1)))
        },
    },
    Function {
        names: &["SINH"],
        syntax: "SINH(x)",
        about: "The hyperbolic sine.",
        examples: &[("ROUND(SINH(1), 4)", "1.1752")],
        bind: |site| real(site, f64::sinh),
    },
    Function {
        names: &["COSH"],
        syntax: "COSH(x)",
        about: "The hyperbolic cosine.",
        examples: &[("COSH(0)", "1.0")],
        bind: |site| real(site, f64::cosh),
    },
    Function {
        names: &["TANH"],
        syntax: "TANH(x)",
        about: "The hyperbolic tangent.",
        examples: &[("ROUND(TANH(1), 4)", "0.7616")],
        bind: |site| real(site, f64::tanh),
    },
    Function {
        names: &["DEGREES"],
        syntax: "DEGREES(x)",
        about: "An angle in radians, as degrees.",
        examples: &[("DEGREES(PI())", "180.0")],
        bind: |site| real(site, f64::to_degrees),
    },
    Function {
        names: &["RADIANS"],
        syntax: "RADIANS(x)",
        about: "An angle in degrees, as radians.",
        examples: &[("RADIANS(180)", "3.141592653589793")],
        bind: |site| real(site, f64::to_radians),
    },
    Function {
        names: &["PI"],
        syntax: "PI()",
        about: "The DOUBLE nearest to π.",
        examples: &[("PI()", "3.141592653589793")],
        bind: |site| site.takes(&[]).map(|_| Expr::literal(consts::PI.into(), DataType::Double)),
    },
    Function {
        names: &["E"],
        syntax: "E()",
        about: "The DOUBLE nearest to e.",
        examples: &[("E()", "2.718281828459045")],
        bind: |site| site.takes(&[]).map(|_| Expr::literal(consts::E.into(), DataType::Double)),
    },
    Function {
        names: &["RAND"],
        syntax: "RAND([seed])",
        about: "A random DOUBLE from 0 up to, and without, 1. A constant seed gives Java's \
                sequence for that seed; one that varies gives the first number of each seed's \
                sequence.",
        examples: &[("RAND() < 1", "TRUE"), ("RAND(1)", "0.7308781907032909")],
        bind: |site| {
            let site = site.takes_optional(&[], &[Integer])?;
            let seeded = site.args.len() == 1;
            random(site, DataType::Double, seeded, |_, random| Ok(random.fraction().into()))
        },
    },
    Function {
        names: &["RAND_INTEGER"],
        syntax: "RAND_INTEGER([seed,] bound)",
        about: "A random INT from 0 up to, and without, `bound`. The seed is as for RAND.",
        examples: &[("RAND_INTEGER(1)", "0"), ("RAND_INTEGER(1, 10)", "5")],
        bind: |site| {
            let site = site.takes_optional(&[Integer], &[Integer])?;
            let seeded = site.args.len() == 2;
            random(site, DataType::Int, seeded, |args, random| {
                random.below(args[args.len() - 1].int()).map(Value::Int)
            })
        },
    },
    Function {
        names: &["UUID"],
        syntax: "UUID()",
        about: "A random UUID of version 4. It is not fit to be a secret.",
        examples: &[("CHAR_LENGTH(UUID())", "36")],
        bind: |site| {
            site.takes(&[])?.finish(DataType::Char(36), Kernel::strict(|_| Ok(uuid())).volatile())
        },
    },
];

fn real(site: Site, function: fn(f64) -> f64) -> Result<Expr> {
    site.takes(&[Real])?.computes(DataType::Double, move |a| function(a.float(0)))
}

/// A call that draws from a generator, whose seed, if it has one, is the first argument.
fn random(
    site: Site,
    ty: DataType,
    seeded: bool,
    draw: fn(&[Value], &Generator) -> Result<Value>,
) -> Result<Expr> {
    let sequence = match site.constant(0) {
        Some(seed) if seeded => Some(Generator::new(seed.int())),
        _ => None,
    };
    let kernel = Kernel::strict(move |args| match &sequence {
        Some(generator) => draw(args, generator),
        None if seeded => draw(args, &Generator::new(args[0].int())),
        None => draw(args, &Generator::new(fastrand::i64(..))),
    });
    site.finish(ty, kernel.volatile())
}

/// The linear congruential generator that the Java platform specifies. Workers share a sequence.
struct Generator(AtomicU64);

impl Generator {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;

    fn new(seed: i64) -> Self {
        Generator(AtomicU64::new(seed as u64 ^ Self::MULTIPLIER))
    }

    /// The top `count` of the next state's 48 bits.
    fn bits(&self, count: u32) -> i64 {
        let step = |state: u64| state.wrapping_mul(Self::MULTIPLIER).wrapping_add(11);
        let (Ok(state) | Err(state)) =
            self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |state| Some(step(state)));
        (step(state) << 16 >> (64 - count)) as i64
    }

    fn fraction(&self) -> f64 {
        ((self.bits(26) << 27) + self.bits(27)) as f64 / (1_i64 << 53) as f64
    }

    fn below(&self, bound: i64) -> Result<i64> {
        const RANGE: i64 = 1 << 31;
        if !(1..RANGE).contains(&bound) {
            return Err(Error::data(format!("the bound must be a positive INT, and is {bound}")));
        }
        loop {
            match self.bits(31) {
                n if bound.count_ones() == 1 => return Ok((n * bound) >> 31),
                // The last, partial run of remainders would favour the small ones.
                n if n < RANGE - RANGE % bound => return Ok(n % bound),
                _ => {}
            }
        }
    }
}

fn uuid() -> Value {
    // One generator has only 64 bits of state, and those of two threads walk the same cycle. The
    // standard hasher's keys come from the system, and make the other half independent.
    let high = RandomState::new().hash_one(()) & !0xF000 | 0x4000;
    let low = fastrand::u64(..) >> 2 | 1 << 63;
    let hex = format!("{high:016x}{low:016x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-").into()
}
