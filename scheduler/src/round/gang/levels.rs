//! The node labels by which a gang's members are kept close together, such as block and then rack.
//!
//! The nodes form a tree by their values of these labels. The nodes that agree on the first so many are a domain.

use muster_model::change::NodeState;
use muster_model::gang::{EXECUTOR_LEVEL, NETWORK_LEVEL};

use super::members::MemberGroup;
use crate::gangs::GangView;

/// A gang's topology labels, from coarse to fine.
pub struct TopologyLevels {
    pub labels: Vec<String>,
    /// The members must agree on so many of the first labels.
    pub required_depth: usize,
    /// The members should agree on so many. The labels after those only order the nodes.
    pub preferred_depth: usize,
}

impl TopologyLevels {
    /// Takes the gang's required labels, then its preferred ones, and then the rest of the topology that its quota's
    /// flavor names, if there is one. In such a topology, a label stands for the whole path down to it.
    pub fn new(gang: &GangView, groups: &[MemberGroup]) -> Self {
        let terms = &gang.state.terms;
        let flavor_topology = groups.iter().find_map(|group| group.topology.as_deref());
        let mut labels = Vec::new();
        append_labels(&mut labels, &terms.required_topology, flavor_topology);
        let required_depth = labels.len();
        append_labels(&mut labels, &terms.preferred_topology, flavor_topology);
        let preferred_depth = labels.len();
        append_labels(&mut labels, flavor_topology.unwrap_or_default(), flavor_topology);
        Self { labels, required_depth, preferred_depth }
    }

    pub fn required(&self) -> &[String] {
        &self.labels[..self.required_depth]
    }
}

fn append_labels(labels: &mut Vec<String>, named: &[String], flavor_topology: Option<&[String]>) {
    let Some(topology) = flavor_topology else { return labels.extend_from_slice(named) };
    for label in named {
        let coarser = &topology[..topology.iter().position(|level| level == label).unwrap_or(0)];
        for level in coarser.iter().chain([label]) {
            if !labels.contains(level) {
                labels.push(level.clone());
            }
        }
    }
}

/// Returns a node's value of each label. The value of a label that the node does not have is empty.
pub fn domain_path<'a>(node: &'a NodeState, labels: &[String]) -> Vec<&'a str> {
    let value = |label: &String| match label.as_str() {
        EXECUTOR_LEVEL => &*node.place.executor,
        NETWORK_LEVEL => node.node.labels.get(label).map_or(&*node.place.executor, String::as_str),
        _ => node.node.labels.get(label).map_or("", String::as_str),
    };
    labels.iter().map(value).collect()
}
