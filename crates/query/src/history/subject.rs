//! What a history is about.

use std::fmt;

use muster_model::job::NodeLocation;
use muster_model::job_reference::JobOrArray;

/// The job, array, job set, queue or node whose history is wanted. It displays as it is named in an error.
#[derive(Clone, Debug)]
pub enum HistorySubject {
    Job(JobOrArray),
    JobSet {
        queue: String,
        job_set: String,
    },
    Queue(String),
    /// Without an executor, this stands for every node of that name.
    Node {
        name: String,
        executor: Option<String>,
    },
}

impl HistorySubject {
    /// Whether the subject is the node at this place.
    pub(super) fn is_node_at(&self, place: &NodeLocation) -> bool {
        let Self::Node { name, executor } = self else { return false };
        **name == *place.node && executor.as_ref().is_none_or(|executor| **executor == *place.executor)
    }
}

impl fmt::Display for HistorySubject {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Job(id) => write!(formatter, "job {id}"),
            Self::JobSet { queue, job_set } => write!(formatter, "job set {job_set:?} in queue {queue:?}"),
            Self::Queue(name) => write!(formatter, "queue {name:?}"),
            Self::Node { name, .. } => write!(formatter, "node {name:?}"),
        }
    }
}
