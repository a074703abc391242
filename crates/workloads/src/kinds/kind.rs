//! What Muster knows of one kind of object without looking at any other.

use muster_model::object::ObjectRef;
use muster_proto::v1::quota_change::Kind as QuotaKind;

/// One version of one kind of object, as Kubernetes' discovery describes it.
#[derive(Debug, PartialEq)]
pub struct ObjectKind {
    /// The value of a manifest's field `kind`, such as `Job`.
    pub name: &'static str,
    /// The API group, which is empty for Kubernetes' core group.
    pub group: &'static str,
    pub version: &'static str,
    /// The plural in lower case, as in URLs and in the keys of stored objects.
    pub resource: &'static str,
    pub short_names: &'static [&'static str],
    pub family: KindFamily,
}

/// Groups the kinds that Muster handles with the same code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KindFamily {
    Job,
    Deployment,
    Pod,
    PodGroup,
    /// One of the training jobs of Kubeflow's training operator or MPI operator.
    Training(Framework),
    CronJob,
    JobSet,
    /// The job of Kubeflow Trainer, which fills in a runtime.
    TrainJob,
    /// Kueue's Workload, which shows the admission of the workload that owns it.
    KueueWorkload,
    /// The single object `cluster`, which holds Muster's configuration.
    Cluster,
    /// Kueue's ClusterQueue, Cohort, ResourceFlavor and Topology.
    Quota(QuotaKind),
    LocalQueue,
    PriorityClass,
    WorkloadPriorityClass,
    TrainingRuntime,
    ClusterTrainingRuntime,
    Namespace,
    Secret,
    ConfigMap,
    Service,
    ServiceAccount,
    VolumeClaim,
}

/// The machine-learning framework of a training job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framework {
    TensorFlow,
    PyTorch,
    XGBoost,
    MxNet,
    Paddle,
    Jax,
    Mpi,
}

impl ObjectKind {
    /// Returns whether objects of this kind belong to a queue and concern the jobs in it.
    pub fn is_workload(&self) -> bool {
        !self.is_setting() && !self.is_data()
    }

    /// Returns whether objects of this kind have members of their own.
    pub fn runs_pods(&self) -> bool {
        use KindFamily::{Deployment, Job, Pod, Training};
        matches!(self.family, Job | Deployment | Pod | Training(_))
    }

    /// Returns whether objects of this kind run their pods through other workloads, which they create.
    pub fn has_children(&self) -> bool {
        matches!(self.family, KindFamily::CronJob | KindFamily::JobSet | KindFamily::TrainJob)
    }

    /// Returns whether an object of this kind is deleted when the one that its `ownerReferences` name is.
    pub fn goes_with_its_owner(&self) -> bool {
        self.is_workload() || matches!(self.family, KindFamily::Service | KindFamily::VolumeClaim)
    }

    /// Returns whether objects of this kind belong to the operators. Every other object belongs to whoever created it.
    pub fn is_setting(&self) -> bool {
        use KindFamily::{Cluster, LocalQueue, Namespace, Quota};
        matches!(self.family, Cluster | Quota(_) | LocalQueue | Namespace) || self.is_public()
    }

    /// Returns whether this is a setting that users choose from, and that every caller may therefore read.
    pub fn is_public(&self) -> bool {
        use KindFamily::{ClusterTrainingRuntime, PriorityClass, TrainingRuntime, WorkloadPriorityClass};
        matches!(self.family, PriorityClass | WorkloadPriorityClass | TrainingRuntime | ClusterTrainingRuntime)
    }

    /// Returns whether objects of this kind are for pods to use. They serve their owner's jobs, or all jobs of the
    /// queue with which they are shared.
    pub fn is_data(&self) -> bool {
        use KindFamily::{ConfigMap, Secret, Service, ServiceAccount, VolumeClaim};
        matches!(self.family, Secret | ConfigMap | Service | ServiceAccount | VolumeClaim)
    }

    pub fn is_namespaced(&self) -> bool {
        use KindFamily::{Cluster, ClusterTrainingRuntime, Namespace, PriorityClass, Quota, WorkloadPriorityClass};
        !matches!(
            self.family,
            Cluster | Quota(_) | PriorityClass | WorkloadPriorityClass | ClusterTrainingRuntime | Namespace
        )
    }

    /// Returns the fields that a manifest has besides `apiVersion`, `kind` and `metadata`.
    pub(crate) fn top_level_fields(&self) -> &'static [&'static str] {
        match self.family {
            KindFamily::Secret => &["type", "immutable", "data", "stringData"],
            KindFamily::ConfigMap => &["immutable", "data", "binaryData"],
            KindFamily::PriorityClass => &["value", "description", "globalDefault", "preemptionPolicy"],
            KindFamily::WorkloadPriorityClass => &["value", "description"],
            KindFamily::ServiceAccount => &["secrets", "imagePullSecrets", "automountServiceAccountToken"],
            _ => &["spec", "status"],
        }
    }

    /// Returns the key under which an object is stored. `namespace` is ignored if the kind has none.
    pub fn key(&self, namespace: &str, name: &str) -> ObjectRef {
        let namespace = if self.is_namespaced() { namespace } else { "" };
        ObjectRef { resource: self.resource.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    /// Returns the plural with its group, such as `jobs.batch`, as Kubernetes' errors name a kind.
    pub fn qualified_resource(&self) -> String {
        self.with_group(self.resource)
    }

    /// Returns the singular with its group, such as `job.batch`, as kubectl names a kind.
    pub fn qualified_name(&self) -> String {
        self.with_group(&self.name.to_lowercase())
    }

    fn with_group(&self, word: &str) -> String {
        if self.group.is_empty() { word.into() } else { format!("{word}.{}", self.group) }
    }
}
