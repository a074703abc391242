//! Converts waiters to and from a checkpoint's messages. A waiter is a job that waits for another job or for a job set.
//! In the state, that target is part of the row's key.

use muster_model::ArrayId;
use muster_proto::state;

use super::common::import_id;
use crate::store::rows::{DependencyTarget, JobSetKey, Waiter};

pub fn export_job_waiter(target_job: u128, waiter: Waiter) -> state::Waiter {
    state::Waiter { target_job: Some(target_job.into()), ..without_target(waiter) }
}

pub fn export_set_waiter(queue: String, job_set: String, waiter: Waiter) -> state::Waiter {
    state::Waiter { queue, job_set, ..without_target(waiter) }
}

fn without_target(Waiter { job, condition }: Waiter) -> state::Waiter {
    state::Waiter { job: Some(job.into()), condition, ..Default::default() }
}

pub fn import_waiter(waiter: state::Waiter) -> (DependencyTarget, Waiter) {
    let state::Waiter { job, condition, target_job, queue, job_set } = waiter;
    let target = match target_job {
        Some(id) => ArrayId::from_bits(id.into()).map_or(DependencyTarget::Job(id.into()), DependencyTarget::Array),
        None => DependencyTarget::JobSet(JobSetKey::new(&queue, &job_set)),
    };
    (target, Waiter { job: import_id(job), condition })
}
