//! The rows that say which jobs wait for which jobs, arrays and job sets.

use muster_model::{ArrayId, JobId};
use serde::{Deserialize, Serialize};

use super::job_sets::JobSetKey;
use crate::store::keys::{RowKey, Table};

/// Something that a job can wait for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum DependencyTarget {
    Job(JobId),
    Array(ArrayId),
    JobSet(JobSetKey),
}

impl DependencyTarget {
    /// The prefix of the rows of all that wait for this target.
    pub fn prefix(&self) -> RowKey {
        match self {
            Self::Job(id) => Table::Waiters.key().id(id.0),
            Self::Array(id) => Table::Waiters.key().id(id.bits()),
            Self::JobSet(set) => Table::SetWaiters.key().name(&set.queue).name(&set.name),
        }
    }

    /// The key of the target's [`AwaitedSet`]. A single job has none.
    pub fn counts_key(&self) -> Option<RowKey> {
        match self {
            Self::Job(_) => None,
            Self::Array(ArrayId(record)) => Some(Table::AwaitedArrays.key().id(record.0)),
            Self::JobSet(set) => Some(Table::AwaitedSets.within(&set.queue, &set.name)),
        }
    }

    pub fn key(&self, waiter: Waiter) -> RowKey {
        self.prefix().id(waiter.job.0).bytes(&[waiter.condition as u8])
    }
}

/// A job that waits for a target. An array waits as a whole, under the id of its first task.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Waiter {
    pub job: JobId,
    /// A `dependency::Condition`: whether the target must succeed, fail or merely end.
    pub condition: i32,
}

/// The counts of a job set or an array that a job waits for. Its ordinary counts are brought up to date only once for
/// each batch, but these must be right after each record.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AwaitedSet {
    pub unfinished: u64,
    /// One of the set's jobs has ended in another way than by succeeding.
    pub has_failure: bool,
}
