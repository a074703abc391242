//! The audit's own reading of Kubernetes' rules for where a pod may start, given all the other pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_model::JobId;
use muster_model::change::NodeState;
use muster_proto::v1::requirement::Operator;
use muster_proto::v1::{AffinityTerm, HostPort, PodTerm, Requirement, Shape, SpreadConstraint, Taint};

/// A pod on its node.
pub struct AuditedPod<'a> {
    pub job: JobId,
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
    pub shape: Arc<Shape>,
    pub node: &'a NodeState,
}

/// The value of a topology key, after the executor if the key is the host name.
type DomainName<'a> = (&'a str, &'a str);

/// Names the first rule that forbids the pod to start on its node beside the others.
pub fn broken_rule(pod: &AuditedPod, others: &[AuditedPod], nodes: &[NodeState]) -> Option<&'static str> {
    if others.iter().any(|other| repels(other, pod) || repels(pod, other)) {
        return Some("pod anti-affinity");
    }
    let own = pod.shape.constraints.as_ref()?;
    let on_node = others.iter().filter(|other| other.node.place.id == pod.node.place.id);
    let mut held = on_node.flat_map(|other| &other.shape.constraints).flat_map(|all| &all.host_ports);
    if held.any(|held| own.host_ports.iter().any(|wanted| is_same_port(held, wanted))) {
        Some("host port")
    } else if !has_company(pod, &own.affinity, others) {
        Some("pod affinity")
    } else if !own.spread.iter().all(|constraint| is_spread(pod, constraint, &own.spread, others, nodes)) {
        Some("topology spread")
    } else {
        None
    }
}

fn is_same_port(one: &HostPort, other: &HostPort) -> bool {
    let addresses = [&one.address, &other.address];
    (one.port, &one.protocol) == (other.port, &other.protocol)
        && (addresses[0] == addresses[1] || addresses.iter().any(|address| address.is_empty()))
}

fn domain<'a>(node: &'a NodeState, key: &str) -> Option<DomainName<'a>> {
    Some((if key == "kubernetes.io/hostname" { &node.place.executor } else { "" }, node.node.labels.get(key)?))
}

fn share_domain(one: &AuditedPod, other: &AuditedPod, term: &PodTerm) -> bool {
    domain(one.node, &term.topology_key).is_some_and(|name| Some(name) == domain(other.node, &term.topology_key))
}

fn repels(owner: &AuditedPod, other: &AuditedPod) -> bool {
    let mut terms = owner.shape.constraints.iter().flat_map(|all| &all.anti_affinity);
    terms.any(|term| share_domain(owner, other, term) && selects(term, owner, other))
}

fn has_company(pod: &AuditedPod, terms: &[PodTerm], others: &[AuditedPod]) -> bool {
    let is_wanted = |other: &AuditedPod| terms.iter().all(|term| selects(term, pod, other));
    let is_in_domain = |other: &AuditedPod, term: &PodTerm| domain(other.node, &term.topology_key).is_some();
    let wanted = || others.iter().filter(|other| is_wanted(other));
    let is_first = || is_wanted(pod) && !wanted().any(|other| terms.iter().any(|term| is_in_domain(other, term)));
    terms.iter().all(|term| is_in_domain(pod, term))
        && (terms.iter().all(|term| wanted().any(|other| share_domain(pod, other, term))) || is_first())
}

fn is_spread(
    pod: &AuditedPod,
    constraint: &SpreadConstraint,
    all: &[SpreadConstraint],
    others: &[AuditedPod],
    nodes: &[NodeState],
) -> bool {
    let Some(term) = &constraint.term else { return true };
    let counting_domain = |node| {
        let has_all_keys =
            all.iter().flat_map(|each| &each.term).all(|each| domain(node, &each.topology_key).is_some());
        domain(node, &term.topology_key).filter(|_| {
            has_all_keys
                && (constraint.ignores_node_affinity || is_selected(node, &pod.shape))
                && (!constraint.honors_taints || is_tolerated(node, &pod.shape))
        })
    };
    let mut counts: BTreeMap<_, u32> = nodes.iter().filter_map(counting_domain).map(|name| (name, 0)).collect();
    let is_selector_empty = term.labels.as_ref().is_some_and(|labels| labels.all.is_empty())
        && !term.match_label_keys.iter().any(|key| pod.labels.contains_key(key));
    for other in others.iter().filter(|other| !is_selector_empty && selects(term, pod, other)) {
        if let Some(name) = counting_domain(other.node) {
            *counts.entry(name).or_default() += 1;
        }
    }
    let fewest = counts.values().min().filter(|_| counts.len() >= constraint.min_domains as usize).unwrap_or(&0);
    let here = counting_domain(pod.node).and_then(|name| counts.get(&name));
    here.is_some_and(|here| here + u32::from(selects(term, pod, pod)) - fewest <= constraint.max_skew)
}

fn is_selected(state: &NodeState, shape: &Shape) -> bool {
    let node = &state.node;
    let holds = |term: &AffinityTerm| {
        term.labels.len() + term.names.len() > 0
            && term.labels.iter().all(|requirement| meets(node.labels.get(&requirement.key), requirement))
            && term.names.iter().all(|requirement| meets(Some(&node.name), requirement))
    };
    ["", &state.place.executor].contains(&&*shape.executor)
        && shape.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
        && (shape.affinity.is_empty() || shape.affinity.iter().any(holds))
}

fn is_tolerated(state: &NodeState, shape: &Shape) -> bool {
    let is_harmless = |taint: &Taint| {
        taint.effect == "PreferNoSchedule"
            || shape.tolerations.iter().any(|toleration| {
                ["", &taint.key].contains(&&*toleration.key)
                    && ["", &taint.effect].contains(&&*toleration.effect)
                    && (toleration.any_value || toleration.value == taint.value)
            })
    };
    state.takes_jobs() && state.node.taints.iter().all(is_harmless)
}

/// Whether the owner's term selects the other pod, wherever that is.
fn selects(term: &PodTerm, owner: &AuditedPod, other: &AuditedPod) -> bool {
    let is_in_namespace = match &term.namespace_selector {
        None if term.namespaces.is_empty() => other.namespace == owner.namespace,
        None => false,
        Some(selector) => selector.all.iter().all(|requirement| meets(Some(&other.namespace), requirement)),
    };
    let is_equal_in = |key: &String| owner.labels.get(key).map(|own| other.labels.get(key) == Some(own));
    let has_labels = |all: &[Requirement]| all.iter().all(|each| meets(other.labels.get(&each.key), each));
    (is_in_namespace || term.namespaces.contains(&other.namespace))
        && term.labels.as_ref().is_some_and(|labels| has_labels(&labels.all))
        && term.match_label_keys.iter().all(|key| is_equal_in(key) != Some(false))
        && term.mismatch_label_keys.iter().all(|key| is_equal_in(key) != Some(true))
}

fn meets(value: Option<&String>, requirement: &Requirement) -> bool {
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(requirement.values.first()));
    match requirement.operator() {
        Operator::In => requirement.values.iter().any(|listed| Some(listed) == value),
        Operator::NotIn => requirement.values.iter().all(|listed| Some(listed) != value),
        Operator::Exists => value.is_some(),
        Operator::DoesNotExist => value.is_none(),
        Operator::Gt => numbers.is_some_and(|(value, bound)| value > bound),
        Operator::Lt => numbers.is_some_and(|(value, bound)| value < bound),
    }
}
