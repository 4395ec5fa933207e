//! The functions on regular expressions.

use super::building::splice;
use super::java_regex::JavaRegex;
use super::length;
use super::recall::Recall;
use crate::error::Result;
use crate::expr::functions::collections::list;
use crate::expr::functions::kernels::Args;
use crate::expr::functions::prepared::{PerThread, Prepared};
use crate::expr::functions::signature::Param::{self, *};
use crate::expr::{Expr, Function, Site};
use crate::types::DataType;

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["REGEXP"],
        syntax: "REGEXP(text, regex)",
        about: "Whether the regular expression matches anywhere in the text. The syntax is \
                Java's, with look-around and back-references, and `\\d`, `\\w` and `\\s` are \
                ASCII. A malformed one gives FALSE here, and NULL in the functions that follow.",
        examples: &[(r"REGEXP('GET /42', '/\d+$')", "TRUE")],
        bind: |site| {
            let (site, regex) = prepare(site, &[], &[])?;
            site.computes(DataType::Boolean, move |a| {
                regex
                    .run(a, |regex| regex.is_match(a.str(0)).map(Some))
                    .map(|found| found == Some(true))
            })
        },
    },
    Function {
        names: &["REGEXP_EXTRACT"],
        syntax: "REGEXP_EXTRACT(text, regex [, group])",
        about: "A group of the first match, by default the whole. NULL if there is none.",
        examples: &[(r"REGEXP_EXTRACT('200 17ms', '(\d+)ms', 1)", "17")],
        bind: |site| extract(site, &[Integer]),
    },
    Function {
        names: &["REGEXP_SUBSTR"],
        syntax: "REGEXP_SUBSTR(text, regex)",
        about: "The first match, or NULL.",
        examples: &[(r"REGEXP_SUBSTR('200 17ms', '\d+(?=ms)')", "17")],
        bind: |site| extract(site, &[]),
    },
    Function {
        names: &["REGEXP_EXTRACT_ALL"],
        syntax: "REGEXP_EXTRACT_ALL(text, regex [, group])",
        about: "An array with a group of each match, by default the first group. NULL if the \
                expression has no such group.",
        examples: &[(r"REGEXP_EXTRACT_ALL('a=1, b=22', '=(\d+)')", "[1, 22]")],
        bind: |site| {
            let (site, regex) = prepare(site, &[], &[Integer])?;
            site.computes(DataType::array(DataType::STRING), move |a| {
                regex.run(a, |regex| {
                    let Some(group) = group(regex, a.int_or(2, 1)) else { return Ok(None) };
                    let text = a.str(0);
                    let found = regex
                        .find_all(text, group)
                        .map(|x| Ok(x?.group.map(|at| &text[at]).into()));
                    until_error(found, |values| list(values)).map(Some)
                })
            })
        },
    },
    Function {
        names: &["REGEXP_REPLACE"],
        syntax: "REGEXP_REPLACE(text, regex, new)",
        about: "The text with each match replaced by `new`, in which `$1` has no special \
                meaning.",
        examples: &[(r"REGEXP_REPLACE('a  b c', '\s+', '_')", "a_b_c")],
        bind: |site| {
            let (site, regex) = prepare(site, &[Text], &[])?;
            site.writes(DataType::STRING, move |a, out| {
                regex.run(a, |regex| {
                    let found = regex.find_all(a.str(0), 0).map(|x| Ok(x?.whole));
                    until_error(found, |ranges| splice(a.str(0), ranges, a.str(2), out)).map(Some)
                })
            })
        },
    },
    Function {
        names: &["REGEXP_COUNT"],
        syntax: "REGEXP_COUNT(text, regex)",
        about: "The number of matches.",
        examples: &[(r"REGEXP_COUNT('a=1, b=22', '\d+')", "2")],
        bind: |site| {
            let (site, regex) = prepare(site, &[], &[])?;
            site.computes(DataType::Int, move |a| {
                regex.run(a, |regex| {
                    regex
                        .find_all(a.str(0), 0)
                        .map(|found| found.map(|_| 1))
                        .sum::<Result<i64>>()
                        .map(Some)
                })
            })
        },
    },
    Function {
        names: &["REGEXP_INSTR"],
        syntax: "REGEXP_INSTR(text, regex)",
        about: "The position of the first match, or 0.",
        examples: &[(r"REGEXP_INSTR('größe 42', '\d')", "7")],
        bind: |site| {
            let (site, regex) = prepare(site, &[], &[])?;
            site.computes(DataType::Int, move |a| {
                regex.run(a, |regex| {
                    let found = regex.find(a.str(0), 0, 0)?;
                    Ok(Some(found.map_or(0, |x| length(&a.str(0)[..x.whole.start]) + 1)))
                })
            })
        },
    },
];

/// The second argument of a call.
struct Argument(Prepared<Option<JavaRegex>>);

impl Argument {
    /// None if the expression is malformed.
    #[inline]
    fn run<T>(
        &self,
        a: Args,
        work: impl FnOnce(&mut JavaRegex) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.0.with(a.str(1), |regex| regex.as_mut().map_or(Ok(None), work))?
    }
}

/// For a call on a text and a regular expression, and then on the given parameters.
fn prepare<'a>(
    site: Site<'a>,
    required: &[Param],
    optional: &[Param],
) -> Result<(Site<'a>, Argument)> {
    let site = site.takes_optional(&[&[Text, Text], required].concat(), optional)?;
    let regex = Prepared::new(&site, 1, JavaRegex::compile)?;
    Ok((site, Argument(regex)))
}

fn group(regex: &JavaRegex, number: i64) -> Option<usize> {
    usize::try_from(number).ok().filter(|&group| group < regex.groups())
}

fn extract(site: Site, optional: &[Param]) -> Result<Expr> {
    let (site, regex) = prepare(site, &[], optional)?;
    let is_fixed = site.args[1..].iter().all(|arg| arg.as_literal().is_some());
    let recall = PerThread::<Recall>::new();
    site.slices(DataType::STRING, move |a| {
        let text = a.str(0);
        let search = || {
            regex.run(a, |regex| {
                let Some(group) = group(regex, a.int_or(2, 0)) else { return Ok(None) };
                Ok(regex.find(text, 0, group)?.and_then(|found| found.group))
            })
        };
        let found = match is_fixed {
            true => recall.get_or_default().borrow_mut().search(text, search),
            false => search(),
        };
        Ok(found?.map(|place| &text[place]))
    })
}

/// Lets `consume` have the items without their `Result`s, and fails if one did.
fn until_error<T, R>(
    items: impl Iterator<Item = Result<T>>,
    consume: impl FnOnce(&mut dyn Iterator<Item = T>) -> Result<R>,
) -> Result<R> {
    let mut failure = None;
    let result =
        consume(&mut items.map_while(|item| item.map_err(|error| failure = Some(error)).ok()));
    failure.map_or(result, Err)
}
