//! Tests of what manifests mean and of how workloads are reconciled. They run in memory, on `harness`, with manifests
//! from `manifests`. Those that also need the fold or the scheduler are in `tests/journal/workloads`.
//!
//! All are in one binary, because each binary takes its own time to link.

mod deployments;
mod fields;
mod harness;
mod jobs;
mod limits;
#[allow(dead_code, reason = "the tests in tests/journal use the rest")]
mod manifests;
mod pods;
mod rollup;
mod training;
mod training_replicas;
mod writes;
