//! Finds the fullest node that has room for a shape.

use std::collections::BTreeSet;

use muster_model::job::NodeId;
use muster_model::matching;
use smallvec::SmallVec;

use super::classes::{ClassSlot, Rank};
use super::{Fleet, Offer, PoolSlot};
use crate::needs::Need;

/// What is known of a shape until a node joins, leaves or changes.
pub struct Memo {
    candidates: Candidates,
    /// Pools where it could not be placed, with the room version of that moment.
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
    pub fn best_fit(&mut self, need: &Need, pool: PoolSlot) -> Option<NodeId> {
        if let Some((shape, last_pool, node)) = self.last_fit
            && (shape, last_pool) == (need.id, pool)
            && self.host(node).has_room(need)
        {
            return Some(node);
        }
        self.rank_again();
        self.remember(need);
        let best = match &self.memos[&need.id].candidates {
            Candidates::Nodes(nodes) => (nodes.iter())
                .filter(|&&(its_pool, id)| its_pool == pool && self.host(id).has_room(need))
                .map(|&(_, id)| self.host(id).rank(id))
                .min(),
            Candidates::Classes { classes, exact } => {
                let accepts = |id| {
                    let host = self.host(id);
                    let allowed = |offer: &Offer| matching::allows(&need.shape, &offer.state.node);
                    host.has_room(need) && (*exact || host.offer.as_ref().is_some_and(allowed))
                };
                let in_pool = classes.iter().filter(|(its_pool, _)| *its_pool == pool);
                in_pool.fold(None, |best, &(_, class)| {
                    first_fit(&self.classes.members[class], need.ranked_amounts(), best, accepts).or(best)
                })
            }
        };
        let (_, node) = best?;
        self.last_fit = Some((need.id, pool, node));
        Some(node)
    }

    /// Whether the shape could not be placed, even by preemption, and no room has come free since.
    pub fn is_known_misfit(&self, need: &Need, pool: PoolSlot) -> bool {
        self.memos.get(&need.id).is_some_and(|memo| memo.misfits.contains(&(pool, self.room_version)))
    }

    pub fn note_misfit(&mut self, need: &Need, pool: PoolSlot) {
        if let Some(memo) = self.memos.get_mut(&need.id) {
            memo.misfits.retain(|(other, _)| *other != pool);
            memo.misfits.push((pool, self.room_version));
        }
    }

    fn rank_again(&mut self) {
        for id in self.unranked.drain(..) {
            let Some(host) = self.nodes.get_mut(&id) else { continue };
            host.unranked = false;
            let rank = host.rank(id);
            if let Some((class, old)) = &mut host.ranked
                && *old != rank
            {
                self.classes.members[*class].remove(old);
                self.classes.members[*class].insert(rank);
                *old = rank;
            }
        }
    }

    fn remember(&mut self, need: &Need) {
        if self.memos.contains_key(&need.id) {
            return;
        }
        if self.classes.adapt(matching::label_keys(&need.shape), &mut self.nodes) {
            self.forget_searches();
        }
        self.memos.insert(need.id, Memo { candidates: self.candidates(need), misfits: SmallVec::new() });
    }

    fn candidates(&self, need: &Need) -> Candidates {
        let shape = &need.shape;
        let offer = |id| self.host(id).offer.as_ref().expect("only nodes that take jobs are indexed");
        if let Some((key, value)) = shape.node_selector.iter().find(|(key, _)| !self.classes.decides(key)) {
            let labelled = self.classes.by_label[key].get(value).into_iter().flatten();
            let allowed = labelled.filter(|&&id| matching::allows(shape, &offer(id).state.node));
            return Candidates::Nodes(allowed.map(|&id| (offer(id).pool, id)).collect());
        }
        let exact = matching::label_keys(shape).all(|key| self.classes.decides(key))
            && shape.affinity.iter().all(|term| term.names.is_empty());
        let may_match = |(class, members): (ClassSlot, &BTreeSet<Rank>)| {
            let Offer { state, pool, capacity } = offer(members.first()?.1);
            let has_resources = need.amounts.iter().all(|(wanted, _)| capacity.iter().any(|(held, _)| held == wanted));
            let allowed = match exact {
                true => matching::allows(shape, &state.node),
                false => matching::tolerates(&shape.tolerations, &state.node.taints),
            };
            (has_resources && allowed).then_some((*pool, class))
        };
        Candidates::Classes { classes: self.classes.members.iter().enumerate().filter_map(may_match).collect(), exact }
    }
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
