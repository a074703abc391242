//! The flags of `muster executor kubernetes`, and how they become [`KubernetesSettings`].

use std::path::PathBuf;
use std::time::Duration;

use muster_executor::kubernetes::KubernetesSettings;
use muster_model::node::DEFAULT_POOL;

use crate::args::values::{parse_duration, parse_pair};

/// Run jobs as pods in a Kubernetes cluster.
///
/// When the executor stops, its pods go on, and the next executor of the same name adopts them.
#[derive(clap::Args)]
pub struct KubernetesExecutorArgs {
    /// The executor's name, which must be unique among the server's executors.
    ///
    /// Keep the name across restarts, since the executor finds its pods by it.
    #[arg(long)]
    name: String,
    /// The kubeconfig file that names the cluster.
    ///
    /// The default is `KUBECONFIG`, `~/.kube/config`, or the service account of the executor's own pod.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Use this context of the kubeconfig, and not its current one.
    #[arg(long, value_name = "NAME")]
    kube_context: Option<String>,
    /// The pool of the nodes that lack the label `armadaproject.io/pool`.
    #[arg(long, default_value = DEFAULT_POOL)]
    pool: String,
    /// Offer only the nodes whose labels match, such as `team=a,!spot`.
    #[arg(long, value_name = "SELECTOR")]
    node_selector: Option<String>,
    /// Run jobs only in these namespaces.
    ///
    /// Without this, jobs may run in any namespace but kube-system.
    #[arg(long = "namespace", value_delimiter = ',', value_name = "NAME")]
    namespaces: Vec<String>,
    /// Create each job's objects as the job's owner, so that Kubernetes' own permissions apply.
    #[arg(long)]
    impersonate: bool,
    /// The Kubernetes scheduler for pods that name none.
    #[arg(long, value_name = "NAME")]
    scheduler_name: Option<String>,
    /// The domain that ends the addresses in a training job's `TF_CONFIG`, such as cluster.local.
    #[arg(long, value_name = "DOMAIN")]
    cluster_domain: Option<String>,
    /// The image for the init containers of training jobs.
    ///
    /// It needs `sh`, `getent` and `kubectl`. The default is alpine/kubectl.
    #[arg(long, value_name = "IMAGE")]
    helper_image: Option<String>,
    /// The domain that ends the host name of each job's ingress.
    #[arg(long, value_name = "DOMAIN")]
    ingress_host_suffix: Option<String>,
    /// The text that ends the name of each ingress's TLS secret.
    #[arg(long, value_name = "TEXT")]
    ingress_certificate_suffix: Option<String>,
    /// Give every ingress this annotation.
    #[arg(long = "ingress-annotation", value_parser = parse_pair, value_name = "NAME=VALUE")]
    ingress_annotations: Vec<(String, String)>,
    /// Give a job back to be queued again if its pod makes no progress towards running for this long.
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    pending_timeout: Duration,
    /// Give a job back to be queued again if pulling its image takes or fails for this long.
    #[arg(long, default_value = "15m", value_parser = parse_duration, value_name = "DURATION")]
    image_pull_timeout: Duration,
    /// How late the cluster may be in ending a pod, and how long a node may be missing.
    ///
    /// A pod that outstays its grace period by this much is deleted by force.
    #[arg(long, default_value = "30s", value_parser = parse_duration, value_name = "DURATION")]
    slack: Duration,
    /// How long to keep a pod that succeeded, so that its output can be read.
    #[arg(long, default_value = "3m", value_parser = parse_duration, value_name = "DURATION")]
    keep_succeeded: Duration,
    /// How long to keep a pod that failed, so that its output can be read.
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "DURATION")]
    keep_failed: Duration,
    /// The most pods to keep that have ended. If there are more, the oldest are deleted.
    #[arg(long, default_value_t = 1000, value_name = "NUMBER")]
    max_kept_pods: usize,
    /// How often each running job gets a utilisation event, if the cluster has a metrics server.
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    utilisation_interval: Duration,
}

impl KubernetesExecutorArgs {
    pub fn into_settings(self) -> KubernetesSettings {
        let mut settings = KubernetesSettings::new(self.name);
        settings.kubeconfig = self.kubeconfig;
        settings.context = self.kube_context;
        settings.pool = self.pool;
        settings.node_selector = self.node_selector;
        settings.namespaces = self.namespaces;
        settings.impersonate = self.impersonate;
        settings.scheduler_name = self.scheduler_name;
        settings.cluster_domain = self.cluster_domain.unwrap_or_default();
        settings.helper_image = self.helper_image.unwrap_or(settings.helper_image);
        settings.ingress_host_suffix = self.ingress_host_suffix.unwrap_or_default();
        settings.ingress_certificate_suffix = self.ingress_certificate_suffix.unwrap_or_default();
        settings.ingress_annotations = self.ingress_annotations.into_iter().collect();
        settings.pending_timeout = self.pending_timeout;
        settings.image_pull_timeout = self.image_pull_timeout;
        settings.slack = self.slack;
        settings.keep_succeeded = self.keep_succeeded;
        settings.keep_failed = self.keep_failed;
        settings.max_kept_pods = self.max_kept_pods;
        settings.utilisation_interval = self.utilisation_interval;
        settings
    }
}
