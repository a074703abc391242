use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use muster_client::v1::UpgradeJournalResponse;
use muster_client::{Client, Error};
use muster_proto::NEWEST_LEVEL_KEY;
use muster_proto::json::to_json;
use tonic::Code;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Upgrade {
    /// Raise it although some replicas are behind. Each of those stops until it gets this release
    #[arg(long)]
    force: bool,
}

impl Upgrade {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        if !self.force {
            refuse_servers_that_cannot_answer_a_census(client).await?;
        }
        let response = match client.upgrade_journal(self.force).await {
            Err(error) if error.code() == Some(Code::Unimplemented) => {
                bail!("name a replica that has this release and the api role: {error}")
            }
            response => response?,
        };
        let UpgradeJournalResponse { previous_level, level, .. } = response;
        let text = match level == previous_level {
            true => format!("the journal is at level {level} already, which is the newest that its replicas know"),
            false => format!("the journal has gone from level {previous_level} to level {level}"),
        };
        output.result(text, to_json(&response)?)
    }
}

/// An idle replica of release 0.1.0 shows nowhere in the journal, but its answer to a call has no level in it.
async fn refuse_servers_that_cannot_answer_a_census(client: &Client) -> Result<()> {
    let mut behind = Vec::new();
    for (address, server) in client.each_server() {
        let gives_no_level = match server.with_patience(Duration::ZERO).status(false).await {
            Ok(status) => status.newest_level == 0,
            Err(Error::Status(refusal)) if refusal.code() == Code::Unimplemented => {
                !refusal.metadata().contains_key(NEWEST_LEVEL_KEY)
            }
            // A replica that is not running is not behind.
            Err(Error::Unreachable { .. }) => false,
            Err(error) => return Err(error).context(format!("cannot tell which level {address} knows")),
        };
        behind.extend(gives_no_level.then_some(address));
    }
    ensure!(
        behind.is_empty(),
        "these replicas run release 0.1.0, which knows only level 1: {}. Give them this release and try again",
        behind.join(", ")
    );
    Ok(())
}
