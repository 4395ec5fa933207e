//! The operator at which all of a job's scans enter the dataflow, with an output for each.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_buffer::ScalarBuffer;
use differential_dataflow::AsCollection;
use timely::dataflow::Scope;
use timely::dataflow::channels::pushers::Output;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::scheduling::Activator;

use super::Job;
use super::accounts::Jump;
use super::event_time::{Timed, timing_of, watermark_of, with_times};
use super::feed::Task;
use super::generator::Proposals;
use super::ledger::{PassedOver, Start, Summary};
use super::readers::Due;
use super::rejects::{Kept, Reason};
use crate::connectors::{Chunk, Decoded, RecordText};
use crate::dataflow::{
    Change, Clock, Demand, Failure, Horizon, Parcel, Progress, Relation, Time, Watermark,
    sound_rows,
};
use crate::error::Error;
use crate::formats::line_of;
use crate::plan::NodeId;
use crate::types::{Batch, Marks, NO_WATERMARK, Origin, Origins};

/// A smaller step of a watermark is not worth naming as the cause of late rows.
const LEAST_JUMP: i64 = 60_000;

/// Under a backlog, a worker waits this long for the others before it goes to sleep. They are about one
/// chunk behind, and a core that has gone idle is slow to come back.
const STAYS_AWAKE: Duration = Duration::from_millis(3);

pub(super) struct Source {
    job: Arc<Job>,
    worker: usize,
    activator: Activator,
    progress: Rc<Progress>,
    /// One of each for each scan.
    outputs: Vec<Output<Time, Vec<Change<Time>>>>,
    clocks: Vec<Clock>,
    demands: Vec<Demand>,
    epoch: u64,
    /// Whether the epoch may have more chunks to hand out.
    is_reading: bool,
    /// When this worker finished its latest chunk, if the epoch had a chunk for each worker before that one.
    last_backlog: Option<Instant>,
    /// The chunks that wait for those before them, in order.
    decoded: Vec<Waiting>,
    /// The marks of rows without watermarks, of which each such batch borrows a part.
    no_watermarks: ScalarBuffer<i64>,
}

struct Waiting {
    number: usize,
    scan: usize,
    partition: usize,
    batch: Batch,
    row_lines: Option<Vec<u32>>,
    /// The watermark before each row as far as this chunk has made it, and that after the last.
    watermarks: Option<(Vec<i64>, i64)>,
    /// For `rejects`: the records that were passed over, each with the reason, and their texts.
    rejected: Vec<(u32, Reason, Error)>,
    text: Option<RecordText>,
}

/// The row that moved the watermark furthest, if that is far: its number, from where, and to where.
fn largest_step(marks: &[i64], last: i64) -> Option<(usize, i64, i64)> {
    let first = marks.partition_point(|&mark| mark == NO_WATERMARK);
    marks.get(first).filter(|&&mark| last.saturating_sub(mark) >= LEAST_JUMP)?;
    let steps =
        (first..marks.len()).map(|row| (row, marks[row], *marks.get(row + 1).unwrap_or(&last)));
    let far = steps.filter(|(_, from, to)| to.saturating_sub(*from) >= LEAST_JUMP);
    far.min_by_key(|(_, from, to)| from.saturating_sub(*to))
}

impl Source {
    pub fn build<'s>(
        scope: Scope<'s, Time>,
        job: &Arc<Job>,
        progress: &Rc<Progress>,
    ) -> (Rc<RefCell<Source>>, HashMap<NodeId, Relation<'s>>) {
        let mut builder = OperatorBuilder::new("Source".to_owned(), scope);
        let (outputs, streams): (_, Vec<_>) =
            job.feed.scans.iter().map(|_| builder.new_output()).unzip();
        let source = Rc::new(RefCell::new(Source {
            job: Arc::clone(job),
            worker: scope.index(),
            activator: scope.activator_for(builder.operator_info().address),
            progress: Rc::clone(progress),
            demands: job.feed.scans.iter().map(|scan| progress.demand(scan.id())).collect(),
            outputs,
            clocks: Vec::new(),
            epoch: 0,
            is_reading: true,
            last_backlog: None,
            decoded: Vec::new(),
            no_watermarks: Vec::new().into(),
        }));
        let own = Rc::clone(&source);
        builder.build(move |capabilities| {
            own.borrow_mut().clocks = capabilities.into_iter().map(Clock::new).collect();
            move |_| own.borrow_mut().work()
        });
        let relations = streams.into_iter().map(AsCollection::as_collection);
        (source, job.feed.scans.iter().map(|scan| scan.id()).zip(relations).collect())
    }

    /// Has the operator scheduled if it has something to do. Gives how long the worker may sleep.
    pub fn poll(&mut self) -> Option<Duration> {
        let feed = &self.job.feed;
        if self.clocks.iter().all(Clock::has_ended) {
            return None;
        }
        match feed.start(self.epoch) {
            Due::Now => {}
            Due::After(wait) => return Some(wait),
            Due::OnInput => return None,
        }
        let mut ledger = feed.ledger();
        let can_go_on = ledger.epoch(self.epoch).is_some_and(|epoch| match self.decoded.first() {
            Some(first) => first.number < epoch.starts.len(),
            None => epoch.closing_watermarks().is_some() && self.may_close(),
        });
        drop(ledger);
        if self.is_reading || can_go_on {
            self.activator.activate();
        } else if self.last_backlog.is_some_and(|last| last.elapsed() < STAYS_AWAKE) {
            std::thread::yield_now();
            return Some(Duration::ZERO);
        }
        None
    }

    /// Whether every operator has closed the epoch before.
    fn may_close(&self) -> bool {
        self.progress.open_epoch().is_none_or(|open| open >= self.epoch)
    }

    /// Closes the epoch at each scan's watermark, and ends the scans whose LIMITs have their rows.
    ///
    /// Every operator has closed the epoch before, and none can have closed this one. So all workers end a scan
    /// in the same epoch, and the same one on every run.
    fn close_epoch(&mut self, watermarks: Vec<i64>) {
        let feed = &self.job.feed;
        for (scan, (clock, watermark)) in self.clocks.iter_mut().zip(watermarks).enumerate() {
            // A paced stream has its own way to stop, which leaves its next record to the next query.
            if self.demands[scan].is_wanted() || feed.permits.is_paced(&feed.scans[scan]) {
                clock.close(Watermark::from_millis(watermark));
            } else if !clock.has_ended() {
                feed.abandon(scan);
                clock.close(Watermark::End);
            }
        }
        self.epoch += 1;
        self.is_reading = true;
    }

    /// Decodes one chunk at most, so that the operators after it get that while it is in the cache.
    fn work(&mut self) {
        let job = Arc::clone(&self.job);
        if job.feed.ledger().started <= self.epoch {
            return;
        }
        match self.is_reading.then(|| job.feed.take(self.epoch)).flatten() {
            Some(task) => self.decode(task),
            None => self.is_reading = false,
        }
        let mut ledger = job.feed.ledger();
        let Some(epoch) = ledger.epoch(self.epoch) else { return };
        let settled = self.decoded.partition_point(|waiting| waiting.number < epoch.starts.len());
        let settled: Vec<_> = self
            .decoded
            .drain(..settled)
            .map(|waiting| (epoch.starts[waiting.number].take(), waiting))
            .collect();
        let closing = epoch.closing_watermarks().map(<[i64]>::to_vec);
        drop(ledger);
        for (start, waiting) in settled {
            if let Some(start) = start {
                self.send(waiting, start);
            }
        }
        if let Some(watermarks) = closing
            && self.may_close()
        {
            self.close_epoch(watermarks);
        }
    }

    fn decode(&mut self, Task { number, scan, partition, chunk }: Task) {
        let started = Instant::now();
        let Decoded {
            batch,
            mut row_lines,
            lines,
            first_line,
            mut fault,
            ignored,
            first_ignored,
            rejected,
            text,
            watermark: given,
            mut written,
            is_unordered,
        } = match chunk {
            Ok(chunk) => chunk.map(Chunk::decode).unwrap_or_default(),
            Err(error) => Decoded { fault: Some((0, error)), ..Decoded::default() },
        };
        let (node, now) = (&self.job.feed.scans[scan], self.job.shared.control.now(self.epoch));
        let null_times = self.job.shared.plan.settings.null_times;
        let decoded_rows = batch.len;
        let Timed { mut batch, mut made, dropped, fault: timeless } =
            with_times(node, batch, null_times, self.job.feed.sets_aside, now);
        if let Some(Failure { row, error }) = timeless {
            fault = Some((line_of(row_lines.as_deref(), row), error));
        }
        let line = |row| line_of(row_lines.as_deref(), row);
        let kept = (!dropped.is_empty()).then(|| sound_rows(decoded_rows, &dropped));
        let dropped: Vec<_> = dropped
            .into_iter()
            .map(|Failure { row, error }| (line(row), Reason::NoTime { row }, error))
            .collect();
        if let Some(kept) = kept {
            row_lines = Some(kept.set_indices().map(line).collect());
            written = written.map(|written| kept.set_indices().map(|row| written[row]).collect());
        }
        if is_unordered && let Some(made) = made.as_mut() {
            let mut order = Vec::from_iter(0..batch.len as u32);
            order.sort_by_key(|&row| made.ints()[row as usize]);
            row_lines = Some(
                order.iter().map(|&row| line_of(row_lines.as_deref(), row as usize)).collect(),
            );
            (batch, *made) = (batch.take(&order), made.take(&order));
        }
        let mut watermark = NO_WATERMARK;
        let watermarks =
            made.as_ref().map(|made| (Marks::advance(&mut watermark, made), watermark));
        let timing = timing_of(node);
        let horizon = Horizon::now(timing.max_ahead);
        let depends_on_earlier_chunks = timing.max_jump.is_some()
            || written.is_some() && timing.emit_interval.is_some()
            || horizon.is_before(watermark);
        let mut proposals = None;
        if let (Some(made), true) = (made, depends_on_earlier_chunks) {
            let proposed = |row| if made.is_null(row) { NO_WATERMARK } else { made.ints()[row] };
            let watermarks = (0..batch.len).map(proposed).collect();
            let read_at = (self.job.feed.options.clock)();
            proposals = Some(Proposals { watermarks, written, horizon, read_at });
        }
        self.job.shared.meters[&node.id()].record(self.worker, |reading| {
            reading.count(&batch);
            reading.busy += started.elapsed();
        });
        let summary = Summary {
            given: if watermark_of(node).is_some() { given } else { None },
            partition,
            first_line,
            lines,
            rows: batch.len as u64,
            watermark,
            row_lines: proposals.as_ref().and_then(|_| row_lines.clone()),
            proposals,
            fault,
            ignored: PassedOver { count: ignored, first: first_ignored },
            timeless: PassedOver {
                count: dropped.len() as u64,
                first: dropped.first().map(|(line, _, error)| (*line, error.clone())),
            },
        };
        let dropped = if self.job.rejects.is_some() { dropped } else { Vec::new() };
        let rejected =
            (rejected.into_iter().map(|fault| (fault.line, Reason::Unreadable, fault.error)))
                .chain(dropped)
                .collect();
        self.decoded.push(Waiting {
            number,
            scan,
            partition,
            batch,
            row_lines,
            watermarks,
            rejected,
            text,
        });
        self.job.feed.enter(number, summary);
        self.last_backlog = (number >= self.job.feed.options.workers).then(Instant::now);
    }

    fn send(&mut self, waiting: Waiting, start: Start) {
        let Waiting { number, scan, partition, mut batch, row_lines, watermarks, rejected, text } =
            waiting;
        let line = |row: usize| start.line + u64::from(line_of(row_lines.as_deref(), row));
        let origins = |rows: usize| match &row_lines {
            Some(_) => (0..rows).map(|row| Origin::new(partition, line(row)).0).collect(),
            None => Origins::From(Origin::new(partition, line(0))),
        };
        batch.marks = watermarks.map(|(mut watermarks, last)| {
            watermarks
                .iter_mut()
                .take_while(|it| **it < start.watermark)
                .for_each(|it| *it = start.watermark);
            // A step that was not believed has made no row late.
            let timing = timing_of(&self.job.feed.scans[scan]);
            if let Some((row, from, to)) = largest_step(&watermarks, last)
                && timing.max_jump.is_none()
                && !Horizon::now(timing.max_ahead).is_before(to)
            {
                let known = &mut self.job.feed.ledger().partitions[partition].jump;
                let rank = |jump: &Jump| (jump.from.saturating_sub(jump.to), jump.line);
                *known = known
                    .iter()
                    .copied()
                    .chain([Jump { line: line(row), from, to }])
                    .min_by_key(rank);
            }
            Marks {
                watermarks: start.marks.unwrap_or(watermarks).into(),
                origins: origins(batch.len),
            }
        });
        if batch.marks.is_none() && self.job.shared.traced.contains(&self.job.feed.scans[scan].id())
        {
            if self.no_watermarks.len() < batch.len {
                self.no_watermarks = vec![NO_WATERMARK; batch.len].into();
            }
            let watermarks = self.no_watermarks.slice(0, batch.len);
            batch.marks = Some(Marks { watermarks, origins: origins(batch.len) });
        }
        if let Some(rejects) = &self.job.rejects {
            let (epoch, first_line, batch) = (self.epoch, start.line, batch.clone());
            rejects.listing.keep(Kept { epoch, partition, first_line, batch, text }, rejected);
        }
        if batch.len > 0 {
            let parcel = Parcel::new(batch, self.job.feed.process(), number as u64);
            let parcel = Parcel { partition: Some(partition), ..parcel };
            self.clocks[scan].send(&mut self.outputs[scan], vec![parcel]);
        }
    }
}
