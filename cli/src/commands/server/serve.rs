//! `muster serve`, which runs one replica of the server, and `muster up`, which adds an executor in the same process.

use anyhow::{Context, Result};
use muster_ingester::remove_directory;
use muster_log::private;
use muster_server::{ReplicaRole, Server, ServerOptions};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::local_executor::LocalExecutorArgs;
use super::replica::ReplicaArgs;
use crate::args::ConnectionArgs;
use crate::output::Printer;
use crate::signal::stop_signal;

/// Run a server without an executor.
///
/// On Kafka, any number of servers can share one journal as replicas, each with its own --data. A server prints
/// "listening on HOST:PORT" once it has read the whole journal. SIGTERM and Ctrl-C stop it cleanly.
///
/// A new journal gets a queue named "default", which gives no rights to anybody.
#[derive(clap::Args)]
pub struct ServeArgs {
    /// The parts that this replica runs, with commas between them.
    ///
    /// `api` serves clients, and `executor-api` serves executors. `scheduler` decides which jobs run where. On Kafka,
    /// `intake` reads the submit topics, and `publisher` writes events and receipts. Each of the last three is led by
    /// one replica at a time, and the others stand by.
    #[arg(long, value_delimiter = ',', default_value = "api,executor-api,scheduler,intake,publisher")]
    roles: Vec<ReplicaRole>,
    #[command(flatten)]
    replica: ReplicaArgs,
}

impl ServeArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let mut options = self.replica.into_options(connection)?;
        options.roles = self.roles;
        options.has_own_executor = false;
        let server = start_server(options).await?;
        let stop = stop_signal()?;
        announce_addresses(&server, printer);
        Ok(server.run_until(stop).await?)
    }
}

/// Run a server and a local executor in one process, with a queue named "default".
///
/// This is the quickest way to try Muster. The server has every role, and jobs run on this machine.
#[derive(clap::Args)]
pub struct UpArgs {
    #[command(flatten)]
    executor: LocalExecutorArgs,
    #[command(flatten)]
    replica: ReplicaArgs,
}

impl UpArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let mut options = self.replica.into_options(connection)?;
        options.roles = ReplicaRole::ALL.into();
        options.has_own_executor = true;
        let data = options.data.clone();
        let server = start_server(options).await?;
        let agent = self.executor.into_agent(server.own_client()?, Some("local".into()), &data)?;
        let stop = stop_signal()?;
        announce_addresses(&server, printer);

        // At a signal the executor stops first, and then the server. If either ends by itself, the other follows.
        let server_ended = CancellationToken::new();
        let agent_ended = CancellationToken::new();
        let serving = async {
            let _cancel_on_exit = server_ended.drop_guard_ref();
            server.run_until(agent_ended.cancelled()).await
        };
        let executing = async {
            let _cancel_on_exit = agent_ended.drop_guard_ref();
            agent.run_until(async { server_ended.run_until_cancelled(stop).await.unwrap_or(()) }).await
        };
        let (served, executed) = tokio::join!(serving, executing);
        served?;
        Ok(executed?)
    }
}

/// Starts the server, and moves this process's temporary files into its data directory.
async fn start_server(options: ServerOptions) -> Result<Server> {
    let scratch = options.data.join("scratch");
    let server = Server::start(options).await?;
    // The temporary states of past moments can be as large as the present state, so they belong on the same disk. It is
    // safe to empty the directory only here, where the server has the data directory to itself.
    remove_directory(&scratch)
        .and_then(|()| private::create_directory(&scratch))
        .with_context(|| format!("cannot use {}", scratch.display()))?;
    let _ = tempfile::env::override_temp_dir(&std::path::absolute(scratch)?);
    Ok(server)
}

fn announce_addresses(server: &Server, printer: Printer) {
    let address = server.address();
    let other_addresses = server.other_addresses();
    for address in other_addresses.iter() {
        tracing::info!("also listening on {address}");
    }
    let json = json!({"address": address, "otherAddresses": other_addresses});
    // A server goes on even if nobody reads this.
    let _ = printer.result(format_args!("listening on {address}"), json);
}
