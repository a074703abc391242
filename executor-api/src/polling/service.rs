//! The two calls of Armada's executor protocol: the poll, and the report of events.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use muster_auth::Caller;
use muster_ingester::{Error, Liveness};
use muster_model::{RunId, check_name};
use muster_proto::executorapi::executor_api_server::ExecutorApi;
use muster_proto::executorapi::lease_stream_message::Event;
use muster_proto::executorapi::{CancelRuns, EndMarker, EventList, LeaseRequest, LeaseStreamMessage};
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{Inventory, Node, RunReport};
use muster_secrets::Vault;
use tonic::{Request, Response, Status, Streaming};

use super::runs::{RunDifferences, stopped_runs, take_all_but_foreign_runs};
use super::{events, lease, node};
use crate::data_objects::LeaseData;
use crate::liveness::Heartbeats;
use crate::registry::SharedRegistry;
use crate::writer::ExecutorWriter;
use crate::{nodes, recovery, reports, to_status};

/// Keeps a message under the 4 MiB that a gRPC client accepts by default.
const CANCELS_PER_MESSAGE: usize = 50_000;

/// A poll from an executor that had fallen silent waits this long for the scheduler. So an executor that polls so
/// rarely that it loses its leases in between gets new ones within the poll itself.
const TIME_FOR_A_ROUND: Duration = Duration::from_millis(250);

/// Serves `executorapi.ExecutorApi` to one caller.
pub struct PollingService {
    pub(crate) caller: Arc<Caller>,
    pub(crate) registry: SharedRegistry,
    pub(crate) writer: ExecutorWriter,
    pub(crate) heartbeats: Heartbeats,
    pub(crate) vault: Option<Arc<Vault>>,
}

/// A poll, in Muster's terms.
struct PollRequest {
    executor: String,
    nodes: Vec<Node>,
    /// The ids of the runs that the executor has, except those that another server leased.
    runs: Vec<String>,
    max_leases: usize,
    /// The executor's account of its runs, if a recovery from a restored journal still waits for that.
    inventory: Option<Inventory>,
    was_silent: bool,
}

#[tonic::async_trait]
impl ExecutorApi for PollingService {
    type LeaseJobRunsStream = BoxStream<'static, Result<LeaseStreamMessage, Status>>;

    async fn lease_job_runs(
        &self,
        request: Request<Streaming<LeaseRequest>>,
    ) -> Result<Response<Self::LeaseJobRunsStream>, Status> {
        // The executor never closes its side, so the answer follows the first message.
        let mut inbound = request.into_inner();
        let request = inbound.message().await?.ok_or_else(|| Status::invalid_argument("no request was sent"))?;
        check_name("executor id", &request.executor_id).map_err(|invalid| to_status(invalid.into()))?;
        nodes::authorize(&self.caller, &request.executor_id, &[])?;
        let poll = self.read_poll(request).await.map_err(to_status)?;
        nodes::authorize(&self.caller, &poll.executor, &poll.nodes)?;
        let RunDifferences { snapshot, to_cancel, to_lease, .. } = self.answer_poll(poll).await.map_err(to_status)?;

        let cancel = |runs: &[String]| Ok(Event::CancelRuns(CancelRuns { job_run_ids_to_cancel: runs.to_vec() }));
        let cancels: Vec<_> = to_cancel.chunks(CANCELS_PER_MESSAGE).map(cancel).collect();
        let leases = to_lease.into_iter().map(move |lease| lease::to_armada(&snapshot, &lease).map(Event::Lease));
        let events = cancels.into_iter().chain(leases).chain([Ok(Event::End(EndMarker {}))]);
        let replies = stream::iter(events).map(move |event: Result<_, Error>| {
            // The request's half is kept open, since dropping it early could reset the stream before the answer is out.
            let _open = &inbound;
            Ok(LeaseStreamMessage { event: Some(event.map_err(to_status)?) })
        });
        Ok(Response::new(replies.boxed()))
    }

    async fn report_events(&self, request: Request<EventList>) -> Result<Response<()>, Status> {
        let events = request.into_inner().events.into_iter().flat_map(|sequence| sequence.events);
        let mut reports: Vec<_> = events.filter_map(|event| events::to_report(event.event?)).collect();
        let is_restricted = !self.caller.may_be_any_executor();
        let may_retry = reports.iter().any(|report| matches!(report.kind(), Kind::Returned | Kind::Failed));
        if is_restricted || may_retry {
            self.registry.catch_up().await.map_err(to_status)?;
        }
        if is_restricted {
            self.authorize_reports(&mut reports)?;
        }
        let written = reports::accept(&self.registry, &self.writer, "", reports).map_err(to_status)?;
        written.await.map_err(to_status)?;
        Ok(Response::new(()))
    }
}

impl PollingService {
    /// Translates a poll. This writes nothing, since the caller's right to the nodes' pools is not checked yet.
    async fn read_poll(&self, request: LeaseRequest) -> Result<PollRequest, Error> {
        let LeaseRequest { executor_id: executor, pool, mut nodes, unassigned_job_run_ids: mut runs, .. } = request;
        self.registry.catch_up().await?;
        let state = self.registry.journal().snapshot();
        let recovery = state.progress.recovery.as_ref();
        let is_awaited = recovery.is_some_and(|recovery| !recovery.0.unknown_runs.contains_key(&executor));
        let was_silent = state.executor(&executor)?.is_some_and(|row| row.liveness != Liveness::Live);
        let inventory = is_awaited.then(|| node::inventory(&nodes, &runs));
        runs.extend(take_all_but_foreign_runs(&self.registry, &executor, &mut nodes)?);
        let nodes = node::convert_all(&executor, &pool, nodes);
        Ok(PollRequest { executor, nodes, runs, max_leases: request.max_jobs_to_lease as usize, inventory, was_silent })
    }

    /// Records what the poll says. Returns the runs to cancel, and the oldest leases that the executor has room for.
    async fn answer_poll(&self, poll: PollRequest) -> Result<RunDifferences, Error> {
        let Self { registry, writer, .. } = self;
        let executor = &poll.executor;
        nodes::replace(registry, writer, executor, poll.nodes).await?;
        self.heartbeats.write_if_due(executor).await?;
        if let Some(inventory) = poll.inventory {
            recovery::record_inventory(registry, writer, executor, inventory).await?;
        } else if poll.was_silent {
            tokio::time::sleep(TIME_FOR_A_ROUND).await;
        }

        let stopped = stopped_runs(&registry.lock(), executor, &poll.runs);
        if !stopped.is_empty() {
            reports::append(writer, executor, stopped).await?;
            registry.catch_up().await?;
        }

        let mut differences = RunDifferences::find(&mut registry.lock(), executor, poll.runs);
        reports::append(writer, executor, mem::take(&mut differences.waits)).await?;
        let leases = &mut differences.to_lease;
        leases.sort_unstable_by_key(|lease| (lease.run.leased, lease.run.id));
        if leases.len() > poll.max_leases || differences.has_blocked_leases {
            leases.truncate(poll.max_leases);
            self.heartbeats.write_for_waiting_leases(executor).await?;
        }
        let runs = leases.iter().map(|lease| lease.run.id).collect();
        let revoked = reports::take_up_leases(registry, writer, executor, runs).await?;
        leases.retain(|lease| !revoked.contains(&lease.run.id));

        // This protocol has no place for secrets and config maps, so a run that needs some is ended instead of sent.
        let runs = leases.iter().map(|lease| lease.run.id).collect();
        let data =
            LeaseData::load(registry.journal(), self.vault.as_deref(), &differences.snapshot, runs, false).await?;
        if !data.endings.is_empty() {
            reports::accept(registry, writer, executor, data.endings)?.await?;
        }
        leases.retain(|lease| !data.withheld.contains(&lease.run.id));
        metrics::counter!("muster_leases_sent_total", "protocol" => "polling").increment(leases.len() as u64);
        Ok(differences)
    }

    /// Armada's events do not name their executor, so each run must show that it is the caller's. Reports about unknown
    /// runs are dropped, and one about another executor's run fails the call.
    fn authorize_reports(&self, reports: &mut Vec<RunReport>) -> Result<(), Status> {
        let run_of = |report: &RunReport| RunId::from(report.run.unwrap_or_default());
        let job_ids = reports.iter().map(|report| run_of(report).job()).collect();
        let jobs = self.registry.journal().snapshot().jobs(job_ids).map_err(to_status)?;
        let executor_of = |run: RunId| {
            let listed = &jobs[jobs.binary_search_by_key(&run.job(), |listed| listed.id).ok()?];
            Some(&listed.job.run(run.attempt())?.place.executor)
        };
        reports.retain(|report| executor_of(run_of(report)).is_some());
        for executor in reports.iter().filter_map(|report| executor_of(run_of(report))) {
            nodes::authorize(&self.caller, executor, &[])?;
        }
        Ok(())
    }
}
