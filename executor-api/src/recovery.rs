//! Fills the gap after a journal has been restored from a backup, and so has lost its latest records.
//!
//! Each executor then sends an `Inventory`: the runs that it holds, and those that ended lately. This module writes what
//! follows from that to the journal. A job whose fate no inventory settles stays "in doubt", for an operator to decide.

use foldhash::HashSet;
use muster_control::retries;
use muster_ingester::{Error, Snapshot};
use muster_model::{RunId, retry};
use muster_proto::api::JobState;
use muster_proto::v1::record::Body;
use muster_proto::v1::recovery::Step;
use muster_proto::v1::{EndRecovery, EndedJob, Findings, Id, Inventory, Recovery};
use muster_query::recovery::needs_no_operator;

use crate::registry::SharedRegistry;
use crate::reports;
use crate::writer::{ExecutorWriter, split_for_records};

/// Writes what the inventory shows, and ends the recovery if no job is in doubt any more.
///
/// The executor's nodes must already be in the journal. Afterwards the registry has just those of the executor's runs
/// that the executor really holds.
pub async fn record_inventory(
    registry: &SharedRegistry,
    writer: &ExecutorWriter,
    executor: &str,
    inventory: Inventory,
) -> Result<(), Error> {
    let state = registry.journal().catch_up().await?;
    registry.reach(state.progress.position).await?;
    for ended in split_for_records(ended_jobs(&state, &inventory)?) {
        writer.write(findings_record(Findings { ended, ..Default::default() })).await?;
    }
    // Missing runs are returned first, because the held runs that are adopted below may need their room.
    return_missing_runs(registry, writer, executor, &inventory).await?;

    let unknown_runs = count_unknown_runs(&state, &inventory)?;
    let mut parts = split_for_records(inventory.held);
    // Even an executor that holds nothing must be recorded as having answered.
    if parts.is_empty() {
        parts.push(Vec::new());
    }
    for held in parts {
        let findings = Findings { executor: executor.into(), held, unknown_runs, ..Default::default() };
        // Consumers have seen these runs start, and must not see that a second time.
        let (position, _) = writer.write_already_published(findings_record(findings)).await?;
        registry.reach(position).await?;
    }
    let state = registry.journal().snapshot();
    if tokio::task::spawn_blocking(move || needs_no_operator(&state)).await.map_err(|_| Error::Stopping)?? {
        tracing::info!("no job is in doubt after the restore, so scheduling goes on");
        writer.write(Body::Recovery(Recovery { step: Some(Step::End(EndRecovery {})) })).await?;
    }
    Ok(())
}

/// A run that the executor lacks may have ended in the lost records, so its lease must not be sent again. Its job goes
/// back to the queue, where the operator sees it as in doubt.
fn return_missing_runs(
    registry: &SharedRegistry,
    writer: &ExecutorWriter,
    executor: &str,
    inventory: &Inventory,
) -> impl Future<Output = Result<(), Error>> + use<> {
    let held: HashSet<_> = inventory.held.iter().filter_map(|held| held.run).map(RunId::from).collect();
    let registry = registry.lock();
    let runs = registry.executors.get(executor).into_iter().flat_map(|entry| entry.runs.keys());
    let missing = runs.filter(|run| !held.contains(run));
    let returned = missing.filter_map(|&run| retries::report_after_restore(&registry.snapshot, run)).collect();
    reports::append(&writer.deciding_on(&registry.snapshot), executor, returned)
}

fn findings_record(findings: Findings) -> Body {
    Body::Recovery(Recovery { step: Some(Step::Findings(findings)) })
}

/// Lists the unfinished jobs that the inventory shows to have ended. A failed run ends its job only if nothing can have
/// retried the job. Otherwise the job stays in doubt.
fn ended_jobs(state: &Snapshot, inventory: &Inventory) -> Result<Vec<EndedJob>, Error> {
    let mut ended = Vec::new();
    for (runs, outcome) in [(&inventory.succeeded, JobState::Succeeded), (&inventory.failed, JobState::Failed)] {
        let runs: HashSet<_> = runs.iter().copied().map(RunId::from).collect();
        for listed in state.jobs(runs.iter().map(|run| run.job()).collect())? {
            // If the job is queued again, the journal already has the ends of all its runs so far.
            let attempts = listed.job.attempts();
            let first_unknown = if listed.job.state.has_live_run() { attempts } else { attempts + 1 };
            let is_final = outcome == JobState::Succeeded
                || runs.contains(&listed.id.run(first_unknown))
                    && retries::policy_of(state, &listed.queue)?.is_none()
                    && retry::own_retries(state.submission(listed.id)?.spec(listed.id)) == 0;
            if is_final && !listed.job.state.is_finished() {
                let reason = "Its executor says so; the details were lost with a part of the journal".into();
                ended.push(EndedJob { job: Some(listed.id.into()), state: outcome.into(), reason });
            }
        }
    }
    Ok(ended)
}

/// Counts the inventory's jobs that were submitted in the lost records. An older job that the state lacks does not
/// count, since it has merely been pruned.
fn count_unknown_runs(state: &Snapshot, Inventory { held, succeeded, failed }: &Inventory) -> Result<u64, Error> {
    let since = state.progress.restores.last().map_or(0, |restore| restore.0.common_time);
    let runs = held.iter().filter_map(|held| held.run).chain(succeeded.iter().chain(failed).copied());
    let jobs: HashSet<_> =
        runs.map(|run: Id| RunId::from(run).job()).filter(|job| job.record().generated_at().0 >= since).collect();
    Ok((jobs.len() - state.jobs(jobs.into_iter().collect())?.len()) as u64)
}
