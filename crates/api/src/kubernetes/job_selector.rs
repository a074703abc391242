//! The selector that Kubernetes gives each Job, by which `kubectl logs job/NAME` and other tools find its Pods.
//!
//! It follows from the Job's uid, so it is not stored. It is added to what a client reads, and taken out of what the
//! client writes back.

use muster_workloads::ObjectKind;
use muster_workloads::kinds::KindFamily;
use muster_workloads::member::UID_LABEL;
use serde_json::{Value, json};

pub fn add(kind: &ObjectKind, document: &mut Value) {
    if kind.family == KindFamily::Job && document["spec"]["manualSelector"] != true {
        document["spec"]["selector"] = json!({"matchLabels": {UID_LABEL: document["metadata"]["uid"]}});
    }
}

pub fn remove(kind: &ObjectKind, body: &mut Value) {
    if kind.family == KindFamily::Job
        && body["spec"]["manualSelector"] != true
        && body["spec"]["selector"]["matchLabels"][UID_LABEL].is_string()
        && let Some(spec) = body["spec"].as_object_mut()
    {
        spec.shift_remove("selector");
    }
}
