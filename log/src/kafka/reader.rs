use std::time::Duration;

use bytes::Bytes;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};

use super::{PARTITION, client_config, unusable};
use crate::{BATCH_BYTES, Entry, Error, Reader, check_follows};

pub struct KafkaReader {
    consumer: BaseConsumer,
    position: u64,
}

impl KafkaReader {
    pub fn open(brokers: &str, topic: &str, position: u64) -> Result<Self, Error> {
        let consumer: BaseConsumer = client_config(brokers)
            // librdkafka wants a group even for assigned partitions. It is never joined, and nothing is committed.
            .set("group.id", format!("{topic}.readers"))
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "error")
            .set("check.crcs", "true")
            .set("queued.max.messages.kbytes", (16 << 10).to_string())
            // By default a full prefetch queue stops fetching for a whole second.
            .set("fetch.queue.backoff.ms", "5")
            .create()
            .map_err(unusable)?;
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(topic, PARTITION, Offset::Offset(position as i64)).map_err(unusable)?;
        consumer.assign(&assignment).map_err(unusable)?;
        Ok(Self { consumer, position })
    }
}

impl Reader for KafkaReader {
    fn next_batch(&mut self, wait: Duration) -> Result<Vec<Entry>, Error> {
        let (mut entries, mut size) = (Vec::new(), 0);
        while size < BATCH_BYTES {
            let message = match self.consumer.poll(if entries.is_empty() { wait } else { Duration::ZERO }) {
                None => break,
                Some(Ok(message)) => message,
                Some(Err(error)) if is_permanent(&error) => {
                    return Err(Error::Damaged(format!("cannot read record {}: {error}", self.position + 1)));
                }
                Some(Err(error)) => {
                    tracing::warn!(%error, "reading the journal is interrupted");
                    break;
                }
            };
            self.position += 1;
            check_follows(self.position, message.offset() as u64 + 1)?;
            let Timestamp::LogAppendTime(time) = message.timestamp() else {
                return Err(Error::Damaged(format!(
                    "record {} does not carry the broker's append time",
                    self.position
                )));
            };
            let bytes = Bytes::copy_from_slice(message.payload().unwrap_or_default());
            size += bytes.len() + size_of::<Entry>();
            entries.push(Entry { position: self.position, time, bytes });
        }
        Ok(entries)
    }
}

/// librdkafka recovers from other errors by itself.
fn is_permanent(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{AutoOffsetReset, BadCompression, BadMessage, LogTruncation, OffsetOutOfRange};
    matches!(error, KafkaError::MessageConsumptionFatal(_))
        || matches!(
            error.rdkafka_error_code(),
            Some(AutoOffsetReset | OffsetOutOfRange | LogTruncation | BadMessage | BadCompression)
        )
}
