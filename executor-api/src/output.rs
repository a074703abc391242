//! A run's output stays with its executor, and comes through the replica that the executor is attached to.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use muster_ingester::Journal;
use muster_proto::v1::agent_client::AgentClient;
use muster_proto::v1::{OutputQuery, OutputReply, RelayOutputRequest, ToAgent, to_agent};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::Hub;

const PATIENCE: Duration = Duration::from_secs(10);

/// An executor is without a stream for a moment whenever it moves to another replica.
const REATTACH_PATIENCE: Duration = Duration::from_secs(2);
const REATTACH_PAUSE: Duration = Duration::from_millis(100);

/// Replicas come and go, so their connections are forgotten when there are this many.
const CHANNELS_KEPT: usize = 64;

#[derive(Clone)]
pub struct Outputs {
    /// Absent if this replica serves no executors.
    hub: Option<Hub>,
    channels: Arc<Mutex<HashMap<String, Channel>>>,
}

impl Outputs {
    pub fn new(hub: Option<Hub>) -> Self {
        Self { hub, channels: Arc::default() }
    }

    pub async fn fetch(&self, journal: &Journal, executor: &str, query: OutputQuery) -> Result<Vec<u8>, Status> {
        let deadline = Instant::now() + REATTACH_PATIENCE;
        loop {
            let row = journal.snapshot().executor(executor)?.unwrap_or_default();
            let may_reattach = row.instance.is_some() && Instant::now() < deadline;
            match self.fetch_at(Some(row.address).filter(|address| !address.is_empty()), executor, query).await {
                Err(status) if status.code() == Code::FailedPrecondition && may_reattach => sleep(REATTACH_PAUSE).await,
                fetched => return fetched,
            }
        }
    }

    async fn fetch_at(&self, address: Option<String>, executor: &str, query: OutputQuery) -> Result<Vec<u8>, Status> {
        let reply = match (&self.hub, address) {
            (Some(hub), address) if address.as_ref().is_none_or(|address| *address == *hub.address) => {
                hub.ask_for_output(executor, query).await?
            }
            (_, Some(address)) => self.relay(&address, executor, query).await?,
            (_, None) => return Err(detached(executor)),
        };
        if reply.error.is_empty() { Ok(reply.data) } else { Err(Status::not_found(reply.error)) }
    }

    async fn relay(&self, address: &str, executor: &str, query: OutputQuery) -> Result<OutputReply, Status> {
        let away = || {
            Status::unavailable(format!(
                "executor {executor:?} is attached to the replica at {address}, which does not answer"
            ))
        };
        let mut replica = AgentClient::new(self.channel(address).ok_or_else(away)?);
        let request = RelayOutputRequest { executor: executor.to_owned(), query: Some(query) };
        match timeout(PATIENCE, replica.relay_output(request)).await.map_err(|_| away())? {
            Err(status) if std::error::Error::source(&status).is_some() => Err(away()),
            reply => Ok(reply?.into_inner()),
        }
    }

    fn channel(&self, address: &str) -> Option<Channel> {
        let mut channels = self.channels.lock();
        if !channels.contains_key(address) {
            if channels.len() >= CHANNELS_KEPT {
                channels.clear();
            }
            channels
                .insert(address.to_owned(), Endpoint::from_shared(format!("http://{address}")).ok()?.connect_lazy());
        }
        channels.get(address).cloned()
    }
}

fn detached(executor: &str) -> Status {
    Status::failed_precondition(format!(
        "the output is with executor {executor:?}, which has no push stream to a server"
    ))
}

impl Hub {
    pub(crate) async fn ask_for_output(&self, executor: &str, query: OutputQuery) -> Result<OutputReply, Status> {
        let (reply, answer) = oneshot::channel();
        let (request, outbound) = {
            let mut roster = self.roster();
            let stream = roster.executors.get_mut(executor).and_then(|executor| executor.stream.as_mut());
            let stream = stream.ok_or_else(|| detached(executor))?;
            stream.output_queries.retain(|_, waiting| !waiting.is_closed());
            stream.queries_made += 1;
            stream.output_queries.insert(stream.queries_made, reply);
            (stream.queries_made, stream.outbound.clone())
        };
        let query = to_agent::Message::Output(OutputQuery { request, ..query });
        let ask = async {
            outbound.send(Ok(ToAgent { message: Some(query) })).await.ok()?;
            answer.await.ok()
        };
        let reply = timeout(PATIENCE, ask).await.ok().flatten();
        reply.ok_or_else(|| Status::unavailable(format!("executor {executor:?} did not answer")))
    }
}
