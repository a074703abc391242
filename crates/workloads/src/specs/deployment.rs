//! The spec of an `apps/v1` Deployment. `reconcile::deployment` acts on it.

use muster_model::{Invalid, excerpt, require};
use muster_proto::core::PodTemplateSpec;
use muster_proto::meta::LabelSelector;
use prost::Message;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pod_template::{PodCount, PodTemplate};
use crate::keys;
use crate::limits::MAX_MEMBERS;
use crate::selector::Selector;
use crate::typed_json::ProtoJson;
use crate::warnings::Warnings;

/// KubeAdmiral's annotation that sums up the newest pods in each cluster. It follows from the status, so it is added
/// when a Deployment is shown and is never stored.
pub const DIGESTS_ANNOTATION: &str = "kubeadmiral.io/latest-replicaset-digests";

/// Kubernetes' default for both `maxSurge` and `maxUnavailable`.
const DEFAULT_PERCENTAGE: u64 = 25;

/// The `spec` of a Deployment.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeploymentSpec {
    replicas: Option<u32>,
    pub selector: ProtoJson<LabelSelector>,
    strategy: DeploymentStrategy,
    pub min_ready_seconds: Option<u32>,
    pub paused: Option<bool>,
    progress_deadline_seconds: Option<u32>,
    revision_history_limit: Option<u32>,
    pub template: PodTemplate,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct DeploymentStrategy {
    r#type: StrategyType,
    rolling_update: Option<RollingUpdate>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum StrategyType {
    #[default]
    RollingUpdate,
    Recreate,
}

/// Each field is a count, or a percentage of the replicas such as `"25%"`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct RollingUpdate {
    max_surge: Value,
    max_unavailable: Value,
}

/// How far a Deployment may stray from its number of replicas while it replaces its pods. Neither count is above that
/// number.
#[derive(Clone, Copy)]
pub struct RolloutLimits {
    /// How many pods there may be above the replicas.
    pub max_surge: u32,
    /// How many of the replicas may be unavailable.
    pub max_unavailable: u32,
}

impl DeploymentSpec {
    pub fn with_defaults(self) -> Self {
        Self { replicas: Some(self.replicas()), ..self }
    }

    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(1)
    }

    /// Returns whether all old pods are stopped before any new one starts.
    pub fn recreates(&self) -> bool {
        self.strategy.r#type == StrategyType::Recreate
    }

    /// As in Kubernetes, a percentage is rounded up for the surge and down for the unavailable pods.
    pub fn rollout_limits(&self) -> Result<RolloutLimits, Invalid> {
        if self.recreates() {
            return Ok(RolloutLimits { max_surge: 0, max_unavailable: 0 });
        }
        let replicas = self.replicas();
        let unset = RollingUpdate::default();
        let given = self.strategy.rolling_update.as_ref().unwrap_or(&unset);
        let surge = hundredths_of_pods("maxSurge", &given.max_surge, replicas)?.div_ceil(100);
        let mut unavailable = hundredths_of_pods("maxUnavailable", &given.max_unavailable, replicas)? / 100;
        if surge == 0 {
            // With both limits at zero, no pod could ever be replaced.
            unavailable = unavailable.max(1);
        }
        Ok(RolloutLimits {
            max_surge: surge.min(replicas.into()) as u32,
            max_unavailable: unavailable.min(replicas.into()) as u32,
        })
    }

    /// Returns a hash of the whole pod template, which tells the pods that are up to date from the old ones.
    pub fn template_hash(&self) -> String {
        short_hash(self.template.as_proto())
    }

    /// Returns a hash of the pod template that may be shown to anybody. It leaves out the values of environment
    /// variables, because a hash of those would let a reader test guesses.
    pub fn public_template_hash(&self) -> String {
        let mut template = self.template.as_proto().clone();
        if let Some(pod) = &mut template.spec {
            let containers = pod.containers.iter_mut().chain(&mut pod.init_containers);
            for variable in containers.flat_map(|container| &mut container.env) {
                variable.value = None;
            }
        }
        short_hash(&template)
    }

    pub fn check(&self, warnings: &mut Warnings) -> Result<(), Invalid> {
        self.template.check("spec.template.", PodCount { count: self.replicas(), are_numbered: false }, warnings)?;
        require!(self.replicas() <= MAX_MEMBERS, "spec.replicas is {}; the limit is {MAX_MEMBERS}", self.replicas());
        require!(
            self.template.annotation(keys::SLICE_TOPOLOGY).is_none(),
            "spec.template.metadata.annotations.{} is not supported in a Deployment, whose pods come and go singly",
            keys::SLICE_TOPOLOGY
        );
        let policy = self.template.pod().restart_policy();
        require!(matches!(policy, "" | "Always"), "spec.template.spec.restartPolicy must be Always");
        let selector =
            Selector::from_label_selector(&self.selector.0).map_err(|error| error.within("spec.selector"))?;
        require!(!selector.is_empty(), "spec.selector is missing");
        require!(
            selector.matches_labels(&self.template.metadata().labels),
            "spec.selector does not match spec.template.metadata.labels"
        );
        warnings.no_effect_if(self.progress_deadline_seconds.is_some(), "spec.progressDeadlineSeconds");
        warnings.no_effect_if(self.revision_history_limit.is_some(), "spec.revisionHistoryLimit");
        self.rollout_limits().map(drop)
    }
}

fn short_hash(template: &PodTemplateSpec) -> String {
    blake3::hash(&template.encode_to_vec()).to_hex()[..10].into()
}

/// Reads a count, or a percentage of `replicas`, in hundredths of a pod, so that the caller can choose how to round.
fn hundredths_of_pods(field: &str, value: &Value, replicas: u32) -> Result<u64, Invalid> {
    let amount = match value {
        Value::Null => Some(DEFAULT_PERCENTAGE * u64::from(replicas)),
        Value::String(text) => {
            let percentage = text.strip_suffix('%').and_then(|digits| digits.parse::<u32>().ok());
            percentage.map(|percentage| u64::from(percentage) * u64::from(replicas))
        }
        number => number.as_u64().map(|count| count.saturating_mul(100)),
    };
    amount.ok_or_else(|| {
        let text = value.to_string();
        Invalid(format!(
            "spec.strategy.rollingUpdate.{field} is {}; it must be a count or a percentage",
            excerpt(&text)
        ))
    })
}
