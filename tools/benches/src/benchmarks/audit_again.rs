//! Measures an audit that goes on from a statement when a hundredth of the journal is new, beside the whole audit.
//!
//! A reader of an embedded log first reads what its server has not yet moved into tables, which is up to 64 MB however
//! long the journal is. So the audit is measured both beside the server, and after that has stopped.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::burst;
use super::replay::{measure_command, measure_command_with};
use crate::figures::Figures;
use crate::harness::jobs::JobMix;
use crate::harness::server::ServerUnderTest;
use crate::settings::BenchSettings;

pub async fn run(settings: &BenchSettings) -> Result<Figures> {
    let folder = TempDir::new()?;
    let flags = |name: &str| -> [OsString; 4] {
        [
            "--statement".into(),
            folder.path().join(name).into(),
            "--signing-key".into(),
            folder.path().join("key").into(),
        ]
    };
    let mut server = ServerUnderTest::start(settings).await?;
    let old_jobs = burst::run_on(&server, settings, JobMix::Equal).await?.jobs;
    let first = measure_command_with(settings, &server, "audit", &flags("running")).await?;
    measure_command_with(settings, &server, "audit", &flags("stopped")).await?;

    let new_jobs = burst::run_jobs_on(&server, settings, JobMix::Equal, (old_jobs / 99.0).ceil() as usize).await?.jobs;
    let beside_server = measure_command_with(settings, &server, "audit", &flags("running")).await?;
    server.stop().await?;
    let again = measure_command_with(settings, &server, "audit", &flags("stopped")).await?;
    let whole = measure_command(settings, &server, "audit").await?;

    ensure!(again.output["head"] == whole.output["head"], "the two audits have reached different heads");
    for output in [&again.output, &beside_server.output] {
        ensure!(output["roundsDecidedAgain"].as_u64() > Some(0), "the audit decided no new round");
        ensure!(output["readSince"].as_u64() > Some(1), "the audit did not go on from the state that was kept");
    }
    Ok(vec![
        ("jobs", old_jobs + new_jobs),
        ("new_jobs", new_jobs),
        ("whole_seconds", whole.seconds),
        ("first_statement_seconds", first.seconds),
        ("again_seconds", again.seconds),
        ("again_percent_of_whole", 100.0 * again.seconds / whole.seconds),
        ("again_beside_server_seconds", beside_server.seconds),
    ])
}
