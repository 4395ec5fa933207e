//! The Avro schema that Flink gives a table, and the named types within any schema.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::schema::{DecimalSchema, InnerDecimalSchema, Name};
use serde_json::{Value as Json, json};

use crate::types::{DataType, Field};

/// With `is_legacy`, a TIMESTAMP is written as if it were an instant in UTC. An error is a message.
pub(super) fn of_table(fields: &[Field], is_legacy: bool) -> Result<String, String> {
    Ok(record(fields, "org.apache.flink.avro.generated.record", is_legacy)?.to_string())
}

fn record(fields: &[Field], name: &str, is_legacy: bool) -> Result<Json, String> {
    let field = |field: &Field| {
        let ty = of_type(&field.ty, &format!("{name}_{}", field.name), is_legacy)?;
        Ok(match field.nullable {
            true => json!({"name": field.name, "type": ["null", ty], "default": null}),
            false => json!({"name": field.name, "type": ty}),
        })
    };
    let fields = fields.iter().map(field).collect::<Result<Vec<_>, String>>()?;
    Ok(json!({"type": "record", "name": name, "fields": fields}))
}

fn of_type(ty: &DataType, name: &str, is_legacy: bool) -> Result<Json, String> {
    use DataType::*;
    let logical = |base: &str, meaning: &str| json!({"type": base, "logicalType": meaning});
    let or_null = |ty| of_type(ty, name, is_legacy).map(|ty| json!(["null", ty]));
    Ok(match (ty, ty.as_map()) {
        (Boolean, _) => json!("boolean"),
        (TinyInt | SmallInt | Int, _) => json!("int"),
        (BigInt, _) => json!("long"),
        (Float, _) => json!("float"),
        (Double, _) => json!("double"),
        (Char(_) | Varchar(_), _) => json!("string"),
        (Binary(_) | Varbinary(_), _) => json!("bytes"),
        (Decimal(precision, scale), _) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        (Date, _) => logical("int", "date"),
        (Time(_), _) => logical("int", "time-millis"),
        (Timestamp(digits) | TimestampLtz(digits), _) => {
            let local = if matches!(ty, Timestamp(_)) && !is_legacy { "local-" } else { "" };
            let unit = ["millis", "micros", "nanos"][usize::from(digits.saturating_sub(1) / 3)];
            logical("long", &format!("{local}timestamp-{unit}"))
        }
        (Array(element), _) => json!({"type": "array", "items": or_null(element)?}),
        (Row(fields), _) => record(fields, name, is_legacy)?,
        (_, Some((key, value))) if key.is_text() => {
            json!({"type": "map", "values": or_null(value)?})
        }
        _ => return Err(format!("Avro cannot hold the type {ty}")),
    })
}

/// A schema, in which a later mention of a named type can be looked up.
pub(super) struct Named {
    pub root: Schema,
    types: HashMap<Name, Schema>,
}

impl Named {
    pub fn new(root: Schema) -> Named {
        let (mut types, mut left) = (HashMap::new(), vec![&root]);
        while let Some(schema) = left.pop() {
            let name = match schema {
                Schema::Ref { .. } => None,
                Schema::Decimal(DecimalSchema { inner: InnerDecimalSchema::Fixed(it), .. }) => {
                    Some(&it.name)
                }
                _ => schema.name(),
            };
            types.extend(name.map(|name| (name.clone(), schema.clone())));
            match schema {
                Schema::Record(record) => left.extend(record.fields.iter().map(|it| &it.schema)),
                Schema::Union(union) => left.extend(union.variants()),
                Schema::Array(array) => left.push(&array.items),
                Schema::Map(map) => left.push(&map.types),
                _ => {}
            }
        }
        Named { root, types }
    }

    pub fn resolve<'s>(&'s self, schema: &'s Schema) -> &'s Schema {
        if let Schema::Ref { name } = schema {
            self.types.get(name).unwrap_or(schema)
        } else {
            schema
        }
    }
}
