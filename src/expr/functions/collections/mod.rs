//! Arrays, maps and rows. Elements are equal as GROUP BY has it, so NULL equals NULL.

pub(super) mod arrays;
pub(super) mod maps;
pub(super) mod values;

use foldhash::HashMap;

use crate::error::Result;
use crate::expr::size::check_size;
use crate::types::Value;

/// An array, unless it has too many elements to keep.
pub(super) fn list(values: impl IntoIterator<Item = Value>) -> Result<Value> {
    let mut list = Vec::new();
    for value in values {
        list.push(value);
        check_size(size_of_val(&list[..]))?;
    }
    Ok(Value::List(list.into()))
}

/// A map in the order in which its keys first come. A key that comes again takes the later value.
pub(super) fn map(entries: impl IntoIterator<Item = (Value, Value)>) -> Value {
    let (mut places, mut kept) = (HashMap::<Value, usize>::default(), Vec::<(Value, Value)>::new());
    for (key, value) in entries {
        let place = *places.entry(key.clone()).or_insert(kept.len());
        match kept.get_mut(place) {
            Some(entry) => entry.1 = value,
            None => kept.push((key, value)),
        }
    }
    Value::Map(kept.into())
}
