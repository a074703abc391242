//! What all the calls to one replica share, and the two background tasks that go with that.

use std::path::PathBuf;
use std::sync::Arc;

use muster_auth::Authenticator;
use muster_executor_api::{Dispatcher, OutputRouter};
use muster_index::LiveIndex;
use muster_ingester::{Error, Journal};
use muster_proof::HeadSigner;
use muster_replay::PastStates;
use muster_secrets::Vault;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::call::{Rewinder, StateReader, StreamLimit};
use crate::gate::signal_permission_changes;
use crate::health::{HealthSource, ReadinessCheck};
use crate::metrics;
use crate::monitoring::{OverviewCache, TrendRecorder};
use crate::muster::ReplicaLevelSource;
use crate::objects::ConfigCheck;

/// The parts of a server that the API is built on.
pub struct ApiDependencies {
    pub journal: Journal,
    /// `None` if this replica serves no executors.
    pub dispatcher: Option<Dispatcher>,
    /// If this is false, the replica answers only executors, health checks and `/metrics`.
    pub serves_clients: bool,
    /// Fetches jobs' output from their executors.
    pub outputs: OutputRouter,
    /// Rebuilds earlier states, for calls that ask about the past.
    pub past: Arc<PastStates>,
    /// Answers histories, usage reports and exports.
    pub index: LiveIndex,
    /// Checks a new configuration against the limits of the log that this replica runs on.
    pub check_config: Box<ConfigCheck>,
    /// Asks the live replicas which format levels they know, before an upgrade of the journal.
    pub replica_levels: ReplicaLevelSource,
    pub health: Arc<dyn HealthSource>,
    /// Holds the values of secrets. `None` if this replica keeps no secrets.
    pub vault: Option<Arc<Vault>>,
    /// Signs heads for evidence. `None` if this replica has no key.
    pub signer: Option<Arc<HeadSigner>>,
    pub shutdown: CancellationToken,
}

/// What all the calls to one replica share. No handler sees the whole of it: each is given only the parts that it uses.
pub struct ApiState {
    pub(crate) journal: Arc<Journal>,
    pub(crate) reader: StateReader,
    pub(crate) dispatcher: Option<Dispatcher>,
    pub(crate) serves_clients: bool,
    pub(crate) outputs: OutputRouter,
    pub(crate) rewinder: Arc<Rewinder>,
    pub(crate) index: LiveIndex,
    pub(crate) streams: StreamLimit,
    pub(crate) overviews: OverviewCache,
    pub(crate) trends: Arc<TrendRecorder>,
    pub(crate) check_config: Arc<ConfigCheck>,
    pub(crate) replica_levels: Arc<ReplicaLevelSource>,
    pub(crate) health: Arc<dyn HealthSource>,
    pub(crate) readiness: Arc<ReadinessCheck>,
    pub(crate) vault: Option<Arc<Vault>>,
    pub(crate) signer: Option<Arc<HeadSigner>>,
    /// Signals the long-lived calls whenever somebody's permissions may have changed.
    pub(crate) permission_changes: watch::Sender<()>,
    pub(crate) shutdown: CancellationToken,
}

impl ApiState {
    pub fn new(dependencies: ApiDependencies) -> Self {
        let journal = Arc::new(dependencies.journal);
        let shutdown = dependencies.shutdown;
        Self {
            reader: StateReader::new(journal.clone()),
            journal,
            dispatcher: dependencies.dispatcher,
            serves_clients: dependencies.serves_clients,
            outputs: dependencies.outputs,
            rewinder: Arc::new(Rewinder::new(dependencies.past, shutdown.clone())),
            index: dependencies.index,
            streams: StreamLimit::default(),
            overviews: OverviewCache::default(),
            trends: Arc::default(),
            check_config: dependencies.check_config.into(),
            replica_levels: Arc::new(dependencies.replica_levels),
            readiness: Arc::new(ReadinessCheck::new(dependencies.health.clone(), shutdown.clone())),
            health: dependencies.health,
            vault: dependencies.vault,
            signer: dependencies.signer,
            permission_changes: watch::Sender::default(),
            shutdown,
        }
    }

    /// Returns a task that keeps the web page's trends and the job metrics up to date until shutdown. The trends go on
    /// from those in `file`, and are saved there.
    pub fn record_trends(self: Arc<Self>, file: PathBuf) -> impl Future<Output = Result<(), Error>> {
        metrics::register();
        self.trends.load(&self.journal, &file);
        async move { self.trends.run(&self.journal, &self.overviews, &file, &self.shutdown).await }
    }

    /// Until shutdown, has the long-lived calls check their permissions again whenever those may have changed.
    pub async fn follow_permissions(self: Arc<Self>, authenticator: Arc<Authenticator>) -> Result<(), Error> {
        signal_permission_changes(&self.journal, &authenticator, &self.permission_changes, &self.shutdown).await
    }
}
