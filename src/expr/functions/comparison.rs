//! Comparisons and the tests of logic.

use super::signature::Param::*;
use crate::error::Result;
use crate::expr::{Comparison, Expr, Function, Kernel, Site};
use crate::types::{Column, DataType, Value};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["="],
        syntax: "a = b",
        about: "Whether the values are equal. Like every comparison, it is NULL if either is \
                NULL. Text is converted to the type that it meets.",
        examples: &[("1 = 1.0", "TRUE")],
        bind: |site| compare(site, Comparison::Equal),
    },
    Function {
        names: &["<>"],
        syntax: "a <> b, a != b",
        about: "Whether the values differ. Trailing spaces count.",
        examples: &[("'ox' <> 'ox '", "TRUE")],
        bind: |site| compare(site, Comparison::NotEqual),
    },
    Function {
        names: &["<"],
        syntax: "a < b",
        about: "Whether `a` comes before `b`. Texts are ordered by their code points.",
        examples: &[("'Z' < 'a'", "TRUE")],
        bind: |site| compare(site, Comparison::Less),
    },
    Function {
        names: &["<="],
        syntax: "a <= b",
        about: "Whether `a` comes before `b` or equals it.",
        examples: &[("2 <= 2", "TRUE")],
        bind: |site| compare(site, Comparison::LessOrEqual),
    },
    Function {
        names: &[">"],
        syntax: "a > b",
        about: "Whether `a` comes after `b`.",
        examples: &[("DATE '2024-03-01' > '2024-02-29'", "TRUE")],
        bind: |site| compare(site, Comparison::Greater),
    },
    Function {
        names: &[">="],
        syntax: "a >= b",
        about: "Whether `a` comes after `b` or equals it.",
        examples: &[("1 >= 2", "FALSE")],
        bind: |site| compare(site, Comparison::GreaterOrEqual),
    },
    Function {
        names: &["IS DISTINCT FROM"],
        syntax: "a IS [NOT] DISTINCT FROM b",
        about: "Whether the values differ, with NULL as a value like any other.",
        examples: &[("1 IS DISTINCT FROM CAST(NULL AS INT)", "TRUE")],
        bind: |site| {
            let (zone, span) = (&site.context.zone, site.span);
            let [a, b] = site.into_args()?;
            let [a, b] = a.comparable(b, zone, span)?;
            Ok(a.same_as(b).negated())
        },
    },
    Function {
        names: &["IS NULL"],
        syntax: "a IS [NOT] NULL, a IS [NOT] UNKNOWN",
        about: "Whether the value is NULL.",
        examples: &[("CAST(NULL AS INT) IS NULL", "TRUE")],
        bind: |site| site.into_args().map(|[a]| a.null_test()),
    },
    Function {
        names: &["NOT"],
        syntax: "NOT condition",
        about: "The opposite of a condition; NULL stays NULL.",
        examples: &[("NOT 1 > 2", "TRUE")],
        bind: |site| site.takes(&[Truth])?.into_args().map(|[a]| a.negated()),
    },
    Function {
        names: &["IS TRUE"],
        syntax: "condition IS [NOT] TRUE",
        about: "Whether the condition is TRUE. The result is never NULL.",
        examples: &[("CAST(NULL AS BOOLEAN) IS TRUE", "FALSE")],
        bind: |site| is(site, true),
    },
    Function {
        names: &["IS FALSE"],
        syntax: "condition IS [NOT] FALSE",
        about: "Whether the condition is FALSE. The result is never NULL.",
        examples: &[("(1 > 2) IS FALSE", "TRUE")],
        bind: |site| is(site, false),
    },
];

fn compare(site: Site, comparison: Comparison) -> Result<Expr> {
    let (zone, span) = (&site.context.zone, site.span);
    let [a, b] = site.into_args()?;
    a.compare(comparison, b, zone, span)
}

fn is(site: Site, truth: bool) -> Result<Expr> {
    let kernel = Kernel::total(move |args| Ok((args[0] == Value::Bool(truth)).into()))
        .columnar(move |args| Ok(Column::from_bools(args[0].is(truth), None)));
    site.takes(&[Truth])?.finish(DataType::Boolean, kernel)
}
