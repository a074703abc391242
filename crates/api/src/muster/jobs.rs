//! `muster.v1.Jobs`, whose calls take jobs and arrays as people name them, or a job set.
//!
//! This file finds the jobs and says how far they have come. `job_changes` acts on them.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::select_all;
use muster_ingester::{Error, Snapshot};
use muster_model::action::JobAction;
use muster_model::resources;
use muster_proto::v1::jobs_server::Jobs;
use muster_proto::v1::*;
use muster_query::change_plan;
use muster_query::named_jobs::{NamedJobs, describe_progress};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status};

use super::job_changes::JobChanger;
use crate::call::{
    AccessControl, JobScope, RecordWriter, Reply, StateReader, StreamLimit, invalid_argument, reply, run_blocking,
    to_status,
};
use crate::operations::references::{not_found, require_reading, resolve, resolve_ranges};

/// After a look at its jobs, a wait rests so many times as long as that took. So a wait for thousands of jobs in a busy
/// job set uses only a small part of a core.
const REST_FACTOR: u32 = 10;

/// Serves `muster.v1.Jobs` for one call.
pub struct NamedJobsHandler {
    pub access: AccessControl,
    pub reader: StateReader,
    pub writer: RecordWriter,
    pub streams: StreamLimit,
    pub shutdown: CancellationToken,
}

impl NamedJobsHandler {
    /// Returns at least one target. This checks no permission.
    async fn targets(&self, ids: &[String], queue: String, job_set: String) -> Result<Vec<NamedJobs>, Status> {
        match (ids.is_empty(), queue.is_empty() && job_set.is_empty()) {
            (false, true) => resolve(&self.access, &self.reader, ids).await,
            (true, false) => {
                let JobScope { queue, job_set } = JobScope::job_set(&self.reader, queue, job_set).await?;
                Ok(vec![NamedJobs::job_set(&queue, &job_set)])
            }
            _ => Err(Status::invalid_argument("give either ids, or a queue and a job set")),
        }
    }

    async fn changer(
        &self,
        ids: &[String],
        queue: String,
        job_set: String,
        ranges: Vec<JobRange>,
    ) -> Result<JobChanger<'_>, Status> {
        let targets = if ranges.is_empty() {
            self.targets(ids, queue, job_set).await?
        } else if ids.is_empty() && queue.is_empty() && job_set.is_empty() {
            resolve_ranges(&self.reader, ranges).await?
        } else {
            return Err(Status::invalid_argument("ranges take the place of ids, a queue and a job set"));
        };
        JobChanger::new(&self.access, &self.reader, &self.writer, targets).await
    }

    /// Requires the right to read the targets, and describes them as they are in `state`.
    async fn progress(&self, state: Arc<Snapshot>, targets: Arc<[NamedJobs]>) -> Result<JobsProgress, Status> {
        require_reading(&self.access, &self.reader, &targets).await?;
        let describe = move || {
            let mut counted = Vec::new();
            for named in targets.iter() {
                counted
                    .push((named.clone(), named.counts(&state).map_err(to_status)?.ok_or_else(|| not_found(named))?));
            }
            describe_progress(&state, &counted).map_err(to_status)
        };
        run_blocking(describe).await?
    }

    /// Returns the first state in which all targets have ended, or one has if `for_any` is set.
    async fn state_at_end(&self, targets: Arc<[NamedJobs]>, for_any: bool) -> Result<Arc<Snapshot>, Status> {
        let journal = self.reader.journal();
        let sets: BTreeSet<_> = targets.iter().map(|named| (&named.queue, &named.job_set)).collect();
        let mut watches: Vec<_> = sets.into_iter().map(|(queue, set)| journal.watch_job_set(queue, set)).collect();
        // The target that had not ended at the last look most likely still has not, so the next look starts there.
        let mut start = 0;
        loop {
            let state = journal.snapshot();
            let began = Instant::now();
            let look = {
                let state = state.clone();
                let targets = targets.clone();
                move || find_target(&state, &targets, start, for_any)
            };
            match run_blocking(look).await?.map_err(to_status)? {
                Some(unfinished) if !for_any => start = unfinished,
                None if for_any => {}
                _ => return Ok(state),
            }
            let rest = tokio::time::sleep(began.elapsed() * REST_FACTOR);
            select_all(watches.iter_mut().map(|watch| Box::pin(watch.changed()))).await.0.map_err(to_status)?;
            rest.await;
        }
    }
}

/// Goes round the targets from `start`, and returns the first that has ended, or that has not.
fn find_target(state: &Snapshot, targets: &[NamedJobs], start: usize, has_ended: bool) -> Result<Option<usize>, Error> {
    for index in (start..targets.len()).chain(0..start) {
        if targets[index].counts(state)?.is_none_or(|counts| counts.unfinished() == 0) == has_ended {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

#[tonic::async_trait]
impl Jobs for NamedJobsHandler {
    async fn resolve_jobs(&self, request: Request<ResolveJobsRequest>) -> Reply<ResolveJobsResponse> {
        let found = resolve(&self.access, &self.reader, &request.get_ref().ids).await?;
        require_reading(&self.access, &self.reader, &found).await?;
        let describe = |state: &Snapshot, named: NamedJobs| -> Result<JobTarget, Error> {
            let counts = if named.is_one_job() { None } else { named.counts(state)? };
            Ok(JobTarget {
                id: named.id.map(|id| id.to_string()).unwrap_or_default(),
                queue: named.queue.to_string(),
                job_set: named.job_set.to_string(),
                tasks: counts.map_or(0, |counts| counts.total() as u32),
            })
        };
        let targets = self.reader.read(move |state| found.into_iter().map(|named| describe(state, named)).collect());
        reply(ResolveJobsResponse { targets: targets.await? })
    }

    async fn get_progress(&self, request: Request<GetProgressRequest>) -> Reply<JobsProgress> {
        let GetProgressRequest { ids, queue, job_set } = request.into_inner();
        let targets = self.targets(&ids, queue, job_set).await?;
        reply(self.progress(self.reader.latest().await?, targets.into()).await?)
    }

    async fn wait_for_jobs(&self, request: Request<WaitForJobsRequest>) -> Reply<JobsProgress> {
        let WaitForJobsRequest { ids, queue, job_set, timeout_seconds, any } = request.into_inner();
        let _permit = self.streams.acquire()?;
        let targets: Arc<[NamedJobs]> = self.targets(&ids, queue, job_set).await?.into();
        require_reading(&self.access, &self.reader, &targets).await?;
        self.reader.present().await?;
        let longest_wait = timeout_seconds.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
        let timeout = pin!(tokio::time::sleep(longest_wait));
        let state = tokio::select! {
            state = self.state_at_end(targets.clone(), any) => state?,
            () = timeout => self.reader.journal().snapshot(),
            () = self.shutdown.cancelled() => return Err(to_status(Error::Stopping)),
        };
        reply(self.progress(state, targets).await?)
    }

    async fn plan_change(&self, request: Request<PlanChangeRequest>) -> Reply<ChangePlan> {
        let request = request.into_inner();
        if request.ids.is_empty() {
            let visibility = self.access.visibility(&request.queue).await?;
            return reply(
                self.reader.scan(move |state| change_plan::for_selection(state, &visibility, &request)).await?,
            );
        }
        let action = request.action();
        if !request.states.is_empty() || request.filter.is_some() {
            return Err(Status::invalid_argument("ids take the place of states and a filter"));
        }
        let targets = self.targets(&request.ids, request.queue, request.job_set).await?;
        require_reading(&self.access, &self.reader, &targets).await?;
        let may_scan = !targets.iter().all(NamedJobs::is_one_job);
        reply(
            self.reader
                .read_or_scan(may_scan, move |state| change_plan::for_named_jobs(state, action, &targets))
                .await?,
        )
    }

    async fn cancel(&self, request: Request<StopJobsRequest>) -> Reply<JobsChanged> {
        let StopJobsRequest { ids, queue, job_set, reason, ranges } = request.into_inner();
        reply(self.changer(&ids, queue, job_set, ranges).await?.act(JobAction::cancel(reason)).await?)
    }

    async fn reprioritize(&self, request: Request<ReprioritizeJobsRequest>) -> Reply<JobsChanged> {
        let ReprioritizeJobsRequest { ids, queue, job_set, priority, ranges } = request.into_inner();
        let action = JobAction::reprioritize(priority).map_err(invalid_argument)?;
        reply(self.changer(&ids, queue, job_set, ranges).await?.act(action).await?)
    }

    async fn preempt(&self, request: Request<StopJobsRequest>) -> Reply<JobsChanged> {
        let StopJobsRequest { ids, queue, job_set, reason, ranges } = request.into_inner();
        reply(self.changer(&ids, queue, job_set, ranges).await?.act(JobAction::preempt(reason)).await?)
    }

    async fn hold(&self, request: Request<HoldJobsRequest>) -> Reply<JobsChanged> {
        let HoldJobsRequest { ids, queue, job_set, ranges } = request.into_inner();
        reply(self.changer(&ids, queue, job_set, ranges).await?.hold(false).await?)
    }

    async fn release(&self, request: Request<HoldJobsRequest>) -> Reply<JobsChanged> {
        let HoldJobsRequest { ids, queue, job_set, ranges } = request.into_inner();
        reply(self.changer(&ids, queue, job_set, ranges).await?.hold(true).await?)
    }

    async fn rerun(&self, request: Request<RerunJobsRequest>) -> Reply<JobsChanged> {
        let RerunJobsRequest { ids, queue, job_set, resources, deadline_seconds, cancelled, ranges } =
            request.into_inner();
        let cancelled = cancelled || !ranges.is_empty();
        let quantities = resources.into_iter().map(|(name, amount)| (name, amount.as_str().into())).collect();
        let requests = resources::requests_from(&quantities).map_err(invalid_argument)?;
        reply(self.changer(&ids, queue, job_set, ranges).await?.rerun(requests, deadline_seconds, cancelled).await?)
    }
}
