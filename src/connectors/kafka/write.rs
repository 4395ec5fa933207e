//! Turns changes into records, and sends them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_buffer::BooleanBuffer;
use rdkafka::message::Header;
use rdkafka::producer::BaseRecord;

use super::limits::{Limits, RecordSize};
use super::link::Link;
use super::produce::PlainRecord;
use super::transactions::{Transactions, Unpublished, make_transactional, transactional_id};
use super::{Kafka, Part, Topics, records};
use crate::connectors::{
    ChangeKind, Changelog, PIECE_ROWS, Remark, Sink, SinkContext, Spread, TableSpec, Writer,
    has_one_writer,
};
use crate::error::{Error, Result};
use crate::formats::{Encoded, Encoder, Options};
use crate::sync::lock;
use crate::types::{Batch, Blob, DataType, Value, calendar};

/// How often, in milliseconds, records that are on their way are looked after.
const PULSE: i64 = 100;

const DEFAULTS: [(&str, &str); 6] = [
    // As the Java client's `max.request.size`.
    ("message.max.bytes", "1048576"),
    ("batch.size", "1000000"),
    // Without it a retry could repeat a record, or put a key's changes out of order.
    ("enable.idempotence", "true"),
    // The same partition for a key as the Java client gives it.
    ("partitioner", "murmur2_random"),
    ("message.timeout.ms", "0"),
    // When it is full the job waits, which is how a slow broker slows the input.
    ("queue.buffering.max.kbytes", "32768"),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Partitioner {
    ByKey,
    Fixed,
    RoundRobin,
}

impl Partitioner {
    pub fn configure(options: &mut Options) -> Result<Partitioner> {
        let names =
            [("default", Self::ByKey), ("fixed", Self::Fixed), ("round-robin", Self::RoundRobin)];
        Ok(options.choice("sink.partitioner", &names)?.unwrap_or(Self::ByKey))
    }
}

#[derive(Clone)]
pub(super) struct Target {
    table: Arc<Kafka>,
    key: Option<Arc<dyn Encoder>>,
    value: Arc<dyn Encoder>,
    /// The metadata that is written: its place among all, its key and its type.
    metadata: Vec<(usize, &'static str, DataType)>,
    physical: usize,
    has_one_writer: bool,
}

impl Target {
    pub fn new(table: Kafka, spec: &TableSpec) -> Result<Target> {
        let mut metadata = Vec::new();
        for &at in spec.persisted {
            let name = &spec.metadata[at].0;
            let is_it = |(key, _): &(&str, _)| {
                *key == name.text && ["topic", "timestamp", "headers"].contains(key)
            };
            let (key, ty) = records::metadata().into_iter().find(is_it).ok_or_else(|| {
                Error::sql(format!("the metadata '{}' cannot be written", name.text))
                    .at(&name.span)
                    .help("declare its column as METADATA VIRTUAL")
            })?;
            metadata.push((at, key, ty));
        }
        if table.topics.only().is_none() && metadata.iter().all(|it| it.1 != "topic") {
            return Err(Error::sql("a table of several topics must say of each row where it goes")
                .help("add the column `topic STRING METADATA`"));
        }
        let encoder = |part: &Part| part.format.encoder(&part.fields, spec.zone);
        let (key, value) = (table.key.as_ref().map(encoder).transpose()?, encoder(&table.value)?);
        key.iter().chain([&value]).try_for_each(|encoder| encoder.check_messages())?;
        let (physical, has_one_writer) = (spec.physical.len(), has_one_writer(spec));
        Ok(Target { table: Arc::new(table), key, value, metadata, physical, has_one_writer })
    }

    fn topics(&self) -> &[String] {
        if let Topics::Named(names) = &self.table.topics { names } else { &[] }
    }

    fn written(&self, key: &str, rows: &Batch, row: usize) -> Value {
        let at = self.metadata.iter().position(|it| it.1 == key);
        at.map(|at| rows.columns[self.physical + at].value(row)).into()
    }

    fn topic<'a>(&'a self, named: &'a Value) -> Result<&'a str> {
        match (&self.table.topics, named) {
            (Topics::Named(names), Value::Null) if names.len() == 1 => Ok(&names[0]),
            (Topics::Named(names), Value::Text(name)) if names.iter().any(|it| **it == **name) => {
                Ok(name)
            }
            (Topics::Matching(pattern), Value::Text(name))
                if pattern.is_match(name) && !name.contains('\0') =>
            {
                Ok(name)
            }
            _ => Err(Error::data(format!(
                "a row's topic, {}, is none of those of table `{}`",
                crate::formats::excerpt(named.bytes()),
                self.table.name
            ))),
        }
    }
}

impl Sink for Target {
    fn accepts_updates(&self) -> bool {
        self.table.is_upsert || self.table.value.format.is_updating()
    }

    fn is_upsert(&self) -> bool {
        self.table.is_upsert
    }

    fn metadata(&self) -> Vec<(usize, DataType)> {
        self.metadata.iter().map(|(at, _, ty)| (*at, ty.clone())).collect()
    }

    fn kind_of_saved(&self) -> &'static str {
        "Kafka"
    }

    fn is_transactional(&self) -> bool {
        self.table.is_exactly_once
    }

    fn creates(&self) -> Vec<String> {
        self.topics().iter().map(|topic| self.table.identity(topic)).collect()
    }

    /// One writer has all the rows where their order decides what a reader makes of them, and where they are one
    /// transaction.
    fn spread(&self, is_updating: bool) -> Spread {
        let table = &self.table;
        match &table.key {
            _ if self.has_one_writer || table.is_exactly_once => Spread::Gathered,
            Some(key) if table.is_upsert && is_updating => Spread::ByKey(key.columns.clone()),
            _ if self.accepts_updates() || table.partitioner == Partitioner::Fixed => {
                Spread::Gathered
            }
            _ => Spread::ByOrigin,
        }
    }

    fn open(&self, context: &SinkContext) -> Result<Vec<Box<dyn Writer>>> {
        let Kafka { properties, partitioner, transaction_prefix, .. } = &*self.table;
        let mut config = properties.for_producer(&DEFAULTS)?;
        config.set("delivery.report.only.error", "true");
        if *partitioner == Partitioner::RoundRobin {
            config.set("sticky.partitioning.linger.ms", "0");
        }
        let (mut transactions, mut unpublished) = (None, None);
        if let Some(recovery) = context.recovery.as_ref()
            && context.workers.start == 0
        {
            unpublished = Unpublished::of(recovery, transaction_prefix)?;
            if self.table.is_exactly_once {
                let id = transactional_id(transaction_prefix, recovery);
                make_transactional(&mut config, &id);
                transactions = Some(Transactions::new(id, recovery.checkpoint, properties)?);
            }
        }
        let limits = Limits::of(&config);
        let link = Link::new(config, context)?;
        let producer = Producer {
            target: self.clone(),
            link,
            transactions,
            unpublished,
            is_ready: false,
            limits,
        };
        let producer = Arc::new(Mutex::new(producer));
        let writer = |_| -> Box<dyn Writer> {
            let (target, producer) = (self.clone(), Arc::clone(&producer));
            Box::new(RecordWriter {
                target,
                producer,
                keys: Encoded::default(),
                values: Encoded::default(),
                next_look: None,
                limits: None,
                sets_aside: context.sets_aside,
            })
        };
        Ok(context.workers.clone().map(writer).collect())
    }
}

/// librdkafka takes 0 for "now", and has no way to send it. The row is refused rather than altered.
fn record_timestamp(millis: i64) -> Result<i64> {
    if millis > 0 {
        return Ok(millis);
    }
    Err(Error::data(format!(
        "a record's timestamp is {millis} ms after the start of 1970, and the Kafka client sends only later ones"
    ))
    .help("write NULL for the time of sending, or keep the time in a column of the value"))
}

/// The writers of a process share one, so that its buffer and its connections do not grow with the workers, and the
/// records of an epoch stay behind those of the epoch before.
struct Producer {
    target: Target,
    link: Link,
    transactions: Option<Transactions>,
    unpublished: Option<Unpublished>,
    is_ready: bool,
    limits: Limits,
}

impl Producer {
    /// Does what needs the broker before the first record. Opening the sink must not wait for that.
    fn get_ready(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_ready, true) {
            return Ok(());
        }
        let table = &self.target.table;
        for topic in self.target.topics() {
            self.link.require(topic)?;
        }
        let least_limit = self.link.fit_batches(self.target.topics())?;
        if let (Some(limit), [_]) = (least_limit, self.target.topics()) {
            self.limits.learn(limit);
        }
        if let Some(unpublished) = self.unpublished.take() {
            unpublished.publish(&self.link, &table.properties)?;
        }
        if let Some(transactions) = &mut self.transactions {
            transactions.start(&mut self.link)?;
        } else if table.is_exactly_once {
            let note =
                format!("without checkpoints, table `{}` is written at least once", table.name);
            (self.link.context.console)(Remark::Note(note));
        }
        Ok(())
    }

    /// Sends the `records` of `rows`, or holds them for the transaction.
    fn send(&mut self, topic: &str, rows: &Batch, records: &[PlainRecord]) -> Result<()> {
        self.get_ready()?;
        let (target, table) = (&self.target, &self.target.table);
        // Changes without a key keep their order only within one partition.
        let is_fixed = table.partitioner == Partitioner::Fixed
            || table.key.is_none() && table.value.format.is_updating();
        let partition = is_fixed.then_some(0);
        if self.transactions.is_none() && target.metadata.iter().all(|(_, key, _)| *key == "topic")
        {
            return self.link.send_all(topic, partition, records);
        }
        for (row, plain) in records.iter().enumerate() {
            let mut record = BaseRecord::<[u8], [u8]>::to(topic);
            (record.key, record.payload, record.partition) = (plain.key, plain.value, partition);
            if let Value::Timestamp(nanos) = target.written("timestamp", rows, row) {
                record.timestamp = Some(record_timestamp(calendar::to_millis(nanos))?);
            }
            for (name, value) in target.written("headers", rows, row).entries() {
                let header =
                    Header { key: name.str(), value: (!value.is_null()).then(|| value.bytes()) };
                record.headers = Some(record.headers.unwrap_or_default().insert(header));
            }
            match &mut self.transactions {
                Some(transactions) => transactions.hold(&record),
                None => self.link.send(record)?,
            }
        }
        Ok(())
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        if let Some(transactions) = &mut self.transactions {
            transactions.abandon(&self.link);
        }
    }
}

struct RecordWriter {
    target: Target,
    producer: Arc<Mutex<Producer>>,
    keys: Encoded,
    values: Encoded,
    next_look: Option<i64>,
    /// A copy of the producer's, once that is ready.
    limits: Option<Limits>,
    sets_aside: bool,
}

impl RecordWriter {
    /// The numbers of the changes that become records, for each topic.
    fn by_topic(&self, changes: &Changelog) -> Result<BTreeMap<String, Vec<u32>>> {
        let target = &self.target;
        let is_sent = |row: &u32| {
            !target.table.is_upsert || changes.kind(*row as usize) != ChangeKind::UpdateBefore
        };
        let sent = (0..changes.rows.len as u32).filter(is_sent);
        if target.metadata.iter().all(|(_, key, _)| *key != "topic") {
            return Ok([(target.topic(&Value::Null)?.to_owned(), sent.collect())].into());
        }
        let mut by_topic: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for row in sent {
            let named = target.written("topic", &changes.rows, row as usize);
            by_topic.entry(target.topic(&named)?.to_owned()).or_default().push(row);
        }
        Ok(by_topic)
    }

    fn limits(&mut self) -> Result<Limits> {
        if let Some(limits) = self.limits {
            return Ok(limits);
        }
        let mut producer = lock(&self.producer);
        producer.get_ready()?;
        Ok(*self.limits.insert(producer.limits))
    }

    /// Fails if one of the rows cannot be sent.
    fn encode(&mut self, topic: &str, rows: &Batch) -> Result<Vec<PlainRecord<'_>>> {
        let limits = self.limits()?;
        let RecordWriter { target, keys, values, .. } = self;
        let table = &target.table;
        (keys.subject, values.subject) = (format!("{topic}-key"), format!("{topic}-value"));
        keys.clear();
        values.clear();
        if let (Some(encoder), Some(part)) = (&target.key, &table.key) {
            encoder.encode(&rows.select(&part.columns), keys)?;
        }
        let has_value =
            BooleanBuffer::collect_bool(rows.len, |row| !table.is_upsert || rows.weight(row) > 0);
        target.value.encode(&rows.select(&table.value.columns).filter(&has_value), values)?;
        let (mut records, mut next_value) = (Vec::with_capacity(rows.len), 0);
        for (row, has_value) in has_value.iter().enumerate() {
            records.push(PlainRecord {
                key: table.key.as_ref().map(|_| keys.message(row)),
                value: has_value.then(|| values.message(next_value)),
            });
            next_value += usize::from(has_value);
        }
        for (row, record) in records.iter().enumerate() {
            let mut size = RecordSize::of(record);
            if !target.metadata.is_empty() {
                size.add_headers(target.written("headers", rows, row).entries());
                if let Value::Timestamp(nanos) = target.written("timestamp", rows, row) {
                    record_timestamp(calendar::to_millis(nanos))?;
                }
            }
            limits.check(topic, &size)?;
        }
        Ok(records)
    }
}

impl Writer for RecordWriter {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        let (rows, by_topic) = (changes.signed(), self.by_topic(changes)?);
        if self.sets_aside && by_topic.len() > 1 {
            self.check(changes)?;
        }
        let producer = Arc::clone(&self.producer);
        for (topic, numbers) in by_topic {
            for piece in rows.take(&numbers).pieces(PIECE_ROWS) {
                // They are encoded before the writer takes its turn at the producer.
                let records = self.encode(&topic, &piece)?;
                lock(&producer).send(&topic, &piece, &records)?;
            }
        }
        Ok(())
    }

    fn check(&mut self, changes: &Changelog) -> Result<()> {
        let rows = changes.signed();
        for (topic, numbers) in self.by_topic(changes)? {
            self.encode(&topic, &rows.take(&numbers))?;
        }
        Ok(())
    }

    fn flush(&mut self, _: i64, now: i64) -> Result<()> {
        let mut producer = lock(&self.producer);
        producer.get_ready()?;
        producer.link.look(Duration::ZERO)?;
        self.next_look = producer.link.has_undelivered().then_some(now + PULSE);
        Ok(())
    }

    fn timer(&self) -> Option<i64> {
        self.next_look
    }

    fn prepare(&mut self, _: u64) -> Result<Vec<u8>> {
        let producer = &mut *lock(&self.producer);
        producer.get_ready()?;
        producer.link.drain()?;
        match &mut producer.transactions {
            Some(transactions) => transactions.prepare(&mut producer.link),
            None => Ok(Vec::new()),
        }
    }

    fn commit(&mut self, _: &[Blob]) -> Result<()> {
        let producer = &mut *lock(&self.producer);
        producer.get_ready()?;
        producer.transactions.iter_mut().try_for_each(|it| it.commit(&mut producer.link))
    }

    fn wants_checkpoint(&self) -> bool {
        // Without transactions the answer is known, and the producer may be in another worker's hands.
        self.target.table.is_exactly_once
            && lock(&self.producer).transactions.as_ref().is_some_and(Transactions::is_full)
    }
}
