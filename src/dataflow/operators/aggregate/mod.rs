//! Aggregation on hash tables.

mod cold_slices;
mod distinct;
mod greatest;
mod members;
mod open_slices;
mod running;
mod session;
mod states;
mod table;
mod window;

use std::rc::Rc;

pub(in crate::dataflow) use running::RunningAggregate;
pub(in crate::dataflow) use session::SessionAggregate;
pub(in crate::dataflow) use window::{WindowAggregate, placing};

use self::table::Table;
use crate::dataflow::exchange::Inlet;
use crate::dataflow::relation::Step;
use crate::expr::Expr;
use crate::expr::aggregate::Aggregate;
use crate::plan::{Aggregation, Node};
use crate::types::{Batch, DataType};

/// An aggregation over batches that hold its keys, and then the input of each call.
pub(in crate::dataflow) struct Layout {
    pub key_types: Vec<DataType>,
    pub calls: Vec<Aggregate>,
    pub retracts: bool,
}

impl Layout {
    /// With the expressions that make such batches of the node's input, and keep `extra` after them.
    pub fn of(
        aggregation: &Aggregation,
        input: &Node,
        extra: Option<usize>,
    ) -> (Rc<Layout>, Vec<Expr>) {
        let keys = aggregation.keys.iter().map(|&key| input.column(key));
        let inputs = aggregation.calls.iter().map(|call| call.input.clone());
        let exprs =
            keys.clone().chain(inputs).chain(extra.map(|column| input.column(column))).collect();
        let (key_types, calls) = (keys.map(|key| key.ty).collect(), aggregation.calls.clone());
        (Rc::new(Layout { key_types, calls, retracts: input.updates.is_some() }), exprs)
    }

    pub fn keys(&self) -> Vec<usize> {
        (0..self.key_types.len()).collect()
    }

    /// For such batches, with columns of these types after the calls'.
    pub fn inlet(&self, further: impl IntoIterator<Item = DataType>) -> Inlet {
        let inputs = self.calls.iter().map(|call| call.input.ty.clone());
        Inlet::new(
            self.key_types.iter().cloned().chain(inputs).chain(further).collect(),
            self.keys(),
        )
    }

    fn width(&self) -> usize {
        self.key_types.len() + self.calls.len()
    }

    /// The layout that finishes the job which [`combining`](Self::combining) has begun.
    pub fn of_partial_results(&self) -> Rc<Layout> {
        let combiner = |(call, column): (&Aggregate, usize)| {
            call.combiner(column).expect("the plan has two phases only for calls that combine")
        };
        let calls = self.calls.iter().zip(self.key_types.len()..).map(combiner).collect();
        Rc::new(Layout { key_types: self.key_types.clone(), calls, retracts: false })
    }

    /// The step that aggregates each batch by itself. Columns after the calls' are further keys.
    pub fn combining(self: &Rc<Self>) -> Step {
        let (keys, width) = (self.key_types.len(), self.width());
        let layout = Rc::clone(self);
        Box::new(move |batch, _, out| {
            let key_columns: Vec<_> = (0..keys).chain(width..batch.columns.len()).collect();
            // A key that is the same in all rows, as a day or a window mostly is, tells none apart.
            let varies = |key: &usize| !batch.columns[*key].is_plainly_constant();
            let varying: Vec<_> = key_columns.iter().copied().filter(varies).collect();
            let likely_groups = if varying.is_empty() { 1 } else { batch.len / 4 };
            let mut table = Table::new(Rc::clone(&layout), likely_groups);
            let ids = table.add_by(&batch, &varying);
            // The first row of each group, whose numbers count up.
            let (mut rows, mut found) = (vec![0; table.len()], 0);
            for (id, row) in ids.into_iter().zip(0..) {
                if found == rows.len() {
                    break;
                }
                rows[found] = row;
                found += usize::from(id as usize == found);
            }
            let mut columns =
                Batch { marks: None, ..batch.select(&key_columns) }.take(&rows).columns;
            columns.splice(keys..keys, table.values(&(0..rows.len() as u32).collect::<Vec<_>>())?);
            out.push(Batch::new(columns, rows.len()));
            Ok(())
        })
    }
}
