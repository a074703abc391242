//! The log as the one partition of `<prefix>.journal`.
//!
//! Muster writes it without transactions and forbids compaction, so offsets have no gaps and a record's position is
//! its offset plus one. A reader that meets a gap stops.

mod reader;
mod topic;

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use crate::{Access, Error, Log, MAX_RECORD_BYTES, Reader, check_size};

const PARTITION: i32 = 0;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// A record with room for Kafka's framing.
const MAX_MESSAGE_BYTES: usize = MAX_RECORD_BYTES + (64 << 10);

pub struct KafkaLog {
    brokers: String,
    topic: String,
    access: Access,
    /// Also asks for the end: on a consumer's connection that would wait behind a fetch.
    producer: FutureProducer,
}

impl KafkaLog {
    pub fn open(brokers: &str, prefix: &str, access: Access) -> Result<Self, Error> {
        let topic = format!("{prefix}.journal");
        topic::prepare(brokers, &topic, access)?;
        let mut config = client_config(brokers);
        if access == Access::Write {
            config.set("enable.idempotence", "true").set("acks", "all");
        }
        let producer = config
            .set("linger.ms", "0")
            .set("compression.type", "lz4")
            .set("delivery.timeout.ms", REQUEST_TIMEOUT.as_millis().to_string())
            .set("queue.buffering.max.kbytes", (256 << 10).to_string())
            .create()
            .map_err(unusable)?;
        Ok(Self { brokers: brokers.to_owned(), topic, access, producer })
    }
}

impl Log for KafkaLog {
    fn append(&self, record: Bytes) -> BoxFuture<'static, Result<u64, Error>> {
        let send = || {
            if self.access == Access::Read {
                return Err(Error::Unusable("the log was opened for reading only".into()));
            }
            check_size(&record)?;
            let message = FutureRecord::<(), _>::to(&self.topic).partition(PARTITION).payload(&record[..]);
            self.producer.send_result(message).map_err(|(error, _)| unavailable(error))
        };
        match send() {
            Err(error) => ready(Err(error)).boxed(),
            Ok(delivery) => Box::pin(async move {
                let report = delivery.await.map_err(|_| Error::Unavailable("the producer has stopped".into()))?;
                let offset = report.map_err(|(error, _)| unavailable(error))?.offset;
                // The broker may know that a retried record is a duplicate without knowing where the first one went.
                u64::try_from(offset)
                    .map(|offset| offset + 1)
                    .map_err(|_| Error::Unavailable("Kafka gave no offset".into()))
            }),
        }
    }

    fn end(&self) -> Result<u64, Error> {
        let watermarks = self.producer.client().fetch_watermarks(&self.topic, PARTITION, REQUEST_TIMEOUT);
        watermarks.map(|(_, high)| high as u64).map_err(unavailable)
    }

    fn read_after(&self, position: u64) -> Result<Box<dyn Reader>, Error> {
        Ok(Box::new(reader::KafkaReader::open(&self.brokers, &self.topic, position)?))
    }
}

fn client_config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers)
        .set("client.id", "muster")
        .set("message.max.bytes", MAX_MESSAGE_BYTES.to_string())
        .set("socket.nagle.disable", "true")
        .set("reconnect.backoff.max.ms", "1000")
        // A broker would make the topic with its own defaults, which expire records.
        .set("allow.auto.create.topics", "false");
    config
}

fn unavailable(error: KafkaError) -> Error {
    Error::Unavailable(error.to_string())
}

fn unusable(error: KafkaError) -> Error {
    Error::Unusable(format!("cannot set up a Kafka client: {error}"))
}
