//! Turns each message of the submit topics into one record.
//!
//! A record names its message and the one before it, and the fold takes only an unbroken chain. So after any failure,
//! here or on another replica, the intake just starts again from the last message that the state has.

mod message;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use muster_api::is_allowed;
use muster_auth::{Authenticator, Identity, Verb};
use muster_ingester::{Author, Error, Journal};
use muster_log::kafka::{Cluster, Subscriber, Topic, Topics, assign, has_lost_its_place};
use muster_log::{Access, MAX_RECORD_BYTES};
use muster_model::{Invalid, Position, RecordId, require};
use muster_proto::v1::{Config, Mark, RefusedMessage, Source, claim::Duty, record::Body};
use prost::Message as _;
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use crate::duty::kafka_failure;

const MAX_KEY_BYTES: usize = 4096;
const MAX_REASON_BYTES: usize = 4096;

/// Room in a record for its envelope, source and principal.
const ENVELOPE_BYTES: usize = 8 << 10;

const RECORDS_IN_FLIGHT: usize = 512;
const BYTES_IN_FLIGHT: usize = 16 << 20;

const POLL: Duration = Duration::from_millis(250);

/// How often it looks for new partitions, and for topics that it could not read.
const SURVEY_INTERVAL: Duration = Duration::from_secs(10);

/// By topic.
pub fn writers(cluster: &Cluster, config: &Config) -> Result<BTreeMap<String, Identity>, Invalid> {
    let mut writers = BTreeMap::from([(cluster.name(Topic::Submit), Identity::anonymous())]);
    for submit in config.kafka.iter().flat_map(|kafka| &kafka.submit_topics) {
        let is_own = Topic::ALL.into_iter().any(|own| own != Topic::Submit && cluster.name(own) == submit.topic);
        require!(!is_own, "kafka.submitTopics names {}, which Muster writes itself", submit.topic);
        writers.insert(submit.topic.clone(), Identity::new(&submit.principal, &*submit.groups));
    }
    Ok(writers)
}

/// Ends when the lead or the configuration changes. This blocks its thread.
pub async fn term(
    journal: &Journal,
    cluster: &Cluster,
    authenticator: &Authenticator,
    epoch: Position,
) -> Result<(), Error> {
    let config = journal.snapshot().config.clone().ok_or(Error::Behind)?;
    let (subscriber, topics) = (cluster.subscriber(&[])?, Topics::connect(cluster)?);
    let inlet = |(topic, writer)| (topic, Inlet { writer, partitions: Vec::new(), has_warned: false });
    let inlets = writers(cluster, &config)?.into_iter().map(inlet).collect();
    let mut intake = Intake {
        journal,
        authenticator,
        subscriber: &subscriber,
        config,
        inlets,
        in_flight: VecDeque::new(),
        bytes_in_flight: 0,
    };
    let mut next_survey = Instant::now();
    let is_current = |intake: &Intake| {
        let state = journal.snapshot();
        state.progress.lead(Duty::Intake).epoch == epoch
            && state.config.as_ref().is_some_and(|now| Arc::ptr_eq(now, &intake.config))
    };
    while is_current(&intake) {
        if Instant::now() >= next_survey {
            intake.settle(0).await?;
            intake.survey(&topics)?;
            next_survey = Instant::now() + SURVEY_INTERVAL;
        }
        match subscriber.poll(if intake.in_flight.is_empty() { POLL } else { Duration::ZERO }) {
            Some(Ok(message)) => {
                intake.take(&message).await?;
                intake.settle(RECORDS_IN_FLIGHT).await?;
                tokio::task::coop::consume_budget().await;
            }
            Some(Err(error)) if has_lost_its_place(&error) => return Err(kafka_failure(error)),
            _ if intake.in_flight.is_empty() => tokio::task::yield_now().await,
            _ => intake.settle(intake.in_flight.len() - 1).await?,
        }
    }
    intake.settle(0).await
}

struct Intake<'a> {
    journal: &'a Journal,
    authenticator: &'a Authenticator,
    subscriber: &'a Subscriber,
    config: Arc<Config>,
    inlets: BTreeMap<String, Inlet>,
    /// Each gives its size.
    in_flight: VecDeque<BoxFuture<'static, Result<usize, Error>>>,
    bytes_in_flight: usize,
}

/// A submit topic.
struct Inlet {
    writer: Identity,
    partitions: Vec<Partition>,
    has_warned: bool,
}

struct Partition {
    /// The last message that was taken.
    last: Option<Mark>,
    /// That message is to come once more, to show that this is still the same topic.
    repeats_last: bool,
}

impl Intake<'_> {
    /// One topic that cannot be read does not hold up the others.
    fn survey(&mut self, topics: &Topics) -> Result<(), Error> {
        let marks = self.journal.snapshot().source_marks()?;
        for (topic, inlet) in &mut self.inlets {
            let mut widen = || {
                if inlet.partitions.is_empty() || topics.partitions(topic)? == 0 {
                    topics.prepare(&[(Topic::Submit, topic.clone())], Access::Write)?;
                }
                for index in inlet.partitions.len() as i32..topics.partitions(topic)? as i32 {
                    let last = marks.get(&(topic.clone(), index)).copied();
                    let from =
                        last.map(|last| start_of(topics, topic, index, last)).transpose()?.unwrap_or(Offset::Beginning);
                    assign(self.subscriber, topic, index, from)?;
                    inlet.partitions.push(Partition { last, repeats_last: from != Offset::Beginning });
                }
                Ok(())
            };
            match widen() {
                Err(error @ muster_log::Error::Unusable(_)) if !inlet.has_warned => {
                    tracing::error!("the intake cannot read {topic}: {error}");
                    inlet.has_warned = true;
                }
                Ok(()) | Err(muster_log::Error::Unusable(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn take(&mut self, message: &BorrowedMessage<'_>) -> Result<(), Error> {
        let (topic, index, mark) = (message.topic(), message.partition(), mark_of(message));
        let inlet = self.inlets.get_mut(topic).expect("the topic was assigned");
        let partition = &mut inlet.partitions[index as usize];
        if std::mem::take(&mut partition.repeats_last) {
            if partition.last != Some(mark) {
                tracing::warn!(
                    "partition {index} of {topic} is not the one that was read before; reading it from its start"
                );
                self.subscriber
                    .seek(topic, index, Offset::Beginning, muster_log::kafka::REQUEST_TIMEOUT)
                    .map_err(kafka_failure)?;
            }
            return Ok(());
        }
        let (request, wants_json) = message::read(message.payload().unwrap_or_default());
        let caller = self.authenticator.caller(inlet.writer.clone());
        let request = match request {
            Ok(request) if !is_allowed(self.journal, &caller, Verb::Submit, &request.queue).await? => {
                Err(Invalid(caller.refusal(Verb::Submit, &request.queue)))
            }
            read => read,
        };
        let key = message.key().map(|key| key[..key.len().min(MAX_KEY_BYTES)].to_vec());
        let admit = || {
            let length = message.key_len();
            require!(length <= MAX_KEY_BYTES, "the message's key has {length} bytes; the limit is {MAX_KEY_BYTES}");
            let submit = caller.admit(request?, &self.config)?;
            // The next record's chain runs through this one, so the log must not refuse it.
            let size = submit.encoded_len() + ENVELOPE_BYTES;
            require!(size <= MAX_RECORD_BYTES, "{}", muster_log::Error::TooLarge(size));
            Ok((Body::Submit(submit), size))
        };
        let (body, size) = admit().unwrap_or_else(|Invalid(mut reason)| {
            reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
            (Body::RefusedMessage(RefusedMessage { reason }), ENVELOPE_BYTES)
        });
        let previous = partition.last.replace(mark);
        let source = Source { topic: topic.to_owned(), partition: index, mark: Some(mark), previous, key, wants_json };
        let author = Author { principal: caller.principal, source: Some(source) };
        let written = self.journal.write_as(RecordId::generate(), author, body);
        self.in_flight.push_back(written.map(move |written| written.map(|_| size)).boxed());
        self.bytes_in_flight += size;
        Ok(())
    }

    /// Takes the outcomes that are there, and waits for more while too many records are on their way.
    async fn settle(&mut self, most: usize) -> Result<(), Error> {
        loop {
            let must_wait = self.in_flight.len() > most || self.bytes_in_flight > BYTES_IN_FLIGHT;
            let Some(oldest) = self.in_flight.front_mut() else { return Ok(()) };
            let Some(size) = (if must_wait { Some(oldest.await) } else { oldest.now_or_never() }) else {
                return Ok(());
            };
            self.bytes_in_flight -= size?;
            self.in_flight.pop_front();
            metrics::counter!("muster_intake_messages_total").increment(1);
        }
    }
}

/// At the last message that was taken, unless the partition no longer has it.
fn start_of(topics: &Topics, topic: &str, partition: i32, last: Mark) -> Result<Offset, muster_log::Error> {
    let offsets = topics.offsets(topic, partition)?;
    // A transaction's marker takes an offset too.
    if offsets.start > last.offset + 2 {
        let (first, end) = (last.offset + 1, offsets.start);
        tracing::error!("partition {partition} of {topic} has expired offsets {first} to {end} before they were read");
    }
    Ok(if offsets.contains(&last.offset) { Offset::Offset(last.offset) } else { Offset::Beginning })
}

fn mark_of(message: &BorrowedMessage) -> Mark {
    let mut hasher = blake3::Hasher::new();
    hasher
        .update(&message.timestamp().to_millis().unwrap_or(0).to_be_bytes())
        .update(message.payload().unwrap_or_default());
    let fingerprint = u64::from_be_bytes(*hasher.finalize().as_bytes().first_chunk().expect("a hash has 32 bytes"));
    Mark { offset: message.offset(), fingerprint }
}
