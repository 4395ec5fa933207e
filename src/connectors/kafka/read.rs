//! Takes the records of one partition from the queue that librdkafka fills for it.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::Kafka;
use super::client::Health;
use super::deadline::{CALL, within};
use super::decode::Decoder;
use super::ends::Ends;
use super::identity::{Identities, SUSPICIOUS_SILENCE, TopicPartition, made_anew};
use super::offsets::Point;
use super::queue::{Message, Queue, Taken};
use super::records::{Records, headers_of};
use super::start::Bounds;
use crate::connectors::records::CHUNK_BYTES;
use crate::connectors::{Chunk, Lag, Partition, Readiness};
use crate::error::{Error, Result};
use crate::types::Value;

const CHUNK_RECORDS: usize = 8192;

/// So many records are taken from the queue in one call, before the size of the chunk is looked at again.
const STEP: usize = 256;

/// What the partitions of one scan share.
pub(super) struct Fetcher {
    pub table: Arc<Kafka>,
    pub consumer: Arc<BaseConsumer<Health>>,
    pub decoder: Arc<Decoder>,
    pub identities: Arc<Identities>,
    pub ends: Arc<Ends>,
    /// Whether the group is told the offsets of what has been read, written or not.
    pub commits_as_read: bool,
    /// Wakes the scan's thread, and keeps it alive. It is dropped after the consumer, which that closes.
    pub bell: Arc<Sender<()>>,
}

/// A topic's partition with its offsets, as they were when it was found.
pub(super) struct Extent {
    pub partition: Arc<TopicPartition>,
    pub bounds: Bounds,
    pub start: i64,
    /// Where to stop.
    pub end: Option<i64>,
    /// False if this process has nothing to read in it.
    pub is_wanted: bool,
}

/// What a checkpoint holds of a partition, beside its offset.
#[derive(Serialize, Deserialize)]
struct Fingerprint {
    topic_id: Option<[u8; 16]>,
    /// See [`Reader::has_moving_end`].
    end: Option<i64>,
}

pub(super) struct Reader {
    extent: Extent,
    /// The offset after the last record that was taken from the queue.
    next: i64,
    is_caught_up: bool,
    /// Where the partition ended when it was last caught up with.
    end_seen: i64,
    /// The records that have yet to be handed out, their size, and their headers if the query reads those.
    taken: Taken,
    bytes: usize,
    headers: Vec<Value>,
    /// When the queue last gave anything.
    heard_at: Instant,
    /// When something was heard that does not count until the topic's id has been confirmed.
    doubted_at: Option<Instant>,
    failure: Option<Error>,
    health: Arc<Health>,
    fetcher: Fetcher,
}

impl Reader {
    pub fn new(queue: &Arc<Queue>, extent: Extent, fetcher: Fetcher) -> Reader {
        Reader {
            next: extent.start,
            extent,
            is_caught_up: false,
            end_seen: 0,
            taken: Taken::new(queue),
            bytes: 0,
            headers: Vec::new(),
            heard_at: Instant::now(),
            doubted_at: None,
            failure: None,
            health: Arc::clone(fetcher.consumer.context()),
            fetcher,
        }
    }

    fn topic_id(&self) -> Option<[u8; 16]> {
        self.fetcher.identities.id_of(&self.extent.partition.topic).map(|id| id.0)
    }

    /// Whether a later run would find another end than the first did.
    fn has_moving_end(&self) -> bool {
        matches!(self.fetcher.table.range.end, Some(Point::Latest | Point::Group))
    }

    fn has_ended(&self) -> bool {
        self.extent.end.is_some_and(|end| self.next >= end)
    }

    /// The offset never passes the end, since the group would then miss the records after that.
    fn advance_to(&mut self, offset: i64) {
        self.next = self.next.max(offset.min(self.extent.end.unwrap_or(i64::MAX)));
    }

    /// Moves records from the queue to `taken`, until that has `most`.
    fn take(&mut self, most: usize) {
        let (before, had_failed) = (self.next, self.failure.is_some());
        while self.waiting() < most
            && self.bytes < CHUNK_BYTES
            && !self.has_ended()
            && self.failure.is_none()
        {
            let (step, mut taken) = (STEP.min(most - self.waiting()), self.taken.hand_over());
            let seen = taken.take(step, |message| self.accept(message));
            self.taken = taken;
            if seen < step {
                break;
            }
        }
        // A topic that was made anew shows as an error too, and that should name the true cause.
        let has_just_failed = self.failure.is_some() && !had_failed;
        if self.next != before || has_just_failed {
            let now = Instant::now();
            if now - self.heard_at > SUSPICIOUS_SILENCE || self.has_ended() || has_just_failed {
                self.doubted_at = Some(now);
            }
            self.heard_at = now;
        }
    }

    /// Takes note of a message from the queue, and gives whether it is a record to be handed out.
    #[inline]
    fn accept(&mut self, message: &Message) -> bool {
        if self.failure.is_some() || self.has_ended() {
            return false;
        }
        match message.error() {
            None => {}
            Some(Code::PartitionEOF) => {
                // The last offsets of a partition may be the markers of transactions, which are no records.
                (self.is_caught_up, self.end_seen) = (true, message.offset());
                self.advance_to(self.extent.bounds.latest);
                if self.extent.end.is_some() {
                    self.advance_to(message.offset());
                }
                return false;
            }
            Some(code) => {
                self.failure = self.failure_of(&KafkaError::MessageConsumption(code));
                return false;
            }
        }
        let is_wanted = self.extent.end.is_none_or(|end| message.offset() < end);
        if is_wanted && self.fetcher.decoder.reads_headers {
            match headers_of(message) {
                Ok(headers) => self.headers.push(headers),
                Err(error) => {
                    self.failure = Some(error);
                    return false;
                }
            }
        }
        self.advance_to(message.offset() + 1);
        self.is_caught_up = false;
        self.bytes += message.key().map_or(0, <[u8]>::len) + message.value().map_or(0, <[u8]>::len);
        is_wanted
    }

    fn waiting(&self) -> usize {
        self.taken.messages().len()
    }

    /// None for an error that librdkafka gets over by itself.
    fn failure_of(&self, error: &KafkaError) -> Option<Error> {
        let offset = self.next;
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset) => Some(
                Error::outside(format!("the broker no longer has offset {offset}, or not yet"))
                    .help("the topic's retention may have removed records before they were read"),
            ),
            Some(Code::BadMessage | Code::InvalidMessage) => Some(
                Error::data(format!("the records from offset {offset} are damaged"))
                    .help("their batch does not match its checksum, or cannot be unpacked"),
            ),
            Some(Code::UnknownTopicOrPartition | Code::BadCompression | Code::NotImplemented) => {
                Some(self.health.refusal("read", error))
            }
            _ => self.health.judge(error, "read").err(),
        }
    }

    /// Whether what has been taken is known to come from the same topic as the records before it.
    fn is_confirmed(&mut self) -> bool {
        if self.doubted_at.is_some_and(|time| !self.fetcher.identities.held_at(time)) {
            let _ = self.fetcher.bell.send(());
            return false;
        }
        if let Some(doubted_at) = self.doubted_at.take() {
            // The wait for the answer was no silence of the partition's.
            self.heard_at += doubted_at.elapsed();
        }
        true
    }

    fn handed_out(&self) -> i64 {
        self.taken.messages().first().map_or(self.next, Message::offset)
    }

    fn listed(&self, offset: i64) -> TopicPartitionList {
        let (TopicPartition { topic, number }, mut list) =
            (&*self.extent.partition, TopicPartitionList::new());
        // Only a negative offset is refused.
        let _ = list.add_partition_offset(topic, *number, Offset::Offset(offset));
        list
    }

    /// The group's offsets only show the progress to others, so a failure does not stop the job.
    fn tell_group(&self, offset: i64, waits: bool) {
        if self.health.is_away() {
            return;
        }
        let (consumer, offsets) = (Arc::clone(&self.fetcher.consumer), self.listed(offset));
        if !waits {
            let _ = consumer.commit(&offsets, CommitMode::Async);
        } else if within(2 * CALL, move || consumer.commit(&offsets, CommitMode::Sync)).is_none() {
            // The other partitions need not wait as long again.
            self.health.set_away(true);
        }
    }
}

impl Partition for Reader {
    fn name(&self) -> String {
        self.fetcher.table.name_of(&self.extent.partition)
    }

    fn key(&self) -> String {
        self.extent.partition.key()
    }

    fn unit(&self) -> &'static str {
        "offset"
    }

    fn readiness(&mut self) -> Readiness {
        self.take(1);
        if self.health.check().is_err() {
            Readiness::Ready
        } else if !self.is_confirmed() {
            Readiness::Fetching
        } else if self.waiting() > 0 || self.failure.is_some() {
            Readiness::Ready
        } else if self.has_ended() {
            Readiness::Ended
        } else if self.is_caught_up && !self.health.is_away() {
            Readiness::Waiting
        } else {
            Readiness::Fetching
        }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        self.health.check()?;
        self.take(most_records.unwrap_or(CHUNK_RECORDS));
        if !self.is_confirmed() {
            return Ok(None);
        }
        if self.waiting() == 0 {
            return self.failure.clone().map_or(Ok(None), Err);
        }
        if self.fetcher.commits_as_read {
            let _ = self.fetcher.consumer.store_offsets(&self.listed(self.next));
        }
        self.bytes = 0;
        Ok(Some(self.fetcher.decoder.chunk(Records {
            partition: Arc::clone(&self.extent.partition),
            taken: self.taken.hand_over(),
            headers: std::mem::take(&mut self.headers),
        })))
    }

    fn next_chunk_before(
        &mut self,
        end: u64,
        most_records: Option<usize>,
    ) -> Result<Option<Box<dyn Chunk>>> {
        self.extent.end = Some(end as i64);
        self.next_chunk(most_records)
    }

    fn has_backlog(&mut self) -> bool {
        let readiness = self.readiness();
        matches!(readiness, Readiness::Ready | Readiness::Fetching)
            && self.handed_out() < self.extent.bounds.latest
    }

    fn offset(&self) -> Option<u64> {
        Some(self.handed_out() as u64)
    }

    fn fingerprint(&self) -> Vec<u8> {
        let end = if self.has_moving_end() { self.extent.end } else { None };
        let fingerprint = Fingerprint { topic_id: self.topic_id(), end };
        postcard::to_stdvec(&fingerprint).expect("numbers can be encoded")
    }

    fn check_fingerprint(&mut self, saved: &[u8]) -> Result<()> {
        let Fingerprint { topic_id, end } = postcard::from_bytes(saved)
            .map_err(|_| Error::data("the checkpoint is not that of a topic"))?;
        if self.has_moving_end() {
            self.extent.end = end.or(self.extent.end);
        }
        if self.fetcher.table.checks_topic_ids && topic_id.is_some() && self.topic_id() != topic_id
        {
            return Err(made_anew(&self.extent.partition.topic).help(
                "for a copy that has kept the offsets, set 'scan.topic-integrity-check.enabled' = 'false'",
            ));
        }
        Ok(())
    }

    /// It has been started there already.
    fn resume(&mut self, offset: u64) -> Result<()> {
        let Bounds { earliest, latest } = self.extent.bounds;
        if (earliest..=latest).contains(&(offset as i64)) {
            return Ok(());
        }
        Err(Error::outside(format!(
            "it was read up to offset {offset}, and the broker now has {earliest} to {latest}"
        ))
        .help("the topic's retention has removed records, or the topic was made anew"))
    }

    fn commit(&mut self, offset: u64, is_last: bool) {
        if self.fetcher.table.properties.commits_on_checkpoint {
            self.tell_group(offset as i64, is_last);
        }
    }

    fn lag(&self) -> Option<Lag> {
        let latest = self
            .fetcher
            .ends
            .of(&self.extent.partition)
            .unwrap_or(0)
            .max(self.extent.bounds.latest);
        let end = self.extent.end.unwrap_or(latest.max(self.next));
        let read =
            if self.waiting() > 0 { self.handed_out() } else { self.next.max(self.end_seen) };
        Some(Lag::Records((end - read).max(0) as u64))
    }

    fn progress(&self) -> Option<(u64, u64)> {
        self.extent.end.map(|end| (self.next.min(end) as u64, end as u64))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.fetcher.commits_as_read && self.handed_out() > self.extent.start {
            self.tell_group(self.handed_out(), true);
        }
    }
}
