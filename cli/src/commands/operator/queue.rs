//! `muster queue`. A queue holds the jobs of a team or a user, and the scheduler shares the nodes between queues.

use std::path::PathBuf;

use anyhow::{Result, bail};
use muster_client::Client;
use muster_client::api::Queue;
use muster_model::{Invalid, files, queue, require};
use muster_proto::json::to_json;
use serde_json::json;
use tonic::Code;

use super::queue_tree::print_queue_tree;
use crate::args::values::parse_pair;
use crate::args::{AtArgs, ConnectionArgs};
use crate::input::read_file;
use crate::output::{Printer, TableColumn};

const COLUMNS: &[TableColumn<Queue>] = &[
    TableColumn::new("QUEUE", |queue| queue.name.clone()),
    TableColumn::new("PRIORITY FACTOR", |queue| queue.priority_factor.to_string()),
    TableColumn::new("STATUS", |queue| if queue.cordoned { "cordoned" } else { "open" }.into()),
    TableColumn::new("LABELS", |queue| {
        queue.labels.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
    }),
];

/// Create, show, change and delete queues.
///
/// Without a subcommand, this is `muster queue tree`.
#[derive(clap::Args)]
pub struct QueueArgs {
    #[command(subcommand)]
    command: Option<QueueCommand>,
    #[command(flatten)]
    at: AtArgs,
}

#[derive(clap::Subcommand)]
enum QueueCommand {
    /// Create a queue, or the queues of a file.
    Create(QueueDefinitionArgs),
    /// Change the given settings of a queue, or replace the queues of a file.
    Update(QueueDefinitionArgs),
    /// Show a queue's definition.
    Get {
        /// The queue's name.
        name: String,
    },
    /// List the queues.
    List,
    /// Show each queue's quota, use, borrowing and share.
    ///
    /// Queues stand under their cohort, which is a group of queues that lend quota to each other.
    Tree,
    /// Show what each queue with work has of each pool, and what its fair share is.
    Shares {
        /// Show only this queue.
        name: Option<String>,
    },
    /// Delete a queue.
    ///
    /// Its running jobs go on, and its queued jobs wait until there is a queue of that name again.
    Delete {
        /// The queue's name.
        name: String,
    },
    /// Start no more of a queue's jobs.
    ///
    /// The queue still takes submissions, and its running jobs go on.
    Cordon {
        /// The queue's name.
        name: String,
    },
    /// Start a cordoned queue's jobs again.
    Uncordon {
        /// The queue's name.
        name: String,
    },
}

impl QueueArgs {
    pub fn would_change_the_past(&self) -> bool {
        use QueueCommand::{Get, List, Shares, Tree};
        self.at.moment().is_some() && !matches!(self.command, None | Some(Get { .. } | List | Tree | Shares { .. }))
    }

    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = self.at.connect(connection).await?;
        match self.command.unwrap_or(QueueCommand::Tree) {
            QueueCommand::Create(definition) => definition.create(&client, printer).await,
            QueueCommand::Update(definition) => definition.update(&client, printer).await,
            QueueCommand::Get { name } => printer.fields(&to_json(&client.queue(&name).await?)?),
            QueueCommand::List => printer.list(&client.queues().await?, COLUMNS),
            QueueCommand::Tree => print_queue_tree(&client, printer).await,
            QueueCommand::Shares { name } => printer.list(
                &client.shares(&name.unwrap_or_default()).await?,
                &[
                    TableColumn::new("POOL", |share| share.pool.clone()),
                    TableColumn::new("SHARE", |share| share.text.clone()),
                ],
            ),
            QueueCommand::Delete { name } => {
                // Fetching the queue first turns a mistyped name into an error.
                client.queue(&name).await?;
                client.delete_queue(&name).await?;
                print_done("deleted", &name, printer)
            }
            QueueCommand::Cordon { name } => {
                client.cordon_queue(&name, true).await?;
                print_done("cordoned", &name, printer)
            }
            QueueCommand::Uncordon { name } => {
                client.cordon_queue(&name, false).await?;
                print_done("uncordoned", &name, printer)
            }
        }
    }
}

/// What `create` and `update` take: one queue as flags, or any number as a file.
#[derive(clap::Args)]
struct QueueDefinitionArgs {
    /// The queue's name.
    #[arg(required_unless_present = "file")]
    name: Option<String>,
    /// A file of queue definitions in Armada's format, as YAML or JSON.
    #[arg(short, long, conflicts_with_all = ["name", "priority_factor", "labels", "retry_policy"])]
    file: Option<PathBuf>,
    /// The queue's priority factor. A queue with twice the factor gets half the share.
    ///
    /// It must be at least 1, which is also the default for a new queue.
    #[arg(long)]
    priority_factor: Option<f64>,
    /// Give the queue this label. An empty value removes the label.
    #[arg(long = "label", value_parser = parse_pair, value_name = "NAME=VALUE")]
    labels: Vec<(String, String)>,
    /// The retry policy that decides whether the queue's failed jobs run again. An empty name removes the policy.
    #[arg(long, value_name = "NAME")]
    retry_policy: Option<String>,
}

impl QueueDefinitionArgs {
    /// The server would replace a queue that exists, so every name is checked before any queue is created.
    async fn create(self, client: &Client, printer: Printer) -> Result<()> {
        let queues = self.into_queues(Queue { priority_factor: 1.0, ..Default::default() })?;
        for queue in &queues {
            match client.queue(&queue.name).await {
                // The queue that the server made itself gives way, as long as nobody has changed it.
                Ok(existing) if existing == queue::initial() => {}
                Ok(_) => bail!("queue {:?} already exists; \"muster queue update\" changes it", queue.name),
                Err(error) if error.code() == Some(Code::NotFound) => {}
                Err(error) => return Err(error.into()),
            }
        }
        for queue in &queues {
            client.create_queue(queue.clone()).await?;
        }
        queues.iter().try_for_each(|queue| print_done("created", &queue.name, printer))
    }

    /// Every queue must exist, and that is checked before any is changed.
    async fn update(self, client: &Client, printer: Printer) -> Result<()> {
        let base = match &self.name {
            Some(name) => client.queue(name).await?,
            None => Queue::default(),
        };
        let queues = self.into_queues(base)?;
        for queue in &queues {
            client.queue(&queue.name).await?;
        }
        for queue in &queues {
            client.update_queue(queue.clone()).await?;
        }
        queues.iter().try_for_each(|queue| print_done("updated", &queue.name, printer))
    }

    /// Returns the queues of the file, or else `base` with the flags applied.
    fn into_queues(self, mut base: Queue) -> Result<Vec<Queue>> {
        if let Some(path) = &self.file {
            return read_file(path, parse_queue_file);
        }
        base.name = self.name.unwrap_or_default();
        base.priority_factor = self.priority_factor.unwrap_or(base.priority_factor);
        base.labels.extend(self.labels);
        base.labels.retain(|_, value| !value.is_empty());
        if let Some(policy) = self.retry_policy {
            base.retry_policies = if policy.is_empty() { Vec::new() } else { vec![policy] };
        }
        Ok(vec![base])
    }
}

fn parse_queue_file(bytes: &[u8]) -> Result<Vec<Queue>, Invalid> {
    let queues = files::parse_all::<Queue>(bytes)?;
    require!(!queues.is_empty(), "the file defines no queue");
    queues.iter().try_for_each(queue::check)?;
    Ok(queues)
}

fn print_done(past_tense: &str, name: &str, printer: Printer) -> Result<()> {
    printer.result(format_args!("{past_tense} queue {name}"), json!({past_tense: name}))
}
