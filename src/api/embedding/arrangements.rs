//! A program's arrangements as tables of an embedded query, and a query's result as an arrangement.

use std::rc::Rc;
use std::sync::{Arc, mpsc};

use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use differential_dataflow::trace::cursor::cursor_list;
use differential_dataflow::trace::implementations::ValSpine;
use differential_dataflow::trace::{Cursor, TraceReader};
use differential_dataflow::{ExchangeData, Hashable};
use timely::dataflow::operators::vec::Map;
use timely::progress::frontier::AntichainRef;

use super::{Collection, Embedding, Health, from_batches, to_batches};
use crate::api::Table;
use crate::api::declare::{Backing, RowType, declare};
use crate::connectors::{CachePolicy, Fetcher, Lookup, LookupRequest, Source};
use crate::dataflow::embedding::{LocalLookup, Timed};
use crate::error::{Error, Result};
use crate::plan::Asking;
use crate::types::{Batch, Value};

type Trace<K, V> = TraceAgent<ValSpine<K, V, u64, isize>>;

/// What differential's `arrange_by_key` gives, or the `import` of its trace into another dataflow.
pub type Arrangement<'s, K, V> = Arranged<'s, Trace<K, V>>;

/// An arrangement that has been made a table.
pub(super) struct ArrangedTable<'s> {
    pub lookup: Arc<dyn Lookup>,
    /// It has no rows, and moves with the arrangement. A join that waits for it finds the trace complete.
    pub progress: Timed<'s>,
    pub open: Box<Opener>,
}

type Opener = dyn Fn(&Asking) -> Result<LocalLookup>;

/// Tells the planner that a table can be asked.
struct CanBeAsked;

impl Lookup for CanBeAsked {
    fn cache(&self) -> Option<CachePolicy> {
        None
    }

    fn open(&self, _: LookupRequest) -> Box<dyn Fetcher> {
        unreachable!("a trace belongs to one worker, so its embedding opens it")
    }
}

impl<'s> Embedding<'s> {
    /// Makes an arrangement a table, whose first `key_columns` columns are those of a key, and the others those of a value.
    ///
    /// A lookup join (`FOR SYSTEM_TIME AS OF` processing time) on the key finds each row's partners in the arrangement itself,
    /// as it is at the row's timestamp, and keeps no copy. For any other use the table is its collection.
    pub fn add_arrangement<K: ExchangeData + Hashable, V: ExchangeData>(
        &mut self,
        name: &str,
        columns: &str,
        key_columns: usize,
        arrangement: Arrangement<'s, K, V>,
    ) -> Result<()> {
        let lookup: Arc<dyn Lookup> = Arc::new(CanBeAsked);
        let source: Arc<dyn Source> =
            Arc::new(Collection { is_updating: true, lookup: Some(Arc::clone(&lookup)) });
        declare(&mut self.catalog, name, columns, |row_type| {
            let pair = Rc::new(PairType::of(&row_type, key_columns)?);
            pair.key.check::<K>("its keys")?;

            let (own_pair, rows) = (Rc::clone(&pair), arrangement.clone().as_vecs::<K, V>());
            let values = move |(key, value): &(K, V)| own_pair.row(key, value);
            let batches = to_batches(rows, values, row_type.types(), Arc::clone(&self.control));
            self.tables.push((Arc::clone(&source), batches));

            let (progress, trace) = (arrangement.stream.flat_map(|_| None), arrangement.trace);
            let open = Box::new(move |asking: &Asking| open(trace.clone(), &pair, asking));
            self.arrangements.push(ArrangedTable { lookup, progress, open });
            Ok(Backing::Source(source))
        })
    }

    /// Builds a query, and arranges its result by its first `key_columns` columns, for any number of operators and dataflows to share.
    pub fn arrange<K: ExchangeData + Hashable, V: ExchangeData>(
        &self,
        query: impl Into<Table>,
        key_columns: usize,
    ) -> Result<(Arrangement<'s, K, V>, Health)> {
        let (plan, row_type) = self.plan(query.into())?;
        let pair = PairType::of(&row_type, key_columns)?;
        pair.key.check::<K>("the query's keys")?;
        pair.value.check::<V>("the query's values")?;
        let (batches, health) = self.render(plan)?;
        let convert = move |row: Vec<Value>| {
            let (key, value) = row.split_at(key_columns);
            Ok((pair.key.own(key)?, pair.value.own(value)?))
        };
        Ok((from_batches(batches, convert, Arc::clone(&self.control)).arrange_by_key(), health))
    }
}

/// The columns of a table, as those of a key and those of a value.
struct PairType {
    key: RowType,
    value: RowType,
}

impl PairType {
    fn of(whole: &RowType, key_columns: usize) -> Result<PairType> {
        let columns = whole.fields.len();
        if key_columns == 0 || key_columns > columns {
            return Err(Error::sql(format!(
                "a key has 1 to {columns} columns here, not {key_columns}"
            )));
        }
        let (key, value) = whole.fields.split_at(key_columns);
        let part = |fields: &[_]| RowType::new(&whole.table, fields.into(), &whole.zone);
        Ok(PairType { key: part(key), value: part(value) })
    }

    fn row(
        &self,
        key: &impl serde::Serialize,
        value: &impl serde::Serialize,
    ) -> Result<Vec<Value>> {
        let mut row = self.key.value(key)?.list().to_vec();
        if !self.value.fields.is_empty() {
            row.extend_from_slice(self.value.value(value)?.list());
        }
        Ok(row)
    }
}

/// Makes the keys of an arrangement from the questions of one join.
#[derive(Clone)]
struct KeyReader {
    pair: Rc<PairType>,
    /// For each column of a key, the column of a question that has it.
    places: Vec<usize>,
}

impl KeyReader {
    /// None for values that no `K` can hold, such as a NULL or a negative number. Those have no partner.
    fn key<K: ExchangeData>(&self, questions: &Batch, row: usize) -> Option<K> {
        let values = self.places.iter().map(|&place| questions.columns[place].value(row));
        self.pair.key.own(&Vec::from_iter(values)).ok()
    }
}

fn open<K: ExchangeData + Hashable, V: ExchangeData>(
    mut trace: Trace<K, V>,
    pair: &Rc<PairType>,
    asking: &Asking,
) -> Result<LocalLookup> {
    let mut places = Vec::new();
    for (column, field) in pair.key.fields.iter().enumerate() {
        let Some(place) = asking.table_keys.iter().position(|&asked| asked == column) else {
            return Err(Error::sql(format!(
                "a lookup in table `{}` needs an equality with `{}`, by which it is arranged",
                pair.key.table, field.name
            ))
            .help("or leave out FOR SYSTEM_TIME, to join with a copy of its rows"));
        };
        places.push(place);
    }
    // The trace is always read whole, so its batches may merge at any time.
    trace.set_physical_compaction(AntichainRef::new(&[]));
    let keys = KeyReader { pair: Rc::clone(pair), places };
    let (own_keys, left_keys) = (keys.clone(), asking.left_keys.clone());
    let owners = move |rows: &Batch, workers: usize| {
        let questions = rows.select(&left_keys);
        // This is how timely's exchange has dealt out the arrangement's keys.
        let owner = |key: K| (key.hashed().into() % workers as u64) as usize;
        (0..rows.len).map(|row| own_keys.key(&questions, row).map_or(0, owner)).collect()
    };
    let fetcher = TraceFetcher { trace, keys, columns: asking.columns.clone(), now: 0 };
    Ok(LocalLookup { fetcher: Box::new(fetcher), owners: Rc::new(owners) })
}

/// Answers from this worker's share of an arrangement.
struct TraceFetcher<K: ExchangeData, V: ExchangeData> {
    trace: Trace<K, V>,
    keys: KeyReader,
    /// The table's columns that an answer has.
    columns: Vec<usize>,
    now: u64,
}

impl<K: ExchangeData, V: ExchangeData> Fetcher for TraceFetcher<K, V> {
    fn ask(&mut self, questions: Batch) -> Result<mpsc::Receiver<Result<Batch>>> {
        let mut keys: Vec<K> =
            (0..questions.len).filter_map(|row| self.keys.key(&questions, row)).collect();
        keys.sort();
        keys.dedup();
        let batches = self.trace.batches_through(AntichainRef::new(&[])).unwrap_or_default();
        let ((mut cursor, storage), pair, mut rows) =
            (cursor_list(batches), &self.keys.pair, Vec::new());
        for key in &keys {
            cursor.seek_key(&storage, key);
            if cursor.get_key(&storage) != Some(key) {
                continue;
            }
            while let Some(value) = cursor.get_val(&storage) {
                let mut copies = 0;
                cursor.map_times(&storage, |time, difference| {
                    if *time <= self.now {
                        copies += *difference;
                    }
                });
                for _ in 0..copies {
                    rows.push(pair.row(key, value)?);
                }
                cursor.step_val(&storage);
            }
        }
        let types = [pair.key.types(), pair.value.types()].concat();
        let whole = Batch::from_rows(&types, &rows.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let (answer, answered) = mpsc::channel();
        answer
            .send(Ok(crate::connectors::select(&whole, &self.columns)))
            .expect("the other end is here");
        Ok(answered)
    }

    fn advance_to(&mut self, now: i64) {
        self.now = now as u64;
        if self.trace.get_logical_compaction().less_than(&self.now) {
            self.trace.set_logical_compaction(AntichainRef::new(&[self.now]));
        }
    }
}
