//! `muster.v1.Query`.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use muster_ingester::{Error, Snapshot, units};
use muster_model::job::JobState;
use muster_model::{JobId, RunId, check_name};
use muster_proto::api;
use muster_proto::v1::query_server::Query;
use muster_proto::v1::{
    ExplainRequest, Explanation, GetOutputRequest, GetOutputResponse, GetSharesRequest, GetUnitRequest, JobSummary,
    ListJobsRequest, ListJobsResponse, ListNodesRequest, ListUnitsRequest, ListUnitsResponse, Node, NodeStatus,
    OutputQuery, Shares, Unit,
};
use tonic::{Request, Status};

use crate::{Api, Reply, invalid, reply};

const DEFAULT_PAGE: usize = 1000;
const MAX_PAGE: usize = 10_000;

/// Bounds the work of one call whose filter on states matches little.
const JOBS_EXAMINED: usize = 20_000;
const OUTPUT_PIECE_BYTES: u32 = 1 << 20;

fn page_size(asked: u32) -> usize {
    Some(asked as usize).filter(|&size| size > 0).unwrap_or(DEFAULT_PAGE).min(MAX_PAGE)
}

fn page_start(token: &str) -> Result<Option<JobId>, Error> {
    Ok(Some(token).filter(|token| !token.is_empty()).map(str::parse).transpose()?)
}

fn check_filter(queue: &str, job_set: &str) -> Result<(), Error> {
    if !job_set.is_empty() {
        check_name("job set id", job_set)?;
    }
    if !queue.is_empty() || !job_set.is_empty() {
        check_name("queue name", queue)?;
    }
    Ok(())
}

fn list_jobs(snapshot: &Snapshot, request: &ListJobsRequest) -> Result<ListJobsResponse, Error> {
    let (size, after) = (page_size(request.page_size), page_start(&request.page_token)?);
    let limit = if request.states.is_empty() { size } else { JOBS_EXAMINED };
    let examined = snapshot.list_jobs(&request.queue, &request.job_set, after, limit)?;
    let mut last = examined.last().filter(|_| examined.len() == limit).map(|listed| listed.id);
    let (mut jobs, mut shape_of) = (Vec::new(), snapshot.shape_reader());
    for listed in examined {
        let (job, state) = (&listed.job, api::JobState::from(listed.job.state).into());
        if !request.states.is_empty() && !request.states.contains(&state) {
            continue;
        }
        let place = job.runs.last().filter(|_| job.state != JobState::Queued).map(|run| &run.place);
        jobs.push(JobSummary {
            job_id: listed.id.text(),
            queue: listed.queue.to_string(),
            job_set: listed.job_set.to_string(),
            state,
            priority: job.priority,
            priority_class: shape_of(job.shape)?.priority_class.clone(),
            submitted: Some(snapshot.submission(listed.id)?.time.into()),
            changed: Some(job.changed.into()),
            executor: place.map(|place| place.executor.to_string()).unwrap_or_default(),
            node: place.map(|place| place.node.to_string()).unwrap_or_default(),
            runs: job.attempts().into(),
        });
        if jobs.len() == size {
            last = Some(listed.id);
            break;
        }
    }
    Ok(ListJobsResponse { jobs, next_page_token: last.map(JobId::text).unwrap_or_default() })
}

fn list_units(snapshot: &Snapshot, request: &ListUnitsRequest) -> Result<ListUnitsResponse, Error> {
    let size = page_size(request.page_size);
    let jobs = snapshot.list_jobs(&request.queue, &request.job_set, page_start(&request.page_token)?, size)?;
    let next_page_token = jobs.last().filter(|_| jobs.len() == size).map(|last| last.id.text()).unwrap_or_default();
    Ok(ListUnitsResponse { units: units::starting_with(snapshot, &jobs)?, next_page_token })
}

#[tonic::async_trait]
impl Query for Api {
    type ListNodesStream = BoxStream<'static, Result<NodeStatus, Status>>;

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        let (api, request) = (self.as_asked(&request).await?, request.into_inner());
        check_filter(&request.queue, &request.job_set)?;
        reply(api.read_at_length(move |snapshot| list_jobs(snapshot, &request)).await?)
    }

    async fn list_units(&self, request: Request<ListUnitsRequest>) -> Reply<ListUnitsResponse> {
        let (api, request) = (self.as_asked(&request).await?, request.into_inner());
        check_filter(&request.queue, &request.job_set)?;
        reply(api.read_at_length(move |snapshot| list_units(snapshot, &request)).await?)
    }

    async fn get_unit(&self, request: Request<GetUnitRequest>) -> Reply<Unit> {
        reply(
            self.as_asked(&request)
                .await?
                .read_at_length(move |snapshot| units::by_key(snapshot, &request.get_ref().key))
                .await?,
        )
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<Explanation> {
        let id = request.get_ref().job_id.parse().map_err(invalid)?;
        reply(
            self.as_asked(&request)
                .await?
                .explanation(id)
                .await?
                .ok_or_else(|| Status::not_found(format!("could not find job {id}")))?,
        )
    }

    async fn get_shares(&self, request: Request<GetSharesRequest>) -> Reply<Shares> {
        let (api, only) =
            (self.as_asked(&request).await?, Some(request.into_inner().queue).filter(|name| !name.is_empty()));
        if let Some(name) = &only {
            api.existing_queue(name).await?;
        }
        reply(Shares { reasons: api.shares(only).await? })
    }

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<Self::ListNodesStream> {
        let (api, executor) = (self.as_asked(&request).await?, request.into_inner().executor);
        let (mut nodes, mut uses) =
            api.read_at_length(|snapshot| Ok((snapshot.nodes()?, snapshot.node_use()?))).await?;
        nodes.retain(|state| executor.is_empty() || *state.place.executor == executor);
        nodes.sort_by_cached_key(|state| (state.place.executor.clone(), state.place.node.clone()));
        let statuses = stream::iter(nodes).map(move |state| {
            let used = uses.remove(&state.place.id).unwrap_or_default();
            Ok(NodeStatus {
                executor: state.place.executor.to_string(),
                node: Some(Node::clone(&state.node)),
                allocated: used.allocated,
                runs: used.runs,
                executor_cordoned: state.executor_cordoned,
                executor_silent: state.executor_silent,
                shared_gpus: used.shared_gpus.used().iter().map(|&used| used.into()).collect(),
            })
        });
        reply(statuses.boxed())
    }

    async fn get_output(&self, request: Request<GetOutputRequest>) -> Reply<GetOutputResponse> {
        let GetOutputRequest { job_id, offset, run_id } = request.into_inner();
        let id: JobId = job_id.parse().map_err(invalid)?;
        let listed = self.journal.catch_up().await?.job(id)?;
        let job = listed.ok_or_else(|| Status::not_found(format!("could not find job {id}")))?.job;
        let wanted: RunId = if run_id.is_empty() { id.run(job.attempts()) } else { run_id.parse().map_err(invalid)? };
        let Some(run) = job.run(wanted.attempt()).filter(|_| wanted.job() == id) else {
            return match run_id.is_empty() {
                true => reply(GetOutputResponse { finished: job.state.is_finished(), ..Default::default() }),
                false => Err(Status::not_found(format!("job {id} has no run {wanted}"))),
            };
        };
        let query = OutputQuery { request: 0, run: Some(wanted.into()), offset, max_bytes: OUTPUT_PIECE_BYTES };
        let data = match self.outputs.fetch(&self.journal, &run.place.executor, query).await {
            Err(status) if status.code() == tonic::Code::NotFound && run.started.is_none() => Vec::new(),
            answer => answer?,
        };
        reply(GetOutputResponse { data, run_id: wanted.text(), finished: run.ended.is_some() })
    }
}
