//! The fields of a training job's `spec` other than its roles, with Kubeflow's names.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The options of all kinds of training job together. Each kind has `runPolicy`, and only some of the others.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TrainingOptions {
    pub run_policy: Option<RunPolicy>,
    /// With `AllWorkers`, a TFJob without a chief needs every worker to succeed, and not just worker 0.
    pub success_policy: Option<String>,
    /// Lets a TFJob's workers come, go and fail while the job runs.
    pub enable_dynamic_worker: Option<bool>,
    /// How many processes each replica of a PyTorchJob starts, as a number or as text such as `auto`.
    pub nproc_per_node: Value,
    pub elastic_policy: Option<ElasticPolicy>,
    /// Whether an MXJob trains or tunes.
    pub job_mode: Option<String>,
    /// How many MPI processes each worker of an MPIJob takes.
    pub slots_per_worker: Option<u32>,
    /// The container of an MPIJob's workers in which the launcher starts those processes.
    pub main_container: Option<String>,
    /// An MPIJob may give this here as well as in `runPolicy`, which takes precedence.
    pub clean_pod_policy: Option<CleanPodPolicy>,
    /// An MPIJob that has this follows the rules of the MPI operator. One that is written as `v2beta1` always has it.
    pub mpi_implementation: Option<MpiImplementation>,
    /// The launcher reaches its workers without ssh, so no keys are mounted.
    pub ssh_auth_mount_path: Option<String>,
    pub launcher_creation_policy: Option<LauncherCreationPolicy>,
    /// Whether the launcher is listed among the hosts, and so does work too.
    pub run_launcher_as_worker: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum MpiImplementation {
    #[serde(rename = "OpenMPI")]
    OpenMpi,
    Intel,
    #[serde(rename = "MPICH")]
    Mpich,
}

/// Whether an MPIJob's launcher starts with its workers, or once they all run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum LauncherCreationPolicy {
    AtStartup,
    WaitForWorkersReady,
}

/// The limits of a training job as a whole, and how it is scheduled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RunPolicy {
    pub clean_pod_policy: Option<CleanPodPolicy>,
    pub backoff_limit: Option<u32>,
    pub active_deadline_seconds: Option<u32>,
    pub ttl_seconds_after_finished: Option<u32>,
    pub suspend: Option<bool>,
    pub scheduling_policy: Option<SchedulingPolicy>,
    pub managed_by: Option<String>,
}

/// Which pods are removed when the job finishes. To Muster, `Running` and `All` are the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CleanPodPolicy {
    None,
    Running,
    All,
}

/// The terms of the gang that the job's replicas form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SchedulingPolicy {
    /// How many replicas must start together. By default all must.
    pub min_available: Option<u32>,
    pub queue: Option<String>,
    pub priority_class: Option<String>,
    pub schedule_timeout_seconds: Option<u32>,
    pub min_resources: Value,
}

/// The settings of PyTorch's elastic launcher. `rdzv` is its rendezvous, at which the workers find each other.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ElasticPolicy {
    pub min_replicas: Option<u32>,
    pub max_replicas: Option<u32>,
    pub rdzv_backend: Option<String>,
    pub rdzv_host: Option<String>,
    pub rdzv_port: Option<u16>,
    pub rdzv_id: Option<String>,
    pub rdzv_conf: Option<Vec<RendezvousSetting>>,
    pub standalone: Option<bool>,
    pub n_proc_per_node: Option<u32>,
    pub max_restarts: Option<u32>,
    pub metrics: Value,
}

/// One entry of `rdzvConf`, which is passed on to the rendezvous backend.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RendezvousSetting {
    pub key: String,
    pub value: String,
}
