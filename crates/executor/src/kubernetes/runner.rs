//! Connects to a Kubernetes cluster, and passes the agent's calls on to the task of each run.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use muster_client::Client as MusterClient;
use muster_model::RunId;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{OutputQuery, RunDetail};

use super::api_server::describe_error;
use super::cluster::SharedCluster;
use super::run_table::LeaseDelivery;
use super::settings::KubernetesSettings;
use super::{run_task, usage, watcher};
use crate::agent::Agent;
use crate::lease::Lease;
use crate::names;
use crate::runner::{Adopted, OutputFuture, Reporter, Runner, StopFuture};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why the Kubernetes runner cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "the executor's name becomes a label's value, so it must be up to 63 letters and digits, with - _ or . \
         between them"
    )]
    Name,
    #[error("cannot find a cluster: {0}")]
    Config(BoxError),
    #[error("cannot use the cluster: {0}")]
    Cluster(String),
}

/// Runs jobs as pods of one cluster.
pub struct KubernetesRunner {
    client: Client,
    settings: KubernetesSettings,
    /// This is set by `begin`, which is the first to be given the agent's reporter.
    cluster: Option<Arc<SharedCluster>>,
}

impl KubernetesRunner {
    /// Connects to the cluster, and serves as an executor of `server` until `stop` completes.
    ///
    /// An `async fn` is compiled in the crate that awaits it. The boxes keep the large decoders of Kubernetes' objects
    /// in this crate, where they are compiled once.
    pub fn run_until(
        server: MusterClient,
        settings: KubernetesSettings,
        mut stop: LocalBoxFuture<'static, ()>,
    ) -> LocalBoxFuture<'static, Result<(), BoxError>> {
        Box::pin(async move {
            let name = settings.name.clone();
            let runner = tokio::select! {
                runner = Self::connect(settings) => runner?,
                () = &mut stop => return Ok(()),
            };
            Ok(Agent::new(server, name, Vec::new(), runner).run_until(stop).await?)
        })
    }

    /// Fails at once if the cluster does not let this executor list nodes and pods.
    pub async fn connect(settings: KubernetesSettings) -> Result<Self, Error> {
        if !names::is_label_value(&settings.name) {
            return Err(Error::Name);
        }
        let config = load_config(&settings).await.map_err(Error::Config)?;
        let client = Client::try_from(config).map_err(|error| Error::Config(error.into()))?;
        let any_one = ListParams::default().limit(1);
        let one_offered_node = ListParams { label_selector: settings.node_selector.clone(), ..any_one.clone() };
        let unusable = |error| Error::Cluster(describe_error(&error));
        Api::<Node>::all(client.clone()).list(&one_offered_node).await.map_err(unusable)?;
        Api::<Pod>::all(client.clone()).list(&any_one).await.map_err(unusable)?;
        Ok(Self { client, settings, cluster: None })
    }

    fn cluster(&self) -> &Arc<SharedCluster> {
        self.cluster.as_ref().expect("the agent calls begin first")
    }
}

async fn load_config(settings: &KubernetesSettings) -> Result<Config, BoxError> {
    let options = KubeConfigOptions { context: settings.context.clone(), ..Default::default() };
    Ok(match &settings.kubeconfig {
        Some(file) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
        None if settings.context.is_some() => Config::from_kubeconfig(&options).await?,
        None => Config::infer().await?,
    })
}

impl Runner for KubernetesRunner {
    const RUNS_OUTLIVE_MACHINE: bool = true;

    async fn begin(&mut self, reporter: &Reporter) -> Vec<Adopted> {
        let cluster = Arc::new(SharedCluster::new(self.client.clone(), self.settings.clone(), reporter.clone()));
        self.cluster = Some(cluster.clone());
        watcher::start(&cluster).await;
        cluster.spawn(usage::report_forever(cluster.clone()));
        cluster.runs.adopt_all()
    }

    fn start(&mut self, lease: Lease, reporter: &Reporter) {
        let run = lease.run;
        match self.cluster().runs.deliver_lease(lease) {
            LeaseDelivery::NeedsTask(inbox) => run_task::spawn(self.cluster(), inbox),
            LeaseDelivery::Delivered => {}
            LeaseDelivery::TooLate => {
                let message = "The lease came again after its pod had been given up".into();
                reporter.report(
                    run,
                    Kind::Returned,
                    Some(RunDetail { message, attempted: true, ..Default::default() }),
                );
            }
        }
    }

    fn stop(&mut self, run: RunId) -> StopFuture {
        Box::pin(self.cluster().runs.request_removal(run))
    }

    fn output(&self, run: RunId, query: OutputQuery) -> OutputFuture {
        let cluster = self.cluster().clone();
        Box::pin(async move { cluster.outputs.read(run, cluster.runs.observations(run), query).await })
    }

    /// The pods stay, for the next process to adopt.
    async fn shut_down(self) {
        if let Some(cluster) = &self.cluster {
            cluster.cancel_tasks();
        }
    }
}
