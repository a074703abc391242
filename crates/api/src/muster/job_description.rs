//! Describes one job in full, together with the other members of its workload or its gang.

use muster_auth::Caller;
use muster_ingester::{Error, Snapshot};
use muster_model::JobId;
use muster_model::job::Run;
use muster_model::object::ObjectRef;
use muster_proto::api;
use muster_proto::v1::{JobDescription, job_description};
use muster_query::listing::{JobReader, summarize};
use muster_query::scheduling_units;
use muster_query::spec::to_api_job;

use super::members::MemberList;
use crate::armada::run_details;

/// Returns `None` if there is no such job. A caller who may not watch the job's queue gets the job alone.
pub fn describe_job(
    snapshot: &Snapshot,
    id: JobId,
    caller: &Caller,
    may_watch_queue: bool,
) -> Result<Option<JobDescription>, Error> {
    let Some(listed) = snapshot.job(id)? else { return Ok(None) };
    let mut reader = JobReader::new(snapshot);
    let submission = snapshot.submission(id)?;
    let mut description = JobDescription {
        summary: Some(summarize(&mut reader, &listed, "")?),
        spec: Some(api::Job { priority: listed.job.priority as f64, ..to_api_job(&submission, id, caller) }),
        runs: listed.job.runs.iter().zip(1..).map(|(run, attempt)| describe_run(id, attempt, run)).collect(),
        ..Default::default()
    };
    if !may_watch_queue {
        return Ok(Some(description));
    }
    let gang = listed.job.gang.map(|gang| snapshot.gang(gang)).transpose()?;
    description.gang = gang.as_ref().map(|gang| scheduling_units::unit_of_gang(snapshot, gang)).transpose()?;
    let members = if let Some(membership) = &submission.spec(id).membership {
        description.workload = format!("{}/{}", membership.kind, membership.name);
        description.workload_uid.clone_from(&membership.uid);
        let object = ObjectRef::from_job_set(&listed.job_set).map(|key| snapshot.object(&key)).transpose()?.flatten();
        let object = object.filter(|object| object.uid.to_string() == membership.uid);
        description.workload_key = object.map(|object| object.key.into());
        MemberList::of_workload(snapshot, &listed.queue, &listed.job_set, &membership.uid)?
    } else {
        MemberList::of_gang(snapshot, gang.map(|gang| gang.members).unwrap_or_default())?
    };
    Ok(Some(JobDescription { clusters: members.clusters(), members: members.jobs, ..description }))
}

fn describe_run(job: JobId, attempt: u16, run: &Run) -> job_description::Run {
    let notes = run.notes.as_deref().cloned().unwrap_or_default();
    job_description::Run {
        details: Some(run_details(job.run(attempt), run)),
        pool: run.place.pool.to_string(),
        message: notes.cause.to_string(),
        preempted_for: notes.preempted_for.map(JobId::text).unwrap_or_default(),
        exit_codes: notes.exit_codes.into_iter().collect(),
    }
}
