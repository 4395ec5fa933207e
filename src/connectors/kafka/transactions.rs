//! Writes exactly once, in a transaction for each checkpoint.
//!
//! librdkafka cannot take up the transaction of a process that has died. So records are held, and go
//! into the checkpoint. They are sent in an open transaction just before it, so that it never holds a
//! record that the broker refuses, and the transaction is committed after it. The transaction also
//! commits the checkpoint's number, as the offset of a group of its own. From that progress record, a
//! later producer learns whether to send them again: one of the next run, or one that replaces a
//! producer whose transaction was lost with a broker.

use std::sync::Arc;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{Header, Headers};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::client::{Health, cannot_start};
use super::deadline::{CALL, Closing};
use super::identity::TopicPartition;
use super::link::Link;
use super::offsets::Point;
use super::properties::Properties;
use crate::connectors::Recovery;
use crate::error::{Error, Result, sealed};
use crate::types::Blob;

/// At about this many bytes of records, a checkpoint is taken early.
const MOST_HELD: usize = 64 << 20;

/// After this many producers have been turned away in a row, the cause is no passing one.
const MOST_PRODUCERS: usize = 8;

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(with = "sealed")]
    topic: String,
    partition: Option<i32>,
    timestamp: Option<i64>,
    key: Option<Blob>,
    value: Option<Blob>,
    headers: Vec<(String, Option<Blob>)>,
}

#[derive(Serialize, Deserialize)]
struct SavedId(#[serde(with = "sealed")] String);

/// The records of the last checkpoint, if they are not known to have been committed.
pub(super) struct Unpublished {
    records: Vec<Record>,
    /// The transactional id that they were sent under.
    id: String,
    checkpoint: u64,
}

pub(super) fn transactional_id(prefix: &str, recovery: &Recovery) -> String {
    format!("{prefix}-{}", recovery.id)
}

impl Unpublished {
    pub fn of(recovery: &Recovery, prefix: &str) -> Result<Option<Unpublished>> {
        if recovery.is_committed {
            return Ok(None);
        }
        let Some(saved) = recovery.prepared.first() else { return Ok(None) };
        let foreign = |_| Error::data("the checkpoint is of another kind of sink");
        let (records, rest): (Vec<Record>, _) =
            postcard::take_from_bytes(&saved.0).map_err(foreign)?;
        let id = match rest {
            // A checkpoint of format 1 ends after the records.
            [] => transactional_id(prefix, recovery),
            rest => postcard::from_bytes::<SavedId>(rest).map_err(foreign)?.0,
        };
        let checkpoint = recovery.checkpoint;
        Ok((!records.is_empty()).then_some(Unpublished { records, id, checkpoint }))
    }

    /// Sends them unless they have been committed, whatever the table's guarantee is by now.
    pub fn publish(self, link: &Link, properties: &Properties) -> Result<()> {
        let mut config = link.config.clone();
        make_transactional(&mut config, &self.id);
        let mut link = Link::new(config, &link.context)?;
        let mut transactions = Transactions::new(self.id, self.checkpoint, properties)?;
        transactions.prepared = self.records;
        transactions.commit(&mut link)
    }
}

pub(super) fn make_transactional(config: &mut rdkafka::ClientConfig, id: &str) {
    config.set("transactional.id", id).set("enable.idempotence", "true").set("acks", "all");
    // The broker's timeout for the transaction bounds its records.
    config.set("message.timeout.ms", "0");
}

/// How far the producer has got with the records of the last checkpoint.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It is new, and an earlier one may have left a transaction in any state.
    Fresh,
    /// It has no open transaction.
    Idle,
    /// It is sending them in a transaction.
    Sending,
    /// The broker has them all, and waits for the commit.
    Sent,
}

pub(super) struct Transactions {
    id: String,
    /// Of the group that has the progress.
    consumer: Closing<Arc<BaseConsumer<Health>>>,
    /// The number of the last checkpoint, and its records until they have been committed.
    checkpoint: u64,
    prepared: Vec<Record>,
    /// Whether a commit of those may have reached the broker.
    may_be_committed: bool,
    stage: Stage,
    held: Vec<Record>,
    held_bytes: usize,
}

/// Makes a call until it works. If it cannot with this producer, that is marked as broken.
fn call<T: Send + 'static>(
    link: &Link,
    call: impl Fn(&BaseProducer<Health>) -> KafkaResult<T> + Clone + Send + 'static,
) -> Result<T> {
    let (health, mut answer) = (link.health(), None);
    link.persist(|| {
        match link.call(call.clone())? {
            Some(Ok(given)) => answer = Some(given),
            Some(Err(error)) => health.judge_transaction(&error)?,
            None => health.give_up_producer(&"it got no answer"),
        }
        Ok(answer.is_some())
    })?;
    answer.ok_or_else(|| Error::internal("a call has ended without an answer"))
}

impl Transactions {
    /// `checkpoint` is the number of the last.
    pub fn new(id: String, checkpoint: u64, properties: &Properties) -> Result<Transactions> {
        let consumer = properties
            .for_consumer(&[])?
            .set("group.id", &id)
            .set("isolation.level", "read_committed")
            .set("enable.auto.commit", "false")
            .create_with_context(Health::new(&properties.servers))
            .map_err(cannot_start)?;
        Ok(Transactions {
            id,
            consumer: Closing::new(Arc::new(consumer)),
            checkpoint,
            prepared: Vec::new(),
            may_be_committed: true,
            stage: Stage::Fresh,
            held: Vec::new(),
            held_bytes: 0,
        })
    }

    pub fn hold(&mut self, record: &BaseRecord<[u8], [u8]>) {
        let mut blob = |bytes: Option<&[u8]>| {
            self.held_bytes += size_of::<Record>() / 2 + bytes.map_or(0, <[u8]>::len);
            bytes.map(|bytes| Blob(bytes.to_vec()))
        };
        let headers = record.headers.iter().flat_map(|headers| headers.iter());
        self.held.push(Record {
            topic: record.topic.to_owned(),
            partition: record.partition,
            timestamp: record.timestamp,
            key: blob(record.key),
            value: blob(record.payload),
            headers: headers.map(|it| (it.key.to_owned(), blob(it.value))).collect(),
        });
    }

    pub fn is_full(&self) -> bool {
        self.held_bytes >= MOST_HELD
    }

    /// Ends any transaction of an earlier run, which would keep readers waiting.
    pub fn start(&mut self, link: &mut Link) -> Result<()> {
        self.with_any_producer(link, Self::initialize)
    }

    pub fn prepare(&mut self, link: &mut Link) -> Result<Vec<u8>> {
        (self.checkpoint, self.held_bytes) = (self.checkpoint + 1, 0);
        (self.prepared, self.may_be_committed) = (std::mem::take(&mut self.held), false);
        if self.prepared.is_empty() {
            return Ok(Vec::new());
        }
        self.with_any_producer(link, Self::send)?;
        postcard::to_stdvec(&(&self.prepared, SavedId(self.id.clone()))).map_err(Error::internal)
    }

    pub fn commit(&mut self, link: &mut Link) -> Result<()> {
        if self.prepared.is_empty() {
            return Ok(());
        }
        self.with_any_producer(link, |this, link| {
            this.send(link)?;
            if this.stage == Stage::Sent {
                this.may_be_committed = true;
                call(link, |producer| producer.commit_transaction(CALL))?;
                this.stage = Stage::Idle;
            }
            this.prepared.clear();
            Ok(())
        })
    }

    /// Gives up a transaction that is open, so that readers need not wait for its timeout.
    pub fn abandon(&mut self, link: &Link) {
        if matches!(self.stage, Stage::Sending | Stage::Sent) {
            link.abort_transaction();
        }
    }

    /// Does `work`, and does it again with a new producer whenever one is broken.
    fn with_any_producer(
        &mut self,
        link: &mut Link,
        work: impl Fn(&mut Self, &Link) -> Result<()>,
    ) -> Result<()> {
        let mut turned_away = 0;
        while let Err(error) = work(self, link) {
            if !link.health().is_producer_broken() {
                return Err(error);
            }
            turned_away += usize::from(!link.health().is_away());
            if turned_away >= MOST_PRODUCERS {
                return Err(error.help(format!("is another job writing as `{}`?", self.id)));
            }
            link.reconnect()?;
            self.stage = Stage::Fresh;
        }
        link.note_progress();
        Ok(())
    }

    /// Has the broker commit or abort what an earlier producer has left, and learns which it was.
    fn initialize(&mut self, link: &Link) -> Result<()> {
        if self.stage != Stage::Fresh {
            return Ok(());
        }
        call(link, |producer| producer.init_transactions(CALL))?;
        link.health().set_away(false);
        if self.may_be_committed
            && let Some(first) = self.prepared.first()
        {
            let consumer = Arc::clone(&*self.consumer);
            let place = [TopicPartition { topic: first.topic.clone(), number: 0 }];
            let progress = call(link, move |_| Point::Group.locate(&consumer, &place))?;
            if progress[0] >= Some(self.checkpoint as i64) {
                self.prepared.clear();
            }
        }
        self.stage = Stage::Idle;
        Ok(())
    }

    /// Gets the prepared records to the broker in an open transaction, unless they are there.
    fn send(&mut self, link: &Link) -> Result<()> {
        self.initialize(link)?;
        if self.stage != Stage::Idle {
            return Ok(());
        }
        let Some(first) = self.prepared.first() else { return Ok(()) };
        if let Err(error) = link.begin_transaction() {
            link.health().give_up_producer(&error);
            return link.health().check();
        }
        self.stage = Stage::Sending;
        for record in &self.prepared {
            link.send(record.to_send())?;
        }
        link.drain()?;
        let (consumer, topic) = (Arc::clone(&*self.consumer), first.topic.clone());
        let checkpoint = Offset::Offset(self.checkpoint as i64);
        call(link, move |producer| {
            let group = consumer.group_metadata().ok_or(KafkaError::Canceled)?;
            let mut progress = TopicPartitionList::new();
            progress.add_partition_offset(&topic, 0, checkpoint)?;
            producer.send_offsets_to_transaction(&progress, &group, CALL)
        })?;
        self.stage = Stage::Sent;
        Ok(())
    }
}

impl Record {
    fn to_send(&self) -> BaseRecord<'_, [u8], [u8]> {
        let mut record = BaseRecord::<[u8], [u8]>::to(&self.topic);
        (record.partition, record.timestamp) = (self.partition, self.timestamp);
        record.key = self.key.as_ref().map(|key| &key.0[..]);
        record.payload = self.value.as_ref().map(|value| &value.0[..]);
        for (key, value) in &self.headers {
            let header = Header { key, value: value.as_ref().map(|it| &it.0) };
            record.headers = Some(record.headers.unwrap_or_default().insert(header));
        }
        record
    }
}
