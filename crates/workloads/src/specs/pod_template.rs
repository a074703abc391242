//! Pod templates: the metadata and the pod spec from which a workload's members are made.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use muster_model::privacy::LAST_APPLIED;
use muster_model::{Invalid, array, dependency, excerpt, require, retry};
use muster_proto::core::{PodSpec, PodTemplateSpec};
use muster_proto::meta::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keys;
use crate::names::{check_dns_label, check_labels_and_annotations};
use crate::typed_json::ProtoJson;
use crate::warnings::Warnings;

/// Kubernetes' `PodTemplateSpec`. A part that is absent reads as an empty one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct PodTemplate(ProtoJson<PodTemplateSpec>);

/// How many pods are made of a template at a time.
#[derive(Clone, Copy)]
pub struct PodCount {
    pub count: u32,
    /// Whether they have the indexes from 0, by which they can be split into slices.
    pub are_numbered: bool,
}

impl PodTemplate {
    /// Makes the template of a Pod object's only member, which gets the object's labels and annotations.
    pub fn from_pod(metadata: &ObjectMeta, pod: PodSpec) -> Self {
        let labels = metadata.labels.clone();
        let mut annotations = metadata.annotations.clone();
        annotations.remove(LAST_APPLIED);
        annotations.remove(keys::EXECUTOR);
        let metadata = ObjectMeta { labels, annotations, ..Default::default() };
        Self(ProtoJson(PodTemplateSpec { metadata: Some(metadata), spec: Some(pod) }))
    }

    pub fn as_proto(&self) -> &PodTemplateSpec {
        &self.0.0
    }

    pub fn pod(&self) -> &PodSpec {
        static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
        self.as_proto().spec.as_ref().unwrap_or(&EMPTY)
    }

    pub fn metadata(&self) -> &ObjectMeta {
        static EMPTY: LazyLock<ObjectMeta> = LazyLock::new(ObjectMeta::default);
        self.as_proto().metadata.as_ref().unwrap_or(&EMPTY)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata().annotations.get(key).map(String::as_str)
    }

    pub fn pod_mut(&mut self) -> &mut PodSpec {
        self.0.0.spec.get_or_insert_default()
    }

    pub fn metadata_mut(&mut self) -> &mut ObjectMeta {
        self.0.0.metadata.get_or_insert_default()
    }

    /// Returns the scheduling gates that keep the template's pods from starting. Kueue's own are not among them, since
    /// admission lifts those.
    pub fn gates(&self) -> impl Iterator<Item = &str> {
        self.pod().scheduling_gates.iter().map(|gate| gate.name()).filter(|name| !name.starts_with(keys::KUEUE_PREFIX))
    }

    /// Returns whether this template is `previous` with some or none of its scheduling gates removed.
    pub fn only_lifts_gates_of(&self, previous: &Self) -> bool {
        let mut expected = previous.pod().clone();
        expected.scheduling_gates.retain(|gate| self.pod().scheduling_gates.contains(gate));
        *self.pod() == expected
    }

    /// Checks the template. `path` is the template's path in its manifest, with a dot at the end, or is empty for a
    /// Pod.
    pub fn check(&self, path: &str, pods: PodCount, warnings: &mut Warnings) -> Result<(), Invalid> {
        let pod = self.pod();
        let mut names = BTreeSet::new();
        check_labels_and_annotations(self.metadata()).map_err(|Invalid(cause)| Invalid(format!("{path}{cause}")))?;
        for key in [array::ANNOTATION, array::ENTRIES, dependency::ANNOTATION, retry::ANNOTATION] {
            require!(self.annotation(key).is_none(), "{path}metadata.annotations: a workload cannot have {key}");
        }
        let size = self.annotation(keys::SLICE_SIZE).map(str::parse::<u32>);
        let fits =
            |size: u32| size > 0 && (size == pods.count || (pods.are_numbered && pods.count.is_multiple_of(size)));
        require!(
            self.annotation(keys::SLICE_TOPOLOGY).is_none() || size.is_some_and(|size| size.is_ok_and(fits)),
            "{path}metadata.annotations.{} must be {} {}",
            keys::SLICE_SIZE,
            if pods.are_numbered { "a divisor of" } else { "the number of pods, since they have no indexes. That is" },
            pods.count
        );
        require!(!pod.containers.is_empty(), "{path}spec.containers needs a container");
        for (list, containers) in [("containers", &pod.containers), ("initContainers", &pod.init_containers)] {
            for (index, container) in containers.iter().enumerate() {
                let path = format!("{path}spec.{list}[{index}]");
                let name = container.name();
                check_dns_label(&format!("{path}.name"), name)?;
                require!(names.insert(name), "{path}.name: two containers are named {name:?}");
                require!(!container.image().is_empty(), "{path}: container {name:?} has no image");
            }
        }
        for (index, toleration) in pod.tolerations.iter().enumerate() {
            let path = format!("{path}spec.tolerations[{index}]");
            require!(
                matches!(toleration.operator(), "" | "Equal" | "Exists"),
                "{path}.operator must be Equal or Exists"
            );
            require!(
                matches!(toleration.effect(), "" | "NoSchedule" | "PreferNoSchedule" | "NoExecute"),
                "{path}.effect must be NoSchedule, PreferNoSchedule or NoExecute"
            );
        }
        let policy = pod.restart_policy();
        require!(
            matches!(policy, "" | "Always" | "OnFailure" | "Never"),
            "{path}spec.restartPolicy is {:?}; it must be Always, OnFailure or Never",
            excerpt(policy)
        );
        let names_other_scheduler = !matches!(pod.scheduler_name(), "" | "default-scheduler");
        warnings.no_effect_if(names_other_scheduler, format_args!("{path}spec.schedulerName"));
        Ok(())
    }
}
