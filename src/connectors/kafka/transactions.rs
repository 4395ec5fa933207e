//! Writes exactly once, in a transaction for each checkpoint.
//!
//! librdkafka cannot take up the transaction of a process that has died. So records are held, go into
//! the checkpoint, and are sent after it. The transaction also commits the checkpoint's number, as
//! the offset of a group of its own. From that record, recovery learns whether to send them again.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{Header, Headers};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::client::{Health, cannot_start};
use super::link::Link;
use super::offsets::{CALL, Point};
use super::properties::Properties;
use crate::connectors::Recovery;
use crate::error::{Error, Result};
use crate::types::Blob;

/// At about this many bytes of records, a checkpoint is taken early.
const MOST_HELD: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Record {
    topic: String,
    partition: Option<i32>,
    timestamp: Option<i64>,
    key: Option<Blob>,
    value: Option<Blob>,
    headers: Vec<(String, Option<Blob>)>,
}

pub(super) struct Transactions {
    /// Of the group that has the progress.
    consumer: BaseConsumer<Health>,
    /// The number of the last checkpoint, and its records until they have been committed.
    checkpoint: u64,
    prepared: Vec<Record>,
    held: Vec<Record>,
    held_bytes: usize,
}

/// Makes a call until it works, or fails for good.
fn call(link: &Link, call: impl Fn() -> KafkaResult<()>) -> Result<()> {
    link.persist(|| match call() {
        Ok(()) => Ok(true),
        Err(KafkaError::Transaction(cause)) if !cause.is_retriable() => Err(Error::outside(
            format!("a transaction with {} has failed: {cause}", link.producer.context().broker),
        )
        .help("the checkpoint has its records, so run the job again")),
        Err(error) => {
            link.producer.context().judge(&error, "write in a transaction").map(|()| false)
        }
    })
}

impl Transactions {
    /// `producer` is made transactional.
    pub fn new(
        prefix: &str,
        recovery: &Recovery,
        properties: &Properties,
        producer: &mut ClientConfig,
    ) -> Result<Self> {
        let id = format!("{prefix}-{}", recovery.id);
        producer.set("transactional.id", &id);
        let mut consumer = properties.config(&[])?;
        consumer
            .set("group.id", id)
            .set("isolation.level", "read_committed")
            .set("enable.auto.commit", "false");
        Ok(Transactions {
            consumer: consumer
                .create_with_context(Health::new(&properties.servers))
                .map_err(cannot_start)?,
            checkpoint: recovery.checkpoint,
            prepared: if recovery.is_committed { Vec::new() } else { recovery.saved()? },
            held: Vec::new(),
            held_bytes: 0,
        })
    }

    /// Ends any transaction of an earlier run, and sends the checkpoint's records unless that has.
    pub fn recover(&mut self, link: &Link) -> Result<()> {
        call(link, || link.producer.init_transactions(CALL))?;
        let Some(first) = self.prepared.first() else { return Ok(()) };
        let (place, progress) = ([(first.topic.clone(), 0)], std::cell::Cell::new(None));
        call(link, || {
            Point::Group.locate(&self.consumer, &place).map(|offsets| progress.set(offsets[0]))
        })?;
        if progress.get() >= Some(self.checkpoint as i64) {
            self.prepared.clear();
        }
        self.commit(link)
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

    pub fn prepare(&mut self) -> Result<Vec<u8>> {
        (self.checkpoint, self.held_bytes) = (self.checkpoint + 1, 0);
        self.prepared.append(&mut self.held);
        postcard::to_stdvec(&self.prepared).map_err(Error::internal)
    }

    pub fn commit(&mut self, link: &Link) -> Result<()> {
        let records = std::mem::take(&mut self.prepared);
        let Some(first) = records.first() else { return Ok(()) };
        call(link, || link.producer.begin_transaction())?;
        for Record { topic, partition, timestamp, key, value, headers } in &records {
            let mut record = BaseRecord::<[u8], [u8]>::to(topic);
            (record.partition, record.timestamp) = (*partition, *timestamp);
            (record.key, record.payload) =
                (key.as_ref().map(|it| &it.0[..]), value.as_ref().map(|it| &it.0[..]));
            for (key, value) in headers {
                let header = Header { key, value: value.as_ref().map(|it| &it.0) };
                record.headers = Some(record.headers.unwrap_or_default().insert(header));
            }
            link.send(record)?;
        }
        link.drain()?;
        let group = self
            .consumer
            .group_metadata()
            .ok_or_else(|| Error::internal("a consumer has no group"))?;
        let mut progress = TopicPartitionList::new();
        progress
            .add_partition_offset(&first.topic, 0, Offset::Offset(self.checkpoint as i64))
            .map_err(Error::internal)?;
        call(link, || link.producer.send_offsets_to_transaction(&progress, &group, 5 * CALL))?;
        call(link, || link.producer.commit_transaction(CALL))
    }
}
