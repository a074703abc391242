//! The result of reconciling a workload: first while it is being decided, and then as a journal record.

use muster_model::{Invalid, Time};
use muster_proto::v1::object_change::Precondition;
use muster_proto::v1::record::Body;
use muster_proto::v1::{ObjectChange, Submit, WorkloadMemory};
use serde_json::{Value, json};

use super::admission::KueueAdmission;
use super::children::ChildChanges;
use super::hold::HELD;
use super::input::ReconcileInput;
use super::members::{MemberChanges, Members};
use super::start_terms;
use super::timer::{RequeueTimer, stored_time, time_to_json};
use crate::conditions::Conditions;
use crate::kinds::KindFamily;
use crate::specs::quotas::StopPolicy;
use crate::typed_json::drop_nulls;

/// The type of the condition that is false while members run without something that was applied after they started.
const UP_TO_DATE: &str = "UpToDate";

/// What one reconciliation of a workload has decided.
#[derive(Debug)]
pub struct Reconciliation {
    /// The record to append to the journal, or `None` if nothing is to change. It names the version of the object that
    /// it was decided on, so the fold refuses it if the object has changed since.
    pub record: Option<Body>,
    /// The changes to the objects that the workload owns. Each is a record of its own.
    pub child_changes: Vec<ObjectChange>,
    /// When to reconcile the workload again if nothing happens to it before.
    pub requeue_at: Time,
    /// Whether the workload waits for something outside itself: a queue, a PodGroup or another configuration.
    pub is_held: bool,
}

/// A working copy of all that a reconciliation may change. The rules of the workload's kind edit it, and
/// [`Self::into_reconciliation`] turns the difference into a record.
pub struct ReconcilePlan<'a> {
    /// The workload's pods, with those to start and to stop.
    pub members: Members<'a>,
    /// The counters and times that the controller stores for its next run. Its `slots` are empty, because `members`
    /// holds them in the meantime.
    pub state: WorkloadMemory,
    pub children: ChildChanges,
    pub admission: KueueAdmission,
    pub conditions: Conditions,
    pub timer: RequeueTimer,
    /// The status that the workload has in the state, or an empty map.
    pub previous_status: Value,
    /// Whether the workload is to be deleted, because its `ttlSecondsAfterFinished` has passed.
    has_expired: bool,
}

impl<'a> ReconcilePlan<'a> {
    pub fn new(input: &ReconcileInput<'a>) -> Self {
        let previous_status =
            serde_json::from_str(&input.object.status).ok().filter(Value::is_object).unwrap_or(json!({}));
        let mut state = input.controller_state.clone();
        let mut timer = RequeueTimer::new(input.now);
        let admission = KueueAdmission::begin(input, &mut state, &mut timer);
        let start_terms = start_terms::work_out(input, &state, &admission);
        let mut plan = Self {
            members: Members::new(std::mem::take(&mut state.slots), input.jobs, start_terms),
            state,
            children: ChildChanges::default(),
            admission,
            conditions: Conditions::from_status(&previous_status, input.now),
            timer,
            previous_status,
            has_expired: false,
        };
        if let Some(block) = &input.admission_block {
            plan.members.apply_stop_policy(block.stop_policy, &block.message);
        }
        if let Some(hold) = plan.admission.deactivation() {
            plan.members.apply_stop_policy(StopPolicy::HoldAndDrain, &hold.message);
        }
        plan.replace_outdated_members(input);
        plan
    }

    /// Members take their priority, Services and claims when they are submitted. If those have changed since, the
    /// members that can be replaced at no cost are.
    fn replace_outdated_members(&mut self, input: &ReconcileInput) {
        let terms = self.members.start_terms.as_ref();
        let is_outdated = terms.is_ok_and(|terms| terms.borrowed.digest() != self.state.borrowed_terms);
        if is_outdated {
            // A Job's pod that has a node may have begun its work, but a Deployment's may always be started again.
            let is_repeatable = input.manifest.kind.family == KindFamily::Deployment;
            self.members.stop_where("Its workload's priority, Services or claims have changed", |job| {
                job.live_run().is_none_or(|run| is_repeatable && run.started.is_none())
            });
        }
        if is_outdated && self.members.has_placed_member() {
            let message = "A priority, a Service or a claim was applied after its pods had started, and they lack it";
            self.conditions.set(UP_TO_DATE, false, "ChangedAfterStart", message);
        } else {
            self.conditions.remove(UP_TO_DATE);
        }
    }

    /// Returns whether the workload has succeeded or failed for good.
    pub fn is_finished(&self) -> bool {
        self.state.finished != 0
    }

    /// Deletes the workload if it has been finished for `ttl_seconds`. Call this only for a workload that an earlier
    /// reconciliation finished, so that watchers see it finish before it goes.
    pub fn delete_after_ttl(&mut self, ttl_seconds: Option<u32>) {
        self.has_expired = self.timer.has_elapsed(self.state.finished, ttl_seconds);
    }

    /// Returns the record that stores the plan and `status`. The plan's conditions are added to the status, unless that
    /// brings its own.
    pub fn into_reconciliation(self, mut status: Value, input: &ReconcileInput) -> Result<Reconciliation, Invalid> {
        let Self { members, mut state, mut children, admission, mut conditions, timer, previous_status, has_expired } =
            self;
        let borrowed = members.start_terms.as_ref().ok().map(|terms| &terms.borrowed);
        let priority = borrowed.map(|borrowed| borrowed.priority.map_or(0, |priority| priority.value));
        let digest = borrowed.map(|borrowed| borrowed.digest()).unwrap_or_default();
        let MemberChanges { slots, stopped, stop_reason, submit, hold } = members.into_changes();
        state.slots = slots;
        if submit.is_some() {
            state.borrowed_terms = digest;
        }
        let is_held = hold.is_some();
        match hold {
            Some(hold) => conditions.set(HELD, true, &hold.reason, hold.message),
            None => conditions.remove(HELD),
        }
        if status.get("conditions").is_none() {
            status["conditions"] = conditions.to_json();
        }
        if admission.is_managed {
            status["admissionTime"] = time_to_json(stored_time(state.admitted));
        }
        drop_empty_fields(&mut status);
        admission.show(input, &state, (&status, priority), &mut children)?;
        let unchanged =
            Reconciliation { record: None, child_changes: children.0, requeue_at: timer.requeue_at(), is_held };
        if status == previous_status && state == *input.controller_state && !has_expired {
            return Ok(unchanged);
        }
        let change = ObjectChange {
            key: Some(input.object.key.clone().into()),
            precondition: Some(Precondition::Version(input.object.version)),
            status: Some(status.to_string()),
            memory: Some(state),
            delete: has_expired,
            stops: stopped.into_iter().map(Into::into).collect(),
            reason: if has_expired { "Its workload's ttlSecondsAfterFinished has passed".into() } else { stop_reason },
            ..Default::default()
        };
        let record = match submit {
            Some(submit) => Body::Submit(Submit { object: Some(change), ..submit }),
            None => Body::ChangeObject(change),
        };
        Ok(Reconciliation { record: Some(record), ..unchanged })
    }
}

/// Removes nulls at any depth and empty lists at the top, as Kubernetes leaves them out of a status.
fn drop_empty_fields(status: &mut Value) {
    drop_nulls(status);
    if let Some(fields) = status.as_object_mut() {
        fields.retain(|_, field| *field != json!([]));
    }
}
