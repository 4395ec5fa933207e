//! Rows as messages.

use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, EnumDescriptor, Kind, Syntax, Value as Proto};

use super::Protobuf;
use super::mapping::{Element, FieldMapping, MessageMapping, Shape};
use crate::error::{Error, Result};
use crate::formats::{Container, Encoded, Encoder, excerpt};
use crate::types::{Batch, Value};

#[derive(Clone)]
pub(super) struct Writer(pub Protobuf);

impl Encoder for Writer {
    fn extension(&self) -> &'static str {
        "binpb"
    }

    fn encode(&self, rows: &Batch, out: &mut Encoded) -> Result<()> {
        for row in 0..rows.len {
            self.row(rows, row)?.encode(&mut out.bytes).expect("a vector grows as it must");
            out.end_message();
        }
        Ok(())
    }

    fn container(&self) -> Result<Option<Box<dyn Container>>> {
        Ok(Some(Box::new(self.clone())))
    }
}

/// A file has each message after its length.
impl Container for Writer {
    fn add(&mut self, rows: &Batch, out: &mut Vec<u8>) -> Result<()> {
        for row in 0..rows.len {
            self.row(rows, row)?.encode_length_delimited(out).expect("a vector grows as it must");
        }
        Ok(())
    }
}

impl Writer {
    fn row(&self, rows: &Batch, row: usize) -> Result<DynamicMessage> {
        self.message(&rows.row(row), &self.0.mapping)
    }

    /// A NULL leaves its field unset. Of the fields of a `oneof`, the last that is set stays.
    fn message(&self, values: &[Value], mapping: &MessageMapping) -> Result<DynamicMessage> {
        let mut message = DynamicMessage::new(mapping.descriptor.clone());
        for (value, field) in values.iter().zip(&mapping.fields) {
            if !value.is_null() {
                message.set_field(&field.descriptor, self.field(value, field)?);
            }
        }
        mapping.check_required(&message)?;
        Ok(message)
    }

    fn field(&self, value: &Value, field: &FieldMapping) -> Result<Proto> {
        match &field.shape {
            Shape::Single(element) => self.element(value, element, &field.column),
            Shape::Array(element) => {
                let items = value.list().iter().map(|it| self.element(it, element, &field.column));
                items.collect::<Result<_>>().map(Proto::List)
            }
            Shape::Map(mapping) => {
                let entry = |(key, value): &(Value, Value)| {
                    let mut entry = DynamicMessage::new(mapping.descriptor.clone());
                    for (part, field) in [key, value].into_iter().zip(&mapping.fields) {
                        entry.set_field(&field.descriptor, self.field(part, field)?);
                    }
                    Ok(Proto::Message(entry))
                };
                value.entries().iter().map(entry).collect::<Result<_>>().map(Proto::List)
            }
        }
    }

    /// An array or a map cannot hold a NULL, so that becomes its type's default.
    fn element(&self, value: &Value, element: &Element, column: &str) -> Result<Proto> {
        let proto = match element {
            Element::Message(mapping) => Some(Proto::Message(self.message(value.list(), mapping)?)),
            Element::Enum(descriptor, _) => enum_number(value, descriptor).map(Proto::EnumNumber),
            Element::Scalar(Kind::String, _) if value.is_null() => {
                Some(Proto::String(self.0.null_text.clone()))
            }
            Element::Scalar(kind, _) if value.is_null() => Some(Proto::default_value(kind)),
            Element::Scalar(kind, _) => scalar(value, kind),
        };
        proto.ok_or_else(|| {
            let shown = match value {
                Value::Text(text) => excerpt(text.as_bytes()),
                number => number.wide().to_string(),
            };
            Error::data(format!(
                "the value {shown} in column `{column}` is none that its protobuf field can have"
            ))
        })
    }
}

fn enum_number(value: &Value, descriptor: &EnumDescriptor) -> Option<i32> {
    match value {
        Value::Null => Some(descriptor.default_value().number()),
        Value::Text(name) => descriptor.get_value_by_name(name).map(|known| known.number()),
        _ => {
            let number = i32::try_from(value.int()).ok()?;
            // An enum of proto3 may have numbers that it does not name.
            let is_open = descriptor.parent_file().syntax() == Syntax::Proto3;
            (is_open || descriptor.get_value(number).is_some()).then_some(number)
        }
    }
}

/// None if an integer is out of its field's range.
fn scalar(value: &Value, kind: &Kind) -> Option<Proto> {
    Some(match kind {
        Kind::Bool => Proto::Bool(value.is_true()),
        Kind::String => Proto::String(value.str().to_owned()),
        Kind::Bytes => Proto::Bytes(value.bytes().to_vec().into()),
        Kind::Float => Proto::F32(value.float() as f32),
        Kind::Double => Proto::F64(value.float()),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Proto::I32(value.wide().try_into().ok()?),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Proto::I64(value.wide().try_into().ok()?),
        Kind::Uint32 | Kind::Fixed32 => Proto::U32(value.wide().try_into().ok()?),
        Kind::Uint64 | Kind::Fixed64 => Proto::U64(value.wide().try_into().ok()?),
        Kind::Message(_) | Kind::Enum(_) => unreachable!("neither is mapped as a scalar"),
    })
}
