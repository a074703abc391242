use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_client::Client;
use muster_server::{CheckpointPlan, Options, Role, Server};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::executor::Machine;
use crate::options::{CheckpointStore, DEFAULT_ADDRESS, DEFAULT_QUEUE, Storage, duration, read_file, stop_signal};
use crate::output::Output;

#[derive(clap::Args)]
struct Replica {
    #[command(flatten)]
    storage: Storage,
    /// Port 0 takes a free port
    #[arg(long, default_value = DEFAULT_ADDRESS, value_name = "HOST:PORT")]
    listen: String,
    /// Where other replicas reach this one [default: the listening address, with the host name for 0.0.0.0]
    #[arg(long, value_parser = host_and_port, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// How long a leader may be silent before this replica takes over
    #[arg(long, default_value = "1s", value_parser = duration, value_name = "DURATION")]
    leader_timeout: Duration,
    #[command(flatten)]
    checkpoints: CheckpointStore,
    /// How old the newest checkpoint may get
    #[arg(long, default_value = "1h", value_parser = duration, value_name = "DURATION")]
    checkpoint_interval: Duration,
    /// Older checkpoints are deleted
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u16).range(1..), value_name = "NUMBER")]
    checkpoints_kept: u16,
    /// Settings that replace those in the journal
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Listen beyond loopback. Whoever can connect can then run any command on the executors
    #[arg(long)]
    allow_unauthenticated: bool,
}

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    replica: Replica,
    /// The parts that this replica runs
    #[arg(long, value_delimiter = ',', default_value = "api,executor-api,scheduler,intake,publisher")]
    roles: Vec<Role>,
}

#[derive(clap::Args)]
pub struct Up {
    #[command(flatten)]
    replica: Replica,
    #[command(flatten)]
    machine: Machine,
}

impl Replica {
    async fn start(self, roles: Vec<Role>) -> Result<Server> {
        let mut options = Options::new(self.storage.data.clone(), self.listen, self.storage.log.clone());
        (options.kafka, options.advertise, options.leader_timeout) =
            (self.storage.kafka()?, self.advertise, self.leader_timeout);
        let plan = |location| CheckpointPlan::new(location, self.checkpoint_interval, self.checkpoints_kept.into());
        options.checkpoints = self.checkpoints.location.map(plan);
        options.config = self.config.map(|path| read_file(&path, muster_model::config::from_file)).transpose()?;
        options.roles = roles;
        options.allow_unauthenticated = self.allow_unauthenticated;
        let scratch = options.data.join("scratch");
        let server = Server::start(options).await?;
        // Past states can be as large as the present one, so they go beside it. The server now has the directory to itself.
        muster_ingester::remove_directory(&scratch)
            .and_then(|()| std::fs::create_dir(&scratch))
            .with_context(|| format!("cannot use {}", scratch.display()))?;
        let _ = tempfile::env::override_temp_dir(&std::path::absolute(scratch)?);
        Ok(server)
    }
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let is_valid = text
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok());
    if is_valid { Ok(text.into()) } else { Err("expected HOST:PORT") }
}

fn announce(server: &Server, output: Output) {
    let address = server.address();
    // A server goes on even if nobody reads this.
    let _ = output.result(format_args!("listening on {address}"), json!({"address": address}));
}

impl Serve {
    pub async fn run(self, output: Output) -> Result<()> {
        let server = self.replica.start(self.roles).await?;
        let stop = stop_signal()?;
        announce(&server, output);
        Ok(server.run_until(stop).await?)
    }
}

impl Up {
    pub async fn run(self, output: Output) -> Result<()> {
        let directory = self.replica.storage.data.join("executor");
        let server = self.replica.start(Role::ALL.into()).await?;
        server.ensure_queue(DEFAULT_QUEUE).await?;
        let client = Client::connect_lazy(&reachable(server.address()).to_string())?;
        let agent = self.machine.agent(client, Some("local".into()), &directory)?;
        let stop = stop_signal()?;
        announce(&server, output);

        // The executor stops first, and the end of either ends the other.
        let (server_ended, agent_ended) = (CancellationToken::new(), CancellationToken::new());
        let serving = async {
            let _ended = server_ended.drop_guard_ref();
            server.run_until(agent_ended.cancelled()).await
        };
        let executing = async {
            let _ended = agent_ended.drop_guard_ref();
            agent.run_until(async { server_ended.run_until_cancelled(stop).await.unwrap_or(()) }).await
        };
        let (served, executed) = tokio::join!(serving, executing);
        served?;
        Ok(executed?)
    }
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}
