//! Fetches a run's output, and passes on its standard input.
//!
//! The output stays with the run's executor, and can be asked for only on that executor's push stream. If the stream
//! ends at another replica, the query is relayed to that replica.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use muster_client::{Channel, Client, Security};
use muster_ingester::Journal;
use muster_proto::v1::agent_client::AgentClient;
use muster_proto::v1::{InputPiece, OutputQuery, OutputReply, RelayInputRequest, RelayOutputRequest};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::AsciiMetadataValue;
use tonic::{Code, Request, Status};

use crate::push::{OUTPUT_TIMEOUT, StreamRequest, ask_executor, no_push_stream};
use crate::{Dispatcher, to_status};

/// A query is tried again for this long, since an executor has no stream for a moment when it moves to another replica.
const REATTACH_TIMEOUT: Duration = Duration::from_secs(2);
const REATTACH_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Replicas come and go, so the connections to them are all forgotten when there are this many.
const MAX_CHANNELS: usize = 64;

/// Takes a query for output to the executor that has it, through whichever replica that executor is attached to.
#[derive(Clone)]
pub struct OutputRouter {
    /// `None` if this replica serves no executors.
    dispatcher: Option<Dispatcher>,
    /// How to connect to other replicas.
    security: Arc<Security>,
    /// The connections to other replicas, by address.
    channels: Arc<Mutex<HashMap<String, Channel>>>,
    /// The caller's `authorization` header. It is passed on, so that the other replica checks permissions for itself.
    credentials: Option<AsciiMetadataValue>,
}

impl OutputRouter {
    pub fn new(dispatcher: Option<Dispatcher>, security: Security) -> Self {
        Self { dispatcher, security: security.into(), channels: Arc::default(), credentials: None }
    }

    /// Returns a router that presents these credentials to other replicas.
    pub fn on_behalf_of(&self, credentials: Option<AsciiMetadataValue>) -> Self {
        Self { credentials, ..self.clone() }
    }

    /// Fetches one piece of output. If the executor answers with an error, the status is `NOT_FOUND`. A reader that
    /// follows the run gets `UNAVAILABLE` for whatever may pass, and so knows to ask again.
    pub async fn fetch(&self, journal: &Journal, executor: &str, query: OutputQuery) -> Result<OutputReply, Status> {
        self.ask(journal, executor, &StreamRequest::Output(query)).await
    }

    /// Passes one piece of input on. Errors are as for a reader that follows the run.
    pub async fn send_input(
        &self,
        journal: &Journal,
        executor: &str,
        piece: InputPiece,
    ) -> Result<OutputReply, Status> {
        self.ask(journal, executor, &StreamRequest::Input(piece)).await
    }

    async fn ask(&self, journal: &Journal, executor: &str, request: &StreamRequest) -> Result<OutputReply, Status> {
        let is_repeated = request.is_repeated();
        let deadline = Instant::now() + REATTACH_TIMEOUT;
        loop {
            let row = journal.snapshot().executor(executor).map_err(to_status)?.unwrap_or_default();
            // Only an executor on the push protocol has an instance id.
            let may_reattach = row.instance.is_some() && Instant::now() < deadline;
            match self.ask_through(&row.address, executor, request.clone()).await {
                Err(status) if status.code() == Code::FailedPrecondition && may_reattach => {
                    sleep(REATTACH_POLL_INTERVAL).await;
                }
                Err(status) if status.code() == Code::FailedPrecondition && row.instance.is_some() && is_repeated => {
                    return Err(Status::unavailable(status.message()));
                }
                fetched => return fetched,
            }
        }
    }

    /// `address` is that of the replica which the executor is attached to, or empty if the state names none.
    async fn ask_through(&self, address: &str, executor: &str, request: StreamRequest) -> Result<OutputReply, Status> {
        let is_repeated = request.is_repeated();
        let reply = match &self.dispatcher {
            Some(dispatcher) if address.is_empty() || *address == *dispatcher.address => {
                ask_executor(&dispatcher.registry, executor, request).await?
            }
            _ if address.is_empty() => return Err(no_push_stream(executor)),
            _ => self.relay(address, executor, request).await?,
        };
        if reply.error.is_empty() {
            return Ok(reply);
        }
        let code = if reply.is_transient && is_repeated { Code::Unavailable } else { Code::NotFound };
        Err(Status::new(code, reply.error))
    }

    async fn relay(&self, address: &str, executor: &str, request: StreamRequest) -> Result<OutputReply, Status> {
        let unreachable_replica = |cause: &dyn std::fmt::Display| {
            // The connection is forgotten, because a new one reads the certificate files again.
            self.channels.lock().remove(address);
            Status::unavailable(format!("executor {executor:?} is attached to the replica at {address}: {cause}"))
        };
        let mut replica = AgentClient::new(self.channel(address).map_err(|error| unreachable_replica(&error))?);
        let relaying = async {
            let executor = executor.to_owned();
            match request {
                StreamRequest::Output(query) => {
                    replica.relay_output(self.signed(RelayOutputRequest { executor, query: Some(query) })).await
                }
                StreamRequest::Input(piece) => {
                    replica.relay_input(self.signed(RelayInputRequest { executor, piece: Some(piece) })).await
                }
            }
        };
        match timeout(OUTPUT_TIMEOUT, relaying).await.map_err(|_| unreachable_replica(&"it does not answer"))? {
            // A status with a source comes from the transport, and not from the other replica.
            Err(status) if std::error::Error::source(&status).is_some() => {
                Err(unreachable_replica(&format_args!("it does not answer ({})", status.message())))
            }
            reply => Ok(reply?.into_inner()),
        }
    }

    fn signed<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(credentials) = self.credentials.clone() {
            request.metadata_mut().insert("authorization", credentials);
        }
        request
    }

    fn channel(&self, address: &str) -> Result<Channel, muster_client::Error> {
        let mut channels = self.channels.lock();
        if !channels.contains_key(address) {
            if channels.len() >= MAX_CHANNELS {
                channels.clear();
            }
            channels.insert(address.to_owned(), Client::connect_lazy_with(address, &self.security)?.channel());
        }
        Ok(channels[address].clone())
    }
}
