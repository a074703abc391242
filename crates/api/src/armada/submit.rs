//! Armada's `api.Submit` service, which submits, cancels, reprioritises and preempts jobs.
//!
//! A job's way through Muster starts in [`SubmitServiceHandler::submit`]: the request is checked, and becomes one record in
//! the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_auth::Verb;
use muster_ingester::Error;
use muster_model::action::{ActionEvents, JobAction};
use muster_model::job::priority_from_double;
use muster_model::job_reference::{JobOrArray, JobReference};
use muster_model::{JobId, RecordId, array, excerpt, trace};
use muster_proto::api::queue_service_server::QueueService;
use muster_proto::api::submit_server::Submit;
use muster_proto::api::*;
use muster_proto::v1::cancel::Scope as CancelScope;
use muster_proto::v1::record::Body;
use muster_proto::{Dialect, v1};
use muster_query::client_ids;
use tonic::{Code, Request, Status};

use super::queues::{QueueHandler, QueueStream};
use super::submit_errors::status_listing_invalid_jobs;
use crate::call::{
    AccessControl, JobScope, RecordWriter, Reply, StateReader, invalid_argument, reply, run_blocking, to_status,
};
use crate::health::ReadinessCheck;
use crate::operations::actions::{self, unfinished_jobs};

/// A larger request is checked on a thread of its own, so that it does not hold up other calls.
const JOBS_CHECKED_IN_PLACE: usize = 1000;

/// Serves `api.Submit` for one call.
pub struct SubmitServiceHandler {
    pub access: AccessControl,
    pub reader: StateReader,
    pub writer: RecordWriter,
    pub dialect: Dialect,
    /// The older generation of Armada has its queue calls in this service. They are passed on.
    pub queues: QueueHandler,
    pub readiness: Arc<ReadinessCheck>,
}

impl SubmitServiceHandler {
    /// Appends the request as one record, and returns an item with the id of each job.
    async fn submit(
        &self,
        request: JobSubmitRequest,
        trace: Option<v1::Trace>,
    ) -> Result<Vec<JobSubmitResponseItem>, Status> {
        self.authorize(&request.queue).await?;
        self.append(self.validate(request).await?, trace).await
    }

    pub async fn authorize(&self, queue: &str) -> Result<(), Status> {
        self.reader.existing_queue(queue).await.map_err(deny_if_queue_is_missing)?;
        self.access.require(Verb::Submit, queue).await
    }

    /// Appends a request that has been authorised and validated.
    pub async fn append(
        &self,
        mut submit: v1::Submit,
        trace: Option<v1::Trace>,
    ) -> Result<Vec<JobSubmitResponseItem>, Status> {
        let count = submit.jobs.len();
        if count == 0 {
            return Ok(Vec::new());
        }
        if let Some(trace) = trace {
            submit.traces = vec![trace];
            submit.jobs.iter_mut().for_each(|job| job.trace = 1);
        }
        let journal = self.reader.journal();
        journal.snapshot().progress.require_level_for_jobs(&submit).map_err(to_status)?;
        journal.throttle().admit(array::job_count(&submit)).await;

        let record = RecordId::generate();
        let written = self.writer.write_with_id(record, Body::Submit(submit)).await;
        let (_, outcome) = written.map_err(to_status).map_err(deny_if_queue_is_missing)?;
        metrics::counter!("muster_jobs_submitted_total").increment((count - outcome.duplicates.len()) as u64);

        // A job's id follows from the record's id and its index in the request.
        let item = |index| JobSubmitResponseItem { job_id: record.job(index).text(), error: String::new() };
        let mut items: Vec<_> = (0..count as u32).map(item).collect();
        // As in Armada, a job that repeats an earlier one's client id succeeds, and gets the id of that original.
        for (index, original) in &outcome.duplicates {
            items[*index as usize].job_id = original.text();
        }
        if !outcome.duplicates.is_empty() {
            // If such a job differs from its original, its item's error says so.
            let state = self.reader.journal().snapshot();
            let find_conflicts =
                move || client_ids::client_id_conflicts(&state, &state.submission(record.job(0))?.submit);
            for conflict in run_blocking(find_conflicts).await?.map_err(to_status)? {
                items[conflict.index as usize].error = conflict.to_string();
            }
        }
        Ok(items)
    }

    /// Checks the request and fills in its defaults, which makes the body of its record.
    pub async fn validate(&self, request: JobSubmitRequest) -> Result<v1::Submit, Status> {
        let config = self.reader.journal().snapshot().config.clone().ok_or_else(|| to_status(Error::Behind))?;
        let is_large = request.job_request_items.len() > JOBS_CHECKED_IN_PLACE;
        let caller = self.access.caller().clone();
        let copy_for_errors = (self.dialect == Dialect::Older).then(|| request.clone());
        let admit = move || {
            caller.admit(request, &config).map_err(|error| match copy_for_errors {
                Some(request) => status_listing_invalid_jobs(error, request, &config),
                None => invalid_argument(error),
            })
        };
        if is_large { run_blocking(admit).await? } else { admit() }
    }

    /// Returns the job set that a request is about. As in the older generation of Armada, a queue or job set that the
    /// request leaves out is taken from its first job.
    async fn job_set_of(&self, queue: String, job_set: String, ids: &[String]) -> Result<JobScope, Status> {
        let Some(first) = ids.first().filter(|_| queue.is_empty() || job_set.is_empty()) else {
            return JobScope::job_set(&self.reader, queue, job_set).await;
        };
        let id = array_named_by(first)
            .map_or_else(|| first.parse(), |array| Ok(array.first_job()))
            .map_err(invalid_argument)?;
        let agrees = |given: &str, actual: &str| given.is_empty() || given == actual;
        let found = self.reader.find(|snapshot| snapshot.job(id)).await?;
        let found = found.filter(|job| agrees(&queue, &job.queue) && agrees(&job_set, &job.job_set));
        let job = found.ok_or_else(|| Status::not_found(format!("could not find job {:?}", excerpt(first))))?;
        Ok(JobScope { queue: job.queue.to_string(), job_set: job.job_set.to_string() })
    }

    async fn apply_to_ids(&self, action: JobAction, scope: &JobScope, ids: &[String]) -> Result<(), Status> {
        // A text that is not an id is passed over, like any unknown job.
        let mut jobs: Vec<_> = ids.iter().filter_map(|id| id.parse().ok()).collect();
        for array in ids.iter().filter_map(|id| array_named_by(id)) {
            jobs.extend(actions::unfinished_tasks(&self.reader, array).await?);
        }
        self.apply(action, scope, jobs, ActionEvents::RequestAndResult).await
    }

    async fn apply(
        &self,
        action: JobAction,
        scope: &JobScope,
        jobs: Vec<JobId>,
        events: ActionEvents,
    ) -> Result<(), Status> {
        let jobs = actions::require_permission(&action, &self.access, &self.reader, &scope.queue, jobs).await?;
        actions::apply(&action, &self.writer, scope, &jobs, events).await
    }

    async fn cancel_all(&self, scope: &JobScope, reason: String, states: CancelScope) -> Result<(), Status> {
        let jobs = unfinished_jobs(&self.reader, scope, move |job, _| job.is_within(states)).await?;
        self.apply(JobAction::Cancel { reason, states }, scope, jobs, ActionEvents::RequestAndResult).await
    }
}

/// Returns the trace context in a call's headers.
pub fn trace_of<T>(request: &Request<T>) -> Option<v1::Trace> {
    let metadata = request.metadata();
    let states = metadata.get_all(trace::STATE_HEADER).into_iter().map(|state| state.as_bytes());
    metadata.get(trace::PARENT_HEADER).and_then(|parent| trace::from_headers(parent.as_bytes(), states))
}

/// Returns the array whose whole id this is.
fn array_named_by(text: &str) -> Option<JobOrArray> {
    let reference = text.parse::<JobReference>().ok().filter(|reference| reference.index().is_none())?;
    reference.full_id().filter(|id| matches!(id, JobOrArray::Array(_)))
}

/// Armada's clients expect `PERMISSION_DENIED` when they submit to a queue that does not exist.
fn deny_if_queue_is_missing(status: Status) -> Status {
    if status.code() == Code::NotFound { Status::permission_denied(status.message()) } else { status }
}

fn without_repeats(ids: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    ids.into_iter().filter(|id| seen.insert(id.clone())).collect()
}

/// Armada's answers map each id to an error, which is empty for a success.
fn successes(ids: Vec<String>) -> BTreeMap<String, String> {
    ids.into_iter().map(|id| (id, String::new())).collect()
}

fn states_to_cancel(filter: JobSetFilter) -> Result<CancelScope, Status> {
    let has = |state: JobState| filter.states.contains(&state.into());
    let known = [JobState::Queued, JobState::Leased, JobState::Pending, JobState::Running].map(i32::from);
    if !filter.states.iter().all(|state| known.contains(state)) {
        return Err(Status::invalid_argument("the filter may hold only QUEUED, LEASED, PENDING and RUNNING"));
    }
    let leased = has(JobState::Pending) && has(JobState::Running);
    if !leased && (has(JobState::Leased) || has(JobState::Pending) || has(JobState::Running)) {
        return Err(Status::invalid_argument("the filter must hold both PENDING and RUNNING, or neither"));
    }
    Ok(match (has(JobState::Queued), leased) {
        (true, false) => CancelScope::Queued,
        (false, true) => CancelScope::Leased,
        _ => CancelScope::Live,
    })
}

#[tonic::async_trait]
impl Submit for SubmitServiceHandler {
    type GetQueuesStream = QueueStream;

    async fn submit_jobs(&self, request: Request<JobSubmitRequest>) -> Reply<JobSubmitResponse> {
        let trace = trace_of(&request);
        reply(JobSubmitResponse { job_response_items: self.submit(request.into_inner(), trace).await? })
    }

    /// Without ids, this cancels the whole job set.
    async fn cancel_jobs(&self, request: Request<JobCancelRequest>) -> Reply<CancellationResult> {
        let JobCancelRequest { queue, job_set_id, job_id, mut job_ids, reason } = request.into_inner();
        // The older generation ignores the single id if there is a list.
        let ignores_single_id = self.dialect == Dialect::Older && !job_ids.is_empty();
        if !job_id.is_empty() && !ignores_single_id {
            job_ids.push(job_id);
        }
        let ids = without_repeats(job_ids);
        let scope = self.job_set_of(queue, job_set_id, &ids).await?;
        if ids.is_empty() {
            self.cancel_all(&scope, reason, CancelScope::Live).await?;
            return reply(CancellationResult { cancelled_ids: vec![String::new()] });
        }
        self.apply_to_ids(JobAction::cancel(reason), &scope, &ids).await?;
        reply(CancellationResult { cancelled_ids: ids })
    }

    async fn cancel_job_set(&self, request: Request<JobSetCancelRequest>) -> Reply<()> {
        let JobSetCancelRequest { queue, job_set_id, filter, reason } = request.into_inner();
        let states = states_to_cancel(filter.unwrap_or_default())?;
        let scope = JobScope::job_set(&self.reader, queue, job_set_id).await?;
        reply(self.cancel_all(&scope, reason, states).await?)
    }

    /// Without ids, this reprioritises the whole job set.
    async fn reprioritize_jobs(&self, request: Request<JobReprioritizeRequest>) -> Reply<JobReprioritizeResponse> {
        let JobReprioritizeRequest { queue, job_set_id, job_ids, new_priority } = request.into_inner();
        let mut ids = without_repeats(job_ids);
        let priority = priority_from_double(new_priority).map_err(invalid_argument)?;
        let scope = self.job_set_of(queue, job_set_id, &ids).await?;
        let action = JobAction::Reprioritize { priority };
        if ids.is_empty() {
            let jobs = unfinished_jobs(&self.reader, &scope, move |job, _| job.priority != priority).await?;
            self.apply(action, &scope, jobs, ActionEvents::ResultOnly).await?;
            ids.push(format!("all jobs in job set {}", scope.job_set));
        } else {
            self.apply_to_ids(action, &scope, &ids).await?;
        }
        reply(JobReprioritizeResponse { reprioritization_results: successes(ids) })
    }

    async fn preempt_jobs(&self, request: Request<JobPreemptRequest>) -> Reply<PreemptionResult> {
        let JobPreemptRequest { queue, job_set_id, job_ids, reason } = request.into_inner();
        let scope = JobScope::job_set(&self.reader, queue, job_set_id).await?;
        self.apply_to_ids(JobAction::preempt(reason), &scope, &job_ids).await?;
        reply(PreemptionResult { preemption_results: successes(job_ids) })
    }

    async fn health(&self, _: Request<()>) -> Reply<HealthCheckResponse> {
        reply(self.readiness.armada_response())
    }

    async fn create_queue(&self, request: Request<Queue>) -> Reply<()> {
        self.queues.create_queue(request).await
    }

    async fn create_queues(&self, request: Request<QueueList>) -> Reply<BatchQueueCreateResponse> {
        self.queues.create_queues(request).await
    }

    async fn update_queue(&self, request: Request<Queue>) -> Reply<()> {
        self.queues.update_queue(request).await
    }

    async fn update_queues(&self, request: Request<QueueList>) -> Reply<BatchQueueUpdateResponse> {
        self.queues.update_queues(request).await
    }

    async fn delete_queue(&self, request: Request<QueueDeleteRequest>) -> Reply<()> {
        self.queues.delete_queue(request).await
    }

    async fn get_queue(&self, request: Request<QueueGetRequest>) -> Reply<Queue> {
        self.queues.get_queue(request).await
    }

    async fn get_queues(&self, request: Request<StreamingQueueGetRequest>) -> Reply<QueueStream> {
        self.queues.get_queues(request).await
    }
}
