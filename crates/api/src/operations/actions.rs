//! Cancels, reprioritises and preempts jobs.
//!
//! The API chooses the jobs and lists them in records. A job may change in between, so the fold (which applies each
//! record to the state) checks each one again.

use muster_ingester::Snapshot;
use muster_model::action::{ActionEvents, JOBS_PER_RECORD, JobAction};
use muster_model::job::Job;
use muster_model::job_reference::JobOrArray;
use muster_model::{JobId, RecordId};
use muster_proto::v1::record::Body;
use muster_query::named_jobs::{NamedJobs, UNFINISHED};
use muster_query::permissions::{is_allowed, refusal_of_action, verb_for};
use tonic::Status;

use crate::call::{AccessControl, JobScope, RecordWriter, StateReader, invalid_argument, to_status};

/// Writes the action to the journal. This checks no permission.
pub async fn apply(
    action: &JobAction,
    writer: &RecordWriter,
    scope: &JobScope,
    jobs: &[JobId],
    events: ActionEvents,
) -> Result<(), Status> {
    apply_and_count(action, writer, scope, jobs, events).await.map(drop)
}

/// Like [`apply`], and returns how many of the jobs it has changed.
pub async fn apply_and_count(
    action: &JobAction,
    writer: &RecordWriter,
    scope: &JobScope,
    jobs: &[JobId],
    events: ActionEvents,
) -> Result<u64, Status> {
    action.check().map_err(invalid_argument)?;
    if let JobAction::Reprioritize { priority: ..0 } = action {
        writer.require_level(2, "a negative priority")?;
    }
    write_in_parts(writer, jobs, |jobs| action.to_record(&scope.queue, &scope.job_set, jobs, events)).await
}

/// Writes as many records as it takes to list the jobs, and returns how many jobs they have changed.
pub async fn write_in_parts(
    writer: &RecordWriter,
    jobs: &[JobId],
    to_record: impl Fn(&[JobId]) -> Body,
) -> Result<u64, Status> {
    let mut changed = 0;
    for jobs in jobs.chunks(JOBS_PER_RECORD) {
        let (_, outcome) = writer.write_with_id(RecordId::generate(), to_record(jobs)).await.map_err(to_status)?;
        changed += (jobs.len() - outcome.unchanged.len()) as u64;
    }
    Ok(changed)
}

/// Returns those of the jobs to act on, if the caller may do the action to them.
pub async fn require_permission(
    action: &JobAction,
    access: &AccessControl,
    reader: &StateReader,
    queue: &str,
    jobs: Vec<JobId>,
) -> Result<Vec<JobId>, Status> {
    let caller = access.caller().clone();
    if is_allowed(reader.journal(), &caller, verb_for(action), queue).await.map_err(to_status)? {
        return Ok(jobs);
    }
    let action = action.clone();
    let queue = queue.to_owned();
    let check_owners = move |state: &Snapshot| {
        let known: Vec<_> = state.jobs(jobs)?.into_iter().map(|listed| listed.id).collect();
        let owns = |job| Ok(caller.is_owner(&state.submission(job)?.owner));
        Ok(refusal_of_action(state, &caller, &action, &queue, &known, owns)?.map_or(Ok(known), Err))
    };
    reader.read(check_owners).await?.map_err(Status::permission_denied)
}

/// Lists the unfinished jobs in the scope that `is_wanted` accepts. It is given each job and its priority class.
pub async fn unfinished_jobs(
    reader: &StateReader,
    scope: &JobScope,
    is_wanted: impl Fn(&Job, &str) -> bool + Send + 'static,
) -> Result<Vec<JobId>, Status> {
    let scope = scope.clone();
    reader
        .read(move |snapshot| {
            let mut jobs = Vec::new();
            let mut shape_of = snapshot.shape_reader();
            snapshot.for_each_live_job(&scope.queue, &scope.job_set, |id, job| {
                if is_wanted(job, &shape_of(job.shape)?.priority_class) {
                    jobs.push(id);
                }
                Ok(())
            })?;
            Ok(jobs)
        })
        .await
}

/// Lists the unfinished tasks of an array, which are none if it does not exist.
pub async fn unfinished_tasks(reader: &StateReader, array: JobOrArray) -> Result<Vec<JobId>, Status> {
    let list = move |state: &Snapshot| {
        let mut tasks = Vec::new();
        if let Some(named) = NamedJobs::find(state, array)? {
            named.for_each(state, &UNFINISHED, |task| {
                tasks.push(task.id);
                Ok(())
            })?;
        }
        Ok(tasks)
    };
    reader.read(list).await
}

/// Whether the value is in the filter's list. An empty list lets everything through.
pub fn passes_filter(filter: &[String], value: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted == value)
}
