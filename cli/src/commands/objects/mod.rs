//! `muster apply`, `get`, `describe` and `delete`, which take their arguments as kubectl does.
//!
//! They work on *objects*: workloads, quotas, secrets and the like, each of which is a Kubernetes manifest that the
//! server keeps. [`selection`] reads which objects the command line names, and [`manifests`] reads them from files.

mod apply;
mod delete;
mod describe;
mod describe_job;
mod get;
mod manifests;
mod selection;
mod units;

pub use apply::ApplyArgs;
pub use delete::DeleteArgs;
pub use describe::DescribeArgs;
pub use get::GetArgs;
