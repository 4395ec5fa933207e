//! Aggregation in TUMBLE, HOP and CUMULATE windows, by slices.
//!
//! A slice is the rows that belong to the same run of windows, and is named by the ends of the
//! first and the last. A row that is late for its first windows simply joins a slice with a shorter
//! run. When a window closes, its slices are merged and emitted, and each stays for the next
//! window or is forgotten. Windows that are revised are each one slice, kept for as long as allowed.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Layout;
use super::cold_slices::{Closing, ColdSlices, Ends};
use super::open_slices::OpenSlices;
use super::table::Table;
use crate::dataflow::LateRows;
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::operators::stateless::times;
use crate::dataflow::operators::windows::bounds;
use crate::dataflow::relation::Step;
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Container, Containers, TableVisitor, split_by};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::expr::aggregate::Algebra;
use crate::plan::{Domain, Placement, Shape, Side, Windowing};
use crate::types::{Batch, Column, DataType};

/// Replaces a batch's last column, its time or its window's end, by the two ends of each row's
/// slice, and drops the rows that have missed all their windows.
pub(in crate::dataflow) fn placing(windowing: Windowing, late: LateRows) -> Step {
    let Windowing { windows, domain, placement, allowed_lateness, .. } = windowing;
    Box::new(move |mut batch, _, out| {
        let Some(column) = batch.columns.pop() else { return Ok(()) };
        batch.marks.take_if(|_| domain == Domain::Processing);
        let deadline = |end: i64| windows.closes_at(end).saturating_add(allowed_lateness);
        let (mut firsts, mut lasts) =
            (Vec::with_capacity(batch.len), Vec::with_capacity(batch.len));
        let mut slice = Slice::default();
        for (row, &time) in times(&column)?.iter().enumerate() {
            if !slice.times.contains(&time) {
                let (ends, times) = match placement {
                    Placement::ByTime(_) => (windows.ends(time), windows.slice(time)),
                    Placement::ByEnd(_) => ((time, time), time..time + 1),
                };
                slice = Slice { times, ends, deadline: deadline(ends.0) };
            }
            let (mut first, last) = slice.ends;
            if first <= last && batch.watermark(row) >= slice.deadline {
                while first <= last && batch.watermark(row) >= deadline(first) {
                    first += windows.step();
                }
                late.record(&batch, row, time, slice.deadline, first > last);
            }
            firsts.push(first);
            lasts.push(last);
        }
        let has_window =
            arrow_buffer::BooleanBuffer::collect_bool(batch.len, |row| firsts[row] <= lasts[row]);
        let ends = [firsts, lasts].map(|ends| Column::from_ints(DataType::BigInt, ends, None));
        out.push(Batch { marks: None, ..batch }.beside(ends).filter(&has_window));
        Ok(())
    })
}

/// The slice of the last row, which is nearly always that of the next.
#[derive(Default)]
struct Slice {
    times: std::ops::Range<i64>,
    ends: (i64, i64),
    deadline: i64,
}

pub(in crate::dataflow) struct WindowAggregate {
    layout: Rc<Layout>,
    windowing: Windowing,
    /// The types of the window columns that it adds, if it adds them.
    added: Vec<DataType>,
    /// Those that no closed window has had, by the ends of their first window and of their last.
    slices: BTreeMap<Ends, Table>,
    /// The others. They are all in the window that ends at `next_end`.
    open: OpenSlices,
    next_end: i64,
    cold: ColdSlices,
    /// A window with cold slices is given a piece at a time.
    closing: Option<Closing>,
    /// The processing time at which open windows next give their results.
    early: Option<i64>,
}

impl WindowAggregate {
    pub fn new(layout: Rc<Layout>, windowing: Windowing, mut types: Vec<DataType>) -> Self {
        let span = match (windowing.placement, &windowing.windows.shape) {
            (Placement::ByTime(_), Shape::Hop { size, .. }) => *size,
            // All the slices of any other window have one last window.
            _ => 1,
        };
        WindowAggregate {
            added: types.split_off(layout.width()),
            open: OpenSlices::new(Rc::clone(&layout), windowing.windows.step()),
            next_end: i64::MIN,
            cold: ColdSlices::new(Rc::clone(&layout), span),
            closing: None,
            layout,
            windowing,
            slices: BTreeMap::new(),
            early: None,
        }
    }

    fn emit(&self, results: Vec<Batch>, end: i64, out: &mut Vec<Batch>) {
        out.extend(results.into_iter().map(|rows| match self.added.is_empty() {
            true => rows,
            false => {
                let bounds = bounds(&self.windowing.windows, &vec![end; rows.len], &self.added);
                rows.beside(bounds)
            }
        }));
    }

    /// The end of the first window that has rows.
    fn first_end(&self) -> Option<i64> {
        if self.open.is_empty() {
            self.slices
                .keys()
                .next()
                .map(|(end, _)| *end)
                .into_iter()
                .chain(self.cold.first_end())
                .min()
        } else {
            Some(self.next_end)
        }
    }

    /// Fires the first window if it closes by `time`, or goes on with that.
    fn fire(&mut self, time: i64, out: &mut Vec<Batch>) -> Result<bool> {
        if let Some(closing) = &mut self.closing {
            let end = closing.end;
            match self.cold.next_groups(closing)? {
                Some(groups) => self.emit(groups.rows()?, end, out),
                None => self.forget(end),
            }
            return Ok(true);
        }
        let Some(end) =
            self.first_end().filter(|&end| self.windowing.windows.closes_at(end) <= time)
        else {
            return Ok(false);
        };
        self.open_slices_of(end);
        if self.cold.first_end().is_some_and(|first| first <= end) {
            let open: Vec<_> =
                self.open.iter().map(|(last, slice)| ((end, last.max(end)), slice)).collect();
            self.closing = Some(self.cold.begin(end, &open)?);
        } else {
            let results = self.open.results()?;
            self.emit(results, end, out);
            self.forget(end);
        }
        Ok(true)
    }

    /// Goes on to the window after the one with this `end`.
    fn forget(&mut self, end: i64) {
        self.closing = None;
        self.next_end = end + self.windowing.windows.step();
        self.open.forget(end);
        self.cold.forget(end, self.next_end);
    }

    /// The slices that are in memory.
    fn in_memory(&self) -> impl Iterator<Item = (Ends, &Table)> {
        let open = self.open.iter().map(|(last, slice)| ((self.next_end, last), slice));
        open.chain(self.slices.iter().map(|(ends, slice)| (*ends, slice)))
    }

    /// A window that is revised looks its groups up. And the parts of a group come back from disk in the order in which
    /// they went there, where FIRST_VALUE and the like need that of the slices.
    fn can_spill(&self) -> bool {
        let is_ordered = self.layout.calls.iter().any(|call| call.algebra() == Algebra::Ordered);
        let has_one_slice =
            matches!(self.windowing.windows.shape, Shape::Hop { slide, size } if slide == size);
        !self.windowing.revises() && (has_one_slice || !is_ordered)
    }

    fn open_slices_of(&mut self, end: i64) {
        for ((_, last), slice) in self.slices.extract_if(..=(end, i64::MAX), |_, _| true) {
            self.open.add(last, slice);
        }
    }

    fn revise(&mut self, time: i64, now: i64, out: &mut Vec<Batch>) -> Result<()> {
        let Windowing { windows, allowed_lateness, .. } = self.windowing.clone();
        let is_early = self.early.take_if(|due| *due <= now).is_some();
        let due = self
            .slices
            .iter_mut()
            .take_while(|((end, _), _)| is_early || windows.closes_at(*end) <= time);
        let changes: Vec<_> = due
            .map(|((end, _), slice)| Ok((*end, slice.changes(false, &mut |_, _| {})?)))
            .collect::<Result<_>>()?;
        changes.into_iter().for_each(|(end, changes)| self.emit(changes, end, out));
        while let Some(first) = self.slices.first_entry()
            && windows.closes_at(first.key().0).saturating_add(allowed_lateness) <= time
        {
            first.remove();
        }
        Ok(())
    }
}

impl Operator for WindowAggregate {
    fn held(&self) -> usize {
        self.in_memory().map(|(_, slice)| slice.len()).sum::<usize>()
            + self.cold.table.cold_entries()
    }

    fn awaited(&mut self) -> Option<i64> {
        let end = if self.windowing.revises() {
            self.slices
                .iter()
                .find(|(_, slice)| !slice.changed().is_empty())
                .map(|((end, _), _)| *end)
        } else {
            self.first_end()
        };
        end.map(|end| self.windowing.windows.closes_at(end))
    }

    fn push(&mut self, _: Side, mut batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let ends = batch.columns.split_off(self.layout.width());
        let (firsts, lasts) = (ends[0].ints(), ends[1].ints());
        for (slice, rows) in split_by(&batch, |row| (firsts[row], lasts[row])) {
            self.slices
                .entry(slice)
                .or_insert_with(|| Table::new(Rc::clone(&self.layout), 0))
                .add(&rows);
        }
        self.early =
            self.early.or(self.windowing.early_fire.map(|delay| tick.now.saturating_add(delay)));
        Ok(())
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        if self.windowing.revises() {
            return Ok(false);
        }
        self.fire(tick.reached(self.windowing.domain), out)
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        if self.windowing.revises() {
            self.revise(tick.reached(self.windowing.domain), tick.now, out)?;
        } else if !self.open.is_empty() {
            // A checkpoint knows a slice by its two ends, which an open one must not share with another.
            self.open_slices_of(self.next_end);
        }
        Ok(tick.watermark().held_back(self.windowing.allowed_lateness))
    }

    fn timer(&self) -> Option<i64> {
        let first = match self.windowing.domain {
            Domain::Processing => self.first_end(),
            Domain::Event => None,
        };
        first
            .map(|end| self.windowing.windows.closes_at(end) + 1)
            .into_iter()
            .chain(self.early)
            .min()
    }

    fn fixed_lag(&self) -> Option<i64> {
        (!self.windowing.revises()).then_some(self.windowing.allowed_lateness)
    }
}

/// A checkpoint saves the slices in memory whole.
impl Container for WindowAggregate {
    fn tables(&mut self, visit: TableVisitor) -> Result<()> {
        visit(&mut self.cold.table)
    }

    fn bytes(&self) -> usize {
        let largest = self.in_memory().map(|(_, slice)| slice).max_by_key(|slice| slice.len());
        let groups: usize = self.in_memory().map(|(_, slice)| slice.len()).sum();
        match largest {
            Some(slice) if self.can_spill() => slice.bytes() / slice.len().max(1) * groups,
            _ => 0,
        }
    }

    fn write_changes(&mut self) -> Result<()> {
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        if !self.can_spill() || self.in_memory().next().is_none() {
            return Ok(());
        }
        let open = self.open.iter().map(|(last, slice)| ((self.next_end, last), slice));
        let waiting = self.slices.iter().map(|(ends, slice)| (*ends, slice));
        self.cold.add(&Vec::from_iter(open.chain(waiting)))?;
        self.open.clear();
        self.slices.clear();
        Ok(())
    }

    fn resume(&mut self, from: &Restoring, number: u8) -> Result<()> {
        self.cold.slices.extend(from.common::<Vec<Ends>>(number)?.concat());
        Ok(())
    }
}

impl Durable for WindowAggregate {
    fn containers(&mut self) -> Containers<'_> {
        vec![(2, self)]
    }

    fn save(&self, out: &mut Saving) {
        for (ends, slice) in self.in_memory() {
            slice.keys().ids().for_each(|id| out.entry(0, slice.key(id), &(ends, slice.save(id))));
        }
        out.common(1, &self.early);
        out.common(2, &self.cold.slices);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.early = from.common::<Option<i64>>(1)?.into_iter().flatten().min();
        from.entries(0, |key, (ends, group)| {
            let slice =
                self.slices.entry(ends).or_insert_with(|| Table::new(Rc::clone(&self.layout), 0));
            slice.restore(key, group).map(drop)
        })
    }
}
