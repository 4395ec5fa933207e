//! The state that is not in a [container](super::state::Container), and the form of all saved values.
//!
//! Such state is saved whole, as entries of a key and a value, in numbered tables. When it is restored, each worker reads
//! what all have written, and keeps the entries whose rows would be sent to it. So the number of workers may change.
//!
//! Values are in postcard's form, which has no names: the fields and variants of a saved type are part of the format,
//! and `docs/checkpoints.md` says how to change that.

use std::cell::Cell;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::disk::{DiskTable, write_number};
use super::exchange::{Inlet, owners};
use super::operator::PIECE;
use super::state::Containers;
use crate::error::{Error, Result};
use crate::plan::{Side, Ttl};
use crate::types::{Batch, DataType, Marks, NO_WATERMARK, Rows, shape_of};

/// All are called between epochs, and `restore` only on an operator that has had no input.
pub(super) trait Durable {
    /// The state that can be spilled, and of which a checkpoint writes only the changes.
    fn containers(&mut self) -> Containers<'_> {
        Vec::new()
    }

    /// Saves any other state.
    fn save(&self, _out: &mut Saving) {}

    fn restore(&mut self, _from: &Restoring) -> Result<()> {
        Ok(())
    }
}

pub(super) fn encode(value: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    match postcard::to_extend(value, std::mem::take(out)) {
        Ok(bytes) => *out = bytes,
        // postcard drops the message of a value that fails to serialize, and tracing keeps it.
        Err(cause) => {
            return Err(match shape_of(value) {
                Err(message) => Error::data(message.to_string()),
                Ok(_) => Error::internal(cause),
            });
        }
    }
    Ok(())
}

pub(super) fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T> {
    take_decoded(&mut bytes)
}

/// Takes a value off the front of `bytes`.
pub(super) fn take_decoded<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| misfit())?;
    *bytes = rest;
    Ok(value)
}

/// Unpacks rows that have been read from a file.
pub(crate) fn unpack<'a>(
    types: &[DataType],
    rows: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
) -> Result<Batch> {
    let is_sound = |mut row: &[u8]| types.iter().all(|_| Rows::take_checked(&mut row).is_some());
    if rows.clone().all(is_sound) { Ok(Batch::unpack(types, rows)) } else { Err(misfit()) }
}

/// The value of an entry whose key is a whole row: its weight, and its marks.
pub(super) type Beside = (i64, Option<(i64, i64)>);

pub(super) fn beside_row(batch: &Batch, row: usize) -> Beside {
    (batch.weight(row), batch.marks.as_ref().map(|it| (it.watermarks[row], it.origins.get(row))))
}

/// Gives rows their weights and marks again.
pub(super) fn with_beside(rows: Batch, beside: Vec<Beside>) -> Batch {
    let (weights, marks): (Vec<_>, Vec<_>) = beside.into_iter().unzip();
    let marks = marks.iter().any(Option::is_some).then(|| Marks {
        watermarks: marks.iter().map(|it| it.map_or(NO_WATERMARK, |it| it.0)).collect(),
        origins: marks.iter().map(|it| it.map_or(0, |it| it.1)).collect(),
    });
    Batch { marks, ..rows }.weighted(weights)
}

#[derive(Default)]
pub(super) struct Saving {
    bytes: Vec<u8>,
    value: Vec<u8>,
    failure: Option<Error>,
}

impl Saving {
    /// `key` is the packed columns by which the operator's input is routed.
    pub fn entry(&mut self, table: u8, key: &[u8], value: &impl Serialize) {
        let mut encoded = std::mem::take(&mut self.value);
        encoded.clear();
        if let Err(error) = encode(value, &mut encoded) {
            self.failure.get_or_insert(error);
        }
        self.encoded_entry(table, key, &encoded);
        self.value = encoded;
    }

    pub fn encoded_entry(&mut self, table: u8, key: &[u8], value: &[u8]) {
        self.bytes.push(table);
        for part in [key, value] {
            write_number(part.len(), &mut self.bytes);
            self.bytes.extend_from_slice(part);
        }
    }

    /// A value that belongs to no key.
    pub fn common(&mut self, table: u8, value: &impl Serialize) {
        self.entry(table, &[], value);
    }

    pub fn rows<'b>(&mut self, table: u8, batches: impl IntoIterator<Item = &'b Batch>) {
        for batch in batches {
            for (row, packed) in batch.pack().iter().enumerate() {
                self.entry(table, packed, &beside_row(batch, row));
            }
        }
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        self.failure.map_or(Ok(self.bytes), Err)
    }
}

pub(super) struct Restoring<'a> {
    /// What each worker saved.
    pub parts: Vec<&'a [u8]>,
    pub inlets: &'a [Inlet],
    pub place: WorkerPlace,
    /// See [`Restoring::loads`].
    pub bytes_to_load: &'a Cell<u64>,
    /// Present if the state was saved under another TTL.
    pub former_ttl: Option<FormerTtl>,
}

#[derive(Clone, Copy)]
pub(super) struct FormerTtl {
    pub ttl: Ttl,
    /// The processing time at which the new one takes its place.
    pub now: i64,
}

/// Which of the job's workers one is.
#[derive(Clone, Copy)]
pub(super) struct WorkerPlace {
    pub index: usize,
    pub workers: usize,
}

/// A key and a value.
type Entry<'a> = (&'a [u8], &'a [u8]);

pub(super) fn misfit() -> Error {
    Error::data("the saved state does not have the form that its operator expects")
}

impl<'a> Restoring<'a> {
    /// Whether a table is to be read into memory now. Small ones are, up to an allowance for all, since that takes
    /// a moment and spares every later lookup on disk.
    pub fn loads(&self, table: &DiskTable) -> bool {
        if !table.has_cold() || table.cold_bytes() > self.bytes_to_load.get() {
            return false;
        }
        self.bytes_to_load.set(self.bytes_to_load.get() - table.cold_bytes());
        true
    }

    /// Visits the entries of a table a piece at a time, in the order in which they were saved.
    fn pieces(&self, table: u8, visit: &mut dyn FnMut(&[Entry<'a>]) -> Result<()>) -> Result<()> {
        let mut piece = Vec::new();
        for mut rest in self.parts.iter().copied() {
            while !rest.is_empty() {
                let (of, entry): (u8, Entry);
                ((of, entry), rest) = postcard::take_from_bytes(rest).map_err(|_| misfit())?;
                piece.extend((of == table).then_some(entry));
                if piece.len() == PIECE {
                    visit(&std::mem::take(&mut piece))?;
                }
            }
        }
        visit(&piece)
    }

    /// Which rows are this worker's, by their columns `keys`.
    fn own(&self, batch: &Batch, keys: &[usize]) -> impl Iterator<Item = usize> {
        let owners = owners(batch, keys, self.place.workers);
        (0..batch.len).filter(move |&row| owners[row] == self.place.index)
    }

    /// Gives this worker's entries to `take`.
    pub fn entries<T: DeserializeOwned>(
        &self,
        table: u8,
        mut take: impl FnMut(&[u8], T) -> Result<()>,
    ) -> Result<()> {
        self.encoded_entries(table, &mut |key, value| take(key, decode(value)?))
    }

    pub fn encoded_entries(
        &self,
        table: u8,
        take: &mut dyn FnMut(&'a [u8], &'a [u8]) -> Result<()>,
    ) -> Result<()> {
        let Inlet { types, keys, .. } = &self.inlets[0];
        let types: Vec<_> = keys.iter().map(|&key| types[key].clone()).collect();
        let columns: Vec<_> = (0..keys.len()).collect();
        self.pieces(table, &mut |piece| {
            let keys = unpack(&types, piece.iter().map(|(key, _)| *key))?;
            self.own(&keys, &columns).try_for_each(|row| take(piece[row].0, piece[row].1))
        })
    }

    /// The value that each worker saved.
    pub fn common<T: DeserializeOwned>(&self, table: u8) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.pieces(table, &mut |piece| {
            piece.iter().try_for_each(|(_, value)| decode(value).map(|value| values.push(value)))
        })?;
        Ok(values)
    }

    /// This worker's rows. They have the columns of `input`, and then `numbers` BIGINTs.
    pub fn rows(&self, table: u8, input: Side, numbers: usize) -> Result<Vec<Batch>> {
        let (Inlet { types, keys, .. }, mut batches) = (&self.inlets[input], Vec::new());
        let types = [types.clone(), vec![DataType::BigInt; numbers]].concat();
        self.pieces(table, &mut |piece| {
            let all = unpack(&types, piece.iter().map(|(key, _)| *key))?;
            let own: Vec<_> = self.own(&all, keys).map(|row| row as u32).collect();
            let beside = own.iter().map(|&row| decode(piece[row as usize].1));
            let batch = with_beside(all.take(&own), beside.collect::<Result<_>>()?);
            batches.extend((batch.len > 0).then(|| batch.compacted()));
            Ok(())
        })?;
        Ok(batches)
    }
}
