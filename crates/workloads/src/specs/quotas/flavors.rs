//! The specs of Kueue's ResourceFlavor and Topology.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::node::HOSTNAME_LABEL;
use muster_model::{Invalid, admission, excerpt, gang, require};
use muster_proto::{core, v1};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{check_label, check_label_key, optional_reference};
use crate::typed_json::ProtoJson;

/// The most labels, taints or tolerations of one flavor.
const MAX_ENTRIES: usize = 8;
const TAINT_EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// A kind of node, such as those with one model of GPU. Quotas are given for each flavor separately.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceFlavor {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    node_labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    node_taints: Vec<ProtoJson<core::Taint>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tolerations: Vec<ProtoJson<core::Toleration>>,
    topology_name: Option<String>,
}

impl ResourceFlavor {
    /// Checks the flavor, and converts it to the message that the journal carries.
    pub fn to_proto(&self) -> Result<v1::Flavor, Invalid> {
        let lengths = [
            ("nodeLabels", self.node_labels.len()),
            ("nodeTaints", self.node_taints.len()),
            ("tolerations", self.tolerations.len()),
        ];
        for (field, length) in lengths {
            require!(length <= MAX_ENTRIES, "spec.{field} has {length} entries; the limit is {MAX_ENTRIES}");
        }
        for (key, value) in &self.node_labels {
            check_label(key, value).map_err(|error| error.within("spec.nodeLabels"))?;
        }
        let tolerations: Vec<_> = self.tolerations.iter().map(|ProtoJson(toleration)| toleration.clone()).collect();
        tolerations.iter().try_for_each(check_toleration)?;

        let topology = optional_reference("spec.topologyName", self.topology_name.as_deref())?;
        require!(
            topology.is_empty() || !self.node_labels.is_empty(),
            "spec.topologyName needs a label in spec.nodeLabels"
        );
        Ok(v1::Flavor {
            node_labels: self.node_labels.clone(),
            node_taints: self.node_taints.iter().map(taint_to_proto).collect::<Result<_, Invalid>>()?,
            tolerations: admission::tolerations(tolerations),
            topology,
        })
    }
}

fn check_toleration(toleration: &core::Toleration) -> Result<(), Invalid> {
    let operator = toleration.operator();
    let effect = toleration.effect();
    require!(matches!(operator, "" | "Equal" | "Exists"), "spec.tolerations: an operator must be Equal or Exists");
    require!(operator == "Exists" || !toleration.key().is_empty(), "spec.tolerations: only Exists goes without a key");
    require!(
        effect.is_empty() || TAINT_EFFECTS.contains(&effect),
        "spec.tolerations: {:?} is no effect",
        excerpt(effect)
    );
    Ok(())
}

fn taint_to_proto(ProtoJson(taint): &ProtoJson<core::Taint>) -> Result<v1::Taint, Invalid> {
    check_label_key(taint.key()).map_err(|error| error.within("spec.nodeTaints"))?;
    require!(
        TAINT_EFFECTS.contains(&taint.effect()),
        "spec.nodeTaints: an effect must be one of {}",
        TAINT_EFFECTS.join(", ")
    );
    Ok(v1::Taint { key: taint.key().into(), value: taint.value().into(), effect: taint.effect().into() })
}

/// The node labels by which nodes are grouped, from the widest level (such as a zone) to the narrowest.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Topology {
    levels: Vec<TopologyLevel>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TopologyLevel {
    node_label: String,
}

impl Topology {
    /// Checks the topology, and converts it to the message that the journal carries.
    pub fn to_proto(&self) -> Result<v1::Topology, Invalid> {
        let levels: Vec<_> = self.levels.iter().map(|level| level.node_label.clone()).collect();
        require!(
            (1..=gang::MAX_LEVELS).contains(&levels.len()) && BTreeSet::from_iter(&levels).len() == levels.len(),
            "spec.levels must have 1 to {} distinct labels",
            gang::MAX_LEVELS
        );
        levels.iter().try_for_each(|label| check_label_key(label)).map_err(|error| error.within("spec.levels"))?;
        require!(
            levels.iter().rev().skip(1).all(|label| label != HOSTNAME_LABEL),
            "spec.levels: {HOSTNAME_LABEL} can only be last"
        );
        Ok(v1::Topology { levels })
    }
}
