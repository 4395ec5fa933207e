//! Making collections and rows, and taking a value out.

use super::map;
use crate::error::{Error, Result};
use crate::expr::functions::conditional::nth;
use crate::expr::functions::json::variant;
use crate::expr::functions::signature::Param::*;
use crate::expr::{Expr, Function, Kernel, Site};
use crate::types::{DataType, Meeting, Value};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["ARRAY"],
        syntax: "ARRAY[a, b, ...]",
        about: "An array of the values, in their common type.",
        examples: &[("ARRAY[1, 2.5]", "[1.0, 2.5]")],
        bind: |mut site| {
            let ty = DataType::array(site.unify_all(Meeting::Branches)?);
            site.on_nullable_values(ty, |args| Value::List(args.into()))
        },
    },
    Function {
        names: &["MAP"],
        syntax: "MAP[key, value, ...]",
        about: "A map of the keys and values. Of two equal keys, the later counts.",
        examples: &[("MAP['a', 1, 'b', 2]", "{a=1, b=2}")],
        bind: |mut site| {
            let count = site.args.len();
            if count % 2 == 1 {
                return Err(site.mismatch().help("each key needs a value"));
            }
            let (keys, values) = ((0..count).step_by(2), (1..count).step_by(2));
            let ty = DataType::map(
                site.unify(keys, Meeting::Branches)?,
                site.unify(values, Meeting::Branches)?,
            );
            site.on_nullable_values(ty, |args| {
                map(args.chunks(2).map(|x| (x[0].clone(), x[1].clone())))
            })
        },
    },
    Function {
        names: &["ROW"],
        syntax: "ROW(a, b, ...), (a, b, ...)",
        about: "A row of the values. Its fields are named `EXPR$0` and so on, until a CAST names \
                them.",
        examples: &[("ROW(1, 'x')", "(1, x)")],
        bind: row,
    },
    Function {
        names: &["ITEM"],
        syntax: "array[n], map[key], row[n], variant[n], variant[key]",
        about: "The `n`th element or field, counted from 1, or the value of a key. NULL if there \
                is none.",
        examples: &[("ARRAY['a', 'b'][2]", "b"), ("MAP['a', 1]['z']", "NULL")],
        bind: item,
    },
    Function {
        names: &["CARDINALITY"],
        syntax: "CARDINALITY(collection)",
        about: "The number of elements of an array or a multiset, or of entries of a map.",
        examples: &[("CARDINALITY(ARRAY[7, 7, 8])", "3")],
        bind: |site| match site.ty(0) {
            DataType::Multiset(_) => site.takes(&[Mapping])?.on_values(DataType::Int, |args| {
                args[0].entries().iter().map(|(_, count)| count.int()).sum::<i64>()
            }),
            DataType::Map(..) => site
                .takes(&[Mapping])?
                .on_values(DataType::Int, |args| args[0].entries().len() as i64),
            _ => site.takes(&[List])?.on_values(DataType::Int, |args| args[0].list().len() as i64),
        },
    },
];

fn row(site: Site) -> Result<Expr> {
    let site = site.takes_many(&[Any], Any)?;
    let (ty, kernel) = Kernel::of_row(&site.args);
    site.finish(ty, kernel)
}

fn item(site: Site) -> Result<Expr> {
    let position = if site.ty(1).is_integer() { site.constant(1).map(Value::int) } else { None };
    match site.ty(0) {
        DataType::Array(_) if position.is_some_and(|position| position < 1) => {
            Err(Error::sql("the elements of an array count from 1"))
        }
        DataType::Array(element) => site
            .takes(&[List, Integer])?
            .on_values((*element).clone(), |args| nth(args[0].list(), args[1].int())),
        DataType::Row(fields) => {
            let named = |name: &Value| fields.iter().position(|field| field.name == name.str());
            let index = match position {
                Some(n) => (1..=fields.len() as i64).contains(&n).then(|| n as usize - 1),
                None => site.constant(1).and_then(named),
            };
            let index = index.ok_or_else(|| {
                Error::sql(format!("{} has no such field", site.ty(0)))
                    .help("write the name or the position of a field, as a constant")
            })?;
            let span = site.span;
            site.into_args().map(|[row, _]| row.field(index, span))
        }
        DataType::Variant => variant::part(site),
        _ => lookup(site.takes(&[Mapping, Any])?),
    }
}

fn lookup(mut site: Site) -> Result<Expr> {
    let ty = site.ty(0);
    let (key, value) = ty.as_map().ok_or_else(|| site.mismatch())?;
    let common = key.common(&site.ty(1)).ok_or_else(|| site.mismatch())?;
    // Texts of any length are alike as values, and so are integers: the map need not be rebuilt.
    if !common.is_text() && !common.is_integer() {
        site.convert(1, &common)?;
        let wider = match ty {
            DataType::Multiset(_) => DataType::Multiset(common.into()),
            _ => DataType::map(common, value.clone()),
        };
        site.convert(0, &wider)?;
    }
    site.on_values(value.clone(), |args| {
        args[0].entries().iter().find(|(key, _)| *key == args[1]).map(|(_, value)| value.clone())
    })
}
