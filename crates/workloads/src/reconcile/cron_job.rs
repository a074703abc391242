//! Reconciles a CronJob, which creates a Job whenever its schedule says so, and deletes the older ones that have
//! finished. If several times have passed without a Job, only the latest gets one.

use muster_model::{Invalid, Time};
use serde_json::{Value, json};

use super::children::{Child, child_manifest, name_taken};
use super::input::ReconcileInput;
use super::plan::ReconcilePlan;
use super::timer::{stored_time, time_to_json};
use crate::keys;
use crate::kinds::JOB;
use crate::specs::ObjectSpec;
use crate::specs::cron_job::{ConcurrencyPolicy, CronJobSpec, job_name};
use crate::specs::job::JobTemplate;

const SCHEDULED_TIME: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
const DEFAULT_SUCCESSES_KEPT: u32 = 3;
const DEFAULT_FAILURES_KEPT: u32 = 1;

/// Updates `plan`, and returns the CronJob's new status. Its state's `started` is the last time that got a Job.
pub fn reconcile(spec: &CronJobSpec, input: &ReconcileInput, plan: &mut ReconcilePlan) -> Result<Value, Invalid> {
    let key = &input.object.key;
    let found = input.objects.list_with_status(&JOB.key(&key.namespace, &format!("{}-", key.name)));
    let mut jobs: Vec<_> = found.into_iter().filter_map(|job| Child::of(input.object, job)).collect();
    jobs.sort_by_key(|job| job.object.created);
    let (finished, active): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.is_finished());
    // A time counts as done only when its Job is seen, so a lost write cannot lose a run.
    let latest_time = jobs.iter().filter_map(scheduled_time).filter(|time| *time <= input.now).max();
    plan.state.started = plan.state.started.max(latest_time.map_or(0, |time| time.0));

    let (succeeded, failed): (Vec<_>, Vec<_>) = finished.into_iter().partition(|job| job.has_succeeded());
    let successes = succeeded.iter().map(|job| &job.status["completionTime"]);
    let last_success = successes.chain([&plan.previous_status["lastSuccessfulTime"]]).filter_map(Value::as_str).max();
    let reference = |job: &&Child| {
        let object = &job.object;
        json!({"apiVersion": "batch/v1", "kind": "Job", "namespace": key.namespace, "name": object.key.name, "uid": object.uid.to_string()})
    };
    let status = json!({
        "active": active.iter().map(reference).collect::<Value>(),
        "lastScheduleTime": time_to_json(stored_time(plan.state.started)),
        "lastSuccessfulTime": last_success,
    });
    // A Job is the only trace of its time until the state has that, so none is deleted before then.
    if plan.state.started == input.controller_state.started {
        for (history, limit) in [
            (succeeded, spec.successful_jobs_history_limit.unwrap_or(DEFAULT_SUCCESSES_KEPT)),
            (failed, spec.failed_jobs_history_limit.unwrap_or(DEFAULT_FAILURES_KEPT)),
        ] {
            for job in history.iter().rev().skip(limit as usize) {
                plan.children.delete(job, "Its CronJob keeps fewer finished Jobs");
            }
        }
    }
    if !spec.suspend {
        start_if_due(spec, &active, input, plan)?;
    }
    Ok(status)
}

fn start_if_due(
    spec: &CronJobSpec,
    active: &[&Child],
    input: &ReconcileInput,
    plan: &mut ReconcilePlan,
) -> Result<(), Invalid> {
    let schedule = spec.schedule()?;
    let last = stored_time(plan.state.started).unwrap_or(input.object.created);
    if let Some(next) = schedule.next_after(last, input.now) {
        plan.timer.wake_at(next);
    }
    let is_in_time =
        |due: &Time| spec.starting_deadline_seconds.is_none_or(|seconds| input.now <= due.plus_seconds(seconds));
    let Some(due) = schedule.latest_between(last, input.now).filter(is_in_time) else { return Ok(()) };
    let is_forbidden = spec.concurrency_policy == ConcurrencyPolicy::Forbid && !active.is_empty();
    if is_forbidden || !plan.members.may_start() {
        return Ok(());
    }
    if spec.concurrency_policy == ConcurrencyPolicy::Replace && !active.is_empty() {
        active.iter().for_each(|job| plan.children.delete(job, "Its CronJob has replaced it"));
        return Ok(());
    }
    let key = JOB.key(&input.object.key.namespace, &job_name(&input.object.key.name, due));
    if input.objects.get_with_status(&key).is_some() {
        plan.members.hold = Some(name_taken(&key));
        return Ok(());
    }
    let JobTemplate { metadata, spec } = spec.job_template.clone();
    let mut job = child_manifest(JOB.stored(), &key, metadata.0, ObjectSpec::Job(spec.with_defaults().into()));
    job.metadata.labels.extend(keys::queue_labels(&input.manifest.metadata));
    job.metadata.annotations.insert(SCHEDULED_TIME.into(), due.to_exact_text());
    plan.children.put(input, job, None).map(drop)
}

fn scheduled_time(job: &Child) -> Option<Time> {
    let text = job.document["metadata"]["annotations"][SCHEDULED_TIME].as_str()?;
    Some(Time(text.parse::<jiff::Timestamp>().ok()?.as_millisecond()))
}
