//! Looks up the jobs and arrays that a call names by id, by the start of an id, or as `ARRAY:INDEX`.

use muster_auth::Verb;
use muster_ingester::{Error, Snapshot, Submission};
use muster_model::job_reference::{JobOrArray, JobReference};
use muster_model::{JobId, excerpt};
use muster_proto::v1::JobRange;
use muster_query::named_jobs::NamedJobs;
use muster_query::permissions::is_allowed_in;
use muster_query::references;
use tonic::Status;

use crate::call::{AccessControl, StateReader, invalid_argument, job_not_found, job_set_not_found, to_status};

const MAX_REFERENCES: usize = 10_000;

/// Fails unless each text names something. The start of an id stands only for what the caller may read. Beyond that,
/// this checks no permission, since a caller may be allowed to act on a job without reading it.
pub async fn resolve(access: &AccessControl, reader: &StateReader, ids: &[String]) -> Result<Vec<NamedJobs>, Status> {
    if ids.len() > MAX_REFERENCES {
        return Err(Status::invalid_argument(format!("the call has {} ids; the limit is {MAX_REFERENCES}", ids.len())));
    }
    let parsed = ids.iter().map(|id| id.parse()).collect::<Result<Vec<JobReference>, _>>().map_err(invalid_argument)?;
    let may_scan = parsed.iter().any(|reference| reference.full_id().is_none());
    let caller = access.caller().clone();
    let present = reader.present().await?;
    let look_up = move |state: &Snapshot| {
        let may_see = |submission: &Submission| {
            Ok(caller.is_owner(&submission.owner)
                || is_allowed_in(&present, &caller, Verb::Watch, &submission.submit.queue)?)
        };
        parsed.iter().map(|reference| references::resolve(state, reference, may_see)).collect::<Result<Vec<_>, Error>>()
    };
    let found = reader.read_or_scan(may_scan, look_up).await?;
    let not_found = |id: &str| Status::not_found(format!("could not find job {}", excerpt(id)));
    found.into_iter().zip(ids).map(|(named, id)| named.ok_or_else(|| not_found(id))).collect()
}

/// Like [`resolve`], for the ranges of a plan. They must not overlap.
pub async fn resolve_ranges(reader: &StateReader, ranges: Vec<JobRange>) -> Result<Vec<NamedJobs>, Status> {
    if ranges.len() > MAX_REFERENCES {
        let message = format!("the call has {} ranges; the limit is {MAX_REFERENCES}", ranges.len());
        return Err(Status::invalid_argument(message));
    }
    let mut parsed = Vec::new();
    for JobRange { first, count } in ranges {
        parsed.push((first.parse::<JobId>().map_err(invalid_argument)?, count));
    }
    parsed.sort_unstable();
    if let Some(pair) = parsed.windows(2).find(|pair| pair[1].0.0 - pair[0].0.0 < u128::from(pair[0].1)) {
        return Err(Status::invalid_argument(format!("job {} is in two of the ranges", pair[1].0)));
    }
    let look_up = move |state: &Snapshot| {
        let find = |(first, count)| Ok((first, NamedJobs::find_range(state, first, count)?));
        parsed.into_iter().map(find).collect::<Result<Vec<_>, Error>>()
    };
    reader.read(look_up).await?.into_iter().map(|(first, named)| named.ok_or_else(|| job_not_found(first))).collect()
}

/// Looks up one job or array, and requires the right to read it.
pub async fn resolve_one(access: &AccessControl, reader: &StateReader, id: &str) -> Result<NamedJobs, Status> {
    let mut found = resolve(access, reader, &[id.into()]).await?;
    require_reading(access, reader, &found).await?;
    Ok(found.remove(0))
}

/// For a call that is about a single job. A full id is not looked up, so the caller must check the permission.
pub async fn resolve_job(access: &AccessControl, reader: &StateReader, id: &str) -> Result<JobId, Status> {
    if let Ok(job) = id.parse() {
        return Ok(job);
    }
    match resolve_one(access, reader, id).await?.id {
        Some(JobOrArray::Job(job)) => Ok(job),
        _ => Err(Status::invalid_argument(format!("{id} is an array; name one of its tasks, as {id}:INDEX"))),
    }
}

/// Takes a list such as `01k7,failed:job/01k8:3`, and writes out the ids that it shortens.
pub async fn with_full_ids(access: &AccessControl, reader: &StateReader, dependencies: &str) -> Result<String, Status> {
    let mut entries = Vec::new();
    for entry in dependencies.split(',') {
        let entry = entry.trim();
        let condition = ["succeeded:", "failed:", "ended:"].into_iter().find(|word| entry.starts_with(word));
        let name = entry[condition.map_or(0, str::len)..].trim_start_matches("job/");
        let is_shortened = name.parse::<JobReference>().is_ok_and(|reference| reference.full_id().is_none());
        let id = if is_shortened { resolve_one(access, reader, name).await?.id } else { None };
        entries.push(id.map_or_else(|| entry.into(), |id| format!("{}{id}", condition.unwrap_or_default())));
    }
    Ok(entries.join(","))
}

/// Requires the right to read each job and array, and to watch each job set.
pub async fn require_reading(access: &AccessControl, reader: &StateReader, all: &[NamedJobs]) -> Result<(), Status> {
    if access.caller().may(Verb::Watch, None) {
        return Ok(());
    }
    let state = reader.latest().await?;
    let record = |named: &NamedJobs| named.id.map(|id| id.first_job().record());
    for together in all.chunk_by(|named, next| record(named).is_some() && record(named) == record(next)) {
        let named = &together[0];
        if let Some(id) = named.id {
            // This refusal comes first, since it does not give the queue's name away.
            let listed = state.job(id.first_job()).map_err(to_status)?.ok_or_else(|| not_found(named))?;
            access.require_reading(&state, &[listed]).await?;
            if access.caller().is_owner(&state.submission(id.first_job()).map_err(to_status)?.owner) {
                continue;
            }
        }
        access.require(Verb::Watch, &named.queue).await?;
    }
    Ok(())
}

pub fn not_found(named: &NamedJobs) -> Status {
    named
        .id
        .map_or_else(|| job_set_not_found(&named.job_set), |id| Status::not_found(format!("could not find job {id}")))
}
