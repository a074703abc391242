//! Measures throughput: how many jobs a second are submitted, given a node, run and watched to their end.
//!
//! The jobs end as soon as they start, so the server is the only limit. Each queue has a watcher that reads every
//! event. On Kafka a consumer reads them all from the events topic too, and the clock runs until it has the last.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::OptionFuture;
use muster_client::api::JobSetRequest;
use muster_client::{Client, JobSet};
use muster_proto::raw::{JOB_SET_EVENTS, RawCodec};
use prost::Message;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tonic::Request;
use tonic::client::Grpc;

use crate::figures::Figures;
use crate::harness::event_checker::EventChecker;
use crate::harness::fleet::NODES;
use crate::harness::jobs::{JobMix, QUEUES, request_ranges};
use crate::harness::process_stats::driver_cpu_seconds;
use crate::harness::server::ServerUnderTest;
use crate::harness::topics::{BenchConsumer, cluster_of};
use crate::harness::waiting::StallDetector;
use crate::settings::BenchSettings;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub async fn run(settings: &BenchSettings, mix: JobMix) -> Result<Figures> {
    let server = ServerUnderTest::start(settings).await?;
    Ok(run_on(&server, settings, mix).await?.figures())
}

/// Executors that poll limit the rate of a fast server, so the figure to compare here is the CPU time.
pub async fn run_with_armada_executors(settings: &BenchSettings) -> Result<Figures> {
    let mut server = ServerUnderTest::start(settings).await?;
    server.executor_api.get_or_insert_with(|| server.address.clone());
    Ok(run_on(&server, settings, JobMix::Equal).await?.figures())
}

/// What one burst took.
pub struct BurstResult {
    pub jobs: f64,
    pub seconds: f64,
    /// This is `None` if the server's processes are not known.
    server_cpu_seconds: Option<f64>,
    /// The driver is this process.
    driver_cpu_seconds: f64,
}

impl BurstResult {
    fn figures(&self) -> Figures {
        let Self { jobs, seconds, .. } = *self;
        let mut figures = vec![("jobs", jobs), ("seconds", seconds), ("jobs_per_second", jobs / seconds)];
        if let Some(cpu_seconds) = self.server_cpu_seconds {
            figures.push(("server_cpu_us_per_job", cpu_seconds / jobs * 1e6));
        }
        figures.push(("driver_cpu_us_per_job", self.driver_cpu_seconds / jobs * 1e6));
        figures
    }
}

/// Puts a burst through a server that has been started, and checks it.
pub async fn run_on(server: &ServerUnderTest<'_>, settings: &BenchSettings, mix: JobMix) -> Result<BurstResult> {
    let default_total = if server.executor_api.is_some() { 100_000 } else { 1_000_000 };
    run_jobs_on(server, settings, mix, settings.count.unwrap_or(default_total) as usize).await
}

/// Like [`run_on`], with this many jobs.
pub async fn run_jobs_on(
    server: &ServerUnderTest<'_>,
    settings: &BenchSettings,
    mix: JobMix,
    total: usize,
) -> Result<BurstResult> {
    let client = server.client().await?;
    let (sets, fleet) = server.add_queues_and_fleet(&client, NODES).await?;
    let mut watchers = JoinSet::new();
    let succeeded = Arc::new(AtomicU64::new(0));
    for (index, set) in sets.iter().enumerate() {
        let job_count = request_ranges(total).skip(index).step_by(QUEUES).map(|indexes| indexes.len()).sum();
        // Armada does not answer a watch before the set has an event, so a set without jobs gets no watcher.
        if job_count > 0 {
            watchers.spawn(watch_set(server.client().await?, set.clone(), job_count, succeeded.clone()));
        }
    }

    let has_publisher =
        settings.against.is_none() && settings.roles.as_ref().is_none_or(|roles| roles.contains("publisher"));
    let consumer =
        cluster_of(server).ok().filter(|_| has_publisher).map(|kafka| BenchConsumer::connect(&kafka)).transpose()?;

    let server_cpu_before = server.total_cpu_seconds()?;
    let driver_cpu_before = driver_cpu_seconds()?;
    let start = Instant::now();
    let consuming = consumer.map(|consumer| spawn_blocking(move || consumer.read(total, 0, &|_, _| (), |_| ())));
    let submitting = async { tokio::spawn(mix.submit(client.clone(), sets, total)).await? };
    let (ids, checkers) = tokio::try_join!(submitting, join_watchers(watchers, &succeeded, total, settings))?;
    let watched_at = Instant::now();
    let consumed = OptionFuture::from(consuming).await.transpose()?.transpose()?;
    let result = BurstResult {
        jobs: total as f64,
        seconds: (consumed.as_ref().map_or(watched_at, |read| read.last_message_at.max(watched_at)) - start)
            .as_secs_f64(),
        server_cpu_seconds: server.total_cpu_seconds()?.zip(server_cpu_before).map(|(after, before)| after - before),
        driver_cpu_seconds: driver_cpu_seconds()? - driver_cpu_before,
    };

    let mut all_events = EventChecker::default();
    for checker in checkers {
        all_events.merge(checker);
    }
    for events in [all_events].into_iter().chain(consumed.map(|read| read.events)) {
        events.check(ids.iter().enumerate().map(|(index, &id)| (id, mix.size(index))))?;
    }
    fleet.leave(&client).await?;
    Ok(result)
}

/// Waits for all watchers, and meanwhile shows the progress and looks out for a stall.
async fn join_watchers(
    mut watchers: JoinSet<Result<EventChecker>>,
    succeeded: &AtomicU64,
    total: usize,
    settings: &BenchSettings,
) -> Result<Vec<EventChecker>> {
    let mut checkers = Vec::new();
    let mut stall = StallDetector::new();
    loop {
        match timeout(PROGRESS_INTERVAL, watchers.join_next()).await {
            Ok(Some(checker)) => checkers.push(checker??),
            Ok(None) => return Ok(checkers),
            Err(_) => {
                let done = succeeded.load(Ordering::Relaxed);
                (settings.progress)(done, total as u64);
                ensure!(stall.is_moving(done), "the run stalled after {done} jobs");
            }
        }
    }
}

/// Reads a set's events until `job_count` jobs have succeeded, and adds each of those to the shared count. The events
/// are read as bytes, since decoding them would make the driver slower than the server.
async fn watch_set(client: Client, set: JobSet, job_count: usize, succeeded: Arc<AtomicU64>) -> Result<EventChecker> {
    let request = JobSetRequest { queue: set.queue, id: set.name, watch: true, ..Default::default() };
    let request = Request::new(request.encode_to_vec().into());
    let mut grpc = Grpc::new(client.channel());
    grpc.ready().await.map_err(anyhow::Error::from_boxed)?;
    let mut events = grpc.server_streaming(request, JOB_SET_EVENTS.parse()?, RawCodec).await?.into_inner();
    let mut checker = EventChecker::default();
    while checker.succeeded() < job_count {
        let succeeded_before = checker.succeeded();
        checker.add_encoded(&events.message().await?.context("the watch ended")?)?;
        if checker.succeeded() > succeeded_before {
            succeeded.fetch_add(1, Ordering::Relaxed);
        }
    }
    Ok(checker)
}
