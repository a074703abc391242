//! One node: what its executor has reported about it, what runs on it, and how full it is.

use foldhash::HashMap;
use muster_model::Time;
use muster_model::change::NodeState;
use muster_model::job::NodeId;
use muster_model::{matching, node};

use super::room::{Room, UNLIMITED_SLOTS};
use crate::indexes::PoolIndex;
use crate::placed_run::PlacedRun;
use crate::resources::{PrimaryAmounts, ResourceList};
use crate::shapes::IndexedShape;

pub type NodesById = HashMap<NodeId, NodeView>;

/// Stands for a class of nodes that no shape can tell apart.
pub type NodeClassIndex = usize;

/// A node, or what remains of one that has left the fleet while it has runs.
#[derive(Default)]
pub struct NodeView {
    /// This is `None` once the node has left.
    pub info: Option<NodeInfo>,
    pub room: Room,
    /// The order of the runs depends on history, so it must decide nothing.
    pub runs: Vec<PlacedRun>,
    /// Where the search has filed the node, while it takes jobs.
    pub(super) filed_under: Option<ClassEntry>,
    /// Whether the node's room has changed since it was filed.
    pub(super) is_rank_stale: bool,
}

/// A node's labels, taints, cordons and capacity.
pub struct NodeInfo {
    pub state: NodeState,
    pub pool: PoolIndex,
    pub capacity: ResourceList,
    pub leaves_at: Option<Time>,
    /// If the node leaves, how many seconds it has left at the time of the round.
    pub seconds_left: Option<i64>,
}

/// Orders nodes from the fullest to the emptiest: by free GPU, then CPU, then memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeRank {
    pub free: PrimaryAmounts,
    pub node: NodeId,
}

/// A node's class, and its rank in that class.
#[derive(Clone, Copy)]
pub struct ClassEntry {
    pub class: NodeClassIndex,
    pub rank: NodeRank,
}

/// A node that has room for a job.
#[derive(Clone, Copy)]
pub struct NodeFit {
    pub node: NodeId,
    /// The number of the GPU that the job would share with others, or 0 if it shares none.
    pub device: u32,
}

impl NodeInfo {
    /// Whether the node is in the pool and stays long enough, and the job's selector, affinity and tolerations allow it.
    pub fn allows(&self, shape: &IndexedShape, pool: PoolIndex) -> bool {
        self.pool == pool && self.outlasts(shape) && shape.allows(&self.state)
    }

    /// Whether a job that started now would reach its deadline before the node leaves. One without a deadline may not.
    pub fn outlasts(&self, shape: &IndexedShape) -> bool {
        self.seconds_left.is_none_or(|left| (1..=left).contains(&shape.spec.deadline_seconds))
    }

    pub fn has_soft_taint(&self) -> bool {
        self.state.node.taints.iter().any(matching::is_soft)
    }

    pub fn pod_slots(&self) -> i64 {
        node::pod_slots(&self.state.node.capacity).unwrap_or(UNLIMITED_SLOTS)
    }

    /// Whether the job would fit if nothing ran on the node.
    pub fn is_large_enough(&self, shape: &IndexedShape) -> bool {
        Room::of_empty_node(&self.capacity).fits(shape)
    }
}

impl NodeView {
    /// Returns the node's description if it takes jobs: it has not left, and is neither cordoned nor silent.
    pub fn schedulable(&self) -> Option<&NodeInfo> {
        self.info.as_ref().filter(|info| info.state.takes_jobs())
    }

    pub(super) fn rank(&self, id: NodeId) -> NodeRank {
        NodeRank { free: [0, 1, 2].map(|resource| self.room.free.get(resource).max(0)), node: id }
    }

    /// Whether the node has left and its last run has ended.
    pub(super) fn is_gone(&self) -> bool {
        self.info.is_none() && self.runs.is_empty()
    }
}
