//! The fleet is all the nodes. This folder keeps their runs and their free room, and finds the best node for a job.
//!
//! [`FleetView`] holds the nodes (`node`, `room`) and tells the `search` of every change. The search looks through
//! `classes` of nodes that are alike. Where free GPUs are at stake it asks `gpu_packing`, which scores each node with
//! the model in `gpu_waste`. `labels` finds the nodes that a job names, and `domains` has the room in racks and such.

mod classes;
mod domains;
mod gpu_packing;
mod gpu_waste;
mod labels;
mod node;
mod room;
mod search;

use std::collections::BTreeSet;

use foldhash::HashMap;
use muster_model::job::NodeId;
use muster_model::{RunId, Time};

pub use self::domains::{Domain, DomainCache, DomainTree, DomainTreeKey};
use self::gpu_waste::GpuJobMix;
use self::node::NodesById;
pub use self::node::{NodeFit, NodeInfo, NodeView};
pub use self::room::Room;
pub use self::search::NodeFilter;
use self::search::NodeSearch;
use crate::indexes::{PoolIndex, ResourceIndex};
use crate::placed_run::PlacedRun;
use crate::resources::PrimaryAmounts;
use crate::shapes::{IndexedShape, ShapeKey};

/// Every node with its runs, and the indexes that find a node for a job.
#[derive(Default)]
pub struct FleetView {
    nodes: NodesById,
    search: NodeSearch,
    pub domains: DomainCache,
    /// For the shapes and pools of some routes: how many nodes they lead to between them.
    node_counts: HashMap<Vec<(ShapeKey, PoolIndex)>, usize>,
    soft_tainted_nodes: usize,
    /// The nodes that have a time at which they leave.
    leaving_nodes: BTreeSet<NodeId>,
}

impl FleetView {
    pub fn node(&self, id: NodeId) -> &NodeView {
        &self.nodes[&id]
    }

    /// Returns the nodes that have not left, cordoned ones too, in an order that depends on history.
    pub fn listed_nodes(&self) -> impl Iterator<Item = (&NodeView, &NodeInfo)> {
        self.nodes.values().filter_map(|node| Some((node, node.info.as_ref()?)))
    }

    pub fn is_empty(&self) -> bool {
        self.listed_nodes().next().is_none()
    }

    /// Counts the nodes, with those that have left and still have runs.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Whether any node has a PreferNoSchedule taint.
    pub fn has_soft_taints(&self) -> bool {
        self.soft_tainted_nodes > 0
    }

    /// Returns every run, in an order that depends on history.
    pub fn runs(&self) -> impl Iterator<Item = &PlacedRun> {
        self.nodes.values().flat_map(|node| &node.runs)
    }

    pub fn run(&self, node: NodeId, id: RunId) -> &PlacedRun {
        self.node(node).runs.iter().find(|run| run.id == id).expect("the run is on the node")
    }

    /// Whether a node of the pool could hold the job, if it were empty, took jobs and stayed.
    pub fn could_hold(&self, shape: &IndexedShape, pool: PoolIndex) -> bool {
        let holds = |info: &NodeInfo| info.pool == pool && info.is_large_enough(shape) && shape.allows(&info.state);
        match self.search.labels().named_by(&shape.spec) {
            Some(mut named) => named.any(|id| self.nodes[&id].info.as_ref().is_some_and(holds)),
            None => self.listed_nodes().any(|(_, info)| holds(info)),
        }
    }

    /// Counts the nodes, cordoned ones too, that allow any of these shapes in its pool.
    pub fn count_allowing<'a>(&mut self, ways: impl Iterator<Item = (&'a IndexedShape, PoolIndex)> + Clone) -> usize {
        let key = ways.clone().map(|(shape, pool)| (shape.key, pool)).collect();
        let listed = self.nodes.values().filter_map(|node| node.info.as_ref());
        let count = || listed.filter(|info| ways.clone().any(|(shape, pool)| info.allows(shape, pool))).count();
        *self.node_counts.entry(key).or_insert_with(count)
    }

    /// Whether any one node of the pool that takes jobs has this much GPU, CPU and memory free.
    pub fn has_free_on_a_node(&mut self, amounts: PrimaryAmounts, pool: PoolIndex) -> bool {
        self.search.has_free_on_a_node(&mut self.nodes, amounts, pool)
    }

    /// Returns the best node of the pool that has room for the job and passes the filter.
    pub fn best_fit(&mut self, shape: &IndexedShape, pool: PoolIndex, filter: NodeFilter) -> Option<NodeFit> {
        self.search.best_fit(&mut self.nodes, shape, pool, filter)
    }

    /// Whether the pool's nodes together have this much GPU, CPU and memory free. Other resources are not looked at.
    pub fn has_free_in_total(&mut self, amounts: &[(ResourceIndex, i64)], pool: PoolIndex) -> bool {
        self.search.has_free_in_total(&mut self.nodes, amounts, pool)
    }

    /// Replaces a node's description, and returns the previous one. `None` stands for a node that is not listed.
    pub fn replace_info(&mut self, id: NodeId, info: Option<NodeInfo>) -> Option<NodeInfo> {
        if info.as_ref().is_some_and(|info| info.leaves_at.is_some()) {
            self.leaving_nodes.insert(id);
        } else {
            self.leaving_nodes.remove(&id);
        }
        let node = self.nodes.entry(id).or_default();
        self.search.remove_node(node);
        let previous = std::mem::replace(&mut node.info, info);
        if let Some(previous) = &previous {
            node.room.add(&previous.capacity, -1);
            node.room.pod_slots -= previous.pod_slots();
            self.soft_tainted_nodes -= usize::from(previous.has_soft_taint());
        }
        if let Some(info) = &node.info {
            node.room.add(&info.capacity, 1);
            node.room.pod_slots += info.pod_slots();
            self.soft_tainted_nodes += usize::from(info.has_soft_taint());
        }
        self.search.add_node(id, node);
        if node.is_gone() {
            self.nodes.remove(&id);
        }
        previous
    }

    /// Works out how long each leaving node has left.
    pub fn set_time(&mut self, now: Time) {
        let mut has_changed = false;
        for id in &self.leaving_nodes {
            let Some(info) = self.nodes.get_mut(id).and_then(|node| node.info.as_mut()) else { continue };
            let seconds_left = info.leaves_at.map(|time| (time.0.saturating_sub(now.0) / 1000).max(0));
            has_changed |= std::mem::replace(&mut info.seconds_left, seconds_left) != seconds_left;
        }
        if has_changed {
            self.clear_search_cache();
        }
    }

    pub fn add_run(&mut self, run: PlacedRun) {
        let node = self.nodes.entry(run.node).or_default();
        self.search.on_room_taken(run.node, node);
        self.domains.on_room_changed(run.node);
        node.room.allocate(&run.shape, run.device);
        node.runs.push(run);
    }

    pub fn remove_run(&mut self, node_id: NodeId, id: RunId) -> PlacedRun {
        let node = self.nodes.get_mut(&node_id).expect("a node stays while it has runs");
        self.search.on_room_freed(node_id, node);
        self.domains.on_room_changed(node_id);
        let index = node.runs.iter().rposition(|run| run.id == id).expect("the run is on the node");
        let run = node.runs.swap_remove(index);
        node.room.release(&run.shape, run.device);
        if node.is_gone() {
            self.nodes.remove(&node_id);
        }
        run
    }

    /// Records that the run has been reported as running.
    pub fn mark_ready(&mut self, node: NodeId, id: RunId) -> &PlacedRun {
        let node = self.nodes.get_mut(&node).expect("a node stays while it has runs");
        let run = node.runs.iter_mut().find(|run| run.id == id).expect("the run is on the node");
        run.is_ready = true;
        run
    }

    pub fn set_gpu_job_mix(&mut self, mix: GpuJobMix) {
        self.search.set_gpu_job_mix(mix);
    }

    pub fn clear_search_cache(&mut self) {
        self.search.clear_cache();
        self.domains = DomainCache::default();
        self.node_counts = HashMap::default();
    }
}
