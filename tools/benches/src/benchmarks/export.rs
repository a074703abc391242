//! Measures `muster export` of a burst's runs, through the server and from its data directory, beside `muster replay`.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value as Json;
use tempfile::TempDir;
use tokio::process::Command;

use super::burst;
use super::replay::{measure_command, measure_command_with};
use crate::figures::Figures;
use crate::harness::jobs::JobMix;
use crate::harness::server::ServerUnderTest;
use crate::settings::BenchSettings;

pub async fn run(settings: &BenchSettings) -> Result<Figures> {
    let mut server = ServerUnderTest::start(settings).await?;
    let runs = burst::run_on(&server, settings, JobMix::Equal).await?.jobs;
    let folder = TempDir::new()?;
    let file = |ending| folder.path().join("runs").with_extension(ending);
    let parquet = seconds_through_server(settings, &server, &file("parquet"), runs).await?;
    let csv = seconds_through_server(settings, &server, &file("csv"), runs).await?;
    let json_lines = seconds_through_server(settings, &server, &file("jsonl"), runs).await?;

    server.stop().await?;
    let direct = measure_command_with(settings, &server, "export", &["runs".into(), file("parquet").into()]).await?;
    ensure!(direct.output["rows"].as_f64() == Some(runs), "the export has other runs than the burst");
    let replay = measure_command(settings, &server, "replay").await?;
    let mut index_bytes = 0;
    for entry in server.data_directory.path().join("index").read_dir()? {
        index_bytes += entry?.metadata()?.len();
    }
    Ok(vec![
        ("runs_exported", runs),
        ("replay_jobs_per_second", runs / replay.seconds),
        ("parquet_runs_per_second", runs / parquet),
        ("parquet_over_replay", replay.seconds / parquet),
        ("parquet_without_server_over_replay", replay.seconds / direct.seconds),
        ("csv_runs_per_second", runs / csv),
        ("json_lines_runs_per_second", runs / json_lines),
        ("index_bytes_per_job", index_bytes as f64 / runs),
    ])
}

async fn seconds_through_server(
    settings: &BenchSettings,
    server: &ServerUnderTest<'_>,
    file: &Path,
    runs: f64,
) -> Result<f64> {
    let mut command = Command::new(&settings.binary);
    command.args(["--server", &server.address, "--output", "json", "export", "runs"]).arg(file);
    let start = Instant::now();
    let ended = command.output().await?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(ended.status.success(), "muster export failed: {}", String::from_utf8_lossy(&ended.stderr));
    let result: Json = serde_json::from_slice(&ended.stdout)?;
    ensure!(result["rows"].as_f64() == Some(runs), "the export has other runs than the burst");
    Ok(seconds)
}
