//! The names and defaults in which Kubeflow's kinds of training job differ.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kinds::Framework;

/// The names and defaults of one kind of training job.
pub struct FrameworkProfile {
    /// The field of `spec` that maps each role to its replicas.
    pub replica_specs_field: &'static str,
    /// The roles that the framework knows, as Kubeflow spells them.
    pub roles: &'static [&'static str],
    pub allows_other_roles: bool,
    /// The name of the container that runs the framework.
    pub container: &'static str,
    /// The name of that container's port on which the replicas reach each other.
    pub port_name: &'static str,
    pub default_port: u32,
    pub default_restart_policy: RestartPolicy,
    /// The fields that `spec` may have besides its roles and `runPolicy`.
    pub extra_fields: &'static [&'static str],
}

/// When a replica of a role is started again after it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RestartPolicy {
    Never,
    OnFailure,
    Always,
    /// After a failure, unless the main container exited with a code from 1 to 127, which marks a permanent error.
    ExitCode,
}

/// What a profile below has unless it says otherwise.
const COMMON: FrameworkProfile = FrameworkProfile {
    replica_specs_field: "",
    roles: &["Master", "Worker"],
    allows_other_roles: false,
    container: "",
    port_name: "",
    default_port: 0,
    default_restart_policy: RestartPolicy::Never,
    extra_fields: &[],
};

impl FrameworkProfile {
    pub fn new(framework: Framework) -> Self {
        match framework {
            Framework::TensorFlow => Self {
                replica_specs_field: "tfReplicaSpecs",
                roles: &["Chief", "Master", "PS", "Worker", "Evaluator"],
                allows_other_roles: true,
                container: "tensorflow",
                port_name: "tfjob-port",
                default_port: 2222,
                extra_fields: &["successPolicy", "enableDynamicWorker"],
                ..COMMON
            },
            Framework::PyTorch => Self {
                replica_specs_field: "pytorchReplicaSpecs",
                container: "pytorch",
                port_name: "pytorchjob-port",
                default_port: 23456,
                default_restart_policy: RestartPolicy::OnFailure,
                extra_fields: &["nprocPerNode", "elasticPolicy"],
                ..COMMON
            },
            Framework::XGBoost => Self {
                replica_specs_field: "xgbReplicaSpecs",
                container: "xgboost",
                port_name: "xgboostjob-port",
                default_port: 9999,
                ..COMMON
            },
            Framework::MxNet => Self {
                replica_specs_field: "mxReplicaSpecs",
                roles: &["Scheduler", "Server", "Worker", "TunerTracker", "TunerServer", "Tuner"],
                allows_other_roles: true,
                container: "mxnet",
                port_name: "mxjob-port",
                default_port: 9091,
                extra_fields: &["jobMode"],
                ..COMMON
            },
            Framework::Paddle => Self {
                replica_specs_field: "paddleReplicaSpecs",
                container: "paddle",
                port_name: "master",
                default_port: 36543,
                default_restart_policy: RestartPolicy::OnFailure,
                extra_fields: &["elasticPolicy"],
                ..COMMON
            },
            Framework::Jax => Self {
                replica_specs_field: "jaxReplicaSpecs",
                roles: &["Worker"],
                container: "jax",
                port_name: "jaxjob-port",
                default_port: 6666,
                ..COMMON
            },
            Framework::Mpi => Self {
                replica_specs_field: "mpiReplicaSpecs",
                roles: &["Launcher", "Worker"],
                container: "mpi",
                extra_fields: &[
                    "slotsPerWorker",
                    "mainContainer",
                    "cleanPodPolicy",
                    "mpiImplementation",
                    "sshAuthMountPath",
                    "launcherCreationPolicy",
                    "runLauncherAsWorker",
                ],
                ..COMMON
            },
        }
    }
}
