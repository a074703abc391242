//! `muster status`, which prints one replica's view of the journal and of the other replicas, unless it is given jobs.

use anyhow::Result;
use muster_client::v1::{ArchiveHealth, CellHealth, Lead, RoleHealth};
use serde_json::{Map, Value as Json, json};

use crate::args::ConnectionArgs;
use crate::commands::user::JobStatusArgs;
use crate::output::Printer;

/// Show how far jobs have come or, without any, the state of the cell.
///
/// For jobs, arrays or a job set, the exit status is 0 whatever has become of them, unless --check is given.
///
/// For the cell, this shows the journal's end and format level, who holds each role, and job counts. Each role, such as
/// the scheduler or the publisher, also shows how far it is behind the journal's end.
#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    jobs: JobStatusArgs,
    /// Also print a digest of the replica's whole state.
    ///
    /// This reads all of the state. The digest can be compared with another replica's, or with that of `muster replay`.
    #[arg(long)]
    digest: bool,
}

impl StatusArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        if let Some(jobs) = self.jobs.to_choice() {
            return self.jobs.run(&jobs, connection, printer).await;
        }
        let status = connection.connect().await?.status(self.digest).await?;
        let time = status.time.unwrap_or_default();
        // A server of release 0.1.0 reports no health, and 0 for its levels, which are 1.
        let health = status.health.as_ref();
        printer.fields(&json!({
            "position": status.position,
            "time": jiff::Timestamp::new(time.seconds, time.nanos)?.to_string(),
            "hash": status.hash,
            "digest": self.digest.then_some(status.digest),
            "level": status.level.max(1),
            "newestLevel": status.newest_level.max(1),
            "release": Some(status.release).filter(|release| !release.is_empty()),
            "publicKey": Some(status.public_key).filter(|key| !key.is_empty()),
            "notSigningBecause": Some(status.signing_trouble).filter(|cause| !cause.is_empty()),
            "leaders": status.leaders.into_iter().map(leader_field).collect::<Map<_, _>>(),
            "roles": health.map(|health| health.roles.iter().map(role_field).collect::<Map<_, _>>()),
            "recovering": health.map(|health| health.recovering),
            "notReadyBecause": health.map(|health| &health.replica_trouble).filter(|cause| !cause.is_empty()),
            "indexTrouble": health.map(|health| &health.index_trouble).filter(|cause| !cause.is_empty()),
            "logClockAheadSeconds": health.map(|health| health.log_clock_ahead_seconds).filter(|by| by.abs() >= 1.0),
            "pruning": health.and_then(pruning_delay),
            "archive": health.and_then(|health| health.archive.as_ref()).map(archive_field),
            "publishedThrough": status.published_through,
            "prunedThrough": status.pruned_through,
            "jobs": status.jobs,
            "jobsPruned": status.jobs_pruned,
        }))
    }
}

fn leader_field((role, leader): (String, Lead)) -> (String, Json) {
    (role, json!({"address": leader.address, "epoch": leader.epoch}))
}

fn role_field(RoleHealth { role, replicas, behind_records, behind_seconds }: &RoleHealth) -> (String, Json) {
    (role.clone(), json!({"replicas": replicas, "behindRecords": behind_records, "behindSeconds": behind_seconds}))
}

fn archive_field(archive: &ArchiveHealth) -> Json {
    let mut field = json!({
        "location": archive.location,
        "archivedThrough": archive.archived_through,
        "behindRecords": archive.behind_records,
        "behindSeconds": archive.behind_seconds,
        "droppedThrough": archive.dropped_through,
    });
    if !archive.trouble.is_empty() {
        field["trouble"] = archive.trouble.as_str().into();
    }
    field
}

/// Says what keeps finished jobs from being pruned, if anything does.
fn pruning_delay(health: &CellHealth) -> Option<Json> {
    let is_delayed = !health.pruning_waits_for.is_empty();
    is_delayed.then(|| json!({"waitsFor": health.pruning_waits_for, "overdueSeconds": health.pruning_overdue_seconds}))
}
