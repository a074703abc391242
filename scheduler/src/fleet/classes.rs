//! Groups nodes that no shape can tell apart, and orders each group by free room.
//!
//! How nodes are grouped only affects speed: a search returns the best of all the nodes that a shape allows.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use muster_model::job::NodeId;
use muster_proto::v1::Taint;

use super::{Host, Offer};
use crate::pools::PoolSlot;

pub type ClassSlot = usize;

/// Free GPU, CPU and memory, then the node. The smallest is the fullest.
pub type Rank = ([i64; 3], NodeId);

/// A label with more values than this, such as the hostname, would split the fleet into too many classes.
const MAX_LABEL_VALUES: usize = 32;

#[derive(Default)]
pub struct Classes {
    /// The labels that split classes: those with few values that some shape has asked about.
    keys: BTreeSet<String>,
    slots: HashMap<Traits, ClassSlot>,
    pub members: Vec<BTreeSet<Rank>>,
    /// By class, the sum of its nodes' free GPU, CPU and memory, with its pool.
    pub free: Vec<(PoolSlot, [i128; 3])>,
    /// Every label of every node that takes jobs.
    pub by_label: HashMap<String, BTreeMap<String, BTreeSet<NodeId>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Traits {
    pool: PoolSlot,
    taints: Vec<Taint>,
    labels: Vec<Option<String>>,
    dimensions: Vec<usize>,
}

impl Classes {
    pub fn join(&mut self, id: NodeId, host: &mut Host) {
        let Some(offer) = host.open() else { return };
        for (key, value) in &offer.state.node.labels {
            self.by_label.entry(key.clone()).or_default().entry(value.clone()).or_default().insert(id);
        }
        self.classify(id, host);
    }

    pub fn rank_again(&mut self, id: NodeId, host: &mut Host) {
        let rank = host.rank(id);
        if let Some((class, old)) = &mut host.ranked
            && *old != rank
        {
            self.remove(*class, std::mem::replace(old, rank));
            self.insert(*class, rank);
        }
    }

    fn insert(&mut self, class: ClassSlot, rank: Rank) {
        self.members[class].insert(rank);
        (0..3).for_each(|dimension| self.free[class].1[dimension] += i128::from(rank.0[dimension]));
    }

    fn remove(&mut self, class: ClassSlot, rank: Rank) {
        self.members[class].remove(&rank);
        (0..3).for_each(|dimension| self.free[class].1[dimension] -= i128::from(rank.0[dimension]));
    }

    pub fn leave(&mut self, id: NodeId, host: &mut Host) {
        let (Some((class, rank)), Some(offer)) = (host.ranked.take(), &host.offer) else { return };
        self.remove(class, rank);
        for (key, value) in &offer.state.node.labels {
            let values = self.by_label.get_mut(key).expect("the node's labels are indexed");
            if values.get_mut(value).is_some_and(|nodes| nodes.remove(&id) && nodes.is_empty()) {
                values.remove(value);
            }
            if values.is_empty() {
                self.by_label.remove(key);
            }
        }
    }

    /// Whether all the nodes of a class agree on this label.
    pub fn decides(&self, key: &str) -> bool {
        self.keys.contains(key) || !self.by_label.contains_key(key)
    }

    /// Splits classes by those of `wanted` that have few values, and joins them where a label has gained many.
    /// Says whether the slots changed.
    pub fn adapt<'a>(&mut self, wanted: impl Iterator<Item = &'a str>, nodes: &mut HashMap<NodeId, Host>) -> bool {
        let values = |key: &str| self.by_label.get(key).map_or(0, BTreeMap::len);
        let mut changed = false;
        for key in wanted.filter(|key| (1..=MAX_LABEL_VALUES).contains(&values(key))) {
            changed |= !self.keys.contains(key) && self.keys.insert(key.to_owned());
        }
        changed |= self.keys.extract_if(.., |key| values(key) > MAX_LABEL_VALUES).count() > 0;
        // Nodes that came and went leave empty classes behind.
        changed |= self.members.len() > 2 * nodes.len() + MAX_LABEL_VALUES;
        if changed {
            self.slots.clear();
            self.members.clear();
            self.free.clear();
            nodes.iter_mut().for_each(|(&id, host)| self.classify(id, host));
        }
        changed
    }

    fn classify(&mut self, id: NodeId, host: &mut Host) {
        let Some(Offer { state, pool, capacity }) = host.open() else { return };
        let traits = Traits {
            pool: *pool,
            taints: state.node.taints.clone(),
            labels: self.keys.iter().map(|key| state.node.labels.get(key).cloned()).collect(),
            dimensions: capacity.iter().map(|&(dimension, _)| dimension).collect(),
        };
        let class = *self.slots.entry(traits).or_insert_with(|| {
            self.members.push(BTreeSet::new());
            self.free.push((*pool, [0; 3]));
            self.members.len() - 1
        });
        let rank = host.rank(id);
        self.insert(class, rank);
        host.ranked = Some((class, rank));
    }
}
