//! Measures the two commands that read a whole journal, on the journal that a burst of jobs has left.
//!
//! `muster replay` rebuilds the state from the journal. `muster audit` also makes every decision again. Each
//! is compared with the time that the burst itself took.

use std::ffi::OsString;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use muster_log::AccessMode;
use serde_json::Value as Json;
use tokio::process::Command;
use tokio::time::timeout;

use super::burst;
use crate::figures::Figures;
use crate::harness::jobs::JobMix;
use crate::harness::process_stats::peak_resident_bytes;
use crate::harness::server::ServerUnderTest;
use crate::settings::BenchSettings;

pub async fn run(settings: &BenchSettings) -> Result<Figures> {
    let mut server = ServerUnderTest::start(settings).await?;
    let burst = burst::run_on(&server, settings, JobMix::Equal).await?;
    let jobs = burst.jobs;
    server.kill().await?;

    let replay = measure_command(settings, &server, "replay").await?;
    ensure!(replay.output["jobs"]["succeeded"].as_f64() == Some(jobs), "the replay has other jobs than the burst");
    let audit = measure_command(settings, &server, "audit").await?;
    ensure!(audit.output["roundsDecidedAgain"].as_u64() > Some(0), "the audit decided no round");
    Ok(vec![
        ("jobs", jobs),
        ("journal_bytes_per_job", journal_bytes(&server)? as f64 / jobs),
        ("replay_jobs_per_second", jobs / replay.seconds),
        ("replay_over_burst", burst.seconds / replay.seconds),
        ("replay_peak_memory_mb", replay.peak_memory_bytes / 1e6),
        ("audit_jobs_per_second", jobs / audit.seconds),
        ("audit_over_burst", burst.seconds / audit.seconds),
        ("audit_peak_memory_mb", audit.peak_memory_bytes / 1e6),
    ])
}

/// What a command printed, and what it took.
pub struct MeasuredCommand {
    pub output: Json,
    pub seconds: f64,
    pub peak_memory_bytes: f64,
}

/// Runs `muster SUBCOMMAND` on the journal of a server that has been killed, and fails if the command does.
pub async fn measure_command(
    settings: &BenchSettings,
    server: &ServerUnderTest<'_>,
    subcommand: &str,
) -> Result<MeasuredCommand> {
    measure_command_with(settings, server, subcommand, &[]).await
}

/// Like [`measure_command`], with more flags.
pub async fn measure_command_with(
    settings: &BenchSettings,
    server: &ServerUnderTest<'_>,
    subcommand: &str,
    flags: &[OsString],
) -> Result<MeasuredCommand> {
    let mut command = Command::new(&settings.binary);
    command.arg(subcommand).args(flags).args(["--output", "json", "--log", &server.log.to_string()]);
    command.arg("--data").arg(server.data_directory.path());
    let start = Instant::now();
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    // A process's peak can be read only while it lives, so the last reading counts.
    let mut peak_memory_bytes = 0.0;
    while timeout(Duration::from_millis(5), child.wait()).await.is_err() {
        if let Some(Ok(bytes)) = child.id().map(peak_resident_bytes) {
            peak_memory_bytes = bytes;
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    let ended = child.wait_with_output().await?;
    ensure!(ended.status.success(), "muster {subcommand} failed: {}", String::from_utf8_lossy(&ended.stdout));
    Ok(MeasuredCommand { output: serde_json::from_slice(&ended.stdout)?, seconds, peak_memory_bytes })
}

/// Returns the size of the journal's records, before the log compresses them.
fn journal_bytes(server: &ServerUnderTest) -> Result<usize> {
    let log = server.log.open(server.data_directory.path(), AccessMode::Read)?;
    let mut reader = log.read_after(0)?;
    let end = log.end()?;
    let mut position = 0;
    let mut bytes = 0;
    while position < end {
        for entry in reader.next_nonempty_batch()?.iter() {
            position = entry.position;
            bytes += entry.bytes.len();
        }
    }
    Ok(bytes)
}
