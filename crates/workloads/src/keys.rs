//! The labels and annotations by which Kueue, JobSet and Muster itself steer a workload, and the rules for their
//! values. `fields.yaml` classes these and the ones that Muster does not act on.

use std::collections::BTreeMap;

use muster_model::{Invalid, excerpt, gang, require};
use muster_proto::meta::ObjectMeta;

/// The label by which a workload names its queue.
pub const QUEUE: &str = "muster/queue";
/// The annotation that keeps a workload's members on the executor that it names.
pub const EXECUTOR: &str = gang::EXECUTOR_LEVEL;

pub const KUEUE_PREFIX: &str = "kueue.x-k8s.io/";
/// Kueue's label for a workload's queue, which counts if [`QUEUE`] is absent.
pub const KUEUE_QUEUE: &str = "kueue.x-k8s.io/queue-name";
pub const WORKLOAD_PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
pub const MAX_EXECUTION_SECONDS: &str = "kueue.x-k8s.io/max-exec-time-seconds";
pub const ADMISSION_GATES: &str = "kueue.x-k8s.io/admission-gated-by";
pub const MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";
const COMPLETIONS_EQUAL_PARALLELISM: &str = "kueue.x-k8s.io/job-completions-equal-parallelism";
/// Workloads of one namespace that have the same value for this form one gang.
pub const GROUP_NAME: &str = "kueue.x-k8s.io/pod-group-name";
/// How many pods of that gang must start together.
pub const GROUP_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const GROUP_FAST_ADMISSION: &str = "kueue.x-k8s.io/pod-group-fast-admission";
pub const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
pub const PREFERRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-preferred-topology";
pub const SLICE_TOPOLOGY: &str = "kueue.x-k8s.io/podset-slice-required-topology";
pub const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";

/// A template that has any of these wants its pods close together, so they must start together.
pub const TOPOLOGIES: [&str; 3] = [REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY, SLICE_TOPOLOGY];

pub const JOB_SET_PREFIX: &str = "jobset.sigs.k8s.io/";
pub const EXCLUSIVE_TOPOLOGY: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

/// The value of `managedBy` that hands a workload to whichever cluster has room, which is what Muster does anyway.
const MULTI_KUEUE: &str = "kueue.x-k8s.io/multikueue";

/// Returns the value of a label, or else of the annotation with the same key. An empty value counts as none.
pub fn value<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    let value = metadata.labels.get(key).or_else(|| metadata.annotations.get(key));
    value.map(String::as_str).filter(|value| !value.is_empty())
}

/// Returns a [`value`] that is a whole number from 1.
pub fn count(metadata: &ObjectMeta, key: &str) -> Option<u32> {
    value(metadata, key)?.parse().ok().filter(|&count| count > 0)
}

/// Returns the labels by which a workload names its queue, for the workloads that it creates.
pub fn queue_labels(metadata: &ObjectMeta) -> BTreeMap<String, String> {
    let labels = [QUEUE, KUEUE_QUEUE].into_iter().filter_map(|key| metadata.labels.get_key_value(key));
    labels.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Returns what a JobSet or a TrainJob says of its pods' priority and place, as annotations for its children.
pub fn inherited_annotations(metadata: &ObjectMeta) -> impl Iterator<Item = (String, String)> {
    [WORKLOAD_PRIORITY_CLASS, EXECUTOR].into_iter().filter_map(|key| Some((key.into(), value(metadata, key)?.into())))
}

/// Checks the values in the metadata of a workload, or of a template for one.
pub fn check_values(metadata: &ObjectMeta) -> Result<(), Invalid> {
    for key in [MAX_EXECUTION_SECONDS, MIN_PARALLELISM, GROUP_SIZE] {
        if let Some(text) = value(metadata, key).filter(|_| count(metadata, key).is_none()) {
            let path = path_of(metadata, key);
            return Err(Invalid(format!("{path} is {:?}; it must be a whole number from 1", excerpt(text))));
        }
    }
    require!(
        metadata.labels.contains_key(KUEUE_QUEUE) || !metadata.annotations.contains_key(KUEUE_QUEUE),
        "metadata.annotations.{KUEUE_QUEUE} must be a label, as it must for Kueue"
    );
    require!(
        value(metadata, GROUP_NAME).is_some() == value(metadata, GROUP_SIZE).is_some(),
        "metadata.annotations: {GROUP_NAME} and {GROUP_SIZE} need each other"
    );
    require!(
        count(metadata, GROUP_SIZE) <= Some(gang::MAX_MEMBERS),
        "{} is above the limit of {}",
        path_of(metadata, GROUP_SIZE),
        gang::MAX_MEMBERS
    );
    for key in metadata.labels.keys().filter(|key| key.starts_with("muster/")) {
        require!(key == QUEUE, "metadata.labels: {:?} is unknown; Muster's only label is {QUEUE}", excerpt(key));
    }
    Ok(())
}

/// Refuses an annotation of a workload's own that looks like one of Muster's and is none. Admission does the same for
/// those of its pods.
pub fn check_own_annotations(metadata: &ObjectMeta) -> Result<(), Invalid> {
    for key in metadata.annotations.keys().filter(|key| key.starts_with("muster/")) {
        require!(
            key == EXECUTOR,
            "metadata.annotations.{} has no meaning here; it may belong to the pod template",
            excerpt(key)
        );
    }
    Ok(())
}

/// Checks the annotations by which a Job of this `parallelism` agrees to start with fewer pods.
pub fn check_partial_admission(metadata: &ObjectMeta, parallelism: u32) -> Result<(), Invalid> {
    let Some(minimum) = count(metadata, MIN_PARALLELISM) else { return Ok(()) };
    require!(minimum <= parallelism.max(1), "{} is above spec.parallelism", path_of(metadata, MIN_PARALLELISM));
    require!(
        value(metadata, COMPLETIONS_EQUAL_PARALLELISM) != Some("true"),
        "{} is not supported: a Job that starts with fewer pods keeps its completions",
        path_of(metadata, COMPLETIONS_EQUAL_PARALLELISM)
    );
    Ok(())
}

/// Refuses a field `managedBy` that hands the workload to a controller other than the kind's `own`.
pub fn check_managed_by(path: &str, given: Option<&str>, own: &[&str]) -> Result<(), Invalid> {
    let given = given.unwrap_or_default();
    require!(
        given.is_empty() || given == MULTI_KUEUE || own.contains(&given),
        "{path} is {:?}, and Muster cannot hand a workload to another controller",
        excerpt(given)
    );
    Ok(())
}

fn path_of(metadata: &ObjectMeta, key: &str) -> String {
    format!("metadata.{}.{key}", if metadata.labels.contains_key(key) { "labels" } else { "annotations" })
}
