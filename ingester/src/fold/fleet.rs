//! Nodes, what runs use of them, and executors' cordons.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::change::{Change, LiveRun, NodeState};
use muster_model::job::{NodeId, Place};
use muster_model::{Name, check_name, require};
use muster_proto::v1::{CordonExecutor, Node, NodeChanges};

use super::{Fold, amounts_are_sane};
use crate::Error;
use crate::store::keys::Table;
use crate::store::rows::{NodeRow, Proto};
use crate::store::{Batch, NodeUse, Snapshot};

pub struct Fleet {
    hosts: HashMap<NodeId, Host>,
    /// By executor, then by node name.
    ids: HashMap<Name, BTreeMap<Name, NodeId>>,
    cordoned: BTreeSet<String>,
}

pub struct Host {
    row: NodeRow,
    pub used: NodeUse,
}

impl Fleet {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        let cordoned = stored.cordons()?.into_keys().collect();
        let mut fleet = Self { hosts: HashMap::default(), ids: HashMap::default(), cordoned };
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
        let NodeRow { place, node } = self.hosts.get(&id)?.row.clone();
        Some(NodeState { executor_cordoned: self.cordoned.contains(&*place.executor), place, node: node?.0 })
    }

    pub fn used(&mut self, id: NodeId) -> &mut NodeUse {
        &mut self.hosts.get_mut(&id).expect("a node stays while it is listed or has runs").used
    }

    pub fn release(&mut self, run: &LiveRun, batch: &mut Batch) {
        self.used(run.place.id).remove(&run.shape);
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

    fn nodes_of(&self, executor: &str) -> Vec<NodeId> {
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
        let executor = Name::from(changes.executor);
        for name in &changes.removed {
            if let Some(id) = self.fleet.find(&executor, name) {
                self.remove_node(id);
            }
        }
        changes.put.into_iter().for_each(|node| self.put_node(&executor, node));
        Ok(())
    }

    pub(super) fn cordon_executor(&mut self, cordon: CordonExecutor) -> Result<(), Error> {
        let CordonExecutor { executor, cordoned, reason } = cordon;
        check_name("executor name", &executor)?;
        self.batch.put_or_delete(&Table::Cordons.key().name(&executor), cordoned.then_some(reason));
        let fleet = &mut self.fleet;
        if if cordoned { fleet.cordoned.insert(executor.clone()) } else { fleet.cordoned.remove(&executor) } {
            self.changes
                .extend(fleet.nodes_of(&executor).into_iter().filter_map(|id| fleet.state(id)).map(Change::NodePut));
        }
        Ok(())
    }

    pub(super) fn delete_executor(&mut self, executor: &str) {
        self.fleet.nodes_of(executor).into_iter().for_each(|id| self.remove_node(id));
    }

    fn put_node(&mut self, executor: &Name, node: Node) {
        let name = Name::from(&*node.name);
        let id = *self.fleet.ids.entry(executor.clone()).or_default().entry(name.clone()).or_insert_with(|| {
            self.progress.nodes_numbered += 1;
            NodeId(self.progress.nodes_numbered)
        });
        let place = Arc::new(Place { id, executor: executor.clone(), node: name, pool: (*node.pool).into() });
        let row = NodeRow { place, node: Some(Proto(Arc::new(node))) };
        self.batch.put(&Table::Nodes.key().number(id.0), &row);
        let used = self.fleet.hosts.remove(&id).map(|host| host.used).unwrap_or_default();
        self.fleet.hosts.insert(id, Host { row, used });
        self.changes.extend(self.fleet.state(id).map(Change::NodePut));
    }

    fn remove_node(&mut self, id: NodeId) {
        let row = &mut self.fleet.hosts.get_mut(&id).expect("an indexed node").row;
        if row.node.take().is_some() {
            self.batch.put(&Table::Nodes.key().number(id.0), row);
            self.changes.push(Change::NodeRemoved(row.place.clone()));
            self.fleet.drop_if_unused(id, &mut self.batch);
        }
    }
}
