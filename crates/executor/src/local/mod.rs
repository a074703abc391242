//! The local runner, which runs jobs on the executor's own machine, without Kubernetes.
//!
//! A job is described by a Kubernetes pod. Each container's command becomes a process, or, with podman or docker, a
//! container of its image. Start reading in `run.rs`, which takes one run through these parts:
//!
//! - `gpus` gives the run its devices, and `peers` and `training` give a member of a gang its addresses.
//! - `plan` turns the pod into a list of processes, with the help of `environment`, `caller`, `users`, `volumes` and
//!   `runtime`.
//! - `supervisor_pool` hands that list to a *supervisor*, a small process that starts the job's processes and sees to
//!   it that none outlives the run. The module `supervisor` is that process's own code, and `cgroups` sets its limits.
//! - `output_store` keeps what the job prints, and `failure` describes how the job failed.

mod caller;
mod cgroups;
mod data_directory;
mod environment;
mod failure;
mod gpus;
mod limits;
mod machine;
mod mpi;
mod output_store;
mod peers;
mod plan;
mod run;
mod runner;
mod runtime;
mod settings;
pub mod supervisor;
mod supervisor_pool;
mod training;
mod users;
mod volumes;

pub use runner::LocalRunner;
pub use runtime::ContainerRuntime;
pub use settings::{LocalSettings, SupervisorCommand};
pub use users::own_account_name;
