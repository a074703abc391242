//! Jobs wait behind one full node, and the server is killed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_client::api::JobState;
use muster_client::{Job, JobSet, Kind, Watch};
use muster_model::resources::CPU;

use crate::burst::Jobs;
use crate::fleet::{self, Fleet, NODE_CORES};
use crate::subject::Subject;
use crate::{Figures, Settings};

const PATIENCE: Duration = Duration::from_secs(300);

pub async fn run(settings: &Settings) -> Result<Figures> {
    let total = settings.count.unwrap_or(1_000_000) as usize;
    let mut subject = Subject::start(settings).await?;
    subject.peak_memory_bytes()?;
    let client = subject.client().await?;
    let (sets, _fleet) = (fleet::job_sets(&client).await?, Fleet::connect(&subject.address, 1).await?);

    // One job fills the node. The lease that is timed is that of the job which is first in line behind it.
    let front = JobSet::new(&sets[0].queue, "front");
    let blocker = Job::command(["sleep", "infinity"]).resource(CPU, &NODE_CORES.to_string());
    let blockers = client.submit(&front, [blocker]).await?;
    let mut watch = client.watch(&front);
    next_of(&mut watch, Kind::Running).await?;
    client.submit(&front, [Job::command(["sleep", "infinity"])]).await?;
    let ids = Jobs::Equal.submit(client.clone(), sets, total).await?;
    let sample: Vec<_> = ids.iter().step_by(total.div_ceil(1000)).map(|id| id.text()).collect();
    let waiting = client.job_states(&sample).await?;
    ensure!(waiting.values().all(|&state| state == JobState::Queued), "a job did not wait");
    let peak_before = subject.peak_memory_bytes()?;

    let start = Instant::now();
    subject.kill_and_restart().await?;
    client.cancel_jobs(&front, &blockers, "").await?;
    next_of(&mut watch, Kind::Leased).await?;
    let restart = start.elapsed().as_secs_f64();

    let peak = peak_before.max(subject.peak_memory_bytes()?);
    ensure!(client.job_states(&sample).await?.values().all(|&state| state != JobState::Unknown), "a job was lost");
    Ok(vec![("jobs", total as f64), ("peak_memory_mb", peak / 1e6), ("kill_to_lease_seconds", restart)])
}

async fn next_of(watch: &mut Watch, kind: Kind) -> Result<()> {
    while tokio::time::timeout(PATIENCE, watch.next()).await??.context("the watch ended")?.kind() != kind {}
    Ok(())
}
