//! The spec of a PodGroup, as the Gödel scheduler defines it. A PodGroup runs nothing itself. It makes the pods that
//! name it into a gang, which starts only when `minMember` of them fit at once.

use muster_model::{Invalid, gang, require};
use muster_proto::core::NodeSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::names;
use crate::typed_json::ProtoJson;

/// The annotation by which a pod joins a PodGroup of its namespace.
pub const MEMBER_ANNOTATION: &str = "godel.bytedance.com/pod-group-name";

const DEFAULT_TIMEOUT_SECONDS: u32 = 300;

/// The `spec` of a PodGroup.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodGroupSpec {
    pub min_member: u32,
    schedule_timeout_seconds: Option<u32>,
    pub priority_class_name: Option<String>,
    application: Option<String>,
    affinity: Option<PodGroupAffinities>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct PodGroupAffinities {
    pod_group_affinity: Option<GroupAffinity>,
    pod_group_anti_affinity: Value,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct GroupAffinity {
    required: Option<Vec<TopologyTerm>>,
    preferred: Option<Vec<TopologyTerm>>,
    node_selector: Option<ProtoJson<NodeSelector>>,
    sort_rules: Value,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TopologyTerm {
    topology_key: String,
}

impl PodGroupSpec {
    fn group_affinity(&self) -> Option<&GroupAffinity> {
        self.affinity.as_ref()?.pod_group_affinity.as_ref()
    }

    /// Returns the node labels, such as a rack's, whose values all of the group's nodes must share.
    pub fn required_topology(&self) -> Vec<String> {
        topology_keys(self.group_affinity().and_then(|affinity| affinity.required.as_deref()))
    }

    /// Returns the node labels whose values the group's nodes should share if there is room.
    pub fn preferred_topology(&self) -> Vec<String> {
        topology_keys(self.group_affinity().and_then(|affinity| affinity.preferred.as_deref()))
    }

    pub fn node_selector(&self) -> Option<&NodeSelector> {
        self.group_affinity()?.node_selector.as_ref().map(|selector| &selector.0)
    }

    /// Returns how long after its creation the group gives up waiting to start. With 0 it never does.
    pub fn timeout_seconds(&self) -> u32 {
        self.schedule_timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS)
    }

    pub fn check(&self) -> Result<(), Invalid> {
        require!(self.min_member <= gang::MAX_MEMBERS, "spec.minMember is above the limit of {}", gang::MAX_MEMBERS);
        let keys = [self.required_topology(), self.preferred_topology()].concat();
        require!(keys.len() <= gang::MAX_LEVELS, "spec.affinity has more than {} topology keys", gang::MAX_LEVELS);
        keys.iter().try_for_each(|key| names::check_label_key(key)).map_err(|error| error.within("spec.affinity"))?;
        let sort_rules = self.group_affinity().and_then(|affinity| affinity.sort_rules.as_array());
        require!(
            sort_rules.into_iter().flatten().all(|rule| rule["order"] != "Descending"),
            "spec.affinity.podGroupAffinity.sortRules cannot be Descending: a gang takes the tightest domain that fits"
        );
        Ok(())
    }
}

fn topology_keys(terms: Option<&[TopologyTerm]>) -> Vec<String> {
    terms.unwrap_or_default().iter().map(|term| term.topology_key.clone()).collect()
}
