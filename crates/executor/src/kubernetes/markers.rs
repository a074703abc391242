//! The labels and annotations by which an executor knows its own objects, and knows how far it had got with each pod.
//!
//! They are the Kubernetes runner's only memory. An upgraded executor reads what an older one wrote, so their names
//! and values must not change. A pod's *dependents* are the other objects of its run: its services, ingresses, secrets
//! and config maps, and an MPI launcher's role.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use muster_model::RunId;

use crate::lease::RUN_ID_LABEL;

/// This label holds the executor's name. A pod that Armada's executor made lacks it, and so is left alone.
pub const EXECUTOR_LABEL: &str = "muster/executor";

/// The prefix of the executor's own annotations, which a job cannot set.
const RESERVED_PREFIX: &str = "executor.muster/";

/// The pod's dependents have all been created.
pub const DEPENDENTS_CREATED: &str = "executor.muster/exposed";

/// The pod's lease is being given back, for the reason in the value.
pub const RETURN_REASON: &str = "executor.muster/returning";

/// The pod's name, if that is not the usual one of its job, as for a member of a training job.
pub const POD_NAME: &str = "executor.muster/name";

/// How long the run may go on while the Muster server cannot be reached, if its lease limits that.
pub const MAX_SILENCE_SECONDS: &str = "executor.muster/max-silence-seconds";

/// The pod's workload restarts it always, so the run is over as soon as any of its main containers is.
pub const MUST_KEEP_RUNNING: &str = "executor.muster/must-keep-running";

/// The run has its own copies of secrets, or of config maps.
pub const HAS_SECRETS: &str = "executor.muster/has-secrets";
pub const HAS_CONFIG_MAPS: &str = "executor.muster/has-config-maps";

/// The pod needs dependents of any kind. This name and the two below are those that Armada's executor uses.
pub const NEEDS_DEPENDENTS: &str = "has_ingress";
pub const SERVICE_COUNT: &str = "associated_services_count";
pub const INGRESS_COUNT: &str = "associated_ingresses_count";

/// Returns whether an annotation must be dropped from a job's own, because the executor would be misled by it.
pub fn is_reserved_annotation(name: &str) -> bool {
    name.starts_with(RESERVED_PREFIX) || name == NEEDS_DEPENDENTS
}

/// Returns the run that an object belongs to, if the executor of this name created the object.
pub fn run_of(metadata: &ObjectMeta, executor: &str) -> Option<RunId> {
    let labels = metadata.labels.as_ref()?;
    if labels.get(EXECUTOR_LABEL)? != executor {
        return None;
    }
    labels.get(RUN_ID_LABEL)?.parse().ok()
}

/// Returns whether the pod has the name that the executor gave it. A copy that somebody has made of a pod has the same
/// labels, and another name.
pub fn is_original(pod: &Pod, run: RunId) -> bool {
    let given_name = pod.annotations().get(POD_NAME).cloned().unwrap_or_else(|| run.job().pod_name());
    pod.metadata.name == Some(given_name)
}

pub fn must_keep_running(pod: &Pod) -> bool {
    pod.annotations().contains_key(MUST_KEEP_RUNNING)
}

pub fn needs_dependents(pod: &Pod) -> bool {
    pod.annotations().contains_key(NEEDS_DEPENDENTS)
}

pub fn has_all_dependents(pod: &Pod) -> bool {
    !needs_dependents(pod) || pod.annotations().contains_key(DEPENDENTS_CREATED)
}

pub fn has_services(pod: &Pod) -> bool {
    needs_dependents(pod) && pod.annotations().get(SERVICE_COUNT).is_none_or(|count| count != "0")
}

/// Returns the limit in [`MAX_SILENCE_SECONDS`], or zero for no limit.
pub fn max_silence(pod: &Pod) -> Duration {
    let seconds = pod.annotations().get(MAX_SILENCE_SECONDS).and_then(|seconds| seconds.parse::<u32>().ok());
    Duration::from_secs(seconds.unwrap_or(0).into())
}
