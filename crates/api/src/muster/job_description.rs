//! Describes one job in full, together with the other members of its workload or its gang.

use std::collections::BTreeMap;

use muster_auth::Caller;
use muster_ingester::{Error, JobCounts, ListedJob, Snapshot};
use muster_model::JobId;
use muster_model::job::Run;
use muster_proto::api;
use muster_proto::v1::{JobDescription, JobGroup, ListJobsRequest, job_description};
use muster_query::listing::{JobReader, QueueVisibility, current_place, list_jobs, summarize, to_proto_counts};
use muster_query::scheduling_units;
use muster_query::spec::to_api_job;

use crate::armada::run_details;

const MAX_MEMBERS: u32 = 500;

/// Returns `None` if there is no such job. `visibility` is `None` for a caller who may not watch the job's queue, and
/// who then gets the job alone.
pub fn describe_job(
    snapshot: &Snapshot,
    id: JobId,
    caller: &Caller,
    visibility: Option<QueueVisibility>,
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
    let Some(visibility) = visibility else { return Ok(Some(description)) };
    let gang = listed.job.gang.map(|gang| snapshot.gang(gang)).transpose()?;
    description.gang = gang.as_ref().map(|gang| scheduling_units::unit_of_gang(snapshot, gang)).transpose()?;
    // This counts the members by their executor. Those that are on none have an empty name.
    let mut clusters = BTreeMap::<String, JobCounts>::new();
    if let Some(membership) = &submission.spec(id).membership {
        description.workload = format!("{}/{}", membership.kind, membership.name);
        let queue = listed.queue.to_string();
        let job_set = listed.job_set.to_string();
        clusters = clusters_of_set(snapshot, &listed)?;
        let request = ListJobsRequest { queue, job_set, page_size: MAX_MEMBERS, ..Default::default() };
        description.members = list_jobs(snapshot, &visibility, &request)?.jobs;
    } else if let Some(gang) = gang {
        for member in snapshot.jobs(gang.members)? {
            let executor = current_place(&member).map_or("", |place| &place.executor);
            clusters.entry(executor.into()).or_default().enter(member.job.state);
            if description.members.len() < MAX_MEMBERS as usize {
                description.members.push(summarize(&mut reader, &member, "")?);
            }
        }
    }
    let group = |(name, jobs): (String, JobCounts)| JobGroup { name, jobs: Some(to_proto_counts(&jobs)) };
    description.clusters = clusters.into_iter().filter(|(_, jobs)| jobs.total() > 0).map(group).collect();
    Ok(Some(description))
}

/// Counts the jobs of this job's set by their executor.
fn clusters_of_set(snapshot: &Snapshot, listed: &ListedJob) -> Result<BTreeMap<String, JobCounts>, Error> {
    let rows = snapshot.job_set_executors(&listed.queue, &listed.job_set)?;
    let mut unplaced = snapshot.job_set(&listed.queue, &listed.job_set)?.unwrap_or_default().jobs;
    for (_, row) in &rows {
        unplaced.subtract(&row.jobs);
    }
    Ok(rows.into_iter().map(|(executor, row)| (executor, row.jobs)).chain([(String::new(), unplaced)]).collect())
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
