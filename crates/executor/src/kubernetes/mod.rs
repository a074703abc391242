//! The Kubernetes runner, which runs each job as a pod.
//!
//! All that the runner must remember is in the cluster, as labels and annotations on its pods. So the pods go on while
//! the executor is away, and the next process adopts them.
//!
//! Start reading in `run_task.rs`. Each run has one such task, which creates the pod (`manifests`, `creation`), follows
//! it (`pod_tracker`, `assessment`, `pending`), reports its end, and clears it away (`cleanup`, `retention`). The task
//! hears of two things through `run_table`: what the agent wants of the run (`runner`), and what the cluster's watch
//! has shown of the pod (`watcher`). `output` serves what pods print. Calls to Kubernetes go through `api_server`.

mod api_server;
mod assessment;
mod cleanup;
mod cluster;
mod companions;
mod creation;
mod data_objects;
mod ending;
mod events;
mod failure;
mod ingress;
mod manifests;
mod markers;
mod nodes;
mod output;
mod pending;
mod pod_status;
mod pod_tracker;
mod retention;
mod run_table;
mod run_task;
mod runner;
mod settings;
mod training;
mod usage;
mod watcher;

pub use runner::{Error, KubernetesRunner};
pub use settings::KubernetesSettings;
