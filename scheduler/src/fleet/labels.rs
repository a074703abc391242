//! Finds nodes by a label's value, by name or by executor, so that a job which names a few nodes costs only those.

use std::collections::BTreeSet;

use foldhash::HashMap;
use muster_model::change::NodeState;
use muster_model::job::NodeId;
use muster_proto::v1::requirement::Operator;
use muster_proto::v1::{AffinityTerm, Requirement, Shape};

/// Every node that has not left, cordoned ones too.
#[derive(Default)]
pub struct NodeLabels {
    by_label: HashMap<String, NodesByValue>,
    by_name: NodesByValue,
    by_executor: NodesByValue,
}

#[derive(Default)]
struct NodesByValue(HashMap<String, BTreeSet<NodeId>>);

/// The nodes that are in any of these sets.
type NodeUnion<'a> = Vec<&'a BTreeSet<NodeId>>;

impl NodesByValue {
    fn insert(&mut self, value: &str, id: NodeId) {
        self.0.entry(value.to_owned()).or_default().insert(id);
    }

    fn remove(&mut self, value: &str, id: NodeId) {
        let nodes = self.0.get_mut(value).expect("the node is indexed");
        nodes.remove(&id);
        if nodes.is_empty() {
            self.0.remove(value);
        }
    }

    fn with_any_of(&self, values: &[String]) -> NodeUnion<'_> {
        values.iter().filter_map(|value| self.0.get(value)).collect()
    }
}

impl NodeLabels {
    pub fn add(&mut self, state: &NodeState) {
        let id = state.place.id;
        for (label, value) in &state.node.labels {
            self.by_label.entry(label.clone()).or_default().insert(value, id);
        }
        self.by_name.insert(&state.node.name, id);
        self.by_executor.insert(&state.place.executor, id);
    }

    pub fn remove(&mut self, state: &NodeState) {
        let id = state.place.id;
        for (label, value) in &state.node.labels {
            let by_value = self.by_label.get_mut(label).expect("the node's labels are indexed");
            by_value.remove(value, id);
            if by_value.0.is_empty() {
                self.by_label.remove(label);
            }
        }
        self.by_name.remove(&state.node.name, id);
        self.by_executor.remove(&state.place.executor, id);
    }

    /// How many different values the nodes have for this label.
    pub fn value_count(&self, label: &str) -> usize {
        self.by_label.get(label).map_or(0, |by_value| by_value.0.len())
    }

    /// Returns the fewest nodes that the shape's selector, affinity or executor confines it to, or `None` if those name
    /// no values. The shape need not allow all of these nodes, and one may come more than once.
    pub fn named_by<'a>(&'a self, shape: &Shape) -> Option<impl Iterator<Item = NodeId> + use<'a>> {
        let by_selector =
            shape.node_selector.iter().map(|(label, value)| self.labelled(label, std::slice::from_ref(value)));
        let by_executor =
            (!shape.executor.is_empty()).then(|| self.by_executor.with_any_of(std::slice::from_ref(&shape.executor)));
        // Any one term will do, so each of them must name its nodes.
        let by_terms: Option<Vec<_>> = shape.affinity.iter().map(|term| self.named_by_term(term)).collect();
        let by_affinity = by_terms.filter(|terms| !terms.is_empty()).map(|terms| terms.concat());
        Some(fewest(by_selector.chain(by_executor).chain(by_affinity))?.into_iter().flatten().copied())
    }

    fn named_by_term(&self, term: &AffinityTerm) -> Option<NodeUnion<'_>> {
        let lists_values = |requirement: &&Requirement| requirement.operator() == Operator::In;
        let by_label = term.labels.iter().filter(lists_values).map(|listed| self.labelled(&listed.key, &listed.values));
        let by_name = term.names.iter().filter(lists_values).map(|listed| self.by_name.with_any_of(&listed.values));
        fewest(by_label.chain(by_name))
    }

    fn labelled(&self, label: &str, values: &[String]) -> NodeUnion<'_> {
        self.by_label.get(label).map(|by_value| by_value.with_any_of(values)).unwrap_or_default()
    }
}

fn fewest<'a>(choices: impl Iterator<Item = NodeUnion<'a>>) -> Option<NodeUnion<'a>> {
    choices.min_by_key(|sets| sets.iter().map(|nodes| nodes.len()).sum::<usize>())
}
