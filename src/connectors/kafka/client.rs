//! What librdkafka reports of a client's connection and deliveries, sorted into what passes and what
//! ends the job.

use std::fmt::Display;
use std::sync::{Arc, Mutex};

use rdkafka::ClientContext;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Message};
use rdkafka::metadata::Metadata;
use rdkafka::producer::ProducerContext;

use crate::connectors::{Console, Remark};
use crate::error::{Error, Result};
use crate::sync::lock;

/// Its clones share what is reported.
#[derive(Clone)]
pub(super) struct Health {
    /// Such as "the Kafka broker at localhost:9092".
    pub broker: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    failure: Option<Error>,
    /// Why this producer can do no more, though a new one might.
    breakdown: Option<Error>,
    /// The last trouble with a connection, and whether none is left.
    trouble: String,
    is_away: bool,
    is_told: bool,
}

impl Health {
    pub fn new(servers: &str) -> Health {
        Health { broker: format!("the Kafka broker at {servers}"), state: Arc::default() }
    }

    pub fn fail(&self, error: Error) {
        lock(&self.state).failure.get_or_insert(error);
    }

    pub fn check(&self) -> Result<()> {
        let state = lock(&self.state);
        state.failure.as_ref().or(state.breakdown.as_ref()).cloned().map_or(Ok(()), Err)
    }

    pub fn give_up_producer(&self, cause: &dyn Display) {
        let error = Error::outside(format!("cannot go on with {}: {cause}", self.broker));
        lock(&self.state).breakdown.get_or_insert(error);
    }

    /// Whether a new producer might get on where this one has failed.
    pub fn is_producer_broken(&self) -> bool {
        let state = lock(&self.state);
        state.failure.is_none() && state.breakdown.is_some()
    }

    /// Takes over what the user has been told of the connection of a client that this one replaces.
    pub fn inherit(&self, earlier: &Health) {
        let (earlier, mut state) = (lock(&earlier.state), lock(&self.state));
        (state.is_away, state.is_told) = (earlier.is_away, earlier.is_told);
    }

    /// For a record of `size` bytes that will not be delivered.
    pub fn fail_record(&self, topic: &str, size: usize, error: &KafkaError) {
        let refusal = self.refusal(&format!("write to topic `{topic}`"), error);
        match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
                self.fail(refusal.help(format!(
                    "a record has {size} bytes; the limits are 'properties.max.request.size' and the \
                     topic's `max.message.bytes`"
                )));
            }
            Some(
                Code::Fatal
                | Code::Fenced
                | Code::Inconsistent
                | Code::InvalidProducerEpoch
                | Code::InvalidProducerIdMapping
                | Code::InvalidTransactionalState
                | Code::MessageTimedOut
                | Code::OutOfOrderSequenceNumber
                | Code::ProducerFenced
                | Code::PurgeInflight
                | Code::PurgeQueue
                | Code::State
                | Code::UnknownProducerId,
            ) => _ = lock(&self.state).breakdown.get_or_insert(refusal),
            _ => self.fail(refusal),
        }
    }

    /// For a call on a transaction that failed. Ok if it is worth trying again with this producer.
    pub fn judge_transaction(&self, error: &KafkaError) -> Result<()> {
        let KafkaError::Transaction(cause) = error else {
            return self.judge(error, "write in a transaction");
        };
        match cause.code() {
            _ if cause.is_retriable() => {}
            Code::ClusterAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::InvalidTransactionTimeout
            | Code::TopicAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::UnsupportedFeature => {
                let message = format!("a transaction with {} has failed: {cause}", self.broker);
                self.fail(Error::outside(message));
            }
            _ => self.give_up_producer(cause),
        }
        self.check()
    }

    pub fn is_away(&self) -> bool {
        lock(&self.state).is_away
    }

    pub fn set_away(&self, is_away: bool) {
        lock(&self.state).is_away = is_away;
    }

    /// The broker is connected, and yet its requests come to nothing.
    pub fn set_unresponsive(&self, cause: &dyn Display) {
        let mut state = lock(&self.state);
        (state.is_away, state.trouble) = (true, cause.to_string());
    }

    /// Says that the broker has gone or is back, if that is news.
    pub fn tell(&self, console: &Console) {
        let mut state = lock(&self.state);
        if state.is_told == state.is_away || state.failure.is_some() {
            return;
        }
        state.is_told = state.is_away;
        let trouble = if state.trouble.is_empty() { "it does not answer" } else { &state.trouble };
        let remark = match state.is_away {
            true => Remark::Warning(format!(
                "cannot reach {}, and will keep retrying\n  {trouble}",
                self.broker
            )),
            false => Remark::Note(format!("{} is back", self.broker)),
        };
        drop(state);
        console(remark);
    }

    /// For a call that failed. Ok if it is worth trying again.
    pub fn judge(&self, error: &KafkaError, action: &str) -> Result<()> {
        self.check()?;
        match error.rdkafka_error_code() {
            Some(
                Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::ClusterAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed
                | Code::InvalidTopic
                | Code::Fatal,
            ) => Err(self.refusal(action, error)),
            _ => Ok(()),
        }
    }

    pub fn refusal(&self, action: &str, cause: &KafkaError) -> Error {
        let cause =
            cause.rdkafka_error_code().map_or_else(|| cause.to_string(), |code| code.to_string());
        Error::outside(format!("cannot {action} with {}: {cause}", self.broker))
    }
}

/// The id of one of the brokers. It is drawn by lot, so that one which has just died is not asked for ever.
pub(super) fn any_broker(metadata: &Metadata) -> KafkaResult<i32> {
    let broker = fastrand::choice(metadata.brokers()).map(|broker| broker.id());
    broker.ok_or(KafkaError::MetadataFetch(Code::BrokerNotAvailable))
}

/// A client's configuration, which holds passwords, is left out.
pub(super) fn cannot_start(cause: KafkaError) -> Error {
    let (KafkaError::ClientCreation(why) | KafkaError::ClientConfig(_, why, ..)) = cause else {
        return Error::outside("cannot start the Kafka client");
    };
    Error::outside(format!("cannot start the Kafka client: {why}"))
}

impl ClientContext for Health {
    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(Code::Authentication) => self.fail(
                Error::outside(format!("{} refuses the login: {reason}", self.broker))
                    .help("check 'properties.sasl.jaas.config' and 'properties.sasl.mechanism'"),
            ),
            // A connection that breaks in mid-handshake is reported likewise, and may come back.
            Some(Code::SSL)
                if reason.contains("certificate") || reason.contains("wrong version") =>
            {
                let message = format!("no TLS connection with {}: {reason}", self.broker);
                self.fail(Error::outside(message).help(
                    "check 'properties.security.protocol', and the stores of 'properties.ssl.*'",
                ));
            }
            Some(Code::Fatal) => self.give_up_producer(&reason),
            Some(Code::BrokerTransportFailure | Code::Resolve | Code::SSL) => {
                reason.clone_into(&mut lock(&self.state).trouble);
            }
            Some(Code::AllBrokersDown) => self.set_away(true),
            _ => {}
        }
    }
}

impl ConsumerContext for Health {}

impl ProducerContext for Health {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, record)) = result {
            self.fail_record(record.topic(), record.key_len() + record.payload_len(), error);
        }
    }
}
