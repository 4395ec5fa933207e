//! Functions that are given many rows at once: on Arrow batches, or by calls that overlap.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::{ArrayRef, RecordBatch};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Function;
use super::functions::arguments;
use crate::error::BoxError;
use crate::expr::user::{Accumulate, Accumulator, Body, Compute, ComputeAll, Types};
use crate::expr::user_state::SavedState;
use crate::types::{Batch, Blob, Column, Field, Value, arrow, bridge, import};

/// So many rows of a group are gathered before they are folded into its state.
const FOLDED_ROWS: usize = 4096;

/// An aggregate whose state is bytes, and which takes its rows as Arrow batches: see [`Function::aggregate_on_batches`].
/// It suits one that is written in another language. On updating input, a group that changes is added up anew.
pub trait BatchAggregate: Send + Sync + 'static {
    /// The state for the rows of all `states`, of which there may be none, and for `rows`.
    fn fold(&self, states: &[&[u8]], rows: &RecordBatch) -> Result<Vec<u8>, BoxError>;

    /// An array of the one value for a state.
    fn result(&self, state: &[u8]) -> Result<ArrayRef, BoxError>;

    /// Whether [`fold`](Self::fold) takes several states. If not, a group's rows are kept until its value is wanted.
    fn merges(&self) -> bool {
        true
    }
}

impl Function {
    /// One that is given a batch with a column for each argument, NULLs included, and gives an array of as many values.
    /// It may be called on rows whose result is not needed, and again on parts of a batch on which it has failed.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use plimsoll::arrow_array::{ArrayRef, RecordBatch, cast::AsArray, types::Int64Type};
    /// use plimsoll::{Function, Session};
    ///
    /// let double = |rows: &RecordBatch| {
    ///     Ok(Arc::new(rows.column(0).as_primitive::<Int64Type>().unary::<_, Int64Type>(|n| 2 * n)) as ArrayRef)
    /// };
    /// let mut session = Session::new();
    /// session.register_function("twice", Function::scalar_on_batches("BIGINT", "BIGINT", double))?;
    /// let rows = session.query("SELECT twice(n) FROM (VALUES 1, 2) AS t (n)")?.final_table()?;
    /// assert_eq!(format!("{rows:?}"), "[[2], [4]]");
    /// # Ok::<(), plimsoll::Error>(())
    /// ```
    pub fn scalar_on_batches(
        parameters: &str,
        result: &str,
        body: impl Fn(&RecordBatch) -> Result<ArrayRef, BoxError> + Send + Sync + 'static,
    ) -> Function {
        Function::of_batches(parameters, result.to_owned(), Body::Scalar, on_arrow(body))
    }

    /// Likewise a table function, whose array has a list of structs with these `columns` for each row.
    pub fn table_on_batches(
        parameters: &str,
        columns: &str,
        body: impl Fn(&RecordBatch) -> Result<ArrayRef, BoxError> + Send + Sync + 'static,
    ) -> Function {
        Function::of_batches(
            parameters,
            format!("ARRAY<ROW({columns})>"),
            Body::Table,
            on_arrow(body),
        )
    }

    /// An aggregate that is given the arguments of a group's rows in batches, NULLs included.
    pub fn aggregate_on_batches(
        parameters: &str,
        result: &str,
        aggregate: impl BatchAggregate,
    ) -> Function {
        Function::new(
            parameters,
            result.to_owned(),
            Body::Aggregate(Arc::new(Folding(Arc::new(aggregate)))),
        )
    }

    /// A scalar function whose calls overlap: each worker polls up to `most_at_once` of their futures, and the rows keep their
    /// order. A future that needs a runtime, as tokio's sockets do, must be spawned on that, and `body` then awaits its handle.
    pub fn asynchronous<A, F>(
        parameters: &str,
        result: &str,
        most_at_once: usize,
        body: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Function
    where
        A: DeserializeOwned,
        F: Future<Output: Serialize>,
    {
        let compute = move |rows: &Batch, types: &Types| {
            let call = async |row: usize| -> Result<Value, BoxError> {
                let result = match arguments(&Value::List(rows.row(row).into()), types)? {
                    Some(arguments) => Some(body(arguments).await),
                    None => None,
                };
                Ok(bridge::to_value(&result, &types.output, &types.zone)?)
            };
            let calls = futures_util::stream::iter(0..rows.len).map(|row| {
                let call = call(row);
                async move { (row, call.await) }
            });
            let mut values = vec![Value::Null; rows.len];
            let mut results = std::pin::pin!(calls.buffer_unordered(most_at_once.max(1)));
            while let Some((row, value)) = futures_executor::block_on(results.next()) {
                values[row] = value?;
            }
            Ok(Column::from_values(&types.output, values))
        };
        Function::of_batches(parameters, result.to_owned(), Body::Scalar, Arc::new(compute))
    }

    /// Has each worker call a [scalar](Self::scalar) or [table](Self::table) function on up to this many threads. That is
    /// for one that mostly waits, as for a server. It changes no other function.
    pub fn on_threads(mut self, threads: usize) -> Function {
        if let (Body::Scalar(compute) | Body::Table(compute), None) = (&self.body, &self.on_batches)
        {
            let compute = Arc::clone(compute);
            self.on_batches =
                Some(Arc::new(move |rows, types| in_parallel(&*compute, rows, types, threads)));
        }
        self
    }

    fn of_batches(
        parameters: &str,
        result: String,
        kind: fn(Arc<Compute>) -> Body,
        all: Arc<ComputeAll>,
    ) -> Function {
        let on_batches = Some(Arc::clone(&all));
        let one = move |row: &Value, types: &Types| {
            Ok(all(&Batch::from_rows(&types.parameter_types(), &[row.list()]), types)?.value(0))
        };
        let mut function = Function::new(parameters, result, kind(Arc::new(one)));
        function.on_batches = on_batches;
        function
    }
}

fn on_arrow(
    body: impl Fn(&RecordBatch) -> Result<ArrayRef, BoxError> + Send + Sync + 'static,
) -> Arc<ComputeAll> {
    Arc::new(move |rows, types| {
        result_column(&body(&arrow::export(types.parameters(), rows)?)?, rows.len, types)
    })
}

fn result_column(array: &ArrayRef, rows: usize, types: &Types) -> Result<Column, BoxError> {
    if array.len() != rows {
        return Err(format!("it gave {} values in place of {rows}", array.len()).into());
    } else if !import::fits(array.data_type(), &types.output) {
        return Err(format!(
            "it gave an array of {}, which is no {}",
            array.data_type(),
            types.output
        )
        .into());
    }
    match import::checked(array, &Field::new("result", types.output.clone())) {
        (column, None) => Ok(column),
        (_, Some((_, misfit))) => Err(misfit.into()),
    }
}

fn in_parallel(
    compute: &Compute,
    rows: &Batch,
    types: &Types,
    threads: usize,
) -> Result<Column, BoxError> {
    let next_row = AtomicUsize::new(0);
    let work = || -> Result<Vec<(usize, Value)>, BoxError> {
        let mut values = Vec::new();
        loop {
            let row = next_row.fetch_add(1, Relaxed);
            if row >= rows.len {
                return Ok(values);
            }
            let value = compute(&Value::List(rows.row(row).into()), types);
            values.push((row, value.inspect_err(|_| next_row.store(rows.len, Relaxed))?));
        }
    };
    let mut values = vec![Value::Null; rows.len];
    std::thread::scope(|scope| {
        let mut helpers = Vec::new();
        for _ in 1..threads.min(rows.len) {
            helpers.push(std::thread::Builder::new().spawn_scoped(scope, work)?);
        }
        let joined = helpers
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        for part in [work()].into_iter().chain(joined) {
            part?.into_iter().for_each(|(row, value)| values[row] = value);
        }
        Ok::<(), BoxError>(())
    })?;
    Ok(Column::from_values(&types.output, values))
}

struct Folding(Arc<dyn BatchAggregate>);

impl Accumulate for Folding {
    fn retracts(&self) -> bool {
        false
    }

    fn start(&self, saved: Option<&SavedState>) -> Result<Box<dyn Accumulator>, BoxError> {
        let group = saved.map(SavedState::read).transpose()?.unwrap_or_default();
        Ok(Box::new(Folded { aggregate: Arc::clone(&self.0), group: RefCell::new(group) }))
    }
}

#[derive(Clone)]
struct Folded {
    aggregate: Arc<dyn BatchAggregate>,
    /// Asking for its value folds it.
    group: RefCell<Group>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Group {
    states: Vec<Blob>,
    /// Those that no state has yet, each a ROW.
    rows: Vec<Value>,
}

impl Group {
    fn fold(&mut self, aggregate: &dyn BatchAggregate, types: &Types) -> Result<(), BoxError> {
        if self.states.len() == 1 && self.rows.is_empty() {
            return Ok(());
        }
        let rows = Batch::from_rows(
            &types.parameter_types(),
            &Vec::from_iter(self.rows.iter().map(Value::list)),
        );
        let states = Vec::from_iter(self.states.iter().map(|state| &state.0[..]));
        let state = aggregate.fold(&states, &arrow::export(types.parameters(), &rows)?)?;
        *self = Group { states: vec![Blob(state)], rows: Vec::new() };
        Ok(())
    }
}

impl Accumulator for Folded {
    fn add(&mut self, input: &Value, weight: i64, types: &Types) -> Result<(), BoxError> {
        let group = self.group.get_mut();
        group.rows.extend(std::iter::repeat_n(input.clone(), weight.max(0) as usize));
        // A state that grows with its rows is copied by each fold, so the folds become rarer.
        let due = FOLDED_ROWS.max(group.states.first().map_or(0, |state| state.0.len() / 16));
        if group.rows.len() >= due && self.aggregate.merges() {
            group.fold(&*self.aggregate, types)?;
        }
        Ok(())
    }

    fn merge(&mut self, other: &dyn Accumulator) {
        if let Some(other) = (other as &dyn Any).downcast_ref::<Self>() {
            let (own, other) = (self.group.get_mut(), other.group.borrow());
            own.states.extend_from_slice(&other.states);
            own.rows.extend_from_slice(&other.rows);
        }
    }

    fn value(&self, types: &Types) -> Result<Value, BoxError> {
        let mut group = self.group.borrow_mut();
        group.fold(&*self.aggregate, types)?;
        Ok(result_column(&self.aggregate.result(&group.states[0].0)?, 1, types)?.value(0))
    }

    fn save(&self) -> Result<SavedState, BoxError> {
        SavedState::of(&*self.group.borrow())
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        None
    }

    fn duplicate(&self) -> Box<dyn Accumulator> {
        Box::new(self.clone())
    }
}
