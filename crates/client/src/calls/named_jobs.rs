//! Calls that take jobs and arrays as people name them, or a whole job set.

use std::time::Duration;

use muster_proto::v1::insight_client::InsightClient;
use muster_proto::v1::jobs_client::JobsClient;
use muster_proto::v1::{
    DescribeJobRequest, GetProgressRequest, HoldJobsRequest, JobDescription, JobTarget, JobsChanged, JobsProgress,
    ReprioritizeJobsRequest, RerunJobsRequest, ResolveJobsRequest, StopJobsRequest, WaitForJobsRequest,
};
use tokio::time::Instant;

use super::job_sets::MAX_WAIT_PER_CALL;
use crate::client::{Client, call};
use crate::error::Error;
use crate::job_set::JobSet;

/// The jobs that a call is about.
#[derive(Clone, Debug)]
pub enum JobChoice {
    /// Up to 10,000 references. Each is the id of a job or an array, the start of one, or `ARRAY:INDEX`.
    Ids(Vec<String>),
    /// All jobs of a job set.
    Set(JobSet),
}

impl JobChoice {
    /// Returns the ids, the queue and the job set, as every request has them.
    fn fields(&self) -> (Vec<String>, String, String) {
        match self {
            Self::Ids(ids) => (ids.clone(), String::new(), String::new()),
            Self::Set(set) => (Vec::new(), set.queue.clone(), set.name.clone()),
        }
    }
}

/// Jobs, arrays and job sets by name. Each call fails, and changes nothing, if one of them does not exist.
impl Client {
    /// Returns the job or the array that each reference names, in order.
    pub async fn resolve_jobs(&self, ids: &[String]) -> Result<Vec<JobTarget>, Error> {
        Ok(call!(self, JobsClient::resolve_jobs, ResolveJobsRequest { ids: ids.into() })?.targets)
    }

    /// Returns one job in full, with its spec and its runs.
    pub async fn describe_job(&self, id: &str) -> Result<JobDescription, Error> {
        call!(self, InsightClient::describe_job, DescribeJobRequest { job_id: id.into() })
    }

    /// Returns how far the jobs have come.
    pub async fn progress(&self, jobs: &JobChoice) -> Result<JobsProgress, Error> {
        let (ids, queue, job_set) = jobs.fields();
        call!(self, JobsClient::get_progress, GetProgressRequest { ids, queue, job_set })
    }

    /// Waits until all of the jobs and arrays have ended, or one has if `any` is set. If the `timeout` passes first,
    /// that is no error, and the answer shows them as they are then.
    pub async fn wait_for(
        &self,
        jobs: &JobChoice,
        any: bool,
        timeout: Option<Duration>,
    ) -> Result<JobsProgress, Error> {
        let (mut ids, queue, job_set) = jobs.fields();
        let start = Instant::now();
        loop {
            let time_left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(start.elapsed()));
            let timeout_seconds = Some(time_left.min(MAX_WAIT_PER_CALL).as_secs_f64().ceil() as u32);
            let request =
                WaitForJobsRequest { ids, queue: queue.clone(), job_set: job_set.clone(), timeout_seconds, any };
            let progress = call!(self, JobsClient::wait_for_jobs, request)?;
            let has_one_ended = progress.targets.iter().any(|target| target.outcome != "running");
            if progress.outcome != "running" || any && has_one_ended || time_left <= MAX_WAIT_PER_CALL {
                return Ok(progress);
            }
            // The start of an id may come to match a later job too.
            ids = progress.targets.into_iter().map(|target| target.id).filter(|id| !id.is_empty()).collect();
        }
    }

    /// Cancels those of the jobs that have not ended. The `reason` may be empty, and appears in their events.
    pub async fn cancel(&self, jobs: &JobChoice, reason: &str) -> Result<JobsChanged, Error> {
        let (ids, queue, job_set) = jobs.fields();
        call!(
            self,
            JobsClient::cancel,
            StopJobsRequest { ids, queue, job_set, reason: reason.into(), ranges: Vec::new() }
        )
    }

    /// Takes their nodes away from those of the jobs that have one and are of a preemptible priority class.
    pub async fn preempt(&self, jobs: &JobChoice, reason: &str) -> Result<JobsChanged, Error> {
        let (ids, queue, job_set) = jobs.fields();
        call!(
            self,
            JobsClient::preempt,
            StopJobsRequest { ids, queue, job_set, reason: reason.into(), ranges: Vec::new() }
        )
    }

    /// Changes the jobs' priority. Within a queue, a lower number goes first.
    pub async fn set_priority(&self, jobs: &JobChoice, priority: i64) -> Result<JobsChanged, Error> {
        let (ids, queue, job_set) = jobs.fields();
        call!(
            self,
            JobsClient::reprioritize,
            ReprioritizeJobsRequest { ids, queue, job_set, priority: priority as f64, ranges: Vec::new() }
        )
    }

    /// Keeps those of the jobs that are queued from starting, until they are [released](Self::release).
    pub async fn hold(&self, jobs: &JobChoice) -> Result<JobsChanged, Error> {
        let (ids, queue, job_set) = jobs.fields();
        call!(self, JobsClient::hold, HoldJobsRequest { ids, queue, job_set, ranges: Vec::new() })
    }

    /// Lets jobs that are on hold start.
    pub async fn release(&self, jobs: &JobChoice) -> Result<JobsChanged, Error> {
        let (ids, queue, job_set) = jobs.fields();
        call!(self, JobsClient::release, HoldJobsRequest { ids, queue, job_set, ranges: Vec::new() })
    }

    /// Queues those of the jobs again that have ended without success. `changes` has the rest of the request. The call
    /// is sent only once, since a job may have failed anew by the time of a repeat.
    pub async fn rerun(&self, jobs: &JobChoice, changes: RerunJobsRequest) -> Result<JobsChanged, Error> {
        let (ids, queue, job_set) = jobs.fields();
        call!(self, send_once, JobsClient::rerun, RerunJobsRequest { ids, queue, job_set, ..changes })
    }
}
