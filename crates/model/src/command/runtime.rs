//! Keeps a command that names an image on nodes that run containers, and one that names none off them.
//!
//! Muster's executors say in a label how they run jobs. A command only shuns the values that are wrong for it, so it
//! may use any node that lacks the label.

use muster_proto::core::{Affinity, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use muster_proto::v1::Shape;

/// The label of a node that says how it runs jobs.
pub const LABEL: &str = "muster/runtime";
/// The label's value where jobs are plain processes.
pub const PROCESS: &str = "process";
pub const KUBERNETES: &str = "kubernetes";
const CONTAINERS: [&str; 3] = ["docker", KUBERNETES, "podman"];

pub(super) fn affinity(has_image: bool) -> Affinity {
    let shunned: &[&str] = if has_image { &[PROCESS] } else { &CONTAINERS };
    let requirement = NodeSelectorRequirement {
        key: Some(LABEL.into()),
        operator: Some("NotIn".into()),
        values: shunned.iter().map(|&value| value.into()).collect(),
    };
    let term = NodeSelectorTerm { match_expressions: vec![requirement], ..Default::default() };
    let node_affinity = NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(NodeSelector { node_selector_terms: vec![term] }),
        ..Default::default()
    };
    Affinity { node_affinity: Some(node_affinity), ..Default::default() }
}

/// If the shape's node affinity is a command's, this says what it stands for, in words that complete "ruled out by".
pub fn describe_affinity(shape: &Shape) -> Option<&'static str> {
    let [term] = &shape.affinity[..] else { return None };
    match &term.labels[..] {
        [only] if only.key == LABEL && only.values == [PROCESS] => {
            Some("its image, which needs Kubernetes or an executor with --runtime")
        }
        [only] if only.key == LABEL && only.values == CONTAINERS => {
            Some("running only containers, while the command names no image")
        }
        _ => None,
    }
}
