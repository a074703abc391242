//! The roles of a replica, wired together.

mod cycle;
mod port;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use muster_api::Api;
use muster_executor_api::Hub;
use muster_ingester::{Follower, Journal, Refusal};
use muster_log::{Access, Location};
use muster_model::{config, queue};
use muster_proto::api::Queue;
use muster_proto::v1::{Config, PutQueue, record::Body};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;
use tonic::service::RoutesBuilder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Api,
    ExecutorApi,
    Scheduler,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Api, Self::ExecutorApi, Self::Scheduler];
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "api" => Ok(Self::Api),
            "executor-api" => Ok(Self::ExecutorApi),
            "scheduler" => Ok(Self::Scheduler),
            _ => Err("the roles are api, executor-api and scheduler"),
        }
    }
}

#[non_exhaustive]
pub struct Options {
    pub data: PathBuf,
    /// `HOST:PORT`.
    pub listen: String,
    pub log: Location,
    /// Replaces the configuration in the journal.
    pub config: Option<Config>,
    pub roles: Vec<Role>,
    /// Listen beyond loopback, although whoever can connect can then run commands.
    pub allow_unauthenticated: bool,
}

impl Options {
    pub fn new(data: PathBuf, listen: String, log: Location) -> Self {
        Self { data, listen, log, config: None, roles: Role::ALL.into(), allow_unauthenticated: false }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot listen on {0}: {1}")]
    Listen(String, std::io::Error),
    #[error(
        "refusing to listen on {0}: Muster has no authentication, so whoever can connect could run any command. \
         Listen on loopback, or pass --allow-unauthenticated"
    )]
    Exposed(SocketAddr),
    #[error(transparent)]
    State(#[from] muster_ingester::Error),
    #[error("the server failed: {0}")]
    Transport(#[from] tonic::transport::Error),
    #[error("a part of the server failed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// A replica that has reached the end of the log and is serving. Dropping it stops it.
pub struct Server {
    address: SocketAddr,
    journal: Journal,
    shutdown: CancellationToken,
    /// Each runs until shutdown, so one that ends early takes the replica down.
    parts: JoinSet<Result<(), Error>>,
}

impl Server {
    pub async fn start(options: Options) -> Result<Self, Error> {
        let Options { data, listen, log, config, roles, allow_unauthenticated } = options;
        let (listener, address) = bind(&listen, allow_unauthenticated).await?;
        let metrics = port::metrics();
        let open = move || Follower::open(log.open(&data, Access::Write)?, &data.join("state"));
        let (follower, journal) = spawn_blocking(open).await??;
        let mut server = Self { address, journal, shutdown: CancellationToken::new(), parts: JoinSet::new() };
        server.parts.spawn_blocking(move || Ok(follower.run()?));
        if let Err(error) = prepare(&server.journal, config).await {
            // If the fold has stopped, its reason is the one to give.
            return Err(server.stop().await.err().unwrap_or(error.into()));
        }

        let (journal, shutdown) = (server.journal.clone(), server.shutdown.clone());
        let (mut routes, mut hub) = (RoutesBuilder::default(), None);
        if roles.contains(&Role::ExecutorApi) {
            let (started, following) = Hub::start(journal.clone(), &address.to_string(), shutdown.clone())?;
            server.parts.spawn(async { Ok(following.await?) });
            muster_executor_api::add_services(&mut routes, hub.insert(started));
        }
        if roles.contains(&Role::Api) {
            Api::new(journal.clone(), hub, shutdown.clone()).add_services(&mut routes);
        }
        if roles.contains(&Role::Scheduler) {
            let cycle = cycle::lead(journal, address.to_string());
            let (runtime, cycle) =
                (tokio::runtime::Handle::current(), shutdown.clone().run_until_cancelled_owned(cycle));
            // On a thread of its own, so that a long round delays no call.
            server.parts.spawn_blocking(move || Ok(runtime.block_on(cycle).unwrap_or(Ok(()))?));
        }
        server.parts.spawn(port::serve(listener, address, routes, metrics, shutdown));
        Ok(server)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Creates a queue with the default settings, unless it exists.
    pub async fn ensure_queue(&self, name: &str) -> Result<(), Error> {
        if self.journal.snapshot().queue(name)?.is_some() {
            return Ok(());
        }
        let queue = queue::admit(Queue { name: name.into(), priority_factor: 1.0, ..Default::default() });
        let put = PutQueue { queue: Some(queue.map_err(muster_ingester::Error::from)?), only_if_absent: true };
        match self.journal.write(Body::PutQueue(put)).await {
            Ok(_) | Err(muster_ingester::Error::Refused(Refusal::Exists(_))) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Serves until `stop` completes or a part fails.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let first = tokio::select! {
            () = stop => Ok(()),
            Some(ended) = self.parts.join_next() => outcome(ended),
        };
        first.and(self.stop().await)
    }

    async fn stop(&mut self) -> Result<(), Error> {
        self.shutdown.cancel();
        self.journal.stop();
        let mut first = Ok(());
        while let Some(ended) = self.parts.join_next().await {
            first = first.and(outcome(ended));
        }
        first
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shutdown.cancel();
        self.journal.stop();
    }
}

/// A part that merely noticed the fold's end has not failed.
fn outcome(ended: Result<Result<(), Error>, tokio::task::JoinError>) -> Result<(), Error> {
    match ended? {
        Err(Error::State(muster_ingester::Error::Stopping)) => Ok(()),
        outcome => outcome,
    }
}

async fn bind(listen: &str, allow_unauthenticated: bool) -> Result<(TcpListener, SocketAddr), Error> {
    let failed = |error| Error::Listen(listen.to_owned(), error);
    let addresses: Vec<_> = tokio::net::lookup_host(listen).await.map_err(failed)?.collect();
    if let Some(&exposed) = addresses.iter().find(|address| !address.ip().is_loopback() && !allow_unauthenticated) {
        return Err(Error::Exposed(exposed));
    }
    let listener = TcpListener::bind(&addresses[..]).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    Ok((listener, address))
}

/// Folds what the log already has, and stores the configuration if the journal lacks it.
async fn prepare(journal: &Journal, config: Option<Config>) -> Result<(), muster_ingester::Error> {
    let end = journal.end().await?;
    let snapshot = loop {
        match tokio::time::timeout(Duration::from_secs(2), journal.reach(end)).await {
            Ok(reached) => break reached?,
            Err(_) => tracing::info!("folding the journal: record {} of {end}", journal.snapshot().progress.position),
        }
    };
    let stored = snapshot.config.as_deref();
    let wanted = config.or_else(|| stored.is_none().then(config::defaults));
    if let Some(config) = wanted.filter(|wanted| Some(wanted) != stored) {
        journal.write(Body::Configure(config)).await?;
    }
    Ok(())
}
