//! The connector `faker`, which makes up rows from an expression for each column.

mod expression;
mod providers;

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use fake::rand::{RngExt, SeedableRng};

use self::expression::Expression;
use self::providers::Random;
use super::generated::{Generate, Generated, multiset, seed};
use super::{Connector, Invention, TableSpec};
use crate::error::Result;
use crate::formats::{self, Options};
use crate::types::{Column, DataType, Field, Value, Zone, calendar};

/// The most elements of a made-up collection.
const MAX_LENGTH: usize = 10_000;

/// The most parts of one value. The lengths of collections within each other multiply.
const MAX_PARTS: usize = 1_000_000;

struct Faker {
    columns: Vec<(Field, Maker)>,
    zone: Zone,
}

/// Makes the values of one column, or of a part of it.
struct Maker {
    ty: DataType,
    null_rate: f64,
    shape: Shape,
}

enum Shape {
    Single(Expression),
    /// An array or a multiset of this many elements.
    Elements(usize, Box<Maker>),
    Entries(usize, Box<[Maker; 2]>),
    Fields(Vec<Maker>),
}

pub(super) fn configure(spec: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    let (mut columns, mut used) = (Vec::new(), Vec::new());
    for field in spec.physical {
        let key = format!("fields.{}", field.name);
        let null_rate = options.number(&format!("{key}.null-rate"), 0.0, 1.0)?;
        let null_rate = if field.nullable { null_rate.unwrap_or(0.0) } else { 0.0 };
        let maker = Maker::configure(options, &key, &field.ty, &mut used)?;
        columns.push((field.clone(), Maker { null_rate, ..maker }));
    }
    // Tutorials give expressions for computed columns, which Flink passes over too.
    for option in spec.options.iter().filter(|it| it.key.starts_with("fields.")) {
        if option.key.ends_with(".expression") && !used.contains(&option.key) {
            options.text(&option.key);
            options.note(format!("'{}' is ignored: no column needs it", option.key));
        }
    }
    Ok(Box::new(Generated {
        name: format!("table `{}`", spec.name),
        generator: Arc::new(Faker { columns, zone: spec.zone.clone() }),
        rows: options.number("number-of-rows", -1, i64::MAX)?.and_then(|rows| rows.try_into().ok()),
        rows_per_second: options.number("rows-per-second", 1, u64::MAX)?.unwrap_or(10_000),
    }))
}

impl Maker {
    /// `used` receives the keys of the expressions that it reads.
    fn configure(
        options: &mut Options,
        key: &str,
        ty: &DataType,
        used: &mut Vec<String>,
    ) -> Result<Maker> {
        let length = options.number(&format!("{key}.length"), 0, MAX_LENGTH)?.unwrap_or(1);
        let mut part =
            |name: &str, ty| Maker::configure(options, &format!("{key}{name}"), ty, used);
        let shape = match ty {
            DataType::Array(ty) | DataType::Multiset(ty) => {
                Shape::Elements(length, part("", ty)?.into())
            }
            DataType::Map(from, to) => {
                Shape::Entries(length, [part(".key", from)?, part(".value", to)?].into())
            }
            DataType::Row(fields) => {
                let fields =
                    fields.iter().map(|field| part(&format!(".{}", field.name), &field.ty));
                Shape::Fields(fields.collect::<Result<_>>()?)
            }
            _ => {
                used.push(format!("{key}.expression"));
                Shape::Single(Expression::configure(options, &used[used.len() - 1], ty)?)
            }
        };
        let maker = Maker { ty: ty.clone(), null_rate: 0.0, shape };
        if maker.parts() > MAX_PARTS {
            let message = format!("a value of '{key}' would exceed the limit of {MAX_PARTS} parts");
            return Err(options.error(&format!("{key}.length"), message));
        }
        Ok(maker)
    }

    /// How many expressions make one value. An empty collection counts as one.
    fn parts(&self) -> usize {
        let parts = match &self.shape {
            Shape::Single(_) => 1,
            Shape::Elements(length, element) => length.saturating_mul(element.parts()),
            Shape::Entries(length, pair) => {
                length.saturating_mul(pair[0].parts() + pair[1].parts())
            }
            Shape::Fields(fields) => fields.iter().map(Maker::parts).sum(),
        };
        parts.max(1)
    }

    fn value(&self, name: &str, zone: &Zone, now: i64, random: &mut Random) -> Result<Value> {
        if random.random_bool(self.null_rate) {
            return Ok(Value::Null);
        }
        let mut make = |maker: &Maker| maker.value(name, zone, now, random);
        Ok(match &self.shape {
            Shape::Single(expression) => {
                let text = expression.text(now, random);
                let parse = |ty| formats::parse_scalar(&text, ty, zone);
                // An instant gives its day to a DATE, and its time of day to a TIME.
                let time = || match parse(&DataType::Timestamp(3)) {
                    Some(Value::Timestamp(it)) if matches!(self.ty, DataType::Time(_)) => {
                        Some(Value::Int(calendar::split(it).1 / 1_000_000))
                    }
                    _ => None,
                };
                let wrong = || formats::unreadable(name, text.as_bytes(), &self.ty);
                parse(&self.ty).or_else(time).ok_or_else(wrong)?
            }
            Shape::Fields(fields) => Value::List(fields.iter().map(make).collect::<Result<_>>()?),
            Shape::Elements(length, element) => {
                let elements = (0..*length).map(|_| make(element)).collect::<Result<Vec<_>>>()?;
                if matches!(self.ty, DataType::Array(_)) {
                    return Ok(Value::List(elements.into()));
                }
                multiset(elements)
            }
            Shape::Entries(length, parts) => {
                let entries = (0..*length).map(|_| Ok((make(&parts[0])?, make(&parts[1])?)));
                let entries: std::collections::BTreeMap<_, _> = entries.collect::<Result<_>>()?;
                Value::Map(entries.into_iter().collect())
            }
        })
    }
}

impl Faker {
    fn value(&self, index: usize, row: u64, now: i64) -> Result<Value> {
        let (field, maker) = &self.columns[index];
        maker.value(&field.name, &self.zone, now, &mut Random::seed_from_u64(seed(index, row)))
    }
}

impl Generate for Faker {
    fn column(&self, index: usize, rows: Range<u64>, now: i64) -> Result<Column> {
        let values = rows.map(|row| self.value(index, row, now)).collect::<Result<Vec<_>>>()?;
        Ok(Column::from_values(&self.columns[index].0.ty, values))
    }

    fn invention(self: Arc<Self>, index: usize) -> Option<Invention> {
        let hasher = foldhash::quality::FixedState::default();
        Some(Box::new(move |key| self.value(index, hasher.hash_one(key), calendar::now())))
    }
}
