//! Records as the broker gave them, and their metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use rdkafka::Timestamp;

use super::identity::TopicPartition;
use super::queue::{Message, Taken};
use crate::connectors::{RawRecord, SOURCE_WATERMARK};
use crate::error::{Error, Result};
use crate::formats::{Messages, Rows};
use crate::types::{DataType, Value, calendar};

/// The keys and their types. The last is hidden from the user.
pub(super) fn metadata() -> [(&'static str, DataType); 8] {
    [
        ("topic", DataType::STRING),
        ("partition", DataType::Int),
        ("offset", DataType::BigInt),
        ("leader-epoch", DataType::Int),
        ("timestamp", DataType::TimestampLtz(3)),
        ("timestamp-type", DataType::STRING),
        ("headers", DataType::map(DataType::STRING, DataType::BYTES)),
        (SOURCE_WATERMARK, DataType::TimestampLtz(3)),
    ]
}

/// Records of one partition, in librdkafka's buffers. There is at least one.
pub(super) struct Records {
    pub partition: Arc<TopicPartition>,
    pub taken: Taken,
    /// One map for each, if the query reads them.
    pub headers: Vec<Value>,
}

pub(super) fn headers_of(record: &Message) -> Result<Value> {
    let mut entries: Vec<(Value, Value)> = Vec::new();
    for header in record.headers() {
        let name = std::str::from_utf8(header.name).map_err(|_| {
            Error::data(format!("the name of a header at offset {} is not UTF-8", record.offset()))
                .help("leave out the metadata 'headers'")
        })?;
        // Of two with one name the later counts, as in any map.
        entries.retain(|(earlier, _)| earlier.str() != name);
        entries.push((Value::text(name), header.value.map(|it| Value::Bytes(it.into())).into()));
    }
    Ok(Value::Map(entries.into()))
}

impl Records {
    pub fn all(&self) -> &[Message] {
        self.taken.messages()
    }

    /// Copies of them, each under its offset.
    pub fn raw(&self) -> BTreeMap<i64, RawRecord> {
        let raw = |record: &Message| RawRecord {
            key: record.key().map(<[u8]>::to_vec),
            value: record.value().map(<[u8]>::to_vec),
        };
        self.all().iter().map(|record| (record.offset(), raw(record))).collect()
    }

    /// When the record with this offset was written, in milliseconds. One without a timestamp counts as old.
    pub fn written_at(&self, offset: i64) -> i64 {
        let all = self.all();
        let record = match all.get((offset - all[0].offset()) as usize) {
            Some(record) if record.offset() == offset => Some(record),
            // Compaction and transactions leave gaps between the offsets.
            _ => all.get(all.partition_point(|record| record.offset() < offset)),
        };
        record.and_then(|record| record.timestamp().to_millis()).unwrap_or(0)
    }

    pub fn metadata(&self, key: &str, number: usize) -> Value {
        let record = &self.all()[number];
        let time = |shift: i64| {
            record
                .timestamp()
                .to_millis()
                .map(|it| Value::Timestamp(calendar::from_millis(it + shift)))
        };
        match key {
            "topic" => Value::text(&self.partition.topic),
            "partition" => Value::Int(self.partition.number.into()),
            "offset" => Value::Int(record.offset()),
            "timestamp" => time(0).into(),
            // More records of the same millisecond may follow.
            SOURCE_WATERMARK => time(-1).into(),
            "timestamp-type" => Value::text(match record.timestamp() {
                Timestamp::NotAvailable => "NoTimestampType",
                Timestamp::CreateTime(_) => "CreateTime",
                Timestamp::LogAppendTime(_) => "LogAppendTime",
            }),
            "headers" => self.headers[number].clone(),
            _ => Value::Null,
        }
    }

    /// Decodes one part of each record that has it. The lines of faults are the records' numbers,
    /// and so is what comes beside the rows.
    pub fn decode(
        &self,
        format: &dyn Messages,
        part: fn(&Message) -> Option<&[u8]>,
    ) -> (Rows, Vec<u32>) {
        let count = self.all().len();
        let (mut messages, mut numbers) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for (record, number) in self.all().iter().zip(0_u32..) {
            if let Some(bytes) = part(record) {
                messages.push(bytes);
                numbers.push(number);
            }
        }
        let mut rows = format.decode(&messages);
        let number = |line: u32| numbers.get(line as usize).copied().unwrap_or(0);
        rows.faults.relocate(|_, line| (0, number(line)));
        let records = rows.take_row_lines().into_iter().map(number).collect();
        (rows, records)
    }
}
