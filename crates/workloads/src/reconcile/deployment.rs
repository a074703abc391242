//! Reconciles a Deployment, which keeps a number of pods running and replaces them when its template changes.
//!
//! Muster has no ReplicaSets. Instead each slot (the place of one pod) has the hash of the template that its pod was
//! made from, and a slot with another hash than the spec's is old.

use std::collections::BTreeSet;

use muster_model::{Invalid, Time};
use muster_proto::v1::Slot;
use serde_json::{Value, json};

use super::input::ReconcileInput;
use super::members::Members;
use super::plan::ReconcilePlan;
use super::timer::RequeueTimer;
use crate::conditions::Conditions;
use crate::rollup::{self, DeploymentStatus, StatusByCluster, UNPLACED};
use crate::specs::deployment::{DeploymentSpec, RolloutLimits};

/// How far the pod in a slot has come. The pods that are cheapest to lose sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Readiness {
    /// The slot has no pod.
    Absent,
    /// The pod is queued or starting.
    Starting,
    Ready,
    /// The pod has run for `minReadySeconds`.
    Available,
}

/// Which slots a Deployment gives up, and how many it adds.
struct RolloutStep {
    removed_slots: BTreeSet<usize>,
    new_slots: usize,
    /// Whether any old slot had a pod before this step.
    had_old_pods: bool,
}

/// Updates `plan`, and returns the Deployment's new status.
pub fn reconcile(spec: &DeploymentSpec, input: &ReconcileInput, plan: &mut ReconcilePlan) -> Result<Value, Invalid> {
    let ReconcilePlan { members, state, conditions, timer, previous_status, .. } = plan;
    let template_hash = spec.template_hash();
    let limits = spec.rollout_limits()?;
    for (slot_number, exit) in members.collect_exits(input.now) {
        members.schedule_restart(slot_number, &exit);
    }

    let readiness = readiness_of_slots(spec, members, timer);
    let step = next_rollout_step(spec, limits, &template_hash, &members.slots, &readiness);
    if spec.recreates() && step.had_old_pods {
        // No new pod starts until the old ones have had their time to shut down.
        let grace_seconds = spec.template.pod().termination_grace_period_seconds.filter(|&seconds| seconds > 0);
        let grace_seconds = grace_seconds.unwrap_or(input.config.min_termination_grace_period_seconds().into());
        state.paused_until = input.now.plus_seconds(grace_seconds).0;
    }
    members.remove_slots("Its Deployment has been scaled down or changed", |slot_number, _| {
        step.removed_slots.contains(&slot_number)
    });
    for _ in 0..step.new_slots {
        members.slots.push(Slot { index: state.next_index, revision: template_hash.clone(), ..Default::default() });
        state.next_index = state.next_index.wrapping_add(1);
    }
    // Only the current template is known, so an old slot that restarts gets that too.
    let due = members.due_slots(Time(state.paused_until), timer);
    for &slot_number in &due {
        members.slots[slot_number].revision.clone_from(&template_hash);
    }
    members.start(&due, 1, input);

    let readiness = readiness_of_slots(spec, members, timer);
    let last_observed = previous_status["observedGeneration"].as_i64().unwrap_or(0);
    let counts = PodCounts::new(members, &readiness, &template_hash, last_observed, input);
    let generation = input.manifest.metadata.generation();
    let total = rollup::deployment(&counts.all, generation, last_observed, members.hold.is_none());
    set_conditions(conditions, spec, limits, &total);
    let mut status = json!(total);
    status["clusters"] = counts.cluster_statuses(spec, input);
    Ok(status)
}

/// Returns the readiness of each slot, in the slots' order.
fn readiness_of_slots(spec: &DeploymentSpec, members: &Members, timer: &mut RequeueTimer) -> Vec<Readiness> {
    let min_ready_seconds = spec.min_ready_seconds.unwrap_or(0);
    let readiness = |slot| {
        let Some(member) = members.live_member(slot) else { return Readiness::Absent };
        let Some(since) = member.running_since else { return Readiness::Starting };
        if timer.is_due(since.plus_seconds(min_ready_seconds)) { Readiness::Available } else { Readiness::Ready }
    };
    members.slots.iter().map(readiness).collect()
}

/// Scales to the number of replicas, and replaces as many old pods as `limits` allow. While the Deployment is paused,
/// no slot counts as old.
fn next_rollout_step(
    spec: &DeploymentSpec,
    limits: RolloutLimits,
    template_hash: &str,
    slots: &[Slot],
    readiness: &[Readiness],
) -> RolloutStep {
    let replicas = spec.replicas() as usize;
    let is_paused = spec.paused == Some(true);
    // The least ready slots are removed first, and among equals the newest.
    let mut removal_order: Vec<_> = (0..slots.len()).rev().collect();
    removal_order.sort_by_key(|&slot_number| readiness[slot_number]);
    let (mut current, old): (Vec<_>, Vec<_>) =
        removal_order.into_iter().partition(|&slot_number| is_paused || slots[slot_number].revision == template_hash);
    let surplus = current.len().saturating_sub(replicas);
    let mut removed_slots: BTreeSet<_> = current.drain(..surplus).collect();

    // Old pods stay only as far as they are needed to keep enough pods available.
    let count_available =
        |numbers: &[usize]| numbers.iter().filter(|&&number| readiness[number] == Readiness::Available).count();
    let min_available = if spec.recreates() { 0 } else { replicas - limits.max_unavailable as usize };
    let old_kept = min_available.saturating_sub(count_available(&current)).min(count_available(&old));
    removed_slots.extend(&old[..old.len() - old_kept]);

    let max_current = replicas.min((replicas + limits.max_surge as usize).saturating_sub(old_kept));
    RolloutStep {
        removed_slots,
        new_slots: max_current.saturating_sub(current.len()),
        had_old_pods: old.iter().any(|&slot_number| readiness[slot_number] > Readiness::Absent),
    }
}

fn set_conditions(conditions: &mut Conditions, spec: &DeploymentSpec, limits: RolloutLimits, total: &DeploymentStatus) {
    if total.available_replicas >= spec.replicas() - limits.max_unavailable {
        conditions.set("Available", true, "MinimumReplicasAvailable", "Enough members are available");
    } else {
        conditions.set("Available", false, "MinimumReplicasUnavailable", "Too few members are available");
    }
    let is_rolled_out = [total.replicas, total.updated_replicas, total.available_replicas] == [spec.replicas(); 3];
    if spec.paused == Some(true) {
        conditions.set("Progressing", false, "DeploymentPaused", "It is paused");
    } else if is_rolled_out {
        conditions.set("Progressing", true, "NewReplicaSetAvailable", "Every member is up to date");
    } else {
        conditions.set("Progressing", true, "ReplicaSetUpdated", "Members are starting");
    }
}

/// A Deployment's pods, counted for each cluster (executor).
#[derive(Default)]
struct PodCounts {
    all: StatusByCluster<DeploymentStatus>,
    /// Only the pods that have the current template.
    updated: StatusByCluster<DeploymentStatus>,
}

impl PodCounts {
    /// A silent cluster cannot have seen a newer generation of the spec, so it stays at `last_observed`.
    fn new(
        members: &Members,
        readiness: &[Readiness],
        template_hash: &str,
        last_observed: i64,
        input: &ReconcileInput,
    ) -> Self {
        let generation = input.manifest.metadata.generation();
        let mut counts = Self::default();
        for (slot, &readiness) in members.slots.iter().zip(readiness) {
            let cluster = members.live_member(slot).map_or(UNPLACED, |member| member.cluster);
            let is_updated = slot.revision == template_hash;
            let observed_generation = if input.silent_executors.contains(cluster) { last_observed } else { generation };
            let empty = DeploymentStatus { observed_generation, ..Default::default() };
            count_pod(counts.all.entry(cluster.into()).or_insert(empty), readiness, is_updated);
            if is_updated {
                count_pod(counts.updated.entry(cluster.into()).or_default(), readiness, true);
            }
        }
        counts
    }

    /// Returns the list `status.clusters`.
    fn cluster_statuses(&self, spec: &DeploymentSpec, input: &ReconcileInput) -> Value {
        let describe = |(cluster, counts): (&String, &DeploymentStatus)| {
            let updated = self.updated.get(cluster).copied().unwrap_or_default();
            let mut status = json!(counts);
            status["name"] = cluster.as_str().into();
            status["stale"] = input.silent_executors.contains(cluster).into();
            status["latest"] = json!({
                "replicasetName": format!("{}-{}", input.manifest.metadata.name(), spec.public_template_hash()),
                "replicas": updated.replicas,
                "readyReplicas": updated.ready_replicas,
                "availableReplicas": updated.available_replicas,
            });
            status
        };
        self.all.iter().filter(|(cluster, _)| *cluster != UNPLACED).map(describe).collect()
    }
}

fn count_pod(status: &mut DeploymentStatus, readiness: Readiness, is_updated: bool) {
    status.replicas += 1;
    status.updated_replicas += u32::from(is_updated);
    status.ready_replicas += u32::from(readiness >= Readiness::Ready);
    status.available_replicas += u32::from(readiness == Readiness::Available);
    status.unavailable_replicas += u32::from(readiness < Readiness::Available);
}
