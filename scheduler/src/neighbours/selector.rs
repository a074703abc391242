//! Which pods a term selects, once the namespace and the labels of the term's own pod have been filled in.

use muster_model::matching::requirement_holds;
use muster_model::spec::PodLabels;
use muster_proto::v1::requirement::Operator;
use muster_proto::v1::{PodTerm, Requirement};

/// Selects the pods that all of some terms select. Many pods' terms come to the same selector.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct PodSelector {
    /// A pod must be in each of these.
    namespaces: Vec<NamespaceSet>,
    labels: Vec<Requirement>,
    selects_nothing: bool,
}

/// The namespaces that are listed, together with those whose name meets the requirements, if there are any.
#[derive(Clone, PartialEq, Eq, Hash)]
struct NamespaceSet {
    listed: Vec<String>,
    requirements: Option<Vec<Requirement>>,
}

impl PodSelector {
    /// `owner` is the pod that has the terms.
    pub fn new<'a>(terms: impl IntoIterator<Item = &'a PodTerm>, owner: &PodLabels) -> Self {
        let mut selector = Self::default();
        for term in terms {
            let requirements = term.namespace_selector.as_ref().map(|given| given.all.clone());
            let mut listed = term.namespaces.clone();
            if listed.is_empty() && requirements.is_none() {
                listed.push(owner.namespace.clone());
            }
            selector.namespaces.push(NamespaceSet { listed, requirements });
            selector.selects_nothing |= term.labels.is_none();
            selector.labels.extend(term.labels.iter().flat_map(|given| &given.all).cloned());
            selector.compare_with(owner, &term.match_label_keys, Operator::In);
            selector.compare_with(owner, &term.mismatch_label_keys, Operator::NotIn);
        }
        selector
    }

    /// Like [`Self::new`], for a spread constraint. There, Kubernetes counts no pod for a selector that is empty.
    pub fn for_spread(term: &PodTerm, owner: &PodLabels) -> Self {
        let selector = Self::new([term], owner);
        Self { selects_nothing: selector.selects_nothing || selector.labels.is_empty(), ..selector }
    }

    fn compare_with(&mut self, owner: &PodLabels, keys: &[String], operator: Operator) {
        for (key, value) in keys.iter().filter_map(|key| owner.labels.get_key_value(key)) {
            self.labels.push(Requirement { key: key.clone(), operator: operator.into(), values: vec![value.clone()] });
        }
    }

    pub fn selects(&self, pod: &PodLabels) -> bool {
        !self.selects_nothing
            && self.namespaces.iter().all(|set| set.contains(&pod.namespace))
            && self.labels.iter().all(|requirement| requirement_holds(requirement, pod.labels.get(&requirement.key)))
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.labels
    }
}

impl NamespaceSet {
    fn contains(&self, name: &String) -> bool {
        let all_hold =
            |all: &Vec<Requirement>| all.iter().all(|requirement| requirement_holds(requirement, Some(name)));
        self.listed.contains(name) || self.requirements.as_ref().is_some_and(all_hold)
    }
}

/// Returns the labels that a term reads, of the pods that it selects and of its own.
pub fn keys_read_by(term: &PodTerm) -> impl Iterator<Item = &String> {
    let selected_by = term.labels.iter().flat_map(|given| &given.all).map(|requirement| &requirement.key);
    selected_by.chain(&term.match_label_keys).chain(&term.mismatch_label_keys)
}
