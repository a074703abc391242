//! The change feed: what each journal record did to the state, for the parts of Muster that follow it in memory.
//!
//! The fold, which applies records to the stored state, emits a [`Change`] for each effect that concerns scheduling.
//! The scheduler keeps its own copy of the nodes, the runs and the front of each queue by applying them, and so never
//! has to scan the state. The executor API and the controllers use them to learn when there is work.

use std::sync::Arc;

use muster_proto::api::Queue;
use muster_proto::v1::{Config, GangTerms, Node, QuotaChange, Shape, lease};
use serde::{Deserialize, Serialize};

use crate::gang::{GangId, GangStatus};
use crate::job::{Job, NodeId, NodeLocation, ShapeId};
use crate::object::ObjectRef;
use crate::rate_limit::TokenBucket;
use crate::usage::UsageHistory;
use crate::{JobId, Name, Position, RunId, Time};

/// One effect of a record. Applying every change in order keeps a copy of the live state exact.
#[derive(Clone, Debug)]
pub enum Change {
    /// The configuration was replaced.
    Config(Arc<Config>),
    /// A queue was created or updated.
    QueuePut(Arc<Queue>),
    /// A queue's quota, a cohort, a flavor or a topology was set or removed.
    Quota(Arc<QuotaChange>),
    /// A queue was deleted. Its jobs stay, and wait for another queue of that name.
    QueueDeleted(Name),
    /// A node appeared, or something about it changed.
    NodePut(NodeState),
    /// A node is gone. Its runs stay, and if it returns while it still has any, it gets the same id.
    NodeRemoved(Arc<NodeLocation>),
    /// `count` jobs with consecutive ids joined a subqueue. `first` is the entry of the first of them.
    Queued { subqueue: Subqueue, first: QueueEntry, count: u32 },
    /// A job left its subqueue, whether to run or for any other reason.
    Dequeued { queue: Name, shape: ShapeId, entry: QueueEntry },
    /// A job was leased to a node, and holds resources there from now on.
    RunStarted(LiveRun),
    /// A run that counts against a quota was reported as running. Other runs cause no such change.
    RunReady(NodeId, RunId),
    /// A run ended, and its resources are free.
    RunEnded(LiveRun),
    /// A run that has just ended may go on for its grace period, since it was not its executor that ended it.
    RunStopping(StoppingRun),
    /// A stopping run is gone from its node, or its executor is lost.
    RunStopped(RunId),
    /// A gang appeared, or its status changed. This comes before the changes of its members.
    GangPut(GangState),
    /// A gang's last member ended.
    GangEnded(GangId),
    /// A member of a gang began to wait. Such jobs are in no subqueue, because they are placed together.
    MemberQueued { gang: GangId, entry: QueueEntry, shape_id: ShapeId, shape: Arc<Shape> },
    /// A member of a gang stopped waiting.
    MemberDequeued { gang: GangId, entry: QueueEntry },
    /// The pool holds back room for this waiting gang, so that smaller jobs cannot starve it, or with `None` for no
    /// gang.
    Reserved { pool: Name, gang: Option<GangId> },
    /// The fleet grew or narrowed.
    FleetHistory(FleetHistory),
    /// The rate limit on starting jobs was drawn on: that of the named queue, or the overall one if the name is empty.
    TokenBucket(Name, TokenBucket),
    /// The round at this position started a job of this user, who takes turns with the queue's others.
    UserTurn { queue: Name, user: String, position: Position },
    /// A queue's history of what it has used in a pool was updated.
    Usage { pool: Name, queue: Name, history: UsageHistory },
    /// The commonest shapes among recently submitted GPU jobs, each with its weight. The scheduler packs nodes so that
    /// room is left for those.
    Mix(Arc<[(Arc<Shape>, u32)]>),
    /// The named executor was heard from, or fell silent.
    Liveness(Name),
    /// Something falls due at this time: a queued job or a gang will be overdue, or a back-off will end.
    Deadline(Time),
    /// A Kubernetes-style object was written or deleted.
    Object(ObjectRef),
}

/// When the fleet (all nodes) and the limits last changed. That decides whether a job that fits no node is rejected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FleetHistory {
    /// The last record after which a job that used to fit might not: a node left or changed, or a limit changed.
    pub narrowed: Position,
    /// The position and the time of the last record that added a node.
    pub grown: (Position, Time),
}

/// A gang that has unfinished members. A gang is a group of jobs that start together or not at all.
#[derive(Clone, Debug)]
pub struct GangState {
    pub id: GangId,
    pub queue: Name,
    pub terms: Arc<GangTerms>,
    pub status: GangStatus,
    pub created: Time,
}

/// The waiting jobs of one queue that have one shape, which means the same requests and constraints. They fit the same
/// nodes, so the scheduler needs to try only the first.
#[derive(Clone, Debug)]
pub struct Subqueue {
    pub queue: Name,
    pub shape_id: ShapeId,
    pub shape: Arc<Shape>,
}

/// A waiting job's rank in its subqueue. Entries are ordered by their fields, and the smallest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueEntry {
    /// The job's priority within its queue. A lower number goes first.
    pub priority: i64,
    /// The journal position of the job's submission. The id cannot stand in for it, because ids from different writers
    /// need not be in order.
    pub position: Position,
    pub job: JobId,
}

impl QueueEntry {
    /// Returns the entry of the job that is `offset` further on in the same submission.
    pub fn plus(self, offset: u32) -> Self {
        Self { job: JobId(self.job.0 + u128::from(offset)), ..self }
    }
}

/// A node as its executor last reported it, with everything else that keeps new jobs off it.
#[derive(Clone, Debug)]
pub struct NodeState {
    /// The node's id, name, executor and pool.
    pub place: Arc<NodeLocation>,
    /// The node's capacity, labels and taints.
    pub node: Arc<Node>,
    /// Whether a user of Muster has closed the node to new jobs. Its executor sets `node.unschedulable` instead.
    pub cordoned: bool,
    /// Whether a user has closed all nodes of its executor.
    pub executor_cordoned: bool,
    /// Whether its executor has not been heard from in time.
    pub executor_silent: bool,
    /// When a user has said that the node leaves.
    pub departure: Option<Time>,
}

impl NodeState {
    /// Returns the state of a node that has no cordon, and whose executor is in touch.
    pub fn new(place: Arc<NodeLocation>, node: Arc<Node>) -> Self {
        Self { place, node, cordoned: false, executor_cordoned: false, executor_silent: false, departure: None }
    }

    /// Returns the earlier of the times that a user and the node's executor have given.
    pub fn leaves_at(&self) -> Option<Time> {
        self.departure.into_iter().chain(crate::node::leaves_at(&self.node)).min()
    }

    pub fn takes_jobs(&self) -> bool {
        !(self.node.unschedulable || self.cordoned || self.executor_cordoned || self.executor_silent)
    }
}

/// A run that has ended for the journal and the scheduler, and that may still be on its node.
#[derive(Clone, Debug)]
pub struct StoppingRun {
    pub id: RunId,
    /// What the run takes of its node.
    pub shape: Arc<Shape>,
    pub place: Arc<NodeLocation>,
    /// The number of the shared GPU of which it has a part, from 1, or 0 if it shares none.
    pub device: u32,
}

/// A run that has not ended, with all that the scheduler needs to know of its job. A run is one attempt at a job.
#[derive(Clone, Debug)]
pub struct LiveRun {
    pub id: RunId,
    pub queue: Name,
    pub shape_id: ShapeId,
    /// What the run takes of its node. This is the run's own shape, which can differ from its job's.
    pub shape: Arc<Shape>,
    /// The node that it is on.
    pub place: Arc<NodeLocation>,
    /// When it was given that node.
    pub leased: Time,
    pub gang: Option<GangId>,
    /// The number of the shared GPU of which it has a part, from 1, or 0 if it shares none.
    pub device: u32,
    /// Why the scheduler started it.
    pub reason: lease::Reason,
    /// The journal position of its job's submission.
    pub submitted: Position,
    /// Whether its executor had reported it as running when this value was made.
    pub is_ready: bool,
}

impl LiveRun {
    /// Describes the job's live run, if it has one. `shape` must be the run's shape, and not the job's.
    pub fn from_job(id: JobId, job: &Job, queue: &Name, submitted: Position, shape: Arc<Shape>) -> Option<Self> {
        let run = job.live_run()?;
        Some(Self {
            id: id.run(job.attempts()),
            queue: queue.clone(),
            shape_id: run.shape,
            shape,
            place: run.place.clone(),
            leased: run.leased,
            gang: job.gang,
            device: run.device,
            reason: run.reason(),
            submitted,
            is_ready: run.started.is_some(),
        })
    }

    /// Returns the pool that the run counts against. That is its node's, unless another pool has borrowed the node for
    /// it.
    pub fn pool(&self) -> &str {
        if self.shape.borrowing_pool.is_empty() { &self.place.pool } else { &self.shape.borrowing_pool }
    }
}
