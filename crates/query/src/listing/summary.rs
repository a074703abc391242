//! Makes a job's row in a list. A new field of `JobSummary` is filled in here, and nowhere else in this crate.

use muster_ingester::{Error, ListedJob};
use muster_model::job::{JobState, Run};
use muster_model::{ArrayId, array};
use muster_proto::api;
use muster_proto::v1::{JobSummary, Membership};
use muster_workloads::kinds::JOB;

use super::command_line::shorten;
use super::reader::{JobReader, current_place};

/// `annotation` names the one annotation whose value the row shows.
///
/// Whoever may watch the job's queue gets this row, so it must hold no private value, such as an environment
/// variable's. A task's line is no more private than its command.
pub fn summarize(reader: &mut JobReader, listed: &ListedJob, annotation: &str) -> Result<JobSummary, Error> {
    // The job has what changes, its submission has what the user sent, and its shape has its requests and constraints.
    let job = &listed.job;
    let submission = reader.snapshot.submission(listed.id)?;
    let shape = reader.shape(listed)?;
    let place = current_place(listed);
    let array = submission.submit.array.as_ref();
    let task = listed.id.index();
    let run = job.runs_since_rerun().last().filter(|_| job.state != JobState::Queued);
    let membership = submission.spec(listed.id).membership.as_ref();
    // The members of a Job are all alike unless its completions are indexed.
    let has_index = |member: &&Membership| member.indexed || member.kind != JOB.name;
    let usage = run.and_then(|run| run.usage);
    Ok(JobSummary {
        job_id: listed.id.text(),
        queue: listed.queue.to_string(),
        job_set: listed.job_set.to_string(),
        state: api::JobState::from(job.state).into(),
        priority: job.priority,
        priority_class: shape.priority_class.clone(),
        submitted: Some(submission.time.into()),
        changed: Some(job.changed.into()),
        executor: place.map(|place| place.executor.to_string()).unwrap_or_default(),
        node: place.map(|place| place.node.to_string()).unwrap_or_default(),
        runs: job.attempts().into(),
        owner: submission.owner.clone(),
        requests: shape.requests.clone(),
        annotation: submission.spec(listed.id).annotations.get(annotation).cloned().unwrap_or_default(),
        array_id: array.map(|_| ArrayId::of(listed.id).to_string()).unwrap_or_default(),
        index: array.map(|array| array::index_of(array, task)),
        entry: array.and_then(|array| array::entry_of(array, task)).map(shorten).unwrap_or_default(),
        command: reader.command(listed, &submission),
        held: reader.snapshot.is_on_hold(listed)?,
        reason: shorten(job.end_reason().trim()),
        started: run.and_then(|run| run.started).map(Into::into),
        exit_code: run.and_then(Run::exit_code),
        run_seconds: run.and_then(|run| Some((run.ended?.0.0 - run.started?.0) as f64 / 1e3)),
        peak_memory_bytes: usage.map(|usage| usage.peak_memory_bytes),
        cpu_seconds: usage.map(|usage| usage.cpu_milliseconds as f64 / 1e3),
        role: membership.map(|member| member.role.clone()).unwrap_or_default(),
        member_index: membership.filter(has_index).map(|_| submission.job(listed.id).index),
    })
}
