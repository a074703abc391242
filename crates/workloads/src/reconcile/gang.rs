//! The gang that a workload's members join. A gang is a group of jobs that start together or not at all. A workload can
//! be a gang by itself, share one with others through Kueue's `pod-group-name`, or join that of a PodGroup.

use std::collections::BTreeMap;

use muster_model::Time;
use muster_model::gang::{self, GangStatus};
use muster_model::object::{Object, ObjectRef};

use crate::keys;
use crate::kinds::{KindFamily, POD_GROUP};
use crate::lookup::ObjectLookup;
use crate::manifest::Manifest;
use crate::specs::ObjectSpec;
use crate::specs::pod_group::PodGroupSpec;

/// What a reconciliation needs to know of a gang that the state has.
#[derive(Clone, Copy, Debug)]
pub struct GangSummary {
    pub status: GangStatus,
    /// How many members must start together.
    pub minimum: u32,
    pub created: Time,
    /// How many members have not finished.
    pub live: u32,
}

/// Returns the key of the PodGroup that a workload's members join, if its manifest names one.
pub fn pod_group_key(manifest: &Manifest) -> Option<ObjectRef> {
    Some(POD_GROUP.key(manifest.metadata.namespace(), manifest.pod_group()?))
}

/// Returns the PodGroup that a workload's members join, if its manifest names one and it exists.
pub fn read_pod_group(manifest: &Manifest, objects: &dyn ObjectLookup) -> Option<(Object, Box<PodGroupSpec>)> {
    let group = objects.get(&pod_group_key(manifest)?)?;
    match Manifest::of_object(&group).ok()?.spec {
        ObjectSpec::PodGroup(spec) => Some((group, spec)),
        _ => None,
    }
}

/// Returns the name that the workload's gang has within its queue, if there is such a gang.
pub fn gang_name(object: &Object, manifest: &Manifest) -> String {
    match (pod_group_key(manifest), manifest.kind.family, keys::value(&manifest.metadata, keys::GROUP_NAME)) {
        (Some(group), ..) => pod_group_gang_name(&group),
        (None, KindFamily::PodGroup, _) => pod_group_gang_name(&object.key),
        (None, _, Some(group)) => format!("groups/{}/{group}", object.key.namespace),
        (None, _, None) => object.key.job_set(),
    }
}

/// Returns whether other workloads may have members in the workload's gang.
pub fn shares_gang(manifest: &Manifest) -> bool {
    manifest.pod_group().is_some() || keys::value(&manifest.metadata, keys::GROUP_NAME).is_some()
}

/// Returns whether a template asks, with Kueue's annotations, that its pods be close together.
pub fn has_topology(manifest: &Manifest) -> bool {
    !annotated_values(manifest, &keys::TOPOLOGIES).is_empty()
}

pub fn requires_network(manifest: &Manifest) -> bool {
    names_network(&annotated_values(manifest, &[gang::REQUIRED_TOPOLOGY]))
}

/// Each of the values may list several levels.
fn names_network(values: &[String]) -> bool {
    values.iter().flat_map(|levels| levels.split(',')).any(|level| level.trim() == gang::NETWORK_LEVEL)
}

fn annotated_values(manifest: &Manifest, keys: &[&str]) -> Vec<String> {
    let templates = manifest.spec.pod_templates();
    let values = keys.iter().flat_map(|key| templates.iter().filter_map(|template| template.annotation(key)));
    values.map(String::from).collect()
}

pub fn pod_group_gang_name(group: &ObjectRef) -> String {
    format!("{}/{}", group.namespace, group.name)
}

/// The gang that new members ask for. Like any job, they ask through annotations.
pub struct GangRequest {
    pub name: String,
    /// How many members must start together.
    pub minimum: u32,
    /// How long the gang may wait to start. With 0 it waits for ever.
    pub timeout_seconds: u32,
    /// The node labels whose values all members' nodes must share.
    pub required_topology: Vec<String>,
    /// The node labels whose values they should share if there is room.
    pub preferred_topology: Vec<String>,
}

impl GangRequest {
    /// Returns the request of a workload that joins no PodGroup, with the topology that its templates ask for. Its
    /// members also stay within one domain of the level `confined_to`.
    pub fn for_workload(manifest: &Manifest, name: String, minimum: u32, confined_to: Option<&str>) -> Self {
        let required_keys = [gang::UNIFORMITY_LABEL, gang::REQUIRED_TOPOLOGY, keys::REQUIRED_TOPOLOGY];
        let mut required_topology = annotated_values(manifest, &required_keys);
        let mut preferred_topology = annotated_values(manifest, &[gang::PREFERRED_TOPOLOGY, keys::PREFERRED_TOPOLOGY]);
        required_topology.splice(..0, confined_to.map(String::from));
        if names_network(&required_topology) {
            preferred_topology.push(gang::EXECUTOR_LEVEL.into());
        }
        Self { name, minimum, timeout_seconds: 0, required_topology, preferred_topology }
    }

    /// Writes the request into a job's annotations, in place of any gang annotations that its template had.
    pub fn annotate(&self, annotations: &mut BTreeMap<String, String>) {
        let timeout = if self.timeout_seconds > 0 { self.timeout_seconds.to_string() } else { String::new() };
        for (key, value) in [
            (gang::ID, self.name.clone()),
            (gang::CARDINALITY, self.minimum.max(1).to_string()),
            (gang::MINIMUM, String::new()),
            (gang::UNIFORMITY_LABEL, String::new()),
            (gang::TIMEOUT, timeout),
            (gang::REQUIRED_TOPOLOGY, self.required_topology.join(",")),
            (gang::PREFERRED_TOPOLOGY, self.preferred_topology.join(",")),
        ] {
            if value.is_empty() {
                annotations.remove(key);
            } else {
                annotations.insert(key.into(), value);
            }
        }
    }
}
