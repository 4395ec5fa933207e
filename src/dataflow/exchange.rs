//! Batches as timely's messages, and how they are dealt out to workers.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use serde::{Deserialize, Serialize};
use timely::dataflow::Stream;

use super::Time;
use crate::types::{Batch, Data, DataType, Marks, Rows};

pub(crate) type Batches<'s> = Stream<'s, Time, Vec<Parcel>>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Encoded", from = "Encoded")]
pub(crate) struct Parcel {
    pub batch: Batch,
    pub place: Place,
    /// The worker that an exchange takes it to.
    pub to: u64,
}

/// Where a batch stands among those of its epoch. An operator takes them in this order, so its
/// results do not depend on which worker was faster.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    /// Tells apart the inputs of the unions that it has passed.
    pub branch: u64,
    /// For a source's batch, zero: any worker may have parsed it.
    pub worker: u32,
    pub sequence: u64,
    /// Whether it only retracts what a TTL has taken, which comes before the epoch's changes.
    pub is_expiry: bool,
}

impl Parcel {
    pub fn new(batch: Batch, worker: usize, sequence: u64) -> Self {
        Parcel {
            batch,
            place: Place { branch: 0, worker: worker as u32, sequence, is_expiry: false },
            to: 0,
        }
    }
}

/// Which worker takes a row.
#[derive(Clone)]
pub(super) enum Route {
    /// The one that has it.
    Local,
    /// Rows that agree in these columns meet. Without columns, all go to the first worker.
    By(Vec<usize>),
}

/// Splits a batch by the hash of `keys`, and gives each part with its worker.
pub(super) fn split(batch: &Batch, keys: &[usize], workers: usize) -> Vec<(u64, Batch)> {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let hasher = FixedState::default();
    let mut hashes = vec![0_u64; batch.len];
    for column in keys.iter().map(|&key| &batch.columns[key]) {
        let nulls = column.nulls();
        for (row, hash) in hashes.iter_mut().enumerate() {
            let part = match &column.data {
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => 0,
                Data::Int(array) => array.values()[row] as u64,
                Data::Text(array) => hasher.hash_one(array.value(row)),
                _ => hasher.hash_one(column.value(row)),
            };
            let mixed = u128::from(*hash ^ part) * u128::from(ODD);
            *hash = (mixed as u64 ^ (mixed >> 64) as u64).wrapping_mul(ODD);
        }
    }
    let mut parts: Vec<Vec<u32>> =
        (0..workers).map(|_| Vec::with_capacity(batch.len * 2 / workers)).collect();
    for (hash, row) in hashes.into_iter().zip(0..) {
        parts[(((hash >> 32) * workers as u64) >> 32) as usize].push(row);
    }
    let part = |(worker, rows): (u64, &Vec<u32>)| {
        (worker, if rows.len() == batch.len { batch.clone() } else { batch.take(rows) })
    };
    (0..).zip(&parts).filter(|(_, rows)| !rows.is_empty()).map(part).collect()
}

/// timely asks that a message can be written as bytes, though threads hand it over as it is.
#[derive(Serialize, Deserialize)]
struct Encoded {
    types: Vec<DataType>,
    rows: Vec<Vec<u8>>,
    weights: Option<Vec<i64>>,
    marks: Option<[Vec<i64>; 2]>,
    place: Place,
    to: u64,
}

impl From<Parcel> for Encoded {
    fn from(Parcel { batch, place, to }: Parcel) -> Self {
        Encoded {
            types: batch.columns.iter().map(|column| column.ty.clone()).collect(),
            rows: batch.pack().iter().map(<[u8]>::to_vec).collect(),
            weights: batch.weights.map(|weights| weights.to_vec()),
            marks: batch.marks.map(|marks| [marks.watermarks.to_vec(), marks.origins.to_vec()]),
            place,
            to,
        }
    }
}

impl From<Encoded> for Parcel {
    fn from(Encoded { types, rows, weights, marks, place, to }: Encoded) -> Self {
        let batch = Batch {
            columns: Rows::unpack(&types, rows.iter().map(Vec::as_slice)),
            len: rows.len(),
            weights: weights.map(Into::into),
            marks: marks.map(|[watermarks, origins]| Marks {
                watermarks: watermarks.into(),
                origins: origins.into(),
            }),
        };
        Parcel { batch, place, to }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Value;

    #[test]
    fn a_parcel_survives_its_encoding() {
        let rows = [[Value::Int(1), Value::text("fjörd")], [Value::Null, Value::Null]];
        let batch =
            Batch::from_rows(&[DataType::Int, DataType::STRING], &rows).weighted(vec![2, -1]);
        let text = serde_json::to_string(&Parcel::new(batch, 1, 7)).unwrap();
        let Parcel { batch, place, .. } = serde_json::from_str(&text).unwrap();
        assert_eq!([batch.row(0), batch.row(1)], rows);
        assert_eq!((batch.weight(0), batch.weight(1), place.sequence), (2, -1, 7));
    }
}
