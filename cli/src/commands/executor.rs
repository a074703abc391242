use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_client::Client;
use muster_executor::local::{Local, this_machine};
use muster_executor::{Agent, Simulated};
use muster_model::files::nodes;

use crate::options::{pair, read_file, resource, stop_signal};
use crate::target::Target;

#[derive(clap::Subcommand)]
pub enum Executor {
    /// Run jobs as processes on this machine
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

#[derive(clap::Args)]
pub struct Machine {
    /// Offer this amount instead of what the machine has, such as cpu=16 or nvidia.com/gpu=2
    #[arg(long = "resource", value_parser = resource, value_name = "NAME=QUANTITY")]
    resources: Vec<(String, i64)>,
    /// A label for jobs' node selectors
    #[arg(long = "label", value_parser = pair, value_name = "NAME=VALUE")]
    labels: Vec<(String, String)>,
    #[arg(long, default_value = muster_model::node::DEFAULT_POOL)]
    pool: String,
}

impl Machine {
    pub fn agent(self, client: Client, name: Option<String>, directory: &Path) -> Result<Agent<Local>> {
        let cannot_use = || format!("cannot use {}", directory.display());
        let runner = Local::new(directory).with_context(cannot_use)?;
        let mut node = this_machine(directory, self.resources.into_iter().collect()).with_context(cannot_use)?;
        node.labels.extend(self.labels);
        node.pool = self.pool;
        Ok(Agent::new(client, name.unwrap_or_else(|| node.name.clone()), vec![node], runner))
    }
}

impl Executor {
    pub async fn run(self, target: &Target) -> Result<()> {
        let client = target.connect_lazy()?;
        match self {
            Self::Local { name, data, machine } => {
                machine.agent(client, name, &data.join("executor"))?.run_until(stop_signal()?).await?;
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
