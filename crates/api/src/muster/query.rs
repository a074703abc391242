//! `muster.v1.Query`, which answers questions about jobs, job sets and nodes. Nothing here writes.
//!
//! Most methods check the caller's permissions, and then run a function of `listing` on a snapshot of the state.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use muster_auth::Verb;
use muster_executor_api::OutputRouter;
use muster_ingester::Error;
use muster_model::RunId;
use muster_proto::api::JobSubmitRequest;
use muster_proto::v1::query_server::Query;
use muster_proto::v1::*;
use muster_query::listing::{QueueVisibility, demand, job_sets};
use muster_query::{listing, scheduling_units};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status};

use super::dry_run::dry_run;
use super::job_set_status::job_set_status;
use crate::call::{
    AccessControl, JobScope, Reply, StateReader, StreamLimit, invalid_argument, job_set_not_found, reply, to_status,
};
use crate::monitoring::{NodeLoad, node_loads};
use crate::operations::explain::{explain_readable, explain_shares};
use crate::operations::output::{fetch_output, send_input};
use crate::operations::references::{not_found, resolve_job, resolve_one};

/// Serves `muster.v1.Query` for one call.
pub struct QueryHandler {
    pub access: AccessControl,
    pub reader: StateReader,
    pub outputs: OutputRouter,
    pub streams: StreamLimit,
    pub shutdown: CancellationToken,
}

impl QueryHandler {
    /// Checks the names that a list is limited to, and says which queues it may show.
    async fn visibility(&self, queue: &str, job_set: &str) -> Result<QueueVisibility, Status> {
        listing::check_scope(queue, job_set).map_err(to_status)?;
        self.access.visibility(queue).await
    }
}

#[tonic::async_trait]
impl Query for QueryHandler {
    type ListNodesStream = BoxStream<'static, Result<NodeStatus, Status>>;

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        let request = request.into_inner();
        if !request.id.is_empty() {
            let named = resolve_one(&self.access, &self.reader, &request.id).await?;
            return reply(
                self.reader.read(move |snapshot| listing::list_named_jobs(snapshot, &named, &request)).await?,
            );
        }
        let visibility = self.visibility(&request.queue, "").await?;
        let may_scan = listing::sorting_reads_every_job(request.order());
        reply(
            self.reader
                .read_or_scan(may_scan, move |snapshot| listing::list_jobs(snapshot, &visibility, &request))
                .await?,
        )
    }

    async fn count_jobs(&self, request: Request<CountJobsRequest>) -> Reply<JobCounts> {
        let request = request.into_inner();
        let visibility = self.visibility(&request.queue, "").await?;
        let may_scan = listing::grouping_reads_jobs(JobField::Queue, &request.filter);
        reply(
            self.reader
                .read_or_scan(may_scan, move |snapshot| listing::count_jobs(snapshot, &visibility, &request))
                .await?,
        )
    }

    async fn group_jobs(&self, request: Request<GroupJobsRequest>) -> Reply<GroupJobsResponse> {
        let request = request.into_inner();
        let visibility = self.visibility(&request.queue, "").await?;
        let may_scan = listing::grouping_reads_jobs(request.by(), &request.filter);
        reply(
            self.reader
                .read_or_scan(may_scan, move |snapshot| listing::group_jobs(snapshot, &visibility, &request))
                .await?,
        )
    }

    async fn find_spellings(&self, request: Request<FindSpellingsRequest>) -> Reply<Spellings> {
        let request = request.into_inner();
        let visibility = self.visibility("", "").await?;
        let may_scan = request.filter.as_ref().is_some_and(listing::spelling_reads_jobs);
        let find =
            self.reader.read_or_scan(may_scan, move |state| listing::find_spellings(state, &visibility, &request));
        reply(find.await?)
    }

    async fn list_job_sets(&self, request: Request<ListJobSetsRequest>) -> Reply<ListJobSetsResponse> {
        let visibility = self.visibility(&request.get_ref().queue, "").await?;
        reply(self.reader.read(move |snapshot| job_sets::list(snapshot, visibility, request.get_ref())).await?)
    }

    async fn count_job_sets(&self, request: Request<CountJobSetsRequest>) -> Reply<CountJobSetsResponse> {
        let visibility = self.visibility(&request.get_ref().queue, "").await?;
        reply(self.reader.read(move |snapshot| job_sets::count(snapshot, visibility, request.get_ref())).await?)
    }

    /// Answers once all the set's jobs have finished. At the timeout it answers with the set as it is then.
    async fn wait_for_job_set(&self, request: Request<WaitForJobSetRequest>) -> Reply<JobSetSummary> {
        let request = request.into_inner();
        let _permit = self.streams.acquire()?;
        let JobScope { queue, job_set } = self.access.watchable_job_set(request.queue, request.job_set).await?;
        let journal = self.reader.journal();
        let mut watch = journal.watch_job_set(&queue, &job_set);
        let longest_wait = request.timeout_seconds.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
        let mut timeout = pin!(tokio::time::sleep(longest_wait));
        let mut has_timed_out = false;
        self.reader.present().await?;
        loop {
            // The permission may have been taken away during the wait.
            self.access.require(Verb::Watch, &queue).await?;
            let row = journal.snapshot().job_set(&queue, &job_set).map_err(to_status)?;
            match row {
                Some(row) if has_timed_out || row.is_over() || !request.until_closed && row.jobs.unfinished() == 0 => {
                    return reply(job_sets::summarize(queue, job_set, row));
                }
                None if !request.until_closed => return Err(job_set_not_found(&job_set)),
                None if has_timed_out => return reply(JobSetSummary { queue, job_set, ..Default::default() }),
                _ => {}
            }
            tokio::select! {
                changed = watch.changed() => changed.map_err(to_status)?,
                () = &mut timeout => has_timed_out = true,
                () = self.shutdown.cancelled() => return Err(to_status(Error::Stopping)),
            }
        }
    }

    async fn get_job_set_status(&self, request: Request<GetJobSetStatusRequest>) -> Reply<JobSetStatus> {
        let GetJobSetStatusRequest { queue, job_set } = request.into_inner();
        let scope = self.access.watchable_job_set(queue, job_set).await?;
        let status = job_set_status(&*self.reader.latest().await?, &scope.queue, &scope.job_set).map_err(to_status)?;
        reply(status.ok_or_else(|| job_set_not_found(&scope.job_set))?)
    }

    async fn dry_run_submit(&self, request: Request<JobSubmitRequest>) -> Reply<DryRunResponse> {
        let request = request.into_inner();
        let caller = self.access.caller().clone();
        self.reader.existing_queue(&request.queue).await?;
        self.access.require(Verb::Submit, &request.queue).await?;
        let max_record_bytes = self.reader.journal().log().max_record_bytes();
        reply(self.reader.scan(move |snapshot| dry_run(snapshot, &caller, request, max_record_bytes)).await?)
    }

    /// A unit is what the scheduler places as a whole: a gang, or a job that is in none.
    async fn list_units(&self, request: Request<ListUnitsRequest>) -> Reply<ListUnitsResponse> {
        let request = request.into_inner();
        let visibility = self.visibility(&request.queue, &request.job_set).await?;
        reply(self.reader.read(move |snapshot| listing::list_units(snapshot, &visibility, &request)).await?)
    }

    async fn get_unit(&self, request: Request<GetUnitRequest>) -> Reply<Unit> {
        let unit =
            self.reader.read(move |snapshot| scheduling_units::unit_by_key(snapshot, &request.get_ref().key)).await?;
        // An unknown unit has no queue, and nothing to hide.
        if !unit.queue.is_empty() {
            self.access.require(Verb::Watch, &unit.queue).await?;
        }
        reply(unit)
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<Explanation> {
        let named = resolve_one(&self.access, &self.reader, &request.get_ref().job_id).await?;
        reply(explain_readable(&self.access, &self.reader, named.clone()).await?.ok_or_else(|| not_found(&named))?)
    }

    async fn get_shares(&self, request: Request<GetSharesRequest>) -> Reply<Shares> {
        let queue = Some(request.into_inner().queue).filter(|name| !name.is_empty());
        if let Some(name) = &queue {
            self.reader.existing_queue(name).await?;
        }
        reply(Shares { reasons: explain_shares(&self.access, &self.reader, queue).await? })
    }

    async fn list_demand(&self, request: Request<ListDemandRequest>) -> Reply<ListDemandResponse> {
        let queue = request.into_inner().queue;
        listing::check_scope(&queue, "").map_err(to_status)?;
        self.access.require_shares(Some(&*queue).filter(|name| !name.is_empty())).await?;
        reply(self.reader.read(move |snapshot| demand::list(snapshot, &queue)).await?)
    }

    /// The gate has checked the permission for this method.
    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<Self::ListNodesStream> {
        let executor = request.into_inner().executor;
        let mut nodes = self.reader.read(node_loads).await?;
        nodes.retain(|node| executor.is_empty() || *node.state.place.executor == executor);
        nodes.sort_by_cached_key(|node| (node.state.place.executor.clone(), node.state.place.node.clone()));
        reply(stream::iter(nodes).map(node_status).map(Ok).boxed())
    }

    /// Gives a piece of the output of the named run, or else of the job's latest run.
    async fn get_output(&self, request: Request<GetOutputRequest>) -> Reply<GetOutputResponse> {
        let GetOutputRequest { job_id, offset, run_id, follow, attached, last_bytes } = request.get_ref();
        let id = resolve_job(&self.access, &self.reader, job_id).await?;
        let job = if *attached { self.access.own_job(id).await? } else { self.access.readable_job(id).await? }.job;
        let wanted: RunId =
            if run_id.is_empty() { id.run(job.attempts()) } else { run_id.parse().map_err(invalid_argument)? };
        let Some(run) = job.run(wanted.attempt()).filter(|_| wanted.job() == id) else {
            if !run_id.is_empty() {
                return Err(Status::not_found(format!("job {id} has no run {wanted}")));
            }
            return reply(GetOutputResponse { finished: job.state.is_finished(), ..Default::default() });
        };
        let query = OutputQuery {
            run: Some(wanted.into()),
            offset: *offset,
            follow: *follow,
            attached: *attached,
            last_bytes: *last_bytes,
            ..Default::default()
        };
        let OutputReply { data, next_offset, dropped_bytes, skipped_bytes, may_grow, gaps, stderr_ranges, .. } =
            fetch_output(&self.outputs, self.reader.journal(), request.metadata(), run, query).await?;
        reply(GetOutputResponse {
            data,
            run_id: wanted.text(),
            finished: run.ended.is_some() && !may_grow,
            next_offset,
            dropped_bytes,
            skipped_bytes,
            gaps,
            stderr_ranges,
        })
    }

    async fn write_input(&self, request: Request<WriteInputRequest>) -> Reply<WriteInputResponse> {
        let (metadata, _, WriteInputRequest { job_id, run_id, offset, data, end }) = request.into_parts();
        let id = job_id.parse().map_err(invalid_argument)?;
        let job = self.access.own_job(id).await?.job;
        let wanted: RunId = run_id.parse().map_err(invalid_argument)?;
        let run = job.run(wanted.attempt()).filter(|_| wanted.job() == id);
        let run = run.ok_or_else(|| Status::not_found(format!("job {id} has no run {wanted}")))?;
        let piece = InputPiece { request: 0, run: Some(wanted.into()), offset, data, end };
        reply(send_input(&self.outputs, self.reader.journal(), &metadata, run, piece).await?)
    }
}

fn node_status(NodeLoad { state, used, stranded_gpus, stopping_runs }: NodeLoad) -> NodeStatus {
    NodeStatus {
        executor: state.place.executor.to_string(),
        node: Some(Node::clone(&state.node)),
        allocated: used.allocated,
        runs: used.runs,
        stopping_runs,
        cordoned: state.cordoned,
        executor_cordoned: state.executor_cordoned,
        executor_silent: state.executor_silent,
        shared_gpus: used.shared_gpus.used().iter().map(|&used| used.into()).collect(),
        stranded_gpus,
        leaves_at: state.leaves_at().map(Into::into),
    }
}
