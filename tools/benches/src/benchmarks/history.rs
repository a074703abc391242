//! Measures one job's history and one period's usage, in a short journal and in one that is a hundred times as long.
//!
//! Both journals have a burst of the same size, which the questions are about. In the long one it lies in the middle.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use muster_client::Client;
use muster_client::v1::{ExportRequest, GetHistoryRequest, GetUsageRequest};

use super::burst::run_jobs_on;
use crate::figures::{Figures, median, milliseconds_since};
use crate::harness::jobs::{JobMix, QUEUES};
use crate::harness::server::ServerUnderTest;
use crate::settings::BenchSettings;

const CALLS: usize = 101;

pub async fn run(settings: &BenchSettings) -> Result<Figures> {
    ensure!(settings.against.is_none(), "this workload needs servers of its own");
    let total = settings.count.unwrap_or(1_000_000) as usize;
    let asked_about = total.div_ceil(100);
    let short = IndexedServer::start(settings, asked_about, 0).await?;
    let long = IndexedServer::start(settings, asked_about, total.saturating_sub(asked_about) / 2).await?;
    let mut times: [Vec<f64>; 4] = Default::default();
    // The calls alternate, so that whatever else the machine does slows both alike.
    for call in 0..CALLS {
        let took = [short.history_ms(call).await?, long.history_ms(call).await?];
        let took = [took, [short.usage_ms().await?, long.usage_ms().await?]].concat();
        times.iter_mut().zip(took).for_each(|(times, took)| times.push(took));
    }
    let [history_short, history_long, usage_short, usage_long] = times.map(median);
    Ok(vec![
        ("jobs", total as f64),
        ("history_short_ms", history_short),
        ("history_long_ms", history_long),
        ("history_ratio", history_long / history_short),
        ("usage_short_ms", usage_short),
        ("usage_long_ms", usage_long),
        ("usage_ratio", usage_long / usage_short),
    ])
}

/// A server with a finished burst to ask about.
struct IndexedServer<'a> {
    client: Client,
    /// Some of that burst's jobs, from all over it.
    jobs: Vec<String>,
    usage: GetUsageRequest,
    _server: ServerUnderTest<'a>,
}

impl<'a> IndexedServer<'a> {
    /// `others` more jobs come before the burst, and as many after it.
    async fn start(settings: &'a BenchSettings, jobs: usize, others: usize) -> Result<Self> {
        let server = ServerUnderTest::start(settings).await?;
        let client = server.client().await?;
        let mut ends = Vec::new();
        for count in [others, jobs, others] {
            if count > 0 {
                run_jobs_on(&server, settings, JobMix::Equal, count).await?;
            }
            ends.push(client.status(false).await?.position);
        }
        let since = (ends[0] + 1).to_string();
        let until = ends[1].to_string();
        let request = ExportRequest { since: since.clone(), until: until.clone(), ..Default::default() };
        let runs = client.export_runs(request).await?.runs;
        let sample = runs.iter().step_by(runs.len().div_ceil(CALLS).max(1));
        let jobs = sample.filter_map(|run| Some(run.job.as_ref()?.job_id.clone())).collect();
        let usage = GetUsageRequest { since, until, by_queue: true, ..Default::default() };
        Ok(Self { client, jobs, usage, _server: server })
    }

    async fn history_ms(&self, call: usize) -> Result<f64> {
        let job = self.jobs.iter().cycle().nth(call).context("the burst has no run")?.clone();
        let start = Instant::now();
        let lines = self.client.history_page(GetHistoryRequest { job, ..Default::default() }).await?.lines;
        let milliseconds = milliseconds_since(start);
        ensure!(lines.len() == 5 && lines[4].action == "succeeded", "a history is not that of a job's life");
        Ok(milliseconds)
    }

    async fn usage_ms(&self) -> Result<f64> {
        let start = Instant::now();
        let rows = self.client.usage(self.usage.clone()).await?.rows;
        let milliseconds = milliseconds_since(start);
        let queues = rows.iter().filter(|row| row.resource == "cpu").count();
        ensure!((1..=QUEUES).contains(&queues), "the usage has {queues} queues");
        Ok(milliseconds)
    }
}
