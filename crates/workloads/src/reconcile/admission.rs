//! A workload's admission, in Kueue's sense: whether it has quota, since when, and whether it may have any.
//!
//! Muster admits a workload by giving its members nodes, so there is nothing here that the scheduler waits for. This
//! follows what the scheduler did, keeps the time for the limits that count from admission, and shows both in a Workload
//! object. Through that object's `spec.active`, users stop the workload and let it go on.

use muster_model::job::{Job, RunEnd};
use muster_model::object::{Object, ObjectRef};
use muster_model::{Invalid, Time};
use muster_proto::meta::ObjectMeta;
use muster_proto::v1::WorkloadMemory;
use serde_json::{Value, json};

use super::children::{ChildChanges, child_manifest};
use super::hold::{HELD, HoldReason};
use super::input::ReconcileInput;
use super::timer::RequeueTimer;
use crate::conditions::Conditions;
use crate::keys;
use crate::kinds::{KUEUE_WORKLOAD, KindFamily};
use crate::manifest::Manifest;
use crate::specs::ObjectSpec;
use crate::specs::kueue_workload::{KueueWorkloadSpec, PodSet};
use crate::specs::quotas::StopPolicy;

/// One workload's standing with Kueue's rules, during one reconciliation.
pub struct KueueAdmission {
    /// Whether the rules apply at all: the workload has Kueue's label, or its queue is one of Kueue's.
    pub is_managed: bool,
    /// Whether the workload must have no pods, because it is suspended or has been deactivated.
    pub is_stopped: bool,
    /// The Workload object with its spec, if the workload has one.
    shown: Option<(Object, KueueWorkloadSpec)>,
    is_active: bool,
    is_out_of_time: bool,
}

impl KueueAdmission {
    /// Brings the times in `state` up to date with what the members have done.
    pub fn begin(input: &ReconcileInput, state: &mut WorkloadMemory, timer: &mut RequeueTimer) -> Self {
        let manifest = input.manifest;
        let is_labelled = manifest.metadata.labels.get(keys::KUEUE_QUEUE).is_some_and(|name| !name.is_empty());
        let is_managed = input.level >= 2
            && !matches!(manifest.kind.family, KindFamily::CronJob | KindFamily::PodGroup)
            && (is_labelled || input.has_local_queue || input.has_quota);
        let has_own_workload = is_managed && !manifest.is_part_of_another();
        let shown = has_own_workload.then(|| read_workload(input)).flatten();
        let was_active = shown.as_ref().is_none_or(|(_, spec)| spec.active != Some(false));
        let mut admission = Self { is_managed, is_stopped: false, shown, is_active: was_active, is_out_of_time: false };
        if state.finished != 0 {
            return admission;
        }

        // Kueue's users create a job suspended, and leave it to Kueue to resume it.
        if input.object.status.is_empty() {
            let has_default_queue = input.has_local_queue && manifest.named_queue().is_none();
            state.is_suspended_for_admission = has_own_workload && (is_labelled || has_default_queue);
        }
        state.is_suspended_for_admission &= manifest.spec.is_suspended();
        if input.level >= 2 && (is_managed || keys::value(&manifest.metadata, keys::GROUP_NAME).is_some()) {
            follow_members(input, state);
        }
        if let Some(limit) = keys::count(&manifest.metadata, keys::MAX_EXECUTION_SECONDS).filter(|_| has_own_workload) {
            admission.is_out_of_time = match state.admitted {
                0 => state.admitted_before >= i64::from(limit) * 1000,
                since => timer.is_due(Time(since - state.admitted_before).plus_seconds(limit)),
            };
        }
        // The time is given anew once the Workload says that it is inactive, since only a user can undo that.
        if admission.is_out_of_time && !was_active && state.admitted == 0 {
            state.admitted_before = 0;
        }
        admission.is_active &= !admission.is_out_of_time;
        admission.is_stopped =
            !admission.is_active || (manifest.spec.is_suspended() && !state.is_suspended_for_admission);
        let is_drained =
            input.admission_block.as_ref().is_some_and(|block| block.stop_policy == StopPolicy::HoldAndDrain);
        if admission.is_stopped || is_drained {
            end_admission(state, input.now);
        }
        admission
    }

    /// Returns why the workload may have no members, if its Workload is inactive.
    pub fn deactivation(&self) -> Option<HoldReason> {
        let message =
            if self.is_out_of_time { "It has passed its maximum execution time" } else { "Its Workload is inactive" };
        (!self.is_active).then(|| HoldReason::new("Deactivated", message))
    }

    /// Sets the time from which the workload's deadline counts. Under Kueue that is its admission.
    pub fn update_start_time(&self, state: &mut WorkloadMemory, now: Time) {
        if self.is_stopped || (self.is_managed && state.admitted == 0) {
            state.started = 0;
        } else if state.started == 0 {
            state.started = if self.is_managed { state.admitted } else { now.0 };
        }
    }

    /// For a workload that has children in place of members, notes whether any of those is admitted.
    pub fn follow_children(&self, state: &mut WorkloadMemory, is_any_admitted: bool, now: Time) {
        if !is_any_admitted || self.is_stopped {
            end_admission(state, now);
        } else if state.admitted == 0 {
            state.admitted = now.0;
        }
    }

    /// Creates or updates the Workload object of a workload that is to have this `status`. Its `priority` is not known
    /// while it is held.
    pub fn show(
        &self,
        input: &ReconcileInput,
        state: &WorkloadMemory,
        (status, priority): (&Value, Option<i32>),
        changes: &mut ChildChanges,
    ) -> Result<(), Invalid> {
        let is_history = self.shown.is_none() && input.controller_state.finished != 0;
        if !self.is_managed || input.manifest.is_part_of_another() || is_history {
            return Ok(());
        }
        let stored = self.shown.as_ref().map(|(object, _)| object);
        let previous = stored.and_then(|object| serde_json::from_str(&object.status).ok()).unwrap_or_default();
        let spec = KueueWorkloadSpec {
            active: Some(self.is_active),
            queue_name: input
                .manifest
                .named_queue()
                .unwrap_or(if input.has_local_queue { "default" } else { &input.object.queue })
                .into(),
            priority: priority.or(self.shown.as_ref().map(|(_, stored)| stored.priority)).unwrap_or(0),
            maximum_execution_time_seconds: keys::count(&input.manifest.metadata, keys::MAX_EXECUTION_SECONDS),
            pod_sets: pod_sets(&input.manifest.spec),
        };
        let status = self.workload_status(input, state, status, &spec, &previous);
        match &self.shown {
            Some((object, stored_spec)) if *stored_spec == spec || input.controller_state.finished != 0 => {
                if status != previous {
                    changes.set_status(object, &status);
                }
            }
            _ => {
                let labels = [("kueue.x-k8s.io/job-uid".into(), input.object.uid.to_string())].into();
                let metadata = ObjectMeta { labels, ..Default::default() };
                let spec = ObjectSpec::KueueWorkload(spec);
                let manifest = child_manifest(KUEUE_WORKLOAD.stored(), &workload_key(input), metadata, spec);
                changes.put(input, manifest, stored)?.status = Some(status.to_string());
            }
        }
        Ok(())
    }

    fn workload_status(
        &self,
        input: &ReconcileInput,
        state: &WorkloadMemory,
        owner_status: &Value,
        spec: &KueueWorkloadSpec,
        previous: &Value,
    ) -> Value {
        let queue = &input.object.queue;
        let owner_conditions = Conditions::from_status(owner_status, input.now);
        let mut conditions = Conditions::from_status(previous, input.now);
        let was_admitted = conditions.is_true("Admitted");
        if state.admitted != 0 {
            if conditions.is_true("Evicted") {
                conditions.set("Evicted", false, "QuotaReserved", "It has been admitted again");
            }
            conditions.set("QuotaReserved", true, "QuotaReserved", format!("It has quota in {queue}"));
            conditions.set("Admitted", true, "Admitted", "Its pods have nodes");
        } else {
            match owner_conditions.message_if_true(HELD) {
                _ if !self.is_active => conditions.set("QuotaReserved", false, "Inadmissible", "It is inactive"),
                Some(message) => conditions.set("QuotaReserved", false, "Inadmissible", message),
                None => conditions.set("QuotaReserved", false, "Pending", "It waits for quota or for nodes"),
            }
            if was_admitted {
                conditions.set("Admitted", false, "NoReservation", "It has no quota");
                conditions.set("Evicted", true, self.eviction_reason(input), "Its pods have been stopped");
            }
        }
        if state.finished != 0 {
            let has_failed = owner_conditions.is_true("Failed") || owner_status["phase"] == "Failed";
            let reason = if has_failed { "Failed" } else { "Succeeded" };
            conditions.set("Finished", true, reason, format!("Its {} has finished", input.manifest.kind.name));
        }
        let mut status = json!({"conditions": conditions.to_json()});
        if state.admitted != 0 {
            status["admission"] = json!({"clusterQueue": queue, "podSetAssignments": spec.pod_sets});
            if keys::count(&input.manifest.metadata, keys::MIN_PARALLELISM).is_some()
                && let Some(assignment) = status["admission"]["podSetAssignments"].get_mut(0)
            {
                assignment["count"] = input.jobs.values().filter(|job| job.state.has_live_run()).count().into();
            }
        }
        if state.admitted_before != 0 {
            status["accumulatedPastExecutionTimeSeconds"] = (state.admitted_before / 1000).into();
        }
        status
    }

    fn eviction_reason(&self, input: &ReconcileInput) -> &'static str {
        if self.is_out_of_time {
            "DeactivatedDueToMaximumExecutionTimeExceeded"
        } else if self.is_stopped {
            "Deactivated"
        } else if input.admission_block.as_ref().is_some_and(|block| block.stop_policy != StopPolicy::None) {
            "LocalQueueStopped"
        } else {
            "Preempted"
        }
    }
}

/// A workload is admitted from its first lease, until the scheduler has taken the nodes of all its members.
fn follow_members(input: &ReconcileInput, state: &mut WorkloadMemory) {
    let kept_run = |job: &Job| {
        job.runs.last().filter(|_| job.state.has_live_run() || job.state.is_finished()).map(|run| run.leased)
    };
    let was_preempted =
        |job: &Job| job.runs.last().is_some_and(|run| matches!(run.ended, Some((_, RunEnd::Preempted))));
    match input.jobs.values().filter_map(kept_run).min() {
        Some(leased) if state.admitted == 0 => state.admitted = leased.0,
        None if input.jobs.values().any(was_preempted) => end_admission(state, input.now),
        _ => {}
    }
}

fn end_admission(state: &mut WorkloadMemory, now: Time) {
    if state.admitted != 0 {
        state.admitted_before += (now.0 - state.admitted).max(1);
        state.admitted = 0;
    }
}

/// As in Kueue, the name is the owner's kind and name, and a hash that tells it from an earlier owner of that name.
fn workload_key(input: &ReconcileInput) -> ObjectRef {
    let Object { key, uid, .. } = input.object;
    let prefix = format!("{}-{}", input.manifest.kind.name.to_lowercase(), key.name);
    let prefix = prefix[..prefix.floor_char_boundary(247)].trim_end_matches(['.', '-']);
    let hash = blake3::hash(uid.to_string().as_bytes()).to_hex();
    KUEUE_WORKLOAD.key(&key.namespace, &format!("{prefix}-{}", &hash[..5]))
}

fn read_workload(input: &ReconcileInput) -> Option<(Object, KueueWorkloadSpec)> {
    let object = input.objects.get(&workload_key(input))?;
    match Manifest::of_object(&object).ok()?.spec {
        ObjectSpec::KueueWorkload(spec) => Some((object, spec)),
        _ => None,
    }
}

fn pod_sets(spec: &ObjectSpec) -> Vec<PodSet> {
    let set = |name: &str, count| PodSet { name: name.into(), count };
    match spec {
        ObjectSpec::Job(job) => vec![set("main", job.pods_at_once(0))],
        ObjectSpec::Deployment(deployment) => vec![set("main", deployment.replicas())],
        ObjectSpec::Training(job) => job.roles().map(|role| set(&role.name, role.replicas)).collect(),
        ObjectSpec::JobSet(job_set) => {
            let jobs = job_set.replicated_jobs.iter();
            jobs.map(|job| set(&job.name, job.replicas() * job.template.spec.pods_at_once(0))).collect()
        }
        ObjectSpec::TrainJob(job) => vec![set("node", job.trainer.as_ref().and_then(|it| it.num_nodes).unwrap_or(1))],
        _ => vec![set("main", 1)],
    }
}
