use anyhow::Result;
use muster_client::Client;
use muster_client::v1::NodeStatus;
use muster_model::quantity::UNIT;
use muster_model::resources::{CPU, GPU, MEMORY, amount};
use serde_json::json;

use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Change {
    /// Start no more jobs on a node. Those that run there go on
    Cordon(Named),
    /// Start jobs on a cordoned node again
    Uncordon(Named),
}

#[derive(clap::Args)]
pub struct Named {
    node: String,
    /// Needed only if several executors have a node of that name
    #[arg(long, default_value = "", hide_default_value = true)]
    executor: String,
}

impl Change {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let cordoned = matches!(self, Self::Cordon(_));
        let (Self::Cordon(named) | Self::Uncordon(named)) = self;
        let (executor, node) = (client.cordon_node(&named.executor, &named.node, cordoned).await?, named.node);
        let done = if cordoned { "cordoned" } else { "uncordoned" };
        output.result(
            format_args!("{done} node {node} of executor {executor}"),
            json!({done: node, "executor": executor}),
        )
    }
}

pub async fn list(client: &Client, output: Output) -> Result<()> {
    let header = ["EXECUTOR", "NODE", "POOL", "STATUS", "JOBS", "CPU", "MEMORY (GiB)", "GPU"];
    output.list(&client.nodes().await?, Some(header), cells)
}

fn cells(status: &NodeStatus) -> [String; 8] {
    let node = status.node.clone().unwrap_or_default();
    let used_of_all = |resource, unit: i64| {
        let [used, all] =
            [&status.allocated, &node.capacity].map(|amounts| amount(amounts, resource) as f64 / unit as f64);
        format!("{}/{}", (used * 100.0).round() / 100.0, (all * 100.0).round() / 100.0)
    };
    [
        status.executor.clone(),
        node.name.clone(),
        node.pool.clone(),
        if status.executor_silent {
            "silent"
        } else if node.foreign_runs > 0 {
            "foreign runs"
        } else if node.unschedulable || status.cordoned || status.executor_cordoned {
            "cordoned"
        } else {
            "ready"
        }
        .into(),
        status.runs.to_string(),
        used_of_all(CPU, UNIT),
        used_of_all(MEMORY, UNIT << 30),
        used_of_all(GPU, UNIT),
    ]
}
