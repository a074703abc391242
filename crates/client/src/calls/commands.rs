//! The call that runs commands, as `muster run` does.

use muster_proto::v1::commands_client::CommandsClient;
use muster_proto::v1::{RunCommandsRequest, RunCommandsResponse};

use crate::client::{Client, call};
use crate::error::Error;

/// Commands.
impl Client {
    /// Has the server turn commands into jobs and submit those, and returns their ids.
    ///
    /// If every command has a client id, a call that gets no answer is repeated. Otherwise it is sent only once.
    pub async fn run_commands(&self, request: RunCommandsRequest) -> Result<RunCommandsResponse, Error> {
        if request.commands.iter().all(|command| !command.client_id.is_empty()) {
            call!(self, CommandsClient::run_commands, request)
        } else {
            call!(self, send_once, CommandsClient::run_commands, request)
        }
    }
}
