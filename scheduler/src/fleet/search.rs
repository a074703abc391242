//! Finds the best node that has room for a shape: the fullest, unless the job would take from one with free GPUs.

use std::collections::BTreeSet;

use muster_model::job::NodeId;
use muster_model::matching;
use smallvec::SmallVec;

use super::classes::{ClassSlot, Rank};
use super::packing::Packing;
use super::{Fleet, Offer};
use crate::needs::Need;
use crate::pools::PoolSlot;

/// What is known of a shape until a node joins, leaves or changes.
pub struct Memo {
    candidates: Candidates,
    /// Pools where it found no free room, with the room version of that moment.
    misfits: SmallVec<[(PoolSlot, u64); 1]>,
}

enum Candidates {
    /// Unless `exact`, each node of these classes must still be matched against the shape.
    Classes {
        classes: Vec<(PoolSlot, ClassSlot)>,
        exact: bool,
    },
    Nodes(Vec<(PoolSlot, NodeId)>),
}

impl Fleet {
    /// The node and the shared device. With `only`, some nodes are ruled out.
    pub fn best_fit(
        &mut self,
        need: &Need,
        pool: PoolSlot,
        only: Option<&dyn Fn(NodeId) -> bool>,
    ) -> Option<(NodeId, u32)> {
        if let (Some((serial, last_pool, node)), None) = (self.last_fit, only)
            && (serial, last_pool) == (need.serial, pool)
            && let Some(device) = self.host(node).room.device_for(need)
        {
            return Some((node, device));
        }
        if self.memos.get(&need.serial).is_some_and(|memo| memo.misfits.contains(&(pool, self.room_version))) {
            return None;
        }
        self.rank_again();
        self.remember(need);
        let Some(([free_gpus, ..], fullest)) = self.fullest(need, pool, only) else {
            if let (Some(memo), None) = (self.memos.get_mut(&need.serial), only) {
                memo.misfits.retain(|(other, _)| *other != pool);
                memo.misfits.push((pool, self.room_version));
            }
            return None;
        };
        if free_gpus > 0 && !self.mix.is_empty() {
            self.packing.get_or_insert_with(|| Packing::new(&self.mix, &self.nodes));
            if let Some(found) = self.least_wasteful(need, pool, only) {
                return Some(found);
            }
        } else if only.is_none() {
            self.last_fit = Some((need.serial, pool, fullest));
        }
        Some((fullest, self.host(fullest).room.device_for(need)?))
    }

    /// Whether the pool's nodes together have this much GPU, CPU and memory free.
    pub fn has_in_all(&mut self, amounts: &[(usize, i64)], pool: PoolSlot) -> bool {
        self.rank_again();
        let classes = || self.classes.free.iter().filter(|(its_pool, _)| *its_pool == pool);
        let free = |dimension: usize| classes().map(|(_, free)| free[dimension]).sum::<i128>();
        amounts.iter().all(|&(dimension, amount)| dimension >= 3 || i128::from(amount) <= free(dimension))
    }

    fn accepts(&self, id: NodeId, need: &Need, exact: bool, only: Option<&dyn Fn(NodeId) -> bool>) -> bool {
        let host = self.host(id);
        let allowed = |offer: &Offer| matching::allows(&need.shape, &offer.state.node);
        host.room.fits(need) && (exact || host.offer.as_ref().is_some_and(allowed)) && only.is_none_or(|only| only(id))
    }

    fn fullest(&self, need: &Need, pool: PoolSlot, only: Option<&dyn Fn(NodeId) -> bool>) -> Option<Rank> {
        match &self.memos[&need.serial].candidates {
            Candidates::Nodes(nodes) => in_pool(nodes, pool)
                .filter(|&id| self.accepts(id, need, true, only))
                .map(|id| self.host(id).rank(id))
                .min(),
            Candidates::Classes { classes, exact } => in_pool(classes, pool).fold(None, |best, class| {
                first_fit(&self.classes.members[class], need.ranked, best, |id| self.accepts(id, need, *exact, only))
                    .or(best)
            }),
        }
    }

    fn least_wasteful(
        &self,
        need: &Need,
        pool: PoolSlot,
        only: Option<&dyn Fn(NodeId) -> bool>,
    ) -> Option<(NodeId, u32)> {
        let packing = self.packing.as_ref()?;
        let choice = match &self.memos[&need.serial].candidates {
            Candidates::Nodes(nodes) => {
                let fitting = in_pool(nodes, pool).filter(|&id| self.accepts(id, need, true, only));
                fitting.filter_map(|id| packing.choice_on(id, self.host(id), need)).min()
            }
            Candidates::Classes { classes, exact } => in_pool(classes, pool).fold(None, |best, class| {
                packing.best_in(class, need, best, |id| self.accepts(id, need, *exact, only))
            }),
        }?;
        Some((choice.rank.1, choice.device(self.host(choice.rank.1), need)))
    }

    fn rank_again(&mut self) {
        for id in self.unranked.drain(..) {
            let Some(host) = self.nodes.get_mut(&id) else { continue };
            host.unranked = false;
            self.classes.rank_again(id, host);
            self.packing.iter_mut().for_each(|packing| packing.update(id, host));
        }
    }

    fn remember(&mut self, need: &Need) {
        if self.memos.contains_key(&need.serial) {
            return;
        }
        if self.classes.adapt(matching::label_keys(&need.shape), &mut self.nodes) {
            self.forget_searches();
            self.packing = None;
        }
        self.memos.insert(need.serial, Memo { candidates: self.candidates(need), misfits: SmallVec::new() });
    }

    fn candidates(&self, need: &Need) -> Candidates {
        let shape = &need.shape;
        let offer = |id| self.host(id).offer.as_ref().expect("only nodes that take jobs are indexed");
        if let Some((key, value)) = shape.node_selector.iter().find(|(key, _)| !self.classes.decides(key)) {
            let labelled = self.classes.by_label[key].get(value).into_iter().flatten();
            let allowed = labelled.filter(|&&id| matching::allows(shape, &offer(id).state.node));
            return Candidates::Nodes(allowed.map(|&id| (offer(id).pool, id)).collect());
        }
        let exact = matching::label_keys(shape).all(|key| self.classes.decides(key)) && !matching::reads_name(shape);
        let may_match = |(class, members): (ClassSlot, &BTreeSet<Rank>)| {
            let Offer { state, pool, capacity } = offer(members.first()?.1);
            let has_resources = need.amounts.iter().all(|(wanted, _)| capacity.iter().any(|(held, _)| held == wanted));
            let allowed = match exact {
                true => matching::allows(shape, &state.node),
                false => matching::untolerated(&shape.tolerations, &state.node.taints).is_none(),
            };
            (has_resources && allowed).then_some((*pool, class))
        };
        Candidates::Classes { classes: self.classes.members.iter().enumerate().filter_map(may_match).collect(), exact }
    }
}

fn in_pool<T: Copy>(candidates: &[(PoolSlot, T)], pool: PoolSlot) -> impl Iterator<Item = T> {
    candidates.iter().filter(move |(its_pool, _)| *its_pool == pool).map(|&(_, candidate)| candidate)
}

/// The first accepted rank that is below `bound`, jumping over the stretches that lack CPU or memory.
fn first_fit(
    ranks: &BTreeSet<Rank>,
    wanted: [i64; 3],
    bound: Option<Rank>,
    accepts: impl Fn(NodeId) -> bool,
) -> Option<Rank> {
    let [_, wanted_cpu, wanted_memory] = wanted;
    let seek = |free| ranks.range((free, NodeId(0))..);
    let mut remaining = seek(wanted);
    loop {
        let &rank = remaining.next().filter(|&&rank| bound.is_none_or(|bound| rank < bound))?;
        let ([gpu, cpu, memory], id) = rank;
        if cpu < wanted_cpu {
            remaining = seek([gpu, wanted_cpu, wanted_memory]);
        } else if memory < wanted_memory {
            remaining = seek([gpu, cpu, wanted_memory]);
        } else if accepts(id) {
            return Some(rank);
        }
    }
}
