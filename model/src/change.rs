//! The change feed: how the fold tells the scheduler and the executor API what moved.

use std::sync::Arc;

use muster_proto::api::Queue;
use muster_proto::v1::{Config, Node, Shape};

use crate::job::{Job, Place, ShapeId};
use crate::{JobId, Name, Position, RunId, Time};

/// Applying every change in order keeps a copy of the live state exact.
#[derive(Clone, Debug)]
pub enum Change {
    Config(Arc<Config>),
    QueuePut(Arc<Queue>),
    /// The queue's jobs stay, and wait for a queue of that name.
    QueueDeleted(Name),
    NodePut(NodeState),
    /// The node's runs stay. If it returns while it has any, it has the same id.
    NodeRemoved(Arc<Place>),
    /// `count` jobs with consecutive ids joined a lane; `first` is the ticket of the first.
    Queued {
        lane: Lane,
        first: Ticket,
        count: u32,
    },
    Dequeued {
        queue: Name,
        shape: ShapeId,
        ticket: Ticket,
    },
    RunStarted(LiveRun),
    RunEnded(LiveRun),
}

/// The queued jobs of one queue that have one shape.
#[derive(Clone, Debug)]
pub struct Lane {
    pub queue: Name,
    pub shape_id: ShapeId,
    pub shape: Arc<Shape>,
}

/// A queued job's place in its lane. The smallest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub priority: u32,
    /// The position of its submission, because ids from different writers need not be in order.
    pub position: Position,
    pub job: JobId,
}

impl Ticket {
    /// The ticket of the job that is `offset` further on in the same submission.
    pub fn plus(self, offset: u32) -> Self {
        Self { job: JobId(self.job.0 + u128::from(offset)), ..self }
    }
}

#[derive(Clone, Debug)]
pub struct NodeState {
    pub place: Arc<Place>,
    pub node: Arc<Node>,
    pub executor_cordoned: bool,
}

impl NodeState {
    pub fn takes_jobs(&self) -> bool {
        !self.node.unschedulable && !self.executor_cordoned
    }
}

#[derive(Clone, Debug)]
pub struct LiveRun {
    pub id: RunId,
    pub queue: Name,
    pub shape_id: ShapeId,
    pub shape: Arc<Shape>,
    pub place: Arc<Place>,
    pub leased: Time,
}

impl LiveRun {
    /// The job's live run, if it has one.
    pub fn of(id: JobId, job: &Job, queue: &Name, shape: Arc<Shape>) -> Option<Self> {
        let run = job.live_run()?;
        Some(Self {
            id: id.run(job.attempts()),
            queue: queue.clone(),
            shape_id: job.shape,
            shape,
            place: run.place.clone(),
            leased: run.leased,
        })
    }
}
