//! Differential's updates, as columns: rows, each with the hash of its key, a time and a weight.

use std::cmp::Ordering;

use differential_dataflow::difference::Semigroup;
use prefetch_index::prefetch_index;

use crate::dataflow::hash::hash_rows;
use crate::types::Batch;

/// What differential adds up when it meets a row twice: a count, or the state of an aggregate.
pub(in crate::dataflow) trait Weight: Semigroup + 'static {
    /// Whether two weights are quickly seen to be equal, so that one can stand for both.
    fn is_plainly(&self, _other: &Self) -> bool {
        false
    }
}

impl Weight for i64 {
    fn is_plainly(&self, other: &Self) -> bool {
        self == other
    }
}

/// A value for each row. Most rows that are kept together have one time and the weight 1.
#[derive(Clone)]
pub(in crate::dataflow) enum PerRow<V> {
    Same(V),
    Each(Vec<V>),
}

impl<V: Clone> PerRow<V> {
    /// Keeps just one of the values if all are `equal`.
    pub fn new(mut values: Vec<V>, equal: impl Fn(&V, &V) -> bool) -> PerRow<V> {
        if !values.is_empty() && values[1..].iter().all(|value| equal(value, &values[0])) {
            PerRow::Same(values.swap_remove(0))
        } else {
            PerRow::Each(values)
        }
    }

    #[inline]
    pub fn get(&self, row: usize) -> &V {
        match self {
            PerRow::Same(value) => value,
            PerRow::Each(values) => &values[row],
        }
    }

    /// The values of the picked rows, where `sums` replace some.
    fn gather(
        sources: &[&PerRow<V>],
        picks: &[Pick],
        sums: Vec<Sum<V>>,
        equal: impl Fn(&V, &V) -> bool,
    ) -> PerRow<V> {
        if let PerRow::Same(first) = sources[0]
            && sums.is_empty()
            && sources.iter().all(|it| matches!(it, PerRow::Same(other) if equal(other, first)))
        {
            return PerRow::Same(first.clone());
        }
        let mut values: Vec<_> =
            picks.iter().map(|&(source, row)| sources[source].get(row).clone()).collect();
        for sum in sums {
            values[sum.pick] = sum.weight;
        }
        PerRow::new(values, equal)
    }
}

/// The number of a source and of a row in it. It is a tuple since Arrow's `interleave` takes those.
pub(super) type Pick = (usize, usize);

/// The weight of a picked row that was added up from several.
struct Sum<W> {
    pick: usize,
    weight: W,
}

#[derive(Clone)]
pub(in crate::dataflow) struct Updates<T, W> {
    /// It has no weights and no marks of its own.
    pub rows: Batch,
    pub key_hashes: Vec<u64>,
    /// The hashes of the whole rows, by which equal rows come to lie side by side. None for rows that are never
    /// retracted: those stay in the order of their arrival, and equal ones are not added up.
    pub row_hashes: Option<Vec<u64>>,
    pub times: PerRow<T>,
    pub weights: PerRow<W>,
}

impl<T: Copy + Ord> Updates<T, i64> {
    /// The changes of a batch, all at one time.
    pub fn of_changes(batch: Batch, key_hashes: Vec<u64>, time: T) -> Self {
        let weights = PerRow::of_batch(&batch);
        Updates::new(batch, key_hashes, PerRow::Same(time), weights)
    }
}

impl PerRow<i64> {
    pub fn of_batch(batch: &Batch) -> PerRow<i64> {
        match &batch.weights {
            Some(weights) => PerRow::Each(weights.to_vec()),
            None => PerRow::Same(1),
        }
    }
}

impl<T: Copy + Ord, W: Weight> Updates<T, W> {
    pub fn new(rows: Batch, key_hashes: Vec<u64>, times: PerRow<T>, weights: PerRow<W>) -> Self {
        let row_hashes = Some(hash_rows(&rows, 0..rows.columns.len()));
        let rows = Batch::new(rows.columns, rows.len);
        Updates { rows, key_hashes, row_hashes, times, weights }
    }

    pub fn len(&self) -> usize {
        self.key_hashes.len()
    }

    /// Asks memory for an update that will soon be read.
    #[inline]
    pub fn prefetch(&self, row: usize) {
        self.rows.columns.iter().for_each(|column| column.prefetch(row));
        prefetch_index(&self.key_hashes, row + 1);
        if let PerRow::Each(weights) = &self.weights {
            prefetch_index(weights, row);
        }
        if let Some(hashes) = &self.row_hashes {
            prefetch_index(hashes, row);
        }
    }

    /// The order of two rows whose keys have the same hash. Rows without hashes are all equal in it.
    #[inline]
    pub fn compare_rows(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        let (Some(hashes), Some(other_hashes)) = (&self.row_hashes, &other.row_hashes) else {
            return Ordering::Equal;
        };
        let by_hash = hashes[row].cmp(&other_hashes[other_row]);
        by_hash.then_with(|| self.rows.compare_rows(row, &other.rows, other_row))
    }

    /// Likewise, and then by time. Updates that are equal in this order are added up, if rows have hashes.
    #[inline]
    pub fn compare_updates(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        let by_row = self.compare_rows(row, other, other_row);
        by_row.then_with(|| self.times.get(row).cmp(other.times.get(other_row)))
    }
}

/// Rows of several [`Updates`], in the order in which they are to be put together.
pub(super) struct Selection<W> {
    picks: Vec<Pick>,
    sums: Vec<Sum<W>>,
}

impl<W: Weight> Selection<W> {
    pub fn with_capacity(rows: usize) -> Self {
        Selection { picks: Vec::with_capacity(rows), sums: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.picks.len()
    }

    #[inline]
    pub fn push(&mut self, pick: Pick) {
        self.picks.push(pick);
    }

    /// Takes a row with the weight that it and its equals add up to, unless they cancel.
    pub fn push_sum(&mut self, pick: Pick, weight: W) {
        if !weight.is_zero() {
            self.sums.push(Sum { pick: self.picks.len(), weight });
            self.picks.push(pick);
        }
    }

    /// Copies the rows out of their sources, a column at a time.
    pub fn gather<T: Copy + Ord>(self, sources: &[&Updates<T, W>]) -> Updates<T, W> {
        let picks = &self.picks[..];
        let hashes = |of: Vec<&[u64]>| picks.iter().map(|&(source, row)| of[source][row]).collect();
        let batches: Vec<_> = sources.iter().map(|source| &source.rows).collect();
        let row_hashes: Option<Vec<_>> =
            sources.iter().map(|it| it.row_hashes.as_deref()).collect();
        let times: Vec<_> = sources.iter().map(|source| &source.times).collect();
        let weights: Vec<_> = sources.iter().map(|source| &source.weights).collect();
        Updates {
            rows: Batch::interleave(&batches, picks, 0..batches[0].columns.len()),
            key_hashes: hashes(sources.iter().map(|source| &source.key_hashes[..]).collect()),
            row_hashes: row_hashes.map(hashes),
            times: PerRow::gather(&times, picks, Vec::new(), T::eq),
            weights: PerRow::gather(&weights, picks, self.sums, W::is_plainly),
        }
    }
}
