//! The field `spec.config` of the object `cluster`: the settings of OpenShift's Kueue operator, and what each means in
//! Muster. Some are accepted with a warning that they have no effect.

use std::collections::BTreeSet;

use muster_model::{Invalid, excerpt, require};
use muster_proto::v1::Config;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kinds::ObjectKind;
use crate::warnings::Warnings;

/// The operator's names for the kinds of workload that it can admit, which it calls frameworks. Muster serves only some
/// of them.
const FRAMEWORKS: [&str; 16] = [
    "BatchJob",
    "MPIJob",
    "PaddleJob",
    "PyTorchJob",
    "TFJob",
    "XGBoostJob",
    "JaxJob",
    "TrainJob",
    "RayJob",
    "RayCluster",
    "JobSet",
    "AppWrapper",
    "Pod",
    "Deployment",
    "StatefulSet",
    "LeaderWorkerSet",
];
const MAX_FRAMEWORKS: usize = 14;
const MAX_EXTERNAL_FRAMEWORKS: usize = 32;
const MAX_LABEL_KEYS: usize = 64;
/// How long a gang's pods get to become ready, if gang scheduling is on and `spec.scheduling` sets no timeout.
const GANG_TIMEOUT_SECONDS: u32 = 300;

/// Returns the operator's name for a kind. A kind that the operator does not offer has none, and so cannot be disabled.
pub fn framework_name(kind: &ObjectKind) -> Option<&'static str> {
    let name = if kind.name == "Job" { "BatchJob" } else { kind.name };
    FRAMEWORKS.into_iter().find(|framework| framework.eq_ignore_ascii_case(name))
}

pub fn check_framework(name: &str) -> Result<(), Invalid> {
    require!(FRAMEWORKS.contains(&name), "the framework {:?} is not one of {}", excerpt(name), FRAMEWORKS.join(", "));
    Ok(())
}

/// The value of `spec.config`.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KueueConfiguration {
    integrations: Integrations,
    workload_management: Option<WorkloadManagement>,
    gang_scheduling: Option<GangScheduling>,
    preemption: Option<Preemption>,
    multi_kueue: Option<Value>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Integrations {
    frameworks: Vec<String>,
    external_frameworks: Option<Vec<Value>>,
    label_keys_to_copy: Option<Vec<Value>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct WorkloadManagement {
    label_policy: Option<LabelPolicy>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum LabelPolicy {
    #[serde(alias = "")]
    QueueName,
    None,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct GangScheduling {
    policy: Option<GangPolicy>,
    by_workload: Option<ByWorkload>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum GangPolicy {
    #[serde(alias = "")]
    None,
    ByWorkload,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct ByWorkload {
    admission: Option<GangAdmission>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum GangAdmission {
    #[serde(alias = "")]
    Parallel,
    Sequential,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Preemption {
    preemption_policy: Option<PreemptionPolicy>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum PreemptionPolicy {
    #[serde(alias = "")]
    Classical,
    FairSharing,
}

impl KueueConfiguration {
    pub fn check(&self, warnings: &mut Warnings) -> Result<(), Invalid> {
        let Integrations { frameworks, external_frameworks, label_keys_to_copy } = &self.integrations;
        require!(
            (1..=MAX_FRAMEWORKS).contains(&frameworks.len())
                && BTreeSet::from_iter(frameworks).len() == frameworks.len(),
            "spec.config.integrations.frameworks must have 1 to {MAX_FRAMEWORKS} distinct values"
        );
        for name in frameworks {
            check_framework(name).map_err(|error| error.within("spec.config.integrations.frameworks"))?;
            let is_served = ObjectKind::all().any(|kind| framework_name(kind) == Some(name));
            warnings.no_effect_if(!is_served, format_args!("spec.config.integrations.frameworks: {name}"));
        }
        for (list, field, limit) in [
            (external_frameworks, "externalFrameworks", MAX_EXTERNAL_FRAMEWORKS),
            (label_keys_to_copy, "labelKeysToCopy", MAX_LABEL_KEYS),
        ] {
            let length = list.as_ref().map_or(0, Vec::len);
            require!(length <= limit, "spec.config.integrations.{field} has {length} entries; the limit is {limit}");
            warnings.no_effect_if(length > 0, format_args!("spec.config.integrations.{field}"));
        }
        let has_label_policy =
            self.workload_management.as_ref().is_some_and(|management| management.label_policy.is_some());
        warnings.no_effect_if(has_label_policy, "spec.config.workloadManagement.labelPolicy");
        warnings.no_effect_if(self.multi_kueue.is_some(), "spec.config.multiKueue");
        require!(
            self.gang_scheduling
                .as_ref()
                .is_none_or(|gangs| (gangs.policy == Some(GangPolicy::ByWorkload)) == gangs.by_workload.is_some()),
            "spec.config.gangScheduling must have byWorkload if its policy is ByWorkload, and not otherwise"
        );
        Ok(())
    }

    /// Lays these settings over `config`. Preemption and gang scheduling leave `config` alone while they are at the
    /// operator's defaults, so that `spec.scheduling` decides them.
    pub fn apply(&self, config: &mut Config) {
        config.quota_frameworks.clone_from(&self.integrations.frameworks);
        let policy = self.preemption.as_ref().and_then(|preemption| preemption.preemption_policy.as_ref());
        if policy == Some(&PreemptionPolicy::FairSharing) {
            config.cohort_fair_sharing = Some(true);
        }
        if let Some(by_workload) = self.gang_scheduling.as_ref().and_then(|gangs| gangs.by_workload.as_ref()) {
            let wait = config.wait_for_pods_ready.get_or_insert_default();
            wait.timeout_seconds = wait.timeout_seconds.filter(|&seconds| seconds > 0).or(Some(GANG_TIMEOUT_SECONDS));
            wait.block_admission =
                Some(wait.block_admission() || by_workload.admission == Some(GangAdmission::Sequential));
        }
    }
}
