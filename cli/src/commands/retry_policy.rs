use std::path::PathBuf;

use anyhow::Result;
use muster_client::{Client, api};
use muster_model::{Invalid, files, require, retry};
use muster_proto::json::to_json;
use serde_json::json;

use crate::options::read_file;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum RetryPolicy {
    /// Create or replace the policies of a file
    #[command(alias = "update")]
    Create {
        /// Armada retry policies, as YAML or JSON
        #[arg(short, long)]
        file: PathBuf,
    },
    /// Show a policy
    Get { name: String },
    /// List the policies
    List,
    /// Delete a policy, and take it off every queue
    Delete { name: String },
}

fn parse(bytes: &[u8]) -> Result<Vec<api::RetryPolicy>, Invalid> {
    let policies = files::parse_all::<api::RetryPolicy>(bytes)?;
    require!(!policies.is_empty(), "the file defines no retry policy");
    policies.iter().try_for_each(retry::check).map(|()| policies)
}

impl RetryPolicy {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let done =
            |what: &str, name: &str| output.result(format_args!("{what} retry policy {name}"), json!({what: name}));
        match self {
            Self::Create { file } => {
                let policies = read_file(&file, parse)?;
                for policy in &policies {
                    client.put_retry_policy(policy.clone()).await?;
                }
                policies.iter().try_for_each(|policy| done("stored", &policy.name))
            }
            Self::Get { name } => output.fields(&to_json(&client.retry_policy(&name).await?)?),
            Self::List => {
                output.list(&client.retry_policies().await?, Some(["POLICY", "RETRY LIMIT", "DEFAULT", "RULES"]), cells)
            }
            Self::Delete { name } => {
                client.retry_policy(&name).await?;
                client.delete_retry_policy(&name).await?;
                done("deleted", &name)
            }
        }
    }
}

fn cells(policy: &api::RetryPolicy) -> [String; 4] {
    let default = if policy.default_action() == api::RetryAction::Retry { "retry" } else { "fail" };
    [policy.name.clone(), policy.retry_limit.to_string(), default.into(), policy.rules.len().to_string()]
}
