//! Reconciles a `batch/v1` Job. A Job is a sliding window of independent pods, which may be on many clusters: it keeps
//! `parallelism` of them going until `completions` have succeeded.
//!
//! A Job can have far more completions than could be stored one by one. So it has a slot (the place of one pod) only
//! for what is under way, and pods that have ended are only counted, in a tally for each cluster.
//!
//! This file counts the pods that ended and starts new ones. `outcome` decides when the Job is over, and `status`
//! reports on it.

mod outcome;
mod status;

use muster_model::Time;
use muster_proto::v1::slot::State as SlotState;
use muster_proto::v1::{Slot, Tally, WorkloadMemory};
use serde_json::Value;

use self::outcome::JobOutcome;
use super::gang::has_topology;
use super::input::ReconcileInput;
use super::member_exit::{ExitKind, MemberExit};
use super::members::{Members, backoff_seconds};
use super::plan::ReconcilePlan;
use super::timer::{RequeueTimer, stored_time};
use crate::conditions::Conditions;
use crate::keys;
use crate::limits::MAX_MEMBERS;
use crate::specs::job::{BatchJobSpec, FailedPod, PodFailureAction};

const MAX_BACKOFF_SECONDS: u32 = 600;

/// Updates `plan`, and returns the Job's new status.
pub fn reconcile(spec: &BatchJobSpec, input: &ReconcileInput, plan: &mut ReconcilePlan) -> Value {
    if plan.is_finished() {
        plan.delete_after_ttl(spec.ttl_seconds_after_finished);
        return plan.previous_status.clone();
    }
    let ReconcilePlan { members, state, admission, conditions, timer, .. } = plan;
    let mut fatal_exit = None;
    let mut last_failure = String::new();
    for (slot_number, exit) in members.collect_exits(input.now) {
        let outcome = record_exit(spec, members, state, slot_number, &exit);
        fatal_exit = fatal_exit.or(outcome);
        if exit.kind != ExitKind::Succeeded {
            last_failure = exit.message;
        }
    }
    remove_spent_slots(spec, members, state);
    apply_suspension(admission.is_stopped, members, conditions);
    admission.update_start_time(state, input.now);

    let outcome = fatal_exit
        .or_else(|| outcome::exceeded_limit(spec, &members.slots, state, timer, &last_failure))
        .or_else(|| outcome::success(spec, members, state));
    if let Some(outcome) = &outcome {
        if !outcome.has_succeeded {
            count_unfinished_as_failed(members, state);
        }
        members.stop_all("Its Job has finished");
        state.finished = input.now.0;
    } else if !admission.is_stopped {
        fill_window(spec, members, state, timer, input);
    }
    status::build(spec, members, state, conditions, outcome, input)
}

/// Counts one pod's exit, and settles its slot. The slot stays open only for an index that is tried again, or for a
/// restart in place. Returns the Job's outcome if this exit alone fails it.
fn record_exit(
    spec: &BatchJobSpec,
    members: &mut Members,
    state: &mut WorkloadMemory,
    slot_number: usize,
    exit: &MemberExit,
) -> Option<JobOutcome> {
    let tally = state.clusters.entry(exit.cluster.clone()).or_default();
    extend_time_span(tally, exit);
    if exit.kind == ExitKind::Succeeded {
        tally.succeeded += 1;
        state.failures_in_a_row = 0;
        state.paused_until = 0;
        members.slots[slot_number].set_state(SlotState::Succeeded);
        return None;
    }
    if exit.kind == ExitKind::Failed && spec.restarts_in_place() {
        members.schedule_restart(slot_number, exit);
        return None;
    }

    let rule = spec.failure_rule(&FailedPod {
        exit_codes: &exit.exit_codes,
        conditions: &exit.pod_conditions,
        was_disrupted: exit.was_disrupted,
    });
    let action = rule.map_or(PodFailureAction::Count, |(_, action)| action);
    let is_counted = action != PodFailureAction::Ignore;
    tally.failed += u64::from(is_counted);
    let slot = &mut members.slots[slot_number];
    if let Some(limit) = spec.backoff_limit_per_index {
        // Only this index backs off.
        slot.restarts = slot.restarts.saturating_add(is_counted.into());
        slot.not_before = exit.time.plus_seconds(backoff_seconds(slot.restarts.max(1), MAX_BACKOFF_SECONDS)).0;
        if action == PodFailureAction::FailIndex || slot.restarts > limit {
            slot.set_state(SlotState::Failed);
            state.failed_indexes.push(slot.index);
        }
    } else {
        // The whole Job backs off.
        state.failures_in_a_row = state.failures_in_a_row.saturating_add(1);
        state.paused_until = exit.time.plus_seconds(backoff_seconds(state.failures_in_a_row, MAX_BACKOFF_SECONDS)).0;
        if !spec.is_indexed() {
            slot.set_state(SlotState::Failed);
        }
    }
    if exit.kind == ExitKind::Unschedulable {
        Some(JobOutcome::failed("Unschedulable", &exit.message))
    } else if let Some((index, PodFailureAction::FailJob)) = rule {
        // A JobSet's rules may search this message, so it has the phrases that Kubernetes' has.
        let code =
            exit.exit_codes.iter().find(|(_, code)| *code != 0).map(|(_, code)| format!("with exit code {code} "));
        let message = format!(
            "A pod failed {}matching FailJob rule at index {index}: {}",
            code.unwrap_or_default(),
            exit.message
        );
        Some(JobOutcome::failed("PodFailurePolicy", &message))
    } else {
        None
    }
}

/// Makes a cluster's tally span from its earliest lease to its latest exit.
fn extend_time_span(tally: &mut Tally, exit: &MemberExit) {
    tally.started = stored_time(tally.started).into_iter().chain(exit.leased).min().map_or(0, |time| time.0);
    tally.ended = tally.ended.max(exit.time.0);
}

/// Removes the slots that need no further pod, and forgets the indexes that a smaller `completions` no longer has.
fn remove_spent_slots(spec: &BatchJobSpec, members: &mut Members, state: &mut WorkloadMemory) {
    let completions = spec.completions.unwrap_or(u32::MAX);
    members.remove_slots("Its Job has fewer completions now", |_, slot| {
        matches!(slot.state(), SlotState::Succeeded | SlotState::Failed)
            || (spec.is_indexed() && slot.index >= completions)
    });
    state.failed_indexes.retain(|&index| index < completions);
    state.next_index = state.next_index.min(completions);
}

/// As in Kubernetes, the pods that a failed Job stops count as failed.
fn count_unfinished_as_failed(members: &Members, state: &mut WorkloadMemory) {
    for slot in &members.slots {
        // A pod that waits to be restarted in place still exists in Kubernetes.
        let restarting = (slot.state() == SlotState::Vacant && slot.quick_restarts > 0).then_some(&*slot.cluster);
        if let Some(cluster) = members.live_member(slot).map(|member| member.cluster).or(restarting) {
            state.clusters.entry(cluster.into()).or_default().failed += 1;
        }
    }
}

fn apply_suspension(is_suspended: bool, members: &mut Members, conditions: &mut Conditions) {
    if is_suspended {
        members.stop_all("Its Job is suspended");
        conditions.set("Suspended", true, "JobSuspended", "It is suspended");
    } else if conditions.is_true("Suspended") {
        conditions.set("Suspended", false, "JobResumed", "It has been resumed");
    }
}

/// Returns how many of the pods in a `window` must start together. Kueue admits a Job whole, or by the minimum that it
/// states, and after that each pod that ends is replaced by itself.
fn gang_minimum(window: u32, members: &Members, input: &ReconcileInput) -> u32 {
    if !has_topology(input.manifest) && (!input.has_quota || members.has_placed_member()) {
        return 1;
    }
    window.min(keys::count(&input.manifest.metadata, keys::MIN_PARALLELISM).unwrap_or(window))
}

/// Returns how many pods the Job should have at this moment.
fn window_size(spec: &BatchJobSpec, slots: &[Slot], state: &WorkloadMemory) -> usize {
    let succeeded = outcome::succeeded_count(spec, slots, state);
    let parallelism = spec.parallelism.unwrap_or(1).min(MAX_MEMBERS) as usize;
    match spec.completions {
        Some(completions) => {
            parallelism.min((u64::from(completions) - succeeded) as usize - state.failed_indexes.len())
        }
        // A Job without `completions` is a work queue. One success means that the work has run out.
        None if succeeded > 0 => parallelism.min(slots.len()),
        None => parallelism,
    }
}

/// Stops or starts pods until the Job has as many as it should, as far as back-offs allow.
fn fill_window(
    spec: &BatchJobSpec,
    members: &mut Members,
    state: &mut WorkloadMemory,
    timer: &mut RequeueTimer,
    input: &ReconcileInput,
) {
    let window = window_size(spec, &members.slots, state);
    let minimum = gang_minimum(window as u32, members, input);
    members.stop_gang_if_resized(minimum, input);
    let live = shrink_to_window(spec, members, window);

    let paused_until = Time(state.paused_until);
    let mut due = members.due_slots(paused_until, timer);
    // As in Kubernetes, an index that waits out its own back-off keeps its place in the window.
    let mut new_slots = window.saturating_sub(members.slots.len());
    if spec.is_indexed() {
        new_slots = new_slots.min((spec.completions.unwrap_or(0) - state.next_index) as usize);
    }
    if new_slots > 0 && timer.is_due(paused_until) {
        for _ in 0..new_slots {
            due.push(members.slots.len());
            members.slots.push(Slot { index: state.next_index, ..Default::default() });
            state.next_index += u32::from(spec.is_indexed());
        }
    }
    due.truncate(window - live);
    members.start(&due, minimum, input);
}

/// Stops the pods beyond `window`, and spares those that already run if it can. Returns how many are left.
fn shrink_to_window(spec: &BatchJobSpec, members: &mut Members, window: usize) -> usize {
    let mut live = members.live_slots();
    live.sort_by_key(|&slot_number| !members.is_running(&members.slots[slot_number]));
    for &slot_number in live.iter().skip(window) {
        members.stop(slot_number, "Its Job's parallelism is lower now");
    }
    // An Indexed Job keeps its vacant slots, because they stand for indexes that still have to succeed.
    if !spec.is_indexed() {
        let mut surplus = members.slots.len().saturating_sub(window);
        members.slots.retain(|slot| {
            let is_removed = surplus > 0 && slot.state() != SlotState::Live;
            surplus -= usize::from(is_removed);
            !is_removed
        });
    }
    live.len().min(window)
}
