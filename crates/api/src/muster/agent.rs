//! `muster.v1.Agent`, the executors' push stream. The crate `executor-api` serves it, and this file adds the
//! permission checks that depend on a job.

use muster_executor_api::PushService;
use muster_model::RunId;
use muster_proto::v1::agent_server::Agent;
use muster_proto::v1::{FromAgent, OutputReply, RelayInputRequest, RelayOutputRequest};
use tonic::{Request, Streaming};

use crate::call::{AccessControl, Reply};
use crate::operations::output::check_input_size;

/// Serves `muster.v1.Agent` for one call.
pub struct AgentHandler {
    pub access: AccessControl,
    pub push: PushService,
}

#[tonic::async_trait]
impl Agent for AgentHandler {
    type AttachStream = <PushService as Agent>::AttachStream;

    async fn attach(&self, request: Request<Streaming<FromAgent>>) -> Reply<Self::AttachStream> {
        self.push.attach(request).await
    }

    /// Another replica makes this call with the credentials of a user who wants a job's output.
    async fn relay_output(&self, mut request: Request<RelayOutputRequest>) -> Reply<OutputReply> {
        let query = request.get_mut().query.get_or_insert_default();
        let job = RunId::from(query.run.unwrap_or_default()).job();
        // For a user who signed in by certificate, the other replica calls under its own name. It may still read.
        query.attached = query.attached && self.access.own_job(job).await.is_ok();
        if !query.attached {
            self.access.readable_job(job).await?;
        }
        self.push.relay_output(request).await
    }

    async fn relay_input(&self, request: Request<RelayInputRequest>) -> Reply<OutputReply> {
        let piece = request.get_ref().piece.as_ref();
        self.access.own_job(RunId::from(piece.and_then(|piece| piece.run).unwrap_or_default()).job()).await?;
        check_input_size(piece.map_or(0, |piece| piece.data.len()))?;
        self.push.relay_input(request).await
    }
}
