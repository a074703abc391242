//! The users of a trial's cell: a client, a producer, executors and consumers. Each records what it was told and what
//! it did, for the checkers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::OptionFuture;
use muster_client::{Client, JobSet};
use muster_executor::{Agent, Lease, OutputFuture, Reporter, Runner, SimulatedRunner, StopFuture};
use muster_log::kafka::{ErrorRecorder, KafkaCluster, Topic, TopicAdmin, assign};
use muster_model::files::nodes;
use muster_model::quantity::UNIT;
use muster_model::resources::{CPU, MEMORY};
use muster_model::{RunId, Time};
use muster_proto::v1::OutputQuery;
use parking_lot::Mutex;
use rand::prelude::*;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{Message as _, Offset};
use tokio_util::sync::CancellationToken;

use super::waiting::PATIENCE;
use crate::load::{self, PlannedMessage};
use crate::observations::{Execution, Observations, ProducedMessage};

/// The observations of one trial, which all its users add to.
pub type SharedObservations = Arc<Mutex<Observations>>;

/// The time between two submissions of one user.
const PAUSE: Duration = Duration::from_millis(100);

/// Submits jobs over gRPC until it is stopped. Half of the requests have client ids, so they can be sent again.
pub async fn submit_by_api(
    client: Client,
    seed: u64,
    observations: SharedObservations,
    stop: CancellationToken,
) -> Result<()> {
    let mut random = StdRng::seed_from_u64(seed);
    while stop.run_until_cancelled(tokio::time::sleep(PAUSE)).await.is_some() {
        let has_client_ids = random.random();
        let request = load::request(&mut random, has_client_ids);
        let set = JobSet::new(&request.queue, &request.job_set_id);
        let tokens = load::tokens(&request);
        match client.submit(&set, request.job_request_items).await {
            Ok(ids) => observations.lock().acknowledged.extend(tokens.into_iter().zip(ids)),
            Err(error) => ensure!(error.is_transient(), "a submission was refused for good: {error}"),
        }
    }
    Ok(())
}

/// Writes submissions to the submit topic until it is stopped, and with `has_commands` also commands.
pub async fn submit_by_topic(
    cluster: KafkaCluster,
    seed: u64,
    has_commands: bool,
    observations: SharedObservations,
    stop: CancellationToken,
) -> Result<()> {
    let mut random = StdRng::seed_from_u64(!seed);
    let topic = cluster.topic_name(Topic::Submit);
    let partitions = TopicAdmin::connect(&cluster)?.partitions(&topic)? as i32;
    let connect =
        || cluster.client::<_, FutureProducer<_>>(&[("enable.idempotence", "true")], ErrorRecorder::default());
    let mut producer = connect()?;
    while stop.run_until_cancelled(tokio::time::sleep(2 * PAUSE)).await.is_some() {
        let partition = random.random_range(0..partitions);
        // They go out together, so that the intake finds them together and lets some share a record.
        let mut sent = Vec::new();
        for PlannedMessage { named_type, payload, intent } in load::topic_messages(&mut random, has_commands) {
            let key = random.random::<u64>().to_string();
            let mut record = FutureRecord::to(&topic).partition(partition).key(&key).payload(&payload);
            record.headers =
                named_type.map(|name| OwnedHeaders::new().insert(Header { key: "type", value: Some(name) }));
            let delivery = producer.send_result(record).ok();
            sent.push((key, intent, delivery));
        }
        let mut has_failed = false;
        for (key, intent, delivery) in sent {
            match OptionFuture::from(delivery).await {
                // A broker that recognises a repeat may no longer know the first one's offset.
                Some(Ok(Ok(delivery))) if delivery.offset < 0 => {}
                Some(Ok(Ok(delivery))) => observations.lock().messages.push(ProducedMessage {
                    key,
                    partition,
                    offset: delivery.offset,
                    intent,
                }),
                _ => has_failed = true,
            }
        }
        // An idempotent producer gives up when a partition has lost what it had acknowledged.
        if has_failed {
            producer = connect()?;
        }
    }
    Ok(())
}

/// Runs a real executor agent with one simulated node, until it is stopped.
pub async fn run_executor(
    client: Client,
    index: usize,
    observations: SharedObservations,
    stop: CancellationToken,
) -> Result<()> {
    let node =
        nodes::new_node(format!("node-{index}"), [(CPU.into(), 32 * UNIT), (MEMORY.into(), (256 << 30) * UNIT)].into());
    let runner = ObservedRunner { inner: SimulatedRunner::default(), started: BTreeMap::new(), observations };
    Ok(Agent::new(client, format!("executor-{index}"), vec![node], runner).run_until(stop.cancelled()).await?)
}

/// Simulates runs, and records when each really started and stopped.
struct ObservedRunner {
    inner: SimulatedRunner,
    started: BTreeMap<RunId, Time>,
    observations: SharedObservations,
}

impl Runner for ObservedRunner {
    fn start(&mut self, lease: Lease, reporter: &Reporter) {
        self.started.insert(lease.run, Time::now());
        self.inner.start(lease, reporter);
    }

    fn stop(&mut self, run: RunId) -> StopFuture {
        if let Some(start) = self.started.remove(&run) {
            self.observations.lock().executions.push(Execution { run, start: start.0, end: Time::now().0 });
        }
        self.inner.stop(run)
    }

    fn output(&self, run: RunId, query: OutputQuery) -> OutputFuture {
        self.inner.output(run, query)
    }

    async fn shut_down(mut self) {
        for run in self.started.clone().into_keys() {
            self.stop(run).await;
        }
    }
}

/// Reads a topic from its start until it has at least `count` messages and no more come. Returns each after its
/// key. This blocks the thread.
pub fn consume<M: prost::Message + Default>(
    cluster: &KafkaCluster,
    topic: Topic,
    count: usize,
) -> Result<Vec<(String, M)>> {
    let consumer = cluster.consumer(&[])?;
    let name = cluster.topic_name(topic);
    for partition in 0..TopicAdmin::connect(cluster)?.partitions(&name)? as i32 {
        assign(&consumer, &name, partition, Offset::Beginning)?;
    }
    let mut messages = Vec::new();
    let deadline = Instant::now() + PATIENCE;
    loop {
        match consumer.poll(Duration::from_secs(2)) {
            Some(Ok(message)) => {
                let key = String::from_utf8(message.key().unwrap_or_default().into())?;
                messages.push((key, M::decode(message.payload().unwrap_or_default())?));
            }
            None if messages.len() >= count => return Ok(messages),
            _ => ensure!(Instant::now() < deadline, "{name} has {} of {count} messages", messages.len()),
        }
    }
}
