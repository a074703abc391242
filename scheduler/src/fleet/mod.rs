//! The nodes, their free room, and the search for the best one.

mod classes;
mod packing;
mod room;
mod search;
mod waste;

use std::sync::Arc;

use classes::{ClassSlot, Classes, Rank};
use foldhash::HashMap;
use muster_model::change::NodeState;
use muster_model::gang::GangId;
use muster_model::job::NodeId;
use muster_model::{Position, RunId, Time, matching};
use muster_proto::v1::Shape;
pub use room::Room;

use crate::needs::{Need, Sparse};
use crate::pools::{Group, PoolSlot};
use crate::queues::QueueSlot;

#[derive(Default)]
pub struct Fleet {
    nodes: HashMap<NodeId, Host>,
    classes: Classes,
    /// Nodes whose rank in their class is out of date. A node that takes many jobs in a row is ranked again once.
    unranked: Vec<NodeId>,
    /// By a need's serial.
    memos: HashMap<u64, search::Memo>,
    /// The last search's answer, which stays the answer while only that node fills up.
    last_fit: Option<(u64, PoolSlot, NodeId)>,
    /// Rises whenever a shape that did not fit might.
    room_version: u64,
    mix: Arc<[(Arc<Shape>, u32)]>,
    /// Made when a placement first needs it.
    packing: Option<packing::Packing>,
}

/// A node, or what remains of one that has left while it has runs.
#[derive(Default)]
pub struct Host {
    pub offer: Option<Offer>,
    pub room: Room,
    /// In an order that depends on history.
    pub tenants: Vec<Tenant>,
    /// Set while the node takes jobs.
    ranked: Option<(ClassSlot, Rank)>,
    unranked: bool,
}

pub struct Offer {
    pub state: NodeState,
    pub pool: PoolSlot,
    pub capacity: Sparse,
}

/// A run.
#[derive(Clone)]
pub struct Tenant {
    pub run: RunId,
    pub node: NodeId,
    pub queue: QueueSlot,
    /// The pool that it counts against.
    pub pool: PoolSlot,
    pub node_pool: PoolSlot,
    pub need: Arc<Need>,
    pub leased: Time,
    pub device: u32,
    pub gang: Option<GangId>,
    /// It took reserved room, at the risk of being preempted.
    pub backfilled: bool,
    /// The current round has placed it.
    pub drafted: bool,
    /// The position of its job's submission. A drafted run has none.
    pub submitted: Position,
    /// Kept up only for runs that have flavors.
    pub is_ready: bool,
}

impl Tenant {
    pub fn is_preemptible(&self) -> bool {
        self.need.shape.preemptible && !self.drafted
    }

    pub fn group(&self) -> Group {
        Group {
            priority: self.need.shape.priority,
            backfilled: self.backfilled,
            pool: self.pool,
            queue: self.queue,
            class: self.need.class,
        }
    }

    pub fn deadline(&self) -> Time {
        self.leased.plus_deadline(self.need.shape.deadline_seconds)
    }
}

impl Offer {
    pub fn allows(&self, need: &Need, pool: PoolSlot) -> bool {
        self.pool == pool && matching::allows(&need.shape, &self.state.node)
    }
}

impl Host {
    /// What it offers, if it takes jobs.
    pub fn open(&self) -> Option<&Offer> {
        self.offer.as_ref().filter(|offer| offer.state.takes_jobs())
    }

    fn rank(&self, id: NodeId) -> Rank {
        ([0, 1, 2].map(|dimension| self.room.free.get(dimension).max(0)), id)
    }
}

impl Fleet {
    pub fn host(&self, id: NodeId) -> &Host {
        &self.nodes[&id]
    }

    /// The listed nodes, in an order that depends on history.
    pub fn hosts(&self) -> impl Iterator<Item = (NodeId, &Host, &Offer)> {
        self.nodes.iter().filter_map(|(&id, host)| Some((id, host, host.offer.as_ref()?)))
    }

    /// In an order that depends on history.
    pub fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.nodes.values().flat_map(|host| &host.tenants)
    }

    pub fn tenant(&self, node: NodeId, run: RunId) -> &Tenant {
        self.host(node).tenants.iter().find(|tenant| tenant.run == run).expect("a tenant of the node")
    }

    pub fn mark_ready(&mut self, node: NodeId, run: RunId) -> &Tenant {
        let mut tenants = self.nodes.get_mut(&node).into_iter().flat_map(|host| &mut host.tenants);
        let tenant = tenants.find(|tenant| tenant.run == run).expect("a tenant of the node");
        tenant.is_ready = true;
        tenant
    }

    /// Whether a node of the pool could hold the job, if it were empty and took jobs.
    pub fn could_hold(&self, need: &Need, pool: PoolSlot) -> bool {
        let is_large_enough = |offer: &Offer| Room::empty(&offer.capacity).fits(need);
        self.hosts().any(|(_, _, offer)| offer.pool == pool && is_large_enough(offer) && offer.allows(need, pool))
    }

    /// Replaces what a node offers, and returns what it offered before.
    pub fn set_offer(&mut self, id: NodeId, offer: Option<Offer>) -> Option<Offer> {
        let host = self.nodes.entry(id).or_default();
        self.classes.leave(id, host);
        let before = std::mem::replace(&mut host.offer, offer);
        before.iter().for_each(|before| host.room.change(&before.capacity, -1));
        host.offer.iter().for_each(|offer| host.room.change(&offer.capacity, 1));
        self.classes.join(id, host);
        if host.offer.is_none() && host.tenants.is_empty() {
            self.nodes.remove(&id);
        }
        self.packing = None;
        before
    }

    pub fn set_mix(&mut self, mix: Arc<[(Arc<Shape>, u32)]>) {
        (self.mix, self.packing, self.last_fit) = (mix, None, None);
    }

    pub fn forget_searches(&mut self) {
        (self.memos, self.last_fit) = Default::default();
    }

    pub fn occupy(&mut self, tenant: Tenant) {
        self.last_fit = self.last_fit.filter(|&(_, _, node)| node == tenant.node);
        let host = self.touch(tenant.node);
        host.room.take(&tenant.need, tenant.device);
        host.tenants.push(tenant);
    }

    pub fn vacate(&mut self, id: NodeId, run: RunId) -> Tenant {
        let host = self.touch(id);
        let index = host.tenants.iter().rposition(|tenant| tenant.run == run).expect("a tenant of the node");
        let tenant = host.tenants.swap_remove(index);
        host.room.give_back(&tenant.need, tenant.device);
        if host.offer.is_none() && host.tenants.is_empty() {
            self.nodes.remove(&id);
        }
        self.last_fit = None;
        self.room_version += 1;
        tenant
    }

    fn touch(&mut self, id: NodeId) -> &mut Host {
        let host = self.nodes.entry(id).or_default();
        if host.ranked.is_some() && !std::mem::replace(&mut host.unranked, true) {
            self.unranked.push(id);
        }
        host
    }
}
