//! The thread that talks to the broker for one scan: it finds partitions, and watches the connection.

use std::collections::HashSet;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::client::Health;
use super::decode::Decoder;
use super::offsets::{CALL, Point};
use super::read::{Extent, Fetcher, Reader};
use super::{Kafka, Topics};
use crate::connectors::{
    Console, Discovery, Partition, Readiness, Remark, Request, Script, Start, Starts, Waker, spawn,
};
use crate::error::{Error, Result};
use crate::sync::lock;

/// How often the thread looks for news of the connection.
const PULSE: Duration = Duration::from_millis(100);

/// What the thread has found, and the engine has not yet taken.
#[derive(Default)]
struct Found {
    partitions: Vec<Box<dyn Partition>>,
    is_listed: bool,
    /// No more partitions will come.
    is_complete: bool,
}

pub(super) struct Listing {
    found: Arc<(Mutex<Found>, Condvar)>,
    consumer: Arc<BaseConsumer<Health>>,
    /// The thread ends when this and its clones in the partitions are dropped.
    _life: Arc<Sender<()>>,
}

impl Listing {
    pub fn start(
        table: &Arc<Kafka>,
        consumer: BaseConsumer<Health>,
        decoder: Decoder,
        request: &Request,
    ) -> Result<Listing> {
        let ((life, end), found) = (mpsc::channel(), Arc::<(Mutex<Found>, Condvar)>::default());
        let (life, consumer) = (Arc::new(life), Arc::new(consumer));
        let lister = Lister {
            table: Arc::clone(table),
            consumer: Arc::clone(&consumer),
            decoder: Arc::new(decoder),
            found: Arc::clone(&found),
            life: Arc::downgrade(&life),
            waker: Arc::clone(request.waker),
            console: Arc::clone(request.console),
            script: Arc::clone(request.script),
            start: Arc::clone(&request.start),
            known: HashSet::new(),
            is_first: true,
        };
        spawn("kafka", move || lister.run(&end))?;
        // So that `latest-offset` means now, and not after the next statement has written.
        let is_open = |found: &mut Found| {
            !found.is_listed && consumer.context().check().is_ok() && !consumer.context().is_away()
        };
        drop(
            found
                .1
                .wait_timeout_while(lock(&found.0), CALL, is_open)
                .unwrap_or_else(PoisonError::into_inner),
        );
        Ok(Listing { found, consumer, _life: life })
    }
}

impl Discovery for Listing {
    fn poll(&mut self, partitions: &mut Vec<Box<dyn Partition>>) -> Result<Readiness> {
        self.consumer.context().check()?;
        let mut found = lock(&self.found.0);
        partitions.append(&mut found.partitions);
        Ok(match *found {
            Found { is_complete: true, .. } => Readiness::Ended,
            Found { is_listed: true, .. } => Readiness::Waiting,
            _ => Readiness::Fetching,
        })
    }
}

struct Lister {
    table: Arc<Kafka>,
    consumer: Arc<BaseConsumer<Health>>,
    decoder: Arc<Decoder>,
    found: Arc<(Mutex<Found>, Condvar)>,
    life: std::sync::Weak<Sender<()>>,
    waker: Waker,
    console: Console,
    script: Arc<Script>,
    start: Starts,
    known: HashSet<(String, i32)>,
    is_first: bool,
}

impl Lister {
    fn run(mut self, end: &Receiver<()>) {
        let health = Arc::clone(self.consumer.context());
        let mut next_listing = Some(Instant::now());
        loop {
            // Errors of the connection reach `health` through this. Records have their own queues.
            while self.consumer.poll(Duration::ZERO).is_some() {}
            let was_away = health.is_away();
            health.tell(&self.console);
            if health.check().is_ok() && next_listing.is_some_and(|time| time <= Instant::now()) {
                match self.list() {
                    Ok(wait) => {
                        next_listing = wait.and_then(|wait| Instant::now().checked_add(wait))
                    }
                    Err(error) => health.fail(error),
                }
            } else if was_away && self.consumer.fetch_metadata(None, CALL / 4).is_ok() {
                health.set_away(false);
            }
            if was_away || health.is_away() || health.check().is_err() {
                self.announce(|_| {});
            }
            if end.recv_timeout(PULSE) == Err(RecvTimeoutError::Disconnected) {
                return;
            }
        }
    }

    fn announce(&self, change: impl FnOnce(&mut Found)) {
        change(&mut lock(&self.found.0));
        self.found.1.notify_all();
        (self.waker)();
    }

    /// Gives how long to wait before listing again, if at all.
    fn list(&mut self) -> Result<Option<Duration>> {
        let health = Arc::clone(self.consumer.context());
        let again = |error: KafkaError| {
            health.set_away(
                health.is_away()
                    || error.rdkafka_error_code() == Some(Code::BrokerTransportFailure),
            );
            health
                .judge(&error, &format!("read table `{}`", self.table.name))
                .map(|()| Some(Duration::ZERO))
        };
        let timeout = if health.is_away() { CALL / 4 } else { CALL };
        let metadata = match self.consumer.fetch_metadata(None, timeout) {
            Ok(metadata) => metadata,
            Err(error) => return again(error),
        };
        health.set_away(false);
        let is_wanted = |name: &str| match &self.table.topics {
            Topics::Named(names) => names.iter().any(|wanted| wanted == name),
            Topics::Matching(pattern) => pattern.is_match(name) && !name.starts_with("__"),
        };
        let mut all = Vec::new();
        for topic in metadata.topics().iter().filter(|topic| is_wanted(topic.name())) {
            all.extend(
                topic
                    .partitions()
                    .iter()
                    .map(|partition| (topic.name().to_owned(), partition.id())),
            );
        }
        all.sort();
        let names = if let Topics::Named(names) = &self.table.topics { &names[..] } else { &[] };
        let missing: Vec<_> =
            names.iter().filter(|name| all.iter().all(|(topic, _)| topic != *name)).collect();
        let is_lost =
            |name: &&&String| self.is_first && !self.script.creates(&self.table.identity(name));
        if let Some(name) = missing.iter().find(is_lost) {
            return Err(Error::outside(format!("{} has no topic `{name}`", health.broker))
                .suggest(name, metadata.topics().iter().map(|topic| topic.name()))
                .help("a topic that this login may not read is hidden too"));
        }
        if self.is_first && all.is_empty() && missing.is_empty() {
            (self.console)(Remark::Warning(format!(
                "no topic matches the pattern of table `{}`",
                self.table.name
            )));
        }
        all.retain(|partition| !self.known.contains(partition));
        let readers = match self.open(&all) {
            Ok(readers) => readers,
            Err(error) => return again(error),
        };
        let wait = match missing.is_empty() {
            true => self.table.discovery.filter(|_| self.table.range.end.is_none()),
            false => Some(PULSE),
        };
        self.known.extend(all);
        self.is_first = false;
        self.announce(|found| {
            found.partitions.extend(readers);
            (found.is_listed, found.is_complete) = (true, wait.is_none());
        });
        Ok(wait)
    }

    fn open(&self, partitions: &[(String, i32)]) -> KafkaResult<Vec<Box<dyn Partition>>> {
        let Kafka { range, properties, .. } = &*self.table;
        let locate = |point: &Point| point.locate(&self.consumer, partitions);
        let (earliest, latest) = (locate(&Point::Earliest)?, locate(&Point::Latest)?);
        // A partition that appears later has nothing that is too old to be wanted.
        let starts = if self.is_first { locate(&range.start)? } else { earliest.clone() };
        let ends = range.end.as_ref().map(locate).transpose()?;
        let name = |(topic, number): &(String, i32)| match &self.table.topics {
            Topics::Named(names) if names.len() == 1 => {
                format!("partition {number} of table {}", self.table.name)
            }
            _ => format!("partition {number} of topic {topic} of table {}", self.table.name),
        };
        let wishes: Vec<_> = partitions.iter().map(|it| (self.start)(&name(it))).collect();
        if self.is_first
            && wishes.contains(&Start::AsDeclared)
            && range.start == Point::Group
            && !properties.resets_to_latest
            && starts.contains(&None)
        {
            (self.console)(Remark::Note(format!(
                "the group of table `{}` lacks offsets, so it is read from the earliest",
                self.table.name
            )));
        }
        let (mut readers, mut assigned) =
            (Vec::<Box<dyn Partition>>::new(), TopicPartitionList::new());
        for (at, (topic, number)) in partitions.iter().enumerate() {
            let (earliest, latest) = (earliest[at].unwrap_or(0), latest[at].unwrap_or(0));
            let start = match (&range.start, starts[at]) {
                _ if let Start::At(offset) = wishes[at] => offset as i64,
                _ if wishes[at] == Start::Earliest => earliest,
                (Point::Given(_), Some(offset)) => offset,
                (_, Some(offset)) => offset.clamp(earliest, latest.max(earliest)),
                (Point::Time(_), None) => latest,
                (_, None) if properties.resets_to_latest => latest,
                (_, None) => earliest,
            };
            let end = ends.as_ref().map(|ends| ends[at].unwrap_or(latest));
            // Split before it is assigned, so that no record gets into the common queue.
            let queue = self.consumer.split_partition_queue(topic, *number);
            let Some((queue, life)) = queue.zip(self.life.upgrade()) else { return Ok(Vec::new()) };
            if wishes[at] != Start::Never && end.is_none_or(|end| start < end) {
                assigned.add_partition_offset(topic, *number, Offset::Offset(start))?;
            }
            let fetcher = Fetcher {
                consumer: Arc::clone(&self.consumer),
                decoder: Arc::clone(&self.decoder),
                has_group: properties.group.is_some(),
                _life: life,
            };
            let extent = Extent { partition: partitions[at].clone(), earliest, start, latest, end };
            readers.push(Box::new(Reader::new(
                name(&partitions[at]),
                queue,
                extent,
                fetcher,
                &self.waker,
            )));
        }
        if assigned.count() > 0 {
            self.consumer.incremental_assign(&assigned)?;
        }
        Ok(readers)
    }
}
