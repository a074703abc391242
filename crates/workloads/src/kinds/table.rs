//! The list of every kind that Muster serves.

use muster_proto::v1::quota_change::Kind as QuotaKind;

use super::kind::{Framework, KindFamily, ObjectKind};

const CORE: ObjectKind = group("", "v1");
const BATCH: ObjectKind = group("batch", "v1");
const KUEUE: ObjectKind = group("kueue.x-k8s.io", "v1beta2");
const TRAINER: ObjectKind = group("trainer.kubeflow.org", "v1alpha1");

pub const SECRET: ObjectKind = CORE.with_kind("Secret", "secrets", &[], KindFamily::Secret);
pub const CONFIG_MAP: ObjectKind = CORE.with_kind("ConfigMap", "configmaps", &["cm"], KindFamily::ConfigMap);
pub const NAMESPACE: ObjectKind = CORE.with_kind("Namespace", "namespaces", &["ns"], KindFamily::Namespace);
pub const SERVICE: ObjectKind = CORE.with_kind("Service", "services", &["svc"], KindFamily::Service);
pub const VOLUME_CLAIM: ObjectKind =
    CORE.with_kind("PersistentVolumeClaim", "persistentvolumeclaims", &["pvc"], KindFamily::VolumeClaim);
pub const JOB: ObjectKind = BATCH.with_kind("Job", "jobs", &[], KindFamily::Job);
pub const JOB_SET: ObjectKind =
    group("jobset.x-k8s.io", "v1alpha2").with_kind("JobSet", "jobsets", &["js"], KindFamily::JobSet);
pub const POD_GROUP: ObjectKind = group("scheduling.godel.kubewharf.io", "v1alpha1").with_kind(
    "PodGroup",
    "podgroups",
    &["pg", "pgs"],
    KindFamily::PodGroup,
);
pub const PRIORITY_CLASS: ObjectKind =
    group("scheduling.k8s.io", "v1").with_kind("PriorityClass", "priorityclasses", &["pc"], KindFamily::PriorityClass);
pub const MPI_JOB: ObjectKind = training("MPIJob", "mpijobs", Framework::Mpi);
pub const TRAINING_RUNTIME: ObjectKind =
    TRAINER.with_kind("TrainingRuntime", "trainingruntimes", &[], KindFamily::TrainingRuntime);
pub const CLUSTER_TRAINING_RUNTIME: ObjectKind =
    TRAINER.with_kind("ClusterTrainingRuntime", "clustertrainingruntimes", &[], KindFamily::ClusterTrainingRuntime);
/// The kind of the object `cluster`. It is the kind of OpenShift's Kueue operator, whose form Muster's configuration
/// has.
pub const CLUSTER: ObjectKind =
    group("kueue.openshift.io", "v1").with_kind("Kueue", "kueues", &[], KindFamily::Cluster);
pub const CLUSTER_QUEUE: ObjectKind =
    KUEUE.with_kind("ClusterQueue", "clusterqueues", &["cq"], KindFamily::Quota(QuotaKind::Queue));
pub const COHORT: ObjectKind = KUEUE.with_kind("Cohort", "cohorts", &[], KindFamily::Quota(QuotaKind::Cohort));
pub const LOCAL_QUEUE: ObjectKind = KUEUE.with_kind("LocalQueue", "localqueues", &["lq"], KindFamily::LocalQueue);
pub const KUEUE_WORKLOAD: ObjectKind =
    KUEUE.with_kind("Workload", "workloads", &["wl", "kwl", "kueueworkload"], KindFamily::KueueWorkload);
pub const WORKLOAD_PRIORITY_CLASS: ObjectKind =
    KUEUE.with_kind("WorkloadPriorityClass", "workloadpriorityclasses", &[], KindFamily::WorkloadPriorityClass);
const FLAVOR: ObjectKind = KUEUE.with_kind(
    "ResourceFlavor",
    "resourceflavors",
    &["flavor", "flavors", "rf"],
    KindFamily::Quota(QuotaKind::Flavor),
);
const TOPOLOGY: ObjectKind = KUEUE.with_kind("Topology", "topologies", &[], KindFamily::Quota(QuotaKind::Topology));

/// Every version of every kind. The kinds of one API group must stand together, and the version in which a kind is
/// stored must come before its other ones.
pub static KINDS: [ObjectKind; 39] = [
    CORE.with_kind("Pod", "pods", &["po"], KindFamily::Pod),
    SECRET,
    CONFIG_MAP,
    NAMESPACE,
    SERVICE,
    CORE.with_kind("ServiceAccount", "serviceaccounts", &["sa"], KindFamily::ServiceAccount),
    VOLUME_CLAIM,
    JOB,
    BATCH.with_kind("CronJob", "cronjobs", &["cj"], KindFamily::CronJob),
    group("apps", "v1").with_kind("Deployment", "deployments", &["deploy"], KindFamily::Deployment),
    JOB_SET,
    POD_GROUP,
    PRIORITY_CLASS,
    training("TFJob", "tfjobs", Framework::TensorFlow),
    training("PyTorchJob", "pytorchjobs", Framework::PyTorch),
    training("XGBoostJob", "xgboostjobs", Framework::XGBoost),
    training("MXJob", "mxjobs", Framework::MxNet),
    training("PaddleJob", "paddlejobs", Framework::Paddle),
    training("JAXJob", "jaxjobs", Framework::Jax),
    MPI_JOB,
    ObjectKind { version: "v2beta1", ..MPI_JOB },
    TRAINER.with_kind("TrainJob", "trainjobs", &[], KindFamily::TrainJob),
    TRAINING_RUNTIME,
    CLUSTER_TRAINING_RUNTIME,
    CLUSTER,
    TOPOLOGY,
    FLAVOR,
    COHORT,
    CLUSTER_QUEUE,
    LOCAL_QUEUE,
    WORKLOAD_PRIORITY_CLASS,
    KUEUE_WORKLOAD,
    v1beta1(TOPOLOGY),
    v1beta1(FLAVOR),
    v1beta1(COHORT),
    v1beta1(CLUSTER_QUEUE),
    v1beta1(LOCAL_QUEUE),
    v1beta1(WORKLOAD_PRIORITY_CLASS),
    v1beta1(KUEUE_WORKLOAD),
];

/// Kinds that people bring to a batch scheduler, and that do nothing without a controller of their own on the cluster.
pub const OPERATOR_KINDS: [(&str, &str); 14] = [
    ("RayJob", "KubeRay's operator"),
    ("RayCluster", "KubeRay's operator"),
    ("RayService", "KubeRay's operator"),
    ("SparkApplication", "the Spark operator"),
    ("AppWrapper", "AppWrapper's controller"),
    ("LeaderWorkerSet", "LeaderWorkerSet's controller"),
    ("MiniCluster", "the Flux operator"),
    ("Workflow", "Argo Workflows' controller"),
    ("PipelineRun", "Tekton's controller"),
    ("TaskRun", "Tekton's controller"),
    ("Notebook", "Kubeflow's notebook controller"),
    ("Experiment", "Katib's controller"),
    ("AdmissionCheck", "a controller that carries out the check"),
    ("ProvisioningRequestConfig", "Kueue's provisioning controller"),
];

/// Returns a version of an API group, to be completed by [`ObjectKind::with_kind`].
const fn group(group: &'static str, version: &'static str) -> ObjectKind {
    ObjectKind { name: "", group, version, resource: "", short_names: &[], family: KindFamily::Pod }
}

impl ObjectKind {
    const fn with_kind(
        self,
        name: &'static str,
        resource: &'static str,
        short_names: &'static [&'static str],
        family: KindFamily,
    ) -> Self {
        Self { name, resource, short_names, family, ..self }
    }
}

const fn training(name: &'static str, resource: &'static str, framework: Framework) -> ObjectKind {
    group("kubeflow.org", "v1").with_kind(name, resource, &[], KindFamily::Training(framework))
}

const fn v1beta1(kind: ObjectKind) -> ObjectKind {
    ObjectKind { version: "v1beta1", ..kind }
}
