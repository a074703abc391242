//! Explains why a queued job has not started.
//!
//! The scheduler does not see a job that is *blocked*: one that waits for a time to come, for other jobs, or for its
//! turn in an array. Nor does it see one that is on hold. Such jobs are explained here.
//! For any other job, the scheduler itself gives the reasons.

use std::sync::Arc;

use muster_ingester::{Error, ListedJob, Snapshot};
use muster_model::job::RunEnd;
use muster_model::{ArrayId, JobId, RecordId, array, dependency};
use muster_proto::v1::dependency::{Condition, Target};
use muster_proto::v1::reason::Code;
use muster_proto::v1::{Dependency, Reason, Shape};
use muster_scheduler::{View, WaitingJob, explain_waiting, reason};

use super::reasons::{earliest_deadline, timed_reason};

/// `shape` has the job's requests and constraints.
pub(super) fn why_waiting(snapshot: &Snapshot, listed: &ListedJob, shape: &Arc<Shape>) -> Result<Vec<Reason>, Error> {
    let job = &listed.job;
    let now = snapshot.progress.time;
    if snapshot.progress.recovery.is_some() {
        let text = "The journal was restored, and nothing starts until an operator has run `muster recovery resume`.";
        return Ok(vec![timed_reason(now, Code::Recovery, "", text.into())]);
    }
    if snapshot.is_on_hold(listed)? {
        let array = ArrayId::of(listed.id);
        let text = match job.is_held {
            true => format!("It is on hold, until `muster release {}`.", listed.id),
            false => format!("Its array is on hold, until `muster release {array}`."),
        };
        return Ok([vec![reason(Code::Held, "", 0, text)], unmet_dependencies(snapshot, listed)?].concat());
    }
    if job.blockers == 0 {
        let waiting = WaitingJob {
            entry: listed.queue_entry(),
            queue: &listed.queue,
            shape_id: job.shape,
            shape: shape.clone(),
            gang: job.gang,
        };
        return explain_waiting(&mut View::load(snapshot)?, snapshot, now, &waiting);
    }
    let array_start = snapshot.array(listed.id.record())?.and_then(|array| array.not_before);
    if let Some(time) = job.not_before.or(array_start) {
        let text = format!("It was submitted to start no earlier than {time}.");
        return Ok(
            [vec![timed_reason(time, Code::NotBefore, "", text)], why_behind_other_jobs(snapshot, listed)?].concat()
        );
    }
    if let Some(time) = job.resumes_at() {
        let was_evicted = job.runs.last().and_then(|run| run.ended).is_some_and(|(_, end)| end == RunEnd::Preempted);
        let cause = if was_evicted { "Its pods were not ready in time" } else { "Its last run ended badly" };
        return Ok(vec![timed_reason(time, Code::Backoff, "", format!("{cause}, so it waits until {time}."))]);
    }
    why_behind_other_jobs(snapshot, listed)
}

/// Says when the job will be given up if it goes on waiting.
pub(super) fn waiting_deadline(snapshot: &Snapshot, listed: &ListedJob) -> Result<Option<Reason>, Error> {
    let gang = listed.job.gang.map(|gang| snapshot.gang(gang)).transpose()?;
    Ok(earliest_deadline([
        (listed.job.expires, "it is cancelled if it is still queued"),
        (gang.and_then(|gang| gang.deadline()), "its gang fails if it has not started"),
    ]))
}

/// Names the dependencies that are not met yet, and the tasks of the job's array that go first.
fn why_behind_other_jobs(snapshot: &Snapshot, listed: &ListedJob) -> Result<Vec<Reason>, Error> {
    let id = listed.id;
    let mut reasons = unmet_dependencies(snapshot, listed)?;
    let Some(array) = snapshot.array(id.record())? else { return Ok(reasons) };
    if let Some((_, cause)) = &array.failed_dependency {
        reasons.push(reason(Code::Dependency, "", 0, format!("Its array is about to be cancelled: {cause}")));
    } else if array.blockers == 0 {
        let ahead = array.queued + id.index().saturating_sub(array.next);
        let mut text = format!("Up to {ahead} tasks of its array start before it.");
        if array.max_running > 0 {
            text += &format!(" At most {} run at once.", array.max_running);
        }
        reasons.push(reason(Code::PlaceInArray, "", ahead.into(), text));
    }
    Ok(reasons)
}

fn unmet_dependencies(snapshot: &Snapshot, ListedJob { id, queue, .. }: &ListedJob) -> Result<Vec<Reason>, Error> {
    let submission = snapshot.submission(*id)?;
    let dependencies = dependency::for_job(&submission.submit, id.index()).iter();
    dependencies.filter_map(|dependency| unmet_dependency(snapshot, queue, dependency).transpose()).collect()
}

/// Returns `None` if the job, array or job set that the dependency names has ended.
fn unmet_dependency(snapshot: &Snapshot, queue: &str, dependency: &Dependency) -> Result<Option<Reason>, Error> {
    let verb = match dependency.condition() {
        Condition::Succeeded => "succeed",
        Condition::Failed => "fail",
        Condition::Ended => "end",
    };
    let awaited_job = match &dependency.target {
        Some(Target::JobId(id)) => Some(JobId::from(*id)),
        Some(Target::ClientId(client_id)) => match snapshot.job_with_client_id(queue, client_id)? {
            Some(first) if snapshot.submission(first)?.submit.array.is_some() => {
                return unfinished_array(snapshot, first.record(), verb);
            }
            job => job,
        },
        Some(Target::Array(tasks)) => {
            let record = RecordId::containing(tasks.submission.unwrap_or_default().into());
            if snapshot.job(record.job(0))?.is_none() {
                return Ok(None);
            }
            let Some(index) = tasks.index else { return unfinished_array(snapshot, record, verb) };
            let submission = snapshot.submission(record.job(0))?;
            let task = submission.submit.array.as_ref().and_then(|array| array::task_with_index(array, index));
            task.map(|task| record.job(task))
        }
        Some(Target::JobSet(name)) => {
            let left = snapshot.job_set(queue, name)?.map_or(0, |set| set.jobs.unfinished());
            let text = format!("It waits for job set {name}, of which {left} jobs are left, to {verb}.");
            return Ok((left > 0).then(|| reason(Code::Dependency, name, left, text)));
        }
        None => None,
    };
    let Some(id) = awaited_job else { return Ok(None) };
    let unfinished = snapshot.job(id)?.filter(|awaited| !awaited.job.state.is_finished());
    Ok(unfinished.map(|awaited| {
        let text = format!("It waits for job {id}, which is {}, to {verb}.", awaited.job.state.name());
        reason(Code::Dependency, &id.text(), 1, text)
    }))
}

fn unfinished_array(snapshot: &Snapshot, record: RecordId, verb: &str) -> Result<Option<Reason>, Error> {
    let id = ArrayId(record).to_string();
    let left = snapshot.array_counts(record)?.unfinished();
    let text = format!("It waits for array {id}, of which {left} tasks are left, to {verb}.");
    Ok((left > 0).then(|| reason(Code::Dependency, &id, left, text)))
}
