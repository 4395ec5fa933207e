//! Has the writers of all workers prepare what they have written, so that the first can publish it.
//!
//! It is done between two epochs: for each checkpoint, and at the end of a job.

use serde::{Deserialize, Serialize};

use super::Job;
use crate::dataflow::SharedWriter;
use crate::error::Result;
use crate::types::Blob;

/// The first worker's call to all.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Call {
    /// That of the checkpoint's [`Order`](super::checkpoint::Order), or 0 for a last call without one.
    pub token: u64,
    pub occasion: Occasion,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Occasion {
    /// The job goes on afterwards.
    Checkpoint,
    Stop,
    EndOfInput,
}

/// What one worker has prepared for each output.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Answer {
    worker: usize,
    prepared: Vec<Blob>,
}

/// The call in hand, and in the first process the answers so far.
#[derive(Default)]
pub(super) struct Round {
    pub call: Option<Call>,
    pub answers: Vec<Answer>,
}

/// What the writers have prepared.
pub(super) struct Prepared {
    /// For each output, in the order of the workers.
    pub by_output: Vec<Vec<Blob>>,
    /// For the table of rejected rows.
    pub rejects: Vec<Blob>,
}

/// One worker's part.
pub(super) struct Preparer<'a> {
    job: &'a Job,
    worker: usize,
    writers: &'a [Option<SharedWriter>],
    answered: Option<Call>,
}

impl<'a> Preparer<'a> {
    pub fn new(job: &'a Job, worker: usize, writers: &'a [Option<SharedWriter>]) -> Self {
        Preparer { job, worker, writers, answered: None }
    }

    /// Answers the call in hand, unless it has. The first worker calls only when every sink has closed the last epoch.
    pub fn answer(&mut self) -> Result<()> {
        let call = self.job.feed.ledger().round.call;
        if call == self.answered {
            return Ok(());
        }
        let Some(call) = call else { return Ok(()) };
        self.answered = Some(call);
        let mut prepared = vec![Blob::default(); self.writers.len()];
        for (writer, prepared) in self.writers.iter().zip(&mut prepared) {
            let Some(writer) = writer else { continue };
            let mut writer = writer.borrow_mut();
            if call.occasion != Occasion::Checkpoint {
                writer.finish(call.occasion == Occasion::EndOfInput)?;
            }
            prepared.0 = writer.prepare(call.token)?;
        }
        if let Some(rejects) = &self.job.rejects {
            rejects.collect(self.job, u64::MAX);
        }
        self.job.feed.note_prepared(Answer { worker: self.worker, prepared });
        Ok(())
    }

    /// For the first worker: makes the call unless it has. Gives nothing until all have answered.
    pub fn gather(&mut self, call: Call) -> Result<Option<Prepared>> {
        if self.answered != Some(call) {
            self.job.feed.call_writers(call);
            self.answer()?;
        }
        let mut ledger = self.job.feed.ledger();
        if ledger.round.answers.len() < self.job.feed.all_workers() {
            return Ok(None);
        }
        let mut answers = std::mem::take(&mut ledger.round.answers);
        drop(ledger);
        answers.sort_by_key(|answer| answer.worker);
        let mut by_output = vec![Vec::new(); self.writers.len()];
        for answer in answers {
            for (of_output, prepared) in by_output.iter_mut().zip(answer.prepared) {
                if !prepared.0.is_empty() {
                    of_output.push(prepared);
                }
            }
        }
        let rejects = self.job.rejects.as_ref().map(|rejects| rejects.prepare(self.job, call));
        Ok(Some(Prepared { by_output, rejects: rejects.transpose()?.unwrap_or_default() }))
    }

    /// For the first worker: publishes what has been [gathered](Self::gather).
    pub fn commit<'p>(
        &self,
        by_output: impl Iterator<Item = &'p [Blob]>,
        rejects: &[Blob],
    ) -> Result<()> {
        self.job.rejects.iter().try_for_each(|it| it.commit(rejects))?;
        for (writer, prepared) in self.writers.iter().zip(by_output) {
            if let Some(writer) = writer {
                writer.borrow_mut().commit(prepared)?;
            }
        }
        Ok(())
    }

    /// For the first worker of a job without checkpoints, whose only call is its last. Gives whether all is published.
    pub fn publish_at_end(&mut self, occasion: Occasion) -> Result<bool> {
        let call = self.answered.unwrap_or(Call { token: 0, occasion });
        let Some(prepared) = self.gather(call)? else { return Ok(false) };
        self.commit(prepared.by_output.iter().map(Vec::as_slice), &prepared.rejects)?;
        Ok(true)
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.writers.iter().flatten().any(|writer| writer.borrow().wants_checkpoint())
            || self.job.rejects.as_ref().is_some_and(|rejects| rejects.wants_checkpoint())
    }
}
