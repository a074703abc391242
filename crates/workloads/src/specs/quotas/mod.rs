//! The specs of Kueue's objects, by which operators give queues quotas.
//!
//! - A ResourceFlavor is a kind of node, and a Topology lists the levels in which nodes are grouped (`flavors`).
//! - A ClusterQueue gives the queue of the same name an amount of each resource in each flavor, and a Cohort is a group
//!   of queues that lend each other unused quota (`queues` and `resource_groups`).
//! - A LocalQueue is another name for a queue, within one namespace (`local_queue`).
//!
//! All but the last are converted to protobuf messages, which are all that the fold and the scheduler see of them.

mod flavors;
mod local_queue;
mod queues;
mod resource_groups;

use muster_model::Invalid;
use muster_proto::v1::quota_change::{Kind as QuotaKind, Part};
use serde::Serialize;
use serde_json::Value;

pub use self::flavors::{ResourceFlavor, Topology};
pub use self::local_queue::LocalQueueSpec;
pub use self::queues::{ClusterQueue, Cohort, NamespaceLabels, StopPolicy};
use crate::typed_json::read_json;
use crate::warnings::Warnings;

/// The `spec` of an object that the scheduler's quotas are made of.
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum QuotaSpec {
    Flavor(ResourceFlavor),
    Topology(Topology),
    Cohort(Cohort),
    Queue(Box<ClusterQueue>),
}

impl QuotaSpec {
    pub fn read(kind: QuotaKind, spec: &Value, warnings: &mut Warnings) -> Result<Self, Invalid> {
        Ok(match kind {
            QuotaKind::Flavor => Self::Flavor(read_json("spec", spec, warnings)?),
            QuotaKind::Topology => Self::Topology(read_json("spec", spec, warnings)?),
            QuotaKind::Cohort => Self::Cohort(read_json("spec", spec, warnings)?),
            QuotaKind::Queue => Self::Queue(read_json("spec", spec, warnings)?),
        })
    }

    /// Checks the spec, and converts it to the message that the journal carries.
    pub fn to_proto(&self, namespaces: &NamespaceLabels, warnings: &mut Warnings) -> Result<Part, Invalid> {
        Ok(match self {
            Self::Flavor(spec) => Part::Flavor(spec.to_proto()?),
            Self::Topology(spec) => Part::Topology(spec.to_proto()?),
            Self::Cohort(spec) => Part::Terms(spec.to_proto()?),
            Self::Queue(spec) => Part::Terms(spec.to_proto(namespaces, warnings)?),
        })
    }
}
