//! The thread that talks to the broker for one scan: it finds partitions, confirms that their topics
//! are still the same, and watches the connection.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{Health, any_broker};
use super::deadline::{CALL, Closing};
use super::decode::Decoder;
use super::ends::Ends;
use super::identity::{Identities, TopicPartition};
use super::offsets::Point;
use super::queue::Queue;
use super::read::{Extent, Fetcher, Reader};
use super::source::{buffer_bytes, new_consumer};
use super::start::{Bounds, Reset, beginning};
use super::topic_id::{self, Described};
use super::{Kafka, Topics};
use crate::connectors::{
    Console, Discovery, Partition, Readiness, Remark, Request, Script, Start, Starts, Waker, spawn,
};
use crate::error::{Error, Result};
use crate::sync::lock;

/// How often the thread looks for news of the connection.
const PULSE: Duration = Duration::from_millis(100);

/// After this many failed rounds of requests in a row, the user is told.
const MOST_SILENT_SETBACKS: u32 = 5;

/// What the thread has found, and the engine has not yet taken.
#[derive(Default)]
struct Found {
    partitions: Vec<Box<dyn Partition>>,
    is_listed: bool,
    /// No more partitions will come.
    is_complete: bool,
}

#[derive(Default)]
struct Mailbox {
    found: Mutex<Found>,
    has_news: Condvar,
}

/// The thread outlives this and the partitions, so it is the one that closes the consumer, and the
/// job does not wait for that.
pub(super) struct Listing {
    mailbox: Arc<Mailbox>,
    health: Arc<Health>,
    /// The thread ends when this and its clones in the partitions are dropped.
    _bell: Arc<Sender<()>>,
}

impl Listing {
    pub fn start(table: &Arc<Kafka>, decoder: Decoder, request: &Request) -> Result<Listing> {
        let buffer_bytes = buffer_bytes(1);
        let consumer = new_consumer(table, buffer_bytes, Health::new(&table.properties.servers))?;
        let (bell, rings) = mpsc::channel();
        let (bell, mailbox) = (Arc::new(bell), Arc::<Mailbox>::default());
        let health = Arc::clone(consumer.context());
        let lister = Lister {
            table: Arc::clone(table),
            consumer: Arc::new(consumer),
            buffer_bytes,
            decoder: Arc::new(decoder),
            identities: Arc::new(Identities::new()),
            ends: Ends::new(),
            is_watched: Arc::clone(&request.is_watched),
            mailbox: Arc::downgrade(&mailbox),
            bell: Arc::downgrade(&bell),
            waker: Arc::clone(request.waker),
            console: Arc::clone(request.console),
            script: Arc::clone(request.script),
            start: Arc::clone(&request.start),
            commits_as_read: table.properties.commits_as_read && !request.rereads,
            known: HashSet::new(),
            is_first: true,
            informant: None,
            setbacks: 0,
        };
        spawn("kafka", move || lister.run(&rings))?;
        // The wait makes `latest-offset` mean now, and not after the next statement has written.
        let is_pending =
            |found: &mut Found| !found.is_listed && health.check().is_ok() && !health.is_away();
        let waited = mailbox.has_news.wait_timeout_while(lock(&mailbox.found), CALL, is_pending);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        Ok(Listing { mailbox, health, _bell: bell })
    }
}

impl Discovery for Listing {
    fn poll(&mut self, partitions: &mut Vec<Box<dyn Partition>>) -> Result<Readiness> {
        self.health.check()?;
        let mut found = lock(&self.mailbox.found);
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
    /// What the consumer may hold of each partition.
    buffer_bytes: usize,
    decoder: Arc<Decoder>,
    identities: Arc<Identities>,
    ends: Arc<Ends>,
    is_watched: Arc<AtomicBool>,
    mailbox: Weak<Mailbox>,
    bell: Weak<Sender<()>>,
    waker: Waker,
    console: Console,
    script: Arc<Script>,
    start: Starts,
    commits_as_read: bool,
    known: HashSet<TopicPartition>,
    is_first: bool,
    /// The broker that is asked for the ids of topics, for as long as it answers.
    informant: Option<i32>,
    /// How many rounds of requests in a row have failed.
    setbacks: u32,
    /// It is dropped last, since closing it takes a while, and the job's end waits for the console to be dropped.
    consumer: Arc<BaseConsumer<Health>>,
}

/// Why a round of requests came to nothing.
enum Setback {
    /// The client's, which may pass.
    Client(KafkaError),
    Lasting(Error),
}

impl From<KafkaError> for Setback {
    fn from(error: KafkaError) -> Setback {
        Setback::Client(error)
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Setback {
        Setback::Lasting(error)
    }
}

impl Lister {
    fn run(mut self, rings: &Receiver<()>) {
        let health = Arc::clone(self.consumer.context());
        let mut next_listing = Some(Instant::now());
        loop {
            // Errors of the connection reach `health` through this. Records have their own queues.
            while self.consumer.poll(Duration::ZERO).is_some() {}
            let was_away = health.is_away();
            health.tell(&self.console);
            if health.check().is_ok() {
                if next_listing.is_some_and(|time| time <= Instant::now()) {
                    match self.list() {
                        Ok(wait) => {
                            next_listing = wait.and_then(|wait| Instant::now().checked_add(wait));
                        }
                        Err(setback) => self.suffer(setback),
                    }
                } else if was_away && self.consumer.fetch_metadata(None, CALL / 4).is_ok() {
                    health.set_away(false);
                } else if !was_away && let Err(setback) = self.confirm_ids() {
                    self.suffer(setback);
                }
            }
            if self.is_watched.load(SeqCst)
                && !self.known.is_empty()
                && let Err(error) = self.ends.refresh(&self.consumer, self.known.iter())
            {
                health.fail(error);
            }
            if was_away || health.is_away() || health.check().is_err() {
                self.announce(|_| {});
            }
            if rings.recv_timeout(PULSE) == Err(RecvTimeoutError::Disconnected) {
                return;
            }
            rings.try_iter().for_each(drop);
        }
    }

    /// Fails the scan, unless the requests are worth making again.
    fn suffer(&mut self, setback: Setback) {
        (self.informant, self.setbacks) = (None, self.setbacks + 1);
        let health = self.consumer.context();
        let verdict = match setback {
            Setback::Lasting(error) => Err(error),
            Setback::Client(error) => {
                if error.rdkafka_error_code() == Some(Code::BrokerTransportFailure) {
                    health.set_away(true);
                } else if self.setbacks == MOST_SILENT_SETBACKS && !health.is_away() {
                    health.set_unresponsive(&error);
                }
                health.judge(&error, &format!("read table `{}`", self.table.name))
            }
        };
        if let Err(error) = verdict {
            health.fail(error);
        }
    }

    fn announce(&self, change: impl FnOnce(&mut Found)) {
        if let Some(mailbox) = self.mailbox.upgrade() {
            change(&mut lock(&mailbox.found));
            mailbox.has_news.notify_all();
        }
        (self.waker)();
    }

    fn describe(&mut self, topics: &[String]) -> KafkaResult<Vec<Described>> {
        let broker = match self.informant {
            Some(broker) => broker,
            None => any_broker(&self.consumer.fetch_metadata(None, CALL)?)?,
        };
        self.informant = Some(broker);
        topic_id::describe(self.consumer.client(), broker, topics)
    }

    fn confirm_ids(&mut self) -> Result<(), Setback> {
        let (asked_at, topics) = (Instant::now(), self.identities.due());
        if !topics.is_empty() {
            let described = self.describe(&topics)?;
            self.identities.learn(described)?;
            self.setbacks = 0;
            self.identities.confirm(asked_at);
            (self.waker)();
        }
        Ok(())
    }

    /// Gives how long to wait before listing again, if at all.
    fn list(&mut self) -> Result<Option<Duration>, Setback> {
        let health = Arc::clone(self.consumer.context());
        let timeout = if health.is_away() { CALL / 4 } else { CALL };
        let metadata = self.consumer.fetch_metadata(None, timeout)?;
        health.set_away(false);
        self.informant = Some(any_broker(&metadata)?);
        let mut all = Vec::new();
        for topic in metadata.topics().iter().filter(|it| self.table.topics.includes(it.name())) {
            for partition in topic.partitions() {
                all.push(TopicPartition { topic: topic.name().to_owned(), number: partition.id() });
            }
        }
        all.sort();
        let table = Arc::clone(&self.table);
        let names = if let Topics::Named(names) = &table.topics { &names[..] } else { &[] };
        let missing: Vec<_> =
            names.iter().filter(|name| all.iter().all(|it| it.topic != **name)).collect();
        for name in &missing {
            if self.is_first && !self.script.creates(&self.table.identity(name)) {
                let error = Error::outside(format!("{} has no topic `{name}`", health.broker))
                    .suggest(name, metadata.topics().iter().map(|topic| topic.name()))
                    .help("a topic that this login may not read is hidden too");
                return Err(error.into());
            }
        }
        if self.is_first && missing.is_empty() {
            self.table.range.check_partitions(&all)?;
            if all.is_empty() {
                let warning =
                    format!("no topic matches the pattern of table `{}`", self.table.name);
                (self.console)(Remark::Warning(warning));
            }
        }
        if self.known.is_empty() {
            self.fit_buffers(all.len())?;
        }
        all.retain(|partition| !self.known.contains(partition));
        let readers = self.open(&all)?;
        let wait = if !missing.is_empty() {
            Some(PULSE)
        } else if self.table.range.end.is_none() {
            self.table.discovery
        } else {
            None
        };
        self.known.extend(all);
        (self.is_first, self.setbacks) = (false, 0);
        self.announce(|found| {
            found.partitions.extend(readers);
            (found.is_listed, found.is_complete) = (true, wait.is_none());
        });
        Ok(wait)
    }

    /// librdkafka's limits are for each partition, and are fixed when a consumer is made. So a table with many
    /// partitions gets another consumer, before any has been opened.
    fn fit_buffers(&mut self, partitions: usize) -> Result<()> {
        if buffer_bytes(partitions) < self.buffer_bytes {
            self.buffer_bytes = buffer_bytes(partitions);
            let fitted = Arc::new(new_consumer(
                &self.table,
                self.buffer_bytes,
                Health::clone(self.consumer.context()),
            )?);
            drop(Closing::new(std::mem::replace(&mut self.consumer, fitted)));
        }
        Ok(())
    }

    fn ends_with_open_transactions(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Option<i64>>, Setback> {
        let properties = &self.table.properties;
        let consumer = properties
            .for_consumer(&[])?
            .set("isolation.level", "read_uncommitted")
            .create_with_context(Health::new(&properties.servers))?;
        Ok(Point::Latest.locate(&Closing::new(consumer), partitions)?)
    }

    /// Asks the broker where each of `partitions` is to be read from and to.
    fn measure(&self, partitions: &[TopicPartition]) -> Result<Vec<Extent>, Setback> {
        let Kafka { range, properties, .. } = &*self.table;
        let locate = |point: &Point| point.locate(&self.consumer, partitions);
        // A partition that appears later has nothing that is too old to be wanted.
        let point = if self.is_first { &range.start } else { &Point::Earliest };
        let unlisted = if properties.group.is_some() { &Point::Group } else { &Point::Earliest };
        // The start is asked for before the bounds, so that it cannot seem to lie beyond them.
        let starts = locate(point)?;
        let lacks_some = matches!(point, Point::Given(_)) && starts.contains(&None);
        let unlisted_starts = if lacks_some { locate(unlisted)? } else { Vec::new() };
        let (earliest, latest) = (locate(&Point::Earliest)?, locate(&Point::Latest)?);
        let mut written: Option<Vec<Option<i64>>> = None;
        let ends = range.end.as_ref().map(locate).transpose()?;

        let (mut extents, mut warnings, mut lacks_offsets) = (Vec::new(), Vec::new(), false);
        for (at, partition) in partitions.iter().enumerate() {
            let mut bounds =
                Bounds { earliest: earliest[at].unwrap_or(0), latest: latest[at].unwrap_or(0) };
            let (name, wish) = (self.table.name_of(partition), (self.start)(&partition.key()));
            let stable_end = bounds.latest;
            let asked = match wish {
                Start::At(offset) => Some(offset as i64),
                Start::AsDeclared => starts[at].or(unlisted_starts.get(at).copied().flatten()),
                Start::NotBefore(_) | Start::Earliest | Start::Latest | Start::Never => None,
            };
            // A reader of uncommitted records may have left an offset within a transaction that is open.
            if let Some(asked) = asked.filter(|&asked| asked > stable_end) {
                let written = match &written {
                    Some(written) => written,
                    None => written.insert(self.ends_with_open_transactions(partitions)?),
                };
                if Some(asked) <= written[at] {
                    bounds.latest = asked;
                }
            }
            let start = match wish {
                Start::At(offset) => offset as i64,
                Start::NotBefore(offset) => bounds.earliest.max(offset as i64),
                Start::Earliest | Start::Never => bounds.earliest,
                Start::Latest => bounds.latest,
                Start::AsDeclared => {
                    let (point, found) = match starts[at] {
                        None if lacks_some => (unlisted, unlisted_starts[at]),
                        found => (point, found),
                    };
                    lacks_offsets |= *point == Point::Group && found.is_none();
                    let beginning = beginning(point, found, bounds, properties.reset)
                        .map_err(|error| error.context(format!("cannot start {name}")))?;
                    warnings.extend(beginning.warning.map(|text| format!("{name}: {text}")));
                    beginning.offset
                }
            };
            let end = ends.as_ref().map(|ends| ends[at].unwrap_or(stable_end));
            let is_wanted = match wish {
                Start::Never => false,
                // Its checkpoint may have a later end.
                Start::At(_) | Start::NotBefore(_) => true,
                Start::Earliest | Start::Latest | Start::AsDeclared => {
                    end.is_none_or(|end| start < end)
                }
            };
            extents.push(Extent {
                partition: Arc::new(partition.clone()),
                bounds,
                start,
                end,
                is_wanted,
            });
        }
        if lacks_offsets && properties.reset == Reset::Unset {
            (self.console)(Remark::Note(format!(
                "the group of table `{}` lacks offsets, so it is read from the earliest",
                self.table.name
            )));
        }
        for warning in warnings {
            (self.console)(Remark::Warning(warning));
        }
        Ok(extents)
    }

    fn open(&mut self, partitions: &[TopicPartition]) -> Result<Vec<Box<dyn Partition>>, Setback> {
        let Some(bell) = self.bell.upgrade() else { return Ok(Vec::new()) };
        let topics: BTreeSet<_> = partitions.iter().map(|it| it.topic.clone()).collect();
        if self.table.checks_topic_ids && !topics.is_empty() {
            let described = self.describe(&Vec::from_iter(topics))?;
            if described.iter().any(|topic| topic.id.is_none()) {
                // The broker that answered has not yet heard of a new topic.
                return Err(KafkaError::MetadataFetch(Code::UnknownTopicOrPartition).into());
            }
            self.identities.learn(described)?;
        }
        let (mut readers, mut assigned) = (Vec::new(), TopicPartitionList::new());
        for extent in self.measure(partitions)? {
            let TopicPartition { topic, number } = &*extent.partition;
            // The queue is split off before the assignment, so that no record gets into the common one.
            let Some(queue) =
                Queue::split_off(&self.consumer, &extent.partition, &self.waker, &bell)
            else {
                return Err(KafkaError::MetadataFetch(Code::UnknownPartition).into());
            };
            if extent.is_wanted {
                assigned.add_partition_offset(topic, *number, Offset::Offset(extent.start))?;
            }
            let fetcher = Fetcher {
                table: Arc::clone(&self.table),
                consumer: Arc::clone(&self.consumer),
                decoder: Arc::clone(&self.decoder),
                identities: Arc::clone(&self.identities),
                ends: Arc::clone(&self.ends),
                commits_as_read: self.commits_as_read,
                bell: Arc::clone(&bell),
            };
            readers.push(Box::new(Reader::new(&queue, extent, fetcher)) as _);
        }
        if assigned.count() > 0 {
            self.consumer.incremental_assign(&assigned)?;
        }
        Ok(readers)
    }
}
