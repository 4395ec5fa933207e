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

use std::rc::Rc;

use self::program::Program;
use self::reads::StoredRow;
use self::search::{Halt, Search};
use self::workspace::Workspace;
use super::stateless::times;
use crate::catalog::Settings;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving, decode, encode};
use crate::dataflow::state::{Codec, Containers, Keyed, Keys, Sorter, TimeOrder};
use crate::dataflow::watermark::Watermark;
use crate::dataflow::{END, LateRows, RowGuard};
use crate::error::{Error, Result};
use crate::plan::pattern::{ReadKind, Recognize};
use crate::plan::{Domain, Node, Side};
use crate::sql::ast::RowsPerMatch;
use crate::types::{Batch, Column, DataType, Field, Value, text};

pub(in crate::dataflow) struct MatchRecognize {
    program: Rc<Program>,
    settings: Settings,
    key_fields: Vec<Field>,
    types: Vec<DataType>,
    late: LateRows,
    waiting: TimeOrder,
    /// The watermarks that have come between the rows, and are still ahead of the input's.
    steps: Vec<i64>,
    /// In batch mode it has all the rows, in place of `waiting`.
    sorter: Option<Sorter>,
    searches: Keyed<Search, Rc<Program>>,
    workspace: Workspace,
}

/// A key's timers: the watermark that ends its first run, and the least time of a match that it may still emit for
/// rows that it already has.
const DEADLINE: usize = 0;
const HOLD: usize = 1;

impl Codec<Search> for Rc<Program> {
    fn encode(&self, search: &Search, out: &mut Vec<u8>) -> Result<()> {
        encode(search, out)
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<Search> {
        let mut search: Search = decode(bytes)?;
        search.restore(self)?;
        Ok(search)
    }

    fn timers(&self, search: &Search) -> [Option<i64>; 2] {
        [search.deadline(self), search.hold(self)]
    }
}

impl MatchRecognize {
    pub fn new(
        plan: &Recognize,
        node: &Node,
        settings: &Settings,
        late: LateRows,
        guard: &RowGuard,
    ) -> Self {
        let (time, ties) =
            plan.order.split_first().map_or((0, &[][..]), |(time, ties)| (time.column, ties));
        let program = Rc::new(Program::new(plan.clone(), node, settings.max_open_runs, guard));
        let mut searches = Keyed::with_codec(Rc::clone(&program), None);
        searches.disk.timers[HOLD].is_needed = plan.domain == Some(Domain::Event);
        let sorter = || Sorter::new(plan.order.clone(), node.inputs[0].types(), false);
        MatchRecognize {
            program,
            settings: settings.clone(),
            key_fields: plan
                .partition
                .iter()
                .map(|&column| node.inputs[0].fields[column].clone())
                .collect(),
            types: node.types(),
            late,
            waiting: TimeOrder::new(time, ties, 0),
            steps: Vec::new(),
            sorter: plan.domain.is_none().then(sorter),
            searches,
            workspace: Workspace::default(),
        }
    }

    /// As in Flink, the rows that one step of the watermark releases are taken a key at a time, the
    /// key of the earliest first. That decides in which order the matches of different keys leave.
    fn key_by_key(&self, due: &Batch) -> Batch {
        let plan = &self.program.plan;
        let (keys, times) =
            (due.pack_columns(&plan.partition), due.columns[plan.order[0].column].ints());
        let mut steps: Vec<_> =
            self.steps.iter().copied().filter(|&step| step < times[due.len - 1]).collect();
        steps.sort_unstable();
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
        let keys = batch.pack_columns(&plan.partition);
        self.searches.load(&keys)?;
        for (row, key) in keys.iter().enumerate() {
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
        if search.is_idle() && !self.program.remembers_keys {
            self.searches.release(id).reset();
        } else {
            self.searches.set_timers(id);
        }
        if self.workspace.results.len() >= PIECE {
            self.flush(out);
        }
        Ok(())
    }

    /// Ends the runs whose deadlines `time` has reached.
    fn pass(&mut self, time: i64, out: &mut Vec<Batch>) -> Result<()> {
        while let Some(id) = self.searches.pop_timer(DEADLINE, time)? {
            self.searches[id]
                .pass(time + 1, &self.program, &mut self.workspace)
                .map_err(|halt| self.explain(id, halt))?;
            self.review(id, out)?;
        }
        Ok(())
    }

    /// Ends every search, since no row will come.
    fn finish(&mut self, out: &mut Vec<Batch>) -> Result<()> {
        while let Some(ids) = self.searches.next_portion()? {
            for id in ids {
                self.searches[id]
                    .finish(&self.program, &mut self.workspace)
                    .map_err(|halt| self.explain(id, halt))?;
                if self.workspace.results.len() >= PIECE {
                    self.flush(out);
                }
            }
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
        self.searches.held() + self.waiting.len() + self.sorter.as_ref().map_or(0, Sorter::len)
    }

    fn awaited(&mut self) -> Option<i64> {
        let shows_timeouts = self.program.plan.rows_per_match == RowsPerMatch::OneShowTimeouts;
        let deadline = shows_timeouts.then(|| self.searches.timers[DEADLINE].first(END)).flatten();
        self.waiting.first().into_iter().chain(deadline.map(|(time, _)| time)).min()
    }

    fn push(&mut self, _: Side, mut batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let plan = &self.program.plan;
        if let Some(marks) = batch.marks.as_ref()
            && !plan.partition.is_empty()
        {
            self.steps.extend(marks.watermarks.chunk_by(|a, b| a == b).map(|same| same[0]));
        }
        if let Some(sorter) = &mut self.sorter {
            sorter.push(batch);
            return Ok(());
        }
        if plan.domain == Some(Domain::Event) {
            batch = self.late.admit(batch, plan.order[0].column, |time| time);
        }
        self.waiting.push(Batch { marks: None, ..batch });
        Ok(())
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        self.workspace.now = tick.now;
        let due = match (self.program.plan.domain, &mut self.sorter) {
            (Some(domain), _) => {
                self.waiting.release_part(tick.ordered(domain))?.map(|due| self.key_by_key(&due))
            }
            (None, Some(sorter)) if tick.ended() => sorter.next_piece()?,
            (None, _) => None,
        };
        let Some(due) = due else { return Ok(false) };
        due.pieces(PIECE).try_for_each(|piece| self.feed(&piece, out))?;
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        let mut reached = tick.timeless().millis();
        if let Some(domain) = self.program.plan.domain {
            if let Some(due) = self.waiting.release(tick.ordered(domain)) {
                self.key_by_key(&due).pieces(PIECE).try_for_each(|piece| self.feed(&piece, out))?;
            }
            self.steps.retain(|&step| step > tick.ordered(domain));
            reached = tick.reached(domain);
        }
        if reached == END {
            self.finish(out)?;
        } else {
            self.pass(reached, out)?;
        }
        self.flush(out);
        if self.program.plan.domain == Some(Domain::Event)
            && let Some(hold) = self.searches.earliest(HOLD, reached)?
        {
            return Ok(Watermark::from_millis(hold - 1));
        }
        Ok(tick.watermark())
    }

    fn timer(&self) -> Option<i64> {
        let is_by_clock = self.program.plan.domain == Some(Domain::Processing);
        if is_by_clock { Some(self.searches.next_timer(DEADLINE)? + 1) } else { None }
    }
}

impl Durable for MatchRecognize {
    fn containers(&mut self) -> Containers<'_> {
        match &mut self.sorter {
            Some(sorter) => vec![(0, sorter), (1, &mut self.searches)],
            None => vec![(0, &mut self.waiting), (1, &mut self.searches)],
        }
    }

    fn save(&self, out: &mut Saving) {
        out.common(2, &self.steps);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.steps = from.common::<Vec<i64>>(2)?.concat();
        self.steps.sort_unstable();
        self.steps.dedup();
        Ok(())
    }
}
