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
//! - `streams` plans the job's output files, `output` keeps what it prints, and `failure` describes how it failed.
//!
//! A supervisor outlives the executor. `run_log` is what the two write down, and `adoption` reads that at the next start.

mod adoption;
mod caller;
mod cgroups;
mod contact;
mod data_directory;
mod environment;
mod failure;
mod gpus;
mod limits;
mod machine;
mod mpi;
mod output;
mod peers;
mod plan;
mod run;
mod run_control;
mod run_log;
mod runner;
mod runtime;
mod settings;
mod streams;
pub mod supervisor;
mod supervisor_handle;
mod supervisor_pool;
mod training;
mod users;
mod volumes;

pub use runner::LocalRunner;
pub use runtime::ContainerRuntime;
pub use settings::{LocalSettings, SupervisorCommand};
pub use users::own_account_name;
