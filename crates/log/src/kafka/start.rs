//! Drops the oldest records of the journal's topic, and keeps the start note as the last message of a topic of its own.

use std::sync::Arc;
use std::time::Instant;

use futures_executor::block_on;
use rdkafka::admin::AdminOptions;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::FutureRecord;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::admin::TopicAdmin;
use super::cluster::{KafkaCluster, REQUEST_TIMEOUT, assign};
use super::creation::KafkaAdminClient;
use super::errors::{ErrorRecorder, no_answer_from};
use super::producer::JournalProducer;
use super::topic::{JOURNAL_PARTITION, Topic};
use crate::{AccessMode, Error};

const NOTE_PARTITION: i32 = 0;

/// All notes have this key, so compaction keeps only the last.
const NOTE_KEY: &str = "start";

/// Moves the start of the journal's topic to `offset`. The brokers then delete the segments that lie wholly before it.
pub fn delete_before(kafka: &KafkaCluster, offset: i64) -> Result<(), Error> {
    let topic = kafka.topic_name(Topic::Journal);
    let admin: Arc<KafkaAdminClient> = kafka.client(&[], ErrorRecorder::default())?;
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(&topic, JOURNAL_PARTITION, Offset::Offset(offset))?;
    let options =
        AdminOptions::new().request_timeout(Some(2 * REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT));
    let deleted = block_on(admin.delete_records(&offsets, &options))
        .and_then(|outcomes| outcomes.elements().iter().try_for_each(|partition| partition.error()));
    deleted.map_err(|error| match error {
        KafkaError::AdminOp(RDKafkaErrorCode::TopicAuthorizationFailed)
        | KafkaError::OffsetFetch(RDKafkaErrorCode::TopicAuthorizationFailed) => {
            Error::Unusable(format!("dropping records takes the right Delete on the topic {topic}"))
        }
        error => Error::Unusable(format!("Kafka has not dropped records of the topic {topic}: {error}")),
    })
}

pub fn read_note(kafka: &KafkaCluster) -> Result<Option<Vec<u8>>, Error> {
    let topic = kafka.topic_name(Topic::JournalStart);
    let admin = TopicAdmin::connect(kafka)?;
    if admin.partitions(&topic)? == 0 {
        return Ok(None);
    }
    let offsets = admin.offsets(&topic, NOTE_PARTITION)?;
    if offsets.is_empty() {
        return Ok(None);
    }
    let consumer = kafka.consumer(&[])?;
    assign(&consumer, &topic, NOTE_PARTITION, Offset::Offset(offsets.end - 1))?;
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    let mut failure = no_answer_from(&topic);
    while let Some(time_left) = deadline.checked_duration_since(Instant::now()) {
        match consumer.poll(time_left) {
            Some(Ok(message)) => return Ok(message.payload().map(<[u8]>::to_vec)),
            Some(Err(error)) => failure = Error::Unavailable(format!("cannot read {topic}: {error}")),
            None => {}
        }
    }
    Err(failure)
}

pub fn write_note(producer: &JournalProducer, note: &[u8]) -> Result<(), Error> {
    let topic = producer.kafka.topic_name(Topic::JournalStart);
    TopicAdmin::connect(&producer.kafka)?.prepare(&[(Topic::JournalStart, topic.clone())], AccessMode::Write)?;
    let message = FutureRecord::to(&topic).partition(NOTE_PARTITION).key(NOTE_KEY).payload(note);
    let delivery = producer.client()?.send_result(message).map_err(|(error, _)| error)?;
    block_on(delivery).map_err(|_| no_answer_from(&topic))?.map_err(|(error, _)| error)?;
    Ok(())
}
