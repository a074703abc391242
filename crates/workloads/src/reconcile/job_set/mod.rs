//! Reconciles a JobSet. It has no members of its own: it creates Jobs, which run as any other does, and reads its own
//! outcome from theirs.
//!
//! A restart only raises a count in the status. The Jobs whose labels have an earlier count are then deleted, and made
//! anew. `jobs` finds the Jobs, `launch` creates them, and `restarts` has the failure policy.

mod jobs;
mod launch;
mod restarts;

use muster_model::Invalid;
use serde_json::{Value, json};

use self::jobs::FoundJobs;
use self::restarts::{FailureVerdict, JobSetRestarts};
use super::children::Child;
use super::input::ReconcileInput;
use super::plan::ReconcilePlan;
use crate::conditions::Conditions;
use crate::specs::job_set::{JobSetChildren, JobSetSpec, SuccessOperator};
use crate::specs::quotas::StopPolicy;

const RESTARTING: &str = "RestartingJobSet";

/// Updates `plan`, and returns the JobSet's new status.
pub fn reconcile(spec: &JobSetSpec, input: &ReconcileInput, plan: &mut ReconcilePlan) -> Result<Value, Invalid> {
    let job_set = JobSetChildren { spec, metadata: &input.manifest.metadata, uid: input.object.uid.to_string() };
    let mut restarts = JobSetRestarts::from_status(&plan.previous_status);
    let found = FoundJobs::load(&job_set, &restarts, input);
    for child in &found.outdated {
        plan.children.delete(child, "Its JobSet has been restarted");
    }
    if plan.is_finished() {
        for child in found.children().filter(|child| !child.is_finished()) {
            plan.children.delete(child, "Its JobSet has finished");
        }
        plan.delete_after_ttl(spec.ttl_seconds_after_finished);
    } else {
        plan.admission.follow_children(&mut plan.state, found.children().any(Child::is_admitted), input.now);
        if !settle_outcome(spec, &found, &mut restarts, input, plan) {
            run_or_suspend(&job_set, &found, &restarts, input, plan)?;
        }
    }
    let statuses: Value = spec.replicated_jobs.iter().map(|job| found.status(job, &restarts)).collect();
    Ok(json!({
        "restarts": restarts.whole.all,
        "restartsCountTowardsMax": restarts.whole.counted,
        "terminalState": (["Completed", "Failed"].into_iter().find(|state| plan.conditions.is_true(state))),
        "replicatedJobsStatus": statuses,
    }))
}

/// Fails, restarts or completes the JobSet if its Jobs call for that. Returns whether it did.
fn settle_outcome(
    spec: &JobSetSpec,
    found: &FoundJobs,
    restarts: &mut JobSetRestarts,
    input: &ReconcileInput,
    plan: &mut ReconcilePlan,
) -> bool {
    let mut failed: Vec<_> = found
        .current
        .iter()
        .filter(|(_, it)| it.condition("Failed").is_some())
        .map(|(job, child)| (*job, child))
        .collect();
    failed.sort_by_key(|(_, child)| child.object.version);
    let (condition_type, reason, message) = if failed.is_empty() {
        if !has_succeeded(spec, found) {
            return false;
        }
        ("Completed", "AllJobsCompleted", "The Jobs that had to complete have".to_owned())
    } else {
        let whole_restarts = restarts.whole.all;
        let (verdict, child) = restarts.judge(spec, &failed);
        let cause = child.condition("Failed").and_then(|condition| condition["message"].as_str()).unwrap_or_default();
        let message = format!("The Job {} has failed: {cause}", child.object.key.name);
        match verdict {
            FailureVerdict::Fail(reason) => ("Failed", reason, message),
            FailureVerdict::Restart(reason) => {
                if restarts.whole.all > whole_restarts {
                    plan.conditions.set(RESTARTING, true, &reason, message);
                    forget_cluster(spec, plan);
                }
                return true;
            }
        }
    };
    plan.conditions.set_false_in_place(RESTARTING);
    plan.conditions.set(condition_type, true, reason, message);
    plan.state.finished = input.now.0;
    true
}

fn has_succeeded(spec: &JobSetSpec, found: &FoundJobs) -> bool {
    let targets = || spec.replicated_jobs.iter().filter(|job| spec.counts_for_success(&job.name));
    let succeeded: u32 = targets().map(|job| found.counts(job).succeeded).sum();
    let is_one_enough = spec.success_policy.as_ref().is_some_and(|policy| policy.operator == SuccessOperator::Any);
    succeeded > 0 && (is_one_enough || succeeded >= targets().map(|job| job.replicas()).sum())
}

fn run_or_suspend(
    job_set: &JobSetChildren,
    found: &FoundJobs,
    restarts: &JobSetRestarts,
    input: &ReconcileInput,
    plan: &mut ReconcilePlan,
) -> Result<(), Invalid> {
    let spec = job_set.spec;
    let is_drained = input.admission_block.as_ref().is_some_and(|block| block.stop_policy == StopPolicy::HoldAndDrain);
    if plan.admission.is_stopped || is_drained {
        for child in found.children().filter(|child| !child.is_suspended() && !child.is_finished()) {
            plan.children.set_suspended(input, child, true)?;
        }
        plan.conditions.set("Suspended", true, "SuspendedJobs", "It is suspended");
        forget_cluster(spec, plan);
        return Ok(());
    }
    let have_all_started = spec.replicated_jobs.iter().all(|job| found.have_started(job));
    report_progress(spec, have_all_started, &mut plan.conditions);
    let mut clusters = found
        .children()
        .filter(|child| !child.is_suspended())
        .filter_map(|child| child.status["clusters"][0]["name"].as_str());
    if let Some(cluster) = clusters.next().filter(|_| plan.state.clusters.is_empty()) {
        plan.state.clusters.insert(cluster.into(), Default::default());
    }
    if found.outdated.is_empty() && found.obstacle.is_none() {
        launch::launch_due_jobs(job_set, found, restarts, input, plan)?;
    }
    let hold = plan.members.hold.take().or(found.obstacle.clone());
    plan.members.hold = hold.or_else(|| found.children().find_map(Child::hold));
    Ok(())
}

fn report_progress(spec: &JobSetSpec, have_all_started: bool, conditions: &mut Conditions) {
    if conditions.is_true("Suspended") {
        conditions.set("Suspended", false, "ResumeJobs", "It has been resumed");
    }
    if have_all_started && conditions.is_true(RESTARTING) {
        conditions.set(RESTARTING, false, "JobsReady", "All of its Jobs are ready");
    }
    if spec.starts_in_order() && have_all_started {
        conditions.set_false_in_place("StartupPolicyInProgress");
        conditions.set("StartupPolicyCompleted", true, "InOrderStartupPolicyCompleted", "All of its Jobs have started");
    } else if spec.starts_in_order() {
        conditions.set_false_in_place("StartupPolicyCompleted");
        conditions.set("StartupPolicyInProgress", true, "InOrderStartupPolicyInProgress", "Its Jobs start in order");
    }
}

/// A JobSet whose pods have all been stopped may go on in any cluster, unless it has volumes in one.
fn forget_cluster(spec: &JobSetSpec, plan: &mut ReconcilePlan) {
    if spec.claim_templates().next().is_none() {
        plan.state.clusters.clear();
    }
}
