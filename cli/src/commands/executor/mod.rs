mod cluster;
mod machine;

use std::path::PathBuf;

use anyhow::Result;
pub use machine::{KEEPER_ARGUMENTS, Machine};
use muster_executor::kubernetes::Kubernetes;
use muster_executor::{Agent, Simulated};
use muster_model::files::nodes;

use crate::options::{read_file, stop_signal};
use crate::target::Target;

#[derive(clap::Subcommand)]
pub enum Executor {
    /// Run jobs on this machine
    Local {
        /// Unique among the server's executors [default: this machine's host name]
        #[arg(long)]
        name: Option<String>,
        /// Jobs' output and working directories go into "executor" under this directory
        #[arg(long, default_value = "muster-data", value_name = "DIR")]
        data: PathBuf,
        #[command(flatten)]
        machine: Machine,
    },
    /// Run jobs as pods in a Kubernetes cluster
    Kubernetes(cluster::Cluster),
    /// Pretend to run jobs on the nodes of a file. A job takes as long as the "sleep" in its command says
    Simulated {
        /// Unique among the server's executors
        #[arg(long, default_value = "simulated")]
        name: String,
        /// YAML, or CSV with the columns of Alibaba's GPU trace
        #[arg(long, value_name = "FILE")]
        nodes: PathBuf,
    },
}

impl Executor {
    pub async fn run(self, target: &Target) -> Result<()> {
        let client = target.connect_lazy()?;
        match self {
            Self::Local { name, data, machine } => {
                machine.agent(client, name, data.join("executor"))?.run_until(stop_signal()?).await?;
            }
            Self::Kubernetes(cluster) => {
                let stop = Box::pin(stop_signal()?);
                Kubernetes::run_until(client, cluster.settings(), stop).await.map_err(anyhow::Error::from_boxed)?;
            }
            Self::Simulated { name, nodes } => {
                let nodes = read_file(&nodes, nodes::parse)?;
                tracing::info!("simulating {} nodes", nodes.len());
                Agent::new(client, name, nodes, Simulated::default()).run_until(stop_signal()?).await?;
            }
        }
        Ok(())
    }
}
