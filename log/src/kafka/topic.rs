//! Creates the journal's topic, and refuses one whose settings could lose records.

use std::time::{Duration, Instant};

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;

use super::{MAX_MESSAGE_BYTES, REQUEST_TIMEOUT, client_config, unavailable, unusable};
use crate::{Access, Error};

type Admin = AdminClient<DefaultClientContext>;

const FIXED_SETTINGS: [(&str, &str); 5] = [
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("message.timestamp.type", "LogAppendTime"),
    ("unclean.leader.election.enable", "false"),
];

enum Layout {
    Absent { brokers: usize },
    Present { partitions: usize, replicas: usize },
}

pub fn prepare(brokers: &str, topic: &str, access: Access) -> Result<(), Error> {
    let admin: Admin = client_config(brokers).create().map_err(unusable)?;
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    let (partitions, replicas) = loop {
        match layout(&admin, brokers, topic)? {
            Layout::Present { partitions, replicas } => break (partitions, replicas),
            Layout::Absent { .. } if access == Access::Read => {
                return Err(Error::Unusable(format!("Kafka at {brokers} has no topic {topic}")));
            }
            Layout::Absent { .. } if Instant::now() > deadline => {
                return Err(Error::Unavailable(format!("the topic {topic} was created but has not appeared")));
            }
            Layout::Absent { brokers } => create(&admin, topic, brokers)?,
        }
        std::thread::sleep(Duration::from_millis(20));
    };
    let mut faults = Vec::new();
    if partitions != 1 {
        faults.push(format!("it has {partitions} partitions, not 1"));
    }
    if access == Access::Write {
        faults.extend(faults_in(&settings(&admin, topic)?, replicas));
    }
    match faults.is_empty() {
        true => Ok(()),
        false => Err(Error::Unusable(format!("the topic {topic} cannot hold a journal: {}", faults.join("; ")))),
    }
}

fn layout(admin: &Admin, brokers: &str, topic: &str) -> Result<Layout, Error> {
    let metadata = (admin.inner().fetch_metadata(Some(topic), REQUEST_TIMEOUT))
        .map_err(|error| Error::Unavailable(format!("no answer from Kafka at {brokers}: {error}")))?;
    let found = metadata.topics().first();
    if found.is_some_and(|found| found.error() == Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)) {
        return Err(Error::Unusable(format!("Kafka denies access to the topic {topic}")));
    }
    Ok(match found.map(|found| found.partitions()) {
        Some(partitions @ [first, ..]) => {
            Layout::Present { partitions: partitions.len(), replicas: first.replicas().len() }
        }
        _ => Layout::Absent { brokers: metadata.brokers().len() },
    })
}

fn create(admin: &Admin, topic: &str, brokers: usize) -> Result<(), Error> {
    let max_message_bytes = MAX_MESSAGE_BYTES.to_string();
    let mut new = NewTopic::new(topic, 1, TopicReplication::Fixed(brokers.clamp(1, 3) as i32));
    new.config.extend(FIXED_SETTINGS);
    new.config.push(("max.message.bytes", &max_message_bytes));
    // acks=all does not fsync, so without enough replicas the disk must have each record before it counts.
    new.config.push(if brokers >= 3 { ("min.insync.replicas", "2") } else { ("flush.messages", "1") });
    let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
    match block_on(admin.create_topics([&new], &options)).map_err(unavailable)?.pop() {
        Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
            Err(Error::Unusable(format!("cannot create the topic {topic}: {code}")))
        }
        _ => Ok(()),
    }
}

fn settings(admin: &Admin, topic: &str) -> Result<ConfigResource, Error> {
    let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
    let described =
        block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options)).map_err(unavailable)?;
    (described.into_iter().flatten().find(|settings| !settings.entries.is_empty()))
        .ok_or_else(|| Error::Unusable(format!("cannot read the settings of the topic {topic}")))
}

fn faults_in(settings: &ConfigResource, replicas: usize) -> Vec<String> {
    let text = |name| settings.get(name).and_then(|entry| entry.value.as_deref()).unwrap_or("unset");
    let number = |name| text(name).parse::<usize>().unwrap_or(0);
    let mut faults: Vec<_> = (FIXED_SETTINGS.iter().filter(|(name, wanted)| text(name) != *wanted))
        .map(|(name, wanted)| format!("{name} is {}, not {wanted}", text(name)))
        .collect();
    if number("max.message.bytes") < MAX_MESSAGE_BYTES {
        faults.push(format!("max.message.bytes is {}, below {MAX_MESSAGE_BYTES}", text("max.message.bytes")));
    }
    if number("flush.messages") != 1 && (replicas < 3 || number("min.insync.replicas") < 2) {
        faults.push("it needs three replicas with min.insync.replicas=2, or else flush.messages=1".into());
    }
    faults
}
