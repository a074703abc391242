//! Which nodes a job may run on, leaving aside whether they have room. The rules are Kubernetes' node selector, node
//! affinity, and taints and tolerations. They are read from the job's shape, which is the part of it that placement
//! depends on.

use muster_proto::v1::requirement::Operator;
use muster_proto::v1::shape::Rules;
use muster_proto::v1::{AffinityTerm, HostPort, Node, Requirement, Shape, Taint, Toleration};

/// The label that every namespace has, with its name as the value.
pub const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// What keeps a job off a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeMismatch<'a> {
    /// The node does not have the value that the node selector asks for in this label.
    Selector(&'a str),
    /// The node matches no term of the node affinity.
    Affinity,
    /// The job does not tolerate the node's taint with this key.
    Taint(&'a str),
    /// An earlier run of the job failed on the node, and its retry avoids it.
    Avoided,
}

/// Returns whether the job may run on the node. Every entry of the selector and one term of the affinity must hold,
/// no taint may bar the job, and the job must not be avoiding the node.
pub fn allows(shape: &Shape, node: &Node) -> bool {
    first_mismatch(shape, node).is_none()
}

/// Returns the first thing that keeps the job off the node, in the order of the variants of [`NodeMismatch`].
pub fn first_mismatch<'a>(shape: &'a Shape, node: &'a Node) -> Option<NodeMismatch<'a>> {
    if let Some((key, _)) = shape.node_selector.iter().find(|&(key, value)| node.labels.get(key) != Some(value)) {
        Some(NodeMismatch::Selector(key))
    } else if !shape.affinity.is_empty() && !shape.affinity.iter().any(|term| term_holds(term, node)) {
        Some(NodeMismatch::Affinity)
    } else if let Some(taint) = barring_taint(shape, node) {
        Some(NodeMismatch::Taint(&taint.key))
    } else {
        shape.avoided_nodes.contains(&node.name).then_some(NodeMismatch::Avoided)
    }
}

/// Returns whether the selector and the affinity hold, leaving aside taints and avoided nodes.
pub fn selects(shape: &Shape, node: &Node) -> bool {
    !matches!(first_mismatch(shape, node), Some(NodeMismatch::Selector(_) | NodeMismatch::Affinity))
}

/// Returns the first taint that none of the tolerations matches.
pub fn untolerated<'a>(tolerations: &[Toleration], taints: &'a [Taint]) -> Option<&'a Taint> {
    taints.iter().find(|taint| !is_tolerated(tolerations, taint))
}

/// Returns the first taint that keeps the job off the node.
pub fn barring_taint<'a>(shape: &Shape, node: &'a Node) -> Option<&'a Taint> {
    let binds = |taint: &Taint| !is_soft(taint) || shape.admitted_under() == Rules::Level1;
    node.taints.iter().find(|taint| binds(taint) && !is_tolerated(&shape.tolerations, taint))
}

/// Returns whether a taint asks the job to use another node if it can.
pub fn is_discouraged(shape: &Shape, node: &Node) -> bool {
    node.taints.iter().any(|taint| is_soft(taint) && !is_tolerated(&shape.tolerations, taint))
}

/// Returns whether the taint only asks pods to go elsewhere if they can.
pub fn is_soft(taint: &Taint) -> bool {
    taint.effect == "PreferNoSchedule"
}

fn is_tolerated(tolerations: &[Toleration], taint: &Taint) -> bool {
    tolerations.iter().any(|toleration| {
        (toleration.key.is_empty() || toleration.key == taint.key)
            && (toleration.effect.is_empty() || toleration.effect == taint.effect)
            && (toleration.any_value || toleration.value == taint.value)
    })
}

/// Returns the ports of its node that a run of this shape holds.
pub fn host_ports(shape: &Shape) -> &[HostPort] {
    shape.constraints.as_ref().map_or(&[], |constraints| &constraints.host_ports)
}

/// Returns whether two pods on one node cannot have these ports.
pub fn ports_conflict(one: &HostPort, other: &HostPort) -> bool {
    one.port == other.port
        && one.protocol == other.protocol
        && (one.address.is_empty() || other.address.is_empty() || one.address == other.address)
}

/// Returns whether other pods can keep the job off a node by their labels, or be kept away by the job.
pub fn has_pod_rules(shape: &Shape) -> bool {
    let constraints = shape.constraints.as_ref();
    constraints.is_some_and(|all| !all.affinity.is_empty() || !all.anti_affinity.is_empty() || !all.spread.is_empty())
}

/// Returns whether a run of this shape keeps some other pods away.
pub fn has_anti_affinity(shape: &Shape) -> bool {
    shape.constraints.as_ref().is_some_and(|constraints| !constraints.anti_affinity.is_empty())
}

/// Returns whether [`allows`] depends on the node's name for this shape.
pub fn reads_name(shape: &Shape) -> bool {
    !shape.avoided_nodes.is_empty() || shape.affinity.iter().any(|term| !term.names.is_empty())
}

/// Returns the node labels on which [`allows`] depends for this shape. A label may come more than once.
pub fn label_keys(shape: &Shape) -> impl Iterator<Item = &str> {
    let in_affinity = shape.affinity.iter().flat_map(|term| &term.labels).map(|requirement| &requirement.key);
    shape.node_selector.keys().chain(in_affinity).map(String::as_str)
}

/// As in Kubernetes, a term without any requirement holds for no node.
pub fn term_holds(term: &AffinityTerm, node: &Node) -> bool {
    !(term.labels.is_empty() && term.names.is_empty())
        && term.labels.iter().all(|requirement| requirement_holds(requirement, node.labels.get(&requirement.key)))
        && term.names.iter().all(|requirement| requirement_holds(requirement, Some(&node.name)))
}

/// `value` is a node's name, or the value of the requirement's label if the node or the pod has that label.
pub fn requirement_holds(requirement: &Requirement, value: Option<&String>) -> bool {
    let is_listed = || value.is_some_and(|value| requirement.values.contains(value));
    let numbers = || Some((value?.parse::<i64>().ok()?, requirement.values.first()?.parse::<i64>().ok()?));
    match requirement.operator() {
        Operator::In => is_listed(),
        Operator::NotIn => !is_listed(),
        Operator::Exists => value.is_some(),
        Operator::DoesNotExist => value.is_none(),
        Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
        Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
    }
}
