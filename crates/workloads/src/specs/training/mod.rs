//! Kubeflow's training jobs: TFJob, PyTorchJob, XGBoostJob, MXJob, PaddleJob, JAXJob and MPIJob.
//!
//! A training job has *roles*, which Kubeflow calls replica types, such as Master and Worker. Each role has a pod
//! template and a number of replicas. All kinds share one type, which is where to start reading.
//!
//! - `spec` has that type, [`TrainingJobSpec`], and `options` has its fields other than the roles.
//! - `frameworks` is the table of names and defaults in which the kinds differ.
//! - `validation` checks a spec that a client has written.
//! - `membership` works out the pod and the variables that all replicas of a role share.

mod frameworks;
mod membership;
mod options;
mod spec;
mod validation;

pub use frameworks::{FrameworkProfile, RestartPolicy};
pub use membership::{role_membership, role_pod};
pub use options::TrainingOptions;
pub use spec::{ReplicaSpec, SuccessQuorum, TrainingJobSpec, TrainingRole};
pub use validation::check;
