//! Kubernetes' PriorityClass and Kueue's WorkloadPriorityClass, which give a name to a priority.

use muster_model::{Invalid, require};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Kubernetes keeps higher values for its own pods.
const MAX_VALUE: i32 = 1_000_000_000;

/// The fields that either kind has in place of a `spec`. A WorkloadPriorityClass has only the first two.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PriorityClassFields {
    /// Higher goes first. A pod without a class has 0.
    pub value: i32,
    description: Option<String>,
    /// Whether the pods that name no class get this one.
    pub global_default: Option<bool>,
    preemption_policy: Option<PodPreemptionPolicy>,
}

/// Whether a waiting pod may take the node of a pod with a lower priority.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum PodPreemptionPolicy {
    PreemptLowerPriority,
    Never,
}

impl PriorityClassFields {
    pub fn never_preempts(&self) -> bool {
        self.preemption_policy == Some(PodPreemptionPolicy::Never)
    }

    pub fn check(&self) -> Result<(), Invalid> {
        require!(self.value <= MAX_VALUE, "value is {}; the limit is {MAX_VALUE}", self.value);
        Ok(())
    }
}
