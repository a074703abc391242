//! Reconciles a Kubeflow training job. Its replicas form one gang, so they start together. Each replica of each role
//! (such as Master or Worker) has a slot, which Muster jobs fill one after another as the replica restarts.
//!
//! This file has the job's life cycle, and `status` has its conditions and its counts.

mod status;

use std::collections::BTreeMap;

use muster_model::Time;
use muster_proto::v1::Slot;
use muster_proto::v1::slot::State as SlotState;
use serde_json::Value;

use self::status::TrainingConditions;
use super::input::ReconcileInput;
use super::member_exit::{ExitKind, MemberExit};
use super::members::Members;
use super::plan::ReconcilePlan;
use crate::specs::training::{RestartPolicy, SuccessQuorum, TrainingJobSpec, TrainingRole};

/// The job's roles, by their lower-case names.
type Roles<'a> = BTreeMap<String, TrainingRole<'a>>;

/// How a training job ended.
enum TrainingOutcome {
    Succeeded,
    Failed(String),
    /// The job failed by passing a limit of its `runPolicy`. Every replica is stopped, whatever `cleanPodPolicy` says.
    LimitExceeded(&'static str),
}

/// Updates `plan`, and returns the job's new status.
pub fn reconcile(spec: &TrainingJobSpec, input: &ReconcileInput, plan: &mut ReconcilePlan) -> Value {
    let policy = spec.run_policy();
    if plan.is_finished() {
        plan.delete_after_ttl(policy.ttl_seconds_after_finished);
        return plan.previous_status.clone();
    }
    let ReconcilePlan { members, state, admission, conditions, timer, .. } = plan;
    let mut conditions = TrainingConditions::new(conditions, input.manifest.kind);
    if input.object.status.is_empty() {
        conditions.mark_created();
    }
    let roles: Roles = spec.roles().map(|role| (role.name.clone(), role)).collect();
    members.remove_slots("Its training job has fewer replicas now", |_, slot| {
        roles.get(&slot.role).is_none_or(|role| slot.index >= role.replicas)
    });
    let mut fatal_exit = None;
    for (slot_number, exit) in members.collect_exits(input.now) {
        let role = &roles[&members.slots[slot_number].role];
        let outcome = record_exit(spec, role, members, slot_number, &exit);
        fatal_exit = fatal_exit.or(outcome);
    }

    admission.update_start_time(state, input.now);
    if admission.is_stopped && fatal_exit.is_none() && !has_succeeded(spec, &members.slots) {
        members.remove_slots("Its training job is suspended", |_, _| true);
        conditions.mark_suspended();
        return status::build(spec, members, state, false, input.silent_executors);
    }
    conditions.mark_resumed();
    add_missing_slots(spec, &mut members.slots);

    let outcome = if has_succeeded(spec, &members.slots) {
        TrainingOutcome::Succeeded
    } else if let Some(failure) = fatal_exit {
        failure
    } else if spec.backoff_limit().is_some_and(|limit| has_reached_backoff_limit(limit, &roles, &members.slots)) {
        TrainingOutcome::LimitExceeded("It has reached its backoffLimit")
    } else if timer.has_elapsed(state.started, policy.active_deadline_seconds) {
        TrainingOutcome::LimitExceeded("It was active for longer than its activeDeadlineSeconds")
    } else if !members.slots.iter().any(is_open) {
        TrainingOutcome::Failed("Every replica has ended, but not those succeeded that must".into())
    } else {
        let minimum = gang_minimum(spec, &members.slots);
        members.stop_gang_if_resized(minimum, input);
        let mut due = members.due_slots(Time(state.paused_until), timer);
        let is_launcher = |slot: &Slot| slot.role == "launcher";
        let is_ready = |slot: &Slot| is_launcher(slot) || !is_open(slot) || members.is_running(slot);
        if spec.launcher_waits_for_workers() && !members.slots.iter().all(is_ready) {
            due.retain(|&slot_number| !is_launcher(&members.slots[slot_number]));
        }
        members.start(&due, minimum, input);
        report_progress(spec, members, &mut conditions);
        return status::build(spec, members, state, false, input.silent_executors);
    };

    state.finished = input.now.0;
    match &outcome {
        TrainingOutcome::Succeeded => conditions.mark_succeeded(),
        TrainingOutcome::Failed(message) => conditions.mark_failed(message),
        TrainingOutcome::LimitExceeded(message) => conditions.mark_failed(message),
    }
    // The status of a success counts the replicas that still run as succeeded, so it is built before they are stopped.
    let success_status = matches!(outcome, TrainingOutcome::Succeeded)
        .then(|| status::build(spec, members, state, true, input.silent_executors));
    if matches!(outcome, TrainingOutcome::LimitExceeded(_)) || !spec.leaves_members_running() {
        members.stop_all("Its training job has finished");
    }
    success_status.unwrap_or_else(|| status::build(spec, members, state, false, input.silent_executors))
}

/// Returns whether the slot's replica has not ended for good.
fn is_open(slot: &Slot) -> bool {
    matches!(slot.state(), SlotState::Vacant | SlotState::Live)
}

/// Gives every replica a slot.
fn add_missing_slots(spec: &TrainingJobSpec, slots: &mut Vec<Slot>) {
    for role in spec.roles() {
        let present = slots.iter().filter(|slot| slot.role == role.name).count() as u32;
        for index in present..role.replicas {
            slots.push(Slot { role: role.name.clone(), index, ..Default::default() });
        }
    }
}

/// Schedules a restart of the replica that has ended, or closes its slot. Returns a failure if that fails the job.
fn record_exit(
    spec: &TrainingJobSpec,
    role: &TrainingRole,
    members: &mut Members,
    slot_number: usize,
    exit: &MemberExit,
) -> Option<TrainingOutcome> {
    let exit_code = spec.main_container(role).and_then(|main| exit.exit_code(main.name()));
    let is_restarted = match (exit.kind, role.restart_policy) {
        (ExitKind::Unschedulable, _) => false,
        (ExitKind::Cancelled, _) | (_, RestartPolicy::Always) | (ExitKind::Failed, RestartPolicy::OnFailure) => true,
        // A code from 128 on means that a signal ended the process, which is not the program's own fault.
        (ExitKind::Failed, RestartPolicy::ExitCode) => !exit_code.is_some_and(|code| (1..128).contains(&code)),
        _ => false,
    };
    if is_restarted {
        members.schedule_restart(slot_number, exit);
        return None;
    }
    let slot = &mut members.slots[slot_number];
    slot.set_state(if exit.kind == ExitKind::Succeeded { SlotState::Succeeded } else { SlotState::Failed });
    let is_fatal = exit.kind == ExitKind::Unschedulable
        || (exit.kind == ExitKind::Failed && !spec.tolerates_failure_of(&role.name));
    is_fatal
        .then(|| TrainingOutcome::Failed(format!("{} {} has failed: {}", role.display_name, slot.index, exit.message)))
}

fn has_succeeded(spec: &TrainingJobSpec, slots: &[Slot]) -> bool {
    let leading_role = spec.leading_role();
    let mut succeeded = slots.iter().filter(|slot| slot.role == leading_role && slot.state() == SlotState::Succeeded);
    match spec.success_quorum() {
        SuccessQuorum::All => succeeded.count() as u32 >= spec.replicas_of(&leading_role),
        SuccessQuorum::First => succeeded.any(|slot| slot.index == 0),
        SuccessQuorum::Any => succeeded.next().is_some(),
    }
}

/// Kubeflow keeps two counts. Containers that are restarted in place fail the job when they reach the limit. Under the
/// policy `ExitCode` it recreates the pod, and those restarts fail the job only when they pass the limit.
fn has_reached_backoff_limit(limit: u32, roles: &Roles, slots: &[Slot]) -> bool {
    let mut in_place = 0;
    let mut recreated = 0;
    for slot in slots {
        if roles[&slot.role].restart_policy == RestartPolicy::ExitCode {
            recreated += u64::from(slot.restarts);
        } else {
            in_place += u64::from(slot.restarts);
        }
    }
    in_place >= u64::from(limit.max(1)) || recreated > u64::from(limit)
}

/// Returns how many replicas must start together.
fn gang_minimum(spec: &TrainingJobSpec, slots: &[Slot]) -> u32 {
    let starts_later = |slot: &Slot| spec.launcher_waits_for_workers() && slot.role == "launcher";
    let open_slots = slots.iter().filter(|slot| is_open(slot) && !starts_later(slot)).count() as u32;
    spec.min_replicas().unwrap_or(u32::MAX).min(open_slots).max(1)
}

/// Marks the job as restarting while any replica is, and otherwise as running once its leading role runs.
fn report_progress(spec: &TrainingJobSpec, members: &Members, conditions: &mut TrainingConditions) {
    let leading_role = spec.leading_role();
    if members.slots.iter().any(|slot| is_open(slot) && slot.quick_restarts > 0 && !members.is_running(slot)) {
        conditions.mark_restarting();
    } else if members.slots.iter().any(|slot| slot.role == leading_role && members.is_running(slot)) {
        conditions.mark_running();
    }
}
