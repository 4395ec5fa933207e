//! MATCH_RECOGNIZE.
//!
//! It holds rows until the watermark puts them in order, tests the conditions on single rows a
//! column at a time, and hands each row to the [`search`] of its key. A match leaves when no run
//! that is preferred to it is left. A key with nothing open is forgotten, unless PREV,
//! MATCH_NUMBER() or `^` needs it.

mod output;
mod program;
mod reads;
mod run;
mod search;
mod workspace;

use self::program::Program;
use self::reads::StoredRow;
use self::search::{Halt, Search};
use self::workspace::Workspace;
use super::stateless::times;
use crate::catalog::Settings;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Keyed, Keys, TimeOrder, Timers};
use crate::dataflow::watermark::Watermark;
use crate::dataflow::{END, LateRows};
use crate::error::{Error, Result};
use crate::plan::pattern::{ReadKind, Recognize};
use crate::plan::{Domain, Node, Side};
use crate::sql::ast::RowsPerMatch;
use crate::types::{Batch, Column, DataType, Field, SortKey, Value, text};

pub(in crate::dataflow) struct MatchRecognize {
    program: Program,
    settings: Settings,
    key_fields: Vec<Field>,
    types: Vec<DataType>,
    late: LateRows,
    waiting: TimeOrder,
    /// The watermarks that have come between the rows, and are still ahead of the input's.
    steps: Vec<i64>,
    /// In batch mode, all the rows.
    unsorted: Vec<Batch>,
    searches: Keyed<Search>,
    /// At the watermark that ends each key's first run.
    deadlines: Timers,
    /// At the least time of a match that each key may still emit for rows that it already has.
    holds: Timers,
    workspace: Workspace,
}

impl MatchRecognize {
    pub fn new(plan: &Recognize, node: &Node, settings: &Settings, late: LateRows) -> Self {
        let (time, ties) =
            plan.order.split_first().map_or((0, &[][..]), |(time, ties)| (time.column, ties));
        MatchRecognize {
            program: Program::new(plan.clone(), node.span.clone(), settings.max_open_runs),
            settings: settings.clone(),
            key_fields: plan
                .partition
                .iter()
                .map(|&column| node.inputs[0].fields[column].clone())
                .collect(),
            types: node.types(),
            late,
            waiting: TimeOrder::new(time, ties),
            steps: Vec::new(),
            unsorted: Vec::new(),
            searches: Keyed::new(None),
            deadlines: Timers::default(),
            holds: Timers::default(),
            workspace: Workspace::default(),
        }
    }

    /// As in Flink, the rows that one step of the watermark releases are taken a key at a time, the
    /// key of the earliest first. That decides in which order the matches of different keys leave.
    fn key_by_key(&self, due: &Batch, steps: &[i64]) -> Batch {
        let plan = &self.program.plan;
        let (keys, times) =
            (due.pack_columns(&plan.partition), due.columns[plan.order[0].column].ints());
        let (mut numbers, mut firsts) = (Keys::default(), Vec::new());
        let (mut order, mut steps, mut step_start) =
            (Vec::with_capacity(due.len), steps.iter().peekable(), 0);
        for (key, row) in keys.iter().zip(0_u32..) {
            while steps.next_if(|&&step| step < times[row as usize]).is_some() {
                step_start = row;
            }
            let number = numbers.intern(key) as usize;
            firsts.resize(numbers.slots(), row);
            if firsts[number] < step_start {
                firsts[number] = row;
            }
            order.push((firsts[number], row));
        }
        order.sort();
        due.take(&order.into_iter().map(|(_, row)| row).collect::<Vec<_>>())
    }

    /// Feeds rows that are in order to their searches.
    fn feed(&mut self, batch: &Batch, out: &mut Vec<Batch>) -> Result<()> {
        let (plan, now) = (&self.program.plan, self.workspace.now);
        let unnamed = Column::repeat(&DataType::Null, &Value::Null, batch.len);
        let stored = batch.with_columns(
            [unnamed]
                .into_iter()
                .chain(plan.columns.iter().map(|&it| batch.columns[it].clone()))
                .collect(),
        );
        let (mut fits, mut unsure) = (vec![0; batch.len], 0);
        for (variable, number) in plan.variables.iter().zip(0..) {
            match variable.local.evaluate(&stored, now) {
                Ok(holds) => holds.is(true).set_indices().for_each(|row| fits[row] |= 1 << number),
                // It fails on some row, which is an error only if the variable is tried there.
                Err(_) => unsure |= 1 << number,
            }
        }
        let is_timed = plan.domain.is_some()
            || plan.within.is_some()
            || plan.reads().any(|it| it.kind == ReadKind::MatchTime);
        let times = if is_timed {
            times(&batch.columns[plan.order[0].column])?
        } else {
            vec![0; batch.len].into()
        };
        for (row, key) in batch.pack_columns(&plan.partition).iter().enumerate() {
            let is_kept = |column: usize| unsure != 0 || self.program.is_read[column];
            let values = stored
                .columns
                .iter()
                .enumerate()
                .map(|(i, it)| if is_kept(i) { it.value(row) } else { Value::Null });
            let stored = StoredRow {
                time: times[row] * self.program.direction,
                fits: fits[row],
                unsure,
                values: values.collect(),
            };
            let id = self.searches.touch(key, now);
            self.searches[id]
                .push(stored, &self.program, &mut self.workspace)
                .map_err(|halt| self.explain(id, halt))?;
            self.review(id, out)?;
        }
        Ok(())
    }

    /// After a key's search has moved: checks how many rows it holds, and sets its timers or forgets it.
    fn review(&mut self, id: u32, out: &mut Vec<Batch>) -> Result<()> {
        let search = &self.searches[id];
        if search.held_rows() > self.settings.max_held_rows {
            return Err(self.too_large(
                id,
                self.settings.max_held_rows,
                "rows in its open runs",
                "max-held-rows",
            ));
        }
        self.deadlines.set_or_cancel(id, search.deadline(&self.program));
        self.holds.set_or_cancel(id, search.hold(&self.program));
        if search.is_idle() && !self.program.remembers_keys {
            self.searches.keys.remove(id);
            self.searches[id].reset();
        }
        if self.workspace.results.len() >= PIECE {
            self.flush(out);
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut Vec<Batch>) {
        out.push(Batch::from_rows(&self.types, &std::mem::take(&mut self.workspace.results)));
    }

    fn explain(&self, id: u32, halt: Halt) -> Error {
        match halt {
            Halt::TooManyRuns => {
                self.too_large(id, self.program.max_runs, "open runs", "max-open-runs")
            }
            Halt::Failed(error) => error,
        }
    }

    fn too_large(&self, id: u32, limit: usize, what: &str, setting: &str) -> Error {
        let types: Vec<_> = self.key_fields.iter().map(|field| field.ty.clone()).collect();
        let values = Batch::unpack(&types, [self.searches.keys.key(id)].into_iter()).row(0);
        let show = |(field, value): (&Field, &Value)| {
            format!("{} = {}", field.name, text::show(value, &field.ty, &self.settings.zone))
        };
        let key: Vec<_> = self.key_fields.iter().zip(&values).map(show).collect();
        let key = if key.is_empty() {
            "its one key (there is no PARTITION BY)".to_owned()
        } else {
            format!("the key {}", key.join(", "))
        };
        Error::data(format!("the pattern has more than {limit} {what} for {key}"))
            .at(&self.program.span)
            .help("end runs that take too long with WITHIN, as in PATTERN (..) WITHIN INTERVAL '10' MINUTE")
            .help(format!("or raise the limit: SET 'plimsoll.pattern.{setting}'"))
    }
}

impl Operator for MatchRecognize {
    fn held(&self) -> usize {
        self.searches.keys.len()
            + self.waiting.len()
            + self.unsorted.iter().map(|batch| batch.len).sum::<usize>()
    }

    fn awaited(&mut self) -> Option<i64> {
        let shows_timeouts = self.program.plan.rows_per_match == RowsPerMatch::OneShowTimeouts;
        let deadline = shows_timeouts.then(|| self.deadlines.first(END)).flatten();
        self.waiting.first().into_iter().chain(deadline.map(|(time, _)| time)).min()
    }

    fn push(&mut self, _: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let plan = &self.program.plan;
        if let Some(marks) = batch.marks.as_ref().filter(|_| !plan.partition.is_empty()) {
            self.steps.extend(marks.watermarks.chunk_by(|a, b| a == b).map(|same| same[0]));
        }
        let unmarked = |batch| Batch { marks: None, ..batch };
        match plan.domain {
            Some(Domain::Event) => {
                self.waiting
                    .push(unmarked(self.late.admit(batch, plan.order[0].column, |time| time)))
            }
            Some(Domain::Processing) => self.waiting.push(unmarked(batch)),
            None => self.unsorted.push(batch.compacted()),
        }
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        self.workspace.now = tick.now;
        let due = match self.program.plan.domain {
            Some(domain) => {
                let watermark = tick.ordered(domain);
                let mut steps: Vec<_> =
                    self.steps.extract_if(.., |step| *step <= watermark).collect();
                steps.sort_unstable();
                self.waiting.release(watermark).map(|due| self.key_by_key(&due, &steps))
            }
            None => tick
                .ended()
                .then(|| SortKey::sort(&self.program.plan.order, &Batch::concat(&self.unsorted))),
        };
        due.iter()
            .flat_map(|due| due.pieces(PIECE))
            .try_for_each(|piece| self.feed(&piece, out))?;
        let reached = self
            .program
            .plan
            .domain
            .map_or(tick.timeless().millis(), |domain| tick.reached(domain));
        if reached == END {
            for id in 0..self.searches.keys.slots() as u32 {
                self.searches[id]
                    .finish(&self.program, &mut self.workspace)
                    .map_err(|halt| self.explain(id, halt))?;
                if self.workspace.results.len() >= PIECE {
                    self.flush(out);
                }
            }
        }
        while let Some(id) = self.deadlines.pop(reached).filter(|_| reached != END) {
            self.searches[id]
                .pass(reached + 1, &self.program, &mut self.workspace)
                .map_err(|halt| self.explain(id, halt))?;
            self.review(id, out)?;
        }
        self.flush(out);
        let hold =
            self.holds.first(reached).filter(|_| self.program.plan.domain == Some(Domain::Event));
        Ok(hold.map_or(tick.watermark(), |(time, _)| Watermark::from_millis(time - 1)))
    }

    fn timer(&self) -> Option<i64> {
        Some(
            self.deadlines
                .next()
                .filter(|_| self.program.plan.domain == Some(Domain::Processing))?
                + 1,
        )
    }
}

impl Durable for MatchRecognize {
    fn save(&self, out: &mut Saving) {
        out.rows(0, self.waiting.batches().chain(&self.unsorted));
        self.searches.save(out, 1, |_, search| search);
        out.common(2, &self.steps);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        match self.program.plan.domain {
            Some(_) => self.waiting.extend(from.rows(0, Side::Left, 0)?),
            None => self.unsorted = from.rows(0, Side::Left, 0)?,
        }
        self.steps = from.common::<Vec<i64>>(2)?.concat();
        self.steps.sort_unstable();
        self.steps.dedup();
        self.searches.restore(from, 1, |id, search: Search| {
            self.deadlines.set_or_cancel(id, search.deadline(&self.program));
            self.holds.set_or_cancel(id, search.hold(&self.program));
            search
        })?;
        for id in Vec::from_iter(self.searches.keys.ids()) {
            self.searches[id].restore(&self.program)?;
        }
        Ok(())
    }
}
