//! Calls that ask about whole job sets, close one or wait for one. Those that change a set's jobs are in `jobs.rs`.

use std::time::Duration;

use muster_proto::v1::job_sets_client::JobSetsClient;
use muster_proto::v1::query_client::QueryClient;
use muster_proto::v1::{
    CloseJobSetRequest, CountJobSetsRequest, CountJobSetsResponse, GetJobSetStatusRequest, JobSetStatus, JobSetSummary,
    ListJobSetsRequest, ListJobSetsResponse, WaitForJobSetRequest,
};
use tokio::time::Instant;

use crate::client::{Client, call};
use crate::error::Error;
use crate::job_set::JobSet;

/// A long wait is made of several calls, so that each outage of the server gets the client's whole patience.
pub(super) const MAX_WAIT_PER_CALL: Duration = Duration::from_secs(10);

/// Job sets.
impl Client {
    /// Returns one page of the job sets that match the request. For the next page, send the answer's `next_page_token`
    /// as the `page_token`.
    pub async fn list_job_sets(&self, request: ListJobSetsRequest) -> Result<ListJobSetsResponse, Error> {
        call!(self, QueryClient::list_job_sets, request)
    }

    /// Counts the job sets that match the request.
    pub async fn count_job_sets(&self, request: CountJobSetsRequest) -> Result<CountJobSetsResponse, Error> {
        call!(self, QueryClient::count_job_sets, request)
    }

    /// Returns the status of a job set as a whole, which is merged from its part on each executor's cluster.
    pub async fn job_set_status(&self, set: &JobSet) -> Result<JobSetStatus, Error> {
        let request = GetJobSetStatusRequest { queue: set.queue.clone(), job_set: set.name.clone() };
        call!(self, QueryClient::get_job_set_status, request)
    }

    /// Closes the set, which then takes no more jobs. Its watches end when its last job has. The set need not have a job
    /// yet, and closing it twice does no harm.
    pub async fn close_job_set(&self, set: &JobSet) -> Result<JobSetSummary, Error> {
        let request = CloseJobSetRequest { queue: set.queue.clone(), job_set_id: set.name.clone() };
        call!(self, JobSetsClient::close_job_set, request)
    }

    /// Waits until every job of the set has ended, and returns the set's summary. If the `timeout` passes first, that
    /// is no error: the summary then has `finished` unset.
    pub async fn wait_for_job_set(&self, set: &JobSet, timeout: Option<Duration>) -> Result<JobSetSummary, Error> {
        self.wait(set, timeout, false).await
    }

    /// Like [`Self::wait_for_job_set`], but also waits until the set is closed, so that no job can follow. The set need
    /// not exist yet. After a timeout, the summary lacks `finished` or `closed`.
    pub async fn wait_for_closed_job_set(
        &self,
        set: &JobSet,
        timeout: Option<Duration>,
    ) -> Result<JobSetSummary, Error> {
        self.wait(set, timeout, true).await
    }

    async fn wait(&self, set: &JobSet, timeout: Option<Duration>, until_closed: bool) -> Result<JobSetSummary, Error> {
        let start = Instant::now();
        loop {
            let time_left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(start.elapsed()));
            let request = WaitForJobSetRequest {
                queue: set.queue.clone(),
                job_set: set.name.clone(),
                timeout_seconds: Some(time_left.min(MAX_WAIT_PER_CALL).as_secs_f64().ceil() as u32),
                until_closed,
            };
            let summary = call!(self, QueryClient::wait_for_job_set, request)?;
            if summary.finished && (summary.closed || !until_closed) || time_left <= MAX_WAIT_PER_CALL {
                return Ok(summary);
            }
        }
    }
}
