//! Ten times the usual size in one direction, beside a tenth of that. The audit checks each run.

mod bystander;
mod scenarios;

use std::time::Duration;

use anyhow::Result;
use bystander::Bystander;
use scenarios::Stage;

use crate::subject::Subject;
use crate::{Figures, Settings, percentile, replay};

/// Before each trial. A hypervisor may take back memory that has been free for two seconds, and then it costs far more
/// to touch. Without a rest, a small trial would fit into what the one before had just freed, and a large one would not.
const REST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Direction {
    Jobs,
    Nodes,
    Queues,
    Shapes,
    Gang,
    Watchers,
    Cancel,
}

struct Trial {
    time: Duration,
    peak_memory_bytes: f64,
    bystander_ms: Vec<f64>,
    audit_seconds: f64,
}

pub async fn run(settings: &Settings, direction: Direction) -> Result<Figures> {
    let size = settings.count.unwrap_or(match direction {
        Direction::Jobs => 10_000_000,
        Direction::Cancel => 1_000_000,
        Direction::Nodes | Direction::Shapes => 100_000,
        Direction::Queues | Direction::Gang | Direction::Watchers => 10_000,
    }) as usize;
    let tenth = trial(settings, direction, size.div_ceil(10)).await?;
    let whole = trial(settings, direction, size).await?;
    Ok(vec![
        ("size", size as f64),
        ("seconds", whole.time.as_secs_f64()),
        ("seconds_over_a_tenth", whole.time.div_duration_f64(tenth.time)),
        ("peak_memory_mb", whole.peak_memory_bytes / 1e6),
        ("memory_over_a_tenth", whole.peak_memory_bytes / tenth.peak_memory_bytes),
        ("bystander_median_ms", percentile(whole.bystander_ms.clone(), 50)),
        ("bystander_longest_ms", percentile(whole.bystander_ms, 100)),
        ("audit_seconds", whole.audit_seconds),
    ])
}

async fn trial(settings: &Settings, direction: Direction, size: usize) -> Result<Trial> {
    tokio::time::sleep(REST).await;
    let mut subject = Subject::start(settings).await?;
    subject.pid()?;
    let client = subject.client().await?;
    let bystander = Bystander::start(&client, subject.address.clone()).await?;
    let stage = Stage { subject: &subject, settings, client, size };
    let time = match direction {
        Direction::Jobs => stage.jobs().await,
        Direction::Nodes => stage.nodes().await,
        Direction::Queues => stage.queues().await,
        Direction::Shapes => stage.shapes().await,
        Direction::Gang => stage.gang().await,
        Direction::Watchers => stage.watchers().await,
        Direction::Cancel => stage.cancel().await,
    }?;
    let (bystander_ms, peak_memory_bytes) = (bystander.finish().await?, subject.peak_memory_bytes()?);
    subject.kill().await?;
    let (_, audit_seconds, _) = replay::measure(settings, &subject, "audit").await?;
    Ok(Trial { time, peak_memory_bytes, bystander_ms, audit_seconds })
}
