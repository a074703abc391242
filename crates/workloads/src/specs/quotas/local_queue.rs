//! The spec of Kueue's LocalQueue, which is another name for a queue within one namespace.

use muster_model::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::queues::StopPolicy;
use crate::names;
use crate::warnings::Warnings;

/// The `spec` of a LocalQueue.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LocalQueueSpec {
    /// The queue to which the LocalQueue's workloads submit their jobs.
    pub cluster_queue: String,
    pub stop_policy: StopPolicy,
    fair_sharing: Option<Value>,
}

impl LocalQueueSpec {
    pub fn check(&self, warnings: &mut Warnings) -> Result<(), Invalid> {
        warnings.no_effect_if(self.fair_sharing.is_some(), "spec.fairSharing");
        names::check_subdomain("spec.clusterQueue", &self.cluster_queue)
    }
}
