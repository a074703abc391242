use std::path::PathBuf;

use anyhow::{Result, bail};
use muster_client::{Client, api};
use muster_model::{Invalid, files, queue, require};
use muster_proto::json::to_json;
use serde_json::json;
use tonic::Code;

use crate::options::{pair, read_file};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Queue {
    /// Create a queue, or those of a file
    Create(Definition),
    /// Change the given settings of a queue, or replace the queues of a file
    Update(Definition),
    /// Show a queue
    Get { name: String },
    /// List the queues
    List,
    /// Show the cohorts and queues, with quota, use, borrowing and share. This is the default
    Tree,
    /// Show what each queue with work has of each pool, and its fair share
    Shares { name: Option<String> },
    /// Delete a queue. Its running jobs go on, and its queued jobs wait for a queue of that name
    Delete { name: String },
    /// Start none of a queue's jobs. It still takes submissions
    Cordon { name: String },
    /// Start a cordoned queue's jobs again
    Uncordon { name: String },
}

#[derive(clap::Args)]
pub struct Definition {
    #[arg(required_unless_present = "file")]
    name: Option<String>,
    /// Armada queue definitions, as YAML or JSON
    #[arg(short, long, conflicts_with_all = ["name", "priority_factor", "labels", "retry_policy"])]
    file: Option<PathBuf>,
    /// At least 1. A queue with twice the factor gets half the share [default for a new queue: 1]
    #[arg(long)]
    priority_factor: Option<f64>,
    /// An empty value removes the label
    #[arg(long = "label", value_parser = pair, value_name = "NAME=VALUE")]
    labels: Vec<(String, String)>,
    /// Decides whether the queue's failed jobs run again. An empty name removes it
    #[arg(long, value_name = "NAME")]
    retry_policy: Option<String>,
}

impl Definition {
    /// The queues of the file, or else `base` with the flags applied.
    fn queues(self, mut base: api::Queue) -> Result<Vec<api::Queue>> {
        if let Some(path) = &self.file {
            return read_file(path, parse);
        }
        base.name = self.name.unwrap_or_default();
        base.priority_factor = self.priority_factor.unwrap_or(base.priority_factor);
        base.labels.extend(self.labels);
        base.labels.retain(|_, value| !value.is_empty());
        if let Some(name) = self.retry_policy {
            base.retry_policies = Vec::from_iter(Some(name).filter(|name| !name.is_empty()));
        }
        Ok(vec![base])
    }
}

fn parse(bytes: &[u8]) -> Result<Vec<api::Queue>, Invalid> {
    let queues = files::parse_all::<api::Queue>(bytes)?;
    require!(!queues.is_empty(), "the file defines no queue");
    queues.iter().try_for_each(queue::check).map(|()| queues)
}

impl Queue {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Get { .. } | Self::List | Self::Tree | Self::Shares { .. })
    }

    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let done = |what: &str, name: &str| output.result(format_args!("{what} queue {name}"), json!({what: name}));
        match self {
            // The server would replace a queue that exists, and create one that does not.
            Self::Create(definition) => {
                let queues = definition.queues(api::Queue { priority_factor: 1.0, ..Default::default() })?;
                for queue in &queues {
                    match client.queue(&queue.name).await {
                        Ok(_) => bail!("queue {:?} already exists; \"muster queue update\" changes it", queue.name),
                        Err(error) if error.code() == Some(Code::NotFound) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
                for queue in &queues {
                    client.create_queue(queue.clone()).await?;
                }
                queues.iter().try_for_each(|queue| done("created", &queue.name))
            }
            Self::Update(definition) => {
                let base = match &definition.name {
                    Some(name) => client.queue(name).await?,
                    None => api::Queue::default(),
                };
                let queues = definition.queues(base)?;
                for queue in &queues {
                    client.queue(&queue.name).await?;
                }
                for queue in &queues {
                    client.update_queue(queue.clone()).await?;
                }
                queues.iter().try_for_each(|queue| done("updated", &queue.name))
            }
            Self::Get { name } => output.fields(&to_json(&client.queue(&name).await?)?),
            Self::List => {
                output.list(&client.queues().await?, Some(["QUEUE", "PRIORITY FACTOR", "STATUS", "LABELS"]), cells)
            }
            Self::Tree => super::quota_tree::run(client, output).await,
            Self::Shares { name } => {
                let shares = client.shares(&name.unwrap_or_default()).await?;
                output.list(&shares, Some(["POOL", "SHARE"]), |it| [it.pool.clone(), it.text.clone()])
            }
            Self::Delete { name } => {
                client.queue(&name).await?;
                client.delete_queue(&name).await?;
                done("deleted", &name)
            }
            Self::Cordon { name } => client.cordon_queue(&name, true).await.map(|()| done("cordoned", &name))?,
            Self::Uncordon { name } => client.cordon_queue(&name, false).await.map(|()| done("uncordoned", &name))?,
        }
    }
}

fn cells(queue: &api::Queue) -> [String; 4] {
    let labels: Vec<_> = queue.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let status = if queue.cordoned { "cordoned" } else { "open" };
    [queue.name.clone(), queue.priority_factor.to_string(), status.into(), labels.join(",")]
}
