//! Explains why a job waits, and what share of the fleet each queue gets. These functions check permissions.

use std::mem;

use muster_auth::Permission;
use muster_model::JobId;
use muster_model::job_reference::JobOrArray;
use muster_proto::v1::reason::Code;
use muster_proto::v1::{Explanation, Reason};
use muster_query::explain::explain_named;
use muster_query::named_jobs::NamedJobs;
use muster_scheduler::{View, describe_queue};
use tonic::Status;

use crate::call::{AccessControl, StateReader};

/// Returns `None` if there is no such job.
pub async fn explain_job(
    access: &AccessControl,
    reader: &StateReader,
    id: JobId,
) -> Result<Option<Explanation>, Status> {
    let Some(listed) = access.find_readable_job(id).await? else { return Ok(None) };
    explain_readable(access, reader, NamedJobs::new(JobOrArray::Job(id), listed)).await
}

/// Like [`explain_job`], for a job or an array that the caller is known to be allowed to read.
pub async fn explain_readable(
    access: &AccessControl,
    reader: &StateReader,
    named: NamedJobs,
) -> Result<Option<Explanation>, Status> {
    let sees_cluster = access.caller().has(Permission::ViewCluster);
    reader
        .scan(move |snapshot| {
            let Some(mut explanation) = explain_named(snapshot, &named)? else { return Ok(None) };
            if !sees_cluster {
                hide_reserving_gangs(&mut explanation);
            }
            Ok(Some(explanation))
        })
        .await
}

/// Removes the names of the gangs for which nodes are reserved, since those may be another team's.
fn hide_reserving_gangs(explanation: &mut Explanation) {
    for reason in explanation.reasons.iter_mut().filter(|reason| reason.code() == Code::NodesReserved) {
        let gang = format!("gang {:?}", mem::take(&mut reason.subject));
        reason.text = reason.text.replace(&gang, "a gang");
    }
}

/// Describes the shares of one queue or, with `None`, of every queue.
pub async fn explain_shares(
    access: &AccessControl,
    reader: &StateReader,
    queue: Option<String>,
) -> Result<Vec<Reason>, Status> {
    access.require_shares(queue.as_deref()).await?;
    reader
        .scan(move |snapshot| Ok(describe_queue(&mut View::load(snapshot)?, snapshot.progress.time, queue.as_deref())))
        .await
}
