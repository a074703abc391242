//! The selectors that are in use, each with the nodes of the pods that it selects and of the runs that it protects.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use muster_model::job::NodeId;
use muster_model::spec::PodLabels;
use muster_proto::v1::requirement::Operator;

use super::selector::PodSelector;

/// A number for each node where it is not zero.
pub type NodeCounts = HashMap<NodeId, i64>;

/// Adds to one of the numbers, and removes it if that leaves zero.
pub fn change_count<K: Eq + std::hash::Hash>(counts: &mut HashMap<K, i64>, key: K, change: i64) {
    match counts.entry(key) {
        Entry::Occupied(count) if *count.get() + change == 0 => drop(count.remove()),
        count => *count.or_default() += change,
    }
}

/// Finds the selectors that select a pod without trying them all.
#[derive(Default)]
pub struct SelectorTable {
    entries: IndexMap<PodSelector, SelectorUse, RandomState>,
    /// A selector that requires a pod to have some label is filed under one such label.
    by_label: HashMap<String, SelectorsOfLabel>,
    unfiled: Vec<usize>,
    /// The number of selectors at which the unused ones are next removed.
    sweep_threshold: usize,
}

#[derive(Default)]
struct SelectorsOfLabel {
    by_value: HashMap<String, Vec<usize>>,
    for_any_value: Vec<usize>,
}

/// What is known of one selector.
#[derive(Default)]
pub struct SelectorUse {
    /// The running pods that it selects. They are counted from when a waiting job first asks.
    pub selected: Option<NodeCounts>,
    /// By topology key, the terms of running pods' anti-affinity that have this selector.
    pub repelling: BTreeMap<String, NodeCounts>,
    is_recently_used: bool,
}

impl SelectorTable {
    /// Adds the selector if it is new.
    pub fn edit(&mut self, selector: &PodSelector) -> &mut SelectorUse {
        let index =
            self.entries.get_index_of(selector).unwrap_or_else(|| self.insert(selector.clone(), <_>::default()));
        self.entries[index].is_recently_used = true;
        &mut self.entries[index]
    }

    fn insert(&mut self, selector: PodSelector, known: SelectorUse) -> usize {
        let index = self.entries.len();
        // The last is the likeliest to be rare, since those from the owner's own labels come last.
        let last_with = |operator| selector.requirements().iter().rfind(|given| given.operator() == operator);
        if let Some(requirement) = last_with(Operator::In) {
            let by_value = &mut self.by_label.entry(requirement.key.clone()).or_default().by_value;
            for value in &requirement.values {
                let filed = by_value.entry(value.clone()).or_default();
                if filed.last() != Some(&index) {
                    filed.push(index);
                }
            }
        } else if let Some(requirement) = last_with(Operator::Exists) {
            self.by_label.entry(requirement.key.clone()).or_default().for_any_value.push(index);
        } else {
            self.unfiled.push(index);
        }
        self.entries.insert(selector, known);
        index
    }

    fn indexes_selecting(&self, pod: &PodLabels) -> impl Iterator<Item = usize> {
        let filed = pod.labels.iter().filter_map(|(key, value)| Some((self.by_label.get(key)?, value)));
        let filed =
            filed.flat_map(|(all, value)| all.by_value.get(value).into_iter().flatten().chain(&all.for_any_value));
        let selects = |&index: &usize| self.entries.get_index(index).is_some_and(|(selector, _)| selector.selects(pod));
        filed.chain(&self.unfiled).copied().filter(selects)
    }

    /// Returns what is known of each selector that selects the pod, in an order that depends on history.
    pub fn selecting(&self, pod: &PodLabels) -> impl Iterator<Item = &SelectorUse> {
        self.indexes_selecting(pod).map(|index| &self.entries[index])
    }

    /// `sign` is 1 for a pod that starts on the node, and -1 for one that ends.
    pub fn count_pod(&mut self, pod: &PodLabels, node: NodeId, sign: i64) {
        let indexes: Vec<_> = self.indexes_selecting(pod).collect();
        for index in indexes {
            if let Some(selected) = &mut self.entries[index].selected {
                change_count(selected, node, sign);
            }
        }
    }

    /// If enough selectors have gathered, forgets those that no run has and no job has used since the last sweep.
    pub fn sweep(&mut self) {
        if self.entries.len() < self.sweep_threshold {
            return;
        }
        for (selector, known) in std::mem::take(self).entries {
            if known.is_recently_used || !known.repelling.is_empty() {
                self.insert(selector, SelectorUse { is_recently_used: false, ..known });
            }
        }
        self.sweep_threshold = self.entries.len() + self.entries.len() / 2 + 64;
    }
}
