//! A sink's connection, and the waiting for it.

use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::client::Health;
use super::offsets::CALL;
use crate::connectors::SinkContext;
use crate::error::{Error, Result};

/// How long a job that has been told to stop still waits for a broker that takes nothing.
const GRACE: Duration = Duration::from_secs(10);

pub(super) struct Link {
    pub producer: BaseProducer<Health>,
    pub context: SinkContext,
}

impl Link {
    /// Takes the reports that have come, or that come in `wait`.
    pub fn look(&self, wait: Duration) -> Result<()> {
        self.producer.poll(wait);
        let mut left = self.producer.in_flight_count();
        // Each call takes one report, and there may be many.
        while left > 0 {
            self.producer.poll(Duration::ZERO);
            left = Some(self.producer.in_flight_count()).filter(|&now| now < left).unwrap_or(0);
        }
        self.producer.context().tell(&self.context.console);
        self.producer.context().check()
    }

    /// Tries until `is_done`, for as long as the job goes on.
    pub fn persist(&self, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let mut stopping = None;
        while !is_done()? {
            self.look(Duration::from_millis(5))?;
            if (self.context.is_stopping)()
                && stopping.get_or_insert_with(Instant::now).elapsed() > GRACE
            {
                let broker = &self.producer.context().broker;
                return Err(Error::outside(format!(
                    "the job was stopped before {broker} had taken all its rows"
                )));
            }
        }
        self.producer.context().check()
    }

    /// Asking for a topic has the broker create it, where that is allowed.
    pub fn require(&self, topic: &str) -> Result<()> {
        let (health, mut missing_since) = (self.producer.context(), None);
        self.persist(|| match self.producer.client().fetch_metadata(Some(topic), CALL / 4) {
            Err(error) => health.judge(&error, "write").map(|()| false),
            Ok(metadata) => {
                health.set_away(false);
                match metadata.topics().first().and_then(|topic| topic.error()).map(Code::from) {
                    None => Ok(true),
                    Some(Code::UnknownTopicOrPartition)
                        if missing_since.get_or_insert_with(Instant::now).elapsed() > 3 * CALL =>
                    {
                        Err(Error::outside(format!(
                            "{} has no topic `{topic}`, and does not create it",
                            health.broker
                        )))
                    }
                    Some(code) => health
                        .judge(
                            &KafkaError::MetadataFetch(code),
                            &format!("write to topic `{topic}`"),
                        )
                        .map(|()| false),
                }
            }
        })
    }

    /// Waits until the broker has every record.
    pub fn drain(&self) -> Result<()> {
        self.persist(|| Ok(self.producer.in_flight_count() == 0))
    }

    pub fn send(&self, record: BaseRecord<[u8], [u8]>) -> Result<()> {
        let mut unsent = Some(record);
        self.persist(|| {
            let Some(record) = unsent.take() else { return Ok(true) };
            match self.producer.send(record) {
                Ok(()) => Ok(true),
                Err((KafkaError::MessageProduction(Code::QueueFull), record)) => {
                    unsent = Some(record);
                    Ok(false)
                }
                Err((error, record)) => Err(self
                    .producer
                    .context()
                    .refusal(&format!("write to topic `{}`", record.topic), &error)),
            }
        })
    }
}
