//! The fleet: every node, what live runs use of it, and the executors that report the nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::change::{Change, LiveRun, NodeState};
use muster_model::job::{NodeId, NodeLocation};
use muster_model::{Name, Position};
use muster_proto::v1::{Node, Shape};

use super::stopping_runs::StoppingRunTable;
use crate::error::Error;
use crate::fold::transaction::Transaction;
use crate::store::keys::Table;
use crate::store::rows::{ExecutorRow, Liveness, NodeRow, Proto};
use crate::store::{NodeUse, RowBatch, Snapshot};

/// All nodes and executors, in memory. A node that has left stays here until its last run ends.
pub struct FleetTables {
    nodes: HashMap<NodeId, TrackedNode>,
    /// By executor, then by node name.
    node_ids: HashMap<Name, BTreeMap<Name, NodeId>>,
    executors: BTreeMap<String, ExecutorRow>,
    pub stopping: StoppingRunTable,
}

struct TrackedNode {
    row: NodeRow,
    /// This is not stored, since it follows from the live runs.
    used: NodeUse,
}

impl FleetTables {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        let mut fleet = Self {
            nodes: HashMap::default(),
            node_ids: HashMap::default(),
            executors: stored.executors()?,
            stopping: StoppingRunTable::load(stored)?,
        };
        let mut uses = stored.node_use()?;
        for row in stored.node_rows()? {
            let NodeLocation { id, executor, node, .. } = &*row.place;
            fleet.node_ids.entry(executor.clone()).or_default().insert(node.clone(), *id);
            fleet.nodes.insert(*id, TrackedNode { used: uses.remove(id).unwrap_or_default(), row });
        }
        Ok(fleet)
    }

    pub fn node_id(&self, executor: &str, node: &str) -> Option<NodeId> {
        self.node_ids.get(executor)?.get(node).copied()
    }

    pub fn nodes_of(&self, executor: &str) -> Vec<NodeId> {
        self.node_ids.get(executor).into_iter().flat_map(BTreeMap::values).copied().collect()
    }

    /// The node as the scheduler sees it, or `None` if it has left.
    pub fn node_state(&self, id: NodeId) -> Option<NodeState> {
        let row = &self.nodes.get(&id)?.row;
        row.clone().into_state(self.executors.get(&*row.place.executor))
    }

    /// The node, if it takes jobs and still has the pool, labels and taints that a scheduler saw at `position`.
    pub fn node_unchanged_since(&self, executor: &str, node: &str, position: Position) -> Option<NodeState> {
        let id = self.node_id(executor, node).filter(|id| self.nodes[id].row.traits_since <= position)?;
        self.node_state(id).filter(NodeState::takes_jobs)
    }

    /// What the live runs use of a node that is listed or has runs.
    pub fn used(&self, id: NodeId) -> &NodeUse {
        &self.nodes[&id].used
    }

    /// Books a run's resources on its node. `device` is the run's shared GPU, or 0.
    pub fn allocate(&mut self, id: NodeId, shape: &Shape, device: u32) {
        self.node_mut(id).used.add(shape, device);
    }

    /// Frees the resources of a run that has ended.
    pub fn release(&mut self, run: &LiveRun, batch: &mut RowBatch) {
        self.node_mut(run.place.id).used.remove(&run.shape, run.device);
        self.forget_if_unused(run.place.id, batch);
    }

    /// Remembers that a run which has just ended may still be on its node, unless its executor is lost.
    pub fn await_stop(&mut self, tx: &mut Transaction, run: &LiveRun) {
        if self.executor(&run.place.executor).is_some_and(|row| row.liveness != Liveness::Lost) {
            self.stopping.add(tx, run);
        }
    }

    /// Adds a node, or replaces what is known about it.
    pub fn put_node(&mut self, tx: &mut Transaction, executor: &Name, node: Node) {
        let name = Name::from(&*node.name);
        let id = *self.node_ids.entry(executor.clone()).or_default().entry(name.clone()).or_insert_with(|| {
            tx.progress.nodes_numbered += 1;
            NodeId(tx.progress.nodes_numbered)
        });
        let before = self.nodes.remove(&id);
        let mut traits_since = tx.position();
        if let Some(TrackedNode { row, .. }) = &before
            && let Some(Proto(known)) = &row.node
        {
            tx.mark_fleet_narrowed();
            if known.pool == node.pool && known.labels == node.labels && known.taints == node.taints {
                traits_since = row.traits_since;
            }
        } else {
            tx.progress.fleet.grown = (tx.position(), tx.now());
        }

        let place = Arc::new(NodeLocation { id, executor: executor.clone(), node: name, pool: (*node.pool).into() });
        let row = NodeRow { place, node: Some(Proto::new(node)), traits_since };
        tx.batch.put(&NodeRow::key(id), &row);
        let used = before.map(|before| before.used).unwrap_or_default();
        self.nodes.insert(id, TrackedNode { row, used });
        self.announce_node(tx, id);
    }

    /// Marks a node as having left. Its runs go on until their executor reports on them.
    pub fn remove_node(&mut self, tx: &mut Transaction, id: NodeId) {
        let row = &mut self.node_mut(id).row;
        if row.node.take().is_some() {
            tx.mark_fleet_narrowed();
            tx.batch.put(&NodeRow::key(id), row);
            tx.changes.push(Change::NodeRemoved(row.place.clone()));
            self.forget_if_unused(id, &mut tx.batch);
        }
    }

    /// Puts the node's present state on the change feed, unless the node has left.
    pub fn announce_node(&self, tx: &mut Transaction, id: NodeId) {
        if let Some(state) = self.node_state(id) {
            tx.changes.push(Change::NodePut(state));
        }
    }

    pub fn executor(&self, name: &str) -> Option<&ExecutorRow> {
        self.executors.get(name)
    }

    /// Changes an executor's row, which is created if need be. Afterwards, an executor with no node, no run, no
    /// cordon and no departure is forgotten, unless it has just been heard from.
    pub fn change_executor(&mut self, tx: &mut Transaction, name: &str, change: impl FnOnce(&mut ExecutorRow)) {
        let nodes = self.nodes_of(name);
        let row = self.executors.entry(name.to_owned()).or_default();
        let was_cordoned = row.cordon.is_some();
        let was_silent = row.is_silent();
        change(row);
        let affects_nodes = row.cordon.is_some() != was_cordoned || row.is_silent() != was_silent;

        let key = Table::Executors.key().name(name);
        let has_cordon = row.cordon.is_some() || !row.cordoned_nodes.is_empty() || !row.departures.is_empty();
        if nodes.is_empty() && !has_cordon && row.last_seen != tx.now() {
            self.executors.remove(name);
            tx.batch.delete(&key);
        } else {
            tx.batch.put(&key, row);
        }
        if self.executors.get(name).is_none_or(|row| row.liveness == Liveness::Lost) {
            self.stopping.remove_all(tx, name);
        }
        if affects_nodes {
            for id in nodes {
                self.announce_node(tx, id);
            }
        }
        tx.changes.push(Change::Liveness(name.into()));
    }

    fn node_mut(&mut self, id: NodeId) -> &mut TrackedNode {
        self.nodes.get_mut(&id).expect("a node stays while it is listed or has runs")
    }

    /// Deletes a node that has left and has no more runs.
    fn forget_if_unused(&mut self, id: NodeId, batch: &mut RowBatch) {
        let TrackedNode { row, used } = &self.nodes[&id];
        if row.node.is_some() || used.runs > 0 {
            return;
        }
        let names = self.node_ids.get_mut(&row.place.executor).expect("every node is indexed");
        names.remove(&row.place.node);
        if names.is_empty() {
            self.node_ids.remove(&row.place.executor);
        }
        self.nodes.remove(&id);
        batch.delete(&NodeRow::key(id));
    }
}
