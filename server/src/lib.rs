//! The roles of a replica, wired together.

mod census;
mod checkpointing;
mod cluster;
mod controller;
mod cycle;
mod duty;
mod election;
mod intake;
mod options;
mod port;
mod publisher;
mod quota_statuses;
mod startup;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use checkpointing::CheckpointPlan;
use election::{Candidate, Election};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use muster_api::Replica;
use muster_auth::Authenticator;
use muster_client::{Client, Credentials, Security};
use muster_executor_api::{Hub, Outputs};
use muster_ingester::{Error as StateError, Journal, Refusal};
use muster_log::Access;
use muster_log::kafka::{Cluster, Topic, Topics};
use muster_model::queue;
use muster_proto::api::Queue;
use muster_proto::v1::{PutQueue, claim::Duty, record::Body};
use muster_replay::{Checkpoints, Past};
pub use options::{LogLevelSetter, Options, Role};
use port::Ports;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;

/// How long the states of past moments stay at hand after the last call about one.
const PAST_KEPT: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot listen on {0}: {1}")]
    Listen(String, std::io::Error),
    #[error(
        "refusing to listen on {0}: without --auth, whoever can connect could run any command. \
         Pass --auth, listen on loopback, or pass --allow-unauthenticated"
    )]
    Exposed(SocketAddr),
    #[error(transparent)]
    Settings(#[from] muster_model::Invalid),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Checkpoint(#[from] muster_replay::Error),
    #[error("the server failed: {0}")]
    Transport(#[from] tonic::transport::Error),
    #[error("a part of the server failed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// A replica that has reached the end of the log and is serving. Dropping it stops it.
pub struct Server {
    /// The main one is first.
    addresses: Vec<SocketAddr>,
    own_address: SocketAddr,
    authenticator: Arc<Authenticator>,
    journal: Journal,
    shutdown: CancellationToken,
    /// Each runs until shutdown, so one that ends early takes the replica down.
    parts: JoinSet<Result<(), Error>>,
}

impl Server {
    /// An `async fn` is compiled in the crate that awaits it. The box keeps the server in this one, which is built for
    /// speed.
    pub fn start(options: Options) -> LocalBoxFuture<'static, Result<Self, Error>> {
        Self::open_and_serve(options).boxed_local()
    }

    async fn open_and_serve(options: Options) -> Result<Self, Error> {
        let (ports, shutdown) = (Ports::bind(&options).await?, CancellationToken::new());
        port::metrics();
        let checkpoints = options.checkpoints.as_ref().map(|plan| Checkpoints::open(&plan.location)).transpose()?;
        let checkpoints = checkpoints.map(|checkpoints| checkpoints.until(shutdown.clone()));
        let opening = (options.clone(), checkpoints.clone());
        let (follower, journal) = spawn_blocking(move || startup::open(&opening.0, opening.1.as_ref())).await??;
        let mut server = Self {
            addresses: ports.listeners.iter().take(1 + options.also_listen.len()).map(|it| it.address).collect(),
            own_address: ports.own_address(),
            authenticator: ports.authenticator.clone(),
            journal,
            shutdown: shutdown.clone(),
            parts: JoinSet::new(),
        };
        server.parts.spawn_blocking(move || Ok(follower.run()?));
        let trends = options.data.join("trends");
        match server.start_roles(options, checkpoints).await {
            Ok(replica) => {
                let replica = Arc::new(replica);
                server.parts.spawn(replica.clone().observe(trends).map(|ended| Ok(ended?)));
                server.parts.spawn(ports.serve(replica, shutdown));
            }
            // If the fold has stopped, its reason is the one to give.
            Err(error) => return Err(server.stop().await.err().unwrap_or(error)),
        }
        Ok(server)
    }

    async fn start_roles(&mut self, options: Options, checkpoints: Option<Checkpoints>) -> Result<Replica, Error> {
        let (journal, cluster, address) =
            (self.journal.clone(), options.log.cluster(&options.kafka), options.advertised(self.address()));
        if let Some(cluster) = cluster.clone() {
            let options = options.clone();
            spawn_blocking(move || prepare_topics(&cluster, &options)).await??;
        }
        startup::prepare(&journal, &options, &address).await?;
        self.in_background(census::answer(journal.clone(), address.clone()));
        let mut hub = None;
        if options.roles.contains(&Role::ExecutorApi) {
            let (started, following) = Hub::start(journal.clone(), &address, self.shutdown.clone())?;
            self.parts.spawn(async { Ok(following.await?) });
            hub = Some(started);
        }
        let past = Arc::new(Past::new(journal.log().clone(), checkpoints.clone()));
        let (outputs, serves_clients) =
            (Outputs::new(hub.clone(), options.towards_replicas()), options.roles.contains(&Role::Api));
        let taker = census::Taker {
            journal: journal.clone(),
            cluster: cluster.clone(),
            address: address.clone(),
            leader_timeout: options.leader_timeout,
        };
        let take_census = Box::new(move || taker.clone().take().boxed());
        let replica = Replica::new(
            journal.clone(),
            hub,
            serves_clients,
            outputs,
            past.clone(),
            take_census,
            self.shutdown.clone(),
        );
        let topics = cluster.clone();
        let replica = replica
            .checking_config(move |config| topics.iter().try_for_each(|it| intake::writers(it, config).map(drop)));
        self.in_background(forget_when_idle(past));
        if let Some((plan, checkpoints)) = options.checkpoints.clone().zip(checkpoints.clone()) {
            let journal = journal.clone();
            self.on_own_thread(move || plan.follow(journal, checkpoints));
        }
        let (duties, epochs) = (options.duties(), watch::Sender::default());
        let candidate = Candidate { journal: journal.clone(), address: address.clone(), duties, epochs };
        if !candidate.duties.is_empty() {
            self.stand(candidate, &options, cluster, checkpoints).await?;
        }
        let is_scheduler = options.roles.contains(&Role::Scheduler);
        if is_scheduler {
            self.in_background(quota_statuses::keep_up(journal.clone(), address.clone()));
        }
        if let Some(set) = options.set_log_level {
            self.in_background(cluster::follow_log_level(journal.clone(), set));
        }
        self.in_background(cluster::HealthReporter { journal, address, is_scheduler }.run());
        Ok(replica)
    }

    /// Starts each duty, and what decides when it is this replica's.
    async fn stand(
        &mut self,
        candidate: Candidate,
        options: &Options,
        cluster: Option<Cluster>,
        checkpoints: Option<Checkpoints>,
    ) -> Result<(), StateError> {
        // The embedded log has one server, and an address has one process.
        candidate.claim_where(|epoch, address| cluster.is_none() || epoch == 0 || address == candidate.address).await?;
        for &duty in &candidate.duties {
            let (journal, epochs) = (self.journal.clone(), candidate.epochs.subscribe());
            let (cluster, checkpoints, authenticator) =
                (cluster.clone(), checkpoints.clone(), self.authenticator.clone());
            self.on_own_thread(async move || {
                let term = async |epoch| match (duty, &cluster) {
                    (Duty::Intake, Some(cluster)) => intake::term(&journal, cluster, &authenticator, epoch).await,
                    (Duty::Publisher, Some(cluster)) => {
                        publisher::term(&journal, cluster, checkpoints.as_ref(), epoch).await
                    }
                    _ => cycle::term(&journal, epoch, cluster.is_some()).await,
                };
                duty::perform(&journal, duty, epochs, term).await
            });
        }
        if candidate.duties.contains(&Duty::Scheduler) {
            let (journal, epochs) = (self.journal.clone(), candidate.epochs.subscribe());
            self.on_own_thread(async move || {
                duty::perform(&journal, Duty::Scheduler, epochs, async |epoch| controller::term(&journal, epoch).await)
                    .await
            });
        }
        if let Some(cluster) = cluster {
            let (election, runtime) = (Election::new(candidate, &cluster, options.leader_timeout)?, Handle::current());
            let shutdown = self.shutdown.clone();
            self.parts.spawn_blocking(move || Ok(runtime.block_on(election.run(shutdown))?));
        }
        Ok(())
    }

    /// It is dropped at shutdown.
    fn in_background(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.parts.spawn(self.shutdown.clone().run_until_cancelled_owned(work).map(|_| Ok(())));
    }

    /// For work that blocks, so that it delays no call. It is dropped at shutdown.
    fn on_own_thread<F: Future<Output = Result<(), StateError>>>(&mut self, work: impl FnOnce() -> F + Send + 'static) {
        let (runtime, shutdown) = (Handle::current(), self.shutdown.clone());
        self.parts
            .spawn_blocking(move || Ok(runtime.block_on(shutdown.run_until_cancelled(work())).unwrap_or(Ok(()))?));
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    /// Those of [`Options::also_listen`], in order.
    pub fn other_addresses(&self) -> &[SocketAddr] {
        &self.addresses[1..]
    }

    /// For an executor in this process. See [`Options::has_own_executor`].
    pub fn own_client(&self) -> Result<Client, muster_client::Error> {
        let mut security = Security::default();
        security.credentials = Some(Credentials::Token(self.authenticator.own_token().into()));
        Client::connect_lazy_with(&self.own_address.to_string(), &security)
    }

    /// Creates a queue with the default settings, unless it exists.
    pub async fn ensure_queue(&self, name: &str) -> Result<(), Error> {
        if self.journal.snapshot().queue(name)?.is_some() {
            return Ok(());
        }
        let queue = queue::admit(Queue { name: name.into(), priority_factor: 1.0, ..Default::default() });
        let put = PutQueue { queue: Some(queue.map_err(StateError::from)?), only_if_absent: true };
        match self.journal.write(Body::PutQueue(put)).await {
            Ok(_) | Err(StateError::Refused(Refusal::Exists(_))) => Ok(()),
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
        Err(Error::State(StateError::Stopping)) => Ok(()),
        outcome => outcome,
    }
}

async fn forget_when_idle(past: Arc<Past>) {
    loop {
        tokio::time::sleep(PAST_KEPT / 5).await;
        let past = past.clone();
        // This deletes files. If it fails, the next turn tries again.
        let _ = spawn_blocking(move || past.forget_if_idle(PAST_KEPT)).await;
    }
}

/// So that producers and consumers find their topics as soon as the server is ready.
fn prepare_topics(cluster: &Cluster, options: &Options) -> Result<(), StateError> {
    options.config.iter().try_for_each(|config| intake::writers(cluster, config).map(drop))?;
    let is_needed = |topic: &Topic| options.roles.iter().any(|role| role.topics().contains(topic));
    let topics: Vec<_> = Topic::ALL.into_iter().filter(is_needed).map(|topic| (topic, cluster.name(topic))).collect();
    Ok(Topics::connect(cluster)?.prepare(&topics, Access::Write)?)
}
