//! The life of a push stream, from the executor's first message to its last.

use std::sync::Arc;

use muster_auth::{Caller, audit_trail};
use muster_ingester::{Error, Snapshot};
use muster_model::{RecordId, RunId};
use muster_proto::RECOVERING_KEY;
use muster_proto::v1::agent_server::Agent;
use muster_proto::v1::{FromAgent, Hello, Id, OutputReply, RelayInputRequest, RelayOutputRequest, ToAgent};
use muster_secrets::Vault;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Response, Status, Streaming};

use super::assignments::AssignmentSender;
use super::attachment::Attachment;
use super::hello::{inventory_from_held_runs, read_hello};
use super::inbound::InboundHandler;
use super::keepalive::KeepaliveSender;
use super::output_queries::{StreamRequest, ask_executor};
use crate::liveness::Heartbeats;
use crate::registry::{SharedRegistry, StreamSender};
use crate::writer::ExecutorWriter;
use crate::{nodes, recovery, reports, to_status};

/// How many messages may wait for an executor that reads slowly.
const OUTBOUND_MESSAGES: usize = 4;

/// Serves `muster.v1.Agent` to one caller.
#[derive(Clone)]
pub struct PushService {
    pub(crate) caller: Arc<Caller>,
    pub(crate) registry: SharedRegistry,
    pub(crate) writer: ExecutorWriter,
    pub(crate) heartbeats: Heartbeats,
    pub(crate) vault: Option<Arc<Vault>>,
    pub(crate) shutdown: CancellationToken,
}

#[tonic::async_trait]
impl Agent for PushService {
    type AttachStream = ReceiverStream<Result<ToAgent, Status>>;

    async fn attach(&self, request: Request<Streaming<FromAgent>>) -> Result<Response<Self::AttachStream>, Status> {
        let before_hello = self.registry.journal().catch_up().await.map_err(to_status)?;
        let is_recovering = before_hello.progress.recovery.is_some();
        let (sender, outbound) = mpsc::channel(OUTBOUND_MESSAGES);
        let service = self.clone();
        tokio::spawn(async move {
            let serving = service.serve_stream(before_hello, request.into_inner(), sender.clone());
            let ended = service.shutdown.run_until_cancelled(serving).await;
            if let Err(status) = ended.unwrap_or_else(|| Err(to_status(Error::Stopping))) {
                if status.code() == Code::PermissionDenied {
                    service.caller.write_audit_line(audit_trail::AccessKind::Refusal, &status.message());
                }
                // If the executor is not reading, the end of the stream tells it enough.
                let _ = sender.try_send(Err(status));
            }
        });
        let mut response = Response::new(ReceiverStream::new(outbound));
        if is_recovering {
            // This header asks the executor to put an inventory of its runs into its Hello.
            response.metadata_mut().insert(RECOVERING_KEY, 1.into());
        }
        Ok(response)
    }

    async fn relay_output(&self, request: Request<RelayOutputRequest>) -> Result<Response<OutputReply>, Status> {
        let RelayOutputRequest { executor, query } = request.into_inner();
        let request = StreamRequest::Output(query.unwrap_or_default());
        ask_executor(&self.registry, &executor, request).await.map(Response::new)
    }

    async fn relay_input(&self, request: Request<RelayInputRequest>) -> Result<Response<OutputReply>, Status> {
        let RelayInputRequest { executor, piece } = request.into_inner();
        let request = StreamRequest::Input(piece.unwrap_or_default());
        ask_executor(&self.registry, &executor, request).await.map(Response::new)
    }
}

impl PushService {
    /// Serves one stream until it ends. `before_hello` is the state from before the executor could send its Hello.
    async fn serve_stream(
        &self,
        before_hello: Arc<Snapshot>,
        mut inbound: Streaming<FromAgent>,
        sender: StreamSender,
    ) -> Result<(), Status> {
        let hello = read_hello(&mut inbound).await?;
        nodes::authorize(&self.caller, &hello.executor, &hello.nodes)?;
        let instance = hello.instance.unwrap_or_else(|| RecordId::generate().into());
        let takes_leases_up = hello.takes_leases_up;
        let attachment = &Attachment::new(self.registry.clone(), (*hello.executor).into(), sender);
        self.record_hello(attachment, hello, instance, before_hello).await.map_err(to_status)?;

        let Self { caller, registry, writer, heartbeats, vault, .. } = self;
        let keepalive = KeepaliveSender::new(attachment, registry.journal(), heartbeats, instance);
        let handler = InboundHandler { attachment, caller, registry, writer, keepalive: &keepalive };
        let assignments = AssignmentSender { attachment, registry, writer, vault: vault.as_deref(), takes_leases_up };
        keepalive.send_keepalive().await?;

        tracing::info!(executor = attachment.executor(), "an executor has connected");
        let ended = tokio::select! {
            ended = handler.run(inbound) => ended,
            ended = assignments.run() => ended,
            ended = keepalive.run() => ended,
            () = attachment.executor_has_left() => Ok(()),
            () = attachment.replaced() => {
                let still_ours = keepalive.check_instance(&registry.journal().snapshot());
                still_ours.and(Err(Status::unavailable("the stream was replaced")))
            }
        };
        tracing::info!(executor = attachment.executor(), "an executor has disconnected");
        ended
    }

    /// Brings the journal into line with the nodes and runs that the executor says it has, and registers the stream.
    async fn record_hello(
        &self,
        attachment: &Attachment,
        hello: Hello,
        instance: Id,
        mut before_hello: Arc<Snapshot>,
    ) -> Result<(), Error> {
        let executor = attachment.executor();
        self.heartbeats.write(executor, Some(instance)).await?;
        nodes::replace(&self.registry, &self.writer, executor, hello.nodes).await?;
        if before_hello.progress.recovery.is_some() {
            let inventory = hello.inventory.unwrap_or_else(|| inventory_from_held_runs(&hello.held));
            recovery::record_inventory(&self.registry, &self.writer, executor, inventory).await?;
            before_hello = self.registry.journal().snapshot();
        }
        let held = hello.held.into_iter().map(RunId::from).collect();
        let lost_runs = attachment.register(held, hello.runs_outlive_machine, &before_hello)?;
        reports::append(&self.writer.deciding_on(&lost_runs.decided_on), executor, lost_runs.reports).await
    }
}
