//! The nodes, their free room, and the search for the best one.

mod classes;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use classes::{ClassSlot, Classes, Rank};
use foldhash::HashMap;
use muster_model::change::NodeState;
use muster_model::job::{NodeId, ShapeId};
use muster_model::{RunId, Time};

use crate::needs::{Need, Sparse, Vector};
use crate::shares::QueueSlot;

/// A pool's index in the view. It depends on history, so it orders nothing.
pub type PoolSlot = usize;

#[derive(Default)]
pub struct Fleet {
    nodes: HashMap<NodeId, Host>,
    classes: Classes,
    /// Nodes whose rank in their class is out of date. A node that takes many jobs in a row is ranked again once.
    unranked: Vec<NodeId>,
    /// The nodes that have a preemptible run, by the run's priority.
    preemptible: BTreeMap<i32, BTreeSet<NodeId>>,
    memos: HashMap<ShapeId, search::Memo>,
    /// The last search's answer, which stays the answer while only that node fills up.
    last_fit: Option<(ShapeId, PoolSlot, NodeId)>,
    /// Rises whenever a shape that did not fit might.
    room_version: u64,
}

/// A node, or what remains of one that has left while it has runs.
#[derive(Default)]
pub struct Host {
    /// Set while the node takes jobs.
    pub offer: Option<Offer>,
    /// Capacity less use. Negative where a node shrank or left under its runs.
    free: Vector<i64>,
    runs: u32,
    pub tenants: Vec<Tenant>,
    ranked: Option<(ClassSlot, Rank)>,
    unranked: bool,
}

pub struct Offer {
    pub state: NodeState,
    pub pool: PoolSlot,
    pub capacity: Sparse,
}

/// A preemptible run.
#[derive(Clone)]
pub struct Tenant {
    pub run: RunId,
    pub queue: QueueSlot,
    pub pool: PoolSlot,
    pub need: Arc<Need>,
    pub leased: Time,
}

impl Host {
    pub fn free(&self, dimension: usize) -> i64 {
        self.free.get(dimension)
    }

    fn has_room(&self, need: &Need) -> bool {
        need.amounts.iter().all(|&(dimension, amount)| amount <= self.free(dimension))
    }

    fn rank(&self, id: NodeId) -> Rank {
        ([0, 1, 2].map(|dimension| self.free(dimension).max(0)), id)
    }

    fn change_free(&mut self, amounts: &Sparse, sign: i64) {
        for &(dimension, amount) in amounts {
            *self.free.at(dimension) += sign * amount;
        }
    }
}

impl Fleet {
    pub fn host(&self, id: NodeId) -> &Host {
        &self.nodes[&id]
    }

    /// Replaces what a node offers, and returns what it offered before.
    pub fn set_offer(&mut self, id: NodeId, offer: Option<Offer>) -> Option<Offer> {
        let host = self.nodes.entry(id).or_default();
        let before = std::mem::replace(&mut host.offer, offer);
        if let Some(before) = &before {
            host.change_free(&before.capacity, -1);
            self.classes.leave(id, host, before);
        }
        if let Some(capacity) = host.offer.as_ref().map(|offer| offer.capacity.clone()) {
            host.change_free(&capacity, 1);
            self.classes.join(id, host);
        } else if host.runs == 0 {
            self.nodes.remove(&id);
        }
        self.forget_searches();
        before
    }

    pub fn forget_searches(&mut self) {
        if !self.memos.is_empty() {
            self.memos = HashMap::default();
        }
        self.last_fit = None;
    }

    pub fn occupy(&mut self, id: NodeId, need: &Need) {
        let host = self.touch(id);
        host.change_free(&need.amounts, -1);
        host.runs += 1;
        self.last_fit = self.last_fit.filter(|&(_, _, node)| node == id);
    }

    pub fn vacate(&mut self, id: NodeId, need: &Need) {
        let host = self.touch(id);
        host.change_free(&need.amounts, 1);
        host.runs -= 1;
        if host.runs == 0 && host.offer.is_none() {
            self.nodes.remove(&id);
        }
        self.last_fit = None;
        self.room_version += 1;
    }

    /// Marks a run that already occupies the node as preemptible.
    pub fn add_tenant(&mut self, id: NodeId, tenant: Tenant) {
        let priority = tenant.need.shape.priority;
        let tenants = &mut self.nodes.get_mut(&id).expect("an occupied node").tenants;
        if !tenants.iter().rev().any(|other| other.need.shape.priority == priority) {
            self.preemptible.entry(priority).or_default().insert(id);
        }
        tenants.push(tenant);
    }

    pub fn remove_tenant(&mut self, id: NodeId, run: RunId) -> Tenant {
        let tenants = &mut self.nodes.get_mut(&id).expect("an occupied node").tenants;
        let tenant =
            tenants.swap_remove(tenants.iter().position(|tenant| tenant.run == run).expect("a tenant of the node"));
        let priority = tenant.need.shape.priority;
        if !tenants.iter().any(|other| other.need.shape.priority == priority) {
            let nodes = self.preemptible.entry(priority).or_default();
            nodes.remove(&id);
            if nodes.is_empty() {
                self.preemptible.remove(&priority);
            }
        }
        tenant
    }

    /// From the lowest up, each priority below `priority` that a preemptible run has, with the nodes that hold one.
    pub fn preemptible_below(&self, priority: i32) -> impl Iterator<Item = (i32, &BTreeSet<NodeId>)> {
        self.preemptible.range(..priority).map(|(&priority, nodes)| (priority, nodes))
    }

    fn touch(&mut self, id: NodeId) -> &mut Host {
        let host = self.nodes.entry(id).or_default();
        if host.offer.is_some() && !std::mem::replace(&mut host.unranked, true) {
            self.unranked.push(id);
        }
        host
    }
}
