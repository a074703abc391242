//! Groups the nodes that take jobs into classes that no job can tell apart, and orders each class by free room.
//!
//! A search then matches a job's selector and tolerations once for each class, and not once for each node. How nodes
//! are grouped only affects speed: a search returns the best of all the nodes that the job allows.

use std::collections::BTreeSet;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use muster_model::Time;
use muster_model::job::NodeId;
use muster_proto::v1::Taint;

use super::labels::NodeLabels;
use super::node::{ClassEntry, NodeClassIndex, NodeRank, NodeView, NodesById};
use crate::indexes::{PoolIndex, ResourceIndex};

/// A label with more values than this, such as the hostname, would split the fleet into too many classes.
const MAX_LABEL_VALUES: usize = 32;

/// The classes, and an index of the nodes by label for the labels that do not split them.
#[derive(Default)]
pub struct NodeClasses {
    /// The labels that split classes: those with few values that some job has asked about.
    splitting_labels: BTreeSet<String>,
    classes: IndexMap<NodeClassKey, NodeClass, RandomState>,
    pub labels: NodeLabels,
}

/// What the nodes of a class have in common.
#[derive(PartialEq, Eq, Hash)]
struct NodeClassKey {
    pool: PoolIndex,
    taints: Vec<Taint>,
    leaves_at: Option<Time>,
    /// The nodes' value of each splitting label.
    label_values: Vec<Option<String>>,
    /// The resources that the nodes have any of.
    resources: Vec<ResourceIndex>,
}

#[derive(Default)]
struct NodeClass {
    members: BTreeSet<NodeRank>,
    /// The sum of the members' free GPU, CPU and memory.
    free: [i128; 3],
}

impl NodeClass {
    fn insert(&mut self, rank: NodeRank) {
        self.members.insert(rank);
        for (sum, free) in self.free.iter_mut().zip(rank.free) {
            *sum += i128::from(free);
        }
    }

    fn remove(&mut self, rank: NodeRank) {
        self.members.remove(&rank);
        for (sum, free) in self.free.iter_mut().zip(rank.free) {
            *sum -= i128::from(free);
        }
    }
}

impl NodeClasses {
    /// Returns the nodes of a class, the fullest first.
    pub fn members(&self, class: NodeClassIndex) -> &BTreeSet<NodeRank> {
        &self.classes[class].members
    }

    /// Returns one node of each class that has any.
    pub fn representatives(&self) -> impl Iterator<Item = (NodeClassIndex, NodeId)> {
        self.classes.values().enumerate().filter_map(|(index, class)| Some((index, class.members.first()?.node)))
    }

    /// Returns the ranks of the nodes of each of the pool's classes.
    pub fn in_pool(&self, pool: PoolIndex) -> impl Iterator<Item = &BTreeSet<NodeRank>> {
        self.classes.iter().filter(move |(key, _)| key.pool == pool).map(|(_, class)| &class.members)
    }

    /// How much of GPU, CPU or memory is free on all the pool's nodes together.
    pub fn free_in_pool(&self, pool: PoolIndex, resource: ResourceIndex) -> i128 {
        self.classes.iter().filter(|(key, _)| key.pool == pool).map(|(_, class)| class.free[resource]).sum()
    }

    /// Whether, in every class, all the nodes agree on this label.
    pub fn agree_on(&self, label: &str) -> bool {
        self.splitting_labels.contains(label) || self.labels.value_count(label) == 0
    }

    pub fn add(&mut self, id: NodeId, node: &mut NodeView) {
        let Some(info) = &node.info else { return };
        self.labels.add(&info.state);
        self.classify(id, node);
    }

    pub fn remove(&mut self, node: &mut NodeView) {
        let Some(info) = &node.info else { return };
        self.labels.remove(&info.state);
        if let Some(entry) = node.filed_under.take() {
            self.classes[entry.class].remove(entry.rank);
        }
    }

    /// Moves a node whose room has changed to its new place in its class.
    pub fn update_rank(&mut self, id: NodeId, node: &mut NodeView) {
        let rank = node.rank(id);
        if let Some(entry) = &mut node.filed_under
            && entry.rank != rank
        {
            let class = &mut self.classes[entry.class];
            class.remove(entry.rank);
            class.insert(rank);
            entry.rank = rank;
        }
    }

    /// Splits the classes by those of the labels that have few values, and joins them where a label has gained many.
    /// Returns whether the classes were made anew, which makes their earlier indexes meaningless.
    pub fn regroup_for<'a>(&mut self, labels: impl Iterator<Item = &'a str>, nodes: &mut NodesById) -> bool {
        let value_count = |label: &str| self.labels.value_count(label);
        let mut must_regroup = false;
        for label in labels {
            if (1..=MAX_LABEL_VALUES).contains(&value_count(label)) && !self.splitting_labels.contains(label) {
                self.splitting_labels.insert(label.to_owned());
                must_regroup = true;
            }
        }
        let label_count = self.splitting_labels.len();
        self.splitting_labels.retain(|label| value_count(label) <= MAX_LABEL_VALUES);
        must_regroup |= self.splitting_labels.len() < label_count;
        // Nodes that came and went leave empty classes behind.
        must_regroup |= self.classes.len() > 2 * nodes.len() + MAX_LABEL_VALUES;
        if must_regroup {
            self.classes.clear();
            for (&id, node) in nodes {
                self.classify(id, node);
            }
        }
        must_regroup
    }

    /// Files the node, if it takes jobs.
    fn classify(&mut self, id: NodeId, node: &mut NodeView) {
        let Some(info) = node.schedulable() else { return };
        let labels = &info.state.node.labels;
        let entry = self.classes.entry(NodeClassKey {
            pool: info.pool,
            taints: info.state.node.taints.clone(),
            leaves_at: info.leaves_at,
            label_values: self.splitting_labels.iter().map(|label| labels.get(label).cloned()).collect(),
            resources: info.capacity.iter().map(|&(resource, _)| resource).collect(),
        });
        let class = entry.index();
        let rank = node.rank(id);
        entry.or_default().insert(rank);
        node.filed_under = Some(ClassEntry { class, rank });
    }
}
