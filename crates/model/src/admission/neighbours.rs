//! Checks what a pod asks of the other pods near it, and converts that to the messages of a shape: pod affinity and
//! anti-affinity, topology spread constraints and host ports. The checks are those of Kubernetes' API server.

use muster_proto::core::{ContainerPort, PodAffinityTerm, PodSpec, TopologySpreadConstraint, WeightedPodAffinityTerm};
use muster_proto::meta::LabelSelector;
use muster_proto::v1::{HostPort, LabelRequirements, PodConstraints, PodTerm, SpreadConstraint};

use super::constraints::{check_weight, convert_requirement};
use super::containers::is_sidecar;
use super::field_path::{convert_each, under};
use crate::matching::NAMESPACE_NAME_LABEL;
use crate::{Invalid, excerpt, require};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// The scheduler looks at every node for each term, so a pod may have only so many.
const MAX_TERMS: usize = 64;

/// Returns all of the pod's constraints but its preferred nodes.
pub fn convert(pod: &PodSpec) -> Result<PodConstraints, Invalid> {
    let mut constraints = PodConstraints { host_ports: host_ports(pod)?, ..Default::default() };
    let affinity = pod.affinity.as_ref();
    if let Some(given) = affinity.and_then(|affinity| affinity.pod_affinity.as_ref()) {
        let required = &given.required_during_scheduling_ignored_during_execution;
        let preferred = &given.preferred_during_scheduling_ignored_during_execution;
        (constraints.affinity, constraints.preferred_pods) =
            convert_terms(required, preferred, 1).map_err(under("affinity.podAffinity"))?;
    }
    if let Some(given) = affinity.and_then(|affinity| affinity.pod_anti_affinity.as_ref()) {
        let required = &given.required_during_scheduling_ignored_during_execution;
        let preferred = &given.preferred_during_scheduling_ignored_during_execution;
        let (required, preferred) =
            convert_terms(required, preferred, -1).map_err(under("affinity.podAntiAffinity"))?;
        constraints.anti_affinity = required;
        constraints.preferred_pods.extend(preferred);
    }
    let spread = &pod.topology_spread_constraints;
    require!(spread.len() <= MAX_TERMS, "topologySpreadConstraints has more than {MAX_TERMS} entries");
    convert_each("topologySpreadConstraints", spread, |given| {
        let action = given.when_unsatisfiable();
        let list = match action {
            "DoNotSchedule" => &mut constraints.spread,
            "ScheduleAnyway" => &mut constraints.preferred_spread,
            _ => {
                let action = excerpt(action);
                return Err(Invalid(format!(
                    "whenUnsatisfiable is {action:?}; it must be DoNotSchedule or ScheduleAnyway"
                )));
            }
        };
        let is_repeat =
            list.iter().flat_map(|earlier| &earlier.term).any(|term| term.topology_key == given.topology_key());
        require!(!is_repeat, "topologyKey: an earlier constraint has the same key and {action}");
        list.push(convert_spread(given)?);
        Ok(())
    })?;
    Ok(constraints)
}

/// Returns the required terms and the preferred ones, whose weights are multiplied by `sign`.
fn convert_terms(
    required: &[PodAffinityTerm],
    preferred: &[WeightedPodAffinityTerm],
    sign: i32,
) -> Result<(Vec<PodTerm>, Vec<PodTerm>), Invalid> {
    for (field, count) in [(REQUIRED, required.len()), (PREFERRED, preferred.len())] {
        require!(count <= MAX_TERMS, "{field} has more than {MAX_TERMS} terms");
    }
    let convert_weighted = |given: &WeightedPodAffinityTerm| {
        let weight = sign * check_weight(given.weight())?;
        let term = given.pod_affinity_term.as_ref().ok_or_else(|| Invalid("podAffinityTerm is missing".into()))?;
        Ok(PodTerm { weight, ..convert_term(term).map_err(under("podAffinityTerm"))? })
    };
    Ok((convert_each(REQUIRED, required, convert_term)?, convert_each(PREFERRED, preferred, convert_weighted)?))
}

fn convert_term(given: &PodAffinityTerm) -> Result<PodTerm, Invalid> {
    require!(!given.topology_key().is_empty(), "topologyKey is missing");
    for (field, keys) in
        [("matchLabelKeys", &given.match_label_keys), ("mismatchLabelKeys", &given.mismatch_label_keys)]
    {
        require!(keys.is_empty() || given.label_selector.is_some(), "{field} needs a labelSelector");
    }
    if let Some(key) = given.mismatch_label_keys.iter().find(|key| given.match_label_keys.contains(key)) {
        return Err(Invalid(format!("mismatchLabelKeys: {:?} is also in matchLabelKeys", excerpt(key))));
    }
    let namespace_selector = given.namespace_selector.iter();
    for key in namespace_selector.flat_map(|all| {
        all.match_labels.keys().map(String::as_str).chain(all.match_expressions.iter().map(|one| one.key()))
    }) {
        require!(
            key == NAMESPACE_NAME_LABEL,
            "namespaceSelector tests {:?}, and the only label of a namespace that Muster knows is {NAMESPACE_NAME_LABEL}",
            excerpt(key)
        );
    }
    let selector = |field, given: &Option<_>| given.as_ref().map(convert_selector).transpose().map_err(under(field));
    Ok(PodTerm {
        topology_key: given.topology_key().into(),
        labels: selector("labelSelector", &given.label_selector)?,
        match_label_keys: given.match_label_keys.clone(),
        mismatch_label_keys: given.mismatch_label_keys.clone(),
        namespaces: given.namespaces.clone(),
        namespace_selector: selector("namespaceSelector", &given.namespace_selector)?,
        weight: 0,
    })
}

fn convert_selector(given: &LabelSelector) -> Result<LabelRequirements, Invalid> {
    let mut all = convert_each("matchExpressions", &given.match_expressions, |expression| {
        let operator = expression.operator();
        require!(
            matches!(operator, "In" | "NotIn" | "Exists" | "DoesNotExist"),
            "operator: {:?} is not one of In, NotIn, Exists, DoesNotExist",
            excerpt(operator)
        );
        convert_requirement(expression.key(), operator, &expression.values)
    })?;
    for (key, value) in &given.match_labels {
        all.push(convert_requirement(key, "In", std::slice::from_ref(value)).map_err(under("matchLabels"))?);
    }
    Ok(LabelRequirements { all })
}

fn convert_spread(given: &TopologySpreadConstraint) -> Result<SpreadConstraint, Invalid> {
    require!(given.max_skew() >= 1, "maxSkew is {}; it must be at least 1", given.max_skew());
    if let Some(domains) = given.min_domains {
        require!(domains >= 1, "minDomains is {domains}; it must be at least 1");
        require!(given.when_unsatisfiable() == "DoNotSchedule", "minDomains needs whenUnsatisfiable: DoNotSchedule");
    }
    let term = convert_term(&PodAffinityTerm {
        topology_key: given.topology_key.clone(),
        label_selector: given.label_selector.clone(),
        match_label_keys: given.match_label_keys.clone(),
        ..Default::default()
    })?;
    Ok(SpreadConstraint {
        term: Some(term),
        max_skew: given.max_skew().unsigned_abs(),
        min_domains: given.min_domains().unsigned_abs(),
        ignores_node_affinity: !is_honored(
            "nodeAffinityPolicy",
            given.node_affinity_policy.as_deref().unwrap_or("Honor"),
        )?,
        honors_taints: is_honored("nodeTaintsPolicy", given.node_taints_policy.as_deref().unwrap_or("Ignore"))?,
    })
}

fn is_honored(field: &str, policy: &str) -> Result<bool, Invalid> {
    require!(matches!(policy, "Honor" | "Ignore"), "{field} is {:?}; it must be Honor or Ignore", excerpt(policy));
    Ok(policy == "Honor")
}

/// Returns the node's ports that the pod holds while it runs. An init container that ends holds none by then.
fn host_ports(pod: &PodSpec) -> Result<Vec<HostPort>, Invalid> {
    let mut held = Vec::new();
    for (field, containers, are_main) in
        [("containers", &pod.containers, true), ("initContainers", &pod.init_containers, false)]
    {
        convert_each(field, containers, |container| {
            let ports = convert_each("ports", &container.ports, |port| convert_port(port, pod.host_network()))?;
            if are_main || is_sidecar(container) {
                held.extend(ports.into_iter().flatten());
            }
            Ok(())
        })?;
    }
    Ok(held)
}

/// On the node's own network, every port of a container is a port of the node.
fn convert_port(given: &ContainerPort, is_on_host_network: bool) -> Result<Option<HostPort>, Invalid> {
    let mut port = given.host_port();
    if is_on_host_network {
        require!(port == 0 || port == given.container_port(), "hostPort must equal containerPort under hostNetwork");
        port = given.container_port();
    }
    if port == 0 {
        return Ok(None);
    }
    require!((1..=65_535).contains(&port), "hostPort is {port}; it must be from 1 to 65535");
    let protocol = if given.protocol().is_empty() { "TCP" } else { given.protocol() };
    require!(
        matches!(protocol, "TCP" | "UDP" | "SCTP"),
        "protocol is {:?}; it must be TCP, UDP or SCTP",
        excerpt(protocol)
    );
    let address = if given.host_ip() == "0.0.0.0" { "" } else { given.host_ip() };
    Ok(Some(HostPort { port: port.unsigned_abs(), protocol: protocol.into(), address: address.into() }))
}
