//! Reconciles one workload, as a Kubernetes controller does: compares what its manifest asks for with the pods that it
//! has, and decides which to start and which to stop. Those pods are the workload's *members*, and each is a Muster
//! job.
//!
//! [`reconcile()`] is a pure function. The leader calls it whenever the workload or one of its members changes, and at
//! the time that the last call asked for. Its result is at most one record about the workload, which holds the new status, the
//! controller's state, and the jobs to start and stop, so that all of them take effect together.
//!
//! Start at [`reconcile()`], then read `pod`, which is the simplest kind.
//!
//! - `input` is what the caller loads from the state, and `plan` is the result while it is being decided.
//! - `job`, `deployment`, `pod`, `pod_group` and `training` have the rules of the kinds that are about pods.
//! - `cron_job`, `job_set` and `train_job` have those of the kinds that run other workloads, with the help of
//!   `children`.
//! - `members` keeps track of the members, `member_exit` says how one ended, and `timer` finds the next due time.
//! - `submission` makes the jobs for new members, out of a `member_template` for each role, the terms of their `gang`,
//!   and what they have `borrowed` from other objects, such as a `priority`. `precheck` tries that when a client writes.
//! - `start_terms` finds the `hold` that keeps a workload from starting any, such as an `admission_block` of its queue.
//! - `admission` has Kueue's rules for a workload as a whole.

mod admission;
mod admission_block;
mod borrowed;
mod children;
mod cron_job;
mod deployment;
mod gang;
mod hold;
mod input;
mod job;
mod job_set;
mod member_exit;
mod member_template;
mod members;
mod plan;
mod pod;
mod pod_group;
mod pod_group_phase;
mod precheck;
mod priority;
mod start_terms;
mod submission;
mod timer;
mod train_job;
mod training;

use muster_model::Invalid;

pub use self::admission_block::AdmissionBlock;
pub use self::children::{find_owner, follow_owners};
pub use self::gang::{GangSummary, gang_name, pod_group_key};
pub use self::hold::HELD;
pub use self::input::{ReconcileInput, live_jobs};
use self::plan::ReconcilePlan;
pub use self::plan::Reconciliation;
pub use self::precheck::check_members;
use crate::specs::ObjectSpec;

/// Decides what has to change for a workload to match its manifest. Fails if the object is no workload, or if its
/// stored spec cannot be used.
pub fn reconcile(input: &ReconcileInput) -> Result<Reconciliation, Invalid> {
    let mut plan = ReconcilePlan::new(input);
    let status = match &input.manifest.spec {
        ObjectSpec::Job(spec) => job::reconcile(spec, input, &mut plan),
        ObjectSpec::Deployment(spec) => deployment::reconcile(spec, input, &mut plan)?,
        ObjectSpec::Pod(template) => pod::reconcile(template.pod(), input, &mut plan),
        ObjectSpec::PodGroup(spec) => pod_group::reconcile(spec, input, &plan.previous_status, &mut plan.timer),
        ObjectSpec::Training(spec) => training::reconcile(spec, input, &mut plan),
        ObjectSpec::CronJob(spec) => cron_job::reconcile(spec, input, &mut plan)?,
        ObjectSpec::JobSet(spec) => job_set::reconcile(spec, input, &mut plan)?,
        ObjectSpec::TrainJob(spec) => train_job::reconcile(spec, input, &mut plan)?,
        _ => return Err(Invalid("it is no workload".into())),
    };
    plan.into_reconciliation(status, input)
}
