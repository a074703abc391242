//! The status of a `batch/v1` Job: Kubernetes' fields, and a list with the part of each cluster (executor).

use muster_proto::v1::{Tally, WorkloadMemory};
use serde_json::{Value, json};

use super::outcome::{JobOutcome, completed_indexes, succeeded_count};
use crate::conditions::Conditions;
use crate::index_set::IndexSet;
use crate::reconcile::input::ReconcileInput;
use crate::reconcile::members::Members;
use crate::reconcile::timer::{stored_time, time_to_json};
use crate::rollup::{self, JobStatus, StatusByCluster, UNPLACED};
use crate::specs::job::BatchJobSpec;

/// Returns the Job's status without its conditions. If the Job has an `outcome`, that is added to `conditions`.
pub fn build(
    spec: &BatchJobSpec,
    members: &Members,
    state: &WorkloadMemory,
    conditions: &mut Conditions,
    outcome: Option<JobOutcome>,
    input: &ReconcileInput,
) -> Value {
    let by_cluster = status_by_cluster(members, state, outcome.as_ref());
    let (total, rolled_up) = rollup::job(&by_cluster);
    let mut completion_time = None;
    if let Some(JobOutcome { has_succeeded, reason, message }) = outcome {
        if has_succeeded {
            completion_time = Some(total.completion.unwrap_or(input.now));
        }
        // The roll-up says in which clusters the Job ended how. That is shown only if it agrees with the outcome.
        let condition_type = if has_succeeded { "Complete" } else { "Failed" };
        let clusters =
            rolled_up.filter(|rolled_up| rolled_up.condition == condition_type).map(|agreeing| agreeing.message);
        let parts: Vec<_> = clusters.into_iter().chain([message]).filter(|part| !part.is_empty()).collect();
        // Kubernetes sets the first of these when it knows the outcome, and the second once all pods have gone.
        for each_type in [if has_succeeded { "SuccessCriteriaMet" } else { "FailureTarget" }, condition_type] {
            conditions.set(each_type, true, reason, parts.join(": "));
        }
    }
    let describe_cluster = |(name, status): (&String, &JobStatus)| {
        json!({
            "name": name,
            "stale": state.finished == 0 && input.silent_executors.contains(name),
            "active": status.active,
            "succeeded": status.succeeded,
            "failed": status.failed,
            "startTime": time_to_json(status.start),
            "completionTime": time_to_json(status.completion),
        })
    };
    let format_indexes = |indexes: IndexSet| (spec.is_indexed() && indexes.count() > 0).then(|| indexes.to_string());
    json!({
        "active": total.active,
        "ready": members.slots.iter().filter(|slot| members.is_running(slot)).count(),
        "succeeded": succeeded_count(spec, &members.slots, state),
        "failed": total.failed,
        "completedIndexes": format_indexes(completed_indexes(&members.slots, state)),
        "failedIndexes": format_indexes(IndexSet::from_indexes(state.failed_indexes.clone())),
        "startTime": time_to_json(stored_time(state.started)),
        "completionTime": time_to_json(completion_time),
        "clusters": by_cluster.iter().filter(|(name, _)| *name != UNPLACED).map(describe_cluster).collect::<Value>(),
    })
}

/// Adds each cluster's live pods to its tally of those that have ended.
fn status_by_cluster(
    members: &Members,
    state: &WorkloadMemory,
    outcome: Option<&JobOutcome>,
) -> StatusByCluster<JobStatus> {
    let has_job_failed = outcome.is_some_and(|outcome| !outcome.has_succeeded);
    let mut by_cluster = StatusByCluster::new();
    for (cluster, &Tally { succeeded, failed, started, ended }) in &state.clusters {
        // A cluster in which pods only succeeded has completed its part, even if the Job has failed.
        let has_failed = has_job_failed && (failed > 0 || succeeded == 0);
        let completion = stored_time(ended).filter(|_| outcome.is_some() && !has_failed);
        let status = JobStatus { active: 0, succeeded, failed, start: stored_time(started), completion, has_failed };
        by_cluster.insert(cluster.clone(), status);
    }
    for member in members.slots.iter().filter_map(|slot| members.live_member(slot)) {
        let status = by_cluster.entry(member.cluster.into()).or_default();
        status.active += 1;
        status.start = status.start.into_iter().chain(member.leased).min();
    }
    by_cluster
}
