//! Batches as the bytes that cross from one process to another.
//!
//! A batch is a byte of flags and its length, then its weights and marks if it has any, then each
//! column: as little-endian numbers if it is flat, and else as packed values. The receiver knows the
//! types, and checks every length, tag and text.

mod raw;

use crate::error::{Error, Result};
use crate::types::{Batch, Column, ColumnBuilder, Data, DataType, Marks, Origins, Rows};

const HAS_WEIGHTS: u8 = 1;
const HAS_MARKS: u8 = 2;
/// The numbers are in the form of [`raw`].
const IS_RAW: u8 = 4;

const NUMBERS: u8 = 0;
const PACKED: u8 = 1;

fn is_flat(column: &Column) -> bool {
    matches!(column.data, Data::Int(_)) && column.nulls().is_none()
}

/// With `trusts`, a batch whose columns are all flat goes as it lies in memory.
pub(crate) fn encode(batch: &Batch, trusts: bool) -> Vec<u8> {
    let is_raw = trusts && batch.columns.iter().all(is_flat);
    let flags = [
        (batch.weights.is_some(), HAS_WEIGHTS),
        (batch.marks.is_some(), HAS_MARKS),
        (is_raw, IS_RAW),
    ];
    let mut out = Vec::with_capacity(8 * (batch.len + 1) * (batch.columns.len() + 1));
    out.push(flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1).sum());
    out.extend((batch.len as u32).to_le_bytes());
    let numbers = |numbers: &[i64], out: &mut Vec<u8>| match is_raw {
        true => raw::encode(numbers, out),
        false => out.extend(numbers.iter().flat_map(|number| number.to_le_bytes())),
    };
    if let Some(weights) = &batch.weights {
        numbers(weights, &mut out);
    }
    if let Some(marks) = &batch.marks {
        numbers(&marks.watermarks, &mut out);
        numbers(&marks.origins.listed(batch.len), &mut out);
    }
    for column in &batch.columns {
        out.push(if is_flat(column) { NUMBERS } else { PACKED });
        match is_flat(column) {
            true => numbers(column.ints(), &mut out),
            false => {
                Rows::pack([column], batch.len).iter().for_each(|it| out.extend_from_slice(it))
            }
        }
    }
    out
}

pub(crate) fn decode(bytes: &[u8], types: &[DataType], trusts: bool) -> Result<Batch> {
    read(bytes, types, trusts)
        .ok_or_else(|| Error::outside("a peer has sent a batch that cannot be read"))
}

fn read(mut bytes: &[u8], types: &[DataType], trusts: bool) -> Option<Batch> {
    let flags = *bytes.split_off_first().filter(|&flags| trusts || flags & IS_RAW == 0)?;
    let len = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize;
    let numbers = |bytes: &mut &[u8]| match flags & IS_RAW {
        0 => Some(
            bytes
                .split_off(..8 * len)?
                .as_chunks()
                .0
                .iter()
                .map(|it| i64::from_le_bytes(*it))
                .collect(),
        ),
        _ => raw::decode(bytes, len),
    };
    let mut batch = Batch { len, ..Batch::default() };
    if flags & HAS_WEIGHTS != 0 {
        batch.weights = Some(numbers(&mut bytes)?.into());
    }
    if flags & HAS_MARKS != 0 {
        let (watermarks, origins) = (numbers(&mut bytes)?.into(), numbers(&mut bytes)?.into());
        batch.marks = Some(Marks { watermarks, origins: Origins::Each(origins) });
    }
    for ty in types {
        batch.columns.push(match *bytes.split_off_first()? {
            NUMBERS if is_flat(&ColumnBuilder::new(ty, 0).finish()) => {
                Column::from_ints(ty.clone(), numbers(&mut bytes)?, None)
            }
            PACKED => {
                let values: Option<Vec<_>> =
                    (0..len).map(|_| Rows::take_checked(&mut bytes)).collect();
                Rows::unpack(std::slice::from_ref(ty), values?).pop()?
            }
            _ => return None,
        });
    }
    bytes.is_empty().then_some(batch)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;
    use crate::types::Value;

    fn samples() -> [(Vec<DataType>, Batch); 2] {
        let mixed = ["INT", "STRING", "ARRAY<DOUBLE>", "TIMESTAMP(3)", "ROW<a DECIMAL(30, 2)>"];
        let mixed = Vec::from(mixed.map(|ty| crate::sql::parse_type(ty).unwrap()));
        let list = |value: Value| Value::List([value].into());
        let full = vec![
            1.into(),
            "fjörd".into(),
            list(0.5.into()),
            Value::Timestamp(7_000_000),
            list(Value::Decimal(-5)),
        ];
        let flat: Vec<_> = (0..70).map(|n| [Value::Int(n), Value::Int(-n)]).collect();
        let marks = Some(Marks { watermarks: (0..70).collect(), origins: (5..75).collect() });
        let numbers = vec![DataType::BigInt; 2];
        [
            (
                mixed.clone(),
                Batch::from_rows(&mixed, &[full, vec![Value::Null; 5]]).weighted(vec![2, -1]),
            ),
            (numbers.clone(), Batch { marks, ..Batch::from_rows(&numbers, &flat) }),
        ]
    }

    #[test]
    fn a_batch_survives_both_codecs() {
        let rows = |batch: &Batch| {
            Vec::from_iter(
                (0..batch.len).map(|row| (batch.row(row), batch.weight(row), batch.watermark(row))),
            )
        };
        for ((types, batch), trusts) in samples().iter().flat_map(|it| [(it, false), (it, true)]) {
            assert_eq!(rows(&decode(&encode(batch, trusts), types, trusts).unwrap()), rows(batch));
        }
        let (types, flat) = &samples()[1];
        assert!(decode(&encode(flat, true), types, false).is_err());
    }

    #[test]
    fn fuzz_the_decoder() {
        let samples = samples();
        fuzz::run(|random| {
            let ((types, batch), trusts) = (&samples[random.usize(..2)], random.bool());
            if let Ok(batch) = decode(&fuzz::damage(encode(batch, trusts), random), types, trusts) {
                assert!(batch.columns.iter().all(|column| column.values().count() == batch.len));
            }
        });
    }
}
