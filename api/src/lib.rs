//! The client-facing API: Armada's gRPC services, and Muster's own queries.

mod actions;
mod caller;
mod cell;
mod events;
mod fleet;
mod guard;
mod jobs;
mod past;
mod query;
mod queues;
mod reports;
mod retry_policies;
mod submit;

use std::sync::Arc;

pub use caller::Caller;
pub use guard::refuse_foreign_pages;
use muster_executor_api::{Hub, Outputs};
use muster_ingester::{Error, Journal, Outcome, Refusal, Snapshot};
use muster_model::{Invalid, Position, RecordId, check_name};
use muster_proto::api::{self, HealthCheckResponse, health_check_response::ServingStatus};
use muster_proto::v1::{self, record::Body};
use muster_replay::Past;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::RoutesBuilder;
use tonic::{Response, Status};

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Api {
    journal: Journal,
    outputs: Outputs,
    shutdown: CancellationToken,
    streams: Arc<Semaphore>,
    /// Each explanation builds a scheduler's view, so only a few are made at once.
    explanations: Arc<Semaphore>,
    past: Arc<Past>,
    rewinds: Arc<Semaphore>,
    /// While a call about the past is answered: the state that all reads see.
    moment: Option<Arc<Snapshot>>,
}

impl Api {
    pub fn new(journal: Journal, hub: Option<Hub>, past: Arc<Past>, shutdown: CancellationToken) -> Self {
        Self {
            journal,
            outputs: Outputs::new(hub),
            shutdown,
            streams: Arc::new(Semaphore::new(events::MAX_OPEN_STREAMS)),
            explanations: Arc::new(Semaphore::new(2)),
            past,
            rewinds: Arc::new(Semaphore::new(past::MAX_REWINDS)),
            moment: None,
        }
    }

    pub fn add_services(&self, routes: &mut RoutesBuilder) {
        macro_rules! add {
            ($($server:ty),*) => {$(
                let server = <$server>::new(self.clone()).accept_compressed(Gzip);
                routes.add_service(server.max_decoding_message_size(muster_proto::MAX_MESSAGE_BYTES));
            )*};
        }
        add!(
            api::submit_server::SubmitServer<Self>,
            api::queue_service_server::QueueServiceServer<Self>,
            api::event_server::EventServer<Self>,
            api::jobs_server::JobsServer<Self>,
            api::executor_server::ExecutorServer<Self>,
            api::node_server::NodeServer<Self>,
            api::retry_policy_service_server::RetryPolicyServiceServer<Self>,
            muster_proto::schedulerobjects::scheduler_reporting_server::SchedulerReportingServer<Self>,
            v1::cell_server::CellServer<Self>,
            v1::query_server::QueryServer<Self>
        );
    }

    async fn write(&self, body: Body) -> Result<Outcome, Error> {
        self.write_record(RecordId::generate(), body).await.map(|(_, outcome)| outcome)
    }

    async fn write_record(&self, id: RecordId, body: Body) -> Result<(Position, Outcome), Error> {
        self.journal.check_room()?;
        self.journal.write_as(id, &*Caller::anonymous().principal, body).await
    }

    /// Before it says that something does not exist, a replica must have reached the end of the log.
    async fn find<T>(&self, read: impl Fn(&Arc<Snapshot>) -> Result<Option<T>, Error>) -> Result<Option<T>, Error> {
        if let Some(moment) = &self.moment {
            return read(moment);
        }
        let found = read(&self.journal.snapshot())?;
        if found.is_some() { Ok(found) } else { read(&self.journal.catch_up().await?) }
    }

    async fn existing_queue(&self, name: &str) -> Result<Arc<api::Queue>, Error> {
        check_name("queue name", name)?;
        self.find(|snapshot| snapshot.queue(name)).await?.ok_or_else(|| Refusal::UnknownQueue(name.into()).into())
    }

    /// Runs a read that may take long, on the state at the end of the log.
    async fn read_at_length<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Snapshot) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Status> {
        let snapshot = match &self.moment {
            Some(moment) => moment.clone(),
            None => self.journal.catch_up().await?,
        };
        Ok(off_the_runtime(move || read(&snapshot)).await??)
    }
}

async fn off_the_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))
}

fn reply<T>(message: T) -> Reply<T> {
    Ok(Response::new(message))
}

fn invalid(Invalid(cause): Invalid) -> Status {
    Status::invalid_argument(cause)
}

fn serving() -> Reply<HealthCheckResponse> {
    reply(HealthCheckResponse { status: ServingStatus::Serving.into() })
}
