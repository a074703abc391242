//! Lists the benchmarks, and runs the one that was asked for.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use futures_util::future::LocalBoxFuture;
use muster_client::v1::Config;
use muster_model::config;
use serde_json::{Map, Value as Json};

use crate::benchmarks::load::LoadDimension;
use crate::benchmarks::{
    arrays, audit_again, backlog, burst, chain, export, failover, history, idle, kafka, kafka_latency, latency,
    listing, load, processes, replay, rounds, soak, window,
};
use crate::figures::{self, Figures};
use crate::harness::jobs::JobMix;
use crate::settings::BenchSettings;

/// What `muster bench` can measure. The comment on each variant is its line in the command's help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Benchmark {
    /// 1,000,000 equal jobs through 1,000 nodes, with every event watched
    Burst,
    /// As burst, with 100,000 jobs and executors that poll over Armada's protocol
    BurstArmada,
    /// As burst, with 100 shapes and no two commands alike
    BurstVaried,
    /// One job at a time, from the submit call to its "leased" event
    Latency,
    /// 10,000,000 waiting jobs: the server's peak memory, and the time from kill -9 to the next lease
    Backlog,
    /// The server's CPU with the fleet connected and nothing queued
    Idle,
    /// On Kafka: a producer fills the submit topic, and a consumer reads every event from the events topic
    Kafka,
    /// As kafka, with one job to a message, in protobuf and in JSON
    KafkaSingle,
    /// As kafka-single, and each job has its own job set
    KafkaSets,
    /// On Kafka: from a producer's send to a consumer's "leased" event, idle and at a tenth of full load
    KafkaLatency,
    /// On Kafka: from kill -9 of the leading replica under load to the next lease
    Failover,
    /// A burst, and then muster replay and muster audit on its journal
    #[value(alias = "audit")]
    Replay,
    /// A burst, an audit with a statement, a burst a hundredth as large, and the audit of what is new
    AuditAgain,
    /// One job's history and one period's usage, in a journal of 1,000,000 jobs beside one of 10,000
    History,
    /// A burst, and then muster export of its runs, beside muster replay
    Export,
    /// 10,000 jobs that run "true" on a local executor, beside xargs
    Processes,
    /// An array of 1,000,000 tasks: its acknowledgement beside one job's, and then its run
    Array,
    /// 10,000 jobs that each wait for the one before, beside a chain a tenth as long
    Chain,
    /// A batch/v1 Job of 100,000 completions, 1,000 at a time
    Window,
    /// The first page of jobs by each indexed filter, among 1,000,000 jobs beside 10,000
    Listing,
    /// 10,000,000 jobs are submitted, and wait. Each load runs beside a tenth of itself, and beside another user
    LoadJobs,
    /// 100,000 nodes connect, and each gets a job
    LoadNodes,
    /// 10,000 queues have ten jobs each
    LoadQueues,
    /// 100,000 jobs have a shape each
    LoadShapes,
    /// A gang of 10,000 runs
    LoadGang,
    /// 10,000 watchers, of which a tenth never read
    LoadWatchers,
    /// A job set of 1,000,000 is cancelled
    LoadCancel,
    /// 2,000 jobs a second for 30 minutes, with pruning: memory, the state's size and latency in each third
    Soak,
    /// In memory: rounds that fill 1,000 empty nodes from 320,000 queued jobs
    RoundFill,
    /// In memory: on a full fleet of preemptible jobs, one ends and one is placed
    RoundSteady,
    /// In memory: on that fleet, an eleventh queue claims its share by preemption
    RoundReclaim,
    /// In memory: 1,000 queues in three levels of cohorts fill the nodes, beside the same without quotas
    RoundQuota,
    /// In memory: ten copies of the nodes and jobs of the files given with --nodes and --jobs
    RoundMixed,
}

/// Runs a benchmark `runs` times, and returns a JSON object with the median of each of its figures.
///
/// An `async fn` is compiled in the crate that awaits it. The box keeps the code that makes the load in this crate,
/// which is built for speed.
pub fn measure(benchmark: Benchmark, settings: BenchSettings, runs: u32) -> LocalBoxFuture<'static, Result<Json>> {
    Box::pin(async move {
        let config = match &settings.config {
            Some(path) => read_config(path).context("the configuration")?,
            None => config::defaults(),
        };
        let mut figures_of_runs = Vec::new();
        for _ in 0..runs {
            figures_of_runs.push(run_once(benchmark, &settings, &config).await?);
        }
        let name = benchmark.to_possible_value().expect("every benchmark has a name");
        let mut report = Map::from_iter([("workload".into(), name.get_name().into()), ("runs".into(), runs.into())]);
        report.extend(figures::medians(&figures_of_runs));
        Ok(report.into())
    })
}

fn read_config(path: &Path) -> Result<Config> {
    Ok(config::from_file(&fs::read(path)?)?)
}

/// `config` is for the benchmarks that run in memory. A server reads the configuration file itself.
async fn run_once(benchmark: Benchmark, settings: &BenchSettings, config: &Config) -> Result<Figures> {
    match benchmark {
        Benchmark::Burst => burst::run(settings, JobMix::Equal).await,
        Benchmark::BurstArmada => burst::run_with_armada_executors(settings).await,
        Benchmark::BurstVaried => burst::run(settings, JobMix::Varied).await,
        Benchmark::Latency => latency::run(settings).await,
        Benchmark::Backlog => backlog::run(settings).await,
        Benchmark::Idle => idle::run(settings).await,
        Benchmark::Kafka => kafka::run(settings).await,
        Benchmark::KafkaSingle => kafka::run_single(settings).await,
        Benchmark::KafkaSets => kafka::run_sets(settings).await,
        Benchmark::KafkaLatency => kafka_latency::run(settings).await,
        Benchmark::Failover => failover::run(settings).await,
        Benchmark::Replay => replay::run(settings).await,
        Benchmark::AuditAgain => audit_again::run(settings).await,
        Benchmark::History => history::run(settings).await,
        Benchmark::Export => export::run(settings).await,
        Benchmark::Processes => processes::run(settings).await,
        Benchmark::Array => arrays::run(settings).await,
        Benchmark::Chain => chain::run(settings).await,
        Benchmark::Window => window::run(settings).await,
        Benchmark::Listing => listing::run(settings).await,
        Benchmark::LoadJobs => load::run(settings, LoadDimension::Jobs).await,
        Benchmark::LoadNodes => load::run(settings, LoadDimension::Nodes).await,
        Benchmark::LoadQueues => load::run(settings, LoadDimension::Queues).await,
        Benchmark::LoadShapes => load::run(settings, LoadDimension::Shapes).await,
        Benchmark::LoadGang => load::run(settings, LoadDimension::Gang).await,
        Benchmark::LoadWatchers => load::run(settings, LoadDimension::Watchers).await,
        Benchmark::LoadCancel => load::run(settings, LoadDimension::Cancel).await,
        Benchmark::Soak => soak::run(settings).await,
        Benchmark::RoundFill => rounds::fill(config),
        Benchmark::RoundSteady => rounds::steady(settings, config),
        Benchmark::RoundReclaim => rounds::reclaim(config),
        Benchmark::RoundQuota => rounds::quota(config),
        Benchmark::RoundMixed => rounds::mixed(settings, config),
    }
}
