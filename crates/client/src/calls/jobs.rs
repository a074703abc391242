//! Calls that submit jobs, change them, and ask about them.

use std::collections::BTreeMap;

use muster_proto::api::jobs_client::JobsClient;
use muster_proto::api::submit_client::SubmitClient;
use muster_proto::api::{
    JobCancelRequest, JobDetails, JobDetailsRequest, JobPreemptRequest, JobReprioritizeRequest, JobSetCancelRequest,
    JobState, JobStatusRequest, JobSubmitRequest, JobSubmitRequestItem, JobSubmitResponseItem,
};
use muster_proto::v1::query_client::QueryClient;
use muster_proto::v1::{
    CountJobsRequest, DryRunResponse, ExplainRequest, Explanation, GetOutputRequest, GetOutputResponse, GetUnitRequest,
    JobCounts, ListDemandRequest, ListDemandResponse, ListJobsRequest, ListJobsResponse, ListUnitsRequest,
    ListUnitsResponse, Unit, WriteInputRequest, WriteInputResponse,
};
use tonic::Status;

use crate::client::{Client, call};
use crate::error::Error;
use crate::job_set::JobSet;

/// Armada refuses a request with more ids than this.
const IDS_PER_LOOK_UP: usize = 500;

/// Jobs.
impl Client {
    /// Submits jobs, and returns their ids in order once the server has stored them durably. If any job is invalid,
    /// none is submitted.
    ///
    /// If every job has a [client id](crate::Job::client_id), a call that gets no answer is repeated, since that cannot
    /// make a second job. Otherwise the call is sent only once.
    ///
    /// The call fails with `AlreadyExists` if a client id belongs to a job with another spec. The other jobs have then
    /// been submitted, and [`Self::submit_each`] gives their ids.
    pub async fn submit(
        &self,
        set: &JobSet,
        jobs: impl IntoIterator<Item = impl Into<JobSubmitRequestItem>>,
    ) -> Result<Vec<String>, Error> {
        let items = self.submit_each(set, jobs).await?;
        let mut ids = Vec::with_capacity(items.len());
        for (index, item) in items.into_iter().enumerate() {
            if !item.error.is_empty() {
                return Err(Error::Status(Status::already_exists(format!("job {index}: {}", item.error))));
            }
            ids.push(item.job_id);
        }
        Ok(ids)
    }

    /// Like [`Self::submit`], with an answer for each job. A job whose answer has an `error` was not submitted, and the
    /// `job_id` there is that of the earlier job with the same client id.
    pub async fn submit_each(
        &self,
        set: &JobSet,
        jobs: impl IntoIterator<Item = impl Into<JobSubmitRequestItem>>,
    ) -> Result<Vec<JobSubmitResponseItem>, Error> {
        let job_request_items: Vec<_> = jobs.into_iter().map(Into::into).collect();
        let request = JobSubmitRequest { queue: set.queue.clone(), job_set_id: set.name.clone(), job_request_items };
        let response = if request.job_request_items.iter().all(|job| !job.client_id.is_empty()) {
            call!(self, SubmitClient::submit_jobs, request)?
        } else {
            call!(self, send_once, SubmitClient::submit_jobs, request)?
        };
        Ok(response.job_response_items)
    }

    /// Cancels jobs of one set, and passes over those that are unknown or have ended. The `reason` may be empty, and
    /// appears in the jobs' events.
    pub async fn cancel_jobs(&self, set: &JobSet, ids: &[String], reason: &str) -> Result<(), Error> {
        // To the server, no ids would mean the whole set.
        if ids.is_empty() {
            return Ok(());
        }
        let queue = set.queue.clone();
        let job_set_id = set.name.clone();
        let reason = reason.into();
        let request = JobCancelRequest { queue, job_set_id, job_ids: ids.into(), reason, ..Default::default() };
        call!(self, SubmitClient::cancel_jobs, request).map(drop)
    }

    /// Cancels every job of the set that has not ended.
    pub async fn cancel_job_set(&self, set: &JobSet, reason: &str) -> Result<(), Error> {
        let queue = set.queue.clone();
        let job_set_id = set.name.clone();
        let reason = reason.into();
        call!(self, SubmitClient::cancel_job_set, JobSetCancelRequest { queue, job_set_id, reason, filter: None })
    }

    /// Changes the priority of jobs of one set. Within a queue, a lower number goes first.
    pub async fn reprioritize_jobs(&self, set: &JobSet, ids: &[String], priority: impl Into<i64>) -> Result<(), Error> {
        if ids.is_empty() { Ok(()) } else { self.reprioritize(set, ids, priority).await }
    }

    /// Like [`Self::reprioritize_jobs`], for every job of the set.
    pub async fn reprioritize_job_set(&self, set: &JobSet, priority: impl Into<i64>) -> Result<(), Error> {
        self.reprioritize(set, &[], priority).await
    }

    /// To the server, no ids mean the whole set.
    async fn reprioritize(&self, set: &JobSet, ids: &[String], priority: impl Into<i64>) -> Result<(), Error> {
        let queue = set.queue.clone();
        let job_set_id = set.name.clone();
        let new_priority = priority.into() as f64;
        let request = JobReprioritizeRequest { queue, job_set_id, job_ids: ids.into(), new_priority };
        call!(self, SubmitClient::reprioritize_jobs, request).map(drop)
    }

    /// Takes their nodes away from those of the jobs that have one and are of a preemptible priority class.
    pub async fn preempt_jobs(&self, set: &JobSet, ids: &[String], reason: &str) -> Result<(), Error> {
        let queue = set.queue.clone();
        let job_set_id = set.name.clone();
        let reason = reason.into();
        let request = JobPreemptRequest { queue, job_set_id, job_ids: ids.into(), reason };
        call!(self, SubmitClient::preempt_jobs, request).map(drop)
    }

    /// Returns the state of each job by its id. A job that does not exist is `Unknown`. There may be any number of ids.
    pub async fn job_states(&self, ids: &[String]) -> Result<BTreeMap<String, JobState>, Error> {
        let mut states = BTreeMap::new();
        for ids in ids.chunks(IDS_PER_LOOK_UP) {
            let found = call!(self, JobsClient::get_job_status, JobStatusRequest { job_ids: ids.into() })?.job_states;
            states.extend(found.into_iter().map(|(id, state)| (id, state.try_into().unwrap_or(JobState::Unknown))));
        }
        Ok(states)
    }

    /// Returns the details of each job by its id, with its runs (its attempts) and without its spec. A job that does
    /// not exist is left out. There may be any number of ids.
    pub async fn job_details(&self, ids: &[String]) -> Result<BTreeMap<String, JobDetails>, Error> {
        let mut details = BTreeMap::new();
        for ids in ids.chunks(IDS_PER_LOOK_UP) {
            let request = JobDetailsRequest { job_ids: ids.into(), expand_job_run: true, expand_job_spec: false };
            details.extend(call!(self, JobsClient::get_job_details, request)?.job_details);
        }
        Ok(details)
    }

    /// Returns one page of the jobs that match the request. For the next page, send the answer's `next_page_token` as
    /// the `page_token`. Only an empty token marks the end: a page before it may be short, or even empty.
    pub async fn list_jobs(&self, request: ListJobsRequest) -> Result<ListJobsResponse, Error> {
        call!(self, QueryClient::list_jobs, request)
    }

    /// Counts the jobs that match the request.
    pub async fn count_jobs(&self, request: CountJobsRequest) -> Result<JobCounts, Error> {
        call!(self, QueryClient::count_jobs, request)
    }

    /// Returns what the server would make of each job of a submission. Nothing is submitted.
    pub async fn dry_run(&self, request: JobSubmitRequest) -> Result<DryRunResponse, Error> {
        call!(self, QueryClient::dry_run_submit, request)
    }

    /// Returns why a job waits, was placed where it is, was preempted, or is stuck.
    pub async fn explain(&self, job_id: &str) -> Result<Explanation, Error> {
        call!(self, QueryClient::explain, ExplainRequest { job_id: job_id.into() })
    }

    /// Returns one page of *units*. A unit is what the scheduler places as a whole: a gang, whose jobs must start
    /// together, or a job that is in no gang.
    pub async fn list_units(&self, request: ListUnitsRequest) -> Result<ListUnitsResponse, Error> {
        call!(self, QueryClient::list_units, request)
    }

    /// Returns one gang or lone job, by the key that [`Self::list_units`] gives for it.
    pub async fn unit(&self, key: &str) -> Result<Unit, Error> {
        call!(self, QueryClient::get_unit, GetUnitRequest { key: key.into() })
    }

    /// Returns what the waiting jobs of a queue ask for. An empty name stands for all queues.
    pub async fn demand(&self, queue: &str) -> Result<ListDemandResponse, Error> {
        call!(self, QueryClient::list_demand, ListDemandRequest { queue: queue.into() })
    }

    /// Returns one piece of what a job has printed. The answer says at which offset the next piece starts.
    pub async fn output(&self, request: GetOutputRequest) -> Result<GetOutputResponse, Error> {
        call!(self, QueryClient::get_output, request)
    }

    /// Passes a piece of standard input to a run of one's own job, which must have the annotation `muster/stdin`.
    pub async fn write_input(&self, request: WriteInputRequest) -> Result<WriteInputResponse, Error> {
        call!(self, QueryClient::write_input, request)
    }
}
