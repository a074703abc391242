//! Asks an executor for a piece of a run's output, or to take a piece of its input, on its push stream to this replica.

use std::time::Duration;

use muster_proto::v1::to_agent::Message;
use muster_proto::v1::{InputPiece, OutputQuery, OutputReply, ToAgent};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tonic::Status;

use crate::registry::SharedRegistry;

/// How long an executor, or a replica that relays to one, has to answer.
pub const OUTPUT_TIMEOUT: Duration = Duration::from_secs(10);

/// What an executor is asked about one of a run's standard streams.
#[derive(Clone)]
pub enum StreamRequest {
    Output(OutputQuery),
    Input(InputPiece),
}

impl StreamRequest {
    /// Whether the caller will go on asking until the run has ended.
    pub fn is_repeated(&self) -> bool {
        match self {
            Self::Output(query) => query.follow,
            Self::Input(_) => true,
        }
    }

    fn into_message(self, number: u64) -> Message {
        match self {
            Self::Output(query) => Message::Output(OutputQuery { request: number, ..query }),
            Self::Input(piece) => Message::Input(InputPiece { request: number, ..piece }),
        }
    }
}

/// Sends the request under a new number, and waits for the reply with that number.
pub async fn ask_executor(
    registry: &SharedRegistry,
    executor: &str,
    request: StreamRequest,
) -> Result<OutputReply, Status> {
    let (reply_sender, reply) = oneshot::channel();
    let (sender, number) = {
        let mut registry = registry.lock();
        let stream = registry.executors.get_mut(executor).and_then(|entry| entry.stream.as_mut());
        let stream = stream.ok_or_else(|| no_push_stream(executor))?;
        stream.output_queries.retain(|_, asker| !asker.is_closed());
        stream.last_query_number += 1;
        stream.output_queries.insert(stream.last_query_number, reply_sender);
        (stream.sender.clone(), stream.last_query_number)
    };
    let ask = async {
        sender.send(Ok(ToAgent { message: Some(request.into_message(number)) })).await.ok()?;
        reply.await.ok()
    };
    let reply = timeout(OUTPUT_TIMEOUT, ask).await.ok().flatten();
    reply.ok_or_else(|| Status::unavailable(format!("executor {executor:?} did not answer")))
}

/// The error for an executor that cannot be asked, because it is disconnected or uses the polling protocol.
pub fn no_push_stream(executor: &str) -> Status {
    Status::failed_precondition(format!(
        "the output is kept by executor {executor:?}, which is not connected now, or is Armada's own and serves none"
    ))
}
