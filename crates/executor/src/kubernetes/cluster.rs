//! The parts that the Kubernetes runner's background tasks share. There is one task for each run, one for each watch of
//! the cluster, one that reports changes of nodes, and one that samples what pods use.

use std::sync::Arc;

use foldhash::HashMap;
use kube::Client;
use muster_model::RunId;
use muster_proto::v1::RunUsage;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::api_server::ApiServer;
use super::nodes::NodeTable;
use super::output::PodOutputs;
use super::retention::RetainedPods;
use super::run_table::RunTable;
use super::settings::KubernetesSettings;
use crate::runner::Reporter;

/// Owns the shared parts, and the lifetime of the tasks that use them. Each part has its own lock and its own methods.
pub struct SharedCluster {
    pub api: Arc<ApiServer>,
    pub settings: KubernetesSettings,
    /// Takes reports about runs and nodes to the Muster server.
    pub reporter: Reporter,
    pub nodes: Mutex<NodeTable>,
    pub runs: RunTable,
    pub retained_pods: RetainedPods,
    pub outputs: Arc<PodOutputs>,
    /// What each run has used so far, going by the samples. An adopted run is not here, since its earlier samples are
    /// lost.
    pub run_totals: Mutex<HashMap<RunId, RunUsage>>,
    /// When this process began to watch the cluster.
    pub started: Instant,
    shutdown: CancellationToken,
}

impl SharedCluster {
    pub fn new(client: Client, settings: KubernetesSettings, reporter: Reporter) -> Self {
        let api = Arc::new(ApiServer::new(client));
        let shutdown = CancellationToken::new();
        Self {
            outputs: PodOutputs::new(api.clone(), shutdown.clone()),
            api,
            retained_pods: RetainedPods::new(settings.max_kept_pods),
            settings,
            reporter,
            nodes: Mutex::default(),
            runs: RunTable::default(),
            run_totals: Mutex::default(),
            started: Instant::now(),
            shutdown,
        }
    }

    /// Runs `work` in the background until it ends or [`Self::cancel_tasks`] is called.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.shutdown.clone().run_until_cancelled_owned(work));
    }

    pub fn cancel_tasks(&self) {
        self.shutdown.cancel();
    }
}
