//! Reconciles workloads: Kubernetes-style objects, such as a Job or a Deployment, that start and stop jobs of Muster's.
//!
//! `muster_workloads` says what a workload's next step is, and does no I/O. [`decide`] gathers what that crate needs
//! from the state. The [`controller`] calls it for each workload that is due, and writes the records.

pub mod controller;
mod decision;
mod state_objects;
mod watchers;
mod work_queue;

pub use decision::{MaySubmit, StepRecord, WorkloadDecision, decide, latest_step_time, silent_executors};
pub use state_objects::{ObjectWatch, StateObjects};
