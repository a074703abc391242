//! Reconciles a TrainJob. It creates the one workload that it and its runtime stand for, and reports how that does. A
//! later change to the runtime counts only when the TrainJob is resumed.

use muster_model::{Invalid, excerpt};
use serde_json::{Value, json};

use super::children::{self, Child, name_taken};
use super::hold::HoldReason;
use super::input::ReconcileInput;
use super::plan::ReconcilePlan;
use crate::keys;
use crate::kinds::{JOB_SET, MPI_JOB, ObjectKind};
use crate::lookup::ObjectLookup;
use crate::manifest::{Manifest, Warnings};
use crate::specs::ObjectSpec;
use crate::specs::trainer::{self, RuntimeSpec, TrainJobSpec};

/// Updates `plan`, and returns the TrainJob's new status.
pub fn reconcile(spec: &TrainJobSpec, input: &ReconcileInput, plan: &mut ReconcilePlan) -> Result<Value, Invalid> {
    let key = &input.object.key;
    let find = |kind: &ObjectKind| {
        Child::of(input.object, input.objects.get_with_status(&kind.key(&key.namespace, &key.name))?)
    };
    let child = find(&JOB_SET).or_else(|| find(&MPI_JOB));
    let jobs_status = child.as_ref().map_or_else(|| plan.previous_status["jobsStatus"].clone(), jobs_status);
    let status = json!({"jobsStatus": jobs_status});
    if plan.is_finished() {
        if let Some(child) = child.filter(|child| !child.is_finished()) {
            plan.children.delete(&child, "Its TrainJob has passed its activeDeadlineSeconds");
        }
        return Ok(status);
    }

    plan.admission.follow_children(&mut plan.state, child.as_ref().is_some_and(Child::is_admitted), input.now);
    plan.admission.update_start_time(&mut plan.state, input.now);
    let failure = child.as_ref().and_then(|child| child.condition("Failed"));
    if child.as_ref().is_some_and(Child::has_succeeded) {
        plan.conditions.set("Complete", true, "AllJobsCompleted", "It has completed");
    } else if let Some(failure) = failure {
        let text = |field: &str| failure[field].as_str().unwrap_or_default();
        plan.conditions.set("Failed", true, text("reason"), text("message"));
    } else if plan.timer.has_elapsed(plan.state.started, spec.active_deadline_seconds.filter(|&seconds| seconds > 0)) {
        plan.conditions.set(
            "Failed",
            true,
            "DeadlineExceeded",
            "It was active for longer than its activeDeadlineSeconds",
        );
    } else {
        run_or_suspend(spec, child.as_ref(), input, plan)?;
        return Ok(status);
    }
    plan.state.finished = input.now.0;
    Ok(status)
}

fn run_or_suspend(
    spec: &TrainJobSpec,
    child: Option<&Child>,
    input: &ReconcileInput,
    plan: &mut ReconcilePlan,
) -> Result<(), Invalid> {
    if plan.admission.is_stopped {
        plan.conditions.set("Suspended", true, "Suspended", "It is suspended");
        let running = child.filter(|child| !child.is_suspended());
        return running.map_or(Ok(()), |child| plan.children.set_suspended(input, child, true));
    }
    if plan.conditions.is_true("Suspended") {
        plan.conditions.set("Suspended", false, "Resumed", "It has been resumed");
    }
    if let Some(child) = child.filter(|child| !child.is_suspended()) {
        plan.members.hold = child.hold();
    } else if plan.members.may_start() {
        plan.members.hold = write_child(spec, child, input, plan).err();
    }
    Ok(())
}

/// Creates the workload, or resumes the `suspended` one with what the TrainJob and its runtime say now.
fn write_child(
    spec: &TrainJobSpec,
    suspended: Option<&Child>,
    input: &ReconcileInput,
    plan: &mut ReconcilePlan,
) -> Result<(), HoldReason> {
    let runtime = read_runtime(input.manifest, spec, input.objects)?;
    let wanted = child_manifest(input.manifest, spec, &runtime)?;
    wanted.check(None, &mut Warnings::default())?;
    let key = wanted.kind.key(&input.object.key.namespace, &input.object.key.name);
    match suspended {
        Some(child) if child.object.key != key => plan.children.delete(child, "Its TrainJob's runtime has changed"),
        None if input.objects.get_with_status(&key).is_some() => return Err(name_taken(&key)),
        _ => drop(plan.children.put(input, wanted, suspended.map(|child| &child.object))?),
    }
    Ok(())
}

pub fn read_runtime(
    job: &Manifest,
    spec: &TrainJobSpec,
    objects: &dyn ObjectLookup,
) -> Result<Box<RuntimeSpec>, HoldReason> {
    let key = spec.runtime_key(job.metadata.namespace());
    match objects.get(&key).as_ref().map(Manifest::of_object).transpose()?.map(|runtime| runtime.spec) {
        Some(ObjectSpec::Runtime(runtime)) => Ok(runtime),
        _ => Err(HoldReason::new("RuntimeNotFound", format!("There is no {}/{}", key.resource, excerpt(&key.name)))),
    }
}

/// Returns the manifest of the JobSet or the MPIJob that runs the TrainJob.
pub fn child_manifest(job: &Manifest, spec: &TrainJobSpec, runtime: &RuntimeSpec) -> Result<Manifest, Invalid> {
    let (kind, document) = trainer::expand(job.metadata.name(), spec, runtime)?;
    let Manifest { mut metadata, mut spec, .. } = Manifest::read(kind, &document, &mut Warnings::default())?;
    metadata.labels.extend(keys::queue_labels(&job.metadata));
    metadata.annotations.extend(keys::inherited_annotations(&job.metadata));
    if let ObjectSpec::JobSet(job_set) = &mut spec {
        // The TrainJob decides when it runs. If the JobSet went by itself, the TrainJob could miss its outcome.
        job_set.suspend = None;
        job_set.ttl_seconds_after_finished = None;
    }
    Ok(children::child_manifest(kind, &kind.key(job.metadata.namespace(), job.metadata.name()), metadata, spec))
}

/// Returns the counts of Jobs in each step. An MPIJob's roles count as the Jobs that Trainer would have made of them.
fn jobs_status(child: &Child) -> Value {
    let Some(roles) = child.status["replicaStatuses"].as_object() else {
        return child.status["replicatedJobsStatus"].clone();
    };
    let describe = |(role, counts): (&String, &Value)| {
        let any = |field: &str| u32::from(counts[field].as_u64() > Some(0));
        json!({
            "name": if role == "Worker" { "node" } else { "launcher" },
            "ready": any("active"), "active": any("active"), "succeeded": any("succeeded"), "failed": any("failed"),
            "suspended": u32::from(child.is_suspended()),
        })
    };
    roles.iter().map(describe).collect()
}
