//! Finds the best node that has room for a job.
//!
//! The best node is the fullest, which keeps whole nodes free for large jobs. If that node has GPUs free, the job goes
//! instead where it wastes the least GPU capacity. Everything else in this file only makes the search faster, and
//! one shortcut, `LastFit`, holds only because the fullest node stays the fullest as it fills.

use std::collections::BTreeSet;

use foldhash::HashMap;
use muster_model::job::NodeId;
use muster_model::matching;
use smallvec::SmallVec;

use super::classes::NodeClasses;
use super::gpu_packing::GpuPacker;
use super::gpu_waste::GpuJobMix;
use super::labels::NodeLabels;
use super::node::{NodeClassIndex, NodeFit, NodeRank, NodeView, NodesById};
use crate::indexes::{PoolIndex, ResourceIndex};
use crate::resources::{GPU_INDEX, PRIMARY_RESOURCES, PrimaryAmounts, amount_in};
use crate::shapes::{IndexedShape, ShapeKey};

/// If a search has a filter, only the nodes for which it returns true may be chosen.
pub type NodeFilter<'a> = Option<&'a dyn Fn(NodeId) -> bool>;

/// The indexes and caches of the search. The fleet must tell it of every change to a node.
#[derive(Default)]
pub struct NodeSearch {
    classes: NodeClasses,
    /// The nodes whose rank in their class is out of date. A node that takes many jobs in a row is ranked again once.
    stale_ranks: Vec<NodeId>,
    by_shape: HashMap<ShapeKey, ShapeSearchCache>,
    last_fit: Option<LastFit>,
    /// Rises whenever room is freed, so that a shape that did not fit might.
    room_version: u64,
    gpu_job_mix: GpuJobMix,
    /// The packer is made when a search first needs it, and dropped when the nodes or the mix change.
    gpu_packer: Option<GpuPacker>,
}

/// The last search's answer, which stays the answer while only that node fills up.
#[derive(Clone, Copy)]
struct LastFit {
    shape: ShapeKey,
    pool: PoolIndex,
    node: NodeId,
}

/// What is known of a shape until a node joins, leaves or changes.
struct ShapeSearchCache {
    candidates: CandidateNodes,
    /// The pools where the shape has found no free room.
    full_pools: SmallVec<[FullPool; 1]>,
}

#[derive(PartialEq)]
struct FullPool {
    pool: PoolIndex,
    /// The pool is known to be full only while the room version stays at this.
    room_version: u64,
}

/// The nodes that a shape's constraints may allow, each class or node after its pool.
enum CandidateNodes {
    /// Unless `all_match`, each node of these classes must still be matched against the shape.
    Classes { classes: Vec<(PoolIndex, NodeClassIndex)>, all_match: bool },
    /// The shape names its nodes: by a label with many values, such as the hostname, by name or by executor. Exactly
    /// these match.
    Nodes(Vec<(PoolIndex, NodeId)>),
}

impl NodeSearch {
    pub fn best_fit(
        &mut self,
        nodes: &mut NodesById,
        shape: &IndexedShape,
        pool: PoolIndex,
        filter: NodeFilter,
    ) -> Option<NodeFit> {
        if filter.is_none()
            && let Some(last) = self.last_fit
            && last.shape == shape.key
            && last.pool == pool
            && let Some(device) = nodes[&last.node].room.device_for(shape)
        {
            return Some(NodeFit { node: last.node, device });
        }
        let full_pool = FullPool { pool, room_version: self.room_version };
        if self.by_shape.get(&shape.key).is_some_and(|cache| cache.full_pools.contains(&full_pool)) {
            return None;
        }
        self.update_ranks(nodes);
        self.cache_candidates(nodes, shape);

        let query = FitQuery { nodes, shape, pool, filter };
        let cache = self.by_shape.get_mut(&shape.key).expect("the candidates were just cached");
        let Some(fullest) = query.fullest(&cache.candidates, &self.classes) else {
            if filter.is_none() {
                cache.full_pools.retain(|full| full.pool != pool);
                cache.full_pools.push(full_pool);
            }
            return None;
        };
        if fullest.free[GPU_INDEX] > 0 && !self.gpu_job_mix.is_empty() {
            let packer = self.gpu_packer.get_or_insert_with(|| GpuPacker::new(&self.gpu_job_mix, nodes));
            if let Some(fit) = query.least_wasteful(&cache.candidates, packer) {
                return Some(fit);
            }
        } else if filter.is_none() {
            self.last_fit = Some(LastFit { shape: shape.key, pool, node: fullest.node });
        }
        Some(NodeFit { node: fullest.node, device: nodes[&fullest.node].room.device_for(shape)? })
    }

    /// Whether the pool's nodes together have this much GPU, CPU and memory free.
    pub fn has_free_in_total(
        &mut self,
        nodes: &mut NodesById,
        amounts: &[(ResourceIndex, i64)],
        pool: PoolIndex,
    ) -> bool {
        self.update_ranks(nodes);
        amounts.iter().all(|&(resource, amount)| {
            resource >= PRIMARY_RESOURCES.len() || i128::from(amount) <= self.classes.free_in_pool(pool, resource)
        })
    }

    /// Whether any one node of the pool has this much GPU, CPU and memory free.
    pub fn has_free_on_a_node(&mut self, nodes: &mut NodesById, amounts: PrimaryAmounts, pool: PoolIndex) -> bool {
        self.update_ranks(nodes);
        self.classes.in_pool(pool).any(|ranks| first_fit(ranks, amounts, None, |_| true).is_some())
    }

    pub fn labels(&self) -> &NodeLabels {
        &self.classes.labels
    }

    pub fn add_node(&mut self, id: NodeId, node: &mut NodeView) {
        self.classes.add(id, node);
        self.gpu_packer = None;
    }

    pub fn remove_node(&mut self, node: &mut NodeView) {
        self.classes.remove(node);
        self.gpu_packer = None;
    }

    pub fn on_room_taken(&mut self, id: NodeId, node: &mut NodeView) {
        self.last_fit = self.last_fit.filter(|last| last.node == id);
        self.mark_rank_stale(id, node);
    }

    pub fn on_room_freed(&mut self, id: NodeId, node: &mut NodeView) {
        self.last_fit = None;
        self.room_version += 1;
        self.mark_rank_stale(id, node);
    }

    pub fn set_gpu_job_mix(&mut self, mix: GpuJobMix) {
        self.gpu_job_mix = mix;
        self.gpu_packer = None;
        self.last_fit = None;
    }

    /// Forgets what is known of each shape. Call this before the next search when a node has joined, left or changed.
    pub fn clear_cache(&mut self) {
        self.by_shape = HashMap::default();
        self.last_fit = None;
    }

    fn mark_rank_stale(&mut self, id: NodeId, node: &mut NodeView) {
        if node.filed_under.is_some() && !node.is_rank_stale {
            node.is_rank_stale = true;
            self.stale_ranks.push(id);
        }
    }

    fn update_ranks(&mut self, nodes: &mut NodesById) {
        for id in self.stale_ranks.drain(..) {
            let Some(node) = nodes.get_mut(&id) else { continue };
            node.is_rank_stale = false;
            self.classes.update_rank(id, node);
            if let Some(packer) = &mut self.gpu_packer {
                packer.update(id, node);
            }
        }
    }

    fn cache_candidates(&mut self, nodes: &mut NodesById, shape: &IndexedShape) {
        if self.by_shape.contains_key(&shape.key) {
            return;
        }
        if self.classes.regroup_for(matching::label_keys(&shape.spec), nodes) {
            self.clear_cache();
            self.gpu_packer = None;
        }
        let candidates = CandidateNodes::find(shape, &self.classes, nodes);
        self.by_shape.insert(shape.key, ShapeSearchCache { candidates, full_pools: SmallVec::new() });
    }
}

impl CandidateNodes {
    fn find(shape: &IndexedShape, classes: &NodeClasses, nodes: &NodesById) -> Self {
        let spec = &shape.spec;
        let info = |id| nodes[&id].info.as_ref().expect("only nodes that take jobs are indexed");
        let all_match = matching::label_keys(spec).all(|label| classes.agree_on(label))
            && !matching::reads_name(spec)
            && spec.executor.is_empty();
        if !all_match && let Some(named) = classes.labels.named_by(spec) {
            let named: Vec<_> = named.collect();
            // A search goes through all of a list, but through a class only up to the first node that matches. That
            // comes the sooner the more of them do.
            if named.len().pow(2) <= 32 * nodes.len() || !spec.executor.is_empty() {
                let schedulable = named.into_iter().filter_map(|id| nodes[&id].schedulable());
                let allowed = schedulable.filter(|info| info.allows(shape, info.pool));
                return Self::Nodes(allowed.map(|info| (info.pool, info.state.place.id)).collect());
            }
        }
        let mut candidates = Vec::new();
        for (class, representative) in classes.representatives() {
            let info = info(representative);
            let has_resources = shape.requests.iter().all(|&(wanted, _)| amount_in(&info.capacity, wanted).is_some());
            let may_match = if all_match {
                matching::allows(spec, &info.state.node)
            } else {
                matching::barring_taint(spec, &info.state.node).is_none()
            };
            if has_resources && may_match && info.outlasts(shape) && !shape.avoids(&info.state.node) {
                candidates.push((info.pool, class));
            }
        }
        Self::Classes { classes: candidates, all_match }
    }
}

/// One search for one job in one pool.
struct FitQuery<'a> {
    nodes: &'a NodesById,
    shape: &'a IndexedShape,
    pool: PoolIndex,
    filter: NodeFilter<'a>,
}

impl FitQuery<'_> {
    fn accepts(&self, id: NodeId, is_known_to_match: bool) -> bool {
        let node = &self.nodes[&id];
        let matches = || node.info.as_ref().is_some_and(|info| matching::allows(&self.shape.spec, &info.state.node));
        node.room.fits(self.shape) && (is_known_to_match || matches()) && self.filter.is_none_or(|filter| filter(id))
    }

    fn in_pool<T: Copy>(&self, candidates: &[(PoolIndex, T)]) -> impl Iterator<Item = T> {
        candidates.iter().filter(|(pool, _)| *pool == self.pool).map(|&(_, candidate)| candidate)
    }

    fn fullest(&self, candidates: &CandidateNodes, node_classes: &NodeClasses) -> Option<NodeRank> {
        match candidates {
            CandidateNodes::Nodes(nodes) => {
                self.in_pool(nodes).filter(|&id| self.accepts(id, true)).map(|id| self.nodes[&id].rank(id)).min()
            }
            CandidateNodes::Classes { classes, all_match } => self.in_pool(classes).fold(None, |best, class| {
                let accepts = |id| self.accepts(id, *all_match);
                first_fit(node_classes.members(class), self.shape.primary, best, accepts).or(best)
            }),
        }
    }

    fn least_wasteful(&self, candidates: &CandidateNodes, packer: &GpuPacker) -> Option<NodeFit> {
        let score = match candidates {
            CandidateNodes::Nodes(nodes) => {
                let accepted = self.in_pool(nodes).filter(|&id| self.accepts(id, true));
                accepted.filter_map(|id| packer.score_node(id, &self.nodes[&id], self.shape)).min()
            }
            CandidateNodes::Classes { classes, all_match } => self.in_pool(classes).fold(None, |best, class| {
                packer.best_in_class(class, self.shape, best, |id| self.accepts(id, *all_match))
            }),
        }?;
        let node = score.rank.node;
        Some(NodeFit { node, device: score.device(&self.nodes[&node], self.shape) })
    }
}

/// Returns the first accepted rank that is below `bound`, jumping over the stretches that lack CPU or memory.
fn first_fit(
    ranks: &BTreeSet<NodeRank>,
    wanted: PrimaryAmounts,
    bound: Option<NodeRank>,
    accepts: impl Fn(NodeId) -> bool,
) -> Option<NodeRank> {
    let [_, wanted_cpu, wanted_memory] = wanted;
    let seek = |free| ranks.range(NodeRank { free, node: NodeId(0) }..);
    let mut remaining = seek(wanted);
    loop {
        let &rank = remaining.next().filter(|&&rank| bound.is_none_or(|bound| rank < bound))?;
        let [gpu, cpu, memory] = rank.free;
        if cpu < wanted_cpu {
            remaining = seek([gpu, wanted_cpu, wanted_memory]);
        } else if memory < wanted_memory {
            remaining = seek([gpu, cpu, wanted_memory]);
        } else if accepts(rank.node) {
            return Some(rank);
        }
    }
}
