//! The fields of a JobSet, with the names that `jobset.x-k8s.io/v1alpha2` gives them.

use muster_proto::core::PersistentVolumeClaim;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keys;
use crate::specs::job::{CompletionMode, JobTemplate};
use crate::typed_json::ProtoJson;

/// The `spec` of a JobSet. It is stored without defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobSetSpec {
    pub replicated_jobs: Vec<ReplicatedJob>,
    pub network: Option<JobSetNetwork>,
    pub success_policy: Option<JobSetSuccessPolicy>,
    pub failure_policy: Option<JobSetFailurePolicy>,
    pub startup_policy: Option<StartupPolicy>,
    pub suspend: Option<bool>,
    pub coordinator: Option<Coordinator>,
    pub managed_by: Option<String>,
    pub ttl_seconds_after_finished: Option<u32>,
    pub volume_claim_policies: Option<Vec<VolumeClaimPolicy>>,
}

/// A template, and how many Jobs to make of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicatedJob {
    pub name: String,
    pub group_name: Option<String>,
    replicas: Option<u32>,
    /// These Jobs are created only when the named earlier ones are all ready, or all complete.
    pub depends_on: Option<Vec<JobDependency>>,
    pub template: JobTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobDependency {
    pub name: String,
    pub status: DependencyStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DependencyStatus {
    Ready,
    #[default]
    Complete,
}

/// By default each pod can be reached as `JOBSET-REPLICATEDJOB-JOBINDEX-PODINDEX.JOBSET`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobSetNetwork {
    #[serde(rename = "enableDNSHostnames")]
    pub enable_dns_hostnames: Option<bool>,
    pub subdomain: Option<String>,
    pub publish_not_ready_addresses: Option<bool>,
}

/// Which Jobs must complete for the JobSet to. Without targets, it is about all of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobSetSuccessPolicy {
    pub operator: SuccessOperator,
    pub target_replicated_jobs: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SuccessOperator {
    #[default]
    All,
    Any,
}

/// What a failed Job means. If no rule matches it, the JobSet restarts, up to `maxRestarts` times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobSetFailurePolicy {
    pub max_restarts: u32,
    pub restart_strategy: Option<RestartStrategy>,
    pub rules: Option<Vec<JobSetFailureRule>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RestartStrategy {
    #[default]
    Recreate,
    BlockingRecreate,
    InPlaceRestart,
}

/// A rule matches a failed Job if each of its lists is empty or has a match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobSetFailureRule {
    pub name: Option<String>,
    pub action: JobSetFailureAction,
    pub on_job_failure_reasons: Option<Vec<String>>,
    pub on_job_failure_message_patterns: Option<Vec<String>>,
    pub target_replicated_jobs: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum JobSetFailureAction {
    FailJobSet,
    #[default]
    RestartJobSet,
    RestartJobSetAndIgnoreMaxRestarts,
    RestartJob,
    RestartJobAndIgnoreMaxRestarts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StartupPolicy {
    startup_policy_order: StartupOrder,
}

/// With `InOrder`, each replicated job waits until those before it are ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum StartupOrder {
    #[default]
    AnyOrder,
    InOrder,
}

/// The pod whose address every Job and pod gets as the label `jobset.sigs.k8s.io/coordinator`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Coordinator {
    pub replicated_job: String,
    pub job_index: u32,
    pub pod_index: u32,
}

/// Claims that all Jobs share. A container uses one by mounting the volume of the template's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeClaimPolicy {
    pub templates: Vec<ProtoJson<PersistentVolumeClaim>>,
    pub retention_policy: Option<VolumeRetentionPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeRetentionPolicy {
    pub when_deleted: VolumeRetention,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum VolumeRetention {
    #[default]
    Delete,
    Retain,
}

impl ReplicatedJob {
    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(1)
    }

    pub fn group(&self) -> &str {
        self.group_name.as_deref().unwrap_or("default")
    }

    /// Returns the template with JobSet's defaults, which differ from a Job's own, and then with those.
    pub fn template_with_defaults(&self) -> JobTemplate {
        let JobTemplate { metadata, mut spec } = self.template.clone();
        spec.completion_mode.get_or_insert(CompletionMode::Indexed);
        if spec.template.pod().restart_policy().is_empty() {
            spec.template.pod_mut().restart_policy = Some("OnFailure".into());
        }
        if spec.template.annotation(keys::SLICE_TOPOLOGY).is_some() {
            let pods = spec.pods_at_once(0).to_string();
            spec.template.metadata_mut().annotations.entry(keys::SLICE_SIZE.into()).or_insert(pods);
        }
        JobTemplate { metadata, spec: spec.with_defaults() }
    }
}

impl JobSetSpec {
    pub fn starts_in_order(&self) -> bool {
        self.startup_policy.as_ref().is_some_and(|policy| policy.startup_policy_order == StartupOrder::InOrder)
    }

    /// Returns the domain under which the pods of the JobSet `name` find each other, unless that is turned off.
    pub fn subdomain<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let Some(network) = &self.network else { return Some(name) };
        let given = network.subdomain.as_deref().filter(|subdomain| !subdomain.is_empty());
        (network.enable_dns_hostnames != Some(false)).then(|| given.unwrap_or(name))
    }

    pub fn claim_templates(&self) -> impl Iterator<Item = &PersistentVolumeClaim> {
        self.volume_claim_policies.iter().flatten().flat_map(|policy| &policy.templates).map(|template| &template.0)
    }

    /// Returns whether the Jobs of this replicated job count towards the JobSet's success.
    pub fn counts_for_success(&self, replicated_job: &str) -> bool {
        let targets = self.success_policy.as_ref().map_or(&None, |policy| &policy.target_replicated_jobs);
        allows(targets, |target| target == replicated_job)
    }

    /// Returns the failure policy's rules, in their order.
    pub fn failure_rules(&self) -> &[JobSetFailureRule] {
        self.failure_policy.as_ref().and_then(|policy| policy.rules.as_deref()).unwrap_or_default()
    }
}

impl JobSetFailureRule {
    /// Returns whether the rule is about a Job of `replicated_job` that failed with this reason and message.
    pub fn matches(&self, replicated_job: &str, reason: &str, message: &str) -> bool {
        let is_in_message = |pattern: &str| Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(message));
        allows(&self.target_replicated_jobs, |target| target == replicated_job)
            && allows(&self.on_job_failure_reasons, |listed| listed == reason)
            && allows(&self.on_job_failure_message_patterns, is_in_message)
    }
}

/// A list that is absent or empty allows everything.
fn allows(list: &Option<Vec<String>>, is_match: impl Fn(&str) -> bool) -> bool {
    list.as_ref().is_none_or(|list| list.is_empty() || list.iter().any(|entry| is_match(entry)))
}
