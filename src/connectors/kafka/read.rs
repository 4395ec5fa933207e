//! Takes the records of each partition from the queue that librdkafka fills for it.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Kafka;
use super::client::{Health, cannot_start};
use super::decode::{Columns, Decoder};
use super::listing::Listing;
use super::records::Records;
use crate::connectors::records::CHUNK_BYTES;
use crate::connectors::{Chunk, Opened, Partition, Readiness, Request, Source, TableSpec, Waker};
use crate::error::{Error, Result};

const CHUNK_RECORDS: usize = 8192;

const DEFAULTS: [(&str, &str); 4] = [
    // As in the Java client.
    ("isolation.level", "read_uncommitted"),
    // For each partition. When it is full the fetching stops, which is how a slow job slows its input.
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.queue.backoff.ms", "5"),
    // A fetch that waits at an empty partition keeps the full ones waiting too.
    ("fetch.wait.max.ms", "50"),
];

pub(super) struct Topic {
    table: Arc<Kafka>,
    columns: Columns,
}

impl Topic {
    pub fn new(table: Kafka, spec: &TableSpec) -> Result<Topic> {
        Ok(Topic { columns: Columns::new(&table, spec)?, table: Arc::new(table) })
    }
}

impl Source for Topic {
    fn is_bounded(&self) -> bool {
        self.table.range.end.is_some()
    }

    fn is_updating(&self) -> bool {
        self.table.is_upsert || self.table.value.format.is_updating()
    }

    fn is_upsert(&self) -> bool {
        self.table.is_upsert
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let properties = &self.table.properties;
        let consumer = properties
            .config(&DEFAULTS)?
            // librdkafka wants a group even where it never joins one.
            .set("group.id", properties.group.as_deref().unwrap_or("plimsoll"))
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "error")
            .create_with_context(Health::new(&properties.servers))
            .map_err(cannot_start)?;
        let decoder = self.columns.select(&self.table, request)?;
        let listing = Listing::start(&self.table, consumer, decoder, request)?;
        Ok(Opened { partitions: Vec::new(), discovery: Some(Box::new(listing)) })
    }
}

/// What the partitions of one scan share.
pub(super) struct Fetcher {
    pub consumer: Arc<BaseConsumer<Health>>,
    pub decoder: Arc<Decoder>,
    /// Whether the table names a group, to which offsets are committed.
    pub has_group: bool,
    pub _life: Arc<Sender<()>>,
}

/// A topic's partition with its offsets, as they were when it was found.
pub(super) struct Extent {
    pub partition: (String, i32),
    pub earliest: i64,
    pub start: i64,
    pub latest: i64,
    /// Where to stop.
    pub end: Option<i64>,
}

pub(super) struct Reader {
    name: String,
    queue: PartitionQueue<Health>,
    extent: Extent,
    /// The offset of the first record in `taken`, and that after the last taken from the queue.
    first: i64,
    next: i64,
    is_caught_up: bool,
    taken: Records,
    failure: Option<Error>,
    health: Arc<Health>,
    fetcher: Fetcher,
}

impl Reader {
    pub fn new(
        name: String,
        mut queue: PartitionQueue<Health>,
        extent: Extent,
        fetcher: Fetcher,
        waker: &Waker,
    ) -> Reader {
        let waker = Arc::clone(waker);
        queue.set_nonempty_callback(move || waker());
        Reader {
            name,
            queue,
            first: extent.start,
            next: extent.start,
            extent,
            is_caught_up: false,
            taken: Records::default(),
            failure: None,
            health: Arc::clone(fetcher.consumer.context()),
            fetcher,
        }
    }

    fn has_ended(&self) -> bool {
        self.extent.end.is_some_and(|end| self.next >= end)
    }

    /// Moves records from the queue to `taken`, until that has `most`.
    fn take(&mut self, most: usize) {
        while self.taken.len() < most
            && self.taken.bytes() < CHUNK_BYTES
            && !self.has_ended()
            && self.failure.is_none()
        {
            match self.queue.poll(Duration::ZERO) {
                None => return,
                Some(Ok(record)) => {
                    if self.extent.end.is_none_or(|end| record.offset() < end) {
                        self.first =
                            if self.taken.len() == 0 { record.offset() } else { self.first };
                        let pushed = self.taken.push(&record, self.fetcher.decoder.reads_headers());
                        if let Err(error) = pushed {
                            self.failure = Some(error);
                            return;
                        }
                    }
                    (self.next, self.is_caught_up) = (record.offset() + 1, false);
                }
                // The last offsets may be the markers of transactions, which are no records.
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    (self.next, self.is_caught_up) = (self.next.max(self.extent.latest), true);
                }
                Some(Err(error)) if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) => {
                    self.failure = Some(
                        Error::outside(format!(
                            "the broker no longer has offset {}, or not yet",
                            self.next
                        ))
                        .help(
                            "the topic's retention may have removed records, or it was made anew",
                        ),
                    );
                }
                Some(Err(error)) => {
                    let is_lasting = matches!(
                        error.rdkafka_error_code(),
                        Some(
                            Code::UnknownTopicOrPartition
                                | Code::BadCompression
                                | Code::BadMessage
                                | Code::NotImplemented
                        )
                    );
                    let judged = self.health.judge(&error, "read").err();
                    self.failure =
                        judged.or(is_lasting.then(|| self.health.refusal("read", &error)));
                }
            }
        }
    }
}

impl Partition for Reader {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn unit(&self) -> &'static str {
        "offset"
    }

    fn readiness(&mut self) -> Readiness {
        self.take(1);
        match self.taken.len() {
            0 if self.failure.is_some() || self.health.check().is_err() => Readiness::Ready,
            0 if self.has_ended() => Readiness::Ended,
            0 if self.is_caught_up && !self.health.is_away() => Readiness::Waiting,
            0 => Readiness::Fetching,
            _ => Readiness::Ready,
        }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        self.take(most_records.unwrap_or(CHUNK_RECORDS));
        if self.taken.len() == 0 {
            return self.failure.clone().map_or(self.health.check(), Err).map(|()| None);
        }
        Ok(Some(self.fetcher.decoder.chunk(std::mem::take(&mut self.taken))))
    }

    fn offset(&self) -> Option<u64> {
        Some(if self.taken.len() == 0 { self.next } else { self.first } as u64)
    }

    /// It has been started there already.
    fn resume(&mut self, offset: u64) -> Result<()> {
        let Extent { earliest, latest, .. } = self.extent;
        let lost = || {
            Error::outside(format!(
                "it was read up to offset {offset}, and the broker now has {earliest} to {latest}"
            ))
        };
        (earliest..=latest).contains(&(offset as i64)).then_some(()).ok_or_else(lost)
    }

    /// The group's offsets only show the progress to others, so a failure does not stop the job.
    fn commit(&mut self, offset: u64, is_last: bool) {
        let ((topic, number), mut offsets) = (&self.extent.partition, TopicPartitionList::new());
        if self.fetcher.has_group && !self.health.is_away() {
            let mode = if is_last { CommitMode::Sync } else { CommitMode::Async };
            let listed =
                offsets.add_partition_offset(topic, *number, Offset::Offset(offset as i64));
            let _ = listed.and_then(|()| self.fetcher.consumer.commit(&offsets, mode));
        }
    }

    fn progress(&self) -> Option<(u64, u64)> {
        self.extent.end.map(|end| (self.next.min(end) as u64, end as u64))
    }
}
