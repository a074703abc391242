//! Kueue's slices: runs of so many consecutive members, each of which must be within one domain, such as a rack.
//!
//! A slice is lowered onto pod affinity. Each member is labelled with the number of its slice, and must be near the
//! members that have the same number.

use std::collections::BTreeMap;

use muster_proto::core::{PodAffinityTerm, PodSpec};
use muster_proto::meta::LabelSelector;
use muster_proto::v1::Membership;

/// The label that only the members of one role of one workload share.
const ROLE_LABEL: &str = "muster/slices-of";
const SIZE_LABEL: &str = "muster/slice-size";
const NUMBER_LABEL: &str = "muster/slice";

/// Changes the labels and the pod that a role's members share, so that each slice has one value of the node label
/// `level`.
pub fn confine(labels: &mut BTreeMap<String, String>, pod: &mut PodSpec, role: &Membership, level: &str, size: &str) {
    let role_hash =
        blake3::hash(format!("{}/{}/{}", role.kind, role.name, role.role).as_bytes()).to_hex()[..16].to_owned();
    labels.insert(ROLE_LABEL.into(), role_hash.clone());
    labels.insert(SIZE_LABEL.into(), size.into());
    let selector = LabelSelector { match_labels: [(ROLE_LABEL.into(), role_hash)].into(), ..Default::default() };
    let affinity = pod.affinity.get_or_insert_default().pod_affinity.get_or_insert_default();
    affinity.required_during_scheduling_ignored_during_execution.push(PodAffinityTerm {
        topology_key: Some(level.into()),
        label_selector: Some(selector),
        match_label_keys: vec![NUMBER_LABEL.into()],
        ..Default::default()
    });
}

/// Adds the number of its slice to the labels of the member with this `index`, if its role has slices.
pub fn add_label(labels: &mut BTreeMap<String, String>, index: u32) {
    if let Some(number) = labels.get(SIZE_LABEL).and_then(|size| index.checked_div(size.parse().ok()?)) {
        labels.insert(NUMBER_LABEL.into(), number.to_string());
    }
}
