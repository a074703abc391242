use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use muster_client::Client;
use muster_server::{Options, Role, Server};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::executor::Machine;
use crate::options::{DEFAULT_ADDRESS, DEFAULT_QUEUE, Storage, read_file, stop_signal};
use crate::output::Output;

#[derive(clap::Args)]
struct Replica {
    #[command(flatten)]
    storage: Storage,
    /// Port 0 takes a free port
    #[arg(long, default_value = DEFAULT_ADDRESS, value_name = "HOST:PORT")]
    listen: String,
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
    #[arg(long, value_delimiter = ',', default_value = "api,executor-api,scheduler")]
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
        let mut options = Options::new(self.storage.data, self.listen, self.storage.log);
        options.config = self.config.map(|path| read_file(&path, muster_model::config::from_file)).transpose()?;
        options.roles = roles;
        options.allow_unauthenticated = self.allow_unauthenticated;
        Ok(Server::start(options).await?)
    }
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
