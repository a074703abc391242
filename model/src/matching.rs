//! Which nodes a job may run on, apart from room.

use muster_proto::v1::requirement::Operator;
use muster_proto::v1::{AffinityTerm, Node, Requirement, Shape, Taint, Toleration};

/// Every selector entry and one affinity term hold, and every taint is tolerated, whatever its effect.
pub fn allows(shape: &Shape, node: &Node) -> bool {
    tolerates(&shape.tolerations, &node.taints)
        && shape.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
        && (shape.affinity.is_empty() || shape.affinity.iter().any(|term| term_holds(term, node)))
}

pub fn tolerates(tolerations: &[Toleration], taints: &[Taint]) -> bool {
    taints.iter().all(|taint| {
        tolerations.iter().any(|toleration| {
            (toleration.key.is_empty() || toleration.key == taint.key)
                && (toleration.effect.is_empty() || toleration.effect == taint.effect)
                && (toleration.any_value || toleration.value == taint.value)
        })
    })
}

/// The labels that [`allows`] reads for this shape, with repeats.
pub fn label_keys(shape: &Shape) -> impl Iterator<Item = &str> {
    let in_affinity = shape.affinity.iter().flat_map(|term| &term.labels).map(|requirement| &requirement.key);
    shape.node_selector.keys().chain(in_affinity).map(String::as_str)
}

fn term_holds(term: &AffinityTerm, node: &Node) -> bool {
    !(term.labels.is_empty() && term.names.is_empty())
        && term.labels.iter().all(|requirement| holds(requirement, node.labels.get(&requirement.key)))
        && term.names.iter().all(|requirement| holds(requirement, Some(&node.name)))
}

fn holds(requirement: &Requirement, value: Option<&String>) -> bool {
    let listed = || value.is_some_and(|value| requirement.values.contains(value));
    let numbers = || Some((value?.parse::<i64>().ok()?, requirement.values.first()?.parse::<i64>().ok()?));
    match requirement.operator() {
        Operator::In => listed(),
        Operator::NotIn => !listed(),
        Operator::Exists => value.is_some(),
        Operator::DoesNotExist => value.is_none(),
        Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
        Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
    }
}
