//! How the rows of a relation are dealt out to workers.

use std::rc::Rc;

use timely::dataflow::channels::pact::{Exchange, ParallelizationContract};

use super::hash::{hash_rows, owner};
use super::relation::{Change, Parcel, Relation, relay};
use super::time::ScopeTime;
use super::{Control, wire};
use crate::error::Result;
use crate::formats::TRUNCATE;
use crate::types::{Batch, Blob, Column, DataType, Value};

/// An input of a stateful operator.
#[derive(Clone)]
pub(super) struct Inlet {
    pub types: Vec<DataType>,
    /// Rows that agree in these columns meet on one worker. Without columns, that is the first.
    pub keys: Vec<usize>,
    /// The column of [`CHANGE_DETAIL`](crate::formats::CHANGE_DETAIL). A truncate goes to every worker.
    pub detail: Option<usize>,
    /// Present if batches go whole to a worker of their own process, whatever is in them.
    pub dealing: Option<Dealing>,
    /// Present if something other than our own hash says which worker has a key.
    pub owners: Option<Owners>,
}

/// Gives the worker of each row, among so many workers.
pub(crate) type Owners = Rc<dyn Fn(&Batch, usize) -> Vec<usize>>;

/// See [`Spread`](crate::connectors::Spread).
#[derive(Clone, Copy)]
pub(super) enum Dealing {
    ByOrigin,
    Evenly,
}

/// A batch with fewer rows is not worth a writer of its own.
const SMALL_BATCH: usize = 512;

impl Dealing {
    /// The place among the `workers` of its process to which a parcel goes from the worker at `own_place`. It does not
    /// depend on which worker has decoded a chunk.
    fn place_of(self, parcel: &Parcel, own_place: usize, workers: usize) -> usize {
        match (self, parcel.partition) {
            (Dealing::Evenly, _) if parcel.batch.len < SMALL_BATCH => 0,
            (Dealing::Evenly, Some(_)) => parcel.place.sequence as usize % workers,
            (Dealing::ByOrigin, Some(partition)) => partition % workers,
            (_, None) => own_place,
        }
    }
}

/// The rows of a batch that belong to one worker.
struct Share {
    worker: usize,
    rows: Batch,
}

impl Inlet {
    pub fn new(types: Vec<DataType>, keys: Vec<usize>) -> Inlet {
        Inlet { types, keys, detail: None, dealing: None, owners: None }
    }

    /// For rows that meet their equals.
    pub fn by_whole_row(types: Vec<DataType>) -> Inlet {
        let keys = (0..types.len()).collect();
        Inlet::new(types, keys)
    }

    /// Splits each parcel by the owners of its rows. [`by_address`] then takes the parts there.
    pub fn address<'s, T: ScopeTime>(
        &self,
        rows: Relation<'s, T>,
        control: &Control,
    ) -> Relation<'s, T> {
        let workers = rows.scope().peers();
        let per_process = control.workers_per_process.unwrap_or(workers);
        let (process, own_place) =
            (rows.scope().index() / per_process, rows.scope().index() % per_process);
        let (inlet, trusts_peers) = (self.clone(), control.trusts_peers);
        let logic = move |parcel: Parcel, _, parcels: &mut Vec<Parcel>| {
            if let Some(dealing) = inlet.dealing {
                let to = process * per_process + dealing.place_of(&parcel, own_place, per_process);
                return parcels.push(Parcel { to: to as u64, ..parcel });
            }
            for Share { worker, rows } in inlet.split(parcel.batch, workers) {
                let mut part = Parcel { to: worker as u64, ..Parcel::at(parcel.place, rows) };
                if worker / per_process != process {
                    let rows = std::mem::take(&mut part.batch);
                    part.encoded = Some(Blob(wire::encode(&rows, trusts_peers)));
                }
                parcels.push(part);
            }
        };
        relay(rows, Box::new(logic))
    }

    /// The rows of a parcel that has arrived with differential's `weight`.
    pub fn receive(&self, parcel: Parcel, weight: i64, control: &Control) -> Result<Batch> {
        let batch = match parcel.encoded {
            Some(bytes) => wire::decode(&bytes.0, &self.types, control.trusts_peers)?,
            None => parcel.batch,
        };
        Ok(batch.times(weight))
    }

    /// The column that says which rows are truncates, unless it is plain that none is.
    fn details<'b>(&self, batch: &'b Batch) -> Option<&'b Column> {
        let details = &batch.columns[self.detail?];
        let nulls = details.nulls().map_or(0, |nulls| nulls.null_count());
        if nulls < batch.len { Some(details) } else { None }
    }

    fn owners_of(&self, batch: &Batch, workers: usize) -> Vec<usize> {
        match &self.owners {
            Some(owners) => owners(batch, workers),
            None => owners(batch, &self.keys, workers),
        }
    }

    fn split(&self, batch: Batch, workers: usize) -> Vec<Share> {
        if workers == 1 || self.keys.is_empty() || batch.len == 0 {
            return vec![Share { worker: 0, rows: batch }];
        }
        let details = self.details(&batch);
        if details.is_none()
            && self.keys.iter().all(|&key| batch.columns[key].is_plainly_constant())
        {
            let worker = self.owners_of(&batch.slice(0, 1), workers)[0];
            return vec![Share { worker, rows: batch }];
        }
        let mut parts: Vec<Vec<u32>> =
            (0..workers).map(|_| Vec::with_capacity(batch.len * 2 / workers)).collect();
        for (row, owner) in self.owners_of(&batch, workers).into_iter().enumerate() {
            if details.is_some_and(|details| details.value(row).list() == [Value::Int(TRUNCATE)]) {
                for part in &mut parts {
                    part.push(row as u32);
                }
            } else {
                parts[owner].push(row as u32);
            }
        }
        let mut shares = Vec::new();
        for (worker, rows) in parts.iter().enumerate() {
            if !rows.is_empty() {
                shares.push(Share { worker, rows: batch.take(rows) });
            }
        }
        shares
    }
}

/// Takes each parcel to the worker that [`Inlet::address`] has named.
pub(super) fn by_address<T: ScopeTime>() -> impl ParallelizationContract<T, Vec<Change<T>>> {
    Exchange::new(|(parcel, _, _): &Change<T>| parcel.to)
}

/// The worker of each row, by the hash of `keys`.
pub(crate) fn owners(batch: &Batch, keys: &[usize], workers: usize) -> Vec<usize> {
    let hashes = hash_rows(batch, keys.iter().copied());
    hashes.into_iter().map(|hash| owner(hash, workers)).collect()
}
