//! Checks a pod's tolerations and node affinity, and converts them from Kubernetes' messages to the smaller ones of a
//! shape, which is the part of a job that the scheduler reads.

use muster_proto::core::{self, NodeSelectorRequirement, NodeSelectorTerm, PodSpec};
use muster_proto::v1::requirement::Operator;
use muster_proto::v1::{AffinityTerm, NodePreference, Requirement, Toleration};

use super::field_path::{convert_each, under};
use super::rules::PodRules;
use crate::{Invalid, excerpt, require};

/// The one field of a node that node affinity can test.
const NAME_FIELD: &str = "metadata.name";

/// Converts Kubernetes' tolerations to Muster's.
pub fn tolerations(given: Vec<core::Toleration>) -> Vec<Toleration> {
    let convert = |toleration: core::Toleration| Toleration {
        any_value: toleration.operator() == "Exists",
        key: toleration.key.unwrap_or_default(),
        value: toleration.value.unwrap_or_default(),
        effect: toleration.effect.unwrap_or_default(),
    };
    given.into_iter().map(convert).collect()
}

/// Returns the terms that the pod's required node affinity and its `nodeName` come to, of which a node must match one.
/// An empty list allows any node.
pub fn node_affinity(pod: &PodSpec) -> Result<Vec<AffinityTerm>, Invalid> {
    const PATH: &str = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    let affinity = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let mut terms = Vec::new();
    if let Some(required) =
        affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref())
    {
        require!(!required.node_selector_terms.is_empty(), "{PATH} has no term, so no node could satisfy it");
        terms = convert_each(PATH, &required.node_selector_terms, convert_term)?;
    }
    if pod.node_name().is_empty() {
        return Ok(terms);
    }
    let is_named =
        Requirement { key: NAME_FIELD.into(), operator: Operator::In.into(), values: vec![pod.node_name().into()] };
    if terms.is_empty() {
        return Ok(vec![AffinityTerm { labels: Vec::new(), names: vec![is_named] }]);
    }
    // A term without a requirement holds for no node, and must stay so.
    for term in terms.iter_mut().filter(|term| **term != AffinityTerm::default()) {
        term.names.push(is_named.clone());
    }
    Ok(terms)
}

/// Returns the pod's preferred node affinity, which Armada's rules do not allow.
pub fn preferred_nodes(pod: &PodSpec, rules: PodRules) -> Result<Vec<NodePreference>, Invalid> {
    const PATH: &str = "affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution";
    let Some(affinity) = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()) else {
        return Ok(Vec::new());
    };
    let preferred = &affinity.preferred_during_scheduling_ignored_during_execution;
    require!(
        preferred.is_empty() || rules == PodRules::Kubernetes,
        "{PATH}: preferred node affinity is not supported for a job, as in Armada; require it, or use a workload"
    );
    convert_each(PATH, preferred, |given| {
        let term = given.preference.as_ref().map(convert_term).transpose().map_err(under("preference"))?;
        Ok(NodePreference { weight: check_weight(given.weight())?.unsigned_abs(), term })
    })
}

/// Checks the weight of a preferred term.
pub fn check_weight(weight: i32) -> Result<i32, Invalid> {
    require!((1..=100).contains(&weight), "weight is {weight}; it must be from 1 to 100");
    Ok(weight)
}

fn convert_term(term: &NodeSelectorTerm) -> Result<AffinityTerm, Invalid> {
    let convert = |given: &NodeSelectorRequirement| convert_requirement(given.key(), given.operator(), &given.values);
    Ok(AffinityTerm {
        labels: convert_each("matchExpressions", &term.match_expressions, convert)?,
        names: convert_each("matchFields", &term.match_fields, |field| {
            require!(field.key() == NAME_FIELD, "key: matchFields can only test {NAME_FIELD}");
            convert(field)
        })?,
    })
}

/// Converts one expression of a selector of nodes or of pods.
pub fn convert_requirement(key: &str, operator_name: &str, values: &[String]) -> Result<Requirement, Invalid> {
    let is_one_number = matches!(values, [only] if only.parse::<i64>().is_ok());
    let (operator, has_right_values, expected_values) = match operator_name {
        "In" => (Operator::In, !values.is_empty(), "at least one value"),
        "NotIn" => (Operator::NotIn, !values.is_empty(), "at least one value"),
        "Exists" => (Operator::Exists, values.is_empty(), "no values"),
        "DoesNotExist" => (Operator::DoesNotExist, values.is_empty(), "no values"),
        "Gt" => (Operator::Gt, is_one_number, "one whole number"),
        "Lt" => (Operator::Lt, is_one_number, "one whole number"),
        unknown => {
            return Err(Invalid(format!(
                "operator: {:?} is not one of In, NotIn, Exists, DoesNotExist, Gt, Lt",
                excerpt(unknown)
            )));
        }
    };
    require!(!key.is_empty(), "key: a requirement has no key");
    require!(has_right_values, "values: {operator_name} takes {expected_values}");
    Ok(Requirement { key: key.to_owned(), operator: operator.into(), values: values.to_vec() })
}
