//! What a user can ask to be done to jobs, and the records that say so. The API and the submit topics both come here.

use muster_proto::v1::cancel::Scope as CancelScope;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Cancel, Hold, Preempt, Reprioritize};

use crate::job::{check_reason, priority_from_double};
use crate::{Invalid, JobId};

/// An action on more jobs takes several records, so that other work is folded in between.
pub const JOBS_PER_RECORD: usize = 10_000;

/// Something that a user asks to be done to jobs.
#[derive(Clone, Debug, PartialEq)]
pub enum JobAction {
    /// Cancels the jobs that are still in the given `states` when the record is folded.
    Cancel {
        reason: String,
        states: CancelScope,
    },
    Reprioritize {
        priority: i64,
    },
    Preempt {
        reason: String,
    },
    /// Keeps queued jobs from starting or, with `release`, lets them start again.
    Hold {
        release: bool,
    },
}

/// Which events the watchers of a job set get for an action.
#[derive(Clone, Copy, PartialEq)]
pub enum ActionEvents {
    /// One for the request, such as "cancelling", and then one for the result, such as "cancelled".
    RequestAndResult,
    ResultOnly,
}

impl JobAction {
    /// Cancels jobs in any state.
    pub fn cancel(reason: String) -> Self {
        Self::Cancel { reason, states: CancelScope::Live }
    }

    pub fn reprioritize(priority: f64) -> Result<Self, Invalid> {
        Ok(Self::Reprioritize { priority: priority_from_double(priority)? })
    }

    /// The reason becomes that of the job's failure, so there is one even if the user gives none.
    pub fn preempt(reason: String) -> Self {
        Self::Preempt { reason: if reason.is_empty() { "Preempted on request".into() } else { reason } }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        match self {
            Self::Cancel { reason, .. } | Self::Preempt { reason } => check_reason(reason),
            Self::Reprioritize { .. } | Self::Hold { .. } => Ok(()),
        }
    }

    /// Returns the record for at most [`JOBS_PER_RECORD`] jobs. An empty `job_set` stands for every set of the queue.
    pub fn to_record(&self, queue: &str, job_set: &str, jobs: &[JobId], events: ActionEvents) -> Body {
        let queue = queue.to_owned();
        let job_set = job_set.to_owned();
        let jobs = jobs.iter().map(|&job| job.into()).collect();
        let announce = events == ActionEvents::RequestAndResult;
        match self.clone() {
            Self::Cancel { reason, states } => {
                Body::Cancel(Cancel { queue, job_set, jobs, reason, scope: states.into(), announce })
            }
            Self::Hold { release } => Body::Hold(Hold { queue, jobs, release, ..Default::default() }),
            Self::Reprioritize { priority } => {
                Body::Reprioritize(Reprioritize { queue, job_set, jobs, priority, announce })
            }
            Self::Preempt { reason } => {
                Body::Preempt(Preempt { queue, job_set, jobs, reason, announce, requeue: false })
            }
        }
    }
}
