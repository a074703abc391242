//! The log as the one partition of the topic `<prefix>.journal`.
//!
//! Muster writes the journal without transactions and forbids compaction, so offsets have no gaps. A record's slot (its
//! number, from 1) is therefore its offset plus one, and a reader that meets a gap stops.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureRecord, Producer};

use super::admin::TopicAdmin;
use super::cluster::{KafkaCluster, REQUEST_TIMEOUT};
use super::offsets::watermarks;
use super::producer::JournalProducer;
use super::reader::{KafkaReader, ORIGINAL_TIME_HEADER};
use super::start;
use super::topic::{JOURNAL_PARTITION, Topic};
use crate::backend::LogBackend;
use crate::{AccessMode, Error, LogReader};

/// An open journal topic.
pub struct KafkaBackend {
    producer: Arc<JournalProducer>,
    /// What the topic allowed when it was opened.
    max_record_bytes: usize,
}

impl KafkaBackend {
    /// Creates the topic if `access` allows that. A writer is refused a topic whose settings could lose records.
    pub fn open(kafka: KafkaCluster, access: AccessMode) -> Result<Self, Error> {
        let journal = [(Topic::Journal, kafka.topic_name(Topic::Journal))];
        let max_record_bytes = TopicAdmin::connect(&kafka)?.prepare(&journal, access)?[0];
        Ok(Self { producer: JournalProducer::open(kafka, access)?, max_record_bytes })
    }

    fn offsets(&self) -> Result<Range<i64>, Error> {
        // The producer asks, because on a consumer's connection the question would wait behind a fetch.
        let producer = &self.producer;
        let offsets = watermarks(producer.client()?.client(), &producer.topic, JOURNAL_PARTITION, REQUEST_TIMEOUT / 2);
        offsets.map_err(|error| producer.probe_after(error))
    }

    /// Hands the record to librdkafka, which fixes its place in the order.
    fn enqueue(&self, record: &[u8], original_time: Option<i64>) -> Result<DeliveryFuture, Error> {
        let producer = &self.producer;
        if producer.access == AccessMode::Read {
            return Err(Error::read_only());
        }
        let mut message = FutureRecord::<(), _>::to(&producer.topic).partition(JOURNAL_PARTITION).payload(record);
        if let Some(time) = original_time {
            let time = time.to_string();
            message.headers =
                Some(OwnedHeaders::new().insert(Header { key: ORIGINAL_TIME_HEADER, value: Some(&time) }));
        }
        producer.client()?.send_result(message).map_err(|(error, _)| producer.probe_after(error))
    }
}

impl LogBackend for KafkaBackend {
    fn append(&self, record: Bytes, original_time: Option<i64>) -> BoxFuture<'static, Result<u64, Error>> {
        let delivery = match self.enqueue(&record, original_time) {
            Ok(delivery) => delivery,
            Err(error) => return ready(Err(error)).boxed(),
        };
        let producer = self.producer.clone();
        Box::pin(async move {
            let report = tokio::select! {
                biased;
                report = delivery => report.map_err(|_| Error::Unavailable("the producer has stopped".into()))?,
                error = producer.wait_for_outage() => return Err(error),
            };
            let offset = report.map_err(|(error, _)| producer.probe_after(error))?.offset;
            // The broker may know that a retried record is a duplicate without knowing where the first one went.
            let offset = u64::try_from(offset).map_err(|_| Error::Unavailable("Kafka gave no offset".into()))?;
            Ok(offset + 1)
        })
    }

    fn max_record_bytes(&self) -> usize {
        self.max_record_bytes
    }

    fn end(&self) -> Result<u64, Error> {
        Ok(self.offsets()?.end as u64)
    }

    fn read_after(&self, slot: u64, copied_through: u64) -> Result<Box<dyn LogReader>, Error> {
        Ok(Box::new(KafkaReader::open(&self.producer.kafka, slot, copied_through)?))
    }

    fn dropped_through(&self) -> Result<u64, Error> {
        Ok(self.offsets()?.start as u64)
    }

    fn drop_through(&self, slot: u64) -> Result<(), Error> {
        start::delete_before(&self.producer.kafka, slot as i64)
    }

    fn read_start_note(&self) -> Result<Option<Vec<u8>>, Error> {
        start::read_note(&self.producer.kafka)
    }

    fn write_start_note(&self, note: &[u8]) -> Result<(), Error> {
        if self.producer.access == AccessMode::Read {
            return Err(Error::read_only());
        }
        start::write_note(&self.producer, note)
    }
}
