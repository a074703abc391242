//! `api.QueueService`. Creating an existing queue replaces it and updating a missing one creates it, as in Armada.

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream};
use muster_ingester::{Error, Snapshot};
use muster_model::job::Job;
use muster_model::{check_name, queue};
use muster_proto::api::queue_service_server::QueueService;
use muster_proto::api::streaming_queue_message::Event;
use muster_proto::api::{
    BatchQueueCreateResponse, BatchQueueUpdateResponse, EndMarker, JobState, Queue, QueueCancelRequest,
    QueueCordonRequest, QueueCreateResponse, QueueDeleteRequest, QueueGetRequest, QueueList, QueuePreemptRequest,
    QueueUncordonRequest, QueueUpdateResponse, StreamingQueueGetRequest, StreamingQueueMessage,
};
use muster_proto::v1::{CordonQueue, DeleteQueue, PutQueue, cancel::Scope, record::Body};
use tonic::{Request, Status};

use crate::actions::{Action, Target, admits};
use crate::{Api, Caller, Reply, invalid, reply};

pub type QueueStream = BoxStream<'static, Result<StreamingQueueMessage, Status>>;

/// How many queues of a batch share a trip to the log.
const QUEUES_AT_ONCE: usize = 16;

impl Api {
    async fn put_queue(&self, queue: Queue) -> Result<(), Error> {
        for name in &queue.retry_policies {
            let known = self.find(|snapshot| snapshot.retry_policy(name)).await?.is_some();
            muster_model::require!(known, "could not find retry policy {:?}", muster_model::excerpt(name));
        }
        let put = PutQueue { queue: Some(queue::admit(queue)?), only_if_absent: false };
        self.write(Body::PutQueue(put)).await.map(drop)
    }

    /// Gives each queue that failed, with the cause.
    async fn put_queues(&self, queues: Vec<Queue>, prepare: fn(Queue) -> Queue) -> Vec<(Option<Queue>, String)> {
        let mut failures = Vec::new();
        for queues in queues.chunks(QUEUES_AT_ONCE) {
            let outcomes = join_all(queues.iter().map(|queue| self.put_queue(prepare(queue.clone())))).await;
            let failed = queues.iter().zip(outcomes).filter_map(|(queue, outcome)| Some((queue, outcome.err()?)));
            failures.extend(failed.map(|(queue, error)| (Some(queue.clone()), error.to_string())));
        }
        failures
    }

    async fn set_queue_cordon(&self, name: String, cordoned: bool) -> Reply<()> {
        self.existing_queue(&name).await?;
        self.write(Body::CordonQueue(CordonQueue { name, cordoned })).await?;
        reply(())
    }

    /// A queued job has no pool yet, so a filter on pools passes over it.
    async fn act_on_queue(
        &self,
        action: Action,
        queue: String,
        (classes, pools): (Vec<String>, Vec<String>),
        wanted: impl Fn(&Job) -> bool + Send + 'static,
    ) -> Reply<()> {
        check_name("queue name", &queue).map_err(invalid)?;
        let target = Target { queue, job_set: String::new() };
        let in_pools = move |job: &Job| job.live_run().map_or(pools.is_empty(), |run| admits(&pools, &run.place.pool));
        let jobs =
            self.live_jobs(&target, move |job, class| wanted(job) && admits(&classes, class) && in_pools(job)).await?;
        reply(self.act(&action, &target, &jobs, false).await?)
    }
}

fn owned_by_caller(mut queue: Queue) -> Queue {
    if queue.user_owners.is_empty() {
        queue.user_owners.push(Caller::anonymous().principal);
    }
    queue
}

#[tonic::async_trait]
impl QueueService for Api {
    type GetQueuesStream = QueueStream;

    async fn create_queue(&self, request: Request<Queue>) -> Reply<()> {
        reply(self.put_queue(owned_by_caller(request.into_inner())).await?)
    }

    async fn update_queue(&self, request: Request<Queue>) -> Reply<()> {
        reply(self.put_queue(request.into_inner()).await?)
    }

    async fn create_queues(&self, request: Request<QueueList>) -> Reply<BatchQueueCreateResponse> {
        let failures = self.put_queues(request.into_inner().queues, owned_by_caller).await.into_iter();
        let failed_queues = failures.map(|(queue, error)| QueueCreateResponse { queue, error }).collect();
        reply(BatchQueueCreateResponse { failed_queues })
    }

    async fn update_queues(&self, request: Request<QueueList>) -> Reply<BatchQueueUpdateResponse> {
        let failures = self.put_queues(request.into_inner().queues, std::convert::identity).await.into_iter();
        let failed_queues = failures.map(|(queue, error)| QueueUpdateResponse { queue, error }).collect();
        reply(BatchQueueUpdateResponse { failed_queues })
    }

    async fn delete_queue(&self, request: Request<QueueDeleteRequest>) -> Reply<()> {
        let name = request.into_inner().name;
        check_name("queue name", &name).map_err(invalid)?;
        self.write(Body::DeleteQueue(DeleteQueue { name })).await?;
        reply(())
    }

    async fn get_queue(&self, request: Request<QueueGetRequest>) -> Reply<Queue> {
        reply(Queue::clone(&*self.as_asked(&request).await?.existing_queue(&request.get_ref().name).await?))
    }

    async fn get_queues(&self, request: Request<StreamingQueueGetRequest>) -> Reply<QueueStream> {
        let limit = Some(request.get_ref().num as usize).filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        let queues = self.as_asked(&request).await?.read_at_length(Snapshot::queues).await?.into_iter().take(limit);
        let events = queues.map(|queue| Event::Queue(Queue::clone(&queue))).chain([Event::End(EndMarker {})]);
        reply(stream::iter(events).map(|event| Ok(StreamingQueueMessage { event: Some(event) })).boxed())
    }

    async fn cordon_queue(&self, request: Request<QueueCordonRequest>) -> Reply<()> {
        self.set_queue_cordon(request.into_inner().name, true).await
    }

    async fn uncordon_queue(&self, request: Request<QueueUncordonRequest>) -> Reply<()> {
        self.set_queue_cordon(request.into_inner().name, false).await
    }

    async fn cancel_on_queue(&self, request: Request<QueueCancelRequest>) -> Reply<()> {
        let QueueCancelRequest { name, priority_classes, job_states: states, pools } = request.into_inner();
        let live = [JobState::Queued, JobState::Leased, JobState::Pending, JobState::Running].map(i32::from);
        if !states.iter().all(|state| live.contains(state)) {
            return Err(Status::invalid_argument("jobStates may hold only QUEUED, LEASED, PENDING and RUNNING"));
        }
        let scope = match states.iter().filter(|&&state| state == live[0]).count() {
            0 => Scope::Leased,
            queued if queued == states.len() => Scope::Queued,
            _ => Scope::Live,
        };
        let action = Action::Cancel { reason: "Cancelled with its queue's jobs".into(), scope };
        let wanted = move |job: &Job| states.contains(&JobState::from(job.state).into());
        self.act_on_queue(action, name, (priority_classes, pools), wanted).await
    }

    async fn preempt_on_queue(&self, request: Request<QueuePreemptRequest>) -> Reply<()> {
        let QueuePreemptRequest { name, priority_classes, pools } = request.into_inner();
        let action = Action::Preempt { reason: "Preempted with its queue's jobs".into() };
        self.act_on_queue(action, name, (priority_classes, pools), |job| job.state.has_live_run()).await
    }
}
