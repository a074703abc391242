use anyhow::Result;
use muster_client::Client;
use muster_client::v1::Demand;
use muster_model::quantity;

use crate::output::{Output, note};

pub async fn run(client: &Client, queue: Option<String>, output: Output) -> Result<()> {
    let demand = client.demand(&queue.unwrap_or_default()).await?;
    output.list(&demand.shapes, Some(["JOBS", "EACH ASKS FOR", "PRIORITY CLASS", "NODE SELECTOR"]), cells)?;
    if demand.other_jobs > 0 {
        note(format_args!("{} more jobs have other shapes", demand.other_jobs));
    }
    Ok(())
}

fn cells(demand: &Demand) -> [String; 4] {
    let shape = demand.shape.clone().unwrap_or_default();
    let requests: Vec<_> =
        shape.requests.iter().map(|(name, &amount)| format!("{name}={}", quantity::format(amount))).collect();
    let selector: Vec<_> = shape.node_selector.iter().map(|(name, value)| format!("{name}={value}")).collect();
    [demand.jobs.to_string(), requests.join(","), shape.priority_class, selector.join(",")]
}
