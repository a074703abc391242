//! Builds the handler of each service for one call. This file shows at a glance what each handler may use.

use std::sync::Arc;

use axum::http::{Request, Response};
use muster_ingester::NEWEST_LEVEL;
use muster_proto::raw::JOB_SET_EVENTS;
use muster_proto::{
    Dialect, MAX_MESSAGE_BYTES, NEWEST_LEVEL_KEY, api, binoculars, executorapi, jobservice, schedulerobjects, v1,
};
use tonic::Status;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tower::ServiceExt;

use crate::armada::{
    BinocularsHandler, EventHandler, FleetHandler, JobServiceHandler, JobsHandler, QueueHandler, RetryPolicyHandler,
    SchedulerReportingHandler, SubmitServiceHandler,
};
use crate::call::{AccessControl, RecordWriter, StateReader};
use crate::kubernetes::KubernetesHandler;
use crate::muster::{
    AgentHandler, CellHandler, CommandsHandler, HistoryHandler, InsightHandler, JobSetsHandler, NamedJobsHandler,
    ObjectsHandler, ProofHandler, QueryHandler,
};
use crate::objects::{ObjectReader, ObjectWriter, SecretStore};
use crate::state::ApiState;

/// Makes handlers that act for one caller. Only the gate creates one, so no handler runs without an identified caller.
#[derive(Clone)]
pub struct HandlerFactory {
    pub state: Arc<ApiState>,
    pub access: AccessControl,
    pub reader: StateReader,
    pub dialect: Dialect,
}

impl HandlerFactory {
    /// Has the handler of the named gRPC service answer the request.
    pub async fn serve(self, service: &str, request: Request<Body>) -> Response<Body> {
        macro_rules! serve {
            ($($server:ident)::+, $handler:expr) => {{
                let server = $($server)::+::new($handler).accept_compressed(Gzip);
                let Ok(response) = server.max_decoding_message_size(MAX_MESSAGE_BYTES).oneshot(request).await;
                response
            }};
        }
        match service {
            "api.Submit" => serve!(api::submit_server::SubmitServer, self.submit()),
            "api.QueueService" => serve!(api::queue_service_server::QueueServiceServer, self.queues()),
            "api.Event" if request.uri().path() == JOB_SET_EVENTS => {
                self.events().answer_with_encoded_events(request).await
            }
            "api.Event" => serve!(api::event_server::EventServer, self.events()),
            "api.Jobs" => serve!(api::jobs_server::JobsServer, self.jobs()),
            "api.Executor" => serve!(api::executor_server::ExecutorServer, self.fleet()),
            "api.Node" => serve!(api::node_server::NodeServer, self.fleet()),
            "api.RetryPolicyService" => {
                serve!(api::retry_policy_service_server::RetryPolicyServiceServer, self.retry_policies())
            }
            "schedulerobjects.SchedulerReporting" => {
                serve!(schedulerobjects::scheduler_reporting_server::SchedulerReportingServer, self.reports())
            }
            "binoculars.Binoculars" => serve!(binoculars::binoculars_server::BinocularsServer, self.binoculars()),
            "jobservice.JobService" => serve!(jobservice::job_service_server::JobServiceServer, self.job_service()),
            "executorapi.ExecutorApi" if let Some(dispatcher) = &self.state.dispatcher => {
                let polling = dispatcher.polling_service(self.access.caller().clone());
                serve!(executorapi::executor_api_server::ExecutorApiServer, polling)
            }
            "muster.v1.Agent" if let Some(dispatcher) = &self.state.dispatcher => {
                let push = dispatcher.push_service(self.access.caller().clone());
                serve!(v1::agent_server::AgentServer, AgentHandler { access: self.access.clone(), push })
            }
            "muster.v1.Cell" => serve!(v1::cell_server::CellServer, self.cell()),
            "muster.v1.Commands" => serve!(v1::commands_server::CommandsServer, self.commands()),
            "muster.v1.History" => serve!(v1::history_server::HistoryServer, self.history()),
            "muster.v1.Insight" => serve!(v1::insight_server::InsightServer, self.insight()),
            "muster.v1.JobSets" => serve!(v1::job_sets_server::JobSetsServer, self.job_sets()),
            "muster.v1.Jobs" => serve!(v1::jobs_server::JobsServer, self.named_jobs()),
            "muster.v1.Objects" => serve!(v1::objects_server::ObjectsServer, self.objects()),
            "muster.v1.Proof" => serve!(v1::proof_server::ProofServer, self.proof()),
            "muster.v1.Query" => serve!(v1::query_server::QueryServer, self.query()),
            _ => no_such_service().into_http(),
        }
    }

    pub fn kubernetes(&self) -> KubernetesHandler {
        KubernetesHandler {
            reader: self.reader.clone(),
            object_reader: self.object_reader(),
            object_writer: self.object_writer(),
            outputs: self.state.outputs.clone(),
            streams: self.state.streams.clone(),
            shutdown: self.state.shutdown.clone(),
        }
    }

    fn submit(&self) -> SubmitServiceHandler {
        SubmitServiceHandler {
            access: self.access.clone(),
            reader: self.reader.clone(),
            writer: self.writer(),
            dialect: self.dialect,
            queues: self.queues(),
            readiness: self.state.readiness.clone(),
        }
    }

    fn queues(&self) -> QueueHandler {
        QueueHandler {
            caller: self.access.caller().clone(),
            reader: self.reader.clone(),
            writer: self.writer(),
            dialect: self.dialect,
        }
    }

    fn events(&self) -> EventHandler {
        EventHandler {
            access: self.access.clone(),
            reader: self.reader.clone(),
            dialect: self.dialect,
            streams: self.state.streams.clone(),
            readiness: self.state.readiness.clone(),
            shutdown: self.state.shutdown.clone(),
        }
    }

    fn jobs(&self) -> JobsHandler {
        JobsHandler { access: self.access.clone(), reader: self.reader.clone(), dialect: self.dialect }
    }

    fn fleet(&self) -> FleetHandler {
        FleetHandler { reader: self.reader.clone(), writer: self.writer() }
    }

    fn retry_policies(&self) -> RetryPolicyHandler {
        RetryPolicyHandler { reader: self.reader.clone(), writer: self.writer() }
    }

    fn reports(&self) -> SchedulerReportingHandler {
        SchedulerReportingHandler { access: self.access.clone(), reader: self.reader.clone() }
    }

    fn binoculars(&self) -> BinocularsHandler {
        BinocularsHandler {
            access: self.access.clone(),
            reader: self.reader.clone(),
            writer: self.writer(),
            outputs: self.state.outputs.clone(),
        }
    }

    fn job_service(&self) -> JobServiceHandler {
        JobServiceHandler { access: self.access.clone() }
    }

    fn cell(&self) -> CellHandler {
        CellHandler {
            caller: self.access.caller().clone(),
            reader: self.reader.clone(),
            writer: self.writer(),
            rewinder: self.state.rewinder.clone(),
            health: self.state.health.clone(),
            replica_levels: self.state.replica_levels.clone(),
            signer: self.state.signer.clone(),
        }
    }

    fn commands(&self) -> CommandsHandler {
        CommandsHandler { jobs: self.submit(), secrets: self.secrets() }
    }

    fn history(&self) -> HistoryHandler {
        HistoryHandler { access: self.access.clone(), reader: self.reader.clone(), index: self.state.index.clone() }
    }

    fn insight(&self) -> InsightHandler {
        InsightHandler {
            access: self.access.clone(),
            reader: self.reader.clone(),
            objects: self.object_reader(),
            overviews: self.state.overviews.clone(),
            trends: self.state.trends.clone(),
        }
    }

    fn objects(&self) -> ObjectsHandler {
        ObjectsHandler {
            reader: self.reader.clone(),
            object_reader: self.object_reader(),
            object_writer: self.object_writer(),
            secrets: self.secrets(),
        }
    }

    fn job_sets(&self) -> JobSetsHandler {
        JobSetsHandler { caller: self.access.caller().clone(), reader: self.reader.clone(), writer: self.writer() }
    }

    fn named_jobs(&self) -> NamedJobsHandler {
        NamedJobsHandler {
            access: self.access.clone(),
            reader: self.reader.clone(),
            writer: self.writer(),
            streams: self.state.streams.clone(),
            shutdown: self.state.shutdown.clone(),
        }
    }

    fn proof(&self) -> ProofHandler {
        ProofHandler { history: self.history(), signer: self.state.signer.clone() }
    }

    fn query(&self) -> QueryHandler {
        QueryHandler {
            access: self.access.clone(),
            reader: self.reader.clone(),
            outputs: self.state.outputs.clone(),
            streams: self.state.streams.clone(),
            shutdown: self.state.shutdown.clone(),
        }
    }

    fn writer(&self) -> RecordWriter {
        RecordWriter::new(self.state.journal.clone(), self.access.caller().clone())
    }

    fn secrets(&self) -> SecretStore {
        SecretStore::new(self.state.vault.clone(), self.access.caller().clone())
    }

    fn object_reader(&self) -> ObjectReader {
        ObjectReader { access: self.access.clone(), reader: self.reader.clone(), secrets: self.secrets() }
    }

    fn object_writer(&self) -> ObjectWriter {
        ObjectWriter {
            access: self.access.clone(),
            reader: self.reader.clone(),
            writer: self.writer(),
            secrets: self.secrets(),
            check_config: self.state.check_config.clone(),
        }
    }
}

/// The answer to a method that this replica does not serve. It names the newest journal format that this release knows,
/// by which a client can tell a missing role from an old release.
pub fn no_such_service() -> Status {
    let mut status = Status::unimplemented("this server does not have that service");
    status.metadata_mut().insert(NEWEST_LEVEL_KEY, NEWEST_LEVEL.into());
    status
}
