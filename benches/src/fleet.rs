//! The standard fleet and load.

use std::time::Duration;

use anyhow::{Result, ensure};
use muster_client::api::executor_client::ExecutorClient;
use muster_client::api::{ExecutorDeleteRequest, Queue};
use muster_client::v1::Node;
use muster_client::{Client, Job, JobSet, unique_id};
use muster_executor::{Agent, Simulated};
use muster_model::files::nodes;
use muster_model::quantity::UNIT;
use muster_model::resources::{CPU, MEMORY};
use tokio::task::JoinSet;

pub const NODES: usize = 1000;
pub const NODE_CORES: i64 = 32;
pub const NODE_GIB: i64 = 256;
pub const QUEUES: usize = 10;
pub const JOBS_PER_REQUEST: usize = 500;
const EXECUTORS: usize = 4;

pub fn node(index: usize) -> Node {
    nodes::named(
        format!("node-{index}"),
        [(CPU.into(), NODE_CORES * UNIT), (MEMORY.into(), (NODE_GIB << 30) * UNIT)].into(),
    )
}

pub fn standard_job() -> Job {
    Job::command(["true"]).image("alpine:3.20").resource(CPU, "1").resource(MEMORY, "4Gi")
}

/// One job set in each of ten new queues.
pub async fn job_sets(client: &Client) -> Result<Vec<JobSet>> {
    let run = &unique_id()[24..];
    let sets: Vec<_> = (0..QUEUES).map(|index| JobSet::new(format!("bench-{run}-{index}"), "bench")).collect();
    for set in &sets {
        client.create_queue(Queue { name: set.queue.clone(), priority_factor: 1.0, ..Default::default() }).await?;
    }
    Ok(sets)
}

/// Simulated executors on the push stream. Dropping it disconnects them.
pub struct Fleet {
    names: Vec<String>,
    agents: JoinSet<Result<(), muster_client::Error>>,
}

impl Fleet {
    /// Returns once the server lists the nodes.
    pub async fn connect(addresses: &str, nodes: usize) -> Result<Self> {
        let client = Client::connect(addresses).await?;
        ensure!(client.nodes().await?.is_empty(), "the server has nodes of its own, which would take the jobs");
        let (nodes, mut fleet): (Vec<_>, _) =
            ((0..nodes).map(node).collect(), Self { names: Vec::new(), agents: JoinSet::new() });
        for (index, share) in nodes.chunks(nodes.len().div_ceil(EXECUTORS)).enumerate() {
            fleet.names.push(format!("bench-{index}"));
            let agent = Agent::new(
                Client::connect(addresses).await?,
                fleet.names[index].clone(),
                share.into(),
                Simulated::default(),
            );
            fleet.agents.spawn(agent.run_until(std::future::pending()));
        }
        while client.nodes().await?.len() < nodes.len() {
            fleet.check()?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(fleet)
    }

    fn check(&mut self) -> Result<()> {
        self.agents.try_join_next().transpose()?.transpose()?;
        Ok(())
    }

    /// Takes the nodes off the server.
    pub async fn leave(mut self, client: &Client) -> Result<()> {
        self.check()?;
        self.agents.shutdown().await;
        for name in self.names {
            forget_executor(client, name).await?;
        }
        Ok(())
    }
}

pub async fn forget_executor(client: &Client, name: String) -> Result<()> {
    ExecutorClient::new(client.channel()).delete_executor(ExecutorDeleteRequest { name }).await?;
    Ok(())
}
