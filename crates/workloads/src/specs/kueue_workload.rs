//! The spec of Kueue's Workload. Muster writes one for each workload that goes through admission, and a client may
//! change only whether it is active.

use muster_model::{Invalid, require};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `spec` of a Workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KueueWorkloadSpec {
    /// While this is false, the workload's pods are stopped and it is not admitted.
    pub active: Option<bool>,
    pub queue_name: String,
    pub priority: i32,
    pub maximum_execution_time_seconds: Option<u32>,
    pub pod_sets: Vec<PodSet>,
}

/// The pods of one role.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PodSet {
    pub name: String,
    pub count: u32,
}

impl KueueWorkloadSpec {
    pub fn check(&self, previous: Option<&Self>) -> Result<(), Invalid> {
        let previous = previous.ok_or_else(|| {
            Invalid(
                "kind: Muster makes a Workload for each job that it admits, and takes none that was built before"
                    .into(),
            )
        })?;
        require!(
            *self == Self { active: self.active, ..previous.clone() },
            "spec: only spec.active can change, and the rest follows the object that owns the Workload"
        );
        Ok(())
    }
}
