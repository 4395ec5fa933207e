//! TUMBLE, HOP and CUMULATE as table functions, which give a row for each window of each row.
//!
//! It holds only the batch in hand. Where a row has few windows it is a stateless step. Where it has many, the
//! driver runs it, so that its consumers get a piece at a time.

use super::stateless::times;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::relation::Step;
use crate::dataflow::saved::Durable;
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{self, Node, Side, Windows};
use crate::types::{Batch, Column, DataType};

pub(in crate::dataflow) struct WindowFunction {
    time: usize,
    windows: Windows,
    /// The types of the three columns that it adds.
    added: Vec<DataType>,
    in_hand: Option<InHand>,
}

struct InHand {
    batch: Batch,
    times: Vec<i64>,
    /// The next row, and how many of its windows have been given.
    row: usize,
    windows_given: usize,
}

impl WindowFunction {
    /// For an [`Operator::Window`](plan::Operator::Window).
    pub fn new(node: &Node) -> WindowFunction {
        let plan::Operator::Window { time, windows, .. } = &node.op else {
            unreachable!("only a window node has windows")
        };
        let added = node.types().split_off(node.inputs[0].width());
        WindowFunction { time: *time, windows: windows.clone(), added, in_hand: None }
    }

    pub fn step(mut self) -> Step {
        Box::new(move |batch, _, out| {
            self.take_in_hand(batch)?;
            out.extend(std::iter::from_fn(|| self.next_piece()));
            Ok(())
        })
    }

    fn take_in_hand(&mut self, batch: Batch) -> Result<()> {
        assert!(self.in_hand.is_none(), "a batch is pushed once the last is through");
        let times = times(&batch.columns[self.time])?.into_owned();
        self.in_hand = Some(InHand { batch, times, row: 0, windows_given: 0 });
        Ok(())
    }

    fn next_piece(&mut self) -> Option<Batch> {
        const MOST_ROWS: usize = 4 * PIECE;
        let InHand { batch, times, row, windows_given } = self.in_hand.as_mut()?;
        let step = self.windows.step();
        let (mut rows, mut ends) = (Vec::new(), Vec::new());
        while *row < batch.len && rows.len() < MOST_ROWS {
            let (first, last) = self.windows.ends(times[*row]);
            let mut end = first + *windows_given as i64 * step;
            while end <= last && rows.len() < MOST_ROWS {
                rows.push(*row as u32);
                ends.push(end);
                end += step;
                *windows_given += 1;
            }
            if end > last {
                *row += 1;
                *windows_given = 0;
            }
        }
        let piece = batch.take(&rows).beside(bounds(&self.windows, &ends, &self.added));
        if *row == batch.len {
            self.in_hand = None;
        }
        Some(piece)
    }
}

/// `window_start`, `window_end` and `window_time`, which have these `types`.
pub(super) fn bounds(windows: &Windows, ends: &[i64], types: &[DataType]) -> Vec<Column> {
    let column = |ty: &DataType, of: fn(&Windows, i64) -> i64| {
        let runs = ends
            .chunk_by(|a, b| a == b)
            .flat_map(|run| std::iter::repeat_n(of(windows, run[0]), run.len()));
        Column::from_ints(ty.clone(), runs.collect(), None)
    };
    vec![
        column(&types[0], Windows::start),
        column(&types[1], |_, end| end),
        column(&types[2], Windows::time),
    ]
}

impl Operator for WindowFunction {
    fn push(&mut self, _: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.take_in_hand(batch)
    }

    fn resume(&mut self, _: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(piece) = self.next_piece() else { return Ok(false) };
        out.push(piece);
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        Ok(tick.watermark())
    }
}

/// It holds nothing between epochs.
impl Durable for WindowFunction {}
