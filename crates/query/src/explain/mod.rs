//! Says why a job is as it is, for `muster explain`.
//!
//! An explanation is a list of reasons, each with a code and a sentence. [`waiting`] says why a queued job has not
//! started. [`runs`] says why the job's latest run was placed where it was, and why it ended or what it waits for.

mod reasons;
mod runs;
mod waiting;

use muster_ingester::{Error, ListedJob, Snapshot};
use muster_model::job::JobState;
use muster_model::{ArrayId, array};
use muster_proto::api;
use muster_proto::v1::reason::Code;
use muster_proto::v1::{Explanation, Reason};
use muster_scheduler::reason;

use self::reasons::timed_reason;
use crate::named_jobs::{NamedJobs, UNFINISHED, UNSUCCESSFUL};

/// Explains a job. For a queued job this loads the scheduler's view, so the cost grows with the nodes and their runs.
pub fn explain(snapshot: &Snapshot, listed: &ListedJob) -> Result<Explanation, Error> {
    let job = &listed.job;
    let shape = snapshot.shape(job.shape)?;
    let mut reasons = Vec::new();
    if job.state == JobState::Queued {
        reasons = waiting::why_waiting(snapshot, listed, &shape)?;
        reasons.extend(waiting::waiting_deadline(snapshot, listed)?);
    }
    if let Some(run) = job.runs.last() {
        reasons.extend(runs::why_placed(run, &*snapshot.shape(run.shape)?, &shape));
        match run.ended {
            Some((time, end)) => reasons.extend(runs::why_ended(run, time, end)),
            None => reasons.extend(runs::live_run_status(snapshot, run, &shape)?),
        }
    }
    if shape.is_rerun {
        let runs = job.runs_before_rerun;
        let text = format!("A user queued it again after it had ended. Runs before that: {runs}.");
        reasons.push(reason(Code::Rerun, "", runs.into(), text));
    }
    if job.state.is_finished() {
        reasons.push(why_job_ended(listed, &reasons));
    }
    let state = api::JobState::from(job.state).into();
    Ok(Explanation { job_id: listed.id.text(), state, position: snapshot.progress.position, reasons })
}

/// Explains a job or an array. For an array this counts the tasks, and explains the one that says most about it: the
/// first that waits, or else that runs, or else that failed. Returns `None` if the jobs do not exist.
pub fn explain_named(snapshot: &Snapshot, named: &NamedJobs) -> Result<Option<Explanation>, Error> {
    let Some(counts) = named.counts(snapshot)? else { return Ok(None) };
    let has_any = |states: &&[JobState]| states.iter().any(|&state| counts.in_state(state) > 0);
    let stages: [&[JobState]; 3] = [&[JobState::Queued], &UNFINISHED, &UNSUCCESSFUL];
    let states = stages.into_iter().find(has_any).unwrap_or(&[JobState::Succeeded]);
    let Some(listed) = named.first_in(snapshot, states)? else { return Ok(None) };
    let mut explanation = explain(snapshot, &listed)?;
    let submission = snapshot.submission(listed.id)?;
    if let Some(array) = submission.submit.array.as_ref().filter(|_| !named.is_one_job()) {
        let id = ArrayId::of(listed.id).to_string();
        let by_state = JobState::ALL.into_iter().filter(|&state| counts.in_state(state) > 0);
        let by_state: Vec<_> = by_state.map(|state| format!("{} {}", counts.in_state(state), state.name())).collect();
        let index = array::index_of(array, listed.id.index());
        let text = format!("Its tasks: {}. What follows is about task {id}:{index}.", by_state.join(", "));
        let about_tasks = Reason { jobs: vec![listed.id.text()], ..reason(Code::Array, &id, counts.total(), text) };
        explanation.reasons.insert(0, about_tasks);
        explanation.job_id = id;
    }
    Ok(Some(explanation))
}

/// Says how and at whose request a finished job ended. The cause is added unless one of `earlier` has given it.
fn why_job_ended(ListedJob { job, .. }: &ListedJob, earlier: &[Reason]) -> Reason {
    let requestor = job.ending.as_ref().map_or("", |ending| &ending.requestor);
    let by_whom = if requestor.is_empty() { String::new() } else { format!(", at the request of {requestor}") };
    let mut text = format!("It ended as {} at {}{by_whom}.", job.state.name(), job.changed);
    let cause = job.end_reason();
    let cause = cause.trim();
    if !cause.is_empty() && !earlier.iter().any(|reason| reason.text.contains(cause)) {
        text += &format!(" {cause}");
    }
    timed_reason(job.changed, Code::JobEnded, requestor, text)
}
