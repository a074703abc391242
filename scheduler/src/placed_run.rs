//! A run, which is one attempt at a job, as the scheduler sees it: where it is, what it takes, and on whose account.

use std::sync::Arc;

use muster_model::gang::GangId;
use muster_model::job::NodeId;
use muster_model::{Position, RunId, Time, priority};

use crate::indexes::{PoolIndex, PriorityClassIndex, QueueIndex};
use crate::shapes::IndexedShape;

/// A run that occupies room on a node.
#[derive(Clone)]
pub struct PlacedRun {
    pub id: RunId,
    pub node: NodeId,
    pub queue: QueueIndex,
    /// The pool that the run counts against. It differs from `node_pool` if that pool has lent the node.
    pub pool: PoolIndex,
    pub node_pool: PoolIndex,
    pub shape: Arc<IndexedShape>,
    pub leased: Time,
    /// The number of the GPU that the run shares with others, or 0 if it shares none.
    pub device: u32,
    pub gang: Option<GangId>,
    /// Whether the run took room that a gang had reserved, at the risk of being preempted by that gang.
    pub is_backfill: bool,
    /// Whether the current round has placed the run, so that it is not in the journal yet.
    pub is_tentative: bool,
    /// The journal position of the job's submission, or 0 in a tentative run.
    pub submitted: Position,
    /// Whether the run has been reported as running. This is kept current only for runs that count against a quota.
    pub is_ready: bool,
}

/// What decides who may preempt a run. Any one job has the same right to preempt all the runs of a group, once they
/// have had their minimum run time. Groups are ordered by priority first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PreemptionGroup {
    pub priority: i32,
    pub is_backfill: bool,
    pub pool: PoolIndex,
    pub queue: QueueIndex,
    pub priority_class: PriorityClassIndex,
    /// Whether only a higher priority is a ground against these runs, as it is for Kubernetes' pods.
    pub yields_only_to_urgency: bool,
}

/// Finds a run in the fleet, and orders runs from the oldest to the youngest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunByAge {
    pub leased: Time,
    pub id: RunId,
    pub node: NodeId,
}

impl PlacedRun {
    /// A round never preempts a run that it has placed itself.
    pub fn is_preemptible(&self) -> bool {
        priority::can_be_preempted(&self.shape.spec) && !self.is_tentative
    }

    pub fn priority(&self) -> i32 {
        self.shape.spec.priority
    }

    pub fn preemption_group(&self) -> PreemptionGroup {
        PreemptionGroup {
            priority: self.priority(),
            is_backfill: self.is_backfill,
            pool: self.pool,
            queue: self.queue,
            priority_class: self.shape.priority_class,
            yields_only_to_urgency: !self.shape.spec.preemptible,
        }
    }

    pub fn by_age(&self) -> RunByAge {
        RunByAge { leased: self.leased, id: self.id, node: self.node }
    }

    /// When the run must be over, or [`Time::NEVER`] if its job has no deadline.
    pub fn deadline(&self) -> Time {
        self.leased.plus_deadline(self.shape.spec.deadline_seconds)
    }
}
