//! Keeps a query that a LIMIT ends from reading ahead in a stream which the next query goes on with.
//!
//! Nobody can tell beforehand which record will satisfy a LIMIT, and a record that has entered the
//! dataflow cannot be given back. So such a stream hands out one record, and the next only when the
//! LIMITs have closed that record's epoch and still want rows. That is slow, and so it lasts only as
//! long as the session may run another statement.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::Job;
use crate::connectors::{Chunk, Partition, Readiness};
use crate::dataflow::{Progress, Stage};
use crate::error::Result;
use crate::plan::{JobPlan, NodeId, Operator, Plan, post_order};
use crate::sync::lock;

/// What a paced stream may hand out.
#[derive(Clone, Copy, PartialEq)]
enum Permit {
    Withheld,
    OneRecord,
    /// No later query can come.
    Everything,
    /// The job needs no more of the stream, though it may go on with its other tables.
    NoMore,
}

/// The permit of each scan that is paced.
pub(super) struct Permits(HashMap<NodeId, Arc<Mutex<Permit>>>);

fn is_limit(node: &Plan) -> bool {
    matches!(node.op, Operator::Limit { count: Some(_), .. })
}

impl Permits {
    pub fn new(plan: &JobPlan) -> Permits {
        let (mut permits, limited) = (HashMap::new(), plan.limits_above());
        for node in plan.nodes() {
            if let Operator::Scan(scan) = &node.op
                && scan.source.is_consumed()
                && limited.contains_key(&node.id())
            {
                permits.insert(node.id(), Arc::new(Mutex::new(Permit::Withheld)));
            }
        }
        Permits(permits)
    }

    pub fn is_paced(&self, scan: &Plan) -> bool {
        self.0.contains_key(&scan.id())
    }

    /// Makes a partition follow the permit of its scan, if that has one.
    pub fn apply(&self, scan: &Plan, partition: Box<dyn Partition>) -> Box<dyn Partition> {
        match self.0.get(&scan.id()) {
            Some(permit) => Box::new(Paced { stream: partition, permit: Arc::clone(permit) }),
            None => partition,
        }
    }
}

struct Paced {
    stream: Box<dyn Partition>,
    permit: Arc<Mutex<Permit>>,
}

impl Partition for Paced {
    fn name(&self) -> String {
        self.stream.name()
    }

    fn readiness(&mut self) -> Readiness {
        let permit = *lock(&self.permit);
        match permit {
            Permit::Withheld => Readiness::Fetching,
            Permit::OneRecord | Permit::Everything => self.stream.readiness(),
            Permit::NoMore => Readiness::Ended,
        }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let mut permit = lock(&self.permit);
        match *permit {
            Permit::Withheld | Permit::NoMore => Ok(None),
            Permit::Everything => self.stream.next_chunk(most_records),
            Permit::OneRecord => {
                *permit = Permit::Withheld;
                self.stream.next_chunk(Some(1))
            }
        }
    }
}

/// Watches the LIMITs that one paced scan feeds, and renews its permit.
pub(super) struct Pacer {
    scan: NodeId,
    permit: Arc<Mutex<Permit>>,
    limits: Vec<NodeId>,
    /// Once the permit has been seen to be used: how many epochs the LIMITs must have closed.
    awaited_epochs: Option<u64>,
}

impl Pacer {
    /// One for each scan that is paced.
    pub fn all(job: &Job) -> Vec<Pacer> {
        let mut pacers = Vec::new();
        for scan in &job.feed.scans {
            let Some(permit) = job.feed.permits.0.get(&scan.id()) else { continue };
            let mut limits = Vec::new();
            for limit in job.shared.plan.nodes().iter().filter(|node| is_limit(node)) {
                if post_order([limit]).iter().any(|node| node.id() == scan.id()) {
                    limits.push(limit.id());
                }
            }
            let permit = Arc::clone(permit);
            pacers.push(Pacer { scan: scan.id(), permit, limits, awaited_epochs: None });
        }
        pacers
    }

    /// Only the first worker calls this, after each of its steps.
    pub fn renew(&mut self, job: &Job, progress: &Progress) {
        if *lock(&self.permit) != Permit::Withheld {
            return;
        }
        // The first epoch runs without a record, and a `LIMIT 0` ends in it.
        let awaited = *self.awaited_epochs.get_or_insert_with(|| job.feed.ledger().started.max(1));
        for &limit in &self.limits {
            if progress.open_epoch_of(Stage::Node(limit)).is_some_and(|open| open < awaited) {
                return;
            }
        }
        *lock(&self.permit) = if !progress.demand(self.scan).is_wanted() {
            Permit::NoMore
        } else if job.feed.options.script.has_ended() {
            Permit::Everything
        } else {
            Permit::OneRecord
        };
        self.awaited_epochs = None;
        job.shared.control.wake();
    }
}
