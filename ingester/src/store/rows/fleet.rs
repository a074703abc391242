//! The rows of nodes, and of the executors that report them and run jobs on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_model::change::NodeState;
use muster_model::job::{NodeId, NodeLocation, ShapeId};
use muster_model::{Position, RunId, Time};
use muster_proto::v1::Node;
use serde::{Deserialize, Serialize};

use super::encoding::Proto;
use crate::store::keys::{RowKey, Table};

/// A node that is listed, or that has left and still has live runs.
///
/// This crate's unit tests store the fields in another order, to show that a checkpoint does not depend on the layout.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeRow {
    /// The node's id, name, executor and pool.
    #[cfg(not(test))]
    pub place: Arc<NodeLocation>,
    /// What the executor last reported, or `None` once the node has left.
    pub node: Option<Proto<Node>>,
    /// The record that listed the node, or that last changed its pool, labels or taints.
    pub traits_since: Position,
    #[cfg(test)]
    pub place: Arc<NodeLocation>,
}

impl NodeRow {
    pub fn key(id: NodeId) -> RowKey {
        Table::Nodes.key().number(id.0)
    }

    /// The node as the scheduler sees it, or `None` if it has left.
    pub fn into_state(self, executor: Option<&ExecutorRow>) -> Option<NodeState> {
        Some(NodeState {
            cordoned: executor.is_some_and(|executor| executor.cordoned_nodes.contains(&*self.place.node)),
            departure: executor.and_then(|executor| executor.departures.get(&*self.place.node)).copied(),
            place: self.place,
            node: self.node?.0,
            executor_cordoned: executor.is_some_and(|executor| executor.cordon.is_some()),
            executor_silent: executor.is_some_and(ExecutorRow::is_silent),
        })
    }
}

/// A run that was cancelled or preempted after its executor had taken it up, and that may still be on its node.
#[derive(Serialize, Deserialize)]
pub struct StoppingRunRow {
    pub id: RunId,
    pub place: Arc<NodeLocation>,
    pub shape: ShapeId,
    pub device: u32,
}

impl StoppingRunRow {
    pub fn key(executor: &str, run: RunId) -> RowKey {
        Table::StoppingRuns.key().name(executor).id(run.0)
    }
}

/// What the state knows about an executor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExecutorRow {
    /// The reason, if a user has closed all of the executor's nodes to new jobs.
    pub cordon: Option<String>,
    /// The names of single nodes that a user has closed. They need not be listed at present.
    pub cordoned_nodes: BTreeSet<String>,
    /// By the name of a node, when a user has said that it leaves. It need not be listed at present.
    pub departures: BTreeMap<String, Time>,
    /// This is coarse, since most contacts write no record.
    pub last_seen: Time,
    /// The address of the replica that the executor last talked to.
    pub address: String,
    pub liveness: Liveness,
    /// The id of the process that last attached to the push stream under this name.
    pub instance: Option<u128>,
}

impl ExecutorRow {
    pub(crate) fn mark_seen(&mut self, now: Time) {
        self.last_seen = now;
        self.liveness = Liveness::Live;
    }

    /// Whether the executor is silent or lost.
    pub(crate) fn is_silent(&self) -> bool {
        self.liveness != Liveness::Live
    }
}

/// Whether an executor is in touch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Liveness {
    #[default]
    Live,
    /// The executor has not been heard from for a while, and its nodes take no jobs.
    Silent,
    /// The executor has been silent for so long that its runs have expired too.
    Lost,
}
