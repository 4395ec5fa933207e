//! SQL inside a program's own timely worker.

mod arrangements;

use std::collections::HashMap;
use std::sync::Arc;

use differential_dataflow::{AsCollection, VecCollection};
use serde::Serialize;
use serde::de::DeserializeOwned;
use timely::dataflow::Scope;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::ToStream;
use timely::dataflow::operators::generic::Operator as _;

use self::arrangements::ArrangedTable;
pub use self::arrangements::Arrangement;
use super::declare::{Backing, RowType, declare};
use super::{Session, Statement, Table};
use crate::catalog::Catalog;
use crate::connectors::{Lookup, Opened, Readiness, Request, Source};
use crate::dataflow::embedding::{self, Timed};
use crate::dataflow::{Control, RowFaults, Shared};
use crate::error::{Error, Result};
use crate::plan::{Asking, JobPlan, Operator, Scan};
use crate::runtime::{Metrics, metrics_of_operator};
use crate::types::{Batch, DataType, Value};

/// Runs SQL on differential collections, inside a dataflow of your own.
///
/// The dataflow's timestamps are milliseconds, and **its frontier is the watermark**: with
/// `WATERMARK FOR ts AS SOURCE_WATERMARK()`, a row is late if its `ts` is before the timestamp at which
/// it comes. `ts - INTERVAL '5' SECOND` allows it that much. The timestamp is also the processing time.
///
/// A result that waits for the watermark has the first timestamp that releases it, however the worker is stepped. So that
/// of a window has its `window_time` plus that allowance, and another query can take it up. A session may add a millisecond.
///
/// These may come later, depending on the steps: what an interval join, a temporal join or the program's own operator
/// holds, what waits for the clock at the end of the input, and a window that is fed, in the same query, by such a join,
/// a lookup, a pattern, an `OVER`, a window that fires early or late, or `APPLY_WATERMARK`.
///
/// `examples/between_operators.rs` is a whole program. Every worker must build the same queries.
pub struct Embedding<'s> {
    scope: Scope<'s, u64>,
    catalog: Catalog,
    /// Takes the faults in the rows of all its tables.
    control: Arc<Control>,
    tables: Vec<(Arc<dyn Source>, Timed<'s>)>,
    arrangements: Vec<ArrangedTable<'s>>,
}

/// Tells how an embedded query is doing on this worker.
pub struct Health {
    shared: Shared,
}

impl Health {
    /// The first error, if there has been one. Time goes on after it, but results are missing.
    pub fn check(&self) -> Result<()> {
        self.shared.control.error().cloned().map_or(Ok(()), Err)
    }

    /// What each operator has done on this worker, each after its inputs. Their time is not measured, since timely's log is
    /// the program's own.
    pub fn metrics(&self) -> Vec<Metrics> {
        self.shared
            .plan
            .nodes()
            .iter()
            .map(|node| metrics_of_operator(&self.shared, node, None))
            .collect()
    }

    /// How many rows have been dropped for being late.
    pub fn late_rows(&self) -> u64 {
        self.shared.late_rows()
    }
}

/// Stands in the catalog for a collection.
struct Collection {
    is_updating: bool,
    /// Present for an arrangement.
    lookup: Option<Arc<dyn Lookup>>,
}

impl Source for Collection {
    fn is_bounded(&self) -> bool {
        false
    }

    fn is_updating(&self) -> bool {
        self.is_updating
    }

    fn lookup(&self) -> Option<Arc<dyn Lookup>> {
        self.lookup.clone()
    }

    fn open(&self, _: &Request) -> Result<Opened> {
        Err(Error::internal("a collection was read outside its dataflow"))
    }
}

impl Session {
    /// Lets queries run in `scope`, with this session's settings, views, functions and bounded tables.
    /// There is nowhere to warn of a record of those that cannot be read, so it is an error even with
    /// `ignore-parse-errors`.
    pub fn embed<'s>(&self, scope: Scope<'s, u64>) -> Embedding<'s> {
        Embedding {
            scope,
            catalog: self.catalog.clone(),
            control: Arc::new(Control::embedded()),
            tables: Vec::new(),
            arrangements: Vec::new(),
        }
    }
}

impl<'s> Embedding<'s> {
    /// Makes a collection a table. `columns` is what stands between the parentheses of `CREATE TABLE`.
    pub fn add_table<D: Serialize + 'static>(
        &mut self,
        name: &str,
        columns: &str,
        rows: VecCollection<'s, u64, D, isize>,
    ) -> Result<()> {
        self.add(name, columns, rows, true)
    }

    /// Likewise one that never retracts, as pattern matching and interval joins need.
    pub fn add_insert_only<D: Serialize + 'static>(
        &mut self,
        name: &str,
        columns: &str,
        rows: VecCollection<'s, u64, D, isize>,
    ) -> Result<()> {
        self.add(name, columns, rows, false)
    }

    fn add<D: Serialize + 'static>(
        &mut self,
        name: &str,
        columns: &str,
        rows: VecCollection<'s, u64, D, isize>,
        is_updating: bool,
    ) -> Result<()> {
        let source: Arc<dyn Source> = Arc::new(Collection { is_updating, lookup: None });
        declare(&mut self.catalog, name, columns, |row_type| {
            let types = row_type.types();
            let values = move |row: &D| Ok(row_type.value(row)?.list().to_vec());
            let batches = to_batches(rows, values, types, Arc::clone(&self.control));
            self.tables.push((Arc::clone(&source), batches));
            Ok(Backing::Source(source))
        })
    }

    /// Builds a query, and gives its result. It fails if no row of that could be a `D`.
    pub fn query<D: DeserializeOwned + Clone + 'static>(
        &self,
        query: impl Into<Table>,
    ) -> Result<(VecCollection<'s, u64, D, isize>, Health)> {
        let (plan, row_type) = self.plan(query.into())?;
        row_type.check::<D>("the query's rows")?;
        let (batches, health) = self.render(plan)?;
        let convert = move |row: Vec<Value>| row_type.own(&row);
        Ok((from_batches(batches, convert, Arc::clone(&self.control)), health))
    }

    fn plan(&self, query: Table) -> Result<(JobPlan, RowType)> {
        let plan = Statement::parse(&query.to_string())?.plan(&mut self.catalog.clone())?;
        if plan.outputs.iter().any(|output| output.table.is_some()) {
            return Err(Error::sql("an embedded statement must be a query"));
        }
        let fields = plan.outputs[0].plan.fields.clone().into();
        let row_type = RowType::new("the result", fields, &plan.settings.zone);
        Ok((plan, row_type))
    }

    fn render(&self, plan: JobPlan) -> Result<(Timed<'s>, Health)> {
        let (mut inputs, mut lookups) = (HashMap::new(), HashMap::new());
        for node in plan.nodes() {
            let at_node = |error: Error| error.at(&node.span);
            if let Operator::Scan(scan) = &node.op {
                inputs.insert(node.id(), self.rows_of(scan).map_err(at_node)?);
            } else if let Some(asking) = Asking::of(&node)
                && let Some(table) = self.arrangement_behind(&asking.lookup)
            {
                lookups.insert(node.id(), (table.open)(&asking).map_err(at_node)?);
            }
        }
        let faults = RowFaults::new(false, plan.settings.zone.clone(), Box::new(|_| None));
        let shared = Shared::new(plan, Arc::clone(&self.control), 1, faults);
        Ok((embedding::render(&shared, self.scope, inputs, lookups), Health { shared }))
    }

    fn arrangement_behind(&self, lookup: &Arc<dyn Lookup>) -> Option<&ArrangedTable<'s>> {
        self.arrangements.iter().find(|table| Arc::ptr_eq(&table.lookup, lookup))
    }

    fn rows_of(&self, scan: &Scan) -> Result<Timed<'s>> {
        if let Some((_, batches)) =
            self.tables.iter().find(|(source, _)| Arc::ptr_eq(source, &scan.source))
        {
            return Ok(embedding::select(batches.clone(), scan));
        }
        match scan.source.lookup().and_then(|lookup| self.arrangement_behind(&lookup)) {
            Some(asked) => Ok(asked.progress.clone()),
            None => Ok(self.read_whole(scan)?.to_stream(self.scope).container()),
        }
    }

    /// The rows of any other table, which the first worker has at time zero.
    fn read_whole(&self, scan: &Scan) -> Result<Vec<(u64, Batch)>> {
        let refusal = || {
            Error::sql(format!(
                "table `{}` is no collection, and cannot be read at once",
                scan.table
            ))
            .help("an embedded query reads collections, VALUES, files and tables of given rows")
        };
        let columns: Vec<_> = scan.columns.iter().map(|(column, _)| *column).collect();
        let opened = Request::plain(&columns, |request| {
            scan.source.is_bounded().then(|| scan.source.open(request))
        });
        let opened =
            opened.transpose()?.filter(|opened| opened.discovery.is_none()).ok_or_else(refusal)?;
        let mut batches = Vec::new();
        let own_partitions = if self.scope.index() == 0 { opened.partitions } else { Vec::new() };
        for mut partition in own_partitions {
            loop {
                match partition.readiness() {
                    Readiness::Ended => break,
                    Readiness::Ready => {}
                    _ => std::thread::sleep(std::time::Duration::from_millis(1)),
                }
                let Some(decoded) = partition.next_chunk(None)?.map(|chunk| chunk.decode()) else {
                    continue;
                };
                if let Some((_, error)) = decoded.fault.or(decoded.first_ignored) {
                    return Err(error.context(partition.name()));
                }
                batches.push((0, decoded.batch));
            }
        }
        Ok(batches)
    }
}

/// A batch for each timestamp of each message. A row that does not fit is a failure for `control`.
fn to_batches<'s, D: 'static>(
    rows: VecCollection<'s, u64, D, isize>,
    values: impl Fn(&D) -> Result<Vec<Value>> + 'static,
    types: Vec<DataType>,
    control: Arc<Control>,
) -> Timed<'s> {
    rows.inner.unary(Pipeline, "ToBatches", |_, _| {
        move |input, output| {
            input.for_each(|capability, updates: &mut Vec<(D, u64, isize)>| {
                updates.sort_by_key(|(_, time, _)| *time);
                for same in updates.chunk_by(|a, b| a.1 == b.1) {
                    let rows: Result<Vec<_>> = same.iter().map(|(row, ..)| values(row)).collect();
                    let Some(rows) = control.or_fail(rows) else { break };
                    let batch = Batch::from_rows(
                        &types,
                        &rows.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                    );
                    let weights = same.iter().map(|(.., diff)| *diff as i64).collect();
                    output.session(&capability).give((same[0].1, batch.weighted(weights)));
                }
                updates.clear();
            });
        }
    })
}

/// The way back.
fn from_batches<'s, D: Clone + 'static>(
    batches: Timed<'s>,
    convert: impl Fn(Vec<Value>) -> Result<D> + 'static,
    control: Arc<Control>,
) -> VecCollection<'s, u64, D, isize> {
    let updates = batches.unary(Pipeline, "FromBatches", |_, _| {
        move |input, output| {
            input.for_each(|capability, batches: &mut Vec<(u64, Batch)>| {
                let mut session = output.session(&capability);
                for (time, batch) in batches.drain(..) {
                    let update = |row| {
                        Some((
                            control.or_fail(convert(batch.row(row)))?,
                            time,
                            batch.weight(row) as isize,
                        ))
                    };
                    session.give_iterator((0..batch.len).map_while(update));
                }
            });
        }
    });
    updates.container::<Vec<(D, u64, isize)>>().as_collection()
}
