//! Takes a partition's records from librdkafka many at a time, and leaves their bytes where they are.
//!
//! The crate `rdkafka` only polls for one record, and reads the clock and allocates for each. With that,
//! Nexmark q2 from a topic takes 1.3 times the CPU time.

use std::ffi::{CStr, CString};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use rdkafka::Timestamp;
use rdkafka::bindings as sys;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::Health;
use super::identity::TopicPartition;
use crate::connectors::Waker;

/// The queue that librdkafka fills for one partition.
pub(super) struct Queue {
    handle: NonNull<sys::rd_kafka_queue_t>,
    /// It keeps the consumer alive, and has the waker called.
    _split: PartitionQueue<Health>,
    /// It is dropped last, so that the scan's thread is the one to close the consumer.
    _bell: Arc<Sender<()>>,
}

// SAFETY: librdkafka's queues have a lock of their own, and any thread may use or destroy a handle on one.
unsafe impl Send for Queue {}
// SAFETY: As above.
unsafe impl Sync for Queue {}

impl Queue {
    /// From now on, the partition's records come here and not to the consumer's common queue.
    pub fn split_off(
        consumer: &Arc<BaseConsumer<Health>>,
        partition: &TopicPartition,
        waker: &Waker,
        bell: &Arc<Sender<()>>,
    ) -> Option<Arc<Queue>> {
        let mut split = consumer.split_partition_queue(&partition.topic, partition.number)?;
        let waker = Arc::clone(waker);
        split.set_nonempty_callback(move || waker());
        let (client, topic) =
            (consumer.client().native_ptr(), CString::new(&*partition.topic).ok()?);
        // SAFETY: The client is alive, and `topic` is a terminated text, which the call does not keep.
        let handle =
            unsafe { sys::rd_kafka_queue_get_partition(client, topic.as_ptr(), partition.number) };
        Some(Arc::new(Queue {
            handle: NonNull::new(handle)?,
            _split: split,
            _bell: Arc::clone(bell),
        }))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: The handle is ours alone, and its client is alive until `_split` is dropped.
        unsafe { sys::rd_kafka_queue_destroy(self.handle.as_ptr()) }
    }
}

/// Messages that have been taken from a queue. They are only ever lent out, so none outlives its consumer.
pub(super) struct Taken {
    /// Before `queue`, so that they are dropped first.
    messages: Vec<Message>,
    queue: Arc<Queue>,
}

impl Taken {
    pub fn new(queue: &Arc<Queue>) -> Taken {
        Taken { messages: Vec::new(), queue: Arc::clone(queue) }
    }

    /// Gives what it has, and is then empty.
    pub fn hand_over(&mut self) -> Taken {
        Taken { messages: std::mem::take(&mut self.messages), queue: Arc::clone(&self.queue) }
    }

    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Takes up to `most` more without waiting, and keeps those that pass `keep`. Gives how many it has seen.
    pub fn take(&mut self, most: usize, mut keep: impl FnMut(&Message) -> bool) -> usize {
        let mut pointers = vec![ptr::null_mut(); most];
        // SAFETY: The queue is alive, and `pointers` has room for `most`. The call hands over as many
        // messages as it returns, each of which a `Message` then destroys once.
        let count = unsafe {
            sys::rd_kafka_consume_batch_queue(
                self.queue.handle.as_ptr(),
                0,
                pointers.as_mut_ptr(),
                most,
            )
        };
        pointers.truncate(count.max(0) as usize);
        let messages = pointers.iter().copied().filter_map(NonNull::new).map(Message);
        self.messages.extend(messages.filter(|message| keep(message)));
        pointers.len()
    }
}

/// A record, or else an error or the news that the partition has been caught up with.
pub(super) struct Message(NonNull<sys::rd_kafka_message_t>);

// SAFETY: A message belongs to whoever has taken it, and any thread may read or destroy it. It is not `Sync`,
// since its headers are parsed when they are first asked for.
unsafe impl Send for Message {}

pub(super) struct Header<'m> {
    pub name: &'m [u8],
    pub value: Option<&'m [u8]>,
}

impl Message {
    #[inline]
    fn fields(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: It lives until `self` is dropped, and librdkafka no longer changes these fields.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    ///
    /// `start` must be null, or point to `length` bytes that belong to this message.
    #[inline]
    unsafe fn lend(&self, start: *const std::ffi::c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: The caller vouches for the bytes, and they live as long as the message does.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
    }

    /// None for a record.
    #[inline]
    pub fn error(&self) -> Option<Code> {
        let code = self.fields().err;
        (code != sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| code.into())
    }

    /// At the end of the partition, that of the next record to come.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: These two fields are the message's key.
        unsafe { self.lend(self.fields().key, self.fields().key_len) }
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: These two fields are the message's value.
        unsafe { self.lend(self.fields().payload, self.fields().len) }
    }

    pub fn timestamp(&self) -> Timestamp {
        use sys::rd_kafka_timestamp_type_t::*;
        let mut kind = RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: The message is alive, and `kind` is a place for one of its type.
        let millis = unsafe { sys::rd_kafka_message_timestamp(self.0.as_ptr(), &mut kind) };
        match kind {
            RD_KAFKA_TIMESTAMP_CREATE_TIME if millis != -1 => Timestamp::CreateTime(millis),
            RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME if millis != -1 => Timestamp::LogAppendTime(millis),
            _ => Timestamp::NotAvailable,
        }
    }

    pub fn headers(&self) -> Vec<Header<'_>> {
        const FOUND: sys::rd_kafka_resp_err_t =
            sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let (mut list, mut headers) = (ptr::null_mut(), Vec::new());
        let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
        // SAFETY: The list belongs to the message, and is read only if the first call has found one. Each header
        // that is found has a terminated name, and a value that is null or has `length` bytes. Both belong to the list.
        unsafe {
            if sys::rd_kafka_message_headers(self.0.as_ptr(), &mut list) != FOUND {
                return headers;
            }
            while sys::rd_kafka_header_get_all(
                list,
                headers.len(),
                &mut name,
                &mut value,
                &mut length,
            ) == FOUND
            {
                headers.push(Header {
                    name: CStr::from_ptr(name).to_bytes(),
                    value: self.lend(value, length),
                });
            }
        }
        headers
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: The message is ours alone, and the `Taken` that holds it keeps its consumer alive.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
