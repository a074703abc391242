//! The fields of a TrainJob and of its runtime, with the names that `trainer.kubeflow.org/v1alpha1` gives them.

use std::collections::BTreeMap;

use muster_model::object::ObjectRef;
use muster_model::{Invalid, excerpt, require};
use muster_proto::core::{EnvVar, LocalObjectReference, PodSpec, ResourceRequirements};
use muster_proto::meta::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kinds::{CLUSTER_TRAINING_RUNTIME, TRAINING_RUNTIME};
use crate::limits::MAX_MEMBERS;
use crate::specs::job_set::JobSetSpec;
use crate::specs::pod_template::PodTemplate;
use crate::typed_json::ProtoJson;
use crate::{keys, names};

/// The `spec` of a TrainJob.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TrainJobSpec {
    pub runtime_ref: RuntimeReference,
    pub initializer: Option<Initializers>,
    pub trainer: Option<TrainerOverrides>,
    /// Labels for the JobSet.
    pub labels: Option<BTreeMap<String, String>>,
    /// Annotations for the JobSet.
    pub annotations: Option<BTreeMap<String, String>>,
    /// Changes to the runtime's pods, as Trainer 2.1 has them.
    pub pod_template_overrides: Option<Vec<PodTemplateOverride>>,
    /// Changes to the runtime, as later versions have them.
    pub runtime_patches: Option<Vec<RuntimePatch>>,
    pub suspend: Option<bool>,
    pub active_deadline_seconds: Option<u32>,
    managed_by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RuntimeReference {
    pub name: String,
    api_group: Option<String>,
    /// `ClusterTrainingRuntime`, which is the default, or `TrainingRuntime`.
    kind: Option<String>,
}

/// The settings of the runtime's steps that fetch the data and the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Initializers {
    pub dataset: Option<Initializer>,
    pub model: Option<Initializer>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Initializer {
    pub storage_uri: Option<String>,
    pub env: Option<Vec<ProtoJson<EnvVar>>>,
    pub secret_ref: Option<ProtoJson<LocalObjectReference>>,
}

/// What replaces the settings of the container `node` in the runtime's trainer step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TrainerOverrides {
    pub image: Option<String>,
    pub command: Option<Vec<String>>,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<ProtoJson<EnvVar>>>,
    pub num_nodes: Option<u32>,
    pub resources_per_node: Option<ProtoJson<ResourceRequirements>>,
    /// A number, or one of `auto`, `cpu` and `gpu`.
    pub num_proc_per_node: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodTemplateOverride {
    pub target_jobs: Vec<TargetJob>,
    pub metadata: Option<ProtoJson<ObjectMeta>>,
    pub spec: Option<ProtoJson<PodSpec>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TargetJob {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RuntimePatch {
    manager: String,
    time: Option<String>,
    pub training_runtime_spec: RuntimeSpecPatch,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RuntimeSpecPatch {
    pub template: JobSetPatch,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobSetPatch {
    metadata: Option<ProtoJson<ObjectMeta>>,
    spec: Option<JobSetSpecPatch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct JobSetSpecPatch {
    replicated_jobs: Vec<ReplicatedJobPatch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct ReplicatedJobPatch {
    name: String,
    template: Option<JobPatch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct JobPatch {
    metadata: Option<ProtoJson<ObjectMeta>>,
    spec: Option<JobSpecPatch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct JobSpecPatch {
    template: Option<PodTemplate>,
}

/// The `spec` of a TrainingRuntime or a ClusterTrainingRuntime.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RuntimeSpec {
    pub ml_policy: Option<MlPolicy>,
    /// A TrainJob's pods start together whether or not this is set.
    pod_group_policy: Option<PodGroupPolicy>,
    pub template: JobSetTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobSetTemplate {
    metadata: Option<ProtoJson<ObjectMeta>>,
    pub spec: JobSetSpec,
}

/// Which framework's variables the trainers get.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MlPolicy {
    pub num_nodes: Option<u32>,
    pub torch: Option<TorchPolicy>,
    pub mpi: Option<MpiPolicy>,
    pub jax: Option<Value>,
    pub xgboost: Option<Value>,
    flux: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TorchPolicy {
    pub num_proc_per_node: Value,
    /// Further containers that get torchrun's variables.
    pub env_injection: Option<EnvInjection>,
    elastic_policy: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EnvInjection {
    pub targets: Vec<EnvInjectionTarget>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EnvInjectionTarget {
    pub job_name: String,
    pub container_names: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MpiPolicy {
    pub num_proc_per_node: Option<u32>,
    pub mpi_implementation: Option<String>,
    ssh_auth_mount_path: Option<String>,
    pub run_launcher_as_node: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct PodGroupPolicy {
    coscheduling: Option<Value>,
    volcano: Option<VolcanoPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct VolcanoPolicy {
    network_topology: Option<Value>,
}

impl TrainJobSpec {
    /// Returns the key of the runtime, for a TrainJob in `namespace`.
    pub fn runtime_key(&self, namespace: &str) -> ObjectRef {
        let is_namespaced = self.runtime_ref.kind.as_deref() == Some(TRAINING_RUNTIME.name);
        let kind = if is_namespaced { TRAINING_RUNTIME } else { CLUSTER_TRAINING_RUNTIME };
        kind.key(namespace, &self.runtime_ref.name)
    }

    /// Checks what can be checked without the runtime, for a TrainJob called `name`.
    pub fn check(&self, name: &str) -> Result<(), Invalid> {
        let RuntimeReference { name: runtime, api_group, kind } = &self.runtime_ref;
        names::check_dns_label("metadata.name", name)?;
        names::check_subdomain("spec.runtimeRef.name", runtime)?;
        let group = TRAINING_RUNTIME.group;
        require!(api_group.as_ref().is_none_or(|given| given == group), "spec.runtimeRef.apiGroup must be {group}");
        let kinds = [CLUSTER_TRAINING_RUNTIME.name, TRAINING_RUNTIME.name];
        let kind = kind.as_deref().unwrap_or(kinds[0]);
        require!(
            kinds.contains(&kind),
            "spec.runtimeRef.kind is {:?}; it must be {}",
            excerpt(kind),
            kinds.join(" or ")
        );
        if let Some(trainer) = &self.trainer {
            let nodes = trainer.num_nodes.unwrap_or(1);
            require!((1..=MAX_MEMBERS).contains(&nodes), "spec.trainer.numNodes must be from 1 to {MAX_MEMBERS}");
            check_process_count("spec.trainer", &trainer.num_proc_per_node)?;
            require!(
                trainer.command.as_ref().is_none_or(|command| *command != ["tune", "run"]),
                "spec.trainer.command: Muster does not choose TorchTune's recipe and config; add them to the command"
            );
        }
        keys::check_managed_by(
            "spec.managedBy",
            self.managed_by.as_deref(),
            &["trainer.kubeflow.org/trainjob-controller"],
        )
    }

    /// Names a field that differs from `previous`, although it may not change.
    pub fn changed_immutable_field(&self, previous: &Self) -> Option<&'static str> {
        let is_running = previous.suspend != Some(true);
        let changes = [
            (self.runtime_ref != previous.runtime_ref, "spec.runtimeRef"),
            (self.initializer != previous.initializer, "spec.initializer"),
            (self.trainer != previous.trainer, "spec.trainer"),
            (is_running && self.runtime_patches != previous.runtime_patches, "spec.runtimePatches"),
            (is_running && self.pod_template_overrides != previous.pod_template_overrides, "spec.podTemplateOverrides"),
        ];
        changes.into_iter().find_map(|(differs, field)| differs.then_some(field))
    }
}

impl RuntimeSpec {
    /// Checks the policies. The template may still lack what a TrainJob supplies, so it is checked with each TrainJob.
    pub fn check(&self) -> Result<(), Invalid> {
        require!(!self.template.spec.replicated_jobs.is_empty(), "spec.template.spec.replicatedJobs is missing");
        let Some(policy) = &self.ml_policy else { return Ok(()) };
        let frameworks = [policy.torch.is_some(), policy.mpi.is_some(), policy.jax.is_some(), policy.xgboost.is_some()];
        require!(
            frameworks.into_iter().filter(|is_set| *is_set).count() <= 1,
            "spec.mlPolicy has more than one framework"
        );
        policy
            .torch
            .as_ref()
            .map_or(Ok(()), |torch| check_process_count("spec.mlPolicy.torch", &torch.num_proc_per_node))
    }
}

fn check_process_count(path: &str, count: &Value) -> Result<(), Invalid> {
    let is_word = matches!(count.as_str(), Some("auto" | "cpu" | "gpu"));
    let is_number = count.as_u64().or_else(|| count.as_str()?.parse().ok()) > Some(0);
    require!(
        count.is_null() || is_word || is_number,
        "{path}.numProcPerNode must be a number from 1, auto, cpu or gpu"
    );
    Ok(())
}
