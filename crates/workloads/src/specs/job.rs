//! The spec of a `batch/v1` Job, with its failure and success policies. `reconcile::job` acts on it.

use muster_model::job::BUILT_IN_POD_CONDITIONS;
use muster_model::{Invalid, require};
use muster_proto::meta::{LabelSelector, ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pod_template::{PodCount, PodTemplate};
use crate::index_set::IndexSet;
use crate::limits::MAX_MEMBERS;
use crate::typed_json::ProtoJson;
use crate::warnings::Warnings;
use crate::{keys, names};

/// The most indexes that may fail, as in Kubernetes. The status lists them all.
const MAX_FAILED_INDEXES: u32 = 100_000;
// Kubernetes has these three limits too. Every rule is tried on every pod that has ended.
const MAX_RULES: usize = 20;
const MAX_POD_CONDITIONS: usize = 20;
const MAX_EXIT_CODES: usize = 255;

/// Kubernetes' `JobSpec`. In Muster that name belongs to the spec of a single job, which runs one pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BatchJobSpec {
    pub parallelism: Option<u32>,
    pub completions: Option<u32>,
    pub completion_mode: Option<CompletionMode>,
    pub backoff_limit: Option<u32>,
    pub backoff_limit_per_index: Option<u32>,
    pub max_failed_indexes: Option<u32>,
    pub active_deadline_seconds: Option<u32>,
    pub ttl_seconds_after_finished: Option<u32>,
    pub suspend: bool,
    pod_failure_policy: Option<Rules<FailureRule>>,
    pub success_policy: Option<Rules<SuccessRule>>,
    pod_replacement_policy: Option<PodReplacementPolicy>,
    managed_by: Option<String>,
    manual_selector: Option<bool>,
    selector: Option<ProtoJson<LabelSelector>>,
    pub template: PodTemplate,
}

/// Whether each pod has an index of its own, from 0 to `completions - 1`, that must succeed once.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CompletionMode {
    NonIndexed,
    Indexed,
}

/// Whether a pod may be replaced while it is still terminating. Muster always waits, which both values allow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum PodReplacementPolicy {
    TerminatingOrFailed,
    Failed,
}

/// The metadata and the spec of the Jobs that a CronJob or a JobSet creates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobTemplate {
    pub metadata: ProtoJson<ObjectMeta>,
    pub spec: BatchJobSpec,
}

impl JobTemplate {
    /// Checks the template at `path`, of which a Job called `name` is to be made.
    pub fn check(&self, path: &str, name: &str, warnings: &mut Warnings) -> Result<(), Invalid> {
        warnings.nested(path, |warnings| {
            names::check_labels_and_annotations(&self.metadata.0)?;
            keys::check_values(&self.metadata.0)?;
            keys::check_own_annotations(&self.metadata.0)?;
            self.spec.clone().with_defaults().check(name, &self.metadata.0, warnings)
        })
    }
}

/// A `podFailurePolicy` or a `successPolicy`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{R}s")]
pub struct Rules<R> {
    pub rules: Vec<R>,
}

/// One rule of a `podFailurePolicy`. The first rule that matches a failed pod decides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureRule {
    action: PodFailureAction,
    on_exit_codes: Option<ExitCodes>,
    on_pod_conditions: Option<Vec<PodCondition>>,
}

/// What a failed pod means for its Job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PodFailureAction {
    /// The whole Job fails at once.
    FailJob,
    /// The pod's index fails, and is not tried again.
    FailIndex,
    /// The pod is replaced, and does not count against the back-off limit.
    Ignore,
    /// The pod counts against the back-off limit, as it does if no rule matches.
    Count,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ExitCodes {
    container_name: Option<String>,
    operator: ExitCodeOperator,
    values: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum ExitCodeOperator {
    In,
    NotIn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct PodCondition {
    r#type: String,
    status: Option<String>,
}

/// One rule of a `successPolicy`, by which an Indexed Job succeeds before all of its indexes have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SuccessRule {
    succeeded_indexes: Option<String>,
    succeeded_count: Option<u32>,
}

/// What the rules of a `podFailurePolicy` look at.
pub struct FailedPod<'a> {
    /// By container name.
    pub exit_codes: &'a [(String, i32)],
    /// The type and status of each condition that a user or a controller has set.
    pub conditions: &'a [(String, String)],
    /// This stands for the condition `DisruptionTarget`.
    pub was_disrupted: bool,
}

impl PodCondition {
    fn status(&self) -> &str {
        self.status.as_deref().unwrap_or("True")
    }

    fn is_disruption(&self) -> bool {
        self.r#type == "DisruptionTarget" && self.status() == "True"
    }

    fn matches(&self, pod: &FailedPod) -> bool {
        (self.is_disruption() && pod.was_disrupted)
            || pod.conditions.iter().any(|(name, status)| *name == self.r#type && status == self.status())
    }

    fn check(&self, path: &str) -> Result<(), Invalid> {
        require!(!self.r#type.is_empty(), "{path}.type is missing");
        require!(["True", "False", "Unknown"].contains(&self.status()), "{path}.status must be True, False or Unknown");
        require!(
            self.is_disruption() || !BUILT_IN_POD_CONDITIONS.contains(&&*self.r#type),
            "{path}: of Kubernetes' own conditions, Muster can only tell that DisruptionTarget is True"
        );
        Ok(())
    }
}

impl FailureRule {
    fn matches(&self, pod: &FailedPod) -> bool {
        let matches_codes = |rule: &ExitCodes| {
            let is_named = |name| rule.container_name.as_ref().is_none_or(|wanted| wanted == name);
            let mut codes = pod.exit_codes.iter().filter(|(name, code)| *code != 0 && is_named(name));
            codes.any(|(_, code)| rule.values.contains(code) == (rule.operator == ExitCodeOperator::In))
        };
        self.on_exit_codes.as_ref().is_some_and(matches_codes)
            || self.on_pod_conditions.iter().flatten().any(|condition| condition.matches(pod))
    }
}

impl SuccessRule {
    pub fn is_met(&self, succeeded: &IndexSet) -> bool {
        let listed = self.succeeded_indexes.as_deref().and_then(|text| IndexSet::parse(text).ok());
        let count = listed.as_ref().map_or(succeeded.count(), |listed| listed.count_shared_with(succeeded));
        let needed = self.succeeded_count.map(u64::from).or(listed.as_ref().map(IndexSet::count));
        needed.is_some_and(|needed| count >= needed)
    }
}

impl BatchJobSpec {
    /// Fills in Kubernetes' defaults. A Job with `parallelism` and no `completions` keeps none: it is a work queue,
    /// which is complete once one pod has succeeded and all have ended.
    pub fn with_defaults(mut self) -> Self {
        if self.completions.is_none() && self.parallelism.is_none() {
            self.completions = Some(1);
        }
        self.parallelism.get_or_insert(1);
        self.completion_mode.get_or_insert(CompletionMode::NonIndexed);
        self.backoff_limit.get_or_insert(if self.backoff_limit_per_index.is_some() { i32::MAX as u32 } else { 6 });
        self
    }

    pub fn is_indexed(&self) -> bool {
        self.completion_mode == Some(CompletionMode::Indexed)
    }

    /// Returns how many pods the Job runs at a time, once so many have `succeeded`.
    pub fn pods_at_once(&self, succeeded: u32) -> u32 {
        let remaining = self.completions.map_or(u32::MAX, |completions| completions.saturating_sub(succeeded));
        self.parallelism.unwrap_or(1).min(remaining).min(MAX_MEMBERS)
    }

    /// Returns whether a failed pod is restarted, as a kubelet would restart its containers, and not replaced.
    pub fn restarts_in_place(&self) -> bool {
        self.template.pod().restart_policy() == "OnFailure" && self.backoff_limit_per_index.is_none()
    }

    /// Returns the index and the action of the first rule of `podFailurePolicy` that matches the pod.
    pub fn failure_rule(&self, pod: &FailedPod) -> Option<(usize, PodFailureAction)> {
        let mut rules = self.pod_failure_policy.iter().flat_map(|policy| &policy.rules).enumerate();
        rules.find(|(_, rule)| rule.matches(pod)).map(|(index, rule)| (index, rule.action))
    }

    /// Checks the spec of a Job called `name`, whose labels and annotations are in `metadata`.
    pub fn check(&self, name: &str, metadata: &ObjectMeta, warnings: &mut Warnings) -> Result<(), Invalid> {
        let pods = PodCount { count: self.pods_at_once(0), are_numbered: self.is_indexed() };
        self.template.check("spec.template.", pods, warnings)?;
        require!(
            name.len() <= 63,
            "metadata.name: a Job's name is a label of its pods, so it can have 63 characters at most"
        );
        let policy = self.template.pod().restart_policy();
        require!(
            matches!(policy, "Never" | "OnFailure"),
            "spec.template.spec.restartPolicy must be Never or OnFailure"
        );
        for (field, count) in [
            ("parallelism", self.parallelism),
            ("completions", self.completions),
            ("backoffLimit", self.backoff_limit),
            ("backoffLimitPerIndex", self.backoff_limit_per_index),
        ] {
            require!(count <= Some(i32::MAX as u32), "spec.{field} is above {}", i32::MAX);
        }
        if self.is_indexed() {
            let completions =
                self.completions.ok_or_else(|| Invalid("spec.completions: an Indexed Job needs it".into()))?;
            names::check_dns_label("the last pod's hostname", &format!("{name}-{}", completions.saturating_sub(1)))?;
        }
        if self.parallelism > Some(MAX_MEMBERS) {
            warnings.warn(format!("spec.parallelism is above {MAX_MEMBERS}, the most members that run at once"));
        }
        keys::check_managed_by("spec.managedBy", self.managed_by.as_deref(), &["kubernetes.io/job-controller"])?;
        keys::check_partial_admission(metadata, self.parallelism.unwrap_or(1))?;
        self.check_failure_rules(policy)?;
        self.check_success_rules()
    }

    fn check_failure_rules(&self, restart_policy: &str) -> Result<(), Invalid> {
        let per_index = self.backoff_limit_per_index.is_some();
        require!(!per_index || self.is_indexed(), "spec.backoffLimitPerIndex needs completionMode Indexed");
        require!(per_index || self.max_failed_indexes.is_none(), "spec.maxFailedIndexes needs backoffLimitPerIndex");
        require!(
            !per_index
                || [self.completions, self.max_failed_indexes].into_iter().flatten().min() <= Some(MAX_FAILED_INDEXES),
            "with backoffLimitPerIndex, spec.completions or maxFailedIndexes must be at most {MAX_FAILED_INDEXES}"
        );
        for (index, rule) in self.pod_failure_policy.iter().flat_map(|policy| &policy.rules).enumerate() {
            let path = format!("spec.podFailurePolicy.rules[{index}]");
            let conditions = rule.on_pod_conditions.as_deref().unwrap_or_default();
            let codes = rule.on_exit_codes.as_ref().map_or(0, |codes| codes.values.len());
            require!(index < MAX_RULES, "spec.podFailurePolicy has more than {MAX_RULES} rules");
            require!(conditions.len() <= MAX_POD_CONDITIONS, "{path} has more than {MAX_POD_CONDITIONS} conditions");
            require!(codes <= MAX_EXIT_CODES, "{path} has more than {MAX_EXIT_CODES} exit codes");
            require!(restart_policy == "Never", "spec.podFailurePolicy needs the restartPolicy Never");
            require!(
                rule.on_exit_codes.is_some() == conditions.is_empty(),
                "{path} needs onExitCodes or onPodConditions"
            );
            require!(
                per_index || rule.action != PodFailureAction::FailIndex,
                "{path}: FailIndex needs backoffLimitPerIndex"
            );
            for (index, condition) in conditions.iter().enumerate() {
                condition.check(&format!("{path}.onPodConditions[{index}]"))?;
            }
        }
        Ok(())
    }

    fn check_success_rules(&self) -> Result<(), Invalid> {
        for (index, rule) in self.success_policy.iter().flat_map(|policy| &policy.rules).enumerate() {
            let path = format!("spec.successPolicy.rules[{index}]");
            require!(index < MAX_RULES, "spec.successPolicy has more than {MAX_RULES} rules");
            require!(self.is_indexed(), "spec.successPolicy needs completionMode Indexed");
            let listed = rule
                .succeeded_indexes
                .as_deref()
                .map(IndexSet::parse)
                .transpose()
                .map_err(|error| error.within(&path))?;
            require!(
                listed.is_some() || rule.succeeded_count.is_some(),
                "{path} needs succeededIndexes or succeededCount"
            );
            require!(
                listed.as_ref().map(IndexSet::end) <= self.completions,
                "{path} names an index beyond spec.completions"
            );
        }
        Ok(())
    }

    /// Names a field that differs from `previous`, although it may not change. As in Kubernetes, a suspended Job's
    /// template may change, and an Indexed Job's `completions` may change together with its `parallelism`. Scheduling
    /// gates are lifted on the template, since a gated member does not exist yet.
    pub fn changed_immutable_field(&self, previous: &Self) -> Option<&'static str> {
        let is_resized = self.is_indexed() && self.completions == self.parallelism;
        let keeps_template = self.template.metadata() == previous.template.metadata()
            && self.template.only_lifts_gates_of(&previous.template);
        let changes = [
            (self.completions != previous.completions && !is_resized, "spec.completions"),
            (self.completion_mode != previous.completion_mode, "spec.completionMode"),
            (!keeps_template && !previous.suspend, "spec.template"),
            (self.backoff_limit_per_index != previous.backoff_limit_per_index, "spec.backoffLimitPerIndex"),
            (self.pod_failure_policy != previous.pod_failure_policy, "spec.podFailurePolicy"),
            (self.success_policy != previous.success_policy, "spec.successPolicy"),
        ];
        changes.into_iter().find_map(|(differs, field)| differs.then_some(field))
    }
}
