//! Hands many records to librdkafka in one call.
//!
//! The crate `rdkafka` only sends one, and looks up its topic and reads the clock for each. With that, the workers
//! take 1.3 times the CPU time for Nexmark q0 from topic to topic.

use std::ffi::{CString, c_int};
use std::ptr;

use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer};

use super::client::Health;

/// librdkafka's `RD_KAFKA_PARTITION_UA`, which leaves the choice to its partitioner.
const ANY_PARTITION: i32 = -1;

/// A record without headers, whose timestamp is the time of sending.
#[derive(Clone, Copy)]
pub(super) struct PlainRecord<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

impl PlainRecord<'_> {
    pub fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }

    fn as_message(&self) -> sys::rd_kafka_message_t {
        let start = |bytes: Option<&[u8]>| {
            bytes.map_or(ptr::null_mut(), |it| it.as_ptr().cast_mut().cast())
        };
        sys::rd_kafka_message_t {
            err: sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR,
            rkt: ptr::null_mut(),
            partition: ANY_PARTITION,
            payload: start(self.value),
            len: self.value.map_or(0, <[u8]>::len),
            key: start(self.key),
            key_len: self.key.map_or(0, <[u8]>::len),
            offset: 0,
            _private: ptr::null_mut(),
        }
    }
}

/// The first record that librdkafka has not taken. If its queue is full, it has taken none after that either.
pub(super) struct Refusal {
    pub record: usize,
    pub code: Code,
}

pub(super) fn produce(
    producer: &BaseProducer<Health>,
    topic: &str,
    partition: Option<i32>,
    records: &[PlainRecord],
) -> Result<(), Refusal> {
    let bad_topic = || Refusal { record: 0, code: Code::InvalidTopic };
    let name = CString::new(topic).map_err(|_| bad_topic())?;
    let mut messages: Vec<_> = records.iter().map(PlainRecord::as_message).collect();
    let count = c_int::try_from(messages.len()).expect("rows are sent in pieces");
    let partition = partition.unwrap_or(ANY_PARTITION);
    // SAFETY: `producer` is borrowed, so its client lives throughout. `name` is a terminated text, and without a
    // configuration the topic gets the client's. `messages` has `count` entries, whose keys and values are borrowed
    // from `records`. The call copies keys always, and values by its flag, and writes only each entry's `err`.
    // Their `_private` is null, which is what the crate makes of the `()` that our delivery reports carry. The handle
    // on the topic is destroyed once, and the records count references of their own to it.
    let taken = unsafe {
        let topic =
            sys::rd_kafka_topic_new(producer.client().native_ptr(), name.as_ptr(), ptr::null_mut());
        if topic.is_null() {
            return Err(bad_topic());
        }
        let flags = sys::RD_KAFKA_MSG_F_COPY as c_int;
        let taken =
            sys::rd_kafka_produce_batch(topic, partition, flags, messages.as_mut_ptr(), count);
        sys::rd_kafka_topic_destroy(topic);
        taken
    };
    if taken < count {
        for (record, message) in messages.iter().enumerate() {
            if Code::from(message.err) != Code::NoError {
                return Err(Refusal { record, code: message.err.into() });
            }
        }
    }
    Ok(())
}
