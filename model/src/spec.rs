//! From the spec that jobs share to what one job shows.

use std::collections::BTreeMap;

use muster_proto::v1::JobSpec;

use crate::JobId;

pub const FAIL_FAST: &str = "armadaproject.io/failFast";
pub const EXTERNAL_JOB_URI: &str = "armadaproject.io/externalJobUri";
pub const REQUEUE_ON_PREEMPTION: &str = "muster/requeueOnPreemption";

/// Labels or annotations with `{JobId}` in their values filled in. `{{JobId}}` gives `JobId`, as in Armada.
pub fn fill_templates(values: &BTreeMap<String, String>, job: JobId) -> BTreeMap<String, String> {
    let fill = |value: &String| {
        if !value.contains("{JobId}") {
            return value.clone();
        }
        let pieces: Vec<_> = value.split("{{JobId}}").map(|piece| piece.replace("{JobId}", &job.text())).collect();
        pieces.join("JobId")
    };
    values.iter().map(|(key, value)| (key.clone(), fill(value))).collect()
}

pub fn fails_fast(spec: &JobSpec) -> bool {
    spec.annotations.get(FAIL_FAST).is_some_and(|value| value == "true")
}
