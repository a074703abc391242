//! Nodes, and what runs use of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::change::{Change, LiveRun, NodeState};
use muster_model::job::{NodeId, Place};
use muster_model::{Name, Position, check_name, require};
use muster_proto::v1::{Node, NodeChanges};

use super::{Fold, amounts_are_sane};
use crate::Error;
use crate::store::keys::Table;
use crate::store::rows::{NodeRow, Proto};
use crate::store::{Batch, ExecutorRow, NodeUse, Snapshot};

pub struct Fleet {
    hosts: HashMap<NodeId, Host>,
    /// By executor, then by node name.
    ids: HashMap<Name, BTreeMap<Name, NodeId>>,
    pub executors: BTreeMap<String, ExecutorRow>,
}

pub struct Host {
    row: NodeRow,
    pub used: NodeUse,
}

impl Fleet {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        let mut fleet = Self { hosts: HashMap::default(), ids: HashMap::default(), executors: stored.executors()? };
        let mut uses = stored.node_use()?;
        for row in stored.node_rows()? {
            let Place { id, executor, node, .. } = &*row.place;
            fleet.ids.entry(executor.clone()).or_default().insert(node.clone(), *id);
            fleet.hosts.insert(*id, Host { used: uses.remove(id).unwrap_or_default(), row });
        }
        Ok(fleet)
    }

    pub fn find(&self, executor: &str, node: &str) -> Option<NodeId> {
        self.ids.get(executor)?.get(node).copied()
    }

    /// Absent if the node has left.
    pub fn state(&self, id: NodeId) -> Option<NodeState> {
        let row = &self.hosts.get(&id)?.row;
        row.clone().into_state(self.executors.get(&*row.place.executor))
    }

    /// The node, if it takes jobs and is still what a scheduler saw at that position, apart from its capacity.
    pub fn as_seen_at(&self, executor: &str, node: &str, position: Position) -> Option<NodeState> {
        let id = self.find(executor, node).filter(|id| self.hosts[id].row.traits_since <= position)?;
        self.state(id).filter(NodeState::takes_jobs)
    }

    pub fn used(&mut self, id: NodeId) -> &mut NodeUse {
        &mut self.hosts.get_mut(&id).expect("a node stays while it is listed or has runs").used
    }

    pub fn release(&mut self, run: &LiveRun, batch: &mut Batch) {
        self.used(run.place.id).remove(&run.shape, run.device);
        self.drop_if_unused(run.place.id, batch);
    }

    fn drop_if_unused(&mut self, id: NodeId, batch: &mut Batch) {
        let Host { row, used } = &self.hosts[&id];
        if row.node.is_some() || used.runs > 0 {
            return;
        }
        let names = self.ids.get_mut(&row.place.executor).expect("every node is indexed");
        names.remove(&row.place.node);
        if names.is_empty() {
            self.ids.remove(&row.place.executor);
        }
        self.hosts.remove(&id);
        batch.delete(&Table::Nodes.key().number(id.0));
    }

    pub fn nodes_of(&self, executor: &str) -> Vec<NodeId> {
        self.ids.get(executor).into_iter().flat_map(BTreeMap::values).copied().collect()
    }
}

impl Fold {
    pub(super) fn change_nodes(&mut self, changes: NodeChanges) -> Result<(), Error> {
        check_name("executor name", &changes.executor)?;
        for node in &changes.put {
            check_name("node name", &node.name)?;
            check_name("pool", &node.pool)?;
            require!(amounts_are_sane(&node.capacity), "a capacity of node {:?} is out of range", node.name);
        }
        self.hear_from(&changes.executor, None, None);
        let executor = Name::from(changes.executor);
        for name in &changes.removed {
            if let Some(id) = self.fleet.find(&executor, name) {
                self.remove_node(id);
            }
        }
        changes.put.into_iter().for_each(|node| self.put_node(&executor, node));
        Ok(())
    }

    fn put_node(&mut self, executor: &Name, node: Node) {
        let name = Name::from(&*node.name);
        let id = *self.fleet.ids.entry(executor.clone()).or_default().entry(name.clone()).or_insert_with(|| {
            self.progress.nodes_numbered += 1;
            NodeId(self.progress.nodes_numbered)
        });
        let place = Arc::new(Place { id, executor: executor.clone(), node: name, pool: (*node.pool).into() });
        let is_alike = |Proto(known): &Proto<Node>| {
            (&known.pool, &known.labels, &known.taints) == (&node.pool, &node.labels, &node.taints)
        };
        let unchanged =
            self.fleet.hosts.get(&id).map(|host| &host.row).filter(|row| row.node.as_ref().is_some_and(is_alike));
        let traits_since = unchanged.map_or(self.progress.position, |row| row.traits_since);
        let row = NodeRow { place, node: Some(Proto(Arc::new(node))), traits_since };
        self.batch.put(&Table::Nodes.key().number(id.0), &row);
        let before = self.fleet.hosts.remove(&id);
        match before.as_ref().is_some_and(|host| host.row.node.is_some()) {
            true => self.progress.fleet.narrowed = self.progress.position,
            false => self.progress.fleet.grown = (self.progress.position, self.progress.time),
        }
        let used = before.map(|host| host.used).unwrap_or_default();
        self.fleet.hosts.insert(id, Host { row, used });
        self.changes.extend(self.fleet.state(id).map(Change::NodePut));
    }

    pub(super) fn remove_node(&mut self, id: NodeId) {
        let row = &mut self.fleet.hosts.get_mut(&id).expect("an indexed node").row;
        if row.node.take().is_some() {
            self.progress.fleet.narrowed = self.progress.position;
            self.batch.put(&Table::Nodes.key().number(id.0), row);
            self.changes.push(Change::NodeRemoved(row.place.clone()));
            self.fleet.drop_if_unused(id, &mut self.batch);
        }
    }
}
