//! Armada's `api.Jobs` service, which looks up jobs and runs by id. Answers are keyed by the ids as the client wrote
//! them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_ingester::{Error, ListedJob, Snapshot};
use muster_model::job::{self, Run};
use muster_model::privacy::Viewer;
use muster_model::{JobId, RunId, check_name};
use muster_proto::api::jobs_server::Jobs;
use muster_proto::api::*;
use muster_proto::{Dialect, MAX_MESSAGE_BYTES};
use muster_query::spec::to_api_job;
use prost::Message;
use tonic::{Request, Status};

use crate::call::{AccessControl, Reply, StateReader, invalid_argument, reply, run_blocking, to_status};

const MAX_IDS_PER_CALL: usize = 10_000;

/// Serves `api.Jobs` for one call.
pub struct JobsHandler {
    pub access: AccessControl,
    pub reader: StateReader,
    pub dialect: Dialect,
}

/// Those of a call's jobs that exist, with the state that they were read from.
struct FoundJobs {
    snapshot: Arc<Snapshot>,
    /// Sorted by id.
    jobs: Vec<ListedJob>,
}

impl FoundJobs {
    fn read(snapshot: Arc<Snapshot>, runs: &[RunId]) -> Result<Self, Status> {
        let jobs = snapshot.jobs(runs.iter().map(|run| run.job()).collect()).map_err(to_status)?;
        Ok(Self { snapshot, jobs })
    }

    fn job(&self, id: JobId) -> Option<&ListedJob> {
        self.jobs.binary_search_by_key(&id, |listed| listed.id).ok().map(|index| &self.jobs[index])
    }

    fn job_by_text(&self, id: &str) -> Option<&ListedJob> {
        self.job(id.parse().ok()?)
    }

    fn run(&self, id: RunId) -> Option<&Run> {
        self.job(id.job())?.job.run(id.attempt())
    }
}

impl JobsHandler {
    /// Looks up the jobs of these runs, and requires the right to read them. Attempt 0 stands for the job itself.
    async fn look_up(&self, ids: &[String], parse: fn(&str) -> Option<RunId>) -> Result<FoundJobs, Status> {
        if ids.len() > MAX_IDS_PER_CALL {
            return Err(Status::invalid_argument(format!(
                "the call has {} ids; the limit is {MAX_IDS_PER_CALL}",
                ids.len()
            )));
        }
        let wanted: Vec<_> = ids.iter().filter_map(|id| parse(id)).collect();
        let mut found = FoundJobs::read(self.reader.possibly_stale(), &wanted)?;
        let is_there = |run: &RunId| found.job(run.job()).is_some_and(|listed| run.attempt() <= listed.job.attempts());
        if !wanted.iter().all(is_there) {
            // This replica may be behind, and must catch up before it says that something does not exist.
            found = FoundJobs::read(self.reader.latest().await?, &wanted)?;
        }
        self.access.require_reading(&found.snapshot, &found.jobs).await?;
        Ok(found)
    }

    /// The job's state as a number of Armada's enum. The older generation has no state for a rejected job.
    fn state_of(&self, listed: Option<&ListedJob>) -> i32 {
        match listed.map_or(JobState::Unknown, |listed| listed.job.state.into()) {
            JobState::Rejected if self.dialect == Dialect::Older => JobState::Failed.into(),
            state => state.into(),
        }
    }

    async fn look_up_jobs(&self, ids: &[String]) -> Result<FoundJobs, Status> {
        self.look_up(ids, |id| Some(id.parse::<JobId>().ok()?.run(0))).await
    }
}

/// The spec keeps its private values only if `viewer` may see them. Runs are listed with the latest first.
fn job_details(
    snapshot: &Snapshot,
    listed: &ListedJob,
    request: &JobDetailsRequest,
    viewer: &dyn Viewer,
) -> Result<JobDetails, Error> {
    let id = listed.id;
    let job = &listed.job;
    let submission = snapshot.submission(listed.id)?;
    let cancellation = job.ending.as_ref().filter(|_| job.state == job::JobState::Cancelled);
    let runs = (1..=job.attempts()).rev().zip(job.runs.iter().rev()).filter(|_| request.expand_job_run);
    Ok(JobDetails {
        job_id: id.text(),
        queue: listed.queue.to_string(),
        jobset: listed.job_set.to_string(),
        namespace: submission.spec(id).namespace.clone(),
        state: JobState::from(job.state).into(),
        submitted_ts: Some(submission.time.into()),
        last_transition_ts: Some(job.changed.into()),
        cancel_ts: cancellation.map(|_| job.changed.into()),
        cancel_reason: cancellation.map(|ending| ending.cause.to_string()).unwrap_or_default(),
        cancel_user: cancellation.map(|ending| ending.requestor.clone()).unwrap_or_default(),
        latest_run_id: job.runs.last().map(|_| id.run(job.attempts()).text()).unwrap_or_default(),
        job_spec: request
            .expand_job_spec
            .then(|| Job { priority: job.priority as f64, ..to_api_job(&submission, id, viewer) }),
        job_runs: runs.map(|(attempt, run)| run_details(id.run(attempt), run)).collect(),
    })
}

pub fn run_details(id: RunId, run: &Run) -> JobRunDetails {
    JobRunDetails {
        run_id: id.text(),
        job_id: id.job().text(),
        state: run.state().into(),
        cluster: run.place.executor.to_string(),
        node: run.place.node.to_string(),
        leased_ts: Some(run.leased.into()),
        pending_ts: run.pending.map(Into::into),
        started_ts: run.started.map(Into::into),
        finished_ts: run.ended.map(|(time, _)| time.into()),
        ingress_addresses: run.notes.iter().flat_map(|notes| notes.ingress_addresses.clone()).collect(),
    }
}

#[tonic::async_trait]
impl Jobs for JobsHandler {
    async fn get_job_status(&self, request: Request<JobStatusRequest>) -> Reply<JobStatusResponse> {
        let ids = request.into_inner().job_ids;
        let found = self.look_up_jobs(&ids).await?;
        reply(JobStatusResponse {
            job_states: ids.into_iter().map(|id| (id.clone(), self.state_of(found.job_by_text(&id)))).collect(),
        })
    }

    async fn get_job_status_using_external_job_uri(
        &self,
        request: Request<JobStatusUsingExternalJobUriRequest>,
    ) -> Reply<JobStatusResponse> {
        let JobStatusUsingExternalJobUriRequest { queue, jobset, external_job_uri: uri } = request.into_inner();
        check_name("queue name", &queue).map_err(invalid_argument)?;
        check_name("job set id", &jobset).map_err(invalid_argument)?;
        check_name("external job URI", &uri).map_err(invalid_argument)?;
        let snapshot = self.reader.latest().await?;
        let state = snapshot.clone();
        let find_jobs = move || state.jobs(state.jobs_with_external_uri(&queue, &jobset, &uri)?);
        let jobs = run_blocking(find_jobs).await?.map_err(to_status)?;
        self.access.require_reading(&snapshot, &jobs).await?;
        reply(JobStatusResponse {
            job_states: jobs.iter().map(|listed| (listed.id.text(), self.state_of(Some(listed)))).collect(),
        })
    }

    async fn get_job_details(&self, request: Request<JobDetailsRequest>) -> Reply<JobDetailsResponse> {
        let request = request.into_inner();
        let found = self.look_up_jobs(&request.job_ids).await?;
        let mut by_id = BTreeMap::new();
        let mut size = 0;
        for (id, listed) in request.job_ids.iter().filter_map(|id| Some((id, found.job_by_text(id)?))) {
            let details = JobDetails {
                state: self.state_of(Some(listed)),
                ..job_details(&found.snapshot, listed, &request, &**self.access.caller()).map_err(to_status)?
            };
            size += details.encoded_len();
            if size > MAX_MESSAGE_BYTES {
                let limit = MAX_MESSAGE_BYTES >> 20;
                return Err(Status::resource_exhausted(format!(
                    "the answer would pass {limit} MiB; ask for fewer jobs"
                )));
            }
            by_id.insert(id.clone(), details);
        }
        reply(JobDetailsResponse { job_details: by_id })
    }

    async fn get_job_errors(&self, request: Request<JobErrorsRequest>) -> Reply<JobErrorsResponse> {
        let ids = request.into_inner().job_ids;
        let found = self.look_up_jobs(&ids).await?;
        let error = |id: String| {
            let job = &found.job_by_text(&id)?.job;
            let ending = job.ending.as_ref().filter(|_| job.state != job::JobState::Cancelled);
            // A job that is queued again shows why its last run ended.
            let retried_run = job.runs.last().filter(|run| run.ended.is_some() && job.state == job::JobState::Queued);
            let message = ending.map(|ending| ending.cause.to_string()).or(retried_run.map(Run::message));
            Some((id, message.unwrap_or_default()))
        };
        reply(JobErrorsResponse { job_errors: ids.into_iter().filter_map(error).collect() })
    }

    async fn get_job_run_details(&self, request: Request<JobRunDetailsRequest>) -> Reply<JobRunDetailsResponse> {
        let ids = request.into_inner().run_ids;
        let found = self.look_up(&ids, |id| id.parse().ok()).await?;
        let details = |text: String| {
            let id = text.parse().ok()?;
            Some((text, run_details(id, found.run(id)?)))
        };
        reply(JobRunDetailsResponse { job_run_details: ids.into_iter().filter_map(details).collect() })
    }

    async fn get_active_queues(&self, _: Request<GetActiveQueuesRequest>) -> Reply<GetActiveQueuesResponse> {
        let runs = self.reader.read(Snapshot::live_runs).await?;
        // Permissions are those of the present, even in a call about the past.
        let present = self.reader.journal().snapshot();
        let mut by_pool = BTreeMap::<String, ActiveQueues>::new();
        for (pool, queue) in runs.iter().map(|run| (run.pool(), &run.queue)).collect::<BTreeSet<_>>() {
            if self.access.caller().may_see(&present.queue(queue).map_err(to_status)?.unwrap_or_default()) {
                by_pool.entry(pool.to_string()).or_default().queues.push(queue.to_string());
            }
        }
        reply(GetActiveQueuesResponse { active_queues_by_pool: by_pool })
    }
}
