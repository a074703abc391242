//! One replica of Muster: the process that `muster serve` runs.
//!
//! A replica follows the journal (the ordered records of all that has happened), and *folds* each record into its own
//! copy of the state. On top of that it plays the roles that its options name. The API and the executor API run on any
//! number of replicas at once. The scheduler, the intake and the publisher are *duties*, each of which one replica at
//! a time leads.
//!
//! This crate only wires those parts together, elects the leaders and watches their health. Start with
//! `Server::start_parts` below, which lists all that a replica starts, in order.

mod api;
mod archiving;
mod bootstrap;
mod checkpointing;
mod connections;
mod duties;
mod election;
mod error;
mod health;
mod level_survey;
mod listeners;
mod options;
mod prometheus;
mod role;
mod secrets;
mod settings;
mod signing;
mod storage;
mod tasks;

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use muster_api::{ApiDependencies, ApiState};
use muster_auth::Authenticator;
use muster_client::{Client, Credentials, Error as ClientError, Security};
use muster_control::quota_statuses;
use muster_executor_api::{Dispatcher, OutputRouter};
use muster_index::LiveIndex;
use muster_ingester::Journal;
use muster_proof::HeadSigner;
use muster_replay::{CheckpointStore, PastStates};
use tokio_util::sync::CancellationToken;

pub use crate::archiving::ArchivePlan;
use crate::archiving::Archiving;
pub use crate::checkpointing::CheckpointPlan;
use crate::duties::DutyRunner;
use crate::election::Candidate;
pub use crate::election::FailureDetector;
pub use crate::error::Error;
use crate::level_survey::LevelSurvey;
use crate::listeners::Listeners;
pub use crate::options::{LogLevelSetter, ServerOptions};
pub use crate::role::ReplicaRole;
use crate::settings::{ConditionWriter, sign_in};
pub use crate::signing::SigningPlan;
use crate::tasks::ReplicaTasks;

/// A replica that has reached the end of the journal and is serving. Dropping it stops it.
pub struct Server {
    tasks: ReplicaTasks,
    journal: Journal,
    archiving: Option<Arc<Archiving>>,
    authenticator: Arc<Authenticator>,
    /// The addresses that it listens on, with the main one first.
    addresses: Vec<SocketAddr>,
    own_executor_address: SocketAddr,
    /// This is `None` if the replica has no key to sign heads with.
    signer: Option<Arc<HeadSigner>>,
}

impl Server {
    /// Starts a replica, and completes when it is serving.
    pub fn start(options: ServerOptions) -> LocalBoxFuture<'static, Result<Self, Error>> {
        // An `async fn` is compiled in the crate that awaits it. The box keeps the server in this one, which is built
        // for speed.
        Self::open_and_serve(options).boxed_local()
    }

    async fn open_and_serve(options: ServerOptions) -> Result<Self, Error> {
        let listeners = Listeners::bind(&options).await?;
        prometheus::install_recorder();
        let shutdown = CancellationToken::new();
        let checkpoints = options.checkpoints.as_ref().map(|plan| plan.open_store(shutdown.clone())).transpose()?;
        let (mut follower, journal) = storage::open(options.clone(), checkpoints.clone()).await?;
        let (index, indexer) =
            LiveIndex::attach(options.index_directory(), &mut follower, &journal, checkpoints.clone());
        let archiving = options.archive.clone().map(|plan| Archiving::new(plan, journal.clone(), shutdown.clone()));
        let mut server = Self {
            archiving: archiving.transpose()?.map(Arc::new),
            signer: signing::open(&options, &journal, &index)?,
            tasks: ReplicaTasks::new(journal.clone(), shutdown),
            journal,
            authenticator: listeners.authenticator.clone(),
            addresses: listeners.public_addresses(),
            own_executor_address: listeners.own_executor_address(),
        };
        // The follower folds the journal into the state, from now until shutdown.
        server.tasks.spawn_blocking(move || follower.run());
        server.tasks.spawn_blocking(move || {
            indexer.run();
            Ok(())
        });
        if let Err(error) = server.start_parts(&options, listeners, checkpoints, index).await {
            // If the follower has stopped, its reason is the one to give.
            return Err(server.tasks.stop().await.err().unwrap_or(error));
        }
        Ok(server)
    }

    async fn start_parts(
        &mut self,
        options: &ServerOptions,
        listeners: Listeners,
        checkpoints: Option<CheckpointStore>,
        index: LiveIndex,
    ) -> Result<(), Error> {
        let address = options.advertised_address(self.address());
        let kafka = options.kafka_cluster();
        let Self { tasks, journal, authenticator, signer, .. } = self;

        // Reach the end of the journal. A recovery must come before anything else that this replica writes.
        bootstrap::prepare_topics(kafka.clone(), options.config.clone(), options.roles.clone()).await?;
        bootstrap::catch_up(journal).await?;
        sign_in::check_replica_may_join(&journal.snapshot(), options)?;
        bootstrap::recover(journal.clone(), kafka.clone(), authenticator.clone()).await?;

        // Bring the journal in line with this replica's release and flags.
        let is_new_cell = journal.snapshot().progress.position == 0;
        let author = bootstrap::author(&address);
        if kafka.is_none() {
            bootstrap::raise_format_level(journal).await?;
        }
        settings::apply_config_file(journal, options.config.as_ref(), &author).await?;
        sign_in::record_and_watch(tasks, journal, options, author).await?;
        // A later start must not bring back a queue that an operator has deleted, except in `muster up`.
        if is_new_cell || options.has_own_executor {
            bootstrap::ensure_default_queue(journal).await?;
        }

        // Start what the roles rely on.
        let vault = secrets::open_vault(options)?;
        if let Some(vault) = &vault {
            tasks.spawn_background(secrets::sweep_regularly(vault.clone(), journal.clone()));
        }
        tasks.spawn_background(level_survey::answer_queries(journal.clone(), address.clone()));
        let past_states = Arc::new(PastStates::new(journal.log().clone(), checkpoints.clone()));
        tasks.spawn_background(api::forget_past_states_when_idle(past_states.clone()));

        // Start the executor API's dispatcher, which hands leases to the executors that attach to this replica.
        let mut dispatcher = None;
        if options.roles.contains(&ReplicaRole::ExecutorApi) {
            let (started, work) = Dispatcher::start(journal.clone(), &address, vault.clone(), tasks.shutdown())?;
            tasks.spawn(work);
            dispatcher = Some(started);
        }

        // Start watching the health of this replica and the others, and set up the services for clients.
        let monitor = health::start(tasks, journal, index.clone(), &address, options)?;
        let level_survey = LevelSurvey::new(journal.clone(), kafka.clone(), address.clone(), options.leader_timeout);
        let api = Arc::new(ApiState::new(ApiDependencies {
            journal: journal.clone(),
            dispatcher: dispatcher.clone(),
            serves_clients: options.roles.contains(&ReplicaRole::Api),
            outputs: OutputRouter::new(dispatcher, options.security_towards_replicas()),
            past: past_states,
            index: index.clone(),
            check_config: Box::new(api::config_check(kafka.clone())),
            replica_levels: Box::new(move || level_survey.clone().run().boxed()),
            health: monitor.clone(),
            vault,
            signer: signer.clone(),
            shutdown: tasks.shutdown(),
        }));

        // Start writing checkpoints.
        if let (Some(plan), Some(store)) = (options.checkpoints.clone(), checkpoints.clone()) {
            let journal = journal.clone();
            tasks.spawn_on_own_thread(move || plan.write_regularly(journal, store));
        }

        // Start archiving.
        if let Some(archiving) = self.archiving.clone() {
            monitor.report_on(archiving.clone());
            let checkpoints = checkpoints.clone();
            let shutdown = tasks.shutdown();
            tasks.spawn_on_own_thread(async move || archiving.run(checkpoints, shutdown).await);
        }

        // Start the scheduler, the intake and the publisher, and the election that says when each may work.
        let candidate = Candidate::new(journal.clone(), address.clone(), options.duties());
        let duties =
            DutyRunner { journal: journal.clone(), kafka, checkpoints, authenticator: authenticator.clone(), monitor };
        duties.start(tasks, candidate, options.leader_timeout).await?;

        // Start the small jobs that keep statuses, metrics and rights up to date.
        let is_scheduler = options.roles.contains(&ReplicaRole::Scheduler);
        if is_scheduler {
            tasks.spawn_background(quota_statuses::update_periodically(journal.clone(), address.clone()));
        }
        if let Some(set_log_level) = options.set_log_level.clone() {
            tasks.spawn_background(settings::follow_log_level(journal.clone(), set_log_level));
        }
        tasks.spawn_background(ConditionWriter { journal: journal.clone(), address, is_scheduler }.run());
        tasks.spawn(api.clone().record_trends(options.data.join("trends")));
        if !authenticator.is_open() {
            tasks.spawn(api.clone().follow_permissions(authenticator.clone()));
        }

        // Start signing the journal's heads.
        if let Some(signer) = signer {
            tasks.spawn_background(signing::sign_regularly(signer.clone(), options.signing.interval));
        }

        // Accept calls.
        tasks.spawn(listeners.serve(api, tasks.shutdown()));
        Ok(())
    }

    /// Returns the main address that the replica listens on.
    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    /// Returns the addresses of the listeners in `ServerOptions::also_listen`, in order.
    pub fn other_addresses(&self) -> &[SocketAddr] {
        &self.addresses[1..]
    }

    /// Returns a client for an executor in this process. See `ServerOptions::has_own_executor`.
    pub fn own_client(&self) -> Result<Client, ClientError> {
        let mut security = Security::default();
        security.credentials = Some(Credentials::Token(self.authenticator.own_token().into()));
        Client::connect_lazy_with(&self.own_executor_address.to_string(), &security)
    }

    /// Serves until `stop` completes or a part of the replica ends, and then stops all parts.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let outcome = tokio::select! {
            () = stop => Ok(()),
            Some(outcome) = self.tasks.first_to_end() => outcome,
        };
        if let Some(signer) = self.signer.as_ref().filter(|_| outcome.is_ok()) {
            // The parts that write stop first, so that the last head covers all that they wrote.
            self.tasks.shutdown().cancel();
            signing::sign_before_stopping(signer).await;
        }
        let stopped = outcome.and(self.tasks.stop().await);
        if let Some(archiving) = self.archiving.take().filter(|_| stopped.is_ok()) {
            archiving.finish().await;
        }
        stopped
    }
}
