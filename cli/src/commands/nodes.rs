use anyhow::Result;
use muster_client::Client;
use muster_client::v1::NodeStatus;
use muster_model::quantity::UNIT;
use muster_model::resources::{CPU, GPU, MEMORY, amount};

use crate::output::Output;

pub async fn run(client: &Client, output: Output) -> Result<()> {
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
        } else if node.unschedulable || status.executor_cordoned {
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
