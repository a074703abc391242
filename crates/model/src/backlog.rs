//! What a scheduler reads from the stored state. These traits are in this crate so that neither the scheduler nor the
//! store depends on the other.
//!
//! There may be millions of queued jobs, so the scheduler does not hold them all. It holds the front of each subqueue
//! (one queue's waiting jobs with the same requests and constraints), and reads on from a [`Backlog`] as it needs more.

use crate::JobId;
use crate::change::{Change, QueueEntry, Subqueue};
use crate::job::ShapeId;
use crate::spec::PodLabels;

/// The queued jobs. They must be as of the same journal position as the scheduler's own copy of the state.
pub trait Backlog {
    type Error;

    /// Returns the entries of a subqueue that come next after `after`, in order, or its first ones if that is `None`.
    /// There are about `limit` of them, and at least one if any is left.
    fn page(
        &self,
        queue: &str,
        shape: ShapeId,
        after: Option<QueueEntry>,
        limit: usize,
    ) -> Result<Vec<QueueEntry>, Self::Error>;

    /// Returns the labels of a job that waits or runs. They are no part of its shape, since they may differ from pod
    /// to pod, and a scheduler asks for them only while some job selects pods by their labels.
    fn pod_labels(&self, job: JobId) -> Result<PodLabels, Self::Error>;
}

/// A state from which a scheduler that remembers nothing can start.
pub trait SchedulingState: Backlog {
    /// Returns the changes that lead from nothing to this state, leaving out the queued jobs that are in no gang.
    fn as_changes(&self) -> Result<Vec<Change>, Self::Error>;

    /// Returns each subqueue that has jobs, with their number. [`Backlog::page`] gives the jobs themselves.
    fn subqueue_sizes(&self) -> Result<Vec<(Subqueue, u64)>, Self::Error>;
}
