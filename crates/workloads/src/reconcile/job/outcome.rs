//! Decides whether a `batch/v1` Job has succeeded or failed, by Kubernetes' rules.
//!
//! The functions here read the Job's slots, which are the pods that are under way or wait for a retry, and the
//! controller's state, which counts the pods that have ended.

use muster_proto::v1::{Slot, WorkloadMemory};

use crate::index_set::IndexSet;
use crate::reconcile::members::Members;
use crate::reconcile::timer::RequeueTimer;
use crate::specs::job::BatchJobSpec;

/// How a Job ended. It becomes the Job's last condition.
pub struct JobOutcome {
    pub has_succeeded: bool,
    pub reason: &'static str,
    /// What went wrong, in words. It is empty for a success.
    pub message: String,
}

impl JobOutcome {
    pub fn failed(reason: &'static str, message: &str) -> Self {
        Self { has_succeeded: false, reason, message: message.into() }
    }

    fn succeeded(reason: &'static str) -> Self {
        Self { has_succeeded: true, reason, message: String::new() }
    }
}

/// Returns the indexes of an Indexed Job that have succeeded. They are not stored: they are those that have been handed
/// out, have no slot any more, and have not failed.
pub fn completed_indexes(slots: &[Slot], state: &WorkloadMemory) -> IndexSet {
    let open = slots.iter().map(|slot| slot.index);
    IndexSet::all_below_except(state.next_index, open.chain(state.failed_indexes.iter().copied()))
}

/// Returns how many successes count towards the Job's `completions`.
pub fn succeeded_count(spec: &BatchJobSpec, slots: &[Slot], state: &WorkloadMemory) -> u64 {
    if spec.is_indexed() {
        completed_indexes(slots, state).count()
    } else {
        state.clusters.values().map(|tally| tally.succeeded).sum()
    }
}

/// Returns a failure if the Job has passed a limit on its failures or its time. `last_failure` is the message of the
/// pod that has just failed, if any.
pub fn exceeded_limit(
    spec: &BatchJobSpec,
    slots: &[Slot],
    state: &WorkloadMemory,
    timer: &mut RequeueTimer,
    last_failure: &str,
) -> Option<JobOutcome> {
    let backoff_limit = u64::from(spec.backoff_limit.unwrap_or(u32::MAX));
    let failed_pods: u64 = state.clusters.values().map(|tally| tally.failed).sum();
    let restarts: u64 = slots.iter().map(|slot| u64::from(slot.restarts)).sum();
    let failed_indexes = state.failed_indexes.len() as u64;
    let all_indexes_ended =
        spec.completions.is_some_and(|completions| state.next_index >= completions) && slots.is_empty();
    if failed_pods > backoff_limit || (spec.restarts_in_place() && restarts >= backoff_limit.max(1)) {
        Some(JobOutcome::failed("BackoffLimitExceeded", last_failure))
    } else if spec.max_failed_indexes.is_some_and(|limit| failed_indexes > limit.into()) {
        Some(JobOutcome::failed("MaxFailedIndexesExceeded", last_failure))
    } else if failed_indexes > 0 && all_indexes_ended {
        Some(JobOutcome::failed("FailedIndexes", last_failure))
    } else if timer.has_elapsed(state.started, spec.active_deadline_seconds) {
        Some(JobOutcome::failed("DeadlineExceeded", "It was active for longer than its activeDeadlineSeconds"))
    } else {
        None
    }
}

/// Returns a success if the Job has all its completions, or meets a rule of its `successPolicy`.
pub fn success(spec: &BatchJobSpec, members: &Members, state: &WorkloadMemory) -> Option<JobOutcome> {
    let succeeded = succeeded_count(spec, &members.slots, state);
    let is_complete = match spec.completions {
        Some(completions) => succeeded >= completions.into(),
        None => succeeded > 0 && members.live_slots().is_empty(),
    };
    let mut rules = spec.success_policy.iter().flat_map(|policy| &policy.rules);
    if rules.any(|rule| rule.is_met(&completed_indexes(&members.slots, state))) {
        Some(JobOutcome::succeeded("SuccessPolicy"))
    } else if is_complete {
        Some(JobOutcome::succeeded("CompletionsReached"))
    } else {
        None
    }
}
