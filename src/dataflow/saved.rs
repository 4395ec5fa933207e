//! State as keyed rows, the form in which it is saved.
//!
//! An operator writes entries of a key and a value, in numbered tables. When it is restored, each
//! worker reads what all have written, and keeps the entries whose rows would be sent to it. So the
//! number of workers may change. Values are in postcard's form, which has no names: the fields and
//! variants of a saved type are part of the format, and `docs/checkpoints.md` says how to change that.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::exchange::{Inlet, owners};
use super::operator::PIECE;
use crate::error::{Error, Result};
use crate::plan::Side;
use crate::types::{Batch, DataType, Marks, NO_WATERMARK, shape_of};

/// Both are called between epochs, and `restore` only on an operator that has had no input.
pub(super) trait Durable {
    fn save(&self, out: &mut Saving);

    fn restore(&mut self, from: &Restoring) -> Result<()>;
}

/// The value of an entry whose key is a whole row: its weight, and its marks.
type Beside = (i64, Option<(i64, i64)>);

#[derive(Default)]
pub(super) struct Saving {
    bytes: Vec<u8>,
    value: Vec<u8>,
    failure: Option<Error>,
}

impl Saving {
    /// `key` is the packed columns by which the operator's input is routed.
    pub fn entry(&mut self, table: u8, key: &[u8], value: &impl Serialize) {
        self.value.clear();
        match postcard::to_extend(value, std::mem::take(&mut self.value)) {
            Ok(value) => self.value = value,
            // postcard drops the message of a value that fails to serialize, and tracing keeps it.
            Err(cause) => self.fail(match shape_of(value) {
                Err(message) => Error::data(message.to_string()),
                Ok(_) => Error::internal(cause),
            }),
        }
        self.bytes.push(table);
        for part in [key, &self.value] {
            let mut length = part.len();
            while length >= 0x80 {
                self.bytes.push(length as u8 | 0x80);
                length >>= 7;
            }
            self.bytes.push(length as u8);
            self.bytes.extend_from_slice(part);
        }
    }

    /// A value that belongs to no key.
    pub fn common(&mut self, table: u8, value: &impl Serialize) {
        self.entry(table, &[], value);
    }

    pub fn row(&mut self, table: u8, packed: &[u8], weight: i64) {
        self.entry(table, packed, &(weight, None::<(i64, i64)>));
    }

    pub fn rows<'b>(&mut self, table: u8, batches: impl IntoIterator<Item = &'b Batch>) {
        for batch in batches {
            for (row, packed) in batch.pack().iter().enumerate() {
                let marks = batch.marks.as_ref().map(|it| (it.watermarks[row], it.origins[row]));
                self.entry(table, packed, &(batch.weight(row), marks));
            }
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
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
    Error::data("its saved state does not have the form that it expects")
}

/// Puts all entries into the table with this number.
pub(super) fn renumber_table(entries: &mut [u8], table: u8) -> Result<()> {
    let mut start = 0;
    while start < entries.len() {
        entries[start] = table;
        let (_, rest) =
            postcard::take_from_bytes::<(u8, Entry)>(&entries[start..]).map_err(|_| misfit())?;
        start = entries.len() - rest.len();
    }
    Ok(())
}

fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T> {
    postcard::from_bytes(value).map_err(|_| misfit())
}

impl<'a> Restoring<'a> {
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

    fn unpack(types: &[DataType], piece: &[Entry]) -> Result<Batch> {
        let is_sound = |&(mut key, _): &Entry| {
            types.iter().all(|_| crate::types::Rows::take_checked(&mut key).is_some())
        };
        piece
            .iter()
            .all(is_sound)
            .then(|| Batch::unpack(types, piece.iter().map(|it| it.0)))
            .ok_or_else(misfit)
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
        let Inlet { types, keys, .. } = &self.inlets[0];
        let types: Vec<_> = keys.iter().map(|&key| types[key].clone()).collect();
        let columns: Vec<_> = (0..keys.len()).collect();
        self.pieces(table, &mut |piece| {
            let keys = Self::unpack(&types, piece)?;
            self.own(&keys, &columns).try_for_each(|row| take(piece[row].0, decode(piece[row].1)?))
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
            let all = Self::unpack(&types, piece)?;
            let own: Vec<_> = self.own(&all, keys).map(|row| row as u32).collect();
            let beside = own.iter().map(|&row| decode(piece[row as usize].1));
            let (weights, marks): (Vec<_>, Vec<_>) =
                beside.collect::<Result<Vec<Beside>>>()?.into_iter().unzip();
            let marks = marks.iter().any(Option::is_some).then(|| Marks {
                watermarks: marks.iter().map(|it| it.map_or(NO_WATERMARK, |it| it.0)).collect(),
                origins: marks.iter().map(|it| it.map_or(0, |it| it.1)).collect(),
            });
            let batch = Batch { marks, ..all.take(&own) }.weighted(weights);
            batches.extend((batch.len > 0).then(|| batch.compacted()));
            Ok(())
        })?;
        Ok(batches)
    }
}
