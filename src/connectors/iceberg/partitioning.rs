//! Partition specs: the transforms of columns by which a table's rows are kept apart.

use serde::{Deserialize, Serialize};

use super::scalar::Scalar;
use super::schema::{Primitive, Schema};
use crate::error::{Error, Result};
use crate::types::calendar::Date;
use crate::types::{Zone, text};

const MICROS_PER_HOUR: i64 = 3_600_000_000;
const FIRST_FIELD_ID: i32 = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Spec {
    pub spec_id: i32,
    pub fields: Vec<PartitionField>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionField {
    pub source_id: i32,
    #[serde(default)]
    pub field_id: i32,
    pub name: String,
    pub transform: Transform,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(super) enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
    /// It is left of a field that has been removed, and is always NULL.
    Void,
    /// A reader must not mind it, and a writer cannot use it.
    Unknown(String),
}

impl From<String> for Transform {
    fn from(text: String) -> Transform {
        let number = |start: &str| {
            let number: i32 = text.strip_prefix(start)?.strip_suffix(']')?.parse().ok()?;
            u32::try_from(number).ok().filter(|&number| number > 0)
        };
        match (&text[..], number("bucket["), number("truncate[")) {
            ("identity", ..) => Transform::Identity,
            ("year", ..) => Transform::Year,
            ("month", ..) => Transform::Month,
            ("day", ..) => Transform::Day,
            ("hour", ..) => Transform::Hour,
            ("void", ..) => Transform::Void,
            (_, Some(count), _) => Transform::Bucket(count),
            (_, _, Some(width)) => Transform::Truncate(width),
            _ => Transform::Unknown(text),
        }
    }
}

impl From<Transform> for String {
    fn from(transform: Transform) -> String {
        match transform {
            Transform::Identity => "identity".to_owned(),
            Transform::Bucket(count) => format!("bucket[{count}]"),
            Transform::Truncate(width) => format!("truncate[{width}]"),
            Transform::Year => "year".to_owned(),
            Transform::Month => "month".to_owned(),
            Transform::Day => "day".to_owned(),
            Transform::Hour => "hour".to_owned(),
            Transform::Void => "void".to_owned(),
            Transform::Unknown(text) => text,
        }
    }
}

impl Transform {
    /// The type of its values. None if it does not apply to `source`.
    pub fn result(&self, source: Primitive) -> Option<Primitive> {
        use Primitive::{Binary, Boolean, Date, Decimal, Double, Float, Int, Long, String};
        let is_timestamp = matches!(source, Primitive::Timestamp | Primitive::TimestampTz);
        match self {
            Transform::Identity | Transform::Void => Some(source),
            Transform::Bucket(_) if !matches!(source, Boolean | Float | Double) => Some(Int),
            Transform::Truncate(_)
                if matches!(source, Int | Long | Decimal { .. } | String | Binary) =>
            {
                Some(source)
            }
            Transform::Year | Transform::Month if is_timestamp || source == Date => Some(Int),
            Transform::Day if is_timestamp || source == Date => Some(Date),
            Transform::Hour if is_timestamp => Some(Int),
            _ => None,
        }
    }

    pub fn apply(&self, value: Scalar, source: Primitive) -> Scalar {
        let days = |count: i64| match source {
            Primitive::Date => count,
            _ => count.div_euclid(24 * MICROS_PER_HOUR),
        };
        let months = |count| Date::from_days(days(count)).months() - Date::from_days(0).months();
        match (self, value) {
            (Transform::Identity, value) => value,
            (_, Scalar::Null) => Scalar::Null,
            (Transform::Bucket(count), value) => {
                // Every whole number is hashed as eight bytes, so that a column can be widened.
                let bytes = value.to_bound(Primitive::Long);
                let hash = murmur3::murmur3_32(&mut &bytes[..], 0).expect("a slice can be read");
                Scalar::Int(((hash & i32::MAX as u32) % count).into())
            }
            (&Transform::Truncate(width), Scalar::Int(number)) => {
                Scalar::Int(number.saturating_sub(number.rem_euclid(width.into())))
            }
            (&Transform::Truncate(width), Scalar::Digits(digits)) => {
                Scalar::Digits(digits - digits.rem_euclid(width.into()))
            }
            (&Transform::Truncate(width), Scalar::Bytes(mut bytes)) => {
                let end = match str::from_utf8(&bytes) {
                    Ok(text) if source == Primitive::String => {
                        text.char_indices().nth(width as usize).map_or(text.len(), |(end, _)| end)
                    }
                    _ => width as usize,
                };
                bytes.truncate(end);
                Scalar::Bytes(bytes)
            }
            (Transform::Year, Scalar::Int(count)) => Scalar::Int(months(count).div_euclid(12)),
            (Transform::Month, Scalar::Int(count)) => Scalar::Int(months(count)),
            (Transform::Day, Scalar::Int(count)) => Scalar::Int(days(count)),
            (Transform::Hour, Scalar::Int(micros)) => {
                Scalar::Int(micros.div_euclid(MICROS_PER_HOUR))
            }
            _ => Scalar::Null,
        }
    }

    /// One of its values in the name of a folder. That is for people alone, so odd characters need no way back.
    pub fn show(&self, value: &Scalar, result: Primitive) -> String {
        const LONGEST: usize = 100;
        let date = |days| {
            text::show(
                &Scalar::Int(days).to_value(Primitive::Date),
                &Primitive::Date.in_sql(),
                &Zone::utc(),
            )
        };
        let shown = match (self, value) {
            (_, Scalar::Null) => "null".to_owned(),
            (Transform::Year, Scalar::Int(years)) => (1970 + years).to_string(),
            (Transform::Month, Scalar::Int(months)) => {
                format!("{}-{:02}", 1970 + months.div_euclid(12), months.rem_euclid(12) + 1)
            }
            (Transform::Hour, Scalar::Int(hours)) => {
                format!("{}-{:02}", date(hours.div_euclid(24)), hours.rem_euclid(24))
            }
            _ => text::show(&value.to_value(result), &result.in_sql(), &Zone::utc()),
        };
        plain_name(&shown).chars().take(LONGEST).collect()
    }
}

pub(super) fn plain_name(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '.', "_")
}

impl Spec {
    /// `terms` are such as `region`, `day(ts)` and `bucket(16, id)`.
    pub fn new(terms: &[String], schema: &Schema) -> Result<Spec> {
        let mut fields: Vec<PartitionField> = Vec::new();
        for (term, field_id) in terms.iter().zip(FIRST_FIELD_ID..) {
            let call = term.strip_suffix(')').and_then(|call| call.split_once('('));
            let (function, arguments) = match call {
                Some((function, arguments)) if schema.find(term).is_err() => (
                    function.trim().to_lowercase(),
                    Vec::from_iter(arguments.split(',').map(str::trim)),
                ),
                _ => ("identity".to_owned(), vec![&term[..]]),
            };
            let (transform, column) = match arguments[..] {
                [column] => (Transform::from(function.trim_end_matches('s').to_owned()), column),
                [number, column] => (Transform::from(format!("{function}[{number}]")), column),
                _ => (Transform::Unknown(function.clone()), ""),
            };
            let refused = |why: String| Error::sql(format!("cannot partition by `{term}`: {why}"));
            if matches!(transform, Transform::Unknown(_) | Transform::Void) {
                return Err(refused("that is no transform".to_owned()).help(
                    "there are year(c), month(c), day(c), hour(c), bucket(N, c) and truncate(N, c)",
                ));
            }
            let source = schema.find(column.trim_matches('`'))?;
            if source.ty.as_primitive().and_then(|ty| transform.result(ty)).is_none() {
                return Err(refused(format!("`{}` is {}", source.name, source.ty)));
            }
            let name = match transform {
                Transform::Identity => source.name.clone(),
                Transform::Truncate(_) => format!("{}_trunc", source.name),
                _ => format!("{}_{}", source.name, function.trim_end_matches('s')),
            };
            let is_column = transform != Transform::Identity && schema.find(&name).is_ok();
            if is_column || fields.iter().any(|field| field.name == name) {
                return Err(refused(format!("its name `{name}` is taken")));
            }
            fields.push(PartitionField { source_id: source.id, field_id, name, transform });
        }
        Ok(Spec { spec_id: 0, fields })
    }

    /// Its fields but for the identities, as the option `partitioning` has them. None if that cannot say them.
    pub fn transforms(&self, schema: &Schema) -> Option<String> {
        let mut terms = Vec::new();
        for PartitionField { source_id, transform, .. } in &self.fields {
            let column = || schema.field(*source_id).map(|field| &field.name);
            terms.push(match transform {
                Transform::Identity | Transform::Void => continue,
                Transform::Bucket(count) => format!("bucket({count}, {})", column()?),
                Transform::Truncate(width) => format!("truncate({width}, {})", column()?),
                _ => format!("{}({})", String::from(transform.clone()), column()?),
            });
        }
        (!terms.is_empty() && Spec::new(&terms, schema).is_ok()).then(|| terms.join(", "))
    }

    pub fn last_field_id(&self) -> i32 {
        self.fields.last().map_or(FIRST_FIELD_ID - 1, |field| field.field_id)
    }

    pub fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.transform == Transform::Void)
    }

    /// The type of each field's values. Fails for a spec that a writer cannot use.
    pub fn types(&self, schema: &Schema) -> Result<Vec<Primitive>> {
        let mut types = Vec::new();
        for PartitionField { source_id, name, transform, .. } in &self.fields {
            let source = schema.field(*source_id).and_then(|field| field.ty.as_primitive());
            types.push(match source.and_then(|source| transform.result(source)) {
                Some(ty) => ty,
                None if *transform == Transform::Void => Primitive::Int,
                None => {
                    let why = "it is of a nested field, or has a transform that is not known";
                    return Err(Error::sql(format!(
                        "its partition field `{name}` cannot be written: {why}"
                    )));
                }
            });
        }
        Ok(types)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hashes are those that Iceberg's specification gives.
    #[test]
    fn transforms_agree_with_the_specification() {
        let hash = |value| Transform::Bucket(i32::MAX as u32).apply(value, Primitive::Long);
        assert_eq!(hash(Scalar::Int(34)), Scalar::Int(2017239379));
        assert_eq!(hash(Scalar::Bytes(b"iceberg".into())), Scalar::Int(1210000089));
        assert_eq!(hash(Scalar::Digits(1420)), Scalar::Int((-500754589 & i32::MAX).into()));
        assert_eq!(
            Transform::Truncate(10).apply(Scalar::Int(-1), Primitive::Int),
            Scalar::Int(-10)
        );
        for transform in [Transform::Year, Transform::Month, Transform::Day, Transform::Hour] {
            assert_eq!(transform.apply(Scalar::Int(-1), Primitive::Timestamp), Scalar::Int(-1));
        }
    }
}
