//! The labels and annotations of a job's spec that have a meaning to Muster. A spec is what was submitted: the pod with
//! its metadata. Many jobs can share one, so a value may have a placeholder for the job's id.
//!
//! The names that mention Armada are kept so that tools made for that scheduler go on working.

use std::collections::BTreeMap;

use muster_proto::v1::JobSpec;

use crate::JobId;

/// The annotation by which a job asks not to be retried.
pub const FAIL_FAST: &str = "armadaproject.io/failFast";
/// The annotation with the job's name in some other system.
pub const EXTERNAL_JOB_URI: &str = "armadaproject.io/externalJobUri";
/// The annotation by which a job asks to be queued again when it is preempted, and not to end.
pub const REQUEUE_ON_PREEMPTION: &str = "muster/requeueOnPreemption";
/// The annotation with the time before which a job does not start, in RFC 3339.
pub const NOT_BEFORE: &str = "muster/not-before";
/// The annotation by which a job or an array starts on hold.
pub const HELD: &str = "muster/held";

/// Names a pool, both as an annotation of a pod and as a label of a node.
pub const POOL: &str = "armadaproject.io/pool";

// The labels and annotations that Muster puts on what it creates in Kubernetes.
pub const PREEMPTIBLE_LABEL: &str = "armada_preemptible";
pub const JOB_ID_LABEL: &str = "armada_job_id";
pub const QUEUE_LABEL: &str = "armada_queue_id";
pub const JOB_SET_ANNOTATION: &str = "armada_jobset_id";
pub const OWNER_ANNOTATION: &str = "armada_owner";

/// What another pod's selector can see of a job's pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodLabels {
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
}

impl PodLabels {
    /// Takes the spec's labels, and puts those that name the job and its queue over them, as its executor does.
    pub fn new(spec: &JobSpec, job: JobId, queue: &str) -> Self {
        let mut labels = fill_templates(&spec.labels, job);
        labels.extend([(JOB_ID_LABEL.into(), job.text()), (QUEUE_LABEL.into(), queue.into())]);
        Self { namespace: spec.namespace.clone(), labels }
    }
}

/// Returns labels or annotations with the job's id in place of each `{JobId}` in their values. As in Armada,
/// `{{JobId}}` is an escape, and becomes `JobId`.
pub fn fill_templates(values: &BTreeMap<String, String>, job: JobId) -> BTreeMap<String, String> {
    let fill = |value: &String| {
        if !is_template(value) {
            return value.clone();
        }
        let pieces: Vec<_> = value.split("{{JobId}}").map(|piece| piece.replace("{JobId}", &job.text())).collect();
        pieces.join("JobId")
    };
    values.iter().map(|(key, value)| (key.clone(), fill(value))).collect()
}

/// Returns whether [`fill_templates`] would change this value.
pub fn is_template(value: &str) -> bool {
    value.contains("{JobId}")
}

pub fn fails_fast(spec: &JobSpec) -> bool {
    spec.annotations.get(FAIL_FAST).is_some_and(|value| value == "true")
}
