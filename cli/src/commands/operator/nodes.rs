//! `muster nodes`, which lists nodes and takes one out of service. To *cordon* a node is to start no more jobs on it.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use muster_client::Client;
use muster_client::v1::NodeStatus;
use muster_model::Time;
use muster_model::quantity::UNIT;
use muster_model::resources::{CPU, GPU, MEMORY, amount};
use serde_json::json;

use crate::args::moment::{format_local, parse_future};
use crate::args::values::parse_duration;
use crate::args::{AtArgs, ConnectionArgs};
use crate::output::{Printer, ProgressDisplay, TableColumn};

/// How often a drain asks how many jobs are left.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub const NODE_COLUMNS: &[TableColumn<NodeStatus>] = &[
    TableColumn::new("EXECUTOR", |status| status.executor.clone()),
    TableColumn::new("NODE", |status| status.node.as_ref().map(|node| node.name.clone()).unwrap_or_default()),
    TableColumn::new("POOL", |status| status.node.as_ref().map(|node| node.pool.clone()).unwrap_or_default()),
    TableColumn::new("STATUS", |status| status_word(status).into()),
    TableColumn::new("JOBS", |status| status.runs.to_string()),
    TableColumn::new("CPU", |status| used_of_node(status, CPU)),
    TableColumn::new("MEMORY (GiB)", |status| used_of_node(status, MEMORY)),
    TableColumn::new("GPU", |status| used_of_node(status, GPU)),
];

/// List the nodes and what jobs use of them, or take a node out of service.
#[derive(clap::Args)]
pub struct NodesArgs {
    #[command(subcommand)]
    command: Option<NodesCommand>,
    #[command(flatten)]
    at: AtArgs,
}

#[derive(clap::Subcommand)]
enum NodesCommand {
    /// Start no more jobs on a node.
    ///
    /// The jobs that run there go on. The cordon lasts until `muster nodes uncordon`, even if the node is away
    /// meanwhile.
    Cordon(NodeNameArgs),
    /// Start jobs on a cordoned node again.
    Uncordon(NodeNameArgs),
    Drain(DrainArgs),
    /// Say when a node leaves, as for maintenance.
    ///
    /// From now on it takes only jobs whose deadlines end before then, and after then none, until `muster nodes stay`.
    /// The jobs that run there go on.
    Leave {
        #[command(flatten)]
        name: NodeNameArgs,
        /// When it leaves, such as "friday 18:00" or +2h.
        #[arg(value_parser = parse_future)]
        time: Time,
    },
    /// Take back what `muster nodes leave` said.
    Stay(NodeNameArgs),
    /// Forget a node that is gone for good.
    ///
    /// It must have no jobs. Stop its executor first, which would otherwise list it again when it next connects.
    Remove(NodeNameArgs),
}

impl NodesArgs {
    pub fn would_change_the_past(&self) -> bool {
        self.at.moment().is_some() && self.command.is_some()
    }

    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = self.at.connect(connection).await?;
        let Some(command) = &self.command else { return printer.list(&client.nodes().await?, NODE_COLUMNS) };
        let (NodesCommand::Cordon(name)
        | NodesCommand::Uncordon(name)
        | NodesCommand::Drain(DrainArgs { name, .. })
        | NodesCommand::Leave { name, .. }
        | NodesCommand::Stay(name)
        | NodesCommand::Remove(name)) = command;
        let NodeNameArgs { node, executor } = name;
        // The server answers with the node's executor, which the user need not have named.
        let (past_tense, executor) = match command {
            NodesCommand::Cordon(_) => ("cordoned", client.cordon_node(executor, node, true).await?),
            NodesCommand::Uncordon(_) => ("uncordoned", client.cordon_node(executor, node, false).await?),
            NodesCommand::Remove(_) => ("removed", client.remove_node(executor, node).await?),
            NodesCommand::Stay(_) => ("kept", client.set_node_departure(executor, node, None).await?),
            NodesCommand::Drain(args) => {
                let executor = client.cordon_node(executor, node, true).await?;
                args.wait_until_empty(&client, &executor).await?;
                ("drained", executor)
            }
            NodesCommand::Leave { time, .. } => {
                let at = SystemTime::UNIX_EPOCH + Duration::from_millis(time.0.try_into()?);
                let executor = client.set_node_departure(executor, node, Some(at)).await?;
                let text = format_args!("node {node} of executor {executor} leaves at {}", format_local(*time));
                return printer.result(text, json!({"leaving": node, "executor": executor, "at": time.to_string()}));
            }
        };
        let text = format_args!("{past_tense} node {node} of executor {executor}");
        printer.result(text, json!({past_tense: node, "executor": executor}))
    }
}

#[derive(clap::Args)]
struct NodeNameArgs {
    /// The node's name.
    node: String,
    /// The node's executor. It is needed only if several executors have a node of that name.
    #[arg(long, default_value = "", hide_default_value = true)]
    executor: String,
}

/// Cordon a node, and wait until its jobs have ended.
///
/// It also waits for the processes of jobs that have been stopped, which have their grace period.
#[derive(clap::Args)]
struct DrainArgs {
    #[command(flatten)]
    name: NodeNameArgs,
    /// Wait no longer than this, and then fail or do what --then says.
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
    /// What to do with the jobs that are left at the timeout, or at once if there is no timeout.
    #[arg(long)]
    then: Option<DrainAction>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DrainAction {
    /// Stop them all, and queue them again. They start from the beginning, and use up no retry.
    Requeue,
    /// Preempt them. Only jobs of a preemptible priority class give way.
    Preempt,
    /// Cancel them all.
    Cancel,
}

impl DrainArgs {
    /// Fails if jobs are still on the node after the timeout and after `--then`.
    async fn wait_until_empty(&self, client: &Client, executor: &str) -> Result<()> {
        let node = &self.name.node;
        let patience = self.timeout.unwrap_or(if self.then.is_some() { Duration::ZERO } else { Duration::MAX });
        let start = Instant::now();
        let at_first = u64::from(node_status(client, executor, node).await?.runs);
        let mut progress = ProgressDisplay::new("jobs ended");
        let mut left = at_first;
        while left > 0 && start.elapsed() < patience {
            tokio::time::sleep(POLL_INTERVAL.min(patience)).await;
            left = node_status(client, executor, node).await?.runs.into();
            progress.set(at_first.saturating_sub(left), at_first);
        }
        if left > 0
            && let Some(action) = self.then
        {
            let queues = client.queues().await?.into_iter().map(|queue| queue.name).collect();
            match action {
                DrainAction::Requeue => client.requeue_on_node(executor, node).await?,
                DrainAction::Preempt => client.preempt_on_node(executor, node, queues).await?,
                DrainAction::Cancel => client.cancel_on_node(executor, node, queues).await?,
            }
            left = node_status(client, executor, node).await?.runs.into();
        }
        ensure!(left == 0, "node {node} is cordoned, and {left} of its jobs have not ended");
        // Whoever drains a machine may switch it off next, while a job is still writing its checkpoint.
        while let NodeStatus { stopping_runs: 1.., executor_silent: false, .. } =
            node_status(client, executor, node).await?
        {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

/// A node that has gone has no jobs.
async fn node_status(client: &Client, executor: &str, name: &str) -> Result<NodeStatus> {
    let is_wanted =
        |status: &NodeStatus| status.executor == executor && status.node.as_ref().is_some_and(|node| node.name == name);
    Ok(client.nodes_of(executor).await?.into_iter().find(is_wanted).unwrap_or_default())
}

/// Whether the node is closed to new jobs: by its own executor, or by a cordon on the node or on the whole executor.
pub fn is_cordoned(status: &NodeStatus) -> bool {
    status.cordoned || status.executor_cordoned || status.node.as_ref().is_some_and(|node| node.unschedulable)
}

fn status_word(status: &NodeStatus) -> &'static str {
    if status.executor_silent {
        "silent"
    } else if status.node.as_ref().is_some_and(|node| node.foreign_runs > 0) {
        "foreign runs"
    } else if is_cordoned(status) {
        "cordoned"
    } else if let Some(time) = status.leaves_at {
        if Time::from(time) > Time::now() { "leaving" } else { "left" }
    } else {
        "ready"
    }
}

fn used_of_node(status: &NodeStatus, resource: &str) -> String {
    let capacity = status.node.as_ref().map_or(0, |node| amount(&node.capacity, resource));
    used_of_capacity(resource, amount(&status.allocated, resource), capacity)
}

/// Returns a cell such as `1.5/8` for two amounts in thousandths. Memory is shown in GiB.
pub fn used_of_capacity(resource: &str, used: i64, capacity: i64) -> String {
    let unit = if resource == MEMORY { UNIT << 30 } else { UNIT };
    let rounded = |amount: i64| (amount as f64 / unit as f64 * 100.0).round() / 100.0;
    format!("{}/{}", rounded(used), rounded(capacity))
}
