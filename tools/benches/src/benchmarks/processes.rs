//! Measures how many real processes a second the local executor runs, when each is a job of its own.
//!
//! For comparison, `xargs` then starts as many on the same machine, with no scheduler in between.

use std::collections::HashSet;
use std::process::Stdio;
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_client::{Client, Job, JobSet, Kind};
use muster_model::resources::{CPU, MEMORY, STORAGE};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::tempdir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::figures::Figures;
use crate::harness::fleet::{delete_executor, ensure_no_nodes};
use crate::harness::jobs::{create_queues, request_ranges};
use crate::harness::server::ServerUnderTest;
use crate::harness::waiting::STALL_TIMEOUT;
use crate::settings::BenchSettings;

const EXECUTOR_NAME: &str = "bench";

/// Each job asks for a tenth of a core, so the executor runs this many at once on each.
const JOBS_PER_CORE: usize = 10;

pub async fn run(settings: &BenchSettings) -> Result<Figures> {
    let total = settings.count.unwrap_or(10_000) as usize;
    let server = ServerUnderTest::start(settings).await?;
    let client = server.client().await?;
    ensure_no_nodes(&client).await?;

    let data_directory = tempdir()?;
    let mut command = Command::new(&settings.binary);
    command.args(["executor", "local", "--stop-jobs", "--name", EXECUTOR_NAME, "--server", &server.address]);
    let mut executor = command.arg("--data").arg(data_directory.path()).kill_on_drop(true).spawn()?;
    while client.nodes().await?.is_empty() {
        ensure!(executor.try_wait()?.is_none(), "the executor did not start");
        sleep(Duration::from_millis(20)).await;
    }

    let set = create_queues(&client).await?.remove(0);
    let job_rate = jobs_per_second(&client, &set, total, settings).await?;

    let pid = executor.id().and_then(|id| Pid::from_raw(id as i32)).context("the executor has ended")?;
    kill_process(pid, Signal::TERM)?;
    executor.wait().await?;
    delete_executor(&client, EXECUTOR_NAME.into()).await?;

    // xargs gets the better of two settings.
    let cores = available_parallelism()?.get();
    let xargs_rate = xargs_per_second(total, cores).await?.max(xargs_per_second(total, cores * JOBS_PER_CORE).await?);
    Ok(vec![
        ("jobs", total as f64),
        ("jobs_per_second", job_rate),
        ("xargs_per_second", xargs_rate),
        ("share_of_xargs", job_rate / xargs_rate),
    ])
}

/// Submits `total` jobs that run `true`, and checks that each succeeds once.
async fn jobs_per_second(client: &Client, set: &JobSet, total: usize, settings: &BenchSettings) -> Result<f64> {
    let job = Job::command(["true"]).resource(CPU, "100m").resource(MEMORY, "32Mi").resource(STORAGE, "1Mi");
    let start = Instant::now();
    let mut watch = client.watch(set);
    let mut unfinished = HashSet::new();
    for indexes in request_ranges(total) {
        unfinished.extend(client.submit(set, vec![job.clone(); indexes.len()]).await?);
    }
    while !unfinished.is_empty() {
        let event = timeout(STALL_TIMEOUT, watch.next()).await.context("the run stalled")??;
        let event = event.context("the watch ended")?;
        if event.is_final() {
            let was_unfinished = unfinished.remove(event.job_id());
            ensure!(event.kind() == Kind::Succeeded && was_unfinished, "this was not to happen: {event}");
            (settings.progress)((total - unfinished.len()) as u64, total as u64);
        }
    }
    Ok(total as f64 / start.elapsed().as_secs_f64())
}

async fn xargs_per_second(total: usize, parallelism: usize) -> Result<f64> {
    let start = Instant::now();
    let mut xargs =
        Command::new("xargs").args(["-n1", "-P", &parallelism.to_string(), "true"]).stdin(Stdio::piped()).spawn()?;
    xargs.stdin.take().expect("standard input is piped").write_all(&b"x\n".repeat(total)).await?;
    ensure!(xargs.wait().await?.success(), "xargs failed");
    Ok(total as f64 / start.elapsed().as_secs_f64())
}
