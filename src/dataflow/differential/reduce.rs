//! Differential's `reduce` on our chunks.
//!
//! Differential works out at which times each key must be looked at again. It knows a key by its hash and a row by
//! a number, and the [`Backend`] translates between those and our rows, some thousands of keys at a time.

use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::consolidation::{consolidate_from, consolidate_updates};
use differential_dataflow::operators::int_proxy::{
    KeyPosition, ProxyReduceBackend, ProxyReduceTactic, ReduceInstance, ReduceWindow,
};
use differential_dataflow::operators::reduce::reduce_with_tactic;
use differential_dataflow::trace::Description;
use differential_dataflow::trace::chunk::{ChunkBatch, settle_all};

use super::arrange::{Arranged, arrange_by, changes_of};
use crate::dataflow::Control;
use crate::dataflow::arrangement::{
    Chunk, PerRow, Position, Run, Runs, Storage, Updates, Weight, sort_into_chunks,
};
use crate::dataflow::exchange::Inlet;
use crate::dataflow::operator::PIECE;
use crate::dataflow::relation::Relation;
use crate::dataflow::state::Keys;
use crate::dataflow::time::ScopeTime;
use crate::error::Result;
use crate::types::{Batch, DataType, Rows};

/// Says which rows a key should have, given those that it has in the input.
pub(super) trait Reducer<W> {
    /// The form in which it wants to see rows. Different rows must have different bytes.
    fn encode(&self, rows: &Batch) -> Rows {
        rows.pack()
    }

    /// `inputs` are in no order. Calls `emit` with each packed row of the result and its count.
    fn reduce(&self, inputs: &mut [(&[u8], &W)], emit: &mut dyn FnMut(&[u8], i64)) -> Result<()>;
}

pub(super) struct Reduction<W> {
    /// The columns by which the input is arranged.
    pub keys: Vec<usize>,
    pub result_types: Vec<DataType>,
    pub reducer: Box<dyn Reducer<W>>,
}

pub(super) fn reduce<'s, T: ScopeTime, W: Weight>(
    input: Arranged<'s, T, W>,
    reduction: Reduction<W>,
    control: &Arc<Control>,
) -> Relation<'s, T> {
    let backend = Backend {
        reduction,
        control: Arc::clone(control),
        hashes: Vec::new(),
        inputs: Keys::default(),
        key_of_input: Vec::new(),
        results: Keys::default(),
        chunks: Vec::new(),
    };
    changes_of(reduce_with_tactic(input, "Reduce", ProxyReduceTactic::new(backend)))
}

/// Each row once.
pub(super) fn distinct<'s, T: ScopeTime>(
    rows: Relation<'s, T>,
    types: Vec<DataType>,
    control: &Arc<Control>,
) -> Relation<'s, T> {
    struct Once;

    impl Reducer<i64> for Once {
        fn reduce(
            &self,
            inputs: &mut [(&[u8], &i64)],
            emit: &mut dyn FnMut(&[u8], i64),
        ) -> Result<()> {
            for &(row, &count) in &*inputs {
                if count > 0 {
                    emit(row, 1);
                }
            }
            Ok(())
        }
    }

    let inlet = Inlet::by_whole_row(types.clone());
    let reduction =
        Reduction { keys: inlet.keys.clone(), result_types: types, reducer: Box::new(Once) };
    reduce(arrange_by(rows, inlet, control), reduction, control)
}

struct Backend<T, W> {
    reduction: Reduction<W>,
    control: Arc<Control>,
    /// The hashes of all the keys to look at in this round, in order.
    hashes: Vec<u64>,
    /// The numbers of the input rows in the window, and for each the number of its key.
    inputs: Keys,
    key_of_input: Vec<u32>,
    /// The numbers of the result rows in the window.
    results: Keys,
    /// The changes of the result in this round so far.
    chunks: Vec<Chunk<T, i64>>,
}

/// The updates of some keys in a trace, with the hash of each.
struct Found {
    positions: Vec<Position>,
    hashes: Vec<u64>,
    rows: Batch,
}

impl Found {
    fn new<T: ScopeTime, W: Weight>(runs: &Runs<T, W>, hashes: &[u64]) -> Option<Found> {
        let located = runs.locate(hashes);
        let (mut positions, mut of_positions) = (Vec::new(), Vec::new());
        for (number, &hash) in hashes.iter().enumerate() {
            positions.extend(located.of(number).iter().flat_map(|&first| runs.all_of_hash(first)));
            of_positions.resize(positions.len(), hash);
        }
        let rows = runs.gather(&positions, 0..runs.at(*positions.first()?).rows.columns.len());
        Some(Found { positions, hashes: of_positions, rows })
    }
}

type Instance<'a, T, W> = ReduceInstance<'a, T, Run<T, W>, Run<T, i64>>;
type Window<T, W> = ReduceWindow<T, W, i64, u64, u32, u32>;

impl<T: ScopeTime, W: Weight> Backend<T, W> {
    fn present_inputs(
        &mut self,
        instance: &Instance<T, W>,
        hashes: &[u64],
        window: &mut Window<T, W>,
    ) {
        let runs = Runs([instance.source_batches, instance.input_batches].concat());
        let Some(found) = Found::new(&runs, hashes) else { return };
        let Reduction { keys, reducer, .. } = &self.reduction;
        self.inputs = Keys::with_capacity(found.rows.len);
        let ids = self.inputs.intern_all(&reducer.encode(&found.rows));
        let key_ids = if keys.len() == found.rows.columns.len() {
            ids.clone()
        } else {
            Keys::with_capacity(hashes.len()).intern_all(&found.rows.pack_columns(keys))
        };
        self.key_of_input.resize(self.inputs.slots(), 0);
        for (number, &position) in found.positions.iter().enumerate() {
            let (hash, id) = (found.hashes[number], ids[number]);
            self.key_of_input[id as usize] = key_ids[number];
            let mut time = runs.time(position);
            if position.run as usize >= instance.source_batches.len() {
                window.seeds.push((hash, time));
            }
            time.advance_by(instance.lower);
            window.input.push(((hash, id), time, runs.weight(position).clone()));
        }
        window.seeds.sort_unstable();
        window.seeds.dedup();
        consolidate_updates(&mut window.input);
    }

    fn present_results(
        &mut self,
        instance: &Instance<T, W>,
        hashes: &[u64],
        window: &mut Window<T, W>,
    ) {
        self.results = Keys::with_capacity(hashes.len());
        let runs = Runs(instance.output_batches.to_vec());
        let Some(found) = Found::new(&runs, hashes) else { return };
        let ids = self.results.intern_all(&found.rows.pack());
        for ((position, hash), id) in found.positions.into_iter().zip(found.hashes).zip(ids) {
            let mut time = runs.time(position);
            time.advance_by(instance.lower);
            window.output.push(((hash, id), time, *runs.weight(position)));
        }
        consolidate_updates(&mut window.output);
    }
}

impl<T: ScopeTime, W: Weight> ProxyReduceBackend<T, Run<T, W>, Run<T, i64>> for Backend<T, W> {
    type Key = u64;
    type VIn = u32;
    type VOut = u32;
    type RIn = W;
    type ROut = i64;

    fn begin(&mut self, _: Description<T>) {}

    fn next_window(
        &mut self,
        instance: &Instance<T, W>,
        changed: &[u64],
        from: &mut KeyPosition<u64>,
        window: &mut Window<T, W>,
    ) {
        let start = match *from {
            KeyPosition::At(hash) => self.hashes.partition_point(|&other| other < hash),
            KeyPosition::Start | KeyPosition::End => {
                self.hashes = changed.to_vec();
                for chunk in instance.input_batches.iter().flat_map(|run| &run.chunks) {
                    self.hashes.extend(&chunk.updates().key_hashes);
                }
                self.hashes.sort();
                self.hashes.dedup();
                0
            }
        };
        let end = self.hashes.len().min(start + PIECE);
        *from = self.hashes.get(end).map_or(KeyPosition::End, |&next| KeyPosition::At(next));
        let hashes = self.hashes[start..end].to_vec();
        self.present_inputs(instance, &hashes, window);
        self.present_results(instance, &hashes, window);
    }

    fn reduce_corrections(
        &mut self,
        _hashes: &[u64],
        input_ends: &[usize],
        inputs: &[(u32, W)],
        result_ends: &[usize],
        results: &[(u32, i64)],
    ) -> (Vec<(u32, i64)>, Vec<usize>) {
        let (mut corrections, mut ends) = (Vec::new(), Vec::new());
        let (mut input_start, mut result_start) = (0, 0);
        let (mut of_hash, mut of_key) = (Vec::new(), Vec::new());
        for (&input_end, &result_end) in input_ends.iter().zip(result_ends) {
            let start = corrections.len();
            // Several keys may have this hash.
            let key = |input: &&(u32, W)| self.key_of_input[input.0 as usize];
            of_hash.clear();
            of_hash.extend(&inputs[input_start..input_end]);
            of_hash.sort_unstable_by_key(key);
            for same_key in of_hash.chunk_by(|a, b| key(a) == key(b)) {
                of_key.clear();
                of_key.extend(same_key.iter().map(|(id, weight)| (self.inputs.key(*id), weight)));
                let mut emit =
                    |row: &[u8], count| corrections.push((self.results.intern(row), count));
                self.control.or_fail(self.reduction.reducer.reduce(&mut of_key, &mut emit));
            }
            corrections
                .extend(results[result_start..result_end].iter().map(|&(id, count)| (id, -count)));
            consolidate_from(&mut corrections, start);
            ends.push(corrections.len());
            input_start = input_end;
            result_start = result_end;
        }
        (corrections, ends)
    }

    fn emit(&mut self, records: &[((u64, u32), T, i64)]) {
        let rows = records.iter().map(|&((_, id), _, _)| self.results.key(id));
        let updates = Updates::new(
            Batch::unpack(&self.reduction.result_types, rows),
            records.iter().map(|&((hash, _), _, _)| hash).collect(),
            PerRow::new(records.iter().map(|&(_, time, _)| time).collect(), T::eq),
            PerRow::new(records.iter().map(|&(_, _, count)| count).collect(), i64::eq),
        );
        self.chunks.extend(sort_into_chunks(&[updates], Storage::Kept));
    }

    fn finish(&mut self) -> Option<Run<T, i64>> {
        (self.hashes, self.inputs, self.results) = Default::default();
        let chunks = settle_all(std::mem::take(&mut self.chunks));
        if chunks.is_empty() { None } else { Some(Rc::new(ChunkBatch::new(chunks))) }
    }
}
