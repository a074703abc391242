//! Workloads together with the real controller, fold and scheduler, which [`Rig`] drives. The rules of each kind by
//! itself are tested in `crates/workloads/tests`, whose builders of manifests these tests share.

mod admission;
mod companions;
mod cron_jobs;
mod deployments;
mod job_sets;
mod jobs;
#[path = "../../../crates/workloads/tests/workloads/manifests.rs"]
mod manifests;
mod odd_manifests;
mod pod_groups;
mod rig;
mod train_jobs;
mod training;

pub use manifests::{CONTAINER, job_set, replicated_job, yaml};
pub use rig::Rig;
